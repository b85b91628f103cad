//! Lists the pairs of neighbouring modes, within each factor and at each overlap of factors.

use std::ops::Range;

use super::join::{CELLS_PER_WIDTH, Pair, SweepJoin, WORK_PER_DISTANCE, WorkLimit};
use super::masses::PointMasses;
use super::messages::{Edge, PairGraph, Variable};
use super::{
    MAX_POINTS_AND_ENTRIES, Prefilter, compute_fraction, create_quantiser, find_longest_axis,
};
use crate::geometry::Interval;
use crate::objective::mixture::region::Region;
use crate::runtime::{Budget, StopReason};

/// Maximum number of pairs of either kind, which take 16 bytes each.
const MAX_PAIRS: usize = 400_000;
/// A variable with at most this many entries per factor has little more than the agreeing modes.
const MAX_SPARSE_ENTRIES: usize = 3;
/// Groups of up to this many pairs are split, into at most 8 groups.
const MAX_SPLIT_GROUP_SIZE: usize = 4;

impl Prefilter<'_> {
    fn update_quantisers(&mut self, width: f64) {
        let (axes, size) = (0..self.objective.graph.axes.len(), width / f64::from(CELLS_PER_WIDTH));
        self.quantisers.clear();
        self.quantisers.extend(axes.map(|axis| create_quantiser(self.objective, axis, size, 0.0)));
    }

    /// Finds the pairs of modes within each factor.
    pub(super) fn join_factors(
        &mut self,
        region: &Region,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let (objective, graph, width) = (self.objective, self.objective.graph, region.widths.upper);
        self.update_quantisers(width);
        let Self { join, point_masses, quantisers, .. } = self;
        point_masses.load_weights(objective, &region.modes, &self.factor_masses);
        let PointMasses { weights, pairs, is_joined, .. } = point_masses;
        pairs.clear();
        is_joined.clear();
        let per_point = self.join_work.min(WORK_PER_DISTANCE * MAX_PAIRS / weights.len().max(1));
        for factor in 0..graph.factors.len() {
            let (incidences, modes) =
                (graph.get_factor_incidences(factor), region.modes.get_modes(factor));
            if modes.len() < 2 {
                is_joined.push(true);
                continue;
            }
            join.values.clear();
            join.axes.clear();
            let sweep_index = find_longest_axis(objective, incidences.iter().map(|item| item.axis));
            for item in incidences[sweep_index..].iter().chain(&incidences[..sweep_index]) {
                append_values(join, graph.get_column(item), modes);
                join.axes.push((graph.axes[item.axis].scale, quantisers[item.axis]));
            }
            let (pair_count, start) = (pairs.len(), region.modes.starts[factor] as u32);
            let (is_finished, work) =
                join.find_pairs(width, WorkLimit { per_point, extra: 0 }, &[], pairs);
            let factor_weights = &objective.factors[factor].weights[..];
            for pair in &mut pairs[pair_count..] {
                // Ties go to the lower mode, so that compaction does not change the order.
                let get_key = |point: u32| {
                    let mode = modes[point as usize];
                    u128::from(factor_weights[mode as usize].to_bits()) << 32 | u128::from(!mode)
                };
                let is_ordered = get_key(pair.first) > get_key(pair.second);
                let first = std::hint::select_unpredictable(is_ordered, pair.first, pair.second);
                (pair.first, pair.second) =
                    (start + first, start + (pair.first ^ pair.second ^ first));
            }
            is_joined.push(is_finished);
            budget.add_work(work)?;
        }
        Ok(())
    }

    /// Finds the pairs of candidates at each overlap. A factor's candidates are its first points.
    pub(super) fn join_overlaps(
        &mut self,
        region: &Region,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let (objective, graph, width) = (self.objective, self.objective.graph, region.widths.upper);
        self.update_quantisers(width);
        let Self { join, quantisers, is_candidate, .. } = self;
        self.pair_graph.clear_variables(graph.factors.len());
        let PairGraph { variables, edges, entry_edges, pairs, groups, variable_ranges } =
            &mut self.pair_graph;
        for (axes, factors) in self.overlaps.iter_overlaps() {
            let (edge_start, entry_start, pair_start) =
                (edges.len(), entry_edges.len(), pairs.len());
            for (slot, &factor) in factors.iter().enumerate() {
                let points = region.modes.get_points(factor);
                let count =
                    is_candidate[points.clone()].partition_point(|&is_candidate| is_candidate);
                edges.push(Edge {
                    factor,
                    points: points.start..points.start + count,
                    offset: entry_edges.len() - entry_start,
                });
                entry_edges.resize(entry_edges.len() + count, slot as u32);
            }
            let (new_edges, slots) = (&edges[edge_start..], &entry_edges[entry_start..]);
            let max_work = WORK_PER_DISTANCE * MAX_PAIRS.saturating_sub(pair_start) / 2;
            // Where the factors agree, every two of them have a pair.
            let limit = WorkLimit {
                per_point: self.join_work.min(max_work / slots.len().max(1)),
                extra: (WORK_PER_DISTANCE * factors.len().pow(2)).min(max_work),
            };
            let is_sparse = slots.len() <= MAX_SPARSE_ENTRIES * factors.len();
            let pairs_per_entry = slots.len() as f64
                * compute_fraction(objective, axes.iter().copied(), 2.0 * width)
                / 2.0;
            let mut is_joined = is_candidate.len() + entry_edges.len() <= MAX_POINTS_AND_ENTRIES
                && (is_sparse
                    || pairs_per_entry * WORK_PER_DISTANCE as f64 <= limit.per_point as f64);
            if is_joined {
                join.values.clear();
                join.axes.clear();
                let sweep_index = find_longest_axis(objective, axes.iter().copied());
                for &axis in axes[sweep_index..].iter().chain(&axes[..sweep_index]) {
                    for edge in new_edges {
                        let incidences = graph.get_factor_incidences(edge.factor);
                        let column = graph.get_column(
                            &incidences[incidences.partition_point(|item| item.axis < axis)],
                        );
                        append_values(join, column, &region.modes.modes[edge.points.clone()]);
                    }
                    join.axes.push((graph.axes[axis].scale, quantisers[axis]));
                }
                let work;
                (is_joined, work) = join.find_pairs(width, limit, slots, pairs);
                budget.add_work(work)?;
            }
            if !is_joined {
                edges.truncate(edge_start);
                entry_edges.truncate(entry_start);
                continue;
            }
            for &factor in factors {
                variable_ranges[factor].get_or_insert((variables.len(), 0)).1 = variables.len();
            }
            let (group_start, pair_count) = (groups.len(), pairs.len() - pair_start);
            let has_room = pair_start + (pair_count << (MAX_SPLIT_GROUP_SIZE - 1)) <= MAX_PAIRS;
            if factors.len() > 2 && has_room && (is_sparse || pair_count <= slots.len()) {
                for group in pairs.split_off(pair_start).chunk_by_mut(|a, b| a.first == b.first) {
                    split_group(group, (join, slots), region.widths, pairs, groups);
                }
            } else {
                let mut end = pair_start;
                for group in pairs[pair_start..].chunk_by(|a, b| a.first == b.first) {
                    end += group.len();
                    groups.push(end - group.len()..end);
                }
            }
            variables.push(Variable {
                edges: edge_start..edges.len(),
                entries: entry_start..entry_edges.len(),
                groups: group_start..groups.len(),
            });
        }
        Ok(())
    }
}

