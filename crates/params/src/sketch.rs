//! The form in which a step's token goes back to the client. Server and client both follow it.
//!
//! A one-hot vector is nearly all zeros, so a *sketch* of it is enough. Id `i` falls into bucket `i % buckets`, at height
//! `i / buckets`. The sketch has four quarters, each with one sum for each bucket.

/// The steps that share a ciphertext of a lone prompt's response. More would blunt the range checks, whose slots are summed
/// in as many.
const MOST_STEPS: usize = 8;

/// The squares of small shares are multiplied by this, which keeps them clear of the noise.
const SQUARE_UNIT: f64 = 64.0;

/// The sizes of a job's sketches.
#[derive(Clone, Copy, Debug)]
pub struct Sketch {
    /// The steps whose results share a ciphertext.
    pub steps: usize,
    /// The sums in each quarter.
    pub buckets: usize,
    /// The number of token ids.
    pub vocabulary: usize,
}

/// The sums of one bucket, over its ids with the shares `p` at the heights `h`.
#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    /// `Σ p`, `Σ p·h` and `Σ p·h²`.
    pub moments: [f64; 3],
    /// `Σ p²`.
    pub squares: f64,
}

impl Sketch {
    /// For ciphertexts of so many slots, which so many lanes share.
    pub fn new(slots: usize, lanes: usize, vocabulary: usize) -> Self {
        let steps = (MOST_STEPS / lanes).max(1);
        Self { steps, buckets: (slots / lanes / steps / 4).max(1), vocabulary }
    }

    /// The entries of one lane's sketch, and of its health vector.
    pub fn length(self) -> usize {
        4 * self.buckets
    }

    /// The most ids in a bucket.
    pub fn heights(self) -> usize {
        self.vocabulary.div_ceil(self.buckets)
    }

    /// What an id's share, and the square of that, are multiplied by in a quarter.
    pub fn weights(self, quarter: usize, id: usize) -> [f64; 2] {
        let height = (id / self.buckets) as f64;
        match quarter {
            _ if id >= self.vocabulary => [0.0, 0.0],
            0 => [1.0, 0.0],
            1 => [height, 0.0],
            2 => [height * height / self.heights() as f64, 0.0],
            _ => [0.0, SQUARE_UNIT],
        }
    }

    /// A bucket of a sketch with these entries.
    pub fn bucket(self, entries: &[f64], index: usize) -> Bucket {
        let [mass, first, second, squares] =
            [0, 1, 2, 3].map(|quarter| entries[quarter * self.buckets + index]);
        Bucket { moments: [mass, first, second * self.heights() as f64], squares: squares / SQUARE_UNIT }
    }
}
