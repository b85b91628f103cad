//! Max-sum message passing on the representatives, for all steps of the widths at once.
//!
//! The gain of a representative is divided among its factor's variables, and the remainder stays at
//! the factor. Each variable and factor then chooses independently, so any division gives a bound.
//! A variable chooses an anchor, and from each other factor at most one of the anchor's successors.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f64x8};

use super::join::Pair;
use super::lanes::{WidthSteps, compute_gains};
use crate::objective::mixture::region::{
    Lanes, ModeSet, STEP_COUNT, STEP_PENALTIES, load_lanes, widen_lanes,
};

const ZEROS: Lanes = [0.0; STEP_COUNT];

/// The link between a variable and a factor. It has an *entry* for each of the factor's representatives.
pub(super) struct Edge {
    pub factor: usize,
    pub points: Range<usize>,
    /// The first entry, counted from the variable's first.
    pub offset: usize,
}

pub(super) struct Variable {
    pub edges: Range<usize>,
    pub entries: Range<usize>,
    pub groups: Range<usize>,
}

/// The overlaps whose pairs are known, as the variables of a graph. Parents precede their children.
#[derive(Default)]
pub(super) struct PairGraph {
    pub variables: Vec<Variable>,
    pub edges: Vec<Edge>,
    /// The edge of each entry, counted from the variable's first.
    pub entry_edges: Vec<u32>,
    /// Pairs of entries from different factors.
    pub pairs: Vec<Pair>,
    /// Ranges of `pairs` with one anchor. Every choice at a variable is a subset of one of its groups,
    /// or a single entry.
    pub groups: Vec<Range<usize>>,
    /// The first and the last of each factor's variables.
    pub variable_ranges: Vec<Option<(usize, usize)>>,
}

impl PairGraph {
    pub fn clear_variables(&mut self, factor_count: usize) {
        self.variables.clear();
        self.edges.clear();
        self.entry_edges.clear();
        self.pairs.clear();
        self.groups.clear();
        self.variable_ranges.clear();
        self.variable_ranges.resize(factor_count, None);
    }
}

#[derive(Default)]
pub(super) struct Messages {
    /// For each point, the part of its gain that no variable has.
    residuals: Vec<Lanes>,
    /// For each point, a bound on the total gain if it is a representative.
    pub point_bounds: Vec<Lanes>,
    /// For each factor, its greatest residual, and at least 0.
    factor_terms: Vec<Lanes>,
    /// The first step at which each pair is within the width.
    pair_steps: Vec<u8>,
    /// A bound on the total gain: the sum of the factors' and the variables' terms.
    pub total: [f64; STEP_COUNT],
    variable_terms: Vec<Lanes>,
    /// For each entry, the variable's part of the gain.
    duals: Vec<Lanes>,
    /// The largest absolute dual, and the number of roundings of that size in `total`.
    max_dual: Lanes,
    rounding_count: usize,
    /// For each entry of one variable, the best gain with it.
    marginals: Vec<Lanes>,
    /// For each edge of one variable, the best gain of one anchor's successors.
    best_successors: Vec<Lanes>,
    /// The edges whose factors have a later variable, and the best gain without each.
    onward_edges: Vec<(usize, Lanes)>,
}

