//! The true length of a padded prompt, which the server holds only as an encrypted one-hot vector.
//!
//! Padding follows the prompt, so a causal prefill needs no knowledge of it. A decode pass does: its true position and the
//! keys that count both depend on the length. Each such vector is a linear function of the one-hot vector, namely the sum
//! over all lengths of that length's entry times the vector that it would call for.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use hushloop_graph::{
    Graph, ID_STRIDE, LAST_MARK, Layout, Op, Pairing, Pass, Plaintext, Shuffle, Slot, State, Value,
    sum_rotations,
};

use super::argmax::smooth_step;
use crate::calibration::length_features;

/// The products between the one-hot vector and a key: one to pick the angles, one to turn by them, and the norm's.
const DEPTH_OVER_KEYS: usize = 3;

/// What is left of a feature is rounding error if it is under this.
const NEGLIGIBLE: f64 = 1e-10;

/// Where the entries of the one-hot vector lie. Each fills its token's slots of the id vector.
#[derive(Clone, Copy)]
struct Entries {
    /// The padded length.
    count: usize,
    slots: usize,
}

impl Entries {
    fn pieces(self) -> usize {
        (self.count * ID_STRIDE).div_ceil(self.slots)
    }

    /// The entries after which a piece repeats.
    fn period(self) -> usize {
        self.count.next_power_of_two().min(self.slots / ID_STRIDE)
    }

    /// The length that a slot of a piece stands for, if any.
    fn length(self, piece: usize, slot: usize) -> Option<usize> {
        let entry = piece * self.period() + ((slot / ID_STRIDE) & (self.period() - 1));
        (entry < self.count).then_some(entry + 1)
    }
}

/// What a decode pass after a padded prompt derives from its length. Layers share each vector.
pub(crate) struct HiddenLength {
    one_hot: Vec<Value>,
    entries: Entries,
    layout: Layout,
    prefix: usize,
    /// The tokens that were generated before this pass's own.
    generated: usize,
    turn: Option<[Value; 2]>,
    /// By sliding window.
    masks: HashMap<usize, Masks>,
}

/// Which of a pass's scores count, and how many do.
#[derive(Clone)]
pub(crate) struct Masks {
    /// For each group: 1 in the slots of the scores that count and 0 elsewhere, and that times the other two functions of
    /// the basis.
    pub groups: Vec<[Value; 3]>,
    pub basis: Arc<Basis>,
}

/// Three orthonormal functions of the prompt's length, which span the [`length_features`] of the number of scores that
/// count. The first is 1.
///
/// The features themselves can be nearly or wholly dependent. Their fitted weights are then huge, and would magnify noise.
pub(crate) struct Basis {
    /// For each length from 1: that number, and each function's value.
    counts: Vec<usize>,
    functions: [Vec<f64>; 3],
}

impl Basis {
    /// By Gram and Schmidt's process. A feature that adds nothing gives zero.
    fn new(counts: Vec<usize>) -> Self {
        let mut basis = Self { counts, functions: Default::default() };
        for feature in 0..3 {
            let mut values =
                Vec::from_iter(basis.counts.iter().map(|&count| length_features(count)[feature]));
            for earlier in &basis.functions[..feature] {
                let share = mean_product(&values, earlier);
                values.iter_mut().zip(earlier).for_each(|(value, earlier)| *value -= share * earlier);
            }
            let size = mean_product(&values, &values).sqrt();
            let factor = if size > NEGLIGIBLE { size.recip() } else { 0.0 };
            basis.functions[feature] = values.iter().map(|value| value * factor).collect();
        }
        basis
    }

    /// The weight of one of the functions in `of`, which must be linear in the features.
    pub fn weight(&self, function: usize, of: impl Fn(usize) -> f64) -> f64 {
        mean_product(&Vec::from_iter(self.counts.iter().map(|&count| of(count))), &self.functions[function])
    }
}

fn mean_product(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>() / a.len() as f64
}

impl HiddenLength {
    /// Loads the one-hot vector from `tensor` if `pass` follows a padded prompt, or stores it there if `pass` keeps it.
    pub fn of(
        g: &mut Graph,
        layout: Layout,
        pass: &Pass,
        prefix: usize,
        tensor: usize,
        key_depth: usize,
    ) -> Option<Self> {
        let (entries, depth) =
            (Entries { count: pass.prompt_end - prefix, slots: layout.slots }, key_depth + DEPTH_OVER_KEYS);
        let states = (0..entries.pieces()).map(|index| State { tensor, index });
        if pass.keeps_length {
            for (state, piece) in states.clone().zip(from_request(g, entries)) {
                g.push(Op::Store { state, depth }, &[piece]);
            }
        }
        pass.is_after_padding().then(|| Self {
            one_hot: states.map(|state| g.apply(Op::Load { state, depth }, &[])).collect(),
            entries,
            layout,
            prefix,
            generated: pass.positions.start - pass.prompt_end,
            turn: None,
            masks: HashMap::new(),
        })
    }

