//! A similarity join: all pairs of neighbouring points, one from each of two sets.

use std::ops::Range;

use fearless_simd::{Simd, dispatch};

use super::bitset::iter_set_bits;
use super::columns::Columns;
use super::get_simd_level;
use super::neighbours::{ColumnLayout, LANES, MAX_BATCHED_QUERIES, QuantisedColumns, Query};
use super::quantiser::Spread;
use super::spatial_hash::{SharedColumn, SpatialHash};
use crate::runtime::{Budget, StopReason};

/// Work after which a batch ends, which bounds its memory and the latency of a limit.
const BATCH_WORK: usize = 100_000;
/// Up to this many pairs, exact comparison is faster than quantising.
const MAX_BRUTE_FORCE_PAIRS: usize = 200;
/// Maximum number of targets for batched queries, which bounds the pairs of one such batch.
const MAX_BATCHED_TARGETS: usize = 8192;
/// Queries per task of a thread, which amortises claiming a task.
const CHUNK_SIZE: usize = 512;
/// Tasks between two joins of the threads, which bounds the memory of their results.
const CHUNKS_PER_ROUND: usize = 64;
/// Work to store and consume one pair.
const WORK_PER_PAIR: usize = 15;

/// Buffers that consecutive joins reuse.
#[derive(Default)]
pub(crate) struct PairFinder {
    quantised_targets: QuantisedColumns,
    batch: Batch,
}

/// The pairs of some queries, and scratch for finding them.
#[derive(Default)]
struct Batch {
    query: Query,
    masks: Vec<u32>,
    candidates: Vec<[u32; 3]>,
    pairs: Vec<[u32; 2]>,
}

/// The smaller set supplies the queries, and vectors run along the larger.
struct JoinInput<'a> {
    queries: &'a Columns,
    /// Which of the two sets the queries are.
    query_set: usize,
    targets: &'a Columns,
    quantised_targets: &'a QuantisedColumns,
    spatial_hash: Option<&'a SpatialHash>,
    shared: &'a [SharedColumn],
}

impl PairFinder {
    /// Passes batches of pairs `[point of sets[0], point of sets[1]]` to `consume_pairs`.
    /// A pair may be repeated.
    pub fn find_pairs(
        &mut self,
        sets: [&Columns; 2],
        shared: &[SharedColumn],
        get_spread: &dyn Fn(usize) -> Spread,
        budget: &mut Budget,
        consume_pairs: &mut dyn FnMut(&[[u32; 2]]),
    ) -> Result<(), StopReason> {
        let query_set = usize::from(sets[1].len() < sets[0].len());
        let (queries, targets) = (sets[query_set], sets[1 - query_set]);
        let (query_count, target_count) = (queries.len(), targets.len());
        let pair_count = query_count * target_count;
        if pair_count <= MAX_BRUTE_FORCE_PAIRS {
            self.batch.compare_all_pairs(sets, shared);
            consume_pairs(&self.batch.pairs);
            return budget.add_work(pair_count + WORK_PER_PAIR * self.batch.pairs.len());
        }
        let spatial_hash = (pair_count / 64 > 40 * query_count + 10 * target_count)
            .then(|| SpatialHash::new(targets, 1 - query_set, shared, get_spread));
        let spatial_hash = spatial_hash.as_ref();
        budget.add_work(if spatial_hash.is_some() { 10 * target_count } else { 0 })?;
        let targets = spatial_hash.map_or(targets, |hash| &hash.sorted_points);

        let layouts = shared.iter().enumerate().map(|(index, shared)| {
            let start = shared.columns[1 - query_set] * target_count;
            let (range, max_difference) = (start..start + target_count, shared.max_difference);
            ColumnLayout { range, max_difference, spread: get_spread(index) }
        });
        self.quantised_targets.quantise_values(targets.get_padded_column(0), layouts);
        let quantised_targets = &self.quantised_targets;
        let input =
            JoinInput { queries, query_set, targets, quantised_targets, spatial_hash, shared };

        // Chunks do not depend on the thread count, and so neither do the batches.
        let get_chunk =
            |index: usize| index * CHUNK_SIZE..query_count.min((index + 1) * CHUNK_SIZE);
        let chunk_count = query_count.div_ceil(CHUNK_SIZE);
        let is_large = chunk_count >= CHUNKS_PER_ROUND / 4;
        let thread_count = if is_large { budget.options.get_thread_count() } else { 1 };
        for first_chunk in (0..chunk_count).step_by(CHUNKS_PER_ROUND) {
            let chunks = first_chunk..chunk_count.min(first_chunk + CHUNKS_PER_ROUND);
            let compute_first_batch = |index| {
                let (mut batch, mut remaining) = (Batch::default(), get_chunk(first_chunk + index));
                let work = batch.join_next_queries(&input, &mut remaining);
                (batch.pairs, work, remaining)
            };
            let task_count = if thread_count > 1 { chunks.len() } else { 0 };
            let mut first_batches =
                budget.map_in_parallel(task_count, compute_first_batch).into_iter();
            for mut remaining in chunks.map(get_chunk) {
                if let Some((pairs, work, rest)) = first_batches.next() {
                    consume_pairs(&pairs);
                    budget.add_work(work)?;
                    remaining = rest;
                }
                while !remaining.is_empty() {
                    let work = self.batch.join_next_queries(&input, &mut remaining);
                    consume_pairs(&self.batch.pairs);
                    budget.add_work(work)?;
                }
            }
        }
        Ok(())
    }
}

