//! The animals' shape, learnt from the recording: how far apart joints are, and in which direction.

use orthofuse::Error;

use super::candidates::{Candidate, compare_instances};
use super::executor::Executor;
use super::frame::Pose;
use super::rays::{Matrix, Point};
use super::robust::{compute_median, compute_quantile};

/// Lower bounds on the standard deviations of a distance, as a fraction of it, before and after
/// the first assembly.
const INITIAL_RELATIVE_STD: f64 = 0.15;
const MIN_RELATIVE_STD: f64 = 0.04;
/// Lower bound on the standard deviation of an offset, as a fraction of its length.
const MIN_OFFSET_STD: f64 = 0.1;
/// The weight, in samples, of a prior under which a distance varies by its own size.
const PRIOR_SAMPLE_COUNT: f64 = 0.5;
/// A pose's size and orientation need this many bones and joints.
const MIN_ALIGNED_COUNT: usize = 3;
/// Bound on the ratio of an animal's size to the median.
const MAX_SCALE: f64 = 2.5;
/// Animals are assembled at one size per band of this width in log scale, if this fraction of the
/// poses is in it.
const SIZE_BAND_WIDTH: f64 = 0.35;
const MIN_SIZE_FRACTION: f64 = 0.05;
/// Rounds of generalised Procrustes analysis.
const ALIGNMENT_ROUNDS: usize = 3;
/// Joints that are searched, in order, for a present one.
const MAX_NEIGHBOURS: usize = 32;

/// The relation of one joint to another, for an animal of median size.
#[derive(Clone, Copy, Default)]
pub struct Relation {
    /// False if the joints were never triangulated together.
    pub is_measured: bool,
    pub length: f64,
    pub length_variance: f64,
    /// The mean and covariance of the second joint minus the first, in the body's axes.
    pub offset: Point,
    pub offset_covariance: Matrix,
}

impl Relation {
    /// Returns the relation of joints about `length` apart in any direction.
    fn from_length(length: f64, length_variance: f64) -> Self {
        let variance = (length * length + length_variance) / 3.0;
        let offset_covariance = Matrix::from_diagonal_element(variance);
        Self {
            is_measured: true,
            length,
            length_variance,
            offset: Point::zeros(),
            offset_covariance,
        }
    }

    /// Estimates the length. Its variance exceeds those of `min_relative_std` and `min_std`.
    fn from_distances(distances: &[f64], min_relative_std: f64, min_std: f64) -> Option<Self> {
        let length = compute_median(distances.iter().copied())?;
        // 80% of a normal distribution is within 1.28 standard deviations.
        let std = compute_quantile(distances.iter().map(|d| (d - length).abs()), 0.8)? / 1.28;
        let prior_weight = PRIOR_SAMPLE_COUNT / distances.len().pow(2) as f64;
        let variance = std.max(min_relative_std * length).max(min_std).powi(2);
        Some(Self::from_length(length, variance + prior_weight * length * length))
    }

    /// Estimates the offset from those of `offsets` that have a plausible length.
    fn fit_offset(&mut self, offsets: impl Iterator<Item = Point>) {
        let (mut count, mut sum) = (PRIOR_SAMPLE_COUNT, Point::zeros());
        let mut moment = self.offset_covariance * PRIOR_SAMPLE_COUNT;
        for offset in offsets {
            if (offset.norm() - self.length).powi(2) < 16.0 * self.length_variance {
                (count, sum) = (count + 1.0, sum + offset);
                moment += offset * offset.transpose();
            }
        }
        self.offset = sum / count;
        let floor = (MIN_OFFSET_STD * self.length).powi(2) + 0.25 * self.length_variance;
        self.offset_covariance = moment / count - self.offset * self.offset.transpose()
            + Matrix::from_diagonal_element(floor);
    }

    /// Returns a value that increases with the volume in which it confines a joint.
    fn measure_shell_volume(&self) -> f64 {
        (self.length * self.length + self.length_variance) * self.length_variance.sqrt()
    }
}

/// The size and orientation of one pose.
#[derive(Clone, Copy)]
pub struct Alignment {
    pub scale: f64,
    /// From the body's axes to the world's. `None` if too few joints are triangulated.
    pub rotation: Option<Matrix>,
}

/// A joint's mean position in the body's axes, and its weight in an alignment.
type MeanJoint = Option<(Point, f64)>;

pub struct Body {
    /// Row-major, by pair of joints.
    relations: Vec<Relation>,
    /// A spanning tree as (joint, parent), with parents before their children. Joint 0 is the root.
    pub tree: Vec<(usize, usize)>,
    /// Each joint's neighbours in the tree and in the given skeleton.
    pub bones: Vec<Vec<usize>>,
    /// Other joints, in order of how well their distance, and their offset, predicts each joint.
    pub nearest: Vec<Vec<usize>>,
    pub anchors: Vec<Vec<usize>>,
    shape: Vec<MeanJoint>,
    /// The root mean square distance of the joints from their centre.
    pub radius: f64,
    /// The animals' sizes, and the variance of `Alignment::scale` relative to the nearest one.
    pub sizes: Vec<f64>,
    size_variance: f64,
}

