//! Linear least squares by rows, with Gentleman's Givens rotations, which need no square roots.
//!
//! A library's QR needs the whole matrix and full rank. This takes one source at a time, and leaves
//! the coordinates that no row determines free.

use crate::solution::Fit;

/// A new pivot below this fraction of its row's largest entry is rounding error. Both are squared,
/// and relative to their columns' norms.
const MIN_PIVOT_RATIO: f64 = 1e-22;
/// The same for an entry of a null vector.
const MIN_NULL_RATIO: f64 = 1e-16;

/// The triangular factor of the rows so far, each of which is the unknowns' coefficients followed by
/// one or more right-hand sides.
#[derive(Clone, Default)]
pub(super) struct LeastSquares {
    unknown_count: usize,
    width: usize,
    /// A unit upper triangular matrix, whose diagonal holds each row's weight in place of 1. One more
    /// row holds the squared column norms.
    entries: Vec<f64>,
    rank: usize,
}

impl LeastSquares {
    pub fn new(unknown_count: usize, right_side_count: usize) -> Self {
        let width = unknown_count + right_side_count;
        Self { unknown_count, width, entries: vec![0.0; (unknown_count + 1) * width], rank: 0 }
    }

    pub fn clear(&mut self) {
        self.entries.fill(0.0);
        self.rank = 0;
    }

    /// Returns the factor, which determines the sum of squares up to a constant.
    pub fn get_factor(&self) -> &[f64] {
        &self.entries[..self.unknown_count * self.width]
    }

    fn get_row(&self, index: usize) -> &[f64] {
        &self.entries[index * self.width..][..self.width]
    }

    /// Returns whether no row has a pivot for this unknown, so that a solution has it at 0.
    pub fn is_free(&self, index: usize) -> bool {
        self.get_row(index)[index] == 0.0
    }

    /// Adds `row`, and returns a weight. The least sum of squares grows by that weight times the
    /// square of the right-hand side that is left in `row`.
    #[inline]
    pub fn add_row(&mut self, row: &mut [f64]) -> f64 {
        let (count, width) = (self.unknown_count, self.width);
        let (factor, norms) = self.entries.split_at_mut(count * width);
        let mut max_ratio = 0.0_f64;
        for (norm, value) in norms.iter_mut().zip(&row[..count]) {
            *norm += value * value;
            if self.rank < count {
                max_ratio = max_ratio.max(value * value / *norm);
            }
        }
        let mut weight = 1.0;
        for index in 0..count {
            let (value, factor_row) = (row[index], &mut factor[index * width..][index..width]);
            let (old_weight, added_weight) = (factor_row[0], weight * value * value);
            if added_weight == 0.0
                || old_weight == 0.0 && value * value <= MIN_PIVOT_RATIO * max_ratio * norms[index]
            {
                continue;
            }
            factor_row[0] += added_weight;
            let inverse = 1.0 / factor_row[0];
            let (cosine, sine) = (old_weight * inverse, weight * value * inverse);
            for (entry, remainder) in factor_row[1..].iter_mut().zip(&mut row[index + 1..]) {
                (*entry, *remainder) =
                    (cosine * *entry + sine * *remainder, *remainder - value * *entry);
            }
            if old_weight == 0.0 {
                self.rank += 1;
                return 0.0;
            }
            weight *= cosine;
        }
        weight
    }

    /// Returns the squared norm of each unknown's column.
    pub fn get_column_norms(&self) -> &[f64] {
        &self.get_row(self.unknown_count)[..self.unknown_count]
    }

    /// Adds a row that pulls each unknown toward 0, whose weight is `damping` times its `scales`.
    pub fn add_damping(&mut self, damping: f64, scales: &[f64], row: &mut [f64]) {
        for (index, scale) in scales.iter().enumerate() {
            row.fill(0.0);
            row[index] = (damping * scale).sqrt();
            self.add_row(row);
        }
    }

