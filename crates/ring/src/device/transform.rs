//! Launching transforms: all limbs of one length in one launch for each pass.

use super::Block;
use super::driver::{Address, Entry, TILE};
use super::queue::Launch;
use super::residence::Work;

/// The transform of one limb.
pub(super) struct Transform {
    prime: usize,
    length: usize,
    source: Address,
    target: Address,
    /// For an inverse transform.
    factor: f64,
}

impl Transform {
    /// The two may be the same block. Both must live until it is launched.
    pub fn new(prime: usize, source: &Block, target: &Block) -> Self {
        Self { prime, length: source.len(), source: source.address(), target: target.address(), factor: 0.0 }
    }
}

/// The launches of a transform of `length` values, without their records: the low pass, then any high one.
pub(super) fn passes(entry: Entry, length: usize) -> impl DoubleEndedIterator<Item = Launch> {
    (0..=u64::from(length > TILE))
        .map(move |is_high| Launch::new(entry, length.div_ceil(TILE), [length.ilog2().into(), is_high]))
}

impl Work<'_> {
    /// Integers to evaluations.
    pub(super) fn forward(&mut self, limbs: Vec<Transform>) {
        self.transform(limbs, |length| passes(Entry::Forward, length).collect());
    }

    /// Evaluations to coefficients, each limb times its factor.
    pub(super) fn inverse(&mut self, limbs: Vec<(Transform, u64)>) {
        let scaled = (limbs.into_iter()).map(|(limb, factor)| Transform {
            factor: self.over_length(limb.prime, factor, limb.length),
            ..limb
        });
        self.transform(scaled.collect(), |length| passes(Entry::Inverse, length).rev().collect());
    }

    /// What an inverse transform multiplies by, for its coefficients to come out times `factor`.
    pub(super) fn over_length(&self, prime: usize, factor: u64, length: usize) -> f64 {
        let modulus = self.ring.modulus(prime);
        modulus.centre(modulus.multiply(factor, modulus.value - modulus.value / length as u64))
    }

    fn transform(&mut self, mut limbs: Vec<Transform>, passes: impl Fn(usize) -> Vec<Launch>) {
        // Limbs of one prime follow each other, so that their twiddles stay in the cache.
        limbs.sort_unstable_by_key(|limb| (limb.length, limb.prime));
        for limbs in limbs.chunk_by(|a, b| a.length == b.length) {
            let length = limbs[0].length;
            let mut sources: Vec<Address> = limbs.iter().map(|limb| limb.source).collect();
            sources.sort_unstable();
            sources.dedup();
            let primes = limbs.chunk_by(|a, b| a.prime == b.prime).count();
            for (pass, mut launch) in passes(length).into_iter().enumerate() {
                for &Transform { prime, source, target, factor, .. } in limbs {
                    let (twiddles, source) =
                        (&self.tables.twiddles[prime], if pass == 0 { source } else { target });
                    launch.record(self.field(prime));
                    launch.extend([twiddles.address(), source, target, factor.to_bits()]);
                }
                // The passes together read each prime's twiddles once.
                launch.values =
                    length * (limbs.len() + if pass == 0 { sources.len() + primes } else { limbs.len() });
                self.turn.launch(launch);
            }
        }
    }
}