fn append_values(join: &mut SweepJoin, column: &[f64], modes: &[u32]) {
    join.values.extend(modes.iter().map(|&mode| column[mode as usize]));
}

/// Appends `group`, or variants of it in which no two successors are farther apart than the width at
/// which both enter. In each variant, one of such a pair enters only at their distance.
fn split_group(
    group: &mut [Pair],
    (join, slots): (&SweepJoin, &[u32]),
    widths: Interval,
    pairs: &mut Vec<Pair>,
    groups: &mut Vec<Range<usize>>,
) {
    let mut farthest = (widths.lower, None);
    for (i, a) in group.iter().enumerate().filter(|_| group.len() <= MAX_SPLIT_GROUP_SIZE) {
        for (j, b) in group[..i]
            .iter()
            .enumerate()
            .filter(|(_, b)| slots[b.second as usize] != slots[a.second as usize])
        {
            let distance = join.compute_distance(slots.len(), a.second, b.second);
            if distance > farthest.0.max(a.distance).max(b.distance)
                && a.distance.max(b.distance) <= widths.upper
            {
                farthest = (distance, Some([i, j]));
            }
        }
    }
    let (distance, Some(indices)) = farthest else {
        let start = pairs.len();
        pairs.extend(group.iter().filter(|pair| pair.distance <= widths.upper));
        return groups.push(start..pairs.len());
    };
    for index in indices {
        let old_distance = std::mem::replace(&mut group[index].distance, distance);
        split_group(group, (join, slots), widths, pairs, groups);
        group[index].distance = old_distance;
    }
}
