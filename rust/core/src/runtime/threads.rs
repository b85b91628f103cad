//! Threads are scoped to one call, so a forked process inherits none.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, JoinHandle};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

/// The threads that help one call. They start at its first parallel step and end with it, because a
/// new thread can wait milliseconds for a core on a busy machine, where one that wakes does not.
#[derive(Default)]
pub(super) struct Workers(OnceLock<Pool>);

struct Pool {
    /// `None` if a thread could not be created.
    pool: Option<ThreadPool>,
    handles: Vec<JoinHandle<()>>,
}

impl Pool {
    fn new(thread_count: usize) -> Self {
        let mut handles = Vec::new();
        let builder = ThreadPoolBuilder::new().num_threads(thread_count).spawn_handler(|worker| {
            handles.push(thread::Builder::new().spawn(|| worker.run())?);
            Ok(())
        });
        Self { pool: builder.build().ok(), handles }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.pool = None;
        // A panic in a task has already reached the caller.
        self.handles.drain(..).for_each(|handle| drop(handle.join()));
    }
}

impl Workers {
    /// Returns `task(index)` for each index below `task_count`, in order. It uses up to
    /// `thread_count` threads including this one, and no more than at its first parallel call.
    pub fn map_tasks<T: Send>(
        &self,
        thread_count: usize,
        task_count: usize,
        task: impl Fn(usize) -> T + Sync,
    ) -> Vec<T> {
        let helper_count = thread_count.min(task_count).saturating_sub(1);
        let pool = (helper_count > 0).then(|| self.0.get_or_init(|| Pool::new(thread_count - 1)));
        let Some(Pool { pool: Some(pool), .. }) = pool else {
            return (0..task_count).map(task).collect();
        };
        let (next_index, results) =
            (AtomicUsize::new(0), Mutex::new(Vec::with_capacity(task_count)));
        let run_tasks = || {
            let indices = std::iter::repeat_with(|| next_index.fetch_add(1, Ordering::Relaxed));
            for index in indices.take_while(|&index| index < task_count) {
                let result = task(index);
                results.lock().expect("no task runs under the lock").push((index, result));
            }
        };
        pool.in_place_scope(|scope| {
            (0..helper_count).for_each(|_| scope.spawn(|_| run_tasks()));
            run_tasks();
        });
        let mut results = results.into_inner().expect("no task runs under the lock");
        results.sort_unstable_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}

/// Returns `task(index)` for each index below `task_count`, in order, using up to `thread_count` threads.
pub fn map_in_parallel<T: Send>(
    thread_count: usize,
    task_count: usize,
    task: impl Fn(usize) -> T + Sync,
) -> Vec<T> {
    Workers::default().map_tasks(thread_count, task_count, task)
}
