//! The canonical embedding, by which CKKS encodes vectors (<https://eprint.iacr.org/2016/421>): slot `j` of a
//! polynomial is its value at `exp(iπ·5^j/N)`.

use crate::kernel::{Encode, transpose_leaves};
use crate::{Coefficients, Complex, ModUp, Ring};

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
        let (factor, twiddles) = (scale / period as f64, &self.precomputed.slot_twiddles);
        self.kernel.run(Encode { values: &mut values, factor, twiddles });
        Coefficients(values)
    }

    /// [`Self::encode`] as a factor of a product. A device gets the slots, and encodes them itself.
    pub fn plaintext(&self, period: usize, slots: impl IntoIterator<Item = Complex>, scale: f64) -> ModUp {
        match &self.backend {
            Some(backend) => backend.plaintext(self.degree, period, slots, scale),
            None => self.encode(period, slots, scale).into(),
        }
    }

    /// The slots of a polynomial, over `scale`.
    pub fn decode(&self, coefficients: Coefficients, scale: f64) -> Vec<Complex> {
        let mut values = coefficients.0;
        transpose_leaves(&mut values);
        let complex = |&[re, im]: &[f64; 2]| Complex::new(re, im);
        let mut slots: Vec<Complex> = values.as_chunks().0.iter().map(|pair| complex(pair) / scale).collect();
        for half in (0..slots.len().ilog2()).map(|bit| 1 << bit) {
            let twiddles = &self.precomputed.slot_twiddles.as_chunks().0[half..];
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
