//! The feasible points: all but those in the exclusion boxes around earlier solutions.

use crate::geometry::Interval;
use crate::graph::FactorGraph;
use crate::problem::Problem;
use crate::solution::Solution;

/// Requires x to differ from each of `solutions` by `separation` scaled units on some coordinate.
#[derive(Clone, Copy, Default)]
pub(crate) struct SeparationConstraint<'a> {
    pub solutions: &'a [Solution],
    pub separation: f64,
}

impl SeparationConstraint<'_> {
    /// Returns the infeasible box around each solution, on the axes of `graph`.
    pub(super) fn build_exclusion_boxes(&self, graph: &FactorGraph) -> Vec<Vec<Interval>> {
        let build_box = |solution: &Solution| {
            let edges = graph
                .axes
                .iter()
                .map(|axis| self.compute_excluded_interval(solution.x[axis.dim], axis.scale));
            edges.collect()
        };
        self.solutions.iter().map(build_box).collect()
    }

    pub fn is_satisfied(&self, problem: &Problem, x: &[f64]) -> bool {
        self.solutions.iter().all(|solution| {
            let distances = x.iter().zip(&solution.x).map(|(a, b)| (a - b).abs());
            distances
                .enumerate()
                .any(|(dim, distance)| distance / problem.get_scale(dim) >= self.separation)
        })
    }

    /// Returns the values that are not separated from `origin`.
    pub fn compute_excluded_interval(&self, origin: f64, scale: f64) -> Interval {
        Interval {
            lower: -self.find_last_excluded(-origin, scale),
            upper: self.find_last_excluded(origin, scale),
        }
    }

    /// Returns a value above which all are separated from `origin`, as the caller would compute it.
    fn find_last_excluded(&self, origin: f64, scale: f64) -> f64 {
        let mut offset = self.separation * scale;
        let mut value = origin + offset;
        while (value - origin) / scale < self.separation {
            offset = offset.next_up();
            value = value.next_up().max(origin + offset);
        }
        value.next_down()
    }
}

pub(super) struct FeasibleRegion {
    /// Contains an optimal feasible point.
    pub outer_box: Vec<Interval>,
    exclusion_boxes: Vec<Vec<Interval>>,
}

impl FeasibleRegion {
    /// Extends `outer_box` beyond every exclusion box, so that projection onto it enters none.
    pub fn new(mut outer_box: Vec<Interval>, exclusion_boxes: Vec<Vec<Interval>>) -> Self {
        for exclusion_box in &exclusion_boxes {
            for (edge, excluded) in outer_box.iter_mut().zip(exclusion_box) {
                *edge = edge
                    .include_value(excluded.lower.next_down())
                    .include_value(excluded.upper.next_up());
            }
        }
        Self { outer_box, exclusion_boxes }
    }

    /// Returns the work of one test against all exclusion boxes, most of which fail on an early axis.
    pub fn estimate_work(&self) -> usize {
        self.exclusion_boxes.len() * (2 + self.outer_box.len() / 2)
    }

    /// Returns an exclusion box that overlaps `edges`.
    pub fn find_overlapping_exclusion(&self, edges: &[Interval]) -> Option<&[Interval]> {
        self.exclusion_boxes.iter().map(Vec::as_slice).find(|exclusion_box| {
            exclusion_box.iter().zip(edges).all(|(a, &b)| !a.intersect_with(b).is_empty())
        })
    }

    fn find_containing_exclusion(&self, x: &[f64]) -> Option<&[Interval]> {
        self.exclusion_boxes.iter().map(Vec::as_slice).find(|exclusion_box| {
            exclusion_box.iter().zip(x).all(|(edge, &value)| edge.contains_value(value))
        })
    }

    pub fn contains_point(&self, x: &[f64]) -> bool {
        self.find_containing_exclusion(x).is_none()
    }

    /// Returns the nearest values below and above `x[axis]` that make `x` feasible.
    pub fn find_feasible_values(&self, x: &[f64], axis: usize) -> [f64; 2] {
        let mut moved = x.to_vec();
        [false, true].map(|is_above| {
            moved[axis] = x[axis];
            while let Some(exclusion_box) = self.find_containing_exclusion(&moved) {
                let Interval { lower, upper } = exclusion_box[axis];
                moved[axis] = if is_above { upper.next_up() } else { lower.next_down() };
            }
            moved[axis]
        })
    }

    /// Returns a feasible box around the feasible point `x`, within `radius` of it in units of score.
    pub fn build_trust_region(&self, x: &[f64], radius: f64, rates: &[f64]) -> Vec<Interval> {
        let build_edge = |axis: usize| Interval {
            lower: self.outer_box[axis].clamp_value(x[axis] - radius / rates[axis]),
            upper: self.outer_box[axis].clamp_value(x[axis] + radius / rates[axis]),
        };
        let mut edges: Vec<Interval> = (0..x.len()).map(build_edge).collect();
        while let Some(exclusion_box) = self.find_overlapping_exclusion(&edges) {
            let (axis, _) = (0..x.len())
                .map(|axis| (axis, exclusion_box[axis].compute_signed_distance(x[axis])))
                .filter(|&(_, distance)| distance > 0.0)
                .max_by(|a, b| (a.1 * rates[a.0]).total_cmp(&(b.1 * rates[b.0])))
                .expect("a feasible point is outside each exclusion box");
            if x[axis] < exclusion_box[axis].lower {
                edges[axis].upper = exclusion_box[axis].lower.next_down();
            } else {
                edges[axis].lower = exclusion_box[axis].upper.next_up();
            }
        }
        edges
    }
}
