//! What a solve may use, and what it used: options, budget, report and threads.

mod batch;
mod budget;
mod memory;
mod options;
mod report;
mod threads;

pub(crate) use batch::solve_each;
pub use budget::Limit;
pub(crate) use budget::{Budget, StopReason};
pub use memory::check_allocation;
pub use options::Options;
pub use report::{Phase, PhaseReport, SolveReport};
pub use threads::map_in_parallel;
