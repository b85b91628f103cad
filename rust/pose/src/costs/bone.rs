//! Costs of distances between joints: negative log likelihoods in nats, relative to an exact fit.

use crate::body::{BodyModel, Length};
use crate::geometry::Point;

/// Cost in nats of a bone with a missing end: slightly above a true bone's mean cost of 0.7.
pub const MISSING_BONE_COST: f32 = 1.0;
/// Residuals up to this many standard deviations cost less than `MISSING_BONE_COST`.
const FREE_RESIDUAL: f32 = 1.4;
/// The lowest residual, in standard deviations, since any bone may point at the camera.
const MIN_RESIDUAL: f32 = -2.0;
/// Maximum cost in nats of an edge to the previous pass's track, which may itself be wrong.
const MAX_EDGE_COST: f32 = 6.0;
/// Maximum cost in nats of a joint's unusual angles.
const MAX_ANGLE_COST: f32 = 2.0;
/// An auxiliary edge may be this many bones longer than usual at no cost.
const FREE_REACH: f32 = 0.7;
/// Cost in nats of each further bone length.
const REACH_COST: f32 = 4.0;
/// Beyond this residual of about as many bone lengths, no score can keep a joint on an animal.
const MAX_REACH: f32 = 3.0;

/// Returns the negative log density of Student's t with four degrees of freedom.
fn compute_student_cost(residual: f32) -> f32 {
    2.5 * (1.0 + residual * residual / 4.0).ln()
}

/// Returns the deviation of a `distance` at scale 1 in standard deviations, or NaN if it is NaN.
fn compute_residual(distance: f32, length: Length) -> f32 {
    let excess = distance - length.median;
    let residual = excess / if excess > 0.0 { length.upper_std } else { length.lower_std };
    residual.clamp(MIN_RESIDUAL, f32::INFINITY)
}

/// Returns the cost of a `distance` at scale 1, or NaN if that is NaN.
#[inline]
pub fn compute_length_cost(distance: f32, length: Length) -> f32 {
    compute_student_cost(compute_residual(distance, length))
}

/// Scores a bone between two positions, relative to a bone with a missing end.
#[inline]
pub fn score_bone(first: Point, second: Point, length: Length, scale: f32) -> f32 {
    let cost = compute_length_cost(first.measure_distance(second) / scale, length);
    if cost.is_nan() { 0.0 } else { MISSING_BONE_COST - cost }
}

/// The pose of the previous pass, against which peaks are scored.
pub struct ReferencePose<'a> {
    pub body: &'a BodyModel,
    pub pose: &'a [Point],
    pub scale: f32,
    /// The central joint.
    pub anchor: usize,
}

impl ReferencePose<'_> {
    /// Scores `bone` between `position` and the joint `other`.
    #[inline]
    pub fn score_bone(&self, position: Point, bone: usize, other: usize) -> f32 {
        let score = score_bone(position, self.pose[other], self.body.lengths[bone], self.scale);
        score.max(MISSING_BONE_COST - MAX_EDGE_COST)
    }

    /// Returns the cost of the distance to the anchor. It connects a pose across a missing joint.
    #[inline]
    pub fn compute_anchor_cost(&self, position: Point, joint: usize) -> f32 {
        let Length { median, upper_std, .. } = self.body.distances[[self.anchor, joint]];
        let tolerance = (median / 4.0 + self.body.median_bone_length / 2.0).max(upper_std);
        let distance = position.measure_distance(self.pose[self.anchor]) / self.scale;
        let residual = (distance - median) / tolerance - 1.0;
        if residual > 0.0 {
            compute_student_cost(residual) + (residual - MAX_REACH).max(0.0).powi(2)
        } else {
            0.0
        }
    }

    /// Returns the cost of the auxiliary edges, which constrain angles. Limbs take unusual angles,
    /// so it is capped unless the peak `is_suspect` or out of reach.
    #[inline]
    pub fn compute_auxiliary_cost(&self, position: Point, joint: usize, is_suspect: bool) -> f32 {
        let (mut angle_cost, mut reach_cost) = (0.0, 0.0);
        for edge in 0..self.body.auxiliary_edges.nrows() {
            let other = self.body.auxiliary_edges[[edge, joint]];
            if other == joint || !self.pose[other].is_visible() {
                continue;
            }
            let length = self.body.distances[[other, joint]];
            let distance = position.measure_distance(self.pose[other]) / self.scale;
            // These edges are not rigid, so only the excess over a missing bone's cost counts.
            // Most residuals are too small for that, or come after the cap: they need no logarithm.
            let residual = compute_residual(distance, length);
            if residual.abs() > FREE_RESIDUAL && (is_suspect || angle_cost < MAX_ANGLE_COST) {
                angle_cost +=
                    (compute_student_cost(residual) - MISSING_BONE_COST).clamp(0.0, MAX_EDGE_COST);
            }
            let excess = distance - length.median - 2.0 * length.upper_std;
            let reach = excess / self.body.median_bone_length - FREE_REACH;
            reach_cost += (REACH_COST * reach).clamp(0.0, MAX_EDGE_COST);
        }
        reach_cost + if is_suspect { angle_cost } else { angle_cost.min(MAX_ANGLE_COST) }
    }
}
