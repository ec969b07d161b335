//! Two real vectors in one ciphertext, as its real and imaginary parts, so that each linear operation serves both.
//!
//! A real vector's noise has an imaginary part, which ends up in the other vector. It is no larger than the real part.

use hushloop_ring::{Factor, Sum};

use crate::evaluator::in_pool;
use crate::pair::{Pair, times};
use crate::{Ciphertext, Evaluator};

impl Evaluator {
    /// `a + i·b`. It spends no level.
    pub fn join(&self, a: &Ciphertext, b: &Ciphertext) -> Ciphertext {
        self.joined(a, b, 0)
    }

    /// `a - i·b`. The real part of its product with `c + i·d` is `a·c + b·d`.
    pub fn join_conjugated(&self, a: &Ciphertext, b: &Ciphertext) -> Ciphertext {
        self.joined(a, b, 1)
    }

    /// `-i·a`, whose real part is the imaginary part of `a`. It spends no level.
    pub fn swap_parts(&self, a: &Ciphertext) -> Ciphertext {
        self.ciphertext(self.times_minus_i(&a.pair))
    }

    /// Twice the real part of `a`. It takes one key switch, and spends no level.
    pub fn twice_real_part(&self, a: &Ciphertext) -> Ciphertext {
        self.ciphertext(in_pool(|| self.switcher.mod_down(&self.plus_conjugate(&a.pair))))
    }

    /// The result is extended.
    pub(crate) fn plus_conjugate(&self, pair: &Pair) -> Pair {
        self.switcher.conjugate_and_add(pair, Some(pair))
    }

    pub(crate) fn times_minus_i(&self, pair: &Pair) -> Pair {
        times(self.ring(), pair, &self.bootstrapper.imaginary_units[1], pair[0].basis())
    }

    fn joined(&self, a: &Ciphertext, b: &Ciphertext, unit: usize) -> Ciphertext {
        let (level, unit) = (a.level().min(b.level()), &self.bootstrapper.imaginary_units[unit]);
        let (a, b) = (self.lower(a, level).pair, self.lower(b, level).pair);
        let sums = [0, 1].map(|part| Sum::of(&a[part], Factor::ONE).plus(&b[part], unit));
        self.ciphertext(self.ring().evaluate(a[0].basis(), sums))
    }
}
