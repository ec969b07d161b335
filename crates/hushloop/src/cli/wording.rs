//! The options that say what stands around a prompt.

use clap::Args;
use hushloop::Options;

#[derive(Args)]
pub struct System {
    /// Text before the prompt, such as a chat model's system message. It is encrypted like the prompt
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// A system text that the server reads, and computes in the clear at almost no cost
    #[arg(long, value_name = "TEXT", conflicts_with = "system")]
    public_system: Option<String>,
}

impl System {
    pub fn applied_to(&self, options: Options) -> Options {
        self.public_system
            .iter()
            .fold(self.system.iter().fold(options, Options::system), Options::public_system)
    }
}

#[derive(Args)]
pub struct Template {
    /// Use prompts as they are, without the model's chat template
    #[arg(long)]
    no_chat_template: bool,
    /// Open a prompt that has no chat template with the model's start token, even if its tokenizer adds none
    #[arg(long)]
    start_token: bool,
}

impl Template {
    pub fn applied_to(&self, options: Options) -> Options {
        options.chat_template(!self.no_chat_template).start_token(self.start_token)
    }
}

#[derive(Args)]
pub struct Variables {
    /// Set a variable of the chat template, as in enable_thinking=false. Repeat it for more
    #[arg(long, value_name = "NAME=JSON", value_parser = assignment)]
    template_var: Vec<(String, String)>,
}

impl Variables {
    pub fn applied_to(&self, options: Options) -> Options {
        self.template_var.iter().fold(options, |options, (name, json)| options.template_var(name, json))
    }
}

fn assignment(argument: &str) -> Result<(String, String), String> {
    let (name, json) =
        argument.split_once('=').ok_or("write a name, = and a value, as in enable_thinking=false")?;
    hushloop_text::Variables::default().set(name, json).map_err(|error| error.to_string())?;
    Ok((name.into(), json.into()))
}
