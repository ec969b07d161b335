//! Reading and validating a container as a stream.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use zeroize::Zeroizing;

use super::{BLOCK_BYTES, Checksum, END, Header, PREAMBLE_BYTES, SECTION_HEAD_BYTES, SectionName, checksum};
use crate::kind::MAGIC;
use crate::{Fault, FileError, Kind, versions};

const CHECKSUM_BYTES: usize = size_of::<Checksum>();

/// Reads a header, then sections, then the end mark. It holds one block in memory.
pub struct Reader<R> {
    pieces: Pieces<R>,
    name: String,
    kind: Kind,
    version: u32,
    header: serde_json::Value,
    /// The size of a regular file, by which truncation shows before the bytes are read.
    size: Option<u64>,
}

impl Reader<File> {
    /// Opens a file and checks it up to the end of its header.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let file = File::open(path).map_err(|error| Fault::Read(error).of(path.display()))?;
        let size = file.metadata().ok().filter(|about| about.is_file()).map(|about| about.len());
        Ok(Self { size, ..Self::new(file, path.display())? })
    }
}

impl<R: Read> Reader<R> {
    /// Checks a stream up to the end of its header. Errors call it `name`.
    pub fn new(source: R, name: impl ToString) -> Result<Self, FileError> {
        let name = name.to_string();
        let buffer = Zeroizing::new(Vec::with_capacity(BLOCK_BYTES + CHECKSUM_BYTES));
        let mut pieces = Pieces { source, position: 0, previous: Checksum::default(), buffer };
        let (kind, version, header) = pieces.start().map_err(|fault| fault.of(&name))?;
        Ok(Self { pieces, name, kind, version, header, size: None })
    }

    /// What the file holds.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The version of its format.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The file's size, unless it is a stream that can be read only once.
    pub fn size(&self) -> Option<u64> {
        self.size
    }

    /// The checked header of a file that must be of kind `expected`.
    pub fn header<H: Header>(&self, expected: Kind) -> Result<H, FileError> {
        if self.kind != expected {
            return Err(Fault::WrongKind { found: self.kind, expected }.of(&self.name));
        }
        let header = H::deserialize(&self.header).map_err(|error| self.refuse(error))?;
        header.check().map_err(|reason| self.refuse(reason))?;
        Ok(header)
    }

    /// Reads the next section, which must be called `name`. `parse` must consume all of it.
    pub fn section<T>(
        &mut self,
        name: SectionName,
        parse: impl FnOnce(&mut dyn Read) -> io::Result<T>,
    ) -> Result<T, FileError> {
        Ok(self.section_among(&[name], parse)?.1)
    }

    /// The same for a section with any of these `names`. It returns the one that it has.
    pub fn section_among<T>(
        &mut self,
        names: &[SectionName],
        parse: impl FnOnce(&mut dyn Read) -> io::Result<T>,
    ) -> Result<(SectionName, T), FileError> {
        let (name, length) = self.expect(names)?;
        Ok((name, self.body(length, parse)?))
    }

    /// Checks that the file ends here.
    pub fn finish(mut self) -> Result<(), FileError> {
        let (_, length) = self.expect(&[END])?;
        self.end(length)
    }

    /// Checks the rest of the file without interpreting it, and counts its sections.
    /// `progress` gets the share of the file that has been read, if its size is known.
    pub fn verify(mut self, progress: &mut dyn FnMut(f64)) -> Result<u64, FileError> {
        let mut sections = 0;
        loop {
            let (name, mut left) = self.head()?;
            if name == END {
                progress(1.0);
                return self.end(left).map(|()| sections);
            }
            while left > 0 {
                left -= self.pieces.block(left).map_err(|fault| fault.of(&self.name))?;
                if let Some(size) = self.size {
                    progress(self.pieces.position as f64 / size as f64);
                }
            }
            sections += 1;
        }
    }

    fn refuse(&self, reason: impl ToString) -> FileError {
        Fault::unacceptable(reason).of(&self.name)
    }

    fn head(&mut self) -> Result<(SectionName, u64), FileError> {
        let head = self.pieces.next(SECTION_HEAD_BYTES).map_err(|fault| fault.of(&self.name))?;
        let (name, length) = (array(head, 0), u64::from_le_bytes(array(head, 8)));
        match self.size {
            Some(size) if length > size.saturating_sub(self.pieces.position) => {
                Err(Fault::Truncated(size).of(&self.name))
            }
            _ => Ok((name, length)),
        }
    }

    fn expect(&mut self, expected: &[SectionName]) -> Result<(SectionName, u64), FileError> {
        let (found, length) = self.head()?;
        if !expected.contains(&found) {
            let [found, expected] =
                [found, expected[0]].map(|name| name.trim_ascii().escape_ascii().to_string());
            return Err(self.refuse(format!("it has the section '{found}' where '{expected}' belongs")));
        }
        Ok((found, length))
    }

