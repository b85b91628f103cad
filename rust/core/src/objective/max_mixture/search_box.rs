//! Derives a box that contains an optimal point.

use std::f64::consts::PI;

use super::least_squares::LeastSquares;
use super::region::Region;
use super::terms::{Residual, Term, Terms};
use crate::error::Error;
use crate::geometry::Interval;
use crate::observation::GeometricModel;

/// Rays, bearings and range differences agree at any distance, as do rank-deficient linear models.
/// The box then extends to this multiple of the size of the sensors' arrangement or of the data.
const FAR_FIELD_RATIO: f64 = 1e4;
/// The largest cost of a required term that the box covers if no feasible point is known, in nats:
/// 14,000 standard deviations.
const MAX_REQUIRED_COST: f64 = 1e8;

/// Returns an edge for each of `dims`, given the value of a feasible point if one is known.
pub(super) fn derive_search_box(
    terms: &Terms,
    region: &Region,
    dims: &[usize],
    known_value: Option<f64>,
) -> Result<Vec<Interval>, Error> {
    let is_finite = |edge: Interval| edge.get_length().is_finite();
    if dims.iter().all(|&dim| is_finite(region.axes[dim].range)) {
        return Ok(dims.iter().map(|&dim| region.axes[dim].range).collect());
    }
    let required_cost =
        known_value.map_or(MAX_REQUIRED_COST, |value| terms.compute_total_gain() - value);
    let required_cost = required_cost.max(0.0) + 1.0;
    // An optimum is in range of every required term, and of each coordinate's inliers.
    let mut unions = vec![Interval::EMPTY; terms.dimension_count];
    let mut edges: Vec<Interval> = region.axes.iter().map(|axis| axis.range).collect();
    let mut near_field = unions.clone();
    for term in &terms.terms {
        let reach = (2.0 * if term.is_required() { required_cost } else { term.max_gain }).sqrt();
        visit_ranges(terms, term, reach, |input, range, is_bounded| {
            let dim = term.dims[input];
            // A heading that does not wrap needs one whole turn within its bounds.
            let range = match is_heading(term, input) {
                true => Interval::from_radius(region.axes[dim].range.clamp_value(0.0), 2.0 * PI),
                false => range,
            };
            near_field[dim] = near_field[dim].compute_union(range);
            unions[dim] = unions[dim].compute_union(if is_bounded { range } else { Interval::ALL });
            if is_bounded
                && term.is_required()
                && region.axes[dim].period.is_infinite()
                && !is_heading(term, input)
            {
                edges[dim] = clamp_interval(range, edges[dim]);
            }
        });
    }
    let size = dims.iter().filter(|&&dim| region.axes[dim].period.is_infinite());
    let size = size.map(|&dim| near_field[dim].get_length()).fold(0.0, f64::max);
    let mut linear_far_field = None;
    let derive_edge = |&dim: &usize| {
        let edge = match region.axes[dim].period.is_finite() {
            true => region.axes[dim].range,
            false => clamp_interval(unions[dim], edges[dim]),
        };
        if is_finite(edge) {
            return Ok(edge);
        }
        let mut far_field = linear_far_field.get_or_insert_with(|| {
            derive_linear_far_field(terms, terms.is_linear() && !region.is_constrained(), &[])
        })[dim];
        if !near_field[dim].is_empty() {
            // Sensors at one point have no scale, so any size serves.
            let centre = near_field[dim].get_midpoint();
            let radius = FAR_FIELD_RATIO * if size > 0.0 { size } else { 1.0 };
            far_field = far_field.compute_union(Interval::from_radius(centre, radius));
        }
        if far_field.is_empty() {
            let reader = terms.terms.iter().find(|term| term.dims.contains(&dim));
            let error = Error::UnboundedCoordinate(dim);
            return Err(
                error.add_estimate_index(reader.and_then(|term| term.estimate).unwrap_or(0))
            );
        }
        let far_field = Interval::from_radius(
            edge.clamp_value(far_field.get_midpoint()),
            far_field.get_length() / 2.0,
        );
        let choose_end = |end: f64, far_end: f64| if end.is_finite() { end } else { far_end };
        Ok(Interval {
            lower: choose_end(edge.lower, far_field.lower),
            upper: choose_end(edge.upper, far_field.upper),
        })
    };
    dims.iter().map(derive_edge).collect()
}

fn is_heading(term: &Term, input: usize) -> bool {
    input == 2 && term.get_model().is_some_and(GeometricModel::has_heading)
}

/// Returns the part of `interval` that is within `limits`, or else the nearest end of `limits`.
fn clamp_interval(interval: Interval, limits: Interval) -> Interval {
    Interval {
        lower: limits.clamp_value(interval.lower),
        upper: limits.clamp_value(interval.upper),
    }
}

