//! Branch and bound over widths, where the bound of a node is a dynamic programme over variables.
//!
//! The programme runs on coarse cells, and only cells that score near the best are refined. The
//! work on a tree is therefore a sum over its variables, where splitting whole cubes gives a product.

mod messages;
mod tables;
mod topology;

use std::sync::Arc;

use messages::Messages;
use tables::Tables;
pub(super) use topology::Topology;

use super::criterion::{MaxValue, ScoredBox};
use super::local_search::fit_box;
use super::objective::MixtureObjective;
use super::region::Region;
use crate::geometry::Interval;
use crate::graph::Assignment;
use crate::runtime::{Budget, StopReason};
use crate::search::{BranchAndBound, Context, Driver};

/// Cells whose bounds are within this many nats of the best are refined together with it.
const REFINEMENT_MARGIN: f64 = 1.5;
/// A node returns to the frontier once its excess over the cutoff is below this fraction of the
/// best open node's.
const REQUEUE_BOUND_RATIO: f64 = 0.7;

/// Cap on the tables if a factor has more than two variables, in bytes.
const MAX_WIDE_TABLE_BYTES: usize = 12 << 20;

pub(super) struct Node<'a> {
    pub bound: f64,
    pub corners: Vec<Interval>,
    pub widths: Interval,
    /// Whether it is on the first path from the root. That path leads to the narrowest widths,
    /// which give a cutoff cheaply.
    is_first_dive: bool,
    /// Tables of this region or of one that contains it.
    tables: Option<Tables<'a>>,
}

/// Each decision makes progress and none loses a cube, so the choice affects only the speed.
#[derive(Clone, Copy)]
enum BranchDecision {
    Close,
    Refine,
    /// Separates the widths up to this value from the others.
    SplitWidths(f64),
    /// Separates the corners up to this value on this axis from the others.
    SplitCorners(usize, f64),
}

#[derive(Clone)]
pub(super) struct MaxSumSearch<'a> {
    objective: &'a MixtureObjective<'a>,
    topology: &'a Topology<'a>,
    region: Arc<Region>,
    /// Beyond this total, open nodes drop their tables and restart from one cell per variable.
    pub max_cache_bytes: usize,
    /// Beyond this size of its tables, a node is split and not refined.
    pub max_table_bytes: usize,
}

impl<'a> BranchAndBound<MaxValue> for MaxSumSearch<'a> {
    const NAME: &'static str = "max-sum";
    type Node = Node<'a>;
    type Scratch = Messages;

    fn create_scratch(&self) -> Messages {
        Messages::new(self.topology)
    }

    fn count_node_bytes(&self, node: &Node) -> usize {
        size_of_val(&node.corners[..])
    }

    fn count_cache_bytes(&self, node: &Node) -> usize {
        node.tables.as_ref().map_or(0, Tables::count_bytes)
    }

