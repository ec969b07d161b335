//! `proxy`: its grammar, and its calls to the library.

use std::path::PathBuf;

use clap::Args;
use clap::builder::RangedU64ValueParser;
use hushloop_proxy::Settings;
use serde_json::json;

use crate::cli::console::Console;
use crate::cli::failure::Failure;
use crate::cli::keys::{OwnCopy, unlocking};
use crate::cli::options::{Arithmetic, PaddingChoice};
use crate::cli::remote::{Address, connect};
use crate::cli::setup::{start, warn_if_insecure};
use crate::cli::wording::Variables;
use crate::remote::Connection;

/// The proxy's own folder within that of the keys.
const FOLDER: &str = "proxy";

#[derive(Args)]
pub struct Proxy {
    #[command(flatten)]
    address: Address,
    /// The folder of the keys, which are made if it has none. The files and batches of callers are kept there too
    #[arg(long, env = "HUSHLOOP_KEYS", hide_env_values = true)]
    keys: PathBuf,
    /// The port on loopback, or 0 for any free one
    #[arg(long, value_name = "P", default_value_t = 8751)]
    port: u16,
    /// The tokens to generate for a call that has no max_tokens. The server computes all of them
    #[arg(short = 'n', long, value_name = "N", default_value_t = 16, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    tokens: usize,
    /// Have the server keep no cache of a chat, so that each call pays for all its messages
    #[arg(long)]
    no_keep: bool,
    #[command(flatten)]
    padding: PaddingChoice,
    #[command(flatten)]
    variables: Variables,
    #[command(flatten)]
    own_copy: OwnCopy,
    #[command(flatten)]
    arithmetic: Arithmetic,
}

pub fn proxy(arguments: Proxy, console: &mut Console) -> Result<(), Failure> {
    let (options, mut params) = start(&arguments.arithmetic)?;
    let (remote, keys) = (connect(&arguments.address, console)?, &arguments.keys);
    let options = arguments.variables.applied_to(arguments.padding.applied_to(options));
    let options = unlocking(keys, arguments.own_copy.applied_to(options), console)?;
    let settings = Settings { port: arguments.port, tokens: arguments.tokens, keep: !arguments.no_keep };
    let proxy = hushloop_proxy::Proxy::start(&keys.join(FOLDER), settings, || {
        Connection::open(remote, keys, options, &mut |event| console.show(event))
            .inspect(|own| params = own.params())
    })?;
    console.end_stage();
    warn_if_insecure(params, console);
    let (url, api_key) = (proxy.url(), proxy.api_key());
    let fields = json!({ "url": url, "base_url": format!("{url}/v1"), "api_key": api_key, "secure": params.is_secure() });
    console.result(&format!("OPENAI_BASE_URL={url}/v1\nOPENAI_API_KEY={api_key}"), &fields);
    proxy.run(|event| console.show(event));
    Ok(())
}
