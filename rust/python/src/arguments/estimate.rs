//! `orthofuse.Estimate`. It is implemented here because creating one must take under a microsecond.

use numpy::PyArrayDyn;
use numpy::prelude::*;
use orthofuse::observation::Noise;
use orthofuse::{Error, MAX_COORDINATES, Modes, Weights};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyTuple};

use super::arrays::{WeightArray, parse_floats};
use super::coordinates::is_unlabelled;
use super::dims::Dims;
use super::model::{ModelArgument, parse_noise};
use super::scalars::parse_flag;
use crate::arrays::{OutputArray, create_array};
use crate::errors::{add_error_context, check_allocation, convert_error, create_type_error};

type Argument<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// One source's candidates for some coordinates of the unknown.
///
/// The data is validated and copied, so an estimate is immutable.
///
/// Parameters
/// ----------
/// modes : array_like, shape (m, h)
///     One candidate per row. A row that is all NaN is padding. An estimate with no modes is
///     ignored. The columns of a pandas, Arrow or xarray table are matched to `dims` by label.
/// dims : sequence of int or of str, optional
///     The coordinate of each column, by index or by name. The default is the column labels of
///     `modes`, or else 0 to h - 1. With a `model`, these are the coordinates that it reads, and the
///     default is the first ones.
/// weights : array_like, shape (m,), optional
///     Positive scores, used as given. The default is 1. If both `modes` and `weights` have row
///     labels, they are matched by label.
/// name : str, optional
///     Shown in errors and plots.
/// log_weights : array_like, shape (m,), optional
///     Natural logarithms of the weights, within ±1e6, in place of `weights`.
/// required : bool, default False
///     Restricts the search to solutions in which this estimate is an inlier. Under `Posterior`
///     and `MaxMixture`, the estimate has no background term.
/// model : orthofuse.models.Model, optional
///     The function of the unknown that the modes observe.
/// sigma : float or array_like, shape (h,), optional
///     The standard deviation of each component of a true mode's residual, in its own units.
/// cov : array_like, shape (h, h), optional
///     The covariance of that residual, in place of `sigma`. Only `MaxMixture` and a `Filter` take
///     a `model`, `sigma` or `cov`.
///
/// Raises
/// ------
/// ValueError, TypeError
///     If an argument is invalid. The message has the estimate's `name` and the cause.
/// MemoryError
///     If the copy cannot be allocated.
#[pyclass(frozen, module = "orthofuse")]
pub struct Estimate {
    pub modes: Modes,
    pub dims: Dims,
    /// Whether `dims` is the default, 0 to h - 1.
    pub has_default_dims: bool,
    /// The number of rows that were given, including padding.
    row_count: usize,
    /// The name that is shown in errors and plots, or None.
    #[pyo3(get)]
    name: Option<String>,
    /// Whether this estimate must be an inlier.
    #[pyo3(get, name = "required")]
    pub is_required: bool,
    pub model: Option<ModelArgument>,
    pub noise: Option<Noise>,
}

