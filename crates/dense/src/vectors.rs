//! Loops that use the processor's widest vector instructions.

/// Runs `work`, compiled for AVX-512 or AVX2 if the processor has it. Only what is inlined gains, so mark the closure
/// `#[inline(always)]`. No product is fused with a sum, so the result is the same on every processor.
#[inline(always)]
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}
