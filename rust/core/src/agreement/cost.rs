//! Estimates the relative work of each method from the factor graph, the modes and the constraint.

use std::sync::LazyLock;

use super::constraint::Constraint;
use crate::graph::{FactorGraph, SpanningForest};
use crate::kernels::compute_logarithm;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Method {
    Boxes,
    Tree,
    Clique,
    RussianDoll,
    Propagation,
}

impl Method {
    pub const ALL: [Self; 5] =
        [Self::Boxes, Self::Tree, Self::Clique, Self::RussianDoll, Self::Propagation];
    const NAMES: [&str; 5] = ["boxes", "tree", "clique", "russian_doll", "propagation"];

    /// Returns the method that `ORTHOFUSE_METHOD` names, which then runs alone. The fit of the model
    /// needs that. Russian doll search applies only with weights, where the width is constant.
    pub fn get_override(is_weighted: bool) -> Option<Self> {
        static METHOD: LazyLock<Option<Method>> = LazyLock::new(|| {
            let name = std::env::var_os("ORTHOFUSE_METHOD")?;
            Some(Method::ALL[Method::NAMES.iter().position(|&other| other == name)?])
        });
        METHOD.filter(|&method| is_weighted || method != Self::RussianDoll)
    }
}

/// Indicators, and base-2 logarithms of counts and ratios.
#[derive(Clone, Copy)]
struct Features {
    constant: f64,
    is_easy_tree: f64,
    is_chain: f64,
    has_no_slack: f64,
    is_single_variable: f64,
    /// Axes per factor.
    log_arity: f64,
    /// Modes per factor.
    log_modes: f64,
    log_factors: f64,
    log_axes: f64,
    /// Factors per variable.
    log_degree: f64,
    /// 1 plus the factors that may be outliers.
    log_slack: f64,
    /// 1 plus the independent cycles.
    log_cycles: f64,
    /// Axes per variable.
    log_variable_size: f64,
    /// The width over the spread of the first axis, if weights count.
    log_relative_width: f64,
}

/// A coefficient for each of the first methods, without and with weights, and their feature.
type Term = ([f64; 3], [f64; 4], fn(&Features) -> f64);

/// Each method's log2 cost relative to propagation is the sum of these terms.
/// `python -m benches.fusion.fit_costs` proposes new ones.
#[rustfmt::skip]
const TERMS: [Term; 14] = [
    ([ 0.00,  1.37,  0.68], [-0.61,  0.80,  0.70,  0.16], |f| f.constant),
    ([-0.39, -1.28,  0.83], [-0.39, -0.46,  0.52,  0.40], |f| f.is_easy_tree),
    ([ 0.03, -1.59,  0.97], [ 0.08, -0.03,  1.04,  1.14], |f| f.is_chain),
    ([-0.20, -0.79, -1.59], [-0.46, -0.60,  0.60, -0.54], |f| f.has_no_slack),
    ([-0.34, -0.39,  0.29], [-0.56, -0.29, -0.30, -0.25], |f| f.is_single_variable),
    ([-0.35,  0.17,  0.88], [-0.36, -0.20,  0.26,  0.26], |f| f.log_arity),
    ([ 0.36,  0.20,  0.20], [ 0.75,  0.83,  0.68,  0.41], |f| f.log_modes),
    ([ 1.05,  0.07,  0.04], [ 0.54, -0.20, -0.17,  0.58], |f| f.log_factors),
    ([ 1.36, -0.87, -0.74], [ 0.56, -1.08, -0.56, -0.56], |f| f.log_axes),
    ([-0.70,  1.16,  1.03], [-0.51,  0.61,  0.39,  1.17], |f| f.log_degree),
    ([-1.32, -1.52, -2.00], [-0.56, -0.87, -0.57, -0.64], |f| f.log_slack),
    ([-0.34,  0.88, -0.14], [ 0.21,  0.91,  0.06, -0.88], |f| f.log_cycles),
    ([-0.96, -0.32, -2.70], [-0.01,  0.91, -0.32, -1.16], |f| f.log_variable_size),
    ([ 0.00,  0.00,  0.00], [ 0.17,  0.42,  0.42, -0.72], |f| f.log_relative_width),
];

pub(super) struct CostModel {
    /// Those that depend on the constraint are 0.
    features: Features,
    /// Whether the tree method takes polynomial time.
    pub is_easy_tree: bool,
}

fn compute_log2(value: f64) -> f64 {
    compute_logarithm(value) * std::f64::consts::LOG2_E
}

impl CostModel {
    pub fn new(graph: &FactorGraph, forest: &SpanningForest) -> Self {
        let (mut max_degree, mut incidence_count) = (0, 0);
        for axes in &graph.variables {
            let degree = graph.get_axis_incidences(axes.start).len();
            (max_degree, incidence_count) =
                (max_degree.max(degree), incidence_count + degree * axes.len());
        }
        let [factors, variables, axes, edges, incidences, modes] = [
            graph.factors.len(),
            graph.variables.len(),
            graph.axes.len(),
            forest.edge_count,
            incidence_count,
            graph.count_modes(),
        ]
        .map(|count| count.max(1) as f64);
        let is_chain = forest.cycle_count == 0 && max_degree <= 2;
        let is_easy_tree =
            is_chain || forest.cycle_count == 0 && variables > 1.0 && axes <= 3.0 * variables;
        let features = Features {
            constant: 1.0,
            is_easy_tree: is_easy_tree.into(),
            is_chain: is_chain.into(),
            has_no_slack: 0.0,
            is_single_variable: (variables == 1.0).into(),
            log_arity: compute_log2(incidences / factors),
            log_modes: compute_log2(modes / factors),
            log_factors: compute_log2(factors),
            log_axes: compute_log2(axes),
            log_degree: compute_log2(edges / variables),
            log_slack: 0.0,
            log_cycles: compute_log2(1.0 + forest.cycle_count as f64),
            log_variable_size: compute_log2(axes / variables),
            log_relative_width: 0.0,
        };
        Self { features, is_easy_tree }
    }

    /// Returns the estimated log2 cost of each of [`Method::ALL`]. Only the differences are meaningful.
    pub fn estimate_costs(
        &self,
        graph: &FactorGraph,
        constraint: Constraint,
        is_weighted: bool,
    ) -> [f64; 5] {
        let slack = (graph.factors.len() as i64 - constraint.get_min_inlier_count()).max(0) as f64;
        let mut features = self.features;
        (features.has_no_slack, features.log_slack) =
            (f64::from(slack == 0.0), compute_log2(1.0 + slack));
        if is_weighted && let Some(axis) = graph.axes.first() {
            let relative_width = constraint.width * axis.scale / graph.get_spread(0).length;
            features.log_relative_width =
                if relative_width < 1.0 { compute_log2(relative_width.max(1e-3)) } else { 0.0 };
        }
        // Without weights, Russian doll search has no advantage over the clique search.
        let mut costs = [0.0, 0.0, 0.0, if is_weighted { 0.0 } else { f64::INFINITY }, 0.0];
        for (unweighted, weighted, get_feature) in &TERMS {
            let feature = get_feature(&features);
            let coefficients = if is_weighted { &weighted[..] } else { unweighted };
            costs
                .iter_mut()
                .zip(coefficients)
                .for_each(|(cost, coefficient)| *cost += feature * coefficient);
        }
        costs
    }
}
