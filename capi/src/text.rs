//! Strings and pointers from C, and strings for it.

use std::ffi::{CStr, CString, c_char};

use d3pack_base::{Error, Result};

pub fn null_error(name: &str) -> Error {
    Error::input(format!("`{name}` is NULL")).with_hint("see d3.h for what may be NULL")
}

/// The argument called `name`. `pointer` is null, or a string that outlives the result.
pub unsafe fn borrowed<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    if pointer.is_null() {
        return Err(null_error(name));
    }
    // SAFETY: by this function's contract.
    let text = unsafe { CStr::from_ptr(pointer) }.to_str();
    text.map_err(|_| Error::input(format!("`{name}` is not UTF-8")).with_hint("encode it as UTF-8"))
}

/// A string for `d3_string_free`. JSON has no zero byte, and a message loses nothing without one.
pub fn owned(text: &str) -> *mut c_char {
    CString::new(text.replace('\0', " ")).unwrap_or_default().into_raw()
}

/// Frees a response.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn d3_string_free(string: *mut c_char) {
    if !string.is_null() {
        // SAFETY: `owned` made it.
        drop(unsafe { CString::from_raw(string) });
    }
}
