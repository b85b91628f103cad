//! Lowers the bound of a node by the mass that no position of the faces can keep.
//!
//! The score that a factor loses with a set of points is at least the sum of what it loses with each
//! alone. Each live point is charged to one axis, so the axes can choose their faces independently
//! and their least losses add. A face that would lose too much is excluded.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f64x8, i32x8};

use super::bound::StepScores;
use super::{FaceSearch, Faces, Node, Scratch};
use crate::geometry::{Interval, select_max, select_min};
use crate::objective::mixture::region::{
    Lanes, STEP_COUNT, STEP_INDICATORS, load_lanes, widen_lanes,
};

/// The number of bins over the range of a face.
const BIN_COUNT: usize = 16;
/// A margin for the rounding of a position, in bins.
const BIN_MARGIN: f64 = 1e-6;

#[derive(Clone, Default)]
pub(super) struct AxisLosses {
    /// For the lower and the upper face, the loss of the points in each bin from the outside.
    /// Then the loss of a face in each bin, which is the sum over the bins before it.
    bins: [[Lanes; BIN_COUNT + 1]; 2],
    /// The loss of both faces, with the lower in each bin.
    losses: [Lanes; BIN_COUNT + 1],
    min_losses: Lanes,
    /// At each step, a lower bound on the sum of the bins of the two faces.
    min_bin_sums: [i32; STEP_COUNT],
    outer: Interval,
    bins_per_unit: f64,
    /// The sum of the shares of their factors' masses of the points that are charged to this axis.
    live_share: f32,
}

impl AxisLosses {
    #[inline(always)]
    fn reset_bins(&mut self, Faces { inner, outer }: Faces) {
        let range = select_max(inner.lower - outer.lower, outer.upper - inner.upper);
        (self.outer, self.live_share) = (outer, 0.0);
        // With a finer resolution, the margin would not cover the rounding of a position.
        self.bins_per_unit =
            select_min(BIN_COUNT as f64 / range, select_min(1e7 / outer.get_length(), 1e300));
        if range > 0.0 {
            self.bins = Default::default();
        }
    }

    /// Sets `losses` and `min_losses` for edges of the given `lengths`.
    #[inline(always)]
    fn minimise_losses<S: Simd>(&mut self, simd: S, lengths: f64x8<S>) {
        for bins in &mut self.bins {
            let mut sum = f32x8::splat(simd, 0.0);
            for bin in bins {
                sum += load_lanes(simd, &std::mem::replace(bin, sum.to_array()));
            }
        }
        let excess = (-lengths + self.outer.get_length()) * self.bins_per_unit;
        let sums = (excess - (1.0 + BIN_MARGIN)).max(0.0).min(1e6).to_array();
        self.min_bin_sums = sums.map(|sum| sum as i32);
        let mut min_losses = f32x8::splat(simd, f32::INFINITY);
        for step in 0..STEP_COUNT {
            for (bin, losses) in (0..).zip(&mut self.losses) {
                // A face in the last bin can be anywhere beyond it.
                let other = if bin < BIN_COUNT as i32 { self.min_bin_sums[step] - bin } else { 0 };
                losses[step] = self.bins[1][other.clamp(0, BIN_COUNT as i32) as usize][step];
            }
        }
        for (losses, lower_losses) in self.losses.iter_mut().zip(&self.bins[0]) {
            let sum = load_lanes(simd, losses) + load_lanes(simd, lower_losses);
            (*losses, min_losses) = (sum.to_array(), min_losses.min(sum));
        }
        self.min_losses = min_losses.to_array();
    }

    /// Restricts `faces` to the bins whose loss exceeds the least by less than `slacks` at some step.
    #[inline(always)]
    fn restrict_faces<S: Simd>(&self, simd: S, slacks: f32x8<S>, faces: &mut Faces) {
        let max_losses = load_lanes(simd, &self.min_losses) + slacks;
        let (mut open_bins, mut last_bins) = (0u32, i32x8::splat(simd, -(1 << 24)));
        for (bin, losses) in (0..).zip(&self.losses) {
            let is_open = load_lanes(simd, losses).simd_le(max_losses);
            open_bins |= u32::from(is_open.any_true()) << bin;
            last_bins = is_open.select(i32x8::splat(simd, bin), last_bins);
        }
        let (first, last) = (open_bins.trailing_zeros(), 31 - (open_bins | 1).leading_zeros());
        let get_offset = |bin: f64| bin / self.bins_per_unit;
        let (Interval { lower, upper }, Faces { inner, outer }) = (self.outer, faces);
        if first > 0 {
            let face = (lower + get_offset(f64::from(first) - BIN_MARGIN)).next_down();
            outer.lower = select_max(face, outer.lower);
        }
        if (last as usize) < BIN_COUNT {
            let face = (lower + get_offset(f64::from(last + 1) + BIN_MARGIN)).next_up();
            inner.lower = select_min(face, inner.lower);
            let bin = (i32x8::load_array(simd, self.min_bin_sums) - last_bins).reduce_min();
            if bin > 0 {
                let face = (upper - get_offset(f64::from(bin) - BIN_MARGIN)).next_up();
                outer.upper = select_min(face, outer.upper);
            }
        }
    }
}

