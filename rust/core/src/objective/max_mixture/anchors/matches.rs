//! The point matches of a rigid or similarity transform, in single precision.

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::super::terms::{Term, Terms, compute_operator_norm};
use super::discs::{Discs, LANES, WORD_LENGTH, Word};
use super::point_map::PointMap;
use crate::kernels::iter_set_bits;

/// With fewer matches, the boxes alone are as fast.
const MIN_MATCH_COUNT: usize = 30;

/// The rounding error of single precision, relative to a coordinate, with a margin for the formulas.
const RELATIVE_ERROR: f64 = 2e-6;
/// The largest coordinate in units of the reach, so that squares stay finite.
const MAX_COORDINATE: f64 = 1e12;
/// The offset that replaces one of 0 between two source points, in units of the reach.
const MIN_OFFSET: f32 = 1e-6;

/// One optional mode that maps `source` to `target`, within `reach` if it is an inlier.
#[derive(Clone, Copy)]
pub(super) struct Match {
    pub mode: u32,
    pub source: [f64; 2],
    pub target: [f64; 2],
    pub reach: f64,
    /// The index of the first match of a later term.
    pub next_index: usize,
    /// At least the number of terms from this one on.
    remaining_term_count: usize,
    /// The largest entry of the reach column for this term.
    max_term_reach: f32,
}

pub(super) struct Matches {
    pub is_rigid: bool,

    pub dims: Vec<usize>,
    pub matches: Vec<Match>,
    /// The source, the target, the reach and the gain of each match, followed by padding.
    columns: [Vec<f32>; 6],
    /// The ratio of the targets' spread to the sources'.
    pub typical_scale: f32,
}

#[inline(always)]
fn get_word(column: &[f32], first: usize) -> &Word {
    column[first..].as_chunks().0.first_chunk().expect("a column is padded by a word")
}

impl Matches {
    /// Collects the terms that are matches on the same coordinates as the last term, if that is one.
    pub fn new(terms: &Terms) -> Option<Self> {
        let last = terms.terms.last().filter(|term| PointMap::parse(term).is_some())?;
        let mut matches = Vec::with_capacity(terms.gains.len());
        let is_candidate = |term: &&Term| term.dims.iter().eq(last.dims) && !term.is_required();
        let mut remaining_term_count = terms.terms.iter().filter(is_candidate).count();
        for term in terms.terms.iter().filter(is_candidate) {
            let Some(PointMap { source, whitening }) = PointMap::parse(term) else { continue };
            let factor = whitening.invert();
            let sigma = compute_operator_norm([[factor.0[0], factor.0[1]], [0.0, factor.0[2]]]);
            // A linear term's values are whitened.
            let to_target = term.get_model().is_none().then_some(factor);
            let next_index = matches.len() + term.modes.len();
            matches.extend(term.modes.clone().map(|mode| {
                let (values, reach) =
                    (terms.get_pair(term, mode), sigma * (2.0 * terms.gains[mode as usize]).sqrt());
                Match {
                    mode,
                    source,
                    target: to_target.map_or(values, |map| map.apply(values)),
                    reach,
                    next_index,
                    remaining_term_count,
                    max_term_reach: 0.0,
                }
            }));
            remaining_term_count -= 1;
        }
        (matches.len() >= MIN_MATCH_COUNT).then_some(())?;
        // Medians of a sample, which far outliers do not move.
        let find_median = |get_value: &dyn Fn(&Match) -> f64| {
            let mut values: Vec<f64> =
                matches.iter().step_by(matches.len().div_ceil(31)).map(get_value).collect();
            let middle = values.len() / 2;
            *values.select_nth_unstable_by(middle, f64::total_cmp).1
        };
        let get_coordinates =
            |item: &Match| [item.source[0], item.source[1], item.target[0], item.target[1]];
        let origin: [f64; 4] =
            std::array::from_fn(|k| find_median(&|item| get_coordinates(item)[k]));
        let [source_spread, target_spread] = [0, 2].map(|k| {
            find_median(&|item| {
                (k..k + 2).map(|k| (get_coordinates(item)[k] - origin[k]).abs()).sum()
            })
        });
        let inverse_unit = find_median(&|item| item.reach).recip();
        let mut columns = [(); 6].map(|()| vec![0.0; matches.len() + WORD_LENGTH]);
        for (index, item) in matches.iter().enumerate() {
            let coordinates: [f64; 4] =
                std::array::from_fn(|k| (get_coordinates(item)[k] - origin[k]) * inverse_unit);
            let magnitude: f64 = coordinates.iter().map(|value| value.abs()).sum();
            (magnitude <= MAX_COORDINATE).then_some(())?;
            let reach =
                item.reach * inverse_unit * (1.0 + RELATIVE_ERROR) + RELATIVE_ERROR * magnitude;
            let gain = terms.gains[item.mode as usize] * (1.0 + 8.0 * RELATIVE_ERROR);
            let values = coordinates.into_iter().chain([reach, gain]);
            columns.iter_mut().zip(values).for_each(|(column, value)| column[index] = value as f32);
        }
        let mut start = 0;
        for siblings in matches.chunk_by_mut(|a, b| a.next_index == b.next_index) {
            let max_reach =
                columns[4][start..][..siblings.len()].iter().copied().fold(0.0, f32::max);
            siblings.iter_mut().for_each(|item| item.max_term_reach = max_reach);
            start += siblings.len();
        }
        let typical_scale = Some((target_spread / source_spread) as f32)
            .filter(|scale| scale.is_normal())
            .unwrap_or(1.0);
        Some(Self {
            is_rigid: last.dims.len() == 3,
            dims: last.dims.to_vec(),
            matches,
            columns,
            typical_scale,
        })
    }

