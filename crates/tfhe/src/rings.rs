//! The three rings of a trip.

use hushloop_ckks::Context;
use hushloop_params::{Preset, TableParams};
use hushloop_ring::{Poly, Ring};

/// `[body, mask]`, which decrypts to `body + mask·s`.
pub(crate) type Pair = [Poly; 2];

/// The primes of everything between the two ends of a trip. Their product is `Q`.
pub(crate) const BASIS: [usize; 2] = TableParams::BASIS;

/// The one prime of the narrow ring.
pub(crate) const NARROW_BASIS: [usize; 1] = [BASIS[0]];

pub(crate) struct Rings {
    pub preset: &'static Preset,
    /// That of CKKS.
    pub large: Ring,
    /// The one that is rotated.
    pub small: Ring,
    /// The one that an index passes through.
    pub narrow: Ring,
}

impl Rings {
    pub fn new(context: &Context) -> Self {
        let (preset, large) = (context.preset(), context.ring().clone());
        let [small, narrow] = [preset.tables().rotation_degree, preset.tables().narrow_degree()]
            .map(|degree| large.subring(degree));
        Self { preset, large, small, narrow }
    }

    /// `Q`, to the precision of `f64`.
    pub fn modulus(&self) -> f64 {
        self.preset.chain().product(BASIS)
    }

    /// The integer that stands for this share of `Q`. Whole turns are dropped.
    pub fn turns(&self, share: f64) -> f64 {
        ((share - share.round()) * self.modulus()).round()
    }
}
