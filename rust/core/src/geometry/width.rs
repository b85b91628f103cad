//! Converts a scaled width to raw units without rounding error.

/// Returns the largest `difference` with `difference / scale <= width` in floating point.
/// Rounding is monotonic, so comparing a raw difference with it is exact.
pub(crate) fn compute_max_difference(width: f64, scale: f64) -> f64 {
    if scale == 1.0 {
        return width;
    }
    let is_within_width = |bits| f64::from_bits(bits) / scale <= width;
    let product = (width * scale).min(f64::MAX).to_bits();
    let (mut low, mut high) = (product.saturating_sub(2), product + 2);
    if !is_within_width(low) || is_within_width(high) || high > f64::INFINITY.to_bits() {
        (low, high) = (0, f64::INFINITY.to_bits());
    }
    while high - low > 1 {
        let middle = low.midpoint(high);
        *(if is_within_width(middle) { &mut low } else { &mut high }) = middle;
    }
    f64::from_bits(low)
}

#[cfg(test)]
mod tests {
    use super::compute_max_difference;

    #[test]
    fn max_difference_is_the_last_float_within_the_width() {
        for width in [0.0, 5e-324, 1e-150, 0.1, 3.0, 1e150] {
            for scale in [1e-100, 0.3, 1.0, 7.0, 1e100] {
                let difference = compute_max_difference(width, scale);
                assert!(difference / scale <= width && difference.next_up() / scale > width);
            }
        }
    }
}
