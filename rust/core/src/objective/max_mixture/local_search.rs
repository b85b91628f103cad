//! Evaluates the objective at a point, fits a point to a choice, and alternates the two.

use super::least_squares::LeastSquares;
use super::region::Region;
use super::terms::{Choice, InputCache, Residual, Term, Terms};
use crate::geometry::Interval;
use crate::objective::point::ScoredPoint;
use crate::solution::Fit;

/// Limits on the rounds of choosing and fitting, on the steps of one fit beyond two for each
/// coordinate that has bounds, and on the attempts at a step.
const MAX_ROUNDS: usize = 30;
const MAX_STEPS: usize = 60;
const MAX_ATTEMPTS: i32 = 20;
/// Levenberg-Marquardt damping grows tenfold from this with each failed attempt. Beyond 1 the step is
/// halved too, which restrains a coordinate whose column vanishes.
const INITIAL_DAMPING: f64 = 1e-8;
/// A fit ends with the step that reduces the cost by less than this, in nats. Gauss-Newton gains
/// several digits with each step, so the error that remains is far smaller.
const MIN_COST_REDUCTION: f64 = 1e-8;
/// The longest last step, by [`LeastSquares::compute_column_norm`].
const MAX_UNTESTED_STEP: f64 = 1.0;
/// The most fits that one choice gets outside the exclusion boxes, for each coordinate.
const MAX_FITS_PER_COORDINATE: usize = 64;

#[derive(Clone)]
pub(super) struct LocalSearch<'a> {
    terms: &'a Terms<'a>,
    region: &'a Region,
    /// The last linearisation of a fit.
    system: LeastSquares,
    /// Whether `system` is that of the last point that was returned, with no coordinate fixed.
    is_system_current: bool,
    is_fit_converged: bool,
    row: Vec<f64>,
    predictions: Vec<f64>,
    /// The work since the caller last took it.
    pub work: usize,
}

impl<'a> LocalSearch<'a> {
    pub fn new(terms: &'a Terms<'a>, region: &'a Region) -> Self {
        let count = terms.dimension_count;
        let (system, row) = (LeastSquares::new(count, 1), vec![0.0; count + 1]);
        Self {
            terms,
            region,
            system,
            is_system_current: false,
            is_fit_converged: false,
            row,
            predictions: Vec::new(),
            work: 0,
        }
    }

    /// Returns the value of `term` at `x` over the given `modes`, and the mode that attains it.
    #[inline(always)]
    fn evaluate_term(
        &mut self,
        term: &Term,
        modes: impl Iterator<Item = u32>,
        x: &[f64],
        cache: &mut InputCache,
    ) -> (f64, Option<u32>) {
        let (terms, mut best) = (self.terms, (term.floor, None));
        let mut compare_mode = |mode: u32, squared_residual: f64| {
            let value = terms.gains[mode as usize] - 0.5 * squared_residual;
            if value > best.0 {
                best = (value, Some(mode));
            }
        };
        match &term.residual {
            Residual::Linear(matrix) => {
                self.predictions.clear();
                self.predictions.extend(
                    matrix.chunks_exact(term.dims.len()).map(|row| predict_row(row, term, x)),
                );
                for mode in modes {
                    let pairs = self.predictions.iter().zip(terms.get_values(term, mode));
                    compare_mode(mode, pairs.map(|(a, b)| (a - b) * (a - b)).sum());
                }
            }
            Residual::Geometric(model, whitening) => {
                let point = cache.gather_inputs(model, term.dims, x);
                let is_shared = model.get_angle_component().is_none();
                let prediction = if is_shared { model.linearise(&point, [0.0; 2]) } else { None };
                for mode in modes {
                    let [a, b] = terms.get_pair(term, mode);
                    let residual = match is_shared {
                        true => prediction.map(|p| [p.value[0] - a, p.value[1] - b]),
                        false => model.linearise(&point, [a, b]).map(|result| result.value),
                    };
                    let Some([a, b]) = residual.map(|residual| whitening.apply(residual)) else {
                        break;
                    };
                    compare_mode(mode, a * a + b * b);
                }
            }
        }
        best
    }