    fn body<T>(
        &mut self,
        length: u64,
        parse: impl FnOnce(&mut dyn Read) -> io::Result<T>,
    ) -> Result<T, FileError> {
        self.pieces.buffer.clear();
        let mut body = Body { pieces: &mut self.pieces, left: length, offset: 0, fault: None };
        let parsed = parse(&mut body);
        let consumed = body.left == 0 && body.offset == body.pieces.buffer.len();
        // Damage outranks whatever the parser made of the failed read.
        match (body.fault, parsed) {
            (Some(fault), _) => Err(fault.of(&self.name)),
            (None, Err(error)) => Err(self.refuse(error)),
            (None, Ok(_)) if !consumed => Err(self.refuse("a section is longer than its content")),
            (None, Ok(value)) => Ok(value),
        }
    }

    fn end(&mut self, length: u64) -> Result<(), FileError> {
        if length != 0 {
            return Err(self.refuse("its end mark is not empty"));
        }
        let end = self.pieces.position;
        match self.pieces.fill(1) {
            Err(Fault::Truncated(_)) => Ok(()),
            Err(fault) => Err(fault.of(&self.name)),
            Ok(()) => Err(Fault::Trailing(end).of(&self.name)),
        }
    }
}

fn array<const N: usize>(bytes: &[u8], start: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[start + index])
}

/// The chain of checksummed pieces.
struct Pieces<R> {
    source: R,
    position: u64,
    previous: Checksum,
    /// The latest piece. Never grows, and is wiped, because a secret key passes through it.
    buffer: Zeroizing<Vec<u8>>,
}

impl<R: Read> Pieces<R> {
    fn start(&mut self) -> Result<(Kind, u32, serde_json::Value), Fault> {
        let preamble: [u8; PREAMBLE_BYTES] = match self.next(PREAMBLE_BYTES) {
            Ok(preamble) => array(preamble, 0),
            Err(fault @ Fault::Read(_)) => return Err(fault),
            Err(fault) => {
                // A file of ours with a damaged magic still has nearly all of it.
                let wrong = self.buffer.iter().zip(MAGIC).filter(|(found, magic)| found != magic).count();
                return Err(if wrong <= self.buffer.len().min(MAGIC.len()) / 4 {
                    fault
                } else {
                    Fault::Foreign
                });
            }
        };
        let kind = Kind::claimed_by(&preamble).ok_or_else(|| Fault::unacceptable("its kind is unknown"))?;
        let version = u32::from_le_bytes(array(&preamble, 12));
        if !versions::is_readable(version) {
            return Err(Fault::Version(version));
        }
        let length = u64::from_le_bytes(array(&preamble, 16));
        if length > BLOCK_BYTES as u64 {
            return Err(Fault::unacceptable("its header is too large"));
        }
        let header = serde_json::from_slice(self.next(length as usize)?).map_err(Fault::unacceptable)?;
        Ok((kind, version, header))
    }

    /// Reads the next block of a section that has `left` bytes to go, and returns its length.
    fn block(&mut self, left: u64) -> Result<u64, Fault> {
        Ok(self.next(left.min(BLOCK_BYTES as u64) as usize)?.len() as u64)
    }

    fn next(&mut self, length: usize) -> Result<&[u8], Fault> {
        let start = self.position;
        self.fill(length + CHECKSUM_BYTES)?;
        let (piece, stored) = self.buffer.split_at(length);
        self.previous = checksum(&self.previous, piece);
        if stored != self.previous {
            return Err(Fault::Corrupted(start));
        }
        self.buffer.truncate(length);
        Ok(&self.buffer)
    }

    fn fill(&mut self, length: usize) -> Result<(), Fault> {
        self.buffer.clear();
        let read =
            (&mut self.source).take(length as u64).read_to_end(&mut self.buffer).map_err(Fault::Read)?;
        self.position += read as u64;
        if read < length { Err(Fault::Truncated(self.position)) } else { Ok(()) }
    }
}

/// The checked bytes of one section.
struct Body<'a, R> {
    pieces: &'a mut Pieces<R>,
    /// Bytes of the section beyond the current block.
    left: u64,
    /// Bytes of the current block that were handed on.
    offset: usize,
    fault: Option<Fault>,
}

impl<R: Read> Read for Body<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.fault.is_none() && self.offset == self.pieces.buffer.len() && self.left > 0 {
            self.offset = 0;
            match self.pieces.block(self.left) {
                Ok(length) => self.left -= length,
                Err(fault) => self.fault = Some(fault),
            }
        }
        if self.fault.is_some() {
            return Err(io::Error::other("the section cannot be read"));
        }
        let count = (&self.pieces.buffer[self.offset..]).read(into)?;
        self.offset += count;
        Ok(count)
    }
}
