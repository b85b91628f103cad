//! Finds the planar transform that maps the most points onto one of their candidates.

use std::f64::consts::FRAC_1_SQRT_2;

use super::single::solve_problem;
use crate::error::{Error, MAX_MODEL_MAGNITUDE};
use crate::geometry::Interval;
use crate::observation::{GeometricModel, Model, check_magnitudes};
use crate::problem::{Estimate, Modes, Objective, Problem, Weights};
use crate::runtime::Options;
use crate::solution::{Fit, Solution, Status};

/// Points coincide within their noise if the standard deviation of the rotation, in radians, is above
/// this: their distances are then within two standard deviations of 0.
const MAX_ANGLE_ERROR: f64 = 0.5;

/// A kind of transform, which determines the coordinates of a solution.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Transform {
    /// (x, y, angle).
    Rigid,
    /// (a, b, x, y) for the matrix [[a, -b], [b, a]]. The search covers every scale in `scale_range`.
    /// Without a lower limit, the scale 0 would match every point that has the same candidate.
    Similarity { scale_range: [f64; 2] },
}

/// Fuses an estimate for each of the `points`, whose modes are its rows of `candidates`. Every point
/// has the same number of rows, and a point that is NaN has none. The transform is undetermined if
/// its inliers coincide within their noise, or if the best scale is not inside `scale_range`.
pub fn register(
    points: &[[f64; 2]],
    candidates: &[[f64; 2]],
    weights: Option<&[f64]>,
    transform: Transform,
    objective: Objective,
    options: Options,
) -> Result<Solution, Error> {
    objective.validate()?;
    options.validate()?;
    let row_count = candidates.len().checked_div(points.len()).ok_or(Error::NoEstimates)?;
    if let Some(weight_count) = weights.map(<[_]>::len).filter(|&count| count != candidates.len()) {
        return Err(Error::WeightCount { weight_count, row_count: candidates.len() });
    }
    let create_parts = |index: usize, point: [f64; 2]| {
        let is_missing = point.iter().all(|value| value.is_nan());
        let (rows, [x, y]) = if is_missing {
            (0..0, [0.0; 2])
        } else {
            (index * row_count..(index + 1) * row_count, point)
        };
        check_magnitudes("source", &[x, y])?;
        let model = match transform {
            Transform::Rigid => Model::Geometric(GeometricModel::Rigid { point: [x, y] }),
            Transform::Similarity { .. } => {
                Model::from_matrix(&[x, -y, 1.0, 0.0, y, x, 0.0, 1.0], 4)?
            }
        };
        let weights = weights.map(|weights| Weights::Linear(&weights[rows.clone()]));
        Ok::<_, Error>((model, Modes::new(candidates[rows].as_flattened(), 2, weights)?))
    };
    let parts = points.iter().enumerate().map(|(index, &point)| {
        create_parts(index, point).map_err(|error| error.add_estimate_index(index))
    });
    let parts = parts.collect::<Result<Vec<_>, _>>()?;
    let estimates = parts.iter().map(|(model, modes)| Estimate {
        model: Some(model),
        ..Estimate::new(modes, &[0, 1, 2, 3][..model.get_input_count()])
    });
    let problem = Problem::new(estimates.collect())?;
    problem.check_working_memory()?;
    let Transform::Similarity { scale_range: [min_scale, max_scale] } = transform else {
        let solution = solve_problem(&problem, objective, options)?;
        return Ok(clear_unless_determined(solution, |fit| {
            fit.compute_sigma(2) <= MAX_ANGLE_ERROR
        }));
    };

    let is_valid = 0.0 < min_scale && min_scale < max_scale && max_scale <= MAX_MODEL_MAGNITUDE;
    Error::check_argument(is_valid, "scale_range", "two ascending positive numbers", || {
        format!("({min_scale}, {max_scale})")
    })?;
    // The searched (a, b) lie between two squares, which enclose the annulus of those scales.
    let (inner_limit, outer_edge) = (FRAC_1_SQRT_2 * min_scale, [-max_scale, max_scale]);
    let bounds = [
        outer_edge,
        outer_edge,
        [f64::NEG_INFINITY, f64::INFINITY],
        [f64::NEG_INFINITY, f64::INFINITY],
    ];
    let inner_edge = Interval::from_radius(0.0, inner_limit.next_down());
    let excluded_box = [inner_edge, inner_edge, Interval::ALL, Interval::ALL];
    let solution = solve_problem(
        &problem.with_bounds(&bounds)?.with_excluded_box(&excluded_box),
        objective,
        options,
    )?;
    Ok(clear_unless_determined(solution, |fit| {
        let [a, b] = [fit.point[0].abs(), fit.point[1].abs()];
        let scale = a.hypot(b);
        // Rounding can put the inner square's corner above `min_scale`.
        let is_in_range = a.max(b) > inner_limit && (min_scale..max_scale).contains(&scale);
        is_in_range && fit.compute_sigma(0) <= MAX_ANGLE_ERROR * scale
    }))
}

fn clear_unless_determined(solution: Solution, is_determined: impl Fn(&Fit) -> bool) -> Solution {
    if solution.fit.as_ref().is_none_or(is_determined) {
        return solution;
    }
    let status =
        if solution.status == Status::Optimal { Status::Undetermined } else { solution.status };
    Solution { status, ..solution.clear_coordinates() }
}
