/* Kernels for a processor. hatch_build.py compiles them for AVX-512 (LANES 16) and AVX2 (LANES 8).
   kernels.py checks every shape. A row's result never depends on the other rows of its batch. */
#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <string.h>
#include <omp.h>

#define TILE_ROWS 6
#define TILE_VECTORS (LANES / 4) /* a tile's sums fill three quarters of the registers */
#define PANEL (TILE_VECTORS * LANES)
#define BLOCK_ROWS 48            /* that pass by one panel of weights while it is in cache */
#define GROUP 8                  /* sums that attention keeps apart, to hide their latency */
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define VECTORISED _Pragma("omp simd")

typedef int64_t count;
typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t integers __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define AT(pointer) (*(vector *)(pointer))

const int panel_columns = PANEL, block_rows = BLOCK_ROWS, lanes = LANES;

#if LANES == 16
static const integers LANE = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#define WIDE(name) _mm512_##name
#define ANY_ABOVE(a, b) _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ)
#define ANY_NAN(a) _mm512_cmp_ps_mask(a, a, _CMP_UNORD_Q)
#define BYTE_ROWS 6
typedef __m512i packed;
#else
static const integers LANE = {0, 1, 2, 3, 4, 5, 6, 7};
#define WIDE(name) _mm256_##name
#define ANY_ABOVE(a, b) _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GT_OQ))
#define ANY_NAN(a) _mm256_movemask_ps(_mm256_cmp_ps(a, a, _CMP_UNORD_Q))
#define BYTE_ROWS 4 /* of an int8 tile, which needs spare registers */
typedef __m256i packed;
#endif

INLINE count least(count a, count b) { return a < b ? a : b; }
INLINE vector everywhere(float value) { return value - (vector){0}; }
INLINE vector choose(integers where, vector yes, vector no) {
    return (vector)((where & (integers)yes) | (~where & (integers)no));
}
INLINE vector larger(vector a, vector b) { return WIDE(max_ps)(b, a); } /* keeps a NaN in `a` */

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
enum { BOS, PAD, EOS, UNK };

/* In fp32, `weights` is (outputs / PANEL, inputs, PANEL) and `scales` is null. In int8 it is (outputs / PANEL,
   inputs / 4, PANEL, 4), with each output's scale in `scales` and the sum of its weights in `totals`.
   With `norm_scale`, inputs pass through a layer norm first. */
typedef struct {
    const void *weights;
    const float *bias, *scales, *totals, *norm_scale, *norm_shift;
    count inputs, outputs;
} Layer;

/* At most BLOCK_ROWS rows, as a layer reads them: floats, or bytes with x ≈ step · byte + low. */
typedef struct {
    const void *in;
    count rows;
    float steps[BLOCK_ROWS], lows[BLOCK_ROWS];
} Inputs;

/* Each step is taken for all rows before the next, so that the processor has work that need not wait. */
static void normalise(const float *in, const float *scale, const float *shift, float *out, count rows, count width) {
    float means[BLOCK_ROWS], gains[BLOCK_ROWS];
    for (count row = 0; row < rows; row++) {
        vector sums = {0};
        for (count i = 0; i < width; i += LANES) sums += AT(in + row * width + i);
        means[row] = sum_of(sums) / width;
    }
    for (count row = 0; row < rows; row++) {
        const float *x = in + row * width;
        vector squares = {0};
        for (count i = 0; i < width; i += LANES) squares += (AT(x + i) - means[row]) * (AT(x + i) - means[row]);
        gains[row] = 1 / sqrtf(sum_of(squares) / width + 1e-5f);
    }
    for (count row = 0; row < rows; row++)
        for (count i = 0; i < width; i += LANES)
            AT(out + row * width + i) = (AT(in + row * width + i) - means[row]) * gains[row] * AT(scale + i) + AT(shift + i);
}

