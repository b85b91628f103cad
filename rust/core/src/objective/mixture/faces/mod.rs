//! Branch and bound over the faces of cubes, for dense modes, many axes or a few heavy modes.
//! Its nodes cost several times those of `cubes`, and there it needs far fewer.
//!
//! A node has a range of widths, a range for each face, and the live points that its cubes may
//! contain. [`bound`] gives each factor all of their mass, and [`losses`] subtracts what no position
//! of the faces can keep. Both also narrow the node. A branch splits the widths or a face, or decides
//! a heavy mode.

mod bound;
mod filter;
mod losses;

use std::ops::Range;
use std::sync::Arc;

use bound::StepScores;
use fearless_simd::{Simd, dispatch};
use filter::{FaceChunk, FactorSummary, LivePoint};
use losses::AxisLosses;

use super::criterion::{MaxValue, ScoredBox};
use super::objective::MixtureObjective;
use super::partition::WidthPartition;
use super::region::{Region, STEP_COUNT};
use crate::geometry::{Interval, compute_max_difference, select_max, select_min};
use crate::kernels::{RowTables, get_simd_level, iter_full_set};
use crate::runtime::StopReason;
use crate::search::{BranchAndBound, Context, Driver};

/// Losses are computed once no face has a range of more than this many widths. Before that, a factor
/// loses most of its mass, which a sum over its points underestimates.
const MAX_LOSS_RANGE: f64 = 1.5;
/// A node is bounded again, up to this many times, while its ranges shrink by a total of one range.
const MAX_ROUNDS: usize = 8;
/// A node is not bounded again after this much work, which bounds the delay of a limit.
const MAX_NODE_WORK: usize = 2_000_000;
/// Losses take 2 kB for each axis, so they are not computed on more axes than this.
const MAX_LOSS_AXES: usize = 2000;
/// The widths are split if the penalty across a step exceeds this fraction of the bound's excess.
const MAX_STEP_PENALTY_RATIO: f64 = 0.3;

/// The two faces of a node's boxes on one axis.
#[derive(Clone, Copy)]
struct Faces {
    /// The lower face is at most `inner.lower`, and the upper at least `inner.upper`. While the
    /// position of the box is open, this interval is reversed.
    pub inner: Interval,
    /// Contains the live points.
    pub outer: Interval,
}

impl Faces {
    /// Extends `inner` to the values that any box can include at a length of `max_difference`, by
    /// moving a face that has no live point beyond it. No box loses a point by that.
    #[inline(always)]
    fn extend_inner(&mut self, max_difference: f64) {
        let (Self { inner, outer }, length) = (*self, max_difference);
        let outer = outer.compute_union(inner);
        self.outer = outer;
        if outer.get_length() <= length {
            self.inner = outer;
            return;
        }
        let (mut lower, mut upper) = (outer.upper - length, outer.lower + length);
        if outer.upper - lower > length {
            lower = lower.next_up();
        }
        if upper - outer.lower > length {
            upper = upper.next_down();
        }
        self.inner = inner.compute_union(Interval { lower, upper });
    }

    /// Returns the length of the range of the lower face.
    #[inline(always)]
    fn get_lower_range(&self) -> f64 {
        self.inner.lower - self.outer.lower
    }
}

#[derive(Clone, Copy)]
enum Branch {
    /// The node is not yet bounded.
    Pending,
    /// Every cube contains the same points.
    Leaf,
    /// The widths from this value, and those below it.
    Width(f64),
    /// The boxes with no point below this interval on this axis, and those with one. No point is
    /// inside it, and its lower end is minus infinity if none is below.
    Face(usize, Interval),
    /// The boxes with this point of this factor, and those without it.
    Point(usize, usize),
}

#[derive(Clone)]
pub(super) struct Node {
    faces: Vec<Faces>,
    widths: Interval,
    /// A bitset of each factor's live points.
    members: Vec<u64>,
    /// For each factor, the mass of the points that every cube contains. Those are not live.
    fixed_masses: Vec<f64>,
    branch: Branch,
    /// The sum over the factors of the live fraction of their mass.
    live_share: f32,
}

/// The points of the region, with a table for each factor.
struct Points {
    rows: RowTables,
    weights: Vec<f64>,
    /// Each factor's entries of [`Node::members`].
    words: Vec<Range<usize>>,
    /// The factors that are required or have underflow.
    special_factors: Vec<usize>,
    is_scaled: bool,
}

