// The number-theoretic transform and its inverse, in shared memory.
//
// A work-group holds a tile of one limb. The low pass takes neighbouring values through the first TILE_BITS
// stages. A longer limb also needs the high pass, whose tile is a few columns of every low tile. Within a
// pass, each thread takes eight values through three stages in registers between two barriers.

typedef struct {
    // The tile has 2^end values. The bits of an index from `first` on are the stages of this pass.
    u32 first, end;
    // The low bits of an index that count neighbours in the limb, and where the tile begins.
    u32 column_bits, origin;
} Pass;

FUNCTION Pass pass_of(u32 length_bits, bool is_high, u32 group) {
    u32 column_bits = is_high ? 2 * TILE_BITS - length_bits : TILE_BITS;
    Pass pass = {is_high ? column_bits : 0, min(length_bits, (u32)TILE_BITS), column_bits, group << column_bits};
    return pass;
}

// How far a value of the tile lies from its first one, in the limb.
FUNCTION u32 spread(Pass pass, u32 index) {
    return (index >> pass.column_bits << TILE_BITS) | (index & ((1u << pass.column_bits) - 1));
}

// Where a value lies in shared memory. Sixteen neighbouring threads then meet sixteen banks in every round.
FUNCTION u32 banked(u32 index) {
    return index ^ ((index >> 3) & 15);
}

// Coefficients are kept with each 64 transposed, as the CPU needs them.
FUNCTION u32 transposed(u32 index) {
    return (index & ~63u) | ((index & 7) << 3) | ((index >> 3) & 7);
}

// The entry of the twiddle table for the butterfly of stage `bit` that holds `index`.
FUNCTION u32 twiddle_of(Pass pass, u32 bit, u32 index) {
    u32 distance = spread(pass, 1u << bit);
    return distance + ((pass.origin + spread(pass, index)) & (distance - 1));
}

// The first of a thread's eight values, which differ in the three bits from `low_bit` on.
FUNCTION u32 first_of_eight(u32 thread, u32 low_bit) {
    return (thread >> low_bit << (low_bit + 3)) | (thread & ((1u << low_bit) - 1));
}

// Up to three stages from `from` on. Takes values up to 3q. Gives values up to 3q, or 5q if they are the last.
FUNCTION void forward_round(LOCAL double *tile, Pass pass, u32 from, u32 thread, Field field,
                            GLOBAL const double *twiddles) {
    u32 low_bit = min(from, pass.end - 3), base = first_of_eight(thread, low_bit);
    double values[8];
    UNROLLED for (u32 k = 0; k < 8; k++) values[k] = tile[banked(base + (k << low_bit))];
    UNROLLED for (u32 stage = 0; stage < 3; stage++) {
        if (low_bit + stage < from) continue;
        UNROLLED for (u32 pair = 0; pair < 4; pair++) {
            u32 within = pair & ((1u << stage) - 1), low = 2 * pair - within, high = low + (1u << stage);
            double twiddle = twiddles[twiddle_of(pass, low_bit + stage, base + (within << low_bit))];
            double kept = stage == 0 ? reduce(field, values[low]) : values[low];
            double product = multiply(field, values[high], twiddle);
            values[low] = kept + product;
            values[high] = kept - product;
        }
    }
    UNROLLED for (u32 k = 0; k < 8; k++) tile[banked(base + (k << low_bit))] = values[k];
}

// Undoes up to three stages below `until`. Values stay within q. Each twiddle lies beside its inverse.
FUNCTION void inverse_round(LOCAL double *tile, Pass pass, u32 until, u32 thread, Field field,
                            GLOBAL const double *twiddles) {
    u32 low_bit = until < 3 ? 0 : until - 3, base = first_of_eight(thread, low_bit);
    double values[8];
    UNROLLED for (u32 k = 0; k < 8; k++) values[k] = tile[banked(base + (k << low_bit))];
    UNROLLED for (u32 step = 0; step < 3; step++) {
        u32 stage = 2 - step;
        if (low_bit + stage >= until || low_bit + stage < pass.first) continue;
        UNROLLED for (u32 pair = 0; pair < 4; pair++) {
            u32 within = pair & ((1u << stage) - 1), low = 2 * pair - within, high = low + (1u << stage);
            double twiddle = twiddles[twiddle_of(pass, low_bit + stage, base + (within << low_bit)) ^ 1];
            double x = values[low], y = values[high];
            values[low] = reduce(field, x + y);
            values[high] = multiply(field, x - y, twiddle);
        }
    }
    UNROLLED for (u32 k = 0; k < 8; k++) tile[banked(base + (k << low_bit))] = values[k];
}

// Integers under 2^50 q to reduced evaluations: the low pass, then the high one.
// Header: the length's logarithm, whether the pass is high. Record: field, twiddles, source, target.
KERNEL(forward) {
    ARGUMENTS;
    SHARED double tile[TILE];
    const bool is_high = header[1] != 0;
    const Pass pass = pass_of((u32)header[0], is_high, group);
    const Field field = field_at(record);
    GLOBAL const double *twiddles = AT(double, record[2]), *source = AT(double, record[3]) + pass.origin;
    GLOBAL double *target = AT(double, record[4]) + pass.origin;
    const u32 busy = 1u << (pass.end - 3);

    if (THREAD < busy) {
        UNROLLED for (u32 k = 0; k < 8; k++) {
            u32 index = THREAD + k * busy;
            tile[banked(is_high ? index : transposed(index))] = reduce(field, source[spread(pass, index)]);
        }
    }
    BARRIER();
    for (u32 from = pass.first; from < pass.end; from += 3) {
        if (THREAD < busy) forward_round(tile, pass, from, THREAD, field, twiddles);
        BARRIER();
    }
    if (THREAD < busy) {
        UNROLLED for (u32 k = 0; k < 8; k++) {
            u32 index = THREAD + k * busy;
            target[spread(pass, index)] = reduce(field, tile[banked(index)]);
        }
    }
}

// Reduced evaluations to the least coefficients, times a factor and the length: the high pass, then the low one.
// Header: as for `forward`. Record: field, twiddles, source, target, factor.
KERNEL(inverse) {
    ARGUMENTS;
    SHARED double tile[TILE];
    const bool is_high = header[1] != 0;
    const Pass pass = pass_of((u32)header[0], is_high, group);
    const Field field = field_at(record);
    GLOBAL const double *twiddles = AT(double, record[2]), *source = AT(double, record[3]) + pass.origin;
    GLOBAL double *target = AT(double, record[4]) + pass.origin;
    const double factor = REAL(record[5]);
    const u32 busy = 1u << (pass.end - 3);

    if (THREAD < busy) {
        UNROLLED for (u32 k = 0; k < 8; k++) {
            u32 index = THREAD + k * busy;
            tile[banked(index)] = source[spread(pass, index)];
        }
    }
    BARRIER();
    for (u32 done = 0; pass.first + done < pass.end; done += 3) {
        if (THREAD < busy) inverse_round(tile, pass, pass.end - done, THREAD, field, twiddles);
        BARRIER();
    }
    if (THREAD < busy) {
        UNROLLED for (u32 k = 0; k < 8; k++) {
            u32 index = THREAD + k * busy;
            double value = tile[banked(is_high ? index : transposed(index))];
            target[spread(pass, index)] = is_high ? value : reduce(field, multiply(field, value, factor));
        }
    }
}
