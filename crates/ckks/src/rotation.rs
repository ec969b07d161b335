//! Rotations by any amount, composed from the fewest keys.

use std::collections::VecDeque;

use hushloop_params::KeyPurpose;
use hushloop_ring::Sum;

use crate::evaluator::in_pool;
use crate::pair::Pair;
use crate::{Ciphertext, Evaluator};

impl Evaluator {
    /// `out[i] = a[i + steps]`, cyclically. A power of two takes one key switch, and so does its negative up
    /// to the preset's `right_rotation_level`.
    pub fn rotate(&self, a: &Ciphertext, steps: isize) -> Ciphertext {
        self.ciphertext(in_pool(|| self.switcher.mod_down(&self.rotate_and_add(&a.pair, steps, None))))
    }

    /// `a += rotate(a, k)` for each `k` of `steps` in turn.
    pub fn rotate_and_sum(&self, a: &Ciphertext, steps: &[isize]) -> Ciphertext {
        self.ciphertext(in_pool(|| self.switcher.mod_down(&self.rotate_and_sum_pair(a.pair.clone(), steps))))
    }

    /// The result may be extended. Steps `k` and `2k` share one ModUp, if there is a key for `3k` too.
    pub(crate) fn rotate_and_sum_pair(&self, mut pair: Pair, mut steps: &[isize]) -> Pair {
        while let [step, later @ ..] = steps {
            let routes = self.routes(self.context().level_of(&self.switcher.ordinary(&pair[0])));
            let keys = [1, 2, 3].map(|multiple| (multiple * step).rem_euclid(routes.len() as isize) as usize);
            if later.first() == Some(&(2 * step)) && keys.iter().all(|&key| key > 0 && routes[key] == key) {
                (pair, steps) =
                    (self.switcher.plus_switches(&pair, &keys.map(KeyPurpose::Rotation)), &later[1..]);
            } else {
                (pair, steps) = (self.rotate_and_add(&pair, *step, Some(&pair)), later);
            }
        }
        pair
    }

    /// The result may be extended.
    pub(crate) fn rotate_and_add(&self, pair: &Pair, steps: isize, addend: Option<&Pair>) -> Pair {
        let mut remaining = steps.rem_euclid(self.preset().slots() as isize) as usize;
        if let (0, Some(addend)) = (remaining, addend) {
            let sum = |part: usize| {
                let (a, b) = (&pair[part], &addend[part]);
                Sum::of(a, self.switcher.extension(a)).plus(b, self.switcher.extension(b))
            };
            return self.ring().evaluate(&self.switcher.extended(&pair[0]), [0, 1].map(sum));
        }

        let routes = self.routes(self.context().level_of(&self.switcher.ordinary(&pair[0])));
        let mut pair = pair.clone();
        while remaining != 0 {
            let key = routes[remaining];
            remaining = (remaining + routes.len() - key) % routes.len();
            pair = self.switcher.switch_and_add(
                &pair,
                KeyPurpose::Rotation(key),
                addend.filter(|_| remaining == 0),
            );
        }
        pair
    }

    /// For each rotation, one key of a shortest sequence that makes it up at `level`.
    pub(crate) fn routes(&self, level: usize) -> &[usize] {
        self.routes[level].get_or_init(|| {
            let keys: Vec<usize> = self.switcher.keys.rotations(self.chain().length_at(level)).collect();
            let mut routes = vec![0; self.preset().slots()];
            let mut frontier = VecDeque::from([0]);
            while let Some(reached) = frontier.pop_front() {
                for &key in &keys {
                    let next = (reached + key) % routes.len();
                    if next != 0 && routes[next] == 0 {
                        routes[next] = key;
                        frontier.push_back(next);
                    }
                }
            }
            routes
        })
    }
}
