// Answers Decision 3.0 requests from a bundle that d3pack wrote. Generated from capi/src; do not edit.
//
// Errors     A function that can fail returns NULL, or an error that the caller frees with d3_error_free.
//            It has then written no result.
// Ownership  Nothing that is passed in is kept after a call returns. Each result names the function that
//            frees it, and those take NULL too.
// Text       Strings are UTF-8 and end in a zero byte.
// Threads    Any thread may call anything, and calls block. Those on one model take turns. Nothing may be
//            freed while a call is using it.

#ifndef D3_H
#define D3_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The cause of an error. Later releases may add more.
typedef enum d3_code {
  // An argument, a request or its media cannot be used.
  D3_INVALID_INPUT = 1,
  // A request or a picture is over a limit, or has no graph large enough.
  D3_TOO_LARGE,
  // The folder holds no bundle.
  D3_NOT_A_BUNDLE,
  // A file is not what the bundle's entry or the digest says.
  D3_DAMAGED_BUNDLE,
  // A later release wrote the bundle.
  D3_NEWER_FORMAT,
  // There is no Core ML here, or it failed. The native backend needs none.
  D3_CORE_ML,
  // The disk is too full.
  D3_NO_SPACE,
  // The fetcher gave up.
  D3_DOWNLOAD,
  // The call was cancelled.
  D3_CANCELLED,
  // Anything else that is the machine's doing.
  D3_SYSTEM,
  // A fault in d3pack. Close the model.
  D3_INTERNAL,
} d3_code;

// A switch that stops the calls that it is given to.
typedef struct d3_cancellation d3_cancellation;

// An open bundle.
typedef struct d3_model d3_model;

// Why a call failed. Its strings last as long as it does.
typedef struct d3_error {
  enum d3_code code;
  const char *message;
  // The next step, or NULL.
  const char *hint;
} d3_error;

// One file to fetch. Its strings last until the fetcher returns.
typedef struct d3_fetch {
  // Its path in the bundle, with `/` between the parts.
  const char *path;
  // A local file that holds as much of its start as is already here, perhaps none. Append the rest.
  const char *file;
  // Give up if `file` would grow past this.
  uint64_t limit;
  // The bytes of the files before it, and of all that are fetched. Both are 0 until that is known.
  uint64_t done;
  uint64_t total;
} d3_fetch;

// Fetches one file, and returns whether it is all there. It is called on the thread of d3_install.
typedef bool (*d3_fetcher)(void *context, const struct d3_fetch *fetch);

// An image or a frame. The model sees it upright and over white.
typedef struct d3_image {
  // The string that stands for it in a request's `images`, `videos` or `assets`.
  const char *name;
  // Rows from the top.
  const uint8_t *pixels;
  // The bytes at `pixels`.
  size_t length;
  size_t width;
  size_t height;
  // From the start of one row to the start of the next.
  size_t row_bytes;
  // A letter for each byte of a pixel, in memory order.
  //   Opaque:               "RGB", "BGR", or "L" for grey
  //   Straight alpha:       "RGBA", "BGRA", "ARGB", "ABGR", "LA"
  //   Premultiplied alpha:  "RGBa", "BGRa", "aRGB", "aBGR", "La"
  //   A byte of padding:    "RGBX", "BGRX", "XRGB", "XBGR"
  // An image whose alpha is zero everywhere is refused.
  const char *channels;
  // How to turn it upright, as in EXIF: 1 to 8. 0 is the same as 1, upright already.
  uint32_t orientation;
} d3_image;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Makes one, for d3_cancellation_free.
struct d3_cancellation *d3_cancellation_new(void);

// Returns at once. Every call that has it, now or later, fails with D3_CANCELLED: a running one after its
// layer or graph call, and a waiting one when its turn comes.
void d3_cancel(const struct d3_cancellation *cancellation);

// Frees one.
void d3_cancellation_free(struct d3_cancellation *cancellation);

// Frees an error.
void d3_error_free(struct d3_error *error);

// Installs a bundle in `folder`, in one step and in place of any other. Each distinct file that is neither there
// nor in a bundle beside it is fetched once and checked. After a failure, the next call goes on from what had arrived.
//
// `options` is a JSON object with the bundle's `digest`, and optionally the `buckets` and `patches` whose graphs
// to keep. If `folder` holds that already, nothing is read or fetched, unless `repair` is true.
// `cancellation` may be NULL.
struct d3_error *d3_install(const char *folder,
                            const char *options,
                            d3_fetcher fetcher,
                            void *context,
                            const struct d3_cancellation *cancellation);

// Opens the bundle in `folder`, and sets `*model` to what d3_model_close frees.
//
// `options` is NULL or a JSON object, whose keys are all optional: `backend`, `precision`, `compute_units` and
// `confidence` take the values of `d3run ask`'s flags; `memory_budget` (bytes), `max_pixels` and `threads` are
// numbers; `permutation_averaging` and `file_check` are booleans; and `cache_folder` is a path.
struct d3_error *d3_model_open(const char *folder,
                               const char *options,
                               struct d3_model **model);

// A JSON object that lasts as long as the model: `name`, `max_input_tokens`, `takes_media`, and a `warning`
// that is null unless the bundle failed its checks.
const char *d3_model_description(const struct d3_model *model);

// Which engine computed the latest answer, and why: a JSON object for d3_string_free, with `backend`, `compute_units`,
// `is_fallback`, `reason` and `detail`. It does not wait for a running call. NULL if `model` is.
char *d3_model_engine(const struct d3_model *model);

// Answers a JSON request, and sets `*response` to the JSON that `d3run ask` would print, for d3_string_free.
// Keys that were not read are named in one more key, `warnings`. A question that fails alone is no error here.
//
// A string that stands for an image, a frame or an asset is the name of one of `images`, or else a data URL or
// a path. `images` may be NULL if there are none, and `cancellation` may be NULL.
struct d3_error *d3_model_answer(const struct d3_model *model,
                                 const char *request,
                                 const struct d3_image *images,
                                 size_t image_count,
                                 const struct d3_cancellation *cancellation,
                                 char **response);

// Loads and runs every graph once, so that no request waits for a compilation. `cancellation` may be NULL.
struct d3_error *d3_model_preload(const struct d3_model *model, const struct d3_cancellation *cancellation);

// Gives back the memory of loaded graphs and of weights. Later requests load what they need again.
struct d3_error *d3_model_unload(const struct d3_model *model);

// Frees a model.
void d3_model_close(struct d3_model *model);

// Frees a response.
void d3_string_free(char *string);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* D3_H */
