//! Detects a lost track from the readings that it rejects, by a cumulative sum test.

/// The evidence in nats above which the track is lost: a run with a chance of 1e-4.
const THRESHOLD: f64 = 9.0;
/// The evidence in nats that a newly associated object removes, and likewise a step in which
/// several objects are associated. A lost track often matches one by chance.
const MATCH_EVIDENCE: f64 = 1.5;
/// The weight of a further reading of an object, relative to its first.
const REPETITION_WEIGHT: f64 = 0.05;
/// The most clutter for each match in a step whose matches confirm the track. Above it, a lost track
/// could have as many by chance.
const MAX_CONFIRMED_CLUTTER_RATIO: f64 = 3.0;

/// Compares the rate of clutter with that seen while the track was not in doubt.
#[derive(Debug, Clone, Copy, Default)]
pub struct LossDetector {
    /// The log likelihood ratio of a lost track, since it was last 0.
    pub evidence: f64,
    /// The clutter objects and all objects, up to the last step with no evidence, and in the steps
    /// whose matches confirmed the track.
    pub counts: [f64; 2],
    /// The same in the other steps.
    pub pending_counts: [f64; 2],
}

impl LossDetector {
    /// Records a step. Each reading gives whether it is clutter, and whether it is the first reading
    /// of its object, since a false object that stays in view is little further evidence.
    pub fn record_step(&mut self, readings: impl IntoIterator<Item = (bool, bool)>) {
        // Before any data, a quarter of the objects are expected to be clutter.
        let surprise = libm::log((self.counts[1] + 4.0) / (self.counts[0] + 1.0));
        // One outlier is never enough, however rare clutter has been.
        let surprise = surprise.min(0.4 * THRESHOLD);
        let (mut clutter_count, mut match_count, mut new_counts) = (0.0, 0.0, [0.0; 2]);
        for (is_clutter, is_new) in readings {
            clutter_count += f64::from(is_clutter);
            match_count += f64::from(!is_clutter);
            if is_new {
                new_counts[0] += f64::from(is_clutter);
                new_counts[1] += 1.0;
                self.evidence += if is_clutter { surprise } else { -MATCH_EVIDENCE };
            }
        }
        // In dense clutter the evidence returns to 0 only after the rate has been learnt this way.
        let is_confirmed =
            match_count > 1.0 && clutter_count <= MAX_CONFIRMED_CLUTTER_RATIO * match_count;
        let counts = if is_confirmed { &mut self.counts } else { &mut self.pending_counts };
        *counts = [0, 1].map(|index| counts[index] + new_counts[index]);
        // One false object may be all that is in view for a long time.
        let excess: f64 = clutter_count - match_count - 1.0;
        self.evidence += REPETITION_WEIGHT * surprise * excess.max(0.0);
        if is_confirmed || match_count > clutter_count {
            self.evidence -= MATCH_EVIDENCE * if is_confirmed { 1.0 } else { REPETITION_WEIGHT };
        }
        if self.is_lost() {
            self.pending_counts = [0.0; 2];
        }
        self.evidence = self.evidence.clamp(0.0, 1.5 * THRESHOLD);
        if self.evidence == 0.0 {
            let pending = std::mem::take(&mut self.pending_counts);
            self.counts = [0, 1].map(|index| self.counts[index] + pending[index]);
        }
    }

    pub fn is_lost(&self) -> bool {
        self.evidence > THRESHOLD
    }

    /// Discards the evidence, after the state has been replaced.
    pub fn reset_evidence(&mut self) {
        *self = Self { counts: self.counts, ..Self::default() };
    }
}
