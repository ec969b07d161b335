//! Named shapes, and models with random weights.

use std::collections::BTreeSet;

use hushloop_model::{Config, Forward, KvCache, Model, SHAPES};

use crate::checkpoint::{Checkpoint, assert_refused, no_hub, write};

fn random(shape: &str) -> Model {
    Model::load_with(Some(&format!("random:{shape}")), &no_hub(), &|_| {}).unwrap()
}

#[test]
fn shapes_have_their_published_parameter_counts() {
    let millions = [10.75, 124.4, 1100.0, 8030.0, 7242.0, 8191.0, 70_554.0, 72_706.0];
    for (name, published) in SHAPES.into_iter().zip(millions) {
        let c = Config::shape(name).unwrap();
        let attention = 2 * (c.heads + c.kv_heads) * c.head_dim;
        let block = c.hidden_size * (attention + if c.gated { 3 } else { 2 } * c.intermediate_size);
        let ends =
            c.hidden_size * (c.vocabulary + if c.rotary.is_some() { c.vocabulary } else { c.positions });
        let found = (c.layers * block + ends) as f64 / 1e6;
        assert!((found / published - 1.0).abs() < 0.002, "{name}: {found}");
        assert_eq!(random(name).config(), &c);
    }
    assert_eq!(Config::shape("mistral-7b").unwrap().sliding_window(31), Some(4096));
    assert_refused(Model::load_with(Some("random:gpt5"), &no_hub(), &|_| {}), &["gpt5", "nanogpt, gpt2"]);
}

#[test]
fn a_config_is_read_without_weights() {
    let mut files = Checkpoint::new().files();
    files.retain(|name, _| name == "config.json");
    let (folder, model) = (write(&files), Checkpoint::new().load().unwrap());
    assert_eq!(&Config::from_file(folder.path()).unwrap(), model.config());
    assert_eq!(&Config::from_file(folder.path().join("config.json")).unwrap(), model.config());
}

#[test]
fn random_weights_give_varied_text_with_clear_leads() {
    let model = random("nanogpt");
    assert!(model.layer(1) == random("nanogpt").layer(1) && model.layer(1) != model.layer(2));
    let (forward, mut cache) = (Forward::new(&model), KvCache::new(model.config()));
    let mut next = model.tokenizer().encode("\nROMEO:").unwrap();
    let (mut chosen, mut clear) = (Vec::new(), 0);
    for _ in 0..60 {
        let logits = forward.extend(&mut [(&mut cache, &next)], &mut ());
        let mut ranked: Vec<_> = logits.row(logits.rows - 1).iter().copied().zip(0..).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        clear += usize::from(ranked[0].0 - ranked[1].0 > 0.2);
        next = vec![ranked[0].1];
        chosen.push(ranked[0].1);
    }
    let repeats = chosen.windows(2).filter(|pair| pair[0] == pair[1]).count();
    assert!(clear >= 45 && repeats <= 6 && BTreeSet::from_iter(&chosen).len() >= 15, "{clear}, {chosen:?}");
}

#[test]
fn tokenizers_fit_their_vocabularies() {
    let (characters, bytes) = (random("nanogpt"), random("tinyllama-1.1b"));
    assert_eq!(characters.tokenizer().encode("hii there").unwrap(), [46, 47, 47, 1, 58, 46, 43, 56, 43]);
    let refusal = characters.tokenizer().encode("Act\nno 7").unwrap_err().to_string();
    assert!(refusal.contains("line 2, column 4"), "{refusal}");
    assert_eq!(characters.tokenizer().encode_lossy("a7b").unwrap(), [39, 40]);
    let ids = bytes.tokenizer().encode("Grüße, 世界 7").unwrap();
    assert_eq!(bytes.tokenizer().decode(&ids).unwrap(), "Grüße, 世界 7");
    assert_eq!([&characters, &bytes].map(|model| model.tokenizer().id_limit()), [65, 32_000]);
}
