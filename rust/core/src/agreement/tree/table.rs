//! The best value of a factor's subtree, for each point of the factor and with the factor omitted.

use std::ops::Add;

use crate::agreement::constraint::Score;
use crate::agreement::domains::Domain;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct SubtreeValue {
    pub score: Score,
    /// The largest scaled distance between a parent and its child.
    pub max_distance: f64,
}

impl SubtreeValue {
    /// No sum that includes this satisfies a constraint, and a sum of 2^30 does not overflow.
    pub const INFEASIBLE: Self =
        Self { score: Score { count: -(1 << 32), log_weight: 0.0 }, max_distance: 0.0 };

    #[inline]
    pub fn is_better_than(&self, other: &Self) -> bool {
        self.score > other.score
            || (self.score == other.score && self.max_distance < other.max_distance)
    }
}

impl Add for SubtreeValue {
    type Output = Self;
    #[inline]
    fn add(self, other: Self) -> Self {
        let (a, b) = (self.max_distance, other.max_distance);
        Self { score: self.score + other.score, max_distance: if a > b { a } else { b } }
    }
}

/// A factor's point, or `None` if it is an outlier, and the resulting value of its subtree.
pub(super) type Decision = (Option<usize>, SubtreeValue);

/// Returns the better decision, or `best` in a tie.
#[inline]
pub(super) fn select_better_decision(best: Decision, other: Decision) -> Decision {
    if other.1.is_better_than(&best.1) { other } else { best }
}

pub(super) struct Table<'a> {
    pub domain: Domain<'a>,
    /// Each point's value; empty until a child has been joined.
    values: Vec<SubtreeValue>,
    pub outlier_value: SubtreeValue,
    /// The highest inlier count of any decision.
    pub max_count: i64,
}

impl<'a> Table<'a> {
    pub fn new(domain: Domain<'a>, is_required: bool) -> Self {
        let outlier_value =
            if is_required { SubtreeValue::INFEASIBLE } else { SubtreeValue::default() };
        let max_count = if domain.len() > 0 { 1 } else { outlier_value.score.count };
        Self { domain, values: Vec::new(), outlier_value, max_count }
    }

    #[inline]
    pub fn get_value(&self, point: usize) -> SubtreeValue {
        let get_leaf_value =
            || SubtreeValue { score: self.domain.get_score(point), max_distance: 0.0 };
        self.values.get(point).copied().unwrap_or_else(get_leaf_value)
    }

    pub fn find_best_decision(&self) -> Decision {
        let decisions = (0..self.domain.len()).map(|point| (Some(point), self.get_value(point)));
        decisions.fold((None, self.outlier_value), select_better_decision)
    }

    /// Keeps only `points`, in that order, with their new `values`.
    pub fn replace_values(
        &mut self,
        points: Vec<u32>,
        values: Vec<SubtreeValue>,
        outlier_value: SubtreeValue,
    ) {
        if points.len() < self.domain.len() || !points.is_sorted() {
            self.domain = self.domain.select_points(points);
        }
        self.max_count =
            values.iter().fold(outlier_value.score.count, |max, value| max.max(value.score.count));
        (self.values, self.outlier_value) = (values, outlier_value);
    }
}
