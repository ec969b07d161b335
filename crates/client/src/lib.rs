//! The client's side: it makes keys, encrypts prompts and reads answers.
//!
//! This is the only crate that holds a secret key, and it must not know weights. Decrypted values
//! never leave it, since they can reveal the key: callers get token ids, statuses and rounded probabilities only.
//! Internal to `hushloop`, with no stable interface.

mod answer;
mod batch;
mod client;
mod core_dumps;
mod error;
mod filler;
mod folder;
mod history;
mod input;
mod memo;
mod messages;
mod notes;
mod padding;
mod prompt;
mod prompt_ids;
mod reading;
mod request_log;
mod sampling;
mod scores;
mod secret;
mod sketch;
mod transcript;
mod wording;

pub use answer::Decryption;
pub use batch::{Prompts, completed};
pub use client::Client;
pub use error::ClientError;
pub use folder::{EVALUATION_FILE, KeyFolder, MANIFEST_FILE, SECRET_FILE};
pub use history::History;
pub use input::{AsInput, Input, Message, Role};
pub use messages::{MessageError, read_messages};
pub use padding::Padding;
pub use prompt::Prompt;
pub use reading::Reading;
pub use request_log::LoggedRequest;
pub use sampling::Sampling;
pub use scores::{Choice, Choices, Scores};
pub use secret::Passphrase;
pub use transcript::{Answer, Answers, FinishReason, Transcript};
pub use wording::Wording;
