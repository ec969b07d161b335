//! What a job will cost, before it starts: as a few lines, as JSON, and as a page with plots.
//!
//! Every figure comes from the real planner, or from the real writers of the files. This crate needs no keys and runs
//! nothing under encryption. It is internal to `hushloop` and has no stable interface.

// The JSON of a forecast is one long macro.
#![recursion_limit = "256"]

mod brief;
mod device;
mod failure;
mod forecast;
mod json;
mod page;
mod ranks;
mod sentences;
mod sizes;
mod study;
mod table;
mod tables;
mod text;

pub use brief::{Brief, Weights};
pub use forecast::Forecast;
