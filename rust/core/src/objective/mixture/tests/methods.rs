//! Each exact method and the local search alone.

use super::*;

impl Case {
    /// Returns the optimal value from each method alone, with and without memory, paused after every
    /// node. Each open node's bound must hold for those of `boxes` that it contains.
    fn solve_by_each_method(&self, boxes: &[EnumeratedBox], seed: u64) -> Vec<f64> {
        let problem = self.create_problem();
        let graph = &FactorGraph::new(&problem, Scope::All);
        let objective = &MixtureObjective::new(graph, self.sigma, self.background.ln());
        let topology = &Topology::new(graph);
        let region = Arc::new(create_region(objective, create_incumbent(objective).cutoff));
        let assert_bound_holds = |corners: &[Interval], widths: Interval, bound: f64| {
            for found in boxes.iter().filter(|found| widths.contains_value(found.width)) {
                let mut axes = graph.axes.iter().zip(corners);
                if axes.all(|(axis, range)| range.contains_value(found.lower[axis.dim])) {
                    assert!(is_at_most(found.value, bound + objective.value_offset), "seed {seed}");
                }
            }
        };
        let mut values = Vec::new();
        for max_bytes in [MAX_SEARCH_BYTES, 0] {
            let mut cubes = CubeSearch::create_driver(objective, region.clone(), max_bytes);
            let faces = FaceSearch::create_driver(objective, region.clone(), max_bytes);
            let mut max_sum =
                MaxSumSearch::create_driver(objective, topology, region.clone(), max_bytes);
            if max_bytes == 0 {
                cubes.method.max_cache_bytes = 0;
                max_sum.method.max_table_bytes = max_sum.method.max_table_bytes / 4 + 1000;
            }
            values.push(run_paused(objective, faces, |_, _| {}));
            values.push(run_paused(objective, cubes, |node, cutoff| {
                assert_bound_holds(&node.corners, node.widths, node.get_bound().max(cutoff));
            }));
            values.push(run_paused(objective, max_sum, |node, cutoff| {
                assert_bound_holds(&node.corners, node.widths, node.bound.max(cutoff));
            }));
        }
        values
    }
}

/// Runs `driver` one node at a time, calls `check_node(node, cutoff)` on the open nodes of the first
/// pauses, checks that the bound at every pause covers the optimal value, and returns that.
fn run_paused<M: BranchAndBound<MaxValue>>(
    objective: &MixtureObjective,
    mut driver: Driver<MaxValue, M>,
    check_node: impl Fn(&M::Node, f64),
) -> f64 {
    let (mut incumbent, budget) =
        (create_incumbent(objective), &mut Budget::new(Options::default()));
    let mut min_bound = f64::INFINITY;
    while driver.run_slice(0, &mut incumbent, budget).unwrap() == SliceOutcome::Paused {
        let bound = driver.get_bound().expect("a paused search has a node");
        min_bound = min_bound.min(bound.max(incumbent.cutoff));
        if budget.get_node_count() < 40 {
            driver.open_nodes.iter_nodes().for_each(|node| check_node(node, incumbent.cutoff));
        }
    }
    assert!(is_at_most(incumbent.get_box().value, min_bound));
    incumbent.get_box().value + objective.value_offset
}

#[test]
fn each_method_keeps_valid_node_bounds_and_reaches_the_optimum_when_paused() {
    for (seed, mut case) in iter_small_cases(0..2000) {
        case.required.extend((seed % 3 == 0).then_some(0));
        let best = case.find_best_box().value;
        // A search may drop a box if another that is no wider has more modes.
        let (all_boxes, mut boxes) = (case.enumerate_boxes(), case.enumerate_boxes());
        boxes.retain(|a| {
            !all_boxes
                .iter()
                .any(|b| b.width <= a.width && b.members > a.members && a.members & !b.members == 0)
        });
        let values = case.solve_by_each_method(&boxes, seed);
        assert!(
            values.iter().all(|&value| is_close(value, best)),
            "seed {seed}: {values:?} for {best}"
        );
    }
}

#[test]
fn methods_agree_where_enumeration_is_too_slow() {
    for seed in 0..500 {
        let case = Case::from_seed(seed, 6, 12);
        let (values, solution) =
            (case.solve_by_each_method(&[], seed), case.solve_with_limit(None));
        assert!(values.iter().all(|&value| is_close(value, values[0])), "seed {seed}: {values:?}");
        assert!(solution.value.is_nan() || is_close(solution.value, values[0]), "seed {seed}");
    }
}

#[test]
fn local_search_finds_a_cluster_that_the_greedy_boxes_miss() {
    let modes = [(0.0, 1.0), (40.0, 0.6), (40.2, 0.6), (40.4, 0.6), (41.0, 0.6), (90.0, 0.1)];
    let case = Case::from_pairs(&[&modes, &modes], 1.0, 0.0);
    let (problem, best) = (case.create_problem(), case.find_best_box().value);
    let graph = &FactorGraph::new(&problem, Scope::All);
    let objective = &MixtureObjective::new(graph, case.sigma, case.background.ln());
    let (mut incumbent, budget) =
        (create_incumbent(objective), &mut Budget::new(Options::default()));
    assert!(incumbent.get_box().value < best - 0.5);
    let mut local_search = LocalSearch::new(objective, budget);
    budget.add_work(1 << 20).unwrap();
    local_search.run_if_due(&mut incumbent, budget).unwrap();
    assert!(is_close(incumbent.get_box().value, best));
}
