//! The cross-view search: each joint's consistent choices of at most one peak per camera.

use super::frame::{Choice, Frame, Joint, MAX_CAMERAS, NO_INSTANCE, NO_PEAK, iter_chosen};
use super::rays::{Loss, Matrix, Point, convert_ratio_to_nats, fit_point};

/// Two rays seed a candidate if their squared standardised distance is below this.
pub const MAX_PAIR_RESIDUAL: f64 = 36.0;
/// Two peaks seed nothing more once each is in a candidate of this many cameras.
const CONCLUSIVE_CAMERA_COUNT: usize = 4;
/// Candidates kept per joint, as a multiple of its mean number of peaks per camera, plus one.
const MAX_CANDIDATE_RATIO: usize = 5;
/// ln((2 pi)^1.5), the normaliser of a 3-D Gaussian.
pub const LOG_GAUSSIAN_VOLUME: f64 = 2.756_815_599_614_018;

/// A point that at least two cameras agree on.
#[derive(Clone)]
pub struct Candidate {
    pub position: Point,
    pub covariance: Matrix,
    /// The log likelihood ratio in nats against false peaks, for a prior density of one.
    pub score: f64,
    pub choice: Choice,
    pub instances: [u8; MAX_CAMERAS],
}

impl Candidate {
    /// Triangulates `choice`, starting at `seed`.
    fn new(frame: &Frame, choice: Choice, seed: Point) -> Option<Self> {
        let chosen = iter_chosen(&choice[..frame.get_camera_count()]);
        let step_count = chosen.clone().count().checked_sub(1).filter(|&count| count > 0)?.min(2);
        let (position, covariance) =
            fit_point(frame.iter_rays(&choice), seed, step_count, Loss::Robust)?;
        let (mut ratio, mut instances) = (1.0, [NO_INSTANCE; MAX_CAMERAS]);
        for index in chosen {
            let peak = frame.get_peak(index);
            ratio *= f64::from(peak.ratio) * frame.get_ray(index).weigh_point(&position);
            instances[usize::from(peak.camera)] = peak.instance;
        }
        let log_volume = LOG_GAUSSIAN_VOLUME + 0.5 * libm::log(covariance.determinant());
        let score = convert_ratio_to_nats(ratio) + log_volume;
        score.is_finite().then_some(Self { position, covariance, score, choice, instances })
    }

    pub fn to_joint(&self) -> Joint {
        Joint::new(self.position, &self.covariance, iter_chosen(&self.choice).count())
    }

    /// Removes the peaks that are `is_taken`, and returns whether it is still a candidate.
    pub fn remove_peaks(&mut self, frame: &Frame, is_taken: &[bool]) -> bool {
        let (mut choice, mut is_changed) = (self.choice, false);
        for index in &mut choice[..frame.get_camera_count()] {
            if *index != NO_PEAK && is_taken[*index as usize] {
                (*index, is_changed) = (NO_PEAK, true);
            }
        }
        !is_changed || Self::new(frame, choice, self.position).map(|new| *self = new).is_some()
    }
}

/// Returns the candidates of `joint` in descending order of score. They may share peaks.
///
/// Each pair of nearly intersecting rays that no candidate contains yet is extended by the other
/// cameras' best peaks.
pub fn find_candidates(frame: &Frame, joint: usize) -> Vec<Candidate> {
    let peaks = frame.get_joint_peaks(joint);
    let options = peaks.clone().map(|index| (index, f64::from(frame.get_peak(index).ratio)));
    let get_camera = |index| usize::from(frame.get_peak(index).camera);
    let mut candidates: Vec<Candidate> = Vec::new();
    let mut is_explained = vec![false; peaks.len()];
    let mut next_camera_start = peaks.start;
    for first in peaks.clone() {
        let (ray, camera) = (frame.get_ray(first), get_camera(first));
        while next_camera_start < peaks.end && get_camera(next_camera_start) <= camera {
            next_camera_start += 1;
        }
        for second in next_camera_start..peaks.end {
            if [first, second].iter().all(|index| is_explained[(index - peaks.start) as usize]) {
                continue;
            }
            let Some((seed, _)) = ray.intersect(&frame.get_ray(second), MAX_PAIR_RESIDUAL) else {
                continue;
            };
            let other_camera = get_camera(second);
            if candidates
                .iter()
                .any(|c| c.choice[camera] == first && c.choice[other_camera] == second)
            {
                continue;
            }
            let (mut choice, _) = frame.choose_peaks(options.clone(), &seed);
            (choice[camera], choice[other_camera]) = (first, second);
            let chosen = iter_chosen(&choice[..frame.get_camera_count()]);
            if chosen.clone().count() >= CONCLUSIVE_CAMERA_COUNT {
                chosen.for_each(|index| is_explained[(index - peaks.start) as usize] = true);
            }
            candidates.extend(Candidate::new(frame, choice, seed));
        }
    }
    candidates.sort_unstable_by(|a, b| b.score.total_cmp(&a.score));
    candidates.truncate(MAX_CANDIDATE_RATIO * (peaks.len() / frame.get_camera_count() + 1));
    candidates
}

/// Returns the candidates of `joint` that share no peak with a better one.
pub fn find_disjoint_candidates(frame: &Frame, joint: usize) -> Vec<Candidate> {
    let mut is_taken = vec![false; frame.peaks.len()];
    let mut candidates = find_candidates(frame, joint);
    candidates.retain(|candidate| {
        let is_free = iter_chosen(&candidate.choice).all(|index| !is_taken[index as usize]);
        if is_free {
            iter_chosen(&candidate.choice).for_each(|index| is_taken[index as usize] = true);
        }
        is_free
    });
    candidates
}

/// Returns the numbers of cameras in which two candidates are of one instance, and of two.
pub fn compare_instances(first: &Candidate, second: &Candidate) -> (u8, u8) {
    let (mut same_count, mut different_count) = (0, 0);
    for (&a, &b) in first.instances.iter().zip(&second.instances) {
        let is_known = (a != NO_INSTANCE) & (b != NO_INSTANCE);
        same_count += u8::from(is_known & (a == b));
        different_count += u8::from(is_known & (a != b));
    }
    (same_count, different_count)
}
