//! Branch and bound over whole cubes: a node is a box of lower corners and a range of widths.
//!
//! Each factor is bounded by all the mass that any cube of the node can contain, and by the
//! prefilter's mass bounds. That is cheap, and tight once every axis is narrow, so it suits
//! a variable of few axes, and many factors with few modes.

mod bound;

use std::sync::Arc;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f64x8};

use super::corners::{bisect_corners, compute_entry_width};
use super::criterion::{MaxValue, ScoredBox};
use super::objective::MixtureObjective;
use super::partition::{Steps, WidthPartition, get_step_start};
use super::region::{Lanes, Region, STEP_COUNT};
use crate::geometry::{Interval, compute_max_difference};
use crate::graph::Assignment;
use crate::kernels::get_simd_level;
use crate::runtime::StopReason;
use crate::search::{BranchAndBound, Context, Driver};

/// A point of the region that some cube of a node contains.
#[derive(Clone, Copy, Default)]
struct LivePoint {
    point: u32,
    /// A bit for each axis on which some cube of the node may exclude it. The last bit is never cleared.
    undecided_axes: u32,
    /// No narrower cube of the node contains it.
    entry_width: f64,
}

/// What a node caches. Each of its cubes contains the fixed points and some of the live ones.
struct Contents {
    /// Ordered by factor.
    live_points: Vec<LivePoint>,
    /// For each factor, the mass of its fixed points. Empty if there are none.
    fixed_masses: Vec<f64>,
}

/// A point of the region.
#[derive(Clone, Copy)]
struct Point {
    factor: u32,
    mode: u32,
    weight: f64,
}

pub(super) struct Node {
    pub corners: Vec<Interval>,
    pub widths: Interval,
    /// The bound of each step of `widths`.
    bounds: Steps,
    contents: Option<Contents>,
}

impl Node {
    pub fn get_bound(&self) -> f64 {
        self.bounds.into_iter().fold(f64::NEG_INFINITY, |a, b| if b > a { b } else { a })
    }

    /// Returns the range of the steps whose bounds exceed `cutoff`.
    fn find_open_widths(&self, cutoff: f64) -> Interval {
        let is_open = |bound: &f64| *bound > cutoff;
        let first = self.bounds.iter().position(is_open).unwrap_or(0);
        let last = self.bounds.iter().rposition(is_open).unwrap_or(0);
        Interval {
            lower: get_step_start(self.widths, first),
            upper: get_step_start(self.widths, last + 1),
        }
    }
}

#[derive(Clone)]
pub(super) struct CubeSearch<'a> {
    objective: &'a MixtureObjective<'a>,
    region: Arc<Region>,
    /// Each factor's column on each axis, axis-major; empty where the factor does not observe it.
    columns: Arc<[&'a [f64]]>,
    points: Arc<[Point]>,
    /// The factors that are required or have underflow.
    special_factors: Vec<usize>,

    /// Beyond this total, open nodes drop their contents and recompute them when expanded.
    pub max_cache_bytes: usize,
}

#[derive(Clone, Default)]
pub(super) struct Scratch {
    /// For each live point, its value on the axis that is split or NaN.
    values: Vec<f64>,
    kept_points: Vec<LivePoint>,
    fixed_points: Vec<u32>,
    fixed_masses: Vec<f64>,
    /// For each factor, what it adds to the priority of its axes.
    priorities: Vec<f64>,
    /// For each factor, its mass at each step, and the greatest mass bound of its live points.
    masses: Vec<Steps>,
    mass_bounds: Vec<Lanes>,
    partition: Option<WidthPartition>,
}

