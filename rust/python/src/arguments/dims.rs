//! The coordinates that one estimate observes, by index or by name.

use orthofuse::{Error, MAX_COORDINATES};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBool, PyBytes, PyFrozenSet, PyInt, PyList, PyRange, PySet, PyString, PyTuple};

use crate::errors::{check_allocation, convert_error, create_type_error};

/// The bytes that Python allocates for an integer in a tuple.
const BYTES_PER_TUPLE_INTEGER: usize = 40;
/// Python preallocates the integers up to this one, so converting them cannot fail.
const MAX_CACHED_INTEGER: usize = 256;

pub enum Dims {
    Indices(Vec<usize>),
    Names(Vec<PyBackedStr>),
}

impl Dims {
    pub fn parse(dims: &Bound<'_, PyAny>) -> PyResult<Self> {
        if let Ok(list) = dims.cast_exact::<PyList>() {
            return Self::parse_items(list.iter().map(Ok));
        }
        match dims.try_iter() {
            Ok(items) if !is_set_or_text(dims) => Self::parse_items(items),
            _ => Err(create_type_error("dims", "a list of indices or of names", dims)),
        }
    }

    fn parse_items<'py>(
        items: impl Iterator<Item = PyResult<Bound<'py, PyAny>>>,
    ) -> PyResult<Self> {
        let (mut indices, mut names) = (Vec::new(), Vec::new());
        for item in items.take(MAX_COORDINATES + 1) {
            let item = item?;
            if let Ok(name) = item.cast::<PyString>() {
                push_item(&mut names, parse_name(name)?)?;
                continue;
            }
            let index = match item.extract::<i64>() {
                Ok(index) if !item.is_instance_of::<PyBool>() => usize::try_from(index).ok(),
                Err(_) if item.is_instance_of::<PyInt>() => None,
                _ => {
                    return Err(create_type_error("each of dims", "an integer or a string", &item));
                }
            };
            let index = index.filter(|&index| index < MAX_COORDINATES);
            let create_error = || convert_error(Error::InvalidDim(item.to_string()));
            push_item(&mut indices, index.ok_or_else(create_error)?)?;
        }
        if names.is_empty() {
            return Ok(Self::Indices(indices));
        }
        if !indices.is_empty() {
            return Err(PyTypeError::new_err("dims mixes indices and names"));
        }
        check_allocation(size_of::<&str>() * names.len())?;
        let mut sorted_names: Vec<&str> = names.iter().map(PyBackedStr::as_str).collect();
        sorted_names.sort_unstable();
        match sorted_names.array_windows().find(|[a, b]| a == b) {
            Some([name, _]) => Err(convert_error(Error::RepeatedDim(format!("'{name}'")))),
            None => Ok(Self::Names(names)),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Indices(indices) => indices.len(),
            Self::Names(names) => names.len(),
        }
    }

    pub fn create_tuple<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        check_allocation(BYTES_PER_TUPLE_INTEGER * self.len())?;
        match self {
            Self::Indices(indices) => PyTuple::new(py, indices),
            Self::Names(names) => PyTuple::new(py, names),
        }
    }
}

/// Returns `tuple(range(count))`.
pub fn create_range_tuple(py: Python<'_>, count: usize) -> PyResult<Bound<'_, PyTuple>> {
    if count <= MAX_CACHED_INTEGER {
        return PyTuple::new(py, 0..count);
    }
    Ok(py.get_type::<PyTuple>().call1((PyRange::new(py, 0, count as isize)?,))?.cast_into()?)
}

/// Returns whether `value` is iterable, but would be misread as a list of its items.
pub fn is_set_or_text(value: &Bound<'_, PyAny>) -> bool {
    value.is_instance_of::<PySet>()
        || value.is_instance_of::<PyFrozenSet>()
        || value.is_instance_of::<PyString>()
        || value.is_instance_of::<PyBytes>()
}

/// As `Vec::push`, but raises `MemoryError` if the vector cannot grow.
pub fn push_item<T>(items: &mut Vec<T>, item: T) -> PyResult<()> {
    let byte_count = 2 * size_of_val(items.as_slice());
    items.try_reserve(1).map_err(|_| convert_error(Error::OutOfMemory { byte_count }))?;
    items.push(item);
    Ok(())
}

/// Converts a subclass of `str`, such as NumPy's, so that results hold plain strings.
fn parse_name(name: &Bound<'_, PyString>) -> PyResult<PyBackedStr> {
    let create_error =
        |_| PyValueError::new_err(format!("dims must be valid Unicode, got {name:?}"));
    let text = name.to_str().map_err(create_error)?;
    match name.is_exact_instance_of::<PyString>() {
        true => name.clone().try_into(),
        false => PyString::new(name.py(), text).try_into(),
    }
}