impl Messages {
    /// Sets `total` and `point_bounds`, given the mass of each point and the greatest of each factor.
    /// Passes alternate in direction and end away from the roots. On a tree, two are exact.
    #[inline(always)]
    pub fn pass_messages<S: Simd>(
        &mut self,
        simd: S,
        (graph, modes): (&PairGraph, &ModeSet),
        (masses, max_masses): (&[Lanes], &[Lanes]),
        steps: &WidthSteps,
        pass_count: usize,
    ) {
        for (gains, masses) in [(&mut self.residuals, masses), (&mut self.factor_terms, max_masses)]
        {
            gains.resize(masses.len(), ZEROS);
            for (gains, masses) in gains.iter_mut().zip(masses) {
                compute_gains(simd, masses, &steps.discounts).store_array(gains);
            }
        }
        self.pair_steps.resize(graph.pairs.len(), 0);
        for (step, pair) in self.pair_steps.iter_mut().zip(&graph.pairs) {
            *step = steps.find_step(simd, pair.distance) as u8;
        }
        let count = graph.variables.len();
        for (lanes, length) in
            [(&mut self.duals, graph.entry_edges.len()), (&mut self.variable_terms, count)]
        {
            lanes.clear();
            lanes.resize(length, ZEROS);
        }
        self.point_bounds.resize(masses.len(), ZEROS);
        let mut total = f64x8::splat(simd, 0.0);
        for term in &self.factor_terms {
            total += widen_lanes(load_lanes(simd, term));
        }
        (self.total, self.max_dual, self.rounding_count) = (total.to_array(), ZEROS, 0);

        for pass in (0..pass_count).rev() {
            for step in 0..count {
                self.visit_variable(
                    simd,
                    graph,
                    if pass % 2 == 1 { count - 1 - step } else { step },
                    pass,
                );
            }
        }
        let total = load_lanes(simd, &self.total.map(|total| total as f32));
        for factor in
            (0..max_masses.len()).filter(|&factor| graph.variable_ranges[factor].is_none())
        {
            let others = total - load_lanes(simd, &self.factor_terms[factor]);
            for point in modes.get_points(factor) {
                (others + load_lanes(simd, &self.residuals[point]))
                    .store_array(&mut self.point_bounds[point]);
            }
        }
    }

    /// Returns a bound on the rounding error of `total` and `point_bounds`.
    pub fn compute_rounding_error(&self) -> f64 {
        let max_dual = f64::from(self.max_dual.into_iter().fold(0.0, f32::max));
        let max_total = self.total.into_iter().fold(0.0, f64::max);
        f64::from(f32::EPSILON) * (max_dual * self.rounding_count as f64 + 4.0 * max_total)
    }

    /// Moves the factors' residuals to the variable, and then divides its max-marginals among the
    /// factors that have a later variable. Neither increases `total`. `pass` counts down to 0.
    #[inline(always)]
    fn visit_variable<S: Simd>(&mut self, simd: S, graph: &PairGraph, index: usize, pass: usize) {
        let (variable, zeros) = (&graph.variables[index], f32x8::splat(simd, 0.0));
        let edges = &graph.edges[variable.edges.clone()];
        let duals = &mut self.duals[variable.entries.clone()];
        self.marginals.resize(self.marginals.len().max(duals.len()), ZEROS);
        let mut old_terms = load_lanes(simd, &self.variable_terms[index]);
        let (mut best, mut second_best, mut max_dual) =
            (zeros, zeros, load_lanes(simd, &self.max_dual));
        self.onward_edges.clear();
        for (slot, edge) in edges.iter().enumerate() {
            let mut edge_best = zeros;
            let entries = duals[edge.offset..].iter_mut().zip(&mut self.marginals[edge.offset..]);
            for ((dual, marginal), residual) in
                entries.zip(&mut self.residuals[edge.points.clone()])
            {
                let gain = load_lanes(simd, dual) + load_lanes(simd, residual);
                (*dual, *marginal, *residual) = (gain.to_array(), gain.to_array(), ZEROS);
                (edge_best, max_dual) = (edge_best.max(gain), max_dual.max(gain.abs()));
            }
            (best, second_best) = (best.max(edge_best), second_best.max(best.min(edge_best)));
            old_terms +=
                load_lanes(simd, &std::mem::replace(&mut self.factor_terms[edge.factor], ZEROS));
            let (first, last) =
                graph.variable_ranges[edge.factor].expect("the factor has this variable");
            if index != if pass % 2 == 1 { first } else { last } {
                self.onward_edges.push((slot, edge_best.to_array()));
            }
        }
        for (_, gain) in &mut self.onward_edges {
            load_lanes(simd, gain).simd_lt(best).select(best, second_best).store_array(gain);
        }
        max_dual.store_array(&mut self.max_dual);
        let best = best.max(self.maximise_over_groups(simd, graph, variable));
        let others = f64x8::load_array_ref(simd, &self.total) - widen_lanes(old_terms);
        (others + widen_lanes(best)).store_array(&mut self.total);

        let others = others.split().0.narrow(others.split().1);
        for edge in if pass == 0 { edges } else { &[] } {
            let is_first =
                graph.variable_ranges[edge.factor].is_some_and(|(first, _)| first == index);
            let penalty = if is_first { f32::INFINITY } else { 0.0 };
            for (bound, marginal) in self.point_bounds[edge.points.clone()]
                .iter_mut()
                .zip(&self.marginals[edge.offset..])
            {
                (load_lanes(simd, bound) + penalty)
                    .min(others + load_lanes(simd, marginal))
                    .store_array(bound);
            }
        }
        let (fraction, mut term) = (1.0 / self.onward_edges.len() as f32, best);
        for (slot, best_without) in &self.onward_edges {
            let (edge, best_without) = (&edges[*slot], load_lanes(simd, best_without));
            let entries = self.duals[variable.entries.start + edge.offset..]
                .iter_mut()
                .zip(&self.marginals[edge.offset..]);
            for (residual, (dual, marginal)) in
                self.residuals[edge.points.clone()].iter_mut().zip(entries)
            {
                let message = (load_lanes(simd, marginal) - best_without) * fraction;
                (*residual, *dual) =
                    (message.to_array(), (load_lanes(simd, dual) - message).to_array());
            }
            let max_message = (best - best_without) * fraction;
            max_message.store_array(&mut self.factor_terms[edge.factor]);
            term -= max_message;
        }
        term.store_array(&mut self.variable_terms[index]);
    }

