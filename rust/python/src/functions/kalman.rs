//! The steps of `cues.Filter`.
//!
//! They read the filter's attributes as they are, and return None if one needs conversion or is
//! invalid. Python then converts it or raises the error, and calls again.

use orthofuse::kalman::{self, Gaussian, Measurement, Transition};
use orthofuse::linalg::{self, Matrix, Vector};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use super::linalg::check_length;
use crate::arguments::Entries;
use crate::arrays::{FloatArray, copy_matrix, copy_to_array, copy_transposed, create_array};
use crate::interrupt::run_dense_algebra;

pub(super) type Argument<'a, 'py> = &'a Bound<'py, PyAny>;
type Object<'py> = Bound<'py, PyAny>;
type Motion<'py> = (Object<'py>, Object<'py>, Object<'py>, Object<'py>, Option<Entries>);
/// `x`, `P`, and what is cached of them: a copy of `P` and its transposed root.
type StateArrays = (FloatArray, FloatArray, (FloatArray, FloatArray));

/// The new state, and a result's mean, covariance and root.
pub(super) type ResultArrays = (StateArrays, FloatArray, FloatArray, FloatArray);

/// A filter's state, with the shape of its `x` and the periods of its coordinates.
pub(super) struct State {
    pub gaussian: Gaussian,
    shape: [usize; 2],
    axis_count: usize,
    pub periods: Vec<f64>,
}

impl State {
    /// Uses the cached root unless `cov` has been changed.
    pub fn read(
        x: Argument,
        cov: Argument,
        cache: (Entries, Entries),
        period: Option<Entries>,
    ) -> Option<Self> {
        let (x, cov) = (Entries::read_finite(x)?, Entries::read_finite(cov)?);
        let (shape, axis_count, mean) = (x.shape, x.axis_count, x.into_vector()?);
        let (size, (cached_cov, cached_root)) = (mean.len(), cache);
        let root = match cov.shape == [size, size] && cov.values == cached_cov.values {
            true => Some(cached_root.into_transposed()).filter(|root| root.nrows() == size)?,
            false => cov.into_covariance_root(size)?,
        };
        let periods = period.map_or(Some(Vec::new()), |period| period.get_diagonal(size))?;
        Some(Self { gaussian: Gaussian { mean: mean.into(), root }, shape, axis_count, periods })
    }

    /// Wraps the angles. Returns the covariance too, or `None` if the state is not finite.
    fn create_arrays(&mut self, py: Python<'_>) -> PyResult<Option<(StateArrays, Matrix)>> {
        if !self.gaussian.is_finite() {
            return Ok(None);
        }
        let Gaussian { mean, root } = &mut self.gaussian;
        kalman::wrap_angles(mean.as_mut_slice(), &self.periods);
        let cov = run_dense_algebra(py, root.len(), || linalg::compute_gram(root));
        let x = create_array(py, &self.shape[..self.axis_count], mean.as_slice().iter().copied())?;
        let cache = (copy_transposed(py, &cov)?, copy_transposed(py, root)?);
        Ok(Some(((x, copy_transposed(py, &cov)?, cache), cov)))
    }

    pub fn create_result(&mut self, py: Python<'_>) -> PyResult<Option<ResultArrays>> {
        let Some((arrays, cov)) = self.create_arrays(py)? else { return Ok(None) };
        let Gaussian { mean, root } = &self.gaussian;
        Ok(Some((
            arrays,
            copy_to_array(py, mean.as_slice())?,
            copy_transposed(py, &cov)?,
            copy_matrix(py, root)?,
        )))
    }
}

