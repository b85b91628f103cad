//! The sequence of trial widths and their work limits. It only affects the time.

use crate::agreement::Solver;

/// Work added to each trial before two are compared, so that the ratio of two cheap trials is near 1.
const WORK_OFFSET: u64 = 60_000;

pub(super) struct WidthSchedule {
    pub work_limit: u64,
    /// The fraction by which the width grows after a proof.
    growth_rate: f64,
    default_growth_rate: f64,

    previous_work: u64,
    /// The number of consecutive proofs that took about the same work.
    constant_work_count: usize,
    timeout_count: usize,
}

/// Returns the geometric mean of two widths, or infinity if they are within 2%.
pub(super) fn bisect_log_scale(lower: f64, upper: f64) -> f64 {
    match () {
        _ if lower < upper * 1e-9 => upper / 2.0,
        _ if upper <= 1.02 * lower => f64::INFINITY,
        _ => lower.sqrt() * upper.sqrt(),
    }
}

impl WidthSchedule {
    pub fn new(solver: &Solver, growth_rate: f64) -> Self {
        Self {
            work_limit: solver.get_initial_work_limit(),
            growth_rate,
            default_growth_rate: growth_rate,

            previous_work: 0,
            constant_work_count: 0,
            timeout_count: 0,
        }
    }

    /// Returns the next trial width, after `work` proved that no choice is within `width`.
    ///
    /// The work of a proof increases toward the optimum, and is greatest just above it. So the
    /// growth rate increases while the work is constant, and decreases when the work increases.
    pub fn advance_after_proof(
        &mut self,
        solver: &Solver,
        width: f64,
        best_width: f64,
        work: u64,
    ) -> f64 {
        // Exceeding the optimum is cheap for a method that resumes at a smaller width.
        let min_growth_rate = if solver.resumes_at_smaller_width() { 1.5 } else { 0.07 };
        let work = work + WORK_OFFSET;
        let previous_work = std::mem::replace(&mut self.previous_work, work);
        let work_ratio =
            if previous_work > 0 { (work as f64 / previous_work as f64).max(1.0) } else { 1.0 };
        self.constant_work_count = if work_ratio < 1.25 { self.constant_work_count + 1 } else { 0 };
        self.growth_rate = match self.constant_work_count {
            ..8 => (self.default_growth_rate / (work_ratio * work_ratio))
                .min(3.0 * self.growth_rate)
                .max(min_growth_rate),
            count => self.growth_rate * count as f64 / 3.0,
        };
        let next_width = if width > 0.0 {
            (width * (1.0 + self.growth_rate)).max(width.next_up())
        } else {
            best_width / 16.0
        };
        match () {
            _ if next_width < best_width => next_width,
            _ if self.timeout_count == 0 => f64::INFINITY,
            _ => bisect_log_scale(width, best_width),
        }
    }

    /// Returns the next trial width, after a trial at `width` exceeded the work limit. Trials then
    /// alternate between the bound and the incumbent, so that both are useful at any limit.
    pub fn advance_after_timeout(&mut self, min_width: f64, width: f64, best_width: f64) -> f64 {
        (self.timeout_count, self.work_limit) =
            (self.timeout_count + 1, self.work_limit.saturating_mul(3));
        self.growth_rate = self.growth_rate.min(self.default_growth_rate);
        (self.constant_work_count, self.previous_work) = (0, 0);
        let max_trial_width = if width < 1.1 * min_width { f64::INFINITY } else { width };
        match self.timeout_count % 3 {
            0 => f64::INFINITY,
            _ if min_width == 0.0 => width.min(best_width) / 4.0,
            _ => bisect_log_scale(min_width, width.min(best_width)).min(max_trial_width),
        }
    }
}
