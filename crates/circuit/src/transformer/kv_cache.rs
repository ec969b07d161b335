//! The keys or the values of one layer: the public prefix's in the clear, and the rest encrypted.
//!
//! A block is one vector with a position in each period. The prefix takes the first places.

use std::sync::Arc;

use super::weights::finish_reading;
use crate::Layout;
use crate::graph::{Graph, Op, Pattern, State, Value};

pub(super) struct CacheTable {
    pub layout: Layout,
    /// The [`State::table`] of its blocks.
    pub table: usize,
    /// The products that a block must still bear.
    pub depth: usize,
    /// The prefix's entries, one period for each position.
    pub public: Arc<[f64]>,
    /// One period, added to each new entry.
    pub bias: Arc<[f64]>,
}

impl CacheTable {
    /// Writes `entry · factor + bias` at `position`, and returns all blocks up to there.
    pub fn append(&self, g: &mut Graph, entry: Value, factor: Value, position: usize) -> Vec<Value> {
        let (period, places) = (self.layout.attention_period(), self.layout.block_positions());
        let (last, place, prefix) = (position / places, position % places, self.public.len() / period);
        let state = |index| State { table: self.table, index };
        let load = |index| Op::Load { state: state(index), depth: self.depth };

        // The mask goes on before the factor, which is still being computed, so it adds no depth.
        let masked =
            g.apply(Op::MultiplyPattern(Pattern::mask(1.0, move |slot| slot / period == place)), &[entry]);
        let bias = self.bias.clone();
        let bias = Pattern::new(move |slot| if slot / period == place { bias[slot % period] } else { 0.0 });
        let mut newest = finish_reading(g, masked, factor, &bias);
        if position > prefix && place > 0 {
            let earlier = g.apply(load(last), &[]);
            newest = g.apply(Op::Add, &[earlier, newest]);
        } else if place > 0 {
            newest = g.apply(Op::AddPattern(self.public_block(last)), &[newest]);
        }
        g.push(Op::Store { state: state(last), depth: self.depth }, &[newest]);

        let block = |index: usize| {
            if (index + 1) * places > prefix {
                return g.apply(load(index), &[]);
            }
            let zero = g.apply(Op::Affine { factor: 0, constant: 0.0 }, &[newest]);
            g.apply(Op::AddPattern(self.public_block(index)), &[zero])
        };
        (0..last).map(block).chain([newest]).collect()
    }

    fn public_block(&self, index: usize) -> Pattern {
        let (public, first) = (self.public.clone(), index * self.layout.slots);
        Pattern::new(move |slot| public.get(first + slot).copied().unwrap_or(0.0))
    }
}
