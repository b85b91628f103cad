//! Depth-first branch and bound that assigns one factor at a time a mode, or makes it an outlier.
//!
//! Selecting a mode restricts all its axes at once, where splitting space needs many steps for each.
//! It does not use the driver, because it restores a node by undoing changes from a trail.

mod compatibility;
mod node;
mod numbering;
mod reversible_domains;
mod russian_doll;
mod voting;

use node::{Checkpoint, Node};
pub(super) use russian_doll::RussianDollSearch;
pub(crate) use voting::search_by_votes;

use super::constraint::{AgreementCriterion, Constraint, Score};
use super::domains::Domains;
use crate::runtime::{Budget, StopReason};
use crate::search::{Incumbent, ResumableSearch, SliceOutcome, SplittableSearch};

/// A factor that is being decided.
#[derive(Clone)]
struct ChoicePoint {
    factor: usize,
    parent: Checkpoint,
    /// A point to select, or `None` to make the factor an outlier.
    alternatives: Vec<Option<usize>>,
    started_count: usize,
    /// The alternatives before this index have failed, or belong to another lane.
    excluded_count: usize,
}

#[derive(Clone)]
pub(super) struct CliqueSearch<'a> {
    domains: &'a Domains<'a>,
    node: Node<'a>,
    root: Checkpoint,
    path: Vec<ChoicePoint>,
    /// The width of the compatibility graph.
    width: f64,
    is_at_root: bool,
}

impl<'a> CliqueSearch<'a> {
    pub fn new(domains: &'a Domains<'a>, failure_counts: Vec<f32>, constraint: Constraint) -> Self {
        let node = Node::new(domains, failure_counts, constraint);
        let root = node.create_checkpoint();
        Self { domains, node, root, path: Vec::new(), width: constraint.width, is_at_root: true }
    }

    pub fn into_failure_counts(self) -> Vec<f32> {
        self.node.failure_counts
    }

    /// Returns to the root with a smaller width, at which the selected points may conflict.
    fn restart_search(&mut self, constraint: Constraint) {
        self.node.restore_checkpoint(self.root);
        // An exclusion holds at the root if each choice point above it has only one alternative left.
        for ChoicePoint { factor, alternatives, excluded_count, .. } in self.path.drain(..) {
            let (excluded, open) = alternatives.split_at(excluded_count);
            self.node.remove_points(&excluded.iter().flatten().copied().collect::<Vec<_>>());
            if !open.contains(&None) && !self.node.required_factors.contains(&factor) {
                self.node.required_factors.push(factor);
            }
            if open.len() > 1 {
                break;
            }
        }
        self.node.compatibility.set_constraint(constraint);
        (self.root, self.width, self.is_at_root) =
            (self.node.create_checkpoint(), constraint.width, true);
    }

    /// Moves to the next node in depth-first order, and returns whether it is feasible so far.
    /// Returns `None` if there is none.
    fn enter_next_node(
        &mut self,
        constraint: Constraint,
        budget: &mut Budget,
    ) -> Result<Option<bool>, StopReason> {
        if self.is_at_root {
            budget.count_node(self.node.remaining.point_count)?;
            self.is_at_root = false;
            return Ok(Some(true));
        }
        while self.path.pop_if(|last| last.started_count == last.alternatives.len()).is_some() {}
        let Some(choice_point) = self.path.last_mut() else { return Ok(None) };
        budget.count_node(10)?;
        choice_point.excluded_count = choice_point.started_count;
        choice_point.started_count += 1;
        self.node.restore_checkpoint(choice_point.parent);
        match choice_point.alternatives[choice_point.started_count - 1] {
            Some(point) => self.node.select_point(point, constraint, budget).map(Some),
            None => {
                self.node.remaining.remove_factor(choice_point.factor);
                Ok(Some(true))
            }
        }
    }

    fn push_choice_point(
        &mut self,
        factor: usize,
        is_outlier_first: bool,
        constraint: Constraint,
    ) -> usize {
        let mut alternatives: Vec<_> = self.node.remaining.iter_points(factor).map(Some).collect();
        if self.domains.is_weighted {
            let get_log_weight = |point: &Option<usize>| {
                point.map_or(0.0, |point| self.node.get_point_score(point).log_weight)
            };
            alternatives.sort_by(|a, b| get_log_weight(b).total_cmp(&get_log_weight(a)));
        }
        if self.node.compute_slack(constraint) > 0 && !self.node.required_factors.contains(&factor)
        {
            alternatives.insert(if is_outlier_first { 0 } else { alternatives.len() }, None);
        }
        let alternative_count = alternatives.len();
        self.path.push(ChoicePoint {
            factor,
            parent: self.node.create_checkpoint(),
            alternatives,
            started_count: 0,
            excluded_count: 0,
        });
        alternative_count
    }
}

impl<C: AgreementCriterion> ResumableSearch<C> for CliqueSearch<'_> {
    /// After an error the search must not be resumed, because the current node is lost.
    fn run_slice(
        &mut self,
        work_limit: u64,
        incumbent: &mut Incumbent<C>,
        budget: &mut Budget,
    ) -> Result<SliceOutcome, StopReason> {
        budget.record_method("clique");
        let (end_work, factor_count) =
            (budget.get_work().saturating_add(work_limit), self.domains.factors.len());
        while budget.get_work() <= end_work {
            let constraint = incumbent.cutoff;
            if constraint.width < self.width {
                self.restart_search(constraint);
            }
            let Some(is_feasible) = self.enter_next_node(constraint, budget)? else {
                return Ok(SliceOutcome::Finished);
            };
            if !is_feasible || !self.node.propagate_to_fixpoint(constraint, budget)? {
                continue;
            }
            if let Some((factor, is_outlier_first)) = self.node.select_branch_factor() {
                let alternative_count =
                    self.push_choice_point(factor, is_outlier_first, constraint);
                budget.add_work(50 + 2 * factor_count + alternative_count)?;
            } else {
                incumbent.submit_candidate(self.node.create_choice());
                budget.add_work(200 + 20 * factor_count)?;
            }
        }
        Ok(SliceOutcome::Paused)
    }

    fn get_bound(&self) -> Option<Score> {
        Some(Score { count: self.domains.count_nonempty_domains(), log_weight: f64::INFINITY })
    }
}

impl<C: AgreementCriterion> SplittableSearch<C> for CliqueSearch<'_> {
    /// Divides the unstarted alternatives of the highest choice point that has any.
    fn split_search(&mut self) -> Option<Self> {
        let depth = self
            .path
            .iter()
            .position(|level| level.alternatives.len() - level.excluded_count > 1)?;
        self.node.compatibility.limit_cache_to_lane();
        let mut other = self.clone();
        other.path.truncate(depth + 1);
        let (kept, moved) = (&mut self.path[depth], &mut other.path[depth]);
        let mut is_moved = false;
        let moved_alternatives: Vec<_> = kept
            .alternatives
            .extract_if(kept.excluded_count + 1.., |_| {
                is_moved = !is_moved;
                is_moved
            })
            .collect();
        moved.alternatives = [&kept.alternatives[..], &moved_alternatives].concat();
        (moved.started_count, moved.excluded_count) =
            (kept.alternatives.len(), kept.alternatives.len());
        kept.started_count += moved_alternatives.len();
        kept.excluded_count += moved_alternatives.len();
        kept.alternatives.splice(..0, moved_alternatives);
        Some(other)
    }
}
