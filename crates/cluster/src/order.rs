//! What passes between a rank and its thread for MPI.
#![cfg_attr(not(feature = "mpi"), expect(dead_code, reason = "nothing carries the messages"))]

pub(crate) struct Identity {
    pub rank: usize,
    pub ranks: usize,
    pub host: String,
}

pub(crate) enum Order {
    Send(usize, Vec<u8>),
    /// Every rank is leaving too.
    Leave,
}
