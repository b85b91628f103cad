//! The part of the search space that remains to be searched.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f64x8};

use super::objective::MixtureObjective;
use crate::geometry::Interval;
use crate::graph::Assignment;
use crate::kernels::{RangeFilter, find_passing_points};

/// From this many modes of a factor, vector filters are faster than a test of each.
const MIN_FILTERED_MODES: usize = 48;
/// A range of widths is partitioned into this many steps, which are bounded in vector lanes.
pub(super) const STEP_COUNT: usize = 8;
/// A value for each step, in single precision.
pub(super) type Lanes = [f32; STEP_COUNT];

/// For each step, 1 in the lanes of that step and later ones, and 0 in the others.
pub(super) const STEP_INDICATORS: [Lanes; STEP_COUNT + 1] = create_step_table(0.0, 1.0);
/// For each step, 0 in the lanes of that step and later ones, and minus infinity in the others.
pub(super) const STEP_PENALTIES: [Lanes; STEP_COUNT + 1] =
    create_step_table(f32::NEG_INFINITY, 0.0);

const fn create_step_table(before: f32, after: f32) -> [Lanes; STEP_COUNT + 1] {
    let (mut table, mut index) = ([[before; STEP_COUNT]; STEP_COUNT + 1], 0);
    while index < STEP_COUNT * STEP_COUNT {
        if index % STEP_COUNT >= index / STEP_COUNT {
            table[index / STEP_COUNT][index % STEP_COUNT] = after;
        }
        index += 1;
    }
    table
}

#[inline(always)]
pub(super) fn load_lanes<S: Simd>(simd: S, lanes: &Lanes) -> f32x8<S> {
    f32x8::load_array_ref(simd, lanes)
}

#[inline(always)]
pub(super) fn widen_lanes<S: Simd>(lanes: f32x8<S>) -> f64x8<S> {
    let (first, second) = lanes.widen();
    first.combine(second)
}

/// Some modes of each factor. A *point* is an index into `modes`.
#[derive(Clone)]
pub(super) struct ModeSet {
    /// Ordered by factor.
    pub modes: Vec<u32>,
    /// The first point of each factor, and then the number of points.
    pub starts: Vec<usize>,
}

impl ModeSet {
    /// Calls `append_modes(factor, modes)` for each factor.
    pub fn from_fn(
        factor_count: usize,
        mut append_modes: impl FnMut(usize, &mut Vec<u32>),
    ) -> Self {
        let (mut modes, mut starts) =
            (Vec::with_capacity(4 * factor_count), vec![0; factor_count + 1]);
        for factor in 0..factor_count {
            append_modes(factor, &mut modes);
            starts[factor + 1] = modes.len();
        }
        Self { modes, starts }
    }

    pub fn from_all_modes(objective: &MixtureObjective) -> Self {
        let factors = &objective.factors;
        Self::from_fn(factors.len(), |factor, modes| {
            modes.extend(0..factors[factor].weights.len() as u32)
        })
    }

    #[inline]
    pub fn get_points(&self, factor: usize) -> Range<usize> {
        self.starts[factor]..self.starts[factor + 1]
    }

    #[inline]
    pub fn get_modes(&self, factor: usize) -> &[u32] {
        &self.modes[self.get_points(factor)]
    }

    /// Returns the modes whose points satisfy `is_kept`.
    pub fn select_points(&self, is_kept: impl Fn(usize) -> bool) -> Self {
        Self::from_fn(self.starts.len() - 1, |factor, modes| {
            modes.extend(
                self.get_points(factor)
                    .filter(|&point| is_kept(point))
                    .map(|point| self.modes[point]),
            );
        })
    }

    /// Returns the modes in a box, ordered by factor.
    pub fn find_modes_inside(
        &self,
        objective: &MixtureObjective,
        edges: &[Interval],
    ) -> Vec<Assignment> {
        let (graph, mut assignments) =
            (objective.graph, Vec::with_capacity(objective.factors.len()));
        for factor in 0..objective.factors.len() {
            let (columns, count) =
                (&graph.factors[factor].modes.columns, self.get_points(factor).len());
            if count == columns.len() && count >= MIN_FILTERED_MODES {
                let filters = graph.get_factor_incidences(factor).iter().map(|item| {
                    RangeFilter::from_interval(
                        columns.get_padded_column(item.column),
                        edges[item.axis],
                    )
                });
                let modes = find_passing_points(&filters.collect::<Vec<_>>(), count);
                assignments
                    .extend(modes.iter().map(|&mode| Assignment { factor, mode: mode as usize }));
                continue;
            }
            let (first, others) =
                graph.get_factor_incidences(factor).split_first().expect("a factor has an axis");
            let (column, edge) = (graph.get_column(first), edges[first.axis]);
            let modes = self.get_modes(factor).iter().map(|&mode| mode as usize).filter(|&mode| {
                edge.contains_value(column[mode])
                    && others
                        .iter()
                        .all(|item| edges[item.axis].contains_value(graph.get_value(item, mode)))
            });
            assignments.extend(modes.map(|mode| Assignment { factor, mode }));
        }
        assignments
    }

    /// Returns the range of the modes on each axis, or the value 0 where there are none.
    pub fn compute_corner_ranges(&self, objective: &MixtureObjective) -> Vec<Interval> {
        let graph = objective.graph;
        if self.modes.len() == graph.count_modes() {
            return objective.bounding_box.clone();
        }
        let compute_range = |axis: usize| {
            let values = graph.get_axis_incidences(axis).iter().flat_map(|item| {
                let column = graph.get_column(item);
                self.get_modes(item.factor).iter().map(|&mode| column[mode as usize])
            });
            Some(values.collect::<Interval>())
                .filter(|range| !range.is_empty())
                .unwrap_or(Interval::from_point(0.0))
        };
        (0..graph.axes.len()).map(compute_range).collect()
    }
}

/// Bounds on the mass of a factor in a cube, given its heaviest mode there.
pub(super) struct MassBounds {
    /// The greatest width of each step.
    pub ends: [f64; STEP_COUNT],
    /// For each point, in the unit of its factor. It is 0 if the point cannot be the heaviest.
    pub masses: Vec<Lanes>,
    pub units: Vec<f64>,
}

/// Every cube that remains to be searched has one of `widths`, contains only `modes`, and scores
/// at most `bound`.
pub(super) struct Region {
    pub widths: Interval,
    pub modes: ModeSet,
    pub bound: f64,
    pub mass_bounds: Option<MassBounds>,
}

impl Region {
    pub fn new(objective: &MixtureObjective, widths: Interval, bound: f64) -> Self {
        Self { widths, modes: ModeSet::from_all_modes(objective), bound, mass_bounds: None }
    }

    /// Lowers `bound` to the score of all the modes at the least width.
    pub fn bound_by_total_masses(&mut self, objective: &MixtureObjective) {
        let term = objective.create_term(self.widths.lower);
        let scores = objective.factors.iter().enumerate().map(|(index, factor)| {
            let modes = self.modes.get_modes(index).iter().map(|&mode| mode as usize);
            let is_full = modes.len() == factor.weights.len();
            let mass = if is_full {
                factor.total_weight
            } else {
                modes.clone().map(|mode| factor.weights[mode]).sum()
            };
            factor.compute_score(term, mass, modes)
        });
        self.bound =
            if self.widths.is_empty() { f64::NEG_INFINITY } else { self.bound.min(scores.sum()) };
    }
}
