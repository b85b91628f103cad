//! The coordinates of a whole problem, with their scale and period.

use std::collections::HashMap;

use orthofuse::{Error, MAX_COORDINATES};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyDict, PyFloat, PyInt, PyList, PyTuple};

use super::dims::{Dims, create_range_tuple, is_set_or_text};
use super::scalars::{extract_number, parse_count};
use crate::errors::{check_allocation, convert_error, create_type_error};

/// The peak bytes for each name of each estimate: its index, a hash table entry and a reference.
const BYTES_PER_NAME: usize = 160;

type Argument<'py> = Option<Bound<'py, PyAny>>;

/// The caller's `(scale, period, dimension_count)`.
#[derive(FromPyObject)]
pub struct CoordinateArguments<'py>(pub Argument<'py>, pub Argument<'py>, pub Argument<'py>);

#[derive(Default)]
pub struct Coordinates {
    /// In order of first occurrence; empty if the estimates use indices.
    names: Vec<PyBackedStr>,
    /// Each estimate's names as indices; empty if the estimates use indices.
    name_indices: Vec<Vec<usize>>,
    pub count: usize,
    pub scale: Option<Vec<f64>>,
    pub period: Option<Vec<f64>>,
}

impl Coordinates {
    pub fn from_count(count: usize) -> Self {
        Self { count, ..Self::default() }
    }

