use fastrand::Rng;

use super::*;
use crate::check::{Claim, verify};
use crate::geometry::Interval;
use crate::problem::{Estimate, Modes, Objective, Weights};
use crate::runtime::Options;
use crate::search::ResumableSearch;
use crate::solve::{fuse, fuse_top};

/// The modes and dims of each estimate.
type Data = Vec<(Modes, Vec<usize>)>;

fn build_problem(data: &Data) -> Problem<'_> {
    Problem::new(data.iter().map(|(modes, dims)| Estimate::new(modes, dims)).collect()).unwrap()
}

fn build_unweighted_data(estimates: &[(&[f64], &[usize])]) -> Data {
    let build_modes = |values, dims: &[usize]| Modes::new(values, dims.len(), None).unwrap();
    estimates.iter().map(|&(values, dims)| (build_modes(values, dims), dims.to_vec())).collect()
}

/// Generates weighted modes at integers from 0 to `max_value`, so that ties and duplicates are common.
fn generate_data(
    rng: &mut Rng,
    estimate_count: usize,
    max_modes: usize,
    dimension_count: usize,
    max_value: u8,
) -> Data {
    let generate_estimate = |_| {
        let mut dims: Vec<usize> = (0..dimension_count).collect();
        rng.shuffle(&mut dims);
        dims.truncate(rng.usize(1..=dimension_count + 1));
        let count = rng.usize(1..=max_modes);
        let values: Vec<f64> =
            (0..count * dims.len()).map(|_| rng.u8(..=max_value).into()).collect();
        let log_weights: Vec<f64> = (0..count).map(|_| 6.0 * rng.f64() - 4.0).collect();
        (Modes::new(&values, dims.len(), Some(Weights::Log(&log_weights))).unwrap(), dims)
    };
    (0..estimate_count).map(generate_estimate).collect()
}

/// Generates a chain of 20 estimates, whose true x is 0. Every fifth has no mode near it.
fn generate_chain(rng: &mut Rng) -> Data {
    let generate_estimate = |index: usize| {
        let mut values: Vec<f64> = (0..30 * 4).map(|_| 80.0 * rng.f64() - 40.0).collect();
        if index % 5 != 2 {
            values[..4].fill_with(|| rng.f64() - 0.5);
        }
        (Modes::new(&values, 4, None).unwrap(), (2 * index..2 * index + 4).collect())
    };
    (0..20).map(generate_estimate).collect()
}

fn generate_objective(rng: &mut Rng) -> Objective {
    let sigma = [0.05, 0.5, 2.0, 20.0][rng.usize(..4)];
    let background = [None, Some(0.0), Some(0.01)][rng.usize(..3)];
    if rng.usize(..3) == 0 { Objective::Mean } else { Objective::Posterior { sigma, background } }
}

/// Evaluates the objective's definition at `x`, negated for the mean so that greater is better.
fn evaluate_definition(problem: &Problem, objective: Objective, x: &[f64]) -> f64 {
    let evaluate_term = |Estimate { modes, dims, is_required, .. }: &Estimate| {
        let compute_distance = |mode: usize| {
            let compute_offset = |(column, &dim): (usize, &usize)| {
                (modes.get_column(column)[mode] - x[dim]).abs() / problem.get_scale(dim)
            };
            dims.iter().enumerate().map(compute_offset).fold(0.0, f64::max)
        };
        let Objective::Posterior { sigma, background } = objective else {
            let error = (0..modes.len()).map(compute_distance).fold(f64::INFINITY, f64::min);
            return -error / problem.get_estimates().len() as f64;
        };
        let compute_kernel =
            |mode| (modes.compute_log_weight(mode) - compute_distance(mode) / sigma).exp();
        let background =
            if *is_required { 0.0 } else { problem.compute_log_background(background).exp() };
        ((0..modes.len()).map(compute_kernel).sum::<f64>() + background).ln()
    };
    problem.get_estimates().iter().map(evaluate_term).sum()
}

/// Returns the exact optimum for integer modes. The objective is convex between the breakpoints of
/// the distances, so its maximum is where they intersect, which is at multiples of 0.5.
fn maximise_on_grid(problem: &Problem, objective: Objective, max_value: u8) -> f64 {
    let (step_count, dimension_count) =
        (2 * usize::from(max_value) + 1, problem.get_dimension_count() as u32);
    let evaluate_index = |index: usize| {
        let x =
            (0..dimension_count).map(|dim| (index / step_count.pow(dim) % step_count) as f64 / 2.0);
        evaluate_definition(problem, objective, &x.collect::<Vec<_>>())
    };
    (0..step_count.pow(dimension_count)).map(evaluate_index).fold(f64::NEG_INFINITY, f64::max)
}

