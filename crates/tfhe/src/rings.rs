//! The three rings of a trip.

use hushloop_ckks::Context;
use hushloop_params::Preset;
use hushloop_ring::{Poly, Ring};

/// `[body, mask]`, which decrypts to `body + mask·s`.
pub(crate) type Pair = [Poly; 2];

pub(crate) struct Rings {
    pub preset: &'static Preset,
    /// The primes of everything between the two ends of a scheme switch. Their product is `Q`.
    pub basis: [usize; 2],
    /// The one prime of the narrow ring.
    pub narrow_basis: [usize; 1],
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
        let [small, narrow] =
            [preset.lut().rotation_degree, preset.lut().narrow_degree()].map(|degree| large.subring(degree));
        let basis = preset.lut_basis();
        Self { preset, basis, narrow_basis: [basis[0]], large, small, narrow }
    }

    /// `Q`, to the precision of `f64`.
    pub fn modulus(&self) -> f64 {
        self.preset.chain().product(self.basis)
    }

    /// The integer that stands for this share of `Q`. Whole turns are dropped.
    pub fn turns(&self, share: f64) -> f64 {
        ((share - share.round()) * self.modulus()).round()
    }
}
