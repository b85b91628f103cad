//! Consensus: the most estimates within a tolerance of one point, then the highest total log weight.

use crate::agreement::{
    Constraint, Domains, MaxScore, Score, Solver, SortedPoints, UnwrappedProblem,
    improve_assignments, prefilter_modes, retain_compatible, search_by_votes,
};
use crate::error::Error;
use crate::graph::{Assignment, FactorGraph, Scope, assign_nearest_modes};
use crate::problem::Problem;
use crate::runtime::{Budget, Limit, Phase, StopReason};
use crate::search::{Criterion, Incumbent};
use crate::solution::{NoAgreementReason, Solution, Status};

/// `gap` applies to the inlier count. Below 1, the weights are proved too.
pub(crate) fn solve_consensus(
    problem: &Problem,
    tolerance: f64,
    gap: f64,
    budget: &mut Budget,
) -> Result<Solution, Error> {
    let width = (2.0 * tolerance).min(f64::MAX);
    let count_gap = gap.min(problem.get_estimates().len() as f64) as i64;
    let (modes, max_count, outcome) = match problem.is_periodic() {
        true => solve_periodic(problem, width, count_gap, budget),
        false => solve_nonperiodic(problem, width, count_gap, budget),
    };
    let mut status = Status::from_outcome(outcome)?;
    if status == Status::Optimal && !problem.includes_required(&modes) {
        return Ok(Solution::from_no_agreement(problem, NoAgreementReason::RequiredEstimates));
    }
    let modes = if problem.includes_required(&modes) { modes } else { vec![None; modes.len()] };
    let count = modes.iter().flatten().count() as i64;
    if count > 0 && count_gap > 0 && max_count - count <= count_gap {
        status = Status::Optimal;
    }
    let (value, bound) = (count as f64, max_count.max(count) as f64);
    Ok(Solution { value, bound, status, ..Solution::from_modes(problem, &modes) })
}

/// Each estimate's chosen mode, an upper bound on the inlier count, and how the search ended.
type SearchResult = (Vec<Option<usize>>, i64, Result<(), StopReason>);

fn solve_periodic(
    problem: &Problem,
    width: f64,
    count_gap: i64,
    budget: &mut Budget,
) -> SearchResult {
    let unwrapped = UnwrappedProblem::new(problem, width..=width);
    let (modes, max_count, outcome) =
        solve_nonperiodic(&unwrapped.create_problem(problem), width, count_gap, budget);
    let mut modes = unwrapped.map_to_original_modes(&modes);
    if let Some(initial_modes) = problem.get_initial_modes()
        && problem.includes_required(initial_modes)
        && 2.0 * Solution::from_modes(problem, initial_modes).radius <= width
    {
        let graph = FactorGraph::new(problem, Scope::Shared);
        let domains = Domains::new(&graph).with_weights();
        let compute_score =
            |modes| domains.create_choice(graph.convert_to_assignments(modes)).score;
        if !problem.includes_required(&modes)
            || compute_score(initial_modes) > compute_score(&modes)
        {
            modes = initial_modes.to_vec();
        }
    }
    if unwrapped.is_complete {
        return (modes, max_count, outcome);
    }
    let max_count = problem.iter_nonempty_estimates().count() as i64;
    (modes, max_count, outcome.and(Err(StopReason::Limit(Limit::Memory))))
}

/// Solves each connected component separately. They share `count_gap` in order.
fn solve_nonperiodic(
    problem: &Problem,
    width: f64,
    mut count_gap: i64,
    budget: &mut Budget,
) -> SearchResult {
    let graph = FactorGraph::new(problem, Scope::Shared);
    let components = graph.find_components(0);
    let (mut assignments, mut total_max_count, mut outcome) = (Vec::new(), 0, Ok(()));
    for factors in &components {
        let subgraph = (components.len() > 1).then(|| graph.build_subgraph(factors));
        let domains = Domains::new(subgraph.as_ref().unwrap_or(&graph)).with_weights();
        let criterion = MaxScore { is_weighted: domains.is_weighted, count_gap };
        let mut incumbent = Incumbent::new(criterion, Constraint::new(width, 1));
        if let Some(modes) = problem.get_initial_modes() {
            submit_feasible_subset(
                &domains,
                domains.graph.convert_to_assignments(modes),
                &mut incumbent,
            );
        }
        let mut max_count = factors.len() as i64;
        let component_outcome =
            maximise_inlier_count(&domains, &mut incumbent, &mut max_count, budget);
        if component_outcome.is_err() {
            submit_greedy_choice(&domains, &mut incumbent, budget);
        }
        let choice = incumbent.into_candidate().unwrap_or_default();
        assignments.extend(choice.assignments.iter().map(|&Assignment { factor, mode }| {
            Assignment { factor: if subgraph.is_some() { factors[factor] } else { factor }, mode }
        }));
        count_gap = (count_gap - (max_count - choice.score.count)).max(0);
        (total_max_count, outcome) = (total_max_count + max_count, component_outcome.and(outcome));
    }
    let assignments = budget
        .run_in_phase(Phase::Heuristics, |_| improve_assignments(&graph, &assignments, width));
    (graph.convert_to_modes(&assignments), total_max_count, outcome)
}

