//! Branch and bound over the modes of linear terms, for any number of coordinates.
//!
//! A node has chosen for a prefix of the terms. The least-squares cost of a union is at least the sum
//! of its parts' costs, so the optimum of the remaining terms alone bounds what they add. Those
//! optima are found first, from the shortest suffix to the longest: a Russian doll search.

use std::collections::HashMap;
use std::sync::Arc;

use super::least_squares::LeastSquares;
use super::local_search::LocalSearch;
use super::region::Region;
use super::terms::{Residual, Term, Terms};
use crate::geometry::Interval;
use crate::objective::point::MaxValue;
use crate::runtime::{Budget, StopReason};
use crate::search::{
    BranchAndBound, Context, Driver, Incumbent, OpenNodes, ResumableSearch, SliceOutcome,
};

/// The most terms. Every suffix is searched, so the time is at least quadratic in their number.
pub(super) const MAX_TERMS: usize = 5000;
/// Cap on the memory of the table of visited states, in bytes.
const MAX_TABLE_BYTES: usize = 32 << 20;

/// One term, in the order of the search. Its front is the coordinates that it reads, and those that
/// both an earlier and a later term read. A node keeps information on no others.
struct Level<'a> {
    term_index: usize,
    term: &'a Term<'a>,
    front_size: usize,
    /// The index in this front of each of the term's dims, and of each coordinate of the previous front.
    input_indices: Vec<usize>,
    previous_indices: Vec<Option<usize>>,
    /// The modes that can be inliers within the bounds.
    modes: Vec<u32>,
}

/// The choices of a node, last first.
struct Path {
    mode: Option<u32>,
    parent: Option<Arc<Path>>,
}

#[derive(Default)]
struct Node {
    /// The index of the next level.
    level: usize,
    /// The gains of the chosen modes, minus their least cost.
    value: f64,
    last_mode: Option<u32>,
    /// The previous level's front, with a right-hand side for each value of `last_mode`.
    system: Arc<LeastSquares>,
    earlier_path: Option<Arc<Path>>,
}

struct AssignmentMethod<'a> {
    terms: &'a Terms<'a>,
    region: &'a Region,
    levels: Vec<Level<'a>>,
    first_level: usize,
    /// For each level, a bound on the terms from that one on. It is exact after `first_level`.
    suffix_bounds: Vec<f64>,
}

struct Scratch<'a> {
    local_search: LocalSearch<'a>,
    /// The best value for each level and front. A node that does not exceed it is dominated.
    visited_states: HashMap<Vec<u64>, f64>,
    table_bytes: usize,
    /// The best choice for the longest suffix so far, and the greedy one for the other terms.
    choice: Vec<Option<u32>>,
}

pub(super) struct AssignmentSearch<'a> {
    driver: Driver<MaxValue, AssignmentMethod<'a>>,
    suffix_incumbent: Incumbent<MaxValue>,
}

impl<'a> AssignmentSearch<'a> {
    pub fn new(terms: &'a Terms<'a>, region: &'a Region) -> Self {
        let levels = create_levels(terms, region);
        let mut suffix_bounds = vec![0.0; levels.len() + 1];
        for (index, level) in levels.iter().enumerate().rev() {
            suffix_bounds[index] = suffix_bounds[index + 1] + level.term.max_gain;
        }
        let method =
            AssignmentMethod { terms, region, first_level: levels.len(), levels, suffix_bounds };
        let mut driver = Driver::new(method, None);
        driver.scratch.choice = driver.method.choose_greedily();
        let criterion = MaxValue { absolute_gap: 0.0, relative_gap: None, logarithm_count: 1 };
        let mut suffix_incumbent = Incumbent::new(criterion, f64::NEG_INFINITY);
        suffix_incumbent.submit_point(&[], 0.0);
        Self { driver, suffix_incumbent }
    }

    /// Submits the local maximum near the best choice so far.
    pub fn submit_choice(&mut self, incumbent: &mut Incumbent<MaxValue>) {
        let Scratch { local_search, choice, .. } = &mut self.driver.scratch;
        let x = vec![0.0; self.driver.method.terms.dimension_count];
        local_search
            .improve_choice(&mut choice.clone(), x)
            .map(|point| incumbent.submit_candidate(point));
    }

