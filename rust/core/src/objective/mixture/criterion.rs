//! Candidate boxes, and the criterion of the greatest score.

use super::objective::MixtureObjective;
use super::region::ModeSet;
use crate::geometry::Interval;
use crate::graph::Assignment;
use crate::search::Criterion;

/// Scores that differ by less than this fraction of their magnitude differ only by rounding.
const RELATIVE_ROUNDING_ERROR: f64 = 2e-13;

/// The bounding box of some modes, and their score.
#[derive(Clone)]
pub(super) struct ScoredBox {
    pub edges: Vec<Interval>,
    pub width: f64,
    /// The total weight of each factor's modes.
    pub masses: Vec<f64>,
    pub value: f64,
}

impl ScoredBox {
    /// Scores `assignments`, which are ordered by factor and may include several modes of each.
    /// Other modes in their bounding box do not count.
    pub fn from_modes(objective: &MixtureObjective, mut assignments: &[Assignment]) -> Self {
        let edges = objective.graph.compute_bounding_box(assignments);
        let width = objective.graph.compute_box_width(&edges);
        let term = objective.create_term(width);
        let (mut masses, mut value) = (Vec::with_capacity(objective.factors.len()), 0.0);
        for (index, factor) in objective.factors.iter().enumerate() {
            let count = assignments.iter().take_while(|item| item.factor == index).count();
            let modes = assignments[..count].iter().map(|item| item.mode);
            let mass = modes.clone().map(|mode| factor.weights[mode]).sum();
            value += factor.compute_score(term, mass, modes);
            masses.push(mass);
            assignments = &assignments[count..];
        }
        Self { edges, width, masses, value }.reject_invalid_width(objective)
    }

    /// Scores those of `modes` that are in a box.
    pub fn from_box(objective: &MixtureObjective, modes: &ModeSet, edges: &[Interval]) -> Self {
        Self::from_modes(objective, &modes.find_modes_inside(objective, edges))
    }

    /// Scores the bounding box of all modes.
    pub fn from_all_modes(objective: &MixtureObjective) -> Self {
        let (factors, edges) = (&objective.factors, objective.bounding_box.clone());
        let width = objective.graph.compute_box_width(&edges);
        let term = objective.create_term(width);
        let scores = factors
            .iter()
            .map(|factor| factor.compute_score(term, factor.total_weight, 0..factor.weights.len()));
        Self {
            edges,
            width,
            masses: factors.iter().map(|factor| factor.total_weight).collect(),
            value: scores.sum(),
        }
        .reject_invalid_width(objective)
    }

    fn reject_invalid_width(self, objective: &MixtureObjective) -> Self {
        if self.width > objective.max_valid_width {
            Self { value: f64::NEG_INFINITY, ..self }
        } else {
            self
        }
    }
}

#[derive(Clone)]
pub(super) struct MaxValue {
    /// A box must score more than the incumbent by this, in nats.
    pub gap: f64,
    pub factor_count: usize,
}

impl Criterion for MaxValue {
    type Candidate = ScoredBox;
    type Value = f64;
    type Bound = f64;
    type Cutoff = f64;

    fn evaluate_candidate(&self, candidate: &mut ScoredBox) -> f64 {
        candidate.value
    }

    fn tighten_cutoff(&mut self, cutoff: f64, value: f64) -> f64 {
        let magnitude = (value.abs() + self.factor_count as f64).min(f64::MAX);
        cutoff.max(value + self.gap.max(RELATIVE_ROUNDING_ERROR * magnitude))
    }
}

pub(super) type Incumbent = crate::search::Incumbent<MaxValue>;

impl Incumbent {
    pub(super) fn from_gap(gap: f64, factor_count: usize) -> Self {
        Self::new(MaxValue { gap, factor_count }, f64::NEG_INFINITY)
    }

    /// Returns the best box. One is submitted before any search starts.
    pub(super) fn get_box(&self) -> &ScoredBox {
        self.get_candidate().expect("the initial boxes were submitted")
    }
}
