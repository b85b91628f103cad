//! The evidence that other frames give for each peak.
//!
//! Each joint is a hidden Markov chain over its peaks and a lost state. A transition spans up to
//! `MAX_LAG` frames; from the lost state, any peak can follow. Costs are in nats.

use std::array::from_fn;

use ndarray::Array2;

use crate::geometry::{Point, interpolate_gaps};
use crate::peaks::Peak;
use crate::statistics::{compute_median, filter_median_of_five};

/// Frames that one transition can span.
pub const MAX_LAG: usize = 3;
/// Cost of a step of any length.
pub const JUMP_COST: f32 = 12.0;
/// Cost of skipping frames.
const SKIP_COST: f32 = 2.0;
/// Cost of entering or leaving the lost state.
const LOSS_COST: f64 = 2.5;
/// Lower bound on a wide step density's peak, relative to that at rest, to keep fast animals.
const MIN_DENSITY_RATIO: f32 = 0.05;
/// Cap in nats on a peak's log odds, which keeps the forward variables within `f64`.
const MAX_EMISSION: f32 = 21.0;
/// Frames between two rescalings of the forward variables.
const RESCALE_INTERVAL: usize = 8;
/// Below this, one minus the other probabilities is rounding error.
const MIN_PROBABILITY: f64 = 1e-9;

/// The motion of a joint in one frame, estimated from the previous pass's track.
#[derive(Clone, Copy, Default)]
pub struct Motion {
    /// The smoothed position, also in short gaps.
    pub expected: Point,
    /// The cumulative sum of the median-filtered velocity.
    drift: Point,
    /// The squared scale of the deviation from the drift of the step into this frame.
    step_variance: f32,
    /// The same for a joint at rest.
    rest_variance: f32,
}

/// Fits the motion to a (frames, joints) `track` of at least two frames.
pub fn estimate_motion(
    track: &Array2<Point>,
    get_min_step_scale: impl Fn(usize, usize) -> f32,
) -> Array2<Motion> {
    let mut motion = Array2::<Motion>::default(track.dim());
    let mut residuals = Array2::from_elem(track.dim(), f32::NAN);
    let mut median_steps = Vec::new();
    for (joint, series) in track.columns().into_iter().enumerate() {
        let mut filled = interpolate_gaps(series.iter().copied(), Point::is_visible);
        filled.iter_mut().for_each(|point| *point = point.or(Point::default()));
        let steps: Vec<Point> = filled.array_windows().map(|&[a, b]| b - a).collect();
        let lengths: Vec<f32> = steps.iter().map(|step| step.measure_length()).collect();
        // A median of five steps follows a stride, but rejects a jump and its return.
        let velocities = Point::filter_median_of_five(&steps);
        let speeds = filter_median_of_five(&lengths);
        let mut drift = Point::default();
        let is_visible = |frame: usize| series.get(frame).is_some_and(|point| point.is_visible());
        for (frame, smoothed) in Point::filter_median_of_five(&filled).into_iter().enumerate() {
            let is_tracked = (0..=frame.min(MAX_LAG - 1)).find(|lag| is_visible(frame - lag));
            let is_tracked = is_tracked
                .is_some_and(|lag| (0..=MAX_LAG - lag).any(|lead| is_visible(frame + lead)));
            let state = &mut motion[[frame, joint]];
            state.expected = if is_tracked { smoothed } else { Point::MISSING };
            if let Some(step) = frame.checked_sub(1) {
                drift = drift + velocities[step];
                (state.drift, state.step_variance) = (drift, speeds[step].powi(2));
                if is_tracked {
                    residuals[[frame, joint]] = steps[step].measure_distance(velocities[step]);
                }
            }
        }
        let observed = (1..series.len()).map(|t| series[t].measure_distance(series[t - 1]));
        median_steps.push(compute_median(observed));
    }
    // The cap keeps a joint that follows false peaks from widening its own step scale.
    let max_median_step = 1.5 * compute_median(median_steps.iter().copied());
    for (frame, mut states) in motion.rows_mut().into_iter().enumerate() {
        // All joints move together at a cut, a dropped frame or a movement of the camera.
        let common_variance = (2.0 * compute_median(residuals.row(frame).iter().copied())).powi(2);
        for (joint, state) in states.iter_mut().enumerate() {
            let rest_scale = 2.0 * median_steps[joint].min(max_median_step);
            state.rest_variance = rest_scale.max(get_min_step_scale(frame, joint)).powi(2);
            state.step_variance = state.step_variance.max(state.rest_variance).max(common_variance);
        }
    }
    motion
}

