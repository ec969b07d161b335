//! The time of an instruction, from the preset's cost table.

use hushloop_graph::{Form, LinearMap, Lookup, Node, Op, Pairing, TokenTable};
use hushloop_params::{Cost, FEWEST_FOLDED, Preset};

/// A rescale with no key switch takes about this share of a product of ciphertexts.
const RESCALE_SHARE: f64 = 0.25;

/// The times of a job's nodes on one thread of the reference machine.
#[derive(Clone, Copy)]
pub(crate) struct Costs {
    pub preset: &'static Preset,
    /// The sequences whose slots are interleaved.
    pub lanes: usize,
    /// The vectors that share a bootstrap.
    pub sharing: usize,
}

impl Costs {
    /// The values that a lookup sends through its table.
    pub fn values(&self, lookup: &Lookup) -> usize {
        lookup.owners.count() * self.lanes
    }

    /// The blind rotations of each.
    pub fn rotations(&self, lookup: &Lookup) -> usize {
        lookup.function.table(self.preset.grid()).segments().len()
    }

    /// `level` and `bootstraps` are as in an [`Instruction`](crate::Instruction).
    pub fn seconds(&self, node: &Node, level: usize, bootstraps: bool) -> f64 {
        let at = |level: usize| Clock { preset: self.preset, lanes: self.lanes, level };
        let clock = at(level);
        match &node.op {
            Op::Candidate(_) if bootstraps => {
                let pairs = if self.sharing > 1 { node.inputs.len() / 2 } else { 0 };
                clock.times(pairs, Cost::BootstrapPair)
                    + clock.times(node.inputs.len() - 2 * pairs, Cost::Bootstrap)
            }
            Op::Lookup(lookup) => {
                self.preset.lookup_seconds(self.values(lookup), self.rotations(lookup))
                    + clock
                        .times(1, if node.inputs.len() > 1 { Cost::BootstrapPair } else { Cost::Bootstrap })
            }
            Op::Waves(waves) => {
                let sums = waves.stride * self.lanes;
                let rotations = (self.preset.slots() / sums).ilog2() as usize + sums + 2;
                clock.times(1, Cost::Bootstrap)
                    + at(0).times(rotations, Cost::Rotation)
                    + at(0).times(sums, Cost::PlainProduct)
            }
            Op::Scale(_) => clock.rescale(),
            Op::AddPlaintext(_) => clock.times(1, Cost::PlainProduct),
            Op::MultiplyPlaintext(_, rotations) => clock.mask() + clock.rotate_and_sum(rotations),
            Op::Products(rotations) => {
                // Each further pair takes four sums of products, where a diagonal takes two.
                clock.times(1, Cost::Multiplication)
                    + clock.times(node.inputs.len() - 2, Cost::PeriodicProduct)
                    + clock.rotate_and_sum(rotations)
            }
            Op::Rotate(step) => clock.rotate_and_sum(&[*step]),
            Op::RotateAndSum(steps) => clock.rotate_and_sum(steps),
            Op::Series(series) => {
                // Baby and giant steps, at levels about halfway down.
                let products = 2 * series.coefficients().len().isqrt() + series.depth();
                at(clock.level - series.depth() / 2).times(products, Cost::Multiplication)
            }
            Op::RangeCheck(doublings) => {
                at(doublings.div_ceil(2)).times(*doublings, Cost::Multiplication)
                    + at(1).times(1, Cost::Multiplication)
            }
            Op::Linear(map) => clock.linear(map, node.inputs.len() / map.inputs()),
            Op::Shuffle(shuffle) => {
                let shape =
                    Shape { inputs: node.inputs.len(), outputs: 1, count: shuffle.count, encoded: 1.0 };
                clock.diagonals(shape, 1) + clock.rotate_and_sum(&shuffle.sums)
            }
            Op::Embed(table) => clock.embed(table),
            Op::Scores { pairing, group, .. } => clock.scores(pairing, *group, node.inputs.len() > 1),
            Op::Mix { pairing, .. } => clock.mix(pairing),
            Op::Token { .. }
            | Op::Ids { .. }
            | Op::Noise { .. }
            | Op::Load { .. }
            | Op::Store { .. }
            | Op::Emit
            | Op::Probe => 0.0,
            Op::Candidate(_) | Op::Choice(_) | Op::Add | Op::Affine { .. } => 0.0,
        }
    }
}

/// The sizes of a product by diagonals.
#[derive(Clone, Copy)]
struct Shape {
    inputs: usize,
    outputs: usize,
    /// The diagonals between one input and one output.
    count: usize,
    /// A diagonal's period, as a share of the slots.
    encoded: f64,
}

/// The times at one level.
#[derive(Clone, Copy)]
struct Clock<'a> {
    preset: &'a Preset,
    lanes: usize,
    level: usize,
}

