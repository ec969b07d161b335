//! Each bad checkpoint gets a message that names its fault.

use hushloop_model::Model;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::checkpoint::{Checkpoint, Files, assert_refused, load_files, no_hub, write};

const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

fn with_file(name: &str, bytes: impl Into<Vec<u8>>) -> Files {
    let mut files = Checkpoint::new().files();
    files.insert(name.into(), bytes.into());
    files
}

#[test]
fn a_name_that_is_no_model() {
    let load = |spec: &str| Model::load_with(Some(spec), &no_hub(), &|_| {});
    for spec in ["", "./absent", "../absent", "a/b/c", "two words", "owner/", "\x1b[2J"] {
        assert_refused(load(spec), &["unknown model"]);
    }
    let folder = write(&Checkpoint::new().files());
    assert_refused(load(folder.path().join(WEIGHTS).to_str().unwrap()), &["is a file", "name the folder"]);
}

#[test]
fn an_unsupported_architecture() {
    for (field, value, named) in [
        ("model_type", json!("mamba"), "mamba"),
        ("model_type", Value::Null, "no model_type"),
        ("architectures", json!(["GPT2ForTokenClassification\x1b"]), "GPT2ForTokenClassification"),
        ("add_cross_attention", json!(true), "cross-attention"),
    ] {
        assert_refused(Checkpoint::new().set(field, value).load(), &["unsupported architecture", named]);
    }
    let quantised = Checkpoint::new().set("quantization_config", json!({"bits": 4}));
    assert_refused(quantised.load(), &["quantised", "float16"]);
}

#[test]
fn a_bad_setting() {
    for (field, value) in [
        ("n_embd", json!(0)),
        ("n_embd", json!("12")),
        ("n_head", json!(0)),
        ("n_head", json!(5)),
        ("n_layer", json!(-1)),
        ("n_layer", json!(1.5)),
        ("n_inner", json!(u64::MAX)),
        ("n_positions", json!([70])),
        ("vocab_size", json!(1u64 << 40)),
        ("layer_norm_epsilon", json!(0)),
        ("activation_function", json!("relu")),
        ("bos_token_id", json!("0")),
        ("eos_token_id", json!([1, 2.5])),
        ("scale_attn_weights", json!("false")),
        ("tie_word_embeddings", json!(0)),
    ] {
        assert_refused(Checkpoint::new().set(field, value.clone()).load(), &[field, &value.to_string()]);
    }
}

#[test]
fn any_missing_or_misshapen_tensor() {
    let whole = Checkpoint::new().with_own_head();
    for name in whole.tensors.keys() {
        let mut checkpoint = whole.clone();
        checkpoint.tensors.get_mut(name).unwrap().shape.insert(0, 1);
        assert_refused(checkpoint.load(), &[name, "has shape [1, "]);
        checkpoint.tensors.remove(name);
        assert_refused(checkpoint.load(), &["missing tensor", name]);
    }
}

#[test]
fn a_config_from_another_model() {
    assert_refused(Checkpoint::new().set("n_layer", 3).load(), &["missing tensor", "h.2."]);
    assert_refused(Checkpoint::new().set("n_layer", 1).load(), &["n_layer", "h.1."]);
    assert_refused(Checkpoint::new().set("n_inner", Value::Null).load(), &["[12, 21]", "[12, 48]"]);
    assert_refused(Checkpoint::new().set("vocab_size", 3).load(), &["tokenizer", "vocabulary of 3"]);
}

#[test]
fn values_that_are_not_finite_reals() {
    assert_refused(Checkpoint { dtype: "I32", ..Checkpoint::new() }.load(), &["unsupported type I32"]);
    for (dtype, value) in [("F32", f32::NAN), ("F16", 1e6), ("BF16", f32::NEG_INFINITY)] {
        let mut checkpoint = Checkpoint { dtype, ..Checkpoint::new() };
        *checkpoint.tensors.get_mut("wpe.weight").unwrap().values.last_mut().unwrap() = value;
        assert_refused(checkpoint.load(), &["wpe.weight", "NaN"]);
    }
}

#[test]
fn a_tensor_under_two_names() {
    let mut checkpoint = Checkpoint::new();
    checkpoint.tensors.insert("transformer.ln_f.bias".into(), checkpoint.tensors["ln_f.weight"].clone());
    assert_refused(checkpoint.load(), &["ln_f.bias", "twice"]);
}

#[test]
fn any_missing_or_truncated_file() {
    for shards in [1, 2] {
        let whole = Checkpoint { shards, ..Checkpoint::new() }.files();
        for (name, bytes) in &whole {
            let mut files = whole.clone();
            for length in [0, 5, 40, bytes.len() / 2, bytes.len() - 1] {
                files.insert(name.clone(), bytes[..length].to_vec());
                assert_refused(load_files(&files), &[name, "truncated"]);
            }
            files.remove(name);
            assert_refused(load_files(&files), &["has no", name]);
        }
    }
}

#[test]
fn a_file_of_the_wrong_kind() {
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n";
    assert_refused(load_files(&with_file(WEIGHTS, pointer)), &["git lfs pull"]);
    assert_refused(load_files(&with_file(WEIGHTS, "<!doctype html><p>Sign in")), &[WEIGHTS, "damaged"]);
    assert_refused(load_files(&with_file("config.json", "[]")), &["config.json", "JSON"]);
    assert_refused(load_files(&with_file("config.json", b"\xff\xfe{\0}\0")), &["config.json", "as UTF-8"]);
    assert_refused(load_files(&with_file("tokenizer.json", "{}")), &["tokenizer is unusable"]);
    let mut pickled = with_file("pytorch_model.bin", "PK");
    pickled.remove(WEIGHTS);
    assert_refused(load_files(&pickled), &["pickled", "save_pretrained"]);
}

#[test]
fn an_index_that_points_outside_its_folder() {
    let mut files = with_file(INDEX, json!({"weight_map": {"wte.weight": "../shard"}}).to_string());
    files.remove(WEIGHTS);
    assert_refused(load_files(&files), &[INDEX, "not a plain file name"]);
}

#[test]
fn a_flipped_bit_in_the_weights_never_passes_for_the_same_model() {
    let (whole, mut rng) = (Checkpoint::new().files(), ChaCha8Rng::seed_from_u64(1));
    let digest = load_files(&whole).unwrap().digest();
    for reach in [2000, whole[WEIGHTS].len()].repeat(150) {
        let mut bytes = whole[WEIGHTS].clone();
        bytes[rng.random_range(0..reach)] ^= 1 << rng.random_range(0..8);
        assert!(!load_files(&with_file(WEIGHTS, bytes)).is_ok_and(|model| model.digest() == digest));
    }
}

#[test]
fn weights_in_another_format() {
    for (name, start, named) in
        [("tiny.Q8_0.gguf", "GGUF", "GGUF"), ("consolidated.00.pth", "PK\x03\x04", "pickled")]
    {
        let folder = write(&Files::from([(name.into(), start.into())]));
        for path in [folder.path(), &folder.path().join(name)] {
            assert_refused(
                Model::load_with(path.to_str(), &no_hub(), &|_| {}),
                &[named, "model.safetensors"],
            );
        }
        assert_refused(load_files(&with_file(WEIGHTS, start)), &[named]);
    }
}

#[test]
fn a_tensor_that_the_model_would_ignore() {
    let mut checkpoint = Checkpoint::new();
    checkpoint
        .tensors
        .insert("h.0.attn.c_attn.lora_A.weight".into(), checkpoint.tensors["ln_f.bias"].clone());
    assert_refused(checkpoint.load(), &["lora_A", "no use for"]);
}
