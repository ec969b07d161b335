//! Matrix products between the packings of [`Layout`](crate::Layout), as a dense matrix and as diagonals.
//!
//! Under encryption a product is `Σ_m diagonal_m ⊙ rotate(x, m · step)`, followed by a rotate-and-sum. The runtime
//! evaluates that sum with the baby-step giant-step (BSGS) algorithm of
//! [Halevi and Shoup](https://eprint.iacr.org/2018/244), so `d` diagonals take about `2·sqrt(d)` rotations.
//!
//! In decode, rotating by a multiple of `copies` brings each slot another channel (in expanded packing) or another
//! entry (in replicated packing), while the slot's own index fixes the matrix's other index. Every slot of every
//! diagonal therefore holds a different weight, and a padded `m × n` matrix takes `m·n / slots` diagonals.
//!
//! In prefill, every stripe is multiplied by the same weights. A rotation does not wrap around within a stripe, so
//! an `m × m` matrix takes `2m` diagonals. Each of them has the period of one stripe, which makes it cheap to encode.

use std::sync::Arc;

use crate::sum_rotations;

/// A matrix with one row for each channel of the residual stream, and one column for each entry of the vector
/// on its other side.
pub struct Weights {
    /// The channels.
    pub rows: usize,
    /// The entries.
    pub columns: usize,
    /// Row-major. Empty in an outline, which can be planned but not run.
    pub data: Vec<f32>,
}

/// Which way a map goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// In decode: from the expanded residual stream to replicated pieces.
    FromExpanded,
    /// In decode: from replicated pieces to the expanded residual stream.
    ToExpanded,
    /// In prefill: from the residual stream to pieces, both in token-block packing.
    FromTokenBlock,
    /// In prefill: from such pieces back to the residual stream.
    ToTokenBlock,
    /// From one position's replicated pieces to a token block, with the same result in every stripe.
    ToEveryStripe,
}

/// A matrix and the packings on its two sides.
pub struct LinearMap {
    direction: Direction,
    weights: Arc<Weights>,
    slots: usize,
    /// The residual stream's copies in expanded packing, or the slots of a stripe in token-block packing.
    stride: usize,
    /// Column `c` is entry `c % period` of piece `c / period`.
    period: usize,
    /// What multiplies each column, if anything does.
    gains: Option<Arc<[f32]>>,
}

impl LinearMap {
    /// `stride` is the residual stream's copies in expanded packing, or the slots of a stripe in token-block packing.
    pub fn new(
        direction: Direction,
        weights: Arc<Weights>,
        slots: usize,
        stride: usize,
        period: usize,
    ) -> Self {
        Self { direction, weights, slots, stride, period, gains: None }
    }

    /// The same with each column of the matrix multiplied by its gain. The weights stay shared.
    pub fn with_gains(self, gains: Option<Arc<[f32]>>) -> Self {
        Self { gains, ..self }
    }

    /// What multiplies each column, if anything does.
    pub fn gains(&self) -> Option<&[f32]> {
        self.gains.as_deref()
    }

    fn gain(&self, column: usize) -> f32 {
        self.gains().map_or(1.0, |gains| gains[column])
    }

    /// The matrix.
    pub fn weights(&self) -> &Arc<Weights> {
        &self.weights
    }

    /// The direction, and the slots, stride and period that it was made with.
    pub fn form(&self) -> (Direction, [usize; 3]) {
        (self.direction, [self.slots, self.stride, self.period])
    }

    fn pieces(&self) -> usize {
        self.weights.columns.div_ceil(self.period)
    }

    fn reads_residual(&self) -> bool {
        matches!(self.direction, Direction::FromExpanded | Direction::FromTokenBlock)
    }

    /// The number of input vectors.
    pub fn inputs(&self) -> usize {
        if self.reads_residual() { 1 } else { self.pieces() }
    }

    /// The number of output vectors.
    pub fn outputs(&self) -> usize {
        if self.reads_residual() { self.pieces() } else { 1 }
    }

