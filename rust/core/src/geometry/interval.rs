//! Closed intervals. A box is a slice of them, one for each axis.

/// The floats from `lower` to `upper`, inclusive. It is empty if `lower > upper`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Interval {
    pub lower: f64,
    pub upper: f64,
}

impl Interval {
    pub const EMPTY: Self = Self { lower: f64::INFINITY, upper: f64::NEG_INFINITY };

    pub const ALL: Self = Self { lower: f64::NEG_INFINITY, upper: f64::INFINITY };

    /// Returns the smallest interval that contains both.
    #[inline(always)]
    pub fn compute_union(self, other: Self) -> Self {
        Self {
            lower: if other.lower < self.lower { other.lower } else { self.lower },
            upper: if other.upper > self.upper { other.upper } else { self.upper },
        }
    }

    #[inline(always)]
    pub fn from_point(value: f64) -> Self {
        Self { lower: value, upper: value }
    }

    #[inline(always)]
    pub fn from_radius(centre: f64, radius: f64) -> Self {
        Self { lower: centre - radius, upper: centre + radius }
    }

    /// Returns the smallest interval that also contains `value`. NaN is ignored.
    #[inline(always)]
    pub fn include_value(self, value: f64) -> Self {
        Self { lower: select_min(value, self.lower), upper: select_max(value, self.upper) }
    }

    #[inline(always)]
    pub fn contains_value(self, value: f64) -> bool {
        (self.lower <= value) & (value <= self.upper)
    }

    /// Returns the values that are in both intervals.
    pub fn intersect_with(self, other: Self) -> Self {
        Self { lower: self.lower.max(other.lower), upper: self.upper.min(other.upper) }
    }

    /// Returns the values up to `value`, and those above it.
    #[inline(always)]
    pub fn split_at(self, value: f64) -> [Self; 2] {
        [
            Self { upper: self.upper.min(value), ..self },
            Self { lower: self.lower.max(value.next_up()), ..self },
        ]
    }

    /// Returns the midpoint, but below `upper` even where the ends are adjacent floats.
    #[inline(always)]
    pub fn get_split_value(self) -> f64 {
        self.get_midpoint().min(self.upper.next_down())
    }

    /// Returns the nearest value of the interval.
    #[inline(always)]
    pub fn clamp_value(self, value: f64) -> f64 {
        select_min(select_max(value, self.lower), self.upper)
    }

    /// Returns the distance from `value` to the nearest end, which is negative inside the interval.
    #[inline(always)]
    pub fn compute_signed_distance(self, value: f64) -> f64 {
        select_max(self.lower - value, value - self.upper)
    }

    /// Returns the distance from `value` to the farthest end.
    #[inline(always)]
    pub fn compute_max_distance(self, value: f64) -> f64 {
        select_max(value - self.lower, self.upper - value)
    }

    pub fn is_empty(self) -> bool {
        self.lower > self.upper
    }

    /// Returns `upper - lower`, which is negative for an empty interval.
    #[inline(always)]
    pub fn get_length(self) -> f64 {
        self.upper - self.lower
    }

    #[inline(always)]
    pub fn get_midpoint(self) -> f64 {
        self.lower.midpoint(self.upper)
    }
}

/// `f64::max` in one instruction. It returns `b` if either is NaN.
#[inline(always)]
pub(crate) fn select_max(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

/// `f64::min` in one instruction. It returns `b` if either is NaN.
#[inline(always)]
pub(crate) fn select_min(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

impl Default for Interval {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl FromIterator<f64> for Interval {
    #[inline]
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        values.into_iter().fold(Self::EMPTY, Self::include_value)
    }
}
