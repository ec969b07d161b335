//! OpenAI's HTTP interface on the client's machine. Each call becomes an encrypted job on a server.
//!
//! It reads prompts and answers in the clear, and reaches keys and server only through an [`Upstream`]. No request to that
//! server, and no time at which a reply ends, may depend on a decrypted token.
//! Internal to `hushloop`, with no stable interface.

mod batches;
mod call;
mod choice;
mod error;
mod files;
mod http;
mod lengths;
mod proxy;
mod refusal;
mod reply;
mod shared;
mod store;
mod tasks;
mod upstream;

pub use error::ProxyError;
pub use proxy::Proxy;
pub use shared::Settings;
pub use upstream::{Encoded, FollowUp, Question, Spelt, Upstream};
