//! Advances the hypotheses of a log by one step at a time.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::hypotheses::{Decision, DecisionTree, Hypothesis, Lineage, Spread, is_redundant};
use super::motion::Motion;
use super::objects::{Link, Objects, Odometer};
use super::relocalisation::find_pose;
use super::sensor::{ModeSensor, Modes};
use super::{Log, LogOptions, Path};
use crate::error::Error;
use crate::kalman::association::{Association, Scorer, Selection, find_associations};
use crate::kalman::gaussian::wrap_angles;
use crate::kalman::loss::LossDetector;
use crate::kalman::measurement::fuse_measurements;
use crate::kalman::reading::Reading;
use crate::runtime::Budget;

/// The score in nats by which a hypothesis may trail the best one.
const MAX_DEFICIT: f64 = 10.0;
/// The work limit of one hypothesis in one step: about 50 ms.
const STEP_WORK_LIMIT: u64 = 50_000_000;
/// In nats below the peak density of the noise, the most that repeated clutter can score. It is the
/// mean score of a true reading, so that a steady error does not turn a landmark into clutter.
const REPEATED_CLUTTER_DEFICIT: f64 = 1.0;
/// The share of a repeated reading's evidence for its landmark that does not count, since the
/// errors of one object's readings are strongly correlated.
const REPEATED_EVIDENCE_DISCOUNT: f64 = 0.7;
/// The evidence of a loss, in nats, above which the whole map is searched. It is below the
/// detector's threshold, because the result only competes with the other hypotheses.
const SEARCH_EVIDENCE: f64 = 4.0;
/// The steps between the first two such searches, which then doubles, and its maximum.
const SEARCH_INTERVALS: RangeInclusive<usize> = 4..=128;
/// How far back a search looks: in steps, and in the variance of the heading's dead reckoning.
const MAX_REPLAYED_STEPS: usize = 500;
const MAX_REPLAYED_DRIFT: f64 = 0.2 * 0.2;

pub(super) struct Tracker<'a> {
    log: &'a Log<'a>,
    options: LogOptions,
    /// The sensors whose association is unknown, with the objects that each has seen.
    sensors: Vec<(&'a ModeSensor<'a>, Objects)>,
    /// In descending order of score.
    hypotheses: Vec<Hypothesis>,
    tree: DecisionTree,
    odometer: Odometer,
    /// The link of each searched reading so far, and the index of each step's first.
    links: Vec<Option<Link>>,
    link_offsets: Vec<usize>,
    detector: LossDetector,
    /// For each step since a loss has been suspected: the best hypothesis before it, and the
    /// odometer at it.
    suspect_steps: VecDeque<(Lineage, Odometer)>,
    /// The earliest step of the next search of the whole map, and the interval after that.
    search_schedule: (usize, usize),
    scorer: Scorer,
}

impl<'a> Tracker<'a> {
    pub fn new(log: &'a Log<'a>, options: LogOptions) -> Self {
        let sensors = log.mode_sensors.iter().filter(|sensor| sensor.choice.is_none());
        Self {
            log,
            options,
            sensors: sensors.map(|sensor| (sensor, Objects::default())).collect(),
            hypotheses: vec![Hypothesis { state: log.prior.clone(), lineage: Lineage::default() }],
            tree: DecisionTree::default(),
            odometer: Odometer::default(),
            links: Vec::new(),
            link_offsets: vec![0],
            detector: LossDetector::default(),
            suspect_steps: VecDeque::new(),
            search_schedule: (0, *SEARCH_INTERVALS.start()),
            scorer: Scorer::default(),
        }
    }

    pub fn get_best(&self) -> &Hypothesis {
        &self.hypotheses[0]
    }

    pub fn is_lost(&self) -> bool {
        self.detector.is_lost()
    }

