//! The score of a choice of modes, and the constraint that a new choice must satisfy.

use std::iter::Sum;
use std::ops::{Add, Sub};

use crate::graph::Assignment;
use crate::search::{Criterion, Incumbent};

/// The inlier count, then the inliers' total log weight, in lexicographic order.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Default)]
pub(crate) struct Score {
    pub count: i64,
    pub log_weight: f64,
}

impl Score {
    /// Returns the cutoff that exactly the choices with at least `count` inliers exceed.
    pub fn from_min_count(count: i64) -> Self {
        Self { count: count - 1, log_weight: f64::INFINITY }
    }

    pub fn max(self, other: Self) -> Self {
        if other > self { other } else { self }
    }
}

impl Add for Score {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self { count: self.count + other.count, log_weight: self.log_weight + other.log_weight }
    }
}

impl Sub for Score {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self { count: self.count - other.count, log_weight: self.log_weight - other.log_weight }
    }
}

impl Sum for Score {
    fn sum<I: Iterator<Item = Self>>(scores: I) -> Self {
        scores.fold(Self::default(), Add::add)
    }
}

/// The inliers' modes and their score. It includes every required factor.
#[derive(Debug, Clone, Default)]
pub(crate) struct Choice {
    pub assignments: Vec<Assignment>,
    pub score: Score,
}

/// Admits the choices that are at most `width` wide and score above `score_cutoff`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Constraint {
    pub width: f64,
    pub score_cutoff: Score,
}

impl Constraint {
    pub fn new(width: f64, min_inlier_count: i64) -> Self {
        Self { width, score_cutoff: Score::from_min_count(min_inlier_count) }
    }

    /// Returns the fewest inliers with which a choice could exceed the cutoff.
    pub fn get_min_inlier_count(&self) -> i64 {
        self.score_cutoff.count + i64::from(self.score_cutoff.log_weight == f64::INFINITY)
    }
}

/// The stricter constraint is greater. A criterion tightens either the score or the width.
impl PartialOrd for Constraint {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        (self.score_cutoff, other.width).partial_cmp(&(other.score_cutoff, self.width))
    }
}

impl From<Constraint> for Score {
    fn from(constraint: Constraint) -> Self {
        constraint.score_cutoff
    }
}

/// A criterion that the agreement methods can optimise. It must rank every choice that satisfies
/// its cutoff above the incumbent, and keep its width if the domains are weighted.
pub(crate) trait AgreementCriterion:
    Criterion<Candidate = Choice, Bound = Score, Cutoff = Constraint>
{
}

impl<C: Criterion<Candidate = Choice, Bound = Score, Cutoff = Constraint>> AgreementCriterion
    for C
{
}

/// Maximises the score at a fixed width.
#[derive(Clone)]
pub(crate) struct MaxScore {
    /// Without weights, only a higher count is an improvement.
    pub is_weighted: bool,
    /// A choice must exceed the incumbent's count by more than this, unless it is 0.
    pub count_gap: i64,
}

impl MaxScore {
    /// Creates an incumbent that accepts any improvement which satisfies `constraint`.
    pub fn create_incumbent(constraint: Constraint, is_weighted: bool) -> Incumbent<Self> {
        Incumbent::new(Self { is_weighted, count_gap: 0 }, constraint)
    }
}

impl Criterion for MaxScore {
    type Candidate = Choice;
    type Value = Score;
    type Bound = Score;
    type Cutoff = Constraint;

    fn evaluate_candidate(&self, choice: &mut Choice) -> Score {
        choice.score
    }

    fn tighten_cutoff(&mut self, cutoff: Constraint, score: Score) -> Constraint {
        let score_cutoff = match self.count_gap {
            0 if self.is_weighted => score,
            gap => Score::from_min_count(score.count + gap + 1),
        };
        Constraint { score_cutoff: cutoff.score_cutoff.max(score_cutoff), ..cutoff }
    }
}
