//! Chooses each joint's peaks again, given the rest of its pose and the other frames.
//!
//! A hypothesis is a position and the peaks on it, from one camera or several. Its score is the
//! Laplace approximation of its log likelihood ratio against a joint that no camera sees.

use super::body::{Alignment, Body};
use super::candidates::{LOG_GAUSSIAN_VOLUME, MAX_PAIR_RESIDUAL};
use super::frame::{Choice, Frame, Joint, MAX_CAMERAS, NO_INSTANCE, NO_PEAK, Pose, iter_chosen};
use super::prior::{Prediction, ShapePrior};
use super::rays::{
    Loss, Matrix, NormalEquations, Point, Ray, compute_weight, convert_nats_to_ratio,
    convert_ratio_to_nats,
};

/// Nats for a peak of the instance that most of a pose's peaks in that camera have, and against a
/// peak of another pose's instance, or of neither.
const OWN_INSTANCE_GAIN: f64 = 1.5;
const OTHER_INSTANCE_COST: f64 = 4.0;
const FREE_INSTANCE_COST: f64 = 1.0;
/// Nats against a peak that the network labelled as the mirrored joint. Where an adjacent joint has
/// such a peak, the second number counts against a peak with the right label instead.
const MIRRORED_PEAK_COST: f64 = 2.5;
const UNFLIPPED_PEAK_COST: f64 = 1.0;
/// Nats by which a hypothesis with a mirrored peak yields to others in an auction.
const MIRRORED_CLAIM_COST: f64 = 3.0;
/// Cap in nats on the cost of leaving the predicted trajectory, so that fast movements are kept.
const MAX_MOTION_COST: f64 = 10.0;
/// Cap in nats on the cost of any position, where no other animal can have given the peaks.
const MAX_SOLITARY_COST: f64 = 5.0;
/// A joint needs no search if this many cameras, or all, see it. Its prior cost in nats, and their
/// squared residuals, must be below these.
const SETTLED_CAMERA_COUNT: usize = 3;
const MAX_SETTLED_COST: f64 = 6.0;
const MAX_SETTLED_RESIDUAL: f64 = 5.0;
/// Peaks are ignored beyond this squared Mahalanobis distance from every prediction.
const MAX_GATE_RESIDUAL: f64 = 100.0;

/// What is known about the animals.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub body: &'a Body,
    /// The joint that a network may confuse with each joint.
    pub mirrored: &'a [Option<usize>],
    /// Whether the recording shows only one animal.
    pub is_solitary: bool,
}

#[derive(Clone)]
struct Hypothesis {
    position: Point,
    covariance: Matrix,
    choice: Choice,
    camera_count: usize,
    prior_cost: f64,
    score: f64,
}

/// The evidence on one joint of one pose.
#[derive(Default)]
struct JointSearch {
    animal: usize,
    joint: usize,
    shape: ShapePrior,
    motion: Option<Prediction>,
    /// The log density of the prior at its mode, and a lower bound on it anywhere.
    max_log_density: f64,
    min_log_density: f64,
    /// The index and likelihood ratio of each peak that it may take.
    options: Vec<(u32, f64)>,
}

impl JointSearch {
    /// Alternates between choosing peaks and fitting the position, from `position`. If `choice` is
    /// given, those peaks are fitted first.
    fn evaluate(
        &self,
        frame: &Frame,
        mut position: Point,
        choice: Option<Choice>,
    ) -> Option<Hypothesis> {
        let cameras = ..frame.get_camera_count();
        let choose_peaks = |point: &Point| frame.choose_peaks(self.options.iter().copied(), point);
        let mut choice = choice.unwrap_or_else(|| choose_peaks(&position).0);
        let mut remaining_rounds = 3;
        loop {
            let camera_count = iter_chosen(&choice[cameras]).count();
            let mut covariance = Matrix::zeros();
            for _ in 0..[0, 3, 2, 1][camera_count.min(3)] {
                let mut equations = NormalEquations::default();
                for ray in frame.iter_rays(&choice) {
                    ray.add_term(&mut equations, &position, Loss::Robust);
                }
                self.shape.add_terms(&mut equations, &position);
                if let Some(motion) = &self.motion {
                    motion.add_term(&mut equations, &position, 1.0);
                }
                let step;
                (step, covariance) = equations.solve()?;
                position += step;
            }
            let (next_choice, ratio) = choose_peaks(&position);
            remaining_rounds -= 1;
            if camera_count == 0 || remaining_rounds == 0 && next_choice[cameras] != choice[cameras]
            {
                return None;
            }
            if next_choice[cameras] == choice[cameras] {
                let motion_cost = self.motion.map_or(0.0, |motion| motion.measure_cost(&position));
                let prior_cost =
                    self.shape.measure_cost(&position) + motion_cost.min(MAX_MOTION_COST);
                let mut log_density = self.max_log_density - prior_cost;
                if camera_count > 1 {
                    log_density = log_density.max(self.min_log_density);
                }
                let log_volume = LOG_GAUSSIAN_VOLUME + 0.5 * libm::log(covariance.determinant());
                let score = convert_ratio_to_nats(ratio) + log_density + log_volume;
                return Some(Hypothesis {
                    position,
                    covariance,
                    choice,
                    camera_count,
                    prior_cost,
                    score,
                });
            }
            choice = next_choice;
        }
    }

