//! The shape under which each kernel's calls are counted.

use super::{Convert, Dot, Encode, ExternalProduct, Forward, Inverse, SwapPairs, TopDigit};
use crate::tally::{Kind, Shape, Shaped};

macro_rules! shaped {
    ($($call:ty: |$own:ident| $shape:expr;)+) => {$(
        impl Shaped for $call {
            fn shape(&self) -> Shape {
                let $own = self;
                $shape
            }
        }
    )+};
}

shaped! {
    Forward<'_>: |call| Shape { inputs: call.source.iter().len(), ..Shape::of(Kind::Forward, call.values.len()) };
    Inverse<'_>: |call| Shape::of(Kind::Inverse, call.values.len());
    Convert<'_, '_>: |call| Shape {
        inputs: call.shares.len(),
        targets: call.targets.len(),
        ..Shape::of(Kind::Convert, call.shares[0].0.len())
    };
    Dot<'_>: |call| Shape { inputs: call.terms.len() + call.narrow.len(), ..Shape::of(Kind::Dot, call.out.len()) };
    Encode<'_>: |call| Shape::of(Kind::Encode, call.values.len());
    SwapPairs<'_>: |call| Shape::of(Kind::Conjugate, call.out.len());
    TopDigit<'_>: |call| Shape::of(Kind::TopDigit, call.out.len());
    ExternalProduct<'_>: |call| Shape::of(Kind::ExternalProduct, call.digits[0].len());
}
