//! A breadth-first spanning forest of a factor graph, rooted at factors.

use std::ops::Range;

use super::factor_graph::{FactorGraph, Incidence};

/// A variable, as the vertex between a parent factor and its children, of which there may be none.
pub(crate) struct Branch<'a> {
    /// The parent's incidences on the variable.
    pub parent: &'a [Incidence],
    children: Range<usize>,
}

pub(crate) struct SpanningForest<'a> {
    /// The first factor of each connected component.
    pub roots: Vec<usize>,
    /// One for each variable, parents before their children.
    pub branches: Vec<Branch<'a>>,
    children: Vec<&'a [Incidence]>,
    /// The number of edges between a factor and a variable in the graph.
    pub edge_count: usize,
    /// The number of those that the forest omits, because each would close a cycle.
    pub cycle_count: usize,
}

impl<'a> SpanningForest<'a> {
    pub fn new(graph: &'a FactorGraph<'a>) -> Self {
        let (factor_count, variable_count) = (graph.factors.len(), graph.variables.len());
        let mut is_visited = vec![false; factor_count + variable_count];
        let mut visit_vertex = |vertex: usize| !std::mem::replace(&mut is_visited[vertex], true);
        let (mut roots, mut branches) = (Vec::new(), Vec::with_capacity(variable_count));
        let mut children: Vec<&[Incidence]> = Vec::with_capacity(factor_count);
        let (mut edge_count, mut head) = (0, 0);
        for root in 0..factor_count {
            if !visit_vertex(root) {
                continue;
            }
            roots.push(root);
            let mut next_factor = Some(root);
            while let Some(factor) = next_factor {
                for parent in graph.iter_factor_edges(factor) {
                    let axis = parent[0].axis;
                    if !visit_vertex(factor_count + graph.axes[axis].variable) {
                        continue;
                    }
                    let (neighbours, start) = (graph.get_axis_incidences(axis), children.len());
                    for child in neighbours.iter().filter(|child| visit_vertex(child.factor)) {
                        let incidences = graph.get_factor_incidences(child.factor);
                        let offset = incidences.partition_point(|item| item.axis < axis);
                        children.push(&incidences[offset..][..parent.len()]);
                    }
                    edge_count += neighbours.len();
                    branches.push(Branch { parent, children: start..children.len() });
                }
                next_factor = children.get(head).map(|child| child[0].factor);
                head += usize::from(next_factor.is_some());
            }
        }
        let cycle_count = edge_count - branches.len() - children.len();
        Self { roots, branches, children, edge_count, cycle_count }
    }

    /// Returns each child factor's incidences on the variable of `branch`.
    pub fn get_children(&self, branch: &Branch) -> &[&'a [Incidence]] {
        &self.children[branch.children.clone()]
    }
}
