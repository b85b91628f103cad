//! Branch and bound, independent of the objective. Every search maximises.
//!
//! An objective supplies a [`Criterion`] for the [`Incumbent`], and one or more exact methods. A
//! method implements [`BranchAndBound`], which a [`Driver`] turns into a [`ResumableSearch`]. A
//! [`ParallelSearch`] spreads one search over threads, and a [`Portfolio`] interleaves several.

mod driver;
mod frontier;
mod incumbent;
mod parallel;
mod portfolio;

pub(crate) use driver::{BranchAndBound, Context, Driver, OpenNodes};
pub(crate) use incumbent::{Criterion, Incumbent};
pub(crate) use parallel::{LANE_COUNT, ParallelSearch, SplittableSearch};
pub(crate) use portfolio::{Portfolio, ResumableSearch, SliceOutcome};
