//! Fits one animal's joints in consecutive frames to their rays, its shape and its motion.
//!
//! Each joint's trajectory is solved in turn, with the others fixed. A single frame is a trajectory
//! with no motion term.

use std::ops::Range;

use super::banded::TrajectorySolver;
use super::body::Alignment;
use super::frame::{Frame, Joint, Pose};
use super::model::Model;
use super::motion::Motion;
use super::prior::ShapePrior;
use super::rays::{Loss, Matrix, NormalEquations, Point, invert};

/// The variance of a frame's acceleration is the joint's typical one, plus this multiple of the
/// mean square that the last iteration found within `ACCELERATION_WINDOW` frames.
const LOCAL_ACCELERATION_GAIN: f64 = 0.25;
const ACCELERATION_WINDOW: usize = 1;
/// A joint that this many cameras see moves so little that its terms are linearised only once.
const DETERMINED_CAMERA_COUNT: u8 = 3;
/// Iterations of a prediction, and of a result.
const ITERATION_COUNTS: [usize; 2] = [2, 3];

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// A stiff trajectory that ignores outliers, against which peaks are chosen.
    Prediction,
    /// A trajectory that follows every movement which the chosen peaks show.
    Result,
}

pub struct Smoother<'a> {
    pub model: &'a Model,
    pub motions: &'a [Option<Motion>],
    /// Gaps of up to this many frames are interpolated.
    pub max_gap: usize,
}

