//! Converts the pose pipeline's Python values, which it reads by attribute. They are internal, so
//! only their types and layouts are checked.

use numpy::ndarray::{Array, Dimension, Zip};
use numpy::prelude::*;
use numpy::{
    Ix1, PyReadonlyArray, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3, PyReadonlyArray4,
    PyReadonlyArrayDyn,
};
use orthofuse_pose::body::{BodyModel, Length};
use orthofuse_pose::costs::affinity::AffinityModel;
use orthofuse_pose::geometry::Point;
use orthofuse_pose::peaks::PeakSet;
use orthofuse_pose::refinement::ScoreCalibration;
use pyo3::prelude::*;

#[derive(FromPyObject)]
pub struct PeakArrays<'py> {
    position: PyReadonlyArray4<'py, f32>,
    log_odds: PyReadonlyArray3<'py, f32>,
    slot: PyReadonlyArray3<'py, i32>,
}

/// Returns the values of an array in C order. `as_slice` alone also accepts Fortran order.
pub fn borrow_values<'a, T: numpy::Element, D: Dimension>(
    array: &'a PyReadonlyArray<'_, T, D>,
) -> PyResult<&'a [T]> {
    let error = || pyo3::exceptions::PyValueError::new_err("a peak array must be C-contiguous");
    array.as_array().to_slice().ok_or_else(error)
}

impl PeakArrays<'_> {
    pub fn get_shape(&self) -> &[usize] {
        self.log_odds.shape()
    }

    pub fn borrow_peaks(&self) -> PyResult<PeakSet<'_>> {
        let (peak_count, frame_count, joint_count) = self.log_odds.as_array().dim();
        let (position, log_odds) = (borrow_values(&self.position)?, borrow_values(&self.log_odds)?);
        let slot = borrow_values(&self.slot)?;
        Ok(PeakSet { position, log_odds, slot, peak_count, frame_count, joint_count })
    }
}

/// Returns the points of an array whose first axis holds two or three coordinates.
pub fn convert_points<D: Dimension>(array: &PyReadonlyArray<'_, f32, D>) -> Vec<Point> {
    let array = array.as_array().into_dyn();
    let mut points = vec![Point::default(); array.len() / array.shape()[0]];
    for (axis, values) in array.outer_iter().enumerate() {
        let values = values.as_standard_layout();
        points.iter_mut().zip(&values).for_each(|(point, &value)| point.0[axis] = value);
    }
    points.into_iter().map(|point| point.or(Point::MISSING)).collect()
}

#[derive(FromPyObject)]
struct LengthArrays<'py> {
    median: PyReadonlyArrayDyn<'py, f32>,
    lower_std: PyReadonlyArrayDyn<'py, f32>,
    upper_std: PyReadonlyArrayDyn<'py, f32>,
}

impl LengthArrays<'_> {
    fn convert_lengths<D: Dimension>(&self) -> Array<Length, D> {
        Zip::from(self.median.as_array())
            .and(self.lower_std.as_array())
            .and(self.upper_std.as_array())
            .map_collect(|&median, &lower_std, &upper_std| Length { median, lower_std, upper_std })
            .into_dimensionality()
            .expect("lengths have one axis, and distances two")
    }
}

#[derive(FromPyObject)]
pub struct BodyArrays<'py> {
    bones: PyReadonlyArray2<'py, isize>,
    mirrored: PyReadonlyArray2<'py, isize>,
    lengths: LengthArrays<'py>,
    distances: LengthArrays<'py>,
    median_bone_length: f32,
    peak_radius: Vec<f32>,
    auxiliary_edges: PyReadonlyArray2<'py, isize>,
}

impl BodyArrays<'_> {
    pub fn convert_model(self) -> BodyModel {
        let [bones, mirrored] = [self.bones, self.mirrored].map(|pairs| {
            pairs.as_array().outer_iter().map(|pair| [pair[0] as usize, pair[1] as usize]).collect()
        });
        BodyModel {
            bones,
            mirrored,
            lengths: self.lengths.convert_lengths::<Ix1>().to_vec(),
            distances: self.distances.convert_lengths(),
            median_bone_length: self.median_bone_length,
            peak_radius: self.peak_radius,
            auxiliary_edges: self.auxiliary_edges.as_array().mapv(|joint| joint as usize),
        }
    }
}

#[derive(FromPyObject)]
pub struct AffinityArrays<'py> {
    values: PyReadonlyArray4<'py, f32>,
    typical: f32,
    limbs: Vec<Option<(usize, bool)>>,
}

impl AffinityArrays<'_> {
    pub fn borrow_model(&self) -> AffinityModel<'_> {
        AffinityModel {
            values: self.values.as_array(),
            typical: self.typical,
            limbs: self.limbs.clone(),
        }
    }
}

#[derive(FromPyObject)]
pub struct CalibrationTables {
    bin_width: f32,
    log_odds: Vec<f32>,
    reliability: Vec<f32>,
}

impl From<CalibrationTables> for ScoreCalibration {
    fn from(CalibrationTables { bin_width, log_odds, reliability }: CalibrationTables) -> Self {
        Self { bin_width, log_odds, reliability }
    }
}

#[derive(FromPyObject)]
pub struct EvidenceArrays<'py> {
    pub peaks: PeakArrays<'py>,
    pub temporal_prior: PyReadonlyArray3<'py, f32>,
    pub affinities: Option<AffinityArrays<'py>>,
    pub grouped: Option<PyReadonlyArray3<'py, isize>>,
    pub is_video: bool,
}

#[derive(FromPyObject)]
pub struct RowArrays<'py> {
    pub animal: PyReadonlyArray1<'py, isize>,
    pub frame: PyReadonlyArray1<'py, isize>,
    pub is_active: PyReadonlyArray1<'py, bool>,
}
