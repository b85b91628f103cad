//! A stochastic local search, which gives a long search a good solution early. It proves nothing.
//!
//! Every factor holds a point, and in turn moves to one that the most of its neighbours' points are
//! compatible with. Once a few factors hold agreeing modes by chance, the others follow them.

use super::compatibility::CompatibilityGraph;
use super::numbering::{Numbering, get_word_range, iter_word_masks};
use crate::agreement::constraint::Constraint;
use crate::agreement::domains::Domains;
use crate::agreement::local_search::retain_compatible;
use crate::graph::Assignment;
use crate::kernels::iter_members;
use crate::runtime::{Budget, StopReason};

/// One in this many neighbours does not vote in a move, which lets the search leave a local optimum.
const ABSTENTION_PERIOD: usize = 4;

/// A linear congruential generator with a fixed algorithm, so that the search repeats everywhere.
struct Generator(u64);

impl Generator {
    fn draw_index(&mut self, count: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (((self.0 >> 32) * count as u64) >> 32) as usize
    }
}

/// Counts the votes for the points of one factor. Each word has one binary digit of 64 counts.
#[derive(Default)]
struct Votes {
    digits: Vec<[u64; 16]>,
    best_points: Vec<u64>,
}

impl Votes {
    /// Adds a vote for each of the `points`. A count stays below 2^16, or wraps.
    fn add_votes(&mut self, points: &[u64]) {
        for (digits, &(mut carry)) in self.digits.iter_mut().zip(points) {
            for digit in digits {
                (*digit, carry) = (*digit ^ carry, *digit & carry);
                if carry == 0 {
                    break;
                }
            }
        }
    }

    /// Reduces `best_points` to those with the most of `voter_count` votes, and returns their votes.
    fn select_best_points(&mut self, voter_count: usize) -> usize {
        let mut vote_count = 0;
        for digit in (0..16).rev().filter(|digit| voter_count >> digit > 0) {
            if self
                .best_points
                .iter()
                .zip(&self.digits)
                .any(|(bits, digits)| bits & digits[digit] != 0)
            {
                self.best_points
                    .iter_mut()
                    .zip(&self.digits)
                    .for_each(|(bits, digits)| *bits &= digits[digit]);
                vote_count += 1 << digit;
            }
        }
        vote_count
    }
}

/// Returns the largest set of modes within `width` that it finds in about `work_limit`, starting
/// from `initial`. It may lack required factors. `domains` must have all modes.
pub(crate) fn search_by_votes(
    domains: &Domains,
    width: f64,
    initial: &[Assignment],
    work_limit: u64,
    budget: &mut Budget,
) -> Result<Vec<Assignment>, StopReason> {
    let (graph, numbering, factor_count) =
        (domains.graph, Numbering::new(domains), domains.factors.len());
    let end_work = budget.get_work().saturating_add(work_limit);
    let mut compatibility = CompatibilityGraph::new(domains, &numbering, Constraint::new(width, 0));
    let (mut generator, mut votes) = (Generator(budget.get_work()), Votes::default());
    // Each factor's mode, and the fraction of its neighbours that voted for it.
    let mut states: Vec<_> =
        domains.factors.iter().map(|domain| (generator.draw_index(domain.len()), 0.0)).collect();
    initial.iter().for_each(|item| states[item.factor].0 = item.mode);
    let (mut last_voted, mut move_count) = (vec![0; factor_count], 0usize);
    let mut best = Vec::new();
    budget.add_work(5 * numbering.len())?;
    while budget.get_work() < end_work && best.len() < factor_count {
        for factor in 0..factor_count {
            let points = numbering.get_points(factor);
            let (words, mut voter_count, mut work) = (get_word_range(&points), 0, 50);
            votes.digits.clear();
            votes.digits.resize(words.len(), [0; 16]);
            move_count += 1;
            last_voted[factor] = move_count;
            for edge in graph.iter_factor_edges(factor) {
                for neighbour in
                    graph.get_axis_incidences(edge[0].axis).iter().map(|item| item.factor)
                {
                    work += 1;
                    if std::mem::replace(&mut last_voted[neighbour], move_count) == move_count
                        || generator.draw_index(ABSTENTION_PERIOD) == 0
                    {
                        continue;
                    }
                    let point = numbering.get_points(neighbour).start + states[neighbour].0;
                    if let Some((first_word, row)) =
                        compatibility.get_row(&numbering, point, budget)?
                    {
                        votes.add_votes(&row[words.start - first_word..]);
                        (voter_count, work) = (voter_count + 1, work + 10 + 3 * words.len());
                    }
                }
            }
            votes.best_points.clear();
            votes.best_points.extend(iter_word_masks(points.clone()).map(|(_, mask)| mask));
            let vote_count = votes.select_best_points(voter_count);
            let tie_count = votes.best_points.iter().map(|bits| bits.count_ones() as usize).sum();
            let point = iter_members(&votes.best_points).nth(generator.draw_index(tie_count));
            let point = 64 * words.start + point.expect("the index is below the count");
            states[factor] = (point - points.start, vote_count as f32 / (1 + voter_count) as f32);
            budget.add_work(work + 10 * words.len() + tie_count / 2)?;
            if budget.get_work() >= end_work {
                break;
            }
        }
        let mut assignments: Vec<_> = states
            .iter()
            .enumerate()
            .map(|(factor, &(mode, _))| Assignment { factor, mode })
            .collect();
        assignments.sort_by(|a, b| states[b.factor].1.total_cmp(&states[a.factor].1));
        retain_compatible(graph, &mut assignments, width);
        budget.add_work(200 + 50 * factor_count)?;
        if assignments.len() > best.len() {
            best = assignments;
        }
    }
    Ok(best)
}
