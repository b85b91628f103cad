//! Sets of points as slices of 64-bit words.

/// Iterates over the words of the set of all points below `point_count`.
pub(crate) fn iter_full_set(point_count: usize) -> impl Iterator<Item = u64> {
    let starts = (0..point_count).step_by(64);
    starts.map(move |start| u64::MAX >> (start + 64).saturating_sub(point_count))
}

/// Iterates over the positions of the set bits, in ascending order.
#[inline(always)]
pub(crate) fn iter_set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        position
    })
}

/// Iterates over the points of a set, in ascending order.
#[inline(always)]
pub(crate) fn iter_members(set: &[u64]) -> impl Iterator<Item = usize> {
    let words = set.iter().enumerate();
    words.flat_map(|(word, &bits)| iter_set_bits(bits).map(move |bit| 64 * word + bit))
}

/// Counts the groups of consecutive points that have a member in a set, one word at a time.
#[derive(Default)]
pub(crate) struct GroupCounter {
    pub count: u32,
    carry: bool,
}

impl GroupCounter {
    /// `group_ends` marks each group's last point.
    #[inline(always)]
    pub fn add_word(&mut self, word: u64, group_ends: u64) {
        // Adding ones at all other positions carries into a group's last bit if any lower bit is set.
        let sum;
        (sum, self.carry) = (word & !group_ends).carrying_add(!group_ends, self.carry);
        self.count += ((sum | word) & group_ends).count_ones();
    }
}
