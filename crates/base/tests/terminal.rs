//! Foreign text in a terminal.

use hushloop_base::{terminal_excerpt, terminal_safe};

#[test]
fn ordinary_text_is_unchanged() {
    let text = "ROMEO:\n\t\"naïve\" \\ 東京 שלום 👩\u{200d}🔬";
    assert_eq!(terminal_safe(text), text);
}

#[test]
fn commands_to_the_terminal_are_spelled_out() {
    assert_eq!(terminal_safe("\x1b[2Jgone\rover\x08"), r"\u{1b}[2Jgone\rover\u{8}");
    assert_eq!(terminal_safe("\x1b]0;title\x07"), r"\u{1b}]0;title\u{7}");
    assert_eq!(terminal_safe("\u{9b}31m \u{202e}cba\u{2066}"), r"\u{9b}31m \u{202e}cba\u{2066}");
}

#[test]
fn no_control_character_survives_but_newline_and_tab() {
    let safe = terminal_safe(&('\0'..=char::MAX).collect::<String>());
    let controls: String = safe.chars().filter(|c| matches!(c, '\0'..='\x1f' | '\x7f'..='\u{9f}')).collect();
    assert_eq!(controls, "\t\n");
    assert_eq!(terminal_safe(&safe), safe);
}

#[test]
fn an_excerpt_is_one_short_line() {
    assert_eq!(terminal_excerpt("a\nb\x1b"), r"a\nb\u{1b}");
    assert_eq!(terminal_excerpt(&"é".repeat(200)), "é".repeat(200));
    assert_eq!(terminal_excerpt(&"é".repeat(201)), "é".repeat(200) + "...");
}
