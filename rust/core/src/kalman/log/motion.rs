//! The motion into each step of a log.

use super::sensor::Series;
use crate::error::Error;
use crate::kalman::smoother::Transition;
use crate::linalg::{Matrix, NULL_PIVOT, Vector, compute_psd_root, multiply_vector};

pub enum Motion<'a> {
    /// `F x + offset`, with noise of covariance Q. Matrices are in row order.
    Linear { matrices: Series<'a>, covariances: Series<'a>, offsets: Series<'a> },
    /// Positions followed by their velocities. The acceleration of each axis is white noise, whose
    /// spectral density is the square of its entry in `sigmas`.
    ConstantVelocity { durations: &'a [f64], sigmas: Vec<f64> },
    /// A planar pose moves forward and sideways along its mean heading, and turns.
    Odometry { increments: &'a [[f64; 3]], variances: &'a [[f64; 3]] },
}

impl Motion<'_> {
    /// Returns the motion from the state `start` into `step`.
    pub(super) fn linearise_step(&self, step: usize, start: &Vector) -> Result<Transition, Error> {
        let size = start.len();
        Ok(match self {
            Self::Linear { matrices, covariances, offsets } => {
                let jacobian = Matrix::from_row_slice(size, size, matrices.get_item(step));
                let mut mean = multiply_vector(&jacobian, start.as_slice());
                mean.iter_mut().zip(offsets.get_item(step)).for_each(|(x, offset)| *x += offset);
                let covariance = Matrix::from_column_slice(size, size, covariances.get_item(step));
                let (noise_root, _) =
                    compute_psd_root(&covariance, NULL_PIVOT).ok_or_else(|| {
                        Error::InvalidArgument {
                            parameter: "Q",
                            rule: "positive semidefinite".into(),
                            found: "an indefinite matrix".into(),
                        }
                    })?;
                Transition { mean, jacobian, noise_root }
            }
            Self::ConstantVelocity { durations, sigmas } => {
                let (duration, mut mean) = (durations[step], start.clone());
                let (mut jacobian, mut noise_root) =
                    (Matrix::identity(size, size), Matrix::zeros(size, size));
                for (position, sigma) in sigmas.iter().enumerate() {
                    let (velocity, scale) = (position + sigmas.len(), sigma * duration.sqrt());
                    mean[position] += duration * start[velocity];
                    jacobian[(position, velocity)] = duration;
                    // A root of [[t³/3, t²/2], [t²/2, t]].
                    noise_root[(position, position)] = scale * duration / 12f64.sqrt();
                    noise_root[(position, velocity)] = scale * duration / 2.0;
                    noise_root[(velocity, velocity)] = scale;
                }
                Transition { mean, jacobian, noise_root }
            }
            Self::Odometry { increments, variances } => {
                let (pose, sin, cos) = move_pose([start[0], start[1], start[2]], increments[step]);
                let (dx, dy) = (pose[0] - start[0], pose[1] - start[1]);
                let [forward, lateral, turn] = variances[step].map(f64::sqrt);
                let jacobian = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [-dy, dx, 1.0]];
                let noise_root = [
                    [cos * forward, sin * forward, 0.0],
                    [-sin * lateral, cos * lateral, 0.0],
                    [0.0, 0.0, turn],
                ];
                let [jacobian, noise_root] = [jacobian, noise_root]
                    .map(|columns| Matrix::from_vec(3, 3, columns.as_flattened().to_vec()));
                Transition { mean: pose.to_vec().into(), jacobian, noise_root }
            }
        })
    }
}

/// Returns the pose after an increment, and the sine and cosine of its mean heading.
pub(super) fn move_pose(
    [x, y, heading]: [f64; 3],
    [forward, lateral, turn]: [f64; 3],
) -> ([f64; 3], f64, f64) {
    let (sin, cos) = libm::sincos(heading + 0.5 * turn);
    (
        [x + cos * forward - sin * lateral, y + sin * forward + cos * lateral, heading + turn],
        sin,
        cos,
    )
}