    /// One product for the diagonals, and one more if there is a [`mask`](Self::mask).
    pub fn depth(&self) -> usize {
        1 + usize::from(self.direction == Direction::ToExpanded)
    }

    /// The inputs are first rotated to the right by this, so that all diagonals lie to the left.
    pub fn shift(&self) -> usize {
        match self.direction {
            Direction::FromTokenBlock => self.weights.columns.min(self.period),
            Direction::ToTokenBlock => self.weights.rows,
            _ => 0,
        }
    }

    /// Diagonal `m` multiplies the shifted input rotated by `m · step`.
    pub fn step(&self) -> usize {
        if matches!(self.direction, Direction::FromExpanded | Direction::ToExpanded) {
            self.stride
        } else {
            1
        }
    }

    /// The number of diagonals between one input and one output.
    pub fn diagonals(&self) -> usize {
        match self.direction {
            Direction::FromExpanded | Direction::ToExpanded => (self.period / self.stride).max(1),
            Direction::FromTokenBlock | Direction::ToTokenBlock => {
                self.weights.rows + self.weights.columns.min(self.period)
            }
            Direction::ToEveryStripe => self.period.min(self.stride),
        }
    }

    /// The slots after which a diagonal repeats.
    pub fn diagonal_period(&self) -> usize {
        if matches!(self.direction, Direction::FromExpanded | Direction::ToExpanded) {
            self.slots
        } else {
            self.period.max(self.stride)
        }
    }

    /// Writes diagonal `m` between an input and an output, over whole periods.
    pub fn fill_diagonal(&self, output: usize, input: usize, m: usize, diagonal: &mut [f64]) {
        let Weights { rows, columns, data } = &*self.weights;
        let (period, stride, first) = (self.period, self.stride, (output + input) * self.period);
        let weight = |row: usize, entry: usize| {
            let is_inside = row < *rows && entry < period && first + entry < *columns;
            if is_inside {
                f64::from(data[row * columns + first + entry]) * f64::from(self.gain(first + entry))
            } else {
                0.0
            }
        };
        // All sizes are powers of two, and a mask is far quicker than a remainder.
        let (in_period, in_stride, copy_bits) = (period - 1, stride - 1, stride.ilog2());
        let (in_rows, offset) = (self.slots / stride - 1, m.wrapping_sub(self.shift()));
        if matches!(self.direction, Direction::FromExpanded | Direction::ToExpanded) {
            // Neighbouring slots hold neighbouring weights of one row, so they are copied a run at a time.
            let length = stride.min(period);
            for (s, run) in (0..).step_by(length).zip(diagonal.chunks_mut(length)) {
                let (row, entry) = match self.direction {
                    Direction::FromExpanded => (((s >> copy_bits) + m) & in_rows, s & in_period),
                    _ if s & in_stride < period => (s >> copy_bits, (s + m * stride) & in_period),
                    _ => (*rows, 0),
                };
                self.copy_run(row, first + entry, run);
            }
            return;
        }
        let slots = diagonal.iter_mut().enumerate();
        match self.direction {
            Direction::FromExpanded | Direction::ToExpanded => unreachable!("they are written above"),
            Direction::FromTokenBlock => {
                slots.for_each(|(s, x)| *x = weight((s & in_period).wrapping_add(offset), s & in_period))
            }
            Direction::ToTokenBlock => {
                slots.for_each(|(s, x)| *x = weight(s & in_period, (s & in_period).wrapping_add(offset)))
            }
            Direction::ToEveryStripe => {
                slots.for_each(|(s, x)| *x = weight(s & in_stride, (s + m) & in_period))
            }
        }
    }

    /// Writes a row's weights from a column on, with zeros outside the matrix.
    fn copy_run(&self, row: usize, column: usize, run: &mut [f64]) {
        let Weights { rows, columns, data } = &*self.weights;
        let count = if row < *rows { columns.saturating_sub(column).min(run.len()) } else { 0 };
        let (inside, outside) = run.split_at_mut(count);
        outside.fill(0.0);
        if count > 0 {
            inside
                .iter_mut()
                .zip(&data[row * columns + column..])
                .for_each(|(x, &weight)| *x = weight.into());
            let gains = self.gains().map_or(&[][..], |gains| &gains[column..]);
            inside.iter_mut().zip(gains).for_each(|(x, &gain)| *x *= f64::from(gain));
        }
    }

