//! Removes the widths and the modes that no cube above the cutoff can have, and finds good boxes.
//!
//! Histograms and grids come first. Then it solves a relaxation in which each factor chooses one
//! representative mode, or none. The representative has the mass of all its lighter neighbours, and
//! the representatives at an overlap must be within the width of one of them. Where modes are too
//! dense to list those pairs, the relaxation is weaker. Each round partitions the remaining widths
//! again, so the bounds tighten.

mod grid;
mod join;
mod lanes;
mod masses;
mod messages;
mod overlaps;
mod pairs;
mod relaxation;
mod rounding;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f64x8};
use join::SweepJoin;
use lanes::{GAIN_ERROR, WidthSteps, compute_gains};
use masses::{FactorMasses, PointMasses};
use messages::{Messages, PairGraph};
use overlaps::Overlaps;

use super::criterion::Incumbent;
use super::objective::MixtureObjective;
use super::region::{Lanes, Region, STEP_COUNT, widen_lanes};
use crate::geometry::Interval;
use crate::kernels::{Quantiser, Spread, get_simd_level};
use crate::runtime::{Budget, StopReason};

/// Maximum number of points plus their entries at overlaps. With the pairs, that is about 50 MB.
const MAX_POINTS_AND_ENTRIES: usize = 400_000;
/// Beyond this ratio of an axis's range to the cell size, a quantiser needs a robust origin.
const MAX_RANGE_RATIO: f64 = 1e8;
/// A step makes progress if it keeps less than this fraction of the widths or of the candidates.
const PROGRESS_RATIO: f64 = 0.7;
pub(super) struct Prefilter<'a> {
    objective: &'a MixtureObjective<'a>,
    factor_masses: FactorMasses,
    /// The work per point that a join may take. With 0, there is no relaxation.
    join_work: usize,
    overlaps: Overlaps,
    /// For each point, whether it can be a representative.
    is_candidate: Vec<bool>,
    point_masses: PointMasses,
    /// For each factor, the greatest mass of a candidate.
    max_masses: Vec<Lanes>,
    pair_graph: PairGraph,
    messages: Messages,
    join: SweepJoin,
    quantisers: Vec<Quantiser>,
}

impl<'a> Prefilter<'a> {
    /// Overlaps are selected for boxes of the given `width`.
    pub fn new(objective: &'a MixtureObjective<'a>, join_work: usize, width: f64) -> Self {
        let graph = objective.graph;
        let get_incidence = |factor: usize| {
            let incidences = graph.get_factor_incidences(factor);
            &incidences[find_longest_axis(objective, incidences.iter().map(|item| item.axis))]
        };
        Self {
            objective,
            join_work,
            factor_masses: FactorMasses::new(objective, get_incidence),
            overlaps: if join_work > 0 {
                Overlaps::new(objective, width)
            } else {
                Overlaps::default()
            },
            is_candidate: Vec::new(),
            point_masses: PointMasses::default(),
            max_masses: Vec::new(),
            pair_graph: PairGraph::default(),
            messages: Messages::default(),
            join: SweepJoin::default(),
            quantisers: Vec::new(),
        }
    }

    /// Narrows `region` until a round makes little progress. It remains valid on `Err`.
    pub fn filter_region(
        &mut self,
        region: &mut Region,
        incumbent: &mut Incumbent,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let factor_count = self.objective.factors.len();
        while self.factor_masses.has_histograms() && !incumbent.is_pruned(region.bound) {
            let (steps, length) =
                (self.create_steps(region.widths, incumbent), region.widths.get_length());
            self.max_masses.resize(factor_count, [0.0; STEP_COUNT]);
            dispatch!(get_simd_level(), simd => for (factor, masses) in self.max_masses.iter_mut().enumerate() {
                *masses = self.factor_masses.bound_masses(simd, factor, &steps);
            });
            self.narrow_by_max_masses(region, &steps, incumbent);
            budget.add_work(200 + 100 * factor_count)?;
            if region.widths.get_length() >= PROGRESS_RATIO * length {
                break;
            }
        }
        if !incumbent.is_pruned(region.bound) {
            self.filter_by_grids(region, incumbent, budget)?;
        }
        if self.join_work == 0 || region.modes.modes.len() > MAX_POINTS_AND_ENTRIES / 2 {
            return Ok(());
        }
        self.run_relaxation(region, incumbent, budget)
    }

    fn create_steps(&self, widths: Interval, incumbent: &Incumbent) -> WidthSteps {
        WidthSteps::new(widths, incumbent.get_box().width, self.objective.sigma)
    }

    /// Returns what converts a total gain to a bound on the score.
    fn get_score_offset(&self) -> f64 {
        let base_score = self.factor_masses.base_score;
        base_score + GAIN_ERROR * self.objective.factors.len() as f64 + 1e-12 * base_score.abs()
    }

    /// Narrows `region` by the bound in which each factor has its entry of `max_masses`.
    fn narrow_by_max_masses(&self, region: &mut Region, steps: &WidthSteps, incumbent: &Incumbent) {
        let bounds = dispatch!(get_simd_level(), simd => {
            let mut bounds = f64x8::splat(simd, self.get_score_offset());
            for masses in &self.max_masses {
                bounds += widen_lanes(compute_gains(simd, masses, &steps.discounts));
            }
            bounds.to_array()
        });
        region.widths = steps.find_open_widths(bounds, incumbent.cutoff);
        region.bound = region.bound.min(bounds.into_iter().fold(f64::NEG_INFINITY, f64::max));
    }
}

/// Returns the position among `axes` of the one on which the modes have the longest scaled range.
fn find_longest_axis(objective: &MixtureObjective, axes: impl Iterator<Item = usize>) -> usize {
    let lengths = axes
        .map(|axis| objective.bounding_box[axis].get_length() / objective.graph.axes[axis].scale);
    lengths
        .enumerate()
        .reduce(|a, b| if b.1 > a.1 { b } else { a })
        .map_or(0, |(position, _)| position)
}

/// Returns the fraction of the bounding box on `axes` that a cube of the given `width` covers.
pub(super) fn compute_fraction(
    objective: &MixtureObjective,
    axes: impl Iterator<Item = usize>,
    width: f64,
) -> f64 {
    axes.map(|axis| {
        (width * objective.graph.axes[axis].scale / objective.bounding_box[axis].get_length())
            .min(1.0)
    })
    .product()
}

/// `cell_size` is in scaled units, and `offset` in cells.
fn create_quantiser(
    objective: &MixtureObjective,
    axis: usize,
    cell_size: f64,
    offset: f64,
) -> Quantiser {
    let (range, cell_size) =
        (objective.bounding_box[axis], cell_size * objective.graph.axes[axis].scale);
    let spread = match range.get_length() < MAX_RANGE_RATIO * cell_size {
        true => Spread { centre: range.get_midpoint(), length: range.get_length() },
        false => objective.graph.get_spread(axis),
    };
    Quantiser::new(cell_size, spread, offset)
}
