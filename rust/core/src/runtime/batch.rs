//! Solves independent problems in parallel.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Instant;

use super::budget::INTERRUPT_INTERVAL;
use super::options::Options;
use crate::error::Error;

/// Calls `solve_problem(index, options)` for each index below `count` on up to `options.workers`
/// threads, and passes the results to `store_result` in order, on the calling thread. The limits
/// apply to each call.
///
/// The first error in that order ends the batch, and is returned with its index.
pub(crate) fn solve_each<T: Send>(
    count: usize,
    options: Options,
    solve_problem: impl Fn(usize, Options<'_>) -> Result<T, Error> + Sync,
    mut store_result: impl FnMut(T),
) -> Result<(), (usize, Error)> {
    let mut last_poll = Instant::now();
    let mut poll_interrupt = || {
        let is_due = last_poll.elapsed() >= INTERRUPT_INTERVAL;
        if is_due {
            last_poll = Instant::now();
        }
        is_due && options.interrupt.is_some_and(|is_interrupted| is_interrupted())
    };
    let thread_count = options.get_thread_count().min(count);
    // Small enough to balance uneven problems, large enough to amortise the channel.
    let chunk_size = (count / (16 * thread_count.max(1))).clamp(1, 256);
    let (next_index, stop_flag) = (AtomicUsize::new(0), AtomicBool::new(false));
    let is_stopped = || stop_flag.load(Relaxed);
    let (sender, receiver) = mpsc::channel();

    thread::scope(|scope| {
        let run_worker = |sender: mpsc::Sender<_>| {
            let workers = Some(NonZeroUsize::MIN);
            let options = Options { workers, interrupt: Some(&is_stopped), ..options };
            let starts = std::iter::repeat_with(|| next_index.fetch_add(chunk_size, Relaxed));
            for start in starts.take_while(|&start| start < count && !is_stopped()) {
                let indices = (start..count.min(start + chunk_size)).take_while(|_| !is_stopped());
                let results: Vec<_> = indices.map(|index| solve_problem(index, options)).collect();
                // Sending fails only after the batch has ended.
                let _ = sender.send((start, results));
            }
        };
        let spawn_worker =
            |sender| thread::Builder::new().spawn_scoped(scope, move || run_worker(sender)).ok();
        let senders = std::iter::repeat_n(sender, if thread_count > 1 { thread_count } else { 0 });
        let worker_count = senders.filter_map(spawn_worker).count();

        let (mut index, mut pending_chunks) = (0, BTreeMap::new());
        let mut collect_results = || {
            while index < count {
                if poll_interrupt() {
                    return Err((index, Error::Interrupted));
                }
                if worker_count == 0 {
                    store_result(solve_problem(index, options).map_err(|error| (index, error))?);
                    index += 1;
                    continue;
                }
                match receiver.recv_timeout(INTERRUPT_INTERVAL) {
                    Ok((start, results)) => drop(pending_chunks.insert(start, results)),
                    Err(RecvTimeoutError::Timeout) => {}
                    // A worker panicked, and the scope propagates the panic.
                    Err(RecvTimeoutError::Disconnected) => break,
                }
                while let Some(results) = pending_chunks.remove(&index) {
                    for result in results {
                        store_result(result.map_err(|error| (index, error))?);
                        index += 1;
                    }
                }
            }
            Ok(())
        };
        let outcome = collect_results();
        stop_flag.store(true, Relaxed);
        outcome
    })
}
