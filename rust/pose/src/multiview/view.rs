//! One camera's candidates, and their conversion to the peaks of a `Frame`.

use std::ops::Range;

use nalgebra::Vector2;
use orthofuse::observation::Camera;

use super::frame::{Frame, NO_INSTANCE, Peak};
use super::noise::Noise;
use super::rays::Point;
use super::robust::{compute_median, compute_quantile};

/// A confident peak has this fraction of the typical score.
const CONFIDENT_FRACTION: f64 = 0.5;
/// Candidates have duplicates, such as the members of an ensemble or adjacent cells of a heatmap,
/// if the nearest one of the same joint is usually within this fraction of the nearest other joint.
const MAX_DUPLICATE_FRACTION: f64 = 0.5;
/// Duplicates lie within this multiple of the median distance to the nearest one.
const DUPLICATE_RADIUS_RATIO: f64 = 6.0;

/// Candidates per frame from which those distances are measured.
const MAX_COMPARED_COUNT: usize = 12;

/// What the index of a candidate within its joint and frame means.
#[derive(Clone, Copy, PartialEq)]
pub enum Grouping {
    None,
    /// One individual in that frame.
    Instances,
    /// One individual in all frames.
    Tracks,
}

/// A camera and its candidates, one per row, sorted by frame.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub camera: &'a Camera,
    /// The first and the past-the-end row of each frame of the recording.
    pub frame_rows: &'a [[u32; 2]],
    /// The recording's index of each of this view's joints, or -1 to ignore it.
    pub joint_indices: &'a [i32],
    pub joints: &'a [i32],
    pub slots: &'a [i32],
    pub pixels: &'a [[f64; 2]],
    pub scores: &'a [f64],
    pub grouping: Grouping,
    pub min_score: f64,
    /// The score of a typical true peak.
    pub typical_score: f64,
    /// The most peaks that a joint keeps in one frame.
    pub max_peak_count: usize,
}

impl View<'_> {
    fn get_rows(&self, frame: usize) -> Range<usize> {
        let [start, end] = self.frame_rows[frame];
        start as usize..end as usize
    }

    /// Returns the recording's index of the joint of `row`, unless it is ignored.
    pub(super) fn get_joint(&self, row: usize) -> Option<usize> {
        usize::try_from(self.joint_indices[self.joints[row] as usize]).ok()
    }

    /// Yields the joint and row of the candidates of `frame` that score at least `min_score`.
    /// Some tools store a hidden joint as (0, 0) with a score, so those are left out.
    pub(super) fn iter_rows(
        &self,
        frame: usize,
        min_score: f64,
    ) -> impl Iterator<Item = (usize, usize)> {
        self.get_rows(frame)
            .filter(move |&row| self.scores[row] >= min_score && self.pixels[row] != [0.0; 2])
            .filter_map(|row| Some((self.get_joint(row)?, row)))
    }

    pub(super) fn get_confident_score(&self) -> f64 {
        self.min_score.max(CONFIDENT_FRACTION * self.typical_score)
    }

    /// Returns the distance in pixels within which `frames` have duplicates of a peak, or 0.
    pub(super) fn estimate_duplicate_radius(&self, frames: impl Iterator<Item = usize>) -> f64 {
        let (mut same_distances, mut other_distances) = (Vec::new(), Vec::new());
        for frame in frames {
            let rows: Vec<_> = self.iter_rows(frame, self.min_score).collect();
            let confident =
                rows.iter().filter(|&&(_, row)| self.scores[row] >= self.get_confident_score());
            for &(joint, row) in confident.step_by(rows.len() / MAX_COMPARED_COUNT + 1) {
                let mut nearest = [f64::INFINITY; 2];
                for &(other_joint, other) in rows.iter().filter(|&&(_, other)| other != row) {
                    let offset =
                        Vector2::from(self.pixels[row]) - Vector2::from(self.pixels[other]);
                    let nearest = &mut nearest[usize::from(other_joint != joint)];
                    *nearest = nearest.min(offset.norm_squared());
                }
                same_distances.push(nearest[0].sqrt());
                other_distances.push(nearest[1].sqrt());
            }
        }
        match (compute_median(same_distances), compute_quantile(other_distances, 0.75)) {
            (Some(same), Some(other))
                if same < MAX_DUPLICATE_FRACTION * other && other.is_finite() =>
            {
                (DUPLICATE_RADIUS_RATIO * same).min(other)
            }
            _ => 0.0,
        }
    }

    /// Returns the log of the score of `row` relative to a typical one.
    pub(super) fn compute_log_score(&self, row: usize) -> f64 {
        libm::log(self.scores[row] / self.typical_score)
    }

    /// Returns the direction of `pixel`, and the squared number of pixels per radian there, unless
    /// the lens model has no such direction.
    pub(super) fn cast_ray(&self, pixel: [f64; 2]) -> Option<(Point, f64)> {
        let normalised = self.camera.undistort_pixel(pixel.into())?;
        let direction = self.camera.compute_ray(normalised).normalize();
        let (_, jacobian) =
            self.camera.linearise_projection(self.camera.get_centre() + direction)?;
        Some((direction, (jacobian * jacobian.transpose()).determinant().sqrt()))
    }

    /// Returns the distance in pixels from the image of `point` to the candidate at `row`.
    pub(super) fn measure_error(&self, point: &Point, row: usize) -> f64 {
        let pixel = self.camera.project_point(*point);
        pixel.map_or(f64::NAN, |pixel| pixel.metric_distance(&Vector2::from(self.pixels[row])))
    }
}

