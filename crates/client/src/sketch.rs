//! From the [`Sketch`] of a one-hot vector back to its entries.

use hushloop_params::{Bucket, Sketch};

/// The most by which a bucket's sums may miss those of the ids that explain it, with heights counted from 0 to 1. It is
/// well above the noise of a response, and a twentieth of the smallest share that counts.
const MISFIT: f64 = 1e-4;

/// Two ids have the same sums as their mirror image about their mean height, which now and then falls on whole heights too.
/// Every explanation must therefore name each id that has more than this share.
const CERTAIN_SHARE: f64 = 0.25;

/// An id's height in its bucket, and its share.
type Entry = (usize, f64);

/// Each id whose share may exceed `negligible`, with that share. None if some bucket is not explained by one or two ids.
pub(crate) fn entries(sketch: Sketch, sums: &[f64], negligible: f64) -> Option<Vec<(usize, f64)>> {
    let mut entries = Vec::new();
    for index in 0..sketch.buckets {
        let bucket = sketch.bucket(sums, index);
        // NaN is in no range.
        if bucket.moments[0].abs() <= negligible && bucket.squares.abs() <= negligible * negligible {
            continue;
        }
        let heights = sketch.vocabulary.saturating_sub(index).div_ceil(sketch.buckets);
        let fits = (0..heights).flat_map(|height| fits(bucket, height, heights));
        let fits = Vec::from_iter(fits.filter(|(misfit, _)| *misfit <= MISFIT));
        let (_, own) = fits.iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
        let is_certain = |entry: &Entry| fits.iter().all(|(_, ids)| ids.iter().any(|id| id.0 == entry.0));
        if own.iter().any(|entry| entry.1 > CERTAIN_SHARE && !is_certain(entry)) {
            return None;
        }
        entries.extend(own.map(|(height, share)| (height * sketch.buckets + index, share)));
    }
    Some(entries)
}

/// Explanations of a bucket by an id at `height` and one other, each after the amount by which it misses.
fn fits(
    Bucket { moments: [mass, first, second], squares }: Bucket,
    height: usize,
    heights: usize,
) -> [(f64, [Entry; 2]); 2] {
    // Around this height, the moments are the other id's share times its distance, and times the square of that.
    let own = height as f64;
    let (first, second) = (first - mass * own, second - 2.0 * own * first + mass * own * own);
    let nearest = |distance: f64| ((own + distance).round() as usize).min(heights - 1);
    // The moments tell that share well if it is large, and the squares if it is small.
    let (far, small) =
        (nearest(second / first), (mass - (2.0 * squares - mass * mass).max(0.0).sqrt()) / 2.0);
    let large = if far == height { 0.0 } else { first / (far as f64 - own) };
    [(far, large), (nearest(first / small), small)].map(|(other, share)| {
        let distance = other as f64 - own;
        let misses = [
            (first - share * distance) / heights as f64,
            (second - share * distance * distance) / (heights as f64).powi(2),
            squares - share * share - (mass - share).powi(2),
        ];
        (misses.iter().map(|miss| miss.abs()).sum(), [(height, mass - share), (other, share)])
    })
}
