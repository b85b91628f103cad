//! Matrix products and triangular division, as linear combinations of columns.

use std::ops::Range;

use super::{Matrix, Vector};
use crate::kernels::dispatch_simd;

/// Columns of one pass of [`add_gram`]. With 80 rows they fit the level-1 cache.
const GRAM_PASS_COLUMNS: usize = 48;
/// Columns of a product that are computed together. Their sums fill half the AVX2 registers.
const TILE_WIDTH: usize = 4;
/// Rows of a large product that are computed together, from a part that fits the level-1 cache.
const BAND_HEIGHT: usize = 16;

/// The sum over `k < count` of `columns[k * stride..]` times `weights[k * weight_stride]`.
#[derive(Clone, Copy)]
pub(super) struct Combination<'a> {
    pub columns: &'a [f64],
    pub stride: usize,
    pub weights: &'a [f64],
    pub weight_stride: usize,
    pub count: usize,
}

impl Combination<'_> {
    /// Adds `gain` times the combination to `output`.
    #[inline(always)]
    pub fn add_to(&self, output: &mut [f64], gain: f64) {
        self.add_to_each([output], 0, gain);
    }

    /// Adds to each of `outputs`, with weights that start `weight_step` after those of the one
    /// before. They share the loads of the columns, which limit the speed of a single output.
    #[inline(always)]
    fn add_to_each<const COUNT: usize>(
        &self,
        mut outputs: [&mut [f64]; COUNT],
        weight_step: usize,
        gain: f64,
    ) {
        let (length, outputs, mut start) = (outputs[0].len(), &mut outputs, 0);
        if length < 4 {
            for row in 0..length {
                self.add_block::<1, COUNT>(outputs, weight_step, gain, row, 0);
            }
            return;
        }
        while COUNT == 1 && start + 16 <= length {
            self.add_block::<16, COUNT>(outputs, weight_step, gain, start, 0);
            start += 16;
        }
        while start + 8 <= length {
            self.add_block::<8, COUNT>(outputs, weight_step, gain, start, 0);
            start += 8;
        }
        while start < length {
            // The last block overlaps the one before, which avoids a scalar remainder.
            let block_start = start.min(length - 4);
            self.add_block::<4, COUNT>(
                outputs,
                weight_step,
                gain,
                block_start,
                start - block_start,
            );
            start += 4;
        }
    }

    /// Adds the `ROWS` rows from `start`, except the first `skip_count` of them.
    #[inline(always)]
    fn add_block<const ROWS: usize, const COUNT: usize>(
        &self,
        outputs: &mut [&mut [f64]; COUNT],
        weight_step: usize,
        gain: f64,
        start: usize,
        skip_count: usize,
    ) {
        let mut sums = [[0.0; ROWS]; COUNT];
        for k in 0..self.count {
            let values = &self.columns[k * self.stride + start..][..ROWS];
            let weights = &self.weights[k * self.weight_stride..][..(COUNT - 1) * weight_step + 1];
            for (index, sums) in sums.iter_mut().enumerate() {
                let weight = weights[index * weight_step];
                for row in 0..ROWS {
                    sums[row] += values[row] * weight;
                }
            }
        }
        for (output, sums) in outputs.iter_mut().zip(sums) {
            let output = &mut output[start..][..ROWS];
            for row in 0..ROWS {
                output[row] += if row >= skip_count { gain * sums[row] } else { 0.0 };
            }
        }
    }
}

/// Returns the `rows` of the four columns that `tile` consists of.
#[inline(always)]
fn split_tile(tile: &mut [f64], rows: Range<usize>) -> [&mut [f64]; TILE_WIDTH] {
    let (left, right) = tile.split_at_mut(tile.len() / 2);
    let ((a, b), (c, d)) = (left.split_at_mut(left.len() / 2), right.split_at_mut(right.len() / 2));
    [&mut a[rows.clone()], &mut b[rows.clone()], &mut c[rows.clone()], &mut d[rows]]
}

