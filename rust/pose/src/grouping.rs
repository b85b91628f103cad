//! Groups the ungrouped peaks of one frame into poses.
//!
//! Each bone of a spanning tree matches the peaks of its two joints one to one. The animals thus
//! compete for every peak, whereas assembling them in turn lets the first take another's limbs.

use crate::body::{BodyModel, Incidence, list_incidences};
use crate::costs::affinity::AffinityModel;
use crate::costs::bone::score_bone;
use crate::costs::mirror::is_side_confusion;
use crate::fragments::{MergeLimits, Pose, merge_fragments, weigh_peak};
use crate::geometry::Point;
use crate::peaks::{Peak, PeakSet, TYPICAL_LOG_ODDS};
use crate::statistics::{compute_median, find_argmax, insert_ranked};

/// Peaks per joint that are grouped, beyond one per pose.
const SURPLUS_PEAKS: usize = 1;
/// Log odds in nats of a well-fitting bone between two typical peaks, against no bone.
const BONE_LOG_ODDS: f32 = 4.0;
/// Cost in nats of a peak on its mirrored joint's peak, if its own joint has surplus peaks.
const CONFUSION_COST: f32 = 1.0;
/// The probability in a matching from which a mutually best pair is linked.
const MIN_LINK_PROBABILITY: f64 = 0.3;
/// Iterations of belief propagation in each bone's matching.
const MATCHING_ITERATIONS: usize = 4;
/// Cap in nats on the cost of a bone's direction, since an animal may turn.
const MAX_DIRECTION_COST: f32 = 4.0;
/// Fragments per frame that are merged, beyond two per pose.
const SURPLUS_FRAGMENTS: usize = 2;

/// The inputs of grouping.
pub struct Grouping<'a> {
    pub peaks: PeakSet<'a>,
    pub body: &'a BodyModel,
    pub affinities: Option<&'a AffinityModel<'a>>,
    /// Each bone's mean direction times its von Mises concentration.
    pub directions: &'a [Point],
    pub pose_count: usize,
}

