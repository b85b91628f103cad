//! How an estimate's term follows from the scores of its modes, which is all that differs between
//! the posterior and the mean.
//!
//! A mode's score at x is its log weight minus its distance. Both aggregates are increasing, convex
//! and submodular in the scores, and the bounds assume nothing else. Logarithms come from `libm`,
//! which rounds identically on every processor.

use std::f64::consts::{LN_2, LOG2_E};

use crate::geometry::select_max;
use crate::kernels::dispatch_simd;

pub(super) trait Aggregate: Copy + Send + Sync {
    /// Whether only the best mode counts, and weights do not. If so, a search can branch on modes,
    /// and prunes modes without error.
    const IS_MAX: bool;

    /// Returns the term of an estimate whose modes are all infinitely far.
    fn get_log_background(self) -> f64;

    /// Returns the aggregate of a required estimate.
    fn remove_background(self) -> Self;

    /// Returns the term, and sets `gradient` to its derivative by each score.
    fn compute_with_gradient(self, scores: &[f64], gradient: &mut [f64]) -> f64;

    /// As [`Self::compute_with_gradient`], but leaves `gradient` unchanged under [`Self::IS_MAX`].
    fn compute_term(self, scores: &[f64], gradient: &mut [f64]) -> f64 {
        self.compute_with_gradient(scores, gradient)
    }

    /// Returns how far a score must stay below another for its mode to be pruned, so that pruning
    /// lowers a term of `mode_count` modes by at most `max_error`.
    fn compute_pruning_margin(self, mode_count: usize, max_error: f64) -> f64;
}

/// The greatest score, which is minus the distance to the nearest mode (Eq. 3.1).
#[derive(Clone, Copy)]
pub(super) struct Max;

/// The logarithm of the background plus every mode's kernel (Eq. 4.6).
#[derive(Clone, Copy)]
pub(super) struct LogSumExp {
    pub log_background: f64,
}

/// Returns the index of the first greatest score.
#[inline]
pub(super) fn find_argmax(scores: &[f64]) -> usize {
    let max = find_max(scores, f64::NEG_INFINITY);
    scores.iter().position(|&score| score == max).unwrap_or(0)
}

/// Returns the greatest of `initial` and `scores`.
#[inline]
pub(super) fn find_max(scores: &[f64], initial: f64) -> f64 {
    // Four independent lanes shorten the dependency chain.
    let (chunks, remainder) = scores.as_chunks::<4>();
    let [a, b, c, d] = chunks.iter().fold([initial; 4], |lanes, chunk| {
        std::array::from_fn(|lane| select_max(chunk[lane], lanes[lane]))
    });
    remainder.iter().copied().fold(select_max(select_max(a, b), select_max(c, d)), select_max)
}

/// As [`find_max`], without the score at `index`.
fn find_max_excluding(scores: &[f64], index: usize, initial: f64) -> f64 {
    find_max(&scores[..index], find_max(&scores[index + 1..], initial))
}

/// Returns exp of an `exponent` of at most 0, or 0 where adding the result to 1 would not change it.
/// It uses only arithmetic, so it vectorises and rounds identically on every processor.
#[inline(always)]
fn compute_exp(exponent: f64) -> f64 {
    /// Adding this rounds to an integer, which is then in the low bits of the mantissa.
    const ROUNDING_OFFSET: f64 = (3u64 << 51) as f64;
    /// 1 / k!, with enough terms for an error of one ulp within ±ln(2) / 2.
    const TAYLOR_COEFFICIENTS: [f64; 14] = {
        let (mut coefficients, mut k) = ([1.0; 14], 1);
        while k < coefficients.len() {
            coefficients[k] = coefficients[k - 1] / k as f64;
            k += 1;
        }
        coefficients
    };
    let binary_exponent = exponent * LOG2_E + ROUNDING_OFFSET;
    let residual = exponent - (binary_exponent - ROUNDING_OFFSET) * LN_2;
    // Pairing even and odd terms halves the dependency chain.
    let (square, pairs) = (residual * residual, TAYLOR_COEFFICIENTS.as_chunks::<2>().0);
    let series =
        pairs.iter().rev().fold(0.0, |sum, [even, odd]| sum * square + (even + odd * residual));
    let power = f64::from_bits(binary_exponent.to_bits().wrapping_add(1023) << 52);
    if exponent < -48.0 { 0.0 } else { series * power }
}