    pub fn get_gains(&self) -> &[f32] {
        &self.columns[5][..self.matches.len()]
    }

    /// Returns a column's values at `indices`, which for a similarity are those from `start`.
    #[inline(always)]
    fn load_column<S: Simd>(
        &self,
        simd: S,
        column: &[f32],
        start: usize,
        indices: &[u32],
    ) -> f32x8<S> {
        if !self.is_rigid {
            return f32x8::from_slice(simd, &column[start..][..LANES]);
        }
        let mut values = [0.0; LANES];
        values.iter_mut().zip(indices).for_each(|(value, &index)| *value = column[index as usize]);
        f32x8::load_array(simd, values)
    }

    /// Returns the centre and the half-width of the range of squared distances from a target of
    /// `anchor`'s term, for a word of matches from `first`. A rigid transform keeps distances.
    #[inline(always)]
    fn compute_rings<S: Simd>(&self, simd: S, anchor: usize, first: usize) -> [Word; 2] {
        let [source_x, source_y, _, _, reaches, _] = &self.columns;
        let (origin_x, origin_y) = (source_x[anchor], source_y[anchor]);
        let anchor_reach = self.matches[anchor].max_term_reach;
        let (x, y, reaches) =
            (get_word(source_x, first), get_word(source_y, first), get_word(reaches, first));
        let mut rings = [Word::default(); 2];
        for index in 0..WORD_LENGTH / LANES {
            let (x, y) = (
                f32x8::load_array_ref(simd, &x[index]) - origin_x,
                f32x8::load_array_ref(simd, &y[index]) - origin_y,
            );
            let (squared_distance, reach) =
                (x * x + y * y, f32x8::load_array_ref(simd, &reaches[index]) + anchor_reach);
            (squared_distance + reach * reach).store_array(&mut rings[0][index]);
            ((reach + reach) * squared_distance.sqrt().max(reach))
                .store_array(&mut rings[1][index]);
        }
        rings
    }

