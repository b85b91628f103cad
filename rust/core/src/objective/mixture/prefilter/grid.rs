//! A linear-time bound for a variable that every factor observes.
//!
//! A cube lies in a small block of grid cells. A factor's gain from the block is at most the sum of
//! its gains from the cells, so one table of sums bounds every block. Hash collisions only add to it.

use super::{Prefilter, compute_fraction, create_quantiser};
use crate::kernels::{Quantiser, dispatch_simd};
use crate::objective::mixture::criterion::Incumbent;
use crate::objective::mixture::local_search::fit_box;
use crate::objective::mixture::objective::MixtureObjective;
use crate::objective::mixture::region::{ModeSet, Region};
use crate::runtime::{Budget, StopReason};

/// The maximum number of axes of a grid.
const MAX_GRID_RANK: usize = 3;
/// With fewer points per factor, the exact search is faster than a grid.
const MIN_POINTS_PER_FACTOR: usize = 4;
/// With more modes per factor expected in a block, clutter scores as much as an agreement.
const MAX_BLOCK_MODES: f64 = 2.0;
/// Maximum number of points, whose gains of at most 3300 units then sum to less than 2^32.
const MAX_POINTS: usize = 1 << 20;
/// Cells per mode of an average factor. Collisions then add about a fifth of a full agreement.
const CELLS_PER_MODE: usize = 32;
/// Maximum number of cells, which bounds the tables to 12 MiB.
const MAX_CELLS: usize = 1 << 20;
/// Gains are integers in units of 1/64 bit.
const NATS_PER_GAIN: f64 = std::f64::consts::LN_2 / 64.0;

impl Prefilter<'_> {
    /// If every factor observes one variable, filters by grids on its axes while that is effective.
    pub(super) fn filter_by_grids(
        &mut self,
        region: &mut Region,
        incumbent: &mut Incumbent,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let (objective, graph, width) = (self.objective, self.objective.graph, region.widths.upper);
        let factor_count = graph.factors.len();
        let variables = graph
            .variables
            .iter()
            .filter(|axes| graph.get_axis_incidences(axes.start).len() == factor_count);
        let Some(axes) = variables.max_by_key(|axes| axes.len()) else { return Ok(()) };
        let get_length =
            |axis: usize| objective.bounding_box[axis].get_length() / graph.axes[axis].scale;
        let mut axes: Vec<usize> = axes.clone().collect();
        axes.sort_by(|&a, &b| get_length(b).total_cmp(&get_length(a)));
        let rank = axes.len().min(MAX_GRID_RANK);
        let cells_per_width = get_cells_per_width(rank) as f64;
        let discount = libm::exp(-region.widths.lower / 2.0 / objective.sigma);
        for round in 0.. {
            let point_count = region.modes.modes.len();
            let round_axes = (0..rank).map(|index| axes[(round * rank + index) % axes.len()]);
            let block_fraction: f64 = compute_fraction(
                objective,
                round_axes.clone(),
                (1.0 + 1.0 / cells_per_width) * width,
            );
            if !(MIN_POINTS_PER_FACTOR * (factor_count + 16)..=MAX_POINTS).contains(&point_count)
                || round == 0
                    && block_fraction * point_count as f64 > MAX_BLOCK_MODES * factor_count as f64
            {
                break;
            }
            budget.add_work(1000 + 15 * point_count + 100 * point_count / factor_count)?;
            let grid: Vec<_> = round_axes
                .map(|axis| {
                    (
                        axis,
                        create_quantiser(
                            objective,
                            axis,
                            width / cells_per_width,
                            (0.4 * round as f64).fract(),
                        ),
                    )
                })
                .collect();
            let gains = bound_points(objective, &region.modes, &grid, |factor| {
                discount / self.factor_masses.units[factor]
            });
            let max_gain = gains.iter().copied().fold(0, u32::max);
            let offset = self.get_score_offset();
            region.bound = region.bound.min(offset + f64::from(max_gain) * NATS_PER_GAIN);
            if region.widths.lower == 0.0 && round == 0 {
                let best_modes = region.modes.select_points(|point| gains[point] == max_gain);
                incumbent.submit_candidate(fit_box(
                    objective,
                    &best_modes,
                    &objective.bounding_box,
                    0.8 * width,
                    budget,
                )?);
            }
            if incumbent.is_pruned(region.bound) {
                break;
            }
            let min_gain = ((incumbent.cutoff - offset) / NATS_PER_GAIN) as u32;
            region.modes = region.modes.select_points(|point| gains[point] >= min_gain);

            if 10 * region.modes.modes.len() > 7 * point_count {
                break;
            }
        }
        region.bound_by_total_masses(objective);
        Ok(())
    }
}

