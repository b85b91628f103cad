//! The function to maximise: a sum with one term for each factor of a graph.

use super::aggregate::Aggregate;
use crate::geometry::{Interval, select_max, select_min};
use crate::graph::{FactorGraph, assign_greedily};
use crate::problem::{Modes, Problem};

/// Returns the score that one raw unit of a coordinate costs, if `length` scaled units cost 1.
pub(super) fn compute_rate(problem: &Problem, dim: usize, length: f64) -> f64 {
    (1.0 / (problem.get_scale(dim) * length)).max(f64::MIN_POSITIVE)
}

/// The term of one factor.
pub(super) struct Term<'a, A> {
    pub aggregate: A,
    pub modes: &'a Modes,
    /// The axis of each column of `modes`.
    pub axes: Vec<usize>,
    /// Each mode's score at distance 0.
    pub log_weights: Vec<f64>,
}

impl<A: Aggregate> Term<'_, A> {
    /// Iterates over a mode's axes and its values on them.
    #[inline]
    pub fn iter_mode(&self, mode: usize) -> impl Iterator<Item = (usize, f64)> + Clone {
        let axes = self.axes.iter().enumerate();
        axes.map(move |(column, &axis)| (axis, self.modes.columns.get_value(mode, column)))
    }

    /// Copies a mode's values into `x`.
    pub fn copy_mode(&self, mode: usize, x: &mut [f64]) {
        self.iter_mode(mode).for_each(|(axis, value)| x[axis] = value);
    }

    /// Returns the work of scoring `mode_count` of its modes.
    pub fn estimate_work(&self, mode_count: usize) -> usize {
        30 + mode_count * (6 + 2 * self.axes.len())
    }
}

pub(super) struct PointObjective<'a, A> {
    pub graph: FactorGraph<'a>,
    pub terms: Vec<Term<'a, A>>,
    /// The score that one raw unit of each axis costs.
    pub rates: Vec<f64>,
    /// The aggregate of a factor that is not required.
    aggregate: A,
    /// The scaled distance that costs a score of 1.
    length: f64,
}

/// The scores of one term's modes at one point, and the term's derivative by each.
#[derive(Default)]
pub(super) struct TermEvaluation {
    pub scores: Vec<f64>,
    pub gradient: Vec<f64>,
}

impl<'a, A: Aggregate> PointObjective<'a, A> {
    /// `graph` must have `Scope::All`.
    pub fn new(graph: FactorGraph<'a>, aggregate: A, length: f64) -> Self {
        let create_term = |index: usize| {
            let (factor, incidences) = (&graph.factors[index], graph.get_factor_incidences(index));
            let mut axes = vec![0; incidences.len()];
            incidences.iter().for_each(|incidence| axes[incidence.column] = incidence.axis);
            let compute_log_weight =
                |mode| if A::IS_MAX { 0.0 } else { factor.modes.compute_log_weight(mode) };
            Term {
                aggregate: if factor.is_required {
                    aggregate.remove_background()
                } else {
                    aggregate
                },
                modes: factor.modes,
                axes,
                log_weights: (0..factor.modes.len()).map(compute_log_weight).collect(),
            }
        };
        let terms = (0..graph.factors.len()).map(create_term).collect();
        let rates =
            graph.axes.iter().map(|axis| compute_rate(graph.problem, axis.dim, length)).collect();
        Self { graph, terms, rates, aggregate, length }
    }

    /// Returns the sum of the terms that depend on any of `axes`, and this objective's index of
    /// each axis of that sum.
    pub fn select_terms(&self, axes: &[usize]) -> (Self, Vec<usize>) {
        let incidences = axes.iter().flat_map(|&axis| self.graph.get_axis_incidences(axis));
        let mut factors: Vec<usize> = incidences.map(|incidence| incidence.factor).collect();
        factors.sort_unstable();
        factors.dedup();
        let selection = Self::new(self.graph.build_subgraph(&factors), self.aggregate, self.length);
        let mut outer_axes = vec![0; selection.rates.len()];
        for (term, &factor) in selection.terms.iter().zip(&factors) {
            for (&axis, &outer_axis) in term.axes.iter().zip(&self.terms[factor].axes) {
                outer_axes[axis] = outer_axis;
            }
        }
        (selection, outer_axes)
    }

