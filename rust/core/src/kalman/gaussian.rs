//! The filter's state, with its prediction and its update.

use crate::linalg::{
    Matrix, Vector, compress_root, compute_dot_product, compute_information_root,
    divide_by_transposed, join_columns, multiply_matrices, multiply_vector, solve_augmented_root,
};

/// The logarithm of the peak density of N(0, 1).
pub(super) const LOG_UNIT_PEAK: f64 = -0.918_938_533_204_672_7;

/// The distribution of `mean + root w`, where the *whitened state* w is N(0, I).
///
/// No step inverts `root`, so it may be singular or have fewer columns than rows.
#[derive(Debug, Clone)]
pub struct Gaussian {
    pub mean: Vector,
    pub root: Matrix,
}

impl Gaussian {
    /// Returns the state after a motion with this Jacobian, whose result is `mean` plus noise.
    pub fn predict_state(&self, mean: Vector, jacobian: &Matrix, noise_root: &Matrix) -> Self {
        let moved = multiply_matrices(jacobian, &self.root, 0);
        Self { mean, root: compress_root(&join_columns(&[&moved, noise_root])) }
    }

    /// Conditions on the equations whose augmented information root is `lower`. Returns the new mean
    /// of the former whitened state.
    pub(super) fn apply_information(&mut self, lower: &Matrix) -> Vector {
        let point = solve_augmented_root(lower);
        self.mean += multiply_vector(&self.root, point.as_slice());
        divide_by_transposed(&mut self.root, lower);
        point
    }

    /// Conditions on `equations` in the whitened state, each with unit noise. Returns the logarithm
    /// of the density of their targets under the prediction.
    pub(super) fn fuse_equations(&mut self, equations: &[f64]) -> f64 {
        let size = self.root.ncols() + 1;
        let lower = compute_information_root(equations, size, 1.0);
        let point = self.apply_information(&lower);
        let mut cost = point.norm_squared();
        for equation in equations.chunks_exact(size) {
            cost += (compute_dot_product(equation, point.as_slice()) - equation[size - 1]).powi(2);
        }
        let pivots = (0..size - 1).map(|index| lower[(index, index)]);
        LOG_UNIT_PEAK * (equations.len() / size) as f64 - 0.5 * cost - sum_logarithms(pivots)
    }

    pub fn is_finite(&self) -> bool {
        let sum_squares = |values| compute_dot_product(values, values);
        (sum_squares(self.mean.as_slice()) + sum_squares(self.root.as_slice())).is_finite()
    }
}

/// Returns the sum of the logarithms of `factors`, with as few logarithms as overflow allows.
#[inline]
pub(super) fn sum_logarithms(factors: impl IntoIterator<Item = f64>) -> f64 {
    let (mut sum, mut product) = (0.0, 1.0);
    for factor in factors {
        if !(1e-100..1e100).contains(&product) {
            (sum, product) = (sum + libm::log(product), 1.0);
        }
        product *= factor;
    }
    sum + libm::log(product)
}

/// Moves each of `values` that has a finite period to within half a period of 0.
#[inline]
pub fn wrap_angles(values: &mut [f64], periods: &[f64]) {
    for (value, period) in values.iter_mut().zip(periods) {
        if value.abs() > 0.5 * period {
            *value -= period * (*value / period).round();
        }
    }
}
