//! Sliding windows over sorted values, which solve a problem with one axis in one pass.

use std::ops::Range;

use super::constraint::{Choice, Score};
use super::domains::Domains;
use crate::geometry::compute_max_difference;
use crate::graph::Assignment;
use crate::runtime::{Budget, StopReason};

/// Work to sort one point and slide a window over it.
const WORK_PER_POINT: usize = 20;

#[derive(Clone, Copy, Default)]
struct Entry {
    value: f64,
    factor: u32,
    point: u32,
}

/// The points of a graph with one axis, which every factor observes, in ascending order.
pub(crate) struct SortedPoints<'a> {
    domains: &'a Domains<'a>,
    entries: Vec<Entry>,
}

/// The factors with a point in a window.
struct WindowCounts<'a> {
    domains: &'a Domains<'a>,
    point_counts: Vec<u32>,
    factor_count: i64,
    missing_required_count: i64,
}

impl<'a> WindowCounts<'a> {
    fn new(domains: &'a Domains<'a>) -> Self {
        let missing_required_count = domains.graph.count_required_factors() as i64;
        Self {
            domains,
            point_counts: vec![0; domains.factors.len()],
            factor_count: 0,
            missing_required_count,
        }
    }

    /// Adds a point of `factor` if `change` is 1, or removes one if it is -1.
    #[inline(always)]
    fn update_counts(&mut self, factor: u32, change: i32) {
        let count = &mut self.point_counts[factor as usize];
        let was_present = *count > 0;
        *count = count.wrapping_add_signed(change);
        let difference = i64::from(*count > 0) - i64::from(was_present);
        self.factor_count += difference;
        self.missing_required_count -=
            difference * i64::from(self.domains.graph.factors[factor as usize].is_required);
    }

    #[inline(always)]
    fn is_feasible(&self, min_count: i64) -> bool {
        self.factor_count >= min_count && self.missing_required_count == 0
    }
}

impl<'a> SortedPoints<'a> {
    pub fn new(domains: &'a Domains<'a>, budget: &mut Budget) -> Result<Self, StopReason> {
        budget.record_method("sweep");
        let (graph, point_count) = (domains.graph, domains.count_points());
        budget.count_node(WORK_PER_POINT * point_count)?;
        let iter_columns = || {
            graph
                .get_axis_incidences(0)
                .iter()
                .map(|item| domains.factors[item.factor].columns.get_column(item.column))
        };
        // A monotonic counting sort into about one bucket per point leaves little to compare.
        let spread = graph.get_spread(0);
        let (origin, buckets_per_unit) = (
            spread.centre - spread.length,
            (point_count as f64 / (2.0 * spread.length)).min(f64::MAX),
        );
        let compute_bucket =
            |value: f64| (((value - origin) * buckets_per_unit) as u32 as usize).min(point_count);
        let mut bucket_ends = vec![0u32; point_count + 2];
        iter_columns().flatten().for_each(|&value| bucket_ends[compute_bucket(value) + 1] += 1);
        let mut total = 0;
        for end in &mut bucket_ends {
            total += *end;
            *end = total;
        }
        let mut entries = vec![Entry::default(); point_count];
        for (factor, column) in (0..).zip(iter_columns()) {
            for (point, &value) in (0..).zip(column) {
                let end = &mut bucket_ends[compute_bucket(value)];
                entries[*end as usize] = Entry { value, factor, point };
                *end += 1;
            }
        }
        let mut start = 0;
        for end in bucket_ends.into_iter().map(|end| end as usize) {
            if end > start + 1 {
                budget.add_work(end - start)?;
                entries[start..end].sort_unstable_by(|a, b| {
                    a.value.partial_cmp(&b.value).expect("values are not NaN")
                });
            }
            start = end;
        }
        Ok(Self { domains, entries })
    }

    /// Returns the first narrowest choice of at least `min_count` factors, if there is one.
    pub fn find_narrowest_choice(&self, min_count: i64) -> Option<Choice> {
        let (mut counts, mut start) = (WindowCounts::new(self.domains), 0);
        let mut best = (f64::INFINITY, None);
        for (end, last) in (1..).zip(&self.entries) {
            counts.update_counts(last.factor, 1);
            while counts.is_feasible(min_count) {
                let first = self.entries[start];
                if last.value - first.value < best.0 {
                    best = (last.value - first.value, Some(start..end));
                }
                counts.update_counts(first.factor, -1);
                start += 1;
            }
        }
        best.1.map(|window| self.create_choice(window))
    }

    /// Returns the first choice with the highest score within `width`, if any includes the required factors.
    pub fn find_best_choice(&self, width: f64) -> Option<Choice> {
        let (domains, max_difference) =
            (self.domains, compute_max_difference(width, self.domains.graph.axes[0].scale));
        let (mut counts, mut start) = (WindowCounts::new(domains), 0);
        // For each factor, a monotonic queue of (log weight, position) whose front is its best point
        // in the window. A queue has at most one entry per point, so each gets a fixed part of `slots`.
        let (mut queues, mut slots) = (Vec::with_capacity(domains.factors.len()), Vec::new());
        for domain in domains.factors.iter().filter(|_| domains.is_weighted) {
            queues.push(slots.len()..slots.len());
            slots.resize(slots.len() + domain.len(), (0.0, 0));
        }
        let get_front = |queue: &Range<usize>, slots: &[(f64, usize)]| {
            if queue.is_empty() { 0.0 } else { slots[queue.start].0 }
        };
        let (mut log_weight, mut best) = (0.0, (Score::default(), None));
        for (position, last) in self.entries.iter().enumerate() {
            while let first = self.entries[start]
                && last.value - first.value > max_difference
            {
                counts.update_counts(first.factor, -1);
                if let Some(queue) = queues.get_mut(first.factor as usize)
                    && slots[queue.start].1 == start
                {
                    queue.start += 1;
                    log_weight += get_front(queue, &slots) - slots[queue.start - 1].0;
                }
                start += 1;
            }
            counts.update_counts(last.factor, 1);
            if let Some(queue) = queues.get_mut(last.factor as usize) {
                let (weight, old_front) =
                    (self.get_score(last).log_weight, get_front(queue, &slots));
                while queue.end > queue.start && slots[queue.end - 1].0 <= weight {
                    queue.end -= 1;
                }
                slots[queue.end] = (weight, position);
                queue.end += 1;
                log_weight += slots[queue.start].0 - old_front;
            }
            let score = Score { count: counts.factor_count, log_weight };
            if score > best.0 && counts.is_feasible(1) {
                best = (score, Some(start..position + 1));
            }
        }
        best.1.map(|window| self.create_choice(window))
    }

    #[inline]
    fn get_score(&self, entry: &Entry) -> Score {
        self.domains.factors[entry.factor as usize].get_score(entry.point as usize)
    }

    /// Returns each factor's best point in `window`.
    fn create_choice(&self, window: Range<usize>) -> Choice {
        let mut best_entries = vec![None; self.domains.factors.len()];
        for entry in &self.entries[window] {
            let best: &mut Option<&Entry> = &mut best_entries[entry.factor as usize];
            if best.is_none_or(|best| self.get_score(entry) > self.get_score(best)) {
                *best = Some(entry);
            }
        }
        let assignments =
            best_entries.into_iter().flatten().map(|&Entry { factor, point, .. }| Assignment {
                factor: factor as usize,
                mode: self.domains.factors[factor as usize].get_mode(point as usize),
            });
        self.domains.create_choice(assignments.collect())
    }
}
