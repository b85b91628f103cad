//! The checker and the reference solvers of `orthofuse.check`.

use orthofuse::check::{self, Claim};
use orthofuse::{Fit, Limit, NoAgreementReason, Status};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

use super::single::run_solver;
use crate::arguments::{CoordinateArguments, Inputs, Limits, parse_objective};
use crate::errors::convert_error;
use crate::interrupt::run_interruptibly;
use crate::results::{PairFields, Solution};

#[pyfunction]
#[pyo3(signature = (estimates, objective, coordinates, limits, /))]
pub fn algorithm1<'py>(
    estimates: &Bound<'py, PyAny>,
    objective: &Bound<'py, PyAny>,
    coordinates: CoordinateArguments<'py>,
    limits: Limits<'py>,
) -> PyResult<Solution> {
    let inputs = Inputs::parse(estimates, &coordinates, None, None)?;
    run_solver(check::algorithm1, &inputs, objective, &limits)
}

#[pyfunction]
#[pyo3(signature = (estimates, objective, coordinates, limits, /))]
pub fn multichromatic_pair<'py>(
    estimates: &Bound<'py, PyAny>,
    objective: &Bound<'py, PyAny>,
    coordinates: CoordinateArguments<'py>,
    limits: Limits<'py>,
) -> PyResult<PairFields> {
    let py = estimates.py();
    let (objective, options) = (parse_objective(objective)?, limits.parse_options()?);
    let inputs = Inputs::parse(estimates, &coordinates, None, None)?;
    let problem = inputs.build_problem()?;
    let pair = run_interruptibly(py, options, |options| {
        check::multichromatic_pair(&problem, objective, options)
    })?;
    PairFields::new(py, &pair.map_err(convert_error)?)
}

/// The fields of a result, as numbers and lists.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct ClaimedFields {
    x: Vec<f64>,
    centroid: Vec<f64>,
    r#box: [Vec<f64>; 2],
    radius: f64,
    choice: Vec<i64>,
    support: Vec<usize>,
    value: f64,
    bound: f64,
    status: String,
    gap: f64,
    rank: usize,
    point: Option<Vec<f64>>,
}

/// Return the recomputed quantities by name, or a description of the first mismatch.
#[pyfunction]
#[pyo3(signature = (estimates, objective, coordinates, constraints, fields, /))]
pub fn verify<'py>(
    estimates: &Bound<'py, PyAny>,
    objective: &Bound<'py, PyAny>,
    coordinates: CoordinateArguments<'py>,
    constraints: Option<&Bound<'py, PyAny>>,
    fields: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = estimates.py();
    let objective = parse_objective(objective)?;
    let inputs = Inputs::parse(estimates, &coordinates, None, constraints)?;
    // This checks the memory for the copy of `fields` too.
    let problem = inputs.build_problem()?;

    let fields: ClaimedFields = fields.extract()?;
    let [lower, upper] = fields.r#box;
    let solution = &orthofuse::Solution {
        x: fields.x,
        centroid: fields.centroid,
        lower,
        upper,
        radius: fields.radius,
        choice: fields.choice.iter().map(|&row| usize::try_from(row).ok()).collect(),
        support: fields.support,
        value: fields.value,
        bound: fields.bound,
        // The checker reads the kind of a status, and not its reason.
        status: match fields.status.as_str() {
            "optimal" => Status::Optimal,
            "limit" => Status::Stopped(Limit::Time),
            _ => Status::NoAgreement(NoAgreementReason::DisconnectedInliers),
        },
        report: Default::default(),
        fit: fields.point.map(|point| Fit { point, covariance: Vec::new() }),
    };
    let claim = Claim { solution, objective, gap: fields.gap, is_later_rank: fields.rank > 0 };
    match py.detach(|| check::verify(&problem, claim)) {
        Ok(check::Verification { error, width, pairwise, value }) => {
            let fields =
                [("error", error), ("width", width), ("pairwise", pairwise), ("value", value)];
            Ok(fields.into_py_dict(py)?.into_any())
        }
        Err(mismatch) => mismatch.to_string().into_bound_py_any(py),
    }
}
