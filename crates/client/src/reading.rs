//! What a decrypted one-hot vector, or its sketch, says.

use hushloop_params::Sketch;

use crate::sketch;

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

/// A step that nobody reads may fail its range checks up to this, and still leave keys and values that a mask can hide. It
/// is twice the health of a step that replaces an end token. A series is then off by no more than a few times its value.
const HARMLESS_HEALTH: f64 = 4096.0;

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

    /// The same from the sums of the token's sketch.
    pub fn sketched(sketch: Sketch, sums: &[f64], health: &[f64]) -> Self {
        let entries = Self::is_healthy(health).then(|| sketch::entries(sketch, sums, TOLERANCE)).flatten();
        entries.map_or(Self::OutOfRange, Self::of_entries)
    }

    /// Whether a step's health vector shows no range violation.
    pub fn is_healthy(health: &[f64]) -> bool {
        health.iter().all(|x| x.abs() <= MAX_HEALTH)
    }

    /// Whether it shows one so large that the KV cache is spoiled, even for a follow-up that masks the step.
    pub fn spoils_cache(health: &[f64]) -> bool {
        !health.iter().all(|x| x.abs() <= HARMLESS_HEALTH)
    }

    /// Reads a vector that is split over `parts`. Entries past `vocabulary` mean nothing.
    pub fn of(parts: &[Vec<f64>], vocabulary: usize) -> Self {
        Self::of_entries(parts.iter().flatten().copied().take(vocabulary).enumerate())
    }

    /// Reads ids with their shares. Those that are left out must be zero.
    fn of_entries(entries: impl IntoIterator<Item = (usize, f64)>) -> Self {
        let (mut id, mut top) = (0, f64::NEG_INFINITY);
        let (mut tied, mut mass) = (0, 0.0);
        for (index, entry) in entries {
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
    use hushloop_params::Sketch;
    use rand::{Rng, SeedableRng};

    use super::Reading;

    /// Reads the sketch of a vector that is zero but for `entries`, with more noise than a response has.
    fn read_sketch(sketch: Sketch, entries: &[(usize, f64)]) -> Reading {
        let mut sums = Vec::from_iter((0..sketch.length()).map(|at| 3e-6 * (at as f64).sin()));
        for (&(id, share), quarter) in
            entries.iter().flat_map(|entry| (0..4).map(move |quarter| (entry, quarter)))
        {
            let [linear, square] = sketch.weights(quarter, id);
            sums[quarter * sketch.buckets + id % sketch.buckets] += linear * share + square * share * share;
        }
        Reading::sketched(sketch, &sums, &[])
    }

    #[test]
    fn two_ids_in_one_bucket_are_never_misread() {
        let (mut random, mut ambiguous) = (rand_chacha::ChaCha20Rng::seed_from_u64(1), 0);
        for (lanes, vocabulary) in [(1, 50_257), (1, 1 << 20), (64, 151_936)].repeat(40) {
            let sketch = Sketch::new(32_768, lanes, vocabulary);
            let leader = random.random_range(0..vocabulary);
            let height = (leader / sketch.buckets + random.random_range(1..sketch.heights() - 2))
                % (sketch.heights() - 1);
            let (rival, third) =
                (height * sketch.buckets + leader % sketch.buckets, (leader + 1) % vocabulary);
            for shares in [
                [1.0, 0.0, 0.0],
                [0.9985, 0.0015, 0.0],
                [0.996, 0.004, 0.0],
                [0.4137, 0.3781, 0.2],
                [1.0, -0.01, 0.0],
            ] {
                let entries = Vec::from_iter([leader, rival, third].into_iter().zip(shares));
                let reading = read_sketch(sketch, &entries);
                if reading != Reading::of_entries(entries.clone()) {
                    assert!(reading == Reading::OutOfRange && shares[1] != 0.0, "{entries:?}: {reading:?}");
                    ambiguous += usize::from(sketch.heights() < 64);
                }
            }
        }
        assert!(ambiguous <= 6, "{ambiguous} of 120 blends within a bucket of GPT-2 were unreadable");
    }

    #[test]
    fn a_bucket_that_no_two_ids_explain_or_that_others_explain_too_is_out_of_range() {
        let sketch = Sketch::new(32_768, 1, 50_257);
        // Heights 23 and 18 with these shares have the same sums.
        assert_eq!(read_sketch(sketch, &[(20 * 1024, 0.7), (25 * 1024, 0.3)]), Reading::OutOfRange);
        assert_eq!(
            read_sketch(sketch, &[(5, 0.4), (5 + 1024, 0.3), (5 + 9 * 1024, 0.3)]),
            Reading::OutOfRange
        );
        assert_eq!(read_sketch(sketch, &[(5, 1.0), (9, 0.3), (9 + 1024, -0.3)]), Reading::OutOfRange);
    }

    /// Reads 40 entries, split over two parts of 32 and zero but for `entries`.
    fn read(entries: &[(usize, f64)]) -> Reading {
        let mut parts = vec![vec![0.0; 32]; 2];
        entries.iter().for_each(|&(index, value)| parts[index / 32][index % 32] = value);
        let reading = Reading::of(&parts, 40);
        let within = Vec::from_iter(entries.iter().copied().filter(|&(id, _)| id < 40));
        assert_eq!(read_sketch(Sketch::new(512, 1, 40), &within), reading, "{entries:?}");
        reading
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
