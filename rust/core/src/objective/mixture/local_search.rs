//! Heuristics, which give the bounds a cutoff and a stopped search its solution. They prove nothing.

use super::criterion::{Incumbent, ScoredBox};
use super::objective::MixtureObjective;
use super::region::ModeSet;
use crate::geometry::Interval;
use crate::graph::{Assignment, assign_greedily};
use crate::runtime::{Budget, Phase, StopReason};

/// Search work per input value before the first local search, so that a short search has none.
const INITIAL_DELAY_PER_VALUE: u64 = 5000;
/// A greedy box is also tried without the modes farther than this from the first ones, in units of sigma.
const MAX_GREEDY_DISTANCE: f64 = 3.0;
/// A greedy box is tried from up to this many factors, if they have at most this many modes on
/// average. With more, the heaviest mode is rarely the true one.
const MAX_GREEDY_STARTS: usize = 4;
const MAX_RESTARTED_MODES: usize = 32;
/// The ratio of successive widths of [`shrink_from_bounding_box`], and their maximum number.
const SHRINK_SCHEDULE: (f64, usize) = (0.85, 40);
/// The widths that [`improve_incumbent`] tries, relative to the incumbent's.
const WIDTH_RATIOS: [f64; 5] = [1.0, 1.2, 0.85, 1.05, 0.95];

/// Submits the initial choice and some greedy boxes. One of them contains every mode, so that its
/// score is finite with a background of 0.
pub(super) fn submit_initial_boxes(objective: &MixtureObjective, incumbent: &mut Incumbent) {
    let (graph, factors) = (objective.graph, &objective.factors);
    if let Some(modes) = graph.problem.get_initial_modes() {
        let edges = graph.compute_bounding_box(&graph.convert_to_assignments(modes));
        incumbent.submit_candidate(ScoredBox::from_box(
            objective,
            &ModeSet::from_all_modes(objective),
            &edges,
        ));
    }
    incumbent.submit_candidate(ScoredBox::from_all_modes(objective));

    let priorities = factors.iter().map(|factor| (factor.is_required, factor.max_weight));
    let (start, _) = priorities
        .enumerate()
        .reduce(|a, b| if b.1 > a.1 { b } else { a })
        .expect("there is a factor");
    let heaviest = graph.factors[start].modes.find_max_weight_mode();
    let assignments = heaviest.map(|mode| Assignment { factor: start, mode });
    incumbent.submit_candidate(ScoredBox::from_modes(objective, assignments.as_slice()));
    let is_small = graph.count_modes() <= MAX_RESTARTED_MODES * factors.len();
    for attempt in 0..if is_small { MAX_GREEDY_STARTS.min(factors.len()) } else { 1 } {
        let start = (start + attempt * factors.len().div_ceil(MAX_GREEDY_STARTS)) % factors.len();
        if submit_greedy_boxes(objective, start, incumbent) {
            break;
        }
    }
}

/// Submits boxes that grow from the heaviest mode of the factor `start`. Returns whether most factors
/// have a mode near the others.
fn submit_greedy_boxes(
    objective: &MixtureObjective,
    start: usize,
    incumbent: &mut Incumbent,
) -> bool {
    let (graph, factors, sigma) = (objective.graph, &objective.factors, objective.sigma);
    let (floor, anchors) =
        (objective.create_term(sigma).floor, &mut vec![f64::NAN; graph.axes.len()]);
    let slope = sigma.recip().min(f64::MAX);
    // A mode is penalised for its distance as if that were the radius of the box.
    let mut assignments = assign_greedily(graph, start, anchors, |factor, mode, distance| {
        distance * slope - approximate_log(factors[factor].weights[mode] + floor)
    });
    assignments.sort_unstable_by_key(|item| item.factor);
    incumbent.submit_candidate(ScoredBox::from_modes(objective, &assignments));
    let far_modes = assignments.extract_if(.., |&mut Assignment { factor, mode }| {
        !factors[factor].is_required
            && graph.get_factor_incidences(factor).iter().any(|item| {
                let distance = (graph.get_value(item, mode) - anchors[item.axis]).abs();
                distance > MAX_GREEDY_DISTANCE * sigma * graph.axes[item.axis].scale
            })
    });
    if far_modes.count() > 0 {
        incumbent.submit_candidate(ScoredBox::from_modes(objective, &assignments));
    }
    3 * assignments.len() > 2 * factors.len()
}

