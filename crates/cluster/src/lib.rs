//! One job on several ranks of MPI.
//!
//! The planner deals the work out and the engine's loop runs it. This crate carries the messages, has the ranks agree
//! before they start, and keeps their checkpoints in step. It sees no secret. It is internal to `hushloop` and has no
//! stable interface.

mod assignment;
mod cluster;
mod error;
#[cfg(feature = "mpi")]
mod link;
mod order;
mod post;
mod preparation;
mod store;
mod supervisor;

pub use assignment::{Assignment, ClusterReport, RankReport, Split};
pub use cluster::Cluster;
