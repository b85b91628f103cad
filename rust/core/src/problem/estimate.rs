//! Modes, together with the coordinates that they observe.

use super::modes::Modes;
use crate::error::{Error, MAX_COORDINATES};
use crate::observation::{Model, Noise};

/// A multimodal partial estimate.
#[derive(Debug, Clone, Copy)]
pub struct Estimate<'a> {
    pub modes: &'a Modes,
    /// The coordinate of the unknown that each column of `modes` observes, or that each input of
    /// `model` reads.
    pub dims: &'a [usize],
    /// Restricts the search to solutions in which this estimate is an inlier.
    pub is_required: bool,
    pub model: Option<&'a Model>,
    /// The distribution of a true mode's residual, in raw units.
    pub noise: Option<&'a Noise>,
}

impl<'a> Estimate<'a> {
    /// Creates an estimate that may be an outlier.
    pub fn new(modes: &'a Modes, dims: &'a [usize]) -> Self {
        Self { modes, dims, is_required: false, model: None, noise: None }
    }

    /// Returns an error unless `dims` has distinct, valid coordinates, and all shapes agree.
    pub fn validate(&self) -> Result<(), Error> {
        self.check_shapes(self.dims.len())?;
        if let Some(dim) = self.dims.iter().find(|&&dim| dim >= MAX_COORDINATES) {
            return Err(Error::InvalidDim(dim.to_string()));
        }
        if !self.dims.is_sorted_by(|a, b| a < b) {
            let mut sorted_dims = self.dims.to_vec();
            sorted_dims.sort_unstable();
            if let Some([dim, _]) = sorted_dims.array_windows().find(|[a, b]| a == b) {
                return Err(Error::RepeatedDim(dim.to_string()));
            }
        }
        Ok(())
    }

    /// Returns an error unless the modes, the model and the noise suit `dim_count` coordinates.
    #[inline]
    pub fn check_shapes(&self, dim_count: usize) -> Result<(), Error> {
        let column_count = self.modes.get_column_count();
        let check_count = |parameter, count: usize, expected_count: usize, items: &str| {
            (count == expected_count).ok_or_else(|| Error::InvalidArgument {
                parameter,
                rule: format!("{expected_count} {items}"),
                found: count.to_string(),
            })
        };
        match self.model {
            Some(model) => {
                check_count(
                    "modes",
                    column_count,
                    model.get_output_count(),
                    "values wide for this model",
                )?;
                check_count(
                    "dims",
                    dim_count,
                    model.get_input_count(),
                    "coordinates for this model",
                )?;
            }
            None if dim_count != column_count => {
                return Err(Error::DimCount { dim_count, column_count });
            }
            None => {}
        }
        let noise_count = self.noise.map_or(column_count, Noise::get_component_count);
        check_count("cov", noise_count, column_count, "rows, one for each column of modes")
    }
}
