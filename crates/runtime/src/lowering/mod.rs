//! Each kind of node as operations on ciphertexts. A node speaks of one sequence, and a ciphertext may hold several.

mod attention;
mod embedding;

use hushloop_ckks::device::Device;
use hushloop_ckks::{Ciphertext, Diagonals, Evaluator, ResultCiphertext, SeededCiphertext};
use hushloop_graph::{LinearMap, Lookup, Node, Op, Shuffle, Waves};
use hushloop_params::Sketch;
use hushloop_tfhe::{Evaluators, LutEvaluator, SchemeSwitch};

use crate::executor::{Backend, Blocks};
use crate::health::HEALTH_UNIT;
use crate::lanes::Lanes;
use crate::resident::ResidentWeights;
use crate::sketch::sketching;

/// How the parts of a batch lie in a request.
#[derive(Clone, Copy, Default)]
pub(crate) struct Parts {
    /// The vectors that each reads.
    pub vectors: usize,
    /// The slots from one's ids to the next one's, or 0 if each begins a ciphertext.
    pub stride: usize,
}

pub(crate) struct Encrypted<'a> {
    pub evaluator: &'a Evaluator,
    tables: Option<&'a LutEvaluator>,
    lanes: Lanes,
    /// The pieces of each vector of the request, for each part in turn.
    prompt: Vec<Vec<SeededCiphertext>>,
    parts: Parts,
    /// The part under way.
    part: usize,
    weights: ResidentWeights,
}

impl<'a> Encrypted<'a> {
    pub fn new(evaluators: &'a Evaluators, lanes: usize, prompt: Vec<Vec<SeededCiphertext>>) -> Self {
        Self {
            evaluator: &evaluators.ckks,
            tables: evaluators.tables.as_ref(),
            lanes: Lanes(lanes),
            prompt,
            parts: Parts::default(),
            part: 0,
            weights: ResidentWeights::default(),
        }
    }

    pub fn in_parts(self, parts: Parts) -> Self {
        Self { parts, ..self }
    }

    fn rotate(&self, x: &Ciphertext, step: isize) -> Ciphertext {
        self.evaluator.rotate(x, self.lanes.step(step))
    }

    fn sum_of_products(&self, pairs: &[(&Ciphertext, &Ciphertext)], rotations: &[isize]) -> Ciphertext {
        self.evaluator.sum_of_products(pairs, &self.lanes.steps(rotations))
    }

    /// The plaintext vector of a node that has one, for all lanes.
    fn plaintext(&self, nodes: &[&Node]) -> Vec<f64> {
        let slots = self.evaluator.context().preset().slots() / self.lanes.0;
        let of_lane = |node: &&Node| match &node.op {
            Op::AddPlaintext(plaintext) | Op::MultiplyPlaintext(plaintext, _) => plaintext.values(slots),
            _ => unreachable!("all lanes have the same kind of node"),
        };
        self.lanes.interleave(nodes.iter().map(of_lane).collect())
    }

    fn linear(&self, map: &LinearMap, inputs: &[&Ciphertext]) -> Vec<Ciphertext> {
        let shifted: Vec<_> = inputs.iter().map(|x| self.rotate(x, -(map.shift() as isize))).collect();
        let lanes = self.lanes;
        let diagonals = Diagonals {
            outputs: map.outputs(),
            step: map.step() * lanes.0,
            count: map.diagonals(),
            period: map.diagonal_period() * lanes.0,
            fill: &|output, input, m, slots| {
                lanes.fill(slots, |own| map.fill_diagonal(output, input, m, own))
            },
        };
        let shifted = Vec::from_iter(&shifted);
        let sets = Vec::from_iter(shifted.chunks(map.inputs()));
        let sums = self.weights.products(self.evaluator, &sets, map, &diagonals, lanes);
        let Some(mask) = map.mask() else { return sums };
        let mask = lanes.interleave(vec![mask]);
        sums.iter().map(|sum| self.masked(sum, &mask, &map.spread())).collect()
    }