#[pymethods]
impl Estimate {
    #[new]
    #[pyo3(
        signature = (modes, dims=None, weights=None, name=None, *, log_weights=None, required=None, model=None, sigma=None, cov=None),
        text_signature = "(modes, dims=None, weights=None, name=None, *, log_weights=None, required=False, model=None, sigma=None, cov=None)"
    )]
    #[expect(clippy::too_many_arguments, reason = "these are the Python parameters")]
    fn new<'py>(
        modes: &Bound<'py, PyAny>,
        dims: Argument<'_, 'py>,
        weights: Argument<'_, 'py>,
        name: Argument<'_, 'py>,
        log_weights: Argument<'_, 'py>,
        required: Argument<'_, 'py>,
        model: Argument<'_, 'py>,
        sigma: Argument<'_, 'py>,
        cov: Argument<'_, 'py>,
    ) -> PyResult<Self> {
        let parse_name = |name: &Bound<'_, PyAny>| {
            name.extract::<String>()
                .map_err(|_| create_type_error("name", "a Unicode string", name))
        };
        let name = name.map(parse_name).transpose()?;
        let parse_arguments = || {
            let is_required = required.map_or(Ok(false), |value| parse_flag("required", value))?;
            let dims = dims.map(Dims::parse).transpose()?;
            let model = model.map(ModelArgument::parse).transpose()?;
            let mut estimate = match is_unlabelled(modes) {
                true => Self::from_arrays(modes, dims, weights, log_weights, model),
                false => Self::from_table(modes, dims, weights, log_weights, model),
            }?;
            estimate.noise = parse_noise(sigma, cov, estimate.modes.get_column_count())?;
            Ok(Self { is_required, ..estimate })
        };
        let estimate = parse_arguments().map_err(|error| {
            let context =
                name.as_ref().map_or("estimate".into(), |name| format!("estimate '{name}'"));
            add_error_context(modes.py(), &context, error)
        })?;
        Ok(Self { name, ..estimate })
    }

    /// The candidates as a read-only float64 array of shape (m, h), with their padding rows.
    #[getter]
    fn get_modes(&self, py: Python<'_>) -> PyResult<Py<PyArrayDyn<f64>>> {
        let shape = &[self.row_count, self.modes.get_column_count()];
        self.create_padded_array(py, shape, |mode, column| self.modes.get_column(column)[mode])
    }

    /// The coordinate of each column.
    #[getter]
    fn get_dims<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        self.dims.create_tuple(py)
    }

    /// Each row's weight, NaN for padding; None if the estimate is unweighted.
    ///
    /// If `log_weights` was given, this is its exponential, which may be 0 or infinite.
    #[getter]
    fn get_weights(&self, py: Python<'_>) -> PyResult<Option<Py<PyArrayDyn<f64>>>> {
        let create_array = |weights| {
            self.create_padded_array(py, &[self.row_count], |mode, _| match weights {
                Weights::Linear(values) => values[mode],
                Weights::Log(values) => values[mode].exp(),
            })
        };
        self.modes.get_weights().map(create_array).transpose()
    }

    /// The natural logarithm of each row's weight, NaN for padding; None if unweighted.
    #[getter]
    fn get_log_weights(&self, py: Python<'_>) -> PyResult<Option<Py<PyArrayDyn<f64>>>> {
        let get_value = |mode, _| self.modes.compute_log_weight(mode);
        let create_array = |_| self.create_padded_array(py, &[self.row_count], get_value);
        self.modes.get_weights().map(create_array).transpose()
    }

    /// The observation model, or None.
    #[getter]
    fn get_model(&self) -> Option<&Py<PyAny>> {
        self.model.as_ref().map(|model| &model.object)
    }

    /// The standard deviation of each component of the residual; None without `sigma` and `cov`.
    #[getter]
    fn get_sigma(&self, py: Python<'_>) -> PyResult<Option<Py<PyArrayDyn<f64>>>> {
        let count = self.modes.get_column_count();
        let create_sigma = |noise: &Noise| {
            create_array(py, &[count], (0..count).map(|k| noise.get_covariance(k, k).sqrt()))
        };
        self.noise.as_ref().map(create_sigma).transpose()
    }

    /// The covariance of the residual, of shape (h, h); None without `sigma` and `cov`.
    #[getter]
    fn get_cov(&self, py: Python<'_>) -> PyResult<Option<Py<PyArrayDyn<f64>>>> {
        let count = self.modes.get_column_count();
        let create_covariance = |noise: &Noise| {
            let entries = (0..count * count).map(|k| noise.get_covariance(k / count, k % count));
            create_array(py, &[count, count], entries)
        };
        self.noise.as_ref().map(create_covariance).transpose()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let (weights, log_weights) = match self.modes.get_weights() {
            Some(Weights::Log(_)) => (None, self.get_log_weights(py)?),
            _ => (self.get_weights(py)?, None),
        };
        let dims = (!self.has_default_dims).then(|| self.get_dims(py)).transpose()?;
        let arguments = (self.get_modes(py)?, dims, weights, &self.name);
        let keywords = [("log_weights", log_weights)].into_py_dict(py)?;
        keywords.set_item("required", self.is_required)?;
        keywords.set_item("model", self.get_model())?;
        match self.noise {
            Some(Noise::Correlated { .. }) => keywords.set_item("cov", self.get_cov(py)?)?,
            _ => keywords.set_item("sigma", self.get_sigma(py)?)?,
        }
        let constructor = py.import("copyreg")?.getattr("__newobj_ex__")?;
        (constructor, (py.get_type::<Self>(), arguments, keywords)).into_pyobject(py)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let name = self.name.as_ref().map_or(String::new(), |name| format!(" '{name}'"));
        let (count, dims) = (self.modes.len(), self.get_dims(py)?);
        let weighted = if self.modes.get_weights().is_some() { " weighted" } else { "" };
        let plural = if count == 1 { "" } else { "s" };
        let required = if self.is_required { ", required" } else { "" };
        let model_name = self.get_model().map(|model| model.bind(py).get_type().name());
        let model =
            model_name.transpose()?.map_or(String::new(), |name| format!(" a {name} model of"));
        Ok(format!(
            "<Estimate{name}: {count}{weighted} mode{plural} of{model} dims {dims}{required}>"
        ))
    }
}

impl Estimate {
    /// Returns this estimate for the core, given its coordinates as indices.
    pub fn borrow_estimate<'a>(&'a self, dims: &'a [usize]) -> orthofuse::Estimate<'a> {
        orthofuse::Estimate {
            modes: &self.modes,
            dims,
            is_required: self.is_required,
            model: self.model.as_ref().and_then(ModelArgument::get_core_model),
            noise: self.noise.as_ref(),
        }
    }