    /// Returns the best hypothesis of positive score, among those seeded by pairs of rays and by
    /// single rays.
    fn find_best(&self, frame: &Frame) -> Option<Hypothesis> {
        let get_camera = |index| usize::from(frame.get_peak(index).camera);
        let create_choice = |indices: &[u32]| {
            let mut choice = [NO_PEAK; MAX_CAMERAS];
            indices.iter().for_each(|&index| choice[get_camera(index)] = index);
            choice
        };
        let is_covered = |found: &[Hypothesis], indices: &[u32], max_cost: f64| {
            let has_peaks = |h: &Hypothesis| indices.iter().all(|&i| h.choice[get_camera(i)] == i);
            found.iter().any(|hypothesis| hypothesis.prior_cost < max_cost && has_peaks(hypothesis))
        };
        let mut found = Vec::new();
        for (position, &(first, _)) in self.options.iter().enumerate() {
            for &(second, _) in &self.options[..position] {
                if get_camera(first) != get_camera(second)
                    && !is_covered(&found, &[first, second], f64::INFINITY)
                    && let Some((seed, _)) =
                        frame.get_ray(first).intersect(&frame.get_ray(second), MAX_PAIR_RESIDUAL)
                {
                    found.extend(self.evaluate(frame, seed, Some(create_choice(&[first, second]))));
                }
            }
        }
        for &(index, ratio) in &self.options {
            // The score of one ray is below its peak's log odds.
            let best_score = found.iter().map(|hypothesis| hypothesis.score).fold(0.0, f64::max);
            if convert_ratio_to_nats(ratio) > best_score {
                for seed in self.place_on_ray(&frame.get_ray(index)).into_iter().flatten() {
                    found.extend(self.evaluate(frame, seed, Some(create_choice(&[index]))));
                }
            }
        }
        found.into_iter().filter(|h| h.score > 0.0).max_by(|a, b| a.score.total_cmp(&b.score))
    }

    /// Returns the points of `ray` at which the prior may have a local maximum.
    fn place_on_ray(&self, ray: &Ray) -> [Option<Point>; 2] {
        let Some(sphere) = self.shape.spheres.first().filter(|_| self.motion.is_none()) else {
            let prediction = self.motion.as_ref().or(self.shape.anchors.first());
            return [prediction.map(|prediction| find_nearest_point(ray, prediction).0), None];
        };
        let nearest = ray.origin + ray.direction * ray.direction.dot(&(sphere.centre - ray.origin));
        let squared_half_chord = sphere.radius.powi(2) - (nearest - sphere.centre).norm_squared();
        let half_chord = ray.direction * squared_half_chord.max(0.0).sqrt();
        [Some(nearest + half_chord), (squared_half_chord > 0.0).then(|| nearest - half_chord)]
    }

    /// Removes the options whose rays pass far from every prediction.
    fn gate_options(&mut self, frame: &Frame) {
        let predictions = self.shape.anchors.iter().chain(&self.motion);
        self.options.retain(|&(index, _)| {
            let ray = frame.get_ray(index);
            predictions.clone().any(|p| find_nearest_point(&ray, p).1 < MAX_GATE_RESIDUAL)
        });
    }
}

/// Returns the point of `ray` at the least squared Mahalanobis distance, and that distance.
fn find_nearest_point(ray: &Ray, prediction: &Prediction) -> (Point, f64) {
    let weighted = prediction.information * ray.direction;
    let depth = weighted.dot(&(prediction.mean - ray.origin)) / weighted.dot(&ray.direction);
    let point = ray.origin + ray.direction * depth;
    let offset = point - prediction.mean;
    (point, offset.dot(&(prediction.information * offset)))
}

