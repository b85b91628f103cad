//! One pass of refinement: scores every peak against the previous pass's tracks.
//!
//! A row is one animal in one frame. The rows of all animals are concatenated, with empty rows
//! between their runs.

pub mod assembly;
mod competition;

use ndarray::{Array2, ArrayView3};

use crate::body::{BodyModel, list_incidences};
use crate::costs::affinity::{AFFINITY_WEIGHT, AffinityModel};
use crate::costs::bone::{MISSING_BONE_COST, ReferencePose, score_bone};
use crate::costs::mirror;
use crate::costs::temporal::{Motion, estimate_motion, run_forward_backward};
use crate::geometry::{Point, find_central_joint, interpolate_gaps};
use crate::peaks::{CONFIDENT_LOG_ODDS, MISSING, Peak, PeakSet, TYPICAL_LOG_ODDS};
use crate::refinement::assembly::{Assembly, EdgeScores, JointScores, PEAK_COUNT, PoseGraph};
use crate::statistics::{filter_median_of_five, insert_ranked};

/// Peaks per joint for which the bone terms are evaluated.
const PRESELECTED_COUNT: usize = PEAK_COUNT + 2;
/// Cost in nats, for a hidden joint, of a peak that another animal held in the previous pass. It
/// exceeds a score's log odds, so that the joint's path does not follow the other animal.
const HIDDEN_FOREIGN_COST: f32 = 8.0;
/// The same for a tracked joint. It is low, so that two animals can exchange their peaks.
const TRACKED_FOREIGN_COST: f32 = 2.0;
/// Log odds in nats that the input's grouping adds to a peak of typical score in a video.
const VIDEO_GROUPING_LOG_ODDS: f32 = 8.0;
/// The same in an image, where a regrouping by bone lengths is wrong more often than right.
const IMAGE_GROUPING_LOG_ODDS: f32 = 16.0;
/// Real joints do jump, so other frames count at most this many nats against a typical peak.
const MAX_TEMPORAL_COST: f32 = 5.0;
/// That cap rises by this much per nat by which a peak's raw log odds are lower.
const TEMPORAL_COST_SLOPE: f32 = 3.0;
/// A joint whose raw log odds stay below this value is partly occluded.
const LOW_LOG_ODDS: f32 = 3.7;
/// Its peaks gain this much per nat of the shortfall, up to one nat of it.
const LOW_SCORE_GAIN: f32 = 1.7;
/// Weight of the raw log odds, which breaks ties between peaks of equal calibrated odds and keeps
/// proofread points dominant.
const RAW_SCORE_WEIGHT: f32 = 0.25;

/// What a score implies in this recording, by bin of raw log odds from 0.
pub struct ScoreCalibration {
    pub bin_width: f32,
    pub log_odds: Vec<f32>,
    /// The extra log odds of confident peaks whose score is almost never false. They make a clean
    /// input outweigh unusual poses and movements.
    pub reliability: Vec<f32>,
}

impl ScoreCalibration {
    fn find_bin(&self, raw_log_odds: f32) -> usize {
        ((raw_log_odds / self.bin_width) as usize).min(self.log_odds.len() - 1)
    }

    fn calibrate_peak(&self, peak: Peak) -> Peak {
        let calibrated = self.log_odds[self.find_bin(peak.log_odds)];
        Peak { log_odds: calibrated + RAW_SCORE_WEIGHT * (peak.log_odds - calibrated), ..peak }
    }

    fn get_reliability(&self, raw_log_odds: f32) -> f32 {
        if raw_log_odds >= CONFIDENT_LOG_ODDS {
            self.reliability[self.find_bin(raw_log_odds)]
        } else {
            0.0
        }
    }
}

/// An animal in a frame.
#[derive(Clone, Copy)]
pub struct Row {
    pub animal: usize,
    pub frame: usize,
}

/// A peak, with the log odds of all terms so far, and what later terms need.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub peak: Peak,
    raw_log_odds: f32,
    /// The score of its bones and mirror overlap against the previous pass's pose.
    neighbour_score: f32,
    foreign_cost: f32,
    grouping_score: f32,
    /// Its value to the animal before the competition with other animals, in nats.
    pub utility: f32,
}

impl Candidate {
    const PADDING: Self = Self::new(Peak::PADDING, f32::NEG_INFINITY);

