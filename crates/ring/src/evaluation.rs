//! Computing sums of products, in an order that spares main memory.

use rayon::prelude::*;

use crate::buffer::{Buffer, Limb};
use crate::kernel::{Dot, GROUP, NarrowLimb, Operand, STRIP};
use crate::sum::Source;
use crate::{Factor, ModUp, Poly, Ring, Sum};

/// The values of each sum that are computed before turning to the next, so that operands which sums
/// share are still in a cache.
const TILE: usize = 2048;

/// The values of each sum that an idle thread can take over.
const STRETCH: usize = 16384;

/// The most primes in one task. They share each base conversion's pass over its input, and their
/// converted limbs wait in the last-level cache.
const PRIMES_PER_TASK: usize = 8;

/// A factor modulo one prime.
#[expect(clippy::large_enum_variant, reason = "few exist at a time")]
enum Resolved<'a> {
    Constant([f64; 1 + STRIP]),
    Limb(Operand<'a>),
    Inner(usize),
    Narrow(NarrowLimb<'a>),
}

impl Resolved<'_> {
    fn operand<'a>(&'a self, inner: &'a [Limb]) -> Operand<'a> {
        match self {
            Self::Constant(values) => Operand { values, offset: 0 },
            Self::Limb(operand) => *operand,
            Self::Narrow(_) => unreachable!("a compact polynomial is a second factor"),
            Self::Inner(index) => inner[*index].operand(0),
        }
    }
}

