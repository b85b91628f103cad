//! The incidence structure of a problem. Estimates are factors, coordinates are axes, and a variable
//! is a group of axes that the same factors observe, such as a joint of a skeleton.

use std::ops::Range;
use std::sync::OnceLock;

use crate::geometry::{Interval, compute_max_difference};
use crate::kernels::Spread;
use crate::problem::{Estimate, Modes, Problem};

/// Which coordinates become axes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Those that two or more factors observe. With one mode per factor, no other can disagree.
    Shared,
    /// All that any factor observes.
    All,
}

/// An estimate that has modes.
pub(crate) struct Factor<'a> {
    /// Its index in the problem.
    pub estimate: usize,
    pub modes: &'a Modes,
    pub is_required: bool,
    incidences: Range<usize>,
}

/// A coordinate in the graph's [`Scope`].
pub(crate) struct Axis {
    /// Its index in the problem.
    pub dim: usize,
    pub scale: f64,
    pub variable: usize,
    incidences: Range<usize>,
    spread: OnceLock<Spread>,
}

/// States that a column of a factor's modes lies on an axis.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Incidence {
    pub factor: usize,
    pub axis: usize,
    pub column: usize,
}

/// The chosen mode of one factor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Assignment {
    pub factor: usize,
    pub mode: usize,
}

pub(crate) struct FactorGraph<'a> {
    pub problem: &'a Problem<'a>,
    pub factors: Vec<Factor<'a>>,
    pub axes: Vec<Axis>,
    /// The axes of each variable.
    pub variables: Vec<Range<usize>>,
    scope: Scope,
    incidences_by_axis: Vec<Incidence>,
    incidences_by_factor: Vec<Incidence>,
}

impl<'a> FactorGraph<'a> {
    /// Builds the graph of all estimates that have modes.
    pub fn new(problem: &'a Problem<'a>, scope: Scope) -> Self {
        Self::from_estimates(problem, problem.iter_nonempty_estimates(), scope)
    }

    /// Builds the graph of the given `estimates`, which must have modes.
    pub fn from_estimates(
        problem: &'a Problem<'a>,
        estimates: impl Iterator<Item = usize>,
        scope: Scope,
    ) -> Self {
        let create_factor = |estimate: usize| {
            let Estimate { modes, is_required, .. } = problem.get_estimates()[estimate];
            Factor { estimate, modes, is_required, incidences: 0..0 }
        };
        let mut factors: Vec<Factor> = estimates.map(create_factor).collect();
        let get_dims = |factor: &Factor| problem.get_estimates()[factor.estimate].dims;

        // Until the axes are numbered, the `axis` of an incidence is its coordinate.
        let mut incidences =
            Vec::with_capacity(factors.iter().map(|factor| get_dims(factor).len()).sum());
        for (factor, dims) in factors.iter().map(get_dims).enumerate() {
            let columns = dims.iter().enumerate();
            incidences.extend(columns.map(|(column, &axis)| Incidence { factor, axis, column }));
        }
        incidences.sort_by_key(|incidence| incidence.axis);
        let mut coordinates: Vec<&[Incidence]> = incidences
            .chunk_by(|a, b| a.axis == b.axis)
            .filter(|coordinate| scope == Scope::All || coordinate.len() > 1)
            .collect();
        let compare_factors = |a: &[Incidence], b: &[Incidence]| {
            a.iter().map(|item| item.factor).cmp(b.iter().map(|item| item.factor))
        };
        coordinates.sort_by(|a, b| compare_factors(a, b));

        let (mut axes, mut variables) = (Vec::with_capacity(coordinates.len()), Vec::new());
        let mut incidences_by_axis = Vec::with_capacity(incidences.len());
        for variable in coordinates.chunk_by(|a, b| compare_factors(a, b).is_eq()) {
            for coordinate in variable {
                let (axis, dim, start) = (axes.len(), coordinate[0].axis, incidences_by_axis.len());
                incidences_by_axis
                    .extend(coordinate.iter().map(|&item| Incidence { axis, ..item }));
                axes.push(Axis {
                    dim,
                    scale: problem.get_scale(dim),
                    variable: variables.len(),
                    incidences: start..incidences_by_axis.len(),
                    spread: OnceLock::new(),
                });
            }
            variables.push(axes.len() - variable.len()..axes.len());
        }

        // A counting sort by factor.
        incidences_by_axis.iter().for_each(|item| factors[item.factor].incidences.end += 1);
        let mut start = 0;
        for factor in &mut factors {
            start += std::mem::replace(&mut factor.incidences, start..start).end;
        }
        let mut incidences_by_factor = vec![Incidence::default(); incidences_by_axis.len()];
        for &incidence in &incidences_by_axis {
            let range = &mut factors[incidence.factor].incidences;
            incidences_by_factor[range.end] = incidence;
            range.end += 1;
        }
        Self { problem, factors, axes, variables, scope, incidences_by_axis, incidences_by_factor }
    }

