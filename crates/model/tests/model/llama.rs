//! The Llama family against its formulas, written out in double precision.

use std::collections::BTreeMap;
use std::f64::consts::TAU;

use hushloop_model::{Forward, KvCache, Matrix, Observer};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::checkpoint::{Checkpoint, Tensor, assert_refused};

const VOCABULARY: usize = 50;
const WIDTH: usize = 10;
const HEADS: usize = 6;
const KV_HEADS: usize = 2;
const HEAD_WIDTH: usize = 8;
const HIDDEN: usize = 19;
const LAYERS: usize = 2;
const EPSILON: f64 = 0.01;

/// A checkpoint of `kind`, with a bias on each matrix whose name holds one of `biased`.
fn checkpoint(kind: &str, biased: &[&str]) -> Checkpoint {
    let (mut rng, mut tensors) = (ChaCha8Rng::seed_from_u64(2), BTreeMap::new());
    let mut add = |name: String, shape: &[usize]| {
        let values = (0..shape.iter().product()).map(|_| rng.random::<i8>() as f32 / 128.0).collect();
        tensors.insert(name, Tensor { shape: shape.to_vec(), values });
    };
    add("model.embed_tokens.weight".into(), &[VOCABULARY, WIDTH]);
    add("lm_head.weight".into(), &[VOCABULARY, WIDTH]);
    add("model.norm.weight".into(), &[WIDTH]);
    let block: [(&str, &[usize]); 11] = [
        ("input_layernorm", &[WIDTH]),
        ("post_attention_layernorm", &[WIDTH]),
        ("self_attn.q_proj", &[HEADS * HEAD_WIDTH, WIDTH]),
        ("self_attn.k_proj", &[KV_HEADS * HEAD_WIDTH, WIDTH]),
        ("self_attn.v_proj", &[KV_HEADS * HEAD_WIDTH, WIDTH]),
        ("self_attn.o_proj", &[WIDTH, HEADS * HEAD_WIDTH]),
        ("mlp.gate_proj", &[HIDDEN, WIDTH]),
        ("mlp.up_proj", &[HIDDEN, WIDTH]),
        ("mlp.down_proj", &[WIDTH, HIDDEN]),
        ("self_attn.q_norm", &[HEAD_WIDTH]),
        ("self_attn.k_norm", &[HEAD_WIDTH]),
    ];
    for layer in 0..LAYERS {
        for (name, shape) in block.iter().filter(|(name, _)| kind == "qwen3" || !name.ends_with("_norm")) {
            add(format!("model.layers.{layer}.{name}.weight"), shape);
            if biased.iter().any(|part| name.contains(part)) {
                add(format!("model.layers.{layer}.{name}.bias"), &shape[..1]);
            }
        }
    }
    let config = json!({"model_type": kind, "vocab_size": VOCABULARY, "hidden_size": WIDTH,
        "num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS, "head_dim": HEAD_WIDTH,
        "intermediate_size": HIDDEN, "num_hidden_layers": LAYERS, "max_position_embeddings": 100,
        "rms_norm_eps": EPSILON, "rope_theta": 100.0, "bos_token_id": 0, "eos_token_id": 1});
    Checkpoint { config, tensors, dtype: "BF16", shards: 1 }
}

