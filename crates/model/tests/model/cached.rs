//! Caches that other clients filled, perhaps with only some of a model's files.

use std::time::Duration;
use std::{fs, thread};

use serde_json::{Map, json};

use crate::checkpoint::{Checkpoint, Files, assert_refused};
use crate::mock_hub::{COMMIT, Fault, ID, MockHub};

const REF: &str = "refs/main";
const PYTHON_ORDER: [&str; 4] = [REF, "config.json", "tokenizer.json", "model.safetensors"];
const OWN_ORDER: [&str; 4] = ["config.json", REF, "tokenizer.json", "model.safetensors"];
const HF_HUB_ORDER: [&str; 4] = ["config.json", "tokenizer.json", "model.safetensors", REF];

/// A hub that has a plain checkpoint and `extras`, and a cache that was given the checkpoint alone, in `order`.
fn cached(order: [&str; 4], extras: &[(&str, &str)]) -> MockHub {
    let mut files: Files = Checkpoint::new().files();
    files.extend(extras.iter().map(|&(name, text)| (name.into(), text.into())));
    let mock = MockHub::start(files.clone());
    let (folder, snapshot) = (mock.folder(), mock.folder().join("snapshots").join(COMMIT));
    for path in [&snapshot, &folder.join("refs"), &folder.join("blobs")] {
        fs::create_dir_all(path).unwrap();
    }
    for name in order {
        if name == REF {
            fs::write(folder.join(REF), COMMIT).unwrap();
        } else {
            let blob = format!("../../blobs/{}", blake3::hash(&files[name]));
            fs::write(snapshot.join(&blob), &files[name]).unwrap();
            std::os::unix::fs::symlink(blob, snapshot.join(name)).unwrap();
        }
        // Longer than a tick of the clock that dates files.
        thread::sleep(Duration::from_millis(15));
    }
    mock
}

#[test]
fn a_skipped_template_is_fetched_from_the_cached_commit() {
    let template = "ab{{ messages[0].content }}";
    let settings = json!({"chat_template": template}).to_string();
    for extra in [("chat_template.jinja", template), ("tokenizer_config.json", &settings)] {
        let mut mock = cached(PYTHON_ORDER, &[extra]);
        mock.state().push("main", "fedcba", Checkpoint::new().files());
        for offline in [false, true] {
            mock.hub.offline = offline;
            assert_eq!(mock.load().unwrap().public_prefix().unwrap(), [2, 3]);
        }
        assert!(!mock.state().requests.iter().any(|request| request.path.ends_with(".safetensors")));
    }
}

#[test]
fn skipped_end_tokens_are_fetched() {
    let mock = cached(PYTHON_ORDER, &[("generation_config.json", r#"{"eos_token_id": [1, 3]}"#)]);
    assert_eq!(mock.load().unwrap().config().end_tokens, [1, 3]);
}

#[test]
fn an_absent_file_is_asked_for_once() {
    for fault in [None, Some(Fault::BareMirror)] {
        let mock = cached(PYTHON_ORDER, &[]);
        mock.state().fault = fault;
        mock.load().unwrap();
        assert!(mock.folder().join(".no_exist").join(COMMIT).join("chat_template.jinja").is_file());
        mock.state().requests.clear();
        mock.load().unwrap();
        assert!(mock.state().requests.is_empty());
    }
}

#[test]
fn a_model_that_may_be_incomplete_does_not_run_without_the_hub() {
    for order in [PYTHON_ORDER, HF_HUB_ORDER] {
        let mut mock = cached(order, &[]);
        let snapshot = mock.folder().join("snapshots").join(COMMIT);
        mock.state().fault = Some(Fault::HangUp);
        assert_refused(mock.load(), &[ID, "asking the hub failed", snapshot.to_str().unwrap()]);
        mock.state().fault = Some(Fault::Refuse(404, "RepoNotFound"));
        assert_refused(mock.load(), &[ID, "HF_TOKEN"]);
        mock.hub.offline = true;
        assert_refused(mock.load(), &[ID, "HF_HUB_OFFLINE", "load the model once"]);
        assert!(!mock.folder().join(".no_exist").exists());
    }
}

#[test]
fn the_list_of_files_that_python_keeps_is_believed() {
    let mut mock = cached(OWN_ORDER, &[]);
    let list = |names: &[&str]| {
        let files: Map<_, _> = names.iter().map(|&name| (name.into(), json!({"size": 1}))).collect();
        json!({"format_version": 1, "files": files}).to_string()
    };
    let tree = mock.folder().join(format!("trees/{COMMIT}.json"));
    fs::create_dir(tree.parent().unwrap()).unwrap();
    fs::write(&tree, list(&OWN_ORDER)).unwrap();
    mock.load().unwrap();
    assert!(mock.state().requests.is_empty());

    mock.hub.offline = true;
    fs::write(&tree, list(&["chat_template.jinja"])).unwrap();
    assert_refused(mock.load(), &["chat_template.jinja", "HF_HUB_OFFLINE"]);
}

#[test]
fn a_download_of_version_0_1_0_works_without_the_hub() {
    let mut mock = cached(OWN_ORDER, &[]);
    mock.state().fault = Some(Fault::HangUp);
    for offline in [false, true] {
        mock.hub.offline = offline;
        assert_eq!(mock.load().unwrap().digest(), Checkpoint::new().load().unwrap().digest());
    }
    assert_eq!(mock.state().requests.len(), 1);
}
