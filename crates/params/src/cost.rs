//! What operations cost in time, memory and precision.
//!
//! Plans are made from the preset's figures and never from timings taken on the spot, so that every machine
//! makes the same plan.

use crate::{KeySpec, Preset};

/// The root-mean-square error that operations add to the real part of a slot.
///
/// Its tails are heavier than a Gaussian's: the worst of 2^15 slots errs by about ten times as much.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Noise {
    /// Of anything that spends a level, and of lowering a ciphertext by any number of levels.
    pub rescale: f64,
    /// Of one key switch: a rotation by a power of two, or a step of a rotate-and-sum that no rescale follows.
    pub rotation: f64,
    /// Of a bootstrap, before its prescale is divided out.
    pub bootstrap: f64,
    /// A bootstrap maps each slot `x` to `ratio/(2π·prescale)·sin(2π·prescale·x/ratio)`, plus noise. The sine acts
    /// on slots, not on coefficients: a large slot is bent however small the others are.
    pub message_ratio: f64,
}

/// A matrix product with at least this many diagonals makes one complex diagonal of each two. With fewer, that would not
/// pay for its extra key switches.
pub const FEWEST_FOLDED: usize = 32;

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

impl Preset {
    /// The error of each kind of operation.
    pub fn noise(&self) -> Noise {
        // Rounding errs by 1/12 in variance, times a secret of weight 2N/3; the real part of a slot
        // then sums N coefficients at half weight.
        let degree = self.degree() as f64;
        let rescale = (degree * degree / 36.0).sqrt() / self.chain().scale(self.levels());
        let (bootstrap, message_ratio) = (self.bootstrap().noise, self.bootstrap().message_ratio);
        Noise { rescale, rotation: rescale, bootstrap, message_ratio }
    }

    /// The time of an operation on one thread of a reference machine. Only ratios carry over.
    pub fn seconds(&self, op: Cost, level: usize) -> f64 {
        let costs = &self.literal.costs;
        let milliseconds = |column: usize| match op {
            Cost::Rotation => costs.rotation[column],
            Cost::Multiplication => costs.multiplication[column],
            Cost::PlainProduct => costs.plain_product[column],
            Cost::PeriodicProduct => costs.plain_product[column] / costs.periodic_speedup,
            Cost::Bootstrap => costs.bootstrap[column],
            Cost::BootstrapPair => costs.bootstrap_pair[column],
        };
        let upper = costs.levels.partition_point(|&known| known < level).clamp(1, costs.levels.len() - 1);
        let (from, to) = (costs.levels[upper - 1], costs.levels[upper]);
        let share = (level - from) as f64 / (to - from) as f64;
        let reference = milliseconds(upper - 1) + share * (milliseconds(upper) - milliseconds(upper - 1));
        reference * 1e-3 * self.degree() as f64 / costs.degree as f64
    }

    /// The memory of a ciphertext.
    pub fn ciphertext_bytes(&self, level: usize) -> u64 {
        self.limb_bytes(2 * self.chain().length_at(level))
    }

    /// The memory of an evaluator at its fullest: keys, the encoded transforms of a bootstrap and working space.
    pub fn evaluator_bytes(&self) -> u64 {
        // The CPU keeps a key's residues in six bytes if they fit.
        self.evaluator_bytes_with(|prime| if prime < 1 << 47 { 6 } else { 8 })
    }

    /// The same on a device.
    pub fn device_evaluator_bytes(&self) -> u64 {
        self.evaluator_bytes_with(|_| 8)
    }

    fn evaluator_bytes_with(&self, residue_bytes: fn(u64) -> u64) -> u64 {
        let chain = self.chain();
        let of_key = |key: KeySpec| {
            let residues: u64 =
                key.primes(chain).iter().map(|&prime| residue_bytes(chain.primes()[prime])).sum();
            (2 * key.digits(chain).len() * self.degree()) as u64 * residues
        };
        // The coarsest stages of each transform have long diagonals. The other ones and the twiddles are small, and a
        // quarter of the working space is added for them.
        let (copies, keys) = (self.bootstrap().sparse_copies, self.bootstrap().raising_keys);
        let raising = if copies == 1 { keys } else { copies + 2 * keys / copies };
        let to_coefficients = self.to_coefficients_stages()[2].radix;
        let transforms =
            raising * chain.raising().end + to_coefficients * (chain.length_at(0) + chain.special().len());
        self.key_set().into_iter().map(of_key).sum::<u64>()
            + self.limb_bytes(transforms + self.working_limbs() * 5 / 4)
    }

    fn limb_bytes(&self, limbs: usize) -> u64 {
        limbs as u64 * self.degree() as u64 * 8
    }
}
