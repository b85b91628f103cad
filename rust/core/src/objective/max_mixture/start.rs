//! Starting points for the local search.

use nalgebra::Vector2;

use super::local_search::LocalSearch;
use super::rays::intersect_lines;
use super::terms::{Choice, Terms};
use crate::objective::point::ScoredPoint;
use crate::observation::GeometricModel;

/// Returns the choice of each required term's best mode, and of the best mode of all others.
pub(super) fn choose_best_modes(terms: &Terms) -> Vec<Option<u32>> {
    let gains = terms.terms.iter().enumerate().filter(|(_, term)| !term.is_required());
    let best_index =
        gains.max_by(|a, b| a.1.max_gain.total_cmp(&b.1.max_gain)).map(|(index, _)| index);
    let choose_mode = |(index, term): (usize, &super::terms::Term)| {
        let is_chosen = term.is_required() || Some(index) == best_index;
        term.modes.clone().find(|&mode| is_chosen && terms.gains[mode as usize] == term.max_gain)
    };
    terms.terms.iter().enumerate().map(choose_mode).collect()
}

/// Converts a mode index of each estimate, and adds the best mode of any other required term.
pub(super) fn convert_choice(terms: &Terms, modes: &[Option<usize>]) -> Vec<Option<u32>> {
    let mut choice = choose_best_modes(terms);
    for (term, chosen) in terms.terms.iter().zip(&mut choice) {
        let estimate_mode = term.estimate.and_then(|index| modes[index]);
        let mode = term
            .modes
            .clone()
            .find(|&mode| Some(terms.estimate_modes[mode as usize] as usize) == estimate_mode);
        *chosen = mode.or(chosen.filter(|_| term.is_required()));
    }
    choice
}

/// Returns the local maximum that `choice` leads to, from a point that suits its models.
pub(super) fn improve_from_models(
    terms: &Terms,
    local_search: &mut LocalSearch,
    choice: &mut Choice,
) -> Option<ScoredPoint> {
    let mut x = vec![0.0; terms.dimension_count];
    let iter_models = || {
        choice.iter().flatten().filter_map(|&mode| {
            let term = terms.get_term(mode);
            Some((term.dims, term.get_model()?, terms.get_pair(term, mode)))
        })
    };
    for (dims, model, mode) in iter_models() {
        // Each is off the model's singular point.
        let inputs = match *model {
            GeometricModel::Range { anchor: [x, y, z], .. } => {
                [x + 0.6 * mode[0], y + 0.64 * mode[0], z + 0.48 * mode[0]]
            }
            GeometricModel::RangeDifference { anchors: [a, b], .. } => {
                std::array::from_fn(|k| a[k].midpoint(b[k]))
            }
            GeometricModel::Bearing { origin: [x, y] } => {
                [x + libm::cos(mode[0]), y + libm::sin(mode[0]), 0.0]
            }
            GeometricModel::Rigid { point: [x, y] } => [mode[0] - x, mode[1] - y, 0.0],
            GeometricModel::RangeBearing { reading: [range, bearing], .. } => {
                [mode[0] - range, mode[1], -bearing]
            }
            GeometricModel::Camera(_) => continue,
        };
        dims.iter().zip(inputs).for_each(|(&dim, value)| x[dim] = value);
    }
    let iter_cameras = || {
        iter_models().filter_map(|(dims, model, pixel)| match model {
            GeometricModel::Camera(camera) => {
                Some((dims, camera, camera.undistort_pixel(Vector2::from(pixel))?))
            }
            _ => None,
        })
    };
    let lines = iter_cameras()
        .map(|(_, camera, point)| (camera.get_centre(), camera.compute_ray(point).normalize()));
    if let Some(((dims, ..), point)) = iter_cameras().next().zip(intersect_lines(lines)) {
        dims.iter().zip(&point).for_each(|(&dim, &value)| x[dim] = value);
    }
    local_search.improve_choice(choice, x)
}
