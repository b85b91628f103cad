//! Histograms of oriented gradients, intensity and hue on a grid of cells.

use std::f32::consts::TAU;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

/// Pixels along the side of a cell.
pub const CELL_SIZE: usize = 4;
/// Signed orientations, unsigned orientations, intensities and hues, in this order.
pub const CHANNEL_COUNT: usize = GRADIENT_CHANNELS + INTENSITY_BINS + HUE_BINS;

const SIGNED_BINS: usize = 16;
const UNSIGNED_BINS: usize = SIGNED_BINS / 2;
const GRADIENT_CHANNELS: usize = SIGNED_BINS + UNSIGNED_BINS;
const INTENSITY_BINS: usize = 4;
const HUE_BINS: usize = 4;
/// The unsigned orientations are sums of the signed ones, so pixels are not pooled for them.
const POOLED_CHANNELS: usize = CHANNEL_COUNT - UNSIGNED_BINS;

/// The most `f32` values in a vector of any instruction set.
const MAX_LANES: usize = 16;

/// The weights of the 8 pixels across a cell and half of each neighbour: bilinear pooling.
const POOLING_WEIGHTS: [f32; 2 * CELL_SIZE] =
    [1. / 32., 3. / 32., 5. / 32., 7. / 32., 7. / 32., 5. / 32., 3. / 32., 1. / 32.];
/// Norm of a block's histogram, in intensity per 2 pixels, below which it is treated as noise.
const GRADIENT_FLOOR: f32 = 0.004;
/// Limit on a normalised bin, so that one sharp edge does not dominate (Dalal and Triggs, 2005).
const MAX_BIN_VALUE: f32 = 0.2;
/// The chroma at which a hue has half its full weight: a constant, and a multiple of the intensity.
const HALF_WEIGHT_CHROMA: (f32, f32) = (0.05, 0.1);

/// Writes the `(CHANNEL_COUNT, height / 4, width / 4)` features of a patch to `output`.
///
/// `pixels` has the shape `(height, width, depth)` and values from about 0 to 1. `depth` is 1 for
/// grey and 3 for BGR. `height` and `width` are positive multiples of `CELL_SIZE`.
pub fn compute_features(pixels: &[f32], width: usize, depth: usize, output: &mut [f32]) {
    dispatch!(Level::new(), simd => {
        let cell_count = output.len() / CHANNEL_COUNT;
        pool_pixels(simd, &PaddedPlanes::new(pixels, width, depth), output);
        normalise_gradients(&mut output[..GRADIENT_CHANNELS * cell_count], width / CELL_SIZE);
    })
}

/// A `(height, depth, stride)` copy of a patch, whose first and last columns are repeated.
struct PaddedPlanes {
    values: Vec<f32>,
    width: usize,
    height: usize,
    depth: usize,
    stride: usize,
}

impl PaddedPlanes {
    #[inline(always)]
    fn new(pixels: &[f32], width: usize, depth: usize) -> Self {
        let (height, stride) =
            (pixels.len() / (width * depth), width.next_multiple_of(MAX_LANES) + 2);
        let mut values = vec![0.0; height * depth * stride];
        for (rows, source) in
            values.chunks_exact_mut(depth * stride).zip(pixels.chunks_exact(width * depth))
        {
            if depth == 1 {
                rows[1..=width].copy_from_slice(source);
            } else {
                let (blues, rest) = rows[1..].split_at_mut(stride);
                let (greens, reds) = rest.split_at_mut(stride);
                for (((blue, green), red), pixel) in
                    blues.iter_mut().zip(greens).zip(reds).zip(source.as_chunks::<3>().0)
                {
                    [*blue, *green, *red] = *pixel;
                }
            }
            for row in rows.chunks_exact_mut(stride) {
                (row[0], row[width + 1]) = (row[1], row[width]);
            }
        }
        Self { values, width, height, depth, stride }
    }

    /// Returns a vector of row `y` of `colour`. Pixel column 0 is `padded_x` 1.
    #[inline(always)]
    fn load_pixels<S: Simd>(&self, simd: S, colour: usize, y: usize, padded_x: usize) -> S::f32s {
        let start = (y * self.depth + colour) * self.stride + padded_x;
        S::f32s::from_slice(simd, &self.values[start..][..S::f32s::LEN])
    }
}

/// A vector of adjacent pixels. The gradient is that of the colour in which it is largest.
#[derive(Clone, Copy)]
struct Pixels<S: Simd> {
    cosine: S::f32s,
    sine: S::f32s,
    magnitude: S::f32s,
    intensity: S::f32s,
    /// Red against green, and yellow against blue. Their norm approaches 1 with the chroma.
    hue: [S::f32s; 2],
}

