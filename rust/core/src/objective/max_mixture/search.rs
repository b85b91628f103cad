//! Chooses the exact methods for a problem, and runs them on one incumbent.

use super::anchors::AnchorFilter;
use super::assignments::{AssignmentSearch, MAX_TERMS};
use super::boxes::{BoxMethod, MAX_AXES, Root};
use super::local_search::LocalSearch;
use super::rays::{RayMethod, UnsettledChoices};
use super::region::Region;
use super::search_box::derive_search_box;
use super::start::{choose_best_modes, convert_choice, improve_from_models};
use super::surrogate::find_consensus_choice;
use super::terms::{Scoring, Terms};
use crate::error::Error;
use crate::objective::point::MaxValue;
use crate::problem::Problem;
use crate::runtime::{Budget, Phase, StopReason};
use crate::search::{Incumbent, ParallelSearch, Portfolio, ResumableSearch, SliceOutcome};

/// The work after which the rays give way to the boxes, which need about as much for many cameras.
const MAX_RAY_WORK: u64 = 300_000;
/// The work that the assignments do before the boxes start. It solves most small problems.
const BOX_DELAY: u64 = 50_000;
/// The work that they do alone before the consensus supplies an incumbent, if there are no boxes.
const SURROGATE_DELAY: u64 = 2_000_000;
/// The method that suits a linear problem gets this many times the work of the other.
const PREFERENCE_RATIO: u64 = 8;
/// Above this many terms on few coordinates, the assignments never finish first.
const MAX_PORTFOLIO_TERMS: usize = 100;

type Outcome = Result<(), StopReason>;

pub(super) struct Search<'a> {
    terms: &'a Terms<'a>,
    region: &'a Region,
    pub incumbent: Incumbent<MaxValue>,
    /// The least bound that any method has proved.
    pub bound: f64,
}

impl<'a> Search<'a> {
    pub fn new(terms: &'a Terms<'a>, region: &'a Region, gap: f64) -> Self {
        let criterion =
            MaxValue { absolute_gap: gap, relative_gap: None, logarithm_count: terms.terms.len() };
        let incumbent = Incumbent::new(criterion, f64::NEG_INFINITY);
        Self { terms, region, incumbent, bound: terms.compute_total_gain() }
    }

    pub fn run(
        &mut self,
        problem: &Problem,
        scoring: Scoring,
        budget: &mut Budget,
    ) -> Result<Outcome, Error> {
        let terms = self.terms;
        problem
            .get_initial_modes()
            .inspect(|modes| self.submit_choice(convert_choice(terms, modes)));
        let unsettled_choices = self.search_rays(budget);
        let is_proved = |search: &Self| {
            search.incumbent.get_value().is_some() && search.incumbent.is_pruned(search.bound)
        };
        if self.incumbent.get_value().is_none() {
            self.submit_choice(choose_best_modes(terms));
        }
        let unsettled_choices = match unsettled_choices {
            Ok(choices) if !is_proved(self) => choices,
            outcome => return Ok(outcome.map(drop)),
        };
        let dims = terms.list_dims();
        if terms.is_linear() {
            return self.search_linear_terms(
                &dims,
                |budget| find_consensus_choice(problem, scoring, budget),
                budget,
            );
        }
        let rule = "at most 7 when a model is nonlinear";
        Error::check_argument(
            dims.len() <= MAX_AXES,
            "the number of observed coordinates",
            rule,
            || dims.len().to_string(),
        )?;
        let root = self.create_root(&dims)?;
        let Some(choices) = unsettled_choices else {
            return Ok(self.search_boxes(&dims, root, budget));
        };
        // The first root stands for the choices that the rays have pruned.
        let choices = [(self.incumbent.cutoff, Vec::new())].into_iter().chain(choices);
        let roots = choices.map(|(bound, modes)| Root { bound, edges: root.edges.clone(), modes });
        Ok(self.search_roots(&dims, roots.collect(), u64::MAX, budget).map(drop))
    }

    fn submit_choice(&mut self, mut choice: Vec<Option<u32>>) {
        let local_search = &mut LocalSearch::new(self.terms, self.region);
        improve_from_models(self.terms, local_search, &mut choice)
            .map(|point| self.incumbent.submit_candidate(point));
    }

    fn record_bound(&mut self, search: &impl ResumableSearch<MaxValue>) {
        self.bound = self.bound.min(search.get_bound().unwrap_or(f64::NEG_INFINITY));
    }

    /// Returns the choices that are left to search, if the rays apply and finish.
    fn search_rays(&mut self, budget: &mut Budget) -> Result<Option<UnsettledChoices>, StopReason> {
        let Some(mut driver) = RayMethod::create_driver(self.terms, self.region) else {
            return Ok(None);
        };
        let outcome = budget.run_in_phase(Phase::Search, |budget| {
            driver.run_slice(MAX_RAY_WORK, &mut self.incumbent, budget)
        });
        self.record_bound(&driver);
        Ok((outcome? == SliceOutcome::Finished).then_some(driver.scratch))
    }