#[derive(Clone)]
pub(super) struct FaceSearch<'a> {
    objective: &'a MixtureObjective<'a>,
    region: Arc<Region>,
    points: Arc<Points>,
}

/// What ranks an axis for branching.
#[derive(Clone, Copy, Default)]
struct AxisPriority {
    /// The fractions of the factors' masses that its faces decide, summed.
    live_share: f32,
    /// Greater if its factors have few live points, and so are near losing their mass.
    scarcity: f32,
}

#[derive(Clone, Default)]
pub(super) struct Scratch {
    live_points: Vec<LivePoint>,
    factors: Vec<FactorSummary>,
    face_chunks: Vec<FaceChunk>,
    /// For each axis, the range of the live points, and the inner interval that inliers imply.
    new_faces: Vec<Faces>,
    /// Empty if there are too many axes.
    axes: Vec<AxisLosses>,
    priorities: Vec<AxisPriority>,
    partition: WidthPartition,
    /// Work that is not yet counted by a budget.
    work: usize,
}

impl<'a> FaceSearch<'a> {
    /// Creates a search of `region` whose nodes use about `max_bytes`.
    pub fn create_driver(
        objective: &'a MixtureObjective<'a>,
        region: Arc<Region>,
        max_bytes: usize,
    ) -> Driver<MaxValue, Self> {
        let (graph, factors, modes) = (objective.graph, &objective.factors, &region.modes);
        let get_shape =
            |factor| (modes.get_points(factor).len(), graph.get_factor_incidences(factor).len());
        let mut rows = RowTables::with_shapes((0..factors.len()).map(get_shape));
        let (mut weights, mut columns) = (Vec::with_capacity(modes.modes.len()), Vec::new());
        let (mut members, mut words) = (Vec::new(), Vec::with_capacity(factors.len()));
        for (index, factor) in factors.iter().enumerate() {
            let (modes, start) =
                (modes.get_modes(index).iter().map(|&mode| mode as usize), members.len());
            let incidences = graph.get_factor_incidences(index).iter();
            columns.clear();
            columns.extend(incidences.map(|item| (item.axis, graph.get_column(item))));
            rows.push_table(&columns, modes.clone());
            members.extend(iter_full_set(modes.len()));
            words.push(start..members.len());
            weights.extend(modes.map(|mode| factor.weights[mode]));
        }
        let is_special =
            |&index: &usize| factors[index].is_required || factors[index].has_underflow;
        let points = Points {
            rows,
            weights,
            words,
            special_factors: (0..factors.len()).filter(is_special).collect(),
            is_scaled: graph.axes.iter().any(|axis| axis.scale != 1.0),
        };
        let create_faces = |outer: Interval| Faces {
            inner: Interval { lower: outer.upper, upper: outer.lower },
            outer,
        };
        let root = Node {
            faces: modes.compute_corner_ranges(objective).into_iter().map(create_faces).collect(),
            widths: region.widths,
            members,
            fixed_masses: vec![0.0; factors.len()],
            branch: Branch::Pending,
            live_share: f32::INFINITY,
        };
        let root = Some((region.bound, root));
        Driver::new(Self { objective, region, points: Arc::new(points) }, root)
            .with_max_heap_bytes(max_bytes)
    }

