//! `fuse_batch`, on padded arrays or on the flat arrays of a ragged batch.

use numpy::prelude::*;
use orthofuse::observation::Model;
use orthofuse::{Error, Objective, RaggedBatch};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{
    Constraints, CoordinateArguments, Coordinates, Dims, Estimate, Limits, WeightArray,
    parse_booleans, parse_floats, parse_integers, parse_objective,
};
use crate::errors::check_allocation;
use crate::interrupt::run_interruptibly;
use crate::results::collect_batch;

/// The attributes of an `orthofuse.fusion.batch_solver.BatchSolver`.
#[derive(FromPyObject)]
pub struct Settings<'py> {
    objective: Bound<'py, PyAny>,
    dims: Bound<'py, PyAny>,
    scale: Option<Bound<'py, PyAny>>,
    period: Option<Bound<'py, PyAny>>,
    source_dims: Vec<Vec<usize>>,
    source_columns: Vec<Vec<usize>>,
    templates: Option<Vec<Bound<'py, Estimate>>>,
    constraints: Option<Bound<'py, PyAny>>,
    limits: Limits<'py>,
}

/// `arrays` holds the array arguments of `orthofuse.fuse_ragged` by name or, if it has no offsets,
/// those of `orthofuse.fuse_batch`, whose shapes must agree. `first_frame` is the number of the
/// first frame in error messages.
#[pyfunction]
#[pyo3(signature = (settings, arrays, first_frame, /))]
pub fn fuse_batch<'py>(
    py: Python<'py>,
    settings: Settings<'py>,
    arrays: &Bound<'py, PyDict>,
    first_frame: usize,
) -> PyResult<Bound<'py, PyDict>> {
    let objective = parse_objective(&settings.objective)?;
    let options = settings.limits.parse_options()?;
    let units = CoordinateArguments(settings.scale, settings.period, None);
    let coordinates = Coordinates::new(py, [Dims::parse(&settings.dims)?].iter(), &units)?;
    let sources = settings.source_dims.into_iter().zip(settings.source_columns);
    let create_source = |(index, (dims, columns))| {
        let template = settings
            .templates
            .as_ref()
            .and_then(|templates: &Vec<Bound<Estimate>>| templates.get(index));
        let template =
            template.map(|template: &Bound<Estimate>| template.get().borrow_estimate(&[]));
        let (model, noise) =
            template.map_or((None, None), |template| (template.model, template.noise));
        orthofuse::Source { dims, columns, model, noise }
    };
    let sources: Vec<_> = sources.enumerate().map(create_source).collect();
    let constraints = Constraints::parse(settings.constraints.as_ref())?;

    let get_array = |name| PyResult::Ok(arrays.get_item(name)?.filter(|array| !array.is_none()));
    let get_indices = |name| get_array(name)?.map(|array| parse_indices(name, &array)).transpose();
    let modes = parse_floats("modes", &arrays.as_any().get_item("modes")?)?;
    let offsets = get_indices("row_offsets")?.zip(get_indices("frame_offsets")?);
    let ((row_offsets, frame_offsets), estimate_shape, column_count) =
        match (modes.shape(), offsets) {
            (&[_, column_count @ (1..)], Some(offsets)) => {
                let estimate_count = offsets.0.len().saturating_sub(1);
                (offsets, vec![estimate_count], column_count)
            }
            (&[frame_count, source_count, row_count, column_count @ (1..)], None) => {
                let row_offsets = create_even_offsets(frame_count * source_count, row_count)?;
                let frame_offsets = create_even_offsets(frame_count, source_count)?;
                ((row_offsets, frame_offsets), vec![frame_count, source_count], column_count)
            }
            (shape, _) => {
                let message =
                    format!("modes must have shape (rows, h), or be padded, got {shape:?}");
                return Err(PyValueError::new_err(message));
            }
        };
    let (weights, log_weights) = (get_array("weights")?, get_array("log_weights")?);
    let weights = WeightArray::parse(weights.as_ref(), log_weights.as_ref(), modes.ndim() - 1)?;
    let (row_count, axis_count) = (modes.len() / column_count, estimate_shape.len());
    let source_indices = get_indices("source_indices")?;
    let required = get_array("required")?
        .map(|array| parse_booleans("required", &array, axis_count))
        .transpose()?;
    let initial_rows = get_array("initial_choice")?
        .map(|array| parse_integers("initial_choice", &array, axis_count))
        .transpose()?;
    let batch = RaggedBatch {
        values: modes.as_slice()?,
        column_count,
        weights: weights.as_ref().map(|array| array.get_weights(row_count)).transpose()?,
        row_offsets: &row_offsets,
        frame_offsets: &frame_offsets,
        sources: &sources,
        source_indices: source_indices.as_deref(),
        required: required.as_deref(),
        initial_rows: initial_rows.as_deref(),
        dimension_count: coordinates.count,
        scale: coordinates.scale.as_deref(),
        period: coordinates.period.as_deref(),
        prior: constraints.prior.as_ref(),
        bounds: constraints.bounds.as_deref(),
    };
    let frame_count = batch.get_frame_count();
    let has_fit = matches!(objective, Objective::MaxMixture { .. });
    let fields =
        collect_batch(py, frame_count, &estimate_shape, &coordinates, has_fit, |store_solution| {
            let result = run_interruptibly(py, options, |options| {
                orthofuse::fuse_batch(&batch, objective, options, store_solution)
            });
            result?.map_err(|mut error| {
                if let Error::InFrame { frame, .. } = &mut error {
                    *frame += first_frame;
                }
                coordinates.convert_error(error)
            })
        })?;
    let is_nonlinear =
        sources.iter().any(|source| matches!(source.model, Some(Model::Geometric(_))));
    fields.set_item(intern!(py, "gap"), objective.resolve_gap(options.gap, is_nonlinear))?;
    Ok(fields)
}

fn parse_indices(parameter: &str, array: &Bound<'_, PyAny>) -> PyResult<Vec<usize>> {
    let convert_index = |value: i64| {
        let create_error = |_| format!("{parameter} must be at least 0, got {value}");
        usize::try_from(value).map_err(create_error).map_err(PyValueError::new_err)
    };
    parse_integers(parameter, array, 1)?.into_iter().map(convert_index).collect()
}

/// Returns the offsets of `count` consecutive ranges of `length` items.
fn create_even_offsets(count: usize, length: usize) -> PyResult<Vec<usize>> {
    check_allocation(size_of::<usize>().saturating_mul(count))?;
    Ok((0..=count).map(|index| index * length).collect())
}
