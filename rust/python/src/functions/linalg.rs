//! The square-root algebra of `orthofuse.cues`, whose `_linalg.py` documents the notation.
//!
//! An array in row order is read as its transpose, so Python's rows are the core's columns, and its
//! upper triangles are the core's lower ones.

use orthofuse::linalg::{self, Matrix, Vector};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::arguments::Entries;
use crate::arrays::{FloatArray, OutputArray, copy_to_array, copy_transposed};
use crate::interrupt::run_dense_algebra;

/// Raises unless the two lengths of an axis agree, so that the core never panics.
pub(super) fn check_length(length: usize, expected: usize) -> PyResult<()> {
    if length == expected {
        return Ok(());
    }
    Err(PyValueError::new_err(format!("an axis must have length {expected}, got {length}")))
}

/// Return the sum of squares, which is not finite if any entry is not.
#[pyfunction]
#[pyo3(signature = (array, /))]
pub fn compute_squared_norm(array: Entries) -> f64 {
    linalg::compute_dot_product(&array.values, &array.values)
}

/// Iterates over the entries of ``R w - b``, or of ``R w`` if `system` has no column of targets.
fn iter_residuals(system: &Entries, point: &Entries) -> PyResult<impl Iterator<Item = f64>> {
    let size = point.values.len();
    check_length(system.shape[1].max(size + 1), size + 1)?;
    Ok(system.values.chunks_exact(system.shape[1].max(1)).map(move |row| {
        linalg::compute_dot_product(row, &point.values) - row.get(size).unwrap_or(&0.0)
    }))
}

/// Return ``|R w - b|²`` for a system, or ``|R w|²`` for a matrix.
#[pyfunction]
#[pyo3(signature = (system, point, /))]
pub fn compute_residual_cost(system: Entries, point: Entries) -> PyResult<f64> {
    Ok(iter_residuals(&system, &point)?.map(|residual| residual * residual).sum())
}

/// Return a system's slope ``2 (R w - b) · R d`` at `point` along `direction`, and ``|R d|²``.
#[pyfunction]
#[pyo3(signature = (system, point, direction, /))]
pub fn compute_slope(system: Entries, point: Entries, direction: Entries) -> PyResult<(f64, f64)> {
    let rows = system.values.chunks_exact(system.shape[1].max(1));
    let changes = rows.map(|row| linalg::compute_dot_product(row, &direction.values));
    let terms = iter_residuals(&system, &point)?.zip(changes);
    Ok(terms.fold((0.0, 0.0), |sums, (r, change)| {
        (sums.0 + 2.0 * r * change, sums.1 + change * change)
    }))
}

/// Return ``U⁻ᵀ right_side``.
#[pyfunction]
#[pyo3(signature = (upper, right_side, /))]
pub fn solve_transposed(
    py: Python<'_>,
    upper: Entries,
    right_side: Entries,
) -> PyResult<FloatArray> {
    upper.shape.iter().try_for_each(|&length| check_length(length, right_side.shape[0]))?;
    let (is_vector, mut matrix) = (right_side.axis_count == 1, right_side.into_transposed());
    let lower = upper.into_transposed();
    run_dense_algebra(py, lower.len(), || linalg::divide_by_transposed(&mut matrix, &lower));
    if is_vector { copy_to_array(py, matrix.as_slice()) } else { copy_transposed(py, &matrix) }
}

/// Return R with ``RᵀR = matrix`` and the columns in which it is triangular (None for all), or
/// None unless `matrix` is positive semidefinite.
#[pyfunction]
#[pyo3(signature = (matrix, min_pivot, /))]
pub fn factor_psd_matrix(
    py: Python<'_>,
    matrix: Entries,
    min_pivot: f64,
) -> PyResult<Option<(FloatArray, Option<Vec<usize>>)>> {
    check_length(matrix.shape[0], matrix.shape[1])?;
    let matrix = matrix.into_transposed();
    let factor =
        run_dense_algebra(py, matrix.len(), || linalg::compute_psd_root(&matrix, min_pivot));
    factor.map(|(root, pivots)| Ok((copy_transposed(py, &root)?, pivots))).transpose()
}

