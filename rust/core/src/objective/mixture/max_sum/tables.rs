//! A discrete relaxation of the problem for one range of widths.
//!
//! The corners of each variable are partitioned into cells. Each factor has a table with a row for
//! every combination of its variables' cells in which it can have mass; in any other combination
//! it scores the background. A row has all the modes that any cube of its cells can contain at the
//! greatest width, and the penalty of the least width, so no cube scores more than its rows.

use std::ops::Range;

use fearless_simd::dispatch;

use super::topology::Topology;
use crate::geometry::Interval;
use crate::kernels::get_simd_level;
use crate::objective::mixture::corners::{bisect_corners, compute_entry_width};
use crate::objective::mixture::objective::{MixtureObjective, WeightedFactor, WidthTerm};
use crate::objective::mixture::region::ModeSet;
use crate::runtime::{Budget, StopReason};

/// One variable's cells, each a range of corners on each of its axes.
#[derive(Clone)]
pub(super) struct Cells {
    corners: Vec<Interval>,
    axis_count: usize,
}

impl Cells {
    pub fn len(&self) -> usize {
        self.corners.len() / self.axis_count
    }

    pub fn get_corners(&self, cell: usize) -> &[Interval] {
        &self.corners[cell * self.axis_count..][..self.axis_count]
    }
}

#[derive(Clone, Copy)]
pub(super) struct Row {
    /// Minus infinity if the row has no modes, and NaN if the score is out of date.
    pub score: f64,
    start: u32,
    length: u32,
}

impl Row {
    fn get_range(&self) -> Range<usize> {
        self.start as usize..(self.start + self.length) as usize
    }

    /// Keeps the modes that satisfy `is_kept`, and updates the score.
    #[inline(always)]
    fn retain_modes(
        &mut self,
        modes: &mut [u32],
        factor: &WeightedFactor,
        term: WidthTerm,
        is_kept: impl Fn(usize) -> bool,
    ) {
        let modes = &mut modes[self.get_range()];
        let (mut length, mut mass) = (0, 0.0);
        for index in 0..modes.len() {
            let mode = modes[index];
            let is_kept = is_kept(mode as usize);
            modes[length] = mode;
            length += usize::from(is_kept);
            mass += if is_kept { factor.weights[mode as usize] } else { 0.0 };
        }
        if length == 0 {
            self.score = f64::NEG_INFINITY;
        } else if length < modes.len() || self.score.is_nan() {
            self.score =
                factor.compute_score(term, mass, modes[..length].iter().map(|&mode| mode as usize));
        }
        self.length = length as u32;
    }
}

#[derive(Clone)]
pub(super) struct Table {
    pub rows: Vec<Row>,
    /// For each slot, the cell of each row.
    pub cells: Vec<Vec<u32>>,
    /// For each slot and cell, a score that is moved from the variable to this factor.
    pub duals: Vec<Vec<f64>>,
    /// The score of a combination of cells that has no row.
    pub default_score: f64,
    modes: Vec<u32>,
}

impl Table {
    pub fn iter_modes(&self, row: usize) -> impl Iterator<Item = usize> {
        self.modes[self.rows[row].get_range()].iter().map(|&mode| mode as usize)
    }

    /// Appends a copy of `row`, and returns its index.
    fn duplicate_row(&mut self, row: usize) -> usize {
        let start = self.modes.len() as u32;
        self.modes.extend_from_within(self.rows[row].get_range());
        self.rows.push(Row { start, ..self.rows[row] });
        self.cells.iter_mut().for_each(|cells| cells.push(cells[row]));
        self.rows.len() - 1
    }

    fn count_bytes(&self) -> usize {
        let dual_count: usize = self.duals.iter().map(Vec::len).sum();
        let row_bytes = size_of::<Row>() + 4 * self.cells.len();
        self.rows.len() * row_bytes + 4 * self.modes.len() + 8 * dual_count + 200
    }
}

