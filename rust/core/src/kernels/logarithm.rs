//! A vectorised natural logarithm with the same result on every platform.

/// Returns the logarithm of a positive, finite `value`, with an absolute error below 1e-12.
#[inline(always)]
pub(crate) fn compute_logarithm(value: f64) -> f64 {
    const SUBNORMAL_SCALE: f64 = (1u64 << 54) as f64;
    const EXPONENT_BIAS: f64 = (3u64 << 51) as f64;
    let is_subnormal = value < f64::MIN_POSITIVE;
    let bits = if is_subnormal { value * SUBNORMAL_SCALE } else { value }.to_bits() as i64;
    // value = mantissa * 2^exponent, with the mantissa in [sqrt(1/2), sqrt(2)).
    let exponent = (bits - std::f64::consts::FRAC_1_SQRT_2.to_bits() as i64) >> 52;
    let mantissa = f64::from_bits((bits - (exponent << 52)) as u64);
    // Unlike a cast, this conversion vectorises without AVX-512.
    let exponent = f64::from_bits((EXPONENT_BIAS.to_bits() as i64 + exponent) as u64)
        - if is_subnormal { EXPONENT_BIAS + 54.0 } else { EXPONENT_BIAS };
    // log(mantissa) = 2 atanh(ratio), by its Taylor series.
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let mut series = 0.0;
    for degree in [15.0, 13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = series * (ratio * ratio) + 2.0 / degree;
    }
    exponent * std::f64::consts::LN_2 + ratio * series
}

#[cfg(test)]
mod tests {
    use super::compute_logarithm;

    #[test]
    fn logarithm_matches_libm_over_all_magnitudes() {
        let rng = &mut fastrand::Rng::with_seed(0);
        let samples =
            std::iter::repeat_with(|| f64::from_bits(rng.u64(1..f64::INFINITY.to_bits())));
        for value in samples.take(100_000).chain([5e-324, f64::MIN_POSITIVE, 0.5, 2.0, f64::MAX]) {
            assert!((compute_logarithm(value) - libm::log(value)).abs() < 1e-12, "{value:e}");
        }
        assert_eq!(compute_logarithm(1.0), 0.0);
    }
}
