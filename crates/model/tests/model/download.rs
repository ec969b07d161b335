use std::cell::RefCell;
use std::io::Write;
use std::time::Duration;
use std::{fs, thread};

use hushloop_model::{Hub, Model};

use crate::checkpoint::{Checkpoint, assert_refused};
use crate::mock_hub::{COMMIT, Fault, ID, MockHub};

fn digest() -> [u8; 32] {
    Checkpoint::new().load().unwrap().digest()
}

#[test]
fn a_model_is_downloaded_once_into_the_standard_cache() {
    for shards in [1, 3] {
        let files = Checkpoint { shards, ..Checkpoint::new() }.files();
        let mut mock = MockHub::start(files.clone());
        let shares = RefCell::new(Vec::new());
        let model = Model::load_with(Some(ID), &mock.hub, &|share| shares.borrow_mut().push(share)).unwrap();
        assert_eq!((model.name(), model.digest()), (ID, digest()));
        let shares = shares.into_inner();
        assert!(shares.is_sorted() && shares[0] == 0.0 && shares.last() == Some(&1.0), "{shares:?}");

        let folder = mock.home.path().join("hub/models--owner--tiny");
        assert_eq!(fs::read_to_string(folder.join("refs/main")).unwrap(), COMMIT);
        for (name, bytes) in &files {
            assert_eq!(&fs::read(folder.join("snapshots").join(COMMIT).join(name)).unwrap(), bytes);
        }

        mock.state().requests.clear();
        for offline in [false, true] {
            mock.hub.offline = offline;
            let again = Model::load_with(Some(ID), &mock.hub, &|_| panic!("nothing is downloaded"));
            assert_eq!(again.unwrap().digest(), digest());
        }
        assert!(mock.state().requests.is_empty());
    }
}

#[test]
fn offline_mode_sends_nothing() {
    let mut mock = MockHub::start(Checkpoint::new().files());
    mock.hub.offline = true;
    assert_refused(mock.load(), &[ID, "HF_HUB_OFFLINE"]);
    assert!(mock.state().requests.is_empty());
}

#[test]
fn an_interrupted_download_resumes_where_it_stopped() {
    let files = Checkpoint::new().files();
    let mock = MockHub::start(files.clone());
    mock.state().fault = Some(Fault::Cut);
    assert_refused(mock.load(), &["cannot download model.safetensors", "try again"]);
    mock.state().fault = None;
    assert_eq!(mock.load().unwrap().digest(), digest());
    assert_eq!(mock.state().requests.last().unwrap().first_byte, files["model.safetensors"].len() / 2);
}

#[test]
fn each_failure_of_the_hub_is_explained() {
    let mut mock = MockHub::start(Checkpoint::new().files());
    assert_refused(Model::load_with(Some("owner/other"), &mock.hub, &|_| {}), &["unknown model", "other"]);
    for (fault, words) in [
        (Fault::Refuse(401, "RepoNotFound"), ["unknown model", "HF_TOKEN"]),
        (Fault::Refuse(403, "GatedRepo"), ["gated", "HF_TOKEN"]),
        (Fault::Refuse(503, "Busy"), ["HTTP 503", "try again"]),
        (Fault::Refuse(200, "NotAHub"), ["cannot download", "HF_ENDPOINT"]),
        (Fault::HangUp, ["cannot download", "HF_ENDPOINT"]),
    ] {
        mock.state().fault = Some(fault);
        assert_refused(mock.load(), &words);
    }
    mock.state().fault = Some(Fault::Silence);
    mock.hub.patience = Duration::from_millis(50);
    assert_refused(mock.load(), &["no answer"]);
}

#[test]
fn weights_that_cannot_be_used_are_not_downloaded() {
    let mut pickled = Checkpoint::new().files();
    let weights = pickled.remove("model.safetensors").unwrap();
    pickled.insert("pytorch_model.bin".into(), weights);
    for (files, word, unwanted) in [
        (Checkpoint::new().set("model_type", "bert").files(), "unsupported architecture", ".safetensors"),
        (pickled, "pickled", ".bin"),
    ] {
        let mock = MockHub::start(files);
        assert_refused(mock.load(), &[word]);
        assert!(!mock.state().requests.iter().any(|request| request.path.ends_with(unwanted)));
    }
}

