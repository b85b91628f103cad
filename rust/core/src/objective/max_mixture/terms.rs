//! The objective as a constant plus a sum of terms `max(floor, max over modes (gain - cost))`, where
//! a mode's cost is half its squared whitened residual.

use std::borrow::Cow;
use std::ops::Range;

use super::region::Region;
use crate::error::{Error, MAX_VALUES};
use crate::observation::{
    GaussianPrior, GeometricModel, InputPoint, Linearisation, Model, Noise, check_magnitudes,
};
use crate::problem::{Estimate, Problem};

/// The most values in the periodic copies of one mode: wide noise on about six angles.
const MAX_COPY_VALUES: usize = 4096;

/// A mode index for each term, or `None` for an outlier.
pub(super) type Choice = [Option<u32>];

/// The lower triangle of a 2 x 2 whitening matrix.
#[derive(Debug, Clone, Copy)]
pub(super) struct Whitening(pub [f64; 3]);

impl Whitening {
    #[inline(always)]
    pub fn apply(self, [first, second]: [f64; 2]) -> [f64; 2] {
        [self.0[0] * first, self.0[1] * first + self.0[2] * second]
    }

    /// Returns the lower Cholesky factor of the covariance. It is not finite in a padding row.
    pub fn invert(self) -> Self {
        let [first, cross, second] = self.0;
        Self([1.0 / first, -cross / (first * second), 1.0 / second])
    }

    /// Maps the half-widths of a box to those of a box around its image.
    #[inline(always)]
    pub fn apply_to_radii(self, radii: [f64; 2]) -> [f64; 2] {
        Self([self.0[0], self.0[1].abs(), self.0[2]]).apply(radii)
    }

    #[inline(always)]
    pub fn apply_to_linearisation(
        self,
        Linearisation { value, jacobian }: Linearisation,
    ) -> Linearisation {
        let whiten_column = |input: usize| self.apply([jacobian[0][input], jacobian[1][input]]);
        let [a, b, c] = [whiten_column(0), whiten_column(1), whiten_column(2)];
        Linearisation {
            value: self.apply(value),
            jacobian: [[a[0], b[0], c[0]], [a[1], b[1], c[1]]],
        }
    }
}

/// Returns the largest singular value of a 2 x 2 matrix.
pub(super) fn compute_operator_norm([[a, c], [b, d]]: [[f64; 2]; 2]) -> f64 {
    let compute_length = |x: f64, y: f64| (x * x + y * y).sqrt();
    0.5 * (compute_length(a + d, c - b) + compute_length(a - d, c + b))
}

pub(super) enum Residual<'a> {
    /// A whitened matrix in row-major order. The modes' values are whitened too.
    Linear(Vec<f64>),
    /// Each mode has two raw values, of which the second may be padding.
    Geometric(Cow<'a, GeometricModel>, Whitening),
}

pub(super) struct Term<'a> {
    /// `None` for the prior.
    pub estimate: Option<usize>,
    pub dims: &'a [usize],
    pub residual: Residual<'a>,
    /// Indices into the arrays of [`Terms`]. It is never empty.
    pub modes: Range<u32>,
    first_value: usize,
    pub row_count: usize,
    /// 0, or minus infinity if the term must be an inlier.
    pub floor: f64,
    pub max_gain: f64,
}

impl Term<'_> {
    pub fn is_required(&self) -> bool {
        self.floor < 0.0
    }

    pub fn get_model(&self) -> Option<&GeometricModel> {
        match &self.residual {
            Residual::Geometric(model, _) => Some(model),
            Residual::Linear(_) => None,
        }
    }
}

/// How the estimates are scored.
#[derive(Clone, Copy)]
pub(crate) struct Scoring {
    /// The noise of an estimate that has none of its own.
    pub sigma: Option<f64>,
    pub log_background: f64,
}

pub(super) struct Terms<'a> {
    pub terms: Vec<Term<'a>>,
    /// For each mode: its gain, its term, and its index among its estimate's modes.
    pub gains: Vec<f64>,
    pub mode_terms: Vec<u32>,
    pub estimate_modes: Vec<u32>,
    values: Vec<f64>,
    pub constant: f64,
    pub dimension_count: usize,
}

impl<'a> Terms<'a> {
    pub fn new(
        problem: &Problem<'a>,
        prior: Option<&'a GaussianPrior>,
        scoring: Scoring,
        region: &Region,
    ) -> Result<Self, Error> {
        let estimates = problem.get_estimates();
        let mode_count = estimates.iter().map(|estimate| estimate.modes.len()).sum();
        let mut terms = Self {
            terms: Vec::with_capacity(estimates.len() + 1),
            gains: Vec::with_capacity(mode_count),
            mode_terms: Vec::with_capacity(mode_count),
            estimate_modes: Vec::with_capacity(mode_count),
            values: Vec::with_capacity(2 * mode_count),
            constant: 0.0,
            dimension_count: problem.get_dimension_count(),
        };
        prior.map_or(Ok(()), |prior| terms.add_prior(prior, region))?;
        for index in problem.iter_nonempty_estimates() {
            let result = terms.add_estimate(problem, index, scoring, region);
            result.map_err(|error| error.add_estimate_index(index))?;
        }
        Ok(terms)
    }

