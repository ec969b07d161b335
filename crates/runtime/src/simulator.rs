//! Each kind of node on clear slots, with the noise that a ciphertext would gain and a check of its domain.

use std::f64::consts::TAU;
use std::ops::Range;

use hushloop_approx::{Grid, Interval, Series};
use hushloop_graph::{
    Form, ID_STRIDE, LAST_MARK, Layout, LinearMap, Lookup, Node, Op, Pairing, Pass, Source, StageKind, Waves,
};
use hushloop_params::{Noise, Sketch};
use hushloop_plan::{PROMPT_LEVEL, Plan, Prompting};

use crate::ClearRequest;
use crate::clear::{
    add_scores, add_values, double, embed, evaluate, first_outside, mean_square, pairwise, rotate_and_sum,
    rotated, update, zip,
};
use crate::executor::{Backend, Block, Blocks};
use crate::health::MOST_RANGE_CHECKS;
use crate::noise::NoiseSource;
use crate::sketch::sketching;
use crate::violation::{RangeViolation, Violations};

/// What a ciphertext would decrypt to.
pub(crate) struct Slots {
    pub values: Vec<f64>,
    pub level: usize,
}

pub(crate) struct Simulator<'a> {
    noise: Noise,
    grid: Grid,
    single_tables: bool,
    /// The lane that it runs, of how many.
    lane: usize,
    lanes: usize,
    lookups: u64,
    slots: usize,
    prompt: &'a [u32],
    /// The prompt's true length, unless the request has one-hot vectors.
    length: Option<usize>,
    sampling: &'a [Vec<f64>],
    history: &'a [f64],
    source: NoiseSource,
    bootstraps: u64,
    /// The step and the positions under way.
    step: usize,
    positions: Range<usize>,
    /// The layout of a prefill pass.
    prefill: Option<Layout>,
    /// The one whose logits a prefill pass computes.
    last_position: usize,
    pub violations: Violations,
}

impl<'a> Simulator<'a> {
    pub fn new(noise: Noise, grid: Grid, slots: usize, prompt: &'a [u32]) -> Self {
        let source = NoiseSource::new(slots);
        Self {
            noise,
            grid,
            single_tables: false,
            lane: 0,
            lanes: 1,
            lookups: 0,
            slots,
            prompt,
            length: Some(prompt.len()),
            sampling: &[],
            history: &[],
            source,
            bootstraps: 0,
            step: 0,
            positions: 0..1,
            prefill: None,
            last_position: 0,
            violations: Violations::default(),
        }
    }

    /// For a `request` that suits `plan`.
    pub fn of(plan: &Plan, request: ClearRequest<'a>) -> Self {
        let (preset, slots) = (plan.preset(), plan.circuit().layout().slots);
        Self {
            sampling: request.noise,
            history: request.history,
            length: matches!(plan.prompting(), Prompting::Ids { .. }).then_some(request.length),
            lane: request.lane,
            lanes: plan.lanes(),
            single_tables: plan.settings().single_tables,
            ..Self::new(preset.noise(), preset.grid(), slots, request.prompt)
        }
    }

    fn check(&mut self, node: &Node, domain: Interval, values: &[f64]) {
        if let Some(slot) = first_outside(domain, values) {
            self.violations.note(self.violation(node, domain, values, slot), false);
        }
    }

    /// The term of a range check on `x`.
    fn range_check(&mut self, node: &Node, x: &[f64], doublings: usize) -> Vec<f64> {
        let term = double(x, &self.source.unit_noise(doublings), 2.0 * self.noise.rescale);
        let quiet = (MOST_RANGE_CHECKS as f64).sqrt();
        if let Some((slot, domain)) = first_outside(Interval::new(-quiet, quiet), &term).zip(node.domain) {
            self.violations.note(self.violation(node, domain, x, slot), true);
        }
        term
    }

    fn violation(&self, node: &Node, domain: Interval, values: &[f64], slot: usize) -> RangeViolation {
        let Range { start, end } = self.positions;
        let in_prefill = |layout: Layout| {
            let (period, first) = (layout.period(), layout.block_of(start));
            let (block, slot) = match node.source {
                Source::Block(block) => (block, slot),
                Source::Pooled { first, stride } => {
                    let block = (slot + period - first) % period / stride;
                    (block, (slot + self.slots - block * stride) % self.slots)
                }
            };
            layout.position_at(first + block, slot / period)
        };
        let (position, stage) =
            (self.prefill.and_then(in_prefill).unwrap_or(start).clamp(start, end - 1), node.stage);
        // The head reads only the prompt's true last position.
        let is_head = matches!(stage.kind, StageKind::Logits | StageKind::Argmax) && self.prefill.is_some();
        let position = if is_head { self.last_position } else { position };
        RangeViolation { step: self.step, position, stage, value: values[slot], domain }
    }

