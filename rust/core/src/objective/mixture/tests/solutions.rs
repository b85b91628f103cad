//! Whole solves.

use super::*;

#[test]
fn solution_is_the_best_of_all_boxes() {
    for (seed, case) in iter_small_cases(0..3000) {
        let (solution, best) = (case.solve_with_limit(None), case.find_best_box());
        if !best.has_inlier {
            assert_eq!(
                solution.status,
                Status::NoAgreement(NoAgreementReason::BelowBackground),
                "seed {seed}"
            );
            continue;
        }
        assert_eq!(
            (solution.status, solution.bound),
            (Status::Optimal, solution.value),
            "seed {seed}"
        );
        assert!(
            is_close(solution.value, best.value),
            "seed {seed}: {} for {}",
            solution.value,
            best.value
        );
        case.assert_valid(&solution, seed);
    }
}

#[test]
fn required_estimates_are_inliers_at_any_limit_or_there_is_no_agreement() {
    let mut infeasible_count = 0;
    for (seed, mut case) in
        iter_small_cases(0..1500).filter(|(_, case)| !case.modes.iter().any(Modes::is_empty))
    {
        case.required = vec![0, case.modes.len() / 2];
        let (solution, best) = (case.solve_with_limit(None), case.find_best_box().value);
        if best.is_finite() {
            assert!(is_close(solution.value, best), "seed {seed}");
            case.assert_valid(&solution, seed);
        } else {
            infeasible_count += 1;
            assert_eq!(
                solution.status,
                Status::NoAgreement(NoAgreementReason::RequiredEstimates),
                "seed {seed}"
            );
        }
        let stopped = case.solve_with_limit(Some(1));
        let has_required = case.required.iter().all(|&index| stopped.choice[index].is_some());
        assert!(has_required || stopped.iter_inliers().count() == 0, "seed {seed}");
    }
    assert!(infeasible_count > 20);
}

#[test]
fn stopped_search_has_a_solution_and_a_valid_bound() {
    let mut stopped_count = 0;
    for seed in 0..300 {
        let case = Case::from_seed(seed, 5, 8);
        let best = case.solve_with_limit(None).value;
        for node_limit in [0, 1, 3, 10, 40] {
            let solution = case.solve_with_limit(Some(node_limit));
            if solution.status == Status::Stopped(Limit::Nodes) && best.is_finite() {
                stopped_count += 1;
                case.assert_valid(&solution, seed);
                assert!(
                    solution.bound.is_finite() && is_at_most(best, solution.bound),
                    "seed {seed}"
                );
            }
        }
    }
    assert!(stopped_count > 400);
}

#[test]
fn solution_is_no_worse_than_the_initial_choice() {
    let mut improved_count = 0;
    for seed in 0..300 {
        let case = Case { background: 1e-9, ..Case::from_seed(seed, 5, 8) };
        let choice = case.solve_with_limit(None).choice;
        let problem = case.create_problem().with_initial_choice(&choice).unwrap();
        let options = Options { node_limit: Some(0), ..Options::default() };
        let value = fuse(&problem, case.get_objective(), options).unwrap().value;
        let modes = choice.iter().enumerate().filter_map(|(index, mode)| Some((index, (*mode)?)));
        assert!(
            choice.iter().all(Option::is_none)
                || is_at_most(case.evaluate_modes(modes).value, value),
            "seed {seed}"
        );
        improved_count += usize::from(value > case.solve_with_limit(Some(0)).value);
    }
    assert!(improved_count > 20);
}

#[test]
fn gap_is_respected_and_saves_nodes() {
    let (mut exact_node_count, mut node_count) = (0, 0);
    for seed in 0..200 {
        let case = Case { background: 0.0, ..Case::from_seed(seed, 5, 8) };
        let exact = case.solve_with_limit(None);
        let options = Options { gap: Some(0.7), ..Options::default() };
        let solution = fuse(&case.create_problem(), case.get_objective(), options).unwrap();
        assert_eq!(solution.status, Status::Optimal, "seed {seed}");
        assert!(
            solution.bound >= exact.value && solution.bound - solution.value <= 0.7,
            "seed {seed}"
        );
        exact_node_count += exact.report.compute_total().nodes;
        node_count += solution.report.compute_total().nodes;
    }
    assert!(node_count < exact_node_count);
}

#[test]
fn long_chains_trees_and_cycles_are_proved_in_few_nodes() {
    let shapes: [fn(usize) -> [usize; 2]; 3] =
        [|k| [k, k + 1], |k| [k / 3, k + 1], |k| [k, (k + 1) % 30]];
    for shape in shapes {
        let case = Case::from_edges(&(0..30).map(shape).collect::<Vec<_>>(), 60);
        let solution = case.solve_with_limit(Some(400));
        assert_eq!(solution.status, Status::Optimal);
        case.assert_valid(&solution, 0);
        assert!(solution.value >= case.evaluate_modes((0..30).map(|index| (index, 0))).value);
    }
}

