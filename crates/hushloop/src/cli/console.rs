//! All printing: results on standard output, everything else on standard error.
//!
//! Whatever passes through here is made safe for a terminal, since even a pipe often ends in one.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use hushloop::{Event, Stage};
use hushloop_base::terminal_safe;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use serde_json::Value;

/// A stage shows nothing until it has lasted this long, so that quick ones stay quiet.
const PATIENCE: Duration = Duration::from_millis(500);
/// The time between lines of progress where there is no terminal to draw a bar on.
const LOG_INTERVAL: Duration = Duration::from_secs(15);
const BAR_STEPS: f64 = 1000.0;
const LEAST_NAME_WIDTH: usize = 14;

pub struct Console {
    json: bool,
    /// Whether the one JSON object has been printed.
    has_printed_json: bool,
    meter: Option<Meter>,
    /// The unfinished last line of the answer. A bar on the same terminal would overwrite it, so the
    /// bar shows it instead until it is complete.
    held_line: String,
    /// The first failure to write a result. The work goes on, and the failure is reported at its end.
    failure: Option<io::Error>,
}

/// The progress of one stage.
struct Meter {
    stage: Stage,
    start: Instant,
    /// What was done before `start`, as by an earlier process.
    first_share: f64,
    next_report: Instant,
    bar: Option<ProgressBar>,
}

impl Console {
    pub fn new(json: bool) -> Self {
        Self { json, has_printed_json: false, meter: None, held_line: String::new(), failure: None }
    }

    /// Prints a line on standard error.
    pub fn note(&self, message: &str) {
        // There is nowhere left to report a failure of standard error.
        let _ = self.above_bar(|| writeln!(io::stderr(), "{}", terminal_safe(message)));
    }

    pub fn show(&mut self, event: Event) {
        match event {
            Event::Accepted { .. } | Event::Planned { .. } => self.end_stage(),
            Event::Progress { stage, share, .. } => self.progress(stage, share),
            Event::Text(text) if !self.json => self.text(&terminal_safe(text)),
            _ => {}
        }
        note_of(event).iter().for_each(|line| self.note(line));
    }

    /// Ends the answer's text with a newline.
    pub fn end_text(&mut self) {
        self.end_stage();
        if !self.json {
            self.text("\n");
        }
    }

    /// Prints a result, if JSON was asked for.
    pub fn json(&mut self, result: &Value) {
        if self.json {
            self.end_stage();
            self.has_printed_json = true;
            self.print(&(safe_json(result) + "\n"));
        }
    }

    /// Prints an error, and also as JSON if that was asked for and no result has been printed.
    pub fn error(&mut self, kind: &str, message: &str) {
        self.note(&format!("error: {message}"));
        if !self.has_printed_json {
            self.json(&serde_json::json!({ "error": message, "error_kind": kind }));
        }
    }

    /// Prints one line of a table, unless JSON was asked for. Each cell is a JSON value, and tabs stand between them.
    pub fn row(&mut self, cells: impl IntoIterator<Item = Value>) {
        if !self.json {
            self.end_stage();
            self.print(&(Vec::from_iter(cells.into_iter().map(|cell| safe_json(&cell))).join("\t") + "\n"));
        }
    }

    /// Prints a result, as JSON or as one line.
    pub fn result(&mut self, line: &str, result: &Value) {
        self.end_stage();
        if self.json { self.json(result) } else { self.print(&(terminal_safe(line) + "\n")) }
    }

    /// Prints a flat result, as JSON or as one field a line.
    pub fn fields(&mut self, result: &Value) {
        if self.json {
            return self.json(result);
        }
        self.end_stage();
        let fields = || result.as_object().into_iter().flatten();
        let width = fields().map(|(name, _)| name.len()).fold(LEAST_NAME_WIDTH, usize::max);
        for (name, value) in fields() {
            let value = match value {
                Value::String(text) => terminal_safe(text),
                Value::Number(number) if number.is_f64() => {
                    // An agreement of 0.996 must not read as 1.
                    let number = number.as_f64().unwrap_or_default();
                    format!("{number:.*}", if number.abs() < 1.0 { 4 } else { 2 })
                }
                other => other.to_string(),
            };
            self.print(&format!("{name:<width$} {value}\n"));
        }
    }

    pub fn end_stage(&mut self) {
        if let Some(Meter { bar: Some(bar), .. }) = self.meter.take() {
            bar.finish_and_clear();
        }
    }

    /// Clears the bar, and says whether every result was written. A reader that left early is no failure.
    pub fn close(&mut self) -> io::Result<()> {
        if !self.held_line.is_empty() {
            self.end_text();
        }
        self.end_stage();
        self.failure.take().filter(|error| error.kind() != io::ErrorKind::BrokenPipe).map_or(Ok(()), Err)
    }

