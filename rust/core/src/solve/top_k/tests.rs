use fastrand::Rng;

use super::*;
use crate::problem::{Estimate, Modes};

/// Generates a chain in which each estimate has `mode_count` modes at integers on `size` coordinates.
fn generate_chain(
    rng: &mut Rng,
    length: usize,
    size: usize,
    mode_count: usize,
    max_value: u8,
) -> Vec<(Modes, Vec<usize>)> {
    let generate_estimate = |index: usize| {
        let values: Vec<f64> =
            (0..mode_count * size).map(|_| rng.u8(..=max_value).into()).collect();
        (
            Modes::new(&values, size, None).unwrap(),
            (index * size / 2..index * size / 2 + size).collect(),
        )
    };
    (0..length).map(generate_estimate).collect()
}

fn build_problem(data: &[(Modes, Vec<usize>)], required_index: Option<usize>) -> Problem<'_> {
    let estimates = data.iter().enumerate().map(|(index, (modes, dims))| Estimate {
        is_required: required_index == Some(index),
        ..Estimate::new(modes, dims)
    });
    Problem::new(estimates.collect()).unwrap()
}

/// Returns the box of every choice that includes the required estimates, given 3 modes in each.
fn enumerate_boxes(problem: &Problem) -> Vec<Solution> {
    let estimate_count = problem.get_estimates().len();
    let decode_choice = |code: usize| -> Vec<_> {
        (0..estimate_count).map(|index| (code >> (2 * index) & 3).checked_sub(1)).collect()
    };
    let choices = (1..1 << (2 * estimate_count)).map(decode_choice);
    choices
        .filter(|modes| problem.includes_required(modes))
        .map(|modes| Solution::from_modes(problem, &modes))
        .collect()
}

fn is_box_separated(solution: &Solution, earlier: &Solution, separation: f64) -> bool {
    let mut offsets = earlier
        .x
        .iter()
        .enumerate()
        .map(|(dim, x)| (solution.lower[dim] - x).max(x - solution.upper[dim]));
    offsets.any(|offset| offset >= separation)
}

#[test]
fn each_solution_and_bound_agrees_with_enumeration_at_any_node_limit() {
    let (rng, mut stopped_count) = (&mut Rng::with_seed(1), 0);
    for case in 0..600 {
        let data = generate_chain(rng, 4, 2, 3, 12);
        let problem = build_problem(&data, rng.bool().then(|| rng.usize(..4)));
        let objective =
            [Objective::Quorum(2), Objective::Max, Objective::Consensus { tolerance: 1.0 }]
                [case % 3];
        // Greater is better, and `None` is infeasible.
        let compute_value = |solution: &Solution| {
            let count = solution.iter_inliers().count();
            match objective.compute_quorum(4) {
                Some(quorum) => (count >= quorum).then_some(-solution.radius),
                None => (solution.radius <= 1.0).then_some(count as f64),
            }
        };
        let options =
            Options { node_limit: rng.bool().then(|| rng.u64(10..200)), ..Options::default() };
        let Ranking { solutions, stopping_limit } =
            fuse_top(&problem, objective, 5, 3.0, options).unwrap();
        let mut boxes = enumerate_boxes(&problem);
        boxes.retain(|solution| compute_value(solution).is_some());
        for ranked in &solutions {
            let expected = boxes.iter().filter_map(compute_value).fold(f64::NEG_INFINITY, f64::max);
            assert!(boxes.iter().any(|solution| solution.choice == ranked.choice), "case {case}");
            assert!(expected <= ranked.bound.copysign(expected), "case {case}");
            match ranked.status {
                Status::Optimal => assert_eq!(compute_value(ranked), Some(expected), "case {case}"),
                _ => stopped_count += 1,
            }
            boxes.retain(|solution| is_box_separated(solution, ranked, 3.0));
        }
        assert!(
            solutions.len() == 5 || stopping_limit == Some(Limit::Nodes) || boxes.is_empty(),
            "case {case}"
        );
    }
    assert!(stopped_count > 50, "{stopped_count}");
}

#[test]
fn every_solution_includes_the_required_estimate() {
    let (rng, background, mut solution_count) = (&mut Rng::with_seed(2), Some(0.1), 0);
    for case in 0..100 {
        let data = generate_chain(rng, 4, 2, 3, 30);
        let objective = [
            Objective::Mixture { sigma: 1.0, background },
            Objective::Posterior { sigma: 1.0, background },
        ][case % 2];
        let options = Options { gap: Some(0.01), ..Options::default() };
        let ranking = fuse_top(&build_problem(&data, Some(2)), objective, 3, 4.0, options).unwrap();
        assert!(ranking.solutions.iter().all(|ranked| ranked.choice[2].is_some()), "case {case}");
        solution_count += ranking.solutions.len();
    }
    assert!(solution_count > 250);
}

#[test]
fn ranks_share_the_work_limit_where_no_solution_can_be_proved() {
    const WORK_LIMIT: u64 = 100_000_000;
    let data = generate_chain(&mut Rng::with_seed(3), 20, 4, 30, 80);
    for objective in [Objective::Mean, Objective::Posterior { sigma: 5.0, background: None }] {
        let budget = &mut Budget::new(Options::default());
        let ranking =
            find_solutions(&build_problem(&data, None), objective, 4, 10.0, WORK_LIMIT, budget)
                .unwrap();
        assert_eq!((ranking.solutions.len(), ranking.stopping_limit), (4, None));
        assert!(
            ranking.solutions.iter().all(|ranked| ranked.status == Status::Stopped(Limit::Work))
        );
        let work: Vec<u64> =
            ranking.solutions.iter().map(|ranked| ranked.report.compute_total().work).collect();
        assert!(work.iter().all(|&rank_work| rank_work > WORK_LIMIT / 7), "{work:?}");
        assert_eq!(work.iter().sum::<u64>(), budget.get_work());
        assert!(budget.get_work() < WORK_LIMIT + WORK_LIMIT / 100);
    }
}

#[test]
fn box_objective_has_separated_solutions_when_the_first_is_not_proved() {
    let mut data = generate_chain(&mut Rng::with_seed(4), 12, 8, 200, 200);
    data.iter_mut().for_each(|(_, dims)| dims.iter_mut().for_each(|dim| *dim %= 8));
    let budget = &mut Budget::new(Options::default());
    let Ranking { solutions, stopping_limit } = find_solutions(
        &build_problem(&data, None),
        Objective::Quorum(8),
        4,
        5.0,
        10_000_000,
        budget,
    )
    .unwrap();
    assert_eq!(
        (solutions.len(), stopping_limit, solutions[0].status),
        (4, None, Status::Stopped(Limit::Work))
    );
    for (rank, ranked) in solutions.iter().enumerate() {
        assert!(solutions[..rank].iter().all(|earlier| is_box_separated(ranked, earlier, 5.0)));
    }
}

#[test]
fn unbounded_count_ends_at_the_work_limit() {
    let data = generate_chain(&mut Rng::with_seed(5), 2, 2, 3, 12);
    let budget = &mut Budget::new(Options::default());
    let ranking = find_solutions(
        &build_problem(&data, None),
        Objective::Mean,
        usize::MAX,
        1.0,
        10_000_000,
        budget,
    )
    .unwrap();
    assert!(ranking.stopping_limit == Some(Limit::Work) && ranking.solutions.len() > 5);
}
