//! The weights of the modes, and the score of one factor.

use std::borrow::Cow;

use crate::geometry::Interval;
use crate::graph::FactorGraph;
use crate::kernels::{compute_range, compute_sum};
use crate::problem::{Modes, Weights};

/// Cap on the penalty of a width, in nats, which keeps sums of penalties finite.
pub(super) const MAX_PENALTY: f64 = 1e290;
/// Cap on the logarithm of [`WidthTerm::floor`]. Beside that floor, every mass rounds to nothing.
const MAX_LOG_FLOOR: f64 = 690.0;
/// Linear weights are used as given if they and the background are within this many nats of 1.
const MAX_UNSHIFTED_LOG_WEIGHT: f64 = 200.0;
/// Smaller shifted weights are raised to this, so that masses and their products stay normal floats.
const MIN_WEIGHT: f64 = 1e-260;
/// Raised weights cannot change a mass or a background of at least this.
const MIN_EXACT_MASS: f64 = 1e-230;

/// The Mixture objective on a graph. Scores are less than the caller's by `value_offset`.
pub(super) struct MixtureObjective<'a> {
    pub graph: &'a FactorGraph<'a>,
    pub factors: Vec<WeightedFactor<'a>>,
    /// The range of all modes on each axis.
    pub bounding_box: Vec<Interval>,
    pub sigma: f64,
    /// Wider boxes are invalid, because they could contain two copies of a periodic mode.
    pub max_valid_width: f64,
    /// Shifted like the weights; minus infinity for a background of 0.
    pub log_background: f64,
    /// The caller's value, with no shift.
    pub given_log_background: f64,
    /// The sum of the factors' shifts, in nats.
    pub value_offset: f64,
}

pub(super) struct WeightedFactor<'a> {
    /// Each mode's weight times `exp(-log_shift)`, and at least [`MIN_WEIGHT`].
    pub weights: Cow<'a, [f64]>,
    pub total_weight: f64,
    pub max_weight: f64,
    /// Whether raising weights to [`MIN_WEIGHT`] can change a score, which then needs logarithms.
    pub has_underflow: bool,
    pub is_required: bool,
    modes: &'a Modes,
    log_shift: f64,
}

/// `log(mass exp(-penalty) + background)` at one width, as `log(mass + floor) - penalty`, which
/// cannot underflow. It increases with the mass and decreases with the width; every bound rests on that.
#[derive(Debug, Clone, Copy)]
pub(super) struct WidthTerm {
    /// The mass that scores as much as the background.
    pub floor: f64,
    pub penalty: f64,
    pub log_background: f64,
}

impl<'a> MixtureObjective<'a> {
    pub fn new(graph: &'a FactorGraph<'a>, sigma: f64, given_log_background: f64) -> Self {
        let iter_max_log_weights = || {
            graph.factors.iter().map(|factor| {
                let mode = factor.modes.find_max_weight_mode().expect("a factor has modes");
                factor.modes.compute_log_weight(mode)
            })
        };
        let select_shift = |log_weight: f64| {
            if log_weight.abs() > MAX_UNSHIFTED_LOG_WEIGHT { log_weight } else { 0.0 }
        };
        // A background is common to all factors, so they then need a common shift.
        let common_shift = given_log_background
            .is_finite()
            .then(|| select_shift(iter_max_log_weights().fold(given_log_background, f64::max)));
        let shifts: Vec<f64> = match common_shift {
            Some(shift) => vec![shift; graph.factors.len()],
            None => iter_max_log_weights().map(select_shift).collect(),
        };
        let log_background = given_log_background - common_shift.unwrap_or(0.0);
        let is_background_exact = log_background >= libm::log(MIN_EXACT_MASS);

        let factors = graph.factors.iter().zip(&shifts).map(|(factor, &log_shift)| {
            let modes = factor.modes;
            let compute_weight = |mode| libm::exp(modes.compute_log_weight(mode) - log_shift);
            let mut weights: Cow<[f64]> = match modes.get_weights() {
                Some(Weights::Linear(weights)) if log_shift == 0.0 => weights.into(),
                None => vec![compute_weight(0); modes.len()].into(),
                _ => (0..modes.len()).map(compute_weight).collect(),
            };
            let range = compute_range(&weights);
            let is_raised = range.lower < MIN_WEIGHT;
            if is_raised {
                weights.to_mut().iter_mut().for_each(|weight| *weight = weight.max(MIN_WEIGHT));
            }
            let has_underflow = is_raised && !is_background_exact;
            WeightedFactor {
                total_weight: compute_sum(&weights),
                max_weight: range.upper,
                weights,
                has_underflow,
                is_required: factor.is_required,
                modes,
                log_shift,
            }
        });
        let compute_edge = |axis: usize| {
            let ranges = graph
                .get_axis_incidences(axis)
                .iter()
                .map(|item| compute_range(graph.get_column(item)));
            ranges.flat_map(|range| [range.lower, range.upper]).collect()
        };
        Self {
            graph,
            factors: factors.collect(),
            bounding_box: (0..graph.axes.len()).map(compute_edge).collect(),
            sigma,
            max_valid_width: f64::INFINITY,
            log_background,
            given_log_background,
            value_offset: shifts.iter().sum(),
        }
    }

