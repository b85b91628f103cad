//! Russian doll search, for a long graph in which each factor has only nearby neighbours.
//!
//! It solves the last factor alone, then the last two, and so on. The optimum of each suffix bounds
//! the later searches, so conflicts in distant parts of the graph add to the work and do not
//! multiply it. The width must not change.

use super::compatibility::CompatibilityGraph;
use super::numbering::Numbering;
use super::reversible_domains::ReversibleDomains;
use crate::agreement::constraint::{AgreementCriterion, Choice, Constraint, Score};
use crate::agreement::domains::Domains;
use crate::graph::Assignment;
use crate::runtime::{Budget, StopReason};
use crate::search::{Incumbent, ResumableSearch, SliceOutcome};

/// The score of a suffix with no solution so far, which every choice exceeds.
const INFEASIBLE: Score = Score { count: -1, log_weight: 0.0 };

/// A factor that is being decided.
struct Level {
    /// The remaining points, or `None` for an outlier; the last is the current one.
    alternatives: Vec<Option<usize>>,
    is_started: bool,
    trail_length: usize,
    /// The score of the levels above.
    score: Score,
    /// A bound on the score of the levels below, whatever this level selects.
    suffix_bound: Score,
}

pub(in crate::agreement) struct RussianDollSearch<'a> {
    domains: &'a Domains<'a>,
    compatibility: CompatibilityGraph<'a>,
    remaining: ReversibleDomains,
    order: &'a [usize],
    /// The greatest distance in `order` between two factors that share an axis.
    bandwidth: usize,
    /// The position in `order` at which the current suffix starts.
    start: usize,
    /// The optimum of the suffix from each position; for `start`, the best score so far.
    suffix_scores: Vec<Score>,
    /// The point at each position of the best solution so far, which is tried first.
    best_points: Vec<Option<usize>>,
    path: Vec<Level>,
    width: f64,
}

impl<'a> RussianDollSearch<'a> {
    pub fn new(
        domains: &'a Domains<'a>,
        order: &'a [usize],
        bandwidth: usize,
        constraint: Constraint,
    ) -> Self {
        let numbering = Numbering::new(domains);
        Self {
            domains,
            compatibility: CompatibilityGraph::new(domains, &numbering, constraint),
            remaining: ReversibleDomains::new(numbering, order.len()),
            order,
            bandwidth,
            start: order.len(),
            suffix_scores: vec![Score::default(); order.len() + 1],
            best_points: vec![None; order.len()],
            path: Vec::new(),
            width: constraint.width,
        }
    }

    fn get_point_score(&self, point: Option<usize>) -> Score {
        let Some((factor, index)) = point.map(|point| self.remaining.numbering.locate_point(point))
        else {
            return Score::default();
        };
        self.domains.factors[factor].get_score(index)
    }

    /// Bounds the factors from `position` on: some by their best remaining points, the rest by their suffix.
    fn compute_suffix_bound(&self, position: usize) -> Score {
        let (mut bound, mut prefix_score) = (self.suffix_scores[position], Score::default());
        for position in position..self.order.len().min(position + self.bandwidth) {
            let scores = self
                .remaining
                .iter_points(self.order[position])
                .map(|point| self.get_point_score(Some(point)));
            prefix_score = prefix_score + scores.fold(Score::default(), Score::max);
            let split_bound = prefix_score + self.suffix_scores[position + 1];
            bound = if split_bound < bound { split_bound } else { bound };
        }
        bound
    }

    /// Starts to decide the next factor, after levels with this `score`. Returns the work done.
    fn push_level(&mut self, score: Score) -> usize {
        let position = self.start + self.path.len();
        let (factor, suffix_bound) =
            (self.order[position], self.compute_suffix_bound(position + 1));
        let outlier = (!self.domains.graph.factors[factor].is_required).then_some(None);
        let mut alternatives: Vec<_> =
            outlier.into_iter().chain(self.remaining.iter_points(factor).map(Some)).collect();
        alternatives.retain(|&point| {
            score + self.get_point_score(point) + suffix_bound > self.suffix_scores[self.start]
        });
        let get_priority = |point: &Option<usize>| {
            (*point == self.best_points[position] && point.is_some(), self.get_point_score(*point))
        };
        alternatives.sort_by(|a, b| {
            get_priority(a).partial_cmp(&get_priority(b)).expect("scores are not NaN")
        });
        let work = 60 + 20 * alternatives.len();
        self.path.push(Level {
            alternatives,
            is_started: false,
            trail_length: self.remaining.get_trail_length(),
            score,
            suffix_bound,
        });
        work
    }

