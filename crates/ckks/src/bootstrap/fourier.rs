//! The stages of the transforms between slots and coefficients.
//!
//! A stage has diagonals on both sides of the main one, but there are keys for left rotations only. So
//! each stage leaves its output rotated, by just enough to make every offset positive. The coarse stage's
//! offsets wrap around, which lets it undo the sum of those rotations, or prepare for it, at no cost.

use hushloop_params::{FourierStage, KeyPurpose, Preset};
use hushloop_ring::{Complex, Factor, Poly, SHORTEST_PERIOD, Sum, slot_twiddles};
use rayon::prelude::*;

use crate::ciphertext::Pair;
use crate::{Context, Evaluator};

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
    /// Stage `index` of [`Preset::fourier_stages`]. Its entries have magnitude `scale`.
    pub fn new(context: &Context, direction: Direction, index: usize, scale: f64, basis: &[usize]) -> Self {
        let ring = &context.ring;
        let encode = |values: Vec<Complex>| ring.to_poly(&ring.encode(values.len(), values, scale), basis);
        let diagonals = diagonals(context.preset(), direction, index).into_par_iter().map(encode).collect();
        Self { shape: context.preset().fourier_stages()[index], diagonals }
    }

    /// Applies the stage with double hoisting: the baby steps share their digits and stay extended, as
    /// does the result.
    pub fn apply(&self, evaluator: &Evaluator, pair: &Pair) -> Pair {
        let FourierStage { stride, babies, .. } = self.shape;
        let (ring, basis, slots) =
            (evaluator.ring(), evaluator.extended(&pair[0]), evaluator.preset().slots());
        let rotated = {
            let digits = evaluator.decompose(&pair[1]);
            let unrotated = pair.iter().map(|part| Sum::of(part, &evaluator.special_product));
            let switched = |baby| evaluator.switch(&pair[0], &digits, KeyPurpose::Rotation(baby * stride));
            ring.evaluate_all(&basis, &unrotated.chain((1..babies).flat_map(switched)).collect::<Vec<_>>())
        };

        let mut sums = Vec::new();
        for (giant, diagonals) in self.diagonals.chunks(babies).enumerate() {
            let pending = giant * babies * stride;
            sums.extend([0, 1].map(|part| {
                let terms = rotated.chunks(2).zip(diagonals);
                terms.fold(Sum::default(), |sum, (baby, diagonal)| {
                    sum.plus(&baby[part], Factor::from(diagonal).rotated(slots - pending))
                })
            }));
        }
        let giants = ring.evaluate_all(&basis, &sums);
        drop(rotated);

        let giant_step = KeyPurpose::Rotation(babies * stride);
        (giants.as_chunks().0.iter().rev().cloned())
            .reduce(|sum, next| evaluator.switch_and_add(&sum, giant_step, Some(&next)))
            .expect("a stage has diagonals")
    }
}

/// One period of each diagonal of a stage.
fn diagonals(preset: &Preset, direction: Direction, index: usize) -> Vec<Vec<Complex>> {
    let (slots, stages) = (preset.slots(), preset.fourier_stages());
    let FourierStage { stride, radix, .. } = stages[index];
    let rotations = [0, stages[1].stride, stages[2].stride, 0];
    let (input_rotation, output_rotation) = match direction {
        Direction::ToCoefficients => (rotations[index], rotations[index + 1]),
        Direction::ToSlots => (slots - rotations[index + 1], slots - rotations[index]),
    };

    let period = (stride * radix).max(SHORTEST_PERIOD);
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
