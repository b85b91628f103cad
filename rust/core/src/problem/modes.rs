//! One source's candidates, validated and copied.

use std::sync::{LazyLock, OnceLock};

use crate::error::{Error, MAX_LOG_WEIGHT, MAX_MAGNITUDE, MAX_VALUES};
use crate::kernels::{
    Columns, compute_logarithm, compute_max_magnitude, compute_range, dispatch_simd, transpose_rows,
};
use crate::runtime::check_allocation;

/// Steps per nat of a quantised log weight. Sums up to 2^17 nats are then exact in any order.
const LOG_WEIGHT_QUANTISATION_SCALE: f64 = (1u64 << 36) as f64;

/// The bytes that do not depend on the size of the modes: the columns' padding, rounded up.
const FIXED_BYTES: usize = 1024;

/// One weight for each row of modes.
#[derive(Debug, Clone, Copy)]
pub enum Weights<'a> {
    /// Positive and finite values.
    Linear(&'a [f64]),
    /// Natural logarithms, for weights that would overflow or underflow.
    Log(&'a [f64]),
}

/// The candidates of one source, without the caller's padding rows.
#[derive(Debug, Clone)]
pub struct Modes {
    pub(crate) columns: Columns,
    /// As given: logarithms if `has_log_weights`.
    weights: Option<Vec<f64>>,
    has_log_weights: bool,
    quantised_log_weights: OnceLock<Columns>,
    /// The caller's row of each mode, if any differs from the mode's index.
    rows: Option<Vec<u32>>,
    /// The largest absolute value.
    pub(crate) magnitude: f64,
}

impl Modes {
    /// Copies rows of `column_count` values, which may be 0 only if there are no values.
    ///
    /// A row that is all NaN is padding, and its weight is ignored.
    pub fn new(
        values: &[f64],
        column_count: usize,
        weights: Option<Weights>,
    ) -> Result<Self, Error> {
        let value_count = values.len();
        if column_count == 0 && value_count > 0 {
            return Err(Error::NoCoordinates);
        }
        if value_count > MAX_VALUES {
            return Err(Error::TooManyValues { value_count });
        }
        if !value_count.is_multiple_of(column_count) {
            return Err(Error::IncompleteRow { value_count, column_count });
        }

        // The peak is two copies of the values, or one copy with the rows and their weights.
        let row_count = value_count.checked_div(column_count).unwrap_or(0);
        check_allocation(2 * size_of_val(values) + size_of::<u32>() * row_count + FIXED_BYTES)?;
        // The copy is validated, because another thread could change the original.
        let mut columns = transpose_rows(values, column_count);

        let mut magnitude = compute_max_magnitude(columns.get_values());
        let mut rows = None;
        if magnitude.is_nan() || magnitude > MAX_MAGNITUDE {
            columns = columns.select_points(rows.insert(find_data_rows(&columns)?));
            magnitude = compute_max_magnitude(columns.get_values());
        }
        let mut modes = Self {
            columns,
            weights: None,
            has_log_weights: matches!(weights, Some(Weights::Log(_))),
            quantised_log_weights: OnceLock::new(),
            rows,
            magnitude,
        };
        if let Some(Weights::Linear(weights) | Weights::Log(weights)) = weights {
            if weights.len() != row_count {
                return Err(Error::WeightCount { weight_count: weights.len(), row_count });
            }
            modes.weights = Some(modes.copy_weights(weights)?);
        }
        Ok(modes)
    }

    /// Returns the modes of an estimate that has no modes and observes no coordinates.
    pub fn get_empty() -> &'static Self {
        static EMPTY: LazyLock<Modes> =
            LazyLock::new(|| Modes::new(&[], 0, None).expect("no values are valid"));
        &EMPTY
    }

    /// Returns the validated weight of each mode, given one for each of the caller's rows.
    fn copy_weights(&self, row_weights: &[f64]) -> Result<Vec<f64>, Error> {
        let weights: Vec<f64> = match &self.rows {
            Some(rows) => rows.iter().map(|&row| row_weights[row as usize]).collect(),
            None => row_weights.to_vec(),
        };
        let valid_range = match self.has_log_weights {
            true => -MAX_LOG_WEIGHT..=MAX_LOG_WEIGHT,
            false => 0f64.next_up()..=f64::MAX,
        };
        let Some(mode) = weights.iter().position(|weight| !valid_range.contains(weight)) else {
            return Ok(weights);
        };
        let (row, value) = (self.get_row(mode), weights[mode]);
        Err(match self.has_log_weights {
            true => Error::InvalidLogWeight { row, value },
            false => Error::InvalidWeight { row, value },
        })
    }

    /// Returns the number of modes.
    pub fn len(&self) -> usize {
        self.columns.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the number of coordinates of a mode.
    pub fn get_column_count(&self) -> usize {
        self.columns.get_column_count()
    }

    /// Returns every mode's value on one of the estimate's coordinates.
    pub fn get_column(&self, column: usize) -> &[f64] {
        self.columns.get_column(column)
    }

    /// Returns the weight of each mode, in the form that was given.
    pub fn get_weights(&self) -> Option<Weights<'_>> {
        let variant = if self.has_log_weights { Weights::Log } else { Weights::Linear };
        self.weights.as_deref().map(variant)
    }

    /// Returns a key that orders this estimate's modes by weight.
    #[inline]
    pub(crate) fn get_weight_key(&self, mode: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[mode])
    }

    /// Returns the natural logarithm of a mode's weight, which is 0 if no weights were given.
    pub fn compute_log_weight(&self, mode: usize) -> f64 {
        let weight = self.get_weight_key(mode);
        if self.has_log_weights { weight } else { libm::log(weight) }
    }

    /// Returns the first mode with the largest weight, or `None` if there are no modes.
    pub(crate) fn find_max_weight_mode(&self) -> Option<usize> {
        let Some(weights) = &self.weights else { return (!self.is_empty()).then_some(0) };
        let max_weight = compute_range(weights).upper;
        weights.iter().position(|&weight| weight == max_weight)
    }

    /// Returns the log weights rounded so that their sums do not depend on the order of addition.
    pub(crate) fn get_quantised_log_weights(&self) -> Option<&[f64]> {
        Some(self.get_log_weight_column()?.get_values())
    }

    /// Returns [`Self::get_quantised_log_weights`] as a column for the kernels.
    pub(crate) fn get_log_weight_column(&self) -> Option<&Columns> {
        let (weights, is_log) = (self.weights.as_ref()?, self.has_log_weights);
        let append_column = |_, values: &mut Vec<f64>| {
            values.extend_from_slice(weights);
            dispatch_simd!(for value in values.iter_mut() {
                let log_weight = if is_log { *value } else { compute_logarithm(*value) };
                *value = (log_weight * LOG_WEIGHT_QUANTISATION_SCALE).round_ties_even()
                    / LOG_WEIGHT_QUANTISATION_SCALE;
            })
        };
        Some(
            self.quantised_log_weights
                .get_or_init(|| Columns::from_fn(self.len(), 1, append_column)),
        )
    }

    /// Returns the caller's row of a mode.
    pub fn get_row(&self, mode: usize) -> usize {
        self.rows.as_ref().map_or(mode, |rows| rows[mode] as usize)
    }

    /// Returns the mode in one of the caller's rows, unless that row is padding or out of range.
    pub fn find_mode_in_row(&self, row: usize) -> Option<usize> {
        match &self.rows {
            Some(rows) => rows.binary_search(&u32::try_from(row).ok()?).ok(),
            None => (row < self.len()).then_some(row),
        }
    }

    /// Returns the given `modes`, which must ascend, with their weights and the caller's rows.
    pub(crate) fn select_modes(&self, modes: &[u32]) -> Self {
        let rows = modes.iter().map(|&mode| self.get_row(mode as usize) as u32).collect();
        Self { rows: Some(rows), ..self.replace_columns(self.columns.select_points(modes), modes) }
    }

    /// Returns new modes at `columns`, each with the weight of its entry of `original_modes`.
    pub(crate) fn replace_columns(&self, columns: Columns, original_modes: &[u32]) -> Self {
        let select_weights = |weights: &Vec<f64>| {
            original_modes.iter().map(|&mode| weights[mode as usize]).collect()
        };
        Self {
            magnitude: compute_max_magnitude(columns.get_values()),
            columns,
            weights: self.weights.as_ref().map(select_weights),
            has_log_weights: self.has_log_weights,
            quantised_log_weights: OnceLock::new(),
            rows: None,
        }
    }
}

/// Returns the rows that are not padding.
fn find_data_rows(columns: &Columns) -> Result<Vec<u32>, Error> {
    let column_count = columns.get_column_count();
    let mut rows = Vec::with_capacity(columns.len());
    for row in 0..columns.len() {
        let iter_values = || (0..column_count).map(|column| columns.get_value(row, column));
        if let Some(value) = iter_values().find(|value| value.abs() > MAX_MAGNITUDE) {
            return Err(Error::ValueOutOfRange { row, value });
        }
        match iter_values().filter(|value| value.is_nan()).count() {
            0 => rows.push(row as u32),
            nan_count if nan_count == column_count => {}
            _ => return Err(Error::PartlyNan { row }),
        }
    }
    Ok(rows)
}