/// Returns a solution, and the interval from its value to its bound, negated for the mean.
fn solve_unverified(
    problem: &Problem,
    objective: Objective,
    options: Options,
) -> (Solution, Interval) {
    let solution = fuse(problem, objective, options).unwrap();
    let sign = if objective == Objective::Mean { -1.0 } else { 1.0 };
    let optimum = Interval { lower: sign * solution.value, upper: sign * solution.bound };
    (solution, optimum)
}

fn solve_and_verify(
    problem: &Problem,
    objective: Objective,
    options: Options,
) -> (Solution, Interval) {
    let (solution, optimum) = solve_unverified(problem, objective, options);
    let gap = objective.resolve_gap(options.gap, false);
    verify(problem, Claim { solution: &solution, objective, gap, is_later_rank: false }).unwrap();
    (solution, optimum)
}

#[track_caller]
fn assert_contains(interval: Interval, expected: f64) {
    assert!(
        interval.compute_signed_distance(expected) <= 1e-9,
        "{expected} is not in {interval:?}"
    );
}

fn limit_nodes(node_limit: u64) -> Options<'static> {
    Options { node_limit: Some(node_limit), ..Options::default() }
}

#[test]
fn value_and_bound_enclose_the_grid_optimum_within_the_gap() {
    let rng = &mut Rng::with_seed(1);
    for case in 0..1500 {
        let (dimension_count, max_value) = [(1, 30), (2, 12), (3, 5), (4, 3)][case % 4];
        let data = generate_data(rng, 1 + case % 7, 4, dimension_count, max_value);
        let (problem, objective) = (build_problem(&data), generate_objective(rng));
        let gap = [1e-3, if objective == Objective::Mean { 0.0 } else { 1e-2 }, 0.3][case % 3];
        let (solution, optimum) =
            solve_and_verify(&problem, objective, Options { gap: Some(gap), ..Options::default() });
        assert_eq!(solution.status, Status::Optimal, "case {case}: {objective:?}");
        assert_contains(optimum, maximise_on_grid(&problem, objective, max_value));
        assert!(optimum.get_length() <= gap + 1e-9, "case {case}");
    }
}

#[test]
fn stopped_search_has_a_feasible_point_and_a_valid_bound() {
    let (rng, mut stopped_count) = (&mut Rng::with_seed(2), 0);
    for case in 0..400 {
        let data = generate_data(rng, 6, 5, 2, 12);
        let (problem, objective) = (build_problem(&data), generate_objective(rng));
        let (solution, optimum) = solve_and_verify(&problem, objective, limit_nodes(case % 20));
        assert_contains(optimum, maximise_on_grid(&problem, objective, 12));
        stopped_count += usize::from(solution.status == Status::Stopped(Limit::Nodes));
    }
    assert!(stopped_count > 100);
}

/// Searches a random box one node at a time. After each, the bound must cover samples of the box,
/// and the final value must be that of a search that never paused.
fn check_paused_search<A: Aggregate>(rng: &mut Rng, problem: &Problem, aggregate: A, length: f64) {
    let create_objective =
        || PointObjective::new(FactorGraph::new(problem, Scope::All), aggregate, length);
    let (objective, size) = (create_objective(), 12.0 * rng.f64().powi(2));
    let generate_edge = |_| {
        let lower = (12.0 - size) * rng.f64();
        Interval { lower, upper: lower + size }
    };
    let edges: Vec<Interval> = objective.rates.iter().map(generate_edge).collect();
    let sample_value = |_| {
        // A third of the values are on a face, where a convex function has its maximum.
        let sample_edge =
            |edge: &Interval| edge.clamp_value(edge.lower + size * (1.5 * rng.f64() - 0.25));
        objective.evaluate_point(&edges.iter().map(sample_edge).collect::<Vec<_>>())
    };
    let sampled_max = (0..300).map(sample_value).fold(f64::NEG_INFINITY, f64::max);

    let [mut paused, mut unpaused] = [(); 2].map(|()| {
        ComponentSearch::new(
            create_objective(),
            FeasibleRegion::new(edges.clone(), Vec::new()),
            1e-3,
            None,
        )
    });
    let budget = &mut Budget::new(Options::default());
    loop {
        let outcome = paused.driver.run_slice(0, &mut paused.incumbent, budget).unwrap();
        assert!(paused.compute_bound(paused.incumbent.get_point().value) >= sampled_max - 1e-9);
        if outcome == SliceOutcome::Finished {
            break;
        }
    }
    unpaused.driver.run_to_completion(&mut unpaused.incumbent, budget).unwrap();
    assert!(paused.is_proved());
    assert_eq!(paused.incumbent.get_value(), unpaused.incumbent.get_value());
}

