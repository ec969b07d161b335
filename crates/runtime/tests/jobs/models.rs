//! Checkpoints of two layers with seeded random weights, large enough for attention to matter.

use std::fs;
use std::sync::Arc;

use hushloop_model::Model;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const POSITIONS: usize = 64;

struct Checkpoint {
    random: ChaCha8Rng,
    tensors: Vec<(String, Vec<usize>, Vec<f32>)>,
}

impl Checkpoint {
    /// Starts with the embedding and the head.
    fn new(embedding: &str, vocabulary: usize, width: usize) -> Self {
        let mut checkpoint = Self { random: ChaCha8Rng::seed_from_u64(width as u64), tensors: Vec::new() };
        checkpoint.add(embedding.into(), &[vocabulary, width], 0.0, 1.0);
        checkpoint.add("lm_head.weight".into(), &[vocabulary, width], 0.0, 4.0 / (width as f32).sqrt());
        checkpoint
    }

    fn add(&mut self, name: String, shape: &[usize], mean: f32, deviation: f32) {
        let draw = |_| mean + deviation * self.random.sample::<f32, _>(StandardNormal);
        let data = (0..shape.iter().product()).map(draw).collect();
        self.tensors.push((name, shape.to_vec(), data));
    }

    fn load(self, mut config: Value) -> (TempDir, Arc<Model>) {
        let bytes: Vec<Vec<u8>> = self
            .tensors
            .iter()
            .map(|(.., data)| data.iter().flat_map(|x| x.to_le_bytes()).collect())
            .collect();
        let views = self.tensors.iter().zip(&bytes).map(|((name, shape, _), bytes)| {
            (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap())
        });
        (config["bos_token_id"], config["eos_token_id"], config["tie_word_embeddings"]) =
            (json!(0), json!(0), json!(false));
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("model.safetensors"), safetensors::serialize(views, None).unwrap())
            .unwrap();
        fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        fs::write(folder.path().join("tokenizer.json"), Model::load(None, &|_| {}).unwrap().tokenizer_json())
            .unwrap();
        let model = Model::load(folder.path().to_str(), &|_| {}).unwrap();
        (folder, Arc::new(model))
    }
}

/// The embedding of a `loud` token is multiplied by its factor.
pub fn gpt2(
    width: usize,
    heads: usize,
    hidden: usize,
    vocabulary: usize,
    loud: Option<(usize, f32)>,
) -> (TempDir, Arc<Model>) {
    let mut checkpoint = Checkpoint::new("wte.weight", vocabulary, width);
    checkpoint.add("wpe.weight".into(), &[POSITIONS, width], 0.0, 1.0);
    let matrices = [
        ("attn.c_attn", width, 3 * width),
        ("attn.c_proj", width, width),
        ("mlp.c_fc", width, hidden),
        ("mlp.c_proj", hidden, width),
    ];
    for (layer, (name, inputs, outputs)) in (0..2).flat_map(|layer| matrices.map(|matrix| (layer, matrix))) {
        checkpoint.add(
            format!("h.{layer}.{name}.weight"),
            &[inputs, outputs],
            0.0,
            1.3 / (inputs as f32).sqrt(),
        );
        checkpoint.add(format!("h.{layer}.{name}.bias"), &[outputs], 0.0, 0.2);
    }
    for norm in ["h.0.ln_1", "h.0.ln_2", "h.1.ln_1", "h.1.ln_2", "ln_f"] {
        checkpoint.add(format!("{norm}.weight"), &[width], 1.0, 0.2);
        checkpoint.add(format!("{norm}.bias"), &[width], 0.0, 0.2);
    }
    if let Some((token, factor)) = loud {
        checkpoint.tensors[0].2[token * width..][..width].iter_mut().for_each(|x| *x *= factor);
    }
    checkpoint.load(json!({
        "model_type": "gpt2", "vocab_size": vocabulary, "n_positions": POSITIONS, "n_embd": width, "n_layer": 2,
        "n_head": heads, "n_inner": hidden,
    }))
}

/// Six heads over two shared ones, for a config that gives `model_type` and `head_dim`. With `offset`, the slowest
/// channel of every query and key holds that constant.
pub fn llama(mut config: Value) -> (TempDir, Arc<Model>) {
    let (width, hidden, head_dim) = (40, 150, config["head_dim"].as_u64().unwrap() as usize);
    let mut checkpoint = Checkpoint::new("model.embed_tokens.weight", 1024, width);
    checkpoint.add("model.norm.weight".into(), &[width], 1.0, 0.2);
    for layer in ["model.layers.0", "model.layers.1"] {
        let attention = [
            ("q", width, 6 * head_dim),
            ("k", width, 2 * head_dim),
            ("v", width, 2 * head_dim),
            ("o", 6 * head_dim, width),
        ];
        let mlp = [("gate", width, hidden), ("up", width, hidden), ("down", hidden, width)];
        for (part, (name, inputs, outputs)) in
            attention.map(|x| ("self_attn", x)).into_iter().chain(mlp.map(|x| ("mlp", x)))
        {
            checkpoint.add(
                format!("{layer}.{part}.{name}_proj.weight"),
                &[outputs, inputs],
                0.0,
                1.3 / (inputs as f32).sqrt(),
            );
            if config["model_type"] == "qwen2" && ["q", "k", "v"].contains(&name) {
                checkpoint.add(format!("{layer}.{part}.{name}_proj.bias"), &[outputs], 0.0, 0.5);
                if let (Some(offset), "q" | "k", [.., weight, bias]) =
                    (config["offset"].as_f64(), name, &mut checkpoint.tensors[..])
                {
                    for channel in (head_dim / 2 - 1..outputs).step_by(head_dim) {
                        weight.2[channel * inputs..][..inputs].iter_mut().for_each(|x| *x /= offset as f32);
                        bias.2[channel] = offset as f32;
                    }
                }
            }
            if config["model_type"] == "qwen3" && ["q", "k"].contains(&name) {
                checkpoint.add(format!("{layer}.{part}.{name}_norm.weight"), &[head_dim], 1.3, 0.3);
            }
        }
        for norm in ["input", "post_attention"] {
            checkpoint.add(format!("{layer}.{norm}_layernorm.weight"), &[width], 1.0, 0.2);
        }
    }
    let sizes = [
        ("vocab_size", 1024),
        ("hidden_size", width),
        ("intermediate_size", hidden),
        ("num_hidden_layers", 2),
        ("num_attention_heads", 6),
        ("num_key_value_heads", 2),
        ("max_position_embeddings", POSITIONS),
    ];
    sizes.into_iter().for_each(|(name, size)| config[name] = json!(size));
    checkpoint.load(config)
}
