//! Lookup tables (LUTs) on CKKS ciphertexts, by way of TFHE. It follows Yu et al., *ROSETTA: Efficient and Accurate
//! Privacy-Preserving LLM Decoding via Hybrid CKKS/TFHE Evaluation*, <https://arxiv.org/abs/2609.16915>.
//!
//! A *scheme switch* has three steps, which [`LutEvaluator::look_up`] takes in turn:
//!
//! 1. A few values are extracted from their CKKS slots, each into a ciphertext of a small ring.
//! 2. The table is evaluated at each value by blind rotations.
//! 3. The results are repacked into the coefficients of one CKKS ciphertext, and the second half of a bootstrap moves
//!    them back into slots.
//!
//! This crate must not know models. It is internal to `hushloop`, and may change in any release.

mod bridge;
mod evaluator;
mod keys;
mod lookup;
mod lwe;
mod rings;
mod switching;

pub use evaluator::{Evaluators, LutEvaluator, SchemeSwitch};
pub use keys::{key_bytes, write_keys};
