//! The sequence of stages: solve each frame, track, and refine overlapping blocks of frames.

use std::ops::Range;
use std::sync::Mutex;

use orthofuse::Error;

use super::executor::Executor;
use super::frame::{Frame, Joint, Pose};
use super::model::Model;
use super::motion::Motion;
use super::output::OutputSlice;
use super::prior::Prediction;
use super::rays::{Loss, Matrix, fit_point};
use super::selection::select_peaks;
use super::smoothing::{Purpose, Smoother};
use super::tracking::{Tracker, Tracklet};
use super::view::{Grouping, Recording};

/// Frames per task in the first stage.
const TASK_FRAME_COUNT: usize = 8;
/// The most frames that a block stores, and the frames of context on each side beyond the longest
/// gap. Neither depends on the number of threads, so the result does not.
const MAX_BLOCK_FRAME_COUNT: usize = 512;
const CONTEXT_FRAME_COUNT: usize = 12;
/// Passes of selection over unrelated frames, and over a video, whose predictions do more in one.
const SELECTION_PASS_COUNTS: [usize; 2] = [2, 1];
/// Tracks and trajectories bridge this many frames, even if they are not output.
const MIN_BRIDGED_GAP: usize = 10;
/// A joint is off its prediction by these fractions of the body's radius and of its step per frame,
/// on top of the measured errors.
const PREDICTION_STD: f64 = 0.02;
const STEP_STD: f64 = 0.5;

pub struct Settings<'a> {
    /// Each frame's time, in intervals between consecutive frames. Empty for unrelated images.
    pub times: &'a [f64],
    /// Gaps of up to this many frames are filled.
    pub max_gap: usize,
    /// If false, a triangulated joint is the fit to its rays alone.
    pub is_smoothed: bool,
}

/// A recording's poses, and which animal each of them is.
pub struct Tracks<'a> {
    recording: &'a Recording<'a>,
    model: &'a Model,
    settings: Settings<'a>,
    frames: Vec<(Frame<'a>, Vec<Pose>)>,
    tracklets: Vec<Tracklet>,
    motions: Vec<Option<Motion>>,
    pub animal_count: usize,
    /// Whether consecutive frames are related.
    pub is_continuous: bool,
}

/// The part of a tracklet within a block.
struct Segment {
    frames: Range<usize>,
    animal: Option<usize>,
    poses: Vec<Pose>,
}

impl<'a> Tracks<'a> {
    /// Solves each frame by itself, and links the poses.
    pub fn new(
        recording: &'a Recording<'a>,
        model: &'a Model,
        settings: Settings<'a>,
        executor: &Executor,
    ) -> Result<Self, Error> {
        let frame_count = recording.get_frame_count();
        let tasks = executor.map(frame_count.div_ceil(TASK_FRAME_COUNT), |task| {
            let indices = task * TASK_FRAME_COUNT..frame_count.min((task + 1) * TASK_FRAME_COUNT);
            let solve_frame = |index| {
                executor.advance(1).ok()?;
                Some(model.solve_frame(recording, index))
            };
            indices.map_while(solve_frame).collect::<Vec<_>>()
        })?;
        let frames: Vec<_> = tasks.into_iter().flatten().collect();

        let poses: Vec<_> = frames.iter().map(|(_, poses)| poses.as_slice()).collect();
        let cameras = 0..recording.views.len();
        let tracked_cameras =
            cameras.filter(|&c| recording.views[c].grouping == Grouping::Tracks).collect();
        let tracker = Tracker::new(&poses, settings.times, model, tracked_cameras);
        let (tracklets, animal_count) =
            tracker.track_animals(settings.max_gap.max(MIN_BRIDGED_GAP));
        let is_continuous = tracker.is_continuous();
        let motions = executor.map(recording.joint_count, |joint| {
            is_continuous.then(|| {
                Motion::estimate(&poses, &tracklets, joint, model.noise.variance_fraction)
            })?
        })?;
        Ok(Self {
            recording,
            model,
            settings,
            frames,
            tracklets,
            motions,
            animal_count,
            is_continuous,
        })
    }

