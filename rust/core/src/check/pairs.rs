//! The multichromatic pair problem (Eq. 4.1, 4.2 and B.4), solved on distances and not on boxes.

use super::geometry::{
    compute_diameter, compute_difference, group_values_by_coordinate, iter_chosen_modes,
    iter_entries,
};
use super::quorum::compute_min_inlier_count;
use crate::error::Error;
use crate::problem::{Objective, Problem};
use crate::runtime::{Budget, Options, Phase, SolveReport, StopReason};
use crate::solution::Status;

/// The work of a node besides its distances: an allocation and the stack operations.
const NODE_WORK: usize = 50;
/// The work of pushing and sorting one child.
const WORK_PER_CHILD: usize = 20;

/// One mode from each estimate of a quorum, chosen to minimise their largest pairwise distance.
#[derive(Debug, Clone)]
pub struct Pair {
    /// The largest scaled distance between two chosen modes, over the coordinates that they share.
    pub distance: f64,
    /// The caller's row of each estimate's chosen mode; `None` for an outlier.
    pub choice: Vec<Option<usize>>,
    pub status: Status,
    pub report: SolveReport,
}

/// Solves the multichromatic pair problem for max, median or a quorum, by backtracking over modes.
///
/// With two estimates this is the bichromatic closest pair. By Theorem 3 the distance is twice the
/// radius from [`fuse`](crate::fuse), which is much faster. On a periodic coordinate, that holds
/// only below a third of the period.
pub fn multichromatic_pair(
    problem: &Problem,
    objective: Objective,
    options: Options,
) -> Result<Pair, Error> {
    let estimates = problem.get_estimates();
    let mut best_modes = vec![None; estimates.len()];
    let quorum = match compute_min_inlier_count(problem, objective)? {
        Ok(quorum) => quorum,
        Err(reason) => {
            let (status, report) = (Status::NoAgreement(reason), SolveReport::default());
            return Ok(Pair { distance: f64::NAN, choice: best_modes, status, report });
        }
    };
    let mut order: Vec<usize> = problem.iter_nonempty_estimates().collect();
    order.sort_by_key(|&index| !estimates[index].is_required);
    order[..quorum].iter().for_each(|&index| best_modes[index] = Some(0));
    let values = group_values_by_coordinate(problem, iter_chosen_modes(problem, &best_modes));
    let best_distance = compute_diameter(problem, &values);

    let mut search = PairSearch { problem, quorum, order, best_modes, best_distance };
    let budget = &mut Budget::new(options);
    budget.record_method("pairs");
    let work_limit = options.compute_work_limit(problem.count_values());
    let outcome = budget.run_with_work_limit(work_limit, |budget| {
        budget.run_in_phase(Phase::Search, |budget| search.run_backtracking(budget))
    });
    let choices = estimates.iter().zip(&search.best_modes);
    Ok(Pair {
        distance: search.best_distance,
        choice: choices
            .map(|(estimate, mode)| mode.map(|mode| estimate.modes.get_row(mode)))
            .collect(),
        status: Status::from_outcome(outcome)?,
        report: budget.take_report(),
    })
}

/// Extends the first `depth` assignments by `mode` of the estimate at `position` in the order.
struct Branch {
    depth: usize,
    position: usize,
    mode: Option<usize>,
    /// The largest pairwise distance after the extension.
    distance: f64,
}

struct PairSearch<'a> {
    problem: &'a Problem<'a>,
    quorum: usize,
    /// The estimates that have modes. The required ones are first, so every quorum includes them.
    order: Vec<usize>,
    best_modes: Vec<Option<usize>>,
    best_distance: f64,
}

impl PairSearch<'_> {
    fn run_backtracking(&mut self, budget: &mut Budget) -> Result<(), StopReason> {
        let (mut assignments, mut stack) = (Vec::new(), Vec::new());
        self.push_branches(0, &assignments, 0.0, &mut stack, budget)?;
        while let Some(Branch { depth, position, mode, distance }) = stack.pop() {
            if distance >= self.best_distance {
                continue;
            }
            assignments.truncate(depth);
            assignments.extend(mode.map(|mode| (self.order[position], mode)));
            if assignments.len() < self.quorum {
                self.push_branches(position + 1, &assignments, distance, &mut stack, budget)?;
            } else {
                self.best_distance = distance;
                self.best_modes.fill(None);
                assignments.iter().for_each(|&(index, mode)| self.best_modes[index] = Some(mode));
            }
        }
        Ok(())
    }

    /// Pushes one estimate's branches, so that its nearest mode pops first and its exclusion last.
    /// `assignments` holds `(estimate, mode)` pairs, whose largest pairwise distance is `distance`.
    fn push_branches(
        &self,
        position: usize,
        assignments: &[(usize, usize)],
        distance: f64,
        stack: &mut Vec<Branch>,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let (problem, depth) = (self.problem, assignments.len());
        let estimate = &problem.get_estimates()[self.order[position]];
        budget.count_node(NODE_WORK)?;
        let mut distances = vec![distance; estimate.modes.len()];
        for &(index, mode) in assignments {
            for (dim, assigned_value) in iter_entries(&problem.get_estimates()[index], mode) {
                budget.add_work(estimate.dims.len() + 2 * distances.len())?;
                let Some(column) = estimate.dims.iter().position(|&other| other == dim) else {
                    continue;
                };
                for (max, &value) in distances.iter_mut().zip(estimate.modes.get_column(column)) {
                    let difference = compute_difference(problem, dim, value, assigned_value);
                    *max = max.max(difference / problem.get_scale(dim));
                }
            }
        }

        if !estimate.is_required && depth + self.order.len() - position > self.quorum {
            stack.push(Branch { depth, position, mode: None, distance });
        }
        let start = stack.len();
        let modes =
            distances.iter().enumerate().filter(|(_, distance)| **distance < self.best_distance);
        stack.extend(modes.map(|(mode, &distance)| Branch {
            depth,
            position,
            mode: Some(mode),
            distance,
        }));
        stack[start..].sort_by(|a, b| b.distance.total_cmp(&a.distance));
        budget.add_work(distances.len() + WORK_PER_CHILD * (stack.len() - start))
    }
}
