//! A similarity self-join of points, by a sweep through the buckets of a hashed grid.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, u8x32};

use crate::kernels::{Quantiser, get_simd_level};

/// The quantisers have this many cells per width.
pub(super) const CELLS_PER_WIDTH: u8 = 8;
/// A bucket is two cells of the first axis, so neighbours are at most this many buckets apart.
const BUCKETS_PER_WIDTH: usize = CELLS_PER_WIDTH as usize / 2;
/// Cell indices modulo 256 are compared on this many axes before the exact distance is computed.
const CODE_AXIS_COUNT: usize = 4;
/// The number of codes in a vector.
const CHUNK_LENGTH: usize = 32;
/// Up to this many points, comparing all codes is faster than sorting.
const MAX_UNSORTED_POINTS: usize = 96;
/// From this many points, the buckets also have rows, each one width of the second axis.
const MIN_POINTS_FOR_ROWS: usize = 1000;
/// Work of one exact distance and its pair.
pub(super) const WORK_PER_DISTANCE: usize = 16;
/// Work of comparing one chunk of codes.
const WORK_PER_CHUNK: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Pair {
    pub first: u32,
    pub second: u32,
    /// The longest scaled edge of their bounding box.
    pub distance: f64,
}

/// A join fails once its work exceeds `extra` plus `per_point` for each point.
#[derive(Clone, Copy)]
pub(super) struct WorkLimit {
    pub per_point: usize,
    pub extra: usize,
}

/// The input of a join, and buffers that consecutive joins reuse.
#[derive(Default)]
pub(super) struct SweepJoin {
    /// The coordinates of the points, column-major.
    pub values: Vec<f64>,
    /// The scale and the quantiser of each column.
    pub axes: Vec<(f64, Quantiser)>,
    /// The cell indices of `values`, modulo 2^32.
    cells: Vec<u32>,
    buckets: Vec<u32>,
    bucket_ends: Vec<u32>,
    /// The points in the order of the sweep.
    order: Vec<u32>,
    codes: Vec<u8>,
    /// The labels in that order, or 0 for those over 254.
    label_codes: Vec<u8>,
}

impl SweepJoin {
    /// Appends the pairs within `width`, grouped by their first point. The points have a total order
    /// in which `first` precedes `second`. If there are `labels`, those of a pair differ.
    ///
    /// Returns whether it finished within `limit`, and its work. Otherwise it appends nothing.
    pub fn find_pairs(
        &mut self,
        width: f64,
        limit: WorkLimit,
        labels: &[u32],
        pairs: &mut Vec<Pair>,
    ) -> (bool, usize) {
        let (count, pair_count) = (self.values.len() / self.axes.len(), pairs.len());
        if count < 2 {
            return (true, 0);
        }
        let (is_finished, work) = dispatch!(get_simd_level(), simd => {
                    let row_stride = self.sort_points(count);
                    self.label_codes.clear();
        if !labels.is_empty() {
        self.label_codes.extend(self.order.iter().map(|&point| u8::try_from(labels[point as usize] + 1).unwrap_or(0)));
        self.label_codes.extend([0; CHUNK_LENGTH]);
        }
        self.sweep_points(simd, (count, row_stride), (width, limit), labels, pairs)
                });
        pairs.truncate(if is_finished { pairs.len() } else { pair_count });
        (is_finished, 100 + work + 10 * count + 2 * self.values.len())
    }

    /// Returns the distance between two of the `count` points.
    #[inline(always)]
    pub fn compute_distance(&self, count: usize, a: u32, b: u32) -> f64 {
        let (mut distance, mut offset) = (0.0, 0);
        for (scale, _) in &self.axes {
            let length =
                (self.values[offset + a as usize] - self.values[offset + b as usize]).abs() / scale;
            (distance, offset) =
                (if length > distance { length } else { distance }, offset + count);
        }
        distance
    }

