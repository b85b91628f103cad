//! The current node of the propagation search, with a trail that restores its ancestors.

use std::ops::Range;
use std::sync::Arc;

use fearless_simd::f64x4;
use fearless_simd::prelude::*;

use crate::agreement::constraint::{Constraint, Score};
use crate::agreement::domains::Domains;
use crate::geometry::{Interval, select_max};
use crate::graph::FactorGraph;
use crate::kernels::{CHUNK_LENGTH, Chunk, RowTables, gather_chunk};

/// A domain with more points than this is filtered only if that shortens a range by
/// [`MIN_RANGE_REDUCTION`], which avoids long chains of passes that each remove a few points.
const SMALL_DOMAIN_SIZE: u32 = 8;
const MIN_RANGE_REDUCTION: f64 = 0.25;
/// The next factor to revise is the smallest of this many in the queue.
const QUEUE_WINDOW: usize = 8;

/// The lower and the upper ends of the ranges of a factor's points, on the axes of one chunk.
type Hull = [Chunk; 2];
/// The hull of a factor whose points have not been read, which every filter intersects.
const UNKNOWN_HULL: Hull = [[f64::MIN; CHUNK_LENGTH], [f64::MAX; CHUNK_LENGTH]];
const EMPTY_HULL: Hull = [[f64::INFINITY; CHUNK_LENGTH], [f64::NEG_INFINITY; CHUNK_LENGTH]];

/// What all nodes share.
pub(super) struct Layout {
    /// A table for each factor.
    pub rows: RowTables,
    /// Each factor's first entry of [`State::points`], and its entries of [`State::hulls`].
    factors: Vec<(usize, Range<usize>)>,
    /// For each axis, the factors that observe it, and 4 times their hull plus its lane.
    axis_entries: Vec<(u32, u32)>,
    axis_starts: Vec<usize>,
}

impl Layout {
    fn new(domains: &Domains) -> Self {
        let graph = domains.graph;
        let get_shape = |factor: usize| {
            (domains.factors[factor].len(), graph.get_factor_incidences(factor).len())
        };
        let mut rows = RowTables::with_shapes((0..graph.factors.len()).map(get_shape));
        let (mut factors, mut columns) = (Vec::with_capacity(graph.factors.len()), Vec::new());
        let (mut point_count, mut hull_count, mut incidence_count) = (0, 0, 0);
        for (factor, domain) in domains.factors.iter().enumerate() {
            let incidences = graph.get_factor_incidences(factor).iter();
            columns.clear();
            columns
                .extend(incidences.map(|item| (item.axis, domain.columns.get_column(item.column))));
            rows.push_table(&columns, 0..domain.len());
            let hulls = hull_count..hull_count + columns.len().div_ceil(CHUNK_LENGTH);
            (hull_count, incidence_count) = (hulls.end, incidence_count + columns.len());
            factors.push((point_count, hulls));
            point_count += domain.len();
        }
        let mut next_lanes: Vec<_> =
            factors.iter().map(|item| CHUNK_LENGTH * item.1.start).collect();
        let mut axis_entries = Vec::with_capacity(incidence_count);
        let mut axis_starts = vec![0; graph.axes.len() + 1];
        for axis in 0..graph.axes.len() {
            for incidence in graph.get_axis_incidences(axis) {
                axis_entries.push((incidence.factor as u32, next_lanes[incidence.factor] as u32));
                next_lanes[incidence.factor] += 1;
            }
            axis_starts[axis + 1] = axis_entries.len();
        }
        Self { rows, factors, axis_entries, axis_starts }
    }

    #[inline(always)]
    fn get_axis_entries(&self, axis: usize) -> &[(u32, u32)] {
        &self.axis_entries[self.axis_starts[axis]..self.axis_starts[axis + 1]]
    }
}

/// The boxes of a node on one axis.
#[derive(Clone, Copy)]
struct AxisState {
    /// Its `lower` is at least the lower face of every box, and its `upper` at most the upper face.
    /// It is usually reversed.
    covered: Interval,
    /// At most the lower face of every box.
    min_face: f64,
}

