//! LWE under the binary secret: extraction, key switching and modulus switching. These turn the constant
//! coefficient of a ciphertext into the exponents of a blind rotation (Chillotti, Gama, Georgieva and
//! Izabachène, <https://eprint.iacr.org/2018/421>).

use std::io::{self, Read, Write};

use hushloop_ckks::rlwe::with_entropy;
use hushloop_params::LutParams;
use hushloop_ring::{Coefficients, Seed};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha20Rng;
use rayon::prelude::*;
use zeroize::Zeroizing;

use crate::rings::{Pair, Rings};

/// The LWE modulus, and the number of leading bits of a coefficient that the key switch keeps.
fn modulus_and_powers(lut: &LutParams) -> (u32, usize) {
    (1 << lut.lwe_bits, lut.switch_bits as usize)
}

/// Uniform bits, zeroed when they are dropped.
pub(crate) struct BinarySecret(pub Zeroizing<Vec<u32>>);

impl BinarySecret {
    pub fn generate(dimension: usize) -> Self {
        Self(with_entropy(|generator| {
            Zeroizing::new((0..dimension).map(|_| u32::from(generator.random::<bool>())).collect())
        }))
    }
}

/// A ciphertext whose mask is followed by its body. It decrypts to `body + Σ mask[i]·bit[i]`. Arithmetic wraps
/// at 2^32, of which the modulus is a factor.
pub(crate) struct Lwe(Vec<u32>);

impl Lwe {
    /// Modulus switching: the body and the mask, negated and rounded from the LWE modulus to `2N`, for the degree
    /// `N` of the blind rotation.
    ///
    /// Half of the mask's rounding errors go into the body, since that is their mean weight. This halves the
    /// variance that they cause.
    pub fn exponents(&self, lut: &LutParams) -> (usize, Vec<usize>) {
        let ((modulus, _), steps) = (modulus_and_powers(lut), 2 * lut.rotation_degree);
        let step = f64::from(modulus) / steps as f64;
        let negated = |exact: f64| (-exact.round()).rem_euclid(steps as f64) as usize;
        let mut exact: Vec<f64> = self.0.iter().map(|&word| f64::from(word % modulus) / step).collect();
        let body = exact.pop().expect("a ciphertext has a body");
        let errors: f64 = exact.iter().map(|x| x - x.round()).sum();
        (negated(body + errors / 2.0), exact.into_iter().map(negated).collect())
    }
}

/// For each coefficient of a mask in the narrow ring, and each of its leading bits: a ciphertext of what that
/// bit adds to the constant coefficient of the message.
pub(crate) struct LweKey(Vec<Vec<Lwe>>);

/// The masks of one coefficient's ciphertexts. Stored keys depend on this expansion: the low bits of the
/// successive words of that coefficient's ChaCha20 stream.
fn masks(seed: &Seed, exponent: usize, lut: &LutParams) -> impl Iterator<Item = Vec<u32>> + use<> {
    let ((modulus, powers), dimension) = (modulus_and_powers(lut), lut.lwe_dimension);
    let mut stream = ChaCha20Rng::from_seed(*seed);
    stream.set_stream(exponent as u64);
    (0..powers).map(move |_| {
        let mut mask = Vec::with_capacity(dimension + 1);
        mask.resize(dimension, 0u32);
        stream.fill(&mut mask[..]);
        mask.iter_mut().for_each(|word| *word &= modulus - 1);
        mask
    })
}

impl LweKey {
    pub fn bytes(rings: &Rings) -> u64 {
        (size_of::<Seed>()
            + rings.narrow.degree() * rings.preset.lut().switch_bits as usize * size_of::<u32>())
            as u64
    }

    /// Writes a seed and the bodies. `old` is the narrow ring's secret.
    pub fn write(
        rings: &Rings,
        old: &Coefficients,
        new: &BinarySecret,
        sink: &mut dyn Write,
    ) -> io::Result<()> {
        let (ring, degree) = (rings.narrow.for_secrets(), rings.narrow.degree());
        let lut = rings.preset.lut();
        let (modulus, powers) = modulus_and_powers(lut);
        // `X^e` of a mask meets `X^(N-e)` of the secret, and their product wraps around to -1.
        let mut weights = Zeroizing::new(vec![0; degree]);
        for (position, &value) in old.values().iter().enumerate() {
            let exponent = ring.exponent(position);
            weights[(degree - exponent) % degree] =
                (if exponent == 0 { value } else { -value }) as i32 as u32;
        }
        let seed: Seed = with_entropy(|generator| generator.random());
        let noise = |_| with_entropy(|generator| ring.gaussian(lut.lwe_deviation, generator));
        let noise: Vec<Coefficients> = (0..powers).into_par_iter().map(noise).collect();
        let bodies = |exponent: usize| -> Vec<u8> {
            let body = |(power, mask): (usize, Vec<u32>)| {
                let product =
                    mask.iter().zip(new.0.iter()).fold(0u32, |sum, (a, bit)| sum.wrapping_add(a * bit));
                let message = weights[exponent].wrapping_mul(modulus >> (powers - power));
                let noise = noise[power].values()[exponent] as i32;
                (message.wrapping_add_signed(noise).wrapping_sub(product) % modulus).to_le_bytes()
            };
            masks(&seed, exponent, lut).enumerate().flat_map(body).collect()
        };
        sink.write_all(&seed)?;
        sink.write_all(&(0..degree).into_par_iter().flat_map_iter(bodies).collect::<Vec<u8>>())
    }

