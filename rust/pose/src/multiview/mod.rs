//! 3-D poses of several animals from the peaks of several calibrated cameras.
//!
//! [`Model::fit`] learns the noise and the body from a sample of frames. [`Tracks::new`] solves
//! each frame and links the poses, and [`Tracks::write_poses`] refines them over time. Every
//! distance is relative to the learnt noise or body, so the units of the calibration do not matter.

mod assembly;
mod banded;
mod body;
mod candidates;
mod exchange;
mod executor;
mod frame;
mod model;
mod motion;
mod noise;
mod output;
mod pipeline;
mod prior;
mod rays;
mod rig;
mod robust;
mod selection;
mod smoothing;
mod tracking;
mod view;

pub use executor::Executor;
pub use frame::MAX_CAMERAS;
pub use model::{Anatomy, Model};
pub use output::OutputSlice;
pub use pipeline::{Settings, Tracks};
pub use rig::measure_pair_errors;
pub use view::{Grouping, Recording, View};