impl Aggregate for Max {
    const IS_MAX: bool = true;

    fn get_log_background(self) -> f64 {
        f64::NEG_INFINITY
    }

    fn remove_background(self) -> Self {
        self
    }

    fn compute_with_gradient(self, scores: &[f64], gradient: &mut [f64]) -> f64 {
        let nearest = find_argmax(scores);
        gradient.fill(0.0);
        gradient[nearest] = 1.0;
        scores[nearest]
    }

    fn compute_term(self, scores: &[f64], _gradient: &mut [f64]) -> f64 {
        find_max(scores, f64::NEG_INFINITY)
    }

    fn compute_pruning_margin(self, _mode_count: usize, _max_error: f64) -> f64 {
        0.0
    }
}

impl Aggregate for LogSumExp {
    const IS_MAX: bool = false;

    fn get_log_background(self) -> f64 {
        self.log_background
    }

    fn remove_background(self) -> Self {
        Self { log_background: f64::NEG_INFINITY }
    }

    fn compute_with_gradient(self, scores: &[f64], gradient: &mut [f64]) -> f64 {
        let max = find_max(scores, self.log_background);
        dispatch_simd!(for (kernel, score) in gradient.iter_mut().zip(scores) {
            *kernel = compute_exp(score - max);
        });
        let sum = gradient.iter().sum::<f64>() + compute_exp(self.log_background - max);
        let normaliser = 1.0 / sum;
        gradient.iter_mut().for_each(|kernel| *kernel *= normaliser);
        max + libm::log(sum)
    }

    fn compute_pruning_margin(self, mode_count: usize, max_error: f64) -> f64 {
        libm::log(mode_count as f64 / -libm::expm1(-max_error))
    }
}

/// Returns the slope of the chord of [`Max`] along which only the score at `argmax` decreases, to
/// `min_score`. The chords of the other scores are flat.
pub(super) fn compute_max_chord_slope(max_scores: &[f64], argmax: usize, min_score: f64) -> f64 {
    let (max_score, range) = (max_scores[argmax], max_scores[argmax] - min_score);
    if range > 0.0 {
        (max_score - find_max_excluding(max_scores, argmax, min_score)) / range
    } else {
        0.0
    }
}

/// Replaces the gradient of [`LogSumExp`] at `max_scores`, given in `slopes`, by lower bounds on the
/// slopes of the chords along which one score decreases to its entry of `min_scores`.
pub(super) fn compute_log_sum_exp_chord_slopes(
    log_background: f64,
    min_scores: &[f64],
    max_scores: &[f64],
    slopes: &mut [f64],
) {
    for (index, slope) in slopes.iter_mut().enumerate() {
        let (derivative, min_score) = (*slope, min_scores[index]);
        let range = max_scores[index] - min_score;
        // The chord's slope is -log(1 - derivative (1 - exp(-range))) / range.
        *slope = if derivative > 0.5 && range > 1e-6 {
            // 1 - derivative can cancel completely, so the other kernels are summed again.
            let max = find_max_excluding(max_scores, index, min_score.max(log_background));
            let others = max_scores[..index].iter().chain(&max_scores[index + 1..]);
            let kernels =
                others.chain([&min_score, &log_background]).map(|score| compute_exp(score - max));
            (max_scores[index] - max - libm::log(kernels.sum::<f64>() * derivative)) / range
        } else {
            // Both series are truncated so that they underestimate.
            let series = 1.0 + 0.5 * range;
            let linear_slope = derivative * series / (1.0 + range * series);
            let decrease = linear_slope * range;
            linear_slope * (1.0 + decrease * (0.5 + decrease / 3.0))
        };
    }
}
