//! Cholesky factors of definite and semidefinite matrices, and their rank-one update.

use super::products::{Combination, compute_gram};
use super::{Matrix, NULL_PIVOT, Vector};

/// The rounding error of an entry of a correlation matrix that was computed in single precision.
const SINGLE_PRECISION_ERROR: f64 = 1e-6;
/// The scale of a coordinate with no variance, as a fraction of the largest variance.
const NULL_VARIANCE_SCALE: f64 = 1e-8;

/// Returns the lower factor of `matrix`, of which it reads the lower triangle. `None` means that a
/// squared pivot is at most `min_pivot` times its diagonal entry, or is not finite.
pub fn compute_cholesky(mut matrix: Matrix, min_pivot: f64) -> Option<Matrix> {
    let (size, values) = (matrix.nrows(), matrix.as_mut_slice());
    let is_definite = dispatch_size!(size => 'factor: {
        let values = &mut values[..size * size];
        for count in 0..size {
            let (factored, rest) = values.split_at_mut(count * size);
            let (upper, output) = rest[..size].split_at_mut(count);
            let (columns, diagonal) = (&factored[count..], output[0]);
            Combination { columns, stride: size, weights: columns, weight_stride: size, count }
                .add_to(output, -1.0);
            if !(output[0] > min_pivot * diagonal && diagonal > 0.0) {
                break 'factor false;
            }
            let pivot = output[0].sqrt();
            let inverse = 1.0 / pivot;
            output.iter_mut().for_each(|value| *value *= inverse);
            output[0] = pivot;
            upper.fill(0.0);
        }
        true
    });
    is_definite.then_some(matrix)
}

/// Returns a root of the symmetric `matrix` with one column per rank, or `None` unless the matrix
/// is positive semidefinite. The rank does not depend on the units of the coordinates.
///
/// If a relative squared pivot is below `min_pivot` it uses pivoting, and also returns the rows in
/// which the root is lower triangular.
pub fn compute_psd_root(matrix: &Matrix, min_pivot: f64) -> Option<(Matrix, Option<Vec<usize>>)> {
    if let Some(lower) = compute_cholesky(matrix.clone(), min_pivot) {
        return Some((lower, None));
    }
    let (size, variances) = (matrix.nrows(), matrix.diagonal());
    let null_variance =
        NULL_VARIANCE_SCALE * Some(variances.amax()).filter(|&v| v > 0.0).unwrap_or(1.0);
    let scales = variances.map(|v| if v > 0.0 { v } else { null_variance }.sqrt());
    let correlation = matrix.map_with_location(|i, j, value| value / scales[i] / scales[j]);
    [NULL_PIVOT, SINGLE_PRECISION_ERROR].into_iter().find_map(|cutoff| {
        let (mut root, pivots) = compute_pivoted_cholesky(&correlation, cutoff);
        let errors = compute_gram(&root) - &correlation;
        errors.iter().all(|error| error.abs() <= 10.0 * SINGLE_PRECISION_ERROR).then(|| {
            let entries = root.as_mut_slice().iter_mut().enumerate();
            entries.for_each(|(index, value)| *value *= scales[index % size]);
            (root, Some(pivots))
        })
    })
}

/// Eliminates the largest remaining diagonal entry until none exceeds `cutoff`.
fn compute_pivoted_cholesky(matrix: &Matrix, cutoff: f64) -> (Matrix, Vec<usize>) {
    let size = matrix.nrows();
    let (mut remaining, mut pivots): (Vector, _) = (matrix.diagonal(), Vec::with_capacity(size));
    let mut values = Vec::with_capacity(size * size);
    while let (pivot, variance) = remaining.argmax()
        && variance > cutoff
    {
        let (count, sigma) = (pivots.len(), variance.sqrt());
        values.extend_from_slice(&matrix.as_slice()[pivot * size..][..size]);
        let (columns, output) = values.split_at_mut(count * size);
        let weights = columns.get(pivot..).unwrap_or_default();
        Combination { columns, stride: size, weights, weight_stride: size, count }
            .add_to(output, -1.0);
        pivots.iter().for_each(|&earlier| output[earlier] = 0.0);
        for (value, remaining) in output.iter_mut().zip(remaining.as_mut_slice()) {
            *value /= sigma;
            *remaining -= *value * *value;
        }
        (output[pivot], remaining[pivot]) = (sigma, 0.0);
        pivots.push(pivot);
    }
    (Matrix::from_vec(size, pivots.len(), values), pivots)
}

/// Adds `column columnᵀ` to `lower lowerᵀ` by Givens rotations, and overwrites `column`. No digits
/// are lost however much the two differ in scale. `lower` is square, in column order.
#[inline]
pub(crate) fn add_rank_one(lower: &mut [f64], column: &mut [f64]) {
    let size = column.len();
    for index in 0..size {
        let (factor, column) = (&mut lower[index * (size + 1)..], &mut column[index..]);
        let (diagonal, value) = (factor[0], column[0]);
        if value * value == 0.0 {
            continue;
        }
        let norm = (diagonal * diagonal + value * value).sqrt();
        let (cosine, sine) = (diagonal / norm, value / norm);
        factor[0] = norm;
        for (a, b) in factor[1..].iter_mut().zip(&mut column[1..]) {
            (*a, *b) = (cosine * *a + sine * *b, cosine * *b - sine * *a);
        }
    }
}
