//! Finds the coordinates that nonlinear inliers do not determine, although their Jacobian does.

use super::local_search::LocalSearch;
use super::region::Region;
use super::terms::{Choice, Term, Terms};
use crate::observation::GeometricModel;
use crate::solution::Fit;

/// Directions alone do not determine a point whose distance from a sensor has a standard deviation
/// above this fraction of it: a point at infinity is then within two standard deviations.
const MAX_RELATIVE_DEPTH_ERROR: f64 = 0.5;

/// Marks those coordinates of the `fit` of `choice` as undetermined.
pub(super) fn clear_degenerate_coordinates(
    terms: &Terms,
    region: &Region,
    choice: &Choice,
    fit: &mut Fit,
) {
    if !terms.is_linear() {
        clear_stationary_coordinates(terms, region, choice, fit);
        clear_distant_positions(terms, region, choice, fit);
    }
}

/// Equally good points can lie on a curve, such as the circle around one landmark. A coordinate that
/// is stationary along it at the fit appears determined there, but not at a displaced point.
fn clear_stationary_coordinates(terms: &Terms, region: &Region, choice: &Choice, fit: &mut Fit) {
    let dims = 0..fit.point.len();
    let iter_sigmas = || dims.clone().map(|dim| fit.compute_sigma(dim));
    let step = iter_sigmas().filter(|sigma| sigma.is_finite()).fold(0.0, f64::max);
    if step == 0.0 || iter_sigmas().all(f64::is_finite) {
        return;
    }
    // The step is the largest length that the noise resolves, which may be that of a free coordinate.
    let (mut point, mut precisions) = (fit.point.clone(), vec![0.0; fit.point.len()]);
    LocalSearch::visit_rows(terms, choice.iter().flatten().copied(), &point, |dims, row, _| {
        dims.iter().zip(row).for_each(|(&dim, entry)| precisions[dim] += entry * entry);
    });
    let is_length = |&dim: &usize| precisions[dim] > 0.0 && region.axes[dim].period.is_infinite();
    let step = dims
        .clone()
        .filter(is_length)
        .map(|dim| precisions[dim].sqrt().recip())
        .fold(step, f64::max);
    for dim in dims.clone().filter(|&dim| fit.compute_sigma(dim).is_infinite()) {
        point[dim] += if region.axes[dim].period.is_finite() { 1.0 } else { step };
    }
    let displaced_fit = LocalSearch::new(terms, region).create_fit(choice, point);
    dims.filter(|&dim| displaced_fit.compute_sigma(dim).is_infinite())
        .for_each(|dim| fit.clear_coordinate(dim));
}

/// Clears a position that is at a sensor of directions, and those coordinates of a distant position
/// that only directions which are parallel within their noise determine.
fn clear_distant_positions(terms: &Terms, region: &Region, choice: &Choice, fit: &mut Fit) {
    let is_mode_distant = |&mode: &u32| is_distant(terms.get_term(mode), fit);
    let distant_modes: Vec<u32> =
        choice.iter().flatten().copied().filter(is_mode_distant).collect();
    if distant_modes.is_empty() {
        return;
    }
    let others = choice.iter().map(|mode| mode.filter(|mode| !is_mode_distant(mode)));
    let other_fit =
        LocalSearch::new(terms, region).create_fit(&others.collect::<Vec<_>>(), fit.point.clone());
    for term in distant_modes.into_iter().map(|mode| terms.get_term(mode)) {
        let is_determined = |dim: usize| other_fit.compute_sigma(dim).is_finite();
        let is_singular = term.dims.iter().any(|&dim| is_determined(dim))
            && is_at_sensor(terms, choice, term, &other_fit.point);
        for &dim in term.dims.iter().filter(|&&dim| is_singular || !is_determined(dim)) {
            fit.clear_coordinate(dim);
        }
    }
}

/// Returns the position from which `term` observes a direction; of two anchors, the farther from `x`.
fn find_sensor(term: &Term, x: &[f64]) -> Option<[f64; 3]> {
    match *term.get_model()? {
        GeometricModel::Camera(ref camera) => Some(camera.get_centre().into()),
        GeometricModel::Bearing { origin: [x, y] } => Some([x, y, 0.0]),
        GeometricModel::RangeDifference { anchors, .. } => {
            let compute_distance = |anchor: &[f64; 3]| -> f64 {
                term.dims.iter().zip(anchor).map(|(&dim, value)| (x[dim] - value).powi(2)).sum()
            };
            anchors.into_iter().max_by(|a, b| compute_distance(a).total_cmp(&compute_distance(b)))
        }
        _ => None,
    }
}

/// Returns whether `term` observes a direction, along which `fit` exceeds the largest depth error.
fn is_distant(term: &Term, Fit { point: x, covariance }: &Fit) -> bool {
    let Some(sensor) = find_sensor(term, x) else { return false };
    let iter_offsets = || term.dims.iter().zip(sensor).map(|(&dim, value)| (dim, x[dim] - value));
    let squared_distance: f64 = iter_offsets().map(|(_, offset)| offset * offset).sum();
    let products = iter_offsets().flat_map(|a| iter_offsets().map(move |b| (a, b)));
    let variance: f64 = products.map(|((i, a), (j, b))| a * b * covariance[i * x.len() + j]).sum();
    variance.is_nan() || variance >= (MAX_RELATIVE_DEPTH_ERROR * squared_distance).powi(2)
}

/// Returns whether the other inliers pull `x` along the ray of `term` to its sensor, where all rays
/// meet. They then put the point behind the sensor.
fn is_at_sensor(terms: &Terms, choice: &Choice, term: &Term, x: &[f64]) -> bool {
    let has_ray = !matches!(term.get_model(), Some(GeometricModel::RangeDifference { .. }));
    let Some(sensor) = find_sensor(term, x).filter(|_| has_ray) else { return false };
    let mut midpoint = x.to_vec();
    term.dims.iter().zip(sensor).for_each(|(&dim, value)| midpoint[dim] = x[dim].midpoint(value));
    let compute_cost = |point: &[f64]| {
        let modes = choice.iter().flatten().copied();
        let others = modes.filter(|&mode| find_sensor(terms.get_term(mode), x) != Some(sensor));
        LocalSearch::visit_rows(terms, others, point, |_, _, _| {})
    };
    compute_cost(&midpoint) <= compute_cost(x)
}