/// The logits after each token. `angle` scales a pair's plain angle, and `gain` its sine and cosine.
fn schoolbook(
    model: &Checkpoint,
    tokens: &[u32],
    windows: [usize; LAYERS],
    angle: impl Fn(f64) -> f64,
    gain: f64,
) -> Vec<Vec<f64>> {
    let tensor = |name: String| {
        model.tensors.get(&name).map(|t| t.values.iter().map(|&v| f64::from(v)).collect::<Vec<_>>())
    };
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let linear = |name: &str, x: &[f64]| -> Vec<f64> {
        let bias = tensor(format!("{name}.bias")).into_iter().flatten().chain(std::iter::repeat(0.0));
        tensor(format!("{name}.weight"))
            .unwrap()
            .chunks(x.len())
            .zip(bias)
            .map(|(row, bias)| dot(row, x) + bias)
            .collect()
    };
    let norm = |name: &str, x: &[f64]| -> Vec<f64> {
        let Some(gain) = tensor(format!("{name}.weight")) else { return x.to_vec() };
        x.iter()
            .zip(gain)
            .map(|(value, gain)| gain * value / (dot(x, x) / x.len() as f64 + EPSILON).sqrt())
            .collect()
    };
    let turn = |x: Vec<f64>, position: usize| -> Vec<f64> {
        let half = HEAD_WIDTH / 2;
        let channel = |j: usize| {
            let (sin, cos) =
                (position as f64 * angle(100f64.powf(-((j % half) as f64) / half as f64))).sin_cos();
            x[j] * gain * cos + gain * sin * if j < half { -x[j + half] } else { x[j - half] }
        };
        (0..HEAD_WIDTH).map(channel).collect()
    };
    let embedding = tensor("model.embed_tokens.weight".into()).unwrap();
    let mut caches = vec![Vec::new(); LAYERS];
    let mut logits = Vec::new();
    for (position, &token) in tokens.iter().enumerate() {
        let mut x = embedding[token as usize * WIDTH..][..WIDTH].to_vec();
        for (layer, cache) in caches.iter_mut().enumerate() {
            let name = |part: &str| format!("model.layers.{layer}.{part}");
            let normed = norm(&name("input_layernorm"), &x);
            let [queries, keys] = ["q", "k"].map(|which| -> Vec<_> {
                let heads = linear(&name(&format!("self_attn.{which}_proj")), &normed);
                heads
                    .chunks(HEAD_WIDTH)
                    .map(|head| turn(norm(&name(&format!("self_attn.{which}_norm")), head), position))
                    .collect()
            });
            cache.push((keys, linear(&name("self_attn.v_proj"), &normed)));
            let seen = &cache[cache.len().saturating_sub(windows[layer])..];
            let mut mixed = Vec::new();
            for (head, query) in queries.iter().enumerate() {
                let group = head * KV_HEADS / HEADS;
                let weights: Vec<_> = seen
                    .iter()
                    .map(|(keys, _)| (dot(query, &keys[group]) / (HEAD_WIDTH as f64).sqrt()).exp())
                    .collect();
                for channel in group * HEAD_WIDTH..(group + 1) * HEAD_WIDTH {
                    let values: Vec<_> = seen.iter().map(|(_, values)| values[channel]).collect();
                    mixed.push(dot(&weights, &values) / weights.iter().sum::<f64>());
                }
            }
            x.iter_mut().zip(linear(&name("self_attn.o_proj"), &mixed)).for_each(|(x, change)| *x += change);
            let normed = norm(&name("post_attention_layernorm"), &x);
            let pairs = linear(&name("mlp.gate_proj"), &normed)
                .into_iter()
                .zip(linear(&name("mlp.up_proj"), &normed));
            let hidden: Vec<_> = pairs.map(|(gate, up)| up * gate / (1.0 + (-gate).exp())).collect();
            x.iter_mut().zip(linear(&name("mlp.down_proj"), &hidden)).for_each(|(x, change)| *x += change);
        }
        logits.push(linear("lm_head", &norm("model.norm", &x)));
    }
    logits
}

#[track_caller]
fn assert_matches(checkpoint: &Checkpoint, windows: [usize; LAYERS], angle: fn(f64) -> f64) {
    assert_matches_with_gain(checkpoint, windows, angle, 1.0);
}

#[track_caller]
fn assert_matches_with_gain(
    checkpoint: &Checkpoint,
    windows: [usize; LAYERS],
    angle: impl Fn(f64) -> f64,
    gain: f64,
) {
    let tokens: Vec<u32> = (0..80).map(|at| at * at % VOCABULARY as u32).collect();
    let model = checkpoint.load().unwrap();
    let (forward, mut cache) = (Forward::new(&model), KvCache::new(model.config()));
    // More than one block of attention, then a single position, then the rest.
    let parts = [&tokens[..41], &tokens[41..42], &tokens[42..]];
    let found: Vec<f32> =
        parts.iter().flat_map(|&part| forward.extend(&mut [(&mut cache, part)], &mut ()).data).collect();
    let expected = schoolbook(checkpoint, &tokens, windows, angle, gain).concat();
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.into_iter().zip(expected) {
        assert!((f64::from(found) - expected).abs() < 1e-3, "{found} for {expected}");
    }
}

const ALL: usize = usize::MAX;

#[test]
fn every_variant_follows_its_formulas() {
    let same = |angle| angle;
    assert_matches(
        &checkpoint("llama", &["_proj"]).set("attention_bias", true).set("mlp_bias", true),
        [ALL; 2],
        same,
    );
    assert_matches(&checkpoint("mistral", &[]).set("sliding_window", 5), [5, 5], same);
    assert_matches(&checkpoint("mistral", &[]).set("sliding_window", Value::Null), [ALL; 2], same);
    let qwen2 =
        checkpoint("qwen2", &["q_", "k_", "v_"]).set("sliding_window", 35).set("max_window_layers", 1);
    assert_matches(&qwen2, [ALL; 2], same);
    assert_matches(&qwen2.set("use_sliding_window", true), [ALL, 35], same);
    let qwen3 = checkpoint("qwen3", &[]).set("use_sliding_window", true).set("sliding_window", 1);
    assert_matches(&qwen3.set("layer_types", json!(["sliding_attention", "full_attention"])), [1, ALL], same);
}

