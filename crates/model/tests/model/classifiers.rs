//! Sequence classifiers, against what transformers' pipeline computed with the same checkpoints.
//! `scripts/record_classifiers.py` makes both.

use std::collections::BTreeSet;
use std::fs;

use hushloop_model::{Classifier, Config, Forward, KvCache, Model, TextFiles};
use hushloop_text::Tokenizer;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::checkpoint::{Checkpoint, Files, Tensor, WIDTH, assert_refused, no_hub, write};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/classifiers");
const FAMILIES: [&str; 6] = ["gpt2", "llama", "mistral", "qwen2", "qwen3", "gemma"];
const SCORE: &str = "score.weight";
const TOLERANCE: f32 = 1e-4;

#[derive(Deserialize)]
struct Expected {
    labels: Vec<String>,
    pad_token_id: Option<u32>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    prompt: String,
    prompt_ids: Vec<u32>,
    /// Of the token whose state the head read.
    position: usize,
    logits: Vec<f32>,
    probabilities: Vec<f32>,
}

fn fixture(family: &str) -> (Model, Expected) {
    let model = Model::load_with(Some(&format!("{FOLDER}/{family}")), &no_hub(), &|_| {}).unwrap();
    (model, serde_json::from_slice(&fs::read(format!("{FOLDER}/{family}/expected.json")).unwrap()).unwrap())
}

/// A GPT-2 classifier whose head has `rows` rows, and whose settings say nothing of labels.
fn with_head(rows: usize) -> Checkpoint {
    let mut checkpoint = Checkpoint::new().set("architectures", json!(["GPT2ForSequenceClassification"]));
    let values = checkpoint.tensors["wpe.weight"].values[..rows * WIDTH].to_vec();
    checkpoint.tensors.insert(SCORE.into(), Tensor { shape: vec![rows, WIDTH], values });
    checkpoint
}

fn classifier(checkpoint: &Checkpoint) -> Classifier {
    checkpoint.load().unwrap().config().classifier.clone().unwrap()
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32], family: &str) {
    let is_close = found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < TOLERANCE);
    assert!(is_close && found.len() == expected.len(), "{family}: {found:?} for {expected:?}");
}

#[test]
fn each_family_gives_the_logits_and_probabilities_of_transformers() {
    for family in FAMILIES {
        let (model, expected) = fixture(family);
        let Classifier { labels, is_multi_label, pad_token } = model.config().classifier.clone().unwrap();
        assert_eq!((labels, pad_token), (expected.labels, expected.pad_token_id), "{family}");
        let (forward, head) = (Forward::new(&model), model.classifier_head().unwrap());
        assert!(!expected.cases.is_empty());
        for Case { prompt_ids, position, logits, probabilities, .. } in expected.cases {
            assert_eq!(prompt_ids.iter().rposition(|&id| Some(id) != pad_token), Some(position), "{family}");
            let states =
                forward.final_states(&mut [(&mut KvCache::new(model.config()), &prompt_ids)], &mut ());
            let logit =
                |label| head.row(label).iter().zip(states.row(position)).map(|(w, x)| w * x).sum::<f32>();
            let found = Vec::from_iter((0..head.rows).map(logit));
            assert_close(&found, &logits, family);

            let odds = Vec::from_iter(found.iter().map(|logit| logit.exp()));
            let share = |own: &f32| own / if is_multi_label { 1.0 + own } else { odds.iter().sum() };
            assert_close(&Vec::from_iter(odds.iter().map(share)), &probabilities, family);
        }
    }
}

#[test]
fn a_client_gets_the_ids_of_transformers() {
    for family in FAMILIES {
        let (model, expected) = fixture(family);
        let tokenizer = Tokenizer::from_manifest(model.tokenizer_json()).unwrap();
        for case in expected.cases {
            let ids = tokenizer.encode(&case.prompt).unwrap();
            let ids = [tokenizer.added_before(), &ids, tokenizer.added_after()].concat();
            assert_eq!(ids, case.prompt_ids, "{family}");
        }
    }
}

#[test]
fn a_chat_template_is_not_applied() {
    let (folder, (model, _)) = (format!("{FOLDER}/qwen3"), fixture("qwen3"));
    assert!(fs::exists(format!("{folder}/chat_template.jinja")).unwrap());
    assert!(model.template().unwrap().is_none() && model.chat_tail().is_empty());
    assert_eq!(model.public_prefix().unwrap(), [model.config().start_token]);
    assert!(TextFiles::load(&folder, &no_hub()).unwrap().template().unwrap().is_none());
}

#[test]
fn the_token_embedding_stands_in_for_the_language_head() {
    let plain = with_head(2);
    for checkpoint in
        [plain.clone(), plain.clone().set("tie_word_embeddings", false), plain.clone().with_own_head()]
    {
        let model = checkpoint.load().unwrap();
        assert_eq!(model.head(), model.token_embedding());
        assert_eq!(model.digest(), plain.load().unwrap().digest());
    }
}

