"""The definitions of docs/random.md in plain Python, sharing nothing with the library."""

import math
import struct

import numpy as np

WORD = 2**32


def philox(counter, key):
    (c0, c1, c2, c3), (k0, k1) = counter, key
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * c0, WORD)
        high1, low1 = divmod(0xCD9E8D57 * c2, WORD)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % WORD, (k1 + 0xBB67AE85) % WORD
    return [c0, c1, c2, c3]


def block(i, seed, stream):
    return philox((i % WORD, i // WORD, stream % WORD, stream // WORD), (seed % WORD, seed // WORD))


def number(k, words, seed, stream):
    """The kth run of 1, 2 or 4 words, least significant first."""
    index, first = divmod(k * words, 4)
    run = block(index, seed, stream)[first : first + words]
    return sum(word * WORD**place for place, word in enumerate(run))


def bits(k, seed, stream):
    return number(k, 1, seed, stream)


def uniform(k, seed, stream, dtype):
    if dtype == "float32":
        return (number(k, 1, seed, stream) >> 8) / 2**24
    return (number(k, 2, seed, stream) >> 11) / 2**53


def integer(k, seed, stream, low, high):
    words = 2 if high - low <= WORD else 4
    return low + number(k, words, seed, stream) * (high - low) // WORD**words


def _polar(k, seed, stream, dtype):
    """u and the angle, rounded as defined; the sign; and whether element k takes the sine."""
    real, words = np.dtype(dtype).type, np.dtype(dtype).itemsize // 4
    a, b = (number(k // 2 * 2 + half, words, seed, stream) for half in (0, 1))
    top = WORD**words // 2
    u = (real(a >> 1) + real(0.5)) * (np.nextafter(real(1), real(0)) / real(top))
    angle = real((b | 1) - 2 * (b & top)) * real(math.pi / 4 / top)
    return u, angle, -1 if a & 1 else 1, (k ^ b) & 1


def normal_by_libm(k, seed, stream, dtype):
    u, angle, sign, takes_sine = _polar(k, seed, stream, dtype)
    return sign * math.sqrt(-2 * math.log(u)) * (math.sin if takes_sine else math.cos)(angle)


def normal(k, seed, stream, dtype):
    real = np.dtype(dtype).type

    def series(x, coefficient, terms):
        total = real(0)
        for j in reversed(range(terms[dtype == "float64"])):
            total = total * x + real(coefficient(j))
        return total

    u, t, sign, takes_sine = _polar(k, seed, stream, dtype)
    e = (struct.unpack("i", struct.pack("f", u))[0] - 0x3F3504F3) >> 23
    m = u * real(2.0**-e)
    s = (m - real(1)) / (m + real(1))
    squared = s * series(s * s, lambda j: -4 / (2 * j + 1), (4, 10))
    radius = real(sign) * np.sqrt(squared + real(e) * real(-2 * math.log(2)))
    if takes_sine:
        return radius * (t * series(t * t, lambda j: (-1) ** j / math.factorial(2 * j + 1), (5, 8)))
    return radius * series(t * t, lambda j: (-1) ** j / math.factorial(2 * j), (5, 9))


def permutation_at(n, seed, stream, indices):
    root = block(n + 2**63, seed, stream)

    def derived(j, tag):
        return philox((j, tag, root[2], root[3]), root[:2])

    if n <= 256:
        p = list(range(n))
        for t in range(n):
            low, high = derived(t // 2, 1)[2 * (t % 2) :][:2]
            other = (low + WORD * high) * (t + 1) >> 64
            p[t], p[other] = p[other], p[t]
        return [p[i] for i in indices]

    a = 2 ** ((n - 1).bit_length() // 2)
    b = -(-n // a)
    limits = {2**12: 24, 2**16: 16, 2**22: 12, 2**36: 8, 2**62: 12}
    keys = [derived(r, 0) for r in range(next(limits[most] for most in limits if n <= most))]

    def jump(x, w, m):
        t = (x * (w[0] | 1) + w[1]) % WORD
        return (t ^ t >> 16) * (w[2] | 1) % WORD * m // WORD

    def element(i):
        row, column = divmod(i, a)
        for even, odd in zip(keys[::2], keys[1::2], strict=True):
            row = (row + jump(column, even, b)) % b
            column = (column + jump(row, odd, a)) % a
        return row * a + column if row * a + column < n else element(row * a + column)

    return [element(int(i)) for i in indices]
