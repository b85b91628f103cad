//! Filters and smooths a whole log.
//!
//! Each step predicts by the log's [`Motion`] and then fuses that step's readings. Where their
//! association is unknown, a few hypotheses are kept, and each is extended by exact search.

mod hypotheses;
mod motion;
mod objects;
mod relocalisation;
mod sensor;
mod tracker;

pub use motion::Motion;
pub use sensor::{LinearSensor, ModeSensor, Modes, SensorNoise, Series};
use tracker::Tracker;

use super::gaussian::Gaussian;
use crate::error::Error;
use crate::linalg::{Matrix, Vector, compute_gram};
use crate::runtime::{Budget, Options};

/// The work of a prediction or a smoothing step, for each entry of the covariance.
const WORK_PER_ENTRY: usize = 100;

/// A recording. The lengths of its arrays must agree with `prior` and `step_count`.
pub struct Log<'a> {
    pub prior: Gaussian,
    /// The period of each coordinate of the state. It is empty if there is no angle.
    pub periods: Vec<f64>,
    pub step_count: usize,
    pub motion: Motion<'a>,
    pub linear_sensors: Vec<LinearSensor<'a>>,
    pub mode_sensors: Vec<ModeSensor<'a>>,
    /// States that replace the prediction, in ascending order of step.
    pub resets: Vec<(usize, Gaussian)>,
}

#[derive(Clone, Copy)]
pub struct LogOptions {
    pub max_hypothesis_count: usize,
    /// Whether a landmark explains at most one of a sensor's readings in a step.
    pub is_exclusive: bool,
    /// Whether a lost robot is searched for on the whole map.
    pub is_relocalising: bool,
}

/// The mean and the covariance of each step, in row order.
pub struct States<'a> {
    pub means: &'a mut [f64],
    pub covariances: &'a mut [f64],
}

impl States<'_> {
    fn write_state(&mut self, step: usize, state: &Gaussian) {
        let size = state.mean.len();
        self.means[step * size..][..size].copy_from_slice(state.mean.as_slice());
        self.covariances[step * size * size..][..size * size]
            .copy_from_slice(compute_gram(&state.root).as_slice());
    }
}

/// The outputs that have an entry for each step. They must be zero at first.
pub struct Track<'a> {
    pub filtered: States<'a>,
    /// It requires a known association.
    pub smoothed: Option<States<'a>>,
    pub log_likelihoods: &'a mut [f64],
    pub is_lost: &'a mut [bool],
    pub is_optimal: &'a mut [bool],
}

/// The most likely hypothesis at the end of a log.
pub struct Path {
    /// The mode of each reading, or -1, for each sensor whose association was unknown.
    pub choices: Vec<Vec<i64>>,
    pub resets: Vec<(usize, Gaussian)>,
}

/// Fills in `track`. A filtered state is that of the most likely hypothesis at its step, so it
/// depends on no later reading.
pub fn filter_log(
    log: &Log,
    settings: LogOptions,
    track: &mut Track,
    options: Options,
) -> Result<Path, Error> {
    let (size, budget) = (log.prior.mean.len(), &mut Budget::new(options));
    let (mut tracker, mut total) = (Tracker::new(log, settings), 0.0);
    for step in 0..log.step_count {
        let add_step = |cause| Error::InStep { step, cause: Box::new(cause) };
        budget.add_work(WORK_PER_ENTRY * size * size).map_err(|_| Error::Interrupted)?;
        track.is_optimal[step] = tracker.advance_step(step, budget).map_err(add_step)?;
        let best = tracker.get_best();
        track.filtered.write_state(step, &best.state);
        track.is_lost[step] = tracker.is_lost();
        track.log_likelihoods[step] = best.lineage.log_likelihood - total;
        total = best.lineage.log_likelihood;
        if let Some(smoothed) = &mut track.smoothed {
            // Until the backward pass, these outputs hold the filtered roots.
            let root = best.state.root.as_slice();
            smoothed.covariances[step * size * size..][..root.len()].copy_from_slice(root);
        }
    }
    if let Some(smoothed) = &mut track.smoothed {
        smooth_states(log, track.filtered.means, smoothed, budget)?;
    }
    Ok(tracker.into_path())
}

fn smooth_states(
    log: &Log,
    means: &[f64],
    states: &mut States,
    budget: &mut Budget,
) -> Result<(), Error> {
    let (size, mut next) = (log.prior.mean.len(), None);
    for step in (0..log.step_count).rev() {
        budget.add_work(WORK_PER_ENTRY * size * size).map_err(|_| Error::Interrupted)?;
        let mut state = Gaussian {
            mean: Vector::from_column_slice(&means[step * size..][..size]),
            root: Matrix::from_column_slice(
                size,
                size,
                &states.covariances[step * size * size..][..size * size],
            ),
        };
        if let Some(next) = next.filter(|_| log.get_reset(step + 1).is_none()) {
            let transition = log.motion.linearise_step(step + 1, &state.mean)?;
            state = transition.smooth_state(&state, &next, &log.periods);
        }
        states.write_state(step, &state);
        next = Some(state);
    }
    Ok(())
}

impl Log<'_> {
    fn get_reset(&self, step: usize) -> Option<&Gaussian> {
        let index = self.resets.binary_search_by_key(&step, |(step, _)| *step).ok()?;
        Some(&self.resets[index].1)
    }
}