/// Optimises `incumbent` over `domains`, and lowers `max_count`, an upper bound on the inlier count.
///
/// Trials start at high counts, which let the prefilter remove the most modes and so fail quickly.
pub(super) fn maximise_inlier_count(
    domains: &Domains,
    incumbent: &mut Incumbent<MaxScore>,
    max_count: &mut i64,
    budget: &mut Budget,
) -> Result<(), StopReason> {
    let mut solver = Solver::new(domains.graph);
    let mut work_limit =
        if solver.is_polynomial() { u64::MAX } else { solver.get_initial_work_limit() };
    let (mut step, mut timeout_count, initial_cutoff) = (0, 0, incumbent.cutoff);
    if domains.count_points() == domains.factors.len() {
        submit_greedy_choice(domains, incumbent, budget);
    }
    let reset_cutoff = |incumbent: &mut Incumbent<MaxScore>| {
        let best_score = incumbent.get_value();
        incumbent.cutoff = best_score.map_or(initial_cutoff, |score| {
            incumbent.criterion.tighten_cutoff(initial_cutoff, score)
        });
    };
    loop {
        budget.count_node(0)?;
        let start_work = budget.get_work();
        // After a timeout, trials alternate between improving the incumbent and the bound.
        let mut trial_count = if timeout_count % 2 == 1 { 0 } else { *max_count - step };
        incumbent.cutoff.score_cutoff =
            incumbent.cutoff.score_cutoff.max(Score::from_min_count(trial_count));
        let outcome = prefilter_modes(domains, incumbent.cutoff, budget).and_then(|filtered| {
            if !domains.graph.is_single_axis() {
                return solver.run_search(&filtered, incumbent, work_limit, budget);
            }
            // If few modes were removed, one sweep of all of them replaces the remaining trials.
            if 2 * filtered.count_points() <= domains.count_points() {
                return sweep_axis(&filtered, incumbent, budget);
            }
            trial_count = 0;
            reset_cutoff(incumbent);
            sweep_axis(domains, incumbent, budget)
        });
        reset_cutoff(incumbent);
        if !outcome? {
            if timeout_count == 0 {
                submit_greedy_choice(domains, incumbent, budget);
            }
            budget.run_in_phase(Phase::Heuristics, |budget| {
                let best = incumbent.get_candidate().map_or(&[][..], |choice| &choice.assignments);
                if best.len() as i64 != *max_count {
                    let width = incumbent.cutoff.width;
                    let assignments =
                        search_by_votes(domains, width, best, work_limit / 4, budget)?;
                    submit_feasible_subset(domains, assignments, incumbent);
                }
                Ok(())
            })?;
            (step, timeout_count, work_limit) =
                (step / 2, timeout_count + 1, work_limit.saturating_mul(4));
        } else if incumbent.cutoff.get_min_inlier_count() >= trial_count {
            *max_count = incumbent.cutoff.score_cutoff.count.min(*max_count);
            return Ok(());
        } else {
            // Once the work of a proof grows with each outlier, a count that is too low costs too much.
            let is_cheap = budget.get_work() - start_work < solver.get_initial_work_limit() / 16;
            (*max_count, step) = (trial_count - 1, if is_cheap { 2 * step + 1 } else { step / 2 });
        }
    }
}

/// Submits the best choice of `domains`, which have one axis. Returns true, since that is a proof.
pub(super) fn sweep_axis(
    domains: &Domains,
    incumbent: &mut Incumbent<MaxScore>,
    budget: &mut Budget,
) -> Result<bool, StopReason> {
    budget.run_in_phase(Phase::Search, |budget| {
        if let Some(choice) =
            SortedPoints::new(domains, budget)?.find_best_choice(incumbent.cutoff.width)
            && !incumbent.is_pruned(choice.score)
        {
            incumbent.submit_candidate(choice);
        }
        Ok(true)
    })
}

fn submit_greedy_choice(
    domains: &Domains,
    incumbent: &mut Incumbent<MaxScore>,
    budget: &mut Budget,
) {
    budget.run_in_phase(Phase::Heuristics, |_| {
        let start = domains.graph.factors.iter().position(|factor| factor.is_required).unwrap_or(0);
        submit_feasible_subset(domains, assign_nearest_modes(domains.graph, start), incumbent);
    });
}

/// Submits a subset of `assignments` that fits the width, after local search.
fn submit_feasible_subset(
    domains: &Domains,
    mut assignments: Vec<Assignment>,
    incumbent: &mut Incumbent<MaxScore>,
) {
    let (graph, width) = (domains.graph, incumbent.cutoff.width);
    let is_required = |assignment: &Assignment| graph.factors[assignment.factor].is_required;
    retain_compatible(graph, &mut assignments, width);
    let choice = domains.create_choice(improve_assignments(graph, &assignments, width));
    let required_count = choice.assignments.iter().filter(|item| is_required(item)).count();
    if required_count == graph.count_required_factors() && !incumbent.is_pruned(choice.score) {
        incumbent.submit_candidate(choice);
    }
}
