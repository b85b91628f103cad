//! Runs a search without the GIL, and stops it when a signal handler raises.

use std::sync::OnceLock;

use orthofuse::{Error, Options};
use pyo3::prelude::*;

/// Runs `search` with an `interrupt` that calls Python's signal handlers, so it must be polled on
/// this thread. The outer error is what a handler raised, such as `KeyboardInterrupt`.
pub fn run_interruptibly<T: Send>(
    py: Python<'_>,
    options: Options<'static>,
    search: impl Send + FnOnce(Options<'_>) -> Result<T, Error>,
) -> PyResult<Result<T, Error>> {
    let exception = OnceLock::new();
    let poll_signals = || {
        // Attaching fails while the interpreter shuts down.
        if let Some(Err(error)) = Python::try_attach(|py| py.check_signals()) {
            exception.get_or_init(|| error);
        }
        exception.get().is_some()
    };
    let result = py.detach(|| search(Options { interrupt: Some(&poll_signals), ..options }));
    exception.into_inner().map_or(Ok(result), Err)
}

/// Runs dense algebra on a matrix of `entry_count` entries, without the GIL if it may take over a
/// millisecond. For less, retaking the GIL from another thread would take longer than the work.
pub fn run_dense_algebra<T: Send>(
    py: Python<'_>,
    entry_count: usize,
    task: impl Send + FnOnce() -> T,
) -> T {
    if entry_count > 50_000 { py.detach(task) } else { task() }
}
