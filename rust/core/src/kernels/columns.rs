//! Points in column-major order, as the vector kernels read them.

/// The number of readable values after the last column. A kernel reads this many points at once.
pub(crate) const PADDING_LENGTH: usize = 64;

#[derive(Debug, Clone)]
pub(crate) struct Columns {
    values: Vec<f64>,
    point_count: usize,
    column_count: usize,
}

impl Columns {
    /// Calls `append_column(column, values)` for each column, which must append `point_count` values.
    pub fn from_fn(
        point_count: usize,
        column_count: usize,
        mut append_column: impl FnMut(usize, &mut Vec<f64>),
    ) -> Self {
        let mut values = Vec::with_capacity(point_count * column_count + PADDING_LENGTH);
        for column in 0..column_count {
            append_column(column, &mut values);
        }
        assert_eq!(values.len(), point_count * column_count);
        values.extend([0.0; PADDING_LENGTH]);
        Self { values, point_count, column_count }
    }

    /// Returns a copy of the given `points`, in the given order.
    pub fn select_points(&self, points: &[u32]) -> Self {
        Self::from_fn(points.len(), self.column_count, |index, values| {
            let column = self.get_column(index);
            values.extend(points.iter().map(|&point| column[point as usize]));
        })
    }

    /// Returns the number of points.
    pub fn len(&self) -> usize {
        self.point_count
    }

    pub fn get_column_count(&self) -> usize {
        self.column_count
    }

    /// Returns all columns, concatenated.
    pub fn get_values(&self) -> &[f64] {
        &self.values[..self.point_count * self.column_count]
    }

    #[inline]
    pub fn get_column(&self, column: usize) -> &[f64] {
        &self.get_padded_column(column)[..self.point_count]
    }

    /// Returns a column followed by at least [`PADDING_LENGTH`] arbitrary values.
    #[inline]
    pub fn get_padded_column(&self, column: usize) -> &[f64] {
        &self.values[column * self.point_count..]
    }

    #[inline]
    pub fn get_value(&self, point: usize, column: usize) -> f64 {
        self.values[column * self.point_count + point]
    }
}