/* Bytes stop at 127, so that a pair of products never overflows the 16 bits that AVX2 gives it. */
static void quantise(const float *in, uint8_t *out, Inputs *block, count width) {
    float gains[BLOCK_ROWS];
    for (count row = 0; row < block->rows; row++) {
        const float *x = in + row * width;
        vector highs = AT(x), lows = AT(x), zeros = {0};
        for (count i = 0; i < width; i += LANES)
            highs = larger(highs, AT(x + i)), lows = WIDE(min_ps)(lows, AT(x + i)), zeros += AT(x + i) - AT(x + i);
        float low = -largest_of(-lows), step = (largest_of(highs) - low) / 127;
        block->steps[row] = step, gains[row] = step > 0 ? 1 / step : 0;
        block->lows[row] = ANY_NAN(zeros) ? NAN : low;
    }
    for (count row = 0; row < block->rows; row++) {
        float low = block->lows[row], gain = gains[row];
        for (count i = row * width; i < (row + 1) * width; i += LANES) {
            integers levels = __builtin_convertvector((AT(in + i) - low) * gain + 0.5f, integers);
#if LANES == 16
            _mm_storeu_si128((__m128i *)(out + i), _mm512_cvtepi32_epi8((packed)levels));
#else
            __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128((packed)levels), _mm256_extracti128_si256((packed)levels, 1));
            _mm_storel_epi64((__m128i *)(out + i), _mm_packus_epi16(shorts, shorts));
#endif
        }
    }
}

/* `room` has 2 · BLOCK_ROWS · inputs floats. */
static void prepare(Inputs *block, const Layer *p, const float *in, count rows, float *room) {
    float *normalised = room + BLOCK_ROWS * p->inputs;
    block->rows = rows;
    if (p->norm_scale) normalise(in, p->norm_scale, p->norm_shift, normalised, rows, p->inputs), in = normalised;
    if (p->scales) quantise(in, (uint8_t *)room, block, p->inputs), in = room;
    block->in = in;
}

/* Each lane gains the products of its four bytes. */
INLINE integers add_products(integers sums, integers levels, integers weights) {
#ifdef __AVX512VNNI__
    return (integers)_mm512_dpbusd_epi32((packed)sums, (packed)levels, (packed)weights);
#else
    return sums + (integers)WIDE(madd_epi16)(WIDE(maddubs_epi16)((packed)levels, (packed)weights), WIDE(set1_epi16)(1));
#endif
}

INLINE void store(vector sum, float *place, int finish) {
    if (finish == RELU) sum = larger(sum, (vector){0});
    if (finish == ADD) sum += AT(place);
    AT(place) = sum;
}

#define EACH_SUM(rows) \
    UNROLLED for (int row = 0; row < rows; row++) UNROLLED for (int part = 0; part < TILE_VECTORS; part++)

INLINE void float_tile(const Layer *p, const Inputs *block, count first, const int rows, count column, float *out,
                       count stride, int finish) {
    count inputs = p->inputs;
    const float *in = (const float *)block->in + first * inputs, *panel = (const float *)p->weights + column * inputs;
    vector sums[TILE_ROWS][TILE_VECTORS];
    EACH_SUM(rows) sums[row][part] = AT(p->bias + column + part * LANES);
    for (count k = 0; k < inputs; k++)
        EACH_SUM(rows) sums[row][part] += in[row * inputs + k] * AT(panel + k * PANEL + part * LANES);
    EACH_SUM(rows) store(sums[row][part], out + row * stride + part * LANES, finish);
}

INLINE void byte_tile(const Layer *p, const Inputs *block, count first, const int rows, count column, float *out,
                      count stride, int finish) {
    typedef int32_t four __attribute__((may_alias));
    count fours = p->inputs / 4;
    const four *in = (const four *)block->in + first * fours, *panel = (const four *)p->weights + column * fours;
    integers sums[TILE_ROWS][TILE_VECTORS];
    EACH_SUM(rows) sums[row][part] = (integers){0};
    for (count k = 0; k < fours; k++)
        EACH_SUM(rows) sums[row][part] = add_products(sums[row][part], in[row * fours + k] + (integers){0},
                                                      *(const integers *)(panel + k * PANEL + part * LANES));
    const float *steps = block->steps + first, *lows = block->lows + first;
    const float *bias = p->bias, *scales = p->scales, *totals = p->totals;
    EACH_SUM(rows) {
        count at = column + part * LANES;
        vector sum = __builtin_convertvector(sums[row][part], vector) * steps[row] + lows[row] * AT(totals + at);
        store(sum * AT(scales + at) + AT(bias + at), out + row * stride + part * LANES, finish);
    }
}

