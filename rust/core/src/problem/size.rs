//! The size of a problem, and the memory that its solve needs.

use super::Problem;
use crate::error::Error;
use crate::runtime::check_allocation;

// A search's peak memory in bytes per item. With 1e5 to 1e6 of each item, their sum is at least
// 1.4 times the resident memory that any objective was measured to add.
const BYTES_PER_VALUE: usize = 64;
const BYTES_PER_MODE: usize = 96;
const BYTES_PER_ESTIMATE: usize = 2048;
const BYTES_PER_COLUMN: usize = 256;
const BYTES_PER_COORDINATE: usize = 192;
/// The bytes of one coordinate in a solution: x, centroid, two corners and support.
const SOLUTION_BYTES_PER_COORDINATE: usize = 40;
/// The bytes of one estimate in a solution: its chosen row.
const SOLUTION_BYTES_PER_ESTIMATE: usize = size_of::<Option<usize>>();

/// The counts that memory is proportional to. All but `dimension_count` are sums over estimates.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ProblemSize {
    pub dimension_count: usize,
    pub estimate_count: usize,
    pub column_count: usize,
    pub mode_count: usize,
    pub value_count: usize,
}

impl ProblemSize {
    /// Sums the `(mode_count, column_count)` of each estimate.
    pub fn new(dimension_count: usize, shapes: impl Iterator<Item = (usize, usize)>) -> Self {
        let empty = Self { dimension_count, ..Self::default() };
        shapes.fold(empty, |size, (mode_count, column_count)| Self {
            dimension_count,
            estimate_count: size.estimate_count + 1,
            column_count: size.column_count + column_count,
            mode_count: size.mode_count + mode_count,
            value_count: size.value_count + mode_count * column_count,
        })
    }

    /// Returns the estimated peak memory of a solve, without the frontier, which has a fixed cap.
    pub fn estimate_working_bytes(&self) -> usize {
        BYTES_PER_VALUE * self.value_count
            + BYTES_PER_MODE * self.mode_count
            + BYTES_PER_ESTIMATE * self.estimate_count
            + BYTES_PER_COLUMN * self.column_count
            + BYTES_PER_COORDINATE * self.dimension_count
    }

    /// Returns the memory of one solution.
    pub fn compute_solution_bytes(&self) -> usize {
        SOLUTION_BYTES_PER_COORDINATE * self.dimension_count
            + SOLUTION_BYTES_PER_ESTIMATE * self.estimate_count
    }
}

impl Problem<'_> {
    /// Returns [`Error::OutOfMemory`] unless the working memory of a solve can be allocated.
    pub fn check_working_memory(&self) -> Result<(), Error> {
        let shapes =
            self.estimates.iter().map(|estimate| (estimate.modes.len(), estimate.dims.len()));
        check_allocation(ProblemSize::new(self.dimension_count, shapes).estimate_working_bytes())
    }
}
