//! A set of boxes that an objective's own search can solve: those made of a subset of the modes.

use crate::error::Error;
use crate::objective::mixture::solve_mixture;
use crate::objective::point::SeparationConstraint;
use crate::problem::{Estimate, Modes, Objective, Problem};
use crate::runtime::Budget;
use crate::solution::{NoAgreementReason, Solution, Status};
use crate::solve::single::solve_objective;

/// States that a box is separated from an earlier solution on a coordinate, which an inlier observes.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct SeparatingAxis {
    pub rank: usize,
    pub dim: usize,
}

#[derive(Clone, Default)]
pub(super) struct Subproblem {
    /// A bit for each mode that a box may contain. Each estimate starts a new word.
    mode_bits: Vec<u64>,
    pub separating_axes: Vec<SeparatingAxis>,
    /// The estimates that must be inliers, in addition to those that the caller requires.
    required_estimates: Vec<usize>,
}

/// Iterates over each estimate and the index of its first word of `mode_bits`.
fn iter_first_words<'a>(problem: &'a Problem) -> impl Iterator<Item = (Estimate<'a>, usize)> {
    problem.get_estimates().iter().scan(0, |end, &estimate| {
        Some((estimate, std::mem::replace(end, *end + estimate.modes.len().div_ceil(64))))
    })
}

impl Subproblem {
    /// Creates the subproblem with every box.
    pub fn new(problem: &Problem) -> Self {
        let word_count =
            problem.get_estimates().iter().map(|estimate| estimate.modes.len().div_ceil(64)).sum();
        Self { mode_bits: vec![u64::MAX; word_count], ..Self::default() }
    }

    pub fn count_bytes(&self) -> usize {
        size_of_val(&self.mode_bits[..])
            + size_of_val(&self.separating_axes[..])
            + size_of_val(&self.required_estimates[..])
    }

    fn iter_modes(
        &self,
        (estimate, first_word): (Estimate, usize),
    ) -> impl Iterator<Item = u32> + use<'_> {
        let words = &self.mode_bits[first_word..];
        (0..estimate.modes.len() as u32)
            .filter(|mode| words[*mode as usize / 64] >> (mode % 64) & 1 == 1)
    }

    /// Keeps the modes whose value on `dim` satisfies `is_kept`, and those that do not observe it.
    /// `None` if no mode that observes it is left.
    pub fn filter_modes(
        &self,
        problem: &Problem,
        dim: usize,
        is_kept: impl Fn(f64) -> bool,
    ) -> Option<Self> {
        let (mut child, mut is_observed) = (self.clone(), false);
        for (Estimate { modes, dims, .. }, first_word) in iter_first_words(problem) {
            let Some(column) = dims.iter().position(|&other| other == dim) else { continue };
            let chunks = modes.get_column(column).chunks(64);
            for (word, values) in child.mode_bits[first_word..].iter_mut().zip(chunks) {
                *word &= values
                    .iter()
                    .rev()
                    .fold(0, |bits, &value| bits << 1 | u64::from(is_kept(value)));
                is_observed |= *word != 0;
            }
        }
        is_observed.then_some(child)
    }

    /// Returns one subproblem for each estimate that could be the inlier that observes `dim`.
    pub fn split_by_observer(&self, problem: &Problem, dim: usize) -> Vec<Self> {
        let observers = iter_first_words(problem).enumerate().filter(|&(_, entry)| {
            entry.0.dims.contains(&dim) && self.iter_modes(entry).next().is_some()
        });
        let require_estimate = |(index, _)| {
            let mut child = self.clone();
            child.required_estimates.push(index);
            child
        };
        observers.map(require_estimate).collect()
    }

    /// Returns whether every box of `other` is one of this subproblem's.
    pub fn contains_subproblem(&self, other: &Self, problem: &Problem) -> bool {
        // On a line, `mode_bits` implies all of a separating axis except that an inlier observes it.
        let is_implied = |axis: &SeparatingAxis| {
            let is_line = problem.get_period(axis.dim).is_none();
            other.separating_axes.iter().any(|item| item == axis || is_line && item.dim == axis.dim)
        };
        self.separating_axes.iter().all(is_implied)
            && self.required_estimates.iter().all(|index| other.required_estimates.contains(index))
            && self
                .mode_bits
                .iter()
                .zip(&other.mode_bits)
                .all(|(word, other_word)| other_word & !word == 0)
    }

    /// Returns whether every required estimate is an inlier of `solution`, as it may not be at a limit.
    pub fn includes_required(&self, problem: &Problem, solution: &Solution) -> bool {
        problem.includes_required(&solution.choice)
            && self.required_estimates.iter().all(|&index| solution.choice[index].is_some())
    }

    /// Searches the modes, ignoring the separating axes. The solution is valid for `problem`, and
    /// its bound for this subproblem. `None` if the subproblem is infeasible.
    ///
    /// No agreement means that the best box of a mixture has no inlier; another box may have one.
    pub fn find_best_box(
        &self,
        problem: &Problem,
        objective: Objective,
        budget: &mut Budget,
    ) -> Result<Option<Solution>, Error> {
        let select_modes = |entry: (Estimate, usize)| {
            entry.0.modes.select_modes(&self.iter_modes(entry).collect::<Vec<_>>())
        };
        let modes: Vec<Modes> = iter_first_words(problem).map(select_modes).collect();
        let mut estimates: Vec<Estimate> = problem
            .get_estimates()
            .iter()
            .zip(&modes)
            .map(|(&estimate, modes)| Estimate { modes, ..estimate })
            .collect();
        self.required_estimates.iter().for_each(|&index| estimates[index].is_required = true);
        let restricted = &problem.replace_estimates(estimates);
        let [nonempty_count, remaining_count] =
            [problem, restricted].map(|problem| problem.iter_nonempty_estimates().count());

        let Objective::Mixture { sigma, background } = objective else {
            let objective =
                objective.compute_quorum(nonempty_count).map_or(objective, Objective::Quorum);
            let solution =
                solve_objective(restricted, objective, SeparationConstraint::default(), budget)?;
            return Ok((!matches!(solution.status, Status::NoAgreement(_))).then_some(solution));
        };
        // An estimate that has lost all of its modes still contributes the whole problem's background.
        let log_background = problem.compute_log_background(background);
        let offset: f64 =
            std::iter::repeat_n(log_background, nonempty_count - remaining_count).sum();
        let mut required =
            restricted.get_estimates().iter().filter(|estimate| estimate.is_required);
        let has_required = required.clone().next().is_some();
        if offset.is_infinite() || required.any(|estimate| estimate.modes.is_empty()) {
            return Ok(None);
        }
        let gap = objective.resolve_gap(budget.options.gap, false);
        let solution = solve_mixture(restricted, sigma, log_background, gap, budget)?;
        Ok(match solution.status {
            Status::NoAgreement(NoAgreementReason::BelowBackground) if !has_required => {
                Some(solution)
            }
            Status::NoAgreement(_) => None,
            _ => Some(Solution {
                value: solution.value + offset,
                bound: solution.bound + offset,
                ..solution
            }),
        })
    }
}
