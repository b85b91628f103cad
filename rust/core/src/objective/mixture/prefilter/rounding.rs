//! Turns the solution of the relaxation into a box.

use super::Prefilter;
use super::lanes::WidthSteps;
use super::messages::Messages;
use crate::geometry::Interval;
use crate::objective::mixture::criterion::{Incumbent, ScoredBox};
use crate::objective::mixture::region::{ModeSet, STEP_COUNT};

/// Successors of an anchor can be farther apart than the width. After a conflict, a second attempt
/// allows this multiple of the width.
const RETRY_WIDTH_RATIO: f64 = 1.7;

impl Prefilter<'_> {
    /// Rounds the relaxation at its best step. In order of their bounds, the factors take their best
    /// candidates where those fit the width. The others then take the best that fits.
    pub(super) fn submit_best_choice(
        &self,
        modes: &ModeSet,
        steps: &WidthSteps,
        incumbent: &mut Incumbent,
    ) {
        let (graph, Messages { total, point_bounds, .. }) = (self.objective.graph, &self.messages);
        if self.pair_graph.variables.is_empty() && !self.overlaps.is_empty() {
            return;
        }
        let step =
            (0..STEP_COUNT).reduce(|a, b| if total[b] > total[a] { b } else { a }).unwrap_or(0);
        let find_best_point = |factor: usize, is_eligible: &dyn Fn(usize) -> bool| {
            let mut best = (f32::NEG_INFINITY, None);
            for point in modes.get_points(factor) {
                if point_bounds[point][step] > best.0
                    && self.is_candidate[point]
                    && is_eligible(point)
                {
                    best = (point_bounds[point][step], Some(point));
                }
            }
            best.1
        };
        let mut choices: Vec<_> = (0..graph.factors.len())
            .filter_map(|factor| Some((factor, find_best_point(factor, &|_| true)?)))
            .collect();
        choices.sort_by(|a, b| point_bounds[b.1][step].total_cmp(&point_bounds[a.1][step]));
        let fits_width = |edges: &[Interval], factor: usize, point: usize, width: f64| {
            graph.get_factor_incidences(factor).iter().all(|item| {
                let edge = edges[item.axis]
                    .include_value(graph.get_value(item, modes.modes[point] as usize));
                edge.get_length() <= width * graph.axes[item.axis].scale
            })
        };
        let include_point = |edges: &mut [Interval], factor: usize, point: usize| {
            for item in graph.get_factor_incidences(factor) {
                edges[item.axis] = edges[item.axis]
                    .include_value(graph.get_value(item, modes.modes[point] as usize));
            }
        };
        for mut width in [steps.ends[step], RETRY_WIDTH_RATIO * steps.ends[step]] {
            let (mut edges, mut is_chosen) =
                (vec![Interval::EMPTY; graph.axes.len()], vec![false; modes.modes.len()]);
            let mut has_conflict = false;
            for &(factor, point) in &choices {
                is_chosen[point] = fits_width(&edges, factor, point, width);
                if is_chosen[point] {
                    include_point(&mut edges, factor, point);
                }
                has_conflict |=
                    !is_chosen[point] && f64::from(point_bounds[point][step]) > total[step] - 1.0;
            }
            width = graph.compute_box_width(&edges);
            for &(factor, best_point) in &choices {
                if !is_chosen[best_point]
                    && let Some(point) =
                        find_best_point(factor, &|point| fits_width(&edges, factor, point, width))
                {
                    include_point(&mut edges, factor, point);
                    is_chosen[point] = true;
                }
            }
            for pair in self.point_masses.pairs.iter().filter(|pair| is_chosen[pair.first as usize])
            {
                let point = pair.second as usize;
                let factor = modes.starts.partition_point(|&start| start <= point) - 1;
                if fits_width(&edges, factor, point, width) {
                    include_point(&mut edges, factor, point);
                }
            }
            if edges != incumbent.get_box().edges {
                incumbent.submit_candidate(ScoredBox::from_box(self.objective, modes, &edges));
            }
            if !has_conflict {
                break;
            }
        }
    }
}