    /// Numbers the coordinates in each estimate's dims. Empty dims are compatible with either kind.
    pub fn new<'a>(
        py: Python<'_>,
        estimate_dims: impl Iterator<Item = &'a Dims> + Clone,
        CoordinateArguments(scale, period, dimension_count): &CoordinateArguments,
    ) -> PyResult<Self> {
        let find_first = |is_named| {
            let has_kind =
                |dims: &Dims| matches!(dims, Dims::Names(_)) == is_named && dims.len() > 0;
            estimate_dims.clone().position(has_kind)
        };
        let mut coordinates = match (find_first(true), find_first(false)) {
            (None, _) => {
                let count_coordinates = |dims: &Dims| match dims {
                    Dims::Indices(indices) => indices.iter().max().map_or(0, |index| index + 1),
                    Dims::Names(_) => 0,
                };
                let count = estimate_dims.map(count_coordinates).max().unwrap_or(0);
                Self::from_count(count)
            }
            (Some(_), None) => Self::number_names(py, estimate_dims)?,
            (Some(named), Some(indexed)) => {
                let (first, second) = (named.min(indexed), named.max(indexed));
                return Err(PyTypeError::new_err(format!(
                    "estimates {first} and {second} mix coordinate names and indices; give all dims one kind"
                )));
            }
        };
        if let Some(value) = dimension_count {
            coordinates.declare_count(parse_count("dimension_count", value, 1)? as usize)?;
        }
        let parse_values = |parameter, value: &Argument, default| {
            value
                .as_ref()
                .map(|value| coordinates.parse_values(parameter, value, default))
                .transpose()
        };
        let scale = parse_values("scale", scale, 1.0)?;
        let period = parse_values("period", period, f64::INFINITY)?;
        Ok(Self { scale, period, ..coordinates })
    }

    fn number_names<'a>(
        py: Python<'_>,
        estimate_dims: impl Iterator<Item = &'a Dims> + Clone,
    ) -> PyResult<Self> {
        check_allocation(BYTES_PER_NAME * estimate_dims.clone().map(Dims::len).sum::<usize>())?;
        let (mut names, mut index_by_name) = (Vec::new(), HashMap::new());
        let mut number_name = |name: &'a PyBackedStr| {
            *index_by_name.entry(name.as_str()).or_insert_with(|| {
                names.push(name.clone_ref(py));
                names.len() - 1
            })
        };
        let name_indices = estimate_dims.map(|dims| match dims {
            Dims::Names(names) => names.iter().map(&mut number_name).collect(),
            Dims::Indices(_) => Vec::new(),
        });
        let name_indices = name_indices.collect();
        Ok(Self { count: names.len(), names, name_indices, ..Self::default() })
    }

    fn declare_count(&mut self, count: usize) -> PyResult<()> {
        if !self.names.is_empty() && count != self.count {
            return Err(PyValueError::new_err(format!(
                "dimension_count must equal the {} names in dims, got {count}",
                self.count
            )));
        }
        if !(self.count..=MAX_COORDINATES).contains(&count) {
            return Err(convert_error(Error::InvalidDimensionCount { count, min: self.count }));
        }
        self.count = count;
        Ok(())
    }

    /// Returns the coordinate indices of the estimate at `index`, whose dims are `dims`.
    pub fn get_indices<'a>(&'a self, index: usize, dims: &'a Dims) -> &'a [usize] {
        match dims {
            Dims::Indices(indices) => indices,
            Dims::Names(_) => &self.name_indices[index],
        }
    }

    /// Returns the `dims` of a result.
    pub fn create_tuple<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        if self.names.is_empty() {
            create_range_tuple(py, self.count)
        } else {
            PyTuple::new(py, &self.names)
        }
    }

    /// Converts `error`, with the name of its coordinate in place of the index.
    pub fn convert_error(&self, mut error: Error) -> PyErr {
        let cause = match &mut error {
            Error::InFrame { cause, .. } => cause,
            error => error,
        };
        if let Error::InvalidCoordinateOption { coordinate, .. } = cause
            && let Some(name) = coordinate.parse().ok().and_then(|dim: usize| self.names.get(dim))
        {
            *coordinate = format!("'{name}'");
        }
        convert_error(error)
    }

    /// Returns a number for each coordinate, from a number, a sequence, a mapping or a labelled
    /// array. `None`, and a coordinate that has no label, give `default`.
    fn parse_values(
        &self,
        parameter: &str,
        values: &Bound<'_, PyAny>,
        default: f64,
    ) -> PyResult<Vec<f64>> {
        check_allocation(size_of::<f64>() * 2 * self.count + BYTES_PER_NAME * self.names.len())?;
        let parse_value = |value: &Bound<'_, PyAny>| {
            let number = if value.is_none() { Some(default) } else { extract_number(value) };
            let expected = "a number, or a sequence or mapping of numbers";
            number.ok_or_else(|| create_type_error(parameter, expected, value))
        };
        if values.is_instance_of::<PyFloat>() || values.is_instance_of::<PyInt>() {
            return Ok(vec![parse_value(values)?; self.count]);
        }
        let Some(items) = find_labelled_items(parameter, values)? else {
            return match values.try_iter() {
                Ok(items) if !is_set_or_text(values) => {
                    items.take(MAX_COORDINATES + 1).map(|item| parse_value(&item?)).collect()
                }
                _ => Ok(vec![parse_value(values)?; self.count]),
            };
        };
        let index_by_name: HashMap<&str, usize> =
            self.names.iter().map(PyBackedStr::as_str).zip(0..).collect();
        let mut numbers = vec![default; self.count];
        for (label, value) in items {
            let index = match label.extract::<&str>() {
                Ok(name) => index_by_name.get(name).copied(),
                Err(_) if self.names.is_empty() => label.extract().ok(),
                Err(_) => None,
            };
            let Some(number) = index.and_then(|index| numbers.get_mut(index)) else {
                return Err(PyValueError::new_err(format!(
                    "{parameter} names {label:?}, which is not one of the estimates' coordinates"
                )));
            };
            *number = parse_value(&value)?;
        }
        Ok(numbers)
    }
}

/// Returns `values` as a dictionary by coordinate, if it has labels.
fn find_labelled_items<'py>(
    parameter: &str,
    values: &Bound<'py, PyAny>,
) -> PyResult<Option<Bound<'py, PyDict>>> {
    if let Ok(dictionary) = values.cast_exact::<PyDict>() {
        // A copy, because converting a value can run code that changes the original.
        return dictionary.copy().map(Some);
    }
    if is_unlabelled(values) {
        return Ok(None);
    }
    let py = values.py();
    let module = py.import(intern!(py, "orthofuse._labels"))?;
    Ok(module.call_method1(intern!(py, "convert_to_dict"), (values, parameter))?.extract()?)
}

/// Returns whether `value` has a common type with no labels, which needs no call into Python.
pub fn is_unlabelled(value: &Bound<'_, PyAny>) -> bool {
    value.is_instance_of::<numpy::PyUntypedArray>()
        || value.is_instance_of::<PyList>()
        || value.is_instance_of::<PyTuple>()
}
