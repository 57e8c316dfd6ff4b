/* fp32 kernels for a processor. hatch_build.py compiles them for AVX-512 (LANES 16) and AVX2 (LANES 8).
   kernels.py checks every shape. A row's result never depends on the other rows of its batch. */

#include <math.h>
#include <stdint.h>
#include <string.h>
#include <omp.h>

#define TILE_ROWS 6
#define TILE_VECTORS (LANES / 4) /* a tile's sums fill three quarters of the registers */
#define PANEL (TILE_VECTORS * LANES)
#define BLOCK_ROWS 48            /* that pass by one panel of weights while it is in cache */
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef int64_t count;
typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t integers __attribute__((vector_size(4 * LANES), aligned(4)));

#define AT(pointer) (*(vector *)(pointer))

const int panel_columns = PANEL, block_rows = BLOCK_ROWS, lanes = LANES;

#if LANES == 16
static const integers LANE = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#else
static const integers LANE = {0, 1, 2, 3, 4, 5, 6, 7};
#endif

INLINE count least(count a, count b) { return a < b ? a : b; }
INLINE vector everywhere(float value) { return value - (vector){0}; }
INLINE vector choose(integers where, vector yes, vector no) {
    return (vector)((where & (integers)yes) | (~where & (integers)no));
}
INLINE vector larger(vector a, vector b) { return choose(a < b, b, a); } /* keeps a NaN in `a` */

INLINE float sum_of(vector values) {
    UNROLLED for (int step = LANES / 2; step; step /= 2) values += __builtin_shuffle(values, LANE ^ step);
    return values[0];
}

INLINE float largest_of(vector values) {
    UNROLLED for (int step = LANES / 2; step; step /= 2) values = larger(values, __builtin_shuffle(values, LANE ^ step));
    return values[0];
}

/* Lane i of the result is the sum of parts[i]. */
INLINE vector sums_of(vector parts[LANES]) {
    UNROLLED for (int left = LANES / 2; left; left /= 2)
        UNROLLED for (int i = 0; i < left; i++)
            parts[i] = __builtin_shuffle(parts[2 * i], parts[2 * i + 1], 2 * LANE) +
                       __builtin_shuffle(parts[2 * i], parts[2 * i + 1], 2 * LANE + 1);
    return parts[0];
}

