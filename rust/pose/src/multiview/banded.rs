//! Least squares for a trajectory of 3-D points with a penalty on its second differences.

use super::rays::{Matrix, NormalEquations, Point, invert};

/// A block LDL' factorisation of the pentadiagonal normal equations, with its solution.
#[derive(Default)]
pub struct TrajectorySolver {
    /// For each point, D⁻¹, and the blocks of L one and two columns left of the diagonal.
    factors: Vec<[Matrix; 3]>,
    pub steps: Vec<Point>,
}

impl TrajectorySolver {
    /// Finds the `steps` from `points` that minimise the terms of each point's `equations`, plus
    /// `weights[t] |x[t - 1] - 2 x[t] + x[t + 1]|²`. The first and last weight must be 0. Returns
    /// `None` if they are not determined.
    pub fn solve(
        &mut self,
        points: &[Point],
        equations: &[NormalEquations],
        weights: &[f64],
    ) -> Option<()> {
        let count = points.len();
        // An index below 0 wraps to one beyond the end.
        let get_weight = |t: usize| weights.get(t).copied().unwrap_or(0.0);
        let get_force = |t: usize| match get_weight(t) {
            0.0 => Point::zeros(),
            weight => (points[t - 1] - points[t] * 2.0 + points[t + 1]) * weight,
        };
        self.factors.clear();
        self.steps.clear();
        let (mut previous, mut earlier) = ([Matrix::zeros(); 3], [Matrix::zeros(); 3]);
        let (mut previous_value, mut earlier_value) = (Point::zeros(), Point::zeros());
        for (t, equations) in equations.iter().enumerate() {
            let [before, here, after] = [t.wrapping_sub(1), t, t + 1].map(get_weight);
            let coupling = Matrix::from_diagonal_element(-2.0 * (before + here))
                - previous[1].transpose() * before;
            let (near, far) = (coupling * previous[0], earlier[0] * before);
            let diagonal = equations.information
                + Matrix::from_diagonal_element(before + 4.0 * here + after)
                - near * coupling.transpose()
                - far * before;
            let gradient = equations.gradient - get_force(t.wrapping_sub(1)) + get_force(t) * 2.0
                - get_force(t + 1);
            let value = gradient - near * previous_value - far * earlier_value;
            (earlier, previous) = (previous, [invert(&diagonal)?, near, far]);
            (earlier_value, previous_value) = (previous_value, value);
            self.factors.push(previous);
            self.steps.push(previous[0] * value);
        }
        for t in (0..count).rev() {
            for lag in (1..=2).filter(|lag| t + lag < count) {
                let correction = self.factors[t + lag][lag].tr_mul(&self.steps[t + lag]);
                self.steps[t] -= correction;
            }
        }
        Some(())
    }

    /// Passes each point's index and covariance to `store`, by Takahashi's recurrence.
    pub fn compute_covariances(&self, mut store: impl FnMut(usize, Matrix)) {
        let get_factor =
            |t: usize, lag: usize| self.factors.get(t + lag).map_or_else(Matrix::zeros, |f| f[lag]);
        // The blocks (t + 1, t + 1), (t + 2, t + 2) and (t + 2, t + 1) of the inverse.
        let [mut next, mut later, mut cross] = [Matrix::zeros(); 3];
        for t in (0..self.factors.len()).rev() {
            let (near, far) = (get_factor(t, 1), get_factor(t, 2));
            let near_cross = -(next * near + cross.tr_mul(&far));
            let far_cross = -(cross * near + later * far);
            let covariance = self.factors[t][0] - near.tr_mul(&near_cross) - far.tr_mul(&far_cross);
            (later, next, cross) = (next, covariance.symmetric_part(), near_cross);
            store(t, next);
        }
    }
}

#[cfg(test)]
mod tests {
    use nalgebra::{DMatrix, DVector};

    use super::*;

    #[test]
    fn steps_and_covariances_equal_the_dense_solution() {
        let count = 7;
        let create_point =
            |seed: usize| Point::from_fn(|axis, _| ((seed * 3 + axis).pow(2) as f64).sin());
        let points: Vec<_> = (0..count).map(create_point).collect();
        let create_equations = |t: usize| {
            let information =
                Matrix::identity() * 0.1 + create_point(t + 9) * create_point(t + 9).transpose();
            NormalEquations { information, gradient: create_point(t + 20) }
        };
        let equations: Vec<_> = (0..count).map(create_equations).collect();
        let weights = [0.0, 2.0, 0.5, 0.0, 7.0, 1.0, 0.0];

        let mut penalty = DMatrix::zeros(3 * count, 3 * count);
        for (t, axis) in (1..count - 1).flat_map(|t| (0..3).map(move |axis| (t, axis))) {
            let mut row = DVector::zeros(3 * count);
            [1.0, -2.0, 1.0].iter().enumerate().for_each(|(i, &c)| row[3 * (t - 1 + i) + axis] = c);
            penalty += &row * row.transpose() * weights[t];
        }
        let mut information = penalty.clone();
        for (t, equations) in equations.iter().enumerate() {
            let mut block = information.fixed_view_mut::<3, 3>(3 * t, 3 * t);
            block += equations.information;
        }
        let gradient = DVector::from_fn(3 * count, |i, _| equations[i / 3].gradient[i % 3])
            - penalty * DVector::from_fn(3 * count, |i, _| points[i / 3][i % 3]);
        let covariance = information.try_inverse().unwrap();
        let steps = &covariance * gradient;

        let mut solver = TrajectorySolver::default();
        solver.solve(&points, &equations, &weights).unwrap();
        let mut checked_count = 0;
        solver.compute_covariances(|t, actual| {
            assert!((actual - covariance.fixed_view::<3, 3>(3 * t, 3 * t)).norm() < 1e-9);
            assert!((solver.steps[t] - steps.fixed_rows::<3>(3 * t)).norm() < 1e-9);
            checked_count += 1;
        });
        assert_eq!(checked_count, count);
    }
}
