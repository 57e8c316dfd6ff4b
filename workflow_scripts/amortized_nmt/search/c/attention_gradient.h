/* Attention for training, on sentences packed end to end. One head of one sentence is done at a time, in the cache.
   Nothing is stored for the gradient, which works out the shares again. */

#define MIXED_ROWS 8 /* divides LANES */

typedef struct { void *numbers; count stride; } Columns; /* the queries, keys or values among a tensor's columns */

typedef struct {
    Columns queries, keys, values;
    const count *own_starts, *read_starts; /* (sentences + 1) */
    count sentences, heads, size, causal, is_bf16;
} Attention;

/* Copies, padded with zeros to whole vectors of rows. Shares are (queries, `room`). */
typedef struct {
    count first_query, first_key, column, queries, keys, room;
    float *query, *key, *value, *shares, *spare;
} Head;

static float *copy_head(const Attention *a, Columns from, count first, count rows, count column, float *to) {
    const count size = a->size, is_bf16 = a->is_bf16;
    for (count row = 0; row < rows; row++)
        for (count i = 0; i < size; i += LANES)
            AT(to + row * size + i) = read_at(from.numbers, (first + row) * from.stride + column + i, is_bf16);
    memset(to + rows * size, 0, 4 * (padded_to_lanes(rows) - rows) * size);
    return to + padded_to_lanes(rows) * size;
}

/* One row's products with LANES rows. */
INLINE vector dots(const float *row, const float *others, count size) {
    vector products[LANES];
    UNROLLED for (int other = 0; other < LANES; other++) products[other] = (vector){0};
    for (count i = 0; i < size; i += LANES)
        UNROLLED for (int other = 0; other < LANES; other++) products[other] += AT(row + i) * AT(others + other * size + i);
    return sums_of(products);
}

INLINE count keys_seen(const Attention *a, const Head *h, count query) { return a->causal ? query + 1 : h->keys; }

static void share_out(const Attention *a, const Head *h) {
    const count size = a->size;
    const float scale = 1 / sqrtf(size);
    memset(h->shares, 0, 4 * padded_to_lanes(h->queries) * h->room);
    for (count query = 0; query < h->queries; query++) {
        float *own = h->shares + query * h->room;
        count seen = keys_seen(a, h, query);
        vector top = everywhere(-INFINITY), total = {0};
        for (count key = 0; key < seen; key += LANES) {
            vector scores = dots(h->query + query * size, h->key + key * size, size) * scale;
            top = larger(top, AT(own + key) = choose(LANE < (int32_t)(seen - key), scores, everywhere(-INFINITY)));
        }
        float highest = largest_of(top);
        for (count key = 0; key < seen; key += LANES)
            total += AT(own + key) = choose(LANE < (int32_t)(seen - key), exponential(AT(own + key) - highest), (vector){0});
        float gain = 1 / sum_of(total);
        for (count key = 0; key < seen; key += LANES) AT(own + key) *= gain;
    }
}

static Head begin_head(const Attention *a, count number, float *scratch) {
    count sentence = number / a->heads;
    Head h = {a->own_starts[sentence], a->read_starts[sentence], number % a->heads * a->size};
    h.queries = a->own_starts[sentence + 1] - h.first_query, h.keys = a->read_starts[sentence + 1] - h.first_key;
    h.room = padded_to_lanes(h.keys), h.query = scratch;
    h.key = copy_head(a, a->queries, h.first_query, h.queries, h.column, h.query);
    h.value = copy_head(a, a->keys, h.first_key, h.keys, h.column, h.key);
    h.shares = copy_head(a, a->values, h.first_key, h.keys, h.column, h.value);
    h.spare = h.shares + padded_to_lanes(h.queries) * h.room;
    share_out(a, &h);
    return h;
}

/* By the shares, a row for each query from rows for the keys, or if `for_keys` the reverse. */
INLINE void mix_head(const Attention *a, const Head *h, const int for_keys, const float *in, Columns out) {
    const count rows = for_keys ? h->keys : h->queries, terms = for_keys ? h->queries : h->keys, size = a->size;
    const count row_step = for_keys ? 1 : h->room, term_step = for_keys ? h->room : 1, is_bf16 = a->is_bf16;
    const count origin = (for_keys ? h->first_key : h->first_query) * out.stride + h->column;
    for (count first = 0; first < rows; first += MIXED_ROWS)
        for (count i = 0; i < size; i += LANES) {
            vector sums[MIXED_ROWS];
            UNROLLED for (int row = 0; row < MIXED_ROWS; row++) sums[row] = (vector){0};
            for (count term = 0; term < terms; term++)
                UNROLLED for (int row = 0; row < MIXED_ROWS; row++)
                    sums[row] += h->shares[(first + row) * row_step + term * term_step] * AT(in + term * size + i);
            UNROLLED for (int row = 0; row < MIXED_ROWS; row++)
                if (first + row < rows) write_at(out.numbers, origin + (first + row) * out.stride + i, is_bf16, sums[row]);
        }
}

void packed_attention(const Attention *a, const Columns *out, float *scratch, count span, count threads) {
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (count number = 0; number < a->sentences * a->heads; number++) {
        Head h = begin_head(a, number, scratch + omp_get_thread_num() * span);
        mix_head(a, &h, 0, h.value, *out);
    }
}

/* `of` holds the gradient of the output, and then gets those of the queries, keys and values. */
void packed_attention_gradient(const Attention *a, const Columns of[4], float *scratch, count span, count threads) {
    const count size = a->size;
    const float scale = 1 / sqrtf(size);
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (count number = 0; number < a->sentences * a->heads; number++) {
        Head h = begin_head(a, number, scratch + omp_get_thread_num() * span);
        float *of_out = h.spare, *of_shares = copy_head(a, of[0], h.first_query, h.queries, h.column, of_out);
        mix_head(a, &h, 1, of_out, of[3]);
        for (count query = 0; query < h.queries; query++) { /* its shares become the gradient of its scores */
            float *own = h.shares + query * h.room;
            count seen = keys_seen(a, &h, query);
            vector weighted = {0};
            for (count key = 0; key < seen; key += LANES)
                weighted += AT(own + key) * (AT(of_shares + key) = dots(of_out + query * size, h.value + key * size, size));
            float mean = sum_of(weighted);
            for (count key = 0; key < seen; key += LANES) AT(own + key) *= (AT(of_shares + key) - mean) * scale;
        }
        mix_head(a, &h, 0, h.key, of[1]);
        mix_head(a, &h, 1, h.query, of[2]);
    }
}
