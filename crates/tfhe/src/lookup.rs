//! Evaluating a segmented lookup table at one value, segment by segment, after ROSETTA
//! (<https://arxiv.org/abs/2609.16915>).
//!
//! The value `x` arrives as a constant polynomial. Multiplying it by a polynomial of slopes and adding one of
//! intercepts *constructs* every cell's line at `x`, each in its own coefficient. Cells that defer get the result
//! of their narrower segment instead. A blind rotation of that ciphertext by the index of `x` then *selects* one:
//!
//! ```text
//! result = constant coefficient of X^(-index(x)) · Σ_i (slope_i·x + intercept_i)·X^i
//! ```

use std::f64::consts::TAU;

use hushloop_approx::{Cell, Lut, Segment};
use hushloop_ring::{Factor, Poly, Rotation, Scalar, Sum};
use rayon::prelude::*;

use crate::keys::Keys;
use crate::rings::{Pair, Rings};

/// An input's distance from the middle of the range, in half-widths, is divided by this to give its share of the
/// modulus. Slopes are integers, so a larger number makes them finer. It also brings the input nearer to the
/// noise of the trace, which at this value lies 30 bits or more below a half-width.
const HEADROOM: f64 = (1 << 22) as f64;

/// A table as polynomials.
pub(crate) struct EncodedLut<'a> {
    rings: &'a Rings,
    table: &'a Lut,
    segments: Vec<EncodedSegment>,
}

struct EncodedSegment {
    /// The index is `zoom·x + offset`, with half a turn for the segment.
    zoom: Scalar,
    offset: Scalar,
    slopes: Poly,
    intercepts: Poly,
    /// Each segment that it defers to, and ones in those cells.
    deferred: Vec<(usize, Poly)>,
}

impl<'a> EncodedLut<'a> {
    pub fn new(rings: &'a Rings, table: &'a Lut) -> Self {
        assert_eq!(table.grid().cells, rings.small.degree(), "the table was fitted for another preset");
        let mut encoded = Self { rings, table, segments: Vec::new() };
        encoded.segments = table.segments().iter().map(|segment| encoded.segment(segment)).collect();
        encoded
    }

    /// The share of the modulus that stands for 1 in the input.
    pub fn input_scale(&self) -> f64 {
        2.0 / self.table.range().width() / HEADROOM
    }

    /// The input that zero stands for.
    pub fn origin(&self) -> f64 {
        self.table.range().middle()
    }

    /// The prescale with which results come back.
    pub fn prescale(&self) -> f64 {
        self.rings.preset.lut().prescale / self.table.largest()
    }

    /// The share of the modulus that a bootstrap's sine turns into `y`.
    fn warped(&self, y: f64) -> f64 {
        (TAU * self.prescale() * y / self.rings.preset.noise().message_ratio).clamp(-1.0, 1.0).asin() / TAU
    }

    fn segment(&self, segment: &Segment) -> EncodedSegment {
        let (rings, ring) = (self.rings, &self.rings.small);
        let share = |x: f64| (x - self.origin()) * self.input_scale();
        let line = |position: usize| match self.table.cell(segment, ring.exponent(position)) {
            Cell::Deferred(_) => (0.0, 0.0),
            Cell::Constant(y) => (0.0, self.warped(y)),
            Cell::Line([(x0, y0), (x1, y1)]) => {
                let (y0, y1) = (self.warped(y0), self.warped(y1));
                let slope = ((y1 - y0) / ((x1 - x0) * self.input_scale())).round();
                // The intercept makes up for the slope's rounding at the middle of the chord.
                (slope, (y0 + y1) / 2.0 - slope * share((x0 + x1) / 2.0))
            }
        };
        let lines: Vec<(f64, f64)> = (0..ring.degree()).map(line).collect();
        let poly = |value: &dyn Fn(usize) -> f64| ring.to_poly(&ring.coefficients(value), &rings.basis);

        // The rounding of the zoom moves no index by more than a quarter of a cell from the segment's middle.
        let middle = ring.degree() / 2;
        let zoom = (1.0 / (2.0 * ring.degree() as f64 * segment.cell * self.input_scale())).round();
        EncodedSegment {
            zoom: ring.integer(zoom),
            offset: ring.integer(rings.turns(0.25 - zoom * share(segment.centre(middle)))),
            slopes: poly(&|position| lines[position].0),
            intercepts: poly(&|position| rings.turns(lines[position].1)),
            deferred: (segment.deferred.iter())
                .map(|(cells, inner)| (*inner, poly(&|at| f64::from(cells.contains(&ring.exponent(at))))))
                .collect(),
        }
    }

    /// The table's value at each input. All are constant polynomials, and share each pass over the rotation key.
    pub fn look_up(&self, keys: &Keys, inputs: &[Pair]) -> Vec<Pair> {
        let Rings { small: ring, basis, .. } = self.rings;
        // By segment, and then by input.
        let mut results: Vec<Vec<Pair>> = Vec::new();
        for segment in &self.segments {
            let rotation = |(at, x): (usize, &Pair)| {
                let (shift, exponents) = self.index(keys, segment, x);
                let mut cells = x.each_ref().map(|part| Sum::of(part, &segment.slopes));
                cells[0].push(&segment.intercepts, Factor::ONE);
                for (inner, ones) in &segment.deferred {
                    cells.iter_mut().zip(&results[*inner][at]).for_each(|(sum, part)| sum.push(part, ones));
                }
                Rotation { pair: ring.evaluate(basis, cells), shift, exponents }
            };
            let rotations: Vec<Rotation> = match ring.device() {
                // A device gets its values from one thread, but each index is switched on the host.
                Some(_) => inputs.par_iter().enumerate().map(rotation).collect(),
                None => inputs.iter().enumerate().map(rotation).collect(),
            };
            let selected = ring.blind_rotate(&keys.rotation, &rotations);
            results.push(selected.iter().map(|pair| keys.trace.isolate(ring, basis, pair)).collect());
        }
        results.pop().expect("a table has a segment")
    }

    /// The exponents that bring the cell of `x` to the constant coefficient.
    fn index(&self, keys: &Keys, segment: &EncodedSegment, [body, mask]: &Pair) -> (usize, Vec<usize>) {
        let Rings { small, narrow, basis, narrow_basis, .. } = self.rings;
        let sums =
            [Sum::of(body, &segment.zoom).plus(&segment.offset, Factor::ONE), Sum::of(mask, &segment.zoom)];
        let index = small.evaluate(basis, sums).map(|part| small.divide(&part, narrow_basis));
        let index = keys.to_narrow.apply(small, &index).map(|part| narrow.project(&part));
        keys.to_binary.extract(self.rings, &index).exponents(self.rings.preset.lut())
    }
}