impl FaceSearch<'_> {
    /// Subtracts each axis's least loss from `scores`, and narrows `scratch.new_faces`.
    #[inline(always)]
    pub(super) fn subtract_losses<S: Simd>(
        &self,
        simd: S,
        node: &Node,
        scores: &mut StepScores,
        cutoff: f64,
        scratch: &mut Scratch,
    ) {
        let Scratch { live_points, factors, new_faces, axes, priorities, partition, work, .. } =
            scratch;
        let (points, graph, best_step) =
            (&*self.points, self.objective.graph, scores.find_best_step());
        for ((axis, faces), new) in axes.iter_mut().zip(&node.faces).zip(&*new_faces) {
            axis.reset_bins(Faces { outer: new.outer.compute_union(faces.inner), ..*faces });
        }
        let (ends, axes) = (f64x8::load_array_ref(simd, &partition.ends), &mut axes[..]);
        for (factor, summary) in
            factors.iter().enumerate().filter(|(_, item)| item.start < item.end)
        {
            let (rows, row_axes) = points.rows.get_table(factor);
            let (values, row_axes) = (rows.as_flattened(), row_axes.as_flattened());
            let (first_point, unit) =
                (self.region.modes.starts[factor], summary.masses[STEP_COUNT - 1].recip());
            let sensitivities = load_lanes(simd, &summary.sensitivities);
            let best_sensitivity = (summary.masses[STEP_COUNT - 1]
                / (summary.masses[best_step] + partition.floors[best_step]))
                .min(1e20) as f32;
            for live in &live_points[summary.start..summary.end] {
                let (point, coordinate) = (live.point as usize, live.coordinate as usize);
                let (axis, weight) = (
                    &mut axes[row_axes[coordinate] as usize],
                    (points.weights[point] * unit) as f32,
                );
                let value = values[(point - first_point) * row_axes.len() + coordinate];
                let closed_count = ends.simd_lt(live.entry_width).to_bitmask().count_ones();
                let indicators = load_lanes(simd, &STEP_INDICATORS[closed_count as usize]);
                let loss = bound_loss(sensitivities * weight * indicators);
                axis.live_share += (weight * best_sensitivity).min(1.0);
                let distances = [value - axis.outer.lower, axis.outer.upper - value];
                for (bins, distance) in axis.bins.iter_mut().zip(distances) {
                    let position = select_min(distance * axis.bins_per_unit, BIN_COUNT as f64);
                    let bin = &mut bins[(position as i32 as usize).min(BIN_COUNT)];
                    (load_lanes(simd, bin) + loss).store_array(bin);
                }
            }
        }
        let live_count = factors[factors.len() - 1].end;
        // This covers the rounding of the sums in single precision.
        let accuracy = (1.0 - (live_count + 64) as f64 * f64::from(f32::EPSILON)).max(1e-30);
        let mut bounds = f64x8::load_array(simd, scores.bounds);
        *work += 6 * live_count;
        for ((axis, priority), graph_axis) in axes.iter_mut().zip(priorities).zip(&graph.axes) {
            priority.live_share = axis.live_share;
            if axis.live_share > 0.0 {
                axis.minimise_losses(simd, ends * graph_axis.scale);
                bounds -= widen_lanes(load_lanes(simd, &axis.min_losses)) * accuracy;
                *work += 150;
            }
        }
        scores.bounds = bounds.to_array();
        if scores.get_bound() <= cutoff {
            return;
        }
        let slacks = ((bounds - cutoff) * (1.001 / accuracy)).min(1e30);
        let slacks = bounds.simd_gt(cutoff).select(slacks + 1e-30, f64x8::splat(simd, -1e30));
        let slacks = slacks.split().0.narrow(slacks.split().1);
        for (axis, faces) in axes.iter().zip(new_faces) {
            if axis.live_share > 0.0 {
                axis.restrict_faces(simd, slacks, faces);
            }
        }
    }
}

/// Returns at most `-log(1 - share)`, given the `shares` to a relative error of 1e-6.
#[inline(always)]
fn bound_loss<S: Simd>(shares: f32x8<S>) -> f32x8<S> {
    // The bits of a float are a piecewise linear logarithm, which is less by under 0.087 bit.
    let bits: i32x8<S> = (-shares + 1.000_01).bitcast();
    let origin = 1f32.to_bits() as i32 - (0.087 * (1 << 23) as f32) as i32;
    let logarithms =
        (-bits + origin).to_float::<f32x8<S>>() * (std::f32::consts::LN_2 / (1 << 23) as f32);
    shares.max(logarithms)
}