impl<S: Simd> Pixels<S> {
    #[inline(always)]
    fn new(simd: S, planes: &PaddedPlanes, x: usize, y: usize) -> Self {
        let (above, below) = (y.saturating_sub(1), (y + 1).min(planes.height - 1));
        let [mut dx, mut dy, mut square] = [S::f32s::splat(simd, 0.0); 3];
        for colour in 0..planes.depth {
            let new_dx =
                planes.load_pixels(simd, colour, y, x + 2) - planes.load_pixels(simd, colour, y, x);
            let new_dy = planes.load_pixels(simd, colour, below, x + 1)
                - planes.load_pixels(simd, colour, above, x + 1);
            let new_square = new_dx * new_dx + new_dy * new_dy;
            let is_larger = new_square.simd_gt(square);
            (dx, dy, square) = (
                is_larger.select(new_dx, dx),
                is_larger.select(new_dy, dy),
                square.max(new_square),
            );
        }
        let magnitude = (square + 1e-20).sqrt();
        let blue = planes.load_pixels(simd, 0, y, x + 1);
        let green = planes.load_pixels(simd, planes.depth / 2, y, x + 1);
        let red = planes.load_pixels(simd, planes.depth - 1, y, x + 1);
        let intensity = ((blue + green + red) * (1.0 / 3.0)).max(0.0);
        let (a, b) = (red - green, (red + green) * 0.5 - blue);
        let divisor =
            (a * a + b * b).sqrt() + intensity * HALF_WEIGHT_CHROMA.1 + HALF_WEIGHT_CHROMA.0;
        Self {
            cosine: dx / magnitude,
            sine: dy / magnitude,
            magnitude,
            intensity,
            hue: [a / divisor, b / divisor],
        }
    }
}

/// The column sums of two adjacent rows of cells, each of shape `(POOLED_CHANNELS, stride)`.
struct BandSums {
    upper: Vec<f32>,
    lower: Vec<f32>,
    stride: usize,
}

impl BandSums {
    /// Distributes the `votes` of the four pixel rows between the centres of the two rows of cells.
    #[inline(always)]
    fn add_votes<S: Simd>(
        &mut self,
        simd: S,
        channel: usize,
        x: usize,
        votes: [S::f32s; CELL_SIZE],
    ) {
        let range = channel * self.stride + x..channel * self.stride + x + S::f32s::LEN;
        let mut upper = S::f32s::from_slice(simd, &self.upper[range.clone()]);
        let mut lower = S::f32s::splat(simd, 0.0);
        for (row, vote) in votes.into_iter().enumerate() {
            upper = vote.mul_add(POOLING_WEIGHTS[CELL_SIZE + row], upper);
            lower = vote.mul_add(POOLING_WEIGHTS[row], lower);
        }
        upper.store_slice(&mut self.upper[range.clone()]);
        lower.store_slice(&mut self.lower[range]);
    }
}

/// Evaluates `$body` for each of a band's rows. A closure would lose the instruction set.
macro_rules! map_rows {
    ($row:ident => $body:expr) => {
        [
            {
                let $row = 0;
                $body
            },
            {
                let $row = 1;
                $body
            },
            {
                let $row = 2;
                $body
            },
            {
                let $row = 3;
                $body
            },
        ]
    };
}

