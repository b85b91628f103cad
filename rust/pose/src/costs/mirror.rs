//! Mirrored joints: the correction of swaps and false overlaps in a (frames, joints) track.

use ndarray::Array2;

use crate::body::BodyModel;
use crate::costs::temporal::JUMP_COST;
use crate::geometry::{Point, interpolate_gaps};
use crate::peaks::Peak;
use crate::statistics::{compute_median, filter_rank};

/// Cost in nats of assigning one peak to both joints of a mirrored pair that is at least four peak
/// radii apart in nearby frames. It exceeds the cap of 7 on a score's log odds.
const MIRROR_OVERLAP_COST: f32 = 7.5;
/// Cost in nats of any overlap: mirrored joints prefer separate peaks, but not a missing joint.
const MIN_OVERLAP_COST: f32 = 2.0;
/// Two joints meet, and neither has jumped onto the other, if each moves this fraction as far.
const MIN_MEETING_RATIO: f32 = 0.5;
/// Frames around an overlap in which the pair's separation is measured.
const SEPARATION_WINDOW: usize = 8;
/// Cap in nats on what a peak counts for a swap. A peak at the mirrored joint is not a chance event.
const MAX_SIDE_LOG_ODDS: f32 = 4.0;

/// Returns whether `position` is within `radius` of a confident one of its mirrored joint's peaks.
pub fn is_side_confusion(position: Point, opposite: &[Peak], radius: f32) -> bool {
    opposite
        .iter()
        .any(|peak| peak.is_confident() && peak.position.measure_distance(position) <= radius)
}

/// Exchanges left and right where that saves more step cost than it loses in log odds.
///
/// Updating one joint at a time cannot undo a swap, since each holds the other's peak.
/// `find_log_odds(frame, joint, positions, radius)` gives the best peak near each position.
pub fn correct_side_swaps(
    track: &mut Array2<Point>,
    find_log_odds: impl Fn(usize, usize, [Point; 2], f32) -> [f32; 2],
    body: &BodyModel,
    scales: &[f32],
) {
    for &pair in &body.mirrored {
        let [left, right] = pair
            .map(|joint| interpolate_gaps(track.column(joint).iter().copied(), Point::is_visible));
        let compute_costs = |frame: usize| {
            let scale = body.peak_radius[pair[0]] * scales[frame];
            let scale = scale.max(body.median_bone_length / 100.0);
            let compute_cost = |from: &[Point], to: &[Point]| {
                let step = from[frame - 1].measure_distance(to[frame]) / scale;
                (4.0 * (1.0 + step).ln()).min(JUMP_COST)
            };
            let keep_cost = compute_cost(&left, &left) + compute_cost(&right, &right);
            [keep_cost, compute_cost(&left, &right) + compute_cost(&right, &left)]
        };
        let transitions: Vec<[f32; 2]> = (1..scales.len()).map(compute_costs).collect();
        if !transitions.iter().any(|[keep, swap]| keep - swap > JUMP_COST / 2.0) {
            continue;
        }
        let compute_state_costs = |frame: usize| {
            let mut costs = [0.0; 2];
            for (side, joint) in pair.into_iter().enumerate() {
                let positions = [pair[side], pair[1 - side]].map(|source| track[[frame, source]]);
                let support =
                    find_log_odds(frame, joint, positions, body.peak_radius[joint] * scales[frame]);
                let support = support.map(|log_odds| log_odds.clamp(0.0, MAX_SIDE_LOG_ODDS));
                costs = [costs[0] - support[0], costs[1] - support[1]];
            }
            costs
        };
        let is_swapped = decode_viterbi(compute_state_costs, &transitions);
        for frame in (0..scales.len()).filter(|&frame| is_swapped[frame]) {
            track.swap([frame, pair[0]], [frame, pair[1]]);
        }
    }
}

/// Returns the cheapest sequence of two states. `transitions` holds the costs of keeping and of
/// changing the state after each frame.
fn decode_viterbi(
    get_state_costs: impl Fn(usize) -> [f32; 2],
    transitions: &[[f32; 2]],
) -> Vec<bool> {
    let (mut totals, mut changes) = (get_state_costs(0), Vec::with_capacity(transitions.len()));
    for (index, [keep, change]) in transitions.iter().enumerate() {
        let (costs, offset) = (get_state_costs(index + 1), totals[0].min(totals[1]));
        let options = [0, 1].map(|state| (totals[state] + keep, totals[1 - state] + change));
        changes.push(options.map(|(kept, changed)| changed < kept));
        totals = [0, 1].map(|state| options[state].0.min(options[state].1) - offset + costs[state]);
    }
    let mut states = vec![totals[1] < totals[0]; transitions.len() + 1];
    for (index, is_changed) in changes.iter().enumerate().rev() {
        states[index] = states[index + 1] ^ is_changed[usize::from(states[index + 1])];
    }
    states
}

