// 3×3 convolutions by Winograd's F(4×4, 3×3), as in Lavin and Gray (2016).
//
// A tile of 4×4 outputs is Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A, for a kernel g and the 6×6 inputs d. That is 36 multiplications
// for each pair of channels, where the plain sum has 144. Over many tiles and channels, each of the 36 is one matrix
// product. Tiles are taken a batch at a time, so that their transformed values stay in the cache.

constexpr int POINTS = 36, TILES_AT_ONCE = 48;

// Each transform works along one axis, on a vector of channels.
struct Inputs {  // Bᵀ
  static constexpr int FROM = 6, TO = 6;
  template <typename V>
  INLINE void apply(const V* d, V* out) {
    const V a = d[4] - 4 * d[2], b = d[3] - 4 * d[1], c = d[4] - d[2], e = d[3] - d[1];
    out[0] = 4 * d[0] - 5 * d[2] + d[4], out[5] = 4 * d[1] - 5 * d[3] + d[5];
    out[1] = a + b, out[2] = a - b, out[3] = c + 2 * e, out[4] = c - 2 * e;
  }
};

struct Outputs {  // Aᵀ
  static constexpr int FROM = 6, TO = 4;
  template <typename V>
  INLINE void apply(const V* m, V* out) {
    const V a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], e = m[3] - m[4];
    out[0] = m[0] + a + c, out[1] = b + 2 * e, out[2] = a + 4 * c, out[3] = b + 8 * e + m[5];
  }
};

struct OutputGradients {  // A
  static constexpr int FROM = 4, TO = 6;
  template <typename V>
  INLINE void apply(const V* y, V* out) {
    const V a = y[0] + y[2], b = y[1] + y[3], c = y[0] + 4 * y[2], e = y[1] + 4 * y[3];
    out[0] = y[0], out[1] = a + b, out[2] = a - b, out[3] = c + 2 * e, out[4] = c - 2 * e, out[5] = y[3];
  }
};

// Transforms both axes of a square. `from` and `to` list where the channels of each of its pixels lie.
template <typename Transform, typename T>
static void transform(const T* const* from, T* const* to, int64_t channels) {
  typedef T Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));
  typedef T Value __attribute__((vector_size(VECTOR_BYTES)));
  constexpr int FROM = Transform::FROM, TO = Transform::TO;
  for (int64_t channel = 0; channel < channels; channel += VECTOR_BYTES / sizeof(T)) {
    Value half[TO][FROM], in[FROM], out[TO];
#pragma GCC unroll 6
    for (int column = 0; column < FROM; column++) {
#pragma GCC unroll 6
      for (int row = 0; row < FROM; row++) in[row] = *(const Vector*)(from[row * FROM + column] + channel);
      Transform::apply(in, out);
#pragma GCC unroll 6
      for (int row = 0; row < TO; row++) half[row][column] = out[row];
    }
#pragma GCC unroll 6
    for (int row = 0; row < TO; row++) {
      Transform::apply(half[row], out);
#pragma GCC unroll 6
      for (int column = 0; column < TO; column++) *(Vector*)(to[row * TO + column] + channel) = out[column];
    }
  }
}

struct Images {
  int64_t number, rows, columns;
  int64_t across() const { return (columns + 3) / 4; }
  int64_t tiles_each() const { return (rows + 3) / 4 * across(); }
  int64_t tiles() const { return number * tiles_each(); }
};

// A batch of transformed tiles of one tensor, as [point, tile, channel].
template <typename T>
struct Tiles {
  Images images;
  int64_t channels, tile_stride, point_stride;
  T *block, *values, *outside;  // Pixels past an image's edge are read from `outside`, or written to it.

  // Each stride has a spare line, as a power of two would map all rows to the same few places in the cache.
  Tiles(Images images, int64_t channels)
      : images(images), channels(channels), tile_stride(channels + 16), point_stride(TILES_AT_ONCE * tile_stride + 16) {
    block = (T*)__builtin_malloc((POINTS * point_stride + channels) * sizeof(T) + 64);
    if (!block) __builtin_abort();
    values = (T*)(((uintptr_t)block + 63) & -64), outside = values + POINTS * point_stride;
    __builtin_memset(outside, 0, channels * sizeof(T));
  }
  ~Tiles() { __builtin_free(block); }

