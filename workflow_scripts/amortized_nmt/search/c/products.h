/* A block of rows times a panel of weights, in fp32 and int8, after any norm. */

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

/* Four vectors of levels, as one of bytes. Packing works within each 16 bytes, so the words are then put back in order. */
INLINE integers bytes_of(const integers levels[4]) {
    packed low = WIDE(packs_epi32)((packed)levels[0], (packed)levels[1]), high = WIDE(packs_epi32)((packed)levels[2], (packed)levels[3]);
    return __builtin_shuffle((integers)WIDE(packus_epi16)(low, high), LANE % (LANES / 4) * 4 + LANE / (LANES / 4));
}

#ifdef __AVX512VNNI__
#define TOP_LEVEL 255
#else
#define TOP_LEVEL 127 /* so that a pair of products never overflows the 16 bits that it then gets */
#endif

/* Up to 3 · LANES bytes are written past a row, where the next row or spare room lies. */
static void quantise(const float *in, uint8_t *out, Inputs *block, count width) {
    float gains[BLOCK_ROWS];
    for (count row = 0; row < block->rows; row++) {
        const float *x = in + row * width;
        vector highs = AT(x), lows = highs, zeros = {0};
        for (count i = width / LANES % 2 * LANES; i < width; i += 2 * LANES) {
            vector one = AT(x + i), other = AT(x + i + LANES);
            highs = larger(highs, larger(one, other)), lows = WIDE(min_ps)(lows, WIDE(min_ps)(one, other));
            zeros += (one + other) * 0;
        }
        float low = -largest_of(-lows), step = (largest_of(highs) - low) / TOP_LEVEL;
        block->steps[row] = step, gains[row] = step > 0 ? 1 / step : 0;
        block->lows[row] = ANY_NAN(zeros + AT(x) * 0) ? NAN : low;
    }
    for (count row = 0; row < block->rows; row++) {
        float low = block->lows[row], gain = gains[row];
        for (count i = row * width, last = i + width - LANES; i <= last; i += 4 * LANES) {
            integers levels[4];
            UNROLLED for (int part = 0; part < 4; part++)
                levels[part] = __builtin_convertvector((AT(in + least(i + part * LANES, last)) - low) * gain + 0.5f, integers);
            *(integers *)(out + i) = bytes_of(levels);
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
    block->rows = rows;
    if (p->norm_scale) normalise(in, p->norm_scale, p->norm_shift, normalised, rows, p->inputs), in = normalised;
    if (p->scales) quantise(in, (uint8_t *)room, block, p->inputs), in = room;
    if (p->sizes) pair_up(in, room, block, p->inputs), in = room;
    block->in = in;
    if (suits_amx(p, block)) configure_amx();
}

typedef int32_t four __attribute__((may_alias)); /* bytes */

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

#if LANES == 8
/* AVX2's tile is short, so its loop is unrolled. Left to itself, gcc then runs out of registers. */
#define ROUND 8
#define ADD_PRODUCT(sum, a, b) __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(everywhere(a)), "x"(b))
#else
#define ROUND 1
#define ADD_PRODUCT(sum, a, b) sum += (a) * (b)
#endif

INLINE void add_input(vector sums[TILE_ROWS][TILE_VECTORS], const int rows, const float *in, count stride, const float *weights) {
    EACH_SUM(rows) ADD_PRODUCT(sums[row][part], in[row * stride], AT(weights + part * LANES));
}

INLINE void float_tile(const Layer *p, const Inputs *block, count first, const int rows, count column, float *out,
                       count stride, int finish) {
    count inputs = p->inputs;
    const float *in = (const float *)block->in + first * inputs, *panel = (const float *)p->weights + column * inputs;
    /* A wide model's weights lie beyond the core's caches, so each tile of a strip fetches an eighth of the next panel. */
    const float *ahead = panel + (8 + first / TILE_ROWS) * inputs * (PANEL / 8);
    vector sums[TILE_ROWS][TILE_VECTORS];
    EACH_SUM(rows) sums[row][part] = AT(p->bias + column + part * LANES);
    count k = 0;
    for (; k + ROUND <= inputs; k += ROUND) {
        __builtin_prefetch(ahead + k * (PANEL / 8), 0, 2);
        UNROLLED for (int i = 0; i < ROUND; i++) add_input(sums, rows, in + k + i, inputs, panel + (k + i) * PANEL);
    }
    for (; k < inputs; k++) add_input(sums, rows, in + k, inputs, panel + k * PANEL);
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
                      count stride, int finish) {
    count fours = p->inputs / 4;
    const four *in = (const four *)block->in + first * fours, *panel = (const four *)p->weights + column * fours;
    integers sums[TILE_ROWS][TILE_VECTORS];
    EACH_SUM(rows) sums[row][part] = (integers){0};
    const four *ahead = panel + (TILE_VECTORS + first / BYTE_ROWS) * fours * LANES; /* a quarter of a later panel */
    for (count k = 0; k < fours; k++) {
        if (LANES == 16) __builtin_prefetch(ahead + k * LANES, 0, 2);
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

/* Sums that AMX has made, for 32 outputs of some rows, and that are still to be stored. */
typedef struct {
    Scaling by[2];
    const integers *sums, *end;
    const float *steps, *lows;
    float *out;
} Waiting;

INLINE void store_waiting_row(Waiting *w, count stride, const int finish) {
    float step = *w->steps++, low = *w->lows++;
    UNROLLED for (int part = 0; part < 2; part++) {
        vector value = scaled(w->sums[part], step, low, w->by[part]);
        if (finish == RELU) value = larger(value, (vector){0});
        if (finish == ADD) value += AT(w->out + part * LANES);
        AT(w->out + part * LANES) = value;
    }
    w->sums += 2, w->out += stride;
}

/* While AMX multiplies 32 rows, the vector unit stores the 32 before them, and the next panel is fetched.
   Rows past the block's last are whatever lies in its room, and their sums are not read. */
INLINE void amx_strip(const Layer *p, const Inputs *block, count column, float *out, count stride, const int finish) {
    count inputs = p->inputs, rows = block->rows;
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
                for (int half = rows > 32; half < 2; half++)
                    UNROLLED for (int line = 0; line < 16; line++, ahead += 64) __builtin_prefetch(ahead, 0, 2);
                if (waiting.end - waiting.sums >= 2 * 4)
                    UNROLLED for (int some = 0; some < 4; some++) store_waiting_row(&waiting, stride, finish);
            }
            while (waiting.sums < waiting.end) store_waiting_row(&waiting, stride, finish);
            read_amx(sums, rows - row > 16);
            waiting = (Waiting){{scaling_at(p, at), scaling_at(p, at + LANES)}, *sums, sums[least(rows - row, 32)],
                                block->steps + row, block->lows + row, out + row * stride + at - column};
        }
    while (waiting.sums < waiting.end) store_waiting_row(&waiting, stride, finish);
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

/* Apart from AMX's code, with which it would compete for registers. */
__attribute__((noinline)) static void float_strip(const Layer *p, const Inputs *block, count column, float *out, count stride,
                                                  int finish) {
    TILES(float_tile, TILE_ROWS)
}

/* A block times the panel that starts at `column`. */
static void strip(const Layer *p, const Inputs *block, count column, float *out, count stride, int finish) {
    if (suits_amx(p, block)) {
        if (finish == PLAIN) amx_strip(p, block, column, out, stride, PLAIN);
        else if (finish == RELU) amx_strip(p, block, column, out, stride, RELU);
        else amx_strip(p, block, column, out, stride, ADD);
    } else if (p->scales) TILES(byte_tile, BYTE_ROWS)
    else if (p->sizes) paired_strip(p, block, column, out, stride, finish);
    else float_strip(p, block, column, out, stride, finish);
}
