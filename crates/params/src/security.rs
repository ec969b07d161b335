//! The security table, and how each secret of a preset stands against it.

use std::collections::BTreeSet;

use crate::Preset;

/// The standard deviation of the noise in every key and fresh ciphertext.
pub const NOISE_DEVIATION: f64 = 3.2;

/// The largest modulus in bits for 128-bit classical security, at dimensions 2^10 to 2^16. From Bossuat
/// et al., *Security Guidelines for Implementing Homomorphic Encryption*, <https://eprint.iacr.org/2024/463>.
const UNIFORM_LIMITS: [u32; 7] = [26, 53, 106, 214, 430, 868, 1747];

/// The same for sparse secrets, by Hamming weight, at dimensions 2^12 to 2^16. From the tables of
/// jdumezy/sparse-key-estimate.
const SPARSE_LIMITS: &[(usize, [u32; 5])] = &[(32, [19, 37, 77, 164, 349])];

/// The least dimension, the largest modulus in bits and the least noise of the one set with a binary secret that
/// the table holds. The lattice estimator's runs in gladia-research-group/perseus rate it at 133 bits.
const BINARY_SET: (usize, u32, f64) = (840, 28, 1024.0);

/// The distribution of a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecretKind {
    /// Each coefficient is -1, 0 or 1 with equal probability.
    UniformTernary,
    /// A fixed number of coefficients are -1 or 1, and the rest are 0.
    SparseTernary,
    /// Each entry is 0 or 1 with equal probability.
    Binary,
}

impl SecretKind {
    /// The name to show.
    pub fn name(self) -> &'static str {
        match self {
            Self::UniformTernary => "uniform-ternary",
            Self::SparseTernary => "sparse-ternary",
            Self::Binary => "binary",
        }
    }
}

impl std::fmt::Display for SecretKind {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.name())
    }
}

/// The LWE or ring-LWE problem that protects one secret.
#[derive(Clone, Debug, PartialEq)]
pub struct KeySecurity {
    /// The secret's length.
    pub dimension: usize,
    /// The bits, rounded up, of the product of all primes at which anything is encrypted under it.
    pub log_modulus: u32,
    /// The secret's distribution.
    pub kind: SecretKind,
    /// The number of non-zero coefficients, if it is fixed.
    pub weight: Option<usize>,
    /// The noise's standard deviation.
    pub noise: f64,
}

impl KeySecurity {
    /// The largest `log_modulus` for 128-bit classical security, if the table covers this secret.
    pub fn limit(&self) -> Option<u32> {
        let (table, first): (&[u32], u32) = match (self.kind, self.weight) {
            (SecretKind::UniformTernary, None) => (&UNIFORM_LIMITS, 10),
            (SecretKind::SparseTernary, Some(weight)) => {
                (&SPARSE_LIMITS.iter().find(|row| row.0 == weight)?.1, 12)
            }
            (SecretKind::Binary, None) => {
                let (dimension, bits, noise) = BINARY_SET;
                return (self.dimension >= dimension && self.noise >= noise).then_some(bits);
            }
            _ => return None,
        };
        let row = self.dimension.checked_ilog2()?.checked_sub(first)?;
        table.get(row as usize).copied().filter(|_| self.noise >= NOISE_DEVIATION)
    }

    /// Whether the modulus is within the table.
    pub fn is_secure(&self) -> bool {
        self.limit().is_some_and(|limit| self.log_modulus <= limit)
    }
}

impl Preset {
    /// Whether every key meets the table for 128-bit classical security.
    pub fn is_secure(&self) -> bool {
        self.keys().iter().chain(&self.lut_keys()).all(KeySecurity::is_secure)
    }

    /// Whether anything may be encrypted modulo these primes under a secret of this kind and size. Only a preset
    /// for tests admits what the security table does not.
    pub fn admits(&self, kind: SecretKind, dimension: usize, primes: &[usize]) -> bool {
        self.literal.is_for_tests || self.security(kind, dimension, primes.iter().copied()).is_secure()
    }

    /// One entry for each secret of CKKS, covering every key of [`Preset::key_set`] that is encrypted under it.
    pub fn keys(&self) -> Vec<KeySecurity> {
        let describe = |(kind, dimension): (SecretKind, usize)| {
            let primes: BTreeSet<usize> = (self.key_set().iter())
                .filter(|key| (key.purpose == self.to_sparse()) == (kind == SecretKind::SparseTernary))
                .flat_map(|key| key.primes(self.chain()))
                .collect();
            self.security(kind, dimension, primes)
        };
        [(SecretKind::UniformTernary, self.degree()), (SecretKind::SparseTernary, self.sparse_degree())]
            .map(describe)
            .into()
    }

    /// One entry for each secret that only the evaluation of lookup tables uses.
    pub fn lut_keys(&self) -> Vec<KeySecurity> {
        let (lut, basis, kind) = (self.lut(), self.lut_basis(), SecretKind::UniformTernary);
        vec![
            self.security(kind, lut.rotation_degree, basis),
            self.security(kind, lut.narrow_degree(), [basis[0]]),
            KeySecurity {
                dimension: lut.lwe_dimension,
                log_modulus: lut.lwe_bits,
                kind: SecretKind::Binary,
                weight: None,
                noise: lut.lwe_deviation,
            },
        ]
    }

    fn security(
        &self,
        kind: SecretKind,
        dimension: usize,
        primes: impl IntoIterator<Item = usize>,
    ) -> KeySecurity {
        let log_modulus = self.chain().bits(primes).ceil() as u32;
        let weight = (kind == SecretKind::SparseTernary).then_some(self.bootstrap().sparse_weight);
        KeySecurity { dimension, log_modulus, kind, weight, noise: NOISE_DEVIATION }
    }
}
