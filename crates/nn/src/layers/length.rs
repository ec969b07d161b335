//! True positions that the server holds only in encrypted form, after a padded prompt and in a follow-up.
//!
//! Padding follows the prompt, so a causal prefill needs no knowledge of it. A later pass does: its true positions and the
//! keys that count both depend on how many tokens came before. The request has that number as a one-hot vector. Anything that
//! depends on it is the sum, over all lengths, of that length's bit times the vector that it would call for.
//!
//! In a follow-up, the keys that count are no longer one run. So its request also has a bit for each of them.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use hushloop_graph::{
    COUNTS, Form, Graph, History, LAST_MARK, Layout, Op, Pairing, Pass, Plaintext, START_MARK, Slot, State,
    Value,
};

use super::basis::Basis;
use super::marks::{Marks, keep};
use super::packing::PackingLayout;

/// The products between the one-hot vector and a key: one to pick the angles, one to turn by them, and the norm's.
const DEPTH_OVER_KEYS: usize = 3;

/// What a pass derives from the number of tokens before it. Layers share each vector.
pub(crate) struct HiddenLength {
    /// Bit `n - 1` is set if `n` encrypted tokens count before the position `origin`.
    one_hot: Vec<Value>,
    lengths: Marks,
    origin: usize,
    /// The end of the pass.
    end: usize,
    layout: Layout,
    prefix: usize,
    /// Only in a follow-up.
    counted: Option<Counted>,
    /// By the first position of a block.
    turns: HashMap<usize, [Value; 2]>,
    /// By sliding window, and by the first position of a block.
    masks: HashMap<[usize; 2], Masks>,
}

/// Which of a conversation's positions count.
struct Counted {
    history: Arc<History>,
    marks: Marks,
    pieces: Vec<Value>,
}

/// Which of a block's scores count, and how many do.
#[derive(Clone)]
pub(crate) struct Masks {
    /// For each group: 1 in the slots of the scores that count and 0 elsewhere, and that times the other two functions of
    /// the basis.
    pub groups: Vec<[Value; 3]>,
    pub basis: Arc<Basis>,
}

impl HiddenLength {
    /// Stores in `tensor` the request's marks that `pass` is to keep, and loads them if it needs any.
    pub fn of(
        g: &mut Graph,
        layout: Layout,
        pass: &Pass,
        prefix: usize,
        tensor: usize,
        key_depth: usize,
    ) -> Option<Self> {
        let (start, depth, history) =
            (pass.prompt_start(prefix), key_depth + DEPTH_OVER_KEYS, pass.history.as_ref());
        let marks = |count: usize| Marks { count, slots: layout.slots };
        let (own, earlier) = (marks(pass.prompt_end - start), marks(history.map_or(0, |own| own.earlier())));
        let all = marks(earlier.count + own.count);
        let states = |marks: Marks, entry: usize| {
            (0..marks.pieces())
                .map(move |piece| State { tensor, index: (LAST_MARK - entry) * all.pieces() + piece })
        };

        let opens_follow_up = history.is_some() && pass.positions.start == start;
        let kept = [
            (all, LAST_MARK, pass.keeps_length),
            (earlier, START_MARK, opens_follow_up),
            (all, COUNTS, opens_follow_up),
        ];
        let (first_piece, mut pieces) = (history.map_or(0, |_| own.pieces()), Vec::new());
        for (marks, entry, _) in kept.into_iter().filter(|&(.., is_kept)| is_kept) {
            pieces.extend(states(marks, entry).zip(marks.read(g, first_piece, entry)));
        }
        if !pieces.is_empty() {
            keep(g, pieces, depth);
        }

        let (lengths, entry, origin) = match history {
            _ if pass.is_after_padding() => (all, LAST_MARK, pass.prompt_end),
            Some(_) => (earlier, START_MARK, start),
            None => return None,
        };
        let mut load = |marks, entry| {
            Vec::from_iter(states(marks, entry).map(|state| g.apply(Op::Load { state, depth }, &[])))
        };
        Some(Self {
            one_hot: load(lengths, entry),
            lengths,
            origin,
            end: pass.positions.end,
            layout,
            prefix,
            counted: history.map(|history| Counted {
                history: history.clone(),
                marks: all,
                pieces: load(all, COUNTS),
            }),
            turns: HashMap::new(),
            masks: HashMap::new(),
        })
    }

    /// The least true position that a position of the pass can stand for.
    fn least(&self, position: usize) -> usize {
        self.prefix + 1 + position - self.origin
    }

    /// The vector with `at(position, slot)` in each slot that `place` gives a position of the pass, for the true one.
    pub fn pick(
        &self,
        g: &mut Graph,
        place: impl Fn(usize) -> Option<usize> + Send + Sync + 'static,
        at: impl Fn(usize, usize) -> f64 + Send + Sync + 'static,
    ) -> Value {
        let (first, origin, slots) = (self.least(self.origin), self.origin, self.layout.slots);
        let places = OnceLock::<Vec<Option<usize>>>::new();
        self.lengths.pick(g, &self.one_hot, move |bit, slot| {
            let place = places.get_or_init(|| (0..slots).map(&place).collect())[slot];
            place.map_or(0.0, |position| at(first + bit + position - origin, slot))
        })
    }

