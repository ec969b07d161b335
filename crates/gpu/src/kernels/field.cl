// Residues modulo a prime q < 2^50, held in doubles as on the CPU. One is reduced if its magnitude is at
// most q/2 + 1.

// Adding and then subtracting this rounds a value under 2^51 in magnitude to an integer.
#define ROUNDER 6755399441055744.0
// A sum that starts from this keeps its exponent, so it grows by exact multiples of 2^50.
#define ANCHOR (ROUNDER * 1125899906842624.0)

typedef struct {
    double prime, reciprocal;
} Field;

FUNCTION Field field_at(GLOBAL const u64 *words) {
    Field field = {REAL(words[0]), REAL(words[1])};
    return field;
}

// For an integer under 2^51 q: exact, and at most q/2 + |value|/2^53. Under 4q it gives the least residue.
FUNCTION double reduce(Field field, double value) {
    return fma(-(fma(value, field.reciprocal, ROUNDER) - ROUNDER), field.prime, value);
}

// For |a| <= Bq with B <= 4 and a reduced w: exact, and at most (1/2 + B/8) q.
FUNCTION double multiply(Field field, double a, double w) {
    double high = a * w;
    return reduce(field, high) + fma(a, w, -high);
}

// An exact sum of products of reduced values, whose first factors sum to under 2^52 in magnitude.
typedef struct {
    double high, low;
} Total;

FUNCTION Total total_of(double first) {
    Total total = {ANCHOR, first};
    return total;
}

FUNCTION Total plus_product(Total total, double a, double b) {
    double high = fma(a, b, total.high);
    Total next = {high, total.low + fma(a, b, -(high - total.high))};
    return next;
}

FUNCTION double reduced(Field field, Total total) {
    return reduce(field, reduce(field, total.high - ANCHOR) + total.low);
}
