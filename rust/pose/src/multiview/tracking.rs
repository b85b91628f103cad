//! Links the poses of consecutive frames into tracklets, and gives each tracklet an animal.

use std::ops::Range;

use super::frame::{MAX_CAMERAS, NO_INSTANCE, Pose};
use super::model::{MAX_ANIMALS, Model};
use super::rays::{Point, compute_cost};
use super::robust::{compute_median, compute_quantile};

/// Frames from which the typical step is estimated.
const SAMPLE_FRAME_COUNT: usize = 256;
/// Frames are unrelated if the median step exceeds both this fraction of the median distance between
/// distant frames, and this many body radii, which is above the noise of a motionless animal.
const UNRELATED_STEP_FRACTION: f64 = 0.5;
const UNRELATED_STEP_RADII: f64 = 0.25;
/// Frames under this lag are not distant, so a recording that short may step this many body radii.
const MIN_DISTANT_LAG: usize = 3;
const SHORT_RECORDING_STEP_RADII: f64 = 0.5;
/// Poses per frame in that test. The best pose alone may be of an animal that never moves.
const COMPARED_POSE_COUNT: usize = 4;
/// A pose continues a tracklet within this many body radii, plus this many typical steps per frame.
const MAX_LINK_DISTANCE: f64 = 0.7;
const MAX_STEP_RATIO: f64 = 3.0;
/// A tracklet is established from this many poses. Shorter ones need a better score.
const ESTABLISHED_POSE_COUNT: usize = 5;
/// The least mean `Model::measure_strength` of a tracklet, and of one that is not established.
const MIN_STRENGTH: f64 = 0.1;
const MIN_BRIEF_STRENGTH: f64 = 0.4;
/// Frames that a tracklet may skip before it has an animal. A longer wait invites false links.
const MAX_SKIPPED_COUNT: usize = 5;
/// Costs of a link in body radii: for a tracklet of no strength, per frame skipped, and
/// for contradicting the input's tracks in every camera.
const WEAK_TRACKLET_COST: f64 = 0.5;
const SKIPPED_FRAME_COST: f64 = 0.02;
const LABEL_LINK_COST: f64 = 0.5;
/// The weights of the latest pose in a tracklet's velocity and strength.
const VELOCITY_GAIN: f64 = 0.4;
const STRENGTH_GAIN: f64 = 0.1;
/// Nats against giving an animal a tracklet that contradicts the input's tracks in every camera.
const LABEL_ANIMAL_COST: f64 = 10.0;
/// The standard deviation of an animal's measured size between tracklets, and a cap on its cost.
const SCALE_STD: f64 = 0.03;
const MAX_SCALE_COST: f64 = 3.0;

/// One animal's poses in consecutive frames.
#[derive(Clone)]
pub struct Tracklet {
    pub start: usize,
    /// Its index among each frame's poses. The first and the last are never `None`.
    pub poses: Vec<Option<u8>>,
    pub animal: Option<usize>,
}

impl Tracklet {
    pub fn get_frames(&self) -> Range<usize> {
        self.start..self.start + self.poses.len()
    }

    pub fn get_pose<'a>(&self, poses: &[&'a [Pose]], frame: usize) -> Option<&'a Pose> {
        let index = (*self.poses.get(frame.checked_sub(self.start)?)?)?;
        Some(&poses[frame][usize::from(index)])
    }

    fn iter_poses<'a>(&self, poses: &[&'a [Pose]]) -> impl DoubleEndedIterator<Item = &'a Pose> {
        self.get_frames().filter_map(|frame| self.get_pose(poses, frame))
    }

    /// Returns its part within `frames`, unless it has no pose there.
    fn select_frames(&self, frames: Range<usize>) -> Option<Self> {
        let poses = &self.poses[frames.start - self.start..frames.end - self.start];
        let (first, last) =
            (poses.iter().position(Option::is_some)?, poses.iter().rposition(Option::is_some)?);
        Some(Self {
            start: frames.start + first,
            poses: poses[first..=last].to_vec(),
            animal: None,
        })
    }
}

pub struct Tracker<'a> {
    poses: &'a [&'a [Pose]],
    /// Each frame's time, in intervals between consecutive frames.
    times: &'a [f64],
    model: &'a Model,
    /// The cameras whose instances are tracks.
    tracked_cameras: Vec<usize>,
    /// The median displacement of a joint per frame. `None` if the frames are unrelated.
    step: Option<f64>,
}

