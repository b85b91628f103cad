//! The criterion of the least width for a fixed inlier count.

use std::cmp::Reverse;

use super::schedule::bisect_log_scale;
use crate::agreement::{Choice, Constraint, Score};
use crate::graph::{Assignment, FactorGraph};
use crate::search::Criterion;

#[derive(Clone)]
pub(super) struct MinWidth<'a> {
    pub graph: &'a FactorGraph<'a>,
    /// At least the number of required factors.
    pub quorum: usize,
    /// A choice must be narrower than the incumbent by more than this.
    pub width_gap: f64,
    /// A proved lower bound on the width.
    pub min_width: f64,
    /// The number of improvements below 10% after which the cutoff is set by bisection between
    /// `min_width` and the incumbent's width.
    pub small_improvements_left: usize,
}

impl MinWidth<'_> {
    /// Returns the largest width that improves on `width`, which is negative if none does.
    pub fn compute_improving_width(&self, width: f64) -> f64 {
        (width - self.width_gap).next_down()
    }

    /// Returns the constraint of a quorum within `width`, which is unsatisfiable if `width` is negative.
    pub fn create_constraint(&self, width: f64) -> Constraint {
        let min_count = if width < 0.0 { self.graph.factors.len() + 1 } else { self.quorum };
        Constraint::new(width.max(0.0), min_count as i64)
    }
}

impl Criterion for MinWidth<'_> {
    type Candidate = Choice;
    type Value = Reverse<f64>;
    type Bound = Score;
    type Cutoff = Constraint;

    /// Reduces `choice` to a quorum: its required factors, then those nearest to its centre.
    fn evaluate_candidate(&self, choice: &mut Choice) -> Reverse<f64> {
        let (graph, assignments) = (self.graph, &mut choice.assignments);
        while assignments.len() > self.quorum {
            let edges = graph.compute_bounding_box(assignments);
            assignments.sort_by_cached_key(|&Assignment { factor, mode }| {
                let distances = graph.get_factor_incidences(factor).iter().map(|item| {
                    (graph.get_value(item, mode) - edges[item.axis].get_midpoint()).abs()
                        / graph.axes[item.axis].scale
                });
                (!graph.factors[factor].is_required, distances.fold(0.0, f64::max).to_bits())
            });
            // Removing outliers moves the centre, so half of the excess is removed at a time.
            assignments.truncate(self.quorum.midpoint(assignments.len()));
        }
        Reverse(graph.compute_width(assignments))
    }

    fn tighten_cutoff(&mut self, cutoff: Constraint, Reverse(width): Reverse<f64>) -> Constraint {
        if width > 0.9 * cutoff.width {
            self.small_improvements_left = self.small_improvements_left.saturating_sub(1);
        }
        let trial_width = match self.small_improvements_left {
            0 => bisect_log_scale(self.min_width, width),
            _ => f64::INFINITY,
        };
        self.create_constraint(
            cutoff.width.min(trial_width).min(self.compute_improving_width(width)),
        )
    }
}
