//! Looking a value up, window by window: construct, then select.
//!
//! The value `x` arrives as a constant polynomial. Multiplying it by a polynomial of slopes and adding one of
//! intercepts *constructs* every cell's line at `x`, each in its own coefficient. Cells that defer get the result
//! of their narrower window instead. A blind rotation of that ciphertext by the index of `x` then *selects* one.

use std::f64::consts::TAU;

use hushloop_approx::{Cell, Table, Window};
use hushloop_ring::{Factor, Poly, Rotation, Scalar, Sum};
use rayon::prelude::*;

use crate::keys::Keys;
use crate::rings::{Pair, Rings};

/// An input's distance from the middle of the range, in half-widths, is divided by this to give its share of the
/// modulus. Slopes are integers, so a larger number makes them finer. It also brings the input nearer to the
/// noise of the trace, which at this value lies 30 bits or more below a half-width.
const HEADROOM: f64 = (1 << 22) as f64;

/// A table as polynomials.
pub(crate) struct EncodedTable<'a> {
    rings: &'a Rings,
    table: &'a Table,
    windows: Vec<EncodedWindow>,
}

struct EncodedWindow {
    /// The index is `zoom·x + offset`, with half a turn for the window.
    zoom: Scalar,
    offset: Scalar,
    slopes: Poly,
    intercepts: Poly,
    /// Each window that it defers to, and ones in those cells.
    deferred: Vec<(usize, Poly)>,
}

impl<'a> EncodedTable<'a> {
    pub fn new(rings: &'a Rings, table: &'a Table) -> Self {
        assert_eq!(table.grid().cells, rings.small.degree(), "the table was fitted for another preset");
        let mut encoded = Self { rings, table, windows: Vec::new() };
        encoded.windows = table.windows().iter().map(|window| encoded.window(window)).collect();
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

    fn window(&self, window: &Window) -> EncodedWindow {
        let (rings, ring) = (self.rings, &self.rings.small);
        let share = |x: f64| (x - self.origin()) * self.input_scale();
        let line = |position: usize| match self.table.cell(window, ring.exponent(position)) {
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

        // The rounding of the zoom moves no index by more than a quarter of a cell from the window's middle.
        let middle = ring.degree() / 2;
        let zoom = (1.0 / (2.0 * ring.degree() as f64 * window.cell * self.input_scale())).round();
        EncodedWindow {
            zoom: ring.integer(zoom),
            offset: ring.integer(rings.turns(0.25 - zoom * share(window.centre(middle)))),
            slopes: poly(&|position| lines[position].0),
            intercepts: poly(&|position| rings.turns(lines[position].1)),
            deferred: (window.deferred.iter())
                .map(|(cells, inner)| (*inner, poly(&|at| f64::from(cells.contains(&ring.exponent(at))))))
                .collect(),
        }
    }

    /// The table's value at each input. All are constant polynomials, and share each pass over the rotation key.
    pub fn look_up(&self, keys: &Keys, inputs: &[Pair]) -> Vec<Pair> {
        let Rings { small: ring, basis, .. } = self.rings;
        // By window, and then by input.
        let mut results: Vec<Vec<Pair>> = Vec::new();
        for window in &self.windows {
            let rotation = |(at, x): (usize, &Pair)| {
                let (shift, exponents) = self.index(keys, window, x);
                let mut cells = x.each_ref().map(|part| Sum::of(part, &window.slopes));
                cells[0].push(&window.intercepts, Factor::ONE);
                for (inner, ones) in &window.deferred {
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
        results.pop().expect("a table has a window")
    }

    /// The exponents that bring the cell of `x` to the constant coefficient.
    fn index(&self, keys: &Keys, window: &EncodedWindow, [body, mask]: &Pair) -> (usize, Vec<usize>) {
        let Rings { small, narrow, basis, narrow_basis, .. } = self.rings;
        let sums =
            [Sum::of(body, &window.zoom).plus(&window.offset, Factor::ONE), Sum::of(mask, &window.zoom)];
        let index = small.evaluate(basis, sums).map(|part| small.divide(&part, narrow_basis));
        let index = keys.to_narrow.apply(small, &index).map(|part| narrow.project(&part));
        keys.to_binary.extract(self.rings, &index).exponents(self.rings.preset.lut())
    }
}
