//! The optimisations, the closed form and saved state, against real ciphertexts.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use hushloop_ckks::{Context, ResultCiphertext, SecretKey, SeededCiphertext};
use hushloop_graph::{Circuit, ID_STRIDE, LAST_MARK};
use hushloop_model::{Config, Forward, KvCache, Model};
use hushloop_nn::{Transformer, calibrate};
use hushloop_params::Preset;
use hushloop_plan::{PROMPT_LEVEL, Plan, Prompting, Settings, bootstrap_law};
use hushloop_runtime::{EncryptedRun, Event};
use hushloop_tfhe::Evaluators;
use serde_json::json;

use crate::models::{POSITIONS, llama};
use crate::preset;

static SECRET: LazyLock<SecretKey> = LazyLock::new(|| SecretKey::generate(&Context::new(preset())));

/// Every combination. Bits 0, 1 and 2 of the index switch off dead work, packing and the cache.
fn combinations() -> impl Iterator<Item = Settings> {
    (0..8).map(|off| Settings {
        dead_work: off & 1 == 0,
        packing: off & 2 == 0,
        cache: off & 4 == 0,
        ..Settings::default()
    })
}

fn encrypt(prompt: &[u32]) -> Vec<Vec<SeededCiphertext>> {
    encrypt_padded(prompt, prompt.len())
}

/// The id vector of a prompt that ends after `length` of these tokens.
fn encrypt_padded(tokens: &[u32], length: usize) -> Vec<Vec<SeededCiphertext>> {
    let entry = |at: usize| match at % ID_STRIDE {
        LAST_MARK => f64::from(at / ID_STRIDE + 1 == length),
        bit => f64::from(tokens[at / ID_STRIDE] >> bit & 1),
    };
    let entries = Vec::from_iter((0..tokens.len() * ID_STRIDE).map(entry));
    vec![entries.chunks(preset().slots()).map(|piece| SECRET.encrypt(piece, PROMPT_LEVEL)).collect()]
}

/// Collects each step's token and the engine's count of its bootstraps.
fn collect(steps: &mut Vec<(u32, u64)>) -> impl FnMut(Event<ResultCiphertext>) -> Result<(), Infallible> {
    |event| {
        if let Event::Token { one_hot, bootstraps, .. } = event {
            let token = SECRET.decrypt_result(&one_hot[0]).iter().position(|x| (x - 1.0).abs() < 1e-3);
            steps.push((token.expect("a clean one-hot vector") as u32, bootstraps));
        }
        Ok(())
    }
}

