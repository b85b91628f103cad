//! Bounds on the residual of a geometric model over a box of its inputs.

use std::f64::consts::PI;

use nalgebra::{Vector2, Vector3};

use super::camera::Camera;
use super::geometric::{GeometricModel, InputPoint, Linearisation};
use super::pad_values;
use crate::geometry::{Interval, select_max, select_min};

/// A box of a model's inputs, padded with zeros.
#[derive(Debug, Clone, Copy)]
pub(crate) struct InputBox {
    pub centre: InputPoint,
    pub half_widths: [f64; 3],
}

/// Contains the residual at every point of a box. An angle is continued from its value at the
/// centre without wrapping.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Enclosure {
    pub at_centre: Linearisation,
    /// The largest error of `at_centre` as a linear function. It is infinite if the box has a
    /// singularity, or a point that a camera does not see.
    pub remainder: [f64; 2],
    /// The range over the points that the model can observe.
    pub range: [Interval; 2],
    /// How much each input's half-width contributes to the range, roughly. It guides branching.
    pub spreads: [[f64; 3]; 2],
}

/// The bounds on one component, before they are combined with the linearisation.
#[derive(Clone, Copy)]
struct Component {
    remainder: f64,
    range: Interval,
    spreads: [f64; 3],
}

const ZERO_COMPONENT: Component =
    Component { remainder: 0.0, range: Interval { lower: 0.0, upper: 0.0 }, spreads: [0.0; 3] };

impl Component {
    /// Returns the part of the range that the linearisation's `row` allows too.
    #[inline(always)]
    fn intersect_range(
        &self,
        at_centre: &Linearisation,
        row: usize,
        half_widths: [f64; 3],
    ) -> Interval {
        let [a, b, c] = at_centre.jacobian[row];
        let radius = a.abs() * half_widths[0] + b.abs() * half_widths[1] + c.abs() * half_widths[2];
        let (value, radius) = (at_centre.value[row], radius + self.remainder);
        // Rounding can make two true ranges disjoint, which must not discard the box.
        let upper = select_min(value + radius, self.range.upper);
        Interval { lower: select_min(select_max(value - radius, self.range.lower), upper), upper }
    }
}

impl GeometricModel {
    /// Encloses the residual of `mode`. `None` if a camera sees no point of the box.
    #[inline(always)]
    pub(crate) fn enclose_residual(&self, inputs: &InputBox, mode: [f64; 2]) -> Option<Enclosure> {
        let at_centre = self.linearise(&inputs.centre, mode).unwrap_or_default();
        let (x, half_widths) = (inputs.centre.x, inputs.half_widths);
        let components = match *self {
            Self::Camera(ref camera) => bound_projection(camera, inputs, mode)?,
            Self::Range { anchor, .. } => {
                [bound_range(x, half_widths, anchor, mode[0]), ZERO_COMPONENT]
            }
            Self::RangeDifference { anchors, .. } => {
                [bound_range_difference(x, half_widths, anchors, mode[0]), ZERO_COMPONENT]
            }
            Self::Bearing { origin } => {
                [bound_direction(x, half_widths, origin, at_centre.value[0]), ZERO_COMPONENT]
            }
            Self::Rigid { point: [px, py] } => {
                // The 1-norm would be up to 41% looser.
                let (length, turn) = ((px * px + py * py).sqrt(), half_widths[2]);
                let create_component = |axis: usize, spreads| Component {
                    remainder: 0.5 * length * turn * turn,
                    range: Interval::from_radius(x[axis] - mode[axis], half_widths[axis] + length),
                    spreads,
                };
                let spread = std::f64::consts::FRAC_1_SQRT_2 * length * turn;
                [
                    create_component(0, [half_widths[0], 0.0, spread]),
                    create_component(1, [0.0, half_widths[1], spread]),
                ]
            }
            Self::RangeBearing { reading, sensor_offset } => {
                bound_range_bearing(inputs, mode, reading[0], sensor_offset, &at_centre)
            }
        };

        Some(Enclosure {
            at_centre,
            remainder: [components[0].remainder, components[1].remainder],
            range: [
                components[0].intersect_range(&at_centre, 0, half_widths),
                components[1].intersect_range(&at_centre, 1, half_widths),
            ],
            spreads: [components[0].spreads, components[1].spreads],
        })
    }
}

