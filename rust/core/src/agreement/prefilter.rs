//! Removes, in linear time, the modes near which too few factors have a mode.

use std::borrow::Cow;

use super::constraint::Constraint;
use super::domains::{Domain, Domains};
use crate::geometry::{Interval, compute_max_difference};
use crate::graph::{FactorGraph, Incidence};
use crate::kernels::{Quantiser, RangeFilter, dispatch_simd, find_passing_points};
use crate::runtime::{Budget, Phase, StopReason};

/// A variable with fewer points than this is faster to search than to filter.
const MIN_GRID_POINTS: usize = 64;
/// With fewer points per factor than this, propagation is faster than a grid on an overlap.
const MIN_OVERLAP_POINTS: usize = 12;
/// With fewer points than this in two factors, comparing all pairs is faster than a semijoin.
const MIN_SEMIJOIN_POINTS: usize = 4000;
/// Preferred maximum bits of a semijoin's table (1 MiB), which keeps it in the cache.
const MAX_SEMIJOIN_BITS: usize = 1 << 23;
/// The maximum number of axes of one grid.
const MAX_GRID_RANK: usize = 3;
/// Maximum cells of a table of counts, which bounds its memory to 16 MiB.
const MAX_GRID_CELLS: usize = 1 << 22;

/// Returns `domains` without some of the modes that no choice satisfying `constraint` can use.
pub(crate) fn prefilter_modes<'a>(
    domains: &Domains<'a>,
    constraint: Constraint,
    budget: &mut Budget,
) -> Result<Domains<'a>, StopReason> {
    let (graph, mut domains) = (domains.graph, domains.clone());
    let slack = (graph.factors.len() as i64 - constraint.get_min_inlier_count()).max(0) as usize;
    for axes in &graph.variables {
        let incidences = graph.get_axis_incidences(axes.start);
        let (factor_count, point_count) = (incidences.len(), count_points(&domains, incidences));
        let use_semijoin = slack == 0 && factor_count <= 4 && point_count >= MIN_SEMIJOIN_POINTS;
        // Among a few factors, comparing pairs is as fast as a grid and removes more.
        let min_factor_count = if graph.variables.len() == 1 { 3 } else { 16 };
        let use_grid = (min_factor_count.max(slack + 2)..=u16::MAX.into()).contains(&factor_count)
            && point_count >= MIN_GRID_POINTS;
        if !use_semijoin && !use_grid {
            continue;
        }
        budget.run_in_phase(Phase::Prefilter, |budget| {
            let axes = axes.clone().map(|axis| (axis, graph.get_axis_incidences(axis).into()));
            let filter = GridFilter::new(graph, axes, constraint.width, slack);
            if use_semijoin {
                filter.filter_by_semijoin(&mut domains, budget)?;
            }
            if !use_grid || filter.is_too_dense(point_count) {
                return Ok(());
            }
            // A prefix of the factors often locates the solution, and the rest then need only a range test.
            let prefix_length = 2 * slack + 12;
            if factor_count >= 2 * prefix_length {
                filter.filter_by_grid_counts(&mut domains, prefix_length, budget)?;
                filter.filter_by_prefix_box(&mut domains, prefix_length, budget)?;
            }
            filter.filter_by_grid_counts(&mut domains, factor_count, budget)
        })?;
    }
    if graph.variables.len() > 1 {
        filter_overlaps(&mut domains, constraint, budget)?;
    }
    Ok(domains)
}

/// Where factors observe different subsets of the axes, a variable is a single axis and excludes
/// little. This filters groups of factors that share several axes, while that halves their points.
fn filter_overlaps(
    domains: &mut Domains,
    constraint: Constraint,
    budget: &mut Budget,
) -> Result<(), StopReason> {
    let graph = domains.graph;
    while domains.count_points() >= MIN_OVERLAP_POINTS * (graph.factors.len() + 8)
        && let Ok(slack) =
            usize::try_from(domains.count_nonempty_domains() - constraint.get_min_inlier_count())
        && let Some(axes) = select_overlap(domains, slack + 3)
    {
        let filter = GridFilter::new(graph, axes.into_iter(), constraint.width, slack);
        let incidences = filter.get_incidences();
        let point_count = count_points(domains, incidences);
        if filter.is_too_dense(2 * point_count) {
            break;
        }
        budget.run_in_phase(Phase::Prefilter, |budget| {
            filter.filter_by_grid_counts(domains, incidences.len(), budget)
        })?;
        if 2 * count_points(domains, incidences) > point_count {
            break;
        }
    }
    Ok(())
}

