//! The solution at a point: its choice, its covariance, and the coordinates that it determines.

use super::degeneracy::clear_degenerate_coordinates;
use super::local_search::LocalSearch;
use super::region::Region;
use super::terms::Terms;
use crate::problem::Problem;
use crate::solution::Solution;

/// Returns the solution at the local maximum near the feasible point `x`, with that as its bound.
pub(super) fn build_solution(
    problem: &Problem,
    terms: &Terms,
    region: &Region,
    x: &[f64],
) -> Solution {
    let mut local_search = LocalSearch::new(terms, region);
    let (point, choice) = local_search.improve_point(x);
    let mut fit = local_search.create_fit(&choice, point.x);
    clear_degenerate_coordinates(terms, region, &choice, &mut fit);
    let (x, count) = (&fit.point, terms.dimension_count);
    let mean: Vec<f64> = (0..count)
        .map(|dim| if fit.compute_sigma(dim).is_finite() { x[dim] } else { f64::NAN })
        .collect();

    let iter_inliers =
        || choice.iter().flatten().filter_map(|&mode| Some((terms.get_term(mode).estimate?, mode)));
    let estimates = problem.get_estimates();
    let mut modes = vec![None; estimates.len()];
    iter_inliers().for_each(|(index, mode)| {
        modes[index] = Some(terms.estimate_modes[mode as usize] as usize)
    });
    let value = point.value + terms.constant;
    let geometry = match problem.has_models() {
        false => Solution::from_modes(problem, &modes),
        true => {
            let mut support = vec![0; count];
            iter_inliers()
                .flat_map(|(index, _)| estimates[index].dims)
                .for_each(|&dim| support[dim] += 1);
            let costs = iter_inliers()
                .map(|(_, mode)| LocalSearch::visit_rows(terms, [mode], x, |_, _, _| {}));
            let create_corner = |sign: f64| {
                (0..count).map(|dim| mean[dim] + sign * fit.compute_sigma(dim)).collect()
            };
            let rows = modes
                .iter()
                .zip(estimates)
                .map(|(mode, estimate)| mode.map(|mode| estimate.modes.get_row(mode)));
            Solution {
                centroid: mean.clone(),
                lower: create_corner(-1.0),
                upper: create_corner(1.0),
                radius: (2.0 * costs.fold(f64::NAN, f64::max)).sqrt(),
                choice: rows.collect(),
                support,
                ..Solution::default()
            }
        }
    };
    Solution { x: mean, value, bound: value, fit: Some(fit), ..geometry }
}