    /// Returns the value on each axis, given one for each of the problem's coordinates.
    pub fn project_point(&self, x: &[f64]) -> Vec<f64> {
        self.graph.axes.iter().map(|axis| x[axis.dim]).collect()
    }

    /// Returns the work of one pass, which scores every mode.
    pub fn estimate_pass_work(&self) -> usize {
        self.terms.iter().map(|term| term.estimate_work(term.modes.len())).sum()
    }

    /// Returns the bounding box of all modes. Projecting a point onto it increases no distance.
    pub fn compute_bounding_box(&self) -> Vec<Interval> {
        let compute_edge = |axis: usize| {
            let incidences = self.graph.get_axis_incidences(axis).iter();
            incidences.flat_map(|incidence| self.graph.get_column(incidence)).copied().collect()
        };
        (0..self.rates.len()).map(compute_edge).collect()
    }

    /// Scores some of a term's modes. `measure_on(axis)` maps a value on that axis to a raw distance.
    #[inline]
    pub fn score_modes<F: Fn(f64) -> f64>(
        &self,
        term: &Term<A>,
        modes: &[u32],
        scores: &mut [f64],
        measure_on: impl Fn(usize) -> F,
    ) {
        let measure_column = |column: usize| {
            let (axis, values) = (term.axes[column], term.modes.columns.get_column(column));
            let (measure_distance, rate) = (measure_on(axis), self.rates[axis]);
            move |mode: u32| measure_distance(values[mode as usize]) * rate
        };
        // Two columns at a time, so that points in a plane take one pass.
        for column in (0..term.axes.len()).step_by(2) {
            let [measure_first, measure_second] =
                [column, (column + 1).min(term.axes.len() - 1)].map(measure_column);
            for (score, &mode) in scores.iter_mut().zip(modes) {
                let log_weight = if A::IS_MAX { 0.0 } else { term.log_weights[mode as usize] };
                let distance = select_max(measure_first(mode), measure_second(mode));
                *score = select_min(
                    log_weight - distance,
                    if column == 0 { log_weight } else { *score },
                );
            }
        }
    }

    /// Sets `scores` to `log_weights` minus each mode's distance from `x`, whose NaNs are ignored.
    pub fn subtract_distances(
        &self,
        term: &Term<A>,
        log_weights: &[f64],
        x: &[f64],
        scores: &mut Vec<f64>,
    ) {
        log_weights.clone_into(scores);
        for (column, &axis) in term.axes.iter().enumerate().filter(|(_, axis)| !x[**axis].is_nan())
        {
            let (position, rate) = (x[axis], self.rates[axis]);
            let modes = term.modes.get_column(column).iter().zip(log_weights);
            for (score, (value, log_weight)) in scores.iter_mut().zip(modes) {
                *score = select_min(log_weight - (value - position).abs() * rate, *score);
            }
        }
    }

    pub fn evaluate_term(&self, term: &Term<A>, x: &[f64], evaluation: &mut TermEvaluation) -> f64 {
        let TermEvaluation { scores, gradient } = evaluation;
        self.subtract_distances(term, &term.log_weights, x, scores);
        gradient.resize(scores.len(), 0.0);
        term.aggregate.compute_with_gradient(scores, gradient)
    }

    pub fn evaluate_point(&self, x: &[f64]) -> f64 {
        let evaluation = &mut TermEvaluation::default();
        self.terms.iter().map(|term| self.evaluate_term(term, x, evaluation)).sum()
    }

    /// Replaces each NaN of `x` by a value of the best mode given the known values, breadth first
    /// from the factor `start`.
    pub fn complete_point(&self, start: usize, x: &mut [f64]) {
        if x.iter().any(|value| value.is_nan()) {
            assign_greedily(&self.graph, start, x, |factor, mode, distance| {
                distance / self.length - self.terms[factor].log_weights[mode]
            });
        }
    }
}
