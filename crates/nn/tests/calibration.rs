//! Calibration is repeatable, cached and checked.

use std::fs;
use std::path::Path;

use hushloop_model::Model;
use hushloop_nn::{Calibration, CircuitError, Selection, calibrate, calibrate_for, check_fit};

fn bundled() -> Model {
    Model::load(None, &|_| {}).unwrap()
}

/// The calibration, and whether it was computed afresh.
fn run(prefix: &[u32], context: usize, cache: &Path) -> (Calibration, bool) {
    let mut shares = Vec::new();
    let calibration =
        calibrate(&bundled(), prefix, context, Some(cache), &mut |share| shares.push(share)).unwrap();
    assert!(shares.is_sorted() && shares.last().is_none_or(|&last| last == 1.0));
    (calibration, !shares.is_empty())
}

#[test]
#[ignore = "slow"]
fn slow_a_calibration_is_reused_only_when_it_is_whole_and_for_the_same_prefix() {
    let cache = tempfile::tempdir().unwrap();
    let (first, fresh) = run(&[0], 5, cache.path());
    assert!(fresh);
    assert_eq!(run(&[0], 40, cache.path()), (first.clone(), false));

    let path = fs::read_dir(cache.path()).unwrap().next().unwrap().unwrap().path();
    let text = fs::read_to_string(&path).unwrap();
    fs::write(&path, text.replace("\"context\":64", "\"context\":65")).unwrap();
    let one_thread = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    assert_eq!(one_thread.install(|| run(&[0], 5, cache.path())), (first.clone(), true));
    assert_eq!(fs::read_to_string(&path).unwrap(), text);

    let (other, fresh) = run(&[0, 9], 5, cache.path());
    assert!(fresh && other != first);
}

#[test]
fn each_selection_has_its_own_place_in_the_cache() {
    let cache = tempfile::tempdir().unwrap();
    let cutmax = || {
        let mut fresh = false;
        let calibration =
            calibrate_for(Selection::CutMax, &bundled(), &[7; 60], 64, Some(cache.path()), &mut |_| {
                fresh = true
            });
        (calibration.unwrap(), fresh)
    };
    let ((square, _), (first, fresh)) = (run(&[7; 60], 64, cache.path()), cutmax());
    assert!(fresh && first != square);
    assert_eq!([cutmax(), run(&[7; 60], 64, cache.path())], [(first, false), (square, false)]);
}

#[test]
fn a_cache_that_cannot_be_written_is_no_failure() {
    let file = tempfile::NamedTempFile::new().unwrap();
    // One position of room is the least that there can be.
    assert!(run(&[7; 63], 64, &file.path().join("below-a-file")).1);
}

#[test]
fn what_does_not_fit_is_refused() {
    let model = bundled();
    let attempt =
        |prefix: &[u32], context| calibrate(&model, prefix, context, None, &mut |_| {}).unwrap_err();
    assert!(matches!(attempt(&[0], 257), CircuitError::Context { limit: 256, .. }));
    assert!(matches!(attempt(&[0, 1], 2), CircuitError::Context { .. }));
    assert!(matches!(attempt(&[1024], 9), CircuitError::UnknownToken(1024)));
    assert!(matches!(check_fit(model.config(), 64), Err(CircuitError::TooWide { needed: 128, slots: 64 })));
}
