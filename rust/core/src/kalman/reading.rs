//! Ambiguous readings, linearised at the filter's prediction.

use std::borrow::Cow;
use std::f64::consts::TAU;

use super::gaussian::{Gaussian, LOG_UNIT_PEAK, sum_logarithms, wrap_angles};
use crate::linalg::{Matrix, compute_dot_product};
use crate::observation::{GeometricModel, InputPoint, Model, Noise};

/// The alternative to all modes of a reading.
#[derive(Debug, Clone, Copy)]
pub enum Clutter {
    /// The log density of false readings, in the units of a residual. -∞ means that there are none.
    LogDensity(f64),
    /// The density at which the best mode would tie if its squared Mahalanobis distance were this.
    Gate(f64),
}

/// How a sensor's reading follows from the coordinates of the state that it observes.
pub enum Prediction<'a> {
    /// It is those coordinates.
    Selection,
    Model(&'a Model),
    /// The caller has evaluated it at the state's mean. The Jacobian is in row order.
    Evaluated {
        values: Vec<f64>,
        jacobian: Vec<f64>,
    },
}

/// What a sensor observes.
pub struct Observer<'a> {
    pub prediction: Prediction<'a>,
    pub dims: Vec<usize>,
    /// The period of each component of a reading, which may be infinite.
    pub periods: Vec<f64>,
}

impl<'a> Observer<'a> {
    /// Creates an observer. A component wraps if its model makes it an angle, or if it observes
    /// exactly one coordinate that has a finite entry in `state_periods`, which may be empty.
    pub fn new(prediction: Prediction<'a>, dims: Vec<usize>, state_periods: &[f64]) -> Self {
        let get_period = |input: usize| *state_periods.get(dims[input]).unwrap_or(&f64::INFINITY);
        let infer_periods = |matrix: &Matrix| {
            let infer_period = |row: usize| {
                let mut inputs = (0..dims.len()).filter(|&input| matrix[(row, input)] != 0.0);
                match (inputs.next(), inputs.next()) {
                    (Some(input), None) => matrix[(row, input)].abs() * get_period(input),
                    _ => f64::INFINITY,
                }
            };
            (0..matrix.nrows()).map(infer_period).collect()
        };
        let periods = match &prediction {
            Prediction::Selection => (0..dims.len()).map(get_period).collect(),
            Prediction::Model(Model::Linear(matrix)) => infer_periods(matrix),
            Prediction::Model(Model::Geometric(model)) => (0..model.get_output_count())
                .map(
                    |row| {
                        if model.get_angle_component() == Some(row) { TAU } else { f64::INFINITY }
                    },
                )
                .collect(),
            Prediction::Evaluated { values, .. } => vec![f64::INFINITY; values.len()],
        };
        Self { prediction, dims, periods }
    }

    /// Returns whether a mode is a landmark, with a prediction of its own, and not a reading.
    pub(super) fn has_landmark_modes(&self) -> bool {
        use GeometricModel::RangeBearing;
        matches!(self.prediction, Prediction::Model(Model::Geometric(RangeBearing { .. })))
    }

    /// Predicts the reading of each of `landmarks`, or the one reading if modes are not landmarks.
    pub(super) fn predict_readings(&self, state: &Gaussian, landmarks: &[f64]) -> Predictions {
        let (count, rank) = (self.periods.len(), state.root.ncols());
        let landmarks = if self.has_landmark_modes() { landmarks } else { &[0.0; 2] };
        let mut records = Vec::with_capacity(landmarks.len() / 2 * count * (rank + 2));
        let mut push_component = |value: f64, dims: &[usize], gradient: &[f64]| {
            records.extend([value, 0.0]);
            let start = records.len();
            records.extend(state.root.as_slice().chunks_exact(state.mean.len()).map(|column| {
                dims.iter().zip(gradient).map(|(&dim, slope)| column[dim] * slope).sum::<f64>()
            }));
            records[start - 1] = compute_dot_product(&records[start..], &records[start..]);
        };
        let dims = &self.dims[..];
        match &self.prediction {
            Prediction::Selection => {
                dims.iter().for_each(|&dim| push_component(state.mean[dim], &[dim], &[1.0]));
            }
            Prediction::Evaluated { values, jacobian } => {
                for (&value, gradient) in values.iter().zip(jacobian.chunks_exact(dims.len())) {
                    push_component(value, dims, gradient);
                }
            }
            Prediction::Model(model @ Model::Linear(matrix)) => {
                let x: Vec<f64> = dims.iter().map(|&dim| state.mean[dim]).collect();
                let (mut values, mut jacobian) = (vec![0.0; count], vec![0.0; matrix.len()]);
                model.compute_residual(&x, &vec![0.0; count], &mut values, &mut jacobian);
                for (&value, gradient) in values.iter().zip(jacobian.chunks_exact(dims.len())) {
                    push_component(value, dims, gradient);
                }
            }
            Prediction::Model(Model::Geometric(model)) => {
                let x = std::array::from_fn(|index| {
                    dims.get(index).map_or(0.0, |&dim| state.mean[dim])
                });
                let point = InputPoint::new(x, model.has_heading());
                for landmark in landmarks.as_chunks::<2>().0 {
                    let result = model.linearise(&point, *landmark);
                    for row in 0..count {
                        let value = result.map_or(f64::NAN, |result| result.value[row]);
                        push_component(value, dims, &result.unwrap_or_default().jacobian[row]);
                    }
                }
            }
        }
        Predictions { records, record_length: rank + 2 }
    }
}

