//! Text that a terminal shows instead of obeying.

/// The most characters of foreign text that a message quotes.
const EXCERPT_CHARACTERS: usize = 200;

/// Writes control characters and bidirectional overrides as escapes such as `\u{1b}`.
///
/// Newlines and tabs are kept. Each character is treated alone, so a stream can be cleaned piece by piece.
pub fn terminal_safe(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (character.is_control() && !matches!(character, '\n' | '\t')) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Foreign text for a message: [`terminal_safe`], on one line, and cut short if it is long.
pub fn terminal_excerpt(text: &str) -> String {
    let end = text.char_indices().nth(EXCERPT_CHARACTERS).map_or(text.len(), |(at, _)| at);
    terminal_safe(&text[..end]).replace('\n', "\\n") + if end < text.len() { "..." } else { "" }
}
