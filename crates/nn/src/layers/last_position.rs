//! Takes the final state of the prompt's last position out of its block, for the logits.
//!
//! In a padded prompt any position may be the last. So every block is multiplied by its encrypted marks, and the products
//! are summed over all prefill passes.

use std::sync::Arc;

use hushloop_graph::{Graph, Layout, Op, Pass, Plaintext, Product, Shuffle, State, Value, sum_rotations};

use super::norm::{Normed, PRESCALE};
use super::packing::PackingLayout;

/// The normalised state in expanded packing, if `pass` chooses a token. Otherwise its part is added to what is `kept`.
///
/// `marks` has a vector for each block of a padded prompt, and is otherwise empty. No channel of a normalised state
/// exceeds `largest`.
pub(crate) fn last_position(
    g: &mut Graph,
    blocks: &[PackingLayout],
    pass: &Pass,
    prompt_start: usize,
    (normed, marks): (&[Normed], &[Value]),
    kept: State,
    largest: f64,
) -> Option<Value> {
    // The marks go on before the factor, which is still being computed.
    let mut factors = Vec::new();
    if marks.is_empty() {
        let (block, x) = (blocks[blocks.len() - 1], normed[normed.len() - 1]);
        let mask = block.narrowed(block.end - 1..block.end).residual(|_, _| 1.0);
        factors.extend([g.multiply_plaintext(x.residual, mask), x.factor]);
    }
    for (x, &marks) in normed.iter().zip(marks) {
        factors.extend([g.multiply(x.residual, marks), x.factor]);
    }
    let mut sum = g.apply(Op::Products(Vec::new()), &factors);
    if !marks.is_empty() && pass.positions.start > prompt_start {
        let earlier = g.apply(Op::Load { state: kept, depth: 0 }, &[]);
        sum = g.sum(&[earlier, sum]);
    }
    if pass.product == Product::Cache {
        g.push(Op::Store { state: kept, depth: 0 }, &[sum]);
        return None;
    }

    let layout = blocks[0].layout;
    let over_stripes = sum_rotations(layout.period() as isize, layout.tokens_per_block());
    let replicated = g.apply(Op::RotateAndSum(over_stripes), &[sum]);
    let replicated = g.bootstrap_candidate(&[replicated], (f64::from(PRESCALE) / largest).max(1.0) as u32)[0];
    Some(expanded(g, layout, replicated))
}

/// From replicated to expanded packing. It is a product with the identity matrix in that direction, except that each
/// sum starts from the last copy. So every rotation goes to the left, which is the cheap way at a high level.
fn expanded(g: &mut Graph, layout: Layout, replicated: Value) -> Value {
    let (Layout { slots, copies, .. }, period) = (layout, layout.period());
    let (summed, shift) = (copies.min(period), copies - 1);
    let weight = move |_, m: usize, slot: usize| {
        let own = (slot + slots - shift) % slots;
        f64::from(own % copies < summed && (slot + m * copies) % period == own / copies)
    };
    let (count, sums) = (period.div_ceil(copies), sum_rotations(1, summed));
    let totals = g.apply(
        Op::Shuffle(Arc::new(Shuffle { step: copies, count, weight: Box::new(weight), sums })),
        &[replicated],
    );
    let last_copies = Plaintext::mask(1.0, move |slot| slot % copies == shift);
    g.apply(Op::MultiplyPlaintext(last_copies, sum_rotations(1, copies)), &[totals])
}
