//! A Gaussian belief about the unknown.

use super::check_magnitudes;
use super::noise::Noise;
use crate::error::Error;

/// A Gaussian over some coordinates of the unknown.
#[derive(Debug, Clone)]
pub struct GaussianPrior {
    pub dims: Vec<usize>,
    pub mean: Vec<f64>,
    pub noise: Noise,
}

impl GaussianPrior {
    /// Creates a prior over the first coordinates, given a covariance in row-major order. A coordinate whose
    /// variance is infinite is omitted.
    pub fn new(mean: &[f64], covariance: &[f64]) -> Result<Self, Error> {
        let (count, dims) = (mean.len(), Vec::from_iter(0..mean.len()));
        let is_valid = covariance.len() == count * count;
        Error::check_argument(
            is_valid,
            "cov",
            "square, with a row for each value of mean",
            || format!("{} values for a mean of {}", covariance.len(), mean.len()),
        )?;
        let get_covariance = |row, column| covariance[row * count + column];
        let is_finite = |index| get_covariance(index, index) != f64::INFINITY;
        let prior = Self::select_components(&dims, mean, get_covariance, is_finite)?;
        check_magnitudes("mean", &prior.mean)?;
        Ok(prior)
    }

    pub fn find_mean(&self, dim: usize) -> Option<f64> {
        self.dims.iter().position(|&other| other == dim).map(|index| self.mean[index])
    }

    /// Returns the marginal on the coordinates that satisfy `is_kept`.
    pub(crate) fn compute_marginal(&self, is_kept: impl Fn(usize) -> bool) -> Result<Self, Error> {
        let get_covariance = |row, column| self.noise.get_covariance(row, column);
        Self::select_components(&self.dims, &self.mean, get_covariance, |k| is_kept(self.dims[k]))
    }

    fn select_components(
        dims: &[usize],
        mean: &[f64],
        get_covariance: impl Fn(usize, usize) -> f64,
        is_kept: impl Fn(usize) -> bool,
    ) -> Result<Self, Error> {
        let kept: Vec<usize> = (0..dims.len()).filter(|&index| is_kept(index)).collect();
        let pairs = kept.iter().flat_map(|&row| kept.iter().map(move |&column| (row, column)));
        let covariance: Vec<f64> = pairs.map(|(row, column)| get_covariance(row, column)).collect();
        Ok(Self {
            dims: kept.iter().map(|&index| dims[index]).collect(),
            mean: kept.iter().map(|&index| mean[index]).collect(),
            noise: Noise::from_covariance(kept.len(), &covariance)?,
        })
    }
}
