//! The transformer, written once: weights and ranges in, one graph for each pass out.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use hushloop_graph::{Circuit, Form, Graph, Layout, ModelShape, Op, Pairing, Pass, Product, State};
use hushloop_model::{Config, Model};
use rayon::prelude::*;

use crate::layers::{
    Attention, Embedding, Head, HiddenLength, Mlp, Norm, PackingLayout, Source, Stream, last_position,
};
use crate::{Calibration, CircuitError, PublicCache, Selection, check_fit, layout_of, shape_of};

/// A model whose weights are scaled and laid out for the slots, with polynomials for its nonlinear functions.
pub struct Transformer {
    config: Config,
    shape: ModelShape,
    /// An outline has none.
    model: Option<Arc<Model>>,
    layout: Layout,
    prefix: usize,
    context: usize,
    calibration: Calibration,
    ranges_digest: [u8; 32],
    samples: bool,
    embedding: Embedding,
    /// Two for each block, and then the head's. The residual stream has the activation scale of the next one.
    norms: Vec<Norm>,
    blocks: Vec<(Attention, Mlp)>,
    head: Head,
}

impl Transformer {
    /// Prepares `model` for ciphertexts of `slots` slots. `calibration` must be this model's.
    pub fn new(model: &Arc<Model>, calibration: &Calibration, slots: usize) -> Result<Self, CircuitError> {
        let public = PublicCache::new(model, &calibration.prefix);
        Self::holding(model, calibration, &public, slots, 0..2 * model.config().layers)
    }

    /// The same with the weights of only some [sections](hushloop_graph::Stage::section). The others can be planned,
    /// and run where they need no matrix.
    pub fn holding(
        model: &Arc<Model>,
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
        Self::build(config, None, calibration, layout_of(config, 1).period()).map(drop)
    }

    fn build(
        config: &Config,
        held: Option<(&Arc<Model>, &PublicCache, Range<usize>)>,
        calibration: &Calibration,
        slots: usize,
    ) -> Result<Self, CircuitError> {
        check_fit(config, slots)?;
        let (layout, prefix, context) =
            (layout_of(config, slots), calibration.prefix.len(), calibration.context);
        let holder =
            |section| held.as_ref().filter(|held| held.2.contains(&section)).map(|held| held.0.as_ref());
        let position_zero = calibration.position_zero.as_ref();
        let norm = |(norm_index, &variance): (usize, _)| {
            Norm::new(config, norm_index, variance, position_zero.map(|ranges| ranges.variances[norm_index]))
        };
        let mut norms = calibration.variances.iter().enumerate().map(norm).collect::<Result<Vec<_>, _>>()?;
        // Without room for a carrier, a steady stream would only cost each norm a level.
        if 3 * layout.period() < slots {
            Norm::make_steady(&mut norms);
        }
        let block = |layer: usize| {
            let weights = holder(2 * layer).or(holder(2 * layer + 1)).map(|model| model.layer(layer));
            let source = |section| Source {
                config,
                layout,
                layer,
                weights: holder(section).and(weights.as_ref()),
                ranges: &calibration.layers[layer],
                position_zero,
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
            shape: shape_of(config),
            model: held.as_ref().map(|held| held.0.clone()),
            layout,
            prefix,
            context,
            calibration: calibration.clone(),
            ranges_digest: calibration.digest(),
            samples: calibration.argmax.temperature > 0.0,
            embedding: Embedding::new(config, holder(0), calibration, &norms[0]),
            blocks: (0..config.layers).into_par_iter().map(block).collect::<Result<_, CircuitError>>()?,
            head: Head::new(config, holder(2 * config.layers - 1), calibration, &norms[2 * config.layers])?,
            norms,
        })
    }

    /// The model's configuration.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The ranges that it was built on.
    pub fn calibration(&self) -> &Calibration {
        &self.calibration
    }

