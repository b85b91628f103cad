//! Results as Python objects with named fields. `orthofuse.fusion` documents the fields.

use numpy::{PyArrayDyn, PyFixedUnicode};
use orthofuse::{Limit, NoAgreementReason, Phase, SolveReport, Status};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString, PyTuple};

use crate::arguments::Coordinates;
use crate::arrays::{OutputArray, copy_to_array, create_array};

type Array<T> = Py<PyArrayDyn<T>>;

/// The NumPy dtype of an encoded report. Python decodes a report only when it is read.
pub const REPORT_FIELDS: [(&str, &str); 5] = [
    ("termination", "S24"),
    ("method", "S24"),
    ("nodes", "4<u8"),
    ("work", "4<u8"),
    ("nanoseconds", "4<u8"),
];
const NAME_BYTES: usize = 24;
const REPORT_BYTES: usize = 2 * NAME_BYTES + 3 * Phase::ALL.len() * size_of::<u64>();

/// Returns one record of [`REPORT_FIELDS`].
fn encode_report(status: Status, report: &SolveReport) -> [u8; REPORT_BYTES] {
    let mut record = [0; REPORT_BYTES];
    let (names, numbers) = record.split_at_mut(2 * NAME_BYTES);
    let texts = [get_termination_name(status), report.method.unwrap_or_default()];
    for (field, text) in names.as_chunks_mut::<NAME_BYTES>().0.iter_mut().zip(texts) {
        field[..text.len()].copy_from_slice(text.as_bytes());
    }
    let counters = [
        report.phases.map(|phase| phase.nodes),
        report.phases.map(|phase| phase.work),
        report.phases.map(|phase| phase.time.as_nanos() as u64),
    ];
    for (field, counter) in numbers.as_chunks_mut().0.iter_mut().zip(counters.as_flattened()) {
        *field = counter.to_le_bytes();
    }
    record
}

pub fn get_phase_name(phase: Phase) -> &'static str {
    match phase {
        Phase::Setup => "setup",
        Phase::Prefilter => "prefilter",
        Phase::Search => "search",
        Phase::Heuristics => "heuristics",
    }
}

/// Returns a value of `orthofuse.Termination`.
pub fn get_termination_name(status: Status) -> &'static str {
    match status {
        Status::Optimal => "optimal",
        Status::Undetermined => "undetermined",
        Status::Stopped(Limit::Time) => "time_limit",
        Status::Stopped(Limit::Nodes) => "node_limit",
        Status::Stopped(Limit::Memory) => "memory_limit",
        Status::Stopped(Limit::Work) => "work_limit",
        Status::NoAgreement(NoAgreementReason::TooFewEstimates { .. }) => "too_few_estimates",
        Status::NoAgreement(NoAgreementReason::DisconnectedInliers) => "disconnected_inliers",
        Status::NoAgreement(NoAgreementReason::BelowBackground) => "below_background",
        Status::NoAgreement(NoAgreementReason::RequiredEstimates) => "required_estimates",
    }
}

/// Returns a value of `orthofuse.Status`.
fn get_status_name(status: Status) -> &'static str {
    match status {
        Status::Optimal | Status::Undetermined => "optimal",
        Status::Stopped(_) => "limit",
        Status::NoAgreement(_) => "no_agreement",
    }
}

/// Returns an entry of a NumPy string array that is as wide as the longest status name.
fn encode_status(status: Status) -> PyFixedUnicode<{ "no_agreement".len() }> {
    let mut characters = get_status_name(status).chars();
    PyFixedUnicode(std::array::from_fn(|_| characters.next().map_or(0, u32::from)))
}

/// Returns the entries of `choice`, with -1 for an outlier.
fn iter_signed_rows(choice: &[Option<usize>]) -> impl Iterator<Item = i64> {
    choice.iter().map(|row| row.map_or(-1, |row| row as i64))
}

