//! What the peaks imply before they are assembled. Results have the shape of the peaks.

use crate::body::{BodyModel, list_incidences};
use crate::costs::mirror::is_side_confusion;
use crate::peaks::{Peak, PeakSet};
use crate::statistics::{compute_median, compute_quantiles};

/// Steps up to this multiple of the median are free. Longer ones cost the log of their area.
const FREE_STEP_RATIO: f32 = 2.0;
/// The cap on that cost, in nats.
const MAX_ISOLATION_COST: f32 = 3.0;
/// Positions whose distances are computed together in vector registers.
const LANES: usize = 4;

/// The positions of a joint's peaks by coordinate, in groups of `LANES`, padded with NaN.
#[derive(Default)]
struct Columns(Vec<[[f32; LANES]; 3]>);

impl Columns {
    fn load(&mut self, peaks: &PeakSet, frame: usize, joint: usize) {
        self.0.clear();
        self.0.resize(peaks.peak_count.div_ceil(LANES), [[f32::NAN; LANES]; 3]);
        for Peak { position, index, .. } in peaks.iter_peaks(frame, joint) {
            for (column, value) in self.0[index as usize / LANES].iter_mut().zip(position.0) {
                column[index as usize % LANES] = value;
            }
        }
    }

    fn get_position(&self, peak: usize) -> [f32; 3] {
        self.0[peak / LANES].map(|column| column[peak % LANES])
    }
}

fn measure_squared_distances(group: &[[f32; LANES]; 3], position: [f32; 3]) -> [f32; LANES] {
    let measure = |lane: usize, axis: usize| (group[axis][lane] - position[axis]).powi(2);
    std::array::from_fn(|lane| measure(lane, 0) + measure(lane, 1) + measure(lane, 2))
}

/// Lowers each of `minima` to its value, unless that is NaN.
fn update_minima(minima: &mut [f32; LANES], values: [f32; LANES]) {
    *minima = std::array::from_fn(|i| if values[i] < minima[i] { values[i] } else { minima[i] });
}

/// Returns each peak's distance to its joint's nearest in the previous and in the next frame, by
/// frame, joint and peak. It is infinite if there is none.
fn measure_nearest_steps(peaks: &PeakSet) -> Vec<[f32; 2]> {
    let &PeakSet { peak_count, frame_count, joint_count, .. } = peaks;
    let mut steps = vec![[f32::INFINITY; 2]; peaks.log_odds.len()];
    let mut previous: Vec<Columns> = (0..joint_count).map(|_| Columns::default()).collect();
    let (mut current, mut backward) = (Columns::default(), Vec::new());
    for frame in 0..frame_count {
        for (joint, previous) in previous.iter_mut().enumerate() {
            current.load(peaks, frame, joint);
            backward.clear();
            backward.resize(current.0.len(), [f32::INFINITY; LANES]);
            let start = (frame * joint_count + joint) * peak_count;
            for peak in 0..if frame > 0 { peak_count } else { 0 } {
                let (position, mut forward) = (previous.get_position(peak), [f32::INFINITY; LANES]);
                for (group, backward) in current.0.iter().zip(&mut backward) {
                    let squared = measure_squared_distances(group, position);
                    update_minima(&mut forward, squared);
                    update_minima(backward, squared);
                }
                let nearest = forward.into_iter().fold(f32::INFINITY, f32::min);
                steps[start - joint_count * peak_count + peak][1] = nearest.sqrt();
            }
            for (step, squared) in
                steps[start..][..peak_count].iter_mut().zip(backward.as_flattened())
            {
                step[0] = squared.sqrt();
            }
            std::mem::swap(previous, &mut current);
        }
    }
    steps
}

