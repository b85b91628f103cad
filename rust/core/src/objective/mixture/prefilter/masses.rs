//! Bounds on the mass of each factor in a cube of a given width.

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::join::Pair;
use super::lanes::WidthSteps;
use crate::geometry::Interval;
use crate::graph::Incidence;
use crate::kernels::compute_range;
use crate::objective::mixture::objective::MixtureObjective;
use crate::objective::mixture::region::{Lanes, ModeSet, STEP_COUNT, STEP_INDICATORS, load_lanes};

/// A factor's unit of mass is the background, but at least this fraction of its total weight. That
/// can only raise a score, and it keeps masses in the range of single precision.
const MIN_UNIT_FRACTION: f64 = 1e-15;
/// Masses are raised to this many units, so that none rounds to 0.
const MIN_MASS: f32 = 1e-30;
/// The number of bins of a [`Histogram`].
const BIN_COUNT: usize = 64;
/// With fewer modes than this, a join is as cheap as a histogram.
const MIN_HISTOGRAM_MODES: usize = 32;

/// The cumulative weight of a factor's modes along one axis.
struct Histogram {
    /// The sum before each bin, and then the total repeated.
    sums: [f32; 2 * BIN_COUNT],
    /// Bins per unit of scaled width.
    resolution: f64,
}

impl Histogram {
    fn new(
        column: &[f64],
        weights: &[f64],
        range: Interval,
        scale: f64,
        unit: f64,
    ) -> Option<Self> {
        let resolution = (BIN_COUNT as f64 - 0.5) / range.get_length();
        if !resolution.is_finite() {
            return None;
        }
        let (mut bins, mut sums, mut sum) = ([0.0; BIN_COUNT], [0.0; 2 * BIN_COUNT], 0.0);
        for (value, weight) in column.iter().zip(weights) {
            bins[((value - range.lower) * resolution) as i32 as usize % BIN_COUNT] += weight;
        }
        for (output, weight) in sums[1..].iter_mut().zip(bins) {
            sum += weight;
            *output = (sum / unit) as f32;
        }
        sums[BIN_COUNT..].fill((sum / unit) as f32);
        Some(Self { sums, resolution: resolution * scale })
    }

    /// Returns a bound on the mass in any interval of the given `width`.
    #[inline(always)]
    fn bound_mass<S: Simd>(&self, simd: S, width: f64) -> f32 {
        let length =
            ((width * self.resolution + 1e-6).min(BIN_COUNT as f64) as usize + 2).min(BIN_COUNT);
        let mut masses = f32x8::splat(simd, 0.0);
        for start in (0..BIN_COUNT).step_by(8) {
            let ends = f32x8::from_slice(simd, &self.sums[start + length..][..8]);
            masses = masses.max(ends - f32x8::from_slice(simd, &self.sums[start..][..8]));
        }
        masses.reduce_max() + 4.0 * f32::EPSILON * self.sums[BIN_COUNT] + MIN_MASS
    }
}

/// The part of the bounds that does not depend on the live modes.
pub(super) struct FactorMasses {
    pub units: Vec<f64>,
    /// The sum of the logarithms of `units`. A total gain plus this bounds a score.
    pub base_score: f64,
    totals: Vec<f32>,
    histograms: Vec<Option<Box<Histogram>>>,
}

