//! Numbers, counts and flags. A boolean is never read as a number, nor a number as a boolean.

use numpy::PyArrayDescr;
use numpy::prelude::*;
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt};

use crate::errors::create_type_error;

/// Returns `value` if it is a real number.
pub fn extract_number(value: &Bound<'_, PyAny>) -> Option<f64> {
    if value.is_instance_of::<PyBool>() {
        return None;
    }
    // NumPy converts its booleans, complex numbers and strings to float too.
    if !value.is_instance_of::<PyFloat>()
        && !value.is_instance_of::<PyInt>()
        && let Some(dtype) = value.getattr_opt(intern!(value.py(), "dtype")).ok()?
        && dtype.cast::<PyArrayDescr>().is_ok_and(|dtype| !b"fiuO".contains(&dtype.kind()))
    {
        return None;
    }
    value.extract().ok()
}

pub fn parse_number(parameter: &str, value: &Bound<'_, PyAny>) -> PyResult<f64> {
    extract_number(value).ok_or_else(|| create_type_error(parameter, "a number", value))
}

/// Returns an integer of at least `min`, saturated at `i64::MAX`.
pub fn parse_count(parameter: &str, value: &Bound<'_, PyAny>, min: i64) -> PyResult<u64> {
    let count = match value.extract::<i64>() {
        Ok(count) if !value.is_instance_of::<PyBool>() => count,
        Err(_) if value.is_instance_of::<PyInt>() && value.gt(0)? => i64::MAX,
        Err(_) if value.is_instance_of::<PyInt>() => i64::MIN,
        _ => return Err(create_type_error(parameter, "an integer", value)),
    };
    if count < min {
        let message = format!("{parameter} must be at least {min}, got {value}");
        return Err(PyValueError::new_err(message));
    }
    Ok(count as u64)
}

pub fn parse_flag(parameter: &str, value: &Bound<'_, PyAny>) -> PyResult<bool> {
    value.extract().map_err(|_| create_type_error(parameter, "True or False", value))
}