    fn expand_node(
        &self,
        bound: f64,
        node: &mut Node<'a>,
        context: &mut Context<MaxValue, Self>,
    ) -> Result<(), StopReason> {
        let Context { incumbent, budget, scratch: messages, .. } = context;
        budget.count_node(1000 + 300 * self.objective.factors.len())?;
        let mut tables = node.tables.take().unwrap_or_else(|| {
            Tables::new(self.objective, self.topology, &self.region.modes, &node.corners)
        });
        tables.restrict_region(&node.corners, node.widths, budget)?;
        if self.topology.has_cycles {
            messages.update_dual_variables(&mut tables, budget)?;
        }
        let total = messages.pass_messages_upward(&tables, budget)?;
        node.bound = node.bound.min(total);
        if incumbent.is_pruned(node.bound) {
            return Ok(());
        }
        messages.pass_messages_downward(&tables, total, budget)?;
        let choice = self.score_choice(&tables, messages);
        incumbent.submit_candidate(choice.clone());
        if incumbent.is_pruned(node.bound) {
            return Ok(());
        }

        let excess = total - incumbent.cutoff;
        let best_width = (!node.is_first_dive).then(|| incumbent.get_box().width);
        let decision = self.select_branch(&tables, messages, &choice, excess, best_width);
        if let BranchDecision::Refine = decision {
            self.refine_cells(
                &mut tables,
                messages,
                total - excess.min(REFINEMENT_MARGIN),
                budget,
            )?;
        } else if choice.width > node.widths.upper {
            incumbent.submit_candidate(fit_box(
                self.objective,
                &self.region.modes,
                &choice.edges,
                node.widths.upper,
                budget,
            )?);
        }
        budget.add_work(tables.count_bytes() / 4)?;
        let cutoff = incumbent.cutoff;
        tables.prune_rows(&messages.row_bounds, &messages.cell_bounds, cutoff);

        let create_child = |is_first_dive| Node {
            corners: tables.compute_corner_ranges(),
            is_first_dive,
            tables: None,
            ..*node
        };
        let mut child = create_child(node.is_first_dive);
        match decision {
            BranchDecision::Close => return Ok(()),
            BranchDecision::Refine => {}
            BranchDecision::SplitWidths(width) => {
                let mut sibling = create_child(false);
                [child.widths, sibling.widths] = child.widths.split_at(width);
                self.requeue_node(sibling, &tables, context);
            }
            BranchDecision::SplitCorners(axis, value) => {
                let mut sibling = create_child(false);
                [child.corners[axis], sibling.corners[axis]] = child.corners[axis].split_at(value);
                self.requeue_node(sibling, &tables, context);
            }
        }
        // Only a node whose bound fell is requeued, because it may lose its tables in the frontier.
        let is_behind = |best: f64| child.bound - cutoff < REQUEUE_BOUND_RATIO * (best - cutoff);
        if !child.is_first_dive
            && child.bound < bound
            && context.open_nodes.get_frontier_bound().is_some_and(is_behind)
        {
            self.requeue_node(child, &tables, context);
        } else {
            context.open_nodes.push_diving_node(
                self,
                child.bound,
                Node { tables: Some(tables), ..child },
            );
        }
        Ok(())
    }
}

impl<'a> MaxSumSearch<'a> {
    /// Creates a search of `region` whose tables use about `max_bytes`.
    pub fn create_driver(
        objective: &'a MixtureObjective<'a>,
        topology: &'a Topology<'a>,
        region: Arc<Region>,
        max_bytes: usize,
    ) -> Driver<MaxValue, Self> {
        let Region { ref modes, widths, bound, .. } = *region;
        let corners = modes.compute_corner_ranges(objective);
        let tables = Tables::new(objective, topology, modes, &corners);
        // The table of a factor with more than two variables can double several times in one refinement.
        let max_bytes = if topology.edges.iter().any(|edges| edges.len() > 2) {
            max_bytes.min(MAX_WIDE_TABLE_BYTES)
        } else {
            max_bytes
        };
        let max_table_bytes = max_bytes / 2 + 4 * tables.count_bytes();
        let method =
            Self { objective, topology, region, max_cache_bytes: max_bytes / 2, max_table_bytes };

        let root = Node { bound, corners, widths, is_first_dive: true, tables: Some(tables) };
        Driver::new(method, Some((bound, root)))
    }

    /// Adds `node` to the frontier, with a copy of `tables` if the cache has room.
    fn requeue_node(
        &self,
        mut node: Node<'a>,
        tables: &Tables<'a>,
        context: &mut Context<MaxValue, Self>,
    ) {
        if context.open_nodes.get_cache_bytes() + tables.count_bytes() <= self.max_cache_bytes {
            // A clone has no spare capacity.
            node.tables = Some(tables.clone());
        }
        context.open_nodes.push_node(self, node.bound, node);
    }

    /// Scores the modes of the chosen rows.
    fn score_choice(&self, tables: &Tables, messages: &Messages) -> ScoredBox {
        let rows = tables.factors.iter().zip(&messages.chosen_rows).enumerate();
        let assignments = rows.flat_map(|(factor, (table, row))| {
            row.iter()
                .flat_map(|&row| table.iter_modes(row))
                .map(move |mode| Assignment { factor, mode })
        });
        ScoredBox::from_modes(self.objective, &assignments.collect::<Vec<_>>())
    }

