//! Each joint's peaks in each frame.

use crate::geometry::Point;

/// The peak index of a joint that has no peak.
pub const MISSING: isize = -1;
/// Log odds, in nats, of a peak with the median top score. This removes the scale of the scores.
pub const TYPICAL_LOG_ODDS: f32 = 4.0;
/// A confident peak has at least half of the median top score. In nats.
pub const CONFIDENT_LOG_ODDS: f32 = TYPICAL_LOG_ODDS - std::f32::consts::LN_2;

/// One candidate position of a joint.
#[derive(Clone, Copy)]
pub struct Peak {
    pub position: Point,
    /// Of the joint being at this peak against its being missing, in nats.
    pub log_odds: f32,
    /// The index along the peak axis of its `PeakSet`, or `MISSING`.
    pub index: isize,
}

impl Peak {
    /// The value that pads a list of peaks.
    pub const PADDING: Self =
        Self { position: Point::MISSING, log_odds: f32::NEG_INFINITY, index: MISSING };

    pub fn is_confident(&self) -> bool {
        self.log_odds >= CONFIDENT_LOG_ODDS
    }
}

/// Arrays of shape (peaks, frames, joints) in C order.
#[derive(Clone, Copy)]
pub struct PeakSet<'a> {
    /// With a leading coordinate axis of length 2 or 3.
    pub position: &'a [f32],
    /// Negative infinity for padding.
    pub log_odds: &'a [f32],
    /// The index along the K axis of the detections.
    pub slot: &'a [i32],
    pub peak_count: usize,
    pub frame_count: usize,
    pub joint_count: usize,
}

impl PeakSet<'_> {
    /// Returns the offset of a peak in an array of shape (peaks, frames, joints).
    pub fn get_offset(&self, index: isize, frame: usize, joint: usize) -> usize {
        (index as usize * self.frame_count + frame) * self.joint_count + joint
    }

    /// Returns the peak of `index`, which may be `MISSING`.
    #[inline]
    pub fn get_peak(&self, index: isize, frame: usize, joint: usize) -> Peak {
        if index == MISSING {
            return Peak::PADDING;
        }
        let (offset, size) = (self.get_offset(index, frame, joint), self.log_odds.len());
        let z = self.position.get(offset + 2 * size).copied().unwrap_or(0.0);
        let position = Point([self.position[offset], self.position[offset + size], z]);
        Peak { position, log_odds: self.log_odds[offset], index }
    }

    /// Returns the slot of the peak of `index`, or `None` if that is `MISSING`.
    pub fn get_slot(&self, index: isize, frame: usize, joint: usize) -> Option<usize> {
        let slot = (index != MISSING).then(|| self.slot[self.get_offset(index, frame, joint)]);
        usize::try_from(slot?).ok()
    }

    /// Iterates over the peaks of a joint in a frame, without padding.
    #[inline]
    pub fn iter_peaks(&self, frame: usize, joint: usize) -> impl Iterator<Item = Peak> + Clone {
        (0..self.peak_count as isize)
            .filter(move |&index| self.log_odds[self.get_offset(index, frame, joint)].is_finite())
            .map(move |index| self.get_peak(index, frame, joint))
    }
}
