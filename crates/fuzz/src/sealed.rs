//! The container, and each kind of file in it. What is accepted must be written back to the same bytes.

use std::io::{self, Read, Write};
use std::sync::{Arc, LazyLock};

use hushloop_ckks::{Ciphertext, Context, Evaluator, ResultCiphertext, SecretKey, SeededCiphertext};
use hushloop_nn::Transformer;
use hushloop_params::Preset;
use hushloop_plan::Plan;
use hushloop_protocol::{
    CacheReader, CheckpointReader, EvaluationKeysReader, KeyHeader, Kind, Manifest, PROMPT_LEVEL, Reader,
    RequestReader, ResponseReader, Stamp,
};
use hushloop_runtime::{EncryptedRun, KeptCache};
use hushloop_tfhe::{Evaluators, LutEvaluator};
use serde_json::{Value, json};

use crate::accepted;
use crate::recipe::Recipe;

/// Enough for a few ciphertexts.
const ZEROS: usize = 2 << 20;
const NAME: &str = "the file";

static CONTEXT: LazyLock<Arc<Context>> =
    LazyLock::new(|| Context::new(Preset::by_name("insecure-test").unwrap()));

fn public_params() -> Value {
    json!({ "preset": CONTEXT.preset().stored_name(), "secure": false, "model_name": "words", "model_digest": "07".repeat(32),
            "vocabulary": 100, "context": 8 })
}

fn stamp() -> Value {
    json!({ "key_id": "01".repeat(16), "terms": public_params() })
}

fn job() -> Value {
    json!({ "stamp": stamp(), "request_id": "02".repeat(16), "prefix": [0, 7], "form": "ids", "prompt_tokens": 2,
            "padded": true, "new_tokens": 2 })
}

fn written(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes).unwrap();
    bytes
}

/// Opens the file that `input` stands for.
fn open(input: &[u8], kind: Kind, zeros: usize) -> Option<(Recipe, Reader<io::Cursor<Vec<u8>>>)> {
    let recipe = Recipe::decode(input, zeros)?;
    let reader = accepted(Reader::new(io::Cursor::new(recipe.file(kind)), NAME))?;
    Some((recipe, reader))
}

/// Files of other presets are left out, since their tables take long to make.
fn context_of(stamp: &Stamp) -> Option<&'static Arc<Context>> {
    (stamp.public.preset == CONTEXT.preset()).then(|| &*CONTEXT)
}

#[track_caller]
fn assert_sections(recipe: &Recipe, rewritten: impl IntoIterator<Item = Vec<u8>>) {
    assert!(
        recipe.sections.iter().map(|section| section.1.clone()).eq(rewritten),
        "it is written back otherwise"
    );
}

pub fn container_seeds() -> Vec<Vec<u8>> {
    let preamble = [&b"HUSHLOOPREQU"[..], &1u32.to_le_bytes(), &2u64.to_le_bytes()].concat();
    let head = |name: &[u8], length: u64| [name, &length.to_le_bytes()].concat();
    let pieces = [preamble, b"{}".into(), head(b"body    ", 3), b"abc".into(), head(b"end     ", 0)];
    vec![pieces.iter().flat_map(|piece| [&[piece.len() as u8], &piece[..]].concat()).collect()]
}

/// The input is tried as it is, and then as pieces that each follow their length and get their checksums.
pub fn container(input: &[u8]) -> bool {
    let verify =
        |file: &[u8]| accepted(Reader::new(file, NAME).and_then(|reader| reader.verify(&mut |_| {})));
    verify(input);
    let (mut file, mut key, mut rest) = (Vec::new(), [0; 32], input);
    while let Some(&length) = rest.split_off_first() {
        let piece = rest.split_off(..rest.len().min(length.into())).unwrap();
        key = blake3::keyed_hash(&key, piece).into();
        file.extend([piece, &key].concat());
    }
    if verify(&file).is_none() {
        return false;
    }
    let at = usize::from(u16::from_le_bytes([key[0], key[1]])) % file.len();
    assert!(verify(&file[..at]).is_none() && verify(&[&file[..], &key[..1]].concat()).is_none());
    file[at] ^= 1 << (key[2] % 8);
    assert!(verify(&file).is_none(), "a flipped bit passes");
    true
}

