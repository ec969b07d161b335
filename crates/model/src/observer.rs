//! Watching the activations of a forward pass, which is how calibration measures their ranges.

use crate::Matrix;

/// Sees the input of every nonlinear function during [`Forward::extend`](crate::Forward::extend).
///
/// Rows are the new tokens of that call, in batch order.
#[allow(unused_variables)]
pub trait Observer {
    /// Each row's variance at a norm, or its mean square at an RMS norm, without epsilon. The norm's `index` is
    /// `2 * layer` before attention, `2 * layer + 1` before the MLP, and `2 * layers` before the head.
    fn variance(&mut self, index: usize, rows: &[f32]) {}

    /// Each head's mean square before its norm, without epsilon: `[rows, heads]` and `[rows, kv_heads]`. Only
    /// called if [`Config::head_norms`](crate::Config::head_norms).
    fn head_squares(&mut self, layer: usize, query: &Matrix, key: &Matrix) {}

    /// One row's query for all heads, after norm and rotation, and its scores `[heads, attended positions]`
    /// before the softmax. Both carry the score scale. Rows come in order.
    fn scores(&mut self, layer: usize, row: usize, query: &[f32], scores: &[f32]) {}

    /// The activation's input `[rows, intermediate_size]`, which in a gated MLP is the gate's output.
    fn activation_input(&mut self, layer: usize, input: &Matrix) {}

    /// What the activation's output is multiplied by, `[rows, intermediate_size]`. Only called if
    /// [`Config::gated`](crate::Config::gated).
    fn gated(&mut self, layer: usize, up: &Matrix) {}

    /// The state `[rows, hidden_size]` after the final norm.
    fn final_state(&mut self, state: &Matrix) {}
}

impl Observer for () {}
