//! The method of a solve, and its cost per phase.

use std::time::Duration;

/// A kind of activity. A solve can enter each one many times.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Validation, the factor graph and the result's geometry.
    Setup,
    /// Removal of modes that no solution can use.
    Prefilter,
    /// Branch and bound.
    Search,
    /// Greedy starts, local search and tie-breaking, which prove nothing.
    Heuristics,
}

impl Phase {
    /// All phases, in the order of [`SolveReport::phases`].
    pub const ALL: [Self; 4] = [Self::Setup, Self::Prefilter, Self::Search, Self::Heuristics];
}

/// The cost of one phase.
#[derive(Debug, Clone, Copy, Default)]
pub struct PhaseReport {
    pub nodes: u64,
    /// Counted work, in units of roughly a nanosecond. It is the same on every run.
    pub work: u64,
    pub time: Duration,
}

/// How a solve ran. Its [`Status`](crate::Status) gives the reason that it ended.
#[derive(Debug, Clone, Copy, Default)]
pub struct SolveReport {
    /// The exact method that ran last, which is the one that finished the proof if there is one.
    /// `None` if no search was needed.
    pub method: Option<&'static str>,
    pub phases: [PhaseReport; Phase::ALL.len()],
}

impl SolveReport {
    /// Returns the sum over all phases.
    pub fn compute_total(&self) -> PhaseReport {
        self.phases.iter().fold(PhaseReport::default(), |total, phase| PhaseReport {
            nodes: total.nodes + phase.nodes,
            work: total.work + phase.work,
            time: total.time + phase.time,
        })
    }
}