#[test]
fn bound_holds_after_each_node_and_pausing_does_not_change_the_optimum() {
    let rng = &mut Rng::with_seed(7);
    for case in 0..300 {
        let data = generate_data(rng, 5, 5, 1 + case % 3, 12);
        let (problem, log_background) =
            (&build_problem(&data), [f64::NEG_INFINITY, -3.0][case % 2]);
        check_paused_search(rng, problem, Max, 5.0);
        check_paused_search(rng, problem, LogSumExp { log_background }, 1.5);
    }
}

#[test]
fn required_estimate_has_no_background_and_is_an_inlier() {
    let rng = &mut Rng::with_seed(8);
    for case in 0..200 {
        let (dimension_count, max_value) = [(2, 12), (4, 3)][case % 2];
        let data = generate_data(rng, 5, 3, dimension_count, max_value);
        let mut estimates = build_problem(&data).get_estimates().to_vec();
        estimates[case % 5].is_required = true;
        let problem = Problem::new(estimates).unwrap();
        let objective =
            Objective::Posterior { sigma: 0.5, background: Some([0.1, 100.0][case / 100]) };
        let (solution, optimum) = solve_unverified(&problem, objective, Options::default());
        assert!(solution.status == Status::Optimal && solution.choice[case % 5].is_some());
        assert_contains(optimum, maximise_on_grid(&problem, objective, max_value));
    }
}

#[test]
fn solution_is_at_least_as_good_as_the_initial_choice_with_no_time() {
    let (rng, mut improved_count) = (&mut Rng::with_seed(9), 0);
    let options = Options { time_limit: Some(std::time::Duration::ZERO), ..Options::default() };
    for _ in 0..100 {
        let data = generate_data(rng, 8, 6, 3, 30);
        let (problem, objective) = (build_problem(&data), Objective::Mean);
        let initial = fuse(&problem, Objective::Max, Options::default()).unwrap();
        let (_, cold) = solve_and_verify(&problem, objective, options);
        let problem = problem.with_initial_choice(&initial.choice).unwrap();
        let (_, warm) = solve_and_verify(&problem, objective, options);
        assert!(warm.lower >= evaluate_definition(&problem, objective, &initial.x) - 1e-12);
        improved_count += usize::from(warm.lower > cold.lower);
    }
    assert!(improved_count > 50);
}

#[test]
fn log_weights_beyond_the_range_of_exp_only_shift_the_value() {
    let solve_with_offset = |offset: f64| {
        let data: Data = [[0.0, 9.0], [1.0, 9.5]]
            .map(|values| {
                (
                    Modes::new(&values, 1, Some(Weights::Log(&[offset, offset - 2.0]))).unwrap(),
                    vec![0],
                )
            })
            .into();
        let objective = Objective::Posterior { sigma: 1.0, background: None };
        let (solution, optimum) =
            solve_and_verify(&build_problem(&data), objective, Options::default());
        assert_eq!(solution.choice, [Some(0), Some(0)]);
        optimum.lower - 2.0 * offset
    };
    for offset in [-5000.0, 5000.0] {
        assert!((solve_with_offset(offset) - solve_with_offset(0.0)).abs() <= 1e-3);
    }
}

#[test]
fn scale_and_offset_change_only_the_units() {
    let (rng, scale, offset) = (&mut Rng::with_seed(3), [1e-3, 700.0], [5.0, -4e8]);
    for _ in 0..100 {
        let data = generate_data(rng, 5, 4, 2, 12);
        let convert_units = |(modes, dims): &(Modes, Vec<usize>)| {
            let convert_mode = |mode| {
                let columns = dims.iter().enumerate();
                columns.map(move |(column, &dim)| {
                    modes.get_column(column)[mode] * scale[dim] + offset[dim]
                })
            };
            let values: Vec<f64> = (0..modes.len()).flat_map(convert_mode).collect();
            (Modes::new(&values, dims.len(), modes.get_weights()).unwrap(), dims.clone())
        };
        let converted: Data = data.iter().map(convert_units).collect();
        let (scaled, objective) =
            (build_problem(&converted).with_scale(&scale).unwrap(), generate_objective(rng));
        let (_, optimum) = solve_and_verify(&scaled, objective, Options::default());
        assert!(
            (optimum.lower - maximise_on_grid(&build_problem(&data), objective, 12)).abs() <= 1e-3
        );
    }
}