/// The views of one recording, which share their frames and joints.
pub struct Recording<'a> {
    pub(super) views: &'a [View<'a>],
    pub(super) origins: Vec<Point>,
    pub(super) joint_count: usize,
}

impl<'a> Recording<'a> {
    pub fn new(views: &'a [View<'a>], joint_count: usize) -> Self {
        Self {
            views,
            origins: views.iter().map(|view| view.camera.get_centre()).collect(),
            joint_count,
        }
    }

    pub fn get_frame_count(&self) -> usize {
        self.views.first().map_or(0, |view| view.frame_rows.len())
    }

    /// Returns the peaks of all cameras in `frame`.
    pub(super) fn read_frame(&self, frame: usize, noise: &Noise) -> Frame<'_> {
        // The (camera, row) of each joint's candidates, by counting sort.
        let iter_rows = || {
            self.views.iter().enumerate().flat_map(|(camera, view)| {
                view.iter_rows(frame, view.min_score).map(move |(joint, row)| (joint, camera, row))
            })
        };
        let mut ends = vec![0; self.joint_count + 1];
        iter_rows().for_each(|(joint, ..)| ends[joint + 1] += 1);
        (1..ends.len()).for_each(|joint| ends[joint] += ends[joint - 1]);
        let mut rows = vec![(0, 0); ends[self.joint_count]];
        iter_rows().for_each(|(joint, camera, row)| {
            rows[ends[joint]] = (camera, row);
            ends[joint] += 1;
        });

        let mut peaks = Vec::with_capacity(rows.len());
        let mut joint_starts = Vec::with_capacity(self.joint_count + 1);
        let (mut start, mut clusters) = (0, Vec::new());
        for (joint, &end) in ends[..self.joint_count].iter().enumerate() {
            joint_starts.push(peaks.len() as u32);
            for group in rows[start..end].chunk_by_mut(|a, b| a.0 == b.0) {
                let camera = group[0].0;
                let view = &self.views[camera];
                group.sort_by(|a, b| view.scores[b.1].total_cmp(&view.scores[a.1]));
                let is_grouped = view.grouping != Grouping::None;
                let radius = (!is_grouped).then(|| noise.get_merge_radius(camera, joint));
                merge_rows(view, group.iter().map(|&(_, row)| row), radius, &mut clusters);
                peaks.extend(clusters.iter().filter_map(|&Cluster { row, pixel, .. }| {
                    let (direction, squared_resolution) = view.cast_ray(pixel)?;
                    let (std, ratio) = noise.weigh_peak(camera, joint, view.compute_log_score(row));
                    let slot = view.slots[row].rem_euclid(NO_INSTANCE.into()) as u8;
                    Some(Peak {
                        direction,
                        variance: (std * std / squared_resolution) as f32,
                        ratio: ratio as f32,
                        row: row as u32,
                        camera: camera as u8,
                        instance: if is_grouped { slot } else { NO_INSTANCE },
                    })
                }));
            }
            start = end;
        }
        joint_starts.push(peaks.len() as u32);
        peaks.shrink_to_fit();
        Frame { origins: &self.origins, peaks, joint_starts }
    }
}

/// Candidates that are one peak: the best one's row, and their mean weighted by score.
struct Cluster {
    row: usize,
    pixel: [f64; 2],
    total_score: f64,
}

/// Replaces `clusters` by those of `rows`, which are in descending order of score.
fn merge_rows(
    view: &View,
    rows: impl Iterator<Item = usize>,
    radius: Option<f64>,
    clusters: &mut Vec<Cluster>,
) {
    clusters.clear();
    for row in rows {
        let (pixel @ [x, y], score) = (view.pixels[row], view.scores[row]);
        let is_near = |cluster: &Cluster| {
            let squared_distance = (cluster.pixel[0] - x).powi(2) + (cluster.pixel[1] - y).powi(2);
            radius.is_some_and(|radius| squared_distance <= radius * radius)
        };
        if let Some(cluster) = clusters.iter_mut().find(|cluster| is_near(cluster)) {
            cluster.total_score += score;
            for (mean, value) in cluster.pixel.iter_mut().zip(pixel) {
                *mean += (value - *mean) * score / cluster.total_score;
            }
        } else if clusters.len() < view.max_peak_count {
            clusters.push(Cluster { row, pixel, total_score: score });
        }
    }
}