#define TILES(tile, most)                                                                         \
    for (count row = 0; row < block->rows; row += most) switch (least(most, block->rows - row)) { \
        case 1: tile(p, block, row, 1, column, out + row * stride, stride, finish); break;        \
        case 2: tile(p, block, row, 2, column, out + row * stride, stride, finish); break;        \
        case 3: tile(p, block, row, 3, column, out + row * stride, stride, finish); break;        \
        case 4: tile(p, block, row, 4, column, out + row * stride, stride, finish); break;        \
        case 5: tile(p, block, row, 5, column, out + row * stride, stride, finish); break;        \
        case 6: tile(p, block, row, 6, column, out + row * stride, stride, finish); break;        \
    }

/* A block times the panel that starts at `column`. */
static void strip(const Layer *p, const Inputs *block, count column, float *out, count stride, int finish) {
    if (p->scales) TILES(byte_tile, BYTE_ROWS)
    else TILES(float_tile, TILE_ROWS)
}

/* Part `part` of `parts` of the panels. */
static void multiply(const Layer *p, const float *in, count rows, float *room, float *out, int finish, count part,
                     count parts) {
    Inputs block;
    prepare(&block, p, in, rows, room);
    for (count column = part * PANEL; column < p->outputs; column += parts * PANEL)
        strip(p, &block, column, out + column, p->outputs, finish);
}

INLINE count rows_for_each(count rows, count threads) { return least(BLOCK_ROWS, (rows + threads - 1) / threads); }

/* `scratch` has `span` floats for each thread. Threads share a block if there are too few to go round. */
void linear(const Layer *p, const float *in, count rows, float *scratch, count span, float *out, count finish,
            count threads) {
    count parts = rows < BLOCK_ROWS * threads ? threads : 1;
#pragma omp parallel for collapse(2) num_threads(threads) if (threads > 1)
    for (count row = 0; row < rows; row += BLOCK_ROWS)
        for (count part = 0; part < parts; part++)
            multiply(p, in + row * p->inputs, least(BLOCK_ROWS, rows - row), scratch + omp_get_thread_num() * span,
                     out + row * p->outputs, finish, part, parts);
}

/* states += leave(relu(enter(states))), whose inner states never leave the cache. */
void feed_forward(const Layer *enter, float *states, count rows, float *scratch, count span, const Layer *leave,
                  count threads) {
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (count row = 0; row < rows; row += BLOCK_ROWS) {
        float *inner = scratch + omp_get_thread_num() * span, *room = inner + BLOCK_ROWS * enter->outputs;
        multiply(enter, states + row * enter->inputs, least(BLOCK_ROWS, rows - row), room, inner, RELU, 0, 1);
        multiply(leave, inner, least(BLOCK_ROWS, rows - row), room, states + row * enter->inputs, ADD, 0, 1);
    }
}

/* A block of the output layer. log softmax(x) = x − top − total. */
typedef struct {
    float *logits; /* (outputs / PANEL, BLOCK_ROWS, PANEL), so that it is written in order */
    float *maxima; /* (BLOCK_ROWS, outputs / PANEL, LANES): of a panel's vectors, lane by lane */
    float tops[BLOCK_ROWS], totals[BLOCK_ROWS];
} Block;

INLINE vector scores_at(const Block *block, count row, count column) {
    const float *logits = block->logits + (column - column % PANEL) * BLOCK_ROWS + row * PANEL + column % PANEL;
    return AT(logits) - block->tops[row] - block->totals[row];
}

