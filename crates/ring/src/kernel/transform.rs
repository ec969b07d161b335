//! The number-theoretic transform, its inverse, and the encoder's complex transform.
//!
//! All three split a polynomial into its even and odd coefficients, so coefficients lie in bit-reversed
//! order. A *leaf* of 64 values takes six stages in registers, with one transposition between the third
//! and the fourth; to save a second one, the coefficients of each leaf are kept transposed. Above the
//! leaves, radix-4 passes run depth first, so that most of them work within the first-level cache.

use super::Loop;
use super::field::{Complexes, Field, ROUNDER, Residues};
use super::simd::{Line, Simd};

/// The values in a leaf, and so the shortest transform.
pub(crate) const LEAF: usize = 64;

/// Blocks of this many lines, with their twiddles, are too large for the second-level cache to hold.
const LARGE_BLOCK: usize = 2048;

/// A stage of a forward transform adds less than `q` to a residue. Under this prime, it can grow through all stages without a
/// reduction, which makes the transform *lazy*. The last reduction then gives the same bits as ever.
const SMALL_PRIME: u64 = 1 << 46;

/// Converts between bit-reversed order and the order in which coefficients are kept.
pub(crate) fn transpose_leaves(values: &mut [f64]) {
    for leaf in values.chunks_exact_mut(LEAF) {
        (0..8).for_each(|row| (0..row).for_each(|column| leaf.swap(8 * row + column, 8 * column + row)));
    }
}

/// The rows `(i, i + distance)` of a stage among eight vectors.
#[inline(always)]
const fn lower_rows(distance: usize) -> [usize; 4] {
    match distance {
        1 => [0, 2, 4, 6],
        2 => [0, 1, 4, 5],
        _ => [0, 1, 2, 3],
    }
}

/// Runs the body for each butterfly of the given stages, fully unrolled so that rows stay in registers.
macro_rules! butterflies {
    ([$($stage:literal),+], |$distance:ident, $row:ident| $body:block) => {$({
        let $distance: usize = $stage;
        let rows = const { lower_rows($stage) };
        { let $row = rows[0]; $body }
        { let $row = rows[1]; $body }
        { let $row = rows[2]; $body }
        { let $row = rows[3]; $body }
    })+};
}

#[inline(always)]
fn load_rows<V: Simd>(lines: &[Line]) -> [V; 8] {
    let mut rows = [V::splat(0.0); 8];
    for (row, line) in rows.iter_mut().zip(&lines[..8]) {
        *row = V::load(line);
    }
    rows
}

/// Asks for the leaf that will be needed a few leaves after the one that starts at `leaf`.
#[inline(always)]
fn prefetch_leaf<V: Simd>(leaf: &Line) {
    for line in 0..8 {
        V::prefetch(leaf.as_ptr().wrapping_add(4 * LEAF + 8 * line));
    }
}

/// Asks for what a pass will need a few steps after it needs these lines.
#[inline(always)]
fn prefetch_pass<V: Simd, const COUNT: usize>(lines: [&Line; COUNT]) {
    for line in lines {
        V::prefetch(line.as_ptr().wrapping_add(LEAF));
    }
}

#[inline(always)]
fn store_rows<V: Simd>(rows: [V; 8], lines: &mut [Line]) {
    for (row, line) in rows.iter().zip(&mut lines[..8]) {
        row.store(line);
    }
}

#[inline(always)]
fn quarters(block: &mut [Line]) -> [&mut [Line]; 4] {
    let quarter = block.len() / 4;
    let (a, rest) = block.split_at_mut(quarter);
    let (b, rest) = rest.split_at_mut(quarter);
    let (c, rest) = rest.split_at_mut(quarter);
    [a, b, c, &mut rest[..quarter]]
}

/// The twiddles of the two stages that join four blocks of `quarter` lines.
#[inline(always)]
fn pass_twiddles(table: &[Line], quarter: usize) -> [&[Line]; 3] {
    [&table[quarter..][..quarter], &table[2 * quarter..][..quarter], &table[3 * quarter..][..quarter]]
}

