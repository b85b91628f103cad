//! For each point of a parent, the best point of each child that is within the width of it.

use super::subproblem::VariableSubproblem;
use super::table::{Decision, select_better_decision};
use crate::kernels::{Columns, PairFinder, SharedColumn};
use crate::runtime::{Budget, StopReason};

/// Above this many pairs per parent point, matching in order of score is faster than a full join.
const DENSE_PAIRS_PER_POINT: usize = 4;
/// Child points in the first tier of [`Matches::match_by_score`]: one vector of the join kernel.
const FIRST_TIER_SIZE: usize = 32;

#[derive(Default)]
pub(super) struct Matches {
    /// The parent's points that have a neighbour in some child.
    pub parent_points: Vec<u32>,
    /// For each parent point, 1 + its index in `parent_points`, or 0.
    slots: Vec<u32>,
    /// For each of `parent_points`, a decision for each child.
    decisions: Vec<Decision>,
    shared_columns: Vec<SharedColumn>,
    pair_finder: PairFinder,
    /// Whether the previous join was dense, which predicts the next.
    is_dense: bool,
}

impl Matches {
    /// Matches all children. If `is_weighted`, `max_distance` may not be minimal among equal scores.
    pub fn match_children(
        &mut self,
        subproblem: &VariableSubproblem,
        is_weighted: bool,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let parent_columns = &*subproblem.get_table(subproblem.parent).domain.columns;
        self.slots.clear();
        self.slots.resize(parent_columns.len(), 0);
        self.parent_points.clear();
        self.decisions.clear();
        for (child_index, child) in subproblem.children.iter().enumerate() {
            self.shared_columns.clear();
            self.shared_columns.extend(subproblem.parent.iter().zip(*child).map(
                |(parent, child)| SharedColumn {
                    columns: [parent.column, child.column],
                    max_difference: subproblem.max_differences[parent.axis],
                },
            ));
            let child_columns = &*subproblem.get_table(child).domain.columns;
            if is_weighted && self.is_dense && child_columns.len() > 2 * FIRST_TIER_SIZE {
                self.match_by_score(subproblem, child_index, budget)?;
            } else {
                let sets = [parent_columns, child_columns];
                let pair_count =
                    self.record_pairs(subproblem, child_index, sets, |pair| pair, budget)?;
                self.is_dense = pair_count > DENSE_PAIRS_PER_POINT * parent_columns.len();
            }
        }
        Ok(())
    }

    /// Joins a child's points in tiers of decreasing score. A parent point that one tier matches
    /// cannot improve in a later tier.
    fn match_by_score(
        &mut self,
        subproblem: &VariableSubproblem,
        child_index: usize,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let parent = &subproblem.get_table(subproblem.parent).domain;
        let table = subproblem.get_table(subproblem.children[child_index]);
        let mut unmatched: Vec<u32> = (0..parent.len() as u32).collect();
        let mut scored_points: Vec<_> = (0..table.domain.len())
            .map(|point| (table.get_value(point).score, point as u32))
            .collect();
        let (mut remaining, mut tier_size) = (&mut scored_points[..], FIRST_TIER_SIZE);
        while !remaining.is_empty() && !unmatched.is_empty() {
            budget.add_work(10 * (remaining.len() + unmatched.len()))?;
            if tier_size < remaining.len() {
                remaining.select_nth_unstable_by(tier_size, |a, b| {
                    b.partial_cmp(a).expect("scores are not NaN")
                });
            }
            let tier = remaining
                .split_off_mut(..tier_size.min(remaining.len()))
                .expect("the range is clamped");
            let mut tier: Vec<u32> = tier.iter().map(|&(_, point)| point).collect();
            tier.sort_unstable();
            let sets = [
                &parent.columns.select_points(&unmatched),
                &table.domain.columns.select_points(&tier),
            ];
            let map_pair =
                |[parent, child]: [u32; 2]| [unmatched[parent as usize], tier[child as usize]];
            self.record_pairs(subproblem, child_index, sets, map_pair, budget)?;
            unmatched.retain(|&point| {
                let decisions = self.get_decisions(point, subproblem.children.len());
                decisions.is_none_or(|decisions| decisions[child_index].0.is_none())
            });
            tier_size *= 4;
        }
        self.is_dense = 4 * unmatched.len() < parent.len();
        Ok(())
    }

    /// Joins two `sets`, whose indices `map_pair` converts to the tables' points, and returns the pair count.
    fn record_pairs(
        &mut self,
        subproblem: &VariableSubproblem,
        child_index: usize,
        sets: [&Columns; 2],
        map_pair: impl Fn([u32; 2]) -> [u32; 2],
        budget: &mut Budget,
    ) -> Result<usize, StopReason> {
        let (child, child_count, mut pair_count) =
            (subproblem.children[child_index], subproblem.children.len(), 0);
        let table = subproblem.get_table(child);
        let get_spread = |index: usize| subproblem.graph.get_spread(child[index].axis);
        self.pair_finder.find_pairs(
            sets,
            &self.shared_columns,
            &get_spread,
            budget,
            &mut |pairs| {
                pair_count += pairs.len();
                for &pair in pairs {
                    let [parent_point, point] = map_pair(pair).map(|point| point as usize);
                    let slot = &mut self.slots[parent_point];
                    if *slot == 0 {
                        self.parent_points.push(parent_point as u32);
                        *slot = self.parent_points.len() as u32;
                        self.decisions.extend(subproblem.iter_outlier_decisions());
                    }
                    let best =
                        &mut self.decisions[(*slot as usize - 1) * child_count + child_index];
                    if table.get_value(point).score >= best.1.score {
                        *best = select_better_decision(
                            *best,
                            subproblem.create_decision(child, point, Some(parent_point)),
                        );
                    }
                }
            },
        )?;
        Ok(pair_count)
    }

    /// Returns each child's best decision for `parent_point`, regardless of the other children.
    #[inline]
    pub fn get_decisions(&self, parent_point: u32, child_count: usize) -> Option<&[Decision]> {
        let index = (self.slots[parent_point as usize] as usize).checked_sub(1)?;
        Some(&self.decisions[index * child_count..][..child_count])
    }
}