    /// The bound exceeds the cutoff by `excess` for three reasons: the range of widths, the size of
    /// the cells, and conflicts at cut edges. The decision reduces the one that is likely largest.
    fn select_branch(
        &self,
        tables: &Tables,
        messages: &Messages,
        choice: &ScoredBox,
        excess: f64,
        best_width: Option<f64>,
    ) -> BranchDecision {
        let widths = tables.widths;
        let [narrow, wide] =
            [widths.lower, widths.upper].map(|width| self.objective.create_term(width));
        let masses = choice.masses.iter().filter(|&&mass| mass > 0.0);
        let width_slack: f64 =
            masses.map(|&mass| narrow.compute_score(mass) - wide.compute_score(mass)).sum();
        let split_widths = match best_width {
            // A range that starts at the incumbent's width has its full penalty, and so can be pruned.
            Some(width) if widths.lower < width && width <= widths.upper => {
                BranchDecision::SplitWidths(width.next_down())
            }
            _ if widths.lower < widths.upper => {
                BranchDecision::SplitWidths(widths.get_split_value())
            }
            // With one width, exact cells and no conflict, the choice is the node's best box.
            _ => BranchDecision::Close,
        };
        let conflict = self.select_conflict(tables, messages);
        let coarsest_cell = (messages.chosen_cells.iter().enumerate())
            .filter_map(|(variable, &cell)| {
                Some((variable, cell, tables.find_coarse_edge(variable, cell)?))
            })
            .reduce(|a, b| if b.2.1 > a.2.1 { b } else { a });

        let is_feasible = choice.width <= widths.upper && conflict.is_none();
        if is_feasible || width_slack > 2.0 * excess {
            split_widths
        } else if coarsest_cell.is_some() && tables.count_bytes() < self.max_table_bytes {
            BranchDecision::Refine
        } else if width_slack > 0.3 * excess {
            split_widths
        } else if let Some(decision) = conflict {
            decision
        } else if let Some((variable, cell, (offset, _))) = coarsest_cell {
            let corners = tables.variables[variable].get_corners(cell)[offset];
            let axis = self.objective.graph.variables[variable].start + offset;
            BranchDecision::SplitCorners(axis, corners.get_split_value())
        } else {
            split_widths
        }
    }

    /// Returns a split between the cells of the conflict with the greatest product of their
    /// distance and the variable's degree.
    fn select_conflict(&self, tables: &Tables, messages: &Messages) -> Option<BranchDecision> {
        let (graph, mut best) = (self.objective.graph, None);
        for &(variable, cell) in &messages.conflicts {
            let (cells, degree) =
                (&tables.variables[variable], self.topology.neighbours[variable].len());
            let edges = cells
                .get_corners(cell)
                .iter()
                .zip(cells.get_corners(messages.chosen_cells[variable]));
            for ((a, b), axis) in edges.zip(graph.variables[variable].clone()) {
                let gap = Interval { lower: a.upper.min(b.upper), upper: a.lower.max(b.lower) };
                let priority = gap.get_length() / graph.axes[axis].scale * degree as f64;
                if gap.lower < gap.upper && best.is_none_or(|(max, _)| priority > max) {
                    best =
                        Some((priority, BranchDecision::SplitCorners(axis, gap.get_split_value())));
                }
            }
        }
        best.map(|(_, decision)| decision)
    }

    /// Bisects the chosen cells and those with a bound of at least `threshold`, within the memory cap.
    fn refine_cells(
        &self,
        tables: &mut Tables,
        messages: &Messages,
        threshold: f64,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let (mut bytes, mut scratch) = (tables.count_bytes(), Vec::new());
        for (variable, bounds) in messages.cell_bounds.iter().enumerate() {
            let splits: Vec<_> = (0..bounds.len())
                .filter(|&cell| {
                    bounds[cell] >= threshold || cell == messages.chosen_cells[variable]
                })
                .filter_map(|cell| Some((cell, tables.find_coarse_edge(variable, cell)?.0)))
                .collect();
            if !splits.is_empty() && bytes < self.max_table_bytes {
                bytes -= tables.count_variable_bytes(variable);
                tables.split_cells(variable, &splits, &mut scratch, budget)?;
                bytes += tables.count_variable_bytes(variable);
            }
        }
        Ok(())
    }
}
