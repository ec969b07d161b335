//! What differs between the packings of prefill and decode, so that the layers need not know which they run on.
//!
//! In prefill, a stripe without a position holds zero throughout, and every plaintext vector leaves it so.

use std::ops::Range;
use std::sync::Arc;

use hushloop_graph::{
    Direction, Form, Graph, Layout, LinearMap, Op, Owners, Padding, Pass, Plaintext, Value, Weights,
    sum_rotations,
};

/// The packing layout of one block of a pass, and the positions that it holds.
#[derive(Clone, Copy)]
pub(crate) struct PackingLayout {
    pub layout: Layout,
    pub form: Form,
    pub first: usize,
    pub end: usize,
    /// Whether this block or an earlier one of its pass holds a private position 0.
    pub pass_has_position_zero: bool,
    padding: Padding,
}

/// Sets of `count` slots that lie `stride` apart, each to be added up.
pub(crate) struct Sums {
    pub stride: usize,
    pub count: usize,
    /// Unless the sets wrap around by themselves: one in the last slot of each set, and zero elsewhere.
    pub ends: Option<Plaintext>,
}

impl Sums {
    /// Each set's sum of squares over all `vectors`, in each of its slots.
    pub fn of_squares(&self, g: &mut Graph, vectors: &[Value]) -> Value {
        let rotations = sum_rotations(self.stride as isize, self.count);
        let square = |g: &mut Graph, vectors: &[Value]| {
            g.apply(
                Op::Products(rotations.clone()),
                &vectors.iter().flat_map(|&x| [x, x]).collect::<Vec<_>>(),
            )
        };
        let Some(ends) = &self.ends else { return square(g, vectors) };
        // A rotate-and-sum moves to the left, so the sum must start from the last slot. Rotating before the product
        // keeps that noise away from a small sum.
        let to_end = Op::Rotate(-(((self.count - 1) * self.stride) as isize));
        let moved: Vec<_> = vectors.iter().map(|&x| g.apply(to_end.clone(), &[x])).collect();
        let sums = square(g, &moved);
        g.apply(Op::MultiplyPlaintext(ends.clone(), rotations), &[sums])
    }
}

impl PackingLayout {
    /// Those of the blocks of `pass`. A decode pass has one.
    pub fn of_blocks(layout: Layout, pass: &Pass) -> Vec<Self> {
        let (form, padding) = (pass.form, pass.padding.unwrap_or_default());
        let pass_has_position_zero = pass.positions.start == 0;
        let block =
            |Range { start, end }| Self { layout, form, first: start, end, pass_has_position_zero, padding };
        layout.by_block(pass.positions.clone()).map(block).collect()
    }

    pub fn positions(self) -> Range<usize> {
        self.first..self.end
    }

    /// Whether every stripe has a position.
    pub fn is_full(self) -> bool {
        self.form == Form::Decode || self.end - self.first == self.layout.tokens_per_block()
    }

    /// Its last position, as a decode pass would hold it.
    pub fn last_alone(self) -> Self {
        Self { form: Form::Decode, first: self.end - 1, ..self }
    }

    /// The same, for only some of its positions.
    pub fn narrowed(self, positions: Range<usize>) -> Self {
        Self { first: positions.start, end: positions.end, ..self }
    }

    /// The same positions in token-block packing, as the KV cache holds them.
    pub fn as_token_block(self) -> Self {
        Self { form: Form::Prefill, ..self }
    }

    /// Whether it holds a private position 0, which has ranges of its own.
    pub fn has_position_zero(self) -> bool {
        self.first == 0
    }

    pub fn block(self) -> usize {
        self.layout.block_of(self.first)
    }

    /// The position that a slot belongs to, if any.
    pub fn position(self, slot: usize) -> Option<usize> {
        if self.form == Form::Decode {
            return Some(self.first);
        }
        let position = self.layout.position_at(self.block(), slot / self.layout.period());
        position.filter(|position| self.positions().contains(position))
    }

    /// The period of the pieces of a vector of this length.
    pub fn period(self, length: usize) -> usize {
        if self.form == Form::Decode { self.layout.period_of(length) } else { self.layout.period() }
    }

    /// The plaintext vector with `at(position, entry)` in each period. Positions are counted without padding.
    pub fn plaintext(
        self,
        period: usize,
        at: impl Fn(usize, usize) -> f64 + Send + Sync + 'static,
    ) -> Plaintext {
        Plaintext::written_by(move |slots| {
            let distinct = if self.form == Form::Decode { period } else { slots.len() };
            let (first, copies) = slots.split_at_mut(distinct);
            for (stripe, entries) in first.chunks_exact_mut(period).enumerate() {
                if let Some(position) = self.position(stripe * period) {
                    let position = self.padding.unpadded(position);
                    entries.iter_mut().enumerate().for_each(|(entry, x)| *x = at(position, entry));
                }
            }
            copies.chunks_exact_mut(distinct).for_each(|copy| copy.copy_from_slice(first));
        })
    }

