//! The prefilter against the exact methods.

use super::*;

#[test]
fn prefilter_keeps_every_box_above_the_cutoff() {
    let mut removed_count = 0;
    for (seed, case) in iter_small_cases(0..4000) {
        let problem = case.create_problem();
        let graph = &FactorGraph::new(&problem, Scope::All);
        let objective = &MixtureObjective::new(graph, case.sigma, case.background.ln());
        let (mut incumbent, budget) =
            (create_incumbent(objective), &mut Budget::new(Options::default()));
        let mut region = create_region(objective, incumbent.cutoff);
        Prefilter::new(objective, 1000, 3.0 * case.sigma)
            .filter_region(&mut region, &mut incumbent, budget)
            .unwrap();
        let is_kept = |(index, mode): (usize, usize)| {
            let factor = graph.factors.partition_point(|factor| factor.estimate < index);
            region.modes.get_modes(factor).contains(&(mode as u32))
        };
        let kept_bits: u32 = case
            .list_modes()
            .into_iter()
            .zip(0..)
            .map(|(mode, bit)| u32::from(is_kept(mode)) << bit)
            .sum();
        removed_count += graph.count_modes() - region.modes.modes.len();
        for found in case
            .enumerate_boxes()
            .iter()
            .filter(|found| !is_at_most(found.value, incumbent.cutoff + objective.value_offset))
        {
            assert!(
                region.widths.contains_value(found.width) && found.members & !kept_bits == 0,
                "seed {seed}"
            );
            assert!(is_at_most(found.value, region.bound + objective.value_offset), "seed {seed}");
        }
    }
    assert!(removed_count > 1000);
}

#[test]
fn prefilter_does_not_change_the_optimum_among_clutter() {
    let mut compared_count = 0;
    for seed in 0..300 {
        let case = Case::from_clutter(seed);
        let problem = case.create_problem();
        let graph = &FactorGraph::new(&problem, Scope::All);
        let objective = &MixtureObjective::new(graph, case.sigma, case.background.ln());
        let (mut incumbent, budget) =
            (create_incumbent(objective), &mut Budget::new(Options::default()));
        let (topology, region) =
            (&Topology::new(graph), Arc::new(create_region(objective, incumbent.cutoff)));
        let outcome =
            budget.run_with_work_limit(10_000_000, |budget| match graph.variables.len() {
                1 => CubeSearch::create_driver(objective, region, MAX_SEARCH_BYTES)
                    .run_to_completion(&mut incumbent, budget),
                _ => MaxSumSearch::create_driver(objective, topology, region, MAX_SEARCH_BYTES)
                    .run_to_completion(&mut incumbent, budget),
            });
        if outcome.is_ok() {
            let (expected, solution) = (incumbent.get_box().value, case.solve_with_limit(None));
            assert!(
                is_close(solution.value, expected),
                "seed {seed}: {} for {expected}",
                solution.value
            );
            assert_eq!(solution.status, Status::Optimal, "seed {seed}");
            case.assert_valid(&solution, seed);
            for node_limit in [0, 1, 2, 5] {
                assert!(
                    is_at_most(expected, case.solve_with_limit(Some(node_limit)).bound),
                    "seed {seed}"
                );
            }
            compared_count += 1;
        }
    }
    assert!(compared_count > 200);
}
