//! What operations cost in time, memory and precision.
//!
//! Plans are made from these tables and never from timings taken on the spot, so that every machine
//! makes the same plan.

use crate::{Chain, Preset};

/// The root-mean-square error that operations add to the real part of a slot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Noise {
    /// Of anything that spends a level.
    pub rescale: f64,
    /// Of one rotation by a power of two.
    pub rotation: f64,
    /// Of a bootstrap, before its boost is divided out.
    pub bootstrap: f64,
    /// A bootstrap maps each slot `x` to `ratio/(2π·boost)·sin(2π·boost·x/ratio)`, plus noise. The sine acts
    /// on slots, not on coefficients: a large slot is bent however small the others are.
    pub message_ratio: f64,
}

/// An operation in the cost table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cost {
    /// One rotation by a power of two.
    Rotation,
    /// A product of ciphertexts, with its relinearisation and rescale.
    Multiplication,
    /// One diagonal of a matrix product: encoding it, multiplying and accumulating.
    PlainProduct,
    /// A bootstrap of one real vector, up to the level.
    Bootstrap,
    /// A bootstrap of two real vectors, up to the level.
    BootstrapPair,
}

/// The bottom prime over the scale of a message that is being bootstrapped. The sine's cubic error
/// falls with its square and noise grows with it; this value balances the two for slots in [-1, 1].
const MESSAGE_RATIO: f64 = 1536.0;

/// Measured by `cargo run --release -p hushloop-ckks --example costs`, as are the timings.
const BOOTSTRAP_NOISE: f64 = 4.6e-7;

/// Milliseconds on one thread at degree 2^16.
fn milliseconds(op: Cost) -> [f64; 9] {
    match op {
        Cost::Rotation => [3.2, 4.4, 5.6, 7.8, 9.4, 14.0, 22.0, 30.0, 35.0],
        Cost::Multiplication => [4.0, 5.2, 6.6, 9.0, 11.0, 16.0, 25.0, 33.0, 39.0],
        Cost::PlainProduct => [0.75, 0.9, 1.05, 1.2, 1.5, 1.65, 2.7, 2.85, 3.3],
        Cost::Bootstrap => [1050., 1090., 1130., 1170., 1250., 1500., 1900., 1950., 2150.],
        Cost::BootstrapPair => [1300., 1350., 1400., 1450., 1550., 1900., 2400., 2470., 2750.],
    }
}

impl Preset {
    /// The levels at which the timings were taken. Costs between them are interpolated.
    pub const MEASURED_LEVELS: [usize; 9] = [0, 1, 2, 3, 5, 6, 13, 14, 17];

    /// The most memory that a matrix product spends on rotated copies of its inputs, in limbs (one
    /// polynomial modulo one prime). It also covers the working space of a bootstrap.
    pub const WORKING_LIMBS: usize = 1280;

    /// The error of each kind of operation.
    pub fn noise(&self) -> Noise {
        // Rounding errs by 1/12 in variance, times a secret of weight 2N/3; the real part of a slot
        // then sums N coefficients at half weight.
        let degree = self.degree() as f64;
        let rescale = (degree * degree / 36.0).sqrt() / self.chain().scale(self.levels());
        Noise { rescale, rotation: rescale, bootstrap: BOOTSTRAP_NOISE, message_ratio: MESSAGE_RATIO }
    }

    /// The time of an operation on one thread of a reference machine. Only ratios carry over.
    pub fn seconds(&self, op: Cost, level: usize) -> f64 {
        let table = milliseconds(op);
        let upper = Self::MEASURED_LEVELS.partition_point(|&known| known < level).clamp(1, table.len() - 1);
        let (from, to) = (Self::MEASURED_LEVELS[upper - 1], Self::MEASURED_LEVELS[upper]);
        let share = (level - from) as f64 / (to - from) as f64;
        let reference = table[upper - 1] + share * (table[upper] - table[upper - 1]);
        reference * 1e-3 * self.degree() as f64 / 65536.0
    }

    /// The memory of a ciphertext.
    pub fn ciphertext_bytes(&self, level: usize) -> u64 {
        self.limb_bytes(2 * (Chain::BASE + level))
    }

    /// The memory of an evaluator at its fullest: keys, bootstrap tables and working space.
    pub fn evaluator_bytes(&self) -> u64 {
        let chain = self.chain();
        let key_limbs =
            self.key_set().into_iter().map(|key| 2 * key.digits(chain).len() * key.primes(chain).len());
        // Only the coarse stages' diagonals are stored whole. The periodic ones and the transforms' tables
        // together take less than the rounding up here.
        let tables = self.raising_stage().radix * (chain.primes().len() + Chain::BASE + Chain::SPECIAL);
        self.limb_bytes(key_limbs.sum::<usize>() + tables + Self::WORKING_LIMBS * 5 / 4)
    }

    fn limb_bytes(&self, limbs: usize) -> u64 {
        limbs as u64 * self.degree() as u64 * 8
    }
}
