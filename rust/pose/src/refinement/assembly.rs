//! One animal's optimal pose in each row, as a fusion problem.
//!
//! A joint is a coordinate, whose value is a state: 0 for missing, or 1 plus the rank of a peak. An
//! edge is an estimate that observes two joints, and its modes are pairs of states.

use crate::body::{Incidence, list_incidences};

/// Peaks per joint that enter the fusion problem, after ranking by all other terms.
pub const PEAK_COUNT: usize = 3;
const STATE_COUNT: usize = PEAK_COUNT + 1;
/// Margin in nats that covers rounding in the bounds.
const DOMINANCE_TOLERANCE: f32 = 1e-3;

/// A log weight for each state of a joint.
pub type JointScores = [f32; STATE_COUNT];
/// A log weight for each pair of states of an edge's first and second joint.
pub type EdgeScores = [JointScores; STATE_COUNT];

/// The states that dead-end elimination decides, and fusion problems for the others.
#[derive(Default)]
pub struct Assembly {
    /// By row and joint, the first state that is not eliminated.
    pub states: Vec<u8>,
    /// The rows in which a joint has several such states.
    pub ambiguous_rows: Vec<usize>,
    /// By ambiguous row and edge, the number of modes. The first holds the joints' `states`.
    pub mode_counts: Vec<usize>,
    /// By mode, the states of the edge's joints.
    pub modes: Vec<[u8; 2]>,
    pub log_weights: Vec<f32>,
}

/// The bones of a body, followed by its mirrored pairs.
pub struct PoseGraph {
    edges: Vec<[usize; 2]>,
    bone_count: usize,
    incidences: Vec<Vec<Incidence>>,
}

fn iter_states(mask: u8) -> impl Iterator<Item = usize> + Clone {
    (0..STATE_COUNT).filter(move |state| mask >> state & 1 == 1)
}

impl PoseGraph {
    pub fn new(bones: &[[usize; 2]], mirrored: &[[usize; 2]], joint_count: usize) -> Self {
        let edges = [bones, mirrored].concat();
        Self { incidences: list_incidences(&edges, joint_count), edges, bone_count: bones.len() }
    }