impl<'a> CubeSearch<'a> {
    /// Creates a search of `region` whose nodes use about `max_bytes`.
    pub fn create_driver(
        objective: &'a MixtureObjective<'a>,
        region: Arc<Region>,
        max_bytes: usize,
    ) -> Driver<MaxValue, Self> {
        let (graph, factors) = (objective.graph, &objective.factors);
        let mut columns = vec![&[][..]; graph.axes.len() * factors.len()];
        for (axis, row) in columns.chunks_mut(factors.len()).enumerate() {
            graph
                .get_axis_incidences(axis)
                .iter()
                .for_each(|item| row[item.factor] = graph.get_column(item));
        }
        let mut points = Vec::with_capacity(region.modes.modes.len());
        for (index, factor) in factors.iter().enumerate() {
            let weights = &factor.weights[..];
            let create_point =
                |&mode: &u32| Point { factor: index as u32, mode, weight: weights[mode as usize] };
            points.extend(region.modes.get_modes(index).iter().map(create_point));
        }
        let is_special =
            |&index: &usize| factors[index].is_required || factors[index].has_underflow;
        let (corners, widths, bound) =
            (region.modes.compute_corner_ranges(objective), region.widths, region.bound);
        let method = Self {
            objective,
            region,
            columns: columns.into(),
            special_factors: (0..factors.len()).filter(is_special).collect(),
            max_cache_bytes: max_bytes / 2 + 2 * size_of::<LivePoint>() * points.len(),
            points: points.into(),
        };
        let root = Node { corners, widths, bounds: [bound; STEP_COUNT], contents: None };
        Driver::new(method, Some((bound, root))).with_max_heap_bytes(max_bytes / 2)
    }

    /// Returns all points that some cube of `node` contains.
    #[inline(always)]
    fn find_live_points(&self, node: &Node) -> Vec<LivePoint> {
        let (graph, modes) = (self.objective.graph, &self.region.modes);
        let mut live_points = Vec::with_capacity(modes.modes.len());
        for factor in 0..graph.factors.len() {
            let (start, incidences) = (live_points.len(), graph.get_factor_incidences(factor));
            // A factor with underflow needs a list of its modes, so they are never fixed.
            let initial_bits = u32::from(self.objective.factors[factor].has_underflow) << 31;
            let undecided_axes =
                incidences.iter().fold(initial_bits, |bits, item| bits | 1 << item.axis.min(31));
            let create_point =
                |point| LivePoint { point: point as u32, undecided_axes, entry_width: 0.0 };
            live_points.extend(modes.get_points(factor).map(create_point));
            for item in incidences
                .iter()
                .filter(|item| node.corners[item.axis] != self.objective.bounding_box[item.axis])
            {
                let (column, mut count) = (graph.get_column(item), start);
                let (corners, scale) = (node.corners[item.axis], graph.axes[item.axis].scale);
                for index in start..live_points.len() {
                    let live = live_points[index];
                    let value = column[self.points[live.point as usize].mode as usize];
                    let entry_width = compute_entry_width(live.entry_width, value, corners, scale);
                    live_points[count] = LivePoint { entry_width, ..live };
                    count += usize::from(entry_width <= node.widths.upper);
                }
                live_points.truncate(count);
            }
        }
        live_points
    }

    /// Returns the axis to bisect, or `None` for the widths, one step of which counts as an edge.
    ///
    /// Long edges come first. So do the axes of factors with few live points, which are nearest to
    /// losing their mass.
    #[inline(always)]
    fn select_axis(
        &self,
        node: &Node,
        contents: &Contents,
        priorities: &mut [f64],
    ) -> Option<usize> {
        let graph = self.objective.graph;
        let (min_length, use_priorities) =
            (node.widths.get_length() / STEP_COUNT as f64, graph.variables.len() > 1);
        if use_priorities {
            let (mut count, mut factor) = (0u32, 0);
            priorities.fill(0.0);
            for live in &contents.live_points {
                let previous_factor =
                    std::mem::replace(&mut factor, self.points[live.point as usize].factor);
                count = count * u32::from(previous_factor == factor) + 1;
                priorities[factor as usize] = count.into();
            }
            priorities.iter_mut().for_each(|count| *count = count.sqrt() / count.max(1.0));
        }
        let mut best = (-1.0, None);
        for (axis, corners) in node.corners.iter().enumerate() {
            let mut priority = corners.get_length() / graph.axes[axis].scale;
            if corners.lower < corners.upper && priority >= min_length {
                if use_priorities {
                    priority *= graph
                        .get_axis_incidences(axis)
                        .iter()
                        .map(|item| priorities[item.factor])
                        .sum::<f64>();
                }
                if priority > best.0 {
                    best = (priority, Some(axis));
                }
            }
        }
        best.1
    }

