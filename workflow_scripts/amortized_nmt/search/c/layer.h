/* A linear layer, and a block of rows as it reads them. */
#define TILE_ROWS 6
#define BYTE_ROWS (LANES == 16 ? 6 : 4) /* of an int8 tile, which needs spare registers */
#define TILE_VECTORS (LANES / 4) /* a tile's sums fill three quarters of the registers */
#define PANEL (TILE_VECTORS * LANES)
#define BLOCK_ROWS (HAS_AMX ? 64 : 48) /* that pass by one panel of weights while it is in cache */

enum { PLAIN, RELU, ADD };

/* In fp32, `weights` is (outputs / PANEL, inputs, PANEL) and `scales` is null. In int8 it is (outputs / LANES,
   inputs / 4, LANES, 4), with each output's scale in `scales` and the sum of its weights in `totals`.
   With `norm_scale`, inputs pass through a layer norm first. With `sizes`, the layer is in fp32 and paired: its panels
   are NARROW, each output's weights have been divided by its size, and `totals` has the sum of the products of their pairs. */
typedef struct {
    const void *weights;
    const float *bias, *scales, *totals, *norm_scale, *norm_shift, *sizes;
    count inputs, outputs, follows_relu;
} Layer;

/* At most BLOCK_ROWS rows, as a layer reads them: floats, or bytes with x ≈ step · byte + low. For a paired layer,
   a row has been divided by its step, and its low is the sum of the products of its pairs. */
typedef struct {
    const void *in;
    count rows;
    float steps[BLOCK_ROWS], lows[BLOCK_ROWS];
} Inputs;