    /// Returns a bit mask of each joint's states without those that another state outscores in
    /// every pose (Goldstein's criterion). No optimal pose has an eliminated state.
    fn eliminate_dominated_states(&self, joints: &[JointScores], edges: &[EdgeScores]) -> Vec<u8> {
        let mask_finite = |scores: &JointScores| {
            (0..STATE_COUNT).map(|s| u8::from(scores[s].is_finite()) << s).sum()
        };
        let mut masks: Vec<u8> = joints.iter().map(mask_finite).collect();
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (joint, scores) in joints.iter().enumerate() {
                if masks[joint].is_power_of_two() {
                    continue;
                }
                // The best-ranked peak usually dominates, so it is tried first.
                for better in (1..STATE_COUNT).chain([0]) {
                    if masks[joint] >> better & 1 == 0 {
                        continue;
                    }
                    for worse in iter_states(masks[joint] & !(1 << better)) {
                        let min_gains = self.incidences[joint].iter().map(|incidence| {
                            let get_score = |own: usize, other: usize| {
                                let [first, second] = incidence.order_ends(own, other);
                                edges[incidence.edge][first][second]
                            };
                            let others = iter_states(masks[incidence.other]);
                            let gains = others
                                .map(|other| get_score(better, other) - get_score(worse, other));
                            gains.fold(f32::INFINITY, f32::min)
                        });
                        if scores[better] - scores[worse] + min_gains.sum::<f32>()
                            > DOMINANCE_TOLERANCE
                        {
                            masks[joint] &= !(1 << worse);
                            has_changed = true;
                        }
                    }
                }
            }
        }
        masks
    }

    /// Appends the row with the scores `joints` and `edges` to `assembly`.
    pub fn append_row(
        &self,
        joints: &[JointScores],
        edges: &[EdgeScores],
        assembly: &mut Assembly,
    ) {
        let masks = self.eliminate_dominated_states(joints, edges);
        let row = assembly.states.len() / joints.len();
        assembly.states.extend(masks.iter().map(|mask| mask.trailing_zeros() as u8));
        if self.bone_count == 0 || masks.iter().all(|mask| mask.is_power_of_two()) {
            return;
        }
        assembly.ambiguous_rows.push(row);
        for (edge, (&ends, scores)) in self.edges.iter().zip(edges).enumerate() {
            let [first, second] = ends.map(|joint| masks[joint]);
            let pairs = iter_states(first).flat_map(|a| iter_states(second).map(move |b| [a, b]));
            let is_bone = edge < self.bone_count;
            // A mirrored pair adds a loop to the graph, so it has modes only where it has a cost.
            let is_constant = (first.is_power_of_two() && second.is_power_of_two())
                || (!is_bone && pairs.clone().all(|[a, b]| scores[a][b] == 0.0));
            let start = assembly.modes.len();
            for [a, b] in pairs.filter(|_| !is_constant) {
                // A joint's score is divided among its bones, so that it counts once.
                let get_share = |joint: usize, state: usize| {
                    let bones = self.incidences[joint].iter().filter(|i| i.edge < self.bone_count);
                    joints[joint][state] / bones.count() as f32
                };
                let shares =
                    if is_bone { get_share(ends[0], a) + get_share(ends[1], b) } else { 0.0 };
                assembly.modes.push([a as u8, b as u8]);
                assembly.log_weights.push(scores[a][b] + shares);
            }
            assembly.mode_counts.push(assembly.modes.len() - start);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::array::from_fn;

    use super::*;

    /// Returns the pose of five joints that maximises `evaluate`.
    fn find_best_pose(evaluate: impl Fn([usize; 5]) -> f32) -> [usize; 5] {
        let poses = (0..STATE_COUNT.pow(5)).map(|code| from_fn(|joint| code >> (2 * joint) & 3));
        poses.max_by(|&a, &b| evaluate(a).total_cmp(&evaluate(b))).unwrap()
    }

    #[test]
    fn the_reduced_problem_has_the_optimum_of_all_poses() {
        let graph = PoseGraph::new(&[[0, 1], [2, 0], [1, 3], [2, 4], [3, 4]], &[[1, 2]], 5);
        let (mut rng, mut ambiguous_count) = (fastrand::Rng::with_seed(0), 0);
        for _ in 0..200 {
            let joints: [JointScores; 5] = from_fn(|_| {
                from_fn(
                    |s| if s > 0 && rng.f32() < 0.2 { f32::NEG_INFINITY } else { 14.0 * rng.f32() },
                )
            });
            let edges: [EdgeScores; 6] = from_fn(|_| from_fn(|_| from_fn(|_| 4.0 * rng.f32())));
            let expected = find_best_pose(|pose| {
                let pairs = graph.edges.iter().zip(&edges).map(|(&[a, b], s)| s[pose[a]][pose[b]]);
                pairs.chain((0..5).map(|joint| joints[joint][pose[joint]])).sum()
            });
            let mut assembly = Assembly::default();
            graph.append_row(&joints, &edges, &mut assembly);
            ambiguous_count += assembly.ambiguous_rows.len();
            let actual = find_best_pose(|pose| {
                let (mut start, mut total, mut is_observed) = (0, 0.0, [false; 5]);
                for (ends, &count) in
                    graph.edges.iter().zip(&assembly.mode_counts).filter(|e| *e.1 > 0)
                {
                    let states = ends.map(|joint| pose[joint] as u8);
                    let mode = (start..start + count).find(|&mode| assembly.modes[mode] == states);
                    total += mode.map_or(f32::NEG_INFINITY, |mode| assembly.log_weights[mode]);
                    (is_observed[ends[0]], is_observed[ends[1]], start) =
                        (true, true, start + count);
                }
                let is_valid =
                    (0..5).all(|j| is_observed[j] || pose[j] == assembly.states[j].into());
                if is_valid { total } else { f32::NEG_INFINITY }
            });
            assert_eq!(actual, expected);
        }
        assert!((20..180).contains(&ambiguous_count), "got {ambiguous_count} ambiguous rows");
    }
}
