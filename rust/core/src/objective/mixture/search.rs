//! Selects the methods, and schedules them over the regions that the prefilter leaves.

use std::cell::OnceCell;
use std::sync::Arc;

use super::criterion::{Incumbent, MaxValue};
use super::cubes::CubeSearch;
use super::faces::FaceSearch;
use super::local_search::LocalSearch;
use super::max_sum::{MaxSumSearch, Topology};
use super::objective::MixtureObjective;
use super::prefilter::{Prefilter, compute_fraction};
use super::region::Region;
use crate::geometry::Interval;
use crate::graph::FactorGraph;
use crate::runtime::{Budget, Phase, StopReason};
use crate::search::{ParallelSearch, Portfolio, ResumableSearch};

/// Cap on the open nodes and tables of all searches, in bytes.
pub(super) const MAX_SEARCH_BYTES: usize = 36 << 20;
/// The greatest width of the narrow region, in units of sigma. With a sigma near the noise of a
/// mode, it includes the agreeing modes.
pub(super) const NARROW_WIDTH: f64 = 3.0;
/// Work per mode of the narrow region's search before the wide region is filtered.
const NARROW_WORK_PER_MODE: u64 = 800;
/// The least work between two comparisons of the regions' bounds, about 0.1 ms.
const MIN_SLICE_WORK: u64 = 100_000;
/// A method whose estimated work is more than this multiple of the other's does not run.
const MAX_COST_RATIO: f64 = 200.0;
/// Work per point that a join may take where factors share few of the axes, and elsewhere.
const JOIN_WORK: (usize, usize) = (400, 100);
/// If the total masses exceed the incumbent by fewer nats than this, a few heavy modes decide the
/// solution, and the exact search excludes the others faster than a join.
const MIN_FILTERED_GAP: f64 = 12.0;
/// The modes per factor from which grids and joins are faster than the first levels of `cubes`.
const MIN_FILTERED_MODES: (usize, usize) = (8, 30);

/// Up to this many factors of one variable are also joined: with at most three axes, and with more.
/// A grid on three axes cannot separate the agreement of a few factors from clutter, but a join can.
const MAX_JOINED_FACTORS: (usize, usize) = (4, 16);

#[derive(Clone, Copy)]
enum Method {
    Cubes,
    Faces,
    MaxSum,
}

/// The sizes of a graph that predict the work of the methods.
#[derive(Clone, Copy)]
struct GraphShape {
    /// The number of factors that it takes to cover the axes.
    cover_size: f64,
    variables_per_factor: f64,
}

impl GraphShape {
    fn new(graph: &FactorGraph) -> Self {
        let count_factors = |axis: usize| graph.get_axis_incidences(axis).len() as f64;
        let incidence_count: f64 = (0..graph.axes.len()).map(count_factors).sum();
        let edge_count: f64 = graph.variables.iter().map(|axes| count_factors(axes.start)).sum();
        let factor_count = graph.factors.len() as f64;
        Self {
            cover_size: graph.axes.len() as f64 * factor_count / incidence_count,
            variables_per_factor: edge_count / factor_count,
        }
    }

    /// Returns `cubes` where each split affects nearly every factor and few splits locate a box, so
    /// that the stronger inferences of `faces` do not repay their cost.
    fn select_spatial_method(self, graph: &FactorGraph) -> Method {
        let factor_count = graph.factors.len();
        let has_few_axes = graph.is_single_variable() && graph.axes.len() <= 3;
        let has_few_modes = 2 * graph.count_modes() <= factor_count.pow(2);
        if has_few_axes || has_few_modes && self.cover_size <= 1.6 {
            Method::Cubes
        } else {
            Method::Faces
        }
    }

    /// Estimates the logarithm of the work of `faces` relative to that of `max-sum`.
    ///
    /// The nodes of `faces` are exponential in the cover, and the tables of `max-sum` in the variables
    /// per factor. On random shapes, they break even at a chain or tree of about eight factors.
    fn estimate_log_cost_ratio(self) -> f64 {
        match self.variables_per_factor {
            ..=1.0 if self.cover_size == 1.0 => f64::NEG_INFINITY,
            count => 1.2 * (self.cover_size - 4.5) - 8.0 * (count - 2.0).max(0.0),
        }
    }
}