impl Body {
    /// Estimates distances from each frame's unassembled candidates, by joint. The partner of a
    /// candidate is the nearest one among those that agree best with its instances.
    pub fn from_candidates(
        frames: &[Vec<Vec<Candidate>>],
        skeleton: &[[usize; 2]],
        executor: &Executor,
    ) -> Result<Option<Self>, Error> {
        let variances = frames.iter().flatten().flatten().map(|c| c.covariance.trace() / 3.0);
        let Some(min_std) = compute_median(variances).map(f64::sqrt) else { return Ok(None) };
        let joint_count = frames[0].len();
        let estimate_relation = |first: usize, second: usize| {
            let mut distances = Vec::new();
            for joints in frames {
                // A candidate on the side that has fewer is likelier to have a partner.
                let mut sides = [&joints[first], &joints[second]];
                sides.sort_by_key(|candidates| candidates.len());
                distances.extend(sides[0].iter().filter_map(|one| {
                    let partners = sides[1].iter().map(|other| {
                        let (same_count, different_count) = compare_instances(one, other);
                        (different_count > same_count, (one.position - other.position).norm())
                    });
                    let partner = partners.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
                    partner.filter(|(is_other_animal, _)| !is_other_animal).map(|(_, d)| d)
                }));
            }
            Relation::from_distances(&distances, INITIAL_RELATIVE_STD, min_std)
        };
        let relations = map_pairs(joint_count, executor, estimate_relation)?;
        let squared_lengths: Vec<_> =
            relations.iter().flatten().map(|r| r.length.powi(2)).collect();
        let mean_square = squared_lengths.iter().sum::<f64>() / squared_lengths.len().max(1) as f64;
        // A single joint has no size, and the models need one well above the noise.
        let radius = (mean_square / 2.0).sqrt().max(10.0 * min_std);
        let unknown =
            Relation { is_measured: false, ..Relation::from_length(radius, radius * radius) };
        let relations = relations.into_iter().map(|relation| relation.unwrap_or(unknown)).collect();
        Ok(Some(Self::new(relations, skeleton, vec![None; joint_count], radius, (vec![1.0], 0.0))))
    }

    /// Returns the model of `poses`. Pairs of joints that they lack keep their relation.
    pub fn refit(
        &self,
        poses: &[&Pose],
        skeleton: &[[usize; 2]],
        executor: &Executor,
    ) -> Result<Self, Error> {
        let joint_count = self.get_joint_count();
        let scales: Vec<_> = poses.iter().map(|pose| self.estimate_scale(pose)).collect();
        let (shape, rotations) = fit_shape(poses, &scales, self.radius);
        let joints = poses.iter().flat_map(|pose| pose.joints.iter().flatten());
        let variances = joints.map(|joint| joint.get_covariance().trace() / 3.0);
        let min_std = compute_median(variances).map_or(0.0, f64::sqrt);

        // By joint and pose, in the body's axes and at the median size.
        let align_joint = |joint| -> Vec<Option<Point>> {
            let iter = poses.iter().zip(&scales).zip(&rotations);
            iter.map(|((pose, scale), rotation)| {
                Some(
                    rotation.unwrap_or_else(Matrix::identity).tr_mul(&pose.get_point(joint)?)
                        / *scale,
                )
            })
            .collect()
        };
        let aligned: Vec<_> = (0..joint_count).map(align_joint).collect();
        let relations = map_pairs(joint_count, executor, |first, second| {
            let ends = aligned[first].iter().zip(&aligned[second]);
            let offsets = ends.map(|(start, end)| Some((*end)? - (*start)?));
            let distances: Vec<_> = offsets.clone().flatten().map(|offset| offset.norm()).collect();
            let mut relation = Relation::from_distances(&distances, MIN_RELATIVE_STD, min_std)?;
            relation.fit_offset(offsets.zip(&rotations).filter_map(|(o, r)| r.and(o)));
            Some(relation)
        })?;
        let relations =
            relations.iter().zip(&self.relations).map(|(new, old)| new.unwrap_or(*old)).collect();
        Ok(Self::new(relations, skeleton, shape, self.radius, cluster_sizes(scales)))
    }

