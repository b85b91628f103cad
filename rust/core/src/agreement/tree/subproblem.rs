//! The best decisions of the children at one variable, which must agree with each other and their parent.

use super::table::{Decision, SubtreeValue, Table, select_better_decision};
use crate::agreement::boxes::{BoxSearch, PointLabel, PointSet};
use crate::agreement::constraint::{Constraint, MaxScore};
use crate::geometry::Interval;
use crate::graph::{Assignment, FactorGraph, Incidence};
use crate::kernels::{Columns, RangeFilter, find_passing_points};
use crate::runtime::{Budget, StopReason};

/// A variable whose children's tables are complete. Factors are given by their incidences on it.
pub(super) struct VariableSubproblem<'a> {
    pub graph: &'a FactorGraph<'a>,
    pub tables: &'a [Table<'a>],
    pub parent: &'a [Incidence],
    pub children: &'a [&'a [Incidence]],
    pub max_differences: &'a [f64],
    pub width: f64,
}

impl VariableSubproblem<'_> {
    #[inline]
    pub fn get_table(&self, edge: &[Incidence]) -> &Table<'_> {
        &self.tables[edge[0].factor]
    }

    #[inline]
    fn get_coordinate(&self, incidence: &Incidence, point: usize) -> f64 {
        self.tables[incidence.factor].domain.columns.get_value(point, incidence.column)
    }

    /// Iterates over the decisions in which each child is an outlier.
    pub fn iter_outlier_decisions(&self) -> impl Iterator<Item = Decision> {
        self.children.iter().map(|child| (None, self.get_table(child).outlier_value))
    }

    /// Returns the decision for a child's `point`, including its distance from `parent_point`.
    #[inline(always)]
    pub fn create_decision(
        &self,
        child: &[Incidence],
        point: usize,
        parent_point: Option<usize>,
    ) -> Decision {
        let mut value: SubtreeValue = self.get_table(child).get_value(point);
        if let Some(parent_point) = parent_point {
            for (child, parent) in child.iter().zip(self.parent) {
                let difference =
                    self.get_coordinate(child, point) - self.get_coordinate(parent, parent_point);
                let distance = difference.abs() / self.graph.axes[child.axis].scale;
                value.max_distance =
                    if distance > value.max_distance { distance } else { value.max_distance };
            }
        }
        (Some(point), value)
    }

    /// Returns whether the children's points are within the width of each other.
    #[inline]
    pub fn is_consistent(&self, decisions: &[Decision]) -> bool {
        let is_axis_consistent = |(index, incidence): (usize, &Incidence)| {
            let children = self.children.iter().zip(decisions);
            let values = children.filter_map(|(child, (point, _))| {
                Some(self.get_coordinate(&child[index], (*point)?))
            });
            values.collect::<Interval>().get_length() <= self.max_differences[incidence.axis]
        };
        decisions.len() == 1 || self.parent.iter().enumerate().all(is_axis_consistent)
    }

    /// Sets `decisions` to the children's best consistent ones for `parent_point`, provided that
    /// they have `min_count` inliers. Returns whether the children's separate optima were consistent;
    /// if not, the score is optimal, but `max_distance` may not be.
    pub fn solve_children(
        &self,
        parent_point: Option<usize>,
        min_count: i64,
        decisions: &mut Vec<Decision>,
        budget: &mut Budget,
    ) -> Result<bool, StopReason> {
        decisions.clear();
        let mut neighbours = Vec::new();
        for child in self.children {
            let (table, points) =
                (self.get_table(child), self.find_neighbours(child, parent_point));
            budget.add_work(50 + table.domain.len() / 8 + 3 * points.len())?;
            let options = points
                .iter()
                .map(|&point| self.create_decision(child, point as usize, parent_point));
            decisions.push(options.fold((None, table.outlier_value), select_better_decision));
            if self.children.len() > 1 {
                neighbours.push(points);
            }
        }
        if self.is_consistent(decisions) {
            return Ok(true);
        }

        decisions.clear();
        decisions.extend(self.iter_outlier_decisions());
        let outlier_count: i64 = decisions.iter().map(|(_, value)| value.score.count).sum();
        let constraint = Constraint::new(self.width, min_count - outlier_count);
        let mut incumbent = MaxScore::create_incumbent(constraint, true);
        let scales =
            self.parent.iter().map(|incidence| self.graph.axes[incidence.axis].scale).collect();
        BoxSearch::create_driver(self.build_point_set(&neighbours), scales, constraint)
            .run_to_completion(&mut incumbent, budget)?;
        for Assignment { factor, mode } in
            incumbent.into_candidate().unwrap_or_default().assignments
        {
            decisions[factor] = self.create_decision(self.children[factor], mode, parent_point);
        }
        Ok(false)
    }

    /// Returns a child's points within the width of `parent_point`, or all if that is `None`.
    fn find_neighbours(&self, child: &[Incidence], parent_point: Option<usize>) -> Vec<u32> {
        let columns = &self.get_table(child).domain.columns;
        let create_filter = |(child, parent): (&Incidence, &Incidence)| {
            let value = self.get_coordinate(parent, parent_point?);
            let (column, max_difference) =
                (columns.get_padded_column(child.column), self.max_differences[child.axis]);
            Some(RangeFilter { column, lower: value, upper: value, max_difference })
        };
        let filters: Vec<_> = child.iter().zip(self.parent).filter_map(create_filter).collect();
        find_passing_points(&filters, columns.len())
    }

    /// Returns the given `points` of each child, each scored relative to omitting that child.
    fn build_point_set(&self, points: &[Vec<u32>]) -> PointSet {
        let labels: Vec<PointLabel> = (0..)
            .zip(points)
            .flat_map(|(factor, points)| {
                points.iter().map(move |&mode| PointLabel { factor, mode })
            })
            .collect();
        let iter_points = || {
            labels.iter().map(|label| (self.children[label.factor as usize], label.mode as usize))
        };
        let columns = Columns::from_fn(labels.len(), self.parent.len(), |axis, values| {
            values.extend(
                iter_points().map(|(child, point)| self.get_coordinate(&child[axis], point)),
            );
        });
        let scores = iter_points().map(|(child, point)| {
            let table = self.get_table(child);
            table.get_value(point).score - table.outlier_value.score
        });
        let scores = scores.collect();
        PointSet::new(columns, labels, scores)
    }
}
