//! Passes over one column of a set of points: range filters and the range of values.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f64x8, mask64x8};

use super::bitset::{iter_full_set, iter_set_bits};
use super::get_simd_level;
use crate::geometry::Interval;

/// Passes a value if `value - lower` and `upper - value` are at most `max_difference`. NaN passes.
///
/// The subtraction is the one that gives a box's width, so pruning and the result never disagree.
#[derive(Clone, Copy)]
pub(crate) struct RangeFilter<'a> {
    /// Readable up to the next multiple of 64 points.
    pub column: &'a [f64],
    pub lower: f64,
    pub upper: f64,
    pub max_difference: f64,
}

impl<'a> RangeFilter<'a> {
    /// Passes the values greater than `threshold`.
    pub fn from_min(column: &'a [f64], threshold: f64) -> Self {
        Self { column, lower: f64::INFINITY, upper: threshold.next_up(), max_difference: 0.0 }
    }

    /// Passes the values that exceed `origin` by at most `max_difference`.
    pub fn from_max(column: &'a [f64], origin: f64, max_difference: f64) -> Self {
        Self { column, lower: origin, upper: f64::NEG_INFINITY, max_difference }
    }

    /// Passes the values in `interval`.
    pub fn from_interval(column: &'a [f64], interval: Interval) -> Self {
        Self { column, lower: interval.upper, upper: interval.lower, max_difference: 0.0 }
    }

    /// Returns a bit for each of `values` that fails.
    #[inline(always)]
    fn find_failures<S: Simd>(&self, simd: S, values: f64x8<S>) -> u64 {
        let (above, below) = (values - self.lower, f64x8::splat(simd, self.upper) - values);
        above.max(below).simd_gt(self.max_difference).to_bitmask()
    }

    /// Returns the passing subset of `bits`, which represents the 64 points from `start`.
    #[inline(always)]
    fn filter_word<S: Simd>(&self, simd: S, start: usize, bits: u64) -> u64 {
        if bits == 0 {
            return 0;
        }
        let mut failed = [0; 8];
        for (failed, values) in failed.iter_mut().zip(get_vectors(self.column, start)) {
            *failed = self.find_failures(simd, f64x8::load_array_ref(simd, values)) as u8;
        }
        bits & !u64::from_le_bytes(failed)
    }
}

/// Returns the 64 values from `start`, in groups of eight.
#[inline(always)]
fn get_vectors(column: &[f64], start: usize) -> &[[f64; 8]] {
    column[start..][..64].as_chunks().0
}

/// Removes from `set` the points that fail `filter`.
pub(crate) fn apply_filter(set: &mut [u64], filter: RangeFilter) {
    dispatch!(get_simd_level(), simd => for (word, bits) in set.iter_mut().enumerate() {
        *bits = filter.filter_word(simd, 64 * word, *bits);
    })
}

/// Returns the points below `point_count` that pass every filter.
pub(crate) fn find_passing_points(filters: &[RangeFilter], point_count: usize) -> Vec<u32> {
    let mut points = Vec::new();
    dispatch!(get_simd_level(), simd => for (word, mut bits) in iter_full_set(point_count).enumerate() {
        for filter in filters {
            bits = filter.filter_word(simd, 64 * word, bits);
        }
        points.extend(iter_set_bits(bits).map(|bit| (64 * word + bit) as u32));
    });
    points
}

/// Returns the range of the values of `set` in a padded `column`, ignoring NaN.
pub(crate) fn compute_set_interval(set: &[u64], column: &[f64]) -> Interval {
    #[inline(always)]
    fn reduce_set<S: Simd>(simd: S, set: &[u64], column: &[f64]) -> Interval {
        // Two accumulators each hide the latency of a comparison.
        let mut lower = [f64x8::splat(simd, f64::INFINITY); 2];
        let mut upper = [f64x8::splat(simd, f64::NEG_INFINITY); 2];
        for (word, bits) in set.iter().enumerate().filter(|(_, bits)| **bits != 0) {
            let vectors = get_vectors(column, 64 * word).iter().zip(bits.to_le_bytes());
            for (index, (values, bits)) in vectors.enumerate() {
                let values = f64x8::load_array_ref(simd, values);
                let is_member = mask64x8::from_bitmask(simd, bits.into()) & values.simd_eq(values);
                let (lower, upper) = (&mut lower[index % 2], &mut upper[index % 2]);
                *lower = is_member.select(lower.min(values), *lower);
                *upper = is_member.select(upper.max(values), *upper);
            }
        }
        let (lower, upper) = (lower[0].min(lower[1]), upper[0].max(upper[1]));
        Interval { lower: lower.reduce_min(), upper: upper.reduce_max() }
    }
    dispatch!(get_simd_level(), simd => reduce_set(simd, set, column))
}