pub fn manifest_seeds() -> Vec<Vec<u8>> {
    let slot = json!({ "before": "user: ", "trim_start": true, "trim_end": false });
    let chat = json!({ "plain": { "prompt": slot, "after": "\n" }, "with_system": null });
    let header = json!({ "terms": public_params(), "prefix": [0], "end_tokens": [0, 99], "chat": chat });
    let template = json!({ "source": "{{ messages[0].content }}", "tokens": { "bos_token": "<s>" } });
    let later = json!({ "terms": public_params(), "prefix": [0], "start_token": true, "end_tokens": [], "template": template });
    let sections = || vec![(*b"tokenize", "{\"é\":1}".into())];
    [header, later].map(|header| Recipe { header, sections: sections() }.encode()).into()
}

pub fn manifest(input: &[u8]) -> bool {
    let check = || {
        let (recipe, reader) = open(input, Kind::Manifest, ZEROS)?;
        let manifest = accepted(Manifest::read(reader))?;
        let (header, file) = (&manifest.header, written(|sink| manifest.write(sink)));
        assert!(header.public.has_ids(&header.prefix) && header.prefix.len() < header.public.context);
        assert!(
            header.public.secure == header.public.preset.is_secure()
                && header.public.has_ids(&header.end_tokens)
        );
        let again = Manifest::read(Reader::new(&file[..], NAME).unwrap()).unwrap();
        assert_eq!(written(|sink| again.write(sink)), file);
        assert_sections(&recipe, [manifest.tokenizer_json.into()]);
        Some(())
    };
    check().is_some()
}

pub fn secret_key_seeds() -> Vec<Vec<u8>> {
    let secret = (0..CONTEXT.preset().degree()).map(|index| [0, 1, 255][index % 3]).collect();
    vec![Recipe { header: json!({ "stamp": stamp() }), sections: vec![(*b"ckkssecr", secret)] }.encode()]
}

pub fn secret_key(input: &[u8]) -> bool {
    let check = || {
        let (recipe, mut reader) = open(input, Kind::SecretKey, ZEROS)?;
        let context = context_of(&accepted(reader.header::<KeyHeader>(Kind::SecretKey))?.stamp)?;
        let secret =
            accepted(reader.section(*b"ckkssecr", |section| SecretKey::read_from(context, section)))?;
        accepted(reader.finish())?;
        assert_sections(&recipe, [written(|sink| secret.write_to(sink))]);
        Some(())
    };
    check().is_some()
}

pub fn evaluation_keys_seeds() -> Vec<Vec<u8>> {
    let mut keys = vec![0; CONTEXT.evaluation_key_bytes() as usize];
    keys[..64].fill(1);
    let (mut header, mut sections) = (json!({ "stamp": stamp() }), vec![(*b"ckkskeys", keys)]);
    let without_tables = Recipe { header: header.clone(), sections: sections.clone() }.encode();
    header["stamp"]["terms"]["tables"] = true.into();
    sections.push((*b"tfhekeys", vec![0; hushloop_tfhe::key_bytes(&CONTEXT) as usize]));
    vec![without_tables, Recipe { header, sections }.encode()]
}

/// Keys that can be loaded also pass the lighter check of an upload.
pub fn evaluation_keys(input: &[u8]) -> bool {
    let keys = || {
        let reader = open(input, Kind::EvaluationKeys, CONTEXT.evaluation_key_bytes() as usize + ZEROS)?.1;
        accepted(EvaluationKeysReader::new(reader)).filter(|keys| context_of(keys.stamp()).is_some())
    };
    let loads = keys().and_then(|keys| accepted(keys.load(&CONTEXT, true, &mut |_| {}))).is_some();
    assert!(!loads || keys().unwrap().check(&CONTEXT).is_ok());
    loads
}

/// Bytes that start as given, for a parser that takes as many as it needs.
fn endless(start: &[u8]) -> impl Read {
    start.chain(&[1; 48][..]).chain(io::repeat(0))
}

