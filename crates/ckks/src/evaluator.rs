//! The evaluator, and its slot-by-slot arithmetic.

use std::io::{self, Read};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use hushloop_params::{Chain, Preset};
use hushloop_ring::{Factor, Ring, Sum};
use rayon::prelude::*;

use crate::bootstrap::Bootstrapper;
use crate::chebyshev::{Doubling, Powers, Scaled, depth_of};
use crate::keys::Keys;
use crate::pair::{Pair, plus, times};
use crate::switching::{KeySwitcher, Quadratic};
use crate::{Ciphertext, Context, ResultCiphertext};

/// Computes on ciphertexts. It holds the evaluation keys, and no secret.
pub struct Evaluator {
    pub(crate) switcher: KeySwitcher,
    /// For each level, the first key of each rotation. They are worked out when a level first rotates.
    pub(crate) routes: Vec<OnceLock<Vec<usize>>>,
    pub(crate) bootstrapper: Bootstrapper,
    pub(crate) bootstraps: AtomicU64,
}

impl Evaluator {
    pub(crate) fn new(context: &Arc<Context>, keys: Keys) -> Self {
        Self {
            routes: vec![OnceLock::new(); context.preset().levels() + 1],
            bootstrapper: Bootstrapper::new(context),
            switcher: KeySwitcher::new(context, keys),
            bootstraps: AtomicU64::new(0),
        }
    }

    /// Reads what [`SecretKey::write_evaluation_keys`](crate::SecretKey::write_evaluation_keys) wrote, and
    /// no further. `progress` gets the share that is done.
    pub fn read_keys(
        context: &Arc<Context>,
        reader: &mut dyn Read,
        progress: &mut dyn FnMut(f64),
    ) -> io::Result<Self> {
        Ok(Self::new(context, Keys::read_from(context, reader, &|_| true, progress)?))
    }

    /// The same, but it keeps only the keys that bootstraps and polynomials need. Its rotations are slow.
    pub fn read_bootstrap_keys(
        context: &Arc<Context>,
        reader: &mut dyn Read,
        progress: &mut dyn FnMut(f64),
    ) -> io::Result<Self> {
        let wanted = |purpose| context.preset().bootstrap_needs(purpose);
        Ok(Self::new(context, Keys::read_from(context, reader, &wanted, progress)?))
    }

    /// The size in a file of the keys that it kept.
    pub fn key_bytes(&self) -> u64 {
        let specs = self.preset().key_set().into_iter();
        let kept = specs.filter(|spec| {
            self.preset().bootstrap_needs(spec.purpose) || self.switcher.keys.has(spec.purpose)
        });
        kept.map(|spec| self.context().key_bytes(&spec)).sum()
    }

    /// The context that its keys were made for.
    pub fn context(&self) -> &Arc<Context> {
        self.switcher.context()
    }

    pub(crate) fn ring(&self) -> &Ring {
        self.switcher.ring()
    }

