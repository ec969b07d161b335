//! The primes of a preset, and the canonical scale of each level.

use std::ops::Range;

use crate::PresetLiteral;
use crate::primes::PrimeSearch;

/// The most primes that one base conversion of `hushloop-ring` starts from.
pub(crate) const MOST_CONVERTED_PRIMES: usize = 9;

/// How far the special primes' product must exceed a digit, in bits. Four bits would make the noise
/// of the keys equal to that of rounding; six make it negligible.
const DIGIT_MARGIN: f64 = 6.0;

/// The modulus chain of a preset. A prime is named everywhere by its index in [`Chain::primes`].
///
/// From index 0 it holds the bottom prime, the primes of slots-to-coefficients, one prime for each usable level,
/// those of the modular reduction (EvalMod), those of coefficients-to-slots, and then the special primes.
#[derive(Debug)]
pub struct Chain {
    primes: Vec<u64>,
    scales: Vec<f64>,
    digits: Vec<Range<usize>>,
    /// The indices of the usable levels' primes. The primes of the modular reduction follow them.
    usable: Range<usize>,
    /// The indices of the primes of coefficients-to-slots. The special primes follow them.
    to_slots: Range<usize>,
    /// The stages of coefficients-to-slots that are merged with raising the modulus.
    raising_stages: usize,
}

impl Chain {
    /// Finds the primes, if there are enough of each size. Stored keys depend on the order of this search.
    pub(crate) fn new(preset: &PresetLiteral) -> Option<Self> {
        let (literal, mut search) = (&preset.chain, PrimeSearch::new(preset.log_degree));
        let special = search.of_sizes(&vec![literal.special; literal.special_count])?;

        // The modular reduction first squares its input. The noise of that square weighs most, so it is held at a
        // scale 4 bits above the others. The next product must then shed more bits than one prime can hold, and
        // spends two primes of about half the size. Each later product spends one of the full size.
        let size = literal.modular_reduction;
        let later_products = preset.bootstrap.series_depth - 1 + preset.bootstrap.double_angles;
        let full = search.of_sizes(&vec![size; later_products])?;
        let halves = search.of_sizes(&[size / 2 + 3; 2])?;
        let first = search.of_sizes(&[size - 5])?;
        // One half is stored first, where it fills a digit that would otherwise leave too much for the last digit.
        let reduction = [&halves[..1], &full, &halves[1..], &first].concat();
        let to_coefficients = search.of_sizes(literal.slots_to_coefficients)?;
        let bottom = search.of_sizes(&[literal.bottom])?;

        // A product at level l has scale `scales[l]² / q_l`. Each prime is chosen to steer that back
        // to the target, so that deviations do not double from level to level.
        let target = (1u64 << literal.scale) as f64;
        let mut scales = vec![target; literal.levels + 1];
        let mut usable = vec![0; literal.levels];
        for level in (1..=literal.levels).rev() {
            let squared = scales[level] * scales[level];
            usable[level - 1] = search.below((squared / target) as u64)?;
            scales[level - 1] = squared / usable[level - 1] as f64;
        }

        let to_slots = search.of_sizes(literal.coefficients_to_slots)?;
        let base = bottom.len() + to_coefficients.len();
        let below_transform = base + usable.len() + reduction.len();
        let mut chain = Self {
            usable: base..base + usable.len(),
            to_slots: below_transform..below_transform + to_slots.len(),
            primes: [bottom, to_coefficients, usable, reduction, to_slots, special].concat(),
            scales,
            digits: Vec::new(),
            raising_stages: 1 + usize::from(preset.bootstrap.sparse_copies > 1),
        };
        chain.digits = chain.split_into_digits();
        Some(chain)
    }

    /// The size of the largest digit whose noise the special primes can divide away.
    pub(crate) fn most_digit_bits(&self) -> f64 {
        self.bits(self.special()) - DIGIT_MARGIN
    }

    fn split_into_digits(&self) -> Vec<Range<usize>> {
        let can_grow = |digit: &Range<usize>| {
            digit.len() < MOST_CONVERTED_PRIMES
                && self.bits(digit.start..=digit.end) <= self.most_digit_bits()
        };
        let mut digits: Vec<Range<usize>> = Vec::new();
        for index in 0..self.length() {
            match digits.last_mut() {
                Some(digit) if can_grow(digit) => digit.end += 1,
                _ => digits.push(index..index + 1),
            }
        }
        digits
    }

    /// Every prime, special ones last. Each is under 2^50, and is 1 modulo twice the ring's degree.
    pub fn primes(&self) -> &[u64] {
        &self.primes
    }

    /// The number of primes that are not special.
    pub fn length(&self) -> usize {
        self.to_slots.end
    }

    /// The number of primes of a ciphertext at `level`, which are the first of the chain. Level 0 has the bottom
    /// prime and those that slots-to-coefficients spends, so it can still be bootstrapped.
    pub fn length_at(&self, level: usize) -> usize {
        self.usable.start + level
    }

    /// The indices of the special primes.
    pub fn special(&self) -> Range<usize> {
        self.length()..self.primes.len()
    }

    /// The special primes that raising the modulus spends, one for each of its stages. Its keys take the one before.
    pub fn raising(&self) -> Range<usize> {
        self.length() + 1..self.length() + 1 + self.raising_stages
    }

    /// The index of one of the modular reduction's two half-size primes.
    pub fn small_prime(&self) -> usize {
        self.usable.end
    }

    /// The indices of the modular reduction's primes. It spends them from the last to the first.
    pub fn modular_reduction(&self) -> Vec<usize> {
        let mut indices = Vec::from_iter(self.usable.end..self.to_slots.start);
        // The half-size prime that is stored first is spent together with the other one, so it moves next to it.
        let count = indices.len();
        indices[..count - 2].rotate_left(1);
        indices
    }

    /// The indices of the primes of coefficients-to-slots, which spends them from the last to the first.
    pub fn coefficients_to_slots(&self) -> Range<usize> {
        self.to_slots.clone()
    }

    /// The product of some primes, to the precision of `f64`.
    pub fn product(&self, indices: impl IntoIterator<Item = usize>) -> f64 {
        indices.into_iter().map(|index| self.primes[index] as f64).product()
    }

    /// The groups of primes into which a key switch splits a polynomial.
    pub fn digits(&self) -> &[Range<usize>] {
        &self.digits
    }

    /// The special primes that a key switch needs for a polynomial with these primes: the fewest whose
    /// product exceeds each of its digits by the margin.
    pub fn special_for(&self, basis: &[usize]) -> Range<usize> {
        let bits = |digit: &Range<usize>| self.bits(digit.clone().filter(|prime| basis.contains(prime)));
        let needed = self.digits.iter().map(bits).fold(0.0, f64::max) + DIGIT_MARGIN;
        let Range { start, end } = self.special();
        start..(start + 1..end).find(|&end| self.bits(start..end) >= needed).unwrap_or(end)
    }

    /// The scale of every ciphertext at `level`.
    pub fn scale(&self, level: usize) -> f64 {
        self.scales[level]
    }

    /// The binary logarithm of the product of some primes.
    pub fn bits(&self, indices: impl IntoIterator<Item = usize>) -> f64 {
        indices.into_iter().map(|index| (self.primes[index] as f64).log2()).sum()
    }
}
