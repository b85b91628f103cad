//! Many frames in flat arrays, with any number of estimates per frame and of modes per estimate.

use std::ops::Range;

use super::{Estimate, Modes, Problem, ProblemSize, Weights};
use crate::error::Error;
use crate::observation::{GaussianPrior, Model, Noise};

/// What the estimates of one source have in common.
#[derive(Debug, Clone)]
pub struct Source<'a> {
    /// The coordinates that the source observes.
    pub dims: Vec<usize>,
    /// The column of [`RaggedBatch::values`] that holds each of `dims`, or each value of a model's mode.
    pub columns: Vec<usize>,
    pub model: Option<&'a Model>,
    pub noise: Option<&'a Noise>,
}

impl Source<'_> {
    fn create_estimate<'b>(&'b self, modes: &'b Modes, is_required: bool) -> Estimate<'b> {
        Estimate { modes, dims: &self.dims, is_required, model: self.model, noise: self.noise }
    }
}

/// Independent problems over the same coordinates. Rows are ordered by estimate, and estimates by
/// frame.
#[derive(Debug, Clone, Copy)]
pub struct RaggedBatch<'a> {
    /// Rows of `column_count` values. A row that is NaN in all its source's columns is padding.
    pub values: &'a [f64],
    pub column_count: usize,
    /// One for each row.
    pub weights: Option<Weights<'a>>,
    /// Estimate i has the rows `row_offsets[i]..row_offsets[i + 1]`.
    pub row_offsets: &'a [usize],
    /// Frame i has the estimates `frame_offsets[i]..frame_offsets[i + 1]`.
    pub frame_offsets: &'a [usize],
    pub sources: &'a [Source<'a>],
    /// Each estimate's index into `sources`. The default is its index within its frame.
    pub source_indices: Option<&'a [usize]>,
    /// [`Estimate::is_required`] for each estimate.
    pub required: Option<&'a [bool]>,
    /// Each estimate's initial row, counted from its first row, or -1 for an outlier.
    pub initial_rows: Option<&'a [i64]>,
    pub dimension_count: usize,
    pub scale: Option<&'a [f64]>,
    pub period: Option<&'a [f64]>,
    pub prior: Option<&'a GaussianPrior>,
    pub bounds: Option<&'a [[f64; 2]]>,
}

