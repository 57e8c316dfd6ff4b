/* Linear layers in fp32 and int8, with their norms. */
#define TILE_ROWS 6
#define BYTE_ROWS (LANES == 16 ? 6 : 4) /* of an int8 tile, which needs spare registers */
#define TILE_VECTORS (LANES / 4) /* a tile's sums fill three quarters of the registers */
#define PANEL (TILE_VECTORS * LANES)
#define BLOCK_ROWS (HAS_AMX ? 64 : 48) /* that pass by one panel of weights while it is in cache */

enum { PLAIN, RELU, ADD };

/* In fp32, `weights` is (outputs / PANEL, inputs, PANEL) and `scales` is null. In int8 it is (outputs / LANES,
   inputs / 4, LANES, 4), with each output's scale in `scales` and the sum of its weights in `totals`.
   With `norm_scale`, inputs pass through a layer norm first. */
typedef struct {
    const void *weights;
    const float *bias, *scales, *totals, *norm_scale, *norm_shift;
    count inputs, outputs, follows_relu;
} Layer;

/* At most BLOCK_ROWS rows, as a layer reads them: floats, or bytes with x ≈ step · byte + low. */
typedef struct {
    const void *in;
    count rows;
    float steps[BLOCK_ROWS], lows[BLOCK_ROWS];
    const int32_t *places; /* null, or (rows, words): where each row's words are not 0. A word is a float or four bytes */
    count sizes[BLOCK_ROWS];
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

/* Whether AMX multiplies this block. It takes 64 bytes of 16 rows at a time, and gives the same sums. */
INLINE int suits_amx(const Layer *p, const Inputs *block) {
    return HAS_AMX && p->scales && p->inputs % 64 == 0 && block->rows > 4;
}

/* `room` has 2 · BLOCK_ROWS · inputs floats. */
static void prepare(Inputs *block, const Layer *p, const float *in, count rows, float *room) {
    float *normalised = room + BLOCK_ROWS * p->inputs;
    block->rows = rows, block->places = 0;
    if (p->norm_scale) normalise(in, p->norm_scale, p->norm_shift, normalised, rows, p->inputs), in = normalised;
    if (p->scales) quantise(in, (uint8_t *)room, block, p->inputs), in = room;
    block->in = in;
    if (suits_amx(p, block)) configure_amx();
}

count skipped_weights; /* by all sparse blocks so far, for the benchmarks' count of operations */

/* After a trained ReLU, most inputs are 0. With finite weights, skipping them changes no bit. It pays if two words
   in three can be skipped. Of the threads that share a block, one `counts`. */
static void list_if_sparse(Inputs *block, const Layer *p, int32_t *places, int counts) {
    count words = p->scales ? p->inputs / 4 : p->inputs, all = block->rows * words, listed = 0;
    if (words % LANES || suits_amx(p, block)) return;
    for (count row = 0; row < block->rows; row++) {
        int32_t *own = places + row * words, size = 0;
        for (int32_t i = 0; i < words; i += LANES) {
            packed some = (packed)AT((const float *)block->in + row * words + i);
#if LANES == 16
            __mmask16 used = _mm512_test_epi32_mask(some, some);
            _mm512_storeu_si512(own + size, _mm512_maskz_compress_epi32(used, (packed)(LANE + i)));
            size += __builtin_popcount(used);
#else
            for (unsigned used = _mm256_movemask_ps((__m256)((integers)some != 0)); used; used &= used - 1)
                own[size++] = i + __builtin_ctz(used);
#endif
        }
        if (3 * (listed += block->sizes[row] = size) > all) return;
    }
    block->places = places;
#pragma omp atomic
    skipped_weights += (all - listed) * (p->inputs / words) * p->outputs * counts;
}

/* Each lane gains the products of its four bytes. */
INLINE integers add_products(integers sums, integers levels, integers weights) {
#ifdef __AVX512VNNI__
    return (integers)_mm512_dpbusd_epi32((packed)sums, (packed)levels, (packed)weights);
#else
    return sums + (integers)WIDE(madd_epi16)(WIDE(maddubs_epi16)((packed)levels, (packed)weights), WIDE(set1_epi16)(1));
#endif
}

#define EACH_SUM(rows) \
    UNROLLED for (int row = 0; row < rows; row++) UNROLLED for (int part = 0; part < TILE_VECTORS; part++)

/* Nothing is written until all is read, since a write could change anything for all that the compiler knows. */
INLINE void store(vector sums[TILE_ROWS][TILE_VECTORS], const int rows, float *out, count stride, int finish) {
    if (finish == RELU) EACH_SUM(rows) sums[row][part] = larger(sums[row][part], (vector){0});
    if (finish == ADD) EACH_SUM(rows) sums[row][part] += AT(out + row * stride + part * LANES);
    EACH_SUM(rows) AT(out + row * stride + part * LANES) = sums[row][part];
}

INLINE void float_tile(const Layer *p, const Inputs *block, count first, const int rows, count column, float *out,
                       count stride, int finish, const int sparse) {
    count inputs = p->inputs;
    const float *in = (const float *)block->in + first * inputs, *panel = (const float *)p->weights + column * inputs;
    /* A wide model's weights lie beyond the core's caches, so each tile of a strip fetches an eighth of the next panel. */
    const float *ahead = panel + (8 + first / TILE_ROWS) * inputs * (PANEL / 8);
    vector sums[TILE_ROWS][TILE_VECTORS];
    EACH_SUM(rows) sums[row][part] = AT(p->bias + column + part * LANES);
    for (count i = 0; i < (sparse ? block->sizes[first] : inputs); i++) {
        count k = sparse ? block->places[first * inputs + i] : i;
        if (!sparse) __builtin_prefetch(ahead + k * (PANEL / 8), 0, 2);
        EACH_SUM(rows) sums[row][part] += in[row * inputs + k] * AT(panel + k * PANEL + part * LANES);
    }
    store(sums, rows, out, stride, finish);
}

/* What turns the sums of LANES outputs into their values. */
typedef struct {
    vector bias, scales, totals;
} Scaling;

INLINE Scaling scaling_at(const Layer *p, count column) {
    return (Scaling){AT(p->bias + column), AT(p->scales + column), AT(p->totals + column)};
}

INLINE vector scaled(integers sums, float step, float low, Scaling by) {
    vector sum = __builtin_convertvector(sums, vector) * step;
    return (sum + low * by.totals) * by.scales + by.bias;
}

INLINE void byte_tile(const Layer *p, const Inputs *block, count first, const int rows, count column, float *out,
                      count stride, int finish, const int sparse) {
    typedef int32_t four __attribute__((may_alias));
    count fours = p->inputs / 4;
    const four *in = (const four *)block->in + first * fours, *panel = (const four *)p->weights + column * fours;
    integers sums[TILE_ROWS][TILE_VECTORS];
    EACH_SUM(rows) sums[row][part] = (integers){0};
    for (count i = 0; i < (sparse ? block->sizes[first] : fours); i++) {
        count k = sparse ? block->places[first * fours + i] : i;
        EACH_SUM(rows) sums[row][part] = add_products(sums[row][part], in[row * fours + k] + (integers){0},
                                                      *(const integers *)(panel + (part * fours + k) * LANES));
    }
    vector values[TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int part = 0; part < TILE_VECTORS; part++) {
        Scaling by = scaling_at(p, column + part * LANES);
        UNROLLED for (int row = 0; row < rows; row++)
            values[row][part] = scaled(sums[row][part], block->steps[first + row], block->lows[first + row], by);
    }
    store(values, rows, out, stride, finish);
}

/* Sums that AMX has made, for 32 outputs of the rows from `row` to `end`, and that are still to be stored. */
typedef struct {
    Scaling by[2];
    float *out;
    count row, end;
} Waiting;

INLINE void store_waiting(Waiting *w, const Inputs *block, integers sums[32][2], count most, count stride, const int finish) {
    for (count end = least(w->end, w->row + most); w->row < end; w->row++) {
        float step = block->steps[w->row], low = block->lows[w->row], *out = w->out + w->row * stride;
        UNROLLED for (int part = 0; part < 2; part++) {
            vector value = scaled(sums[w->row & 31][part], step, low, w->by[part]);
            if (finish == RELU) value = larger(value, (vector){0});
            if (finish == ADD) value += AT(out + part * LANES);
            AT(out + part * LANES) = value;
        }
    }
}

/* While AMX multiplies 32 rows, the vector unit stores the 32 before them, and the next panel is fetched.
   Rows past the block's last are whatever lies in its room, and their sums are not read. */
INLINE void amx_strip(const Layer *p, const Inputs *block, count column, float *out, count stride, const int finish) {
    count inputs = p->inputs, rows = block->rows;
    count each = (32 * 64 + inputs - 1) / inputs, lines = rows > 32 ? 16 : 32; /* stored and fetched, for 64 inputs */
    const int8_t *ahead = (const int8_t *)p->weights + (column + PANEL) * inputs;
    integers sums[32][2] __attribute__((aligned(64)));
    Waiting waiting = {0};
    for (count at = column; at < column + PANEL; at += 32)
        for (count row = 0; row < rows; row += 32) {
            const uint8_t *in = (const uint8_t *)block->in + row * inputs;
            const int8_t *weights = (const int8_t *)p->weights + at * inputs;
            clear_amx();
            for (count i = 0; i < inputs; i += 64) {
                add_on_amx(in + i, weights + i * 16, inputs, rows - row > 16);
                for (count line = 0; line < lines; line++, ahead += 64) __builtin_prefetch(ahead, 0, 2);
                store_waiting(&waiting, block, sums, each, stride, finish);
            }
            read_amx(sums, rows - row > 16);
            waiting = (Waiting){{scaling_at(p, at), scaling_at(p, at + LANES)}, out + at - column, row, least(rows, row + 32)};
        }
    store_waiting(&waiting, block, sums, 32, stride, finish);
}

#define TILES(tile, most)                                                                         \
    for (count row = 0; row < block->rows; row += most) switch (least(most, block->rows - row)) { \
        case 1: tile(p, block, row, 1, column, out + row * stride, stride, finish, 0); break;     \
        case 2: tile(p, block, row, 2, column, out + row * stride, stride, finish, 0); break;     \
        case 3: tile(p, block, row, 3, column, out + row * stride, stride, finish, 0); break;     \
        case 4: tile(p, block, row, 4, column, out + row * stride, stride, finish, 0); break;     \
        case 5: tile(p, block, row, 5, column, out + row * stride, stride, finish, 0); break;     \
        case 6: tile(p, block, row, 6, column, out + row * stride, stride, finish, 0); break;     \
    }

/* A block times the panel that starts at `column`. */
static void strip(const Layer *p, const Inputs *block, count column, float *out, count stride, int finish) {
    if (block->places)
        for (count row = 0; row < block->rows; row++)
            if (p->scales) byte_tile(p, block, row, 1, column, out + row * stride, stride, finish, 1);
            else float_tile(p, block, row, 1, column, out + row * stride, stride, finish, 1);
    else if (suits_amx(p, block)) {
        if (finish == PLAIN) amx_strip(p, block, column, out, stride, PLAIN);
        else if (finish == RELU) amx_strip(p, block, column, out, stride, RELU);
        else amx_strip(p, block, column, out, stride, ADD);
    } else if (p->scales) TILES(byte_tile, BYTE_ROWS)
    else TILES(float_tile, TILE_ROWS)
}

/* Part `part` of `parts` of the panels. The last may be padded, and then goes by way of a buffer. */
static void multiply(const Layer *p, const float *in, count rows, float *room, float *out, int finish, count part,
                     count parts) {
    Inputs block;
    prepare(&block, p, in, rows, room);
    if (p->follows_relu && !p->norm_scale) list_if_sparse(&block, p, (int32_t *)room + BLOCK_ROWS * p->inputs, part == 0);
    for (count column = part * PANEL; column < p->outputs; column += parts * PANEL)
        if (column + PANEL <= p->outputs) strip(p, &block, column, out + column, p->outputs, finish);
        else {
            float whole[BLOCK_ROWS][PANEL] = {0};
            count bytes = 4 * (p->outputs - column);
            for (count row = 0; finish == ADD && row < rows; row++) memcpy(whole[row], out + row * p->outputs + column, bytes);
            strip(p, &block, column, *whole, PANEL, finish);
            for (count row = 0; row < rows; row++) memcpy(out + row * p->outputs + column, whole[row], bytes);
        }
}

/* Blocks of nearly one size, in whole tiles, so that none reads all the weights for a row or two. */
INLINE count even_block(const Layer *p, count rows) {
    count tile = HAS_AMX && p->scales ? 32 : 12, most = BLOCK_ROWS / tile * tile, blocks = (rows + most - 1) / most;
    return blocks ? ((rows + blocks - 1) / blocks + tile - 1) / tile * tile : most;
}

INLINE count rows_for_each(count rows, count threads) { return least(BLOCK_ROWS, (rows + threads - 1) / threads); }

/* `scratch` has `span` floats for each thread. Threads share a block if there are too few to go round. */
void linear(const Layer *p, const float *in, count rows, float *scratch, count span, float *out, count finish,
            count threads) {
    count parts = rows < BLOCK_ROWS * threads ? threads : 1, size = even_block(p, rows);
#pragma omp parallel for collapse(2) num_threads(threads) if (threads > 1)
    for (count row = 0; row < rows; row += size)
        for (count part = 0; part < parts; part++)
            multiply(p, in + row * p->inputs, least(size, rows - row), scratch + omp_get_thread_num() * span,
                     out + row * p->outputs, finish, part, parts);
}

void layer_norm(const float *in, const float *scale, const float *shift, float *out, count rows, count width,
                count threads) {
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (count row = 0; row < rows; row += BLOCK_ROWS)
        normalise(in + row * width, scale, shift, out + row * width, least(BLOCK_ROWS, rows - row), width);
}
