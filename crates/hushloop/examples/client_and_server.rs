//! The five steps of a job, with the client's files and the server's in separate folders.
//!
//! `cargo run --release --example client_and_server` runs at 128 bits. Add `insecure-test` to see the
//! same steps in seconds, with no secrecy.

use std::{env, fs};

use hushloop::{Client, Event, Model, Options, Params};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let params = env::args().nth(1).map_or(Ok(Params::default()), |name| Params::named(&name))?;
    let options = Options::new().params(params).tokens(3);
    let (home, server) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let [manifest, eval_keys, request, response] =
        ["manifest", "eval.keys", "request", "response"].map(|name| server.path().join(name));

    // 1. The server describes its model.
    let model = Model::bundled()?;
    hushloop::write_manifest(&model, &manifest, &options)?;

    // 2. The client makes keys, and hands over the public ones.
    let client = Client::create(&manifest, home.path(), &options, |_| {})?;
    fs::rename(home.path().join("eval.keys"), &eval_keys)?;

    // 3. The client encrypts a prompt. It can go offline now.
    client.encrypt("ROMEO:", &request, &options, |_| {})?;

    // 4. The server generates under encryption.
    hushloop::run(&model, &eval_keys, &request, &response, &options, |event| {
        if let Event::Planned { bootstraps, estimated_seconds, .. } = event {
            eprintln!("{bootstraps} bootstraps, roughly {estimated_seconds:.0} s");
        }
    })?;

    // 5. The client reads the answer.
    let answer = client.decrypt(&response, &options)?;
    println!("{:?}", answer.text);
    for token in &answer.tokens {
        println!("{:?} {}", token.id, token.status.name());
    }
    Ok(())
}