impl Batch {
    /// Finds the pairs of a prefix of `queries`, removes that prefix, and returns the work done.
    fn join_next_queries(&mut self, input: &JoinInput, queries: &mut Range<usize>) -> usize {
        let is_batched = input.shared.len() <= 2
            && input.spatial_hash.is_none()
            && input.targets.len() <= MAX_BATCHED_TARGETS;
        let mut work = 0;
        self.pairs.clear();
        dispatch!(get_simd_level(), simd => while queries.start < queries.end && work + WORK_PER_PAIR * self.pairs.len() < BATCH_WORK {
            let end = queries.end.min(queries.start + if is_batched { MAX_BATCHED_QUERIES } else { 1 });
            work += match is_batched {
                true => self.join_query_batch(simd, input, queries.start..end),
                false => self.join_query(simd, input, queries.start),
            };
            queries.start = end;
        });
        work + WORK_PER_PAIR * self.pairs.len()
    }

    fn compare_all_pairs(&mut self, sets: [&Columns; 2], shared: &[SharedColumn]) {
        self.pairs.clear();
        let (first, rest) = shared.split_first().expect("the sets share a coordinate");
        for (a, value_a) in sets[0].get_column(first.columns[0]).iter().enumerate() {
            for (b, value_b) in sets[1].get_column(first.columns[1]).iter().enumerate() {
                let is_near = |&SharedColumn { columns, max_difference }: &SharedColumn| {
                    (sets[0].get_value(a, columns[0]) - sets[1].get_value(b, columns[1])).abs()
                        <= max_difference
                };
                if (value_a - value_b).abs() <= first.max_difference && rest.iter().all(is_near) {
                    self.pairs.push([a as u32, b as u32]);
                }
            }
        }
    }

    /// Adds the pairs of several `queries` on one or two coordinates, and returns the work done.
    #[inline(always)]
    fn join_query_batch<S: Simd>(
        &mut self,
        simd: S,
        input: &JoinInput,
        queries: Range<usize>,
    ) -> usize {
        let shared = [input.shared[0], input.shared[input.shared.len() - 1]];
        let query_values = shared.map(|shared| {
            &input.queries.get_column(shared.columns[input.query_set])[queries.clone()]
        });
        let target_values =
            shared.map(|shared| input.targets.get_column(shared.columns[1 - input.query_set]));
        let target_count = input.targets.len();
        let block_count = queries.len() * target_count.div_ceil(LANES);
        self.candidates.resize(block_count.max(self.candidates.len()), [0; 3]);
        let candidates = &mut self.candidates;
        let count = input.quantised_targets.find_candidate_blocks(
            simd,
            query_values,
            target_count,
            candidates,
        );
        for &[query, block, bits] in &candidates[..count] {
            let targets = iter_set_bits(bits.into()).map(|bit| block as usize * LANES + bit);
            for target in targets.take_while(|&target| target < target_count) {
                let is_near = |index: usize| {
                    (query_values[index][query as usize] - target_values[index][target]).abs()
                        <= shared[index].max_difference
                };
                if (0..2).all(is_near) {
                    self.pairs.push(input.create_pair(queries.start + query as usize, target));
                }
            }
        }
        block_count
    }

    /// Adds the pairs of one `query`, and returns the work done.
    #[inline(always)]
    fn join_query<S: Simd>(&mut self, simd: S, input: &JoinInput, query: usize) -> usize {
        let (quantised, values) = (input.quantised_targets, input.targets.get_padded_column(0));
        self.query.coordinates.clear();
        for (index, shared) in input.shared.iter().enumerate() {
            let value = input.queries.get_value(query, shared.columns[input.query_set]);
            self.query.coordinates.push(quantised.create_query_coordinate(index, value));
        }
        let mut ranges = [0..input.targets.len(), 0..0, 0..0, 0..0];
        let range_count = input
            .spatial_hash
            .map_or(1, |hash| hash.find_ranges(&self.query.coordinates, &mut ranges));
        let mut work = 10;
        for range in &ranges[..range_count] {
            let block_count = range.len().div_ceil(LANES);
            self.masks.resize(block_count.max(self.masks.len()), 0);
            quantised.find_neighbours(
                simd,
                values,
                &mut self.query,
                range.clone(),
                &mut self.masks,
            );
            for (start, &bits) in range.clone().step_by(LANES).zip(&self.masks) {
                let targets = iter_set_bits(bits.into()).map(|bit| start + bit);
                self.pairs.extend(targets.map(|target| input.create_pair(query, target)));
            }
            work += 8 + block_count * input.shared.len();
        }
        work
    }
}

impl JoinInput<'_> {
    /// Returns the original indices of a query and a target, in the order of the sets.
    #[inline(always)]
    fn create_pair(&self, query: usize, target: usize) -> [u32; 2] {
        let target = self.spatial_hash.map_or(target as u32, |hash| hash.original_indices[target]);
        if self.query_set == 0 { [query as u32, target] } else { [target, query as u32] }
    }
}
