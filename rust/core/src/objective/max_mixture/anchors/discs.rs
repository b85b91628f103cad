//! The discs of rotations and scales at which matches can be inliers together with an anchor.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, u8x64};

use crate::geometry::Interval;

pub(super) const LANES: usize = 8;
/// The matches whose tests fill one word of bits, and a value for each of them.
pub(super) const WORD_LENGTH: usize = u64::BITS as usize;
pub(super) type Word = [[f32; LANES]; WORD_LENGTH / LANES];

/// Up to this many discs, each is compared with every other.
const MAX_COMPARED_DISCS: usize = 256;
/// Of more discs than that, this many are tried as seeds.
const SEED_COUNT: usize = 32;
/// The grid has a row for each angle, and eight columns for each doubling of the scale.
const MAX_GRID_ROWS: usize = 256;
/// Above this threshold, in units of the largest gain, a quarter of the rows reject as many anchors.
const COARSE_THRESHOLD: f32 = 16.0;
const GRID_COLUMNS: usize = 64;
const COLUMN_SHIFT: u32 = f32::MANTISSA_DIGITS - 1 - 3;
/// The grid counts in a fraction of the largest gain, at least this fine, and saturates at 255.
const MAX_COUNTS_PER_GAIN: f32 = 8.0;
/// Keeps the largest gain from rounding up to one more count. Gains have a larger margin than this.
const COUNT_TOLERANCE: f32 = 1e-6;
/// The largest error of [`approximate_angle`], in radians.
const ANGLE_ERROR: f32 = 0.004;

/// Discs in the complex plane, in which a rotation and a scale is one number. Each column is
/// followed by padding.
#[derive(Default)]
pub(super) struct Discs {
    pub count: usize,
    pub real: Vec<f32>,
    pub imaginary: Vec<f32>,
    pub radii: Vec<f32>,
    pub gains: Vec<f32>,
    /// The index of each disc's match.
    pub matches: Vec<u32>,
    /// Scratch: a bit for each match that passes a test.
    pub mask_words: Vec<u64>,
    /// Scratch that the anchors of one term share: their first later match, and the rings from it on.
    pub rings: (usize, Vec<[Word; 2]>),
    keep_flags: Vec<bool>,
    /// The first row, the number of rows, the first column, the last column and the count of each disc.
    cells: Vec<[u32; 5]>,
    grid: Vec<[u8; GRID_COLUMNS]>,
}

/// A disc's centre, and an estimate of the value that the discs have there.
#[derive(Clone, Copy, Default)]
pub(super) struct Seed {
    pub value: f32,
    pub factor: [f32; 2],
}

#[inline(always)]
fn approximate_angle(x: f32, y: f32) -> f32 {
    use std::f32::consts::{FRAC_PI_2, FRAC_PI_4, PI};
    let is_steep = y.abs() > x.abs();
    let ratio = if is_steep { x.abs() / y.abs() } else { y.abs() / (x.abs() + f32::MIN_POSITIVE) };
    let angle = ratio * (FRAC_PI_4 + 0.273 * (1.0 - ratio));
    let angle = if is_steep { FRAC_PI_2 - angle } else { angle };
    if x < 0.0 { PI - angle } else { angle }.copysign(y)
}

/// Returns the floor of a `value` from 0 to 2^22. Unlike a cast, it vectorises.
#[inline(always)]
fn convert_to_index(value: f32) -> u32 {
    (value.floor() + (1 << 23) as f32).to_bits() & ((1 << 23) - 1)
}

impl Discs {
    pub fn new(capacity: usize) -> Self {
        let [real, imaginary, radii, gains] = [(); 4].map(|()| vec![0.0; capacity + 2 * LANES]);
        Self {
            real,
            imaginary,
            radii,
            gains,
            matches: vec![0; capacity + 2 * LANES],
            ..Self::default()
        }
    }

    pub fn sum_gains(&self) -> f32 {
        self.gains[..self.count].iter().sum()
    }

    /// Keeps the discs whose entry of `keep_flags` is set.
    #[inline(always)]
    fn remove_unflagged(&mut self) {
        let mut count = 0;
        for (index, &is_kept) in self.keep_flags.iter().enumerate() {
            for column in [&mut self.real, &mut self.imaginary, &mut self.radii, &mut self.gains] {
                column[count] = column[index];
            }
            self.matches[count] = self.matches[index];
            count += usize::from(is_kept);
        }
        self.count = count;
    }

