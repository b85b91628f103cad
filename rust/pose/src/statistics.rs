//! Robust statistics of values in which NaN marks a missing one.

/// Returns the quantile at each of `fractions` of the `values` that are not NaN, or NaN if there
/// are none. Between two values it is their midpoint. Reorders and shortens `values`.
pub fn compute_quantiles<const N: usize>(values: &mut Vec<f32>, fractions: [f32; N]) -> [f32; N] {
    values.retain(|value| !value.is_nan());
    let Some(last) = values.len().checked_sub(1) else { return [f32::NAN; N] };
    fractions.map(|fraction| {
        let position = fraction * last as f32;
        let rank = position as usize;
        let (_, &mut lower, above) = values.select_nth_unstable_by(rank, f32::total_cmp);
        if position == rank as f32 {
            return lower;
        }
        (lower + above.iter().copied().fold(f32::INFINITY, f32::min)) / 2.0
    })
}

/// Returns the median of the `values` that are not NaN, or NaN if there are none.
pub fn compute_median(values: impl Iterator<Item = f32>) -> f32 {
    compute_quantiles(&mut values.collect(), [0.5])[0]
}

/// Returns `values` with `count` more at each end, reflected about the first and the last.
fn pad_by_reflection(values: &[f32], count: usize) -> Vec<f32> {
    let Some(last) = values.len().checked_sub(1) else { return Vec::new() };
    let period = (2 * last).max(1);
    let reflect = |index: usize| values[(index % period).min(period - index % period)];
    let (before, after) = ((1..=count).rev().map(reflect), (last + 1..=last + count).map(reflect));
    before.chain(values.iter().copied()).chain(after).collect()
}

/// Returns the running median of five `values`, none of which is NaN.
pub fn filter_median_of_five(values: &[f32]) -> Vec<f32> {
    let padded = pad_by_reflection(values, 2);
    let select_median = |&[a, b, centre, c, d]: &[f32; 5]| {
        // The middle two of the four values around the centre.
        let (first, second) = (a.min(b).max(c.min(d)), a.max(b).min(c.max(d)));
        centre.max(first.min(second)).min(first.max(second))
    };
    padded.array_windows().map(select_median).collect()
}

/// Returns the value of 0-based `rank` in the window of `N` that is centred on each of `values`.
pub fn filter_rank<const N: usize>(values: &[f32], rank: usize) -> Vec<f32> {
    let padded = pad_by_reflection(values, N / 2);
    let select = |&(mut window): &[f32; N]| *window.select_nth_unstable_by(rank, f32::total_cmp).1;
    padded.array_windows().take(values.len()).map(select).collect()
}

/// Inserts `item` into `best`, which holds the `count` items of highest score, highest first.
/// Of equal scores, the earlier item wins.
#[inline]
pub fn insert_ranked<T>(best: &mut Vec<(f32, T)>, count: usize, score: f32, item: T) {
    if best.len() < count {
        best.push((score, item));
    } else if best[count - 1].0 < score {
        best[count - 1] = (score, item);
    } else {
        return;
    }
    let mut index = best.len() - 1;
    while index > 0 && best[index - 1].0 < score {
        best.swap(index - 1, index);
        index -= 1;
    }
}

/// Returns the index of the first maximum of `values`, or 0 if there are none.
pub fn find_argmax<T: PartialOrd>(values: impl Iterator<Item = T>) -> usize {
    let best = values.enumerate().reduce(|best, next| if next.1 > best.1 { next } else { best });
    best.map_or(0, |(index, _)| index)
}
