//! Where the kernels' time goes, and how little it could be.

use std::hint::black_box;

use crate::buffer::{Buffer, Limb};
use crate::kernel::{
    Conversion, Convert, Dot, Encode, ExternalProduct, Forward, Inverse, SwapPairs, TopDigit,
};
pub use crate::tally::{Kind, Shape, Tally, record};
use crate::{ROTATION_DIGIT_BITS, Ring};

/// One call of a kernel on operands of its own, which stay in the caches as it is repeated.
pub struct Rehearsal<'a> {
    ring: &'a Ring,
    shape: Shape,
    inputs: Vec<Limb>,
    outputs: Vec<Buffer>,
}

impl<'a> Rehearsal<'a> {
    /// The length is at most the ring's degree. A kernel's time does not depend on its data, so all values are 0.
    pub fn new(ring: &'a Ring, shape: Shape) -> Self {
        let zeros = |_| {
            let mut buffer = ring.buffer(shape.length);
            buffer.fill(0.0);
            buffer
        };
        let (inputs, outputs) = (0..(2 * shape.inputs).max(17), 0..shape.targets.max(2));
        Self {
            ring,
            shape,
            inputs: inputs.map(zeros).map(Limb::from).collect(),
            outputs: outputs.map(zeros).collect(),
        }
    }

    /// Makes the call.
    pub fn run(&mut self) {
        let Self { ring, shape, inputs, outputs } = self;
        let (kernel, prime, twiddles) = (ring.kernel, ring.modulus(0).value, &ring.modulus(0).twiddles);
        let share = |at: usize| (&inputs[at][..], 1.0 / prime as f64);
        let [values, second, ..] = &mut outputs[..] else { unreachable!("there are two outputs") };
        match shape.kind {
            Kind::Forward => {
                kernel.run(Forward {
                    values,
                    source: (shape.inputs > 0).then_some(&inputs[0]),
                    prime,
                    twiddles,
                });
            }
            Kind::Inverse => kernel.run(Inverse { values, source: &inputs[0], factor: 1.0, prime, twiddles }),
            Kind::Convert => {
                let weights = || vec![1.0; shape.inputs];
                let targets =
                    outputs.iter_mut().map(|out| Conversion { out, prime, weights: weights(), wrap: 1.0 });
                let shares = Vec::from_iter((0..shape.inputs).map(share));
                kernel.run(Convert {
                    shares: &shares,
                    targets: &mut Vec::from_iter(targets.take(shape.targets)),
                });
            }
            Kind::Dot => {
                let term = |at: usize| [0, 1].map(|side| inputs[2 * at + side].operand(0));
                let terms: [_; crate::kernel::GROUP] = std::array::from_fn(term);
                kernel.run(Dot {
                    out: values,
                    start: 0,
                    terms: &terms[..shape.inputs],
                    accumulates: false,
                    narrow: &[],
                    prime,
                });
            }
            Kind::Encode => {
                kernel.run(Encode { values, factor: 1.0, twiddles: &ring.precomputed.slot_twiddles })
            }
            Kind::Conjugate => kernel.run(SwapPairs { out: values, source: &inputs[0] }),
            Kind::TopDigit => {
                kernel.run(TopDigit {
                    out: values,
                    shares: [0, 1].map(share),
                    base: 2f64.powi(ROTATION_DIGIT_BITS),
                });
            }
            Kind::ExternalProduct => kernel.run(ExternalProduct {
                parts: [values, second],
                digits: [&inputs[12], &inputs[13]],
                factors: [14, 15, 16].map(|at| inputs[at].operand(0)),
                key: [0, 4, 8]
                    .map(|case| [0, 2].map(|row| [0, 1].map(|part| &inputs[case + row + part][..]))),
                prime,
            }),
        }
        black_box(outputs);
    }
}
