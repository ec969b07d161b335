//! Small random checkpoints that a test can change and then write.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use half::{bf16, f16};
use hushloop_model::{Hub, Model, ModelError};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

/// Above one panel of the matrix product, and no multiple of a vector's width.
pub const VOCABULARY: usize = 203;
pub const POSITIONS: usize = 70;
pub const WIDTH: usize = 12;
pub const HEADS: usize = 3;
pub const HIDDEN: usize = 21;
pub const LAYERS: usize = 2;

/// A checkpoint's files, by name.
pub type Files = BTreeMap<String, Vec<u8>>;

#[derive(Clone)]
pub struct Tensor {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

#[derive(Clone)]
pub struct Checkpoint {
    pub config: Value,
    pub tensors: BTreeMap<String, Tensor>,
    pub dtype: &'static str,
    pub shards: usize,
}

impl Checkpoint {
    /// Every value is a multiple of 1/128 below 1, which each supported type holds exactly.
    pub fn new() -> Self {
        let (mut rng, mut tensors) = (ChaCha8Rng::seed_from_u64(1), BTreeMap::new());
        let mut add = |name: String, shape: &[usize]| {
            let values = (0..shape.iter().product()).map(|_| rng.random::<i8>() as f32 / 128.0).collect();
            tensors.insert(name, Tensor { shape: shape.to_vec(), values });
        };
        add("wte.weight".into(), &[VOCABULARY, WIDTH]);
        add("wpe.weight".into(), &[POSITIONS, WIDTH]);
        let block: [(&str, &[usize]); 6] = [
            ("ln_1", &[WIDTH]),
            ("attn.c_attn", &[WIDTH, 3 * WIDTH]),
            ("attn.c_proj", &[WIDTH, WIDTH]),
            ("ln_2", &[WIDTH]),
            ("mlp.c_fc", &[WIDTH, HIDDEN]),
            ("mlp.c_proj", &[HIDDEN, WIDTH]),
        ];
        let blocks = (0..LAYERS).flat_map(|i| block.map(|(name, shape)| (format!("h.{i}.{name}"), shape)));
        for (name, shape) in blocks.chain([("ln_f".into(), &[WIDTH][..])]) {
            add(format!("{name}.weight"), shape);
            add(format!("{name}.bias"), &shape[shape.len() - 1..]);
        }
        let config = json!({"model_type": "gpt2", "vocab_size": VOCABULARY, "n_positions": POSITIONS,
            "n_embd": WIDTH, "n_head": HEADS, "n_inner": HIDDEN, "n_layer": LAYERS,
            "bos_token_id": 0, "eos_token_id": 1});
        Self { config, tensors, dtype: "F32", shards: 1 }
    }

    pub fn set(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.config[field] = value.into();
        self
    }

    pub fn with_own_head(mut self) -> Self {
        let mut head = self.tensors["wte.weight"].clone();
        head.values.reverse();
        self.tensors.insert("lm_head.weight".into(), head);
        self.set("tie_word_embeddings", false)
    }

    pub fn files(&self) -> Files {
        let tokenizer =
            json!({"model": {"type": "BPE", "vocab": {"<": 0, ">": 1, "a": 2, "b": 3}, "merges": []}});
        let mut files = Files::from([
            ("config.json".into(), self.config.to_string().into()),
            ("tokenizer.json".into(), tokenizer.to_string().into()),
        ]);
        let tensors: Vec<_> = self.tensors.iter().collect();
        if self.shards == 1 {
            files.insert("model.safetensors".into(), self.safetensors(&tensors));
            return files;
        }
        let mut index = Map::new();
        for (number, shard) in tensors.chunks(tensors.len().div_ceil(self.shards)).enumerate() {
            let file = format!("model-{number}.safetensors");
            index.extend(shard.iter().map(|(name, _)| (name.to_string(), json!(file))));
            files.insert(file, self.safetensors(shard));
        }
        files.insert("model.safetensors.index.json".into(), json!({"weight_map": index}).to_string().into());
        files
    }

    /// The header has an odd length, so the values are never aligned.
    fn safetensors(&self, tensors: &[(&String, &Tensor)]) -> Vec<u8> {
        let (mut header, mut data) = (Map::new(), Vec::new());
        for (name, Tensor { shape, values }) in tensors {
            let start = data.len();
            for &value in values {
                match self.dtype {
                    "F16" => data.extend(f16::from_f32(value).to_le_bytes()),
                    "BF16" => data.extend(bf16::from_f32(value).to_le_bytes()),
                    _ => data.extend(value.to_le_bytes()),
                }
            }
            let entry = json!({"dtype": self.dtype, "shape": shape, "data_offsets": [start, data.len()]});
            header.insert(name.to_string(), entry);
        }
        let mut header = Value::Object(header).to_string().into_bytes();
        header.resize(header.len() | 1, b' ');
        [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat()
    }

    pub fn load(&self) -> Result<Model, ModelError> {
        load_files(&self.files())
    }
}

/// Settings under which only folders and the bundled model can load.
pub fn no_hub() -> Hub {
    let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/no-such-cache").into();
    Hub {
        cache,
        endpoint: String::new(),
        token: None,
        offline: true,
        patience: Duration::ZERO,
        proxies: Default::default(),
        backoff: Duration::ZERO,
        revision: None,
    }
}

pub fn write(files: &Files) -> TempDir {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    folder
}

pub fn load_files(files: &Files) -> Result<Model, ModelError> {
    Model::load_with(write(files).path().to_str(), &no_hub(), &|_| panic!("nothing is downloaded"))
}

/// Checks that loading failed with a message that is safe to print and holds every one of `words`.
#[track_caller]
pub fn assert_refused(outcome: Result<Model, ModelError>, words: &[&str]) {
    let message = outcome.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
    assert!(!message.contains(char::is_control), "{message:?}");
}
