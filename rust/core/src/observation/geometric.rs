//! The nonlinear models. Each reads at most three coordinates, and has at most two residuals.

use std::f64::consts::TAU;

use nalgebra::Vector3;

use super::camera::Camera;
use super::{check_magnitudes, convert_to_array, pad_values};
use crate::error::Error;

/// A planar pose is (x, y, heading), with angles in radians from the x axis toward the y axis.
#[derive(Debug, Clone)]
pub enum GeometricModel {
    /// A mode is a pixel of a 3-D point.
    Camera(Box<Camera>),
    /// A mode is the distance of a position from `anchor`, which is padded with zeros.
    Range { anchor: [f64; 3], input_count: usize },
    /// A mode is the distance from the first anchor minus that from the second.
    RangeDifference { anchors: [[f64; 3]; 2], input_count: usize },
    /// A mode is the direction from `origin` to a planar position.
    Bearing { origin: [f64; 2] },
    /// A mode is where a planar pose maps `point`.
    Rigid { point: [f64; 2] },
    /// A mode is the position of a landmark that may have given `reading`, a range and a bearing,
    /// to a sensor that is `sensor_offset` ahead of a planar pose.
    RangeBearing { reading: [f64; 2], sensor_offset: f64 },
}

/// The inputs of a model, padded with zeros.
#[derive(Debug, Clone, Copy)]
pub(crate) struct InputPoint {
    pub x: [f64; 3],
    /// Those of the heading, which many models share.
    pub sin: f64,
    pub cos: f64,
}

impl InputPoint {
    #[inline]
    pub fn new(x: [f64; 3], has_heading: bool) -> Self {
        let (sin, cos) = if has_heading { libm::sincos(x[2]) } else { (0.0, 1.0) };
        Self { x, sin, cos }
    }

    /// Returns the position of a sensor that is `offset` ahead of this pose.
    #[inline(always)]
    pub(super) fn compute_sensor_position(&self, offset: f64) -> [f64; 3] {
        [self.x[0] + offset * self.cos, self.x[1] + offset * self.sin, 0.0]
    }
}

/// A residual and its Jacobian, padded with zeros.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Linearisation {
    pub value: [f64; 2],
    pub jacobian: [[f64; 3]; 2],
}

impl GeometricModel {
    pub fn create_range(anchor: &[f64]) -> Result<Self, Error> {
        Ok(Self::Range {
            anchor: convert_to_position("anchor", anchor)?,
            input_count: anchor.len(),
        })
    }

    pub fn create_range_difference(a: &[f64], b: &[f64]) -> Result<Self, Error> {
        let anchors = [convert_to_position("a", a)?, convert_to_position("b", b)?];
        let rule = "another point than a, with as many coordinates";
        Error::check_argument(a.len() == b.len() && a != b, "b", rule, || format!("{b:?}"))?;
        Ok(Self::RangeDifference { anchors, input_count: a.len() })
    }

    pub fn create_bearing(origin: &[f64]) -> Result<Self, Error> {
        Ok(Self::Bearing { origin: convert_to_array("origin", origin)? })
    }

    pub fn create_rigid(point: &[f64]) -> Result<Self, Error> {
        Ok(Self::Rigid { point: convert_to_array("point", point)? })
    }

    pub fn create_range_bearing(reading: &[f64], sensor_offset: f64) -> Result<Self, Error> {
        check_magnitudes("sensor_offset", &[sensor_offset])?;
        Ok(Self::RangeBearing { reading: convert_to_array("z", reading)?, sensor_offset })
    }

    pub fn get_input_count(&self) -> usize {
        match self {
            Self::Range { input_count, .. } | Self::RangeDifference { input_count, .. } => {
                *input_count
            }
            Self::Bearing { .. } => 2,
            Self::Camera(_) | Self::Rigid { .. } | Self::RangeBearing { .. } => 3,
        }
    }

    pub fn get_output_count(&self) -> usize {
        match self {
            Self::Range { .. } | Self::RangeDifference { .. } | Self::Bearing { .. } => 1,
            Self::Camera(_) | Self::Rigid { .. } | Self::RangeBearing { .. } => 2,
        }
    }

