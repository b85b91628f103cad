//! Branch and bound over sets of boxes, by splitting space.
//!
//! A node is a set of points, and represents every box of the constraint's width inside their
//! bounding box. Its bound takes each factor's best point in the set, which no such box exceeds.

mod point_set;

use std::sync::Arc;

pub(super) use point_set::{PointLabel, PointSet};

use super::constraint::{AgreementCriterion, Choice, Constraint, Score};
use crate::geometry::{Interval, compute_max_difference, select_max};
use crate::kernels::{RangeFilter, apply_filter, iter_full_set};
use crate::runtime::StopReason;
use crate::search::{BranchAndBound, Context, Driver};

#[derive(Clone)]
pub(super) struct BoxSearch {
    /// The unit of each axis.
    scales: Vec<f64>,
}

/// A subset of `points`. Nodes share `points` until fewer than a quarter of them are members.
pub(super) struct Node {
    points: Arc<PointSet>,
    members: Vec<u64>,
    member_count: usize,
}

#[derive(Clone, Default)]
pub(super) struct Scratch {
    bounding_box: Vec<Interval>,
    central_members: Vec<u64>,
    max_differences: Vec<f64>,
    /// The width that `max_differences` was computed for.
    width: Option<f64>,
}

/// Returns where to split the lower faces of boxes on an `edge` longer than `max_difference`.
/// A face at or below the result excludes `edge.upper`, and one above it excludes `edge.lower`.
pub(super) fn compute_split_position(edge: Interval, max_difference: f64) -> f64 {
    let middle = edge.lower.midpoint(edge.upper - max_difference);
    if edge.lower <= middle && edge.upper - middle > max_difference { middle } else { edge.lower }
}

/// Returns the lower face of the box at the centre of `edge`, which contains it if it is long enough.
#[inline(always)]
pub(super) fn compute_central_face(edge: Interval, max_difference: f64) -> f64 {
    edge.lower + select_max(edge.get_length() - max_difference, 0.0) / 2.0
}

/// Returns the one of `axes` with the longest scaled edge among those that exceed their `max_differences`.
#[inline(always)]
pub(super) fn find_split_axis(
    axes: impl Iterator<Item = usize>,
    edges: &[Interval],
    max_differences: &[f64],
    get_scale: impl Fn(usize) -> f64,
) -> Option<usize> {
    axes.filter(|&axis| edges[axis].get_length() > max_differences[axis])
        .max_by_key(|&axis| (edges[axis].get_length() / get_scale(axis)).to_bits())
}

impl BoxSearch {
    pub fn create_driver<C: AgreementCriterion>(
        points: PointSet,
        scales: Vec<f64>,
        constraint: Constraint,
    ) -> Driver<C, Self> {
        let members = iter_full_set(points.len()).collect();
        Driver::new(Self { scales }, Node::new(&Arc::new(points), members, constraint))
    }

    fn update_max_differences(&self, scratch: &mut Scratch, width: f64) {
        if scratch.width.replace(width) != Some(width) {
            scratch.max_differences.clear();
            let differences = self.scales.iter().map(|&scale| compute_max_difference(width, scale));
            scratch.max_differences.extend(differences);
        }
    }
}

impl Node {
    /// Returns the node of `members` and its bound, unless `constraint` prunes it.
    #[inline]
    fn new(
        points: &Arc<PointSet>,
        members: Vec<u64>,
        constraint: Constraint,
    ) -> Option<(Score, Self)> {
        let (bound, member_count) = points.compute_bound(&members, constraint.score_cutoff)?;
        Some((bound, Self { points: Arc::clone(points), members, member_count }))
    }

    /// Sets `scratch.central_members` to the members in the box at the centre of the bounding box.
    /// Returns false if that box is too small a part of it to be a likely solution.
    fn find_central_members(&self, scratch: &mut Scratch) -> bool {
        let Scratch { bounding_box, central_members, max_differences, .. } = scratch;
        let iter_edges = || bounding_box.iter().zip(max_differences.iter().copied());
        if iter_edges().any(|(edge, max_difference)| edge.get_length() > 1.5 * max_difference) {
            return false;
        }
        self.members.clone_into(central_members);
        for (axis, (edge, max_difference)) in iter_edges().enumerate() {
            if edge.get_length() > max_difference {
                let column = self.points.columns.get_padded_column(axis);
                let face = compute_central_face(*edge, max_difference);
                apply_filter(central_members, RangeFilter::from_min(column, face.next_down()));
                apply_filter(central_members, RangeFilter::from_max(column, face, max_difference));
            }
        }
        true
    }
}

impl<C: AgreementCriterion> BranchAndBound<C> for BoxSearch {
    const NAME: &'static str = "boxes";
    type Node = Node;
    type Scratch = Scratch;

    fn create_scratch(&self) -> Scratch {
        Scratch::default()
    }

    fn count_node_bytes(&self, node: &Node) -> usize {
        // In the worst case, the node is the last owner of its points.
        size_of_val(&node.members[..]) + node.points.count_bytes()
    }

    fn expand_node(
        &self,
        bound: Score,
        node: &mut Node,
        context: &mut Context<C, Self>,
    ) -> Result<(), StopReason> {
        let Context { incumbent, budget, scratch, open_nodes } = context;
        let (axis_count, member_count) = (self.scales.len(), node.member_count);
        if node.points.len() > 64 && 4 * member_count < node.points.len() {
            budget.add_work(200 + member_count * (3 + axis_count))?;
            node.points = Arc::new(node.points.select_members(&node.members, member_count));
            node.members = iter_full_set(member_count).collect();
        }
        let points = &node.points;
        let scoring_work = if points.is_weighted() { 6 * member_count } else { 0 };
        budget.count_node(150 + points.len() * (2 + axis_count) / 8 + scoring_work)?;

        scratch.bounding_box.clear();
        scratch.bounding_box.extend(points.iter_bounding_box(&node.members));
        self.update_max_differences(scratch, incumbent.cutoff.width);
        while node.find_central_members(scratch)
            && let members = &scratch.central_members
            && let Some((score, _)) = points.compute_bound(members, incumbent.cutoff.score_cutoff)
        {
            incumbent
                .submit_candidate(Choice { assignments: points.find_best_points(members), score });
            budget.add_work(200 + 20 * member_count)?;
            if incumbent.is_pruned(bound) {
                return Ok(());
            }
            self.update_max_differences(scratch, incumbent.cutoff.width);
        }
        // With no axis to split, the central box held every member and attained the bound.
        let Scratch { bounding_box, max_differences, .. } = scratch;
        let Some(axis) =
            find_split_axis(0..axis_count, bounding_box, max_differences, |axis| self.scales[axis])
        else {
            return Ok(());
        };

        let column = points.columns.get_padded_column(axis);
        let position = compute_split_position(bounding_box[axis], max_differences[axis]);
        for (mut members, filter) in [
            (node.members.clone(), RangeFilter::from_min(column, position)),
            (
                std::mem::take(&mut node.members),
                RangeFilter::from_max(column, position, max_differences[axis]),
            ),
        ] {
            apply_filter(&mut members, filter);
            if let Some((bound, child)) = Node::new(points, members, incumbent.cutoff) {
                open_nodes.push_diving_node(self, bound, child);
            }
        }
        Ok(())
    }
}