/// Returns `numerator / denominator`, or infinity unless `denominator` is positive.
#[inline(always)]
fn divide_or_overflow(numerator: f64, denominator: f64) -> f64 {
    if denominator > 0.0 { numerator / denominator } else { f64::INFINITY }
}

/// Bounds the distance from `anchor`, minus `reading`.
fn bound_range(x: [f64; 3], half_widths: [f64; 3], anchor: [f64; 3], reading: f64) -> Component {
    let (offset, half) =
        ((Vector3::from(x) - Vector3::from(anchor)).abs(), Vector3::from(half_widths));
    let nearest = (offset - half).map(|value| value.max(0.0)).norm();
    Component {
        // The second derivative is at most 1 / distance.
        remainder: divide_or_overflow(0.5 * half.norm_squared(), nearest),
        range: Interval { lower: nearest - reading, upper: (offset + half).norm() - reading },
        spreads: half_widths,
    }
}

fn bound_range_difference(
    x: [f64; 3],
    half_widths: [f64; 3],
    anchors: [[f64; 3]; 2],
    reading: f64,
) -> Component {
    let [a, b] = anchors.map(|anchor| bound_range(x, half_widths, anchor, 0.0));
    let baseline = (Vector3::from(anchors[0]) - Vector3::from(anchors[1])).norm();
    // Far away the two curvatures cancel, up to a third derivative of at most 3 / distance^2.
    let clearance = (a.range.lower.min(b.range.lower) - 0.5 * baseline).max(0.0);
    let squared_radius = Vector3::from(half_widths).norm_squared();
    let far_remainder = divide_or_overflow(1.5 * squared_radius * baseline, clearance * clearance);
    let slope = baseline / baseline.max(clearance).max(squared_radius.sqrt());
    Component {
        remainder: a.remainder.max(b.remainder).min(far_remainder),
        range: Interval {
            lower: (a.range.lower - b.range.upper).max(-baseline) - reading,
            upper: (a.range.upper - b.range.lower).min(baseline) - reading,
        },
        spreads: half_widths.map(|half_width| slope * half_width),
    }
}

/// Bounds the direction between a planar position and `origin`, which is `value` at the centre.
fn bound_direction(
    x: [f64; 3],
    [width, height, _]: [f64; 3],
    origin: [f64; 2],
    value: f64,
) -> Component {
    let (dx, dy) = ((x[0] - origin[0]).abs(), (x[1] - origin[1]).abs());
    let squared_clearance = (dx - width).max(0.0).powi(2) + (dy - height).max(0.0).powi(2);
    let (squared_distance, squared_radius) = (dx * dx + dy * dy, width * width + height * height);
    // The tangent of the angle to any point of the box, which exceeds that angle.
    let tangent =
        divide_or_overflow(dy * width + dx * height, squared_distance - dx * width - dy * height);
    let slope = squared_distance.max(squared_radius).max(f64::MIN_POSITIVE).sqrt().recip();
    Component {
        // The second derivative is at most 1 / distance^2.
        remainder: divide_or_overflow(0.5 * squared_radius, squared_clearance),
        range: Interval::from_radius(value, tangent.min(PI)),
        spreads: [slope * width, slope * height, 0.0],
    }
}

fn bound_range_bearing(
    inputs: &InputBox,
    landmark: [f64; 2],
    reading: f64,
    sensor_offset: f64,
    at_centre: &Linearisation,
) -> [Component; 2] {
    let (InputPoint { sin, cos, .. }, [width, height, turn]) = (inputs.centre, inputs.half_widths);
    let (arm, sensor) = (sensor_offset.abs(), inputs.centre.compute_sensor_position(sensor_offset));
    let arc_remainder = 0.5 * arm * turn * turn;
    let bound_shift = |slope: f64| (arm * slope.abs() * turn + arc_remainder).min(2.0 * arm);
    let half_widths = [width + bound_shift(sin), height + bound_shift(cos), 0.0];
    let range = bound_range(sensor, half_widths, pad_values(&landmark), reading);
    let bearing = bound_direction(sensor, half_widths, landmark, at_centre.value[1]);
    let slope = Vector2::new(at_centre.jacobian[1][0], at_centre.jacobian[1][1]).norm();
    let spread_slope = bearing.spreads[0] / half_widths[0].max(f64::MIN_POSITIVE);
    [
        Component {
            remainder: range.remainder + arc_remainder,
            spreads: [width, height, arm * turn],
            ..range
        },
        Component {
            remainder: bearing.remainder + slope * arc_remainder,
            range: Interval {
                lower: bearing.range.lower - turn,
                upper: bearing.range.upper + turn,
            },
            spreads: [
                width * spread_slope,
                height * spread_slope,
                turn + arm * turn * spread_slope,
            ],
        },
    ]
}

