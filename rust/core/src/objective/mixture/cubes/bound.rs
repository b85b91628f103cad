//! The bound of a node, for all steps of its widths at once.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f64x8, u8x32};

use super::{CubeSearch, Scratch};
use crate::objective::mixture::objective::WidthTerm;
use crate::objective::mixture::partition::Steps;
use crate::objective::mixture::product::ScoreProduct;
use crate::objective::mixture::region::{STEP_COUNT, load_lanes, widen_lanes};

impl CubeSearch<'_> {
    /// Bounds the first `count` of `scratch.kept_points`. No cube in a step has more mass of any
    /// factor or a lower penalty, so none exceeds its bound.
    #[inline(always)]
    pub(super) fn compute_bounds<S: Simd>(
        &self,
        simd: S,
        count: usize,
        scratch: &mut Scratch,
    ) -> Steps {
        let (objective, live_points) = (self.objective, &scratch.kept_points[..count]);
        let partition = scratch.partition.as_ref().expect("the caller set it");
        let (all_masses, ends) = (&mut scratch.masses[..], partition.ends);
        all_masses.fill([0.0; STEP_COUNT]);
        // The sums restart at each factor without a branch, which would often be mispredicted.
        let (zeros, end_lanes) = (f64x8::splat(simd, 0.0), f64x8::load_array_ref(simd, &ends));
        let (mut masses, mut factor, points) = (zeros, 0, &self.points[..]);
        for live in live_points {
            let point = points[live.point as usize];
            let mask = u64::from(std::mem::replace(&mut factor, point.factor) == point.factor)
                .wrapping_neg();
            let weight = f64x8::splat(simd, point.weight);
            masses = f64x8::from_bits(masses.to_bits() & mask)
                + end_lanes.simd_ge(live.entry_width).select(weight, zeros);
            masses.store_array(&mut all_masses[factor as usize]);
        }
        let mass_bounds = self
            .region
            .mass_bounds
            .as_ref()
            .filter(|_| count > 2 * all_masses.len() && scratch.fixed_masses.is_empty());
        if let Some(bounds) = mass_bounds {
            let (maxima, mut max, point_bounds) =
                (&mut scratch.mass_bounds[..], f32x8::splat(simd, 0.0), &bounds.masses[..]);
            for live in live_points {
                let previous_factor =
                    std::mem::replace(&mut factor, points[live.point as usize].factor);
                let mask = u32::from(previous_factor == factor).wrapping_neg();
                max = f32x8::from_bits(max.to_bits() & mask)
                    .max(load_lanes(simd, &point_bounds[live.point as usize]));
                max.store_array(&mut maxima[factor as usize]);
            }
            // A factor with no live point has a stale maximum, but a mass of 0.
            let shuffle = u8x32::load_array_ref(simd, &partition.mass_bound_shuffle);
            for ((masses, maxima), &unit) in all_masses.iter_mut().zip(&*maxima).zip(&bounds.units)
            {
                let bounds = widen_lanes(load_lanes(simd, maxima).swizzle_dyn(shuffle)) * unit;
                f64x8::load_array_ref(simd, masses).min(bounds).store_array(masses);
            }
        }

        for (masses, &fixed_mass) in all_masses.iter_mut().zip(&scratch.fixed_masses) {
            (f64x8::load_array_ref(simd, masses) + fixed_mass).store_array(masses);
        }

        let mut sums = [0.0; STEP_COUNT];
        for &index in &self.special_factors {
            let range = self.region.modes.get_points(index);
            let [start, end] = [range.start, range.end]
                .map(|point| live_points.partition_point(|live| (live.point as usize) < point));
            for step in 0..STEP_COUNT {
                let (floor, penalty) = (partition.floors[step], partition.penalties[step]);
                let mass = &mut all_masses[index][step];
                if objective.factors[index].has_underflow {
                    let inside = live_points[start..end]
                        .iter()
                        .filter(|live| live.entry_width <= ends[step]);
                    let modes = inside.map(|live| points[live.point as usize].mode as usize);
                    let term =
                        WidthTerm { floor, penalty, log_background: objective.log_background };
                    // A mass of 1 in the product is then replaced by this score.
                    sums[step] += objective.factors[index].compute_score(term, *mass, modes)
                        - term.compute_score(1.0);
                    *mass = 1.0;
                } else if *mass <= floor {
                    sums[step] = f64::NEG_INFINITY;
                }
            }
        }

        let (mut product, floors) =
            (ScoreProduct::new(simd), f64x8::load_array_ref(simd, &partition.floors));
        for masses in &*all_masses {
            product.add_factor(f64x8::load_array_ref(simd, masses), floors);
        }
        let scores = product.compute_scores(all_masses.len(), partition, objective.log_background);
        (scores + f64x8::load_array(simd, sums)).to_array()
    }
}
