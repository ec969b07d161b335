//! A bootstrap whose sine also evaluates the terms of a Fourier series.
//!
//! The modular reduction gives `sin(2πt)` of each coefficient `q·t`, whatever `t` is. So a sum `s` is put into many
//! coefficients, each time with another frequency. Those multiples wrap around the modulus thousands of times, which is far
//! more than slots-to-coefficients is precise enough for. They take a way of their own: the squares are summed at level 0 and
//! never rescaled, so the sums have no noise to speak of, and the primes of slots-to-coefficients pay for one very precise
//! product.

use std::f64::consts::PI;

use hushloop_ring::{Coefficients, Complex, Factor, ModUp, Sum};
use rayon::prelude::*;

use crate::evaluator::in_pool;
use crate::pair::Pair;
use crate::switching::Quadratic;
use crate::{Ciphertext, Evaluator};

/// What a bootstrap adds to the angle of each slot.
#[derive(Clone, Copy)]
pub struct Waves<'a> {
    /// The vector whose squares are summed.
    pub source: &'a Ciphertext,
    /// Slots that lie a multiple of this power of two apart belong to one sum. That many adjacent slots form a *row*.
    pub stride: usize,
    /// A row's slots get the first number times their sums, plus the second, in turns.
    pub of_row: &'a (dyn Fn(usize) -> [f64; 2] + Sync),
}

impl Evaluator {
    /// [`Self::bootstrap`] of one vector. With `p` the message ratio over the prescale, a slot `x` comes back as
    /// `p/2π · sin(2π·(x/p + angle))`, where `waves` gives the angle.
    pub fn bootstrap_with_waves(&self, vector: (&Ciphertext, u32), waves: Waves, level: usize) -> Ciphertext {
        in_pool(|| {
            let (own, angles) = rayon::join(|| self.to_coefficients(&[vector]), || self.angles(waves));
            let bottom = self.chain().product([0]);
            let phases =
                ModUp::from(self.by_row(waves.stride, |row, _| ((waves.of_row)(row)[1] * bottom).round()));
            let sum = |part: usize| Sum::of(&own[part], Factor::ONE).plus(&angles[part], Factor::ONE);
            let coefficients = self.ring().evaluate(&[0], [sum(0).plus(&phases, Factor::ONE), sum(1)]);
            self.refresh(&coefficients, &[vector.1.into()], level).remove(0)
        })
    }

    /// A ciphertext at the bottom prime, with each slot's frequency times its sum in the coefficient of that slot.
    ///
    /// The coefficients of a row's slots are those of its first slot, times powers of `X` that are the same in every row.
    /// So the message is `F·Σ s_h·X^(e_h)`, where `F` has the frequencies. In slots that is a product by diagonals.
    fn angles(&self, Waves { source, stride, of_row }: Waves) -> Pair {
        let (ring, slots, basis) = (self.ring(), self.preset().slots(), self.context().basis(0));
        let first_slots =
            || self.by_row(stride, |row, column| if column == 0 { of_row(row)[0] } else { 0.0 });
        let (sums, frequencies) = rayon::join(
            || self.rotations(self.twice_sums(source, stride), 1, stride),
            || ring.decode(first_slots(), 1.0),
        );

        // Slot `u` of `X^e` is `exp(iπ·5^u·e/N)`. For these `e` it repeats after a row.
        let powers_of_five = std::iter::successors(Some(1), |power| Some(power * 5 % (4 * slots)));
        let powers_of_five = Vec::from_iter(powers_of_five.take(stride));
        let scale = self.chain().product(basis.iter().copied()) / (2.0 * self.chain().scale(0).powi(2));
        let diagonal = |steps: usize| {
            let monomial = |(slot, power): (usize, &usize)| {
                let exponent = power * reversed((slot + steps) % stride, slots) % (4 * slots);
                Complex::cis(PI * exponent as f64 / (2 * slots) as f64)
            };
            let monomials = Vec::from_iter(powers_of_five.iter().enumerate().map(monomial));
            ring.plaintext(slots, frequencies.iter().zip(monomials.iter().cycle()).map(|(a, b)| a * b), scale)
        };
        let diagonals: Vec<ModUp> = (0..stride).into_par_iter().map(diagonal).collect();
        let product = |part: usize| {
            let terms = sums.iter().zip(&diagonals);
            terms.fold(Sum::default(), |sum, (rotated, diagonal)| sum.plus(&rotated[part], diagonal))
        };
        self.switcher.divide(&ring.evaluate(&basis, [0, 1].map(product)), &[0])
    }

    /// Twice the real part of each sum of squares, at level 0 and at the square of its scale.
    fn twice_sums(&self, source: &Ciphertext, stride: usize) -> Ciphertext {
        let lowered = self.lower(source, 0).pair;
        let squares = Quadratic { products: vec![(lowered.clone(), lowered)], ..Quadratic::default() };
        let steps = Vec::from_iter((stride.ilog2()..self.preset().slots().ilog2()).map(|bit| 1 << bit));
        let sums =
            self.rotate_and_sum_pair(self.switcher.quadratic(&squares, &self.context().basis(0)), &steps);
        self.ciphertext(self.switcher.mod_down(&self.plus_conjugate(&sums)))
    }

    /// The polynomial with `value(row, column)` in the coefficient that a bootstrap moves to that slot.
    fn by_row(&self, stride: usize, value: impl Fn(usize, usize) -> f64) -> Coefficients {
        let (ring, slots) = (self.ring(), self.preset().slots());
        ring.coefficients(|position| {
            let exponent = ring.exponent(position);
            let slot = reversed(exponent % slots, slots);
            if exponent < slots { value(slot >> stride.ilog2(), slot & (stride - 1)) } else { 0.0 }
        })
    }
}

/// Slots and coefficients correspond by bit reversal.
fn reversed(index: usize, slots: usize) -> usize {
    index.reverse_bits() >> (usize::BITS - slots.ilog2())
}