#[derive(Clone, Copy)]
pub(super) struct FactorState {
    /// The number of its remaining points.
    pub size: u32,
    pub is_required: bool,
    /// The range of their log weights, which is 0 if those do not count. It is
    /// [`Interval::ALL`] until the points have been read.
    pub log_weights: Interval,
    /// The epoch in which this state was last saved.
    epoch: u64,
}

/// The lengths of the trails at a node.
#[derive(Clone, Copy)]
pub(super) struct Checkpoint {
    axis_count: usize,
    factor_count: usize,
    nonempty_count: i64,
    /// The constraint of the node's propagation.
    constraint: Option<Constraint>,
}

#[derive(Clone)]
pub(super) struct State<'a> {
    pub domains: &'a Domains<'a>,
    pub layout: Arc<Layout>,
    /// A permutation of each factor's points, in which the remaining ones come first.
    points: Vec<u32>,
    hulls: Vec<Hull>,
    pub factors: Vec<FactorState>,
    axes: Vec<AxisState>,
    pub nonempty_count: i64,
    constraint: Option<Constraint>,
    pub max_differences: Vec<f64>,
    /// The width that `max_differences` was computed for.
    width: f64,

    /// Earlier states. A factor is saved with its hulls, once in each epoch.
    axis_trail: Vec<(usize, AxisState)>,
    factor_trail: Vec<(usize, FactorState)>,
    hull_trail: Vec<Hull>,
    epoch: u64,

    queue: Vec<u32>,
    is_queued: Vec<bool>,
    /// How often each factor has caused a failure, which guides branching.
    pub failure_counts: Vec<f32>,
    /// Work that is not yet counted by a budget.
    pub work: usize,
}

impl<'a> State<'a> {
    /// Creates the root.
    pub fn new(domains: &'a Domains<'a>, failure_counts: Vec<f32>) -> Self {
        let (graph, layout) = (domains.graph, Layout::new(domains));
        let mut points = Vec::with_capacity(domains.count_points());
        let (mut hulls, mut factors) = (Vec::new(), Vec::with_capacity(graph.factors.len()));
        for ((domain, factor), (_, range)) in
            domains.factors.iter().zip(&graph.factors).zip(&layout.factors)
        {
            points.extend(0..domain.len() as u32);
            hulls.resize(range.end, if domain.len() > 0 { UNKNOWN_HULL } else { EMPTY_HULL });
            let (size, is_required) = (domain.len() as u32, factor.is_required);
            let log_weights = if size > 0 { Interval::ALL } else { Interval::from_point(0.0) };
            factors.push(FactorState { size, is_required, log_weights, epoch: 0 });
        }
        let axis = AxisState { covered: Interval::EMPTY, min_face: f64::NEG_INFINITY };
        Self {
            domains,
            work: 500 + 50 * factors.len() + layout.rows.count_chunks() * 3,
            layout: Arc::new(layout),
            points,
            hulls,
            axes: vec![axis; graph.axes.len()],
            nonempty_count: domains.count_nonempty_domains(),
            constraint: None,
            max_differences: Vec::new(),
            width: f64::NAN,
            axis_trail: Vec::new(),
            factor_trail: Vec::new(),
            hull_trail: Vec::new(),
            epoch: 0,
            queue: Vec::with_capacity(4 * factors.len()),
            is_queued: vec![false; factors.len()],
            factors,
            failure_counts,
        }
    }

    #[inline(always)]
    pub fn get_graph(&self) -> &'a FactorGraph<'a> {
        self.domains.graph
    }

    /// Returns the remaining points of `factor`.
    #[inline(always)]
    pub fn get_points(&self, factor: usize) -> &[u32] {
        &self.points[self.layout.factors[factor].0..][..self.factors[factor].size as usize]
    }

    /// Returns the range of the remaining points on `axis`.
    #[inline(always)]
    pub fn compute_edge(&self, axis: usize) -> Interval {
        let entries = self.layout.get_axis_entries(axis).iter();
        entries.fold(Interval::EMPTY, |edge, &(_, lane)| {
            edge.compute_union(get_range(&self.hulls, lane))
        })
    }

    pub fn create_checkpoint(&mut self) -> Checkpoint {
        self.epoch += 1;
        Checkpoint {
            axis_count: self.axis_trail.len(),
            factor_count: self.factor_trail.len(),
            nonempty_count: self.nonempty_count,
            constraint: self.constraint,
        }
    }

