//! What a decrypted one-hot vector says.

/// How far an entry of a clean vector may be from 0 or 1. It is well above the noise of the
/// encrypted argmax, and bounds the share of any other token in what was fed back.
const TOLERANCE: f64 = 0.002;
/// The most tokens that may share the mass in a near tie.
const MAX_TIED: usize = 16;
/// The last rounds of the encrypted argmax push shares towards 0 or 1, which can lose mass but not add any.
const MAX_MASS: f64 = 1.01;
/// A top entry below this cannot be told from noise.
const MIN_TOP: f64 = 2.0 * TOLERANCE;

/// A sound step's health lies in [-1, 1]. The rest is room for noise.
const MAX_HEALTH: f64 = 2.0;

/// One generated token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// A clean one-hot vector with this id.
    Ok(u32),
    /// A blend of a few tokens, led by this one.
    NearTie(u32),
    /// Nothing that the encrypted argmax can produce from values within their ranges.
    OutOfRange,
}

impl Reading {
    /// Reads a step's token, unless its `health` says that a value left its range on the way.
    pub fn checked(one_hot: &[Vec<f64>], health: &[f64], vocabulary: usize) -> Self {
        if Self::is_healthy(health) { Self::of(one_hot, vocabulary) } else { Self::OutOfRange }
    }

    /// Whether a step's health vector shows no range violation.
    pub fn is_healthy(health: &[f64]) -> bool {
        health.iter().all(|x| x.abs() <= MAX_HEALTH)
    }

    /// Reads a vector that is split over `parts`. Entries past `vocabulary` mean nothing.
    pub fn of(parts: &[Vec<f64>], vocabulary: usize) -> Self {
        let (mut id, mut top) = (0, f64::NEG_INFINITY);
        let (mut tied, mut mass) = (0, 0.0);
        for (index, &entry) in parts.iter().flatten().take(vocabulary).enumerate() {
            // NaN is in no range.
            if !(-TOLERANCE..=1.0 + TOLERANCE).contains(&entry) {
                return Self::OutOfRange;
            }
            if entry > TOLERANCE {
                tied += 1;
                mass += entry;
            }
            if entry > top {
                (id, top) = (index as u32, entry);
            }
        }
        if tied == 1 && top >= 1.0 - TOLERANCE {
            Self::Ok(id)
        } else if tied <= MAX_TIED && mass <= MAX_MASS && top >= MIN_TOP {
            Self::NearTie(id)
        } else {
            Self::OutOfRange
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Reading;

    /// Reads 40 entries, split over two parts of 32 and zero but for `entries`.
    fn read(entries: &[(usize, f64)]) -> Reading {
        let mut parts = vec![vec![0.0; 32]; 2];
        entries.iter().for_each(|&(index, value)| parts[index / 32][index % 32] = value);
        Reading::of(&parts, 40)
    }

    #[test]
    fn a_clean_vector_is_ok_whatever_lies_past_the_vocabulary() {
        assert_eq!(read(&[(35, 0.9985), (3, 0.0019), (4, -0.0019)]), Reading::Ok(35));
        assert_eq!(read(&[(0, 1.0019), (40, f64::NAN), (41, 7.0)]), Reading::Ok(0));
    }

    #[test]
    fn a_range_violation_overrules_a_clean_vector() {
        let read = |health| Reading::checked(&[vec![0.0, 1.0]], &[1.0, health], 2);
        assert_eq!(read(-1.9), Reading::Ok(1));
        assert_eq!([2.1, -2.1, f64::NAN].map(read), [Reading::OutOfRange; 3]);
    }

    #[test]
    fn a_blend_is_a_near_tie_with_its_leader() {
        assert_eq!(read(&[(2, 0.4), (39, 0.6)]), Reading::NearTie(39));
        assert_eq!(read(&[(2, 0.999), (3, 0.003)]), Reading::NearTie(2));
        assert_eq!(read(&[(2, 0.997)]), Reading::NearTie(2));
        let sixteen: Vec<_> = (0..16).map(|index| (index, 0.01 + index as f64 * 1e-3)).collect();
        assert_eq!(read(&sixteen), Reading::NearTie(15));
    }

    #[test]
    fn anything_else_is_out_of_range() {
        let seventeen: Vec<_> = (0..17).map(|index| (index, 0.01)).collect();
        let cases: [&[(usize, f64)]; 8] = [
            &[],
            &[(1, 0.003)],
            &[(1, 1.003)],
            &[(1, 1.0), (2, 1.0)],
            &[(1, 1.0), (2, -0.003)],
            &[(1, 1.0), (39, f64::NAN)],
            &[(1, f64::INFINITY)],
            &seventeen,
        ];
        for entries in cases {
            assert_eq!(read(entries), Reading::OutOfRange, "{entries:?}");
        }
    }
}