/* The softmax's sum grows panel by panel. With `tokens`, no logit is kept but each row's own, in `picked`. */
static void fill(Block *block, const Layer *p, const float *in, count rows, float *room, const count *tokens, float *picked) {
    Inputs inputs;
    vector totals[BLOCK_ROWS];
    prepare(&inputs, p, in, rows, room);
    block->logits = room + 2 * BLOCK_ROWS * p->inputs, block->maxima = block->logits + BLOCK_ROWS * p->outputs;
    for (count row = 0; row < rows; row++) block->tops[row] = -INFINITY, totals[row] = (vector){0};
    for (count column = 0; column < p->outputs; column += PANEL) {
        float *logits = block->logits + (tokens ? 0 : column * BLOCK_ROWS);
        strip(p, &inputs, column, logits, PANEL, PLAIN);
        for (count row = 0; row < rows; row++) {
            const float *own = logits + row * PANEL;
            vector most = AT(own), total = totals[row];
            float top = block->tops[row];
            UNROLLED for (int i = LANES; i < PANEL; i += LANES) most = larger(most, AT(own + i));
            if (ANY_ABOVE(most, everywhere(top))) {
                block->tops[row] = largest_of(most);
                total *= exponential(everywhere(top - block->tops[row])), top = block->tops[row];
            }
            UNROLLED for (int i = 0; i < PANEL; i += LANES) total += exponential(AT(own + i) - top);
            totals[row] = total;
            if (!tokens) AT(block->maxima + (row * p->outputs + column) / TILE_VECTORS) = most;
            else if ((uint64_t)(tokens[row] - column) < PANEL) picked[row] = own[tokens[row] - column];
        }
    }
    for (count row = 0; row < rows; row++) block->totals[row] = logf(sum_of(totals[row]));
}

/* Without `tokens`, `out` gets whole rows. With them it gets each row's score of its token. */
void log_probabilities(const Layer *p, const float *in, count all_rows, float *scratch, count span, const count *tokens,
                       float *out, count threads) {
    count size = rows_for_each(all_rows, threads);
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (count first = 0; first < all_rows; first += size) {
        Block block;
        count rows = least(size, all_rows - first);
        fill(&block, p, in + first * p->inputs, rows, scratch + omp_get_thread_num() * span, tokens ? tokens + first : 0,
             out + first);
        for (count row = 0; row < rows; row++)
            if (tokens) out[first + row] = out[first + row] - block.tops[row] - block.totals[row];
            else for (count i = 0; i < p->outputs; i += LANES) AT(out + (first + row) * p->outputs + i) = scores_at(&block, row, i);
    }
}

/* For training: each row of logits, in fp32 or bf16, becomes its softmax less `each_word`, and less `on_target` at its
   target. `terms` gets the row's logsumexp, its target's logit and the sum of its logits. */
void smoothed_gradient(void *logits, count is_bf16, const count *targets, const float *weights, float *terms,
                       float *scratch, count rows, count words, count threads) {
    count room = (words + LANES - 1) / LANES * LANES;
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (count row = 0; row < rows; row++) {
        float *restrict x = scratch + omp_get_thread_num() * room, each_word = weights[0], on_target = weights[1];
        uint32_t __attribute__((may_alias)) *bits = (void *)x;
        uint16_t *restrict halves = (uint16_t *)logits + row * words;
        if (is_bf16) VECTORISED for (count i = 0; i < words; i++) bits[i] = (uint32_t)halves[i] << 16;
        else memcpy(x, (float *)logits + row * words, 4 * words);
        vector top = everywhere(-INFINITY), sum = {0}, total = {0};
        for (count i = 0; i < room; i += LANES) {
            integers real = LANE < (int32_t)(words - i);
            sum += choose(real, AT(x + i), (vector){0});
            top = larger(top, AT(x + i) = choose(real, AT(x + i), everywhere(-INFINITY)));
        }
        float highest = largest_of(top), wanted = x[targets[row]];
        for (count i = 0; i < room; i += LANES) total += AT(x + i) = exponential(AT(x + i) - highest);
        float whole = sum_of(total), gain = 1 / whole;
        for (count i = 0; i < room; i += LANES) AT(x + i) = AT(x + i) * gain - each_word;
        x[targets[row]] -= on_target;
        terms[3 * row] = highest + logf(whole), terms[3 * row + 1] = wanted, terms[3 * row + 2] = sum_of(sum);
        if (is_bf16) VECTORISED for (count i = 0; i < words; i++) halves[i] = (bits[i] + 0x7FFF + (bits[i] >> 16 & 1)) >> 16;
        else memcpy((float *)logits + row * words, x, 4 * words);
    }
}

