//! The simulator against real ciphertexts: node by node, and over a whole job.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use hushloop_approx::{Interval, Series};
use hushloop_circuit::graph::{Graph, Node, Op, Pattern, fold_steps};
use hushloop_circuit::linear::{Direction, LinearMap};
use hushloop_circuit::{Transformer, calibrate};
use hushloop_ckks::{Context, Evaluator, SecretKey};
use hushloop_model::Model;
use hushloop_params::{Noise, Preset};
use hushloop_plan::Plan;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::Event;
use crate::encrypted::Encrypted;
use crate::executor::{Backend, Executor};
use crate::simulator::{Simulator, Slots, one_hot};

const EXACT: Noise = Noise { rescale: 0.0, rotation: 0.0, bootstrap: 0.0, message_ratio: 1e30 };

fn preset() -> &'static Preset {
    Preset::by_name("insecure-test").unwrap()
}

static SECRET: LazyLock<SecretKey> = LazyLock::new(|| SecretKey::generate(&Context::new(preset())));

fn distance(a: &[f64], b: &[f64]) -> f64 {
    (a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>() / a.len() as f64).sqrt()
}

/// Runs one node on ciphertexts, and checks it against the exact result and against the modelled noise.
fn compare(evaluator: &Evaluator, name: &str, op: Op, inputs: &[Vec<f64>], level: usize) {
    let mut graph = Graph::default();
    graph.push(op, &vec![0; inputs.len()]);
    let (node, slots) = (&graph.nodes()[0], preset().slots());
    let encrypted: Vec<_> =
        inputs.iter().map(|x| SECRET.encrypt(x, level).expand(evaluator.context())).collect();
    let clear: Vec<_> = inputs.iter().map(|x| Slots { values: x.clone(), level }).collect();
    let clear: Vec<_> = clear.iter().collect();

    let real = Encrypted(evaluator).compute(node, &encrypted.iter().collect::<Vec<_>>());
    let exact = Simulator::new(EXACT, slots).compute(node, &clear);
    let modelled = Simulator::new(preset().noise(), slots).compute(node, &clear);
    assert_eq!((real.len(), exact.len()), (node.outputs.len(), node.outputs.len()), "{name}");
    for ((real, exact), modelled) in real.iter().zip(exact).zip(modelled) {
        assert_eq!(real.level(), exact.level, "{name}");
        let (error, expected) =
            (distance(&SECRET.decrypt(real), &exact.values), distance(&modelled.values, &exact.values));
        assert!(
            error < 4.0 * expected + preset().noise().rescale / 2.0,
            "{name}: {error:e} against {expected:e}"
        );
        assert!(error > expected / 4.0, "{name}: {error:e} against {expected:e}");
    }
}

#[test]
fn each_kind_of_node_matches_its_lowering() {
    let (evaluator, slots) = (SECRET.evaluator(), preset().slots());
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut draw = |count: usize| (0..count).map(|_| random.random_range(-0.5..0.5)).collect::<Vec<f64>>();
    let ramp = || Pattern::new(|slot| (slot % 7) as f64 / 7.0);
    let wave = Series::fit(|x| x / (1.0 + (-x).exp()) / 8.0, Interval::new(-12.0, 20.0), 1e-5).unwrap();
    let cases = [
        ("add", Op::Add, 3, 3),
        ("affine", Op::Affine { factor: -2, constant: 3.0 }, 1, 3),
        ("constant", Op::Affine { factor: 0, constant: 0.5 }, 1, 3),
        ("scale", Op::Scale(0.3), 1, 1),
        ("add pattern", Op::AddPattern(ramp()), 1, 0),
        ("multiply pattern", Op::MultiplyPattern(ramp()), 1, 5),
        ("products", Op::Products(fold_steps(4, 16)), 4, 9),
        ("left", Op::Rotate(4), 1, 12),
        ("right", Op::Rotate(-4), 1, 4),
        ("fold", Op::Fold(fold_steps(-2, 8)), 1, 3),
        ("series", Op::Series(Arc::new(wave)), 1, 10),
    ];
    for (name, op, inputs, level) in cases {
        compare(&evaluator, name, op, &(0..inputs).map(|_| draw(slots)).collect::<Vec<_>>(), level);
    }

    // Periods under, at and over the lanes, several pieces, and padding on both sides.
    for (rows, columns) in [(20usize, 7usize), (24, 64), (100, 300), (40, slots + 50), (slots / 2, 9)] {
        let (lanes, period) = (slots / rows.next_power_of_two(), columns.next_power_of_two().min(slots));
        for direction in [Direction::FromRows, Direction::ToRows] {
            let weights = draw(rows * columns).into_iter().map(|w| (w / 256.0) as f32).collect();
            let map = LinearMap::new(direction, slots, lanes, period, columns, weights);
            let inputs: Vec<Vec<f64>> = match direction {
                Direction::FromRows => {
                    vec![draw(slots / lanes).iter().flat_map(|&x| vec![x; lanes]).collect()]
                }
                Direction::ToRows => (0..map.inputs()).map(|_| draw(period).repeat(slots / period)).collect(),
            };
            compare(
                &evaluator,
                &format!("{direction:?} {rows} by {columns}"),
                Op::Linear(Arc::new(map)),
                &inputs,
                2,
            );
        }
    }
}

