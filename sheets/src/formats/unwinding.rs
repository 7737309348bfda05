//! The readers of workbooks and Parquet panic on some damaged files.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use d3pack_base::{Error, Result};

thread_local! {
    static IS_CAUGHT: Cell<bool> = const { Cell::new(false) };
}

/// What `read` gives, or if it panics, an error that nothing has printed yet.
pub fn caught<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_CAUGHT.get() {
                usual(panic);
            }
        }));
    });
    IS_CAUGHT.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    IS_CAUGHT.set(false);
    outcome.unwrap_or_else(|_| Err(damaged("it is damaged, or holds a type of value that is not read")))
}

pub fn damaged(cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string();
    Error::input(format!("it cannot be read: {}", &cause[..cause.floor_char_boundary(300)]))
        .with_hint("save it again with no password, or export it as CSV")
}
