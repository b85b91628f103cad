//! Cost terms, in nats, that the stages share.

pub mod affinity;
pub mod bone;
pub mod mirror;
pub mod temporal;
