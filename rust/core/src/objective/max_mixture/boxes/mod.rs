//! Branch and bound over boxes of x, for few coordinates and any number of estimates.

mod bound;
mod chord;
mod quadratic;
mod rigid_block;
mod selection;

use bound::{BoundScratch, BoxGeometry, bound_box};
pub(super) use quadratic::MAX_AXES;

use super::local_search::LocalSearch;
use super::region::Region;
use super::terms::{Term, Terms};
use crate::geometry::Interval;
use crate::kernels::dispatch_simd;
use crate::objective::point::MaxValue;
use crate::observation::GeometricModel;
use crate::runtime::StopReason;
use crate::search::{BranchAndBound, Context, Driver};

/// The rounding error of a prediction, relative to the magnitude of its inputs.
const RELATIVE_ERROR: f64 = 8.0 * f64::EPSILON;
/// An edge of at most this length is not split. It ends the descent toward a singular point at 0.
const MIN_LENGTH: f64 = 1e-70;
/// A box's best point is evaluated once its terms' whitened residuals vary by less than this on average.
const MAX_EVALUATED_SPREAD: f64 = 12.0;
/// The same for a box near the incumbent, to which its best point most likely leads.
const MAX_NEAR_SPREAD: f64 = 1.0;
/// A box that contracts to this fraction of an edge is bounded again in place of a split.
const CONTRACTION_RATIO: f64 = 0.6;

/// A box, and the modes that can be inliers of a solution in it.
pub(super) struct Root {
    pub bound: f64,
    /// An edge for each of the search's `dims`.
    pub edges: Vec<Interval>,
    pub modes: Vec<u32>,
}

#[derive(Clone)]
pub(super) struct BoxMethod<'a> {
    terms: &'a Terms<'a>,
    region: &'a Region,
    /// The coordinate of each axis.
    dims: &'a [usize],
    /// The mean work of one mode in the two bounds of an expansion.
    mode_work: usize,
}

pub(super) struct Node {
    edges: [Interval; MAX_AXES],
    modes: Vec<u32>,
    /// `None` if the box is to be bounded again without a split.
    split_axis: Option<usize>,
    /// The point that maximises the quadratic bound, if the box is small enough to evaluate it.
    best_point: Option<[f64; MAX_AXES]>,
}

#[derive(Clone)]
pub(super) struct Scratch<'a> {
    geometry: BoxGeometry,
    bound: BoundScratch,
    local_search: LocalSearch<'a>,
}

impl<'a> BoxMethod<'a> {
    pub fn create_driver(
        terms: &'a Terms<'a>,
        region: &'a Region,
        dims: &'a [usize],
        roots: Vec<Root>,
    ) -> Driver<MaxValue, Self> {
        let estimate_work = |term: &Term| match term.get_model() {
            None => 4 * term.row_count * (term.dims.len() + 3),
            Some(GeometricModel::Rigid { .. }) => 30,
            Some(model) if model.get_angle_component().is_some() => 300,
            Some(_) => 120,
        };
        let mode_work =
            terms.terms.iter().map(estimate_work).sum::<usize>() / terms.terms.len().max(1);
        let mut driver = Driver::new(Self { terms, region, dims, mode_work }, None);
        for Root { bound, edges, modes } in roots {
            let edges =
                std::array::from_fn(|axis| edges.get(axis).copied().unwrap_or(Interval::EMPTY));
            let node = Node { edges, modes, split_axis: None, best_point: None };
            driver.open_nodes.push_node(&driver.method, bound, node);
        }
        driver
    }

