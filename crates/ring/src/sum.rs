//! Sums of products of polynomials.

use rayon::prelude::*;

use crate::buffer::{Buffer, Limb};
use crate::kernel::{Dot, GROUP, Operand, STRIP};
use crate::{Lift, Poly, Ring, Scalar};

/// The values of each sum that are computed before turning to the next, so that operands which sums
/// share are still in the second-level cache.
const TILE: usize = 2048;

/// The most primes in one task. They share each base conversion's pass over its input, and their
/// converted limbs wait in the last-level cache.
const PRIMES_PER_TASK: usize = 5;

/// One side of a product: a [`Poly`], a [`Lift`] or a [`Scalar`].
#[derive(Clone, Copy)]
pub struct Factor<'a> {
    source: Source<'a>,
    rotation: usize,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    One,
    Scalar(&'a Scalar),
    Poly(&'a Poly),
    Lift(&'a Lift),
}

impl Factor<'_> {
    /// The constant 1.
    pub const ONE: Self = Self { source: Source::One, rotation: 0 };

    /// Substitutes `X^(5^steps)` for `X`, which rotates the slots to the left.
    pub fn rotated(self, steps: usize) -> Self {
        Self { rotation: self.rotation + steps, ..self }
    }
}

macro_rules! factor_from {
    ($($kind:ident),+) => {$(
        impl<'a> From<&'a $kind> for Factor<'a> {
            fn from(value: &'a $kind) -> Self {
                Self { source: Source::$kind(value), rotation: 0 }
            }
        }
    )+};
}

factor_from!(Scalar, Poly, Lift);

/// A sum of products, not yet computed. Where a scalar is 0, the other factor need not have a limb.
#[derive(Clone, Default)]
pub struct Sum<'a>(Vec<[Factor<'a>; 2]>);

impl<'a> Sum<'a> {
    /// The single product `a·b`.
    pub fn of(a: impl Into<Factor<'a>>, b: impl Into<Factor<'a>>) -> Self {
        Self::default().plus(a, b)
    }

    /// This sum and `a·b`.
    pub fn plus(mut self, a: impl Into<Factor<'a>>, b: impl Into<Factor<'a>>) -> Self {
        self.push(a, b);
        self
    }

    /// Adds `a·b`.
    pub fn push(&mut self, a: impl Into<Factor<'a>>, b: impl Into<Factor<'a>>) {
        self.0.push([a.into(), b.into()]);
    }
}

/// A factor modulo one prime.
#[expect(clippy::large_enum_variant, reason = "few exist at a time")]
enum Resolved<'a> {
    Constant([f64; 1 + STRIP]),
    Limb(Operand<'a>),
}

impl Resolved<'_> {
    fn operand(&self) -> Operand<'_> {
        match self {
            Self::Constant(strip) => Operand { values: strip, offset: 0 },
            Self::Limb(operand) => *operand,
        }
    }
}

