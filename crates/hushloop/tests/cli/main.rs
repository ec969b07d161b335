//! The program, through its command line. Encryption uses `insecure-test` and the bundled model.

mod accuracy;
mod bad_files;
mod bad_input;
mod batches;
mod bench;
mod chat;
mod conversations;
mod device;
mod flow;
mod gemma;
mod help;
mod keys;
mod labels;
mod manifests;
mod messages;
#[path = "../../../runtime/tests/jobs/models.rs"]
mod models;
mod padding;
mod planning;
mod quirks;
mod ranks;
mod released;
mod report;
mod sandbox;
mod schemes;
#[cfg(feature = "mpi")]
mod split;
mod statuses;
mod text;
mod tutorial;
mod verifying;