#[derive(Clone)]
pub(super) struct Tables<'a> {
    pub objective: &'a MixtureObjective<'a>,
    pub topology: &'a Topology<'a>,
    pub widths: Interval,
    pub variables: Vec<Cells>,
    pub factors: Vec<Table>,
}

impl<'a> Tables<'a> {
    /// Creates one cell per variable. [`Self::restrict_region`] sets the widths and the scores.
    pub fn new(
        objective: &'a MixtureObjective<'a>,
        topology: &'a Topology<'a>,
        modes: &ModeSet,
        corners: &[Interval],
    ) -> Self {
        let variables = objective
            .graph
            .variables
            .iter()
            .map(|axes| Cells { corners: corners[axes.clone()].to_vec(), axis_count: axes.len() });
        let term = objective.create_term(0.0);
        let factors = objective.factors.iter().zip(&topology.edges).enumerate().map(
            |(index, (factor, edges))| Table {
                rows: vec![Row {
                    score: f64::NAN,
                    start: 0,
                    length: modes.get_modes(index).len() as u32,
                }],
                cells: vec![vec![0]; edges.len()],
                duals: vec![vec![0.0]; if topology.has_cycles { edges.len() } else { 0 }],
                default_score: factor.compute_score(term, 0.0, std::iter::empty()),
                modes: modes.get_modes(index).to_vec(),
            },
        );
        let (variables, factors) = (variables.collect(), factors.collect());
        Self { objective, topology, widths: Interval::EMPTY, variables, factors }
    }

    pub fn count_bytes(&self) -> usize {
        let cell_bytes = self.variables.iter().map(|cells| size_of_val(&cells.corners[..]));
        self.factors.iter().map(Table::count_bytes).chain(cell_bytes).sum()
    }

    /// Returns the bytes that splitting the cells of `variable` can change.
    pub fn count_variable_bytes(&self, variable: usize) -> usize {
        let neighbours = self.topology.neighbours[variable].iter();
        let table_bytes: usize =
            neighbours.map(|&(factor, _)| self.factors[factor].count_bytes()).sum();
        table_bytes + size_of_val(&self.variables[variable].corners[..])
    }

    /// Returns the range of all cells on each axis.
    pub fn compute_corner_ranges(&self) -> Vec<Interval> {
        let mut ranges = vec![Interval::EMPTY; self.objective.graph.axes.len()];
        for (axes, cells) in self.objective.graph.variables.iter().zip(&self.variables) {
            for (axis, corners) in axes.clone().cycle().zip(&cells.corners) {
                ranges[axis] =
                    ranges[axis].include_value(corners.lower).include_value(corners.upper);
            }
        }
        ranges
    }

    /// Narrows the tables to a subregion. A cell outside it is left with an empty range.
    pub fn restrict_region(
        &mut self,
        corners: &[Interval],
        widths: Interval,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let mut is_stale = vec![widths != self.widths; self.factors.len()];
        self.widths = widths;
        for (variable, cells) in self.variables.iter_mut().enumerate() {
            let (axes, mut has_changed) = (self.objective.graph.variables[variable].clone(), false);
            for (axis, range) in axes.cycle().zip(&mut cells.corners) {
                let intersection = range.intersect_with(corners[axis]);
                has_changed |= std::mem::replace(range, intersection) != intersection;
            }
            self.topology.neighbours[variable]
                .iter()
                .for_each(|&(factor, _)| is_stale[factor] |= has_changed);
        }
        self.rescore_factors((0..is_stale.len()).filter(|&factor| is_stale[factor]), budget)
    }