    /// Moves all hypotheses into `step`. Returns whether every search was finished.
    pub fn advance_step(&mut self, step: usize, budget: &mut Budget) -> Result<bool, Error> {
        let mut hypotheses = std::mem::take(&mut self.hypotheses);
        if !self.sensors.is_empty() {
            self.link_readings(step);
        }
        let previous = hypotheses[0].lineage;
        self.predict_states(&mut hypotheses, step)?;
        let is_optimal = self.fuse_readings(&mut hypotheses, step, budget)?;
        self.hypotheses = hypotheses;
        if !self.sensors.is_empty() {
            let has_clutter = self.record_outcome(step);
            self.record_suspicion(previous);
            if has_clutter
                && self.options.is_relocalising
                && self.detector.evidence > SEARCH_EVIDENCE
            {
                self.relocalise_robot(step, budget)?;
            }
        }
        Ok(is_optimal)
    }

    fn record_suspicion(&mut self, previous: Lineage) {
        if self.detector.evidence == 0.0 {
            self.suspect_steps.clear();
            self.search_schedule.1 = *SEARCH_INTERVALS.start();
            return;
        }
        let min_drift = self.odometer.drift[1] - MAX_REPLAYED_DRIFT;
        while self.suspect_steps.len() >= MAX_REPLAYED_STEPS
            || self.suspect_steps.front().is_some_and(|(_, odometer)| odometer.drift[1] < min_drift)
        {
            self.suspect_steps.pop_front();
        }
        self.suspect_steps.push_back((previous, self.odometer));
    }

    /// Adds hypotheses that jump to the result of a global search at the first suspect step. They
    /// are filtered from there, so their scores are comparable with the others.
    fn relocalise_robot(&mut self, step: usize, budget: &mut Budget) -> Result<(), Error> {
        let (next_step, interval) = self.search_schedule;
        if step < next_step {
            return Ok(());
        }
        self.search_schedule = (step + interval, (2 * interval).min(*SEARCH_INTERVALS.end()));
        let (first_step, (before, start)) =
            (step + 1 - self.suspect_steps.len(), self.suspect_steps[0]);
        for index in 0..self.sensors.len() {
            let (sensor, objects) = &self.sensors[index];
            let found = find_pose(
                objects,
                sensor.get_landmarks(),
                (first_step, &start),
                &self.odometer,
                budget.options,
            )?;
            let Some((state, cost)) = found else { continue };
            let lineage = Lineage {
                node: self.tree.add_decision(
                    before.node,
                    first_step,
                    Decision::Reset(Box::new(state.clone())),
                ),
                log_likelihood: before.log_likelihood - cost,
                score: before.score - cost,
            };
            let mut jumped = vec![Hypothesis { state, lineage }];
            for replayed in first_step..=step {
                if replayed > first_step {
                    self.predict_states(&mut jumped, replayed)?;
                }
                self.fuse_readings(&mut jumped, replayed, budget)?;
            }
            if jumped[0].lineage.score > self.get_best().lineage.score {
                self.detector.reset_evidence();
                self.suspect_steps.clear();
            }
            self.hypotheses.append(&mut jumped);
            sort_hypotheses(&mut self.hypotheses);
            self.hypotheses.truncate(self.options.max_hypothesis_count);
        }
        Ok(())
    }

    fn link_readings(&mut self, step: usize) {
        let (first, mut has_odometry) = (self.links.len(), false);
        if let Motion::Odometry { increments, variances } = self.log.motion {
            self.odometer.advance_step(increments[step], variances[step]);
            has_odometry = true;
        }
        for (sensor, objects) in &mut self.sensors {
            for index in sensor.iter_indices(step) {
                let link = match sensor.modes {
                    Modes::Landmarks { values, sensor_offset, .. } if has_odometry => {
                        let noise = sensor.get_noise(index);
                        let variances = [0, 1].map(|row| noise.get_covariance(row, row));
                        objects.link_reading(
                            (step, self.links.len() - first),
                            values[index],
                            variances,
                            &self.odometer,
                            sensor_offset,
                        )
                    }
                    _ => None,
                };
                self.links.push(link);
            }
        }
        self.link_offsets.push(self.links.len());
    }

    fn predict_states(&self, hypotheses: &mut [Hypothesis], step: usize) -> Result<(), Error> {
        for Hypothesis { state, .. } in hypotheses {
            *state = match self.log.get_reset(step) {
                Some(reset) => reset.clone(),
                None => {
                    let motion = self.log.motion.linearise_step(step, &state.mean)?;
                    state.predict_state(motion.mean, &motion.jacobian, &motion.noise_root)
                }
            };
        }
        Ok(())
    }

