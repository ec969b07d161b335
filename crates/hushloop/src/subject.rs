//! What to plan for: a model with its weights, or only a shape.

use std::path::Path;

use hushloop_base::units;
use hushloop_engine::circuit_weight_bytes;
use hushloop_model::Config;
use hushloop_nn::{calibration_bytes, layout_of};

use crate::error::Refusal;
use crate::{Error, Event, Model};
use hushloop_memory as memory;

/// The name of a shape that is also the Hugging Face id of a checkpoint, which is what other commands take it for.
const SHAPE_AND_ID: &str = "gpt2";

/// What [`plan`](crate::plan) is asked about: a `&Model`, or a `&str` that names one.
///
/// A name is whatever [`Model::load`] takes, a `config.json`, a folder with only that file, or a built-in shape.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a>(Given<'a>);

#[derive(Clone, Copy, Debug)]
enum Given<'a> {
    Model(&'a Model),
    Name(&'a str),
}

impl<'a> From<&'a Model> for Subject<'a> {
    fn from(model: &'a Model) -> Self {
        Self(Given::Model(model))
    }
}

impl<'a> From<&'a str> for Subject<'a> {
    fn from(name: &'a str) -> Self {
        Self(Given::Name(name))
    }
}

/// What a subject turned out to be.
#[expect(clippy::large_enum_variant, reason = "a plan makes only one")]
pub(crate) enum Found<'a> {
    Weights(&'a Model),
    /// `reason` says why there are no weights to calibrate.
    Shape {
        name: String,
        config: Config,
        reason: String,
    },
}

impl Found<'_> {
    pub fn config(&self) -> &Config {
        match self {
            Self::Weights(model) => model.0.config(),
            Self::Shape { config, .. } => config,
        }
    }
}

impl<'a> Subject<'a> {
    /// Looks the subject up for a job of `positions`. A model that has to be loaded is kept in `loaded`.
    pub(crate) fn find(
        self,
        positions: usize,
        loaded: &'a mut Option<Model>,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Found<'a>, Error> {
        let name = match self.0 {
            Given::Model(model) => return Ok(Found::Weights(model)),
            Given::Name(name) => name,
        };
        let shape = |name: &str, config, reason: &str| Found::Shape {
            name: name.into(),
            config,
            reason: reason.into(),
        };
        let path = Path::new(name);
        if let Some(shape_name) = name.strip_prefix("random:") {
            let config = Config::shape(shape_name)?;
            if positions > config.positions {
                let reason = format!(
                    "the job is longer than the shape's {} positions",
                    units::count(config.positions)
                );
                return Ok(shape(name, config, &reason));
            }
            if let Some(reason) = obstacle_to_calibration(&config, positions) {
                return Ok(shape(name, config, &reason));
            }
        } else if path.is_file() || path.join("config.json").is_file() && !holds_weights(path) {
            return Ok(shape(&folder_name(path), Config::from_file(path)?, "a configuration has no weights"));
        } else if !path.exists() && !name.contains('/') {
            let load = || Model::load(name, &mut *on_event);
            return match Config::shape(name) {
                Ok(config) => Ok(match (name == SHAPE_AND_ID && positions <= config.positions).then(load) {
                    Some(Ok(model)) => Found::Weights(loaded.insert(model)),
                    Some(Err(error)) => {
                        shape(name, config, &format!("its checkpoint could not be loaded ({error})"))
                    }
                    None => shape(name, config, "a shape has no weights"),
                }),
                Err(unknown) => match { load }() {
                    Ok(model) => Ok(Found::Weights(loaded.insert(model))),
                    Err(error) => Err(Refusal::NeitherShapeNorModel(unknown, error).into()),
                },
            };
        }
        Ok(Found::Weights(loaded.insert(Model::load(name, on_event)?)))
    }
}

/// Why this machine cannot calibrate such a model and then hold its circuit, if so.
pub(crate) fn obstacle_to_calibration(config: &Config, positions: usize) -> Option<String> {
    let weights = circuit_weight_bytes(config, layout_of(config, 1));
    let shortage = memory::require(calibration_bytes(config, positions).max(weights)).err()?;
    Some(format!(
        "calibrating and holding it needs {}, more memory than there is here",
        units::bytes(shortage.needed)
    ))
}

/// Weights in a format that does not load count too, so that they are refused and not passed over.
fn holds_weights(folder: &Path) -> bool {
    let is_weights = |path: &Path| {
        path.extension().is_some_and(|end| end == "safetensors" || end == "bin" || end == "gguf")
    };
    folder.read_dir().into_iter().flatten().flatten().any(|entry| is_weights(&entry.path()))
}

/// What the model would be called once its weights were beside its configuration.
fn folder_name(path: &Path) -> String {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let named = if path.ends_with("config.json") { path.parent().unwrap_or(&path) } else { &path };
    named.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}
