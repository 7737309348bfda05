//! Opening a bundle and asking it.

use std::collections::HashMap;
use std::ffi::{CString, c_char};
use std::ptr;

use d3pack_base::Result;
use d3pack_runtime::hosted::Hosted;
use d3pack_runtime::{Failure, Model, Request};
use serde_json::json;

use crate::cancellation::{d3_cancellation, switch};
use crate::error::{blame_bundle, d3_error, guarded};
use crate::picture::d3_image;
use crate::text::{borrowed, null_error, owned};

/// An open bundle.
pub struct d3_model {
    hosted: Hosted,
    description: CString,
}

/// Opens the bundle in `folder`, and sets `*model` to what d3_model_close frees.
///
/// `options` is NULL or a JSON object, whose keys are all optional: `backend`, `precision`, `compute_units` and
/// `confidence` take the values of `d3run ask`'s flags; `memory_budget` (bytes), `max_pixels` and `threads` are
/// numbers; `permutation_averaging` and `file_check` are booleans; and `cache_folder` is a path.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn d3_model_open(
    folder: *const c_char,
    options: *const c_char,
    model: *mut *mut d3_model,
) -> *mut d3_error {
    guarded(|| {
        let options = if options.is_null() { c"{}".as_ptr() } else { options };
        // SAFETY: by the header's contract.
        let (folder, options, model) =
            unsafe { (borrowed(folder, "folder")?, borrowed(options, "options")?, model.as_mut()) };
        let model = model.ok_or_else(|| null_error("model"))?;
        let hosted = Hosted::open(folder.as_ref(), options).map_err(blame_bundle)?;
        let description =
            CString::new(hosted.run(|model| Ok(describe(model)))?).expect("JSON has no zero byte");
        *model = Box::into_raw(Box::new(d3_model { hosted, description }));
        Ok(())
    })
}

fn describe(model: &Model) -> String {
    let description = json!({
        "name": model.config().model_name,
        "max_input_tokens": model.prompter().max_input_tokens(),
        "takes_media": !model.config().vision_buckets.is_empty(),
        "warning": model.warning(),
    });
    description.to_string()
}

/// A JSON object that lasts as long as the model: `name`, `max_input_tokens`, `takes_media`, and a `warning`
/// that is null unless the bundle failed its checks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn d3_model_description(model: *const d3_model) -> *const c_char {
    // SAFETY: by the header's contract.
    unsafe { model.as_ref() }.map_or(ptr::null(), |model| model.description.as_ptr())
}

/// Which engine computed the latest answer, and why: a JSON object for d3_string_free, with `backend`, `compute_units`,
/// `is_fallback`, `reason` and `detail`. It does not wait for a running call. NULL if `model` is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn d3_model_engine(model: *const d3_model) -> *mut c_char {
    // SAFETY: by the header's contract.
    unsafe { model.as_ref() }.map_or(ptr::null_mut(), |model| owned(&model.hosted.engine()))
}

/// Answers a JSON request, and sets `*response` to the JSON that `d3run ask` would print, for d3_string_free.
/// Keys that were not read are named in one more key, `warnings`. A question that fails alone is no error here.
///
/// A string that stands for an image, a frame or an asset is the name of one of `images`, or else a data URL or
/// a path. `images` may be NULL if there are none, and `cancellation` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn d3_model_answer(
    model: *const d3_model,
    request: *const c_char,
    images: *const d3_image,
    image_count: usize,
    cancellation: *const d3_cancellation,
    response: *mut *mut c_char,
) -> *mut d3_error {
    guarded(|| {
        if images.is_null() && image_count > 0 {
            return Err(null_error("images"));
        }
        // SAFETY: by the header's contract.
        let (model, request, cancellation, response) = unsafe {
            (hosted(model)?, borrowed(request, "request")?, switch(cancellation), response.as_mut())
        };
        let response = response.ok_or_else(|| null_error("response"))?;
        // SAFETY: the same; there are `image_count` of them.
        let read = |index| cancellation.check().and_then(|()| unsafe { (*images.add(index)).read() });
        let images: HashMap<_, _> = (0..image_count).map(read).collect::<Result<_>>()?;
        let answered = model.run(|model| {
            cancellation.check()?;
            let request = Request::parse(request)?.with_decoded_images(|name| images.get(name).cloned());
            model.try_answer(&request.with_cancellation(cancellation)).map_err(|failure| match failure {
                Failure::Request(error) => error,
                Failure::Model(error) => blame_bundle(error),
            })
        })?;
        let mut json = json!(answered);
        if !answered.warnings.is_empty() {
            json["warnings"] = answered.warnings.into();
        }
        *response = owned(&json.to_string());
        Ok(())
    })
}

/// Loads and runs every graph once, so that no request waits for a compilation. `cancellation` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn d3_model_preload(
    model: *const d3_model,
    cancellation: *const d3_cancellation,
) -> *mut d3_error {
    guarded(|| {
        // SAFETY: by the header's contract.
        let (model, cancellation) = unsafe { (hosted(model)?, switch(cancellation)) };
        model.run(|model| model.until(&cancellation, Model::preload)).map_err(blame_bundle)
    })
}

/// Gives back the memory of loaded graphs and of weights. Later requests load what they need again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn d3_model_unload(model: *const d3_model) -> *mut d3_error {
    guarded(|| {
        // SAFETY: by the header's contract.
        unsafe { hosted(model) }?.run(|model| {
            model.unload();
            Ok(())
        })
    })
}

/// Frees a model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn d3_model_close(model: *mut d3_model) {
    if !model.is_null() {
        // SAFETY: `d3_model_open` made it.
        let model = unsafe { Box::from_raw(model) };
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(model)));
    }
}

unsafe fn hosted<'a>(model: *const d3_model) -> Result<&'a Hosted> {
    // SAFETY: by the header's contract.
    unsafe { model.as_ref() }.map(|model| &model.hosted).ok_or_else(|| null_error("model"))
}