/// Returns a fit's point and covariance. Without a fit, every coordinate is undetermined.
fn iter_fit_values(solution: &orthofuse::Solution) -> impl Iterator<Item = f64> {
    let count = solution.x.len();
    (0..count * (count + 1)).map(move |index| match (&solution.fit, index.checked_sub(count)) {
        (Some(fit), Some(entry)) => fit.covariance[entry],
        (Some(fit), None) => fit.point[index],
        (None, Some(entry)) => {
            if entry % (count + 1) == 0 {
                f64::INFINITY
            } else {
                0.0
            }
        }
        (None, None) => f64::NAN,
    })
}

fn copy_optional(py: Python<'_>, values: &Option<Vec<f64>>) -> PyResult<Option<Array<f64>>> {
    values.as_ref().map(|values| copy_to_array(py, values)).transpose()
}

/// The coordinates of a problem, with one value of `scale` and `period` for each.
#[pyclass(frozen, get_all, module = "orthofuse._core")]
pub struct ResolvedCoordinates {
    dims: Py<PyTuple>,
    scale: Option<Array<f64>>,
    period: Option<Array<f64>>,
    /// For each estimate or source, its coordinates as indices into `dims`.
    indices: Vec<Vec<usize>>,
}

impl ResolvedCoordinates {
    pub fn new(
        py: Python<'_>,
        coordinates: &Coordinates,
        indices: Vec<Vec<usize>>,
    ) -> PyResult<Self> {
        Ok(Self {
            dims: coordinates.create_tuple(py)?.unbind(),
            scale: copy_optional(py, &coordinates.scale)?,
            period: copy_optional(py, &coordinates.period)?,
            indices,
        })
    }
}

/// The fields of one `Fusion`.
#[pyclass(frozen, get_all, module = "orthofuse._core")]
pub struct Solution {
    x: Array<f64>,
    centroid: Array<f64>,
    choice: Array<i64>,
    inliers: Array<bool>,
    r#box: Array<f64>,
    radius: f64,
    support: Array<i64>,
    value: f64,
    bound: f64,
    nodes: u64,
    status: &'static str,
    message: String,
    dims: Py<PyTuple>,
    scale: Option<Array<f64>>,
    period: Option<Array<f64>>,
    gap: f64,
    report: Py<PyBytes>,
    /// The point, and then the rows of the covariance.
    fit: Option<Array<f64>>,
}

impl Solution {
    /// `dims` is the tuple of `coordinates`, which several solutions can share.
    pub fn new(
        solution: &orthofuse::Solution,
        coordinates: &Coordinates,
        dims: &Bound<'_, PyTuple>,
        gap: f64,
    ) -> PyResult<Self> {
        let py = dims.py();
        let orthofuse::Solution { choice, lower, upper, support, status, report, .. } = solution;
        Ok(Self {
            x: copy_to_array(py, &solution.x)?,
            centroid: copy_to_array(py, &solution.centroid)?,
            choice: create_array(py, &[choice.len()], iter_signed_rows(choice))?,
            inliers: create_array(py, &[choice.len()], choice.iter().map(Option::is_some))?,
            r#box: create_array(py, &[2, lower.len()], lower.iter().chain(upper).copied())?,
            radius: solution.radius,
            support: create_array(py, &[support.len()], support.iter().map(|&count| count as i64))?,
            value: solution.value,
            bound: solution.bound,
            nodes: report.compute_total().nodes,
            status: get_status_name(*status),
            message: status.format_message(),
            dims: dims.clone().unbind(),
            scale: copy_optional(py, &coordinates.scale)?,
            period: copy_optional(py, &coordinates.period)?,
            gap,
            fit: solution
                .fit
                .as_ref()
                .map(|_| {
                    create_array(py, &[lower.len() + 1, lower.len()], iter_fit_values(solution))
                })
                .transpose()?,
            report: PyBytes::new(py, &encode_report(*status, report)).unbind(),
        })
    }
}

/// The entries of an array that remain to be written.
struct Cursor<'a, T>(std::slice::IterMut<'a, T>);

impl<'a, T: numpy::Element + Copy> Cursor<'a, T> {
    fn new(array: &'a mut OutputArray<T>) -> Self {
        Self(array.get_values().iter_mut())
    }

    fn write(&mut self, values: impl IntoIterator<Item = T>) {
        values.into_iter().zip(&mut self.0).for_each(|(value, output)| *output = value);
    }
}