#[test]
fn labels_come_from_id2label_or_else_from_a_count() {
    let labels = |checkpoint: Checkpoint| classifier(&checkpoint).labels;
    assert_eq!(labels(with_head(2)), ["LABEL_0", "LABEL_1"]);
    for field in ["num_labels", "_num_labels"] {
        assert_eq!(labels(with_head(3).set(field, 3)), ["LABEL_0", "LABEL_1", "LABEL_2"]);
        assert_eq!(
            labels(with_head(2).set(field, 3).set("id2label", json!({"1": "b", "0": "a"}))),
            ["a", "b"]
        );
    }
    assert_eq!(labels(with_head(2).set("id2label", json!({"0": 1, "1": 5}))), ["1", "5"]);
}

#[test]
fn the_class_alone_names_the_family() {
    assert_eq!(classifier(&with_head(2).set("model_type", Value::Null)), classifier(&with_head(2)));
}

#[test]
fn the_pad_token_is_that_of_the_settings_or_of_the_family() {
    for (mut settings, expected) in [
        (json!({"model_type": "llama"}), None),
        (json!({"model_type": "llama", "pad_token_id": 7}), Some(7)),
        (json!({"model_type": "llama", "pad_token_id": -1}), None),
        (json!({"model_type": "llama", "pad_token_id": 32_000}), None),
        (json!({"model_type": "gemma"}), Some(0)),
        (json!({"model_type": "gemma", "pad_token_id": null}), None),
    ] {
        settings["architectures"] = json!(["TunedForSequenceClassification"]);
        let folder = write(&Files::from([("config.json".into(), settings.to_string().into())]));
        let classifier = Config::from_file(folder.path()).unwrap().classifier.unwrap();
        assert_eq!(classifier.pad_token, expected, "{settings}");
    }
}

#[test]
fn stray_settings_leave_a_language_model_as_it_is() {
    let stray = (Checkpoint::new().set("id2label", json!({"0": "LABEL_0"})).set("_num_labels", 1))
        .set("problem_type", "regression")
        .set("pad_token_id", "none");
    for class in [Value::Null, json!(["GPT2LMHeadModel"])] {
        let model = stray.clone().set("architectures", class).load().unwrap();
        assert!(model.config().classifier.is_none() && model.classifier_head().is_none());
        assert_eq!(model.digest(), Checkpoint::new().load().unwrap().digest());
    }
}

#[test]
fn the_digest_covers_the_head_and_its_settings() {
    let mut other_head = with_head(2);
    other_head.tensors.get_mut(SCORE).unwrap().values.reverse();
    let checkpoints = [
        Checkpoint::new(),
        with_head(2),
        other_head,
        with_head(2).set("id2label", json!({"0": "ab", "1": "c"})),
        with_head(2).set("id2label", json!({"0": "a", "1": "bc"})),
        with_head(2).set("id2label", json!({"0": "bc", "1": "a"})),
        with_head(2).set("problem_type", "multi_label_classification"),
        with_head(2).set("pad_token_id", 0),
        with_head(2).set("pad_token_id", 1),
    ];
    let digests =
        BTreeSet::from_iter(checkpoints.iter().map(|checkpoint| checkpoint.load().unwrap().digest()));
    assert_eq!(digests.len(), checkpoints.len());
}

#[test]
fn a_bad_setting_is_refused() {
    for (field, value) in [
        ("id2label", json!({})),
        ("id2label", json!(["a", "b"])),
        ("id2label", json!({"0": "a", "2": "b"})),
        ("id2label", json!({"1": "a", "2": "b"})),
        ("id2label", json!({"0": "a", "00": "b"})),
        ("id2label", json!({"-1": "a", "0": "b"})),
        ("id2label", json!({"a": 0, "b": 1})),
        ("id2label", json!({"0": "a", "1": null})),
        ("num_labels", json!(0)),
        ("_num_labels", json!(1u64 << 40)),
        ("problem_type", json!("ranking")),
        ("pad_token_id", json!("0")),
    ] {
        assert_refused(with_head(2).set(field, value.clone()).load(), &[field, &value.to_string()]);
    }
}

#[test]
fn a_head_that_does_not_fit_is_refused() {
    assert_refused(with_head(3).load(), &[SCORE, "[3, 12]", "[2, 12]"]);
    assert_refused(with_head(2).set("id2label", json!({"0": "a"})).load(), &[SCORE, "[2, 12]", "[1, 12]"]);
    assert_refused(
        with_head(2).set("architectures", json!(["GPT2LMHeadModel"])).load(),
        &[SCORE, "no use for"],
    );

    let mut checkpoint = with_head(2);
    checkpoint.tensors.get_mut(SCORE).unwrap().values[0] = f32::NAN;
    assert_refused(checkpoint.load(), &[SCORE, "NaN"]);
    checkpoint.tensors.insert("score.bias".into(), Tensor { shape: vec![2], values: vec![0.5; 2] });
    assert_refused(checkpoint.load(), &["score.bias", "no use for"]);
    checkpoint.tensors.remove(SCORE);
    assert_refused(checkpoint.load(), &["missing tensor", SCORE]);
}

#[test]
fn other_tasks_are_refused_by_name() {
    let regression = with_head(1).set("num_labels", 1).set("problem_type", "regression");
    assert_refused(regression.load(), &["trained for regression", "problem_type"]);
    for class in ["GPT2ForTokenClassification", "GPT2ForQuestionAnswering"] {
        for model_type in [json!("gpt2"), Value::Null] {
            let checkpoint = with_head(2).set("architectures", json!([class])).set("model_type", model_type);
            assert_refused(checkpoint.load(), &["unsupported architecture", class]);
        }
    }
}
