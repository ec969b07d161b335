//! The stages of the transforms between slots and coefficients.
//!
//! Each transform is the encoder's FFT, factored into a few sparse matrices of a large radix (Chen, Chillotti and
//! Song, <https://eprint.iacr.org/2018/1043>). A stage multiplies by one of them, in baby and giant steps.
//!
//! A stage has diagonals on both sides of the main one, but there are keys for left rotations only. So
//! each stage leaves its output rotated, by just enough to make every offset positive. The coarse stage's
//! offsets wrap around, which lets it undo the sum of those rotations, or prepare for it, at no cost.

use hushloop_params::{FourierStage, KeyPurpose};
use hushloop_ring::{Complex, Factor, Poly, SHORTEST_PERIOD, Sum, slot_twiddles};
use rayon::prelude::*;

use crate::Context;
use crate::pair::Pair;
use crate::switching::KeySwitcher;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    ToCoefficients,
    /// The conjugate transpose, which is the inverse times the radix.
    ToSlots,
}

/// One stage, encoded.
pub(super) struct Stage {
    shape: FourierStage,
    /// Diagonal `k` multiplies the input rotated by `k` strides.
    pub diagonals: Vec<Poly>,
}

impl Stage {
    /// Its entries have magnitude `scale`.
    pub fn new(
        context: &Context,
        direction: Direction,
        shape: FourierStage,
        scale: f64,
        basis: &[usize],
    ) -> Self {
        let ring = &context.ring;
        let encode = |values: Vec<Complex>| ring.to_poly(&ring.encode(values.len(), values, scale), basis);
        let diagonals = diagonals(context.preset().slots(), direction, shape);
        Self { shape, diagonals: diagonals.into_par_iter().map(encode).collect() }
    }

    /// Applies the stage with double hoisting (<https://eprint.iacr.org/2020/1203>): the baby steps share one ModUp,
    /// and they stay extended, so they need no ModDown. The result is extended too.
    pub fn apply(&self, switcher: &KeySwitcher, pair: &Pair) -> Pair {
        let FourierStage { stride, babies, .. } = self.shape;
        let (ring, basis, slots) = (switcher.ring(), switcher.extended(&pair[0]), switcher.preset().slots());
        let digits = switcher.decompose(&pair[1]);
        let unrotated = pair.iter().map(|part| Sum::of(part, switcher.extension(part)));
        let switched = |baby| switcher.switch(&pair[0], &digits, KeyPurpose::Rotation(baby * stride));
        let rotated: Vec<Sum> = unrotated.chain((1..babies).flat_map(switched)).collect();

        let mut sums = Vec::new();
        for (giant, diagonals) in self.diagonals.chunks(babies).enumerate() {
            let pending = giant * babies * stride;
            sums.extend([0, 1].map(|part| {
                diagonals.iter().enumerate().fold(Sum::default(), |sum, (baby, diagonal)| {
                    sum.plus(Factor::inner(2 * baby + part), Factor::from(diagonal).rotated(slots - pending))
                })
            }));
        }
        let giants = ring.evaluate_nested(&basis, &rotated, &sums);

        let giant_step = KeyPurpose::Rotation(babies * stride);
        (giants.as_chunks().0.iter().rev().cloned())
            .reduce(|sum, next| switcher.switch_and_add(&sum, giant_step, Some(&next)))
            .expect("a stage has diagonals")
    }
}

/// One period of each diagonal of a stage.
fn diagonals(slots: usize, direction: Direction, shape: FourierStage) -> Vec<Vec<Complex>> {
    let FourierStage { stride, radix, .. } = shape;
    let block = stride * radix;
    let (input_rotation, output_rotation) = match direction {
        Direction::ToCoefficients => (if stride == 1 { 0 } else { stride }, block % slots),
        Direction::ToSlots => (if block == slots { 0 } else { slots + 1 - block }, slots + 1 - stride),
    };

    let period = block.max(SHORTEST_PERIOD);
    let mut twiddles: Vec<_> = (0..radix.ilog2()).map(|bit| slot_twiddles(stride << bit)).collect();
    if direction == Direction::ToSlots {
        twiddles.reverse();
    }
    let mut diagonals = Vec::new();
    for column in 0..radix {
        let row_of = |slot: usize| slot / stride % radix;
        let mut image: Vec<_> =
            (0..period).map(|slot| Complex::from(f64::from(row_of(slot) == column))).collect();
        twiddles.iter().for_each(|twiddles| butterflies(&mut image, twiddles, direction));
        for (slot, entry) in image.into_iter().enumerate() {
            let offset =
                2 * slots + column * stride + output_rotation - row_of(slot) * stride - input_rotation;
            let diagonal = offset % slots / stride;
            diagonals.resize_with(diagonals.len().max(diagonal + 1), || vec![Complex::ZERO; period]);
            diagonals[diagonal][(slot + slots - output_rotation) % period] = entry;
        }
    }
    diagonals
}

fn butterflies(values: &mut [Complex], twiddles: &[Complex], direction: Direction) {
    for block in values.chunks_exact_mut(2 * twiddles.len()) {
        let (low, high) = block.split_at_mut(twiddles.len());
        for ((x, y), w) in low.iter_mut().zip(high).zip(twiddles) {
            (*x, *y) = match direction {
                Direction::ToCoefficients => (*x + *y * w, *x - *y * w),
                Direction::ToSlots => (*x + *y, (*x - *y) * w.conj()),
            };
        }
    }
}
