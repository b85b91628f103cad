//! Seeded problems.

use std::ops::Range;

use fastrand::Rng;

use crate::problem::{Estimate, Modes, Objective, Problem, Weights};
use crate::runtime::Options;
use crate::solution::Solution;
use crate::solve::fuse;

pub struct Case {
    pub modes: Vec<Modes>,
    pub dims: Vec<Vec<usize>>,
    pub scale: Vec<f64>,
    /// Empty if no coordinate wraps.
    pub period: Vec<f64>,
    pub sigma: f64,
    pub background: f64,
    pub required: Vec<usize>,
}

/// Returns the coordinates of each estimate: one variable, a chain, a tree, a cycle or any overlap.
fn generate_dims(rng: &mut Rng, estimate_count: usize) -> Vec<Vec<usize>> {
    let (shape, size) = (rng.usize(..5), rng.usize(1..=2));
    let link_variables =
        |a: usize, b: usize| (0..size).flat_map(|k| [a * size + k, b * size + k]).collect();
    let generate_one = |index: usize| match shape {
        0 => (0..size + estimate_count % 2).collect(),
        1 => link_variables(index, index + 1),
        2 => link_variables(index / 3, index + 1),
        3 => link_variables(index, (index + 1) % estimate_count.max(2)),
        _ => rng.choose_multiple(0..5, 1 + index % 3),
    };
    (0..estimate_count).map(generate_one).collect()
}

