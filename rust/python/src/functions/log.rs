//! `cues.filter_log`. The classes of `orthofuse.cues.logs` validate the arrays and their shapes.

use numpy::prelude::*;
use numpy::{PyArrayDyn, PyReadonlyArrayDyn};
use orthofuse::kalman::log::{
    self, LinearSensor, Log, LogOptions, ModeSensor, Modes, Motion, SensorNoise, Series, States,
    Track,
};
use orthofuse::kalman::{Gaussian, Observer, Prediction};
use orthofuse::observation::{Model, Noise};
use orthofuse::{Error, Options};
use pyo3::prelude::*;

use super::association::convert_to_clutter;
use crate::arguments::{Entries, ModelHandle};
use crate::arrays::{FloatArray, OutputArray, copy_matrix, copy_to_array, create_array};
use crate::errors::convert_error;
use crate::interrupt::run_interruptibly;

type Floats<'py> = PyReadonlyArrayDyn<'py, f64>;

/// An array whose first axis has an item for each step or reading, or one for all.
fn read_series<'a>(array: &'a Floats) -> PyResult<Series<'a>> {
    Ok(Series { values: array.as_slice()?, item_length: array.shape()[1..].iter().product() })
}

fn read_offsets(array: &PyReadonlyArrayDyn<i64>) -> PyResult<Vec<usize>> {
    Ok(array.as_slice()?.iter().map(|&offset| offset as usize).collect())
}

fn read_gaussian((mean, root): (Entries, Entries)) -> Gaussian {
    Gaussian { mean: mean.values.into(), root: root.into_transposed().transpose() }
}

#[derive(FromPyObject)]
pub enum MotionArguments<'py> {
    Odometry {
        #[pyo3(item)]
        increments: Floats<'py>,
        #[pyo3(item)]
        variances: Floats<'py>,
    },
    ConstantVelocity {
        #[pyo3(item)]
        durations: Floats<'py>,
        #[pyo3(item)]
        sigmas: Entries,
    },
    Linear {
        #[pyo3(item)]
        matrices: Floats<'py>,
        #[pyo3(item)]
        covariances: Floats<'py>,
        #[pyo3(item)]
        offsets: Floats<'py>,
    },
}

impl MotionArguments<'_> {
    fn borrow_motion(&self) -> PyResult<Motion<'_>> {
        Ok(match self {
            Self::Odometry { increments, variances } => Motion::Odometry {
                increments: increments.as_slice()?.as_chunks().0,
                variances: variances.as_slice()?.as_chunks().0,
            },
            Self::ConstantVelocity { durations, sigmas } => Motion::ConstantVelocity {
                durations: durations.as_slice()?,
                sigmas: sigmas.values.clone(),
            },
            Self::Linear { matrices, covariances, offsets } => Motion::Linear {
                matrices: read_series(matrices)?,
                covariances: read_series(covariances)?,
                offsets: read_series(offsets)?,
            },
        })
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct LinearArguments<'py> {
    offsets: PyReadonlyArrayDyn<'py, i64>,
    values: Floats<'py>,
    matrices: Floats<'py>,
    covariances: Floats<'py>,
    periods: Floats<'py>,
}

impl LinearArguments<'_> {
    fn borrow_sensor(&self) -> PyResult<LinearSensor<'_>> {
        Ok(LinearSensor {
            offsets: read_offsets(&self.offsets)?,
            values: read_series(&self.values)?,
            matrices: read_series(&self.matrices)?,
            covariances: read_series(&self.covariances)?,
            periods: read_series(&self.periods)?,
        })
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct ModeArguments<'py> {
    offsets: PyReadonlyArrayDyn<'py, i64>,
    /// The modes of each reading, or its range and bearing.
    values: Floats<'py>,
    /// Their positions and the sensor's offset.
    landmarks: Option<(Floats<'py>, f64)>,
    log_weights: Floats<'py>,
    model: Option<Bound<'py, ModelHandle>>,
    dims: Vec<usize>,
    sigmas: Floats<'py>,
    /// It replaces `sigmas`.
    covariance: Option<Entries>,
    clutter_density: Option<f64>,
    gate: f64,
    choice: Option<PyReadonlyArrayDyn<'py, i64>>,
}

