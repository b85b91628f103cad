//! Finds the neighbours of a query: the points within `max_difference` of it on every coordinate.
//!
//! Quantising to 16 bits puts four times as many points in a vector. A point whose quantised
//! difference is inconclusive is compared exactly.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{f64x8, i16x32, u16x32};

use super::dispatch_simd;
use super::quantiser::{Quantiser, Spread};

/// The number of 16-bit cells in one vector. A block is this many consecutive points.
pub(crate) const LANES: usize = 32;
/// Maximum number of queries in one [`QuantisedColumns::find_candidate_blocks`], for a stack buffer.
pub(super) const MAX_BATCHED_QUERIES: usize = 64;
/// Cell indices of this magnitude can have a difference that overflows 16 bits.
const OVERFLOW_INDEX: u32 = 1 << 14;

/// A query's value on one column.
#[derive(Clone, Copy)]
pub(crate) struct QueryCoordinate {
    pub value: f64,
    cell: u16,
    max_difference: f64,
    column_start: usize,
}

#[derive(Clone, Default)]
pub(crate) struct Query {
    pub coordinates: Vec<QueryCoordinate>,
    /// Scratch: each point's largest cell difference over the coordinates so far.
    max_differences: Vec<[u16; LANES]>,
}

/// The position of one column among some values, and its neighbour threshold.
#[derive(Clone)]
pub(crate) struct ColumnLayout {
    pub range: Range<usize>,
    pub max_difference: f64,
    pub spread: Spread,
}

/// The cell indices of some columns of values, at the same offsets as the values.
#[derive(Clone, Default)]
pub(crate) struct QuantisedColumns {
    cells: Vec<u16>,
    /// For each column: its quantiser, `max_difference` and start.
    columns: Vec<(Quantiser, f64, usize)>,
    /// Points more than this many cells apart are not neighbours.
    reject_threshold: u16,
    /// Points fewer than this many cells apart are neighbours.
    accept_threshold: u16,
}

impl QuantisedColumns {
    /// Quantises `values`, which must have [`LANES`] of padding after the last column.
    pub fn quantise_values(
        &mut self,
        values: &[f64],
        layouts: impl Iterator<Item = ColumnLayout> + Clone,
    ) {
        // The finest resolution at which typical values do not overflow.
        let ratios = layouts.clone().map(|layout| layout.max_difference / layout.spread.length);
        let cell_count = ratios.fold(1.0, f64::min) * f64::from(OVERFLOW_INDEX / 2);
        self.reject_threshold = cell_count.clamp(8.0, 4096.0) as u16;
        self.accept_threshold = self.reject_threshold - 1;
        self.cells.resize(values.len(), 0);
        self.columns.clear();
        for ColumnLayout { range, max_difference, spread } in layouts {
            let cell_size = max_difference / f64::from(self.reject_threshold);
            let quantiser = Quantiser::new(cell_size, spread, 0.0);
            let (cells, values) = (&mut self.cells[range.clone()], &values[range.clone()]);
            let max_index = dispatch_simd!({
                let mut max_index = 0;
                for (cell, &value) in cells.iter_mut().zip(values) {
                    let index = quantiser.compute_index(value);
                    *cell = index as u16;
                    max_index = index.unsigned_abs().max(max_index);
                }
                max_index
            });
            if max_index >= OVERFLOW_INDEX.into()
                || !Quantiser::supports_cell_size(cell_size, spread)
            {
                self.accept_threshold = 0;
            }
            self.columns.push((quantiser, max_difference, range.start));
        }
    }

    #[inline(always)]
    pub fn create_query_coordinate(&self, column: usize, value: f64) -> QueryCoordinate {
        let (_, max_difference, column_start) = self.columns[column];
        QueryCoordinate {
            value,
            cell: self.compute_cell(column, value),
            max_difference,
            column_start,
        }
    }

    #[inline(always)]
    fn compute_cell(&self, column: usize, value: f64) -> u16 {
        // If no stored cell has overflowed, clamping keeps a distant query distant from all.
        let limit = match self.accept_threshold {
            0 => i64::MAX,
            _ => i64::from(OVERFLOW_INDEX + OVERFLOW_INDEX / 2),
        };
        self.columns[column].0.compute_index(value).clamp(-limit, limit) as u16
    }

    /// Writes a word of `masks` for each block of `points`, with a bit for each neighbour of `query`.
    #[inline(always)]
    pub fn find_neighbours<S: Simd>(
        &self,
        simd: S,
        values: &[f64],
        query: &mut Query,
        points: Range<usize>,
        masks: &mut [u32],
    ) {
        match query.coordinates.len() {
            1 => self.compare_in_groups::<S, 1>(simd, values, query, points, masks),
            2 => self.compare_in_groups::<S, 2>(simd, values, query, points, masks),
            _ => self.compare_in_groups::<S, 4>(simd, values, query, points, masks),
        }
    }

