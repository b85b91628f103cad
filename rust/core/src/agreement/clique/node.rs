//! The current node of the clique search: its selected points, propagation and bounds.

use std::collections::VecDeque;

use super::compatibility::CompatibilityGraph;
use super::numbering::{Numbering, iter_word_masks};
use super::reversible_domains::ReversibleDomains;
use crate::agreement::constraint::{Choice, Constraint, Score};
use crate::agreement::domains::Domains;
use crate::graph::Assignment;
use crate::runtime::{Budget, StopReason};

/// A factor with more points than this supports nearly all others, so it is not propagated.
const MAX_PROPAGATED_SIZE: u32 = 8;
/// Lookahead costs a row for each point, so it runs only at this many points per factor or fewer.
const MAX_LOOKAHEAD_SIZE: usize = 4;

/// The state needed to return to a node.
#[derive(Clone, Copy, Default)]
pub(super) struct Checkpoint {
    trail_length: usize,
    selected_count: usize,
    score: Score,
    propagated_length: usize,
}

#[derive(Clone)]
pub(super) struct Node<'a> {
    domains: &'a Domains<'a>,
    pub compatibility: CompatibilityGraph<'a>,
    /// The points of undecided factors that are compatible with all selected points.
    pub remaining: ReversibleDomains,
    selected_points: Vec<usize>,
    score: Score,
    /// The factors that must be inliers: by the problem, or because the alternative is excluded.
    pub required_factors: Vec<usize>,
    /// The length of the trail's prefix that has been propagated.
    propagated_length: usize,
    pub failure_counts: Vec<f32>,
    /// For each factor, the fewest other factors that selecting one of its points would empty.
    lookahead_scores: Vec<u32>,
    has_lookahead_scores: bool,
    queue: VecDeque<usize>,
    is_queued: Vec<bool>,
    point_buffer: Vec<usize>,
    word_buffers: [Vec<u64>; 2],
}

impl<'a> Node<'a> {
    /// Creates the root.
    pub fn new(domains: &'a Domains<'a>, failure_counts: Vec<f32>, constraint: Constraint) -> Self {
        let (factor_count, numbering) = (domains.factors.len(), Numbering::new(domains));
        Self {
            domains,
            compatibility: CompatibilityGraph::new(domains, &numbering, constraint),
            remaining: ReversibleDomains::new(numbering, factor_count),
            selected_points: Vec::new(),
            score: Score::default(),
            required_factors: (0..factor_count)
                .filter(|&factor| domains.graph.factors[factor].is_required)
                .collect(),
            propagated_length: 0,
            failure_counts,
            lookahead_scores: vec![0; factor_count],
            has_lookahead_scores: false,
            queue: VecDeque::new(),
            is_queued: vec![false; factor_count],
            point_buffer: Vec::new(),
            word_buffers: Default::default(),
        }
    }

    pub fn create_checkpoint(&self) -> Checkpoint {
        Checkpoint {
            trail_length: self.remaining.get_trail_length(),
            selected_count: self.selected_points.len(),
            score: self.score,
            propagated_length: self.propagated_length,
        }
    }

    pub fn restore_checkpoint(&mut self, checkpoint: Checkpoint) {
        self.remaining.restore_trail(checkpoint.trail_length);
        self.selected_points.truncate(checkpoint.selected_count);
        (self.score, self.propagated_length) = (checkpoint.score, checkpoint.propagated_length);
    }

    /// Removes `points` without propagation, which would compute every row for little benefit.
    pub fn remove_points(&mut self, points: &[usize]) {
        points.iter().for_each(|&point| self.remaining.remove_point(point));
        self.propagated_length = self.remaining.get_trail_length();
    }

    pub fn get_point_score(&self, point: usize) -> Score {
        let (factor, index) = self.remaining.numbering.locate_point(point);
        self.domains.factors[factor].get_score(index)
    }

    /// Returns the selected points.
    pub fn create_choice(&self) -> Choice {
        let assignments = self.selected_points.iter().map(|&point| {
            let (factor, index) = self.remaining.numbering.locate_point(point);
            Assignment { factor, mode: self.domains.factors[factor].get_mode(index) }
        });
        Choice { assignments: assignments.collect(), score: self.score }
    }

    /// Returns how many more factors may become outliers.
    pub fn compute_slack(&self, constraint: Constraint) -> i64 {
        self.score.count + self.remaining.nonempty_count - constraint.get_min_inlier_count()
    }