    #[inline(always)]
    fn split_node<S: Simd>(
        &self,
        simd: S,
        node: &mut Node,
        context: &mut Context<MaxValue, Self>,
    ) -> [Option<Node>; 2] {
        let is_leaf = node.corners.iter().all(|corners| corners.lower == corners.upper);
        let contents = &match node.contents.take() {
            Some(contents) if !is_leaf || contents.fixed_masses.is_empty() => contents,
            _ => Contents { live_points: self.find_live_points(node), fixed_masses: Vec::new() },
        };
        if is_leaf {
            let inside =
                contents.live_points.iter().filter(|live| live.entry_width <= node.widths.upper);
            let points = inside.clone().map(|live| self.points[live.point as usize]);
            let assignments: Vec<_> = points
                .map(|point| Assignment {
                    factor: point.factor as usize,
                    mode: point.mode as usize,
                })
                .collect();
            context.incumbent.submit_candidate(ScoredBox::from_modes(self.objective, &assignments));
            // With the corner fixed, a cube gains nothing beyond its farthest mode.
            node.widths = inside.map(|live| live.entry_width.max(node.widths.lower)).collect();
            if node.widths.get_length() <= 0.0 {
                return [None, None];
            }
        }
        let (cutoff, scratch) = (context.incumbent.cutoff, &mut *context.scratch);
        let axis = self.select_axis(node, contents, &mut scratch.priorities);
        let halves = match axis {
            Some(axis) => {
                self.bisect_axis(simd, node, axis, &contents.live_points, &mut scratch.values)
            }
            None => node.widths.split_at(node.widths.get_split_value()),
        };
        let mut children = [None, None];
        for (child, half) in children.iter_mut().zip(halves).filter(|(_, half)| !half.is_empty()) {
            *axis.map_or(&mut node.widths, |axis| &mut node.corners[axis]) = half;
            let count = self.filter_points(node, axis, contents, scratch);
            if scratch.partition.as_ref().is_none_or(|partition| partition.widths != node.widths) {
                let is_exact = !self.special_factors.is_empty();
                scratch.partition = Some(WidthPartition::new(
                    simd,
                    (self.objective, &self.region),
                    node.widths,
                    is_exact,
                ));
            }
            let bounds = self.compute_bounds(simd, count, scratch);
            if f64x8::load_array(simd, bounds).simd_gt(cutoff).any_true() {
                let live_points = scratch.kept_points[..count].to_vec();
                let contents =
                    Some(Contents { live_points, fixed_masses: scratch.fixed_masses.clone() });
                *child = Some(Node {
                    corners: node.corners.clone(),
                    widths: node.widths,
                    bounds,
                    contents,
                });
            }
        }
        children
    }

    /// Returns the halves of the corners on `axis`, and sets `values`.
    #[inline(always)]
    fn bisect_axis<S: Simd>(
        &self,
        simd: S,
        node: &Node,
        axis: usize,
        live_points: &[LivePoint],
        values: &mut Vec<f64>,
    ) -> [Interval; 2] {
        let (graph, factor_count) = (self.objective.graph, self.objective.factors.len());
        let columns = &self.columns[axis * factor_count..][..factor_count];
        let points = &self.points[..];
        values.resize(live_points.len(), 0.0);
        for (value, live) in values.iter_mut().zip(live_points) {
            let Point { factor, mode, .. } = points[live.point as usize];
            *value = *columns[factor as usize].get(mode as usize).unwrap_or(&f64::NAN);
        }
        let mut halves = bisect_corners(
            simd,
            node.corners[axis],
            values,
            graph.axes[axis].scale,
            node.widths.lower,
        );
        if halves[0].is_empty() && graph.get_axis_incidences(axis).len() < factor_count {
            // A box whose modes do not observe this axis can have any corner on it.
            halves[0] = Interval::from_point(node.corners[axis].lower);
        }
        halves
    }

