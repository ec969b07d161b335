//! The simulator against real ciphertexts: node by node, and over a whole job.

use std::convert::Infallible;
use std::mem::{Discriminant, discriminant};
use std::sync::{Arc, LazyLock};

use hushloop_approx::{Interval, Series};
use hushloop_ckks::{Context, SecretKey};
use hushloop_graph::{
    Direction, Form, Graph, ID_STRIDE, KvTensor, LAST_MARK, Layout, LinearMap, Lookup, Node, Op, Pairing,
    Pass, Plaintext, Product, Shuffle, Slot, StageKind, TokenTable, Tokens, Waves, Weights, sum_rotations,
};
use hushloop_model::Model;
use hushloop_nn::{Transformer, calibrate};
use hushloop_params::{Noise, Preset, Sketch};
use hushloop_plan::{PROMPT_LEVEL, Plan, Schemes, Settings};
use hushloop_tfhe::Evaluators;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::Event;
use crate::executor::{Backend, Block, Blocks, Executor};
use crate::lowering::Encrypted;
use crate::simulator::{Simulator, Slots};

const EXACT: Noise = Noise { rescale: 0.0, rotation: 0.0, bootstrap: 0.0, message_ratio: 1e30 };

fn preset() -> &'static Preset {
    Preset::by_name("insecure-test").unwrap()
}

static SECRET: LazyLock<SecretKey> = LazyLock::new(|| SecretKey::generate(&Context::new(preset())));

fn distance(a: &[f64], b: &[f64]) -> f64 {
    (a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>() / a.len() as f64).sqrt()
}

fn run<B: Backend>(
    backend: &mut B,
    node: &Node,
    inputs: &[Vec<f64>],
    blocks: &[Vec<f64>],
    make: impl Fn(&[f64]) -> B::Vector,
) -> Vec<B::Vector> {
    let inputs: Vec<_> = inputs.iter().map(|x| make(x)).collect();
    let block = |at: usize| {
        if at == 0 { Block::Public(blocks[0].clone()) } else { Block::Stored(Arc::new(make(&blocks[at]))) }
    };
    match (&node.op, Vec::from_iter(&inputs)) {
        (Op::Waves(waves), inputs) => vec![backend.waves(node, waves, &inputs, 2)],
        (_, inputs) => backend.compute(&[node], &inputs, &block),
    }
}

