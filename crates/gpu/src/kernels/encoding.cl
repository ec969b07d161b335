// From a matrix of weights to integer coefficients.

// The words are a shift, a mask, an offset and a second mask.
FUNCTION u32 index_of(GLOBAL const u64 *words, u32 slot) {
    return (((slot >> (u32)words[0]) & (u32)words[1]) + (u32)words[2]) & (u32)words[3];
}

// One diagonal of a matrix, as complex slots.
// Header: the slots, then the matrix with its rows and columns.
// Record: target, whether the columns have gains, those gains, and then for the real and the imaginary part in turn: the
// row's index, the column's index, the first column, the width, the bits of vacant slots.
KERNEL(gather_diagonal) {
    ARGUMENTS;
    const u32 slot = group * THREADS + THREAD;
    if (slot >= (u32)header[0]) return;
    double parts[2];
    for (u32 part = 0; part < 2; part++) {
        const u32 at = 3 + 11 * part;
        const u64 row = index_of(record + at, slot), entry = index_of(record + at + 4, slot);
        const u64 column = record[at + 8] + entry;
        const bool is_inside =
            row < header[2] && entry < record[at + 9] && column < header[3] && (slot & record[at + 10]) == 0;
        parts[part] = is_inside ? (double)AT(float, header[1])[row * header[3] + column] : 0.0;
        if (is_inside && record[1] != 0) parts[part] *= (double)AT(float, record[2])[column];
    }
    double2 value;
    value.x = parts[0];
    value.y = parts[1];
    AT(double2, record[0])[slot] = value;
}

// Complex slots to integer coefficients, times a factor and the number of slots, in place. It has the passes
// of `inverse`, and rounds each operation as the CPU does, so the integers are the same.
// Header: as for `forward`. Record: twiddles, values, factor.
KERNEL(encode_slots) {
    ARGUMENTS;
    SHARED double tile[TILE];
    const bool is_high = header[1] != 0;
    const Pass pass = pass_of((u32)header[0], is_high, group);
    GLOBAL const double *twiddles = AT(double, record[0]);
    GLOBAL double *values = AT(double, record[1]) + pass.origin;
    const double factor = REAL(record[2]), coarse_rounder = ROUNDER * 1099511627776.0;
    const u32 size = 1u << pass.end;

    for (u32 index = THREAD; index < size; index += THREADS) tile[banked(index)] = values[spread(pass, index)];
    BARRIER();
    // Bit 0 tells a real part from an imaginary one.
    for (u32 bit = pass.end - 1; bit >= max(pass.first, 1u); bit--) {
        for (u32 even = 2 * THREAD; even < size / 2; even += 2 * THREADS) {
            u32 low = 2 * even - (even & ((1u << bit) - 1)), high = low + (1u << bit);
            double cosine = twiddles[twiddle_of(pass, bit, low)], sine = twiddles[twiddle_of(pass, bit, low) + 1];
            double a = tile[banked(low)], b = tile[banked(low + 1)];
            double c = tile[banked(high)], d = tile[banked(high + 1)];
            tile[banked(low)] = a + c;
            tile[banked(low + 1)] = b + d;
            tile[banked(high)] = fma(b - d, sine, (a - c) * cosine);
            tile[banked(high + 1)] = fma(-(a - c), sine, (b - d) * cosine);
        }
        BARRIER();
    }
    for (u32 index = THREAD; index < size; index += THREADS) {
        double value = tile[banked(is_high ? index : transposed(index))];
        // Rounding in two parts reaches beyond 2^51, where one rounder would leave halves.
        double coarse = fma(value, factor, coarse_rounder) - coarse_rounder;
        values[spread(pass, index)] = is_high ? value : fma(value, factor, -coarse) + ROUNDER - ROUNDER + coarse;
    }
}