    fn create_root(&self, dims: &[usize]) -> Result<Root, Error> {
        let edges = derive_search_box(self.terms, self.region, dims, self.incumbent.get_value())?;
        Ok(Root { bound: self.bound, edges, modes: (0..self.terms.gains.len() as u32).collect() })
    }

    fn search_boxes(&mut self, dims: &[usize], root: Root, budget: &mut Budget) -> Outcome {
        let Some(mut filter) = AnchorFilter::new(self.terms, self.region, dims) else {
            return self.search_roots(dims, vec![root], u64::MAX, budget).map(drop);
        };
        // The filter is quadratic in the matches, and the boxes are linear if many are inliers.
        if let Some(work_limit) = filter.estimate_work_if_large() {
            let copy = Root { edges: root.edges.clone(), modes: root.modes.clone(), ..root };
            if self.search_roots(dims, vec![copy], work_limit, budget)? == SliceOutcome::Finished {
                return Ok(());
            }
        }
        let roots = budget.run_in_phase(Phase::Prefilter, |budget| {
            filter.find_roots(&root, &mut self.incumbent, budget)
        })?;
        self.search_roots(dims, roots, u64::MAX, budget).map(drop)
    }

    fn search_roots(
        &mut self,
        dims: &[usize],
        roots: Vec<Root>,
        work_limit: u64,
        budget: &mut Budget,
    ) -> Result<SliceOutcome, StopReason> {
        let mut search =
            ParallelSearch::new(BoxMethod::create_driver(self.terms, self.region, dims, roots));
        let outcome = budget.run_in_phase(Phase::Search, |budget| {
            budget.try_with_work_limit(work_limit, |budget| {
                let run_slice = |_, work, budget: &mut Budget| {
                    search.run_slice(work, &mut self.incumbent, budget)
                };
                Portfolio::new([(1, 0)]).run_until_one_finishes(budget, run_slice)
            })
        });
        self.record_bound(&search);
        Ok(if outcome?.is_some() { SliceOutcome::Finished } else { SliceOutcome::Paused })
    }

    fn search_linear_terms(
        &mut self,
        dims: &[usize],
        find_choice: impl FnOnce(&mut Budget) -> Result<Option<Vec<Option<usize>>>, Error>,
        budget: &mut Budget,
    ) -> Result<Outcome, Error> {
        let (terms, count) = (self.terms, self.terms.terms.len());
        let is_dense =
            terms.terms.iter().all(|term| term.estimate.is_none() || term.dims.len() == dims.len());
        // Only the assignments know which coordinates a choice determines, which a separation needs.
        let has_boxes = dims.len() <= MAX_AXES && (is_dense || !self.region.has_separations);
        if has_boxes && count > MAX_PORTFOLIO_TERMS {
            match self.create_root(dims) {
                Ok(root) => return Ok(self.search_boxes(dims, root, budget)),
                Err(error) if count > MAX_TERMS => return Err(error),
                Err(_) => {}
            }
        }
        let rule = "at most 5000 when they observe more than 7 coordinates";
        Error::check_argument(count <= MAX_TERMS, "the number of estimates", rule, || {
            count.to_string()
        })?;
        let mut assignments = AssignmentSearch::new(terms, self.region);
        assignments.submit_choice(&mut self.incumbent);
        let first_work = if has_boxes { BOX_DELAY } else { SURROGATE_DELAY };
        let first_outcome = budget.run_in_phase(Phase::Search, |budget| {
            assignments.run_slice(first_work, &mut self.incumbent, budget)
        });
        if first_outcome == Ok(SliceOutcome::Paused) && !has_boxes {
            find_choice(budget)?.inspect(|modes| self.submit_choice(convert_choice(terms, modes)));
        }
        let outcome =
            budget.run_in_phase(Phase::Search, |budget| {
                if first_outcome? == SliceOutcome::Finished {
                    return Ok(());
                }
                let Some(root) = has_boxes.then(|| self.create_root(dims).ok()).flatten() else {
                    return assignments.run_slice(u64::MAX, &mut self.incumbent, budget).map(drop);
                };
                if is_dense && AnchorFilter::new(terms, self.region, dims).is_some() {
                    return self.search_boxes(dims, root, budget);
                }
                let mut boxes = BoxMethod::create_driver(terms, self.region, dims, vec![root]);
                let ratios = if is_dense { [PREFERENCE_RATIO, 1] } else { [1, PREFERENCE_RATIO] };
                let outcome = Portfolio::new(ratios.map(|ratio| (ratio, 0)))
                    .run_until_one_finishes(budget, |index, work, budget| match index {
                        0 => assignments.run_slice(work, &mut self.incumbent, budget),
                        _ => boxes.run_slice(work, &mut self.incumbent, budget),
                    });
                self.record_bound(&boxes);
                outcome.map(drop)
            });
        if outcome.is_err() {
            assignments.submit_choice(&mut self.incumbent);
        }
        self.record_bound(&assignments);
        Ok(outcome)
    }
}
