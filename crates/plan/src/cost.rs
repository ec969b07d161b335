//! The time of an instruction, from the preset's cost table.

use hushloop_graph::{Form, LinearMap, Lookup, Node, Op};
use hushloop_params::{Cost, Preset};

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
            Op::Scale(_) => clock.rescale(),
            Op::AddPlaintext(_) => clock.times(1, Cost::PlainProduct),
            Op::MultiplyPlaintext(_, rotations) => clock.mask() + clock.rotate_and_sum(rotations),
            Op::Products(rotations) => clock.times(1, Cost::Multiplication) + clock.rotate_and_sum(rotations),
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
            Op::Linear(map) => clock.linear(map),
            Op::Scores { pairing, group, .. } => {
                let keys = clock.times(usize::from(pairing.form == Form::Prefill), Cost::Rotation);
                let product =
                    clock.times(1, Cost::Multiplication) + clock.rotate_and_sum(&pairing.over_channels());
                let packing = at(clock.level - 1).mask() + at(clock.level - 2).times(1, Cost::Rotation);
                pairing.group(*group).len() as f64 * (keys + product + packing)
            }
            Op::Mix { pairing, .. } => {
                let last = at(clock.level + 1 - node.op.depth());
                let unpacking =
                    if pairing.masks_weights() { clock.times(1, Cost::Rotation) + clock.mask() } else { 0.0 };
                let values = last.times(usize::from(pairing.form == Form::Prefill), Cost::Rotation);
                let pair = unpacking + clock.rotate_and_sum(&pairing.to_channels()) + values + last.rescale();
                pairing.pairs().len() as f64 * pair
                    + last.times(1, Cost::Multiplication)
                    + last.rotate_and_sum(&pairing.over_stripes())
            }
            Op::Token { .. }
            | Op::Noise { .. }
            | Op::Load { .. }
            | Op::Store { .. }
            | Op::Emit
            | Op::Probe => 0.0,
            Op::Candidate(_) | Op::Choice(_) | Op::Add | Op::Affine { .. } => 0.0,
        }
    }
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
            let step = step * self.lanes as isize;
            let has_own_keys = step >= 0 || self.level <= self.preset.right_rotation_level();
            (if has_own_keys { step.unsigned_abs() } else { self.preset.slots() - step.unsigned_abs() })
                .count_ones() as usize
        };
        self.times(steps.iter().map(keys).sum(), Cost::Rotation)
    }

    fn linear(self, map: &LinearMap) -> f64 {
        let (inputs, outputs) = (map.inputs(), map.outputs());
        let diagonals = inputs * outputs * map.diagonals();
        // Encoding takes time in proportion to the period.
        let encoded = (map.diagonal_period() * self.lanes) as f64 / self.preset.slots() as f64;
        let products = encoded * self.times(diagonals, Cost::PlainProduct)
            + (1.0 - encoded) * self.times(diagonals, Cost::PeriodicProduct);
        let shifts = inputs as f64 * self.rotate_and_sum(&[-(map.shift() as isize)]);
        // BSGS takes about as many baby steps as giant steps.
        let steps = self.times(2 * diagonals.isqrt(), Cost::Rotation)
            + outputs as f64 * self.rotate_and_sum(&map.gather());
        shifts
            + products
            + steps
            + Self { level: self.level - map.depth(), ..self }.rotate_and_sum(&map.spread())
    }
}
