//! Sampling: the best of `logit + temperature · G`, with Gumbel noise `G`, is a draw from the softmax.
//!
//! The client encrypts the noise, since a server that knew it would learn which tokens were favoured.

use hushloop_approx::Interval;

use super::frame::Frame;
use crate::graph::{Graph, Op, Value};

/// The client clips its noise to this. A draw lies above it once in 10^10, and never below.
pub const NOISE_RANGE: Interval = Interval::new(-4.0, 24.0);

/// A request holds the noise divided by this, so that it can be bootstrapped.
pub const NOISE_UNIT: f64 = 32.0;

/// Adds `factor` times the noise of the token after the frame's position to the pieces of its logits.
pub(super) fn perturb(g: &mut Graph, frame: Frame, logits: Vec<Value>, factor: f64) -> Vec<Value> {
    if factor == 0.0 {
        return logits;
    }
    let noise: Vec<_> =
        (0..logits.len()).map(|piece| g.apply(Op::Noise { position: frame.end, piece }, &[])).collect();
    let noise = g.site(&noise, 1);
    let add = |(logits, noise)| {
        let noise = g.apply(Op::Scale(factor * NOISE_UNIT), &[noise]);
        g.sum(&[logits, noise])
    };
    logits.into_iter().zip(noise).map(add).collect()
}
