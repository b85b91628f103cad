//! The entry points: validation, the default work limit, dispatch to an objective, and the report.

mod batch;
mod register;
mod single;
mod top_k;

pub use batch::fuse_batch;
pub use register::{Transform, register};
pub use single::fuse;
pub use top_k::{Ranking, fuse_top};