    /// Returns whether the third input is a heading, whose period is 2 pi.
    pub fn has_heading(&self) -> bool {
        matches!(self, Self::Rigid { .. } | Self::RangeBearing { .. })
    }

    /// Returns the component of the residual that is a wrapped angle. Without one, the residual is
    /// a prediction minus the mode, so all modes share a Jacobian.
    #[inline(always)]
    pub fn get_angle_component(&self) -> Option<usize> {
        match self {
            Self::Bearing { .. } => Some(0),
            Self::RangeBearing { .. } => Some(1),
            _ => None,
        }
    }

    /// Returns the residual of `mode` at `point`, or `None` if a camera does not see it.
    #[inline(always)]
    pub(crate) fn linearise(&self, point: &InputPoint, mode: [f64; 2]) -> Option<Linearisation> {
        let InputPoint { x, sin, cos } = *point;
        let (value, jacobian) = match *self {
            Self::Camera(ref camera) => {
                let (pixel, jacobian) = camera.linearise_projection(x.into())?;
                ([pixel.x - mode[0], pixel.y - mode[1]], jacobian.transpose().into())
            }
            Self::Range { anchor, .. } => {
                let (range, gradient) = linearise_range(x, anchor);
                ([range - mode[0], 0.0], [gradient.into(), [0.0; 3]])
            }
            Self::RangeDifference { anchors, .. } => {
                let [a, b] = anchors.map(|anchor| linearise_range(x, anchor));
                ([a.0 - b.0 - mode[0], 0.0], [(a.1 - b.1).into(), [0.0; 3]])
            }
            Self::Bearing { origin } => {
                let (angle, [dx, dy]) = linearise_direction(x[0] - origin[0], x[1] - origin[1]);
                ([wrap_difference(angle - mode[0]), 0.0], [[dx, dy, 0.0], [0.0; 3]])
            }
            Self::Rigid { point: [px, py] } => {
                let (u, v) = (cos * px - sin * py, sin * px + cos * py);
                ([x[0] - mode[0] + u, x[1] - mode[1] + v], [[1.0, 0.0, -v], [0.0, 1.0, u]])
            }
            Self::RangeBearing { reading, sensor_offset } => {
                let sensor = point.compute_sensor_position(sensor_offset);
                let (range, gradient) = linearise_range(sensor, pad_values(&mode));
                let (angle, [dx, dy]) =
                    linearise_direction(mode[0] - sensor[0], mode[1] - sensor[1]);
                let create_row = |dx: f64, dy: f64, direct: f64| {
                    [dx, dy, sensor_offset * (dy * cos - dx * sin) + direct]
                };
                (
                    [range - reading[0], wrap_difference(angle - x[2] - reading[1])],
                    [create_row(gradient.x, gradient.y, 0.0), create_row(-dx, -dy, -1.0)],
                )
            }
        };
        Some(Linearisation { value, jacobian })
    }
}

fn convert_to_position(parameter: &'static str, values: &[f64]) -> Result<[f64; 3], Error> {
    check_magnitudes(parameter, values)?;
    let is_valid = (1..=3).contains(&values.len());
    Error::check_argument(is_valid, parameter, "1 to 3 values", || values.len().to_string())?;
    Ok(pad_values(values))
}

/// Returns the distance of `x` from `anchor`, and its gradient, which is 0 at the anchor.
#[inline(always)]
fn linearise_range(x: [f64; 3], anchor: [f64; 3]) -> (f64, Vector3<f64>) {
    let offset = Vector3::from(x) - Vector3::from(anchor);
    let range = offset.norm();
    (range, offset / range.max(f64::MIN_POSITIVE))
}

/// Returns the direction of (x, y), and its gradient, which is 0 at the origin.
#[inline(always)]
fn linearise_direction(x: f64, y: f64) -> (f64, [f64; 2]) {
    let squared_range = (x * x + y * y).max(f64::MIN_POSITIVE);
    (libm::atan2(y, x), [-y / squared_range, x / squared_range])
}

/// Returns the equivalent of `angle` in [-pi, pi].
#[inline(always)]
fn wrap_difference(angle: f64) -> f64 {
    angle - TAU * (angle / TAU).round_ties_even()
}
