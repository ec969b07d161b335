//! The evaluator's bootstraps: how vectors enter one, and the second half alone for a scheme switch.

use std::sync::atomic::Ordering;

use hushloop_ring::{Factor, Poly, Sum};

use crate::evaluator::in_pool;
use crate::pair::Pair;
use crate::{Ciphertext, Evaluator};

impl Evaluator {
    /// Refreshes one or two vectors, from any levels, to `level`. Lower levels cost less.
    ///
    /// Each vector comes with its *prescale* (pre-bootstrap scale). It is multiplied by that on the way in and divided
    /// on the way out, which divides the noise too. The price is the sine's error: with the preset's message ratio,
    /// a slot `x` shrinks by the share `(2π·prescale·x/ratio)²/6`. At a ratio of 1,536 that is 3·10⁻⁶ where
    /// `prescale·x` is 1, and 7·10⁻⁴ where it is 16.
    pub fn bootstrap(&self, vectors: &[(&Ciphertext, u32)], level: usize) -> Vec<Ciphertext> {
        assert!(vectors.iter().all(|&(_, prescale)| prescale > 0), "a prescale is at least 1");
        let prescales: Vec<f64> = vectors.iter().map(|&(_, prescale)| prescale.into()).collect();
        in_pool(|| self.refresh(&self.to_coefficients(vectors), &prescales, level))
    }

    /// The first half of a bootstrap, which leaves a ciphertext at the bottom prime.
    pub(crate) fn to_coefficients(&self, vectors: &[(&Ciphertext, u32)]) -> Pair {
        self.bootstrapper.slots_to_coefficients(&self.switcher, &self.pack(vectors))
    }

    /// The second half of a bootstrap (ModRecover), for a message that another scheme puts into coefficients.
    ///
    /// `coefficients` gives a ciphertext at the bottom prime `q`. If its coefficient at the bit reversal of `s`
    /// is `q·t`, slot `s` of the first result is `ratio/(2π·prescale)·sin(2πt)`. The upper half of the coefficients
    /// must be zero. That half can carry another vector, the `passenger`, which is bootstrapped as the second result.
    pub fn recover(
        &self,
        coefficients: impl FnOnce() -> [Poly; 2] + Send,
        prescale: f64,
        passenger: Option<(&Ciphertext, u32)>,
        level: usize,
    ) -> Vec<Ciphertext> {
        let Some((vector, own_prescale)) = passenger else {
            return self.refresh(&coefficients(), &[prescale], level);
        };
        let upper = || {
            let lowered = self.lower(vector, 0);
            let zero = self.multiply_integer(&lowered, 0);
            self.to_coefficients(&[(&zero, 1), (&lowered, own_prescale)])
        };
        let (lower, upper) = rayon::join(coefficients, upper);
        let sums = [0, 1].map(|part| Sum::of(&lower[part], Factor::ONE).plus(&upper[part], Factor::ONE));
        self.refresh(&self.ring().evaluate(&[0], sums), &[prescale, own_prescale.into()], level)
    }

    /// From coefficients at the bottom prime to one vector for each prescale.
    pub(crate) fn refresh(&self, coefficients: &Pair, prescales: &[f64], level: usize) -> Vec<Ciphertext> {
        let refreshed = self.bootstrapper.recover(&self.switcher, coefficients, prescales, level);
        self.bootstraps.fetch_add(1, Ordering::Relaxed);
        refreshed.into_iter().map(|pair| self.ciphertext(pair)).collect()
    }

    /// How many bootstraps of any kind have run.
    pub fn bootstraps(&self) -> u64 {
        self.bootstraps.load(Ordering::Relaxed)
    }

    /// Twice the prescaled vectors, as the real and imaginary parts of one ciphertext at level 0.
    fn pack(&self, vectors: &[(&Ciphertext, u32)]) -> Pair {
        let prescaled = |(vector, prescale): (&Ciphertext, u32), factor: i64| {
            self.multiply_integer(&self.lower(vector, 0), factor * i64::from(prescale)).pair
        };
        match *vectors {
            [only] => prescaled(only, 2),
            [first, second] => {
                let (a, b) = (prescaled(first, 1), prescaled(second, 1));
                self.bootstrapper.join(&self.switcher, &a, &b)
            }
            _ => panic!("a bootstrap takes one or two vectors, not {}", vectors.len()),
        }
    }
}
