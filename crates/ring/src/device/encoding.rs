//! Encoding on a device: of slots from the host, and of the diagonals of a matrix that stays there.

use super::driver::{Entry, THREADS};
use super::queue::Launch;
use super::residence::Work;
use super::transform::passes;
use super::{Block, Device, DeviceModUp};
use crate::{Complex, ModUp, Ring, SHORTEST_PERIOD};

/// A matrix of weights in a device's memory.
pub struct DeviceMatrix {
    block: Block,
    rows: usize,
    columns: usize,
}

impl DeviceMatrix {
    /// Copies a row-major matrix to `device`.
    pub fn new(device: &Device, rows: usize, columns: usize, weights: &[f32]) -> Self {
        assert_eq!(weights.len(), rows * columns);
        Self { block: device.turn().upload(weights), rows, columns }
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
    /// What `slot` holds of a row-major matrix, worked out on the host.
    pub fn weight(&self, slot: usize, columns: usize, weights: &[f32]) -> f64 {
        let (row, entry) = (self.row.of(slot), self.column.of(slot));
        let column = self.first_column + entry;
        let is_inside = entry < self.width && column < columns && slot as u32 & self.vacant == 0;
        weights.get(row * columns + column).filter(|_| is_inside).map_or(0.0, |&weight| weight.into())
    }
}

impl Ring {
    /// [`Self::encode`] as a factor. A device gets the slots, and does the rest itself.
    pub fn plaintext(&self, period: usize, slots: impl IntoIterator<Item = Complex>, scale: f64) -> ModUp {
        if self.device.is_none() {
            return self.encode(period, slots, scale).into();
        }
        let mut values: Vec<[f64; 2]> =
            slots.into_iter().take(period).map(|slot| [slot.re, slot.im]).collect();
        values.resize(period, [0.0; 2]);
        let mut work = self.work().expect("there is a device");
        let block = work.turn.upload(values.as_flattened());
        work.encode(vec![block], period, scale).remove(0)
    }

    /// [`Self::plaintext`] of some diagonals of a matrix, which must be on this ring's device.
    pub fn diagonals(
        &self,
        matrix: &DeviceMatrix,
        diagonals: &[Diagonal],
        period: usize,
        scale: f64,
    ) -> Vec<ModUp> {
        let mut work = self.work().expect("only a ring on a device has matrices");
        let header = [period as u64, matrix.block.address(), matrix.rows as u64, matrix.columns as u64];
        let mut launch = Launch::new(Entry::GatherDiagonal, period.div_ceil(THREADS), header);
        let gather = |diagonal: &Diagonal| {
            let block = work.turn.block(2 * period);
            launch.record(
                [block.address()].into_iter().chain(diagonal.row.words()).chain(diagonal.column.words()),
            );
            launch.extend([diagonal.first_column as u64, diagonal.width as u64, diagonal.vacant.into()]);
            launch.values += block.len() + period / 2;
            block
        };
        let blocks = diagonals.iter().map(gather).collect();
        work.turn.launch(launch);
        work.encode(blocks, period, scale)
    }
}

impl Work<'_> {
    fn encode(&mut self, blocks: Vec<Block>, period: usize, scale: f64) -> Vec<ModUp> {
        assert!(period.is_power_of_two() && (SHORTEST_PERIOD..=self.ring.degree() / 2).contains(&period));
        let (twiddles, factor) = (self.tables.slot_twiddles.address(), scale / period as f64);
        for mut launch in passes(Entry::EncodeSlots, 2 * period).rev() {
            blocks.iter().for_each(|block| launch.record([twiddles, block.address(), factor.to_bits()]));
            launch.values = 4 * period * blocks.len();
            self.turn.launch(launch);
        }
        blocks.into_iter().map(|block| DeviceModUp::Integers(block).into()).collect()
    }
}
