//! The TFHE side of a preset, through which values go to be looked up in tables.

use hushloop_approx::Grid;

use crate::security::{KeySecurity, SecretKind};
use crate::{Chain, Preset};

/// One value's index, blind rotation and trace at the default preset, when six share each pass over the key.
///
/// `cargo run --release -p hushloop-tfhe --example lookup_costs` measured this and the next as 62 ms and 6 ms with AVX2,
/// on a machine whose steps take 1.3 times the cost table's time.
const WINDOW_SECONDS: f64 = 0.048;
/// One value's way out of its slots and back into coefficients.
const BRIDGE_SECONDS: f64 = 0.005;
/// A lone value keeps only one thread busy, so it is charged halfway between its cost on one thread and on two.
const LEAST_VALUES: f64 = 1.5;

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
    /// Results are multiplied by this on their way back, as a bootstrap's prescale.
    pub const PRESCALE: f64 = 16.0;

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

    /// What tables for this preset are fitted to.
    pub fn grid(&self) -> Grid {
        let noise = self.noise().bootstrap / TableParams::PRESCALE;
        Grid { cells: self.tables().rotation_degree, blur: self.tables().blur(), noise }
    }

    /// The time of looking up some values, without the bootstrap that brings them back, on one thread of the
    /// machine of [`Preset::seconds`].
    pub fn lookup_seconds(&self, values: usize, windows: usize) -> f64 {
        let TableParams { rotation_degree, lwe_dimension } = self.tables();
        let size = (rotation_degree * lwe_dimension) as f64 / (4096.0 * 840.0);
        let rotations = (values as f64).max(LEAST_VALUES) * windows as f64;
        rotations * size * WINDOW_SECONDS + values as f64 * BRIDGE_SECONDS * self.degree() as f64 / 65536.0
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
