//! The convex subproblem of each bound and each ascent step: the point of a box that minimises a
//! weighted sum of distances to some modes.
//!
//! A distance is at least g . (x - mode) for any dual vector g with an L1 norm of at most 1. One such
//! vector for each mode gives a linear function below the sum, whose minimum on the box is a valid
//! bound, converged or not. Where the dual vectors cancel, that function is constant along a ridge
//! or plateau of any size, so the search can close the gap there.
//!
//! The dual vectors come from coordinate ascent on the proximal problem, recentred in every round.

use std::ops::Range;

use crate::geometry::{Interval, select_max};
use crate::runtime::{Budget, StopReason};

/// A distance with a smaller weight is omitted, which only lowers the sum.
const MIN_TERM_WEIGHT: f64 = 1e-12;
/// Rounds of dual ascent in one solve. Branching tightens a bound faster than further rounds do.
const MAX_ROUNDS: usize = 40;

/// The state of one axis, in units of score from the centre of the box.
#[derive(Clone, Copy)]
struct AxisState {
    centre: f64,
    rate: f64,
    edge: Interval,
    /// The summed gradient of the distances that are linear throughout the box.
    linear_slope: f64,
    position: f64,
    /// The position at the end of the previous round.
    proximal_centre: f64,
    /// The dual variable of the box constraint, times the step size.
    box_dual: f64,
    best_position: f64,
    /// Scratch for `linear_slope` plus all dual variables.
    total_slope: f64,
}

/// An axis that determines a mode's distance somewhere in the box.
struct ActiveCoordinate {
    axis: usize,
    value: f64,
    /// The mode's dual variable on this axis, times the step size.
    dual: f64,
}

#[derive(Default)]
pub(super) struct WeightedDistanceProblem {
    axes: Vec<AxisState>,
    coordinates: Vec<ActiveCoordinate>,
    /// The weight and the range of `coordinates` of each distance that is not linear.
    distances: Vec<(f64, Range<usize>)>,
    /// The sum of the linear distances at the centre.
    constant: f64,
    /// A distance with a smaller weight is linearised at the centre.
    min_nonlinear_weight: f64,
}

impl WeightedDistanceProblem {
    /// Removes all distances. Each one added later may be underestimated by `tolerance`, once weighted.
    pub fn reset_box(&mut self, edges: &[Interval], rates: &[f64], tolerance: f64) {
        self.axes.clear();
        self.axes.extend(edges.iter().zip(rates).map(|(edge, &rate)| {
            let centre = edge.get_midpoint();
            let [lower, upper] = [edge.lower, edge.upper].map(|face| (face - centre) * rate);
            AxisState {
                centre,
                rate,
                edge: Interval { lower, upper },
                linear_slope: 0.0,
                position: 0.0,
                proximal_centre: 0.0,
                box_dual: 0.0,
                best_position: 0.0,
                total_slope: 0.0,
            }
        }));
        self.coordinates.clear();
        self.distances.clear();
        self.constant = 0.0;
        self.min_nonlinear_weight = tolerance / self.compute_width();
    }

    fn compute_width(&self) -> f64 {
        self.axes.iter().map(|axis| axis.edge.get_length()).fold(f64::MIN_POSITIVE, select_max)
    }

    /// Adds `weight` times the distance to a mode, given as its axes and its values on them.
    /// Returns the minimum of that product on the box.
    #[inline]
    pub fn add_distance(
        &mut self,
        weight: f64,
        mode: impl Iterator<Item = (usize, f64)> + Clone,
    ) -> f64 {
        if weight < MIN_TERM_WEIGHT {
            return 0.0;
        }
        let axes = &mut self.axes[..];
        let centre_value =
            |(axis, value): (usize, f64)| (axis, (value - axes[axis].centre) * axes[axis].rate);
        let (mut min_distance, mut farthest) = (0.0, (0, 0.0f64));
        for (axis, value) in mode.clone().map(centre_value) {
            min_distance = select_max(min_distance, axes[axis].edge.compute_signed_distance(value));
            farthest = if value.abs() > farthest.1.abs() { (axis, value) } else { farthest };
        }
        let start = self.coordinates.len();
        if weight >= self.min_nonlinear_weight {
            for (axis, value) in mode.map(centre_value) {
                if axes[axis].edge.compute_max_distance(value) >= min_distance {
                    self.coordinates.push(ActiveCoordinate { axis, value, dual: 0.0 });
                }
            }
        }
        if self.coordinates.len() - start > usize::from(min_distance > 0.0) {
            self.distances.push((weight, start..self.coordinates.len()));
        } else {
            let (axis, value) = farthest;
            axes[axis].linear_slope -= weight.copysign(value);
            self.constant += weight * value.abs();
            self.coordinates.truncate(start);
        }
        weight * min_distance
    }