/// Coefficients to reduced evaluations.
pub(crate) struct Forward<'a> {
    pub values: &'a mut [f64],
    /// Integers under `2^50·q`. Without it, `values` holds reduced coefficients.
    pub source: Option<&'a [f64]>,
    pub prime: u64,
    pub twiddles: &'a [f64],
}

impl Loop for Forward<'_> {
    #[inline(always)]
    fn run<V: Simd>(self) {
        if self.prime < SMALL_PRIME { self.transform::<V, true>() } else { self.transform::<V, false>() }
    }
}

impl Forward<'_> {
    #[inline(always)]
    fn transform<V: Simd, const LAZY: bool>(self) {
        let field = Residues::<V>::new(self.prime);
        let (lines, table) = (self.values.as_chunks_mut().0, self.twiddles.as_chunks().0);
        let length = lines.len();
        for end in (8..=length).step_by(8) {
            let mut rows: [V; 8];
            prefetch_leaf::<V>(&lines[end - 8]);
            if let Some(source) = self.source {
                prefetch_leaf::<V>(&source.as_chunks().0[end - 8]);
                rows = load_rows(&source.as_chunks().0[end - 8..]);
                for row in &mut rows {
                    *row = field.reduce(*row);
                }
            } else {
                rows = load_rows(&lines[end - 8..]);
            }
            store_rows(forward_leaf::<V, LAZY>(field, rows, &table[..8]), &mut lines[end - 8..]);

            let mut size = 32;
            while end & (size - 1) == 0 {
                if size == length {
                    forward_pass::<V, LAZY, true>(field, lines, table);
                } else {
                    forward_pass::<V, LAZY, false>(field, &mut lines[end - size..end], table);
                }
                size *= 4;
            }
        }

        if length == 8 {
            for line in lines {
                field.reduce(V::load(line)).store(line);
            }
        } else if length.ilog2().is_multiple_of(2) {
            let (low, high) = lines.split_at_mut(length / 2);
            for ((low, high), twiddle) in low.iter_mut().zip(high).zip(&table[length / 2..]) {
                let (x, y) = (V::load(low), field.multiply(V::load(high), V::load(twiddle)));
                field.reduce(x.add(y)).store(low);
                field.reduce(x.sub(y)).store(high);
            }
        }
    }
}

/// Takes values up to `q`, and gives values up to `2.9·q` unless it is `LAZY`.
#[inline(always)]
fn forward_leaf<V: Simd, const LAZY: bool>(field: Residues<V>, mut rows: [V; 8], table: &[Line]) -> [V; 8] {
    butterflies!([1, 2, 4], |distance, row| {
        let product = field.multiply(rows[row + distance], V::splat(table[0][distance + row % distance]));
        (rows[row], rows[row + distance]) = (rows[row].add(product), rows[row].sub(product));
    });
    rows = V::transpose(rows);
    butterflies!([1, 2, 4], |distance, row| {
        let product = field.multiply(rows[row + distance], V::load(&table[distance + row % distance]));
        let kept = if distance == 1 && !LAZY { field.reduce(rows[row]) } else { rows[row] };
        (rows[row], rows[row + distance]) = (kept.add(product), kept.sub(product));
    });
    rows
}