    /// Returns the value at `x`, if each term has only those of its modes that are in `modes`.
    pub fn evaluate_modes(&mut self, x: &[f64], modes: &[u32]) -> f64 {
        let (terms, cache) = (self.terms, &mut InputCache::new());
        self.work += 10 * modes.len();
        let groups = terms.group_modes(modes);
        groups
            .map(|(term, modes)| self.evaluate_term(term, modes.iter().copied(), x, cache).0)
            .sum()
    }

    /// Returns the value at `x`, and writes the choice that attains it.
    pub fn choose_modes(&mut self, x: &[f64], choice: &mut Choice) -> f64 {
        let (terms, cache, mut total) = (self.terms, &mut InputCache::new(), 0.0);
        self.work += 10 * terms.terms.len() + 3 * terms.gains.len();
        for (term, mode) in terms.terms.iter().zip(choice) {
            let value;
            (value, *mode) = self.evaluate_term(term, term.modes.clone(), x, cache);
            total += value;
        }
        total
    }

    /// Calls `visit_row(dims, jacobian_row, residual)` for each whitened row of `choice` at `x`.
    /// Returns the cost, which is infinite if a camera does not see `x`.
    #[inline(always)]
    pub fn visit_rows(
        terms: &Terms,
        choice: impl IntoIterator<Item = u32>,
        x: &[f64],
        mut visit_row: impl FnMut(&[usize], &[f64], f64),
    ) -> f64 {
        let (cache, mut cost) = (&mut InputCache::new(), 0.0);
        for mode in choice {
            let term = terms.get_term(mode);
            let mut add_row = |row: &[f64], residual: f64| {
                cost += 0.5 * residual * residual;
                visit_row(term.dims, row, residual);
            };
            match &term.residual {
                Residual::Linear(matrix) => {
                    for (row, value) in
                        matrix.chunks_exact(term.dims.len()).zip(terms.get_values(term, mode))
                    {
                        add_row(row, predict_row(row, term, x) - value);
                    }
                }
                Residual::Geometric(model, whitening) => {
                    let point = cache.gather_inputs(model, term.dims, x);
                    let Some(result) = model.linearise(&point, terms.get_pair(term, mode)) else {
                        return f64::INFINITY;
                    };
                    let result = whitening.apply_to_linearisation(result);
                    result
                        .jacobian
                        .iter()
                        .zip(result.value)
                        .for_each(|(row, value)| add_row(row, value));
                }
            }
        }
        cost
    }

    /// Sets `system` to the Gauss-Newton step from `x` that keeps the `fixed_dims`, and returns the cost.
    fn linearise_choice(&mut self, choice: &Choice, x: &[f64], fixed_dims: &[usize]) -> f64 {
        (self.is_system_current, self.is_fit_converged) = (false, false);
        let Self { system, row, work, .. } = self;
        system.clear();
        Self::visit_rows(
            self.terms,
            choice.iter().flatten().copied(),
            x,
            |dims, entries, residual| {
                row.fill(0.0);
                dims.iter().zip(entries).for_each(|(&dim, &entry)| row[dim] = entry);
                fixed_dims.iter().for_each(|&dim| row[dim] = 0.0);
                row[x.len()] = -residual;
                system.add_row(row);
                *work += 20 + 2 * x.len() * dims.len();
            },
        )
    }

    /// Returns the squared column norms of `system`, except that the coordinates of a position share
    /// their largest. Otherwise a height in the plane of the anchors, whose column vanishes, is undamped.
    fn compute_damping_scales(&self, choice: &Choice) -> Vec<f64> {
        let mut scales = self.system.get_column_norms().to_vec();
        for term in choice.iter().flatten().map(|&mode| self.terms.get_term(mode)) {
            let Some(model) = term.get_model() else { continue };
            let dims = if model.has_heading() { &term.dims[..2] } else { term.dims };
            let max_scale = dims.iter().map(|&dim| scales[dim]).fold(0.0, f64::max);
            dims.iter().for_each(|&dim| scales[dim] = max_scale);
        }
        scales
    }

