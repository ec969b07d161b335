//! Requests, which hold a prompt's encrypted ids and any sampling noise.

use std::io::{self, Read, Write};

use hushloop_ckks::{Context, SeededCiphertext};

use crate::job::{IDS, NOISE};
use crate::{FileError, JobHeader, Kind, PROMPT_LEVEL, Reader, Writer};

/// Writes a request in the form [`PromptForm::Ids`](crate::PromptForm::Ids).
pub struct RequestWriter<W>(Writer<W>);

impl<W: Write> RequestWriter<W> {
    /// Writes the header.
    pub fn new(sink: W, job: &JobHeader) -> io::Result<Self> {
        Writer::new(sink, Kind::Request, job).map(Self)
    }

    /// Writes all pieces of the ids, for the next [choice of lanes](JobHeader::lane_choices).
    pub fn ids(&mut self, context: &Context, pieces: &[SeededCiphertext]) -> io::Result<()> {
        self.0.section(IDS, |section| pieces.iter().try_for_each(|piece| piece.write_to(context, section)))
    }

    /// Writes the next step's noise, once the prompt is written.
    pub fn noise(&mut self, context: &Context, noise: &[SeededCiphertext]) -> io::Result<()> {
        self.0.section(NOISE, |section| noise.iter().try_for_each(|part| part.write_to(context, section)))
    }

    /// Ends the file.
    pub fn finish(self) -> io::Result<()> {
        self.0.finish()
    }
}

/// A request of which only the header has been read.
pub struct RequestReader<R> {
    reader: Reader<R>,
    job: JobHeader,
}

impl<R: Read> RequestReader<R> {
    /// Checks the header.
    pub fn new(reader: Reader<R>) -> Result<Self, FileError> {
        Ok(Self { job: reader.header(Kind::Request)?, reader })
    }

    /// What is asked for.
    pub fn job(&self) -> &JobHeader {
        &self.job
    }

    /// Reads and checks the rest of the file, and returns the ciphertexts of each of its
    /// [sections](JobHeader::request_sections). `context` must be that of the stamp's preset.
    pub fn prompt(self, context: &Context) -> Result<Vec<Vec<SeededCiphertext>>, FileError> {
        let mut sections = Vec::new();
        self.read(context, |section, ciphertext| {
            sections.resize_with(section + 1, Vec::new);
            sections[section].push(ciphertext);
        })?;
        Ok(sections)
    }

    /// Like [`Self::prompt`], with one ciphertext in memory at a time.
    pub fn each_ciphertext(
        self,
        context: &Context,
        mut take: impl FnMut(SeededCiphertext),
    ) -> Result<(), FileError> {
        self.read(context, |_, ciphertext| take(ciphertext))
    }

    /// `take` gets each ciphertext after the number of its section.
    fn read(
        mut self,
        context: &Context,
        mut take: impl FnMut(usize, SeededCiphertext),
    ) -> Result<(), FileError> {
        let read_part = |section: &mut dyn Read| match SeededCiphertext::read_from(context, section)? {
            part if part.level() == PROMPT_LEVEL => Ok(part),
            part => Err(io::Error::other(format!(
                "a ciphertext is at level {}, not {PROMPT_LEVEL}",
                part.level()
            ))),
        };
        for (number, (name, parts)) in self.job.request_sections().enumerate() {
            self.reader.section(name, |section| {
                (0..parts).try_for_each(|_| read_part(section).map(|part| take(number, part)))
            })?;
        }
        self.reader.finish()
    }
}