    /// The vector with `at(position, slot)` in each slot, for the pass's true position.
    pub fn pick(&self, g: &mut Graph, at: impl Fn(usize, usize) -> f64 + Send + Sync + 'static) -> Value {
        let (entries, before) = (self.entries, self.prefix + self.generated);
        let weight = move |piece: usize, m: usize, slot: usize| {
            entries.length(piece, slot + m * ID_STRIDE).map_or(0.0, |length| at(before + length, slot))
        };
        let shuffle =
            Shuffle { step: ID_STRIDE, count: entries.period(), weight: Box::new(weight), sums: Vec::new() };
        g.apply(Op::Shuffle(Arc::new(shuffle)), &self.one_hot)
    }

    /// The one of `numbers` that belongs to the true length, in every slot. That takes one product, and not one for each
    /// length.
    fn pick_number(&self, g: &mut Graph, numbers: Arc<[f64]>) -> Value {
        let entries = self.entries;
        let term = |(piece, &x): (usize, &Value)| {
            let numbers = numbers.clone();
            let numbers = move |slot| entries.length(piece, slot).map_or(0.0, |length| numbers[length - 1]);
            let sums = sum_rotations(ID_STRIDE as isize, entries.period());
            g.apply(Op::MultiplyPlaintext(Plaintext::new(numbers), sums), &[x])
        };
        let terms: Vec<Value> = self.one_hot.iter().enumerate().map(term).collect();
        g.sum(&terms)
    }

    /// The cosine and the sine of the true position times each of `angles`, in replicated packing.
    pub fn turn(&mut self, g: &mut Graph, angles: &Arc<[f64]>) -> [Value; 2] {
        let (first, count, heads) = (self.prefix + self.generated + 1, self.entries.count, self.layout.heads);
        let mut of = |function: fn(f64) -> f64| {
            // All heads turn alike, and the first is never padding.
            let (angles, table, head_dim) =
                (angles.clone(), OnceLock::<Vec<f64>>::new(), self.layout.head_dim);
            self.pick(g, move |position, slot| {
                let row = |position| {
                    angles.iter().step_by(heads).map(move |angle| function(angle * position as f64))
                };
                let table = table.get_or_init(|| (first..first + count).flat_map(row).collect());
                table[(position - first) * head_dim + ((slot >> heads.ilog2()) & (head_dim - 1))]
            })
        };
        let turn = self.turn.unwrap_or_else(|| [of(f64::cos), of(f64::sin)]);
        *self.turn.insert(turn)
    }

    /// The masks of a pairing's scores.
    pub fn masks(&mut self, g: &mut Graph, pairing: &Arc<Pairing>) -> Masks {
        let window = pairing.window();
        if let Some(known) = self.masks.get(&window) {
            return known.clone();
        }
        let count = |length: usize| window.min(self.prefix + length + self.generated + 1);
        let basis = Arc::new(Basis::new((1..=self.entries.count).map(count).collect()));
        let features = [1, 2].map(|function| self.pick_number(g, basis.functions[function][..].into()));
        let (prompt_end, generated) = (self.prefix + self.entries.count, self.generated);
        let of_group = |group: usize| {
            let (pairing, keys) = (pairing.clone(), OnceLock::<Vec<Option<usize>>>::new());
            let mask = self.pick(g, move |position, slot| {
                let key_of = |slot: usize| {
                    let (stripe, column) = pairing.stripe_and_column(slot);
                    let is_live = pairing.slot(group, slot) == Slot::Live;
                    is_live.then(|| pairing.key(pairing.group(group)[column], stripe))?
                };
                let distance =
                    match keys.get_or_init(|| (0..pairing.layout.slots).map(key_of).collect())[slot] {
                        Some(key) if key >= prompt_end => prompt_end + generated - key,
                        Some(key) if key + generated < position => position - key,
                        _ => return 0.0,
                    };
                f64::from(distance < window)
            });
            [mask, g.multiply(mask, features[0]), g.multiply(mask, features[1])]
        };
        let masks = Masks { groups: (0..pairing.groups()).map(of_group).collect(), basis };
        self.masks.entry(window).or_insert(masks).clone()
    }
}

/// The one-hot vector, from the marks of the id vector.
fn from_request(g: &mut Graph, entries: Entries) -> Vec<Value> {
    let period = entries.period() * ID_STRIDE;
    let sums = [sum_rotations(1, ID_STRIDE), sum_rotations(period as isize, entries.slots / period)].concat();
    let spread = |piece: usize| {
        let marks = Plaintext::mask(1.0, move |slot| slot < period && slot % ID_STRIDE == LAST_MARK);
        let ids = g.apply(Op::Ids { piece }, &[]);
        g.apply(Op::MultiplyPlaintext(marks, sums.clone()), &[ids])
    };
    let pieces: Vec<Value> = (0..entries.pieces()).map(spread).collect();
    // Every pick sums the noise of all entries, so that of the bootstrap is squared away first.
    g.bootstrap_candidate(&pieces, 1).into_iter().map(|piece| smooth_step(g, piece)).collect()
}
