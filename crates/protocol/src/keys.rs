//! The file of evaluation keys.

use std::io::{self, Read, Write};
use std::sync::Arc;

use hushloop_ckks::{Context, Evaluator};
use serde::{Deserialize, Serialize};

use crate::{FileError, Header, Kind, Reader, SectionName, Stamp, Writer};

const CKKS_KEYS: SectionName = *b"ckkskeys";

/// The header of both the secret key and the evaluation keys.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyHeader {
    /// The key set.
    pub stamp: Stamp,
}

impl Header for KeyHeader {
    fn check(&self) -> Result<(), String> {
        self.stamp.terms.check()
    }
}

/// Frames the keys that `generate` streams.
pub fn write_evaluation_keys(
    sink: impl Write,
    stamp: &Stamp,
    context: &Context,
    generate: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut writer = Writer::new(sink, Kind::EvaluationKeys, &KeyHeader { stamp: stamp.clone() })?;
    writer.stream_section(CKKS_KEYS, context.evaluation_key_bytes(), generate)?;
    writer.finish()
}

/// Evaluation keys of which only the header has been read.
pub struct EvaluationKeysReader<R> {
    reader: Reader<R>,
    stamp: Stamp,
}

impl<R: Read> EvaluationKeysReader<R> {
    /// Checks the header.
    pub fn new(reader: Reader<R>) -> Result<Self, FileError> {
        let KeyHeader { stamp } = reader.header(Kind::EvaluationKeys)?;
        Ok(Self { reader, stamp })
    }

    /// The key set.
    pub fn stamp(&self) -> &Stamp {
        &self.stamp
    }

    /// Checks the checksums and the length of the keys, with one block in memory.
    pub fn check(mut self, context: &Context) -> Result<(), FileError> {
        self.reader.section(CKKS_KEYS, |section| {
            let whole = io::copy(section, &mut io::sink())? == context.evaluation_key_bytes();
            if whole { Ok(()) } else { Err(io::Error::other("its keys are not as long as its preset's")) }
        })?;
        self.reader.finish()
    }

    /// Loads the keys as they stream in. `context` must be that of the stamp's preset.
    pub fn load(
        mut self,
        context: &Arc<Context>,
        progress: &mut dyn FnMut(f64),
    ) -> Result<Evaluator, FileError> {
        let evaluator =
            self.reader.section(CKKS_KEYS, |section| Evaluator::read_keys(context, section, progress))?;
        self.reader.finish()?;
        Ok(evaluator)
    }
}
