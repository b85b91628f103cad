//! The feasible points: those within the bounds, and outside every exclusion box.

use std::f64::consts::TAU;

use crate::error::Error;
use crate::geometry::{Interval, wrap_angle};
use crate::objective::point::SeparationConstraint;
use crate::observation::Model;
use crate::problem::Problem;

/// The relative error allowed in a heading's period, which covers 2 pi in float32.
const PERIOD_TOLERANCE: f64 = 1e-6;

#[derive(Debug, Clone, Copy)]
pub(super) struct Axis {
    pub bounds: Interval,
    /// Infinite if the coordinate does not wrap.
    pub period: f64,
    /// The values that a result can have: `bounds`, or one period.
    pub range: Interval,
}

pub(super) struct Region {
    /// One for each coordinate.
    pub axes: Vec<Axis>,
    pub exclusions: Vec<Vec<Interval>>,
    /// Whether the exclusions are earlier solutions, from which only a determined coordinate separates.
    pub has_separations: bool,
}

impl Region {
    pub fn new(problem: &Problem, constraint: SeparationConstraint) -> Result<Self, Error> {
        // For each coordinate, whether a model reads it as a heading, and as any other input.
        let mut uses = vec![[false; 2]; problem.get_dimension_count()];
        for estimate in problem.get_estimates() {
            let Some(model) = estimate.model else { continue };
            let has_heading = matches!(model, Model::Geometric(model) if model.has_heading());
            for (input, &dim) in estimate.dims.iter().enumerate() {
                uses[dim][usize::from(!(has_heading && input == 2))] |= model.is_input_used(input);
            }
        }
        let create_axis = |(dim, [is_heading, is_other]): (usize, [bool; 2])| {
            let (period, start) = match problem.get_period(dim) {
                Some(period) => {
                    let is_turn = (period / TAU - 1.0).abs() <= PERIOD_TOLERANCE;
                    let rule = "infinite where a model reads it, or 2 pi for a heading";
                    let is_valid = !is_other && (!is_heading || is_turn);
                    Error::check_coordinate_option(is_valid, "period", dim, rule, period)?;
                    (if is_heading { TAU } else { period }, 0.0)
                }
                None if is_heading && !is_other => {
                    let mean = problem.get_prior().and_then(|prior| prior.find_mean(dim));
                    (TAU, mean.unwrap_or(0.0) - TAU / 2.0)
                }
                None => (f64::INFINITY, 0.0),
            };
            let bounds = problem.get_bounds(dim);
            if period.is_infinite() || bounds.get_length() < period {
                return Ok(Axis { bounds, period, range: bounds });
            }
            let lower = Interval { upper: bounds.upper - period, ..bounds }.clamp_value(start);
            let range = Interval { lower, upper: lower + period };
            Ok(Axis { bounds: Interval::ALL, period, range })
        };
        let axes = uses.into_iter().enumerate().map(create_axis).collect::<Result<_, Error>>()?;
        let exclusions = constraint.solutions.iter().map(|solution| {
            let exclude_value = |(dim, &value): (usize, &f64)| match value.is_nan() {
                true => Interval::ALL,
                false => constraint.compute_excluded_interval(value, problem.get_scale(dim)),
            };
            solution.x.iter().enumerate().map(exclude_value).collect()
        });
        let exclusions = exclusions.chain(problem.get_excluded_box().map(<[_]>::to_vec)).collect();
        Ok(Self { axes, exclusions, has_separations: !constraint.solutions.is_empty() })
    }

    pub fn is_constrained(&self) -> bool {
        !self.exclusions.is_empty() || self.axes.iter().any(|axis| axis.bounds != Interval::ALL)
    }

    pub fn is_feasible(&self, x: &[f64]) -> bool {
        self.axes.iter().zip(x).all(|(axis, &value)| axis.bounds.contains_value(value))
            && self.find_exclusion(x).is_none()
    }

    /// Returns an exclusion box that contains `x`, shifted by whole periods to do so.
    pub fn find_exclusion(&self, x: &[f64]) -> Option<Vec<Interval>> {
        self.exclusions.iter().find_map(|edges| {
            let shift_edge = |((&edge, axis), &value): ((&Interval, &Axis), &f64)| {
                if edge.get_length() >= axis.period {
                    return Some(Interval::ALL);
                }
                let count = ((value - edge.get_midpoint()) / axis.period).round();
                let shift = if count.abs() > 0.0 { count * axis.period } else { 0.0 };
                let edge = Interval { lower: edge.lower + shift, upper: edge.upper + shift };
                edge.contains_value(value).then_some(edge)
            };
            edges.iter().zip(&self.axes).zip(x).map(shift_edge).collect()
        })
    }

    /// Moves each periodic coordinate of `x` into its range.
    pub fn wrap_point(&self, x: &mut [f64]) {
        for (&Axis { bounds, period, range }, value) in self.axes.iter().zip(x) {
            if period.is_finite()
                && bounds == Interval::ALL
                && !(range.lower..range.upper).contains(value)
            {
                *value = range.lower + wrap_angle(*value - range.lower, period);
            }
        }
    }
}
