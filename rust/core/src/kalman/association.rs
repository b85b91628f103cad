//! The jointly most likely association of a step's readings, by branch and bound on their modes.
//!
//! The value of an association is the log density of the readings under the prediction. In the
//! whitened state w, with information I + Σ Aᵢᵀ Aᵢ, it is
//!
//! ```text
//! Σ constantᵢ - ½ min_w (|w|² + Σ |Aᵢ w - tᵢ|²) - ½ log det (I + Σ Aᵢᵀ Aᵢ)
//! ```
//!
//! A node has fused the decided readings. Its bound gives each of the N undecided ones an Nth of its
//! information, and lets each choose alone. That is valid because a sum of minima is at most the
//! minimum of the sum, and because log det is concave. With N = 1 it is exact.

use std::sync::Arc;

use super::gaussian::sum_logarithms;
use super::reading::{Clutter, Reading};
use crate::error::Error;
use crate::linalg::{Matrix, add_rank_one, compute_dot_product, eliminate_equation};
use crate::runtime::{Budget, StopReason};
use crate::search::{BranchAndBound, Context, Criterion, Driver, Incumbent};

/// The work of scoring a mode, for each value of its equations.
const WORK_PER_VALUE: usize = 20;

/// An association, or a node's part of one.
#[derive(Clone)]
pub(super) struct Association {
    /// The mode of each reading. `None` is clutter, or undecided.
    pub choice: Vec<Option<usize>>,
    /// The augmented information root of the chosen modes' equations.
    pub information: Matrix,
    /// The sum of the decided readings' constants.
    constant: f64,
    pub value: f64,
}

/// Which associations to return.
#[derive(Clone, Copy)]
pub(super) struct Selection {
    pub max_count: usize,
    /// The most by which a value may be below the best.
    pub max_deficit: f64,
    /// A value that each must exceed.
    pub min_value: f64,
    pub work_limit: u64,
}

/// A mode that has passed the gate.
struct Candidate {
    reading: usize,
    mode: usize,
    /// Its log weight, plus the log density of the noise at 0.
    constant: f64,
    equations: std::ops::Range<usize>,
}

/// Scores a mode under a node's information.
#[derive(Default)]
pub(super) struct Scorer {
    rows: Vec<f64>,
    column: Vec<f64>,
}

impl Scorer {
    /// Returns the squared Mahalanobis distance of `equations` and half the log determinant of
    /// their covariance, given one `share`-th of the `information`. The latter is divided by `share`.
    fn score_equations(
        &mut self,
        information: &Matrix,
        equations: &[f64],
        share: f64,
    ) -> (f64, f64) {
        let (length, lower) = (information.nrows(), information.as_slice());
        // Constant sizes unroll the loops for a planar pose.
        let (distance, log_determinant) = match (length, equations.len()) {
            (4, 8) => {
                decorrelate_equations(&lower[..16], &equations[..8], 4, share, &mut [0.0; 12])
            }
            _ => {
                self.rows.clear();
                self.rows.resize(equations.len() + (equations.len() / length).pow(2), 0.0);
                decorrelate_equations(lower, equations, length, share, &mut self.rows)
            }
        };
        (distance, 0.5 * log_determinant / share)
    }

    /// Returns the log density of `mode` under the prediction, apart from the noise's peak, and its
    /// squared Mahalanobis distance.
    pub fn score_mode(&mut self, reading: &Reading, mode: usize) -> (f64, f64) {
        let (length, mut equations) = (reading.get_equation_length(), Vec::with_capacity(16));
        reading.push_equations(mode, &mut equations);
        let (distance, spread) =
            self.score_equations(&Matrix::identity(length, length), &equations, 1.0);
        (reading.get_log_weight(mode) - 0.5 * distance - spread, distance)
    }

    /// Returns the log density of `clutter` for `reading`.
    pub fn resolve_clutter(&mut self, reading: &Reading, clutter: Clutter) -> f64 {
        let gate = match clutter {
            Clutter::LogDensity(log_density) => return log_density,
            Clutter::Gate(gate) => gate,
        };
        let scores = (0..reading.get_mode_count()).map(|mode| self.score_mode(reading, mode));
        let best = scores.filter(|(score, _)| score.is_finite()).max_by(|a, b| a.0.total_cmp(&b.0));
        // A reading with no mode has no effect on the likelihood.
        best.map_or(0.0, |(score, distance)| {
            reading.compute_log_peak() + score + 0.5 * (distance - gate)
        })
    }
}

