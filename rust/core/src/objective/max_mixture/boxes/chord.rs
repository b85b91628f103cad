//! One term's part in the two upper bounds of a box.
//!
//! The interval bound gives each term its best value anywhere in the box. That is loose near an
//! optimum, where the terms pull in different directions. But a term is convex in its mode's cost,
//! so it lies below its chord, which is a weighted quadratic in x. The quadratic bound sums those
//! first, and is exact once every term is linear and has one outcome throughout the box.
//!
//! Nothing here branches, so a loop over terms vectorises.

use super::super::terms::Whitening;
use crate::geometry::{Interval, select_max, select_min};
use crate::observation::Enclosure;

/// A chord that is flatter than this barely improves on a constant.
pub(super) const MIN_CHORD_SLOPE: f64 = 0.03;
/// A chord is used only if its errors are below this fraction of the term's range.
const MAX_ERROR_RATIO: f64 = 0.4;

/// A term's leading mode, which has the greatest least value in the box.
#[derive(Clone, Copy)]
pub(super) struct Leader {
    pub gain: f64,
    pub floor: f64,
    pub cost: Interval,
    /// The greatest value of any mode of the term.
    pub max_value: f64,
    /// The most by which another mode exceeds the leader.
    pub excess: f64,
}

/// A term's part in the interval bound, in the quadratic bound's constant, in the number of terms,
/// and in the total weight of the chords.
pub(super) type Constants = [f64; 4];
/// A geometric term's [`Constants`], the spread of each of its three inputs, and the products in
/// [`PRODUCT_INDICES`].
pub(super) type GeometricSums = [f64; 17];
/// The pairs of entries of a row, whose last is the residual.
pub(super) const PRODUCT_INDICES: [[usize; 2]; 10] =
    [[0, 0], [0, 1], [0, 2], [0, 3], [1, 1], [1, 2], [1, 3], [2, 2], [2, 3], [3, 3]];

/// Returns the range of the cost of a residual whose components are `(centre, radius)`.
#[inline(always)]
pub(super) fn bound_cost(components: impl IntoIterator<Item = (f64, f64)>) -> Interval {
    let (mut lower, mut upper) = (0.0, 0.0);
    for (centre, radius) in components {
        let (nearest, farthest) = (select_max(centre.abs() - radius, 0.0), centre.abs() + radius);
        (lower, upper) = (lower + nearest * nearest, upper + farthest * farthest);
    }
    Interval { lower: 0.5 * lower, upper: 0.5 * upper }
}

/// Returns the whitened centres and radii of the ranges of `enclosure`, after subtracting `offsets`.
#[inline(always)]
pub(super) fn whiten_ranges(
    enclosure: &Enclosure,
    offsets: [f64; 2],
    whitening: Whitening,
) -> [(f64, f64); 2] {
    let [a, b] = enclosure.range;
    let centres = whitening
        .apply([0.5 * (a.lower + a.upper) - offsets[0], 0.5 * (b.lower + b.upper) - offsets[1]]);
    let radii = whitening.apply_to_radii([0.5 * a.get_length(), 0.5 * b.get_length()]);
    [(centres[0], radii[0]), (centres[1], radii[1])]
}

impl Leader {
    /// Returns the leader of a term that has one mode.
    #[inline(always)]
    pub fn from_mode(gain: f64, floor: f64, cost: Interval) -> Self {
        Self { gain, floor, cost, max_value: gain - cost.lower, excess: 0.0 }
    }

    /// Returns the term's constants, given the most by which its linearisation overestimates the cost.
    /// The last is the weight of the leader's rows.
    #[inline(always)]
    pub fn compute_constants(&self, cost_error: f64) -> Constants {
        let Self { gain, floor, cost, max_value, excess } = *self;
        let slope = select_min((gain - cost.lower - floor) / cost.get_length(), 1.0);
        let error = excess + slope * cost_error;
        let is_chord =
            (slope >= MIN_CHORD_SLOPE) & (error <= MAX_ERROR_RATIO * slope * cost.get_length());
        let constant = if is_chord { gain - (1.0 - slope) * cost.lower + error } else { max_value };
        [max_value, constant, 1.0, if is_chord { slope } else { 0.0 }]
    }

    /// Returns a geometric term's sums, given the enclosure of the leader's residual.
    #[inline(always)]
    pub fn compute_sums(&self, enclosure: &Enclosure, whitening: Whitening) -> GeometricSums {
        // |r|^2 / 2 >= |l|^2 / 2 - |r| |l - r| - |l - r|^2 / 2, for a residual r and its linearisation l.
        let [a, b] = whitening.apply_to_radii(enclosure.remainder);
        let squared_error = a * a + b * b;
        let constants = self.compute_constants(
            (2.0 * self.cost.upper * squared_error).sqrt() + 0.5 * squared_error,
        );
        let mut sums = GeometricSums::default();
        sums[..4].copy_from_slice(&constants);
        for input in 0..3 {
            let [a, b] = whitening
                .apply_to_radii([enclosure.spreads[0][input], enclosure.spreads[1][input]]);
            sums[4 + input] = a + b;
        }
        let (weight, whitened) =
            (constants[3], whitening.apply_to_linearisation(enclosure.at_centre));
        let [[a, b, c], [d, e, f]] = whitened.jacobian;
        let (first, second) = ([a, b, c, whitened.value[0]], [d, e, f, whitened.value[1]]);
        for (sum, [i, j]) in sums[7..].iter_mut().zip(PRODUCT_INDICES) {
            // A Jacobian can overflow at a singular point, where the weight is 0.
            *sum = if weight > 0.0 {
                weight * (first[i] * first[j] + second[i] * second[j])
            } else {
                0.0
            };
        }
        sums
    }
}