    const fn new(peak: Peak, raw_log_odds: f32) -> Self {
        let utility = f32::NEG_INFINITY;
        Self {
            peak,
            raw_log_odds,
            neighbour_score: 0.0,
            foreign_cost: 0.0,
            grouping_score: 0.0,
            utility,
        }
    }
}

/// The best candidates of each row and joint.
pub type Candidates = Array2<[Candidate; PEAK_COUNT]>;

/// What the previous pass implies for each row.
struct Reference {
    /// Without mirror errors, and with short gaps filled.
    track: Array2<Point>,
    scales: Vec<f32>,
    /// By row and mirrored pair.
    overlap_costs: Array2<f32>,
    motion: Option<Array2<Motion>>,
}

/// The inputs of a pass. Tracks are peak indices of shape (animals, frames, joints).
pub struct Refinement<'a> {
    pub peaks: PeakSet<'a>,
    /// In the layout of `peaks`.
    pub temporal_prior: &'a [f32],
    pub affinities: Option<&'a AffinityModel<'a>>,
    /// The tracks that the input's grouping gives.
    pub grouped: Option<ArrayView3<'a, isize>>,
    pub is_video: bool,
    /// The result of the previous pass.
    pub tracks: ArrayView3<'a, isize>,
    pub body: &'a BodyModel,
    pub calibration: &'a ScoreCalibration,
    pub rows: &'a [Option<Row>],
}

