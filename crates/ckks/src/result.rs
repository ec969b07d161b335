//! The small form in which a result goes back to the client.

use std::fmt;
use std::io::{self, Read, Write};

use hushloop_ring::Sum;

use crate::Context;
use crate::pair::Pair;

/// A ciphertext modulo one prime, good only for decryption.
///
/// It holds a vector whose mean magnitude is under 2^13, with noise near 2^-22.
#[derive(Clone)]
pub struct ResultCiphertext(pub(crate) Pair);

impl ResultCiphertext {
    /// The first prime of slots-to-coefficients. Every level has it, and it is larger than the bottom prime.
    pub(crate) const PRIME: usize = 1;

    pub(crate) fn scale(context: &Context) -> f64 {
        context.chain().product([Self::PRIME]) / f64::from(1 << 14)
    }

    /// `self + i·imaginary`.
    pub fn join(&self, context: &Context, imaginary: &Self) -> Self {
        Self::shifted_sum(context, [(self, 0), (imaginary, context.preset().slots())])
    }

    /// One ciphertext that holds up to `n` results, each of which was summed over rotations by multiples of `slots / n`.
    ///
    /// Such a result has only every `n`-th coefficient, so result number `k` is multiplied by `X^k`. That holds exactly,
    /// modulo the prime: a result that has overflowed leaves the others as they are.
    pub fn interleave<'a>(context: &Context, results: impl IntoIterator<Item = &'a Self>) -> Self {
        Self::shifted_sum(context, results.into_iter().zip(0..))
    }

    /// The sum of each result times that power of `X`.
    fn shifted_sum<'a>(context: &Context, terms: impl IntoIterator<Item = (&'a Self, usize)>) -> Self {
        let (ring, basis) = (&context.ring, [Self::PRIME]);
        let monomial = |power: usize| {
            ring.to_poly(&ring.coefficients(|position| f64::from(ring.exponent(position) == power)), &basis)
        };
        let terms = Vec::from_iter(terms.into_iter().map(|(result, power)| (result, monomial(power))));
        let sum = |part: usize| {
            terms.iter().fold(Sum::default(), |sum, (result, shift)| sum.plus(&result.0[part], shift))
        };
        Self(ring.evaluate(&basis, [0, 1].map(sum)))
    }

    /// Writes the residues.
    pub fn write_to(&self, context: &Context, writer: &mut dyn Write) -> io::Result<()> {
        self.0.iter().try_for_each(|part| context.ring.write(part, writer))
    }

    /// Reads what [`Self::write_to`] wrote, and no further.
    pub fn read_from(context: &Context, reader: &mut dyn Read) -> io::Result<Self> {
        let mut read = || context.ring.read(&[Self::PRIME], reader);
        Ok(Self([read()?, read()?]))
    }
}

impl fmt::Debug for ResultCiphertext {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("ResultCiphertext")
    }
}
