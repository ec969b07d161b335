//! Language models in the clear: finding and checking a checkpoint, its weights, and the exact forward pass
//! with a record of its activations.
//!
//! This crate knows nothing of cryptography. It is internal to `hushloop` and has no stable interface.
//!
//! Only `gpt2.rs` knows how a model family spells its settings and tensors. The rest works on [`Config`]
//! and [`Layer`].

mod activation;
mod attention;
mod cache;
mod config;
mod error;
mod forward;
mod gpt2;
mod hub;
mod model;
mod product;
mod source;
mod tensors;
mod weights;

pub use activation::Activation;
pub use cache::Cache;
pub use config::Config;
pub use error::ModelError;
pub use forward::{Forward, Observer};
pub use hub::Hub;
pub use model::Model;
pub use weights::{Layer, Linear, Matrix, Norm};