#[test]
fn the_token_is_sent_and_never_printed() {
    let mut mock = MockHub::start(Checkpoint::new().files());
    mock.hub.token = Some("made-up\ntoken".into());
    let message = mock.load().unwrap_err().to_string();
    assert!(message.contains("HF_TOKEN") && !message.contains("made-up"), "{message}");
    mock.hub.token = Some("made-up".into());
    mock.load().unwrap();
    assert_eq!(mock.state().requests[0].authorization.as_deref(), Some("Bearer made-up"));
}

#[test]
fn a_cache_that_cannot_be_written_is_named() {
    let mock = MockHub::start(Checkpoint::new().files());
    fs::write(&mock.hub.cache, "a file where the folder should be").unwrap();
    assert_refused(mock.load(), &["cannot store", "HF_HOME"]);
}

#[test]
fn the_token_does_not_follow_a_redirect_to_other_storage() {
    let [mut mock, storage] = [(); 2].map(|()| MockHub::start(Checkpoint::new().files()));
    mock.hub.token = Some("made-up".into());
    mock.state().storage = Some(storage.address.clone());
    assert_eq!(mock.load().unwrap().digest(), digest());
    assert!(mock.state().requests.iter().all(|request| request.authorization.is_some()));
    let seen = &storage.state().requests;
    assert!(seen.len() == 1 && seen[0].authorization.is_none(), "{seen:?}");
}

#[test]
fn an_etag_or_commit_that_is_no_plain_name_writes_nothing() {
    let mock = MockHub::start(Checkpoint::new().files());
    let absolute = mock.home.path().join("outside");
    for bad in ["../../outside", absolute.to_str().unwrap(), "..", "a\\b"] {
        for (commit, etag, named) in [(bad, None, "commit"), (COMMIT, Some(bad), "ETag")] {
            mock.state().push("main", commit, Checkpoint::new().files());
            mock.state().etag = etag.map(str::to_owned);
            assert_refused(mock.load(), &[named, "not a plain name"]);
            assert_eq!(fs::read_dir(mock.home.path()).unwrap().count(), 0);
        }
    }
}

#[test]
fn a_partly_cached_model_is_completed_from_its_own_commit() {
    let mock = MockHub::start(Checkpoint::new().files());
    mock.state().fault = Some(Fault::Cut);
    mock.load().unwrap_err();
    mock.state().fault = None;
    mock.state().push("main", "fedcba", Default::default());
    assert_eq!(mock.load().unwrap().digest(), digest());
    let snapshots = mock.home.path().join("hub/models--owner--tiny/snapshots");
    assert!(snapshots.join(COMMIT).join("model.safetensors").is_file() && !snapshots.join("fedcba").exists());
}

#[test]
fn a_proxy_is_used_unless_no_proxy_lists_the_hub() {
    for (exceptions, direct) in [("", false), ("other.invalid, 127.0.0.1", true)] {
        let [mut mock, proxy] = [(); 2].map(|()| MockHub::start(Checkpoint::new().files()));
        proxy.state().fault = Some(Fault::Refuse(502, "Proxy"));
        let variables = Hub::from_variables(&|name| match name {
            "HF_HOME" => Some(mock.home.path().into()),
            "HTTP_PROXY" => Some(proxy.address.clone().into()),
            "NO_PROXY" => Some(exceptions.into()),
            _ => None,
        });
        mock.hub.proxies = variables.proxies;
        assert_eq!((mock.load().is_ok(), proxy.state().requests.is_empty()), (direct, direct));
    }
}

