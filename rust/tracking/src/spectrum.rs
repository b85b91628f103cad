//! The spectrum of a window of features.

use std::f32::consts::TAU;

use rustfft::num_complex::Complex32;

use crate::fourier::{Transform, extract_real_part, iter_frequencies};
use crate::vectorise;

/// The spectra of an even number of real channels.
///
/// Each pair of channels is one complex plane. The sum of the two channels' correlations is the
/// real part of that plane's correlation, so the pairs are never separated.
pub struct Spectrum {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) planes: Vec<Complex32>,
    /// The squared magnitude at each frequency, summed over the channels.
    pub(crate) powers: Vec<f32>,
}

impl Spectrum {
    /// Transforms `(channels, rows, columns)` `features`, after subtracting each channel's weighted
    /// mean and multiplying by its gain and by the `(rows, columns)` `window`.
    pub fn new(features: &[f32], gains: &[f32], window: &[f32], columns: usize) -> Self {
        let (cell_count, rows) = (window.len(), window.len() / columns);
        let mut transform = Transform::new(rows, columns);
        let mut planes = vec![Complex32::ZERO; features.len() / 2];
        let mut band = vec![Complex32::ZERO; cell_count];
        let total_weight = window.iter().sum::<f32>().max(f32::MIN_POSITIVE);
        vectorise!({
            let pairs = features.chunks_exact(2 * cell_count).zip(gains.as_chunks::<2>().0);
            for (plane, (pair, gains)) in planes.chunks_exact_mut(cell_count).zip(pairs) {
                let (first, second) = pair.split_at(cell_count);
                let means = (
                    compute_dot_product(first, window) / total_weight,
                    compute_dot_product(second, window) / total_weight,
                );
                for (value, ((first, second), weight)) in
                    band.iter_mut().zip(first.iter().zip(second).zip(window))
                {
                    *value =
                        Complex32::new((first - means.0) * gains[0], (second - means.1) * gains[1])
                            * weight;
                }
                transform.transform_band(&mut band, 0..rows, plane);
            }
        });
        let mut spectrum = Self { rows, columns, planes, powers: Vec::new() };
        spectrum.powers =
            vectorise!(extract_real_part(&spectrum.correlate_planes(&spectrum.planes), rows))
                .iter()
                .map(|power| power.re)
                .collect();
        spectrum
    }

    /// Returns the number of channels, rows and columns.
    pub fn get_shape(&self) -> [usize; 3] {
        [2 * self.planes.len() / self.powers.len(), self.rows, self.columns]
    }

    /// Moves the content at `(x, y)` cells from the window's centre to the centre.
    pub fn centre_on(&mut self, x: f32, y: f32) {
        let compute_phases =
            |length, shift| iter_frequencies(length).map(move |f| Complex32::cis(TAU * f * shift));
        let row_phases: Vec<_> = compute_phases(self.rows, y).collect();
        let phases: Vec<_> = compute_phases(self.columns, x)
            .flat_map(|a| row_phases.iter().map(move |b| a * b))
            .collect();
        // At the Nyquist frequency, a complex phase would mix the two channels of a plane.
        let phases = extract_real_part(&phases, self.rows);
        vectorise!(for plane in self.planes.chunks_exact_mut(phases.len()) {
            plane.iter_mut().zip(&phases).for_each(|(value, phase)| *value *= phase);
        })
    }

    /// Returns the spectrum of the complex correlation with `filter`, summed over the planes.
    #[inline(always)]
    pub(crate) fn correlate_planes(&self, filter: &[Complex32]) -> Vec<Complex32> {
        let cell_count = self.rows * self.columns;
        let mut sums = vec![Complex32::ZERO; cell_count];
        for (plane, filter) in
            self.planes.chunks_exact(cell_count).zip(filter.chunks_exact(cell_count))
        {
            sums.iter_mut()
                .zip(plane.iter().zip(filter))
                .for_each(|(sum, (value, filter))| *sum += value * filter.conj());
        }
        sums
    }
}

#[inline(always)]
fn compute_dot_product(first: &[f32], second: &[f32]) -> f32 {
    first
        .iter()
        .zip(second)
        .fold(0.0, |sum: f32, (first, second)| sum.algebraic_add(first * second))
}
