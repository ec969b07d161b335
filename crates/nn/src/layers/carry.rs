//! Hands the final state of position 0 to a later pass, for a batch in which some prompt is that one token.
//!
//! All prompts of a batch choose their first token in the same pass, at the longest one's last position. There such a
//! prompt has only padding, since position 0 needs a pass of its own.

use hushloop_graph::{Graph, Op, Pass, Plaintext, State, Value};

use super::norm::{Normed, PRESCALE};

/// Keeps `x` of the sequences that end at position 0, and zero for all others. `tensor` names the two vectors.
pub(crate) fn keep(g: &mut Graph, pass: &Pass, tensor: usize, x: Normed) {
    for (index, value) in [x.residual, x.factor].into_iter().enumerate() {
        let kept = masked(g, value, ends_at_position_zero(pass));
        g.push(Op::Store { state: State { tensor, index }, depth: 0 }, &[kept]);
    }
}

/// `x`, or for a sequence that ends at position 0, what was kept.
pub(crate) fn take(g: &mut Graph, pass: &Pass, tensor: usize, x: Normed) -> Normed {
    let mut merged = |index: usize, value: Value| {
        let own = masked(g, value, !ends_at_position_zero(pass));
        let kept = g.apply(Op::Load { state: State { tensor, index }, depth: 0 }, &[]);
        g.sum(&[own, kept])
    };
    let values = [merged(0, x.residual), merged(1, x.factor)];
    let values = g.bootstrap_candidate(&values, PRESCALE);
    Normed { residual: values[0], factor: values[1] }
}

fn ends_at_position_zero(pass: &Pass) -> bool {
    pass.padding.is_some_and(|padding| padding.length + 1 == pass.prompt_end)
}

fn masked(g: &mut Graph, x: Value, keeps: bool) -> Value {
    g.multiply_plaintext(x, Plaintext::mask(1.0, move |_| keeps))
}