/// Orthogonalises the rows `[√share B | I]` of a root of the innovations' covariance, by modified
/// Gram-Schmidt, which unlike forming that covariance keeps I beside a large B. Returns the
/// innovations' squared Mahalanobis distance and the log determinant. `rows` must be zero.
#[inline(always)]
fn decorrelate_equations(
    lower: &[f64],
    equations: &[f64],
    length: usize,
    share: f64,
    rows: &mut [f64],
) -> (f64, f64) {
    // A row holds B, the innovation and I.
    let (count, rank) = (equations.len() / length, length - 1);
    let width = length + count;
    for index in 0..count {
        let row = &mut rows[index * width..][..width];
        row[..length].copy_from_slice(&equations[index * length..][..length]);
        eliminate_equation(lower, &mut row[..length]);
        row[length + index] = 1.0;
    }
    let multiply_rows = |a: &[f64], b: &[f64]| {
        share * compute_dot_product(&a[..rank], b) + compute_dot_product(&a[length..], &b[length..])
    };
    let mut distance = 0.0;
    for index in 0..count {
        let (row, later) = rows[index * width..].split_at_mut(width);
        let variance = multiply_rows(row, row);
        for other in later.chunks_exact_mut(width) {
            let regression = multiply_rows(row, other) / variance;
            other.iter_mut().zip(&*row).for_each(|(a, b)| *a -= regression * b);
        }
        distance += row[rank] * row[rank] / variance;
        row[rank] = variance;
    }
    (distance, sum_logarithms((0..count).map(|index| rows[index * width + rank])))
}

/// Keeps the best associations, in descending order of value.
#[derive(Clone)]
struct Ranking {
    selection: Selection,
    associations: Vec<Association>,
}

impl Criterion for Ranking {
    type Candidate = f64;
    type Value = f64;
    type Bound = f64;
    type Cutoff = f64;

    fn evaluate_candidate(&self, value: &mut f64) -> f64 {
        *value
    }

    fn tighten_cutoff(&mut self, cutoff: f64, value: f64) -> f64 {
        cutoff.max(value - self.selection.max_deficit)
    }
}

fn submit_association(incumbent: &mut Incumbent<Ranking>, association: Association) {
    if association.value > incumbent.cutoff {
        incumbent.submit_candidate(association.value);
        let Ranking { selection, associations } = &mut incumbent.criterion;
        let index = associations.partition_point(|other| other.value >= association.value);
        associations.insert(index, association);
        associations.truncate(selection.max_count);
        if let Some(last) = associations.get(selection.max_count - 1) {
            incumbent.cutoff = incumbent.cutoff.max(last.value);
        }
    }
}

struct ModeSearch<'a> {
    readings: &'a [Reading<'a>],
    /// In order of reading.
    candidates: Vec<Candidate>,
    equations: Vec<f64>,
}

/// An expanded node, which its children share.
struct Parent {
    association: Association,
    /// The readings that are undecided, and their candidates that may still be chosen.
    open_readings: Vec<usize>,
    live_candidates: Vec<usize>,
}

struct Node {
    parent: Arc<Parent>,
    /// A reading, and its candidate or clutter. The root has none.
    decision: Option<(usize, Option<usize>)>,
}

#[derive(Default)]
struct Scratch {
    scorer: Scorer,
    /// The score of each live candidate, and the best score of each reading.
    scores: Vec<f64>,
    best_scores: Vec<f64>,
}