impl Grouping<'_> {
    /// Yields the `pose_count` best poses of each of `frames`, best first.
    pub fn group_frames(&self, frames: &[usize]) -> impl Iterator<Item = Vec<Pose>> {
        let joint_count = self.peaks.joint_count;
        let (tree, mirrors) =
            (self.body.build_spanning_tree(), list_incidences(&self.body.mirrored, joint_count));
        let (mut peaks, mut matching) = (vec![Vec::new(); joint_count], Matching::default());
        frames.iter().map(move |&frame| {
            self.select_peaks(frame, &mirrors, &mut peaks);
            // The label of a peak's connected component is initially its own.
            let mut labels: Vec<usize> = (0..joint_count * self.count_peaks()).collect();
            for &(parent, bone) in &tree {
                let [first, second] = bone.order_ends(parent, bone.other);
                self.score_links(frame, bone.edge, &peaks, &mut matching.odds);
                matching.match_peaks(peaks[first].len(), peaks[second].len(), |a, b| {
                    let [from, to] =
                        bone.order_ends(a * joint_count + first, b * joint_count + second);
                    labels[to] = labels[from];
                });
            }
            let mut poses = self.collect_fragments(&peaks, &labels);
            merge_fragments(&mut poses, self.body, MergeLimits::FRAGMENTS);
            poses.resize(self.pose_count, vec![Peak::PADDING; joint_count]);
            poses
        })
    }

    fn count_peaks(&self) -> usize {
        self.pose_count + SURPLUS_PEAKS
    }

    /// Fills `peaks` with each joint's best peaks.
    fn select_peaks(&self, frame: usize, mirrors: &[Vec<Incidence>], peaks: &mut [Vec<Peak>]) {
        let mut best = Vec::with_capacity(self.count_peaks());
        for (joint, list) in peaks.iter_mut().enumerate() {
            for peak in self.peaks.iter_peaks(frame, joint) {
                insert_ranked(&mut best, self.count_peaks(), peak.log_odds, peak);
            }
            list.clear();
            list.extend(best.drain(..).map(|(_, peak)| peak));
        }
        let count_confident =
            |list: &Vec<Peak>| list.iter().filter(|p| p.is_confident()).count() as f32;
        let median_count = compute_median(peaks.iter().map(count_confident));
        let mut confusions = Vec::new();
        for (joint, list) in peaks.iter().enumerate() {
            if let Some(mirror) = mirrors[joint].last()
                && count_confident(list) > median_count
            {
                let (opposite, radius) = (&peaks[mirror.other], self.body.peak_radius[joint]);
                let is_confusion =
                    |&rank: &usize| is_side_confusion(list[rank].position, opposite, radius);
                confusions.extend((0..list.len()).filter(is_confusion).map(|rank| (joint, rank)));
            }
        }
        confusions
            .into_iter()
            .for_each(|(joint, rank)| peaks[joint][rank].log_odds -= CONFUSION_COST);
    }

    /// Fills `odds` with the odds that each pair of peaks is `bone`, in row-major order.
    fn score_links(&self, frame: usize, bone: usize, peaks: &[Vec<Peak>], odds: &mut Vec<f64>) {
        let ([first, second], direction) = (self.body.bones[bone], self.directions[bone]);
        let score_peak = |peak: &Peak| (peak.log_odds - TYPICAL_LOG_ODDS).min(1.0);
        odds.clear();
        for a in &peaks[first] {
            odds.extend(peaks[second].iter().map(|b| {
                let offset = b.position - a.position;
                let alignment = offset.dot(direction) / (offset.measure_length() + 1e-30);
                let direction_cost =
                    (direction.measure_length() - alignment).min(MAX_DIRECTION_COST);
                let mut score = score_bone(a.position, b.position, self.body.lengths[bone], 1.0);
                if let Some(affinities) = self.affinities {
                    let slots = [(a, first), (b, second)]
                        .map(|(p, j)| self.peaks.get_slot(p.index, frame, j));
                    score += affinities.score_pair(frame, bone, slots);
                }
                f64::from(
                    (score + BONE_LOG_ODDS - direction_cost + score_peak(a) + score_peak(b)).exp(),
                )
            }));
        }
    }

    /// Returns the best connected components as poses.
    fn collect_fragments(&self, peaks: &[Vec<Peak>], labels: &[usize]) -> Vec<Pose> {
        let members = peaks.iter().enumerate().flat_map(|(joint, list)| {
            list.iter()
                .enumerate()
                .map(move |(rank, peak)| (labels[rank * peaks.len() + joint], joint, peak))
        });
        let (mut qualities, mut best) = (vec![0.0; labels.len()], Vec::new());
        members.clone().for_each(|(label, _, peak)| qualities[label] += weigh_peak(peak));
        for (label, &quality) in qualities.iter().enumerate().filter(|(_, quality)| **quality > 0.0)
        {
            insert_ranked(&mut best, 2 * self.pose_count + SURPLUS_FRAGMENTS, quality, label);
        }
        let mut poses = vec![vec![Peak::PADDING; peaks.len()]; best.len()];
        for (label, joint, peak) in members {
            if let Some(rank) = best.iter().position(|&(_, other)| other == label) {
                poses[rank][joint] = *peak;
            }
        }
        poses
    }
}

/// A one-to-one matching between the rows and columns of `odds`, with reusable buffers.
#[derive(Default)]
struct Matching {
    odds: Vec<f64>,
    messages: Vec<f64>,
    totals: Vec<f64>,
}

impl Matching {
    /// Estimates each pair's probability by belief propagation, and calls `link` with the row and
    /// column of each likely pair that is the best of both.
    fn match_peaks(
        &mut self,
        row_count: usize,
        column_count: usize,
        mut link: impl FnMut(usize, usize),
    ) {
        let Self { odds, messages, totals } = self;
        if odds.is_empty() {
            return;
        }
        messages.clear();
        messages.resize(odds.len(), 0.0);
        totals.clear();
        totals.resize(column_count, 1.0);
        for _ in 0..MATCHING_ITERATIONS {
            for (odds, messages) in odds.chunks(column_count).zip(messages.chunks_mut(column_count))
            {
                let mut row_total = 0.0;
                for ((message, odds), total) in messages.iter_mut().zip(odds).zip(&*totals) {
                    *message = odds / (total - *message);
                    row_total += *message;
                }
                messages
                    .iter_mut()
                    .zip(odds)
                    .for_each(|(message, odds)| *message = odds / (1.0 + (row_total - *message)));
            }
            for (column, total) in totals.iter_mut().enumerate() {
                *total = 1.0
                    + (0..row_count).map(|row| messages[row * column_count + column]).sum::<f64>();
            }
        }
        let get_probability =
            |row: usize, column: usize| messages[row * column_count + column] / totals[column];
        for column in 0..column_count {
            let row = find_argmax((0..row_count).map(|row| messages[row * column_count + column]));
            if get_probability(row, column) > MIN_LINK_PROBABILITY
                && find_argmax((0..column_count).map(|other| get_probability(row, other))) == column
            {
                link(row, column);
            }
        }
    }
}