impl ModeArguments<'_> {
    fn borrow_sensor(&self, state_periods: &[f64]) -> PyResult<ModeSensor<'_>> {
        let model: Option<&Model> = self.model.as_ref().map(|handle| &handle.get().0);
        let prediction = model.map_or(Prediction::Selection, Prediction::Model);
        let modes = match &self.landmarks {
            Some((positions, sensor_offset)) => Modes::Landmarks {
                values: self.values.as_slice()?.as_chunks().0,
                positions: positions.as_slice()?,
                sensor_offset: *sensor_offset,
            },
            None => Modes::Candidates {
                modes: read_series(&self.values)?,
                log_weights: read_series(&self.log_weights)?,
            },
        };
        let noise = match &self.covariance {
            Some(matrix) => SensorNoise::Shared(
                Noise::from_covariance(matrix.shape[0], &matrix.values).map_err(convert_error)?,
            ),
            None => SensorNoise::Independent(read_series(&self.sigmas)?),
        };
        Ok(ModeSensor {
            offsets: read_offsets(&self.offsets)?,
            observer: Observer::new(prediction, self.dims.clone(), state_periods),
            modes,
            noise,
            clutter: convert_to_clutter(self.clutter_density, self.gate),
            choice: self.choice.as_ref().map(|choice| choice.as_slice()).transpose()?,
        })
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct LogArguments<'py> {
    prior: (Entries, Entries),
    periods: Vec<f64>,
    step_count: usize,
    motion: MotionArguments<'py>,
    linear_sensors: Vec<LinearArguments<'py>>,
    mode_sensors: Vec<ModeArguments<'py>>,
    resets: Vec<(usize, (Entries, Entries))>,
    max_hypotheses: usize,
    exclusive: bool,
    relocalise: bool,
    smooth: bool,
}

#[derive(IntoPyObject)]
pub struct LogResult {
    filtered: (FloatArray, FloatArray),
    smoothed: Option<(FloatArray, FloatArray)>,
    log_likelihoods: FloatArray,
    lost: Py<PyArrayDyn<bool>>,
    optimal: Py<PyArrayDyn<bool>>,
    choices: Vec<Py<PyArrayDyn<i64>>>,
    resets: Vec<(usize, (FloatArray, FloatArray))>,
}

/// The means and covariances of all steps.
struct StateArrays<'py>(OutputArray<'py, f64>, OutputArray<'py, f64>);

impl<'py> StateArrays<'py> {
    fn new(py: Python<'py>, count: usize, size: usize) -> PyResult<Self> {
        Ok(Self(OutputArray::new(py, &[count, size])?, OutputArray::new(py, &[count, size, size])?))
    }

    fn borrow_states(&mut self) -> States<'_> {
        States { means: self.0.get_values(), covariances: self.1.get_values() }
    }

    fn into_objects(self) -> (FloatArray, FloatArray) {
        (self.0.into_object(), self.1.into_object())
    }
}

#[pyfunction]
#[pyo3(signature = (arguments, /))]
pub fn filter_log<'py>(py: Python<'py>, arguments: LogArguments<'py>) -> PyResult<LogResult> {
    let LogArguments {
        prior,
        periods,
        step_count,
        motion,
        linear_sensors,
        mode_sensors,
        resets,
        ..
    } = arguments;
    let log = Log {
        prior: read_gaussian(prior),
        step_count,
        motion: motion.borrow_motion()?,
        linear_sensors: linear_sensors
            .iter()
            .map(LinearArguments::borrow_sensor)
            .collect::<PyResult<_>>()?,
        mode_sensors: mode_sensors
            .iter()
            .map(|sensor| sensor.borrow_sensor(&periods))
            .collect::<PyResult<_>>()?,
        resets: resets.into_iter().map(|(step, state)| (step, read_gaussian(state))).collect(),
        periods,
    };
    let settings = LogOptions {
        max_hypothesis_count: arguments.max_hypotheses,
        is_exclusive: arguments.exclusive,
        is_relocalising: arguments.relocalise,
    };
    let create_states = || StateArrays::new(py, step_count, log.prior.mean.len());
    let (mut filtered, mut smoothed) =
        (create_states()?, arguments.smooth.then(create_states).transpose()?);
    let mut log_likelihoods = OutputArray::new(py, &[step_count])?;
    let (mut lost, mut optimal) =
        (OutputArray::new(py, &[step_count])?, OutputArray::new(py, &[step_count])?);
    let track = &mut Track {
        filtered: filtered.borrow_states(),
        smoothed: smoothed.as_mut().map(StateArrays::borrow_states),
        log_likelihoods: log_likelihoods.get_values(),
        is_lost: lost.get_values(),
        is_optimal: optimal.get_values(),
    };
    let run_filter = |options: Options<'_>| -> Result<_, Error> {
        log::filter_log(&log, settings, track, options)
    };
    let path = run_interruptibly(py, Options::default(), run_filter)?.map_err(convert_error)?;
    let choices = path.choices.into_iter().map(|choice| create_array(py, &[choice.len()], choice));
    let resets = path.resets.iter().map(|(step, Gaussian { mean, root })| {
        Ok((*step, (copy_to_array(py, mean.as_slice())?, copy_matrix(py, root)?)))
    });
    Ok(LogResult {
        filtered: filtered.into_objects(),
        smoothed: smoothed.map(StateArrays::into_objects),
        log_likelihoods: log_likelihoods.into_object(),
        lost: lost.into_object(),
        optimal: optimal.into_object(),
        choices: choices.collect::<PyResult<_>>()?,
        resets: resets.collect::<PyResult<_>>()?,
    })
}
