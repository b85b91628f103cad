//! Branch and bound over the pixels of a few cameras.
//!
//! Epipolar geometry bounds the cost of each pair of pixels, and rules out most pairs. A complete
//! choice is fitted by Gauss-Newton, with a bound on its cost that holds for every point in space.

use nalgebra::{Matrix2, Matrix3, Matrix4, Vector2, Vector3};

use super::region::Region;
use super::terms::{Residual, Terms, Whitening, compute_operator_norm};
use crate::kernels::{dispatch_simd, iter_set_bits};
use crate::objective::point::MaxValue;
use crate::observation::{Camera, GeometricModel};
use crate::runtime::StopReason;
use crate::search::{BranchAndBound, Context, Driver};

/// Limits on the cameras, beyond which their subsets are too many, and on the modes of each.
const MAX_CAMERAS: usize = 16;
const MAX_MODES: usize = u32::BITS as usize;
/// Gauss-Newton steps of one choice. Near-parallel rays may need more, and are left to the boxes.
const MAX_STEPS: usize = 8;
/// A fit has converged when its next step would gain less than this, in nats.
const MIN_COST_REDUCTION: f64 = 1e-3;

/// A set of modes, as a bit mask for each camera.
type ModeSet = [u32; MAX_CAMERAS];

/// The bound and the modes of each choice that its fit did not settle.
pub(super) type UnsettledChoices = Vec<(f64, Vec<u32>)>;

struct View<'a> {
    camera: &'a Camera,
    whitening: Whitening,
    first_mode: usize,
    mode_count: usize,
    /// The largest distance in the distorted normalised image per unit of whitened residual, and the reverse.
    image_per_residual: f64,
    residual_per_image: f64,
}

#[derive(Clone, Copy)]
struct Ray {
    mode: u32,
    pixel: Vector2<f64>,
    gain: f64,
    /// Per unit of depth.
    direction: Vector3<f64>,
    inverse_length: f64,
    /// The distance of the pixel from the axis, in the distorted normalised image.
    image_radius: f64,
    /// The largest change of `direction` per unit of whitened residual, and for an inlier.
    sensitivity: f64,
    reach: f64,
}

pub(super) struct RayMethod<'a> {
    region: &'a Region,
    dims: &'a [usize],
    views: Vec<View<'a>>,
    rays: Vec<Ray>,
    /// For each mode, those of later cameras that can be inliers at the same point.
    compatible_modes: Vec<ModeSet>,
}

#[derive(Clone, Copy)]
pub(super) struct Node {
    /// The undecided modes, which are compatible with all chosen ones.
    open_modes: ModeSet,
    /// The camera and the mode of each choice.
    chosen: [(u8, u8); MAX_CAMERAS],
    chosen_count: usize,
    gain: f64,
    /// A lower bound on the cost, and the sum of those of all pairs.
    min_cost: f64,
    pair_cost_sum: f64,
}

/// One ray's part in the coplanarity of two rays and their unit baseline.
#[derive(Clone, Copy)]
struct EpipolarPlane {
    normal: Vector3<f64>,
    /// The squared norm of the part of `normal` that is in the other camera's image plane.
    squared_slope: f64,
    /// The cosine of the ray's angle to the baseline.
    cosine: f64,
}

impl EpipolarPlane {
    #[inline(always)]
    fn new(ray: &Ray, baseline: Vector3<f64>, other: &Camera) -> Self {
        let normal = baseline.cross(&ray.direction);
        let squared_slope = (other.get_rotation().fixed_rows::<2>(0) * normal).norm_squared();
        Self { normal, squared_slope, cosine: baseline.dot(&ray.direction) * ray.inverse_length }
    }
}

/// Returns the numerator and the denominator of a lower bound on twice the cost of two inliers.
#[inline(always)]
fn bound_pair_residual(
    a: &Ray,
    a_plane: &EpipolarPlane,
    b: &Ray,
    b_plane: &EpipolarPlane,
) -> (f64, f64) {
    let error = (a.direction.dot(&b_plane.normal).abs() - a.reach * b.reach).max(0.0);
    let variance = b_plane.squared_slope * a.sensitivity.powi(2)
        + a_plane.squared_slope * b.sensitivity.powi(2);
    (error * error, variance)
}

