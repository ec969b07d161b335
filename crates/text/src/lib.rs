//! Text in and text out: reading a prompt, a chat template, token ids and back, and printing safely.
//!
//! This crate knows nothing of weights or cryptography. It is internal to `hushloop` and has no stable
//! interface.

mod allow_list;
mod chat;
mod contain;
mod error;
mod jinja;
mod post_processor;
mod prompt;
mod rendered;
mod stream;
mod template;
mod tokenizer;

pub use allow_list::QWEN_WORDS;
pub use chat::Chat;
pub use error::TextError;
pub use jinja::Variables;
pub use prompt::read_prompt;
pub use rendered::{Message, Rendered};
pub use stream::StreamDecoder;
pub use template::Template;
pub use tokenizer::Tokenizer;