/// Returns the log odds that all other frames add to each of a joint's `peaks`, relative to a
/// missing joint.
pub fn run_forward_backward<const N: usize>(
    peaks: &[[Peak; N]],
    motion: &[Motion],
) -> Vec<[f32; N]> {
    let last = peaks.len() - 1;
    let convert = |peak: Peak| f64::from(peak.log_odds.min(MAX_EMISSION).exp());
    let odds: Vec<[f64; N]> = peaks.iter().map(|peaks| peaks.map(convert)).collect();
    let weights: Vec<_> = (0..=last).map(|t| compute_transitions(peaks, motion, t)).collect();
    let (forward, log_total) =
        run_forward_pass(odds.iter(), |frame, lag, from, to| weights[frame][lag - 1][from][to]);
    let (backward, _) = run_forward_pass(odds.iter().rev(), |frame, lag, from, to| {
        weights[last - frame + lag][lag - 1][to][from]
    });
    let combine = |frame: usize| {
        let (before, after) = (&forward[frame], &backward[last - frame]);
        let scale = (before.log_scale + after.log_scale - log_total).exp();
        let context: [f64; N] = from_fn(|peak| before.weights[peak] * after.weights[peak] * scale);
        let visible: f64 = context.iter().zip(odds[frame]).map(|(a, b)| a * b).sum();
        context.map(|weight| ((weight / (1.0 - visible).max(MIN_PROBABILITY)) as f32).ln())
    };
    (0..=last).map(combine).collect()
}

/// Returns the weights of entering `frame`, by lag, previous peak and peak.
fn compute_transitions<const N: usize>(
    peaks: &[[Peak; N]],
    motion: &[Motion],
    frame: usize,
) -> [[[f32; N]; N]; MAX_LAG] {
    let mut weights = [[[0.0; N]; N]; MAX_LAG];
    let (mut variance, mut rest_variance) = (0.0, 0.0);
    for lag in 1..=MAX_LAG.min(frame) {
        variance += motion[frame + 1 - lag].step_variance;
        rest_variance += motion[frame + 1 - lag].rest_variance;
        let drift = motion[frame].drift - motion[frame - lag].drift;
        let peak_density = (rest_variance / variance).max(MIN_DENSITY_RATIO);
        let skip_weight = if lag > 1 { (-SKIP_COST).exp() / lag as f32 } else { 1.0 };
        for (row, from) in weights[lag - 1].iter_mut().zip(&peaks[frame - lag]) {
            for (weight, to) in row.iter_mut().zip(&peaks[frame]) {
                // Bivariate Student's t densities with two degrees of freedom. That of zero
                // velocity is an alternative, since the previous track may be wrong.
                let step = to.position - from.position;
                let moving = variance / (variance + step.measure_squared_distance(drift));
                let resting = rest_variance / (rest_variance + step.dot(step));
                let density = (peak_density * moving * moving).max(resting * resting);
                *weight = skip_weight * density.max((-JUMP_COST).exp());
            }
        }
    }
    weights
}

/// The total weight of the paths into each peak of a frame, without its own odds.
struct Incoming<const N: usize> {
    weights: [f64; N],
    log_scale: f64,
}