/// Allocates the named arrays, runs `$fill` with a [`Cursor`] of the same name on each, and returns
/// the arrays in a dictionary.
macro_rules! fill_arrays {
    ($py:expr, { $($name:ident: $shape:expr,)* }, $fill:expr) => {{
        $(let mut $name = OutputArray::new($py, $shape)?;)*
        {
            $(let mut $name = Cursor::new(&mut $name);)*
            $fill;
        }
        let fields = PyDict::new($py);
        $(
            let key = PyString::intern($py, stringify!($name).trim_start_matches("r#"));
            fields.set_item(key, $name.into_object())?;
        )*
        fields
    }};
}

/// Returns the fields of a `FusionBatch` by name, except for `dims` and `objective`. `message` holds
/// indices into `messages`, which lists each distinct text once.
///
/// `solve` gets a function that stores the next frame's solution, and that does not need the GIL.
/// `estimate_shape` is the shape of an array with an entry for each estimate.
pub fn collect_batch<'py>(
    py: Python<'py>,
    frame_count: usize,
    estimate_shape: &[usize],
    coordinates: &Coordinates,
    has_fit: bool,
    solve: impl FnOnce(&mut (dyn FnMut(orthofuse::Solution) + Send)) -> PyResult<()>,
) -> PyResult<Bound<'py, PyDict>> {
    let (mut outcomes, fit_size) = (Vec::new(), if has_fit { coordinates.count } else { 0 });
    let fields = fill_arrays!(
        py,
        {
            x: &[frame_count, coordinates.count],
            centroid: &[frame_count, coordinates.count],
            choice: estimate_shape,
            inliers: estimate_shape,
            r#box: &[frame_count, 2, coordinates.count],
            radius: &[frame_count],
            support: &[frame_count, coordinates.count],
            value: &[frame_count],
            bound: &[frame_count],
            nodes: &[frame_count],
            optimal: &[frame_count],
            status: &[frame_count],
            message: &[frame_count],
            _report_record: &[frame_count, REPORT_BYTES],
            _fit: &[frame_count, fit_size + 1, fit_size],
        },
        solve(&mut |solution| {
            _fit.write(iter_fit_values(&solution));
            x.write(solution.x);
            centroid.write(solution.centroid);
            choice.write(iter_signed_rows(&solution.choice));
            inliers.write(solution.choice.iter().map(Option::is_some));
            r#box.write(solution.lower.into_iter().chain(solution.upper));
            radius.write([solution.radius]);
            support.write(solution.support.iter().map(|&count| count as i64));
            value.write([solution.value]);
            bound.write([solution.bound]);
            nodes.write([solution.report.compute_total().nodes as i64]);
            optimal.write([solution.status.is_optimal()]);
            status.write([encode_status(solution.status)]);
            _report_record.write(encode_report(solution.status, &solution.report));
            let index = outcomes.iter().position(|&outcome| outcome == solution.status);
            message.write([index.unwrap_or(outcomes.len()) as i64]);
            outcomes.extend(index.is_none().then_some(solution.status));
        })?
    );
    let messages: Vec<_> = outcomes.iter().map(Status::format_message).collect();
    fields.set_item(intern!(py, "messages"), messages)?;
    fields.set_item(intern!(py, "scale"), copy_optional(py, &coordinates.scale)?)?;
    fields.set_item(intern!(py, "period"), copy_optional(py, &coordinates.period)?)?;
    Ok(fields)
}

/// The fields of a `check.Pair`, which Python receives as a dictionary.
#[derive(IntoPyObject)]
pub struct PairFields {
    distance: f64,
    choice: Array<i64>,
    status: &'static str,
    nodes: u64,
    report: Py<PyBytes>,
}

impl PairFields {
    pub fn new(py: Python<'_>, pair: &orthofuse::check::Pair) -> PyResult<Self> {
        Ok(Self {
            distance: pair.distance,
            choice: create_array(py, &[pair.choice.len()], iter_signed_rows(&pair.choice))?,
            status: get_status_name(pair.status),
            nodes: pair.report.compute_total().nodes,
            report: PyBytes::new(py, &encode_report(pair.status, &pair.report)).unbind(),
        })
    }
}
