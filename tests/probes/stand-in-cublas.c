/* The two libraries of a cuBLAS of version MINOR. As in NVIDIA's, the version comes from the
 * second, which is built with -DHELPER. The other calls are the simulated GPU's. */
int cublasLtGetProperty(int type, int *value);
int cublasGetProperty(int type, int *value);

#ifdef HELPER
int
cublasLtGetProperty(int type, int *value)
{
  *value = type == 1 ? MINOR : 0;
  return 0;
}
#else
int
cublasGetProperty(int type, int *value)
{
  return cublasLtGetProperty(type, value);
}
#endif