/// Runs one node on ciphertexts, and checks it against the exact result and against the modelled noise.
///
/// `blocks` are the cache: the first is public.
fn compare(
    evaluator: &Evaluators,
    name: &str,
    op: Op,
    inputs: &[Vec<f64>],
    blocks: &[Vec<f64>],
    level: usize,
) {
    let mut graph = Graph::default();
    graph.push(op, &vec![0; inputs.len()]);
    let (node, slots) = (&graph.nodes()[0], preset().slots());
    let real = run(&mut Encrypted::new(evaluator, 1, Vec::new()), node, inputs, blocks, |x| {
        SECRET.encrypt(x, level).expand(evaluator.context())
    });
    let [exact, modelled] = [EXACT, preset().noise()].map(|noise| {
        run(&mut Simulator::new(noise, preset().grid(), slots, &[]), node, inputs, blocks, |x| Slots {
            values: x.to_vec(),
            level,
        })
    });
    assert_eq!([real.len(), exact.len()], [node.outputs.len().max(1); 2], "{name}");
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
    let (evaluator, slots) = (Evaluators::with_fresh_keys(&SECRET), preset().slots());
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut draw = |count: usize| (0..count).map(|_| random.random_range(-0.5..0.5)).collect::<Vec<f64>>();
    let ramp = || Plaintext::new(|slot| (slot % 7) as f64 / 7.0);
    let wave = Series::fit(|x| x / (1.0 + (-x).exp()) / 8.0, Interval::new(-12.0, 20.0), 1e-5).unwrap();
    let shuffle = |count| {
        let weight = Box::new(|input, m, slot| ((input + 3 * m + slot) % 5) as f64 / 64.0);
        Op::Shuffle(Arc::new(Shuffle { step: 4, count, weight, sums: sum_rotations(1, 2) }))
    };
    let cases = [
        ("add", Op::Add, 3, 3),
        ("affine", Op::Affine { factor: -2, constant: 3.0 }, 1, 3),
        ("constant", Op::Affine { factor: 0, constant: 0.5 }, 1, 3),
        ("scale", Op::Scale(0.3), 1, 1),
        ("add plaintext", Op::AddPlaintext(ramp()), 1, 0),
        ("multiply plaintext", Op::MultiplyPlaintext(ramp(), sum_rotations(1, 4)), 1, 5),
        ("products", Op::Products(sum_rotations(4, 16)), 4, 9),
        ("left", Op::Rotate(4), 1, 12),
        ("right", Op::Rotate(-4), 1, 4),
        ("rotate and sum", Op::RotateAndSum(sum_rotations(-2, 8)), 1, 3),
        ("range check", Op::RangeCheck(3), 1, 3),
        ("series", Op::Series(Arc::new(wave)), 1, 10),
        ("shuffle", shuffle(5), 2, 2),
        ("folded shuffle", shuffle(37), 2, 7),
    ];
    for (name, op, inputs, level) in cases {
        compare(&evaluator, name, op, &(0..inputs).map(|_| draw(slots)).collect::<Vec<_>>(), &[], level);
    }

    // Few slots are summed, since an error in a sum is magnified by its frequency and the simulator leaves that out.
    for stride in [1, 4] {
        let of_row = Arc::new(|row: usize| if row % 2 == 1 { [row as f64 / 4096.0, 0.25] } else { [0.0; 2] });
        let mut inputs = [draw(slots), draw(slots)];
        inputs[0][16..].fill(0.0);
        let op = Op::Waves(Waves { stride, of_row, period: 192.0, sums: None });
        let mut graph = Graph::default();
        graph.push(op, &[0, 0]);
        let node = &graph.nodes()[0];
        let real = run(&mut Encrypted::new(&evaluator, 1, Vec::new()), node, &inputs, &[], |x| {
            SECRET.encrypt(x, 0).expand(evaluator.context())
        });
        let noise = Noise { message_ratio: preset().noise().message_ratio, ..EXACT };
        let exact = run(&mut Simulator::new(noise, preset().grid(), slots, &[]), node, &inputs, &[], |x| {
            Slots { values: x.to_vec(), level: 0 }
        });
        let error = distance(&SECRET.decrypt(&real[0]), &exact[0].values);
        assert!(real[0].level() == exact[0].level && error < 1e-5, "waves of stride {stride}: {error:e}");
    }

    // Periods under, at and over the copies, several pieces, and padding on both sides.
    for (rows, columns) in [(20usize, 7usize), (24, 64), (100, 300), (40, slots + 50), (slots / 2, 9)] {
        let data = draw(rows * columns).into_iter().map(|w| (w / 256.0) as f32).collect();
        let weights = Arc::new(Weights { rows, columns, data });
        let (stripe, period) = (rows.next_power_of_two(), columns.next_power_of_two().min(slots));
        let copies = slots / stripe;
        for (direction, stride, period) in [
            (Direction::FromExpanded, copies, period),
            (Direction::ToExpanded, copies, period),
            (Direction::ToEveryStripe, stripe, period),
            (Direction::FromTokenBlock, stripe, stripe),
            (Direction::ToTokenBlock, stripe, stripe),
        ] {
            let gains =
                (rows % 8 == 0).then(|| (0..columns).map(|column| (column % 5) as f32 / 4.0).collect());
            let map = LinearMap::new(direction, weights.clone(), slots, stride, period).with_gains(gains);
            let input = |_| match direction {
                Direction::FromExpanded => draw(stripe).iter().flat_map(|&x| vec![x; copies]).collect(),
                Direction::ToExpanded | Direction::ToEveryStripe => draw(period).repeat(slots / period),
                Direction::FromTokenBlock | Direction::ToTokenBlock => draw(slots),
            };
            // Two blocks go through a matrix together, and a third alone.
            let blocks = if stride == stripe && period == stripe && rows < 100 { 3 } else { 1 };
            let (inputs, name): (Vec<_>, _) = (
                (0..blocks * map.inputs()).map(input).collect(),
                format!("{direction:?} {rows} by {columns}"),
            );
            compare(&evaluator, &name, Op::Linear(Arc::new(map)), &inputs, &[], 2);
        }
    }

    for (rows, columns) in [(3, 5), (20, 1100)] {
        let data = draw(rows * columns).into_iter().map(|w| w as f32).collect();
        let table = TokenTable {
            weights: Arc::new(Weights { rows, columns, data }),
            period: rows.next_power_of_two(),
        };
        let id = |slot: usize| (columns - 1 + slot / table.period * 397) % columns;
        let bit = |bit: usize| Vec::from_iter((0..slots).map(|slot| (id(slot) >> bit & 1) as f64));
        let (bits, level) = (Vec::from_iter((0..table.bits()).map(bit)), table.depth());
        compare(
            &evaluator,
            &format!("embedding of {columns}"),
            Op::Embed(Arc::new(table)),
            &bits,
            &[],
            level,
        );
    }

    // Eight stripes, three real heads of four, and up to three blocks.
    let layout = Layout { slots, copies: 8, heads: 4, head_dim: slots / 32, gap: 0 };
    let (blocks, cache) = (
        [0; 3].map(|_| draw(slots)),
        Arc::new(KvTensor { id: 0, depth: 3, prefix: 8, public: Arc::new([]) }),
    );
    for (form, positions, window, group_width) in [
        (Form::Decode, 5..6, None, 64),
        (Form::Decode, 19..20, None, 2),
        (Form::Decode, 20..21, None, 64),
        (Form::Prefill, 0..8, None, 64),
        (Form::Prefill, 17..22, None, 64),
        (Form::Prefill, 16..24, None, 64),
        (Form::Prefill, 16..24, Some(6), 5),
    ] {
        let name = format!("{form:?} at {positions:?}");
        let pass = Pass {
            form,
            tokens: positions.clone(),
            positions: positions.clone(),
            keeps_state: false,
            prompt_end: 0,
            product: Product::Cache,
            history: None,
            reserved: None,
            group_width,
            padding: None,
            request: Tokens::Ids,
            may_end_prompt: false,
            keeps_length: false,
            gap: 0,
        };
        let pairing = Arc::new(Pairing::new(layout, 3, window, &pass, positions));
        let query = if form == Form::Decode { draw(slots / 8).repeat(8) } else { draw(slots) };
        for group in 0..pairing.groups() {
            let op = Op::Scores { pairing: pairing.clone(), cache: cache.clone(), group, slope: 0.1 };
            compare(
                &evaluator,
                &format!("scores, {name}"),
                op.clone(),
                std::slice::from_ref(&query),
                &blocks,
                3,
            );
            if form == Form::Decode {
                compare(
                    &evaluator,
                    &format!("masked scores, {name}"),
                    op,
                    &[query.clone(), draw(slots)],
                    &blocks,
                    3,
                );
            }
        }
        let weights = |group| {
            draw(slots)
                .iter()
                .enumerate()
                .map(|(at, x)| if pairing.slot(group, at) == Slot::Live { x / 4.0 } else { 0.0 })
                .collect()
        };
        let weights: Vec<_> = (0..pairing.groups()).map(weights).collect();
        compare(
            &evaluator,
            &format!("mix, {name}"),
            Op::Mix { pairing, cache: cache.clone() },
            &weights,
            &blocks,
            3,
        );
    }
}