    /// Selects the deepest level's next alternative. Returns the score so far if it can improve the suffix.
    fn enter_next_node(&mut self, budget: &mut Budget) -> Result<Option<Score>, StopReason> {
        let level = self.path.last_mut().expect("a suffix is being searched");
        if std::mem::replace(&mut level.is_started, true) {
            level.alternatives.pop();
        }
        self.remaining.restore_trail(level.trail_length);
        let (Some(&point), parent_score, suffix_bound) =
            (level.alternatives.last(), level.score, level.suffix_bound)
        else {
            self.path.pop();
            return Ok(None);
        };
        let (score, best_score) =
            (parent_score + self.get_point_score(point), self.suffix_scores[self.start]);
        if score + suffix_bound <= best_score {
            return Ok(None);
        }
        budget.count_node(
            40 + self.bandwidth * (10 + self.remaining.numbering.len() / self.order.len()),
        )?;
        if let Some(point) = point {
            let Some((first_word, row)) =
                self.compatibility.get_row(&self.remaining.numbering, point, budget)?
            else {
                return Ok(None);
            };
            self.remaining.retain_points(first_word, row);
        }
        Ok((score + self.compute_suffix_bound(self.start + self.path.len()) > best_score)
            .then_some(score))
    }

    fn create_best_choice(&self) -> Choice {
        let assignments = self.best_points.iter().flatten().map(|&point| {
            let (factor, index) = self.remaining.numbering.locate_point(point);
            Assignment { factor, mode: self.domains.factors[factor].get_mode(index) }
        });
        Choice { assignments: assignments.collect(), score: self.suffix_scores[0] }
    }
}

impl<C: AgreementCriterion> ResumableSearch<C> for RussianDollSearch<'_> {
    /// After an error the search must not be resumed, because the current node is lost.
    fn run_slice(
        &mut self,
        work_limit: u64,
        incumbent: &mut Incumbent<C>,
        budget: &mut Budget,
    ) -> Result<SliceOutcome, StopReason> {
        budget.record_method("russian_doll");
        let end_work = budget.get_work().saturating_add(work_limit);
        while budget.get_work() <= end_work {
            assert_eq!(
                incumbent.cutoff.width, self.width,
                "the optima of the suffixes are for one width"
            );
            if self.path.is_empty() {
                let bound = Score {
                    count: self.suffix_scores[self.start].count + self.start as i64,
                    log_weight: f64::INFINITY,
                };
                if self.start == 0
                    || self.suffix_scores[self.start] == INFEASIBLE
                    || incumbent.is_pruned(bound)
                {
                    return Ok(SliceOutcome::Finished);
                }
                self.start -= 1;
                self.suffix_scores[self.start] = INFEASIBLE;
                budget.add_work(self.push_level(Score::default()))?;
            }
            let Some(score) = self.enter_next_node(budget)? else { continue };
            if self.start + self.path.len() < self.order.len() {
                budget.add_work(self.push_level(score))?;
                continue;
            }
            self.suffix_scores[self.start] = score;
            for (best_point, level) in self.best_points[self.start..].iter_mut().zip(&self.path) {
                *best_point = *level
                    .alternatives
                    .last()
                    .expect("a level on the path has a current alternative");
            }
            if self.start == 0 && !incumbent.is_pruned(score) {
                incumbent.submit_candidate(self.create_best_choice());
            }
        }
        Ok(SliceOutcome::Paused)
    }

    fn get_bound(&self) -> Option<Score> {
        Some(Score { count: self.domains.count_nonempty_domains(), log_weight: f64::INFINITY })
    }
}
