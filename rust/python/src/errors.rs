//! Converts errors to Python exceptions.

use orthofuse::Error;
use pyo3::exceptions::{PyMemoryError, PyTypeError, PyValueError};
use pyo3::prelude::*;

/// Every error of the core is a `ValueError`, except a failed allocation.
pub fn convert_error(error: Error) -> PyErr {
    match error {
        Error::OutOfMemory { .. } => PyMemoryError::new_err(error.to_string()),
        _ => PyValueError::new_err(error.to_string()),
    }
}

/// Raises `MemoryError` unless `byte_count` bytes can be allocated now.
pub fn check_allocation(byte_count: usize) -> PyResult<()> {
    orthofuse::check_allocation(byte_count).map_err(convert_error)
}

/// Returns the `TypeError` for a `value` of `parameter` that is not of the `expected` kind.
pub fn create_type_error(parameter: &str, expected: &str, value: &Bound<'_, PyAny>) -> PyErr {
    PyTypeError::new_err(format!("{parameter} must be {expected}, got {value:?}"))
}

/// Prefixes the message of a `ValueError` or `TypeError` with `context`. Other errors are unchanged.
pub fn add_error_context(py: Python<'_>, context: &str, error: PyErr) -> PyErr {
    let message = format!("{context}: {}", error.value(py));
    if error.is_instance_of::<PyValueError>(py) {
        PyValueError::new_err(message)
    } else if error.is_instance_of::<PyTypeError>(py) {
        PyTypeError::new_err(message)
    } else {
        error
    }
}
