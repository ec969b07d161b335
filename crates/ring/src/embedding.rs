//! The canonical embedding: slot `j` of a polynomial is its value at `exp(iπ·5^j/N)`.

use std::f64::consts::TAU;

pub use num_complex::Complex64 as Complex;

use crate::buffer::Buffer;
use crate::kernel::{Encode, transpose_leaves};
use crate::{Coefficients, Ring};

/// The twiddles `w` of the stage of the embedding that maps slots `j` and `j + half` of each block,
/// `(x, y)`, to `(x + w[j]·y, x - w[j]·y)`. The stages run from `half = 1` up.
pub fn slot_twiddles(half: usize) -> Vec<Complex> {
    let order = 8 * half;
    let exponents = std::iter::successors(Some(1), |exponent| Some(exponent * 5 % order));
    exponents.take(half).map(|exponent| Complex::cis(TAU * exponent as f64 / order as f64)).collect()
}

/// The twiddles of all stages, each stage at the offset of its length.
pub(crate) fn twiddle_table(degree: usize) -> Buffer {
    let mut table = Buffer::new(degree, false);
    let stages = (0..degree.ilog2() - 1).flat_map(|bit| slot_twiddles(1 << bit));
    for (pair, twiddle) in table.as_chunks_mut().0.iter_mut().zip([Complex::ONE].into_iter().chain(stages)) {
        *pair = [twiddle.re, twiddle.im];
    }
    table
}

impl Ring {
    /// The integer polynomial whose slots are nearest to `scale` times the given ones.
    ///
    /// `period` is a power of two from [`SHORTEST_PERIOD`](crate::SHORTEST_PERIOD) to `N/2`, after which
    /// the slots repeat. Those that `slots` does not reach are 0.
    pub fn encode(
        &self,
        period: usize,
        slots: impl IntoIterator<Item = Complex>,
        scale: f64,
    ) -> Coefficients {
        let mut values = self.buffer(2 * period);
        let mut filled = 0;
        for (pair, slot) in values.as_chunks_mut().0.iter_mut().zip(slots) {
            *pair = [slot.re, slot.im];
            filled += 2;
        }
        values[filled..].fill(0.0);
        let (factor, twiddles) = (scale / period as f64, &self.tables.slot_twiddles);
        self.kernel.run(Encode { values: &mut values, factor, twiddles });
        Coefficients(values)
    }

    /// The slots of a polynomial, over `scale`.
    pub fn decode(&self, coefficients: Coefficients, scale: f64) -> Vec<Complex> {
        let mut values = coefficients.0;
        transpose_leaves(&mut values);
        let complex = |&[re, im]: &[f64; 2]| Complex::new(re, im);
        let mut slots: Vec<Complex> = values.as_chunks().0.iter().map(|pair| complex(pair) / scale).collect();
        for half in (0..slots.len().ilog2()).map(|bit| 1 << bit) {
            let twiddles = &self.tables.slot_twiddles.as_chunks().0[half..];
            for block in slots.chunks_exact_mut(2 * half) {
                for index in 0..half {
                    let (x, y) = (block[index], block[index + half] * complex(&twiddles[index]));
                    (block[index], block[index + half]) = (x + y, x - y);
                }
            }
        }
        slots
    }
}
