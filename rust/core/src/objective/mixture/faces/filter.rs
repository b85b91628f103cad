//! The passes over the live points of a node.

use fearless_simd::prelude::*;
use fearless_simd::{f64x4, f64x8};

use super::bound::StepScores;
use super::{AxisPriority, Branch, FaceSearch, Faces, Node, Scratch};
use crate::geometry::Interval;
use crate::kernels::{CHUNK_LENGTH, Chunk, gather_chunk, iter_set_bits};
use crate::objective::mixture::partition::Steps;
use crate::objective::mixture::region::{Lanes, STEP_COUNT};

/// The low bits of a distance, which are replaced by the index of its coordinate plus 1.
const INDEX_MASK: u64 = u32::MAX as u64;

#[derive(Clone, Copy, Default)]
pub(super) struct LivePoint {
    /// Its index in the region.
    pub point: u32,
    /// The coordinate of its row on which it is farthest outside the inner box.
    pub coordinate: u32,
    /// No narrower cube of the node contains it.
    pub entry_width: f64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct FactorSummary {
    /// Its entries of the live points.
    pub start: usize,
    pub end: usize,
    /// Its fixed and live mass at each step.
    pub masses: Steps,
    /// The same, within the prefilter's bounds.
    pub bounded_masses: Steps,
    /// The reciprocal of the mass plus the floor, in units of the greatest mass. It is 0 where the
    /// loss of a point does not lower the bound.
    pub sensitivities: Lanes,
}

/// The faces on the axes of one chunk of a row.
#[derive(Clone, Copy, Default)]
pub(super) struct FaceChunk {
    inner: [Chunk; 2],
    outer: [Chunk; 2],
    scales: Chunk,
    indices: [u64; CHUNK_LENGTH],
}

impl FaceSearch<'_> {
    /// Removes the points that no cube or every cube of `node` contains, lists the others, and sums
    /// the masses. Returns the number of live points.
    #[inline(always)]
    pub(super) fn filter_points<S: Simd>(
        &self,
        simd: S,
        node: &mut Node,
        scratch: &mut Scratch,
    ) -> usize {
        let Scratch { live_points, factors, face_chunks, partition, work, .. } = scratch;
        let (points, graph) = (&*self.points, self.objective.graph);
        let (ends, max_width) = (f64x8::load_array_ref(simd, &partition.ends), node.widths.upper);
        let (live_points, faces, mut count) = (&mut live_points[..], &node.faces[..], 0);
        let mut gathered_axes = &[][..];
        *work += 300 + 20 * faces.len() + 15 * factors.len();
        for (factor, summary) in factors.iter_mut().enumerate() {
            let (members, mut fixed_mass) =
                (&mut node.members[points.words[factor].clone()], node.fixed_masses[factor]);
            let mut masses = f64x8::splat(simd, fixed_mass);
            summary.start = count;
            if members.iter().any(|&bits| bits != 0) {
                let (rows, axes) = points.rows.get_table(factor);
                if face_chunks.len() < axes.len() {
                    let create_chunk = |chunk: usize| FaceChunk {
                        indices: [1, 2, 3, 4].map(|lane| (CHUNK_LENGTH * chunk + lane) as u64),
                        ..FaceChunk::default()
                    };
                    face_chunks.extend((face_chunks.len()..axes.len()).map(create_chunk));
                }
                let is_gathered = std::mem::replace(&mut gathered_axes, axes) == axes;
                for (chunk, axes) in face_chunks.iter_mut().zip(axes).filter(|_| !is_gathered) {
                    chunk.inner[0] = gather_chunk(axes, |axis| faces[axis].inner.lower);
                    chunk.inner[1] = gather_chunk(axes, |axis| faces[axis].inner.upper);
                    chunk.outer[0] = gather_chunk(axes, |axis| faces[axis].outer.lower);
                    chunk.outer[1] = gather_chunk(axes, |axis| faces[axis].outer.upper);
                    if points.is_scaled {
                        chunk.scales = gather_chunk(axes, |axis| graph.axes[axis].scale);
                    }
                }
                let (chunks, first_point) =
                    (&face_chunks[..axes.len()], self.region.modes.starts[factor]);
                let weights = &points.weights[first_point..];
                for (word, bits) in members.iter_mut().enumerate() {
                    *work += (3 + 2 * chunks.len()) * bits.count_ones() as usize;
                    let mut live_bits = 0;
                    for bit in iter_set_bits(*bits) {
                        let index = 64 * word + bit;
                        let (entry_width, coordinate) = match chunks {
                            [_] => locate_row(
                                simd,
                                &rows[index..][..1],
                                &chunks[..1],
                                points.is_scaled,
                            ),
                            _ => {
                                let row = &rows[index * chunks.len()..][..chunks.len()];
                                locate_row(simd, row, chunks, points.is_scaled)
                            }
                        };
                        let (weight, is_live) =
                            (weights[index], (coordinate != 0) & (entry_width <= max_width));
                        fixed_mass += f64::from_bits(
                            weight.to_bits() & u64::from(coordinate == 0).wrapping_neg(),
                        );
                        masses += (ends.simd_ge(entry_width))
                            .select(f64x8::splat(simd, weight), f64x8::splat(simd, 0.0));
                        live_points[count] = LivePoint {
                            point: (first_point + index) as u32,
                            coordinate: coordinate.wrapping_sub(1),
                            entry_width,
                        };
                        count += usize::from(is_live);
                        live_bits |= u64::from(is_live) << bit;
                    }
                    *bits = live_bits;
                }
            }
            (summary.end, summary.masses, node.fixed_masses[factor]) =
                (count, masses.to_array(), fixed_mass);
        }
        count
    }

