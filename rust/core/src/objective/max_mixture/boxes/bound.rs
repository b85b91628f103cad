//! Sums the terms' bounds over a box.

use super::super::terms::{InputCache, Residual, Term, Terms};
use super::chord::{Constants, GeometricSums, PRODUCT_INDICES, bound_cost};
use super::quadratic::{CONSTANT, MAX_AXES, Quadratic, Row};
use super::rigid_block::RigidBlock;
use super::selection::{Selection, bound_cost_advantage};
use crate::observation::{GeometricModel, InputBox};

/// A box, by coordinate.
#[derive(Clone)]
pub(super) struct BoxGeometry {
    pub centre: Vec<f64>,
    pub half_widths: Vec<f64>,
    /// The axis of each coordinate that a term reads.
    pub axes: Vec<usize>,
}

/// The sums over the terms of one box.
#[derive(Default)]
pub(super) struct BoxBound {
    pub interval_bound: f64,
    /// The quadratic bound is this constant minus the minimum of `quadratic`.
    pub constant: f64,
    pub quadratic: Quadratic,
    pub term_count: f64,
    pub chord_weight: f64,
    /// How much each axis adds to the ranges of the whitened residuals.
    pub spreads: [f64; MAX_AXES],
}

#[derive(Clone, Default)]
pub(super) struct BoundScratch {
    pub selection: Selection,
    /// The centre and the radius of each row of a linear term's prediction.
    predictions: Vec<(f64, f64)>,
    rigid_block: RigidBlock,
}

/// Bounds the terms of `modes`, and writes the live ones to `scratch`. `None` if a required term has none.
#[inline(always)]
pub(super) fn bound_box(
    terms: &Terms,
    mut modes: &[u32],
    geometry: &BoxGeometry,
    scratch: &mut BoundScratch,
) -> Option<BoxBound> {
    let (mut bound, mut cache) = (BoxBound::default(), InputCache::new());
    scratch.selection.live_modes.clear();
    while let Some((term, term_modes)) = terms.group_modes(modes).next() {
        let count = match &term.residual {
            Residual::Linear(matrix) => {
                let is_live =
                    bound.add_linear_term(terms, term, matrix, term_modes, geometry, scratch);
                (is_live || !term.is_required()).then_some(term_modes.len())?
            }
            Residual::Geometric(model, _) => {
                let half_widths = std::array::from_fn(|input| {
                    term.dims.get(input).map_or(0.0, |&dim| geometry.half_widths[dim])
                });
                let inputs = InputBox {
                    centre: cache.gather_inputs(model, term.dims, &geometry.centre),
                    half_widths,
                };
                let (sums, count) = sum_geometric_terms(
                    terms,
                    modes,
                    term.dims,
                    model.has_heading(),
                    &inputs,
                    scratch,
                )?;
                bound.add_geometric_sums(&sums, term.dims, geometry);
                count
            }
        };
        modes = &modes[count..];
    }
    Some(bound)
}

/// Sums the leading terms of `modes` whose geometric models read `inputs`, and counts their modes.
#[inline(always)]
fn sum_geometric_terms(
    terms: &Terms,
    modes: &[u32],
    dims: &[usize],
    has_heading: bool,
    inputs: &InputBox,
    BoundScratch { selection, rigid_block, .. }: &mut BoundScratch,
) -> Option<(GeometricSums, usize)> {
    let (mut sums, mut count, mut groups) = (GeometricSums::default(), 0, terms.group_modes(modes));
    loop {
        // The next term that is not for the block.
        let (mut next, mut is_full) = (None, false);
        for (term, modes) in groups.by_ref() {
            let Residual::Geometric(model, whitening) = &term.residual else { break };
            if !(std::ptr::eq(term.dims, dims) || term.dims.iter().eq(dims))
                || model.has_heading() != has_heading
            {
                break;
            }
            count += modes.len();
            let (&GeometricModel::Rigid { point: [px, py] }, &[mode]) = (&**model, modes) else {
                next = Some((term, (&**model, *whitening), modes));
                break;
            };
            let ([qx, qy], [a, b, c]) = (terms.get_pair(term, mode), whitening.0);
            is_full = rigid_block
                .push_term(mode, [px, py, qx, qy, a, b, c, terms.gains[mode as usize], term.floor]);
            if is_full {
                break;
            }
        }
        if !rigid_block.is_empty() {
            rigid_block.drain_into(inputs, &mut sums, &mut selection.live_modes);
        }
        match next {
            Some((term, model, modes)) => match selection
                .select_geometric_modes(terms, term, model, modes, inputs)
            {
                Some(values) => sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value),
                None if term.is_required() => return None,
                None => {}
            },
            None if is_full => {}
            None => return Some((sums, count)),
        }
    }
}

impl BoxBound {
    #[inline(always)]
    fn add_constants(&mut self, [max_value, constant, term_count, weight]: Constants) {
        self.interval_bound += max_value;
        self.constant += constant;
        self.term_count += term_count;
        self.chord_weight += weight;
    }

    /// Returns whether a mode is live.
    #[inline(always)]
    fn add_linear_term(
        &mut self,
        terms: &Terms,
        term: &Term,
        matrix: &[f64],
        modes: &[u32],
        geometry: &BoxGeometry,
        BoundScratch { selection, predictions, .. }: &mut BoundScratch,
    ) -> bool {
        let iter_rows =
            || matrix.chunks_exact(term.dims.len()).map(|row| row.iter().zip(term.dims));
        predictions.clear();
        for row in iter_rows() {
            predictions.push(row.fold((0.0, 0.0), |(centre, radius), (entry, &dim)| {
                (
                    centre + entry * geometry.centre[dim],
                    radius + entry.abs() * geometry.half_widths[dim],
                )
            }));
        }
        let iter_ranges = |mode| {
            predictions
                .iter()
                .zip(terms.get_values(term, mode))
                .map(|(&(centre, radius), value)| (centre - value, radius))
        };
        let Some((mode, leader)) = selection.select_modes(
            terms,
            term.floor,
            modes,
            #[inline(always)]
            |mode| bound_cost(iter_ranges(mode)),
            |a, b| bound_cost_advantage(iter_ranges(a).zip(iter_ranges(b))),
        ) else {
            return false;
        };
        let constants @ [.., weight] = leader.compute_constants(0.0);
        self.add_constants(constants);
        for (entries, (residual, _)) in iter_rows().zip(iter_ranges(mode)) {
            let mut row = Row::default();
            row[CONSTANT] = residual;
            for (&entry, &dim) in entries {
                row[geometry.axes[dim]] = entry;
                self.spreads[geometry.axes[dim]] += entry.abs() * geometry.half_widths[dim];
            }
            if weight > 0.0 {
                self.quadratic.add_row(&row, weight);
            }
        }
        true
    }

    fn add_geometric_sums(&mut self, sums: &GeometricSums, dims: &[usize], geometry: &BoxGeometry) {
        self.add_constants([sums[0], sums[1], sums[2], sums[3]]);
        dims.iter()
            .zip(&sums[4..])
            .for_each(|(&dim, spread)| self.spreads[geometry.axes[dim]] += spread);
        let find_axis = |input: usize| {
            if input == 3 { Some(CONSTANT) } else { dims.get(input).map(|&dim| geometry.axes[dim]) }
        };
        for (product, inputs) in sums[7..].iter().zip(PRODUCT_INDICES) {
            if let [Some(a), Some(b)] = inputs.map(find_axis) {
                self.quadratic.0[a][b] += product;
                self.quadratic.0[b][a] = self.quadratic.0[a][b];
            }
        }
    }
}