    /// Matches the labels of `modes`, if it has any, to `dims` and to those of the weights.
    #[cold]
    fn from_table<'py>(
        modes: &Bound<'py, PyAny>,
        dims: Option<Dims>,
        weights: Argument<'_, 'py>,
        log_weights: Argument<'_, 'py>,
        model: Option<ModelArgument>,
    ) -> PyResult<Self> {
        let py = modes.py();
        let module = py.import("orthofuse._labels")?;
        // The columns of a model's modes are not coordinates.
        let (dims, model_dims) = if model.is_some() { (None, Some(dims)) } else { (dims, None) };
        let dims = dims.map(|dims| dims.create_tuple(py)).transpose()?;
        let table = module.call_method1("select_columns", (modes, dims))?;
        let dims = match (model_dims, table.getattr("dims")?) {
            (Some(dims), _) => dims,
            (None, dims) => (!dims.is_none()).then(|| Dims::parse(&dims)).transpose()?,
        };
        let align_rows = |parameter, value: Argument<'_, 'py>| {
            value.map(|value| table.call_method1("align_rows", (value, parameter))).transpose()
        };
        let weights = align_rows("weights", weights)?;
        let log_weights = align_rows("log_weights", log_weights)?;
        Self::from_arrays(
            &table.getattr("values")?,
            dims,
            weights.as_ref(),
            log_weights.as_ref(),
            model,
        )
    }

    fn from_arrays<'py>(
        modes: &Bound<'py, PyAny>,
        dims: Option<Dims>,
        weights: Argument<'_, 'py>,
        log_weights: Argument<'_, 'py>,
        model: Option<ModelArgument>,
    ) -> PyResult<Self> {
        let array = parse_floats("modes", modes)?;
        let core_model = model.as_ref().and_then(ModelArgument::get_core_model);
        let expected_count = match &model {
            Some(_) => core_model.map(|model| model.get_output_count()),
            None => dims.as_ref().map(Dims::len),
        };
        let (row_count, column_count) = match (array.shape(), expected_count) {
            (&[0] | &[0, 0], dim_count) => (0, dim_count.unwrap_or(0)),
            (&[_, 0], _) => return Err(convert_error(Error::NoCoordinates)),
            (&[row_count, column_count], _) => (row_count, column_count),
            // Only dims or a model can tell many modes of one coordinate from one mode of many.
            (&[row_count], Some(1)) => (row_count, 1),
            (&[column_count], Some(dim_count)) if column_count == dim_count => (1, column_count),
            (shape, _) => {
                let message =
                    format!("modes must be 2-D, one row per mode, got the shape {shape:?}");
                return Err(PyValueError::new_err(message));
            }
        };
        if column_count > MAX_COORDINATES {
            return Err(convert_error(Error::InvalidDim((column_count - 1).to_string())));
        }
        // The default dims, and a sorted copy for validation.
        check_allocation(2 * size_of::<usize>() * column_count)?;
        let has_default_dims = dims.is_none();
        let input_count = match &model {
            Some(_) => core_model.map_or(0, |model| model.get_input_count()),
            None => column_count,
        };
        let dims = dims.unwrap_or_else(|| Dims::Indices((0..input_count).collect()));
        let weights = WeightArray::parse(weights, log_weights, 1)?;
        let weights = weights.as_ref().map(|array| array.get_weights(row_count)).transpose()?;
        let modes = Modes::new(array.as_slice()?, column_count, weights).map_err(convert_error)?;
        let estimate = Self {
            modes,
            dims,
            has_default_dims,
            row_count,
            name: None,
            is_required: false,
            model,
            noise: None,
        };
        let validation = match (&estimate.dims, &estimate.model) {
            // Only the filter knows the shapes of a function.
            (_, Some(model)) if model.get_core_model().is_none() => Ok(()),
            (Dims::Indices(indices), _) => estimate.borrow_estimate(indices).validate(),
            (Dims::Names(names), _) => estimate.borrow_estimate(&[]).check_shapes(names.len()),
        };
        validation.map(|()| estimate).map_err(convert_error)
    }

    /// Returns `get_value(mode, column)` in each mode's row, and NaN in padding rows. The array is
    /// read-only, because writing to a copy would have no effect.
    fn create_padded_array(
        &self,
        py: Python<'_>,
        shape: &[usize],
        get_value: impl Fn(usize, usize) -> f64,
    ) -> PyResult<Py<PyArrayDyn<f64>>> {
        let column_count = shape.get(1).copied().unwrap_or(1);
        let mut array = OutputArray::new(py, shape)?;
        let values = array.get_values();
        values.fill(f64::NAN);
        for mode in 0..self.modes.len() {
            let row = &mut values[self.modes.get_row(mode) * column_count..][..column_count];
            row.iter_mut().enumerate().for_each(|(column, value)| *value = get_value(mode, column));
        }
        let array = array.into_object();
        array.bind(py).readwrite().make_nonwriteable();
        Ok(array)
    }
}
