//! What follows a prompt in its request.

use hushloop_client::{Client, Padding, Prompt, Prompts, Wording};
use hushloop_protocol::{Manifest, Stamp};
use serde_json::json;

use crate::{VOCABULARY, ids_in, manifest, opened_request};

/// A manifest of 1,000 positions whose tokenizer has these words, and gives id 0 for any other.
fn with_words(words: serde_json::Value) -> Manifest {
    let mut manifest = manifest();
    manifest.header.public.context = 1000;
    let model = json!({ "type": "WordLevel", "vocab": words, "unk_token": "start" });
    manifest.tokenizer_json =
        json!({ "model": model, "pre_tokenizer": { "type": "Whitespace" } }).to_string();
    manifest
}

fn batch(manifest: &Manifest, padding: Padding, texts: &[&str]) -> Prompts {
    let (tokenizer, header) = (&Client::tokenizer_of(manifest).unwrap(), &manifest.header);
    let prompt = |text: &&str| Prompt::new(tokenizer, header, &Wording::default(), text, 1);
    Prompts::batch(tokenizer, header, padding, texts, prompt).unwrap()
}

#[test]
fn a_batch_shows_one_length_and_each_lane_marks_its_own_end() {
    let manifest = with_words(json!({ "start": 0, "seven": 7, "last": VOCABULARY - 1 }));
    let (client, folder) = (Client::generate(manifest.clone()).unwrap(), tempfile::tempdir().unwrap());
    client.save(folder.path(), None, &mut |_| {}).unwrap();
    let (prompts, mut file) =
        (batch(&manifest, Padding::default(), &["last", "seven last seven", "seven"]), Vec::new());
    client.write_request(&mut file, &prompts, &mut |_| {}).unwrap();

    let (job, sections) = opened_request(&file, folder.path());
    assert_eq!((job.prompt_tokens, job.is_padded, &job.batch[..]), (32, true, &[32; 3][..]));
    // There is a section for each of one, two and four lanes.
    assert_eq!((sections.len(), sections[2].len()), (3, 32 * 32 * 4));
    let lanes = [0, 1, 2, 3].map(|lane| ids_in(&job, &sections[2], lane).0);
    assert_eq!(lanes, [vec![2999], vec![7, 2999, 7], vec![7], vec![7]]);
}

#[test]
fn a_batch_that_samples_takes_no_more_lanes_than_the_model_has() {
    let mut manifest = manifest();
    let mut lanes = |most: usize| {
        manifest.header.most_lanes = most.try_into().ok();
        let (tokenizer, header) = (&Client::tokenizer_of(&manifest).unwrap(), &manifest.header);
        let sampling = hushloop_client::Sampling::new(1.0, None).unwrap();
        let prompt = |text: &&str| {
            Ok(Prompt::new(tokenizer, header, &Wording::default(), text, 7)?.sampled(sampling.clone()))
        };
        let prompts = Prompts::batch(tokenizer, header, Padding::None, &["last"; 16], prompt).unwrap();
        prompts.job(&Stamp::keyless(header.public.clone())).lanes()
    };
    assert_eq!([lanes(64), lanes(4), lanes(1)], [16, 4, 1]);
}

#[test]
fn only_prompts_of_one_length_can_go_without_padding() {
    let manifest = manifest();
    let shown = |padding, texts: &[&str]| {
        let job = batch(&manifest, padding, texts).job(&Stamp::keyless(manifest.header.public.clone()));
        (job.batch, job.is_padded)
    };
    assert_eq!(shown(Padding::None, &["last last", "seven last"]), (vec![2, 2], false));
    assert_eq!(shown(Padding::None, &["last", "seven last"]), (vec![2, 2], true));
    assert_eq!(shown(Padding::To(2), &["seven last"]), (vec![2], true));
}

#[test]
fn padding_is_ordinary_text_that_does_not_repeat_the_prompts_end() {
    let words = json!({ "start": 0, "The": 1, "road": 2, "the": 3, ".": 4, "river": VOCABULARY });
    let mut manifest = with_words(words);
    manifest.header.end_tokens = vec![4];
    let prompts = batch(&manifest, Padding::To(900), &["the", "The"]);
    let [after_other, after_first] = [0, 1].map(|lane| prompts.padded(lane));
    assert_eq!((&after_other[..4], &after_first[..3]), (&[3, 1, 2, 3][..], &[1, 2, 3][..]));
    for padded in [after_other, after_first] {
        assert!(padded.len() == 900 && padded.iter().all(|id| (1..=3).contains(id)), "{padded:?}");
    }
}

#[test]
fn a_tokenizer_that_cannot_spell_the_passage_still_pads() {
    let mut manifest = with_words(json!({ "start": 0, "one": 1 }));
    manifest.header.end_tokens = vec![3];
    assert_eq!(batch(&manifest, Padding::To(4), &["one"]).padded(0), [1, 2, 4, 5]);

    (manifest.header.public.vocabulary, manifest.header.end_tokens) = (2, vec![1]);
    assert_eq!(batch(&manifest, Padding::To(3), &["one"]).padded(0), [1, 1, 1]);
}
