//! Why a solve ended.

use crate::error::Error;
use crate::runtime::{Limit, StopReason};

/// Why a problem has no solution.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoAgreementReason {
    /// Fewer estimates have modes than the quorum.
    TooFewEstimates { nonempty_count: usize, quorum: usize },
    /// The median's inliers form more connected components than the problem has.
    DisconnectedInliers,
    /// No estimate scores above the background anywhere.
    BelowBackground,
    /// No solution has every required estimate as an inlier.
    RequiredEstimates,
}

/// How a solve ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Status {
    /// The value is within the gap of the bound.
    #[default]
    Optimal,
    /// As `Optimal`, but the inliers and the prior leave some coordinates free, and those are NaN.
    Undetermined,
    /// The solution is the incumbent, and the bound is valid.
    Stopped(Limit),
    NoAgreement(NoAgreementReason),
}

impl Status {
    /// Returns the status of a search that ended with `outcome`.
    pub(crate) fn from_outcome(outcome: Result<(), StopReason>) -> Result<Self, Error> {
        match outcome {
            Ok(()) => Ok(Self::Optimal),
            Err(StopReason::Limit(limit)) => Ok(Self::Stopped(limit)),
            Err(StopReason::Interrupt) => Err(Error::Interrupted),
        }
    }

    /// Returns whether the value is proved to be within the gap of the optimum.
    pub fn is_optimal(self) -> bool {
        matches!(self, Self::Optimal | Self::Undetermined)
    }

    /// Returns one sentence that explains the status.
    pub fn format_message(&self) -> String {
        use NoAgreementReason::*;
        let format_limit =
            |name| format!("stopped at the {name} limit with the best answer so far");
        match self {
            Self::Optimal => "proved optimal".into(),
            Self::Undetermined => "proved optimal, but the inliers do not determine the coordinates that are NaN: \
                they are too few, or degenerate, as are parallel rays and coincident points"
                .into(),
            Self::Stopped(Limit::Time) => format_limit("time"),
            Self::Stopped(Limit::Nodes) => format_limit("node"),
            Self::Stopped(Limit::Memory) => format_limit("memory"),
            Self::Stopped(Limit::Work) => format_limit("default work"),
            Self::NoAgreement(TooFewEstimates { nonempty_count: 0, .. }) => {
                "no agreement: no estimate has modes".into()
            }
            Self::NoAgreement(TooFewEstimates { nonempty_count, quorum }) => format!(
                "no agreement: the quorum is {quorum}, but only {nonempty_count} of the estimates have modes"
            ),
            Self::NoAgreement(DisconnectedInliers) => "no agreement: the median's inliers form groups \
                that share no coordinate, so their radius is meaningless; use max, a larger Quorum or Consensus"
                .into(),
            Self::NoAgreement(BelowBackground) => {
                "no agreement: no estimate scores above the background; lower the background".into()
            }
            Self::NoAgreement(RequiredEstimates) => {
                "no agreement: no solution has every required estimate as an inlier".into()
            }
        }
    }
}
