//! A consecutive numbering of all factors' points, and bitset operations on its ranges.

use std::ops::Range;

use crate::agreement::domains::Domains;

#[derive(Clone)]
pub(super) struct Numbering {
    factor_starts: Vec<usize>,
    point_factors: Vec<u32>,
    /// The last point of each factor, as a bitset.
    pub factor_ends: Vec<u64>,
}

impl Numbering {
    pub fn new(domains: &Domains) -> Self {
        let point_count = domains.count_points();
        let (mut factor_starts, mut point_factors) = (vec![0], Vec::with_capacity(point_count));
        let mut factor_ends = vec![0; point_count.div_ceil(64)];
        for (factor, domain) in (0..).zip(&domains.factors) {
            point_factors.extend(std::iter::repeat_n(factor, domain.len()));
            factor_starts.push(point_factors.len());
            if domain.len() > 0 {
                let last_point = point_factors.len() - 1;
                factor_ends[last_point / 64] |= 1 << (last_point % 64);
            }
        }
        Self { factor_starts, point_factors, factor_ends }
    }

    /// Returns the number of points.
    pub fn len(&self) -> usize {
        self.point_factors.len()
    }

    #[inline]
    pub fn get_factor(&self, point: usize) -> usize {
        self.point_factors[point] as usize
    }

    #[inline]
    pub fn get_points(&self, factor: usize) -> Range<usize> {
        self.factor_starts[factor]..self.factor_starts[factor + 1]
    }

    /// Returns a point's factor, and its index in that factor's domain.
    #[inline]
    pub fn locate_point(&self, point: usize) -> (usize, usize) {
        let factor = self.get_factor(point);
        (factor, point - self.factor_starts[factor])
    }
}

/// Returns the bits of `word` that represent `points`, which must overlap that word.
#[inline]
pub(super) fn compute_word_mask(points: &Range<usize>, word: usize) -> u64 {
    let (bits_before, bits_after) =
        (points.start.saturating_sub(64 * word), (64 * word + 64).saturating_sub(points.end));
    (u64::MAX << bits_before) & (u64::MAX >> bits_after)
}

/// Returns the words that `points` overlap.
#[inline]
pub(super) fn get_word_range(points: &Range<usize>) -> Range<usize> {
    points.start / 64..points.end.div_ceil(64)
}

/// Iterates over each word that `points` overlap, with their bits in it.
#[inline]
pub(super) fn iter_word_masks(points: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    get_word_range(&points).map(move |word| (word, compute_word_mask(&points, word)))
}

/// Intersects the range `points`, which starts in `words[0]`, with the bits of `allowed` from bit
/// `offset`. Other bits are unchanged. `allowed` needs 64 bits of padding on each side.
#[inline(always)]
pub(super) fn intersect_range(
    words: &mut [u64],
    points: &Range<usize>,
    allowed: &[u32],
    offset: usize,
) {
    let (bits_before, bits_after) = (points.start % 64, points.end.wrapping_neg() % 64);
    let words = &mut words[..(bits_before + points.len() + bits_after) / 64];
    let prefix = words[0] & !(u64::MAX << bits_before);
    let suffix = words[words.len() - 1] & !(u64::MAX >> bits_after);
    let (allowed, shift) = (&allowed[(offset - bits_before) / 32..], (offset - bits_before) % 32);
    let sources = allowed.as_chunks().0.iter().zip(allowed[2..].as_chunks().0);
    for (word, (&[low, high], &[next, _])) in words.iter_mut().zip(sources) {
        *word &= (u64::from(low) | u64::from(high) << 32) >> shift
            | u64::from(next) << 32 << (32 - shift);
    }
    words[0] |= prefix;
    words[words.len() - 1] |= suffix;
}
