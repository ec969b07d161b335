//! The service: a durable queue of jobs, the keys that they need, the caches that they keep, and the HTTP interface
//! to all three.
//!
//! It must not know secrets or weights. Whoever starts it supplies the manifest, an [`Expert`] and a function that
//! runs one job. It has no orderly shutdown to depend on: every accepted change is on the disk before it is
//! answered, so the process can be killed at any time.
//! Internal to `hushloop`, with no stable interface, but its routes are stable and described in
//! `openapi.json`.

mod access;
mod board;
mod error;
mod http;
mod lock;
mod log;
mod offer;
mod owner;
mod queue;
mod service;
mod settings;
mod shared;
mod store;
mod traffic;
mod turns;

pub use access::{Credential, read_tokens};
pub use error::StartError;
pub use offer::Expert;
pub use queue::{Halt, Task};
pub use service::{Service, Stopper};
pub use settings::{Limits, Settings};