    /// Keeps `GROUP_SIZE` of the query's coordinates in registers at a time.
    #[inline(always)]
    fn compare_in_groups<S: Simd, const GROUP_SIZE: usize>(
        &self,
        simd: S,
        values: &[f64],
        query: &mut Query,
        points: Range<usize>,
        masks: &mut [u32],
    ) {
        let Query { coordinates, max_differences } = query;
        let block_count = points.len().div_ceil(LANES);
        let group_count = if GROUP_SIZE < 4 { 1 } else { coordinates.len().div_ceil(GROUP_SIZE) };
        if group_count > 1 && max_differences.len() < block_count {
            max_differences.resize(block_count, [0; LANES]);
        }
        for group in 0..group_count {
            let mut columns = [(&[][..], u16x32::splat(simd, 0)); GROUP_SIZE];
            for (index, column) in columns.iter_mut().enumerate() {
                let coordinate =
                    &coordinates[(group * GROUP_SIZE + index).min(coordinates.len() - 1)];
                let cells = &self.cells[coordinate.column_start + points.start..];
                let blocks = &cells.as_chunks::<LANES>().0[..block_count];
                *column = (blocks, u16x32::splat(simd, coordinate.cell));
            }
            for (block, mask) in masks[..block_count].iter_mut().enumerate() {
                let mut difference = match group {
                    0 => u16x32::splat(simd, 0),
                    _ => u16x32::load_array_ref(simd, &max_differences[block]),
                };
                for (blocks, query_cell) in columns {
                    let cells = u16x32::load_array_ref(simd, &blocks[block]);
                    let signed: i16x32<S> = (cells - query_cell).cast_signed();
                    difference = difference.max(signed.unsigned_abs());
                }
                if group + 1 < group_count {
                    max_differences[block] = difference.to_array();
                    continue;
                }
                *mask = difference.simd_lt(self.accept_threshold).to_bitmask() as u32;
                let undecided =
                    difference.simd_le(self.reject_threshold).to_bitmask() as u32 ^ *mask;
                if undecided != 0 {
                    let start = points.start + block * LANES;
                    *mask |= compare_exactly(simd, values, coordinates, start, undecided);
                }
            }
        }
        if let Some(last_mask) = masks[..block_count].last_mut() {
            *last_mask &= u32::MAX >> (block_count * LANES - points.len());
        }
    }

    /// For one or two columns of `point_count` points, and `queries` given by their values on each:
    /// writes `[query, block, bits]` for each block in which a query may have neighbours, and
    /// returns their count. Bits past the last point are arbitrary. No branch depends on the data.
    #[inline(always)]
    pub fn find_candidate_blocks<S: Simd>(
        &self,
        simd: S,
        queries: [&[f64]; 2],
        point_count: usize,
        candidates: &mut [[u32; 3]],
    ) -> usize {
        let columns = [0, self.columns.len() - 1];
        let [x_blocks, y_blocks] = columns.map(|column| {
            let cells =
                &self.cells[self.columns[column].2..][..point_count.next_multiple_of(LANES)];
            cells.as_chunks::<LANES>().0
        });
        let mut min_cells = [[0; MAX_BATCHED_QUERIES]; 2];
        for index in 0..2 {
            for (min_cell, &value) in min_cells[index].iter_mut().zip(queries[index]) {
                *min_cell =
                    self.compute_cell(columns[index], value).wrapping_sub(self.reject_threshold);
            }
        }
        let mut count = 0;
        for (block, (x, y)) in x_blocks.iter().zip(y_blocks).enumerate() {
            let (x, y) = (u16x32::load_array_ref(simd, x), u16x32::load_array_ref(simd, y));
            let corners = min_cells[0].iter().zip(&min_cells[1]).take(queries[0].len());
            for (query, (&min_x, &min_y)) in corners.enumerate() {
                let is_inside = (x - min_x).max(y - min_y).simd_le(2 * self.reject_threshold);
                let bits = is_inside.to_bitmask() as u32;
                candidates[count] = [query as u32, block as u32, bits];
                count += usize::from(bits != 0);
            }
        }
        count
    }
}

/// Returns the neighbours among `undecided`, which represents the block of points from `start`.
#[inline(always)]
fn compare_exactly<S: Simd>(
    simd: S,
    values: &[f64],
    coordinates: &[QueryCoordinate],
    start: usize,
    mut undecided: u32,
) -> u32 {
    let mut neighbours = 0;
    while undecided != 0 {
        let shift = undecided.trailing_zeros() & !7;
        let mut bits = (undecided >> shift) & 0xff;
        undecided ^= bits << shift;
        for coordinate in coordinates {
            let values = &values[coordinate.column_start + start + shift as usize..][..8];
            let differences = (f64x8::from_slice(simd, values) - coordinate.value).abs();
            bits &= differences.simd_le(coordinate.max_difference).to_bitmask() as u32;
        }
        neighbours |= bits << shift;
    }
    neighbours
}
