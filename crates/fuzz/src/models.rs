//! A model's files, and the cached calibration.

use std::path::Path;
use std::sync::LazyLock;
use std::{fs, panic};

use hushloop_model::{Config, Model};
use hushloop_nn::{Calibration, calibrate};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::accepted;
use crate::texts::{TEMPLATE, TOKENIZER};

/// Stands between the files of a folder, each of which is its name, a newline and its content.
const NEXT_FILE: u8 = 0xfe;
/// No input chooses a path.
const FILES: [&str; 9] = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "model.safetensors",
    "model.safetensors.index.json",
    "shard.safetensors",
];

pub static SMALL: LazyLock<Model> = LazyLock::new(|| {
    let folder = Box::leak(Box::new(TempDir::new().unwrap()));
    load(&folder_seeds()[0], folder.path()).unwrap()
});

fn gpt2_config() -> Value {
    json!({ "model_type": "gpt2", "vocab_size": 8, "n_positions": 8, "n_embd": 4, "n_head": 2, "n_inner": 4,
            "n_layer": 1, "bos_token_id": 0, "eos_token_id": 1, "activation_function": "gelu_new",
            "layer_norm_epsilon": 1e-5 })
}

fn llama_config() -> Value {
    json!({ "model_type": "llama", "vocab_size": 8, "max_position_embeddings": 8, "hidden_size": 4,
            "num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 4, "num_hidden_layers": 1,
            "bos_token_id": 0, "eos_token_id": [1, 2], "tie_word_embeddings": true, "rope_theta": 10000.0,
            "rope_scaling": { "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0,
                              "high_freq_factor": 4.0, "original_max_position_embeddings": 4 } })
}

pub fn config_seeds() -> Vec<Vec<u8>> {
    let qwen = json!({ "model_type": "qwen3", "head_dim": 64, "use_sliding_window": true, "sliding_window": 16,
                       "max_window_layers": 1, "num_hidden_layers": 2, "eos_token_id": 1 });
    [gpt2_config(), llama_config(), qwen].map(|config| config.to_string().into()).into()
}

pub fn config(input: &[u8]) -> bool {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, input).unwrap();
    let Some(config) = accepted(Config::from_file(&file)) else { return false };
    assert!(
        [config.hidden_size, config.layers, config.head_dim, config.intermediate_size, config.positions]
            .iter()
            .all(|&size| size > 0)
    );
    assert!(config.heads.is_multiple_of(config.kv_heads) && config.norm_epsilon.is_finite());
    assert!(
        config.end_tokens.iter().chain([&config.start_token]).all(|&id| (id as usize) < config.vocabulary)
    );
    assert!(config.rotary.iter().flatten().all(|angle| angle.is_finite()));
    true
}

