//! Sampling: the best of `logit + temperature · G`, with Gumbel noise `G`, is a draw from the softmax.
//!
//! The client encrypts the noise, since a server that knew it would learn which tokens were favoured.

use hushloop_graph::{Graph, Op, Value};

use super::packing::PackingLayout;
use crate::NOISE_UNIT;

/// Adds `factor` times the noise of the token after the pass's position to the pieces of its logits.
pub(crate) fn perturb(g: &mut Graph, packing: PackingLayout, logits: Vec<Value>, factor: f64) -> Vec<Value> {
    if factor == 0.0 {
        return logits;
    }
    let noise: Vec<_> =
        (0..logits.len()).map(|piece| g.apply(Op::Noise { position: packing.end, piece }, &[])).collect();
    let noise = g.bootstrap_candidate(&noise, 1);
    let add = |(logits, noise)| {
        let noise = g.apply(Op::Scale(factor * NOISE_UNIT), &[noise]);
        g.sum(&[logits, noise])
    };
    logits.into_iter().zip(noise).map(add).collect()
}