    fn shuffle(&self, shuffle: &Shuffle, inputs: &[&Ciphertext]) -> Ciphertext {
        let lanes = self.lanes;
        let write = |input: usize, m: usize, slots: &mut [f64]| {
            slots.iter_mut().enumerate().for_each(|(slot, x)| *x = (shuffle.weight)(input, m, slot));
        };
        let diagonals = Diagonals {
            outputs: 1,
            step: shuffle.step * lanes.0,
            count: shuffle.count,
            period: self.evaluator.context().preset().slots(),
            fill: &|_, input, m, slots| lanes.fill(slots, |own| write(input, m, own)),
        };
        self.evaluator.matrix_product(inputs, &diagonals, &lanes.steps(&shuffle.sums)).remove(0)
    }

    /// The rotate-and-sum comes before the rescale, so it gathers no noise.
    fn masked(&self, x: &Ciphertext, mask: &[f64], rotations: &[isize]) -> Ciphertext {
        let fill = &|_, _, _, slots: &mut [f64]| slots.copy_from_slice(mask);
        self.evaluator
            .matrix_product(
                &[x],
                &Diagonals { outputs: 1, step: 1, count: 1, period: mask.len(), fill },
                &self.lanes.steps(rotations),
            )
            .remove(0)
    }

    fn sum(&self, terms: impl Iterator<Item = Ciphertext>) -> Ciphertext {
        terms.reduce(|a, b| self.evaluator.add(&a, &b)).expect("there is a term")
    }
}