    /// Returns a bound on the total gain of the discs that share a point, and removes discs that have
    /// no point where that exceeds `threshold`, or the greatest `hot_fraction` of the bound.
    /// `central_scale` is in the middle column of the grid.
    #[inline(always)]
    pub fn filter_by_grid<S: Simd>(
        &mut self,
        simd: S,
        threshold: f32,
        hot_fraction: f32,
        max_gain: f32,
        central_scale: f32,
    ) -> f32 {
        let level = threshold / max_gain;
        let grid_rows = MAX_GRID_ROWS
            >> (2
                * (usize::from(level > COARSE_THRESHOLD)
                    + usize::from(level > 3.0 * COARSE_THRESHOLD)));
        let (rows_per_radian, row_mask) = (grid_rows as f32 / std::f32::consts::TAU, grid_rows - 1);
        let first_key =
            (central_scale.to_bits() >> COLUMN_SHIFT).saturating_sub(GRID_COLUMNS as u32 / 2);
        // The leading bits of a float are a monotone, nearly logarithmic function of it.
        let find_column = |scale: f32| {
            (scale.to_bits() >> COLUMN_SHIFT).saturating_sub(first_key).min(GRID_COLUMNS as u32 - 1)
        };
        let (count, unit) = (
            self.count,
            max_gain / (200.0 / level.max(1.0)).floor().clamp(1.0, MAX_COUNTS_PER_GAIN),
        );
        self.cells.resize(count, [0; 5]);
        let (real, imaginary, radii, gains) = (
            &self.real[..count],
            &self.imaginary[..count],
            &self.radii[..count],
            &self.gains[..count],
        );
        for (index, cell) in self.cells[..count].iter_mut().enumerate() {
            let (x, y, radius) = (real[index], imaginary[index], radii[index]);
            let scale = (x * x + y * y).sqrt();
            let sine = radius / scale;
            let half_angle = if sine < 1.0 {
                sine + 0.58 * sine * sine * sine + ANGLE_ERROR
            } else {
                std::f32::consts::PI
            };
            let centre = approximate_angle(x, y) * rows_per_radian + 2.0 * grid_rows as f32;
            let first_row = convert_to_index(centre - half_angle * rows_per_radian);
            let row_count = (convert_to_index(centre + half_angle * rows_per_radian) + 1
                - first_row)
                .min(grid_rows as u32);
            let inner = if scale > radius { scale - radius } else { 0.0 };
            *cell = [
                first_row,
                row_count,
                find_column(inner),
                find_column(scale + radius),
                convert_to_index((gains[index] / unit * (1.0 - COUNT_TOLERANCE)).ceil()),
            ];
        }

        self.grid.clear();
        self.grid.resize(grid_rows, [0; GRID_COLUMNS]);
        let grid = &mut self.grid[..=row_mask];
        let (columns, zero) = (u8x64::from_fn(simd, |column| column as u8), u8x64::splat(simd, 0));
        for &[first_row, row_count, first_column, last_column, weight] in &self.cells {
            let is_covered =
                (columns - first_column as u8).simd_le((last_column - first_column) as u8);
            let weights = is_covered.select(u8x64::splat(simd, weight as u8), zero);
            for row in first_row..first_row + row_count {
                let row = &mut grid[row as usize & row_mask];
                u8x64::load_array_ref(simd, row).saturating_add(weights).store_array(row);
            }
        }
        let mut max_counts = zero;
        grid.iter().for_each(
            #[inline(always)]
            |row| max_counts = max_counts.max(u8x64::load_array_ref(simd, row)),
        );
        let max_count = max_counts.reduce_max();
        let bound =
            if max_count == u8::MAX { gains.iter().sum() } else { f32::from(max_count) * unit };
        if bound <= threshold {
            self.count = 0;
            return bound;
        }

        // A saturated cell is always hot.
        let cold_count = ((threshold / unit).max(hot_fraction * f32::from(max_count)) as u8)
            .min(max_count.max(1) - 1);
        let mut hot_columns = [0; MAX_GRID_ROWS];
        for (bits, row) in hot_columns.iter_mut().zip(grid) {
            *bits = u8x64::load_array_ref(simd, row).simd_gt(cold_count).to_bitmask();
        }
        self.keep_flags.clear();
        self.keep_flags.extend(self.cells.iter().map(
            |&[first_row, row_count, first_column, last_column, _]| {
                let bits = (first_row..first_row + row_count)
                    .fold(0, |bits, row| bits | hot_columns[row as usize & row_mask]);
                bits >> first_column << (63 - last_column + first_column) != 0
            },
        ));
        self.remove_unflagged();
        // What the cold cells can hold; the caller bounds the hot ones.
        (f32::from(cold_count) * unit).min(bound)
    }

