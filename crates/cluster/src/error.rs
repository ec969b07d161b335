//! Why ranks cannot share a job.

use hushloop_base::{Cause, ErrorKind};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ClusterError {
    #[error(
        "--split needs MPI, which this build lacks: install Open MPI's headers and libclang, and build it with \
         `cargo install --locked --path crates/hushloop --features mpi`"
    )]
    NotBuilt,
    #[error("MPI could not be started, or was started before in this process")]
    Joined,
    #[error("rank {rank} and rank 0 differ in {what}. Give every rank the same program, files and options")]
    Differ { rank: usize, what: &'static str },
    #[error("{ranks} ranks cannot share {layers} layers. Start at most {layers}, or use --split barriers")]
    TooManyRanks { ranks: usize, layers: usize },
    #[error(
        "{0} differs from the first request in its public prefix, temperature or size of batch. Run it by itself"
    )]
    UnlikeRequests(String),
    #[error(
        "{0} is a follow-up, and ranks cannot share a kept cache. Run it in one process, with --from-cache"
    )]
    FollowUp(String),
    #[error("{0} is named for two responses. Give each request its own")]
    SharedResponse(String),
    #[error("{0} is a pipe, or changed while the job was starting. Give every rank a regular file")]
    Unsteady(String),
    #[error(
        "the launcher started several tasks, but MPI sees only this one. Use the mpirun of the MPI that this program \
         was built with, or give srun --mpi=pmix"
    )]
    Alone,
    #[error("on rank {rank}: {message}")]
    OnRank { rank: usize, message: String },
    #[error("a message from rank {0} cannot be read. Give every rank the same program")]
    Unreadable(usize),
}

impl Cause for ClusterError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Server
    }
}
