//! Observation models and noise. The classes of `orthofuse.models` each hold a [`ModelHandle`].

use numpy::PyArrayDyn;
use numpy::prelude::*;
use orthofuse::observation::{Camera, GeometricModel, Model, Noise};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::arrays::parse_floats;
use super::scalars::parse_number;
use crate::arrays::{OutputArray, create_array};
use crate::errors::{convert_error, create_type_error};

type Array = Py<PyArrayDyn<f64>>;

/// A validated model. `parameters` are those of the class whose name is `kind`.
#[pyclass(frozen, module = "orthofuse._core")]
pub struct ModelHandle(pub Model);

#[pymethods]
impl ModelHandle {
    #[new]
    #[pyo3(signature = (kind, *parameters))]
    fn new(kind: &str, parameters: &Bound<'_, PyTuple>) -> PyResult<Self> {
        let arrays = parameters.iter().map(|value| parse_floats("a parameter", &value));
        let arrays = arrays.collect::<PyResult<Vec<_>>>()?;
        let values = arrays.iter().map(|array| array.as_slice()).collect::<Result<Vec<_>, _>>()?;
        let model = match (kind, &values[..]) {
            ("Linear", [matrix]) => {
                let column_count = arrays[0].shape().last().copied().unwrap_or(1);
                return Model::from_matrix(matrix, column_count).map(Self).map_err(convert_error);
            }
            ("Camera", [matrix, rotation, translation, distortions, [is_fisheye]]) => {
                Camera::new(matrix, rotation, translation, distortions, *is_fisheye != 0.0)
                    .map(|camera| GeometricModel::Camera(Box::new(camera)))
            }
            ("Range", [anchor]) => GeometricModel::create_range(anchor),
            ("RangeDifference", [a, b]) => GeometricModel::create_range_difference(a, b),
            ("Bearing", [origin]) => GeometricModel::create_bearing(origin),
            ("Rigid", [point]) => GeometricModel::create_rigid(point),
            ("RangeBearing", [reading, [offset]]) => {
                GeometricModel::create_range_bearing(reading, *offset)
            }
            _ => return Err(PyValueError::new_err(format!("{kind} has other parameters"))),
        };
        model.map(|model| Self(Model::Geometric(model))).map_err(convert_error)
    }

    /// Return the number of values in a mode, and the number of coordinates that the model reads.
    fn get_shape(&self) -> (usize, usize) {
        (self.0.get_output_count(), self.0.get_input_count())
    }

    /// Return the residual and the Jacobian for each row of `x` and of `modes`, or NaN.
    #[pyo3(signature = (x, modes, /))]
    fn compute_residuals(
        &self,
        x: &Bound<'_, PyAny>,
        modes: &Bound<'_, PyAny>,
    ) -> PyResult<(Array, Array)> {
        let (py, (output_count, input_count)) = (x.py(), self.get_shape());
        let (x, modes) = (parse_floats("x", x)?, parse_floats("modes", modes)?);
        let count = x.len() / input_count;
        let mut residuals = OutputArray::new(py, &[count, output_count])?;
        let mut jacobians = OutputArray::new(py, &[count, output_count, input_count])?;
        let inputs = x
            .as_slice()?
            .chunks_exact(input_count)
            .zip(modes.as_slice()?.chunks_exact(output_count));
        let outputs = (residuals.get_values().chunks_exact_mut(output_count))
            .zip(jacobians.get_values().chunks_exact_mut(output_count * input_count));
        for ((x, mode), (residual, jacobian)) in inputs.zip(outputs) {
            if !self.0.compute_residual(x, mode, residual, jacobian) {
                residual.fill(f64::NAN);
                jacobian.fill(f64::NAN);
            }
        }
        Ok((residuals.into_object(), jacobians.into_object()))
    }

    /// Return a camera's normalised image coordinates of `pixels`, or NaN.
    #[pyo3(signature = (pixels, /))]
    fn undistort_pixels(&self, pixels: &Bound<'_, PyAny>) -> PyResult<Array> {
        let (camera, array) = (self.get_camera()?, parse_floats("pixels", pixels)?);
        let undistort_pixel = |&pixel: &[f64; 2]| {
            camera.undistort_pixel(pixel.into()).map_or([f64::NAN; 2], Into::into)
        };
        let points = array.as_slice()?.as_chunks().0.iter().flat_map(undistort_pixel);
        create_array(pixels.py(), array.shape(), points)
    }

    /// Return a camera's rotation matrix and its centre.
    fn get_pose(&self, py: Python<'_>) -> PyResult<(Array, Array)> {
        let camera = self.get_camera()?;
        Ok((
            create_array(py, &[3, 3], camera.get_rotation().transpose().iter().copied())?,
            create_array(py, &[3], camera.get_centre().iter().copied())?,
        ))
    }
}

impl ModelHandle {
    pub fn get_camera(&self) -> PyResult<&Camera> {
        match &self.0 {
            Model::Geometric(GeometricModel::Camera(camera)) => Ok(camera),
            _ => Err(PyValueError::new_err("the model must be a Camera")),
        }
    }
}

/// An instance of a class in `orthofuse.models`.
pub struct ModelArgument {
    pub object: Py<PyAny>,
    handle: Option<Py<ModelHandle>>,
}

impl ModelArgument {
    pub fn parse(value: &Bound<'_, PyAny>) -> PyResult<Self> {
        let handle = value.getattr(intern!(value.py(), "_handle")).ok();
        let handle = handle.and_then(|handle| handle.extract().ok()).ok_or_else(|| {
            create_type_error("model", "an instance of a class in orthofuse.models", value)
        })?;
        Ok(Self { object: value.clone().unbind(), handle })
    }

    /// Returns `None` for a `Function`, which only Python can evaluate.
    pub fn get_core_model(&self) -> Option<&Model> {
        self.handle.as_ref().map(|handle| &handle.get().0)
    }
}

/// Returns the noise of `count` components that the caller's `sigma` or `cov` gives.
pub fn parse_noise(
    sigma: Option<&Bound<'_, PyAny>>,
    cov: Option<&Bound<'_, PyAny>>,
    count: usize,
) -> PyResult<Option<Noise>> {
    let noise = match (sigma, cov) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => return Err(PyValueError::new_err("give sigma or cov, not both")),
        (Some(sigma), None) if sigma.len().is_err() => {
            Noise::from_sigma(&[parse_number("sigma", sigma)?], count)
        }
        (Some(sigma), None) => match parse_floats("sigma", sigma)? {
            array if array.ndim() == 1 => Noise::from_sigma(array.as_slice()?, count),
            _ => {
                return Err(PyValueError::new_err(
                    "sigma must be a number or 1-D; a matrix is cov",
                ));
            }
        },
        (None, Some(cov)) => match parse_floats("cov", cov)? {
            array if array.shape() == [count, count] || count == 1 && array.len() == 1 => {
                Noise::from_covariance(count, array.as_slice()?)
            }
            array => {
                let message =
                    format!("cov must have shape [{count}, {count}], got {:?}", array.shape());
                return Err(PyValueError::new_err(message));
            }
        },
    };
    noise.map(Some).map_err(convert_error)
}
