// Every function, with good and bad arguments. With a second argument it leaks a response on purpose.

#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "d3.h"

static const char *TEXT = "{\"questions\": {\"q\": {\"type\": \"noul\"}}}";
static const char *PICTURE = "{\"images\": [\"i\"], \"questions\": {\"q\": {\"type\": \"noul\"}}}";

static void fails(d3_error *error, d3_code code, const char *words) {
    assert(error);
    if (error->code != code || !strstr(error->message, words)) {
        fprintf(stderr, "expected %d with `%s`, got %d: %s\n", code, words, error->code, error->message);
        abort();
    }
    d3_error_free(error);
}

static void *cancel(void *cancellation) {
    d3_cancel(cancellation);
    return NULL;
}

static bool give_up(void *calls, const d3_fetch *fetch) {
    assert(!strcmp(fetch->path, "registry.json"));
    ++*(int *)calls;
    return false;
}

int main(int count, char **arguments) {
    d3_model *model = NULL;
    char *response = NULL, *again = NULL;
    fails(d3_model_open(NULL, NULL, &model), D3_INVALID_INPUT, "`folder` is NULL");
    fails(d3_model_open("absent", NULL, &model), D3_NOT_A_BUNDLE, "absent");
    fails(d3_model_open(arguments[1], "{\"backend\": \"gpu\"}", &model), D3_INVALID_INPUT, "gpu");
    fails(d3_model_open(arguments[1], "{\"thread\": 1}", &model), D3_INVALID_INPUT, "thread");
    assert(!model);
    assert(!d3_model_open(arguments[1], "{\"backend\": \"mil\", \"cache_folder\": \"cache\"}", &model));
    assert(strstr(d3_model_description(model), "\"max_input_tokens\":448"));
    char *engine = d3_model_engine(model);
    assert(strstr(engine, "\"is_fallback\":false") && !d3_model_engine(NULL));
    d3_string_free(engine);

    fails(d3_model_answer(NULL, TEXT, NULL, 0, NULL, &response), D3_INVALID_INPUT, "`model`");
    fails(d3_model_answer(model, TEXT, NULL, 0, NULL, NULL), D3_INVALID_INPUT, "`response`");
    fails(d3_model_answer(model, TEXT, NULL, 1, NULL, &response), D3_INVALID_INPUT, "`images`");
    fails(d3_model_answer(model, "{\"State\": \"a\", \"questions\": {\"q\": {\"type\": \"noul\"}}}", NULL, 0, NULL, &response),
          D3_INVALID_INPUT, "`State`");
    char *warned = NULL;
    assert(!d3_model_answer(model, "{\"timestamp\": 1, \"questions\": {\"q\": {\"type\": \"noul\"}}}", NULL, 0, NULL, &warned));
    assert(strstr(warned, "unused keys: `timestamp`"));
    d3_string_free(warned);
    fails(d3_model_answer(model, "{\xff", NULL, 0, NULL, &response), D3_INVALID_INPUT, "UTF-8");
    static uint8_t pixels[400 * 400];
    d3_image image = {"i", pixels, sizeof pixels, 400, 400, 400, "L", 0};
    fails(d3_model_answer(model, PICTURE, &image, 1, NULL, &response), D3_TOO_LARGE, "patches");
    image.channels = "RGB";
    fails(d3_model_answer(model, PICTURE, &image, 1, NULL, &response), D3_INVALID_INPUT, "400x400 RGB");
    image.row_bytes = SIZE_MAX;
    fails(d3_model_answer(model, PICTURE, &image, 1, NULL, &response), D3_INVALID_INPUT, "400x400 RGB");
    image.width = SIZE_MAX;
    fails(d3_model_answer(model, PICTURE, &image, 1, NULL, &response), D3_TOO_LARGE, "pixels");

    // Grey 51 in four ways: plain, with padding, and as black that lets a fifth of the white through.
    const char *layouts[] = {"L", "BGRX", "RGBA", "aRGB"};
    const uint8_t greys[][4] = {{51}, {51, 51, 51, 0}, {0, 0, 0, 204}, {230, 26, 26, 26}};
    for (int layout = 0; layout < 4; layout++) {
        image = (d3_image){"i", greys[layout], 4, 1, 1, 4, layouts[layout], 0};
        assert(!d3_model_answer(model, PICTURE, &image, 1, NULL, layout ? &again : &response));
        assert(!layout || !strcmp(response, again));
        d3_string_free(again);
    }
    d3_string_free(response);
    response = again = NULL;
    image = (d3_image){"i", greys[1], 4, 1, 1, 4, "BGRA", 0};
    d3_error *invisible = d3_model_answer(model, PICTURE, &image, 1, NULL, &response);
    assert(invisible && strstr(invisible->hint, "BGRX"));
    fails(invisible, D3_INVALID_INPUT, "alpha is zero everywhere");

    d3_cancellation *cancellation = d3_cancellation_new();
    pthread_t thread;
    assert(!pthread_create(&thread, NULL, cancel, cancellation) && !pthread_join(thread, NULL));
    fails(d3_model_answer(model, TEXT, NULL, 0, cancellation, &response), D3_CANCELLED, "cancelled");
    fails(d3_model_preload(model, cancellation), D3_CANCELLED, "cancelled");
    d3_cancellation_free(cancellation);
    assert(!response);

    assert(!d3_model_preload(model, NULL) && !d3_model_answer(model, TEXT, NULL, 0, NULL, &response));
    assert(!d3_model_unload(model) && !d3_model_answer(model, TEXT, NULL, 0, NULL, &again));
    assert(strstr(response, "\"noul\":0.") && !strcmp(response, again));
    d3_string_free(again);
    d3_string_free(response);
    for (int leak = 0; count > 2 && leak < 3; leak++) {
        assert(!d3_model_answer(model, TEXT, NULL, 0, NULL, &response));
    }
    d3_model_close(model);

    int calls = 0;
    const char *order = "{\"digest\": \"0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef\"}";
    fails(d3_install("copy", "{\"digest\": \"abc\"}", give_up, &calls, NULL), D3_INVALID_INPUT, "64 hex");
    fails(d3_install("copy", order, NULL, NULL, NULL), D3_INVALID_INPUT, "`fetcher`");
    fails(d3_install("copy", order, give_up, &calls, NULL), D3_DOWNLOAD, "registry.json");
    assert(calls == 1);
    return 0;
}