impl Case {
    pub fn from_seed(seed: u64, max_estimate_count: usize, max_mode_count: usize) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let estimate_count = rng.usize(1..=max_estimate_count);
        let dims = generate_dims(rng, estimate_count);
        let (is_integral, origin) = (rng.bool(), [0.0, 0.0, 1e9][rng.usize(..3)]);
        let log_weight_range = [0.0, 2.0, 14.0, 14.0, 2e4][rng.usize(..5)];
        let mut modes = Vec::new();
        for (index, dims) in dims.iter().enumerate() {
            let count =
                if index > 0 && rng.u8(..16) == 0 { 0 } else { rng.usize(1..=max_mode_count) };
            let draw_value =
                |_| origin + if is_integral { rng.u8(..5).into() } else { 8.0 * rng.f64() };
            let values: Vec<f64> = (0..count * dims.len()).map(draw_value).collect();
            let logs: Vec<f64> = (0..count).map(|_| log_weight_range * (0.2 - rng.f64())).collect();
            let linear: Vec<f64> = logs.iter().map(|log| log.exp()).collect();
            let weights = match log_weight_range {
                0.0 => None,
                ..100.0 if rng.bool() => Some(Weights::Linear(&linear)),
                _ => Some(Weights::Log(&logs)),
            };
            modes.push(Modes::new(&values, dims.len(), weights).unwrap());
        }
        let is_scaled = rng.bool();
        let draw_scale = |_| if is_scaled { 0.3 + 3.0 * rng.f64() } else { 1.0 };
        let scale = (0..=*dims.iter().flatten().max().unwrap()).map(draw_scale).collect();
        let sigma = [1e-4, 0.2, 1.0, 3.0, 30.0][rng.usize(..5)];
        let background = [0.0, 1e-9, 1e-3, 0.1][rng.usize(..4)];
        Self { modes, dims, scale, sigma, background, period: Vec::new(), required: Vec::new() }
    }

    /// Creates estimates of one coordinate from `(value, weight)` pairs.
    pub fn from_pairs(estimates: &[&[(f64, f64)]], sigma: f64, background: f64) -> Self {
        let modes = estimates.iter().map(|pairs| {
            let (values, weights): (Vec<f64>, Vec<f64>) = pairs.iter().copied().unzip();
            Modes::new(&values, 1, Some(Weights::Linear(&weights))).unwrap()
        });
        let (modes, dims) = (modes.collect(), vec![vec![0]; estimates.len()]);
        Self {
            modes,
            dims,
            scale: vec![1.0],
            sigma,
            background,
            period: Vec::new(),
            required: Vec::new(),
        }
    }

    /// Creates estimates of pairs of 2-D variables, with one mode near the origin among clutter.
    pub fn from_edges(edges: &[[usize; 2]], mode_count: usize) -> Self {
        let rng = &mut Rng::with_seed(0);
        let generate_modes = |_| {
            let get_spread = |index: usize| if index < 4 { 0.5 } else { 80.0 };
            let values: Vec<f64> =
                (0..4 * mode_count).map(|index| get_spread(index) * (rng.f64() - 0.5)).collect();
            let weights: Vec<f64> = (0..mode_count).map(|_| 10f64.powf(-2.0 * rng.f64())).collect();
            Modes::new(&values, 4, Some(Weights::Linear(&weights))).unwrap()
        };
        let dims: Vec<_> =
            edges.iter().map(|[a, b]| vec![2 * a, 2 * a + 1, 2 * b, 2 * b + 1]).collect();
        let scale = vec![1.0; dims.iter().flatten().max().unwrap() + 1];
        let modes = edges.iter().map(generate_modes).collect();
        Self {
            modes,
            dims,
            scale,
            sigma: 1.0,
            background: 1e-3,
            period: Vec::new(),
            required: Vec::new(),
        }
    }

    /// Creates estimates with a noisy mode at the origin, unless they are outliers, among clutter that
    /// may be clustered. There are enough modes for every stage of the prefilter.
    pub fn from_clutter(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let estimate_count = rng.usize(2..=6);
        let dims = generate_dims(rng, estimate_count);
        let (max_count, spread) =
            [(8, 12.0), (60, 60.0), (150, 400.0), (700, 4000.0)][rng.usize(..4)];
        let (cluster_size, is_integral) = ([1, 1, 1, 3, 25][rng.usize(..5)], rng.u8(..4) == 0);
        let generate_modes = |dims: &Vec<usize>| {
            let (count, is_outlier) = (rng.usize(max_count / 3..=max_count), rng.u8(..5) == 0);
            let mut values = Vec::new();
            for cluster in 0..count.div_ceil(cluster_size) {
                let spread = if cluster == 0 && !is_outlier { 0.0 } else { spread };
                let centre: Vec<f64> = dims.iter().map(|_| spread * (rng.f64() - 0.5)).collect();
                let noisy = centre
                    .iter()
                    .cycle()
                    .take(cluster_size * dims.len())
                    .map(|value| value + 2.0 * rng.f64());
                values.extend(noisy.map(|value| if is_integral { value.round() } else { value }));
            }
            values[dims.len()] *= [1.0, 1.0, 1.0, 1e14][rng.usize(..4)];
            let weights: Vec<f64> =
                (0..values.len() / dims.len()).map(|_| 10f64.powf(-2.0 * rng.f64())).collect();
            Modes::new(&values, dims.len(), Some(Weights::Linear(&weights))).unwrap()
        };
        let modes = dims.iter().map(generate_modes).collect();
        let scale = (0..=*dims.iter().flatten().max().unwrap())
            .map(|_| [1.0, 0.7, 1.9][rng.usize(..3)])
            .collect();
        let (sigma, background) = ([0.3, 1.0][rng.usize(..2)], [1e-3, 1e-3, 0.03][rng.usize(..3)]);
        Self { modes, dims, scale, sigma, background, period: Vec::new(), required: Vec::new() }
    }

    pub fn create_problem(&self) -> Problem<'_> {
        let estimates = self.modes.iter().zip(&self.dims).enumerate();
        let estimates = estimates.map(|(index, (modes, dims))| Estimate {
            is_required: self.required.contains(&index),
            ..Estimate::new(modes, dims)
        });
        let problem = Problem::new(estimates.collect()).unwrap().with_scale(&self.scale).unwrap();
        if self.period.is_empty() { problem } else { problem.with_period(&self.period).unwrap() }
    }

    pub fn get_period(&self, dim: usize) -> Option<f64> {
        self.period.get(dim).copied().filter(|period| period.is_finite())
    }

    /// Returns a mode's value, within [0, period) if its coordinate wraps.
    pub fn get_value(&self, index: usize, mode: usize, column: usize) -> f64 {
        let value = self.modes[index].get_column(column)[mode];
        self.get_period(self.dims[index][column]).map_or(value, |period| value.rem_euclid(period))
    }

    pub fn get_objective(&self) -> Objective {
        Objective::Mixture { sigma: self.sigma, background: Some(self.background) }
    }

    pub fn solve_with_limit(&self, node_limit: Option<u64>) -> Solution {
        fuse(
            &self.create_problem(),
            self.get_objective(),
            Options { node_limit, ..Options::default() },
        )
        .unwrap()
    }

    pub fn list_modes(&self) -> Vec<(usize, usize)> {
        let estimates = self.modes.iter().enumerate();
        estimates
            .flat_map(|(index, modes)| (0..modes.len()).map(move |mode| (index, mode)))
            .collect()
    }
}

/// Iterates over cases with few enough modes to enumerate.
pub fn iter_small_cases(seeds: Range<u64>) -> impl Iterator<Item = (u64, Case)> {
    seeds
        .map(|seed| (seed, Case::from_seed(seed, 5, 4)))
        .filter(|(_, case)| case.list_modes().len() <= 10)
}