impl<'a> Tracker<'a> {
    /// The frames are unrelated if `times` is empty, or consecutive ones are not alike.
    pub fn new(
        poses: &'a [&'a [Pose]],
        times: &'a [f64],
        model: &'a Model,
        tracked_cameras: Vec<usize>,
    ) -> Self {
        let frames: Vec<_> = poses.iter().filter(|poses| !poses.is_empty()).collect();
        let measure_step = |lag: usize, pose_count: usize| {
            let sample =
                (0..frames.len().saturating_sub(1)).step_by(frames.len() / SAMPLE_FRAME_COUNT + 1);
            compute_median(sample.flat_map(|index| {
                let others = frames[(index + lag) % frames.len()];
                let ranked = frames[index].iter().take(pose_count).enumerate();
                ranked.filter(|&(rank, pose)| rank == 0 || model.is_complete(pose)).map(
                    move |(_, pose)| {
                        let distances = others
                            .iter()
                            .map(|other| pose.measure_distance(other, &Point::zeros()));
                        distances.fold(f64::INFINITY, f64::min)
                    },
                )
            }))
        };
        let distant_lag = (frames.len() / 3).max(1);
        let distant_step = measure_step(distant_lag, COMPARED_POSE_COUNT).unwrap_or(0.0);
        let radii = if distant_lag < MIN_DISTANT_LAG {
            SHORT_RECORDING_STEP_RADII
        } else {
            UNRELATED_STEP_RADII
        };
        let max_step = (UNRELATED_STEP_FRACTION * distant_step).max(radii * model.body.radius);
        let is_related = !times.is_empty()
            && measure_step(1, COMPARED_POSE_COUNT).is_some_and(|step| step <= max_step);
        let step = measure_step(1, 1).filter(|_| is_related);
        Self { poses, times, model, tracked_cameras, step }
    }

    pub fn is_continuous(&self) -> bool {
        self.step.is_some()
    }

    /// Returns the tracklets in order of their start, and the number of animals. A tracklet skips
    /// at most `max_gap` frames in a row.
    pub fn track_animals(&self, max_gap: usize) -> (Vec<Tracklet>, usize) {
        let mut tracklets = self.link_poses();
        if !self.model.get_context().is_solitary {
            tracklets.retain(|tracklet| {
                let is_brief = self.is_continuous()
                    && tracklet.poses.iter().flatten().count() < ESTABLISHED_POSE_COUNT;
                let min_strength = if is_brief { MIN_BRIEF_STRENGTH } else { MIN_STRENGTH };
                let strengths =
                    tracklet.iter_poses(self.poses).map(|pose| self.model.measure_strength(pose));
                strengths.sum::<f64>() >= min_strength * tracklet.poses.len() as f64
            });
        }
        let animal_count =
            self.model.max_animal_count.unwrap_or_else(|| self.count_animals(&tracklets));
        let (mut kept, surplus) = self.select_tracklets(tracklets, animal_count);
        self.assign_animals(&mut kept, animal_count);
        let mut kept = self.join_tracklets(kept, animal_count, max_gap);
        kept.extend(surplus);
        kept.sort_by_key(|tracklet| tracklet.start);
        (kept, animal_count)
    }

    /// Returns from -1 if two poses have the same track in every camera, to 1 if they have another.
    fn compare_labels(&self, first: &[u8], second: &[u8]) -> f64 {
        let labels = self.tracked_cameras.iter().map(|&camera| (first[camera], second[camera]));
        let known = labels.filter(|&(a, b)| a != NO_INSTANCE && b != NO_INSTANCE);
        known.map(|(a, b)| if a == b { -1.0 } else { 1.0 }).sum::<f64>()
            / self.tracked_cameras.len().max(1) as f64
    }

    /// Returns how far a pose may be from its prediction after `elapsed` frames.
    fn get_max_distance(&self, elapsed: f64) -> f64 {
        MAX_LINK_DISTANCE * self.model.body.radius
            + MAX_STEP_RATIO * self.step.unwrap_or(0.0) * elapsed
    }

    /// Joins an animal's successive `tracklets` across gaps of up to `max_gap` frames.
    fn join_tracklets(
        &self,
        tracklets: Vec<Tracklet>,
        animal_count: usize,
        max_gap: usize,
    ) -> Vec<Tracklet> {
        let can_join = |earlier: &Tracklet, later: &Tracklet| {
            let (end, start) = (earlier.get_frames().end - 1, later.start);
            let (last, first) =
                (earlier.get_pose(self.poses, end)?, later.get_pose(self.poses, start)?);
            let elapsed = (start - end) as f64;
            let is_near =
                last.measure_distance(first, &Point::zeros()) < self.get_max_distance(elapsed);
            Some(
                is_near
                    && start - end <= max_gap + 1
                    && self.times[start] - self.times[end] < elapsed + 0.5,
            )
        };
        let (mut joined, mut latest) = (Vec::<Tracklet>::new(), vec![None; animal_count]);
        for tracklet in tracklets {
            let Some(animal) = tracklet.animal else { continue };
            match latest[animal].map(|index: usize| &mut joined[index]) {
                Some(earlier)
                    if self.is_continuous() && can_join(earlier, &tracklet) == Some(true) =>
                {
                    earlier.poses.resize(tracklet.start - earlier.start, None);
                    earlier.poses.extend(tracklet.poses);
                }
                _ => {
                    latest[animal] = Some(joined.len());
                    joined.push(tracklet);
                }
            }
        }
        joined
    }

    /// Continues each tracklet with the pose nearest to its prediction, cheapest link first.
    fn link_poses(&self) -> Vec<Tracklet> {
        let radius = self.model.body.radius;
        let mut tracklets: Vec<Tracklet> = Vec::new();
        // The index, last pose, velocity and recent strength of the tracklets that may continue.
        let mut active: Vec<(usize, &Pose, Point, f64)> = Vec::new();
        let mut links = Vec::new();
        for (frame, poses) in self.poses.iter().enumerate() {
            let is_consecutive = self.is_continuous()
                && frame > 0
                && self.times[frame] - self.times[frame - 1] < 1.5;
            active.retain(|entry| {
                is_consecutive && frame - tracklets[entry.0].get_frames().end <= MAX_SKIPPED_COUNT
            });
            links.clear();
            for (entry, &(index, last, velocity, strength)) in active.iter().enumerate() {
                let elapsed = (frame + 1 - tracklets[index].get_frames().end) as f64;

                let base_cost =
                    SKIPPED_FRAME_COST * elapsed + WEAK_TRACKLET_COST * (1.0 - strength.min(1.0));
                for (pose_index, pose) in poses.iter().enumerate() {
                    let distance = last.measure_distance(pose, &(velocity * elapsed));
                    if distance < self.get_max_distance(elapsed) {
                        let label_cost =
                            LABEL_LINK_COST * self.compare_labels(&last.instances, &pose.instances);
                        links.push((distance / radius + base_cost + label_cost, entry, pose_index));
                    }
                }
            }
            links.sort_by(|a, b| a.0.total_cmp(&b.0));
            let mut is_linked = vec![false; poses.len()];
            for &(_, entry, pose_index) in &links {
                let (index, last, velocity, strength) = &mut active[entry];
                let tracklet = &mut tracklets[*index];
                let end = tracklet.get_frames().end;
                if end <= frame && !std::mem::replace(&mut is_linked[pose_index], true) {
                    let pose = &poses[pose_index];
                    if let Some(shift) = measure_shift(last, pose) {
                        *velocity += (shift / (frame + 1 - end) as f64 - *velocity) * VELOCITY_GAIN;
                    }
                    *last = pose;
                    *strength += (self.model.measure_strength(pose) - *strength) * STRENGTH_GAIN;
                    tracklet.poses.resize(frame - tracklet.start, None);
                    tracklet.poses.push(Some(pose_index as u8));
                }
            }
            for (index, pose) in poses.iter().enumerate().filter(|&(index, _)| !is_linked[index]) {
                active.push((
                    tracklets.len(),
                    pose,
                    Point::zeros(),
                    self.model.measure_strength(pose) * STRENGTH_GAIN,
                ));
                tracklets.push(Tracklet {
                    start: frame,
                    poses: vec![Some(index as u8)],
                    animal: None,
                });
            }
        }
        tracklets
    }

    /// Returns the most complete poses that are in view together, other than in a few frames.
    fn count_animals(&self, tracklets: &[Tracklet]) -> usize {
        let mut counts = vec![0_usize; self.poses.len()];
        for tracklet in tracklets {
            for frame in tracklet.get_frames() {
                let pose = tracklet.get_pose(self.poses, frame);
                counts[frame] += usize::from(pose.is_some_and(|pose| self.model.is_complete(pose)));
            }
        }
        let window =
            if self.is_continuous() { ESTABLISHED_POSE_COUNT.min(counts.len()) } else { 1 };
        let sustained = counts.windows(window).filter_map(|counts| counts.iter().min());
        sustained.max().map_or(1, |&count| count.clamp(1, MAX_ANIMALS))
    }

    /// Splits `tracklets` into the best ones of which at most `count` overlap, and the rest.
    fn select_tracklets(
        &self,
        tracklets: Vec<Tracklet>,
        count: usize,
    ) -> (Vec<Tracklet>, Vec<Tracklet>) {
        let sum_scores = |tracklet: &Tracklet| {
            tracklet.iter_poses(self.poses).map(|pose| pose.score).sum::<f64>()
        };
        let mut ranked: Vec<_> = tracklets.into_iter().map(|t| (sum_scores(&t), t)).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (mut kept, mut surplus, mut occupancy) =
            (Vec::new(), Vec::new(), vec![0; self.poses.len()]);
        for (_, tracklet) in ranked {
            let mut start = tracklet.start;
            for run in
                occupancy[tracklet.get_frames()].chunk_by_mut(|a, b| (*a < count) == (*b < count))
            {
                let parts = if run[0] < count { &mut kept } else { &mut surplus };
                parts.extend(tracklet.select_frames(start..start + run.len()));
                run.iter_mut().for_each(|value| *value += 1);
                start += run.len();
            }
        }
        kept.sort_by_key(|tracklet: &Tracklet| tracklet.start);
        (kept, surplus)
    }

    /// Gives each of `tracklets`, in order of their start, the free animal that most likely moved
    /// there: by diffusion within the arena, by size, and by the input's tracks.
    fn assign_animals(&self, tracklets: &mut [Tracklet], animal_count: usize) {
        let stride = self.poses.len() / SAMPLE_FRAME_COUNT + 1;
        let centres: Vec<_> = self
            .poses
            .iter()
            .step_by(stride)
            .copied()
            .flatten()
            .map(Pose::compute_centre)
            .collect();
        let mean = centres.iter().sum::<Point>() / centres.len() as f64;
        let min_variance = (0.5 * self.model.body.radius).powi(2);
        let spread =
            compute_quantile(centres.iter().map(|centre| (centre - mean).norm_squared()), 0.75);
        let arena_variance = spread.unwrap_or(0.0) + 16.0 * min_variance;
        let estimate_scale = |tracklet: &Tracklet| {
            let poses = tracklet.iter_poses(self.poses).step_by(tracklet.poses.len() / 16 + 1);
            compute_median(poses.map(|pose| self.model.body.estimate_scale(pose))).unwrap_or(1.0)
        };

        // Each animal's last frame, pose and size, and its last track in each camera.
        let mut histories: Vec<Option<(usize, &Pose, f64)>> = vec![None; animal_count];
        let mut labels = vec![[NO_INSTANCE; MAX_CAMERAS]; animal_count];
        for (animal, labels) in labels.iter_mut().enumerate() {
            self.tracked_cameras
                .first()
                .into_iter()
                .for_each(|&camera| labels[camera] = animal as u8);
        }
        for group in tracklets.chunk_by_mut(|a, b| a.start == b.start) {
            let (start, mut options) = (group[0].start, Vec::new());
            let scales: Vec<_> = group
                .iter()
                .map(|t| if self.is_continuous() { estimate_scale(t) } else { 1.0 })
                .collect();
            for (index, tracklet) in group.iter().enumerate() {
                let Some(pose) = tracklet.get_pose(self.poses, start) else { continue };
                for (animal, history) in histories.iter().enumerate() {
                    let motion_cost = match (*history, self.step) {
                        (Some((end, ..)), _) if end >= start => continue,
                        (Some((end, last, scale)), Some(step)) => {
                            let travel = step * (self.times[start] - self.times[end]);
                            let variance = (min_variance + travel * travel).min(arena_variance);
                            let distance = last.measure_distance(pose, &Point::zeros());
                            let scale_cost = 0.5 * ((scale - scales[index]) / SCALE_STD).powi(2);
                            compute_cost(distance * distance / variance, 3.0)
                                + 1.5 * libm::log(variance / arena_variance)
                                + scale_cost.min(MAX_SCALE_COST)
                        }
                        // The mean of those costs for the right animal after a long absence.
                        _ => 2.0,
                    };
                    let label_cost =
                        LABEL_ANIMAL_COST * self.compare_labels(&labels[animal], &pose.instances);
                    options.push((motion_cost + label_cost, index, animal));
                }
            }
            options.sort_by(|a, b| a.0.total_cmp(&b.0));
            for (_, index, animal) in options {
                let tracklet = &mut group[index];
                let is_free = histories[animal].is_none_or(|(end, ..)| end < start);
                let end = tracklet.get_frames().end - 1;
                if let Some(last) = tracklet
                    .get_pose(self.poses, end)
                    .filter(|_| is_free && tracklet.animal.is_none())
                {
                    (tracklet.animal, histories[animal]) =
                        (Some(animal), Some((end, last, scales[index])));
                    for &camera in
                        self.tracked_cameras.iter().filter(|&&c| last.instances[c] != NO_INSTANCE)
                    {
                        labels[animal][camera] = last.instances[camera];
                    }
                }
            }
        }
    }
}

/// Returns the median displacement of the joints that both poses triangulate.
fn measure_shift(first: &Pose, second: &Pose) -> Option<Point> {
    let shifts =
        first.iter_points().filter_map(|(joint, point)| Some(second.get_point(joint)? - point));
    let compute_axis = |axis: usize| compute_median(shifts.clone().map(|shift| shift[axis]));
    Some(Point::new(compute_axis(0)?, compute_axis(1)?, compute_axis(2)?))
}
