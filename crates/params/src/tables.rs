//! The TFHE side of a preset, through which values go to be looked up in tables.

use crate::security::{KeySecurity, SecretKind};
use crate::{Chain, Preset};

/// The sizes of the three secrets that a lookup passes through, besides that of CKKS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableParams {
    /// The degree of the ring that is rotated, and so the cells of one window of a table.
    pub rotation_degree: usize,
    /// The length of the binary secret under which an index is read. It is even.
    pub lwe_dimension: usize,
}

impl TableParams {
    /// The primes of the rotated ring: the two that every ciphertext has for slots-to-coefficients.
    pub const BASIS: [usize; 2] = [Chain::BASE - 2, Chain::BASE - 1];
    /// The binary logarithm of the modulus under the binary secret.
    pub const LWE_BITS: u32 = 28;
    /// The standard deviation of the noise under the binary secret.
    pub const LWE_DEVIATION: f64 = 1024.0;
    /// The leading bits of each coefficient that the switch to the binary secret keeps.
    pub const SWITCH_BITS: u32 = 16;
    /// Results are multiplied by this on their way back, as a bootstrap's boost.
    pub const BOOST: f64 = 16.0;

    /// An index passes through a ring of this degree and one prime, which halves the work and the variance of
    /// the switch to the binary secret.
    pub fn narrow_degree(&self) -> usize {
        self.rotation_degree / 2
    }

    /// The standard deviation of an index, in cells.
    pub fn blur(&self) -> f64 {
        let (steps, narrow) = (2.0 * self.rotation_degree as f64, self.narrow_degree() as f64);
        // Each rounding error is weighted by a bit less its mean, and the body is rounded too.
        let rounding = self.lwe_dimension as f64 / 48.0 + 1.0 / 12.0;
        // A non-adjacent form has a third of its digits set, and each brings one sample's noise.
        let samples = narrow * (f64::from(Self::SWITCH_BITS) / 3.0 + 1.0 / 9.0);
        let keys = samples * (Self::LWE_DEVIATION / f64::from(1 << Self::LWE_BITS)).powi(2);
        let dropped = narrow / 18.0 / f64::from(1 << Self::SWITCH_BITS).powi(2);
        (rounding + steps * steps * (keys + dropped)).sqrt()
    }
}

impl Preset {
    /// One entry for each secret that only table lookups use.
    pub fn table_keys(&self) -> Vec<KeySecurity> {
        let (tables, kind) = (self.tables(), SecretKind::UniformTernary);
        vec![
            self.security(kind, tables.rotation_degree, TableParams::BASIS),
            self.security(kind, tables.narrow_degree(), [TableParams::BASIS[0]]),
            KeySecurity {
                dimension: tables.lwe_dimension,
                log_modulus: TableParams::LWE_BITS,
                kind: SecretKind::Binary,
                weight: None,
                noise: TableParams::LWE_DEVIATION,
            },
        ]
    }

    /// The error of a table's result, as a share of the table's largest value.
    pub fn table_noise(&self) -> f64 {
        self.noise().bootstrap / TableParams::BOOST
    }

    /// The memory of the keys for table lookups.
    pub fn table_evaluator_bytes(&self) -> u64 {
        let tables = self.tables();
        let rotation = tables.lwe_dimension / 2 * 24 * tables.rotation_degree * size_of::<f64>();
        let samples = tables.narrow_degree() * TableParams::SWITCH_BITS as usize;
        let bridge = 32 * self.degree() * size_of::<f64>();
        (rotation + samples * (tables.lwe_dimension + 1) * size_of::<u32>() + bridge) as u64
    }
}
