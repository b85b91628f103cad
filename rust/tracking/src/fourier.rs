//! The 2-D Fourier transform of planes that are zero, or not needed, outside a range of rows.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use rustfft::num_complex::Complex32;
use rustfft::{Fft, FftPlanner};

/// Transforms between `(rows, columns)` planes and spectra, without normalisation.
/// A spectrum is stored as `(columns, rows)`, which saves a transposition each way.
pub(crate) struct Transform {
    rows: usize,
    columns: usize,
    /// Along a row, and along a column.
    forward: [Arc<dyn Fft<f32>>; 2],
    inverse: [Arc<dyn Fft<f32>>; 2],
    scratch: Vec<Complex32>,
}

impl Transform {
    pub fn new(rows: usize, columns: usize) -> Self {
        // The planner caches its plans.
        thread_local!(static PLANNER: RefCell<FftPlanner<f32>> = RefCell::new(FftPlanner::new()));
        let (forward, inverse) = PLANNER.with_borrow_mut(|planner| {
            let lengths = [columns, rows];
            (
                lengths.map(|length| planner.plan_fft_forward(length)),
                lengths.map(|length| planner.plan_fft_inverse(length)),
            )
        });
        let scratch_length =
            forward.iter().chain(&inverse).map(|plan| plan.get_inplace_scratch_len()).max();
        Self {
            rows,
            columns,
            forward,
            inverse,
            scratch: vec![Complex32::ZERO; scratch_length.unwrap_or(0)],
        }
    }

    /// Transforms a plane that is `band` in `row_range` and zero elsewhere. Overwrites `band`.
    #[inline(always)]
    pub fn transform_band(
        &mut self,
        band: &mut [Complex32],
        row_range: Range<usize>,
        spectrum: &mut [Complex32],
    ) {
        self.forward[0].process_with_scratch(band, &mut self.scratch);
        spectrum.fill(Complex32::ZERO);
        for (row, values) in row_range.zip(band.chunks_exact(self.columns)) {
            spectrum
                .chunks_exact_mut(self.rows)
                .zip(values)
                .for_each(|(line, value)| line[row] = *value);
        }
        self.forward[1].process_with_scratch(spectrum, &mut self.scratch);
    }

    /// Writes `row_range` of the inverse transform to `band`. Overwrites `spectrum`.
    #[inline(always)]
    pub fn invert_band(
        &mut self,
        spectrum: &mut [Complex32],
        row_range: Range<usize>,
        band: &mut [Complex32],
    ) {
        self.inverse[1].process_with_scratch(spectrum, &mut self.scratch);
        for (row, values) in row_range.zip(band.chunks_exact_mut(self.columns)) {
            spectrum
                .chunks_exact(self.rows)
                .zip(values)
                .for_each(|(line, value)| *value = line[row]);
        }
        self.inverse[0].process_with_scratch(band, &mut self.scratch);
    }
}

/// Returns the spectrum of the real part of the plane whose spectrum is `values`.
#[inline(always)]
pub(crate) fn extract_real_part(values: &[Complex32], rows: usize) -> Vec<Complex32> {
    let columns = values.len() / rows;
    let mut result = Vec::with_capacity(values.len());
    for (column, line) in values.chunks_exact(rows).enumerate() {
        let mirror = &values[(columns - column) % columns * rows..][..rows];
        result.push(0.5 * (line[0] + mirror[0].conj()));
        result.extend(
            line[1..]
                .iter()
                .zip(mirror.iter().rev())
                .map(|(value, mirror)| 0.5 * (value + mirror.conj())),
        );
    }
    result
}

/// Returns the frequency of each of `length` bins, in cycles per cell from -0.5 to 0.5.
pub(crate) fn iter_frequencies(length: usize) -> impl Iterator<Item = f32> {
    (0..length).map(move |bin| bin as f32 / length as f32 - f32::from(2 * bin >= length))
}
