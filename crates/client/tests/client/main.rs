//! The client against the server's readers and writers, and against stored files.

mod exchange;
mod fixtures;

use std::fs;
use std::path::Path;

use hushloop_ckks::{Context, SecretKey};
use hushloop_client::{Client, ClientError, Prompt, Reading, Wording};
use hushloop_params::Preset;
use hushloop_protocol::{
    Hex, JobHeader, Manifest, ManifestHeader, PublicParams, Reader, RequestReader, ResponseWriter,
};
use serde_json::json;

/// More than the slots of `insecure-test`, so that a token takes two ciphertexts.
const VOCABULARY: usize = 3000;
const CONTEXT: usize = 8;

fn preset() -> &'static Preset {
    Preset::by_name("insecure-test").unwrap()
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
        },
        tokenizer_json: tokenizer.to_string(),
    }
}

/// Reads a request as a server does, then decrypts it with the secret in `folder`.
fn opened_request(request: &[u8], folder: &Path) -> (JobHeader, Vec<Reading>) {
    let context = Context::new(preset());
    let mut file = Reader::open(&folder.join("secret.key")).unwrap();
    let secret = file.section(*b"ckkssecr", |section| SecretKey::read_from(&context, section)).unwrap();
    let request = RequestReader::new(Reader::new(request, "request").unwrap()).unwrap();
    let job = request.job().clone();
    let read = |parts: &Vec<hushloop_ckks::SeededCiphertext>| {
        Reading::of(
            &parts.iter().map(|part| secret.decrypt(&part.expand(&context))).collect::<Vec<_>>(),
            VOCABULARY,
        )
    };
    (job, request.prompt(&context).unwrap().iter().map(read).collect())
}

/// The response of a server that repeats the prompt, made with the evaluation keys in `folder`.
fn echo(request: &[u8], folder: &Path) -> Vec<u8> {
    let context = Context::new(preset());
    let keys = hushloop_protocol::EvaluationKeysReader::new(Reader::open(&folder.join("eval.keys")).unwrap());
    let evaluator = keys.unwrap().load(&context, true, &mut |_| {}).unwrap().ckks;
    let request = RequestReader::new(Reader::new(request, "request").unwrap()).unwrap();
    let mut response = Vec::new();
    let mut writer = ResponseWriter::new(&mut response, request.job()).unwrap();
    for token in request.prompt(&context).unwrap() {
        let mut parts: Vec<_> = token.iter().map(|part| part.expand(&context)).collect();
        // A piece of a one-hot vector passes for a health vector too.
        parts.push(evaluator.multiply_constant(&parts[0], hushloop_protocol::HEALTH_UNIT));
        let parts: Vec<_> = parts.iter().map(|part| evaluator.finish(part)).collect();
        writer.token(&context, &parts).unwrap();
    }
    writer.finish().unwrap();
    response
}

/// A prompt after the start token and a public `system` text.
fn prompt(client: &Client, system: &str, text: &str, new_tokens: usize) -> Result<Prompt, ClientError> {
    let wording = Wording { start_token: true, system, public_system: true, ..Wording::default() };
    Prompt::new(client.tokenizer(), &client.manifest().header, &wording, text, new_tokens)
}

fn request(client: &Client, system: &str, text: &str, new_tokens: usize) -> Vec<u8> {
    let prompt = prompt(client, system, text, new_tokens);
    let mut file = Vec::new();
    client.write_request(&mut file, &prompt.unwrap().into(), &mut |_| {}).unwrap();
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
