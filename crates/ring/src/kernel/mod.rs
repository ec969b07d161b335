//! The inner loops, each written once over SIMD vectors of eight `f64`, and the choice of instructions.
//!
//! Every kernel performs the same operations in the same order, so all give the same bits.

mod dot;
mod external;
mod field;
#[cfg(target_arch = "aarch64")]
mod neon;
mod shapes;
mod simd;
mod transform;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::LazyLock;

pub(crate) use dot::{Conversion, Convert, Dot, GROUP, MOST_SHARES, NarrowLimb, Operand, STRIP, SwapPairs};
pub(crate) use external::{ExternalProduct, TopDigit};
use simd::{Portable, Simd};
pub(crate) use transform::{Encode, Forward, Inverse, LEAF, transpose_leaves};

use crate::tally::{Shaped, Timer};

/// An inner loop with its operands, which can run on any instruction set.
pub(crate) trait Loop {
    /// Must be `#[inline(always)]`, as must all that it calls: only code that is inlined into the
    /// dispatcher is compiled with the wide instructions.
    fn run<V: Simd>(self);
}

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel(Instructions);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Instructions {
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::HasAvx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::HasAvx2),
    #[cfg(target_arch = "aarch64")]
    Neon,
    Portable,
}

impl Kernel {
    /// Every kernel that this CPU can run, the fastest first.
    pub fn available() -> Vec<Kernel> {
        let detected = [
            #[cfg(target_arch = "x86_64")]
            x86::HasAvx512::detect().map(Instructions::Avx512),
            #[cfg(target_arch = "x86_64")]
            x86::HasAvx2::detect().map(Instructions::Avx2),
            #[cfg(target_arch = "aarch64")]
            Some(Instructions::Neon),
            Some(Instructions::Portable),
        ];
        detected.into_iter().flatten().map(Kernel).collect()
    }

    /// The available kernel that `HUSHLOOP_KERNEL` names, or else the fastest.
    pub fn selected() -> Kernel {
        static SELECTED: LazyLock<Kernel> = LazyLock::new(|| {
            let wanted = std::env::var("HUSHLOOP_KERNEL").unwrap_or_default();
            let available = Kernel::available();
            available.iter().copied().find(|kernel| kernel.name() == wanted).unwrap_or(available[0])
        });
        *SELECTED
    }

    /// `avx512`, `avx2`, `neon` or `portable`.
    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Instructions::Neon => "neon",
            Instructions::Portable => "portable",
        }
    }

    pub(crate) fn run(self, call: impl Loop + Shaped) {
        let _timer = Timer::start(&call);
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512(proof) => proof.run(call),
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2(proof) => proof.run(call),
            #[cfg(target_arch = "aarch64")]
            Instructions::Neon => call.run::<neon::Neon>(),
            Instructions::Portable => call.run::<Portable>(),
        }
    }
}