    /// The cosine and the sine of each true position of `block` times each of `angles`, in the packing of its queries.
    pub fn turn(&mut self, g: &mut Graph, block: PackingLayout, angles: &Arc<[f64]>) -> [Value; 2] {
        let Layout { heads, head_dim, .. } = self.layout;
        let positions = self.least(block.first)..self.least(block.end) + self.lengths.count;
        let mut of = |function: fn(f64) -> f64| {
            // All heads turn alike, and the first is never padding.
            let (angles, positions, table) = (angles.clone(), positions.clone(), OnceLock::<Vec<f64>>::new());
            let at = move |position: usize, slot: usize| {
                let row = |position| {
                    angles.iter().step_by(heads).map(move |angle| function(angle * position as f64))
                };
                let table = table.get_or_init(|| positions.clone().flat_map(row).collect());
                table[(position - positions.start) * head_dim + ((slot >> heads.ilog2()) & (head_dim - 1))]
            };
            self.pick(g, move |slot| block.position(slot), at)
        };
        let turn = self.turns.get(&block.first).copied().unwrap_or_else(|| [of(f64::cos), of(f64::sin)]);
        *self.turns.entry(block.first).or_insert(turn)
    }

    /// The masks of the scores of `block`, which has this `pairing`.
    pub fn masks(&mut self, g: &mut Graph, block: PackingLayout, pairing: &Arc<Pairing>) -> Masks {
        let name = [pairing.window(), block.first];
        if let Some(known) = self.masks.get(&name) {
            return known.clone();
        }
        let first = self.least(if block.form == Form::Decode { block.first } else { self.origin });
        let positions = first..self.least(self.end - 1) + self.lengths.count;
        let basis =
            Arc::new(Basis::new(positions.map(|position| pairing.window().min(position + 1)).collect()));
        let features = [1, 2].map(|function| {
            let (values, pairing) = (Arc::<[f64]>::from(&basis.functions[function][..]), pairing.clone());
            match block.form {
                Form::Decode => self.lengths.pick_number(g, &self.one_hot, values),
                Form::Prefill => {
                    let query = move |slot| pairing.query(pairing.stripe_and_column(slot).0);
                    self.pick(g, query, move |position, _| values[position - first])
                }
            }
        });
        let of_group = |group: usize| {
            let mask = match &self.counted {
                Some(counted) => self.mask_by_bits(g, counted, pairing, group),
                None => self.mask_by_length(g, block, pairing, group),
            };
            [mask, g.multiply(mask, features[0]), g.multiply(mask, features[1])]
        };
        let masks = Masks { groups: (0..pairing.groups()).map(of_group).collect(), basis };
        self.masks.entry(name).or_insert(masks).clone()
    }

    /// A group's mask in a decode pass after one padded prompt, with any sliding window.
    fn mask_by_length(
        &self,
        g: &mut Graph,
        block: PackingLayout,
        pairing: &Arc<Pairing>,
        group: usize,
    ) -> Value {
        let (key_at, window, origin) = (keys_of(pairing, group), pairing.window(), self.origin);
        let at = move |position: usize, slot: usize| {
            let distance = match key_at(slot) {
                Some(key) if key >= origin => block.first - key,
                Some(key) if key + (block.first - origin) < position => position - key,
                _ => return 0.0,
            };
            f64::from(distance < window)
        };
        self.pick(g, move |_| Some(block.first), at)
    }

    /// A group's mask in a follow-up. The keys of the prefix count, and so do those from the origin on.
    fn mask_by_bits(&self, g: &mut Graph, counted: &Counted, pairing: &Arc<Pairing>, group: usize) -> Value {
        let (Counted { history, marks, pieces }, prefix, origin) = (counted, self.prefix, self.origin);
        let history = history.clone();
        let bit_of = move |key: usize| history.number(key).filter(|_| key < origin);
        let mut blocks = Vec::from_iter(pairing.group(group).iter().map(|pair| pair.block));
        blocks.sort_unstable();
        blocks.dedup();
        let layout = self.layout;
        let keys = |block| {
            (0..layout.tokens_per_block()).filter_map(move |stripe| layout.position_at(block, stripe))
        };
        let bits = Vec::from_iter(blocks.into_iter().flat_map(keys).filter_map(&bit_of));

        let hidden = match bits.first().zip(bits.last()) {
            Some((&first, &last)) => {
                let (key_at, bits) = (keys_of(pairing, group), OnceLock::<Vec<Option<usize>>>::new());
                marks.pick_among(g, pieces, first..=last, move |bit, slot| {
                    let all = || (0..layout.slots).map(|slot| key_at(slot).and_then(&bit_of)).collect();
                    f64::from(bits.get_or_init(all)[slot] == Some(bit))
                })
            }
            None => g.apply(Op::Affine { factor: 0, constant: 0.0 }, &pieces[..1]),
        };
        let key_at = keys_of(pairing, group);
        let public = move |slot| key_at(slot).is_some_and(|key| key < prefix || key >= origin);
        g.add_plaintext(hidden, Plaintext::mask(1.0, public))
    }
}

/// For each slot of a group's scores, the position of its key if the causal mask leaves it one.
fn keys_of(pairing: &Arc<Pairing>, group: usize) -> impl Fn(usize) -> Option<usize> + Send + Sync + use<> {
    let (pairing, keys) = (pairing.clone(), OnceLock::<Vec<Option<usize>>>::new());
    move |slot| {
        let key_of = |slot: usize| {
            let (stripe, column) = pairing.stripe_and_column(slot);
            let is_live = pairing.slot(group, slot) == Slot::Live;
            is_live.then(|| pairing.key(pairing.group(group)[column], stripe))?
        };
        keys.get_or_init(|| (0..pairing.layout.slots).map(key_of).collect())[slot]
    }
}