    #[inline(always)]
    pub fn restore_checkpoint(&mut self, checkpoint: Checkpoint) {
        for (axis, state) in self.axis_trail.drain(checkpoint.axis_count..).rev() {
            self.axes[axis] = state;
        }
        for (factor, state) in self.factor_trail.drain(checkpoint.factor_count..).rev() {
            self.factors[factor] = state;
            for hull in self.hulls[self.layout.factors[factor].1.clone()].iter_mut().rev() {
                *hull = self.hull_trail.pop().expect("the hulls were saved with their factor");
            }
        }
        (self.nonempty_count, self.constraint) = (checkpoint.nonempty_count, checkpoint.constraint);
        self.epoch += 1;
    }

    #[inline(always)]
    fn save_factor(&mut self, factor: usize) {
        if self.factors[factor].epoch != self.epoch {
            self.factor_trail.push((factor, self.factors[factor]));
            for hull in &self.hulls[self.layout.factors[factor].1.clone()] {
                self.hull_trail.push(*hull);
            }
            self.factors[factor].epoch = self.epoch;
        }
    }

    #[inline(always)]
    fn enqueue_factor(&mut self, factor: usize) {
        enqueue_once(&mut self.queue, &mut self.is_queued, factor);
    }

    /// Makes `factor` an inlier.
    pub fn require_factor(&mut self, factor: usize) {
        self.save_factor(factor);
        self.factors[factor].is_required = true;
        self.enqueue_factor(factor);
    }

    /// Makes `factor` an outlier.
    #[inline(always)]
    pub fn remove_factor(&mut self, factor: usize) {
        self.save_factor(factor);
        self.hulls[self.layout.factors[factor].1.clone()].fill(EMPTY_HULL);
        let state = &mut self.factors[factor];
        (state.size, state.log_weights) = (0, Interval::from_point(0.0));
        self.nonempty_count -= 1;
    }

    /// Keeps the boxes whose lower face on `axis` is at most `position` if `is_below`, or else the others.
    #[inline(always)]
    pub fn restrict_axis(&mut self, axis: usize, position: f64, is_below: bool) {
        let state = &mut self.axes[axis];
        self.axis_trail.push((axis, *state));
        match is_below {
            true => state.covered.lower = state.covered.lower.min(position),
            false => state.min_face = state.min_face.max(position.next_up()),
        }
        for &(factor, lane) in self.layout.get_axis_entries(axis) {
            let range = get_range(&self.hulls, lane);
            let is_affected = match is_below {
                true => range.upper - position > self.max_differences[axis],
                false => range.lower <= position,
            };
            if is_affected {
                enqueue_once(&mut self.queue, &mut self.is_queued, factor as usize);
            }
        }
    }

    /// Returns how many more factors may become outliers.
    #[inline(always)]
    pub fn compute_slack(&self, constraint: Constraint) -> i64 {
        self.nonempty_count - constraint.get_min_inlier_count()
    }

    /// Returns the score of each factor's best remaining point.
    #[inline(always)]
    pub fn compute_bound(&self) -> Score {
        let factors = if self.domains.is_weighted { &self.factors[..] } else { &[] };
        let log_weight = factors.iter().fold(0.0, |sum, factor| sum + factor.log_weights.upper);
        Score { count: self.nonempty_count, log_weight }
    }

