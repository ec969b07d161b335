//! The many ways to save one model.

use serde_json::{Value, json};

use crate::checkpoint::{Checkpoint, Tensor, load_files};

fn digest(checkpoint: &Checkpoint) -> [u8; 32] {
    checkpoint.load().unwrap().digest()
}

#[test]
fn types_shards_and_tensor_names_do_not_change_the_model() {
    let original = Checkpoint::new();
    let renamed = |rename: fn(&str) -> String| Checkpoint {
        tensors: original.tensors.iter().map(|(name, tensor)| (rename(name), tensor.clone())).collect(),
        ..original.clone()
    };
    let mut with_mask = original.clone();
    with_mask.tensors.insert("h.0.attn.bias".into(), Tensor { shape: vec![1, 1, 1, 1], values: vec![1.0] });

    let expected = original.load().unwrap();
    for checkpoint in [
        Checkpoint { dtype: "F16", ..original.clone() },
        Checkpoint { dtype: "BF16", shards: 3, ..original.clone() },
        renamed(|name| format!("transformer.{name}")),
        renamed(|name| name.replace("wte", "lm_head")),
        with_mask,
        original.clone().set("resid_pdrop", 0.5).set("layer_norm_epsilon", Value::Null),
    ] {
        let model = checkpoint.load().unwrap();
        assert_eq!(model.digest(), expected.digest());
        assert_eq!((model.layer(1), model.head()), (expected.layer(1), expected.head()));
    }
}

#[test]
fn any_change_of_behaviour_changes_the_digest() {
    let mut nudged = Checkpoint::new();
    nudged.tensors.get_mut("h.1.mlp.c_proj.bias").unwrap().values[3] += 1e-6;
    let mut digests = [
        Checkpoint::new(),
        nudged,
        Checkpoint::new().with_own_head(),
        Checkpoint::new().set("n_head", 2),
        Checkpoint::new().set("activation_function", "gelu"),
        Checkpoint::new().set("layer_norm_epsilon", 1e-6),
        Checkpoint::new().set("scale_attn_weights", false),
        Checkpoint::new().set("scale_attn_by_inverse_layer_idx", true),
        Checkpoint::new().set("bos_token_id", 2),
        Checkpoint::new().set("eos_token_id", json!([1, 2])),
    ]
    .map(|checkpoint| digest(&checkpoint))
    .to_vec();
    let mut files = Checkpoint::new().files();
    let swapped = String::from_utf8_lossy(&files["tokenizer.json"]).replace("\"a\"", "\"c\"");
    files.insert("tokenizer.json".into(), swapped.into());
    digests.push(load_files(&files).unwrap().digest());
    assert_eq!(digests.iter().collect::<std::collections::BTreeSet<_>>().len(), digests.len());
}

/// Stored keys and requests name their model by its digest, so they stop working if the recipe changes.
#[test]
fn the_digest_is_stable() {
    assert_eq!(
        blake3::Hash::from(digest(&Checkpoint::new())).to_hex().as_str(),
        "d1b6a893931ab5264a9d79dbf5a289f108d59230066667f111a10605c958f684"
    );
}

#[test]
fn files_saved_by_another_editor_give_the_same_model() {
    let mut files = Checkpoint::new().files();
    for name in ["config.json", "tokenizer.json"] {
        let value: Value = serde_json::from_slice(&files[name]).unwrap();
        files.insert(name.into(), format!("\u{feff}{value:#}\n").replace('\n', "\r\n").into());
    }
    assert_eq!(load_files(&files).unwrap().digest(), digest(&Checkpoint::new()));
}

#[test]
fn a_model_without_a_start_token_opens_with_its_first_end_token() {
    let checkpoint = Checkpoint::new().set("bos_token_id", Value::Null).set("eos_token_id", json!([3, 1]));
    let config = checkpoint.load().unwrap().config().clone();
    assert_eq!((config.start_token, config.end_tokens), (3, vec![3, 1]));
}