impl Backend for Encrypted<'_> {
    type Vector = Ciphertext;
    type Output = ResultCiphertext;

    fn prompt(&mut self, index: usize, piece: usize) -> Ciphertext {
        let (context, Parts { vectors, stride }) = (self.evaluator.context(), self.parts);
        let x = self.prompt[self.part * vectors + index][piece].expand(context);
        match self.part * stride % context.preset().slots() {
            first @ 1.. if index == 0 => self.evaluator.rotate(&x, first as isize),
            _ => x,
        }
    }

    fn enter(&mut self, part: usize) {
        self.part = part;
    }

    fn lower(&mut self, x: &Ciphertext, level: usize) -> Option<Ciphertext> {
        (x.level() != level).then(|| self.evaluator.lower(x, level))
    }

    fn compute(
        &mut self,
        nodes: &[&Node],
        inputs: &[&Ciphertext],
        blocks: Blocks<Ciphertext>,
    ) -> Vec<Ciphertext> {
        let (evaluator, x) = (self.evaluator, inputs[0]);
        vec![match &nodes[0].op {
            Op::Add => inputs[2..].iter().fold(evaluator.add(x, inputs[1]), |sum, y| evaluator.add(&sum, y)),
            Op::Affine { factor: 1, constant } => evaluator.add_constant(x, *constant),
            Op::Affine { factor, constant } => {
                evaluator.add_constant(&evaluator.multiply_integer(x, *factor), *constant)
            }
            Op::Scale(factor) => evaluator.multiply_constant(x, *factor),
            Op::AddPlaintext(_) => evaluator.add_values(x, &self.plaintext(nodes)),
            Op::MultiplyPlaintext(_, rotations) => self.masked(x, &self.plaintext(nodes), rotations),
            Op::Scores { pairing, group, .. } => self.sum(
                pairing.parts(pairing.numbers(*group)).map(|part| self.part(nodes, part, inputs, blocks)),
            ),
            Op::Mix { pairing, .. } => self.sum(
                (pairing.parts(0..pairing.pairs().len()))
                    .map(|part| self.part(nodes, part.clone(), &inputs[pairing.groups_of(&part)], blocks)),
            ),
            Op::Products(rotations) => {
                let pairs: Vec<_> = inputs.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect();
                self.sum_of_products(&pairs, rotations)
            }
            Op::Rotate(step) => self.rotate(x, *step),
            Op::RotateAndSum(steps) => evaluator.rotate_and_sum(x, &self.lanes.steps(steps)),
            Op::Series(series) => evaluator.chebyshev(x, series.coefficients()),
            Op::RangeCheck(doublings) => (0..*doublings).fold(x.clone(), |t, _| {
                let square = evaluator.sum_of_products(&[(&t, &t)], &[]);
                evaluator.add_constant(&evaluator.multiply_integer(&square, 2), -1.0)
            }),
            Op::Linear(map) => return self.linear(map, inputs),
            Op::Shuffle(shuffle) => self.shuffle(shuffle, inputs),
            Op::Embed(table) => self.embed(table, inputs),
            Op::Token { .. }
            | Op::Ids { .. }
            | Op::Noise { .. }
            | Op::Probe
            | Op::Load { .. }
            | Op::Store { .. }
            | Op::Emit
            | Op::Lookup(_)
            | Op::Waves(_)
            | Op::Choice(_)
            | Op::Candidate(_) => {
                unreachable!("not arithmetic")
            }
        }]
    }

    fn bootstrap(
        &mut self,
        _: &Node,
        inputs: &[&Ciphertext],
        prescale: u32,
        level: usize,
    ) -> Vec<Ciphertext> {
        self.evaluator.bootstrap(&inputs.iter().map(|&x| (x, prescale)).collect::<Vec<_>>(), level)
    }

    fn look_up(
        &mut self,
        _: &Node,
        lookup: &Lookup,
        inputs: &[&Ciphertext],
        level: usize,
    ) -> Vec<Ciphertext> {
        let (preset, Lanes(lanes)) = (self.evaluator.context().preset(), self.lanes);
        let owner = |slot: usize| Some(lookup.owners.of(slot / lanes)? * lanes + slot % lanes);
        let switch = SchemeSwitch {
            table: lookup.function.table(preset.grid()),
            owners: &(0..preset.slots()).map(owner).collect::<Vec<_>>(),
            passenger: inputs.get(1).map(|&passenger| (passenger, lookup.prescale)),
            level,
        };
        self.tables.expect("the run was checked for these keys").look_up(self.evaluator, inputs[0], &switch)
    }

    fn waves(&mut self, _: &Node, waves: &Waves, inputs: &[&Ciphertext], level: usize) -> Ciphertext {
        let prescale = self.evaluator.context().preset().noise().message_ratio / waves.period;
        assert_eq!(prescale.fract(), 0.0, "the period must divide the message ratio");
        let (stride, of_row) = (waves.stride * self.lanes.0, &*waves.of_row);
        let waves = hushloop_ckks::Waves { source: inputs[0], stride, of_row };
        self.evaluator.bootstrap_with_waves((inputs[1], prescale as u32), waves, level)
    }

    fn lookups(&self) -> u64 {
        self.tables.map_or(0, LutEvaluator::lookups)
    }

    fn wait(&mut self) {
        // The device keeps a failure, and the run's owner asks for it at each event.
        let _ = self.evaluator.context().device().map(Device::finish);
    }

    fn bootstraps(&self) -> u64 {
        self.evaluator.bootstraps()
    }

    fn add(&mut self, a: &Ciphertext, b: &Ciphertext) -> Ciphertext {
        self.evaluator.add(a, b)
    }

    fn square(&mut self, term: &Ciphertext) -> Ciphertext {
        self.evaluator.last_square(term)
    }

    fn health(&mut self, sum: &Ciphertext, rotations: &[isize], factor: f64) -> ResultCiphertext {
        let folded = self.evaluator.rotate_and_sum(sum, &self.lanes.steps(rotations));
        self.evaluator.finish_squares(&folded, factor * HEALTH_UNIT)
    }

    /// A blend's noise has a large imaginary part, which must not reach the health vector that the sketch is joined to.
    fn sketch(&mut self, sketch: Sketch, one_hot: &[&Ciphertext]) -> ResultCiphertext {
        let evaluator = self.evaluator;
        let squares =
            Vec::from_iter(one_hot.iter().map(|&piece| self.sum_of_products(&[(piece, piece)], &[])));
        let inputs = Vec::from_iter(one_hot.iter().copied().chain(&squares));
        evaluator.finish_real_part(&self.shuffle(&sketching(sketch, one_hot.len()), &inputs))
    }

    fn output(&mut self, x: &Ciphertext) -> ResultCiphertext {
        self.evaluator.finish(x)
    }
}