    /// Bounds a part of a node with `parent_bound`, and opens what can satisfy the cutoff.
    fn open_box(
        &self,
        parent_bound: f64,
        mut edges: [Interval; MAX_AXES],
        modes: &[u32],
        context: &mut Context<MaxValue, Self>,
    ) {
        let (Scratch { geometry, bound: scratch, .. }, count) =
            (&mut *context.scratch, self.dims.len());
        let mut half_widths = [0.0; MAX_AXES];
        for (axis, &dim) in self.dims.iter().enumerate() {
            let edge = edges[axis];
            half_widths[axis] =
                0.5 * edge.get_length() + RELATIVE_ERROR * edge.compute_max_distance(0.0);
            (geometry.centre[dim], geometry.half_widths[dim]) =
                (edge.get_midpoint(), half_widths[axis]);
        }
        let cutoff = context.incumbent.cutoff;
        let Some((sums, minimum)) =
            dispatch_simd!(match bound_box(self.terms, modes, geometry, scratch) {
                Some(mut sums) if sums.interval_bound > cutoff && sums.chord_weight > 0.0 => {
                    let minimum =
                        std::mem::take(&mut sums.quadratic).minimise_on_box(&half_widths[..count]);
                    Some((sums, Some(minimum)))
                }
                sums => sums.map(|sums| (sums, None)),
            })
        else {
            return;
        };
        // Far from the origin, a bound cannot come closer to a value than the residuals' rounding error.
        let compute_error = |axis: usize| {
            let magnitude = edges[axis].compute_signed_distance(0.0).max(0.0);
            RELATIVE_ERROR * magnitude * sums.spreads[axis] / half_widths[axis].max(MIN_LENGTH)
        };
        let rounding_error: f64 = (0..count).map(compute_error).sum();
        let quadratic_bound =
            minimum.as_ref().map_or(f64::INFINITY, |minimum| sums.constant - minimum.lower_bound);
        let bound = parent_bound.min(sums.interval_bound.min(quadratic_bound) - rounding_error);
        if context.incumbent.is_pruned(bound) {
            return context.open_nodes.discard_bound(bound);
        }

        let (mut point, mut spreads, mut is_contracted) =
            (edges.map(Interval::get_midpoint), sums.spreads, false);
        for axis in 0..count {
            let Some(minimum) = minimum.as_ref().filter(|_| quadratic_bound.is_finite()) else {
                break;
            };
            let (centre, edge) = (point[axis], edges[axis]);
            let convert_offset =
                |offset: f64| edge.clamp_value(centre + offset * half_widths[axis]);
            point[axis] = convert_offset(minimum.offsets[axis]);
            let offsets = minimum
                .contract_axis(axis, quadratic_bound - cutoff)
                .intersect_with(Interval::from_radius(0.0, 1.0));
            edges[axis] = [convert_offset(offsets.lower), convert_offset(offsets.upper)]
                .into_iter()
                .collect();
            if edges[axis] != edge {
                context.open_nodes.discard_bound(cutoff);
                let ratio = edges[axis].get_length() / edge.get_length();
                is_contracted |= ratio <= CONTRACTION_RATIO
                    && 4.0 * spreads[axis] > sums.spreads.iter().sum::<f64>() / count as f64;
                spreads[axis] *= ratio;
            }
        }
        let is_splittable = |&axis: &usize| {
            edges[axis].get_length()
                > MIN_LENGTH + RELATIVE_ERROR * edges[axis].compute_max_distance(0.0)
                && spreads[axis] > 0.0
        };
        let split_axis =
            (0..count).filter(is_splittable).max_by(|&a, &b| spreads[a].total_cmp(&spreads[b]));
        let is_near_incumbent = context.incumbent.get_candidate().is_some_and(|best| {
            (self.dims.iter().enumerate()).all(|(axis, &dim)| {
                edges[axis].compute_signed_distance(best.x[dim]) <= 2.0 * half_widths[axis]
            })
        });
        let max_spread = if is_near_incumbent { MAX_NEAR_SPREAD } else { MAX_EVALUATED_SPREAD };
        let is_small = spreads.iter().sum::<f64>() <= max_spread * sums.term_count;
        let node = Node {
            edges,
            modes: scratch.selection.live_modes.clone(),
            split_axis: split_axis.filter(|_| !is_contracted),
            best_point: (is_small || split_axis.is_none()).then_some(point),
        };
        match split_axis {
            Some(_) => context.open_nodes.push_diving_node(self, bound, node),
            // The box is one point.
            None => self.submit_best_point(&node, context),
        }
    }

