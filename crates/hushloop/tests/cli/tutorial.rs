//! The tutorial's two jobs, command by command.

use std::env;
use std::path::Path;

use crate::sandbox::{PROGRAM, Run, Sandbox};

const TUTORIAL: &str = include_str!("../../../../docs/tutorial.md");

/// Each command in the listings under `heading`, with the lines that follow it there.
fn listings(heading: &str) -> Vec<(&'static str, Vec<&'static str>)> {
    let section =
        TUTORIAL.split("\n## ").find(|section| section.lines().next().unwrap().ends_with(heading)).unwrap();
    let lines =
        section.split("```console\n").skip(1).flat_map(|rest| rest.split("```").next().unwrap().lines());
    let mut commands = Vec::<(_, Vec<_>)>::new();
    for line in lines {
        match line.strip_prefix("$ ") {
            Some(command) => commands.push((command, Vec::new())),
            None => commands.last_mut().unwrap().1.push(line),
        }
    }
    commands
}

#[test]
#[ignore = "slow"]
fn slow_labelling_and_a_follow_up_print_what_the_tutorial_shows() {
    let sandbox = Sandbox::new();
    sandbox.make_keys("");
    let path = format!("{}:{}", Path::new(PROGRAM).parent().unwrap().display(), env::var("PATH").unwrap());
    let commands = [listings("Label a few texts"), listings("Ask a follow-up question")].concat();
    assert!(commands.len() >= 10);
    for (command, shown) in commands {
        let printed =
            Run::of(sandbox.command("sh").env("PATH", &path).args(["-c", command]), b"").done().stdout;
        let cells = |text: &str| Vec::from_iter(text.split_whitespace().map(String::from));
        let (printed, shown) = (cells(&printed), cells(&shown.join("\n")));
        let is_alike = |(a, b): (&String, &String)| match (a.parse::<f64>(), b.parse::<f64>()) {
            (Ok(a), Ok(b)) => (a - b).abs() < 0.01,
            _ => a == b,
        };
        assert!(
            printed.len() == shown.len() && printed.iter().zip(&shown).all(is_alike),
            "{command}: {printed:?}"
        );
    }
}