    /// Moves `x` to a local minimum of the cost of `choice` within `bounds`, and returns that cost.
    fn fit_within_bounds(&mut self, choice: &Choice, x: &mut [f64], bounds: &[Interval]) -> f64 {
        let terms = self.terms;
        let iter_modes = || choice.iter().flatten().copied();
        x.iter_mut().zip(bounds).for_each(|(value, edge)| *value = edge.clamp_value(*value));
        let (mut step, mut trial, mut cost) = (vec![0.0; x.len()], x.to_vec(), f64::INFINITY);
        for _ in 0..MAX_STEPS + 2 * bounds.iter().filter(|&&edge| edge != Interval::ALL).count() {
            let is_blocked = |dim: usize, direction: f64| {
                x[dim] <= bounds[dim].lower && direction <= 0.0
                    || x[dim] >= bounds[dim].upper && direction >= 0.0
            };
            let mut fixed_dims = Vec::new();
            if (0..x.len()).any(|dim| is_blocked(dim, 0.0)) {
                step.fill(0.0);
                Self::visit_rows(terms, iter_modes(), x, |dims, entries, residual| {
                    dims.iter()
                        .zip(entries)
                        .for_each(|(&dim, entry)| step[dim] -= entry * residual);
                });
                fixed_dims.extend((0..x.len()).filter(|&dim| is_blocked(dim, step[dim])));
            }
            // The step can leave through a bound that the gradient points away from.
            loop {
                cost = self.linearise_choice(choice, x, &fixed_dims);
                self.system.solve_into(0, &mut step);
                match (0..x.len()).find(|&dim| step[dim] != 0.0 && is_blocked(dim, step[dim])) {
                    Some(dim) => fixed_dims.push(dim),
                    None => break,
                }
            }
            let reduction = 0.5 * self.system.compute_reduction();
            // Such a step needs no test unless the system is so ill-conditioned that it is long.
            if reduction <= MIN_COST_REDUCTION && cost.is_finite() {
                if self.system.compute_column_norm(&step) <= MAX_UNTESTED_STEP {
                    take_step(x, &step, bounds, 1.0, &mut trial);
                    x.copy_from_slice(&trial);
                    cost -= reduction;
                }
                self.is_fit_converged = true;
                break;
            }
            let (mut damped_system, mut trial_cost, mut is_whole_step) =
                (None, f64::INFINITY, true);
            for attempt in 0..MAX_ATTEMPTS {
                if attempt > 0 {
                    let (system, scales) = damped_system.get_or_insert_with(|| {
                        (self.system.clone(), self.compute_damping_scales(choice))
                    });
                    let damping = INITIAL_DAMPING * 10.0_f64.powi(attempt);
                    system.add_damping(damping, scales, &mut self.row);
                    system.solve_into(0, &mut step);
                }
                is_whole_step =
                    take_step(x, &step, bounds, 0.5_f64.powi((attempt - 8).max(0)), &mut trial);
                self.work += 10 * choice.len();
                trial_cost = Self::visit_rows(terms, iter_modes(), &trial, |_, _, _| {});
                if trial_cost <= cost {
                    break;
                }
            }
            if !(trial_cost <= cost && cost.is_finite()) {
                break;
            }
            x.copy_from_slice(&trial);
            let reduction = std::mem::replace(&mut cost, trial_cost) - trial_cost;
            if is_whole_step && reduction <= MIN_COST_REDUCTION {
                break;
            }
        }
        cost
    }

    /// Moves `x` to the best fit of `choice` in the region, and returns its cost, which is infinite
    /// if there is none. With linear terms it is the global minimum.
    pub fn fit_choice(&mut self, choice: &Choice, x: &mut [f64]) -> f64 {
        let mut bounds: Vec<Interval> = self.region.axes.iter().map(|axis| axis.bounds).collect();
        if self.region.exclusions.is_empty() {
            return self.fit_within_bounds(choice, x, &bounds);
        }
        // Best first: a fit in an exclusion box is replaced by one beyond each of its faces.
        let (mut cost, mut open_fits) = (self.fit_within_bounds(choice, x, &bounds), Vec::new());
        for _ in 0..MAX_FITS_PER_COORDINATE {
            let Some(exclusion) = self.region.find_exclusion(x) else { return cost };
            let covariance = self.system.compute_covariance();
            for dim in 0..x.len() {
                // An undetermined coordinate is NaN in a result, and so separates nothing.
                if self.region.has_separations
                    && covariance[dim * x.len() + dim].is_infinite()
                    && bounds[dim].compute_signed_distance(x[dim]) < 0.0
                {
                    continue;
                }
                let (edge, excluded) = (bounds[dim], exclusion[dim]);
                let below = edge.split_at(excluded.lower.next_down())[0];
                for side in [below, edge.split_at(excluded.upper)[1]] {
                    if side.lower < side.upper {
                        bounds[dim] = side;
                        let mut point = x.to_vec();
                        let cost = self.fit_within_bounds(choice, &mut point, &bounds);
                        open_fits.push((cost, point, bounds.clone()));
                    }
                }
                bounds[dim] = edge;
            }
            let indices = 0..open_fits.len();
            let Some(best) = indices.min_by(|&a, &b| open_fits[a].0.total_cmp(&open_fits[b].0))
            else {
                break;
            };
            let point;
            (_, point, bounds) = open_fits.swap_remove(best);
            x.copy_from_slice(&point);
            cost = self.fit_within_bounds(choice, x, &bounds);
        }
        f64::INFINITY
    }

