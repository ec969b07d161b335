//! What a job will cost.

use std::fs;

use hushloop::{Error, Forecast, Input, Options, Subject};
use hushloop_protocol::Fault;
use pyo3::prelude::*;

use crate::caller::{Caller, call};
use crate::errors::misuse;
use crate::model::Chosen;
use crate::options::{self, Keywords};
use crate::prompts;
use crate::results::Object;
use crate::watcher::Watcher;

#[derive(Clone)]
enum Asked {
    Prompt(Input),
    Prompts(Vec<Input>),
    Tokens(usize),
}

#[derive(Clone)]
struct Brief {
    model: Chosen,
    asked: Asked,
    options: Options,
}

impl Brief {
    fn forecast(&self, caller: &Caller) -> Result<Forecast, Error> {
        let (options, loaded) = (&self.options, &mut None);
        let subject = match &self.model {
            Chosen::Named(name) => Subject::from(name.as_str()),
            other => Subject::from(&*loaded.insert(other.load(caller)?)),
        };
        match &self.asked {
            Asked::Prompt(prompt) => hushloop::plan_prompt(subject, prompt, options, caller.events()),
            Asked::Prompts(prompts) => hushloop::plan_batch(subject, prompts, options, caller.events()),
            Asked::Tokens(count) => hushloop::plan(subject, *count, options, caller.events()),
        }
    }

    fn report(self, caller: &Caller) -> Result<String, Error> {
        let unusable = |error| Fault::Write(error).of("a temporary folder");
        let folder = tempfile::tempdir().map_err(unusable)?;
        let page = folder.path().join("report.html");
        Self { options: self.options.report(&page), ..self }.forecast(caller)?;
        Ok(fs::read_to_string(page).map_err(unusable)?)
    }
}

/// The cost of a job. It prints as a summary, and a notebook shows its whole report.
#[pyclass(frozen, module = "hushloop")]
pub struct Plan {
    forecast: Forecast,
    brief: Brief,
}

#[pymethods]
impl Plan {
    /// Whether the counts rest on assumed ranges, because the model has no weights here.
    #[getter]
    fn is_projection(&self) -> bool {
        self.forecast.is_projection()
    }

    /// The prompt's length as the server sees it.
    #[getter]
    fn prompt_tokens(&self) -> usize {
        self.forecast.prompt_tokens()
    }

    /// The bootstraps of the whole job.
    #[getter]
    fn bootstraps(&self) -> u64 {
        self.forecast.bootstraps()
    }

    /// An estimate of its time on this machine.
    #[getter]
    fn estimated_seconds(&self) -> f64 {
        self.forecast.estimated_seconds()
    }

    /// An estimate of the server's memory.
    #[getter]
    fn peak_memory_bytes(&self) -> u64 {
        self.forecast.peak_memory_bytes()
    }

    /// All that `hushloop plan --json` prints.
    fn to_dict<'py>(&self, py: Python<'py>) -> Object<'py> {
        py.import("json")?.call_method1("loads", (self.forecast.to_json(),))
    }

    /// An HTML page with plots. It takes some further plans to make.
    fn report(&self, py: Python) -> PyResult<String> {
        let brief = self.brief.clone();
        call(py, Watcher::Nobody, |caller| brief.report(caller))
    }

    /// A frame keeps the page's style from the notebook's.
    fn _repr_html_(&self, py: Python) -> PyResult<String> {
        let page = py.import("html")?.call_method1("escape", (self.report(py)?,))?;
        Ok(format!(
            r#"<iframe sandbox srcdoc="{page}" style="width: 100%; height: 48em; border: 0"></iframe>"#
        ))
    }

    fn __repr__(&self) -> String {
        hushloop_base::terminal_safe(self.forecast.to_string().trim_end())
    }
}

/// Works out the cost of one `prompt`, a batch of `prompts`, or a prompt of `prompt_tokens` tokens. It needs no keys.
///
/// For a projection, `model` may also be a config.json or a shape such as "llama-3-70b".
#[pyfunction]
#[pyo3(signature = (prompt = None, *, prompts = None, prompt_tokens = None, model = None, **options))]
pub fn plan(
    py: Python,
    prompt: Option<&Bound<PyAny>>,
    prompts: Option<&Bound<PyAny>>,
    prompt_tokens: Option<&Bound<PyAny>>,
    model: Option<&Bound<PyAny>>,
    options: Option<&Keywords>,
) -> PyResult<Plan> {
    let asked = match (prompt, prompts, prompt_tokens.map(|count| count.extract())) {
        (Some(prompt), None, None) => Asked::Prompt(prompts::prompt(prompt)?),
        (None, Some(prompts), None) => Asked::Prompts(prompts::prompts(prompts)?),
        (None, None, Some(Ok(count))) => Asked::Tokens(count),
        _ => {
            return Err(misuse(
                py,
                "give one of a prompt, a list of prompts, or a whole number of prompt_tokens",
            ));
        }
    };
    let (options, watcher) = options::read(py, options)?;
    let brief = Brief { model: Chosen::new(model)?, asked, options };
    call(py, watcher, |caller| Ok(Plan { forecast: brief.forecast(caller)?, brief }))
}
