//! Merges the poses of one frame that are complementary parts of one animal.

use crate::body::BodyModel;
use crate::costs::bone::compute_length_cost;
use crate::geometry::Point;
use crate::peaks::{MISSING, Peak, TYPICAL_LOG_ODDS};

/// Joints of the smaller fragment whose distances are compared.
const COMPARED_JOINTS: usize = 3;

/// A peak for each joint, with padding for the missing ones.
pub type Pose = Vec<Peak>;

/// The conditions under which two fragments are one animal.
#[derive(Clone, Copy)]
pub struct MergeLimits {
    /// On the mean cost of the distances between their joints, in nats.
    max_cost: f32,
    /// On the fraction of the smaller one's joints that are in both.
    max_shared_fraction: f32,
}

impl MergeLimits {
    /// For the fragments of ungrouped peaks.
    pub const FRAGMENTS: Self = Self { max_cost: 2.5, max_shared_fraction: 0.45 };
    /// For the input's own instances, which are evidence of separate animals.
    pub const INSTANCES: Self = Self { max_cost: 1.5, max_shared_fraction: 0.25 };
}

/// Returns the odds of `peak` relative to a typical peak's, at most 1.
pub fn weigh_peak(peak: &Peak) -> f32 {
    if peak.index == MISSING { 0.0 } else { (peak.log_odds - TYPICAL_LOG_ODDS).min(0.0).exp() }
}

fn sort_poses(poses: &mut [Pose]) {
    // The bits of non-negative floats are ordered as their values are.
    let compute_quality = |pose: &Pose| pose.iter().map(weigh_peak).sum::<f32>().to_bits();
    poses.sort_by_cached_key(|pose| std::cmp::Reverse(compute_quality(pose)));
}

/// Merges the fragments among `poses`, and sorts them, best first. Merged ones become empty.
pub fn merge_fragments(poses: &mut [Pose], body: &BodyModel, limits: MergeLimits) {
    sort_poses(poses);
    let mut scales = vec![None; poses.len()];
    for smaller in 1..poses.len() {
        let (larger, [source, ..]) = poses.split_at_mut(smaller) else { break };
        let joints: Vec<usize> =
            (0..source.len()).filter(|&j| source[j].index != MISSING).collect();
        let Some(last) = joints.len().checked_sub(1) else { break };
        // Joints spread evenly over the smaller pose stand for it.
        let compared: [usize; COMPARED_JOINTS] =
            std::array::from_fn(|rank| joints[(rank * last).div_ceil(COMPARED_JOINTS - 1)]);
        let mut best = (limits.max_cost, None);
        for (index, target) in larger.iter().enumerate() {
            let shared_count = joints.iter().filter(|&&j| target[j].index != MISSING).count();
            if shared_count as f32 > limits.max_shared_fraction * joints.len() as f32 {
                continue;
            }
            let scale = *scales[index].get_or_insert_with(|| {
                let positions: Vec<Point> = target.iter().map(|peak| peak.position).collect();
                body.estimate_scales([positions.as_slice()].into_iter(), false)[0]
            });
            let (mut total, mut total_weight) = (0.0, 0.0);
            for (other, peak) in target.iter().enumerate().filter(|(_, p)| p.index != MISSING) {
                for joint in compared {
                    let length = body.distances[[joint, other]];
                    let distance = source[joint].position.measure_distance(peak.position);
                    let cost = compute_length_cost(distance / scale, length);
                    if !cost.is_nan() {
                        // Nearby joints constrain each other most.
                        total += cost * length.upper_std.powi(-2);
                        total_weight += length.upper_std.powi(-2);
                    }
                }
            }
            if total / total_weight < best.0 {
                best = (total / total_weight, Some(index));
            }
        }
        if let Some(index) = best.1 {
            for (target, source) in larger[index].iter_mut().zip(source) {
                let peak = std::mem::replace(source, Peak::PADDING);
                if target.index == MISSING {
                    *target = peak;
                }
            }
        }
    }
    sort_poses(poses);
}