/// Unless it is `LAZY`, takes values up to `2.9·q` and gives values up to `2.4·q`. The `LAST` gives reduced ones.
#[inline(always)]
fn forward_pass<V: Simd, const LAZY: bool, const LAST: bool>(
    field: Residues<V>,
    block: &mut [Line],
    table: &[Line],
) {
    let quarter = block.len() / 4;
    let [inner, outer_low, outer_high] = pass_twiddles(table, quarter);
    let [a, b, c, d] = quarters(block);
    for i in 0..quarter {
        if 4 * quarter >= LARGE_BLOCK {
            prefetch_pass::<V, _>([&a[i], &b[i], &c[i], &d[i], &inner[i], &outer_low[i], &outer_high[i]]);
        }
        let twiddle = V::load(&inner[i]);
        let x0 = if LAZY { V::load(&a[i]) } else { field.reduce(V::load(&a[i])) };
        let x1 = field.multiply(V::load(&b[i]), twiddle);
        let (x2, x3) = (V::load(&c[i]), field.multiply(V::load(&d[i]), twiddle));
        let (y0, y1) = (x0.add(x1), x0.sub(x1));
        let y2 = field.multiply(x2.add(x3), V::load(&outer_low[i]));
        let y3 = field.multiply(x2.sub(x3), V::load(&outer_high[i]));
        let mut z = [y0.add(y2), y1.add(y3), y0.sub(y2), y1.sub(y3)];
        if LAST {
            z = [field.reduce(z[0]), field.reduce(z[1]), field.reduce(z[2]), field.reduce(z[3])];
        }
        z[0].store(&mut a[i]);
        z[1].store(&mut b[i]);
        z[2].store(&mut c[i]);
        z[3].store(&mut d[i]);
    }
}

/// Runs every inverse pass whose block begins at line `start`. Residues stay within `q`. The first pass reads the
/// `source`, if there is one, which spares copying that.
#[inline(always)]
fn inverse_passes<V: Simd>(
    field: impl Field<V>,
    lines: &mut [Line],
    start: usize,
    table: &[Line],
    mut source: Option<&[Line]>,
) {
    let mut size = lines.len();
    if size.ilog2().is_multiple_of(2) {
        size /= 2;
        if start == 0 {
            let (low, high) = lines.split_at_mut(size);
            let source = source.take();
            for (i, ((low, high), twiddle)) in low.iter_mut().zip(high).zip(&table[size..]).enumerate() {
                let (x, y) = match source {
                    Some(source) => {
                        prefetch_pass::<V, _>([&source[i], &source[size + i], low, high, twiddle]);
                        (V::load(&source[i]), V::load(&source[size + i]))
                    }
                    None => (V::load(low), V::load(high)),
                };
                field.reduce(x.add(y)).store(low);
                field.divide(x.sub(y), V::load(twiddle)).store(high);
            }
        }
    }
    if let Some(source) = source.take_if(|_| size == 8) {
        lines.copy_from_slice(source);
    }
    while size > 8 {
        let quarter = size / 4;
        if start & (size - 1) == 0 {
            let [inner, outer_low, outer_high] = pass_twiddles(table, quarter);
            let [a, b, c, d] = quarters(&mut lines[start..][..size]);
            let source = source.take();
            for i in 0..quarter {
                if size >= LARGE_BLOCK {
                    prefetch_pass::<V, _>([
                        &a[i],
                        &b[i],
                        &c[i],
                        &d[i],
                        &inner[i],
                        &outer_low[i],
                        &outer_high[i],
                    ]);
                }
                let read = match source {
                    Some(source) => {
                        let read = [
                            &source[i],
                            &source[quarter + i],
                            &source[2 * quarter + i],
                            &source[3 * quarter + i],
                        ];
                        prefetch_pass::<V, _>(read);
                        read
                    }
                    None => [&a[i], &b[i], &c[i], &d[i]],
                };
                let (z0, z1, z2, z3) =
                    (V::load(read[0]), V::load(read[1]), V::load(read[2]), V::load(read[3]));
                let (y0, y2) = (z0.add(z2), field.divide(z0.sub(z2), V::load(&outer_low[i])));
                let (y1, y3) = (z1.add(z3), field.divide(z1.sub(z3), V::load(&outer_high[i])));
                let twiddle = V::load(&inner[i]);
                field.reduce(y0.add(y1)).store(&mut a[i]);
                field.divide(y0.sub(y1), twiddle).store(&mut b[i]);
                field.reduce(y2.add(y3)).store(&mut c[i]);
                field.divide(y2.sub(y3), twiddle).store(&mut d[i]);
            }
        }
        size = quarter;
    }
}

