//! Moves the centre of a planar transform's rotation to its points. Far from them, a small turn moves
//! all points alike, and boxes would have to resolve a long diagonal ridge.

use std::borrow::Cow;

use super::anchors::{PointMap, convert_to_factor};
use super::region::Region;
use super::terms::{Residual, Terms};
use crate::geometry::Interval;
use crate::observation::GeometricModel;

#[derive(Clone, Copy)]
pub(super) struct Pivot<'a> {
    point: [f64; 2],
    dims: &'a [usize],
}

impl<'a> Pivot<'a> {
    /// Returns the points' median, if it is far from the origin and nothing else reads the translation.
    pub fn find(terms: &Terms<'a>, region: &Region) -> Option<Self> {
        let dims = terms.terms.first()?.dims;
        let maps =
            terms.terms.iter().map(|term| PointMap::parse(term).filter(|_| term.dims == dims));
        let mut points: Vec<[f64; 2]> = maps.map(|map| Some(map?.source)).collect::<Option<_>>()?;
        let is_free = |&dim: &usize| {
            region.axes[dim].bounds == Interval::ALL
                && region.exclusions.iter().all(|edges| edges[dim] == Interval::ALL)
        };
        get_translation_dims(dims).iter().all(is_free).then_some(())?;
        let middle = points.len() / 2;
        let point = [0, 1]
            .map(|k| points.select_nth_unstable_by(middle, |a, b| a[k].total_cmp(&b[k])).1[k]);
        let compute_distance = |[x, y]: [f64; 2]| (x - point[0]).abs() + (y - point[1]).abs();
        let near_count = points
            .iter()
            .filter(|&&other| compute_distance(other) < 2.0 * compute_distance([0.0; 2]))
            .count();
        (near_count > middle).then_some(Self { point, dims })
    }

    pub fn move_points<'b>(self, mut terms: Terms<'b>) -> Terms<'b> {
        for term in &mut terms.terms {
            let map = PointMap::parse(term).expect("a pivot's terms are point maps");
            let source = [0, 1].map(|k| map.source[k] - self.point[k]);
            match &mut term.residual {
                Residual::Geometric(model, _) => {
                    *model = Cow::Owned(GeometricModel::Rigid { point: source })
                }
                Residual::Linear(matrix) => matrix
                    .copy_from_slice(PointMap { source, ..map }.compute_matrix().as_flattened()),
            }
        }
        terms
    }

    /// Converts a transform of the moved points to one of the original points.
    pub fn restore_point(self, x: &mut [f64]) {
        let ([a, b], [px, py], dims) =
            (convert_to_factor(self.dims, x), self.point, get_translation_dims(self.dims));
        x[dims[0]] -= a * px - b * py;
        x[dims[1]] -= b * px + a * py;
    }
}

fn get_translation_dims(dims: &[usize]) -> &[usize] {
    if dims.len() == 3 { &dims[..2] } else { &dims[2..] }
}
