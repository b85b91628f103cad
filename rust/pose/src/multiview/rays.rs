//! Peaks as rays in space, and the least-squares point of several of them.
//!
//! A ray's noise is an angle, so nothing after this module depends on the lens model.

use nalgebra::{Matrix3, Vector3};

pub type Point = Vector3<f64>;
pub type Matrix = Matrix3<f64>;

/// Degrees of freedom of the Student's t distribution of every residual.
const TAIL_DEGREES: f64 = 4.0;
/// Rays are parallel if the squared sine of their angle is below this.
const MIN_SQUARED_SINE: f64 = 1e-10;

/// Returns the negative log likelihood, relative to the mode, of a standardised residual.
#[inline]
pub fn compute_cost(squared_residual: f64, dimension_count: f64) -> f64 {
    0.5 * (TAIL_DEGREES + dimension_count)
        * f64::from(libm::logf((1.0 + squared_residual / TAIL_DEGREES) as f32))
}

/// Returns the weight of a standardised residual in iteratively reweighted least squares.
#[inline(always)]
pub fn compute_weight(squared_residual: f64) -> f64 {
    TAIL_DEGREES / (TAIL_DEGREES + squared_residual)
}

/// Returns the log likelihood ratio in nats of a product of values of `compute_weight` for 2-D
/// residuals. Such products are compared without a logarithm.
pub fn convert_ratio_to_nats(ratio: f64) -> f64 {
    0.5 * (TAIL_DEGREES + 2.0) * libm::log(ratio)
}

/// The inverse of `convert_ratio_to_nats`.
pub fn convert_nats_to_ratio(nats: f64) -> f64 {
    libm::expf((nats / (0.5 * (TAIL_DEGREES + 2.0))) as f32).into()
}

/// Returns the inverse of a symmetric matrix, unless it is nearly singular or not finite.
#[inline(always)]
pub fn invert(matrix: &Matrix) -> Option<Matrix> {
    let [[a, b, c], [_, d, e], [_, _, f]] = matrix.data.0;
    let (xx, xy, xz) = (d * f - e * e, c * e - b * f, b * e - c * d);
    let (yy, yz, zz) = (a * f - c * c, b * c - a * e, a * d - b * b);
    let determinant = a * xx + b * xy + c * xz;
    (determinant > 1e-13 * a * d * f && a > 0.0 && zz > 0.0)
        .then(|| Matrix::new(xx, xy, xz, xy, yy, yz, xz, yz, zz) * determinant.recip())
}

/// Normal equations for a step from the point at which their terms are linearised.
#[derive(Clone, Copy, Default)]
pub struct NormalEquations {
    pub information: Matrix,
    pub gradient: Point,
}

impl NormalEquations {
    /// Adds `weight` times the outer product of `vector` to the information.
    #[inline(always)]
    pub fn add_outer_product(&mut self, vector: &Point, weight: f64) {
        for (column, factor) in self.information.data.0.iter_mut().zip(vector.data.0[0]) {
            (0..3).for_each(|row| column[row] += vector[row] * (factor * weight));
        }
    }

    /// Returns the step and its covariance.
    #[inline(always)]
    pub fn solve(&self) -> Option<(Point, Matrix)> {
        invert(&self.information).map(|covariance| (covariance * self.gradient, covariance))
    }
}

/// How the residuals of rays are weighted.
#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    Squared,
    /// By `compute_weight`.
    Robust,
}

#[derive(Clone, Copy)]
pub struct Ray {
    pub origin: Point,
    /// Of unit length.
    pub direction: Point,
    /// Of the direction, in rad².
    pub variance: f64,
}

impl Ray {
    /// Returns the vector from `point` to the ray and its variance, unless it is behind the camera.
    #[inline(always)]
    pub fn measure_offset(&self, point: &Point) -> Option<(Point, f64)> {
        let relative = point - self.origin;
        let depth = relative.dot(&self.direction);
        (depth > 0.0).then(|| (self.direction * depth - relative, self.variance * depth * depth))
    }

    /// Returns `compute_weight` of the standardised distance of `point`, or 0 behind the camera.
    #[inline(always)]
    pub fn weigh_point(&self, point: &Point) -> f64 {
        self.measure_offset(point).map_or(0.0, |(offset, variance)| {
            variance / (variance + offset.norm_squared() / TAIL_DEGREES)
        })
    }

    /// Adds the ray's term at `point`.
    #[inline(always)]
    pub fn add_term(&self, equations: &mut NormalEquations, point: &Point, loss: Loss) {
        if let Some((offset, variance)) = self.measure_offset(point) {
            let excess =
                if loss == Loss::Robust { offset.norm_squared() / TAIL_DEGREES } else { 0.0 };
            let weight = 1.0 / (variance + excess);
            equations.add_outer_product(&self.direction, -weight);
            (0..3).for_each(|axis| equations.information[(axis, axis)] += weight);
            equations.gradient += offset * weight;
        }
    }

    /// Returns the variance of a point with `covariance` in one direction across the ray.
    pub fn project_variance(&self, covariance: &Matrix) -> f64 {
        0.5 * (covariance.trace() - self.direction.dot(&(covariance * self.direction)))
    }

    /// Returns the point that best fits both rays and their squared standardised distance, if that
    /// is below `max_residual` and they meet in front of the cameras.
    #[inline(always)]
    pub fn intersect(&self, other: &Ray, max_residual: f64) -> Option<(Point, f64)> {
        let baseline = other.origin - self.origin;
        let normal = self.direction.cross(&other.direction);
        let (cosine, squared_sine) = (self.direction.dot(&other.direction), normal.norm_squared());
        let (along, other_along) = (baseline.dot(&self.direction), baseline.dot(&other.direction));
        // The depths and the gap are times `squared_sine`, so that a rejection needs no division.
        let (depth, other_depth) = (along - cosine * other_along, cosine * along - other_along);
        let gap = normal * baseline.dot(&normal);
        let variance = self.variance * depth * depth;
        let gap_variance = variance + other.variance * other_depth * other_depth;
        let is_near = gap.norm_squared() < max_residual * gap_variance;
        (is_near && squared_sine > MIN_SQUARED_SINE && depth > 0.0 && other_depth > 0.0).then(
            || {
                let offset = self.direction * depth + gap * (variance / gap_variance);
                (self.origin + offset * squared_sine.recip(), gap.norm_squared() / gap_variance)
            },
        )
    }
}

/// Takes `step_count` reweighted least-squares steps from `point`. Returns the point and its
/// covariance, unless the rays do not determine it.
#[inline(always)]
pub fn fit_point(
    rays: impl Iterator<Item = Ray> + Clone,
    mut point: Point,
    step_count: usize,
    loss: Loss,
) -> Option<(Point, Matrix)> {
    let mut covariance = Matrix::zeros();
    for _ in 0..step_count {
        let mut equations = NormalEquations::default();
        for ray in rays.clone() {
            ray.add_term(&mut equations, &point, loss);
        }
        let step;
        (step, covariance) = equations.solve()?;
        point += step;
    }
    Some((point, covariance))
}
