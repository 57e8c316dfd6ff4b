/* Attention. A key is `width` floats, and its value is the `width` after it. A head has `size` of each. */

#define ROW_HEADS 4                  /* a lone query's scores lie by key, then by head */
#define ROW_KEYS (LANES / ROW_HEADS) /* so a vector has those of this many keys */

/* One query, with keys that lie anywhere. `keys` repeats its last to a multiple of ROW_KEYS. */
INLINE void attend_row_sized(const float *query, const float **keys, count seen, count heads, const count size,
                             vector *shares, float *out) {
    count width = heads * size, vectors = (seen + ROW_KEYS - 1) / ROW_KEYS;
    for (count first = 0; first < heads; first += ROW_HEADS) {
        count at[ROW_HEADS];
        UNROLLED for (int head = 0; head < ROW_HEADS; head++) at[head] = least(first + head, heads - 1) * size;
        vector top = everywhere(-INFINITY), total = {0};
        for (count some = 0; some < vectors; some++) {
            vector products[LANES];
            UNROLLED for (int lane = 0; lane < LANES; lane++) products[lane] = (vector){0};
            for (count i = 0; i < size; i += LANES)
                UNROLLED for (int lane = 0; lane < LANES; lane++)
                    products[lane] += AT(query + at[lane % ROW_HEADS] + i) *
                                      AT(keys[some * ROW_KEYS + lane / ROW_HEADS] + at[lane % ROW_HEADS] + i);
            integers real = LANE / ROW_HEADS < (int32_t)(seen - some * ROW_KEYS);
            shares[some] = choose(real, sums_of(products) * (1 / sqrtf(size)), everywhere(-INFINITY));
            top = larger(top, shares[some]);
        }
        UNROLLED for (int step = ROW_HEADS; step < LANES; step *= 2) top = larger(top, __builtin_shuffle(top, LANE ^ step));
        for (count some = 0; some < vectors; some++) total += shares[some] = exponential(shares[some] - top);
        UNROLLED for (int step = ROW_HEADS; step < LANES; step *= 2) total += __builtin_shuffle(total, LANE ^ step);
        vector gains = 1 / total;
        for (count i = 0; i < size; i += 2 * LANES) {
            count next = least(i + LANES, size - LANES);
            vector sums[ROW_HEADS][2];
            UNROLLED for (int head = 0; head < ROW_HEADS; head++) sums[head][0] = sums[head][1] = (vector){0};
            for (count key = 0; key < seen; key++)
                UNROLLED for (int head = 0; head < ROW_HEADS; head++) {
                    const float share = ((float *)shares)[key * ROW_HEADS + head], *value = keys[key] + width + at[head];
                    sums[head][0] += share * AT(value + i), sums[head][1] += share * AT(value + next);
                }
            UNROLLED for (int head = 0; head < ROW_HEADS; head++)
                AT(out + at[head] + i) = sums[head][0] * gains[head], AT(out + at[head] + next) = sums[head][1] * gains[head];
        }
    }
}

static void attend_row(const float *query, const float **keys, count seen, count heads, count size, float *room, float *out) {
    for (count key = seen; key % ROW_KEYS; key++) keys[key] = keys[seen - 1];
    if (size == 32) attend_row_sized(query, keys, seen, heads, 32, (vector *)room, out); /* short loops, unrolled */
    else attend_row_sized(query, keys, seen, heads, size, (vector *)room, out);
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

/* Several queries of the same keys. Query i sees the first `seen` of them, or if `causal` all but the last rows − 1 − i. */
typedef struct {
    const float *queries, *keys;
    count query_stride, key_stride, rows, seen, causal, heads, size;
} Group;

#define QUERIES 4 /* that go through the keys together, two heads or two vectors at a time */

/* `across` has the keys transposed: (keys / LANES, width, LANES). `shares` is (heads, QUERIES, `room`). */
INLINE void attend_queries(const Group *g, count first, const vector *across, count room, float *shares, float *out) {
    count size = g->size, heads = g->heads, width = heads * size, stride = g->key_stride, seen[QUERIES], row[QUERIES];
    const float *queries[QUERIES];
    float gains[heads][QUERIES];
    UNROLLED for (int i = 0; i < QUERIES; i++) {
        row[i] = least(first + i, g->rows - 1), queries[i] = g->queries + row[i] * g->query_stride;
        seen[i] = g->seen - (g->causal ? g->rows - 1 - row[i] : 0);
    }
    count most = seen[QUERIES - 1];
    for (count pair = 0; pair < heads; pair += 2) {
        count head[2] = {pair, least(pair + 1, heads - 1)};
#define EACH UNROLLED for (int h = 0; h < 2; h++) UNROLLED for (int i = 0; i < QUERIES; i++)
#define SHARES AT(shares + (head[h] * QUERIES + i) * room + key)
        vector tops[2][QUERIES], sums[2][QUERIES];
        EACH tops[h][i] = everywhere(-INFINITY);
        for (count key = 0; key < most; key += LANES) {
            const vector *own = across + key / LANES * width;
            EACH sums[h][i] = (vector){0};
            for (count at = pair * size, other = head[1] * size; at < (pair + 1) * size; at++, other++)
                EACH sums[h][i] += queries[i][h ? other : at] * own[h ? other : at];
            EACH {
                SHARES = sums[h][i] = choose(LANE < (int32_t)(seen[i] - key), sums[h][i] * (1 / sqrtf(size)), everywhere(-INFINITY));
                tops[h][i] = larger(tops[h][i], sums[h][i]);
            }
        }
        EACH tops[h][i] = everywhere(largest_of(tops[h][i])), sums[h][i] = (vector){0};
        for (count key = 0; key < most; key += LANES)
            EACH if (!h || head[1] > pair) sums[h][i] += SHARES = exponential(SHARES - tops[h][i]);
        EACH if (!h || head[1] > pair) gains[head[h]][i] = 1 / sum_of(sums[h][i]);
    }
    for (count head = 0; head < heads; head++)
        for (count at = head * size; at < (head + 1) * size; at += 2 * LANES) {
            count column[2] = {at, least(at + LANES, (head + 1) * size - LANES)};
            const float *value = g->keys + width, *own = shares + head * QUERIES * room;
            vector sums[2][QUERIES];
            EACH sums[h][i] = (vector){0};
            for (count key = 0; key < most; key++, value += stride) EACH sums[h][i] += own[i * room + key] * AT(value + column[h]);
            EACH AT(out + row[i] * width + column[h]) = sums[h][i] * gains[head][i];
        }
#undef EACH
#undef SHARES
}

/* `room` has (width + QUERIES · heads) floats for each key, padded to LANES. */
static void attend_group(const Group *g, float *room, float *out) {
    count width = g->heads * g->size, padded = (g->seen + LANES - 1) / LANES * LANES;
    vector *across = (vector *)room;
    for (count key = 0; key < g->seen; key += LANES)
        for (count at = 0; at < width; at += LANES) {
            vector square[LANES];
            UNROLLED for (int i = 0; i < LANES; i++) square[i] = AT(g->keys + least(key + i, g->seen - 1) * g->key_stride + at);
            transpose(square);
            UNROLLED for (int i = 0; i < LANES; i++) across[key / LANES * width + at + i] = square[i];
        }
    for (count first = 0; first < g->rows; first += QUERIES) attend_queries(g, first, across, padded, room + padded * width, out);
}
