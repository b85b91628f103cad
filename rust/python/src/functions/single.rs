//! `fuse`.

use orthofuse::{Error, Objective, Options, Problem};
use pyo3::prelude::*;

use crate::arguments::{CoordinateArguments, Inputs, Limits, parse_objective};
use crate::interrupt::run_interruptibly;
use crate::results::Solution;

#[pyfunction]
#[pyo3(signature = (estimates, objective, coordinates, initial_choice, constraints, limits, /))]
pub fn fuse<'py>(
    estimates: &Bound<'py, PyAny>,
    objective: &Bound<'py, PyAny>,
    coordinates: CoordinateArguments<'py>,
    initial_choice: Option<&Bound<'py, PyAny>>,
    constraints: Option<&Bound<'py, PyAny>>,
    limits: Limits<'py>,
) -> PyResult<Solution> {
    let inputs = Inputs::parse(estimates, &coordinates, initial_choice, constraints)?;
    run_solver(orthofuse::fuse, &inputs, objective, &limits)
}

/// Runs a `solver` that has the signature of [`orthofuse::fuse`].
pub(super) fn run_solver(
    solver: fn(&Problem, Objective, Options) -> Result<orthofuse::Solution, Error>,
    inputs: &Inputs,
    objective: &Bound<'_, PyAny>,
    limits: &Limits,
) -> PyResult<Solution> {
    let (py, coordinates) = (objective.py(), &inputs.coordinates);
    let (objective, options) = (parse_objective(objective)?, limits.parse_options()?);
    let problem = inputs.build_problem()?;
    let solution = run_interruptibly(py, options, |options| solver(&problem, objective, options))?
        .map_err(|error| coordinates.convert_error(error))?;
    let gap = objective.resolve_gap(options.gap, problem.has_nonlinear_models());
    Solution::new(&solution, coordinates, &coordinates.create_tuple(py)?, gap)
}