    /// Builds the graph of some of these factors, numbered in the given order.
    pub fn build_subgraph(&self, factors: &[usize]) -> Self {
        let estimates = factors.iter().map(|&factor| self.factors[factor].estimate);
        Self::from_estimates(self.problem, estimates, self.scope)
    }

    /// Returns the incidences of an axis, ordered by factor.
    #[inline]
    pub fn get_axis_incidences(&self, axis: usize) -> &[Incidence] {
        &self.incidences_by_axis[self.axes[axis].incidences.clone()]
    }

    /// Returns the incidences of a factor, ordered by axis.
    #[inline]
    pub fn get_factor_incidences(&self, factor: usize) -> &[Incidence] {
        &self.incidences_by_factor[self.factors[factor].incidences.clone()]
    }

    /// Iterates over the edges of a factor. An edge is its incidences on one variable.
    pub fn iter_factor_edges(&self, factor: usize) -> impl Iterator<Item = &[Incidence]> {
        let incidences = self.get_factor_incidences(factor);
        incidences.chunk_by(|a, b| self.axes[a.axis].variable == self.axes[b.axis].variable)
    }

    /// Returns every mode's value on an incidence.
    #[inline]
    pub fn get_column(&self, incidence: &Incidence) -> &'a [f64] {
        self.factors[incidence.factor].modes.get_column(incidence.column)
    }

    #[inline]
    pub fn get_value(&self, incidence: &Incidence, mode: usize) -> f64 {
        self.factors[incidence.factor].modes.columns.get_value(mode, incidence.column)
    }

    /// Returns whether every factor observes every axis.
    pub fn is_single_variable(&self) -> bool {
        self.variables.len() == 1 && self.axes[0].incidences.len() == self.factors.len()
    }

    /// Returns whether there is one axis, which every factor observes.
    pub fn is_single_axis(&self) -> bool {
        self.axes.len() == 1 && self.is_single_variable()
    }

    pub fn is_weighted(&self) -> bool {
        self.factors.iter().any(|factor| factor.modes.get_weights().is_some())
    }

    pub fn count_modes(&self) -> usize {
        self.factors.iter().map(|factor| factor.modes.len()).sum()
    }

    pub fn count_required_factors(&self) -> usize {
        self.factors.iter().filter(|factor| factor.is_required).count()
    }

    /// Returns a robust estimate of the range of an axis's values.
    pub fn get_spread(&self, axis: usize) -> Spread {
        let incidences = self.get_axis_incidences(axis);
        let get_sample = |index: usize, sample_count: usize| {
            let column = self.get_column(&incidences[index * incidences.len() / sample_count]);
            column[(index * 7 % sample_count) * column.len() / sample_count]
        };
        *self.axes[axis].spread.get_or_init(|| Spread::from_samples(get_sample))
    }

    /// Returns, for each axis, the largest raw difference that is at most `width` when scaled.
    pub fn compute_max_differences(&self, width: f64) -> Vec<f64> {
        self.axes.iter().map(|axis| compute_max_difference(width, axis.scale)).collect()
    }

    /// Returns the range of the assigned values on each axis.
    pub fn compute_bounding_box(&self, assignments: &[Assignment]) -> Vec<Interval> {
        let mut edges = vec![Interval::EMPTY; self.axes.len()];
        for &Assignment { factor, mode } in assignments {
            for incidence in self.get_factor_incidences(factor) {
                let edge = &mut edges[incidence.axis];
                *edge = edge.include_value(self.get_value(incidence, mode));
            }
        }
        edges
    }

    /// Returns the longest scaled edge of a box.
    pub fn compute_box_width(&self, edges: &[Interval]) -> f64 {
        let lengths =
            edges.iter().zip(&self.axes).map(|(edge, axis)| edge.get_length() / axis.scale);
        lengths.fold(0.0, f64::max)
    }

    /// Returns the longest scaled edge of the bounding box of `assignments`.
    pub fn compute_width(&self, assignments: &[Assignment]) -> f64 {
        self.compute_box_width(&self.compute_bounding_box(assignments))
    }

    /// Returns the assigned mode of each of the problem's estimates.
    pub fn convert_to_modes(&self, assignments: &[Assignment]) -> Vec<Option<usize>> {
        let mut modes = vec![None; self.problem.get_estimates().len()];
        for assignment in assignments {
            modes[self.factors[assignment.factor].estimate] = Some(assignment.mode);
        }
        modes
    }

    /// The inverse of [`Self::convert_to_modes`]. Estimates outside this graph are ignored.
    pub fn convert_to_assignments(&self, modes: &[Option<usize>]) -> Vec<Assignment> {
        let get_assignment = |factor: usize| {
            Some(Assignment { factor, mode: modes[self.factors[factor].estimate]? })
        };
        (0..self.factors.len()).filter_map(get_assignment).collect()
    }

    /// Returns an order of the factors in which neighbours are close, and the greatest distance
    /// between two neighbours in it. The traversal starts at the far end of a first traversal.
    pub fn find_band_order(&self) -> (Vec<usize>, usize) {
        let far_factor = self.find_components(0)[0].last().copied().unwrap_or(0);
        let (order, mut positions) =
            (self.find_components(far_factor).concat(), vec![0; self.factors.len()]);
        order.iter().enumerate().for_each(|(position, &factor)| positions[factor] = position);
        let distances = self.variables.iter().map(|axes| {
            let positions =
                self.get_axis_incidences(axes.start).iter().map(|item| positions[item.factor]);
            positions.clone().max().unwrap_or(0) - positions.min().unwrap_or(0)
        });
        let bandwidth = distances.max().unwrap_or(0);
        (order, bandwidth)
    }

    /// Returns the factors of each connected component in breadth-first order. The first component
    /// starts at the factor `start`.
    pub fn find_components(&self, start: usize) -> Vec<Vec<usize>> {
        let factor_count = self.factors.len();
        let mut is_visited = vec![false; factor_count + self.variables.len()];
        let mut visit_vertex = |vertex: usize| !std::mem::replace(&mut is_visited[vertex], true);
        let mut components = Vec::new();
        for root in (start..factor_count).chain(0..start) {
            if !visit_vertex(root) {
                continue;
            }
            let (mut queue, mut head) = (vec![root], 0);
            while let Some(&factor) = queue.get(head) {
                head += 1;
                for &Incidence { axis, .. } in self.get_factor_incidences(factor) {
                    if visit_vertex(factor_count + self.axes[axis].variable) {
                        let neighbours =
                            self.get_axis_incidences(axis).iter().map(|item| item.factor);
                        queue.extend(neighbours.filter(|&neighbour| visit_vertex(neighbour)));
                    }
                }
            }
            components.push(queue);
        }
        components
    }
}
