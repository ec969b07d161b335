//! Segmented lookup tables (LUTs), after ROSETTA (<https://arxiv.org/abs/2609.16915>), with a line in each cell.
//!
//! One blind rotation reads one *segment*: a stretch of the input that is cut into equal cells. Modulus switching
//! moves the index of the cell by a few cells. A constant in each cell would then err by `f'·δ` at a distance `δ`, but
//! a line that is evaluated at the true input errs only by about `f''·δ²/2`.
//!
//! Where the function bends too much even for that, the cells *defer* to a narrower segment, and hold its result.
//! Segments thus nest, and are as uneven as the function needs. The outermost ones only compare the input with the
//! ends of the range, and clamp it.

use std::ops::Range;
use std::sync::Arc;

use crate::Interval;

/// An index strays further than this many deviations with a probability under 2^-38.
const GUARD_DEVIATIONS: f64 = 7.0;

/// An input is clamped if it lies within this many widths of the range from its middle.
pub const REACH: f64 = 64.0;

/// Each segment costs a blind rotation for every value.
const MOST_SEGMENTS: usize = 32;

/// A narrower segment takes at most this share of its parent, or else two share the work.
const LARGEST_CHILD: f64 = 0.7;

/// Just outside the range, the last line goes on until the index is sure to have left it. It must not carry the
/// result further than this share from its value at the end, nor go on for more than this share of the range.
const OVERSHOOT: f64 = 0.25;
const LONGEST_OVERRUN: f64 = 1.0 / 16.0;

/// The resolution and the noise with which a preset evaluates tables.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    /// The cells of a segment.
    pub cells: usize,
    /// The modulus-switching noise: the standard deviation of an index, in cells.
    pub mod_switch_noise: f64,
    /// The error of any result, as a share of the table's largest value.
    pub noise: f64,
}

impl Grid {
    fn guard(&self) -> f64 {
        (GUARD_DEVIATIONS * self.mod_switch_noise).ceil()
    }
}

/// The root-mean-square error that is allowed at each input: `relative·|f(x)| + absolute`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tolerance {
    /// The share of the value.
    pub relative: f64,
    /// What is allowed besides.
    pub absolute: f64,
}

impl Tolerance {
    fn at(self, value: f64) -> f64 {
        self.relative * value.abs() + self.absolute
    }

    fn times(self, factor: f64) -> Self {
        Self { relative: self.relative * factor, absolute: self.absolute * factor }
    }
}

/// Why no table was made.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LutError {
    /// The range is empty, reversed or not finite.
    #[error("the range must run from a finite number to a larger one")]
    Range,
    /// The function is infinite or undefined somewhere in the range, or grows too fast to follow.
    #[error("the function has a pole in or too near that range")]
    Pole,
    /// The tolerance is too tight.
    #[error("that precision is out of reach by {missing_bits} bits")]
    Precision {
        /// A tolerance this many bits looser can be met.
        missing_bits: u32,
    },
}

/// The cells that one blind rotation chooses among. Cell `i` is centred at `start + i·cell`.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    /// The centre of the first cell.
    pub start: f64,
    /// The distance between cells.
    pub cell: f64,
    /// Runs of cells that hold the result of another segment, with the index of that segment.
    pub deferred: Vec<(Range<usize>, usize)>,
}

impl Segment {
    /// The segment that serves `span`, with guard cells on both sides.
    fn around(span: Interval, grid: &Grid) -> Self {
        let cell = span.width() / (grid.cells as f64 - 1.0 - 2.0 * grid.guard());
        Self { start: span.low - grid.guard() * cell, cell, deferred: Vec::new() }
    }

    /// The centre of a cell.
    pub fn centre(&self, index: usize) -> f64 {
        self.start + index as f64 * self.cell
    }

    /// The inputs whose index can fall on these cells.
    fn reaching(&self, cells: &Range<usize>, grid: &Grid) -> Interval {
        Interval::new(self.centre(cells.start), self.centre(cells.end - 1)).widened(grid.guard() * self.cell)
    }
}

/// What a cell gives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    /// This number.
    Constant(f64),
    /// The line through these two points `(x, y)`, at the input.
    Line([(f64, f64); 2]),
    /// The result of the segment of this index.
    Deferred(usize),
}

/// A function of one number that threads can share.
pub type Function = Arc<dyn Fn(f64) -> f64 + Send + Sync>;

/// A lookup table (LUT): a function on a range, ready to be evaluated by blind rotations.
#[derive(Clone)]
pub struct Lut {
    function: Function,
    range: Interval,
    grid: Grid,
    has_lines: bool,
    largest: f64,
    /// Each comes after those that it defers to, so the last gives the result.
    segments: Vec<Segment>,
}

