//! Turns an allocation that would abort the process into an error.

use std::cell::Cell;

use crate::error::Error;

/// Requests are summed, and checked once they reach this many bytes. Checking each one would be a
/// measurable part of a small solve.
const CHECK_INTERVAL_BYTES: usize = 4 << 20;
/// The bytes that must remain available after a request. They cover the requests before the next
/// check, and the allocator's partly used pages.
const HEADROOM_BYTES: usize = 16 << 20;

thread_local! {
    static UNCHECKED_BYTES: Cell<usize> = const { Cell::new(0) };
}

/// Returns [`Error::OutOfMemory`] unless `byte_count` bytes can be allocated now.
///
/// Rust aborts when an ordinary allocation fails, so call this with the peak size of a computation
/// before it starts. The memory is released without being written.
#[inline]
pub fn check_allocation(byte_count: usize) -> Result<(), Error> {
    let unchecked_bytes = UNCHECKED_BYTES.get().saturating_add(byte_count);
    UNCHECKED_BYTES.set(unchecked_bytes);
    if unchecked_bytes < CHECK_INTERVAL_BYTES {
        return Ok(());
    }
    reserve_and_release(byte_count.saturating_add(HEADROOM_BYTES))
}

#[cold]
fn reserve_and_release(byte_count: usize) -> Result<(), Error> {
    let mut reservation = Vec::<u8>::new();
    reservation.try_reserve_exact(byte_count).map_err(|_| Error::OutOfMemory { byte_count })?;
    // The compiler may remove an unused allocation, and assume that it succeeded.
    std::hint::black_box(&mut reservation);
    UNCHECKED_BYTES.set(0);
    Ok(())
}
