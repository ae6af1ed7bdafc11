// What generated loops are compiled with. It is plain C++ with vector types, which GCC and Clang map to any CPU.

#include <stdint.h>

// ---- Running a list of calls

typedef void Function(int64_t begin, int64_t end, void** operands);
typedef int32_t ParallelFor(int64_t begin, int64_t end, int64_t grain, Function*, void** operands);  // torch's

struct Call {
  Function* function;
  void** operands;
  int64_t jobs;
};

extern "C" void run(const Call* calls, int64_t n_calls, ParallelFor* parallel_for) {
  for (const Call* call = calls; call != calls + n_calls; call++) {
    if (call->jobs > 1) parallel_for(0, call->jobs, 1, call->function, call->operands);
    else call->function(0, call->jobs, call->operands);
  }
}

// Turns into whichever pointer or number a function asks for.
struct Operand {
  void* value;
  template <typename T>
  operator T() const { return (T)value; }
};

static void zero(int64_t, int64_t, void* buffer, int64_t bytes) { __builtin_memset(buffer, 0, bytes); }

// ---- Elementwise functions. The C library's exponential doesn't vectorise.

#define INLINE static inline __attribute__((always_inline))

INLINE float root(float x) { return __builtin_sqrtf(x); }
INLINE double root(double x) { return __builtin_sqrt(x); }

// e^x − 1 = 2^n (e^r − 1) + 2^n − 1, with |r| ≤ ln 2 / 2. Past ±80, sigmoid and tanh have long been flat.
INLINE float exp_minus_one(float x) {
  x = x < -80 ? -80 : x > 80 ? 80 : x;
  const float shifted = x * 1.44269504f + 0x1.8p23f;  // rounds, and leaves n in the low bits
  const float n = shifted - 0x1.8p23f, r = x - n * 0.693359375f + n * 2.12194440e-4f;
  const float power = __builtin_bit_cast(float, (__builtin_bit_cast(uint32_t, shifted) + 127) << 23);
  const float tail = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)));
  return power * (r + r * r * (1.f / 2 + r * (1.f / 6 + r * tail))) + (power - 1);
}
INLINE double exp_minus_one(double x) { return __builtin_expm1(x > 700 ? 700 : x); }

template <typename T>
INLINE T logistic(T x) { return 1 / (2 + exp_minus_one(-x)); }

template <typename T>
INLINE T hyperbolic_tangent(T x) {
  const T e = exp_minus_one(2 * x);
  return e / (e + 2);
}

// ---- Convolutions
//
// Every inner step has new weights and a handful of small images, so a library's set-up and repacking cost more
// than the arithmetic. Here a convolution and its gradients are one matrix product, which reads its operands in
// place through the offsets that convolution.py lists.

// An offset into the image that is read, and the matching offset into the weights or the other image.
struct Link {
  int64_t image, other;
};

// Pixels that all use the same taps, as ranges of the list of links.
struct Block {
  int64_t first_pixel, n_pixels, first_tap, n_taps;
};

// out[row.other + c] (+)= sum over terms of image[row.image + term.image] * matrix[term.other + c]
template <typename T, bool accumulate, int WIDTH>
static void product(const T* image, const T* matrix, T* out, int64_t channels, const Link* rows, int64_t n_rows,
                    const Link* terms, int64_t n_terms) {
  typedef T Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));
  constexpr int HEIGHT = 6;  // a tile of HEIGHT rows by WIDTH vectors fills three quarters of the registers
  for (int64_t channel = 0; channel < channels; channel += WIDTH * VECTOR_BYTES / sizeof(T)) {
    for (int64_t first = 0; first < n_rows; first += HEIGHT) {
      const T* starts[HEIGHT];
      Vector sums[HEIGHT][WIDTH];
#pragma GCC unroll 6
      for (int i = 0; i < HEIGHT; i++) {
        starts[i] = image + rows[first + i < n_rows ? first + i : first].image;
#pragma GCC unroll 4
        for (int j = 0; j < WIDTH; j++) sums[i][j] = Vector{};
      }
      for (const Link* term = terms; term != terms + n_terms; term++) {
        const Vector* factors = (const Vector*)(matrix + channel + term->other);
#pragma GCC unroll 6
        for (int i = 0; i < HEIGHT; i++)
#pragma GCC unroll 4
          for (int j = 0; j < WIDTH; j++) sums[i][j] += starts[i][term->image] * factors[j];
      }
#pragma GCC unroll 6
      for (int i = 0; i < HEIGHT; i++) {
        if (first + i >= n_rows) break;
        Vector* target = (Vector*)(out + channel + rows[first + i].other);
#pragma GCC unroll 4
        for (int j = 0; j < WIDTH; j++) target[j] = accumulate ? target[j] + sums[i][j] : sums[i][j];
      }
    }
  }
}

template <typename T, int WIDTH>
static void convolve(int64_t begin, int64_t end, const Block* blocks, const Link* links, const T* image,
                     const T* weight, T* out, int64_t channels) {
  for (const Block* b = blocks + begin; b != blocks + end; b++)
    product<T, false, WIDTH>(image, weight, out, channels, links + b->first_pixel, b->n_pixels,
                             links + b->first_tap, b->n_taps);
}

// Each job sums its share of the blocks into weights of its own, so that results don't depend on the threads.
template <typename T, int WIDTH>
static void correlate(int64_t begin, int64_t end, const Block* blocks, const Link* links, const T* image,
                      const T* gradient, T* out, int64_t channels, int64_t size, int64_t n_blocks, int64_t jobs) {
  for (int64_t job = begin; job < end; job++) {
    __builtin_memset(out + job * size, 0, size * sizeof(T));
    for (const Block* b = blocks + n_blocks * job / jobs; b != blocks + n_blocks * (job + 1) / jobs; b++)
      product<T, true, WIDTH>(image, gradient, out + job * size, channels, links + b->first_tap, b->n_taps,
                              links + b->first_pixel, b->n_pixels);
  }
}
