//! Differential tests against enumeration. A failure prints its seed.

mod cases;
mod methods;
mod oracle;
mod prefilter;
mod solutions;

use std::sync::Arc;

use cases::{Case, iter_small_cases};
use fastrand::Rng;
use oracle::{EnumeratedBox, is_at_most, is_close};

use super::criterion::MaxValue;
use super::cubes::CubeSearch;
use super::faces::FaceSearch;
use super::local_search::LocalSearch;
use super::max_sum::{MaxSumSearch, Topology};
use super::prefilter::Prefilter;
use super::region::Region;
use super::search::MAX_SEARCH_BYTES;
use super::*;
use crate::problem::Modes;
use crate::runtime::{Limit, Options};
use crate::search::{BranchAndBound, Driver, ResumableSearch, SliceOutcome};
use crate::solve::fuse;

fn create_incumbent(objective: &MixtureObjective) -> Incumbent {
    let mut incumbent = Incumbent::from_gap(0.0, objective.factors.len());
    submit_initial_boxes(objective, &mut incumbent);
    incumbent
}

fn create_region(objective: &MixtureObjective, cutoff: f64) -> Region {
    let full_width = objective.graph.compute_box_width(&objective.bounding_box);
    let widths =
        Interval { lower: 0.0, upper: objective.compute_max_width(cutoff).clamp(0.0, full_width) };
    let mut region = Region::new(objective, widths, f64::INFINITY);
    region.bound_by_total_masses(objective);
    region
}
