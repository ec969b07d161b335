//! Checkpoints: the finished tokens of a job, and the encrypted state from which it goes on.

use std::io::{self, Read, Write};
use std::path::Path;

use hushloop_ckks::{Context, ResultCiphertext};
use serde::{Deserialize, Serialize};

use crate::container::measure;
use crate::{FileError, Header, Hex, JobHeader, Kind, Output, Reader, SectionName, Writer};

const STEP: SectionName = *b"step    ";
const STATE: SectionName = *b"state   ";

/// What a checkpoint leaves free on its disk, so that a server can still record a cancellation.
const SPARE_BYTES: u64 = 8 << 20;

/// All that a job's state depends on. A checkpoint serves only a run with the same origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    /// A hash of the request.
    pub request: Hex<32>,
    /// A hash of the plan, which fixes the layout of the state.
    pub plan: Hex<32>,
}

/// The header of a checkpoint.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CheckpointHeader {
    /// That of the request.
    pub job: JobHeader,
    /// What the state was computed from.
    pub origin: Origin,
    /// The finished tokens, which are fewer than the job asks for.
    pub tokens_done: usize,
    /// The table lookups of each of their steps, and then those so far of the next. Empty if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    lookups: Vec<u64>,
}

impl CheckpointHeader {
    /// The table lookups of a finished step, or of the one under way.
    pub fn lookups(&self, step: usize) -> u64 {
        self.lookups.get(step).copied().unwrap_or(0)
    }
}

impl Header for CheckpointHeader {
    fn check(&self) -> Result<(), String> {
        self.job.check()?;
        if self.tokens_done >= self.job.new_tokens {
            return Err("it claims as many tokens as its job asks for, or more".into());
        }
        if ![0, self.tokens_done + 1].contains(&self.lookups.len()) {
            return Err("it counts lookups for another number of steps".into());
        }
        Ok(())
    }
}

/// A generated token, and what its step took.
pub struct FinishedToken {
    /// The pieces of its one-hot vector, and then its step's health vector.
    pub parts: Vec<ResultCiphertext>,
    /// The bootstraps of its step.
    pub bootstraps: u64,
    /// Its table lookups.
    pub lookups: u64,
    /// The wall time of its step.
    pub seconds: f64,
}

/// Replaces the checkpoint at `path`, or leaves it as it was. `state` runs twice, first to be measured.
/// `lookups` are those of the step under way.
pub fn save_checkpoint(
    path: &Path,
    context: &Context,
    job: &JobHeader,
    origin: Origin,
    tokens: &[FinishedToken],
    lookups: u64,
    state: impl Fn(&mut dyn Write) -> io::Result<()>,
) -> Result<(), FileError> {
    let step = |token: &FinishedToken, section: &mut dyn Write| {
        section.write_all(&token.bootstraps.to_le_bytes())?;
        section.write_all(&token.seconds.to_le_bytes())?;
        token.parts.iter().try_for_each(|part| part.write_to(context, section))
    };
    let mut output = Output::create(path, Kind::Checkpoint)?;
    let state_bytes = measure(&state).map_err(|error| output.failed(error))?;
    let step_bytes = measure(|sink| tokens.first().map_or(Ok(()), |token| step(token, sink)));
    let step_bytes = step_bytes.map_err(|error| output.failed(error))?;
    output.require_space(state_bytes + step_bytes * tokens.len() as u64 + SPARE_BYTES)?;

    let lookups: Vec<u64> = tokens.iter().map(|token| token.lookups).chain([lookups]).collect();
    let lookups = if lookups.iter().any(|&count| count > 0) { lookups } else { Vec::new() };
    let header = CheckpointHeader { job: job.clone(), origin, tokens_done: tokens.len(), lookups };
    let written = Writer::new(&mut output, Kind::Checkpoint, &header).and_then(|mut writer| {
        for token in tokens {
            writer.stream_section(STEP, step_bytes, |section| step(token, section))?;
        }
        writer.stream_section(STATE, state_bytes, state)?;
        writer.finish()
    });
    written.map_err(|error| output.failed(error))?;
    output.commit()
}

/// A checkpoint of which only the header has been read.
pub struct CheckpointReader<R> {
    reader: Reader<R>,
    header: CheckpointHeader,
}

impl<R: Read> CheckpointReader<R> {
    /// Checks the header.
    pub fn new(reader: Reader<R>) -> Result<Self, FileError> {
        Ok(Self { header: reader.header(Kind::Checkpoint)?, reader })
    }

    /// What it was made from.
    pub fn header(&self) -> &CheckpointHeader {
        &self.header
    }

    /// Reads the finished tokens, and has `restore` read the state. After an error, what `restore` read
    /// must be discarded. `context` must be that of the stamp's preset.
    pub fn load(
        mut self,
        context: &Context,
        restore: impl FnOnce(&mut dyn Read) -> io::Result<()>,
    ) -> Result<Vec<FinishedToken>, FileError> {
        let count = self.header.job.ciphertexts_per_result();
        let step = |lookups: u64, section: &mut dyn Read| {
            let mut words = [[0; 8]; 2];
            section.read_exact(words.as_flattened_mut())?;
            let (bootstraps, seconds) = (u64::from_le_bytes(words[0]), f64::from_le_bytes(words[1]));
            if !(0.0..f64::INFINITY).contains(&seconds) {
                return Err(io::Error::other("a step's time is negative or not finite"));
            }
            let parts = (0..count).map(|_| ResultCiphertext::read_from(context, section));
            Ok(FinishedToken { parts: parts.collect::<io::Result<_>>()?, bootstraps, lookups, seconds })
        };
        let tokens = (0..self.header.tokens_done)
            .map(|index| self.reader.section(STEP, |section| step(self.header.lookups(index), section)))
            .collect::<Result<_, _>>()?;
        self.reader.section(STATE, restore)?;
        self.reader.finish()?;
        Ok(tokens)
    }
}
