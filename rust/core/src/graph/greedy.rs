//! Greedy assignment, which gives every search an incumbent in one pass over the modes.

use super::factor_graph::{Assignment, FactorGraph};
use crate::geometry::select_max;

/// Assigns a mode to every factor, in breadth-first order from the factor `start`.
///
/// `anchors` has a value for each axis, or NaN; the first mode assigned on an axis replaces a NaN.
/// Each factor takes its first mode with the least `compute_cost(factor, mode, distance)`, where
/// `distance` is the largest scaled difference from the anchors.
pub(crate) fn assign_greedily<Cost: PartialOrd>(
    graph: &FactorGraph,
    start: usize,
    anchors: &mut [f64],
    compute_cost: impl Fn(usize, usize, f64) -> Cost,
) -> Vec<Assignment> {
    let mut distances = Vec::new();
    let assign_factor = |factor: usize| {
        let incidences = graph.get_factor_incidences(factor);
        distances.clear();
        distances.resize(graph.factors[factor].modes.len(), 0.0f64);
        for incidence in incidences.iter().filter(|item| !anchors[item.axis].is_nan()) {
            let (anchor, column) = (anchors[incidence.axis], graph.get_column(incidence));
            let inverse_scale = graph.axes[incidence.axis].scale.recip().min(f64::MAX);
            for (distance, value) in distances.iter_mut().zip(column) {
                *distance = select_max((value - anchor).abs() * inverse_scale, *distance);
            }
        }
        let costs = distances.iter().enumerate();
        let (mode, _) = costs
            .map(|(mode, &distance)| (mode, compute_cost(factor, mode, distance)))
            .reduce(|best, other| if other.1 < best.1 { other } else { best })
            .expect("a factor has modes");
        for incidence in incidences {
            if anchors[incidence.axis].is_nan() {
                anchors[incidence.axis] = graph.get_value(incidence, mode);
            }
        }
        Assignment { factor, mode }
    };
    graph.find_components(start).into_iter().flatten().map(assign_factor).collect()
}

/// [`assign_greedily`] with no initial anchors, preferring the nearest mode and then the largest weight.
pub(crate) fn assign_nearest_modes(graph: &FactorGraph, start: usize) -> Vec<Assignment> {
    let anchors = &mut vec![f64::NAN; graph.axes.len()];
    assign_greedily(graph, start, anchors, |factor, mode, distance| {
        (distance, -graph.factors[factor].modes.get_weight_key(mode))
    })
}
