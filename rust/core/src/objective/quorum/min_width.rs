//! Finds the least width at which a quorum agrees, by a sequence of trial widths.
//!
//! Trials start from below, because a small width removes nearly every mode and a large one removes
//! none. A trial that fails raises the lower bound; one that finds a choice tightens its own
//! constraint. A trial that exceeds its work limit is abandoned for another width.

use super::criterion::MinWidth;
use super::initial_width::estimate_initial_width;
use super::schedule::WidthSchedule;
use crate::agreement::{
    Choice, Constraint, Domains, MaxScore, Solver, SortedPoints, improve_assignments,
    prefilter_modes, search_by_votes,
};
use crate::graph::{Assignment, FactorGraph, assign_nearest_modes};
use crate::objective::consensus::{maximise_inlier_count, sweep_axis};
use crate::runtime::{Budget, Phase, StopReason};
use crate::search::Incumbent;

/// Maximum work (about 10 ms) for choosing among optimal choices, beyond a few passes over the modes.
const MAX_TIE_BREAKING_WORK: u64 = 10_000_000;
/// The initial [`MinWidth::small_improvements_left`] of a trial. A few small improvements often
/// reach the optimum. A method that resumes at a smaller width allows 8 times as many.
const MAX_SMALL_IMPROVEMENTS: usize = 3;

/// Work before the first probe, a few milliseconds. Probes then take at most a third of the work.
const FIRST_PROBE_WORK: u64 = 1_500_000;

/// With less work per mode than this, a local search would spend it on its set-up.
const MIN_VOTE_WORK_PER_MODE: u64 = 30;
/// The ratio of successive widths at which a local search tries to complete a quorum.
const WIDENING_RATIO: f64 = 1.15;

pub(super) struct WidthResult {
    pub assignments: Vec<Assignment>,
    pub width: f64,
    /// A proved lower bound on the width.
    pub min_width: f64,
    pub outcome: Result<(), StopReason>,
}

/// `initial_modes`, if given, must be feasible.
pub(super) fn minimise_width(
    graph: &FactorGraph,
    quorum: usize,
    width_gap: f64,
    initial_modes: Option<&[Option<usize>]>,
    budget: &mut Budget,
) -> WidthResult {
    let (quorum, components) =
        (quorum.max(graph.count_required_factors()), graph.find_components(0));
    if components.len() > 1 && quorum == graph.factors.len() {
        // Every factor is an inlier, so the components are independent.
        let mut total =
            WidthResult { assignments: Vec::new(), width: 0.0, min_width: 0.0, outcome: Ok(()) };
        for factors in &components {
            let result = minimise_width(
                &graph.build_subgraph(factors),
                factors.len(),
                width_gap,
                initial_modes,
                budget,
            );
            total.assignments.extend(iter_parent_assignments(&result.assignments, factors));
            (total.width, total.min_width) =
                (total.width.max(result.width), total.min_width.max(result.min_width));
            total.outcome = result.outcome.and(total.outcome);
        }
        return total;
    }

    let criterion =
        MinWidth { graph, quorum, width_gap, min_width: 0.0, small_improvements_left: 0 };
    let mut search = WidthSearch {
        incumbent: Incumbent::new(criterion, Constraint::new(f64::INFINITY, quorum as i64)),
        solver: Solver::new(graph),
        domains: Domains::new(graph),
        components,
        unfiltered_width: f64::INFINITY,
    };
    if let Some(modes) = initial_modes {
        search.submit_assignments(graph.convert_to_assignments(modes));
    }
    let mut outcome = search.run_trials(budget);
    if outcome.is_err_and(|reason| reason != StopReason::Interrupt) {
        search.submit_greedy_choices(budget);
    }
    let (width, min_width) = (search.get_best_width(), search.incumbent.criterion.min_width);
    let mut assignments = search.incumbent.into_candidate().unwrap_or_default().assignments;
    if outcome.is_ok() && may_have_ties(graph, assignments.len(), width, width_gap) {
        outcome = break_ties(&mut assignments, width, search.domains, search.solver, budget);
    }
    WidthResult { assignments, width, min_width, outcome }
}

/// Renumbers the `assignments` of the subgraph of `factors` for the parent graph.
fn iter_parent_assignments(
    assignments: &[Assignment],
    factors: &[usize],
) -> impl Iterator<Item = Assignment> {
    assignments
        .iter()
        .map(|&Assignment { factor, mode }| Assignment { factor: factors[factor], mode })
}

struct WidthSearch<'a> {
    incumbent: Incumbent<MinWidth<'a>>,
    solver: Solver<'a>,
    /// Contains every choice that is at most as wide as the incumbent.
    domains: Domains<'a>,
    components: Vec<Vec<usize>>,
    /// The prefilter has removed too few modes at this width to be worth running at a larger one.
    unfiltered_width: f64,
}

