/* Products of bytes on Intel's matrix unit, which has eight registers of 16 rows of 64 bytes. */
#ifdef __AMX_INT8__
#define HAS_AMX 1

/* For each block, since torch's libraries set other shapes on the same threads. */
INLINE void configure_amx(void) {
    static const uint8_t shapes[64] __attribute__((aligned(64))) = {
        [0] = 1, [16] = 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, [48 ... 55] = 16};
    _tile_loadconfig(shapes);
}

INLINE void clear_amx(void) {
    __asm__ volatile("" ::: "memory"); /* gcc does not know that the unit's loads read memory */
    _tile_zero(0); _tile_zero(1); _tile_zero(2); _tile_zero(3);
}

/* 64 inputs of 16 rows, or of 32 if `tall`, times those of 32 outputs. Weights stream by, and leave the rows in the cache. */
INLINE void add_on_amx(const uint8_t *in, const int8_t *weights, count inputs, int tall) {
    _tile_loadd(4, in, inputs);
    _tile_stream_loadd(6, weights, 64); _tile_dpbusd(0, 4, 6);
    _tile_stream_loadd(7, weights + 16 * inputs, 64); _tile_dpbusd(1, 4, 7);
    if (!tall) return;
    _tile_loadd(5, in + 16 * inputs, inputs);
    _tile_dpbusd(2, 5, 6); _tile_dpbusd(3, 5, 7);
}

INLINE void read_amx(integers sums[32][2], int tall) {
    _tile_stored(0, sums[0], 128); _tile_stored(1, sums[0] + 1, 128);
    if (tall) { _tile_stored(2, sums[16], 128); _tile_stored(3, sums[16] + 1, 128); }
}
#else
#define HAS_AMX 0
#define configure_amx()
#define clear_amx()
#define add_on_amx(...)
#define read_amx(...)
#endif