/// Returns the smallest and the largest absolute value in `interval`.
fn compute_magnitudes(interval: Interval) -> (f64, f64) {
    (interval.compute_signed_distance(0.0).max(0.0), interval.compute_max_distance(0.0))
}

/// Returns the greatest value of `radius * along / hypot(along, across)`.
fn bound_polar_component(radius: Interval, max_along: f64, across: Interval) -> f64 {
    let (min_across, max_across) = compute_magnitudes(across);
    let (radius, across) =
        if max_along > 0.0 { (radius.upper, min_across) } else { (radius.lower, max_across) };
    radius * max_along / Vector2::new(max_along, across).norm().max(f64::MIN_POSITIVE)
}

fn bound_projection(camera: &Camera, inputs: &InputBox, pixel: [f64; 2]) -> Option<[Component; 2]> {
    let (half_widths, distortion) = (Vector3::from(inputs.half_widths), &camera.distortion);
    let local = camera.transform_point(inputs.centre.x.into());
    let extents = camera.rotation.abs() * half_widths;
    let [x, y, depth] = [0, 1, 2].map(|axis| Interval::from_radius(local[axis], extents[axis]));
    let ((min_x, max_x), (min_y, max_y)) = (compute_magnitudes(x), compute_magnitudes(y));
    let min_radius = divide_or_overflow(Vector2::new(min_x, min_y).norm(), depth.upper);
    let max_radius = divide_or_overflow(Vector2::new(max_x, max_y).norm(), depth.lower);
    let visible_radius = max_radius.min(distortion.get_max_radius());
    (min_radius <= visible_radius).then_some(())?;

    // Polar coordinates bound a box of any size, even one that crosses the camera's plane.
    let radius = Interval {
        lower: distortion.distort_radius(min_radius),
        upper: distortion.distort_radius(visible_radius),
    };
    let bound_image = |along: Interval, across| {
        let upper = bound_polar_component(radius, along.upper, across);
        let lower = -bound_polar_component(radius, -along.lower, across);
        // A polynomial is huge at the edge of the view, and the other end must not be lost to rounding.
        let margin = 64.0 * f64::EPSILON * radius.upper;
        Vector2::new(lower.midpoint(upper), 0.5 * (upper - lower) + margin)
    };
    let (u, v) = (bound_image(x, y), bound_image(y, x));
    let offset = distortion.bound_asymmetric_terms(visible_radius)[0];
    let centres = camera.focal_matrix * Vector2::new(u.x, v.x) + camera.principal_point;
    let radii = camera.focal_matrix.abs() * Vector2::new(u.y + offset, v.y + offset);

    let mut remainders = Vector2::repeat(f64::INFINITY);
    if max_radius == visible_radius {
        let normalised = local.xy() / local.z;
        let shifts = camera.compute_tangent_rows(normalised).abs() * half_widths / depth.lower;
        let curvature = distortion.get_disc_bounds(max_radius).max_curvature;
        remainders = camera.linearise_lens(normalised).1.abs() * shifts * (extents.z / local.z)
            + camera.focal_matrix.abs() * Vector2::repeat(0.5 * curvature * shifts.norm_squared());
    }
    let distance = local.norm().max(half_widths.norm()).max(f64::MIN_POSITIVE);
    Some([0, 1].map(|row| Component {
        remainder: remainders[row],
        range: Interval::from_radius(centres[row] - pixel[row], radii[row]),
        spreads: (half_widths / distance * camera.focal_matrix[(row, row)].abs()).into(),
    }))
}
