//! A job's last step without the steps before it, to be timed.

use std::collections::BTreeMap;
use std::sync::Arc;

use hushloop_ckks::Ciphertext;
use hushloop_graph::{Op, Product, State};
use hushloop_plan::{PROMPT_LEVEL, Plan};

use crate::executor::Memory;

impl Memory<Ciphertext> {
    /// The memory before the last step, with `fresh(level)` in place of each vector that earlier steps would have left.
    pub fn before_last_step(plan: &Plan, fresh: &dyn Fn(usize) -> Ciphertext) -> Self {
        let earlier = &plan.passes()[..plan.passes().len() - 1];
        let first = earlier.iter().rposition(|pass| pass.product != Product::Cache).map_or(0, |at| at + 1);
        let mut memory = Self { passes: first, ..Self::default() };
        let fill = |vectors: &mut BTreeMap<_, _>, state, level| {
            vectors.entry(state).or_insert_with(|| Arc::new(fresh(level)));
        };
        for (index, pass) in plan.passes().iter().enumerate().skip(first) {
            // Every block of a tensor rests at the level at which this pass stores its own.
            let mut levels = BTreeMap::new();
            for (instruction, node) in plan.schedule(index, 0).instructions() {
                match &node.op {
                    &Op::Token { position, piece } if position >= pass.prompt_end => {
                        fill(&mut memory.tokens, State { tensor: position, index: piece }, PROMPT_LEVEL);
                    }
                    &Op::Load { state, depth } => fill(&mut memory.stored, state, depth),
                    &Op::Store { state, depth } => drop(levels.insert(state.tensor, depth)),
                    Op::Scores { pairing, cache, .. } | Op::Mix { pairing, cache } => {
                        for state in pairing.written_blocks(cache).map(|block| cache.state(block)) {
                            fill(
                                &mut memory.stored,
                                state,
                                *levels.get(&state.tensor).unwrap_or(&instruction.level),
                            );
                        }
                    }
                    _ => {}
                }
            }
        }
        memory
    }
}