#[test]
fn several_small_weights_exceed_one_large_weight_and_their_largest_is_chosen() {
    let modes = [(0.0, 1.0), (50.0, 0.5), (50.25, 0.7), (50.5, 0.5)];
    let solution = Case::from_pairs(&[&modes], 1.0, 0.0).solve_with_limit(None);
    assert_eq!((solution.lower[0], solution.x[0], solution.upper[0]), (50.0, 50.25, 50.5));
    assert_eq!((solution.choice[0], solution.radius), (Some(2), 0.25));
    assert!(is_close(solution.value, 1.7f64.ln() - 0.25));
}

#[test]
fn tiny_sigma_and_a_thousand_estimates_do_not_underflow() {
    let pairs: Vec<_> =
        (0..1000).map(|k| [(f64::from(k % 2), 1e-300), (f64::from(k + 9), 1.0)]).collect();
    let estimates: Vec<&[_]> = pairs.iter().map(|pair| &pair[..]).collect();
    let solution = Case::from_pairs(&estimates, 1e-6, 0.0).solve_with_limit(None);
    assert_eq!((solution.status, solution.x[0]), (Status::Optimal, 0.5));
    assert!(is_close(solution.value, 1000.0 * (1e-300f64.ln() - 5e5)));
}

#[test]
fn weights_of_any_magnitude_give_the_same_box() {
    for unit in [1e-320, 1e-200, 1.0, 1e308] {
        let modes = [(0.0, 1.5 * unit), (9.0, unit), (9.5, unit), (1e290, unit), (-1e9, 5e-324)];
        let solution = Case::from_pairs(&[&modes], 2.0, 0.0).solve_with_limit(None);
        assert_eq!(solution.x, [9.25], "{unit}");
        assert!(is_close(solution.value, 2f64.ln() + unit.ln() - 0.125), "{unit}");
    }
}

#[test]
fn overflowing_penalty_is_an_error() {
    let case = Case::from_pairs(&[&[(0.0, 1.0)], &[(1e20, 1.0)]], 1e-300, 0.0);
    let error = fuse(&case.create_problem(), case.get_objective(), Options::default()).unwrap_err();
    assert!(matches!(error, Error::InvalidOption { option: "sigma", .. }));
}

#[test]
fn extreme_periods_neither_merge_nor_repeat_modes() {
    let modes = [(0.0, 1.0), (2.5, 0.5), (2.75, 0.75)];
    let mut case = Case::from_pairs(&[&modes], 1.0, 0.0);
    for (period, expected) in [(1e20, 1.25f64.ln() - 0.125), (5e-324, 2.25f64.ln())] {
        case.period = vec![period];
        assert!(is_close(case.solve_with_limit(None).value, expected), "{period}");
    }
}

#[test]
fn periodic_solution_is_the_best_of_all_arcs() {
    let mut crossing_count = 0;

    for (seed, mut case) in iter_small_cases(0..2500) {
        let rng = &mut Rng::with_seed(!seed);
        case.period = case
            .scale
            .iter()
            .map(|_| [2.0, 3.7, 5.0, 8.0, f64::INFINITY][rng.usize(..5)])
            .collect();
        case.required.extend((seed % 4 == 0).then_some(0));
        let (solution, best) = (case.solve_with_limit(None), case.find_best_box());
        if best.value == f64::NEG_INFINITY || !best.has_inlier {
            assert!(matches!(solution.status, Status::NoAgreement(_)), "seed {seed}");
            continue;
        }
        assert_eq!(solution.status, Status::Optimal, "seed {seed}");
        assert!(
            is_close(solution.value, best.value),
            "seed {seed}: {} for {}",
            solution.value,
            best.value
        );
        case.assert_valid(&solution, seed);
        crossing_count += usize::from(
            solution.upper.iter().zip(&case.period).any(|(upper, period)| upper >= period),
        );

        let problem = case.create_problem().with_initial_choice(&solution.choice).unwrap();
        let options = Options { node_limit: Some(seed % 3), ..Options::default() };
        let stopped = fuse(&problem, case.get_objective(), options).unwrap();
        assert!(is_at_most(best.value, stopped.bound), "seed {seed}");
        // Of two arcs of equal length, the solver and the enumeration may take different ones.
        let initial = Solution::from_modes(&problem, &solution.choice);
        assert!(
            is_at_most(case.evaluate_box(&initial.lower, &initial.upper).value, stopped.value),
            "seed {seed}"
        );
        if stopped.iter_inliers().next().is_some() {
            case.assert_valid(&stopped, seed);
        }
    }
    assert!(crossing_count > 200);
}
