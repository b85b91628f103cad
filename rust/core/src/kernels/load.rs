//! Copies the caller's rows into columns, and summarises a column.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f64x8};

use super::columns::Columns;
use super::{dispatch_simd, get_simd_level};
use crate::geometry::Interval;

/// Transposes rows of `column_count` values.
pub(crate) fn transpose_rows(rows: &[f64], column_count: usize) -> Columns {
    /// With a constant row length, the compiler emits shuffles.
    #[inline(always)]
    fn gather_column<const LENGTH: usize>(rows: &[f64], column: usize, output: &mut [f64]) {
        for (value, row) in output.iter_mut().zip(rows.as_chunks::<LENGTH>().0) {
            *value = row[column];
        }
    }

    let row_count = rows.len().checked_div(column_count).unwrap_or(0);
    Columns::from_fn(row_count, column_count, |column, values| match column_count {
        1 => values.extend_from_slice(rows),
        2..=4 => {
            let start = values.len();
            values.resize(start + row_count, 0.0);
            let output = &mut values[start..];
            dispatch_simd!(match (column_count, column) {
                (2, 0) => gather_column::<2>(rows, 0, output),
                (2, _) => gather_column::<2>(rows, 1, output),
                (3, _) => gather_column::<3>(rows, column, output),
                _ => gather_column::<4>(rows, column, output),
            })
        }
        _ => values.extend(rows.chunks_exact(column_count).map(|row| row[column])),
    })
}

/// Returns the largest absolute value, or NaN if any value is NaN.
pub(crate) fn compute_max_magnitude(values: &[f64]) -> f64 {
    // Non-negative floats have the order of their bits, and NaN is greatest.
    f64::from_bits(dispatch_simd!({
        let mut max_bits = 0;
        for value in values {
            max_bits = value.abs().to_bits().max(max_bits);
        }
        max_bits
    }))
}

/// Returns the range of `values`, none of which is NaN.
pub(crate) fn compute_range(values: &[f64]) -> Interval {
    let Some(last) = values.last_chunk().filter(|_| values.len() >= 16) else {
        return values.iter().copied().collect();
    };
    dispatch!(get_simd_level(), simd => {
        let mut lowers = f64x8::load_array_ref(simd, last);
        let mut uppers = lowers;
        for chunk in values.as_chunks().0 {
            let values = f64x8::load_array_ref(simd, chunk);
            (lowers, uppers) = (lowers.min(values), uppers.max(values));
        }
        // Adding 0 makes the sign of a zero independent of the instruction set.
        Interval { lower: lowers.reduce_min() + 0.0, upper: uppers.reduce_max() + 0.0 }
    })
}

/// Returns the sum of `values`, in a fixed order with eight independent partial sums.
pub(crate) fn compute_sum(values: &[f64]) -> f64 {
    let (chunks, remainder) = values.as_chunks::<8>();
    let sums = chunks
        .iter()
        .fold([0.0; 8], |sums, chunk| std::array::from_fn(|lane| sums[lane] + chunk[lane]));
    sums.iter().chain(remainder).sum()
}
