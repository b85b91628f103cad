//! Runs each method on graphs that it would not be selected for, against the others and enumeration.

use super::boxes::{BoxSearch, PointSet};
use super::clique::CliqueSearch;
use super::constraint::AgreementCriterion;
use super::cost::Method;
use super::propagation::PropagationSearch;
use super::*;
use crate::graph::{Assignment, FactorGraph, Scope};
use crate::problem::{Estimate, Modes, Problem, Weights};
use crate::runtime::{Budget, Options};
use crate::search::{Criterion, Incumbent, SliceOutcome, SplittableSearch};

/// Modes, their coordinates, and whether the estimate is required.
type Source = (Modes, Vec<usize>, bool);

/// Generates sources on random subspaces, with values on a grid that is often coarse enough for ties.
fn generate_sources(
    rng: &mut fastrand::Rng,
    source_count: usize,
    max_mode_count: usize,
    dimension_count: usize,
) -> Vec<Source> {
    let (spacing, is_weighted) = ([2.0, 0.5, 1e-9][rng.usize(..3)], rng.bool());
    let (max_dim_count, required_probability) =
        (rng.usize(1..=dimension_count), [0.0, 0.0, 0.4][rng.usize(..3)]);
    let generate_source = |_| {
        let mut dims: Vec<usize> = (0..dimension_count).collect();
        rng.shuffle(&mut dims);
        dims.truncate(rng.usize(max_dim_count.saturating_sub(1).max(1)..=max_dim_count));
        let mode_count = rng.usize(1..=max_mode_count);
        let values: Vec<f64> = (0..mode_count * dims.len())
            .map(|_| (rng.f64() * 10.0 / spacing).round() * spacing)
            .collect();
        let log_weights: Vec<f64> = (0..mode_count).map(|_| rng.f64() * 6.0 - 3.0).collect();
        let modes =
            Modes::new(&values, dims.len(), is_weighted.then_some(Weights::Log(&log_weights)));
        (modes.unwrap(), dims, rng.f64() < required_probability)
    };
    (0..source_count).map(generate_source).collect()
}

fn create_problem(sources: &[Source]) -> Problem<'_> {
    let estimates = sources.iter().map(|(modes, dims, is_required)| Estimate {
        is_required: *is_required,
        ..Estimate::new(modes, dims)
    });
    Problem::new(estimates.collect()).unwrap()
}

/// Returns the best score that extends `assignments` with the factors from `factor` on.
fn enumerate_choices(
    domains: &Domains,
    width: f64,
    assignments: &mut Vec<Assignment>,
    factor: usize,
) -> Score {
    if domains.graph.compute_width(assignments) > width {
        return Score::default();
    }
    let Some(domain) = domains.factors.get(factor) else {
        return domains.create_choice(assignments.clone()).score;
    };
    let mut best = Score::default();
    if !domains.graph.factors[factor].is_required {
        best = enumerate_choices(domains, width, assignments, factor + 1);
    }
    for mode in 0..domain.len() {
        assignments.push(Assignment { factor, mode });
        best = best.max(enumerate_choices(domains, width, assignments, factor + 1));
        assignments.pop();
    }
    best
}

/// Returns the best choice by an interleaving of `methods`, after checking its width and score.
fn solve_with_methods(domains: &Domains, constraint: Constraint, methods: &[Method]) -> Choice {
    let (mut solver, budget) = (Solver::new(domains.graph), &mut Budget::new(Options::default()));
    let methods: Vec<_> = methods.iter().map(|&method| (method, 1, 0)).collect();
    let mut incumbent = MaxScore::create_incumbent(constraint, domains.is_weighted);
    let mut work_limit = if methods.len() == 1 { u64::MAX } else { 1000 };
    while !solver.run_methods(&methods, domains, &mut incumbent, work_limit, budget).unwrap() {
        work_limit *= 2;
    }
    let choice = incumbent.into_candidate().unwrap_or_default();
    assert!(domains.graph.compute_width(&choice.assignments) <= constraint.width);
    assert_eq!(domains.create_choice(choice.assignments.clone()).score, choice.score);
    choice
}

