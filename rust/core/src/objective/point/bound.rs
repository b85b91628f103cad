//! Upper bounds on the objective in a box.

use std::ops::Range;
use std::sync::Arc;

use super::aggregate::{
    Aggregate, compute_log_sum_exp_chord_slopes, compute_max_chord_slope, find_argmax,
};
use super::terms::{PointObjective, Term};
use super::weighted_distance::WeightedDistanceProblem;
use crate::geometry::{Interval, select_max};
use crate::runtime::{Budget, StopReason};

/// The modes that are not pruned in a box: for each term a count, then that many mode indices.
pub(super) type ActiveModes = [u32];

/// Returns the list in which every mode is active.
pub(super) fn list_all_modes<A>(terms: &[Term<A>]) -> Arc<ActiveModes> {
    let counts = terms.iter().map(|term| term.modes.len() as u32);
    counts.flat_map(|count| std::iter::once(count).chain(0..count)).collect()
}

/// Iterates over each term, its active modes, and their index range among all active modes.
fn iter_active_terms<'a, 'b, A>(
    terms: &'a [Term<'b, A>],
    mut active_modes: &'a ActiveModes,
) -> impl Iterator<Item = (&'a Term<'b, A>, &'a [u32], Range<usize>)> {
    let mut end = 0;
    terms.iter().map(move |term| {
        let modes;
        (modes, active_modes) = active_modes[1..].split_at(active_modes[0] as usize);
        end += modes.len();
        (term, modes, end - modes.len()..end)
    })
}

/// The buffers that bound one box. Each method uses the results of those before it.
#[derive(Default)]
pub(super) struct BoxBounder {
    pub active_modes: Vec<u32>,
    /// The point of the box that minimises the weighted distances.
    pub trial_point: Vec<f64>,
    /// Each active mode's greatest score, derivative there, and least score, term after term.
    max_scores: Vec<f64>,
    gradient: Vec<f64>,
    min_scores: Vec<f64>,
    mode_box: Vec<Interval>,
    distances: WeightedDistanceProblem,
}

impl BoxBounder {
    pub fn new(mode_count: usize) -> Self {
        let [max_scores, gradient, min_scores] = std::array::from_fn(|_| vec![0.0; mode_count]);
        Self { max_scores, gradient, min_scores, ..Self::default() }
    }

    /// Scores each mode at its nearest point of the box. That is a bound, because a term increases
    /// with each score.
    pub fn compute_first_order_bound<A: Aggregate>(
        &mut self,
        objective: &PointObjective<A>,
        edges: &[Interval],
        active_modes: &ActiveModes,
        budget: &mut Budget,
    ) -> Result<f64, StopReason> {
        let mut bound = 0.0;
        for (term, modes, range) in iter_active_terms(&objective.terms, active_modes) {
            budget.add_work(term.estimate_work(modes.len()))?;
            let max_scores = &mut self.max_scores[range.clone()];
            objective.score_modes(term, modes, max_scores, |axis| {
                let edge = edges[axis];
                move |value| edge.compute_signed_distance(value)
            });
            bound += term.aggregate.compute_term(max_scores, &mut self.gradient[range]);
        }
        Ok(bound)
    }

    /// Sets `self.active_modes` for a box whose first-order bound is `slack` above the incumbent.
    ///
    /// A mode is pruned if it stays its term's entry of `margins` below the background or the best
    /// mode. Under [`Aggregate::IS_MAX`], so is one that costs more than `slack`, or is dominated.
    pub fn prune_modes<A: Aggregate>(
        &mut self,
        objective: &PointObjective<A>,
        edges: &[Interval],
        active_modes: &ActiveModes,
        margins: &[f64],
        slack: f64,
    ) {
        self.active_modes.resize(active_modes.len(), 0);
        let mut end = 0;
        for (index, (term, modes, range)) in
            iter_active_terms(&objective.terms, active_modes).enumerate()
        {
            // Skipping the counts aligns the modes with `max_scores`.
            let (start, kept_modes) = (end, &mut self.active_modes[index + 1..]);
            if !modes.is_empty() {
                let argmax = find_argmax(&self.max_scores[range.clone()]);
                let (best_mode, best_score) =
                    (modes[argmax], self.max_scores[range.start + argmax]);
                let floor = if A::IS_MAX {
                    best_score - slack
                } else {
                    term.aggregate.get_log_background()
                };
                let min_score = compute_min_score(term, &objective.rates, best_mode, edges);
                let cutoff = select_max(min_score, floor) - margins[index];
                for (&mode, source) in modes.iter().zip(range) {
                    let score = self.max_scores[source];
                    // An unconditional write, because a branch here would often be mispredicted.
                    (kept_modes[end], self.max_scores[end], self.gradient[end]) =
                        (mode, score, self.gradient[source]);
                    end += usize::from(score >= cutoff);
                }
                if A::IS_MAX && end - start > 1 && best_score < 0.0 {
                    for source in start..std::mem::replace(&mut end, start) {
                        let (mode, score) = (kept_modes[source], self.max_scores[source]);
                        (kept_modes[end], self.max_scores[end]) = (mode, score);
                        let is_pruned =
                            is_dominated(term, &objective.rates, [mode, best_mode], edges, -score);
                        end += usize::from((mode == best_mode) | !is_pruned);
                    }
                }
            }
            self.active_modes[start + index] = (end - start) as u32;
        }
        self.active_modes.truncate(end + objective.terms.len());
    }