    /// `relations` must be set above the diagonal.
    fn new(
        mut relations: Vec<Relation>,
        skeleton: &[[usize; 2]],
        shape: Vec<MeanJoint>,
        radius: f64,
        (sizes, size_variance): (Vec<f64>, f64),
    ) -> Self {
        let joint_count = shape.len();
        for (first, second) in (0..joint_count).flat_map(|j| (0..j).map(move |i| (i, j))) {
            let relation = relations[first * joint_count + second];
            relations[second * joint_count + first] =
                Relation { offset: -relation.offset, ..relation };
        }
        let rank_neighbours = |measure: fn(&Relation) -> f64| -> Vec<Vec<usize>> {
            let rank_row = |(joint, row): (usize, &[Relation])| {
                let keys: Vec<_> = row.iter().map(measure).collect();
                let mut others: Vec<_> = (0..joint_count).filter(|&other| other != joint).collect();
                others.sort_by(|&a, &b| keys[a].total_cmp(&keys[b]));
                others.truncate(MAX_NEIGHBOURS);
                others
            };
            relations.chunks(joint_count).enumerate().map(rank_row).collect()
        };
        let nearest = rank_neighbours(Relation::measure_shell_volume);
        let anchors = rank_neighbours(|relation| relation.offset_covariance.determinant());
        let mut bones = vec![Vec::new(); joint_count];
        let add_bone = |bones: &mut [Vec<usize>], first: usize, second: usize| {
            if !bones[first].contains(&second) {
                bones[first].push(second);
                bones[second].push(first);
            }
        };
        skeleton.iter().for_each(|&[first, second]| add_bone(&mut bones, first, second));
        let tree = find_spanning_tree(joint_count, |first, second| {
            let volume = relations[first * joint_count + second].measure_shell_volume();
            (!bones[first].contains(&second), volume)
        });
        tree.iter().for_each(|&(joint, parent)| add_bone(&mut bones, joint, parent));
        Self { relations, tree, bones, nearest, anchors, shape, radius, sizes, size_variance }
    }

    pub fn get_joint_count(&self) -> usize {
        self.shape.len()
    }

    /// Yields the joints, with parents before their children.
    pub fn iter_joints(&self) -> impl Iterator<Item = usize> {
        std::iter::once(0).chain(self.tree.iter().map(|edge| edge.0))
    }

    #[inline]
    pub fn get_relation(&self, first: usize, second: usize) -> &Relation {
        &self.relations[first * self.get_joint_count() + second]
    }

    /// Returns the mean and variance of two joints' distance, for an animal of about `size`.
    #[inline]
    pub fn get_length(&self, first: usize, second: usize, size: f64) -> (f64, f64) {
        let Relation { length, length_variance, .. } = self.get_relation(first, second);
        (length * size, (length_variance + self.size_variance * length * length) * size * size)
    }

    pub fn align_pose(&self, pose: &Pose) -> Alignment {
        Alignment { scale: self.estimate_scale(pose), rotation: fit_rotation(&self.shape, pose) }
    }

    /// Returns the robust least-squares ratio of the bones of `pose` to the model's.
    pub fn estimate_scale(&self, pose: &Pose) -> f64 {
        let measure_ratio = |&(joint, parent): &(usize, usize)| {
            let relation = self.get_relation(joint, parent);
            let distance = (pose.get_point(joint)? - pose.get_point(parent)?).norm();
            let precision = relation.length.powi(2) / relation.length_variance;
            (precision > 0.0).then(|| (distance / relation.length, precision))
        };
        let ratios: Vec<_> = self.tree.iter().filter_map(measure_ratio).collect();
        let median = compute_median(ratios.iter().map(|(ratio, _)| *ratio));
        let Some(median) = median.filter(|_| ratios.len() >= MIN_ALIGNED_COUNT) else {
            return 1.0;
        };
        let (mut sum, mut total_weight) = (0.0, 0.0);
        for (ratio, precision) in ratios {
            let weight =
                precision * super::rays::compute_weight((ratio - median).powi(2) * precision);
            (sum, total_weight) = (sum + weight * ratio, total_weight + weight);
        }
        (sum / total_weight).clamp(1.0 / MAX_SCALE, MAX_SCALE)
    }
}

/// Returns the median of each band of `scales` that has enough of them, and `Body::size_variance`.
fn cluster_sizes(mut scales: Vec<f64>) -> (Vec<f64>, f64) {
    scales.sort_by(f64::total_cmp);
    let get_band = |scale: &f64| (libm::log(*scale) / SIZE_BAND_WIDTH).round();
    let bands = scales.chunk_by(|a, b| get_band(a) == get_band(b));
    let bands = bands.filter(|band| band.len() as f64 >= MIN_SIZE_FRACTION * scales.len() as f64);
    let sizes: Vec<_> = bands.map(|band| band[band.len() / 2]).collect();
    let measure_deviation = |scale: &f64| {
        sizes.iter().map(|size| (scale / size - 1.0).abs()).fold(f64::INFINITY, f64::min)
    };
    // 95% of a normal distribution is within two standard deviations.
    let std = compute_quantile(scales.iter().map(measure_deviation), 0.95).unwrap_or(0.0) / 2.0;
    (sizes, std * std)
}

