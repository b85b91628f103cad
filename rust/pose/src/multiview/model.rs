//! Learns the noise and the body from a sample of frames, and solves a frame with them.

use orthofuse::Error;

use super::assembly::{PoseLimits, assemble_poses};
use super::body::Body;
use super::candidates::find_disjoint_candidates;
use super::executor::Executor;
use super::frame::{Frame, Pose};
use super::noise::Noise;
use super::rig::measure_held_out_error;
use super::robust::{compute_median, compute_quantile};
use super::selection::{Context, select_peaks};
use super::view::Recording;

/// Input limit on the animals in one frame.
pub const MAX_ANIMALS: usize = 100;
/// Poses assembled beyond those requested, so that untracked animals keep their own peaks.
const EXTRA_POSE_COUNT: usize = 4;
/// The first round of learning, whose poses are rough, uses at most this many frames.
const INITIAL_FRAME_COUNT: usize = 32;
/// A pose needs this fraction of a typical pose's joints, and an animal that counts the larger one.
const MIN_JOINT_FRACTION: f64 = 0.2;
const COMPLETE_JOINT_FRACTION: f64 = 0.5;
/// An animal that counts also needs this `measure_strength`. Poses of false peaks have less.
const COMPLETE_STRENGTH: f64 = 0.25;
/// Nats per joint at which a pose has full strength: about those of three cameras. An animal that
/// few cameras of a large rig see must still count.
const MAX_JOINT_SCORE: f64 = 16.0;
/// A pose needs this many joints, if a typical pose has them.
const MIN_JOINT_COUNT: usize = 3;

/// What the caller states about the animals.
pub struct Anatomy {
    /// Pairs of joint indices.
    pub bones: Vec<[usize; 2]>,
    pub mirrored: Vec<[usize; 2]>,
    pub max_animal_count: Option<usize>,
}

pub struct Model {
    pub(super) noise: Noise,
    pub(super) body: Body,
    mirrored: Vec<Option<usize>>,
    limits: PoseLimits,
    is_solitary: bool,
    pub(super) max_animal_count: Option<usize>,
    /// The median number of triangulated joints, and score, of a frame's best pose.
    typical_joint_count: f64,
    typical_score: f64,
    /// For each camera, the noise in pixels that would explain its distance from the joints that
    /// the others triangulate. NaN if they triangulate none.
    pub held_out_errors: Vec<f64>,
}

impl Model {
    /// Learns from all frames of `recording`, whose peaks are about `initial_std` pixels off.
    /// Returns `None` if no two cameras agree on a pose.
    pub fn fit(
        recording: &Recording,
        anatomy: &Anatomy,
        initial_std: f64,
        executor: &Executor,
    ) -> Result<Option<Self>, Error> {
        let (camera_count, joint_count) = (recording.views.len(), recording.joint_count);
        let frame_count = recording.get_frame_count();
        let initial_count = frame_count.min(INITIAL_FRAME_COUNT);
        let get_frame = |index| index * frame_count / initial_count;
        let duplicate_radii = executor.map(camera_count, |camera| {
            recording.views[camera].estimate_duplicate_radius((0..initial_count).map(get_frame))
        })?;
        let noise = Noise::new(initial_std, duplicate_radii, joint_count);
        let (frames, candidates): (Vec<_>, Vec<_>) = executor
            .map(initial_count, |index| {
                let frame = recording.read_frame(get_frame(index), &noise);
                let candidates =
                    (0..joint_count).map(|j| find_disjoint_candidates(&frame, j)).collect();
                (frame, candidates)
            })?
            .into_iter()
            .unzip();
        let Some(body) = Body::from_candidates(&candidates, &anatomy.bones, executor)? else {
            return Ok(None);
        };
        let mut mirrored = vec![None; joint_count];
        for &[first, second] in &anatomy.mirrored {
            (mirrored[first], mirrored[second]) = (Some(second), Some(first));
        }
        let max_count =
            anatomy.max_animal_count.map_or(MAX_ANIMALS, |count| count + EXTRA_POSE_COUNT);
        let mut model = Self {
            noise,
            body,
            mirrored,
            limits: PoseLimits {
                max_count,
                min_joint_counts: [1, MIN_JOINT_COUNT.min(joint_count)],
            },
            is_solitary: false,
            max_animal_count: anatomy.max_animal_count,
            typical_joint_count: 0.0,
            typical_score: 0.0,
            held_out_errors: Vec::new(),
        };

        let poses = executor
            .map(initial_count, |i| assemble_poses(&frames[i], &model.body, model.limits))?;
        if poses.iter().all(Vec::is_empty) {
            return Ok(None);
        }
        model.refit(
            recording,
            &frames.into_iter().zip(poses).collect::<Vec<_>>(),
            anatomy,
            executor,
        )?;
        let sample = executor.map(frame_count, |index| {
            let (frame, mut poses) = model.solve_frame(recording, index);
            select_peaks(&frame, &mut poses, model.get_context(), |_, _| None);
            (frame, poses)
        })?;
        let measure_error =
            |camera| measure_held_out_error(recording, &sample, &model.noise, camera);
        model.held_out_errors =
            executor.map(camera_count, |camera| measure_error(camera).unwrap_or(f64::NAN))?;
        model.refit(recording, &sample, anatomy, executor)?;
        Ok(Some(model))
    }

