//! The primes of a preset, and the canonical scale of each level.

use std::ops::Range;

/// The sizes, in bits, from which a [`Chain`] is derived.
pub(crate) struct ChainLiteral {
    pub log_degree: u32,
    pub bottom: u32,
    pub slots_to_coefficients: u32,
    pub scale: u32,
    pub levels: usize,
    pub modular_reduction: u32,
    pub coefficients_to_slots: [u32; Chain::COEFFICIENTS_TO_SLOTS],
    pub special: u32,
}

/// The moduli of a preset. A prime is named everywhere by its index in [`Chain::primes`].
///
/// From index 0: the bottom prime, two primes for slots-to-coefficients, one for each usable level,
/// nine for the modular reduction (EvalMod), three for coefficients-to-slots, then the special primes.
#[derive(Debug)]
pub struct Chain {
    primes: Vec<u64>,
    scales: Vec<f64>,
    digits: Vec<Range<usize>>,
}

/// How far the special primes' product must exceed a digit, in bits. Four bits would make the noise
/// of the keys equal to that of rounding; six make it negligible.
const DIGIT_MARGIN: f64 = 6.0;

impl Chain {
    /// Primes of a ciphertext at level 0: the bottom one, and those that slots-to-coefficients spends.
    pub const BASE: usize = 3;
    /// Primes that the modular reduction spends, on eight products. The second product spends two.
    pub const MODULAR_REDUCTION: usize = 9;
    /// Primes of the chain that coefficients-to-slots spends. Its first stage borrows a special prime.
    pub const COEFFICIENTS_TO_SLOTS: usize = 3;
    /// Special primes, whose product `P` divides the noise of a key switch.
    pub const SPECIAL: usize = 7;

    pub(crate) fn new(literal: &ChainLiteral) -> Self {
        let mut search = PrimeSearch { step: 2 << literal.log_degree, taken: Vec::new() };
        let mut below =
            |bits: u32, count: usize| -> Vec<u64> { (0..count).map(|_| search.below(1 << bits)).collect() };
        let special = below(literal.special, Self::SPECIAL);
        // The noise of the first square weighs most, so it is held at a scale 4 bits above the others.
        // Its own square must then shed more than one prime can hold.
        let size = literal.modular_reduction;
        let (full, halves, first) = (below(size, 6), below(size / 2 + 3, 2), below(size - 5, 1));
        // One half goes first, where it fills a digit that would otherwise leave too much for the last.
        let reduction = [&halves[..1], &full, &halves[1..], &first].concat();
        let to_coefficients = below(literal.slots_to_coefficients, Self::BASE - 1);
        let bottom = below(literal.bottom, 1);

        // A product at level l has scale `scales[l]² / q_l`. Each prime is chosen to steer that back
        // to the target, so that deviations do not double from level to level.
        let target = (1u64 << literal.scale) as f64;
        let mut scales = vec![target; literal.levels + 1];
        let mut usable = vec![0; literal.levels];
        for level in (1..=literal.levels).rev() {
            let squared = scales[level] * scales[level];
            usable[level - 1] = search.below((squared / target) as u64);
            scales[level - 1] = squared / usable[level - 1] as f64;
        }

        let to_slots = literal.coefficients_to_slots.map(|bits| search.below(1 << bits)).into();
        let primes = [bottom, to_coefficients, usable, reduction, to_slots, special].concat();
        let mut chain = Self { primes, scales, digits: Vec::new() };
        chain.digits = chain.split_into_digits();
        chain
    }

    fn split_into_digits(&self) -> Vec<Range<usize>> {
        let limit = self.bits(self.special()) - DIGIT_MARGIN;
        let mut digits: Vec<Range<usize>> = Vec::new();
        for index in 0..self.length() {
            match digits.last_mut() {
                Some(digit) if self.bits(digit.start..=index) <= limit => digit.end += 1,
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
        self.primes.len() - Self::SPECIAL
    }

    /// The indices of the special primes.
    pub fn special(&self) -> Range<usize> {
        self.length()..self.primes.len()
    }

    /// The indices of the modular reduction's primes. It spends them from the last to the first.
    pub fn modular_reduction(&self) -> [usize; Self::MODULAR_REDUCTION] {
        let start = self.coefficients_to_slots().start - Self::MODULAR_REDUCTION;
        [1, 2, 3, 4, 5, 6, 0, 7, 8].map(|offset| start + offset)
    }

    /// The indices of the primes of coefficients-to-slots, which spends them from the last to the first.
    pub fn coefficients_to_slots(&self) -> Range<usize> {
        self.length() - Self::COEFFICIENTS_TO_SLOTS..self.length()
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

/// Hands out distinct primes that are 1 modulo `step`.
struct PrimeSearch {
    step: u64,
    taken: Vec<u64>,
}

impl PrimeSearch {
    fn below(&mut self, bound: u64) -> u64 {
        let mut candidate = (bound - 2) / self.step * self.step + 1;
        while self.taken.contains(&candidate) || !is_prime(candidate) {
            candidate -= self.step;
        }
        self.taken.push(candidate);
        candidate
    }
}

/// Miller-Rabin for odd `n > 23`. These bases make it exact below 2^61.
fn is_prime(n: u64) -> bool {
    let multiply = |a: u64, b: u64| (u128::from(a) * u128::from(b) % u128::from(n)) as u64;
    let twos = (n - 1).trailing_zeros();
    let odd = (n - 1) >> twos;
    [2, 3, 5, 7, 11, 13, 17, 19, 23].into_iter().all(|base| {
        let power = (0..=odd.ilog2())
            .rev()
            .fold(1, |x, bit| multiply(multiply(x, x), if odd >> bit & 1 == 1 { base } else { 1 }));
        let squares = std::iter::successors(Some(power), |&x| Some(multiply(x, x)));
        power == 1 || squares.take(twos as usize).any(|x| x == n - 1)
    })
}
