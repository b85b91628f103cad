//! An animal's proportions.

use ndarray::Array2;

use crate::geometry::{Point, find_central_joint, interpolate_gaps};
use crate::statistics::{compute_quantiles, filter_rank};

/// Frames in the median filter on the apparent scale.
const SCALE_WINDOW: usize = 15;
/// Lengths that one estimate of the scale needs.
const MIN_SCALE_LENGTHS: usize = 3;

/// The distribution of a distance. Foreshortening makes it asymmetric.
#[derive(Clone, Copy)]
pub struct Length {
    pub median: f32,
    pub lower_std: f32,
    pub upper_std: f32,
}

/// Connected joints with their lengths at scale 1, in the units of the peaks.
pub struct BodyModel {
    /// Pairs of joints. They connect all joints.
    pub bones: Vec<[usize; 2]>,
    /// Pairs of joints that a detector confuses.
    pub mirrored: Vec<[usize; 2]>,
    /// By bone.
    pub lengths: Vec<Length>,
    /// By pair of joints.
    pub distances: Array2<Length>,
    pub median_bone_length: f32,
    /// By joint, the distance within which two peaks are one.
    pub peak_radius: Vec<f32>,
    /// (edges, joints) each joint's non-adjacent joints of least variable distance, or itself.
    pub auxiliary_edges: Array2<usize>,
}

/// An edge of a graph of joints, seen from one of its ends.
#[derive(Clone, Copy)]
pub struct Incidence {
    pub edge: usize,
    pub other: usize,
    /// Whether this end is the edge's first joint.
    pub is_first: bool,
}

impl Incidence {
    /// Returns the values of this end and of the other in the order of the edge's joints.
    pub fn order_ends<T>(&self, own: T, other: T) -> [T; 2] {
        if self.is_first { [own, other] } else { [other, own] }
    }
}

/// Returns the `edges` of each joint.
pub fn list_incidences(edges: &[[usize; 2]], joint_count: usize) -> Vec<Vec<Incidence>> {
    let mut incidences = vec![Vec::new(); joint_count];
    for (edge, &[first, second]) in edges.iter().enumerate() {
        incidences[first].push(Incidence { edge, other: second, is_first: true });
        incidences[second].push(Incidence { edge, other: first, is_first: false });
    }
    incidences
}

impl BodyModel {
    pub fn count_joints(&self) -> usize {
        self.peak_radius.len()
    }

    /// Returns the apparent scale of `pose`, or NaN if it has too few joints.
    pub fn measure_scale(&self, pose: &[Point]) -> f32 {
        let bones = self.bones.iter().zip(&self.lengths);
        let bones =
            bones.map(|(&[a, b], length)| pose[a].measure_distance(pose[b]) / length.median);
        let scale = compute_median_ratio(bones).or_else(|| {
            // A fragmented pose may have joints that share no bone.
            let centre = find_central_joint(pose);
            let radii = pose.iter().zip(self.distances.row(centre));
            compute_median_ratio(radii.map(|(p, r)| p.measure_distance(pose[centre]) / r.median))
        });
        scale.unwrap_or(f32::NAN)
    }

    /// Returns the apparent scale of each of `poses`, with 1 for an unknown one. Those of a video
    /// are median-filtered.
    pub fn estimate_scales<'a>(
        &self,
        poses: impl Iterator<Item = &'a [Point]>,
        is_video: bool,
    ) -> Vec<f32> {
        let mut scales: Vec<f32> = poses.map(|pose| self.measure_scale(pose)).collect();
        if is_video {
            let known: Vec<f32> = scales.iter().copied().filter(|scale| !scale.is_nan()).collect();
            let smoothed = filter_rank::<SCALE_WINDOW>(&known, SCALE_WINDOW / 2);
            scales
                .iter_mut()
                .filter(|scale| !scale.is_nan())
                .zip(smoothed)
                .for_each(|(a, b)| *a = b);
            scales = interpolate_gaps(scales, f32::is_finite);
        }
        scales.into_iter().map(|scale| if scale.is_nan() { 1.0 } else { scale }).collect()
    }

    /// Returns (parent, incidence) along a spanning tree that prefers earlier bones.
    pub fn build_spanning_tree(&self) -> Vec<(usize, Incidence)> {
        let mut is_reached = vec![false; self.count_joints()];
        is_reached[0] = true;
        std::iter::from_fn(|| {
            let edge = self.bones.iter().position(|&[a, b]| is_reached[a] != is_reached[b])?;
            let [first, second] = self.bones[edge];
            let is_first = is_reached[first];
            let (parent, other) = if is_first { (first, second) } else { (second, first) };
            is_reached[other] = true;
            Some((parent, Incidence { edge, other, is_first }))
        })
        .collect()
    }
}

fn compute_median_ratio(ratios: impl ExactSizeIterator<Item = f32>) -> Option<f32> {
    let mut finite = Vec::with_capacity(ratios.len());
    finite.extend(ratios.filter(|ratio| ratio.is_finite()));
    let [median] = compute_quantiles(&mut finite, [0.5]);
    (finite.len() >= MIN_SCALE_LENGTHS && median > 0.0).then_some(median)
}