/* Puts an entry in place of the root of a heap whose root is its worst. Of equal scores, the later place is worse. */
static void replace_worst(float *scores, count *places, count size, float score, count place) {
#define WORSE(a, at, b, bt) ((a) < (b) || ((a) == (b) && (at) > (bt)))
    count hole = 0;
    for (count child = 1; child < size; hole = child, child = 2 * child + 1) {
        child += child + 1 < size && WORSE(scores[child + 1], places[child + 1], scores[child], places[child]);
        if (!WORSE(scores[child], places[child], score, place)) break;
        scores[hole] = scores[child], places[hole] = places[child];
    }
    scores[hole] = score, places[hole] = place;
}

/* The rules of `forbid_illegal` in prefixes.py. */
INLINE int is_legal(count token, int has_text, count room, const uint8_t *is_blank) {
    if (token == EOS) return has_text || room <= 0;
    return token > UNK && room != 0 && !(room == 1 && !has_text && is_blank[token]);
}

/* Each sentence's best `size` extensions, best first, with places in (beams × outputs). Its beams are adjacent rows.
   A panel of tokens is looked into only if one of them beats the worst that is kept. */
void best_extensions(const Layer *p, const float *in, count all_rows, float *scratch, count span, const float *so_far,
                     const uint8_t *has_text, const count *room, const uint8_t *is_blank, float *all_scores,
                     count *all_places, count beams, count size, count threads) {
    count sentences = all_rows / beams, share = (sentences + threads - 1) / threads;
    for (count i = 0; i < sentences * size; i++) all_scores[i] = -INFINITY, all_places[i] = EOS;
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (count start = 0; start < sentences; start += share) {
        count end = least(start + share, sentences);
        for (count first = start * beams; first < end * beams; first += BLOCK_ROWS) {
            Block block;
            count rows = least(BLOCK_ROWS, end * beams - first);
            fill(&block, p, in + first * p->inputs, rows, scratch + omp_get_thread_num() * span, 0, 0);
            for (count row = 0; row < rows; row++) {
                count sentence = (first + row) / beams, *places = all_places + sentence * size;
                float *scores = all_scores + sentence * size, before = so_far[first + row];
                if (isnan(block.totals[row])) for (count i = 0; i < size; i++) scores[i] = NAN;
                for (count panel = 0; panel < p->outputs && before - block.totals[row] > *scores; panel += PANEL) {
                    vector most = AT(block.maxima + (row * p->outputs + panel) / TILE_VECTORS);
                    if (!ANY_ABOVE(most - block.tops[row] - block.totals[row] + before, everywhere(*scores))) continue;
                    for (count column = panel; column < panel + PANEL; column += LANES) {
                        vector totals = scores_at(&block, row, column) + before;
                        for (unsigned above = ANY_ABOVE(totals, everywhere(*scores)); above; above &= above - 1) {
                            count lane = __builtin_ctz(above), token = column + lane;
                            if (totals[lane] > *scores && is_legal(token, has_text[first + row], room[sentence], is_blank))
                                replace_worst(scores, places, size, totals[lane], (first + row) % beams * p->outputs + token);
                        }
                    }
                }
            }
        }
        for (count sentence = start; sentence < end; sentence++)
            for (count last = size - 1, *places = all_places + sentence * size; last; last--) {
                float *scores = all_scores + sentence * size, score = scores[last];
                count place = places[last];
                scores[last] = *scores, places[last] = *places;
                replace_worst(scores, places, last, score, place);
            }
    }
}

void layer_norm(const float *in, const float *scale, const float *shift, float *out, count rows, count width,
                count threads) {
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (count row = 0; row < rows; row += BLOCK_ROWS)
        normalise(in + row * width, scale, shift, out + row * width, least(BLOCK_ROWS, rows - row), width);
}

