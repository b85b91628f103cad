//! Starting points from problems that are faster to solve. They affect no bound.

use super::aggregate::{Aggregate, find_argmax, find_max};
use super::search::ComponentSearch;
use super::terms::PointObjective;
use crate::error::Error;
use crate::graph::SpanningForest;
use crate::runtime::{Budget, StopReason};
use crate::solution::Solution;

/// The work limit of each other objective, about 10 ms, by which it has a good incumbent.
const BASE_WORK: u64 = 10_000_000;
/// Additional work for each, in passes over the modes, so that a large problem gets beyond its setup.
const PASS_COUNT: u64 = 20;
/// The most pairs of modes that the dynamic programme compares, which take about 0.2 s.
const MAX_MODE_PAIRS: usize = 100_000_000;

/// Solves the same problem under another objective.
pub(super) type Surrogate<'a> = &'a dyn Fn(&mut Budget) -> Result<Solution, Error>;

/// Ascends from the solutions of `surrogates`, from `known_points`, and from the solution on a
/// spanning forest.
pub(super) fn run_warm_starts<'a, A: Aggregate>(
    searches: &mut [ComponentSearch<A>],
    surrogates: &[Surrogate],
    mut known_points: impl Iterator<Item = &'a [f64]>,
    budget: &mut Budget,
) -> Result<(), StopReason> {
    let pass_work: usize =
        searches.iter().map(|search| search.get_objective().estimate_pass_work()).sum();
    let mut ascend_from = |x: &[f64], budget: &mut Budget| {
        searches.iter_mut().try_for_each(|search| {
            search.ascend_from_warm_start(search.get_objective().project_point(x), budget)
        })
    };
    for solve_surrogate in surrogates {
        match budget.run_with_work_limit(BASE_WORK + PASS_COUNT * pass_work as u64, solve_surrogate)
        {
            Ok(solution) => ascend_from(&solution.x, budget)?,
            Err(Error::Interrupted) => return Err(StopReason::Interrupt),
            // A sigma that is valid for the posterior can be out of another objective's range.
            Err(_) => {}
        }
    }
    known_points.try_for_each(|x| ascend_from(x, budget))?;
    for search in searches {
        if let Some(x) = solve_on_forest(search.get_objective(), budget)? {
            search.ascend_from_warm_start(x, budget)?;
        }
    }
    Ok(())
}

/// Returns the point on the modes that maximise their total log weight minus the distances between
/// neighbours in a spanning forest, by dynamic programming. Unlike a quorum, that accounts for the
/// distance of an outlier. `None` if there are too many pairs of modes.
fn solve_on_forest<A: Aggregate>(
    objective: &PointObjective<A>,
    budget: &mut Budget,
) -> Result<Option<Vec<f64>>, StopReason> {
    let (terms, forest) = (&objective.terms, SpanningForest::new(&objective.graph));
    let mut tree_edges = Vec::new();
    for branch in &forest.branches {
        let children = forest.get_children(branch).iter();
        tree_edges.extend(children.map(|child| (branch.parent[0].factor, child[0].factor)));
    }
    let pair_counts = tree_edges
        .iter()
        .map(|&(parent, child)| terms[parent].modes.len() * terms[child].modes.len());
    if pair_counts.sum::<usize>() > MAX_MODE_PAIRS {
        return Ok(None);
    }

    let mut subtree_scores: Vec<Vec<f64>> =
        terms.iter().map(|term| term.log_weights.clone()).collect();
    let (mut scores, mut x) = (Vec::new(), vec![f64::NAN; objective.rates.len()]);
    for &(parent, child) in tree_edges.iter().rev() {
        for mode in 0..terms[parent].modes.len() {
            budget.add_work(20 + terms[child].modes.len() * terms[child].axes.len() / 2)?;
            terms[parent].copy_mode(mode, &mut x);
            objective.subtract_distances(&terms[child], &subtree_scores[child], &x, &mut scores);
            subtree_scores[parent][mode] += find_max(&scores, f64::NEG_INFINITY);
        }
        terms[parent].axes.iter().for_each(|&axis| x[axis] = f64::NAN);
    }
    for factor in forest.roots.iter().copied().chain(tree_edges.iter().map(|&(_, child)| child)) {
        objective.subtract_distances(&terms[factor], &subtree_scores[factor], &x, &mut scores);
        terms[factor].copy_mode(find_argmax(&scores), &mut x);
    }
    Ok(Some(x))
}
