//! Intervals on lines and circles, and exact width comparisons.

mod interval;
mod periodic;
mod width;

pub(crate) use interval::{Interval, select_max, select_min};
pub(crate) use periodic::{find_shortest_arc, wrap_angle};
pub(crate) use width::compute_max_difference;