    /// Returns a local maximum that is at least as good as the fit of `choice` from `x`, and writes
    /// its choice. `None` if there is no feasible fit.
    pub fn improve_choice(&mut self, choice: &mut Choice, mut x: Vec<f64>) -> Option<ScoredPoint> {
        let (mut best, mut fitted_choice) = (None::<ScoredPoint>, choice.to_vec());
        for _ in 0..MAX_ROUNDS {
            if self.fit_choice(choice, &mut x).is_infinite() {
                break;
            }
            self.region.wrap_point(&mut x);
            let value = self.choose_modes(&x, choice);
            if value.is_infinite() || best.as_ref().is_some_and(|best| value < best.value) {
                break;
            }
            if *choice == *fitted_choice {
                self.is_system_current = self.is_fit_converged && !self.region.is_constrained();
                return Some(ScoredPoint { x, value });
            }
            best = Some(ScoredPoint { x: x.clone(), value });
            fitted_choice.copy_from_slice(choice);
        }
        best.inspect(|best| _ = self.choose_modes(&best.x, choice))
    }

    /// Returns the fit of `choice` at `x`. Directly after [`Self::improve_point`], both must be its
    /// result. A coordinate whose bounds are equal has variance 0.
    pub fn create_fit(&mut self, choice: &Choice, x: Vec<f64>) -> Fit {
        let count = x.len();
        let is_fixed = |&dim: &usize| self.region.axes[dim].bounds.get_length() == 0.0;
        let fixed_dims: Vec<usize> = (0..count).filter(is_fixed).collect();
        if !std::mem::take(&mut self.is_system_current) {
            self.linearise_choice(choice, &x, &fixed_dims);
        }
        let mut fit = self.system.create_fit(x);
        fixed_dims.into_iter().for_each(|dim| fit.covariance[dim * count + dim] = 0.0);
        fit
    }

    /// Returns a local maximum that is at least as good as the feasible point `x`, with its choice.
    pub fn improve_point(&mut self, x: &[f64]) -> (ScoredPoint, Vec<Option<u32>>) {
        let mut choice = vec![None; self.terms.terms.len()];
        let value = self.choose_modes(x, &mut choice);
        // Rounding can lower the value of a point that is already converged.
        let improved = self.improve_choice(&mut choice, x.to_vec());
        let point = improved.filter(|point| point.value >= value - MIN_COST_REDUCTION);
        self.is_system_current &= point.is_some();
        let point = point.unwrap_or_else(|| ScoredPoint {
            x: x.to_vec(),
            value: self.choose_modes(x, &mut choice),
        });
        (point, choice)
    }
}

/// Writes `x` plus `length` times `step`, or as much as stays within `bounds`. Returns whether it all does.
fn take_step(
    x: &[f64],
    step: &[f64],
    bounds: &[Interval],
    length: f64,
    output: &mut [f64],
) -> bool {
    let compute_room = |dim: usize| {
        let end = if step[dim] > 0.0 { bounds[dim].upper } else { bounds[dim].lower };
        (end - x[dim]) / step[dim]
    };
    // The excess makes the clamp put a coordinate exactly on its bound.
    let room = (0..x.len()).map(compute_room).filter(|&room| room > 0.0).fold(f64::MAX, f64::min)
        * (1.0 + 1e-12);
    for (dim, value) in output.iter_mut().enumerate() {
        *value = bounds[dim].clamp_value(x[dim] + length.min(room) * step[dim]);
    }
    room >= length
}

#[inline(always)]
fn predict_row(row: &[f64], term: &Term, x: &[f64]) -> f64 {
    row.iter().zip(term.dims).map(|(entry, &dim)| entry * x[dim]).sum()
}