    /// Sets `scratch.new_faces` to the range of the live points, and to what the boxes above `cutoff`
    /// must contain. Returns the branch on the point with the greatest share of its factor's mass,
    /// and that share.
    #[inline(always)]
    pub(super) fn summarise_factors<S: Simd>(
        &self,
        simd: S,
        node: &Node,
        scores: &StepScores,
        cutoff: f64,
        scratch: &mut Scratch,
    ) -> (Branch, f32) {
        let Scratch { live_points, factors, new_faces, priorities, partition, work, .. } = scratch;
        let points = &*self.points;
        new_faces.clear();
        new_faces
            .resize(node.faces.len(), Faces { inner: Interval::EMPTY, outer: Interval::EMPTY });
        priorities.fill(AxisPriority::default());
        let (floors, best_step) =
            (f64x8::load_array_ref(simd, &partition.floors), scores.find_best_step());
        let min_fractions = f64x8::load_array(simd, scores.compute_min_fractions(simd, cutoff));
        let mut heaviest = (Branch::Pending, -1.0);
        for (factor, summary) in factors.iter().enumerate() {
            let live_points = &live_points[summary.start..summary.end];
            let Some(first) = live_points.first() else { continue };
            let (mut best, mut weight) = (first, 0.0);
            for live in live_points {
                let other = points.weights[live.point as usize];
                best = std::hint::select_unpredictable(other > weight, live, best);
                weight = if other > weight { other } else { weight };
            }
            let point = best.point as usize;
            let share = (weight / (summary.masses[best_step] + partition.floors[best_step]))
                .min(1.0) as f32;
            if share > heaviest.1 {
                heaviest = (Branch::Point(factor, point), share);
            }
            // A step stays open only if the factor's mass plus the floor is at least this.
            let masses = f64x8::load_array_ref(simd, &summary.masses);
            let min_masses =
                (f64x8::load_array_ref(simd, &summary.bounded_masses) + floors) * min_fractions;
            let can_propagate = !self.objective.factors[factor].has_underflow;
            let is_inlier = can_propagate
                && !(floors + node.fixed_masses[factor]).simd_ge(min_masses).any_true();
            let has_point = f64x8::load_array_ref(simd, &partition.ends).simd_ge(best.entry_width);
            let other_masses = has_point.select(masses * (1.0 + 1e-9) - weight, masses);
            if is_inlier && !(other_masses + floors).simd_ge(min_masses).any_true() {
                self.include_point(factor, point, new_faces);
            }

            let (rows, axes) = points.rows.get_table(factor);
            let (first_point, scarcity) =
                (self.region.modes.starts[factor], (live_points.len() as f32).sqrt().recip());
            *work += (25 + live_points.len()) * (1 + axes.len());
            let mut coordinate_count = self.objective.graph.get_factor_incidences(factor).len();
            let live_share = (1.0 - node.fixed_masses[factor] / summary.masses[STEP_COUNT - 1])
                as f32
                / coordinate_count as f32
                + 1e-30;
            for (chunk, chunk_axes) in axes.iter().enumerate() {
                let mut lowers = f64x4::splat(simd, f64::INFINITY);
                let mut uppers = -lowers;
                for live in live_points {
                    let index = (live.point as usize - first_point) * axes.len() + chunk;
                    let values = f64x4::load_array_ref(simd, &rows[index]);
                    (lowers, uppers) = (lowers.min(values), uppers.max(values));
                }
                // Adding 0 makes the sign of a zero independent of the instruction set.
                let (lowers, uppers) = ((lowers + 0.0).to_array(), (uppers + 0.0).to_array());
                for lane in 0..CHUNK_LENGTH.min(coordinate_count) {
                    let (axis, lower, upper) =
                        (chunk_axes[lane] as usize, lowers[lane], uppers[lane]);
                    let Faces { inner, outer } = &mut new_faces[axis];
                    *outer = outer.compute_union(Interval { lower, upper });
                    if is_inlier {
                        *inner = inner.compute_union(Interval { lower: upper, upper: lower });
                    }
                    priorities[axis].scarcity += scarcity;
                    priorities[axis].live_share += live_share;
                }
                coordinate_count = coordinate_count.saturating_sub(CHUNK_LENGTH);
            }
        }
        heaviest
    }
}

