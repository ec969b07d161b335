//! A checkpoint of each released version must stay readable.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use hushloop_ckks::{Context, ResultCiphertext};
use hushloop_protocol::{
    Checkpoint, CheckpointReader, FileError, FinishedToken, Hex, JobHeader, Origin, Reader, VERSION,
};
use serde_json::json;

const ORIGIN: Origin = Origin { request: Hex([2; 32]), plan: Hex([3; 32]) };
const STATE: &[u8] = b"what the runtime wrote";

fn fixture(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/v{version}/checkpoint"))
}

fn job() -> JobHeader {
    let public = json!({ "preset": "insecure-test", "secure": false, "model_name": "words",
                        "model_digest": "07".repeat(32), "vocabulary": 100, "context": 8 });
    let stamp = json!({ "key_id": "01".repeat(16), "terms": public });
    serde_json::from_value(json!({ "stamp": stamp, "prefix": [0], "prompt_tokens": 1, "new_tokens": 2 }))
        .unwrap()
}

fn read(version: u32) -> (u64, Vec<FinishedToken>) {
    let (context, mut state) = (Context::new(job().stamp.public.preset), Vec::new());
    let checkpoint = CheckpointReader::new(Reader::open(&fixture(version)).unwrap()).unwrap();
    assert_eq!(checkpoint.header().origin, ORIGIN);
    let under_way = checkpoint.header().lookups(1);
    let tokens = checkpoint.load(&context, |section| section.read_to_end(&mut state).map(drop)).unwrap();
    assert_eq!(state, STATE);
    (under_way, tokens)
}

fn save_checkpoint(
    path: &std::path::Path,
    context: &Context,
    tokens: &[FinishedToken],
    lookups: u64,
    state: impl Fn(&mut dyn std::io::Write) -> std::io::Result<()>,
) -> Result<(), FileError> {
    Checkpoint { context, job: &job(), origin: ORIGIN, tokens, lookups, state }.save(path)
}

#[test]
fn each_version_is_read_as_it_was_written() {
    for (version, expected) in [(1, [0, 0]), (2, [4, 6]), (3, [4, 6])] {
        let (under_way, tokens) = read(version);
        let [FinishedToken { bootstraps: 9, seconds: 1.5, lookups, .. }] = tokens[..] else { panic!() };
        assert_eq!([lookups, under_way], expected);
    }
}

#[test]
fn a_failed_save_leaves_the_earlier_one() {
    let (context, (under_way, tokens)) = (Context::new(job().stamp.public.preset), read(VERSION));
    let folder = tempfile::tempdir().unwrap();
    let (path, calls) = (folder.path().join("checkpoint"), std::cell::Cell::new(0));
    save_checkpoint(&path, &context, &tokens, under_way, |sink| sink.write_all(STATE)).unwrap();
    // The first call only measures, so the second fails midway through the file.
    let failed = save_checkpoint(&path, &context, &[], 0, |sink| match calls.replace(1) {
        0 => sink.write_all(STATE),
        _ => Err(io::ErrorKind::StorageFull.into()),
    });
    assert!(failed.is_err() && fs::read_dir(&folder).unwrap().count() == 1);
    assert!(fs::read(path).unwrap() == fs::read(fixture(VERSION)).unwrap());
}

#[test]
#[ignore = "writes the fixture of a new format version"]
fn write_fixture() {
    let (context, path) = (Context::new(job().stamp.public.preset), fixture(VERSION));
    let parts = vec![ResultCiphertext::read_from(&context, &mut [1, 2, 3].chain(io::repeat(0))).unwrap(); 2];
    let tokens = [FinishedToken { parts, bootstraps: 9, lookups: 4, seconds: 1.5 }];
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    save_checkpoint(&path, &context, &tokens, 6, |sink| sink.write_all(STATE)).unwrap();
}
