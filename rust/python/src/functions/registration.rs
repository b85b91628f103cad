//! `register`.

use orthofuse::Transform;
use pyo3::prelude::*;

use crate::arguments::{Coordinates, Limits, parse_floats, parse_objective};
use crate::errors::convert_error;
use crate::interrupt::run_interruptibly;
use crate::results::Solution;

/// The arrays' shapes must agree. With a `scale_range` the transform is a similarity.
#[pyfunction]
#[pyo3(signature = (source, candidates, weights, scale_range, objective, limits, /))]
pub fn register<'py>(
    source: &Bound<'py, PyAny>,
    candidates: &Bound<'py, PyAny>,
    weights: Option<&Bound<'py, PyAny>>,
    scale_range: Option<[f64; 2]>,
    objective: &Bound<'py, PyAny>,
    limits: Limits<'py>,
) -> PyResult<Solution> {
    let (py, objective, options) =
        (source.py(), parse_objective(objective)?, limits.parse_options()?);
    let (source, candidates) =
        (parse_floats("source", source)?, parse_floats("candidates", candidates)?);
    let weights = weights.map(|weights| parse_floats("scores", weights)).transpose()?;
    let (source, candidates) =
        (source.as_slice()?.as_chunks().0, candidates.as_slice()?.as_chunks().0);
    let weights = weights.as_ref().map(|weights| weights.as_slice()).transpose()?;
    let transform =
        scale_range.map_or(Transform::Rigid, |scale_range| Transform::Similarity { scale_range });
    let solution = run_interruptibly(py, options, |options| {
        orthofuse::register(source, candidates, weights, transform, objective, options)
    })?
    .map_err(convert_error)?;
    let coordinates = Coordinates::from_count(solution.x.len());
    let gap = objective.resolve_gap(options.gap, transform == Transform::Rigid);
    Solution::new(&solution, &coordinates, &coordinates.create_tuple(py)?, gap)
}