/// Returns axes of several variables, each with the incidences of the nonempty factors that observe
/// all of them. It greedily keeps the most points, and at least `min_factor_count` factors.
fn select_overlap<'a>(
    domains: &Domains,
    min_factor_count: usize,
) -> Option<Vec<AxisIncidences<'a>>> {
    let (graph, mut axes) = (domains.graph, Vec::new());
    let mut sizes: Vec<usize> = domains.factors.iter().map(Domain::len).collect();
    let iter_kept = |axis: usize, sizes: &[usize]| {
        let incidences = graph.get_axis_incidences(axis).iter().copied();
        incidences.filter(|item| sizes[item.factor] > 0).collect::<Vec<_>>()
    };
    while axes.len() < MAX_GRID_RANK {
        let counts = (0..graph.axes.len()).filter(|axis| !axes.contains(axis)).filter_map(|axis| {
            let sizes = graph.get_axis_incidences(axis).iter().map(|item| sizes[item.factor]);
            let (point_count, factor_count) =
                sizes.fold((0, 0), |sums, size| (sums.0 + size, sums.1 + usize::from(size > 0)));
            (min_factor_count..=u16::MAX.into())
                .contains(&factor_count)
                .then_some((point_count, axis))
        });
        let Some((_, axis)) = counts.max() else { break };
        let old_sizes = std::mem::replace(&mut sizes, vec![0; graph.factors.len()]);
        graph
            .get_axis_incidences(axis)
            .iter()
            .for_each(|item| sizes[item.factor] = old_sizes[item.factor]);
        axes.push(axis);
    }
    let has_several_variables =
        axes.iter().any(|&axis| graph.axes[axis].variable != graph.axes[axes[0]].variable);
    has_several_variables
        .then(|| axes.iter().map(|&axis| (axis, iter_kept(axis, &sizes).into())).collect())
}

fn count_points(domains: &Domains, incidences: &[Incidence]) -> usize {
    incidences.iter().map(|incidence| domains.factors[incidence.factor].len()).sum()
}

/// An axis, and its incidences on the factors that a filter applies to.
type AxisIncidences<'a> = (usize, Cow<'a, [Incidence]>);

/// The filters for some factors that all observe the same axes.
struct GridFilter<'a> {
    graph: &'a FactorGraph<'a>,
    /// Each axis, its maximum difference and its incidences, in order of decreasing scaled spread.
    axes: Vec<(usize, f64, Cow<'a, [Incidence]>)>,
    /// The number of factors that may be outliers.
    slack: usize,
}

impl<'a> GridFilter<'a> {
    fn new(
        graph: &'a FactorGraph<'a>,
        axes: impl Iterator<Item = AxisIncidences<'a>>,
        width: f64,
        slack: usize,
    ) -> Self {
        let mut axes: Vec<_> = axes
            .map(|(axis, items)| {
                (axis, compute_max_difference(width, graph.axes[axis].scale), items)
            })
            .collect();
        let get_scaled_spread =
            |axis: usize| graph.get_spread(axis).length / graph.axes[axis].scale;
        axes.sort_by(|a, b| get_scaled_spread(b.0).total_cmp(&get_scaled_spread(a.0)));
        Self { graph, axes, slack }
    }

    /// Returns the incidences of the first axis, which list the factors.
    fn get_incidences(&self) -> &[Incidence] {
        &self.axes[0].2
    }

    /// Returns whether, if the points were uniform, a typical block of the grid would have enough
    /// of them to pass.
    fn is_too_dense(&self, point_count: usize) -> bool {
        let fractions =
            self.axes[..self.get_grid_rank()].iter().map(|&(axis, max_difference, _)| {
                (2.0 * max_difference / self.graph.get_spread(axis).length).min(1.0)
            });
        point_count as f64 * fractions.product::<f64>()
            > 1.2 * (self.get_incidences().len() - self.slack) as f64
    }

    /// Returns the number of axes of one grid.
    fn get_grid_rank(&self) -> usize {
        self.axes.len().min(MAX_GRID_RANK)
    }

    /// Returns the incidences and quantiser of one axis of the grid of `round`. Each round has other
    /// axes and offsets. A cell is `width_ratio` times the width.
    fn create_grid_axis(
        &self,
        round: usize,
        index: usize,
        width_ratio: f64,
    ) -> (&[Incidence], Quantiser) {
        let (axis, max_difference, ref incidences) =
            self.axes[(round * self.get_grid_rank() + index) % self.axes.len()];
        let offset = (round as f64 * 0.4).fract();
        let quantiser =
            Quantiser::new(width_ratio * max_difference, self.graph.get_spread(axis), offset);
        (incidences, quantiser)
    }

