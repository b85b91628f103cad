//! The search for agreeing modes: at most one per factor, inside a box of a given width.
//!
//! A quorum fixes the count and minimises the width; a consensus fixes the width and maximises the
//! count. Each is an [`AgreementCriterion`](constraint::AgreementCriterion), which the [`Solver`] optimises by the exact methods that
//! suit the factor graph:
//!
//! - `boxes` splits space, for few axes;
//! - `propagation` also propagates between factors, for partial overlap and clustered modes;
//! - `tree` runs a dynamic programme over a spanning forest, and branches on cycles;
//! - `clique` branches on modes, for many densely shared axes, and has a variant for long graphs.
//!
//! A problem with one axis needs only a sweep of its [`SortedPoints`].

mod boxes;
mod clique;
mod constraint;
mod cost;
mod domains;
mod local_search;
mod periodic;
mod prefilter;
mod propagation;
mod solver;
mod sweep;
#[cfg(test)]
mod tests;
mod tree;

pub(crate) use clique::search_by_votes;
pub(crate) use constraint::{Choice, Constraint, MaxScore, Score};
pub(crate) use domains::Domains;
pub(crate) use local_search::{improve_assignments, retain_compatible};
pub(crate) use periodic::{UnwrappedProblem, improve_periodic_modes};
pub(crate) use prefilter::prefilter_modes;
pub(crate) use solver::Solver;
pub(crate) use sweep::SortedPoints;