/// Calls `visit_range(input, range, is_bounded)` for each input of `term`. If `is_bounded`, `range`
/// holds every point at which a whitened residual is within `reach`. Otherwise it holds the sensor.
fn visit_ranges(
    terms: &Terms,
    term: &Term,
    reach: f64,
    mut visit_range: impl FnMut(usize, Interval, bool),
) {
    let widen = |range: Interval, margin: f64| Interval {
        lower: range.lower - margin,
        upper: range.upper + margin,
    };
    let (model, [sigma, second_sigma]) = match &term.residual {
        Residual::Geometric(model, whitening) => {
            let [first, cross, second] = whitening.invert().0;
            (&**model, [first, (cross * cross + second * second).sqrt()])
        }
        Residual::Linear(matrix) => {
            let (input_count, row_count) = (term.dims.len(), term.row_count);
            let mut system = LeastSquares::new(input_count, row_count);
            for (index, entries) in matrix.chunks_exact(input_count).enumerate() {
                let identity_row = (0..row_count).map(|column| f64::from(column == index));
                system
                    .add_row(&mut entries.iter().copied().chain(identity_row).collect::<Vec<_>>());
            }
            let (covariance, mut inverse) =
                (system.compute_covariance(), vec![0.0; input_count * row_count]);
            for (index, column) in inverse.chunks_exact_mut(input_count).enumerate() {
                system.solve_into(index, column);
            }
            for input in 0..input_count {
                let solve_mode = |mode| {
                    let coefficients = inverse[input..].iter().step_by(input_count);
                    coefficients.zip(terms.get_values(term, mode)).map(|(a, b)| a * b).sum::<f64>()
                };
                match reach * covariance[input * input_count + input].sqrt() {
                    f64::INFINITY => visit_range(input, Interval::EMPTY, false),
                    margin => visit_range(
                        input,
                        widen(term.modes.clone().map(solve_mode).collect(), margin),
                        true,
                    ),
                }
            }
            return;
        }
    };
    let compute_hull = |column: usize| {
        term.modes.clone().map(|mode| terms.get_pair(term, mode)[column]).collect::<Interval>()
    };
    for input in 0..term.dims.len() {
        let (range, is_bounded) = match *model {
            _ if is_heading(term, input) => (Interval::from_radius(0.0, PI), true),
            GeometricModel::Camera(ref camera) => {
                (Interval::from_point(camera.get_centre()[input]), false)
            }
            GeometricModel::Bearing { origin } => (Interval::from_point(origin[input]), false),
            GeometricModel::RangeDifference { anchors, .. } => {
                (anchors.iter().map(|anchor| anchor[input]).collect(), false)
            }
            GeometricModel::Range { anchor, .. } => (
                Interval::from_radius(
                    anchor[input],
                    compute_hull(0).upper.max(0.0) + reach * sigma,
                ),
                true,
            ),
            GeometricModel::Rigid { point: [x, y] } => (
                widen(
                    compute_hull(input),
                    (x * x + y * y).sqrt() + reach * [sigma, second_sigma][input],
                ),
                true,
            ),
            GeometricModel::RangeBearing { reading, sensor_offset } => (
                widen(
                    compute_hull(input),
                    reading[0].max(0.0) + sensor_offset.abs() + reach * sigma,
                ),
                true,
            ),
        };
        visit_range(input, range, is_bounded);
    }
}

/// Returns a wide box around the fit of all linear modes, in which the `fixed_dims` are 0. An edge
/// is empty where that fit is undetermined, unless the objective `is_invariant` along such directions.
fn derive_linear_far_field(
    terms: &Terms,
    is_invariant: bool,
    fixed_dims: &[usize],
) -> Vec<Interval> {
    let count = terms.dimension_count;
    let (mut system, mut row, mut squared_residual) =
        (LeastSquares::new(count, 1), vec![0.0; count + 1], 0.0);
    for term in &terms.terms {
        let Residual::Linear(matrix) = &term.residual else { continue };
        for mode in term.modes.clone() {
            for (entries, &value) in
                matrix.chunks_exact(term.dims.len()).zip(terms.get_values(term, mode))
            {
                row.fill(0.0);
                term.dims.iter().zip(entries).for_each(|(&dim, &entry)| row[dim] = entry);
                fixed_dims.iter().for_each(|&dim| row[dim] = 0.0);
                row[count] = value;
                // The 1 stands for the noise, which remains where all modes agree.
                squared_residual += system.add_row(&mut row) * row[count] * row[count] + 1.0;
            }
        }
    }
    let free_dims: Vec<usize> = (0..count).filter(|&dim| system.is_free(dim)).collect();
    if is_invariant && !free_dims.is_empty() {
        return derive_linear_far_field(terms, false, &free_dims);
    }
    let covariance = system.compute_covariance();
    system.solve_into(0, &mut row[..count]);
    let create_edge = |dim: usize| match (covariance[dim * count + dim] * squared_residual).sqrt() {
        spread if spread.is_finite() => Interval::from_radius(row[dim], FAR_FIELD_RATIO * spread),
        _ if fixed_dims.contains(&dim) => Interval::from_point(0.0),
        _ => Interval::EMPTY,
    };
    (0..count).map(create_edge).collect()
}
