//! Selects the constraints of the relaxation. An *overlap* is a set of axes, and the two or more
//! factors that observe all of them.

use super::compute_fraction;
use crate::graph::SpanningForest;
use crate::objective::mixture::objective::MixtureObjective;

/// An overlap is selective if a mode has fewer successors than this among uniform clutter.
const MAX_EXPECTED_PAIRS: f64 = 0.5;

/// The search for further overlaps visits at most this many incidences per input value.
const MAX_VISITS_PER_VALUE: usize = 4;

#[derive(Default)]
pub(super) struct Overlaps {
    axes: Vec<usize>,
    factors: Vec<usize>,
    /// The end of each overlap's axes and factors.
    ends: Vec<(usize, usize)>,
    pub has_cycles: bool,
}

impl Overlaps {
    /// Takes the shared variables, parents first. Where those are not selective at `width`, as
    /// single coordinates rarely are, it adds overlaps that span several variables.
    pub fn new(objective: &MixtureObjective, width: f64) -> Self {
        let (graph, forest) = (objective.graph, SpanningForest::new(objective.graph));
        let mut overlaps = Self { has_cycles: forest.cycle_count > 0, ..Self::default() };
        let is_selective = |axes: &[usize], factors: &[usize]| {
            let mode_count: usize =
                factors.iter().map(|&factor| graph.factors[factor].modes.len()).sum();
            mode_count as f64 * compute_fraction(objective, axes.iter().copied(), 2.0 * width) / 2.0
                < MAX_EXPECTED_PAIRS
        };
        let list_factors =
            |axis: usize| graph.get_axis_incidences(axis).iter().map(|item| item.factor);
        let mut is_covered = vec![false; graph.factors.len()];
        let (mut axes, mut factors) = (Vec::new(), Vec::new());
        for axis in forest.branches.iter().map(|branch| branch.parent[0].axis) {
            axes.clear();
            axes.extend(graph.variables[graph.axes[axis].variable].clone());
            factors.clear();
            factors.extend(list_factors(axis));
            if factors.len() > 1 {
                overlaps.push_overlap(&axes, &factors);
                if is_selective(&axes, &factors) {
                    factors.iter().for_each(|&factor| is_covered[factor] = true);
                }
            }
        }

        let is_observed = |axis: usize, factor: usize| {
            graph
                .get_factor_incidences(factor)
                .binary_search_by_key(&axis, |item| item.axis)
                .is_ok()
        };
        let mut visits_left = MAX_VISITS_PER_VALUE * graph.problem.count_values() + 10_000;
        for start in 0..graph.factors.len() {
            if is_covered[start] || visits_left == 0 {
                continue;
            }
            let iter_variables = || graph.iter_factor_edges(start).map(|edge| edge[0].axis);
            let mut variable_count = 0;
            axes.clear();
            // Each step adds the variable that keeps the most uncovered factors, and then the most factors.
            while visits_left > 0 {
                let visit_count: usize =
                    iter_variables().map(|axis| list_factors(axis).len() + axes.len()).sum();
                visits_left = visits_left.saturating_sub(visit_count);
                let is_kept =
                    |&factor: &usize| axes.is_empty() || factors.binary_search(&factor).is_ok();
                let count_kept = |axis: usize| {
                    let kept = list_factors(axis).filter(is_kept);
                    (
                        kept.fold((0, 0), |(a, b), factor| {
                            (a + usize::from(!is_covered[factor]), b + 1)
                        }),
                        axis,
                    )
                };
                let counts = iter_variables().filter(|axis| !axes.contains(axis)).map(count_kept);
                let Some(((_, count), axis)) = counts.filter(|((_, count), _)| *count > 1).max()
                else {
                    break;
                };
                if axes.is_empty() {
                    factors = list_factors(axis).collect();
                } else if count < factors.len() && is_selective(&axes, &factors) {
                    break;
                }
                factors.retain(|&factor| is_observed(axis, factor));
                axes.extend(graph.variables[graph.axes[axis].variable].clone());
                variable_count += 1;
            }
            if variable_count > 0 {
                factors.iter().for_each(|&factor| is_covered[factor] = true);
            }
            if variable_count > 1 {
                overlaps.push_overlap(&axes, &factors);
                overlaps.has_cycles = true;
            }
        }
        overlaps
    }

    fn push_overlap(&mut self, axes: &[usize], factors: &[usize]) {
        self.axes.extend(axes);
        self.factors.extend(factors);
        self.ends.push((self.axes.len(), self.factors.len()));
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// Iterates over the axes and the factors of each overlap.
    pub fn iter_overlaps(&self) -> impl Iterator<Item = (&[usize], &[usize])> {
        let starts = std::iter::once(&(0, 0)).chain(&self.ends);
        starts
            .zip(&self.ends)
            .map(|(start, end)| (&self.axes[start.0..end.0], &self.factors[start.1..end.1]))
    }
}
