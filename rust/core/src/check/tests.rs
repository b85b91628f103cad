use super::*;
use crate::problem::{Estimate, Modes, Objective, Problem};
use crate::runtime::{Limit, Options};
use crate::solution::{Solution, Status};

type Data = Vec<(Modes, Vec<usize>)>;

fn create_data(estimates: &[(&[f64], &[usize])]) -> Data {
    let create_modes = |values, dims: &[usize]| Modes::new(values, dims.len(), None).unwrap();
    estimates.iter().map(|&(values, dims)| (create_modes(values, dims), dims.to_vec())).collect()
}

fn build_problem(data: &Data) -> Problem<'_> {
    Problem::new(data.iter().map(|(modes, dims)| Estimate::new(modes, dims)).collect()).unwrap()
}

fn create_chain() -> Data {
    create_data(&[(&[0.0, 10.0, 5.0, 70.0], &[0, 1]), (&[40.0, 3.0, 11.0, 20.0], &[1, 2])])
}

fn verify_solution(
    problem: &Problem,
    objective: Objective,
    solution: &Solution,
) -> Result<Verification, Mismatch> {
    verify(problem, Claim { solution, objective, gap: 0.0, is_later_rank: false })
}

#[test]
fn the_three_formulations_agree_for_every_quorum() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut generate_estimate = || {
            let dims = [&[0][..], &[1], &[2], &[0, 1], &[2, 1]][rng.usize(..5)].to_vec();
            let values: Vec<f64> =
                (0..rng.usize(1..4) * dims.len()).map(|_| f64::from(rng.i8(-6..6))).collect();
            (Modes::new(&values, dims.len(), None).unwrap(), dims)
        };
        let data: Data = (0..4).map(|_| generate_estimate()).collect();
        let problem = build_problem(&data);
        let scale = &[1.0, 0.5, 3.0][..problem.get_dimension_count()];
        let problem = problem.with_scale(scale).unwrap();
        for objective in (1..=4).map(Objective::Quorum) {
            let solution = algorithm1(&problem, objective, Options::default()).unwrap();
            let pair = multichromatic_pair(&problem, objective, Options::default()).unwrap();
            let verification = verify_solution(&problem, objective, &solution).unwrap();
            assert!((verification.error - solution.radius).abs() < 1e-14);
            assert_eq!(
                [verification.width, verification.pairwise, pair.distance],
                [2.0 * solution.radius; 3]
            );
        }
    }
}

#[test]
fn a_stopped_reference_has_a_solution_and_a_valid_bound() {
    let data = create_chain();
    let problem = build_problem(&data);
    let options = Options { node_limit: Some(1), ..Options::default() };
    let solution = algorithm1(&problem, Objective::Max, options).unwrap();
    assert_eq!(solution.status, Status::Stopped(Limit::Nodes));
    assert!(solution.bound <= 0.5 && 0.5 <= solution.radius);
    verify_solution(&problem, Objective::Max, &solution).unwrap();
    let pair = multichromatic_pair(&problem, Objective::Max, options).unwrap();
    assert_eq!((pair.status, pair.distance), (Status::Stopped(Limit::Nodes), 30.0));
}

#[test]
fn modes_a_third_of_a_period_apart_need_an_arc_of_two_thirds() {
    let data = create_data(&[(&[0.0], &[0]), (&[120.0], &[0]), (&[-120.0], &[0])]);
    let problem = build_problem(&data).with_period(&[360.0]).unwrap();
    let solution = Solution::from_modes(&problem, &[Some(0); 3]);
    let verification = verify_solution(&problem, Objective::Max, &solution).unwrap();
    assert_eq!(
        (verification.error, verification.width, verification.pairwise),
        (120.0, 240.0, 120.0)
    );
    let pair = multichromatic_pair(&problem, Objective::Max, Options::default()).unwrap();
    assert_eq!(pair.distance, 120.0);
}

#[test]
fn verify_names_the_field_that_was_altered() {
    let data = create_chain();
    let problem = build_problem(&data);
    let original = algorithm1(&problem, Objective::Max, Options::default()).unwrap();
    let assert_mismatch = |alter: fn(&mut Solution), cause: &str| {
        let mut solution = original.clone();
        alter(&mut solution);
        let message = verify_solution(&problem, Objective::Max, &solution).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    };
    assert_mismatch(|s| s.x[1] += 1e-12, "the box's centre");
    assert_mismatch(|s| s.x[0] = f64::NAN, "the box's centre");
    assert_mismatch(|s| s.centroid[2] = 21.0, "the centroid");
    assert_mismatch(|s| s.upper[1] = 12.0, "the chosen modes span");
    assert_mismatch(|s| s.choice[1] = Some(0), "does not contain");
    assert_mismatch(|s| s.choice[1] = Some(2), "no mode in row 2");
    assert_mismatch(|s| s.support[1] = 1, "support");
    assert_mismatch(|s| s.radius = 0.4, "the radius");
    assert_mismatch(|s| s.value = 0.4, "the value");
    assert_mismatch(|s| s.bound = 0.6, "below the bound");
    assert_mismatch(|s| s.bound = 0.1, "the status is optimal");
}
