//! Sums of products of polynomials, as expressions.

use crate::{CompactPoly, ModUp, Poly, Scalar};

/// One side of a product: a [`Poly`], a [`CompactPoly`], a [`ModUp`] or a [`Scalar`].
#[derive(Clone, Copy)]
pub struct Factor<'a> {
    pub(crate) source: Source<'a>,
    pub(crate) rotation: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    One,
    Scalar(&'a Scalar),
    Poly(&'a Poly),
    CompactPoly(&'a CompactPoly),
    ModUp(&'a ModUp),
    Inner(usize),
}

impl Factor<'_> {
    /// The constant 1.
    pub const ONE: Self = Self { source: Source::One, rotation: 0 };

    /// An inner sum of [`Ring::evaluate_nested`](crate::Ring::evaluate_nested). It cannot be rotated.
    pub fn inner(index: usize) -> Self {
        Self { source: Source::Inner(index), rotation: 0 }
    }

    /// Substitutes `X^(5^steps)` for `X`, which rotates the slots to the left.
    pub fn rotated(self, steps: usize) -> Self {
        assert!(!matches!(self.source, Source::Inner(_) | Source::CompactPoly(_)));
        Self { rotation: self.rotation + steps, ..self }
    }
}

macro_rules! factor_from {
    ($($kind:ident),+) => {$(
        impl<'a> From<&'a $kind> for Factor<'a> {
            fn from(value: &'a $kind) -> Self {
                Self { source: Source::$kind(value), rotation: 0 }
            }
        }
    )+};
}

factor_from!(Scalar, Poly, ModUp, CompactPoly);

/// A sum of products, not yet computed. Where a scalar is 0, the other factor need not have a limb.
#[derive(Clone, Default)]
pub struct Sum<'a>(pub(crate) Vec<[Factor<'a>; 2]>);

impl<'a> Sum<'a> {
    /// The single product `a·b`.
    pub fn of(a: impl Into<Factor<'a>>, b: impl Into<Factor<'a>>) -> Self {
        Self::default().plus(a, b)
    }

    /// This sum and `a·b`.
    pub fn plus(mut self, a: impl Into<Factor<'a>>, b: impl Into<Factor<'a>>) -> Self {
        self.push(a, b);
        self
    }

    /// Adds another sum.
    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Adds `a·b`.
    pub fn push(&mut self, a: impl Into<Factor<'a>>, b: impl Into<Factor<'a>>) {
        self.0.push([a.into(), b.into()]);
    }
}
