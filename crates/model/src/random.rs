//! Seeded random weights, made when they are asked for, and a tokenizer to go with them.
//!
//! Every value is a function of its tensor's name and its index, so it is the same on every machine.

use rayon::prelude::*;
use serde_json::{Map, Value, json};

use crate::weights::Weights;
use crate::{Config, Layer, Linear, Matrix, Norm, NormKind};

/// Part of a random model's digest. It must change whenever the weights or the tokenizer do.
pub(crate) const RECIPE: &str = "hushloop random weights 1";

/// The standard deviation of a gain around 1, and of a bias.
const JITTER: f32 = 0.05;
/// Against 1 for tokens. Positions keep greedy text from falling into a short cycle.
const POSITION_DEVIATION: f32 = 0.7;
/// The mean lead of the best logit over the next.
const MEAN_GAP: f32 = 1.2;

const SHAKESPEARE: &str = "\n !$&',-.3:;?ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// Each matrix keeps its input's variance, and all blocks together add about as much as the embedding has.
pub(crate) struct Random;

impl Weights for Random {
    fn layer(&self, config: &Config, index: usize) -> Layer {
        let &Config { hidden_size, intermediate_size, head_dim, .. } = config;
        let (queries, keys) = (config.heads * head_dim, config.kv_heads * head_dim);
        let branch = (2.0 / config.layers as f32).sqrt();
        let linear = |name: &str, inputs: usize, outputs: usize, gain: f32| Linear {
            weight: matrix(&format!("{index} {name}"), inputs, outputs, gain / (inputs as f32).sqrt()),
            bias: bias(config, &format!("{index} {name}"), outputs),
        };
        Layer {
            attention_norm: norm(config, &format!("{index} attention norm")),
            query: linear("query", hidden_size, queries, 1.0),
            key: linear("key", hidden_size, keys, 1.0),
            value: linear("value", hidden_size, keys, 1.0),
            query_norm: config.head_norms.then(|| gain(&format!("{index} query norm"), head_dim)),
            key_norm: config.head_norms.then(|| gain(&format!("{index} key norm"), head_dim)),
            // Attention's output is much the same at every position, so more of it would favour one token.
            output: linear("output", queries, hidden_size, 0.5 * branch),
            mlp_norm: norm(config, &format!("{index} mlp norm")),
            gate: config.gated.then(|| linear("gate", hidden_size, intermediate_size, 1.0)),
            up: linear("up", hidden_size, intermediate_size, 1.0),
            down: linear("down", intermediate_size, hidden_size, branch),
        }
    }

    fn final_norm(&self, config: &Config) -> Norm {
        norm(config, "final norm")
    }

    fn token_vector(&self, config: &Config, token: usize) -> Vec<f32> {
        row("tokens", token, config.hidden_size, 1.0).collect()
    }

    /// Not the embedding, which would make each token predict itself. The best two of `n` normal values lie
    /// about `1 / sqrt(2 ln n)` deviations apart.
    fn head(&self, config: &Config) -> Matrix {
        let logit_deviation = MEAN_GAP * (2.0 * libm::logf(config.vocabulary as f32)).sqrt();
        matrix(
            "head",
            config.vocabulary,
            config.hidden_size,
            logit_deviation / (config.hidden_size as f32).sqrt(),
        )
    }

    fn classifier_head(&self, _: &Config) -> Option<Matrix> {
        None
    }

    fn position_vector(&self, config: &Config, position: usize) -> Vec<f32> {
        match config.rotary {
            Some(_) => vec![0.0; config.hidden_size],
            None => row("positions", position, config.hidden_size, POSITION_DEVIATION).collect(),
        }
    }
}

fn norm(config: &Config, name: &str) -> Norm {
    Norm { gain: gain(name, config.hidden_size), bias: bias(config, name, config.hidden_size) }
}

fn gain(name: &str, length: usize) -> Vec<f32> {
    row(name, 0, length, JITTER).map(|jitter| 1.0 + jitter).collect()
}

/// The families with RMS norms have next to no biases.
fn bias(config: &Config, name: &str, length: usize) -> Vec<f32> {
    match config.norm {
        NormKind::Layer => row(&format!("{name} bias"), 0, length, JITTER).collect(),
        NormKind::Rms => vec![0.0; length],
    }
}

fn matrix(name: &str, rows: usize, columns: usize, deviation: f32) -> Matrix {
    let mut matrix = Matrix::zeros(rows, columns);
    matrix.data.par_chunks_mut(columns).enumerate().for_each(|(index, values)| {
        values.iter_mut().zip(row(name, index, columns, deviation)).for_each(|(value, drawn)| *value = drawn);
    });
    matrix
}

/// Uniform values around 0, from the SplitMix64 generator. Nothing secret depends on them.
fn row(name: &str, index: usize, length: usize, deviation: f32) -> impl Iterator<Item = f32> + use<> {
    let hash = blake3::Hasher::new().update(&(index as u64).to_le_bytes()).update(name.as_bytes()).finalize();
    let seed = u64::from_le_bytes(hash.as_bytes().as_chunks().0[0]);
    let step = deviation * 3f32.sqrt() / (1u32 << 31) as f32;
    (0..length as u64).map(move |at| {
        let z = seed.wrapping_add(at.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (z >> 32) as i32 as f32 * step
    })
}

/// A `tokenizer.json` with a text for every id.
///
/// A vocabulary too small for bytes has the characters of Tiny Shakespeare. Any other encodes text byte by
/// byte, from id 3 on, and spells the remaining ids as made-up words.
pub(crate) fn tokenizer_json(config: &Config) -> String {
    const FIRST_BYTE: usize = 3;
    let by_bytes = config.vocabulary >= FIRST_BYTE + 256;
    let spell = |id: usize| match id.checked_sub(FIRST_BYTE).map(u8::try_from) {
        _ if !by_bytes => SHAKESPEARE[id..=id].to_owned(),
        Some(Ok(byte)) => format!("<0x{byte:02X}>"),
        _ => word(id),
    };
    let vocabulary: Map<String, Value> = (0..config.vocabulary).map(|id| (spell(id), id.into())).collect();
    json!({
        "model": { "type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": by_bytes },
        "decoder": { "type": "Sequence", "decoders": [{ "type": "ByteFallback" }, { "type": "Fuse" }] },
    })
    .to_string()
}

/// A space, then a syllable for each digit of `id` in base 70.
fn word(id: usize) -> String {
    let digits = std::iter::successors(Some(id), |rest| Some(rest / 70).filter(|&rest| rest > 0));
    let letters = digits.flat_map(|rest| [b"bdfgklmnprstvz"[rest % 70 / 5], b"aeiou"[rest % 5]]);
    std::iter::once(' ').chain(letters.map(char::from)).collect()
}
