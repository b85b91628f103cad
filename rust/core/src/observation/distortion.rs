//! OpenCV's lens distortion, as a map of normalised image coordinates (X / Z, Y / Z).
//!
//! A distortion polynomial folds back beyond some radius, where points outside the field of view
//! would land in the image. So the map is restricted to the disc on which it is monotone.

use nalgebra::{Matrix2, Vector2};

use super::{check_magnitudes, pad_values};
use crate::error::Error;

/// The largest radius of any camera: 89.94 degrees from the axis.
const MAX_RADIUS: f64 = 1e3;
/// The radius of the smallest tabulated disc: under a pixel up to a focal length of 1e6.
const MIN_DISC_RADIUS: f64 = 1e-6;
/// The ratio of the radii of consecutive discs.
const DISC_RATIO: f64 = 1.04;
/// The factors that cover the variation of the stretch and the curvature between two discs.
const STRETCH_MARGIN: f64 = 0.98;
const CURVATURE_MARGIN: f64 = 1.25;
/// The iterations of a bisection or of Newton's method, which reach float resolution.
const MAX_ITERATIONS: usize = 60;

#[derive(Debug, Clone, Copy)]
enum Coefficients {
    None,
    /// k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3 and s4.
    Pinhole([f64; 12]),
    Fisheye([f64; 4]),
}

/// Bounds on the map over a disc around the axis.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DiscBounds {
    radius: f64,
    /// Every point of the domain whose image is within this radius is in the disc.
    image_radius: f64,
    /// The images of two points are at least this multiple of their distance apart.
    pub min_stretch: f64,
    /// The largest norm of a second directional derivative.
    pub max_curvature: f64,
}

#[derive(Debug, Clone)]
pub(crate) struct Distortion {
    coefficients: Coefficients,
    /// Ascending. The last is the domain.
    discs: Vec<DiscBounds>,
    max_image_radius: f64,
}

impl Distortion {
    pub fn new(values: &[f64], is_fisheye: bool) -> Result<Self, Error> {
        check_magnitudes("distortions", values)?;
        let (counts, used_count, rule): (&[usize], _, _) = match is_fisheye {
            true => (&[0, 4, 5], 4, "the 4 values k1 to k4 for a fisheye"),
            false => (&[0, 4, 5, 8, 12, 14], 12, "4, 5, 8 or 12 values, or 14 with no sensor tilt"),
        };
        let is_valid = counts.contains(&values.len())
            && values.iter().skip(used_count).all(|&value| value == 0.0);
        Error::check_argument(is_valid, "distortions", rule, || format!("{values:?}"))?;
        let coefficients = match is_fisheye {
            true => Coefficients::Fisheye(pad_values(values)),
            false if values.iter().all(|&value| value == 0.0) => Coefficients::None,
            false => Coefficients::Pinhole(pad_values(values)),
        };
        let mut distortion = Self { coefficients, discs: Vec::new(), max_image_radius: 0.0 };
        distortion.discs = distortion.tabulate_discs();
        let radius = distortion.get_max_radius();
        distortion.max_image_radius =
            distortion.distort_radius(radius) + distortion.bound_asymmetric_terms(radius)[0];
        Ok(distortion)
    }

    pub fn is_identity(&self) -> bool {
        matches!(self.coefficients, Coefficients::None)
    }

    pub fn get_max_radius(&self) -> f64 {
        self.discs[self.discs.len() - 1].radius
    }

    /// Returns a bound on the radius of any image.
    pub fn get_max_image_radius(&self) -> f64 {
        self.max_image_radius
    }

    /// Returns the radial factor, and its derivative by the squared radius.
    #[inline(always)]
    fn compute_radial_factor(&self, squared_radius: f64) -> (f64, f64) {
        let s = squared_radius;
        match self.coefficients {
            Coefficients::None => (1.0, 0.0),
            Coefficients::Pinhole([k1, k2, _, _, k3, k4, k5, k6, ..]) => {
                let denominator = 1.0 + s * (k4 + s * (k5 + s * k6));
                let inverse = if denominator > 0.0 { 1.0 / denominator } else { f64::NAN };
                let factor = (1.0 + s * (k1 + s * (k2 + s * k3))) * inverse;
                let slope = k1 + s * (2.0 * k2 + s * 3.0 * k3)
                    - factor * (k4 + s * (2.0 * k5 + s * 3.0 * k6));
                (factor, slope * inverse)
            }
            // The closed form of the derivative cancels near the axis.
            Coefficients::Fisheye([k1, ..]) if s < 1e-8 => {
                (1.0 + s * (k1 - 1.0 / 3.0), k1 - 1.0 / 3.0)
            }
            Coefficients::Fisheye([k1, k2, k3, k4]) => {
                let angle = libm::atan(s.sqrt());
                let t = angle * angle;
                let factor = angle * (1.0 + t * (k1 + t * (k2 + t * (k3 + t * k4)))) / s.sqrt();
                let slope = 1.0 + t * (3.0 * k1 + t * (5.0 * k2 + t * (7.0 * k3 + t * 9.0 * k4)));
                (factor, (slope / (1.0 + s) - factor) / (2.0 * s))
            }
        }
    }

    /// Returns the image of `radius` under the radial terms alone.
    pub fn distort_radius(&self, radius: f64) -> f64 {
        radius * self.compute_radial_factor(radius * radius).0
    }