/// [`bound_pair_residual`] for cameras with one centre, whose rays must coincide.
#[inline(always)]
fn bound_concentric_residual(a: &Ray, b: &Ray) -> (f64, f64) {
    let difference = a.direction * a.inverse_length - b.direction * b.inverse_length;
    (difference.norm_squared(), a.sensitivity.powi(2) + b.sensitivity.powi(2))
}

impl<'a> RayMethod<'a> {
    /// Returns the search, if all terms are optional cameras of one point, within the limits.
    pub fn create_driver(
        terms: &'a Terms<'a>,
        region: &'a Region,
    ) -> Option<Driver<MaxValue, Self>> {
        let dims = terms.terms.first()?.dims;
        (terms.terms.len() <= MAX_CAMERAS
            && terms.dimension_count == 3
            && region.exclusions.is_empty())
        .then_some(())?;
        let (mut views, mut rays) =
            (Vec::with_capacity(terms.terms.len()), Vec::with_capacity(terms.gains.len()));
        for term in &terms.terms {
            let Residual::Geometric(model, whitening) = &term.residual else { return None };
            let GeometricModel::Camera(camera) = &**model else { return None };
            (term.dims == dims && !term.is_required() && term.modes.len() <= MAX_MODES)
                .then_some(())?;
            let [a, b, c] = whitening.0;
            let to_residual = Matrix2::new(a, 0.0, b, c) * camera.focal_matrix;
            let residual_per_image = compute_operator_norm(to_residual.into());
            let image_per_residual = residual_per_image / to_residual.determinant().abs();
            let (first_mode, distortion) = (rays.len(), &camera.distortion);
            for mode in term.modes.clone() {
                let (pixel, gain) =
                    (Vector2::from(terms.get_pair(term, mode)), terms.gains[mode as usize]);
                let (image_radius, max_residual) =
                    (camera.normalise_pixel(pixel).norm(), (2.0 * gain).sqrt());
                let image_reach = image_per_residual * max_residual;
                if image_radius - image_reach > distortion.get_max_image_radius() {
                    continue;
                }
                let sensitivity = image_per_residual
                    / distortion.get_preimage_bounds(image_radius + image_reach).min_stretch;
                let direction = camera.compute_ray(
                    camera.undistort_pixel(pixel).filter(|_| sensitivity.is_finite())?,
                );
                let (inverse_length, reach) =
                    (direction.norm().recip(), sensitivity * max_residual);
                rays.push(Ray {
                    mode,
                    pixel,
                    gain,
                    direction,
                    inverse_length,
                    image_radius,
                    sensitivity,
                    reach,
                });
            }
            let mode_count = rays.len() - first_mode;
            views.push(View {
                camera,
                whitening: *whitening,
                first_mode,
                mode_count,
                image_per_residual,
                residual_per_image,
            });
        }
        let mut method = Self { region, dims, views, rays, compatible_modes: Vec::new() };
        method.compatible_modes = method.find_compatible_modes();
        let open_modes = std::array::from_fn(|index| {
            method.views.get(index).map_or(0, |view| ((1u64 << view.mode_count) - 1) as u32)
        });
        let root = Node {
            open_modes,
            chosen: Default::default(),
            chosen_count: 0,
            gain: 0.0,
            min_cost: 0.0,
            pair_cost_sum: 0.0,
        };
        let bound = method.bound_node(&root);
        Some(Driver::new(method, Some((bound, root))))
    }

    fn get_rays(&self, view: &View) -> &[Ray] {
        &self.rays[view.first_mode..][..view.mode_count]
    }

    /// Returns the unit vector from one camera to another, or 0 if they coincide.
    #[inline(always)]
    fn compute_baseline(a: &View, b: &View) -> Vector3<f64> {
        let baseline = b.camera.get_centre() - a.camera.get_centre();
        baseline * baseline.norm().max(f64::MIN_POSITIVE).recip()
    }

