//! Hypotheses about the association so far, and the tree of their decisions.

use super::objects::Link;
use crate::kalman::gaussian::{Gaussian, wrap_angles};
use crate::linalg::{
    Matrix, compute_cholesky, compute_dot_product, compute_gram, divide_by_transposed,
};

/// The divergence in nats below which only the likelier of two hypotheses is kept. Equal covariances
/// reach it at a Mahalanobis distance of 2.8.
const MERGE_DIVERGENCE: f64 = 4.0;

/// The part of a hypothesis that is not its state.
#[derive(Clone, Copy, Default)]
pub(super) struct Lineage {
    /// Its latest decision in the [`DecisionTree`].
    pub node: Option<usize>,
    pub log_likelihood: f64,
    /// The log likelihood, with the discounts of repeated readings. Hypotheses are ranked by it.
    pub score: f64,
}

#[derive(Clone)]
pub(super) struct Hypothesis {
    pub state: Gaussian,
    pub lineage: Lineage,
}

pub(super) enum Decision {
    /// The index in [`DecisionTree::choices`] of the step's first searched reading.
    Association(usize),
    Reset(Box<Gaussian>),
}

struct Node {
    parent: Option<usize>,
    step: usize,
    decision: Decision,
}

#[derive(Default)]
pub(super) struct DecisionTree {
    nodes: Vec<Node>,
    /// A mode, or -1 for clutter.
    pub choices: Vec<i32>,
}

impl DecisionTree {
    pub fn add_decision(
        &mut self,
        parent: Option<usize>,
        step: usize,
        decision: Decision,
    ) -> Option<usize> {
        self.nodes.push(Node { parent, step, decision });
        Some(self.nodes.len() - 1)
    }

    pub fn add_association(
        &mut self,
        parent: Option<usize>,
        step: usize,
        choice: &[Option<usize>],
    ) -> Option<usize> {
        let start = self.choices.len();
        self.choices.extend(choice.iter().map(|mode| mode.map_or(-1, |mode| mode as i32)));
        self.add_decision(parent, step, Decision::Association(start))
    }

    /// Iterates over the steps and decisions that lead to `node`, from the latest.
    pub fn iter_decisions(&self, node: Option<usize>) -> impl Iterator<Item = (usize, &Decision)> {
        let indices = std::iter::successors(node, |&index| self.nodes[index].parent);
        indices.map(|index| (self.nodes[index].step, &self.nodes[index].decision))
    }

    /// Returns the mode that the ancestors of `node` chose for the linked reading, or `None`.
    pub fn find_choice(&self, node: Option<usize>, link: Link) -> Option<usize> {
        match self.iter_decisions(node).find(|(step, _)| *step <= link.step)? {
            (step, Decision::Association(start)) if step == link.step => {
                self.choices[start + link.slot].try_into().ok()
            }
            _ => None,
        }
    }
}

/// A state's covariance and its inverse, by which hypotheses are compared.
pub(super) struct Spread {
    covariance: Matrix,
    information: Matrix,
}

impl Spread {
    pub fn new(state: &Gaussian) -> Self {
        let (mut covariance, size) = (compute_gram(&state.root), state.mean.len());
        // This makes a singular covariance invertible, and changes no other noticeably.
        for variance in covariance.as_mut_slice().iter_mut().step_by(size + 1) {
            *variance = *variance * (1.0 + 1e-9) + 1e-100;
        }
        let mut inverse_root = Matrix::identity(size, size);
        if let Some(lower) = compute_cholesky(covariance.clone(), 0.0) {
            divide_by_transposed(&mut inverse_root, &lower);
        }
        Self { covariance, information: compute_gram(&inverse_root) }
    }
}

/// Returns whether `other` is so close to the likelier state `kept` that it adds nothing.
pub(super) fn is_redundant(
    kept: (&Gaussian, &Spread),
    other: (&Gaussian, &Spread),
    periods: &[f64],
) -> bool {
    let mut offset: Vec<f64> =
        other.0.mean.as_slice().iter().zip(kept.0.mean.as_slice()).map(|(a, b)| a - b).collect();
    wrap_angles(&mut offset, periods);
    let rows = kept.1.information.as_slice().chunks_exact(offset.len()).zip(&offset);
    let distance: f64 = rows.map(|(row, value)| value * compute_dot_product(row, &offset)).sum();
    let compute_trace = |a: &Spread, b: &Spread| {
        compute_dot_product(a.information.as_slice(), b.covariance.as_slice())
    };
    let spread =
        compute_trace(kept.1, other.1) + compute_trace(other.1, kept.1) - 2.0 * offset.len() as f64;
    0.5 * distance + 0.25 * spread < MERGE_DIVERGENCE
}
