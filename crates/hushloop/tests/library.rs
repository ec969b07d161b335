//! What the library promises beyond what the command line shows.

use hushloop::{ErrorKind, Event, Mode, Model, Options, Padding, Params, Stage};

#[test]
fn the_cost_comes_first_and_tokens_come_while_the_server_works() {
    let cache = tempfile::tempdir().unwrap();
    let options =
        Options::new().params(Params::named("insecure-test").unwrap()).tokens(2).cache(cache.path());
    let options = options.padding(Padding::None);
    let (mut order, mut text) = (Vec::new(), String::new());
    let on_event = |event: Event| match event {
        Event::Accepted { .. } => order.push("accepted"),
        Event::Planned { .. } => order.push("planned"),
        Event::Progress { stage: Stage::Calibration, .. } => order.push("calibration"),
        Event::Progress { stage: Stage::KeyGeneration, .. } => order.push("keys"),
        Event::Progress { stage: Stage::Generation, share, .. } if share < 1.0 => order.push("work"),
        Event::Token(_) => order.push("token"),
        Event::Text(piece) => text.push_str(piece),
        _ => {}
    };
    // On a pool of one thread, the two ends of the keys' pipe must not wait for each other.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let generation =
        pool.install(|| hushloop::generate(&Model::bundled()?, "O", &options, on_event)).unwrap();
    order.dedup();
    assert_eq!(order, ["accepted", "calibration", "planned", "keys", "work", "token", "work", "token"]);
    assert_eq!(text, generation.answer.text);
}

#[test]
fn errors_have_kinds() {
    let model = Model::bundled().unwrap();
    let kind = |prompt, tokens| {
        let options = Options::new().mode(Mode::Plain).tokens(tokens);
        hushloop::generate(&model, prompt, &options, |_| {}).unwrap_err().kind()
    };
    assert_eq!(
        [kind("", 1), kind("O", 0), kind("O", 1000)],
        [ErrorKind::Prompt, ErrorKind::Prompt, ErrorKind::Context]
    );
    assert_eq!(Params::named("none").unwrap_err().kind(), ErrorKind::Params);
    assert_eq!(Model::load("./no/such/folder", |_| {}).unwrap_err().kind(), ErrorKind::Model);
    assert_eq!(hushloop::inspect("no-such-file", |_| {}).unwrap_err().kind(), ErrorKind::File);
}

#[test]
#[ignore = "slow"]
fn slow_first_tokens_follow_the_plain_models_distribution() {
    const DRAWS: u64 = 1500;
    const TEMPERATURE: f64 = 0.8;
    let (model, mut counts) = (Model::bundled().unwrap(), vec![0.0; 1024]);
    let options =
        Options::new().tokens(1).ignore_eos(true).mode(hushloop::Mode::Plain).temperature(TEMPERATURE);
    let mut prompt_ids = Vec::new();
    for seed in 0..DRAWS {
        let generation = hushloop::generate(&model, "My good", &options.clone().seed(seed), |_| {}).unwrap();
        counts[generation.answer.tokens[0].id.unwrap() as usize] += 1.0;
        prompt_ids = generation.prompt_ids;
    }

    let exact = hushloop_model::Model::load(None, &|_| {}).unwrap();
    let mut cache = hushloop_model::KvCache::new(exact.config());
    let logits = hushloop_model::Forward::new(&exact).extend(&mut [(&mut cache, &prompt_ids)], &mut ());
    let weights: Vec<f64> =
        logits.row(logits.rows - 1).iter().map(|&x| (f64::from(x) / TEMPERATURE).exp()).collect();
    let scale = DRAWS as f64 / weights.iter().sum::<f64>();
    let (mut bins, rare): (Vec<_>, Vec<_>) =
        weights.iter().map(|w| w * scale).zip(counts).partition(|(expected, _)| *expected >= 5.0);
    bins.push(rare.iter().fold((0.0, 0.0), |sum, bin| (sum.0 + bin.0, sum.1 + bin.1)));
    let chi_square: f64 = bins.iter().map(|(expected, seen)| (seen - expected).powi(2) / expected).sum();
    // Its mean is the degrees of freedom, and its variance twice that.
    let freedom = bins.len() as f64 - 1.0;
    assert!(
        freedom >= 10.0 && chi_square < freedom + 3.0 * (2.0 * freedom).sqrt(),
        "{chi_square} on {freedom}"
    );
}