    /// Filters the first `factor_count` factors, until a round removes under a quarter of their points.
    fn filter_by_grid_counts(
        &self,
        domains: &mut Domains,
        factor_count: usize,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let incidences = &self.get_incidences()[..factor_count];
        let mut point_count = count_points(domains, incidences);
        for round in 0.. {
            if point_count < MIN_GRID_POINTS.max(2 * factor_count) {
                break;
            }
            self.run_grid_round(domains, incidences, point_count, round, budget)?;
            let previous_count =
                std::mem::replace(&mut point_count, count_points(domains, incidences));
            if 4 * point_count > 3 * previous_count {
                break;
            }
        }
        Ok(())
    }

    /// A box of the given width lies in a block of two cells per axis, so a mode is removed if no
    /// block around it has enough factors. Hash collisions only increase counts, which is safe.
    fn run_grid_round(
        &self,
        domains: &mut Domains,
        incidences: &[Incidence],
        point_count: usize,
        round: usize,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let (min_count, rank) = (incidences.len() - self.slack, self.get_grid_rank());
        // At this size, collisions add a sixth of `min_count` to a block on average.
        let size =
            ((6 << rank) * point_count / min_count).next_power_of_two().clamp(64, MAX_GRID_CELLS);
        let grid: Vec<_> = (0..rank)
            .map(|index| {
                (self.create_grid_axis(round, index, 1.0), Quantiser::compute_stride(index, size))
            })
            .collect();

        let mut all_keys = vec![0u32; point_count];
        let (mut counts, mut buffer) = (vec![0u16; size], vec![0u16; size]);
        let mut remaining_keys = &mut all_keys[..];
        for (position, incidence) in incidences.iter().enumerate() {
            let columns = &domains.factors[incidence.factor].columns;
            let keys = remaining_keys
                .split_off_mut(..columns.len())
                .expect("`point_count` includes these");
            for ((axis_incidences, quantiser), stride) in &grid {
                quantiser.accumulate_hashes(
                    columns.get_column(axis_incidences[position].column),
                    *stride,
                    keys,
                );
            }
            // `buffer` holds the last factor of each cell, so that a factor counts once per cell.
            let factor_id = position as u16 + 1;
            for &key in &*keys {
                let cell = key as usize & (size - 1);
                counts[cell] +=
                    u16::from(std::mem::replace(&mut buffer[cell], factor_id) != factor_id);
            }
            budget.add_work(2 * keys.len())?;
        }

        for &(_, stride) in &grid {
            merge_shifted_cells(&mut counts, &mut buffer, stride as usize, u16::saturating_add);
        }
        for &(_, stride) in &grid {
            merge_shifted_cells(&mut counts, &mut buffer, size - stride as usize, u16::max);
        }
        budget.add_work(size / 2 + point_count)?;

        let mut remaining_keys = &mut all_keys[..];
        for incidence in incidences {
            let domain = &mut domains.factors[incidence.factor];
            let keys =
                remaining_keys.split_off_mut(..domain.len()).expect("`point_count` includes these");
            retain_by_key(domain, keys, |key| {
                usize::from(counts[key as usize & (size - 1)]) >= min_count
            });
        }
        Ok(())
    }

