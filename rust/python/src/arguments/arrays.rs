//! Array-likes as aligned arrays in C order. `orthofuse._validation` converts any other form.

use numpy::prelude::*;
use numpy::{Element, PyArrayDyn, PyReadonlyArrayDyn};
use orthofuse::Weights;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

pub fn parse_floats<'py>(
    parameter: &str,
    value: &Bound<'py, PyAny>,
) -> PyResult<PyReadonlyArrayDyn<'py, f64>> {
    parse_array(parameter, value, "convert_to_floats")
}

/// Returns a copy of the entries, because another thread could change them after validation.
pub fn parse_integers(
    parameter: &str,
    value: &Bound<'_, PyAny>,
    axis_count: usize,
) -> PyResult<Vec<i64>> {
    copy_entries(parameter, value, axis_count, "convert_to_integers")
}

/// As [`parse_integers`], for booleans.
pub fn parse_booleans(
    parameter: &str,
    value: &Bound<'_, PyAny>,
    axis_count: usize,
) -> PyResult<Vec<bool>> {
    copy_entries(parameter, value, axis_count, "convert_to_booleans")
}

fn copy_entries<T: Element + Copy>(
    parameter: &str,
    value: &Bound<'_, PyAny>,
    axis_count: usize,
    converter: &str,
) -> PyResult<Vec<T>> {
    let array = parse_array::<T>(parameter, value, converter)?;
    check_axis_count(parameter, array.shape(), axis_count)?;
    crate::errors::check_allocation(size_of_val(array.as_slice()?))?;
    Ok(array.as_slice()?.to_vec())
}

fn parse_array<'py, T: Element>(
    parameter: &str,
    value: &Bound<'py, PyAny>,
    converter: &str,
) -> PyResult<PyReadonlyArrayDyn<'py, T>> {
    // The data of a subclass may have another meaning, as in a masked array.
    let exact_array = value.cast_exact::<PyArrayDyn<T>>().ok();
    let array = match exact_array.filter(|array| array.is_c_contiguous() && array.is_aligned()) {
        Some(array) => array.clone(),
        None => {
            let module = value.py().import("orthofuse._validation")?;
            module.call_method1(converter, (value, parameter))?.cast_into()?
        }
    };
    Ok(array.try_readonly()?)
}

fn check_axis_count(parameter: &str, shape: &[usize], count: usize) -> PyResult<()> {
    if shape.len() == count {
        return Ok(());
    }
    Err(PyValueError::new_err(format!("{parameter} must be {count}-D, got the shape {shape:?}")))
}

/// The caller's `weights` or `log_weights`.
pub struct WeightArray<'py> {
    array: PyReadonlyArrayDyn<'py, f64>,
    is_log: bool,
}

impl<'py> WeightArray<'py> {
    pub fn parse(
        weights: Option<&Bound<'py, PyAny>>,
        log_weights: Option<&Bound<'py, PyAny>>,
        axis_count: usize,
    ) -> PyResult<Option<Self>> {
        let (parameter, value) = match (weights, log_weights) {
            (None, None) => return Ok(None),
            (Some(value), None) => ("weights", value),
            (None, Some(value)) => ("log_weights", value),
            _ => return Err(PyValueError::new_err("give weights or log_weights, not both")),
        };
        let array = parse_floats(parameter, value)?;
        check_axis_count(parameter, array.shape(), axis_count)?;
        Ok(Some(Self { array, is_log: log_weights.is_some() }))
    }

    /// Returns the weights, which must number `row_count`.
    pub fn get_weights(&self, row_count: usize) -> PyResult<Weights<'_>> {
        let values = self.array.as_slice()?;
        if values.len() != row_count {
            let (parameter, count) =
                (if self.is_log { "log_weights" } else { "weights" }, values.len());
            let message = format!("{parameter} has {count} values for {row_count} rows of modes");
            return Err(PyValueError::new_err(message));
        }
        Ok(if self.is_log { Weights::Log(values) } else { Weights::Linear(values) })
    }
}