impl Smoother<'_> {
    /// Moves the joints of `poses`, which are those of `frames`, and adds the ones in short gaps.
    pub fn smooth_poses(&self, frames: &[&Frame], poses: &mut [Pose], purpose: Purpose) {
        let body = &self.model.body;
        // Each run of frames in which a joint is present, with its normal equations.
        let mut runs = Vec::new();
        for joint in body.iter_joints() {
            let create_run =
                |run: Range<usize>| (joint, vec![NormalEquations::default(); run.len()], run);
            runs.extend(self.interpolate_gaps(poses, joint).into_iter().map(create_run));
        }
        let alignments = self.align_poses(poses);
        let (mut prior, mut solver) = (ShapePrior::default(), TrajectorySolver::default());
        let (mut points, mut weights) = (Vec::new(), Vec::new());
        // A result weighs the rays by their measured noise, which may be below the model's.
        let ray_weight =
            if purpose == Purpose::Result { 1.0 / self.model.noise.variance_fraction } else { 1.0 };
        let iteration_count = ITERATION_COUNTS[purpose as usize];

        for iteration in 1..=iteration_count {
            for (joint, equations, run) in &mut runs {
                let (joint, frames, poses) =
                    (*joint, &frames[run.clone()], &mut poses[run.clone()]);
                points.clear();
                for (t, (pose, terms)) in poses.iter().zip(&mut *equations).enumerate() {
                    let Some(Joint { position, camera_count, .. }) = &pose.joints[joint] else {
                        continue;
                    };
                    points.push(*position);
                    let is_determined = *camera_count >= DETERMINED_CAMERA_COUNT;
                    if is_determined && iteration > 1 {
                        continue;
                    }
                    *terms = NormalEquations::default();
                    for ray in frames[t].iter_rays(pose.get_choice(joint)) {
                        ray.add_term(terms, position, Loss::Robust);
                    }
                    terms.information *= ray_weight;
                    terms.gradient *= ray_weight;
                    if !is_determined || purpose == Purpose::Result {
                        prior.update(body, pose, &alignments[run.start + t], joint);
                        prior.add_terms(terms, position);
                    }
                }
                self.weigh_accelerations(poses, joint, &points, purpose, &mut weights);
                if solver.solve(&points, equations, &weights).is_none() {
                    continue;
                }
                let joints = poses.iter_mut().filter_map(|pose| pose.joints[joint].as_mut());
                for ((joint, terms), step) in joints.zip(&mut *equations).zip(&solver.steps) {
                    joint.position += step;
                    terms.gradient -= terms.information * step;
                }
                if iteration == iteration_count {
                    let white_fraction =
                        self.motions[joint].map_or(1.0, |motion| motion.white_fraction);
                    solver.compute_covariances(|t, mut covariance| {
                        let Some(joint) = &mut poses[t].joints[joint] else { return };
                        if joint.is_triangulated()
                            && let Some(own) = invert(&equations[t].information)
                        {
                            covariance = covariance * white_fraction + own * (1.0 - white_fraction);
                        }
                        *joint = Joint::new(joint.position, &covariance, joint.camera_count.into());
                    });
                }
            }
        }
    }

    /// Returns each pose's alignment. One with too few triangulated joints has its predecessor's.
    fn align_poses(&self, poses: &[Pose]) -> Vec<Alignment> {
        let mut alignments: Vec<_> =
            poses.iter().map(|pose| self.model.body.align_pose(pose)).collect();
        for t in 1..alignments.len() {
            if alignments[t].rotation.is_none() {
                alignments[t] = alignments[t - 1];
            }
        }
        alignments
    }

    /// Sets `joint` in its short gaps by linear interpolation, and removes it from the other frames
    /// in which no camera sees it. Returns the runs of frames in which it is then present.
    fn interpolate_gaps(&self, poses: &mut [Pose], joint: usize) -> Vec<Range<usize>> {
        let mut runs: Vec<Range<usize>> = Vec::new();
        for t in 0..poses.len() {
            poses[t].joints[joint].take_if(|joint| joint.camera_count == 0);
            let Some(end) = poses[t].joints[joint] else { continue };
            match (runs.last_mut(), self.motions[joint]) {
                (Some(run), Some(motion)) if t - run.end <= self.max_gap => {
                    let last = run.end - 1;
                    let start = poses[last].joints[joint].unwrap_or(end);
                    for (gap, pose) in (run.end..).zip(&mut poses[run.end..t]) {
                        let position = start
                            .position
                            .lerp(&end.position, (gap - last) as f64 / (t - last) as f64);
                        let distance = (gap - last).min(t - gap) as f64;
                        let mut covariance = start.get_covariance() + end.get_covariance();
                        covariance += Matrix::from_diagonal_element(
                            motion.acceleration_variance * distance.powi(3),
                        );
                        pose.joints[joint] = Some(Joint::new(position, &covariance, 0));
                    }
                    run.end = t + 1;
                }
                _ => runs.push(t..t + 1),
            }
        }
        runs
    }

    /// Sets `weights` to the inverse variance of the second difference at each of `points`.
    fn weigh_accelerations(
        &self,
        poses: &[Pose],
        joint: usize,
        points: &[Point],
        purpose: Purpose,
        weights: &mut Vec<f64>,
    ) {
        weights.clear();
        weights.resize(points.len(), 0.0);
        let Some(motion) = self.motions[joint] else { return };
        let squares: Vec<_> =
            points.windows(3).map(|p| (p[0] - p[1] * 2.0 + p[2]).norm_squared() / 3.0).collect();
        for t in 1..points.len() - 1 {
            weights[t] = match purpose {
                Purpose::Prediction => 1.0 / motion.acceleration_variance,
                Purpose::Result => {
                    let window = &squares[(t - 1).saturating_sub(ACCELERATION_WINDOW)
                        ..(t + ACCELERATION_WINDOW).min(squares.len())];
                    let local_variance = window.iter().sum::<f64>() / window.len() as f64;
                    // The rays' weights count all of their error, of which the white part averages
                    // out fastest.
                    let is_triangulated =
                        poses[t - 1..=t + 1].iter().all(|pose| pose.get_point(joint).is_some());
                    let gain = if is_triangulated { motion.white_fraction.sqrt() } else { 1.0 };
                    gain / (motion.acceleration_variance + LOCAL_ACCELERATION_GAIN * local_variance)
                }
            };
        }
    }
}
