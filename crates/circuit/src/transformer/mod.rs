//! The transformer, written once: weights and ranges in, one graph for each position out.

mod attention;
mod embedding;
mod kv_cache;
mod mlp;
mod norm;
mod selection;
mod softmax;
mod weights;

use hushloop_model::{Cache, Config, Forward, Model};
use rayon::prelude::*;

use self::attention::Attention;
use self::embedding::Embedding;
use self::mlp::Mlp;
use self::norm::Norm;
use self::selection::Selection;
use crate::graph::{Graph, Op, Stage, Value};
use crate::{Calibration, CircuitError, Layout, check_fit};

/// One position of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// Its place in the text, counting the public prefix. A job's positions follow the prefix without a gap.
    pub index: usize,
    /// Whether its token comes from the client, and not from the position before.
    pub prompted: bool,
    /// Whether it chooses a token.
    pub selects: bool,
}

/// A model whose weights are scaled and laid out for the slots, with polynomials for its nonlinear functions.
pub struct Transformer<'a> {
    model: &'a Model,
    layout: Layout,
    prefix: usize,
    context: usize,
    embedding: Embedding,
    /// Two for each block, and then the head's. The residual stream is in the unit of the next one.
    norms: Vec<Norm>,
    blocks: Vec<(Attention, Mlp)>,
    selection: Selection,
}

impl<'a> Transformer<'a> {
    /// Prepares `model` for ciphertexts of `slots` slots. `calibration` must be this model's.
    pub fn new(model: &'a Model, calibration: &Calibration, slots: usize) -> Result<Self, CircuitError> {
        let config = model.config();
        check_fit(config, slots)?;
        let layout = Layout::new(config, slots);
        let mut public = Cache::new(config);
        Forward::new(model).extend(&mut [(&mut public, &calibration.prefix)], &mut ());

        let norm = |(site, &variance)| Norm::new(config, layout, site, variance);
        let norms = calibration.variances.iter().enumerate().map(norm).collect::<Result<Vec<_>, _>>()?;
        let block = |layer: usize| {
            let (weights, ranges) = (model.layer(layer), &calibration.layers[layer]);
            let [before, between, after] = [0, 1, 2].map(|offset| &norms[2 * layer + offset]);
            let source =
                attention::Source { config, layout, layer, public: &public, context: calibration.context };
            let attention = Attention::new(&source, &weights, ranges, before, between)?;
            Ok((attention, Mlp::new(config, layout, layer, &weights, ranges.hidden, between, after)?))
        };
        Ok(Self {
            model,
            layout,
            prefix: calibration.prefix.len(),
            context: calibration.context,
            embedding: Embedding::new(model, layout, &norms[0]),
            blocks: (0..config.layers).into_par_iter().map(block).collect::<Result<_, CircuitError>>()?,
            selection: Selection::new(model, layout, &calibration.selection, &norms[2 * config.layers])?,
            norms,
        })
    }

    /// The model's shape.
    pub fn config(&self) -> &Config {
        self.model.config()
    }

    /// Where its vectors lie.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The length of the public prefix.
    pub fn prefix(&self) -> usize {
        self.prefix
    }

    /// The positions that it was calibrated for, the prefix's included.
    pub fn context(&self) -> usize {
        self.context
    }

    /// The work of one position. What no output depends on is left for the planner to drop.
    pub fn graph(&self, position: Position) -> Graph {
        assert!((self.prefix..self.context).contains(&position.index), "the position was not calibrated");
        let mut graph = Graph::default();
        let g = &mut graph;
        let mut x = self.embedding.apply(g, self.model, position); // rows [width]
        for (layer, (attention, mlp)) in self.blocks.iter().enumerate() {
            let normed = self.norms[2 * layer].apply(g, x);
            let attended = attention.apply(g, normed, position.index);
            x = self.add(g, 2 * layer, normed.residual, attended);
            let normed = self.norms[2 * layer + 1].apply(g, x);
            let mixed = mlp.apply(g, normed);
            x = self.add(g, 2 * layer + 1, normed.residual, mixed);
        }
        if position.selects {
            let normed = self.norms[2 * self.blocks.len()].apply(g, x);
            let token = self.selection.apply(g, normed); // periodic [vocabulary]
            g.push(Op::Emit, &token);
        }
        graph
    }

    /// Adds to the residual stream that passed norm `site` a change that is in the next norm's unit.
    fn add(&self, g: &mut Graph, site: usize, residual: Value, change: Value) -> Value {
        g.enter(Stage { layer: Some(site / 2), name: "residual" });
        let residual =
            g.apply(Op::Scale(self.norms[site + 1].scale() / self.norms[site].scale()), &[residual]);
        g.apply(Op::Add, &[residual, change])
    }
}