impl ModeSearch<'_> {
    fn decide_reading(
        &self,
        association: &mut Association,
        reading: usize,
        candidate: Option<usize>,
        column: &mut Vec<f64>,
    ) {
        let Some(candidate) = candidate.map(|index| &self.candidates[index]) else {
            association.constant += self.readings[reading].log_clutter;
            return;
        };
        association.constant += candidate.constant;
        association.choice[reading] = Some(candidate.mode);
        let information = &mut association.information;
        for equation in
            self.equations[candidate.equations.clone()].chunks_exact(information.nrows())
        {
            column.clear();
            column.extend_from_slice(equation);
            add_rank_one(information.as_mut_slice(), column);
        }
    }

    /// Returns whether `candidate` is the mode that `reading` has already chosen.
    fn is_excluded(
        &self,
        candidate: &Candidate,
        association: &Association,
        reading: usize,
    ) -> bool {
        let (decided, other) = (&self.readings[reading], &self.readings[candidate.reading]);
        decided.exclusion_group.is_some_and(|group| other.exclusion_group == Some(group))
            && association.choice[reading]
                .is_some_and(|mode| decided.get_mode(mode) == other.get_mode(candidate.mode))
    }

    fn score_candidate(
        &self,
        candidate: &Candidate,
        association: &Association,
        share: usize,
        scorer: &mut Scorer,
    ) -> f64 {
        let equations = &self.equations[candidate.equations.clone()];
        let (distance, spread) =
            scorer.score_equations(&association.information, equations, share as f64);
        candidate.constant - 0.5 * distance - spread
    }

    /// Decides the readings in order, each given those before it.
    fn associate_greedily(&self, mut association: Association) -> Association {
        let (scorer, mut start) = (&mut Scorer::default(), 0);
        for (index, reading) in self.readings.iter().enumerate() {
            let mut best = (reading.log_clutter, None);
            while let Some(candidate) = self.candidates.get(start).filter(|c| c.reading == index) {
                let score = self.score_candidate(candidate, &association, 1, scorer);
                if score > best.0
                    && !(0..index).any(|r| self.is_excluded(candidate, &association, r))
                {
                    best = (score, Some(start));
                }
                start += 1;
            }
            self.decide_reading(&mut association, index, best.1, &mut scorer.column);
        }
        association.update_value();
        association
    }
}

impl Association {
    fn update_value(&mut self) {
        let (values, size) = (self.information.as_slice(), self.information.nrows());
        let cost = values[size * size - 1].powi(2) - 1.0;
        let pivots = values.iter().step_by(size + 1).take(size - 1).copied();
        self.value = self.constant - 0.5 * cost - sum_logarithms(pivots);
    }
}

impl BranchAndBound<Ranking> for ModeSearch<'_> {
    const NAME: &'static str = "modes";
    type Node = Node;
    type Scratch = Scratch;

    fn create_scratch(&self) -> Scratch {
        Scratch::default()
    }

    fn count_node_bytes(&self, node: &Node) -> usize {
        let Parent { association, live_candidates, .. } = &*node.parent;
        8 * (association.information.len() + 3 * association.choice.len() + live_candidates.len())
    }

    fn expand_node(
        &self,
        _bound: f64,
        node: &mut Node,
        context: &mut Context<Ranking, Self>,
    ) -> Result<(), StopReason> {
        let (parent, Scratch { scorer, scores, best_scores }) =
            (&*node.parent, &mut *context.scratch);
        let value_count = self.equations.len().checked_div(self.candidates.len()).unwrap_or(0);
        context
            .budget
            .count_node(WORK_PER_VALUE * value_count * (parent.live_candidates.len() + 2))?;
        let (mut association, mut live) =
            (parent.association.clone(), parent.live_candidates.clone());
        let mut open_readings = parent.open_readings.clone();
        if let Some((reading, candidate)) = node.decision {
            self.decide_reading(&mut association, reading, candidate, &mut scorer.column);
            open_readings.retain(|&other| other != reading);
            live.retain(|&index| {
                let other = &self.candidates[index];
                other.reading != reading && !self.is_excluded(other, &association, reading)
            });
        }
        best_scores.clear();
        best_scores.resize(self.readings.len(), f64::NAN);
        for reading in live.iter().map(|&index| self.candidates[index].reading) {
            best_scores[reading] = self.readings[reading].log_clutter;
        }
        for reading in open_readings.extract_if(.., |reading| best_scores[*reading].is_nan()) {
            self.decide_reading(&mut association, reading, None, &mut scorer.column);
        }
        association.update_value();
        if open_readings.is_empty() {
            submit_association(context.incumbent, association);
            return Ok(());
        }

        scores.clear();
        for candidate in live.iter().map(|&index| &self.candidates[index]) {
            let score = self.score_candidate(candidate, &association, open_readings.len(), scorer);
            best_scores[candidate.reading] = best_scores[candidate.reading].max(score);
            scores.push(score);
        }
        let bound = association.value + open_readings.iter().map(|&r| best_scores[r]).sum::<f64>();
        let cutoff = context.incumbent.cutoff;
        if bound <= cutoff || bound.is_nan() {
            return Ok(());
        }
        let compute_bound = |reading: usize, score: f64| bound - (best_scores[reading] - score);
        // The reading whose best option leads its others by most rarely needs a second dive.
        let (mut branch, mut start) = ((f64::NEG_INFINITY, open_readings[0], 0..0), 0);
        for group in
            live.chunk_by(|&a, &b| self.candidates[a].reading == self.candidates[b].reading)
        {
            let (reading, range) = (self.candidates[group[0]].reading, start..start + group.len());
            let (mut first, mut second) = (self.readings[reading].log_clutter, f64::NEG_INFINITY);
            for &score in &scores[range.clone()] {
                (first, second) = (first.max(score), second.max(first.min(score)));
            }
            start = range.end;
            if first - second > branch.0 {
                branch = (first - second, reading, range);
            }
        }
        let (_, reading, range) = branch;
        let is_live = |&(&index, &score): &(&usize, &f64)| {
            compute_bound(self.candidates[index].reading, score) > cutoff
        };
        let live_candidates =
            live.iter().zip(&*scores).filter(is_live).map(|(&index, _)| index).collect();
        let parent = Arc::new(Parent { association, open_readings, live_candidates });
        // Of equal bounds the last is expanded first, so the first mode wins a tie.
        let modes = range.rev().map(|position| (Some(live[position]), scores[position]));
        for (candidate, score) in
            [(None, self.readings[reading].log_clutter)].into_iter().chain(modes)
        {
            if compute_bound(reading, score) > cutoff {
                let child = Node { parent: parent.clone(), decision: Some((reading, candidate)) };
                context.open_nodes.push_diving_node(self, compute_bound(reading, score), child);
            }
        }
        Ok(())
    }
}

