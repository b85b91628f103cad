//! The best choice of one cell per variable, by max-sum message passing on the spanning forest.
//!
//! At a cut edge the factor chooses its own cell, and gains a dual variable that the variable
//! loses. These cancel where both choose the same cell, so the bound is valid for any duals.

use super::tables::{Table, Tables, find_argmax, find_max};
use super::topology::{Role, Topology};
use crate::runtime::{Budget, StopReason};

const INFEASIBLE: f64 = f64::NEG_INFINITY;
/// Passes per update of the duals. Children inherit them, so a few at each node are enough.
const DUAL_PASS_COUNT: usize = 8;

#[derive(Clone)]
pub(in crate::objective::mixture) struct Messages {
    /// For each factor, the best total that uses each row.
    pub row_bounds: Vec<Vec<f64>>,
    /// For each variable, the best total that uses each cell.
    pub cell_bounds: Vec<Vec<f64>>,
    /// The best choice: each variable's cell, and each factor's row unless it scores the background.
    pub chosen_cells: Vec<usize>,
    pub chosen_rows: Vec<Option<usize>>,
    /// The cut edges at which that choice disagrees: the variable, and the factor's cell.
    pub conflicts: Vec<(usize, usize)>,
    /// For each factor, slot and cell, the best score of the forest on the variable's side.
    to_factors: Vec<Vec<Vec<f64>>>,
    /// For each factor, slot and cell, the best score of the forest on the factor's side.
    to_variables: Vec<Vec<Vec<f64>>>,
}

/// Returns `total - term`. An infeasible total stays infeasible.
fn subtract_term(total: f64, term: f64) -> f64 {
    if term == INFEASIBLE { INFEASIBLE } else { total - term }
}

impl Table {
    /// Sets `totals` to each row's score plus the `messages` of all slots but `skipped_slot`.
    /// Returns the best such total with no row.
    fn sum_messages(
        &self,
        messages: &[Vec<f64>],
        skipped_slot: usize,
        totals: &mut Vec<f64>,
    ) -> f64 {
        totals.clear();
        totals.extend(self.rows.iter().map(|row| row.score));
        let mut default_total = self.default_score;
        for slot in (0..messages.len()).filter(|&slot| slot != skipped_slot) {
            let message = &messages[slot][..];
            totals
                .iter_mut()
                .zip(&self.cells[slot])
                .for_each(|(total, &cell)| *total += message[cell as usize]);
            default_total += find_max(message);
        }
        default_total
    }

    /// Raises the entry of `maxima` for each cell of `slot` to the best of its rows' `totals`.
    fn maximise_by_cell(&self, slot: usize, totals: &[f64], maxima: &mut [f64]) {
        for (&total, &cell) in totals.iter().zip(&self.cells[slot]) {
            let max = &mut maxima[cell as usize];
            *max = if total > *max { total } else { *max };
        }
    }

    fn estimate_pass_work(&self) -> usize {
        100 + self.rows.len() * (1 + self.cells.len())
    }
}

impl Messages {
    pub fn new(topology: &Topology) -> Self {
        let (factor_count, variable_count) = (topology.edges.len(), topology.neighbours.len());
        let messages: Vec<_> =
            topology.edges.iter().map(|edges| vec![Vec::new(); edges.len()]).collect();
        Self {
            row_bounds: vec![Vec::new(); factor_count],
            cell_bounds: vec![Vec::new(); variable_count],
            chosen_cells: vec![0; variable_count],
            chosen_rows: vec![None; factor_count],
            conflicts: Vec::new(),
            to_factors: messages.clone(),
            to_variables: messages,
        }
    }

    /// Lowers the bound by sequential tree-reweighted message passing: each variable in turn sums
    /// its factors' messages, and divides the sum among the factors that have a later variable.
    pub(super) fn update_dual_variables(
        &mut self,
        tables: &mut Tables,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let topology = tables.topology;
        let variable_count = topology.variable_order.len();
        for pass in 0..DUAL_PASS_COUNT {
            let is_forward = pass % 2 == 1;
            for step in 0..variable_count {
                let rank = if is_forward { step } else { variable_count - 1 - step };
                let variable = topology.variable_order[rank];
                let has_variable_beyond = |factor: usize, is_forward: bool| {
                    let mut ranks =
                        topology.edges[factor].iter().map(|edge| topology.ranks[edge.variable]);
                    ranks.any(|other| if is_forward { other > rank } else { other < rank })
                };
                let neighbours = &topology.neighbours[variable];
                let (sums, cell_count) =
                    (&mut self.cell_bounds[variable], tables.variables[variable].len());
                sums.clear();
                sums.resize(cell_count, 0.0);
                for &(factor, slot) in neighbours {
                    let (table, message) =
                        (&tables.factors[factor], &mut self.to_variables[factor][slot]);
                    if pass == 0 || has_variable_beyond(factor, !is_forward) {
                        budget.add_work(table.estimate_pass_work())?;
                        let totals = &mut self.row_bounds[factor];
                        let default_total = table.sum_messages(&table.duals, slot, totals);
                        message.clear();
                        message.resize(cell_count, default_total);
                        table.maximise_by_cell(slot, totals, message);
                    }
                    sums.iter_mut().zip(message).for_each(|(sum, term)| *sum += *term);
                }
                let onward_count = neighbours
                    .iter()
                    .filter(|&&(factor, _)| has_variable_beyond(factor, is_forward))
                    .count();
                let fraction = 1.0 / onward_count.max(neighbours.len() - onward_count) as f64;
                let max_sum = find_max(sums);
                for &(factor, slot) in neighbours {
                    let fraction =
                        if has_variable_beyond(factor, is_forward) { fraction } else { 0.0 };
                    let cells = sums.iter().zip(&self.to_variables[factor][slot]);
                    for (dual, (&sum, term)) in
                        tables.factors[factor].duals[slot].iter_mut().zip(cells)
                    {
                        *dual = if sum == INFEASIBLE {
                            INFEASIBLE
                        } else {
                            fraction * (sum - max_sum) - term
                        };
                    }
                }
            }
        }
        Ok(())
    }

