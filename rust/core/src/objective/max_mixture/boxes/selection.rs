//! Finds the modes of a term that can be its best inlier somewhere in a box.

use std::f64::consts::{PI, TAU};

use super::super::terms::{Term, Terms, Whitening};
use super::chord::{GeometricSums, Leader, MIN_CHORD_SLOPE, bound_cost, whiten_ranges};
use crate::geometry::{Interval, select_max, select_min};
use crate::observation::{GeometricModel, InputBox};

#[derive(Clone, Default)]
pub(super) struct Selection {
    pub live_modes: Vec<u32>,
    /// The greatest value of each live mode of the current term.
    max_values: Vec<f64>,
}

/// Returns the most by which another mode's cost is below the leader's, if they share a prediction.
/// Each component is the `(centre, radius)` of the leader's residual and of the other's.
#[inline(always)]
pub(super) fn bound_cost_advantage(
    components: impl Iterator<Item = ((f64, f64), (f64, f64))>,
) -> f64 {
    let bound_component = |((a, radius), (b, _)): ((f64, f64), (f64, f64))| {
        // Far from both modes, their difference can be lost to rounding.
        let error = 4.0 * f64::EPSILON * a.abs() * (a.abs() + radius);
        0.5 * (a - b) * (a + b) + radius * (a - b).abs() + error
    };
    components.map(bound_component).sum()
}

impl Selection {
    /// Appends the live ones of a term's `modes`, and returns their leader.
    #[inline(always)]
    pub fn select_modes(
        &mut self,
        terms: &Terms,
        floor: f64,
        modes: &[u32],
        bound_mode_cost: impl Fn(u32) -> Interval,
        bound_advantage: impl Fn(u32, u32) -> f64,
    ) -> Option<(u32, Leader)> {
        let (start, mut best) = (self.live_modes.len(), None::<(u32, Leader)>);
        let (mut min_value, mut max_value) = (f64::NEG_INFINITY, floor);
        self.max_values.clear();
        for &mode in modes {
            let leader =
                Leader::from_mode(terms.gains[mode as usize], floor, bound_mode_cost(mode));
            if leader.max_value > floor {
                self.live_modes.push(mode);
                self.max_values.push(leader.max_value);
                max_value = select_max(leader.max_value, max_value);
                if leader.gain - leader.cost.upper > min_value || best.is_none() {
                    (best, min_value) = (Some((mode, leader)), leader.gain - leader.cost.upper);
                }
            }
        }
        let (mode, leader) = best?;
        if self.max_values.len() == 1 {
            return best;
        }
        if MIN_CHORD_SLOPE * leader.cost.get_length() > max_value - floor {
            return Some((mode, Leader { max_value, excess: f64::INFINITY, ..leader }));
        }
        let (mut end, mut excess) = (start, 0.0);
        for (index, other_max_value) in self.max_values.iter().enumerate() {
            let other = self.live_modes[start + index];
            let advantage =
                terms.gains[other as usize] - leader.gain + bound_advantage(mode, other);
            let advantage = select_min(advantage, other_max_value - min_value);
            if other == mode || advantage > 0.0 {
                (self.live_modes[end], end) = (other, end + 1);
                excess = if other == mode { excess } else { select_max(advantage, excess) };
            }
        }
        self.live_modes.truncate(end);
        Some((mode, Leader { max_value, excess, ..leader }))
    }

    /// Selects among the `modes` of a geometric term, and returns its sums if one is live.
    #[inline(always)]
    pub fn select_geometric_modes(
        &mut self,
        terms: &Terms,
        term: &Term,
        (model, whitening): (&GeometricModel, Whitening),
        modes: &[u32],
        inputs: &InputBox,
    ) -> Option<GeometricSums> {
        let Some(angle) = model.get_angle_component() else {
            let mut enclosure = model.enclose_residual(inputs, [0.0; 2])?;
            let compute_ranges =
                |mode| whiten_ranges(&enclosure, terms.get_pair(term, mode), whitening);
            let (mode, leader) = self.select_modes(
                terms,
                term.floor,
                modes,
                #[inline(always)]
                |mode| bound_cost(compute_ranges(mode)),
                |a, b| bound_cost_advantage(compute_ranges(a).into_iter().zip(compute_ranges(b))),
            )?;
            let ([a, b], [first, second]) = (terms.get_pair(term, mode), enclosure.at_centre.value);
            enclosure.at_centre.value = [first - a, second - b];
            return Some(leader.compute_sums(&enclosure, whitening));
        };
        let enclose_mode = |mode| {
            let enclosure = model.enclose_residual(inputs, terms.get_pair(term, mode));
            let mut enclosure = enclosure.expect("only a camera can fail to observe");
            let is_wrapped = enclosure.range[angle].compute_max_distance(0.0) > PI;
            if is_wrapped {
                enclosure.remainder[angle] = f64::INFINITY;
            }
            (enclosure, is_wrapped)
        };
        let bound_mode_cost = |mode| {
            let (enclosure, is_wrapped) = enclose_mode(mode);
            let (cost, mut offsets) =
                (bound_cost(whiten_ranges(&enclosure, [0.0; 2], whitening)), [0.0; 2]);
            offsets[angle] = TAU.copysign(enclosure.range[angle].get_midpoint());
            if is_wrapped {
                cost.compute_union(bound_cost(whiten_ranges(&enclosure, offsets, whitening)))
            } else {
                cost
            }
        };
        let (mode, leader) =
            self.select_modes(terms, term.floor, modes, bound_mode_cost, |_, _| f64::INFINITY)?;
        Some(leader.compute_sums(&enclose_mode(mode).0, whitening))
    }
}
