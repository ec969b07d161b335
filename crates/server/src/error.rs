//! Why a service does not start.

use std::io;
use std::path::PathBuf;

use hushloop_base::{Cause, ErrorKind};
use hushloop_protocol::Mismatch;

/// Each message names the cause and the remedy, and never quotes a token.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// Others could reach a service that asks for no token.
    #[error(
        "{0} is not a loopback address, so other machines could reach it. Give --api-key-file, with one token a line"
    )]
    Exposed(String),
    /// The address is unknown or taken.
    #[error("cannot listen on {0}: {1}. Choose another --host or --port")]
    Listen(String, io::Error),
    /// A file of tokens cannot be used.
    #[error(
        "the token file {0} cannot be used: {1}. It must hold one token a line, of printable ASCII without spaces, \
         and after it at most client=NAME"
    )]
    Tokens(PathBuf, String),
    /// The certificate or its key cannot be used.
    #[error("{0} cannot be used for TLS: {1}. Give a certificate chain and its private key as PEM files")]
    Tls(PathBuf, String),
    /// The data folder cannot be used.
    #[error(
        "the data folder {0} cannot be used: {1}. Check its permissions and its free space, or name another"
    )]
    Data(PathBuf, String),
    /// Another process has the data folder.
    #[error("the data folder {0} is in use by another server. Stop that one, or name another folder")]
    InUse(PathBuf),
    /// A later release wrote the data folder.
    #[error("the data folder {0} has version {1}, which this release does not read. Upgrade Hushloop")]
    Version(PathBuf, i64),
    /// Starting would fail every waiting job.
    #[error(
        "the unfinished jobs in {0} do not suit this server: {1}. \
         Start it with the earlier model and --params until they end, or name another folder"
    )]
    OtherParams(PathBuf, Mismatch),
    /// There are too few threads or descriptors.
    #[error("the system refused a thread or a socket: {0}. Raise this process's limits")]
    System(io::Error),
}

impl Cause for StartError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Server
    }
}
