//! Positions in two or three dimensions, and their time series. NaN marks a missing position.

use std::ops::{Add, Mul, Sub};

use crate::statistics::{compute_median, filter_median_of_five};

/// A position or a displacement. In two dimensions its last coordinate is 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct Point(pub [f32; 3]);

impl Point {
    /// The position of a missing joint.
    pub const MISSING: Self = Self([f32::NAN; 3]);

    pub fn is_visible(self) -> bool {
        !self.0[0].is_nan()
    }

    /// Returns `self` if it is visible, and otherwise `fallback`.
    pub fn or(self, fallback: Self) -> Self {
        if self.is_visible() { self } else { fallback }
    }

    pub fn dot(self, other: Self) -> f32 {
        self.0[0] * other.0[0] + self.0[1] * other.0[1] + self.0[2] * other.0[2]
    }

    pub fn measure_length(self) -> f32 {
        self.dot(self).sqrt()
    }

    pub fn measure_squared_distance(self, other: Self) -> f32 {
        (self - other).dot(self - other)
    }

    pub fn measure_distance(self, other: Self) -> f32 {
        (self - other).measure_length()
    }

    /// Returns the median of each coordinate of the visible `points`.
    pub fn compute_median(points: impl Iterator<Item = Self> + Clone) -> Self {
        let compute = |axis: usize| compute_median(points.clone().map(|point| point.0[axis]));
        let is_planar = points.clone().all(|point| !point.is_visible() || point.0[2] == 0.0);
        Self([compute(0), compute(1), if is_planar { 0.0 } else { compute(2) }])
    }

    /// Returns the running median of five `points`, none of which is missing.
    pub fn filter_median_of_five(points: &[Self]) -> Vec<Self> {
        let [x, y, z] = [0, 1, 2].map(|axis| {
            filter_median_of_five(&points.iter().map(|point| point.0[axis]).collect::<Vec<_>>())
        });
        (0..points.len()).map(|index| Self([x[index], y[index], z[index]])).collect()
    }
}

impl Add for Point {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|axis| self.0[axis] + other.0[axis]))
    }
}

impl Sub for Point {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(std::array::from_fn(|axis| self.0[axis] - other.0[axis]))
    }
}

impl Mul<f32> for Point {
    type Output = Self;
    fn mul(self, factor: f32) -> Self {
        Self(self.0.map(|value| value * factor))
    }
}

/// Returns the joint of `pose` that is nearest to its median, or 0 if none is visible.
pub fn find_central_joint(pose: &[Point]) -> usize {
    let centre = Point::compute_median(pose.iter().copied());
    let measure = |joint: usize| pose[joint].measure_squared_distance(centre).min(f32::INFINITY);
    (0..pose.len()).min_by(|&a, &b| measure(a).total_cmp(&measure(b))).unwrap_or(0)
}

/// Fills the gaps of `series` linearly, and its ends with the nearest value. A series with no
/// visible value stays as it is.
pub fn interpolate_gaps<T>(series: impl IntoIterator<Item = T>, is_visible: fn(T) -> bool) -> Vec<T>
where
    T: Copy + Add<Output = T> + Sub<Output = T> + Mul<f32, Output = T>,
{
    let mut series: Vec<T> = series.into_iter().collect();
    let mut previous: Option<usize> = None;
    for index in 0..series.len() {
        let value = series[index];
        if !is_visible(value) {
            continue;
        }
        match previous.replace(index) {
            None => series[..index].fill(value),
            Some(start) => {
                for inner in start + 1..index {
                    let fraction = (inner - start) as f32 / (index - start) as f32;
                    series[inner] = series[start] + (value - series[start]) * fraction;
                }
            }
        }
    }
    if let Some(last) = previous {
        let value = series[last];
        series[last..].fill(value);
    }
    series
}
