//! A prefilter for point matches under a rigid or similarity transform, in the manner of Parra
//! Bustos and Chin's guaranteed outlier removal.
//!
//! Each match in turn is the anchor: the first inlier of a solution. That fixes the translation, so
//! each later match allows a disc of rotations and scales. The most discs that share a point bound
//! the solution. Few anchors survive, and each leaves a small box and a short list of modes.

mod discs;
mod matches;
mod point_map;

use std::f64::consts::{PI, TAU};

use discs::{Discs, Seed};
use fearless_simd::dispatch;
use matches::{Match, Matches};
pub(super) use point_map::{PointMap, convert_to_factor};

use super::boxes::Root;
use super::local_search::LocalSearch;
use super::region::Region;
use super::terms::Terms;
use crate::geometry::Interval;
use crate::kernels::get_simd_level;
use crate::objective::point::MaxValue;
use crate::runtime::{Budget, StopReason};
use crate::search::Incumbent;

/// Above this many matches, the filter takes milliseconds, which may be enough for the boxes alone.
const LARGE_MATCH_COUNT: usize = 3000;
/// Above this many discs, a grid is faster than comparing all pairs.
const MAX_DISCS_WITHOUT_GRID: usize = 64;
/// Until the incumbent is good, only the grid's cells above this fraction of its maximum are refined.
const HOT_FRACTION: f32 = 0.8;

/// A local search costs as much as many anchors, so only the best seed of this many gets one, unless
/// a seed is worth this many gains and twice the incumbent.
const SEED_INTERVAL: usize = 32;
const URGENT_SEED_GAINS: f32 = 5.0;

pub(super) struct AnchorFilter<'a> {
    terms: &'a Terms<'a>,
    dims: &'a [usize],
    region: &'a Region,
    matches: Matches,
    discs: Discs,
    max_gain: f32,
    /// The modes of the terms that are not matches, and a bound on those terms.
    other_modes: Vec<u32>,
    other_gain: f64,
}

impl<'a> AnchorFilter<'a> {
    pub fn new(terms: &'a Terms<'a>, region: &'a Region, dims: &'a [usize]) -> Option<Self> {
        let matches = Matches::new(terms)?;
        let mut match_modes = matches.matches.iter().map(|item| item.mode).peekable();
        let other_modes: Vec<u32> = (0..terms.gains.len() as u32)
            .filter(|mode| match_modes.next_if_eq(mode).is_none())
            .collect();
        let other_gain = terms.group_modes(&other_modes).map(|(term, _)| term.max_gain).sum();
        let (discs, max_gain) = (
            Discs::new(matches.matches.len()),
            matches.get_gains().iter().copied().fold(0.0, f32::max),
        );
        Some(Self { terms, dims, region, matches, discs, max_gain, other_modes, other_gain })
    }

    pub fn estimate_work_if_large(&self) -> Option<u64> {
        let count = self.matches.matches.len();
        (count > LARGE_MATCH_COUNT).then(|| (count * self.estimate_anchor_work(0) / 2) as u64)
    }

    fn estimate_anchor_work(&self, anchor: usize) -> usize {
        (self.matches.matches.len() - anchor) * if self.matches.is_rigid { 1 } else { 10 }
    }

    /// Returns the gain that the discs of `anchor` need to exceed `cutoff`.
    fn compute_threshold(&self, anchor: usize, cutoff: f64) -> f32 {
        (cutoff - self.other_gain - f64::from(self.matches.get_gains()[anchor])) as f32
    }

    /// Returns a bound on the solutions whose first match is `anchor`, and leaves in `discs` those that
    /// can be in one above `cutoff`. With a `hot_fraction` above 0 it may leave fewer, and finds a seed.
    fn bound_anchor(
        &mut self,
        anchor: usize,
        cutoff: f64,
        hot_fraction: f32,
        is_known: impl FnOnce() -> bool,
    ) -> (f64, Option<Seed>) {
        let threshold = self.compute_threshold(anchor, cutoff);
        let Self { matches, discs, max_gain, .. } = self;
        let (gain, seed) = dispatch!(get_simd_level(), simd => {
            let count = matches.find_discs(simd, anchor, (threshold / *max_gain) as usize, discs);
            let mut gain = if discs.count == 0 { count as f32 * *max_gain } else { 0.0 };
            if discs.count > MAX_DISCS_WITHOUT_GRID {
                gain = discs.filter_by_grid(simd, threshold, hot_fraction, *max_gain, matches.typical_scale);
            }
            // The discs of a known transform are all neighbours, and need no seed.
            if discs.count > MAX_DISCS_WITHOUT_GRID / 2 && threshold > 0.5 * discs.sum_gains() && is_known() {
                return (gain.max(discs.sum_gains()), None);
            }
            gain = gain.max(discs.filter_by_neighbours(simd, threshold));
            (gain, if hot_fraction > 0.0 && discs.count > 0 { Some(discs.find_seed(simd)) } else { None })
        });
        (self.other_gain + f64::from(self.matches.get_gains()[anchor] + gain), seed)
    }