impl Lut {
    fn empty(function: Function, range: Interval, grid: Grid, has_lines: bool) -> Result<Self, LutError> {
        if !(range.low < range.high && range.width().is_finite()) {
            return Err(LutError::Range);
        }
        let samples = (0..=grid.cells).map(|i| range.low + range.width() * (i as f64 / grid.cells as f64));
        let magnitudes: Vec<f64> = samples.map(|x| function(x).abs()).collect();
        if !magnitudes.iter().all(|y| y.is_finite()) {
            return Err(LutError::Pole);
        }
        let largest = magnitudes.into_iter().fold(f64::MIN_POSITIVE, f64::max);
        Ok(Self { function, range, grid, has_lines, largest, segments: Vec::new() })
    }

    /// The segmented table that meets `tolerance` at every input of `range`, and clamps those outside.
    pub fn fit(
        function: Function,
        range: Interval,
        tolerance: Tolerance,
        grid: Grid,
    ) -> Result<Self, LutError> {
        let empty = Self::empty(function, range, grid, true)?;
        let attempt = |bits: u32| {
            let mut table = empty.clone();
            let everywhere = Interval::new(range.middle(), range.middle()).widened(REACH * range.width());
            table.cover(everywhere, tolerance.times(2f64.powi(bits as i32)), 0).map(|_| table)
        };
        attempt(0).ok_or_else(|| {
            let missing_bits = (1..64).find(|&bits| attempt(bits).is_some());
            missing_bits.map_or(LutError::Pole, |missing_bits| LutError::Precision { missing_bits })
        })
    }

    /// One segment of constants, as in Lu et al., *PEGASUS: Bridging Polynomial and Non-polynomial Evaluations in
    /// Homomorphic Encryption*, <https://eprint.iacr.org/2020/1606>. It clamps nothing.
    pub fn single(function: Function, range: Interval, grid: Grid) -> Result<Self, LutError> {
        Ok(Self {
            segments: vec![Segment::around(range, &grid)],
            ..Self::empty(function, range, grid, false)?
        })
    }

    /// The comparison with zero: 1 above and -1 below, for magnitudes from `least` to `most`.
    pub fn sign(least: f64, most: f64, grid: Grid) -> Result<Self, LutError> {
        let mut table = Self::empty(Arc::new(f64::signum), Interval::new(-most, most), grid, false)?;
        let (middle, guard) = (grid.cells / 2, grid.guard() as usize);
        let doubtful = middle - guard - 1..middle + guard + 1;
        let mut segments = vec![Segment::around(table.range, &grid)];
        while let Some(last) = segments.last().filter(|last| (grid.guard() + 1.0) * last.cell > least) {
            if segments.len() == MOST_SEGMENTS {
                return Err(LutError::Range);
            }
            segments.push(Segment::around(last.reaching(&doubtful, &grid), &grid));
        }
        for (index, segment) in segments.into_iter().rev().enumerate() {
            let deferred = index.checked_sub(1).map(|inner| (doubtful.clone(), inner)).into_iter().collect();
            table.segments.push(Segment { deferred, ..segment });
        }
        Ok(table)
    }

    /// Adds the segments that serve `span`, under `depth` unfinished ones. Gives the index of the outermost.
    fn cover(&mut self, span: Interval, tolerance: Tolerance, depth: usize) -> Option<usize> {
        let (grid, mut segment) = (self.grid, Segment::around(span, &self.grid));
        if self.segments.len() + depth >= MOST_SEGMENTS {
            return None;
        }
        let mut runs: Vec<Range<usize>> = Vec::new();
        for index in 0..grid.cells {
            if !self.serves(&segment, index, tolerance)? {
                // Neighbouring runs share a segment, which costs less than two that are a little finer.
                match runs.last_mut() {
                    Some(run) if index - run.end < grid.cells / 8 => run.end = index + 1,
                    _ => runs.push(index..index + 1),
                }
            }
        }
        for run in runs {
            let parts = (run.len() as f64 / (LARGEST_CHILD * grid.cells as f64)).ceil() as usize;
            for part in 0..parts {
                let cells = run.start + run.len() * part / parts..run.start + run.len() * (part + 1) / parts;
                let Interval { low, high } = segment.reaching(&cells, &grid);
                // No input outside this segment's span comes to it.
                let inner =
                    Interval::new(low.max(span.low), high.min(span.high).max(span.low + segment.cell));
                let inner = Interval::new(inner.low.min(inner.high - segment.cell), inner.high);
                segment.deferred.push((cells, self.cover(inner, tolerance, depth + 1)?));
            }
        }
        self.segments.push(segment);
        Some(self.segments.len() - 1)
    }

