//! The limits of a search.

use std::num::NonZeroUsize;
use std::time::Duration;

use orthofuse::Options;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::scalars::{parse_count, parse_number};
use crate::errors::convert_error;

type Argument<'py> = Option<Bound<'py, PyAny>>;

/// The caller's `(time_limit, node_limit, gap, workers)`.
#[derive(FromPyObject)]
pub struct Limits<'py>(Argument<'py>, Argument<'py>, Argument<'py>, Argument<'py>);

impl Limits<'_> {
    pub fn parse_options(&self) -> PyResult<Options<'static>> {
        let Self(time_limit, node_limit, gap, workers) = self;
        let seconds = time_limit.as_ref().map(|value| parse_number("time_limit", value));
        let seconds = seconds.transpose()?;
        if let Some(seconds) = seconds.filter(|seconds| *seconds < 0.0 || seconds.is_nan()) {
            let message = format!("time_limit must be at least 0 seconds, got {seconds:?}");
            return Err(PyValueError::new_err(message));
        }
        let node_limit = node_limit.as_ref().map(|value| parse_count("node_limit", value, 0));
        let workers = workers.as_ref().map(|value| parse_count("workers", value, 1));
        let options = Options {
            time_limit: seconds
                .map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
            node_limit: node_limit.transpose()?,
            gap: gap.as_ref().map(|value| parse_number("gap", value)).transpose()?,
            workers: workers.transpose()?.and_then(|count| NonZeroUsize::new(count as usize)),
            interrupt: None,
        };
        options.validate().map_err(convert_error)?;
        Ok(options)
    }
}