    /// Returns the sum of the squared changes of all rows, if each unknown alone changed by its `step`.
    pub fn compute_column_norm(&self, step: &[f64]) -> f64 {
        self.get_column_norms().iter().zip(step).map(|(norm, value)| norm * value * value).sum()
    }

    /// Returns by how much the solution for the first right-hand side reduces the sum of squares.
    pub fn compute_reduction(&self) -> f64 {
        let count = self.unknown_count;
        (0..count)
            .map(|index| self.get_row(index)[index] * self.get_row(index)[count].powi(2))
            .sum()
    }

    /// Writes the solution for one right-hand side in which the free unknowns are 0.
    pub fn solve_into(&self, right_side: usize, solution: &mut [f64]) {
        for (index, value) in solution.iter_mut().enumerate() {
            *value = self.get_row(index)[self.unknown_count + right_side];
        }
        self.substitute_backward(solution);
    }

    /// Multiplies `values`, which may omit trailing zeros, by the inverse of the unit factor.
    fn substitute_backward(&self, values: &mut [f64]) {
        for index in (0..values.len()).rev() {
            let products = self.get_row(index)[index + 1..].iter().zip(&values[index + 1..]);
            values[index] -= products.map(|(entry, value)| entry * value).sum::<f64>();
        }
    }

    /// Returns the solution's covariance, as that of [`Self::create_fit`].
    pub fn compute_covariance(&self) -> Vec<f64> {
        self.create_fit(vec![0.0; self.unknown_count]).covariance
    }

    /// Returns `point` with the solution's covariance.
    pub fn create_fit(&self, point: Vec<f64>) -> Fit {
        let (count, norms) = (self.unknown_count, self.get_column_norms());
        let (mut covariance, mut column) = (vec![0.0; count * count], Vec::with_capacity(count));
        let mut undetermined = Vec::new();
        for index in 0..count {
            column.clear();
            column.extend((0..=index).map(|row| f64::from(row == index)));
            self.substitute_backward(&mut column);
            let weight = self.get_row(index)[index];
            if weight == 0.0 {
                // This column of the inverse is a null vector.
                let compute_size = |row: usize| column[row].powi(2) * norms[row];
                let threshold = MIN_NULL_RATIO * (0..=index).map(compute_size).fold(0.0, f64::max);
                undetermined.extend((0..index).filter(|&row| compute_size(row) > threshold));
                undetermined.push(index);
                continue;
            }
            for (row, value) in column.iter().enumerate().filter(|(_, value)| **value != 0.0) {
                for (entry, other) in covariance[row * count..].iter_mut().zip(&column) {
                    *entry += value * other / weight;
                }
            }
        }
        undetermined.sort_unstable();
        undetermined.dedup();
        let mut fit = Fit { point, covariance };
        undetermined.into_iter().for_each(|index| fit.clear_coordinate(index));
        fit
    }

    /// Returns the system in which unknown i has the index `indices[i]`. The unknowns without one
    /// must come first, and are marginalised. The first right-hand side becomes itself plus the
    /// others times `coefficients`, and the others become 0.
    pub fn reindex_unknowns(
        &self,
        indices: &[Option<usize>],
        coefficients: &[f64],
        mut result: Self,
    ) -> Self {
        let (count, width) = (result.unknown_count, result.width);
        let iter_kept = || indices.iter().enumerate().filter_map(|(old, new)| Some((old, (*new)?)));
        for (old, new) in iter_kept() {
            let (row, output) = (self.get_row(old), &mut result.entries[new * width..]);
            iter_kept().for_each(|(old_column, column)| output[column] = row[old_column]);
            let products = row[self.unknown_count + 1..].iter().zip(coefficients);
            output[count] = row[self.unknown_count] + products.map(|(a, b)| a * b).sum::<f64>();
            result.entries[count * width + new] = self.get_row(self.unknown_count)[old];
            result.rank += usize::from(row[old] > 0.0);
        }
        result
    }
}
