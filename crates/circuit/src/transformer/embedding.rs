//! Retrieval: a one-hot vector picks its token's row of the embedding.

use std::sync::Arc;

use hushloop_model::Model;

use super::Position;
use super::norm::Norm;
use super::weights::{row_pattern, to_rows};
use crate::Layout;
use crate::graph::{Graph, Op, Stage, Value, fold_steps};
use crate::linear::LinearMap;

pub(super) struct Embedding {
    layout: Layout,
    table: Arc<LinearMap>,
    scale: f64,
}

impl Embedding {
    pub fn new(model: &Model, layout: Layout, next: &Norm) -> Self {
        Self { layout, table: to_rows(layout, model.token_embedding(), next), scale: next.scale() }
    }

    pub fn apply(&self, g: &mut Graph, model: &Model, position: Position) -> Value {
        g.enter(Stage { layer: None, name: "embedding" });
        let mut token: Vec<Value> =
            (0..self.table.inputs()).map(|piece| g.apply(Op::Token(piece), &[])).collect();
        let period = self.layout.period(model.config().vocabulary);
        if position.prompted && period < self.layout.slots {
            // A request knows nothing of the layout, so it holds its vector only once.
            token[0] = g.apply(Op::Fold(fold_steps(period as isize, self.layout.slots / period)), &token);
        }
        let x = g.apply(Op::Linear(self.table.clone()), &token);
        let place = row_pattern(self.layout, model.position_embedding(position.index), self.scale);
        g.apply(Op::AddPattern(place), &[x])
    }
}
