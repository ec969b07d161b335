//! Which refusals of the hub are worth another request.

use std::thread;

use super::Hub;
use super::http::{Answer, Failure};

/// With waits that double from one second, these span a quarter of a minute.
const MOST_RETRIES: u32 = 4;

impl Hub {
    /// Asks for `path` under the endpoint, from byte `first` on.
    pub(super) fn request(&self, method: &str, path: &str, first: u64) -> Result<Answer, Failure> {
        if self.offline {
            return Err(Failure::Offline);
        }
        let ask = |token| self.with_backoff(&|| self.send(method, path, first, token));
        match ask(self.token.as_deref()) {
            // The hub refuses an expired token even for a public model, which needs none.
            Err(Failure::Status(status @ (401 | 403), code)) if self.token.is_some() => match ask(None) {
                Err(Failure::Status(401 | 403, _)) if status == 401 => Err(Failure::Token),
                Err(Failure::Status(401 | 403, _)) => Err(Failure::Status(status, code)),
                outcome => outcome,
            },
            outcome => outcome,
        }
    }

    fn with_backoff(&self, send: &dyn Fn() -> Result<Answer, Failure>) -> Result<Answer, Failure> {
        let mut retries = 0;
        loop {
            match send() {
                Err(Failure::Overloaded { status, .. }) if retries == MOST_RETRIES => {
                    let times = retries + 1;
                    return Err(Failure::Network(format!("the hub answered HTTP {status}, {times} times")));
                }
                Err(Failure::Overloaded { status, wait }) if wait > self.patience => {
                    return Err(Failure::Network(format!(
                        "the hub answered HTTP {status} and asks for a wait of {wait:?}"
                    )));
                }
                Err(Failure::Overloaded { wait, .. }) => {
                    thread::sleep(wait.max(self.backoff * (1 << retries)))
                }
                outcome => return outcome,
            }
            retries += 1;
        }
    }
}
