//! The modes that remain possible for each factor.

use std::borrow::Cow;

use super::constraint::{Choice, Score};
use crate::graph::{Assignment, FactorGraph};
use crate::kernels::Columns;

/// A subset of one factor's modes. An index into a domain is a *point*.
#[derive(Clone)]
pub(crate) struct Domain<'a> {
    pub columns: Cow<'a, Columns>,
    /// Each point's mode, unless the two are equal.
    modes: Option<Cow<'a, [u32]>>,
    /// Each point's log weight, if weights count.
    log_weights: Option<Cow<'a, Columns>>,
}

impl<'a> Domain<'a> {
    #[inline]
    pub fn len(&self) -> usize {
        self.columns.len()
    }

    #[inline]
    pub fn get_mode(&self, point: usize) -> usize {
        self.modes.as_ref().map_or(point, |modes| modes[point] as usize)
    }

    /// Returns what a point adds to the score of a choice.
    #[inline]
    pub fn get_score(&self, point: usize) -> Score {
        let log_weight =
            self.log_weights.as_ref().map_or(0.0, |weights| weights.get_value(point, 0));
        Score { count: 1, log_weight }
    }

    /// Returns the domain of the given `points`.
    pub fn select_points(&self, mut points: Vec<u32>) -> Self {
        let select_points = |columns: &Columns| Cow::Owned(columns.select_points(&points));
        let (columns, log_weights) =
            (select_points(&self.columns), self.log_weights.as_deref().map(select_points));
        if let Some(modes) = &self.modes {
            points.iter_mut().for_each(|point| *point = modes[*point as usize]);
        }
        Self { columns, modes: Some(points.into()), log_weights }
    }

    /// Returns the log weights, which must count.
    #[inline]
    pub fn get_log_weights(&self) -> &[f64] {
        self.log_weights.as_ref().expect("the domains are weighted").get_values()
    }

    /// Returns a copy that shares this domain's memory.
    pub fn borrow_points(&self) -> Domain<'_> {
        let modes = self.modes.as_deref().map(Cow::Borrowed);
        Domain {
            columns: Cow::Borrowed(&self.columns),
            modes,
            log_weights: self.log_weights.as_deref().map(Cow::Borrowed),
        }
    }
}

/// A domain for every factor of a graph.
#[derive(Clone)]
pub(crate) struct Domains<'a> {
    pub graph: &'a FactorGraph<'a>,
    pub factors: Vec<Domain<'a>>,
    pub is_weighted: bool,
}

impl<'a> Domains<'a> {
    /// Creates domains of all modes, whose weights do not count.
    pub fn new(graph: &'a FactorGraph<'a>) -> Self {
        let factors = graph.factors.iter().map(|factor| Domain {
            columns: Cow::Borrowed(&factor.modes.columns),
            modes: None,
            log_weights: None,
        });
        Self { graph, factors: factors.collect(), is_weighted: false }
    }

    /// Makes the modes' weights count toward the score.
    pub fn with_weights(mut self) -> Self {
        if !self.graph.is_weighted() {
            return self;
        }
        for (domain, factor) in self.factors.iter_mut().zip(&self.graph.factors) {
            domain.log_weights =
                Some(match (factor.modes.get_log_weight_column(), &domain.modes) {
                    (Some(column), None) => Cow::Borrowed(column),
                    (Some(column), Some(modes)) => Cow::Owned(column.select_points(modes)),
                    (None, _) => Cow::Owned(Columns::from_fn(domain.len(), 1, |_, values| {
                        values.resize(domain.len(), 0.0)
                    })),
                });
        }
        Self { is_weighted: true, ..self }
    }

    pub fn count_points(&self) -> usize {
        self.factors.iter().map(Domain::len).sum()
    }

    pub fn count_nonempty_domains(&self) -> i64 {
        self.factors.iter().filter(|domain| domain.len() > 0).count() as i64
    }

    /// Computes the score of `assignments`.
    pub fn create_choice(&self, assignments: Vec<Assignment>) -> Choice {
        let get_log_weight = |&Assignment { factor, mode }: &Assignment| {
            self.graph.factors[factor]
                .modes
                .get_quantised_log_weights()
                .map_or(0.0, |weights| weights[mode])
        };
        let log_weight =
            if self.is_weighted { assignments.iter().map(get_log_weight).sum() } else { 0.0 };
        Choice { score: Score { count: assignments.len() as i64, log_weight }, assignments }
    }
}