/* For x ≤ 0, within 3e-7 of the result: 2^n · e^r, by Taylor's series in |r| ≤ ln 2 / 2. */
INLINE vector exponential(vector x) {
    const float rounder = 12582912.0f; /* 1.5 · 2^23: adding it leaves an integer in the low bits */
    x = larger(x, everywhere(-60)); /* what lies below adds nothing to a sum of at least 1 */
    vector shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    vector r = x - n * 0.693359375f + n * 2.12194440e-4f; /* ln 2 in two parts, the first exact */
    vector series = r * (1.0f / 720) + 1.0f / 120;
    series = ((((series * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f) * r + 1) * r + 1;
    return series * (vector)(((integers)shifted + 127) << 23);
}

enum { PLAIN, RELU, ADD };

INLINE void tile(const float *in, const float *panel, const float *bias, float *out, const int rows, count inputs,
                 count outputs, int finish) {
    vector sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int row = 0; row < rows; row++)
        UNROLLED for (int part = 0; part < TILE_VECTORS; part++) sums[row][part] = AT(bias + part * LANES);
    for (count k = 0; k < inputs; k++)
        UNROLLED for (int row = 0; row < rows; row++)
            UNROLLED for (int part = 0; part < TILE_VECTORS; part++)
                sums[row][part] += in[row * inputs + k] * AT(panel + k * PANEL + part * LANES);
    UNROLLED for (int row = 0; row < rows; row++)
        UNROLLED for (int part = 0; part < TILE_VECTORS; part++) {
            float *place = out + row * outputs + part * LANES;
            vector sum = sums[row][part];
            if (finish == RELU) sum = larger(sum, (vector){0});
            if (finish == ADD) sum += AT(place);
            AT(place) = sum;
        }
}

/* At most BLOCK_ROWS rows times the panel that starts at `column`. */
static void strip(const float *in, const float *weights, const float *bias, float *out, count rows, count column,
                  count inputs, count outputs, int finish) {
    for (count row = 0; row < rows; row += TILE_ROWS) {
#define TILE_OF(size)                                                                                          \
    case size:                                                                                                 \
        tile(in + row * inputs, weights + column * inputs, bias + column, out + row * outputs + column, size, \
             inputs, outputs, finish);                                                                         \
        break;
        switch (least(TILE_ROWS, rows - row)) { TILE_OF(1) TILE_OF(2) TILE_OF(3) TILE_OF(4) TILE_OF(5) TILE_OF(6) }
    }
}

/* `weights` is (outputs / PANEL, inputs, PANEL). */
void linear(const float *in, const float *weights, const float *bias, float *out, count rows, count inputs,
            count outputs, count finish, count threads) {
#pragma omp parallel for collapse(2) num_threads(threads) if (threads > 1)
    for (count row = 0; row < rows; row += BLOCK_ROWS)
        for (count column = 0; column < outputs; column += PANEL)
            strip(in + row * inputs, weights, bias, out + row * outputs, least(BLOCK_ROWS, rows - row), column,
                  inputs, outputs, finish);
}

/* log softmax(x) = (x − *top) − the result. */
INLINE float log_total(const float *logits, count size, float *top) {
    vector tops[TILE_VECTORS], totals[TILE_VECTORS] = {0};
    UNROLLED for (int part = 0; part < TILE_VECTORS; part++) tops[part] = everywhere(-INFINITY);
    for (count i = 0; i < size; i += PANEL)
        UNROLLED for (int part = 0; part < TILE_VECTORS; part++)
            tops[part] = larger(tops[part], AT(logits + i + part * LANES));
    UNROLLED for (int part = 1; part < TILE_VECTORS; part++) tops[0] = larger(tops[0], tops[part]);
    float highest = *top = largest_of(tops[0]);
    for (count i = 0; i < size; i += PANEL)
        UNROLLED for (int part = 0; part < TILE_VECTORS; part++)
            totals[part] += exponential(AT(logits + i + part * LANES) - highest);
    UNROLLED for (int part = 1; part < TILE_VECTORS; part++) totals[0] += totals[part];
    return logf(sum_of(totals[0]));
}

/* The output layer and its log-softmax, a block at a time. Without `tokens`, `out` gets whole rows. With them it
   gets each row's score of its token, and the rows stay in `scratch`, which has a block for each thread. */
void log_probabilities(const float *in, const float *weights, const float *bias, const count *tokens, float *scratch,
                       float *out, count rows, count inputs, count outputs, count threads) {
    count block = least(BLOCK_ROWS, (rows + threads - 1) / threads);
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (count first = 0; first < rows; first += block) {
        count size = least(block, rows - first);
        float *logits = tokens ? scratch + omp_get_thread_num() * BLOCK_ROWS * outputs : out + first * outputs;
        for (count column = 0; column < outputs; column += PANEL)
            strip(in + first * inputs, weights, bias, logits, size, column, inputs, outputs, PLAIN);
        for (count row = first; row < first + size; row++, logits += outputs) {
            float top, total = log_total(logits, outputs, &top);
            if (tokens) out[row] = logits[tokens[row]] - top - total;
            else for (count i = 0; i < outputs; i += LANES) AT(logits + i) = AT(logits + i) - top - total;
        }
    }
}

void layer_norm(const float *in, const float *scale, const float *shift, float *out, count rows, count width,
                count threads) {
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (count row = 0; row < rows; row++) {
        const float *x = in + row * width;
        vector sums = {0}, squares = {0};
        for (count i = 0; i < width; i += LANES) sums += AT(x + i);
        float mean = sum_of(sums) / width;
        for (count i = 0; i < width; i += LANES) squares += (AT(x + i) - mean) * (AT(x + i) - mean);
        float gain = 1 / sqrtf(sum_of(squares) / width + 1e-5f);
        for (count i = 0; i < width; i += LANES)
            AT(out + row * width + i) = (AT(x + i) - mean) * gain * AT(scale + i) + AT(shift + i);
    }
}

/* One query and one head. `keys` is padded to whole vectors, and each key's value lies `width` after it. */
INLINE void attend_head(const float *query, const float **keys, count seen, count offset, count size, count width,
                        float *shares, float *out) {
    vector top = everywhere(-INFINITY), total = {0};
    for (count first = 0; first < seen; first += LANES) {
        vector products[LANES];
        UNROLLED for (int key = 0; key < LANES; key++) products[key] = (vector){0};
        for (count i = offset; i < offset + size; i += LANES)
            UNROLLED for (int key = 0; key < LANES; key++) products[key] += AT(query + i) * AT(keys[first + key] + i);
        vector scores = sums_of(products) * (1 / sqrtf(size));
        AT(shares + first) = choose(LANE < (int32_t)(seen - first), scores, everywhere(-INFINITY));
        top = larger(top, AT(shares + first));
    }
    float highest = largest_of(top);
    for (count first = 0; first < seen; first += LANES)
        total += AT(shares + first) = exponential(AT(shares + first) - highest);
    float gain = 1 / sum_of(total);
    for (count i = offset; i < offset + size; i += LANES) {
        vector even = {0}, odd = {0}; /* two sums, so that one need not wait for the other */
        count key = 0;
        for (; key + 1 < seen; key += 2) {
            even += shares[key] * AT(keys[key] + width + i);
            odd += shares[key + 1] * AT(keys[key + 1] + width + i);
        }
        if (key < seen) even += shares[key] * AT(keys[key] + width + i);
        AT(out + i) = (even + odd) * gain;
    }
}

/* Only the keys that a query sees are read: in a tree of prefixes, a few among hundreds. Each input has
   two strides, by sentence and by row. */
void attend(const float *queries, count query_sentence, count query_row, const float *keys_values,
            count key_sentence, count key_row, const uint8_t *visible, count visible_sentence, count visible_row,
            float *out, count sentences, count rows, count key_count, count width, count heads, count threads) {
#pragma omp parallel num_threads(threads) if (threads > 1)
    {
        const float *keys[key_count + LANES];
        float shares[key_count + LANES];
        const uint8_t *listed = 0;
        count seen = 0, listed_sentence = -1;
#pragma omp for collapse(2)
        for (count sentence = 0; sentence < sentences; sentence++)
            for (count row = 0; row < rows; row++) {
                const uint8_t *sees = visible + sentence * visible_sentence + row * visible_row;
                const float *own = keys_values + sentence * key_sentence;
                if (sees != listed || sentence != listed_sentence) {
                    listed = sees, listed_sentence = sentence, seen = 0;
                    for (count key = 0; key < key_count; key++) keys[seen] = own + key * key_row, seen += sees[key] != 0;
                    for (count key = seen; key < seen + LANES; key++) keys[key] = seen ? keys[0] : own;
                }
                for (count offset = 0; offset < width; offset += width / heads)
                    attend_head(queries + sentence * query_sentence + row * query_row, keys, seen, offset,
                                width / heads, width, shares, out + (sentence * rows + row) * width);
            }
    }
}