#[test]
fn an_overloaded_hub_or_storage_is_asked_again_a_few_times() {
    for status in [429, 500, 503] {
        let [mock, storage] = [(); 2].map(|()| MockHub::start(Checkpoint::new().files()));
        mock.state().storage = Some(storage.address.clone());
        mock.state().fault = Some(Fault::Overloaded { requests: 9, status, seconds: 0 });
        assert_refused(mock.load(), &[&format!("HTTP {status}"), "try again"]);
        assert_eq!(mock.state().requests.len(), 5);

        storage.state().fault = Some(Fault::Overloaded { requests: 2, status, seconds: 0 });
        assert_eq!(mock.load().unwrap().digest(), digest());
        assert_eq!(storage.state().requests.len(), 3);
    }
}

#[test]
fn a_wait_beyond_the_timeout_is_reported_and_not_sat_out() {
    let mock = MockHub::start(Checkpoint::new().files());
    mock.state().fault = Some(Fault::Overloaded { requests: 1, status: 429, seconds: 3600 });
    assert_refused(mock.load(), &["HTTP 429", "3600s"]);
    assert_eq!(mock.state().requests.len(), 1);
}

#[test]
fn an_expired_token_matters_only_to_a_model_that_needs_one() {
    for status in [401, 403] {
        let mut mock = MockHub::start(Checkpoint::new().files());
        mock.hub.token = Some("expired".into());
        mock.state().fault = Some(Fault::Refuse(status, "GatedRepo"));
        assert_refused(mock.load(), &[if status == 401 { "expired" } else { "gated" }, "HF_TOKEN"]);
        mock.state().fault = Some(Fault::RefuseToken(status));
        assert_eq!(mock.load().unwrap().digest(), digest());
    }
}

#[test]
fn a_partly_cached_commit_that_the_hub_lost_is_not_mixed_with_another() {
    for fault in [None, Some(Fault::BareMirror)] {
        let mock = MockHub::start(Checkpoint::new().files());
        mock.state().fault = Some(Fault::Cut);
        mock.load().unwrap_err();
        mock.state().fault = fault;
        mock.state().commits.clear();
        mock.state().push("main", "fedcba", Checkpoint::new().files());
        assert_refused(mock.load(), &["no longer has the commit", "delete"]);
    }
}

#[test]
fn a_repository_of_gguf_files_is_named_as_such() {
    let mock = MockHub::start([("tiny-Q4_K_M.gguf".into(), b"GGUF".into())].into());
    assert_refused(mock.load(), &["GGUF", "model.safetensors"]);
}

#[test]
fn a_mirror_that_names_versions_only_for_head_requests_works() {
    let mock = MockHub::start(Checkpoint::new().files());
    mock.state().fault = Some(Fault::TerseMirror);
    assert_eq!(mock.load().unwrap().digest(), digest());
}

#[test]
fn another_process_that_fetches_the_weights_is_awaited_while_it_gets_on() {
    let files = Checkpoint::new().files();
    let (mut mock, weights) = (MockHub::start(files.clone()), &files["model.safetensors"]);
    mock.hub.patience = Duration::from_secs(1);
    let (cache, etag) = (mock.home.path().join("hub"), blake3::hash(weights));
    let paths = [
        format!(".locks/models--owner--tiny/{etag}.lock"),
        format!("models--owner--tiny/blobs/{etag}.incomplete"),
    ];
    let [lock, partial] = paths.map(|path| {
        fs::create_dir_all(cache.join(&path).parent().unwrap()).unwrap();
        fs::File::create(cache.join(path)).unwrap()
    });
    lock.lock().unwrap();
    assert_refused(mock.load(), &["another process", "stuck"]);

    // Each piece arrives once the last has been seen, and all of them take longer than the patience.
    let pieces = RefCell::new(weights.chunks(weights.len().div_ceil(4)));
    let next = |_| match pieces.borrow_mut().next() {
        Some(piece) => {
            thread::sleep(mock.hub.patience / 2);
            (&partial).write_all(piece).unwrap();
        }
        None => lock.unlock().unwrap(),
    };
    next(0.0);
    mock.state().requests.clear();
    assert_eq!(Model::load_with(Some(ID), &mock.hub, &next).unwrap().digest(), digest());
    // The other process left without finishing, and the answer from before the wait is not trusted to be alive.
    assert_eq!(
        mock.state().requests.iter().filter(|request| request.path.starts_with("/storage/")).count(),
        2
    );
}
