//! Arithmetic on coordinates that wrap.

/// Returns the equivalent of `value` in [0, period).
pub(crate) fn wrap_angle(value: f64, period: f64) -> f64 {
    // A tiny negative value rounds up to `period` itself.
    let wrapped = value.rem_euclid(period);
    if wrapped == period { 0.0 } else { wrapped }
}

/// Returns the start and length of the shortest arc through `sorted_angles`, which are in [0, period).
pub(crate) fn find_shortest_arc(sorted_angles: &[f64], period: f64) -> (f64, f64) {
    let (first, last) = (sorted_angles[0], sorted_angles[sorted_angles.len() - 1]);
    let arcs_across_zero = sorted_angles
        .array_windows()
        .filter(|[end, start]| end < start)
        .map(|&[end, start]| (start, (end + period) - start));
    arcs_across_zero
        .fold((first, last - first), |best, arc| if arc.1 < best.1 { arc } else { best })
}
