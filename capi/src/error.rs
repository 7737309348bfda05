//! Errors, and the wall that no panic passes.

use std::ffi::c_char;
use std::io::ErrorKind::{QuotaExceeded, StorageFull};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use d3pack_base::{Error, ErrorKind, Fault, Result};
use d3pack_runtime::hosted::crashed;

use crate::text::{d3_string_free, owned};

/// The cause of an error. Later releases may add more.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum d3_code {
    /// An argument, a request or its media cannot be used.
    D3_INVALID_INPUT = 1,
    /// A request or a picture is over a limit, or has no graph large enough.
    D3_TOO_LARGE,
    /// The folder holds no bundle.
    D3_NOT_A_BUNDLE,
    /// A file is not what the bundle's entry or the digest says.
    D3_DAMAGED_BUNDLE,
    /// A later release wrote the bundle.
    D3_NEWER_FORMAT,
    /// There is no Core ML here, or it failed. The native backend needs none.
    D3_CORE_ML,
    /// The disk is too full.
    D3_NO_SPACE,
    /// The fetcher gave up.
    D3_DOWNLOAD,
    /// The call was cancelled.
    D3_CANCELLED,
    /// Anything else that is the machine's doing.
    D3_SYSTEM,
    /// A fault in d3pack. Close the model.
    D3_INTERNAL,
}

/// Why a call failed. Its strings last as long as it does.
#[repr(C)]
pub struct d3_error {
    pub code: d3_code,
    pub message: *const c_char,
    /// The next step, or NULL.
    pub hint: *const c_char,
}

/// Frees an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn d3_error_free(error: *mut d3_error) {
    if !error.is_null() {
        // SAFETY: `guarded` made it and its strings.
        unsafe {
            let error = Box::from_raw(error);
            d3_string_free(error.message.cast_mut());
            d3_string_free(error.hint.cast_mut());
        }
    }
}

/// Runs the body of a function that can fail.
pub fn guarded(work: impl FnOnce() -> Result<()>) -> *mut d3_error {
    let Err(error) = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(crashed())) else {
        return ptr::null_mut();
    };
    let hint = error.hint().map_or(ptr::null_mut(), owned);
    Box::into_raw(Box::new(d3_error { code: code(&error), message: owned(&error.to_string()), hint }))
}

fn code(error: &Error) -> d3_code {
    use d3_code::*;
    match (error.fault(), error.kind()) {
        _ if *error == crashed() => D3_INTERNAL,
        (Some(Fault::OverLimit { .. } | Fault::PromptTooLong { .. } | Fault::PictureTooLarge { .. }), _) => {
            D3_TOO_LARGE
        }
        (Some(Fault::NotABundle { .. }), _) => D3_NOT_A_BUNDLE,
        (Some(Fault::DamagedFile { .. }), _) | (_, ErrorKind::Check) => D3_DAMAGED_BUNDLE,
        (Some(Fault::NewerFormat { .. }), _) => D3_NEWER_FORMAT,
        (Some(Fault::CoreMl { .. }), _) => D3_CORE_ML,
        (Some(Fault::NoRoom { .. } | Fault::File { kind: StorageFull | QuotaExceeded, .. }), _) => {
            D3_NO_SPACE
        }
        (Some(Fault::Unreachable), _) => D3_DOWNLOAD,
        (Some(Fault::Cancelled), _) => D3_CANCELLED,
        (_, ErrorKind::Input) => D3_INVALID_INPUT,
        _ => D3_SYSTEM,
    }
}

/// For an error that no request can have caused. Any file that it cannot use is then the bundle's.
pub fn blame_bundle(error: Error) -> Error {
    match error.fault() {
        Some(Fault::File { path, .. }) if error.kind() == ErrorKind::Input => {
            let path = path.clone();
            error.with_hint("download or convert the bundle again").because(Fault::DamagedFile { path })
        }
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error() {
        let error = guarded(|| panic!("as the test asks"));
        // SAFETY: it has just been made, and is freed once.
        unsafe {
            assert_eq!((*error).code, d3_code::D3_INTERNAL);
            d3_error_free(error);
        }
    }
}