    /// Raises `marginals` and the gains of `onward_edges` by each group, and returns the best gain.
    #[inline(always)]
    fn maximise_over_groups<S: Simd>(
        &mut self,
        simd: S,
        graph: &PairGraph,
        variable: &Variable,
    ) -> f32x8<S> {
        let (duals, slots) =
            (&self.duals[variable.entries.clone()], &graph.entry_edges[variable.entries.clone()]);
        let degree = variable.edges.len();
        self.best_successors.resize(self.best_successors.len().max(degree), ZEROS);
        let (marginals, best_successors) = (&mut self.marginals[..], &mut self.best_successors[..]);
        let (mut best, mut max_group_size) = (f32x8::splat(simd, 0.0), 0);
        for group in &graph.groups[variable.groups.clone()] {
            let (pairs, steps) = (&graph.pairs[group.clone()], &self.pair_steps[group.clone()]);
            let anchor = pairs[0].first as usize;
            let mut gain = load_lanes(simd, &duals[anchor]);
            for (pair, &step) in pairs.iter().zip(steps) {
                let entry = pair.second as usize;
                let successor = &mut best_successors[slots[entry] as usize];
                let old_gain = load_lanes(simd, successor);
                let new_gain = old_gain.max(
                    load_lanes(simd, &duals[entry])
                        + load_lanes(simd, &STEP_PENALTIES[usize::from(step)]),
                );
                new_gain.store_array(successor);
                gain += new_gain - old_gain;
            }
            best = best.max(gain);
            load_lanes(simd, &marginals[anchor]).max(gain).store_array(&mut marginals[anchor]);
            // Infinity excludes the anchor's own factor, which cannot be absent.
            best_successors[slots[anchor] as usize] = [f32::INFINITY; STEP_COUNT];
            for (slot, best_without) in &mut self.onward_edges {
                load_lanes(simd, best_without)
                    .max(gain - load_lanes(simd, &best_successors[*slot]))
                    .store_array(best_without);
            }
            best_successors[slots[anchor] as usize] = ZEROS;
            for (pair, &step) in pairs.iter().zip(steps) {
                let entry = pair.second as usize;
                let others = gain - load_lanes(simd, &best_successors[slots[entry] as usize]);
                let marginal = others
                    + load_lanes(simd, &duals[entry])
                    + load_lanes(simd, &STEP_PENALTIES[usize::from(step)]);
                load_lanes(simd, &marginals[entry])
                    .max(marginal)
                    .store_array(&mut marginals[entry]);
            }
            for pair in pairs {
                best_successors[slots[pair.second as usize] as usize] = ZEROS;
            }
            max_group_size = max_group_size.max(pairs.len());
        }
        self.rounding_count += (degree + 2) * (2 * degree + 2 * max_group_size + 12);
        best
    }
}
