/* Pass any driver call on without knowing its prototype.
 *
 * On x86-64 and AArch64, integer and floating arguments fill their own registers and then the stack
 * in order, and the caller cleans up. So a function that takes and passes on the widest argument
 * list forwards every narrower one; the surplus words are ignored. No driver function has more than
 * 16 words of arguments (tests/native/test_abi.py checks that) or more than two floats. */
#pragma once
#include <stdint.h>

#if !defined(__x86_64__) && !defined(__aarch64__)
#error "gpufrac supports x86-64 and AArch64"
#endif

#define EXPORT __attribute__((visibility("default")))

#define ANY_PARAMS                                                                               \
    uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f, uint64_t g,          \
        uint64_t h, uint64_t i, uint64_t j, uint64_t k, uint64_t l, uint64_t m, uint64_t n,      \
        uint64_t o, uint64_t p, uint64_t q, uint64_t r, double x, double y
#define ANY_ARGS a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, x, y

typedef unsigned any_function(ANY_PARAMS);