    /// Returns bounds within `radius` on the norms of the tangential and thin prism terms, and of
    /// their first and second derivatives.
    pub fn bound_asymmetric_terms(&self, radius: f64) -> [f64; 3] {
        let Coefficients::Pinhole([_, _, p1, p2, .., s1, s2, s3, s4]) = self.coefficients else {
            return [0.0; 3];
        };
        let quadratic = 3.0 * (p1.abs() + p2.abs()) + s1.abs() + s3.abs();
        let quartic = (s2.abs() + s4.abs()) * radius * radius;
        [
            (quadratic + quartic) * radius * radius,
            (2.0 * quadratic + 4.0 * quartic) * radius,
            2.0 * quadratic + 12.0 * quartic,
        ]
    }

    /// Returns the image of `point`, and the Jacobian.
    #[inline(always)]
    pub fn distort_point(&self, point: Vector2<f64>) -> (Vector2<f64>, Matrix2<f64>) {
        let (u, v, s) = (point.x, point.y, point.norm_squared());
        let (factor, slope) = self.compute_radial_factor(s);
        let mut image = point * factor;
        let mut jacobian = Matrix2::identity() * factor + point * (2.0 * slope) * point.transpose();
        if let Coefficients::Pinhole([_, _, p1, p2, .., s1, s2, s3, s4]) = self.coefficients {
            let tangential = Vector2::new(p2, p1);
            let shear = 2.0 * (p2 * u + p1 * v);
            let (linear, quadratic) = (tangential + Vector2::new(s1, s3), Vector2::new(s2, s4));
            image += point * shear + (linear + quadratic * s) * s;
            jacobian += Matrix2::identity() * shear
                + point * (2.0 * tangential).transpose()
                + (linear + quadratic * (2.0 * s)) * (2.0 * point).transpose();
        }
        (image, jacobian)
    }

    /// Returns the point of the domain that has this `image`, if there is one.
    pub fn undistort_point(&self, image: Vector2<f64>) -> Option<Vector2<f64>> {
        let (max_radius, image_radius) = (self.get_max_radius(), image.norm());
        if self.is_identity() {
            return (image_radius <= max_radius).then_some(image);
        }
        let disc = &self.discs[self.find_covering_index(image_radius).saturating_sub(1)];
        let mut point = image * (disc.radius / disc.image_radius.max(image_radius));
        for _ in 0..MAX_ITERATIONS {
            let (distorted, jacobian) = self.distort_point(point);
            let error = image - distorted;
            if error.norm_squared() <= (1e-13 * image_radius).powi(2) {
                return Some(point);
            }
            let step = jacobian.try_inverse()? * error;
            let mut trials = (0..MAX_ITERATIONS).map(|k| point + step / (1u64 << k) as f64);
            point = trials.find(|trial| trial.norm_squared() < max_radius * max_radius)?;
        }
        None
    }

    /// Returns the bounds for the points of the domain that are within `radius`.
    pub fn get_disc_bounds(&self, radius: f64) -> &DiscBounds {
        let index = self.discs.partition_point(|disc| disc.radius < radius);
        &self.discs[index.min(self.discs.len() - 1)]
    }

    /// Returns the bounds for the points of the domain whose images are within `image_radius`.
    pub fn get_preimage_bounds(&self, image_radius: f64) -> &DiscBounds {
        &self.discs[self.find_covering_index(image_radius)]
    }

    fn find_covering_index(&self, image_radius: f64) -> usize {
        self.discs
            .partition_point(|disc| disc.image_radius < image_radius)
            .min(self.discs.len() - 1)
    }

    /// Returns a lower bound on the eigenvalues of the Jacobian's symmetric part at `radius`.
    fn compute_stretch(&self, radius: f64) -> f64 {
        let (factor, slope) = self.compute_radial_factor(radius * radius);
        factor + (2.0 * slope * radius * radius).min(0.0) - self.bound_asymmetric_terms(radius)[1]
    }

    fn tabulate_discs(&self) -> Vec<DiscBounds> {
        let mut disc =
            DiscBounds { radius: 0.0, image_radius: 0.0, min_stretch: 1.0, max_curvature: 0.0 };
        if self.is_identity() {
            return vec![DiscBounds { radius: MAX_RADIUS, image_radius: MAX_RADIUS, ..disc }];
        }
        let compute_slope =
            |radius: f64| 2.0 * radius * self.compute_radial_factor(radius * radius).1;
        let mut discs = Vec::new();
        while disc.radius < MAX_RADIUS && disc.min_stretch > 0.0 {
            let mut radius = (disc.radius * DISC_RATIO).clamp(MIN_DISC_RADIUS, MAX_RADIUS);
            let stretch = self.compute_stretch(radius).max(0.0);
            if stretch == 0.0 {
                radius = self.find_fold_radius(disc.radius, radius);
            }
            let slope = compute_slope(radius);
            let second_derivative = (slope - compute_slope(disc.radius)) / (radius - disc.radius);
            let [offset, _, curvature] = self.bound_asymmetric_terms(radius);
            let curvature = curvature + 3.0 * slope.abs() + radius * second_derivative.abs();
            disc = DiscBounds {
                radius,
                image_radius: self.distort_radius(radius) - offset,
                min_stretch: disc.min_stretch.min(STRETCH_MARGIN * stretch),
                max_curvature: disc.max_curvature.max(CURVATURE_MARGIN * curvature),
            };
            discs.push(disc);
        }
        discs
    }

    /// Returns the radius between `inner` and `outer` at which the stretch reaches 0.
    fn find_fold_radius(&self, mut inner: f64, mut outer: f64) -> f64 {
        for _ in 0..MAX_ITERATIONS {
            let middle = inner.midpoint(outer);
            *if self.compute_stretch(middle) > 0.0 { &mut inner } else { &mut outer } = middle;
        }
        inner
    }
}