#[test]
fn rotary_scaling_is_read_in_both_spellings() {
    let llama = checkpoint("llama", &[]);
    let linear = llama.clone().set("rope_scaling", json!({"type": "linear", "factor": 4}));
    assert_matches(&linear, [ALL; 2], |angle| angle / 4.0);
    let mut scaling = json!({"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
        "original_max_position_embeddings": 40});
    let old = llama.clone().set("rope_scaling", scaling.clone());
    assert_matches(&old, [ALL; 2], |angle| match TAU / angle {
        wavelength if wavelength < 10.0 => angle,
        wavelength if wavelength > 40.0 => angle / 8.0,
        wavelength => {
            let smooth = (40.0 / wavelength - 1.0) / 3.0;
            (1.0 - smooth) * angle / 8.0 + smooth * angle
        }
    });
    scaling["rope_theta"] = 100.into();
    let new = llama.clone().set("rope_theta", Value::Null).set("rope_parameters", scaling);
    let [old, new, linear, plain] = [old, new, linear, llama].map(|model| model.load().unwrap().digest());
    assert!(old == new && old != linear && linear != plain);
}

/// Each row holds what transformers 5.27 computes for its settings: every pair's angle, and the attention factor.
#[test]
fn yarn_is_as_in_transformers() {
    let rows: [(Value, [f64; 4], f64); 9] = [
        (json!({"factor": 4}), [1.0, 0.2371708, 0.05, 0.007905695], 1.138629),
        (
            json!({"factor": 4, "original_max_position_embeddings": 25}),
            [1.0, 0.1976424, 0.025, 0.007905695],
            1.138629,
        ),
        (
            json!({"factor": null, "original_max_position_embeddings": 25, "truncate": false}),
            [1.0, 0.1185064, 0.025, 0.007905695],
            1.138629,
        ),
        (
            json!({"factor": 8, "original_max_position_embeddings": 900, "beta_fast": 40, "beta_slow": 6, "truncate": null}),
            [1.0, 0.3162278, 0.0526346, 0.003952847],
            1.207944,
        ),
        (
            json!({"factor": 8, "original_max_position_embeddings": 25, "outer": 900, "beta_fast": 0}),
            [1.0, 0.3162278, 0.078125, 0.01778781],
            1.207944,
        ),
        (json!({"factor": 4, "attention_factor": 0.5}), [1.0, 0.2371708, 0.05, 0.007905695], 0.5),
        (
            json!({"factor": 40, "mscale": 2.0, "mscale_all_dim": 0.5}),
            [1.0, 0.2134537, 0.035, 0.0007905695],
            1.467166,
        ),
        (
            json!({"factor": 40, "original_max_position_embeddings": 9000, "mscale": 2.0}),
            [1.0, 0.3162278, 0.1, 0.03162278],
            1.368888,
        ),
        (
            json!({"factor": 4, "beta_fast": 2, "beta_slow": 2, "truncate": false}),
            [1.0, 0.3162278, 0.025, 0.007905695],
            1.138629,
        ),
    ];
    for (at, (mut scaling, angles, gain)) in rows.into_iter().enumerate() {
        scaling["rope_type"] = "yarn".into();
        let outer = scaling.as_object_mut().unwrap().remove("outer");
        // The gain applies after the norms that Qwen3 has on each head.
        let model = checkpoint(["llama", "qwen3"][at % 2], &[])
            .set("rope_scaling", scaling)
            .set("original_max_position_embeddings", outer);
        let angle = |plain: f64| angles[(-2.0 * plain.log10()).round() as usize];
        assert_matches_with_gain(&model, [ALL; 2], angle, gain);
    }
}

#[test]
fn the_digest_covers_the_attention_factor() {
    let llama = checkpoint("llama", &[]);
    let digest = |gain: f64| {
        let scaling = json!({"rope_type": "yarn", "factor": 1, "attention_factor": gain});
        llama.clone().set("rope_scaling", scaling).load().unwrap().digest()
    };
    assert_eq!(digest(1.0), llama.load().unwrap().digest());
    assert!(digest(1.0) != digest(1.5) && digest(1.5) != digest(2.0));
}