    /// Writes the disc of each match of a later term that can be an inlier together with `anchor`,
    /// unless there are at most `min_count` of them. Returns their number.
    #[inline(always)]
    pub fn find_discs<S: Simd>(
        &self,
        simd: S,
        anchor: usize,
        min_count: usize,
        discs: &mut Discs,
    ) -> usize {
        let (start, end) = (self.matches[anchor].next_index, self.matches.len());
        let [source_x, source_y, target_x, target_y, reaches, gains] = &self.columns;
        let origin = [
            source_x[anchor],
            source_y[anchor],
            target_x[anchor],
            target_y[anchor],
            reaches[anchor],
        ];
        let mut count = 0;
        if self.is_rigid {
            discs.mask_words.clear();
            let (rings_start, rings) = &mut discs.rings;
            if std::mem::replace(rings_start, start) != start {
                rings.clear();
            }
            let mut max_count = 0;
            for first in (start..end).step_by(WORD_LENGTH) {
                if rings.len() == discs.mask_words.len() {
                    rings.push(self.compute_rings(simd, anchor, first));
                }
                let [centres, widths] = &rings[discs.mask_words.len()];
                let (x, y) = (get_word(target_x, first), get_word(target_y, first));
                let mut bytes = [0; WORD_LENGTH / LANES];
                for (index, byte) in bytes.iter_mut().enumerate() {
                    let (x, y) = (
                        f32x8::load_array_ref(simd, &x[index]) - origin[2],
                        f32x8::load_array_ref(simd, &y[index]) - origin[3],
                    );
                    let offset = x * x + y * y - f32x8::load_array_ref(simd, &centres[index]);
                    *byte = offset
                        .abs()
                        .simd_le(f32x8::load_array_ref(simd, &widths[index]))
                        .to_bitmask() as u8;
                }
                let word = u64::from_le_bytes(bytes)
                    & u64::MAX >> (first + WORD_LENGTH).saturating_sub(end);
                discs.mask_words.push(word);
                max_count += word.count_ones() as usize;
                let term_count = self
                    .matches
                    .get(first + WORD_LENGTH)
                    .map_or(0, |item| item.remaining_term_count);
                if max_count + term_count <= min_count {
                    discs.count = 0;
                    return max_count + term_count;
                }
            }
            for (word_index, &word) in discs.mask_words.iter().enumerate() {
                for bit in iter_set_bits(word) {
                    (discs.matches[count], count) =
                        ((start + WORD_LENGTH * word_index + bit) as u32, count + 1);
                }
            }
        } else {
            count = end - start;
            discs
                .matches
                .iter_mut()
                .zip(start..end)
                .for_each(|(output, index)| *output = index as u32);
        }

        for first in (0..count).step_by(LANES) {
            let indices = &discs.matches[first..][..LANES];
            let start = start + first;
            let (px, py) = (
                self.load_column(simd, source_x, start, indices) - origin[0],
                self.load_column(simd, source_y, start, indices) - origin[1],
            );
            let (qx, qy) = (
                self.load_column(simd, target_x, start, indices) - origin[2],
                self.load_column(simd, target_y, start, indices) - origin[3],
            );
            let px = (px.abs() + py.abs())
                .simd_lt(MIN_OFFSET)
                .select(f32x8::splat(simd, MIN_OFFSET), px);
            let inverse = f32x8::splat(simd, 1.0) / (px * px + py * py);
            ((qx * px + qy * py) * inverse).store_slice(&mut discs.real[first..][..LANES]);
            ((qy * px - qx * py) * inverse).store_slice(&mut discs.imaginary[first..][..LANES]);
            ((self.load_column(simd, reaches, start, indices) + origin[4]) * inverse.sqrt())
                .store_slice(&mut discs.radii[first..][..LANES]);
            self.load_column(simd, gains, start, indices)
                .store_slice(&mut discs.gains[first..][..LANES]);
        }
        discs.count = count;
        count
    }
}
