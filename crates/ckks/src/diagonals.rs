//! How a caller describes a plain matrix: by its diagonals, which are made only as they are needed.

use hushloop_ring::Complex;
use hushloop_ring::device::{DeviceMatrix, Diagonal};

use crate::pair::Pair;

/// A plain matrix, as the vectors `P[output][input][m]` for `m < count`.
pub struct Diagonals<'a> {
    /// The number of results.
    pub outputs: usize,
    /// Diagonal `m` meets its input rotated by `m·step`. A power of two.
    pub step: usize,
    /// The diagonals between one input and one output.
    pub count: usize,
    /// Every diagonal repeats after this many slots, a power of two. Short periods are much cheaper.
    pub period: usize,
    /// `fill(output, input, m, slots)` writes one or more whole periods of a diagonal.
    pub fill: &'a Fill<'a>,
}

type Fill<'a> = dyn Fn(usize, usize, usize, &mut [f64]) + Sync + 'a;

/// Where on the device the diagonals of a matrix come from.
pub struct Resident<'a> {
    /// The weights.
    pub matrix: &'a DeviceMatrix,
    /// `diagonal(output, input, m)` describes what [`Diagonals::fill`] would write.
    pub diagonal: &'a (dyn Fn(usize, usize, usize) -> Diagonal + Sync),
}

/// The diagonals as a product encodes them.
#[derive(Clone, Copy)]
pub(crate) struct Encoding<'a> {
    pub matrix: &'a Diagonals<'a>,
    pub resident: Option<&'a Resident<'a>>,
    /// The diagonals in use. If the matrix has more, diagonal `m + count` is the imaginary part of diagonal `m`.
    pub count: usize,
    pub level: usize,
    pub scale: f64,
}

impl Encoding<'_> {
    /// The diagonal that is the imaginary part of diagonal `m`.
    pub fn partner(&self, m: usize) -> Option<usize> {
        Some(m + self.count).filter(|&partner| partner < self.matrix.count)
    }

    /// The first slots of a diagonal, unless all are zero. `parts` is room for their real and imaginary parts.
    pub fn slots<'p>(
        &self,
        (output, input, m): (usize, usize, usize),
        [real, imaginary]: &'p mut [Vec<f64>; 2],
    ) -> Option<impl Iterator<Item = Complex> + use<'p>> {
        (self.matrix.fill)(output, input, m, real);
        match self.partner(m) {
            Some(partner) => (self.matrix.fill)(output, input, partner, imaginary),
            None => imaginary.fill(0.0),
        }
        let is_used = real.iter().chain(&*imaginary).any(|&value| value != 0.0);
        is_used.then(|| real.iter().zip(&*imaginary).map(|(&re, &im)| Complex::new(re, im)))
    }
}

/// An input, the number of one of its diagonals, and the baby step that it meets.
pub(crate) type Term<'a> = (usize, usize, &'a Pair);
