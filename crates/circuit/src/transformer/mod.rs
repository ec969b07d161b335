//! The transformer, written once: weights and ranges in, one graph for each pass out.

mod attention;
mod carry;
mod cutmax;
mod embedding;
mod frame;
mod inverse;
mod mlp;
mod norm;
mod prefix;
mod projection;
mod sampling;
mod selection;
mod softmax;
mod weights;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use hushloop_model::{Config, Layer, Model};
use rayon::prelude::*;

use self::attention::Attention;
use self::embedding::Embedding;
use self::frame::Frame;
use self::mlp::Mlp;
use self::norm::Norm;
pub use self::prefix::PublicCache;
pub use self::sampling::{NOISE_RANGE, NOISE_UNIT};
use self::selection::Argmax;
use crate::attending::Pairing;
use crate::calibration::{LayerRanges, OpeningRanges};
use crate::graph::{Graph, Op};
use crate::{Calibration, CircuitError, Form, Layout, Pass, Product, Selection, check_fit};

/// A model whose weights are scaled and laid out for the slots, with polynomials for its nonlinear functions.
pub struct Transformer<'a> {
    config: Config,
    /// An outline has none.
    model: Option<&'a Model>,
    layout: Layout,
    prefix: usize,
    context: usize,
    ranges_digest: [u8; 32],
    samples: bool,
    embedding: Embedding,
    /// Two for each block, and then the head's. The residual stream is in the unit of the next one.
    norms: Vec<Norm>,
    blocks: Vec<(Attention, Mlp)>,
    selection: Argmax,
}

/// What one block is built from.
struct Source<'a> {
    config: &'a Config,
    layout: Layout,
    layer: usize,
    weights: Option<&'a Layer>,
    ranges: &'a LayerRanges,
    /// Those of position 0 in every layer, if it is private.
    opening: Option<&'a OpeningRanges>,
    /// The layer's plain keys and values of the public prefix.
    public: Option<&'a [Vec<f32>; 2]>,
    prefix: usize,
    context: usize,
}

impl Source<'_> {
    /// The head of the key and the value that a query head reads.
    fn shared_head(&self, head: usize) -> usize {
        head / (self.config.heads / self.config.kv_heads)
    }
}

impl<'a> Transformer<'a> {
    /// Prepares `model` for ciphertexts of `slots` slots. `calibration` must be this model's.
    pub fn new(model: &'a Model, calibration: &Calibration, slots: usize) -> Result<Self, CircuitError> {
        let public = PublicCache::new(model, &calibration.prefix);
        Self::holding(model, calibration, &public, slots, 0..2 * model.config().layers)
    }

    /// The same with the weights of only some [sections](crate::graph::Stage::section). The others can be planned,
    /// and run where they need no matrix.
    pub fn holding(
        model: &'a Model,
        calibration: &Calibration,
        public: &PublicCache,
        slots: usize,
        sections: Range<usize>,
    ) -> Result<Self, CircuitError> {
        Self::build(model.config(), Some((model, public, sections)), calibration, slots)
    }

    /// A model of this shape without weights, on [assumed ranges](Calibration::assumptions). Its graphs can be
    /// planned but not run.
    pub fn outline(
        config: &Config,
        prefix: usize,
        context: usize,
        slots: usize,
    ) -> Result<Self, CircuitError> {
        Self::outline_for(Selection::default(), 0.0, config, prefix, context, slots)
    }

    /// The same as [`outline`](Self::outline), with the tokens chosen by `selection` at `temperature`.
    pub fn outline_for(
        selection: Selection,
        temperature: f64,
        config: &Config,
        prefix: usize,
        context: usize,
        slots: usize,
    ) -> Result<Self, CircuitError> {
        Self::build(
            config,
            None,
            &Calibration::assumed(config, prefix, context, selection).for_sampling(temperature),
            slots,
        )
    }

    /// Checks that every function can be approximated on these ranges.
    pub(crate) fn check_ranges(config: &Config, calibration: &Calibration) -> Result<(), CircuitError> {
        Self::build(config, None, calibration, Layout::new(config, 1).period()).map(drop)
    }

