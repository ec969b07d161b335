//! Embeds encrypted tokens. A one-hot vector times the embedding matrix is its token's row, and in prefill a mask
//! confines that row to the token's stripe.

use std::sync::Arc;

use hushloop_graph::{
    Direction, Form, Graph, Layout, Op, Pass, Plaintext, StageKind, State, Value, Weights, sum_rotations,
};
use hushloop_model::{Config, Linear, Model};

use super::norm::Norm;
use super::packing::PackingLayout;
use super::weights::OutputProjection;
use crate::Calibration;

/// The range check's input when a replaced end token is fed back whole. It is ten times what makes the check fail,
/// and the share that a clean vector may have beside its own token stays far under that.
const REPLACED: i64 = 4096;

pub(crate) struct Embedding {
    matrix: Arc<Weights>,
    /// What is added at each position, unless the model is rotary.
    positions: Arc<[Vec<f32>]>,
    /// The [`State::tensor`] of the embeddings that are kept.
    state: usize,
    /// Each end token that is not fed back, and what turns its row of the matrix into that of the one that is.
    replacements: Vec<(usize, Arc<[f64]>)>,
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
            positions: positions.collect(),
            state: 2 * config.layers,
        }
    }

    pub fn apply(&self, g: &mut Graph, packing: PackingLayout, pass: &Pass) -> Value {
        g.enter(StageKind::Embedding.outside_layers());
        let state = State { tensor: self.state, index: packing.block() };
        let mut x =
            (pass.tokens.start > pass.positions.start).then(|| g.apply(Op::Load { state, depth: 0 }, &[]));
        for position in pass.tokens.clone() {
            let embedded =
                self.retrieve(g, packing.narrowed(position..position + 1), position < pass.prompt_end);
            x = Some(x.map_or(embedded, |x| g.sum(&[x, embedded])));
        }
        let mut x = x.expect("a pass has a position");
        if !pass.tokens.is_empty() {
            let positions = self.positions.clone();
            let at = move |position: usize, channel: usize| {
                positions.get(position).and_then(|row| row.get(channel)).map_or(0.0, |&x| x.into())
            };
            x = g.add_plaintext(x, packing.narrowed(pass.tokens.clone()).residual(at));
        }
        if pass.keeps_state {
            g.push(Op::Store { state, depth: 0 }, &[x]);
        }
        x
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
