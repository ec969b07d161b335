//! The keys of a scheme switch, as they are made and as they are read.

use std::io::{self, Read, Write};

use hushloop_ckks::rlwe::{Sample, Secret, with_entropy};
use hushloop_ckks::{Context, SecretKey};
use hushloop_params::SecretKind;
use hushloop_ring::{Factor, ROTATION_DIGIT_BITS, Ring, RotationKey, RotationStep, Sum};
use rayon::prelude::*;

use crate::lwe::{BinarySecret, LweKey};
use crate::rings::Rings;
use crate::switching::{SwitchingKey, TraceKeys};

/// The samples of one step of a blind rotation: three cases of two rows.
const STEP_SAMPLES: u64 = 6;

/// In the order in which they are stored.
pub(crate) struct Keys {
    /// From the secret of CKKS to the small ring's, in the large ring.
    pub to_small: SwitchingKey,
    /// The way back.
    pub to_large: SwitchingKey,
    pub trace: TraceKeys,
    /// From the small ring's secret to the narrow ring's, in the small ring.
    pub to_narrow: SwitchingKey,
    pub to_binary: LweKey,
    pub rotation: RotationKey,
}

/// The bytes that [`write_keys`] writes.
pub fn key_bytes(context: &Context) -> u64 {
    let rings = Rings::new(context);
    let steps = context.preset().lut().lwe_dimension as u64 / 2;
    2 * SwitchingKey::bytes(&rings.large, &rings.basis)
        + TraceKeys::bytes(&rings.small, &rings.basis)
        + SwitchingKey::bytes(&rings.small, &rings.narrow_basis)
        + LweKey::bytes(&rings)
        + steps * STEP_SAMPLES * Sample::bytes(&rings.small, &rings.basis)
}

/// Makes and writes the keys for lookup tables under `key`. The three further secrets that they pass through
/// live only for this call.
pub fn write_keys(key: &SecretKey, sink: &mut dyn Write) -> io::Result<()> {
    let (rings, large) = (Rings::new(key.context()), key.secret());
    let draw = |ring: &Ring| {
        let coefficients = with_entropy(|generator| ring.for_secrets().ternary(generator));
        (Secret::new(rings.preset, ring, SecretKind::UniformTernary, &coefficients), coefficients)
    };
    let ((small, _), (narrow, narrow_coefficients)) = (draw(&rings.small), draw(&rings.narrow));
    let binary = BinarySecret::generate(rings.preset.lut().lwe_dimension);

    SwitchingKey::write(&rings.large, &rings.basis, large.poly().into(), &small, sink)?;
    SwitchingKey::write(&rings.large, &rings.basis, small.poly().into(), large, sink)?;
    TraceKeys::write(&rings.small, &rings.basis, &small, sink)?;
    SwitchingKey::write(&rings.small, &rings.narrow_basis, small.poly().into(), &narrow, sink)?;
    LweKey::write(&rings, &narrow_coefficients, &binary, sink)?;
    for &[first, second] in binary.0.as_chunks().0 {
        let cases = [first * (1 - second), (1 - first) * second, first * second];
        let samples: Vec<Sample> =
            cases.par_iter().flat_map_iter(|&holds| rotation_rows(&rings, &small, holds)).collect();
        samples.iter().try_for_each(|sample| sample.write_to(&rings.small, sink))?;
    }
    Ok(())
}

/// The two RGSW rows of a [`RotationStep`]'s case. The bit enters as a polynomial, which is wiped, and which takes
/// the same time to multiply by whatever its value.
fn rotation_rows(rings: &Rings, secret: &Secret, holds: u32) -> [Sample; 2] {
    let ring = rings.small.for_secrets();
    let gadget = (rings.modulus() / 2f64.powi(ROTATION_DIGIT_BITS)).round() * f64::from(holds);
    let message =
        ring.to_poly(&ring.coefficients(|position| gadget * f64::from(position == 0)), &rings.basis);
    [Factor::ONE, secret.poly().into()]
        .map(|row| secret.encrypt(&rings.small, Sum::of(&message, row), &rings.basis))
}

impl Keys {
    pub fn read(rings: &Rings, source: &mut dyn Read) -> io::Result<Self> {
        Ok(Self {
            to_small: SwitchingKey::read(&rings.large, &rings.basis, source)?,
            to_large: SwitchingKey::read(&rings.large, &rings.basis, source)?,
            trace: TraceKeys::read(&rings.small, &rings.basis, source)?,
            to_narrow: SwitchingKey::read(&rings.small, &rings.narrow_basis, source)?,
            to_binary: LweKey::read(rings, source)?,
            rotation: {
                let steps = (0..rings.preset.lut().lwe_dimension / 2)
                    .map(|_| read_step(&rings.small, &rings.basis, source));
                rings.small.rotation_key(rings.basis, steps.collect::<io::Result<_>>()?)
            },
        })
    }
}

fn read_step(ring: &Ring, basis: &[usize], source: &mut dyn Read) -> io::Result<RotationStep> {
    let mut row = || Sample::read_from(ring, basis, source).map(|sample| sample.expand(ring));
    Ok([[row()?, row()?], [row()?, row()?], [row()?, row()?]])
}