/// The state of one sweep over the joints of a frame.
struct Sweep<'a> {
    frame: &'a Frame<'a>,
    context: Context<'a>,
    poses: &'a mut [Pose],
    alignments: Vec<Alignment>,
    is_taken: Vec<bool>,
    /// As likelihood ratios: the constants on a peak's instance, and on its side.
    instance_factors: [f64; 3],
    side_factors: [f64; 2],
    log_volume: f64,
}

impl Sweep<'_> {
    fn mark_peaks(&mut self, search: &JointSearch, is_taken: bool) {
        let choice = self.poses[search.animal].get_choice(search.joint);
        iter_chosen(choice).for_each(|index| self.is_taken[index as usize] = is_taken);
    }

    fn update_prior(&self, search: &mut JointSearch) {
        let (pose, alignment) = (&self.poses[search.animal], &self.alignments[search.animal]);
        search.shape.update(self.context.body, pose, alignment, search.joint);
        let informations =
            [search.shape.estimate_information(), search.motion.map(|m| m.information)];
        search.max_log_density = (informations.into_iter().flatten().reduce(|a, b| a + b))
            .map_or(-self.log_volume, |sum| {
                0.5 * libm::log(sum.determinant()) - LOG_GAUSSIAN_VOLUME
            });
        search.min_log_density = if self.context.is_solitary {
            -self.log_volume - MAX_SOLITARY_COST
        } else {
            f64::NEG_INFINITY
        };
    }

    /// Returns a bit for each camera in which `joint` of `pose` has a peak of its mirrored joint.
    fn find_mirrored_cameras(&self, choice: &[u32], joint: usize) -> u32 {
        let own_peaks = self.frame.get_joint_peaks(joint);
        let mirrored = iter_chosen(choice).filter(|index| !own_peaks.contains(index));
        mirrored.fold(0, |bits, index| bits | 1 << self.frame.get_peak(index).camera)
    }

    /// Lists the free peaks of the joint and of its mirrored joint.
    fn update_options(&self, search: &mut JointSearch) {
        let (joint, pose) = (search.joint, &self.poses[search.animal]);
        let mirrored = self.context.mirrored[joint];
        // A network confuses the sides of a whole limb.
        let neighbours =
            mirrored.iter().flat_map(|other| self.context.body.bones[joint].iter().chain([other]));
        let flipped_cameras =
            neighbours.fold(0, |bits, &k| bits | self.find_mirrored_cameras(pose.get_choice(k), k));
        let [own_factor, other_factor, free_factor] = self.instance_factors;
        search.options.clear();
        for label in std::iter::once(joint).chain(mirrored) {
            for index in self.frame.get_joint_peaks(label).filter(|&i| !self.is_taken[i as usize]) {
                let peak = self.frame.get_peak(index);
                let has_peak =
                    |pose: &Pose| pose.instances[usize::from(peak.camera)] == peak.instance;
                let instance_factor = match peak.instance {
                    NO_INSTANCE => 1.0,
                    _ if has_peak(pose) => own_factor,
                    _ if self.poses.iter().any(has_peak) => other_factor,
                    _ => free_factor,
                };
                let side_factor = match (label == joint, flipped_cameras >> peak.camera & 1 == 1) {
                    (true, false) | (false, true) => 1.0,
                    (false, false) => self.side_factors[0],
                    (true, true) => self.side_factors[1],
                };
                search.options.push((index, f64::from(peak.ratio) * side_factor * instance_factor));
            }
        }
    }

    fn assign_joint(&mut self, search: &JointSearch, hypothesis: &Hypothesis) {
        let Hypothesis { position, covariance, choice, camera_count, .. } = hypothesis;
        let joint = Joint::new(*position, covariance, *camera_count);
        self.poses[search.animal].set_joint(search.joint, Some(joint), choice);
        self.mark_peaks(search, true);
    }

    /// Keeps the joint near its position if enough cameras and the prior agree on it there.
    fn settle_joint(&mut self, search: &mut JointSearch) -> bool {
        let Some(point) = self.poses[search.animal].get_point(search.joint) else { return false };
        self.mark_peaks(search, false);
        self.update_options(search);
        let min_camera_count = SETTLED_CAMERA_COUNT.min(self.frame.get_camera_count());
        let is_settled = |hypothesis: &Hypothesis| {
            let weights = self
                .frame
                .iter_rays(&hypothesis.choice)
                .map(|ray| ray.weigh_point(&hypothesis.position));
            hypothesis.camera_count >= min_camera_count
                && hypothesis.prior_cost < MAX_SETTLED_COST
                && weights.filter(|&weight| weight > compute_weight(MAX_SETTLED_RESIDUAL)).count()
                    >= min_camera_count
        };
        let settled = search.evaluate(self.frame, point, None).filter(is_settled);
        match &settled {
            Some(hypothesis) => self.assign_joint(search, hypothesis),
            None => self.mark_peaks(search, true),
        }
        settled.is_some()
    }

    /// Releases the peaks of the `open` joints. Then the best hypothesis takes its peaks, and the
    /// joints whose own best shared one are searched again.
    fn auction_peaks(&mut self, mut open: Vec<(&mut JointSearch, Option<Hypothesis>)>) {
        for (search, _) in &open {
            self.mark_peaks(search, false);
            self.poses[search.animal].set_joint(search.joint, None, &[NO_PEAK; MAX_CAMERAS]);
        }
        let cameras = ..self.frame.get_camera_count();
        while !open.is_empty() {
            open.retain_mut(|(search, best)| {
                let is_free = |h: &Hypothesis| {
                    iter_chosen(&h.choice[cameras]).all(|i| !self.is_taken[i as usize])
                };
                if !best.as_ref().is_some_and(is_free) {
                    self.update_options(search);
                    if !self.context.is_solitary {
                        search.gate_options(self.frame);
                    }
                    *best = search.find_best(self.frame);
                }
                best.is_some()
            });
            let rank = |(search, best): &(&mut JointSearch, Option<Hypothesis>)| {
                best.as_ref().map_or(0.0, |best| {
                    let is_mirrored =
                        self.find_mirrored_cameras(&best.choice[cameras], search.joint) != 0;
                    best.score - MIRRORED_CLAIM_COST * f64::from(is_mirrored)
                })
            };
            let winner = (0..open.len()).max_by(|&a, &b| rank(&open[a]).total_cmp(&rank(&open[b])));
            if let Some((search, Some(best))) = winner.map(|index| open.remove(index)) {
                self.assign_joint(search, &best);
                if self.find_mirrored_cameras(&best.choice[cameras], search.joint) != 0 {
                    open.iter_mut()
                        .filter(|entry| entry.0.animal == search.animal)
                        .for_each(|entry| entry.1 = None);
                }
            }
        }
    }
}

