//! Interleaves the methods with the least estimated work. All are exact, so this only changes the time.

use std::sync::OnceLock;

use super::boxes::{BoxSearch, PointSet};
use super::clique::{CliqueSearch, RussianDollSearch};
use super::constraint::AgreementCriterion;
use super::cost::{CostModel, Method};
use super::domains::Domains;
use super::propagation::PropagationSearch;
use super::tree::TreeSearch;
use crate::graph::{FactorGraph, SpanningForest};
use crate::runtime::{Budget, Phase, StopReason};
use crate::search::{Incumbent, ParallelSearch, Portfolio, ResumableSearch};

/// The number of methods that are interleaved. The fastest is among the first three on nearly all problems.
const METHOD_COUNT: usize = 3;
/// No method gets less than 1/8 of the work of the first, which bounds the cost of a wrong estimate.
const MAX_LOG_COST_RATIO: f64 = 3.0;
/// Work that the first method does alone, and more for each point. Most searches end within it.
const BASE_DELAY_WORK: u64 = 200_000;
const DELAY_WORK_PER_POINT: u64 = 30;

/// Searches domains of one graph repeatedly, and learns from each search for the next.
pub(crate) struct Solver<'a> {
    graph: &'a FactorGraph<'a>,
    forest: SpanningForest<'a>,
    cost_model: CostModel,
    /// An order of the factors, and its bandwidth.
    band_order: OnceLock<(Vec<usize>, usize)>,
    /// The method that finished the last search.
    last_method: Option<Method>,
    /// What earlier searches add to the estimated log2 cost of each method.
    cost_corrections: [f64; 5],
    /// How often each factor has caused a failure, which guides branching.
    failure_counts: Vec<f32>,
}

impl<'a> Solver<'a> {
    pub fn new(graph: &'a FactorGraph<'a>) -> Self {
        let (forest, failure_counts) = (SpanningForest::new(graph), vec![0.0; graph.factors.len()]);
        Self {
            graph,
            cost_model: CostModel::new(graph, &forest),
            forest,
            band_order: OnceLock::new(),
            last_method: None,
            cost_corrections: [0.0; 5],
            failure_counts,
        }
    }

    /// Returns a work limit for a first attempt, enough for several passes over the modes.
    pub fn get_initial_work_limit(&self) -> u64 {
        300_000 + 300 * self.graph.count_modes() as u64
    }

    /// Returns whether the last method continues when the width shrinks. The others restart.
    pub fn resumes_at_smaller_width(&self) -> bool {
        matches!(self.last_method, Some(Method::Boxes | Method::Propagation))
    }

    /// Returns whether the work is polynomial, so that no work limit is needed.
    pub fn is_polynomial(&self) -> bool {
        self.cost_model.is_easy_tree
            || self.graph.is_single_variable() && self.graph.axes.len() <= 3
    }

    /// Improves `incumbent` within about `work_limit`. Returns whether a method finished, which
    /// proves that no choice in `domains` satisfies the final cutoff.
    pub fn run_search<C: AgreementCriterion>(
        &mut self,
        domains: &Domains,
        incumbent: &mut Incumbent<C>,
        work_limit: u64,
        budget: &mut Budget,
    ) -> Result<bool, StopReason> {
        if domains.count_nonempty_domains() < incumbent.cutoff.get_min_inlier_count() {
            return Ok(true);
        }
        if let Some(method) = Method::get_override(domains.is_weighted) {
            return self.run_methods(&[(method, 1, 0)], domains, incumbent, work_limit, budget);
        }
        let estimates =
            self.cost_model.estimate_costs(self.graph, incumbent.cutoff, domains.is_weighted);
        let mut costs = Method::ALL.map(|method| {
            (method, estimates[method as usize] + self.cost_corrections[method as usize])
        });
        costs.sort_by(|a, b| a.1.total_cmp(&b.1));
        let base_delay = BASE_DELAY_WORK + DELAY_WORK_PER_POINT * domains.count_points() as u64;
        let methods: [_; METHOD_COUNT] = std::array::from_fn(|rank| {
            let cost_ratio =
                1 << (1.5 * (costs[rank].1 - costs[0].1)).round().min(MAX_LOG_COST_RATIO) as u64;
            (costs[rank].0, cost_ratio, (rank * rank) as u64 * base_delay * (3 + cost_ratio) / 4)
        });
        let is_finished = self.run_methods(&methods, domains, incumbent, work_limit, budget)?;
        // A method that finishes in spite of its delay goes first in the next search.
        if let Some(&(method, cost)) =
            costs[1..].iter().find(|(method, _)| is_finished && Some(*method) == self.last_method)
        {
            self.cost_corrections[method as usize] -= cost - costs[0].1 + 1.0;
        }
        Ok(is_finished)
    }

