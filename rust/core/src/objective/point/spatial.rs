//! Spatial branch and bound: the exact method over boxes of x.

use std::sync::Arc;

use super::aggregate::Aggregate;
use super::bound::{ActiveModes, BoxBounder, list_all_modes};
use super::criterion::{MaxValue, RELATIVE_RESOLUTION};
use super::region::FeasibleRegion;
use super::terms::{PointObjective, Term};
use crate::geometry::Interval;
use crate::runtime::StopReason;
use crate::search::{BranchAndBound, Context, Driver};

/// Cap on the memory of the boxes on one path from the root, in bytes. A dive keeps that many open.
const MAX_PATH_BYTES: usize = 32 << 20;
/// A list of more active modes than this is copied only after it has shrunk by a quarter, so that
/// the lists on a path sum to a small multiple of the first. Extra modes cost only time.
const MAX_COPIED_MODES: usize = 4096;
/// The work of a node apart from its modes: its allocations and heap operations.
const NODE_WORK: usize = 100;

pub(super) struct Node {
    /// The box, in raw units. It is a set of floats, so halves are disjoint and splitting terminates.
    edges: Vec<Interval>,
    active_modes: Arc<ActiveModes>,
    depth: usize,
}

pub(super) struct SpatialMethod<'a, A> {
    pub objective: PointObjective<'a, A>,
    pub region: FeasibleRegion,
    /// The most that pruned modes add to the objective anywhere in a node.
    pruning_error: f64,
    pruning_margins: Vec<f64>,
}

impl<'a, A: Aggregate> SpatialMethod<'a, A> {
    /// Creates a search of `region`, in which pruning modes costs at most an eighth of `gap`.
    pub fn create_driver(
        objective: PointObjective<'a, A>,
        region: FeasibleRegion,
        gap: f64,
    ) -> Driver<MaxValue, Self> {
        let term_count = objective.terms.len() as f64;
        let pruning_error =
            if A::IS_MAX { 0.0 } else { gap.max(RELATIVE_RESOLUTION * term_count).min(1.0) / 8.0 };
        let compute_margin = |term: &Term<A>| {
            term.aggregate.compute_pruning_margin(term.modes.len(), pruning_error / term_count)
        };
        let pruning_margins = objective.terms.iter().map(compute_margin).collect();
        // With no coordinate known, every mode is at distance 0.
        let bound = objective.evaluate_point(&vec![f64::NAN; objective.rates.len()]);
        let (edges, active_modes) = (region.outer_box.clone(), list_all_modes(&objective.terms));
        let method = Self { objective, region, pruning_error, pruning_margins };
        Driver::new(method, Some((bound, Node { edges, active_modes, depth: 0 })))
    }

    /// Returns an axis and the last value of the lower half: at a face of `exclusion_box`, or else
    /// in the middle of the longest edge. `None` if the box is all excluded, or is one point.
    fn choose_split(
        &self,
        edges: &[Interval],
        exclusion_box: Option<&[Interval]>,
    ) -> Option<(usize, f64)> {
        let splits = edges.iter().enumerate().filter_map(|(axis, edge)| {
            let (length, value) = match exclusion_box.map(|excluded| excluded[axis]) {
                Some(excluded) if excluded.lower - edge.lower > edge.upper - excluded.upper => {
                    (excluded.lower - edge.lower, excluded.lower.next_down())
                }
                Some(excluded) => (edge.upper - excluded.upper, excluded.upper),
                None => (edge.get_length(), edge.get_split_value()),
            };
            (length > 0.0).then(|| (length * self.objective.rates[axis], axis, value))
        });
        splits.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, axis, value)| (axis, value))
    }

    /// Pushes two nodes that cover `edges`. The one with the trial point is last, so it wins the tie.
    fn push_children(
        &self,
        bound: f64,
        edges: Vec<Interval>,
        exclusion_box: Option<&[Interval]>,
        parent: &Node,
        context: &mut Context<MaxValue, Self>,
    ) {
        let Context { scratch: bounder, open_nodes, .. } = context;
        let depth = parent.depth + 1;
        if A::IS_MAX
            && exclusion_box.is_none()
            && let Some(halves) = bounder.split_modes(&self.objective)
        {
            for active_modes in halves {
                open_nodes.push_node(
                    self,
                    bound,
                    Node { edges: edges.clone(), active_modes, depth },
                );
            }
        } else if let Some((axis, value)) = self.choose_split(&edges, exclusion_box) {
            let count = bounder.active_modes.len();
            let active_modes =
                if count > MAX_COPIED_MODES && 4 * count > 3 * parent.active_modes.len() {
                    Arc::clone(&parent.active_modes)
                } else {
                    bounder.active_modes.as_slice().into()
                };
            let mut halves = [edges.clone(), edges];
            [halves[0][axis], halves[1][axis]] = halves[0][axis].split_at(value);
            if bounder.trial_point[axis] <= value {
                halves.reverse();
            }
            for edges in halves {
                let active_modes = Arc::clone(&active_modes);
                open_nodes.push_node(self, bound, Node { edges, active_modes, depth });
            }
        } else if exclusion_box.is_none() {
            open_nodes.discard_bound(bound);
        }
    }
}

impl<A: Aggregate> BranchAndBound<MaxValue> for SpatialMethod<'_, A> {
    const NAME: &'static str = "spatial";
    type Node = Node;
    type Scratch = BoxBounder;

    fn create_scratch(&self) -> BoxBounder {
        BoxBounder::new(self.objective.graph.count_modes())
    }

    fn count_node_bytes(&self, node: &Node) -> usize {
        size_of_val(&node.edges[..]) + size_of_val(&node.active_modes[..])
    }

    fn expand_node(
        &self,
        parent_bound: f64,
        node: &mut Node,
        context: &mut Context<MaxValue, Self>,
    ) -> Result<(), StopReason> {
        let Context { incumbent, budget, scratch: bounder, open_nodes } = context;
        let (objective, active_modes) = (&self.objective, &node.active_modes);
        budget.count_node(NODE_WORK + self.region.estimate_work())?;
        let active_bound =
            bounder.compute_first_order_bound(objective, &node.edges, active_modes, budget)?;
        let bound = active_bound + self.pruning_error;
        if incumbent.is_pruned(bound) {
            open_nodes.discard_bound(bound);
            return Ok(());
        }

        let best_value = incumbent.get_point().value;
        bounder.prune_modes(
            objective,
            &node.edges,
            active_modes,
            &self.pruning_margins,
            bound - best_value,
        );
        let mut edges = node.edges.clone();
        let exclusion_box = self.region.find_overlapping_exclusion(&edges);
        if exclusion_box.is_none() {
            bounder.shrink_box(objective, &mut edges);
        }
        let correction =
            bounder.compute_dual_correction(objective, &edges, bound - incumbent.cutoff, budget)?;
        if active_bound - correction.upper > best_value
            && self.region.contains_point(&bounder.trial_point)
        {
            let value = bounder.evaluate_trial_point(objective);
            incumbent.submit_point(&bounder.trial_point, value);
        }

        let bound = parent_bound.min(bound - correction.lower);
        if incumbent.is_pruned(bound) || node.depth * size_of_val(&edges[..]) > MAX_PATH_BYTES {
            open_nodes.discard_bound(bound);
        } else {
            self.push_children(bound, edges, exclusion_box, node, context);
        }
        Ok(())
    }
}
