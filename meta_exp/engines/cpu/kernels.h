// What generated loops are compiled with. It is plain C++ with vector types, which GCC and Clang map to any CPU.

#include <stdint.h>

// ---- Running the calls of several tasks side by side, on torch's threads
//
// Threads of our own would compete with those, which keep a core busy for some time while they wait for more work.

typedef void Function(int64_t begin, int64_t end, void** operands);
typedef int32_t ParallelFor(int64_t begin, int64_t end, int64_t grain, Function*, void** operands);  // torch's

struct Call {
  Function* function;
  void** operands;
  int64_t jobs;
};

// The calls from `first` to `last` of each task. Either `parts` is 1, or there is one call, and these are its jobs.
struct Stretch {
  const Call* const* tasks;
  int64_t first, last, parts;
};

static void run_parts(int64_t begin, int64_t end, void** stretch) {
  const auto [tasks, first, last, parts] = *(const Stretch*)stretch;
  for (int64_t task = begin / parts; task * parts < end; task++) {
    const int64_t from = begin > task * parts ? begin - task * parts : 0, to = end - task * parts;
    for (const Call* call = tasks[task] + first; call != tasks[task] + last; call++)
      call->function(from, to < parts ? to : call->jobs, call->operands);
  }
}

// A thread with a task of its own never has to wait, so calls are divided only if there are more threads than tasks.
extern "C" void run(const Call* const* tasks, int64_t n_tasks, int64_t n_calls, int64_t threads, ParallelFor* parallel) {
  auto parts = [&](int64_t number) { return threads > n_tasks && tasks[0][number].jobs > 1 ? tasks[0][number].jobs : 1; };
  for (int64_t first = 0, last = 1; first < n_calls; first = last++) {
    while (last < n_calls && parts(first) == 1 && parts(last) == 1) last++;
    Stretch stretch{tasks, first, last, parts(first)};
    parallel(0, n_tasks * stretch.parts, 1, run_parts, (void**)&stretch);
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

// The same bits as another type. GCC has __builtin_bit_cast only from version 11, and clusters often have 9.
template <typename To, typename From>
INLINE To bit_cast(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

// `condition ? a : b` on the bits. GCC turns a chain of the plain form into jumps, and then doesn't vectorise.
template <typename A, typename B>
INLINE auto choose(bool condition, A a, B b) { return condition ? a : b; }
INLINE float choose(bool condition, float a, float b) {
  const uint32_t mask = -(uint32_t)condition;
  return bit_cast<float>((bit_cast<uint32_t>(a) & mask) | (bit_cast<uint32_t>(b) & ~mask));
}

INLINE float root(float x) { return __builtin_sqrtf(x); }
INLINE double root(double x) { return __builtin_sqrt(x); }

// e^x − 1 = 2^n (e^r − 1) + 2^n − 1, with |r| ≤ ln 2 / 2. Past ±80, sigmoid and tanh have long been flat.
INLINE float exp_minus_one(float x) {
  x = x < -80 ? -80 : x > 80 ? 80 : x;
  const float shifted = x * 1.44269504f + 0x1.8p23f;  // rounds, and leaves n in the low bits
  const float n = shifted - 0x1.8p23f, r = x - n * 0.693359375f + n * 2.12194440e-4f;
  const float power = bit_cast<float>((bit_cast<uint32_t>(shifted) + 127) << 23);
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

// ---- Convolutions and thin matrix products
//
// Every inner step has new weights and a handful of small images, so a library's set-up and repacking cost more
// than the arithmetic. Here a convolution and its gradients are one matrix product, which reads its operands in
// place through the offsets that convolution.py lists.

constexpr int HEIGHT = 6;  // a tile of HEIGHT rows by WIDTH vectors fills three quarters of the registers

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

// left @ right, for a `right` with long rows. A job is a band of columns, which stays in the cache.
template <typename T, int WIDTH>
static void multiply(int64_t begin, int64_t end, const Link* rows, const T* left, const T* right, T* out,
                     int64_t n_rows, int64_t n_terms, int64_t columns, int64_t jobs) {
  constexpr int64_t TILE = WIDTH * VECTOR_BYTES / sizeof(T);
  for (int64_t job = begin; job < end; job++) {
    const int64_t start = columns / TILE * job / jobs * TILE, stop = columns / TILE * (job + 1) / jobs * TILE;
    for (int64_t first = 0; first < n_rows; first += HEIGHT)
      product<T, false, WIDTH>(left, right + start, out + start, stop - start, rows + first,
                               n_rows - first < HEIGHT ? n_rows - first : HEIGHT, rows + n_rows, n_terms);
    if (job == jobs - 1 && stop < columns)  // the last tile overlaps the one before
      product<T, false, WIDTH>(left, right + columns - TILE, out + columns - TILE, TILE, rows, n_rows, rows + n_rows,
                               n_terms);
  }
}

constexpr int DOT_ROWS = VECTOR_BYTES / 8;  // by 3 columns, which also fills three quarters of the registers

template <typename T>
INLINE void dot_tile(const T* (&a)[DOT_ROWS], const T* (&b)[3], int64_t start, int64_t stop,
                     T (&sums)[DOT_ROWS][3]) {
  typedef T Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));
  constexpr int LANES = VECTOR_BYTES / sizeof(T);
  Vector lanes[DOT_ROWS][3] = {};
  for (; start + LANES <= stop; start += LANES)
#pragma GCC unroll 8
    for (int i = 0; i < DOT_ROWS; i++)
#pragma GCC unroll 3
      for (int j = 0; j < 3; j++) lanes[i][j] += *(const Vector*)(a[i] + start) * *(const Vector*)(b[j] + start);
#pragma GCC unroll 8
  for (int i = 0; i < DOT_ROWS; i++)
#pragma GCC unroll 3
    for (int j = 0; j < 3; j++) {
      T sum = 0;
      for (int lane = 0; lane < LANES; lane++) sum += lanes[i][j][lane];
      for (int64_t k = start; k < stop; k++) sum += a[i][k] * b[j][k];
      sums[i][j] = sum;
    }
}

// The dot product of each long row of `left` with each of `right`. A job is DOT_ROWS rows of `left`.
template <typename T>
static void dots(int64_t begin, int64_t end, const T* left, const T* right, T* out, int64_t n_left, int64_t n_right,
                 int64_t length, int64_t left_stride, int64_t right_stride) {
  constexpr int64_t BAND = 2048;
  for (int64_t start = 0; start < length; start += BAND) {
    const int64_t stop = start + BAND < length ? start + BAND : length;
    for (int64_t row = DOT_ROWS * begin; row < DOT_ROWS * end; row += DOT_ROWS) {
      for (int64_t column = 0; column < n_right; column += 3) {
        const T *a[DOT_ROWS], *b[3];
        for (int i = 0; i < DOT_ROWS; i++) a[i] = left + (row + i < n_left ? row + i : row) * left_stride;
        for (int j = 0; j < 3; j++) b[j] = right + (column + j < n_right ? column + j : column) * right_stride;
        T sums[DOT_ROWS][3];
        dot_tile(a, b, start, stop, sums);
        for (int i = 0; i < DOT_ROWS && row + i < n_left; i++)
          for (int j = 0; j < 3 && column + j < n_right; j++) {
            T& target = out[(row + i) * n_right + column + j];
            target = start ? target + sums[i][j] : sums[i][j];
          }
      }
    }
  }
}