    /// Selects `point` and returns true, unless that would empty more factors than the slack.
    pub fn select_point(
        &mut self,
        point: usize,
        constraint: Constraint,
        budget: &mut Budget,
    ) -> Result<bool, StopReason> {
        let (slack, numbering) = (self.compute_slack(constraint), &self.remaining.numbering);
        let Some((first_word, row)) = self.compatibility.get_row(numbering, point, budget)? else {
            return Ok(false);
        };
        budget.add_work(10 + 2 * row.len())?;
        // A factor's only point has usually passed lookahead or propagation already.
        let factor = numbering.get_factor(point);
        if self.remaining.sizes[factor] > 1
            && i64::from(self.remaining.count_removals(first_word, row).0 - 1) > slack
        {
            self.failure_counts[factor] += 1.0;
            return Ok(false);
        }
        budget.add_work(6 * row.len())?;
        self.remaining.retain_points(first_word, row);
        self.selected_points.push(point);
        self.score = self.score + self.get_point_score(point);
        Ok(true)
    }

    /// Applies all inferences, and returns whether the node may still satisfy `constraint`.
    pub fn propagate_to_fixpoint(
        &mut self,
        constraint: Constraint,
        budget: &mut Budget,
    ) -> Result<bool, StopReason> {
        self.has_lookahead_scores = false;
        while self.compute_slack(constraint) > 0
            && self.remaining.point_count
                <= MAX_LOOKAHEAD_SIZE * self.remaining.nonempty_count as usize
        {
            let trail_length = self.remaining.get_trail_length();
            self.run_lookahead(constraint, budget)?;
            if self.remaining.get_trail_length() == trail_length {
                self.has_lookahead_scores = true;
                return Ok(self.includes_required()
                    && self.compute_colouring_bound(constraint, budget)?
                        > constraint.score_cutoff);
            }
        }
        if self.compute_slack(constraint) == 0 && !self.enforce_arc_consistency(budget)? {
            return Ok(false);
        }
        let cutoff = constraint.score_cutoff;
        Ok(self.compute_slack(constraint) >= 0
            && self.includes_required()
            && (cutoff.log_weight.is_infinite() || self.compute_weight_bound(budget)? > cutoff))
    }

    /// Returns whether each required factor is selected or has a remaining point.
    fn includes_required(&self) -> bool {
        let is_selected = |factor: usize| {
            let points = self.remaining.numbering.get_points(factor);
            self.selected_points.iter().any(|point| points.contains(point))
        };
        self.required_factors
            .iter()
            .all(|&factor| self.remaining.sizes[factor] > 0 || is_selected(factor))
    }

    /// Returns the factor to branch on, and whether to try it as an outlier first.
    pub fn select_branch_factor(&self) -> Option<(usize, bool)> {
        let sizes = &self.remaining.sizes;
        let compute_priority = |factor: usize| {
            let conflict_count = if self.has_lookahead_scores {
                self.lookahead_scores[factor] as f32
            } else {
                self.failure_counts[factor]
            };
            (factor, (1.0 + conflict_count) / sizes[factor] as f32)
        };
        let undecided = (0..sizes.len()).filter(|&factor| sizes[factor] > 0);
        let (factor, _) =
            undecided.map(compute_priority).reduce(|a, b| if b.1 > a.1 { b } else { a })?;
        Some((factor, self.has_lookahead_scores && self.lookahead_scores[factor] > 0))
    }

    /// With no slack every factor is an inlier, so each point needs a compatible point in each
    /// other factor. Returns false if a factor becomes empty.
    fn enforce_arc_consistency(&mut self, budget: &mut Budget) -> Result<bool, StopReason> {
        let nonempty_count = self.remaining.nonempty_count;
        self.queue.drain(..).for_each(|factor| self.is_queued[factor] = false);
        self.enqueue_changed_factors(None);
        while let Some(factor) = self.dequeue_factor() {
            self.point_buffer.clear();
            self.point_buffer.extend(self.remaining.iter_points(factor));
            let (supported, mut row_start) = (&mut self.word_buffers[0], None);
            for &point in &self.point_buffer {
                match self.compatibility.get_row(&self.remaining.numbering, point, budget)? {
                    None => self.remaining.remove_point(point),
                    Some((first_word, row)) if row_start.replace(first_word).is_none() => {
                        row.clone_into(supported)
                    }
                    Some((_, row)) => {
                        supported.iter_mut().zip(row).for_each(|(word, row)| *word |= row)
                    }
                }
            }
            if let Some(first_word) = row_start {
                iter_word_masks(self.remaining.numbering.get_points(factor))
                    .for_each(|(word, mask)| supported[word - first_word] |= mask);
                self.remaining.retain_points(first_word, supported);
                budget.add_work(20 + (self.point_buffer.len() + 8) * (4 + supported.len()) / 2)?;
            }
            if self.remaining.nonempty_count < nonempty_count {
                let emptied_factor = (self.propagated_length..self.remaining.get_trail_length())
                    .map(|index| self.remaining.get_changed_factor(index))
                    .find(|&changed| self.remaining.sizes[changed] == 0);
                emptied_factor
                    .into_iter()
                    .chain([factor])
                    .for_each(|factor| self.failure_counts[factor] += 1.0);
                return Ok(false);
            }
            self.enqueue_changed_factors(Some(factor));
        }
        Ok(true)
    }

