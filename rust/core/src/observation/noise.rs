//! Gaussian noise, and the whitening that turns Mahalanobis distances into Euclidean ones.

use nalgebra::DMatrix;

use crate::error::{Error, MAX_MODEL_MAGNITUDE};

/// The asymmetry allowed in a correlation, which covers a covariance computed in float32.
const SYMMETRY_TOLERANCE: f64 = 1e-5;
/// A conditional variance below this fraction of the marginal one is rounding error.
const MIN_VARIANCE_RATIO: f64 = 1e-14;

/// The distribution of a residual.
#[derive(Debug, Clone)]
pub enum Noise {
    /// The standard deviation of each component.
    Independent(Vec<f64>),
    /// `whitening` is the inverse of the covariance's lower Cholesky factor.
    Correlated { covariance: DMatrix<f64>, whitening: DMatrix<f64> },
}

impl Noise {
    /// Creates noise with `count` components, from one standard deviation or one for each.
    pub fn from_sigma(sigma: &[f64], count: usize) -> Result<Self, Error> {
        if sigma.len() != 1 && sigma.len() != count {
            let rule = format!("a number, or one value for each of the {count} components");
            let found = format!("{} values", sigma.len());
            return Err(Error::InvalidArgument { parameter: "sigma", rule, found });
        }
        for &value in sigma {
            let is_valid = (1.0 / MAX_MODEL_MAGNITUDE..=MAX_MODEL_MAGNITUDE).contains(&value);
            Error::check_option(is_valid, "sigma", "positive, from 1e-50 to 1e50", value)?;
        }
        Ok(Self::Independent(sigma.iter().copied().cycle().take(count).collect()))
    }

    /// Creates noise with `count` components, from the `count * count` values of a covariance.
    pub fn from_covariance(count: usize, values: &[f64]) -> Result<Self, Error> {
        let matrix = DMatrix::from_row_slice(count, count, values);
        let check = |is_valid, rule, (row, column): (usize, usize)| {
            Error::check_argument(is_valid, "cov", rule, || {
                format!("{:?} at [{row}, {column}]", matrix[(row, column)])
            })
        };
        let variances = matrix.diagonal();
        for index in 0..count {
            let is_valid = (MAX_MODEL_MAGNITUDE.powi(-2)..=MAX_MODEL_MAGNITUDE.powi(2))
                .contains(&variances[index]);
            check(
                is_valid,
                "positive definite, with variances from 1e-100 to 1e100",
                (index, index),
            )?;
        }
        let mut is_diagonal = true;
        for (row, column) in (0..count).flat_map(|row| (0..row).map(move |column| (row, column))) {
            let (value, mirrored) = (matrix[(row, column)], matrix[(column, row)]);
            let tolerance = SYMMETRY_TOLERANCE * (variances[row] * variances[column]).sqrt();
            check((value - mirrored).abs() <= tolerance, "finite and symmetric", (row, column))?;
            is_diagonal &= value == 0.0;
        }
        if is_diagonal {
            return Ok(Self::Independent(variances.iter().map(|value| value.sqrt()).collect()));
        }
        let covariance = (&matrix + matrix.transpose()) / 2.0;
        let factor = covariance.clone().cholesky().map(|cholesky| cholesky.unpack());
        let whitening = factor
            .filter(|l| (0..count).all(|k| l[(k, k)].powi(2) > MIN_VARIANCE_RATIO * variances[k]))
            .and_then(|factor| factor.solve_lower_triangular(&DMatrix::identity(count, count)));
        let whitening = whitening.ok_or_else(|| Error::InvalidArgument {
            parameter: "cov",
            rule: "positive definite".into(),
            found: "a singular or indefinite matrix".into(),
        })?;
        Ok(Self::Correlated { covariance, whitening })
    }

    pub fn get_component_count(&self) -> usize {
        match self {
            Self::Independent(sigma) => sigma.len(),
            Self::Correlated { covariance, .. } => covariance.nrows(),
        }
    }

    pub fn get_covariance(&self, row: usize, column: usize) -> f64 {
        match self {
            Self::Independent(sigma) if row == column => sigma[row] * sigma[row],
            Self::Independent(_) => 0.0,
            Self::Correlated { covariance, .. } => covariance[(row, column)],
        }
    }

    /// Returns an entry of the lower triangular matrix that [`Self::whiten_rows`] applies.
    #[inline]
    pub fn get_whitening(&self, row: usize, column: usize) -> f64 {
        match self {
            Self::Independent(sigma) if row == column => 1.0 / sigma[row],
            Self::Independent(_) => 0.0,
            Self::Correlated { whitening, .. } => whitening[(row, column)],
        }
    }

    /// Whitens a residual, or a matrix in row-major order that has a row for each component.
    pub fn whiten_rows(&self, values: &mut [f64], column_count: usize) {
        for row in (0..self.get_component_count()).rev() {
            let first = if matches!(self, Self::Independent(_)) { row } else { 0 };
            for column in 0..column_count {
                let compute_term =
                    |k| self.get_whitening(row, k) * values[k * column_count + column];
                values[row * column_count + column] = (first..=row).map(compute_term).sum();
            }
        }
    }
}
