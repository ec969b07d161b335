//! A client's HTTP calls to a server: addresses, proxies, TLS, and transfers that go on after a cut.
//!
//! It carries bytes that are encrypted already, and knows no secret and no prompt. It is internal to `hushloop` and has
//! no stable interface.

mod address;
mod error;
mod link;
mod transfer;

pub use address::Address;
pub use error::{MAX_LABEL_CHARACTERS, RemoteError, checked_job_id, is_refusal};
pub use link::Link;
pub use transfer::{Parcel, scratch_failed, scratch_file, scratch_name};