impl RaggedBatch<'_> {
    pub fn get_frame_count(&self) -> usize {
        self.frame_offsets.len().saturating_sub(1)
    }

    pub fn get_estimate_count(&self) -> usize {
        self.row_offsets.len().saturating_sub(1)
    }

    /// Returns an error unless the arrays are consistent. The values are checked frame by frame.
    pub fn validate(&self) -> Result<(), Error> {
        let row_count = self.values.len().checked_div(self.column_count);
        let row_count = row_count.ok_or(Error::NoCoordinates)?;
        let estimate_count = self.get_estimate_count();
        check_offsets("row_offsets", self.row_offsets, row_count, "rows of modes")?;
        check_offsets("frame_offsets", self.frame_offsets, estimate_count, "estimates")?;
        if let Some(Weights::Linear(weights) | Weights::Log(weights)) = self.weights
            && weights.len() != row_count
        {
            return Err(Error::WeightCount { weight_count: weights.len(), row_count });
        }
        for (option, length) in [
            ("source_indices", self.source_indices.map(<[_]>::len)),
            ("required", self.required.map(<[_]>::len)),
            ("initial_choice", self.initial_rows.map(<[_]>::len)),
        ] {
            if let Some(value_count) = length.filter(|&length| length != estimate_count) {
                let (expected_count, items) = (estimate_count, "estimates");
                return Err(Error::OptionLength { option, value_count, expected_count, items });
            }
        }

        let max_source = match self.source_indices {
            Some(indices) => indices.iter().copied().max(),
            None => {
                self.frame_offsets.array_windows().filter_map(|[a, b]| (b - a).checked_sub(1)).max()
            }
        };
        if let Some(source) = max_source.filter(|&source| source >= self.sources.len()) {
            return Err(Error::InvalidSource { source_index: source, count: self.sources.len() });
        }
        for (index, source @ Source { columns, .. }) in self.sources.iter().enumerate() {
            let cause = match columns.iter().all(|&column| column < self.column_count) {
                true => {
                    source.create_estimate(&Modes::new(&[], columns.len(), None)?, false).validate()
                }
                false => Err(Error::DimCount {
                    dim_count: columns.len(),
                    column_count: self.column_count,
                }),
            };
            cause.map_err(|error| error.add_estimate_index(index))?;
        }
        self.create_problem(vec![Estimate::new(Modes::get_empty(), &[])]).map(drop)
    }

    /// Iterates over a frame's estimates, as their index in the batch, their rows and their source.
    fn iter_estimates(
        &self,
        frame: usize,
    ) -> impl Iterator<Item = (usize, Range<usize>, &Source<'_>)> {
        let estimates = self.frame_offsets[frame]..self.frame_offsets[frame + 1];
        estimates.enumerate().map(|(position, index)| {
            let source = self.source_indices.map_or(position, |indices| indices[index]);
            (index, self.row_offsets[index]..self.row_offsets[index + 1], &self.sources[source])
        })
    }

    pub(crate) fn compute_frame_size(&self, frame: usize) -> ProblemSize {
        let shapes =
            self.iter_estimates(frame).map(|(_, rows, source)| (rows.len(), source.dims.len()));
        ProblemSize::new(self.dimension_count, shapes)
    }

    /// Copies and validates the modes of each estimate of a frame.
    pub(crate) fn copy_modes(&self, frame: usize) -> Result<Vec<Modes>, Error> {
        let copy_estimate = |rows: Range<usize>, Source { columns, .. }: &Source| {
            let values = &self.values[rows.start * self.column_count..rows.end * self.column_count];
            let weights = self.weights.map(|weights| match weights {
                Weights::Linear(weights) => Weights::Linear(&weights[rows]),
                Weights::Log(weights) => Weights::Log(&weights[rows]),
            });
            if columns.iter().copied().eq(0..self.column_count) {
                return Modes::new(values, columns.len(), weights);
            }
            let rows = values.chunks_exact(self.column_count);
            let values: Vec<f64> =
                rows.flat_map(|row| columns.iter().map(|&column| row[column])).collect();
            Modes::new(&values, columns.len(), weights)
        };
        (self.iter_estimates(frame).enumerate())
            .map(|(position, (_, rows, source))| {
                copy_estimate(rows, source).map_err(|error| error.add_estimate_index(position))
            })
            .collect()
    }

    /// Returns a frame's problem, given its [`Self::copy_modes`]. It may have no estimates.
    pub(crate) fn build_problem<'b>(
        &'b self,
        frame: usize,
        modes: &'b [Modes],
    ) -> Result<Problem<'b>, Error> {
        if modes.is_empty() {
            let problem = self.create_problem(vec![Estimate::new(Modes::get_empty(), &[])])?;
            return Ok(problem.replace_estimates(Vec::new()));
        }
        let estimates = self.iter_estimates(frame).zip(modes).map(|((index, _, source), modes)| {
            let is_required = self.required.is_some_and(|required| required[index]);
            source.create_estimate(modes, is_required)
        });
        let problem = self.create_problem(estimates.collect())?;
        match self.initial_rows {
            Some(rows) => problem
                .with_signed_initial_choice(&rows[self.frame_offsets[frame]..][..modes.len()]),
            None => Ok(problem),
        }
    }

    fn create_problem<'b>(&'b self, estimates: Vec<Estimate<'b>>) -> Result<Problem<'b>, Error> {
        Problem::new(estimates)?
            .with_coordinates(self.dimension_count, self.scale, self.period)?
            .with_constraints(self.prior, self.bounds)
    }
}

fn check_offsets(
    option: &'static str,
    offsets: &[usize],
    total: usize,
    items: &'static str,
) -> Result<(), Error> {
    if offsets.first() == Some(&0) && offsets.last() == Some(&total) && offsets.is_sorted() {
        return Ok(());
    }
    Err(Error::InvalidOffsets { option, total, items })
}
