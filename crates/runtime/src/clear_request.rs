//! The input of a simulation.

/// What one lane of a request would decrypt to.
#[derive(Clone, Copy)]
pub struct ClearRequest<'a> {
    /// The lane's number.
    pub lane: usize,
    /// Its tokens, padding included.
    pub prompt: &'a [u32],
    /// Their true number.
    pub length: usize,
    /// Each step's sampling noise, if the plan samples.
    pub noise: &'a [Vec<f64>],
    /// The history vector of a follow-up.
    pub history: &'a [f64],
}
