// Which kernels this CPU can run. Unlike those, this file is compiled for any CPU of its family.

// How many of the family's instruction sets in library.py it has, from the narrowest on.
extern "C" __attribute__((visibility("default"))) int jaxtune_instruction_sets() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
  return __builtin_cpu_supports("avx512f") ? 2 : 1;
#else
  return 1;  // every 64-bit Arm has NEON
#endif
}
