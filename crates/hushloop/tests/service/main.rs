//! `serve` and its clients as real processes on loopback, and `run` across a kill. All use `insecure-test`
//! and a small model, mostly the bundled one.

mod conversations;
mod crashes;
mod flow;
mod host;
mod keys;
mod managing;
mod network;
mod refusals;
#[path = "../cli/sandbox.rs"]
#[allow(dead_code, reason = "the other suite uses the rest")]
mod sandbox;