/// Chooses the peaks of every joint of `poses` once. `predict(pose, joint)` is the position that
/// the other frames imply. No two joints share a peak afterwards.
pub fn select_peaks(
    frame: &Frame,
    poses: &mut [Pose],
    context: Context,
    predict: impl Fn(usize, usize) -> Option<Prediction>,
) {
    let mut is_taken = vec![false; frame.peaks.len()];
    poses.iter().flat_map(Pose::iter_peaks).for_each(|index| is_taken[index as usize] = true);
    let mut searches: Vec<_> = (0..2 * poses.len()).map(|_| JointSearch::default()).collect();
    let mut sweep = Sweep {
        frame,
        context,
        alignments: poses.iter().map(|pose| context.body.align_pose(pose)).collect(),
        poses,
        is_taken,
        instance_factors: [OWN_INSTANCE_GAIN, -OTHER_INSTANCE_COST, -FREE_INSTANCE_COST]
            .map(convert_nats_to_ratio),
        side_factors: [-MIRRORED_PEAK_COST, -UNFLIPPED_PEAK_COST].map(convert_nats_to_ratio),
        log_volume: 3.0 * libm::log(context.body.radius),
    };

    // Mirrored joints compete for the same peaks, so they are searched together.
    let mut is_done = vec![false; context.mirrored.len()];
    for joint in context.body.iter_joints() {
        let group = std::iter::once(joint).chain(context.mirrored[joint]);
        let group = group.filter(|&joint| !std::mem::replace(&mut is_done[joint], true));
        let animal_count = sweep.poses.len();
        let cells = group.flat_map(|joint| (0..animal_count).map(move |animal| (animal, joint)));
        let mut open = Vec::new();
        for ((animal, joint), search) in cells.zip(&mut searches) {
            (search.animal, search.joint, search.motion) = (animal, joint, predict(animal, joint));
            sweep.update_prior(search);
            if !sweep.settle_joint(search) {
                open.push((search, None));
            }
        }
        sweep.auction_peaks(open);
    }
}
