//! `hushloop._native`: the library's calls for Python. It converts arguments and results, and decides nothing.
//!
//! The doc comments of what Python can see are its docstrings. `hushloop/_native.pyi` has the types.

mod caller;
mod client;
mod engine;
mod errors;
mod files;
mod generate;
mod model;
mod options;
mod plan;
mod prompts;
mod remote;
mod results;
mod watcher;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `hushloop` program, and returns its exit code.
#[pyfunction]
fn main(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| hushloop::cli::main(arguments))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        client::Client, engine::Conversation, engine::Engine, engine::run, files::require_keys,
        files::require_request, generate::classify, generate::generate, generate::generate_batch,
        generate::generate_chat, main, model::Model, model::write_manifest, options::History, plan::Plan,
        plan::plan, remote::Job, remote::Remote,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
