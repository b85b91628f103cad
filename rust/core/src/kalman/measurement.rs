//! Linear measurements with known association.

use super::gaussian::{Gaussian, sum_logarithms, wrap_angles};
use crate::linalg::{
    Matrix, Vector, WEAK_PIVOT, compute_cholesky, compute_dot_product, divide_by_transposed,
    multiply_matrices, multiply_vector,
};

/// `values = H x + noise`.
pub struct Measurement {
    pub values: Vec<f64>,
    /// `Hᵀ`.
    pub gradients: Matrix,
    /// The matrix that whitens the noise: its diagonal as one column, or its transpose, which must
    /// be triangular.
    pub weights: Matrix,
    /// The period of each value, which may be infinite. It is empty if there is none.
    pub periods: Vec<f64>,
}

/// How a measurement compares with the prediction.
#[derive(Clone, Default)]
pub struct MeasurementReport {
    pub innovation: Vec<f64>,
    /// The squared norm of the innovation, whitened by the measurement's noise.
    pub chi2: f64,
}

impl Measurement {
    /// Returns the `weights` for a symmetric `covariance`, or for its diagonal as one column. `None`
    /// means that it is not positive definite.
    pub fn compute_weights(mut covariance: Matrix) -> Option<Matrix> {
        let size = covariance.nrows();
        if covariance.ncols() > 1 {
            if covariance.as_slice().iter().filter(|&&value| value != 0.0).count() > size {
                let (lower, mut weights) =
                    (compute_cholesky(covariance, WEAK_PIVOT)?, Matrix::identity(size, size));
                divide_by_transposed(&mut weights, &lower);
                return Some(weights);
            }
            covariance = Matrix::from_vec(size, 1, covariance.diagonal().data.into());
        }
        let is_valid = covariance.as_slice().iter().all(|&variance| variance > 0.0);
        covariance.as_mut_slice().iter_mut().for_each(|value| *value = 1.0 / value.sqrt());
        is_valid.then_some(covariance)
    }

    fn compute_innovation(&self, x: &Vector) -> Vec<f64> {
        let rows = self.gradients.as_slice().chunks_exact(x.len()).zip(&self.values);
        rows.map(|(gradient, value)| value - compute_dot_product(gradient, x.as_slice())).collect()
    }

    fn whiten_values(&self, values: &[f64]) -> Vec<f64> {
        if self.weights.ncols() == 1 {
            return values.iter().zip(self.weights.as_slice()).map(|(a, b)| a * b).collect();
        }
        let rows = self.weights.as_slice().chunks_exact(values.len());
        rows.map(|weights| compute_dot_product(weights, values)).collect()
    }

    /// Updates `state`, and returns the log likelihood and the comparison with `prediction`.
    fn update_state(&self, state: &mut Gaussian, prediction: &Vector) -> (f64, MeasurementReport) {
        let mut residuals = self.compute_innovation(&state.mean);
        wrap_angles(&mut residuals, &self.periods);
        let is_diagonal = self.weights.ncols() == 1;
        // Each column is an equation, whose last row is the target.
        let mut equations = multiply_matrices(&state.root.transpose(), &self.gradients, 1);
        let size = equations.nrows();
        for (equation, residual) in equations.as_mut_slice().chunks_mut(size).zip(&residuals) {
            equation[size - 1] = *residual;
        }
        if is_diagonal {
            for (equation, weight) in equations.as_mut_slice().chunks_mut(size).zip(&self.weights) {
                equation.iter_mut().for_each(|value| *value *= weight);
            }
        } else {
            equations = multiply_matrices(&equations, &self.weights, 0);
        }
        let mut innovation = residuals;
        if state.mean != *prediction {
            let shift =
                multiply_vector(&self.gradients.transpose(), (&state.mean - prediction).as_slice());
            innovation.iter_mut().zip(&shift).for_each(|(value, shift)| *value += shift);
        }
        let whitened = self.whiten_values(&innovation);
        let stride = if is_diagonal { 1 } else { self.values.len() + 1 };
        let log_likelihood = state.fuse_equations(equations.as_slice())
            + sum_logarithms(self.weights.as_slice().iter().step_by(stride).copied());
        let chi2 = compute_dot_product(&whitened, &whitened);
        (log_likelihood, MeasurementReport { innovation, chi2 })
    }
}

/// Updates `state` with all `measurements`. Returns their joint log likelihood, and their reports.
///
/// Periodic ones are last: from a diffuse prior, angles that agree could be unwrapped a period apart.
pub fn fuse_measurements(
    state: &mut Gaussian,
    measurements: &[Measurement],
) -> (f64, Vec<MeasurementReport>) {
    let prediction = state.mean.clone();
    let (mut total, mut reports) = (0.0, vec![MeasurementReport::default(); measurements.len()]);
    for is_periodic in [false, true] {
        for (measurement, report) in measurements.iter().zip(&mut reports) {
            if measurement.periods.is_empty() != is_periodic {
                let log_likelihood;
                (log_likelihood, *report) = measurement.update_state(state, &prediction);
                total += log_likelihood;
            }
        }
    }
    (total, reports)
}