    /// The rotate-and-sum that adds up the partial sums which the diagonals leave.
    pub fn gather(&self) -> Vec<isize> {
        let widest = self.period.max(self.stride);
        match self.direction {
            Direction::FromExpanded => sum_rotations(widest as isize, self.slots / widest),
            Direction::ToExpanded => sum_rotations(1, self.stride.min(self.period)),
            Direction::FromTokenBlock | Direction::ToTokenBlock => Vec::new(),
            Direction::ToEveryStripe => sum_rotations(self.stride as isize, widest / self.stride),
        }
    }

    /// What to multiply by after [`gather`](Self::gather), if only some slots then hold whole sums.
    pub fn mask(&self) -> Option<Vec<f64>> {
        let first_copies = || (0..self.slots).map(|slot| f64::from(slot % self.stride == 0)).collect();
        (self.direction == Direction::ToExpanded).then(first_copies)
    }

    /// The rotate-and-sum that copies the masked sums to the other copies.
    pub fn spread(&self) -> Vec<isize> {
        if self.direction == Direction::ToExpanded { sum_rotations(-1, self.stride) } else { Vec::new() }
    }

    /// The same map on clear slots, as a dense product. Of an entry with several copies, it reads one.
    pub fn apply(&self, inputs: &[&[f64]]) -> Vec<Vec<f64>> {
        let (slots, stride, period) = (self.slots, self.stride, self.period);
        let Weights { rows, columns, .. } = *self.weights;
        let is_token_block = matches!(self.direction, Direction::FromTokenBlock | Direction::ToTokenBlock);
        let stripes = 0..if is_token_block { slots / period } else { 1 };
        if self.reads_residual() {
            let channels =
                |stripe: usize| inputs[0][stripe * period..].iter().step_by(self.step()).take(rows);
            let x: Vec<f32> = stripes.flat_map(channels).map(|&x| x as f32).collect();
            let sums = self.gained(self.weights.combine_rows(&x));
            let piece =
                |piece: usize| self.tile(sums.chunks(columns).map(|sums| &sums[piece * period..]), period);
            return (0..self.pieces()).map(piece).collect();
        }
        let entries = |stripe: usize| {
            inputs.iter().flat_map(move |piece| &piece[stripe * period..][..period]).take(columns)
        };
        let x: Vec<f32> = stripes.flat_map(entries).map(|&x| x as f32).collect();
        let sums = self.weights.dot_rows(&self.gained(x));
        if self.direction != Direction::ToExpanded {
            return vec![self.tile(sums.chunks(rows), stride)];
        }
        let mut output = Vec::with_capacity(slots);
        sums.iter().for_each(|&sum| output.resize(output.len() + stride, sum.into()));
        output.resize(slots, 0.0);
        vec![output]
    }

    /// Rows of one entry for each column, times the gains.
    fn gained(&self, mut entries: Vec<f32>) -> Vec<f32> {
        if let Some(gains) = self.gains() {
            entries.iter_mut().zip(gains.iter().cycle()).for_each(|(entry, gain)| *entry *= gain);
        }
        entries
    }

    /// Cuts or pads each part to `period` slots, and repeats them until the vector is full.
    fn tile<'a>(&self, parts: impl Iterator<Item = &'a [f32]>, period: usize) -> Vec<f64> {
        let mut slots = Vec::with_capacity(self.slots);
        for (index, part) in parts.enumerate() {
            slots.extend(part.iter().take(period).map(|&x| f64::from(x)));
            slots.resize((index + 1) * period, 0.0);
        }
        while slots.len() < self.slots {
            slots.extend_from_within(..);
        }
        slots
    }
}