/// Returns the least width of a box that contains `row` and the inner box, or infinity if `row` is
/// outside the outer box. Also returns 1 plus the coordinate on which it is farthest outside the
/// inner box, or 0 if it is inside.
#[inline(always)]
fn locate_row<S: Simd>(simd: S, row: &[Chunk], faces: &[FaceChunk], is_scaled: bool) -> (f64, u32) {
    let zeros = f64x4::splat(simd, 0.0);
    let (mut widths, mut distances) = (zeros, zeros);
    for (values, faces) in row.iter().zip(faces) {
        let values = f64x4::load_array_ref(simd, values);
        let above = values - f64x4::load_array_ref(simd, &faces.inner[0]);
        let below = f64x4::load_array_ref(simd, &faces.inner[1]) - values;
        let (mut width, mut distance) = (above.max(below), -above.min(below));
        let is_outside = distance.simd_gt(zeros);
        if is_scaled {
            let scales = f64x4::load_array_ref(simd, &faces.scales);
            (width, distance) = (width / scales, (distance / scales).min(f64::MAX));
        }
        let is_removed = values.simd_lt(f64x4::load_array_ref(simd, &faces.outer[0]))
            | values.simd_gt(f64x4::load_array_ref(simd, &faces.outer[1]));
        widths = widths.max(is_removed.select(f64x4::splat(simd, f64::INFINITY), width));
        let indices = fearless_simd::u64x4::load_array_ref(simd, &faces.indices);
        let labelled = f64x4::from_bits(distance.to_bits() & !INDEX_MASK | indices);
        distances = distances.max(is_outside.select(labelled, zeros));
    }
    (widths.reduce_max(), distances.reduce_max().to_bits() as u32)
}