impl Ring {
    /// Computes several sums modulo the primes of `basis`, reading the factors that they share once.
    pub fn evaluate<const COUNT: usize>(&self, basis: &[usize], sums: [Sum<'_>; COUNT]) -> [Poly; COUNT] {
        let mut results = self.evaluate_nested(basis, &[], &sums).into_iter();
        std::array::from_fn(|_| results.next().expect("one result for each sum"))
    }

    /// Computes the `outer` sums, in which [`Factor::inner`] stands for the `inner` ones. Those exist only a
    /// tile at a time.
    pub fn evaluate_nested(&self, basis: &[usize], inner: &[Sum<'_>], outer: &[Sum<'_>]) -> Vec<Poly> {
        if let Some(mut work) = self.work() {
            return work.evaluate(basis, inner, outer);
        }
        let mut mod_ups: Vec<&ModUp> = Vec::new();
        for factor in inner.iter().chain(outer).flat_map(|sum| sum.0.as_flattened()) {
            if let Source::ModUp(mod_up) = factor.source
                && !mod_ups.iter().any(|&known| std::ptr::eq(known, mod_up))
            {
                mod_ups.push(mod_up);
            }
        }

        // Primes are dealt out in turn, since those that a ModUp starts from are neighbours and cost less.
        let tasks = basis.len().div_ceil(PRIMES_PER_TASK).next_multiple_of(rayon::current_num_threads());
        let task = |first: usize| {
            let primes: Vec<usize> = basis.iter().copied().skip(first).step_by(tasks).collect();
            self.with_raised_limbs(&primes, &mod_ups, |prime, raised| {
                self.evaluate_limbs(prime, raised, inner, outer)
            })
        };
        let mut by_task: Vec<_> = (0..tasks).into_par_iter().with_max_len(1).map(task).collect();
        let mut by_prime: Vec<_> = (0..basis.len())
            .map(|index| std::mem::take(&mut by_task[index % tasks][index / tasks]).into_iter())
            .collect();
        outer
            .iter()
            .map(|_| Poly::new(basis, by_prime.iter_mut().flat_map(Iterator::next).collect()))
            .collect()
    }

    /// Calls `work` for each prime, with the limb modulo that prime of each ModUp that had none. One thread does all of it in
    /// turn, unless another has run out of work.
    fn with_raised_limbs<T: Send>(
        &self,
        primes: &[usize],
        mod_ups: &[&ModUp],
        work: impl Fn(usize, &[(&ModUp, Limb)]) -> T + Sync,
    ) -> Vec<T> {
        let convert = |mod_up: &&ModUp| {
            let missing = primes.iter().copied().filter(|&prime| mod_up.known_limb(prime).is_none());
            self.convert(mod_up, &missing.collect::<Vec<_>>()).into_iter()
        };
        let mut converted: Vec<_> = mod_ups.par_iter().map(convert).collect();
        let started = |&prime: &usize| {
            let missing =
                mod_ups.iter().zip(&mut converted).filter(|(own, _)| own.known_limb(prime).is_none());
            (prime, Vec::from_iter(missing.map(|(&mod_up, converted)| (mod_up, converted.next().flatten()))))
        };
        let at_prime = |(prime, started): (usize, Vec<_>)| {
            let finish = |(mod_up, converted)| (mod_up, self.raised_limb(mod_up, prime, converted));
            work(prime, &started.into_par_iter().with_max_len(1).map(finish).collect::<Vec<_>>())
        };
        Vec::from_iter(primes.iter().map(started)).into_par_iter().with_max_len(1).map(at_prime).collect()
    }

    fn evaluate_limbs(
        &self,
        prime: usize,
        raised: &[(&ModUp, Limb)],
        inner: &[Sum],
        outer: &[Sum],
    ) -> Vec<Buffer> {
        let vanishes =
            |factor: &Factor| matches!(factor.source, Source::Scalar(scalar) if scalar.0[prime] == 0);
        let [inner, outer]: [Vec<Vec<[Resolved; 2]>>; 2] = [inner, outer].map(|sums| {
            (sums.iter().map(|sum| sum.0.iter().filter(|term| !term.iter().any(vanishes))))
                .map(|terms| {
                    terms.map(|term| term.map(|factor| self.resolve(factor, prime, raised))).collect()
                })
                .collect()
        });

        let mut limbs: Vec<Buffer> = outer.iter().map(|_| self.buffer(self.degree())).collect();
        let (tile, stretch) = (TILE.min(self.degree()), STRETCH.min(self.degree()));
        let mut stretches = Vec::from_iter((0..self.degree() / stretch).map(|_| Vec::new()));
        for limb in &mut limbs {
            stretches.iter_mut().zip(limb.chunks_mut(stretch)).for_each(|(parts, part)| parts.push(part));
        }
        stretches.into_par_iter().with_max_len(1).enumerate().for_each(|(index, mut parts)| {
            let mut tiles: Vec<Limb> = inner.iter().map(|_| self.buffer(tile).into()).collect();
            for offset in (0..stretch).step_by(tile) {
                let start = index * stretch + offset;
                for (tile, terms) in tiles.iter_mut().zip(&inner) {
                    tile.rewrite(|out| self.dot(out, start, terms, &[], prime));
                }
                for (part, terms) in parts.iter_mut().zip(&outer) {
                    self.dot(&mut part[offset..][..tile], start, terms, &tiles, prime);
                }
            }
        });
        limbs
    }

    fn dot(&self, out: &mut [f64], start: usize, terms: &[[Resolved; 2]], inner: &[Limb], prime: usize) {
        if terms.is_empty() {
            out.fill(0.0);
        }
        let nothing = Operand { values: &[], offset: 0 };
        let (mut wide, mut narrow) = ([[nothing; 2]; GROUP], [(nothing, NarrowLimb::default()); GROUP]);
        for (group, terms) in terms.chunks(GROUP).enumerate() {
            let mut narrow_count = 0;
            for (index, [a, b]) in terms.iter().enumerate() {
                if let &Resolved::Narrow(b) = b {
                    narrow[narrow_count] = (a.operand(inner), b);
                    narrow_count += 1;
                } else {
                    wide[index - narrow_count] = [a.operand(inner), b.operand(inner)];
                }
            }
            let (terms, narrow) = (&wide[..terms.len() - narrow_count], &narrow[..narrow_count]);
            let prime = self.modulus(prime).value;
            self.kernel.run(Dot { out, start, terms, narrow, accumulates: group > 0, prime });
        }
    }

    fn resolve<'a>(&self, factor: Factor<'a>, prime: usize, raised: &'a [(&ModUp, Limb)]) -> Resolved<'a> {
        let limb: &Limb = match factor.source {
            Source::One => return Resolved::Constant([1.0; _]),
            Source::Scalar(scalar) => {
                return Resolved::Constant([self.modulus(prime).centre(scalar.0[prime]); _]);
            }
            Source::Inner(index) => return Resolved::Inner(index),
            Source::Poly(poly) => poly.limb(prime),
            Source::CompactPoly(poly) => match poly.narrow_limb(prime) {
                Some(limb) => return Resolved::Narrow(limb),
                None => poly.wide.limb(prime),
            },
            Source::ModUp(mod_up) => mod_up.known_limb(prime).unwrap_or_else(|| {
                &raised.iter().find(|(known, _)| std::ptr::eq(*known, mod_up)).expect("it was just made").1
            }),
        };
        Resolved::Limb(limb.operand(2 * factor.rotation))
    }
}