    fn find_compatible_modes(&self) -> Vec<ModeSet> {
        let mut sets = vec![ModeSet::default(); self.rays.len()];
        let mut planes = Vec::with_capacity(MAX_MODES);
        dispatch_simd!(for (b_index, b_view) in self.views.iter().enumerate() {
            for a_view in &self.views[..b_index] {
                let (baseline, b_rays) =
                    (Self::compute_baseline(a_view, b_view), self.get_rays(b_view));
                let is_concentric = baseline == Vector3::zeros();
                planes.clear();
                planes.extend(
                    b_rays.iter().map(|ray| EpipolarPlane::new(ray, baseline, a_view.camera)),
                );
                for (a, set) in self.get_rays(a_view).iter().zip(&mut sets[a_view.first_mode..]) {
                    let a_plane = EpipolarPlane::new(a, baseline, b_view.camera);
                    for (mode, (b, b_plane)) in b_rays.iter().zip(&planes).enumerate() {
                        let (squared_error, variance) = match is_concentric {
                            true => bound_concentric_residual(a, b),
                            false => bound_pair_residual(a, &a_plane, b, b_plane),
                        };
                        // Rays meet in front only if the second has the larger angle to the baseline.
                        let is_converging = b_plane.cosine - a_plane.cosine <= a.reach + b.reach;
                        let is_compatible =
                            is_converging & (squared_error <= 2.0 * (a.gain + b.gain) * variance);
                        set[b_index] |= u32::from(is_compatible) << mode;
                    }
                }
            }
        });
        sets
    }

    #[inline(always)]
    fn get_choice(&self, (camera, mode): (u8, u8)) -> (&View<'a>, &Ray) {
        let view = &self.views[usize::from(camera)];
        (view, &self.rays[view.first_mode + usize::from(mode)])
    }

    fn bound_node(&self, node: &Node) -> f64 {
        let find_max_gain = |(view, &modes): (&View, &u32)| {
            iter_set_bits(modes.into())
                .map(|mode| self.rays[view.first_mode + mode].gain)
                .fold(0.0, f64::max)
        };
        node.gain - node.min_cost
            + self.views.iter().zip(&node.open_modes).map(find_max_gain).sum::<f64>()
    }

    /// Adds the costs of the pairs that the last choice of `node` is in.
    fn add_pair_costs(&self, node: &mut Node) {
        let Some((&last, earlier)) = node.chosen[..node.chosen_count].split_last() else { return };
        let (b_view, b) = self.get_choice(last);
        for (a_view, a) in earlier.iter().map(|&choice| self.get_choice(choice)) {
            let baseline = Self::compute_baseline(a_view, b_view);
            let planes = (
                EpipolarPlane::new(a, baseline, b_view.camera),
                EpipolarPlane::new(b, baseline, a_view.camera),
            );
            let (squared_error, variance) = bound_pair_residual(a, &planes.0, b, &planes.1);
            let cost = 0.5 * squared_error / variance.max(f64::MIN_POSITIVE);
            node.pair_cost_sum += cost;
            // Each choice is in as many pairs as there are other choices.
            node.min_cost = node.min_cost.max(cost).max(node.pair_cost_sum / earlier.len() as f64);
        }
    }

