//! The points of all factors in one space, and the score bound of a subset.

use crate::agreement::constraint::Score;
use crate::agreement::domains::Domains;
use crate::geometry::Interval;
use crate::graph::Assignment;
use crate::kernels::{Columns, GroupCounter, compute_set_interval, dispatch_simd, iter_members};

#[derive(Clone, Copy)]
pub(in crate::agreement) struct PointLabel {
    pub factor: u32,
    pub mode: u32,
}

/// Points grouped by factor. A subset is a bitset.
pub(in crate::agreement) struct PointSet {
    /// A column for each axis; NaN where a point's factor does not observe it.
    pub(super) columns: Columns,
    labels: Vec<PointLabel>,
    /// The non-negative score that each point adds to a choice. If empty, each adds a count of 1.
    scores: Vec<Score>,
    /// The last point of each factor.
    factor_ends: Vec<u64>,
    /// The factors that a subset must include, in ascending order.
    required_factors: Vec<u32>,
}

impl PointSet {
    pub fn new(columns: Columns, labels: Vec<PointLabel>, scores: Vec<Score>) -> Self {
        let mut factor_ends = vec![0; labels.len().div_ceil(64)];
        for (word, start) in factor_ends.iter_mut().zip((0..).step_by(64)) {
            for (bit, [label, next]) in labels[start..].array_windows().take(64).enumerate() {
                *word |= u64::from(label.factor != next.factor) << bit;
            }
        }
        if let Some(word) = factor_ends.last_mut() {
            *word |= 1 << ((labels.len() - 1) % 64);
        }
        Self { columns, labels, scores, factor_ends, required_factors: Vec::new() }
    }

    pub fn from_domains(domains: &Domains) -> Self {
        let (graph, point_count) = (domains.graph, domains.count_points());
        let (mut labels, mut scores) = (Vec::with_capacity(point_count), Vec::new());
        let mut starts = Vec::with_capacity(domains.factors.len());
        for (factor, domain) in (0..).zip(&domains.factors) {
            starts.push(labels.len());
            let modes = (0..domain.len()).map(|point| domain.get_mode(point) as u32);
            labels.extend(modes.map(|mode| PointLabel { factor, mode }));
            if domains.is_weighted {
                scores.extend((0..domain.len()).map(|point| domain.get_score(point)));
            }
        }
        let columns = Columns::from_fn(point_count, graph.axes.len(), |axis, values| {
            let origin = values.len();
            for incidence in graph.get_axis_incidences(axis) {
                values.resize(origin + starts[incidence.factor], f64::NAN);
                let columns = &domains.factors[incidence.factor].columns;
                values.extend_from_slice(columns.get_column(incidence.column));
            }
            values.resize(origin + point_count, f64::NAN);
        });
        let factors = (0..).zip(&graph.factors);
        let required_factors =
            factors.filter_map(|(index, factor)| factor.is_required.then_some(index));
        Self { required_factors: required_factors.collect(), ..Self::new(columns, labels, scores) }
    }

    pub(super) fn len(&self) -> usize {
        self.labels.len()
    }

    pub(super) fn is_weighted(&self) -> bool {
        !self.scores.is_empty()
    }

    pub(super) fn count_bytes(&self) -> usize {
        size_of_val(self.columns.get_values())
            + size_of_val(&self.labels[..])
            + size_of_val(&self.scores[..])
    }

    /// Returns a set of only the `member_count` points of `members`.
    pub(super) fn select_members(&self, members: &[u64], member_count: usize) -> Self {
        let mut points = Vec::with_capacity(member_count);
        iter_members(members).for_each(|point| points.push(point as u32));
        let labels = points.iter().map(|&point| self.labels[point as usize]).collect();
        let scored_points = if self.is_weighted() { &points[..] } else { &[] };
        let scores = scored_points.iter().map(|&point| self.scores[point as usize]).collect();
        let subset = Self::new(self.columns.select_points(&points), labels, scores);
        Self { required_factors: self.required_factors.clone(), ..subset }
    }

    pub(super) fn iter_bounding_box(&self, members: &[u64]) -> impl Iterator<Item = Interval> {
        let axes = 0..self.columns.get_column_count();
        axes.map(|axis| compute_set_interval(members, self.columns.get_padded_column(axis)))
    }

    /// Returns the score of each factor's best point in `members`, and the member count, unless
    /// that score is at most `cutoff` or a required factor has no member.
    pub(super) fn compute_bound(&self, members: &[u64], cutoff: Score) -> Option<(Score, usize)> {
        let (factor_count, member_count) = dispatch_simd!({
            let (mut factors, mut member_count) = (GroupCounter::default(), 0);
            for (&word, &factor_ends) in members.iter().zip(&self.factor_ends) {
                factors.add_word(word, factor_ends);
                member_count += word.count_ones() as usize;
            }
            (factors.count, member_count)
        });
        let mut bound = Score { count: factor_count.into(), log_weight: 0.0 };
        if self.is_weighted() {
            bound = Score::default();
            self.visit_best_points(members, |point| bound = bound + self.scores[point]);
        }
        (bound > cutoff && self.includes_required(members)).then_some((bound, member_count))
    }

    fn includes_required(&self, members: &[u64]) -> bool {
        let mut factors = iter_members(members).map(|point| self.labels[point].factor);
        self.required_factors.iter().all(|&required| factors.any(|factor| factor == required))
    }

    /// Returns each factor's best point in `members`.
    pub(super) fn find_best_points(&self, members: &[u64]) -> Vec<Assignment> {
        let mut assignments = Vec::new();
        self.visit_best_points(members, |point| {
            let PointLabel { factor, mode } = self.labels[point];
            assignments.push(Assignment { factor: factor as usize, mode: mode as usize });
        });
        assignments
    }

    /// Visits, for each factor in `members`, its first point with the highest score.
    fn visit_best_points(&self, members: &[u64], mut visit_point: impl FnMut(usize)) {
        let last_best = iter_members(members).reduce(|best, point| {
            let is_new_factor = self.labels[point].factor != self.labels[best].factor;
            if is_new_factor {
                visit_point(best);
            }
            if is_new_factor || self.scores.get(point) > self.scores.get(best) {
                point
            } else {
                best
            }
        });
        last_best.into_iter().for_each(visit_point);
    }
}
