//! The remaining points of the current node, with a trail that restores those of its ancestors.

use super::numbering::{Numbering, compute_word_mask, iter_word_masks};
use crate::kernels::{GroupCounter, dispatch_simd, iter_full_set, iter_set_bits};

#[derive(Clone)]
pub(super) struct ReversibleDomains {
    pub numbering: Numbering,
    pub words: Vec<u64>,
    /// The number of remaining points of each factor.
    pub sizes: Vec<u32>,
    pub nonempty_count: i64,
    pub point_count: usize,
    /// Each entry is a word, a factor, and the bits removed from that factor in that word.
    trail: Vec<(u32, u32, u64)>,
}

impl ReversibleDomains {
    pub fn new(numbering: Numbering, factor_count: usize) -> Self {
        let point_count = numbering.len();
        let words = iter_full_set(point_count).collect();
        let sizes: Vec<u32> =
            (0..factor_count).map(|factor| numbering.get_points(factor).len() as u32).collect();
        let nonempty_count = sizes.iter().filter(|&&size| size > 0).count() as i64;
        Self { numbering, words, sizes, nonempty_count, point_count, trail: Vec::new() }
    }

    /// Iterates over the remaining points of a factor.
    #[inline]
    pub fn iter_points(&self, factor: usize) -> impl Iterator<Item = usize> {
        iter_word_masks(self.numbering.get_points(factor)).flat_map(|(word, mask)| {
            iter_set_bits(self.words[word] & mask).map(move |bit| 64 * word + bit)
        })
    }

    /// Intersects the words from `first_word` with `allowed`.
    #[inline]
    pub fn retain_points(&mut self, first_word: usize, allowed: &[u64]) {
        dispatch_simd!(for (word, allowed) in (first_word..).zip(allowed) {
            self.remove_bits(word, !allowed);
        })
    }

    /// Returns how many factors [`Self::retain_points`] would empty, and how many points it would remove.
    pub fn count_removals(&self, first_word: usize, allowed: &[u64]) -> (u32, u32) {
        dispatch_simd!({
            let (mut before, mut after, mut removed_count) =
                (GroupCounter::default(), GroupCounter::default(), 0);
            let words =
                self.words[first_word..].iter().zip(&self.numbering.factor_ends[first_word..]);
            for ((&word, &factor_ends), &allowed) in words.zip(allowed) {
                before.add_word(word, factor_ends);
                after.add_word(word & allowed, factor_ends);
                removed_count += (word & !allowed).count_ones();
            }
            (before.count - after.count, removed_count)
        })
    }

    pub fn remove_point(&mut self, point: usize) {
        self.remove_bits(point / 64, 1 << (point % 64));
    }

    pub fn remove_factor(&mut self, factor: usize) {
        iter_word_masks(self.numbering.get_points(factor))
            .for_each(|(word, mask)| self.remove_bits(word, mask));
    }

    #[inline(always)]
    fn remove_bits(&mut self, word: usize, bits: u64) {
        let mut removed = self.words[word] & bits;
        self.words[word] ^= removed;
        while removed != 0 {
            let factor = self.numbering.get_factor(64 * word + removed.trailing_zeros() as usize);
            let factor_bits = removed & compute_word_mask(&self.numbering.get_points(factor), word);
            removed ^= factor_bits;
            self.sizes[factor] -= factor_bits.count_ones();
            self.point_count -= factor_bits.count_ones() as usize;
            self.nonempty_count -= i64::from(self.sizes[factor] == 0);
            self.trail.push((word as u32, factor as u32, factor_bits));
        }
    }

    pub fn get_trail_length(&self) -> usize {
        self.trail.len()
    }

    /// Returns the factor of the trail's entry at `index`.
    #[inline]
    pub fn get_changed_factor(&self, index: usize) -> usize {
        self.trail[index].1 as usize
    }

    /// Undoes the removals after the first `trail_length`.
    pub fn restore_trail(&mut self, trail_length: usize) {
        dispatch_simd!(for (word, factor, bits) in self.trail.drain(trail_length..) {
            self.words[word as usize] |= bits;
            self.nonempty_count += i64::from(self.sizes[factor as usize] == 0);
            self.sizes[factor as usize] += bits.count_ones();
            self.point_count += bits.count_ones() as usize;
        })
    }
}
