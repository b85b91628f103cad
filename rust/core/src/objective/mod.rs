//! One module per objective. Each may use those listed before it: consensus, quorum, mixture, point,
//! max_mixture.
//!
//! Each entry point takes a problem in which enough estimates, and all required ones, have modes.

pub(crate) mod consensus;
pub(crate) mod max_mixture;
pub(crate) mod mixture;
pub(crate) mod point;
pub(crate) mod quorum;