    /// Narrows `node` and selects its branch. Returns its bound, unless that is at most `cutoff`.
    #[inline(always)]
    fn evaluate_node<S: Simd>(
        &self,
        simd: S,
        node: &mut Node,
        cutoff: f64,
        scratch: &mut Scratch,
    ) -> Option<f64> {
        let graph = self.objective.graph;
        for round in 0.. {
            for (faces, axis) in node.faces.iter().zip(&graph.axes) {
                node.widths.lower =
                    select_max(faces.inner.get_length() / axis.scale, node.widths.lower);
            }
            if node.widths.is_empty() {
                break;
            }
            for (faces, axis) in node.faces.iter_mut().zip(&graph.axes) {
                faces.extend_inner(compute_max_difference(node.widths.lower, axis.scale));
            }
            if scratch.partition.widths != node.widths {
                let is_exact = !self.points.special_factors.is_empty();
                scratch.partition = WidthPartition::new(
                    simd,
                    (self.objective, &self.region),
                    node.widths,
                    is_exact,
                );
            }
            let live_count = self.filter_points(simd, node, scratch);
            let mut scores = self.compute_bounds(simd, node, live_count, scratch);
            if scores.get_bound() <= cutoff {
                break;
            }
            if live_count == 0 {
                node.branch = Branch::Leaf;
                return Some(scores.get_bound());
            }
            let heaviest = self.summarise_factors(simd, node, &scores, cutoff, scratch);
            let is_wide = scratch.axes.is_empty()
                || node.faces.iter().zip(&scratch.new_faces).zip(&graph.axes).any(
                    |((faces, new), axis)| {
                        faces.inner.lower - new.outer.lower
                            > MAX_LOSS_RANGE * node.widths.upper * axis.scale
                    },
                );
            if !is_wide {
                self.subtract_losses(simd, node, &mut scores, cutoff, scratch);
            }
            if scores.get_bound() <= cutoff {
                break;
            }

            let old_length = std::mem::replace(
                &mut node.widths,
                scratch.partition.find_open_widths(&scores.bounds, cutoff),
            )
            .get_length();
            let mut shrinkage = 1.0 - node.widths.get_length() / old_length;
            shrinkage = select_max(shrinkage, 0.0);
            for (faces, new) in node.faces.iter_mut().zip(&scratch.new_faces) {
                let old_range = faces.get_lower_range();
                faces.inner = faces.inner.compute_union(new.inner);
                faces.outer = new.outer.compute_union(faces.inner);
                if old_range > 0.0 {
                    shrinkage += 1.0 - faces.get_lower_range() / old_range;
                }
            }
            if shrinkage < 1.0 || round == MAX_ROUNDS || scratch.work > MAX_NODE_WORK {
                node.branch = self.select_branch(node, &scores, cutoff, heaviest, is_wide, scratch);
                node.live_share = scratch.priorities.iter().map(|axis| axis.live_share).sum();
                return Some(scores.get_bound());
            }
        }
        None
    }

    /// `heaviest` is the point with the greatest share of its factor's mass, and that share.
    #[inline(always)]
    fn select_branch(
        &self,
        node: &Node,
        scores: &StepScores,
        cutoff: f64,
        heaviest: (Branch, f32),
        is_wide: bool,
        scratch: &Scratch,
    ) -> Branch {
        let (graph, widths) = (self.objective.graph, node.widths);
        let mut best = (0.0, None);
        for (axis, (faces, item)) in node.faces.iter().zip(&scratch.priorities).enumerate() {
            let length = faces.get_lower_range() / graph.axes[axis].scale;
            let priority =
                if is_wide { length * f64::from(item.scarcity) } else { item.live_share.into() };
            if length > 0.0 && priority > best.0 {
                best = (priority, Some((axis, length)));
            }
        }
        let step = widths.get_length() / STEP_COUNT as f64;
        let step_penalty = step * graph.factors.len() as f64 / 2.0 / self.objective.sigma;
        let is_width_coarse = best.1.is_none_or(|(_, length)| length < step)
            || step_penalty > MAX_STEP_PENALTY_RATIO * (scores.get_bound() - cutoff);
        let live_share = best.1.map_or(0.0, |(axis, _)| scratch.priorities[axis].live_share);
        let is_point_heavy = heaviest.1 >= if is_wide { 1.0 } else { 0.5 } * live_share;
        let live_points = &scratch.live_points[..scratch.factors[graph.factors.len() - 1].end];
        if is_width_coarse {
            let middle = widths.get_midpoint();
            let entry_widths = live_points.iter().map(|live| live.entry_width);
            let nearest = entry_widths
                .filter(|&width| widths.lower < width && width <= widths.upper)
                .min_by_key(|width| (width - middle).abs().to_bits());
            if let Some(width) = nearest {
                return Branch::Width(width);
            } else if !is_point_heavy && widths.lower < middle {
                return Branch::Width(middle);
            }
        }
        let Some((axis, _)) = best.1.filter(|_| !is_point_heavy) else { return heaviest.0 };
        let Faces { inner, outer } = node.faces[axis];
        let position = Interval { lower: outer.lower, upper: inner.lower }.get_split_value();
        // The lower face is the value of a point, so both halves shrink to those.
        let mut gap = Interval { lower: f64::NEG_INFINITY, upper: inner.lower };
        for item in graph.get_axis_incidences(axis) {
            let (column, modes) = (graph.get_column(item), &self.region.modes.modes);
            let FactorSummary { start, end, .. } = scratch.factors[item.factor];
            for live in &live_points[start..end] {
                let value = column[modes[live.point as usize] as usize];
                let (below, above) = std::hint::select_unpredictable(
                    value <= position,
                    (value, f64::INFINITY),
                    (f64::NEG_INFINITY, value),
                );
                (gap.lower, gap.upper) =
                    (select_max(below, gap.lower), select_min(above, gap.upper));
            }
        }
        Branch::Face(axis, gap)
    }

