//! The core alone, from rows of numbers to a solution.
//!
//! The scaling benchmarks test the paper's claim that time hardly depends on the numbers of sources and modes.

use std::time::Duration;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use fastrand::Rng;
use orthofuse::{Estimate, Modes, Objective, Options, Problem, Status, fuse};

struct Source {
    rows: Vec<f64>,
    dims: Vec<usize>,
    weights: Vec<f64>,
}

/// Generates sources with one mode within 1 of the truth, among clutter within `spread` of it.
fn generate_sources(
    dims: impl Iterator<Item = Vec<usize>>,
    modes: usize,
    spread: f64,
) -> Vec<Source> {
    let rng = &mut Rng::with_seed(7);
    let generate_source = |dims: Vec<usize>| {
        let true_row = rng.usize(..modes);
        let offset = |index: usize| if index / dims.len() == true_row { 1.0 } else { spread };
        let value = |index| {
            100.0 * dims[index % dims.len()] as f64 + offset(index) * (2.0 * rng.f64() - 1.0)
        };
        let rows = (0..modes * dims.len()).map(value).collect();
        Source { rows, dims, weights: (0..modes).map(|_| 10f64.powf(-3.0 * rng.f64())).collect() }
    };
    dims.map(generate_source).collect()
}

/// Generates sources that all observe the same two coordinates.
fn generate_votes(count: usize, modes: usize) -> Vec<Source> {
    generate_sources((0..count).map(|_| vec![0, 1]), modes, 300.0)
}

/// Generates sources that each share two coordinates with the next.
fn generate_chain(count: usize, modes: usize) -> Vec<Source> {
    generate_sources((0..count).map(|limb| (2 * limb..2 * limb + 4).collect()), modes, 100.0)
}

fn solve_sources(sources: &[Source], objective: Objective, is_weighted: bool) -> f64 {
    let create_modes = |source: &Source| {
        Modes::new(
            &source.rows,
            source.dims.len(),
            is_weighted.then_some(orthofuse::Weights::Linear(&source.weights)),
        )
    };
    let modes: Vec<Modes> = sources.iter().map(create_modes).collect::<Result<_, _>>().unwrap();
    let estimates =
        modes.iter().zip(sources).map(|(modes, source)| Estimate::new(modes, &source.dims));
    let solution =
        fuse(&Problem::new(estimates.collect()).unwrap(), objective, Options::default()).unwrap();
    assert_eq!(solution.status, Status::Optimal);
    solution.value
}

fn bench_scaling(criterion: &mut Criterion) {
    type Shape = fn(usize, usize) -> Vec<Source>;
    let shapes: [(_, Shape, _); 3] = [
        ("votes max", generate_votes, Objective::Max),
        ("votes median", generate_votes, Objective::Median),
        ("chain max", generate_chain, Objective::Max),
    ];
    for (name, shape, objective) in shapes {
        let mut group = criterion.benchmark_group(name);
        let by_sources = [2, 10, 100, 1000].map(|count| (count, 200));
        for (count, modes) in by_sources.into_iter().chain([(10, 20), (10, 2000)]) {
            let sources = shape(count, modes);
            let id = BenchmarkId::new(format!("{count} sources"), format!("{modes} modes"));
            group.bench_function(id, |bencher| {
                bencher.iter(|| solve_sources(&sources, objective, false))
            });
        }
    }
}

fn bench_objectives(criterion: &mut Criterion) {
    let (sigma, background) = (1.0, None);
    let (votes, chain) = (generate_votes(8, 200), generate_chain(5, 200));
    let cases = [
        ("votes consensus", &votes, Objective::Consensus { tolerance: 2.0 }),
        ("votes mixture", &votes, Objective::Mixture { sigma, background }),
        ("votes posterior", &votes, Objective::Posterior { sigma, background }),
        ("votes mean", &votes, Objective::Mean),
        ("chain consensus", &chain, Objective::Consensus { tolerance: 2.0 }),
        ("chain mixture", &chain, Objective::Mixture { sigma, background }),
    ];
    for (name, sources, objective) in cases {
        criterion.bench_function(name, |bencher| {
            bencher.iter(|| solve_sources(sources, objective, true))
        });
    }
}

/// Times batches of problems whose sizes, subspaces and clutter are drawn at random.
fn bench_random_shapes(criterion: &mut Criterion) {
    let rng = &mut Rng::with_seed(11);
    let mut draw_size = |low: f64, high: f64| (low * (high / low).powf(rng.f64())) as usize;
    let mut order_rng = Rng::with_seed(12);
    let generate_problem = |_| {
        let (source_count, dimension_count) = (draw_size(2.0, 40.0), draw_size(1.0, 12.0));
        let dims = (0..source_count).map(|_| {
            order_rng
                .choose_multiple(0..dimension_count, draw_size(1.0, dimension_count as f64 + 1.0))
        });
        let dims: Vec<_> = dims.collect();
        generate_sources(dims.into_iter(), draw_size(3.0, 300.0), draw_size(50.0, 1000.0) as f64)
    };
    let problems: Vec<_> = (0..50).map(generate_problem).collect();
    let cases = [("max", Objective::Max), ("consensus", Objective::Consensus { tolerance: 2.0 })];
    for (name, objective) in cases {
        let solve_all = || {
            problems
                .iter()
                .map(|sources| solve_sources(sources, objective, objective != Objective::Max))
                .sum::<f64>()
        };
        criterion
            .bench_function(&format!("50 random shapes {name}"), |bencher| bencher.iter(solve_all));
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(700))
        .sample_size(20);
    targets = bench_scaling, bench_objectives, bench_random_shapes
}
criterion_main!(benches);