    fn scores(
        &self,
        pairing: &Pairing,
        group: usize,
        slope: f64,
        query: &[f64],
        blocks: Blocks<Slots>,
    ) -> (Vec<f64>, f64) {
        let (mut packed, pairs) =
            (vec![0.0; self.slots], pairing.group(group).iter().copied().enumerate().collect::<Vec<_>>());
        for of_block in pairs.chunk_by(|a, b| a.1.block == b.1.block) {
            let keys = blocks(of_block[0].1.block);
            of_block
                .iter()
                .for_each(|&pair| add_scores(pairing, pair, query, slots_of(&keys), slope, &mut packed));
        }
        // Each pair's mask and rotation add noise to the whole vector.
        (packed, self.noise.rescale.hypot(self.noise.rotation) * (pairs.len() as f64).sqrt())
    }

    fn mix(&mut self, pairing: &Pairing, weights: &[&[f64]], blocks: Blocks<Slots>) -> (Vec<f64>, f64) {
        let (mut mixed, mut squares) = (vec![0.0; self.slots], 0.0);
        for (group, packed) in weights.iter().enumerate() {
            let pairs: Vec<_> = pairing.group(group).iter().copied().enumerate().collect();
            let packed = self
                .source
                .onto(packed.iter().copied(), self.noise.rotation * (pairs.len() as f64 / 2.0).sqrt());
            for of_block in pairs.chunk_by(|a, b| a.1.block == b.1.block) {
                let values = blocks(of_block[0].1.block);
                of_block
                    .iter()
                    .for_each(|&pair| add_values(pairing, pair, &packed, slots_of(&values), &mut mixed));
                squares += of_block.len() as f64 * mean_square(slots_of(&values));
            }
        }
        // Copying a weight to its channels gathers the noise of as many slots, unless a mask's product hides it.
        let copying = if pairing.masks_weights() {
            self.noise.rescale
        } else {
            self.rotate_and_sum_noise(pairing.to_channels().len())
        };
        let rotations = pairing.over_stripes();
        let deviation =
            self.noise.rescale.hypot(copying * (squares * f64::from(1u32 << rotations.len())).sqrt());
        (rotate_and_sum(mixed, &rotations), deviation)
    }

    fn noisy(&mut self, mut values: Vec<f64>, deviation: f64) -> Vec<f64> {
        self.source.add(&mut values, deviation);
        values
    }

    /// Each rotation's noise is doubled in variance by every later one.
    fn rotate_and_sum_noise(&self, steps: usize) -> f64 {
        self.noise.rotation * f64::from((1u32 << steps) - 1).sqrt()
    }

    fn linear(&mut self, map: &LinearMap, inputs: &[&[f64]]) -> Vec<Vec<f64>> {
        let deviation = self.noise.rescale * (map.depth() as f64).sqrt();
        let outputs = inputs.chunks(map.inputs()).flat_map(|inputs| map.apply(inputs));
        outputs.map(|output| self.noisy(output, deviation)).collect()
    }

    /// An error in a low power of the input grows by about `k` on its way to `T_k`.
    fn series_noise(&self, series: &Series) -> f64 {
        let growth: f64 = series.coefficients().iter().enumerate().map(|(k, c)| (k as f64 * c).powi(2)).sum();
        self.noise.rescale * (series.depth() as f64 + growth).sqrt()
    }
}

