//! The dynamic programme: joins children to parents from the leaves up, then backtracks from the roots.

use super::matches::Matches;
use super::subproblem::VariableSubproblem;
use super::table::{Decision, SubtreeValue, Table};
use crate::agreement::constraint::{Choice, Constraint};
use crate::agreement::domains::Domains;
use crate::graph::{Assignment, Branch, SpanningForest};
use crate::runtime::{Budget, StopReason};

pub(super) struct TreeDp<'a> {
    domains: &'a Domains<'a>,
    forest: &'a SpanningForest<'a>,
    tables: Vec<Table<'a>>,
    constraint: Constraint,
    max_differences: &'a [f64],
    /// The sum of the subtrees' `max_count`, minus the constraint's minimum inlier count.
    slack: i64,
    /// Whether every value so far has the least `max_distance` for its score.
    has_min_distances: bool,
}

impl<'a> TreeDp<'a> {
    pub fn new(
        domains: &'a Domains,
        forest: &'a SpanningForest,
        tables: Vec<Table<'a>>,
        constraint: Constraint,
        max_differences: &'a [f64],
    ) -> Self {
        let slack = tables.iter().map(|table| table.max_count).sum::<i64>()
            - constraint.get_min_inlier_count();
        let has_min_distances = !domains.is_weighted;
        Self { domains, forest, tables, constraint, max_differences, slack, has_min_distances }
    }

    /// Returns the best choice that agrees on the forest's edges, if it exceeds the score cutoff,
    /// and a lower bound on the width of any choice with that score.
    pub fn find_best_choice(
        mut self,
        budget: &mut Budget,
    ) -> Result<Option<(Choice, f64)>, StopReason> {
        let forest = self.forest;
        let iter_branches =
            || forest.branches.iter().filter(|branch| !forest.get_children(branch).is_empty());
        let (mut matches, mut child_decisions) = (Matches::default(), Vec::new());
        for branch in iter_branches().rev() {
            if self.slack < 0 {
                return Ok(None);
            }
            self.join_children(branch, &mut matches, &mut child_decisions, budget)?;
        }

        let mut decisions = vec![(None, SubtreeValue::default()); self.tables.len()];
        let mut total = SubtreeValue::default();
        for &root in &forest.roots {
            decisions[root] = self.tables[root].find_best_decision();
            total = total + decisions[root].1;
        }
        if total.score <= self.constraint.score_cutoff {
            return Ok(None);
        }
        for branch in iter_branches() {
            let subproblem = self.create_subproblem(branch);
            subproblem.solve_children(
                decisions[branch.parent[0].factor].0,
                0,
                &mut child_decisions,
                budget,
            )?;
            for (child, decision) in subproblem.children.iter().zip(&child_decisions) {
                decisions[child[0].factor] = *decision;
            }
        }
        let assignments = decisions.iter().enumerate().filter_map(|(factor, (point, _))| {
            Some(Assignment { factor, mode: self.tables[factor].domain.get_mode((*point)?) })
        });
        let min_width = if self.has_min_distances { total.max_distance } else { 0.0 };
        Ok(Some((Choice { assignments: assignments.collect(), score: total.score }, min_width)))
    }

    fn create_subproblem(&self, branch: &'a Branch) -> VariableSubproblem<'_> {
        VariableSubproblem {
            graph: self.domains.graph,
            tables: &self.tables,
            parent: branch.parent,
            children: self.forest.get_children(branch),
            max_differences: self.max_differences,
            width: self.constraint.width,
        }
    }

    /// Adds the children of `branch` to their parent's table, and removes the points whose count
    /// would exceed the slack.
    fn join_children(
        &mut self,
        branch: &'a Branch,
        matches: &mut Matches,
        decisions: &mut Vec<Decision>,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let (factor, children) = (branch.parent[0].factor, self.forest.get_children(branch));
        let mut children_max_count = 0;
        for child in children {
            let table = &mut self.tables[child[0].factor];
            children_max_count += table.max_count;
            if self.slack == 0 && table.outlier_value.score.count < table.max_count {
                table.outlier_value = SubtreeValue::INFEASIBLE;
            }
        }
        let (subproblem, parent) = (self.create_subproblem(branch), &self.tables[factor]);
        let max_count = parent.max_count + children_max_count;
        let min_count = max_count - self.slack;
        let add_children = |value: SubtreeValue, decisions: &[Decision]| {
            decisions.iter().fold(value, |total, decision| total + decision.1)
        };
        let mut has_min_distances = true;

        let mut outlier_value = SubtreeValue::INFEASIBLE;
        let children_min_count = min_count - parent.outlier_value.score.count;
        if children_max_count >= children_min_count {
            has_min_distances &=
                subproblem.solve_children(None, children_min_count, decisions, budget)?;
            let value = add_children(parent.outlier_value, decisions);
            if value.score.count >= min_count {
                outlier_value = value;
            }
        }

        matches.match_children(&subproblem, self.domains.is_weighted, budget)?;
        let unmatched_value = subproblem
            .iter_outlier_decisions()
            .fold(SubtreeValue::default(), |total, (_, value)| total + value);
        if parent.max_count + unmatched_value.score.count >= min_count {
            matches.parent_points.clear();
            matches.parent_points.extend(0..parent.domain.len() as u32);
        }
        let capacity = matches.parent_points.len();
        let (mut points, mut values) = (Vec::with_capacity(capacity), Vec::with_capacity(capacity));
        budget.add_work(100 + 5 * capacity)?;
        // A point that scores below omitting its factor is dominated.
        let is_useful = |value: &SubtreeValue| {
            value.score.count >= min_count && value.score >= outlier_value.score
        };
        for &point in &matches.parent_points {
            let parent_value = parent.get_value(point as usize);
            let independent = matches.get_decisions(point, children.len());
            let mut value = independent.map_or(parent_value + unmatched_value, |decisions| {
                add_children(parent_value, decisions)
            });
            if is_useful(&value)
                && independent.is_some_and(|decisions| !subproblem.is_consistent(decisions))
            {
                let children_min_count = min_count - parent_value.score.count;
                has_min_distances &= subproblem.solve_children(
                    Some(point as usize),
                    children_min_count,
                    decisions,
                    budget,
                )?;
                value = add_children(parent_value, decisions);
            }
            if is_useful(&value) {
                points.push(point);
                values.push(value);
            }
        }

        self.has_min_distances &= has_min_distances;
        self.tables[factor].replace_values(points, values, outlier_value);
        self.slack -= max_count - self.tables[factor].max_count;
        Ok(())
    }
}
