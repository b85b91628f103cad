//! Groups one frame's candidates into animals, best first, by dynamic programming on the skeleton.

use super::body::Body;
use super::candidates::{Candidate, compare_instances, find_candidates};
use super::exchange::exchange_parts;
use super::frame::{Frame, NO_INSTANCE, Pose, iter_chosen};
use super::rays::{Point, compute_cost};
use super::robust::compute_median;

/// Joints are not linked if their distance is off by more than this many standard deviations.
const MAX_LINK_RESIDUAL: f64 = 4.0;
/// Nats per camera for a link within an instance of the input, and against one between two.
const SAME_INSTANCE_GAIN: f64 = 0.7;
const DIFFERENT_INSTANCE_COST: f64 = 3.0;
/// Joints of a pose against which a further joint is tested.
const EXTENSION_NEIGHBOUR_COUNT: usize = 2;
/// A pose repeats another within this many body radii, or within the larger distance if no camera
/// has a peak for both.
const DUPLICATE_DISTANCE: f64 = 0.1;
const DISJOINT_DUPLICATE_DISTANCE: f64 = 0.5;

/// Which of a frame's poses are kept.
#[derive(Clone, Copy)]
pub struct PoseLimits {
    pub max_count: usize,
    /// The fewest joints of the best pose, and of the others.
    pub min_joint_counts: [usize; 2],
}

/// Returns the poses of `frame`, with the joints that several cameras see. No two share a peak.
pub fn assemble_poses(frame: &Frame, body: &Body, limits: PoseLimits) -> Vec<Pose> {
    let joint_count = body.get_joint_count();
    let mut candidates: Vec<_> = (0..joint_count).map(|j| find_candidates(frame, j)).collect();
    let (mut poses, mut is_taken) = (Vec::<Pose>::new(), vec![false; frame.peaks.len()]);
    // Each round that yields no pose still removes candidates. This bounds their number.
    for _ in 0..2 * limits.max_count + 2 {
        let min_joint_count = limits.min_joint_counts[poses.len().min(1)];
        let available_count = candidates.iter().filter(|list| !list.is_empty()).count();
        if poses.len() == limits.max_count || available_count < min_joint_count {
            break;
        }
        let subtrees = body
            .sizes
            .iter()
            .filter_map(|&size| Some((find_best_subtree(&candidates, body, size)?, size)));
        let Some(((mut members, mut score), size)) =
            subtrees.max_by(|a, b| a.0.1.total_cmp(&b.0.1))
        else {
            break;
        };
        score += extend_pose(&mut members, &candidates, body, size);
        let mut pose = Pose::new(joint_count, frame.get_camera_count());
        pose.score = score;
        for (joint, member) in members.iter().enumerate() {
            if let Some(index) = *member {
                let candidate = candidates[joint].remove(index);
                pose.set_joint(joint, Some(candidate.to_joint()), &candidate.choice);
            }
        }
        pose.update_instances(frame);
        if members.iter().flatten().count() >= min_joint_count
            && !poses.iter().any(|other| is_duplicate(&pose, other, body.radius))
        {
            pose.iter_peaks().for_each(|index| is_taken[index as usize] = true);
            for list in &mut candidates {
                list.retain_mut(|candidate| candidate.remove_peaks(frame, &is_taken));
            }
            poses.push(pose);
        }
    }
    if frame.peaks.iter().all(|peak| peak.instance == NO_INSTANCE) {
        exchange_parts(&mut poses, body);
        poses.retain(|pose| pose.iter_points().next().is_some());
    }
    poses
}

/// Returns the log density of `second` given `first`, with the evidence of the input's grouping,
/// unless their distance is implausible.
#[inline(always)]
fn score_link(
    body: &Body,
    joints: [usize; 2],
    size: f64,
    first: &Candidate,
    second: &Candidate,
) -> Option<f64> {
    let (length, model_variance) = body.get_length(joints[0], joints[1], size);
    let offset = second.position - first.position;
    let squared_distance = offset.norm_squared();
    let squared_error = (squared_distance.sqrt() - length).powi(2);
    if squared_error > MAX_LINK_RESIDUAL.powi(2) * 2.0 * model_variance {
        return None;
    }
    let covariance = first.covariance + second.covariance;
    let position_variance =
        offset.dot(&(covariance * offset)) / squared_distance.max(f64::MIN_POSITIVE);
    // The model's variance includes typical position errors.
    let variance = model_variance.max(0.5 * model_variance + position_variance);
    if squared_error > MAX_LINK_RESIDUAL.powi(2) * variance {
        return None;
    }
    // A spherical shell: its area, times the width of a Student's t density.
    let area = 4.0 * std::f64::consts::PI * (length * length + variance);
    let log_density = -libm::log(area * variance.sqrt() * 8.0 / 3.0)
        - compute_cost(squared_error / variance, 1.0);
    let (same_count, different_count) = compare_instances(first, second);
    Some(
        log_density + SAME_INSTANCE_GAIN * f64::from(same_count)
            - DIFFERENT_INSTANCE_COST * f64::from(different_count),
    )
}