    /// Refines the poses with their neighbours in time, and writes all frames to `output`.
    pub fn write_poses(&self, mut output: OutputSlice, executor: &Executor) -> Result<(), Error> {
        let frame_count = self.frames.len();
        // An even number of equal blocks keeps two threads busy on a short recording.
        let block_count = frame_count.div_ceil(MAX_BLOCK_FRAME_COUNT).next_multiple_of(2);
        let get_frames = |block: usize| {
            block * frame_count / block_count..(block + 1) * frame_count / block_count
        };
        let margin =
            if self.is_continuous { CONTEXT_FRAME_COUNT + self.get_bridged_gap() } else { 0 };
        let (mut blocks, mut active, mut upcoming) =
            (Vec::new(), Vec::<&Tracklet>::new(), self.tracklets.iter().peekable());
        for stored in (0..block_count).map(get_frames) {
            let window = stored.start.saturating_sub(margin)..frame_count.min(stored.end + margin);
            active.extend(std::iter::from_fn(|| {
                upcoming.next_if(|tracklet| tracklet.start < window.end)
            }));
            active.retain(|tracklet| tracklet.get_frames().end > window.start);
            let cell_count = stored.len() * self.animal_count * self.recording.joint_count;
            let slice = output.split_off(cell_count, self.recording.views.len());
            blocks.push((stored, window, active.clone(), Mutex::new(slice)));
        }
        let results = executor.map(block_count, |block| {
            let (stored, window, tracklets, output) = &blocks[block];
            let segments = self.refine_block(window, tracklets, executor)?;
            self.write_block(stored, &segments, &mut output.lock().expect("one task locks it"));
            executor.advance(stored.len())
        })?;
        results.into_iter().collect()
    }

    fn get_bridged_gap(&self) -> usize {
        self.settings.max_gap.max(MIN_BRIDGED_GAP)
    }

    fn smooth_poses(&self, frames: &Range<usize>, poses: &mut [Pose], purpose: Purpose) {
        let smoother =
            Smoother { model: self.model, motions: &self.motions, max_gap: self.get_bridged_gap() };
        let frames: Vec<_> = self.frames[frames.clone()].iter().map(|(frame, _)| frame).collect();
        smoother.smooth_poses(&frames, poses, purpose);
    }

    /// Returns the final poses of `tracklets` within `window`.
    fn refine_block(
        &self,
        window: &Range<usize>,
        tracklets: &[&Tracklet],
        executor: &Executor,
    ) -> Result<Vec<Segment>, Error> {
        let create_segment = |tracklet: &&Tracklet| {
            let frames =
                window.start.max(tracklet.start)..window.end.min(tracklet.get_frames().end);
            let copy_pose = |frame: usize| match tracklet.poses[frame - tracklet.start] {
                Some(index) => self.frames[frame].1[usize::from(index)].clone(),
                None => Pose::new(self.recording.joint_count, self.recording.views.len()),
            };
            Segment {
                poses: frames.clone().map(copy_pose).collect(),
                frames,
                animal: tracklet.animal,
            }
        };
        let mut segments: Vec<_> = tracklets.iter().map(create_segment).collect();
        for _ in 0..SELECTION_PASS_COUNTS[usize::from(self.is_continuous)] {
            // Each frame's segments, with their predicted joints.
            let mut members = vec![Vec::new(); window.len()];
            for (index, segment) in segments.iter_mut().enumerate() {
                executor.advance(0)?;
                for (frame, predictions) in segment.frames.clone().zip(self.predict_joints(segment))
                {
                    members[frame - window.start].push((index, predictions));
                }
            }
            for (frame, members) in window.clone().zip(members) {
                executor.advance(0)?;
                let mut poses: Vec<_> = members
                    .iter()
                    .map(|(index, _)| std::mem::take(segments[*index].get_pose(frame)))
                    .collect();
                let predict = |pose: usize, joint: usize| *members[pose].1.get(joint)?;
                select_peaks(&self.frames[frame].0, &mut poses, self.model.get_context(), predict);
                for ((index, _), pose) in members.iter().zip(poses) {
                    *segments[*index].get_pose(frame) = pose;
                }
            }
        }
        segments.retain(|segment| segment.animal.is_some());
        for segment in &mut segments {
            executor.advance(0)?;
            self.smooth_poses(&segment.frames, &mut segment.poses, Purpose::Result);
        }
        Ok(segments)
    }

