//! Links a robot's readings of the same object by odometry alone, which needs no pose on the map.
//!
//! A false landmark, such as another robot, stays in view for many steps. If those readings counted
//! as independent clutter, any hypothesis that takes it for a landmark would soon win.

use std::f64::consts::TAU;

use super::motion::move_pose;

/// Steps for which an object that is not seen can still be linked. Results are alike from 6 to 60.
const MAX_UNSEEN_STEPS: usize = 30;
/// The squared Mahalanobis distance up to which two readings are linked: a miss in 3,000.
const LINK_GATE: f64 = 16.0;

/// The latest reading of an object.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    pub step: usize,
    /// Its index among the searched readings of that step.
    pub slot: usize,
    /// The object's position in the frame of dead reckoning.
    pub position: [f64; 2],
    /// The variances of its range and its bearing.
    pub variances: [f64; 2],
    pub range: f64,
    /// [`Odometer::drift`] at that step.
    pub drift: [f64; 2],
}

/// The previous reading of the same object.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub step: usize,
    pub slot: usize,
    /// The density of the reading if it repeats that one.
    pub density: f64,
}

/// Dead reckoning from the start of the log.
#[derive(Clone, Copy, Default)]
pub(super) struct Odometer {
    pub pose: [f64; 3],
    /// The sums of the variances of position and of heading.
    pub drift: [f64; 2],
}

impl Odometer {
    /// Returns a `position` of the frame of dead reckoning in the robot's frame.
    pub fn convert_to_local(&self, position: [f64; 2]) -> [f64; 2] {
        let (sin, cos) = libm::sincos(self.pose[2]);
        let (dx, dy) = (position[0] - self.pose[0], position[1] - self.pose[1]);
        [cos * dx + sin * dy, cos * dy - sin * dx]
    }

    pub fn advance_step(&mut self, increment: [f64; 3], [forward, lateral, turn]: [f64; 3]) {
        self.pose = move_pose(self.pose, increment).0;
        self.drift = [self.drift[0] + forward.max(lateral), self.drift[1] + turn];
    }
}

/// The objects that one sensor has seen.
#[derive(Clone, Default)]
pub(super) struct Objects {
    /// In ascending order of step. The first `expired_count` are too old to be linked.
    sightings: Vec<Sighting>,
    expired_count: usize,
}

impl Objects {
    /// Adds the reading `[range, bearing]` in `slot` of `step`, and returns its link.
    pub fn link_reading(
        &mut self,
        (step, slot): (usize, usize),
        [range, bearing]: [f64; 2],
        variances: [f64; 2],
        odometer: &Odometer,
        sensor_offset: f64,
    ) -> Option<Link> {
        let is_expired = |sighting: &&Sighting| sighting.step + MAX_UNSEEN_STEPS < step;
        self.expired_count +=
            self.sightings[self.expired_count..].iter().take_while(is_expired).count();
        let Odometer { pose, drift } = *odometer;
        let ([x, y, _], (sin, cos)) =
            (move_pose(pose, [sensor_offset, 0.0, 0.0]).0, libm::sincos(pose[2] + bearing));
        let position = [x + range * cos, y + range * sin];
        let mut best: Option<(usize, f64)> = None;
        for (index, earlier) in self.sightings.iter().enumerate().skip(self.expired_count) {
            let (dx, dy) = (earlier.position[0] - position[0], earlier.position[1] - position[1]);
            let errors = [cos * dx + sin * dy, (cos * dy - sin * dx) / range];
            let totals = [0, 1].map(|k| 2.0 * (variances[k] + (drift[k] - earlier.drift[k])));
            let distance = errors[0].powi(2) / totals[0] + errors[1].powi(2) / totals[1];
            if earlier.step < step && distance < LINK_GATE {
                let density = libm::exp(-0.5 * distance) / (TAU * (totals[0] * totals[1]).sqrt());
                best = best.filter(|&(_, other)| other >= density).or(Some((index, density)));
            }
        }
        let link = best.map(|(index, density)| {
            let Sighting { step, slot, .. } = self.sightings.remove(index);
            Link { step, slot, density }
        });
        self.sightings.push(Sighting { step, slot, position, variances, range, drift });
        link
    }

    /// Iterates over the latest reading of each object, from the most recent.
    pub fn iter_recent(&self) -> impl Iterator<Item = &Sighting> {
        self.sightings.iter().rev()
    }
}
