//! What only the client knows of a conversation.

/// The content of a memo.
#[derive(Clone, Default)]
pub(crate) struct Notes {
    /// Whether the conversation began under the chat template.
    pub is_templated: bool,
    /// Whether a blend of tokens counts in its KV cache.
    pub has_blend: bool,
    /// For each turn, the true length of its prompt and the tokens of its answer that count. The latest answer is not
    /// known yet, and has 0.
    pub counts: Vec<[usize; 2]>,
}