/// Returns the dot product over the length of the shorter slice.
#[inline]
pub fn compute_dot_product(left: &[f64], right: &[f64]) -> f64 {
    let length = left.len().min(right.len());
    // Independent sums vectorise, and hide the latency of addition.
    let ((left_blocks, left), (right_blocks, right)) =
        (left[..length].as_chunks::<8>(), right[..length].as_chunks::<8>());
    let remainder: f64 = left.iter().zip(right).map(|(a, b)| a * b).sum();
    if left_blocks.is_empty() {
        return remainder;
    }
    let mut sums = [0.0; 8];
    for (a, b) in left_blocks.iter().zip(right_blocks) {
        (0..8).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    remainder + sums.iter().sum::<f64>()
}

/// Writes `matrix` times each column of `weights` to the top of the columns of `output`, which are
/// `output_stride` long and must be zero.
fn write_products(output: &mut [f64], output_stride: usize, matrix: &Matrix, weights: &[f64]) {
    let (stride, inner_count) = matrix.shape();
    if matrix.is_empty() {
        return;
    }
    if stride == 3 {
        // A planar pose is too short for a vector.
        for (output, weights) in output.chunks_mut(output_stride).zip(weights.chunks(inner_count)) {
            let mut sums = [0.0; 3];
            for (column, weight) in matrix.as_slice().as_chunks::<3>().0.iter().zip(weights) {
                sums.iter_mut().zip(column).for_each(|(sum, value)| *sum += value * weight);
            }
            output[..3].copy_from_slice(&sums);
        }
        return;
    }
    let band_height = if stride < 2 * BAND_HEIGHT { stride } else { BAND_HEIGHT };
    dispatch_simd!(for start in (0..stride).step_by(band_height) {
        let rows = start..stride.min(start + band_height);
        // A root is often triangular or diagonal, so each band skips its columns of zeros.
        let is_used = |column: &[f64]| column[rows.clone()].iter().any(|&value| value != 0.0);
        let Some(first) = matrix.as_slice().chunks_exact(stride).position(is_used) else {
            continue;
        };
        let count =
            matrix.as_slice().chunks_exact(stride).rposition(is_used).unwrap_or(first) + 1 - first;
        let columns = &matrix.as_slice()[first * stride + start..];
        let tiles = output
            .chunks_mut(TILE_WIDTH * output_stride)
            .zip(weights.chunks(TILE_WIDTH * inner_count));
        for (tile, weights) in tiles {
            let combination = Combination {
                columns,
                stride,
                weights: &weights[first..],
                weight_stride: 1,
                count,
            };
            if weights.len() == TILE_WIDTH * inner_count {
                combination.add_to_each(split_tile(tile, rows.clone()), inner_count, 1.0);
                continue;
            }
            for (output, weights) in tile.chunks_mut(output_stride).zip(weights.chunks(inner_count))
            {
                Combination { weights: &weights[first..], ..combination }
                    .add_to(&mut output[rows.clone()], 1.0);
            }
        }
    });
}

/// Returns `left right`, with `spare_row_count` further rows of zeros.
pub fn multiply_matrices(left: &Matrix, right: &Matrix, spare_row_count: usize) -> Matrix {
    assert_eq!(left.ncols(), right.nrows());
    let row_count = left.nrows() + spare_row_count;
    let mut product = Matrix::zeros(row_count, right.ncols());
    write_products(product.as_mut_slice(), row_count, left, right.as_slice());
    product
}

/// Returns `matrix vector`.
pub fn multiply_vector(matrix: &Matrix, vector: &[f64]) -> Vector {
    assert_eq!(matrix.ncols(), vector.len());
    let mut product = Vector::zeros(matrix.nrows());
    write_products(product.as_mut_slice(), matrix.nrows(), matrix, vector);
    product
}

/// Adds `gain` times the outer product of each of `columns` to the lower triangle of `matrix`.
/// The upper triangle is left undefined.
pub(super) fn add_gram(matrix: &mut Matrix, columns: &[f64], gain: f64) {
    let (size, output) = (matrix.nrows(), matrix.as_mut_slice());
    match size {
        3 => return add_small_gram::<3>(output, columns, gain),
        6 => return add_small_gram::<6>(output, columns, gain),
        _ => {}
    }
    dispatch_simd!(for pass in columns.chunks(GRAM_PASS_COLUMNS * size.max(1)) {
        let count = pass.len() / size;
        for (index, tile) in output.chunks_mut(TILE_WIDTH * size).enumerate() {
            let start = TILE_WIDTH * index;
            let columns = &pass[start..];
            let combination =
                Combination { columns, stride: size, weights: columns, weight_stride: size, count };
            if tile.len() == TILE_WIDTH * size {
                combination.add_to_each(split_tile(tile, start..size), 1, gain);
                continue;
            }
            for (offset, output) in tile.chunks_mut(size).enumerate() {
                Combination { weights: &columns[offset..], ..combination }
                    .add_to(&mut output[start..], gain);
            }
        }
    });
}

/// [`add_gram`] for a planar pose or two, in registers.
fn add_small_gram<const SIZE: usize>(output: &mut [f64], columns: &[f64], gain: f64) {
    let mut sums = [[0.0; SIZE]; SIZE];
    for column in columns.as_chunks::<SIZE>().0 {
        for j in 0..SIZE {
            for i in j..SIZE {
                sums[j][i] += column[i] * column[j];
            }
        }
    }
    output.iter_mut().zip(sums.as_flattened()).for_each(|(output, sum)| *output += gain * sum);
}

/// Returns `root rootᵀ`, which is exactly symmetric.
pub fn compute_gram(root: &Matrix) -> Matrix {
    let mut gram = Matrix::zeros(root.nrows(), root.nrows());
    add_gram(&mut gram, root.as_slice(), 1.0);
    gram.fill_upper_triangle_with_lower_triangle();
    gram
}

/// Replaces `matrix` by `matrix L⁻ᵀ`, where L is the leading block of the triangular `lower`.
pub fn divide_by_transposed(matrix: &mut Matrix, lower: &Matrix) {
    let ((stride, column_count), size) = (matrix.shape(), lower.nrows());
    let (values, lower) = (matrix.as_mut_slice(), lower.as_slice());
    dispatch_size!(stride => for count in 0..column_count {
        let (columns, rest) = values.split_at_mut(count * stride);
        let (output, inverse) = (&mut rest[..stride], 1.0 / lower[count * size + count]);
        Combination { columns, stride, weights: &lower[count..], weight_stride: size, count }
            .add_to(output, -1.0);
        output.iter_mut().for_each(|value| *value *= inverse);
    });
}