    fn build(
        config: &Config,
        held: Option<(&'a Model, &PublicCache, Range<usize>)>,
        calibration: &Calibration,
        slots: usize,
    ) -> Result<Self, CircuitError> {
        check_fit(config, slots)?;
        let (layout, prefix, context) =
            (Layout::new(config, slots), calibration.prefix.len(), calibration.context);
        let holder = |section| held.as_ref().filter(|held| held.2.contains(&section)).map(|held| held.0);
        let opening = calibration.opening.as_ref();
        let norm = |(site, &variance): (usize, _)| {
            Norm::new(config, site, variance, opening.map(|ranges| ranges.variances[site]))
        };
        let norms = calibration.variances.iter().enumerate().map(norm).collect::<Result<Vec<_>, _>>()?;
        let block = |layer: usize| {
            let weights = holder(2 * layer).or(holder(2 * layer + 1)).map(|model| model.layer(layer));
            let source = |section| Source {
                config,
                layout,
                layer,
                weights: holder(section).and(weights.as_ref()),
                ranges: &calibration.layers[layer],
                opening,
                public: held.as_ref().map(|held| &held.1.0[layer]),
                prefix,
                context,
            };
            let [before, between, after] = [0, 1, 2].map(|offset| &norms[2 * layer + offset]);
            let attention = Attention::new(&source(2 * layer), before, between)?;
            Ok((attention, Mlp::new(&source(2 * layer + 1), between, after)?))
        };
        Ok(Self {
            config: config.clone(),
            model: held.as_ref().map(|held| held.0),
            layout,
            prefix,
            context,
            ranges_digest: calibration.digest(),
            samples: calibration.selection.temperature > 0.0,
            embedding: Embedding::new(config, holder(0), calibration, &norms[0]),
            blocks: (0..config.layers).into_par_iter().map(block).collect::<Result<_, CircuitError>>()?,
            selection: Argmax::new(
                config,
                holder(2 * config.layers - 1),
                calibration,
                &norms[2 * config.layers],
            )?,
            norms,
        })
    }

    /// The model's shape.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Where its vectors lie.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The length of the public prefix.
    pub fn prefix(&self) -> usize {
        self.prefix
    }

    /// The first position that runs on the ordinary ranges. Without a prefix, position 0 has a pass of its own.
    pub fn first_ordinary(&self) -> usize {
        self.prefix.max(1)
    }

    /// The positions that it was calibrated for, the prefix's included.
    pub fn context(&self) -> usize {
        self.context
    }

    /// Whether each step reads a vector of noise from the request.
    pub fn samples(&self) -> bool {
        self.samples
    }

    /// Hashes of the model and of its calibration, which fix the meaning of every stored vector.
    pub fn digests(&self) -> [[u8; 32]; 2] {
        [self.model.map(Model::digest).unwrap_or_default(), self.ranges_digest]
    }

    /// The work of one pass. What no output depends on is left for the planner to drop.
    pub fn graph(&self, pass: &Pass) -> Graph {
        assert!(
            self.prefix <= pass.positions.start && pass.positions.end <= self.context,
            "a position was not calibrated"
        );
        let (mut graph, frame) = (Graph::default(), Frame::new(self.layout, pass));
        let (g, mut pairings) = (&mut graph, HashMap::new());
        let mut x = self.embedding.apply(g, frame, pass); // [positions, width]
        if pass.is_opening() {
            assert_eq!(pass.form, Form::Decode, "position 0 goes alone");
            // The embedding has no level left for the change of unit.
            x = g.site(&[x], 1)[0];
            x = self.norms[0].received(g, frame, x);
        }
        for (layer, (attention, mlp)) in self.blocks.iter().enumerate() {
            let [before, between, after] = [0, 1, 2].map(|offset| &self.norms[2 * layer + offset]);
            let pairing = |window: &_| Arc::new(Pairing::new(self.layout, self.config.heads, *window, pass));
            let pairing = pairings.entry(self.config.window(layer)).or_insert_with_key(pairing);

            let normed = before.apply(g, frame, x);
            let attended = attention.apply(g, frame, pairing, normed);
            x = between.add(g, frame, before, normed.residual, attended);
            let normed = between.apply(g, frame, x);
            let mixed = mlp.apply(g, frame, normed);
            x = after.add(g, frame, between, normed.residual, mixed);
        }
        let carried = 2 * self.blocks.len() + 1;
        if pass.carries_opening && pass.is_opening() {
            let normed = self.final_norm().apply(g, frame, x);
            carry::keep(g, pass, carried, normed);
        }
        if let Product::Token { probe } = pass.product {
            assert_eq!(pass.form, Form::Decode, "a chunk chooses no token");
            let mut normed = self.final_norm().apply(g, frame, x);
            if pass.carries_opening {
                normed = carry::take(g, pass, carried, normed);
            }
            if probe {
                let hidden = g.multiply(normed.residual, normed.factor);
                g.push(Op::Probe, &[hidden]);
            }
            let token = self.selection.apply(g, frame, normed); // [vocabulary]
            g.push(Op::Emit, &token);
        }
        graph
    }

    /// The final hidden state, after its norm, that a decrypted probe stands for.
    pub fn hidden_state(&self, probe: &[f64]) -> Vec<f32> {
        let learnt = self.model.expect("an outline is never run").final_norm();
        let channels = probe.iter().step_by(self.layout.lanes).map(|x| (x * self.final_norm().gain()) as f32);
        channels.zip(learnt.gain.iter().zip(&learnt.bias)).map(|(x, (gain, bias))| x * gain + bias).collect()
    }

    fn final_norm(&self) -> &Norm {
        &self.norms[2 * self.blocks.len()]
    }
}
