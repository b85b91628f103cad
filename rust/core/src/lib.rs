//! Exact fusion of multimodal partial estimates.
//!
//! Each source offers several candidates (modes) for some coordinates of an unknown, and [`fuse`]
//! finds the globally most consistent choice by branch and bound over boxes. Equation numbers are
//! those of Xu, Yuan and Wu, "Fusion of Multimodal Partial Estimates" (2009).
//!
//! ```
//! use orthofuse::{Estimate, Modes, Objective, Options, Problem, Status, fuse};
//!
//! // Two sources share coordinate 1, and each has one false candidate.
//! let left = Modes::new(&[0.0, 10.0, /**/ 5.0, 70.0], 2, None)?;
//! let right = Modes::new(&[40.0, 3.0, /**/ 11.0, 20.0], 2, None)?;
//! let problem =
//!     Problem::new(vec![Estimate::new(&left, &[0, 1]), Estimate::new(&right, &[1, 2])])?;
//!
//! let solution = fuse(&problem, Objective::Max, Options::default())?;
//! assert_eq!(solution.status, Status::Optimal);
//! assert_eq!(solution.choice, [Some(0), Some(1)]);
//! assert_eq!(solution.x, [0.0, 10.5, 20.0]);
//! assert_eq!(solution.radius, 0.5);
//! # Ok::<(), orthofuse::Error>(())
//! ```
//!
//! The problem is NP-hard in general. Trees of estimates, few coordinates and clear agreement are
//! fast. A search that is not finished at a limit of its [`Options`] returns its incumbent and a
//! valid bound.

#![forbid(unsafe_code)]

mod agreement;
pub mod check;
mod error;
mod geometry;
mod graph;
pub mod kalman;
mod kernels;
pub mod linalg;
mod objective;
pub mod observation;
mod problem;
mod runtime;
mod search;
mod solution;
mod solve;

pub use error::{Error, MAX_COORDINATES, MAX_LOG_WEIGHT, MAX_MAGNITUDE, MAX_VALUES};
pub use kernels::get_instruction_set;
pub use problem::{Estimate, Modes, Objective, Problem, RaggedBatch, Source, Weights};
pub use runtime::{
    Limit, Options, Phase, PhaseReport, SolveReport, check_allocation, map_in_parallel,
};
pub use solution::{Fit, NoAgreementReason, Solution, Status};
pub use solve::{Ranking, Transform, fuse, fuse_batch, fuse_top, register};
