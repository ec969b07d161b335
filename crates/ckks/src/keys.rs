//! The evaluation keys in memory.

use std::collections::BTreeMap;
use std::io::{self, Read};

use hushloop_params::{KeyPurpose, KeySpec};
use hushloop_ring::CompactPoly;

use crate::Context;
use crate::rlwe::Sample;

struct SwitchingKey {
    /// It serves the first `length` primes of the chain.
    length: usize,
    digits: Vec<[CompactPoly; 2]>,
}

pub(crate) struct Keys(BTreeMap<KeyPurpose, SwitchingKey>);

impl Keys {
    /// Asks `source` for each key of the preset, in the stored order.
    pub fn gather<E>(
        context: &Context,
        mut source: impl FnMut(&KeySpec) -> Result<Vec<Sample>, E>,
    ) -> Result<Self, E> {
        let expanded = context.preset().key_set().into_iter().map(|spec| {
            let expand =
                |sample: &Sample| sample.expand(&context.ring).map(|part| context.ring.compact(&part));
            let digits = source(&spec)?.iter().map(expand).collect();
            Ok((spec.purpose, SwitchingKey { length: spec.length, digits }))
        });
        expanded.collect::<Result<_, E>>().map(Self)
    }

    /// Passes over those that are not `wanted`.
    pub fn read_from(
        context: &Context,
        reader: &mut dyn Read,
        wanted: &dyn Fn(KeyPurpose) -> bool,
        progress: &mut dyn FnMut(f64),
    ) -> io::Result<Self> {
        let (mut done, total) = (0, context.evaluation_key_bytes());
        let mut keys = Self::gather(context, |spec| {
            let (basis, bytes) = (spec.primes(context.chain()), context.key_bytes(spec));
            let mut samples = Vec::new();
            if wanted(spec.purpose) {
                for _ in spec.digits(context.chain()) {
                    samples.push(Sample::read_from(&context.ring, &basis, reader)?);
                }
            } else if io::copy(&mut reader.take(bytes), &mut io::sink())? < bytes {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof));
            }
            done += bytes;
            progress(done as f64 / total as f64);
            Ok(samples)
        })?;
        keys.0.retain(|&purpose, _| wanted(purpose));
        Ok(keys)
    }

    pub fn has(&self, purpose: KeyPurpose) -> bool {
        self.0.contains_key(&purpose)
    }

    /// The sample of each digit.
    pub fn get(&self, purpose: KeyPurpose) -> &[[CompactPoly; 2]] {
        &self.0[&purpose].digits
    }

    /// The rotations that have keys for the first `length` primes.
    pub fn rotations(&self, length: usize) -> impl Iterator<Item = usize> {
        self.0.iter().filter_map(move |(purpose, key)| match *purpose {
            KeyPurpose::Rotation(steps) if key.length >= length => Some(steps),
            _ => None,
        })
    }
}
