//! The adjacency matrix of compatible points, as rows of bits that are computed on first use.
//!
//! Boxes that intersect pairwise have a common point (Theorem 3), so a choice is a clique.

use std::ops::Range;

use fearless_simd::{Simd, dispatch};

use super::numbering::{Numbering, get_word_range, intersect_range, iter_word_masks};
use crate::agreement::constraint::Constraint;
use crate::agreement::domains::Domains;
use crate::kernels::{
    ColumnLayout, LANES, PADDING_LENGTH, QuantisedColumns, Query, get_simd_level,
};
use crate::runtime::{Budget, StopReason};
use crate::search::LANE_COUNT;

/// Maximum words of cached rows (32 MiB). Beyond it, the cache is cleared.
const MAX_CACHED_WORDS: usize = 4 << 20;
/// The row offset of a point whose row is not computed.
const UNKNOWN_ROW: u32 = 0;
/// The row offset of a point that is in no choice which satisfies the constraint.
const INFEASIBLE_ROW: u32 = 1;
/// A factor with this many points has its own segment, so that an infeasible row is detected early.
const LARGE_DOMAIN_SIZE: usize = 128;

/// Some consecutive factors of one variable, which one kernel call scans.
#[derive(Clone)]
struct Segment {
    /// The positions of their points in each of the variable's columns.
    positions: Range<usize>,
    factor_count: u32,
    /// Its entries of [`CompatibilityGraph::point_ranges`].
    point_ranges: Range<usize>,
}

#[derive(Clone)]
pub(super) struct CompatibilityGraph<'a> {
    domains: &'a Domains<'a>,
    /// A column for each axis, of the points that observe it.
    values: Vec<f64>,
    column_starts: Vec<usize>,
    quantised_values: QuantisedColumns,
    /// Each variable's entries of `segments`.
    variable_segments: Vec<Range<usize>>,
    segments: Vec<Segment>,
    /// The points of each segment, as ranges of the numbering.
    point_ranges: Vec<Range<usize>>,
    /// The words that hold each factor and its neighbours. Other points are compatible with all of it.
    row_words: Vec<Range<usize>>,
    /// A point that empties more factors than this is infeasible.
    slack: u32,
    /// For each point: `UNKNOWN_ROW`, `INFEASIBLE_ROW`, or the start of its row in `rows`.
    row_offsets: Vec<u32>,
    rows: Vec<u64>,
    max_cached_words: usize,
    query: Query,
    /// The query's neighbours in one segment, after two words of padding.
    masks: Vec<u32>,
}

impl<'a> CompatibilityGraph<'a> {
    pub fn new(domains: &'a Domains<'a>, numbering: &Numbering, constraint: Constraint) -> Self {
        let (graph, factors) = (domains.graph, 0..domains.factors.len());
        let count_values =
            |factor| graph.get_factor_incidences(factor).len() * domains.factors[factor].len();
        let value_count = factors.clone().map(count_values).sum::<usize>() + PADDING_LENGTH;
        let (mut values, mut column_starts) = (Vec::with_capacity(value_count), vec![0]);
        for axis in 0..graph.axes.len() {
            for incidence in graph.get_axis_incidences(axis) {
                values.extend_from_slice(
                    domains.factors[incidence.factor].columns.get_column(incidence.column),
                );
            }
            column_starts.push(values.len());
        }
        values.resize(value_count, 0.0);

        let mut row_words: Vec<_> =
            factors.map(|factor| get_word_range(&numbering.get_points(factor))).collect();
        let (mut variable_segments, mut segments) = (Vec::new(), Vec::<Segment>::new());
        let mut point_ranges = Vec::<Range<usize>>::new();
        for axes in &graph.variables {
            let (incidences, first_segment) =
                (graph.get_axis_incidences(axes.start), segments.len());
            let [first, last] = [0, incidences.len() - 1]
                .map(|index| numbering.get_points(incidences[index].factor));
            let variable_words = get_word_range(&(first.start..last.end));
            for incidence in incidences {
                let (points, words) =
                    (numbering.get_points(incidence.factor), &mut row_words[incidence.factor]);
                *words = words.start.min(variable_words.start)..words.end.max(variable_words.end);
                if points.is_empty() {
                    continue;
                }
                let previous = segments[first_segment..].last();
                let is_large = |segment: &Segment| {
                    segment.factor_count == 1 && segment.positions.len() >= LARGE_DOMAIN_SIZE
                };
                if previous.is_none_or(is_large) || points.len() >= LARGE_DOMAIN_SIZE {
                    let (start, range_count) =
                        (previous.map_or(0, |segment| segment.positions.end), point_ranges.len());
                    segments.push(Segment {
                        positions: start..start,
                        factor_count: 0,
                        point_ranges: range_count..range_count,
                    });
                }
                let segment = segments.last_mut().expect("a segment is open");
                segment.positions.end += points.len();
                segment.factor_count += 1;
                match point_ranges[segment.point_ranges.clone()].last_mut() {
                    Some(range) if range.end == points.start => range.end = points.end,
                    _ => point_ranges.push(points),
                }
                segment.point_ranges.end = point_ranges.len();
            }
            variable_segments.push(first_segment..segments.len());
        }

        let max_segment_size =
            segments.iter().map(|segment| segment.positions.len()).max().unwrap_or(0);
        let mut compatibility = Self {
            domains,
            values,
            column_starts,
            quantised_values: QuantisedColumns::default(),
            variable_segments,
            segments,
            point_ranges,
            row_words,
            slack: 0,
            row_offsets: vec![UNKNOWN_ROW; numbering.len()],
            rows: Vec::new(),
            max_cached_words: MAX_CACHED_WORDS,
            query: Query::default(),
            masks: vec![0; max_segment_size / LANES + 8],
        };
        compatibility.set_constraint(constraint);
        compatibility
    }

