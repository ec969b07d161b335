//! The residual stream as a norm hands it to the block that reads it.
//!
//! Normally the stream is rescaled for each norm and bootstrapped there. A decode pass keeps it *steady* instead: it stays at
//! the scale of the first norm, so adding to it costs no level. It is then never bootstrapped, and waits at the lowest
//! levels. Each norm takes the stream's *gain* over its own scale out of the matrices that read it.

use hushloop_graph::{Form, Graph, Op, Stage, Value};

use super::carrier::{Carried, Carrier};
use super::norm::{Norm, Normed, PRESCALE};
use super::packing::PackingLayout;

pub(crate) enum Stream<'a> {
    /// That of each block, with the norm's factor.
    Normed(Vec<Normed>),
    /// That of a decode pass, whose norm is still to be computed.
    Steady { norm: &'a Norm, gain: f64, residual: Value },
}

impl<'a> Stream<'a> {
    /// The embeddings `x` as the `first` norm takes them. A steady stream has its only chance of a bootstrap here.
    pub fn begin(g: &mut Graph, blocks: &[PackingLayout], first: &Norm, x: Vec<Value>) -> Vec<Value> {
        let is_steady = first.steady_gain().is_some() && blocks[0].form == Form::Decode;
        if is_steady { g.bootstrap_candidate(&x, PRESCALE) } else { x }
    }

    /// The stream `x` of each block, as `norm` hands it on.
    pub fn new(g: &mut Graph, blocks: &[PackingLayout], norm: &'a Norm, x: &[Value]) -> Self {
        match norm.steady_gain().filter(|_| blocks[0].form == Form::Decode) {
            Some(gain) => Self::Steady { norm, gain, residual: x[0] },
            None => Self::Normed(norm.factors(g, blocks, x)),
        }
    }

    /// The residual connection between this stream's `norm` and the `next` one.
    pub fn add(
        &self,
        g: &mut Graph,
        blocks: &[PackingLayout],
        [norm, next]: [&Norm; 2],
        changes: &[Value],
    ) -> Vec<Value> {
        match self {
            Self::Normed(normed) => next.add(g, blocks, norm, normed, changes),
            Self::Steady { residual, .. } => vec![g.sum(&[*residual, changes[0]])],
        }
    }

    /// Each block's stream at its norm's scale, with the factor.
    pub fn normed(&self, g: &mut Graph, blocks: &[PackingLayout]) -> Vec<Normed> {
        match *self {
            Self::Normed(ref normed) => normed.clone(),
            Self::Steady { norm, gain, residual } => {
                g.enter(norm.stage());
                let x = g.apply(Op::Scale(gain.recip()), &[residual]);
                norm.factors(g, blocks, &[x])
            }
        }
    }

    /// What a block makes of a steady stream, if it has a carrier. The planner chooses between the carrier and a lookup table, so
    /// the block says what it makes of either. Its own work counts towards `stage`.
    pub fn carried(
        &self,
        g: &mut Graph,
        (block, stage): (PackingLayout, Stage),
        carrier: Option<&Carrier>,
        of_carried: impl FnOnce(&mut Graph, Carried) -> Vec<Value>,
        of_normed: impl FnOnce(&mut Graph, Normed) -> Vec<Value>,
    ) -> Option<Vec<Value>> {
        let (&Self::Steady { norm, gain, residual }, carrier) = (self, carrier?) else { return None };
        let by_waves = |g: &mut Graph| {
            g.enter(stage);
            let products = carrier.products(g, residual);
            g.enter(norm.stage());
            let carried = carrier.carry(g, residual, products);
            g.enter(stage);
            of_carried(g, carried)
        };
        let by_table = |g: &mut Graph| {
            g.enter(norm.stage());
            let x = g.apply(Op::Scale(gain.recip()), &[residual]);
            let normed = norm.by_table(g, block, x);
            g.enter(stage);
            let results = of_normed(g, normed);
            // The choice is the norm's.
            g.enter(norm.stage());
            results
        };
        let results = g.either(by_waves, by_table);
        g.enter(stage);
        Some(results)
    }
}
