//! What the rest of a pose, and the other frames, imply about one joint's position.

use super::body::{Alignment, Body};
use super::frame::{Joint, Pose};
use super::rays::{Matrix, NormalEquations, Point, compute_cost, compute_weight, invert};

/// Joints whose offsets predict a joint. Their errors are correlated, so they share one weight.
const ANCHOR_COUNT: usize = 2;

/// A Student's t distribution of a position.
#[derive(Clone, Copy)]
pub struct Prediction {
    pub mean: Point,
    pub information: Matrix,
}

impl Prediction {
    pub fn new(mean: Point, covariance: &Matrix) -> Option<Self> {
        Some(Self { mean, information: invert(covariance)? })
    }

    pub fn measure_cost(&self, point: &Point) -> f64 {
        let offset = self.mean - point;
        compute_cost(offset.dot(&(self.information * offset)), 3.0)
    }

    pub fn add_term(&self, equations: &mut NormalEquations, point: &Point, share: f64) {
        let offset = self.mean - point;
        let gradient = self.information * offset;
        let weight = share * compute_weight(offset.dot(&gradient));
        equations.information += self.information * weight;
        equations.gradient += gradient * weight;
    }
}

/// The positions at a bone's length from its other end.
pub struct Sphere {
    pub centre: Point,
    pub radius: f64,
    /// The covariance of the centre, plus the variance of the radius in all directions.
    covariance: Matrix,
}

impl Sphere {
    /// Returns the outward normal at `point`, the distance from there out to the sphere, and the
    /// inverse variance of that distance.
    #[inline]
    fn measure_offset(&self, point: &Point) -> (Point, f64, f64) {
        let offset = point - self.centre;
        let distance = offset.norm();
        let normal = if distance > 0.0 { offset * distance.recip() } else { Point::x() };
        (normal, self.radius - distance, 1.0 / normal.dot(&(self.covariance * normal)))
    }
}

#[derive(Default)]
pub struct ShapePrior {
    pub spheres: Vec<Sphere>,
    pub anchors: Vec<Prediction>,
}

impl ShapePrior {
    /// Becomes the prior of `joint` given the other joints of `pose`.
    pub fn update(&mut self, body: &Body, pose: &Pose, alignment: &Alignment, joint: usize) {
        let scale = alignment.scale;
        let get_joint =
            |&other: &usize| Some((body.get_relation(other, joint), pose.joints[other].as_ref()?));
        self.spheres.clear();
        self.spheres.extend(body.bones[joint].iter().filter_map(get_joint).map(
            |(relation, end)| {
                let variance = relation.length_variance * scale * scale;
                let covariance = end.get_covariance() + Matrix::from_diagonal_element(variance);
                Sphere { centre: end.position, radius: relation.length * scale, covariance }
            },
        ));

        let neighbours = body.anchors[joint].iter().filter_map(get_joint);
        let is_reliable = |end: &Joint| end.is_triangulated();
        let ordered = (neighbours.clone().filter(|(_, end)| is_reliable(end)))
            .chain(neighbours.filter(|(_, end)| !is_reliable(end)));
        self.anchors.clear();
        self.anchors.extend(ordered.take(ANCHOR_COUNT).filter_map(|(relation, end)| {
            let (offset, covariance) = match alignment.rotation.map(|rotation| rotation * scale) {
                Some(map) => {
                    (map * relation.offset, map * relation.offset_covariance * map.transpose())
                }
                None => {
                    let variance = (relation.length.powi(2) + relation.length_variance) / 3.0;
                    (Point::zeros(), Matrix::from_diagonal_element(variance * scale * scale))
                }
            };
            Prediction::new(end.position + offset, &(covariance + end.get_covariance()))
        }));
    }

    /// Returns the negative log density at `point`, up to a constant.
    pub fn measure_cost(&self, point: &Point) -> f64 {
        let sphere_costs = self.spheres.iter().map(|sphere| {
            let (_, error, precision) = sphere.measure_offset(point);
            compute_cost(error * error * precision, 1.0)
        });
        let anchor_costs = self.anchors.iter().map(|anchor| anchor.measure_cost(point));
        sphere_costs.sum::<f64>() + anchor_costs.sum::<f64>() / self.anchors.len().max(1) as f64
    }

    /// Adds the Gauss-Newton terms at `point`.
    pub fn add_terms(&self, equations: &mut NormalEquations, point: &Point) {
        for sphere in &self.spheres {
            let (normal, error, precision) = sphere.measure_offset(point);
            let weight = precision * compute_weight(error * error * precision);
            equations.add_outer_product(&normal, weight);
            equations.gradient += normal * (weight * error);
        }
        for anchor in &self.anchors {
            anchor.add_term(equations, point, 1.0 / self.anchors.len() as f64);
        }
    }

    /// Returns the curvature of the cost at its minimum, or `None` if there is no other joint.
    pub fn estimate_information(&self) -> Option<Matrix> {
        let mode = self.anchors.first()?.mean;
        let anchors = self.anchors.iter().map(|anchor| anchor.information).sum::<Matrix>();
        let spheres = self.spheres.iter().map(|sphere| {
            let (normal, _, precision) = sphere.measure_offset(&mode);
            normal * precision * normal.transpose()
        });
        Some(anchors / self.anchors.len() as f64 + spheres.sum::<Matrix>())
    }
}