    /// Revises the queued factors until none changes. Returns whether the node may still satisfy
    /// `constraint`. `had_slack` says whether the last propagation ended with slack.
    #[inline(always)]
    pub fn propagate<S: Simd>(
        &mut self,
        simd: S,
        constraint: Constraint,
        mut had_slack: bool,
    ) -> bool {
        if self.width != constraint.width {
            (self.width, self.max_differences) =
                (constraint.width, self.get_graph().compute_max_differences(constraint.width));
        }
        let old_constraint = self.constraint.replace(constraint);
        if old_constraint.is_none_or(|old| {
            (old.width, old.get_min_inlier_count())
                != (constraint.width, constraint.get_min_inlier_count())
        }) {
            (0..self.factors.len()).for_each(|factor| self.enqueue_factor(factor));
            had_slack = self.compute_slack(constraint) > 0;
        }
        let mut head = 0;
        let is_feasible = loop {
            let slack = self.compute_slack(constraint);
            if slack < 0 {
                break false;
            }
            if slack == 0 && std::mem::take(&mut had_slack) {
                (0..self.factors.len()).for_each(|factor| self.enqueue_factor(factor));
            }
            // Small domains come first: they are cheap to filter, and the most likely to become empty.
            let candidates = head..self.queue.len().min(head + QUEUE_WINDOW);
            if let Some(index) =
                candidates.min_by_key(|&index| self.factors[self.queue[index] as usize].size)
            {
                self.queue.swap(head, index);
                let factor = self.queue[head] as usize;
                (head, self.is_queued[factor]) = (head + 1, false);
                let FactorState { size, is_required, .. } = self.factors[factor];
                if size > 0 {
                    self.filter_factor(simd, factor, f64::NEG_INFINITY);
                }
                if self.factors[factor].size == 0 {
                    if is_required || slack == 0 && size > 0 {
                        self.failure_counts[factor] += 1.0;
                        break false;
                    }
                } else if is_required || slack == 0 {
                    self.cover_factor(factor);
                }
                continue;
            }
            let (bound, cutoff) = (self.compute_bound(), constraint.score_cutoff);
            if bound <= cutoff {
                break false;
            }
            if bound.count == cutoff.count {
                self.filter_by_reduced_cost(simd, bound.log_weight - cutoff.log_weight);
            }
            if head == self.queue.len() {
                break true;
            }
        };
        self.queue[head..].iter().for_each(|&factor| self.is_queued[factor as usize] = false);
        self.queue.clear();
        is_feasible
    }

    /// Every remaining factor is an inlier, so none can lose more than `margin` of log weight.
    #[inline(always)]
    fn filter_by_reduced_cost<S: Simd>(&mut self, simd: S, margin: f64) {
        self.work += 2 * self.factors.len();
        for factor in 0..self.factors.len() {
            let FactorState { size, log_weights: range, .. } = self.factors[factor];
            let threshold = (range.upper - margin).min(range.upper.next_down());
            if range.lower <= threshold && is_worth_filtering(threshold - range.lower, range, size)
            {
                self.filter_factor(simd, factor, threshold);
                self.enqueue_factor(factor);
            }
        }
    }

    /// Removes the points of `factor` that no box of the node contains, or whose log weight is at
    /// most `min_log_weight`, and updates its ranges.
    #[inline(always)]
    fn filter_factor<S: Simd>(&mut self, simd: S, factor: usize, min_log_weight: f64) {
        let (start, hulls) = self.layout.factors[factor].clone();
        let (rows, axes) = self.layout.rows.get_table(factor);
        let old_size = self.factors[factor].size as usize;
        let mut points = &mut self.points[start..][..old_size];
        let domain = &self.domains.factors[factor];
        if min_log_weight > f64::NEG_INFINITY {
            let log_weights = domain.get_log_weights();
            self.work += 2 * points.len();
            points = partition_points(points, |point| log_weights[point] > min_log_weight);
        }
        self.work += 12 + 10 * axes.len();
        for (chunk, (chunk_axes, hull)) in axes.iter().zip(&self.hulls[hulls.clone()]).enumerate() {
            let gather = |get_value: fn(&AxisState) -> f64| {
                gather_chunk(chunk_axes, |axis| get_value(&self.axes[axis]))
            };
            let lowers = f64x4::load_array(simd, gather(|axis| axis.covered.lower));
            let uppers = f64x4::load_array(simd, gather(|axis| axis.covered.upper));
            let min_faces = f64x4::load_array(simd, gather(|axis| axis.min_face));
            let max_differences = f64x4::load_array(
                simd,
                gather_chunk(chunk_axes, |axis| self.max_differences[axis]),
            );
            let [mins, maxs] =
                [f64x4::load_array_ref(simd, &hull[0]), f64x4::load_array_ref(simd, &hull[1])];
            if ((maxs - lowers).max(uppers - mins).simd_gt(max_differences)
                | mins.simd_lt(min_faces))
            .any_true()
            {
                self.work += 10 + 3 * points.len() / 2;
                points = partition_points(
                    points,
                    #[inline(always)]
                    |point| {
                        let values = f64x4::load_array_ref(simd, &rows[point * axes.len() + chunk]);
                        let distances = (values - lowers).max(uppers - values);
                        !(distances.simd_gt(max_differences) | values.simd_lt(min_faces)).any_true()
                    },
                );
            }
        }
        let size = points.len();
        if size == 0 {
            return self.remove_factor(factor);
        } else if size == old_size && self.factors[factor].log_weights != Interval::ALL {
            return;
        }
        self.save_factor(factor);
        let ((rows, axes), points) =
            (self.layout.rows.get_table(factor), &self.points[start..][..size]);
        self.work += (10 + size) * axes.len();
        for (chunk, hull) in self.hulls[hulls].iter_mut().enumerate() {
            let mut mins = f64x4::splat(simd, f64::INFINITY);
            let mut maxs = -mins;
            for &point in points {
                let values =
                    f64x4::load_array_ref(simd, &rows[point as usize * axes.len() + chunk]);
                (mins, maxs) = (mins.min(values), maxs.max(values));
            }
            *hull = [mins.to_array(), maxs.to_array()];
        }
        self.factors[factor].size = size as u32;
        if self.domains.is_weighted {
            let log_weights = domain.get_log_weights();
            self.factors[factor].log_weights =
                points.iter().map(|&point| log_weights[point as usize]).collect();
            self.work += size;
        } else {
            self.factors[factor].log_weights = Interval::from_point(0.0);
        }
    }

