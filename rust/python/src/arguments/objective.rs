//! Objectives, by name or as an instance of a class in `orthofuse.fusion.objectives`.

use orthofuse::Objective;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyType};

use super::scalars::{parse_count, parse_number};
use crate::errors::{convert_error, create_type_error};

const OBJECTIVES: &str = "'max', 'median', 'mean', Quorum(k), Consensus(tolerance), Mixture(sigma), Posterior(sigma) or MaxMixture()";

pub fn parse_objective(value: &Bound<'_, PyAny>) -> PyResult<Objective> {
    let py = value.py();
    if let Ok(name) = value.cast::<PyString>() {
        return match name.to_str() {
            Ok("max") => Ok(Objective::Max),
            Ok("median") => Ok(Objective::Median),
            Ok("mean") => Ok(Objective::Mean),
            _ => {
                Err(PyValueError::new_err(format!("objective must be {OBJECTIVES}, got {value:?}")))
            }
        };
    }
    if let Ok(class) = value.cast::<PyType>() {
        let name = class.name()?;
        let message = format!("objective must be {OBJECTIVES}, got the class {name} itself");
        return Err(PyTypeError::new_err(message));
    }
    let create_error = || create_type_error("objective", OBJECTIVES, value);
    let get_field = |name| value.getattr(name).map_err(|_| create_error());
    let parse_sigma = || parse_number("sigma", &get_field(intern!(py, "sigma"))?);
    let parse_optional = |parameter, name| {
        let value = get_field(name)?;
        (!value.is_none()).then(|| parse_number(parameter, &value)).transpose()
    };
    let parse_background = || parse_optional("background", intern!(py, "background"));
    let objective = match get_field(intern!(py, "_kind"))?.extract::<&str>()? {
        "quorum" => {
            Objective::Quorum(parse_count("a quorum", &get_field(intern!(py, "k"))?, 1)? as usize)
        }
        "consensus" => Objective::Consensus {
            tolerance: parse_number("tolerance", &get_field(intern!(py, "tolerance"))?)?,
        },
        "mixture" => Objective::Mixture { sigma: parse_sigma()?, background: parse_background()? },
        "posterior" => {
            Objective::Posterior { sigma: parse_sigma()?, background: parse_background()? }
        }
        "max_mixture" => Objective::MaxMixture {
            sigma: parse_optional("sigma", intern!(py, "sigma"))?,
            background: parse_background()?,
        },
        _ => return Err(create_error()),
    };
    objective.validate().map_err(convert_error)?;
    Ok(objective)
}

/// Raise ValueError or TypeError unless `objective` is valid.
#[pyfunction]
pub fn check_objective(objective: &Bound<'_, PyAny>) -> PyResult<()> {
    parse_objective(objective).map(drop)
}