/// Returns the row-major matrix of `estimate` above the diagonal, and `None` elsewhere.
fn map_pairs(
    count: usize,
    executor: &Executor,
    estimate: impl Fn(usize, usize) -> Option<Relation> + Sync,
) -> Result<Vec<Option<Relation>>, Error> {
    let estimate_row = |first| {
        (0..count)
            .map(|second| (first < second).then(|| estimate(first, second))?)
            .collect::<Vec<_>>()
    };
    Ok(executor.map(count, estimate_row)?.concat())
}

/// Returns the (vertex, parent) edges of the minimum spanning tree from vertex 0, by Prim's method.
fn find_spanning_tree(
    count: usize,
    get_cost: impl Fn(usize, usize) -> (bool, f64),
) -> Vec<(usize, usize)> {
    let compare = |a: &(bool, f64), b: &(bool, f64)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1));
    let mut open: Vec<_> = (1..count).map(|vertex| (get_cost(0, vertex), vertex, 0)).collect();
    let mut tree = Vec::new();
    while let Some(best) = (0..open.len()).min_by(|&a, &b| compare(&open[a].0, &open[b].0)) {
        let (_, added, parent) = open.swap_remove(best);
        tree.push((added, parent));
        for edge in &mut open {
            let cost = get_cost(added, edge.1);
            if compare(&cost, &edge.0).is_lt() {
                *edge = (cost, edge.1, added);
            }
        }
    }
    tree
}

/// Returns the weighted centres of the joints that `shape` and `pose` have in common.
fn find_centres(shape: &[MeanJoint], pose: &Pose) -> Option<(Point, Point)> {
    let (mut count, mut total_weight, mut sums) = (0, 0.0, (Point::zeros(), Point::zeros()));
    for (joint, point) in pose.iter_points() {
        if let Some((mean, weight)) = shape[joint] {
            (count, total_weight) = (count + 1, total_weight + weight);
            sums = (sums.0 + mean * weight, sums.1 + point * weight);
        }
    }
    (count >= MIN_ALIGNED_COUNT).then(|| (sums.0 / total_weight, sums.1 / total_weight))
}

/// Returns the rotation that best maps `shape` onto `pose`, by Kabsch's method.
fn fit_rotation(shape: &[MeanJoint], pose: &Pose) -> Option<Matrix> {
    let (shape_centre, centre) = find_centres(shape, pose)?;
    let terms = pose.iter_points().filter_map(|(joint, point)| {
        shape[joint]
            .map(|(mean, weight)| (point - centre) * weight * (mean - shape_centre).transpose())
    });
    let svd = terms.sum::<Matrix>().try_svd(true, true, 1e-9, 50)?;
    let (mut left, right) = (svd.u?, svd.v_t?);
    if (left * right).determinant() < 0.0 {
        left.column_mut(2).neg_mut();
    }
    Some(left * right)
}

/// Returns the mean shape of `poses` and the rotation of each. Mobile joints get low weights.
fn fit_shape(
    poses: &[&Pose],
    scales: &[f64],
    radius: f64,
) -> (Vec<MeanJoint>, Vec<Option<Matrix>>) {
    let Some(best) = poses.iter().max_by(|a, b| a.score.total_cmp(&b.score)) else {
        return (Vec::new(), Vec::new());
    };
    let joint_count = best.joints.len();
    let mut shape: Vec<_> = (0..joint_count).map(|j| Some((best.get_point(j)?, 1.0))).collect();
    for _ in 0..ALIGNMENT_ROUNDS {
        let mut moments = vec![(0.0, Point::zeros(), 0.0); joint_count];
        for (pose, scale) in poses.iter().zip(scales) {
            let Some((rotation, (shape_centre, centre))) =
                fit_rotation(&shape, pose).zip(find_centres(&shape, pose))
            else {
                continue;
            };
            for (joint, point) in pose.iter_points() {
                let aligned = rotation.tr_mul(&(point - centre)) / *scale + shape_centre;
                let (count, sum, squares) = moments[joint];
                moments[joint] = (count + 1.0, sum + aligned, squares + aligned.norm_squared());
            }
        }
        let summarise = |&(count, sum, squares): &(f64, Point, f64)| {
            let mean = sum / count;
            let variance = (squares / count - mean.norm_squared()).max(0.0) / (radius * radius);
            (count > 0.0).then(|| (mean, 1.0 / (variance + MIN_OFFSET_STD.powi(2) + 1.0 / count)))
        };
        shape = moments.iter().map(summarise).collect();
    }
    let rotations = poses.iter().map(|pose| fit_rotation(&shape, pose)).collect();
    (shape, rotations)
}