    /// Shrinks the box toward the bounding box of the active modes. No point that it loses is nearer
    /// to an active mode than its projection, which stays.
    pub fn shrink_box<A: Aggregate>(
        &mut self,
        objective: &PointObjective<A>,
        edges: &mut [Interval],
    ) {
        self.mode_box.clear();
        self.mode_box.resize(edges.len(), Interval::EMPTY);
        for (term, modes, _) in iter_active_terms(&objective.terms, &self.active_modes) {
            for (column, &axis) in term.axes.iter().enumerate() {
                let (values, extent) = (term.modes.get_column(column), &mut self.mode_box[axis]);
                if extent.lower > edges[axis].lower || extent.upper < edges[axis].upper {
                    let values = modes.iter().map(|&mode| values[mode as usize]);
                    *extent = values.fold(*extent, Interval::include_value);
                }
            }
        }
        for (edge, extent) in edges.iter_mut().zip(&self.mode_box) {
            let lower = edge.clamp_value(extent.lower);
            *edge = Interval { lower, upper: select_max(edge.clamp_value(extent.upper), lower) };
        }
    }

    /// Brackets an amount by which the objective stays below the first-order bound, because no
    /// point is nearest to every mode. It stops once it is clear whether that reaches `target`.
    /// Sets `self.trial_point`.
    ///
    /// Each mode gets the slope of the chord that lowers only its score across its range. At each
    /// corner of the ranges, a submodular term decreases by at least the sum of those decreases, and
    /// a convex term that is below a plane at the corners is below it between them. So the
    /// correction is the sum of the slopes times the distances beyond their minima. For kernels its
    /// error is quadratic in the width of the box, and 0 for a single mode with no background.
    pub fn compute_dual_correction<A: Aggregate>(
        &mut self,
        objective: &PointObjective<A>,
        edges: &[Interval],
        target: f64,
        budget: &mut Budget,
    ) -> Result<Interval, StopReason> {
        let PointObjective { terms, rates, .. } = objective;
        self.distances.reset_box(edges, rates, 0.2 * target / terms.len() as f64);
        let mut sum_of_minima = 0.0;
        for (term, modes, range) in iter_active_terms(terms, &self.active_modes) {
            budget.add_work(if A::IS_MAX { 1 } else { 3 } * term.estimate_work(modes.len()))?;
            let max_scores = &mut self.max_scores[range.clone()];
            if A::IS_MAX {
                let argmax = find_argmax(max_scores);
                let min_score = compute_min_score(term, rates, modes[argmax], edges);
                let slope = compute_max_chord_slope(max_scores, argmax, min_score);
                sum_of_minima +=
                    self.distances.add_distance(slope, term.iter_mode(modes[argmax] as usize));
                continue;
            }
            let (min_scores, slopes) =
                (&mut self.min_scores[range.clone()], &mut self.gradient[range]);
            objective.score_modes(term, modes, min_scores, |axis| {
                let edge = edges[axis];
                move |value| edge.compute_max_distance(value)
            });
            merge_proportional_kernels(min_scores, max_scores, slopes, |index| {
                find_deciding_face(term, rates, modes[index], edges)
            });
            let log_background = term.aggregate.get_log_background();
            compute_log_sum_exp_chord_slopes(log_background, min_scores, max_scores, slopes);
            for (&slope, &mode) in slopes.iter().zip(modes) {
                sum_of_minima += self.distances.add_distance(slope, term.iter_mode(mode as usize));
            }
        }
        let target = target + sum_of_minima;
        let minimum = self.distances.bracket_minimum(budget, |minimum| {
            minimum.lower >= target || minimum.get_length() <= target - minimum.upper
        })?;
        self.distances.copy_best_point(edges, &mut self.trial_point);
        let lower = minimum.lower - sum_of_minima * (1.0 + 16.0 * f64::EPSILON);
        Ok(Interval { lower: lower.max(0.0), upper: minimum.upper - sum_of_minima })
    }

    /// Returns the value of the active modes at the trial point, which is at most the objective's.
    pub fn evaluate_trial_point<A: Aggregate>(&mut self, objective: &PointObjective<A>) -> f64 {
        let (x, mut sum) = (&self.trial_point, 0.0);
        for (term, modes, range) in iter_active_terms(&objective.terms, &self.active_modes) {
            let scores = &mut self.max_scores[range.clone()];
            objective.score_modes(term, modes, scores, |axis| move |value| (value - x[axis]).abs());
            sum += term.aggregate.compute_term(scores, &mut self.gradient[range]);
        }
        sum
    }