impl Refinement<'_> {
    /// Returns the candidates, and the problem of choosing each row's pose among them.
    pub fn score_rows(&self) -> (Candidates, Assembly) {
        let previous =
            Array2::from_shape_fn((self.rows.len(), self.peaks.joint_count), |(row, joint)| {
                self.rows[row].map_or(Peak::PADDING, |Row { animal, frame }| {
                    self.peaks.get_peak(self.tracks[[animal, frame, joint]], frame, joint)
                })
            });
        let reference = self.build_reference(&previous);
        let mut candidates = self.select_candidates(&previous, &reference);
        if let Some(motion) = &reference.motion {
            add_temporal_evidence(&mut candidates, &previous, motion);
        }
        for candidate in candidates.iter_mut().flatten() {
            candidate.peak.log_odds += candidate.grouping_score;
            candidate.utility = candidate.peak.log_odds + candidate.neighbour_score;
        }
        let reliability = competition::apply_prices(&mut candidates, self);
        let assembly = self.build_assembly(&candidates, &reference, &reliability);
        (candidates, assembly)
    }

    fn build_reference(&self, previous: &Array2<Peak>) -> Reference {
        let (body, mut track) = (self.body, previous.map(|peak| peak.position));
        let poses = track.as_slice().expect("a new array is contiguous").chunks(track.ncols());
        let scales = body.estimate_scales(poses, self.is_video);
        let mut overlap_costs = mirror::compute_overlap_prior(&track, body, &scales);
        let motion = self.is_video.then(|| {
            let find_log_odds = |row: usize, joint: usize, positions: [Point; 2], radius: f32| {
                let mut best = [f32::NEG_INFINITY; 2];
                let Some(Row { frame, .. }) = self.rows[row] else { return best };
                for peak in self.peaks.iter_peaks(frame, joint) {
                    for (best, position) in best.iter_mut().zip(positions) {
                        if peak.position.measure_squared_distance(position) <= radius * radius {
                            *best = best.max(self.calibration.calibrate_peak(peak).log_odds);
                        }
                    }
                }
                best
            };
            mirror::correct_side_swaps(&mut track, find_log_odds, body, &scales);
            mirror::resolve_mirror_overlaps(&mut track, &mut overlap_costs, body, &scales);
            let motion = estimate_motion(&track, |row, joint| {
                (body.peak_radius[joint] * scales[row] / 2.0).max(body.median_bone_length / 100.0)
            });
            track
                .zip_mut_with(&motion, |position, motion| *position = position.or(motion.expected));
            motion
        });
        Reference { track, scales, overlap_costs, motion }
    }

    /// Ranks each joint's peaks by the terms that are cheap, then the best by the bone terms too.
    fn select_candidates(&self, previous: &Array2<Peak>, reference: &Reference) -> Candidates {
        let (body, peaks) = (self.body, &self.peaks);
        let [bones, mirrors] =
            [&body.bones, &body.mirrored].map(|edges| list_incidences(edges, peaks.joint_count));
        let grouping_log_odds =
            if self.is_video { VIDEO_GROUPING_LOG_ODDS } else { IMAGE_GROUPING_LOG_ODDS };
        let mut candidates = Array2::from_elem(previous.dim(), [Candidate::PADDING; PEAK_COUNT]);
        let (mut preselected, mut best) = (Vec::new(), Vec::new());
        let max_bone_score = MISSING_BONE_COST + self.affinities.map_or(0.0, |_| AFFINITY_WEIGHT);
        let mut is_held = vec![false; peaks.peak_count];
        for (row, &location) in self.rows.iter().enumerate() {
            let Some(Row { animal, frame }) = location else { continue };
            let pose = reference.track.row(row).to_slice().expect("a row is contiguous");
            let scale = reference.scales[row];
            let model = ReferencePose { body, pose, scale, anchor: find_central_joint(pose) };
            for joint in 0..peaks.joint_count {
                is_held.fill(false);
                for other in (0..self.tracks.dim().0).filter(|&other| other != animal) {
                    if let Ok(index) = usize::try_from(self.tracks[[other, frame, joint]]) {
                        is_held[index] = true;
                    }
                }
                let grouped = self.grouped.map_or(MISSING, |tracks| tracks[[animal, frame, joint]]);
                let expected = reference
                    .motion
                    .as_ref()
                    .map_or(pose[model.anchor], |m| m[[row, joint]].expected);
                let create_candidate = |peak: Peak| {
                    let mut candidate =
                        Candidate::new(self.calibration.calibrate_peak(peak), peak.log_odds);
                    if is_held[peak.index as usize] {
                        let is_tracked = pose[joint].is_visible();
                        candidate.foreign_cost =
                            if is_tracked { TRACKED_FOREIGN_COST } else { HIDDEN_FOREIGN_COST };
                    }
                    if peak.index == grouped {
                        let confidence = ((peak.log_odds - TYPICAL_LOG_ODDS).min(0.0) / 2.0).exp();
                        candidate.grouping_score = grouping_log_odds * confidence;
                    }
                    candidate
                };
                for peak in peaks.iter_peaks(frame, joint) {
                    let candidate = create_candidate(peak);
                    let offset = peak.position.measure_distance(expected) / body.median_bone_length;
                    let score = candidate.peak.log_odds + candidate.grouping_score
                        - candidate.foreign_cost
                        + self.temporal_prior[peaks.get_offset(peak.index, frame, joint)]
                        - estimate_log(1.0 + offset.max(0.0));
                    insert_ranked(&mut preselected, PRESELECTED_COUNT, score, peak.index as u32);
                }
                let radius = body.peak_radius[joint] * scale;
                let max_gain = max_bone_score * bones[joint].len() as f32;
                for (score, index) in preselected.drain(..) {
                    if best
                        .get(PEAK_COUNT - 1)
                        .is_some_and(|last: &(f32, _)| last.0 >= score + max_gain)
                    {
                        break;
                    }
                    let mut candidate =
                        create_candidate(peaks.get_peak(index as isize, frame, joint));
                    let Peak { position, index, .. } = candidate.peak;
                    let mut is_suspect = false;
                    if let Some(mirror) = mirrors[joint].last() {
                        let distance = position.measure_distance(pose[mirror.other]);
                        is_suspect = distance <= 2.0 * radius;
                        if distance <= radius {
                            candidate.neighbour_score -=
                                reference.overlap_costs[[row, mirror.edge]];
                        }
                    }
                    for bone in &bones[joint] {
                        let ends = bone.order_ends(index, previous[[row, bone.other]].index);
                        candidate.neighbour_score += model
                            .score_bone(position, bone.edge, bone.other)
                            + self.score_affinity(frame, bone.edge, ends);
                    }
                    let cost = model.compute_anchor_cost(position, joint)
                        + model.compute_auxiliary_cost(position, joint, is_suspect);
                    candidate.peak.log_odds -= cost;
                    insert_ranked(
                        &mut best,
                        PEAK_COUNT,
                        score - cost + candidate.neighbour_score,
                        candidate,
                    );
                }
                for (target, (_, candidate)) in
                    candidates[[row, joint]].iter_mut().zip(best.drain(..))
                {
                    *target = candidate;
                }
            }
        }
        candidates
    }

    /// Scores the limb between the peaks of index `ends` at the joints of `bone`.
    fn score_affinity(&self, frame: usize, bone: usize, ends: [isize; 2]) -> f32 {
        self.affinities.map_or(0.0, |affinities| {
            let slots =
                [0, 1].map(|end| self.peaks.get_slot(ends[end], frame, self.body.bones[bone][end]));
            affinities.score_pair(frame, bone, slots)
        })
    }

    fn build_assembly(
        &self,
        candidates: &Candidates,
        reference: &Reference,
        reliability: &Array2<f32>,
    ) -> Assembly {
        let body = self.body;
        let graph = PoseGraph::new(&body.bones, &body.mirrored, body.count_joints());
        let (mut assembly, mut joint_scores, mut edge_scores) =
            (Assembly::default(), Vec::new(), Vec::new());
        for (row, cells) in candidates.rows().into_iter().enumerate() {
            let (frame, scale) = (self.rows[row].map_or(0, |row| row.frame), reference.scales[row]);
            joint_scores.clear();
            joint_scores.extend(cells.iter().map(|cell| -> JointScores {
                std::array::from_fn(|state| {
                    state.checked_sub(1).map_or(0.0, |rank| cell[rank].peak.log_odds)
                })
            }));
            edge_scores.clear();
            edge_scores.extend(body.bones.iter().enumerate().map(|(bone, &[first, second])| {
                score_pairs(&cells[first], &cells[second], |a, b| {
                    score_bone(a.position, b.position, body.lengths[bone], scale)
                        + self.score_affinity(frame, bone, [a.index, b.index])
                })
            }));
            edge_scores.extend(body.mirrored.iter().enumerate().map(|(pair, &[left, right])| {
                let reliability = reliability[[row, left]].min(reliability[[row, right]]);
                let cost =
                    mirror::raise_overlap_cost(reference.overlap_costs[[row, pair]], reliability);
                let radius = body.peak_radius[left] * scale;
                score_pairs(&cells[left], &cells[right], |a, b| {
                    if a.position.measure_distance(b.position) <= radius { -cost } else { 0.0 }
                })
            }));
            graph.append_row(&joint_scores, &edge_scores, &mut assembly);
        }
        assembly
    }
}

