//! Everything that touches a secret: encryption, decryption and the making of evaluation keys.

use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::sync::Arc;

use hushloop_params::{KeyPurpose, KeySpec, SecretKind};
use hushloop_ring::{Coefficients, DIGIT_BITS, Factor, Ring, Sum};
use zeroize::Zeroizing;

use crate::keys::Keys;
use crate::pair::Pair;
use crate::rlwe::{Sample, Secret, with_entropy};
use crate::{Ciphertext, Context, Evaluator, ResultCiphertext, SeededCiphertext};

/// A uniform ternary secret. Its memory is zeroed when it is dropped.
pub struct SecretKey {
    context: Arc<Context>,
    /// Wipes all that it makes.
    ring: Ring,
    coefficients: Coefficients,
    secret: Secret,
}

impl SecretKey {
    fn new(context: &Arc<Context>, coefficients: Coefficients) -> Self {
        let secret = Secret::new(context.preset(), &context.ring, SecretKind::UniformTernary, &coefficients);
        Self { context: context.clone(), ring: context.ring.for_secrets(), coefficients, secret }
    }

    /// Draws a new secret from the operating system's entropy.
    pub fn generate(context: &Arc<Context>) -> Self {
        Self::new(context, with_entropy(|generator| context.ring.for_secrets().ternary(generator)))
    }

    /// The context that it was made for.
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// The secret itself, from which the keys of another scheme are made.
    pub fn secret(&self) -> &Secret {
        &self.secret
    }

    /// Writes one signed byte for each coefficient, from `X^0` up.
    pub fn write_to(&self, writer: &mut dyn Write) -> io::Result<()> {
        let mut bytes = Zeroizing::new(vec![0; self.ring.degree()]);
        for (position, &value) in self.coefficients.values().iter().enumerate() {
            bytes[self.ring.exponent(position)] = value as i8 as u8;
        }
        writer.write_all(&bytes)
    }

