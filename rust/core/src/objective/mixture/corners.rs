//! A cube is a lower corner and a width. These functions apply to a range of corners on one axis.

use fearless_simd::f64x4;
use fearless_simd::prelude::*;

use crate::geometry::Interval;

/// Returns the least width at which a cube with one of `corners` contains `value`, or `min_width`
/// if that is greater or `value` is NaN.
///
/// It subtracts and divides as the width of a box does, so pruning and the result never disagree.
#[inline(always)]
pub(super) fn compute_entry_width(
    min_width: f64,
    value: f64,
    corners: Interval,
    scale: f64,
) -> f64 {
    let is_excluded = (value < corners.lower) | corners.is_empty();
    let width = if is_excluded { f64::INFINITY } else { (value - corners.upper) / scale };
    if width > min_width { width } else { min_width }
}

/// Bisects `corners`, given the `values` of the live modes on their axis. A half may be empty.
///
/// The corner of a bounding box is the value of one of its modes, so each half shrinks to such
/// values. If the lowest corner contains them all at `min_width`, it dominates the other corners.
#[inline(always)]
pub(super) fn bisect_corners<S: Simd>(
    simd: S,
    corners: Interval,
    values: &[f64],
    scale: f64,
    min_width: f64,
) -> [Interval; 2] {
    let (corners, max_value) = shrink_to_values(simd, corners, values);
    if corners.get_length() <= 0.0 {
        return [corners, Interval::EMPTY];
    }
    if (max_value - corners.lower) / scale <= min_width {
        return [Interval::from_point(corners.lower), Interval::EMPTY];
    }
    // The greatest value up to the split, and the least above it.
    let [lower_half, upper_half] = corners.split_at(corners.get_split_value());
    let inner = shrink_to_values(
        simd,
        Interval { lower: upper_half.lower, upper: lower_half.upper },
        values,
    )
    .0;
    [Interval { upper: inner.upper, ..corners }, Interval { lower: inner.lower, ..corners }]
}

/// Returns the least of `values` from `interval.lower` and the greatest up to `interval.upper`,
/// and then the greatest of all. NaN is ignored.
#[inline(always)]
fn shrink_to_values<S: Simd>(simd: S, interval: Interval, values: &[f64]) -> (Interval, f64) {
    let (infinities, mut tail) = (f64x4::splat(simd, f64::INFINITY), [f64::NAN; 4]);
    let (mut lowers, mut uppers, mut maxima) = (infinities, -infinities, -infinities);
    let (chunks, remainder) = values.as_chunks();
    let tail = values.last_chunk().unwrap_or_else(|| {
        tail.iter_mut().zip(remainder).for_each(|(output, &value)| *output = value);
        &tail
    });
    for index in 0..=chunks.len() {
        let values = f64x4::load_array_ref(simd, chunks.get(index).unwrap_or(tail));
        lowers = lowers.min(values.simd_ge(interval.lower).select(values, infinities));
        uppers = uppers.max(values.simd_le(interval.upper).select(values, -infinities));
        maxima = maxima.max(values.simd_ge(interval.lower).select(values, -infinities));
    }
    // Adding 0 makes the sign of a zero independent of the instruction set.
    (
        Interval { lower: lowers.reduce_min() + 0.0, upper: uppers.reduce_max() + 0.0 },
        maxima.reduce_max(),
    )
}