/* The sum of the values' columns from `at` on, each vector with the shares of its own head. */
INLINE void mix(const float **keys, count seen, const float *shares, count room, const float *gains, const int *head_of,
                count width, count at, const int vectors, float *out) {
    vector sums[4];
    const float *own[4];
    UNROLLED for (int i = 0; i < vectors; i++) sums[i] = (vector){0}, own[i] = shares + head_of[at / LANES + i] * room;
    for (count key = 0; key < seen; key++)
        UNROLLED for (int i = 0; i < vectors; i++) sums[i] += own[i][key] * AT(keys[key] + width + at + i * LANES);
    UNROLLED for (int i = 0; i < vectors; i++) AT(out + at + i * LANES) = sums[i] * gains[head_of[at / LANES + i]];
}

/* One query. `keys` is padded to whole vectors, and each key's value lies `width` after it. Each step is taken
   for all heads before the next, so that the processor has work that need not wait. */
INLINE void attend_row(const float *query, const float **keys, count seen, count heads, count size, const int *head_of,
                       float *shares, float *out) {
    count room = (seen + LANES - 1) / LANES * LANES, width = heads * size, at = 0;
    float scale = 1 / sqrtf(size), gains[heads];
    for (count first = 0; first < seen; first += LANES)
        for (count head = 0; head < heads; head++) {
            vector products[LANES];
            UNROLLED for (int key = 0; key < LANES; key++) products[key] = (vector){0};
            for (count i = head * size; i < (head + 1) * size; i += LANES)
                UNROLLED for (int key = 0; key < LANES; key++) products[key] += AT(query + i) * AT(keys[first + key] + i);
            AT(shares + head * room + first) =
                choose(LANE < (int32_t)(seen - first), sums_of(products) * scale, everywhere(-INFINITY));
        }
    for (count head = 0; head < heads; head++) {
        vector top = everywhere(-INFINITY);
        for (count i = head * room; i < (head + 1) * room; i += LANES) top = larger(top, AT(shares + i));
        gains[head] = largest_of(top);
    }
    for (count head = 0; head < heads; head++) {
        vector total = {0};
        for (count i = head * room; i < (head + 1) * room; i += LANES)
            total += AT(shares + i) = exponential(AT(shares + i) - gains[head]);
        gains[head] = 1 / sum_of(total);
    }
    for (; at + 4 * LANES <= width; at += 4 * LANES) mix(keys, seen, shares, room, gains, head_of, width, at, 4, out);
    for (; at < width; at += LANES) mix(keys, seen, shares, room, gains, head_of, width, at, 1, out);
}

INLINE void transpose(vector square[LANES]) {
    const integers zipped = LANE / 2 + (LANE & 1) * LANES;
    UNROLLED for (int round = 1; round < LANES; round *= 2) {
        vector next[LANES];
        UNROLLED for (int i = 0; i < LANES; i++)
            next[i] = __builtin_shuffle(square[i / 2], square[i / 2 + LANES / 2], zipped + i % 2 * (LANES / 2));
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = next[i];
    }
}

/* Up to LANES queries of the same keys, one in each lane, so that the softmax needs no sum across lanes.
   `hidden` is null, or for each key 0 or -inf by lane. */