impl WidthSearch<'_> {
    fn get_best_width(&self) -> f64 {
        self.incumbent.get_value().map_or(f64::INFINITY, |width| width.0)
    }

    fn submit_assignments(&mut self, assignments: Vec<Assignment>) {
        self.incumbent.submit_candidate(Choice { assignments, ..Choice::default() });
    }

    fn submit_greedy_choices(&mut self, budget: &mut Budget) {
        let graph = self.domains.graph;
        let start_count = (100_000 / graph.count_modes()).clamp(1, 4).min(graph.factors.len());
        budget.run_in_phase(Phase::Heuristics, |_| {
            for index in 0..start_count {
                self.submit_assignments(assign_nearest_modes(
                    graph,
                    index * graph.factors.len() / start_count,
                ));
            }
        });
    }

    fn run_trials(&mut self, budget: &mut Budget) -> Result<(), StopReason> {
        let MinWidth { graph, quorum, .. } = self.incumbent.criterion;
        let (mut trial_width, growth_rate) = estimate_initial_width(graph, quorum);
        let mut schedule = WidthSchedule::new(&self.solver, growth_rate);
        let has_one_choice = graph.count_modes() == quorum;
        if has_one_choice || quorum == 1 || trial_width == 0.0 {
            self.submit_greedy_choices(budget);
        }
        if has_one_choice {
            self.incumbent.criterion.min_width = self.get_best_width();
        } else if graph.is_single_axis() {
            return self.sweep_axis(trial_width, budget);
        }
        let (initial_work, mut next_probe_work) = (budget.get_work(), FIRST_PROBE_WORK);
        loop {
            // Trials from below find no choice until the end, so a long search also probes from above.
            let total_work = budget.get_work() - initial_work;
            let is_probe = total_work >= next_probe_work;
            if is_probe && self.incumbent.get_value().is_none() {
                self.submit_greedy_choices(budget);
            }
            let vote_work = total_work / 5;
            if is_probe && vote_work >= MIN_VOTE_WORK_PER_MODE * graph.count_modes() as u64 {
                budget.run_in_phase(Phase::Heuristics, |budget| {
                    budget.try_with_work_limit(3 * vote_work, |budget| {
                        self.run_local_search(vote_work, budget)
                    })
                })?;
            }
            let best_width = self.get_best_width();
            let criterion = &mut self.incumbent.criterion;
            let improving_width = criterion.compute_improving_width(best_width);
            if improving_width < criterion.min_width {
                return Ok(());
            }
            criterion.small_improvements_left =
                MAX_SMALL_IMPROVEMENTS * if self.solver.resumes_at_smaller_width() { 8 } else { 1 };
            self.incumbent.cutoff = criterion.create_constraint(if is_probe {
                improving_width
            } else {
                trial_width.min(improving_width)
            });

            let start_work = budget.get_work();
            let is_finished = self
                .run_trial(if is_probe { total_work / 2 } else { schedule.work_limit }, budget)?;
            let width = self.incumbent.cutoff.width;

            if is_finished {
                let min_width = width.next_up().min(self.get_best_width());
                self.incumbent.criterion.min_width =
                    min_width.max(self.incumbent.criterion.min_width);
            }
            if is_probe {
                next_probe_work = 3 * total_work;
                // The pending trial width may have been proved by the probe.
                if trial_width < self.incumbent.criterion.min_width {
                    trial_width = f64::INFINITY;
                }
                continue;
            }
            // Without a proved positive width to increase, a greedy choice gives the scale.
            if self.incumbent.get_value().is_none() && (!is_finished || width == 0.0) {
                self.submit_greedy_choices(budget);
            }
            trial_width = match is_finished {
                true => schedule.advance_after_proof(
                    &self.solver,
                    width,
                    self.get_best_width(),
                    budget.get_work() - start_work,
                ),
                false => schedule.advance_after_timeout(
                    self.incumbent.criterion.min_width,
                    width,
                    self.get_best_width(),
                ),
            };
        }
    }

    /// Searches for many agreeing modes at some widths between the bound and the incumbent, and widens
    /// each result until it is a quorum.
    fn run_local_search(&mut self, work_limit: u64, budget: &mut Budget) -> Result<(), StopReason> {
        let MinWidth { graph, quorum, min_width, .. } = self.incumbent.criterion;
        let (domains, mut assignments) = (Domains::new(graph), Vec::new());
        for exponent in [0.85, 0.5, 0.15] {
            let best_width = self.get_best_width().min(f64::MAX);
            let mut width =
                best_width * libm::pow((min_width / best_width).max(1.0 / 32.0), exponent);
            assignments = search_by_votes(&domains, width, &assignments, work_limit / 3, budget)?;
            let mut widened = assignments.clone();
            while width < best_width {
                budget.add_work(1000 + 2 * graph.count_modes())?;
                widened = improve_assignments(graph, &widened, width);
                let required = widened.iter().filter(|item| graph.factors[item.factor].is_required);
                if widened.len() >= quorum && required.count() == graph.count_required_factors() {
                    self.submit_assignments(widened);
                    break;
                }
                width = (WIDENING_RATIO * width).next_up();
            }
        }
        Ok(())
    }

    /// Solves a problem with one axis. Trials only serve to find a width at which the prefilter
    /// leaves few modes but still a quorum.
    fn sweep_axis(&mut self, mut trial_width: f64, budget: &mut Budget) -> Result<(), StopReason> {
        let quorum = self.incumbent.criterion.quorum as i64;
        loop {
            let mut domains =
                prefilter_modes(&self.domains, Constraint::new(trial_width, quorum), budget)?;
            if trial_width == 0.0 || 3 * domains.count_points() > self.domains.count_points() {
                (domains, trial_width) = (self.domains.clone(), f64::INFINITY);
            }
            let choice = budget.run_in_phase(Phase::Search, |budget| {
                SortedPoints::new(&domains, budget)
                    .map(|points| points.find_narrowest_choice(quorum))
            })?;
            choice.into_iter().for_each(|choice| self.submit_assignments(choice.assignments));
            let best_width = self.get_best_width();
            self.incumbent.criterion.min_width = trial_width.min(best_width);
            if best_width <= trial_width {
                self.domains = domains;
                return Ok(());
            }
            trial_width = best_width.min(4.0 * trial_width);
        }
    }

    /// Searches under the incumbent's cutoff, and returns whether that finished within `work_limit`.
    fn run_trial(&mut self, work_limit: u64, budget: &mut Budget) -> Result<bool, StopReason> {
        budget.count_node(0)?;
        if self.components.len() > 1 && !self.solver.is_polynomial() {
            return Ok(budget
                .try_with_work_limit(work_limit, |budget| self.search_components(budget))?
                .is_some());
        }
        let previous_width = self.get_best_width();
        let width = self.incumbent.cutoff.width;
        let mut domains = self.domains.clone();
        if width < self.unfiltered_width {
            domains = prefilter_modes(&self.domains, self.incumbent.cutoff, budget)?;
            if 4 * domains.count_points() > 3 * self.domains.count_points() {
                self.unfiltered_width = width;
            }
        }
        let is_finished =
            self.solver.run_search(&domains, &mut self.incumbent, work_limit, budget)?;
        if self.get_best_width() < previous_width {
            self.domains = domains;
        }
        Ok(is_finished)
    }

    /// Maximises the inlier count of each component at the trial width, while the sum is a quorum.
    fn search_components(&mut self, budget: &mut Budget) -> Result<(), StopReason> {
        let graph = self.domains.graph;
        loop {
            let constraint = self.incumbent.cutoff;
            let (mut slack, mut assignments) =
                (graph.factors.len() as i64 - constraint.get_min_inlier_count(), Vec::new());
            for factors in &self.components {
                let (subgraph, size) = (graph.build_subgraph(factors), factors.len() as i64);
                let mut incumbent = MaxScore::create_incumbent(
                    Constraint::new(constraint.width, (size - slack).max(1)),
                    false,
                );
                maximise_inlier_count(
                    &Domains::new(&subgraph),
                    &mut incumbent,
                    &mut { size },
                    budget,
                )?;
                let Some(choice) = incumbent.get_candidate() else { return Ok(()) };
                slack -= size - choice.score.count;
                assignments.extend(iter_parent_assignments(&choice.assignments, factors));
            }
            self.submit_assignments(assignments);
        }
    }
}

