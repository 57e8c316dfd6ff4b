/* Attention. A key is `width` floats, and its value is the `width` after it. A head has `size` of each. */

#define SLOTS 4                   /* heads of a query, or queries of a head, that go through the keys together */
#define SLOT_KEYS (LANES / SLOTS) /* scores lie by key and then by slot, so a vector has those of this many keys */
#define EACH_SLOT UNROLLED for (int slot = 0; slot < SLOTS; slot++)

typedef struct {
    const float *query[SLOTS];
    float *out[SLOTS];
    count at[SLOTS]; /* where its head starts, in those and in a key */
    integers seen;   /* how many keys each lane's slot sees */
} Slots;

/* `keys` lie anywhere, and repeat their last to a multiple of SLOT_KEYS. Values are mixed `parts` vectors at a time. */
INLINE void attend_slots(const Slots *s, const float **keys, count seen, count width, const count size, const int parts,
                         vector *shares) {
    count vectors = (seen + SLOT_KEYS - 1) / SLOT_KEYS;
    vector top = everywhere(-INFINITY), total = {0};
    for (count some = 0; some < vectors; some++) {
        vector products[LANES];
        UNROLLED for (int lane = 0; lane < LANES; lane++) products[lane] = (vector){0};
        for (count i = 0; i < size; i += LANES)
            UNROLLED for (int lane = 0; lane < LANES; lane++)
                products[lane] += AT(s->query[lane % SLOTS] + s->at[lane % SLOTS] + i) *
                                  AT(keys[some * SLOT_KEYS + lane / SLOTS] + s->at[lane % SLOTS] + i);
        integers real = LANE / SLOTS + (int32_t)(some * SLOT_KEYS) < s->seen;
        shares[some] = choose(real, sums_of(products) * (1 / sqrtf(size)), everywhere(-INFINITY));
        top = larger(top, shares[some]);
    }
    UNROLLED for (int step = SLOTS; step < LANES; step *= 2) top = larger(top, __builtin_shuffle(top, LANE ^ step));
    for (count some = 0; some < vectors; some++) total += shares[some] = exponential(shares[some] - top);
    UNROLLED for (int step = SLOTS; step < LANES; step *= 2) total += __builtin_shuffle(total, LANE ^ step);
    vector gains = 1 / total;
    for (count i = 0; i < size; i += parts * LANES) {
#define EACH EACH_SLOT UNROLLED for (int part = 0; part < parts; part++)
        count column[4];
        vector sums[SLOTS][4];
        EACH column[part] = least(i + part * LANES, size - LANES), sums[slot][part] = (vector){0};
        for (count key = 0; key < seen; key++)
            EACH sums[slot][part] += ((float *)shares)[key * SLOTS + slot] * AT(keys[key] + width + s->at[slot] + column[part]);
        EACH sums[slot][part] *= gains[slot];
        EACH AT(s->out[slot] + s->at[slot] + column[part]) = sums[slot][part];
#undef EACH
    }
}

INLINE void repeat_last(const float **keys, count seen) {
    for (count key = seen; key % SLOT_KEYS; key++) keys[key] = keys[seen - 1];
}

INLINE void attend_row_sized(const float *query, const float **keys, count seen, count heads, const count size,
                             vector *shares, float *out) {
    for (count first = 0; first < heads; first += SLOTS) {
        Slots s;
        s.seen = (int32_t)seen + (integers){0};
        EACH_SLOT s.at[slot] = least(first + slot, heads - 1) * size, s.query[slot] = query, s.out[slot] = out;
        attend_slots(&s, keys, seen, heads * size, size, 2, shares);
    }
}

/* One query, with keys that lie anywhere. */
static void attend_row(const float *query, const float **keys, count seen, count heads, count size, float *room, float *out) {
    repeat_last(keys, seen);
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

INLINE count seen_by(const Group *g, count row) { return g->seen - (g->causal ? g->rows - 1 - row : 0); }

/* A large head fills vectors by itself, so its keys need no transposing and little padding. They are copied together,
   since rows of 4 KiB would all fall in the same few sets of the cache. */
static void attend_large_heads(const Group *g, float *room, float *out) {
    count size = g->size, width = g->heads * size, stride = g->key_stride, padded = padded_to_lanes(g->seen);
    const float **keys = (const float **)room;
    float *shares = room + 2 * padded, *copies = shares + SLOTS * padded;
    for (count key = 0; key < g->seen; key++) keys[key] = copies + key * 2 * size;
    repeat_last(keys, g->seen);
    for (count at = 0; at < width; at += size) {
        const float *own = g->keys + at;
        for (float *copy = copies, *end = copy + g->seen * 2 * size; copy < end; copy += 2 * size, own += stride)
            for (count i = 0; i < size; i += LANES) AT(copy + i) = AT(own + i), AT(copy + size + i) = AT(own + width + i);
        for (count first = 0; first < g->rows; first += SLOTS) {
            Slots s;
            count last = least(first + SLOTS, g->rows) - 1;
            s.seen = (integers){0};
            EACH_SLOT {
                count row = least(first + slot, last);
                s.query[slot] = g->queries + row * g->query_stride + at, s.out[slot] = out + row * width + at, s.at[slot] = 0;
                s.seen |= (LANE % SLOTS == slot) & (int32_t)seen_by(g, row);
            }
            attend_slots(&s, keys, seen_by(g, last), size, size, 4, (vector *)shares);
        }
    }
}

#define QUERIES 4 /* that go through the keys together, two heads or two vectors at a time */

/* `across` has the keys transposed: (keys / LANES, width, LANES). `shares` is (heads, QUERIES, `room`). */
INLINE void attend_queries(const Group *g, count first, const vector *across, count room, float *shares, float *out) {
    count size = g->size, heads = g->heads, width = heads * size, stride = g->key_stride, seen[QUERIES], row[QUERIES];
    const float *queries[QUERIES];
    float gains[heads][QUERIES];
    UNROLLED for (int i = 0; i < QUERIES; i++) {
        row[i] = least(first + i, g->rows - 1), queries[i] = g->queries + row[i] * g->query_stride;
        seen[i] = seen_by(g, row[i]);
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

/* `room` has 2 · width + 6 · heads floats for each key, padded to LANES. */
static void attend_group(const Group *g, float *room, float *out) {
    if (LANES == 16 && g->size >= 64) return attend_large_heads(g, room, out); /* with AVX2 it is slower */
    count width = g->heads * g->size, padded = padded_to_lanes(g->seen);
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
