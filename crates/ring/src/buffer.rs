//! Pooled storage for limbs.
//!
//! An operation makes and drops hundreds of limbs. Taken from the system allocator, each would be
//! faulted in afresh, which costs more than the arithmetic on it. The pool never shrinks.

use std::alloc::{Layout, handle_alloc_error};
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::MmapMut;
use zeroize::Zeroize;

const SLAB_BYTES: usize = 32 << 20;

/// Values left between buffers. An odd number of cache lines keeps limbs that are read side by side
/// out of each other's cache sets.
const GAP: usize = 9 * 8;

struct Pool {
    /// By the logarithm of their length. The last one in is the likeliest to be in a cache.
    free: [Vec<&'static mut [f64]>; 24],
    slab: Option<&'static mut [f64]>,
}

fn pool() -> MutexGuard<'static, Pool> {
    static POOL: Mutex<Pool> = Mutex::new(Pool { free: [const { Vec::new() }; 24], slab: None });
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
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
    values: &'static mut [f64],
    wipe: bool,
}

impl Buffer {
    /// A buffer that holds arbitrary values. With `wipe`, it is zeroed when dropped.
    pub fn new(length: usize, wipe: bool) -> Self {
        assert!(length.is_power_of_two() && length >= 8);
        let mut pool = pool();
        let values = pool.free[length.ilog2() as usize].pop().unwrap_or_else(|| {
            let slab = pool.slab.take().filter(|slab| slab.len() >= length + GAP).unwrap_or_else(new_slab);
            let (values, rest) = slab.split_at_mut(length);
            pool.slab = Some(&mut rest[GAP..]);
            values
        });
        Self { values, wipe }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let values = std::mem::take(&mut self.values);
        if self.wipe {
            values.zeroize();
        }
        pool().free[values.len().ilog2() as usize].push(values);
    }
}

impl Deref for Buffer {
    type Target = [f64];

    fn deref(&self) -> &[f64] {
        self.values
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f64] {
        self.values
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_does_not_reach_the_next_user() {
        // No other test uses this length, so the same storage comes back.
        let mut secret = Buffer::new(8, true);
        secret.fill(7.0);
        let address = secret.as_ptr();
        drop(secret);
        let next = Buffer::new(8, false);
        assert_eq!((next.as_ptr(), &next[..]), (address, &[0.0; 8][..]));
    }
}
