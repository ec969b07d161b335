//! Bootstrapping, with slots-to-coefficients first.
//!
//! The slots are moved into the coefficients at the bottom prime `q`. Read modulo a larger modulus, each
//! has gained an unknown multiple of `q`, which is small because the secret is sparse at that moment
//! (Bossuat et al., *Bootstrapping for Approximate Homomorphic Encryption with Negligible
//! Failure-Probability by Using Sparse-Secret Encapsulation*). The coefficients are moved back into the
//! slots, where a sine removes those multiples.

mod fourier;
mod raise;
mod reduction;

use std::sync::atomic::Ordering;

use hushloop_params::{Chain, FourierStage};
use hushloop_ring::{Complex, Factor, Poly, SHORTEST_PERIOD, Sum};
use rayon::prelude::*;

use self::fourier::{Direction, Stage};
use self::raise::RaisingStage;
use self::reduction::Reduction;
use crate::ciphertext::Pair;
use crate::evaluator::in_pool;
use crate::keys::Keys;
use crate::{Ciphertext, Context, Evaluator};

/// The shares of the fine, middle and coarse stages in the scale of slots-to-coefficients, as factors
/// around an even split. A diagonal of a shorter period has fewer coefficients to round, so it needs less.
const TO_COEFFICIENTS_SHARES: [f64; 3] = [0.125, 1.0, 8.0];

/// How far the scale between the stages of coefficients-to-slots lies above its last value, so that only
/// the last rescale adds noise.
const TO_SLOTS_HEADROOM: f64 = 5.0;

/// The encoded transforms.
pub(crate) struct BootstrapTables {
    to_coefficients: [Stage; 3],
    raising: RaisingStage,
    /// The stages that follow the raising one, from the last to run.
    to_slots: Vec<Stage>,
    reduction: Reduction,
    /// `i` and `-i` in every slot.
    imaginary_units: [Poly; 2],
}

impl BootstrapTables {
    /// Takes the keys that switch from the sparse secret out of `keys`.
    pub fn new(context: &Context, keys: &mut Keys) -> Self {
        let (preset, chain, ring) = (context.preset(), context.chain(), &context.ring);
        let with_special = |length: usize| -> Vec<usize> {
            (0..length).chain(chain.special_for(&Vec::from_iter(0..length))).collect()
        };
        let reduction = Reduction::new(preset);

        // From twice the scale of level 0, to the bottom prime over the message ratio.
        let gain =
            chain.product(0..chain.length_at(0)) / preset.noise().message_ratio / (2.0 * chain.scale(0));
        let to_coefficients = [0, 1, 2].map(|index| {
            let scale = gain.cbrt() * TO_COEFFICIENTS_SHARES[index];
            let basis = with_special(primes_before_stage(chain, index));
            Stage::new(
                context,
                Direction::ToCoefficients,
                preset.to_coefficients_stages()[index],
                scale,
                &basis,
            )
        });

        // A coefficient `q·t` makes slots of magnitude `q·t·sqrt(slots)`, and each stage multiplies that by
        // the root of its radix. Adding the conjugate doubles it at the end.
        let growth = |stage: FourierStage| (stage.radix as f64).sqrt();
        let first = chain.product([0]) * (preset.slots() as f64).sqrt() * growth(preset.raising_stage());
        let between = TO_SLOTS_HEADROOM * reduction.input_unit() / 2.0;
        let raising = RaisingStage::new(context, keys, between / first);
        let to_slots = preset.to_slots_stages().into_iter().map(|(stage, prime)| {
            let headroom = if stage.stride == 1 { TO_SLOTS_HEADROOM } else { 1.0 };
            let scale = chain.product([prime]) / growth(stage) / headroom;
            Stage::new(context, Direction::ToSlots, stage, scale, &with_special(prime + 1))
        });

        let imaginary_units = [Complex::I, -Complex::I].map(|unit| {
            ring.to_poly(
                &ring.encode(SHORTEST_PERIOD, [unit; SHORTEST_PERIOD], 1.0),
                &with_special(chain.length()),
            )
        });
        Self { to_coefficients, raising, to_slots: to_slots.collect(), reduction, imaginary_units }
    }
}

/// How many primes a ciphertext has before stage `index` of slots-to-coefficients. The last stages spend one each.
/// If the preset has only two primes for the three stages, the first stage does not rescale.
fn primes_before_stage(chain: &Chain, index: usize) -> usize {
    chain.length_at(0).min(1 + TO_COEFFICIENTS_SHARES.len() - index)
}

impl Evaluator {
    /// Refreshes one or two vectors, from any levels, to `level`. Lower levels cost less.
    ///
    /// Each vector is multiplied by its prescale on the way in and divided on the way out, which divides the
    /// noise by it. A slot `x` also shrinks by the share `(2π·prescale·x/ratio)²/6`, with the preset's message
    /// ratio: by 3·10⁻⁶ where `prescale·x` is 1, and by 7·10⁻⁴ where it is 16.
    pub fn bootstrap(&self, vectors: &[(&Ciphertext, u32)], level: usize) -> Vec<Ciphertext> {
        assert!(vectors.iter().all(|&(_, prescale)| prescale > 0), "a prescale is at least 1");
        let prescales: Vec<f64> = vectors.iter().map(|&(_, prescale)| prescale.into()).collect();
        in_pool(|| self.refresh(&self.slots_to_coefficients(&self.pack(vectors)), &prescales, level))
    }

