//! A multi-channel correlation filter that is zero outside a support, and is trained online.

use std::f32::consts::PI;

use rustfft::num_complex::Complex32;

use crate::fourier::{Transform, extract_real_part, iter_frequencies};
use crate::spectrum::Spectrum;
use crate::vectorise;

/// Below this, a sample is featureless, and the line search would amplify its rounding errors.
/// A textured window has a mean power of about 1,000.
const MIN_MEAN_POWER: f32 = 1e-3;

/// The settings of one step of `CorrelationFilter::train_filter`.
#[derive(Clone, Copy)]
pub struct TrainingStep {
    /// The fraction of the step that would minimise the error on this sample.
    pub rate: f32,
    /// The fraction of the filter that is discarded, which regularises it.
    pub decay: f32,
    /// Added to the power of each frequency before whitening, relative to the mean power. Positive.
    pub power_floor: f32,
}

/// A filter whose response to a centred target is a narrow Gaussian, and 0 at every other shift.
pub struct CorrelationFilter {
    shape: [usize; 3],
    /// In the layout of `Spectrum::planes`.
    planes: Vec<Complex32>,
    desired_response: Vec<f32>,
}

impl CorrelationFilter {
    /// Creates a zero filter for spectra of `shape`. `sigma` is the Gaussian's, in cells.
    pub fn new(shape: [usize; 3], sigma: f32) -> Self {
        let [channel_count, rows, columns] = shape;
        let compute_gaussian = |length| {
            iter_frequencies(length)
                .map(|f| (2.0 * PI).sqrt() * sigma * (-2.0 * (PI * sigma * f).powi(2)).exp())
        };
        let desired_response = compute_gaussian(columns)
            .flat_map(|x| compute_gaussian(rows).map(move |y| x * y))
            .collect();
        Self {
            shape,
            planes: vec![Complex32::ZERO; channel_count / 2 * rows * columns],
            desired_response,
        }
    }

    /// Returns the shape of the spectra that the other methods require.
    pub fn get_shape(&self) -> [usize; 3] {
        self.shape
    }

    /// Returns the `(rows, columns)` response, with no shift at `(rows / 2, columns / 2)`.
    pub fn compute_response(&self, sample: &Spectrum) -> Vec<f32> {
        let [_, rows, columns] = self.shape;
        let mut spectrum = vectorise!(sample.correlate_planes(&self.planes));
        let mut response = vec![Complex32::ZERO; spectrum.len()];
        Transform::new(rows, columns).invert_band(&mut spectrum, 0..rows, &mut response);
        let scale = 1.0 / response.len() as f32;
        let mut output: Vec<_> = response.iter().map(|value| value.re * scale).collect();
        output.chunks_exact_mut(columns).for_each(|row| row.rotate_right(columns / 2));
        output.rotate_right(rows / 2 * columns);
        output
    }

    /// Takes a step of steepest descent on the whitened squared error of the response to `sample`.
    ///
    /// The gradient is multiplied by the `(rows, columns)` `support`, so every other position in
    /// the window is a negative example. An exact line search makes the step independent of the
    /// contrast of the sample and the size of the support.
    pub fn train_filter(&mut self, sample: &Spectrum, support: &[f32], step: TrainingStep) {
        let [_, rows, columns] = self.shape;
        let is_used = |row: &[f32]| row.iter().any(|&weight| weight != 0.0);
        let (Some(first_row), Some(last_row)) = (
            support.chunks_exact(columns).position(is_used),
            support.chunks_exact(columns).rposition(is_used),
        ) else {
            return;
        };
        let row_range = first_row..last_row + 1;
        let support = &support[first_row * columns..row_range.end * columns];
        let mut transform = Transform::new(rows, columns);
        let cell_count = rows * columns;
        let mean_power = sample.powers.iter().sum::<f32>() / cell_count as f32;
        if mean_power < MIN_MEAN_POWER {
            return;
        }
        let floor = step.power_floor * mean_power;
        let retention = 1.0 - step.decay;
        vectorise!({
            let weights: Vec<_> = sample.powers.iter().map(|power| 1.0 / (power + floor)).collect();
            let mut errors = extract_real_part(&sample.correlate_planes(&self.planes), rows);
            for ((error, desired), weight) in
                errors.iter_mut().zip(&self.desired_response).zip(&weights)
            {
                *error = (desired - retention * error.conj()) * weight;
            }
            let mut direction = Vec::with_capacity(self.planes.len());
            let mut band = vec![Complex32::ZERO; support.len()];
            for plane in sample.planes.chunks_exact(cell_count) {
                let start = direction.len();
                direction.extend(plane.iter().zip(&errors).map(|(value, error)| value * error));
                transform.invert_band(&mut direction[start..], row_range.clone(), &mut band);
                band.iter_mut()
                    .zip(support)
                    .for_each(|(value, weight)| *value *= weight / cell_count as f32);
                transform.transform_band(&mut band, row_range.clone(), &mut direction[start..]);
            }
            let (mut slope, mut curvature) = (0.0, 1e-9);
            let changes = extract_real_part(&sample.correlate_planes(&direction), rows);
            for ((change, error), weight) in changes.iter().zip(&errors).zip(&weights) {
                slope += (change * error).re;
                curvature += change.norm_sqr() * weight;
            }
            let length = step.rate * slope / curvature;
            self.planes
                .iter_mut()
                .zip(&direction)
                .for_each(|(value, change)| *value = retention * *value + length * change);
        })
    }
}