    /// If few modes are active, splits one term's modes into all but the best at the trial point,
    /// and that one. Under [`Aggregate::IS_MAX`], this ends ties that no split of the box would.
    pub fn split_modes<A: Aggregate>(
        &mut self,
        objective: &PointObjective<A>,
    ) -> Option<[Arc<ActiveModes>; 2]> {
        let (x, active_modes) = (&self.trial_point, &self.active_modes);
        let iter_terms = || iter_active_terms(&objective.terms, active_modes);
        let depths =
            iter_terms().map(|(_, modes, _)| modes.len().next_power_of_two().ilog2() as usize);
        if depths.sum::<usize>() > 1 + x.len() / 2 {
            return None;
        }
        let undecided = iter_terms().enumerate().filter(|(_, (_, modes, _))| modes.len() > 1);
        let (index, (term, modes, range)) =
            undecided.min_by_key(|(_, (_, modes, _))| modes.len())?;
        let (head, tail) =
            (&active_modes[..range.start + index], &active_modes[range.end + index + 1..]);
        let scores = &mut self.max_scores[range];
        objective.score_modes(term, modes, scores, |axis| move |value| (value - x[axis]).abs());
        let argmax = find_argmax(scores);
        let others =
            [head, &[modes.len() as u32 - 1], &modes[..argmax], &modes[argmax + 1..], tail];
        Some([others.concat().into(), [head, &[1, modes[argmax]], tail].concat().into()])
    }
}

/// Returns a mode's score at its farthest point of the box.
#[inline]
fn compute_min_score<A: Aggregate>(
    term: &Term<A>,
    rates: &[f64],
    mode: u32,
    edges: &[Interval],
) -> f64 {
    let values = term.iter_mode(mode as usize);
    let distances =
        values.map(|(axis, value)| edges[axis].compute_max_distance(value) * rates[axis]);
    term.log_weights[mode as usize] - distances.fold(0.0, select_max)
}

/// Returns the axis and side that determine a mode's distance throughout the box, if any do.
#[inline]
fn find_deciding_face<A: Aggregate>(
    term: &Term<A>,
    rates: &[f64],
    mode: u32,
    edges: &[Interval],
) -> Option<(usize, bool)> {
    let (mut face, mut face_distances, mut max_other_distance) =
        (None, Interval::from_point(0.0), 0.0);
    for (axis, value) in term.iter_mode(mode as usize) {
        let mut distances = Interval {
            lower: edges[axis].compute_signed_distance(value) * rates[axis],
            upper: edges[axis].compute_max_distance(value) * rates[axis],
        };
        if distances.lower > face_distances.lower {
            face = Some((axis, value > edges[axis].upper));
            std::mem::swap(&mut distances, &mut face_distances);
        }
        max_other_distance = select_max(max_other_distance, distances.upper);
    }
    face.filter(|_| max_other_distance <= face_distances.lower)
}

/// Merges into the largest kernel those with the same deciding face. Their ratios are constant
/// throughout the box, and as one kernel their bound is exact on a plateau.
fn merge_proportional_kernels(
    min_scores: &mut [f64],
    max_scores: &mut [f64],
    gradient: &mut [f64],
    find_face: impl Fn(usize) -> Option<(usize, bool)>,
) {
    if gradient.len() < 2 {
        return;
    }
    let argmax = find_argmax(max_scores);
    let (unmerged_derivative, Some(face)) = (gradient[argmax], find_face(argmax)) else { return };
    for index in (0..gradient.len()).filter(|&index| index != argmax) {
        if gradient[index] > 0.0 && find_face(index) == Some(face) {
            gradient[argmax] += std::mem::take(&mut gradient[index]);
            (min_scores[index], max_scores[index]) = (f64::MIN, f64::MIN);
        }
    }
    if gradient[argmax] > unmerged_derivative {
        let increase = libm::log(gradient[argmax] / unmerged_derivative);
        min_scores[argmax] += increase;
        max_scores[argmax] += increase;
    }
}

/// Returns whether `mode`, which is at least `min_distance` from the box, is nowhere nearer than
/// `other`. It holds if, in each direction in which `other` can be farther than `min_distance`,
/// `mode` is at least as far.
#[inline]
fn is_dominated<A: Aggregate>(
    term: &Term<A>,
    rates: &[f64],
    [mode, other]: [u32; 2],
    edges: &[Interval],
    min_distance: f64,
) -> bool {
    let pairs = term.iter_mode(mode as usize).zip(term.iter_mode(other as usize));
    pairs.fold(true, |holds, ((axis, value), (_, other_value))| {
        let (edge, rate) = (edges[axis], rates[axis]);
        let holds_above =
            ((edge.upper - other_value) * rate <= min_distance) | (value <= other_value);
        let holds_below =
            ((other_value - edge.lower) * rate <= min_distance) | (value >= other_value);
        holds & holds_above & holds_below
    })
}
