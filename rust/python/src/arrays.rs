//! Creates NumPy arrays. The `numpy` crate's constructors panic where these raise `MemoryError`.

use numpy::npyffi::npy_intp;
use numpy::prelude::*;
use numpy::{Element, PY_ARRAY_API, PyArrayDyn};
use orthofuse::linalg::Matrix;
use pyo3::prelude::*;

pub type FloatArray = Py<PyArrayDyn<f64>>;

/// A new array in C order that Python code cannot reach yet, so that it can be written without
/// the GIL and without the `numpy` crate's borrow table.
pub struct OutputArray<'py, T>(Bound<'py, PyArrayDyn<T>>);

impl<'py, T: Element + Copy> OutputArray<'py, T> {
    /// Allocates an array of zeros.
    pub fn new(py: Python<'py>, shape: &[usize]) -> PyResult<Self> {
        let (axis_count, lengths) = (shape.len() as _, shape.as_ptr() as *mut npy_intp);
        let dtype = T::get_dtype(py).into_dtype_ptr();
        // SAFETY: `usize` has the layout of `npy_intp`, and NumPy only reads `lengths`. It takes
        // ownership of `dtype`, and returns either a new reference to an array of `T`, or null with
        // an exception set.
        unsafe {
            let array = PY_ARRAY_API.PyArray_Zeros(py, axis_count, lengths, dtype, 0);
            Ok(Self(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked()))
        }
    }

    pub fn get_values(&mut self) -> &mut [T] {
        // SAFETY: `self` holds the only reference to the array.
        unsafe { self.0.as_slice_mut() }.expect("a new array is contiguous")
    }

    /// Hands the array over to Python.
    pub fn into_object(self) -> Py<PyArrayDyn<T>> {
        self.0.unbind()
    }
}

/// Returns an array of `shape` that holds `values` in C order.
pub fn create_array<T: Element + Copy>(
    py: Python<'_>,
    shape: &[usize],
    values: impl IntoIterator<Item = T>,
) -> PyResult<Py<PyArrayDyn<T>>> {
    let mut array = OutputArray::new(py, shape)?;
    array.get_values().iter_mut().zip(values).for_each(|(output, value)| *output = value);
    Ok(array.into_object())
}

/// Returns a 1-D array that holds `values`.
pub fn copy_to_array(py: Python<'_>, values: &[f64]) -> PyResult<Py<PyArrayDyn<f64>>> {
    create_array(py, &[values.len()], values.iter().copied())
}

/// Returns the transpose of `matrix`, which has the same memory order.
pub fn copy_transposed(py: Python<'_>, matrix: &Matrix) -> PyResult<FloatArray> {
    create_array(py, &[matrix.ncols(), matrix.nrows()], matrix.as_slice().iter().copied())
}

/// Returns `matrix` as an array.
pub fn copy_matrix(py: Python<'_>, matrix: &Matrix) -> PyResult<FloatArray> {
    copy_transposed(py, &matrix.transpose())
}
