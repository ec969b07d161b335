//! The sequences of a batch in one vector: slot `s` of lane `l` is slot `s·lanes + l`.
//!
//! A rotation by a multiple of the lanes then turns each lane by itself, so any circuit for one sequence on a
//! share of the slots serves them all at once.

/// How many sequences there are: a power of two.
#[derive(Clone, Copy)]
pub(crate) struct Lanes(pub usize);

impl Lanes {
    /// The rotation that turns each lane by `step`.
    pub fn step(self, step: isize) -> isize {
        step * self.0 as isize
    }

    pub fn steps(self, steps: &[isize]) -> Vec<isize> {
        steps.iter().map(|&step| self.step(step)).collect()
    }

    /// One vector from that of each lane, or from one that all lanes have.
    pub fn interleave(self, mut vectors: Vec<Vec<f64>>) -> Vec<f64> {
        if self.0 == 1 {
            return vectors.swap_remove(0);
        }
        let mut all = vec![0.0; vectors[0].len() * self.0];
        for (lane, own) in vectors.iter().cycle().take(self.0).enumerate() {
            all[lane..].iter_mut().step_by(self.0).zip(own).for_each(|(slot, &x)| *slot = x);
        }
        all
    }

    /// Gives every lane of `slots` what `write` makes of one.
    pub fn fill(self, slots: &mut [f64], write: impl FnOnce(&mut [f64])) {
        let own = slots.len() / self.0;
        write(&mut slots[..own]);
        if self.0 > 1 {
            for slot in (0..own).rev() {
                let value = slots[slot];
                slots[slot * self.0..][..self.0].fill(value);
            }
        }
    }
}