    fn refit(
        &mut self,
        recording: &Recording,
        sample: &[(Frame, Vec<Pose>)],
        anatomy: &Anatomy,
        executor: &Executor,
    ) -> Result<(), Error> {
        let count_joints = |pose: &Pose| pose.iter_points().count() as f64;
        let best_counts = sample.iter().filter_map(|(_, poses)| poses.first()).map(count_joints);
        let Some(typical_count) = compute_median(best_counts) else { return Ok(()) };
        self.typical_joint_count = typical_count;
        let best_scores = sample.iter().filter_map(|(_, poses)| Some(poses.first()?.score));
        self.typical_score = compute_median(best_scores).unwrap_or(1.0);
        let animal_counts = sample
            .iter()
            .map(|(_, poses)| poses.iter().filter(|pose| self.is_complete(pose)).count() as f64);
        self.is_solitary = compute_quantile(animal_counts, 0.95) <= Some(1.0);
        let require_joints = |fraction: f64| {
            (fraction * typical_count).max(typical_count.min(MIN_JOINT_COUNT as f64)).ceil()
                as usize
        };
        // The fragments of a solitary animal must not take its peaks.
        self.limits.min_joint_counts = if self.is_solitary {
            [1, require_joints(COMPLETE_JOINT_FRACTION)]
        } else {
            [require_joints(MIN_JOINT_FRACTION); 2]
        };

        let poses: Vec<_> = sample
            .iter()
            .flat_map(|(_, poses)| poses)
            .filter(|pose| self.is_complete(pose))
            .collect();
        self.noise = self.noise.refit(recording, sample, self.body.radius);
        self.body = self.body.refit(&poses, &anatomy.bones, executor)?;
        Ok(())
    }

    /// Returns the score of `pose` relative to that of a frame's best pose.
    pub(super) fn measure_strength(&self, pose: &Pose) -> f64 {
        pose.score / self.typical_score.min(MAX_JOINT_SCORE * self.typical_joint_count)
    }

    /// Returns whether `pose` is surely an animal, and most of one.
    pub(super) fn is_complete(&self, pose: &Pose) -> bool {
        pose.iter_points().count() as f64 >= COMPLETE_JOINT_FRACTION * self.typical_joint_count
            && self.measure_strength(pose) >= COMPLETE_STRENGTH
    }

    pub(super) fn get_context(&self) -> Context<'_> {
        Context { body: &self.body, mirrored: &self.mirrored, is_solitary: self.is_solitary }
    }

    /// Returns the peaks of frame `index` and its assembled poses.
    pub(super) fn solve_frame<'a>(
        &self,
        recording: &'a Recording,
        index: usize,
    ) -> (Frame<'a>, Vec<Pose>) {
        let frame = recording.read_frame(index, &self.noise);
        let mut poses = assemble_poses(&frame, &self.body, self.limits);
        poses.shrink_to_fit();
        (frame, poses)
    }

    /// Returns the standard deviation in pixels of a typical peak of each camera.
    pub fn get_camera_stds(&self) -> Vec<f64> {
        self.noise.camera_stds.iter().map(|std| std * self.noise.variance_fraction.sqrt()).collect()
    }

    /// Returns the two joints and the length of each given or inferred bone.
    pub fn get_bones(&self) -> Vec<(usize, usize, f64)> {
        let pairs = self.body.bones.iter().enumerate();
        let pairs =
            pairs.flat_map(|(first, others)| others.iter().map(move |&second| (first, second)));
        let get_length = |first, second| {
            let relation = self.body.get_relation(first, second);
            if relation.is_measured { relation.length } else { f64::NAN }
        };
        pairs
            .filter(|(first, second)| first < second)
            .map(|(a, b)| (a, b, get_length(a, b)))
            .collect()
    }
}