    /// Returns the score of a mass in a box of the given `width`.
    pub fn create_term(&self, width: f64) -> WidthTerm {
        let log_background = self.log_background;
        let penalty =
            (width / 2.0 / self.sigma).min(MAX_PENALTY).min(MAX_LOG_FLOOR - log_background);
        WidthTerm { floor: libm::exp(log_background + penalty), penalty, log_background }
    }

    /// Returns a width beyond which no box exceeds `cutoff`, even with the mass of all modes.
    pub fn compute_max_width(&self, cutoff: f64) -> f64 {
        // The mean of the factors' scores is at most the score of their mean mass.
        let count = self.factors.len() as f64;
        let mean_mass = self.factors.iter().map(|factor| factor.total_weight).sum::<f64>() / count;
        let score = cutoff / count - 1e-12 * (1.0 + cutoff.abs() / count);
        let penalty =
            libm::log(mean_mass) - score - libm::log(-libm::expm1(self.log_background - score));
        // `min` ignores the NaN of a cutoff that the background alone exceeds.
        (2.0 * self.sigma * (penalty + 1e-9 * (1.0 + penalty.abs())))
            .next_up()
            .min(self.max_valid_width)
    }
}

impl WidthTerm {
    #[inline]
    pub fn compute_score(&self, mass: f64) -> f64 {
        if mass > 0.0 { libm::log(mass + self.floor) - self.penalty } else { self.log_background }
    }
}

impl WeightedFactor<'_> {
    /// Returns the score of `modes`, whose weights sum to `mass`, and whether it makes an inlier.
    #[inline]
    pub fn evaluate_modes(
        &self,
        term: WidthTerm,
        mass: f64,
        modes: impl Iterator<Item = usize>,
    ) -> (f64, bool) {
        if !self.has_underflow || mass >= MIN_EXACT_MASS {
            return (term.compute_score(mass), mass > term.floor);
        }
        let log_weights = modes.map(|mode| self.modes.compute_log_weight(mode) - self.log_shift);
        let evidence = log_weights.fold(f64::NEG_INFINITY, add_logs) - term.penalty;
        (add_logs(evidence, term.log_background), evidence > term.log_background)
    }

    /// As [`Self::evaluate_modes`], but a required outlier scores minus infinity. The score still
    /// increases with the mass and decreases with the width.
    #[inline]
    pub fn compute_score(
        &self,
        term: WidthTerm,
        mass: f64,
        modes: impl Iterator<Item = usize>,
    ) -> f64 {
        let (score, is_inlier) = self.evaluate_modes(term, mass, modes);
        if is_inlier || !self.is_required { score } else { f64::NEG_INFINITY }
    }
}

/// Returns `log(exp(a) + exp(b))`.
fn add_logs(a: f64, b: f64) -> f64 {
    let max = a.max(b);
    if max.is_finite() { max + libm::log1p(libm::exp(a.min(b) - max)) } else { max }
}
