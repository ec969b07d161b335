//! CKKS bootstrapping (Cheon, Han, Kim, Kim and Song, <https://eprint.iacr.org/2018/153>), with slots-to-coefficients
//! first, as Bae, Cheon, Kim and Stehlé describe it (<https://eprint.iacr.org/2024/767>).
//!
//! 1. **Slots to coefficients** moves each slot `x` into a coefficient `q·x/ratio` at the bottom prime `q`.
//! 2. **ModRaise** reads the ciphertext modulo a larger modulus. Each coefficient becomes `q·t`, where
//!    `t = x/ratio + I` for an unknown integer `I`, which is small because the secret is sparse at that moment.
//! 3. **Coefficients to slots** moves each `t` back into its slot.
//! 4. **The modular reduction** (EvalMod) removes `I`, as `x ≈ ratio/2π · sin(2πt)`.
//!
//! In this order the sine acts on each slot alone, so a constant or one-hot vector is as accurate as a random one.

mod fourier;
mod raise;
mod reduction;

use hushloop_params::{Chain, FourierStage};
use hushloop_ring::{Complex, Factor, Poly, SHORTEST_PERIOD, Sum};
use rayon::prelude::*;

use self::fourier::{Direction, Stage};
use self::raise::Raising;
use self::reduction::Reduction;
use crate::Context;
use crate::pair::Pair;
use crate::switching::KeySwitcher;

/// The shares of the fine, middle and coarse stages in the scale of slots-to-coefficients, as factors
/// around an even split. A diagonal of a shorter period has fewer coefficients to round, so it needs less.
const TO_COEFFICIENTS_SHARES: [f64; 3] = [0.125, 1.0, 8.0];

/// How far the scale between the stages of coefficients-to-slots lies above its last value, so that only
/// the last rescale adds noise.
const TO_SLOTS_HEADROOM: f64 = 5.0;

/// The encoded transforms of a bootstrap, and its modular reduction.
pub(crate) struct Bootstrapper {
    to_coefficients: [Stage; 3],
    raising: Raising,
    /// The stages that follow the raising one, from the last to run.
    to_slots: Vec<Stage>,
    reduction: Reduction,
    /// `i` and `-i` in every slot.
    pub imaginary_units: [Poly; 2],
}

impl Bootstrapper {
    pub fn new(context: &Context) -> Self {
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
        let (keyless, keyed) = preset.raising_stages();
        let first =
            chain.product([0]) * (preset.slots() as f64).sqrt() * keyless.map_or(1.0, growth) * growth(keyed);
        let between = TO_SLOTS_HEADROOM * reduction.scale_of_t() / 2.0;
        let raising = Raising::new(context, between / first);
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

    /// `2·(a + ib)`, for two real vectors.
    pub fn join(&self, switcher: &KeySwitcher, a: &Pair, b: &Pair) -> Pair {
        // Noise gives each vector an imaginary part. Computing `a + ib + conj(a - ib)` keeps it from the other vector.
        let [plus, minus] = self.imaginary_units.each_ref().map(|unit| {
            let sum = |part: usize| Sum::of(&a[part], Factor::ONE).plus(&b[part], unit);
            switcher.ring().evaluate(a[0].basis(), [0, 1].map(sum))
        });
        switcher.mod_down(&switcher.conjugate_and_add(&minus, Some(&plus)))
    }

    /// The second half of a bootstrap: from coefficients at the bottom prime to one vector at `level` for each prescale.
    pub fn recover(
        &self,
        switcher: &KeySwitcher,
        coefficients: &Pair,
        prescales: &[f64],
        level: usize,
    ) -> Vec<Pair> {
        let working =
            switcher.chain().modular_reduction().into_iter().chain(switcher.chain().coefficients_to_slots());
        let basis: Vec<usize> = switcher.context().basis(level).into_iter().chain(working).collect();

        let raised = self.raising.apply(switcher, coefficients, &basis);
        let parts = self.coefficients_to_slots(switcher, raised, prescales.len());
        (parts.into_par_iter().zip(prescales))
            .map(|(part, &prescale)| self.reduction.apply(switcher, &part, prescale, level))
            .collect()
    }

    /// Moves the slots into the coefficients, in three stages. The result has the bottom prime only.
    pub fn slots_to_coefficients(&self, switcher: &KeySwitcher, packed: &Pair) -> Pair {
        self.to_coefficients.iter().enumerate().fold(packed.clone(), |pair, (index, stage)| {
            let left = Vec::from_iter(0..primes_before_stage(switcher.chain(), index + 1));
            switcher.divide(&stage.apply(switcher, &pair), &left)
        })
    }

    /// The stages after the raising one. Gives the real part, and the imaginary part too if `count` is 2.
    fn coefficients_to_slots(&self, switcher: &KeySwitcher, raised: Pair, count: usize) -> Vec<Pair> {
        let rescale = |pair: &Pair| {
            let basis = switcher.ordinary(&pair[0]);
            switcher.divide(pair, &basis[..basis.len() - 1])
        };
        let (last, earlier) = self.to_slots.split_first().expect("a preset has such a stage");
        let slots = last.apply(
            switcher,
            &earlier.iter().rfold(raised, |pair, stage| rescale(&stage.apply(switcher, &pair))),
        );

        let mut parts = vec![switcher.conjugate_and_add(&slots, Some(&slots))];
        if count == 2 {
            // 2·Im z = i·(z + conj z) - 2i·z
            let [plus, minus] = &self.imaginary_units;
            let sum = |part: usize| {
                Sum::of(&parts[0][part], plus).plus(&slots[part], minus).plus(&slots[part], minus)
            };
            let imaginary = switcher.ring().evaluate(slots[0].basis(), [0, 1].map(sum));
            parts.push(imaginary);
        }
        parts.iter().map(rescale).collect()
    }
}

/// How many primes a ciphertext has before stage `index` of slots-to-coefficients. The last stages spend one each.
/// If the preset has only two primes for the three stages, the first stage does not rescale.
fn primes_before_stage(chain: &Chain, index: usize) -> usize {
    chain.length_at(0).min(1 + TO_COEFFICIENTS_SHARES.len() - index)
}