    /// Passes messages from the leaves to the roots, and returns the best total.
    pub(super) fn pass_messages_upward(
        &mut self,
        tables: &Tables,
        budget: &mut Budget,
    ) -> Result<f64, StopReason> {
        let topology = tables.topology;
        for (bounds, cells) in self.cell_bounds.iter_mut().zip(&tables.variables) {
            let is_empty = |cell| cells.get_corners(cell).iter().any(|range| range.is_empty());
            bounds.clear();
            bounds
                .extend((0..cells.len()).map(|cell| if is_empty(cell) { INFEASIBLE } else { 0.0 }));
        }
        for (factor, edges) in topology.edges.iter().enumerate() {
            for (slot, edge) in edges.iter().enumerate().filter(|(_, edge)| edge.role == Role::Cut)
            {
                let message = &mut self.to_factors[factor][slot];
                message.clone_from(&tables.factors[factor].duals[slot]);
                for (bound, dual) in self.cell_bounds[edge.variable].iter_mut().zip(message) {
                    *bound = subtract_term(*bound, *dual);
                    if *bound == INFEASIBLE {
                        *dual = INFEASIBLE;
                    }
                }
            }
        }
        for &(factor, parent) in topology.factor_order.iter().rev() {
            let (table, edges) = (&tables.factors[factor], &topology.edges[factor]);
            budget.add_work(table.estimate_pass_work())?;
            for (message, edge) in self.to_factors[factor].iter_mut().zip(edges) {
                if edge.role == Role::Child {
                    message.clone_from(&self.cell_bounds[edge.variable]);
                }
            }
            let totals = &mut self.row_bounds[factor];
            let default_total = table.sum_messages(&self.to_factors[factor], parent, totals);
            let bounds = &mut self.cell_bounds[edges[parent].variable];
            let message = &mut self.to_variables[factor][parent];
            message.clear();
            message.resize(bounds.len(), default_total);
            table.maximise_by_cell(parent, totals, message);
            bounds.iter_mut().zip(message).for_each(|(bound, term)| *bound += *term);
        }
        Ok(topology.roots.iter().map(|&root| find_max(&self.cell_bounds[root])).sum())
    }

    /// Finds the best choice and the bound of every row and cell, after
    /// [`Self::pass_messages_upward`] returned a finite `best_total`.
    pub(super) fn pass_messages_downward(
        &mut self,
        tables: &Tables,
        best_total: f64,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let topology = tables.topology;
        self.conflicts.clear();
        for &root in &topology.roots {
            let (cell, component_total) = find_argmax(&self.cell_bounds[root]);
            self.chosen_cells[root] = cell;
            self.cell_bounds[root]
                .iter_mut()
                .for_each(|bound| *bound += best_total - component_total);
        }
        for &(factor, parent) in &topology.factor_order {
            let (table, edges) = (&tables.factors[factor], &topology.edges[factor]);
            budget.add_work(2 * table.estimate_pass_work())?;
            let (messages, totals) = (&mut self.to_factors[factor], &mut self.row_bounds[factor]);
            let parent_variable = edges[parent].variable;
            let other_slots = (0..edges.len()).filter(|&slot| slot != parent);
            let default_total = table.default_score
                + other_slots.clone().map(|slot| find_max(&messages[slot])).sum::<f64>();

            let (mut chosen_row, mut chosen_total) = (None, default_total);
            for (row, &cell) in table.cells[parent].iter().enumerate() {
                if cell as usize == self.chosen_cells[parent_variable] && totals[row] > chosen_total
                {
                    (chosen_row, chosen_total) = (Some(row), totals[row]);
                }
            }
            self.chosen_rows[factor] = chosen_row;

            let terms =
                self.cell_bounds[parent_variable].iter().zip(&self.to_variables[factor][parent]);
            messages[parent].clear();
            messages[parent].extend(terms.map(|(&bound, &term)| subtract_term(bound, term)));
            for (total, &cell) in totals.iter_mut().zip(&table.cells[parent]) {
                *total += messages[parent][cell as usize];
            }
            let default_total = default_total + find_max(&messages[parent]);

            for slot in other_slots {
                let (variable, (best_cell, max)) =
                    (edges[slot].variable, find_argmax(&messages[slot]));
                let cell = chosen_row.map_or(best_cell, |row| table.cells[slot][row] as usize);
                if edges[slot].role == Role::Child {
                    self.chosen_cells[variable] = cell;
                    let bounds = &mut self.cell_bounds[variable];
                    bounds.iter_mut().for_each(|bound| *bound += default_total - max);
                    table.maximise_by_cell(slot, totals, bounds);
                } else if cell != self.chosen_cells[variable]
                    && (chosen_row.is_some() || messages[slot][self.chosen_cells[variable]] < max)
                {
                    self.conflicts.push((variable, cell));
                }
            }
        }
        Ok(())
    }
}
