//! Bounds rigid terms with one mode each, a vector at a time. A registration has little else.

use super::super::terms::Whitening;
use super::chord::{GeometricSums, Leader, bound_cost, whiten_ranges};
use crate::observation::{GeometricModel, InputBox};

/// The terms of a full block, and the number of partial sums, which fixes the order of addition.
const BLOCK_LENGTH: usize = 32;
const LANES: usize = 4;
const SUM_COUNT: usize = size_of::<GeometricSums>() / size_of::<f64>();

#[derive(Clone, Default)]
pub(super) struct RigidBlock {
    length: usize,
    modes: [u32; BLOCK_LENGTH],
    /// The point, the mode's values, the whitening, the gain and the floor of each term.
    columns: [[f64; BLOCK_LENGTH]; 9],
    sums: [[f64; BLOCK_LENGTH]; SUM_COUNT],
}

impl RigidBlock {
    /// Adds a term, and returns whether the block is full.
    #[inline(always)]
    pub fn push_term(&mut self, mode: u32, values: [f64; 9]) -> bool {
        let index = self.length % BLOCK_LENGTH;
        self.modes[index] = mode;
        self.columns.iter_mut().zip(values).for_each(|(column, value)| column[index] = value);
        self.length += 1;
        self.length == BLOCK_LENGTH
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Removes the terms, adds them to `sums`, and appends their modes if they are live.
    #[inline(always)]
    pub fn drain_into(
        &mut self,
        inputs: &InputBox,
        sums: &mut GeometricSums,
        live_modes: &mut Vec<u32>,
    ) {
        let length = std::mem::take(&mut self.length).min(BLOCK_LENGTH);
        let padded_length = length.next_multiple_of(LANES).min(BLOCK_LENGTH);
        let [px, py, qx, qy, first, cross, second, gains, floors] = &mut self.columns;
        floors[length..padded_length].fill(f64::INFINITY);
        for index in 0..padded_length {
            let (model, whitening) = (
                GeometricModel::Rigid { point: [px[index], py[index]] },
                Whitening([first[index], cross[index], second[index]]),
            );
            let enclosure = model
                .enclose_residual(inputs, [qx[index], qy[index]])
                .expect("a rigid model is defined everywhere");
            let leader = Leader::from_mode(
                gains[index],
                floors[index],
                bound_cost(whiten_ranges(&enclosure, [0.0; 2], whitening)),
            );
            for (column, value) in
                self.sums.iter_mut().zip(leader.compute_sums(&enclosure, whitening))
            {
                column[index] = if leader.max_value > leader.floor { value } else { 0.0 };
            }
        }
        for (sum, column) in sums.iter_mut().zip(&self.sums) {
            let mut lanes = [0.0; LANES];
            for values in column[..padded_length].as_chunks::<LANES>().0 {
                lanes.iter_mut().zip(values).for_each(|(lane, value)| *lane += value);
            }
            *sum += (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
        }
        // A live term counts as 1.
        let mut count = 0;
        for index in 0..length {
            self.modes[count] = self.modes[index];
            count += usize::from(self.sums[2][index] > 0.0);
        }
        live_modes.extend_from_slice(&self.modes[..count]);
    }
}