    pub fn read(rings: &Rings, source: &mut dyn Read) -> io::Result<Self> {
        let (modulus, powers) = modulus_and_powers(rings.preset.lut());
        let (mut seed, mut bodies) = (Seed::default(), vec![[0; 4]; rings.narrow.degree() * powers]);
        source.read_exact(&mut seed)?;
        source.read_exact(bodies.as_flattened_mut())?;
        if bodies.iter().any(|&body| u32::from_le_bytes(body) >= modulus) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "an LWE sample exceeds its modulus"));
        }
        let of_exponent = |(exponent, bodies): (usize, &[[u8; 4]])| {
            let joined = |(mut words, &body): (Vec<u32>, &[u8; 4])| {
                words.push(u32::from_le_bytes(body));
                Lwe(words)
            };
            masks(&seed, exponent, rings.preset.lut()).zip(bodies).map(joined).collect()
        };
        Ok(Self(bodies.par_chunks(powers).enumerate().map(of_exponent).collect()))
    }

    /// Extracts the constant coefficient of `pair`, in the narrow ring, and switches it to the binary secret.
    pub fn extract(&self, rings: &Rings, pair: &Pair) -> Lwe {
        let (modulus, powers) = modulus_and_powers(rings.preset.lut());
        let (ring, prime) = (&rings.narrow, rings.preset.chain().product(rings.narrow_basis));
        let [body, mask] = pair.each_ref().map(|part| ring.to_coefficients(part));
        let mut sum = vec![0u32; rings.preset.lut().lwe_dimension];
        sum.push((body.values()[0] / prime * f64::from(modulus)).round() as i32 as u32);
        for (position, value) in mask.values().iter().enumerate() {
            let mut rest = (value / prime * f64::from(1 << powers)).round() as i32;
            // The non-adjacent form has the fewest digits, and each adds one sample's noise.
            for Lwe(sample) in &self.0[ring.exponent(position)] {
                let pairs = sum.iter_mut().zip(sample);
                match rest & 3 {
                    1 => pairs.for_each(|(sum, word)| *sum = sum.wrapping_add(*word)),
                    3 => pairs.for_each(|(sum, word)| *sum = sum.wrapping_sub(*word)),
                    _ => {}
                }
                rest = (rest + i32::from(rest & 3 == 3)) >> 1;
            }
        }
        Lwe(sum)
    }
}

#[cfg(test)]
mod tests {
    use hushloop_ckks::Context;
    use hushloop_ckks::rlwe::Secret;
    use hushloop_params::{Preset, SecretKind};
    use hushloop_ring::{Factor, Sum};

    use super::*;

    fn deviation(errors: impl Iterator<Item = f64>) -> f64 {
        let errors: Vec<f64> = errors.collect();
        (errors.iter().map(|error| error * error).sum::<f64>() / errors.len() as f64).sqrt()
    }

    /// Too little noise is insecure, and too much modulus-switching noise spoils every table.
    #[test]
    fn the_key_and_an_index_have_their_stated_noise() {
        for preset in Preset::all() {
            let rings = Rings::new(&Context::new(preset));
            let (modulus, count) = modulus_and_powers(preset.lut());
            let (ring, mut file) = (&rings.narrow, Vec::new());
            let coefficients = with_entropy(|generator| ring.ternary(generator));
            let bits = BinarySecret::generate(preset.lut().lwe_dimension);
            LweKey::write(&rings, &coefficients, &bits, &mut file).unwrap();
            assert_eq!(file.len() as u64, LweKey::bytes(&rings));
            let key = LweKey::read(&rings, &mut &file[..]).unwrap();

            let hidden = |mask: &mut dyn Iterator<Item = f64>| -> f64 {
                mask.zip(bits.0.iter()).map(|(a, &bit)| a * f64::from(bit)).sum()
            };
            let centred = |x: f64, period: f64| x - period * (x / period).round();
            // The messages of the highest power are 0 or half a turn.
            let noise = deviation(key.0.iter().map(|powers| {
                let Lwe(words) = &powers[count - 1];
                let phase = f64::from(words[bits.0.len()]) + hidden(&mut words.iter().map(|&a| f64::from(a)));
                centred(phase, f64::from(modulus / 2))
            }));
            assert!((noise / preset.lut().lwe_deviation - 1.0).abs() < 0.25, "{}: {noise}", preset.name());

            let secret = Secret::new(preset, ring, SecretKind::UniformTernary, &coefficients);
            let steps = 2 * preset.lut().rotation_degree;
            let spread = deviation((0..300).map(|trial| {
                let share = f64::from(trial) / 300.7;
                let message = ring.integer(share * preset.chain().product(rings.narrow_basis));
                let pair =
                    secret.encrypt(ring, Sum::of(&message, Factor::ONE), &rings.narrow_basis).expand(ring);
                let (body, mask) = key.extract(&rings, &pair).exponents(preset.lut());
                let index = -(body as f64 + hidden(&mut mask.iter().map(|&a| a as f64)));
                centred(index - share * steps as f64, steps as f64)
            }));
            assert!(
                (spread / preset.lut().mod_switch_noise() - 1.0).abs() < 0.25,
                "{}: {spread}",
                preset.name()
            );
        }
    }
}
