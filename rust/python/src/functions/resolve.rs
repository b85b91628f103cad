//! Validates coordinates and their units without solving.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arguments::{CoordinateArguments, Coordinates, Dims, Inputs};
use crate::errors::{add_error_context, check_allocation};
use crate::results::ResolvedCoordinates;

/// The peak bytes for each source and for each of its dims, in Rust and in Python.
const BYTES_PER_SOURCE: usize = 512;
const BYTES_PER_DIM: usize = 128;

/// Return the coordinates of a result for `estimates`.
#[pyfunction]
#[pyo3(signature = (estimates, coordinates, /))]
pub fn resolve_estimates(
    estimates: &Bound<'_, PyAny>,
    coordinates: CoordinateArguments<'_>,
) -> PyResult<ResolvedCoordinates> {
    let inputs = Inputs::parse(estimates, &coordinates, None, None)?;
    let problem = inputs.build_problem()?;
    let indices = problem.get_estimates().iter().map(|estimate| estimate.dims.to_vec()).collect();
    ResolvedCoordinates::new(estimates.py(), &inputs.coordinates, indices)
}

/// Return the coordinates of a batch, given a list of each source's dims.
#[pyfunction]
#[pyo3(signature = (source_dims, coordinates, /))]
pub fn resolve_sources(
    source_dims: &Bound<'_, PyAny>,
    coordinates: CoordinateArguments<'_>,
) -> PyResult<ResolvedCoordinates> {
    let py = source_dims.py();
    check_allocation(BYTES_PER_SOURCE * source_dims.len()?)?;
    let parse_source = |dims: &Bound<'_, PyAny>| match Dims::parse(dims)? {
        dims if dims.len() > 0 => Ok(dims),
        _ => Err(PyValueError::new_err("dims must have at least one coordinate, got 0")),
    };
    let source_dims = source_dims.try_iter()?.enumerate().map(|(index, dims)| {
        parse_source(&dims?)
            .map_err(|error| add_error_context(py, &format!("estimate {index}"), error))
    });
    let source_dims = source_dims.collect::<PyResult<Vec<Dims>>>()?;
    check_allocation(BYTES_PER_DIM * source_dims.iter().map(Dims::len).sum::<usize>())?;
    let coordinates = Coordinates::new(py, source_dims.iter(), &coordinates)?;
    let indices = source_dims.iter().enumerate();
    let indices = indices.map(|(index, dims)| coordinates.get_indices(index, dims).to_vec());
    ResolvedCoordinates::new(py, &coordinates, indices.collect())
}
