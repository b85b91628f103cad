use fastrand::Rng;

use super::{Camera, GeometricModel, InputBox, InputPoint};

fn draw_values<const LENGTH: usize>(rng: &mut Rng, limit: f64) -> [f64; LENGTH] {
    std::array::from_fn(|_| limit * (2.0 * rng.f64() - 1.0))
}

fn create_model(rng: &mut Rng) -> GeometricModel {
    let [a, b] = [(); 2].map(|()| draw_values::<3>(rng, 5.0));
    let scales = [0.3, 0.05, 3e-3, 3e-3, 0.01, 0.1, 0.01, 0.01, 1e-3, 1e-3, 1e-3, 1e-3];
    let distortions = scales.map(|scale| draw_values::<1>(rng, scale)[0]);
    let create_camera = |distortions, is_fisheye| {
        let camera = Camera::new(
            &[800.0, 3.0, 640.0, 0.0, 900.0, 480.0, 0.0, 0.0, 1.0],
            &a,
            &b,
            distortions,
            is_fisheye,
        );
        camera.map(|camera| GeometricModel::Camera(Box::new(camera)))
    };
    let model = match rng.u8(..9) {
        0 => GeometricModel::create_range(&a),
        1 => GeometricModel::create_range_difference(&a, &b),
        2 => GeometricModel::create_bearing(&a[..2]),
        3 => GeometricModel::create_rigid(&a[..2]),
        4 | 5 => GeometricModel::create_range_bearing(&a[..2], b[0] * f64::from(rng.bool())),
        6 => create_camera(&distortions[..4], true),
        _ => create_camera(&distortions[..[0, 4, 5, 8, 12][rng.usize(..5)]], false),
    };
    model.unwrap()
}

#[test]
fn enclosure_contains_the_residual_at_every_sampled_point() {
    let (rng, mut linear_count) = (&mut Rng::with_seed(0), 0);
    for _ in 0..6000 {
        let (model, mode) = (create_model(rng), draw_values(rng, 3.0));
        let (distance, size) = (10f64.powf(2.0 * rng.f64()), 10f64.powf(4.0 * rng.f64() - 2.5));
        let (centre, mut half_widths) =
            (draw_values(rng, distance), draw_values::<3>(rng, size).map(f64::abs));
        half_widths[model.get_input_count()..].fill(0.0);
        let enclosure = model.enclose_residual(
            &InputBox { centre: InputPoint::new(centre, true), half_widths },
            mode,
        );
        for _ in 0..20 {
            let offsets: [f64; 3] = std::array::from_fn(|k| {
                half_widths[k] * draw_values::<1>(rng, 2.0)[0].clamp(-1.0, 1.0)
            });
            let point = InputPoint::new(std::array::from_fn(|k| centre[k] + offsets[k]), true);
            let Some(actual) = model.linearise(&point, mode) else {
                assert!(enclosure.is_none_or(|enclosure| enclosure.remainder[0].is_infinite()));
                continue;
            };
            let enclosure = enclosure.expect("a point of the box is visible");
            for row in 0..2 {
                let (value, range, remainder) =
                    (actual.value[row], enclosure.range[row], enclosure.remainder[row]);
                let slopes = enclosure.at_centre.jacobian[row].iter().zip(offsets);
                let prediction =
                    enclosure.at_centre.value[row] + slopes.map(|(a, b)| a * b).sum::<f64>();
                let turn_count = if model.get_angle_component() == Some(row) { 8 } else { 0 };
                let tolerance = 1e-9 * (1.0 + value.abs());
                let is_enclosed = (-turn_count..=turn_count).any(|turns| {
                    let value = value + f64::from(turns) * std::f64::consts::TAU;
                    range.compute_signed_distance(value) <= tolerance
                        && (value - prediction).abs() <= remainder + tolerance
                });
                assert!(is_enclosed, "{value} at {point:?} is outside row {row} of {enclosure:?}");
                linear_count +=
                    usize::from(remainder > 0.0 && remainder < 0.1 * range.get_length());
            }
        }
    }
    assert!(linear_count > 20_000, "{linear_count}");
}
