//! The square-root Kalman filter: single steps, data association, whole logs and the smoother.

mod association;
mod gaussian;
pub mod log;
mod loss;
mod measurement;
mod reading;
mod smoother;
mod update;

pub use gaussian::{Gaussian, wrap_angles};
pub use loss::LossDetector;
pub use measurement::{Measurement, MeasurementReport, fuse_measurements};
pub use reading::{Clutter, Observer, Prediction};
pub use smoother::Transition;
pub use update::{Source, Update, fuse_sources};
