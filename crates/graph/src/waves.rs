//! A bootstrap that also evaluates many sines of a few sums, in slots that its vector leaves empty.
//!
//! A bootstrap ends by taking the sine of every slot, and normally uses only the straight part near zero. Here the empty
//! slots get multiples of a sum, each its own, so that they come back as the terms of a Fourier series. One product with
//! its coefficients and a rotate-and-sum then give a function of that sum, however steep the function is.

use std::sync::Arc;

use hushloop_approx::Interval;

/// The first input's squares are summed, and the second input is bootstrapped. With `x` a slot of the second input and `s` the
/// sum that this slot belongs to, the slot comes back as
///
/// ```text
/// period/2π · sin(2π · (x/period + frequency·s + phase))
/// ```
#[derive(Clone)]
pub struct Waves {
    /// Slots that lie a multiple of this apart belong to one sum. That many adjacent slots form a *row*.
    pub stride: usize,
    /// The frequency and the phase of a row's slots, in turns. Both are zero where the second input has values.
    pub of_row: Arc<dyn Fn(usize) -> [f64; 2] + Send + Sync>,
    /// The preset's message ratio over the pre-bootstrap scale, which must be a whole number.
    pub period: f64,
    /// Where the sums must lie, unless a range check of their own says so.
    pub sums: Option<Interval>,
}

impl Waves {
    /// The amplitude with which a wave comes back.
    pub fn amplitude(&self) -> f64 {
        self.period / std::f64::consts::TAU
    }
}