/// Returns the prefilter, unless the exact search alone is likely to be faster. `gap` is the excess of
/// the root's bound over the incumbent.
fn create_prefilter<'a>(
    objective: &'a MixtureObjective<'a>,
    shape: GraphShape,
    gap: f64,
) -> Option<Prefilter<'a>> {
    let (graph, width) = (objective.graph, NARROW_WIDTH * objective.sigma);
    let (mode_count, factor_count) = (graph.count_modes(), graph.factors.len());
    let join_work = if gap < MIN_FILTERED_GAP && shape.estimate_log_cost_ratio() < 0.0 {
        None
    } else if graph.variables.len() == 1 {
        let modes_in_box =
            mode_count as f64 * compute_fraction(objective, 0..graph.axes.len(), width);
        let max_joined =
            if graph.axes.len() > 3 { MAX_JOINED_FACTORS.1 } else { MAX_JOINED_FACTORS.0 };
        (mode_count >= MIN_FILTERED_MODES.0 * (factor_count + 25)
            && modes_in_box < factor_count as f64)
            .then_some(if factor_count <= max_joined { JOIN_WORK.1 } else { 0 })
    } else if shape.cover_size > 0.7 + 0.55 * shape.variables_per_factor {
        Some(JOIN_WORK.0)
    } else {
        (mode_count >= MIN_FILTERED_MODES.1 * factor_count).then_some(JOIN_WORK.1)
    };
    Some(Prefilter::new(objective, join_work?, width))
}

/// Optimises `incumbent` over the cubes of the given `widths`. Returns how the search ended, and a
/// bound on the cubes that remain open.
pub(super) fn search_widths(
    objective: &MixtureObjective,
    widths: Interval,
    incumbent: &mut Incumbent,
    budget: &mut Budget,
) -> (Result<(), StopReason>, f64) {
    let topology = OnceCell::new();
    let mut search = Search {
        objective,
        topology: &topology,
        shape: GraphShape::new(objective.graph),
        regions: Vec::new(),
        pending_bound: f64::INFINITY,
    };
    let outcome = search
        .filter_regions(widths, incumbent, budget)
        .and_then(|()| search.search_regions(incumbent, budget));
    (outcome, search.regions.iter().map(|region| region.bound).fold(search.pending_bound, f64::max))
}

type BoxedSearch<'a> = Box<dyn ResumableSearch<MaxValue> + 'a>;

struct Search<'a> {
    objective: &'a MixtureObjective<'a>,
    topology: &'a OnceCell<Topology<'a>>,
    shape: GraphShape,
    regions: Vec<RegionSearch<'a>>,
    /// A bound on the cubes that are not yet in `regions`.
    pending_bound: f64,
}

/// The exact methods of one region. Each alone is sufficient.
struct RegionSearch<'a> {
    region: Arc<Region>,
    /// Each method, and its search once it has started.
    methods: Vec<(Method, Option<BoxedSearch<'a>>)>,
    portfolio: Portfolio,
    /// A bound on the cubes that remain open.
    bound: f64,
}

impl<'a> Search<'a> {
    /// Narrow cubes come first. They contain few modes, so a good one is found quickly, and it lets
    /// the prefilter exclude most of the wide ones.
    fn filter_regions(
        &mut self,
        widths: Interval,
        incumbent: &mut Incumbent,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let (objective, graph) = (self.objective, self.objective.graph);
        let term = objective.create_term(widths.lower);
        let scores = objective.factors.iter().map(|factor| term.compute_score(factor.total_weight));
        let mut prefilter =
            create_prefilter(objective, self.shape, scores.sum::<f64>() - incumbent.cutoff);
        // A cube wider than all modes has no more of them than a narrower one.
        let full_width = graph.compute_box_width(&objective.bounding_box).max(widths.lower);
        let find_open_widths = |widths: Interval, cutoff: f64| Interval {
            upper: widths.upper.min(full_width).min(objective.compute_max_width(cutoff)),
            ..widths
        };
        let (widths, narrow_width) =
            (find_open_widths(widths, incumbent.cutoff), NARROW_WIDTH * objective.sigma);
        let is_split = prefilter.is_some() && widths.upper > 1.5 * narrow_width;
        for range in widths.split_at(if is_split { narrow_width } else { f64::INFINITY }) {
            let open_widths = find_open_widths(range, incumbent.cutoff);
            if open_widths.is_empty() {
                continue;
            }
            let mut region = Region::new(objective, open_widths, self.pending_bound);
            region.bound_by_total_masses(objective);
            self.pending_bound = region.bound;
            if let Some(prefilter) = &mut prefilter {
                budget.run_in_phase(Phase::Prefilter, |budget| {
                    prefilter.filter_region(&mut region, incumbent, budget)
                })?;
            }
            if !incumbent.is_pruned(region.bound) {
                self.push_region(region);
                if range.upper < widths.upper {
                    let work_limit =
                        2 * MIN_SLICE_WORK + NARROW_WORK_PER_MODE * graph.count_modes() as u64;
                    self.run_slice(0, work_limit, incumbent, budget)?;
                }
            }
        }
        self.pending_bound = f64::NEG_INFINITY;
        Ok(())
    }