    /// Whether a cell's own content is good enough. `None` if no finer cell would be either.
    fn serves(&self, segment: &Segment, index: usize, tolerance: Tolerance) -> Option<bool> {
        let Cell::Line([(x0, y0), (x1, y1)]) = self.cell(segment, index) else { return Some(true) };
        let (middle, overrun) = ((self.function)((x0 + x1) / 2.0), 2.0 * self.grid.guard() * segment.cell);
        if overrun > LONGEST_OVERRUN * self.range.width() {
            return Some(false);
        }
        let (allowed, noise) = (tolerance.at(middle), self.grid.noise * self.largest);
        if allowed <= noise {
            return None;
        }
        // The line errs by `f''/2 · (δ² - σ²)` at a distance `δ`, which is Gaussian with deviation `σ`.
        let error = (y0 - 2.0 * middle + y1).abs() / 2f64.sqrt();
        let overshoots = |end: f64| {
            let value = (self.function)(end);
            (segment.centre(index) - end).abs() <= overrun / 2.0
                && ((y1 - y0) / (x1 - x0)).abs() * overrun > OVERSHOOT * value.abs() + tolerance.at(value)
        };
        Some(error.hypot(noise) <= allowed && !overshoots(self.range.low) && !overshoots(self.range.high))
    }

    /// The content of one cell of one of the [`segments`](Self::segments).
    pub fn cell(&self, segment: &Segment, index: usize) -> Cell {
        if let Some(&(_, inner)) = segment.deferred.iter().find(|(cells, _)| cells.contains(&index)) {
            return Cell::Deferred(inner);
        }
        let (centre, Interval { low, high }) = (segment.centre(index), self.range);
        if !self.has_lines || !self.range.widened(self.grid.guard() * segment.cell).contains(centre) {
            return Cell::Constant((self.function)(centre.clamp(low, high)));
        }
        // The chord over one deviation on each side has no mean error.
        let deviation = (self.grid.mod_switch_noise * segment.cell).min(self.range.width() / 2.0);
        let middle = centre.max(low + deviation).min(high - deviation);
        Cell::Line([middle - deviation, middle + deviation].map(|x| (x, (self.function)(x.clamp(low, high)))))
    }

    /// The segments. Each comes after those that it defers to, so the last gives the result.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The inputs that it is accurate on.
    pub fn range(&self) -> Interval {
        self.range
    }

    /// The scheme that it was made for.
    pub fn grid(&self) -> Grid {
        self.grid
    }

    /// The largest magnitude of the function on the range.
    pub fn largest(&self) -> f64 {
        self.largest
    }

    /// The inputs of the range at which one segment takes over from another, in order.
    pub fn boundaries(&self) -> Vec<f64> {
        let ends = |segment: &Segment| -> Vec<f64> {
            let cells = segment.deferred.iter().flat_map(|(cells, _)| [cells.start, cells.end]);
            cells.map(|index| segment.centre(index) - segment.cell / 2.0).collect()
        };
        let mut boundaries: Vec<f64> =
            self.segments.iter().flat_map(ends).filter(|&x| self.range.contains(x)).collect();
        boundaries.sort_by(f64::total_cmp);
        boundaries
    }

    /// What a lookup gives, with each index and the result disturbed by a standard normal `draw`.
    pub fn model(&self, x: f64, draw: &mut dyn FnMut() -> f64) -> f64 {
        let Grid { cells, mod_switch_noise, noise } = self.grid;
        let (mut segment, mut sign) = (&self.segments[self.segments.len() - 1], 1.0);
        let value = loop {
            // Rounding is part of that noise. Past its last cell, a segment comes round negated.
            let index = (x - segment.start) / segment.cell
                + (mod_switch_noise * mod_switch_noise - 1.0 / 12.0).sqrt() * draw();
            let index = index.round().rem_euclid(2.0 * cells as f64) as usize;
            sign *= if index < cells { 1.0 } else { -1.0 };
            match self.cell(segment, index % cells) {
                Cell::Constant(y) => break y,
                Cell::Line([(x0, y0), (x1, y1)]) => break y0 + (x - x0) * (y1 - y0) / (x1 - x0),
                Cell::Deferred(inner) => segment = &self.segments[inner],
            }
        };
        sign * value + noise * self.largest * draw()
    }
}