/// Half-precision values from 1/8 to 1/2, of both signs.
fn safetensors(shapes: &[(String, Vec<usize>)]) -> Vec<u8> {
    let (mut header, mut data) = (Map::new(), Vec::new());
    for (name, shape) in shapes {
        let start = data.len();
        for _ in 0..shape.iter().product() {
            let noise = blake3::hash(&data.len().to_le_bytes()).as_bytes()[0];
            data.extend([0, 0x30 | noise & 0x87]);
        }
        header.insert(
            name.clone(),
            json!({ "dtype": "F16", "shape": shape, "data_offsets": [start, data.len()] }),
        );
    }
    let header = Value::Object(header).to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

pub fn folder_seeds() -> Vec<Vec<u8>> {
    let mut gpt2 = vec![("wte.weight".to_owned(), vec![8, 4]), ("wpe.weight".into(), vec![8, 4])];
    for (name, shape) in [
        ("h.0.ln_1", &[4][..]),
        ("h.0.attn.c_attn", &[4, 12]),
        ("h.0.attn.c_proj", &[4, 4]),
        ("h.0.ln_2", &[4]),
        ("h.0.mlp.c_fc", &[4, 4]),
        ("h.0.mlp.c_proj", &[4, 4]),
        ("ln_f", &[4]),
    ] {
        gpt2.extend([
            (format!("{name}.weight"), shape.into()),
            (format!("{name}.bias"), vec![shape[shape.len() - 1]]),
        ]);
    }
    let llama = [
        ("embed_tokens", &[8, 4][..]),
        ("layers.0.input_layernorm", &[4]),
        ("layers.0.self_attn.q_proj", &[4, 4]),
        ("layers.0.self_attn.k_proj", &[2, 4]),
        ("layers.0.self_attn.v_proj", &[2, 4]),
        ("layers.0.self_attn.o_proj", &[4, 4]),
        ("layers.0.post_attention_layernorm", &[4]),
        ("layers.0.mlp.gate_proj", &[4, 4]),
        ("layers.0.mlp.up_proj", &[4, 4]),
        ("layers.0.mlp.down_proj", &[4, 4]),
        ("norm", &[4]),
    ];
    let llama = llama.map(|(name, shape)| (format!("model.{name}.weight"), shape.to_vec()));
    let index: Map<_, _> =
        llama.iter().map(|tensor| (tensor.0.clone(), "shard.safetensors".into())).collect();

    let text = |value: Value| value.to_string().into_bytes();
    let pack = |files: &[(&str, Vec<u8>)]| {
        let parts: Vec<_> =
            files.iter().map(|(name, content)| [name.as_bytes(), b"\n", content].concat()).collect();
        parts.join(&NEXT_FILE)
    };
    vec![
        pack(&[
            ("config.json", text(gpt2_config())),
            ("tokenizer.json", TOKENIZER.into()),
            ("model.safetensors", safetensors(&gpt2)),
        ]),
        pack(&[
            ("config.json", text(llama_config())),
            ("generation_config.json", text(json!({ "eos_token_id": [3] }))),
            ("tokenizer.json", TOKENIZER.into()),
            (
                "tokenizer_config.json",
                text(json!({ "chat_template": [{ "name": "default", "template": TEMPLATE }] })),
            ),
            ("special_tokens_map.json", text(json!({ "bos_token": { "content": "<s>" } }))),
            ("model.safetensors.index.json", text(json!({ "weight_map": index }))),
            ("shard.safetensors", safetensors(&llama)),
        ]),
    ]
}

fn load(input: &[u8], folder: &Path) -> Option<Model> {
    for part in input.split(|&byte| byte == NEXT_FILE) {
        let content_of = |name: &str| part.strip_prefix(name.as_bytes())?.strip_prefix(b"\n");
        let (name, content) = FILES.iter().find_map(|name| Some((name, content_of(name)?)))?;
        fs::write(folder.join(name), content).unwrap();
    }
    accepted(Model::load(folder.to_str(), &|_| {}))
}

/// A model that loads has every weight that its settings call for.
pub fn folder(input: &[u8]) -> bool {
    let folder = TempDir::new().unwrap();
    let Some(model) = load(input, folder.path()) else { return false };
    let config = model.config();
    (0..config.layers).for_each(|index| drop(model.layer(index)));
    let head = model.head();
    assert!(
        (head.rows, head.columns) == (config.vocabulary, config.hidden_size)
            && head.data.iter().all(|x| x.is_finite())
    );
    assert!(model.tokenizer().id_limit() <= config.vocabulary);
    true
}

fn calibrated(cache: &Path, progress: &mut dyn FnMut(f64)) -> Calibration {
    calibrate(&SMALL, &[0], 8, Some(cache), progress).unwrap()
}

/// A calibration, and the name and the content of its file.
static CACHED: LazyLock<(Calibration, std::ffi::OsString, Vec<u8>)> = LazyLock::new(|| {
    let cache = TempDir::new().unwrap();
    let calibration = calibrated(cache.path(), &mut |_| {});
    let file = fs::read_dir(&cache).unwrap().next().unwrap().unwrap();
    (calibration, file.file_name(), fs::read(file.path()).unwrap())
});

pub fn calibration_seeds() -> Vec<Vec<u8>> {
    vec![CACHED.2.clone()]
}

/// The cached file is used if it is unchanged, and otherwise never.
pub fn calibration(input: &[u8]) -> bool {
    struct Recomputing;
    let (cache, (original, name, content)) = (TempDir::new().unwrap(), &*CACHED);
    fs::write(cache.path().join(name), input).unwrap();
    // Only a fresh calibration reports progress, and there is no need to wait for its end.
    match panic::catch_unwind(|| {
        calibrated(cache.path(), &mut |_| panic::resume_unwind(Box::new(Recomputing)))
    }) {
        Ok(read) => assert!(input == content && read == *original),
        Err(cause) => assert!(input != content && cause.is::<Recomputing>()),
    }
    input == content
}