    /// Writes a value for each axis to its coordinate of `x`.
    fn set_point(&self, values: [f64; MAX_AXES], x: &mut [f64]) {
        self.dims.iter().zip(values).for_each(|(&dim, value)| x[dim] = value);
    }

    fn submit_best_point(&self, node: &Node, context: &mut Context<MaxValue, Self>) {
        let Some(point) = node.best_point else { return };
        let Scratch { geometry: BoxGeometry { centre: x, .. }, local_search, .. } = context.scratch;
        self.set_point(point, x);
        let value = local_search.evaluate_modes(x, &node.modes);
        let incumbent = &mut *context.incumbent;
        let threshold = incumbent
            .get_value()
            .map_or(f64::NEG_INFINITY, |best| best + 0.1 * (incumbent.cutoff - best));
        if value > threshold && self.region.is_feasible(x) {
            incumbent.submit_candidate(local_search.improve_point(x).0);
        }
    }

    /// Returns the axis and the value at which to split a box, `Some(None)` to keep it whole, or
    /// `None` if it is excluded.
    fn choose_split(&self, node: &Node, x: &mut [f64]) -> Option<Option<(usize, f64)>> {
        self.set_point(node.edges.map(Interval::get_midpoint), x);
        let Some(exclusion) = self.region.find_exclusion(x) else {
            return Some(node.split_axis.map(|axis| (axis, node.edges[axis].get_split_value())));
        };
        let find_face = |(axis, &dim): (usize, &usize)| {
            let (edge, excluded) = (node.edges[axis], exclusion[dim]);
            let faces = [excluded.lower.next_down(), excluded.upper];
            faces
                .into_iter()
                .find(|face| (edge.lower..edge.upper).contains(face))
                .map(|face| (axis, face))
        };
        self.dims.iter().enumerate().find_map(find_face).map(Some)
    }
}

impl<'a> BranchAndBound<MaxValue> for BoxMethod<'a> {
    const NAME: &'static str = "model boxes";
    type Node = Node;
    type Scratch = Scratch<'a>;

    fn create_scratch(&self) -> Scratch<'a> {
        let count = self.terms.dimension_count;
        let centre = self.region.axes.iter().map(|axis| axis.bounds.clamp_value(0.0)).collect();
        let mut geometry =
            BoxGeometry { centre, half_widths: vec![0.0; count], axes: vec![0; count] };
        self.dims.iter().enumerate().for_each(|(axis, &dim)| geometry.axes[dim] = axis);
        Scratch {
            geometry,
            bound: BoundScratch::default(),
            local_search: LocalSearch::new(self.terms, self.region),
        }
    }

    fn count_node_bytes(&self, node: &Node) -> usize {
        size_of_val(&node.modes[..])
    }

    fn expand_node(
        &self,
        bound: f64,
        node: &mut Node,
        context: &mut Context<MaxValue, Self>,
    ) -> Result<(), StopReason> {
        let local_work = std::mem::take(&mut context.scratch.local_search.work);

        context.budget.count_node(400 + self.mode_work * node.modes.len() + local_work)?;
        self.submit_best_point(node, context);
        if context.incumbent.is_pruned(bound) {
            context.open_nodes.discard_bound(bound);
            return Ok(());
        }
        match self.choose_split(node, &mut context.scratch.geometry.centre) {
            Some(Some((axis, value))) => {
                for half in node.edges[axis].split_at(value) {
                    let mut edges = node.edges;
                    edges[axis] = half;
                    self.open_box(bound, edges, &node.modes, context);
                }
            }
            Some(None) => self.open_box(bound, node.edges, &node.modes, context),
            None => {}
        }
        Ok(())
    }
}
