// Asks about a red square that it draws in memory.
//
//     scripts/build-library
//     cc capi/examples/ask.c -I target/library/include -L target/library/lib -ld3 -o ask
//     LD_LIBRARY_PATH=target/library/lib ./ask dist/d3-demo

#include <stdio.h>

#include "d3.h"

enum { SIDE = 64 };

static const char *REQUEST =
    "{\"images\": [\"square\"], \"questions\": {\"colour\": {\"type\": \"choice\","
    " \"instructions\": \"What colour is the shape?\","
    " \"criteria\": {\"red\": null, \"green\": null, \"blue\": null, \"yellow\": null}}}}";

int main(int count, char **arguments) {
    if (count != 2) {
        fputs("usage: ask BUNDLE\n", stderr);
        return 2;
    }
    static uint8_t pixels[SIDE][SIDE][3];
    for (int y = 16; y < 48; y++) {
        for (int x = 16; x < 48; x++) {
            pixels[y][x][0] = 255;
        }
    }
    const d3_image square = {
        .name = "square",
        .pixels = &pixels[0][0][0],
        .length = sizeof pixels,
        .width = SIDE,
        .height = SIDE,
        .row_bytes = sizeof pixels[0],
        .channels = "RGB",
    };

    d3_model *model = NULL;
    char *response = NULL;
    d3_error *error = d3_model_open(arguments[1], NULL, &model);
    if (!error) {
        error = d3_model_answer(model, REQUEST, &square, 1, NULL, &response);
    }
    int status = error ? 1 : 0;
    if (error) {
        fprintf(stderr, "error: %s\nhint: %s\n", error->message, error->hint ? error->hint : "none");
    } else {
        puts(response);
    }
    d3_error_free(error);
    d3_string_free(response);
    d3_model_close(model);
    return status;
}
