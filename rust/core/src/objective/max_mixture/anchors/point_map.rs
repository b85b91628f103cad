//! Recognises the terms that map a point by a rigid or a similarity transform. Their coordinates are
//! (x, y, heading), or (a, b, x, y) for the matrix [[a, -b], [b, a]].

use super::super::terms::{Residual, Term, Whitening};
use crate::observation::GeometricModel;

/// The rounding error of a whitened similarity matrix, relative to its largest entry.
const MATRIX_TOLERANCE: f64 = 1e-14;

#[derive(Clone, Copy)]
pub(in super::super) struct PointMap {
    pub source: [f64; 2],
    pub whitening: Whitening,
}

impl PointMap {
    pub fn parse(term: &Term) -> Option<Self> {
        match (&term.residual, term.dims.len()) {
            (Residual::Geometric(model, whitening), _) => match **model {
                GeometricModel::Rigid { point } => {
                    Some(Self { source: point, whitening: *whitening })
                }
                _ => None,
            },
            (Residual::Linear(matrix), 4) => {
                let [x, minus_y, first, _, _, _, cross, second] =
                    *<&[f64; 8]>::try_from(&matrix[..]).ok()?;
                let map = Self {
                    source: [x / first, -minus_y / first],
                    whitening: Whitening([first, cross, second]),
                };
                let tolerance =
                    MATRIX_TOLERANCE * matrix.iter().fold(0.0, |max, entry| entry.abs().max(max));
                let is_equal = map
                    .compute_matrix()
                    .as_flattened()
                    .iter()
                    .zip(matrix)
                    .all(|(a, b)| (a - b).abs() <= tolerance);
                (is_equal && first > 0.0 && second > 0.0).then_some(map)
            }
            _ => None,
        }
    }

    /// Returns the whitened matrix of a similarity.
    pub fn compute_matrix(self) -> [[f64; 4]; 2] {
        let [x, y] = self.source;
        let columns =
            [[x, y], [-y, x], [1.0, 0.0], [0.0, 1.0]].map(|column| self.whitening.apply(column));
        [0, 1].map(|row| columns.map(|column| column[row]))
    }
}

/// Returns (a, b) of the transform that `x` has on `dims`.
pub(in super::super) fn convert_to_factor(dims: &[usize], x: &[f64]) -> [f64; 2] {
    match *dims {
        [_, _, heading] => [libm::cos(x[heading]), libm::sin(x[heading])],
        _ => [x[dims[0]], x[dims[1]]],
    }
}