/// A softmax's early rounds normalise only loosely, and a tiny error can move the scale that they leave by
/// a lot. The last round removes it, so only the direction counts.
fn direction(x: Vec<f64>) -> Vec<f64> {
    let length = (x.iter().map(|x| x * x).sum::<f64>() / x.len() as f64).sqrt();
    x.into_iter().map(|x| x / length).collect()
}

/// Gives a vector's level and, if asked to, its slots.
type Read<V> = fn(&V, bool) -> (usize, Vec<f64>);

/// Each node's kind and the levels of its inputs, or a bootstrap's width and level.
type Operations = Vec<(Option<Discriminant<Op>>, Vec<usize>)>;

/// Keeps what enters each bootstrap, in the clear, and every operation.
struct Traced<B: Backend> {
    inner: B,
    read: Read<B::Vector>,
    trace: Vec<Vec<f64>>,
    operations: Operations,
}

impl<B: Backend> Backend for Traced<B> {
    type Vector = B::Vector;
    type Output = Vec<f64>;

    fn prompt(&mut self, index: usize, piece: usize) -> B::Vector {
        self.inner.prompt(index, piece)
    }

    fn bootstraps(&self) -> u64 {
        self.inner.bootstraps()
    }

    fn lookups(&self) -> u64 {
        self.inner.lookups()
    }

