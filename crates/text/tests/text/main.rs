//! Prompts, tokenizers and printing.

mod allow_list;
mod chat;
mod prompt;
mod tokenizer;
