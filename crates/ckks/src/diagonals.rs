//! How a caller describes a plain matrix: by its diagonals, which are made only as they are needed.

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

/// An input, the number of one of its diagonals, and the baby step that it meets.
pub(crate) type Term<'a> = (usize, usize, &'a Pair);
