//! A list of estimates with its options, as a [`Problem`].

use orthofuse::{Modes, Problem};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use super::arrays::parse_integers;
use super::constraints::Constraints;
use super::coordinates::{CoordinateArguments, Coordinates};
use super::dims::{Dims, push_item};
use super::estimate::Estimate;
use crate::errors::check_allocation;

/// The peak bytes for each estimate while its problem is built.
const BYTES_PER_ESTIMATE: usize = 128;

static NO_DIMS: Dims = Dims::Indices(Vec::new());

/// Owns the data that a [`Problem`] borrows.
pub struct Inputs<'py> {
    estimates: Vec<Bound<'py, Estimate>>,
    has_names: bool,
    pub coordinates: Coordinates,
    initial_rows: Option<Vec<i64>>,
    constraints: Constraints,
}

impl<'py> Inputs<'py> {
    pub fn parse(
        estimates: &Bound<'py, PyAny>,
        coordinates: &CoordinateArguments,
        initial_choice: Option<&Bound<'py, PyAny>>,
        constraints: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Self> {
        let py = estimates.py();
        let estimates = parse_estimates(estimates)?;
        check_allocation(BYTES_PER_ESTIMATE * estimates.len())?;
        let has_names = estimates.iter().any(|item| matches!(item.get().dims, Dims::Names(_)));
        let dims = estimates.iter().map(|item| get_modes_and_dims(item.get(), has_names).1);
        let coordinates = Coordinates::new(py, dims, coordinates)?;
        let initial_rows = initial_choice.map(|value| parse_integers("initial_choice", value, 1));
        let is_function = |item: &Bound<Estimate>| {
            item.get().model.as_ref().is_some_and(|model| model.get_core_model().is_none())
        };
        if let Some(index) = estimates.iter().position(is_function) {
            return Err(PyValueError::new_err(format!(
                "estimate {index}: models.Function has no bounds for a search, so only a Filter takes it"
            )));
        }
        Ok(Self {
            estimates,
            has_names,
            coordinates,
            initial_rows: initial_rows.transpose()?,
            constraints: Constraints::parse(constraints)?,
        })
    }

    /// Returns the validated problem, if its working memory can be allocated.
    pub fn build_problem(&self) -> PyResult<Problem<'_>> {
        let estimates =
            self.estimates.iter().map(Bound::get).enumerate().map(|(index, estimate)| {
                let (modes, dims) = get_modes_and_dims(estimate, self.has_names);
                let dims = self.coordinates.get_indices(index, dims);
                orthofuse::Estimate { modes, ..estimate.borrow_estimate(dims) }
            });
        let Coordinates { count, scale, period, .. } = &self.coordinates;
        let build_problem = || {
            let problem = Problem::new(estimates.collect())?;
            let problem = problem.with_coordinates(*count, scale.as_deref(), period.as_deref())?;
            let Constraints { prior, bounds } = &self.constraints;
            let problem = problem.with_constraints(prior.as_ref(), bounds.as_deref())?;
            problem.check_working_memory()?;
            match &self.initial_rows {
                Some(rows) => problem.with_signed_initial_choice(rows),
                None => Ok(problem),
            }
        };
        build_problem().map_err(|error| self.coordinates.convert_error(error))
    }
}

/// Among named estimates, one with neither modes nor dims observes no coordinate.
fn get_modes_and_dims(estimate: &Estimate, has_names: bool) -> (&Modes, &Dims) {
    let is_plain = estimate.model.is_none() && estimate.noise.is_none();
    if has_names && estimate.has_default_dims && estimate.modes.is_empty() && is_plain {
        return (Modes::get_empty(), &NO_DIMS);
    }
    (&estimate.modes, &estimate.dims)
}

fn parse_estimates<'py>(estimates: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, Estimate>>> {
    let create_error = |rule: &str, value: &Bound<'_, PyAny>| {
        let type_name = value.get_type().name().map(|name| name.to_string()).unwrap_or_default();
        PyTypeError::new_err(format!("{rule}, got {type_name}"))
    };
    let items = estimates.try_iter();
    let items =
        items.map_err(|_| create_error("estimates must be a list of Estimate", estimates))?;
    let mut parsed = Vec::with_capacity(16);
    for (index, item) in items.enumerate() {
        let estimate = item?.cast_into().map_err(|error| {
            create_error(&format!("estimate {index} must be an Estimate"), &error.into_inner())
        })?;
        push_item(&mut parsed, estimate)?;
    }
    Ok(parsed)
}
