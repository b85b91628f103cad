//! The competition of animals for peaks.
//!
//! As in an auction, each row bids for a joint's best peak the margin in nats over its second best,
//! or over a missing joint. The price of a peak is what the other rows lose by giving it up.

use ndarray::Array2;

use crate::peaks::TYPICAL_LOG_ODDS;
use crate::refinement::{Candidate, Candidates, Refinement};
use crate::statistics::find_argmax;

/// Returns the rank of the best of `candidates`, and the bid for it.
fn compute_bid(candidates: &[Candidate]) -> (usize, f32) {
    let best = find_argmax(candidates.iter().map(|candidate| candidate.utility));
    let others = candidates.iter().enumerate().filter(|&(rank, _)| rank != best);
    let fallback = others.map(|(_, candidate)| candidate.utility).fold(0.0, f32::max);
    (best, (candidates[best].utility - fallback).max(0.0))
}

/// Subtracts its price from each candidate's log odds, and adds its reliability if no other row
/// outbids it. Returns the highest reliability of each row and joint.
pub fn apply_prices(candidates: &mut Candidates, refinement: &Refinement) -> Array2<f32> {
    let rows = refinement.rows.iter().enumerate();
    let mut rows: Vec<(usize, usize)> =
        rows.filter_map(|(index, row)| Some(((*row)?.frame, index))).collect();
    rows.sort_unstable();
    let mut max_reliability = Array2::zeros(candidates.dim());
    // The two highest bids for each peak. The last entry is that of padding.
    let mut top_bids = vec![[0.0_f32; 2]; refinement.peaks.peak_count + 1];
    let get_entry =
        |candidate: &Candidate| (candidate.peak.index as usize).min(refinement.peaks.peak_count);
    for frame_rows in rows.chunk_by(|a, b| a.0 == b.0) {
        for joint in 0..candidates.ncols() {
            top_bids.fill([0.0; 2]);
            for &(_, row) in frame_rows {
                let (best, bid) = compute_bid(&candidates[[row, joint]]);
                let [highest, second] = &mut top_bids[get_entry(&candidates[[row, joint]][best])];
                if bid != *highest {
                    (*highest, *second) = (highest.max(bid), second.max(highest.min(bid)));
                }
            }
            for &(_, row) in frame_rows {
                let cell = &mut candidates[[row, joint]];
                let ((best, bid), mut rank) = (compute_bid(cell), 0..);
                let reliabilities = cell.each_mut().map(|candidate| {
                    let [highest, second] = top_bids[get_entry(candidate)];
                    let is_won = rank.next() == Some(best) && bid == highest;
                    candidate.peak.log_odds -= if is_won { second } else { highest };
                    let is_available = is_won || highest == 0.0;
                    is_available
                        .then(|| refinement.calibration.get_reliability(candidate.raw_log_odds))
                });
                // Reliability weighs a peak against a missing joint: not against another animal's
                // claim, a plausible alternative or a mirror overlap.
                let highest = reliabilities.into_iter().flatten().fold(0.0, f32::max);
                max_reliability[[row, joint]] = highest;
                for (candidate, reliability) in cell.iter_mut().zip(reliabilities) {
                    let is_plausible = candidate.utility > TYPICAL_LOG_ODDS;
                    candidate.peak.log_odds +=
                        reliability.map_or(0.0, |own| if is_plausible { highest } else { own });
                }
            }
        }
    }
    max_reliability
}
