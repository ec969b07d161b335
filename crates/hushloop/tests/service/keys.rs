//! A key folder outlasts changes on the server, and the loss of all but its secret.

use safetensors::SafeTensors;
use safetensors::tensor::TensorView;

use crate::host::{Host, plain_tokens, until};
use crate::sandbox::{Sandbox, bundled};

#[test]
fn keys_and_unfinished_jobs_outlast_a_change_of_context() {
    let (mut host, client) = (Host::new(""), Sandbox::new());
    let unfinished = host.submit(&client, "O -n 1");
    client.refuses(&host.line("submit", "O -n 30"), &["context of 16"]);
    let stored = host.files("keys");

    host.context = Some(8);
    host.restart();
    client.refuses(&host.line("submit", "O -n 10"), &["context of 8"]);
    let answer = client.run(&host.line("fetch --wait --json", &unfinished)).done().json();
    assert_eq!(answer["tokens"], plain_tokens(&client, "O -n 1"));

    host.context = Some(64);
    host.restart();
    let longer = host.submit(&client, "O -n 30");
    until(|| host.job(&longer)["tokens_done"].as_u64() > Some(0));
    let answer = client.run(&host.line("fetch --json", &longer)).done().json();
    assert!(answer["tokens"][0] == plain_tokens(&client, "O -n 1")[0] && host.files("keys") == stored);
}

#[test]
fn the_default_context_takes_a_page_of_text() {
    // The bundled model, with its table of positions repeated to 2,048 rows.
    let (sandbox, weights) = (Sandbox::new(), bundled("model.safetensors"));
    let mut tensors = SafeTensors::deserialize(&weights).unwrap().tensors();
    let table = &mut tensors.iter_mut().find(|(name, _)| name.ends_with("wpe.weight")).unwrap().1;
    let rows = table.data().repeat(8);
    *table = TensorView::new(table.dtype(), vec![2048, table.shape()[1]], &rows).unwrap();
    sandbox.model("long", |config| config["n_positions"] = 2048.into());
    sandbox.write("long/model.safetensors", safetensors::serialize(tensors, None).unwrap());

    let mut host = Host::within(sandbox, "-m long", "");
    host.context = None;
    host.restart();
    Sandbox::new().refuses(&host.line("submit", "O -n 1024"), &["context of 1024"]);
}
