//! Which estimates observe which coordinates, and the traversals that all searches share.

mod factor_graph;
mod forest;
mod greedy;

pub(crate) use factor_graph::{Assignment, FactorGraph, Incidence, Scope};
pub(crate) use forest::{Branch, SpanningForest};
pub(crate) use greedy::{assign_greedily, assign_nearest_modes};
