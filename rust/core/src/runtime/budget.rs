//! Counts nodes and work, and stops a search at its limits.

use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::options::Options;
use super::report::{Phase, PhaseReport, SolveReport};
use super::threads::Workers;

/// Time between calls of [`Options::interrupt`]. Each call takes the caller's interpreter lock.
pub(super) const INTERRUPT_INTERVAL: Duration = Duration::from_millis(40);
/// Work between readings of the clock, which makes their cost about 0.1%.
const WORK_PER_POLL: u64 = 20_000;

/// The limit that stopped a search.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    Time,
    Nodes,
    /// Continuing would exceed the memory cap of a search.
    Memory,
    /// The default limit on counted work, which a time limit or a node limit replaces.
    Work,
}

/// Why a computation returned early.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StopReason {
    /// `Limit::Work` is the limit of an enclosing [`Budget::run_with_work_limit`].
    Limit(Limit),
    Interrupt,
}

/// The resources of one solve. A unit of work is roughly a nanosecond, but is counted and never
/// timed, so that decisions based on it repeat across runs, machines and thread counts.
pub(crate) struct Budget<'a> {
    pub options: Options<'a>,
    start_time: Instant,
    next_interrupt_time: Duration,
    nodes: u64,
    work: u64,
    next_poll_work: u64,
    max_work: u64,
    phase: Phase,
    /// The totals when `phase` was entered.
    phase_start: PhaseReport,
    report: SolveReport,
    workers: Workers,
}

impl<'a> Budget<'a> {
    pub fn new(options: Options<'a>) -> Self {
        Self {
            options,
            start_time: Instant::now(),
            next_interrupt_time: INTERRUPT_INTERVAL,
            nodes: 0,
            work: 0,
            next_poll_work: 0,
            max_work: u64::MAX,
            phase: Phase::Setup,
            phase_start: PhaseReport::default(),
            report: SolveReport::default(),
            workers: Workers::default(),
        }
    }

    pub fn get_node_count(&self) -> u64 {
        self.nodes
    }

    pub fn get_work(&self) -> u64 {
        self.work
    }

    /// Counts one node and its `work`.
    #[inline]
    pub fn count_node(&mut self, work: usize) -> Result<(), StopReason> {
        if self.options.node_limit.is_some_and(|limit| self.nodes >= limit) {
            return Err(StopReason::Limit(Limit::Nodes));
        }
        self.nodes += 1;
        self.add_work(work)
    }

    #[inline]
    pub fn add_work(&mut self, work: usize) -> Result<(), StopReason> {
        self.work += work as u64;
        if self.work >= self.next_poll_work {
            self.poll_clock()?;
        }
        if self.work > self.max_work { Err(StopReason::Limit(Limit::Work)) } else { Ok(()) }
    }

    #[cold]
    fn poll_clock(&mut self) -> Result<(), StopReason> {
        let elapsed = self.start_time.elapsed();
        if elapsed >= self.next_interrupt_time {
            if self.options.interrupt.is_some_and(|is_interrupted| is_interrupted()) {
                return Err(StopReason::Interrupt);
            }
            self.next_interrupt_time = self.start_time.elapsed() + INTERRUPT_INTERVAL;
        }
        if self.options.time_limit.is_some_and(|limit| elapsed >= limit) {
            return Err(StopReason::Limit(Limit::Time));
        }
        self.next_poll_work = self.work + WORK_PER_POLL;
        Ok(())
    }

    /// Runs `task` with at most `work_limit` more work, after which it gets `Limit::Work`.
    #[inline]
    pub fn run_with_work_limit<T>(
        &mut self,
        work_limit: u64,
        task: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer_max_work = self.max_work;
        self.max_work = outer_max_work.min(self.work.saturating_add(work_limit));
        let result = task(self);
        self.max_work = outer_max_work;
        result
    }

    /// As [`Self::run_with_work_limit`], but returns `None` if only `work_limit` stopped `task`.
    #[inline]
    pub fn try_with_work_limit<T>(
        &mut self,
        work_limit: u64,
        task: impl FnOnce(&mut Self) -> Result<T, StopReason>,
    ) -> Result<Option<T>, StopReason> {
        match self.run_with_work_limit(work_limit, task) {
            Err(StopReason::Limit(Limit::Work)) if self.work <= self.max_work => Ok(None),
            result => result.map(Some),
        }
    }

    /// Runs `task` with no time, node or work limit. An interrupt still stops it. Its nodes are
    /// not counted, so that the count never exceeds a node limit.
    pub fn run_without_limits<T>(&mut self, task: impl FnOnce(&mut Self) -> T) -> T {
        let saved = (self.options, self.max_work, self.nodes);
        (self.options.time_limit, self.options.node_limit, self.max_work) = (None, None, u64::MAX);
        let result = task(self);
        (self.options, self.max_work, self.nodes) = saved;
        result
    }

