//! The result of a solve, and the box, centre and centroid that follow from its choice of modes.

mod status;

pub use status::{NoAgreementReason, Status};

use crate::geometry::{find_shortest_arc, wrap_angle};
use crate::problem::Problem;
use crate::runtime::SolveReport;

/// A fused estimate. Vectors over coordinates are in raw units, and NaN where no inlier observes one.
#[derive(Debug, Clone, Default)]
pub struct Solution {
    /// The centre of the box; for a continuous objective, the optimiser.
    pub x: Vec<f64>,
    /// The mean of the chosen modes, per coordinate.
    pub centroid: Vec<f64>,
    /// The box's lower corner. Where a coordinate wraps, it is in [0, period).
    pub lower: Vec<f64>,
    /// The box's upper corner. Where a coordinate wraps, it may exceed the period.
    pub upper: Vec<f64>,
    /// Half the box's longest edge, in scaled units.
    pub radius: f64,
    /// The caller's row of each estimate's chosen mode; `None` for an outlier.
    pub choice: Vec<Option<usize>>,
    /// The number of inliers that observe each coordinate.
    pub support: Vec<usize>,
    /// The objective's value.
    pub value: f64,
    /// A proved bound on the optimal value.
    pub bound: f64,
    pub status: Status,
    pub report: SolveReport,
    /// Only the max-mixture has one.
    pub fit: Option<Fit>,
}

/// The least-squares fit of a choice.
#[derive(Debug, Clone)]
pub struct Fit {
    /// A point that has the solution's value. It equals x where that is not NaN.
    pub point: Vec<f64>,
    /// The Laplace approximation, in row-major order. An undetermined coordinate has infinite variance.
    pub covariance: Vec<f64>,
}

impl Fit {
    /// Returns a coordinate's standard deviation.
    pub(crate) fn compute_sigma(&self, dim: usize) -> f64 {
        self.covariance[dim * self.point.len() + dim].sqrt()
    }

    /// Marks a coordinate as undetermined.
    pub(crate) fn clear_coordinate(&mut self, dim: usize) {
        let count = self.point.len();
        for other in 0..count {
            (self.covariance[dim * count + other], self.covariance[other * count + dim]) =
                (0.0, 0.0);
        }
        self.covariance[dim * count + dim] = f64::INFINITY;
    }
}

impl Solution {
    /// Computes the geometry of one mode index (not row) per inlier. The radius is the optimal value.
    pub(crate) fn from_modes(problem: &Problem, modes: &[Option<usize>]) -> Self {
        let dimension_count = problem.get_dimension_count();
        let iter_choices = || problem.get_estimates().iter().zip(modes);
        let iter_chosen_values = || {
            let inliers = iter_choices().filter_map(|(estimate, mode)| Some((estimate, (*mode)?)));
            inliers.flat_map(|(estimate, mode)| {
                let columns = &estimate.modes.columns;
                let dims = estimate.dims.iter().enumerate();
                dims.map(move |(column, &dim)| (dim, columns.get_value(mode, column)))
            })
        };
        let arc_starts = find_arc_starts(problem, iter_chosen_values());
        let unwrap_value = |(dim, value)| {
            let Some(period) = problem.get_period(dim) else { return (dim, value) };
            let angle = wrap_angle(value, period);
            (dim, if angle < arc_starts[dim] { angle + period } else { angle })
        };

        let [mut x, mut lower, mut upper] = [(); 3].map(|()| vec![f64::NAN; dimension_count]);
        let (mut support, mut centroid) = (vec![0; dimension_count], vec![0.0; dimension_count]);
        for (dim, value) in iter_chosen_values().map(unwrap_value) {
            lower[dim] = lower[dim].min(value);
            upper[dim] = upper[dim].max(value);
            support[dim] += 1;
            // A running mean keeps its precision far from the origin.
            centroid[dim] += (value - centroid[dim]) / support[dim] as f64;
        }
        let mut radius = f64::NAN;
        for dim in 0..dimension_count {
            let wrap_value =
                |value| problem.get_period(dim).map_or(value, |period| wrap_angle(value, period));
            x[dim] = wrap_value(lower[dim].midpoint(upper[dim]));
            centroid[dim] = if support[dim] > 0 { wrap_value(centroid[dim]) } else { f64::NAN };
            radius = radius.max((upper[dim] - lower[dim]) / problem.get_scale(dim) / 2.0);
        }
        let choice = iter_choices()
            .map(|(estimate, mode)| mode.map(|mode| estimate.modes.get_row(mode)))
            .collect();
        let (value, bound, status, report) = (radius, radius, Status::Optimal, Default::default());
        Self {
            x,
            centroid,
            lower,
            upper,
            radius,
            choice,
            support,
            value,
            bound,
            status,
            report,
            fit: None,
        }
    }

    /// Creates the result in which every estimate is an outlier and every number is NaN.
    pub(crate) fn from_no_agreement(problem: &Problem, reason: NoAgreementReason) -> Self {
        let outliers = vec![None; problem.get_estimates().len()];
        Self { status: Status::NoAgreement(reason), ..Self::from_modes(problem, &outliers) }
    }

    /// Marks every coordinate as undetermined.
    pub(crate) fn clear_coordinates(mut self) -> Self {
        for values in [&mut self.x, &mut self.centroid, &mut self.lower, &mut self.upper] {
            values.fill(f64::NAN);
        }
        self.fit
            .iter_mut()
            .for_each(|fit| (0..self.x.len()).for_each(|dim| fit.clear_coordinate(dim)));
        self
    }

    /// Iterates over the indices of the estimates that have a chosen mode.
    pub(crate) fn iter_inliers(&self) -> impl Iterator<Item = usize> {
        (0..self.choice.len()).filter(|&estimate| self.choice[estimate].is_some())
    }
}

/// Returns the start of the shortest arc through the `(dim, value)` pairs of each periodic
/// coordinate. The result is empty if the problem has none.
fn find_arc_starts(problem: &Problem, values: impl Iterator<Item = (usize, f64)>) -> Vec<f64> {
    if !problem.is_periodic() {
        return Vec::new();
    }
    let mut angles: Vec<(usize, f64, f64)> = values
        .filter_map(|(dim, value)| {
            problem.get_period(dim).map(|period| (dim, wrap_angle(value, period), period))
        })
        .collect();
    angles.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let mut starts = vec![0.0; problem.get_dimension_count()];
    for group in angles.chunk_by(|a, b| a.0 == b.0) {
        let (dim, _, period) = group[0];
        let sorted_angles: Vec<f64> = group.iter().map(|angle| angle.1).collect();
        starts[dim] = find_shortest_arc(&sorted_angles, period).0;
    }
    starts
}
