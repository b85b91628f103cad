//! The stages of `pose.triangulate_poses`. `orthofuse.pose.multiview` validates their arguments.

use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use numpy::{PyArrayDyn, PyReadonlyArray1, PyReadonlyArray2};
use orthofuse::Error;
use orthofuse_pose::multiview::{
    self, Anatomy, Executor, Grouping, Model, OutputSlice, Recording, Settings, Tracks, View,
};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{Limits, ModelHandle};
use crate::arrays::{OutputArray, create_array};
use crate::errors::convert_error;

/// The time between calls of the signal handlers and the progress callback.
const POLL_INTERVAL: Duration = Duration::from_millis(40);

/// The fields of an `orthofuse.pose.multiview.views.ViewArrays`.
#[derive(FromPyObject)]
pub struct ViewArrays<'py> {
    camera: Bound<'py, ModelHandle>,
    frame_rows: PyReadonlyArray2<'py, u32>,
    joint_indices: PyReadonlyArray1<'py, i32>,
    joints: PyReadonlyArray1<'py, i32>,
    slots: PyReadonlyArray1<'py, i32>,
    pixels: PyReadonlyArray2<'py, f64>,
    scores: PyReadonlyArray1<'py, f64>,
    grouping: Option<String>,
    min_score: f64,
    typical_score: f64,
    max_peak_count: usize,
}

impl ViewArrays<'_> {
    fn borrow_view(&self) -> PyResult<View<'_>> {
        Ok(View {
            camera: self.camera.get().get_camera()?,
            frame_rows: self.frame_rows.as_slice()?.as_chunks().0,
            joint_indices: self.joint_indices.as_slice()?,
            joints: self.joints.as_slice()?,
            slots: self.slots.as_slice()?,
            pixels: self.pixels.as_slice()?.as_chunks().0,
            scores: self.scores.as_slice()?,
            grouping: match self.grouping.as_deref() {
                None => Grouping::None,
                Some("tracks") => Grouping::Tracks,
                Some(_) => Grouping::Instances,
            },
            min_score: self.min_score,
            typical_score: self.typical_score,
            max_peak_count: self.max_peak_count,
        })
    }
}

fn borrow_views<'a>(views: &'a [ViewArrays]) -> PyResult<Vec<View<'a>>> {
    views.iter().map(ViewArrays::borrow_view).collect()
}

/// Runs `stage` without the GIL. It ends when a signal handler raises, or `progress` does, which is
/// called with the work that the stage has completed.
fn run_stage<T: Send>(
    py: Python<'_>,
    limits: &Limits,
    progress: Option<&Py<PyAny>>,
    stage: impl Send + FnOnce(&Executor) -> Result<T, Error>,
) -> PyResult<T> {
    let thread_count = limits.parse_options()?.get_thread_count();
    let (exception, last_poll) = (OnceLock::new(), Mutex::new(Instant::now()));
    let poll = |work: usize| {
        let mut last_poll = last_poll.lock().expect("only the calling thread polls");
        if last_poll.elapsed() >= POLL_INTERVAL {
            let call_handlers = |py: Python<'_>| {
                py.check_signals()?;
                progress.map_or(Ok(()), |progress| progress.call1(py, (work,)).map(drop))
            };
            // Attaching fails while the interpreter shuts down.
            if let Some(Err(error)) = Python::try_attach(call_handlers) {
                exception.get_or_init(|| error);
            }
            *last_poll = Instant::now();
        }
        exception.get().is_some()
    };
    let result = py.detach(|| stage(&Executor::new(thread_count, &poll)));
    exception.into_inner().map_or_else(|| result.map_err(convert_error), Err)
}

/// Returns the epipolar errors, of shape (pairs, frames, joints).
#[pyfunction]
#[pyo3(signature = (views, joint_count, pairs, limits, /))]
pub fn measure_pair_errors(
    py: Python<'_>,
    views: Vec<ViewArrays>,
    joint_count: usize,
    pairs: Vec<[usize; 3]>,
    limits: Limits,
) -> PyResult<Py<PyArrayDyn<f64>>> {
    let views = borrow_views(&views)?;
    let errors = run_stage(py, &limits, None, |executor| {
        multiview::measure_pair_errors(&views, joint_count, &pairs, executor)
    })?;
    let frame_count = views.first().map_or(0, |view| view.frame_rows.len());
    create_array(py, &[pairs.len(), frame_count, joint_count], errors)
}