    /// Returns `task(index)` for each index below `task_count`, in order, using the call's threads.
    pub fn map_in_parallel<T: Send>(
        &self,
        task_count: usize,
        task: impl Fn(usize) -> T + Sync,
    ) -> Vec<T> {
        self.workers.map_tasks(self.options.get_thread_count(), task_count, task)
    }

    /// Runs `task` on each of `lanes` with its own budget, and then counts their nodes and work here.
    /// Returns the results, and whether a limit has been reached. Each task must be short, because
    /// interrupts are polled only afterwards. The results do not depend on the thread count.
    ///
    /// Under a node limit, each lane gets an equal share of the remaining nodes if that is at least
    /// `min_node_share`. Otherwise the lanes run in order, so that each starts from the exact count.
    pub fn run_in_parallel<L: Send, T: Send>(
        &mut self,
        lanes: &mut [L],
        min_node_share: u64,
        task: impl Fn(&mut L, &mut Budget) -> T + Sync,
    ) -> (Vec<T>, Result<(), StopReason>) {
        let node_share = self
            .options
            .node_limit
            .map(|limit| limit.saturating_sub(self.nodes) / lanes.len() as u64);
        let is_ordered = node_share.is_some_and(|share| share < min_node_share);
        let thread_count = if is_ordered { 1 } else { self.options.get_thread_count() };
        let (lanes, totals): (Vec<_>, _) =
            (lanes.iter_mut().map(Mutex::new).collect(), Mutex::new((self.nodes, 0, None)));
        let results = self.workers.map_tasks(thread_count, lanes.len(), |index| {
            let start_nodes = totals.lock().expect("no task panics while it holds the lock").0;
            let mut options =
                Options { interrupt: None, workers: Some(NonZeroUsize::MIN), ..self.options };
            if !is_ordered {
                options.node_limit = node_share.map(|share| start_nodes + share);
            }
            let mut budget =
                Self { options, nodes: start_nodes, workers: Workers::default(), ..*self };
            let result =
                task(&mut lanes[index].lock().expect("a lane is locked once"), &mut budget);
            let (nodes, work, method) =
                &mut *totals.lock().expect("no task panics while it holds the lock");
            (*nodes, *work, *method) = (
                *nodes + budget.nodes - start_nodes,
                *work + budget.work - self.work,
                budget.report.method,
            );
            result
        });
        let work;
        (self.nodes, work, self.report.method) =
            totals.into_inner().expect("no task panics while it holds the lock");
        (results, self.add_work(work as usize))
    }

    /// Runs `task` and reports its cost under `phase`. Inside `Phase::Heuristics`, nested searches
    /// stay in that phase.
    #[inline]
    pub fn run_in_phase<T>(&mut self, phase: Phase, task: impl FnOnce(&mut Self) -> T) -> T {
        let outer_phase = self.phase;
        self.switch_phase(if outer_phase == Phase::Heuristics { outer_phase } else { phase });
        let result = task(self);
        self.switch_phase(outer_phase);
        result
    }

    fn switch_phase(&mut self, phase: Phase) {
        if phase != self.phase {
            self.record_phase();
            self.phase = phase;
        }
    }

    fn record_phase(&mut self) {
        let now =
            PhaseReport { nodes: self.nodes, work: self.work, time: self.start_time.elapsed() };
        let start = std::mem::replace(&mut self.phase_start, now);
        let total = &mut self.report.phases[self.phase as usize];
        total.nodes += now.nodes - start.nodes;
        total.work += now.work - start.work;
        total.time += now.time - start.time;
    }

    /// Records the exact method that is running, unless it only serves a heuristic.
    pub fn record_method(&mut self, method: &'static str) {
        if self.phase != Phase::Heuristics {
            self.report.method = Some(method);
        }
    }

    /// Returns the report of everything since the previous call.
    pub fn take_report(&mut self) -> SolveReport {
        self.record_phase();
        std::mem::take(&mut self.report)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_exhausted_work_limit_absorbs_the_stop() {
        let budget = &mut Budget::new(Options::default());
        let inner = budget.run_with_work_limit(100, |budget| {
            [50, 500].map(|limit| budget.try_with_work_limit(limit, |budget| budget.add_work(60)))
        });
        assert_eq!(inner, [Ok(None), Err(StopReason::Limit(Limit::Work))]);
        assert_eq!(budget.add_work(1000), Ok(()));
    }

    #[test]
    fn nested_phases_are_reported_separately() {
        let budget = &mut Budget::new(Options::default());
        budget
            .run_in_phase(Phase::Search, |budget| {
                budget.count_node(5)?;
                budget.run_in_phase(Phase::Prefilter, |budget| budget.add_work(7))?;
                budget.count_node(1)
            })
            .unwrap();
        let costs = budget.take_report().phases.map(|phase| (phase.nodes, phase.work));
        assert_eq!(costs, [(0, 0), (0, 7), (2, 6), (0, 0)]);
        assert_eq!(budget.take_report().compute_total().work, 0);
    }
}
