//! Tokens chosen by CutMax.

use std::sync::Arc;

use hushloop_graph::StageKind;
use hushloop_model::{Config, Model};
use hushloop_nn::{Selection, Transformer};
use hushloop_params::Preset;
use hushloop_plan::Plan;

use crate::against_plain::assert_same_tokens_by;
use crate::models::gpt2;
use crate::preset;

#[test]
fn the_bundled_model() {
    assert_same_tokens_by(Selection::CutMax, &Arc::new(Model::load(None, &|_| {}).unwrap()), &[0]);
}

#[test]
#[ignore = "slow"]
fn slow_a_vocabulary_of_several_pieces_that_ends_inside_the_last() {
    assert_same_tokens_by(Selection::CutMax, &gpt2(32, 1, 64, 2 * preset().slots() + 500, None).1, &[0]);
}

#[test]
fn an_outline_plans_with_either_selection_and_only_the_choice_of_the_token_differs() {
    let (config, preset) = (Config::shape("nanogpt").unwrap(), Preset::secure_default());
    let [square, cutmax] = [Selection::Square, Selection::CutMax]
        .map(|selection| Transformer::outline_for(selection, 0.0, &config, 1, 64, preset.slots()).unwrap());
    let [square, cutmax] =
        [square, cutmax].map(|outline| Plan::new(Arc::new(outline), preset, 3, 2).unwrap());
    assert_ne!(square.digest(), cutmax.digest());
    for (square, cutmax) in square.steps()[1].stages.iter().zip(&cutmax.steps()[1].stages) {
        match square.kind {
            StageKind::Argmax => assert!(square.bootstraps < cutmax.bootstraps),
            StageKind::FinalNorm => {}
            kind => assert_eq!(square.bootstraps, cutmax.bootstraps, "{kind:?}"),
        }
    }
}
