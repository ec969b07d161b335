// The words in which OpenCL C and CUDA differ, and how a kernel finds its arguments.
//
// The host defines THREADS, TILE_BITS, ROTATION_DEGREE, GROUP and MOST_SHARES. Products are exact only if the compiler fuses
// no multiplication with an addition by itself: a pragma forbids that here, and an option for CUDA.

#ifdef __OPENCL_VERSION__

#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL FP_CONTRACT OFF

typedef uint u32;
typedef ulong u64;
typedef long i64;

#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define THREAD ((u32)get_local_id(0))
#define WORK_GROUP ((u32)get_group_id(0))
#define REAL(word) as_double(word)
#define HIGH_PRODUCT(a, b) mul_hi(a, b)

// OpenCL has no pointers that outlast a launch. The top two bits of an address choose one of four buffers.
#define KERNEL(name)                                                                                   \
    __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void name(                           \
        __global const u64 *restrict tape, u32 start, __global char *region0, __global char *region1,  \
        __global char *region2, __global char *region3)
#define REGION(number) ((number) < 2 ? ((number) == 0 ? region0 : region1) : ((number) == 2 ? region2 : region3))
#define AT(type, address) ((__global type *)(REGION((address) >> 62) + ((address) << 2 >> 2)))

#else

typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define BARRIER() __syncthreads()
#define THREAD threadIdx.x
#define WORK_GROUP blockIdx.x
#define REAL(word) __longlong_as_double((i64)(word))
#define HIGH_PRODUCT(a, b) __umul64hi(a, b)

#define KERNEL(name) \
    extern "C" __global__ void __launch_bounds__(THREADS) name(const u64 *__restrict__ tape, u32 start)
#define AT(type, address) ((type *)(address))

#endif

#define UNROLLED _Pragma("unroll")
#define TILE (1u << TILE_BITS)

// A launch is a `header` and a list of records, such as one for each limb. Some work-groups serve each
// `record`, and this one is number `group` among them.
#define ARGUMENTS                                      \
    GLOBAL const u64 *header = tape + start + 3;       \
    const u32 group = WORK_GROUP % (u32)tape[start];   \
    GLOBAL const u64 *record = header + tape[start + 2] + WORK_GROUP / (u32)tape[start] * tape[start + 1]