impl Ring {
    /// Computes several sums modulo the primes of `basis`, reading the factors that they share once.
    pub fn evaluate<const COUNT: usize>(&self, basis: &[usize], sums: [Sum<'_>; COUNT]) -> [Poly; COUNT] {
        let mut results = self.evaluate_all(basis, &sums).into_iter();
        std::array::from_fn(|_| results.next().expect("one result for each sum"))
    }

    /// [`Ring::evaluate`] for any number of sums.
    pub fn evaluate_all(&self, basis: &[usize], sums: &[Sum<'_>]) -> Vec<Poly> {
        let mut lifts: Vec<&Lift> = Vec::new();
        for factor in sums.iter().flat_map(|sum| sum.0.as_flattened()) {
            match factor.source {
                Source::Lift(lift) if !lifts.iter().any(|&known| std::ptr::eq(known, lift)) => {
                    lifts.push(lift)
                }
                _ => {}
            }
        }

        // Primes are dealt out in turn, since those of a lift's own digit are neighbours and cost less.
        let tasks = basis.len().div_ceil(PRIMES_PER_TASK).next_multiple_of(rayon::current_num_threads());
        let task = |first: usize| {
            let primes: Vec<usize> = basis.iter().copied().skip(first).step_by(tasks).collect();
            self.evaluate_primes(&primes, &lifts, sums)
        };
        let mut by_task: Vec<_> = (0..tasks).into_par_iter().with_max_len(1).map(task).collect();
        let mut by_prime: Vec<_> = (0..basis.len())
            .map(|index| std::mem::take(&mut by_task[index % tasks][index / tasks]).into_iter())
            .collect();
        sums.iter()
            .map(|_| Poly::new(basis, by_prime.iter_mut().flat_map(Iterator::next).collect()))
            .collect()
    }

    /// For each prime, its limb of each sum.
    fn evaluate_primes(&self, primes: &[usize], lifts: &[&Lift], sums: &[Sum<'_>]) -> Vec<Vec<Buffer>> {
        let convert = |lift: &&Lift| {
            let missing: Vec<usize> =
                primes.iter().copied().filter(|&prime| lift.known_limb(prime).is_none()).collect();
            self.convert(lift, &missing).into_iter()
        };
        let mut converted: Vec<_> = lifts.iter().map(convert).collect();
        let limbs = |&prime: &usize| {
            let lifted: Vec<(&Lift, Limb)> = (lifts.iter().zip(&mut converted))
                .filter(|(lift, _)| lift.known_limb(prime).is_none())
                .map(|(&lift, converted)| (lift, self.lifted_limb(lift, prime, converted.next().flatten())))
                .collect();
            self.evaluate_limbs(prime, &lifted, sums)
        };
        primes.iter().map(limbs).collect()
    }

    fn evaluate_limbs(&self, prime: usize, lifted: &[(&Lift, Limb)], sums: &[Sum<'_>]) -> Vec<Buffer> {
        let modulus = self.modulus(prime);
        let vanishes =
            |factor: &Factor| matches!(factor.source, Source::Scalar(scalar) if scalar.0[prime] == 0);
        let resolved: Vec<Vec<[Resolved; 2]>> = (sums.iter())
            .map(|sum| sum.0.iter().filter(|term| !term.iter().any(vanishes)))
            .map(|terms| terms.map(|term| term.map(|factor| self.resolve(factor, prime, lifted))).collect())
            .collect();
        let operands: Vec<Vec<[Operand; 2]>> = (resolved.iter())
            .map(|terms| terms.iter().map(|[a, b]| [a.operand(), b.operand()]).collect())
            .collect();

        let mut limbs: Vec<Buffer> = sums.iter().map(|_| self.buffer(self.degree())).collect();
        let tile = TILE.min(self.degree());
        for start in (0..self.degree()).step_by(tile) {
            for (limb, terms) in limbs.iter_mut().zip(&operands) {
                let out = &mut limb[start..][..tile];
                if terms.is_empty() {
                    out.fill(0.0);
                }
                for (group, terms) in terms.chunks(GROUP).enumerate() {
                    self.kernel.run(Dot { out, start, terms, accumulates: group > 0, prime: modulus.value });
                }
            }
        }
        limbs
    }

    fn resolve<'a>(&self, factor: Factor<'a>, prime: usize, lifted: &'a [(&Lift, Limb)]) -> Resolved<'a> {
        let limb: &Limb = match factor.source {
            Source::One => return Resolved::Constant([1.0; _]),
            Source::Scalar(scalar) => {
                return Resolved::Constant([self.modulus(prime).centre(scalar.0[prime]); _]);
            }
            Source::Poly(poly) => poly.limb(prime),
            Source::Lift(lift) => lift.known_limb(prime).unwrap_or_else(|| {
                &lifted.iter().find(|(known, _)| std::ptr::eq(*known, lift)).expect("it was just made").1
            }),
        };
        Resolved::Limb(limb.operand(2 * factor.rotation))
    }
}
