//! The first round of a decode pass's softmax, whose division comes out of the bootstrap that follows the exponential.
//!
//! That round has by far the widest range, so Goldschmidt's iteration would spend a whole bootstrap's levels on it. The scores of
//! one query leave most slots empty, however. Those come back as [waves](Waves) of each head's sum of squares, and their weighted sum is
//! `1/sqrt(Σ y²)`. It need only be rough, since the next round removes any factor that a whole softmax shares.

use std::sync::{Arc, OnceLock};

use hushloop_approx::{Cosines, Interval};
use hushloop_graph::{Graph, Layout, Op, Plaintext, Value, Waves, sum_rotations};

/// A sum this far under its range, as noise can leave one, only converges a little less.
pub(crate) const HARMLESS_SHORTFALL: f64 = 0.95;

/// The period of the bootstrap's sine, for the exponentials' pre-bootstrap scale of 8.
const SINE_PERIOD: f64 = 192.0;

/// Each sum takes a rotation and a diagonal on its way into the waves, so the sums must be few beside the slots.
const FEWEST_WAVES: usize = 256;

/// Room above the sum's range, for noise.
const HEADROOM: f64 = 1.02;

pub(crate) struct WaveRound {
    layout: Layout,
    /// The first columns of a group, which may hold scores.
    columns: usize,
    /// The range of a sum of squares.
    sums: Interval,
    cosines: Cosines,
    coefficients: Arc<OnceLock<Vec<f64>>>,
}

impl WaveRound {
    /// The products after its bootstrap.
    pub const DEPTH: usize = 3;

    /// For sums of squares in `sums`, of scores that lie in the first `columns` columns of one group.
    pub fn new(layout: Layout, columns: usize, sums: Interval) -> Option<Self> {
        let room = layout.head_dim.checked_sub(columns)? * layout.tokens_per_block();
        let cosines =
            Cosines::of_at_most(room, HEADROOM * sums.high / sums.low).filter(|_| room >= FEWEST_WAVES)?;
        Some(Self { layout, columns, sums, cosines, coefficients: Arc::default() })
    }

    /// Where the sum of the round's result lies, over its target.
    pub fn totals(&self) -> Interval {
        let gains = self.cosines.gains();
        Interval::new(gains.low.powi(2), gains.high.powi(2))
    }

    /// About `target · y² / Σ y²`.
    pub fn apply(&self, g: &mut Graph, y: Value, target: f64) -> Value {
        let &Self { layout: Layout { slots, heads, head_dim, .. }, columns, sums, cosines, .. } = self;
        let Interval { low, high } = sums;
        // Columns count backwards from the start of a stripe. See `Pairing::packed_slot`.
        let wave_of = move |row: usize| {
            let free = (row.wrapping_neg() & (head_dim - 1)).checked_sub(columns)?;
            Some((row >> head_dim.ilog2()) * (head_dim - columns) + free)
        };
        let of_row = move |row| match wave_of(row).filter(|&wave| wave < cosines.terms()) {
            Some(wave) => [cosines.frequency(wave) / low, 0.25],
            None => [0.0; 2],
        };
        let sums = Some(Interval::new(low * HARMLESS_SHORTFALL, high * HEADROOM));
        let waves = Waves { stride: heads, of_row: Arc::new(of_row), period: SINE_PERIOD, sums };
        let (coefficients, unit) = (self.coefficients.clone(), (target / low).sqrt() / waves.amplitude());
        let vector = g.apply(Op::Waves(waves), &[y, y]);

        let weights = Plaintext::written_by(move |slots| {
            let coefficients = coefficients.get_or_init(|| cosines.coefficients());
            for (row, slots) in slots.chunks_mut(heads).enumerate() {
                slots.fill(wave_of(row).and_then(|wave| coefficients.get(wave)).map_or(0.0, |c| c * unit));
            }
        });
        let factor =
            g.apply(Op::MultiplyPlaintext(weights, sum_rotations(heads as isize, slots / heads)), &[vector]);
        let y = g.multiply_plaintext(
            vector,
            Plaintext::mask(1.0, move |slot| wave_of(slot >> heads.ilog2()).is_none()),
        );
        let root = g.multiply(y, factor);
        g.multiply(root, root)
    }
}