/// Returns the best score by each method alone, and by all of them interleaved.
fn compute_method_scores(domains: &Domains, constraint: Constraint) -> Vec<Score> {
    let method_sets = Method::ALL.chunks(1).chain([&Method::ALL[..]]);
    method_sets.map(|methods| solve_with_methods(domains, constraint, methods).score).collect()
}

#[test]
fn every_method_matches_enumeration() {
    for seed in 0..3000 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (source_count, dimension_count) = (rng.usize(1..=6), rng.usize(1..=6));
        let sources = generate_sources(rng, source_count, 4, dimension_count);
        let problem = create_problem(&sources);
        let graph = FactorGraph::new(&problem, Scope::Shared);
        let (domains, width) = (Domains::new(&graph).with_weights(), f64::from(rng.u8(..6)));
        let best = enumerate_choices(&domains, width, &mut Vec::new(), 0);
        for (min_count, expected) in
            [(1, best), (best.count.max(1), best), (best.count + 1, Score::default())]
        {
            let scores = compute_method_scores(&domains, Constraint::new(width, min_count));
            assert!(
                scores.iter().all(|&score| score == expected),
                "seed {seed}: {scores:?} != {expected:?}"
            );
        }
    }
}

#[test]
fn methods_agree_on_domains_that_span_several_words_and_need_a_spatial_hash() {
    for seed in 0..150 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (source_count, dimension_count) = (rng.usize(2..=4), rng.usize(1..=3));
        let sources = generate_sources(rng, source_count, 500, dimension_count);
        let problem = create_problem(&sources);
        let graph = FactorGraph::new(&problem, Scope::Shared);
        let scores = compute_method_scores(
            &Domains::new(&graph).with_weights(),
            Constraint::new(rng.f64() * 0.1, 1),
        );
        assert!(scores.iter().all(|&score| score == scores[0]), "seed {seed}: {scores:?}");
    }
}

#[test]
fn tree_method_matches_viterbi_on_a_dense_weighted_chain() {
    for seed in 0..20 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut draw_values =
            |count: usize| (0..count).map(|_| 1.0 - rng.f64()).collect::<Vec<_>>();
        let generate_link = |index| {
            let modes = Modes::new(&draw_values(600), 2, Some(Weights::Linear(&draw_values(300))));
            (modes.unwrap(), vec![index, index + 1], false)
        };
        let sources: Vec<_> = (0..5).map(generate_link).collect();
        let (problem, width) = (create_problem(&sources), 0.01 * seed as f64 + 0.01);
        let graph = FactorGraph::new(&problem, Scope::Shared);

        let mut totals = sources[0].0.get_quantised_log_weights().unwrap().to_vec();
        for [(previous, ..), (next, ..)] in sources.array_windows() {
            let find_best_total = |start: &f64| {
                let links = previous.get_column(1).iter().zip(&totals);
                let compatible = links.filter(|(end, _)| (*end - start).abs() <= width);
                compatible.fold(f64::NEG_INFINITY, |best, (_, &total)| best.max(total))
            };
            let modes = next.get_column(0).iter().zip(next.get_quantised_log_weights().unwrap());
            totals = modes.map(|(start, log_weight)| find_best_total(start) + log_weight).collect();
        }
        let choice = solve_with_methods(
            &Domains::new(&graph).with_weights(),
            Constraint::new(width, 1),
            &[Method::Tree],
        );
        assert_eq!(
            choice.score,
            Score { count: 5, log_weight: totals.into_iter().fold(f64::MIN, f64::max) }
        );
    }
}

