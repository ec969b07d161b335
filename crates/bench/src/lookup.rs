//! The speed and precision of table lookups, from CKKS and back.

use hushloop_approx::{Interval, Lut};
use hushloop_params::Preset;
use hushloop_tfhe::SchemeSwitch;
use serde::Serialize;

use crate::function::midpoints;
use crate::party::bits;
use crate::{BenchError, Function, Party};

/// The inputs are the middles of this many equal cells of the range.
const VALUES: usize = 256;

/// A benchmark that is ready to run.
pub struct Lookup {
    function: Function,
    segmented: Lut,
    single: Lut,
    batch: usize,
}

/// What a [`Lookup`] measured. Bits are minus the binary logarithm of the root-mean-square absolute error.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct LookupReport {
    /// The mean wall time of a scheme switch, from level 0 to the highest, over its values.
    pub seconds_per_value: f64,
    /// Of the segmented table.
    pub bits: f64,
    /// Of one window of constants.
    pub single_table_bits: f64,
    /// The blind rotations that a value takes.
    pub windows: usize,
    /// The values in a scheme switch.
    pub batch: usize,
}

impl Lookup {
    /// Fits the tables. `bits` asks for an absolute precision at every input.
    pub fn new(
        preset: &Preset,
        function: Function,
        range: Interval,
        batch: usize,
        bits: Option<u32>,
    ) -> Result<Self, BenchError> {
        function.check(range)?;
        if !(1..=VALUES).contains(&batch) {
            return Err(BenchError::Batch(VALUES));
        }
        let (segmented, single) =
            (function.table(range, bits, preset)?, function.single_table(range, preset)?);
        Ok(Self { function, segmented, single, batch })
    }

    /// Looks every input up in both tables. `progress` gets the share that is done.
    pub fn run(&self, party: &Party, progress: &mut dyn FnMut(f64)) -> LookupReport {
        let inputs = midpoints(self.single.range(), VALUES);
        let expected: Vec<f64> = inputs.iter().map(|&x| self.function.at(x)).collect();
        // The last scheme switch is filled up from the start, so that all are as large.
        let filled: Vec<f64> =
            inputs.iter().copied().cycle().take(VALUES.next_multiple_of(self.batch)).collect();
        let (mut results, mut seconds) = (Vec::new(), 0.0);
        for batch in filled.chunks(self.batch) {
            progress(results.len() as f64 / (filled.len() + VALUES / self.segmented.segments().len()) as f64);
            let (values, elapsed) = timed_lookup(party, &self.segmented, batch);
            results.extend(values);
            seconds += elapsed;
        }
        LookupReport {
            seconds_per_value: seconds / filled.len() as f64,
            bits: bits(&results, &expected),
            single_table_bits: bits(&timed_lookup(party, &self.single, &inputs).0, &expected),
            windows: self.segmented.segments().len(),
            batch: self.batch,
        }
    }
}

/// The results, and the time between the ciphertexts.
fn timed_lookup(party: &Party, table: &Lut, values: &[f64]) -> (Vec<f64>, f64) {
    let (input, owners) = (party.encrypt(values, 0), party.owners(values.len(), values.len()));
    let switch = SchemeSwitch { table, owners: &owners, passenger: None, level: party.preset.levels() };
    let start = party.now();
    let output = party.tables.look_up(&party.ckks, &input, &switch);
    let seconds = (party.now() - start).as_secs_f64();
    (party.decrypt(&output[0], values.len()), seconds)
}
