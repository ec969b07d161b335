//! Embeds encrypted tokens.
//!
//! The ids of a prompt go through a [`TokenTable`], a block at a time. A generated token is a one-hot vector, and that
//! times the embedding matrix is its row. In prefill a mask then confines the row to the token's stripe.

use std::sync::Arc;

use hushloop_graph::{
    Direction, Form, Graph, LAST_MARK, Layout, Op, Pass, Plaintext, Source, StageKind, State, TokenTable,
    Tokens, Value, Weights, sum_rotations,
};
use hushloop_model::{Config, Linear, Model};

use super::ids::spread_entries;
use super::length::HiddenLength;
use super::norm::Norm;
use super::packing::PackingLayout;
use super::weights::OutputProjection;
use crate::Calibration;

/// The range check's input when a replaced end token is fed back whole. It is ten times what makes the check fail,
/// and the share that a clean vector may have beside its own token stays far under that.
const REPLACED: i64 = 4096;

pub(crate) struct Embedding {
    matrix: Arc<Weights>,
    /// Whether the model adds a learnt vector at each position, and those vectors.
    has_positions: bool,
    positions: Arc<[Vec<f32>]>,
    prefix: usize,
    /// What multiplies the embedding at position 0.
    first_scale: f64,
    /// Each end token that is not fed back, and what turns its row of the matrix into that of the one that is.
    replacements: Vec<(usize, Arc<[f64]>)>,
}

/// The embeddings of a pass, one vector for each block.
pub(crate) struct Embedded {
    pub residuals: Vec<Value>,
    /// If a padded prompt may end in the pass: 1 in the stripe of its true last token, and 0 elsewhere.
    pub marks: Vec<Value>,
}

impl Embedding {
    pub fn new(config: &Config, model: Option<&Model>, calibration: &Calibration, next: &Norm) -> Self {
        let source = model
            .map(|model| Linear { weight: model.token_embedding(), bias: vec![0.0; config.hidden_size] });
        let positions = model.filter(|_| config.rotary.is_none()).into_iter().flat_map(|model| {
            (0..calibration.context).map(|position| {
                let mut channels = model.position_embedding(position);
                next.convert(&mut channels);
                channels
            })
        });
        let matrix = OutputProjection::new(next, config.vocabulary, source).weights;
        let replacement = |&(token, stand_in): &(u32, u32)| {
            let change = |row: &[f32]| f64::from(row[stand_in as usize]) - f64::from(row[token as usize]);
            (token as usize, matrix.data.chunks(matrix.columns).map(change).collect())
        };
        Self {
            replacements: calibration.replacements.iter().map(replacement).collect(),
            matrix,
            has_positions: config.rotary.is_none(),
            positions: positions.collect(),
            prefix: calibration.prefix.len(),
            first_scale: next.first_scale(),
        }
    }

    /// Embeddings that are kept for a later pass lie in `tensor`.
    pub fn apply(
        &self,
        g: &mut Graph,
        blocks: &[PackingLayout],
        pass: &Pass,
        tensor: usize,
        hidden: Option<&HiddenLength>,
    ) -> Embedded {
        g.enter(StageKind::Embedding.outside_layers());
        let is_by_id = |position: usize| pass.request != Tokens::OneHots && position < pass.prompt_end;
        let (by_id, marks) = if pass.tokens.clone().any(is_by_id) {
            self.look_up(g, blocks, pass)
        } else {
            Default::default()
        };
        let of_block = |(index, &block): (usize, &PackingLayout)| {
            let state = State { tensor, index: block.block() };
            let new = block.narrowed(pass.tokens.start.clamp(block.first, block.end)..block.end);
            let mut terms = Vec::from_iter(by_id.get(index).copied());
            terms.extend((new.first > block.first).then(|| g.apply(Op::Load { state, depth: 0 }, &[])));
            for position in new.positions().filter(|&position| !is_by_id(position)) {
                terms.push(self.retrieve(
                    g,
                    block.narrowed(position..position + 1),
                    position < pass.prompt_end,
                ));
            }
            let mut x = g.sum(&terms);
            if !new.positions().is_empty() {
                x = self.add_positions(g, new, x, hidden);
            }
            g.attribute(x, Source::Block(index));
            if pass.keeps_state {
                g.push(Op::Store { state, depth: 0 }, &[x]);
            }
            x
        };
        Embedded { residuals: blocks.iter().enumerate().map(of_block).collect(), marks }
    }