impl Clock<'_> {
    fn times(self, count: usize, cost: Cost) -> f64 {
        count as f64 * self.preset.seconds(cost, self.level)
    }

    fn rescale(self) -> f64 {
        RESCALE_SHARE * self.times(1, Cost::Multiplication)
    }

    fn mask(self) -> f64 {
        self.times(1, Cost::PlainProduct) + self.rescale()
    }

    /// A rotation without a key of its own is composed from powers of two.
    fn rotate_and_sum(self, steps: &[isize]) -> f64 {
        let keys = |&step: &isize| {
            let (slots, step) = (self.preset.slots(), step * self.lanes as isize);
            let left = step.rem_euclid(slots as isize) as usize;
            // With keys to both sides, a run of ones takes two.
            let signed = |step: usize| ((3 * step) ^ step).count_ones();
            let has_right_keys = self.level <= self.preset.right_rotation_level();
            (if has_right_keys {
                signed(left).min(signed((slots - left) % slots))
            } else {
                left.count_ones()
            }) as usize
        };
        self.times(steps.iter().map(keys).sum(), Cost::Rotation)
    }

    fn lowered(self, levels: usize) -> Self {
        Self { level: self.level - levels, ..self }
    }

    /// The share of the slots that a period of one lane takes.
    fn share(self, period: usize) -> f64 {
        (period * self.lanes) as f64 / self.preset.slots() as f64
    }

    /// Encoding takes time in proportion to the period.
    fn plain_products(self, count: usize, encoded: f64) -> f64 {
        encoded * self.times(count, Cost::PlainProduct)
            + (1.0 - encoded) * self.times(count, Cost::PeriodicProduct)
    }

    /// Two sets of inputs go through together, and one that is left over has its diagonals folded.
    fn diagonals(self, Shape { inputs, outputs, count, encoded }: Shape, sets: usize) -> f64 {
        let product = |count: usize, conjugations: usize| {
            let diagonals = inputs * outputs * count;
            // BSGS takes about as many baby steps as giant steps.
            self.plain_products(diagonals, encoded)
                + self.times(2 * diagonals.isqrt() + conjugations, Cost::Rotation)
        };
        let alone = if count < FEWEST_FOLDED {
            product(count, 0)
        } else {
            product(count.div_ceil(2), inputs + outputs)
        };
        (sets / 2) as f64 * product(count, 2 * outputs) + (sets % 2) as f64 * alone
    }

    fn linear(self, map: &LinearMap, sets: usize) -> f64 {
        let (inputs, outputs) = (map.inputs(), map.outputs());
        let shape =
            Shape { inputs, outputs, count: map.diagonals(), encoded: self.share(map.diagonal_period()) };
        let each = inputs as f64 * self.rotate_and_sum(&[-(map.shift() as isize)])
            + outputs as f64 * self.rotate_and_sum(&map.gather())
            + self.lowered(map.depth()).rotate_and_sum(&map.spread());
        self.diagonals(shape, sets) + sets as f64 * each
    }

    /// Each plaintext vector holds the embeddings of two ids.
    fn embed(self, table: &TokenTable) -> f64 {
        let ([low, middle, high], ids) = (table.digits(), table.weights.columns);
        let (weighing, sums) = (self.lowered(table.depth() - 3), ids.div_ceil(1 << low));
        let indicators = (1 << (low - 1)) + (1 << middle) + (2 << high);
        weighing.times(indicators + indicators / 4, Cost::Multiplication)
            + weighing.plain_products(ids / 2, self.share(table.period))
            + 2.0 * sums as f64 * weighing.rescale()
    }

    /// Two pairs share each product and its sum over the channels.
    fn scores(self, pairing: &Pairing, group: usize, is_masked: bool) -> f64 {
        let (pairs, masking) = (pairing.group(group).len(), self.lowered(1));
        let keys = self.times(usize::from(pairing.form == Form::Prefill), Cost::Rotation);
        let product = self.times(1, Cost::Multiplication) + masking.rotate_and_sum(&pairing.over_channels());
        let hiding = self.times(1, Cost::Rotation) + masking.times(1, Cost::Multiplication);
        let packing =
            masking.mask() + self.lowered(2).times(1, Cost::Rotation) + if is_masked { hiding } else { 0.0 };
        pairs.div_ceil(2) as f64 * (keys + product) + pairs as f64 * packing
    }

    /// Two pairs share each copying of weights to their channels.
    fn mix(self, pairing: &Pairing) -> f64 {
        let last = self.lowered(usize::from(pairing.masks_weights()));
        let unpacking =
            if pairing.masks_weights() { self.times(1, Cost::Rotation) + self.mask() } else { 0.0 };
        let values = last.times(usize::from(pairing.form == Form::Prefill), Cost::Rotation);
        let each = unpacking + self.rotate_and_sum(&pairing.to_channels()) + values + last.rescale();
        let products: usize = (0..pairing.groups()).map(|group| pairing.group(group).len().div_ceil(2)).sum();
        products as f64 * each
            + last.times(1, Cost::Multiplication)
            + last.rotate_and_sum(&pairing.over_stripes())
    }
}
