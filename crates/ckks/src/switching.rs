//! RNS hybrid key switching (Han and Ki, *Better Bootstrapping for Approximate Homomorphic Encryption*,
//! <https://eprint.iacr.org/2019/688>).
//!
//! The primes of a ciphertext are grouped into digits `Q_j`, and `P` is the product of the special primes. For each
//! digit, a key from `s'` to `s` holds a ring-LWE sample `(b_j, a_j)` with `b_j + a_j·s ≈ P·s'` modulo `Q_j`, and
//! `≈ 0` modulo all other primes. Then
//!
//! ```text
//! switch(c0, c1) = ModDown(P·(c0, 0) + Σ_j ModUp(c1 mod Q_j)·(b_j, a_j))
//! ```
//!
//! where ModUp takes a digit to the modulus `Q·P`, and ModDown divides by `P` and rounds.
//!
//! Both are costly, so both are shared. Rotations of one ciphertext share its ModUp, which is called *hoisting*
//! (Halevi and Shoup, <https://eprint.iacr.org/2018/244>). A switch leaves its result extended (see [`Pair`]), so
//! that one ModDown serves a whole sum and is merged with a rescale where one follows.
//!
//! At low levels the digits are small, and `P` is the product of only some special primes. The keys hide `s'` times
//! all of them, so the digits are first divided by the unused ones. One key thus serves every level.

use std::sync::Arc;

use hushloop_params::{Chain, KeyPurpose, Preset};
use hushloop_ring::{Factor, ModUp, Poly, Ring, Scalar, Sum};
use rayon::prelude::*;

use crate::Context;
use crate::keys::Keys;
use crate::pair::Pair;

/// A polynomial split into digits, each with its index. Any number of rotations can share one.
pub(crate) struct Digits(Vec<(usize, ModUp)>);

/// A sum of products of ciphertexts, of multiples of ciphertexts, and of a constant, all at one scale.
#[derive(Default)]
pub(crate) struct Quadratic {
    pub products: Vec<(Pair, Pair)>,
    pub multiples: Vec<(Pair, Scalar)>,
    pub constant: f64,
}

/// The evaluation keys, and the operations on pairs that need them. It knows neither levels nor scales.
pub(crate) struct KeySwitcher {
    context: Arc<Context>,
    pub keys: Keys,
    /// `P`, by the number of special primes in use.
    special_products: Vec<Scalar>,
}

impl KeySwitcher {
    pub fn new(context: &Arc<Context>, keys: Keys) -> Self {
        let special: Vec<usize> = context.chain().special().collect();
        let product = |count| context.ring.times_primes(&context.ring.integer(1.0), &special[..count]);
        Self { context: context.clone(), keys, special_products: (0..=special.len()).map(product).collect() }
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub fn ring(&self) -> &Ring {
        &self.context.ring
    }

    pub fn preset(&self) -> &'static Preset {
        self.context.preset()
    }

