//! `1/x` and `1/sqrt(x)` of a few values, by a series or through a lookup table (LUT).

use std::sync::Arc;

use hushloop_approx::{FitError, Interval, Series};
use hushloop_graph::{Graph, Lookup, Op, Owners, Plaintext, Tabulated, Value};

/// A table's error has a long tail, so its root mean square is this many times under a series' largest error.
const TABLE_MARGIN: f64 = 4.0;

/// The input of a table's range check reaches 1 when the result is off by this many tolerances, which its own error
/// all but never is.
const CHECK_TOLERANCES: f64 = 8.0;

/// A table is at least this exact, however loose its series may be, so that its range check stays steep.
const LOOSEST_TABLE: f64 = 1.0 / 512.0;

/// The widest ratio that a table takes alone. Beyond it, the low end is so near the noise that the range check would
/// fail.
const WIDEST_RATIO: f64 = 65536.0;

/// Which root of its argument an [`Inverse`] divides by.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Root {
    First = 1,
    Square = 2,
}

/// `top · (low / x)^(1/root)` for `x` in a range, from the point `t` of [-1, 1] that stands for `x`.
pub(crate) struct Inverse {
    /// None if the range is too wide for one.
    series: Option<Arc<Series>>,
    table: Arc<Tabulated>,
    root: Root,
    range: Interval,
    top: f64,
    tolerance: f64,
}

impl Inverse {
    /// `tolerance` is relative.
    pub fn new(root: Root, range: Interval, top: f64, tolerance: f64) -> Result<Self, FitError> {
        let of =
            move |x: f64| top * if root == Root::Square { (range.low / x).sqrt() } else { range.low / x };
        let series = match Series::fit_relative(of, range, tolerance) {
            Err(_) if range.high <= WIDEST_RATIO * range.low => None,
            fitted => Some(Arc::new(fitted?)),
        };
        let tolerance = tolerance.min(LOOSEST_TABLE);
        let name = if root == Root::Square { "1/sqrt(x)" } else { "1/x" };
        let table = Tabulated::new(
            name,
            move |t| of(range.at(t)),
            Interval::new(-1.0, 1.0),
            tolerance / TABLE_MARGIN,
        );
        Ok(Self { series, table, root, range, top, tolerance })
    }

    /// Whether it can do without a table.
    pub fn has_series(&self) -> bool {
        self.series.is_some()
    }

    /// The values that either way gives, or those of the table if there is no series.
    pub fn either(
        &self,
        g: &mut Graph,
        by_series: impl FnOnce(&mut Graph, &Arc<Series>) -> Vec<Value>,
        by_table: impl FnOnce(&mut Graph) -> Vec<Value>,
    ) -> Vec<Value> {
        match &self.series {
            Some(series) => g.either(|g| by_series(g, series), by_table),
            None => by_table(g),
        }
    }

    /// The scheme switch that reads the table. Its result must be [checked](Self::check).
    pub fn lookup(&self, owners: &Owners, prescale: u32) -> Op {
        Op::Lookup(Lookup { function: self.table.clone(), owners: owners.clone(), prescale })
    }

    /// Adds a range check that `x · result^root` has its expected value. A table clamps its input, so nothing else
    /// would show that `t` left its range.
    pub fn check(&self, g: &mut Graph, owners: &Owners, t: Value, result: Value) {
        let (root, half) = (self.root as i32, self.range.width() / 2.0);
        let x = g.apply(Op::Affine { factor: 1, constant: self.range.middle() / half }, &[t]);
        let power = if self.root == Root::Square { g.multiply(result, result) } else { result };
        let product = g.multiply(x, power);

        let expected = self.top.powi(root) * self.range.low / half;
        let factor = (expected * f64::from(root) * CHECK_TOLERANCES * self.tolerance).recip().ceil();
        let error = if owners.is_one() {
            g.apply(Op::Affine { factor: factor as i64, constant: -factor * expected }, &[product])
        } else {
            let (scaled, owners) =
                (g.apply(Op::Affine { factor: factor as i64, constant: 0.0 }, &[product]), owners.clone());
            g.add_plaintext(
                scaled,
                Plaintext::mask(-factor * expected, move |slot| owners.of(slot).is_some()),
            )
        };
        g.push(Op::RangeCheck(2), &[error]);
    }

    /// The function of `t`, by the series or the table as the planner chooses. `extra` is as in
    /// [`Graph::checked_series`].
    pub fn apply(&self, g: &mut Graph, owners: &Owners, t: Value, extra: usize) -> Value {
        self.apply_all(g, &[(owners.clone(), t)], extra)[0]
    }

    /// The same for several vectors, which all go the same way.
    pub fn apply_all(&self, g: &mut Graph, inputs: &[(Owners, Value)], extra: usize) -> Vec<Value> {
        let by_series = |g: &mut Graph, series: &_| {
            inputs.iter().map(|&(_, t)| g.checked_series(series, t, extra)).collect()
        };
        let by_table = |g: &mut Graph| {
            let look_up = |(owners, t): &(Owners, Value)| {
                let result = g.apply(self.lookup(owners, 1), &[*t]);
                self.check(g, owners, *t, result);
                result
            };
            inputs.iter().map(look_up).collect()
        };
        self.either(g, by_series, by_table)
    }
}
