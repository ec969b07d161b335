//! Files of each released format version must stay readable, so their fixtures never change.

use std::fs;
use std::path::{Path, PathBuf};

use hushloop_client::{Client, ClientError, Passphrase, Prompt, Reading, Wording};
use hushloop_protocol::{EvaluationKeysReader, Fault, Reader, RequestReader, VERSION};
use hushloop_text::Template;

use crate::{VOCABULARY, echo, ids_in, manifest, opened_request, written};

/// The evaluation keys are too large to keep. Their start holds the header and the length of the rest.
const KEPT_KEY_BYTES: usize = 1024;

const TABLE_KEY_BYTES: u64 = 896736;

const PASSPHRASE: &str = "for tests only";

fn folder(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/v{version}"))
}

#[test]
fn version_1_is_read_as_it_was_written() {
    let folder = folder(1);
    let client = Client::open(&folder, None).unwrap();
    assert_eq!(client.manifest().header.public.model_name, "words");
    assert_eq!(client.tokenizer().encode("last").unwrap(), [2999]);

    let (job, prompt) = opened_request(&fs::read(folder.join("request")).unwrap(), &folder);
    assert_eq!((job.prefix, prompt.len()), (vec![0, 7], 1));
    assert_eq!(Reading::of(&prompt, VOCABULARY), Reading::Ok(2999));
    assert_eq!(
        client.read_response(Reader::open(&folder.join("response")).unwrap()).unwrap(),
        [Reading::Ok(2999)]
    );
}

#[test]
fn version_2_is_read_as_it_was_written() {
    let folder = folder(2);
    let client = Client::open(&folder, None).unwrap();
    assert!(client.stamp().public.tables);
    let request = RequestReader::new(Reader::open(&folder.join("request")).unwrap()).unwrap();
    assert_eq!(request.job().batch, [1, 1]);
    assert_eq!(request.prompt(&hushloop_ckks::Context::new(crate::preset())).unwrap()[0].len(), 3);
    let response = || Reader::open(&folder.join("response")).unwrap();
    let answers = client.open_response(response()).unwrap().read_all().unwrap();
    assert_eq!(answers, [[Reading::Ok(2999)], [Reading::Ok(7)]]);
    assert!(matches!(client.read_response(response()), Err(ClientError::Batched)));
}

#[test]
fn version_3_is_read_as_it_was_written() {
    let folder = folder(3);
    let client = Client::open(&folder, None).unwrap();
    let (job, prompt) = opened_request(&fs::read(folder.join("request")).unwrap(), &folder);
    assert!(job.prefix.is_empty() && job.request_id.is_some() && job.is_padded);
    assert_eq!(ids_in(&job, &prompt[0], 0), (vec![2999], vec![1, 2, 3, 4, 5, 6]));
    assert_eq!(client.manifest().header.template.as_ref().unwrap().tokens["eos_token"], "start");
    assert_eq!(
        client.read_response(Reader::open(&folder.join("response")).unwrap()).unwrap(),
        [Reading::Ok(2999)]
    );
}

#[test]
fn a_secret_with_a_passphrase_is_read_as_it_was_written() {
    let folder = folder(3).join("protected");
    assert!(matches!(Client::open(&folder, None), Err(ClientError::NoPassphrase(_))));
    Client::open(&folder, Passphrase::new(PASSPHRASE.into()).as_ref()).unwrap();
}

#[test]
fn evaluation_keys_of_each_version_keep_their_header_and_their_length() {
    keys_keep_their_length(1, 0);
    keys_keep_their_length(2, TABLE_KEY_BYTES);
    keys_keep_their_length(3, TABLE_KEY_BYTES);
}

fn keys_keep_their_length(version: u32, table_bytes: u64) {
    let folder = folder(version);
    let client = Client::open(&folder, None).unwrap();
    let start = fs::read(folder.join("eval.keys.start")).unwrap();
    let keys = EvaluationKeysReader::new(Reader::new(&start[..], "keys").unwrap()).unwrap();
    keys.stamp().require_same(client.stamp()).unwrap();
    let head = [*b"ckkskeys", (client.evaluation_key_bytes() - table_bytes).to_le_bytes()].concat();
    assert!(start.windows(head.len()).any(|window| window == head));
    let error = keys.load(&hushloop_ckks::Context::new(crate::preset()), true, &mut |_| {}).err().unwrap();
    assert!(matches!(error.fault, Fault::Truncated(_)));
}

#[test]
#[ignore = "writes the fixtures of a new format version"]
fn write_fixtures() {
    let folder = folder(VERSION);
    let mut manifest = manifest();
    let tokens = [("eos_token".into(), "start".into())].into();
    manifest.header.template = Some(Template { source: "{{ messages[0].content }}".into(), tokens });
    let client = Client::generate(manifest).unwrap();
    client.save(&folder, None, &mut |_| {}).unwrap();
    client.save(&folder.join("protected"), Passphrase::new(PASSPHRASE.into()).as_ref(), &mut |_| {}).unwrap();
    fs::remove_file(folder.join("protected/eval.keys")).unwrap();
    let prompt = Prompt::new(client.tokenizer(), &client.manifest().header, &Wording::default(), "last", 1);
    let request = written(&client, prompt.unwrap());
    fs::write(folder.join("response"), echo(&request, &folder)).unwrap();
    fs::write(folder.join("request"), request).unwrap();
    let keys = folder.join("eval.keys");
    fs::write(folder.join("eval.keys.start"), &fs::read(&keys).unwrap()[..KEPT_KEY_BYTES]).unwrap();
    fs::remove_file(keys).unwrap();
}
