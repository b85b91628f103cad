//! The validated input: estimates, the units of their coordinates, and the objective.

mod continuous;
mod estimate;
mod modes;
mod objective;
mod ragged_batch;
mod size;

pub use estimate::Estimate;
pub use modes::{Modes, Weights};
pub use objective::Objective;
pub use ragged_batch::{RaggedBatch, Source};
pub(crate) use size::ProblemSize;

use crate::error::{Error, MAX_COORDINATES, MAX_MAGNITUDE, MAX_VALUES};
use crate::geometry::Interval;
use crate::observation::GaussianPrior;

/// The default background as a fraction of the largest weight: about 7 nats below the best mode.
const DEFAULT_BACKGROUND_RATIO: f64 = 1e-3;

/// Estimates of one unknown. Distance is the largest |difference| / scale over its coordinates.
#[derive(Debug, Clone)]
pub struct Problem<'a> {
    estimates: Vec<Estimate<'a>>,
    dimension_count: usize,
    scale: Option<&'a [f64]>,
    period: Option<&'a [f64]>,
    /// A mode index (not a row) for each estimate.
    initial_modes: Option<Vec<Option<usize>>>,
    prior: Option<&'a GaussianPrior>,
    bounds: Option<&'a [[f64; 2]]>,
    excluded_box: Option<&'a [Interval]>,
}

impl<'a> Problem<'a> {
    /// Creates a problem whose last coordinate is the largest index in the estimates' `dims`.
    pub fn new(estimates: Vec<Estimate<'a>>) -> Result<Self, Error> {
        if estimates.is_empty() {
            return Err(Error::NoEstimates);
        }
        let mut dimension_count = 0;
        for (index, estimate) in estimates.iter().enumerate() {
            estimate.validate().map_err(|error| error.add_estimate_index(index))?;
            dimension_count =
                estimate.dims.iter().fold(dimension_count, |max, dim| max.max(dim + 1));
        }
        let problem = Self {
            estimates,
            dimension_count,
            scale: None,
            period: None,
            initial_modes: None,
            prior: None,
            bounds: None,
            excluded_box: None,
        };
        match problem.count_values() {
            ..=MAX_VALUES => Ok(problem),
            value_count => Err(Error::TooManyValues { value_count }),
        }
    }

    /// Declares the number of coordinates, which may include some that no estimate observes.
    /// Call it before [`Self::with_scale`] and [`Self::with_period`].
    pub fn with_dimension_count(self, count: usize) -> Result<Self, Error> {
        if !(self.dimension_count..=MAX_COORDINATES).contains(&count) {
            return Err(Error::InvalidDimensionCount { count, min: self.dimension_count });
        }
        let problem = Self { dimension_count: count, ..self };
        problem.scale.map_or(Ok(()), |scale| problem.check_length("scale", scale))?;
        problem.period.map_or(Ok(()), |period| problem.check_length("period", period))?;
        Ok(problem)
    }

    /// Sets the unit of each coordinate.
    pub fn with_scale(self, scale: &'a [f64]) -> Result<Self, Error> {
        self.check_length("scale", scale)?;
        for (dim, &unit) in scale.iter().enumerate() {
            let is_valid = unit > 0.0 && unit.is_finite();
            Error::check_coordinate_option(is_valid, "scale", dim, "positive and finite", unit)?;
        }
        for estimate in &self.estimates {
            for &dim in estimate.dims {
                let is_valid = estimate.modes.magnitude / scale[dim] <= MAX_MAGNITUDE;
                let rule = "large enough that scaled values do not overflow";
                Error::check_coordinate_option(is_valid, "scale", dim, rule, scale[dim])?;
            }
        }
        Ok(Self { scale: Some(scale), ..self })
    }

    /// Wraps each coordinate at its period, in raw units. An infinite period does not wrap.
    pub fn with_period(self, period: &'a [f64]) -> Result<Self, Error> {
        self.check_length("period", period)?;
        for (dim, &value) in period.iter().enumerate() {
            let is_valid = value > 0.0 && (value <= MAX_MAGNITUDE / 2.0 || value.is_infinite());
            let rule = "positive, and below 5e289 if finite";
            Error::check_coordinate_option(is_valid, "period", dim, rule, value)?;
        }
        Ok(Self { period: period.iter().any(|value| value.is_finite()).then_some(period), ..self })
    }

