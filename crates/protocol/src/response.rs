//! Responses, which hold each step's token or logits, and its health vector. The parts of a batch follow one another.

use std::io::{self, Read, Write};

use hushloop_ckks::{Context, ResultCiphertext};

use crate::{FileError, JobHeader, Kind, Reader, SectionName, Writer, versions};

const ONE_HOT: SectionName = *b"token   ";
const SKETCHES: SectionName = *b"sketches";

/// One section of a response.
pub struct Results {
    /// The steps that it holds.
    pub steps: usize,
    /// The [result](JobHeader::ciphertexts_per_result) of one step, or those of several, interleaved.
    pub parts: Vec<ResultCiphertext>,
}

/// Writes a response step by step. Each can be read as soon as it is written.
pub struct ResponseWriter<W> {
    writer: Writer<W>,
    job: JobHeader,
}

impl<W: Write> ResponseWriter<W> {
    /// Writes the header, which is that of the request.
    pub fn new(sink: W, job: &JobHeader) -> io::Result<Self> {
        Ok(Self { writer: Writer::new(sink, Kind::Response, job)?, job: job.clone() })
    }

    /// Writes the [results](JobHeader::ciphertexts_per_result) of the next steps. Those of one call share ciphertexts,
    /// and must be of one part.
    pub fn steps(&mut self, context: &Context, results: &[&[ResultCiphertext]]) -> io::Result<()> {
        for results in results.chunks(self.job.steps_per_section()) {
            let parts = results.iter().copied().flatten();
            if self.job.sketch().is_none() {
                self.writer.section(ONE_HOT, |section| {
                    parts.clone().try_for_each(|part| part.write_to(context, section))
                })?;
                continue;
            }
            let interleaved = ResultCiphertext::interleave(context, parts);
            self.writer.section(SKETCHES, |section| {
                section.write_all(&[results.len() as u8])?;
                interleaved.write_to(context, section)
            })?;
        }
        Ok(())
    }

    /// Ends the file.
    pub fn finish(self) -> io::Result<()> {
        self.writer.finish()
    }
}

/// Reads a response section by section.
pub struct ResponseReader<R> {
    reader: Reader<R>,
    job: JobHeader,
    unread: usize,
}

impl<R: Read> ResponseReader<R> {
    /// Checks the header.
    pub fn new(reader: Reader<R>) -> Result<Self, FileError> {
        let job: JobHeader = reader.header(Kind::Response)?;
        Ok(Self { unread: job.parts() * job.new_tokens, job, reader })
    }

    /// What was asked for.
    pub fn job(&self) -> &JobHeader {
        &self.job
    }

    /// What its health vectors are multiplied by.
    pub fn health_unit(&self) -> f64 {
        versions::health_unit(self.reader.version())
    }

    /// The steps that are still to be read, over all parts.
    pub fn unread(&self) -> usize {
        self.unread
    }

    /// Reads the next section, and not a byte beyond it. `context` must be that of the stamp's preset.
    pub fn results(&mut self, context: &Context) -> Result<Results, FileError> {
        let (has_sketches, count) = (self.job.sketch().is_some(), self.job.ciphertexts_per_result());
        let in_part = self.unread.checked_sub(1).map_or(0, |last| last % self.job.new_tokens + 1);
        let most = self.job.steps_per_section().min(in_part);
        let results = self.reader.section(if has_sketches { SKETCHES } else { ONE_HOT }, |section| {
            let mut steps = [1];
            if has_sketches {
                section.read_exact(&mut steps)?;
            }
            let steps = usize::from(steps[0]);
            if !(1..=most).contains(&steps) {
                return Err(io::Error::other(format!(
                    "it claims {steps} tokens, where at most {most} can follow"
                )));
            }
            let parts = (0..count).map(|_| ResultCiphertext::read_from(context, section));
            Ok(Results { steps, parts: parts.collect::<io::Result<_>>()? })
        })?;
        self.unread -= results.steps;
        Ok(results)
    }

    /// Checks that the file ends after the last token.
    pub fn finish(self) -> Result<(), FileError> {
        self.reader.finish()
    }
}
