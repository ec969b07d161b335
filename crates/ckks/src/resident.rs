//! The giant steps of a product with a matrix that stays on a device, where its diagonals are gathered and encoded.

use hushloop_ring::{Factor, ModUp, SHORTEST_PERIOD, Sum};

use crate::diagonals::{Encoding, Term};
use crate::pair::Pair;
use crate::{Evaluator, Resident};

/// Whole diagonals that are encoded at a time: enough to fill a GPU, and a few hundred limbs of working space.
const BATCH: usize = 8;

/// Periodic diagonals come in batches of the same bytes, up to this many.
const PERIODIC_BATCH: usize = 256;

impl Evaluator {
    /// The sum of each term times its diagonal for `output`, rotated to the right by `pending`.
    pub(crate) fn resident_sum(
        &self,
        resident: &Resident,
        encoding: Encoding,
        output: usize,
        terms: &[Term],
        pending: usize,
    ) -> Pair {
        let (ring, slots, basis) = (self.ring(), self.preset().slots(), self.context().basis(encoding.level));
        let period = encoding.matrix.period.clamp(SHORTEST_PERIOD, slots);
        let parts = |&(input, m, _): &Term| {
            let part = |m: usize| (resident.diagonal)(output, input, m);
            [part(m), encoding.partner(m).map_or(part(m).emptied(), part)]
        };
        let add = |total: Option<Pair>, terms: &[Term]| {
            let diagonals = Vec::from_iter(terms.iter().map(parts));
            let encoded: Vec<ModUp> = ring.diagonals(resident.matrix, &diagonals, period, encoding.scale);
            let sums = [0, 1].map(|part| {
                let start =
                    total.as_ref().map_or_else(Sum::default, |total| Sum::of(&total[part], Factor::ONE));
                terms.iter().zip(&encoded).fold(start, |sum, ((.., pair), diagonal)| {
                    sum.plus(&pair[part], Factor::from(diagonal).rotated(slots - pending % slots))
                })
            });
            Some(ring.evaluate(&basis, sums))
        };
        terms
            .chunks((BATCH * slots / period).min(PERIODIC_BATCH))
            .fold(None, add)
            .expect("a giant step has terms")
    }
}
