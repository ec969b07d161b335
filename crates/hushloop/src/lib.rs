//! Runs a pretrained language model on an encrypted prompt.
//!
//! The server holds the model and no secret. It chooses each token under encryption and feeds it back,
//! so the client is needed only to encrypt the prompt and to decrypt the answer.
//!
//! # On one machine
//!
//! [`generate`] plays both sides, which talk only through the file formats.
//!
//! ```
//! use hushloop::{Mode, Model, Options};
//!
//! let model = Model::bundled()?;
//! // Leave the mode out to run under encryption.
//! let options = Options::new().tokens(8).mode(Mode::Plain);
//! let generation = hushloop::generate(&model, "ROMEO:", &options, |_| {})?;
//! assert_eq!(generation.answer.tokens.len(), 8);
//! println!("{}", generation.answer.text);
//! # Ok::<(), hushloop::Error>(())
//! ```
//!
//! # Client and server apart
//!
//! ```no_run
//! use hushloop::{Client, Model, Options};
//!
//! let options = Options::new().tokens(4);
//!
//! // The server describes its model.
//! let model = Model::load("openai-community/gpt2", |_| {})?;
//! hushloop::write_manifest(&model, "gpt2.manifest", &options)?;
//!
//! // The client makes keys once, and then any number of requests.
//! let client = Client::create("gpt2.manifest", "keys", &options, |_| {})?;
//! client.encrypt("The capital of France is", "request", &options, |_| {})?;
//!
//! // The server gets the evaluation keys and the request.
//! hushloop::run(&model, "keys/eval.keys", "request", "response", &options, |_| {})?;
//!
//! println!("{}", client.decrypt("response", &options)?.text);
//! # Ok::<(), hushloop::Error>(())
//! ```
//!
//! An [`Engine`] keeps the keys loaded for many requests, takes readers and writers, and can run a request token by
//! token as a [`Conversation`].
//!
//! [`classify`] gives the probabilities of a few answers. [`Client::history`] and [`Options::after`] ask a follow-up question
//! on a kept cache. Any prompt can be an [`Input`] of chat messages.
//!
//! Several prompts of one client cost less as a batch: see [`generate_batch`] and [`Client::encrypt_batch`].
//!
//! [`plan`] tells what a job will cost, without keys and even without weights.
//!
//! # Over HTTP
//!
//! A [`Server`] queues jobs and survives crashes. Its clients use a [`Remote`], and can be offline meanwhile.
//! Without the default features there is no `Server`, and the crate links neither an HTTP server nor SQLite.
//!
//! # Conventions
//!
//! - Calls that can take long report [`Event`]s to their last argument, on the calling thread.
//! - On Linux, a process writes no core dump and admits no debugger while it holds a secret key.
//! - Input and memory are checked before the long work, and a file appears whole or not at all.
//! - Work runs on [rayon](https://docs.rs/rayon)'s current pool: all cores, unless `RAYON_NUM_THREADS` is set.
//! - An answer can be unsound without an [`Error`]: look at each token's [`Status`].

// The command line names the library as any other user does.
extern crate self as hushloop;

mod bench;
mod calibration;
#[doc(hidden)]
pub mod cli;
mod client;
mod engine;
mod error;
mod evaluation;
mod forecast;
mod generate;
mod handover;
mod inspect;
mod keys;
mod manifest;
mod model;
mod options;
mod own_copy;
mod remote;
#[cfg(feature = "server")]
mod serve;
mod subject;
mod tables;

pub use bench::{BootstrapBench, DeviceWork, bench_bootstrap, bench_bootstrap_on};
#[doc(hidden)]
pub use bench::{admit_bench, bench_prefill, bench_step, step_times};
pub use calibration::calibrate;
pub use client::Client;
#[doc(hidden)]
pub use engine::engine_parts;
pub use engine::{Conversation, Engine, run};
pub use evaluation::evaluate;
pub use forecast::{plan, plan_batch, plan_prompt};
pub use generate::{Generation, classify, generate, generate_batch, generate_chat};
#[doc(inline)]
pub use hushloop_accuracy::{Comparison, Evaluation, Verification};
#[doc(inline)]
pub use hushloop_base::{Error, ErrorKind, Event, Stage, Status, Token};
#[doc(inline)]
pub use hushloop_client::{
    Answer, Answers, AsInput, Choice, FinishReason, History, Input, Message, Padding, Role, Scores,
};
#[doc(inline)]
pub use hushloop_engine::{Cancellation, Device, Step};
#[doc(inline)]
pub use hushloop_nn::Selection;
#[doc(inline)]
pub use hushloop_plan::{Optimization, Placement, Schemes, StepKind};
#[doc(inline)]
pub use hushloop_protocol::wire::{Job, JobStatus};
#[doc(inline)]
pub use hushloop_report::Forecast;
pub use inspect::{FileInfo, FileKind, JobInfo, inspect};
pub use manifest::{write_manifest, write_manifest_to, write_manifest_with};
pub use model::Model;
pub use options::{Mode, Options, Params};
pub use remote::Remote;
#[cfg(feature = "server")]
pub use serve::{Server, ServerOptions};
pub use subject::Subject;
