//! Order statistics of iterators.

/// Returns the value of rank `fraction * (count - 1)`, rounded down, or `None` if there is none.
pub fn compute_quantile(values: impl IntoIterator<Item = f64>, fraction: f64) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    let rank = (fraction * values.len().checked_sub(1)? as f64) as usize;
    Some(*values.select_nth_unstable_by(rank, f64::total_cmp).1)
}

pub fn compute_median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    compute_quantile(values, 0.5)
}