    /// Fits the choices of `node`, submits the point, and returns a bound on their value.
    fn fit_choices(
        &self,
        mut bound: f64,
        node: &Node,
        context: &mut Context<MaxValue, Self>,
    ) -> f64 {
        let iter_choices =
            || node.chosen[..node.chosen_count].iter().map(|&choice| self.get_choice(choice));
        let lines = iter_choices()
            .map(|(view, ray)| (view.camera.get_centre(), ray.direction * ray.inverse_length));
        let Some(mut point) = intersect_lines(lines) else { return bound };
        let start = point;
        'steps: for _ in 0..MAX_STEPS {
            let (mut hessian, mut gradient, mut cost) = (Matrix3::zeros(), Vector3::zeros(), 0.0);
            for (view, ray) in iter_choices() {
                let Some((pixel, jacobian)) = view.camera.linearise_projection(point) else {
                    break 'steps;
                };
                let [a, b, c] = view.whitening.0;
                let whitening = Matrix2::new(a, 0.0, b, c);
                let (residual, jacobian) = (whitening * (pixel - ray.pixel), whitening * jacobian);
                hessian += jacobian.transpose() * jacobian;
                gradient += jacobian.transpose() * residual;
                cost += 0.5 * residual.norm_squared();
            }
            if node.chosen_count == 1 {
                self.submit_point(point, node.gain - cost, context);
                return bound;
            }
            let Some(covariance) = hessian.try_inverse() else { break };
            let step = -(covariance * gradient);
            let reduction = -0.5 * step.dot(&gradient);
            let curvature =
                Self::bound_relative_curvature(iter_choices(), point, &covariance, cost);
            if curvature > 0.0 && reduction >= 0.0 {
                bound = bound.min(node.gain - cost + reduction / curvature);
            }
            if reduction
                <= MIN_COST_REDUCTION.min(0.1 * context.incumbent.criterion.absolute_gap + 1e-12)
            {
                self.submit_point(point + step, node.gain - cost, context);
                return bound;
            }
            if context.incumbent.is_pruned(bound) {
                return bound;
            }
            if curvature <= 0.0 && Self::are_cones_disjoint(iter_choices(), point) {
                return f64::NEG_INFINITY;
            }
            point += step;
        }
        if Self::are_cones_disjoint(iter_choices(), start) { f64::NEG_INFINITY } else { bound }
    }

    /// Returns true only if no point is an inlier of all `choices`. Each inlier is in a cone, which is a
    /// quadratic inequality, so a weighted sum of them that is positive everywhere proves it. The
    /// weights are those of `point`.
    #[cold]
    fn are_cones_disjoint<'b>(
        choices: impl Iterator<Item = (&'b View<'b>, &'b Ray)>,
        point: Vector3<f64>,
    ) -> bool {
        let mut sum = Matrix4::zeros();
        for (View { camera, .. }, ray) in choices {
            let mut projection = camera.get_rotation().insert_column(3, 0.0);
            projection.set_column(3, &camera.transform_point(point));
            let (normalised, depth) =
                ((camera.get_rotation() * ray.direction).xy(), projection.row(2));
            let offsets = projection.fixed_rows::<2>(0) - normalised * depth;
            let squared_reach = ray.reach * ray.reach;
            let weight = (squared_reach * projection.column(3).norm_squared()).recip();
            sum += (offsets.transpose() * offsets - depth.transpose() * depth * squared_reach)
                * weight;
        }
        // The margin covers rounding.
        sum.set_diagonal(&(sum.diagonal() * (1.0 - 1e-12)));
        sum.cholesky().is_some()
    }

    /// Returns c such that no point reduces the `cost` at `point` by more than 1 / c times the
    /// prediction of Gauss-Newton. It is near 1 for a well-determined point, and may not be positive.
    ///
    /// A better point changes the residual by at most twice its norm. That limits the relative change
    /// of each depth and the curvature of each lens, which are the only nonlinear parts.
    #[inline(always)]
    fn bound_relative_curvature<'b>(
        choices: impl Iterator<Item = (&'b View<'b>, &'b Ray)>,
        point: Vector3<f64>,
        covariance: &Matrix3<f64>,
        cost: f64,
    ) -> f64 {
        let (norm, mut depth_variance, mut lens_curvature) =
            ((2.0 * cost).sqrt(), 0.0_f64, 0.0_f64);
        for (view, ray) in choices {
            let axis = view.camera.get_rotation().row(2).transpose();
            let depth = axis.dot(&(point - view.camera.get_centre()));
            depth_variance = depth_variance.max(axis.dot(&(covariance * axis)) / (depth * depth));
            if !view.camera.distortion.is_identity() {
                let disc = view
                    .camera
                    .distortion
                    .get_preimage_bounds(ray.image_radius + view.image_per_residual * norm);
                let sensitivity = view.image_per_residual / disc.min_stretch;
                lens_curvature = lens_curvature
                    .max(view.residual_per_image * disc.max_curvature * sensitivity * sensitivity);
            }
        }
        let lens_factor = 1.0 + lens_curvature * norm;
        let depth_change = 2.0 * depth_variance.sqrt() * norm * lens_factor;
        let factor = lens_factor / (1.0 - depth_change).max(0.0);
        (2.0 - lens_factor - depth_change * factor) / (factor * factor)
    }

    fn submit_point(&self, point: Vector3<f64>, value: f64, context: &mut Context<MaxValue, Self>) {
        let mut x = [0.0; 3];
        self.dims.iter().zip(&point).for_each(|(&dim, &value)| x[dim] = value);
        if self.region.is_feasible(&x) {
            context.incumbent.submit_point(&x, value);
        }
    }
}