    pub fn progress(&mut self, stage: Stage, share: f64) {
        let now = Instant::now();
        if self.meter.as_ref().is_some_and(|meter| meter.stage != stage) {
            self.end_stage();
        }
        let meter = self.meter.get_or_insert(Meter {
            stage,
            start: now,
            first_share: share,
            next_report: now + PATIENCE,
            bar: None,
        });
        if now < meter.next_report {
            return;
        }
        let status = status(meter.first_share, share, (now - meter.start).as_secs_f64());
        if can_draw() {
            let bar = meter.bar.get_or_insert_with(|| ProgressBar::new(BAR_STEPS as u64));
            show_above(bar, &self.held_line);
            bar.set_prefix(format!("{stage}: {status}"));
            bar.set_position((share * BAR_STEPS) as u64);
        } else if share < 1.0 {
            meter.next_report = now + LOG_INTERVAL;
            self.note(&format!("{stage}: {status}"));
        }
    }

    fn text(&mut self, text: &str) {
        self.held_line.push_str(text);
        let shares_terminal = self.meter.is_some() && can_draw() && io::stdout().is_terminal();
        let ready = if shares_terminal {
            self.held_line.rfind('\n').map_or(0, |at| at + 1)
        } else {
            self.held_line.len()
        };
        let ready: String = self.held_line.drain(..ready).collect();
        if let Some(bar) = self.bar() {
            show_above(bar, &self.held_line);
        }
        self.print(&ready);
    }

    fn print(&mut self, text: &str) {
        let written =
            self.above_bar(|| io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()));
        self.failure = self.failure.take().or(written.err());
    }

    fn bar(&self) -> Option<&ProgressBar> {
        self.meter.as_ref()?.bar.as_ref()
    }

    fn above_bar<T>(&self, print: impl FnOnce() -> T) -> T {
        match self.bar() {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }
}

/// The line that tells a user of `event`, if it is worth one.
pub fn note_of(event: Event) -> Option<String> {
    Some(match event {
        Event::Accepted { memory_bytes, key_bytes, .. } => {
            let (memory, keys) = (HumanBytes(memory_bytes), HumanBytes(key_bytes));
            format!("This run needs about {memory} of memory, and evaluation keys of {keys}")
        }
        Event::Planned { bootstraps, lookups, estimated_seconds, memory_bytes, .. } => {
            let (time, memory) = (duration(estimated_seconds), HumanBytes(memory_bytes));
            let lookups = if lookups > 0 { format!(" and {lookups} lookups") } else { String::new() };
            format!(
                "Planned: {bootstraps} bootstraps{lookups} in {memory}, roughly {time} once the keys are ready"
            )
        }
        Event::Notice(line) => line.into(),
        Event::PublicText(text) => format!(
            "note: the server can read the text before the prompt, which is not encrypted: {}",
            hushloop_base::terminal_excerpt(text)
        ),
        _ => return None,
    })
}

fn can_draw() -> bool {
    !indicatif::ProgressDrawTarget::stderr().is_hidden()
}

fn show_above(bar: &ProgressBar, held_line: &str) {
    let template = if held_line.is_empty() { "[{bar:24}] {prefix}" } else { "{msg}\n[{bar:24}] {prefix}" };
    bar.set_style(
        ProgressStyle::with_template(template).expect("both templates are valid").progress_chars("=> "),
    );
    bar.set_message(held_line.to_owned());
}

/// The share that is done, and the time left at the speed so far.
fn status(first_share: f64, share: f64, elapsed_seconds: f64) -> String {
    let percent = (100.0 * share).floor();
    if share > first_share {
        format!(
            "{percent}%, about {} left",
            duration(elapsed_seconds * (1.0 - share) / (share - first_share))
        )
    } else {
        format!("{percent}%")
    }
}

pub fn duration(seconds: f64) -> String {
    match seconds.ceil() as u64 {
        seconds @ ..100 => format!("{seconds} s"),
        seconds @ ..6000 => format!("{} min", (seconds + 30) / 60),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

/// JSON with the same meaning, in which every character that a terminal could obey is an escape.
fn safe_json(value: &Value) -> String {
    let escape = |character: char| match character.to_string() {
        text if terminal_safe(&text) == text => text,
        _ => character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    };
    value.to_string().chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_left_follows_the_speed_so_far() {
        assert_eq!(status(0.0, 0.0, 3.0), "0%");
        assert_eq!(status(0.0, 0.25, 10.0), "25%, about 30 s left");
        assert_eq!(status(0.0, 0.5, 600.0), "50%, about 10 min left");
        assert_eq!(status(0.0, 0.1, 1000.0), "10%, about 2.5 h left");
        assert_eq!(status(0.5, 0.75, 10.0), "75%, about 10 s left");
    }

    #[test]
    fn json_keeps_its_meaning_without_control_characters() {
        let value = serde_json::json!({ "text": "é\u{1b}[2J\u{9b}\u{7f}\u{202e}\n" });
        let printed = safe_json(&value);
        assert_eq!(printed, r#"{"text":"é\u001b[2J\u009b\u007f\u202e\n"}"#);
        assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), value);
    }
}
