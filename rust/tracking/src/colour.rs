//! Colour histograms of a target and its surroundings.

use crate::features::CELL_SIZE;

/// Bins per colour channel: few enough for one frame to fill them.
const BIN_COUNT: usize = 16;
/// Added to each bin's frequency in the foreground and background, so that a colour that has been
/// in neither has a foreground probability of 1/3.
const PRIOR_FREQUENCIES: [f32; 2] = [1e-5, 2e-5];
/// The `(x, y)` of the pixels that represent a cell: one in each row and each column.
const SAMPLE_OFFSETS: [(usize, usize); 4] = [(1, 0), (3, 1), (0, 2), (2, 3)];

/// The histogram bins of the sampled pixels of each cell.
pub type CellColours = Vec<[u16; SAMPLE_OFFSETS.len()]>;

/// Quantises a patch with the layout and range that `compute_features` requires.
pub fn quantise_colours(pixels: &[f32], width: usize, depth: usize) -> CellColours {
    let quantise_pixel = |pixel: &[f32]| {
        let levels =
            pixel.iter().map(|value| ((value * BIN_COUNT as f32) as u16).min(BIN_COUNT as u16 - 1));
        levels.fold(0, |bin, level| bin * BIN_COUNT as u16 + level)
    };
    let mut colours = Vec::with_capacity(pixels.len() / (depth * CELL_SIZE * CELL_SIZE));
    for band in pixels.chunks_exact(CELL_SIZE * width * depth) {
        colours.extend((0..width).step_by(CELL_SIZE).map(|left| {
            SAMPLE_OFFSETS
                .map(|(x, y)| quantise_pixel(&band[(y * width + left + x) * depth..][..depth]))
        }));
    }
    colours
}

/// The frequency of each colour in the foreground and in the background.
pub struct ColourModel([Vec<f32>; 2]);

impl Default for ColourModel {
    fn default() -> Self {
        Self([0; 2].map(|_| vec![0.0; BIN_COUNT.pow(3)]))
    }
}

impl ColourModel {
    /// Moves each histogram, by its rate, towards that of `colours` with its weight for each cell.
    pub fn update_histograms(
        &mut self,
        colours: &CellColours,
        weights: [&[f32]; 2],
        rates: [f32; 2],
    ) {
        for ((histogram, weights), rate) in self.0.iter_mut().zip(weights).zip(rates) {
            let total_weight = weights.iter().sum::<f32>() * SAMPLE_OFFSETS.len() as f32;
            if total_weight <= 0.0 {
                continue;
            }
            // Negligible frequencies become 0, because arithmetic on subnormal numbers is slow.
            histogram
                .iter_mut()
                .for_each(|value| *value *= if *value > 1e-12 { 1.0 - rate } else { 0.0 });
            for (bins, weight) in colours.iter().zip(weights).filter(|(_, weight)| **weight > 0.0) {
                bins.iter()
                    .for_each(|&bin| histogram[usize::from(bin)] += rate * weight / total_weight);
            }
        }
    }

    /// Returns each cell's mean probability of being foreground, for equal prior probabilities.
    pub fn iter_probabilities(&self, colours: &CellColours) -> impl Iterator<Item = f32> {
        let compute_probability = |&bin: &u16| {
            let [foreground, background] =
                [0, 1].map(|class| self.0[class][usize::from(bin)] + PRIOR_FREQUENCIES[class]);
            foreground / (foreground + background)
        };
        colours
            .iter()
            .map(move |bins| bins.iter().map(compute_probability).sum::<f32>() / bins.len() as f32)
    }
}
