//! The per-frame loops of `fuse_poses`. `python/orthofuse/pose/stages/` documents their arguments.

mod arguments;

use numpy::{PyArrayDyn, PyReadonlyArray2, PyReadonlyArray3};
use orthofuse_pose::fragments::{MergeLimits, Pose, merge_fragments};
use orthofuse_pose::grouping::Grouping;
use orthofuse_pose::refinement::assembly::PEAK_COUNT;
use orthofuse_pose::refinement::{Refinement, Row};
use orthofuse_pose::survey;
use pyo3::prelude::*;

use crate::arrays::create_array;
use crate::pose::arguments::{
    AffinityArrays, BodyArrays, CalibrationTables, EvidenceArrays, PeakArrays, RowArrays,
    borrow_values, convert_points,
};

type Array<T> = Py<PyArrayDyn<T>>;

#[pyfunction]
pub fn compute_temporal_prior(py: Python<'_>, peaks: PeakArrays) -> PyResult<Array<f32>> {
    let set = peaks.borrow_peaks()?;
    create_array(py, peaks.get_shape(), py.detach(|| survey::compute_temporal_prior(&set)))
}

#[pyfunction]
pub fn merge_duplicate_peaks(
    py: Python<'_>,
    peaks: PeakArrays,
    radius: Vec<f32>,
) -> PyResult<(Array<f32>, Array<i32>)> {
    let (set, shape) = (peaks.borrow_peaks()?, peaks.get_shape());
    let (log_odds, leader) = py.detach(|| survey::merge_duplicates(&set, &radius));
    Ok((create_array(py, shape, log_odds)?, create_array(py, shape, leader)?))
}

#[pyfunction]
pub fn count_confident_peaks(
    py: Python<'_>,
    peaks: PeakArrays,
    body: BodyArrays,
) -> PyResult<Array<i32>> {
    let (set, body) = (peaks.borrow_peaks()?, body.convert_model());
    create_array(
        py,
        &peaks.get_shape()[1..],
        py.detach(|| survey::count_confident_peaks(&set, &body)),
    )
}

#[pyfunction]
pub fn estimate_pose_scales(
    py: Python<'_>,
    poses: PyReadonlyArray3<f32>,
    body: BodyArrays,
    is_video: bool,
) -> PyResult<Array<f32>> {
    let (points, body) = (convert_points(&poses), body.convert_model());
    let scales = py.detach(|| body.estimate_scales(points.chunks(body.count_joints()), is_video));
    create_array(py, &[scales.len()], scales)
}

fn flatten_poses(frames: impl Iterator<Item = Vec<Pose>>) -> Vec<isize> {
    frames.flatten().flatten().map(|peak| peak.index).collect()
}

#[pyfunction]
pub fn group_frame_peaks(
    py: Python<'_>,
    peaks: PeakArrays,
    body: BodyArrays,
    affinities: Option<AffinityArrays>,
    directions: PyReadonlyArray2<f32>,
    pose_count: usize,
    frames: Vec<usize>,
) -> PyResult<Array<isize>> {
    let (peaks, body) = (peaks.borrow_peaks()?, &body.convert_model());
    let (affinities, directions) =
        (affinities.as_ref().map(AffinityArrays::borrow_model), &convert_points(&directions));
    let poses = py.detach(|| {
        let grouping =
            Grouping { peaks, body, affinities: affinities.as_ref(), directions, pose_count };
        flatten_poses(grouping.group_frames(&frames))
    });
    create_array(py, &[frames.len(), pose_count, peaks.joint_count], poses)
}

#[pyfunction]
pub fn merge_instance_fragments(
    py: Python<'_>,
    poses: PyReadonlyArray3<isize>,
    peaks: PeakArrays,
    body: BodyArrays,
) -> PyResult<Array<isize>> {
    let (poses, peaks, body) = (poses.as_array(), peaks.borrow_peaks()?, body.convert_model());
    let (pose_count, frame_count, joint_count) = poses.dim();
    let merge_frame = |frame: usize| {
        let read_pose = |pose: usize| {
            (0..joint_count).map(|j| peaks.get_peak(poses[[pose, frame, j]], frame, j)).collect()
        };
        let mut poses: Vec<Pose> = (0..pose_count).map(read_pose).collect();
        merge_fragments(&mut poses, &body, MergeLimits::INSTANCES);
        poses
    };
    let merged = py.detach(|| flatten_poses((0..frame_count).map(merge_frame)));
    create_array(py, &[frame_count, pose_count, joint_count], merged)
}

#[derive(IntoPyObject)]
pub struct ScoredRows {
    peak: Array<isize>,
    utility: Array<f32>,
    rank: Array<isize>,
    ambiguous_rows: Array<isize>,
    mode_counts: Array<isize>,
    modes: Array<f64>,
    log_weights: Array<f64>,
}

#[pyfunction]
pub fn score_pose_rows(
    py: Python<'_>,
    rows: RowArrays,
    tracks: PyReadonlyArray3<isize>,
    evidence: EvidenceArrays,
    body: BodyArrays,
    calibration: CalibrationTables,
) -> PyResult<ScoredRows> {
    let (animals, frames) = (rows.animal.as_array(), rows.frame.as_array());
    let create_row = |(index, is_active): (usize, &bool)| {
        is_active.then(|| Row { animal: animals[index] as usize, frame: frames[index] as usize })
    };
    let rows: Vec<_> = rows.is_active.as_array().iter().enumerate().map(create_row).collect();
    let affinities = evidence.affinities.as_ref().map(AffinityArrays::borrow_model);
    let refinement = Refinement {
        peaks: evidence.peaks.borrow_peaks()?,
        temporal_prior: borrow_values(&evidence.temporal_prior)?,
        affinities: affinities.as_ref(),
        grouped: evidence.grouped.as_ref().map(|tracks| tracks.as_array()),
        is_video: evidence.is_video,
        tracks: tracks.as_array(),
        body: &body.convert_model(),
        calibration: &calibration.into(),
        rows: &rows,
    };
    let (candidates, assembly) = py.detach(|| refinement.score_rows());
    let shape = [PEAK_COUNT, rows.len(), candidates.ncols()];
    let by_rank =
        || (0..PEAK_COUNT).flat_map(|rank| candidates.iter().map(move |cell| &cell[rank]));
    let create_indices = |values: &[usize]| {
        create_array(py, &[values.len()], values.iter().map(|&value| value as isize))
    };
    let mode_count = assembly.modes.len();
    let ranks = assembly.modes.as_flattened().iter().map(|&state| f64::from(state) - 1.0);
    Ok(ScoredRows {
        peak: create_array(py, &shape, by_rank().map(|candidate| candidate.peak.index))?,
        utility: create_array(py, &shape, by_rank().map(|candidate| candidate.utility))?,
        rank: create_array(
            py,
            &shape[1..],
            assembly.states.iter().map(|&state| isize::from(state) - 1),
        )?,
        ambiguous_rows: create_indices(&assembly.ambiguous_rows)?,
        mode_counts: create_indices(&assembly.mode_counts)?,
        modes: create_array(py, &[mode_count, 2], ranks)?,
        log_weights: create_array(
            py,
            &[mode_count],
            assembly.log_weights.iter().copied().map(f64::from),
        )?,
    })
}