    /// The embeddings of blocks whose tokens are all in the id vector, and their marks.
    fn look_up(&self, g: &mut Graph, blocks: &[PackingLayout], pass: &Pass) -> (Vec<Value>, Vec<Value>) {
        assert_eq!(pass.form, Form::Prefill, "ids are embedded a block at a time");
        let table = Arc::new(TokenTable { weights: self.matrix.clone(), period: blocks[0].layout.period() });
        let entries = Vec::from_iter((0..table.bits()).chain(pass.may_end_prompt.then_some(LAST_MARK)));
        let (mut embeddings, mut marks, first_scale) = (Vec::new(), Vec::new(), self.first_scale);
        for (block, spread) in
            blocks.iter().zip(spread_entries(g, blocks, pass.prompt_start(self.prefix), &entries))
        {
            let (bits, mark) = spread.split_at(table.bits());
            let mut x = g.apply(Op::Embed(table.clone()), bits);
            // An empty stripe has got the embedding of id 0.
            if block.has_position_zero() || !block.is_full() {
                x = g.multiply_plaintext(
                    x,
                    block.residual(move |at, _| if at == 0 { first_scale } else { 1.0 }),
                );
            }
            embeddings.push(x);
            marks.extend(mark);
        }
        (embeddings, marks)
    }

    fn add_positions(
        &self,
        g: &mut Graph,
        block: PackingLayout,
        x: Value,
        hidden: Option<&HiddenLength>,
    ) -> Value {
        if !self.has_positions {
            return x;
        }
        let (positions, first_scale) = (self.positions.clone(), self.first_scale);
        let at = move |position: usize, channel: usize| {
            let scale = if position == 0 { first_scale } else { 1.0 };
            positions[position].get(channel).map_or(0.0, |&x| scale * f64::from(x))
        };
        let Some(hidden) = hidden else { return g.add_plaintext(x, block.residual(at)) };
        let (copy_bits, period) = (block.layout.copies.ilog2(), block.layout.period());
        let channel = move |slot: usize| {
            if block.form == Form::Decode { slot >> copy_bits } else { slot & (period - 1) }
        };
        let own = hidden.pick(
            g,
            move |slot| block.position(slot),
            move |position, slot| at(position, channel(slot)),
        );
        g.sum(&[x, own])
    }

    /// The embedding of the token at the one position of `packing`.
    fn retrieve(&self, g: &mut Graph, packing: PackingLayout, is_prompted: bool) -> Value {
        let (layout, vocabulary, position) = (packing.layout, self.matrix.columns, packing.first);
        let period = layout.period_of(vocabulary);
        let token: Vec<Value> =
            (0..layout.pieces(vocabulary)).map(|piece| g.apply(Op::Token { position, piece }, &[])).collect();
        let token = periodic(g, layout, period, token);
        let x = g.apply(
            packing.linear([Direction::ToExpanded, Direction::ToEveryStripe], &self.matrix, period),
            &token,
        );
        let x = if packing.form == Form::Prefill {
            g.multiply_plaintext(x, packing.residual(|_, _| 1.0))
        } else {
            x
        };
        if is_prompted { x } else { self.replace_end_tokens(g, packing, &token, x) }
    }

    /// The server cannot know that an answer has ended, and goes on. Text that blows up after the end would then
    /// overflow the ciphertexts, and with them the KV cache and every other prompt of a batch. Where calibration saw
    /// that, an ordinary token is fed back instead of the end token. A failed range check then tells whoever reads
    /// past the end that this is not the model's own text.
    fn replace_end_tokens(
        &self,
        g: &mut Graph,
        packing: PackingLayout,
        token: &[Value],
        mut x: Value,
    ) -> Value {
        let period = packing.layout.period_of(self.matrix.columns);
        g.enter(StageKind::EndToken.outside_layers());
        for (id, change) in self.replacements.iter().cloned() {
            let own_slot = Plaintext::mask(1.0, move |slot| slot % period == id % period);
            let share =
                g.apply(Op::MultiplyPlaintext(own_slot, sum_rotations(1, period)), &[token[id / period]]);
            let amplified = g.apply(Op::Affine { factor: REPLACED, constant: 0.0 }, &[share]);
            g.push(Op::RangeCheck(0), &[amplified]);
            let change = packing.residual(move |_, channel| change.get(channel).copied().unwrap_or(0.0));
            let change = g.multiply_plaintext(share, change);
            x = g.sum(&[x, change]);
        }
        g.enter(StageKind::Embedding.outside_layers());
        x
    }
}

/// Fills the ciphertext with copies of a one-hot vector. A request and the encrypted argmax both give it only once.
fn periodic(g: &mut Graph, layout: Layout, period: usize, pieces: Vec<Value>) -> Vec<Value> {
    if period == layout.slots {
        pieces
    } else {
        g.push(Op::RotateAndSum(sum_rotations(period as isize, layout.slots / period)), &pieces)
    }
}