    /// Returns the gain of the discs that meet the disc at `index`, and the estimated value at its centre.
    #[inline(always)]
    fn sum_neighbours<S: Simd, const HAS_SEED: bool>(&self, simd: S, index: usize) -> (f32, f32) {
        let zero = f32x8::splat(simd, 0.0);
        let (mut gain, mut value) = (zero, zero);
        let end = self.count.next_multiple_of(LANES);
        let [real, imaginary, radii, gains] =
            [&self.real, &self.imaginary, &self.radii, &self.gains]
                .map(|column| column[..end].as_chunks::<LANES>().0);
        for (((real, imaginary), radii), gains) in real.iter().zip(imaginary).zip(radii).zip(gains)
        {
            let (x, y) = (
                f32x8::load_array_ref(simd, real) - self.real[index],
                f32x8::load_array_ref(simd, imaginary) - self.imaginary[index],
            );
            let (radii, gains) =
                (f32x8::load_array_ref(simd, radii), f32x8::load_array_ref(simd, gains));
            let (squared_distance, reach) = (x * x + y * y, radii + self.radii[index]);
            gain += squared_distance.simd_gt(reach * reach).select(zero, gains);
            if HAS_SEED {
                // A radius is twice an inlier's reach, and a refit about halves the cost.
                value +=
                    (gains - gains * 2.0 * squared_distance / (radii * radii)).max_precise(zero);
            }
        }
        (gain.reduce_sum(), value.reduce_sum())
    }

    /// Repeatedly removes the discs whose neighbours have a gain of at most `threshold`. Returns a
    /// bound on the total gain of the discs that share a point.
    #[inline(always)]
    pub fn filter_by_neighbours<S: Simd>(&mut self, simd: S, threshold: f32) -> f32 {
        if self.count > MAX_COMPARED_DISCS {
            return self.sum_gains();
        }
        let mut removed_bound = 0.0_f32;
        loop {
            let (count, mut kept_bound) = (self.count, 0.0_f32);
            self.gains[count..][..LANES].fill(0.0);
            self.keep_flags.clear();
            for index in 0..count {
                let gain = self.sum_neighbours::<S, false>(simd, index).0;
                self.keep_flags.push(gain > threshold);
                let bound = if gain > threshold { &mut kept_bound } else { &mut removed_bound };
                *bound = bound.max(gain);
            }
            self.remove_unflagged();
            if self.count == 0 || 8 * self.count > 7 * count {
                return removed_bound.max(kept_bound);
            }
        }
    }

    #[inline(always)]
    pub fn find_seed<S: Simd>(&mut self, simd: S) -> Seed {
        self.gains[self.count..][..LANES].fill(0.0);
        let mut best = Seed { value: 0.0, factor: [1.0, 0.0] };
        for index in (0..self.count).step_by(self.count.div_ceil(SEED_COUNT).max(1)) {
            let value = self.sum_neighbours::<S, true>(simd, index).1;
            if value > best.value {
                best = Seed { value, factor: [self.real[index], self.imaginary[index]] };
            }
        }
        best
    }

    /// Returns a box that contains every point at which the discs' total gain exceeds `threshold`.
    pub fn bound_factor(&self, threshold: f32) -> [Interval; 2] {
        let max_gain = self.gains[..self.count].iter().copied().fold(0.0, f32::max);
        // At least this many discs contain the point.
        let Some(rank) = Some((threshold / max_gain) as usize)
            .filter(|&rank| threshold >= 0.0 && rank < self.count)
        else {
            return [Interval::ALL; 2];
        };
        let mut ends = Vec::with_capacity(self.count);
        let mut find_end = |centres: &[f32], sign: f32| {
            ends.clear();
            ends.extend(
                centres[..self.count]
                    .iter()
                    .zip(&self.radii)
                    .map(|(centre, radius)| sign * centre - radius),
            );
            f64::from(sign * *ends.select_nth_unstable_by(rank, f32::total_cmp).1)
        };
        [&self.real, &self.imaginary].map(|centres| Interval {
            lower: find_end(centres, 1.0),
            upper: find_end(centres, -1.0),
        })
    }
}
