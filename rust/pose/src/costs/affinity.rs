//! Scores of the limb affinities that a bottom-up network outputs.

use ndarray::ArrayView4;

/// A typical true limb scores this many nats above a limb of zero affinity.
pub const AFFINITY_WEIGHT: f32 = 10.0;
/// The fraction of the typical affinity that counts neither for nor against a limb.
const NEUTRAL_AFFINITY: f32 = 0.4;

/// The affinities of a recording, matched to a body's bones.
pub struct AffinityModel<'a> {
    /// (frames, limbs, K, K)
    pub values: ArrayView4<'a, f32>,
    pub typical: f32,
    /// Each bone's limb, and whether the limb's first joint is the bone's second.
    pub limbs: Vec<Option<(usize, bool)>>,
}

impl AffinityModel<'_> {
    /// Scores the candidate `slots` at the ends of `bone`. An unknown affinity gives 0.
    pub fn score_pair(&self, frame: usize, bone: usize, slots: [Option<usize>; 2]) -> f32 {
        let (Some((limb, is_reversed)), [Some(a), Some(b)]) = (self.limbs[bone], slots) else {
            return 0.0;
        };
        let index = if is_reversed { [frame, limb, b, a] } else { [frame, limb, a, b] };
        self.values.get(index).filter(|value| !value.is_nan()).map_or(0.0, |value| {
            AFFINITY_WEIGHT * ((value / self.typical).clamp(0.0, 1.0) - NEUTRAL_AFFINITY)
        })
    }
}
