//! Reduces a wide root, or many equations, to a triangle.

use super::cholesky::compute_cholesky;
use super::products::{add_gram, divide_by_transposed, multiply_vector};
use super::{Matrix, NULL_PIVOT, Vector, WEAK_PIVOT};

/// With squared pivots above this fraction of the diagonal, the Gram matrix keeps 12 digits.
const STRONG_PIVOT: f64 = 1e-4;

/// Returns the matrices side by side. They must have equal row counts.
pub(crate) fn join_columns(blocks: &[&Matrix]) -> Matrix {
    let column_count = blocks.iter().map(|block| block.ncols()).sum();
    let mut values = Vec::with_capacity(blocks[0].nrows() * column_count);
    blocks.iter().for_each(|block| values.extend_from_slice(block.as_slice()));
    Matrix::from_vec(blocks[0].nrows(), column_count, values)
}

/// Returns the Cholesky factor of `root rootᵀ`, unless a relative squared pivot is below `min_pivot`.
fn factor_gram(root: &Matrix, min_pivot: f64) -> Option<Matrix> {
    let size = Some(root.nrows()).filter(|&size| size <= root.ncols())?;
    let mut gram = Matrix::zeros(size, size);
    add_gram(&mut gram, root.as_slice(), 1.0);
    compute_cholesky(gram, min_pivot)
}

/// Returns a lower trapezoidal root of `root rootᵀ`, with no more columns than rows. It forms that
/// product only where it is well conditioned.
pub fn triangularise_root(root: &Matrix) -> Matrix {
    factor_gram(root, STRONG_PIVOT).unwrap_or_else(|| root.transpose().qr().unpack_r().transpose())
}

/// As [`triangularise_root`], with no more columns than there are rows that are not zero.
pub(crate) fn compress_root(root: &Matrix) -> Matrix {
    let has_variance = |row: &usize| root.row(*row).iter().any(|&value| value != 0.0);
    if (0..root.nrows()).all(|row| has_variance(&row)) {
        return triangularise_root(root);
    }
    let rows: Vec<usize> = (0..root.nrows()).filter(has_variance).collect();
    scatter_rows(&triangularise_root(&root.select_rows(&rows)), &rows, root.nrows())
}

/// Returns `row_count` rows of zeros, with those of `matrix` at the indices `rows`.
pub fn scatter_rows(matrix: &Matrix, rows: &[usize], row_count: usize) -> Matrix {
    let mut scattered = Matrix::zeros(row_count, matrix.ncols());
    for (source, &target) in rows.iter().enumerate() {
        scattered.set_row(target, &matrix.row(source));
    }
    scattered
}

/// Returns whether `lower` is square, and each pivot exceeds `min_ratio` times its row's entries.
pub(crate) fn has_strong_pivots(lower: &Matrix, min_ratio: f64) -> bool {
    let is_strong = |row| lower[(row, row)].abs() > min_ratio * lower.row(row).amax();
    lower.is_square() && (0..lower.nrows()).all(is_strong)
}

/// Reduces `columnsᵀ w = targets` to one equation per rank, with the same least-squares cost up to
/// a constant. There must be more equations than unknowns.
pub fn compress_equations(columns: &Matrix, targets: &[f64]) -> (Matrix, Vector) {
    let size = columns.nrows();
    if let Some(lower) = factor_gram(columns, WEAK_PIVOT) {
        let mut row = Matrix::from_vec(1, size, multiply_vector(columns, targets).data.into());
        divide_by_transposed(&mut row, &lower);
        return (lower, Vector::from_column_slice(row.as_slice()));
    }
    let mut rows = columns.transpose();
    let scales: Vec<f64> = rows.column_iter().map(|column| column.norm()).collect();
    let observed: Vec<usize> = (0..size).filter(|&index| scales[index] > 0.0).collect();
    if observed.len() < size {
        let (compressed, targets) = compress_equations(&columns.select_rows(&observed), targets);
        return (scatter_rows(&compressed, &observed, size), targets);
    }
    // Normal equations lose weakly observed directions, such as a slope against Unix time.
    rows.column_iter_mut().zip(&scales).for_each(|(mut column, scale)| column /= *scale);
    let (decomposition, mut rotated) = (rows.col_piv_qr(), Vector::from_column_slice(targets));
    decomposition.q_tr_mul(&mut rotated);
    let mut upper = decomposition.r();
    let kept: Vec<usize> = (0..size).filter(|&row| upper.row(row).amax() > NULL_PIVOT).collect();
    decomposition.p().inv_permute_columns(&mut upper);
    upper.column_iter_mut().zip(&scales).for_each(|(mut column, scale)| column *= *scale);
    (upper.select_rows(&kept).transpose(), rotated.select_rows(&kept))
}