/// Averages the votes of the pixels in each cell, for all but the unsigned channels.
#[inline(always)]
fn pool_pixels<S: Simd>(simd: S, planes: &PaddedPlanes, output: &mut [f32]) {
    let PaddedPlanes { width, height, .. } = *planes;
    let (columns, rows, stride) =
        (width / CELL_SIZE, height / CELL_SIZE, width.next_multiple_of(MAX_LANES));
    let directions: [_; SIGNED_BINS] =
        std::array::from_fn(|bin| (TAU * bin as f32 / SIGNED_BINS as f32).sin_cos());
    // A vote is a smooth function of the angle that is 1 at its bin and 0 at the adjacent ones.
    let threshold = directions[1].1;
    let gain = 1.0 / (1.0 - threshold).powi(2);
    let [upper, lower] = [0; 2].map(|_| vec![0.0; POOLED_CHANNELS * stride]);
    let mut sums = BandSums { upper, lower, stride };
    let mut padded = vec![0.0; width + CELL_SIZE];
    for band in 0..=rows {
        let y = map_rows!(row => (band * CELL_SIZE + row).saturating_sub(CELL_SIZE / 2).min(height - 1));
        for x in (0..width).step_by(S::f32s::LEN) {
            let pixels = map_rows!(row => Pixels::new(simd, planes, x, y[row]));
            for (bin, &(sine, cosine)) in directions.iter().enumerate() {
                let votes = map_rows!(row => {
                    let excess = pixels[row].cosine.mul_add(cosine, pixels[row].sine.mul_add(sine, -threshold)).max(0.0);
                    excess * excess * (pixels[row].magnitude * gain)
                });
                sums.add_votes(simd, bin, x, votes);
            }
            for bin in 0..INTENSITY_BINS {
                let distances = map_rows!(row => (pixels[row].intensity * (INTENSITY_BINS - 1) as f32 - bin as f32).abs());
                sums.add_votes(
                    simd,
                    SIGNED_BINS + bin,
                    x,
                    map_rows!(row => (-distances[row] + 1.0).max(0.0)),
                );
            }
            for bin in 0..HUE_BINS {
                let sign = if bin < 2 { 1.0 } else { -1.0 };
                let votes = map_rows!(row => (pixels[row].hue[bin % 2] * sign).max(0.0));
                sums.add_votes(simd, SIGNED_BINS + INTENSITY_BINS + bin, x, votes);
            }
        }
        if let Some(row) = band.checked_sub(1) {
            for (index, values) in sums.upper.chunks_exact(stride).enumerate() {
                let channel = if index < SIGNED_BINS { index } else { index + UNSIGNED_BINS };
                pool_columns(
                    &values[..width],
                    &mut padded,
                    &mut output[(channel * rows + row) * columns..][..columns],
                );
            }
        }
        std::mem::swap(&mut sums.upper, &mut sums.lower);
    }
}

#[inline(always)]
fn pool_columns(sums: &[f32], padded: &mut [f32], cells: &mut [f32]) {
    const MARGIN: usize = CELL_SIZE / 2;
    padded[..MARGIN].fill(sums[0]);
    padded[MARGIN..][..sums.len()].copy_from_slice(sums);
    padded[MARGIN + sums.len()..].fill(sums[sums.len() - 1]);
    let bands = padded.as_chunks::<CELL_SIZE>().0;
    for ((cell, left), right) in cells.iter_mut().zip(bands).zip(&bands[1..]) {
        *cell =
            (0..CELL_SIZE).map(|x| POOLING_WEIGHTS[x] * (left[x] + right[CELL_SIZE - 1 - x])).sum();
    }
}

/// Fills in the unsigned channels. Then divides each cell by the norm of each of its four blocks
/// of 2 x 2 cells, and sums the clipped quotients (Felzenszwalb et al., 2010).
#[inline(always)]
fn normalise_gradients(channels: &mut [f32], columns: usize) {
    let cell_count = channels.len() / GRADIENT_CHANNELS;
    let rows = cell_count / columns;
    let (signed, unsigned) = channels.split_at_mut(SIGNED_BINS * cell_count);
    for ((sum, forward), backward) in
        unsigned.iter_mut().zip(&*signed).zip(&signed[UNSIGNED_BINS * cell_count..])
    {
        *sum = forward + backward;
    }
    let mut energies = vec![0.0; cell_count];
    for channel in unsigned.chunks_exact(cell_count) {
        energies.iter_mut().zip(channel).for_each(|(energy, value)| *energy += value * value);
    }
    let mut block_scales = Vec::with_capacity((rows + 1) * (columns + 1));
    for y in 0..=rows {
        let [above, below] =
            [y.saturating_sub(1), y.min(rows - 1)].map(|row| &energies[row * columns..][..columns]);
        block_scales.extend((0..=columns).map(|x| {
            let (left, right) = (x.saturating_sub(1), x.min(columns - 1));
            1.0 / (above[left] + above[right] + below[left] + below[right] + GRADIENT_FLOOR.powi(2))
                .sqrt()
        }));
    }
    let scales = [0, 1, columns + 1, columns + 2].map(|offset| {
        let rows: Vec<_> = block_scales[offset..]
            .chunks(columns + 1)
            .take(rows)
            .map(|row| &row[..columns])
            .collect();
        rows.concat()
    });
    let [a, b, c, d] = scales.each_ref().map(|scales| &scales[..cell_count]);
    let clip_bin = |value: f32| if value < MAX_BIN_VALUE { value } else { MAX_BIN_VALUE };
    for channel in channels.chunks_exact_mut(cell_count) {
        for i in 0..cell_count {
            let value = channel[i];
            channel[i] = clip_bin(value * a[i])
                + clip_bin(value * b[i])
                + clip_bin(value * c[i])
                + clip_bin(value * d[i]);
        }
    }
}