    /// Tests the modes of every row of `factors` against its cells and the widths.
    fn rescore_factors(
        &mut self,
        factors: impl Iterator<Item = usize>,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let (graph, term) = (self.objective.graph, self.objective.create_term(self.widths.lower));
        let mut columns = Vec::new();
        for factor in factors {
            let table = &mut self.factors[factor];
            columns.clear();
            for (slot, edge) in self.topology.edges[factor].iter().enumerate() {
                for (offset, item) in edge.incidences.iter().enumerate() {
                    let (cells, scale) =
                        (&self.variables[edge.variable], graph.axes[item.axis].scale);
                    columns.push((slot, cells, offset, graph.get_column(item), scale));
                }
            }
            budget.add_work(15 * table.rows.len() + 2 * table.modes.len() * columns.len())?;
            for (index, row) in table.rows.iter_mut().enumerate() {
                row.score = f64::NAN;
                row.retain_modes(&mut table.modes, &self.objective.factors[factor], term, |mode| {
                    columns.iter().fold(true, |is_inside, &(slot, cells, offset, values, scale)| {
                        let corners = cells.get_corners(table.cells[slot][index] as usize)[offset];
                        is_inside
                            & (compute_entry_width(0.0, values[mode], corners, scale)
                                <= self.widths.upper)
                    })
                });
            }
        }
        Ok(())
    }

    /// Returns the offset among the variable's axes and the scaled length of a cell's longest edge,
    /// unless the range of widths loosens the bound more than that edge.
    pub fn find_coarse_edge(&self, variable: usize, cell: usize) -> Option<(usize, f64)> {
        let graph = self.objective.graph;
        let axes = &graph.axes[graph.variables[variable].clone()];
        let edges = self.variables[variable].get_corners(cell).iter().zip(axes).enumerate();
        edges
            .filter(|(_, (corners, _))| corners.lower < corners.upper)
            .map(|(offset, (corners, axis))| (offset, corners.get_length() / axis.scale))
            .reduce(|a, b| if b.1 > a.1 { b } else { a })
            .filter(|&(_, length)| length >= 2.0 * self.widths.get_length())
    }

    /// Bisects each `(cell, axis offset)` of `splits`. New cells and rows are appended, so existing
    /// ones keep their indices. `values` is scratch.
    pub fn split_cells(
        &mut self,
        variable: usize,
        splits: &[(usize, usize)],
        values: &mut Vec<Vec<f64>>,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let (objective, graph, topology) = (self.objective, self.objective.graph, self.topology);
        let neighbours = &topology.neighbours[variable];
        let get_scale = |offset: usize| graph.axes[graph.variables[variable].start + offset].scale;
        let get_column = |factor: usize, slot: usize, offset: usize| {
            graph.get_column(&topology.edges[factor][slot].incidences[offset])
        };
        let mut split_indices = vec![u32::MAX; self.variables[variable].len()];
        splits.iter().zip(0..).for_each(|(&(cell, _), split)| split_indices[cell] = split);
        values.resize_with(values.len().max(splits.len()), Vec::new);
        values[..splits.len()].iter_mut().for_each(Vec::clear);

        let mut affected_rows = Vec::new();
        for &(factor, slot) in neighbours {
            let table = &self.factors[factor];
            let mut work = table.rows.len();
            for (row, &cell) in table.cells[slot].iter().enumerate() {
                let split = split_indices[cell as usize] as usize;
                if let Some(&(_, offset)) = splits.get(split) {
                    let column = get_column(factor, slot, offset);
                    values[split].extend(table.iter_modes(row).map(|mode| column[mode]));
                    affected_rows.push((factor, slot, row, split));
                    work += 60 + 8 * table.rows[row].length as usize;
                }
            }
            budget.add_work(work)?;
        }

        let cells = &mut self.variables[variable];
        let mut halves = Vec::with_capacity(splits.len());
        for (&(cell, offset), values) in splits.iter().zip(values.iter()) {
            let corners = cells.get_corners(cell)[offset];
            let [lower, upper] = dispatch!(get_simd_level(), simd => bisect_corners(simd, corners, values, get_scale(offset), self.widths.lower));
            halves.push((lower, upper, cells.len()));
            if !upper.is_empty() {
                let start = cells.corners.len();
                cells
                    .corners
                    .extend_from_within(cell * cells.axis_count..(cell + 1) * cells.axis_count);
                cells.corners[start + offset] = upper;
                for &(factor, slot) in neighbours.iter().filter(|_| topology.has_cycles) {
                    let duals = &mut self.factors[factor].duals[slot];
                    duals.push(duals[cell]);
                }
            }
            // A cell with no corner of a bounding box loses its rows, but remains for the case
            // that no inlier observes the variable.
            cells.corners[cell * cells.axis_count + offset] =
                if lower.is_empty() { Interval::from_point(corners.lower) } else { lower };
        }

        let (term, max_width) = (objective.create_term(self.widths.lower), self.widths.upper);
        for (factor, slot, row, split) in affected_rows {
            let ((_, offset), (lower, upper, upper_cell)) = (splits[split], halves[split]);
            let (values, scale) = (get_column(factor, slot, offset), get_scale(offset));
            let (table, factor) = (&mut self.factors[factor], &objective.factors[factor]);
            let create_test = |half| {
                move |mode: usize| compute_entry_width(0.0, values[mode], half, scale) <= max_width
            };
            if !upper.is_empty() && table.iter_modes(row).any(create_test(upper)) {
                let copy = table.duplicate_row(row);
                table.cells[slot][copy] = upper_cell as u32;
                table.rows[copy].retain_modes(&mut table.modes, factor, term, create_test(upper));
            }
            table.rows[row].retain_modes(&mut table.modes, factor, term, create_test(lower));
        }
        Ok(())
    }