    /// Removes the smallest of the 32 oldest factors, which needs the fewest rows and removes the most.
    fn dequeue_factor(&mut self) -> Option<usize> {
        let oldest = self.queue.iter().enumerate().take(32);
        let (index, _) = oldest.min_by_key(|(_, factor)| self.remaining.sizes[**factor])?;
        let factor = self.queue.swap_remove_front(index)?;
        self.is_queued[factor] = false;
        Some(factor)
    }

    fn enqueue_changed_factors(&mut self, excluded_factor: Option<usize>) {
        for index in self.propagated_length..self.remaining.get_trail_length() {
            let factor = self.remaining.get_changed_factor(index);
            if Some(factor) != excluded_factor
                && (1..=MAX_PROPAGATED_SIZE).contains(&self.remaining.sizes[factor])
                && !std::mem::replace(&mut self.is_queued[factor], true)
            {
                self.queue.push_back(factor);
            }
        }
        self.propagated_length = self.remaining.get_trail_length();
    }

    /// Removes each point that would empty more factors than the slack. Selects each point that has
    /// no conflict and its factor's best score, since substituting it never worsens a choice.
    fn run_lookahead(
        &mut self,
        constraint: Constraint,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let mut points = std::mem::take(&mut self.point_buffer);
        for factor in 0..self.remaining.sizes.len() {
            if self.remaining.sizes[factor] == 0 {
                continue;
            }
            self.lookahead_scores[factor] = u32::MAX;
            points.clear();
            points.extend(self.remaining.iter_points(factor));
            for &point in &points {
                let Some((first_word, row)) =
                    self.compatibility.get_row(&self.remaining.numbering, point, budget)?
                else {
                    self.remaining.remove_point(point);
                    continue;
                };
                // Both counts include the point's own factor.
                let (emptied_count, removed_count) = self.remaining.count_removals(first_word, row);
                budget.add_work(10 + 2 * row.len())?;
                if i64::from(emptied_count - 1) > self.compute_slack(constraint) {
                    self.remaining.remove_point(point);
                } else if removed_count == self.remaining.sizes[factor]
                    && self.compute_max_score(factor) == self.get_point_score(point)
                {
                    self.select_point(point, constraint, budget)?;
                    break;
                }
                self.lookahead_scores[factor] =
                    self.lookahead_scores[factor].min(emptied_count - 1);
            }
        }
        self.point_buffer = points;
        Ok(())
    }

    fn compute_max_score(&self, factor: usize) -> Score {
        let scores = self.remaining.iter_points(factor).map(|point| self.get_point_score(point));
        scores.fold(Score::default(), Score::max)
    }

    /// Returns the score of selecting every factor's best remaining point.
    fn compute_weight_bound(&self, budget: &mut Budget) -> Result<Score, StopReason> {
        budget.add_work(3 * self.remaining.point_count)?;
        Ok(self.score
            + (0..self.remaining.sizes.len()).map(|factor| self.compute_max_score(factor)).sum())
    }

    /// Partitions the remaining points into independent sets. A choice has at most one point of
    /// each, so the sum of their best scores is a bound. Returns early once it exceeds the cutoff.
    fn compute_colouring_bound(
        &mut self,
        constraint: Constraint,
        budget: &mut Budget,
    ) -> Result<Score, StopReason> {
        let [mut uncoloured, mut candidates] = std::mem::take(&mut self.word_buffers);
        self.remaining.words.clone_into(&mut uncoloured);
        let (mut bound, mut word) = (self.score, 0);
        while word < uncoloured.len() && bound.count <= constraint.score_cutoff.count {
            if uncoloured[word] == 0 {
                word += 1;
                continue;
            }
            // `candidates` holds the points, from `word` on, that conflict with the whole colour so far.
            uncoloured[word..].clone_into(&mut candidates);
            let (mut max_score, mut offset) = (Score::default(), 0);
            while let Some(&bits) = candidates.get(offset) {
                if bits == 0 {
                    offset += 1;
                    continue;
                }
                let bit = bits.trailing_zeros() as usize;
                let point = 64 * (word + offset) + bit;
                candidates[offset] ^= 1 << bit;
                uncoloured[word + offset] ^= 1 << bit;
                max_score = max_score.max(self.get_point_score(point));
                let row = self.compatibility.get_row(&self.remaining.numbering, point, budget)?;
                let (first_word, row) = row.expect("lookahead removed the infeasible points");
                candidates.truncate(first_word + row.len() - word);
                let compatible = &row[word + offset - first_word..];
                candidates[offset..]
                    .iter_mut()
                    .zip(compatible)
                    .for_each(|(bits, row)| *bits &= !row);
            }
            bound = bound + max_score;
        }
        budget.add_work(self.remaining.point_count * (10 + uncoloured.len()))?;
        self.word_buffers = [uncoloured, candidates];
        Ok(bound)
    }
}
