//! Language models in the clear: finding and checking a checkpoint, its weights, and the exact forward pass
//! with a record of its activations.
//!
//! This crate knows nothing of cryptography. It is internal to `hushloop` and has no stable interface.
//!
//! Only `family` knows how a model family spells its settings and tensors. The rest works on [`Config`]
//! and [`Layer`]. `docs/adding-a-model.md` tells how to add a family.

mod activation;
mod attention;
mod chat;
mod checkpoint;
mod classifier;
mod config;
mod error;
mod family;
mod file_names;
mod forward;
mod hub;
mod kv_cache;
mod model;
mod observer;
mod product;
mod random;
mod settings;
mod shapes;
mod source;
mod tensors;
mod text;
mod tokenizer;
mod weights;

pub use activation::Activation;
pub use classifier::Classifier;
pub use config::{Config, NormKind};
pub use error::ModelError;
pub use forward::Forward;
pub use hub::{Hub, Proxies};
pub use kv_cache::KvCache;
pub use model::Model;
pub use observer::Observer;
pub use shapes::SHAPES;
pub use text::TextFiles;
pub use weights::{Layer, Linear, Matrix, Norm};
