//! Checkers and reference solvers that share no code with the search.
//!
//! They follow the paper's definitions, and prefer clarity to speed.

mod algorithm1;
mod geometry;
mod max_mixture;
mod pairs;
mod quorum;
mod scores;
#[cfg(test)]
mod tests;
mod verify;

pub use algorithm1::algorithm1;
pub use pairs::{Pair, multichromatic_pair};
pub use verify::{Claim, Mismatch, Verification, verify};
