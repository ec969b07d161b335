use hushloop_model::{Activation, Forward, KvCache, Matrix, Model, Observer};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::checkpoint::{Checkpoint, LAYERS, POSITIONS, VOCABULARY, WIDTH};
use crate::schoolbook::{self, Pass, Trace, widen};

fn random_ids(seed: u64) -> Vec<u32> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    (0..POSITIONS).map(|_| rng.random_range(0..VOCABULARY as u32)).collect()
}

fn logits(model: &Model, ids: &[u32]) -> Matrix {
    Forward::new(model).extend(&mut [(&mut KvCache::new(model.config()), ids)], &mut ())
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64]) {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert!((found - expected).abs() < 1e-4 * expected.abs().max(1.0), "{found} for {expected}");
    }
}

#[test]
fn every_setting_matches_schoolbook_arithmetic() {
    for checkpoint in [
        Checkpoint::new(),
        Checkpoint::new().with_own_head(),
        Checkpoint::new().set("activation_function", "gelu"),
        Checkpoint::new().set("activation_function", "gelu_pytorch_tanh"),
        Checkpoint::new().set("layer_norm_epsilon", 0.25),
        Checkpoint::new().set("scale_attn_weights", false),
        Checkpoint::new().set("scale_attn_by_inverse_layer_idx", true),
    ] {
        let ids = random_ids(1);
        let found = logits(&checkpoint.load().unwrap(), &ids);
        assert_eq!((found.rows, found.columns), (POSITIONS, VOCABULARY));
        assert_close(&widen(&found.data), &Pass::run(&checkpoint, &ids).logits.concat());
    }
}

#[test]
fn ragged_batches_match_each_sequence_alone() {
    let checkpoint = Checkpoint::new();
    let model = checkpoint.load().unwrap();
    let (forward, mut rng) = (Forward::new(&model), ChaCha8Rng::seed_from_u64(2));
    // Enough sequences for several tiles of rows and several groups of attention blocks.
    let ids: Vec<_> = (0..80).map(random_ids).collect();
    let expected: Vec<_> = ids.iter().map(|ids| Pass::run(&checkpoint, ids).logits).collect();
    let mut caches = vec![KvCache::new(model.config()); ids.len()];
    for most in [0, 1, 40, 1, 3, 25] {
        let (mut batch, mut rows) = (Vec::new(), Vec::new());
        for (index, cache) in caches.iter_mut().enumerate() {
            let range = cache.len()..cache.len() + rng.random_range(0..=most);
            rows.extend(expected[index][range.clone()].concat());
            batch.push((cache, &ids[index][range]));
        }
        assert_close(&widen(&forward.extend(&mut batch, &mut ()).data), &rows);
    }
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    let model = Checkpoint::new().load().unwrap();
    let [one, three] = [1, 3].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| logits(&model, &random_ids(3)))
    });
    assert_eq!(one, three);
}

impl Observer for Trace {
    fn variance(&mut self, site: usize, rows: &[f32]) {
        assert_eq!(site, self.variances.len());
        self.variances.push(widen(rows));
    }

    fn scores(&mut self, layer: usize, row: usize, query: &[f32], scores: &[f32]) {
        self.queries.resize(layer + 1, Vec::new());
        self.scores.resize(layer + 1, Vec::new());
        assert_eq!(row, self.scores[layer].len());
        self.queries[layer].push(widen(query));
        self.scores[layer].push(widen(scores));
    }

    fn activation_input(&mut self, layer: usize, hidden: &Matrix) {
        assert_eq!(layer, self.hidden.len());
        self.hidden.push(hidden.data.chunks(hidden.columns).map(widen).collect());
    }
}

#[test]
fn the_observer_and_the_cache_see_the_true_activations() {
    let (checkpoint, ids) = (Checkpoint::new().set("scale_attn_by_inverse_layer_idx", true), random_ids(4));
    let (model, expected) = (checkpoint.load().unwrap(), Pass::run(&checkpoint, &ids));
    let (mut cache, mut seen) = (KvCache::new(model.config()), Trace::default());
    Forward::new(&model).extend(&mut [(&mut cache, &ids)], &mut seen);

    assert_close(&seen.variances.concat(), &expected.trace.variances.concat());
    for layer in 0..LAYERS {
        assert_close(&seen.queries[layer].concat(), &expected.trace.queries[layer].concat());
        assert_close(&seen.scores[layer].concat(), &expected.trace.scores[layer].concat());
        assert_close(&seen.hidden[layer].concat(), &expected.trace.hidden[layer].concat());
        for (at, packed) in expected.packed[layer].iter().enumerate() {
            assert_close(&widen(&[cache.key(layer, at), cache.value(layer, at)].concat()), &packed[WIDTH..]);
        }
    }
}

#[test]
fn activations_keep_their_stated_accuracy() {
    let inputs: Vec<f32> = (-4000..=4000).map(|i| i as f32 / 200.0).chain([-1e20, -300.0, 300.0]).collect();
    for (activation, formula) in [
        (Activation::Gelu, schoolbook::gelu as fn(f64) -> f64),
        (Activation::GeluTanh, schoolbook::gelu_tanh),
    ] {
        let mut quick = inputs.clone();
        activation.apply_all(&mut quick);
        for (x, quick) in widen(&inputs).into_iter().zip(widen(&quick)) {
            assert!((activation.apply(x) - formula(x)).abs() < 1e-13, "{activation:?} at {x}");
            assert!((quick - formula(x)).abs() < 1e-6 * x.abs().max(1.0), "{activation:?} at {x}");
        }
    }
}

#[test]
#[should_panic(expected = "outgrew")]
fn a_sequence_is_never_cut_short_silently() {
    logits(&Checkpoint::new().load().unwrap(), &[0; POSITIONS + 1]);
}

#[test]
fn streamed_layers_give_the_logits_of_held_ones() {
    let (model, ids) = (Model::load(None, &|_| {}).unwrap(), [0, 7, 900, 41]);
    let streamed =
        Forward::streaming(&model).extend(&mut [(&mut KvCache::new(model.config()), &ids)], &mut ());
    assert_eq!(streamed.data, logits(&model, &ids).data);
}
