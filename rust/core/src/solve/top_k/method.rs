//! Top-k solutions among boxes: a best-first search over subproblems, which together always contain
//! every box that is separated from the solutions so far.
//!
//! The subproblem with the greatest bound is solved. If its best box is separated from all of them,
//! that is the next solution. Otherwise smaller subproblems that exclude this box replace it.

use std::sync::OnceLock;

use super::NextSolution;
use super::criterion::{BestBox, Priority};
use super::separation::BoxSeparation;
use super::subproblem::{SeparatingAxis, Subproblem};
use crate::error::Error;
use crate::geometry::Interval;
use crate::objective::quorum::reject_disconnected_median;
use crate::problem::{Objective, Problem};
use crate::runtime::{Budget, Limit, Phase, StopReason};
use crate::search::{BranchAndBound, Context, Driver, Incumbent, ResumableSearch};
use crate::solution::{Solution, Status};

/// Cap on the memory of the open nodes, in bytes. Later ranks need them all, so none is discarded.
const MAX_OPEN_BYTES: usize = 64 << 20;
/// Minimum work limit of a subproblem's first search, about a millisecond, which solves a small one.
const MIN_SEARCH_WORK: u64 = 1_000_000;
/// A search gets this many times the work of the first solution, or the limit of its previous attempt,
/// so that repeated attempts cost a constant factor.
const WORK_GROWTH_FACTOR: u64 = 4;
/// The precedence of a solved node, which can make it unnecessary to solve others with its bound.
const SOLVED: i32 = 1;

#[derive(Default)]
struct Node {
    subproblem: Subproblem,
    /// The best box found in `subproblem`, ignoring its separating axes.
    solution: Option<Solution>,
}

struct SubproblemMethod<'a> {
    criterion: BestBox<'a>,
    /// A further rank only removes feasible boxes, so every bound stays valid.
    constraint: BoxSeparation<'a>,
    initial_work_limit: u64,
    /// The first error of a subproblem's search, which stops the driver as an interrupt does.
    error: OnceLock<Error>,
}

/// Finds the solutions after the first. One driver serves all ranks, because the nodes that one
/// rank's incumbent prunes stay in its heap.
pub(super) struct BoxRanking<'a> {
    driver: Driver<BestBox<'a>, SubproblemMethod<'a>>,
}

impl<'a> BoxRanking<'a> {
    /// Starts from `first`, the solution of the whole problem.
    pub fn new(
        problem: &'a Problem<'a>,
        objective: Objective,
        separation: f64,
        first: &Solution,
    ) -> Self {
        let (criterion, is_proved) =
            (BestBox { problem, objective }, first.status == Status::Optimal);
        // Without a proof, the work of `first` is a limit and predicts nothing.
        let first_work = if is_proved { first.report.compute_total().work } else { 0 };
        let method = SubproblemMethod {
            criterion,
            constraint: BoxSeparation { problem, separation, solutions: vec![first.clone()] },
            initial_work_limit: MIN_SEARCH_WORK + WORK_GROWTH_FACTOR * first_work,
            error: OnceLock::new(),
        };
        let root = Node { subproblem: Subproblem::new(problem), solution: Some(first.clone()) };
        let priority = (criterion.compute_bound(first, is_proved), SOLVED);
        Self { driver: Driver::new(method, Some((priority, root))).with_max_heap_bytes(usize::MAX) }
    }

    pub fn find_next_solution(&mut self, budget: &mut Budget) -> Result<NextSolution, Error> {
        let criterion = self.driver.method.criterion;
        let mut incumbent = Incumbent::new(criterion, BestBox::NO_CUTOFF);
        let outcome = budget.run_in_phase(Phase::Search, |budget| {
            self.driver.run_to_completion(&mut incumbent, budget)
        });
        self.driver.method.error.take().map_or(Ok(()), Err)?;
        let status = Status::from_outcome(outcome)?;
        let Some((bound, _)) = self.driver.get_bound() else { return Ok(Ok(None)) };
        let constraint = &mut self.driver.method.constraint;
        if status != Status::Optimal {
            let solutions =
                self.driver.open_nodes.iter_nodes().filter_map(|node| node.solution.as_ref());
            for solution in
                solutions.filter(|solution| constraint.find_conflict(solution).is_none())
            {
                incumbent.submit_candidate(solution.clone());
            }
        }
        let best = incumbent.into_candidate().map(|solution| {
            let bound =
                criterion.orient_value(bound.value.max(criterion.orient_value(solution.value)));
            let best = Solution { bound, status, ..solution };
            match criterion.objective {
                Objective::Median => reject_disconnected_median(criterion.problem, best),
                _ => best,
            }
        });
        let best = best.filter(|best| best.status == status);
        constraint.solutions.extend(best.clone());
        Ok(match status {
            Status::Stopped(limit) if best.is_none() => Err(limit),
            _ => Ok(best),
        })
    }
}

