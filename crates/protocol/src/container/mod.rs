//! The framing that all kinds of file share.
//!
//! A file is a chain of pieces: a preamble, a JSON header, then for each section a head and its
//! blocks, and last an end mark. Each piece is followed by its BLAKE3 hash, keyed with the hash
//! before it. A piece's length is known from pieces that were already checked, and no byte is handed
//! on before its own piece is checked, so a stream can be validated as it arrives and damage never
//! reaches a parser.

mod reader;
mod writer;

pub use reader::Reader;
pub use writer::Writer;
pub(crate) use writer::measure;

use serde::{Serialize, de::DeserializeOwned};

/// The length of every block of a section but its last, and the most that a header may take.
pub const BLOCK_BYTES: usize = 1 << 20;

const PREAMBLE_BYTES: usize = 24;
const SECTION_HEAD_BYTES: usize = 16;
const END: SectionName = *b"end     ";

/// Eight ASCII characters, padded with spaces.
pub type SectionName = [u8; 8];

type Checksum = [u8; blake3::OUT_LEN];

fn checksum(previous: &Checksum, piece: &[u8]) -> Checksum {
    blake3::keyed_hash(previous, piece).into()
}

/// The JSON header of one kind of file. Implementations deny unknown fields, so that a field from a
/// later release is refused and never ignored.
pub trait Header: Serialize + DeserializeOwned {
    /// Says why the values cannot be accepted, if so.
    fn check(&self) -> Result<(), String>;
}
