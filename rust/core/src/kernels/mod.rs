//! Column storage and vector loops, compiled for each instruction set and selected at run time.
//!
//! They use only operations that round identically everywhere, so the selection never changes a solution.

mod bitset;
mod columns;
mod filter;
mod load;
mod logarithm;
mod neighbours;
mod pairs;
mod quantiser;
mod rows;
mod spatial_hash;

use std::sync::LazyLock;

pub(crate) use bitset::{GroupCounter, iter_full_set, iter_members, iter_set_bits};
pub(crate) use columns::{Columns, PADDING_LENGTH};
use fearless_simd::Level;
pub(crate) use filter::{RangeFilter, apply_filter, compute_set_interval, find_passing_points};
pub(crate) use load::{compute_max_magnitude, compute_range, compute_sum, transpose_rows};
pub(crate) use logarithm::compute_logarithm;
pub(crate) use neighbours::{ColumnLayout, LANES, QuantisedColumns, Query};
pub(crate) use pairs::PairFinder;
pub(crate) use quantiser::{Quantiser, Spread};
pub(crate) use rows::{CHUNK_LENGTH, Chunk, RowTables, gather_chunk};
pub(crate) use spatial_hash::SharedColumn;

/// Returns the processor's best instruction set, or scalar code if `ORTHOFUSE_SIMD=off`.
pub(crate) fn get_simd_level() -> Level {
    static LEVEL: LazyLock<Level> = LazyLock::new(|| match std::env::var_os("ORTHOFUSE_SIMD") {
        Some(setting) if setting == "off" => Level::fallback(),
        _ => Level::new(),
    });
    *LEVEL
}

/// Returns the name of the instruction set that the kernels use.
pub fn get_instruction_set() -> String {
    format!("{:?}", get_simd_level()).split('(').next().unwrap_or_default().to_lowercase()
}

/// Compiles an expression for each instruction set, so that its plain loops vectorise.
/// That includes the functions that it calls only if they are `#[inline(always)]`.
macro_rules! dispatch_simd {
    ($body:expr) => {
        fearless_simd::dispatch!($crate::kernels::get_simd_level(), _simd => $body)
    };
}
pub(crate) use dispatch_simd;
