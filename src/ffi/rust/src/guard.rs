//! Prevents panics from unwinding into C++, where they would abort the process.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Runs `function` and converts a panic to an error. Every fallible function called from C++ uses
/// it.
pub fn guard<T>(function: impl FnOnce() -> Result<T>) -> Result<T> {
    static INSTALL_SILENT_HOOK: Once = Once::new();
    INSTALL_SILENT_HOOK.call_once(|| panic::set_hook(Box::new(|_| {})));

    panic::catch_unwind(AssertUnwindSafe(function)).unwrap_or_else(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str);
        let message = message.or(payload.downcast_ref::<&str>().copied());
        Err(message.unwrap_or("a Rust library panicked").into())
    })
}
