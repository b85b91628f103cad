//! The prior and the bounds. `orthofuse.fusion.constraints` matches them to the coordinates.

use orthofuse::observation::GaussianPrior;
use pyo3::prelude::*;

use crate::errors::{add_error_context, convert_error};

type Array<'py> = numpy::PyReadonlyArrayDyn<'py, f64>;

/// The attributes of an `orthofuse.fusion.constraints.Constraints`.
#[derive(FromPyObject)]
struct Fields<'py> {
    prior_mean: Option<Array<'py>>,
    prior_cov: Option<Array<'py>>,
    bounds: Option<Array<'py>>,
}

#[derive(Default)]
pub struct Constraints {
    pub prior: Option<GaussianPrior>,
    pub bounds: Option<Vec<[f64; 2]>>,
}

impl Constraints {
    pub fn parse(value: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let Some(value) = value else { return Ok(Self::default()) };
        let Fields { prior_mean, prior_cov, bounds } = value.extract()?;
        let prior = match prior_mean.zip(prior_cov) {
            Some((mean, cov)) => GaussianPrior::new(mean.as_slice()?, cov.as_slice()?).map(Some),
            None => Ok(None),
        };
        let prior =
            prior.map_err(|error| add_error_context(value.py(), "prior", convert_error(error)))?;
        let bounds = bounds.as_ref().map(|array| array.as_slice()).transpose()?;
        Ok(Self { prior, bounds: bounds.map(|values| values.as_chunks().0.to_vec()) })
    }
}