fn plain_tokens(model: &Model, text: &[u32], count: usize) -> Vec<u32> {
    let (forward, mut cache, mut unread) = (Forward::new(model), KvCache::new(model.config()), text.to_vec());
    let next = |_| {
        let logits = forward.extend(&mut [(&mut cache, &unread)], &mut ());
        let logits = logits.row(logits.rows - 1);
        unread = vec![(0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap() as u32];
        unread[0]
    };
    (0..count).map(next).collect()
}

#[test]
#[ignore = "slow"]
fn slow_every_combination_gives_the_same_tokens_at_the_planned_count_and_each_optimisation_lowers_it() {
    // Heads this wide leave four positions to a block, so the steps at contexts 4 to 6 cross into the second.
    let (_folder, model) = llama(json!({"model_type": "llama", "head_dim": preset().slots() / 32}));
    let calibration = calibrate(&model, &[0], POSITIONS, None, &mut |_| {}).unwrap();
    let transformer = Arc::new(Transformer::new(&model, &calibration, preset().slots()).unwrap());
    assert_eq!(transformer.layout().tokens_per_block(), 4);
    let (evaluator, prompt) = (Evaluators::with_fresh_keys(&SECRET), [40, 41, 42]);
    let expected = plain_tokens(&model, &[&[0], &prompt[..]].concat(), 3);

    for settings in combinations() {
        let plan = Arc::new(Plan::with(transformer.clone(), preset(), prompt.len(), 3, settings).unwrap());
        let mut steps = Vec::new();
        let mut run = EncryptedRun::new(plan.clone(), &evaluator, encrypt(&prompt));
        while !run.is_done() {
            let Ok(()) = run.advance(&mut collect(&mut steps));
        }
        let planned = expected.iter().zip(plan.steps()).map(|(&token, step)| (token, step.bootstraps));
        assert_eq!(steps, planned.collect::<Vec<_>>(), "{settings:?}");
    }
    // A prompt of one pass has no dead layer to drop, so this one takes two.
    let total = |settings: Settings| {
        let plan = Plan::with(transformer.clone(), preset(), 40, 3, settings).unwrap();
        plan.steps().iter().map(|step| step.bootstraps).sum::<u64>()
    };
    let totals: Vec<u64> = combinations().map(total).collect();
    for (off, bit) in
        (0..8).flat_map(|off| [1, 2, 4].map(|bit| (off, bit))).filter(|(off, bit)| off & bit == 0)
    {
        assert!(totals[off] < totals[off | bit], "{totals:?}");
    }
}

#[test]
#[ignore = "slow"]
fn slow_a_padded_run_goes_on_from_its_saved_state_after_any_pass() {
    let (_folder, model) = llama(json!({"model_type": "qwen3", "head_dim": 16}));
    let calibration = calibrate(&model, &[], POSITIONS, None, &mut |_| {}).unwrap();
    let transformer = Arc::new(Transformer::new(&model, &calibration, preset().slots()).unwrap());
    let (evaluator, prompt) = (Evaluators::with_fresh_keys(&SECRET), Vec::from_iter(100..135));
    // The prompt ends in the second block of a pass, and another pass holds only padding.
    let (length, prompting) = (19, Prompting::Ids { tokens: prompt.len(), is_padded: true });
    let settings = Settings { prefill_blocks: Some(2), ..Settings::default() };
    let plan =
        |tokens| Plan::of_request(transformer.clone(), preset(), &prompting, tokens, settings, &mut |_| {});
    let (longer, plan) = (plan(3).unwrap(), Arc::new(plan(2).unwrap()));
    assert_eq!(Vec::from_iter(plan.passes().iter().map(|pass| pass.positions.end)), [32, 35, 36]);

    let (mut steps, mut saved) = (Vec::new(), Vec::new());
    for pass in 0..plan.passes().len() {
        let mut run = EncryptedRun::new(plan.clone(), &evaluator, encrypt_padded(&prompt, length));
        if pass > 0 {
            assert!(run.restore(&mut &saved[..saved.len() - 1], 0).is_err());
            run.restore(&mut &saved[..], 0).unwrap();
        }
        let Ok(()) = run.advance(&mut collect(&mut steps));
        assert_eq!(run.is_done(), pass + 1 == plan.passes().len());
        saved.clear();
        run.save(&mut saved).unwrap();
    }
    let expected = plain_tokens(&model, &prompt[..length], 2);
    assert_eq!(
        steps,
        expected.into_iter().zip(plan.steps().iter().map(|step| step.bootstraps)).collect::<Vec<_>>()
    );
    assert_ne!(plan.digest(), longer.digest());
}

#[test]
fn the_closed_form_and_the_totals_agree_with_every_schedule() {
    let (preset, context) = (Preset::secure_default(), 140);
    let config = Config { layers: 2, ..Config::shape("gpt2").unwrap() };
    let transformer = Arc::new(Transformer::outline(&config, 3, context, preset.slots()).unwrap());
    for settings in combinations().chain([Settings { group_width: Some(2), ..Settings::default() }]) {
        let law = bootstrap_law(transformer.clone(), preset, settings, context).unwrap();
        let plan = Plan::with(transformer.clone(), preset, 20, context - 22, settings).unwrap();
        assert!(
            plan.steps()[1..].iter().all(|step| law.at(step.context) == step.bootstraps),
            "{settings:?}: {law}"
        );
        let padded = Prompting::Ids { tokens: 32, is_padded: true };
        let padded =
            Plan::of_request(transformer.clone(), preset, &padded, 40, settings, &mut |_| {}).unwrap();
        let own = padded.law(padded.steps()[39].context).unwrap();
        assert!(
            padded.steps()[1..].iter().all(|step| own.at(step.context) == step.bootstraps),
            "{settings:?}: {own}"
        );
        let of_pass = |index| {
            let schedule = plan.schedule(index, 0);
            schedule.instructions().map(|(at, node)| schedule.barrier_width(at, node) as u64).sum::<u64>()
        };
        let scheduled: u64 = (0..plan.passes().len()).map(of_pass).sum();
        assert_eq!(scheduled, plan.steps().iter().map(|step| step.bootstraps).sum::<u64>(), "{settings:?}");
        let barriers = plan.steps().iter().flat_map(|step| &step.barriers);
        assert_eq!(scheduled, barriers.map(|(&width, count)| width as u64 * count).sum::<u64>());
    }
}