impl<'a> SubproblemMethod<'a> {
    /// Searches a subproblem with a work limit, and reopens it unless it is infeasible. A poor one
    /// needs only a bound below the next solution, which can cost far less than solving it, so it gets
    /// more work only if it has the greatest bound again. `precedence` is minus its attempt count.
    fn search_subproblem(
        &self,
        (bound, precedence): Priority,
        node: &mut Node,
        context: &mut Context<BestBox<'a>, Self>,
    ) -> Result<(), StopReason> {
        let BestBox { problem, objective } = self.criterion;
        // Copying the modes and building their graph are not counted by the search.
        context
            .budget
            .add_work(500 * problem.get_estimates().len() + 5 * problem.count_values())?;
        let growth = WORK_GROWTH_FACTOR.saturating_pow(precedence.unsigned_abs());
        let result = context
            .budget
            .run_with_work_limit(self.initial_work_limit.saturating_mul(growth), |budget| {
                node.subproblem.find_best_box(problem, objective, budget)
            });
        let result = result.map_err(|error| {
            self.error.get_or_init(|| error);
            StopReason::Interrupt
        });
        let Some(solution) = result? else { return Ok(()) };
        let (status, is_solved) = (solution.status, !matches!(solution.status, Status::Stopped(_)));
        // The bound of a result with no agreement is NaN, and so is never less.
        let new_bound = self.criterion.compute_bound(&solution, is_solved);
        if node.subproblem.includes_required(problem, &solution) {
            node.solution = Some(solution);
        } else if is_solved {
            return Ok(());
        }
        if let Status::Stopped(limit) = status
            && limit != Limit::Work
        {
            return Err(StopReason::Limit(limit));
        }
        let priority = (
            if new_bound < bound { new_bound } else { bound },
            if is_solved { SOLVED } else { precedence - 1 },
        );
        context.open_nodes.push_node(self, priority, std::mem::take(node));
        Ok(())
    }

    /// Returns at most `max_count` subproblems that contain all boxes of `parent` that are separated
    /// from the solution at `rank`, as the box of `solution` is not.
    fn split_subproblem(
        &self,
        parent: &Subproblem,
        solution: &Solution,
        rank: usize,
        max_count: usize,
        budget: &mut Budget,
    ) -> Result<Vec<Subproblem>, StopReason> {
        let (constraint, problem) = (&self.constraint, self.constraint.problem);
        let mut children = Vec::new();
        match parent.separating_axes.iter().find(|axis| axis.rank == rank) {
            // A box is separated on some coordinate, and on one side.
            None => {
                for dim in
                    (0..solution.x.len()).filter(|&dim| constraint.solutions[rank].support[dim] > 0)
                {
                    budget.add_work(10 * parent.count_bytes())?;
                    (children.len() < max_count).ok_or(StopReason::Limit(Limit::Memory))?;
                    for is_above in [true, false] {
                        let child = parent.filter_modes(problem, dim, |value| {
                            let offset = constraint.compute_offset(rank, dim, value);
                            (offset > 0.0) == is_above
                                && constraint.is_separated(dim, Interval::from_point(offset))
                        });
                        children.extend(child.map(|mut child| {
                            child.separating_axes.push(SeparatingAxis { rank, dim });
                            child
                        }));
                    }
                }
            }
            // No inlier of the solution observes the separating axis.
            Some(&SeparatingAxis { dim, .. }) if solution.support[dim] == 0 => {
                children = parent.split_by_observer(problem, dim);
            }
            // The solution spans half a period, so a narrower box omits one of its ends.
            Some(&SeparatingAxis { dim, .. }) => {
                let offsets = constraint.compute_offset_range(solution, rank, dim);
                let compute_offset = |value| constraint.compute_offset(rank, dim, value);
                children.extend(
                    parent
                        .filter_modes(problem, dim, |value| compute_offset(value) < offsets.upper),
                );
                children.extend(
                    parent
                        .filter_modes(problem, dim, |value| compute_offset(value) > offsets.lower),
                );
            }
        }
        (children.len() <= max_count).ok_or(StopReason::Limit(Limit::Memory))?;
        Ok(children)
    }
}

impl<'a> BranchAndBound<BestBox<'a>> for SubproblemMethod<'a> {
    const NAME: &'static str = "subproblems";
    type Node = Node;
    type Scratch = ();

    fn create_scratch(&self) {}

    /// Includes the solution that the node has once it is searched.
    fn count_node_bytes(&self, node: &Node) -> usize {
        let problem = self.constraint.problem;
        node.subproblem.count_bytes()
            + 40 * problem.get_dimension_count()
            + 16 * problem.get_estimates().len()
    }

    fn expand_node(
        &self,
        (bound, precedence): Priority,
        node: &mut Node,
        context: &mut Context<BestBox<'a>, Self>,
    ) -> Result<(), StopReason> {
        let BoxSeparation { problem, solutions, .. } = &self.constraint;
        context.budget.count_node(100 + 10 * solutions.len())?;
        let conflict =
            node.solution.as_ref().and_then(|solution| self.constraint.find_conflict(solution));
        // Once proofs are out of reach, splitting an unsolved node is what yields further solutions.
        let is_unproved = solutions.last().is_some_and(|last| last.status != Status::Optimal);
        match (&node.solution, conflict) {
            (Some(solution), Some(rank)) if precedence == SOLVED || is_unproved => {
                let Context { budget, open_nodes, .. } = context;
                let open_count = open_nodes.iter_nodes().count();
                let node_bytes = self.count_node_bytes(node) + 2 * size_of::<Node>();
                let max_count = (MAX_OPEN_BYTES / node_bytes).saturating_sub(open_count);
                let children =
                    self.split_subproblem(&node.subproblem, solution, rank, max_count, budget)?;
                budget.add_work(10 * children.len() * (open_count + children.len()))?;
                for subproblem in children {
                    if !open_nodes
                        .iter_nodes()
                        .any(|open| open.subproblem.contains_subproblem(&subproblem, problem))
                    {
                        open_nodes.push_node(self, (bound, 0), Node { subproblem, solution: None });
                    }
                }
            }
            (Some(solution), None) if precedence == SOLVED => {
                context.incumbent.submit_candidate(solution.clone());
                // The solution is within the gap of `bound`, which is the greatest of any node.
                context.incumbent.cutoff = (bound, SOLVED);
                context.open_nodes.push_node(self, (bound, SOLVED), std::mem::take(node));
            }
            _ => self.search_subproblem((bound, precedence), node, context)?,
        }
        Ok(())
    }
}