/// Return the new state and, if `is_recorded`, the step for `smooth_history`.
///
/// `motion` is ``(F, Q, B, u, mean)``, where a `mean` replaces ``F x + B u``.
#[pyfunction]
#[pyo3(signature = (x, cov, cache, period, motion, is_recorded, /))]
pub fn predict_state<'py>(
    x: Argument<'_, 'py>,
    cov: Argument<'_, 'py>,
    cache: (Entries, Entries),
    period: Option<Entries>,
    motion: Motion<'py>,
    is_recorded: bool,
) -> PyResult<Option<(StateArrays, Option<[FloatArray; 5]>)>> {
    let (py, (jacobian, noise, control_matrix, control, mean)) = (x.py(), motion);
    let read_arguments = || {
        let state = State::read(x, cov, cache, period)?;
        let (start, size) = (state.gaussian.mean.as_slice(), state.gaussian.mean.len());
        let jacobian = Entries::read_finite(&jacobian)?.into_transposed_square(size)?.transpose();
        let noise_root = Entries::read_finite(&noise)?.into_covariance_root(size)?;
        let mut mean = match mean {
            Some(mean) => Vector::from_vec(mean.get_diagonal(size)?),
            None => linalg::multiply_vector(&jacobian, start),
        };
        if !control.is_none() {
            let control = Vector::from_vec(Entries::read(&control)?.into_vector()?);
            let matrix =
                Entries::read(&control_matrix).filter(|b| b.shape == [size, control.len()])?;
            mean += matrix.into_transposed().tr_mul(&control);
        }
        Some((state, Transition { mean, jacobian, noise_root }))
    };
    let Some((mut state, Transition { mean, jacobian, noise_root })) = read_arguments() else {
        return Ok(None);
    };
    let start = &state.gaussian;
    let record = is_recorded.then(|| -> PyResult<_> {
        let [a, b] = [&start.mean, &mean].map(|vector| copy_to_array(py, vector.as_slice()));
        let [c, d, e] = [&start.root, &jacobian, &noise_root].map(|m| copy_transposed(py, m));
        Ok([a?, c?, b?, d?, e?])
    });
    state.gaussian =
        run_dense_algebra(py, jacobian.len(), || start.predict_state(mean, &jacobian, &noise_root));
    let record = record.transpose()?;
    Ok(state.create_arrays(py)?.map(|(arrays, _)| (arrays, record)))
}

/// Return copies of `z` and `H`, and the weights that whiten a positive definite `R`.
#[pyfunction]
#[pyo3(signature = (z, noise, matrix, /))]
pub fn prepare_measurement(
    z: Argument,
    noise: Argument,
    matrix: Argument,
) -> PyResult<Option<(FloatArray, FloatArray, FloatArray)>> {
    let read_arguments = || {
        let values = Entries::read_finite(z)?.into_vector()?;
        let size = values.len();
        let gradients = match matrix.is_none() {
            true => {
                orthofuse::check_allocation(size.checked_mul(size * size_of::<f64>())?).ok()?;
                Matrix::identity(size, size)
            }
            false => Entries::read_finite(matrix)
                .filter(|matrix| matrix.axis_count == 2 && matrix.shape[0] == size)?
                .into_transposed(),
        };
        let noise = Entries::read_finite(noise)?;
        let covariance = match noise.get_diagonal(size) {
            Some(variances) => Matrix::from_vec(size, 1, variances),
            None => noise.into_covariance(size)?,
        };
        Some((values, gradients, Measurement::compute_weights(covariance)?))
    };
    let (py, Some((values, gradients, weights))) = (z.py(), read_arguments()) else {
        return Ok(None);
    };
    let weights = match weights.ncols() {
        1 => copy_to_array(py, weights.as_slice())?,
        _ => copy_transposed(py, &weights)?,
    };
    Ok(Some((copy_to_array(py, &values)?, copy_transposed(py, &gradients)?, weights)))
}

