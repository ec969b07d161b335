//! Well-formed files whose polynomials are all zero, so that no test needs a secret.

use std::io::{self, Read};
use std::sync::LazyLock;

use hushloop_ckks::{Context, SeededCiphertext};
use hushloop_params::Preset;
use hushloop_protocol::{
    After, Hex, JobHeader, KeyHeader, Kind, Manifest, ManifestHeader, PROMPT_LEVEL, PublicParams,
    RequestWriter, Stamp, Writer, write_evaluation_keys,
};

/// The keys of `stamp(1)`.
pub static KEYS: LazyLock<Vec<u8>> = LazyLock::new(|| keys(&stamp(1)));

pub fn public_params() -> PublicParams {
    PublicParams {
        preset: Preset::by_stored_name("insecure-test").unwrap(),
        secure: false,
        model_name: "words".into(),
        model_digest: Hex([7; 32]),
        vocabulary: 100,
        context: 8,
        tables: false,
    }
}

pub fn manifest(public: PublicParams) -> Manifest {
    let header = serde_json::json!({ "terms": public, "prefix": [0], "end_tokens": [] });
    Manifest {
        header: serde_json::from_value::<ManifestHeader>(header).unwrap(),
        tokenizer_json: "{}".into(),
    }
}

pub fn stamp(id: u8) -> Stamp {
    Stamp { key_id: Hex([id; 16]), public: public_params() }
}

pub fn keys(stamp: &Stamp) -> Vec<u8> {
    let (context, mut file) = (Context::new(stamp.public.preset), Vec::new());
    let mut zeros = io::repeat(0).take(context.evaluation_key_bytes());
    write_evaluation_keys(&mut file, stamp, &context, |_, section| io::copy(&mut zeros, section).map(drop))
        .unwrap();
    file
}

pub fn secret_key(content: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file, Kind::SecretKey, &KeyHeader { stamp: stamp(1) }).unwrap();
    writer.section(*b"ckkssecr", |section| section.write_all(content)).unwrap();
    writer.finish().unwrap();
    file
}

pub fn job(new_tokens: usize) -> JobHeader {
    let bare = JobHeader::new(stamp(1), vec![0], 1, new_tokens);
    JobHeader { request_id: Some(Hex([2; 16])), is_padded: true, ..bare }
}

/// A job of one token that keeps its cache, with a request id of its own.
pub fn kept(id: u8) -> JobHeader {
    JobHeader { request_id: Some(Hex([id; 16])), keep: true, ..job(1) }
}

/// The same as the next turn after `earlier`.
pub fn follow_up(id: u8, earlier: &JobHeader) -> JobHeader {
    let after = After { request_id: earlier.request_id.unwrap(), turns: earlier.turns() };
    JobHeader { after: Some(after), ..kept(id) }
}

pub fn request(job: &JobHeader) -> Vec<u8> {
    let (context, mut file) = (Context::new(job.stamp.public.preset), Vec::new());
    let zeros =
        |_| SeededCiphertext::read_from(&context, &mut [PROMPT_LEVEL as u8].chain(io::repeat(0))).unwrap();
    let ids: Vec<_> = (0..job.request_sections().next().unwrap().1).map(zeros).collect();
    let mut writer = RequestWriter::new(&mut file, job).unwrap();
    writer.ids(&context, &ids).unwrap();
    writer.finish().unwrap();
    file
}