fn fresh_ciphertext() -> SeededCiphertext {
    SeededCiphertext::read_from(&CONTEXT, &mut endless(&[PROMPT_LEVEL as u8])).unwrap()
}

fn result_bytes() -> Vec<u8> {
    written(|sink| ResultCiphertext::read_from(&CONTEXT, &mut endless(&[]))?.write_to(&CONTEXT, sink))
}

pub fn request_seeds() -> Vec<Vec<u8>> {
    let ciphertext = written(|sink| fresh_ciphertext().write_to(&CONTEXT, sink));
    let sections = |names: &[&[u8; 8]]| Vec::from_iter(names.iter().map(|&&name| (name, ciphertext.clone())));
    let (mut sampled, mut one_hots) = (job(), job());
    (sampled["temperature"], sampled["batch"]) = (json!(0.5), json!([2, 2]));
    sampled["lanes"] = json!(2);
    let (mut batch, mut follow_up) = (job(), job());
    (batch["batch"], batch["new_tokens"], batch["logits"]) = (json!([2, 2, 2]), json!(1), json!(100));
    follow_up["after"] =
        json!({ "request_id": "03".repeat(16), "turns": [{ "prompt_tokens": 1, "new_tokens": 2 }] });
    (follow_up["keep"], follow_up["memo"]) = (json!(true), json!("A".repeat(44)));
    one_hots.as_object_mut().unwrap().retain(|name, _| name != "form" && name != "padded");
    vec![
        Recipe { header: job(), sections: sections(&[b"ids     "]) }.encode(),
        Recipe { header: sampled, sections: sections(&[b"ids     ", b"noise   ", b"noise   "]) }.encode(),
        Recipe { header: batch, sections: sections(&[b"ids     "; 3]) }.encode(),
        Recipe { header: follow_up, sections: vec![(*b"ids     ", ciphertext.repeat(2))] }.encode(),
        Recipe { header: one_hots, sections: sections(&[b"prompt  "; 2]) }.encode(),
    ]
}

pub fn request(input: &[u8]) -> bool {
    let check = || {
        let (recipe, reader) = open(input, Kind::Request, ZEROS)?;
        let request = accepted(RequestReader::new(reader))?;
        let job = request.job().clone();
        assert!(job.positions() <= job.stamp.public.context && job.stamp.public.has_ids(&job.prefix));
        let prompt = accepted(request.prompt(context_of(&job.stamp)?))?;
        assert!(
            prompt.iter().map(Vec::len).eq(job.request_sections().map(|(_, parts)| parts))
                && prompt.iter().flatten().all(|part| part.level() == PROMPT_LEVEL)
        );
        let bytes = |token: &Vec<SeededCiphertext>| {
            written(|sink| token.iter().try_for_each(|part| part.write_to(&CONTEXT, sink)))
        };
        assert_sections(&recipe, prompt.iter().map(bytes));
        Some(())
    };
    check().is_some()
}

fn token_bytes(token: &[ResultCiphertext]) -> Vec<u8> {
    written(|sink| token.iter().try_for_each(|part| part.write_to(&CONTEXT, sink)))
}

pub fn response_seeds() -> Vec<Vec<u8>> {
    let sketches = |steps: u8| (*b"sketches", [vec![steps], result_bytes()].concat());
    [vec![sketches(2)], vec![sketches(1); 2]]
        .map(|sections| Recipe { header: job(), sections }.encode())
        .into()
}

pub fn response(input: &[u8]) -> bool {
    let check = || {
        let (recipe, reader) = open(input, Kind::Response, ZEROS)?;
        let mut response = accepted(ResponseReader::new(reader))?;
        let context = context_of(&response.job().stamp)?;
        let mut sections = Vec::new();
        while response.unread() > 0 {
            let results = accepted(response.results(context))?;
            let count = response.job().sketch().map(|_| results.steps as u8);
            sections.push(Vec::from_iter(count.into_iter().chain(token_bytes(&results.parts))));
        }
        accepted(response.finish())?;
        assert_sections(&recipe, sections);
        Some(())
    };
    check().is_some()
}

