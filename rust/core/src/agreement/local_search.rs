//! Improves a choice one factor at a time, without exceeding a width.

use crate::geometry::Interval;
use crate::graph::{Assignment, FactorGraph, Incidence};
use crate::kernels::{RangeFilter, find_passing_points};

/// Sweeps after which only weight counts. Rounding could make swaps that only tighten the box cycle.
const MAX_TIGHTENING_SWEEPS: usize = 32;

/// The two lowest and two highest assigned values of an axis, which give its edge without any one factor.
#[derive(Clone, Copy, PartialEq)]
struct Extremes {
    lowest: [f64; 2],
    highest: [f64; 2],
}

impl Extremes {
    const EMPTY: Self = Self { lowest: [f64::INFINITY; 2], highest: [f64::NEG_INFINITY; 2] };

    fn include_value(self, value: f64) -> Self {
        let ([low, second_low], [high, second_high]) = (self.lowest, self.highest);
        Self {
            lowest: [low.min(value), second_low.min(low.max(value))],
            highest: [high.max(value), second_high.max(high.min(value))],
        }
    }

    /// Returns the lowest and highest value after removing one occurrence of `value`.
    fn exclude_value(&self, value: Option<f64>) -> (f64, f64) {
        let get_remaining = |pair: [f64; 2]| pair[usize::from(value == Some(pair[0]))];
        (get_remaining(self.lowest), get_remaining(self.highest))
    }
}

/// Keeps each of `assignments`, required ones first, that fits within `width` together with those
/// before it.
pub(crate) fn retain_compatible(
    graph: &FactorGraph,
    assignments: &mut Vec<Assignment>,
    width: f64,
) {
    let max_differences = graph.compute_max_differences(width);
    let mut edges = vec![Interval::EMPTY; graph.axes.len()];
    assignments.sort_by_key(|assignment| !graph.factors[assignment.factor].is_required);
    assignments.retain(|&Assignment { factor, mode }| {
        let incidences = graph.get_factor_incidences(factor).iter();
        let values = incidences.map(|item| (item.axis, graph.get_value(item, mode)));
        let fits = values.clone().all(|(axis, value)| {
            edges[axis].include_value(value).get_length() <= max_differences[axis]
        });
        if fits {
            values.for_each(|(axis, value)| edges[axis] = edges[axis].include_value(value));
        }
        fits
    });
}

/// Adds every factor that fits within `width`, and swaps modes for a larger weight and then for a
/// tighter box, until no single change helps. `assignments` must be within `width`.
pub(crate) fn improve_assignments(
    graph: &FactorGraph,
    assignments: &[Assignment],
    width: f64,
) -> Vec<Assignment> {
    let mut modes = vec![None; graph.factors.len()];
    assignments.iter().for_each(|assignment| modes[assignment.factor] = Some(assignment.mode));
    let compute_extremes = |axis: usize, modes: &[Option<usize>]| {
        let get_value =
            |incidence: &Incidence| Some(graph.get_value(incidence, modes[incidence.factor]?));
        graph
            .get_axis_incidences(axis)
            .iter()
            .filter_map(get_value)
            .fold(Extremes::EMPTY, Extremes::include_value)
    };
    let mut extremes: Vec<Extremes> =
        (0..graph.axes.len()).map(|axis| compute_extremes(axis, &modes)).collect();
    let max_differences = graph.compute_max_differences(width);
    // A factor is revisited only if one of its axes has changed since its last visit.
    let (mut change_times, mut visit_times) = (vec![0; graph.axes.len()], vec![0; modes.len()]);
    let (mut time, mut filters) = (0usize, Vec::new());

    for sweep in 0.. {
        let mut has_changed = false;
        for factor in 0..modes.len() {
            let (incidences, factor_modes, current) =
                (graph.get_factor_incidences(factor), graph.factors[factor].modes, modes[factor]);
            if sweep > 0
                && incidences.iter().all(|item| change_times[item.axis] <= visit_times[factor])
            {
                continue;
            }
            time += 1;
            visit_times[factor] = time;
            filters.clear();
            filters.extend(incidences.iter().map(|incidence| {
                let (lower, upper) = extremes[incidence.axis]
                    .exclude_value(current.map(|mode| graph.get_value(incidence, mode)));
                let column = factor_modes.columns.get_padded_column(incidence.column);
                RangeFilter {
                    column,
                    lower,
                    upper,
                    max_difference: max_differences[incidence.axis],
                }
            }));
            let compute_cost = |mode: usize| {
                let geometric_cost = (sweep < MAX_TIGHTENING_SWEEPS)
                    .then(|| compute_geometric_cost(graph, incidences, &filters, mode));
                (-factor_modes.get_weight_key(mode), geometric_cost)
            };
            let mut best = current.map(|mode| (compute_cost(mode), mode));
            for mode in find_passing_points(&filters, factor_modes.len())
                .into_iter()
                .map(|mode| mode as usize)
            {
                if best.is_none_or(|(cost, _)| {
                    -factor_modes.get_weight_key(mode) <= cost.0 && compute_cost(mode) < cost
                }) {
                    best = Some((compute_cost(mode), mode));
                }
            }

            let Some((_, mode)) = best.filter(|&(_, mode)| Some(mode) != current) else { continue };
            (modes[factor], has_changed) = (Some(mode), true);
            for incidence in incidences {
                let previous = extremes[incidence.axis];
                let interior = previous.lowest[1].next_up()..previous.highest[1];
                let was_extreme = current
                    .is_some_and(|mode| !interior.contains(&graph.get_value(incidence, mode)));
                extremes[incidence.axis] = match was_extreme {
                    true => compute_extremes(incidence.axis, &modes),
                    false => previous.include_value(graph.get_value(incidence, mode)),
                };
                if extremes[incidence.axis] != previous {
                    change_times[incidence.axis] = time;
                }
            }
        }
        if !has_changed {
            break;
        }
    }
    modes
        .into_iter()
        .enumerate()
        .filter_map(|(factor, mode)| Some(Assignment { factor, mode: mode? }))
        .collect()
}

/// Returns how much `mode` lengthens the edges of the other factors' box, which `filters` hold, and
/// then its distance from the centre of that box.
fn compute_geometric_cost(
    graph: &FactorGraph,
    incidences: &[Incidence],
    filters: &[RangeFilter],
    mode: usize,
) -> (f64, f64) {
    let (mut growth, mut distance) = (0.0, 0.0);
    for (incidence, edge) in
        incidences.iter().zip(filters).filter(|(_, edge)| edge.lower <= edge.upper)
    {
        let (value, scale) = (edge.column[mode], graph.axes[incidence.axis].scale);
        growth += (edge.lower - value).max(value - edge.upper).max(0.0) / scale;
        distance += (value - edge.lower.midpoint(edge.upper)).abs() / scale;
    }
    (growth, distance)
}