/// Returns each joint's candidate in the connected part of the tree that scores most, and that
/// score if it is positive. Its first joint has a uniform prior over the body's volume.
fn find_best_subtree(
    candidates: &[Vec<Candidate>],
    body: &Body,
    size: f64,
) -> Option<(Vec<Option<usize>>, f64)> {
    let log_volume = 3.0 * libm::log(body.radius);
    let mut values: Vec<Vec<f64>> =
        candidates.iter().map(|list| list.iter().map(|c| c.score).collect()).collect();
    // By joint and candidate of its parent.
    let mut best_children = vec![Vec::new(); candidates.len()];
    for &(joint, parent) in body.tree.iter().rev() {
        for (parent_index, parent_candidate) in candidates[parent].iter().enumerate() {
            let (mut best_value, mut best_child) = (0.0, None);
            for (index, candidate) in candidates[joint].iter().enumerate() {
                if let Some(link) =
                    score_link(body, [parent, joint], size, parent_candidate, candidate)
                    && link + values[joint][index] > best_value
                {
                    (best_value, best_child) = (link + values[joint][index], Some(index));
                }
            }
            values[parent][parent_index] += best_value;
            best_children[joint].push(best_child);
        }
    }
    let entries = values.iter().enumerate().flat_map(|(joint, values)| {
        values.iter().enumerate().map(move |(index, value)| (value - log_volume, joint, index))
    });
    let (score, top, index) = entries.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|e| e.0 > 0.0)?;
    let mut members = vec![None; candidates.len()];
    members[top] = Some(index);
    for &(joint, parent) in &body.tree {
        if let Some(parent_index) = members[parent] {
            members[joint] = best_children[joint][parent_index];
        }
    }
    Some((members, score))
}

/// Adds the joints that a missing one cuts off from `members`, best first. Returns their score.
fn extend_pose(
    members: &mut [Option<usize>],
    candidates: &[Vec<Candidate>],
    body: &Body,
    size: f64,
) -> f64 {
    let mut total_score = 0.0;
    loop {
        let mut best = None;
        for joint in (0..members.len()).filter(|&joint| members[joint].is_none()) {
            let neighbours = body.nearest[joint].iter().filter_map(|&k| Some((k, members[k]?)));
            let neighbours = neighbours.take(EXTENSION_NEIGHBOUR_COUNT);
            for (index, candidate) in candidates[joint].iter().enumerate() {
                let links = neighbours.clone().map(|(other, member)| {
                    score_link(body, [other, joint], size, &candidates[other][member], candidate)
                });
                let Some(sum) = links.sum::<Option<f64>>() else { continue };
                let score = candidate.score + sum / neighbours.clone().count() as f64;
                if score > best.map_or(0.0, |(score, _, _)| score) {
                    best = Some((score, joint, index));
                }
            }
        }
        let Some((score, joint, index)) = best else { return total_score };
        (members[joint], total_score) = (Some(index), total_score + score);
    }
}

/// Returns whether `pose` is made of peaks of `other`'s animal that `other` left over.
fn is_duplicate(pose: &Pose, other: &Pose, radius: f64) -> bool {
    let distance = pose.measure_distance(other, &Point::zeros()) / radius;
    let count_shared_cameras = |(joint, _)| {
        let pairs = pose.get_choice(joint).iter().zip(other.get_choice(joint));
        pairs.filter(|&(&a, &b)| iter_chosen(&[a, b]).count() == 2).count() as f64
    };
    distance < DUPLICATE_DISTANCE
        || distance < DISJOINT_DUPLICATE_DISTANCE
            && compute_median(pose.iter_points().map(count_shared_cameras)) == Some(0.0)
}