/// Returns whether another choice of the optimal `width` is likely to score more than `inlier_count`.
///
/// Without weights, that needs one more inlier. Every quorum among those inliers then has exactly the
/// optimal width, so two different pairs of modes are that far apart. This happens if values lie on a
/// binary or decimal grid, as the width then does.
fn may_have_ties(graph: &FactorGraph, inlier_count: usize, width: f64, width_gap: f64) -> bool {
    let is_on_grid = || {
        let decimals = width * 1e4;
        width.to_bits().trailing_zeros() >= 28 || (decimals - decimals.round()).abs() < 1e-4
    };
    graph.is_weighted()
        || inlier_count < graph.factors.len()
            && (width_gap > 0.0
                || graph.count_required_factors() > 0
                || graph.axes.iter().any(|axis| axis.scale != 1.0)
                || is_on_grid())
}

/// Replaces optimal `assignments` by those within `width` with the most inliers and then the most
/// weight. It has its own work limit and ignores the caller's, so that an optimal result repeats.
fn break_ties(
    assignments: &mut Vec<Assignment>,
    width: f64,
    domains: Domains,
    mut solver: Solver,
    budget: &mut Budget,
) -> Result<(), StopReason> {
    let domains = domains.with_weights();
    let mut incumbent = MaxScore::create_incumbent(Constraint::new(width, 0), domains.is_weighted);
    incumbent.submit_candidate(domains.create_choice(std::mem::take(assignments)));
    let work_limit =
        solver.get_initial_work_limit() / 2 + budget.get_work().min(MAX_TIE_BREAKING_WORK);
    let outcome = budget.run_in_phase(Phase::Heuristics, |budget| {
        budget.run_without_limits(|budget| {
            let domains = prefilter_modes(&domains, incumbent.cutoff, budget)?;
            if domains.graph.is_single_axis() {
                return sweep_axis(&domains, &mut incumbent, budget);
            }
            solver.run_search(&domains, &mut incumbent, work_limit, budget)
        })
    });
    *assignments = incumbent.into_candidate().unwrap_or_default().assignments;
    outcome.map(drop)
}
