//! A range of widths cut into steps, which the exact methods bound together in vector lanes.

use fearless_simd::f64x8;
use fearless_simd::prelude::*;

use super::objective::MixtureObjective;
use super::region::{Region, STEP_COUNT};
use crate::geometry::Interval;

pub(super) type Steps = [f64; STEP_COUNT];

/// Up to this penalty in nats, floors computed by repeated multiplication are accurate to 1e-14.
const MAX_GEOMETRIC_PENALTY: f64 = 40.0;

#[inline(always)]
pub(super) fn get_step_start(widths: Interval, step: usize) -> f64 {
    let width = widths.lower + widths.get_length() * (step as f64 / STEP_COUNT as f64);
    if step < STEP_COUNT && width < widths.upper { width } else { widths.upper }
}

/// The steps of a range of widths. Each has the mass of its end and the penalty of its start.
#[derive(Clone, Copy, Default)]
pub(super) struct WidthPartition {
    pub widths: Interval,
    pub ends: Steps,
    pub floors: Steps,
    pub penalties: Steps,
    /// The byte shuffle that gives each step the step of the region's mass bounds that covers it.
    pub mass_bound_shuffle: [u8; 4 * STEP_COUNT],
}

impl WidthPartition {
    /// If `is_exact`, each floor is that of [`MixtureObjective::create_term`] to the last bit.
    #[inline(always)]
    pub fn new<S: Simd>(
        simd: S,
        (objective, region): (&MixtureObjective, &Region),
        widths: Interval,
        is_exact: bool,
    ) -> Self {
        let ends: Steps = std::array::from_fn(|step| get_step_start(widths, step + 1));
        let first = objective.create_term(widths.lower);
        let (mut floors, mut penalties) = ([first.floor; STEP_COUNT], [first.penalty; STEP_COUNT]);
        let (last, sigma) = (objective.create_term(widths.upper), objective.sigma);
        // The floors are a geometric sequence, unless the penalty is capped or they are inaccurate.
        let is_geometric = last.penalty == widths.upper / 2.0 / sigma
            && last.penalty < MAX_GEOMETRIC_PENALTY
            && first.floor.is_normal()
            && !is_exact;
        let ratio = (last.floor / first.floor).sqrt().sqrt().sqrt();
        for step in 1..STEP_COUNT {
            (floors[step], penalties[step]) =
                (floors[step - 1] * ratio, ends[step - 1] / 2.0 / sigma);
            if !is_geometric {
                let term = objective.create_term(ends[step - 1]);
                (floors[step], penalties[step]) = (term.floor, term.penalty);
            }
        }
        let mut mass_bound_shuffle = [0; 4 * STEP_COUNT];
        if let Some(bounds) = &region.mass_bounds {
            for (bytes, end) in mass_bound_shuffle.as_chunks_mut().0.iter_mut().zip(ends) {
                let step = f64x8::load_array_ref(simd, &bounds.ends)
                    .simd_lt(end)
                    .to_bitmask()
                    .count_ones();
                *bytes = (0x0302_0100 + 0x0404_0404 * step).to_le_bytes();
            }
        }
        Self { widths, ends, floors, penalties, mass_bound_shuffle }
    }

    /// Returns the range of the steps whose `bounds` exceed `cutoff`, of which there must be one.
    #[inline(always)]
    pub fn find_open_widths(&self, bounds: &Steps, cutoff: f64) -> Interval {
        let is_open = |bound: &f64| *bound > cutoff;
        let first = bounds.iter().position(is_open).unwrap_or(0);
        let last = bounds.iter().rposition(is_open).unwrap_or(0);
        Interval { lower: get_step_start(self.widths, first), upper: self.ends[last] }
    }
}