    pub(crate) fn preset(&self) -> &'static Preset {
        self.context().preset()
    }

    pub(crate) fn chain(&self) -> &'static Chain {
        self.context().chain()
    }

    pub(crate) fn ciphertext(&self, pair: Pair) -> Ciphertext {
        Ciphertext::new(self.context(), pair)
    }

    /// `a + b`.
    pub fn add(&self, a: &Ciphertext, b: &Ciphertext) -> Ciphertext {
        let level = a.level().min(b.level());
        let (a, b) = (self.lower(a, level).pair, self.lower(b, level).pair);
        let sums = [0, 1].map(|part| Sum::of(&a[part], Factor::ONE).plus(&b[part], Factor::ONE));
        self.ciphertext(self.ring().evaluate(a[0].basis(), sums))
    }

    /// Adds `constant` to every slot.
    pub fn add_constant(&self, a: &Ciphertext, constant: f64) -> Ciphertext {
        self.ciphertext(plus(
            self.ring(),
            &a.pair,
            &self.ring().integer(constant * self.chain().scale(a.level())),
        ))
    }

    /// Adds a vector. Slots beyond `values` get 0.
    pub fn add_values(&self, a: &Ciphertext, values: &[f64]) -> Ciphertext {
        self.ciphertext(plus(self.ring(), &a.pair, &self.context().encode(self.ring(), values, a.level())))
    }

    /// Multiplies every slot, and its noise, by an integer. It spends no level.
    pub fn multiply_integer(&self, a: &Ciphertext, factor: i64) -> Ciphertext {
        self.ciphertext(times(self.ring(), &a.pair, &self.ring().integer(factor as f64), a.pair[0].basis()))
    }

    /// The same values at a level that is no higher. A change of level adds the noise of one rescale.
    pub fn lower(&self, a: &Ciphertext, level: usize) -> Ciphertext {
        assert!(level <= a.level(), "cannot lower level {} to {level}", a.level());
        if level == a.level() { a.clone() } else { self.scale_to(a, 1.0, level) }
    }

    /// Multiplies every slot by `constant`. It spends one level.
    pub fn multiply_constant(&self, a: &Ciphertext, constant: f64) -> Ciphertext {
        self.scale_to(a, constant, level_below(a.level()))
    }

    /// Multiplies by a vector. Slots beyond `values` become 0. It spends one level.
    pub fn multiply_values(&self, a: &Ciphertext, values: &[f64]) -> Ciphertext {
        let plaintext = self.context().encode(self.ring(), values, a.level());
        self.rescale(&times(self.ring(), &a.pair, &plaintext, a.pair[0].basis()), a.level())
    }

    /// The sum of the products, followed by [`Self::rotate_and_sum`] over `sum_steps`. It spends one level and one
    /// relinearisation. The rotations come before the rescale, which divides their noise away.
    pub fn sum_of_products(&self, pairs: &[(&Ciphertext, &Ciphertext)], sum_steps: &[isize]) -> Ciphertext {
        let level = pairs.iter().map(|(a, b)| a.level().min(b.level())).min().expect("no products to sum");
        in_pool(|| {
            let products = pairs
                .par_iter()
                .map(|(a, b)| (self.lower(a, level).pair, self.lower(b, level).pair))
                .collect();
            let sum = self
                .switcher
                .quadratic(&Quadratic { products, ..Quadratic::default() }, &self.context().basis(level));
            self.rescale(&self.rotate_and_sum_pair(sum, sum_steps), level)
        })
    }

    /// `Σ c_k·T_k(a)`, for slots in [-1, 1]. It spends exactly `ceil(log2(coefficients.len()))` levels.
    pub fn chebyshev(&self, a: &Ciphertext, coefficients: &[f64]) -> Ciphertext {
        let depth = depth_of(coefficients.len());
        if depth == 0 {
            return self.add_constant(&self.multiply_integer(a, 0), coefficients.iter().sum());
        }
        let level = a.level().checked_sub(depth).expect("the series needs more levels than its input has");
        let ladder: Vec<_> = (level..=a.level()).rev().map(|level| self.context().basis(level)).collect();
        let input = Scaled { pair: a.pair.clone(), scale: self.chain().scale(a.level()) };
        let mut powers = Powers::new(&self.switcher, input, &ladder, Doubling::Add);
        self.ciphertext(in_pool(|| powers.series(coefficients, self.chain().scale(level))))
    }

    /// The smallest form of `a`, to send back.
    pub fn finish(&self, a: &Ciphertext) -> ResultCiphertext {
        self.to_result(a, 1.0 / self.chain().scale(a.level()), &[0, ResultCiphertext::PRIME])
    }

    /// [`Self::finish`] of the real part of `a`.
    pub fn finish_real_part(&self, a: &Ciphertext) -> ResultCiphertext {
        let gain = 0.5 / self.chain().scale(a.level());
        self.to_result(&self.twice_real_part(a), gain, &[0, ResultCiphertext::PRIME])
    }

    /// The square of a vector at level 0. It is not rescaled: the primes of slots-to-coefficients make room for it. As
    /// it has the square of that level's scale, it can only be added to others like it, and then [finished](Self::finish_squares).
    pub fn last_square(&self, a: &Ciphertext) -> Ciphertext {
        assert_eq!(a.level(), 0, "a higher level has a prime to spend");
        let square = Quadratic { products: vec![(a.pair.clone(), a.pair.clone())], ..Quadratic::default() };
        in_pool(|| {
            self.ciphertext(
                self.switcher.mod_down(&self.switcher.quadratic(&square, &self.context().basis(0))),
            )
        })
    }

    /// [`Self::finish`] of a sum of [last squares](Self::last_square), times `factor`.
    pub fn finish_squares(&self, sum: &Ciphertext, factor: f64) -> ResultCiphertext {
        self.to_result(sum, factor / self.chain().scale(0).powi(2), &self.context().basis(0))
    }

    /// `a` times `gain`, at the scale of a result. The other primes of `basis` pay for that product.
    fn to_result(&self, a: &Ciphertext, gain: f64, basis: &[usize]) -> ResultCiphertext {
        let spent =
            self.chain().product(basis.iter().copied().filter(|&prime| prime != ResultCiphertext::PRIME));
        let factor = self.ring().integer(gain * ResultCiphertext::scale(self.context()) * spent);
        ResultCiphertext(
            self.switcher.divide(&times(self.ring(), &a.pair, &factor, basis), &[ResultCiphertext::PRIME]),
        )
    }

    /// `constant·a` at a lower level.
    fn scale_to(&self, a: &Ciphertext, constant: f64, level: usize) -> Ciphertext {
        let squared = self.chain().scale(level + 1).powi(2);
        let factor = self.ring().integer(constant * squared / self.chain().scale(a.level()));
        self.rescale(&times(self.ring(), &a.pair, &factor, &self.context().basis(level + 1)), level + 1)
    }

    /// Takes a product at `level`, which has the square of that level's scale, to the level below.
    pub(crate) fn rescale(&self, product: &Pair, level: usize) -> Ciphertext {
        self.ciphertext(self.switcher.divide(product, &self.context().basis(level_below(level))))
    }
}

/// Runs an operation of many parallel loops on a thread of the pool. From outside it, every loop would put the
/// caller to sleep and wake it again, and the pool's threads would doze off in between.
pub(crate) fn in_pool<T: Send>(operation: impl FnOnce() -> T + Send) -> T {
    rayon::scope(|_| operation())
}

fn level_below(level: usize) -> usize {
    level.checked_sub(1).expect("a product at level 0 has no level to spend")
}

impl std::fmt::Debug for Evaluator {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Evaluator").field("context", self.context()).finish_non_exhaustive()
    }
}