    /// Returns boxes that cover every solution in `root` that can satisfy the cutoff, which it improves.
    pub fn find_roots(
        &mut self,
        root: &Root,
        incumbent: &mut Incumbent<MaxValue>,
        budget: &mut Budget,
    ) -> Result<Vec<Root>, StopReason> {
        let (terms, mut local_search) = (self.terms, LocalSearch::new(self.terms, self.region));
        let (mut bounds, mut remaining_gain) = (Vec::new(), terms.compute_total_gain());
        let mut best_seed = None::<(usize, Seed)>;
        for anchor in 0..self.matches.matches.len() {
            if incumbent.is_pruned(remaining_gain) {
                break;
            }
            budget.add_work(
                self.estimate_anchor_work(anchor) + std::mem::take(&mut local_search.work),
            )?;
            let mode = self.matches.matches[anchor].mode;
            let is_inlier = || {
                incumbent
                    .get_candidate()
                    .is_some_and(|best| local_search.evaluate_modes(&best.x, &[mode]) > 0.0)
            };
            let (bound, seed) =
                self.bound_anchor(anchor, incumbent.cutoff, HOT_FRACTION, is_inlier);
            bounds.push(bound);
            if let Some(seed) =
                seed.filter(|seed| best_seed.is_none_or(|(_, best)| seed.value > best.value))
            {
                best_seed = Some((anchor, seed));
            }
            let urgent_value =
                (2.0 * incumbent.cutoff as f32).max(URGENT_SEED_GAINS * self.max_gain);
            if let Some((anchor, seed)) = best_seed.take_if(|(_, seed)| {
                seed.value > urgent_value || anchor % SEED_INTERVAL == SEED_INTERVAL - 1
            }) {
                self.submit_seed(anchor, seed, incumbent, &mut local_search);
            }
            let item = &self.matches.matches[anchor];
            if item.next_index == anchor + 1 {
                remaining_gain -= terms.get_term(item.mode).max_gain;
            }
        }

        best_seed.inspect(|&(anchor, seed)| {
            self.submit_seed(anchor, seed, incumbent, &mut local_search)
        });

        // The first root has the solutions with no match, and stands for the bounds of those removed.
        let mut roots = vec![Root {
            bound: self.other_gain.max(incumbent.cutoff),
            edges: root.edges.clone(),
            modes: self.other_modes.clone(),
        }];
        let mut root_indices = vec![0; self.matches.matches.len()];
        for anchor in (0..bounds.len()).filter(|&anchor| !incumbent.is_pruned(bounds[anchor])) {
            budget.add_work(self.estimate_anchor_work(anchor) + 100 * self.discs.count)?;
            let is_listed = root_indices[anchor] > 0;
            let (bound, _) = self.bound_anchor(anchor, incumbent.cutoff, 0.0, || is_listed);
            let edges = self.bound_transform(anchor, incumbent.cutoff, &root.edges);
            if incumbent.is_pruned(bound) || edges.iter().any(|edge| edge.is_empty()) {
                continue;
            }
            // An anchor that an earlier root lists is most likely an inlier of the same transform.
            let is_mergeable = |root: &Root| {
                root.edges.iter().zip(&edges).all(|(a, &b)| !a.intersect_with(b).is_empty())
            };
            let mut index = root_indices[anchor];
            if index == 0 || !is_mergeable(&roots[index]) {
                index = roots.len();
                roots.push(Root { bound, edges: edges.clone(), modes: self.other_modes.clone() });
            }
            let merged = &mut roots[index];
            merged.bound = merged.bound.max(bound);
            merged.edges.iter_mut().zip(edges).for_each(|(a, b)| *a = a.compute_union(b));
            for item in self.discs.matches[..self.discs.count]
                .iter()
                .map(|&item| item as usize)
                .chain([anchor])
            {
                if std::mem::replace(&mut root_indices[item], index) != index {
                    merged.modes.push(self.matches.matches[item].mode);
                }
            }
        }
        for root in &mut roots {
            root.modes.sort_unstable();
            root.modes.dedup();
        }
        Ok(roots)
    }