pub fn checkpoint_seeds() -> Vec<Vec<u8>> {
    let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let vector =
        written(|sink| Ciphertext::read_from(&CONTEXT, &mut endless(&[0]))?.write_to(&CONTEXT, sink));
    let time = 1.5f64.to_bits();
    let state = [words(&[2, 9, time, 0, 1, 3, 1]), vector.clone(), words(&[1, 4, 0]), vector].concat();
    let sections = vec![(*b"step    ", [words(&[9, time]), result_bytes()].concat()), (*b"state   ", state)];
    let origin = json!({ "request": "02".repeat(32), "plan": "03".repeat(32) });
    vec![Recipe { header: json!({ "job": job(), "origin": origin, "tokens_done": 1 }), sections }.encode()]
}

/// The order of a state's vectors is free, so it is its second writing that must equal the first.
pub fn checkpoint(input: &[u8]) -> bool {
    static PLAN: LazyLock<Arc<Plan>> = LazyLock::new(|| {
        let circuit = Transformer::outline(crate::models::SMALL.config(), 2, 8, CONTEXT.preset().slots());
        Arc::new(Plan::new(Arc::new(circuit.unwrap()), CONTEXT.preset(), 2, 2).unwrap())
    });
    static KEYS: LazyLock<Evaluators> = LazyLock::new(|| Evaluators {
        ckks: Evaluator::read_keys(&CONTEXT, &mut io::repeat(0), &mut |_| {}).unwrap(),
        tables: Some(LutEvaluator::read_keys(&CONTEXT, &mut io::repeat(0)).unwrap()),
    });
    let check = || {
        let (mut recipe, reader) = open(input, Kind::Checkpoint, ZEROS)?;
        let checkpoint = accepted(CheckpointReader::new(reader))?;
        let context = context_of(&checkpoint.header().job.stamp)?;
        let mut run = EncryptedRun::new(PLAN.clone(), &KEYS, vec![vec![fresh_ciphertext()]]);
        let tokens = accepted(checkpoint.load(context, |state| run.restore(state, 0)))?;
        assert!(run.tokens_done() <= run.passes_done() && run.passes_done() <= PLAN.passes().len());

        let state = written(|sink| run.save(sink));
        run.restore(&mut &state[..], 0).unwrap();
        assert!(written(|sink| run.save(sink)) == state && state.len() <= recipe.sections.pop()?.1.len());
        let steps = tokens.iter().map(|token| {
            [&token.bootstraps.to_le_bytes()[..], &token.seconds.to_le_bytes(), &token_bytes(&token.parts)]
                .concat()
        });
        assert_sections(&recipe, steps);
        Some(())
    };
    check().is_some()
}

pub fn cache_seeds() -> Vec<Vec<u8>> {
    let block = written(|sink| Ciphertext::read_from(&CONTEXT, &mut endless(&[0]))?.write_to(&CONTEXT, sink));
    let blocks = [[1u64, 3, 0].map(u64::to_le_bytes).concat(), block].concat();
    let sections = vec![(*b"ranges  ", b"{}".into()), (*b"blocks  ", blocks)];
    vec![Recipe { header: json!({ "job": job() }), sections }.encode()]
}

/// Its ranges are those of the target `calibration`. The order of its blocks is free, as in a checkpoint.
pub fn cache(input: &[u8]) -> bool {
    let check = || {
        let (recipe, reader) = open(input, Kind::Cache, ZEROS)?;
        let mut reader = accepted(CacheReader::new(reader))?;
        let context = context_of(&reader.job().stamp)?;
        assert_eq!(accepted(reader.ranges(|json| Ok(json.to_vec())))?, recipe.sections[0].1);
        let cache = accepted(reader.blocks(|section| KeptCache::read(context, section)))?;
        let blocks = written(|sink| cache.write(context, sink));
        let again = KeptCache::read(context, &mut &blocks[..]).unwrap();
        assert!(
            written(|sink| again.write(context, sink)) == blocks
                && blocks.len() <= recipe.sections[1].1.len()
        );
        Some(())
    };
    check().is_some()
}
