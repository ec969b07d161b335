//! Writing a container as a stream.

use std::io::{self, Write};

use zeroize::Zeroizing;

use super::{BLOCK_BYTES, Checksum, END, SectionName, checksum};
use crate::kind::MAGIC;
use crate::{Kind, VERSION};

/// Writes a header, then sections, then the end mark. It holds one block in memory.
pub struct Writer<W> {
    sink: W,
    previous: Checksum,
    /// Never grows, and is wiped, because a secret key passes through it.
    piece: Zeroizing<Vec<u8>>,
}

impl<W: Write> Writer<W> {
    /// Writes the preamble and the header.
    pub fn new(sink: W, kind: Kind, header: &impl serde::Serialize) -> io::Result<Self> {
        let header = serde_json::to_vec(header)?;
        if header.len() > BLOCK_BYTES {
            return Err(io::Error::other("the header is too large"));
        }
        let piece = Zeroizing::new(Vec::with_capacity(BLOCK_BYTES));
        let mut writer = Self { sink, previous: Checksum::default(), piece };
        writer.seal(&[MAGIC, kind.tag(), &VERSION.to_le_bytes(), &(header.len() as u64).to_le_bytes()])?;
        writer.seal(&[&header])?;
        Ok(writer)
    }

    /// Writes a section whose `length` bytes `fill` streams.
    pub fn stream_section(
        &mut self,
        name: SectionName,
        length: u64,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        self.seal(&[&name, &length.to_le_bytes()])?;
        let mut body = Body { writer: self, left: length };
        fill(&mut body)?;
        if body.left > 0 {
            return Err(io::Error::other("a section is shorter than announced"));
        }
        self.sink.flush()
    }

    /// Writes a section of unknown length. `fill` runs twice, first to be measured.
    pub fn section(
        &mut self,
        name: SectionName,
        fill: impl Fn(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        self.stream_section(name, measure(&fill)?, fill)
    }

    /// Writes the end mark, without which the file counts as truncated.
    pub fn finish(mut self) -> io::Result<()> {
        self.seal(&[&END, &0u64.to_le_bytes()])?;
        self.sink.flush()
    }

    /// Completes the current piece with `parts`, and writes it and its checksum.
    fn seal(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        parts.iter().for_each(|part| self.piece.extend_from_slice(part));
        self.previous = checksum(&self.previous, &self.piece);
        self.sink.write_all(&self.piece)?;
        self.piece.clear();
        self.sink.write_all(&self.previous)
    }
}

struct Body<'a, W> {
    writer: &'a mut Writer<W>,
    left: u64,
}

impl<W: Write> Write for Body<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() as u64 > self.left {
            return Err(io::Error::other("a section is longer than announced"));
        }
        let count = bytes.len().min(BLOCK_BYTES - self.writer.piece.len());
        self.writer.piece.extend_from_slice(&bytes[..count]);
        self.left -= count as u64;
        if count > 0 && (self.left == 0 || self.writer.piece.len() == BLOCK_BYTES) {
            self.writer.seal(&[])?;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The number of bytes that `fill` writes.
pub(crate) fn measure(fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<u64> {
    let mut counter = Counter(0);
    fill(&mut counter).map(|()| counter.0)
}

struct Counter(u64);

impl Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
