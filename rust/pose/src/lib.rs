//! The per-frame loops of the pose pipeline, for 2-D and 3-D positions. Python fits the models, and
//! solves the fusion problems that `refinement` builds.

pub mod body;
pub mod costs;
pub mod fragments;
pub mod geometry;
pub mod grouping;
pub mod multiview;
pub mod peaks;
pub mod refinement;
pub mod statistics;
pub mod survey;
