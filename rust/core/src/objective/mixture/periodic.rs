//! Periodic coordinates, as a sequence of searches on unwrapped problems.
//!
//! Copies of the modes one period higher make the arcs across 0 into intervals. A cube as long as
//! the period would count a mode twice, and contains every wrapped value anyway. So the widths are
//! split where an axis reaches its period, and beyond that the axis has no copies.

use super::criterion::{Incumbent, ScoredBox};
use super::local_search::submit_initial_boxes;
use super::objective::MixtureObjective;
use super::region::{ModeSet, Region};
use super::search::{NARROW_WIDTH, search_widths};
use super::{SearchResult, create_solution};
use crate::agreement::UnwrappedProblem;
use crate::error::Error;
use crate::geometry::{Interval, wrap_angle};
use crate::graph::{FactorGraph, Scope};
use crate::runtime::{Budget, Limit, StopReason};
use crate::solution::Solution;

/// Relative bound on the rounding error of adding a period.
const PERIOD_MARGIN: f64 = 8.0 * f64::EPSILON;

pub(super) fn search_periodic(
    original: &MixtureObjective,
    gap: f64,
    budget: &mut Budget,
) -> Result<SearchResult, Error> {
    let (graph, problem) = (original.graph, original.graph.problem);
    let mut search = PeriodicSearch {
        original,
        incumbent: Incumbent::from_gap(gap, graph.factors.len()),
        solution: None,
    };
    if let Some(modes) =
        problem.get_initial_modes().filter(|modes| modes.iter().any(Option::is_some))
    {
        let Solution { lower, upper, radius, .. } = Solution::from_modes(problem, modes);
        let get_edge = |dim: usize| [lower[dim], upper[dim]].into_iter().collect();
        let edges: Vec<Interval> = graph.axes.iter().map(|axis| get_edge(axis.dim)).collect();
        search.run_unwrapped(0.0, 2.0 * radius, f64::INFINITY, |objective, incumbent| {
            incumbent.submit_candidate(ScoredBox::from_box(
                objective,
                &ModeSet::from_all_modes(objective),
                &edges,
            ));
        })?;
    }
    search.run_unwrapped(f64::INFINITY, f64::INFINITY, f64::INFINITY, submit_initial_boxes)?;

    // The narrow widths need few copies, and their optimum limits the copies of the others.
    let periods =
        graph.axes.iter().filter_map(|axis| Some(problem.get_period(axis.dim)? / axis.scale));
    let mut ends: Vec<f64> =
        periods.chain([0.0, NARROW_WIDTH * original.sigma, f64::INFINITY]).collect();
    ends.sort_unstable_by(f64::total_cmp);
    ends.dedup();
    let (mut bound, mut outcome) = (f64::NEG_INFINITY, Ok(()));
    // The steps to adjacent floats cover subnormal widths, which a relative margin does not change.
    let get_width_below = |width: f64| (width * (1.0 - PERIOD_MARGIN)).next_down().next_down();
    let get_width_above = |width: f64| (width * (1.0 + PERIOD_MARGIN)).next_up();
    for &[start, end] in ends.array_windows() {
        let upper = get_width_below(end).min(original.compute_max_width(search.incumbent.cutoff));
        let widths = Interval { lower: get_width_below(start).max(0.0), upper };
        if widths.is_empty() {
            continue;
        }
        let mut region = Region::new(original, widths, f64::INFINITY);
        region.bound_by_total_masses(original);
        let (mut open_bound, mut range_outcome) = (region.bound, outcome);
        if matches!(outcome, Ok(()) | Err(StopReason::Limit(Limit::Memory))) {
            let is_complete = search.run_unwrapped(
                get_width_above(start),
                widths.upper,
                widths.upper,
                |objective, incumbent| {
                    (range_outcome, open_bound) =
                        search_widths(objective, widths, incumbent, budget);
                },
            )?;
            open_bound = if is_complete { open_bound.min(region.bound) } else { region.bound };
            if !is_complete && !search.incumbent.is_pruned(open_bound) {
                range_outcome = range_outcome.and(Err(StopReason::Limit(Limit::Memory)));
            }
        }
        (bound, outcome) = (bound.max(open_bound), range_outcome.and(outcome));
    }
    Ok(SearchResult { solution: search.solution, bound, outcome })
}

struct PeriodicSearch<'a> {
    original: &'a MixtureObjective<'a>,
    /// All unwrapped problems have the same axes and shifts, so they share an incumbent.
    incumbent: Incumbent,
    /// The incumbent in the caller's terms, if it is feasible.
    solution: Option<Solution>,
}

impl PeriodicSearch<'_> {
    /// Runs `task` with copies up to `copy_width` on the axes whose periods exceed `min_width`.
    /// Returns whether those copies fit the memory cap; otherwise `task` runs without them.
    fn run_unwrapped(
        &mut self,
        min_width: f64,
        copy_width: f64,
        max_valid_width: f64,
        task: impl FnOnce(&MixtureObjective, &mut Incumbent),
    ) -> Result<bool, Error> {
        let (original, problem) = (self.original, self.original.graph.problem);
        let unwrapped = UnwrappedProblem::from_scope(problem, min_width..=copy_width, Scope::All);
        let linear_problem = unwrapped.create_problem(problem);
        let graph = &FactorGraph::new(&linear_problem, Scope::All);
        let objective = &MixtureObjective {
            max_valid_width,
            ..MixtureObjective::new(graph, original.sigma, original.given_log_background)
        };
        let old_value = self.incumbent.get_value().unwrap_or(f64::NEG_INFINITY);
        task(objective, &mut self.incumbent);
        if self.incumbent.get_box().value <= old_value {
            return Ok(unwrapped.is_complete);
        }

        // An edge that contains only copies moves to their originals, so that it starts in [0, period).
        let mut edges = self.incumbent.get_box().edges.clone();
        let is_copy = |axis: usize, edge: Interval| {
            problem.get_period(graph.axes[axis].dim).filter(|&period| edge.lower >= period)
        };
        let periods: Vec<_> =
            edges.iter().enumerate().map(|(axis, &edge)| is_copy(axis, edge)).collect();
        let assignments = ModeSet::from_all_modes(objective).find_modes_inside(objective, &edges);
        edges.fill(Interval::EMPTY);
        for assignment in assignments {
            let estimate = graph.factors[assignment.factor].estimate;
            let mode = unwrapped.get_original_mode(estimate, assignment.mode);
            for item in graph.get_factor_incidences(assignment.factor) {
                let value = match periods[item.axis] {
                    Some(period) => wrap_angle(original.graph.get_value(item, mode), period),
                    None => graph.get_value(item, assignment.mode),
                };
                edges[item.axis] = edges[item.axis].include_value(value);
            }
        }

        let mut solution = create_solution(objective, &edges)?;
        for (estimate, row) in solution.choice.iter_mut().enumerate() {
            *row = row.map(|mode| {
                problem.get_estimates()[estimate]
                    .modes
                    .get_row(unwrapped.get_original_mode(estimate, mode))
            });
        }
        for axis in &graph.axes {
            if let Some(period) = problem.get_period(axis.dim) {
                solution.x[axis.dim] = wrap_angle(solution.x[axis.dim], period);
                solution.centroid[axis.dim] = wrap_angle(solution.centroid[axis.dim], period);
            }
        }
        self.solution = Some(solution);
        Ok(unwrapped.is_complete)
    }
}