    /// Records the optimum of the current suffix, and starts the one with another term.
    fn extend_suffix(&mut self) {
        let Driver { method, open_nodes, scratch, .. } = &mut self.driver;
        let value = self.suffix_incumbent.get_value().unwrap_or(f64::NEG_INFINITY);
        let excess = method.suffix_bounds[method.first_level] - value;
        method.suffix_bounds[..=method.first_level].iter_mut().for_each(|bound| *bound -= excess);
        method.first_level -= 1;
        let level = &method.levels[method.first_level];
        self.suffix_incumbent = Incumbent::new(self.suffix_incumbent.criterion, f64::NEG_INFINITY);
        if !level.term.is_required() {
            self.suffix_incumbent.submit_point(&[], value);
            scratch.choice[level.term_index] = None;
        }
        scratch.visited_states.clear();
        scratch.table_bytes = 0;
        let root = Node { level: method.first_level, ..Node::default() };
        *open_nodes = OpenNodes::new(Some((method.suffix_bounds[method.first_level], root)));
    }
}

impl ResumableSearch<MaxValue> for AssignmentSearch<'_> {
    fn run_slice(
        &mut self,
        work_limit: u64,
        incumbent: &mut Incumbent<MaxValue>,
        budget: &mut Budget,
    ) -> Result<SliceOutcome, StopReason> {
        let end_work = budget.get_work().saturating_add(work_limit);
        loop {
            let remaining_work = end_work.saturating_sub(budget.get_work());
            if self.driver.method.first_level == 0 {
                return self.driver.run_slice(remaining_work, incumbent, budget);
            }
            if self.driver.run_slice(remaining_work, &mut self.suffix_incumbent, budget)?
                == SliceOutcome::Paused
            {
                return Ok(SliceOutcome::Paused);
            }
            self.extend_suffix();
            if self.driver.method.first_level == 0 {
                self.submit_choice(incumbent);
            }
        }
    }

    fn get_bound(&self) -> Option<f64> {
        let method = &self.driver.method;
        if method.first_level == 0 {
            self.driver.get_bound()
        } else {
            Some(method.suffix_bounds[0])
        }
    }
}

impl AssignmentMethod<'_> {
    /// Returns the front of the node's level, before its term.
    fn create_front(&self, node: &Node) -> LeastSquares {
        let level = &self.levels[node.level];
        let front = LeastSquares::new(level.front_size, 1 + level.term.row_count);
        if node.system.get_factor().is_empty() {
            return front;
        }
        let values = node
            .last_mode
            .map_or(&[][..], |mode| self.terms.get_values(self.levels[node.level - 1].term, mode));
        node.system.reindex_unknowns(&level.previous_indices, values, front)
    }

    /// Calls `visit_child` for each child whose value satisfies `is_open`.
    fn visit_children(
        &self,
        node: &Node,
        front: LeastSquares,
        is_open: impl Fn(f64) -> bool,
        mut visit_child: impl FnMut(Node),
    ) {
        let Level { term, front_size, input_indices, modes, .. } = &self.levels[node.level];
        let Residual::Linear(matrix) = &term.residual else { unreachable!("all terms are linear") };
        // What is left of each row is a linear function of the mode, so one update serves all modes.
        let (mut system, width) = (front.clone(), front_size + 1 + term.row_count);
        let (mut row, mut remainders) = (vec![0.0; width], Vec::new());
        for (index, entries) in matrix.chunks_exact(term.dims.len()).enumerate() {
            row.fill(0.0);
            input_indices.iter().zip(entries).for_each(|(&index, &entry)| row[index] = entry);
            row[front_size + 1 + index] = 1.0;
            let weight = system.add_row(&mut row);
            if weight > 0.0 {
                remainders.extend(row[*front_size..].iter().map(|entry| entry * weight.sqrt()));
            }
        }
        let path = Some(Arc::new(Path { mode: node.last_mode, parent: node.earlier_path.clone() }));
        let mut add_child = |value: f64, last_mode, system: &Arc<LeastSquares>| {
            if is_open(value) {
                let (system, earlier_path) = (system.clone(), path.clone());
                visit_child(Node { level: node.level + 1, value, last_mode, system, earlier_path });
            }
        };
        if !term.is_required() {
            add_child(node.value, None, &Arc::new(front));
        }
        let system = Arc::new(system);
        for &mode in modes {
            let values = self.terms.get_values(term, mode);
            let compute_residual =
                |row: &[f64]| row[0] + row[1..].iter().zip(values).map(|(a, b)| a * b).sum::<f64>();
            let cost = 0.5
                * remainders
                    .chunks_exact(1 + term.row_count)
                    .map(|row| compute_residual(row).powi(2))
                    .sum::<f64>();
            add_child(node.value + self.terms.gains[mode as usize] - cost, Some(mode), &system);
        }
    }

    /// Writes the choices of a node that has chosen for every level from `first_level`.
    fn write_choice(&self, node: &Node, first_level: usize, choice: &mut [Option<u32>]) {
        let earlier =
            std::iter::successors(node.earlier_path.as_deref(), |path| path.parent.as_deref());
        let modes = std::iter::once(node.last_mode).chain(earlier.map(|path| path.mode));
        self.levels[first_level..]
            .iter()
            .rev()
            .zip(modes)
            .for_each(|(level, mode)| choice[level.term_index] = mode);
    }

    fn choose_greedily(&self) -> Vec<Option<u32>> {
        let (mut node, mut choice) = (Node::default(), vec![None; self.levels.len()]);
        for _ in &self.levels {
            let mut best = None::<Node>;
            self.visit_children(
                &node,
                self.create_front(&node),
                |_| true,
                |child| {
                    if best.as_ref().is_none_or(|best| child.value > best.value) {
                        best = Some(child);
                    }
                },
            );
            node = best.expect("a required term keeps all of its modes");
        }
        self.write_choice(&node, 0, &mut choice);
        choice
    }
}

