//! Points in row-major order, for loops over short lists of points that read every coordinate.

use std::ops::Range;

/// The number of coordinates in a [`Chunk`].
pub(crate) const CHUNK_LENGTH: usize = 4;
/// Consecutive coordinates of one point, which fill one vector.
pub(crate) type Chunk = [f64; CHUNK_LENGTH];

/// Several tables of points. A row is padded to whole chunks by repeating its last coordinate.
#[derive(Default)]
pub(crate) struct RowTables {
    values: Vec<Chunk>,
    axes: Vec<[u32; CHUNK_LENGTH]>,
    /// Each table's entries of `values` and of `axes`.
    ranges: Vec<(Range<usize>, Range<usize>)>,
}

impl RowTables {
    /// Reserves memory for tables of the given `(point count, column count)`.
    pub fn with_shapes(shapes: impl Iterator<Item = (usize, usize)>) -> Self {
        let (mut value_count, mut axis_count, mut table_count) = (0, 0, 0);
        for (point_count, column_count) in shapes {
            value_count += point_count * column_count.div_ceil(CHUNK_LENGTH);
            (axis_count, table_count) =
                (axis_count + column_count.div_ceil(CHUNK_LENGTH), table_count + 1);
        }
        Self {
            values: Vec::with_capacity(value_count),
            axes: Vec::with_capacity(axis_count),
            ranges: Vec::with_capacity(table_count),
        }
    }

    /// Appends a table of the given `points`. Each of `columns` is an axis and its values.
    #[inline]
    pub fn push_table(
        &mut self,
        columns: &[(usize, &[f64])],
        points: impl ExactSizeIterator<Item = usize> + Clone,
    ) {
        let (start, axis_start) = (self.values.len(), self.axes.len());
        let chunk_count = columns.len().div_ceil(CHUNK_LENGTH);
        self.values.resize(start + chunk_count * points.len(), Chunk::default());
        for (chunk, columns) in columns.chunks(CHUNK_LENGTH).enumerate() {
            let [a, b, c, d] = std::array::from_fn(|lane| columns[lane.min(columns.len() - 1)]);
            self.axes.push([a.0, b.0, c.0, d.0].map(|axis| axis as u32));
            for (row, point) in
                self.values[start..].chunks_exact_mut(chunk_count).zip(points.clone())
            {
                row[chunk] = [a.1[point], b.1[point], c.1[point], d.1[point]];
            }
        }
        self.ranges.push((start..self.values.len(), axis_start..self.axes.len()));
    }

    pub fn count_chunks(&self) -> usize {
        self.values.len()
    }

    /// Returns the rows of a table, concatenated, and the axis of each coordinate of a row.
    #[inline(always)]
    pub fn get_table(&self, table: usize) -> (&[Chunk], &[[u32; CHUNK_LENGTH]]) {
        let (values, axes) = self.ranges[table].clone();
        (&self.values[values], &self.axes[axes])
    }
}

/// Returns the entries of `values` at the `axes` of a chunk.
#[inline(always)]
pub(crate) fn gather_chunk(axes: &[u32; CHUNK_LENGTH], get_value: impl Fn(usize) -> f64) -> Chunk {
    let [a, b, c, d] = *axes;
    [get_value(a as usize), get_value(b as usize), get_value(c as usize), get_value(d as usize)]
}