/// A softmax's early rounds normalise only loosely, and a tiny error can move the scale that they leave by
/// a lot. The last round removes it, so only the direction counts.
fn direction(x: Vec<f64>) -> Vec<f64> {
    let length = (x.iter().map(|x| x * x).sum::<f64>() / x.len() as f64).sqrt();
    x.into_iter().map(|x| x / length).collect()
}

/// Keeps what enters each bootstrap, in the clear.
struct Traced<B: Backend> {
    inner: B,
    read: fn(&B::Vector) -> Vec<f64>,
    trace: Vec<Vec<f64>>,
}

impl<B: Backend> Backend for Traced<B> {
    type Vector = B::Vector;
    type Output = Vec<f64>;

    fn lower(&mut self, x: &B::Vector, level: usize) -> Option<B::Vector> {
        self.inner.lower(x, level)
    }

    fn compute(&mut self, node: &Node, inputs: &[&B::Vector]) -> Vec<B::Vector> {
        self.inner.compute(node, inputs)
    }

    fn bootstrap(&mut self, node: &Node, inputs: &[&B::Vector], boost: u32, level: usize) -> Vec<B::Vector> {
        self.trace.extend(inputs.iter().map(|x| (self.read)(x)));
        self.inner.bootstrap(node, inputs, boost, level)
    }

    fn output(&mut self, x: &B::Vector) -> Vec<f64> {
        (self.read)(x)
    }
}

/// The directions of all bootstraps' inputs, and then of the one-hot vectors.
fn trace<B: Backend>(
    plan: &Plan,
    inner: B,
    read: fn(&B::Vector) -> Vec<f64>,
    prompt: Vec<Vec<B::Vector>>,
) -> Vec<Vec<f64>> {
    let mut executor = Executor::new(Traced { inner, read, trace: Vec::new() });
    let (mut tokens, mut planned) = (Vec::new(), plan.steps().iter());
    let Ok(()) = executor.run::<Infallible>(plan, prompt.into_iter(), &mut |event| {
        if let Event::Token { one_hot, bootstraps, .. } = event {
            assert_eq!(bootstraps, planned.next().unwrap().bootstraps);
            tokens.extend(one_hot);
        }
        Ok(())
    });
    executor.backend.trace.into_iter().chain(tokens).map(direction).collect()
}

#[test]
fn the_simulator_errs_as_much_as_a_real_run() {
    let model = Model::load(None, &|_| {}).unwrap();
    // This prefix fills a block of the cache, and the job runs on into a third.
    let prefix = [&[model.config().start_token][..], &(300..328).collect::<Vec<u32>>()].concat();
    let calibration = calibrate(&model, &prefix, 64, None, &mut |_| {}).unwrap();
    let transformer = Transformer::new(&model, &calibration, preset().slots()).unwrap();
    let prompt = model.tokenizer().encode("ROMEO:").unwrap();
    let plan = Plan::new(&transformer, preset(), prompt.len(), 4).unwrap();

    let clear = || prompt.iter().map(|&token| one_hot(&plan, token)).collect::<Vec<_>>();
    let simulated =
        |noise| trace(&plan, Simulator::new(noise, preset().slots()), |x| x.values.clone(), clear());
    let evaluator = SECRET.evaluator();
    let encrypt = |piece: Slots| SECRET.encrypt(&piece.values, piece.level).expand(evaluator.context());
    let encrypted = clear().into_iter().map(|token| token.into_iter().map(encrypt).collect()).collect();
    let real = trace(&plan, Encrypted(&evaluator), |x| SECRET.decrypt(x), encrypted);
    assert_eq!(evaluator.bootstraps(), plan.steps().iter().map(|step| step.bootstraps).sum::<u64>());

    let (exact, modelled) = (simulated(EXACT), simulated(preset().noise()));
    let ratio = |at: usize| distance(&real[at], &exact[at]) / distance(&modelled[at], &exact[at]);
    let ratios: Vec<f64> = (0..exact.len()).map(ratio).collect();
    let typical = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    assert!((1.0 / 3.0..3.0).contains(&typical), "real over modelled error: {typical} from {ratios:.2?}");
    // Selection multiplies the logits' error by up to 128 before its smooth steps remove it.
    let errors: Vec<f64> = real.iter().zip(&exact).map(|(real, exact)| distance(real, exact)).collect();
    let (inside, tokens) = errors.split_at(errors.len() - plan.steps().len());
    assert!(
        inside.iter().all(|&error| error < 128e-4) && tokens.iter().all(|&error| error < 1e-4),
        "{errors:?}"
    );
}