impl<'a> BranchAndBound<MaxValue> for AssignmentMethod<'a> {
    const NAME: &'static str = "assignments";
    type Node = Node;
    type Scratch = Scratch<'a>;

    fn create_scratch(&self) -> Scratch<'a> {
        let local_search = LocalSearch::new(self.terms, self.region);
        Scratch { local_search, visited_states: HashMap::new(), table_bytes: 0, choice: Vec::new() }
    }

    fn count_node_bytes(&self, node: &Node) -> usize {
        size_of_val(node.system.get_factor()) / Arc::strong_count(&node.system)
    }

    fn expand_node(
        &self,
        _bound: f64,
        node: &mut Node,
        context: &mut Context<MaxValue, Self>,
    ) -> Result<(), StopReason> {
        let Context { incumbent, budget, scratch, open_nodes } = context;
        let Some(level) = self.levels.get(node.level) else {
            budget.count_node(
                10 * self.levels.len() + std::mem::take(&mut scratch.local_search.work),
            )?;
            self.write_choice(node, self.first_level, &mut scratch.choice);
            if self.first_level > 0 {
                incumbent.submit_point(&[], node.value);
                return Ok(());
            }
            let mut x = vec![0.0; self.terms.dimension_count];
            let cost = scratch.local_search.fit_choice(&scratch.choice, &mut x);
            let gain: f64 =
                scratch.choice.iter().flatten().map(|&mode| self.terms.gains[mode as usize]).sum();
            cost.is_finite().then(|| incumbent.submit_point(&x, gain - cost));
            return Ok(());
        };
        let (size, row_count) = (level.front_size, level.term.row_count);
        budget.count_node(
            400 + 2 * size * size * (2 + row_count) + 2 * row_count * row_count * level.modes.len(),
        )?;
        let front = self.create_front(node);
        // Under a constraint, earlier choices matter beyond the front.
        if self.first_level > 0 || !self.region.is_constrained() {
            let key: Vec<u64> = front
                .get_factor()
                .iter()
                .map(|entry| entry.to_bits())
                .chain([node.level as u64])
                .collect();
            if scratch.visited_states.get(&key).is_some_and(|&value| value >= node.value) {
                return Ok(());
            }
            scratch.table_bytes += size_of_val(&key[..]) + 64;
            if scratch.table_bytes <= MAX_TABLE_BYTES {
                scratch.visited_states.insert(key, node.value);
            }
        }
        let remaining_bound = self.suffix_bounds[node.level + 1];
        open_nodes.discard_bound(incumbent.cutoff);
        self.visit_children(
            node,
            front,
            |value| !incumbent.is_pruned(value + remaining_bound),
            |child| {
                open_nodes.push_diving_node(self, child.value + remaining_bound, child);
            },
        );
        Ok(())
    }
}

