//! A whole scheme switch: from CKKS slots, through a lookup table, and back.

use std::io::{self, Read};
use std::sync::atomic::{AtomicU64, Ordering};

use hushloop_approx::Lut;
use hushloop_ckks::{Ciphertext, Context, Evaluator, SecretKey};
use rayon::prelude::*;

use crate::bridge::Bridge;
use crate::keys::{Keys, write_keys};
use crate::lookup::EncodedLut;
use crate::rings::{Pair, Rings};

/// The most values that share a pass over the rotation key. More would leave the second-level cache.
const VALUES_AT_ONCE: usize = 6;

/// The same on a device: enough to give every multiprocessor of a large GPU work.
const VALUES_ON_A_DEVICE: usize = 64;

/// The work of one scheme switch.
pub struct SchemeSwitch<'a> {
    /// What every value is looked up in.
    pub table: &'a Lut,
    /// For each slot, the number of the value that it is a copy of. Numbers run from 0 without a gap.
    pub owners: &'a [Option<usize>],
    /// Another vector that shares the bootstrap of the results, with its prescale.
    pub passenger: Option<(&'a Ciphertext, u32)>,
    /// The level of the results.
    pub level: usize,
}

/// Looks values up. It holds the keys for that, and no secret.
pub struct LutEvaluator {
    rings: Rings,
    keys: Keys,
    lookups: AtomicU64,
}

impl LutEvaluator {
    /// Reads what [`write_keys`] wrote, and no further.
    pub fn read_keys(context: &Context, source: &mut dyn Read) -> io::Result<Self> {
        let rings = Rings::new(context);
        Ok(Self { keys: Keys::read(&rings, source)?, rings, lookups: AtomicU64::new(0) })
    }

    /// An evaluator with fresh keys that never reach a file.
    pub fn with_fresh_keys(key: &SecretKey) -> Self {
        Self::with_fresh_keys_in(key, key.context())
    }

    /// The same in another context of the key's preset, such as one on a device.
    pub fn with_fresh_keys_in(key: &SecretKey, context: &Context) -> Self {
        let mut bytes = Vec::new();
        write_keys(key, &mut bytes)
            .and_then(|()| Self::read_keys(context, &mut &bytes[..]))
            .expect("keys in memory can be read back")
    }

    /// The table's value of each of `input`'s values in the slots of its copies, with 0 in all others, and then
    /// the passenger if there is one. The input may have any level. It takes one bootstrap of `evaluator`.
    pub fn look_up(
        &self,
        evaluator: &Evaluator,
        input: &Ciphertext,
        switch: &SchemeSwitch,
    ) -> Vec<Ciphertext> {
        assert_eq!(switch.owners.len(), self.rings.preset.slots());
        let count = switch.owners.iter().flatten().max().expect("a scheme switch has a value") + 1;
        let table = EncodedLut::new(&self.rings, switch.table);
        let bridge = Bridge { rings: &self.rings, keys: &self.keys, owners: switch.owners };

        let values: Vec<usize> = (0..count).collect();
        let share =
            count.div_ceil(count.div_ceil(VALUES_AT_ONCE).next_multiple_of(rayon::current_num_threads()));
        let look_up = |values: &[usize]| {
            let extract = |&value: &usize| bridge.extract(input, value, table.origin(), table.input_scale());
            table.look_up(&self.keys, &values.iter().map(extract).collect::<Vec<_>>())
        };
        let coefficients = || {
            let results: Vec<Pair> = match self.rings.small.device() {
                Some(_) => values.chunks(VALUES_ON_A_DEVICE).flat_map(look_up).collect(),
                None => values.par_chunks(share).with_max_len(1).flat_map_iter(look_up).collect(),
            };
            bridge.repack(&results)
        };
        self.lookups.fetch_add(count as u64, Ordering::Relaxed);
        evaluator.recover(coefficients, table.prescale(), switch.passenger, switch.level)
    }

    /// How many values have been looked up.
    pub fn lookups(&self) -> u64 {
        self.lookups.load(Ordering::Relaxed)
    }
}

/// All that a server computes with.
pub struct Evaluators {
    /// For arithmetic and bootstraps.
    pub ckks: Evaluator,
    /// For lookups, if its keys were made and loaded.
    pub tables: Option<LutEvaluator>,
}

impl Evaluators {
    /// Both, with fresh keys that never reach a file. They hold no secret.
    pub fn with_fresh_keys(key: &SecretKey) -> Self {
        Self { ckks: key.evaluator(), tables: Some(LutEvaluator::with_fresh_keys(key)) }
    }

    /// The context that their keys were made for.
    pub fn context(&self) -> &Context {
        self.ckks.context()
    }
}
