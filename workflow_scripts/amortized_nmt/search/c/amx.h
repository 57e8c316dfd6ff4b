/* Products of bytes on Intel's matrix unit, which has eight registers of 16 rows of 64 bytes. */
#ifdef __AMX_INT8__
#define HAS_AMX 1

/* For each block, since torch's libraries set other shapes on the same threads. */
INLINE void configure_amx(void) {
    static const uint8_t shapes[64] __attribute__((aligned(64))) = {
        [0] = 1, [16] = 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, [48 ... 55] = 16};
    _tile_loadconfig(shapes);
}

/* `in` is (rows, inputs), `panel` (inputs / 4, 64, 4) and `sums` (rows, 64), with rows rounded up to 16. */
INLINE void amx_sums(const uint8_t *in, count rows, count inputs, const int8_t *panel, void *sums) {
    __asm__ volatile("" ::: "memory"); /* gcc does not know that these loads read memory */
    count row = 0;
    for (; row + 16 < rows; row += 32)
        for (int half = 0; half < 256; half += 128) {
            _tile_zero(0); _tile_zero(1); _tile_zero(2); _tile_zero(3);
            for (count i = 0; i < inputs; i += 64) {
                _tile_loadd(4, in + row * inputs + i, inputs);
                _tile_loadd(6, panel + i * 64 + half, 256);
                _tile_dpbusd(0, 4, 6);
                _tile_loadd(7, panel + i * 64 + half + 64, 256);
                _tile_dpbusd(1, 4, 7);
                _tile_loadd(5, in + (row + 16) * inputs + i, inputs);
                _tile_dpbusd(2, 5, 6);
                _tile_dpbusd(3, 5, 7);
            }
            char *out = (char *)sums + row * 256 + half;
            _tile_stored(0, out, 256); _tile_stored(1, out + 64, 256);
            _tile_stored(2, out + 16 * 256, 256); _tile_stored(3, out + 16 * 256 + 64, 256);
        }
    if (row >= rows) return;
    _tile_zero(0); _tile_zero(1); _tile_zero(2); _tile_zero(3);
    for (count i = 0; i < inputs; i += 64) {
        _tile_loadd(4, in + row * inputs + i, inputs);
        _tile_loadd(5, panel + i * 64, 256); _tile_dpbusd(0, 4, 5);
        _tile_loadd(6, panel + i * 64 + 64, 256); _tile_dpbusd(1, 4, 6);
        _tile_loadd(7, panel + i * 64 + 128, 256); _tile_dpbusd(2, 4, 7);
        _tile_loadd(5, panel + i * 64 + 192, 256); _tile_dpbusd(3, 4, 5);
    }
    char *out = (char *)sums + row * 256;
    _tile_stored(0, out, 256); _tile_stored(1, out + 64, 256); _tile_stored(2, out + 128, 256); _tile_stored(3, out + 192, 256);
}
#else
#define HAS_AMX 0
#define configure_amx()
#define amx_sums(...)
#endif
