//! The Rauch-Tung-Striebel smoother in square-root form.

use super::gaussian::{Gaussian, wrap_angles};
use crate::linalg::{
    Matrix, Vector, compress_root, has_strong_pivots, join_columns, multiply_matrices,
    multiply_vector, triangularise_root,
};

/// A direction of the prediction whose standard deviation is below this fraction of its
/// coordinates' is rounding error, which a filter accumulates over its steps.
const NULL_SIGMA_RATIO: f64 = 1e-13;

/// A linearised motion: the next state is `mean + jacobian (x - start) + noise_root w`.
#[derive(Debug, Clone)]
pub struct Transition {
    pub mean: Vector,
    pub jacobian: Matrix,
    pub noise_root: Matrix,
}

impl Transition {
    /// Returns the smoothed state before this transition, given the `filtered` state from which it
    /// starts and the smoothed state after it.
    pub fn smooth_state(&self, filtered: &Gaussian, next: &Gaussian, periods: &[f64]) -> Gaussian {
        let (size, rank) = filtered.root.shape();
        // The root of the joint covariance of the next state and this one.
        let mut joint = Matrix::zeros(2 * size, rank + self.noise_root.ncols());
        let moved = multiply_matrices(&self.jacobian, &filtered.root, 0);
        joint.view_mut((0, 0), (size, rank)).copy_from(&moved);
        joint.view_mut((0, rank), self.noise_root.shape()).copy_from(&self.noise_root);
        joint.view_mut((size, 0), (size, rank)).copy_from(&filtered.root);
        let joint = triangularise_root(&joint);
        let shared_count = joint.ncols().min(size);
        let predicted = joint.view((0, 0), (size, shared_count)).into_owned();
        let cross = joint.view((size, 0), (size, shared_count)).into_owned();
        let mut conditional = joint.view_range(size.., shared_count..).into_owned();

        let mut change = Matrix::from_vec(size, 1, (&next.mean - &self.mean).data.into());
        wrap_angles(change.as_mut_slice(), periods);
        // The next state's change and root, in the prediction's whitened coordinates.
        let mut whitened = join_columns(&[&change, &next.root]);
        if has_strong_pivots(&predicted, NULL_SIGMA_RATIO) {
            predicted.solve_lower_triangular_unchecked_mut(&mut whitened);
        } else {
            let inverse = compute_scaled_pseudoinverse(&predicted);
            let unexplained = &cross - &cross * (&inverse * &predicted);
            (conditional, whitened) =
                (join_columns(&[&conditional, &unexplained]), inverse * whitened);
        }
        let mut mean = multiply_vector(&cross, &whitened.as_slice()[..shared_count]);
        mean += &filtered.mean;
        wrap_angles(mean.as_mut_slice(), periods);
        let explained = multiply_matrices(&cross, &whitened.remove_column(0), 0);
        Gaussian { mean, root: compress_root(&join_columns(&[&conditional, &explained])) }
    }
}

/// Returns a generalised inverse of `root`, whose rank does not depend on the units of its rows.
fn compute_scaled_pseudoinverse(root: &Matrix) -> Matrix {
    if root.is_empty() {
        return root.transpose();
    }
    let norms = root.row_iter().map(|row| row.norm());
    let weights: Vec<f64> = norms.map(|norm| if norm > 0.0 { 1.0 / norm } else { 0.0 }).collect();
    let scaled = root.map_with_location(|row, _, value| value * weights[row]);
    let inverse = scaled.pseudo_inverse(NULL_SIGMA_RATIO).expect("the cutoff is positive");
    inverse.map_with_location(|_, column, value| value * weights[column])
}