    /// Reads what [`Self::write_to`] wrote, and no further.
    pub fn read_from(context: &Arc<Context>, reader: &mut dyn Read) -> io::Result<Self> {
        let ring = context.ring.for_secrets();
        let mut bytes = Zeroizing::new(vec![0; ring.degree()]);
        reader.read_exact(&mut bytes)?;

        // A blanked file would give a secret that hides nothing. Honest counts lie within 12 deviations.
        let counts = [0xff, 0, 1].map(|value| bytes.iter().filter(|&&byte| byte == value).count());
        let plausible = |count: &usize| count.abs_diff(ring.degree() / 3) < 6 * ring.degree().isqrt();
        if counts.iter().sum::<usize>() != ring.degree() || !counts.iter().all(plausible) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the secret is not uniform ternary"));
        }
        Ok(Self::new(context, ring.coefficients(|position| f64::from(bytes[ring.exponent(position)] as i8))))
    }

    /// Encrypts finite values. Slots beyond `values` are 0.
    pub fn encrypt(&self, values: &[f64], level: usize) -> SeededCiphertext {
        assert!(values.iter().all(|value| value.is_finite()), "a value to encrypt is not finite");
        let basis = self.context.basis(level);
        let message = self.context.encode(&self.ring, values, level);
        let sample = self.secret.encrypt(&self.context.ring, Sum::of(&message, Factor::ONE), &basis);
        SeededCiphertext::new(&self.context, sample)
    }

    /// Every slot, with its noise. That noise can reveal the secret to whoever has the ciphertext.
    pub fn decrypt(&self, ciphertext: &Ciphertext) -> Vec<f64> {
        self.open(&ciphertext.pair, &[0, 1], self.context.chain().scale(ciphertext.level()))
    }

    /// As [`Self::decrypt`], for a finished ciphertext.
    pub fn decrypt_result(&self, result: &ResultCiphertext) -> Vec<f64> {
        self.open(&result.0, &[ResultCiphertext::PRIME], ResultCiphertext::scale(&self.context))
    }

    /// The real and the imaginary parts of each of `count` results that were [interleaved](ResultCiphertext::interleave),
    /// for one period of their slots.
    pub fn decrypt_interleaved(&self, results: &ResultCiphertext, count: usize) -> Vec<[Vec<f64>; 2]> {
        let (ring, message) = (&self.ring, self.message(&results.0, &[ResultCiphertext::PRIME]));
        let mut by_exponent = Zeroizing::new(vec![0.0; ring.degree()]);
        for (position, &value) in message.values().iter().enumerate() {
            by_exponent[ring.exponent(position)] = value;
        }
        let of_result = |index: usize| {
            let own = ring.coefficients(|position| match ring.exponent(position) {
                exponent if exponent % count == 0 => by_exponent[exponent + index],
                _ => 0.0,
            });
            let slots = ring.decode(own, ResultCiphertext::scale(&self.context));
            let period = &slots[..slots.len() / count];
            [period.iter().map(|slot| slot.re).collect(), period.iter().map(|slot| slot.im).collect()]
        };
        (0..count).map(of_result).collect()
    }

    fn open(&self, pair: &Pair, basis: &[usize], scale: f64) -> Vec<f64> {
        self.ring.decode(self.message(pair, basis), scale).iter().map(|slot| slot.re).collect()
    }

    fn message(&self, pair: &Pair, basis: &[usize]) -> Coefficients {
        let [body, mask] = &pair.each_ref().map(|part| self.ring.fetch_or_zero(&part.restrict(basis)));
        let [message] =
            self.ring.evaluate(basis, [Sum::of(body, Factor::ONE).plus(mask, self.secret.poly())]);
        self.ring.to_coefficients(&message)
    }

    /// Makes and writes the preset's keys, one at a time. `progress` gets the share that is done.
    pub fn write_evaluation_keys(
        &self,
        writer: &mut dyn Write,
        progress: &mut dyn FnMut(f64),
    ) -> io::Result<()> {
        let sparse = self.sparse_secret();
        let (mut done, total) = (0, self.context.evaluation_key_bytes());
        for spec in self.context.preset().key_set() {
            for sample in self.switching_key(&spec, &sparse) {
                sample.write_to(&self.context.ring, writer)?;
            }
            done += self.context.key_bytes(&spec);
            progress(done as f64 / total as f64);
        }
        Ok(())
    }

    /// An evaluator with fresh keys that never pass through a file. It holds no secret.
    pub fn evaluator(&self) -> Evaluator {
        self.evaluator_in(&self.context)
    }

    /// [`Self::evaluator`] in another context of the same preset, such as one on a device.
    pub fn evaluator_in(&self, context: &Arc<Context>) -> Evaluator {
        assert_eq!(context.preset(), self.context.preset());
        let sparse = self.sparse_secret();
        let Ok(keys) = Keys::gather::<Infallible>(context, |spec| Ok(self.switching_key(spec, &sparse)));
        Evaluator::new(context, keys)
    }

    /// The secret under which a bootstrap raises the modulus. It lives only while keys are made.
    fn sparse_secret(&self) -> Secret {
        let preset = self.context.preset();
        let (subring, weight) = (self.ring.subring(preset.sparse_degree()), preset.bootstrap().sparse_weight);
        let coefficients = with_entropy(|generator| subring.sparse_ternary(weight, generator));
        Secret::new(preset, &self.ring, SecretKind::SparseTernary, &coefficients)
    }

    /// For each digit, an encryption of `P` times the old secret modulo the digit's primes, and of 0
    /// modulo the others.
    fn switching_key(&self, spec: &KeySpec, sparse: &Secret) -> Vec<Sample> {
        let (ring, chain, own) = (&self.ring, self.context.chain(), self.secret.poly());
        let basis = spec.primes(chain);
        let (old, rotation, new) = match spec.purpose {
            KeyPurpose::Relinearisation => {
                let [square] = ring.evaluate(&basis, [Sum::of(own, own)]);
                (square, 0, &self.secret)
            }
            KeyPurpose::Conjugation => (ring.conjugate(own), 0, &self.secret),
            KeyPurpose::Rotation(steps) => (own.clone(), steps, &self.secret),
            KeyPurpose::ToSparse | KeyPurpose::ToSubring => (own.clone(), 0, sparse),
            KeyPurpose::FromSparse(steps) => (sparse.poly().clone(), steps, &self.secret),
        };
        let sample = |(index, digit): (i32, &Vec<usize>)| {
            let weight =
                if spec.purpose == KeyPurpose::ToSubring { 2f64.powi(index * DIGIT_BITS) } else { 1.0 };
            let gadget = ring.only_at(&ring.times_primes(&ring.integer(weight), &spec.special(chain)), digit);
            new.encrypt(&self.context.ring, Sum::of(Factor::from(&old).rotated(rotation), &gadget), &basis)
        };
        (0..).zip(&spec.digits(chain)).map(sample).collect()
    }
}

impl std::fmt::Debug for SecretKey {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("SecretKey").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use hushloop_params::{NOISE_DEVIATION, Preset};

    use super::*;

    /// Too little noise passes every test of correctness, and is insecure.
    #[test]
    fn every_key_has_the_stated_noise_and_its_own_mask() {
        let context = Context::new(Preset::by_name("insecure-test").unwrap());
        let (key, ring) = (SecretKey::generate(&context), &context.ring);
        let sparse = key.sparse_secret();
        let mut seeds = std::collections::BTreeSet::new();
        for spec in context.preset().key_set() {
            let secret = if spec.purpose == context.preset().to_sparse() { &sparse } else { &key.secret };
            // Modulo a special prime, the message of a key vanishes.
            let basis = [spec.special(context.chain())[0]];
            for sample in key.switching_key(&spec, &sparse) {
                let [body, mask] = sample.expand(ring);
                let [noise] = ring.evaluate(&basis, [Sum::of(&body, Factor::ONE).plus(&mask, secret.poly())]);
                let squares: f64 = ring.to_coefficients(&noise).values().iter().map(|e| e * e).sum();
                let deviation = (squares / ring.degree() as f64).sqrt();
                assert!((deviation - NOISE_DEVIATION).abs() < 0.25, "{spec:?}: {deviation}");
                assert!(seeds.insert(sample.seed));
            }
        }
    }

    #[test]
    #[should_panic(expected = "exceeds the security table")]
    fn the_sparse_secret_refuses_a_large_modulus() {
        let context = Context::new(Preset::secure_default());
        SecretKey::generate(&context).sparse_secret().encrypt(
            &context.ring,
            Sum::default(),
            &context.basis(6),
        );
    }
}
