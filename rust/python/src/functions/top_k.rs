//! `fuse_top`.

use orthofuse::Status;
use pyo3::prelude::*;

use crate::arguments::{
    CoordinateArguments, Inputs, Limits, parse_count, parse_number, parse_objective,
};
use crate::interrupt::run_interruptibly;
use crate::results::{Solution, get_termination_name};

/// Return the solutions and, if a limit ended the list early, its termination.
#[pyfunction]
#[pyo3(signature = (estimates, objective, k, separation, coordinates, initial_choice, constraints, limits, /))]
#[expect(clippy::too_many_arguments, reason = "these are the Python parameters")]
pub fn fuse_top<'py>(
    estimates: &Bound<'py, PyAny>,
    objective: &Bound<'py, PyAny>,
    k: &Bound<'py, PyAny>,
    separation: &Bound<'py, PyAny>,
    coordinates: CoordinateArguments<'py>,
    initial_choice: Option<&Bound<'py, PyAny>>,
    constraints: Option<&Bound<'py, PyAny>>,
    limits: Limits<'py>,
) -> PyResult<(Vec<Solution>, Option<&'static str>)> {
    let py = estimates.py();
    let (objective, options) = (parse_objective(objective)?, limits.parse_options()?);
    let count = parse_count("k", k, 1)? as usize;
    let separation = parse_number("separation", separation)?;
    let inputs = Inputs::parse(estimates, &coordinates, initial_choice, constraints)?;
    let (problem, coordinates) = (inputs.build_problem()?, &inputs.coordinates);
    let ranking = run_interruptibly(py, options, |options| {
        orthofuse::fuse_top(&problem, objective, count, separation, options)
    })?
    .map_err(|error| coordinates.convert_error(error))?;

    let (dims, gap) = (
        coordinates.create_tuple(py)?,
        objective.resolve_gap(options.gap, problem.has_nonlinear_models()),
    );
    let solutions = ranking
        .solutions
        .into_iter()
        .map(|solution| Solution::new(&solution, coordinates, &dims, gap));
    let termination =
        ranking.stopping_limit.map(|limit| get_termination_name(Status::Stopped(limit)));
    Ok((solutions.collect::<PyResult<_>>()?, termination))
}
