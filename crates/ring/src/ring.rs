//! The ring, its scalars, and conversions between the forms of a polynomial.

use std::sync::Arc;

use rayon::prelude::*;

use crate::backend::{Backend, Work};
use crate::buffer::{Buffer, Limb};
use crate::kernel::{Forward, Inverse, Kernel, LEAF, SwapPairs};
use crate::modulus::Modulus;
use crate::precomputed::Precomputed;
use crate::{Coefficients, Poly, Scalar};

/// Polynomials modulo `X^N + 1` and any subset of a list of primes.
#[derive(Clone)]
pub struct Ring {
    pub(crate) precomputed: Arc<Precomputed>,
    pub(crate) kernel: Kernel,
    pub(crate) degree: usize,
    pub(crate) wipes: bool,
    /// Where the operations go, if they do not run on the CPU.
    pub(crate) backend: Option<Arc<Backend>>,
}

impl Ring {
    /// The degree is a power of two from 64 up. The primes are under 2^50 and are 1 modulo twice that.
    pub fn new(degree: usize, primes: &[u64], kernel: Kernel) -> Self {
        assert!(degree.is_power_of_two() && degree >= LEAF);
        let precomputed = Arc::new(Precomputed::new(degree, primes));
        Self { precomputed, kernel, degree, wipes: false, backend: None }
    }

    /// The same ring, for work on secrets: all that it makes, temporaries too, is zeroed when dropped.
    /// It never uses a device.
    pub fn for_secrets(&self) -> Self {
        Self { wipes: true, backend: None, ..self.clone() }
    }

    /// The degree `N`.
    pub fn degree(&self) -> usize {
        self.degree
    }

    pub(crate) fn modulus(&self, prime: usize) -> &Modulus {
        &self.precomputed.moduli[prime]
    }

    /// Starts one operation on the device, if there is one.
    pub(crate) fn work(&self) -> Option<Work<'_>> {
        self.backend.as_deref().map(|backend| backend.work(self.degree))
    }

    pub(crate) fn buffer(&self, length: usize) -> Buffer {
        Buffer::new(length, self.wipes)
    }

    /// The integer nearest to `value`, however large.
    pub fn integer(&self, value: f64) -> Scalar {
        assert!(value.is_finite(), "a constant is not finite");
        let residue = |modulus: &Modulus| modulus.canonical(value.round() % modulus.value as f64);
        Scalar(self.precomputed.moduli.iter().map(residue).collect())
    }

    /// `scalar` times the product of some primes.
    pub fn times_primes(&self, scalar: &Scalar, primes: &[usize]) -> Scalar {
        self.scale(scalar, primes, |_, prime| self.modulus(prime).value)
    }

    /// `scalar` over the product of some primes, modulo each of the others.
    pub fn over_primes(&self, scalar: &Scalar, primes: &[usize]) -> Scalar {
        self.scale(scalar, primes, |own, prime| self.precomputed.inverses[own][prime])
    }

    fn scale(&self, scalar: &Scalar, primes: &[usize], factor: impl Fn(usize, usize) -> u64) -> Scalar {
        let scaled = |(own, &residue): (usize, &u64)| {
            self.modulus(own).product(primes.iter().map(|&prime| factor(own, prime)).chain([residue]))
        };
        Scalar(scalar.0.iter().enumerate().map(scaled).collect())
    }

    /// The scalar that equals `scalar` modulo the given primes, and 0 modulo the others.
    pub fn only_at(&self, scalar: &Scalar, primes: &[usize]) -> Scalar {
        let kept = |(own, &residue): (usize, &u64)| if primes.contains(&own) { residue } else { 0 };
        Scalar(scalar.0.iter().enumerate().map(kept).collect())
    }

    /// The power of `X` whose coefficient is kept at `position`.
    pub fn exponent(&self, position: usize) -> usize {
        let untransposed = position / LEAF * LEAF + position % 8 * 8 + position / 8 % 8;
        untransposed.reverse_bits() >> (usize::BITS - self.degree().ilog2())
    }

    /// The polynomial whose coefficient at each position is the integer `value(position)`.
    pub fn coefficients(&self, mut value: impl FnMut(usize) -> f64) -> Coefficients {
        let mut values = self.buffer(self.degree());
        values.iter_mut().enumerate().for_each(|(position, out)| *out = value(position));
        Coefficients(values)
    }

    /// Evaluates a polynomial whose coefficients are under 2^50 times each prime.
    pub fn to_poly(&self, coefficients: &Coefficients, basis: &[usize]) -> Poly {
        if let Some(mut work) = self.work() {
            return work.poly_of(coefficients, basis);
        }
        Poly::new(basis, basis.par_iter().map(|&prime| self.transform(&coefficients.0, prime)).collect())
    }

    pub(crate) fn transform(&self, integers: &[f64], prime: usize) -> Buffer {
        let mut limb = self.buffer(integers.len());
        let Modulus { value, twiddles } = self.modulus(prime);
        self.kernel.run(Forward { values: &mut limb, source: Some(integers), prime: *value, twiddles });
        limb
    }

    /// The reduced coefficients of one limb, times `factor`.
    pub(crate) fn interpolate(&self, poly: &Poly, prime: usize, factor: u64) -> Buffer {
        let (modulus, limb) = (self.modulus(prime), poly.limb(prime));
        let mut values = self.buffer(limb.len());
        let factor = modulus.over_length(factor, limb.len());
        let twiddles = &modulus.twiddles;
        self.kernel.run(Inverse {
            values: &mut values,
            source: limb,
            factor,
            prime: modulus.value,
            twiddles,
        });
        values
    }

    /// The centred coefficients of a polynomial with one or two primes, to the precision of `f64`.
    pub fn to_coefficients(&self, poly: &Poly) -> Coefficients {
        assert!(matches!(poly.basis.len(), 1 | 2));
        let poly = &self.fetch_or_zero(poly);
        let first = poly.basis[0];
        let mut values = self.interpolate(poly, first, 1);
        if let Some(&second) = poly.basis.get(1) {
            let (modulus, inverse) = (self.modulus(second), self.precomputed.inverses[second][first]);
            for (low, residue) in values.iter_mut().zip(self.interpolate(poly, second, 1).iter()) {
                let difference = ((residue - *low) as i64).rem_euclid(modulus.value as i64) as u64;
                let high = modulus.centre(modulus.multiply(difference, inverse));
                *low = high.mul_add(self.modulus(first).value as f64, *low);
            }
        }
        Coefficients(values)
    }

    /// Substitutes `1/X` for `X`, which conjugates every slot.
    pub fn conjugate(&self, poly: &Poly) -> Poly {
        if let Some(mut work) = self.work() {
            return work.conjugate(poly);
        }
        let swapped = |source: &Arc<Limb>| {
            let mut limb = self.buffer(source.len());
            self.kernel.run(SwapPairs { out: &mut limb, source });
            limb
        };
        Poly::new(&poly.basis, poly.host_limbs().par_iter().map(swapped).collect())
    }
}
