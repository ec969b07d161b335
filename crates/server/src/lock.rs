//! Locking a mutex.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No lock here guards a change that a panic could leave half done, so poison means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
