//! The named presets. A released preset never changes; a better one gets a new name.

use std::sync::LazyLock;

use hushloop_base::{Cause, ErrorKind};

use crate::TableParams;
use crate::chain::{Chain, ChainLiteral};
use crate::security::{KeySecurity, SecretKind};

/// Why a preset could not be had.
#[derive(Debug, thiserror::Error)]
pub enum ParamsError {
    /// No preset has this name.
    #[error("unknown preset {name:?}: use {SECURE}, or {INSECURE} for tests that need no secrecy")]
    UnknownPreset {
        /// The start of the name that was asked for.
        name: String,
    },
}

impl Cause for ParamsError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Params
    }
}

const SECURE: &str = "secure-128-v1";
const INSECURE: &str = "insecure-test";

static SECURE_PRESET: LazyLock<Preset> = LazyLock::new(|| {
    let literal = ChainLiteral {
        log_degree: 16,
        bottom: 42,
        slots_to_coefficients: 50,
        scale: 40,
        levels: 17,
        modular_reduction: 50,
        coefficients_to_slots: [40, 39, 41],
        special: 50,
    };
    let preset = Preset::new(SECURE, &literal, TableParams { rotation_degree: 4096, lwe_dimension: 840 });
    assert!(preset.is_secure(), "{SECURE} exceeds the security table");
    preset
});

/// Rounding noise in a slot grows like the degree, so a ring 16 times smaller with scales 4 bits
/// lower has the same precision. Its tables have an eighth of the cells, and an eighth of the blur.
static INSECURE_PRESET: LazyLock<Preset> = LazyLock::new(|| {
    let literal = ChainLiteral {
        log_degree: 12,
        bottom: 40,
        slots_to_coefficients: 46,
        scale: 36,
        levels: 17,
        modular_reduction: 46,
        coefficients_to_slots: [39, 39, 39],
        special: 47,
    };
    Preset::new(INSECURE, &literal, TableParams { rotation_degree: 512, lwe_dimension: 16 })
});

/// A checked, immutable set of encryption parameters.
#[derive(Debug)]
pub struct Preset {
    name: &'static str,
    log_degree: u32,
    levels: usize,
    chain: Chain,
    tables: TableParams,
}

impl PartialEq for Preset {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Preset {}

impl Preset {
    /// The name of every preset, the default first.
    pub const NAMES: [&'static str; 2] = [SECURE, INSECURE];

    fn new(name: &'static str, literal: &ChainLiteral, tables: TableParams) -> Self {
        Self {
            name,
            log_degree: literal.log_degree,
            levels: literal.levels,
            chain: Chain::new(literal),
            tables,
        }
    }

    /// Looks a preset up.
    pub fn by_name(name: &str) -> Result<&'static Preset, ParamsError> {
        match name {
            SECURE => Ok(&SECURE_PRESET),
            INSECURE => Ok(&INSECURE_PRESET),
            _ => Err(ParamsError::UnknownPreset { name: name.chars().take(64).collect() }),
        }
    }

    /// The preset to use unless another is named.
    pub fn secure_default() -> &'static Preset {
        &SECURE_PRESET
    }

    /// The name under which files record this preset.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Whether every key meets the table for 128-bit classical security.
    pub fn is_secure(&self) -> bool {
        self.keys().iter().chain(&self.table_keys()).all(KeySecurity::is_secure)
    }

    /// Whether anything may be encrypted modulo these primes under a secret of this kind and size. Only the preset
    /// that is named as insecure admits what the security table does not.
    pub fn admits(&self, kind: SecretKind, dimension: usize, primes: &[usize]) -> bool {
        self.name == INSECURE || self.security(kind, dimension, primes.iter().copied()).is_secure()
    }

    /// The binary logarithm of the ring's degree `N`.
    pub fn log_degree(&self) -> u32 {
        self.log_degree
    }

    /// The ring's degree `N`.
    pub fn degree(&self) -> usize {
        1 << self.log_degree
    }

    /// The number of values in a ciphertext.
    pub fn slots(&self) -> usize {
        self.degree() / 2
    }

    /// The usable levels after a bootstrap, `L`. A ciphertext at level 0 can still be bootstrapped.
    pub fn levels(&self) -> usize {
        self.levels
    }

    /// The highest level at which negative rotations have keys of their own.
    pub fn right_rotation_level(&self) -> usize {
        4
    }

    /// The sizes of TFHE's rings.
    pub fn tables(&self) -> TableParams {
        self.tables
    }

    /// The primes and scales.
    pub fn chain(&self) -> &Chain {
        &self.chain
    }
}
