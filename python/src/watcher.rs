//! Where the progress of a call is shown.

use hushloop::Stage;
use hushloop::cli::console::Console;
use pyo3::prelude::*;

/// An event that can cross to another thread.
pub enum News {
    Note(String),
    Progress(Stage, f64),
    Text(String),
}

pub enum Watcher {
    Nobody,
    /// Standard error, as the program uses it.
    Terminal(Box<Console>),
    /// It takes the fields of a `hushloop.Event`.
    Function(Py<PyAny>),
}

impl Watcher {
    /// The one that the option `progress` asks for, which in a notebook is the cell.
    pub fn new(py: Python, progress: Option<Bound<PyAny>>) -> PyResult<Self> {
        let chosen = py.import("hushloop._progress")?.call_method1("watcher", (progress,))?;
        Ok(match chosen.extract() {
            Ok(true) => Self::Terminal(Console::new(false).into()),
            Ok(false) => Self::Nobody,
            Err(_) => Self::Function(chosen.unbind()),
        })
    }

    pub fn show(&mut self, py: Python, news: News) -> PyResult<()> {
        match (self, news) {
            (Self::Terminal(console), News::Note(line)) => console.note(&line),
            (Self::Terminal(console), News::Progress(stage, share)) => console.progress(stage, share),
            (Self::Function(function), news) => {
                let fields = match news {
                    News::Note(line) => ("note", line, None),
                    News::Progress(stage, share) => ("progress", stage.to_string(), Some(share)),
                    News::Text(text) => ("text", text, None),
                };
                function.call1(py, fields)?;
            }
            _ => {}
        }
        Ok(())
    }

    pub fn end(self, py: Python) -> PyResult<()> {
        match self {
            Self::Terminal(mut console) => console.end_stage(),
            Self::Function(function) => drop(function.call1(py, ("end", "", None::<f64>))?),
            Self::Nobody => {}
        }
        Ok(())
    }
}