/// Orders the terms by a depth-first numbering of their coordinates, which keeps the fronts small.
fn order_terms(terms: &Terms) -> Vec<usize> {
    let mut readers = vec![Vec::new(); terms.dimension_count];
    for (index, term) in terms.terms.iter().enumerate().filter(|(_, term)| term.estimate.is_some())
    {
        term.dims.iter().for_each(|&dim| readers[dim].push(index));
    }
    let (mut ranks, mut next_rank) = (vec![0; terms.dimension_count], 1);
    let mut stack: Vec<usize> = (0..terms.terms.len())
        .rev()
        .filter(|&index| terms.terms[index].estimate.is_some())
        .collect();
    while let Some(index) = stack.pop() {
        for &dim in terms.terms[index].dims {
            if ranks[dim] == 0 {
                (ranks[dim], next_rank) = (next_rank, next_rank + 1);
                stack.extend(readers[dim].iter().rev());
            }
        }
    }
    let mut order: Vec<usize> = (0..terms.terms.len()).collect();
    order.sort_by_cached_key(|&index| match &terms.terms[index] {
        // The prior prunes best from the start.
        Term { estimate: None, dims: [_, _, ..], .. } => 0,
        term => term.dims.iter().map(|&dim| ranks[dim]).max().unwrap_or(0),
    });
    order
}

fn create_levels<'a>(terms: &'a Terms<'a>, region: &Region) -> Vec<Level<'a>> {
    let (order, mut last_levels) = (order_terms(terms), vec![0; terms.dimension_count]);
    for (level, &index) in order.iter().enumerate() {
        terms.terms[index].dims.iter().for_each(|&dim| last_levels[dim] = level);
    }
    // Coordinates that leave first come first, so that dropping leading rows marginalises them.
    let mut front: Vec<(usize, usize)> = Vec::new();
    let create_level = |(level, term_index): (usize, usize)| {
        let (term, previous_front) = (&terms.terms[term_index], front.clone());
        let iter_inputs = || term.dims.iter().map(|&dim| (last_levels[dim], dim));
        front.retain(|&(last_level, _)| last_level >= level);
        front.extend(iter_inputs());
        front.sort_unstable();
        front.dedup();
        Level {
            term_index,
            term,
            front_size: front.len(),
            input_indices: iter_inputs().filter_map(|key| front.binary_search(&key).ok()).collect(),
            previous_indices: previous_front
                .iter()
                .map(|key| front.binary_search(key).ok())
                .collect(),
            modes: list_reachable_modes(terms, term, region),
        }
    };
    order.into_iter().enumerate().map(create_level).collect()
}

fn list_reachable_modes(terms: &Terms, term: &Term, region: &Region) -> Vec<u32> {
    let Residual::Linear(matrix) = &term.residual else { unreachable!("all terms are linear") };
    let bound_prediction = |row: &[f64]| {
        let products =
            row.iter().zip(term.dims).filter(|(entry, _)| **entry != 0.0).map(|(entry, &dim)| {
                let bounds = region.axes[dim].bounds;
                [entry * bounds.lower, entry * bounds.upper].into_iter().collect::<Interval>()
            });
        products.fold(Interval::from_point(0.0), |a, b| Interval {
            lower: a.lower + b.lower,
            upper: a.upper + b.upper,
        })
    };
    let predictions: Vec<Interval> =
        matrix.chunks_exact(term.dims.len()).map(bound_prediction).collect();
    let is_reachable = |&mode: &u32| {
        let distances = predictions.iter().zip(terms.get_values(term, mode));
        let cost: f64 = distances
            .map(|(range, &value)| 0.5 * range.compute_signed_distance(value).max(0.0).powi(2))
            .sum();
        terms.gains[mode as usize] - cost > term.floor
    };
    term.modes.clone().filter(is_reachable).collect()
}
