//! Observation models: the function of the unknown that a source measures, and its noise.

mod camera;
mod distortion;
mod enclosure;
mod geometric;
mod noise;
mod prior;
#[cfg(test)]
mod tests;

pub use camera::Camera;
pub(crate) use enclosure::{Enclosure, InputBox};
pub use geometric::GeometricModel;
pub(crate) use geometric::{InputPoint, Linearisation};
use nalgebra::DMatrix;
pub use noise::Noise;
pub use prior::GaussianPrior;

use crate::error::{Error, MAX_MODEL_MAGNITUDE};

/// Defines the residual of a mode, given the coordinates of the unknown that the model reads.
#[derive(Debug, Clone)]
pub enum Model {
    /// The residual is `matrix * x - mode`.
    Linear(DMatrix<f64>),
    Geometric(GeometricModel),
}

impl Model {
    /// Creates a linear model from a matrix in row-major order.
    pub fn from_matrix(values: &[f64], column_count: usize) -> Result<Self, Error> {
        check_magnitudes("H", values)?;
        let is_valid = !values.is_empty() && values.len().is_multiple_of(column_count);
        Error::check_argument(is_valid, "H", "a matrix with at least one entry", || {
            format!("{} values in {column_count} columns", values.len())
        })?;
        Ok(Self::Linear(DMatrix::from_row_slice(values.len() / column_count, column_count, values)))
    }

    /// Returns the number of coordinates of the unknown that the model reads.
    pub fn get_input_count(&self) -> usize {
        match self {
            Self::Linear(matrix) => matrix.ncols(),
            Self::Geometric(model) => model.get_input_count(),
        }
    }

    /// Returns whether the residual depends on `input`, which it does not for a column of zeros.
    pub(crate) fn is_input_used(&self, input: usize) -> bool {
        match self {
            Self::Linear(matrix) => matrix.column(input).iter().any(|&entry| entry != 0.0),
            Self::Geometric(_) => true,
        }
    }

    /// Returns the number of values in a mode, which is also that in a residual.
    pub fn get_output_count(&self) -> usize {
        match self {
            Self::Linear(matrix) => matrix.nrows(),
            Self::Geometric(model) => model.get_output_count(),
        }
    }

    /// Writes the residual of `mode` at the inputs `x`, and its Jacobian in row-major order. Angles
    /// are wrapped. Returns false, and writes nothing, if a camera does not see `x`.
    pub fn compute_residual(
        &self,
        x: &[f64],
        mode: &[f64],
        residual: &mut [f64],
        jacobian: &mut [f64],
    ) -> bool {
        let rows = residual.iter_mut().zip(jacobian.chunks_exact_mut(x.len())).enumerate();
        match self {
            Self::Linear(matrix) => {
                for (index, (value, row)) in rows {
                    row.iter_mut().zip(&matrix.row(index)).for_each(|(entry, h)| *entry = *h);
                    *value = row.iter().zip(x).map(|(h, x)| h * x).sum::<f64>() - mode[index];
                }
            }
            Self::Geometric(model) => {
                let point = InputPoint::new(pad_values(x), model.has_heading());
                let Some(result) = model.linearise(&point, pad_values(mode)) else { return false };
                for (index, (value, row)) in rows {
                    *value = result.value[index];
                    row.copy_from_slice(&result.jacobian[index][..x.len()]);
                }
            }
        }
        true
    }
}

/// Returns `values`, followed by zeros.
#[inline(always)]
pub(crate) fn pad_values<const LENGTH: usize>(values: &[f64]) -> [f64; LENGTH] {
    std::array::from_fn(|index| values.get(index).copied().unwrap_or(0.0))
}

/// Returns an error unless all `values` are finite, and small enough to be squared.
pub(crate) fn check_magnitudes(parameter: &'static str, values: &[f64]) -> Result<(), Error> {
    let is_valid = |value: f64| value.abs() <= MAX_MODEL_MAGNITUDE;
    let value = values.iter().copied().find(|&value| !is_valid(value)).unwrap_or(0.0);
    Error::check_option(is_valid(value), parameter, "finite and within ±1e50", value)
}

/// Returns the validated `values`, which must number `LENGTH`.
fn convert_to_array<const LENGTH: usize>(
    parameter: &'static str,
    values: &[f64],
) -> Result<[f64; LENGTH], Error> {
    check_magnitudes(parameter, values)?;
    values.try_into().map_err(|_| Error::InvalidArgument {
        parameter,
        rule: format!("{LENGTH} values"),
        found: values.len().to_string(),
    })
}
