//! Scheme switches under real encryption, against the functions themselves.

use std::sync::{Arc, LazyLock};

use hushloop_approx::{Function, Interval, Lut, REACH, Tolerance};
use hushloop_ckks::{Context, Evaluator, SecretKey};
use hushloop_params::Preset;
use hushloop_tfhe::{LutEvaluator, SchemeSwitch, key_bytes, write_keys};

struct Party {
    preset: &'static Preset,
    secret: SecretKey,
    evaluator: Evaluator,
    tables: LutEvaluator,
}

impl Party {
    fn new(preset: &'static Preset) -> Self {
        let secret = SecretKey::generate(&Context::new(preset));
        Self { preset, evaluator: secret.evaluator(), tables: LutEvaluator::with_fresh_keys(&secret), secret }
    }

    /// Each input has one slot.
    fn look_up(&self, table: &Lut, inputs: &[f64]) -> Vec<f64> {
        let owners: Vec<_> =
            (0..self.preset.slots()).map(|slot| (slot < inputs.len()).then_some(slot)).collect();
        let input = self.secret.encrypt(inputs, 0).expand(self.secret.context());
        let switch = SchemeSwitch { table, owners: &owners, passenger: None, level: 1 };
        self.secret.decrypt(&self.tables.look_up(&self.evaluator, &input, &switch)[0])[..inputs.len()]
            .to_vec()
    }

    fn check_boundaries_and_ends(&self) {
        for (f, range, tolerance) in cases() {
            let table = Lut::fit(f.clone(), range, tolerance, self.preset.grid()).unwrap();
            let inputs = [table.boundaries(), vec![range.low, range.high]].concat();
            assert!(inputs.len() > 4);
            let shares: Vec<f64> = (self.look_up(&table, &inputs).iter().zip(&inputs))
                .map(|(y, &x)| (y - f(x)).abs() / (tolerance.relative * f(x).abs() + tolerance.absolute))
                .collect();
            // An error is a square of a Gaussian, so its tail is long: 30 deviations come once in 10^10.
            assert!(shares.iter().all(|&share| share < 30.0), "{shares:?} at {inputs:?}");
            assert!(shares.iter().filter(|&&share| share < 3.0).count() * 2 > shares.len(), "{shares:?}");
        }
    }
}

static SMALL: LazyLock<Party> = LazyLock::new(|| Party::new(Preset::by_name("insecure-test").unwrap()));

fn cases() -> [(Function, Interval, Tolerance); 4] {
    let relative = Tolerance { relative: 1.0 / 32768.0, absolute: 1e-5 };
    let absolute = Tolerance { relative: 0.0, absolute: 1e-5 };
    let gelu = |x: f64| x / 2.0 * (1.0 + (0.797_884_560_8 * (x + 0.044715 * x.powi(3))).tanh());
    [
        (Arc::new(f64::recip), Interval::new(0.01, 10.0), relative),
        (Arc::new(|x| x.powf(-0.5)), Interval::new(0.01, 100.0), relative),
        (Arc::new(|x| x / (1.0 + (-x).exp())), Interval::new(-20.0, 20.0), absolute),
        (Arc::new(gelu), Interval::new(-20.0, 20.0), absolute),
    ]
}

#[test]
fn every_boundary_and_both_ends_are_accurate() {
    SMALL.check_boundaries_and_ends();
}

#[test]
#[ignore = "slow"]
fn slow_every_boundary_and_both_ends_are_accurate_at_128_bits() {
    Party::new(Preset::secure_default()).check_boundaries_and_ends();
}

#[test]
fn an_input_outside_is_clamped_and_keeps_its_sign() {
    for (f, range, tolerance) in cases() {
        let table = Lut::fit(f.clone(), range, tolerance, SMALL.preset.grid()).unwrap();
        let distances = (0..40).map(|i| (REACH - 0.5) * range.width() * 0.65f64.powi(i));
        let inputs: Vec<f64> = distances.flat_map(|d| [range.low - d, range.high + d]).collect();
        for (y, x) in SMALL.look_up(&table, &inputs).into_iter().zip(inputs) {
            let end = f(x.clamp(range.low, range.high));
            assert!((y - end).abs() < 0.3 * end.abs() + 4e-5, "{y} at {x}");
        }
    }
}

#[test]
fn a_comparison_resolves_a_millionth_of_its_range() {
    let table = Lut::sign(1e-5, 10.0, SMALL.preset.grid()).unwrap();
    let inputs: Vec<f64> = (0..20).map(|i| 10.0 * (-0.485f64).powi(i)).collect();
    assert!(SMALL.look_up(&table, &inputs).iter().zip(inputs).all(|(y, x)| (y - x.signum()).abs() < 1e-6));
}

#[test]
fn values_share_one_bootstrap_with_a_passenger_and_return_to_all_their_slots() {
    let party = Party::new(SMALL.preset);
    let (f, range, tolerance) = &cases()[1];
    let table = Lut::fit(f.clone(), *range, *tolerance, party.preset.grid()).unwrap();
    let slots = 0..party.preset.slots();
    let owners: Vec<_> = slots.clone().map(|slot| Some(slot % 16).filter(|&head| head < 11)).collect();
    let x: Vec<f64> =
        owners.iter().map(|owner| owner.map_or(-7.0, |head| 0.02 * 2f64.powi(head as i32))).collect();
    let other: Vec<f64> = slots.map(|slot| (slot as f64).sin()).collect();
    let [input, passenger] = [&x, &other].map(|x| party.secret.encrypt(x, 2).expand(party.secret.context()));

    let switch = SchemeSwitch { table: &table, owners: &owners, passenger: Some((&passenger, 1)), level: 9 };
    let results = party.tables.look_up(&party.evaluator, &input, &switch);
    assert_eq!((party.tables.lookups(), party.evaluator.bootstraps()), (11, 1));
    assert!(results.iter().all(|result| result.level() == 9));
    let [y, refreshed] = [0, 1].map(|at| party.secret.decrypt(&results[at]));
    for (slot, owner) in owners.iter().enumerate() {
        let expected = owner.map_or(0.0, |_| f(x[slot]));
        assert!((y[slot] - expected).abs() < 1e-3 * expected + 1e-5, "{} in slot {slot}", y[slot]);
        assert!((refreshed[slot] - other[slot]).abs() < 2e-5);
    }
}

#[test]
fn keys_have_their_stated_length_and_damage_is_an_error() {
    let (context, mut keys) = (SMALL.secret.context(), Vec::new());
    write_keys(&SMALL.secret, &mut keys).unwrap();
    assert_eq!(keys.len() as u64, key_bytes(context));
    assert!(LutEvaluator::read_keys(context, &mut &keys[..keys.len() - 1]).is_err());
    assert!(LutEvaluator::read_keys(context, &mut &vec![0xff; keys.len()][..]).is_err());
}