/// Returns at least `log(1 + mass)`, from the bits of the float.
#[inline(always)]
fn compute_gain(mass: f32) -> u32 {
    // The bits are a piecewise linear logarithm, which is less by under 0.087 bit plus truncation.
    ((1.0 + mass).to_bits() >> 17) - (1f32.to_bits() >> 17) + 7 * u32::from(mass > 0.0)
}

/// The cells per width on each axis of a grid of the given `rank`.
fn get_cells_per_width(rank: usize) -> usize {
    if rank < MAX_GRID_RANK { 2 } else { 1 }
}

/// Returns, for each point, a bound on the total gain of a cube that contains it.
///
/// `grid` has each axis and its quantiser, and `get_mass_ratio(factor)` converts a weight to a
/// discounted mass.
fn bound_points(
    objective: &MixtureObjective,
    modes: &ModeSet,
    grid: &[(usize, Quantiser)],
    get_mass_ratio: impl Fn(usize) -> f64,
) -> Vec<u32> {
    let graph = objective.graph;
    let size = (CELLS_PER_MODE * modes.modes.len() / graph.factors.len())
        .next_power_of_two()
        .clamp(512, MAX_CELLS);
    let (mut keys, mut values) = (vec![0u32; modes.modes.len()], Vec::new());
    let (mut gains, mut masses) = (vec![0u32; size], vec![0f64; size]);
    for factor in 0..graph.factors.len() {
        let (keys, modes) = (&mut keys[modes.get_points(factor)], modes.get_modes(factor));
        for (index, (axis, quantiser)) in grid.iter().enumerate() {
            let mut column = graph.get_column(&graph.get_axis_incidences(*axis)[factor]);
            if modes.len() < column.len() {
                values.clear();
                values.extend(modes.iter().map(|&mode| column[mode as usize]));
                column = &values;
            }
            quantiser.accumulate_hashes(column, Quantiser::compute_stride(index, size), keys);
        }
        let (weights, ratio) = (&objective.factors[factor].weights[..], get_mass_ratio(factor));
        let (gains, masses) = (&mut gains[..size], &mut masses[..size]);
        for (&key, &mode) in keys.iter().zip(modes) {
            masses[key as usize & (size - 1)] += weights[mode as usize];
        }
        for cell in keys.iter().map(|&key| key as usize & (size - 1)) {
            gains[cell] += compute_gain((std::mem::take(&mut masses[cell]) * ratio) as f32);
        }
    }

    let (mut buffer, block_length) = (vec![0; size], get_cells_per_width(grid.len()) + 1);
    for is_sum in [true, false] {
        for stride in (0..grid.len()).map(|index| Quantiser::compute_stride(index, size) as usize) {
            buffer.copy_from_slice(&gains);
            for step in 1..block_length {
                let offset = if is_sum { step * stride } else { step * (size - stride) } % size;
                let (head, tail) = gains.split_at_mut(size - offset);
                for (cells, shifted) in [(head, &buffer[offset..]), (tail, &buffer[..offset])] {
                    dispatch_simd!(for (cell, &other) in cells.iter_mut().zip(shifted) {
                        *cell = if is_sum { *cell + other } else { other.max(*cell) };
                    });
                }
            }
        }
    }
    keys.iter_mut().for_each(|key| *key = gains[*key as usize & (size - 1)]);
    keys
}
