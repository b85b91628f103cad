//! The parts of a problem that only the max-mixture reads: models, noise, a prior and bounds.

use std::borrow::Cow;

use super::{Estimate, Problem};
use crate::error::{Error, MAX_MODEL_MAGNITUDE};
use crate::geometry::Interval;
use crate::observation::{GaussianPrior, Model, Noise};

impl<'a> Problem<'a> {
    /// Sets a prior, whose coordinates must be among the problem's.
    pub fn with_prior(self, prior: &'a GaussianPrior) -> Result<Self, Error> {
        let count = prior.dims.iter().max().map_or(0, |dim| dim + 1);
        if count > self.dimension_count {
            return Err(Error::InvalidDimensionCount { count: self.dimension_count, min: count });
        }
        Ok(Self { prior: (count > 0).then_some(prior), ..self })
    }

    /// Restricts each coordinate to `[lower, upper]`, either of which may be infinite.
    pub fn with_bounds(self, bounds: &'a [[f64; 2]]) -> Result<Self, Error> {
        self.check_length("bounds", bounds)?;
        for (dim, &[lower, upper]) in bounds.iter().enumerate() {
            for (value, infinity) in [(lower, f64::NEG_INFINITY), (upper, f64::INFINITY)] {
                let is_valid = value.abs() <= MAX_MODEL_MAGNITUDE || value == infinity;
                Error::check_coordinate_option(
                    is_valid,
                    "bounds",
                    dim,
                    "within ±1e50, or unbounded",
                    value,
                )?;
            }
            Error::check_coordinate_option(
                lower <= upper,
                "the lower bound",
                dim,
                "at most the upper",
                lower,
            )?;
        }
        Ok(Self { bounds: Some(bounds), ..self })
    }

    /// Applies [`Self::with_prior`] and [`Self::with_bounds`].
    pub fn with_constraints(
        self,
        prior: Option<&'a GaussianPrior>,
        bounds: Option<&'a [[f64; 2]]>,
    ) -> Result<Self, Error> {
        let problem = match prior {
            Some(prior) => self.with_prior(prior)?,
            None => self,
        };
        match bounds {
            Some(bounds) => problem.with_bounds(bounds),
            None => Ok(problem),
        }
    }

    /// Makes the points of a box infeasible.
    pub(crate) fn with_excluded_box(self, edges: &'a [Interval]) -> Self {
        Self { excluded_box: Some(edges), ..self }
    }

    pub(crate) fn get_excluded_box(&self) -> Option<&'a [Interval]> {
        self.excluded_box
    }

    pub fn get_prior(&self) -> Option<&'a GaussianPrior> {
        self.prior
    }

    pub(crate) fn get_bounds(&self, dim: usize) -> Interval {
        self.bounds.map_or(Interval::ALL, |bounds| Interval {
            lower: bounds[dim][0],
            upper: bounds[dim][1],
        })
    }

    pub fn has_models(&self) -> bool {
        self.estimates.iter().any(|estimate| estimate.model.is_some())
    }

    pub fn has_nonlinear_models(&self) -> bool {
        self.estimates.iter().any(|estimate| matches!(estimate.model, Some(Model::Geometric(_))))
    }

    /// Returns an estimate's own noise, or else the objective's `sigma`, which is in scaled units for
    /// an estimate with no model.
    pub(crate) fn resolve_noise(
        &self,
        index: usize,
        sigma: Option<f64>,
    ) -> Result<Cow<'a, Noise>, Error> {
        let Estimate { modes, dims, model, noise, .. } = self.estimates[index];
        let noise = match (noise, sigma, model) {
            (Some(noise), ..) => return Ok(Cow::Borrowed(noise)),
            (None, None, _) => return Err(Error::NoNoise),
            (None, Some(sigma), Some(_)) => Noise::from_sigma(&[sigma], modes.get_column_count()),
            (None, Some(sigma), None) => {
                let sigmas: Vec<f64> =
                    dims.iter().map(|&dim| sigma * self.get_scale(dim)).collect();
                Noise::from_sigma(&sigmas, dims.len())
            }
        };
        noise.map(Cow::Owned)
    }

    /// Returns an error if the problem has any of these parts.
    pub fn reject_models(&self) -> Result<(), Error> {
        let find_error = |(index, estimate): (usize, &Estimate)| {
            let part =
                estimate.model.map(|_| "a model").or(estimate.noise.map(|_| "sigma or cov"))?;
            Some(Error::NeedsMaxMixture(part).add_estimate_index(index))
        };
        let part = self.prior.map(|_| "prior").or(self.bounds.map(|_| "bounds"));
        let error = self.estimates.iter().enumerate().find_map(find_error);
        error.or(part.map(Error::NeedsMaxMixture)).map_or(Ok(()), Err)
    }
}