    /// Starts the search from a row of each estimate, or `None` for an outlier. If that choice is
    /// feasible for the objective, the solution is at least as good at any limit.
    pub fn with_initial_choice(self, rows: &[Option<usize>]) -> Result<Self, Error> {
        if rows.len() != self.estimates.len() {
            return Err(Error::OptionLength {
                option: "initial_choice",
                value_count: rows.len(),
                expected_count: self.estimates.len(),
                items: "estimates",
            });
        }
        let find_mode = |index: usize, row: usize| {
            let mode = self.estimates[index].modes.find_mode_in_row(row);
            mode.ok_or_else(|| Error::InvalidInitialRow(row as i64).add_estimate_index(index))
        };
        let modes =
            rows.iter().enumerate().map(|(index, row)| row.map(|row| find_mode(index, row)));
        let initial_modes = Some(modes.map(Option::transpose).collect::<Result<_, _>>()?);
        Ok(Self { initial_modes, ..self })
    }

    /// As [`Self::with_initial_choice`], with -1 for an outlier.
    pub fn with_signed_initial_choice(self, rows: &[i64]) -> Result<Self, Error> {
        if let Some(index) = rows.iter().position(|&row| row < -1) {
            return Err(Error::InvalidInitialRow(rows[index]).add_estimate_index(index));
        }
        let rows: Vec<_> = rows.iter().map(|&row| usize::try_from(row).ok()).collect();
        self.with_initial_choice(&rows)
    }

    /// Applies [`Self::with_dimension_count`], [`Self::with_scale`] and [`Self::with_period`].
    pub fn with_coordinates(
        self,
        dimension_count: usize,
        scale: Option<&'a [f64]>,
        period: Option<&'a [f64]>,
    ) -> Result<Self, Error> {
        let mut problem = self.with_dimension_count(dimension_count)?;
        if let Some(scale) = scale {
            problem = problem.with_scale(scale)?;
        }
        if let Some(period) = period {
            problem = problem.with_period(period)?;
        }
        Ok(problem)
    }

    fn check_length<T>(&self, option: &'static str, values: &[T]) -> Result<(), Error> {
        let (value_count, expected_count) = (values.len(), self.dimension_count);
        if value_count == expected_count {
            return Ok(());
        }
        Err(Error::OptionLength { option, value_count, expected_count, items: "coordinates" })
    }

    /// Returns a problem over the same coordinates with no initial choice, whose `estimates` are
    /// derived from this problem's and so need no validation.
    pub(crate) fn replace_estimates<'b>(&self, estimates: Vec<Estimate<'b>>) -> Problem<'b>
    where
        'a: 'b,
    {
        Problem { estimates, initial_modes: None, ..*self }
    }

    /// Returns this problem with no periodic coordinates.
    pub(crate) fn remove_periods(self) -> Self {
        Self { period: None, ..self }
    }

    /// Returns all estimates, including those with no modes.
    pub fn get_estimates(&self) -> &[Estimate<'a>] {
        &self.estimates
    }

    /// Iterates over the indices of the estimates that have modes.
    pub fn iter_nonempty_estimates(&self) -> impl Iterator<Item = usize> {
        (0..self.estimates.len()).filter(|&index| !self.estimates[index].modes.is_empty())
    }

    /// Returns the number of modes times their coordinates, over all estimates.
    pub fn count_values(&self) -> usize {
        self.estimates.iter().map(|estimate| estimate.modes.columns.get_values().len()).sum()
    }

    /// Returns the number of coordinates of the unknown.
    pub fn get_dimension_count(&self) -> usize {
        self.dimension_count
    }

    /// Returns the unit of a coordinate.
    pub fn get_scale(&self, dim: usize) -> f64 {
        self.scale.map_or(1.0, |scale| scale[dim])
    }

    /// Returns the period of a coordinate, if it wraps.
    pub fn get_period(&self, dim: usize) -> Option<f64> {
        self.period.map(|period| period[dim]).filter(|value| value.is_finite())
    }

    /// Returns whether any coordinate wraps.
    pub fn is_periodic(&self) -> bool {
        self.period.is_some()
    }

    /// Returns the initial choice as a mode index for each estimate.
    pub(crate) fn get_initial_modes(&self) -> Option<&[Option<usize>]> {
        self.initial_modes.as_deref()
    }

    /// Returns whether `modes`, with an entry for each estimate, includes every required one.
    pub(crate) fn includes_required(&self, modes: &[Option<usize>]) -> bool {
        self.estimates
            .iter()
            .zip(modes)
            .all(|(estimate, mode)| mode.is_some() || !estimate.is_required)
    }

    /// Returns the logarithm of `background`, whose default is 1e-3 of the largest weight.
    pub fn compute_log_background(&self, background: Option<f64>) -> f64 {
        let compute_default = || {
            let max_log_weights = self.estimates.iter().filter_map(|Estimate { modes, .. }| {
                Some(modes.compute_log_weight(modes.find_max_weight_mode()?))
            });
            libm::log(DEFAULT_BACKGROUND_RATIO) + max_log_weights.fold(f64::NEG_INFINITY, f64::max)
        };
        background.map_or_else(compute_default, libm::log)
    }
}
