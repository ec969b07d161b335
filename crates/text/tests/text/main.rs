//! Prompts, tokenizers and printing.

mod prompt;
mod terminal;
mod tokenizer;
