//! The two polynomials of a ciphertext, at any modulus and any scale.

use hushloop_ring::{Factor, Poly, Ring, Sum};

/// `[c0, c1]`, the *body* and the *mask*, which decrypts to `c0 + c1·s`. If it has special primes it is *extended*,
/// and decrypts to their product `P` times its message.
pub(crate) type Pair = [Poly; 2];

/// `pair` times a plaintext or a constant, modulo the primes of `basis`. Nothing is rescaled.
pub(crate) fn times<'a>(ring: &Ring, pair: &'a Pair, factor: impl Into<Factor<'a>>, basis: &[usize]) -> Pair {
    let factor = factor.into();
    ring.evaluate(basis, pair.each_ref().map(|part| Sum::of(part, factor)))
}

/// A pair plus a plaintext or a constant, which must be at the pair's scale.
pub(crate) fn plus<'a>(ring: &Ring, [body, mask]: &'a Pair, plaintext: impl Into<Factor<'a>>) -> Pair {
    let [body] = ring.evaluate(body.basis(), [Sum::of(body, Factor::ONE).plus(plaintext, Factor::ONE)]);
    [body, mask.clone()]
}
