//! How far a peak is from its joint, by camera, joint and score, learnt from reprojection errors.

use super::frame::{Frame, Peak, Pose, iter_chosen};
use super::rays::{Loss, convert_nats_to_ratio, fit_point};
use super::robust::compute_median;
use super::view::Recording;

/// Ungrouped candidates within this many standard deviations are one peak.
const MERGE_RADIUS: f64 = 2.0;
/// Bounds in nats on the log odds that a typical peak is a joint, and their slope in its log score.
const LOG_ODDS_RANGE: (f64, f64) = (0.0, 6.0);
const INITIAL_LOG_ODDS: f64 = 1.0;
const LOG_ODDS_SLOPE: f64 = 2.0;
/// The range of log relative scores over which the noise, and the odds, vary.
const NOISE_SCORE_RANGE: (f64, f64) = (-1.0, 0.3);
const ODDS_SCORE_RANGE: (f64, f64) = (-3.0, 0.3);
/// Bounds on an animal's apparent radius in standard deviations. Below the range no peak would
/// count. Above it, the noise of synthetic input would reject the slightest error.
const RADIUS_RANGE: (f64, f64) = (10.0, 300.0);
/// The apparent radius that is assumed before the first assembly, in standard deviations.
const INITIAL_RADIUS: f64 = 30.0;
/// The noise is proportional to the score to the power of minus a number in this range.
const EXPONENT_RANGE: (f64, f64) = (0.0, 1.25);
/// The weight, in residuals, of the prior that a camera or joint is like the others.
const PRIOR_RESIDUAL_COUNT: f64 = 30.0;
/// Lower bound on a camera's noise, as a fraction of the median. Two cameras cannot tell whose
/// error their disagreement is.
const MIN_CAMERA_FRACTION: f64 = 0.7;
/// Lower bound on a joint's noise, as a fraction of a typical joint's.
const MIN_JOINT_FACTOR: f64 = 0.5;
/// Medians of chi-squared per degree of freedom, for two cameras and for more.
const CHI_SQUARED_MEDIANS: [f64; 2] = [0.455, 0.65];

#[derive(Clone)]
pub struct Noise {
    /// The standard deviation in pixels of a typical peak of each camera.
    pub camera_stds: Vec<f64>,
    joint_factors: Vec<f64>,
    exponent: f64,
    /// The log odds that a typical peak is a joint, from the fraction that poses take.
    log_odds: f64,
    /// `View::estimate_duplicate_radius` of each camera.
    duplicate_radii: Vec<f64>,
    /// An animal's radius in pixels in each camera. False peaks are taken to spread over it.
    apparent_radii: Vec<f64>,
    /// The measured variance as a fraction of the model's. It is 1 unless `RADIUS_RANGE` applies.
    pub variance_fraction: f64,
}

struct Residual {
    camera: usize,
    joint: usize,
    log_score: f64,
    /// The log of its ratio to the median that the model predicts.
    log_ratio: f64,
}

impl Noise {
    /// Returns the model in which all peaks of typical score have a standard deviation of `std`.
    pub fn new(std: f64, duplicate_radii: Vec<f64>, joint_count: usize) -> Self {
        let camera_count = duplicate_radii.len();
        Self {
            camera_stds: vec![std; camera_count],
            joint_factors: vec![1.0; joint_count],
            exponent: 0.5,
            log_odds: INITIAL_LOG_ODDS,
            duplicate_radii,
            apparent_radii: vec![INITIAL_RADIUS * std; camera_count],
            variance_fraction: 1.0,
        }
    }

    /// Returns the standard deviation of a peak in pixels.
    pub fn get_std(&self, camera: usize, joint: usize, log_score: f64) -> f64 {
        let log_score = log_score.clamp(NOISE_SCORE_RANGE.0, NOISE_SCORE_RANGE.1);
        self.camera_stds[camera]
            * self.joint_factors[joint]
            * f64::from(libm::expf((-self.exponent * log_score) as f32))
    }

    /// Returns the distance in pixels within which ungrouped candidates are one peak.
    pub fn get_merge_radius(&self, camera: usize, joint: usize) -> f64 {
        self.duplicate_radii[camera]
            .max(MERGE_RADIUS * self.camera_stds[camera] * self.joint_factors[joint])
    }

    /// Returns `get_std`, and `Peak::ratio`.
    pub fn weigh_peak(&self, camera: usize, joint: usize, log_score: f64) -> (f64, f64) {
        let std = self.get_std(camera, joint, log_score);
        let log_odds = self.log_odds
            + LOG_ODDS_SLOPE * log_score.clamp(ODDS_SCORE_RANGE.0, ODDS_SCORE_RANGE.1);
        let density_ratio = 0.5 * (self.apparent_radii[camera] / std).powi(2);
        (std, convert_nats_to_ratio(log_odds + f64::from(libm::logf(density_ratio as f32))))
    }

