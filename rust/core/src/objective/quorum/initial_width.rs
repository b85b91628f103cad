//! The first trial width, from nearest-neighbour distances between two factors. It only affects the time.

use crate::graph::FactorGraph;
use crate::kernels::dispatch_simd;

/// Modes of the first factor whose nearest neighbour is measured; enough for a trimmed mean.
const QUERY_COUNT: usize = 12;
/// Maximum modes of the second factor that are compared, which keeps the cost near a microsecond.
const MAX_TARGET_COUNT: usize = 96;
/// Factors that are examined for the pair that shares the most axes.
const CANDIDATE_FACTOR_COUNT: usize = 4;

/// Returns the first trial width, and the growth rate that about doubles the neighbours of a mode.
pub(super) fn estimate_initial_width(graph: &FactorGraph, quorum: usize) -> (f64, f64) {
    let (factor_count, candidate_count) =
        (graph.factors.len(), CANDIDATE_FACTOR_COUNT.min(graph.factors.len()));
    let pairs = (0..candidate_count)
        .map(|index| find_most_shared_pair(graph, index * factor_count / candidate_count));
    let (shared_count, _, factor, neighbour) = pairs.max().unwrap_or_default();
    (
        estimate_selective_width(graph, quorum, factor, neighbour),
        approximate_root(2.0, shared_count.clamp(1, 3)) - 1.0,
    )
}

/// Returns the greatest `(shared axes, pairs of modes, factor, neighbour)` over the neighbours of `factor`.
fn find_most_shared_pair(graph: &FactorGraph, factor: usize) -> (usize, usize, usize, usize) {
    let mut shared_counts = vec![0; graph.factors.len()];
    for edge in graph.iter_factor_edges(factor) {
        let neighbours =
            graph.get_axis_incidences(edge[0].axis).iter().filter(|item| item.factor != factor);
        neighbours.for_each(|item| shared_counts[item.factor] += edge.len());
    }
    let count_pairs =
        |other: usize| graph.factors[factor].modes.len() * graph.factors[other].modes.len();
    let pairs = shared_counts
        .iter()
        .enumerate()
        .map(|(other, &count)| (count, count_pairs(other), factor, other));
    pairs.max().unwrap_or_default()
}

/// Returns a width at which most modes of `factor` have no compatible mode in `neighbour`.
fn estimate_selective_width(
    graph: &FactorGraph,
    quorum: usize,
    factor: usize,
    neighbour: usize,
) -> f64 {
    let [query_mode_count, target_mode_count] =
        [factor, neighbour].map(|index| graph.factors[index].modes.len());
    let shared = graph.get_factor_incidences(factor).iter().filter_map(|query| {
        let incidences = graph.get_axis_incidences(query.axis);
        Some((
            query,
            &incidences[incidences.binary_search_by_key(&neighbour, |item| item.factor).ok()?],
        ))
    });
    // With many modes on one variable the prefilter does most of the work, and it uses three axes
    // at a time. Otherwise, a pair that shares several variables would not represent the others.
    let is_prefiltered =
        graph.is_single_variable() && graph.factors.len() > 2 && query_mode_count > 4;
    let max_variable_size = graph.iter_factor_edges(factor).map(<[_]>::len).max().unwrap_or(0);
    let shared: Vec<_> =
        shared.take(if is_prefiltered { 3 } else { max_variable_size.clamp(2, 16) }).collect();
    if shared.is_empty() || factor == neighbour {
        return 0.0;
    }

    // Both samples are strided, because modes are often sorted.
    let stride = target_mode_count.div_ceil(MAX_TARGET_COUNT);
    let padded_count = target_mode_count.div_ceil(stride).next_multiple_of(16);
    let mut distances = [[0; MAX_TARGET_COUNT]; QUERY_COUNT];
    for (query, target) in &shared {
        let inverse_scale = graph.axes[query.axis].scale.recip().min(f64::MAX);
        let mut targets = [f64::INFINITY; MAX_TARGET_COUNT];
        targets
            .iter_mut()
            .zip(graph.get_column(target).iter().step_by(stride))
            .for_each(|(slot, value)| *slot = *value);
        dispatch_simd!(for (index, distances) in distances.iter_mut().enumerate() {
            let value = graph.get_value(query, index * query_mode_count / QUERY_COUNT);
            for (distance, target) in distances[..padded_count].iter_mut().zip(&targets) {
                // Non-negative floats have the order of their bits.
                *distance = ((target - value).abs() * inverse_scale).to_bits().max(*distance);
            }
        })
    }
    let mut nearest = [u64::MAX; QUERY_COUNT];
    dispatch_simd!(for (nearest, distances) in nearest.iter_mut().zip(&distances) {
        for &distance in &distances[..padded_count] {
            *nearest = distance.min(*nearest);
        }
    });
    nearest.sort_unstable();
    let typical_distance: f64 = nearest[2..8].iter().map(|&bits| f64::from_bits(bits) / 6.0).sum();

    // At `typical_distance` a mode has 0.55 neighbours in the sample. The result gives it about 0.1
    // among all modes, or fewer if about 8 chains as long as the quorum would still exist by chance.
    let neighbour_count = approximate_root(8.0 / target_mode_count as f64, quorum.max(2) - 1)
        .min(if is_prefiltered { 0.08 } else { 0.15 });
    let sampled_fraction = target_mode_count.div_ceil(stride) as f64 / target_mode_count as f64;
    let uniform_width = typical_distance
        * approximate_root(neighbour_count / 0.55 * sampled_fraction, shared.len());
    // Clustered modes are typically far from the other factor's, and yet agree in one cluster.
    let min_distance = f64::from_bits(nearest[0]);
    uniform_width.min(if min_distance > 0.0 { 4.0 * min_distance } else { f64::MAX }).min(f64::MAX)
}

/// Approximates a root by dividing the exponent's bits. Unlike `powf`, it is the same on every platform.
fn approximate_root(value: f64, degree: usize) -> f64 {
    let one = 1f64.to_bits() as i64;
    f64::from_bits(((value.to_bits() as i64 - one) / degree as i64 + one) as u64)
}
