//! Number-theoretic transforms (NTTs): all limbs of one length in one launch for each pass.

use super::Prime;
use crate::driver::Address;
use crate::program::{Entry, TILE};
use crate::queue::Launch;
use crate::{Block, Turn};

/// The transform of one limb.
pub struct Transform<'a> {
    prime: &'a Prime,
    length: usize,
    source: Address,
    target: Address,
    /// For an inverse transform.
    factor: f64,
}

impl<'a> Transform<'a> {
    /// The longest limb that two passes cover.
    pub const LONGEST: usize = TILE * TILE / 2;

    /// The two may be the same block. Both must live until the transform is launched.
    pub fn new(prime: &'a Prime, source: &Block, target: &Block) -> Self {
        Self {
            prime,
            length: source.length(),
            source: source.address(),
            target: target.address(),
            factor: 0.0,
        }
    }
}

/// The launches of a transform of `length` values, without their records: the low pass, then any high one.
pub(super) fn passes(entry: Entry, length: usize) -> impl DoubleEndedIterator<Item = Launch> {
    (0..=u64::from(length > TILE))
        .map(move |is_high| Launch::new(entry, length.div_ceil(TILE), [length.ilog2().into(), is_high]))
}

impl Turn<'_> {
    /// Turns integer coefficients into evaluations.
    pub fn forward(&mut self, limbs: Vec<Transform>) {
        self.transform(limbs, |length| passes(Entry::Forward, length).collect());
    }

    /// Turns evaluations into coefficients. Each limb comes out times its length and its factor, a centred residue.
    pub fn inverse(&mut self, limbs: Vec<(Transform, f64)>) {
        let scaled = limbs.into_iter().map(|(limb, factor)| Transform { factor, ..limb });
        self.transform(scaled.collect(), |length| passes(Entry::Inverse, length).rev().collect());
    }

    fn transform(&mut self, mut limbs: Vec<Transform>, passes: impl Fn(usize) -> Vec<Launch>) {
        // Limbs of one prime follow each other, so that their twiddles stay in the cache.
        limbs.sort_unstable_by_key(|limb| (limb.length, limb.prime.value));
        for limbs in limbs.chunk_by(|a, b| a.length == b.length) {
            let length = limbs[0].length;
            let mut sources: Vec<Address> = limbs.iter().map(|limb| limb.source).collect();
            sources.sort_unstable();
            sources.dedup();
            let primes = limbs.chunk_by(|a, b| a.prime.value == b.prime.value).count();
            for (pass, mut launch) in passes(length).into_iter().enumerate() {
                for &Transform { prime, source, target, factor, .. } in limbs {
                    let source = if pass == 0 { source } else { target };
                    launch.record(prime.field());
                    launch.extend([prime.twiddles.address(), source, target, factor.to_bits()]);
                }
                // The passes together read each prime's twiddles once.
                launch.values =
                    length * (limbs.len() + if pass == 0 { sources.len() + primes } else { limbs.len() });
                self.queue.launch(launch);
            }
        }
    }
}