    /// One piece of a plaintext vector that is the same at all positions.
    pub fn piece(self, period: usize, piece: usize, entries: &Arc<[f64]>) -> Plaintext {
        let entries = entries.clone();
        self.plaintext(period, move |_, entry| entries.get(piece * period + entry).copied().unwrap_or(0.0))
    }

    /// The plaintext vector of the residual stream with `at(position, channel)` in each channel.
    pub fn residual(self, at: impl Fn(usize, usize) -> f64 + Send + Sync + 'static) -> Plaintext {
        match self.form {
            Form::Decode => Plaintext::written_by(move |slots| {
                slots.chunks_exact_mut(self.layout.copies).enumerate().for_each(|(channel, copies)| {
                    copies.fill(at(self.padding.unpadded(self.first), channel))
                });
            }),
            Form::Prefill => self.plaintext(self.layout.period(), at),
        }
    }

    /// `first` at position 0 and `later` at every other position, in all their slots.
    pub fn by_position(self, first: f64, later: f64) -> Plaintext {
        self.residual(move |position, _| if position == 0 { first } else { later })
    }

    /// Brings the empty stripes of a prefill pass, which hold `stray`, back to zero.
    pub fn clear_empty(self, g: &mut Graph, x: Value, stray: f64) -> Value {
        if self.is_full() {
            return x;
        }
        g.add_plaintext(x, Plaintext::mask(-stray, move |slot| self.position(slot).is_none()))
    }

    /// One value for each position.
    pub fn each_position(self) -> Owners {
        match self.form {
            Form::Decode => Owners::ONE,
            Form::Prefill => {
                Owners::new(self.end - self.first, move |slot| Some(self.position(slot)? - self.first))
            }
        }
    }

    /// One value for each of the model's `heads` at each position.
    pub fn each_head(self, heads: usize) -> Owners {
        Owners::new((self.end - self.first) * heads, move |slot| {
            let head = Some(slot % self.layout.heads).filter(|&head| head < heads)?;
            Some((self.position(slot)? - self.first) * heads + head)
        })
    }

    /// The channels of each position's residual stream. In prefill their sum is multiplied by `slope`.
    pub fn channels(self, slope: f64) -> Sums {
        let Layout { slots, copies, .. } = self.layout;
        match self.form {
            Form::Decode => Sums { stride: copies, count: slots / copies, ends: None },
            Form::Prefill => self.within_stripes(1, slope),
        }
    }

    /// The entries of a period that lie `stride` apart. In prefill their sum is multiplied by `slope`.
    pub fn within_stripes(self, stride: usize, slope: f64) -> Sums {
        let period = self.layout.period();
        let ends = || self.plaintext(period, move |_, entry| slope * f64::from(entry >= period - stride));
        Sums { stride, count: period / stride, ends: (self.form == Form::Prefill).then(ends) }
    }

    /// The residual stream of each block times `weights`, in pieces of `period`.
    pub fn read(self, g: &mut Graph, x: &[Value], weights: &Arc<Weights>, period: usize) -> Vec<Vec<Value>> {
        let pieces =
            g.push(self.linear([Direction::FromExpanded, Direction::FromTokenBlock], weights, period), x);
        pieces.chunks(pieces.len() / x.len()).map(<[Value]>::to_vec).collect()
    }

    /// What `weights`, with any gains on their columns, make of the pieces of each block in the residual stream.
    pub fn write(
        self,
        g: &mut Graph,
        pieces: &[Vec<Value>],
        weights: &Arc<Weights>,
        gains: Option<Arc<[f32]>>,
    ) -> Vec<Value> {
        let map =
            self.map([Direction::ToExpanded, Direction::ToTokenBlock], weights, self.period(weights.columns));
        g.push(Op::Linear(Arc::new(map.with_gains(gains))), &pieces.concat())
    }

    pub fn linear(self, directions: [Direction; 2], weights: &Arc<Weights>, period: usize) -> Op {
        Op::Linear(Arc::new(self.map(directions, weights, period)))
    }

    fn map(self, [decode, prefill]: [Direction; 2], weights: &Arc<Weights>, period: usize) -> LinearMap {
        let Layout { slots, copies, .. } = self.layout;
        let (direction, stride) =
            if self.form == Form::Decode { (decode, copies) } else { (prefill, self.layout.period()) };
        LinearMap::new(direction, weights.clone(), slots, stride, period)
    }
}

/// `values` cut into lists that are as long as those of `like`.
pub(crate) fn regrouped(values: Vec<Value>, like: &[Vec<Value>]) -> Vec<Vec<Value>> {
    let mut values = values.into_iter();
    like.iter().map(|list| values.by_ref().take(list.len()).collect()).collect()
}
