//! How well the cameras agree, as evidence on their calibration, order and timing.

use orthofuse::Error;

use super::executor::Executor;
use super::frame::{Frame, NO_PEAK, Pose};
use super::noise::Noise;
use super::rays::{Loss, Ray, fit_point};
use super::robust::compute_median;
use super::view::{Recording, View};

/// Rays that are compared per joint and frame. The time is quadratic in it.
const MAX_RAY_COUNT: usize = 12;

/// Returns the median, over the side that has fewer items, of the least `measure` to the other.
/// Values are compared by their magnitude.
fn measure_nearest<A, B>(
    first: &[A],
    second: &[B],
    measure: impl Fn(&A, &B) -> f64,
) -> Option<f64> {
    let compare = |a: &f64, b: &f64| a.abs().total_cmp(&b.abs());
    let mut buffer = [0.0; MAX_RAY_COUNT];
    let nearest = &mut buffer[..first.len().min(second.len()).min(MAX_RAY_COUNT)];
    for (index, value) in nearest.iter_mut().enumerate() {
        *value = if first.len() <= second.len() {
            second.iter().map(|b| measure(&first[index], b)).min_by(compare)?
        } else {
            first.iter().map(|a| measure(a, &second[index])).min_by(compare)?
        };
    }
    let rank = nearest.len().checked_sub(1)? / 2;
    Some(*nearest.select_nth_unstable_by(rank, compare).1)
}

/// Returns the signed standardised distance of two rays, which is infinite if they do not meet.
fn measure_gap(first: &Ray, second: &Ray) -> f64 {
    let side = (second.origin - first.origin).dot(&first.direction.cross(&second.direction));
    first
        .intersect(second, f64::INFINITY)
        .map_or(f64::INFINITY, |(_, gap)| gap.sqrt().copysign(side))
}

/// Returns the confident rays of `view` with a noise of one pixel, sorted by frame and joint, and
/// the index of the first ray of each of those.
fn cast_confident_rays(view: &View, joint_count: usize) -> (Vec<Ray>, Vec<usize>) {
    let (origin, mut rays, mut starts) = (view.camera.get_centre(), Vec::new(), vec![0]);
    let min_score = view.get_confident_score();
    let mut joints = vec![Vec::new(); joint_count];
    for frame in 0..view.frame_rows.len() {
        view.iter_rows(frame, min_score).for_each(|(joint, row)| joints[joint].push(row));
        for rows in &mut joints {
            rows.sort_by(|&a, &b| view.scores[b].total_cmp(&view.scores[a]));
            let directions = rows.drain(..).filter_map(|row| view.cast_ray(view.pixels[row]));
            let directions = directions.take(MAX_RAY_COUNT);
            rays.extend(directions.map(|(direction, resolution)| Ray {
                origin,
                direction,
                variance: 1.0 / resolution,
            }));
            starts.push(rays.len());
        }
    }
    (rays, starts)
}

/// Returns the signed epipolar error in pixels, by pair, frame and joint, of two `views`' confident
/// peaks. It is NaN if either has none, and infinite if no rays meet in front of the cameras.
///
/// A pair is the indices of two views, and a number that is added to the joints of the second.
pub fn measure_pair_errors(
    views: &[View],
    joint_count: usize,
    pairs: &[[usize; 3]],
    executor: &Executor,
) -> Result<Vec<f64>, Error> {
    let rays = executor.map(views.len(), |view| cast_confident_rays(&views[view], joint_count))?;
    let get_rays =
        |view: usize, cell: usize| &rays[view].0[rays[view].1[cell]..rays[view].1[cell + 1]];
    let errors = executor.map(pairs.len(), |pair| {
        let [first, second, joint_shift] = pairs[pair];
        let measure_cell = |cell: usize| {
            let other = cell - cell % joint_count + (cell + joint_shift) % joint_count;
            measure_nearest(get_rays(first, cell), get_rays(second, other), measure_gap)
                .unwrap_or(f64::NAN)
        };
        (0..views[first].frame_rows.len() * joint_count).map(measure_cell).collect::<Vec<_>>()
    })?;
    Ok(errors.concat())
}

/// Returns the median distance from the confident peaks of `camera` to the joints that the other
/// cameras triangulate, as the standard deviation in pixels that would explain it.
pub(super) fn measure_held_out_error(
    recording: &Recording,
    sample: &[(Frame, Vec<Pose>)],
    noise: &Noise,
    camera: usize,
) -> Option<f64> {
    let view = &recording.views[camera];
    let (mut errors, mut points, mut rays) = (Vec::new(), Vec::new(), Vec::new());
    for (frame, poses) in sample {
        for joint in 0..recording.joint_count {
            points.clear();
            points.extend(poses.iter().filter_map(|pose| {
                let choice = pose.get_choice(joint).iter().enumerate();
                let others = choice.filter(|&(other, &index)| other != camera && index != NO_PEAK);
                let others = others.map(|(_, &index)| frame.get_ray(index));
                others.clone().nth(1)?;
                fit_point(others, pose.get_point(joint)?, 1, Loss::Robust)
            }));
            let peaks = frame.get_joint_peaks(joint).filter(|&index| {
                let peak = frame.get_peak(index);
                usize::from(peak.camera) == camera
                    && view.scores[peak.row as usize] >= view.get_confident_score()
            });
            rays.clear();
            rays.extend(peaks.map(|index| frame.get_ray(index)));
            errors.extend(measure_nearest(&points, &rays, |(point, covariance), ray| {
                ray.measure_offset(point).map_or(f64::INFINITY, |(offset, variance)| {
                    offset.norm_squared() / (variance + ray.project_variance(covariance))
                })
            }));
        }
    }
    // The median of chi-squared with two degrees of freedom is 2 ln 2.
    Some(
        noise.camera_stds[camera]
            * (compute_median(errors)? / (2.0 * std::f64::consts::LN_2)).sqrt(),
    )
}
