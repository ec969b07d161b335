//! Retrieval and write-back: a one-hot vector picks its token's row, and a mask puts it in its place.

use std::sync::Arc;

use hushloop_model::{Config, Linear, Model};

use super::frame::Frame;
use super::norm::Norm;
use super::weights::Writing;
use crate::graph::{Graph, Op, Stage, State, Value, fold_steps};
use crate::linear::{Direction, Weights};
use crate::{Form, Layout, Pass};

pub(super) struct Embedding {
    table: Arc<Weights>,
    /// What is added at each position, unless the model is rotary.
    positions: Arc<[Vec<f32>]>,
    /// The [`State::table`] of the embeddings that are kept.
    state: usize,
}

impl Embedding {
    pub fn new(config: &Config, model: Option<&Model>, context: usize, next: &Norm) -> Self {
        let source =
            model.map(|model| Linear { weight: model.token_embedding(), bias: vec![0.0; config.width] });
        let positions = model.filter(|_| config.rotary.is_none()).into_iter().flat_map(|model| {
            (0..context).map(|position| {
                let mut channels = model.position_embedding(position);
                next.convert(&mut channels);
                channels
            })
        });
        Self {
            table: Writing::new(next, config.vocabulary, source).weights,
            positions: positions.collect(),
            state: 2 * config.layers,
        }
    }

    pub fn apply(&self, g: &mut Graph, frame: Frame, pass: &Pass) -> Value {
        g.enter(Stage { layer: None, name: "embedding" });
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
        let token = if is_prompted { from_request(g, layout, vocabulary, token) } else { token };
        let x =
            g.apply(frame.linear([Direction::ToRows, Direction::ToEveryPlace], &self.table, period), &token);
        if frame.form == Form::Chunk { g.multiply_pattern(x, frame.residual(|_, _| 1.0)) } else { x }
    }
}

/// Makes the pieces of a request's vector periodic. A request knows nothing of the layout, so it holds its
/// vector only once.
pub(super) fn from_request(g: &mut Graph, layout: Layout, length: usize, pieces: Vec<Value>) -> Vec<Value> {
    let period = layout.period_of(length);
    if period == layout.slots {
        pieces
    } else {
        g.push(Op::Fold(fold_steps(period as isize, layout.slots / period)), &pieces)
    }
}