    /// Removes the rows whose bounds are at most `cutoff`, and then the cells with no rows, because
    /// any other cell gives the background too. Rows that are newer than `row_bounds` remain.
    pub fn prune_rows(&mut self, row_bounds: &[Vec<f64>], cell_bounds: &[Vec<f64>], cutoff: f64) {
        for (table, bounds) in self.factors.iter_mut().zip(row_bounds) {
            let is_open = |row: usize| bounds.get(row).is_none_or(|&bound| bound > cutoff);
            let rows: Vec<usize> = (0..table.rows.len())
                .filter(|&row| is_open(row) && table.rows[row].length > 0)
                .collect();
            for cells in &mut table.cells {
                *cells = rows.iter().map(|&row| cells[row]).collect();
            }
            table.rows = rows.iter().map(|&row| table.rows[row]).collect();
            let mode_count: usize = table.rows.iter().map(|row| row.length as usize).sum();
            if table.modes.len() > 2 * mode_count {
                let mut modes = Vec::with_capacity(mode_count);
                for row in &mut table.rows {
                    let start = modes.len() as u32;
                    modes.extend_from_slice(&table.modes[row.get_range()]);
                    row.start = start;
                }
                table.modes = modes;
            }
        }
        for ((neighbours, cells), bounds) in
            self.topology.neighbours.iter().zip(&mut self.variables).zip(cell_bounds)
        {
            let mut is_used = vec![false; cells.len()];
            for &(factor, slot) in neighbours {
                self.factors[factor].cells[slot]
                    .iter()
                    .for_each(|&cell| is_used[cell as usize] = true);
            }
            let mut kept_cells: Vec<usize> =
                (0..cells.len()).filter(|&cell| is_used[cell]).collect();
            if kept_cells.is_empty() {
                kept_cells.push(find_argmax(bounds).0);
            }
            if kept_cells.len() == cells.len() {
                continue;
            }
            let mut new_indices = vec![0; cells.len()];
            kept_cells.iter().zip(0..).for_each(|(&cell, index)| new_indices[cell] = index);
            cells.corners =
                kept_cells.iter().flat_map(|&cell| cells.get_corners(cell)).copied().collect();
            for &(factor, slot) in neighbours {
                let table = &mut self.factors[factor];
                table.cells[slot].iter_mut().for_each(|cell| *cell = new_indices[*cell as usize]);
                if let Some(duals) = table.duals.get_mut(slot) {
                    *duals = kept_cells.iter().map(|&cell| duals[cell]).collect();
                }
            }
        }
    }
}

/// Returns the index and value of the first maximum.
pub(super) fn find_argmax(values: &[f64]) -> (usize, f64) {
    let max = find_max(values);
    (values.iter().position(|&value| value == max).unwrap_or(0), max)
}

pub(super) fn find_max(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::NEG_INFINITY, f64::max)
}