#[test]
fn storage_does_not_change_the_model() {
    let whole = checkpoint("mistral", &[]);
    let digest = whole.load().unwrap().digest();
    let mut other = Checkpoint { dtype: "F16", shards: 3, ..whole.clone() };
    other.tensors =
        other.tensors.into_iter().map(|(name, tensor)| (name.replace("model.", ""), tensor)).collect();
    other.tensors.insert(
        "layers.0.self_attn.rotary_emb.inv_freq".into(),
        Tensor { shape: vec![1], values: vec![1.0] },
    );
    assert_eq!(other.load().unwrap().digest(), digest);
    assert_ne!(whole.clone().set("sliding_window", 9).load().unwrap().digest(), digest);

    let mut tied = whole.set("tie_word_embeddings", true);
    tied.tensors.remove("lm_head.weight");
    let model = tied.load().unwrap();
    assert_eq!(model.head(), model.token_embedding());
    assert_refused(tied.set("tie_word_embeddings", Value::Null).load(), &["missing tensor", "lm_head"]);
}

#[test]
fn what_is_not_honoured_is_refused_by_name() {
    for (field, value, named) in [
        ("rope_scaling", json!({"rope_type": "yarn"}), "factor"),
        (
            "rope_scaling",
            json!({"rope_type": "yarn", "factor": 4, "attention_factor": 0}),
            "attention_factor",
        ),
        ("rope_scaling", json!({"rope_type": "yarn", "factor": 4, "beta_fast": -1}), "beta_fast"),
        ("rope_scaling", json!({"rope_type": "yarn", "factor": 4, "rope_theta": 1}), "rope_theta"),
        ("rope_parameters", json!({"type": "longrope"}), "longrope"),
        ("rope_parameters", json!({"full_attention": {"rope_theta": 5}}), "rope_parameters"),
        ("rope_scaling", json!({"rope_type": "llama3", "factor": 8}), "low_freq_factor"),
        ("rope_theta", json!(0), "rope_theta"),
        ("partial_rotary_factor", json!(0.5), "partial_rotary_factor"),
        ("head_dim", json!(7), "head_dim"),
        ("num_key_value_heads", json!(4), "num_key_value_heads"),
        ("hidden_act", json!("relu2"), "hidden_act"),
        ("sliding_window", json!(8), "sliding_window"),
        ("layer_types", json!(["full_attention", "linear_attention"]), "layer_types"),
        ("is_causal", json!(false), "is_causal"),
        ("num_hidden_layers", json!(1), "layers.1."),
        ("attention_bias", json!(true), "q_proj.bias"),
        ("architectures", json!(["LlamaForTokenClassification"]), "LlamaForTokenClassification"),
    ] {
        assert_refused(checkpoint("llama", &[]).set(field, value).load(), &[named]);
    }
    assert_refused(checkpoint("llama", &["v_"]).load(), &["v_proj.bias", "no use for"]);
    assert_refused(checkpoint("qwen3", &[]).set("model_type", "llama").load(), &["k_norm", "no use for"]);
}

#[test]
fn the_observer_sees_heads_gates_windows_and_the_final_state() {
    #[derive(Default)]
    struct Seen {
        columns: Vec<usize>,
        attended: Vec<usize>,
        state: Matrix,
    }
    impl Observer for Seen {
        fn head_squares(&mut self, _: usize, query: &Matrix, key: &Matrix) {
            self.columns.extend([query.columns, key.columns]);
        }
        fn scores(&mut self, _: usize, _: usize, _: &[f32], scores: &[f32]) {
            self.attended.push(scores.len() / HEADS);
        }
        fn gated(&mut self, _: usize, up: &Matrix) {
            self.columns.push(up.columns);
        }
        fn final_state(&mut self, state: &Matrix) {
            self.state = state.clone();
        }
    }
    let windowed = checkpoint("qwen3", &[]).set("use_sliding_window", true).set("sliding_window", 2);
    let (model, mut seen) = (windowed.set("max_window_layers", 1).load().unwrap(), Seen::default());
    let logits =
        Forward::new(&model).extend(&mut [(&mut KvCache::new(model.config()), &[0, 7, 9])], &mut seen);
    assert_eq!(seen.columns, [HEADS, KV_HEADS, HIDDEN].repeat(LAYERS));
    assert_eq!(seen.attended, [1, 2, 3, 1, 2, 2]);
    let logit: f32 = seen.state.row(2).iter().zip(model.head().row(5)).map(|(a, b)| a * b).sum();
    assert!((logit - logits.row(2)[5]).abs() < 1e-5);
}
