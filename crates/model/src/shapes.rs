//! The shapes of well-known models, for planning and for random weights.

use serde_json::{Value, json};

/// Every name that [`Config::shape`](crate::Config::shape) knows.
pub const SHAPES: [&str; 8] = [
    "nanogpt",
    "gpt2",
    "tinyllama-1.1b",
    "llama-3-8b",
    "mistral-7b",
    "qwen3-8b",
    "llama-3-70b",
    "qwen2.5-72b",
];

/// The settings that matter in the model's published `config.json`.
pub(crate) fn settings(name: &str) -> Option<Value> {
    let llama = |kind: &str, sizes: [usize; 7], epsilon: f64, base: f64, [start, end]: [u32; 2]| {
        let [layers, hidden_size, intermediate_size, heads, kv_heads, vocabulary, positions] = sizes;
        json!({
            "model_type": kind, "num_hidden_layers": layers, "hidden_size": hidden_size,
            "intermediate_size": intermediate_size, "num_attention_heads": heads, "num_key_value_heads": kv_heads,
            "vocab_size": vocabulary, "max_position_embeddings": positions, "rms_norm_eps": epsilon,
            "rope_theta": base, "bos_token_id": start, "eos_token_id": end,
        })
    };
    Some(match name {
        // The character-level model of Tiny Shakespeare. A text opens with a newline and never ends.
        "nanogpt" => json!({
            "model_type": "gpt2", "n_layer": 6, "n_embd": 384, "n_head": 6, "vocab_size": 65, "n_positions": 256,
            "activation_function": "gelu", "bos_token_id": 0, "eos_token_id": [],
        }),
        "gpt2" => json!({ "model_type": "gpt2" }),
        "tinyllama-1.1b" => llama("llama", [22, 2048, 5632, 32, 4, 32_000, 2048], 1e-5, 1e4, [1, 2]),
        "llama-3-8b" => {
            llama("llama", [32, 4096, 14_336, 32, 8, 128_256, 8192], 1e-5, 5e5, [128_000, 128_001])
        }
        // Version 0.1, with its window of 4,096 positions.
        "mistral-7b" => llama("mistral", [32, 4096, 14_336, 32, 8, 32_000, 32_768], 1e-5, 1e4, [1, 2]),
        "qwen3-8b" => {
            llama("qwen3", [36, 4096, 12_288, 32, 8, 151_936, 40_960], 1e-6, 1e6, [151_643, 151_645])
        }
        "llama-3-70b" => {
            llama("llama", [80, 8192, 28_672, 64, 8, 128_256, 8192], 1e-5, 5e5, [128_000, 128_001])
        }
        "qwen2.5-72b" => {
            llama("qwen2", [80, 8192, 29_568, 64, 8, 152_064, 131_072], 1e-5, 1e6, [151_643, 151_643])
        }
        _ => return None,
    })
}