/// Returns the point nearest to the lines `(origin, unit direction)`, or one ahead on a single line.
pub(super) fn intersect_lines(
    mut lines: impl Iterator<Item = (Vector3<f64>, Vector3<f64>)>,
) -> Option<Vector3<f64>> {
    let (first_origin, first_direction) = lines.next()?;
    let create_projector =
        |direction: Vector3<f64>| Matrix3::identity() - direction * direction.transpose();
    let (mut matrix, mut vector, mut is_single) =
        (create_projector(first_direction), Vector3::zeros(), true);
    for (origin, direction) in lines {
        let projector = create_projector(direction);
        (matrix, vector, is_single) =
            (matrix + projector, vector + projector * (origin - first_origin), false);
    }
    let offset = if is_single {
        first_direction * (1.0 + first_origin.norm())
    } else {
        matrix.try_inverse()? * vector
    };
    Some(first_origin + offset)
}

impl BranchAndBound<MaxValue> for RayMethod<'_> {
    const NAME: &'static str = "rays";
    type Node = Node;
    type Scratch = UnsettledChoices;

    fn create_scratch(&self) -> Self::Scratch {
        Vec::new()
    }

    fn count_node_bytes(&self, _node: &Node) -> usize {
        0
    }

    fn expand_node(
        &self,
        bound: f64,
        node: &mut Node,
        context: &mut Context<MaxValue, Self>,
    ) -> Result<(), StopReason> {
        let Some(camera) = node.open_modes.iter().position(|&modes| modes != 0) else {
            context.budget.count_node(100 * node.chosen_count)?;
            let bound = self.fit_choices(bound, node, context);
            context.open_nodes.discard_bound(bound);
            if !context.incumbent.is_pruned(bound) {
                let modes = node.chosen[..node.chosen_count]
                    .iter()
                    .map(|&choice| self.get_choice(choice).1.mode);
                context.scratch.push((bound, modes.collect()));
            }
            return Ok(());
        };
        context.budget.count_node(50 * node.open_modes[camera].count_ones() as usize + 50)?;
        let mut outlier = *node;
        outlier.open_modes[camera] = 0;
        let create_child = |mode: usize| {
            let (mut child, index) = (outlier, self.views[camera].first_mode + mode);
            child
                .open_modes
                .iter_mut()
                .zip(&self.compatible_modes[index])
                .for_each(|(modes, others)| *modes &= others);
            child.chosen[child.chosen_count] = (camera as u8, mode as u8);
            (child.chosen_count, child.gain) =
                (child.chosen_count + 1, child.gain + self.rays[index].gain);
            child
        };
        for mut child in std::iter::once(outlier)
            .chain(iter_set_bits(node.open_modes[camera].into()).map(create_child))
        {
            let mut bound = self.bound_node(&child);
            if child.chosen_count > node.chosen_count && !context.incumbent.is_pruned(bound) {
                self.add_pair_costs(&mut child);
                bound -= child.min_cost - node.min_cost;
            }
            match context.incumbent.is_pruned(bound) {
                true => context.open_nodes.discard_bound(bound),
                false => context.open_nodes.push_diving_node(self, bound, child),
            }
        }
        Ok(())
    }
}