    fn look_up(
        &mut self,
        node: &Node,
        lookup: &Lookup,
        inputs: &[&B::Vector],
        level: usize,
    ) -> Vec<B::Vector> {
        self.inner.look_up(node, lookup, inputs, level)
    }

    fn waves(&mut self, node: &Node, waves: &Waves, inputs: &[&B::Vector], level: usize) -> B::Vector {
        self.trace.push((self.read)(inputs[1], true).1);
        self.operations.push((Some(discriminant(&node.op)), vec![level]));
        self.inner.waves(node, waves, inputs, level)
    }

    fn lower(&mut self, x: &B::Vector, level: usize) -> Option<B::Vector> {
        self.inner.lower(x, level)
    }

    fn compute(
        &mut self,
        nodes: &[&Node],
        inputs: &[&B::Vector],
        blocks: Blocks<B::Vector>,
    ) -> Vec<B::Vector> {
        self.operations.push((
            Some(discriminant(&nodes[0].op)),
            inputs.iter().map(|x| (self.read)(x, false).0).collect(),
        ));
        self.inner.compute(nodes, inputs, blocks)
    }

    fn bootstrap(
        &mut self,
        node: &Node,
        inputs: &[&B::Vector],
        prescale: u32,
        level: usize,
    ) -> Vec<B::Vector> {
        // The argmax's rounds blow up the smallest difference between two tokens on purpose, so its result is
        // compared and its inside is not.
        if node.stage.kind != StageKind::Argmax {
            self.trace.extend(inputs.iter().map(|x| (self.read)(x, true).1));
        }
        self.operations.push((None, vec![inputs.len(), level]));
        self.inner.bootstrap(node, inputs, prescale, level)
    }

    fn add(&mut self, a: &B::Vector, b: &B::Vector) -> B::Vector {
        self.inner.add(a, b)
    }

    fn square(&mut self, term: &B::Vector) -> B::Vector {
        self.inner.square(term)
    }

    fn health(&mut self, _: &B::Vector, _: &[isize], _: f64) -> Vec<f64> {
        Vec::new()
    }

    fn sketch(&mut self, _: Sketch, _: &[&B::Vector]) -> Vec<f64> {
        Vec::new()
    }

    fn output(&mut self, x: &B::Vector) -> Vec<f64> {
        (self.read)(x, true).1
    }
}