    /// An inlier confines the boxes to those that reach its range on each of its axes.
    #[inline(always)]
    fn cover_factor(&mut self, factor: usize) {
        let first_lane = CHUNK_LENGTH * self.layout.factors[factor].1.start;
        for (lane, incidence) in
            (first_lane as u32..).zip(self.get_graph().get_factor_incidences(factor))
        {
            let (range, axis) = (get_range(&self.hulls, lane), incidence.axis);
            let state = &mut self.axes[axis];
            if range.upper >= state.covered.lower && range.lower <= state.covered.upper {
                continue;
            }
            self.axis_trail.push((axis, *state));
            state.covered =
                state.covered.compute_union(Interval { lower: range.upper, upper: range.lower });
            let (covered, max_difference) = (state.covered, self.max_differences[axis]);
            let entries = self.layout.get_axis_entries(axis);
            self.work += 10 + 2 * entries.len();
            for &(other, lane) in entries {
                let (other, range) = (other as usize, get_range(&self.hulls, lane));
                let excess = select_max(range.upper - covered.lower, covered.upper - range.lower)
                    - max_difference;
                if excess > 0.0 && is_worth_filtering(excess, range, self.factors[other].size) {
                    enqueue_once(&mut self.queue, &mut self.is_queued, other);
                }
            }
        }
    }
}

#[inline(always)]
fn get_range(hulls: &[Hull], lane: u32) -> Interval {
    let ([lowers, uppers], lane) =
        (&hulls[lane as usize / CHUNK_LENGTH], lane as usize % CHUNK_LENGTH);
    Interval { lower: lowers[lane], upper: uppers[lane] }
}

#[inline(always)]
fn enqueue_once(queue: &mut Vec<u32>, is_queued: &mut [bool], factor: usize) {
    if !std::mem::replace(&mut is_queued[factor], true) {
        queue.push(factor as u32);
    }
}

/// Moves the `points` that satisfy `is_kept` to the front, without a branch, and returns them.
#[inline(always)]
fn partition_points(points: &mut [u32], is_kept: impl Fn(usize) -> bool) -> &mut [u32] {
    let mut count = 0;
    for index in 0..points.len() {
        let point = points[index];
        points.swap(index, count);
        count += usize::from(is_kept(point as usize));
    }
    &mut points[..count]
}

/// Returns whether removing a length of `excess` from the `range` of `size` points justifies a pass.
#[inline(always)]
fn is_worth_filtering(excess: f64, range: Interval, size: u32) -> bool {
    size <= SMALL_DOMAIN_SIZE || excess >= MIN_RANGE_REDUCTION * range.get_length()
}
