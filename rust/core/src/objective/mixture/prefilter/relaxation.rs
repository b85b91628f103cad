//! The rounds of the relaxation: each bounds the open widths, and removes widths and candidates.

use fearless_simd::dispatch;
use fearless_simd::prelude::*;

use super::lanes::WidthSteps;
use super::{PROGRESS_RATIO, Prefilter};
use crate::geometry::Interval;
use crate::kernels::get_simd_level;
use crate::objective::mixture::criterion::Incumbent;
use crate::objective::mixture::region::{
    Lanes, MassBounds, ModeSet, Region, STEP_COUNT, load_lanes,
};
use crate::runtime::{Budget, StopReason};

/// The maximum number of ranges of widths in a round.
const MAX_RANGE_COUNT: usize = 8;
/// Passes per round on a graph with cycles, where few candidates remain and otherwise.
const CYCLIC_PASS_COUNTS: (usize, usize) = (6, 2);

/// Finer steps are worthwhile if the penalty across one exceeds this many nats, plus this fraction
/// of the bound's excess over the cutoff.
const MIN_STEP_PENALTY: (f64, f64) = (0.01, 0.3);

impl Prefilter<'_> {
    /// Runs rounds while they make progress. It joins again once half of the points are removed, or once
    /// a join that failed has a smaller width.
    pub(super) fn run_relaxation(
        &mut self,
        region: &mut Region,
        incumbent: &mut Incumbent,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let factor_count = self.objective.factors.len();
        self.is_candidate.clear();
        self.is_candidate.resize(region.modes.modes.len(), true);
        let mut ranges = vec![region.widths];
        while !incumbent.is_pruned(region.bound) {
            self.join_factors(region, budget)?;
            if !self.point_masses.pairs.is_empty() {
                let steps = self.compute_masses(region, region.widths, incumbent, budget)?;
                self.narrow_by_max_masses(region, &steps, incumbent);
                if incumbent.is_pruned(region.bound) {
                    break;
                }
            }
            self.join_overlaps(region, budget)?;
            let is_complete = self.pair_graph.variables.len() == self.overlaps.len()
                && !self.point_masses.is_joined.contains(&false);
            let (point_count, width) = (self.is_candidate.len(), region.widths.upper);
            let (is_live, needs_join) = loop {
                let has_progress =
                    self.run_round(region, &mut ranges, is_complete, incumbent, budget)?;
                let is_live = self.find_live_points(region);
                let live_count = is_live.iter().filter(|&&is_live| is_live).count();

                if point_count <= 2 * factor_count {
                    region.bound_by_total_masses(self.objective);
                }
                if incumbent.is_pruned(region.bound) {
                    return Ok(());
                }
                let needs_join = 2 * live_count < point_count
                    || !is_complete && region.widths.upper < PROGRESS_RATIO * width;
                if needs_join
                    || !has_progress
                    || live_count <= factor_count && live_count < point_count
                {
                    break (is_live, needs_join || has_progress);
                }
            };
            if !needs_join {
                let steps = self.compute_masses(region, region.widths, incumbent, budget)?;
                region.mass_bounds = Some(MassBounds {
                    ends: steps.ends,
                    masses: Vec::new(),
                    units: self.factor_masses.units.clone(),
                });
            }
            self.compact_points(region, &is_live);
            region.bound_by_total_masses(self.objective);
            if !needs_join {
                break;
            }
        }
        Ok(())
    }

    /// Solves the relaxation for each of `ranges`, which cover the open widths, and narrows or splits
    /// them. Returns whether another round is likely to help.
    fn run_round(
        &mut self,
        region: &mut Region,
        ranges: &mut Vec<Interval>,
        can_split: bool,
        incumbent: &mut Incumbent,
        budget: &mut Budget,
    ) -> Result<bool, StopReason> {
        let pass_count = match self.pair_graph.variables.len() {
            ..2 => 1,
            _ if self.overlaps.has_cycles
                && self.is_candidate.len() < 4 * self.max_masses.len() =>
            {
                CYCLIC_PASS_COUNTS.0
            }
            _ if self.overlaps.has_cycles => CYCLIC_PASS_COUNTS.1,
            _ => 2,
        };
        // For each point, the greatest score of a cube in which it is a representative.
        let mut point_bounds = vec![f64::NEG_INFINITY; self.is_candidate.len()];
        let mut results = Vec::new();
        let widths = region.widths;
        for range in ranges
            .iter()
            .map(|range| range.intersect_with(widths))
            .filter(|range| !range.is_empty())
        {
            let steps = self.compute_masses(region, range, incumbent, budget)?;
            let Self { messages, pair_graph: graph, point_masses, max_masses, .. } = self;
            let pass_work =
                40 * graph.edges.len() + 5 * graph.entry_edges.len() + 15 * graph.pairs.len();
            budget.count_node(15 * point_bounds.len() + pass_count * pass_work)?;
            let masses = (&point_masses.masses[..], &max_masses[..]);
            dispatch!(get_simd_level(), simd => {
                messages.pass_messages(simd, (graph, &region.modes), masses, &steps, pass_count)
            });
            let offset = self.get_score_offset() + self.messages.compute_rounding_error();
            let points = point_bounds.iter_mut().zip(&self.messages.point_bounds);
            dispatch!(get_simd_level(), simd => for (max, bounds) in points {
                let bound = f64::from(load_lanes(simd, bounds).reduce_max()) + offset;
                *max = if bound > *max { bound } else { *max };
            });
            let bounds = self.messages.total.map(|total| total + offset);
            if bounds.iter().any(|&bound| !incumbent.is_pruned(bound)) {
                self.submit_best_choice(&region.modes, &steps, incumbent);
            }
            results.push((range, steps, bounds));
        }

        let old_count = self.count_candidates();
        for (is_candidate, bound) in self.is_candidate.iter_mut().zip(point_bounds) {
            *is_candidate &= !incumbent.is_pruned(bound);
        }
        let mut has_progress = (self.count_candidates() as f64) < PROGRESS_RATIO * old_count as f64;
        let (mut max_bound, can_split) =
            (f64::NEG_INFINITY, can_split && 2 * ranges.len() <= MAX_RANGE_COUNT);
        ranges.clear();
        for (old_range, steps, bounds) in results {
            let (range, bound) = (
                steps.find_open_widths(bounds, incumbent.cutoff),
                bounds.into_iter().fold(f64::NEG_INFINITY, f64::max),
            );
            if range.is_empty() {
                continue;
            }
            max_bound = max_bound.max(bound);
            // The part of the bound's excess that narrower steps can remove.
            let step_penalty =
                old_range.get_length() / (2 * STEP_COUNT) as f64 / self.objective.sigma
                    * self.max_masses.len() as f64;
            let is_coarse =
                step_penalty > MIN_STEP_PENALTY.0 + MIN_STEP_PENALTY.1 * (bound - incumbent.cutoff);
            let is_narrower = range.get_length() < PROGRESS_RATIO * old_range.get_length();
            if is_coarse && can_split && !is_narrower {
                ranges.extend(range.split_at(range.get_split_value()));
            } else {
                ranges.push(range);
            }
            has_progress |= is_coarse && (can_split || is_narrower);
        }
        region.widths = ranges.iter().flat_map(|range| [range.lower, range.upper]).collect();
        region.bound = region.bound.min(max_bound);
        Ok(has_progress)
    }

    fn count_candidates(&self) -> usize {
        self.is_candidate.iter().filter(|&&is_candidate| is_candidate).count()
    }

    /// Partitions `widths`, and computes the masses at its steps.
    fn compute_masses(
        &mut self,
        region: &Region,
        widths: Interval,
        incumbent: &Incumbent,
        budget: &mut Budget,
    ) -> Result<WidthSteps, StopReason> {
        let (steps, points) =
            (self.create_steps(widths, incumbent), (&region.modes, &self.is_candidate[..]));
        dispatch!(get_simd_level(), simd => {
            self.point_masses.compute_masses(simd, points, &self.factor_masses, &steps, &mut self.max_masses)
        });
        budget.add_work(300 + 3 * self.is_candidate.len() + 4 * self.point_masses.pairs.len())?;
        Ok(steps)
    }

    /// Returns, for each point, whether it is a candidate or can be the lighter neighbour of one.
    fn find_live_points(&self, region: &Region) -> Vec<bool> {
        let mut is_live = self.is_candidate.clone();
        for pair in &self.point_masses.pairs {
            is_live[pair.second as usize] |=
                self.is_candidate[pair.first as usize] & (pair.distance <= region.widths.upper);
        }
        for (factor, _) in
            self.point_masses.is_joined.iter().enumerate().filter(|(_, is_joined)| !**is_joined)
        {
            is_live[region.modes.get_points(factor)].fill(true);
        }
        is_live
    }

    /// Keeps the points that satisfy `is_live`, with the candidates first in each factor.
    fn compact_points(&mut self, region: &mut Region, is_live: &[bool]) {
        let (mut is_candidate, mut masses) = (Vec::new(), Vec::<Lanes>::new());
        let modes = ModeSet::from_fn(self.objective.factors.len(), |factor, modes| {
            let points = region.modes.get_points(factor);
            for point in points.clone().filter(|&point| self.is_candidate[point]) {
                modes.push(region.modes.modes[point]);
                masses.push(self.point_masses.masses[point]);
            }
            is_candidate.resize(modes.len(), true);

            let others = points.filter(|&point| !self.is_candidate[point] & is_live[point]);
            modes.extend(others.map(|point| region.modes.modes[point]));
            is_candidate.resize(modes.len(), false);
            masses.resize(modes.len(), [0.0; STEP_COUNT]);
        });
        if let Some(bounds) = &mut region.mass_bounds {
            bounds.masses = masses;
        }
        (region.modes, self.is_candidate) = (modes, is_candidate);
    }
}
