//! Solves every frame of a batch.

use super::single::solve_problem;
use crate::error::Error;
use crate::problem::{Objective, RaggedBatch};
use crate::runtime::{Options, check_allocation, solve_each};
use crate::solution::Solution;

/// Solves the frames in parallel, and passes their solutions to `store_solution` in order. The
/// limits apply to each frame. A frame with fewer estimates than the quorum has no agreement.
///
/// The first error in a frame ends the batch, as [`Error::InFrame`].
pub fn fuse_batch(
    batch: &RaggedBatch,
    objective: Objective,
    options: Options,
    store_solution: impl FnMut(Solution),
) -> Result<(), Error> {
    objective.validate()?;
    options.validate()?;
    batch.validate()?;
    check_allocation(estimate_peak_bytes(batch, &options))?;
    let solve_frame = |frame, options: Options<'_>| {
        let modes = batch.copy_modes(frame)?;
        solve_problem(&batch.build_problem(frame, &modes)?, objective, options)
    };
    solve_each(batch.get_frame_count(), options, solve_frame, store_solution).map_err(
        |(frame, error)| match error {
            Error::Interrupted | Error::OutOfMemory { .. } => error,
            _ => Error::InFrame { frame, cause: Box::new(error) },
        },
    )
}

/// Each thread may solve the largest frame, and all solutions may wait for one slow frame.
fn estimate_peak_bytes(batch: &RaggedBatch, options: &Options) -> usize {
    let thread_count = options.get_thread_count().min(batch.get_frame_count());
    let sizes = (0..batch.get_frame_count()).map(|frame| batch.compute_frame_size(frame));
    let (max_working_bytes, solution_bytes) = sizes.fold((0, 0), |(max, sum), size| {
        (size.estimate_working_bytes().max(max), sum + size.compute_solution_bytes())
    });
    thread_count * max_working_bytes + if thread_count > 1 { solution_bytes } else { 0 }
}
