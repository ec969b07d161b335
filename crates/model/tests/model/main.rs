//! Loading and running models. Nothing here reads the user's cache or leaves the loopback interface.

mod bundled;
#[cfg(unix)]
mod cached;
mod chat;
mod checkpoint;
mod classifiers;
mod download;
mod expected;
mod forward;
mod gemma;
mod llama;
mod loading;
mod mock_hub;
mod random;
mod refusals;
mod revisions;
mod schoolbook;
mod settings;