#[test]
fn long_ridge_and_wide_plateau_take_few_nodes() {
    let posterior = Objective::Posterior { sigma: 2.0, background: Some(0.0) };
    for far_mode in [[1e4, 1e4, 1e4], [1e4, 3e3, -2e3]] {
        let data = build_unweighted_data(&[(&[0.0; 3], &[0, 1, 2]), (&far_mode, &[0, 1, 2])]);
        for objective in [Objective::Mean, posterior] {
            let (solution, optimum) =
                solve_and_verify(&build_problem(&data), objective, Options::default());
            assert_eq!(
                (solution.status, solution.report.method),
                (Status::Optimal, Some("spatial"))
            );
            assert!(
                (optimum.lower + 5e3).abs() < 1e-3 && solution.report.compute_total().nodes < 10,
                "{solution:?}"
            );
        }
    }
}

#[test]
fn tiny_sigma_and_many_estimates_do_not_underflow() {
    let data = build_unweighted_data(&[
        (&[0.1, 7.3, 50.0, 9.0], &[0, 1]),
        (&[80.0, 2.0, 0.1, 7.3], &[0, 1]),
        (&[3.1], &[0]),
    ]);
    let solve_posterior = |data, sigma, background| {
        solve_and_verify(
            &build_problem(data),
            Objective::Posterior { sigma, background },
            Options::default(),
        )
        .0
    };
    let solution = solve_posterior(&data, 1e-200, None);
    assert_eq!((solution.x, solution.choice), (vec![0.1, 7.3], vec![Some(0), Some(1), None]));
    assert!((solution.value - (1.001f64.powi(2) * 1e-3).ln()).abs() < 1e-12);
    let solution = solve_posterior(&data, 1e-200, Some(0.0));
    assert!(solution.status == Status::Optimal && (solution.value / -3e200 - 1.0).abs() < 1e-9);

    let large_data = generate_data(&mut Rng::with_seed(4), 1000, 3, 1, 200);
    let objective = Objective::Posterior { sigma: 0.5, background: Some(0.0) };
    let expected = maximise_on_grid(&build_problem(&large_data), objective, 200);
    assert!(
        (solve_posterior(&large_data, 0.5, Some(0.0)).value - expected).abs() <= 1e-3
            && expected < -1e4
    );
}

#[test]
fn hard_component_stops_at_the_work_limit_and_does_not_starve_an_easy_one() {
    let mut data = generate_data(&mut Rng::with_seed(5), 40, 20, 30, 200);
    data.extend(build_unweighted_data(&[(&[0.0, 50.0], &[30]), (&[20.0, 50.0], &[30])]));
    let solution = Budget::new(Options::default())
        .run_with_work_limit(100_000_000, |budget| {
            solve_mean(&build_problem(&data), 1e-3, SeparationConstraint::default(), budget)
        })
        .unwrap();
    assert_eq!((solution.status, solution.x[30]), (Status::Stopped(Limit::Work), 50.0));
    assert!(solution.bound < solution.value);
}

#[test]
fn stopped_search_of_a_chain_with_outliers_scores_above_the_true_point() {
    let data = generate_chain(&mut Rng::with_seed(6));
    let problem = build_problem(&data);
    for objective in [Objective::Mean, Objective::Posterior { sigma: 1.0, background: None }] {
        let (solution, optimum) = solve_and_verify(&problem, objective, limit_nodes(5000));
        assert_eq!(solution.status, Status::Stopped(Limit::Nodes));
        assert!(optimum.lower > evaluate_definition(&problem, objective, &[0.0; 42]));
        assert!(solution.report.phases[Phase::Heuristics as usize].work > 0);
    }
}

#[test]
fn separation_couples_independent_components() {
    let data = build_unweighted_data(&[(&[0.0], &[0]), (&[5.0, 9.0], &[1])]);
    let ranking =
        fuse_top(&build_problem(&data), Objective::Mean, 3, 2.0, Options::default()).unwrap();
    let values: Vec<f64> = ranking.solutions.iter().map(|solution| solution.value).collect();
    assert!(values[..2] == [0.0, 0.0] && (values[2] - 1.0).abs() <= 1e-3, "{values:?}");
}

#[test]
fn unsolvable_problems_report_the_cause() {
    let data = build_unweighted_data(&[(&[1.0], &[0]), (&[1e20], &[0])]);
    let solve_posterior = |sigma, background| {
        fuse(&build_problem(&data), Objective::Posterior { sigma, background }, Options::default())
    };
    let expected = Status::NoAgreement(NoAgreementReason::BelowBackground);
    assert_eq!(solve_posterior(1.0, Some(2.0)).unwrap().status, expected);
    assert!(
        solve_posterior(1e-300, None)
            .unwrap_err()
            .to_string()
            .starts_with("sigma must be large enough")
    );
    let periodic = build_problem(&data).with_period(&[360.0]).unwrap();
    assert_eq!(
        fuse(&periodic, Objective::Mean, Options::default()).unwrap_err(),
        Error::PeriodUnsupported("mean")
    );
}
