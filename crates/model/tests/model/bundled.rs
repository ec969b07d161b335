use hushloop_model::{Forward, KvCache, Model};

use crate::checkpoint::no_hub;
use crate::expected::assert_matches;

fn bundled() -> Model {
    Model::load_with(None, &no_hub(), &|_| panic!("nothing is downloaded")).unwrap()
}

#[test]
fn it_writes_what_its_training_script_recorded() {
    assert_matches(&bundled(), include_str!("../../bundled/expected.json"));
}

#[test]
fn it_has_the_documented_shape_and_size() {
    let model = bundled();
    let config = model.config();
    assert_eq!((config.layers, config.hidden_size, config.vocabulary, config.positions), (2, 128, 1024, 256));
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/bundled")).unwrap();
    assert!(files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() <= 2_000_000);
}

#[test]
fn its_name_and_its_folder_give_the_same_model() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/bundled");
    let model = Model::load_with(Some(folder), &no_hub(), &|_| {}).unwrap();
    assert_eq!((model.name(), model.digest()), (bundled().name(), bundled().digest()));
}

#[test]
fn it_knows_english_word_order() {
    let model = bundled();
    let forward = Forward::new(&model);
    let loss = |text: &str| {
        let ids = [vec![model.config().start_token], model.tokenizer().encode(text).unwrap()].concat();
        let logits = forward.extend(&mut [(&mut KvCache::new(model.config()), &ids)], &mut ());
        let surprise = |(at, &id): (usize, &u32)| {
            logits.row(at).iter().map(|logit| logit.exp()).sum::<f32>().ln() - logits.row(at)[id as usize]
        };
        ids[1..].iter().enumerate().map(surprise).sum::<f32>() / (ids.len() - 1) as f32
    };
    let ordered = loss("ROMEO:\nI pray you, sir, what shall I say to my good father?\n");
    let shuffled = loss("ROMEO:\nI my, to shall you what father pray, good sir say I?\n");
    assert!(ordered < 3.0 && ordered + 1.5 < shuffled, "{ordered} against {shuffled}");
}