    pub fn chain(&self) -> &'static Chain {
        self.context.chain()
    }

    /// The primes of `poly` that are not special.
    pub fn ordinary(&self, poly: &Poly) -> Vec<usize> {
        poly.basis().iter().copied().filter(|&prime| prime < self.chain().length()).collect()
    }

    /// The primes of `poly`, with the special ones that it needs.
    pub fn extended(&self, poly: &Poly) -> Vec<usize> {
        let ordinary = self.ordinary(poly);
        let special = self.chain().special_for(&ordinary);
        ordinary.into_iter().chain(special).collect()
    }

    /// The factor with which `poly` enters an extended sum: `P`, or 1 if it is extended already.
    pub fn extension(&self, poly: &Poly) -> Factor<'_> {
        if poly.basis().contains(&self.chain().special().start) {
            return Factor::ONE;
        }
        (&self.special_products[self.chain().special_for(poly.basis()).len()]).into()
    }

    /// Divides by every prime that is not in `basis`, which does a ModDown and a rescale at once.
    pub fn divide(&self, pair @ [body, mask]: &Pair, basis: &[usize]) -> Pair {
        if self.ring().device().is_some() {
            return self.ring().divide_together(pair, basis);
        }
        rayon::join(|| self.ring().divide(body, basis), || self.ring().divide(mask, basis)).into()
    }

    /// ModDown: divides an extended pair by `P`. Any other pair stays as it is.
    pub fn mod_down(&self, pair: &Pair) -> Pair {
        self.divide(pair, &self.ordinary(&pair[0]))
    }

    /// Splits `poly` into digits, and starts the ModUp of each.
    pub fn decompose(&self, poly: &Poly) -> Digits {
        let (ring, basis) = (self.ring(), self.ordinary(poly));
        let mut poly = ring.divide(poly, &basis);
        let unused: Vec<usize> = (self.chain().special_for(&basis).end..self.chain().special().end).collect();
        if !unused.is_empty() {
            [poly] = ring.evaluate(&basis, [Sum::of(&poly, &ring.over_primes(&ring.integer(1.0), &unused))]);
        }
        let digits = self.chain().digits().par_iter().enumerate().filter_map(|(index, digit)| {
            let primes: Vec<usize> = digit.clone().filter(|prime| poly.basis().contains(prime)).collect();
            (!primes.is_empty()).then(|| (index, ring.mod_up(poly.restrict(&primes))))
        });
        Digits(digits.collect())
    }

    /// The extended switch of the ciphertext that has this body and the mask whose digits are given.
    /// A rotation's key also rotates it.
    pub fn switch<'a>(&'a self, body: &'a Poly, mask: &'a Digits, purpose: KeyPurpose) -> [Sum<'a>; 2] {
        let steps = if let KeyPurpose::Rotation(steps) = purpose { steps } else { 0 };
        let key = self.keys.get(purpose);
        let mut sums = [Sum::of(Factor::from(body).rotated(steps), self.extension(body)), Sum::default()];
        for (index, digit) in &mask.0 {
            for (sum, part) in sums.iter_mut().zip(&key[*index]) {
                sum.push(Factor::from(digit).rotated(steps), part);
            }
        }
        sums
    }

    /// The extended switch of `pair`, plus `addend`.
    pub fn switch_and_add(&self, [body, mask]: &Pair, purpose: KeyPurpose, addend: Option<&Pair>) -> Pair {
        let digits = self.decompose(mask);
        let mut sums = self.switch(body, &digits, purpose);
        for (sum, part) in sums.iter_mut().zip(addend.into_iter().flatten()) {
            sum.push(part, self.extension(part));
        }
        self.ring().evaluate(&self.extended(body), sums)
    }

    /// `pair` plus its switch by each of these keys, extended.
    pub fn plus_switches(&self, pair @ [body, mask]: &Pair, purposes: &[KeyPurpose]) -> Pair {
        let digits = self.decompose(mask);
        let mut sums = pair.each_ref().map(|part| Sum::of(part, self.extension(part)));
        for &purpose in purposes {
            sums.iter_mut()
                .zip(self.switch(body, &digits, purpose))
                .for_each(|(sum, terms)| sum.append(terms));
        }
        self.ring().evaluate(&self.extended(body), sums)
    }

    /// The conjugate of `pair`, plus `addend`, extended.
    pub fn conjugate_and_add(&self, pair: &Pair, addend: Option<&Pair>) -> Pair {
        let conjugate = pair.each_ref().map(|part| self.ring().conjugate(part));
        self.switch_and_add(&conjugate, KeyPurpose::Conjugation, addend)
    }

    /// Computes `terms` modulo `basis` with at most one key switch. The result may be extended.
    pub fn quadratic(&self, terms: &Quadratic, basis: &[usize]) -> Pair {
        let constant = self.ring().integer(terms.constant);
        let [mut body, mut mask, mut square] =
            [Sum::of(&constant, Factor::ONE), Sum::default(), Sum::default()];
        for (pair, multiplier) in &terms.multiples {
            body.push(&pair[0], multiplier);
            mask.push(&pair[1], multiplier);
        }
        if terms.products.is_empty() {
            return self.ring().evaluate(basis, [body, mask]);
        }

        for (a, b) in &terms.products {
            body.push(&a[0], &b[0]);
            mask.push(&a[0], &b[1]);
            mask.push(&a[1], &b[0]);
            square.push(&a[1], &b[1]);
        }
        let [body, mask, square] = self.ring().evaluate(basis, [body, mask, square]);
        let digits = self.decompose(&square);
        let [new_body, new_mask] = self.switch(&body, &digits, KeyPurpose::Relinearisation);
        self.ring().evaluate(&self.extended(&body), [new_body, new_mask.plus(&mask, self.extension(&mask))])
    }
}