#[test]
fn prefilter_removes_most_modes_but_never_the_best_choice() {
    let (mut count_before, mut count_after) = (0, 0);
    for seed in 0..200 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (source_count, dimension_count) = (rng.usize(3..=40), rng.usize(1..=4));
        let origin = [0.0, 1e9, -1e15][rng.usize(..3)];
        let generate_source = |_| {
            let mut draw_value =
                || if rng.u8(..50) == 0 { 1e200 * rng.f64() } else { origin + 300.0 * rng.f64() };
            let mut values: Vec<f64> = (0..60 * dimension_count).map(|_| draw_value()).collect();
            if rng.u8(..20) > 0 {
                values[..dimension_count]
                    .fill_with(|| origin + 100.0 + f64::from(rng.u8(..=4)) / 4.0);
            }
            (
                Modes::new(&values, dimension_count, None).unwrap(),
                (0..dimension_count).collect(),
                false,
            )
        };
        let sources: Vec<_> = (0..source_count).map(generate_source).collect();
        let problem = create_problem(&sources);
        let graph = FactorGraph::new(&problem, Scope::Shared);
        let (domains, budget) = (Domains::new(&graph), &mut Budget::new(Options::default()));
        let best = solve_with_methods(&domains, Constraint::new(1.0, 1), &[Method::Boxes]);
        let filtered =
            prefilter_modes(&domains, Constraint::new(1.0, best.score.count), budget).unwrap();
        for Assignment { factor, mode } in best.assignments {
            let domain = &filtered.factors[factor];
            assert!((0..domain.len()).any(|point| domain.get_mode(point) == mode), "seed {seed}");
        }
        count_before += domains.count_points();
        count_after += filtered.count_points();
    }
    assert!(4 * count_after < count_before, "{count_after} of {count_before} modes remain");
}

/// Generates 12 sources on 4 of 6 coordinates. Mode 0 of all but `outlier_count` is in a box of width 1.
fn generate_planted_sources(rng: &mut fastrand::Rng, outlier_count: usize) -> Vec<Source> {
    let generate_source = |index| {
        let mut values: Vec<f64> = (0..4 * 50).map(|_| 100.0 * rng.f64()).collect();
        if index >= outlier_count {
            values[..4].fill_with(|| 50.0 + f64::from(rng.u8(..=4)) / 4.0);
        }
        (Modes::new(&values, 4, None).unwrap(), rng.choose_multiple(0..6, 4), false)
    };
    (0..12).map(generate_source).collect()
}

#[test]
fn prefilter_and_votes_find_planted_modes_on_partial_overlaps() {
    let (mut kept_count, mut found_count) = (0, 0);
    for seed in 0..60 {
        let outlier_count = seed % 3;
        let sources =
            generate_planted_sources(&mut fastrand::Rng::with_seed(seed as u64), outlier_count);
        let problem = create_problem(&sources);
        let graph = FactorGraph::new(&problem, Scope::Shared);
        let (domains, budget) = (Domains::new(&graph), &mut Budget::new(Options::default()));
        let constraint = Constraint::new(1.0, 12 - outlier_count as i64);
        let filtered = prefilter_modes(&domains, constraint, budget).unwrap();
        for domain in &filtered.factors[outlier_count..] {
            assert!(domain.len() > 0 && domain.get_mode(0) == 0, "seed {seed}");
        }
        kept_count += filtered.count_points();

        let assignments = search_by_votes(&domains, 1.0, &[], 1_000_000, budget).unwrap();
        assert!(graph.compute_width(&assignments) <= 1.0, "seed {seed}");
        found_count += usize::from(assignments.len() >= 12 - outlier_count);
    }
    assert!(3 * kept_count < 2 * 60 * 600, "{kept_count} modes remain");
    assert!(found_count >= 45, "{found_count} of 60 were found");
}

/// Minimises the width of all inliers, one improvement at a time.
#[derive(Clone)]
struct DecreasingWidth<'a>(&'a FactorGraph<'a>);

impl Criterion for DecreasingWidth<'_> {
    type Candidate = Choice;
    type Value = f64;
    type Bound = Score;
    type Cutoff = Constraint;

    fn evaluate_candidate(&self, choice: &mut Choice) -> f64 {
        -self.0.compute_width(&choice.assignments)
    }

    fn tighten_cutoff(&mut self, cutoff: Constraint, value: f64) -> Constraint {
        if value < 0.0 {
            Constraint { width: (-value).next_down(), ..cutoff }
        } else {
            Constraint::new(0.0, 1000)
        }
    }
}

