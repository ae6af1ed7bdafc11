// A convolution and its two gradients on a CPU, for channels-last images and [rows, columns, in, out] weights.
//
// Every inner step has new weights and a handful of small images, so a library's set-up and repacking cost more
// than the arithmetic. Here all three are one matrix product that reads its operands in place, through offsets.

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

namespace {

using torch::stable::Tensor;

// A tile of 6 rows by 2 vectors fills 12 of AVX2's 16 registers with sums.
constexpr int TILE_ROWS = 6;
// Pixels whose channels stay in the cache while every tile reads them.
constexpr int64_t PIXELS_AT_ONCE = 96;

// An offset into the image that is read, and the matching offset into the weights or the other image.
struct Link {
  int64_t image, other;
};

// out[row.other + c] (+)= sum over terms of image[row.image + term.image] * matrix[term.other + c]
template <typename T, bool accumulate>
void product(const T* image, const T* matrix, T* out, int64_t channels, const Link* rows, int64_t n_rows,
             const Link* terms, int64_t n_terms) {
  typedef T Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));
  for (int64_t channel = 0; channel < channels; channel += 2 * VECTOR_BYTES / sizeof(T)) {
    for (int64_t first = 0; first < n_rows; first += TILE_ROWS) {
      const T* starts[TILE_ROWS];
      Vector sums[TILE_ROWS][2];
#pragma GCC unroll 6
      for (int i = 0; i < TILE_ROWS; i++) {
        starts[i] = image + rows[std::min(first + i, n_rows - 1)].image;
        sums[i][0] = sums[i][1] = Vector{};
      }
#pragma GCC unroll 2
      for (const Link* term = terms; term != terms + n_terms; term++) {
        const Vector* factors = reinterpret_cast<const Vector*>(matrix + channel + term->other);
#pragma GCC unroll 6
        for (int i = 0; i < TILE_ROWS; i++) {
          sums[i][0] += starts[i][term->image] * factors[0];
          sums[i][1] += starts[i][term->image] * factors[1];
        }
      }
#pragma GCC unroll 6
      for (int i = 0; i < TILE_ROWS; i++) {
        if (first + i >= n_rows) break;
        Vector* target = reinterpret_cast<Vector*>(out + channel + rows[first + i].other);
        target[0] = accumulate ? target[0] + sums[i][0] : sums[i][0];
        target[1] = accumulate ? target[1] + sums[i][1] : sums[i][1];
      }
    }
  }
}

// Along one axis: the positions that use the same taps. A link's `image` is a position in the image that is read.
struct Span {
  std::vector<Link> positions, taps;
};

// Grouping by taps means that no time goes on padding, nor on the gaps of a transposed stride.
std::vector<Span> spans(int64_t read, int64_t written, int64_t kernel, int64_t stride, int64_t padding,
                        bool transposed) {
  std::map<std::vector<int64_t>, Span> by_taps;
  for (int64_t position = 0; position < written; position++) {
    std::vector<int64_t> taps, sources;
    for (int64_t tap = 0; tap < kernel; tap++) {
      int64_t source = transposed ? position + padding - tap : position * stride - padding + tap;
      if (transposed) source = source % stride ? -1 : source / stride;
      if (source < 0 || source >= read) continue;
      taps.push_back(tap);
      sources.push_back(source);
    }
    Span& span = by_taps[taps];
    if (span.positions.empty())
      for (size_t i = 0; i < taps.size(); i++) span.taps.push_back({sources[i] - sources[0], taps[i]});
    span.positions.push_back({sources.empty() ? 0 : sources[0], position});
  }
  std::vector<Span> result;
  for (auto& [taps, span] : by_taps) result.push_back(std::move(span));
  return result;
}

struct Geometry {
  const Tensor &read, &weight, &written;
  int64_t stride, padding;
  bool transposed;

