//! Text in and text out: reading a prompt, applying a chat template, and turning text into token ids and back.
//!
//! This crate knows nothing of weights or cryptography. It is internal to `hushloop` and has no stable
//! interface.

mod allow_list;
mod contain;
mod error;
mod fixed_chat;
mod jinja;
mod post_processor;
mod prompt;
mod rendered;
mod stream;
mod template;
mod tokenizer;

pub use allow_list::QWEN_WORDS;
pub use error::TextError;
pub use fixed_chat::FixedChat;
pub use jinja::Variables;
pub use prompt::read_prompt;
pub use rendered::{Message, Rendered};
pub use stream::StreamDecoder;
pub use template::Template;
pub use tokenizer::Tokenizer;
