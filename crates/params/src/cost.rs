//! What operations cost in time, memory and precision.
//!
//! Plans are made from these tables and never from timings taken on the spot, so that every machine
//! makes the same plan.

use crate::{Chain, Preset};

/// The root-mean-square error that operations add to the real part of a slot.
///
/// Its tails are heavier than a Gaussian's: the worst of 2^15 slots errs by about ten times as much.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Noise {
    /// Of anything that spends a level, and of lowering a ciphertext by any number of levels.
    pub rescale: f64,
    /// Of one key switch: a rotation by a power of two, or a step of a fold that no rescale follows.
    pub rotation: f64,
    /// Of a bootstrap, before its prescale is divided out.
    pub bootstrap: f64,
    /// A bootstrap maps each slot `x` to `ratio/(2π·prescale)·sin(2π·prescale·x/ratio)`, plus noise. The sine acts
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
    /// The same for a diagonal that repeats many times over.
    PeriodicProduct,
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

/// Milliseconds on one thread of an AMD EPYC with AVX-512, at degree 2^16. No product runs at level 0, so
/// those entries were timed at level 1.
fn milliseconds(op: Cost) -> [f64; 9] {
    match op {
        Cost::Rotation => [3.38, 4.47, 5.88, 7.49, 9.37, 13.32, 21.03, 22.99, 28.90],
        Cost::Multiplication => [5.10, 5.14, 6.78, 8.45, 10.77, 15.07, 23.70, 28.47, 32.60],
        Cost::PlainProduct => [0.770, 0.795, 0.960, 1.108, 1.432, 1.692, 2.937, 3.121, 3.639],
        // Projected, as the accumulation's share of the row above.
        Cost::PeriodicProduct => milliseconds(Cost::PlainProduct).map(|whole| whole / 6.0),
        Cost::Bootstrap => [653., 676., 719., 755., 859., 1019., 1368., 1372., 1493.],
        Cost::BootstrapPair => [807., 832., 912., 967., 1154., 1329., 1784., 1795., 1986.],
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
        // The coarsest stage of each transform has whole diagonals. The periodic ones and the twiddles are
        // small, and a quarter of the working space is added for them.
        let tables = self.raising_stage().radix * (chain.primes().len() + Chain::BASE + Chain::SPECIAL);
        self.limb_bytes(key_limbs.sum::<usize>() + tables + Self::WORKING_LIMBS * 5 / 4)
    }

    fn limb_bytes(&self, limbs: usize) -> u64 {
        limbs as u64 * self.degree() as u64 * 8
    }
}