/// Returns each frame's incoming weights, and the log of the total weight of all paths.
fn run_forward_pass<'a, const N: usize>(
    odds: impl Iterator<Item = &'a [f64; N]>,
    get_weight: impl Fn(usize, usize, usize, usize) -> f32,
) -> (Vec<Incoming<N>>, f64) {
    let loss_weight = (-LOSS_COST).exp();
    // The outgoing weights of the last frames, latest first, and that of the lost state.
    let (mut recent, mut lost, mut log_scale) = ([[0.0; N]; MAX_LAG], 1.0, 0.0);
    let incoming = odds.enumerate().map(|(frame, odds)| {
        if frame % RESCALE_INTERVAL == 0 {
            let scale = recent.as_flattened().iter().copied().fold(lost, f64::max);
            recent.as_flattened_mut().iter_mut().for_each(|weight| *weight /= scale);
            (lost, log_scale) = (lost / scale, log_scale + scale.ln());
        }
        let mut weights = [if frame == 0 { 1.0 } else { lost * loss_weight }; N];
        for lag in 1..=MAX_LAG.min(frame) {
            for (from, outgoing) in recent[lag - 1].iter().enumerate() {
                for (to, weight) in weights.iter_mut().enumerate() {
                    *weight += outgoing * f64::from(get_weight(frame, lag, from, to));
                }
            }
        }
        lost += loss_weight * recent[MAX_LAG - 1].iter().sum::<f64>();
        recent.copy_within(..MAX_LAG - 1, 1);
        recent[0] = from_fn(|peak| weights[peak] * odds[peak]);
        Incoming { weights, log_scale }
    });
    let incoming = incoming.collect();
    let ended: f64 = recent[1..].as_flattened().iter().sum();
    (incoming, (lost + recent[0].iter().sum::<f64>() + loss_weight * ended).ln() + log_scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the log weight of the path that visits `visits`, which are (frame, peak).
    fn score_path(visits: &[(usize, Peak)], frame_count: usize, variance: f32) -> f64 {
        let (Some(first), Some(last)) = (visits.first(), visits.last()) else { return 0.0 };
        let end_count = u8::from(first.0 > 0) + u8::from(last.0 < frame_count - 1);
        let step_costs = visits.array_windows().map(|[before, after]| {
            let gap = (after.0 - before.0) as f32;
            let squared = after.1.position.measure_squared_distance(before.1.position);
            let step_cost = 2.0 * (squared / (gap * variance)).ln_1p();
            match after.0 - before.0 {
                1 => f64::from(step_cost),
                2..=MAX_LAG => f64::from(step_cost + SKIP_COST + gap.ln()),
                _ => 2.0 * LOSS_COST,
            }
        });
        let log_odds: f64 = visits.iter().map(|visit| f64::from(visit.1.log_odds)).sum();
        log_odds - LOSS_COST * f64::from(end_count) - step_costs.sum::<f64>()
    }

    #[test]
    fn forward_backward_matches_enumeration() {
        let mut rng = fastrand::Rng::with_seed(0);
        for frame_count in [2, 3, 5, 10] {
            let mut sample_peak = |index| match rng.f32() {
                ..0.2 => Peak::PADDING,
                _ => Peak {
                    position: Point(from_fn(|_| 12.0 * rng.f32())),
                    log_odds: 7.0 * rng.f32() - 2.0,
                    index,
                },
            };
            let peaks: Vec<_> = (0..frame_count).map(|_| [0, 1].map(&mut sample_peak)).collect();
            let mut totals = vec![[0.0; 3]; frame_count];
            for path in 0..3_usize.pow(frame_count as u32) {
                let get_state = |frame: usize| path / 3_usize.pow(frame as u32) % 3;
                let visits: Vec<_> = (0..frame_count)
                    .filter_map(|frame| Some((frame, *peaks[frame].get(get_state(frame))?)))
                    .collect();
                if visits.iter().all(|visit| visit.1.position.is_visible()) {
                    let weight = score_path(&visits, frame_count, 9.0).exp();
                    (0..frame_count).for_each(|frame| totals[frame][get_state(frame)] += weight);
                }
            }
            let motion = Motion { step_variance: 9.0, rest_variance: 9.0, ..Motion::default() };
            let context = run_forward_backward(&peaks, &vec![motion; frame_count]);
            for (frame, total) in totals.iter().enumerate() {
                for peak in 0..2 {
                    let actual = (context[frame][peak] + peaks[frame][peak].log_odds).exp();
                    let expected = total[peak] / total[2];
                    assert!((f64::from(actual) - expected).abs() <= 1e-4 * expected);
                }
            }
        }
    }
}
