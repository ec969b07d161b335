//! Why the proxy cannot start, or cannot use its folder.

use std::io;
use std::path::PathBuf;

use hushloop_base::{Cause, ErrorKind};

/// A failure of the proxy itself.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum ProxyError {
    #[error("cannot listen on port {0}: {1}. Choose another with --port")]
    Listen(u16, io::Error),
    #[error("another proxy is using {0}. Stop it, or give this one a key folder of its own")]
    InUse(PathBuf),
    #[error("cannot read or write {0}: {1}. Check its permissions and the free space")]
    Disk(PathBuf, io::Error),
    #[error("{0} is damaged or of a later release. Restore it, or move it away to go on without it")]
    Unreadable(PathBuf),
    #[error("the server's model is a classifier, which writes no text. Ask it with `hushloop submit`")]
    Classifier,
}

impl Cause for ProxyError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Listen(..) | Self::InUse(_) => ErrorKind::Server,
            Self::Disk(..) | Self::Unreadable(_) => ErrorKind::File,
            Self::Classifier => ErrorKind::Model,
        }
    }
}