/// Return an upper trapezoidal U with ``UᵀU = rowsᵀ rows``.
#[pyfunction]
#[pyo3(signature = (rows, /))]
pub fn compute_qr_factor(py: Python<'_>, rows: Entries) -> PyResult<FloatArray> {
    let root = rows.into_transposed();
    copy_transposed(py, &run_dense_algebra(py, root.len(), || linalg::triangularise_root(&root)))
}

/// Return an upper triangular U with ``UᵀU = I + rowsᵀ rows``.
#[pyfunction]
#[pyo3(signature = (rows, /))]
pub fn compute_information_root(py: Python<'_>, rows: Entries) -> PyResult<FloatArray> {
    copy_transposed(py, &factor_information(py, &rows.values, rows.shape[1], 1.0))
}

fn factor_information(py: Python<'_>, columns: &[f64], size: usize, gain: f64) -> Matrix {
    run_dense_algebra(py, size * size, || linalg::compute_information_root(columns, size, gain))
}

/// Returns the mean of systems under the prior N(0, I), and its information root as U's array.
fn fuse_systems<'py>(
    py: Python<'py>,
    systems: &Bound<'py, PyList>,
    size: usize,
) -> PyResult<(Vector, OutputArray<'py, f64>)> {
    let mut equations = Vec::new();
    for system in systems {
        let Entries { values, shape, .. } = system.extract()?;
        check_length(shape[1], size + 1)?;
        if equations.is_empty() { equations = values } else { equations.extend(values) }
    }
    let lower = factor_information(py, &equations, size + 1, 1.0);
    let mut upper = OutputArray::new(py, &[size, size])?;
    let rows = upper.get_values().chunks_exact_mut(size.max(1));
    rows.zip(lower.as_slice().chunks_exact(size + 1))
        .for_each(|(row, column)| row.copy_from_slice(&column[..size]));
    Ok((linalg::solve_augmented_root(&lower), upper))
}

/// Fuse systems with the prior N(0, I). Return the mean, and U with ``UᵀU`` the information.
#[pyfunction]
#[pyo3(signature = (systems, size, /))]
pub fn solve_information_system(
    systems: &Bound<'_, PyList>,
    size: usize,
) -> PyResult<(FloatArray, FloatArray)> {
    let (mean, upper) = fuse_systems(systems.py(), systems, size)?;
    Ok((copy_to_array(systems.py(), mean.as_slice())?, upper.into_object()))
}

/// As `solve_information_system`. Also return the step from `point` to the mean, and its length in
/// standard deviations per coordinate.
#[pyfunction]
#[pyo3(signature = (systems, point, /))]
pub fn solve_newton_step(
    systems: &Bound<'_, PyList>,
    point: Entries,
) -> PyResult<((FloatArray, FloatArray), FloatArray, f64)> {
    let (py, size, mut step) = (systems.py(), point.values.len().max(1), point.values);
    let (mean, mut upper) = fuse_systems(py, systems, step.len())?;
    step.iter_mut().zip(mean.as_slice()).for_each(|(start, end)| *start = end - *start);
    let rows = upper.get_values().chunks_exact(size);
    let cost: f64 = rows.map(|row| linalg::compute_dot_product(row, &step).powi(2)).sum();
    let estimate = (copy_to_array(py, mean.as_slice())?, upper.into_object());
    Ok((estimate, copy_to_array(py, &step)?, (cost / size as f64).sqrt()))
}

/// Return a system's own step from `point`, which only the prior N(point, I) damps, and the
/// factor that it needs. Given that factor again, it takes quadratic time.
#[pyfunction]
#[pyo3(signature = (system, point, factor, /))]
pub fn compute_damped_step<'py>(
    py: Python<'py>,
    system: Entries,
    point: Entries,
    factor: Option<Bound<'py, PyAny>>,
) -> PyResult<(FloatArray, Bound<'py, PyAny>)> {
    let residuals: Vec<f64> = iter_residuals(&system, &point)?.map(|residual| -residual).collect();
    let (mut residuals, size, equations) =
        (Vector::from_vec(residuals), point.values.len(), system.into_transposed());
    let (lower, factor) = match factor {
        Some(factor) => (factor.extract::<Entries>()?.into_transposed(), factor),
        None => {
            let (rows, count) = (equations.transpose(), residuals.len());
            let lower = factor_information(py, &rows.as_slice()[..count * size], count, 1.0);
            let factor = copy_transposed(py, &lower)?.into_bound(py).into_any();
            (lower, factor)
        }
    };
    check_length(lower.nrows(), residuals.len())?;
    lower.solve_lower_triangular_unchecked_mut(&mut residuals);
    lower.tr_solve_lower_triangular_unchecked_mut(&mut residuals);
    let step = linalg::multiply_vector(&equations, residuals.as_slice());
    Ok((copy_to_array(py, &step.as_slice()[..size])?, factor))
}