/// Reads ``(z, H, weights, dims, period)`` for a state of `size` coordinates.
fn read_measurement(arrays: Argument, size: usize) -> Option<Measurement> {
    type Fields = (Entries, Entries, Entries, Option<Vec<usize>>, Option<Entries>);
    let (values, matrix, weights, dims, periods): Fields =
        arrays.cast::<PyTuple>().ok()?.extract().ok()?;
    let (count, mut gradients) = (values.values.len(), matrix.into_transposed());
    if let Some(dims) = dims {
        let is_valid = dims.len() == gradients.nrows() && dims.iter().all(|&dim| dim < size);
        gradients = is_valid.then(|| linalg::scatter_rows(&gradients, &dims, size))?;
    }
    let weights = Matrix::from_vec(weights.shape[0], weights.shape[1], weights.values);
    let periods = periods.map_or(Vec::new(), |periods| periods.values);
    (gradients.shape() == (size, count) && weights.nrows() == count).then_some(Measurement {
        values: values.values,
        gradients,
        weights,
        periods,
    })
}

/// The log likelihood, and each measurement's innovation and misfit.
type UpdateArrays = (ResultArrays, f64, Vec<(FloatArray, f64)>);

/// Fuse linear measurements into the state.
#[pyfunction]
#[pyo3(signature = (x, cov, cache, period, measurements, /))]
pub fn update_state(
    x: Argument,
    cov: Argument,
    cache: (Entries, Entries),
    period: Option<Entries>,
    measurements: &Bound<'_, PyList>,
) -> PyResult<Option<UpdateArrays>> {
    let (py, Some(mut state)) = (x.py(), State::read(x, cov, cache, period)) else {
        return Ok(None);
    };
    let gaussian = &mut state.gaussian;
    let measurements = measurements.iter().map(|item| read_measurement(&item, gaussian.mean.len()));
    let Some(measurements) = measurements.collect::<Option<Vec<_>>>() else { return Ok(None) };
    let (log_likelihood, reports) = run_dense_algebra(py, gaussian.root.len(), || {
        kalman::fuse_measurements(gaussian, &measurements)
    });
    let Some(arrays) = state.create_result(py)?.filter(|_| log_likelihood.is_finite()) else {
        return Ok(None);
    };
    let reports = reports.iter().map(|report| {
        Ok((copy_to_array(py, &report.innovation)?, report.chi2 / report.innovation.len() as f64))
    });
    Ok(Some((arrays, log_likelihood, reports.collect::<PyResult<_>>()?)))
}

/// Return the smoothed means and covariances at the start of each recorded step, and at the end.
#[pyfunction]
#[pyo3(signature = (steps, mean, root, period, /))]
pub fn smooth_history(
    py: Python<'_>,
    steps: Vec<Bound<'_, PyAny>>,
    mean: Entries,
    root: Entries,
    period: Option<Entries>,
) -> PyResult<(FloatArray, FloatArray)> {
    let (size, periods) = (mean.values.len(), period.map_or(Vec::new(), |period| period.values));
    let mut state = Gaussian { mean: mean.values.into(), root: root.into_transposed() };
    check_length(state.root.nrows(), size)?;
    let mut means = crate::arrays::OutputArray::new(py, &[steps.len() + 1, size])?;
    let mut covs = crate::arrays::OutputArray::new(py, &[steps.len() + 1, size, size])?;
    let outputs =
        means.get_values().chunks_mut(size).zip(covs.get_values().chunks_mut(size * size));
    for (index, (mean, cov)) in outputs.enumerate().rev() {
        if let Some(step) = steps.get(index) {
            py.check_signals()?;
            let [start, root, mean, jacobian, noise_root]: [Entries; 5] = step.extract()?;
            check_length(start.values.len(), size)?;
            let filtered = Gaussian { mean: start.values.into(), root: root.into_transposed() };
            let (jacobian, noise_root) = (jacobian.into_transposed(), noise_root.into_transposed());
            let transition = Transition { mean: mean.values.into(), jacobian, noise_root };
            state = transition.smooth_state(&filtered, &state, &periods);
        }
        mean.copy_from_slice(state.mean.as_slice());
        cov.copy_from_slice(linalg::compute_gram(&state.root).as_slice());
    }
    Ok((means.into_object(), covs.into_object()))
}
