//! The part of `Filter.update` that associates `Estimate`s.

use numpy::PyArrayDyn;
use orthofuse::kalman::{self, Clutter, LossDetector, Observer, Prediction, Source};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::kalman::{Argument, ResultArrays, State};
use crate::arguments::{Dims, Entries, Estimate, Limits};
use crate::arrays::{FloatArray, copy_to_array, create_array};
use crate::errors::{add_error_context, convert_error};
use crate::interrupt::run_interruptibly;

/// The fields of a [`LossDetector`].
type DetectorState = (f64, [f64; 2], [f64; 2]);
/// The choice, the innovations, the log likelihood, whether it is optimal and whether it is lost.
type Outcome = (Py<PyArrayDyn<i64>>, Vec<Option<FloatArray>>, f64, bool, bool);

/// Returns the clutter of a Python density, or else of its gate.
pub(super) fn convert_to_clutter(density: Option<f64>, gate: f64) -> Clutter {
    density.map_or(Clutter::Gate(gate), |density| Clutter::LogDensity(density.ln()))
}

/// Returns the indices that `estimate` observes in a state with these `labels`.
fn resolve_dims(estimate: &Estimate, size: usize, labels: Argument) -> PyResult<Vec<usize>> {
    let dims = match &estimate.dims {
        Dims::Indices(indices) if indices.is_empty() => (0..size).collect(),
        Dims::Indices(indices) => indices.clone(),
        Dims::Names(names) => {
            let find_index = |name: &str| {
                labels.call_method1("index", (name,)).and_then(|index| index.extract()).map_err(|_| {
                    PyValueError::new_err(format!("dims must be indices, or labels of x, got '{name}' for the labels {labels}"))
                })
            };
            names.iter().map(|name| find_index(name)).collect::<PyResult<_>>()?
        }
    };
    match dims.iter().find(|&&dim| dim >= size) {
        Some(dim) => Err(PyValueError::new_err(format!(
            "dims must index the state's {size} coordinates, got {dim}"
        ))),
        None => Ok(dims),
    }
}

/// Evaluates a `models.Function` of `count` components at the state's `dims`.
fn evaluate_function<'a>(
    function: Argument,
    state: &State,
    dims: Vec<usize>,
    count: usize,
) -> PyResult<Observer<'a>> {
    let x = create_array(
        function.py(),
        &[dims.len()],
        dims.iter().map(|&dim| state.gaussian.mean[dim]),
    )?;
    let (values, jacobian, periods): (Entries, Entries, Entries) =
        function.call_method1("_predict_reading", (x, count))?.extract()?;
    let prediction = Prediction::Evaluated { values: values.values, jacobian: jacobian.values };
    Ok(Observer { prediction, dims, periods: periods.values })
}

fn create_source<'a>(
    estimate: &'a Estimate,
    clutter: Clutter,
    state: &State,
    labels: Argument,
) -> PyResult<Source<'a>> {
    let Estimate { modes, model, noise, is_required, .. } = estimate;
    let noise = noise
        .as_ref()
        .ok_or_else(|| PyValueError::new_err("a filter requires sigma or cov, got neither"))?;
    let (dims, count) =
        (resolve_dims(estimate, state.gaussian.mean.len(), labels)?, modes.get_column_count());
    let observer = match model.as_ref().map(|model| (model, model.get_core_model())) {
        None => Observer::new(Prediction::Selection, dims, &state.periods),
        Some((_, Some(model))) => Observer::new(Prediction::Model(model), dims, &state.periods),
        Some((model, None)) => {
            evaluate_function(model.object.bind(labels.py()), state, dims, count)?
        }
    };
    let rows = (0..modes.len()).flat_map(|mode| (0..count).map(move |k| modes.get_column(k)[mode]));
    Ok(Source {
        observer,
        modes: rows.collect(),
        log_weights: (0..modes.len()).map(|mode| modes.compute_log_weight(mode)).collect(),
        noise,
        clutter: if *is_required { Clutter::LogDensity(f64::NEG_INFINITY) } else { clutter },
    })
}

/// Fuse the jointly most likely modes of `estimates`, each with its name, clutter density and gate.
#[pyfunction]
#[pyo3(signature = (state, labels, estimates, is_exclusive, detector, limits, /))]
pub fn associate_estimates<'py>(
    state: (Bound<'py, PyAny>, Bound<'py, PyAny>, (Entries, Entries), Option<Entries>),
    labels: Argument<'_, 'py>,
    estimates: Vec<(Bound<'py, Estimate>, String, Option<f64>, f64)>,
    is_exclusive: bool,
    detector: DetectorState,
    limits: Limits<'py>,
) -> PyResult<(ResultArrays, Outcome, DetectorState)> {
    let (py, (x, cov, cache, period)) = (labels.py(), state);
    let create_overflow_error = || convert_error(orthofuse::Error::StateOverflow);
    let mut state = State::read(&x, &cov, cache, period).ok_or_else(create_overflow_error)?;
    let sources = estimates.iter().map(|(estimate, name, density, gate)| {
        create_source(estimate.get(), convert_to_clutter(*density, *gate), &state, labels)
            .map_err(|error| add_error_context(py, &format!("'{name}'"), error))
    });
    let (sources, gaussian) = (sources.collect::<PyResult<Vec<_>>>()?, &mut state.gaussian);
    let update = run_interruptibly(py, limits.parse_options()?, |options| {
        kalman::fuse_sources(gaussian, &sources, is_exclusive, options)
    })?
    .map_err(convert_error)?;

    let (evidence, counts, pending_counts) = detector;
    let mut detector = LossDetector { evidence, counts, pending_counts };
    let outcomes =
        sources.iter().zip(&update.choice).filter(|(source, _)| !source.modes.is_empty());
    detector.record_step(outcomes.map(|(_, choice)| (choice.is_none(), true)));
    let rows = estimates.iter().zip(&update.choice).map(|((estimate, ..), choice)| {
        choice.as_ref().map_or(-1, |(mode, _)| estimate.get().modes.get_row(*mode) as i64)
    });
    let innovations = (update.choice.iter())
        .map(|choice| choice.as_ref().map(|(_, values)| copy_to_array(py, values)).transpose());
    let outcome = (
        create_array(py, &[estimates.len()], rows)?,
        innovations.collect::<PyResult<_>>()?,
        update.log_likelihood,
        update.is_optimal,
        detector.is_lost(),
    );
    let arrays = state.create_result(py)?.ok_or_else(create_overflow_error)?;
    Ok((arrays, outcome, (detector.evidence, detector.counts, detector.pending_counts)))
}