    /// Returns where the other frames put each joint of each pose of `segment`, and moves the
    /// joints that no camera sees there.
    fn predict_joints(&self, segment: &mut Segment) -> Vec<Vec<Option<Prediction>>> {
        if segment.poses.len() < 3 {
            return vec![Vec::new(); segment.poses.len()];
        }
        let mut smoothed = segment.poses.clone();
        self.smooth_poses(&segment.frames, &mut smoothed, Purpose::Prediction);
        let min_variance = (PREDICTION_STD * self.model.body.radius).powi(2);
        let predict_joint = |t: usize, index: usize| {
            let (joint, motion) = (smoothed[t].joints[index]?, self.motions[index]?);
            // With no neighbour, the prediction would only repeat the joint's own peaks.
            let get_position = |t: usize| Some(smoothed.get(t)?.joints[index]?.position);
            let step =
                get_position(t + 1).or_else(|| get_position(t.checked_sub(1)?))? - joint.position;
            let variance = min_variance
                + motion.position_variance
                + motion.acceleration_variance
                + (STEP_STD * step).norm_squared();
            Prediction::new(
                joint.position,
                &(joint.get_covariance() + Matrix::from_diagonal_element(variance)),
            )
        };
        for (pose, smoothed) in segment.poses.iter_mut().zip(&smoothed) {
            for (joint, smoothed) in pose.joints.iter_mut().zip(&smoothed.joints) {
                if !joint.is_some_and(|joint| joint.is_triangulated()) {
                    *joint = *smoothed;
                }
            }
        }
        let predict_pose =
            |t| (0..self.recording.joint_count).map(|joint| predict_joint(t, joint)).collect();
        (0..smoothed.len()).map(predict_pose).collect()
    }

    fn write_block(&self, stored: &Range<usize>, segments: &[Segment], output: &mut OutputSlice) {
        output.clear();
        let joint_count = self.recording.joint_count;
        for segment in segments {
            let Some(animal) = segment.animal else { continue };
            for index in 0..joint_count {
                let is_seen =
                    |pose: &Pose| pose.joints[index].is_some_and(|joint| joint.camera_count > 0);
                let mut frames = segment.frames.clone();
                for run in segment.poses.chunk_by(|a, b| is_seen(a) == is_seen(b)) {
                    let is_kept = is_seen(&run[0]) || run.len() <= self.settings.max_gap;
                    for (pose, frame) in run.iter().zip(&mut frames) {
                        let Some(joint) =
                            pose.joints[index].filter(|_| is_kept && stored.contains(&frame))
                        else {
                            continue;
                        };
                        let cell = ((frame - stored.start) * self.animal_count + animal)
                            * joint_count
                            + index;
                        let (frame, choice) = (&self.frames[frame].0, pose.get_choice(index));
                        let unsmoothed = (!self.settings.is_smoothed)
                            .then(|| self.fit_rays(frame, choice, &joint));
                        output.store_joint(
                            cell,
                            &unsmoothed.flatten().unwrap_or(joint),
                            choice,
                            frame,
                            self.recording,
                        );
                    }
                }
            }
        }
    }

    /// Returns the fit to the rays of `choice` alone, if they determine it.
    fn fit_rays(&self, frame: &Frame, choice: &[u32], joint: &Joint) -> Option<Joint> {
        let rays = joint.is_triangulated().then(|| frame.iter_rays(choice))?;
        let (start, _) = fit_point(rays.clone(), joint.position, 2, Loss::Squared)?;
        let (position, covariance) = fit_point(rays, start, 4, Loss::Robust)?;
        Some(Joint::new(
            position,
            &(covariance * self.model.noise.variance_fraction),
            joint.camera_count.into(),
        ))
    }
}

impl Segment {
    fn get_pose(&mut self, frame: usize) -> &mut Pose {
        &mut self.poses[frame - self.frames.start]
    }
}