    /// Fuses the readings of `step`: first those of known association.
    fn fuse_readings(
        &mut self,
        hypotheses: &mut Vec<Hypothesis>,
        step: usize,
        budget: &mut Budget,
    ) -> Result<bool, Error> {
        let (log, mut measurements, mut equations) = (self.log, Vec::new(), Vec::new());
        for sensor in &log.linear_sensors {
            sensor.push_measurements(step, &mut measurements)?;
        }
        for Hypothesis { state, lineage } in hypotheses.iter_mut() {
            let mut log_likelihood = 0.0;
            if !measurements.is_empty() {
                log_likelihood += fuse_measurements(state, &measurements).0;
            }
            equations.clear();
            for sensor in &log.mode_sensors {
                log_likelihood += sensor.push_known_equations(step, state, &mut equations);
            }
            if !equations.is_empty() {
                log_likelihood += state.fuse_equations(&equations);
            }
            if !(state.is_finite() && log_likelihood.is_finite()) {
                return Err(Error::StateOverflow);
            }
            lineage.log_likelihood += log_likelihood;
            lineage.score += log_likelihood;
        }
        sort_hypotheses(hypotheses);
        let mut is_optimal = true;
        if self.sensors.iter().any(|(sensor, _)| sensor.iter_indices(step).next().is_some()) {
            (*hypotheses, is_optimal) = self.extend_hypotheses(hypotheses, step, budget)?;
        }
        for hypothesis in hypotheses {
            wrap_angles(hypothesis.state.mean.as_mut_slice(), &log.periods);
        }
        Ok(is_optimal)
    }

    /// Returns the best extensions of `parents` by an association of the readings of `step`.
    fn extend_hypotheses(
        &mut self,
        parents: &[Hypothesis],
        step: usize,
        budget: &mut Budget,
    ) -> Result<(Vec<Hypothesis>, bool), Error> {
        let max_count = self.options.max_hypothesis_count;
        let max_deficit = if max_count > 1 { MAX_DEFICIT } else { 0.0 };
        let (mut children, mut is_optimal) = (Vec::<(usize, Lineage, Association)>::new(), true);
        let (mut log_clutters, mut min_score) = (Vec::new(), f64::NEG_INFINITY);
        let links = &self.links[self.link_offsets[step]..self.link_offsets[step + 1]];
        for (parent, Hypothesis { state, lineage }) in parents.iter().enumerate() {
            let predictions: Vec<_> = (self.sensors.iter())
                .map(|(sensor, _)| sensor.observer.predict_readings(state, sensor.get_landmarks()))
                .collect();
            let mut readings = Vec::with_capacity(links.len());
            for (group, ((sensor, _), predictions)) in
                self.sensors.iter().zip(&predictions).enumerate()
            {
                let is_exclusive =
                    self.options.is_exclusive && sensor.observer.has_landmark_modes();
                for index in sensor.iter_indices(step) {
                    let (slot, mut reading) =
                        (readings.len(), sensor.create_reading(index, predictions));
                    // Scores are comparable only with one density, which the best hypothesis sets.
                    if parent == 0 {
                        log_clutters.push(self.scorer.resolve_clutter(&reading, sensor.clutter));
                    }
                    reading.log_clutter = log_clutters[slot];
                    reading.exclusion_group = is_exclusive.then_some(group);
                    if let Some(link) = links[slot].filter(|_| max_count > 1) {
                        let previous = self.tree.find_choice(lineage.node, link);
                        account_for_repetition(&mut reading, link, previous, &mut self.scorer);
                    }
                    readings.push(reading);
                }
            }
            let selection = Selection {
                max_count,
                max_deficit,
                min_value: min_score - lineage.score,
                work_limit: STEP_WORK_LIMIT,
            };
            let (associations, is_finished) = find_associations(&readings, selection, budget)?;
            is_optimal &= is_finished;
            for association in associations {
                let modes = readings.iter().zip(&association.choice);
                let discount: f64 =
                    modes.filter_map(|(reading, mode)| Some(reading.get_discount((*mode)?))).sum();
                let score = lineage.score + association.value;
                let log_likelihood = lineage.log_likelihood + association.value + discount;
                min_score = min_score.max(score - max_deficit);
                children.push((parent, Lineage { log_likelihood, score, ..*lineage }, association));
            }
        }

        children.retain(|(_, lineage, _)| lineage.score >= min_score);
        children.sort_by(|a, b| b.1.score.total_cmp(&a.1.score));
        let (mut kept, mut spreads) = (Vec::<Hypothesis>::new(), Vec::new());
        for (parent, lineage, association) in &children {
            let mut state = parents[*parent].state.clone();
            state.apply_information(&association.information);
            if children.len() > 1 {
                let spread = Spread::new(&state);
                let mut others = kept.iter().map(|other| &other.state).zip(&spreads);
                if others.any(|other| is_redundant(other, (&state, &spread), &self.log.periods)) {
                    continue;
                }
                spreads.push(spread);
            }
            let node = self.tree.add_association(lineage.node, step, &association.choice);
            kept.push(Hypothesis { state, lineage: Lineage { node, ..*lineage } });
            if kept.len() == max_count {
                break;
            }
        }
        if kept.is_empty() { Err(Error::NoAssociation) } else { Ok((kept, is_optimal)) }
    }

