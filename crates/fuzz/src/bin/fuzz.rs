//! libFuzzer on the target that `HUSHLOOP_FUZZ` names, whose seeds go into the folder of that name. Without
//! the variable it lists the targets.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs, process};

use hushloop_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("HUSHLOOP_FUZZ").ok();
    TARGETS.iter().find(|target| Some(target.name) == name.as_deref()).unwrap_or_else(|| {
        println!("{}", TARGETS.map(|target| target.name).join(" "));
        process::exit(name.is_some().into())
    })
});

libfuzzer_sys::fuzz_target!(
    init: {
        for (number, seed) in (TARGET.seeds)().iter().enumerate() {
            assert!((TARGET.parse)(seed), "seed {number} is refused");
            fs::write(format!("{}/seed-{number}", TARGET.name), seed).expect("the corpus folder exists");
        }
    },
    |input: &[u8]| {
        (TARGET.parse)(input);
    }
);
