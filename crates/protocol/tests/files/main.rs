//! The framing, the headers and the writing of files.

mod checkpoint;
mod container;
mod headers;
mod output;
mod wire;