/// Returns the (frames, pairs) overlap costs: 0 for a pair that usually overlaps, as wing tips do.
pub fn compute_overlap_prior(
    track: &Array2<Point>,
    body: &BodyModel,
    scales: &[f32],
) -> Array2<f32> {
    let mut costs = Array2::from_elem((scales.len(), body.mirrored.len()), MIRROR_OVERLAP_COST);
    for (&[left, right], mut column) in body.mirrored.iter().zip(costs.columns_mut()) {
        let clearances = track.rows().into_iter().zip(scales).map(|(pose, scale)| {
            pose[left].measure_distance(pose[right]) - 2.0 * body.peak_radius[left] * scale
        });
        if compute_median(clearances) <= 0.0 {
            column.fill(0.0);
        }
    }
    costs
}

/// Distinguishes true overlaps of mirrored joints from jumps of the detector to the other side.
///
/// A true overlap is approached gradually, or from both sides, and its cost is lowered. The joints
/// that jumped are removed from `track`.
pub fn resolve_mirror_overlaps(
    track: &mut Array2<Point>,
    costs: &mut Array2<f32>,
    body: &BodyModel,
    scales: &[f32],
) {
    let frames = 0..scales.len();
    let mut displacement = vec![Point::default(); scales.len()];
    for frame in 1..scales.len() {
        let steps = (0..track.ncols()).map(|j| track[[frame, j]] - track[[frame - 1, j]]);
        let step = Point::compute_median(steps).or(Point::default());
        displacement[frame] = displacement[frame - 1] + step;
    }
    for (&pair, mut costs) in body.mirrored.iter().zip(costs.columns_mut()) {
        let get_radius = |frame: usize| body.peak_radius[pair[0]] * scales[frame];
        let measure =
            |frame: usize| track[[frame, pair[0]]].measure_distance(track[[frame, pair[1]]]);
        let is_apart = |frame: usize| measure(frame) > get_radius(frame);
        let apart: Vec<f32> = frames.clone().filter(|&t| is_apart(t)).map(measure).collect();
        let separations = filter_rank::<SEPARATION_WINDOW>(&apart, 1);
        let (mut apart_count, mut is_false) = (0, vec![false; scales.len()]);
        for frame in frames.clone() {
            apart_count += usize::from(is_apart(frame));
            if let Some(separation) = separations.get(apart_count).or(separations.last()) {
                // The cost rises linearly between separations of two and four radii.
                costs[frame] *= (separation / (2.0 * get_radius(frame)) - 1.0).clamp(0.0, 1.0);
            }
            is_false[frame] =
                measure(frame) <= get_radius(frame) && costs[frame] > MIRROR_OVERLAP_COST / 2.0;
        }
        let jumps = pair.map(|joint| {
            let get_relative = |frame: usize| track[[frame, joint]] - displacement[frame];
            let kept =
                frames.clone().map(|t| if is_false[t] { Point::MISSING } else { get_relative(t) });
            let expected = interpolate_gaps(kept, Point::is_visible);
            frames
                .clone()
                .map(|t| get_relative(t).measure_distance(expected[t]))
                .collect::<Vec<_>>()
        });
        for frame in frames.clone().filter(|&frame| is_false[frame]) {
            let (left, right) = (jumps[0][frame], jumps[1][frame]);
            let min_jump = (MIN_MEETING_RATIO * left.max(right)).max(get_radius(frame));
            if left > min_jump && right > min_jump {
                costs[frame] = 0.0;
            } else {
                let is_right = !left.is_nan() && (right > left || right.is_nan());
                track[[frame, pair[usize::from(is_right)]]] = Point::MISSING;
            }
        }
    }
}

/// Returns a pair's final overlap cost, which also offsets its joints' `reliability`.
pub fn raise_overlap_cost(cost: f32, reliability: f32) -> f32 {
    MIN_OVERLAP_COST + cost * (1.0 + reliability / MIRROR_OVERLAP_COST)
}

#[cfg(test)]
mod tests {
    use super::decode_viterbi;

    #[test]
    fn viterbi_matches_enumeration() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..20 {
            let costs: Vec<[f32; 2]> = (0..11).map(|_| [rng.f32(), rng.f32()]).collect();
            let (states, transitions) = costs.split_at(6);
            let evaluate = |path: usize| -> f32 {
                let steps = (0..5).map(|t| transitions[t][(path >> t ^ path >> (t + 1)) & 1]);
                (0..6).map(|t| states[t][path >> t & 1]).chain(steps).sum()
            };
            let best = (0..64).min_by(|&a, &b| evaluate(a).total_cmp(&evaluate(b))).unwrap();
            let expected: Vec<bool> = (0..6).map(|t| best >> t & 1 == 1).collect();
            assert_eq!(decode_viterbi(|frame| states[frame], transitions), expected);
        }
    }
}
