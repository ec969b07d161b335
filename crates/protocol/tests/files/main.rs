//! The framing, the headers and the writing of files.

mod container;
mod headers;
mod output;
