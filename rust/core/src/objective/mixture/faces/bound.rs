//! The bound of a node, for all steps of its widths at once.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f64x8, u8x32};

use super::filter::LivePoint;
use super::{FaceSearch, Node, Scratch};
use crate::geometry::select_max;
use crate::objective::mixture::objective::WidthTerm;
use crate::objective::mixture::partition::{Steps, WidthPartition};
use crate::objective::mixture::product::ScoreProduct;
use crate::objective::mixture::region::{STEP_COUNT, load_lanes, widen_lanes};

pub(super) struct StepScores {
    pub bounds: Steps,
}

impl StepScores {
    #[inline(always)]
    pub fn get_bound(&self) -> f64 {
        self.bounds.into_iter().fold(f64::NEG_INFINITY, select_max)
    }

    #[inline(always)]
    pub fn find_best_step(&self) -> usize {
        let bound = self.get_bound();
        self.bounds.iter().position(|&other| other == bound).unwrap_or(0)
    }

    /// Returns at most `exp(cutoff - bound)`: the fraction of its mass plus the floor that a factor
    /// must keep. It is NaN at a step that is closed.
    #[inline(always)]
    pub fn compute_min_fractions<S: Simd>(&self, simd: S, cutoff: f64) -> Steps {
        let bounds = f64x8::load_array(simd, self.bounds);
        // (1 - x / 256)^256 is at most exp(-x).
        let mut fractions = ((bounds - cutoff).max(0.0) * (-1.0 / 256.0) + (1.0 - 1e-12)).max(0.2);
        for _ in 0..8 {
            fractions *= fractions;
        }
        let fractions = fractions.simd_gt(1e-170).select(fractions, f64x8::splat(simd, 0.0));
        bounds.simd_gt(cutoff).select(fractions, f64x8::splat(simd, f64::NAN)).to_array()
    }
}

impl FaceSearch<'_> {
    /// Bounds `node`, whose points have been filtered. No cube in a step has more mass of any factor
    /// or a lower penalty, so none exceeds its bound.
    #[inline(always)]
    pub(super) fn compute_bounds<S: Simd>(
        &self,
        simd: S,
        node: &Node,
        live_count: usize,
        scratch: &mut Scratch,
    ) -> StepScores {
        let (objective, Scratch { live_points, factors, partition, work, .. }) =
            (self.objective, scratch);
        let (zeros, ones) = (f64x8::splat(simd, 0.0), f64x8::splat(simd, 1.0));
        let floors = f64x8::load_array_ref(simd, &partition.floors);
        let mass_bounds =
            self.region.mass_bounds.as_ref().filter(|_| live_count > 2 * factors.len());
        let shuffle = u8x32::load_array_ref(simd, &partition.mass_bound_shuffle);
        let (mut product, mut sums) = (ScoreProduct::new(simd), zeros);
        for (index, (summary, factor)) in factors.iter_mut().zip(&objective.factors).enumerate() {
            let live_points = &live_points[summary.start..summary.end];
            let mut masses = f64x8::load_array_ref(simd, &summary.masses);
            if !live_points.is_empty() {
                let mut sensitivities = (f64x8::splat(simd, summary.masses[STEP_COUNT - 1])
                    / (masses + floors))
                    .min(1e20);
                if let Some(bounds) = mass_bounds
                    && node.fixed_masses[index] == 0.0
                {
                    let mut maxima = f32x8::splat(simd, 0.0);
                    for live in live_points {
                        maxima = maxima.max(load_lanes(simd, &bounds.masses[live.point as usize]));
                    }
                    let limits = widen_lanes(maxima.swizzle_dyn(shuffle)) * bounds.units[index];
                    sensitivities = limits.simd_lt(masses).select(zeros, sensitivities);
                    masses = masses.min(limits);
                    *work += live_points.len();
                }
                summary.sensitivities =
                    sensitivities.split().0.narrow(sensitivities.split().1).to_array();
                summary.bounded_masses = masses.to_array();
            }
            if factor.has_underflow {
                summary.sensitivities = [0.0; STEP_COUNT];
                sums += f64x8::load_array(
                    simd,
                    self.score_underflow(index, node, live_points, &masses.to_array(), partition),
                );
                masses = ones;
            } else if factor.is_required {
                sums = masses.simd_le(floors).select(f64x8::splat(simd, f64::NEG_INFINITY), sums);
            }
            product.add_factor(masses, floors);
        }
        let scores = product.compute_scores(factors.len(), partition, objective.log_background);
        StepScores { bounds: (scores + sums).to_array() }
    }

    /// Returns the score of a factor with underflow at each step, minus that of a mass of 1.
    #[cold]
    fn score_underflow(
        &self,
        factor: usize,
        node: &Node,
        live_points: &[LivePoint],
        masses: &Steps,
        partition: &WidthPartition,
    ) -> Steps {
        let (objective, graph, modes) = (self.objective, self.objective.graph, &self.region.modes);
        let is_fixed = |&mode: &usize| {
            let mut incidences = graph.get_factor_incidences(factor).iter();
            incidences
                .all(|item| node.faces[item.axis].inner.contains_value(graph.get_value(item, mode)))
        };
        let fixed_modes: Vec<_> =
            modes.get_modes(factor).iter().map(|&mode| mode as usize).filter(is_fixed).collect();
        std::array::from_fn(|step| {
            let (floor, penalty) = (partition.floors[step], partition.penalties[step]);
            let term = WidthTerm { floor, penalty, log_background: objective.log_background };
            let inside = live_points.iter().filter(|live| live.entry_width <= partition.ends[step]);
            let modes = inside.map(|live| modes.modes[live.point as usize] as usize);
            let modes = modes.chain(fixed_modes.iter().copied());
            objective.factors[factor].compute_score(term, masses[step], modes)
                - term.compute_score(1.0)
        })
    }
}
