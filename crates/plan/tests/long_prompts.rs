//! A long prompt's passes are priced in series, without building each one's graph.

use std::sync::Arc;

use hushloop_model::Config;
use hushloop_nn::Transformer;
use hushloop_params::Preset;
use hushloop_plan::{Plan, Schemes, Settings};

#[test]
fn the_planned_bootstraps_are_those_of_every_schedule() {
    let preset = Preset::by_name("insecure-test").unwrap();
    let config = Config { layers: 2, positions: 1024, ..Config::shape("nanogpt").unwrap() };
    let transformer = Arc::new(Transformer::outline(&config, 1, 1024, preset.slots()).unwrap());
    let narrow = Settings { group_width: Some(8), ..Settings::default() };
    for (tokens, settings) in [
        (700, narrow),
        (400, Settings { group_width: Some(3), schemes: Schemes::Tfhe, ..narrow }),
        (150, Settings { packing: false, ..narrow }),
        (300, Settings { dead_work: false, ..narrow }),
    ] {
        let plan = Plan::with(transformer.clone(), preset, tokens, 1, settings).unwrap();
        let bootstraps = |pass| {
            let schedule = plan.schedule(pass, 0);
            schedule.instructions().map(|(own, node)| schedule.barrier_width(own, node) as u64).sum::<u64>()
        };
        let step = &plan.steps()[0];
        assert_eq!(step.bootstraps, (0..plan.passes().len()).map(bootstraps).sum::<u64>(), "{settings:?}");
        assert_eq!(
            step.bootstraps,
            step.barriers.iter().map(|(&width, count)| width as u64 * count).sum::<u64>()
        );
    }
}
