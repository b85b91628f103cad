//! How each joint moves, and how much of its frame-to-frame change is noise.
//!
//! A joint is an integrated random walk with acceleration variance q, measured with white noise of
//! variance r. Its second difference over s frames then has variance 6 r + q (2 s³ + s) / 3.

use super::frame::Pose;
use super::robust::compute_median;
use super::tracking::Tracklet;

/// The strides s that are tried, until the variance is `MIN_VARIANCE_RATIO` times that for 1.
const STRIDES: [usize; 4] = [2, 4, 8, 16];
const MIN_VARIANCE_RATIO: f64 = 3.0;
/// The most poses that are sampled, and the fewest second differences that give an estimate.
const MAX_SAMPLE_COUNT: usize = 2000;
const MIN_SAMPLE_COUNT: usize = 8;
/// The median of chi-squared with three degrees of freedom.
const CHI_SQUARED_MEDIAN: f64 = 2.366;
/// Lower bounds on q and r, as fractions of the variance of a triangulated position.
const MIN_ACCELERATION_FRACTION: f64 = 1e-4;
const MIN_WHITE_FRACTION: f64 = 1e-3;

#[derive(Clone, Copy)]
pub struct Motion {
    /// q, for each axis.
    pub acceleration_variance: f64,
    /// r as a fraction of the variance of a triangulated position. The rest of that error, such
    /// as a network's bias, persists from frame to frame, and smoothing cannot remove it.
    pub white_fraction: f64,
    /// The median variance of a triangulated position, for each axis.
    pub position_variance: f64,
}

impl Motion {
    /// Returns `None` if `joint` is rarely triangulated in consecutive frames. `variance_fraction`
    /// is that of `Noise`.
    pub fn estimate(
        poses: &[&[Pose]],
        tracklets: &[Tracklet],
        joint: usize,
        variance_fraction: f64,
    ) -> Option<Self> {
        let pose_count: usize = tracklets.iter().map(|tracklet| tracklet.poses.len()).sum();
        let iter_samples = || {
            tracklets.iter().flat_map(|tracklet| {
                let stride = pose_count / MAX_SAMPLE_COUNT + 1;
                (tracklet.start.next_multiple_of(stride)..tracklet.get_frames().end)
                    .step_by(stride)
                    .map(move |frame| (tracklet, frame))
            })
        };
        let measure_variance = |stride: usize| {
            let squares = iter_samples().filter_map(|(tracklet, frame)| {
                let get_point =
                    |step| tracklet.get_pose(poses, frame + step * stride)?.get_point(joint);
                Some((get_point(0)? - get_point(1)? * 2.0 + get_point(2)?).norm_squared())
            });
            let squares: Vec<_> = squares.collect();
            (squares.len() >= MIN_SAMPLE_COUNT)
                .then_some(compute_median(squares)? / CHI_SQUARED_MEDIAN)
        };
        let joints = iter_samples()
            .filter_map(|(tracklet, frame)| tracklet.get_pose(poses, frame)?.joints[joint]);
        let variances =
            joints.filter(|j| j.is_triangulated()).map(|j| j.get_covariance().trace() / 3.0);
        let position_variance = compute_median(variances)?;
        let measured_variance = position_variance * variance_fraction;

        let first_variance = measure_variance(1)?;
        let mut acceleration_variance = first_variance;
        for stride in STRIDES {
            let Some(variance) = measure_variance(stride) else { break };
            let gain = (2 * stride.pow(3) + stride) as f64 / 3.0;
            acceleration_variance =
                ((variance - first_variance) / (gain - 1.0)).min(first_variance);
            if variance >= MIN_VARIANCE_RATIO * first_variance {
                break;
            }
        }
        let white_variance = (first_variance - acceleration_variance.max(0.0)) / 6.0;
        Some(Self {
            acceleration_variance: acceleration_variance
                .max(MIN_ACCELERATION_FRACTION * position_variance),
            white_fraction: (white_variance / measured_variance).clamp(MIN_WHITE_FRACTION, 1.0),
            position_variance,
        })
    }
}
