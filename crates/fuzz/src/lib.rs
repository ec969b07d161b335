//! Every file parser of the project, as a function of arbitrary bytes that panics if a property fails.
//!
//! No input may cause a panic or a hang, and what is accepted must mean what its bytes say. The tests feed
//! seeded mutations to these functions, and `run` feeds them from libFuzzer. Internal to `hushloop`.

mod models;
mod recipe;
mod sealed;
mod texts;

/// One parser.
#[derive(Clone, Copy)]
pub struct Target {
    /// Its name for `run`.
    pub name: &'static str,
    /// Inputs that it accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Says whether the input was accepted.
    pub parse: fn(&[u8]) -> bool,
}

const fn target(name: &'static str, seeds: fn() -> Vec<Vec<u8>>, parse: fn(&[u8]) -> bool) -> Target {
    Target { name, seeds, parse }
}

/// All of them.
pub const TARGETS: [Target; 15] = [
    target("container", sealed::container_seeds, sealed::container),
    target("manifest", sealed::manifest_seeds, sealed::manifest),
    target("secret-key", sealed::secret_key_seeds, sealed::secret_key),
    target("eval-keys", sealed::evaluation_keys_seeds, sealed::evaluation_keys),
    target("request", sealed::request_seeds, sealed::request),
    target("response", sealed::response_seeds, sealed::response),
    target("checkpoint", sealed::checkpoint_seeds, sealed::checkpoint),
    target("kept-cache", sealed::cache_seeds, sealed::cache),
    target("config", models::config_seeds, models::config),
    target("model-folder", models::folder_seeds, models::folder),
    target("calibration", models::calibration_seeds, models::calibration),
    target("tokenizer", texts::tokenizer_seeds, texts::tokenizer),
    target("chat-template", texts::template_seeds, texts::template),
    target("prompt", texts::prompt_seeds, texts::prompt),
    target("token-file", texts::token_file_seeds, texts::token_file),
];

/// What a parser says of bad input reaches a terminal, so it must be short. Returns the value, if any.
fn accepted<T>(outcome: Result<T, impl std::fmt::Display>) -> Option<T> {
    outcome
        .inspect_err(|error| assert!(error.to_string().len() < 4096, "a message is too long: {error}"))
        .ok()
}