impl Backend for Simulator<'_> {
    type Vector = Slots;
    type Output = Vec<f64>;

    fn prompt(&mut self, index: usize, piece: usize) -> Slots {
        let of_prompt = if self.length.is_some() { 1 } else { self.prompt.len() };
        let ids_end = (self.prompt.len() * ID_STRIDE).next_multiple_of(self.slots);
        let entry = |at: usize| match self.length {
            _ if index >= of_prompt => self.sampling[index - of_prompt].get(at).copied().unwrap_or(0.0),
            None => f64::from(at == self.prompt[index] as usize),
            Some(_) if at >= ids_end => self.history.get(at - ids_end).copied().unwrap_or(0.0),
            Some(length) if at % ID_STRIDE == LAST_MARK => f64::from(at / ID_STRIDE + 1 == length),
            Some(_) => {
                self.prompt.get(at / ID_STRIDE).map_or(0.0, |id| f64::from(id >> (at % ID_STRIDE) & 1))
            }
        };
        Slots { values: (piece * self.slots..).take(self.slots).map(entry).collect(), level: PROMPT_LEVEL }
    }

    fn lower(&mut self, x: &Slots, level: usize) -> Option<Slots> {
        assert!(level <= x.level, "the plan reads a value above its level");
        (level < x.level)
            .then(|| Slots { values: self.source.onto(x.values.iter().copied(), self.noise.rescale), level })
    }

    fn compute(&mut self, nodes: &[&Node], inputs: &[&Slots], blocks: Blocks<Slots>) -> Vec<Slots> {
        let node = nodes[0];
        let level = inputs[0].level - node.op.depth();
        let inputs: Vec<&[f64]> = inputs.iter().map(|x| &x.values[..]).collect();
        if let Some(domain) = node.domain {
            inputs.iter().for_each(|values| self.check(node, domain, values));
        }
        let (x, rescale) = (inputs[0], self.noise.rescale);
        let (values, deviation) = match &node.op {
            Op::Add => (inputs[1..].iter().fold(x.to_vec(), |sum, y| update(sum, y, |a, b| a + b)), 0.0),
            &Op::Affine { factor, constant } => {
                (x.iter().map(move |x| factor as f64 * x + constant).collect(), 0.0)
            }
            &Op::Scale(factor) => (self.source.onto(x.iter().map(move |x| factor * x), rescale), 0.0),
            Op::AddPlaintext(plaintext) => (update(plaintext.values(x.len()), x, |a, b| a + b), 0.0),
            Op::MultiplyPlaintext(plaintext, steps) => {
                (rotate_and_sum(update(plaintext.values(x.len()), x, |a, b| a * b), steps), rescale)
            }
            Op::Scores { pairing, group, slope, .. } => {
                let (scores, deviation) = self.scores(pairing, *group, *slope, x, blocks);
                (
                    inputs[1..].iter().fold(scores, |scores, mask| update(scores, mask, |a, b| a * b)),
                    deviation,
                )
            }
            Op::Shuffle(shuffle) => (rotate_and_sum(shuffle.apply(&inputs), &shuffle.sums), rescale),
            Op::Embed(table) => (embed(table, &inputs), 2.0 * rescale),
            Op::Mix { pairing, .. } => self.mix(pairing, &inputs, blocks),
            Op::Products(steps) if steps.is_empty() && inputs.len() == 2 => {
                (self.source.onto(pairwise(x, inputs[1], |a, b| a * b), rescale), 0.0)
            }
            Op::Products(steps) => {
                let products = inputs.chunks_exact(2).map(|pair| zip(pair[0], pair[1], |a, b| a * b));
                let sum = products.reduce(|sum, product| update(sum, &product, |a, b| a + b));
                (rotate_and_sum(sum.expect("there is a product"), steps), rescale)
            }
            Op::Rotate(step) => (rotated(x, *step), self.noise.rotation),
            Op::RotateAndSum(steps) => {
                (rotate_and_sum(x.to_vec(), steps), self.rotate_and_sum_noise(steps.len()))
            }
            Op::Series(series) => (evaluate(series, x), self.series_noise(series)),
            Op::RangeCheck(doublings) => (self.range_check(node, x, *doublings), 0.0),
            Op::Linear(map) => {
                return self.linear(map, &inputs).into_iter().map(|values| Slots { values, level }).collect();
            }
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
        };
        vec![Slots { values: self.noisy(values, deviation), level }]
    }

    fn bootstrap(&mut self, node: &Node, inputs: &[&Slots], prescale: u32, level: usize) -> Vec<Slots> {
        self.bootstraps += 1;
        let prescale = f64::from(prescale);
        let turn = prescale * TAU / self.noise.message_ratio;
        // The sine keeps the order of values up to a quarter of its period.
        let domain = Interval::new(-TAU / 4.0 / turn, TAU / 4.0 / turn);
        let refresh = |x: &&Slots| {
            self.check(node, domain, &x.values);
            let values = bent(&x.values, turn);
            Slots {
                values: self.noisy(values, (self.noise.bootstrap / prescale).hypot(self.noise.rescale)),
                level,
            }
        };
        inputs.iter().map(refresh).collect()
    }

    fn look_up(&mut self, node: &Node, lookup: &Lookup, inputs: &[&Slots], level: usize) -> Vec<Slots> {
        let (function, range) = (&lookup.function, lookup.function.range());
        let table =
            if self.single_tables { function.single_table(self.grid) } else { function.table(self.grid) };
        let owners: Vec<Option<usize>> = (0..self.slots).map(|slot| lookup.owners.of(slot)).collect();
        let mut sums = vec![(0.0, 0.0); lookup.owners.count()];
        for (owner, x) in owners.iter().zip(&inputs[0].values) {
            owner.iter().for_each(|&value| sums[value] = (sums[value].0 + x, sums[value].1 + 1.0));
        }
        let means: Vec<f64> = sums.iter().map(|(sum, copies)| sum / copies).collect();
        let in_slots = |values: &[f64], elsewhere: f64| -> Vec<f64> {
            owners.iter().map(|owner| owner.map_or(elsewhere, |value| values[value])).collect()
        };
        if first_outside(range, &means).is_some() {
            self.check(node, range, &in_slots(&means, range.low));
        }
        let results: Vec<f64> = means.iter().map(|&x| table.model(x, &mut || self.source.sample())).collect();
        let deviation = (self.grid.noise * table.largest()).hypot(self.noise.rescale);
        let result = Slots { values: self.noisy(in_slots(&results, 0.0), deviation), level };
        self.lookups += (results.len() * self.lanes) as u64;
        [result].into_iter().chain(self.bootstrap(node, &inputs[1..], lookup.prescale, level)).collect()
    }

    fn waves(&mut self, node: &Node, waves: &Waves, inputs: &[&Slots], level: usize) -> Slots {
        self.bootstraps += 1;
        let &Waves { stride, period, .. } = waves;
        let mut sums = vec![0.0; stride];
        for row in inputs[0].values.chunks(stride) {
            sums.iter_mut().zip(row).for_each(|(sum, x)| *sum += x * x);
        }
        waves.sums.into_iter().for_each(|domain| self.check(node, domain, &sums));
        self.check(node, Interval::new(-period / 4.0, period / 4.0), &inputs[1].values);
        let mut values = bent(&inputs[1].values, TAU / period);
        for (row, (slots, given)) in
            values.chunks_mut(stride).zip(inputs[1].values.chunks(stride)).enumerate()
        {
            let [frequency, phase] = (waves.of_row)(row);
            if frequency != 0.0 || phase != 0.0 {
                for ((slot, x), sum) in slots.iter_mut().zip(given).zip(&sums) {
                    *slot = waves.amplitude() * (TAU * (x / period + frequency * sum + phase)).sin();
                }
            }
        }
        let deviation = (self.noise.bootstrap * period / self.noise.message_ratio).hypot(self.noise.rescale);
        Slots { values: self.noisy(values, deviation), level }
    }

    fn lookups(&self) -> u64 {
        self.lookups
    }

    fn lane(&self) -> Option<usize> {
        Some(self.lane)
    }

    fn bootstraps(&self) -> u64 {
        self.bootstraps
    }

    fn add(&mut self, a: &Slots, b: &Slots) -> Slots {
        Slots { values: zip(&a.values, &b.values, |a, b| a + b), level: a.level }
    }

    fn square(&mut self, term: &Slots) -> Slots {
        Slots { values: term.values.iter().map(|x| x * x).collect(), level: term.level }
    }

    fn health(&mut self, sum: &Slots, rotations: &[isize], factor: f64) -> Vec<f64> {
        rotate_and_sum(sum.values.iter().map(|x| factor * x).collect(), rotations)
    }

    fn sketch(&mut self, sketch: Sketch, one_hot: &[&Slots]) -> Vec<f64> {
        let squares =
            Vec::from_iter(one_hot.iter().map(|piece| zip(&piece.values, &piece.values, |a, b| a * b)));
        let inputs = one_hot.iter().map(|piece| &piece.values).chain(&squares).map(Vec::as_slice);
        let shuffle = sketching(sketch, one_hot.len());
        rotate_and_sum(shuffle.apply(&Vec::from_iter(inputs)), &shuffle.sums)
    }

    fn output(&mut self, x: &Slots) -> Vec<f64> {
        x.values.clone()
    }

    fn begin(&mut self, step: usize, pass: &Pass, layout: Layout) {
        (self.step, self.positions) = (step, pass.positions.clone());
        let padding =
            self.length.filter(|_| pass.may_end_prompt).map_or(0, |length| self.prompt.len() - length);
        self.last_position = (pass.positions.end - 1).saturating_sub(padding);
        self.prefill = (pass.form == Form::Prefill).then_some(layout);
    }
}

/// `sin(turn · x) / turn` of each slot.
fn bent(x: &[f64], turn: f64) -> Vec<f64> {
    if first_outside(Interval::new(-0.1 / turn, 0.1 / turn), x).is_some() {
        return x.iter().map(|x| (x * turn).sin() / turn).collect();
    }
    // Nearly always every angle is small, and then three terms are exact to the last digits that matter.
    let (cubic, quintic) = (turn.powi(2) / 6.0, turn.powi(4) / 120.0);
    x.iter().map(move |x| x * (1.0 - x * x * (cubic - x * x * quintic))).collect()
}

/// A block's slots.
fn slots_of(block: &Block<Slots>) -> &[f64] {
    match block {
        Block::Stored(stored) => &stored.values,
        Block::Public(values) => values,
    }
}
