//! Kept caches: the encrypted KV cache of a finished job, from which a follow-up goes on.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

use crate::container::measure;
use crate::{FileError, Header, JobHeader, Kind, Reader, SectionName, Writer};

const RANGES: SectionName = *b"ranges  ";
const BLOCKS: SectionName = *b"blocks  ";

/// Many times the calibration of the largest model.
const MAX_RANGES_BYTES: u64 = 256 << 20;

/// The header of a kept cache.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CacheHeader {
    /// That of the request of the last turn that it holds.
    pub job: JobHeader,
}

impl Header for CacheHeader {
    fn check(&self) -> Result<(), String> {
        self.job.check()
    }
}

/// Writes a kept cache. `ranges` is the calibration that its blocks depend on. `blocks` runs twice, first to be measured.
pub fn write_cache(
    sink: impl Write,
    job: &JobHeader,
    ranges: &[u8],
    blocks: impl Fn(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut writer = Writer::new(sink, Kind::Cache, &CacheHeader { job: job.clone() })?;
    writer.section(RANGES, |section| section.write_all(ranges))?;
    writer.stream_section(BLOCKS, measure(&blocks)?, &blocks)?;
    writer.finish()
}

/// A kept cache that is read section by section.
pub struct CacheReader<R> {
    reader: Reader<R>,
    job: JobHeader,
}

impl<R: Read> CacheReader<R> {
    /// Checks the header.
    pub fn new(reader: Reader<R>) -> Result<Self, FileError> {
        Ok(Self { job: reader.header::<CacheHeader>(Kind::Cache)?.job, reader })
    }

    /// The header of the last turn that it holds.
    pub fn job(&self) -> &JobHeader {
        &self.job
    }

    /// What `parse` makes of the calibration. It comes first.
    pub fn ranges<T>(&mut self, parse: impl FnOnce(&[u8]) -> io::Result<T>) -> Result<T, FileError> {
        self.reader.section(RANGES, |section| {
            let mut bytes = Vec::new();
            section.take(MAX_RANGES_BYTES).read_to_end(&mut bytes)?;
            parse(&bytes)
        })
    }

    /// What `read` makes of the blocks, once the rest of the file has been checked.
    pub fn blocks<T>(mut self, read: impl FnOnce(&mut dyn Read) -> io::Result<T>) -> Result<T, FileError> {
        let blocks = self.reader.section(BLOCKS, read)?;
        self.reader.finish().map(|()| blocks)
    }
}
