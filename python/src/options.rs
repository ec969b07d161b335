//! Keyword arguments as the library's `Options`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use hushloop::{Device, Mode, Options, Padding, Params, Placement, Schemes, Selection};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict};

use crate::errors::{misuse, raised};
use crate::prompts::json_of;
use crate::watcher::Watcher;

pub type Keywords<'py> = Bound<'py, PyDict>;

/// What a client knows of a conversation once it has read the latest response. Give it to the next turn as `after`.
#[pyclass(frozen, module = "hushloop")]
pub struct History(pub hushloop::History);

/// One that is `None` counts as left out.
pub fn read(py: Python, keywords: Option<&Keywords>) -> PyResult<(Options, Watcher)> {
    let (mut options, mut progress, mut systems) = (Options::new(), None, 0);
    let known = py.import("hushloop._options")?.getattr("Options")?.getattr("__annotations__")?;
    for (name, value) in keywords.into_iter().flat_map(|all| all.iter()) {
        let name: String = name.extract()?;
        match name.as_str() {
            name if value.is_none() && known.contains(name)? => continue,
            "progress" => progress = Some(value),
            name => options = Keyword { name, value }.applied_to(options)?,
        }
        systems += usize::from(name == "system" || name == "public_system");
    }
    if systems > 1 {
        return Err(misuse(py, "give system or public_system, and not both"));
    }
    Ok((options, Watcher::new(py, progress)?))
}

struct Keyword<'a, 'py> {
    name: &'a str,
    value: Bound<'py, PyAny>,
}

impl<'py> Keyword<'_, 'py> {
    fn applied_to(&self, options: Options) -> PyResult<Options> {
        let py = self.value.py();
        let (text, flag) = (
            || self.of_type::<String>("a string"),
            || self.value.extract().map_err(|_| self.wrong("True or False")),
        );
        let (count, path) = (|| self.of_type("a whole number above 0"), || self.of_type::<PathBuf>("a path"));
        Ok(match self.name {
            "after" => options
                .after(self.value.cast::<History>().map_err(|_| self.wrong("a History"))?.get().0.clone()),
            "answer_prefix" => options.answer_prefix(text()?),
            "batch" => options.batch(count()?),
            "cache" => options.cache(path()?),
            "chat_template" => options.chat_template(flag()?),
            "choices" => options.choices(self.of_type::<Vec<String>>("a list of strings")?),
            "context" => options.context(count()?.get()),
            "device" => options.device(Device::named(&text()?).map_err(|error| raised(py, error))?),
            "expect_model" => options.expect_model(path()?.to_string_lossy(), None),
            "ignore_eos" => options.ignore_eos(flag()?),
            "keep" => options.keep(flag()?),
            "mode" => options.mode(self.one_of(&[
                ("encrypted", Mode::Encrypted),
                ("simulate", Mode::Simulate),
                ("plain", Mode::Plain),
            ])?),
            "padding" if self.value.is_instance_of::<PyBool>() => {
                options.padding(if flag()? { Padding::Buckets } else { Padding::None })
            }
            "padding" => options.padding(Padding::To(self.of_type("True, False or a number of tokens")?)),
            "params" => options.params(Params::named(&text()?).map_err(|error| raised(py, error))?),
            "passphrase" => options.passphrase(text()?),
            "placement" => {
                options.placement(self.one_of(&[("search", Placement::Search), ("rule", Placement::Rule)])?)
            }
            "plan_after" => options.plan_after(path()?),
            "plan_after_tokens" => options.plan_after_tokens(count()?),
            "public_system" => options.public_system(text()?),
            "read_cache" => options.read_cache(path()?),
            "save_cache" => options.save_cache(path()?),
            "schemes" => options.schemes(self.one_of(&[
                ("auto", Schemes::Auto),
                ("ckks", Schemes::Ckks),
                ("tfhe", Schemes::Tfhe),
            ])?),
            "score" => options.score(flag()?),
            "seed" => options.seed(self.of_type("a whole number from 0 to 2**64 - 1")?),
            "selection" => options
                .selection(self.one_of(&[("square", Selection::Square), ("cutmax", Selection::CutMax)])?),
            "start_token" => options.start_token(flag()?),
            "system" => options.system(text()?),
            "temperature" => options.temperature(self.of_type("a number")?),
            "template_vars" => {
                let expected = "a dict from names to JSON values";
                let mut variables = self.of_type::<BTreeMap<String, Bound<PyAny>>>(expected)?.into_iter();
                let set = |options: Options, (name, value)| {
                    json_of(&value).map(|json| options.template_var(name, json))
                };
                variables.try_fold(options, set).map_err(|_| self.wrong(expected))?
            }
            "tokens" => options.tokens(count()?.get()),
            other => {
                return Err(misuse(py, format!("there is no option {other:?}. hushloop.Options lists them")));
            }
        })
    }

    fn of_type<T: FromPyObjectOwned<'py>>(&self, expected: &str) -> PyResult<T> {
        // To Python a bool is a number too.
        let value = self.value.extract().ok().filter(|_| !self.value.is_instance_of::<PyBool>());
        value.ok_or_else(|| self.wrong(expected))
    }

    fn one_of<T: Copy>(&self, choices: &[(&str, T)]) -> PyResult<T> {
        let expected = format!("one of {:?}", Vec::from_iter(choices.iter().map(|(name, _)| name)));
        let given: String = self.of_type(&expected)?;
        choices
            .iter()
            .find(|(name, _)| *name == given)
            .map(|&(_, value)| value)
            .ok_or_else(|| self.wrong(&expected))
    }

    fn wrong(&self, expected: &str) -> PyErr {
        misuse(self.value.py(), format!("the option {} must be {expected}", self.name))
    }
}
