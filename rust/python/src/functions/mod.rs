//! The functions of the module. The Python wrappers document their parameters.

pub mod association;
mod batch;
mod check;
pub mod kalman;
pub mod linalg;
pub mod log;
mod multiview;
mod registration;
mod resolve;
mod single;
mod top_k;

pub use batch::fuse_batch;
pub use check::{algorithm1, multichromatic_pair, verify};
pub use multiview::{MultiviewModel, measure_pair_errors};
pub use registration::register;
pub use resolve::{resolve_estimates, resolve_sources};
pub use single::fuse;
pub use top_k::fuse_top;
