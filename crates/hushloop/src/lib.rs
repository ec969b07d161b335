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
//! Several prompts of one client cost far less as a batch: see [`generate_batch`] and [`Client::encrypt_batch`].
//!
//! [`plan`] tells what a job will cost, without keys and even without weights.
//!
//! # Over HTTP
//!
//! A [`Server`] queues jobs and survives crashes. Its clients use a [`Remote`], and can be offline meanwhile.
//!
//! # Conventions
//!
//! - Calls that can take long report [`Event`]s to their last argument, on the calling thread.
//! - On Linux, a process writes no core dump and admits no debugger while it holds a secret key.
//! - Input and memory are checked before the long work, and a file appears whole or not at all.
//! - Work runs on [rayon](https://docs.rs/rayon)'s current pool: all cores, unless `RAYON_NUM_THREADS` is set.
//! - An answer can be unsound without an [`Error`]: look at each token's [`Status`].

mod answer;
mod bench;
mod calibration;
mod client;
mod cluster;
mod device;
mod error;
mod evaluation;
mod event;
mod footprint;
mod forecast;
mod generate;
mod handover;
mod inspect;
mod keys;
mod memory;
mod model;
mod optimization;
mod options;
mod own_copy;
mod pace;
mod plain;
mod remote;
mod resume;
mod serve;
mod server;
mod tables;
mod units;
mod verification;
mod workload;

pub use answer::{Answer, Answers, FinishReason, Status, Token};
pub use bench::{BootstrapBench, DeviceWork, bench_bootstrap, bench_bootstrap_on};
#[doc(hidden)]
pub use bench::{admit_bench, bench_step, step_times};
pub use calibration::calibrate;
pub use client::Client;
#[doc(hidden)]
pub use cluster::{Assignment, Cluster, ClusterReport, RankReport, Split};
pub use device::Device;
pub use error::{Error, ErrorKind};
pub use evaluation::{Evaluation, evaluate};
pub use event::{Event, Stage};
pub use forecast::{Forecast, Subject, plan};
pub use generate::{Generation, generate, generate_batch};
pub use inspect::{FileInfo, FileKind, JobInfo, inspect};
pub use model::Model;
pub use optimization::Optimization;
pub use options::{Mode, Options, Params, Placement, Schemes, Selection};
pub use remote::{Job, JobStatus, Remote};
pub use serve::{Server, ServerOptions};
pub use server::{run, write_manifest, write_manifest_with};
pub use verification::{Comparison, Verification};
pub use workload::{Step, StepKind};
