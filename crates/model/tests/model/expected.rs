//! Comparing a model with output that another implementation recorded.

use hushloop_model::{Forward, KvCache, Model};
use hushloop_text::{Message, Variables};
use serde::Deserialize;

/// Two logits closer than this may swap places by rounding.
const NEAR_TIE: f32 = 0.001;
const LOGIT_TOLERANCE: f32 = 0.002;

#[derive(Deserialize)]
struct Expected {
    public_prefix_ids: Vec<u32>,
    end_token_id: u32,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    prompt: String,
    prompt_ids: Vec<u32>,
    greedy_ids: Vec<u32>,
    gaps: Vec<f32>,
    first_top5: Vec<(usize, f32)>,
}

/// Checks the prompt's ids, the first logits, and every greedy token with its lead over the runner-up.
pub fn assert_matches(model: &Model, json: &str) {
    let expected: Expected = serde_json::from_str(json).unwrap();
    assert_eq!(expected.public_prefix_ids, model.public_prefix().unwrap());
    assert_eq!(model.config().end_tokens, [expected.end_token_id]);
    assert!(!expected.cases.is_empty());
    let (forward, chat) = (Forward::new(model), model.template().unwrap());
    for case in &expected.cases {
        let label = format!("{} on {:?}", model.name(), case.prompt);
        let (public, private) = match chat {
            Some(chat) => {
                let turn = chat.apply(&[Message::user(&case.prompt)], &Variables::default()).unwrap();
                turn.ids(model.tokenizer()).unwrap()
            }
            None => (expected.public_prefix_ids.clone(), model.tokenizer().encode(&case.prompt).unwrap()),
        };
        let ids = [public, private].concat();
        if chat.is_some() && case.prompt.starts_with(char::is_whitespace) {
            // The record tokenised the template's opening by itself. Transformers and we merge white space across the seam.
            let text = |ids| model.tokenizer().decode(ids).unwrap();
            assert_eq!(text(&ids), text(&case.prompt_ids), "{label}");
        } else {
            assert_eq!(ids, case.prompt_ids, "{label}");
        }

        let mut cache = KvCache::new(model.config());
        let mut logits = forward.extend(&mut [(&mut cache, &case.prompt_ids)], &mut ());
        for &(id, logit) in &case.first_top5 {
            let found = logits.row(logits.rows - 1)[id];
            assert!((found - logit).abs() < LOGIT_TOLERANCE, "{label}: logit {found} for {logit}");
        }
        for (step, (&id, &gap)) in case.greedy_ids.iter().zip(&case.gaps).enumerate() {
            let mut ranked: Vec<_> = logits.row(logits.rows - 1).iter().copied().zip(0..).collect();
            ranked.select_nth_unstable_by(1, |a, b| b.0.total_cmp(&a.0));
            let (best, lead) = (ranked[0].1, ranked[0].0 - ranked[1].0);
            assert!(best == id || gap < NEAR_TIE, "{label}, step {step}: token {best} for {id}");
            assert!((lead - gap).abs() < LOGIT_TOLERANCE, "{label}, step {step}: gap {lead} for {gap}");
            logits = forward.extend(&mut [(&mut cache, &[id])], &mut ());
        }
    }
}