    /// Interleaves `methods`, each given with its cost ratio and delay for the [`Portfolio`].
    pub(super) fn run_methods<C: AgreementCriterion>(
        &mut self,
        methods: &[(Method, u64, u64)],
        domains: &Domains,
        incumbent: &mut Incumbent<C>,
        work_limit: u64,
        budget: &mut Budget,
    ) -> Result<bool, StopReason> {
        let (mut boxes, mut tree, mut clique, mut propagation, mut russian_doll) =
            (None, None, None, None, None);
        let run_slice = |index: usize, slice_work: u64, budget: &mut Budget| {
            let cutoff = incumbent.cutoff;
            // A search is created at its first slice, since most are never started.
            let search: &mut dyn ResumableSearch<C> = match methods[index].0 {
                Method::Boxes => boxes.get_or_insert_with(|| {
                    let scales = self.graph.axes.iter().map(|axis| axis.scale).collect();
                    ParallelSearch::new(BoxSearch::create_driver(
                        PointSet::from_domains(domains),
                        scales,
                        cutoff,
                    ))
                }),
                Method::Tree => tree.get_or_insert_with(|| {
                    let driver = TreeSearch::create_driver(domains, &self.forest);
                    ParallelSearch::new(driver.with_preemption(self.get_initial_work_limit()))
                }),
                Method::Clique => clique.get_or_insert_with(|| {
                    ParallelSearch::new(CliqueSearch::new(
                        domains,
                        self.failure_counts.clone(),
                        cutoff,
                    ))
                }),
                Method::Propagation => propagation.get_or_insert_with(|| {
                    ParallelSearch::new(PropagationSearch::new(
                        domains,
                        self.failure_counts.clone(),
                    ))
                }),
                Method::RussianDoll => russian_doll.get_or_insert_with(|| {
                    let (order, bandwidth) =
                        self.band_order.get_or_init(|| self.graph.find_band_order());
                    RussianDollSearch::new(domains, order, *bandwidth, cutoff)
                }),
            };
            search.run_slice(slice_work, incumbent, budget)
        };
        let mut portfolio =
            Portfolio::new(methods.iter().map(|&(_, cost_ratio, delay)| (cost_ratio, delay)));
        let finished = budget.run_in_phase(Phase::Search, |budget| {
            budget.try_with_work_limit(work_limit, |budget| {
                portfolio.run_until_one_finishes(budget, run_slice)
            })
        })?;
        let propagation_counts =
            propagation.map(|mut search| search.lanes.swap_remove(0).into_failure_counts());
        let clique_counts =
            clique.map(|mut search| search.lanes.swap_remove(0).into_failure_counts());
        let finished_method = finished.flatten().map(|index| methods[index].0);
        drop((tree, russian_doll));
        self.last_method = finished_method.or(self.last_method);
        let counts = if self.last_method == Some(Method::Clique) {
            clique_counts.or(propagation_counts)
        } else {
            propagation_counts.or(clique_counts)
        };
        if let Some(counts) = counts {
            self.failure_counts = counts;
        }
        Ok(finished_method.is_some())
    }
}