    /// The second half of a bootstrap (ModRecover), for a message that another scheme puts into coefficients.
    ///
    /// `coefficients` gives a ciphertext at the bottom prime `q`. If its coefficient at the bit reversal of `s`
    /// is `q·t`, slot `s` of the first result is `ratio/(2π·prescale)·sin(2πt)`. The upper half of the coefficients
    /// must be zero. It carries the `passenger`, which is refreshed as the second result.
    pub fn recover(
        &self,
        coefficients: impl FnOnce() -> [Poly; 2] + Send,
        prescale: f64,
        passenger: Option<(&Ciphertext, u32)>,
        level: usize,
    ) -> Vec<Ciphertext> {
        let Some((vector, own_boost)) = passenger else {
            return self.refresh(&coefficients(), &[prescale], level);
        };
        let upper = || {
            let lowered = self.lower(vector, 0);
            let zero = self.multiply_integer(&lowered, 0);
            self.slots_to_coefficients(&self.pack(&[(&zero, 1), (&lowered, own_boost)]))
        };
        let (lower, upper) = rayon::join(coefficients, upper);
        let sums = [0, 1].map(|part| Sum::of(&lower[part], Factor::ONE).plus(&upper[part], Factor::ONE));
        self.refresh(&self.ring().evaluate(&[0], sums), &[prescale, own_boost.into()], level)
    }

    /// From coefficients at the bottom prime to one vector for each prescale.
    fn refresh(&self, coefficients: &Pair, prescales: &[f64], level: usize) -> Vec<Ciphertext> {
        let working =
            self.chain().modular_reduction().into_iter().chain(self.chain().coefficients_to_slots());
        let basis: Vec<usize> = self.context().basis(level).into_iter().chain(working).collect();

        let raised = self.tables.raising.apply(self, coefficients, &basis);
        let parts = self.coefficients_to_slots(raised, prescales.len());
        let refreshed = (parts.into_par_iter().zip(prescales))
            .map(|(part, &prescale)| self.tables.reduction.apply(self, &part, prescale, level))
            .collect();
        self.bootstraps.fetch_add(1, Ordering::Relaxed);
        refreshed
    }

    /// How many times [`Self::bootstrap`] and [`Self::recover`] have run.
    pub fn bootstraps(&self) -> u64 {
        self.bootstraps.load(Ordering::Relaxed)
    }

    /// Twice the boosted vectors, as the real and imaginary parts of one ciphertext at level 0.
    fn pack(&self, vectors: &[(&Ciphertext, u32)]) -> Pair {
        let boosted = |(vector, prescale): (&Ciphertext, u32), factor: i64| {
            self.multiply_integer(&self.lower(vector, 0), factor * i64::from(prescale)).pair
        };
        match *vectors {
            [only] => boosted(only, 2),
            // Noise gives each vector an imaginary part. `a + ib + conj(a - ib)` keeps it from the other.
            [first, second] => {
                let (a, b) = (boosted(first, 1), boosted(second, 1));
                let [plus, minus] = self.tables.imaginary_units.each_ref().map(|unit| {
                    let sum = |part: usize| Sum::of(&a[part], Factor::ONE).plus(&b[part], unit);
                    self.ring().evaluate(a[0].basis(), [0, 1].map(sum))
                });
                self.settle(&self.conjugate_and_add(&minus, Some(&plus)))
            }
            _ => panic!("a bootstrap takes one or two vectors, not {}", vectors.len()),
        }
    }

    /// Moves the slots into the coefficients, in three stages. The result has the bottom prime only.
    fn slots_to_coefficients(&self, packed: &Pair) -> Pair {
        self.tables.to_coefficients.iter().enumerate().fold(packed.clone(), |pair, (index, stage)| {
            let left = Vec::from_iter(0..primes_before_stage(self.chain(), index + 1));
            self.divide(&stage.apply(self, &pair), &left)
        })
    }

    /// The stages after the raising one. Gives the real part, and the imaginary part too if `count` is 2.
    fn coefficients_to_slots(&self, raised: Pair, count: usize) -> Vec<Pair> {
        let rescale = |pair: &Pair| {
            let basis = self.ordinary(&pair[0]);
            self.divide(pair, &basis[..basis.len() - 1])
        };
        let (last, earlier) = self.tables.to_slots.split_first().expect("a preset has such a stage");
        let slots =
            last.apply(self, &earlier.iter().rfold(raised, |pair, stage| rescale(&stage.apply(self, &pair))));

        let mut parts = vec![self.conjugate_and_add(&slots, Some(&slots))];
        if count == 2 {
            // 2·Im z = i·(z + conj z) - 2i·z
            let [plus, minus] = &self.tables.imaginary_units;
            let sum = |part: usize| {
                Sum::of(&parts[0][part], plus).plus(&slots[part], minus).plus(&slots[part], minus)
            };
            let imaginary = self.ring().evaluate(slots[0].basis(), [0, 1].map(sum));
            parts.push(imaginary);
        }
        parts.iter().map(rescale).collect()
    }
}
