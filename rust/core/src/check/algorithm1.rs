//! Algorithm 1 as the paper prints it, with the predicate of Eq. 3.5 or 3.6 for any quorum.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::geometry::{group_values_by_coordinate, iter_modes_in_box};
use super::quorum::compute_min_inlier_count;
use crate::error::Error;
use crate::problem::{Objective, Problem};
use crate::runtime::{Budget, Limit, Options, Phase, StopReason, check_allocation};
use crate::solution::{Solution, Status};

/// The memory at which the search stops, in bytes. The paper's queue has no bound.
const MAX_QUEUE_BYTES: usize = 1 << 30;
/// The bytes of a queue entry besides its faces: a heap slot, with room for the heap to double.
const ENTRY_OVERHEAD_BYTES: usize = 64;
/// The work of a node besides its scan of the values: a heap pop and two allocations.
const NODE_WORK: usize = 500;
/// The work for each value that a node scans.
const WORK_PER_VALUE: usize = 8;

/// Solves max, median or quorum fusion by Algorithm 1. Its time is exponential in the number of
/// coordinates, so beyond about four it reaches a limit. It also stops when its queue holds 1 GiB.
///
/// Unlike [`fuse`](crate::fuse), it ignores weights and accepts a median with disconnected inliers.
pub fn algorithm1(
    problem: &Problem,
    objective: Objective,
    options: Options,
) -> Result<Solution, Error> {
    if problem.is_periodic() {
        return Err(Error::PeriodUnsupported("Algorithm 1"));
    }
    let quorum = match compute_min_inlier_count(problem, objective)? {
        Ok(quorum) => quorum,
        Err(reason) => return Ok(Solution::from_no_agreement(problem, reason)),
    };
    let budget = &mut Budget::new(options);
    budget.record_method("algorithm1");
    let space = SearchSpace::new(problem, quorum);
    let mut set = space.create_root();
    let work_limit = options.compute_work_limit(problem.count_values());
    let outcome = budget.run_with_work_limit(work_limit, |budget| {
        budget.run_in_phase(Phase::Search, |budget| space.run_search(&mut set, budget))
    })?;

    let modes: Vec<_> = space.iter_modes_in_union(&set).collect();
    Ok(Solution {
        bound: space.compute_min_width(&set) / 2.0,
        status: Status::from_outcome(outcome)?,
        report: budget.take_report(),
        ..Solution::from_modes(problem, &modes)
    })
}

/// The first and last position of one face, as indices into its coordinate's values.
type FaceRange = (u32, u32);
/// A set of orthotopes: for each coordinate, the range of the lower face and of the upper face.
type OrthotopeSet = Box<[FaceRange]>;

/// The orthotopes whose faces pass through modes.
struct SearchSpace<'a> {
    problem: &'a Problem<'a>,
    quorum: usize,
    /// The distinct values of each coordinate, sorted.
    values: Vec<Vec<f64>>,
}

impl<'a> SearchSpace<'a> {
    fn new(problem: &'a Problem<'a>, quorum: usize) -> Self {
        let estimates = problem.get_estimates().iter();
        let all_modes = estimates
            .flat_map(|estimate| (0..estimate.modes.len()).map(move |mode| (estimate, mode)));
        let mut values = group_values_by_coordinate(problem, all_modes);
        for column in &mut values {
            column.dedup();
            if column.is_empty() {
                column.push(0.0);
            }
        }
        Self { problem, quorum, values }
    }

    fn create_root(&self) -> OrthotopeSet {
        self.values.iter().flat_map(|column| [(0, column.len() as u32 - 1); 2]).collect()
    }

    /// Replaces `set` by the feasible set of least minimum width, until it has one element.
    fn run_search(
        &self,
        set: &mut OrthotopeSet,
        budget: &mut Budget,
    ) -> Result<Result<(), StopReason>, Error> {
        let entry_bytes = ENTRY_OVERHEAD_BYTES + size_of_val(&**set);
        let node_work = NODE_WORK + WORK_PER_VALUE * (self.problem.count_values() + set.len());
        let (mut queue, mut checked_length) = (BinaryHeap::new(), 0);
        while let Some(halves) = self.split_set(set) {
            if let Err(reason) = budget.count_node(node_work) {
                return Ok(Err(reason));
            }
            if queue.len() > MAX_QUEUE_BYTES / entry_bytes {
                return Ok(Err(StopReason::Limit(Limit::Memory)));
            }
            if queue.len() >= checked_length {
                checked_length = 2 * queue.len() + 1;
                check_allocation((checked_length * entry_bytes).min(MAX_QUEUE_BYTES))?;
            }
            for half in halves.into_iter().filter(|half| self.is_feasible(half)) {
                // Non-negative floats have the order of their bits. Of equal keys, the newest pops.
                let key = Reverse(self.compute_min_width(&half).to_bits());
                queue.push((key, budget.get_node_count(), half));
            }
            (_, _, *set) = queue.pop().expect("the set that contains the optimum is feasible");
        }
        Ok(Ok(()))
    }

    fn get_value(&self, dim: usize, index: u32) -> f64 {
        self.values[dim][index as usize]
    }

    /// Bisects the face with the longest range, unless the set has one element.
    fn split_set(&self, set: &OrthotopeSet) -> Option<[OrthotopeSet; 2]> {
        let get_ends = |face: usize| {
            (self.get_value(face / 2, set[face].0), self.get_value(face / 2, set[face].1))
        };
        let compute_length =
            |face: usize| (get_ends(face).1 - get_ends(face).0) / self.problem.get_scale(face / 2);
        let face = (0..set.len())
            .filter(|&face| set[face].0 < set[face].1)
            .max_by(|&a, &b| compute_length(a).total_cmp(&compute_length(b)))?;
        let midpoint = get_ends(face).0.midpoint(get_ends(face).1);
        let split_index = self.values[face / 2].partition_point(|&value| value <= midpoint) as u32;
        let split_index = split_index.min(set[face].1);
        let mut halves = [set.clone(), set.clone()];
        (halves[0][face].1, halves[1][face].0) = (split_index - 1, split_index);
        Some(halves)
    }

    /// Returns the longest scaled edge of the set's intersection, in which an empty edge counts as 0.
    fn compute_min_width(&self, set: &OrthotopeSet) -> f64 {
        let compute_edge = |dim: usize| {
            let (lower, upper) = (set[2 * dim].1, set[2 * dim + 1].0);
            (self.get_value(dim, upper) - self.get_value(dim, lower)) / self.problem.get_scale(dim)
        };
        (0..self.values.len())
            .map(compute_edge)
            .fold(0.0, |max, edge| if edge > max { edge } else { max })
    }

    /// Returns whether the set's union has modes of a quorum, including every required estimate.
    fn is_feasible(&self, set: &OrthotopeSet) -> bool {
        let modes: Vec<_> = self.iter_modes_in_union(set).collect();
        modes.iter().flatten().count() >= self.quorum && self.problem.includes_required(&modes)
    }

    /// For each estimate, yields a mode that the set's union contains.
    fn iter_modes_in_union(&self, set: &OrthotopeSet) -> impl Iterator<Item = Option<usize>> {
        let get_interval = |dim: usize| {
            (self.get_value(dim, set[2 * dim].0), self.get_value(dim, set[2 * dim + 1].1))
        };
        let estimates = self.problem.get_estimates().iter();
        estimates.map(move |estimate| iter_modes_in_box(estimate, get_interval).next())
    }
}