/// Returns the best associations of `readings` in descending order, and whether that is proved.
/// There must be at least one reading.
pub(super) fn find_associations(
    readings: &[Reading],
    selection: Selection,
    budget: &mut Budget,
) -> Result<(Vec<Association>, bool), Error> {
    let log_peaks: Vec<f64> = readings.iter().map(Reading::compute_log_peak).collect();
    let (mut bound, mut clutter_value) = (0.0, 0.0);
    for (reading, log_peak) in readings.iter().zip(&log_peaks) {
        let max_weight = reading.log_weights.iter().copied().reduce(f64::max).unwrap_or(0.0);
        bound += reading.log_clutter.max(log_peak + max_weight);
        clutter_value += reading.log_clutter;
    }
    // All clutter is an association. The margin keeps it above the cutoff after rounding.
    let margin = 1e-9 * (1.0 + clutter_value.abs());
    let cutoff = selection.min_value.max(clutter_value - selection.max_deficit - margin);
    let (mut candidates, mut equations) = (Vec::with_capacity(16), Vec::with_capacity(128));
    for (index, (reading, log_peak)) in readings.iter().zip(log_peaks).enumerate() {
        // No association costs less than one of its modes does alone.
        for mode in (0..reading.get_mode_count())
            .filter(|&mode| reading.is_within_gate(mode, 2.0 * (bound - cutoff)))
        {
            let (start, constant) = (equations.len(), log_peak + reading.get_log_weight(mode));
            reading.push_equations(mode, &mut equations);
            candidates.push(Candidate {
                reading: index,
                mode,
                constant,
                equations: start..equations.len(),
            });
        }
    }
    let size = readings[0].get_equation_length();
    let (choice, information) = (vec![None; readings.len()], Matrix::identity(size, size));
    let root = Arc::new(Parent {
        association: Association { choice, information, constant: 0.0, value: 0.0 },
        open_readings: (0..readings.len()).collect(),
        live_candidates: (0..candidates.len()).collect(),
    });
    let method = ModeSearch { readings, candidates, equations };
    let mut driver =
        Driver::new(method, Some((f64::INFINITY, Node { parent: root.clone(), decision: None })));
    let mut incumbent = Incumbent::new(Ranking { selection, associations: Vec::new() }, cutoff);
    let outcome = budget.run_with_work_limit(selection.work_limit, |budget| {
        driver.run_to_completion(&mut incumbent, budget)
    });
    match outcome {
        Ok(()) => {}
        Err(StopReason::Interrupt) => return Err(Error::Interrupted),
        Err(StopReason::Limit(_)) => {
            submit_association(
                &mut incumbent,
                driver.method.associate_greedily(root.association.clone()),
            );
            // With exclusion, the greedy pass can leave a required reading without a mode.
            if cutoff == f64::NEG_INFINITY && incumbent.criterion.associations.is_empty() {
                return Err(Error::AssociationLimit);
            }
        }
    }
    Ok((incumbent.criterion.associations, outcome.is_ok()))
}
