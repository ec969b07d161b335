//! Keeps a process that holds a secret from dumping its memory to the disk.

use std::sync::{Mutex, PoisonError};

/// The number of guards, and what the process allowed before the first.
static STATE: Mutex<(usize, Option<system::Allowance>)> = Mutex::new((0, None));

/// No core dump is written while any of these exists.
pub(crate) struct NoCoreDumps(());

impl NoCoreDumps {
    pub fn new() -> Self {
        let (guards, before) = &mut *STATE.lock().unwrap_or_else(PoisonError::into_inner);
        *guards += 1;
        before.get_or_insert_with(system::Allowance::withdraw);
        Self(())
    }
}

impl Drop for NoCoreDumps {
    fn drop(&mut self) {
        let (guards, before) = &mut *STATE.lock().unwrap_or_else(PoisonError::into_inner);
        *guards -= 1;
        if let Some(allowance) = before.take_if(|_| *guards == 0) {
            allowance.restore();
        }
    }
}

/// Failures are ignored: only a sandbox refuses these calls, and it then decides about dumps itself.
#[cfg(target_os = "linux")]
mod system {
    use rustix::process::{
        DumpableBehavior, Resource, Rlimit, dumpable_behavior, getrlimit, set_dumpable_behavior, setrlimit,
    };

    pub struct Allowance(Rlimit, Option<DumpableBehavior>);

    impl Allowance {
        pub fn withdraw() -> Self {
            let before = Self(getrlimit(Resource::Core), dumpable_behavior().ok());
            let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), ..before.0 });
            // The limit does not bind a dump that is piped to a program.
            let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
            before
        }

        pub fn restore(self) {
            let _ = setrlimit(Resource::Core, self.0);
            let _ = self.1.map(set_dumpable_behavior);
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub struct Allowance;

    impl Allowance {
        pub fn withdraw() -> Self {
            Self
        }

        pub fn restore(self) {}
    }
}
