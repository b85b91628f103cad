//! Maps values to grid cells, correctly at any magnitude and usefully among extreme outliers.

use super::dispatch_simd;

/// A robust estimate of the location and range of some values.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Spread {
    pub centre: f64,
    /// The length of the interval that the values would fill if they were uniform.
    pub length: f64,
}

impl Spread {
    /// `get_sample(i, n)` is the i-th of n evenly spaced samples. The four extreme ones are ignored.
    pub fn from_samples(get_sample: impl Fn(usize, usize) -> f64) -> Self {
        let mut values: [f64; 16] = std::array::from_fn(|index| get_sample(index, 16));
        values.sort_unstable_by(f64::total_cmp);
        Self { centre: values[8], length: (values[13] - values[2]) * (17.0 / 11.0) }
    }
}

/// Numbers the cells of one coordinate, so that values within a cell size of each other get equal
/// or adjacent indices.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Quantiser {
    origin: f64,
    cells_per_unit: f64,
    offset: f64,
}

impl Quantiser {
    /// Indices saturate at this magnitude, beyond which rounding could separate neighbours.
    const MAX_INDEX: f64 = (1u64 << 36) as f64;
    /// Ratio of the actual cell size to the requested one. It exceeds all rounding error.
    const SIZE_MARGIN: f64 = 1.0 + 1.0 / (1u64 << 14) as f64;

    /// `offset` shifts the cell boundaries by that fraction of a cell.
    pub fn new(cell_size: f64, spread: Spread, offset: f64) -> Self {
        let size = cell_size.clamp(Self::compute_min_size(spread), 1e300) * Self::SIZE_MARGIN;
        Self { origin: spread.centre, cells_per_unit: size.recip(), offset }
    }

    /// With smaller cells, typical values would saturate.
    fn compute_min_size(spread: Spread) -> f64 {
        (16.0 * spread.length / Self::MAX_INDEX).max(1e-300)
    }

    /// Returns whether [`Self::new`] uses `cell_size` without clamping it.
    pub fn supports_cell_size(cell_size: f64, spread: Spread) -> bool {
        (Self::compute_min_size(spread)..=1e300).contains(&cell_size)
    }

    /// Returns a quantiser that maps a value to the lower of the two cells within half a cell of it.
    pub fn shift_half_cell(self) -> Self {
        Self { offset: self.offset - 0.5, ..self }
    }

    #[inline(always)]
    pub fn compute_index(&self, value: f64) -> i64 {
        // Adding 1.5 * 2^52 leaves the nearest integer in the low bits, and vectorises everywhere.
        const ROUNDING_BIAS: f64 = (3u64 << 51) as f64;
        let position = ((value - self.origin) * self.cells_per_unit + self.offset)
            .clamp(-Self::MAX_INDEX, Self::MAX_INDEX);
        (position + ROUNDING_BIAS).to_bits() as i64 - ROUNDING_BIAS.to_bits() as i64
    }

    /// Returns the index times `stride`, modulo 2^32. A sum of these is a linear hash, which keeps
    /// neighbouring cells at fixed offsets in a table of any power-of-two size.
    #[inline(always)]
    pub fn compute_hash(&self, value: f64, stride: u32) -> u32 {
        (self.compute_index(value) as u32).wrapping_mul(stride)
    }

    /// Adds the hash of each value to its key.
    pub fn accumulate_hashes(&self, values: &[f64], stride: u32, keys: &mut [u32]) {
        let quantiser = *self;
        dispatch_simd!(for (key, &value) in keys.iter_mut().zip(values) {
            *key = key.wrapping_add(quantiser.compute_hash(value, stride));
        })
    }

    /// Returns the stride of `coordinate` 0, 1 or 2 in a table of `table_size` cells.
    /// Irrational fractions of the table prevent collisions within a compact region.
    pub fn compute_stride(coordinate: usize, table_size: usize) -> u32 {
        (table_size as f64 * [0.0, 0.618_033_988_75, 0.414_213_562_37][coordinate]) as u32 | 1
    }
}
