//! A checked preset, and its plain properties.

use crate::{BootstrapParams, Chain, LutParams, PresetLiteral};

/// A checked, immutable set of encryption parameters. [`Preset::new`] is the only way to make one.
#[derive(Debug)]
pub struct Preset {
    pub(crate) literal: PresetLiteral,
    pub(crate) chain: Chain,
}

impl PartialEq for Preset {
    fn eq(&self, other: &Self) -> bool {
        self.literal == other.literal
    }
}

// The checks leave no NaN in a preset.
impl Eq for Preset {}

impl Preset {
    /// The numbers that it was made from.
    pub fn literal(&self) -> &PresetLiteral {
        &self.literal
    }

    /// The name that users give and see.
    pub fn name(&self) -> &'static str {
        self.literal.name
    }

    /// The name under which files record this preset.
    pub fn stored_name(&self) -> &'static str {
        self.literal.stored_name
    }

    /// Whether files of the `other` preset are welcome where this one is named or offered: it is the same, or the one that
    /// this replaces.
    pub fn takes(&self, other: &Self) -> bool {
        self == other || self.literal.replaces == Some(other.stored_name())
    }

    /// The binary logarithm of the ring's degree `N`.
    pub fn log_degree(&self) -> u32 {
        self.literal.log_degree
    }

    /// The ring's degree `N`.
    pub fn degree(&self) -> usize {
        1 << self.log_degree()
    }

    /// The number of values in a ciphertext, `N/2`.
    pub fn slots(&self) -> usize {
        self.degree() / 2
    }

    /// The usable levels after a bootstrap, `L`. A ciphertext at level 0 can still be bootstrapped.
    pub fn levels(&self) -> usize {
        self.literal.chain.levels
    }

    /// The highest level at which right rotations have keys of their own.
    pub fn right_rotation_level(&self) -> usize {
        self.literal.right_rotation_level
    }

    /// The working space of a matrix product or a bootstrap, in limbs (one polynomial modulo one prime).
    pub fn working_limbs(&self) -> usize {
        self.literal.working_limbs
    }

    /// The shape of a bootstrap.
    pub fn bootstrap(&self) -> &BootstrapParams {
        &self.literal.bootstrap
    }

    /// The TFHE side, which evaluates lookup tables.
    pub fn lut(&self) -> &LutParams {
        &self.literal.lut
    }

    /// The primes and scales.
    pub fn chain(&self) -> &Chain {
        &self.chain
    }
}
