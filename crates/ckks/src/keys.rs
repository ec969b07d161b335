//! The evaluation keys in memory.

use std::collections::BTreeMap;
use std::io::{self, Read};

use hushloop_params::{KeyPurpose, KeySpec};

use crate::Context;
use crate::ciphertext::Pair;
use crate::rlwe::Sample;

struct SwitchingKey {
    /// It serves the first `length` primes of the chain.
    length: usize,
    digits: Vec<Pair>,
}

pub(crate) struct Keys(BTreeMap<KeyPurpose, SwitchingKey>);

impl Keys {
    /// Asks `source` for each key of the preset, in the stored order.
    pub fn gather<E>(
        context: &Context,
        mut source: impl FnMut(&KeySpec) -> Result<Vec<Sample>, E>,
    ) -> Result<Self, E> {
        let expanded = context.preset().key_set().into_iter().map(|spec| {
            let digits = source(&spec)?.iter().map(|sample| sample.expand(&context.ring)).collect();
            Ok((spec.purpose, SwitchingKey { length: spec.length, digits }))
        });
        expanded.collect::<Result<_, E>>().map(Self)
    }

    pub fn read_from(
        context: &Context,
        reader: &mut dyn Read,
        progress: &mut dyn FnMut(f64),
    ) -> io::Result<Self> {
        let (mut done, total) = (0, context.evaluation_key_bytes());
        Self::gather(context, |spec| {
            let basis = spec.primes(context.chain());
            let samples = (spec.digits(context.chain()).iter())
                .map(|_| Sample::read_from(&context.ring, &basis, reader))
                .collect::<io::Result<_>>()?;
            done += context.key_bytes(spec);
            progress(done as f64 / total as f64);
            Ok(samples)
        })
    }

    /// The sample of each digit.
    pub fn get(&self, purpose: KeyPurpose) -> &[Pair] {
        &self.0[&purpose].digits
    }

    pub fn take(&mut self, purpose: KeyPurpose) -> Vec<Pair> {
        self.0.remove(&purpose).expect("the preset has this key").digits
    }

    /// The rotations that have keys for the first `length` primes.
    pub fn rotations(&self, length: usize) -> impl Iterator<Item = usize> {
        self.0.iter().filter_map(move |(purpose, key)| match *purpose {
            KeyPurpose::Rotation(steps) if key.length >= length => Some(steps),
            _ => None,
        })
    }
}