impl FactorMasses {
    /// `get_incidence(factor)` is the incidence on which its modes are most spread out.
    pub fn new<'a>(
        objective: &MixtureObjective,
        get_incidence: impl Fn(usize) -> &'a Incidence,
    ) -> Self {
        let (graph, background) = (objective.graph, libm::exp(objective.log_background));
        let units: Vec<f64> = objective
            .factors
            .iter()
            .map(|factor| background.max(MIN_UNIT_FRACTION * factor.total_weight))
            .collect();
        let compute_log = |&unit: &f64| {
            if unit == background { objective.log_background } else { libm::log(unit) }
        };
        let create_histogram = |factor: usize| {
            let (weights, item) = (&objective.factors[factor].weights, get_incidence(factor));
            let column = Some(graph.get_column(item))
                .filter(|column| column.len() >= MIN_HISTOGRAM_MODES)?;
            let range = compute_range(column);
            Histogram::new(column, weights, range, graph.axes[item.axis].scale, units[factor])
                .map(Box::new)
        };
        let totals = objective
            .factors
            .iter()
            .zip(&units)
            .map(|(factor, unit)| round_mass_up(factor.total_weight / unit, 1));
        Self {
            base_score: units.iter().map(compute_log).sum(),
            totals: totals.collect(),
            histograms: (0..units.len()).map(create_histogram).collect(),
            units,
        }
    }

    pub fn has_histograms(&self) -> bool {
        self.histograms.iter().any(Option::is_some)
    }

    /// Returns a bound on the mass of `factor` at each step.
    #[inline(always)]
    pub fn bound_masses<S: Simd>(&self, simd: S, factor: usize, steps: &WidthSteps) -> Lanes {
        let mut masses = [self.totals[factor]; STEP_COUNT];
        if let Some(histogram) = &self.histograms[factor] {
            for (mass, &end) in masses.iter_mut().zip(&steps.ends) {
                *mass = histogram.bound_mass(simd, end);
            }
        }
        masses
    }
}

/// Rounds `mass` up by enough to cover a sum of `term_count` such values.
#[inline(always)]
fn round_mass_up(mass: f64, term_count: usize) -> f32 {
    let mass = (mass * (1.0 + f64::from(f32::EPSILON) * (term_count + 1) as f64)) as f32;
    if mass > MIN_MASS { mass } else { MIN_MASS }
}

/// The part of the bounds that depends on the live modes. A factor's *representative* in a cube is
/// its heaviest mode there, and its other modes there are lighter neighbours of that one.
#[derive(Default)]
pub(super) struct PointMasses {
    /// The weight of each point, in its factor's unit.
    pub weights: Vec<f32>,
    /// Pairs of points of one factor, the heavier first.
    pub pairs: Vec<Pair>,
    /// For each factor, whether `pairs` has all of its pairs.
    pub is_joined: Vec<bool>,
    /// For each point, a bound on the mass if it is the representative.
    pub masses: Vec<Lanes>,
}

impl PointMasses {
    #[inline(always)]
    pub fn load_weights(
        &mut self,
        objective: &MixtureObjective,
        modes: &ModeSet,
        factors: &FactorMasses,
    ) {
        self.weights.clear();
        for (index, factor) in objective.factors.iter().enumerate() {
            let (modes, weights, ratio) =
                (modes.get_modes(index), &factor.weights[..], 1.0 / factors.units[index]);
            self.weights.extend(
                modes
                    .iter()
                    .map(|&mode| round_mass_up(weights[mode as usize] * ratio, modes.len())),
            );
        }
    }

    /// Sets `masses`, which is 0 unless `is_candidate`, and the greatest of them for each factor.
    #[inline(always)]
    pub fn compute_masses<S: Simd>(
        &mut self,
        simd: S,
        (modes, is_candidate): (&ModeSet, &[bool]),
        factors: &FactorMasses,
        steps: &WidthSteps,
        max_masses: &mut Vec<Lanes>,
    ) {
        self.masses.resize(self.weights.len(), [0.0; STEP_COUNT]);
        for (mass, &weight) in self.masses.iter_mut().zip(&self.weights) {
            f32x8::splat(simd, weight).store_array(mass);
        }
        for pair in &self.pairs {
            let indicators =
                load_lanes(simd, &STEP_INDICATORS[steps.find_step(simd, pair.distance)]);
            let mass = &mut self.masses[pair.first as usize];
            (load_lanes(simd, mass) + indicators * self.weights[pair.second as usize])
                .store_array(mass);
        }
        max_masses.clear();
        for (factor, &is_joined) in self.is_joined.iter().enumerate() {
            let (points, mut max_mass) = (modes.get_points(factor), f32x8::splat(simd, 0.0));
            if !is_joined {
                self.masses[points.clone()].fill(factors.bound_masses(simd, factor, steps));
            }
            for (mass, &is_candidate) in
                self.masses[points.clone()].iter_mut().zip(&is_candidate[points])
            {
                let lanes = load_lanes(simd, mass) * f32::from(is_candidate);
                lanes.store_array(mass);
                max_mass = max_mass.max(lanes);
            }
            max_masses.push(max_mass.to_array());
        }
    }
}
