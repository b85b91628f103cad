//! Exchanges parts between nearby poses. Assembly sees only the tree's bones, so it may join one
//! animal's front to another's rear. The distances between all nearby joints reveal that.

use super::body::Body;
use super::frame::Pose;
use super::rays::compute_cost;

/// Poses are compared if their centres are within this many body radii.
const MAX_CENTRE_DISTANCE: f64 = 4.0;
/// Each joint is compared with this many of its nearest ones.
const NEIGHBOUR_COUNT: usize = 12;
/// The mean cost in nats of a distance within one animal, which a missing joint is given.
const TYPICAL_COST: f64 = 0.8;
/// An exchange must gain this many nats. The distances are far from independent.
const MIN_GAIN: f64 = 4.0;
/// The most exchanges between two poses.
const MAX_EXCHANGE_COUNT: usize = 4;

pub fn exchange_parts(poses: &mut [Pose], body: &Body) {
    for end in 2..=poses.len() {
        let [earlier @ .., second] = &mut poses[..end] else { continue };
        for first in earlier {
            let distance = (first.compute_centre() - second.compute_centre()).norm();
            for _ in
                0..MAX_EXCHANGE_COUNT * usize::from(distance < MAX_CENTRE_DISTANCE * body.radius)
            {
                let Some(top) = find_best_exchange(first, second, body) else { break };
                let mut is_below = vec![false; body.get_joint_count()];
                for &(joint, parent) in &body.tree {
                    is_below[joint] = joint == top || is_below[parent];
                    if is_below[joint] {
                        first.swap_joint(second, joint);
                    }
                }
            }
        }
    }
}

/// Returns the joint whose subtree the two poses should exchange, if any.
fn find_best_exchange(first: &Pose, second: &Pose, body: &Body) -> Option<usize> {
    // Each joint's position in the tree's order, and its parent.
    let mut nodes = vec![(0, 0); body.get_joint_count()];
    body.tree
        .iter()
        .enumerate()
        .for_each(|(rank, &(joint, parent))| nodes[joint] = (rank + 1, parent));
    let sizes = [first, second].map(|pose| body.estimate_scale(pose));
    let mut gains = vec![0.0; nodes.len()];
    for (joint, nearest) in body.nearest.iter().enumerate() {
        for &other in nearest.iter().take(NEIGHBOUR_COUNT) {
            if other < joint
                && body.nearest[other].iter().take(NEIGHBOUR_COUNT).any(|&k| k == joint)
            {
                continue;
            }
            let measure_gain = |pose: &Pose, partner: &Pose, size: f64| {
                let (length, variance) = body.get_length(joint, other, size);
                let measure_cost =
                    |start: &Pose, end: &Pose| match (start.get_point(joint), end.get_point(other))
                    {
                        (Some(start), Some(end)) => {
                            compute_cost(((end - start).norm() - length).powi(2) / variance, 1.0)
                        }
                        _ => TYPICAL_COST,
                    };
                measure_cost(pose, pose) - measure_cost(pose, partner)
            };
            let gain =
                measure_gain(first, second, sizes[0]) + measure_gain(second, first, sizes[1]);
            // An exchange separates the two joints if its bone is on the path between them.
            let mut ends = [joint, other];
            while ends[0] != ends[1] {
                let later = usize::from(nodes[ends[1]].0 > nodes[ends[0]].0);
                gains[ends[later]] += gain;
                ends[later] = nodes[ends[later]].1;
            }
        }
    }
    (0..gains.len())
        .max_by(|&a, &b| gains[a].total_cmp(&gains[b]))
        .filter(|&top| gains[top] > MIN_GAIN)
}