    /// Runs a local search from a seed that is promising.
    fn submit_seed(
        &self,
        anchor: usize,
        seed: Seed,
        incumbent: &mut Incumbent<MaxValue>,
        local_search: &mut LocalSearch,
    ) {
        let Match { source: [px, py], target: [qx, qy], .. } = self.matches.matches[anchor];
        let mut x = match incumbent.get_candidate() {
            Some(best) if seed.value <= self.compute_threshold(anchor, best.value) => {
                return;
            }
            Some(best) => best.x.clone(),
            None => vec![0.0; self.terms.dimension_count],
        };
        let [a, b] = seed.factor.map(f64::from);
        let angle = libm::atan2(b, a);
        let (b, a) = if self.matches.is_rigid { libm::sincos(angle) } else { (b, a) };
        let (tx, ty) = (qx - (a * px - b * py), qy - (b * px + a * py));
        let values = if self.matches.is_rigid { [tx, ty, angle, 0.0] } else { [a, b, tx, ty] };
        self.matches.dims.iter().zip(values).for_each(|(&dim, value)| x[dim] = value);
        let mut choice = vec![None; self.terms.terms.len()];
        local_search.choose_modes(&x, &mut choice);
        local_search.improve_choice(&mut choice, x).map(|point| incumbent.submit_candidate(point));
    }

    /// Returns the part of the box `edges` that the remaining discs of `anchor` allow.
    fn bound_transform(&self, anchor: usize, cutoff: f64, edges: &[Interval]) -> Vec<Interval> {
        let Match { source: [px, py], target: [qx, qy], reach, .. } = self.matches.matches[anchor];
        let find_axis =
            |input: usize| self.dims.partition_point(|&dim| dim < self.matches.dims[input]);
        let mut edges = edges.to_vec();
        let [mut a, mut b] = self.discs.bound_factor(self.compute_threshold(anchor, cutoff));
        let limits = if self.matches.is_rigid {
            [Interval::from_radius(0.0, 1.0); 2]
        } else {
            [edges[find_axis(0)], edges[find_axis(1)]]
        };
        (a, b) = (a.intersect_with(limits[0]), b.intersect_with(limits[1]));
        if a.is_empty() || b.is_empty() {
            return vec![Interval::EMPTY];
        }
        let (centre, radii) =
            ([a.get_midpoint(), b.get_midpoint()], [a.get_length() / 2.0, b.get_length() / 2.0]);
        let x = Interval::from_radius(
            qx - centre[0] * px + centre[1] * py,
            reach + radii[0] * px.abs() + radii[1] * py.abs(),
        );
        let y = Interval::from_radius(
            qy - centre[1] * px - centre[0] * py,
            reach + radii[1] * px.abs() + radii[0] * py.abs(),
        );
        let ranges = match self.matches.is_rigid {
            true => [x, y, bound_angle(a, b, edges[find_axis(2)]), Interval::ALL],
            false => [a, b, x, y],
        };
        for (input, range) in ranges.into_iter().enumerate().take(self.matches.dims.len()) {
            edges[find_axis(input)] = edges[find_axis(input)].intersect_with(range);
        }
        edges
    }
}

/// Returns the directions of the box `a` by `b`, in the period that lies inside `range`. It is
/// unbounded if no one period holds all directions in `range`.
fn bound_angle(a: Interval, b: Interval, range: Interval) -> Interval {
    if a.contains_value(0.0) && b.contains_value(0.0) {
        return Interval::ALL;
    }
    let (x, y) = (a.get_midpoint(), b.get_midpoint());
    let corners = [a.lower, a.upper].into_iter().flat_map(|u| [(u, b.lower), (u, b.upper)]);
    let offsets: Interval =
        corners.map(|(u, v)| libm::atan2(x * v - y * u, x * u + y * v)).collect();
    let direction = libm::atan2(y, x);
    let centre = direction + TAU * ((range.get_midpoint() - direction) / TAU).round();
    let angles = Interval { lower: centre + offsets.lower, upper: centre + offsets.upper };
    let is_unique = range.get_length() <= TAU * (1.0 + f64::EPSILON)
        && angles.compute_max_distance(range.get_midpoint())
            <= TAU - range.get_length().max(PI) / 2.0;
    if is_unique { angles } else { Interval::ALL }
}