/// Runs `search` one node at a time, splitting every lane after every node. Returns the best value.
fn solve_with_splits<C: AgreementCriterion>(
    search: impl SplittableSearch<C>,
    mut incumbent: Incumbent<C>,
    split_count: &mut usize,
) -> Option<C::Value> {
    let (mut lanes, budget) =
        (std::collections::VecDeque::from([search]), &mut Budget::new(Options::default()));
    while let Some(mut lane) = lanes.pop_front() {
        if lane.run_slice(0, &mut incumbent, budget).unwrap() == SliceOutcome::Paused {
            lanes.extend(lane.split_search().inspect(|_| *split_count += 1));
            lanes.push_back(lane);
        }
    }
    incumbent.get_value()
}

fn solve_each_splittable_method<C: AgreementCriterion>(
    domains: &Domains,
    incumbent: &Incumbent<C>,
    split_counts: &mut [usize; 3],
) -> [Option<C::Value>; 3] {
    let (cutoff, failure_counts) = (incumbent.cutoff, vec![0.0; domains.factors.len()]);
    let boxes = BoxSearch::create_driver(
        PointSet::from_domains(domains),
        vec![1.0; domains.graph.axes.len()],
        cutoff,
    );
    let propagation = PropagationSearch::new(domains, failure_counts.clone());
    [
        solve_with_splits(boxes, incumbent.clone(), &mut split_counts[0]),
        solve_with_splits(propagation, incumbent.clone(), &mut split_counts[1]),
        solve_with_splits(
            CliqueSearch::new(domains, failure_counts, cutoff),
            incumbent.clone(),
            &mut split_counts[2],
        ),
    ]
}

#[test]
fn split_searches_match_enumeration_for_scores_and_widths() {
    let mut split_counts = [0; 3];
    for seed in 0..1500 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (source_count, dimension_count) = (rng.usize(2..=6), rng.usize(1..=4));
        let sources = generate_sources(rng, source_count, 5, dimension_count);
        let problem = create_problem(&sources);
        let graph = FactorGraph::new(&problem, Scope::Shared);

        let (domains, width) = (Domains::new(&graph).with_weights(), f64::from(rng.u8(..6)));
        let expected = enumerate_choices(&domains, width, &mut Vec::new(), 0);
        let incumbent = MaxScore::create_incumbent(Constraint::new(width, 1), domains.is_weighted);
        for score in solve_each_splittable_method(&domains, &incumbent, &mut split_counts) {
            assert_eq!(score.unwrap_or_default(), expected, "seed {seed}");
        }

        let (domains, quorum) = (Domains::new(&graph), rng.i64(2..=source_count as i64));
        let has_quorum =
            |width: f64| enumerate_choices(&domains, width, &mut Vec::new(), 0).count >= quorum;
        let incumbent = Incumbent::new(DecreasingWidth(&graph), Constraint::new(20.0, quorum));
        for value in solve_each_splittable_method(&domains, &incumbent, &mut split_counts) {
            let width = -value.expect("every choice is within the initial width");
            assert!(has_quorum(width) && !has_quorum(width.next_down()), "seed {seed}");
        }
    }
    assert!(split_counts.iter().all(|&count| count > 500), "{split_counts:?}");
}

#[test]
fn sweep_matches_enumeration_on_one_axis() {
    for seed in 0..2000 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let source_count = rng.usize(2..=5);
        let sources = generate_sources(rng, source_count, 5, 1);
        let problem = create_problem(&sources);
        let graph = FactorGraph::new(&problem, Scope::Shared);
        let (domains, width) = (Domains::new(&graph).with_weights(), f64::from(rng.u8(..4)));
        let points = SortedPoints::new(&domains, &mut Budget::new(Options::default())).unwrap();
        let find_best_score = |width| enumerate_choices(&domains, width, &mut Vec::new(), 0);
        let best = points.find_best_choice(width).unwrap_or_default();
        assert_eq!(best.score, find_best_score(width), "seed {seed}");
        assert!(graph.compute_width(&best.assignments) <= width);

        let quorum = rng.i64(1..=source_count as i64);
        let narrowest = points.find_narrowest_choice(quorum).unwrap();
        let width = graph.compute_width(&narrowest.assignments);
        assert!(
            narrowest.score.count >= quorum && find_best_score(width.next_down()).count < quorum,
            "seed {seed}"
        );
    }
}
