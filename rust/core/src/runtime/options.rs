//! The caller's settings for one solve.

use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use crate::error::Error;

/// The work limit of a call with no time or node limit: about ten seconds.
const DEFAULT_WORK_LIMIT: u64 = 10_000_000_000;
/// Additional default work for each input value, so that a very large problem gets 100 passes or more.
const DEFAULT_WORK_PER_VALUE: u64 = 1000;

/// Limits on one solve. With neither `time_limit` nor `node_limit`, a default limit on counted work
/// applies, which is worth about ten seconds.
#[derive(Default, Clone, Copy)]
pub struct Options<'a> {
    pub time_limit: Option<Duration>,
    /// Unlike `time_limit`, this stops at the same solution on every run.
    pub node_limit: Option<u64>,
    /// The absolute difference between value and bound that counts as optimal.
    /// The default is 1e-3 for the posterior and the mean, 0.1 with a nonlinear model, and otherwise 0.
    pub gap: Option<f64>,
    /// The maximum thread count; the default is one per core. It does not change the solution.
    pub workers: Option<NonZeroUsize>,
    /// Polled on the calling thread about every 40 ms; `true` ends in [`Error::Interrupted`].
    pub interrupt: Option<&'a (dyn Fn() -> bool + Sync)>,
}

impl Options<'_> {
    /// Returns an error if `gap` is negative or not finite.
    pub fn validate(&self) -> Result<(), Error> {
        let gap = self.gap.unwrap_or(0.0);
        Error::check_option(gap >= 0.0 && gap.is_finite(), "gap", "finite and at least 0", gap)
    }

    /// Returns the limit on the counted work of one call on a problem of `value_count` values.
    pub(crate) fn compute_work_limit(&self, value_count: usize) -> u64 {
        match (self.time_limit, self.node_limit) {
            (None, None) => DEFAULT_WORK_LIMIT + DEFAULT_WORK_PER_VALUE * value_count as u64,
            _ => u64::MAX,
        }
    }

    /// Returns `workers`, capped at the number of cores.
    pub fn get_thread_count(&self) -> usize {
        // Cached, because the query reads several files.
        static CORE_COUNT: LazyLock<usize> =
            LazyLock::new(|| thread::available_parallelism().map_or(1, NonZeroUsize::get));
        self.workers.map_or(*CORE_COUNT, |workers| workers.get().min(*CORE_COUNT))
    }
}
