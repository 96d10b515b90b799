/* Matmuls that take their operands as they are stored, for CPUs that multiply bf16 themselves
 * (AVX-512 BF16 and AMX). */
#pragma once

#include "cpu/kernel.h"

/* Both factors must have one type, which oneDNN multiplies here. It needs no graft_cpu_run(). */
extern const GraftCpuKernel graft_cpu_native_matmul;
