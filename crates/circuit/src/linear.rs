//! Matrix products between row form and periodic form, as a dense matrix and as diagonals.
//!
//! Rotating by a multiple of `lanes` pairs each slot with another channel (row form) or another entry
//! (periodic form), while the slot itself fixes the other index. Every slot of every diagonal therefore holds
//! a different weight, and a padded `m × n` matrix takes `m·n / slots` diagonals.

use rayon::prelude::*;

use crate::graph::fold_steps;

/// Which way a map goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From one vector in row form to periodic pieces.
    FromRows,
    /// From periodic pieces to one vector in row form.
    ToRows,
}

/// A matrix with one row for each channel of the row form and one column for each periodic entry.
pub struct LinearMap {
    direction: Direction,
    slots: usize,
    lanes: usize,
    period: usize,
    columns: usize,
    weights: Vec<f32>,
}

impl LinearMap {
    /// `weights` is row-major with `columns` columns. Column `c` is entry `c % period` of piece `c / period`.
    pub fn new(
        direction: Direction,
        slots: usize,
        lanes: usize,
        period: usize,
        columns: usize,
        weights: Vec<f32>,
    ) -> Self {
        assert!(
            weights.len().is_multiple_of(columns)
                && weights.len() / columns * lanes <= slots
                && period <= slots
        );
        Self { direction, slots, lanes, period, columns, weights }
    }

    fn pieces(&self) -> usize {
        self.columns.div_ceil(self.period)
    }

    /// The number of input vectors.
    pub fn inputs(&self) -> usize {
        if self.direction == Direction::FromRows { 1 } else { self.pieces() }
    }

    /// The number of output vectors.
    pub fn outputs(&self) -> usize {
        if self.direction == Direction::FromRows { self.pieces() } else { 1 }
    }

    /// One product for the diagonals, and one more if there is a [`mask`](Self::mask).
    pub fn depth(&self) -> usize {
        1 + usize::from(self.direction == Direction::ToRows)
    }

    /// Diagonal `m` multiplies the input rotated by `m · step`.
    pub fn step(&self) -> usize {
        self.lanes
    }

    /// The number of diagonals between one input and one output.
    pub fn diagonals(&self) -> usize {
        (self.period / self.lanes).max(1)
    }

    /// Writes diagonal `m` between an input and an output.
    pub fn fill_diagonal(&self, output: usize, input: usize, m: usize, diagonal: &mut [f64]) {
        let (lanes, padded_rows) = (self.lanes, self.slots / self.lanes);
        let run = lanes.min(self.period);
        diagonal.fill(0.0);
        for (row, slots) in diagonal.chunks_exact_mut(lanes).enumerate() {
            let (source, first, copies) = match self.direction {
                Direction::FromRows => {
                    ((row + m) % padded_rows, output * self.period + row * lanes % self.period, lanes / run)
                }
                Direction::ToRows => (row, input * self.period + (row + m) * lanes % self.period, 1),
            };
            let Some(weights) = self.weights.get(source * self.columns..(source + 1) * self.columns) else {
                continue;
            };
            for copy in slots.chunks_exact_mut(run).take(copies) {
                copy.iter_mut()
                    .zip(weights.iter().skip(first))
                    .for_each(|(slot, &weight)| *slot = weight.into());
            }
        }
    }

    /// The fold that adds up the partial sums which the diagonals leave.
    pub fn gather(&self) -> Vec<isize> {
        match self.direction {
            Direction::FromRows => {
                let stride = self.period.max(self.lanes);
                fold_steps(stride as isize, self.slots / stride)
            }
            Direction::ToRows => fold_steps(1, self.lanes.min(self.period)),
        }
    }

    /// What to multiply by after [`gather`](Self::gather), if only some slots then hold whole sums.
    pub fn mask(&self) -> Option<Vec<f64>> {
        let first_lanes = || (0..self.slots).map(|slot| f64::from(slot % self.lanes == 0)).collect();
        (self.direction == Direction::ToRows).then(first_lanes)
    }

    /// The last fold, which copies the masked sums to the other lanes.
    pub fn spread(&self) -> Vec<isize> {
        if self.direction == Direction::ToRows { fold_steps(-1, self.lanes) } else { Vec::new() }
    }

    /// The same map on clear slots, as a dense product. It reads one copy of each input entry.
    pub fn apply(&self, inputs: &[&[f64]]) -> Vec<Vec<f64>> {
        let rows = self.weights.chunks_exact(self.columns);
        match self.direction {
            Direction::FromRows => {
                let mut sums = vec![0f32; self.pieces() * self.period];
                sums[..self.columns].par_chunks_mut(COLUMNS_A_TASK).enumerate().for_each(|(task, sums)| {
                    for (weights, &x) in rows.clone().zip(inputs[0].iter().step_by(self.lanes)) {
                        let weights = &weights[task * COLUMNS_A_TASK..];
                        sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += weight * x as f32);
                    }
                });
                let repeated = |piece: &[f32]| {
                    piece.iter().map(|&x| f64::from(x)).collect::<Vec<_>>().repeat(self.slots / self.period)
                };
                sums.chunks_exact(self.period).map(repeated).collect()
            }
            Direction::ToRows => {
                let entries = inputs.iter().flat_map(|piece| &piece[..self.period]);
                let x: Vec<f32> = entries.take(self.columns).map(|&x| x as f32).collect();
                let mut output = vec![0.0; self.slots];
                let rows = self.weights.par_chunks_exact(self.columns);
                output
                    .par_chunks_exact_mut(self.lanes)
                    .zip(rows)
                    .for_each(|(lanes, row)| lanes.fill(dot(row, &x)));
                vec![output]
            }
        }
    }
}

/// Long enough for the memory to stream, short enough for the sums to stay in the first-level cache.
const COLUMNS_A_TASK: usize = 2048;

/// Sixteen running sums, so that the compiler may use vector instructions.
fn dot(a: &[f32], b: &[f32]) -> f64 {
    let ((a_blocks, a_rest), (b_blocks, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut sums = [0f32; 16];
    for (a, b) in a_blocks.iter().zip(b_blocks) {
        (0..16).for_each(|i| sums[i] += a[i] * b[i]);
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).map(f64::from).sum()
}