    /// With no slack, each factor in turn keeps only the modes near a mode of the previous one.
    /// It suits a few very large factors, because one bit per cell keeps the table in the cache.
    fn filter_by_semijoin(
        &self,
        domains: &mut Domains,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let (factor_count, rank) = (self.get_incidences().len(), self.get_grid_rank());
        let mut ineffective_rounds = 0;
        for round in 0.. {
            // The build side sets bits, and the probe side is filtered.
            let positions = [round % factor_count, (round + 1) % factor_count];
            let factors = positions.map(|position| self.get_incidences()[position].factor);
            let lengths @ [build_length, probe_length] =
                factors.map(|factor| domains.factors[factor].len());
            if ineffective_rounds == factor_count - 1
                || build_length + probe_length < MIN_SEMIJOIN_POINTS
                || lengths.contains(&0)
            {
                break;
            }
            let max_size = MAX_SEMIJOIN_BITS.max(32 * build_length).next_power_of_two();
            let size = ((16 << rank) * build_length).next_power_of_two().clamp(1 << 12, max_size);
            let mut keys = lengths.map(|length| vec![0u32; length]);
            // Strides of whole words need no shifts when cells are merged.
            let strides = [
                1,
                64 * Quantiser::compute_stride(1, size / 64),
                64 * Quantiser::compute_stride(2, size / 64),
            ];
            for (index, &stride) in strides[..rank].iter().enumerate() {
                let (incidences, quantiser) = self.create_grid_axis(round, index, 2.0);
                for (side, quantiser) in [quantiser, quantiser.shift_half_cell()].iter().enumerate()
                {
                    let column = domains.factors[factors[side]]
                        .columns
                        .get_column(incidences[positions[side]].column);
                    quantiser.accumulate_hashes(column, stride, &mut keys[side]);
                }
                budget.add_work(2 * (build_length + probe_length))?;
            }

            let (mut table, mut buffer) = (vec![0u64; size / 64], vec![0u64; size / 64]);
            let locate_bit = |key: u32| ((key as usize & (size - 1)) / 64, 1 << (key % 64));
            keys[0].iter().map(|&key| locate_bit(key)).for_each(|(word, bit)| table[word] |= bit);
            merge_shifted_cells(&mut table, &mut buffer, 1, |word, next| {
                word | word >> 1 | next << 63
            });
            for &stride in &strides[1..rank] {
                merge_shifted_cells(&mut table, &mut buffer, stride as usize / 64, |word, next| {
                    word | next
                });
            }
            let probe_domain = &mut domains.factors[factors[1]];
            retain_by_key(probe_domain, &mut keys[1], |key| {
                table[locate_bit(key).0] & locate_bit(key).1 != 0
            });
            ineffective_rounds =
                if 4 * probe_domain.len() > 3 * probe_length { ineffective_rounds + 1 } else { 0 };
        }
        Ok(())
    }

    /// Every choice includes one of the first `prefix_length` factors, so the others keep only the
    /// modes within the width of the bounding box of that prefix.
    fn filter_by_prefix_box(
        &self,
        domains: &mut Domains,
        prefix_length: usize,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let compute_edge = |incidences: &[Incidence]| {
            incidences[..prefix_length]
                .iter()
                .flat_map(|item| domains.factors[item.factor].columns.get_column(item.column))
                .copied()
                .collect()
        };
        let edges: Vec<Interval> = self.axes.iter().map(|axis| compute_edge(&axis.2)).collect();
        let iter_axes = || self.axes.iter().zip(&edges);
        if iter_axes()
            .all(|(&(axis, ..), edge)| edge.get_length() > self.graph.get_spread(axis).length / 2.0)
        {
            return Ok(());
        }
        for (position, incidence) in self.get_incidences().iter().enumerate().skip(prefix_length) {
            let domain = &mut domains.factors[incidence.factor];
            // With its ends swapped, the filter passes the values near any part of the edge.
            let filters =
                iter_axes().map(|(&(_, max_difference, ref incidences), edge)| RangeFilter {
                    column: domain.columns.get_padded_column(incidences[position].column),
                    lower: edge.upper,
                    upper: edge.lower,
                    max_difference,
                });
            budget.add_work(100 + domain.len() / 4)?;
            *domain = domain
                .select_points(find_passing_points(&filters.collect::<Vec<_>>(), domain.len()));
        }
        Ok(())
    }
}

/// Keeps the points of `domain` whose key satisfies `is_kept`, and overwrites `keys`.
fn retain_by_key(domain: &mut Domain, keys: &mut [u32], is_kept: impl Fn(u32) -> bool) {
    // The kept indices replace the keys that have been read, without a branch.
    let mut kept_count = 0;
    for point in 0..keys.len() {
        let key = keys[point];
        keys[kept_count] = point as u32;
        kept_count += usize::from(is_kept(key));
    }
    if kept_count < domain.len() {
        *domain = domain.select_points(keys[..kept_count].to_vec());
    }
}

/// Merges into each cell of a cyclic `table` the cell `offset` after it.
fn merge_shifted_cells<T: Copy>(
    table: &mut Vec<T>,
    buffer: &mut Vec<T>,
    offset: usize,
    merge_cells: impl Fn(T, T) -> T,
) {
    let wrap_index = table.len() - offset;
    let (head, tail) = buffer.split_at_mut(wrap_index);
    for (output, cells, shifted) in [
        (head, &table[..wrap_index], &table[offset..]),
        (tail, &table[wrap_index..], &table[..offset]),
    ] {
        dispatch_simd!(for ((output, &cell), &shifted) in output.iter_mut().zip(cells).zip(shifted)
        {
            *output = merge_cells(cell, shifted);
        })
    }
    std::mem::swap(table, buffer);
}