/// Raise a system's noise covariance from I to ``I + variance · error_root error_rootᵀ``.
///
/// With ``error_root = R A`` this is the closed form of DeCarlo's Eq. 6 for an error of covariance
/// ``variance · A Aᵀ``. It inverts neither that nor the information, so it keeps the null space.
/// The solution of the system moves by `error_mean`.
#[pyfunction]
#[pyo3(signature = (system, error_root, variance, error_mean=None, /))]
pub fn inflate_system(
    py: Python<'_>,
    system: Entries,
    error_root: Entries,
    variance: f64,
    error_mean: Option<Entries>,
) -> PyResult<FloatArray> {
    check_length(error_root.shape[0], system.shape[0])?;
    let (root, mut equations) =
        (error_root.into_transposed().transpose(), system.into_transposed());
    if let Some(Entries { values: mean, .. }) = error_mean {
        check_length(mean.len() + 1, equations.nrows())?;
        for equation in equations.as_mut_slice().chunks_exact_mut(mean.len() + 1) {
            equation[mean.len()] += linalg::compute_dot_product(equation, &mean);
        }
    }
    let lower = factor_information(py, root.as_slice(), root.nrows(), variance);
    run_dense_algebra(py, lower.len(), || linalg::divide_by_transposed(&mut equations, &lower));
    copy_transposed(py, &equations)
}

/// Substitute ``basis @ (w - point)`` for the unknown of ``rows @ offset = target``, and return the system.
#[pyfunction]
#[pyo3(signature = (rows, target, basis, point, /))]
pub fn whiten_system(
    py: Python<'_>,
    rows: Entries,
    target: Entries,
    basis: Entries,
    point: Entries,
) -> PyResult<FloatArray> {
    let [size, rank] = basis.shape;
    check_length(rows.shape[1], size)?;
    check_length(target.values.len(), rows.shape[0])?;
    check_length(point.values.len(), rank)?;
    let (basis, columns) = (basis.into_transposed(), rows.into_transposed());
    let mut equations =
        run_dense_algebra(py, basis.len(), || linalg::multiply_matrices(&basis, &columns, 1));
    for (equation, target) in equations.as_mut_slice().chunks_mut(rank + 1).zip(target.values) {
        equation[rank] = target + linalg::compute_dot_product(equation, &point.values);
    }
    copy_transposed(py, &equations)
}

/// Return the rows and target of a Gauss-Newton step, with at most one row per column, then chi2
/// and the negated residuals. None means arguments that need conversion or are not finite.
#[pyfunction]
#[pyo3(signature = (residuals, jacobian, /))]
pub fn compress_residuals(
    residuals: &Bound<'_, PyAny>,
    jacobian: &Bound<'_, PyAny>,
) -> PyResult<Option<(FloatArray, FloatArray, f64, FloatArray)>> {
    let py = residuals.py();
    let (Some(residuals), Some(jacobian)) =
        (Entries::read(residuals).and_then(Entries::into_vector), Entries::read(jacobian))
    else {
        return Ok(None);
    };
    if jacobian.axis_count != 2 || jacobian.shape[0] != residuals.len() {
        return Ok(None);
    }
    let (innovations, columns) = (-Vector::from_vec(residuals), jacobian.into_transposed());
    let (chi2, entries) = (innovations.norm_squared(), columns.as_slice());
    if !(chi2 + linalg::compute_dot_product(entries, entries)).is_finite() {
        return Ok(None);
    }
    let negated = copy_to_array(py, innovations.as_slice())?;
    let (columns, targets) = match columns.ncols() > columns.nrows() {
        true => run_dense_algebra(py, columns.len(), || {
            linalg::compress_equations(&columns, innovations.as_slice())
        }),
        false => (columns, innovations),
    };
    Ok(Some((
        copy_transposed(py, &columns)?,
        copy_to_array(py, targets.as_slice())?,
        chi2,
        negated,
    )))
}
