//! The client against the server's readers and writers, and against stored files.

mod exchange;
mod fixtures;
mod padding;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use hushloop_ckks::{Context, SecretKey};
use hushloop_client::{Client, ClientError, Padding, Prompt, Prompts, Wording};
use hushloop_params::Preset;
use hushloop_protocol::{
    Hex, JobHeader, Manifest, ManifestHeader, PROMPT_LEVEL, PublicParams, Reader, RequestReader,
    ResponseWriter,
};
use serde_json::json;

/// More than the slots of `insecure-test`, so that a token takes two ciphertexts.
const VOCABULARY: usize = 3000;
const CONTEXT: usize = 8;

fn preset() -> &'static Preset {
    Preset::by_stored_name("insecure-test").unwrap()
}

/// A manifest whose tokens are words, named after their ids.
fn manifest() -> Manifest {
    let words = json!({ "start": 0, "seven": 7, "last": VOCABULARY - 1, "beyond": VOCABULARY });
    let tokenizer = json!({
        "model": { "type": "WordLevel", "vocab": words, "unk_token": "start" },
        "pre_tokenizer": { "type": "Whitespace" },
    });
    let public = PublicParams {
        preset: preset(),
        secure: false,
        model_name: "words".into(),
        model_digest: Hex([7; 32]),
        vocabulary: VOCABULARY,
        context: CONTEXT,
        tables: true,
    };
    Manifest {
        header: ManifestHeader {
            public,
            prefix: vec![0],
            start_token: false,
            end_tokens: vec![0],
            template: None,
            chat: None,
            classifier: None,
            most_lanes: None,
        },
        tokenizer_json: tokenizer.to_string(),
    }
}

fn secret_in(folder: &Path, context: &Arc<Context>) -> SecretKey {
    let mut file = Reader::open(&folder.join("secret.key")).unwrap();
    file.section(*b"ckkssecr", |section| SecretKey::read_from(context, section)).unwrap()
}

/// Reads a request as a server does, then decrypts each of its sections with the secret in `folder`.
fn opened_request(request: &[u8], folder: &Path) -> (JobHeader, Vec<Vec<f64>>) {
    let context = Context::new(preset());
    let secret = secret_in(folder, &context);
    let request = RequestReader::new(Reader::new(request, "request").unwrap()).unwrap();
    let job = request.job().clone();
    let read = |parts: &Vec<hushloop_ckks::SeededCiphertext>| {
        parts.iter().flat_map(|part| secret.decrypt(&part.expand(&context))).collect()
    };
    (job, request.prompt(&context).unwrap().iter().map(read).collect())
}

/// One lane of a vector of ids, read as `docs/formats.md` describes it: the prompt, and then its padding.
fn ids_in(job: &JobHeader, vector: &[f64], lane: usize) -> (Vec<u32>, Vec<u32>) {
    assert!(vector.iter().all(|entry| entry.abs().min((entry - 1.0).abs()) < 1e-3));
    let bits = Vec::from_iter(vector[lane..].iter().step_by(job.lanes()).map(|entry| entry.round() as u32));
    let words = bits.chunks(32).map(|bits| bits.iter().rev().fold(0, |word, bit| word << 1 | bit));
    let mut ids = Vec::from_iter(words);
    assert!(ids.split_off(job.prompt_tokens).iter().all(|&word| word == 0));
    let last = ids.iter().position(|word| word >> 31 == 1).unwrap();
    ids[last] ^= 1 << 31;
    assert!(ids.iter().all(|&id| (id as usize) < job.stamp.public.vocabulary), "{ids:?}");
    let padding = ids.split_off(last + 1);
    (ids, padding)
}

/// The response of a server that repeats a lone prompt, made with the keys in `folder`.
fn echo(request: &[u8], folder: &Path) -> Vec<u8> {
    let context = Context::new(preset());
    let keys = hushloop_protocol::EvaluationKeysReader::new(Reader::open(&folder.join("eval.keys")).unwrap());
    let evaluator = keys.unwrap().load(&context, true, &mut |_| {}).unwrap().ckks;
    let (secret, (job, sections)) = (secret_in(folder, &context), opened_request(request, folder));
    let mut response = Vec::new();
    let mut writer = ResponseWriter::new(&mut response, &job).unwrap();
    // As docs/formats.md has it for one lane: eight steps to a ciphertext, and four quarters to a sketch.
    let buckets = preset().slots() / 8 / 4;
    let result = |&id: &u32| {
        let (bucket, height) = (id as usize % buckets, f64::from(id / buckets as u32));
        let mut sums = vec![0.0; 4 * buckets];
        let quarters = [1.0, height, height * height / VOCABULARY.div_ceil(buckets) as f64, 64.0];
        (0..4).for_each(|quarter| sums[quarter * buckets + bucket] = quarters[quarter]);
        let [health, sums] = [vec![hushloop_protocol::HEALTH_UNIT; 4 * buckets], sums]
            .map(|part| evaluator.finish(&secret.encrypt(&part.repeat(8), PROMPT_LEVEL).expand(&context)));
        vec![health.join(&context, &sums)]
    };
    let results = Vec::from_iter(ids_in(&job, &sections[0], 0).0.iter().map(result));
    writer.steps(&context, &Vec::from_iter(results.iter().map(Vec::as_slice))).unwrap();
    writer.finish().unwrap();
    response
}

/// A prompt after the start token and a public `system` text.
fn prompt(client: &Client, system: &str, text: &str, new_tokens: usize) -> Result<Prompt, ClientError> {
    let wording = Wording { start_token: true, system, public_system: true, ..Wording::default() };
    Prompt::new(client.tokenizer(), &client.manifest().header, &wording, text, new_tokens)
}

fn request(client: &Client, system: &str, text: &str, new_tokens: usize) -> Vec<u8> {
    written(client, prompt(client, system, text, new_tokens).unwrap())
}

/// The request for a lone prompt, with the default padding.
fn written(client: &Client, prompt: Prompt) -> Vec<u8> {
    let prompts = Prompts::one(client.tokenizer(), &client.manifest().header, Padding::default(), prompt);
    let mut file = Vec::new();
    client.write_request(&mut file, &prompts.unwrap(), &mut |_| {}).unwrap();
    file
}

fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}
