//! A norm in decode, and the matrices that read it, around one bootstrap.
//!
//! One position leaves most slots of a bootstrap empty, and the *carrier* uses them twice over. The matrices run before
//! the bootstrap, at the lowest level, and their products are what it refreshes. The slots that are still empty come back as
//! [waves](Waves) of the stream's sum of squares, whose weighted sum is the norm's factor. That factor thus takes one level,
//! however wide its range is.
//!
//! The products of the matrices lie one *section* apart. After the last come the waves, and the whole repeats:
//!
//! ```text
//! | gate . . . | up  waves | gate . . . | up  waves |
//! ```

use std::sync::{Arc, OnceLock};

use hushloop_approx::Cosines;
use hushloop_graph::{
    Direction, Graph, Layout, LinearMap, Op, Plaintext, Value, Waves, Weights, sum_rotations,
};

use super::norm::{Norm, TOLERANCE};

/// The period of the bootstrap's sine. A product whose column has length 1 is no larger than the stream, so it bears
/// the same pre-bootstrap scale, 4.
const SINE_PERIOD: f64 = 384.0;

/// The first waves are so slow that they give the sum itself, for the range check. Far out of range a wave comes round
/// again, so each is many times slower than the one before.
const CHECKS: usize = 4;
const SLOWER: f64 = 31.0;

/// With a polynomial of this degree over the root of the range's ratio, the check fails 4% under the range.
const CHECK_DEGREE: f64 = 16.0;

/// The deepest check that leaves a bootstrap at the levels that its other readers need anyway.
const MOST_DOUBLINGS: u32 = 11;

/// Where the products and the waves lie.
#[derive(Clone, Copy)]
struct Places {
    /// The products repeat after this many slots, and use the first few of them.
    period: usize,
    used: usize,
    /// The waves repeat after this multiple of the period.
    wave_period: usize,
}

impl Places {
    /// The shortest periods that leave room for so many waves.
    fn new(slots: usize, used: usize, waves: usize) -> Option<Self> {
        let periods = (0..=slots.ilog2()).map(|bits| 1 << bits).filter(|&period| period > used);
        let with = |period: usize| Self {
            period,
            used,
            wave_period: period * waves.div_ceil(period - used).next_power_of_two(),
        };
        periods.map(with).find(|places| places.wave_period <= slots)
    }

    /// The number of the wave in a slot that has no product.
    fn wave(self, slot: usize) -> Option<usize> {
        let own = (slot & (self.period - 1)).checked_sub(self.used)?;
        Some(((slot & (self.wave_period - 1)) >> self.period.ilog2()) * (self.period - self.used) + own)
    }
}

/// The matrices that read one norm.
pub(crate) struct Carrier {
    maps: Vec<Arc<LinearMap>>,
    /// For each entry of a period, the length of its column. Columns go through the bootstrap at length 1, which makes
    /// their noise alike.
    lengths: Arc<[f64]>,
    section: usize,
    places: Places,
    cosines: Cosines,
    coefficients: Arc<OnceLock<Vec<f64>>>,
    waves: Waves,
    /// What turns the sum of squares into a point of [-1, 1], and the doublings that check that.
    constant: f64,
    doublings: usize,
}

/// What comes out of the bootstrap.
#[derive(Clone, Copy)]
pub(crate) struct Carried<'a> {
    pub carrier: &'a Carrier,
    /// The products over their [lengths](Carrier::lengths), and the waves.
    pub vector: Value,
    /// The norm's factor, in every slot.
    pub factor: Value,
}

impl Carrier {
    /// For one or two matrices of the same shape, unless the slots are too few or the norm's stream is not steady.
    pub fn new(norm: &Norm, layout: Layout, matrices: &[&Arc<Weights>]) -> Option<Self> {
        let (gain, variance, columns) = (norm.steady_gain()?, norm.variance(), matrices[0].columns);
        let (ratio, section) = (variance.high / variance.low, columns.next_power_of_two());
        let doublings = ((CHECK_DEGREE * ratio.sqrt()) as usize).next_power_of_two().ilog2();
        let cosines = (doublings <= MOST_DOUBLINGS).then(|| Cosines::within(ratio, TOLERANCE / 4.0))?;
        let places =
            Places::new(layout.slots, (matrices.len() - 1) * section + columns, CHECKS + cosines.terms())?;

        let (mut maps, mut lengths) = (Vec::new(), Vec::new());
        for &weights in matrices {
            let own = column_lengths(weights);
            let gains =
                own.iter().map(|&length| if length > 0.0 { (length * gain).recip() as f32 } else { 0.0 });
            let map = LinearMap::new(
                Direction::FromExpanded,
                weights.clone(),
                layout.slots,
                layout.copies,
                places.period,
            );
            maps.push(Arc::new(map.with_gains(Some(gains.collect()))));
            lengths.extend(own);
            lengths.resize(maps.len() * section, 0.0);
        }

        // The squares of all the stream's copies sum to this, times a number that runs from about 0 to 2.
        let (unit, constant) = (layout.copies as f64 * gain * gain, norm.sum_constant());
        let (slope, offset) = ((ratio - 1.0) / 2.0, 1.0 + (constant + 1.0) * (ratio - 1.0) / 2.0);
        let of_row = move |slot: usize| match places.wave(slot) {
            Some(check @ ..CHECKS) => [(unit * SINE_PERIOD * SLOWER.powi(check as i32)).recip(), 0.0],
            Some(wave) if wave - CHECKS < cosines.terms() => {
                let frequency = cosines.frequency(wave - CHECKS);
                [frequency * slope / unit, (frequency * offset + 0.25).fract()]
            }
            _ => [0.0; 2],
        };
        Some(Self {
            maps,
            lengths: lengths.into(),
            section,
            places,
            cosines,
            coefficients: Arc::default(),
            waves: Waves { stride: 1, of_row: Arc::new(of_row), period: SINE_PERIOD, sums: None },
            constant,
            doublings: doublings as usize,
        })
    }

