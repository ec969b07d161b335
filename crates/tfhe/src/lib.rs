//! Table lookups on CKKS ciphertexts, by way of TFHE, after Yu et al., *ROSETTA: Efficient and Accurate
//! Privacy-Preserving LLM Decoding via Hybrid CKKS/TFHE Evaluation*.
//!
//! A *trip* takes a few values out of their slots into a small ring, looks each up by blind rotations, and
//! brings all results back with one bootstrap. [`TableEvaluator::look_up`] reads as those steps.
//!
//! This crate must not know models. It is internal to `hushloop`, and may change in any release.

mod bridge;
mod evaluator;
mod keys;
mod lookup;
mod lwe;
mod rings;
mod switching;

pub use evaluator::{Evaluators, SchemeSwitch, TableEvaluator};
pub use keys::{key_bytes, write_keys};
