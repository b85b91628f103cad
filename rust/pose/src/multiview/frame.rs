//! One frame's peaks in all cameras, and the poses that are made of them.

use nalgebra::Matrix3;

use super::rays::{Matrix, Point, Ray};

/// Input limit, which lets a choice of peaks be an array on the stack.
pub const MAX_CAMERAS: usize = 32;
/// The index of no peak.
pub const NO_PEAK: u32 = u32::MAX;
/// The instance of a peak whose camera has no grouping.
pub const NO_INSTANCE: u8 = u8::MAX;

/// An index into `Frame::peaks`, or `NO_PEAK`, for each camera.
pub type Choice = [u32; MAX_CAMERAS];

#[derive(Clone, Copy)]
pub struct Peak {
    pub direction: Point,
    /// As for `Ray`.
    pub variance: f32,
    /// How much likelier it is a joint on its ray than a false peak. See `convert_ratio_to_nats`.
    pub ratio: f32,
    /// The candidate's row in its `View`.
    pub row: u32,
    pub camera: u8,
    /// The input's grouping within the image.
    pub instance: u8,
}

pub struct Frame<'a> {
    /// The centre of each camera.
    pub origins: &'a [Point],
    /// Sorted by joint, then by camera, then by descending score.
    pub peaks: Vec<Peak>,
    /// The index of each joint's first peak, and the number of peaks.
    pub joint_starts: Vec<u32>,
}

impl Frame<'_> {
    pub fn get_camera_count(&self) -> usize {
        self.origins.len()
    }

    pub fn get_joint_peaks(&self, joint: usize) -> std::ops::Range<u32> {
        self.joint_starts[joint]..self.joint_starts[joint + 1]
    }

    #[inline]
    pub fn get_peak(&self, index: u32) -> &Peak {
        &self.peaks[index as usize]
    }

    #[inline(always)]
    pub fn get_ray(&self, index: u32) -> Ray {
        let peak = self.get_peak(index);
        let origin = self.origins[usize::from(peak.camera)];
        Ray { origin, direction: peak.direction, variance: peak.variance.into() }
    }

    pub fn iter_rays(&self, choice: &[u32]) -> impl Iterator<Item = Ray> + Clone {
        iter_chosen(&choice[..self.get_camera_count()]).map(|index| self.get_ray(index))
    }

    /// Returns each camera's most likely peak for a joint at `point`, among the (index, ratio)
    /// `options` that are likelier than none, and the product of their likelihood ratios.
    #[inline]
    pub fn choose_peaks(
        &self,
        options: impl Iterator<Item = (u32, f64)>,
        point: &Point,
    ) -> (Choice, f64) {
        let (mut choice, mut ratios) = ([NO_PEAK; MAX_CAMERAS], [1.0_f32; MAX_CAMERAS]);
        for (index, ratio) in options {
            let ratio = (ratio * self.get_ray(index).weigh_point(point)) as f32;
            let camera = usize::from(self.get_peak(index).camera);
            if ratio > ratios[camera] {
                (choice[camera], ratios[camera]) = (index, ratio);
            }
        }
        (choice, ratios[..self.get_camera_count()].iter().copied().map(f64::from).product())
    }
}

/// Yields the peak indices of `choice`, without `NO_PEAK`.
pub fn iter_chosen(choice: &[u32]) -> impl Iterator<Item = u32> + Clone {
    choice.iter().copied().filter(|&index| index != NO_PEAK)
}

#[derive(Clone, Copy)]
pub struct Joint {
    pub position: Point,
    /// Single precision halves the memory of a recording's poses.
    covariance: Matrix3<f32>,
    pub camera_count: u8,
}

impl Joint {
    pub fn new(position: Point, covariance: &Matrix, camera_count: usize) -> Self {
        let covariance = covariance.map(|value| value as f32);
        Self { position, covariance, camera_count: camera_count as u8 }
    }

