//! Depth-first branch and bound that splits space and propagates between factors.
//!
//! An inlier confines the boxes to the range of its remaining points on each of its axes, which
//! removes points of other factors in turn. Branching is on a factor that the central box misses,
//! preferring few points and many failures. It suits factors that observe different subsets of a
//! few axes, and clustered modes, where `boxes` would split every axis to the same depth.

mod state;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f64x4};
use state::{Checkpoint, State};

use super::boxes::{compute_central_face, compute_split_position, find_split_axis};
use super::constraint::{AgreementCriterion, Choice, Constraint, Score};
use super::domains::Domains;
use crate::geometry::{Interval, select_max};
use crate::graph::{Assignment, Incidence};
use crate::kernels::{Chunk, gather_chunk, get_simd_level};
use crate::runtime::{Budget, StopReason};
use crate::search::{Incumbent, ResumableSearch, SliceOutcome, SplittableSearch};

/// One half of a node.
#[derive(Clone, Copy)]
enum Decision {
    /// The boxes whose lower face on `axis` is at most `position`, or the others.
    Face {
        axis: usize,
        position: f64,
        is_below: bool,
    },
    Inlier(usize),
    Outlier(usize),
    /// The whole node, under a new constraint.
    Repeat,
}

#[derive(Clone)]
pub(super) struct PropagationSearch<'a> {
    state: State<'a>,
    /// The open nodes, each as a decision at an ancestor of the current node. The last is next.
    stack: Vec<(Checkpoint, Decision)>,
    /// For each axis, the range of all remaining points, or an empty interval until it is needed.
    edges: Vec<Interval>,
    /// The lower faces of the central box and the maximum differences, for each chunk of one factor.
    central_box: Vec<[Chunk; 2]>,
}

impl<'a> PropagationSearch<'a> {
    pub fn new(domains: &'a Domains<'a>, failure_counts: Vec<f32>) -> Self {
        let mut state = State::new(domains, failure_counts);
        let stack = vec![(state.create_checkpoint(), Decision::Repeat)];
        let edges = vec![Interval::EMPTY; domains.graph.axes.len()];
        Self { state, stack, edges, central_box: Vec::new() }
    }

    pub fn into_failure_counts(self) -> Vec<f32> {
        self.state.failure_counts
    }

    /// Expands the next node. Returns a choice that attains its bound, if the central box has one.
    #[inline(always)]
    fn expand_node<S: Simd>(&mut self, simd: S, constraint: Constraint) -> Option<Choice> {
        let (checkpoint, decision) = self.stack.pop()?;
        let state = &mut self.state;
        state.restore_checkpoint(checkpoint);
        let had_slack = state.compute_slack(constraint) > 0;
        match decision {
            Decision::Face { axis, position, is_below } => {
                state.restrict_axis(axis, position, is_below)
            }
            Decision::Inlier(factor) => state.require_factor(factor),
            Decision::Outlier(factor) => state.remove_factor(factor),
            Decision::Repeat => {}
        }
        if !state.propagate(simd, constraint, had_slack) {
            return None;
        }
        let checkpoint = state.create_checkpoint();
        self.edges.fill(Interval::EMPTY);
        let Some(factor) = self.select_branch_factor(simd) else {
            // The cutoff tightens, which prunes the node unless it was only the width.
            self.stack.push((checkpoint, Decision::Repeat));
            return Some(self.create_central_choice(simd));
        };
        let [first, second] = self.select_decisions(factor, constraint);
        self.stack.extend([(checkpoint, second), (checkpoint, first)]);
        None
    }

    /// Returns the factor with the highest priority among those whose best points the central box misses.
    #[inline(always)]
    fn select_branch_factor<S: Simd>(&mut self, simd: S) -> Option<usize> {
        let compute_cost = |state: &State, factor: usize| {
            let priority = (1.0 + state.failure_counts[factor])
                * if state.factors[factor].is_required { 1e3 } else { 1.0 };
            if state.factors[factor].size > 0 {
                state.factors[factor].size as f32 / priority
            } else {
                f32::INFINITY
            }
        };
        let factor_count = self.state.factors.len();
        self.state.work += 40 + 3 * factor_count + self.edges.len() / 2;
        // The cheapest factor is usually missed, and then no other needs a pass.
        let first =
            (0..factor_count).min_by_key(|&factor| compute_cost(&self.state, factor).to_bits())?;
        let (mut best_factor, mut best_cost) = (None, f32::INFINITY);
        for factor in
            std::iter::once(first).chain((0..factor_count).filter(|&factor| factor != first))
        {
            let cost = compute_cost(&self.state, factor);
            if cost < best_cost && self.find_central_point(simd, factor, false).is_none() {
                (best_factor, best_cost) = (Some(factor), cost);
                if factor == first {
                    break;
                }
            }
        }
        best_factor
    }

