//! What the text and the page both say.

use hushloop_nn::Calibration;

use crate::Forecast;
use hushloop_base::units::{bytes, count, percent, plural, time};

impl Forecast {
    pub(crate) fn shape_sentence(&self) -> String {
        let config = &self.config;
        let (layers, heads) = (plural(config.layers, "layer"), plural(config.heads, "head"));
        format!(
            "{layers}, a hidden size of {}, {heads}, a vocabulary of {}",
            count(config.hidden_size),
            count(config.vocabulary)
        )
    }

    pub(crate) fn job_sentence(&self) -> String {
        let prompt = if self.is_padded {
            format!("a prompt padded to {}", plural(self.length.prompt, "token"))
        } else {
            plural(self.length.prompt, "prompt token")
        };
        let prompt = match self.earlier {
            0 => prompt,
            earlier => format!("{} in a kept cache, {prompt}", plural(earlier, "position")),
        };
        let new = if self.is_scoring { "its logits".into() } else { plural(self.length.new, "new token") };
        let mut sentence =
            format!("{}, {prompt} and {new}, at {}", plural(self.prefix, "public token"), self.preset.name());
        if self.prompts > 1 {
            sentence += &format!(", for each of {}", plural(self.prompts, "prompt"));
            if self.lanes < self.prompts {
                sentence += &format!(", {} at a time", self.lanes);
            }
        }
        if let without @ [_, ..] = &self.without()[..] {
            sentence += &format!(", without {}", without.join(", "));
        }
        if let Some(width) = self.settings.group_width {
            sentence += &format!(", in groups of {width}");
        }
        sentence
    }

    /// What a reader must know before trusting the figures.
    pub(crate) fn notices(&self) -> Vec<String> {
        let projection = self.projection.as_ref().map(|reason| {
            format!(
                "This is a projection: {reason}. Calibrated ranges would change the counts. \
                 It assumes that {}.",
                Calibration::assumptions()
            )
        });
        let insecure = (!self.preset.is_secure())
            .then(|| format!("The parameters {} are insecure and protect nothing.", self.preset.name()));
        let shortage = self.room.zip(self.available).map(|(room, available)| {
            format!("This job does not fit in the {} of memory available here. {room}.", bytes(available))
        });
        let obstacle = self.device.as_ref().and_then(|device| {
            let times = if device.speed.is_none() { " The times are the CPU's." } else { "" };
            Some(format!("This job cannot run on the device here: {}.{times}", device.obstacle.as_ref()?))
        });
        let busy = self.slowdown.map(|slowdown| {
            format!(
                "This machine is busy, so the times are those that it should take when idle. Under its present load the \
                 job would take about {}.",
                time(slowdown * self.estimated_seconds())
            )
        });
        [projection, insecure, shortage, obstacle, busy].into_iter().flatten().collect()
    }

    pub(crate) fn time_sentence(&self) -> String {
        let timed = self.device.as_ref().filter(|device| device.speed.is_some());
        let place = timed.map_or_else(|| plural(self.threads, "thread"), |device| device.name.clone());
        let took = if self.slowdown.is_some() { "when idle should take" } else { "just now took" };
        format!("on {place}, which {took} {:.2} times the cost table's time", self.speed_factor)
    }

    pub(crate) fn memory_sentence(&self) -> String {
        let footprint = &self.footprint;
        let [keys, weights, ciphertexts] =
            [footprint.keys, footprint.weights, footprint.ciphertexts].map(bytes);
        let run = match self.device_memory_bytes().map(bytes) {
            Some(pool) => format!("weights {weights} and buffers, beside {pool} of device memory"),
            None => format!("keys and tables {keys}, weights {weights}, ciphertexts {ciphertexts}"),
        };
        if footprint.data() == footprint.calibration {
            format!("a bound on calibration; then {run}")
        } else {
            run
        }
    }

    pub(crate) fn law_sentence(&self) -> String {
        format!(
            "Bootstraps of a generated step after this prompt, at a context of n, up to {}:",
            count(self.law.1)
        )
    }

    pub(crate) fn choice_sentence(&self) -> String {
        let ([placement, schemes], by_table) =
            (self.placement_and_schemes(), self.choices.iter().filter(|choice| choice.by_table).count());
        format!(
            "With placement {placement} and schemes {schemes}, the last pass sends {by_table} of its {} through \
             lookup tables. Each row gives that pass's time with one of them in either scheme.",
            plural(self.choices.len(), "inverse")
        )
    }

    pub(crate) fn failure_sentence(&self) -> String {
        let exponent = self.failure_probability().log2().ceil();
        format!("The chance that any bootstrap of the job fails is under 2^{exponent}.")
    }

    pub(crate) fn client_sentence(&self) -> String {
        let (saved, total) = (self.saved_by_client(), self.estimated_seconds());
        format!(
            "A client that chose each token itself would save the server at most {} ({}) and {} bootstraps. \
             It would have to stay online for {}, and answer {}.",
            time(saved.seconds),
            percent(saved.seconds / total),
            count(saved.bootstraps),
            time(total - saved.seconds),
            plural(self.length.new, "message"),
        )
    }
}
