//! An index for neighbour queries in a large set of points.

use std::ops::Range;

use super::columns::Columns;
use super::neighbours::QueryCoordinate;
use super::quantiser::{Quantiser, Spread};

/// One coordinate that two sets share.
#[derive(Clone, Copy)]
pub(crate) struct SharedColumn {
    /// Its column in each set.
    pub columns: [usize; 2],
    pub max_difference: f64,
}

/// A set sorted by hashed cell on its two widest coordinates. Cells are twice `max_difference`
/// wide, so a point's neighbours lie in two rows of two cells.
pub(super) struct SpatialHash {
    /// For each key: the index of the shared column, its quantiser and its stride.
    keys: [(usize, Quantiser, u32); 2],
    /// The start of each bucket in `sorted_points`.
    bucket_starts: Vec<u32>,
    pub sorted_points: Columns,
    /// The original index of each of `sorted_points`.
    pub original_indices: Vec<u32>,
}

impl SpatialHash {
    /// `set_index` selects the entry of [`SharedColumn::columns`] that refers to `points`.
    pub fn new(
        points: &Columns,
        set_index: usize,
        shared: &[SharedColumn],
        get_spread: impl Fn(usize) -> Spread,
    ) -> Self {
        let mut widest_first: Vec<usize> = (0..shared.len()).collect();
        let count_cells =
            |index: usize| get_spread(index).length / shared[index].max_difference.max(1e-300);
        widest_first.sort_by(|&a, &b| count_cells(b).total_cmp(&count_cells(a)));
        // Several points per bucket cost no more to scan than one, and keep the table in the cache.
        let size = (points.len() / 4).next_power_of_two().max(4);
        let keys = [0, 1].map(|key| {
            let index = widest_first[key.min(shared.len() - 1)];
            let stride = if key < shared.len() { Quantiser::compute_stride(key, size) } else { 0 };
            (
                index,
                Quantiser::new(2.0 * shared[index].max_difference, get_spread(index), 0.0),
                stride,
            )
        });
        let mut hashes = vec![0; points.len()];
        for (index, quantiser, stride) in keys {
            let column = points.get_column(shared[index].columns[set_index]);
            quantiser.accumulate_hashes(column, stride, &mut hashes);
        }

        // A counting sort, filled from the back so that each bucket's end becomes its start.
        let mut bucket_starts = vec![0u32; size + 1];
        hashes.iter().for_each(|&hash| bucket_starts[hash as usize & (size - 1)] += 1);
        let mut total = 0;
        for start in &mut bucket_starts {
            total += *start;
            *start = total;
        }
        let mut original_indices = vec![0; points.len()];
        for (point, &hash) in hashes.iter().enumerate().rev() {
            let start = &mut bucket_starts[hash as usize & (size - 1)];
            *start -= 1;
            original_indices[*start as usize] = point as u32;
        }
        let keys =
            keys.map(|(index, quantiser, stride)| (index, quantiser.shift_half_cell(), stride));
        let sorted_points = points.select_points(&original_indices);
        Self { keys, bucket_starts, sorted_points, original_indices }
    }

    /// Writes the ranges of `sorted_points` that hold the cells around `query`, and returns their count.
    #[inline(always)]
    pub fn find_ranges(&self, query: &[QueryCoordinate], ranges: &mut [Range<usize>; 4]) -> usize {
        let compute_hash = |(index, quantiser, stride): (usize, Quantiser, u32)| {
            quantiser.compute_hash(query[index].value, stride)
        };
        let corner = compute_hash(self.keys[0]).wrapping_add(compute_hash(self.keys[1]));
        let (row_stride, size, mut count) = (self.keys[1].2, self.bucket_starts.len() - 1, 0);
        let mut push_buckets = |start: usize, end: usize| {
            ranges[count] = self.bucket_starts[start] as usize..self.bucket_starts[end] as usize;
            count += 1;
        };
        for row in 0..=u32::from(row_stride != 0) {
            let first = corner.wrapping_add(row * row_stride) as usize & (size - 1);
            push_buckets(first, size.min(first + 2));
            if first + 1 == size {
                push_buckets(0, 1);
            }
        }
        count
    }
}
