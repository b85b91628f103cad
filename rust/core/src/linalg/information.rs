//! The fusion of equations with the prior N(0, I), in square-root information form.
//!
//! The information root of equations `[a; t]` is *augmented*: its leading block L is the root of
//! the information about w, and its last row is `Lᵀ w` at the least-squares solution.

use super::cholesky::{add_rank_one, compute_cholesky};
use super::products::{add_gram, compute_dot_product};
use super::{Matrix, Vector, WEAK_PIVOT};

/// Up to this many columns, rotations cost little more than a factorisation, and keep more digits.
const MAX_ROTATED_COLUMNS: usize = 4;

/// Returns the lower triangular root of `I + gain · C Cᵀ`, where `columns` holds C, of `size` rows.
pub fn compute_information_root(columns: &[f64], size: usize, gain: f64) -> Matrix {
    if columns.len() > MAX_ROTATED_COLUMNS * size {
        let mut information = Matrix::identity(size, size);
        add_gram(&mut information, columns, gain);
        // With a larger trace, the sum has kept fewer than seven digits of I.
        if information.trace() * WEAK_PIVOT < 1.0
            && let Some(lower) = compute_cholesky(information, 0.0)
        {
            return lower;
        }
    }
    let (mut lower, scale) = (Matrix::identity(size, size), gain.sqrt());
    let mut scaled: Vec<f64> = columns.iter().map(|value| value * scale).collect();
    for column in scaled.chunks_mut(size.max(1)) {
        add_rank_one(lower.as_mut_slice(), column);
    }
    lower
}

/// Returns the least-squares solution w of an augmented root.
pub fn solve_augmented_root(lower: &Matrix) -> Vector {
    let size = lower.nrows() - 1;
    let mut solution = vec![0.0; size];
    for index in (0..size).rev() {
        let column = &lower.as_slice()[index * (size + 1)..][index..=size];
        let known = compute_dot_product(&column[1..], &solution[index + 1..]);
        solution[index] = (column[size - index] - known) / column[0];
    }
    solution.into()
}

/// Replaces the `equation` `[a; t]` by `[L⁻¹ a; t - a · w]`, for the augmented root `lower`: a root
/// of the variance of `a · w`, and the innovation.
#[inline]
pub(crate) fn eliminate_equation(lower: &[f64], equation: &mut [f64]) {
    let size = equation.len();
    for index in 0..size - 1 {
        let (factor, equation) = (&lower[index * (size + 1)..], &mut equation[index..]);
        let value = equation[0] / factor[0];
        equation[0] = value;
        equation[1..].iter_mut().zip(&factor[1..]).for_each(|(a, b)| *a -= value * b);
    }
}
