//! What a user gives a model to read: a text, or the messages of a chat.

use std::borrow::Cow;

/// The private input of one prompt.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Input {
    /// A text. Under a chat template it is the user's message.
    Text(String),
    /// A whole chat, or examples and then a question. A last message of the assistant is continued.
    Messages(Vec<Message>),
}

/// One message of a chat. Its content is encrypted, and a special token's spelling in it stays text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks.
    pub role: Role,
    /// What they say.
    pub content: String,
}

impl Message {
    /// What `role` says.
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into() }
    }
}

/// Who speaks. A template writes the role as markup, so it cannot be free text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Whoever sets the task.
    System,
    /// The same, under the name that some templates have for it.
    Developer,
    /// Whoever asks.
    User,
    /// The model.
    Assistant,
    /// A tool that the model has called.
    Tool,
}

impl Role {
    /// Its name in a template and in JSON: `system`, `developer`, `user`, `assistant` or `tool`.
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::Developer => "developer",
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Tool => "tool",
        }
    }

    /// The role of this name, if there is one.
    pub fn named(name: &str) -> Option<Self> {
        [Self::System, Self::Developer, Self::User, Self::Assistant, Self::Tool]
            .into_iter()
            .find(|role| role.name() == name)
    }
}

/// What can stand as a prompt: any string, or an [`Input`].
pub trait AsInput {
    /// The input that it stands for.
    fn as_input(&self) -> Cow<'_, Input>;
}

impl<T: AsRef<str> + ?Sized> AsInput for T {
    fn as_input(&self) -> Cow<'_, Input> {
        Cow::Owned(Input::Text(self.as_ref().into()))
    }
}

impl AsInput for Input {
    fn as_input(&self) -> Cow<'_, Input> {
        Cow::Borrowed(self)
    }
}
