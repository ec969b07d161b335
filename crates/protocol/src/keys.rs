//! The file of evaluation keys.

use std::io::{self, Read, Write};
use std::sync::Arc;

use hushloop_ckks::{Context, Evaluator};
use hushloop_tfhe::{Evaluators, LutEvaluator};
use serde::{Deserialize, Serialize};

use crate::{FileError, Header, Kind, PublicParams, Reader, SectionName, Stamp, Writer};

/// Whose keys a section holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// Arithmetic and bootstrapping.
    Ckks,
    /// Table lookups.
    Tfhe,
}

impl Scheme {
    fn section(self) -> SectionName {
        match self {
            Self::Ckks => *b"ckkskeys",
            Self::Tfhe => *b"tfhekeys",
        }
    }
}

/// The sections of the evaluation keys for these public parameters, with their lengths. `context` is that of their preset.
pub fn key_sections(public: &PublicParams, context: &Context) -> Vec<(Scheme, u64)> {
    let tables = public.tables.then(|| (Scheme::Tfhe, hushloop_tfhe::key_bytes(context)));
    [(Scheme::Ckks, context.evaluation_key_bytes())].into_iter().chain(tables).collect()
}

impl PublicParams {
    /// The size of the evaluation keys, without their framing. `context` is that of the preset.
    pub fn key_bytes(&self, context: &Context) -> u64 {
        key_sections(self, context).iter().map(|(_, bytes)| bytes).sum()
    }
}

/// Passes over a section that should have `length` bytes.
fn skip(section: &mut dyn Read, length: u64) -> io::Result<()> {
    let whole = io::copy(section, &mut io::sink())? == length;
    if whole { Ok(()) } else { Err(io::Error::other("its keys are not as long as its preset's")) }
}

/// The header of both the secret key and the evaluation keys.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyHeader {
    /// The key set.
    pub stamp: Stamp,
}

impl Header for KeyHeader {
    fn check(&self) -> Result<(), String> {
        self.stamp.public.check()
    }
}

/// Frames the keys that `generate` streams.
pub fn write_evaluation_keys(
    sink: impl Write,
    stamp: &Stamp,
    context: &Context,
    mut generate: impl FnMut(Scheme, &mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut writer = Writer::new(sink, Kind::EvaluationKeys, &KeyHeader { stamp: stamp.clone() })?;
    for (scheme, bytes) in key_sections(&stamp.public, context) {
        writer.stream_section(scheme.section(), bytes, |section| generate(scheme, section))?;
    }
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
        for (scheme, bytes) in key_sections(&self.stamp.public, context) {
            self.reader.section(scheme.section(), |section| skip(section, bytes))?;
        }
        self.reader.finish()
    }

    /// Loads the keys as they stream in: those for tables only if there are any and `with_tables` asks for them.
    /// `context` must be that of the stamp's preset.
    pub fn load(
        self,
        context: &Arc<Context>,
        with_tables: bool,
        progress: &mut dyn FnMut(f64),
    ) -> Result<Evaluators, FileError> {
        self.load_with(context, with_tables, |section| Evaluator::read_keys(context, section, progress))
    }

    /// Loads only the keys that bootstraps and polynomials need.
    pub fn load_for_bootstraps(
        self,
        context: &Arc<Context>,
        progress: &mut dyn FnMut(f64),
    ) -> Result<Evaluators, FileError> {
        self.load_with(context, false, |section| Evaluator::read_bootstrap_keys(context, section, progress))
    }

    fn load_with(
        mut self,
        context: &Context,
        with_tables: bool,
        read_ckks: impl FnOnce(&mut dyn Read) -> io::Result<Evaluator>,
    ) -> Result<Evaluators, FileError> {
        let ckks = self.reader.section(Scheme::Ckks.section(), read_ckks)?;
        let read = |section: &mut dyn Read| match with_tables {
            true => LutEvaluator::read_keys(context, section).map(Some),
            false => skip(section, hushloop_tfhe::key_bytes(context)).map(|()| None),
        };
        let tables =
            if self.stamp.public.tables { self.reader.section(Scheme::Tfhe.section(), read)? } else { None };
        self.reader.finish()?;
        Ok(Evaluators { ckks, tables })
    }
}
