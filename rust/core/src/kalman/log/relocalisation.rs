//! Finds a lost robot on the whole map, from the objects that it has seen since it was lost.

use std::f64::consts::TAU;
use std::num::NonZeroUsize;

use super::objects::{Objects, Odometer, Sighting};
use crate::error::Error;
use crate::kalman::gaussian::Gaussian;
use crate::linalg::{Matrix, Vector, compute_cholesky};
use crate::observation::{GeometricModel, Model, Noise};
use crate::problem::{Estimate, Modes, Objective, Problem};
use crate::runtime::Options;
use crate::solve::fuse;

/// Any two objects match some pair of landmarks, so a pose needs three.
const MIN_OBJECT_COUNT: usize = 3;
/// More objects make the search slower, and no surer.
const MAX_OBJECT_COUNT: usize = 12;
/// The node limit of the search: about 0.1 s.
const NODE_LIMIT: u64 = 200_000;
/// The log odds in nats against the loss itself, beside those of the pose's position on the map.
const LOSS_COST: f64 = 5.0;

/// An object's position in the robot's current frame, and its variance in any direction.
struct Point {
    position: [f64; 2],
    variance: f64,
    step: usize,
}

/// Returns the distinct objects that were seen from `first_step` on.
fn collect_points(objects: &Objects, first_step: usize, odometer: &Odometer) -> Vec<Point> {
    let mut points: Vec<Point> = Vec::new();
    for &Sighting { step, position, variances, range, drift, .. } in objects.iter_recent() {
        if step < first_step || points.len() == MAX_OBJECT_COUNT {
            break;
        }
        let [shift, turn] = [0, 1].map(|k| odometer.drift[k] - drift[k]);
        let position = odometer.convert_to_local(position);
        let variance = variances[0].max(range * range * variances[1])
            + shift
            + turn * (position[0].powi(2) + position[1].powi(2));
        // An object whose link was missed must not count twice.
        let is_repeated = |other: &Point| {
            let distance = (other.position[0] - position[0]).hypot(other.position[1] - position[1]);
            other.step != step && distance * distance < 9.0 * (variance + other.variance)
        };
        if !points.iter().any(is_repeated) {
            points.push(Point { position, variance, step });
        }
    }
    points
}

/// Returns the pose at which most of `points` lie on landmarks, unless it is undetermined.
fn register_points(
    points: &[Point],
    landmarks: &[f64],
    options: Options,
) -> Result<Option<Gaussian>, Error> {
    let modes = Modes::new(landmarks, 2, None)?;
    let describe_point = |point: &Point| {
        let model = Model::Geometric(GeometricModel::create_rigid(&point.position)?);
        Ok((model, Noise::from_sigma(&[point.variance.sqrt()], 2)?))
    };
    let sensors = points.iter().map(describe_point).collect::<Result<Vec<_>, Error>>()?;
    let estimates = sensors.iter().map(|(model, noise)| Estimate {
        model: Some(model),
        noise: Some(noise),
        ..Estimate::new(&modes, &[0, 1, 2])
    });
    let options = Options {
        node_limit: Some(NODE_LIMIT),
        gap: Some(1.0),
        workers: Some(NonZeroUsize::MIN),
        ..options
    };
    let objective = Objective::MaxMixture { sigma: None, background: None };
    let solution = fuse(&Problem::new(estimates.collect())?, objective, options)?;
    let has_support = solution.choice.iter().flatten().count() >= MIN_OBJECT_COUNT;
    Ok(solution.fit.filter(|_| has_support).and_then(|fit| {
        let root = compute_cholesky(Matrix::from_vec(3, 3, fit.covariance), 0.0)?;
        Some(Gaussian { mean: solution.x.into(), root }).filter(Gaussian::is_finite)
    }))
}

/// Returns the robot's pose at `first_step`, where the odometer read `start`, and the log odds
/// against a jump to it.
pub(super) fn find_pose(
    objects: &Objects,
    landmarks: &[f64],
    (first_step, start): (usize, &Odometer),
    odometer: &Odometer,
    options: Options,
) -> Result<Option<(Gaussian, f64)>, Error> {
    let points = collect_points(objects, first_step, odometer);
    if points.len() < MIN_OBJECT_COUNT {
        return Ok(None);
    }
    let Some(current) = register_points(&points, landmarks, options)? else { return Ok(None) };

    let ([u, v], (sin, cos)) =
        (odometer.convert_to_local([start.pose[0], start.pose[1]]), libm::sincos(current.mean[2]));
    let (dx, dy) = (cos * u - sin * v, sin * u + cos * v);
    let mean = &current.mean + Vector::from_vec(vec![dx, dy, start.pose[2] - odometer.pose[2]]);
    let jacobian = Matrix::from_row_slice(3, 3, &[1.0, 0.0, -dy, 0.0, 1.0, dx, 0.0, 0.0, 1.0]);
    let [shift, turn] = [0, 1].map(|k| (odometer.drift[k] - start.drift[k]).sqrt());
    let noise_root = &jacobian * Matrix::from_diagonal(&vec![shift, shift, turn].into());
    let state = current.predict_state(mean, &jacobian, &noise_root);

    let reach =
        points.iter().map(|point| point.position[0].hypot(point.position[1])).fold(0.0, f64::max);
    let compute_extent = |axis: usize| {
        let values = || landmarks.iter().skip(axis).step_by(2).copied();
        values().fold(f64::MIN, f64::max) - values().fold(f64::MAX, f64::min) + reach
    };
    let map_volume = compute_extent(0) * compute_extent(1) * TAU;
    let pose_volume = TAU * TAU.sqrt() * state.root.diagonal().product().abs();
    Ok(Some((state, LOSS_COST + libm::log(map_volume / pose_volume).max(0.0))))
}
