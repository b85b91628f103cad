//! The sum of the factors' scores at each step, from one logarithm of a product.

use fearless_simd::prelude::*;
use fearless_simd::{f64x8, u64x8};

use super::partition::WidthPartition;

const MANTISSA_MASK: u64 = (1 << 52) - 1;

/// The product of mass plus floor over the factors that have mass. Its exponent is separate, to stay
/// in range.
pub(super) struct ScoreProduct<S: Simd> {
    simd: S,
    mantissas: f64x8<S>,
    exponents: u64x8<S>,
    live_counts: f64x8<S>,
}

impl<S: Simd> ScoreProduct<S> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        let zeros = f64x8::splat(simd, 0.0);
        Self {
            simd,
            mantissas: f64x8::splat(simd, 1.0),
            exponents: zeros.to_bits(),
            live_counts: zeros,
        }
    }

    #[inline(always)]
    pub fn add_factor(&mut self, masses: f64x8<S>, floors: f64x8<S>) {
        let (zeros, ones) = (f64x8::splat(self.simd, 0.0), f64x8::splat(self.simd, 1.0));
        let is_live = masses.simd_gt(zeros);
        self.live_counts += is_live.select(ones, zeros);
        let bits = (self.mantissas * is_live.select(masses + floors, ones)).to_bits();
        self.exponents += bits >> 52;
        self.mantissas = f64x8::from_bits(bits & MANTISSA_MASK | 1f64.to_bits());
    }

    /// Returns the total score, given the number of factors that were added.
    #[inline(always)]
    pub fn compute_scores(
        self,
        factor_count: usize,
        partition: &WidthPartition,
        log_background: f64,
    ) -> f64x8<S> {
        let (zeros, factor_count) = (f64x8::splat(self.simd, 0.0), factor_count as f64);
        let exponents = self.exponents.to_float::<f64x8<S>>() - 1023.0 * factor_count;
        let empty_counts = -self.live_counts + factor_count;
        let background_scores =
            empty_counts.simd_gt(zeros).select(empty_counts * log_background, zeros);
        let penalties = self.live_counts * f64x8::load_array_ref(self.simd, &partition.penalties);
        let logs = compute_mantissa_logs(self.mantissas) + exponents * std::f64::consts::LN_2;
        logs - penalties + background_scores
    }
}

/// Returns the logarithms of values in [1, 2) to within 1e-15.
#[inline(always)]
fn compute_mantissa_logs<S: Simd>(values: f64x8<S>) -> f64x8<S> {
    use std::f64::consts::{LN_2, SQRT_2};
    let ratios = (values - SQRT_2) / (values + SQRT_2);
    let squares = ratios * ratios;
    let mut sums = squares * (2.0 / 17.0);
    for power in (1..8).rev() {
        sums = (sums + 2.0 / f64::from(2 * power + 1)) * squares;
    }
    ratios * (sums + 2.0) + LN_2 / 2.0
}
