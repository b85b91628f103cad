//! A sum of squared linear residuals, and a lower bound on it over a box.

use crate::geometry::Interval;

/// The most coordinates that a box has. With the constant, a row then fills two AVX2 vectors.
pub(in super::super) const MAX_AXES: usize = 7;
/// The index of the constant in a row.
pub(super) const CONSTANT: usize = MAX_AXES;
/// The rounding error of the sum, relative to its largest parts.
const RELATIVE_ERROR: f64 = 1e-14;
/// Added to the diagonal, relative to it, so that a singular matrix has a Newton step.
const REGULARISATION: f64 = 1e-12;
/// Up to this product of a diagonal entry and its inverse's, regularisation changes the latter by under 0.5%.
const MAX_CONDITION: f64 = 1e8;

pub(super) type Row = [f64; MAX_AXES + 1];

/// Half the weighted sum of `(row . (offset, 1))^2`, as the sum of the rows' outer products.
#[derive(Default)]
pub(super) struct Quadratic(pub [Row; MAX_AXES + 1]);

/// What is known of a [`Quadratic`] on a box, in offsets from its centre in units of half-widths.
pub(super) struct QuadraticMinimum {
    pub lower_bound: f64,
    pub offsets: [f64; MAX_AXES],
    gradient: [f64; MAX_AXES],
    /// The diagonal of the inverse Hessian, or infinity where regularisation may have reduced it.
    variances: [f64; MAX_AXES],
}

impl Quadratic {
    #[inline(always)]
    pub fn add_row(&mut self, row: &Row, weight: f64) {
        for (output, value) in self.0.iter_mut().zip(row) {
            let factor = weight * value;
            output.iter_mut().zip(row).for_each(|(entry, other)| *entry += factor * other);
        }
    }

    /// Minimises over the box with these `half_widths`. The bound holds even if that is inexact.
    #[inline(always)]
    pub fn minimise_on_box(mut self, half_widths: &[f64]) -> QuadraticMinimum {
        let (count, matrix) = (half_widths.len(), &mut self.0);
        let scales: Row = std::array::from_fn(|axis| half_widths.get(axis).copied().unwrap_or(1.0));
        for (row, row_scale) in matrix.iter_mut().zip(scales) {
            row.iter_mut().zip(scales).for_each(|(entry, scale)| *entry *= row_scale * scale);
        }
        // Sweeping an axis inverts it. The last column is then minus the Newton step.
        let mut swept = *matrix;
        let mut is_free = [false; MAX_AXES];
        for axis in 0..count {
            swept[axis][axis] += REGULARISATION * matrix[axis][axis];
            is_free[axis] = swept[axis][axis] > 0.0;
            if is_free[axis] {
                sweep_axis(&mut swept, axis, count);
            }
        }
        let is_regular = (0..count).all(|axis| {
            matrix[axis][axis] == 0.0
                || is_free[axis]
                    && (0.0..MAX_CONDITION).contains(&(swept[axis][axis] * matrix[axis][axis]))
        });
        let variances = std::array::from_fn(|axis| {
            if is_regular && is_free[axis] { swept[axis][axis] } else { f64::INFINITY }
        });
        let mut point: Row = std::array::from_fn(|axis| f64::from(axis == CONSTANT));
        for axis in (0..count).filter(|&axis| is_free[axis]) {
            point[axis] = -swept[axis][CONSTANT];
        }
        // Fixes the farthest coordinate on its face, and moves the others to their conditional optimum.
        while let Some(axis) = (0..count)
            .filter(|&axis| is_free[axis] && point[axis].abs() > 1.0)
            .max_by(|&a, &b| point[a].abs().total_cmp(&point[b].abs()))
        {
            let shift = (point[axis].signum() - point[axis]) / swept[axis][axis];
            (is_free[axis], point[axis]) = (false, point[axis].signum());
            for other in (0..count).filter(|&other| is_free[other]) {
                point[other] += shift * swept[other][axis];
            }
            sweep_axis(&mut swept, axis, count);
        }
        let compute_gradient = |point: &Row, axis: usize| -> f64 {
            matrix[axis].iter().zip(point).map(|(entry, value)| entry * value).sum()
        };
        // One pass of coordinate descent releases a face that was fixed too early. It also drops NaN.
        point[..count]
            .iter_mut()
            .for_each(|value| *value = if value.abs() <= 1.0 { *value } else { 0.0 });
        for axis in (0..count).filter(|&axis| matrix[axis][axis] > 0.0) {
            point[axis] = (point[axis] - compute_gradient(&point, axis) / matrix[axis][axis])
                .clamp(-1.0, 1.0);
        }

        // A convex function is above its tangent plane.
        let (mut gradient, mut lower_bound) =
            ([0.0; MAX_AXES], 0.5 * compute_gradient(&point, CONSTANT));
        for axis in 0..count {
            gradient[axis] = compute_gradient(&point, axis);
            lower_bound -= 0.5 * gradient[axis] * point[axis]
                + gradient[axis].abs()
                + RELATIVE_ERROR * matrix[axis][axis];
        }
        lower_bound -= RELATIVE_ERROR * matrix[CONSTANT][CONSTANT];
        QuadraticMinimum {
            lower_bound,
            offsets: std::array::from_fn(|axis| point[axis]),
            gradient,
            variances,
        }
    }
}

/// A Gauss-Jordan exchange of one axis, which is its own inverse.
#[inline(always)]
fn sweep_axis(matrix: &mut [Row; MAX_AXES + 1], axis: usize, count: usize) {
    let inverse = 1.0 / matrix[axis][axis];
    matrix[axis][axis] = 1.0;
    let pivot_row = matrix[axis].map(|entry| entry * inverse);
    for row in &mut matrix[..count] {
        let factor = std::mem::take(&mut row[axis]);
        row.iter_mut().zip(pivot_row).for_each(|(entry, pivot)| *entry -= factor * pivot);
    }
    matrix[axis] = pivot_row;
}

impl QuadraticMinimum {
    /// Returns the offsets on `axis` at which the quadratic can be within `slack` of its lower bound.
    #[inline(always)]
    pub fn contract_axis(&self, axis: usize, slack: f64) -> Interval {
        // The quadratic is the bound plus a non-negative linear part on each axis, plus its curvature.
        let (gradient, offset) = (self.gradient[axis], self.offsets[axis]);

        let radius = (2.01 * slack * self.variances[axis]).sqrt();
        let mut range = Interval::from_radius(offset, radius);
        match gradient > 0.0 {
            true => range.upper = range.upper.min(slack / gradient - 1.0),
            false => range.lower = range.lower.max(1.0 - slack / gradient.abs()),
        }
        range
    }
}