/// Predicted readings. Each component has a record: its value, its variance, and its gradient in
/// the whitened state. A value is NaN where the sensor cannot observe the state.
pub(super) struct Predictions {
    records: Vec<f64>,
    record_length: usize,
}

/// One reading and its modes.
pub(super) struct Reading<'a> {
    pub observer: &'a Observer<'a>,
    pub predictions: &'a Predictions,
    /// The modes in row order. A row of NaN is padding.
    pub modes: &'a [f64],
    /// If the modes are landmarks, the values with which their predictions are compared.
    pub values: Option<&'a [f64]>,
    /// The log weight of each mode. It is empty if they are all 0.
    pub log_weights: &'a [f64],
    pub noise: Cow<'a, Noise>,
    /// The log density of clutter. See [`Clutter::LogDensity`].
    pub log_clutter: f64,
    /// Readings of one group may not choose equal modes.
    pub exclusion_group: Option<usize>,
    /// A mode, and what is subtracted from its log weight.
    pub discount: Option<(usize, f64)>,
}

impl<'a> Reading<'a> {
    pub fn get_component_count(&self) -> usize {
        self.observer.periods.len()
    }

    pub fn get_mode_count(&self) -> usize {
        self.modes.len() / self.get_component_count()
    }

    /// Returns the number of values in one of its equations: the state's rank, and the target.
    pub fn get_equation_length(&self) -> usize {
        self.predictions.record_length - 1
    }

    pub fn get_mode(&self, mode: usize) -> &'a [f64] {
        &self.modes[mode * self.get_component_count()..][..self.get_component_count()]
    }

    pub fn get_discount(&self, mode: usize) -> f64 {
        self.discount.filter(|&(discounted, _)| discounted == mode).map_or(0.0, |(_, value)| value)
    }

    pub fn get_log_weight(&self, mode: usize) -> f64 {
        self.log_weights.get(mode).unwrap_or(&0.0) - self.get_discount(mode)
    }

    /// Returns the log determinant of the matrix that whitens the noise.
    pub fn compute_log_whitening(&self) -> f64 {
        sum_logarithms(
            (0..self.get_component_count()).map(|row| self.noise.get_whitening(row, row)),
        )
    }

    /// Returns the log density of the noise at 0.
    pub fn compute_log_peak(&self) -> f64 {
        LOG_UNIT_PEAK * self.get_component_count() as f64 + self.compute_log_whitening()
    }

    /// Iterates over the components of `mode`: the innovation, and the prediction's record.
    #[inline(always)]
    fn iter_components(&self, mode: usize) -> impl Iterator<Item = (f64, &[f64])> {
        let Predictions { records, record_length } = self.predictions;
        let (values, index) = self.values.map_or((self.get_mode(mode), 0), |values| (values, mode));
        let start = index * values.len() * record_length;
        values.iter().zip(&self.observer.periods).enumerate().map(move |(row, (value, &period))| {
            let record = &records[start + row * record_length..][..*record_length];
            let mut innovation = [value - record[0]];
            wrap_angles(&mut innovation, &[period]);
            (innovation[0], record)
        })
    }

    pub fn compute_innovation(&self, mode: usize) -> Vec<f64> {
        self.iter_components(mode).map(|(innovation, _)| innovation).collect()
    }

    /// Returns false if `mode` is padding, or if one component shows that its squared Mahalanobis
    /// distance from the prediction exceeds `gate`.
    #[inline]
    pub fn is_within_gate(&self, mode: usize, gate: f64) -> bool {
        self.iter_components(mode).enumerate().all(|(row, (innovation, record))| {
            innovation * innovation <= gate * (record[1] + self.noise.get_covariance(row, row))
        })
    }

    /// Appends the equations of `mode` in the whitened state, with unit noise.
    pub fn push_equations(&self, mode: usize, equations: &mut Vec<f64>) {
        let start = equations.len();
        for (innovation, record) in self.iter_components(mode) {
            equations.extend_from_slice(&record[2..]);
            equations.push(innovation);
        }
        self.noise.whiten_rows(&mut equations[start..], self.get_equation_length());
    }
}
