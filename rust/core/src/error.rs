//! The errors for invalid input, and the limits on its size.

/// Exclusive upper limit of a coordinate index. Every result has a value for each coordinate.
pub const MAX_COORDINATES: usize = 1_000_000;
/// Maximum number of values (modes times their coordinates) in one problem. Mode indices fit `u32`.
pub const MAX_VALUES: usize = 1_000_000_000;
/// Maximum absolute value, in raw and in scaled units. Differences and sums stay finite.
pub const MAX_MAGNITUDE: f64 = 1e290;
/// Maximum absolute value in a model or its modes. Squares of whitened products stay finite.
pub const MAX_MODEL_MAGNITUDE: f64 = 1e50;
/// Maximum absolute log weight, in nats. One of this size still resolves 1e-10 nats.
pub const MAX_LOG_WEIGHT: f64 = 1e6;

/// Why a call failed. Reaching a search limit is a [`Status`](crate::Status), not an error.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("modes must have at least one coordinate, got 0")]
    NoCoordinates,
    #[error("modes must fill rows of {column_count} values, got {value_count} values")]
    IncompleteRow { value_count: usize, column_count: usize },
    #[error("modes has {value_count} values, over the limit of {MAX_VALUES}")]
    TooManyValues { value_count: usize },
    #[error("row {row} of modes is partly NaN; only a row that is all NaN is padding")]
    PartlyNan { row: usize },
    #[error("row {row} of modes must be finite and within ±{MAX_MAGNITUDE:e}, got {value:e}")]
    ValueOutOfRange { row: usize, value: f64 },
    #[error("there are {weight_count} weights for {row_count} rows of modes")]
    WeightCount { weight_count: usize, row_count: usize },
    #[error("weights must be positive and finite, but row {row} has {value:?}")]
    InvalidWeight { row: usize, value: f64 },
    #[error("log_weights must be within ±{MAX_LOG_WEIGHT:e}, but row {row} has {value:?}")]
    InvalidLogWeight { row: usize, value: f64 },
    #[error("there are {dim_count} dims for {column_count} columns of modes")]
    DimCount { dim_count: usize, column_count: usize },
    #[error("dims has coordinate {0} repeated")]
    RepeatedDim(String),
    #[error("dims has index {0}; a coordinate index must be from 0 to {max}", max = MAX_COORDINATES - 1)]
    InvalidDim(String),
    #[error("estimate {index}: {cause}")]
    InEstimate { index: usize, cause: Box<Error> },
    #[error("there are no estimates to fuse")]
    NoEstimates,
    #[error("dimension_count must be from {min} to {MAX_COORDINATES}, got {count}")]
    InvalidDimensionCount { count: usize, min: usize },
    #[error("{option} has {value_count} values for {expected_count} {items}")]
    OptionLength {
        option: &'static str,
        value_count: usize,
        expected_count: usize,
        items: &'static str,
    },
    #[error("{option} must be {rule}, got {value:?}")]
    InvalidOption { option: &'static str, rule: &'static str, value: f64 },
    #[error("{parameter} must be {rule}, got {found}")]
    InvalidArgument { parameter: &'static str, rule: String, found: String },
    #[error("{0} applies only to the objective MaxMixture")]
    NeedsMaxMixture(&'static str),
    #[error("it has neither sigma nor cov, so MaxMixture needs a sigma")]
    NoNoise,
    #[error("the data does not limit coordinate {0}, so the search needs bounds or a prior")]
    UnboundedCoordinate(usize),
    /// `coordinate` is an index, which a caller with named coordinates can replace.
    #[error("{option} of coordinate {coordinate} must be {rule}, got {value:?}")]
    InvalidCoordinateOption {
        option: &'static str,
        coordinate: String,
        rule: &'static str,
        value: f64,
    },
    #[error("initial_choice selects row {0}, which is padding or out of range")]
    InvalidInitialRow(i64),
    #[error(
        "a quorum of {quorum} is out of range: it must be from 1 to the {estimate_count} estimates"
    )]
    InvalidQuorum { quorum: usize, estimate_count: usize },
    #[error("period applies to max, median, Quorum, Consensus, Mixture and MaxMixture, not to {0}")]
    PeriodUnsupported(&'static str),
    #[error("the objective must be max, median or a Quorum")]
    NotAQuorum,
    #[error("{option} must ascend from 0 to {total}, the number of {items}")]
    InvalidOffsets { option: &'static str, total: usize, items: &'static str },
    #[error("dims has {count} lists, but an estimate has the source index {source_index}")]
    InvalidSource { source_index: usize, count: usize },
    #[error("frame {frame}: {cause}")]
    InFrame { frame: usize, cause: Box<Error> },
    #[error("step {step}: {cause}")]
    InStep { step: usize, cause: Box<Error> },
    #[error("no association gives a mode to every reading that may not be clutter")]
    NoAssociation,
    #[error("the search reached its limit before it found a mode for every required reading")]
    AssociationLimit,
    #[error("the filter's state must stay finite, got an overflow")]
    StateOverflow,
    #[error("cannot allocate {} MiB", byte_count.div_ceil(1 << 20))]
    OutOfMemory { byte_count: usize },
    #[error("the search was interrupted")]
    Interrupted,
}

impl Error {
    /// Returns [`Self::InvalidOption`] unless `is_valid`.
    pub(crate) fn check_option(
        is_valid: bool,
        option: &'static str,
        rule: &'static str,
        value: f64,
    ) -> Result<(), Self> {
        if is_valid { Ok(()) } else { Err(Self::InvalidOption { option, rule, value }) }
    }

    /// Returns [`Self::InvalidArgument`] unless `is_valid`.
    pub(crate) fn check_argument(
        is_valid: bool,
        parameter: &'static str,
        rule: &str,
        format_found: impl FnOnce() -> String,
    ) -> Result<(), Self> {
        if is_valid {
            return Ok(());
        }
        Err(Self::InvalidArgument { parameter, rule: rule.into(), found: format_found() })
    }

    /// Returns [`Self::InvalidCoordinateOption`] unless `is_valid`.
    pub(crate) fn check_coordinate_option(
        is_valid: bool,
        option: &'static str,
        dim: usize,
        rule: &'static str,
        value: f64,
    ) -> Result<(), Self> {
        if is_valid {
            return Ok(());
        }
        Err(Self::InvalidCoordinateOption { option, coordinate: dim.to_string(), rule, value })
    }

    /// Wraps this error with the index of the estimate that caused it.
    pub fn add_estimate_index(self, index: usize) -> Self {
        Self::InEstimate { index, cause: Box::new(self) }
    }
}
