//! The result, as flat arrays by frame, animal and joint.

use std::ops::Range;

use super::frame::{Frame, Joint, iter_chosen};
use super::view::Recording;

/// The arrays of `Output` for some consecutive frames.
pub struct OutputSlice<'a> {
    /// NaN for a missing joint, as are the other floats.
    pub positions: &'a mut [[f64; 3]],
    pub covariances: &'a mut [[f32; 9]],
    /// The mean score of the chosen peaks.
    pub scores: &'a mut [f32],
    pub camera_counts: &'a mut [u8],
    /// Also by camera: the reprojection error in pixels, the chosen candidate's slot or -1, and
    /// whether that is a candidate of the mirrored joint.
    pub errors: &'a mut [f32],
    pub slots: &'a mut [i32],
    pub is_mirrored: &'a mut [bool],
}

impl<'a> OutputSlice<'a> {
    /// Removes and returns the first `cell_count` joints.
    pub(super) fn split_off(&mut self, cell_count: usize, camera_count: usize) -> Self {
        fn take<'a, T>(values: &mut &'a mut [T], count: usize) -> &'a mut [T] {
            values.split_off_mut(..count).expect("the output has one entry per joint")
        }
        Self {
            positions: take(&mut self.positions, cell_count),
            covariances: take(&mut self.covariances, cell_count),
            scores: take(&mut self.scores, cell_count),
            camera_counts: take(&mut self.camera_counts, cell_count),
            errors: take(&mut self.errors, cell_count * camera_count),
            slots: take(&mut self.slots, cell_count * camera_count),
            is_mirrored: take(&mut self.is_mirrored, cell_count * camera_count),
        }
    }

    /// Marks every joint as missing.
    pub(super) fn clear(&mut self) {
        self.positions.fill([f64::NAN; 3]);
        self.covariances.fill([f32::NAN; 9]);
        self.scores.fill(f32::NAN);
        self.camera_counts.fill(0);
        self.errors.fill(f32::NAN);
        self.slots.fill(-1);
        self.is_mirrored.fill(false);
    }

    /// Stores `joint`, whose peaks in `frame` are `choice`, at index `cell`.
    pub(super) fn store_joint(
        &mut self,
        cell: usize,
        joint: &Joint,
        choice: &[u32],
        frame: &Frame,
        recording: &Recording,
    ) {
        self.positions[cell] = joint.position.into();
        self.covariances[cell] = std::array::from_fn(|index| joint.get_covariance()[index] as f32);
        self.camera_counts[cell] = joint.camera_count;
        let own_peaks: Range<u32> = frame.get_joint_peaks(cell % recording.joint_count);
        let mut total_score = 0.0;
        for index in iter_chosen(choice) {
            let peak = frame.get_peak(index);
            let (camera, row) = (usize::from(peak.camera), peak.row as usize);
            let (view, entry) = (&recording.views[camera], cell * choice.len() + camera);
            self.errors[entry] = view.measure_error(&joint.position, row) as f32;
            self.slots[entry] = view.slots[row];
            self.is_mirrored[entry] = !own_peaks.contains(&index);
            total_score += view.scores[row];
        }
        self.scores[cell] = (total_score / f64::from(joint.camera_count)) as f32;
    }
}
