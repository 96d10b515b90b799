/* Times CUTLASS's int8 matmul for Ampere at the sizes M N K on the command line, as a baseline for
 * Graft's own. It writes int32, and neither quantises nor scales. */
#include <cutlass/gemm/device/gemm.h>

#include <algorithm>
#include <cstdio>
#include <vector>

using cutlass::gemm::GemmShape;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;
using Gemm =
  cutlass::gemm::device::Gemm<int8_t, RowMajor, int8_t, ColumnMajor, int32_t, RowMajor, int32_t,
                              cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80,
                              GemmShape<128, 256, 64>, GemmShape<64, 64, 64>, GemmShape<16, 8, 32>>;

constexpr int REPEATS = 20, ROUNDS = 5;

/* Zeros would draw less power, and so run at a higher clock. */
template <typename T>
static T *
random_matrix(int rows, int columns)
{
  std::vector<T> values((size_t) rows * columns);
  T *matrix = nullptr;

  std::generate(values.begin(), values.end(), rand);
  cudaMalloc(&matrix, values.size() * sizeof(T));
  cudaMemcpy(matrix, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
  return matrix;
}

int
main(int argc, char **argv)
{
  if (argc != 4)
    return 2;

  int m = atoi(argv[1]), n = atoi(argv[2]), k = atoi(argv[3]);
  int32_t *y = random_matrix<int32_t>(m, n);
  Gemm::Arguments arguments({m, n, k}, {random_matrix<int8_t>(m, k), k},
                            {random_matrix<int8_t>(n, k), k}, {y, n}, {y, n}, {1, 0});
  Gemm gemm;
  cudaEvent_t start, end;
  float best = INFINITY, milliseconds = 0;
  bool ok = cudaEventCreate(&start) == cudaSuccess && cudaEventCreate(&end) == cudaSuccess &&
            gemm.initialize(arguments) == cutlass::Status::kSuccess;

  for (int round = 0; ok && round < ROUNDS; round++) {
    cudaEventRecord(start);
    for (int i = 0; i < REPEATS; i++)
      ok = ok && gemm.run() == cutlass::Status::kSuccess;
    cudaEventRecord(end);
    ok = ok && cudaEventSynchronize(end) == cudaSuccess &&
         cudaEventElapsedTime(&milliseconds, start, end) == cudaSuccess;
    best = std::min(best, milliseconds / REPEATS);
  }
  if (!ok) {
    fprintf(stderr, "time-cutlass: %s\n", cudaGetErrorString(cudaGetLastError()));
    return 1;
  }
  printf("CUTLASS int8, %d × %d × %d: %.1f µs, %.0f TOP/s\n", m, n, k, 1e3 * best,
         2e-9 * m * n * k / best);
  return 0;
}