/// The first half of an inverse leaf, up to and including its transposition. Gives residues up to `2q`.
#[inline(always)]
fn inverse_half_leaf<V: Simd>(field: impl Field<V>, lines: &[Line], table: &[Line]) -> [V; 8] {
    let mut rows: [V; 8] = load_rows(lines);
    butterflies!([4, 2, 1], |distance, row| {
        let (sum, difference) = (rows[row].add(rows[row + distance]), rows[row].sub(rows[row + distance]));
        rows[row] = if distance == 2 { field.reduce(sum) } else { sum };
        rows[row + distance] = field.divide(difference, V::load(&table[distance + row % distance]));
    });
    V::transpose(rows)
}

/// Reduced evaluations to reduced coefficients, times `factor` and the length.
pub(crate) struct Inverse<'a> {
    pub values: &'a mut [f64],
    /// The evaluations.
    pub source: &'a [f64],
    pub factor: f64,
    pub prime: u64,
    pub twiddles: &'a [f64],
}

impl Loop for Inverse<'_> {
    #[inline(always)]
    fn run<V: Simd>(self) {
        let field = Residues::<V>::new(self.prime);
        let (lines, table) = (self.values.as_chunks_mut().0, self.twiddles.as_chunks().0);
        let factor = V::splat(self.factor);
        // The last twiddle is a square root of -1, so its inverse is its negative.
        let last = field.reduce(field.multiply(factor, V::splat(-table[0][1])));
        for start in (0..lines.len()).step_by(8) {
            inverse_passes(field, lines, start, table, (start == 0).then_some(self.source.as_chunks().0));
            let mut rows = inverse_half_leaf(field, &lines[start..], &table[..8]);
            butterflies!([4, 2, 1], |distance, row| {
                let (x, y) = (rows[row], rows[row + distance]);
                let twiddle = V::splat(table[0][(distance + row % distance) ^ 1]);
                (rows[row], rows[row + distance]) = match distance {
                    4 => (field.reduce(x.add(y)), field.multiply(x.sub(y), twiddle)),
                    2 => (x.add(y), field.multiply(x.sub(y), twiddle)),
                    _ => (
                        field.reduce(field.multiply(x.add(y), factor)),
                        field.reduce(field.multiply(x.sub(y), last)),
                    ),
                };
            });
            store_rows(rows, &mut lines[start..]);
        }
    }
}

/// Complex slots to integer coefficients, times `factor` and the number of slots.
pub(crate) struct Encode<'a> {
    pub values: &'a mut [f64],
    pub factor: f64,
    pub twiddles: &'a [f64],
}

impl Loop for Encode<'_> {
    #[inline(always)]
    fn run<V: Simd>(self) {
        let (lines, table) = (self.values.as_chunks_mut().0, self.twiddles.as_chunks().0);
        let (factor, rounder) = (V::splat(self.factor), V::splat(ROUNDER));
        let coarse_rounder = V::splat(ROUNDER * (1u64 << 40) as f64);
        for start in (0..lines.len()).step_by(8) {
            inverse_passes::<V>(Complexes, lines, start, table, None);
            // From here on, even rows hold real parts and odd rows imaginary parts.
            let mut rows: [V; 8] = inverse_half_leaf(Complexes, &lines[start..], &table[..8]);
            butterflies!([4, 2], |distance, row| {
                if row % 2 == 0 {
                    let (index, far) = (distance + row % distance, row + distance);
                    let (cosine, sine) = (V::splat(table[0][index]), V::splat(table[0][index + 1]));
                    let (real, imaginary) = (rows[row].sub(rows[far]), rows[row + 1].sub(rows[far + 1]));
                    (rows[row], rows[row + 1]) = (rows[row].add(rows[far]), rows[row + 1].add(rows[far + 1]));
                    rows[far] = imaginary.mul_add(sine, real.mul(cosine));
                    rows[far + 1] = real.neg_mul_add(sine, imaginary.mul(cosine));
                }
            });
            // Rounding in two parts reaches beyond 2^51, where one rounder would leave halves.
            for row in &mut rows {
                let coarse = row.mul_add(factor, coarse_rounder).sub(coarse_rounder);
                *row = row.mul_sub(factor, coarse).add(rounder).sub(rounder).add(coarse);
            }
            store_rows(rows, &mut lines[start..]);
        }
    }
}
