//! Branch and bound whose bound is a dynamic programme over a spanning forest.
//!
//! The programme ignores the edges that close cycles, so its score is an upper bound. If its choice
//! also agrees on those edges, the node is solved; an acyclic problem thus takes one node. Otherwise
//! the boxes are split on the most violated axis, and both halves exclude that choice.

mod dp;
mod matches;
mod subproblem;
mod table;

use dp::TreeDp;
use table::Table;

use super::boxes::{compute_split_position, find_split_axis};
use super::constraint::{AgreementCriterion, Score};
use super::domains::Domains;
use crate::graph::SpanningForest;
use crate::kernels::{RangeFilter, find_passing_points};
use crate::runtime::{Budget, StopReason};
use crate::search::{BranchAndBound, Context, Driver};

/// The boxes whose lower face on `axis` is above `position`, or the complement.
#[derive(Clone, Copy)]
pub(super) struct HalfSpace {
    axis: usize,
    position: f64,
    is_above: bool,
}

#[derive(Clone)]
pub(super) struct TreeSearch<'a> {
    domains: &'a Domains<'a>,
    forest: &'a SpanningForest<'a>,
}

impl<'a> TreeSearch<'a> {
    pub fn create_driver<C: AgreementCriterion>(
        domains: &'a Domains<'a>,
        forest: &'a SpanningForest<'a>,
    ) -> Driver<C, Self> {
        let bound = Score { count: domains.factors.len() as i64, log_weight: f64::INFINITY };
        Driver::new(Self { domains, forest }, Some((bound, Vec::new())))
    }

    /// Returns each factor's points that some box in all the `half_spaces` can contain.
    fn build_tables(
        &self,
        half_spaces: &[HalfSpace],
        max_differences: &[f64],
        budget: &mut Budget,
    ) -> Result<Vec<Table<'a>>, StopReason> {
        let graph = self.domains.graph;
        let mut domains: Vec<_> =
            self.domains.factors.iter().map(|domain| domain.borrow_points()).collect();
        // The latest half-spaces are the most selective, so they go first.
        for &HalfSpace { axis, position, is_above } in half_spaces.iter().rev() {
            for incidence in graph.get_axis_incidences(axis) {
                let domain = &mut domains[incidence.factor];
                let column = domain.columns.get_padded_column(incidence.column);
                let filter = match is_above {
                    true => RangeFilter::from_min(column, position),
                    false => RangeFilter::from_max(column, position, max_differences[axis]),
                };
                let points = find_passing_points(&[filter], domain.len());
                budget.add_work(50 + 2 * domain.len())?;
                if points.len() < domain.len() {
                    *domain = domain.select_points(points);
                }
            }
        }
        let factors = domains.into_iter().zip(&graph.factors);
        Ok(factors.map(|(domain, factor)| Table::new(domain, factor.is_required)).collect())
    }
}

impl<C: AgreementCriterion> BranchAndBound<C> for TreeSearch<'_> {
    const NAME: &'static str = "tree";
    type Node = Vec<HalfSpace>;
    type Scratch = ();

    fn create_scratch(&self) {}

    fn count_node_bytes(&self, half_spaces: &Self::Node) -> usize {
        size_of_val(&half_spaces[..])
    }

    fn expand_node(
        &self,
        _: Score,
        half_spaces: &mut Self::Node,
        context: &mut Context<C, Self>,
    ) -> Result<(), StopReason> {
        let Context { incumbent, budget, open_nodes, .. } = context;
        let graph = self.domains.graph;
        budget.count_node(40 * graph.factors.len())?;
        let max_differences = graph.compute_max_differences(incumbent.cutoff.width);
        let tables = self.build_tables(half_spaces, &max_differences, budget)?;
        let dp = TreeDp::new(self.domains, self.forest, tables, incumbent.cutoff, &max_differences);
        let Some((choice, min_width)) = dp.find_best_choice(budget)? else { return Ok(()) };

        let (score, edges) = (choice.score, graph.compute_bounding_box(&choice.assignments));
        if let Some(axis) =
            find_split_axis(0..edges.len(), &edges, &max_differences, |axis| graph.axes[axis].scale)
        {
            let position = compute_split_position(edges[axis], max_differences[axis]);
            for is_above in [false, true] {
                let child = [&half_spaces[..], &[HalfSpace { axis, position, is_above }]].concat();
                open_nodes.push_node(self, score, child);
            }
            return Ok(());
        }
        incumbent.submit_candidate(choice);
        // A smaller width reopens the node, unless it needs the highest count and that is too wide.
        let constraint = incumbent.cutoff;
        if score.count > constraint.get_min_inlier_count() || min_width <= constraint.width {
            open_nodes.push_node(self, score, std::mem::take(half_spaces));
        }
        Ok(())
    }
}