    /// Restricts `node` to the first or the second child of its branch.
    fn apply_branch(&self, node: &mut Node, is_second: bool) {
        match (node.branch, is_second) {
            (Branch::Pending | Branch::Leaf, _) => {}
            (Branch::Width(width), false) => node.widths.lower = width,
            (Branch::Width(width), true) => node.widths.upper = width.next_down(),
            (Branch::Face(axis, gap), false) => node.faces[axis].outer.lower = gap.upper,
            (Branch::Face(axis, gap), true) => node.faces[axis].inner.lower = gap.lower,
            (Branch::Point(factor, point), false) => {
                let index = point - self.region.modes.starts[factor];
                node.members[self.points.words[factor].start + index / 64] &= !(1 << (index % 64));
            }
            (Branch::Point(factor, point), true) => {
                self.include_point(factor, point, &mut node.faces);
            }
        }
    }

    /// Makes every box of `faces` contain a `point` of `factor`.
    #[inline(always)]
    fn include_point(&self, factor: usize, point: usize, faces: &mut [Faces]) {
        let (graph, mode) = (self.objective.graph, self.region.modes.modes[point] as usize);
        for item in graph.get_factor_incidences(factor) {
            let inner = &mut faces[item.axis].inner;
            *inner = inner.include_value(graph.get_value(item, mode));
        }
    }
}

impl BranchAndBound<MaxValue> for FaceSearch<'_> {
    const NAME: &'static str = "faces";
    type Node = Node;
    type Scratch = Scratch;

    fn create_scratch(&self) -> Scratch {
        let axis_count = self.objective.graph.axes.len();
        Scratch {
            live_points: vec![LivePoint::default(); self.points.weights.len() + 1],
            factors: vec![FactorSummary::default(); self.objective.factors.len()],
            axes: vec![
                AxisLosses::default();
                if axis_count <= MAX_LOSS_AXES { axis_count } else { 0 }
            ],
            priorities: vec![AxisPriority::default(); axis_count],
            ..Scratch::default()
        }
    }

    fn count_node_bytes(&self, node: &Node) -> usize {
        size_of_val(&node.faces[..])
            + size_of_val(&node.members[..])
            + size_of_val(&node.fixed_masses[..])
    }

    fn expand_node(
        &self,
        bound: f64,
        node: &mut Node,
        context: &mut Context<MaxValue, Self>,
    ) -> Result<(), StopReason> {
        let Context { incumbent, budget, scratch, open_nodes } = context;
        budget.count_node(200 + std::mem::take(&mut scratch.work))?;
        let is_leaf = matches!(node.branch, Branch::Leaf);
        // With little live mass, the inner box scores nearly the bound.
        if is_leaf || f64::from(node.live_share) < (0.3 * (bound - incumbent.cutoff)).min(0.5) {
            let edges: Vec<_> = node.faces.iter().map(|faces| faces.inner).collect();
            scratch.work += 2 * self.points.weights.len() + 50 * node.fixed_masses.len();
            incumbent.submit_candidate(ScoredBox::from_box(
                self.objective,
                &self.region.modes,
                &edges,
            ));
            if is_leaf || incumbent.is_pruned(bound) {
                return Ok(());
            }
        }
        let first = (!matches!(node.branch, Branch::Pending)).then(|| node.clone());
        let second = Node {
            faces: std::mem::take(&mut node.faces),
            members: std::mem::take(&mut node.members),
            fixed_masses: std::mem::take(&mut node.fixed_masses),
            ..*node
        };
        for (child, is_second) in [(first, false), (Some(second), true)] {
            let Some(mut child) = child else { continue };
            if is_second && matches!(child.branch, Branch::Face(_, gap) if gap.lower.is_infinite())
            {
                continue;
            }
            self.apply_branch(&mut child, is_second);
            let cutoff = incumbent.cutoff;
            if let Some(child_bound) = dispatch!(get_simd_level(), simd => self.evaluate_node(simd, &mut child, cutoff, scratch))
            {
                open_nodes.push_diving_node(self, child_bound.min(bound), child);
            }
        }
        Ok(())
    }
}