/// Runs whenever the counted work has doubled.
pub(super) struct LocalSearch<'a> {
    objective: &'a MixtureObjective<'a>,
    next_run_work: u64,
    /// The incumbent's value after the previous run.
    previous_value: Option<f64>,
}

impl<'a> LocalSearch<'a> {
    pub fn new(objective: &'a MixtureObjective<'a>, budget: &Budget) -> Self {
        let delay = INITIAL_DELAY_PER_VALUE * objective.graph.problem.count_values() as u64;
        Self { objective, next_run_work: budget.get_work() + delay, previous_value: None }
    }

    pub fn run_if_due(
        &mut self,
        incumbent: &mut Incumbent,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        if budget.get_work() < self.next_run_work {
            return Ok(());
        }
        budget.run_in_phase(Phase::Heuristics, |budget| {
            let modes = &ModeSet::from_all_modes(self.objective);
            if self.previous_value.is_none() {
                shrink_from_bounding_box(self.objective, modes, incumbent, budget)?;
            }
            if self.previous_value != incumbent.get_value() {
                improve_incumbent(self.objective, modes, incumbent, budget)?;
            }
            (self.next_run_work, self.previous_value) =
                (2 * budget.get_work(), incumbent.get_value());
            Ok(())
        })
    }
}

/// Shrinks a cube from around all modes, which suits modes that are scattered about one point.
fn shrink_from_bounding_box(
    objective: &MixtureObjective,
    modes: &ModeSet,
    incumbent: &mut Incumbent,
    budget: &mut Budget,
) -> Result<(), StopReason> {
    let (ratio, step_count) = SHRINK_SCHEDULE;
    let mut cube = SlidingCube::new(objective, modes, &objective.bounding_box);
    let mut width = objective.graph.compute_box_width(&cube.edges);
    for _ in 0..step_count {
        let candidate = cube.optimise_edges(ratio * width, budget)?;
        width = candidate.width;
        let is_infeasible = candidate.value == f64::NEG_INFINITY;
        incumbent.submit_candidate(candidate);
        if is_infeasible || width <= 0.1 * objective.sigma {
            break;
        }
    }
    Ok(())
}

/// Tries boxes near the incumbent, at similar widths, until none is better.
fn improve_incumbent(
    objective: &MixtureObjective,
    modes: &ModeSet,
    incumbent: &mut Incumbent,
    budget: &mut Budget,
) -> Result<(), StopReason> {
    let mut has_improved = true;
    while std::mem::take(&mut has_improved) {
        for ratio in WIDTH_RATIOS {
            let ScoredBox { edges, width, .. } = incumbent.get_box();
            let candidate = fit_box(objective, modes, edges, ratio * width, budget)?;
            has_improved |= incumbent.submit_candidate(candidate);
        }
    }
    Ok(())
}

/// Returns a good box of about the given `width`, starting from `edges`.
pub(super) fn fit_box(
    objective: &MixtureObjective,
    modes: &ModeSet,
    edges: &[Interval],
    width: f64,
    budget: &mut Budget,
) -> Result<ScoredBox, StopReason> {
    SlidingCube::new(objective, modes, edges).optimise_edges(width, budget)
}

/// Returns the base-2 logarithm of a positive normal `value` plus a constant, to within 0.001.
#[inline(always)]
fn approximate_log(value: f64) -> f64 {
    let bits = value.to_bits();
    let fraction = f64::from_bits(bits & ((1 << 52) - 1) | 1f64.to_bits()) - 1.0;
    (bits >> 52) as f64 + fraction + fraction * (1.0 - fraction) * (0.4225 - 0.157 * fraction)
}

/// Coordinate ascent on the position of a cube.
struct SlidingCube<'a> {
    objective: &'a MixtureObjective<'a>,
    modes: &'a ModeSet,
    edges: Vec<Interval>,
    /// For each point, the number of axes on which it is outside.
    outside_counts: Vec<u32>,
}