  // Calls visit(pixels, their count, taps) until each pixel of the images [begin, end) has been visited once.
  template <typename Visit>
  void walk(int64_t begin, int64_t end, Visit visit) const {
    const int64_t height = read.size(1), width = read.size(2), depth = read.size(3);
    const int64_t rows = written.size(1), columns = written.size(2), channels = written.size(3);
    const int64_t kernel_width = weight.size(1), images_at_once = 1 + 16 * PIXELS_AT_ONCE / (rows * columns);
    const auto downs = spans(height, rows, weight.size(0), stride, padding, transposed);
    const auto acrosses = spans(width, columns, kernel_width, stride, padding, transposed);
    std::vector<Link> taps(weight.size(0) * kernel_width * depth);
    Link pixels[PIXELS_AT_ONCE];
    for (int64_t first = begin; first < end; first += images_at_once)
      for (const Span& down : downs)
        for (const Span& across : acrosses) {
          int64_t n_taps = 0, n_pixels = 0;
          for (Link y : down.taps)
            for (Link x : across.taps)
              for (int64_t c = 0; c < depth; c++)
                taps[n_taps++] = {(y.image * width + x.image) * depth + c,
                                  ((y.other * kernel_width + x.other) * depth + c) * channels};
          for (int64_t n = first; n < std::min(first + images_at_once, end); n++)
            for (Link y : down.positions)
              for (Link x : across.positions) {
                pixels[n_pixels++] = {((n * height + y.image) * width + x.image) * depth,
                                      ((n * rows + y.other) * columns + x.other) * channels};
                if (n_pixels == PIXELS_AT_ONCE) visit(pixels, std::exchange(n_pixels, 0), taps.data(), n_taps);
              }
          if (n_pixels) visit(pixels, n_pixels, taps.data(), n_taps);
        }
  }
};

template <typename T>
void write_images(const Geometry& shape) {
  const T *image = shape.read.const_data_ptr<T>(), *weight = shape.weight.const_data_ptr<T>();
  T* out = shape.written.mutable_data_ptr<T>();
  const int64_t channels = shape.written.size(3);
  torch::stable::parallel_for(0, shape.read.size(0), 1, [&](int64_t begin, int64_t end) {
    shape.walk(begin, end, [&](const Link* pixels, int64_t n_pixels, const Link* taps, int64_t n_taps) {
      product<T, false>(image, weight, out, channels, pixels, n_pixels, taps, n_taps);
    });
  });
}

template <typename T>
void write_weights(const Geometry& shape) {
  const T *image = shape.read.const_data_ptr<T>(), *gradient = shape.written.const_data_ptr<T>();
  T* out = shape.weight.mutable_data_ptr<T>();
  const int64_t images = shape.read.size(0), channels = shape.written.size(3), size = shape.weight.numel();
  // Each thread has a sum of its own, and these are added in order, so that results repeat exactly.
  const int64_t parts = std::min<int64_t>(images, torch::stable::get_num_threads());
  std::vector<T> others((parts - 1) * size);
  std::fill_n(out, size, T(0));
  torch::stable::parallel_for(0, parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; part++) {
      T* sum = part ? &others[(part - 1) * size] : out;
      shape.walk(images * part / parts, images * (part + 1) / parts,
                 [&](const Link* pixels, int64_t n_pixels, const Link* taps, int64_t n_taps) {
                   product<T, true>(image, gradient, sum, channels, taps, n_taps, pixels, n_pixels);
                 });
    }
  });
  for (int64_t part = 1; part < parts; part++)
    for (int64_t i = 0; i < size; i++) out[i] += others[(part - 1) * size + i];
}

bool is_double(const Tensor& tensor) { return tensor.scalar_type() == torch::headeronly::ScalarType::Double; }

Tensor convolve(Tensor image, Tensor weight, int64_t rows, int64_t columns, int64_t stride, int64_t padding,
                bool transposed) {
  Tensor out = new_empty(image, {image.size(0), rows, columns, weight.size(3)});
  (is_double(out) ? write_images<double> : write_images<float>)(
      {contiguous(image), contiguous(weight), out, stride, padding, transposed});
  return out;
}

Tensor correlate(Tensor image, Tensor gradient, int64_t rows, int64_t columns, int64_t stride, int64_t padding) {
  Tensor out = new_empty(image, {rows, columns, image.size(3), gradient.size(3)});
  (is_double(out) ? write_weights<double> : write_weights<float>)(
      {contiguous(image), out, contiguous(gradient), stride, padding, false});
  return out;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(meta_exp, CPU, library) {
  library.impl("convolve", TORCH_BOX(&convolve));
  library.impl("correlate", TORCH_BOX(&correlate));
}
