//! Vectors of a request that have one encrypted bit for each position, and linear maps of them.

use std::ops::RangeInclusive;
use std::sync::Arc;

use hushloop_graph::{Graph, ID_STRIDE, LAST_MARK, Op, Plaintext, Shuffle, State, Value, sum_rotations};

use super::argmax::smooth_step;

/// Where the bits of such a vector lie. Each fills its position's slots of the id vector.
#[derive(Clone, Copy)]
pub(crate) struct Marks {
    /// The number of bits.
    pub count: usize,
    pub slots: usize,
}

impl Marks {
    pub fn pieces(self) -> usize {
        (self.count * ID_STRIDE).div_ceil(self.slots)
    }

    /// The bits after which a piece repeats.
    fn period(self) -> usize {
        self.count.next_power_of_two().min(self.slots / ID_STRIDE)
    }

    /// The bit that a slot of a piece holds, if any.
    fn bit(self, piece: usize, slot: usize) -> Option<usize> {
        Some(piece * self.period() + ((slot / ID_STRIDE) & (self.period() - 1)))
            .filter(|&bit| bit < self.count)
    }

    /// The bits at one `entry` of each position, in the request's vector that begins at the piece `first`.
    pub fn read(self, g: &mut Graph, first: usize, entry: usize) -> Vec<Value> {
        let period = self.period() * ID_STRIDE;
        let sums =
            [sum_rotations(1, ID_STRIDE), sum_rotations(period as isize, self.slots / period)].concat();
        let spread = |piece: usize| {
            let mut ids = g.apply(Op::Ids { piece: first + piece }, &[]);
            if entry != LAST_MARK {
                ids = g.apply(Op::Rotate(entry as isize - LAST_MARK as isize), &[ids]);
            }
            let marks = Plaintext::mask(1.0, move |slot| slot < period && slot % ID_STRIDE == LAST_MARK);
            g.apply(Op::MultiplyPlaintext(marks, sums.clone()), &[ids])
        };
        (0..self.pieces()).map(spread).collect()
    }

    /// The vector with `Σ weight(bit, slot)` over the bits that are set.
    pub fn pick(
        self,
        g: &mut Graph,
        pieces: &[Value],
        weight: impl Fn(usize, usize) -> f64 + Send + Sync + 'static,
    ) -> Value {
        let weight = move |piece: usize, m: usize, slot: usize| {
            self.bit(piece, slot + m * ID_STRIDE).map_or(0.0, |bit| weight(bit, slot))
        };
        let shuffle =
            Shuffle { step: ID_STRIDE, count: self.period(), weight: Box::new(weight), sums: Vec::new() };
        g.apply(Op::Shuffle(Arc::new(shuffle)), pieces)
    }

    /// The same if only the bits in `range` have weights. For one more level, it takes only as many products as they are.
    pub fn pick_among(
        self,
        g: &mut Graph,
        pieces: &[Value],
        range: RangeInclusive<usize>,
        weight: impl Fn(usize, usize) -> f64 + Send + Sync + 'static,
    ) -> Value {
        let (first, last) = range.clone().into_inner();
        let fewer = Self { count: (last + 1 - first).next_power_of_two(), ..self };
        if fewer.count >= self.period() {
            return self.pick(g, pieces, weight);
        }
        let period = fewer.count * ID_STRIDE;
        let repeated = |piece: usize| {
            let range = range.clone();
            let own = Plaintext::mask(1.0, move |slot| {
                slot < self.period() * ID_STRIDE
                    && self.bit(piece, slot).is_some_and(|bit| range.contains(&bit))
            });
            g.apply(
                Op::MultiplyPlaintext(own, sum_rotations(period as isize, self.slots / period)),
                &[pieces[piece]],
            )
        };
        let terms: Vec<Value> = (first / self.period()..=last / self.period()).map(repeated).collect();
        let sum = g.sum(&terms);
        fewer.pick(g, &[sum], move |place, slot| {
            weight(first + (place.wrapping_sub(first) & (fewer.count - 1)), slot)
        })
    }

    /// `Σ numbers[bit]` over the bits that are set, in every slot. That takes one product, and not one for each bit.
    pub fn pick_number(self, g: &mut Graph, pieces: &[Value], numbers: Arc<[f64]>) -> Value {
        let term = |(piece, &x): (usize, &Value)| {
            let numbers = numbers.clone();
            let numbers = Plaintext::new(move |slot| self.bit(piece, slot).map_or(0.0, |bit| numbers[bit]));
            g.apply(Op::MultiplyPlaintext(numbers, sum_rotations(ID_STRIDE as isize, self.period())), &[x])
        };
        let terms: Vec<Value> = pieces.iter().enumerate().map(term).collect();
        g.sum(&terms)
    }
}

/// Stores pieces that were [read](Marks::read), each able to bear `depth` products.
pub(crate) fn keep(g: &mut Graph, pieces: Vec<(State, Value)>, depth: usize) {
    let (states, pieces): (Vec<State>, Vec<Value>) = pieces.into_iter().unzip();
    for (state, piece) in states.into_iter().zip(g.bootstrap_candidate(&pieces, 1)) {
        // Every pick sums the noise of all bits, so that of the bootstrap is squared away first.
        let piece = smooth_step(g, piece);
        g.push(Op::Store { state, depth }, &[piece]);
    }
}