    /// Passes the best hypothesis's association of `step` to the loss detector. Returns whether it
    /// has clutter.
    fn record_outcome(&mut self, step: usize) -> bool {
        let node = self.get_best().lineage.node;
        let latest = self.tree.iter_decisions(node).next().filter(|(latest, _)| *latest == step);
        let Some((_, &Decision::Association(start))) = latest else { return false };
        let links = &self.links[self.link_offsets[step]..];
        let outcomes = links.iter().zip(&self.tree.choices[start..]).map(|(link, &mode)| {
            let has_changed = |link| self.tree.find_choice(node, link).is_some() != (mode >= 0);
            (mode < 0, link.is_none_or(has_changed))
        });
        self.detector.record_step(outcomes);
        self.tree.choices[start..][..links.len()].contains(&-1)
    }

    pub fn into_path(self) -> Path {
        let count_readings = |sensor: &ModeSensor| sensor.offsets[self.log.step_count];
        let mut choices: Vec<_> =
            self.sensors.iter().map(|(sensor, _)| vec![-1; count_readings(sensor)]).collect();
        let mut resets = Vec::new();
        for (step, decision) in self.tree.iter_decisions(self.get_best().lineage.node) {
            match decision {
                Decision::Reset(state) => resets.push((step, (**state).clone())),
                Decision::Association(start) => {
                    let mut modes = self.tree.choices[*start..].iter();
                    for ((sensor, _), choice) in self.sensors.iter().zip(&mut choices) {
                        for (index, &mode) in sensor.iter_indices(step).zip(&mut modes) {
                            choice[index] = mode.into();
                        }
                    }
                }
            }
        }
        resets.reverse();
        Path { choices, resets }
    }
}

fn sort_hypotheses(hypotheses: &mut [Hypothesis]) {
    hypotheses.sort_by(|a, b| b.lineage.score.total_cmp(&a.lineage.score));
}

/// Adjusts a `reading` of an object that was last taken for the landmark `previous`, or for clutter.
fn account_for_repetition(
    reading: &mut Reading,
    link: Link,
    previous: Option<usize>,
    scorer: &mut Scorer,
) {
    if reading.log_clutter == f64::NEG_INFINITY {
        return;
    }
    let log_peak = reading.compute_log_peak();
    let density = link.density.min(libm::exp(log_peak - REPEATED_CLUTTER_DEFICIT));
    let log_repeated = libm::log(libm::exp(reading.log_clutter) + density);
    match previous {
        None => reading.log_clutter = log_repeated,
        Some(mode) => {
            let evidence = log_peak + scorer.score_mode(reading, mode).0 - log_repeated;
            reading.discount = Some((mode, REPEATED_EVIDENCE_DISCOUNT * evidence.max(0.0)));
        }
    }
}
