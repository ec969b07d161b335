//! Prompts, tokenizers and printing.

mod chat;
mod prompt;
mod terminal;
mod tokenizer;
