//! What can be wrong with a file.

use std::io;

use hushloop_base::{Cause, ErrorKind};

use crate::{Kind, VERSION};

/// A fault, and the file that has it.
#[derive(Debug, thiserror::Error)]
#[error("{file} {fault}")]
pub struct FileError {
    /// The file's path, or a description of the stream.
    pub file: String,
    /// What is wrong with it.
    pub fault: Fault,
}

impl Cause for FileError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::File
    }
}

/// Each message continues a sentence that starts with the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The operating system refused to read.
    #[error("cannot be read: {0}. Check the path and its permissions")]
    Read(io::Error),
    /// The operating system refused to write.
    #[error("cannot be written: {0}. Check the folder, its permissions and its free space")]
    Write(io::Error),
    /// The disk is known to be too small.
    #[error("needs {} MiB, but its disk has {} MiB free. Free some space or choose another place", .needed.div_ceil(1 << 20), .free >> 20)]
    NoSpace {
        /// The size of the file.
        needed: u64,
        /// The bytes that may still be written there.
        free: u64,
    },
    /// The output's path holds something that must be kept.
    #[error("is {0} and is never overwritten. Choose another output path")]
    Protected(&'static str),
    /// The file does not start as ours do.
    #[error("is not a Hushloop file, or its start is damaged. Check the path")]
    Foreign,
    /// The file stops before its end mark.
    #[error("is damaged: it is truncated after {0} bytes. Copy it again, or make it anew")]
    Truncated(u64),
    /// A piece does not match its checksum.
    #[error(
        "is damaged: the checksum of the part at byte {0} does not match. Copy it again, or make it anew"
    )]
    Corrupted(u64),
    /// Bytes follow the end mark.
    #[error("is damaged: there are trailing bytes after its end at byte {0}. Copy it again, or make it anew")]
    Trailing(u64),
    /// An intact file of another kind.
    #[error("is the wrong kind of file: it holds {}, where {} belongs. Check the order of the arguments", .found.noun(), .expected.noun())]
    WrongKind {
        /// What the file is.
        found: Kind,
        /// What it should have been.
        expected: Kind,
    },
    /// An intact file of a format version that this release does not know.
    #[error("has format version {0}, and this release reads versions 1 to {VERSION}. Upgrade Hushloop")]
    Version(u32),
    /// Intact, but with content that this release does not understand or allow.
    #[error("is not acceptable: {0}. If a newer release wrote it, upgrade Hushloop; otherwise make it anew")]
    Unacceptable(String),
}

impl Fault {
    /// `reason` may quote the file, so it is shortened and kept to printable ASCII.
    pub fn unacceptable(reason: impl ToString) -> Self {
        let printable = |c: char| if c == ' ' || c.is_ascii_graphic() { c } else { '?' };
        Self::Unacceptable(reason.to_string().chars().take(300).map(printable).collect())
    }

    /// Names the file that has this fault.
    pub fn of(self, file: impl ToString) -> FileError {
        FileError { file: file.to_string(), fault: self }
    }
}
