//! The features, correlation filters and colour histograms of the box tracker.

use numpy::ndarray::Dimension;
use numpy::prelude::*;
use numpy::{PyArrayDyn, PyReadonlyArray, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3};
use orthofuse_tracking::{CELL_SIZE, CHANNEL_COUNT, TrainingStep};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::{OutputArray, create_array};

/// Returns the values of `array`, which must be in C order, not empty, and of `shape`.
fn get_values<'a, D: Dimension>(
    name: &str,
    array: &'a PyReadonlyArray<f32, D>,
    shape: &[usize],
) -> PyResult<&'a [f32]> {
    if !array.is_c_contiguous() || array.is_empty() {
        return Err(PyValueError::new_err(format!("{name} must be C-contiguous and not empty")));
    }
    check_shape(name, array.shape(), shape)?;
    Ok(array.as_slice()?)
}

fn check_shape(name: &str, actual: &[usize], expected: &[usize]) -> PyResult<()> {
    if actual != expected {
        return Err(PyValueError::new_err(format!(
            "{name} must have shape {expected:?}, got {actual:?}"
        )));
    }
    Ok(())
}

/// Returns the pixels, and the numbers of rows and columns of cells, of a grey or BGR patch.
fn get_pixels<'a>(patch: &'a PyReadonlyArray3<f32>) -> PyResult<(&'a [f32], [usize; 2])> {
    let (height, width, depth) = patch.as_array().dim();
    let (rows, columns) = (height / CELL_SIZE, width / CELL_SIZE);
    let shape = [rows * CELL_SIZE, columns * CELL_SIZE, if depth == 1 { 1 } else { 3 }];
    Ok((get_values("patch", patch, &shape)?, [rows, columns]))
}

/// Convert a (height, width, 1 or 3) patch to (32, height / 4, width / 4) features.
#[pyfunction]
pub fn compute_cell_features(
    py: Python<'_>,
    patch: PyReadonlyArray3<f32>,
) -> PyResult<Py<PyArrayDyn<f32>>> {
    let ((pixels, [rows, columns]), (_, width, depth)) =
        (get_pixels(&patch)?, patch.as_array().dim());
    let mut features = OutputArray::new(py, &[CHANNEL_COUNT, rows, columns])?;
    let output = features.get_values();
    py.detach(|| orthofuse_tracking::compute_features(pixels, width, depth, output));
    Ok(features.into_object())
}

/// The quantised colours of the cells of a (height, width, 1 or 3) patch.
#[pyclass(module = "orthofuse._core", frozen)]
pub struct CellColours {
    bins: orthofuse_tracking::CellColours,
    shape: [usize; 2],
}

#[pymethods]
impl CellColours {
    #[new]
    fn new(patch: PyReadonlyArray3<f32>) -> PyResult<Self> {
        let ((pixels, shape), (_, width, depth)) = (get_pixels(&patch)?, patch.as_array().dim());
        Ok(Self { bins: orthofuse_tracking::quantise_colours(pixels, width, depth), shape })
    }
}

/// Colour histograms of the foreground and the background, both empty at first.
#[pyclass(module = "orthofuse._core")]
pub struct ColourModel(orthofuse_tracking::ColourModel);

#[pymethods]
impl ColourModel {
    #[new]
    fn new() -> Self {
        Self(orthofuse_tracking::ColourModel::default())
    }

    /// Move each histogram, by its rate, towards that of `colours` with (rows, columns) weights.
    fn update_histograms(
        &mut self,
        colours: &CellColours,
        foreground: PyReadonlyArray2<f32>,
        background: PyReadonlyArray2<f32>,
        rates: [f32; 2],
    ) -> PyResult<()> {
        let weights = [
            get_values("foreground", &foreground, &colours.shape)?,
            get_values("background", &background, &colours.shape)?,
        ];
        self.0.update_histograms(&colours.bins, weights, rates);
        Ok(())
    }

    /// Return the (rows, columns) probabilities that the cells are foreground.
    fn compute_probabilities(
        &self,
        py: Python<'_>,
        colours: &CellColours,
    ) -> PyResult<Py<PyArrayDyn<f32>>> {
        create_array(py, &colours.shape, self.0.iter_probabilities(&colours.bins))
    }
}

/// The spectrum of (channels, rows, columns) features, with a gain per channel and a weight per cell.
#[pyclass(module = "orthofuse._core")]
pub struct Spectrum(orthofuse_tracking::Spectrum);

#[pymethods]
impl Spectrum {
    #[new]
    fn new(
        py: Python<'_>,
        features: PyReadonlyArray3<f32>,
        gains: PyReadonlyArray1<f32>,
        window: PyReadonlyArray2<f32>,
    ) -> PyResult<Self> {
        let (channel_count, rows, columns) = features.as_array().dim();
        let features =
            get_values("features", &features, &[channel_count.next_multiple_of(2), rows, columns])?;
        let gains = get_values("gains", &gains, &[channel_count])?;
        let window = get_values("window", &window, &[rows, columns])?;
        Ok(Self(py.detach(|| orthofuse_tracking::Spectrum::new(features, gains, window, columns))))
    }

    /// Move the content at (x, y) cells from the window's centre to the centre.
    fn centre_on(&mut self, x: f32, y: f32) {
        self.0.centre_on(x, y);
    }
}

/// A zero filter for spectra like `sample`, whose desired response has `sigma` in cells.
#[pyclass(module = "orthofuse._core")]
pub struct CorrelationFilter(orthofuse_tracking::CorrelationFilter);

#[pymethods]
impl CorrelationFilter {
    #[new]
    fn new(sample: &Spectrum, sigma: f32) -> Self {
        Self(orthofuse_tracking::CorrelationFilter::new(sample.0.get_shape(), sigma))
    }

    /// Return the best peaks of the response to `sample`, as rows (x, y, score, weighted score).
    ///
    /// A score is in standard deviations of the response, and is weighted by the (rows, columns)
    /// `priors`, in which a shift of 0 is at (rows // 2, columns // 2).
    fn find_peaks(
        &self,
        sample: &Spectrum,
        priors: PyReadonlyArray2<f32>,
        min_score: f32,
        max_count: usize,
    ) -> PyResult<Py<PyArrayDyn<f64>>> {
        let (py, shape) = (priors.py(), self.0.get_shape());
        check_shape("sample", &sample.0.get_shape(), &shape)?;
        let priors = get_values("priors", &priors, &shape[1..])?;
        let mut peaks = py.detach(|| {
            orthofuse_tracking::find_peaks(
                &self.0.compute_response(&sample.0),
                priors,
                shape[2],
                min_score,
            )
        });
        peaks.truncate(max_count);
        let values = peaks
            .iter()
            .flat_map(|peak| [peak.shift[0], peak.shift[1], peak.score, peak.weighted_score]);
        create_array(py, &[peaks.len(), 4], values.map(f64::from))
    }

    /// Take one step of steepest descent, inside the (rows, columns) `support`.
    fn train_filter(
        &mut self,
        sample: &Spectrum,
        support: PyReadonlyArray2<f32>,
        rate: f32,
        decay: f32,
        power_floor: f32,
    ) -> PyResult<()> {
        let shape = self.0.get_shape();
        check_shape("sample", &sample.0.get_shape(), &shape)?;
        let weights = get_values("support", &support, &shape[1..])?;
        support.py().detach(|| {
            self.0.train_filter(&sample.0, weights, TrainingStep { rate, decay, power_floor })
        });
        Ok(())
    }
}
