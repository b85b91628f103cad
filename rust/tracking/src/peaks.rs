//! The peaks of a filter's response.

/// Added to a response's standard deviation, so that rounding noise has no peaks. A trained
/// filter's response to its target has a peak of 0.1 to 1.
const MIN_STD: f32 = 1e-4;
/// Lower limit on a peak's neighbours, relative to the peak, so that their logarithms exist.
const MIN_NEIGHBOUR_RATIO: f32 = 0.05;

/// A local maximum of a response.
pub struct Peak {
    /// The shift `(x, y)` of the target, to a fraction of a cell.
    pub shift: [f32; 2],
    /// The height, in standard deviations of the response.
    pub score: f32,
    /// The score times the prior weight of the shift.
    pub weighted_score: f32,
}

/// Returns the peaks above `min_score` of a `(rows, columns)` response, whose shift is 0 at
/// `(rows / 2, columns / 2)`, by descending weighted score. `priors` has the same layout.
pub fn find_peaks(response: &[f32], priors: &[f32], columns: usize, min_score: f32) -> Vec<Peak> {
    let rows = response.len() / columns;
    let square_sum = response.iter().fold(0.0, |sum: f32, value| sum.algebraic_add(value * value));
    let std = (square_sum / response.len() as f32).sqrt() + MIN_STD;
    let mut peaks = Vec::new();
    for (index, &height) in
        response.iter().enumerate().filter(|(_, height)| **height > min_score * std)
    {
        let (x, y) = (index % columns, index / columns);
        let is_maximum = |row: usize| {
            response[row * columns + x - 1..][..3].iter().all(|&value| value <= height)
        };
        if !(1..columns - 1).contains(&x)
            || !(1..rows - 1).contains(&y)
            || !(y - 1..=y + 1).all(is_maximum)
        {
            continue;
        }
        // A parabola through the logarithms is exact for a Gaussian.
        let shift = [(x, columns, 1), (y, rows, columns)].map(|(position, length, stride)| {
            let [before, after] = [index - stride, index + stride]
                .map(|i| (response[i] / height).max(MIN_NEIGHBOUR_RATIO).ln());
            position as f32 - (length / 2) as f32
                + (after - before) / (1e-9 - 2.0 * (before + after))
        });
        peaks.push(Peak {
            shift,
            score: height / std,
            weighted_score: height / std * priors[index],
        });
    }
    peaks.sort_by(|first, second| second.weighted_score.total_cmp(&first.weighted_score));
    peaks
}