    /// Returns a point of `factor` with its best log weight in the box at the centre of the edges.
    /// If `is_nearest`, it is the one nearest to the centre, which gives a narrow choice.
    #[inline(always)]
    fn find_central_point<S: Simd>(
        &mut self,
        simd: S,
        factor: usize,
        is_nearest: bool,
    ) -> Option<usize> {
        let Self { state, edges, central_box, .. } = self;
        let (graph, mut work) = (state.get_graph(), 20);
        for &Incidence { axis, .. } in graph.get_factor_incidences(factor) {
            if edges[axis].is_empty() {
                edges[axis] = state.compute_edge(axis);
                work += 5 + graph.get_axis_incidences(axis).len();
            }
        }
        let (rows, axes) = state.layout.rows.get_table(factor);
        central_box.clear();
        for axes in axes {
            let max_differences = &state.max_differences;
            let faces =
                gather_chunk(axes, |axis| compute_central_face(edges[axis], max_differences[axis]));
            central_box.push([faces, gather_chunk(axes, |axis| max_differences[axis])]);
        }
        let (domain, best_weight) =
            (&state.domains.factors[factor], state.factors[factor].log_weights.upper);
        let log_weights = if state.domains.is_weighted { domain.get_log_weights() } else { &[] };
        let mut best = (f64::INFINITY, None);
        'points: for &point in state.get_points(factor) {
            let point = point as usize;
            work += 1;
            if log_weights.get(point).is_some_and(|&log_weight| log_weight < best_weight) {
                continue;
            }
            let row = &rows[point * axes.len()..][..axes.len()];
            for (values, [faces, max_differences]) in row.iter().zip(&*central_box) {
                let offsets =
                    f64x4::load_array_ref(simd, values) - f64x4::load_array_ref(simd, faces);
                let max_differences = f64x4::load_array_ref(simd, max_differences);
                if (offsets.simd_lt(0.0) | offsets.simd_gt(max_differences)).any_true() {
                    continue 'points;
                }
            }
            if !is_nearest {
                best.1 = Some(point);
                break;
            }
            let distances =
                row.as_flattened().iter().zip(axes.as_flattened()).map(|(value, &axis)| {
                    (value - edges[axis as usize].get_midpoint()).abs()
                        / graph.axes[axis as usize].scale
                });
            let distance = distances.fold(0.0, select_max);
            if distance < best.0 || best.1.is_none() {
                best = (distance, Some(point));
            }
        }
        state.work += work;
        best.1
    }

    /// Returns the two halves of the current node, with the more promising one first.
    #[inline(always)]
    fn select_decisions(&self, factor: usize, constraint: Constraint) -> [Decision; 2] {
        let (state, graph) = (&self.state, self.state.get_graph());
        let incidences = graph.get_factor_incidences(factor);
        // Only an inlier propagates. A factor on all axes needs no help from that to become empty.
        if state.compute_slack(constraint) > 0
            && !state.factors[factor].is_required
            && incidences.len() < graph.axes.len()
        {
            return [Decision::Inlier(factor), Decision::Outlier(factor)];
        }
        let axes = incidences.iter().map(|item| item.axis);
        let axis = find_split_axis(axes, &self.edges, &state.max_differences, |axis| {
            graph.axes[axis].scale
        })
        .expect("the central box misses a point");
        let position = compute_split_position(self.edges[axis], state.max_differences[axis]);

        let (domain, points) = (&state.domains.factors[factor], state.get_points(factor));
        let is_best = |&&point: &&u32| {
            domain.get_score(point as usize).log_weight == state.factors[factor].log_weights.upper
        };
        let point = *points.iter().find(is_best).expect("a point has the best log weight");
        let column = incidences[incidences.partition_point(|item| item.axis < axis)].column;
        let is_below = domain.columns.get_value(point as usize, column) - position
            <= state.max_differences[axis] / 2.0;
        [is_below, !is_below].map(|is_below| Decision::Face { axis, position, is_below })
    }

    /// Returns each factor's best point in the central box.
    #[inline(always)]
    fn create_central_choice<S: Simd>(&mut self, simd: S) -> Choice {
        let mut assignments = Vec::with_capacity(self.state.nonempty_count as usize);
        for factor in 0..self.state.factors.len() {
            let point = match *self.state.get_points(factor) {
                [] => continue,
                [point] => point as usize,
                _ => self
                    .find_central_point(simd, factor, true)
                    .expect("the central box has a point"),
            };
            assignments.push(Assignment {
                factor,
                mode: self.state.domains.factors[factor].get_mode(point),
            });
        }
        self.state.work += 200 + 40 * assignments.len();
        Choice { assignments, score: self.state.compute_bound() }
    }
}

impl<C: AgreementCriterion> ResumableSearch<C> for PropagationSearch<'_> {
    fn run_slice(
        &mut self,
        work_limit: u64,
        incumbent: &mut Incumbent<C>,
        budget: &mut Budget,
    ) -> Result<SliceOutcome, StopReason> {
        budget.record_method("propagation");
        let end_work = budget.get_work().saturating_add(work_limit);
        while !self.stack.is_empty() {
            if budget.get_work() > end_work {
                return Ok(SliceOutcome::Paused);
            }
            budget.count_node(0)?;
            let constraint = incumbent.cutoff;
            if let Some(choice) =
                dispatch!(get_simd_level(), simd => self.expand_node(simd, constraint))
            {
                incumbent.submit_candidate(choice);
            }
            budget.add_work(30 + std::mem::take(&mut self.state.work))?;
        }
        Ok(SliceOutcome::Finished)
    }

    fn get_bound(&self) -> Option<Score> {
        Some(Score {
            count: self.state.domains.count_nonempty_domains(),
            log_weight: f64::INFINITY,
        })
    }
}

impl<C: AgreementCriterion> SplittableSearch<C> for PropagationSearch<'_> {
    /// Moves the open node nearest to the root, which is usually the largest.
    fn split_search(&mut self) -> Option<Self> {
        (self.stack.len() > 1).then(|| {
            let stack = vec![self.stack.remove(0)];
            Self { stack, ..self.clone() }
        })
    }
}
