//! Chebyshev series at the least depth, by the Paterson-Stockmeyer method.
//!
//! A series of degree under `2g` is split as `q·T_g + r`, by `T_(g+k) = 2·T_g·T_k - T_(g-k)`. Quotient and remainder
//! are split in turn, until all parts are short sums of known `T_k` (Chen, Chillotti and Song,
//! <https://eprint.iacr.org/2018/1043>). All products and sums along a chain of remainders share one relinearisation
//! and one rescale. Scales are tracked exactly, so dropping primes is free (Bossuat, Mouchet, Troncoso-Pastoriza and
//! Hubaux, <https://eprint.iacr.org/2020/1203>).
//!
//! One key switch cannot keep all threads busy to its end, so independent powers and parts run side by side.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use crate::pair::Pair;
use crate::switching::{KeySwitcher, Quadratic};

/// A ciphertext at a scale of its own.
#[derive(Clone)]
pub(crate) struct Scaled {
    pub pair: Pair,
    pub scale: f64,
}

/// How the factor 2 in `T_(a+b) = 2·T_a·T_b - T_(a-b)` is applied.
#[derive(Clone, Copy)]
pub(crate) enum Doubling {
    /// By adding the product to itself, which suits scales as large as the primes.
    Add,
    /// By halving the scale, which suits scales twice as large as the primes, and so halves the noise.
    HalveScale,
}

/// A series as `Σ quotient·T_k + Σ c·T_k`.
#[derive(Default)]
struct Part {
    products: Vec<(usize, Part)>,
    multiples: Vec<(usize, f64)>,
}

impl Part {
    /// The `k` of every `T_k` in it.
    fn powers(&self) -> BTreeSet<usize> {
        let deeper = self.products.iter().flat_map(|(k, quotient)| quotient.powers().into_iter().chain([*k]));
        deeper.chain(self.multiples.iter().map(|multiple| multiple.0)).collect()
    }
}

/// The `T_k` of one input, each computed once.
pub(crate) struct Powers<'a> {
    switcher: &'a KeySwitcher,
    /// The primes that remain at each depth.
    ladder: &'a [Vec<usize>],
    doubling: Doubling,
    known: BTreeMap<usize, Scaled>,
}

/// The depth of `T_k`, and that of a series with `k` coefficients.
pub(crate) fn depth_of(k: usize) -> usize {
    k.next_power_of_two().ilog2() as usize
}

impl<'a> Powers<'a> {
    pub fn new(
        switcher: &'a KeySwitcher,
        input: Scaled,
        ladder: &'a [Vec<usize>],
        doubling: Doubling,
    ) -> Self {
        Self { switcher, ladder, doubling, known: BTreeMap::from([(1, input)]) }
    }

    /// The product of the primes that are spent on reaching `depth`.
    fn divisor(&self, depth: usize) -> f64 {
        self.switcher.chain().product(self.ladder[depth - 1][self.ladder[depth].len()..].iter().copied())
    }

    fn descend(&self, terms: &Quadratic, depth: usize) -> Pair {
        self.switcher.divide(&self.switcher.quadratic(terms, &self.ladder[depth - 1]), &self.ladder[depth])
    }

    /// `work` for each item, side by side. A device has one queue, so threads would only hold more at once.
    fn each<T: Sync, U: Send>(&self, items: &[T], work: impl Fn(&T) -> U + Sync + Send) -> Vec<U> {
        if self.switcher.ring().device().is_some() {
            return items.iter().map(work).collect();
        }
        items.par_iter().with_max_len(1).map(work).collect()
    }

    /// `T_k`, for `k >= 1`.
    pub fn get(&mut self, k: usize) -> Scaled {
        self.prepare([k].into());
        self.known[&k].clone()
    }

    /// Computes these powers, and those that they are made of.
    fn prepare(&mut self, mut wanted: BTreeSet<usize>) {
        let mut missing = Vec::new();
        while let Some(k) = wanted.pop_last() {
            if k > 0 && !self.known.contains_key(&k) {
                let half = k.next_power_of_two() / 2;
                wanted.extend([half, k - half, 2 * half - k]);
                missing.push(k);
            }
        }
        for layer in missing.chunk_by(|&a, &b| depth_of(a) == depth_of(b)).rev() {
            let made = self.each(layer, |&k| (k, self.power(k)));
            self.known.extend(made);
        }
    }

    /// `T_k`, from known ones.
    fn power(&self, k: usize) -> Scaled {
        let half = k.next_power_of_two() / 2;
        let (a, b) = (self.known[&half].clone(), self.known[&(k - half)].clone());
        let (copies, scale) = match self.doubling {
            Doubling::Add => (2, a.scale * b.scale),
            Doubling::HalveScale => (1, a.scale * b.scale / 2.0),
        };
        let mut terms = Quadratic { products: vec![(a.pair, b.pair); copies], ..Quadratic::default() };
        self.add_multiple(&mut terms, 2 * half - k, -scale);
        Scaled { pair: self.descend(&terms, depth_of(k)), scale: scale / self.divisor(depth_of(k)) }
    }

    fn add_multiple(&self, terms: &mut Quadratic, k: usize, multiplier: f64) {
        if k == 0 {
            terms.constant += multiplier;
        } else {
            let power = &self.known[&k];
            terms
                .multiples
                .push((power.pair.clone(), self.switcher.ring().integer(multiplier / power.scale)));
        }
    }

    /// `Σ c_k·T_k` at the foot of the ladder, at exactly `scale`.
    pub fn series(&mut self, coefficients: &[f64], scale: f64) -> Pair {
        let whole = self.split(coefficients.to_vec(), self.ladder.len() - 1);
        self.prepare(whole.powers());
        self.sum(&whole, self.ladder.len() - 1, scale)
    }

    fn split(&self, mut coefficients: Vec<f64>, depth: usize) -> Part {
        // Each baby step costs a key switch, and each two short sums cost one and a rescale.
        let babies = 1 << ((self.ladder.len() - 1) / 2).max(1);
        let longest_sum = babies.min((1 << (depth - 1)) + 1);
        let mut part = Part::default();
        loop {
            while coefficients.last() == Some(&0.0) {
                coefficients.pop();
            }
            if coefficients.len() <= longest_sum {
                break;
            }
            let giant = coefficients.len().next_power_of_two() / 2;
            let mut quotient = coefficients.split_off(giant);
            for (k, coefficient) in quotient.iter_mut().enumerate().skip(1) {
                coefficients[giant - k] -= *coefficient;
                *coefficient *= 2.0;
            }
            match quotient[..] {
                [constant] => part.multiples.push((giant, constant)),
                _ => part.products.push((giant, self.split(quotient, depth - 1))),
            }
        }
        part.multiples.extend(coefficients.into_iter().enumerate().filter(|multiple| multiple.1 != 0.0));
        part
    }

    fn sum(&self, part: &Part, depth: usize, scale: f64) -> Pair {
        let scale = scale * self.divisor(depth);
        let products = self.each(&part.products, |(k, quotient)| {
            let power = &self.known[k];
            (self.sum(quotient, depth - 1, scale / power.scale), power.pair.clone())
        });
        let mut terms = Quadratic { products, ..Quadratic::default() };
        for &(k, coefficient) in &part.multiples {
            self.add_multiple(&mut terms, k, coefficient * scale);
        }
        self.descend(&terms, depth)
    }
}
