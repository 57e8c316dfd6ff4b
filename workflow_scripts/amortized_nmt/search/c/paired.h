/* Winograd's inner product: x·w + y·v = (x + v)(y + w) − x·y − w·v, whose last terms belong to one row and to one output.
   Every other vector of outputs is computed so, which gives work to adders that would stand idle beside the multipliers. */
#include <cpuid.h>

/* AMD's Zen 5 and later. On Intel's processors, additions of whole vectors take the multipliers' turns. */
int has_spare_adders(void) {
    unsigned version, unread;
    __cpuid(1, version, unread, unread, unread);
    return LANES == 16 && __builtin_cpu_is("amd") && (version >> 20 & 255) + 15 >= 0x1A;
}

/* Rows and weights are added, so both are brought to a root mean square near 1, lest one drown the other's digits.
   `out` is (width / LANES, BLOCK_ROWS, LANES). */
static void pair_up(const float *in, float *out, Inputs *block, count width) {
    float gains[BLOCK_ROWS];
    for (count row = 0; row < block->rows; row++) {
        vector squares = {0};
        for (count i = 0; i < width; i += LANES) squares += AT(in + row * width + i) * AT(in + row * width + i);
        block->steps[row] = sqrtf(sum_of(squares) / width) + 1e-20f, gains[row] = 1 / block->steps[row];
    }
    for (count row = 0; row < block->rows; row++) {
        vector twice = {0};
        for (count i = 0; i < width; i += LANES) {
            vector x = AT(out + i * BLOCK_ROWS + row * LANES) = AT(in + row * width + i) * gains[row];
            twice += x * __builtin_shuffle(x, LANE ^ 1);
        }
        block->lows[row] = sum_of(twice) / 2;
    }
}

#define NARROW (2 * LANES) /* outputs of a panel. A wider one's weights would not arrive fast enough */
#define PAIRED_ROWS 12
#define EACH_ROW UNROLLED for (int row = 0; row < rows; row++)
#define EACH_HALF EACH_ROW UNROLLED for (int half = 0; half < 2; half++)

/* A tile fills every register. Left to itself, gcc loads a value again for each use, and moves the sums about. */
#define IN_REGISTERS(a, b) __asm__ volatile("" : "+v"(a), "+v"(b))
#define ADD_IN_PLACE(sum, a, b) __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))

/* It also fetches a quarter of a panel, from `ahead`. */
INLINE void paired_tile(const Layer *p, const Inputs *block, count first, const int rows, count column, const float *ahead,
                        float *out, count stride, int finish) {
    const float *in = (const float *)block->in + first * LANES, *weights = (const float *)p->weights + column * p->inputs;
    vector sums[PAIRED_ROWS][2];
    EACH_ROW sums[row][0] = -block->lows[first + row] - AT(p->totals + column), sums[row][1] = (vector){0};
    for (count left = p->inputs; left; left -= LANES, in += (BLOCK_ROWS - 1) * LANES)
        for (int pair = 0; pair < LANES / 2; pair++, in += 2, weights += 2 * NARROW, ahead += NARROW / 2) {
            vector w = AT(weights), plain_w = AT(weights + LANES), v = AT(weights + NARROW), plain_v = AT(weights + NARROW + LANES);
            IN_REGISTERS(w, v); IN_REGISTERS(plain_w, plain_v);
            __builtin_prefetch(ahead, 0, 2);
            EACH_ROW {
                vector x = everywhere(in[row * LANES]), y = everywhere(in[row * LANES + 1]);
                IN_REGISTERS(x, y);
                ADD_IN_PLACE(sums[row][0], x + v, y + w);
                ADD_IN_PLACE(sums[row][1], x, plain_w); ADD_IN_PLACE(sums[row][1], y, plain_v);
            }
        }
    const float *sizes = p->sizes + column, *bias = p->bias + column;
    EACH_HALF sums[row][half] = sums[row][half] * (block->steps[first + row] * AT(sizes + half * LANES)) + AT(bias + half * LANES);
    if (finish == RELU) EACH_HALF sums[row][half] = larger(sums[row][half], (vector){0});
    if (finish == ADD) EACH_HALF sums[row][half] += AT(out + row * stride + half * LANES);
    EACH_HALF AT(out + row * stride + half * LANES) = sums[row][half];
}

#define TILE_OF(rows) \
    case rows: paired_tile(p, block, first, rows, column + at, ahead, out + first * stride + at, stride, finish); break;

/* Tiles are of nearly one height, since a low one has too few sums to keep the units busy. */
__attribute__((noinline)) static void paired_strip(const Layer *p, const Inputs *block, count column, float *out, count stride,
                                                   int finish) {
    int tiles = (block->rows + PAIRED_ROWS - 1) / PAIRED_ROWS, height = tiles ? (block->rows + tiles - 1) / tiles : 0;
    for (count at = 0; at < PANEL && column + at < p->outputs; at += NARROW) {
        const float *ahead = (const float *)p->weights + (column + at + NARROW) * p->inputs;
        for (count first = 0; first < block->rows; first += height, ahead += NARROW / 4 * p->inputs)
            switch (least(height, block->rows - first)) {
                TILE_OF(1) TILE_OF(2) TILE_OF(3) TILE_OF(4) TILE_OF(5) TILE_OF(6)
                TILE_OF(7) TILE_OF(8) TILE_OF(9) TILE_OF(10) TILE_OF(11) TILE_OF(12)
            }
    }
}
