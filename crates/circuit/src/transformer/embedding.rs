//! Retrieval and write-back: a one-hot vector picks its token's row, and a mask puts it in its place.

use std::sync::Arc;

use hushloop_model::{Config, Linear, Model};

use super::frame::Frame;
use super::norm::Norm;
use super::weights::Writing;
use crate::graph::{Graph, Op, Pattern, Stage, State, Value, fold_steps};
use crate::linear::{Direction, Weights};
use crate::{Calibration, Form, Layout, Pass};

/// The alarm's input when a replaced end token is fed back whole. It is ten times what sets the alarm off, and the
/// share that a clean vector may have beside its own token stays far under that.
const REPLACED: i64 = 4096;

pub(super) struct Embedding {
    table: Arc<Weights>,
    /// What is added at each position, unless the model is rotary.
    positions: Arc<[Vec<f32>]>,
    /// The [`State::table`] of the embeddings that are kept.
    state: usize,
    /// Each end token that is not fed back, and what turns its row of the table into that of the one that is.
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
        let table = Writing::new(next, config.vocabulary, source).weights;
        let replacement = |&(token, stand_in): &(u32, u32)| {
            let change = |row: &[f32]| f64::from(row[stand_in as usize]) - f64::from(row[token as usize]);
            (token as usize, table.data.chunks(table.columns).map(change).collect())
        };
        Self {
            replacements: calibration.replacements.iter().map(replacement).collect(),
            table,
            positions: positions.collect(),
            state: 2 * config.layers,
        }
    }

    pub fn apply(&self, g: &mut Graph, frame: Frame, pass: &Pass) -> Value {
        g.enter(Stage::EMBEDDING);
        let state = State { table: self.state, index: frame.block() };
        let mut x =
            (pass.tokens.start > pass.positions.start).then(|| g.apply(Op::Load { state, depth: 0 }, &[]));
        for position in pass.tokens.clone() {
            let embedded =
                self.retrieve(g, frame.narrowed(position..position + 1), position < pass.prompt_end);
            x = Some(x.map_or(embedded, |x| g.sum(&[x, embedded])));
        }
        let mut x = x.expect("a pass has a position");
        if !pass.tokens.is_empty() {
            let positions = self.positions.clone();
            let at = move |position: usize, channel: usize| {
                positions.get(position).and_then(|row| row.get(channel)).map_or(0.0, |&x| x.into())
            };
            x = g.add_pattern(x, frame.narrowed(pass.tokens.clone()).residual(at));
        }
        if pass.keeps_state {
            g.push(Op::Store { state, depth: 0 }, &[x]);
        }
        x
    }

    /// The embedding of the token at the frame's one position.
    fn retrieve(&self, g: &mut Graph, frame: Frame, is_prompted: bool) -> Value {
        let (layout, vocabulary, position) = (frame.layout, self.table.columns, frame.first);
        let period = layout.period_of(vocabulary);
        let token: Vec<Value> =
            (0..layout.pieces(vocabulary)).map(|piece| g.apply(Op::Token { position, piece }, &[])).collect();
        let token = periodic(g, layout, period, token);
        let x =
            g.apply(frame.linear([Direction::ToRows, Direction::ToEveryPlace], &self.table, period), &token);
        let x =
            if frame.form == Form::Prefill { g.multiply_pattern(x, frame.residual(|_, _| 1.0)) } else { x };
        if is_prompted { x } else { self.replace_end_tokens(g, frame, &token, x) }
    }

    /// The server cannot know that an answer has ended, and goes on. Text that blows up after the end would then overflow
    /// the ciphertexts, and with them the cache and every other prompt of a batch. Where calibration saw that, an ordinary
    /// token is fed back in the end token's place, and an alarm tells whoever reads past the end that this is not the model's own text.
    fn replace_end_tokens(&self, g: &mut Graph, frame: Frame, token: &[Value], mut x: Value) -> Value {
        let period = frame.layout.period_of(self.table.columns);
        g.enter(Stage::END_TOKEN);
        for (id, change) in self.replacements.iter().cloned() {
            let own_slot = Pattern::mask(1.0, move |slot| slot % period == id % period);
            let share =
                g.apply(Op::MultiplyPlaintext(own_slot, fold_steps(1, period)), &[token[id / period]]);
            let loud = g.apply(Op::Affine { factor: REPLACED, constant: 0.0 }, &[share]);
            g.push(Op::RangeCheck(0), &[loud]);
            let change = frame.residual(move |_, channel| change.get(channel).copied().unwrap_or(0.0));
            let change = g.multiply_pattern(share, change);
            x = g.sum(&[x, change]);
        }
        g.enter(Stage::EMBEDDING);
        x
    }
}

/// Fills the ciphertext with copies of a one-hot vector. A request and token selection both give it only once.
fn periodic(g: &mut Graph, layout: Layout, period: usize, pieces: Vec<Value>) -> Vec<Value> {
    if period == layout.slots {
        pieces
    } else {
        g.push(Op::RotateAndSum(fold_steps(period as isize, layout.slots / period)), &pieces)
    }
}
