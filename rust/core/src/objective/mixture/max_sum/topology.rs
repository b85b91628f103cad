//! The edges between factors and variables, and their roles in a spanning forest rooted at variables.
//!
//! Axes that one factor observes alone form a variable too, because they limit which of its modes
//! can share a box.

use crate::graph::{FactorGraph, Incidence, SpanningForest};

/// The link from a factor to one of its variables. A *slot* is an index into a factor's edges.
pub(super) struct Edge<'a> {
    pub variable: usize,
    /// One for each axis of the variable.
    pub incidences: &'a [Incidence],
    pub role: Role,
}

/// The variable's relation to the factor.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Parent,
    Child,
    /// The edge would close a cycle, so the forest omits it.
    Cut,
}

pub(in crate::objective::mixture) struct Topology<'a> {
    /// The edges of each factor.
    pub(super) edges: Vec<Vec<Edge<'a>>>,
    /// The `(factor, slot)` of each variable's edges.
    pub neighbours: Vec<Vec<(usize, usize)>>,
    /// One variable of each connected component.
    pub roots: Vec<usize>,
    /// Each factor and the slot of its parent, parents before their children.
    pub factor_order: Vec<(usize, usize)>,
    /// The variables, parents before their children.
    pub variable_order: Vec<usize>,
    /// Each variable's index in `variable_order`.
    pub ranks: Vec<usize>,
    pub has_cycles: bool,
}

impl<'a> Topology<'a> {
    pub fn new(graph: &'a FactorGraph<'a>) -> Self {
        let get_variable = |incidences: &[Incidence]| graph.axes[incidences[0].axis].variable;
        let mut neighbours = vec![Vec::new(); graph.variables.len()];
        let create_edges = |factor: usize| {
            let create_edge = |(slot, incidences)| {
                let variable = get_variable(incidences);
                neighbours[variable].push((factor, slot));
                Edge { variable, incidences, role: Role::Cut }
            };
            graph.iter_factor_edges(factor).enumerate().map(create_edge).collect()
        };
        let mut edges: Vec<Vec<Edge>> = (0..graph.factors.len()).map(create_edges).collect();

        let forest = SpanningForest::new(graph);
        let (mut roots, mut factor_order, mut variable_order) =
            (Vec::new(), Vec::new(), Vec::new());
        let mut ranks = vec![0; graph.variables.len()];
        for (rank, branch) in forest.branches.iter().enumerate() {
            let variable = get_variable(branch.parent);
            // The forest is rooted at factors. The first variable of each becomes its parent.
            let is_root = forest.roots.get(roots.len()) == Some(&branch.parent[0].factor);
            roots.extend(is_root.then_some(variable));
            variable_order.push(variable);
            ranks[variable] = rank;
            let children =
                forest.get_children(branch).iter().map(|child| (child[0].factor, Role::Parent));
            let parent =
                (branch.parent[0].factor, if is_root { Role::Parent } else { Role::Child });
            for (factor, role) in std::iter::once(parent).chain(children) {
                let slot = edges[factor].partition_point(|edge| edge.variable < variable);
                edges[factor][slot].role = role;
                factor_order.extend((role == Role::Parent).then_some((factor, slot)));
            }
        }
        Self {
            edges,
            neighbours,
            roots,
            factor_order,
            variable_order,
            ranks,
            has_cycles: forest.cycle_count > 0,
        }
    }
}