    /// The slots after which the products repeat.
    pub fn period(&self) -> usize {
        self.places.period
    }

    /// What each entry of a period must be multiplied by to give its product.
    pub fn lengths(&self) -> &Arc<[f64]> {
        &self.lengths
    }

    /// The products of the steady stream `x`, side by side.
    pub fn products(&self, g: &mut Graph, x: Value) -> Value {
        let product = |(index, map): (usize, &Arc<LinearMap>)| {
            let product = g.apply(Op::Linear(map.clone()), &[x]);
            let steps = self.period() - index * self.section;
            if index == 0 { product } else { g.apply(Op::Rotate(steps as isize), &[product]) }
        };
        let products = Vec::from_iter(self.maps.iter().enumerate().map(product));
        g.sum(&products)
    }

    /// Bootstraps those, and computes and checks the norm's factor.
    pub fn carry(&self, g: &mut Graph, x: Value, products: Value) -> Carried<'_> {
        let &Self { places, cosines, constant, .. } = self;
        let vector = g.apply(Op::Waves(self.waves.clone()), &[x, products]);

        let is_check = move |slot| places.wave(slot).is_some_and(|wave| wave < CHECKS);
        let sums = g.multiply_plaintext(vector, Plaintext::mask(1.0, is_check));
        let t = g.add_plaintext(sums, Plaintext::mask(constant, move |slot| places.wave(slot) == Some(0)));
        g.push(Op::RangeCheck(self.doublings), &[t]);

        let (coefficients, amplitude) = (self.coefficients.clone(), self.waves.amplitude());
        let weights = Plaintext::written_by(move |slots| {
            let coefficients = coefficients.get_or_init(|| cosines.coefficients());
            let weight = |slot| coefficients.get(places.wave(slot)?.checked_sub(CHECKS)?);
            slots
                .iter_mut()
                .enumerate()
                .for_each(|(slot, x)| *x = weight(slot).map_or(0.0, |c| c / amplitude));
        });
        let factor = g.apply(Op::MultiplyPlaintext(weights, sum_rotations(1, places.wave_period)), &[vector]);
        Carried { carrier: self, vector, factor }
    }
}

impl Carried<'_> {
    /// The product with one of the matrices, in replicated packing and without the factor.
    pub fn product(self, g: &mut Graph, matrix: usize) -> Value {
        let (Carrier { section, lengths, .. }, period) = (self.carrier, self.carrier.period());
        let (own, lengths) = (matrix * section..(matrix + 1) * section, lengths.clone());
        let mask = Plaintext::written_by(move |slots| {
            slots
                .chunks_mut(period)
                .for_each(|slots| slots[own.clone()].copy_from_slice(&lengths[own.clone()]));
        });
        g.apply(
            Op::MultiplyPlaintext(mask, sum_rotations(*section as isize, period / section)),
            &[self.vector],
        )
    }
}

/// All zero for an outline.
fn column_lengths(weights: &Weights) -> Vec<f64> {
    let mut squares = vec![0.0; weights.columns];
    for row in weights.data.chunks(weights.columns) {
        squares.iter_mut().zip(row).for_each(|(sum, &weight)| *sum += f64::from(weight).powi(2));
    }
    squares.into_iter().map(f64::sqrt).collect()
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::{CHECKS, SINE_PERIOD, SLOWER};

    /// A sum in range runs from 0 to 2. The waves are periodic in it, so one that is far out must not pass for one in range.
    #[test]
    fn the_slow_waves_never_all_come_round_together() {
        let passes = |sum: f64| {
            (0..CHECKS).all(|check| {
                let wave = SINE_PERIOD / TAU * (TAU * sum / SINE_PERIOD / SLOWER.powi(check as i32)).sin();
                (wave - f64::from(check == 0)).abs() < 1.1
            })
        };
        assert!([0.0, 1.0, 2.0].map(passes) == [true; 3]);
        assert_eq!((5..4_000_000).map(|halves| f64::from(halves) / 2.0).find(|&sum| passes(sum)), None);
    }
}