/// Returns the logarithm of a positive `value` to within 0.06, which is enough for a ranking.
fn estimate_log(value: f32) -> f32 {
    // The bits of a float interpolate its binary logarithm linearly between powers of two.
    (value.to_bits() - 1.0_f32.to_bits()) as f32 * (std::f32::consts::LN_2 / (1 << 23) as f32)
}

/// Scores each pair of peaks. A pair with a missing joint scores 0.
fn score_pairs(
    first: &[Candidate; PEAK_COUNT],
    second: &[Candidate; PEAK_COUNT],
    score_pair: impl Fn(&Peak, &Peak) -> f32,
) -> EdgeScores {
    let mut scores = EdgeScores::default();
    for (row, a) in scores[1..].iter_mut().zip(first) {
        for (score, b) in row[1..].iter_mut().zip(second) {
            if a.peak.index != MISSING && b.peak.index != MISSING {
                *score = score_pair(&a.peak, &b.peak);
            }
        }
    }
    scores
}

fn add_temporal_evidence(
    candidates: &mut Candidates,
    previous: &Array2<Peak>,
    motion: &Array2<Motion>,
) {
    for (joint, mut cells) in candidates.columns_mut().into_iter().enumerate() {
        let levels = interpolate_gaps(
            previous.column(joint).iter().map(|peak| peak.log_odds),
            f32::is_finite,
        );
        let mut emissions = Vec::with_capacity(cells.len());
        for (cell, level) in cells.iter_mut().zip(filter_median_of_five(&levels)) {
            emissions.push(cell.each_mut().map(|candidate| {
                if level.is_finite() {
                    let shortfall = LOW_LOG_ODDS - level.max(candidate.raw_log_odds);
                    candidate.peak.log_odds += LOW_SCORE_GAIN * shortfall.clamp(0.0, 1.0);
                }
                // Neighbour scores stand in for the bones in other frames. Fusion scores a peak's own.
                let log_odds =
                    candidate.peak.log_odds + candidate.neighbour_score - candidate.foreign_cost;
                Peak { log_odds, ..candidate.peak }
            }));
        }
        let contexts = run_forward_backward(&emissions, &motion.column(joint).to_vec());
        for (candidate, context) in cells.iter_mut().flatten().zip(contexts.as_flattened()) {
            let shortfall = TYPICAL_LOG_ODDS - candidate.raw_log_odds.clamp(0.0, TYPICAL_LOG_ODDS);
            candidate.peak.log_odds +=
                context.max(-MAX_TEMPORAL_COST - TEMPORAL_COST_SLOPE * shortfall);
        }
    }
}
