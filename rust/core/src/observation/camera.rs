//! A calibrated camera, in OpenCV's conventions.

use nalgebra::{Matrix2, Matrix2x3, Matrix3, Rotation3, Vector2, Vector3};

use super::distortion::Distortion;
use super::{check_magnitudes, convert_to_array};
use crate::error::Error;

/// The error allowed in an entry of R R^T, which covers a matrix printed with four decimals.
const ROTATION_TOLERANCE: f64 = 1e-3;

/// Maps a point x to the camera's frame as `rotation * x + translation`, and then to a pixel.
///
/// It sees the points in front of it, up to the angle at which its distortion folds back.
#[derive(Debug, Clone)]
pub struct Camera {
    /// The focal lengths and the skew.
    pub(crate) focal_matrix: Matrix2<f64>,
    inverse_focal_matrix: Matrix2<f64>,
    pub(crate) principal_point: Vector2<f64>,
    pub(crate) rotation: Matrix3<f64>,
    inverse_rotation: Matrix3<f64>,
    /// Subtracting this first keeps the precision of map coordinates.
    pub(crate) centre: Vector3<f64>,
    pub(crate) distortion: Distortion,
}

impl Camera {
    /// Creates a camera. `matrix` is 3 x 3 in row-major order, and `rotation` is such a matrix or a
    /// Rodrigues vector. `distortions` is in OpenCV's order, and may be empty.
    pub fn new(
        matrix: &[f64],
        rotation: &[f64],
        translation: &[f64],
        distortions: &[f64],
        is_fisheye: bool,
    ) -> Result<Self, Error> {
        let [fx, skew, cx, zero, fy, cy, last_row @ ..] = convert_to_array::<9>("matrix", matrix)?;
        let is_valid = fx * fy != 0.0 && zero == 0.0 && last_row == [0.0, 0.0, 1.0];
        let rule = "[[fx, skew, cx], [0, fy, cy], [0, 0, 1]] with nonzero focal lengths";
        Error::check_argument(is_valid, "matrix", rule, || {
            format!("{:?}", matrix.as_chunks::<3>().0)
        })?;
        let rotation = convert_to_rotation(rotation)?;
        let inverse_rotation = rotation.try_inverse().expect("a rotation is invertible");
        let translation = Vector3::from(convert_to_array("translation", translation)?);
        Ok(Self {
            focal_matrix: Matrix2::new(fx, skew, 0.0, fy),
            inverse_focal_matrix: Matrix2::new(1.0 / fx, -skew / (fx * fy), 0.0, 1.0 / fy),
            principal_point: Vector2::new(cx, cy),
            rotation,
            inverse_rotation,
            centre: -(inverse_rotation * translation),
            distortion: Distortion::new(distortions, is_fisheye)?,
        })
    }

    /// Returns the centre of projection, in world coordinates.
    pub fn get_centre(&self) -> Vector3<f64> {
        self.centre
    }

    /// Returns the rotation from the world to the camera's frame.
    pub fn get_rotation(&self) -> &Matrix3<f64> {
        &self.rotation
    }

    /// Returns `point` in the camera's frame, in which z is the depth.
    #[inline(always)]
    pub fn transform_point(&self, point: Vector3<f64>) -> Vector3<f64> {
        self.rotation * (point - self.centre)
    }

    /// Returns the pixel of `point`, if the camera sees it.
    #[inline(always)]
    pub fn project_point(&self, point: Vector3<f64>) -> Option<Vector2<f64>> {
        self.linearise_projection(point).map(|(pixel, _)| pixel)
    }

    /// Returns the pixel of `point` and its Jacobian, if the camera sees it.
    #[inline(always)]
    pub fn linearise_projection(
        &self,
        point: Vector3<f64>,
    ) -> Option<(Vector2<f64>, Matrix2x3<f64>)> {
        let local = self.transform_point(point);
        let inverse_depth = 1.0 / local.z;
        let normalised = local.xy() * inverse_depth;
        let max_radius = self.distortion.get_max_radius();
        (local.z > 0.0 && normalised.norm_squared() <= max_radius * max_radius).then_some(())?;
        let (image, lens) = self.linearise_lens(normalised);
        Some((image, lens * inverse_depth * self.compute_tangent_rows(normalised)))
    }

    /// Returns the pixel of `normalised` image coordinates, and its Jacobian.
    #[inline(always)]
    pub(crate) fn linearise_lens(&self, normalised: Vector2<f64>) -> (Vector2<f64>, Matrix2<f64>) {
        if self.distortion.is_identity() {
            return (self.focal_matrix * normalised + self.principal_point, self.focal_matrix);
        }
        let (image, jacobian) = self.distortion.distort_point(normalised);
        (self.focal_matrix * image + self.principal_point, self.focal_matrix * jacobian)
    }

    /// Returns the Jacobian of the normalised image coordinates, times the depth.
    #[inline(always)]
    pub(crate) fn compute_tangent_rows(&self, normalised: Vector2<f64>) -> Matrix2x3<f64> {
        self.rotation.fixed_rows::<2>(0) - normalised * self.rotation.row(2)
    }

    /// Returns the normalised image coordinates (X / Z, Y / Z) of the points that project to `pixel`.
    /// `None` if there are none.
    #[inline]
    pub fn undistort_pixel(&self, pixel: Vector2<f64>) -> Option<Vector2<f64>> {
        self.distortion.undistort_point(self.normalise_pixel(pixel))
    }

    /// Returns the distorted normalised image coordinates of `pixel`.
    #[inline(always)]
    pub(crate) fn normalise_pixel(&self, pixel: Vector2<f64>) -> Vector2<f64> {
        self.inverse_focal_matrix * (pixel - self.principal_point)
    }

    /// Returns the world direction of `normalised` image coordinates, per unit of depth.
    #[inline(always)]
    pub fn compute_ray(&self, normalised: Vector2<f64>) -> Vector3<f64> {
        self.inverse_rotation * normalised.push(1.0)
    }
}

/// A matrix is used as given, because a translation in the millions depends on its last digits.
fn convert_to_rotation(values: &[f64]) -> Result<Matrix3<f64>, Error> {
    check_magnitudes("rotation", values)?;
    let matrix = match values.len() {
        3 => Rotation3::new(Vector3::from_row_slice(values)).into_inner(),
        9 => Matrix3::from_row_slice(values),
        _ => Matrix3::zeros(),
    };
    let error = (matrix * matrix.transpose() - Matrix3::identity()).abs().max();
    let is_valid = error <= ROTATION_TOLERANCE && matrix.determinant() > 0.0;
    let rule = "a Rodrigues vector, or an orthonormal 3 x 3 matrix with determinant 1";
    Error::check_argument(is_valid, "rotation", rule, || format!("{values:?}"))?;
    Ok(matrix)
}