  template <typename Transform>
  void move(const T* tensor, int64_t first, int64_t count) {
    constexpr bool is_output = Transform::TO == 4;
    constexpr int SIDE = is_output ? 4 : Transform::FROM, MARGIN = (SIDE - 4) / 2;
    T *pixels[SIDE * SIDE], *points[POINTS];
    for (int64_t tile = 0; tile < count; tile++) {
      const int64_t image = (first + tile) / images.tiles_each(), place = (first + tile) % images.tiles_each();
      const int64_t top = place / images.across() * 4 - MARGIN, left = place % images.across() * 4 - MARGIN;
      for (int64_t row = top, n = 0; row < top + SIDE; row++)
        for (int64_t column = left; column < left + SIDE; column++) {
          const bool is_inside = row >= 0 && row < images.rows && column >= 0 && column < images.columns;
          const int64_t pixel = (image * images.rows + row) * images.columns + column;
          pixels[n++] = is_inside ? (T*)tensor + pixel * channels : outside;
        }
      for (int point = 0; point < POINTS; point++) points[point] = values + point * point_stride + tile * tile_stride;
      transform<Transform, T>(is_output ? points : pixels, is_output ? pixels : points, channels);
    }
  }
};

// The 36 products for each batch of tiles, from job `begin` to `end`. `weights` is [point, panel, in, channel of the
// panel], so that each product reads it from start to end. Without `is_gradient`, `other` is the output. With it,
// `other` is the output's gradient, and each job sums the weights' gradient into a copy of its own.
template <typename T, int WIDTH, bool is_gradient>
static void winograd(int64_t begin, int64_t end, const T* image, T* weights, T* other, int64_t number, int64_t rows,
                     int64_t columns, int64_t depth, int64_t channels, int64_t jobs) {
  constexpr int64_t PANEL = WIDTH * VECTOR_BYTES / sizeof(T);
  const Images images{number, rows, columns};
  Tiles<T> in(images, depth), out(images, channels);
  Link tiles[TILES_AT_ONCE], terms[depth];
  for (int64_t n = 0; n < TILES_AT_ONCE; n++) tiles[n] = {n * in.tile_stride, n * out.tile_stride};
  for (int64_t n = 0; n < depth; n++) terms[n] = {n, n * PANEL};

  const int64_t size = POINTS * depth * channels, batches = (images.tiles() + TILES_AT_ONCE - 1) / TILES_AT_ONCE;
  // An output doesn't depend on its batch, so its jobs are small, and a thread takes all of its own as one.
  auto start_of = [&](int64_t job) {
    const int64_t tile = is_gradient ? batches * job / jobs * TILES_AT_ONCE : job * HEIGHT;
    return tile < images.tiles() ? tile : images.tiles();
  };
  for (int64_t job = begin, next; job < end; job = next) {
    next = is_gradient ? job + 1 : end;
    if (is_gradient) __builtin_memset(weights + job * size, 0, size * sizeof(T));
    for (int64_t first = start_of(job); first < start_of(next); first += TILES_AT_ONCE) {
      const int64_t left = start_of(next) - first, count = left < TILES_AT_ONCE ? left : TILES_AT_ONCE;
      in.template move<Inputs>(image, first, count);
      if (is_gradient) out.template move<OutputGradients>(other, first, count);
      T* panel = is_gradient ? weights + job * size : weights;
      for (int point = 0; point < POINTS; point++)
        for (int64_t channel = 0; channel < channels; channel += PANEL, panel += depth * PANEL) {
          T *x = in.values + point * in.point_stride, *y = out.values + point * out.point_stride + channel;
          if (is_gradient) product<T, true, WIDTH>(x, y, panel, PANEL, terms, depth, tiles, count);
          else product<T, false, WIDTH>(x, panel, y, PANEL, tiles, count, terms, depth);
        }
      if (!is_gradient) out.template move<Outputs>(other, first, count);
    }
  }
}

template <typename T, int WIDTH, typename... Rest>
static void convolve_tiles(int64_t begin, int64_t end, Rest... rest) {
  winograd<T, WIDTH, false>(begin, end, rest...);
}

template <typename T, int WIDTH, typename... Rest>
static void correlate_tiles(int64_t begin, int64_t end, const T* image, T* gradient, T* weights, Rest... rest) {
  winograd<T, WIDTH, true>(begin, end, image, weights, gradient, rest...);
}
