//! The three rings of a scheme switch.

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
    /// The ring of CKKS.
    pub large: Ring,
    /// The ring of a blind rotation.
    pub small: Ring,
    /// The ring that an index passes through on its way to the binary LWE secret.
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

    /// The integer that stands for a point of the torus: this share of `Q`, modulo `Q`.
    pub fn turns(&self, share: f64) -> f64 {
        ((share - share.round()) * self.modulus()).round()
    }
}
