//! A partition of a range of widths, and single-precision arithmetic with one lane per step.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f64x8, i32x8};

use crate::geometry::Interval;
use crate::objective::mixture::region::{Lanes, STEP_COUNT, load_lanes};

/// Bound on the error of [`compute_gains`], in nats.
pub(super) const GAIN_ERROR: f64 = 2e-5;

/// Returns `log(1 + mass * discount)`: the score above the background, with that as the unit of mass.
#[inline(always)]
pub(super) fn compute_gains<S: Simd>(simd: S, masses: &Lanes, discounts: &Lanes) -> f32x8<S> {
    // The mantissa is reduced to [sqrt(1/2), sqrt(2)), where three terms of atanh suffice.
    let bits: i32x8<S> = (load_lanes(simd, masses) * load_lanes(simd, discounts) + 1.0).bitcast();
    let exponents = (bits - std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let mantissas: f32x8<S> = (bits - (exponents << 23)).bitcast();
    let ratios = (mantissas - 1.0) / (mantissas + 1.0);
    let squares = ratios * ratios;
    exponents.to_float::<f32x8<S>>() * std::f32::consts::LN_2
        + ratios * ((squares * 0.4 + 2.0 / 3.0) * squares + 2.0)
}

/// Each step has the modes of its end and the penalty of its start.
pub(super) struct WidthSteps {
    pub starts: [f64; STEP_COUNT],
    pub ends: [f64; STEP_COUNT],
    /// `exp(-penalty)` at each start.
    pub discounts: Lanes,
}

impl WidthSteps {
    /// One step starts at `best_width`, if it is in `widths`. The incumbent then has its full penalty.
    pub fn new(widths: Interval, best_width: f64, sigma: f64) -> Self {
        let (mut pivot, mut pivot_step) = (widths.lower, 0);
        if widths.lower < best_width && best_width <= widths.upper {
            let position = (best_width - widths.lower) / widths.get_length() * STEP_COUNT as f64;
            (pivot, pivot_step) =
                (best_width, ((position + 0.5) as usize).clamp(1, STEP_COUNT - 1));
        }
        let starts: [f64; STEP_COUNT] =
            std::array::from_fn(|step| match step.checked_sub(pivot_step) {
                Some(index) => {
                    pivot
                        + (widths.upper - pivot) * (index as f64 / (STEP_COUNT - pivot_step) as f64)
                }
                None => widths.lower + (pivot - widths.lower) * (step as f64 / pivot_step as f64),
            });
        let ends = std::array::from_fn(|step| {
            starts.get(step + 1).map_or(widths.upper, |next| next.next_down().max(starts[step]))
        });
        Self {
            starts,
            ends,
            discounts: starts.map(|start| libm::expf((-start / 2.0 / sigma) as f32)),
        }
    }

    /// Returns the first step with a width of at least `distance`, or [`STEP_COUNT`].
    #[inline(always)]
    pub fn find_step<S: Simd>(&self, simd: S, distance: f64) -> usize {
        f64x8::load_array_ref(simd, &self.ends).simd_lt(distance).to_bitmask().count_ones() as usize
    }

    /// Returns the range of the steps whose `bounds` exceed `cutoff`.
    pub fn find_open_widths(&self, bounds: [f64; STEP_COUNT], cutoff: f64) -> Interval {
        let steps = (0..STEP_COUNT).filter(|&step| bounds[step] > cutoff);
        steps.flat_map(|step| [self.starts[step], self.ends[step]]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gains_are_within_their_error_bound() {
        for step in -3000..3500 {
            let mass = (f64::from(step) / 100.0).exp() as f32;
            let level = crate::kernels::get_simd_level();
            let gain = fearless_simd::dispatch!(level, simd => compute_gains(simd, &[mass; 8], &[1.0; 8])[0]);
            assert!((f64::from(gain) - f64::from(mass).ln_1p()).abs() < GAIN_ERROR / 2.0, "{mass}");
        }
    }
}
