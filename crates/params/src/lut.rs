//! What follows from the TFHE side of a preset: the noise, time and memory of evaluating lookup tables (LUTs).

use hushloop_approx::Grid;

use crate::{LutParams, Preset};

/// A lone value keeps only one thread busy, so it is charged halfway between its cost on one thread and on two.
const LEAST_VALUES: f64 = 1.5;

impl LutParams {
    /// An index passes through a ring of this degree and one prime, which halves the work and the variance of
    /// the switch to the binary secret.
    pub fn narrow_degree(&self) -> usize {
        self.rotation_degree / 2
    }

    /// The standard deviation of an index, in cells. It comes from switching the modulus to `2N`, and from the
    /// key switch before that.
    pub fn mod_switch_noise(&self) -> f64 {
        let (steps, narrow) = (2.0 * self.rotation_degree as f64, self.narrow_degree() as f64);
        // Each rounding error is weighted by a bit less its mean, and the body is rounded too.
        let rounding = self.lwe_dimension as f64 / 48.0 + 1.0 / 12.0;
        // A non-adjacent form has a third of its digits set, and each brings one sample's noise.
        let samples = narrow * (f64::from(self.switch_bits) / 3.0 + 1.0 / 9.0);
        let keys = samples * (self.lwe_deviation / f64::from(1 << self.lwe_bits)).powi(2);
        let dropped = narrow / 18.0 / f64::from(1 << self.switch_bits).powi(2);
        (rounding + steps * steps * (keys + dropped)).sqrt()
    }
}

impl Preset {
    /// The primes of the ring of a blind rotation. They are the last two of level 0, so every ciphertext has them.
    pub fn lut_basis(&self) -> [usize; 2] {
        [2, 1].map(|back| self.chain().length_at(0) - back)
    }

    /// What lookup tables for this preset are fitted to.
    pub fn grid(&self) -> Grid {
        let noise = self.noise().bootstrap / self.lut().prescale;
        Grid { cells: self.lut().rotation_degree, mod_switch_noise: self.lut().mod_switch_noise(), noise }
    }

    /// The time of looking up `values` in a table that takes `rotations` blind rotations for each, on one thread of
    /// the machine of [`Preset::seconds`]. The bootstrap that brings the results back is not included.
    pub fn lookup_seconds(&self, values: usize, rotations: usize) -> f64 {
        let (lut, costs) = (self.lut(), &self.literal.costs);
        let size = (lut.rotation_degree * lut.lwe_dimension) as f64 / costs.blind_rotation_size as f64;
        let rotations = (values as f64).max(LEAST_VALUES) * rotations as f64;
        rotations * size * costs.blind_rotation_seconds
            + values as f64 * costs.scheme_switch_seconds * self.degree() as f64 / costs.degree as f64
    }

    /// The memory of the keys for lookup tables.
    pub fn lut_evaluator_bytes(&self) -> u64 {
        let lut = self.lut();
        let rotation = lut.lwe_dimension / 2 * 24 * lut.rotation_degree * size_of::<f64>();
        let samples = lut.narrow_degree() * lut.switch_bits as usize;
        let bridge = 32 * self.degree() * size_of::<f64>();
        (rotation + samples * (lut.lwe_dimension + 1) * size_of::<u32>() + bridge) as u64
    }
}