impl<'a> SlidingCube<'a> {
    /// An empty edge is replaced by the range of all modes.
    fn new(objective: &'a MixtureObjective<'a>, modes: &'a ModeSet, edges: &[Interval]) -> Self {
        let outside_counts = vec![0; modes.modes.len()];
        let mut cube =
            Self { objective, modes, edges: objective.bounding_box.clone(), outside_counts };
        for (axis, &edge) in edges
            .iter()
            .enumerate()
            .filter(|&(axis, edge)| !edge.is_empty() && *edge != objective.bounding_box[axis])
        {
            cube.set_edge(axis, edge);
        }
        cube
    }

    fn set_edge(&mut self, axis: usize, edge: Interval) {
        let (graph, old_edge) =
            (self.objective.graph, std::mem::replace(&mut self.edges[axis], edge));
        for item in graph.get_axis_incidences(axis) {
            let (counts, column) = (
                &mut self.outside_counts[self.modes.get_points(item.factor)],
                graph.get_column(item),
            );
            for (count, &mode) in counts.iter_mut().zip(self.modes.get_modes(item.factor)) {
                let value = column[mode as usize];
                *count = *count + u32::from(old_edge.contains_value(value))
                    - u32::from(edge.contains_value(value));
            }
        }
    }

    /// Moves each edge to its best position at `width`, in a forward and a backward pass.
    fn optimise_edges(&mut self, width: f64, budget: &mut Budget) -> Result<ScoredBox, StopReason> {
        let mut masses = vec![(0, 0.0); self.objective.factors.len()];
        for axis in (0..self.edges.len()).chain((0..self.edges.len()).rev()) {
            let edge = self.find_best_edge(axis, width, &mut masses, budget)?;
            self.set_edge(axis, edge);
        }
        Ok(ScoredBox::from_box(self.objective, self.modes, &self.edges))
    }

    /// Sweeps a window along `axis`. `masses` holds the count and weight of each factor's modes in
    /// the window, and is zero before and after.
    fn find_best_edge(
        &self,
        axis: usize,
        width: f64,
        masses: &mut [(u32, f64)],
        budget: &mut Budget,
    ) -> Result<Interval, StopReason> {
        let (objective, graph, edge) = (self.objective, self.objective.graph, self.edges[axis]);
        let mut modes = Vec::new();
        for item in graph.get_axis_incidences(axis) {
            let (values, start) = (graph.get_column(item), modes.len());
            let counts = &self.outside_counts[self.modes.get_points(item.factor)];
            for (&count, &mode) in counts.iter().zip(self.modes.get_modes(item.factor)) {
                if count == u32::from(!edge.contains_value(values[mode as usize])) {
                    modes.push((values[mode as usize], item.factor as u32, mode));
                }
            }
            budget.add_work(4 * counts.len() + 50 * (modes.len() - start))?;
        }
        modes.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then((a.1, a.2).cmp(&(b.1, b.2))));

        // With a background of 0, a factor with no mass still needs a finite score.
        let floor = objective.create_term(width).floor.max(f64::MIN_POSITIVE);
        let mut update_score = |(_, factor, mode): (f64, u32, u32), is_entering: bool| {
            let weight = objective.factors[factor as usize].weights[mode as usize];
            let (count, mass) = &mut masses[factor as usize];
            let old_score = approximate_log(*mass + floor);
            (*count, *mass) = match is_entering {
                true => (*count + 1, *mass + weight),
                false if *count == 1 => (0, 0.0),
                false => (*count - 1, (*mass - weight).max(0.0)),
            };
            approximate_log(*mass + floor) - old_score
        };
        let length = width * graph.axes[axis].scale;
        let (mut score, mut end, mut best) = (0.0, 0, (f64::NEG_INFINITY, edge));
        for &first in &modes {
            while modes.get(end).is_some_and(|mode| mode.0 - first.0 <= length) {
                score += update_score(modes[end], true);
                end += 1;
            }
            if score > best.0 {
                // A margin on both sides lets the other axes include more modes.
                let last = modes[end - 1].0;
                let margin = (length - (last - first.0)) / 2.0;
                best = (score, Interval { lower: first.0 - margin, upper: last + margin });
            }
            score += update_score(first, false);
        }
        Ok(best.1)
    }
}
