/* Prints which element of a matrix CuTe says that each value of each lane is. One line for each
 * fragment: its name, then the elements' indices, lane by lane. Runs on the host. */
#include <cute/tensor.hpp>

#include <cute/atom/copy_atom.hpp>
#include <cute/atom/mma_atom.hpp>

#include <cstdio>

using namespace cute;

/* Indices are column-major, in A (m, k), B (n, k) and C (m, n). */
template <typename Layout>
static void
print_fragment(const char *name, const char *operand)
{
  printf("%s%s", name, operand);
  for (int lane = 0; lane < 32; lane++)
    for (int value = 0; value < size<1>(Layout{}); value++)
      printf(" %d", int(Layout{}(lane, value)));
  printf("\n");
}

template <typename Operation>
static void
print_mma(const char *name)
{
  print_fragment<typename MMA_Traits<Operation>::ALayout>(name, ".a");
  print_fragment<typename MMA_Traits<Operation>::BLayout>(name, ".b");
  print_fragment<typename MMA_Traits<Operation>::CLayout>(name, ".c");
}

template <typename Operation>
static void
print_load(const char *name)
{
  print_fragment<typename Copy_Atom<Operation, half_t>::ValLayoutSrc>(name, ".from");
  print_fragment<typename Copy_Atom<Operation, half_t>::ValLayoutDst>(name, ".to");
}

int
main()
{
  print_mma<SM75_16x8x8_F32F16F16F32_TN>("mma_k8_f16");
  print_mma<SM80_16x8x16_F32F16F16F32_TN>("mma_k16_f16");
  print_mma<SM80_16x8x16_F32BF16BF16F32_TN>("mma_k16_bf16");
  print_mma<SM80_16x8x8_F16F16F16F16_TN>("mma_k8_halves");
  print_mma<SM80_16x8x16_F16F16F16F16_TN>("mma_k16_halves");
  print_mma<SM75_8x8x16_S32S8S8S32_TN>("mma_k16_s8");
  print_mma<SM80_16x8x32_S32S8S8S32_TN>("mma_k32_s8");
  print_load<SM75_U32x4_LDSM_N>("load_plain");
  print_load<SM75_U16x8_LDSM_T>("load_transposed");
}