/// Returns log-odds adjustments in [-3, 0], which grow with the distance to the same joint's
/// nearest peak in the previous and next frames. Each joint's least penalised peak gets 0.
pub fn compute_temporal_prior(peaks: &PeakSet) -> Vec<f32> {
    let steps = measure_nearest_steps(peaks);
    let top_steps = steps.iter().step_by(peaks.peak_count).flatten().copied();
    let mut top_steps = top_steps.filter(|step| step.is_normal()).collect();
    let min_step = compute_quantiles(&mut top_steps, [0.25])[0].max(1e-6);
    let max_ratio = (MAX_ISOLATION_COST / 2.0).exp();
    let (mut prior, mut areas) = (vec![0.0; steps.len()], Vec::new());
    for (frame, steps) in steps.chunks(peaks.joint_count * peaks.peak_count).enumerate() {
        let cells = steps.chunks(peaks.peak_count);
        // A static false peak must not be favoured for moving less than the animal.
        let scales = [0, 1].map(|side| {
            let nearest =
                cells.clone().map(|cell| cell.iter().fold(f32::INFINITY, |a, b| a.min(b[side])));
            compute_median(nearest.filter(|step| step.is_finite())).max(min_step)
        });
        for (joint, cell) in cells.enumerate() {
            areas.clear();
            areas.extend(cell.iter().map(|step| {
                let ratios =
                    [0, 1].map(|side| (1.0 + step[side] / scales[side]) / (1.0 + FREE_STEP_RATIO));
                ratios[0].clamp(1.0, max_ratio) * ratios[1].clamp(1.0, max_ratio)
            }));
            let min_area = areas.iter().copied().fold(f32::INFINITY, f32::min);
            for (peak, area) in areas.iter().enumerate() {
                let offset = peaks.get_offset(peak as isize, frame, joint);
                if *area > min_area && peaks.log_odds[offset].is_finite() {
                    prior[offset] = (min_area / area).ln();
                }
            }
        }
    }
    prior
}

/// Merges each peak into an earlier one within its joint's `radius`, summing their odds.
///
/// Returns the log odds, in which merged peaks are padding, and the peak into which each one is
/// merged, or its own index.
pub fn merge_duplicates(peaks: &PeakSet, radius: &[f32]) -> (Vec<f32>, Vec<i32>) {
    let cell_count = peaks.frame_count * peaks.joint_count;
    let mut log_odds = peaks.log_odds.to_vec();
    let own_indices =
        (0..peaks.peak_count as i32).map(|peak| std::iter::repeat_n(peak, cell_count));
    let (mut leader, mut columns): (Vec<i32>, _) =
        (own_indices.flatten().collect(), Columns::default());
    for cell in 0..cell_count {
        let joint = cell % peaks.joint_count;
        columns.load(peaks, cell / peaks.joint_count, joint);
        for peak in 1..peaks.peak_count {
            let position = columns.get_position(peak);
            if position[0].is_nan() {
                continue;
            }
            let nearby =
                columns.0[..=peak / LANES].iter().enumerate().find_map(|(index, group)| {
                    let is_near = measure_squared_distances(group, position)
                        .map(|d| d <= radius[joint].powi(2));
                    is_near.iter().position(|&is_near| is_near).map(|lane| index * LANES + lane)
                });
            if let Some(nearby) = nearby.filter(|&nearby| nearby < peak) {
                let (own, root) = (peak * cell_count + cell, leader[nearby * cell_count + cell]);
                let merged = std::mem::replace(&mut log_odds[own], f32::NEG_INFINITY);
                let total = &mut log_odds[root as usize * cell_count + cell];
                *total = total.max(merged) + (-(*total - merged).abs()).exp().ln_1p();
                leader[own] = root;
            }
        }
    }
    (log_odds, leader)
}

/// Counts, by frame and joint, the confident peaks that are not on one of the mirrored joint's.
pub fn count_confident_peaks(peaks: &PeakSet, body: &BodyModel) -> Vec<i32> {
    let mirrors = list_incidences(&body.mirrored, peaks.joint_count);
    let mut confident = vec![Vec::new(); peaks.joint_count];
    let mut counts = Vec::with_capacity(peaks.frame_count * peaks.joint_count);
    for frame in 0..peaks.frame_count {
        for (joint, list) in confident.iter_mut().enumerate() {
            list.clear();
            list.extend(peaks.iter_peaks(frame, joint).filter(Peak::is_confident));
        }
        counts.extend(confident.iter().enumerate().map(|(joint, list)| {
            let opposite = mirrors[joint].last().map_or(&[][..], |mirror| &confident[mirror.other]);
            let radius = body.peak_radius[joint];
            list.iter().filter(|peak| !is_side_confusion(peak.position, opposite, radius)).count()
                as i32
        }));
    }
    counts
}