    pub fn get_covariance(&self) -> Matrix {
        self.covariance.map(f64::from)
    }

    pub fn is_triangulated(&self) -> bool {
        self.camera_count >= 2
    }
}

#[derive(Clone, Default)]
pub struct Pose {
    pub joints: Vec<Option<Joint>>,
    /// The `Choice` of each joint, of one entry per camera.
    peaks: Vec<u32>,
    /// The log likelihood ratio in nats with which it was assembled.
    pub score: f64,
    /// The instance that most of its peaks have in each camera, or `NO_INSTANCE`.
    pub instances: [u8; MAX_CAMERAS],
}

impl Pose {
    pub fn new(joint_count: usize, camera_count: usize) -> Self {
        let peaks = vec![NO_PEAK; joint_count * camera_count];
        Self {
            joints: vec![None; joint_count],
            peaks,
            score: 0.0,
            instances: [NO_INSTANCE; MAX_CAMERAS],
        }
    }

    pub fn get_choice(&self, joint: usize) -> &[u32] {
        let camera_count = self.peaks.len() / self.joints.len();
        &self.peaks[joint * camera_count..][..camera_count]
    }

    pub fn set_joint(&mut self, index: usize, joint: Option<Joint>, choice: &Choice) {
        let camera_count = self.peaks.len() / self.joints.len();
        self.peaks[index * camera_count..][..camera_count].copy_from_slice(&choice[..camera_count]);
        self.joints[index] = joint;
    }

    pub fn swap_joint(&mut self, other: &mut Pose, joint: usize) {
        let camera_count = self.peaks.len() / self.joints.len();
        let range = joint * camera_count..(joint + 1) * camera_count;
        self.peaks[range.clone()].swap_with_slice(&mut other.peaks[range]);
        std::mem::swap(&mut self.joints[joint], &mut other.joints[joint]);
    }

    /// Sets `instances`. An instance needs at least two of its peaks.
    pub fn update_instances(&mut self, frame: &Frame) {
        let camera_count = frame.get_camera_count();
        for (camera, instance) in self.instances[..camera_count].iter_mut().enumerate() {
            let (mut counts, mut best_count) = ([0_u16; 256], 1);
            let indices = self.peaks[camera..].iter().step_by(camera_count);
            for peak in
                indices.filter(|&&index| index != NO_PEAK).map(|&index| frame.get_peak(index))
            {
                let count = &mut counts[usize::from(peak.instance)];
                *count += 1;
                if *count > best_count {
                    (*instance, best_count) = (peak.instance, *count);
                }
            }
        }
    }

    pub fn iter_peaks(&self) -> impl Iterator<Item = u32> {
        iter_chosen(&self.peaks)
    }

    /// Returns the position of `joint` if several cameras see it.
    #[inline]
    pub fn get_point(&self, joint: usize) -> Option<Point> {
        self.joints[joint].as_ref().filter(|joint| joint.is_triangulated()).map(|j| j.position)
    }

    /// Yields the index and position of each joint that several cameras see.
    pub fn iter_points(&self) -> impl Iterator<Item = (usize, Point)> + Clone {
        (0..self.joints.len()).filter_map(|joint| Some((joint, self.get_point(joint)?)))
    }

    /// Returns the mean of `iter_points`, which is NaN if there are none.
    pub fn compute_centre(&self) -> Point {
        self.iter_points().map(|(_, point)| point).sum::<Point>()
            / self.iter_points().count() as f64
    }

    /// Returns the median distance from its joints, moved by `shift`, to those of `other`. Poses
    /// with no triangulated joint in common are compared by their centres.
    pub fn measure_distance(&self, other: &Pose, shift: &Point) -> f64 {
        let distances = self
            .iter_points()
            .filter_map(|(joint, point)| Some((point + shift - other.get_point(joint)?).norm()));
        super::robust::compute_median(distances)
            .unwrap_or_else(|| (self.compute_centre() + shift - other.compute_centre()).norm())
    }
}
