//! Ring-LWE secrets and samples, of which the keys of both schemes are made.

use std::io::{self, Read, Write};

use hushloop_params::{NOISE_DEVIATION, Preset, SecretKind};
use hushloop_ring::{Coefficients, Factor, ModUp, Poly, Ring, Seed, Sum};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha20Rng;

/// Runs `draw` on a generator that the operating system seeded, and then overwrites its state.
pub fn with_entropy<T>(draw: impl FnOnce(&mut ChaCha20Rng) -> T) -> T {
    let mut generator = ChaCha20Rng::from_os_rng();
    let drawn = draw(&mut generator);
    generator = ChaCha20Rng::from_seed([0; 32]);
    std::hint::black_box(&mut generator);
    drawn
}

/// A secret `s`, modulo every prime. Its memory is zeroed when it is dropped.
pub struct Secret {
    preset: &'static Preset,
    kind: SecretKind,
    dimension: usize,
    positive: Poly,
    negative: Poly,
}

impl Secret {
    /// The secret with these coefficients, in `ring` or one of the preset's subrings.
    pub fn new(preset: &'static Preset, ring: &Ring, kind: SecretKind, coefficients: &Coefficients) -> Self {
        assert!(ring.device().is_none(), "a secret stays on the CPU");
        let ring = ring.for_secrets();
        let basis: Vec<usize> = (0..preset.chain().primes().len()).collect();
        let positive = ring.to_poly(coefficients, &basis);
        let [negative] = ring.evaluate(&basis, [Sum::of(&positive, &ring.integer(-1.0))]);
        Self { preset, kind, dimension: coefficients.values().len(), positive, negative }
    }

    /// `s` itself.
    pub fn poly(&self) -> &Poly {
        &self.positive
    }

    /// `message + e - a·s`. Every ring-LWE key and ciphertext is made here, and so meets the security table.
    ///
    /// `ring` may be larger than the secret's own. The sample is then only as strong as those of that subring.
    pub fn encrypt(&self, ring: &Ring, message: Sum<'_>, basis: &[usize]) -> Sample {
        assert!(self.preset.admits(self.kind, self.dimension, basis), "a modulus exceeds the security table");
        assert!(ring.degree() >= self.dimension);
        let wiping = ring.for_secrets();
        let (seed, noise) =
            with_entropy(|generator| (generator.random(), wiping.gaussian(NOISE_DEVIATION, generator)));
        let (mask, noise) = (ring.uniform(&seed, basis), ModUp::from(noise));
        let [body] = wiping.evaluate(basis, [message.plus(&noise, Factor::ONE).plus(&mask, &self.negative)]);
        Sample { seed, body }
    }
}

/// A ring-LWE sample whose uniform half is given by a seed.
#[derive(Clone)]
pub struct Sample {
    pub(crate) seed: Seed,
    pub(crate) body: Poly,
}

impl Sample {
    /// The bytes that [`Self::write_to`] writes.
    pub fn bytes(ring: &Ring, basis: &[usize]) -> u64 {
        (size_of::<Seed>() + ring.packed_bytes(basis)) as u64
    }

    /// The body and the mask.
    pub fn expand(&self, ring: &Ring) -> [Poly; 2] {
        [ring.place(&self.body), ring.uniform(&self.seed, self.body.basis())]
    }

    /// Writes the seed and the body.
    pub fn write_to(&self, ring: &Ring, writer: &mut dyn Write) -> io::Result<()> {
        writer.write_all(&self.seed)?;
        ring.write(&self.body, writer)
    }

    /// Reads what [`Self::write_to`] wrote, and no further.
    pub fn read_from(ring: &Ring, basis: &[usize], reader: &mut dyn Read) -> io::Result<Self> {
        let mut seed = Seed::default();
        reader.read_exact(&mut seed)?;
        Ok(Self { seed, body: ring.read(basis, reader)? })
    }
}