/// The directions of all bootstraps' inputs, and then of the one-hot vectors.
fn trace<B: Backend>(plan: &Plan, inner: B, read: Read<B::Vector>) -> (Vec<Vec<f64>>, Operations) {
    let mut executor = Executor::new(plan, Traced { inner, read, trace: Vec::new(), operations: Vec::new() });
    let (mut tokens, mut planned) = (Vec::new(), plan.steps().iter());
    let Ok(()) = executor.finish_part::<Infallible>(&mut |event| {
        if let Event::Token { one_hot, bootstraps, .. } = event {
            assert_eq!(bootstraps, planned.next().unwrap().bootstraps);
            tokens.extend(one_hot);
        }
        Ok(())
    });
    (executor.backend.trace.into_iter().chain(tokens).map(direction).collect(), executor.backend.operations)
}

fn real_trace(plan: &Plan, evaluator: &Evaluators, prompt: &[u32]) -> (Vec<Vec<f64>>, Operations) {
    let entry = |at: usize| match at % ID_STRIDE {
        LAST_MARK => f64::from(at / ID_STRIDE + 1 == prompt.len()),
        bit => f64::from(prompt[at / ID_STRIDE] >> bit & 1),
    };
    let ids = SECRET.encrypt(&Vec::from_iter((0..prompt.len() * ID_STRIDE).map(entry)), PROMPT_LEVEL);
    let backend = Encrypted::new(evaluator, 1, vec![vec![ids]]);
    trace(plan, backend, |x, is_read| (x.level(), if is_read { SECRET.decrypt(x) } else { Vec::new() }))
}

#[test]
#[ignore = "slow"]
fn slow_the_simulator_errs_as_much_as_a_real_run() {
    let model = Arc::new(Model::load(None, &|_| {}).unwrap());
    // The prefix fills a block of the cache, a prefill pass ends the second, and the job runs on into a third.
    let prefix = [&[model.config().start_token][..], &(300..318).collect::<Vec<u32>>()].concat();
    let calibration = calibrate(&model, &prefix, 64, None, &mut |_| {}).unwrap();
    let transformer = Arc::new(Transformer::new(&model, &calibration, preset().slots()).unwrap());
    let text = model
        .tokenizer()
        .encode(
            "What news, my lord, from the north? The king is dead, and all his men are fled.
ROMEO:",
        )
        .unwrap();
    let (prompt, other) = (&text[text.len() - 13..], &text[..13]);
    // A table errs by its random index, so an exact run of one does not exist to compare with.
    let settings = Settings { schemes: Schemes::Ckks, ..Settings::default() };
    let plan = Plan::with(transformer.clone(), preset(), prompt.len(), 2, settings).unwrap();

    let simulated = |noise| {
        trace(&plan, Simulator::new(noise, preset().grid(), preset().slots(), prompt), |x, _| {
            (x.level, x.values.clone())
        })
        .0
    };
    let evaluator = Evaluators::with_fresh_keys(&SECRET);
    let (real, operations) = real_trace(&plan, &evaluator, prompt);
    assert!(operations == real_trace(&plan, &evaluator, other).1, "the operations depend on the prompt");
    let waves = Op::Waves(Waves { stride: 1, of_row: Arc::new(|_| [0.0; 2]), period: 1.0, sums: None });
    assert!(operations.iter().any(|(kind, _)| *kind == Some(discriminant(&waves))), "decode has no waves");

    let (exact, modelled) = (simulated(EXACT), simulated(preset().noise()));
    let ratio = |at: usize| distance(&real[at], &exact[at]) / distance(&modelled[at], &exact[at]);
    let ratios: Vec<f64> = (0..exact.len()).map(ratio).collect();
    let typical = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    assert!((1.0 / 3.0..3.0).contains(&typical), "real over modelled error: {typical} from {ratios:.2?}");
    let errors: Vec<f64> = real.iter().zip(&exact).map(|(real, exact)| distance(real, exact)).collect();
    assert!(errors.iter().all(|&error| error < 1e-4), "{errors:?}");
}