    /// Sets `scratch.kept_points` and `scratch.fixed_masses` to the contents of `node`, given those of
    /// its `parent`, which was split on `axis`. Returns the number of live points.
    #[inline(always)]
    fn filter_points(
        &self,
        node: &Node,
        axis: Option<usize>,
        parent: &Contents,
        scratch: &mut Scratch,
    ) -> usize {
        let (live_points, widths) = (&parent.live_points[..], node.widths);
        if scratch.kept_points.len() < live_points.len() {
            scratch.kept_points.resize(live_points.len(), LivePoint::default());
            scratch.fixed_points.resize(live_points.len(), 0);
        }
        let (kept_points, fixed_points) =
            (&mut scratch.kept_points[..], &mut scratch.fixed_points[..]);
        let (mut count, mut fixed_count) = (0, 0);
        if let Some(axis) = axis {
            let (corners, scale, bit) = (
                node.corners[axis],
                self.objective.graph.axes[axis].scale,
                u32::from(axis < 31) << axis.min(31),
            );
            let max_difference = compute_max_difference(widths.lower, scale);
            // While the corners are wider than the least width, no point is in every cube.
            let can_fix = corners.get_length() < max_difference;
            for (live, &value) in live_points.iter().zip(&scratch.values) {
                let difference = if scale == 1.0 {
                    value - corners.upper
                } else {
                    (value - corners.upper) / scale
                };
                let entry_width =
                    if difference > live.entry_width { difference } else { live.entry_width };
                let mut is_kept =
                    (entry_width <= widths.upper) & ((value >= corners.lower) | value.is_nan());
                let mut undecided_axes = live.undecided_axes;
                if can_fix {
                    // A point that is a possible corner stays live, for the bisection of the corners.
                    let is_decided =
                        (value > corners.upper) & (value - corners.lower <= max_difference);
                    undecided_axes &= !(bit * u32::from(is_decided));
                    fixed_points[fixed_count] = live.point;
                    fixed_count += usize::from(undecided_axes == 0);
                    is_kept &= undecided_axes != 0;
                }
                kept_points[count] = LivePoint { point: live.point, undecided_axes, entry_width };
                count += usize::from(is_kept);
            }
        } else {
            for live in live_points {
                kept_points[count] = *live;
                count += usize::from(live.entry_width <= widths.upper);
            }
        }
        scratch.fixed_masses.clone_from(&parent.fixed_masses);
        if fixed_count > 0 {
            scratch.fixed_masses.resize(self.objective.factors.len(), 0.0);
        }
        for point in fixed_points[..fixed_count].iter().map(|&point| self.points[point as usize]) {
            scratch.fixed_masses[point.factor as usize] += point.weight;
        }
        count
    }
}

impl BranchAndBound<MaxValue> for CubeSearch<'_> {
    const NAME: &'static str = "cubes";
    type Node = Node;
    type Scratch = Scratch;

    fn create_scratch(&self) -> Scratch {
        let count = self.objective.factors.len();
        Scratch {
            priorities: vec![0.0; count],
            masses: vec![[0.0; STEP_COUNT]; count],
            mass_bounds: vec![[0.0; STEP_COUNT]; count],
            ..Scratch::default()
        }
    }

    fn count_node_bytes(&self, node: &Node) -> usize {
        size_of_val(&node.corners[..])
    }

    fn count_cache_bytes(&self, node: &Node) -> usize {
        node.contents.as_ref().map_or(0, |contents| {
            size_of_val(&contents.live_points[..]) + size_of_val(&contents.fixed_masses[..])
        })
    }

    fn expand_node(
        &self,
        _bound: f64,
        node: &mut Node,
        context: &mut Context<MaxValue, Self>,
    ) -> Result<(), StopReason> {
        let point_count = node
            .contents
            .as_ref()
            .map_or(2 * self.points.len(), |contents| contents.live_points.len());
        context.budget.count_node(
            600 + 30 * node.corners.len() + 25 * self.objective.factors.len() + 18 * point_count,
        )?;
        node.widths = node.find_open_widths(context.incumbent.cutoff);
        let [first, second] =
            dispatch!(get_simd_level(), simd => self.split_node(simd, node, context));

        let get_bound = |child: &Option<Node>| child.as_ref().map(Node::get_bound);
        let (better, worse) =
            if get_bound(&second) > get_bound(&first) { (second, first) } else { (first, second) };
        if let Some(mut child) = worse {
            if context.open_nodes.get_cache_bytes() + self.count_cache_bytes(&child)
                > self.max_cache_bytes
            {
                child.contents = None;
            }
            context.open_nodes.push_node(self, child.get_bound(), child);
        }
        if let Some(child) = better {
            context.open_nodes.push_diving_node(self, child.get_bound(), child);
        }
        Ok(())
    }
}
