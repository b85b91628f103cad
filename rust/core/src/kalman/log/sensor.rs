//! The readings of a log. Those of step k have the indices `offsets[k]..offsets[k + 1]`.

use std::borrow::Cow;

use crate::error::Error;
use crate::kalman::gaussian::Gaussian;
use crate::kalman::measurement::Measurement;
use crate::kalman::reading::{Clutter, Observer, Predictions, Reading};
use crate::linalg::Matrix;
use crate::observation::Noise;

/// An item for each step or reading, or one item for all.
#[derive(Clone, Copy)]
pub struct Series<'a> {
    pub values: &'a [f64],
    pub item_length: usize,
}

impl<'a> Series<'a> {
    pub(super) fn get_item(&self, index: usize) -> &'a [f64] {
        let index = if self.values.len() == self.item_length { 0 } else { index };
        &self.values[index * self.item_length..][..self.item_length]
    }
}

/// Readings `H x + noise` that are never clutter. A value that is not finite is missing.
pub struct LinearSensor<'a> {
    pub offsets: Vec<usize>,
    pub values: Series<'a>,
    /// H, in row order.
    pub matrices: Series<'a>,
    /// Covariances, or their diagonals.
    pub covariances: Series<'a>,
    /// The period of each value. It is empty if there is no angle.
    pub periods: Series<'a>,
}

impl LinearSensor<'_> {
    /// Appends the measurements of `step`, without their missing components.
    pub(super) fn push_measurements(
        &self,
        step: usize,
        measurements: &mut Vec<Measurement>,
    ) -> Result<(), Error> {
        for index in self.offsets[step]..self.offsets[step + 1] {
            let (values, matrix) = (self.values.get_item(index), self.matrices.get_item(index));
            let (covariance, size) =
                (self.covariances.get_item(index), matrix.len() / values.len());
            let rows: Vec<usize> =
                (0..values.len()).filter(|&row| values[row].is_finite()).collect();
            let (count, select_rows) = (rows.len(), |values: &[f64]| {
                rows.iter().filter_map(|&row| values.get(row).copied()).collect()
            });
            if count == 0 {
                continue;
            }
            let weights = Measurement::compute_weights(match covariance.len() == values.len() {
                true => Matrix::from_vec(count, 1, select_rows(covariance)),
                false => Matrix::from_fn(count, count, |i, j| {
                    covariance[rows[i] * values.len() + rows[j]]
                }),
            });
            measurements.push(Measurement {
                values: select_rows(values),
                gradients: Matrix::from_fn(size, count, |dim, k| matrix[rows[k] * size + dim]),
                weights: weights.ok_or_else(|| Error::InvalidArgument {
                    parameter: "R",
                    rule: "positive definite".into(),
                    found: format!("{covariance:?}"),
                })?,
                periods: select_rows(self.periods.get_item(index)),
            });
        }
        Ok(())
    }
}

pub enum Modes<'a> {
    /// Each reading has its own modes, with rows of NaN as padding, and their log weights or none.
    Candidates { modes: Series<'a>, log_weights: Series<'a> },
    /// Each reading is a range and a bearing, and its modes are the landmarks.
    Landmarks { values: &'a [[f64; 2]], positions: &'a [f64], sensor_offset: f64 },
}

pub enum SensorNoise<'a> {
    Shared(Noise),
    /// The standard deviations of each reading.
    Independent(Series<'a>),
}

/// Readings that have several modes, and may be clutter.
pub struct ModeSensor<'a> {
    pub offsets: Vec<usize>,
    /// For landmarks, its model's own reading is 0.
    pub observer: Observer<'a>,
    pub modes: Modes<'a>,
    pub noise: SensorNoise<'a>,
    pub clutter: Clutter,
    /// The mode of each reading, or -1 to omit it, if the association is known.
    pub choice: Option<&'a [i64]>,
}

impl<'a> ModeSensor<'a> {
    /// Iterates over the indices of the readings of `step` that are not NaN.
    pub(super) fn iter_indices(&self, step: usize) -> impl Iterator<Item = usize> {
        (self.offsets[step]..self.offsets[step + 1]).filter(|&index| match self.modes {
            Modes::Candidates { modes, .. } => modes.get_item(index).iter().any(|v| !v.is_nan()),
            Modes::Landmarks { values, .. } => !values[index][0].is_nan(),
        })
    }

    pub(super) fn get_landmarks(&self) -> &'a [f64] {
        match self.modes {
            Modes::Candidates { .. } => &[],
            Modes::Landmarks { positions, .. } => positions,
        }
    }

    pub(super) fn get_noise(&self, index: usize) -> Cow<'_, Noise> {
        match &self.noise {
            SensorNoise::Shared(noise) => Cow::Borrowed(noise),
            SensorNoise::Independent(sigmas) => {
                Cow::Owned(Noise::Independent(sigmas.get_item(index).to_vec()))
            }
        }
    }

    /// Returns reading `index`, whose density of clutter is still to be set.
    pub(super) fn create_reading<'b>(
        &'b self,
        index: usize,
        predictions: &'b Predictions,
    ) -> Reading<'b> {
        let (modes, values, log_weights) = match self.modes {
            Modes::Candidates { modes, log_weights } => {
                (modes.get_item(index), None, log_weights.get_item(index))
            }
            Modes::Landmarks { values, positions, .. } => {
                (positions, Some(&values[index][..]), &[][..])
            }
        };
        let (observer, noise) = (&self.observer, self.get_noise(index));
        Reading {
            observer,
            predictions,
            modes,
            values,
            log_weights,
            noise,
            log_clutter: 0.0,
            exclusion_group: None,
            discount: None,
        }
    }

    /// Appends the equations of the known modes of `step`, and returns the sum of their log weights
    /// and of the log determinants of their whitening.
    pub(super) fn push_known_equations(
        &self,
        step: usize,
        state: &Gaussian,
        equations: &mut Vec<f64>,
    ) -> f64 {
        let (Some(choice), mut constant) = (self.choice, 0.0) else { return 0.0 };
        for index in self.iter_indices(step) {
            let Ok(mode) = usize::try_from(choice[index]) else { continue };
            let landmark = self.get_landmarks().get(2 * mode..2 * mode + 2);
            let predictions = self.observer.predict_readings(state, landmark.unwrap_or_default());
            let (reading, mode) =
                (self.create_reading(index, &predictions), landmark.map_or(mode, |_| 0));
            if reading.is_within_gate(mode, f64::INFINITY) {
                reading.push_equations(mode, equations);
                constant += reading.get_log_weight(mode) + reading.compute_log_whitening();
            }
        }
        constant
    }
}
