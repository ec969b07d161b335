//! What a table lookup reads, and which slots hold its values.

use std::sync::{Arc, OnceLock};

use hushloop_approx::{Function, Grid, Interval, Lut, Tolerance};

/// A function that may go through a lookup table. The table is fitted when a planner first names its scheme.
pub struct Tabulated {
    /// How the function is written in a report.
    pub name: &'static str,
    function: Function,
    range: Interval,
    tolerance: f64,
    /// The segmented table, and the single one of constants.
    tables: [OnceLock<Lut>; 2],
}

impl Tabulated {
    /// `function` is positive and monotonic on `range`. `tolerance` is the relative error, as a root mean square.
    pub fn new(
        name: &'static str,
        function: impl Fn(f64) -> f64 + Send + Sync + 'static,
        range: Interval,
        tolerance: f64,
    ) -> Arc<Self> {
        Arc::new(Self { name, function: Arc::new(function), range, tolerance, tables: Default::default() })
    }

    /// The inputs that it is accurate on.
    pub fn range(&self) -> Interval {
        self.range
    }

    /// Its segmented table. Every call must name the same grid.
    pub fn table(&self, grid: Grid) -> &Lut {
        self.tables[0].get_or_init(|| {
            // No table is better than its scheme's noise, so the smallest results are allowed a little more than that.
            let largest = (self.function)(self.range.low).max((self.function)(self.range.high));
            let tolerance = Tolerance { relative: self.tolerance, absolute: 2.0 * grid.noise * largest };
            Lut::fit(self.function.clone(), self.range, tolerance, grid)
                .expect("a circuit's ranges are bounded, and take few segments")
        })
    }

    /// A single table of constants instead, to show what that would do to a model.
    pub fn single_table(&self, grid: Grid) -> &Lut {
        self.tables[1].get_or_init(|| {
            Lut::single(self.function.clone(), self.range, grid).expect("the range is finite and has no pole")
        })
    }
}

/// Says which of a few distinct values each slot of a vector holds. Each value is looked up once, for all its slots.
#[derive(Clone)]
pub struct Owners {
    count: usize,
    of: Option<Arc<OwnerOf>>,
}

type OwnerOf = dyn Fn(usize) -> Option<usize> + Send + Sync;

impl Owners {
    /// One value in every slot.
    pub const ONE: Self = Self { count: 1, of: None };

    /// `of(slot)` is the number, under `count`, of the value in a slot, if it holds one.
    pub fn new(count: usize, of: impl Fn(usize) -> Option<usize> + Send + Sync + 'static) -> Self {
        Self { count, of: Some(Arc::new(of)) }
    }

    /// The number of values.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The number of the value in a slot.
    pub fn of(&self, slot: usize) -> Option<usize> {
        self.of.as_ref().map_or(Some(0), |of| of(slot))
    }

    /// Whether it is [`Self::ONE`].
    pub fn is_one(&self) -> bool {
        self.of.is_none()
    }
}

/// A scheme switch: a few values leave CKKS, go through a lookup table (LUT) in TFHE, and come back by a bootstrap.
#[derive(Clone)]
pub struct Lookup {
    /// What each value is looked up in.
    pub function: Arc<Tabulated>,
    /// Where the values lie. Any other slot of the result is zero.
    pub owners: Owners,
    /// The pre-bootstrap scale of the second input, which shares the switch's bootstrap.
    pub prescale: u32,
}