    /// Returns an interval that contains the minimum, once it satisfies `is_converged` or after
    /// [`MAX_ROUNDS`]. Its upper end is the sum at the point of [`Self::copy_best_point`].
    pub fn bracket_minimum(
        &mut self,
        budget: &mut Budget,
        is_converged: impl Fn(Interval) -> bool,
    ) -> Result<Interval, StopReason> {
        // Dual vectors in many directions cancel to about their root sum of squares.
        let weight_norm =
            self.distances.iter().fold(1e-12, |sum, (weight, _)| sum + weight * weight).sqrt();
        let step_size = 0.3 * self.compute_width() / weight_norm;
        self.axes.iter_mut().for_each(|axis| axis.position = -step_size * axis.linear_slope);
        let mut minimum = Interval { lower: f64::NEG_INFINITY, upper: f64::INFINITY };
        for _ in 0..MAX_ROUNDS {
            self.update_box_duals();
            (0..self.distances.len()).for_each(|index| self.update_mode_duals(index, step_size));
            self.update_box_duals();
            (0..self.distances.len())
                .rev()
                .for_each(|index| self.update_mode_duals(index, step_size));
            self.update_box_duals();
            minimum.lower = minimum.lower.max(self.compute_dual_bound(step_size));
            let sum = self.compute_primal_sum();
            for axis in &mut self.axes {
                let position = axis.position;
                axis.best_position =
                    if sum < minimum.upper { position } else { axis.best_position };
                axis.position += position - std::mem::replace(&mut axis.proximal_centre, position);
            }
            minimum.upper = minimum.upper.min(sum);
            budget.add_work(20 * self.coordinates.len() + 10 * self.axes.len())?;
            if is_converged(minimum) {
                break;
            }
        }
        Ok(minimum)
    }

    /// Sets `x` to the best point that [`Self::bracket_minimum`] found, in raw units.
    pub fn copy_best_point(&self, edges: &[Interval], x: &mut Vec<f64>) {
        let values = self.axes.iter().map(|axis| axis.centre + axis.best_position / axis.rate);
        x.clear();
        x.extend(values.zip(edges).map(|(value, edge)| edge.clamp_value(value)));
    }

    fn update_box_duals(&mut self) {
        for axis in &mut self.axes {
            let unconstrained = axis.position + axis.box_dual;
            axis.position = axis.edge.clamp_value(unconstrained);
            axis.box_dual = unconstrained - axis.position;
        }
    }

    /// Optimises one mode's dual vector, which is the offset from the mode projected onto an L1 ball.
    #[inline]
    fn update_mode_duals(&mut self, index: usize, step_size: f64) {
        let (weight, range) = &self.distances[index];
        let (coordinates, radius) = (&mut self.coordinates[range.clone()], weight * step_size);
        let mut max_offset = 0.0;
        for coordinate in coordinates.iter_mut() {
            let position = &mut self.axes[coordinate.axis].position;
            *position += coordinate.dual;
            coordinate.dual = *position - coordinate.value;
            max_offset = select_max(max_offset, coordinate.dual.abs());
        }
        // The projection is a soft threshold, found by Newton's method. It is measured down from
        // `max_offset`, which keeps its precision for a distant mode.
        let mut depth = radius.min(max_offset);
        loop {
            let (mut count, mut sum) = (0.0, radius);
            for deficit in coordinates.iter().map(|coordinate| max_offset - coordinate.dual.abs()) {
                let indicator = f64::from(u8::from(deficit <= depth));
                (count, sum) = (count + indicator, sum + indicator * deficit);
            }
            if count > 1.0 && sum / count < depth { depth = sum / count } else { break }
        }
        for ActiveCoordinate { axis, dual, .. } in coordinates {
            *dual = select_max(depth - (max_offset - dual.abs()), 0.0).copysign(*dual);
            self.axes[*axis].position -= *dual;
        }
    }

    /// Returns the minimum on the box of the dual variables' linear function, minus its rounding error.
    fn compute_dual_bound(&mut self, step_size: f64) -> f64 {
        self.axes.iter_mut().for_each(|axis| axis.total_slope = axis.linear_slope);
        let (mut bound, mut magnitude, inverse_step) =
            (self.constant, self.constant, 1.0 / step_size);
        for coordinate in &self.coordinates {
            let (axis, slope) = (&mut self.axes[coordinate.axis], coordinate.dual * inverse_step);
            axis.total_slope += slope;
            bound -= slope * coordinate.value;
            magnitude += slope.abs() * (coordinate.value.abs() + axis.edge.get_length());
        }
        for AxisState { total_slope, edge, .. } in &self.axes {
            bound -= select_max(-total_slope * edge.lower, -total_slope * edge.upper);
        }
        bound - 16.0 * f64::EPSILON * magnitude
    }

    /// Returns the weighted sum of distances at the current position.
    fn compute_primal_sum(&self) -> f64 {
        let nonlinear_terms = self.distances.iter().map(|(weight, range)| {
            let coordinates = self.coordinates[range.clone()].iter();
            let offsets =
                coordinates.map(|item| (self.axes[item.axis].position - item.value).abs());
            weight * offsets.fold(0.0, select_max)
        });
        let linear_terms = self.axes.iter().map(|axis| axis.linear_slope * axis.position);
        self.constant + nonlinear_terms.chain(linear_terms).sum::<f64>()
    }
}
