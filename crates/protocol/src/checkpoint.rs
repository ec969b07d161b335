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
    /// That of the response.
    pub job: JobHeader,
    /// What the state was computed from.
    pub origin: Origin,
    /// The finished tokens of each part in turn, which are fewer than the job asks for.
    pub tokens_done: usize,
    /// The table lookups of each of their steps, and then those so far of the next. Versions 1 and 2 may have none.
    #[serde(default)]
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
        if self.tokens_done >= self.job.parts() * self.job.new_tokens {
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
    /// Its step's [result](JobHeader::ciphertexts_per_result).
    pub parts: Vec<ResultCiphertext>,
    /// The bootstraps of its step.
    pub bootstraps: u64,
    /// Its table lookups.
    pub lookups: u64,
    /// The wall time of its step.
    pub seconds: f64,
}

/// A checkpoint that is about to be written.
pub struct Checkpoint<'a, S> {
    /// That of the job's preset.
    pub context: &'a Context,
    /// The header of the response.
    pub job: &'a JobHeader,
    /// What the state was computed from.
    pub origin: Origin,
    /// The finished tokens.
    pub tokens: &'a [FinishedToken],
    /// The table lookups so far of the step under way.
    pub lookups: u64,
    /// Writes the encrypted state. It runs twice, first to be measured.
    pub state: S,
}

impl<S: Fn(&mut dyn Write) -> io::Result<()>> Checkpoint<'_, S> {
    /// Replaces the checkpoint at `path`, or leaves it as it was.
    pub fn save(&self, path: &Path) -> Result<(), FileError> {
        let mut output = Output::create(path, Kind::Checkpoint)?;
        let (step_bytes, state_bytes) = self.lengths().map_err(|error| output.failed(error))?;
        output.require_space(state_bytes + step_bytes * self.tokens.len() as u64 + SPARE_BYTES)?;
        self.write_measured(&mut output, step_bytes, state_bytes).map_err(|error| output.failed(error))?;
        output.commit()
    }

    /// Writes it to any sink.
    pub fn write(&self, sink: impl Write) -> io::Result<()> {
        let (step_bytes, state_bytes) = self.lengths()?;
        self.write_measured(sink, step_bytes, state_bytes)
    }

    /// Those of a step's section, and of the state's.
    fn lengths(&self) -> io::Result<(u64, u64)> {
        let step = measure(|sink| self.tokens.first().map_or(Ok(()), |token| self.write_step(token, sink)))?;
        Ok((step, measure(&self.state)?))
    }

    fn write_step(&self, token: &FinishedToken, section: &mut dyn Write) -> io::Result<()> {
        section.write_all(&token.bootstraps.to_le_bytes())?;
        section.write_all(&token.seconds.to_le_bytes())?;
        token.parts.iter().try_for_each(|part| part.write_to(self.context, section))
    }

    fn write_measured(&self, sink: impl Write, step_bytes: u64, state_bytes: u64) -> io::Result<()> {
        let Self { job, origin, tokens, .. } = *self;
        let lookups = tokens.iter().map(|token| token.lookups).chain([self.lookups]).collect();
        let header = CheckpointHeader { job: job.clone(), origin, tokens_done: tokens.len(), lookups };
        let mut writer = Writer::new(sink, Kind::Checkpoint, &header)?;
        for token in tokens {
            writer.stream_section(STEP, step_bytes, |section| self.write_step(token, section))?;
        }
        writer.stream_section(STATE, state_bytes, &self.state)?;
        writer.finish()
    }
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
