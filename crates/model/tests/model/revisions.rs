//! Branches, tags and commits of a model on the hub.

use std::fs;

use hushloop_model::{Model, ModelError};

use crate::checkpoint::{Checkpoint, assert_refused, write};
use crate::mock_hub::{COMMIT, Fault, ID, MockHub};

const OTHER: &str = "fedcba9876543210fedcba9876543210fedcba98";

fn load(mock: &MockHub, spec: Option<&str>, revision: &str) -> Result<Model, ModelError> {
    Model::load_with(spec, &mock.hub.clone().revision(revision), &|_| {})
}

#[test]
fn each_revision_gives_its_own_model_and_then_works_offline() {
    let (main, other) = (Checkpoint::new(), Checkpoint::new().with_own_head());
    let [main_digest, other_digest] = [&main, &other].map(|model| model.load().unwrap().digest());
    for revision in ["v1.0", "refs/pr/7", "größer+#50%", OTHER] {
        let mut mock = MockHub::start(main.files());
        mock.state().push(revision, OTHER, other.files());
        for offline in [false, true] {
            mock.hub.offline = offline;
            assert_eq!(load(&mock, Some(ID), revision).unwrap().digest(), other_digest);
            assert_eq!(mock.load().unwrap().digest(), main_digest);
            assert_eq!(load(&mock, Some(ID), &COMMIT.to_uppercase()).unwrap().digest(), main_digest);
        }
        let recorded = fs::read_to_string(mock.folder().join("refs").join(revision)).ok();
        assert_eq!(recorded.as_deref(), (revision != OTHER).then_some(OTHER));
    }
}

#[test]
fn an_unknown_revision_is_named() {
    let mut mock = MockHub::start(Checkpoint::new().files());
    for fault in [None, Some(Fault::BareMirror)] {
        mock.state().fault = fault;
        for revision in ["v9", OTHER] {
            assert_refused(load(&mock, Some(ID), revision), &[ID, "has no revision", revision]);
        }
        assert_refused(load(&mock, Some("owner/other"), "main"), &["unknown model"]);
    }
    mock.load().unwrap();
    mock.hub.offline = true;
    assert_refused(load(&mock, Some(ID), "v9"), &["v9", "HF_HUB_OFFLINE"]);
}

#[test]
fn a_revision_that_git_would_refuse_is_neither_sent_nor_stored() {
    let mock = MockHub::start(Checkpoint::new().files());
    for revision in ["", "..", "../main", "/main", "a//b", "a\\b", "a b", "a\u{1b}b", "main?x"] {
        assert_refused(load(&mock, Some(ID), revision), &["not a valid revision"]);
    }
    assert!(mock.state().requests.is_empty() && !mock.hub.cache.exists());
}

#[test]
fn only_a_model_on_the_hub_has_revisions() {
    let (mock, folder) = (MockHub::start(Default::default()), write(&Checkpoint::new().files()));
    for (spec, kind) in [
        (None, "inside the program"),
        (Some("random:nanogpt"), "random weights"),
        (folder.path().to_str(), "a folder"),
    ] {
        assert_refused(load(&mock, spec, "main"), &["revision `main`", kind]);
    }
}
