//! The objective by enumeration of the subsets of the modes.

use super::cases::Case;
use crate::check::{Claim, verify};
use crate::solution::Solution;

/// The bounding box of a subset of the modes, which is NaN on the coordinates that they do not observe.
pub struct EnumeratedBox {
    pub lower: Vec<f64>,
    pub width: f64,
    /// A bit for each mode of the problem that is inside.
    pub members: u32,
    /// Minus infinity if a required estimate is an outlier.
    pub value: f64,
    pub has_inlier: bool,
}

impl Case {
    /// Scores a box directly from the definition.
    pub fn evaluate_box(&self, lower: &[f64], upper: &[f64]) -> EnumeratedBox {
        let add_logs = |a: f64, b: f64| match a.min(b) {
            f64::NEG_INFINITY => a.max(b),
            min => a.max(b) + (min - a.max(b)).exp().ln_1p(),
        };
        let width = (0..lower.len())
            .map(|dim| (upper[dim] - lower[dim]) / self.scale[dim])
            .fold(0.0, f64::max);
        let (mut log_masses, mut members) = (vec![f64::NEG_INFINITY; self.modes.len()], 0u32);
        for (bit, (index, mode)) in self.list_modes().into_iter().enumerate() {
            let mut columns = self.dims[index].iter().enumerate();
            if columns.all(|(column, &dim)| {
                let (value, edge) = (self.get_value(index, mode, column), lower[dim]..=upper[dim]);
                edge.contains(&value)
                    || self.get_period(dim).is_some_and(|period| edge.contains(&(value + period)))
            }) {
                log_masses[index] =
                    add_logs(log_masses[index], self.modes[index].compute_log_weight(mode));
                members |= 1u32.unbounded_shl(bit as u32);
            }
        }
        let get_evidence = |index: usize| log_masses[index] - width / (2.0 * self.sigma);
        let is_inlier = |index: usize| get_evidence(index) > self.background.ln();
        let nonempty = (0..self.modes.len()).filter(|&index| !self.modes[index].is_empty());
        let value = match self.required.iter().all(|&index| is_inlier(index)) {
            true => nonempty
                .clone()
                .map(|index| add_logs(get_evidence(index), self.background.ln()))
                .sum(),
            false => f64::NEG_INFINITY,
        };
        EnumeratedBox {
            lower: lower.to_vec(),
            width,
            members,
            value,
            has_inlier: nonempty.into_iter().any(is_inlier),
        }
    }

    pub fn evaluate_modes(&self, modes: impl Iterator<Item = (usize, usize)>) -> EnumeratedBox {
        let mut values = vec![Vec::new(); self.scale.len()];
        for (index, mode) in modes {
            for (column, &dim) in self.dims[index].iter().enumerate() {
                values[dim].push(self.get_value(index, mode, column));
            }
        }
        let find_shortest_edge = |(dim, values): (usize, &mut Vec<f64>)| {
            values.sort_by(f64::total_cmp);
            let arcs = values
                .windows(2)
                .filter_map(|pair| Some((pair[1], pair[0] + self.get_period(dim)?)));
            let edges =
                values.first().zip(values.last()).map(|(&a, &b)| (a, b)).into_iter().chain(arcs);
            edges.min_by(|a, b| (a.1 - a.0).total_cmp(&(b.1 - b.0))).unwrap_or((f64::NAN, f64::NAN))
        };
        let (lower, upper): (Vec<f64>, Vec<f64>) =
            values.iter_mut().enumerate().map(find_shortest_edge).unzip();
        self.evaluate_box(&lower, &upper)
    }

    /// Returns the bounding box of every subset of the modes, once each if no coordinate wraps.
    pub fn enumerate_boxes(&self) -> Vec<EnumeratedBox> {
        let modes = self.list_modes();
        let boxes = (1..1u32 << modes.len()).filter_map(|subset| {
            let members =
                (0..modes.len()).filter(|bit| subset >> bit & 1 == 1).map(|bit| modes[bit]);
            Some(self.evaluate_modes(members))
                .filter(|found| found.members == subset || !self.period.is_empty())
        });
        boxes.collect()
    }

    pub fn find_best_box(&self) -> EnumeratedBox {
        self.enumerate_boxes().into_iter().max_by(|a, b| a.value.total_cmp(&b.value)).unwrap()
    }

    pub fn assert_valid(&self, solution: &Solution, seed: u64) {
        let claim =
            Claim { solution, objective: self.get_objective(), gap: 0.0, is_later_rank: false };
        assert_eq!(verify(&self.create_problem(), claim).err(), None, "seed {seed}");
        let expected = self.evaluate_box(&solution.lower, &solution.upper).value;
        assert!(is_close(solution.value, expected), "seed {seed}");
    }
}

pub fn is_close(a: f64, b: f64) -> bool {
    a == b || (a - b).abs() <= 1e-10 * (1.0 + a.abs().min(b.abs()))
}

pub fn is_at_most(a: f64, b: f64) -> bool {
    a <= b || is_close(a, b)
}
