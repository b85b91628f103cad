//! The objectives and their parameters.

use crate::error::Error;

/// What "most consistent" means. An estimate's error at x is the distance to its nearest mode.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Objective {
    /// Minimises the largest error (Eq. 3.2).
    Max,
    /// Minimises the ceil(n/2)-th smallest error (Eq. 3.3); of two estimates, both count.
    Median,
    /// Minimises the k-th smallest error.
    Quorum(usize),
    /// Maximises the number of estimates within `tolerance` of x, then their total log weight.
    Consensus { tolerance: f64 },
    /// Maximises, over boxes V, the sum of log(mass(V) exp(-width(V) / (2 sigma)) + background) (Eq. 4.7).
    Mixture { sigma: f64, background: Option<f64> },
    /// Maximises, over x, the sum of log(sum of weight exp(-distance / sigma) + background) (Eq. 4.6).
    Posterior { sigma: f64, background: Option<f64> },
    /// Minimises the average error (Eq. 3.1).
    Mean,
    /// Maximises, over x, the log prior plus the sum of log(max(background, weight exp(-cost))) over
    /// each estimate's modes, where cost is half a squared Mahalanobis distance.
    MaxMixture { sigma: Option<f64>, background: Option<f64> },
}

impl Objective {
    /// Returns an error for a parameter that is out of range for every problem.
    pub fn validate(&self) -> Result<(), Error> {
        let check_non_negative = |option, value: f64| {
            let is_valid = value >= 0.0 && value.is_finite();
            Error::check_option(is_valid, option, "finite and at least 0", value)
        };
        let check_scores = |sigma: f64, background: Option<f64>| {
            Error::check_option(
                sigma > 0.0 && sigma.is_finite(),
                "sigma",
                "positive and finite",
                sigma,
            )?;
            check_non_negative("background", background.unwrap_or(0.0))
        };
        match *self {
            Self::Max | Self::Median | Self::Mean => Ok(()),
            Self::Quorum(k) => Error::check_option(k > 0, "a quorum", "at least 1", k as f64),
            Self::Consensus { tolerance } => check_non_negative("tolerance", tolerance),
            Self::Mixture { sigma, background } | Self::Posterior { sigma, background } => {
                check_scores(sigma, background)
            }
            Self::MaxMixture { sigma, background } => {
                check_scores(sigma.unwrap_or(1.0), background)
            }
        }
    }

    /// For an objective that minimises a radius, returns how many of the `nonempty_count` estimates
    /// with modes must be inliers.
    pub fn compute_quorum(&self, nonempty_count: usize) -> Option<usize> {
        match *self {
            Self::Max => Some(nonempty_count),
            Self::Median => Some(nonempty_count.div_ceil(2).max(nonempty_count.min(2))),
            Self::Quorum(k) => Some(k),
            _ => None,
        }
    }

    /// Returns whether the search is over a continuous x, and not over boxes of modes.
    pub fn is_continuous(&self) -> bool {
        matches!(self, Self::Posterior { .. } | Self::Mean | Self::MaxMixture { .. })
    }

    /// Returns `gap`, or this objective's default.
    pub fn resolve_gap(&self, gap: Option<f64>, has_nonlinear_models: bool) -> f64 {
        gap.unwrap_or(match self {
            Self::Posterior { .. } | Self::Mean => 1e-3,
            Self::MaxMixture { .. } if has_nonlinear_models => 0.1,
            _ => 0.0,
        })
    }
}