    /// Sorts the points by their bucket modulo a power of two, and appends the first buckets again so
    /// that each bucket's successors follow it. Returns the buckets per row, if there are rows.
    #[inline(always)]
    fn sort_points(&mut self, count: usize) -> Option<usize> {
        let Self { values, axes, cells, buckets, bucket_ends, order, codes, .. } = self;
        let column_count = axes.len().min(CODE_AXIS_COUNT);
        cells.resize(column_count * count, 0);
        for (index, &(_, quantiser)) in axes[..column_count].iter().enumerate() {
            let start = index * count;
            for (cell, &value) in cells[start..start + count].iter_mut().zip(&values[start..]) {
                *cell = quantiser.compute_index(value) as u32;
            }
        }
        order.clear();
        order.extend(0..count as u32);
        buckets.clear();
        let bucket_count = (count / 2).next_power_of_two();
        let row_stride =
            (count >= MIN_POINTS_FOR_ROWS && column_count > 1).then_some(bucket_count / 16 + 9);
        if count > MAX_UNSORTED_POINTS {
            buckets.resize(count, 0);
            let (rows, stride) =
                (&cells[count * usize::from(column_count > 1)..], row_stride.unwrap_or(0) as u32);
            for ((bucket, cell), row) in buckets.iter_mut().zip(&*cells).zip(rows) {
                let row_start = (row / u32::from(CELLS_PER_WIDTH)).wrapping_mul(stride);
                *bucket = (cell / 2).wrapping_add(row_start) & (bucket_count as u32 - 1);
            }
            bucket_ends.clear();
            bucket_ends.resize(bucket_count, 0);
            buckets.iter().for_each(|&bucket| bucket_ends[bucket as usize] += 1);
            let mut start = 0;
            for end in bucket_ends.iter_mut() {
                start += std::mem::replace(end, start);
            }
            for (point, &bucket) in buckets.iter().enumerate() {
                let end = &mut bucket_ends[bucket as usize];
                order[*end as usize] = point as u32;
                *end += 1;
            }
            let repeated_count = stride as usize + BUCKETS_PER_WIDTH;
            order.extend_from_within(..bucket_ends[repeated_count - 1] as usize);
            bucket_ends.extend_from_within(..repeated_count);
            bucket_ends[bucket_count..].iter_mut().for_each(|end| *end += count as u32);
        }
        let length = order.len() + CHUNK_LENGTH;
        codes.resize(codes.len().max(column_count * length), 0);
        for index in 0..column_count {
            let cells = &cells[index * count..][..count];
            for (code, &point) in codes[index * length..].iter_mut().zip(&*order) {
                *code = cells[point as usize] as u8;
            }
        }
        row_stride
    }