    /// An independent prior is a term for each coordinate, which keeps a sparse problem sparse.
    fn add_prior(&mut self, prior: &'a GaussianPrior, region: &Region) -> Result<(), Error> {
        let mut add_block = |dims: &'a [usize], mean: &[f64], noise: &Noise| {
            self.add_term(None, dims, None, noise, f64::NEG_INFINITY);
            self.add_plain_mode(0, 0.0, mean, noise, region)
        };
        match &prior.noise {
            Noise::Independent(sigma) => (0..sigma.len()).try_for_each(|k| {
                add_block(
                    &prior.dims[k..=k],
                    &prior.mean[k..=k],
                    &Noise::Independent(vec![sigma[k]]),
                )
            }),
            noise => add_block(&prior.dims, &prior.mean, noise),
        }
    }

    fn add_estimate(
        &mut self,
        problem: &Problem<'a>,
        index: usize,
        Scoring { sigma, log_background }: Scoring,
        region: &Region,
    ) -> Result<(), Error> {
        let Estimate { modes, dims, is_required, model, .. } = problem.get_estimates()[index];
        check_magnitudes("modes", &[modes.magnitude])?;
        let noise = problem.resolve_noise(index, sigma)?;
        let get_log_weight = |mode| modes.compute_log_weight(mode);
        let (floor, constant) = match is_required || log_background.is_infinite() {
            true => {
                (f64::NEG_INFINITY, (0..modes.len()).map(get_log_weight).fold(f64::MIN, f64::max))
            }
            false => (0.0, log_background),
        };
        self.constant += constant;
        self.add_term(Some(index), dims, model, &noise, floor);
        let mut values = Vec::new();
        for mode in 0..modes.len() {
            let (gain, columns) = (get_log_weight(mode) - constant, &modes.columns);
            if gain <= floor {
                continue;
            }
            if let Some(Model::Geometric(_)) = model {
                let second =
                    if columns.get_column_count() > 1 { columns.get_value(mode, 1) } else { 0.0 };
                self.add_mode(mode, gain, &[columns.get_value(mode, 0), second]);
                continue;
            }
            values.clear();
            values.extend(
                (0..columns.get_column_count()).map(|column| columns.get_value(mode, column)),
            );
            match model {
                Some(_) => noise.whiten_rows(self.add_mode(mode, gain, &values), 1),
                None => self.add_plain_mode(mode, gain, &values, &noise, region)?,
            }
        }
        self.terms.pop_if(|term| term.modes.is_empty());
        Ok(())
    }

    fn add_term(
        &mut self,
        estimate: Option<usize>,
        dims: &'a [usize],
        model: Option<&'a Model>,
        noise: &Noise,
        floor: f64,
    ) {
        let (count, input_count) = (noise.get_component_count(), dims.len());
        let create_linear = |get_entry: &dyn Fn(usize, usize) -> f64| {
            let entries =
                (0..count * input_count).map(|k| get_entry(k / input_count, k % input_count));
            let mut matrix: Vec<f64> = entries.collect();
            noise.whiten_rows(&mut matrix, input_count);
            (Residual::Linear(matrix), count)
        };
        let (residual, row_count) = match model {
            None => create_linear(&|row, column| f64::from(row == column)),
            Some(Model::Linear(matrix)) => create_linear(&|row, column| matrix[(row, column)]),
            Some(Model::Geometric(model)) => {
                let get_entry =
                    |row, column| if row < count { noise.get_whitening(row, column) } else { 0.0 };
                let whitening = Whitening([get_entry(0, 0), get_entry(1, 0), get_entry(1, 1)]);
                (Residual::Geometric(Cow::Borrowed(model), whitening), 2)
            }
        };
        let (first_mode, first_value) = (self.gains.len() as u32, self.values.len());
        let (modes, max_gain) = (first_mode..first_mode, f64::NEG_INFINITY);
        self.terms.push(Term {
            estimate,
            dims,
            residual,
            modes,
            first_value,
            row_count,
            floor,
            max_gain,
        });
    }

    /// Adds a mode to the last term, and returns its stored values.
    #[inline(always)]
    fn add_mode(&mut self, estimate_mode: usize, gain: f64, values: &[f64]) -> &mut [f64] {
        let (term_index, start) = (self.terms.len() - 1, self.values.len());
        let term = &mut self.terms[term_index];
        (term.modes.end, term.max_gain) = (term.modes.end + 1, term.max_gain.max(gain));
        self.gains.push(gain);
        self.mode_terms.push(term_index as u32);
        self.estimate_modes.push(estimate_mode as u32);
        self.values.extend_from_slice(values);
        &mut self.values[start..]
    }

    /// Adds every periodic copy of a mode that can be an inlier in the region, so that no residual
    /// of a linear term needs wrapping.
    fn add_plain_mode(
        &mut self,
        estimate_mode: usize,
        gain: f64,
        values: &[f64],
        noise: &Noise,
        region: &Region,
    ) -> Result<(), Error> {
        let term = &self.terms[self.terms.len() - 1];
        let (mut copies, max_cost) = (Cow::Borrowed(values), gain - term.floor);
        for (column, axis) in term.dims.iter().map(|&dim| region.axes[dim]).enumerate() {
            if axis.period.is_infinite() {
                continue;
            }
            // With correlation, the copy that is nearest on this coordinate need not be the best.
            let max_reach =
                axis.period * if matches!(noise, Noise::Independent(_)) { 0.5 } else { 1.5 };
            let reach =
                (2.0 * max_cost * noise.get_covariance(column, column)).sqrt().min(max_reach);
            let first = ((axis.range.lower - reach - values[column]) / axis.period).ceil();
            let last = ((axis.range.upper + reach - values[column]) / axis.period).floor();
            let count = (last - first + 1.0).clamp(0.0, 5.0) as usize;
            let value_count = count * copies.len();
            if value_count > MAX_COPY_VALUES || self.values.len() + value_count > MAX_VALUES {
                return Err(Error::PeriodUnsupported(
                    "MaxMixture with such noise on so many coordinates",
                ));
            }
            let mut shifted = copies.repeat(count);
            for (index, copy) in shifted.chunks_exact_mut(values.len()).enumerate() {
                copy[column] +=
                    (first + (index * values.len() / copies.len()) as f64) * axis.period;
            }
            copies = Cow::Owned(shifted);
        }
        for copy in copies.chunks_exact(values.len()) {
            noise.whiten_rows(self.add_mode(estimate_mode, gain, copy), 1);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn get_values(&self, term: &Term, mode: u32) -> &[f64] {
        &self.values[term.first_value + (mode - term.modes.start) as usize * term.row_count..]
            [..term.row_count]
    }

    /// Returns the values of a geometric term's mode.
    #[inline(always)]
    pub fn get_pair(&self, term: &Term, mode: u32) -> [f64; 2] {
        let start = term.first_value + 2 * (mode - term.modes.start) as usize;
        [self.values[start], self.values[start + 1]]
    }

    #[inline(always)]
    pub fn get_term(&self, mode: u32) -> &Term<'a> {
        &self.terms[self.mode_terms[mode as usize] as usize]
    }

    /// Iterates over the terms that have some of the ascending `modes`, each with those modes.
    #[inline(always)]
    pub fn group_modes<'b>(
        &'b self,
        mut modes: &'b [u32],
    ) -> impl Iterator<Item = (&'b Term<'a>, &'b [u32])> {
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let term = self.get_term(*modes.first()?);
                let count = modes.iter().take_while(|&&mode| mode < term.modes.end).count();
                Some((term, modes.split_off(..count)?))
            },
        )
    }

    pub fn is_linear(&self) -> bool {
        self.terms.iter().all(|term| term.get_model().is_none())
    }

    /// Returns the bound that ignores all costs.
    pub fn compute_total_gain(&self) -> f64 {
        self.terms.iter().map(|term| term.max_gain).sum()
    }

    /// Returns the coordinates that some term reads, in ascending order.
    pub fn list_dims(&self) -> Vec<usize> {
        let mut is_read = vec![false; self.dimension_count];
        self.terms.iter().flat_map(|term| term.dims).for_each(|&dim| is_read[dim] = true);
        (0..self.dimension_count).filter(|&dim| is_read[dim]).collect()
    }
}

/// Gathers the inputs of geometric terms, and reuses the sine and cosine of a heading.
pub(super) struct InputCache(InputPoint);

impl InputCache {
    pub fn new() -> Self {
        Self(InputPoint { x: [0.0, 0.0, f64::NAN], sin: 0.0, cos: 1.0 })
    }

    #[inline(always)]
    pub fn gather_inputs(
        &mut self,
        model: &GeometricModel,
        dims: &[usize],
        x: &[f64],
    ) -> InputPoint {
        let get_input = |input: usize| dims.get(input).map_or(0.0, |&dim| x[dim]);
        let inputs = [get_input(0), get_input(1), get_input(2)];
        if model.has_heading() && inputs[2] != self.0.x[2] {
            self.0 = InputPoint::new(inputs, true);
        }
        InputPoint { x: inputs, ..self.0 }
    }
}
