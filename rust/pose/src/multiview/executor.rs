//! Runs tasks in parallel, and reports progress from the calling thread.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, ThreadId};

use orthofuse::{Error, map_in_parallel};

pub struct Executor<'a> {
    thread_count: usize,
    calling_thread: ThreadId,
    poll: &'a (dyn Fn(usize) -> bool + Sync),
    completed_work: AtomicUsize,
    is_interrupted: AtomicBool,
}

impl<'a> Executor<'a> {
    /// `poll` is called on this thread between tasks, with the work completed so far. If it returns
    /// `true`, the computation ends in [`Error::Interrupted`].
    pub fn new(thread_count: usize, poll: &'a (dyn Fn(usize) -> bool + Sync)) -> Self {
        let (completed_work, is_interrupted) = Default::default();
        let calling_thread = thread::current().id();
        Self { thread_count, calling_thread, poll, completed_work, is_interrupted }
    }

    /// Adds `work` to the progress, and returns an error if the computation must end.
    pub(super) fn advance(&self, work: usize) -> Result<(), Error> {
        let completed_work = self.completed_work.fetch_add(work, Relaxed) + work;
        if !self.is_interrupted.load(Relaxed)
            && thread::current().id() == self.calling_thread
            && (self.poll)(completed_work)
        {
            self.is_interrupted.store(true, Relaxed);
        }
        if self.is_interrupted.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// Returns `task(index)` for each index below `count`, in order.
    pub(super) fn map<T: Send>(
        &self,
        count: usize,
        task: impl Fn(usize) -> T + Sync,
    ) -> Result<Vec<T>, Error> {
        let run_task = |index| self.advance(0).ok().map(|()| task(index));
        let results = map_in_parallel(self.thread_count, count, run_task);
        self.advance(0)?;
        Ok(results.into_iter().flatten().collect())
    }
}
