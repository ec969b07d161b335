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
    masks: HashMap<usize, Vec<[Value; 3]>>,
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

    /// The same for a number that is alike in all slots, which takes one product instead of one for each length.
    fn pick_number(&self, g: &mut Graph, at: impl Fn(usize) -> f64 + Copy + Send + Sync + 'static) -> Value {
        let (entries, before) = (self.entries, self.prefix + self.generated);
        let term = |(piece, &x): (usize, &Value)| {
            let numbers = move |slot| entries.length(piece, slot).map_or(0.0, |length| at(before + length));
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

    /// For each group of scores, the mask of those that count, times each of the [`length_features`] of their number.
    /// The first feature is 1.
    pub fn masks(&mut self, g: &mut Graph, pairing: &Arc<Pairing>) -> Vec<[Value; 3]> {
        let window = pairing.window();
        if let Some(known) = self.masks.get(&window) {
            return known.clone();
        }
        let features = [1, 2].map(|feature| {
            self.pick_number(g, move |position| length_features(window.min(position + 1))[feature])
        });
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
        let masks = (0..pairing.groups()).map(of_group).collect();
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