static void attend_rows(const float *queries, count stride, count rows, const float **keys, const vector *hidden,
                        count seen, count heads, count size, float *out) {
    count width = heads * size;
    vector across[size], shares[seen + GROUP];
    for (count head = 0; head < width; head += size) {
        for (count i = 0; i < size; i += LANES) {
            vector square[LANES];
            UNROLLED for (int row = 0; row < LANES; row++) square[row] = AT(queries + least(row, rows - 1) * stride + head + i);
            transpose(square);
            UNROLLED for (int lane = 0; lane < LANES; lane++) across[i + lane] = square[lane];
        }
        for (count first = 0; first < seen; first += GROUP) {
            vector sums[GROUP] = {0};
            for (count i = 0; i < size; i++)
                UNROLLED for (int key = 0; key < GROUP; key++) sums[key] += across[i] * keys[first + key][head + i];
            UNROLLED for (int key = 0; key < GROUP; key++) shares[first + key] = sums[key] * (1 / sqrtf(size));
        }
        vector top = everywhere(-INFINITY), total = {0};
        for (count key = 0; key < seen; key++) top = larger(top, hidden ? shares[key] += hidden[key] : shares[key]);
        for (count key = 0; key < seen; key++)
            total += shares[key] = choose(shares[key] == -INFINITY, (vector){0}, exponential(shares[key] - top));
        vector gains = 1 / total;
        for (count first = 0; first < rows; first += GROUP)
            for (count i = head; i < head + size; i += LANES) {
                vector sums[GROUP] = {0};
                for (count key = 0; key < seen; key++)
                    UNROLLED for (int row = 0; row < GROUP; row++)
                        sums[row] += ((float *)(shares + key))[first + row] * AT(keys[key] + width + i);
                UNROLLED for (int row = 0; row < GROUP; row++)
                    if (first + row < rows) AT(out + (first + row) * width + i) = sums[row] * gains[first + row];
            }
    }
}

INLINE void pad_keys(const float **keys, count seen, const float *any) {
    for (count key = seen; key < seen + LANES; key++) keys[key] = seen ? keys[0] : any;
}

#define ROW_ROOM(key_count)                      \
    const float *keys[key_count + LANES];        \
    float shares[heads * (key_count + LANES)];   \
    int size = width / heads, head_of[width / LANES]; \
    for (int i = 0; i < width / LANES; i++) head_of[i] = i * LANES / size

/* Each input has two strides, by sentence and by row. With `owners`, sentence i has the keys of owners[i].
   A key that none of LANES queries sees is not read. */
void attend(const float *queries, count query_sentence, count query_row, const float *keys_values,
            count key_sentence, count key_row, const uint8_t *visible, count visible_sentence, count visible_row,
            const count *owners, float *out, count sentences, count rows, count key_count, count width, count heads,
            count threads) {
#pragma omp parallel num_threads(threads) if (threads > 1)
    {
        ROW_ROOM(key_count);
        vector hidden[visible_row ? key_count + 1 : 1];
#pragma omp for collapse(2)
        for (count sentence = 0; sentence < sentences; sentence++)
            for (count first = 0; first < rows; first += LANES) {
                const uint8_t *sees = visible + sentence * visible_sentence + first * visible_row;
                const float *own = keys_values + (owners ? owners[sentence] : sentence) * key_sentence;
                const float *query = queries + sentence * query_sentence + first * query_row;
                float *result = out + (sentence * rows + first) * width;
                count seen = 0, some = least(LANES, rows - first);
                for (count key = 0; key < key_count; key++) {
                    int any = sees[key];
                    for (count row = 0; visible_row && row < LANES; row++) {
                        int is_seen = sees[least(row, some - 1) * visible_row + key];
                        hidden[seen][row] = is_seen ? 0 : -INFINITY, any |= is_seen;
                    }
                    keys[seen] = own + key * key_row, seen += any != 0;
                }
                pad_keys(keys, seen, own);
                if (rows == 1) attend_row(query, keys, seen, heads, size, head_of, shares, result);
                else attend_rows(query, query_row, some, keys, visible_row ? hidden : 0, seen, heads, size, result);
            }
    }
}

/* Self-attention in a search. `steps` has the address of each step's keys and values, whose rows are `key_row` apart,
   and `paths` (rows, length) has each query's row at each step. */
void attend_along(const float *queries, count query_row, const float **steps, count key_row, const int32_t *paths,
                  float *out, count rows, count length, count width, count heads, count threads) {
#pragma omp parallel num_threads(threads) if (threads > 1)
    {
        ROW_ROOM(length);
#pragma omp for
        for (count row = 0; row < rows; row++) {
            for (count step = 0; step < length; step++) keys[step] = steps[step] + paths[row * length + step] * key_row;
            pad_keys(keys, length, 0);
            attend_row(queries + row * query_row, keys, length, heads, size, head_of, shares, out + row * width);
        }
    }
}
