//! The `plan` command, the options that change a plan, and the checks of `--verify`.

use std::fs::File;
use std::io::Read;
use std::num::NonZeroUsize;
use std::path::Path;

use hushloop::{Event, Optimization, Options, Subject, Verification};

use crate::arguments::{ModelChoice, Optimizations, Placement, Plan};
use crate::commands::{Failure, load, start, with_context};
use crate::console::Console;

pub fn plan(arguments: Plan, console: &mut Console) -> Result<(), Failure> {
    let options = with_optimizations(start(&arguments.engine)?.0, &arguments.optimizations)?;
    let options = arguments.template.applied_to(with_context(options, arguments.context));
    let mut options =
        arguments.variables.applied_to(arguments.system.applied_to(options)).tokens(arguments.tokens);
    if let Some(path) = &arguments.report {
        if holds_something_else(path) {
            return Err(Failure::NotAPage(path.clone()));
        }
        options = options.report(path);
    }
    let (choice, loaded) = (ModelChoice { model: arguments.model, revision: arguments.revision }, &mut None);
    let subject = match (&choice.model, &choice.revision.name) {
        (Some(name), None) => Subject::from(name.as_str()),
        _ => Subject::from(&*loaded.insert(load(&choice, console)?)),
    };
    let options = arguments.batch.into_iter().fold(arguments.sampling.applied_to(options), Options::batch);
    let options = arguments.ranks.and_then(NonZeroUsize::new).into_iter().fold(options, Options::ranks);
    let options =
        arguments.rank_memory.map(|gib| u64::from(gib) << 30).into_iter().fold(options, Options::rank_memory);
    let options = options.device(arguments.device.named);
    let forecast = hushloop::plan(subject, arguments.prompt_tokens, &options, |event| console.show(event))?;
    console.end_stage();
    console.show(Event::Text(&forecast.to_string()));
    console.json(&serde_json::from_str(&forecast.to_json()).expect("a forecast writes valid JSON"));
    if let Some(path) = &arguments.report {
        console.note(&format!("Wrote {}: open it in a browser", path.display()));
    }
    Ok(())
}

/// Whether a file with content but no page's name is there, such as the `config.json` being planned for.
fn holds_something_else(path: &Path) -> bool {
    const OPENING: &[u8] = b"<!doctype html";
    let is_named_as_page = path
        .extension()
        .is_some_and(|end| end.eq_ignore_ascii_case("html") || end.eq_ignore_ascii_case("htm"));
    let mut start = Vec::new();
    let has_content = path.is_file()
        && File::open(path)
            .and_then(|file| file.take(OPENING.len() as u64).read_to_end(&mut start))
            .is_ok_and(|read| read > 0);
    has_content && !is_named_as_page && !start.eq_ignore_ascii_case(OPENING)
}

pub fn with_optimizations(options: Options, choice: &Optimizations) -> Result<Options, Failure> {
    if choice.group_width.is_some() && choice.without.contains(&Optimization::Packing) {
        return Err(Failure::NoEffect("--group-width", "--without packing"));
    }
    let options = choice.schemes.applied_to(options.selection(choice.selecting.chosen()));
    let options = options.placement(match choice.placement {
        Placement::Rule => hushloop::Placement::Rule,
        Placement::Search => hushloop::Placement::Search,
    });
    let options = choice.without.iter().copied().fold(options, Options::without);
    Ok(choice.group_width.into_iter().fold(options, Options::group_width))
}

pub fn show_verification(checks: &Verification, console: &Console) {
    console.note("Step    Token    Plain      Gap   Alignment");
    for (number, step) in (1..).zip(&checks.steps) {
        let id = step.id.map_or("none".into(), |id| id.to_string());
        let (plain, gap, alignment) = (step.plain_id, step.gap, step.alignment);
        let remark = if step.agrees() { "" } else { "   differs" };
        console.note(&format!("{number:>4} {id:>8} {plain:>8} {gap:>8.3} {alignment:>11.7}{remark}"));
    }
    let agreeing = checks.steps.iter().filter(|step| step.agrees()).count();
    let first = checks.first_difference().map(|index| format!("; the first to differ is step {}", index + 1));
    console.note(&format!(
        "Tokens that agree with the plain model: {agreeing} of {}{}",
        checks.steps.len(),
        first.unwrap_or_default()
    ));
}
