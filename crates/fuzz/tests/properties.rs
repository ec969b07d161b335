//! Seeded mutations of valid inputs, for every parser.

use std::panic;

use hushloop_fuzz::TARGETS;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

const NUMBERS: [&str; 9] =
    ["0", "1", "3", "-1", "65536", "1048577", "4294967296", "18446744073709551615", "1e308"];

fn mutate(input: &mut Vec<u8>, random: &mut StdRng) {
    if input.is_empty() {
        return input.push(random.random());
    }
    let at = random.random_range(0..input.len());
    let span = at..input.len().min(at + random.random_range(1..=16));
    match random.random_range(0..8) {
        0 => input[at] ^= 1 << random.random_range(0..8),
        1 => input[at] = random.random(),
        2 => input[span].fill(*[0, 255].choose(random).unwrap()),
        3 => drop(input.drain(span)),
        4 => drop(input.splice(at..at, input[span].to_vec())),
        5 => input.truncate(at),
        // Sizes and counts in JSON are where arithmetic goes wrong.
        _ => {
            let start = (at..input.len()).find(|&at| input[at].is_ascii_digit()).unwrap_or(at);
            let digits = input[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            input.splice(start..start + digits, NUMBERS.choose(random).unwrap().bytes());
        }
    }
}

#[test]
#[ignore = "slow"]
fn slow_every_parser_accepts_its_seeds_and_keeps_its_properties_under_mutation() {
    for target in TARGETS {
        let (seeds, mut random) = ((target.seeds)(), StdRng::seed_from_u64(1));
        assert!(seeds.iter().all(|seed| (target.parse)(seed)), "{} refuses a seed", target.name);
        // Each set of keys takes tens of megabytes.
        let cases = if target.name == "eval-keys" { 60 } else { 1000 };
        let mut refused = 0;
        for _ in 0..cases {
            let mut input = seeds.choose(&mut random).unwrap().clone();
            (0..random.random_range(1..=2)).for_each(|_| mutate(&mut input, &mut random));
            match panic::catch_unwind(|| (target.parse)(&input)) {
                Ok(accepted) => refused += usize::from(!accepted),
                Err(_) => panic!("{} fails on b\"{}\"", target.name, input.escape_ascii()),
            }
        }
        println!("{}: {refused} of {cases} refused", target.name);
        assert!(refused > 0, "{} accepts everything", target.name);
    }
}