/// The noise and the body that a sample of frames implies.
#[pyclass(frozen, module = "orthofuse._core")]
pub struct MultiviewModel {
    model: Model,
    joint_count: usize,
}

#[pymethods]
impl MultiviewModel {
    /// `anatomy` is the bones, the mirrored pairs and the most animals. Returns `None` if no two
    /// views agree on a pose.
    #[staticmethod]
    #[pyo3(signature = (views, joint_count, anatomy, initial_std, limits, /))]
    fn fit(
        py: Python<'_>,
        views: Vec<ViewArrays>,
        joint_count: usize,
        anatomy: (Vec<[usize; 2]>, Vec<[usize; 2]>, Option<usize>),
        initial_std: f64,
        limits: Limits,
    ) -> PyResult<Option<Self>> {
        let (views, (bones, mirrored, max_animal_count)) = (borrow_views(&views)?, anatomy);
        let anatomy = Anatomy { bones, mirrored, max_animal_count };
        let model = run_stage(py, &limits, None, |executor| {
            Model::fit(&Recording::new(&views, joint_count), &anatomy, initial_std, executor)
        })?;
        Ok(model.map(|model| Self { model, joint_count }))
    }

    #[getter]
    fn get_camera_stds(&self) -> Vec<f64> {
        self.model.get_camera_stds()
    }

    #[getter]
    fn get_held_out_errors(&self) -> Vec<f64> {
        self.model.held_out_errors.clone()
    }

    #[getter]
    fn get_bones(&self) -> Vec<(usize, usize, f64)> {
        self.model.get_bones()
    }

    /// Returns the arrays of a `Poses3D` by name, and `is_continuous`. `settings` is the frames'
    /// times, the longest gap to fill and whether to smooth. Each of the two stages calls its
    /// function in `progress` with the number of frames that it has completed.
    #[pyo3(signature = (views, settings, limits, progress, /))]
    fn triangulate<'py>(
        &self,
        py: Python<'py>,
        views: Vec<ViewArrays>,
        settings: (PyReadonlyArray1<f64>, usize, bool),
        limits: Limits,
        progress: [Py<PyAny>; 2],
    ) -> PyResult<Bound<'py, PyDict>> {
        let views = borrow_views(&views)?;
        let recording = Recording::new(&views, self.joint_count);
        let settings = Settings {
            times: settings.0.as_slice()?,
            max_gap: settings.1,
            is_smoothed: settings.2,
        };
        let tracks = run_stage(py, &limits, Some(&progress[0]), |executor| {
            Tracks::new(&recording, &self.model, settings, executor)
        })?;

        let cells = [recording.get_frame_count(), tracks.animal_count, self.joint_count];
        let extend_shape = |axes: &[usize]| [&cells, axes].concat();
        let mut positions = OutputArray::new(py, &extend_shape(&[3]))?;
        let mut covariances = OutputArray::new(py, &extend_shape(&[3, 3]))?;
        let mut scores = OutputArray::new(py, &cells)?;
        let mut camera_counts = OutputArray::new(py, &cells)?;
        let mut errors = OutputArray::new(py, &extend_shape(&[views.len()]))?;
        let mut slots = OutputArray::new(py, &extend_shape(&[views.len()]))?;
        let mut is_mirrored = OutputArray::new(py, &extend_shape(&[views.len()]))?;
        let output = OutputSlice {
            positions: positions.get_values().as_chunks_mut().0,
            covariances: covariances.get_values().as_chunks_mut().0,
            scores: scores.get_values(),
            camera_counts: camera_counts.get_values(),
            errors: errors.get_values(),
            slots: slots.get_values(),
            is_mirrored: is_mirrored.get_values(),
        };
        run_stage(py, &limits, Some(&progress[1]), |executor| {
            tracks.write_poses(output, executor)
        })?;

        let fields = PyDict::new(py);
        fields.set_item("xyz", positions.into_object())?;
        fields.set_item("covariance", covariances.into_object())?;
        fields.set_item("scores", scores.into_object())?;
        fields.set_item("camera_counts", camera_counts.into_object())?;
        fields.set_item("errors", errors.into_object())?;
        fields.set_item("choice", slots.into_object())?;
        fields.set_item("is_mirrored", is_mirrored.into_object())?;
        fields.set_item("is_continuous", tracks.is_continuous)?;
        Ok(fields)
    }
}
