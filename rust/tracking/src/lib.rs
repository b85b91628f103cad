//! The inner loops of the box tracker: feature channels, correlation filters and colour histograms.
#![forbid(unsafe_code)]

mod colour;
mod features;
mod filter;
mod fourier;
mod peaks;
mod spectrum;

pub use colour::{CellColours, ColourModel, quantise_colours};
pub use features::{CELL_SIZE, CHANNEL_COUNT, compute_features};
pub use filter::{CorrelationFilter, TrainingStep};
pub use peaks::{Peak, find_peaks};
pub use spectrum::Spectrum;

/// Compiles an expression for each instruction set, so that its plain loops vectorise.
/// That includes the functions that it calls only if they are `#[inline(always)]`.
macro_rules! vectorise {
    ($body:expr) => {
        fearless_simd::dispatch!(fearless_simd::Level::new(), _simd => $body)
    };
}
pub(crate) use vectorise;
