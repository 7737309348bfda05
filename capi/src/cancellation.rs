//! Stopping a call from another thread.

use d3pack_runtime::Cancellation;

/// A switch that stops the calls that it is given to.
pub struct d3_cancellation(Cancellation);

/// Makes one, for d3_cancellation_free.
#[unsafe(no_mangle)]
pub extern "C" fn d3_cancellation_new() -> *mut d3_cancellation {
    Box::into_raw(Box::new(d3_cancellation(Cancellation::default())))
}

/// Returns at once. Every call that has it, now or later, fails with D3_CANCELLED: a running one after its
/// layer or graph call, and a waiting one when its turn comes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn d3_cancel(cancellation: *const d3_cancellation) {
    // SAFETY: by the header's contract.
    unsafe { switch(cancellation) }.cancel();
}

/// Frees one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn d3_cancellation_free(cancellation: *mut d3_cancellation) {
    if !cancellation.is_null() {
        // SAFETY: `d3_cancellation_new` made it.
        drop(unsafe { Box::from_raw(cancellation) });
    }
}

/// For null, one that nobody can cancel.
pub unsafe fn switch(cancellation: *const d3_cancellation) -> Cancellation {
    // SAFETY: by the header's contract.
    unsafe { cancellation.as_ref() }.map(|own| own.0.clone()).unwrap_or_default()
}
