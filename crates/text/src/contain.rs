//! Turns the failures of the `tokenizers` crate into errors.
//!
//! That crate trusts its input and panics on some malformed settings, while a client takes its tokenizer
//! from a manifest that the server wrote.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::TextError;
use hushloop_base::terminal_excerpt;

thread_local! {
    static CONTAINED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `call`. A panic inside it is returned as an error and is not printed; other panics are unaffected.
pub(crate) fn contain<T>(call: impl FnOnce() -> tokenizers::Result<T>) -> Result<T, TextError> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !CONTAINED.get() {
                previous(info);
            }
        }));
    });
    let outer = CONTAINED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(call));
    CONTAINED.set(outer);
    match outcome {
        Ok(result) => result.map_err(|error| TextError::Tokenizer(terminal_excerpt(&error.to_string()))),
        // The panic's own message may quote the prompt.
        Err(_) => Err(TextError::Tokenizer("its settings are inconsistent".into())),
    }
}