    /// The final hidden state, after its norm, that a decrypted probe stands for.
    pub fn hidden_state(&self, probe: &[f64]) -> Vec<f32> {
        let learnt = self.model.as_ref().expect("an outline is never run").final_norm();
        let channels =
            probe.iter().step_by(self.layout.copies).map(|x| (x * self.final_norm().gain()) as f32);
        channels.zip(learnt.gain.iter().zip(&learnt.bias)).map(|(x, (gain, bias))| x * gain + bias).collect()
    }

    fn final_norm(&self) -> &Norm {
        &self.norms[2 * self.blocks.len()]
    }
}

impl Circuit for Transformer {
    fn shape(&self) -> &ModelShape {
        &self.shape
    }

    fn layout(&self) -> Layout {
        self.layout
    }

    fn prefix(&self) -> usize {
        self.prefix
    }

    fn context(&self) -> usize {
        self.context
    }

    fn samples(&self) -> bool {
        self.samples
    }

    fn digests(&self) -> [[u8; 32]; 2] {
        [self.model.as_deref().map(Model::digest).unwrap_or_default(), self.ranges_digest]
    }

    fn graph(&self, pass: &Pass) -> Graph {
        let holes = pass.history.as_ref().map_or(0, |history| history.holes());
        assert!(
            self.prefix <= pass.positions.start && pass.positions.end - holes <= self.context,
            "a position was not calibrated"
        );
        let (mut graph, layout) = (Graph::default(), Layout { gap: pass.gap, ..self.layout });
        let (g, blocks, mut pairings) = (&mut graph, &PackingLayout::of_blocks(layout, pass), HashMap::new());
        // The KV cache has the tensors before these.
        let [embeddings, length, last] = [0, 1, 2].map(|offset| 2 * self.blocks.len() + offset);
        let key_depth = self.blocks.iter().map(|(attention, _)| attention.key_depth()).max().unwrap_or(0);
        let hidden = &mut HiddenLength::of(g, layout, pass, self.prefix, length, key_depth);

        let embedded = self.embedding.apply(g, blocks, pass, embeddings, hidden.as_ref());
        let mut x = Stream::begin(g, blocks, &self.norms[0], embedded.residuals); // for each block: [positions, hidden_size]
        for (layer, (attention, mlp)) in self.blocks.iter().enumerate() {
            let [before, between, after] = [0, 1, 2].map(|offset| &self.norms[2 * layer + offset]);
            let of_blocks = |window: &Option<usize>| {
                let heads = self.config.heads;
                let pairing =
                    |block: &PackingLayout| Pairing::new(layout, heads, *window, pass, block.positions());
                Vec::from_iter(blocks.iter().map(pairing).map(Arc::new))
            };
            let pairings = pairings.entry(self.config.sliding_window(layer)).or_insert_with_key(of_blocks);

            let stream = Stream::new(g, blocks, before, &x);
            let attended = attention.apply(g, blocks, pairings, &stream, hidden.as_mut());
            x = stream.add(g, blocks, [before, between], &attended);
            let stream = Stream::new(g, blocks, between, &x);
            let mixed = mlp.apply(g, blocks, &stream);
            x = stream.add(g, blocks, [between, after], &mixed);
        }
        if pass.product == Product::Cache && !pass.may_end_prompt {
            return graph;
        }

        let normed = Stream::new(g, blocks, self.final_norm(), &x).normed(g, blocks);
        let (state, factor) = match pass.form {
            Form::Decode => (normed[0].residual, Some(normed[0].factor)),
            Form::Prefill => {
                let (kept, largest) = (State { tensor: last, index: 0 }, self.final_norm().largest());
                match last_position(
                    g,
                    blocks,
                    pass,
                    pass.prompt_start(self.prefix),
                    (&normed, &embedded.marks),
                    kept,
                    largest,
                ) {
                    Some(state) => (state, None),
                    None => return graph,
                }
            }
        };
        if pass.product == (Product::Token { probe: true }) {
            let state = factor.map_or(state, |factor| g.multiply(state, factor));
            g.push(Op::Probe, &[state]);
        }
        let token = self.head.apply(g, pass.product, blocks[blocks.len() - 1].last_alone(), state, factor); // [vocabulary]
        g.push(Op::Emit, &token);
        graph
    }
}
