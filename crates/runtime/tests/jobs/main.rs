//! Whole jobs, from a model to its tokens.

mod against_plain;
mod cutmax;
mod follow_ups;
mod models;
mod settings;

use hushloop_params::Preset;

fn preset() -> &'static Preset {
    Preset::by_name("insecure-test").unwrap()
}