    /// Clears the rows, which are then computed for `constraint`.
    pub fn set_constraint(&mut self, constraint: Constraint) {
        let (graph, starts) = (self.domains.graph, &self.column_starts);
        let max_differences = graph.compute_max_differences(constraint.width);
        let layouts = (0..graph.axes.len()).map(|axis| ColumnLayout {
            range: starts[axis]..starts[axis + 1],
            max_difference: max_differences[axis],
            spread: graph.get_spread(axis),
        });
        self.quantised_values.quantise_values(&self.values, layouts);
        self.slack = (self.domains.count_nonempty_domains() - constraint.get_min_inlier_count())
            .max(0) as u32;
        self.clear_rows();
    }

    /// Reduces the cache to the share of one lane of a parallel search.
    pub fn limit_cache_to_lane(&mut self) {
        self.max_cached_words = MAX_CACHED_WORDS / LANE_COUNT;
        if self.rows.len() > self.max_cached_words {
            self.clear_rows();
            self.rows.shrink_to_fit();
        }
    }

    fn clear_rows(&mut self) {
        self.row_offsets.fill(UNKNOWN_ROW);
        self.rows.clear();
        self.rows.resize(INFEASIBLE_ROW as usize + 1, 0);
    }

    /// Returns the index of a first word, and from there the points of other factors that are
    /// compatible with `point`. Returns `None` if `point` is infeasible.
    #[inline]
    pub fn get_row(
        &mut self,
        numbering: &Numbering,
        point: usize,
        budget: &mut Budget,
    ) -> Result<Option<(usize, &[u64])>, StopReason> {
        if self.row_offsets[point] == UNKNOWN_ROW {
            if self.rows.len() > self.max_cached_words {
                self.clear_rows();
            }
            budget.add_work(
                dispatch!(get_simd_level(), simd => self.compute_row(simd, numbering, point)),
            )?;
        }
        let (offset, words) =
            (self.row_offsets[point], &self.row_words[numbering.get_factor(point)]);
        Ok((offset != INFEASIBLE_ROW)
            .then(|| (words.start, &self.rows[offset as usize..][..words.len()])))
    }

    /// Sets the row offset of `point`, and returns the work done.
    #[inline(always)]
    fn compute_row<S: Simd>(&mut self, simd: S, numbering: &Numbering, point: usize) -> usize {
        let ((factor, index), graph) = (numbering.locate_point(point), self.domains.graph);
        let (factor_points, columns) =
            (numbering.get_points(factor), &self.domains.factors[factor].columns);
        let (words, row_offset) = (self.row_words[factor].clone(), self.rows.len());
        self.rows.resize(row_offset + words.len(), u64::MAX);
        let row = &mut self.rows[row_offset..];
        let mut work = 20 + 2 * words.len();

        for edge in graph.iter_factor_edges(factor) {
            self.query.coordinates.clear();
            for incidence in edge {
                let value = columns.get_value(index, incidence.column);
                self.query
                    .coordinates
                    .push(self.quantised_values.create_query_coordinate(incidence.axis, value));
            }
            let mut emptied_count = 0;
            let segments = self.variable_segments[graph.axes[edge[0].axis].variable].clone();
            for Segment { positions, factor_count, point_ranges } in &self.segments[segments] {
                let point_ranges = &self.point_ranges[point_ranges.clone()];
                if point_ranges == std::slice::from_ref(&factor_points) {
                    continue;
                }
                let masks = &mut self.masks[2..][..positions.len().div_ceil(LANES)];
                self.quantised_values.find_neighbours(
                    simd,
                    &self.values,
                    &mut self.query,
                    positions.clone(),
                    masks,
                );
                work += 10 + 5 * point_ranges.len() + positions.len() * (2 + edge.len()) / 64;
                // The number of neighbours bounds the number of factors that have one.
                emptied_count +=
                    factor_count.saturating_sub(masks.iter().map(|bits| bits.count_ones()).sum());
                if emptied_count > self.slack {
                    self.rows.truncate(row_offset);
                    self.row_offsets[point] = INFEASIBLE_ROW;
                    return work;
                }
                let mut bit_offset = 2 * LANES;
                for points in point_ranges {
                    intersect_range(
                        &mut row[points.start / 64 - words.start..],
                        points,
                        &self.masks,
                        bit_offset,
                    );
                    bit_offset += points.len();
                }
            }
        }
        iter_word_masks(factor_points).for_each(|(word, mask)| row[word - words.start] &= !mask);
        self.row_offsets[point] = row_offset as u32;
        work
    }
}
