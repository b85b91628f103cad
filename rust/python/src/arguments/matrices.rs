//! Small dense matrices, copied from arrays of any layout.
//!
//! The `read_*` functions are the fast path of a filter step. They return `None` for any other type
//! or shape, and Python then converts the argument or raises the error.

use numpy::prelude::*;
use numpy::{PyArrayDyn, PyUntypedArray};
use orthofuse::linalg::{Matrix, NULL_PIVOT, compute_psd_root};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyList};

use crate::errors::create_type_error;

/// The entries of a number, vector or matrix in row order.
pub struct Entries {
    pub values: Vec<f64>,
    pub axis_count: usize,
    /// The lengths of the two axes. That of an absent axis is 1.
    pub shape: [usize; 2],
}

impl Entries {
    /// Reads a float64 array of up to two axes, a number, or lists of numbers.
    pub fn read(value: &Bound<'_, PyAny>) -> Option<Self> {
        // The data of a subclass may have another meaning, as in a masked array.
        if let Ok(array) = value.cast_exact::<PyArrayDyn<f64>>() {
            return Self::read_array(array);
        }
        if let Ok(list) = value.cast_exact::<PyList>() {
            let mut items = list.iter().map(|item| Self::read_shallow(&item));
            let Self { mut values, axis_count, shape: [length, _] } = items.next()??;
            for item in items {
                let item =
                    item.filter(|item| (item.axis_count, item.shape[0]) == (axis_count, length));
                values.extend(item?.values);
            }
            let shape = [values.len().checked_div(length)?, length];
            return Some(Self { values, axis_count: axis_count + 1, shape });
        }
        read_number(value).map(|value| Self { values: vec![value], axis_count: 0, shape: [1, 1] })
    }

    /// Reads a number, or a list of numbers.
    fn read_shallow(value: &Bound<'_, PyAny>) -> Option<Self> {
        let Ok(list) = value.cast_exact::<PyList>() else {
            return Some(Self { values: vec![read_number(value)?], axis_count: 0, shape: [1, 1] });
        };
        let values: Vec<f64> = list.iter().map(|item| read_number(&item)).collect::<Option<_>>()?;
        Some(Self { shape: [values.len(), 1], values, axis_count: 1 })
    }

    fn read_array(array: &Bound<'_, PyArrayDyn<f64>>) -> Option<Self> {
        let shape = match *array.shape() {
            [] => [1, 1],
            [length] => [length, 1],
            [row_count, column_count] => [row_count, column_count],
            _ => return None,
        };
        orthofuse::check_allocation(array.len().checked_mul(size_of::<f64>())?).ok()?;
        let values = match (array.is_aligned(), array.is_c_contiguous()) {
            (true, true) => array.to_vec().ok()?,
            (true, false) if array.is_fortran_contiguous() => {
                Matrix::from_vec(shape[0], shape[1], array.to_vec().ok()?).transpose().data.into()
            }
            _ => return Self::read(&array.call_method0("copy").ok()?),
        };
        Some(Self { values, axis_count: array.ndim(), shape })
    }

    /// As [`Self::read`], and returns `None` if an entry is not finite.
    pub fn read_finite(value: &Bound<'_, PyAny>) -> Option<Self> {
        Self::read(value)
            .filter(|entries| entries.values.iter().fold(true, |all, v| all & v.is_finite()))
    }

    /// Returns the entries of a number, or of a 1-D, row or column vector.
    pub fn into_vector(self) -> Option<Vec<f64>> {
        (self.shape.contains(&1) && !self.values.is_empty()).then_some(self.values)
    }

    /// Returns the matrix's transpose, which has the same memory order. A vector gives one row.
    pub fn into_transposed(self) -> Matrix {
        Matrix::from_vec(self.shape[1], self.shape[0], self.values)
    }

    /// Returns the diagonal that a number or a vector of `size` entries stands for.
    pub fn get_diagonal(&self, size: usize) -> Option<Vec<f64>> {
        match (self.axis_count, self.shape) {
            (0, _) => Some(vec![self.values[0]; size]),
            (_, shape) if shape == [size, 1] => Some(self.values.clone()),
            _ => None,
        }
    }

    /// Returns the transpose of a square matrix, or the matrix of a diagonal or a number.
    pub fn into_transposed_square(self, size: usize) -> Option<Matrix> {
        match self.get_diagonal(size) {
            Some(diagonal) => Some(Matrix::from_diagonal(&diagonal.into())),
            None => (self.shape == [size, size]).then(|| self.into_transposed()),
        }
    }

    /// Returns a covariance that is exactly symmetric, and has no negative variance.
    pub fn into_covariance(self, size: usize) -> Option<Matrix> {
        let matrix = self.into_transposed_square(size)?;
        let values = matrix.as_slice();
        let is_valid = |i| {
            values[i * size + i] >= 0.0
                && (0..i).all(|j| values[i * size + j] == values[j * size + i])
        };
        (0..size).all(is_valid).then_some(matrix)
    }

    /// Returns a root of a covariance, with one column per rank.
    pub fn into_covariance_root(self, size: usize) -> Option<Matrix> {
        Some(compute_psd_root(&self.into_covariance(size)?, NULL_PIVOT)?.0)
    }
}

fn read_number(value: &Bound<'_, PyAny>) -> Option<f64> {
    let is_number = value.is_instance_of::<PyFloat>() || value.is_exact_instance_of::<PyInt>();
    is_number.then(|| value.extract().ok())?
}

impl<'py> FromPyObject<'_, 'py> for Entries {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Self::read(&value).map_or_else(
            || {
                let array = value.cast::<PyUntypedArray>()?;
                crate::errors::check_allocation(array.len().saturating_mul(size_of::<f64>()))?;
                Self::read(&array.call_method1("astype", ("float64", "C", "unsafe", false))?)
                    .ok_or_else(|| {
                        create_type_error("matrix", "an array of up to two axes", &value)
                    })
            },
            Ok,
        )
    }
}