    /// The method with the greater estimated work starts later and gets a smaller share.
    fn push_region(&mut self, region: Region) {
        let mut methods = vec![
            (self.shape.select_spatial_method(self.objective.graph), None),
            (Method::MaxSum, None),
        ];
        let log_cost_ratio = self.shape.estimate_log_cost_ratio();
        if log_cost_ratio > 0.0 {
            methods.reverse();
        }
        let ratio = libm::exp(log_cost_ratio.abs());
        methods.truncate(if ratio < MAX_COST_RATIO { 2 } else { 1 });
        let (ratio, delay) = (
            ratio.min(MAX_COST_RATIO) as u64,
            2 * MIN_SLICE_WORK + 100 * region.modes.modes.len() as u64,
        );
        let portfolio =
            Portfolio::new([(1, 0), (ratio + 1, ratio * delay)].into_iter().take(methods.len()));
        self.regions.push(RegionSearch {
            bound: region.bound,
            region: Arc::new(region),
            methods,
            portfolio,
        });
    }

    /// Runs the region with the greatest bound until none is open.
    fn search_regions(
        &mut self,
        incumbent: &mut Incumbent,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let mut local_search = LocalSearch::new(self.objective, budget);
        let start_work = budget.get_work();
        loop {
            self.regions.retain(|region| !incumbent.is_pruned(region.bound));
            let indices = 0..self.regions.len();
            let Some(index) =
                indices.max_by(|&a, &b| self.regions[a].bound.total_cmp(&self.regions[b].bound))
            else {
                return Ok(());
            };
            local_search.run_if_due(incumbent, budget)?;
            self.run_slice(
                index,
                MIN_SLICE_WORK.max((budget.get_work() - start_work) / 16),
                incumbent,
                budget,
            )?;
        }
    }

    /// Searches a region for about `work_limit`, and lowers its bound.
    fn run_slice(
        &mut self,
        index: usize,
        work_limit: u64,
        incumbent: &mut Incumbent,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let (objective, topology, end_work) =
            (self.objective, self.topology, budget.get_work() + work_limit);
        // A region that starts before the other is filtered leaves room for it.
        let region_count = if self.pending_bound.is_finite() { 2 } else { self.regions.len() };
        let RegionSearch { region, methods, portfolio, bound } = &mut self.regions[index];
        let max_bytes = MAX_SEARCH_BYTES / (region_count * methods.len());
        let mut run_method = |index: usize, work_limit: u64, budget: &mut Budget| {
            let (method, search) = &mut methods[index];
            let search = search.get_or_insert_with(|| match method {
                Method::Cubes => {
                    let driver = CubeSearch::create_driver(objective, region.clone(), max_bytes);
                    Box::new(ParallelSearch::new(driver))
                }
                Method::Faces => {
                    let driver = FaceSearch::create_driver(objective, region.clone(), max_bytes);
                    Box::new(ParallelSearch::new(driver))
                }
                // Each lane would hold its own tables, which can fill the memory cap.
                Method::MaxSum => {
                    let topology = topology.get_or_init(|| Topology::new(objective.graph));
                    Box::new(MaxSumSearch::create_driver(
                        objective,
                        topology,
                        region.clone(),
                        max_bytes,
                    ))
                }
            });
            search.run_slice(work_limit, incumbent, budget)
        };
        let outcome = budget.run_in_phase(Phase::Search, |budget| {
            loop {
                let outcome = portfolio.run_next_slice(budget, &mut run_method);
                if outcome != Ok(None) || budget.get_work() >= end_work {
                    return outcome;
                }
            }
        });
        let bounds = methods.iter().flat_map(|(_, search)| search).map(|search| search.get_bound());
        *bound = bounds.map(|bound| bound.unwrap_or(f64::NEG_INFINITY)).fold(*bound, f64::min);
        outcome.map(drop)
    }
}
