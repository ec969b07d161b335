//! Encoding on a device: of slots from the host, and of the diagonals of a matrix that stays there.

use std::sync::Arc;

use super::transform::passes;
use crate::program::{Entry, THREADS};
use crate::queue::Launch;
use crate::{Block, Device, Turn};

/// A matrix of weights in a device's memory.
pub struct DeviceMatrix {
    block: Arc<Block>,
    /// What multiplies each column, if anything does.
    gains: Option<Block>,
    rows: usize,
    columns: usize,
}

impl DeviceMatrix {
    /// Copies a row-major matrix to `device`.
    pub fn new(device: &Device, rows: usize, columns: usize, weights: &[f32]) -> Self {
        assert_eq!(weights.len(), rows * columns);
        Self { block: Arc::new(device.turn().upload(weights)), gains: None, rows, columns }
    }

    /// The same weights, with each column multiplied by its gain. Only the gains are copied.
    pub fn with_gains(&self, device: &Device, gains: Option<&[f32]>) -> Self {
        assert!(gains.is_none_or(|gains| gains.len() == self.columns));
        Self { block: self.block.clone(), gains: gains.map(|gains| device.turn().upload(gains)), ..*self }
    }
}

/// The function `((slot >> shift & keep) + offset) & wrap` on 32-bit words.
#[derive(Clone, Copy, Debug)]
pub struct SlotIndex {
    /// The low bits of the slot that do not count.
    pub shift: u32,
    /// The bits that count, after the shift.
    pub keep: u32,
    /// It may be negative.
    pub offset: i32,
    /// The bits of the result.
    pub wrap: u32,
}

impl SlotIndex {
    fn of(self, slot: usize) -> usize {
        ((slot as u32 >> self.shift & self.keep).wrapping_add_signed(self.offset) & self.wrap) as usize
    }

    fn words(self) -> [u64; 4] {
        [self.shift, self.keep, self.offset.cast_unsigned(), self.wrap].map(u64::from)
    }
}

/// Which weight of a matrix each slot holds. Where that lies outside the matrix, the slot holds 0.
#[derive(Clone, Copy, Debug)]
pub struct Diagonal {
    /// The weight's row.
    pub row: SlotIndex,
    /// Its column, counted from `first_column`.
    pub column: SlotIndex,
    /// Where the band of columns in use begins.
    pub first_column: usize,
    /// The columns of that band.
    pub width: usize,
    /// A slot whose number has any of these bits holds 0.
    pub vacant: u32,
}

impl Diagonal {
    /// The same with 0 in every slot.
    pub fn emptied(self) -> Self {
        Self { width: 0, ..self }
    }

    /// What `slot` holds of a row-major matrix, worked out on the host.
    pub fn weight(&self, slot: usize, columns: usize, weights: &[f32]) -> f64 {
        let (row, entry) = (self.row.of(slot), self.column.of(slot));
        let column = self.first_column + entry;
        let is_inside = entry < self.width && column < columns && slot as u32 & self.vacant == 0;
        weights.get(row * columns + column).filter(|_| is_inside).map_or(0.0, |&weight| weight.into())
    }
}

impl Turn<'_> {
    /// One period of the slots of each complex diagonal, given by its real and its imaginary part. `matrix` must be on
    /// this device.
    pub fn gather_diagonals(
        &mut self,
        matrix: &DeviceMatrix,
        diagonals: &[[Diagonal; 2]],
        period: usize,
    ) -> Vec<Block> {
        let header = [period as u64, matrix.block.address(), matrix.rows as u64, matrix.columns as u64];
        let mut launch = Launch::new(Entry::GatherDiagonal, period.div_ceil(THREADS), header);
        let gather = |parts: &[Diagonal; 2]| {
            let block = self.block(2 * period);
            let gains = matrix.gains.as_ref().map(Block::address);
            launch.record([block.address(), gains.is_some().into(), gains.unwrap_or(0)]);
            for part in parts {
                launch.extend(part.row.words().into_iter().chain(part.column.words()));
                launch.extend([part.first_column as u64, part.width as u64, part.vacant.into()]);
            }
            launch.values += block.length() + period / 2;
            block
        };
        let blocks = diagonals.iter().map(gather).collect();
        self.queue.launch(launch);
        blocks
    }

    /// Turns each block of `period` complex slots, in place, into the integer coefficients whose slots are nearest to
    /// `scale` times those. `twiddles` are those of the canonical embedding.
    pub fn encode(&mut self, blocks: &[Block], twiddles: &Block, period: usize, scale: f64) {
        let (twiddles, factor) = (twiddles.address(), scale / period as f64);
        for mut launch in passes(Entry::EncodeSlots, 2 * period).rev() {
            blocks.iter().for_each(|block| launch.record([twiddles, block.address(), factor.to_bits()]));
            launch.values = 4 * period * blocks.len();
            self.queue.launch(launch);
        }
    }
}