    #[inline(always)]
    fn sweep_points<S: Simd>(
        &self,
        simd: S,
        (count, row_stride): (usize, Option<usize>),
        (width, limit): (f64, WorkLimit),
        labels: &[u32],
        pairs: &mut Vec<Pair>,
    ) -> (bool, usize) {
        let label_codes = &self.label_codes[..];
        let (order, length, mut work) = (&self.order[..], self.order.len() + CHUNK_LENGTH, 0);
        let mut columns = [&[][..]; CODE_AXIS_COUNT];
        for (index, column) in columns.iter_mut().enumerate() {
            *column = &self.codes[index.min(self.axes.len() - 1) * length..][..length];
        }
        for (position, &first) in order[..count].iter().enumerate() {
            let mut windows = [(position + 1, count), (0, 0)];
            if let Some(&bucket) = self.buckets.get(first as usize) {
                let ends = &self.bucket_ends[bucket as usize..];
                windows[0].1 = ends[BUCKETS_PER_WIDTH] as usize;
                if let Some(stride) = row_stride {
                    windows[1] = (
                        ends[stride - BUCKETS_PER_WIDTH - 1] as usize,
                        ends[stride + BUCKETS_PER_WIDTH] as usize,
                    );
                }
            }
            let mut lowest = [u8x32::splat(simd, 0); CODE_AXIS_COUNT];
            for index in 0..CODE_AXIS_COUNT {
                lowest[index] = u8x32::splat(simd, columns[index][position]) - CELLS_PER_WIDTH;
            }
            for (mut start, end) in windows {
                while start < end {
                    let mut differences = u8x32::splat(simd, 0);
                    for index in 0..CODE_AXIS_COUNT {
                        let codes =
                            u8x32::from_slice(simd, &columns[index][start..start + CHUNK_LENGTH]);
                        differences = differences.max(codes - lowest[index]);
                    }
                    let mut matches = differences.simd_le(2 * CELLS_PER_WIDTH).to_bitmask() as u32;
                    if let Some(&label @ 1..) = label_codes.get(position) {
                        matches &=
                            !u8x32::from_slice(simd, &label_codes[start..start + CHUNK_LENGTH])
                                .simd_eq(label)
                                .to_bitmask() as u32;
                    }
                    matches &= u32::MAX >> (start + CHUNK_LENGTH).saturating_sub(end);
                    work += WORK_PER_CHUNK + WORK_PER_DISTANCE * matches.count_ones() as usize;
                    while matches != 0 {
                        let second = order[start + matches.trailing_zeros() as usize];
                        matches &= matches - 1;
                        let distance = self.compute_distance(count, first, second);
                        let is_eligible =
                            labels.is_empty() || labels[first as usize] != labels[second as usize];
                        pairs.push(Pair { first, second, distance });
                        pairs
                            .truncate(pairs.len() - usize::from((distance > width) | !is_eligible));
                    }
                    start += CHUNK_LENGTH;
                }
            }
            // A join that will exceed its limit shows that early, unless its density is uneven.
            if work > limit.extra + limit.per_point * count.min(2 * position + 32) {
                return (false, work);
            }
        }
        (true, work)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::Spread;

    #[test]
    fn join_finds_each_pair_once_in_an_acyclic_order() {
        let rng = &mut fastrand::Rng::with_seed(0);
        for (count, axis_count, spread) in [
            (40, 1, 9.0),
            (90, 6, 3.0),
            (300, 2, 30.0),
            (1500, 1, 5e3),
            (1500, 3, 20.0),
            (1100, 2, 90.0),
        ] {
            let quantiser = Quantiser::new(
                2.0 / f64::from(CELLS_PER_WIDTH),
                Spread { centre: 0.0, length: spread },
                0.0,
            );
            let values = (0..count * axis_count)
                .map(|_| (8.0 * spread * (rng.f64() - 0.5)).round() / 4.0)
                .collect();
            let mut join = SweepJoin {
                values,
                axes: vec![(2.0, quantiser); axis_count],
                ..SweepJoin::default()
            };
            let (labels, mut pairs): (Vec<u32>, _) =
                ((0..count).map(|_| rng.u32(250..260)).collect(), Vec::new());
            assert!(
                join.find_pairs(
                    1.0,
                    WorkLimit { per_point: 10_000, extra: 0 },
                    &labels,
                    &mut pairs
                )
                .0
            );

            let mut found: Vec<_> = pairs
                .iter()
                .map(|pair| (pair.first.max(pair.second), pair.first.min(pair.second)))
                .collect();
            found.sort_unstable();
            let is_pair = |&(a, b): &(u32, u32)| {
                labels[a as usize] != labels[b as usize]
                    && join.compute_distance(count, a, b) <= 1.0
            };
            let expected: Vec<_> = (0..count as u32)
                .flat_map(|a| (0..a).map(move |b| (a, b)))
                .filter(is_pair)
                .collect();
            assert!(!expected.is_empty() && found == expected, "{count} x {axis_count}");
            // Removing the points with no predecessor, repeatedly, removes every pair.
            while !pairs.is_empty() {
                let (mut has_predecessor, old_count) = (vec![false; count], pairs.len());
                pairs.iter().for_each(|pair| has_predecessor[pair.second as usize] = true);
                pairs.retain(|pair| has_predecessor[pair.first as usize]);
                assert!(pairs.len() < old_count, "{count} x {axis_count}");
            }
        }
    }
}
