//! One order on the solutions of all box objectives.

use crate::problem::{Estimate, Objective, Problem};
use crate::search::Criterion;
use crate::solution::Solution;

/// The quality of a solution, or a bound on it. Greater is better.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Score {
    /// The objective's value, negated if it is a radius.
    pub value: f64,
    /// The total log weight under consensus, and otherwise 0.
    pub log_weight: f64,
}

/// The priority of a node: its bound, and then its precedence among nodes with that bound.
pub(super) type Priority = (Score, i32);

#[derive(Clone, Copy)]
pub(super) struct BestBox<'a> {
    pub problem: &'a Problem<'a>,
    pub objective: Objective,
}

impl BestBox<'_> {
    /// The cutoff that prunes no feasible node.
    pub const NO_CUTOFF: Priority =
        (Score { value: f64::NEG_INFINITY, log_weight: f64::NEG_INFINITY }, i32::MIN);

    /// Converts between the objective's value and [`Score::value`], in either direction.
    pub fn orient_value(&self, value: f64) -> f64 {
        match self.objective {
            Objective::Consensus { .. } | Objective::Mixture { .. } => value,
            _ => 0.0 - value,
        }
    }

    pub fn compute_score(&self, solution: &Solution) -> Score {
        let get_log_weight = |(estimate, mode): (&Estimate, usize)| {
            estimate.modes.get_quantised_log_weights().map_or(0.0, |log_weights| log_weights[mode])
        };
        let log_weight = match self.objective {
            Objective::Consensus { .. } => {
                iter_chosen_modes(self.problem, solution).map(get_log_weight).sum()
            }
            _ => 0.0,
        };
        Score { value: self.orient_value(solution.value), log_weight }
    }

    /// Returns a bound on the scores of the problem of which `solution` is the result.
    pub fn compute_bound(&self, solution: &Solution, is_proved: bool) -> Score {
        let log_weight = match self.objective {
            Objective::Consensus { .. } if !is_proved => f64::INFINITY,
            _ => self.compute_score(solution).log_weight,
        };
        Score { value: self.orient_value(solution.bound), log_weight }
    }
}

impl Criterion for BestBox<'_> {
    type Candidate = Solution;
    type Value = Score;
    type Bound = Priority;
    type Cutoff = Priority;

    fn evaluate_candidate(&self, candidate: &mut Solution) -> Score {
        self.compute_score(candidate)
    }

    fn tighten_cutoff(&mut self, cutoff: Priority, value: Score) -> Priority {
        if value >= cutoff.0 { (value, i32::MAX) } else { cutoff }
    }
}

/// Iterates over each inlier and its chosen mode.
pub(super) fn iter_chosen_modes<'a>(
    problem: &'a Problem,
    solution: &'a Solution,
) -> impl Iterator<Item = (&'a Estimate<'a>, usize)> {
    let choices = problem.get_estimates().iter().zip(&solution.choice);
    choices
        .filter_map(|(estimate, row)| Some((estimate, estimate.modes.find_mode_in_row((*row)?)?)))
}
