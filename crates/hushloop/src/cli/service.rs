//! `serve`: its grammar, and its calls to the library.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use hushloop::{Server, ServerOptions};
use serde_json::json;

use crate::cli::console::Console;
use crate::cli::failure::Failure;
use crate::cli::options::{Arithmetic, DeviceChoice, ModelChoice, Optimizations};
use crate::cli::setup::{load, start, warn_if_insecure, with_context, with_optimizations};
use crate::cli::wording::Template;

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    model: ModelChoice,
    /// The folder for the queue, the keys, the results and the kept caches
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The address to listen on. Any but loopback needs --api-key-file [default: 127.0.0.1]
    #[arg(long, value_name = "H")]
    host: Option<String>,
    /// The port, or 0 for any free one [default: 8750]
    #[arg(long, value_name = "P")]
    port: Option<u16>,
    /// The clients' tokens, one a line, as TOKEN or TOKEN client=NAME. Each client sees only its own keys and jobs
    #[arg(long, value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    /// Tokens that read the metrics of all clients together, and nothing else
    #[arg(long, value_name = "FILE", requires = "api_key_file")]
    metrics_key_file: Option<PathBuf>,
    /// Serve HTTPS with this certificate chain (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The key sets that one token may store [default: 16]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_keys: Option<u32>,
    /// The unfinished jobs that one token may have [default: 64]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_queue: Option<u32>,
    /// The GiB of kept caches that one token may have, or 0 to keep none [default: 32]
    #[arg(long, value_name = "GIB")]
    max_cache: Option<u32>,
    /// Refuse jobs that ask for the next token's logits. A classifier still gives its labels
    #[arg(long)]
    no_scoring: bool,
    /// How long ended jobs, their caches and unused keys are kept [default: 14]
    #[arg(long, value_name = "DAYS", value_parser = value_parser!(u64).range(1..=36_500))]
    keep_days: Option<u64>,
    /// How long a connection may stay silent [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(1..=3600))]
    idle_timeout: Option<u64>,
    /// The most positions that prefix, prompt and new tokens may take [default: 1024, or the model's limit if lower]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    #[command(flatten)]
    template: Template,
    #[command(flatten)]
    optimizations: Optimizations,
    #[command(flatten)]
    arithmetic: Arithmetic,
    #[command(flatten)]
    device: DeviceChoice,
}

impl Serve {
    fn server_options(&self) -> ServerOptions {
        let mut options = ServerOptions::new().scoring(!self.no_scoring);
        options = self.host.iter().fold(options, ServerOptions::host);
        options = self.port.into_iter().fold(options, ServerOptions::port);
        options = self.api_key_file.iter().fold(options, ServerOptions::api_key_file);
        options = self.metrics_key_file.iter().fold(options, ServerOptions::metrics_key_file);
        options =
            self.tls_cert.iter().zip(&self.tls_key).fold(options, |all, (chain, key)| all.tls(chain, key));
        options = self.max_keys.into_iter().fold(options, ServerOptions::max_keys);
        options = self.max_queue.into_iter().fold(options, ServerOptions::max_queue);
        let cache = self.max_cache.map(|gibibytes| u64::from(gibibytes) << 30);
        options = cache.into_iter().fold(options, ServerOptions::max_cache_bytes);
        let keep = self.keep_days.map(|days| Duration::from_secs(days * 24 * 60 * 60));
        options = keep.into_iter().fold(options, ServerOptions::keep);
        self.idle_timeout.map(Duration::from_secs).into_iter().fold(options, ServerOptions::idle_timeout)
    }
}

pub fn serve(arguments: Serve, console: &mut Console) -> Result<(), Failure> {
    let (options, params) = start(&arguments.arithmetic)?;
    let options = arguments.template.applied_to(with_context(options, arguments.context));
    let options = with_optimizations(options, &arguments.optimizations)?;
    let options = arguments.device.opened_for(options)?;
    let model = load(&arguments.model, console)?;
    let server =
        Server::start_with(model, &arguments.data, &arguments.server_options(), &options, |event| {
            console.show(event)
        })?;
    console.end_stage();
    warn_if_insecure(params, console);
    if server.is_exposed() {
        console.note(
            "warning: tokens cross the network in the clear. Give --tls-cert, or put a TLS proxy in front",
        );
    }
    console.note(&format!("Listening on {}", server.url()));
    console.json(&json!({ "url": server.url(), "secure": params.is_secure() }));
    server.run(|event| console.show(event));
    Ok(())
}
