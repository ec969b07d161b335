//! What the library promises beyond what the command line shows.

use hushloop::{ErrorKind, Event, Mode, Model, Options, Params, Stage};

#[test]
fn the_cost_comes_first_and_tokens_come_while_the_server_works() {
    let cache = tempfile::tempdir().unwrap();
    let options =
        Options::new().params(Params::named("insecure-test").unwrap()).tokens(2).cache(cache.path());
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
