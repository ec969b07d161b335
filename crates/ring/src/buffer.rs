//! Pooled storage for limbs.
//!
//! An operation makes and drops hundreds of limbs. Taken from the system allocator, each would be
//! faulted in afresh, which costs more than the arithmetic on it. The pool never shrinks.

use std::alloc::{Layout, handle_alloc_error};
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::MmapMut;
use zeroize::Zeroize;

use crate::kernel::{Operand, STRIP};

const SLAB_BYTES: usize = 32 << 20;

/// Values left between buffers. With the strip after each, that is an odd number of cache lines, which
/// keeps limbs that are read side by side out of each other's cache sets.
const GAP: usize = 5 * 8;

struct Pool {
    /// By the logarithm of their length. The last one in is the likeliest to be in a cache.
    free: [Vec<&'static mut [f64]>; 24],
    slab: Option<&'static mut [f64]>,
}

fn pool() -> MutexGuard<'static, Pool> {
    static POOL: Mutex<Pool> = Mutex::new(Pool { free: [const { Vec::new() }; 24], slab: None });
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The memory that this process holds for limbs and does not use now.
pub fn idle_bytes() -> u64 {
    pool().free.iter().flatten().map(|values| size_of_val(*values) as u64).sum()
}

fn new_slab() -> &'static mut [f64] {
    let Ok(map) = MmapMut::map_anon(SLAB_BYTES) else {
        handle_alloc_error(Layout::new::<[u8; SLAB_BYTES]>())
    };
    // Huge pages are only an optimisation, so a refusal is harmless.
    #[cfg(target_os = "linux")]
    let _ = map.advise(memmap2::Advice::HugePage);
    bytemuck::cast_slice_mut(&mut Box::leak(Box::new(map))[..])
}

/// A power-of-two number of values, aligned to a cache line.
pub(crate) struct Buffer {
    /// The values, then room for a strip.
    values: &'static mut [f64],
    wipe: bool,
}

impl Buffer {
    /// A buffer that holds arbitrary values. With `wipe`, it is zeroed when dropped.
    pub fn new(length: usize, wipe: bool) -> Self {
        assert!(length.is_power_of_two() && length >= STRIP);
        let mut pool = pool();
        let values = pool.free[length.ilog2() as usize].pop().unwrap_or_else(|| {
            let slab =
                pool.slab.take().filter(|slab| slab.len() >= length + STRIP + GAP).unwrap_or_else(new_slab);
            let (values, rest) = slab.split_at_mut(length + STRIP);
            pool.slab = Some(&mut rest[GAP..]);
            values
        });
        Self { values, wipe }
    }
}

/// A finished limb. Its first strip is repeated after its end, so that a strip can be read from anywhere.
pub(crate) struct Limb(Buffer);

impl From<Buffer> for Limb {
    fn from(buffer: Buffer) -> Self {
        let mut limb = Self(buffer);
        limb.rewrite(|_| ());
        limb
    }
}

impl Limb {
    pub fn rewrite(&mut self, write: impl FnOnce(&mut [f64])) {
        write(&mut self.0);
        self.0.values.copy_within(..STRIP, self.0.values.len() - STRIP);
    }

    /// The limb repeated endlessly, from `offset` on.
    pub fn operand(&self, offset: usize) -> Operand<'_> {
        Operand { values: self.0.values, offset }
    }
}

impl Deref for Limb {
    type Target = [f64];

    fn deref(&self) -> &[f64] {
        &self.0
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let values = std::mem::take(&mut self.values);
        if self.wipe {
            values.zeroize();
        }
        pool().free[(values.len() - STRIP).ilog2() as usize].push(values);
    }
}

impl Deref for Buffer {
    type Target = [f64];

    fn deref(&self) -> &[f64] {
        &self.values[..self.values.len() - STRIP]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f64] {
        let length = self.values.len() - STRIP;
        &mut self.values[..length]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_does_not_reach_the_next_user() {
        // No other test uses this length, so the same storage comes back.
        let mut secret = Buffer::new(32, true);
        secret.fill(7.0);
        let address = secret.as_ptr();
        drop(secret);
        let next = Buffer::new(32, false);
        assert_eq!((next.as_ptr(), &next[..]), (address, &[0.0; 32][..]));
    }
}