    /// Returns the model of the residuals of `sample`, whose frames were read with this one.
    pub fn refit(
        &self,
        recording: &Recording,
        sample: &[(Frame, Vec<Pose>)],
        body_radius: f64,
    ) -> Self {
        let (mut residuals, mut resolutions) =
            (Vec::new(), vec![Vec::new(); self.camera_stds.len()]);
        for (frame, poses) in sample {
            for (pose, (joint, point)) in
                poses.iter().flat_map(|p| p.iter_points().map(move |x| (p, x)))
            {
                let choice = pose.get_choice(joint);
                let Some((point, covariance)) =
                    fit_point(frame.iter_rays(choice), point, 1, Loss::Squared)
                else {
                    continue;
                };
                let median = CHI_SQUARED_MEDIANS[usize::from(iter_chosen(choice).count() > 2)];
                for index in iter_chosen(choice) {
                    let (peak, ray) = (frame.get_peak(index), frame.get_ray(index));
                    let Some((offset, variance)) = ray.measure_offset(&point) else { continue };
                    let camera = usize::from(peak.camera);
                    let log_score = recording.views[camera].compute_log_score(peak.row as usize);
                    let degrees = 2.0 - 2.0 * ray.project_variance(&covariance) / variance;
                    let ratio = offset.norm_squared() / (variance * degrees.max(1e-3) * median);
                    let log_ratio = 0.5 * libm::log(ratio.max(1e-12));
                    resolutions[camera]
                        .push(self.get_std(camera, joint, log_score) / variance.sqrt());
                    let log_score = log_score.clamp(NOISE_SCORE_RANGE.0, NOISE_SCORE_RANGE.1);
                    residuals.push(Residual { camera, joint, log_score, log_ratio });
                }
            }
        }
        let mut noise = self.clone();
        noise.log_odds = estimate_log_odds(recording, sample);
        noise.exponent =
            (self.exponent - fit_slope(&residuals)).clamp(EXPONENT_RANGE.0, EXPONENT_RANGE.1);
        residuals
            .iter_mut()
            .for_each(|r| r.log_ratio += (noise.exponent - self.exponent) * r.log_score);
        let overall_factor = remove_medians(&mut residuals, 1, 0.0, |_| 0)[0];
        let joint_factors =
            remove_medians(&mut residuals, self.joint_factors.len(), PRIOR_RESIDUAL_COUNT, |r| {
                r.joint
            });
        let camera_factors =
            remove_medians(&mut residuals, self.camera_stds.len(), PRIOR_RESIDUAL_COUNT, |r| {
                r.camera
            });
        for (factor, change) in noise.joint_factors.iter_mut().zip(joint_factors) {
            *factor = (*factor * change).max(MIN_JOINT_FACTOR);
        }
        let stds = self
            .camera_stds
            .iter()
            .zip(camera_factors)
            .map(|(std, factor)| std * factor * overall_factor);
        let min_std = MIN_CAMERA_FRACTION * compute_median(stds.clone()).unwrap_or(0.0);
        let mut fractions = Vec::new();
        for (camera, (std, resolutions)) in stds.zip(resolutions).enumerate() {
            let radius = compute_median(resolutions)
                .map_or(self.apparent_radii[camera], |r| r * body_radius);
            let bounded_std = std.max(min_std).max(radius / RADIUS_RANGE.1);
            fractions.push((std.max(min_std) / bounded_std).powi(2));
            noise.camera_stds[camera] = bounded_std;
            noise.apparent_radii[camera] = radius.max(RADIUS_RANGE.0 * bounded_std);
        }
        noise.variance_fraction = fractions.into_iter().fold(1e-8, f64::max);
        noise
    }
}

/// Returns the log odds that a confident peak of `sample` is in one of its poses.
fn estimate_log_odds(recording: &Recording, sample: &[(Frame, Vec<Pose>)]) -> f64 {
    let (mut taken_count, mut total_count) = (0, 0);
    for (frame, poses) in sample {
        let is_confident = |peak: &&Peak| {
            let view = &recording.views[usize::from(peak.camera)];
            view.scores[peak.row as usize] >= view.get_confident_score()
        };
        let taken = poses.iter().flat_map(Pose::iter_peaks).map(|index| frame.get_peak(index));
        taken_count += taken.filter(is_confident).count();
        total_count += frame.peaks.iter().filter(is_confident).count();
    }
    let odds = (taken_count + 1) as f64 / (total_count - taken_count + 1) as f64;
    libm::log(odds).clamp(LOG_ODDS_RANGE.0, LOG_ODDS_RANGE.1)
}

/// Returns the slope of `log_ratio` in `log_score`, from the medians of the residuals with the
/// lowest and the highest third of scores. It tends to 0 as those scores become equal.
fn fit_slope(residuals: &[Residual]) -> f64 {
    let mut points: Vec<_> = residuals.iter().map(|r| (r.log_score, r.log_ratio)).collect();
    let third = points.len() / 3;
    if third < PRIOR_RESIDUAL_COUNT as usize {
        return 0.0;
    }
    let find_centre = |points: &[(f64, f64)]| {
        [|p: &(f64, f64)| p.0, |p: &(f64, f64)| p.1]
            .map(|get| compute_median(points.iter().map(get)).unwrap_or(0.0))
    };
    let low = find_centre(points.select_nth_unstable_by(third, |a, b| a.0.total_cmp(&b.0)).0);
    let high = find_centre(points.select_nth_unstable_by(2 * third, |a, b| a.0.total_cmp(&b.0)).2);
    let run = high[0] - low[0];
    (high[1] - low[1]) * run / (run * run + 0.01)
}

/// Subtracts each group's median, shrunk by `prior_count`, from its residuals. Returns the
/// exponentials of what it subtracted.
fn remove_medians(
    residuals: &mut [Residual],
    group_count: usize,
    prior_count: f64,
    get_group: fn(&Residual) -> usize,
) -> Vec<f64> {
    let mut groups = vec![Vec::new(); group_count];
    residuals.iter().for_each(|residual| groups[get_group(residual)].push(residual.log_ratio));
    let shrink_median = |group: Vec<f64>| {
        let count = group.len() as f64;
        compute_median(group).map_or(0.0, |median| median * count / (count + prior_count))
    };
    let medians: Vec<_> = groups.into_iter().map(shrink_median).collect();
    residuals.iter_mut().for_each(|residual| residual.log_ratio -= medians[get_group(residual)]);
    medians.into_iter().map(libm::exp).collect()
}
