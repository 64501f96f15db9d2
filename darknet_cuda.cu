/* darknet_cuda.cu - the GPU backend of darknet.h. MIT licence or public domain, like darknet.h.
 *
 * With both files in your project, and darknet.h's implementation in app.c:
 *
 *     nvcc -O2 -arch=native app.c darknet_cuda.cu -o app
 *
 * Then load a network with &(dn_options){.backend = dn_cuda()}. It needs CUDA 11.4 or later, and no other library.
 * Without a GPU in the machine, or before CUDA 11.6, name the architecture instead of native: -arch=sm_75. On an H100
 * with CUDA 12 or later, -gencode arch=compute_90a,code=sm_90a instead of -arch adds the faster wgmma instructions.
 *
 * SWITCHES
 *
 *     DARKNET_CUBLAS       use cuBLAS for the matrix products where it is faster; it is loaded then, and not linked
 *     DARKNET_CUDNN        use cuDNN 8 or 9 for the convolutions where it is faster; link with -lcudnn
 *     DARKNET_NCCL         ranks that each have a GPU sum their gradients with NCCL 2.14 or later; link with -lnccl
 *     DARKNET_HALF         on a GPU with tensor cores, the default precision is fp16 instead of tf32
 *     DARKNET_NO_TRAINING  leave out training and its kernels
 *
 * CONTENTS
 *
 * Search for "== Name". A section uses only those above it.
 *
 *     Inference   Tensors, Instructions, Implicit GEMM, Patch GEMM, Direct GEMM, Weight packing, Forward ops,
 *                 Strided ops, Attention, Images and detections, State, GEMM configurations, Libraries, cuBLAS,
 *                 cuDNN, Inference algorithms, Strided algorithms, Transfers, Branches, Tuning, Running
 *     Training    Weight gradient, Backward ops, Reductions, Training algorithms, Training step, NCCL
 *     Both        Backend
 *
 * WORDS
 *
 *     block, lane   a thread block, and a thread's index in its warp
 *     vector        8 consecutive channels of one pixel, which a thread holds as floats
 *     chunk         16 bytes, the unit of loads: 4 fp32 values, 8 fp16 values or 16 int8 values
 *     tap           one position in a convolution's or a pool's window
 *     planar        fp32 without blocks of channels: the input, constants and ONNX's arrays. All other tensors are NHWC
 *     delta         Darknet's word for the negative gradient of the loss
 */
#include <algorithm>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <mutex>
#include <new>
#include <type_traits>
#if CUDART_VERSION < 11040
#error "darknet_cuda.cu needs CUDA 11.4 or later. The Jetson Nano and TX2 stop at 10.2, so build for their CPU instead"
#endif
#ifdef DARKNET_CUBLAS
#include <cublas_v2.h>
#ifdef _WIN32
#define NOMINMAX
#include <windows.h>
#else
#include <dlfcn.h>
#endif
#endif
#ifdef DARKNET_CUDNN
#include <cudnn.h>
#endif
#if defined(DARKNET_NCCL) && !defined(DARKNET_NO_TRAINING)
#include <future>
#include <nccl.h>
#include <thread>
#endif

/* Which members of a kernel's templates are used depends on the GPU, so nvcc's warning about the others is off. */
#ifdef __NVCC_DIAG_PRAGMA_SUPPORT__
#pragma nv_diag_suppress 177
#endif

/* darknet.h's plain definitions of the ops reach a tensor's elements through these two functions. */
struct dn__tensor;
static __host__ __device__ inline float load_value(const dn__tensor *tensor, size_t offset);
static __host__ __device__ inline void store_value(const dn__tensor *tensor, size_t offset, float value);
#define DN__LOAD load_value
#define DN__STORE store_value
#define DN__BACKEND
#ifdef __GNUC__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-function" /* only the CPU calls some of them */
#endif
#include "darknet.h"
#ifdef __GNUC__
#pragma GCC diagnostic pop
#endif

/* == Tensors ==========================================================================================================
 * How kernels load and store tensors, and the epilogue of a convolution. Tensors are NHWC, with the channels padded to
 * a multiple of 8, or of 16 if the network runs in int8. A vector is 8 consecutive channels of one pixel, which a
 * thread holds as floats. darknet.h's reference implementations take elements of every type, and the fast kernels fp32
 * and fp16, some of them int8 too. All arithmetic is in fp32, but for the sums of a convolution in int8.
 *
 * fp16 tensors have dynamic scaling: an element is its value divided by the tensor's `scale`, a power of two that
 * starts at 1. A kernel clamps a value that does not fit, and reports the overflow in the tensor's `range_flags`; the
 * host then raises the scale and runs the network again. It also lowers the scale of a tensor whose values those flags
 * show to be all tiny. Values over 2^22 times smaller than a rescaled tensor's largest lose bits. Training cannot run
 * again, so there the clamped values stand for one iteration. Uses: darknet.h. */

#define HALF_MAX 65504.f

/* The magnitude of a value, as far as it bears on its tensor's scale. That of infinity and NaN does not, nor that of
 * the numbers near FLT_MAX that models use in infinity's place: a scale for those would turn all else into 0. */
static __host__ __device__ inline float magnitude_for_scaling(float value)
{
    return fabsf(value) < 1e30f ? fabsf(value) : 0;
}

/* The indices of a tensor's range_flags. */
enum {
    FLAG_OVERFLOWED, /* a value did not fit, so the scale must rise */
    FLAG_LARGE,      /* a value was so large that the scale need not fall */
    FLAG_SMALL,      /* a value was smaller than that, but not 0 */
    FLAGS_PER_TENSOR
};

#define HALF_TINY (1 / 4096.f) /* if all elements are smaller, too many are subnormal */

/* Whether this block samples the magnitudes of an fp16 tensor: it is in the middle of the grid's x. Along y, the first
 * 16 all count, as a convolution has up to 16 splits of K there, and any of them may store the result. */
static __device__ inline bool is_middle_block() { return blockIdx.x == gridDim.x / 2 && blockIdx.y < 16; }

/* Sets a tensor's flags of fp16 overflow and underflow, from the magnitude of an element that is about to be stored. At
 * the usual scale of 1, only the grid's middle block notes whether values are large or small, which is nearly free.
 * Under a raised scale, elements up to 16 count as small, as they would still fit well if it fell by a step of 256. */
static __device__ inline void record_range(const dn__tensor &tensor, float magnitude)
{
    int *flag = &tensor.range_flags[magnitude > (tensor.scale > 1 ? 16 : HALF_TINY) ? FLAG_LARGE : FLAG_SMALL];
    if (magnitude > HALF_MAX)
        tensor.range_flags[FLAG_OVERFLOWED] = 1;
    if (magnitude > 0 && (tensor.scale == 1 ? is_middle_block() : !*flag)) /* most threads would write it */
        *flag = 1;
}

/* Clamps a finite value to fp16's range. NaN and infinity stay, so that a divergence shows. */
static __host__ __device__ inline float clamp_to_half(float x)
{
    return fabsf(x) > HALF_MAX && fabsf(x) <= FLT_MAX ? copysignf(HALF_MAX, x) : x;
}

/* Loads one value of an fp32 or fp16 tensor. */
static __host__ __device__ inline float load_float_or_half(const dn__tensor &tensor, size_t offset)
{
    if (tensor.type == DN__F16)
        return __half2float(static_cast<const __half *>(tensor.data)[offset]) * tensor.scale;
    return static_cast<const float *>(tensor.data)[offset];
}

/* Loads one value of a tensor of any type. */
static __host__ __device__ inline float load_value(const dn__tensor *tensor, size_t offset)
{
    if (tensor->type == DN__F32 || tensor->type == DN__F16)
        return load_float_or_half(*tensor, offset);
    return dn__load_element(tensor, offset);
}

/* Stores one value in an fp32 tensor, or in an fp16 tensor with a dynamic scale. */
static __host__ __device__ inline void store_float_or_half(const dn__tensor &tensor, size_t offset, float value)
{
    if (tensor.type == DN__F32) {
        static_cast<float *>(tensor.data)[offset] = value;
        return;
    }
    const float reciprocal = 1 / tensor.scale;
#ifdef __CUDA_ARCH__
    record_range(tensor, magnitude_for_scaling(value) * reciprocal);
#endif
    static_cast<__half *>(tensor.data)[offset] = __float2half(clamp_to_half(value * reciprocal));
}

/* Stores one value in a tensor of any type. An fp16 tensor without overflow flags has a fixed scale. */
static __host__ __device__ inline void store_value(const dn__tensor *tensor, size_t offset, float value)
{
    if (tensor->type == DN__F32 || (tensor->type == DN__F16 && tensor->range_flags))
        store_float_or_half(*tensor, offset, value);
    else
        dn__store_element(tensor, offset, value);
}

namespace
{

#define UNROLL _Pragma("unroll")

const int THREADS = 256; /* in a block of most kernels; the GEMMs have their own numbers */

/* Eight consecutive channels of one pixel. */
struct Vector {
    float values[8];

    __device__ float &operator[](int i) { return values[i]; }
    __device__ float operator[](int i) const { return values[i]; }
};

/* Loads 8 floats from an address that is aligned to 16 bytes. */
__device__ inline Vector load_floats(const float *from)
{
    float4 a = reinterpret_cast<const float4 *>(from)[0], b = reinterpret_cast<const float4 *>(from)[1];
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

/* Stores 8 floats at an address that is aligned to 16 bytes. */
__device__ inline void store_floats(float *to, const Vector &v)
{
    reinterpret_cast<float4 *>(to)[0] = make_float4(v[0], v[1], v[2], v[3]);
    reinterpret_cast<float4 *>(to)[1] = make_float4(v[4], v[5], v[6], v[7]);
}

/* Converts 8 fp16 elements to floats, times a scale. */
__device__ inline Vector from_halves(uint4 halves, float scale)
{
    Vector v;
    UNROLL
    for (int i = 0; i < 8; i++)
        v[i] = __half2float(reinterpret_cast<const __half *>(&halves)[i]) * scale;
    return v;
}

/* The greatest magnitude in a vector. */
__device__ inline float largest_of(const Vector &v)
{
    auto of_two = [&](int i) { return fmaxf(fabsf(v[i]), fabsf(v[i + 1])); };
    return fmaxf(fmaxf(of_two(0), of_two(2)), fmaxf(of_two(4), of_two(6)));
}

/* Converts a vector, whose greatest magnitude is `largest`, to fp16 elements in a tensor's scale. If that takes scaling
 * or clamping, it sets the tensor's flags of overflow and underflow. Otherwise the caller must, by
 * record_sampled_range. */
__device__ inline uint4 to_halves(const dn__tensor &t, Vector v, float largest)
{
    if (largest > (t.scale == 1 ? HALF_MAX : 0)) { /* it needs scaling or clamping */
        largest = 0;
        UNROLL
        for (int i = 0; i < 8; i++) {
            largest = fmaxf(largest, magnitude_for_scaling(v[i]));
            v[i] = clamp_to_half(__fdividef(v[i], t.scale));
        }
        record_range(t, __fdividef(largest, t.scale));
    }
    uint4 halves;
    UNROLL
    for (int i = 0; i < 4; i++)
        reinterpret_cast<__half2 *>(&halves)[i] = __floats2half2_rn(v[2 * i], v[2 * i + 1]);
    return halves;
}

/* Notes in a tensor's range_flags whether values that fit fp16 are large or tiny, given the greatest magnitude among
 * any number of them. Only the block in the middle of the grid does so, as a cheap sample, and only at a scale of 1.
 * record_range covers overflows and other scales. */
__device__ inline void record_sampled_range(const dn__tensor &t, float largest)
{
    if (is_middle_block() && t.scale == 1 && largest > 0)
        t.range_flags[largest > HALF_TINY ? FLAG_LARGE : FLAG_SMALL] = 1;
}

/* Converts a vector to fp16 elements in a tensor's scale, and sets that tensor's flags of overflow and underflow. */
__device__ inline uint4 to_halves(const dn__tensor &t, const Vector &v)
{
    const float largest = largest_of(v);
    record_sampled_range(t, largest);
    return to_halves(t, v, largest);
}

/* Loads a vector of an fp32 or fp16 tensor. `pixel` counts through the whole batch: (n * h + y) * w + x. */
__device__ inline Vector load_vector(const dn__tensor &t, size_t pixel, int channel)
{
    size_t offset = pixel * t.pixel_stride + channel;
    if (t.type != DN__F32)
        return from_halves(*reinterpret_cast<const uint4 *>(static_cast<const __half *>(t.data) + offset), t.scale);
    return load_floats(static_cast<const float *>(t.data) + offset);
}

/* Stores a vector in an fp32 or fp16 tensor. `pixel` counts through the whole batch. */
__device__ inline void store_vector(const dn__tensor &t, size_t pixel, int channel, const Vector &v)
{
    size_t offset = pixel * t.pixel_stride + channel;
    if (t.type != DN__F32)
        *reinterpret_cast<uint4 *>(static_cast<__half *>(t.data) + offset) = to_halves(t, v);
    else
        store_floats(static_cast<float *>(t.data) + offset, v);
}

/* Converts 8 elements of an int8 tensor to floats. Each byte plus 128 becomes the low mantissa bits of 2^23, which is
 * quicker than a conversion instruction. */
__device__ inline Vector from_int8(const dn__tensor &t, uint2 bytes)
{
    const float zero = 0x800080 + t.zero_point; /* 2^23 + 128 + the zero point */
    Vector v;
    UNROLL
    for (int i = 0; i < 8; i++) {
        const unsigned bits = __byte_perm((i < 4 ? bytes.x : bytes.y) ^ 0x80808080, 0x4b000000, 0x7440 + i % 4);
        v[i] = (__uint_as_float(bits) - zero) * t.scale;
    }
    return v;
}

/* Converts a vector to the nearest elements of an int8 tensor. One FMA maps int8's range onto 0 to 1 and saturates, and
 * a second maps it back and adds 1.5 * 2^23, which leaves the rounded element in the float's lowest byte. */
__device__ inline uint2 to_int8(const dn__tensor &t, const Vector &v)
{
    const float factor = __fdividef(1 / 255.f, t.scale), offset = (t.zero_point + 128) * (1 / 255.f);
    auto element = [&](int i) {
        return __float_as_uint(fmaf(__saturatef(fmaf(v[i], factor, offset)), 255, 0xc00000 - 128));
    };
    auto word = [&](int i) {
        return __byte_perm(__byte_perm(element(i), element(i + 1), 0x40),
                           __byte_perm(element(i + 2), element(i + 3), 0x40), 0x5410);
    };
    return make_uint2(word(0), word(4));
}

/* The address of a vector of an int8 tensor. */
__device__ inline uint2 *bytes_at(const dn__tensor &t, size_t pixel, int channel)
{
    return reinterpret_cast<uint2 *>(static_cast<int8_t *>(t.data) + pixel * t.pixel_stride + channel);
}

/* Loads a vector of an fp32, fp16 or int8 tensor. `pixel` counts through the whole batch. */
__device__ inline Vector load_any_vector(const dn__tensor &t, size_t pixel, int channel)
{
    return t.type == DN__I8 ? from_int8(t, *bytes_at(t, pixel, channel)) : load_vector(t, pixel, channel);
}

/* Stores a vector in an fp32, fp16 or int8 tensor. `pixel` counts through the whole batch. */
__device__ inline void store_any_vector(const dn__tensor &t, size_t pixel, int channel, const Vector &v)
{
    if (t.type == DN__I8)
        *bytes_at(t, pixel, channel) = to_int8(t, v);
    else
        store_vector(t, pixel, channel, v);
}

/* sum += v */
__device__ inline void accumulate(Vector &sum, const Vector &v)
{
    UNROLL
    for (int i = 0; i < 8; i++)
        sum[i] += v[i];
}

/* dn__activate as a call, which keeps the code of the rare activations out of every kernel. */
__device__ __noinline__ float rare_activation(dn__activation activation, float x)
{
    return dn__activate(activation, x);
}

/* e^x and 1 / x by the hardware alone. __expf and __fdividef would spend as many instructions again on subnormals. */
__device__ inline float fast_exp(float x)
{
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
    return x;
}

__device__ inline float fast_reciprocal(float x)
{
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* Applies an activation in place. The common ones use the hardware's exponential and reciprocal, which are good to
 * about 1e-6. The bounds 20 and -80 keep the intermediate results finite. */
__device__ inline void activate(dn__activation activation, Vector &v)
{
    if (activation == DN__LINEAR)
        return;
    if (activation == DN__LEAKY || activation == DN__RELU) {
        float slope = activation == DN__LEAKY ? dn__negative_slope(DN__LEAKY) : 0;
        UNROLL
        for (int i = 0; i < 8; i++)
            v[i] = fmaxf(v[i], slope * v[i]);
    } else if (activation == DN__SWISH) {
        UNROLL
        for (int i = 0; i < 8; i++)
            v[i] *= fast_reciprocal(1 + fast_exp(-v[i]));
    } else if (activation == DN__MISH) { /* x tanh(softplus(x)) = x n / (n + 2), with n = e^x (e^x + 2) */
        UNROLL
        for (int i = 0; i < 8; i++) {
            float e = fast_exp(fminf(v[i], 20)), n = e * (e + 2);
            v[i] *= n * fast_reciprocal(n + 2);
        }
    } else if (activation == DN__LOGISTIC) {
        UNROLL
        for (int i = 0; i < 8; i++)
            v[i] = fast_reciprocal(1 + fast_exp(v[i] < -80 ? 80 : -v[i])); /* fmaxf would hide a NaN */
    } else if (activation == DN__HARD_SWISH || activation == DN__HARD_SIGMOID) {
        UNROLL
        for (int i = 0; i < 8; i++)
            v[i] = (activation == DN__HARD_SWISH ? v[i] : 1) * __saturatef(v[i] * (1 / 6.f) + .5f);
    } else {
        UNROLL
        for (int i = 0; i < 8; i++)
            v[i] = rare_activation(activation, v[i]);
    }
}

/* What a convolution does with its sums before it stores them:
 *   dst = residual_activation(activation(sum * filter_scale + bias) + residual) */
struct Epilogue {
    dn__tensor dst;                     /* the convolution's output */
    dn__tensor residual;                /* 0 channels if there is none */
    const float *filter_scales;         /* [filter]: what its weights were divided by, to fit fp16 or int8 */
    const float *biases;                /* [filter] */
    dn__activation activation;          /* before the residual is added */
    dn__activation residual_activation; /* after the residual is added */
};

/* The epilogue's result for one vector of sums. The caller loads the scales and biases of its channels, and residual()
 * gives the residual's vector. */
template <class Residual>
__device__ inline Vector epilogue_result(const Epilogue &epilogue, const Vector &scales, const Vector &biases,
                                         Vector sums, Residual residual)
{
    UNROLL
    for (int i = 0; i < 8; i++)
        sums[i] = sums[i] * scales[i] + biases[i];
    activate(epilogue.activation, sums);
    if (epilogue.residual.c) {
        accumulate(sums, residual());
        activate(epilogue.residual_activation, sums);
    }
    return sums;
}

/* Applies the epilogue to one vector of sums, times a factor, and stores it. */
__device__ inline void apply_epilogue(const Epilogue &epilogue, size_t pixel, int channel, float factor, Vector sums)
{
    const Vector scales = load_floats(epilogue.filter_scales + channel),
                 biases = load_floats(epilogue.biases + channel);
    const Vector residual = epilogue.residual.c ? load_any_vector(epilogue.residual, pixel, channel) : Vector{};
    UNROLL
    for (int i = 0; i < 8; i++)
        sums[i] *= factor;
    store_any_vector(epilogue.dst, pixel, channel,
                     epilogue_result(epilogue, scales, biases, sums, [&] { return residual; }));
}

/* Division by a number that is fixed at launch, as a multiplication and a shift (Granlund and Montgomery's method).
 * It is exact for dividends below 2^31. */
struct FastDivmod {
    unsigned divisor;    /* positive */
    unsigned multiplier; /* floor(2^32 (2^shift - divisor) / divisor) + 1 */
    unsigned shift;      /* ceil(log2(divisor)) */

    /* n / divisor */
    __device__ int quotient(int n) const { return (int)((__umulhi((unsigned)n, multiplier) + (unsigned)n) >> shift); }

    /* Returns n / divisor, and leaves the remainder in `n`. */
    __device__ int divmod(int &n) const
    {
        int q = quotient(n);
        n -= q * (int)divisor;
        return q;
    }
};

/* Prepares the division by a positive number. */
FastDivmod fast_divmod(int divisor)
{
    unsigned shift = 0;
    while ((1u << shift) < (unsigned)divisor)
        shift++;
    return {(unsigned)divisor, (unsigned)((((1ull << shift) - divisor) << 32) / divisor + 1), shift};
}

/* This thread's index along the x of the whole grid. */
__device__ inline size_t thread_index() { return blockIdx.x * (size_t)blockDim.x + threadIdx.x; }

/* == Instructions =====================================================================================================
 * The PTX that only newer GPUs have, each beside what older ones do instead: programmatic dependent launch, cp.async,
 * dp4a, ldmatrix, mma, and Hopper's wgmma, tensor memory accelerator (TMA) and clusters. A chunk is 16 bytes, the unit
 * of loads. Uses: Tensors. */

#ifdef __CUDA_ARCH__
#define ARCH __CUDA_ARCH__
#else
#define ARCH 0 /* when the host's code is compiled */
#endif

#if ARCH == 900 && defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define HAS_WGMMA 1
#else
#define HAS_WGMMA 0
#endif

/* What the device code was compiled for. A build may hold several versions, so the host reads which one was loaded. */
struct CompileTarget {
    int arch;      /* __CUDA_ARCH__: 100 times the compute capability */
    int has_wgmma; /* it is sm_90a */
};

__device__ const CompileTarget compile_target = {ARCH, HAS_WGMMA};

/* Lets a kernel take the address of a parameter, without a copy for each thread. */
#if CUDART_VERSION >= 11070 && (ARCH >= 700 || !ARCH)
#define GRID_CONSTANT __grid_constant__
#else
#define GRID_CONSTANT
#endif

/* In training, each kernel writes its layer's number to the host's memory, where it can still be read after a fault. */
struct LayerMarker {
    volatile int *running_layer; /* in pinned memory; null for inference */
    int layer;                   /* of this kernel, or -1 if it belongs to none */
};

/* With programmatic dependent launch, a kernel may start while the one before it ends. This waits until the earlier
 * kernel's results are complete, so every such kernel calls it before it touches a tensor. In training it also
 * writes the layer's number to the host's memory, for the message after a fault. */
__device__ inline void wait_for_previous_kernel(const LayerMarker &layer_for_errors)
{
#if ARCH >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    if (layer_for_errors.running_layer && !(blockIdx.x | blockIdx.y | blockIdx.z | threadIdx.x | threadIdx.y))
        *layer_for_errors.running_layer = layer_for_errors.layer;
}

/* Lets the stream's next kernel start, and run as far as its wait_for_previous_kernel. */
__device__ inline void let_next_kernel_start()
{
#if ARCH >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#if ARCH >= 750
/* The 32-bit address by which PTX refers to shared memory. */
__device__ inline unsigned shared_address(const void *pointer) { return (unsigned)__cvta_generic_to_shared(pointer); }
#endif

/* Makes this thread's writes to shared memory visible to wgmma and the TMA, which reach it by the async proxy. */
__device__ inline void fence_async_proxy()
{
#if HAS_WGMMA
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

/* Keeps the compiler from moving a use of an accumulator across this point, to where wgmma may be writing it. */
__device__ inline void fence_register(float &accumulator) { asm volatile("" : "+f"(accumulator)::"memory"); }
__device__ inline void fence_register(int &accumulator) { asm volatile("" : "+r"(accumulator)::"memory"); }

/* sum += the dot product of two chunks of int8. It does nothing before sm_61, where no network runs in int8. */
__device__ inline void add_dot_product(int &sum, uint4 a, uint4 b)
{
#if ARCH >= 610
    sum = __dp4a((int)a.x, (int)b.x, __dp4a((int)a.y, (int)b.y, sum));
    sum = __dp4a((int)a.z, (int)b.z, __dp4a((int)a.w, (int)b.w, sum));
#else
    (void)sum, (void)a, (void)b;
#endif
}

/* Starts copying a chunk from global to shared memory. Unless it `is_valid`, this writes zeros and does not read
 * `from`. KeepInL1 is for data that will be read again soon. Before sm_80 the copy is synchronous. */
template <bool KeepInL1> __device__ inline void cp_async(uint4 *to, const uint4 *from, bool is_valid)
{
#if ARCH >= 800
    if (KeepInL1)
        asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                     "r"(is_valid ? 16 : 0)
                     : "memory");
    else
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                     "r"(is_valid ? 16 : 0)
                     : "memory");
#else
    *to = is_valid ? __ldg(from) : make_uint4(0, 0, 0, 0);
#endif
}

/* Makes a group of the copies that this thread has started since its last commit. */
__device__ inline void cp_async_commit()
{
#if ARCH >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/* Waits until at most `pending` of this thread's groups of copies are unfinished, and never more than 2. It then makes
 * the finished ones visible to wgmma. */
__device__ inline void cp_async_wait(int pending)
{
#if ARCH >= 800
    switch (pending) {
    case 0: asm volatile("cp.async.wait_group 0;" ::: "memory"); break;
    case 1: asm volatile("cp.async.wait_group 1;" ::: "memory"); break;
    default: asm volatile("cp.async.wait_group 2;" ::: "memory"); break;
    }
#endif
    (void)pending;
    fence_async_proxy();
}

#if ARCH >= 750
/* A warp loads four matrices of 8 rows of 16 bytes from shared memory, as fragments for mma. Each lane names a row. */
template <bool Transposed> __device__ inline void ldmatrix(unsigned (&f)[4], unsigned row)
{
    if (Transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
                     : "r"(row)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
                     : "r"(row)
                     : "memory");
}

/* ldmatrix for a row that is named by a pointer instead of a shared_address. */
template <bool Transposed> __device__ inline void ldmatrix(unsigned (&f)[4], const uint4 *row)
{
    ldmatrix<Transposed>(f, shared_address(row));
}

/* Operands of an asm statement, from acc[i] on. `kind` is "+f" for floats, and "+r" for integers. */
#define ACCUMULATORS_4(kind, i) kind(acc[i]), kind(acc[(i) + 1]), kind(acc[(i) + 2]), kind(acc[(i) + 3])

/* One warp's matrix multiply-accumulate on the tensor cores: acc[16 x 8] += a[16 x k] b[k x 8], where k is 16 in fp16
 * and 8 in tf32. sm_75 has only fp16, with k = 8. */
template <dn_precision P> __device__ inline void mma(float *acc, const unsigned (&a)[4], unsigned b0, unsigned b1)
{
#if ARCH >= 800
    if (P == DN_FP16)
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, "
            "%2, %3};"
            : ACCUMULATORS_4("+f", 0)
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
    else
        asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, "
            "%2, %3};"
            : ACCUMULATORS_4("+f", 0)
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    UNROLL
    for (int i = 0; i < 2; i++)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : ACCUMULATORS_4("+f", 0)
            : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(i ? b1 : b0));
#endif
}

/* One warp's acc[16 x 8] += a[16 x 32] b[32 x 8] in int8. sm_75 takes 8 rows and half of k at a time. */
template <dn_precision> __device__ inline void mma(int *acc, const unsigned (&a)[4], unsigned b0, unsigned b1)
{
#if ARCH >= 800
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
        "%3};"
        : ACCUMULATORS_4("+r", 0)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    UNROLL
    for (int i = 0; i < 4; i++)
        asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+r"(acc[i % 2 * 2]), "+r"(acc[i % 2 * 2 + 1])
            : "r"(a[i]), "r"(i / 2 ? b1 : b0));
#endif
}
#endif

/* tf32 ignores the 13 low bits of a float. Adding this to the float's bits first rounds it to the nearest instead. */
#define TF32_ROUNDING 0x1000

/* The bits of the tf32 number that is nearest to a float. */
__device__ inline unsigned to_tf32(float x) { return (__float_as_uint(x) + TF32_ROUNDING) & ~0x1fffu; }

#if ARCH >= 800
/* What to_tf32 leaves out. With the parts of both factors, three products are about as exact as one in fp32 (3xTF32):
 *   a b = a_high b_high + a_high b_remainder + a_remainder b_high, to within 2^-21 */
__device__ inline unsigned tf32_remainder(float x) { return __float_as_uint(x - __uint_as_float(to_tf32(x))); }
#endif

#if HAS_WGMMA
/* Has the compiler compute a value before this point, and not among the wgmma instructions or after their wait. */
__device__ inline void compute_now(unsigned &value) { asm volatile("" : "+r"(value)); }

/* Orders a warpgroup's earlier use of registers before the wgmma instructions that follow. */
__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

/* Makes a group of the wgmma instructions that this warpgroup has started since its last commit. */
__device__ inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/* Waits until at most `Pending` of this warpgroup's groups of wgmma instructions are unfinished. */
template <int Pending> __device__ inline void wgmma_wait()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/* The descriptor by which wgmma finds a matrix in shared memory: rows of 128 bytes, with the 128-byte swizzle. A
 * transposed matrix that is wider than a row goes on in another panel, `panel_stride` chunks further. */
__device__ inline uint64_t wgmma_descriptor(const uint4 *rows, int panel_stride = 1)
{
    const uint64_t eight_rows = 64; /* their stride, in chunks */
    const uint64_t swizzle_128 = 1; /* the code of that mode */
    return (uint64_t)(shared_address(rows) >> 4 & 0x3fff) | (uint64_t)panel_stride << 16 | eight_rows << 32 |
           swizzle_128 << 62;
}

#define ACCUMULATORS_16(kind, i)                                                                                       \
    ACCUMULATORS_4(kind, i), ACCUMULATORS_4(kind, (i) + 4), ACCUMULATORS_4(kind, (i) + 8),                             \
        ACCUMULATORS_4(kind, (i) + 12)
#define ACCUMULATORS_32(kind, i) ACCUMULATORS_16(kind, i), ACCUMULATORS_16(kind, (i) + 16)
#define ACCUMULATORS_64(kind, i) ACCUMULATORS_32(kind, i), ACCUMULATORS_32(kind, (i) + 32)
#define OPERANDS_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define OPERANDS_32 OPERANDS_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define OPERANDS_48 OPERANDS_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define OPERANDS_64 OPERANDS_48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

/* Defines the two forms of wgmma for `n` columns, of which a thread has `count` accumulators. With either, a warpgroup
 * (four warps) starts acc[64 x n] = Keep * acc + a[64 x k] b[k x n], where k is 32 bytes. `b` is a descriptor.
 *   wgmma:                 `a` is a descriptor too, and Keep is 1. It takes fp16, or with integer accumulators int8
 *   wgmma_from_registers:  `a` is a fragment, as for mma. It takes tf32 too
 * p0 to p5 name the asm statements' operands after the accumulators. */
#define WGMMA(n, types, count, rest) "wgmma.mma_async.sync.aligned.m64n" #n types " {" OPERANDS_##count "}, " rest ";"
#define DEFINE_WGMMA(n, count, p0, p1, p2, p3, p4, p5)                                                                 \
    template <int Transposed> __device__ inline void wgmma(float(&acc)[count], uint64_t a, uint64_t b)                 \
    {                                                                                                                  \
        asm volatile(WGMMA(n, "k16.f32.f16.f16", count, p0 ", " p1 ", 1, 1, 1, " p2 ", " p2)                           \
                     : ACCUMULATORS_##count("+f", 0)                                                                   \
                     : "l"(a), "l"(b), "n"(Transposed));                                                               \
    }                                                                                                                  \
    template <int> __device__ inline void wgmma(int(&acc)[count], uint64_t a, uint64_t b)                              \
    {                                                                                                                  \
        asm volatile(WGMMA(n, "k32.s32.s8.s8", count, p0 ", " p1 ", 1")                                                \
                     : ACCUMULATORS_##count("+r", 0)                                                                   \
                     : "l"(a), "l"(b));                                                                                \
    }                                                                                                                  \
    template <dn_precision P, int Keep>                                                                                \
    __device__ inline void wgmma_from_registers(float(&acc)[count], const unsigned(&a)[4], uint64_t b)                 \
    {                                                                                                                  \
        if (P == DN_FP16)                                                                                              \
            asm volatile(                                                                                              \
                WGMMA(n, "k16.f32.f16.f16", count, "{" p0 ", " p1 ", " p2 ", " p3 "}, " p4 ", " p5 ", 1, 1, 0")        \
                : ACCUMULATORS_##count("+f", 0)                                                                        \
                : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(Keep));                                      \
        else                                                                                                           \
            asm volatile(WGMMA(n, "k8.f32.tf32.tf32", count, "{" p0 ", " p1 ", " p2 ", " p3 "}, " p4 ", " p5 ", 1, 1") \
                         : ACCUMULATORS_##count("+f", 0)                                                               \
                         : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(Keep));                             \
    }                                                                                                                  \
    template <dn_precision, int Keep>                                                                                  \
    __device__ inline void wgmma_from_registers(int(&acc)[count], const unsigned(&a)[4], uint64_t b)                   \
    {                                                                                                                  \
        asm volatile(WGMMA(n, "k32.s32.s8.s8", count, "{" p0 ", " p1 ", " p2 ", " p3 "}, " p4 ", " p5)                 \
                     : ACCUMULATORS_##count("+r", 0)                                                                   \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(Keep));                                 \
    }

DEFINE_WGMMA(32, 16, "%16", "%17", "%18", "%19", "%20", "%21")
DEFINE_WGMMA(64, 32, "%32", "%33", "%34", "%35", "%36", "%37")
DEFINE_WGMMA(128, 64, "%64", "%65", "%66", "%67", "%68", "%69")

/* Sets up an mbarrier, which is named by its shared_address. It ends a phase when `threads` threads have arrived, and
 * all the bytes that they expect have. */
__device__ inline void mbarrier_init(unsigned barrier, int threads)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/* Counts this thread as arrived at an mbarrier, without waiting. */
__device__ inline void mbarrier_arrive(unsigned barrier)
{
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/* Arrives at an mbarrier, and has it wait for `bytes` from the TMA too. */
__device__ inline void mbarrier_expect(unsigned barrier, int bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

/* Waits for the end of an mbarrier's phase, whose number is even for a parity of 0. */
__device__ inline void mbarrier_wait(unsigned barrier, int parity)
{
    asm volatile("{ .reg .pred has_ended;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 has_ended, [%0], %1;\n"
                 "@!has_ended bra again; }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

/* Has the TMA copy the box at [z][y][x] of a tensor map to shared memory, with zeros for what lies outside
 * the tensor. */
__device__ inline void tma_load(unsigned to, const void *map, int x, int y, int z, unsigned barrier)
{
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], "
        "[%5];" ::"r"(to),
        "l"(map), "r"(x), "r"(y), "r"(z), "r"(barrier)
        : "memory");
}

/* __syncthreads for a block's first warps. */
__device__ inline void sync_first_threads(int threads) { asm volatile("bar.sync 1, %0;" ::"r"(threads) : "memory"); }

/* __syncthreads for the threads of a cluster's blocks that have not yet ended. */
__device__ inline void cluster_sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

/* Waits until all blocks of a cluster have come here, but not for their stores. */
__device__ inline void cluster_sync_relaxed()
{
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

/* The same place in the shared memory of another block of the cluster. */
__device__ inline const float *in_cluster_block(const float *own, unsigned block)
{
    const float *other;
    asm("mapa.u64 %0, %1, %2;" : "=l"(other) : "l"(own), "r"(block));
    return other;
}
#endif

/* == Implicit GEMM ====================================================================================================
 * Convolution as a matrix product whose im2col matrix is gathered on the fly:
 *
 *   dst[M x N] = epilogue(A[M x K] B[K x N]),  M = output pixels of the batch, N = filters, K = taps x channels
 *
 * A tap is one position in the window. A chunk is 16 bytes, and a vector is 8 consecutive channels of one pixel.
 *
 * A block computes one tile of dst. Its main loop takes K in K tiles of 8 chunks, which cp.async brings through a
 * multistage pipeline in shared memory. Only the multiplication differs between precisions and GPUs: wgmma, mma, or FMA
 * and dp4a on the CUDA cores. Where there are too few tiles to fill the GPU, K is divided too: among the slices of a
 * block, along its y (sliced-K), and among blocks, along the grid's y (split-K). A grouped convolution is a GEMM for
 * each group. A transposed one is a GEMM for each phase, which is a set of outputs that read the same taps; any other
 * has a single phase. Uses: Instructions. */

/* The values in a chunk of a GEMM's operands. */
__host__ __device__ constexpr int values_per_chunk(dn_precision precision)
{
    return precision == DN_INT8 ? 16 : precision == DN_FP16 ? 8 : 4;
}

/* The type in which a GEMM adds up its products. */
template <dn_precision P> using Accumulator = std::conditional_t<P == DN_INT8, int, float>;

/* The outputs along one axis that read the same taps. An ordinary convolution is a single phase. A transposed one with
 * a stride of s is s ordinary convolutions with interleaved outputs (the polyphase decomposition), and so multiplies no
 * zeros. */
struct Phase {
    dn__window window;               /* of the ordinary convolution */
    int first_tap, tap_stride;       /* the phase's tap t is tap first_tap + t * tap_stride of the filter */
    int first_output, output_stride; /* the phase's output i is output first_output + i * output_stride of the op */
    int outputs;                     /* the number of the phase's outputs */
};

/* The parameters of implicit_gemm_kernel and weight_gradient_kernel, for one phase of a convolution. */
struct GemmParams {
    dn__tensor src;       /* the convolution's input */
    const uint4 *weights; /* [filter][tap][chunk], from the phase's first tap on */
    int pixel_stride;     /* of src, in chunks */
    int filter_stride;    /* of the weights, in chunks */
    int tap_x_stride;     /* of the weights, in chunks: to the phase's next tap in a row */
    int tap_y_stride;     /* of the weights, in chunks: to the phase's next row of taps */
    Phase x, y;           /* along the width and along the height */
    bool has_phases;      /* the convolution has several, whose outputs interleave */
    int pixels;           /* the phase's outputs in the whole batch */
    int filter_chunks;    /* the chunks of input that one output reads */
    int group_chunks;     /* the chunks of one group's channels in a pixel */
    int group_filters;    /* the filters of one group */
    int k_tiles;          /* the main loop's iterations, before they are divided among splits and slices */
    int stages;           /* of the pipeline */
    int slice_stride;     /* the shared memory of one slice, in chunks */
    unsigned padding;     /* 4 bytes of src's elements that stand for 0: zeros, or in int8 the zero point */

    FastDivmod slices;       /* of sliced-K */
    FastDivmod splits;       /* of split-K */
    FastDivmod n_tiles;      /* the tiles along N, in one group */
    FastDivmod groups;       /* after merging: see GemmWeightShape */
    FastDivmod image_pixels; /* the phase's outputs in one image */
    FastDivmod row_pixels;   /* the phase's outputs in one row */
    /* K runs as [span][tap y][tap x][chunk], where a span is a range of the channels. */
    FastDivmod span_k_chunks; /* the length of K that a span takes: span_chunks times the taps */
    FastDivmod span_chunks;   /* the chunks of a span in one pixel; 1 for a planar src */
    FastDivmod taps_x;        /* the taps in a row of the phase's window */

    const char *next_weights; /* of the convolution after this one, to prefetch */
    int prefetching_blocks;   /* the blocks that share next_weights; 0 if those are likely to be in L2 */
    int prefetch_bytes;       /* for each prefetching block; a multiple of 16 */

    Epilogue epilogue;
    float *partial_sums;       /* the workspace of split-K */
    unsigned *finished_blocks; /* [tile]: counts the splits that have written their partial sums */
    LayerMarker layer_for_errors;
};

const int OUT_OF_BOUNDS = 1 << 28; /* a row so far below a tensor that no tap leads back into it */

/* A row of the im2col matrix: where the window of an output pixel starts in src. */
struct WindowOrigin {
    int top, left;   /* its first tap's row and column, which may lie in the padding */
    unsigned offset; /* of that position in src, in chunks; in the padding it may wrap around */
};

/* Locates the window of one of the phase's outputs. A pixel beyond the last is out of bounds, and so reads zeros. */
__device__ inline WindowOrigin window_origin(const GemmParams &p, int pixel, int group)
{
    int x = pixel, n = p.image_pixels.divmod(x), y = p.row_pixels.divmod(x);
    int top = pixel < p.pixels ? dn__tap_input(&p.y.window, y, 0) : OUT_OF_BOUNDS;
    int left = dn__tap_input(&p.x.window, x, 0);
    return {top, left, (((unsigned)n * p.src.h + top) * p.src.w + left) * p.pixel_stride + group * p.group_chunks};
}

/* A column of the im2col matrix, one chunk wide: a tap, and some of the channels under it. */
struct TapOffset {
    int dy, dx;          /* from a window's origin, in pixels of src */
    unsigned src_offset; /* from a window's origin, in chunks of src */
    int weight_offset;   /* from a filter's start, in chunks of the weights */
};

/* Finds the tap and the channels of a chunk of K, which runs as [span][tap y][tap x][chunk], where a span is a range of
 * the channels. A chunk beyond the last is out of bounds, and so reads zeros. Each divmod leaves the remainder in its
 * argument. */
__device__ inline TapOffset tap_offset(const GemmParams &p, int chunk)
{
    const bool is_valid = chunk < p.filter_chunks;
    int span = p.span_k_chunks.divmod(chunk), tap_x = p.span_chunks.divmod(chunk), tap_y = p.taps_x.divmod(tap_x);
    const int channel_chunk = chunk + span * (int)p.span_chunks.divisor;
    const int weight_offset = tap_y * p.tap_y_stride + tap_x * p.tap_x_stride + channel_chunk;
    const int dy = tap_y * p.y.window.dilation, dx = tap_x * p.x.window.dilation;
    return {is_valid ? dy : OUT_OF_BOUNDS, dx, ((unsigned)dy * p.src.w + dx) * p.pixel_stride + channel_chunk,
            weight_offset};
}

/* Whether a chunk of the im2col matrix lies in src, and not in the padding. */
__device__ inline bool is_in_src(const GemmParams &p, const WindowOrigin &origin, const TapOffset &tap)
{
    return (unsigned)(origin.top + tap.dy) < (unsigned)p.src.h && (unsigned)(origin.left + tap.dx) < (unsigned)p.src.w;
}

/* The address of a chunk of the im2col matrix, if it is_in_src. */
__device__ inline const uint4 *im2col_chunk(const GemmParams &p, const WindowOrigin &origin, const TapOffset &tap)
{
    return static_cast<const uint4 *>(p.src.data) + (origin.offset + tap.src_offset);
}

/* A chunk of the im2col matrix that lies in the padding: zeros, or in int8 the zero point. */
__device__ inline uint4 padding_chunk(const GemmParams &p)
{
    return make_uint4(p.padding, p.padding, p.padding, p.padding);
}

/* Starts copying one chunk of the im2col matrix to shared memory. cp_async can pad only with zeros, so int8's padding,
 * the zero point, is stored directly. */
template <dn_precision P>
__device__ inline void copy_im2col_chunk(const GemmParams &p, const WindowOrigin &origin, const TapOffset &tap,
                                         uint4 *to)
{
    if (P != DN_INT8)
        cp_async</* KeepInL1 */ true>(to, im2col_chunk(p, origin, tap), is_in_src(p, origin, tap));
    else if (is_in_src(p, origin, tap))
        cp_async</* KeepInL1 */ true>(to, im2col_chunk(p, origin, tap), /* is_valid */ true);
    else
        *to = padding_chunk(p);
}

/* The index in dst of one of the phase's outputs. Both count pixels through the whole batch. */
__device__ inline int output_pixel(const GemmParams &p, int pixel)
{
    if (!p.has_phases)
        return pixel;
    const dn__tensor &dst = p.epilogue.dst;
    int x = pixel, n = p.image_pixels.divmod(x), y = p.row_pixels.divmod(x);
    return (n * dst.h + y * p.y.output_stride + p.y.first_output) * dst.w + x * p.x.output_stride + p.x.first_output;
}

/* The accumulators of a block's tile, and the ways to multiply a K tile into them. Each of `Warpgroups` times four
 * warps holds `Subtiles` subtiles of 64 rows by `N` columns. In a subtile a warp has 16 rows, and a lane has rows
 * lane / 4 and lane / 4 + 8, in columns 2 (lane % 4) and 2 (lane % 4) + 1 of every 8: the layout of mma and wgmma.
 * A stage of the pipeline holds a row of 8 chunks for each of A's rows, and then for each of B's columns. */
template <dn_precision P, int Warpgroups, int Subtiles, int N> struct GemmTile {
    static const dn_precision precision = P;
    static const int threads = 128 * Warpgroups;            /* of one slice */
    static const int m = 64 * Subtiles * Warpgroups, n = N; /* the tile's rows and columns */
    static const int stage_chunks = (m + n) * 8;            /* the size of a stage */
    static const int shared_row_stride = N + 8; /* in floats, when the accumulators pass through shared memory */
    static const bool is_half = P == DN_FP16, is_narrow = is_half || P == DN_INT8; /* narrow: fewer than 32 bits */
    static const bool needs_wgmma = false;               /* if set, its kernel is empty on other GPUs */
    static const bool is_async = HAS_WGMMA && is_narrow; /* a K tile is still being multiplied when the next starts */
    /* The launch bounds. max_slices is the most whose accumulators fit in a block's registers. Where a block may be two
     * slices of one warpgroup, asking for two blocks on each SM holds a thread to 128 registers. */
    static const int max_slices = m * n <= 64 * 64 ? 4 / Warpgroups : m * n <= 64 * 128 ? 2 : 1;
    static const int min_blocks_per_sm = Warpgroups == 1 && max_slices == 2 ? 2 : 0;

    Accumulator<P> acc[Subtiles][N / 2]; /* this thread's accumulators: [subtile][8 columns][2 rows][2 columns] */

    /* A chunk's index in a stage. The XOR swizzle permutes each row, so that a column has no bank conflicts. */
    __device__ static int swizzle(int row, int chunk) { return row * 8 + (chunk ^ (row & 7)); }

    /* The first row of one of this warpgroup's subtiles. */
    __device__ static int subtile_row(int subtile) { return ((int)threadIdx.x / 128 * Subtiles + subtile) * 64; }

    /* The first of this warp's 16 rows in a subtile. */
    __device__ static int warp_row(int subtile) { return subtile_row(subtile) + (int)threadIdx.x / 32 % 4 * 16; }

    /* A chunk's values as floats: 8 in fp16, and otherwise 4. */
    __device__ static Vector unpack(uint4 chunk)
    {
        if (is_half)
            return from_halves(chunk, 1);
        return {
            {__uint_as_float(chunk.x), __uint_as_float(chunk.y), __uint_as_float(chunk.z), __uint_as_float(chunk.w)}};
    }

    /* Multiplies a K tile of floats on the CUDA cores. */
    __device__ void multiply_on_cuda_cores(float (&sums)[Subtiles][N / 2], const uint4 *a_tile, const uint4 *b_tile)
    {
        const int lane = threadIdx.x % 32, chunk_values = values_per_chunk(P);
#pragma unroll 1
        for (int chunk = 0; chunk < 8; chunk++) {
            Vector a[2 * Subtiles];
            UNROLL
            for (int r = 0; r < 2 * Subtiles; r++)
                a[r] = unpack(a_tile[swizzle(warp_row(r / 2) + r % 2 * 8 + lane / 4, chunk)]);
            UNROLL
            for (int c = 0; c < N / 4; c++) {
                Vector b = unpack(b_tile[swizzle(c / 2 * 8 + lane % 4 * 2 + c % 2, chunk)]);
                UNROLL
                for (int i = 0; i < 2 * Subtiles * chunk_values; i++) {
                    const int r = i / chunk_values, k = i % chunk_values;
                    sums[r / 2][c / 2 * 4 + r % 2 * 2 + c % 2] += a[r][k] * b[k];
                }
            }
        }
    }

    /* Multiplies a K tile of int8 on the CUDA cores. */
    __device__ void multiply_on_cuda_cores(int (&sums)[Subtiles][N / 2], const uint4 *a_tile, const uint4 *b_tile)
    {
        const int lane = threadIdx.x % 32;
#pragma unroll 1
        for (int chunk = 0; chunk < 8; chunk++) {
            UNROLL
            for (int i = 0; i < Subtiles * N / 2; i++) {
                const int r = i % (2 * Subtiles), c = i / (2 * Subtiles);
                add_dot_product(sums[r / 2][c / 2 * 4 + r % 2 * 2 + c % 2],
                                a_tile[swizzle(warp_row(r / 2) + r % 2 * 8 + lane / 4, chunk)],
                                b_tile[swizzle(c / 2 * 8 + lane % 4 * 2 + c % 2, chunk)]);
            }
        }
    }

#if ARCH >= 750
    /* Multiplies a K tile on the tensor cores. In tf32, the weights were rounded when packed. */
    __device__ void multiply_with_mma(const uint4 *a_tile, const uint4 *b_tile)
    {
        const int lane = threadIdx.x % 32;
        UNROLL
        for (int chunk = 0; chunk < 8; chunk += 2) {
            unsigned a[Subtiles][4], b[4];
            UNROLL
            for (int s = 0; s < Subtiles; s++) {
                ldmatrix<false>(a[s], a_tile + swizzle(warp_row(s) + lane % 16, chunk + lane / 16));
                UNROLL
                for (int i = 0; i < 4; i++)
                    a[s][i] += P == DN_TF32 ? TF32_ROUNDING : 0;
            }
            UNROLL
            for (int c = 0; c < N; c += 16) {
                ldmatrix<false>(b, b_tile + swizzle(c + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2));
                UNROLL
                for (int s = 0; s < Subtiles; s++) {
                    mma<P>(&acc[s][c / 2], a[s], b[0], b[1]);
                    mma<P>(&acc[s][c / 2 + 4], a[s], b[2], b[3]);
                }
            }
        }
    }
#endif

    /* A hook for work on the chunks that this thread has copied into a stage, before the other threads see them. Only
     * Tf32WgmmaTile has any. */
    __device__ static void prepare_stage(uint4 *) {}

    /* acc += A B for one K tile, in the fastest way that the GPU has. With wgmma it returns at once, and the work goes
     * on beside the next copies until wait_for_multiply. */
    __device__ void start_multiply(const uint4 *a_tile, const uint4 *b_tile)
    {
#if HAS_WGMMA
        if (is_narrow) {
            wgmma_fence();
            UNROLL
            for (int i = 0; i < 4 * Subtiles; i++) {
                const int s = i % Subtiles, chunk = i / Subtiles * 2;
                wgmma<false>(acc[s], wgmma_descriptor(a_tile + subtile_row(s) * 8 + chunk),
                             wgmma_descriptor(b_tile + chunk));
            }
            wgmma_commit();
            return;
        }
#endif
#if ARCH >= 750
        if (is_narrow || (P == DN_TF32 && ARCH >= 800))
            return multiply_with_mma(a_tile, b_tile);
#endif
        multiply_on_cuda_cores(acc, a_tile, b_tile);
    }

    /* Waits until at most `Pending` K tiles are still being multiplied. */
    template <int Pending> __device__ void wait_for_multiply()
    {
#if HAS_WGMMA
        if (is_narrow)
            wgmma_wait<Pending>();
#endif
    }

    /* Keeps the compiler from moving uses of the accumulators across this point, if wgmma writes them. */
    __device__ void fence_accumulators()
    {
        UNROLL
        for (int i = 0; i < (is_async ? Subtiles * N / 2 : 0); i++)
            fence_register(acc[i % Subtiles][i / Subtiles]);
    }

    /* Writes the accumulators to shared memory, as floats in [m][shared_row_stride]. */
    __device__ void store_accumulators(float *rows)
    {
        const int lane = threadIdx.x % 32;
        UNROLL
        for (int s = 0; s < Subtiles; s++) {
            UNROLL
            for (int i = 0; i < N / 2; i += 2) {
                float *row = rows + (warp_row(s) + i / 2 % 2 * 8 + lane / 4) * shared_row_stride;
                *reinterpret_cast<float2 *>(row + i / 4 * 8 + lane % 4 * 2) =
                    make_float2((float)acc[s][i], (float)acc[s][i + 1]);
            }
        }
    }
};

/* A GemmTile for tf32 and fp32 on Hopper. wgmma would truncate its operands to tf32, so A passes through registers to
 * be rounded. fp32 takes three products (see tf32_remainder), and a stage then ends in B's remainders. The tensor cores
 * also truncate their sums, which over a long K would show in fp32, so there each K tile is summed apart. */
template <dn_precision P, int Warpgroups, int Subtiles, int N>
struct Tf32WgmmaTile : GemmTile<P, Warpgroups, Subtiles, N> {
    typedef GemmTile<P, Warpgroups, Subtiles, N> Base;
    static const bool is_fp32 = P == DN_FP32, needs_wgmma = true, is_async = true;
    static const int stage_chunks = (Base::m + (is_fp32 ? 2 : 1) * N) * 8;
    static const int sums = Subtiles * N / 2 * (is_fp32 ? 2 : 1); /* of a thread */
    static const int max_slices = (sums <= 32 ? 4 : 2) / Warpgroups;
    static const int min_blocks_per_sm = !is_fp32 && sums == 64 ? 2 : 1;

    float last_sums[Subtiles][N / 2]; /* in fp32, of the K tile that is being multiplied */

#if HAS_WGMMA
    /* For fp32 by 3xTF32, writes the remainders of this thread's chunks of B, behind B in the stage. They are the 13
     * low bits, which wgmma ignores. */
    __device__ static void prepare_stage(uint4 *stage)
    {
        if (!is_fp32)
            return;
        float4 *b = reinterpret_cast<float4 *>(stage) + Base::swizzle(Base::m + threadIdx.x / 8, threadIdx.x % 8);
        auto low_bits = [](float x) { return x - __uint_as_float(__float_as_uint(x) & ~0x1fffu); };
        UNROLL
        for (int i = 0; i < N * 8; i += Base::threads) {
            const float4 chunk = b[i];
            b[N * 8 + i] = make_float4(low_bits(chunk.x), low_bits(chunk.y), low_bits(chunk.z), low_bits(chunk.w));
        }
        fence_async_proxy();
    }

    /* Finishes the K tile before, whose registers it needs, and starts acc += A B for the next. In fp32 the three tf32
     * products of 3xTF32 go to last_sums, which wait_for_multiply adds to acc. */
    __device__ void start_multiply(const uint4 *a_tile, const uint4 *b_tile)
    {
        const int lane = threadIdx.x % 32;
        unsigned a[4 * Subtiles][4], remainders[4 * Subtiles][4];
        wait_for_multiply<0>();
        UNROLL
        for (int i = 0; i < 4 * Subtiles; i++) {
            ldmatrix<false>(
                a[i], a_tile + Base::swizzle(Base::warp_row(i % Subtiles) + lane % 16, i / Subtiles * 2 + lane / 16));
            UNROLL
            for (int j = 0; j < 4; j++) {
                remainders[i][j] = tf32_remainder(__uint_as_float(a[i][j]));
                a[i][j] = is_fp32 ? to_tf32(__uint_as_float(a[i][j])) : a[i][j] + TF32_ROUNDING;
                compute_now(a[i][j]);
                if (is_fp32)
                    compute_now(remainders[i][j]);
            }
        }
        wgmma_fence();
        UNROLL
        for (int i = 0; i < (is_fp32 ? 4 * Subtiles : 0); i++) { /* the small products first */
            const uint4 *b = b_tile + i / Subtiles * 2;
            if (i < Subtiles)
                wgmma_from_registers<DN_TF32, 0>(last_sums[i], remainders[i], wgmma_descriptor(b));
            else
                wgmma_from_registers<DN_TF32, 1>(last_sums[i % Subtiles], remainders[i], wgmma_descriptor(b));
            wgmma_from_registers<DN_TF32, 1>(last_sums[i % Subtiles], a[i], wgmma_descriptor(b + N * 8));
        }
        UNROLL
        for (int i = 0; i < 4 * Subtiles; i++)
            wgmma_from_registers<DN_TF32, 1>((is_fp32 ? last_sums : this->acc)[i % Subtiles], a[i],
                                             wgmma_descriptor(b_tile + i / Subtiles * 2));
        wgmma_commit();
    }

    /* Waits until at most `Pending` K tiles are still being multiplied. There is never more than one, so it only acts
     * for 0. In fp32 it then adds that K tile's sums to the accumulators. */
    template <int Pending> __device__ void wait_for_multiply()
    {
        if (Pending)
            return;
        wgmma_wait<0>();
        UNROLL
        for (int i = 0; i < Subtiles * N / 2; i++) {
            float &sum = (is_fp32 ? last_sums : this->acc)[i % Subtiles][i / Subtiles];
            fence_register(sum);
            if (is_fp32)
                this->acc[i % Subtiles][i / Subtiles] += sum;
        }
    }

    /* Keeps the compiler from moving uses of what wgmma writes across this point. In fp32 that is last_sums. */
    __device__ void fence_accumulators()
    {
        UNROLL
        for (int i = 0; i < Subtiles * N / 2; i++)
            fence_register((is_fp32 ? last_sums : this->acc)[i % Subtiles][i / Subtiles]);
    }
#endif
};

/* Loads B, the weights. A thread copies one of a K tile's 8 chunks, for every (threads / 8)th filter of the tile. */
template <class Tile> struct FilterLoader {
    const uint4 *weights; /* of this thread's first filter */
    int filters_left;     /* in the group, from that filter on */

    __device__ FilterLoader(const GemmParams &p, int group, int first_filter)
    {
        first_filter += (int)threadIdx.x / 8;
        filters_left = p.group_filters - first_filter;
        weights = p.weights + (size_t)(group * p.group_filters + first_filter) * p.filter_stride;
    }

    /* Starts copying the chunk at `weight_offset` of each of this thread's filters into a stage. */
    __device__ void load(const GemmParams &p, int weight_offset, bool is_valid, uint4 *stage) const
    {
        const int stride = Tile::threads / 8;
        const uint4 *from = weights + weight_offset;
        stage += Tile::swizzle(Tile::m + threadIdx.x / 8, threadIdx.x % 8);
        UNROLL
        for (int f = 0; f < Tile::n; f += stride, from += (size_t)stride * p.filter_stride)
            cp_async<false>(stage + f * 8, from, is_valid && f < filters_left);
    }
};

/* Loads A, the im2col matrix, from an NHWC tensor. A thread copies one of a K tile's 8 chunks, for every
 * (threads / 8)th pixel of the tile. */
template <class Tile> struct Im2colLoader {
    static const int stride = Tile::threads / 8; /* between a thread's rows */
    static const int rows = Tile::m / stride;    /* for each thread */

    WindowOrigin origins[rows]; /* of this thread's pixels */

    __device__ Im2colLoader(const GemmParams &p, int first_pixel, int group)
    {
        UNROLL
        for (int r = 0; r < rows; r++)
            origins[r] = window_origin(p, first_pixel + r * stride + (int)threadIdx.x / 8, group);
    }

    /* Starts copying a chunk of K for each of this thread's pixels into a stage. Returns its offset in a filter. */
    __device__ int load(const GemmParams &p, int chunk, uint4 *stage) const
    {
        const TapOffset tap = tap_offset(p, chunk);
        stage += Tile::swizzle(threadIdx.x / 8, threadIdx.x % 8);
        UNROLL
        for (int r = 0; r < rows; r++)
            copy_im2col_chunk<Tile::precision>(p, origins[r], tap, stage + r * stride * 8);
        return tap.weight_offset;
    }
};

/* One row of the im2col matrix of the network's planar (NCHW) fp32 input, which the first layer reads directly. Here K
 * runs as in the weights file: [channel][y][x]. `Size` is the side of a square window over three channels, or 0 if the
 * shape is not known when compiling. */
template <bool Half, int Size> struct PlanarIm2colRow {
    const float *planes; /* of the pixel's image */
    int top, left;       /* the row and column of the window's first tap */

    __device__ PlanarIm2colRow(const GemmParams &p, int pixel)
    {
        int x = min(pixel, p.pixels - 1), n = p.image_pixels.divmod(x), y = p.row_pixels.divmod(x);
        planes = static_cast<const float *>(p.src.data) + n * p.src.image_stride;
        top = dn__tap_input(&p.y.window, y, 0);
        left = dn__tap_input(&p.x.window, x, 0);
    }

    /* The value in column k, which is 0 in the padding and past the last channel. */
    __device__ float value(const GemmParams &p, int k) const
    {
        int c, tap_y, tap_x = k;
        if (Size) {
            const int side = Size ? Size : 1; /* the compiler would warn of a division by 0 */
            c = k / (side * side);
            tap_y = k / side % side;
            tap_x = k % side;
        } else {
            c = p.span_k_chunks.divmod(tap_x);
            tap_y = p.taps_x.divmod(tap_x);
        }
        int row = top + tap_y * p.y.window.dilation, column = left + tap_x * p.x.window.dilation;
        bool is_inside =
            c < (Size ? 3 : p.src.c) && (unsigned)row < (unsigned)p.src.h && (unsigned)column < (unsigned)p.src.w;
        return is_inside ? planes[(c * p.src.h + row) * p.src.w + column] : 0;
    }

    /* The values of a chunk of K. */
    __device__ Vector values(const GemmParams &p, int index) const
    {
        const int chunk_values = values_per_chunk(Half ? DN_FP16 : DN_FP32);
        Vector v = {};
        if (!Size && index >= p.filter_chunks)
            return v;
        UNROLL
        for (int i = 0; i < chunk_values; i++)
            v[i] = value(p, index * chunk_values + i);
        return v;
    }

    /* Converts a chunk's values to the GEMM's type. For fp16 it divides them by the input's dynamic scale, and sets the
     * input's flags of overflow and underflow. */
    __device__ static uint4 pack(const GemmParams &p, const Vector &v)
    {
        if (Half)
            return to_halves(p.src, v);
        return make_uint4(__float_as_uint(v[0]), __float_as_uint(v[1]), __float_as_uint(v[2]), __float_as_uint(v[3]));
    }
};

/* Loads A, the im2col matrix, from the planar input, with a thread for each pixel of the tile. A window of a known
 * `Size` fits in one K tile. */
template <class Tile, int Size> struct PlanarIm2colLoader {
    PlanarIm2colRow<Tile::is_half, Size> row; /* of this thread's pixel */

    __device__ PlanarIm2colLoader(const GemmParams &p, int first_pixel, int) : row(p, first_pixel + (int)threadIdx.x) {}

    /* Writes this thread's row of the K tile that holds `chunk` into a stage. Returns that chunk's offset in
     * a filter. */
    __device__ int load(const GemmParams &p, int chunk, uint4 *stage) const
    {
        const int first_chunk = Size ? 0 : chunk / 8 * 8, in_flight = Size ? 8 : 2;
#pragma unroll(Size ? 8 : 1)
        for (int j = 0; j < 8; j += in_flight) {
            Vector values[in_flight];
            UNROLL
            for (int i = 0; i < in_flight; i++)
                values[i] = row.values(p, first_chunk + j + i);
            UNROLL
            for (int i = 0; i < in_flight; i++)
                stage[Tile::swizzle(threadIdx.x, j + i)] = row.pack(p, values[i]);
        }
        return chunk;
    }
};

/* A GEMM's software-pipelined main loop. load(i, stage) starts copying the operands of iteration i into a stage of the
 * circular buffer, p.stages - 1 iterations before they are multiplied. The sums are left in the tile's accumulators. */
template <class Tile, class Load>
__device__ __forceinline__ void main_loop(const GemmParams &p, Tile &tile, int iterations, uint4 *buffer, Load load)
{
    const int buffer_stages = p.stages + Tile::is_async;
    int loaded = 0, write_stage = 0, read_stage = 0;
    auto load_next = [&] {
        if (loaded < iterations) {
            load(loaded++, buffer + write_stage * Tile::stage_chunks);
            write_stage = write_stage + 1 == buffer_stages ? 0 : write_stage + 1;
        }
        cp_async_commit();
    };

    wait_for_previous_kernel(p.layer_for_errors);
    /* running_layer, where a kernel notes its layer for error messages, is set only in training. There the next kernel
     * must not start early, as its blocks would crowd onto the idle SMs. */
    if (!p.layer_for_errors.running_layer)
        let_next_kernel_start();
#pragma unroll 1
    for (int i = 1; i < p.stages; i++)
        load_next();
    tile = {};
    tile.fence_accumulators();
    int iteration = 0;
    do {
        cp_async_wait(p.stages - 2);
        uint4 *stage = buffer + read_stage * Tile::stage_chunks;
        Tile::prepare_stage(stage);
        __syncthreads();
        tile.start_multiply(stage, stage + Tile::m * 8);
        read_stage = read_stage + 1 == buffer_stages ? 0 : read_stage + 1;
        load_next();
        tile.template wait_for_multiply<Tile::is_async>();
    } while (++iteration < iterations);
    tile.template wait_for_multiply<0>();
    tile.fence_accumulators();
    let_next_kernel_start();
}

/* Multiplies this split's range of K tiles, which the block's slices take in turn. Each slice has its own `buffer` in
 * shared memory, for its pipeline, and leaves its sums there. */
template <class Tile, class Loader>
__device__ void multiply_tile(const GemmParams &p, int first_pixel, int group, int first_filter, uint4 *buffer)
{
    const int first = p.splits.quotient(p.k_tiles * blockIdx.y), end = p.splits.quotient(p.k_tiles * (blockIdx.y + 1));
    const Loader pixels(p, first_pixel, group);
    const FilterLoader<Tile> filters(p, group, first_filter);
    Tile tile;
    main_loop(p, tile, p.slices.quotient(end - first + blockDim.y - 1), buffer, [&](int iteration, uint4 *stage) {
        const int k_tile = first + iteration * blockDim.y + threadIdx.y;
        const int chunk = (k_tile < end ? k_tile : p.k_tiles) * 8 + (int)threadIdx.x % 8; /* past K's end lie zeros */
        const int weight_offset = pixels.load(p, chunk, stage);
        filters.load(p, weight_offset, chunk < p.filter_chunks, stage);
    });
    __syncthreads();
    tile.store_accumulators(reinterpret_cast<float *>(buffer));
    __syncthreads();
}

/* Adds `count` vectors of partial sums that lie `stride` floats apart. The order is fixed, so the result is
 * deterministic. Those in global memory come from other blocks, so their loads bypass L1. */
template <bool InSharedMemory> __device__ Vector sum_partials(const float *partial, int count, int stride)
{
    Vector sum = {};
#pragma unroll(InSharedMemory ? 1 : 4)
    for (; count; count--, partial += stride) {
        const float4 *chunks = reinterpret_cast<const float4 *>(partial);
        const float4 a = InSharedMemory ? chunks[0] : __ldcg(chunks);
        const float4 b = InSharedMemory ? chunks[1] : __ldcg(chunks + 1);
        accumulate(sum, {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}});
    }
    return sum;
}

/* Each block along the grid's y calls this once it has written its partial sums. It returns true in the last of them,
 * which may then read all the others'. The counter wraps to 0 for its next use. */
__device__ bool is_last_to_arrive(unsigned *counter)
{
    __threadfence();
    __syncthreads();
    bool is_last = !threadIdx.x && !threadIdx.y && atomicInc(counter, gridDim.y - 1) == gridDim.y - 1;
    if (is_last)
        __threadfence();
    return __syncthreads_or(is_last);
}

/* The rows first, first + stride and so on, up to but not including `end`. */
struct RowRange {
    int first, end, stride;
};

/* For each of this thread's rows of a tile, applies the epilogue to the vector sums_of(row), and stores the result in
 * dst. The residuals of `InFlight` rows are loaded at once. Layers with few channels spend most instructions here.
 * In tf32 and fp32 the tensors are fp32. Otherwise dst is fp16 or int8, and so is the residual of a GEMM in int8. */
template <dn_precision P, int InFlight, class Sums>
__device__ __forceinline__ void store_rows(const GemmParams &p, int first_pixel, int channel, RowRange rows,
                                           Sums sums_of)
{
    const Epilogue &epilogue = p.epilogue;
    const bool is_narrow = P == DN_FP16 || P == DN_INT8;
    const bool adds_bytes = P == DN_INT8 && epilogue.residual.type == DN__I8;
    const int vector_chunks = is_narrow ? 1 : 2;
    auto vector_index = [&](const dn__tensor &t, int row) {
        return (unsigned)output_pixel(p, first_pixel + row) * ((unsigned)t.pixel_stride / 8) + (unsigned)channel / 8;
    };
    uint4 residuals[InFlight * vector_chunks] = {};
    auto load_residual = [&](int row, uint4 *to) {
        const unsigned index = vector_index(epilogue.residual, row);
        if (adds_bytes) {
            const uint2 bytes = static_cast<const uint2 *>(epilogue.residual.data)[index];
            to->x = bytes.x;
            to->y = bytes.y;
            return;
        }
        UNROLL
        for (int i = 0; i < vector_chunks; i++)
            to[i] = (static_cast<const uint4 *>(epilogue.residual.data) + index * vector_chunks)[i];
    };
    auto next_residual = [&] {
        const Vector v = adds_bytes  ? from_int8(epilogue.residual, make_uint2(residuals[0].x, residuals[0].y))
                         : is_narrow ? from_halves(residuals[0], epilogue.residual.scale)
                                     : load_floats(reinterpret_cast<const float *>(residuals));
        UNROLL
        for (int i = 0; i < (InFlight - 1) * vector_chunks; i++)
            residuals[i] = residuals[i + vector_chunks];
        return v;
    };
    const Vector biases = load_floats(epilogue.biases + channel);
    Vector scales = load_floats(epilogue.filter_scales + channel);
    UNROLL
    for (int i = 0; i < (is_narrow ? 8 : 0); i++)
        scales[i] *= p.src.scale;
    float largest_so_far = 0;
#pragma unroll 1
    for (int row = rows.first, loaded = 0; row < rows.end; row += rows.stride, loaded--) {
        if (!loaded && epilogue.residual.c) {
            UNROLL
            for (loaded = 0; loaded < InFlight; loaded++)
                if (row + loaded * rows.stride < rows.end)
                    load_residual(row + loaded * rows.stride, residuals + loaded * vector_chunks);
        }
        const Vector result = epilogue_result(epilogue, scales, biases, sums_of(row), next_residual);
        const unsigned index = vector_index(epilogue.dst, row);
        if (!is_narrow) {
            store_floats(reinterpret_cast<float *>(static_cast<uint4 *>(epilogue.dst.data) + 2 * index), result);
        } else if (epilogue.dst.type == DN__I8) {
            static_cast<uint2 *>(epilogue.dst.data)[index] = to_int8(epilogue.dst, result);
        } else {
            const float largest = largest_of(result);
            static_cast<uint4 *>(epilogue.dst.data)[index] = to_halves(epilogue.dst, result, largest);
            largest_so_far = fmaxf(largest_so_far, largest);
        }
    }
    if (is_narrow)
        record_sampled_range(epilogue.dst, largest_so_far); /* for the dynamic scaling of fp16 */
}

/* Starts bringing the scales and biases of a tile's `vectors` to L1 and, from sm_90 on, this block's share of the next
 * convolution's weights to L2. A prefetch takes its time for each thread, even at the same address, so only the first
 * few do it. */
__device__ inline void prefetch(const GemmParams &p, int channel, int vectors)
{
    if (threadIdx.x >= vectors || threadIdx.y)
        return;
    asm volatile("prefetch.global.L1 [%0];" ::"l"(p.epilogue.filter_scales + channel));
    asm volatile("prefetch.global.L1 [%0];" ::"l"(p.epilogue.biases + channel));
#if ARCH >= 900
    const int block = blockIdx.y * gridDim.x + blockIdx.x;
    if (threadIdx.x == 0 && block < p.prefetching_blocks)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(p.next_weights + block * p.prefetch_bytes),
                     "r"(p.prefetch_bytes));
#endif
}

/* A convolution. The grid's x runs over the tiles, as [M tile][group][N tile], and its y over the splits. */
template <class Tile, class Loader>
__global__ void __launch_bounds__(Tile::threads *Tile::max_slices, Tile::min_blocks_per_sm)
    implicit_gemm_kernel(const GemmParams p)
{
    extern __shared__ __align__(1024) uint4 buffers[];
    if (Tile::needs_wgmma && !HAS_WGMMA)
        return;
    const int row_vectors = Tile::n / 8, tile_area = Tile::m * Tile::n;
    int n_tile = blockIdx.x, group = p.n_tiles.divmod(n_tile), first_pixel = p.groups.divmod(group) * Tile::m;
    const int column = (int)threadIdx.x % row_vectors * 8, filter = n_tile * Tile::n + column;
    const int channel = group * p.group_filters + min(filter, p.group_filters - 8);
    prefetch(p, channel, row_vectors);
    multiply_tile<Tile, Loader>(p, first_pixel, group, n_tile * Tile::n, buffers + threadIdx.y * p.slice_stride);

    /* From here on, a thread has the vector at `column` in every row_stride-th row. First the slices are added up. */
    const int first_row = (threadIdx.y * Tile::threads + threadIdx.x) / row_vectors;
    const int row_stride = blockDim.y * Tile::threads / row_vectors;
    const int rows = filter < p.group_filters ? min(Tile::m, p.pixels - first_pixel) : 0;
    auto block_sums = [&](int row) {
        const float *first = reinterpret_cast<float *>(buffers) + row * Tile::shared_row_stride + column;
        return blockDim.y == 1 ? load_floats(first) : sum_partials<true>(first, blockDim.y, p.slice_stride * 4);
    };

    /* With split-K, the workspace is [tile][split][m][n], and the last split to finish does the epilogue. */
    const bool is_split = gridDim.y > 1;
    float *partials = p.partial_sums + (size_t)blockIdx.x * gridDim.y * tile_area + column;
    for (int row = first_row; is_split && row < rows; row += row_stride)
        store_floats(partials + blockIdx.y * tile_area + row * Tile::n, block_sums(row));
    if (is_split && !is_last_to_arrive(p.finished_blocks + blockIdx.x))
        return;

    store_rows<Tile::precision, 4>(p, first_pixel, channel, {first_row, rows, row_stride}, [&](int row) {
        return is_split ? sum_partials<false>(partials + row * Tile::n, gridDim.y, tile_area) : block_sums(row);
    });
}

/* == Patch GEMM =======================================================================================================
 * The implicit GEMM on Hopper, for convolutions that keep the size. There the im2col matrix repeats each pixel for
 * every tap, and copying it takes longer than multiplying it. So a block loads its pixels only once, with those around
 * them, as a patch of consecutive pixels, and each tap reads other rows of that. The tensor memory accelerator (TMA)
 * does all copies. With split-K, the blocks that share a tile (its splits) form a cluster, which adds up its sums in
 * shared memory. A patch holds one span of the channels, which is 128 bytes of them, or 8 chunks of 16. A K tile, the
 * work of one iteration, is one tap (a position in the window) of a span. Its weights take one stage of the pipeline's
 * circular buffer. Uses: Implicit GEMM. */

const int MAX_PATCH_STAGES = 8;
const int MAX_PATCH_TAPS = 32; /* as each has a bit in a word */

/* The driver's CUtensorMap, which describes a tensor and a box in it to the TMA. */
struct alignas(64) TensorMap {
    uint64_t opaque[16];
};

/* The parameters that patch_gemm_kernel has besides the GemmParams. K runs as [span][tap], where a span is 8 chunks of
 * the channels. */
struct PatchParams {
    TensorMap pixels;             /* src as [pixel][channel], in boxes of [box_rows][span] */
    TensorMap weights;            /* as [filter][tap][channel], in boxes of [the tile's filters][1][span] */
    int box_rows;                 /* a multiple of 8 */
    int patch_rows;               /* a multiple of box_rows */
    FastDivmod taps;              /* of a filter */
    int patches;                  /* that shared memory has room for */
    int tap_rows[MAX_PATCH_TAPS]; /* the row of the patch that each tap of the tile's first pixel reads */
};

const int ROW_BYTES = 8 * sizeof(uint4); /* of a patch, and of B */

/* The start of patch_gemm_kernel's shared memory. The stages of B follow it, and then the patches. */
struct alignas(1024) PatchHeader {
    uint4 padding[8];                 /* the row that a tap in the padding reads */
    uint64_t full[MAX_PATCH_STAGES];  /* mbarriers: a stage has arrived, with its patch if it is a span's first */
    uint64_t empty[MAX_PATCH_STAGES]; /* mbarriers: all warps have multiplied a stage */
};

#if HAS_WGMMA
/* A K tile of patch_gemm_kernel, and its place in shared memory. It only ever steps to the next, since a warp that
 * divided in each iteration would take longer than its product does. */
struct PatchCursor {
    int k_tile, span, tap; /* k_tile = span * taps + tap */
    int patch;             /* that holds the span */
    int stage, parity;     /* that holds the weights, and the parity of its barriers' phase */

    __device__ PatchCursor(const PatchParams &params, int first)
        : k_tile(first), tap(first), patch(0), stage(0), parity(0)
    {
        span = params.taps.divmod(tap);
    }

    __device__ void advance(const PatchParams &params, int stages)
    {
        k_tile++;
        if (++tap == (int)params.taps.divisor) {
            tap = 0;
            span++;
            patch = patch + 1 == params.patches ? 0 : patch + 1;
        }
        if (++stage == stages) {
            stage = 0;
            parity ^= 1;
        }
    }
};

/* The pipeline of one block of patch_gemm_kernel, in which the warpgroups multiply. If it `HasProducer`, one more warp
 * starts all copies (warp specialisation). That is faster for a block alone, but takes registers that a second block on
 * the SM would need. */
template <class Tile, bool HasProducer> struct PatchPipeline {
    static const int span_channels = 8 * values_per_chunk(Tile::precision), stage_bytes = Tile::n * ROW_BYTES;

    const GemmParams &p;
    const PatchParams &params;
    PatchHeader *header;
    int first_pixel, first_filter; /* of the tile */
    int first, end;                /* this split's K tiles */
    unsigned address;              /* the header's shared_address */

    /* The shared_address of a stage's barriers and weights, and of a patch. */
    __device__ unsigned full(int stage) const
    {
        return address + offsetof(PatchHeader, full) + stage * sizeof(uint64_t);
    }
    __device__ unsigned empty(int stage) const
    {
        return address + offsetof(PatchHeader, empty) + stage * sizeof(uint64_t);
    }
    __device__ unsigned weights_in(int stage) const { return address + sizeof(PatchHeader) + stage * stage_bytes; }
    __device__ unsigned patch_at(int index) const
    {
        return weights_in(p.stages) + index * params.patch_rows * ROW_BYTES;
    }

    /* The rows of the patch that a K tile must load: all if it is the first to need them, and otherwise none. */
    __device__ int new_rows(const PatchCursor &at) const
    {
        return !at.tap || at.k_tile == first ? params.patch_rows : 0;
    }

    /* Starts copying a K tile's weights into its stage, whose barrier then also waits for load_patch. */
    __device__ void load_weights(const PatchCursor &at) const
    {
        mbarrier_expect(full(at.stage), stage_bytes + new_rows(at) * ROW_BYTES);
        tma_load(weights_in(at.stage), &params.weights, at.span * span_channels, at.tap, first_filter, full(at.stage));
    }

    /* Starts copying the patch of pixels that a K tile reads, unless an earlier K tile has loaded it. */
    __device__ void load_patch(const PatchCursor &at) const
    {
        const int start = first_pixel - p.y.window.pad * p.src.w - p.x.window.pad;
#pragma unroll 1
        for (int row = 0; row < new_rows(at); row += params.box_rows)
            tma_load(patch_at(at.patch) + row * ROW_BYTES, &params.pixels, at.span * span_channels, start + row, 0,
                     full(at.stage));
    }

    /* Sets up the mbarriers, and the row that taps outside the image read. The whole block calls this first. */
    __device__ void initialise() const
    {
        if (threadIdx.x < MAX_PATCH_STAGES) {
            asm volatile("prefetch.tensormap [%0];" ::"l"(threadIdx.x % 2 ? &params.pixels : &params.weights)
                         : "memory");
            header->padding[threadIdx.x] = padding_chunk(p);
            mbarrier_init(full(threadIdx.x), 1);
            mbarrier_init(empty(threadIdx.x), Tile::threads / 32);
            fence_async_proxy();
        }
        __syncthreads();
    }

    /* One thread starts the copies into all stages, and returns the next K tile to load. The weights of the first two K
     * tiles load while the previous kernel ends, and the rest only after waiting for it. */
    __device__ PatchCursor fill() const
    {
        const int filled = min(first + p.stages, end), early = min(first + 2, filled);
        PatchCursor at(params, first);
#pragma unroll 1
        for (PatchCursor weights = at; weights.k_tile < early; weights.advance(params, p.stages))
            load_weights(weights);
        wait_for_previous_kernel({});
#pragma unroll 1
        for (; at.k_tile < filled; at.advance(params, p.stages)) {
            load_patch(at);
            if (at.k_tile >= early)
                load_weights(at);
        }
        return at;
    }

    /* The thread that called `fill` waits for a stage to be multiplied, and loads the next K tile into it. */
    __device__ void refill(PatchCursor &at) const
    {
        mbarrier_wait(empty(at.stage), at.parity ^ 1);
        load_weights(at);
        load_patch(at);
        at.advance(params, p.stages);
    }

    /* A bit for each tap of an output's window that lies in src. */
    __device__ unsigned taps_in_src(int pixel) const
    {
        const WindowOrigin origin = window_origin(p, pixel, 0);
        unsigned in_row = 0, taps = 0;
#pragma unroll 1
        for (int x = 0; x < p.x.window.size; x++)
            in_row |= ((unsigned)(origin.left + x * p.x.window.dilation) < (unsigned)p.src.w) << x;
#pragma unroll 1
        for (int y = 0; y < p.y.window.size; y++)
            taps |= (unsigned)(origin.top + y * p.y.window.dilation) < (unsigned)p.src.h ? in_row << y * p.x.window.size
                                                                                         : 0;
        return taps;
    }

    /* The warpgroups' main loop, which sums this split's K tiles into the tile's accumulators. A goes through
     * registers, as ldmatrix can take any rows of the patch. While one warpgroup loads its next A, another has the
     * tensor cores. Without a producer warp, thread 0 also starts the copies. */
    __device__ void multiply(Tile &tile) const
    {
        const int lane = threadIdx.x % 32, own_row = Tile::warp_row(0) + lane % 16;
        const unsigned taps = taps_in_src(first_pixel + own_row);
        auto chunk_address = [&](const PatchCursor &at) {
            const int row = own_row + params.tap_rows[at.tap];
            return (taps >> at.tap & 1 ? patch_at(at.patch) + row * ROW_BYTES : address) + (lane / 16 ^ (row & 7)) * 16;
        };
        const uint64_t first_descriptor = wgmma_descriptor(reinterpret_cast<uint4 *>(header + 1));
        PatchCursor at(params, first);
        unsigned chunk = chunk_address(at); /* the shared_address of this lane's first chunk of A */
        const bool is_loader = !HasProducer && threadIdx.x == 0;
        PatchCursor to_load = is_loader ? fill() : at;
        __syncwarp();
        tile = {};
        tile.fence_accumulators();
        wait_for_previous_kernel(p.layer_for_errors);
        let_next_kernel_start();
#pragma unroll 1
        while (at.k_tile < end) {
            const int stage = at.stage;
            unsigned a[4][4];
            mbarrier_wait(full(stage), at.parity);
            UNROLL
            for (int i = 0; i < 4; i++)
                ldmatrix<false>(a[i], chunk ^ 32 * i);
            UNROLL
            for (int i = 0; i < (Tile::precision == DN_TF32 ? 16 : 0); i++) {
                a[i / 4][i % 4] += TF32_ROUNDING;
                compute_now(a[i / 4][i % 4]);
            }
            wgmma_fence();
            UNROLL
            for (int i = 0; i < 4; i++)
                wgmma_from_registers<Tile::precision, 1>(tile.acc[0], a[i],
                                                         first_descriptor + (stage * (stage_bytes / 16) + 2 * i));
            wgmma_commit();

            at.advance(params, p.stages);
            chunk = chunk_address(at);
            compute_now(chunk);
            if (is_loader && at.k_tile > first + 1 && to_load.k_tile < end)
                refill(to_load); /* the stage before this one */
            __syncwarp();
            wgmma_wait<0>();
            if (lane == 0)
                mbarrier_arrive(empty(stage));
        }
        UNROLL
        for (int i = 0; i < Tile::n / 2; i++)
            fence_register(tile.acc[0][i]);
    }
};
#endif

/* A convolution with a stride of 1 that keeps the size. The grid's x runs over the tiles, as [M tile][N tile], and its
 * y over the splits. With HasProducer, an extra warp starts all copies (warp specialisation). */
template <class Tile, bool HasProducer>
__global__ void __launch_bounds__(Tile::threads + 32 * HasProducer,
                                  Tile::n == 128 && HasProducer ? 1 : 512 / Tile::threads)
    patch_gemm_kernel(const GemmParams p, const GRID_CONSTANT PatchParams patch)
{
#if HAS_WGMMA
    extern __shared__ __align__(1024) uint4 buffers[];
    PatchHeader *header = reinterpret_cast<PatchHeader *>(buffers);
    const int row_vectors = Tile::n / 8;
    int n_tile = blockIdx.x, first_pixel = p.n_tiles.divmod(n_tile) * Tile::m;
    const int column = (int)threadIdx.x % row_vectors * 8, filter = n_tile * Tile::n + column;
    const int channel = min(filter, p.group_filters - 8);
    auto share = [&](int total, int split) { return p.splits.quotient(total * split); };
    const int first = share(p.k_tiles, blockIdx.y), end = share(p.k_tiles, blockIdx.y + 1);
    const PatchPipeline<Tile, HasProducer> pipeline = {
        p, patch, header, first_pixel, n_tile * Tile::n, first, end, shared_address(header)};
    pipeline.initialise();
    if (HasProducer && threadIdx.x == Tile::threads)
        for (PatchCursor at = pipeline.fill(); at.k_tile < end;)
            pipeline.refill(at);
    if (HasProducer && threadIdx.x >= Tile::threads)
        return;
    prefetch(p, channel, row_vectors);
    Tile tile;
    pipeline.multiply(tile);

    float *sums = reinterpret_cast<float *>(header + 1);
    const bool is_split = gridDim.y > 1;
    sync_first_threads(Tile::threads);
    tile.store_accumulators(sums);
    if (is_split)
        cluster_sync();
    else
        sync_first_threads(Tile::threads);

    /* Each split finishes a share of the rows. A thread has the vector at `column` in some of those. */
    const int rows = filter < p.group_filters ? min(Tile::m, p.pixels - first_pixel) : 0;
    const RowRange own = {share(rows, blockIdx.y) + (int)threadIdx.x / row_vectors, share(rows, blockIdx.y + 1),
                          Tile::threads / row_vectors};
    store_rows<Tile::precision, /* residual rows in flight */ 4>(p, first_pixel, channel, own, [&](int row) {
        const float *own_sums = sums + row * Tile::shared_row_stride + column;
        if (!is_split)
            return load_floats(own_sums);
        Vector sum = {};
#pragma unroll 4
        for (unsigned split = 0; split < gridDim.y; split++)
            accumulate(sum, load_floats(in_cluster_block(own_sums, split)));
        return sum;
    });
    if (is_split)
        cluster_sync_relaxed(); /* the others may still be reading this block's sums */
#else
    (void)p;
    (void)patch;
#endif
}

/* == Direct GEMM ======================================================================================================
 * The implicit GEMM for layers that are too small for a pipeline to pay. Each warp loads its operands from global
 * memory straight into mma's fragments. A sum does not depend on the order of K, nor the result on that of the filters,
 * so both are permuted until a lane loads whole chunks of 16 bytes, and ends with whole vectors of 8 consecutive
 * filters. Before sm_80 the kernel is empty, and is not chosen. Uses: Implicit GEMM. */

const int DIRECT_M = 16, DIRECT_N = 32; /* a warp's tile */
const int DIRECT_THREADS = 256;         /* the most in a block */

/* A lane's two rows of the im2col matrix of an NHWC tensor, which lie 8 pixels apart. */
struct DirectLoader {
    static const int steps = 3; /* of 4 chunks, whose loads are in flight at once */

    WindowOrigin origins[2];

    __device__ DirectLoader(const GemmParams &p, int pixel, int group)
        : origins{window_origin(p, pixel, group), window_origin(p, pixel + 8, group)}
    {
    }

    /* Loads a chunk of K of both rows. */
    __device__ void load(const GemmParams &p, int chunk, uint4 (&rows)[2]) const
    {
        const TapOffset tap = tap_offset(p, chunk);
        UNROLL
        for (int r = 0; r < 2; r++)
            rows[r] = is_in_src(p, origins[r], tap) ? *im2col_chunk(p, origins[r], tap) : padding_chunk(p);
    }
};

/* A convolution. The grid's x runs over the tiles, as [M tile][group][N tile]. A block's x runs over its warps' rows,
 * and its y over the slices (sliced-K), which take K in turn, in steps of 4 chunks. With g = lane / 4 and t = lane % 4,
 * a lane loads chunk t of each step, of pixels g and g + 8 and of four filters. It sums those pixels' filters 8t to
 * 8t + 7. */
template <dn_precision P> __global__ void __launch_bounds__(DIRECT_THREADS, 2) direct_gemm_kernel(const GemmParams p)
{
#if ARCH >= 800
    extern __shared__ __align__(1024) uint4 buffers[];
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    int n_tile = blockIdx.x, group = p.n_tiles.divmod(n_tile);
    const int pixel = (p.groups.divmod(group) * (int)blockDim.x + (int)threadIdx.x) / 32 * DIRECT_M + g;
    const int filter = n_tile * DIRECT_N + 8 * t, channel = group * p.group_filters + min(filter, p.group_filters - 8);
    const int loaded_filter = n_tile * DIRECT_N + g / 2 * 8 + g % 2;
    const uint4 *weights = p.weights + (size_t)(group * p.group_filters + loaded_filter) * p.filter_stride;
    const DirectLoader loader(p, pixel, group);
    prefetch(p, channel, DIRECT_N / 8); /* the epilogue's scales and biases, and the next convolution's weights */

    Accumulator<P> acc[4][4] = {};
    int step = threadIdx.y;
    do {
        uint4 a[DirectLoader::steps][2], b[DirectLoader::steps][4] = {};
        UNROLL
        for (int i = 0; i < DirectLoader::steps; i++) {
            const int chunk = (step + i * blockDim.y) * 4 + t;
            const uint4 *from = weights + tap_offset(p, chunk).weight_offset;
            UNROLL
            for (int j = 0; j < 4; j++)
                if (chunk < p.filter_chunks && loaded_filter < p.group_filters)
                    b[i][j] = from[2 * j * p.filter_stride];
        }
        wait_for_previous_kernel(p.layer_for_errors); /* after the weights, which do not depend on it */
        let_next_kernel_start();
        UNROLL
        for (int i = 0; i < DirectLoader::steps; i++)
            loader.load(p, (step + i * blockDim.y) * 4 + t, a[i]);
        UNROLL
        for (int i = 0; i < DirectLoader::steps; i++) {
            const unsigned rounding_offset = P == DN_TF32 ? TF32_ROUNDING : 0;
            const uint4 upper = a[i][0], lower = a[i][1];
            const unsigned first[4] = {upper.x + rounding_offset, lower.x + rounding_offset, upper.y + rounding_offset,
                                       lower.y + rounding_offset};
            const unsigned second[4] = {upper.z + rounding_offset, lower.z + rounding_offset, upper.w + rounding_offset,
                                        lower.w + rounding_offset};
            UNROLL
            for (int j = 0; j < 4; j++) {
                mma<P>(acc[j], first, b[i][j].x, b[i][j].y);
                mma<P>(acc[j], second, b[i][j].z, b[i][j].w);
            }
        }
        step += DirectLoader::steps * blockDim.y;
    } while (4 * step < p.filter_chunks);

    /* The sums pass through shared memory, as [slice][row][half of a vector][thread]. If there are several slices, the
     * first two each finish one of a lane's two rows. */
    float4 *sums = reinterpret_cast<float4 *>(buffers) + threadIdx.x;
    UNROLL
    for (int i = 0; i < 4; i++) {
        const int j = i % 2 * 2, r = i / 2 * 2;
        sums[(threadIdx.y * 4 + i) * blockDim.x] =
            make_float4((float)acc[j][r], (float)acc[j][r + 1], (float)acc[j + 1][r], (float)acc[j + 1][r + 1]);
    }
    if (blockDim.y > 1)
        __syncthreads();
    const RowRange own = {/* first */ 8 * (int)threadIdx.y,
                          /* end */ filter < p.group_filters ? min(DIRECT_M, p.pixels - pixel) : 0,
                          /* stride */ 8 * (int)blockDim.y};
    store_rows<P, 2>(p, pixel, channel, own, [&](int row) {
        Vector sum = {};
#pragma unroll 2
        for (unsigned slice = 0; slice < blockDim.y; slice++) {
            const float4 *parts = sums + (slice * 4 + row / 4) * blockDim.x, low = parts[0], high = parts[blockDim.x];
            accumulate(sum, {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}});
        }
        return sum;
    });
#else
    (void)p;
#endif
}

/* == Weight packing ===================================================================================================
 * How a convolution's weights lie on the GPU: a scale for each filter, a bias for each filter, and then the weights in
 * the layout that its algorithm reads. A tap is one position in the window, a vector is 8 channels or filters, and a
 * chunk is 16 bytes. For the GEMM, several small groups of a grouped convolution may form one merged group, whose
 * weights are block-diagonal. Uses: Implicit GEMM. */

/* The values of dn__op's weight_layout. */
enum WeightLayout {
    LAYOUT_NONE,      /* the op is no convolution */
    LAYOUT_GEMM,      /* [filter][tap][channel], in the GEMM's precision; see GemmWeightShape */
    LAYOUT_DEPTHWISE, /* [tap][filter] in fp32, with the filters padded to whole vectors */
    LAYOUT_PLAIN      /* [filter][channel][tap] in fp32, as dn__conv_at reads them */
};

/* Whether a tensor is planar, as an NCHW input is: its channels are not in the padded blocks of our NHWC tensors. */
__host__ __device__ inline bool is_planar(const dn__tensor &t) { return !t.block_shift; }

/* Whether an op is a convolution that multiplies in int8. */
bool is_int8_conv(const dn__op &op) { return op.kind == DN__OP_CONV && op.conv.input.type == DN__I8; }

/* Whether a convolution that multiplies in int8 must first quantise its input, which is not stored in that form, as
 * when other ops need floats. */
bool rounds_own_input(const dn__op &op)
{
    return is_int8_conv(op) && !dn__same_quantization(dn__quantization_of(&op.src[0]), op.conv.input);
}

/* The padded shape of a convolution's weights in LAYOUT_GEMM. Groups that are too small for the GEMM, or are not whole
 * vectors, are merged into larger ones with block-diagonal weights: zeros where a filter does not read a channel. */
struct GemmWeightShape {
    int taps;           /* of a filter; 1 for a planar input, whose filters count as one tap of [channel][y][x] */
    int groups;         /* after merging */
    int group_channels; /* the input channels of a merged group, padded to whole vectors and chunks */
    int group_filters;  /* the filters of a merged group, padded to whole vectors */

    explicit GemmWeightShape(const dn__op &op)
    {
        const int channels = op.src[0].c / op.conv.groups, filters = op.dst.c / op.conv.groups;
        auto suits_gemm = [&](int merged) {
            return op.conv.groups % merged == 0 && merged * channels % 8 == 0 && merged * filters % 8 == 0 &&
                   merged * filters >= 32;
        };
        int merged = 1;
        while (merged < op.conv.groups && !suits_gemm(merged))
            merged++;
        taps = is_planar(op.src[0]) ? 1 : op.x.size * op.y.size;
        groups = op.conv.groups / merged;
        group_channels = (int)dn__round_up(merged * dn__fan_in(&op) / taps, is_int8_conv(op) ? 16 : 8);
        group_filters = (int)dn__round_up(merged * filters, 8);
    }
};

/* Maps a convolution's weights from the order of the weights file, [filter][channel][tap], to their packed layout. */
struct Packing {
    float *filter_scales;                             /* [padded_filters]; the biases follow them */
    void *weights;                                    /* the packed weights, after the biases */
    dn_precision precision;                           /* of the packed weights */
    int padded_filters;                               /* the filters that the layout has room for */
    int padded_channels;                              /* the channels that a packed filter has room for */
    FastDivmod taps;                                  /* of a filter */
    FastDivmod channels;                              /* that a filter reads */
    FastDivmod group_filters;                         /* the filters in one of the convolution's own groups */
    FastDivmod merged_groups;                         /* the convolution's groups in one merged group */
    size_t filter_stride, tap_stride, channel_stride; /* of the packed weights, in elements */

    /* Where the channels that a filter reads start, among those of its merged group. */
    __device__ int first_channel(int filter) const
    {
        int group = group_filters.quotient(filter);
        merged_groups.divmod(group);
        return group * (int)channels.divisor;
    }

    /* The index of a packed weight. `channel` counts within the merged group. */
    __device__ size_t offset(int filter, int channel, int tap) const
    {
        return filter * filter_stride + tap * tap_stride + channel * channel_stride;
    }

    /* The packed index of the weight that has `index` in the file's order. Also gives its filter. */
    __device__ size_t offset_of(int index, int *filter) const
    {
        int tap = index, channel = taps.divmod(tap);
        *filter = channels.divmod(channel);
        return offset(*filter, first_channel(*filter) + channel, tap);
    }

    /* Stores a packed weight, rounded to the nearest in its precision. */
    __device__ void store(size_t index, float value) const
    {
        if (precision == DN_INT8) {
            static_cast<int8_t *>(weights)[index] = (int8_t)dn__nearest_int(value);
            return;
        }
        if (precision == DN_FP16) {
            static_cast<__half *>(weights)[index] = __float2half(value);
            return;
        }
        if (precision == DN_TF32 && dn__is_finite(value))
            value = __uint_as_float(to_tf32(value));
        static_cast<float *>(weights)[index] = value;
    }
};

/* The filters that a convolution's packed weights have room for. */
int padded_filter_count(const dn__op &op)
{
    return op.weight_layout == LAYOUT_PLAIN ? op.dst.c : (int)dn__round_up(op.dst.c, 8);
}

/* A convolution's packed weights, after its filter scales and biases. */
const void *packed_weights(const dn__op &op)
{
    return static_cast<const float *>(op.weights) + 2 * padded_filter_count(op);
}

/* Where a convolution's packed weights lie, and their strides, by its weight_layout. `precision` applies only to
 * LAYOUT_GEMM, as the other layouts are fp32. */
Packing packing_of(const dn__op &op, dn_precision precision)
{
    const GemmWeightShape shape(op);
    const int channels = dn__fan_in(&op) / shape.taps;
    Packing p = {};
    p.padded_filters = padded_filter_count(op);
    p.filter_scales = static_cast<float *>(op.weights);
    p.weights = op.weights ? p.filter_scales + 2 * p.padded_filters : nullptr;
    p.precision = DN_FP32;
    p.padded_channels = channels;
    p.taps = fast_divmod(shape.taps);
    p.channels = fast_divmod(channels);
    p.group_filters = fast_divmod(op.dst.c / op.conv.groups);
    p.merged_groups = fast_divmod(1);
    if (op.weight_layout == LAYOUT_GEMM) {
        p.precision = precision;
        p.padded_channels = shape.group_channels;
        p.merged_groups = fast_divmod(op.conv.groups / shape.groups);
        p.channel_stride = 1;
        p.tap_stride = shape.group_channels;
        p.filter_stride = shape.taps * p.tap_stride;
    } else if (op.weight_layout == LAYOUT_DEPTHWISE) {
        p.filter_stride = 1;
        p.channel_stride = p.padded_filters;
        p.tap_stride = channels * p.channel_stride;
    } else {
        p.tap_stride = 1;
        p.channel_stride = shape.taps;
        p.filter_stride = dn__fan_in(&op);
    }
    return p;
}

/* The bytes of a convolution's filter scales, biases and packed weights. */
size_t packed_bytes(const Packing &p)
{
    const size_t weights = (size_t)p.padded_filters * p.taps.divisor * p.padded_channels;
    return 2 * p.padded_filters * sizeof(float) + weights * sizeof(uint4) / values_per_chunk(p.precision);
}

/* Packs weights [first, first + count) of a convolution, each divided by its filter's scale. A thread for each. */
__global__ void pack_kernel(const Packing p, const float *values, int first, int count)
{
    if (thread_index() >= (size_t)count)
        return;
    int filter;
    const size_t offset = p.offset_of(first + (int)thread_index(), &filter);
    p.store(offset, values[thread_index()] / p.filter_scales[filter]);
}

/* == Forward ops ======================================================================================================
 * The kernels of inference besides the GEMM. Where an op treats all channels of a vector alike, it has a thread for
 * each vector of its output. A vector is 8 consecutive channels of one pixel, and a tap is one position in a window.
 * All other ops run darknet.h's plain definitions, which are the reference implementations that the CPU
 * shares. Uses: Instructions. */

/* Assigns a thread to each vector of a tensor, in the order [n][y][x][vector]. */
struct VectorIndexer {
    int count;                /* the vectors in the whole batch */
    FastDivmod pixel_vectors; /* the vectors in a pixel */
    FastDivmod image_pixels;  /* h * w */
    FastDivmod row_pixels;    /* w */
};

/* Maps threads to the vectors that `channels` channels make, in each pixel of `images` images of a tensor's size. */
VectorIndexer vector_indexer(const dn__tensor &t, int images, int channels)
{
    const int vectors = dn__ceil_div(channels, 8), pixels = t.h * t.w;
    return {images * pixels * vectors, fast_divmod(vectors), fast_divmod(pixels), fast_divmod(t.w)};
}

/* The coordinates of one vector of a VectorIndexer. */
struct VectorIndex {
    int pixel;   /* counted through the whole batch */
    int channel; /* the first of its 8 */
    int n, y, x; /* the image, the row and the column */

    __device__ VectorIndex(const VectorIndexer &indexer, int index)
    {
        x = pixel = indexer.pixel_vectors.divmod(index);
        channel = index * 8;
        n = indexer.image_pixels.divmod(x);
        y = indexer.row_pixels.divmod(x);
    }

    /* The index, through the whole batch, of a pixel of the same image in any tensor. */
    __device__ size_t pixel_in(const dn__tensor &t, int row, int column) const
    {
        return ((size_t)n * t.h + row) * t.w + column;
    }
};

/* The parameters of depthwise_kernel. */
struct DepthwiseParams {
    dn__tensor src;       /* the convolution's input */
    dn__window x, y;      /* along the width and along the height */
    const float *weights; /* in LAYOUT_DEPTHWISE */
    int tap_stride;       /* of the weights */
    Epilogue epilogue;
};

/* A depthwise convolution, or its transpose for the backward pass. It is computed directly and in fp32, as its K is too
 * small for the tensor cores. */
template <bool Transposed>
__global__ void depthwise_kernel(const DepthwiseParams p, const VectorIndexer indexer,
                                 const LayerMarker layer_for_errors)
{
    let_next_kernel_start();
    wait_for_previous_kernel(layer_for_errors);
    if (thread_index() >= (size_t)indexer.count)
        return;
    const VectorIndex at(indexer, (int)thread_index());
    auto src_coordinate = [](const dn__window &window, int output, int tap) {
        return Transposed ? dn__tap_output(&window, output, tap) : dn__tap_input(&window, output, tap);
    };
    Vector sum = {};
    for (int tap_y = 0; tap_y < p.y.size; tap_y++) {
        const int row = src_coordinate(p.y, at.y, tap_y);
        for (int tap_x = 0; tap_x < p.x.size; tap_x++) {
            const int column = src_coordinate(p.x, at.x, tap_x);
            if ((unsigned)row >= (unsigned)p.src.h || (unsigned)column >= (unsigned)p.src.w)
                continue;
            Vector value = load_vector(p.src, at.pixel_in(p.src, row, column), at.channel);
            Vector weight = load_floats(p.weights + (size_t)(tap_y * p.x.size + tap_x) * p.tap_stride + at.channel);
            UNROLL
            for (int i = 0; i < 8; i++)
                sum[i] += value[i] * weight[i];
        }
    }
    apply_epilogue(p.epilogue, at.pixel, at.channel, 1, sum);
}

/* A forward depthwise convolution whose square window has a known `Size`. Its loads need no branch, so that many are in
 * flight at once: a tap in the padding reads the nearest pixel, and is then ignored. */
template <bool Half, int Size>
__global__ void __launch_bounds__(THREADS, 2)
    unrolled_depthwise_kernel(const DepthwiseParams p, const VectorIndexer indexer, const LayerMarker layer_for_errors)
{
    let_next_kernel_start();
    wait_for_previous_kernel(layer_for_errors);
    if (thread_index() >= (size_t)indexer.count)
        return;
    const VectorIndex at(indexer, (int)thread_index());
    dn__tensor src = p.src;
    src.type = Half ? DN__F16 : DN__F32; /* a constant, for load_vector */
    Vector sum = {};
#pragma unroll(Size == 3 ? 3 : 1)
    for (int tap_y = 0; tap_y < Size; tap_y++) {
        const int row = dn__tap_input(&p.y, at.y, tap_y), nearest_row = dn__clamp(row, 0, src.h - 1);
        UNROLL
        for (int tap_x = 0; tap_x < Size; tap_x++) {
            const int column = dn__tap_input(&p.x, at.x, tap_x), nearest_column = dn__clamp(column, 0, src.w - 1);
            const Vector value = load_vector(src, at.pixel_in(src, nearest_row, nearest_column), at.channel);
            const Vector weight = load_floats(p.weights + (tap_y * Size + tap_x) * p.tap_stride + at.channel);
            UNROLL
            for (int i = 0; i < 8; i++)
                sum[i] = row == nearest_row && column == nearest_column ? sum[i] + value[i] * weight[i] : sum[i];
        }
    }
    apply_epilogue(p.epilogue, at.pixel, at.channel, /* factor */ 1, sum);
}

/* Max or average pooling. The rows of a window are shared by `lanes` neighbouring lanes, which is 1, 8 or 32, and their
 * results are combined by warp shuffles. `is_mean` is the op's mode, which takes fewer registers as a parameter. */
__global__ void pool_kernel(const dn__op op, const VectorIndexer indexer, bool is_mean, int lanes,
                            const LayerMarker layer_for_errors)
{
    let_next_kernel_start();
    wait_for_previous_kernel(layer_for_errors);
    const dn__tensor &src = op.src[0];
    const size_t index = thread_index() >> (__ffs(lanes) - 1);
    const VectorIndex at(indexer,
                         index < (size_t)indexer.count ? (int)index : 0); /* spare lanes must join the shuffles */
    const int top = max(dn__tap_input(&op.y, at.y, 0), 0), bottom = min(dn__tap_input(&op.y, at.y, op.y.size), src.h);
    const int left = max(dn__tap_input(&op.x, at.x, 0), 0), right = min(dn__tap_input(&op.x, at.x, op.x.size), src.w);
    Vector result;
    UNROLL
    for (int i = 0; i < 8; i++)
        result[i] = is_mean ? 0 : -FLT_MAX;
    for (int row = top + (int)threadIdx.x % lanes; row < bottom; row += lanes) {
#pragma unroll 5
        for (int column = left; column < right; column++) {
            Vector v = load_any_vector(src, at.pixel_in(src, row, column), at.channel);
            UNROLL
            for (int i = 0; i < 8; i++)
                result[i] = is_mean ? result[i] + v[i] : fmaxf(result[i], v[i]);
        }
    }
    for (int distance = lanes / 2; distance; distance /= 2) {
        UNROLL
        for (int i = 0; i < 8; i++) {
            const float other = __shfl_xor_sync(~0u, result[i], distance);
            result[i] = is_mean ? result[i] + other : fmaxf(result[i], other);
        }
    }
    if (is_mean) {
        UNROLL
        for (int i = 0; i < 8; i++)
            result[i] *= op.pool.scale / (float)((bottom - top) * (right - left));
    }
    if (index < (size_t)indexer.count && threadIdx.x % lanes == 0)
        store_any_vector(op.dst, at.pixel, at.channel, result);
}

/* Casts, and the ops for which dn__is_blockwise holds: add, multiply, scale, upsample, copy and activate. */
__global__ void elementwise_kernel(const dn__op op, const VectorIndexer indexer, const LayerMarker layer_for_errors)
{
    let_next_kernel_start();
    wait_for_previous_kernel(layer_for_errors);
    if (thread_index() >= (size_t)indexer.count)
        return;
    const VectorIndex at(indexer, (int)thread_index());
    const dn__tensor &src = op.src[0], &second = op.src[1];
    const int src_channel = at.channel + (op.kind == DN__OP_COPY ? op.copy.src_channel : 0);
    const int dst_channel = at.channel + dn__first_channel(&op);
    size_t src_pixel = at.pixel;
    if (op.kind == DN__OP_UPSAMPLE)
        src_pixel = at.pixel_in(src, at.y / op.upsample.factor, at.x / op.upsample.factor);
    Vector v = load_any_vector(src, src_pixel, src_channel);
    if (at.channel < second.c) { /* an add or a multiply; a second operand of one pixel is broadcast */
        Vector operand = load_any_vector(second, second.h * second.w > 1 ? at.pixel : at.n, at.channel);
        UNROLL
        for (int i = 0; i < 8; i++)
            v[i] = op.kind == DN__OP_ADD ? op.add.alpha * v[i] + op.add.beta * operand[i] : v[i] * operand[i];
    } else if (op.kind == DN__OP_UPSAMPLE || op.kind == DN__OP_SCALE) {
        const float factor = op.kind == DN__OP_SCALE ? op.scale.factor : op.upsample.scale;
        UNROLL
        for (int i = 0; i < 8; i++)
            v[i] *= factor;
    }
    activate(op.activation, v);
    if (op.dst.type == DN__I8 && op.kind != DN__OP_COPY && op.kind != DN__OP_UPSAMPLE) {
        UNROLL
        for (int i = 0; i < 8; i++) /* unlike to_int8, this rounds ties as QuantizeLinear does */
            v[i] = op.dst.scale * rintf(v[i] / op.dst.scale);
    }
    UNROLL
    for (int i = 0; i < 8; i++)
        v[i] = dst_channel + i < op.dst.c ? v[i] : 0; /* clears the padding channels */
    store_any_vector(op.dst, at.pixel, dst_channel, v);
}

/* Gathers channels, as in a channel shuffle: channel c of dst is channel src[2][c] of the concatenation of src[0] and
 * the optional src[1]. */
__global__ void gather_channels_kernel(const GRID_CONSTANT dn__op op, const VectorIndexer indexer,
                                       const LayerMarker layer_for_errors)
{
    let_next_kernel_start();
    wait_for_previous_kernel(layer_for_errors);
    if (thread_index() >= (size_t)indexer.count)
        return;
    const VectorIndex at(indexer, (int)thread_index());
    Vector v;
    UNROLL
    for (int i = 0; i < 8; i++) {
        int channel; /* the padding repeats the last channel */
        const dn__tensor &src = *dn__channel_source(&op, min(at.channel + i, op.dst.c - 1), &channel);
        v[i] = load_float_or_half(src, at.pixel * src.pixel_stride + channel);
    }
    store_vector(op.dst, at.pixel, at.channel, v);
}

/* Pads with zeros or crops, and then applies a scale and an offset. The op is an unfold (im2col) with a single tap. */
__global__ void pad_kernel(const dn__op op, const VectorIndexer indexer, const LayerMarker layer_for_errors)
{
    let_next_kernel_start();
    wait_for_previous_kernel(layer_for_errors);
    if (thread_index() >= (size_t)indexer.count)
        return;
    const VectorIndex at(indexer, (int)thread_index());
    const dn__tensor &src = op.src[0];
    const int row = dn__tap_input(&op.y, at.y, 0), column = dn__tap_input(&op.x, at.x, 0);
    Vector v = {};
    if ((unsigned)row < (unsigned)src.h && (unsigned)column < (unsigned)src.w)
        v = load_vector(src, at.pixel_in(src, row, column), at.channel);
    UNROLL
    for (int i = 0; i < 8; i++)
        v[i] = at.channel + i < op.dst.c ? op.unfold.scale * v[i] + op.unfold.offset : 0;
    store_vector(op.dst, at.pixel, at.channel, v);
}

/* Has this thread store define(n, c, y, x) as one of the `count` values that an op writes, in the
 * order [n][y][x][c]. */
template <class Define> __device__ inline void store_defined_value(const dn__op &op, size_t count, Define define)
{
    if (thread_index() >= count)
        return;
    const int channels = dn__end_channel(&op) - dn__first_channel(&op), pixels = op.dst.h * op.dst.w;
    const size_t batch_pixel = thread_index() / channels;
    const int c = dn__first_channel(&op) + (int)(thread_index() % channels);
    const int n = (int)(batch_pixel / pixels), pixel = (int)(batch_pixel % pixels);
    dn__put(&op.dst, n, c, pixel, define(n, c, pixel / op.dst.w, pixel % op.dst.w));
}

/* Any op of inference by its plain definition, with a thread for each value. */
__global__ void plain_kernel(const GRID_CONSTANT dn__op op, size_t count, const LayerMarker layer_for_errors)
{
    let_next_kernel_start();
    wait_for_previous_kernel(layer_for_errors);
    store_defined_value(op, count, [&](int n, int c, int y, int x) { return dn__op_at(&op, n, c, y, x); });
}

/* An op that is defined a row at a time, by its plain definition, with a thread for each of the batch's rows. */
__global__ void plain_rows_kernel(const GRID_CONSTANT dn__op op, size_t rows, const LayerMarker layer_for_errors)
{
    let_next_kernel_start();
    wait_for_previous_kernel(layer_for_errors);
    const int image_rows = dn__row_count(&op);
    if (thread_index() < rows)
        dn__op_row(&op, (int)(thread_index() / image_rows), (int)(thread_index() % image_rows));
}

/* == Strided ops ======================================================================================================
 * Maps (elementwise functions with broadcasting), reductions, softmax and top-k over arrays of any rank. On the GPU
 * every layout is linear, so a view is an offset and a stride for each axis. A row is what an op works through at one
 * index of its outer axes, such as the values of one softmax. A vector is 8 values along one axis. Along an operand's
 * vector_axis, they are contiguous and aligned, and so move as chunks of 16 bytes. The grid's y runs over the
 * images. Uses: Instructions. */

const int ROW_AXES = 4; /* the most that one row of a strided kernel works through */

/* An operand of a strided op. Its axes count from the op's last, and its strides are in elements. */
struct Operand {
    dn__tensor tensor;               /* fp32 or fp16; 0 channels if the op has no such operand */
    int start;                       /* the offset of its first element in an image */
    int outer_strides[DN__MAX_AXES]; /* along the axes that count the rows */
    int strides[ROW_AXES];           /* along the axes within a row */
    int vector_axis;                 /* the one of those along which it consists of aligned vectors, or -1 */
};

/* The parameters of the strided kernels. */
struct StridedParams {
    Operand src[DN__MAX_SRC], dst;
    int outer_rank;                         /* the number of axes that count the rows */
    FastDivmod outer_lengths[DN__MAX_AXES]; /* of those axes */
    int rows;                               /* their product */
    int lengths[ROW_AXES];                  /* of the axes within a row */
    FastDivmod dst_pixel_stride;            /* dst's pixel_stride */
    int dst_padding;                        /* the channels after dst's last, up to a whole vector */
    dn__function function;                  /* as in dn__strided_params */
    float scale;                            /* as in dn__strided_params */
    dn__activation activation;              /* of an elementwise op */
    LayerMarker layer_for_errors;
};

/* Where one row of a strided op starts in each operand, in an image. */
struct RowOffsets {
    int src[DN__MAX_SRC], dst;

    __device__ RowOffsets(const StridedParams &p, int row)
        : src{p.src[0].start, p.src[1].start, p.src[2].start}, dst(p.dst.start)
    {
        UNROLL
        for (int axis = 0; axis < DN__MAX_AXES; axis++) {
            if (axis >= p.outer_rank)
                break;
            int index = row;
            row = p.outer_lengths[axis].divmod(index);
            UNROLL
            for (int i = 0; i < DN__MAX_SRC; i++)
                src[i] += index * p.src[i].outer_strides[axis];
            dst += index * p.dst.outer_strides[axis];
        }
    }
};

/* The index in an operand's tensor of an offset in this block's image. */
__device__ inline size_t index_in_batch(const Operand &operand, int offset)
{
    return blockIdx.y * operand.tensor.image_stride + offset;
}

/* Stores one value of the result. The thread that writes a pixel's last channel also clears its padding channels. */
__device__ inline void store_element(const StridedParams &p, int offset, float value)
{
    const size_t index = index_in_batch(p.dst, offset);
    store_float_or_half(p.dst.tensor, index, value);
    if (!p.dst_padding)
        return;
    p.dst_pixel_stride.divmod(offset); /* leaves the remainder, which is the channel, in `offset` */
#pragma unroll 1
    for (int i = 1; offset == p.dst.tensor.c - 1 && i <= p.dst_padding; i++)
        store_float_or_half(p.dst.tensor, index + i, 0);
}

/* One axis of a block of an operand's values. */
struct BlockAxis {
    int stride; /* in elements */
    int length; /* that the operand has from the block's start on. Beyond it, a load gives zeros */
};

/* Loads `Count` vectors of fp32 or fp16 elements, times a scale in fp16, with zeros beyond either axis's length. They
 * follow each other `across` one axis, and their values lie `along` another: if it `is_aligned`, as whole chunks. */
template <class Element, int Count>
__device__ inline void load_typed_block(const Element *first, float scale, BlockAxis across, BlockAxis along,
                                        bool is_aligned, Vector (&block)[Count])
{
    const bool is_half = sizeof(Element) == 2;
    if (is_aligned) {
        uint4 chunks[Count][2] = {};
        UNROLL
        for (int v = 0; v < Count; v++) {
            UNROLL
            for (int i = 0; i < (is_half ? 1 : 2); i++)
                if (v < across.length && along.length > 0)
                    chunks[v][i] = reinterpret_cast<const uint4 *>(first + v * across.stride)[i];
        }
        UNROLL
        for (int v = 0; v < Count; v++)
            block[v] = is_half ? from_halves(chunks[v][0], scale) : load_floats(reinterpret_cast<float *>(chunks[v]));
        return;
    }
    UNROLL
    for (int v = 0; v < Count; v++) {
        UNROLL
        for (int i = 0; i < 8; i++) {
            const bool exists = v < across.length && i < along.length;
            block[v][i] = exists ? (float)first[v * across.stride + i * along.stride] * scale : 0;
        }
    }
}

/* Loads `Count` vectors of an operand. They follow each other `across` one axis, and their values lie `along` another,
 * which `is_aligned` if it is the operand's vector_axis. */
template <int Count>
__device__ inline void load_block(const Operand &operand, int offset, BlockAxis across, BlockAxis along,
                                  bool is_aligned, Vector (&block)[Count])
{
    const dn__tensor &t = operand.tensor;
    const size_t index = index_in_batch(operand, offset);
    if (t.type == DN__F16)
        load_typed_block(static_cast<const __half *>(t.data) + index, t.scale, across, along, is_aligned, block);
    else
        load_typed_block(static_cast<const float *>(t.data) + index, 1, across, along, is_aligned, block);
}

/* Stores a vector in dst at `offset`, with its values along.stride apart, and at most along.length of them. Set
 * `is_aligned` if that axis is dst's vector_axis, so that they move as one. */
__device__ inline void store_along(const StridedParams &p, int offset, BlockAxis along, bool is_aligned, Vector v)
{
    if (is_aligned && along.length > 0) {
        dn__tensor dst = p.dst.tensor;
        dst.pixel_stride = 1;
        store_vector(dst, index_in_batch(p.dst, offset), 0, v);
        return;
    }
#pragma unroll 1
    for (int i = 0; i < min(along.length, 8); i++) {
        store_element(p, offset + i * along.stride, v[0]);
        UNROLL
        for (int j = 0; j < 7; j++) /* indexing by i would put the vector in local memory */
            v[j] = v[j + 1];
    }
}

/* -- Maps -- */

/* dn__apply_function as a call, which keeps the code of the rare functions out of every kernel. */
__device__ __noinline__ float apply_function_noinline(dn__function function, float a, float b, float c, float scale)
{
    return dn__apply_function(function, a, b, c, scale);
}

/* An elementwise function of up to three operands, as dn__apply_function defines it. The cheap ones are inline. */
__device__ inline float apply_function(dn__function function, float a, float b, float c, float scale)
{
    switch (function) {
    case DN__FN_IDENTITY: return a;
    case DN__FN_ADD: return a + b;
    case DN__FN_SUBTRACT: return a - b;
    case DN__FN_MULTIPLY: return a * b;
    case DN__FN_MAX: return dn__apply_function(DN__FN_MAX, a, b, c, scale);
    default: return apply_function_noinline(function, a, b, c, scale);
    }
}

/* dst = activation(function(src[0], src[1], src[2])), with a thread for each row. Here a row is a vector, or if no axis
 * divides into those, one value. */
__global__ void strided_elementwise_kernel(const GRID_CONSTANT StridedParams p)
{
    let_next_kernel_start();
    const RowOffsets at(p, (int)thread_index());
    wait_for_previous_kernel(p.layer_for_errors);
    if (thread_index() >= (size_t)p.rows)
        return;
    Vector operands[DN__MAX_SRC][1] = {}, &result = operands[0][0];
    UNROLL
    for (int i = 0; i < DN__MAX_SRC; i++)
        if (p.src[i].tensor.c)
            load_block(p.src[i], at.src[i], {/* stride */ 0, /* length */ 1}, {p.src[i].strides[0], p.lengths[0]},
                       p.src[i].vector_axis == 0, operands[i]);
    UNROLL
    for (int i = 0; i < 8; i++)
        if (p.function != DN__FN_IDENTITY && i < p.lengths[0])
            result[i] = apply_function(p.function, result[i], operands[1][0][i], operands[2][0][i], p.scale);
    activate(p.activation, result);
    store_along(p, at.dst, {p.dst.strides[0], p.lengths[0]}, p.dst.vector_axis == 0, result);
}

/* -- Reductions and softmax -- */

/* An all-reduce: combines the values of `lanes` neighbouring threads by a function of two operands, and gives each the
 * result. `lanes` is a power of two up to 32, or else the size of the whole block. */
__device__ inline float combine_lanes(dn__function function, float value, int lanes)
{
    __shared__ float of_warps[THREADS / 32];
#pragma unroll 1
    for (int distance = min(lanes, 32) / 2; distance; distance /= 2)
        value = apply_function(function, value, __shfl_xor_sync(~0u, value, distance), 0, 0);
    if (lanes <= 32)
        return value;
    __syncthreads();
    if (threadIdx.x % 32 == 0)
        of_warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warps[0];
#pragma unroll 1
    for (int warp = 1; warp < THREADS / 32; warp++)
        value = apply_function(function, value, of_warps[warp], 0, 0);
    return value;
}

/* The part of a row that one of the `lanes` threads that share it works through: every lanes-th value. */
struct RowShare {
    int first;     /* the index of its first value */
    bool has_row;  /* threads past the last row repeat it, as they must join the shuffles */
    RowOffsets at; /* of the row */

    __device__ RowShare(const StridedParams &p, int lanes)
        : first(threadIdx.x & (lanes - 1)), has_row(row(lanes) < (size_t)p.rows),
          at(p, has_row ? (int)row(lanes) : p.rows - 1)
    {
    }

    /* This thread's row: its index divided by `lanes`, which is a power of two. */
    __device__ static size_t row(int lanes) { return thread_index() >> (__ffs(lanes) - 1); }

    /* Calls use(index, value) for each of this thread's values, with 8 loads in flight. */
    template <class Use> __device__ void for_each(const StridedParams &p, int lanes, Use use) const
    {
        const int stride = p.src[0].strides[0], length = p.lengths[0];
#pragma unroll 1
        for (int index = first; index < length; index += 8 * lanes) {
            const int count = (length - index + lanes - 1) >> (__ffs(lanes) - 1);
            Vector values[1];
            load_block(p.src[0], at.src[0] + index * stride, {0, 1}, {lanes * stride, count}, false, values);
            UNROLL
            for (int i = 0; i < 8; i++)
                if (i < count)
                    use(index + i * lanes, values[0][i]);
        }
    }
};

/* Reduces each row by the op's function, such as a sum, and multiplies by its scale. `lanes` threads share a row, which
 * has at least one value for each. */
__global__ void reduce_kernel(const GRID_CONSTANT StridedParams p, int lanes)
{
    let_next_kernel_start();
    const RowShare share(p, lanes);
    wait_for_previous_kernel(p.layer_for_errors);
    float result = 0;
    share.for_each(p, lanes, [&](int index, float value) {
        result = index == share.first ? value : apply_function(p.function, result, value, 0, 0);
    });
    result = combine_lanes(p.function, result, lanes);
    if (share.has_row && share.first == 0)
        store_element(p, share.at.dst, p.scale * result);
}

/* DN__OP_ROW_SOFTMAX, with `lanes` threads for each row. A thread's share is every lanes-th value of it. After the
 * first of its three passes, the row is in L1. */
__global__ void row_softmax_kernel(const GRID_CONSTANT StridedParams p, int lanes)
{
    let_next_kernel_start();
    const RowShare share(p, lanes);
    wait_for_previous_kernel(p.layer_for_errors);
    float most = -FLT_MAX, sum = 0;
    share.for_each(p, lanes, [&](int, float value) { most = fmaxf(most, __fmul_rn(p.scale, value)); });
    most = combine_lanes(DN__FN_MAX, most, lanes);
    auto term = [&](float value) { return __expf(__fmul_rn(p.scale, value) - most); };
    share.for_each(p, lanes, [&](int, float value) { sum += term(value); });
    const float reciprocal = 1 / combine_lanes(DN__FN_ADD, sum, lanes);
    if (share.has_row)
        share.for_each(p, lanes, [&](int index, float value) {
            store_element(p, share.at.dst + index * p.dst.strides[0], term(value) * reciprocal);
        });
}

/* -- Top-k -- */

const int MAX_TOP_K = 4096; /* whose keys fit in any GPU's shared memory */

/* A number that orders a row's elements as dn__ranks_below does: by value, and then the earlier first. Its high word is
 * the float's bits, flipped so that they order as unsigned integers, and its low word is the inverted index. */
__device__ inline uint64_t ranking_key(float value, int index)
{
    const unsigned bits = value == 0 ? 0 : __float_as_uint(value);
    return (uint64_t)(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~(unsigned)index;
}

/* The state of a radix select, which finds the kth greatest key a byte at a time, from the most significant. */
struct RadixSelect {
    int histogram[256]; /* of the next byte, in the keys that start with the prefix */
    uint64_t prefix;    /* the bytes that are known, followed by zeros */
    int wanted;         /* how many of the keys that start with the prefix are in the top k; 0 once all are */

    /* One warp finds the kth greatest key's byte at `shift` from the histogram. It adds that byte to the prefix of
     * known bytes, updates `wanted`, and clears the histogram. */
    __device__ void take_byte(int shift)
    {
        const int lane = threadIdx.x, first = 255 - 8 * lane, count = wanted;
        int own = 0;
        for (int i = 0; i < 8; i++)
            own += histogram[first - i];
        int greater = own;
        for (int distance = 1; distance < 32; distance *= 2) {
            const int other = __shfl_up_sync(~0u, greater, distance);
            greater += lane >= distance ? other : 0;
        }
        greater -= own;
        __syncwarp();
        for (int byte = first; byte > first - 8; byte--) {
            const int equal = histogram[byte];
            if (greater < count && count <= greater + equal) {
                prefix |= (uint64_t)byte << shift;
                wanted = count == greater + equal ? 0 : count - greater;
            }
            greater += equal;
            histogram[byte] = 0;
        }
    }
};

/* Writes the indices of each row's k greatest values, the greatest first, with a block for each row. A radix select
 * finds their keys, and each key's place is the number of those that are greater. A key has 64 bits: the value's, made
 * to sort as an integer, above the complement of its index. `share` is this thread's part of the row, `select.prefix`
 * is the bytes of the lowest wanted key that are known so far, and take_byte finds the next from the histogram. */
__global__ void __launch_bounds__(1024) top_k_kernel(const GRID_CONSTANT StridedParams p, int k)
{
    extern __shared__ uint64_t best[];
    __shared__ RadixSelect select;
    __shared__ int found;
    let_next_kernel_start();
    const int lanes = blockDim.x;
    const RowShare share(p, lanes);
    for (int i = threadIdx.x; i < 256; i += lanes)
        select.histogram[i] = 0;
    if (threadIdx.x == 0) {
        select.prefix = 0;
        select.wanted = k;
        found = 0;
    }
    wait_for_previous_kernel(p.layer_for_errors);
    __syncthreads();
    for (int shift = 56; select.wanted; shift -= 8) {
        int run_byte = 0, run_length = 0; /* counted here first, as most keys share their leading bytes */
        share.for_each(p, lanes, [&](int index, float value) {
            const uint64_t rest = (ranking_key(p.scale * value, index) ^ select.prefix) >> shift;
            if (rest > 255)
                return;
            if (run_length && (int)rest != run_byte) {
                atomicAdd(&select.histogram[run_byte], run_length);
                run_length = 0;
            }
            run_byte = (int)rest;
            run_length++;
        });
        if (run_length)
            atomicAdd(&select.histogram[run_byte], run_length);
        __syncthreads();
        if (threadIdx.x < 32)
            select.take_byte(shift);
        __syncthreads();
    }
    share.for_each(p, lanes, [&](int index, float value) {
        const uint64_t key = ranking_key(p.scale * value, index);
        if (key >= select.prefix)
            best[atomicAdd(&found, 1)] = key;
    });
    __syncthreads();
    for (int i = threadIdx.x; i < k; i += lanes) {
        const uint64_t key = best[i];
        int rank = 0;
        for (int j = 0; j < k; j++)
            rank += best[j] > key;
        store_element(p, share.at.dst + rank * p.dst.strides[0], (float)~(unsigned)key);
    }
}

/* == Attention ========================================================================================================
 * Products of two activations, alone and as fused attention. They are small and have any strides, so each warp works
 * alone, and loads its operands from global memory straight into mma's fragments. It multiplies in tf32, which has
 * fp16's precision without its range limit. For fp32 it takes three such products (3xTF32), and before sm_80 it uses
 * the CUDA cores instead. A vector is 8 values along one axis, and an operand's vector_axis is that along which they
 * are contiguous and aligned. Uses: Strided ops. */

/* The sums of a warp's tile of 16 x 64, for which it takes K in blocks of 32. A sum does not depend on the order of K,
 * nor the result on that of the columns, so both are permuted until every lane holds whole vectors. With g = lane / 4
 * and t = lane % 4, a lane has
 *   of A:         rows g and g + 8, at 8 values of K
 *   of B:         columns 8 g to 8 g + 7, at the same 8 values of K
 *   of the sums:  rows g and g + 8, in columns 16 t to 16 t + 15 */
struct WarpTile {
    static const int m = 16, n = 64, k = 32;

    float acc[8][4]; /* [column of a vector][2 rows][2 vectors] */

    /* This lane's first row of the sums, and its first column. */
    __device__ static int own_row() { return threadIdx.x / 4; }
    __device__ static int own_column() { return threadIdx.x % 4 * 16; }

    /* One of this lane's sums: in its first or second row, and in one of its 16 columns. */
    __device__ float &at(int row, int column) { return acc[column % 8][2 * row + column / 8]; }

    /* Eight of this lane's sums in a row, from column 0 or 8 on. */
    __device__ Vector vector_at(int row, int column)
    {
        Vector v;
        UNROLL
        for (int i = 0; i < 8; i++)
            v[i] = at(row, column + i);
        return v;
    }

    /* acc += a[row][k] b[k][column]. In fp32 that takes three tf32 products: see tf32_remainder. */
    __device__ void multiply(const Vector (&a)[2], const Vector (&b)[8], bool is_fp32)
    {
#if ARCH >= 800
        auto add_product = [&](unsigned (*of_a)(float), unsigned (*of_b)(float)) {
            UNROLL
            for (int i = 0; i < 8; i += 2) {
                const unsigned rows[4] = {of_a(a[0][i]), of_a(a[1][i]), of_a(a[0][i + 1]), of_a(a[1][i + 1])};
                UNROLL
                for (int j = 0; j < 8; j++)
                    mma<DN_TF32>(acc[j], rows, of_b(b[i][j]), of_b(b[i + 1][j]));
            }
        };
        if (is_fp32) {
            add_product(tf32_remainder, to_tf32);
            add_product(to_tf32, tf32_remainder);
        }
        add_product(to_tf32, to_tf32);
#else
        (void)is_fp32;
#pragma unroll 1
        for (int t = 0; t < 4; t++) {
            UNROLL
            for (int i = 0; i < 8; i++) {
                const float upper = __shfl_sync(~0u, a[0][i], t, 4), lower = __shfl_sync(~0u, a[1][i], t, 4);
                UNROLL
                for (int column = 0; column < 16; column++) {
                    const float value = __shfl_sync(~0u, b[i][column % 8], (own_column() + column) / 8 * 4 + t);
                    at(0, column) += upper * value;
                    at(1, column) += lower * value;
                }
            }
        }
#endif
    }

    /* Loads this lane's part of a product's right operand, as b[k][column]: 8 columns, at 8 values of K from `first_k`
     * on. KAxis and NAxis are the op's axes that K and the columns run along. */
    template <int KAxis, int NAxis>
    __device__ static void load_b(const StridedParams &p, const Operand &operand, int offset, int first_k,
                                  int first_column, Vector (&b)[8])
    {
        const int column = first_column + 8 * own_row();
        const BlockAxis down = {operand.strides[KAxis], p.lengths[KAxis] - first_k};
        const BlockAxis across = {operand.strides[NAxis], p.lengths[NAxis] - column};
        const bool is_transposed = operand.vector_axis == KAxis;
        load_block(operand, offset + first_k * down.stride + column * across.stride, is_transposed ? across : down,
                   is_transposed ? down : across, is_transposed || operand.vector_axis == NAxis, b);
        if (!is_transposed)
            return;
        UNROLL
        for (int i = 0; i < 64; i++)
            if (i / 8 < i % 8) {
                const float value = b[i / 8][i % 8];
                b[i / 8][i % 8] = b[i % 8][i / 8];
                b[i % 8][i / 8] = value;
            }
    }

    /* Sets the tile to a part of the product of an op's first two operands, whose K is the op's last axis. */
    template <int MAxis, int NAxis>
    __device__ void set_to_product(const StridedParams &p, const RowOffsets &offsets, int first_row, int first_column,
                                   bool is_fp32)
    {
        const int row = first_row + own_row(), row_stride = p.src[0].strides[MAxis], k_stride = p.src[0].strides[0];
        const BlockAxis rows = {8 * row_stride, (p.lengths[MAxis] - row + 7) >> 3};
        *this = {};
#pragma unroll 1
        for (int block = 0; block < p.lengths[0]; block += k) {
            const int first_k = block + threadIdx.x % 4 * 8;
            Vector a[2], b[8];
            load_block(p.src[0], offsets.src[0] + row * row_stride + first_k * k_stride, rows,
                       {k_stride, p.lengths[0] - first_k}, p.src[0].vector_axis == 0, a);
            load_b<0, NAxis>(p, p.src[1], offsets.src[1], first_k, first_column, b);
            multiply(a, b, is_fp32);
        }
    }

    /* Stores the tile in dst, with a factor on each of this lane's two rows. */
    template <int MAxis, int NAxis>
    __device__ void store(const StridedParams &p, int offset, int first_row, int first_column,
                          const float (&factors)[2])
    {
        UNROLL
        for (int i = 0; i < 4; i++) {
            const int row = first_row + own_row() + i / 2 * 8, column = first_column + own_column() + i % 2 * 8;
            Vector v = vector_at(i / 2, i % 2 * 8);
            UNROLL
            for (int j = 0; j < 8; j++)
                v[j] *= factors[i / 2];
            if (row < p.lengths[MAxis])
                store_along(p, offset + row * p.dst.strides[MAxis] + column * p.dst.strides[NAxis],
                            {p.dst.strides[NAxis], p.lengths[NAxis] - column}, p.dst.vector_axis == NAxis, v);
        }
    }
};

/* How the matrices of a product or of attention divide into WarpTiles, which count as [matrix][column][row]. */
struct WarpTiling {
    FastDivmod row_tiles, column_tiles; /* of one matrix of the result */
    bool is_fp32;                       /* or else tf32 is enough */
};

/* A batched matrix product, dst = scale * src[0] src[1], with a warp for each tile. threadIdx.y is the warp, and
 * blockIdx.y the image. p.rows counts the matrices, not their rows; COLUMNS and ROWS index p.lengths, where 0 is K. */
__global__ void __launch_bounds__(THREADS) matmul_kernel(const GRID_CONSTANT StridedParams p, const WarpTiling tiling)
{
    enum { COLUMNS = 1, ROWS };
    let_next_kernel_start();
    int row_tile = blockIdx.x * blockDim.y + threadIdx.y, column_tile = tiling.row_tiles.divmod(row_tile);
    const int matrix = tiling.column_tiles.divmod(column_tile);
    const RowOffsets offsets(p, matrix);
    wait_for_previous_kernel(p.layer_for_errors);
    if (matrix >= p.rows)
        return;
    WarpTile tile;
    tile.set_to_product<ROWS, COLUMNS>(p, offsets, row_tile * WarpTile::m, column_tile * WarpTile::n, tiling.is_fp32);
    tile.store<ROWS, COLUMNS>(p, offsets.dst, row_tile * WarpTile::m, column_tile * WarpTile::n, {p.scale, p.scale});
}

/* The online softmax of a lane's two queries, over some of the keys. */
struct AttentionSums {
    WarpTile values;      /* the sums of weight * value */
    float weight_sums[2]; /* the sums of this lane's weights, which are e^(score - shift) */
    float shifts[2];      /* the greatest scores so far */
    float padding;        /* an odd number of words avoids bank conflicts */

    /* Raises a query's shift, the online softmax's running maximum, to at least `shift`, and rescales its sums. */
    __device__ void raise_shift(int query, float shift)
    {
        const float decay = __expf(fminf(shifts[query] - shift, 0));
        shifts[query] = fmaxf(shifts[query], shift);
        weight_sums[query] *= decay;
        UNROLL
        for (int column = 0; column < 16; column++)
            values.at(query, column) *= decay;
    }

    /* One step of the online softmax: turns a tile of query-key products into weights, e^(scale * product - shift), and
     * adds those to their sums. The shift is the running maximum, which it raises first. Of this lane's 16 keys, the
     * first `keys` exist. */
    __device__ void weigh(WarpTile &scores, float scale, int keys)
    {
        UNROLL
        for (int query = 0; query < 2; query++) {
            float most = -FLT_MAX;
            UNROLL
            for (int key = 0; key < 16; key++) {
                scores.at(query, key) = key < keys ? scale * scores.at(query, key) : -INFINITY;
                most = fmaxf(most, scores.at(query, key));
            }
            most = fmaxf(most, __shfl_xor_sync(~0u, most, 1));
            raise_shift(query, fmaxf(most, __shfl_xor_sync(~0u, most, 2)));
            UNROLL
            for (int key = 0; key < 16; key++) {
                scores.at(query, key) = __expf(scores.at(query, key) - shifts[query]);
                weight_sums[query] += scores.at(query, key);
            }
        }
    }

    /* Adds the sums over other keys. */
    __device__ void merge(AttentionSums other)
    {
        UNROLL
        for (int query = 0; query < 2; query++) {
            raise_shift(query, other.shifts[query]);
            other.raise_shift(query, shifts[query]);
            weight_sums[query] += other.weight_sums[query];
            UNROLL
            for (int column = 0; column < 16; column++)
                values.at(query, column) += other.values.at(query, column);
        }
    }
};

/* DN__OP_ATTENTION as in FlashAttention: the scores never leave the registers. A block has one tile of the result,
 * whose rows are queries and whose columns are the values' channels. Its warps, along y, take the keys in turn, and
 * warp 0 then merges their online softmaxes and divides by the sums of the weights. `weigh` is one step of that
 * softmax, and turns the scores into weights in place. */
__global__ void __launch_bounds__(THREADS)
    attention_kernel(const GRID_CONSTANT StridedParams p, const WarpTiling tiling)
{
    enum { KEYS = 1, COLUMNS, QUERIES };
    extern __shared__ AttentionSums of_other_warps[];
    let_next_kernel_start();
    int query_tile = blockIdx.x, column_tile = tiling.row_tiles.divmod(query_tile);
    const RowOffsets offsets(p, tiling.column_tiles.divmod(column_tile));
    const int first_query = query_tile * WarpTile::m, first_column = column_tile * WarpTile::n;
    wait_for_previous_kernel(p.layer_for_errors);

    AttentionSums sums = {/* values */ {}, /* weight_sums */ {0, 0}, /* running maxima */ {-FLT_MAX, -FLT_MAX},
                          /* padding */ 0};
#pragma unroll 1
    for (int first_key = threadIdx.y * WarpTile::n; first_key < p.lengths[KEYS];
         first_key += blockDim.y * WarpTile::n) {
        const int own_key = first_key + WarpTile::own_column();
        WarpTile scores;
        scores.set_to_product<QUERIES, KEYS>(p, offsets, first_query, first_key, tiling.is_fp32);
        sums.weigh(scores, p.scale, p.lengths[KEYS] - own_key);
#pragma unroll 1
        for (int key = 0; key < 16; key += 8) {
            const Vector weights[2] = {key ? scores.vector_at(0, 8) : scores.vector_at(0, 0),
                                       key ? scores.vector_at(1, 8) : scores.vector_at(1, 0)};
            Vector values[8];
            WarpTile::load_b<KEYS, COLUMNS>(p, p.src[2], offsets.src[2], own_key + key, first_column, values);
            sums.values.multiply(weights, values, tiling.is_fp32);
        }
    }

    if (threadIdx.y)
        of_other_warps[(threadIdx.y - 1) * 32 + threadIdx.x] = sums;
    __syncthreads();
    if (threadIdx.y)
        return;
#pragma unroll 1
    for (unsigned warp = 0; warp < blockDim.y - 1; warp++)
        sums.merge(of_other_warps[warp * 32 + threadIdx.x]);
    const float factors[2] = {1 / combine_lanes(DN__FN_ADD, sums.weight_sums[0], 4),
                              1 / combine_lanes(DN__FN_ADD, sums.weight_sums[1], 4)};
    sums.values.store<QUERIES, COLUMNS>(p, offsets.dst, first_query, first_column, factors);
}

/* == Images and detections ============================================================================================
 * The kernels before and after the network. An image is uploaded as bytes and resized on the GPU, and only the
 * candidates, which are the detections that pass the threshold before NMS, are downloaded. A dn__head_grid is a
 * detection head. Its cells are the positions in its feature map, or the rows where a model gives its boxes as a
 * list. Uses: Weight packing. */

/* Copies from pinned host memory (zero-copy). For one image, that is sooner done than handing over to a copy engine and
 * back. */
__global__ void upload_kernel(uint4 *to, const uint4 *from, size_t chunks)
{
    if (thread_index() < chunks)
        to[thread_index()] = __ldcv(from + thread_index());
}

/* Fills rows [top, bottom) of item n of the network's input by resizing an image, with a thread for each pixel. */
__global__ void preprocess_kernel(const dn__tensor input, const dn__input_format format, int n, const dn_image image,
                                  const dn__image_rect rect, int top, int bottom)
{
    int y = top + (int)(thread_index() / input.w);
    if (y < bottom)
        dn__preprocess_at(&input, &format, n, &image, &rect, y, (int)(thread_index() % input.w));
}

/* Converts a tensor of any type to NCHW floats: `count` of them, from index `first` on. */
__global__ void to_planar_kernel(const GRID_CONSTANT dn__tensor tensor, size_t first, size_t count, float *planes)
{
    size_t i = thread_index(), size = dn__size(&tensor);
    if (i < count)
        planes[i] = dn__get_flat(&tensor, (int)((first + i) / size), (int)((first + i) % size));
}

const int HEADS_PER_LAUNCH = 3; /* as a kernel's parameters may take 4 KiB */

/* The parameters of decode_kernel. */
struct DecodeParams {
    dn__head_grid heads[HEADS_PER_LAUNCH];  /* one for each of the grid's z */
    float raw_thresholds[HEADS_PER_LAUNCH]; /* each head's dn__raw_threshold */
    int first_image;                        /* in the batch; the others follow along the grid's y */
    int capacity;                           /* the candidates of each image; more are counted but not written */
    float threshold;                        /* that a candidate's score exceeds */
    dn_detection *candidates;               /* [image - first_image][capacity] */
    int *counts;                            /* [image] */
};

/* Whether box `index` of a cell is certain to fail the threshold, as its raw objectness or greatest class score is
 * below `raw_threshold`: a little under the threshold, or under its logit. Where the scores are an NHWC tensor's
 * channels, it loads them 8 at a time. That needs fp32 or fp16, and only such tensors have range_flags (fp16 overflow
 * flags), so those serve as the test of the type. */
__device__ inline bool is_below_raw_threshold(const dn__head_grid &grid, int n, int cell, int index,
                                              float raw_threshold)
{
    const dn__head_field &scores = grid.fields[DN__SCORES];
    const dn__tensor &t = scores.tensor;
    const bool is_in_vectors = grid.head.kind == DN__HEAD_ANCHOR_FREE && !grid.fields[DN__OBJECTNESS].length &&
                               !is_planar(t) && t.range_flags && scores.view.channel_axes == 1 &&
                               scores.view.steps[0] == 1 && scores.view.channel % 8 == 0;
    if (!is_in_vectors)
        return dn__is_below_raw_threshold(&grid, n, cell, index, raw_threshold);
    const size_t pixel = (size_t)n * t.h * t.w + scores.view.pixel + cell * scores.view.steps[1];
    const int in_flight = 5, last_vector = (scores.length - 1) / 8 * 8;
    float most = -FLT_MAX;
    for (int first = 0; first < scores.length; first += 8 * in_flight) {
        UNROLL
        for (int c = first; c < first + 8 * in_flight; c += 8) {
            const Vector v = load_vector(t, pixel, scores.view.channel + min(c, last_vector));
            UNROLL
            for (int i = 0; i < 8; i++)
                most = c + i < scores.length ? fmaxf(most, v[i]) : most;
        }
    }
    return most < raw_threshold;
}

/* Decodes the detection heads, and appends the candidates to each image's list, in any order. There is a thread for
 * each box. The whole warp then takes each of its few boxes that pass, with a lane for each class. */
__global__ void decode_kernel(const GRID_CONSTANT DecodeParams p)
{
    let_next_kernel_start();
    const dn__head_grid &grid = p.heads[blockIdx.z];
    const int n = p.first_image + blockIdx.y, lane = threadIdx.x % 32;
    const int pixel = (int)thread_index() / grid.head.boxes_per_cell;
    const int index = (int)thread_index() % grid.head.boxes_per_cell;
    dn__decoded_box own_box;
    const bool passes = pixel < grid.rows * grid.columns &&
                        !is_below_raw_threshold(grid, n, pixel, index, p.raw_thresholds[blockIdx.z]) &&
                        dn__decode_box(&grid, n, pixel, index, p.threshold, &own_box);
    for (unsigned lanes = __ballot_sync(~0u, passes); lanes; lanes &= lanes - 1) {
        dn__decoded_box box = own_box; /* becomes that of the lowest of the lanes that are left */
        int *words = reinterpret_cast<int *>(&box);
        UNROLL
        for (int i = 0; i < (int)(sizeof box / sizeof *words); i++)
            words[i] = __shfl_sync(~0u, words[i], __ffs(lanes) - 1);
        for (int c = lane; c < grid.head.classes; c += 32) {
            const dn_detection detection = dn__detection_of(&grid, &box, c);
            if (!(detection.score > p.threshold))
                continue;
            const int position = atomicAdd(&p.counts[n], 1);
            if (position < p.capacity)
                p.candidates[(size_t)blockIdx.y * p.capacity + position] = detection;
        }
    }
}

/* Copies the extra values, such as mask coefficients or keypoints, of those of image n's detections that belong to one
 * head. There is a thread for each value. */
__global__ void extras_kernel(const GRID_CONSTANT dn__head_grid grid, int n, const dn_detection *detections, int count,
                              float *values)
{
    const int length = grid.fields[DN__EXTRAS].length, boxes = grid.rows * grid.columns * grid.head.boxes_per_cell;
    if (thread_index() >= (size_t)count * length)
        return;
    const int box_id = detections[thread_index() / length].box_id;
    if (box_id >= grid.first_box_id && box_id - grid.first_box_id < boxes)
        values[thread_index()] = dn__extra_of(&grid, n, box_id, (int)(thread_index() % length));
}

/* The candidates for each image that pinned memory has room for. Only an image with more needs a cudaMemcpy. */
const int PINNED_CANDIDATES = 1024;

/* The candidates that the GPU has room for: all of one image's, or the first PINNED_CANDIDATES of every image if those
 * are more. */
int total_candidate_capacity(const dn__plan *plan)
{
    return dn__max(plan->max_candidates, plan->options.batch * dn__min(plan->max_candidates, PINNED_CANDIDATES));
}

/* The candidate detections that the GPU has room for in each image, when `images` are decoded together. */
int candidate_capacity(const dn__plan *plan, int images)
{
    return dn__min(plan->max_candidates, total_candidate_capacity(plan) / dn__max(images, 1));
}

/* What the host needs to know after a run. There is one copy on the GPU, and one in pinned memory. */
struct Results {
    int *counts;              /* [image]: its candidates */
    dn_detection *candidates; /* on the GPU as in DecodeParams, and [image][PINNED_CANDIDATES] on the host */
    int *range_flags;         /* [storage][FLAGS_PER_TENSOR]; on the host only those that call for another scale */
};

/* Copies a run's results to pinned memory, and clears the flags and counts on the GPU for the next run. Block 0 reports
 * the fp16 tensors that overflowed or were all tiny, and so need another scale. Each further block copies one image's
 * count of candidates, and up to PINNED_CANDIDATES of them. */
__global__ void results_kernel(const Results device, const Results host, int storage_count, int first_image,
                               int capacity)
{
    wait_for_previous_kernel({});
    if (blockIdx.x == 0) {
        for (int i = threadIdx.x; i < storage_count; i += blockDim.x) {
            int *flags = device.range_flags + i * FLAGS_PER_TENSOR;
            const int overflowed = flags[FLAG_OVERFLOWED], is_large = flags[FLAG_LARGE], is_small = flags[FLAG_SMALL];
            if (overflowed || (is_small && !is_large))
                host.range_flags[i * FLAGS_PER_TENSOR + (overflowed ? FLAG_OVERFLOWED : FLAG_SMALL)] = 1;
            flags[FLAG_OVERFLOWED] = flags[FLAG_LARGE] = flags[FLAG_SMALL] = 0;
        }
        return;
    }
    const size_t n = first_image + blockIdx.x - 1, words = sizeof(dn_detection) / sizeof(int);
    const int count = device.counts[n];
    for (size_t i = threadIdx.x; i < min(min(count, capacity), PINNED_CANDIDATES) * words; i += blockDim.x)
        reinterpret_cast<int *>(host.candidates + n * PINNED_CANDIDATES)[i] =
            reinterpret_cast<int *>(device.candidates + (n - first_image) * capacity)[i];
    __syncthreads();
    if (threadIdx.x == 0) {
        host.counts[n] = count;
        device.counts[n] = 0;
    }
}

/* == State ============================================================================================================
 * What a plan holds on to, how kernels are launched, and how CUDA's statuses become errors. Each plan has a stream of
 * its own, and changes nothing that belongs to the process or the calling thread.
 *
 * A plan is one network at one input size and batch size. A storage is the memory that a tensor and its views share.
 * In fp16, each storage has a dynamic scale, by which its values are divided to fit, and flags by which kernels tell
 * the host that they overflowed or were all tiny. Uses: Weight packing, Images and
 * detections. */

/* How an op's GEMM is launched. */
struct GemmConfig {
    const struct GemmKernel *kernel; /* null if the op is no GEMM */
    int slices;                      /* of sliced-K */
    int splits;                      /* of split-K */
    int stages;                      /* of the pipeline */
    bool is_async;                   /* it uses wgmma, for which shared memory holds one more stage */
};

/* How one op is to run, as settled when the plan's algorithms were chosen. */
struct OpState {
    const struct Algorithm *algorithm; /* that runs the op */
    GemmConfig gemm;                   /* for a convolution or a weight gradient that is an implicit GEMM */
    const struct Library *library;     /* runs in place of the GEMM, which remains the fallback; or null */
    int cudnn_algorithm;               /* a cudnnConvolutionFwdAlgo_t */
    bool awaits_tuning;                /* its possible configurations have yet to be timed */
    const dn__op *prefetched;          /* the later convolution whose weights it prefetches, or null */
    int repack_job;                    /* in training, a convolution's index among the plan's RepackJobs */

    /* The section Branches sets these. */
    int *dependencies;    /* the earlier ops that it must wait for */
    int dependency_count; /* their number */
};

/* The CUDA graph of a plan's first ops, at the full batch size. */
struct Graph {
    cudaGraphExec_t executable; /* null if the capture has failed */
    int op_count;               /* 0 until it is captured */
};

/* One way to run ops. An op gets the first of the backend's algorithms that supports it. */
struct Algorithm {
    const char *name; /* for profiles */
    /* Whether it can run an op. */
    bool (*supports)(const dn__plan *plan, const dn__op &op);
    /* Queues the op's kernels on the plan's stream. */
    cudaError_t (*launch)(const dn__plan *plan, const dn__op &op, const OpState &state, int images);
    /* Tunes it for an op, reserves its workspace, and may give it a fuller name. Null if there is nothing to do. */
    void (*configure)(dn__plan *plan, dn__op *op, OpState *state);
    WeightLayout weight_layout; /* counts only if the op is a convolution or its weight gradient */
};

const size_t MIB = 1 << 20;
const size_t STAGING_BYTES = 2 * MIB; /* of each staging buffer */

/* The backend's state for one plan. */
struct Gpu {
    CompileTarget target;        /* of the code that this GPU runs */
    int capability;              /* of the GPU itself: 10 times its compute capability */
    int sm_count;                /* streaming multiprocessors */
    size_t l2_bytes;             /* of its L2 cache */
    int shared_bytes_per_block;  /* the most shared memory that a block can have */
    int shared_bytes_per_sm;     /* the shared memory that an SM's blocks divide */
    bool uses_dependent_launch;  /* a kernel may start before the previous one ends */
    cudaStream_t stream;         /* for all of the plan's work */
    Graph graphs[2];             /* of all ops, and of those that detection needs if they are fewer */
    cudaEvent_t timers[2];       /* before and after an op that is profiled */
    OpState *ops;                /* [op] */
    cudaGraphNode_t *last_nodes; /* [op]: its last node in the graph that is being captured; null without branches */
    cudaGraphNode_t *dependency_nodes; /* room for the nodes of one op's dependencies */

    /* Dynamic scaling of fp16 tensors. */
    int storage_count;    /* as in the plan */
    float *scales;        /* [storage], in the host's memory */
    int unchecked_images; /* of the last run, if the host has not yet seen its overflow flags; otherwise 0 */
    bool has_overflowed;  /* a scale has risen above 1 before, so the warning has been logged */

    /* Uploads pass through two staging buffers in pinned memory: the host fills one while the GPU reads the other. */
    char *pinned;                /* the two staging buffers, and then the host's Results */
    cudaEvent_t staging_free[2]; /* for each staging buffer: the GPU has read it */
    int staging_index;           /* the buffer that the host is filling */
    size_t staging_used;         /* the bytes of the present staging buffer that are taken */
    char *device_staging;        /* STAGING_BYTES on the GPU, for data that a kernel has yet to convert */
    std::mutex staging_mutex;    /* for pack_filters, which several threads call at once */

    char *workspace;        /* for split-K, the libraries, and weights that are packed on demand; one op at a time */
    size_t workspace_bytes; /* the most that any op needs */
    char *rounded_input;    /* for the convolutions that round their own input to int8; one op at a time */
    size_t rounded_input_bytes; /* the most that any of them needs */
    unsigned *finished_blocks;  /* the counters of is_last_to_arrive */
    Results device_results;     /* in the scratch memory on the GPU */
    Results host_results;       /* in pinned memory */

    /* Training. For inference the pointers are null. */
    struct Training *training; /* the state that only training's sections use */
    int *running_layer;        /* in pinned memory; see LayerMarker */
    float loss_scale;          /* a factor on all deltas in tensors; 1 unless training in fp16 */
    /* With the memory-saving option `lean`, packs a convolution's weights into the workspace just before it runs.
     * Otherwise null. */
    cudaError_t (*pack_on_demand)(const dn__plan *plan, const dn__op &op, const OpState &state);

#ifdef DARKNET_CUBLAS
    cublasHandle_t cublas; /* null until an op has a use for it */
#endif
#ifdef DARKNET_CUDNN
    cudnnHandle_t cudnn; /* null until an op has a use for it */
    /* The descriptors are filled in again for each convolution. */
    cudnnTensorDescriptor_t cudnn_src, cudnn_dst;
    cudnnFilterDescriptor_t cudnn_filters;
    cudnnConvolutionDescriptor_t cudnn_conv;
#endif
};

/* The backend's state of a plan; null until open_plan has created it. */
Gpu *gpu_of(const dn__plan *plan) { return static_cast<Gpu *>(plan->state); }

/* Takes a zeroed array in the host's memory, which lasts as long as the plan. */
template <class T> dn_status allocate_on_host(const dn__plan *plan, size_t count, T **array, dn_error *error)
{
    *array = static_cast<T *>(plan->arena_alloc(plan->arena, count * sizeof(T)));
    return *array ? DN_OK : dn__fail(error, DN_ERROR_MEMORY, "out of memory");
}

/* Gives a line to the plan's log hook, if it has one. */
void log_line(const dn__plan *plan, const char *line)
{
    if (plan->options.hooks->log)
        plan->options.hooks->log(plan->options.hooks->user, line);
}

/* What a user can do about a CUDA error, as the end of a message. */
const char *advice_for(cudaError_t status)
{
    switch (status) {
    case cudaErrorNoDevice: return "; this machine has no NVIDIA card, or CUDA_VISIBLE_DEVICES hides it";
    case cudaErrorInsufficientDriver: return "; install a newer NVIDIA driver, or build with an older CUDA toolkit";
    case cudaErrorSystemDriverMismatch: return "; the driver was upgraded while it was loaded, so restart the machine";
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorInvalidSymbol:
    case cudaErrorNoKernelImageForDevice:
        return "; this build is for other cards, so build again on this machine (for a GTX 9xx or 10xx, with CUDA 12)";
    case cudaErrorMemoryAllocation: return "; other programs may hold the card's memory, which nvidia-smi shows";
    case cudaErrorLaunchTimeout: return "; the card also drives a display, so use a smaller batch";
    default: return "";
    }
}

/* Turns a CUDA status into ours. `action` completes the message "CUDA failed to". */
dn_status check(cudaError_t status, const char *action, dn_error *error)
{
    if (status == cudaSuccess)
        return DN_OK;
    cudaGetLastError(); /* the error is ours, so the host program should not find it */
    return dn__fail(error, status == cudaErrorMemoryAllocation ? DN_ERROR_MEMORY : DN_ERROR_DEVICE,
                    "CUDA failed to %s: %s%s", action, cudaGetErrorString(status), advice_for(status));
}

/* Turns the CUDA status of a call on a plan's stream into ours. A kernel's fault fails whichever call comes next, so in
 * training the message names the layer that was running instead of `action`. */
dn_status check(const Gpu *gpu, cudaError_t status, const char *action, dn_error *error)
{
    const bool is_kernel_fault = (status >= cudaErrorIllegalAddress && status <= cudaErrorLaunchFailure &&
                                  status != cudaErrorLaunchOutOfResources) ||
                                 status == cudaErrorECCUncorrectable;
    if (!is_kernel_fault || !gpu || !gpu->running_layer)
        return check(status, action, error);
    if (*gpu->running_layer < 0)
        return check(status, "augment the images or update the weights", error);
    char training[64];
    snprintf(training, sizeof training, "train layer %d", *gpu->running_layer);
    return check(status, training, error);
}

/* `check` for the launch of an op, whose layer and algorithm the message names. */
dn_status check_op(const Gpu *gpu, cudaError_t status, const dn__op &op, dn_error *error)
{
    if (status == cudaSuccess)
        return DN_OK;
    char action[64];
    snprintf(action, sizeof action, "run layer %d (%s)", op.layer, op.algorithm_name);
    return check(gpu, status, action, error);
}

/* Leaves a function that returns a cudaError_t when a call fails. */
#define CUDA_TRY(call)                                                                                                 \
    do {                                                                                                               \
        cudaError_t call_status = (call);                                                                              \
        if (call_status)                                                                                               \
            return call_status;                                                                                        \
    } while (0)

/* Looks up a function of the driver API as of a CUDA version, where 11030 is 11.3; null if it is absent. It serves
 * where the runtime API has no equivalent, or one that would change the host program's context or last error. */
template <class Function> Function driver_function(const char *name, int since_version = 11030)
{
    void *function = nullptr;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion(name, &function, since_version, cudaEnableDefault);
#else
    (void)since_version;
    cudaGetDriverEntryPoint(name, &function, cudaEnableDefault);
#endif
    return reinterpret_cast<Function>(function);
}

/* Raises a kernel's limit on dynamic shared memory. cudaFuncSetAttribute would clear the thread's last error. */
cudaError_t allow_shared_memory(const void *kernel, int bytes)
{
    static const auto set_attribute = driver_function<int (*)(cudaFunction_t, int, int)>("cuFuncSetAttribute");
    if (!set_attribute)
        return cudaErrorInsufficientDriver;
    cudaFunction_t function;
    CUDA_TRY(cudaGetFuncBySymbol(&function, kernel));
    return (cudaError_t)set_attribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}

/* Makes the plan's GPU current, and at the end of the scope gives the thread back the context that it had.
 * cudaSetDevice cannot do the latter: it would create a context on a GPU that the host program may never use. */
class DeviceGuard
{
    void *previous_context = nullptr;
    int (*restore)(void *) = nullptr; /* cuCtxSetCurrent, once previous_context is known */

  public:
    cudaError_t status; /* of selecting the GPU */

    explicit DeviceGuard(const dn__plan *plan)
    {
        static const auto get_context = driver_function<int (*)(void **)>("cuCtxGetCurrent");
        static const auto set_context = driver_function<int (*)(void *)>("cuCtxSetCurrent");
        if (get_context && !get_context(&previous_context))
            restore = set_context;
        status = cudaSetDevice(plan->options.device);
    }

    ~DeviceGuard()
    {
        if (restore)
            restore(previous_context);
    }
};

/* Opens every function of the backend that uses the GPU and can fail. */
#define SELECT_DEVICE(plan, error)                                                                                     \
    DeviceGuard guard(plan);                                                                                           \
    DN__TRY(check(gpu_of(plan), guard.status, "select the GPU", error))

/* Whether a kernel may start before the previous one has ended. With MAY_START_EARLY it must call
 * wait_for_previous_kernel. */
enum LaunchOrder { AFTER_PREVIOUS, MAY_START_EARLY };

/* The execution configuration of a kernel. */
struct LaunchConfig {
    dim3 grid, block;    /* the blocks of the grid, and the threads of a block */
    size_t shared_bytes; /* of dynamic shared memory */
    LaunchOrder order;
    bool has_clusters = false; /* the blocks along the grid's y form one */
};

/* A one-dimensional grid with at least `count` threads. */
LaunchConfig linear_grid(size_t count, LaunchOrder order)
{
    return {dim3((unsigned)((count + THREADS - 1) / THREADS)), dim3(THREADS), 0, order};
}

/* C++20's std::type_identity: keeps an argument out of template deduction, so that it is converted instead. */
template <class T> struct TypeIdentity {
    typedef T type;
};

/* Queues a kernel on the plan's stream. Unlike <<< >>>, it returns the status and leaves the thread's last
 * error alone. */
template <class... Parameters>
cudaError_t launch(const Gpu *gpu, LaunchConfig config, void (*kernel)(Parameters...),
                   typename TypeIdentity<Parameters>::type... arguments)
{
    void *addresses[] = {&arguments...};
#if CUDART_VERSION >= 12030
    cudaLaunchAttribute attributes[2] = {};
    cudaLaunchConfig_t full = {config.grid, config.block, config.shared_bytes, gpu->stream, attributes, 0};
    if (config.order == MAY_START_EARLY && gpu->uses_dependent_launch) {
        attributes[full.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
        attributes[full.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (config.has_clusters) {
        attributes[full.numAttrs].id = cudaLaunchAttributeClusterDimension;
        attributes[full.numAttrs++].val.clusterDim = {1, config.grid.y, 1};
    }
    return cudaLaunchKernelExC(&full, reinterpret_cast<const void *>(kernel), addresses);
#else
    return cudaLaunchKernel(reinterpret_cast<const void *>(kernel), config.grid, config.block, addresses,
                            config.shared_bytes, gpu->stream);
#endif
}

/* The precision of a plan's floats. In an int8 plan, all that is not int8 is fp16. */
dn_precision float_precision(const dn__plan *plan) { return plan->precision == DN_INT8 ? DN_FP16 : plan->precision; }

/* The precision in which one of a plan's ops multiplies. */
dn_precision precision_of(const dn__plan *plan, const dn__op &op)
{
    return is_int8_conv(op) ? DN_INT8 : float_precision(plan);
}

/* Whether load_vector and store_vector take one of a plan's tensors: it is fp32, or fp16 without a fixed scale. An fp16
 * tensor with a dynamic scale has a `scale` of 1 in the plan, as the real one is in Gpu's `scales`. */
bool has_vector_type(const dn__tensor &t) { return t.type == DN__F32 || (t.type == DN__F16 && t.scale == 1); }

/* The number of ops that a run goes through. Detection leaves out those at the end that no head needs. */
int ops_to_run(const dn__plan *plan) { return plan->op_count - plan->skipped_ops; }

/* One of a plan's tensors as kernels take it: with its present dynamic scale and its overflow flags, if it has them.
 * An fp32 tensor gets them too, as the first convolution may convert the network's input to fp16. */
dn__tensor with_fp16_scale(const Gpu *gpu, dn__tensor tensor)
{
    if (has_vector_type(tensor)) {
        tensor.scale = gpu->scales[tensor.storage];
        tensor.range_flags = gpu->device_results.range_flags + tensor.storage * FLAGS_PER_TENSOR;
    }
    return tensor;
}

/* One of a plan's ops as kernels take it: each of its tensors has its present dynamic scale and its overflow flags. */
dn__op with_fp16_scales(const Gpu *gpu, dn__op op)
{
    for (dn__tensor &src : op.src)
        src = with_fp16_scale(gpu, src);
    op.dst = with_fp16_scale(gpu, op.dst);
    return op;
}

/* The epilogue of a convolution whose packed weights start with its filter scales and then its biases. */
Epilogue epilogue_of(const Gpu *gpu, const dn__op &op)
{
    const float *filter_scales = static_cast<const float *>(op.weights);
    return {with_fp16_scale(gpu, op.dst),
            with_fp16_scale(gpu, op.src[1]),
            filter_scales,
            filter_scales + padded_filter_count(op),
            op.activation,
            op.conv.residual_activation};
}

/* Where an op's kernels note their layer's number in training, so that the message of a fault can name it. */
LayerMarker layer_for_errors_of(const Gpu *gpu, const dn__op &op) { return {gpu->running_layer, op.layer}; }

/* Notes that the plan's workspace, which is allocated later, must be at least `bytes` large. */
void reserve_workspace(Gpu *gpu, size_t bytes) { gpu->workspace_bytes = std::max(gpu->workspace_bytes, bytes); }

/* Cuts one allocation into aligned arrays. Without memory, it only adds up their sizes. */
struct BumpAllocator {
    char *memory; /* or null */
    size_t used;  /* the bytes so far */

    template <class T> T *allocate(size_t count)
    {
        T *array = memory ? reinterpret_cast<T *>(memory + used) : nullptr;
        used += dn__round_up(count * sizeof(T), 256);
        return array;
    }
};

/* == GEMM configurations ==============================================================================================
 * Chooses a GEMM's tile size, splits, slices and stages by a cost model, and launches it. Without tuning, the choice,
 * and with it the order of the sums, is the same in every run.
 *
 * Splits divide K among blocks (split-K), slices divide it within a block (sliced-K), and stages are those of the
 * pipeline in shared memory. A K tile is the part of K for one iteration, a chunk is 16 bytes, and a tap is one
 * position in the window. A phase is a set of outputs that read the same taps, and is one GEMM; only a transposed
 * convolution has several. Besides the implicit GEMM there are two kinds of kernel. Hopper's patch GEMM loads a tile's
 * pixels and their halo once, as a patch. The direct GEMM has no pipeline, and loads its operands straight into
 * registers. Uses: State, Patch GEMM, Direct GEMM. */

/* What a GEMM kernel gathers its im2col matrix from. */
enum GemmInput {
    INPUT_NHWC,
    INPUT_PLANAR,
    INPUT_PLANAR_RGB_3X3 /* the usual first layer: three planes under a 3 x 3 window */
};

/* The kernel of a GEMM: that of the section Implicit GEMM, Patch GEMM or Direct GEMM. */
enum GemmMethod { METHOD_IMPLICIT, METHOD_PATCH, METHOD_DIRECT };
const char *const method_names[] = {"implicit", "patch", "direct"};

/* One instantiation of a GEMM kernel. */
struct GemmKernel {
    void (*function)(GemmParams); /* the __global__ function */
    dn_precision precision;       /* of the multiplication */
    GemmInput input;              /* the layout of the convolution's input */
    bool is_weight_gradient;      /* its M runs over a filter's weights, and its K over the pixels */
    int tile_m, tile_n;           /* the rows and columns of a block's tile */
    int threads;                  /* of one slice */
    int max_slices;               /* 1 if it has no sliced-K */
    int stage_bytes;              /* of one stage of its pipeline */
    bool needs_wgmma;             /* it runs only on sm_90a */
    GemmMethod method = METHOD_IMPLICIT;
    void (*patch_function)(GemmParams, PatchParams) = nullptr; /* for METHOD_PATCH, in place of `function` */
};

/* Whether a kernel's operands are fp16 or int8. Byte for byte, the tensor cores multiply those equally fast. */
bool is_fp16_or_int8(const GemmKernel &kernel) { return values_per_chunk(kernel.precision) > 4; }

/* Whether a patch GEMM has a producer warp besides its warpgroups. */
bool has_producer_warp(const GemmKernel &kernel) { return kernel.threads % 128 != 0; }

/* The description of a kernel that was instantiated for a type of tile. */
template <class Tile>
constexpr GemmKernel gemm_kernel(void (*function)(GemmParams), GemmInput input, bool is_weight_gradient)
{
    return {function,
            Tile::precision,
            input,
            is_weight_gradient,
            Tile::m,
            Tile::n,
            Tile::threads,
            input == INPUT_NHWC && !is_weight_gradient ? Tile::max_slices : 1,
            /* stage_bytes */ Tile::stage_chunks * 16,
            Tile::needs_wgmma};
}

/* The convolution kernel for an NHWC input and a shape of tile. */
template <dn_precision P, int Warpgroups, int Subtiles, int N,
          template <dn_precision, int, int, int> class Kind = GemmTile>
constexpr GemmKernel nhwc_gemm()
{
    typedef Kind<P, Warpgroups, Subtiles, N> Tile;
    return gemm_kernel<Tile>(implicit_gemm_kernel<Tile, Im2colLoader<Tile>>, INPUT_NHWC, false);
}

/* The convolution kernel for an NHWC input and a shape of Tf32WgmmaTile. */
template <dn_precision P, int Warpgroups, int Subtiles, int N> constexpr GemmKernel wgmma_gemm()
{
    return nhwc_gemm<P, Warpgroups, Subtiles, N, Tf32WgmmaTile>();
}

/* The convolution kernel for the planar input. `Size` is 3 for INPUT_PLANAR_RGB_3X3, and otherwise 0. */
template <dn_precision P, int Size> constexpr GemmKernel planar_gemm()
{
    typedef GemmTile<P, 1, 2, 32> Tile;
    return gemm_kernel<Tile>(implicit_gemm_kernel<Tile, PlanarIm2colLoader<Tile, Size>>,
                             Size ? INPUT_PLANAR_RGB_3X3 : INPUT_PLANAR, false);
}

/* The description of patch_gemm_kernel for a shape of tile, with or without a producer warp that starts its copies. */
template <dn_precision P, int Warpgroups, int N, bool WithProducer = true> constexpr GemmKernel patch_gemm()
{
    typedef GemmTile<P, Warpgroups, 1, N> Tile;
    return {nullptr, /* function; the last field, patch_function, takes its place */
            P,
            INPUT_NHWC,
            false, /* is_weight_gradient */
            Tile::m,
            N,
            Tile::threads + 32 * WithProducer,
            1,             /* max_slices */
            N * ROW_BYTES, /* stage_bytes */
            true,          /* needs_wgmma */
            METHOD_PATCH,
            patch_gemm_kernel<Tile, WithProducer>};
}

/* The description of direct_gemm_kernel with a number of warps along M. It has no stages, and needs no wgmma. */
template <dn_precision P> constexpr GemmKernel direct_gemm(int warps)
{
    const int max_slices = DIRECT_THREADS / 32 / warps;
    return {direct_gemm_kernel<P>, P, INPUT_NHWC, false, warps * DIRECT_M, DIRECT_N, 32 * warps, max_slices, 0, false,
            METHOD_DIRECT};
}

/* clang-format off */
const GemmKernel conv_kernels[] = {
    nhwc_gemm<DN_FP16, 1, 1, 32>(), nhwc_gemm<DN_FP16, 1, 1, 64>(), nhwc_gemm<DN_FP16, 1, 1, 128>(),
    nhwc_gemm<DN_FP16, 1, 2, 32>(), nhwc_gemm<DN_FP16, 1, 2, 64>(), nhwc_gemm<DN_FP16, 2, 1, 64>(),
    nhwc_gemm<DN_FP16, 2, 1, 128>(), nhwc_gemm<DN_FP16, 2, 2, 128>(),
    nhwc_gemm<DN_INT8, 1, 1, 32>(), nhwc_gemm<DN_INT8, 1, 1, 64>(), nhwc_gemm<DN_INT8, 1, 1, 128>(),
    nhwc_gemm<DN_INT8, 1, 2, 32>(), nhwc_gemm<DN_INT8, 1, 2, 64>(), nhwc_gemm<DN_INT8, 2, 1, 64>(),
    nhwc_gemm<DN_INT8, 2, 1, 128>(), nhwc_gemm<DN_INT8, 2, 2, 128>(),
    nhwc_gemm<DN_TF32, 1, 1, 32>(), nhwc_gemm<DN_TF32, 1, 2, 64>(),
    nhwc_gemm<DN_FP32, 1, 1, 32>(), nhwc_gemm<DN_FP32, 1, 2, 64>(),

    planar_gemm<DN_FP16, 0>(), planar_gemm<DN_FP16, 3>(),
    planar_gemm<DN_TF32, 0>(), planar_gemm<DN_TF32, 3>(),
    planar_gemm<DN_FP32, 0>(), planar_gemm<DN_FP32, 3>(),

    wgmma_gemm<DN_TF32, 1, 1, 32>(), wgmma_gemm<DN_TF32, 1, 1, 64>(), wgmma_gemm<DN_TF32, 1, 1, 128>(),
    wgmma_gemm<DN_TF32, 2, 1, 64>(), wgmma_gemm<DN_TF32, 2, 1, 128>(), wgmma_gemm<DN_TF32, 2, 2, 128>(),
    wgmma_gemm<DN_FP32, 1, 1, 32>(), wgmma_gemm<DN_FP32, 1, 1, 64>(), wgmma_gemm<DN_FP32, 2, 1, 64>(),
    wgmma_gemm<DN_FP32, 2, 1, 128>(),

    patch_gemm<DN_FP16, 1, 64>(), patch_gemm<DN_FP16, 2, 32>(), patch_gemm<DN_FP16, 2, 64>(),
    patch_gemm<DN_FP16, 2, 128>(), patch_gemm<DN_FP16, 3, 128>(),
    patch_gemm<DN_FP16, 2, 128, false>(), patch_gemm<DN_FP16, 4, 128, false>(),
    patch_gemm<DN_INT8, 1, 64>(), patch_gemm<DN_INT8, 2, 32>(), patch_gemm<DN_INT8, 2, 64>(),
    patch_gemm<DN_INT8, 2, 128>(), patch_gemm<DN_INT8, 3, 128>(),
    patch_gemm<DN_INT8, 2, 128, false>(), patch_gemm<DN_INT8, 4, 128, false>(),
    patch_gemm<DN_TF32, 1, 64>(), patch_gemm<DN_TF32, 2, 64>(), patch_gemm<DN_TF32, 2, 128>(),
    patch_gemm<DN_TF32, 3, 128>(), patch_gemm<DN_TF32, 2, 128, false>(), patch_gemm<DN_TF32, 4, 128, false>(),

    direct_gemm<DN_FP16>(1), direct_gemm<DN_FP16>(2), direct_gemm<DN_FP16>(4),
    direct_gemm<DN_INT8>(1), direct_gemm<DN_INT8>(2), direct_gemm<DN_INT8>(4),
    direct_gemm<DN_TF32>(1), direct_gemm<DN_TF32>(2), direct_gemm<DN_TF32>(4),
};
/* clang-format on */

const size_t SPLIT_K_WORKSPACE_LIMIT = 8 * MIB; /* half of that for a convolution in fp32 or tf32, which gains little */
const size_t WEIGHT_GRADIENT_WORKSPACE_LIMIT = 64 * MIB; /* unless the plan is lean, or a single split needs more */
const int MAX_SPLIT_TILES = 1024;                        /* with split-K, each tile needs a counter of arrivals */

/* One axis of a convolution, which it divides into phases. */
struct ConvAxis {
    dn__window window;  /* the op's, along this axis */
    int outputs;        /* the length of dst */
    bool is_transposed; /* the mode is DN__CONV_BACKWARD_TRANSPOSED */

    ConvAxis(const dn__op &op, const dn__window &op_window, int src_length, int dst_length)
        : window(op_window), outputs(dst_length), is_transposed(op.conv.mode == DN__CONV_BACKWARD_TRANSPOSED)
    {
        if (is_transposed && src_length == 1) /* as in [connected]'s backward pass: each output reads one tap */
            window.stride = outputs;
    }

    /* The number of phases: 1, or a transposed convolution's stride. */
    int phase_count() const { return is_transposed ? dn__min(window.stride, outputs) : 1; }

    /* The phase whose first output is `index`. Transposed, it has the taps for which dn__tap_output finds an input. */
    Phase phase(int index) const
    {
        if (!is_transposed)
            return {window, 0, 1, 0, 1, outputs};
        Phase result = {{0, 1, 0, 0}, 0, 1, index, window.stride, dn__ceil_div(outputs - index, window.stride)};
        for (int tap = 0; tap < window.size; tap++) {
            const int start = index + window.pad - tap * window.dilation;
            if (start % window.stride)
                continue;
            result.window.size++;
            if (result.window.size == 1) {
                result.first_tap = tap;
                result.window.pad = -start / window.stride;
            } else if (result.window.size == 2) {
                result.tap_stride = tap - result.first_tap;
                result.window.dilation = start / window.stride + result.window.pad;
            }
        }
        return result;
    }

    /* A phase with as many outputs and as many taps as any, for tuning and for the size of the workspace. */
    Phase largest_phase() const
    {
        Phase largest = phase(0);
        for (int i = 1; i < phase_count(); i++)
            largest.window.size = dn__max(largest.window.size, phase(i).window.size);
        return largest;
    }
};

/* A convolution's axes along the width and along the height. */
ConvAxis x_axis(const dn__op &op) { return ConvAxis(op, op.x, op.src[0].w, op.dst.w); }
ConvAxis y_axis(const dn__op &op) { return ConvAxis(op, op.y, op.src[0].h, op.dst.h); }

const int MAX_BOX_ROWS = 256; /* that the TMA copies at once */

/* The pixels from a window's first tap to its last, as they lie in memory. */
double halo_pixels(const dn__op &conv)
{
    return (dn__window_extent(&conv.y) - 1.) * conv.src[0].w + dn__window_extent(&conv.x) - 1;
}

/* The driver's cuTensorMapEncodeTiled, or null if the driver or this toolkit's launches have no TMA and clusters. */
auto tensor_map_encoder()
{
    typedef int (*Encode)(TensorMap *, int type, unsigned rank, const void *data, const uint64_t *lengths,
                          const uint64_t *strides, const unsigned *box, const unsigned *steps, int interleave,
                          int swizzle, int l2_promotion, int fill);
    static const Encode encode =
        CUDART_VERSION >= 12030 ? driver_function<Encode>("cuTensorMapEncodeTiled", 12000) : nullptr;
    return encode;
}

/* Whether a kernel can run a convolution on a GPU. The caller compares their precisions. */
bool can_run(const Gpu *gpu, const GemmKernel &kernel, const dn__op &conv)
{
    GemmInput input = is_planar(conv.src[0]) ? INPUT_PLANAR : INPUT_NHWC;
    if (input == INPUT_PLANAR && !kernel.is_weight_gradient && conv.src[0].c == 3 && conv.x.size == 3 &&
        conv.y.size == 3)
        input = INPUT_PLANAR_RGB_3X3;
    if (kernel.input != input || (kernel.needs_wgmma && !gpu->target.has_wgmma))
        return false;
    if (kernel.method == METHOD_PATCH)
        return conv.conv.groups == 1 && conv.conv.mode != DN__CONV_BACKWARD_TRANSPOSED && conv.x.stride == 1 &&
               conv.y.stride == 1 && conv.src[0].h == conv.dst.h && conv.src[0].w == conv.dst.w &&
               conv.x.size * conv.y.size <= MAX_PATCH_TAPS &&
               halo_pixels(conv) * ROW_BYTES < gpu->shared_bytes_per_block && tensor_map_encoder();
    return kernel.method != METHOD_DIRECT || gpu->target.arch >= 800;
}

/* The size of one phase of a convolution, or of its weight gradient, as a GEMM for a certain kernel. */
struct GemmProblem {
    const GemmKernel &kernel; /* whose tiles it is cut into */
    int pixels;               /* the phase's outputs in the whole batch */
    int groups;               /* after merging */
    int group_filters;        /* N */
    int group_chunks;         /* the chunks of one group's channels in a pixel */
    int filter_chunks;        /* the chunks of input that one output reads */
    int m;                    /* the pixels; for a weight gradient, the padded weights of a filter */
    int k_tiles;              /* along a filter; for a weight gradient, along the pixels */
    int taps;                 /* in the phase's window */
    int box_rows, patch_rows; /* for METHOD_PATCH, as in PatchParams */

    GemmProblem(const GemmKernel &for_kernel, const dn__op &op, int images, const Phase &x, const Phase &y)
        : kernel(for_kernel)
    {
        const GemmWeightShape shape(op);
        const int chunk_values = values_per_chunk(kernel.precision);
        pixels = images * y.outputs * x.outputs;
        groups = shape.groups;
        group_filters = shape.group_filters;
        group_chunks = shape.group_channels / chunk_values;
        filter_chunks = (is_planar(op.src[0]) ? 1 : x.window.size * y.window.size) * group_chunks;
        if (kernel.is_weight_gradient) {
            m = filter_chunks * chunk_values;
            k_tiles = dn__ceil_div(pixels, 8 * chunk_values);
        } else {
            m = pixels;
            k_tiles = dn__max(dn__ceil_div(filter_chunks, 8), 1);
        }
        taps = x.window.size * y.window.size;
        box_rows = patch_rows = 0;
        if (kernel.method == METHOD_PATCH) {
            const int rows = kernel.tile_m + (int)halo_pixels(op), boxes = dn__ceil_div(rows, MAX_BOX_ROWS);
            box_rows = (int)dn__round_up(dn__ceil_div(rows, boxes), 8);
            patch_rows = boxes * box_rows;
            k_tiles = dn__ceil_div(group_chunks, 8) * taps;
        } else if (kernel.method == METHOD_DIRECT) {
            k_tiles = dn__max(dn__ceil_div(filter_chunks, 4 * DirectLoader::steps), 1);
        }
    }

    /* The tiles of the result, over all groups. */
    size_t tiles() const
    {
        return (size_t)dn__ceil_div(m, kernel.tile_m) * dn__ceil_div(group_filters, kernel.tile_n) * groups;
    }

    /* The iterations of a slice's main loop. */
    int iterations(const GemmConfig &config) const
    {
        return dn__ceil_div(dn__ceil_div(k_tiles, config.splits), config.slices);
    }

    /* The bytes that a slice loads in an iteration. In a direct GEMM's step, a thread loads 2 + 4 chunks (A and B). */
    double iteration_bytes() const
    {
        if (kernel.method == METHOD_DIRECT)
            return kernel.threads * DirectLoader::steps * 6. * sizeof(uint4);
        return (kernel.tile_n + (kernel.method == METHOD_PATCH ? (double)patch_rows / taps : kernel.tile_m)) *
               ROW_BYTES;
    }

    /* The patches that a patch GEMM must hold at once. Each serves `taps` consecutive K tiles, and the pipeline holds
     * the weights of `stages` K tiles. */
    int patches(const GemmConfig &config) const
    {
        return dn__min(dn__ceil_div(config.stages - 1, taps) + 1, k_tiles / taps);
    }

    /* The shared memory of one slice: its pipeline's stages, which at the end make way for its accumulators. */
    int slice_bytes(const GemmConfig &config) const
    {
        const int sum_bytes = kernel.tile_m * (kernel.tile_n + 8) * (int)sizeof(float);
        if (kernel.method == METHOD_DIRECT)
            return kernel.tile_m * kernel.tile_n * (int)sizeof(float);
        if (kernel.method == METHOD_PATCH)
            return (int)sizeof(PatchHeader) +
                   dn__max(config.stages * kernel.stage_bytes + patches(config) * patch_rows * ROW_BYTES, sum_bytes);
        const int stages = dn__min(config.stages + config.is_async, iterations(config));
        return dn__max(stages * kernel.stage_bytes, sum_bytes);
    }

    /* The shared memory of a block. */
    size_t shared_bytes(const GemmConfig &config) const { return (size_t)config.slices * slice_bytes(config); }

    /* The bytes of split-K's partial sums. A weight gradient passes through the workspace even with one split. */
    size_t workspace_bytes(int splits) const
    {
        if (kernel.is_weight_gradient)
            return (size_t)splits * groups * group_filters * m * sizeof(float);
        return splits > 1 && kernel.method == METHOD_IMPLICIT
                   ? tiles() * splits * kernel.tile_m * kernel.tile_n * sizeof(float)
                   : 0;
    }
};

/* What the parts of a kind of GEMM kernel cost, in cycles of one SM. */
struct GemmCosts {
    /* Latency: the time that a block takes alone. */
    double start;      /* before and after its main loop */
    double iteration;  /* of the main loop */
    double load_stall; /* added to an iteration, for a pipeline that loads one stage ahead */
    double epilogue;   /* for each value that a thread stores */
    /* Throughput: the time for which a block keeps the SM from others. */
    double multiply_adds_per_cycle, bytes_per_cycle;
    double per_tile_element; /* for each of the tile's */
    double per_thread;       /* for each of the block's */
    /* The reduction of split-K. */
    double split_sync;      /* for its synchronisation */
    double per_partial_sum; /* for each partial sum that a thread adds */
};

/* The costs of the kernels on tensor cores. They were fitted on Hopper, to the layers of YOLOv3, v4, v4-tiny, v8n and
 * 11n at batches of 1 to 32. Those of fp16 serve the patch and direct GEMMs in tf32 too, at half the multiply-adds,
 * and all in int8, where two products count as one multiply-add. */
const GemmCosts FP16_COSTS = {4000, 110, 590, 76, 1200, 64, .14, 6.1, 3200, 33};
const GemmCosts PATCH_COSTS = {2300, 270, 110, 69, 1300, 180, .23, 5, 1500, 17};
const GemmCosts DIRECT_COSTS = {2400, 1100, 12, 50, 2100, 70, .1, 3, 0, 0};
const GemmCosts TF32_WGMMA_COSTS = {3700, 210, 640, 75, 450, 69, .048, 9.6, 2700, 29};
const GemmCosts TF32_MMA_COSTS = {3700, 420, 380, 82, 370, 44, .12, 7.6, 2700, 27};

/* The costs of weight gradients, of fp32, and of GPUs before Hopper, among which only the multiply-adds differ. */
const GemmCosts GENERAL_COSTS = {1100, 170, 640, 55, 450, 45, .3, 3.6, 4400, 33};

/* The cost model's constants for a kernel on a GPU. */
GemmCosts costs_of(const Gpu *gpu, const GemmKernel &kernel)
{
    GemmCosts costs = GENERAL_COSTS;
    if (is_fp16_or_int8(kernel))
        costs.multiply_adds_per_cycle = gpu->target.has_wgmma ? 2100 : 900;
    if (kernel.method != METHOD_IMPLICIT) {
        costs = kernel.method == METHOD_PATCH ? PATCH_COSTS : DIRECT_COSTS;
        costs.multiply_adds_per_cycle /= is_fp16_or_int8(kernel) ? 1 : 2;
    } else if (kernel.needs_wgmma) {
        costs = kernel.precision == DN_TF32 ? TF32_WGMMA_COSTS : costs;
    } else if (kernel.precision == DN_FP32 || gpu->target.arch < 750) {
        /* On the CUDA cores, a larger tile loads less for each multiply-add. */
        costs.multiply_adds_per_cycle = 40 + kernel.tile_m * kernel.tile_n / 230.;
    } else if (!kernel.is_weight_gradient && gpu->target.arch >= 900) {
        costs = is_fp16_or_int8(kernel) ? FP16_COSTS : TF32_MMA_COSTS;
        costs.multiply_adds_per_cycle *= is_fp16_or_int8(kernel) && !gpu->target.has_wgmma ? .6 : 1;
    }
    return costs;
}

/* An estimate of the blocks of a kernel that an SM's 65,536 registers have room for. A thread of the direct GEMM takes
 * 128. One of the implicit GEMM takes about 56 besides its sums, which count 2.5 times in fp32 by wgmma. */
double blocks_by_registers(const GemmKernel &kernel, double threads)
{
    if (kernel.method == METHOD_DIRECT)
        return 512 / threads;
    if (kernel.method == METHOD_PATCH) /* as in its launch bounds */
        return has_producer_warp(kernel) && kernel.tile_n == 128 ? 1 : 256 / kernel.tile_m;
    const double sums = (double)kernel.tile_m * kernel.tile_n / kernel.threads;
    return 65536 / (threads * ((kernel.needs_wgmma && kernel.precision == DN_FP32 ? 2.5 : 1) * sums + 56));
}

/* The cost model: a GEMM's cycles, as a smooth maximum (hypot) of a latency bound and a throughput bound, plus the
 * reduction of split-K. A K tile is 64 values of fp16 or 32 of fp32, and CUDA keeps 1,024 bytes of shared memory for
 * each block. The other factors are estimates. The `costs` are in cycles of one SM, but for the two rates. */
double estimate_cycles(const Gpu *gpu, const GemmProblem &problem, const GemmConfig &config)
{
    const GemmKernel &kernel = problem.kernel;
    const GemmCosts costs = costs_of(gpu, kernel);
    const bool is_patch = kernel.method == METHOD_PATCH;
    const double tile_elements = kernel.tile_m * kernel.tile_n, threads = kernel.threads * config.slices;
    const double iterations = problem.iterations(config);

    /* Occupancy: of the blocks that each SM gets, those that it holds at once. Large clusters leave some SMs idle. */
    const double usable_sms = gpu->sm_count * (is_patch && config.splits > 2 ? .85 : 1);
    const double blocks = ceil((double)problem.tiles() * config.splits / usable_sms);
    const double by_shared_memory = gpu->shared_bytes_per_sm / (problem.shared_bytes(config) + 1024.);
    const double resident = fmax(floor(fmin(fmin(blocks, by_shared_memory), blocks_by_registers(kernel, threads))), 1);

    double iteration = costs.iteration + costs.load_stall / (config.stages - 1);
    if (is_patch && !has_producer_warp(kernel))
        iteration *= 1.6;
    const double multiplying = tile_elements * (is_fp16_or_int8(kernel) ? 64 : 32) / costs.multiply_adds_per_cycle;
    const double loading = problem.iteration_bytes() / costs.bytes_per_cycle;
    const double latency =
        ceil(blocks / resident) * (iterations * iteration + costs.start + costs.epilogue * tile_elements / threads);
    const double throughput = blocks * (iterations * config.slices * hypot(multiplying, loading) +
                                        costs.per_tile_element * tile_elements + costs.per_thread * threads);

    double reduction = 0;
    if (kernel.is_weight_gradient)
        reduction = problem.workspace_bytes(config.splits) / (16. * gpu->sm_count);
    else if (config.splits > 1)
        reduction = costs.split_sync + costs.per_partial_sum * (is_patch ? 1 : config.splits) * tile_elements / threads;
    return hypot(latency, throughput) + reduction;
}

/* The number of splits to try in an attempt, counted from 1; or 0 if there are no more. A convolution tries 1, 2, 3 and
 * so on while the workspace allows, of which it gets none under the memory-saving option `lean`. A weight gradient has
 * few tiles and a long K, so it tries enough splits to give each SM `attempt` blocks. */
int splits_to_try(const dn__plan *plan, const GemmProblem &problem, int attempt)
{
    const bool is_lean = plan->options.lean;
    if (problem.kernel.is_weight_gradient) {
        const size_t limit = is_lean ? SPLIT_K_WORKSPACE_LIMIT : WEIGHT_GRADIENT_WORKSPACE_LIMIT;
        const size_t wanted = (size_t)attempt * gpu_of(plan)->sm_count / problem.tiles();
        return dn__clamp((int)std::min(wanted, limit / problem.workspace_bytes(1)), 1, problem.k_tiles);
    }
    if (attempt == 1)
        return 1;
    if (attempt > problem.k_tiles || problem.kernel.method == METHOD_DIRECT)
        return 0;
    if (problem.kernel.method == METHOD_PATCH) /* splits form a block cluster, and large ones leave SMs idle */
        return attempt <= 4 && problem.tiles() * attempt <= 2u * gpu_of(plan)->sm_count ? attempt : 0;
    const size_t limit = SPLIT_K_WORKSPACE_LIMIT / (is_fp16_or_int8(problem.kernel) ? 1 : 2);
    const bool fits =
        !is_lean && problem.tiles() <= (size_t)MAX_SPLIT_TILES && problem.workspace_bytes(attempt) <= limit;
    return fits ? attempt : 0;
}

/* A configuration that a GEMM could run in. */
struct GemmChoice {
    GemmConfig config;
    double cycles;          /* by estimate_cycles */
    size_t workspace_bytes; /* that the configuration needs */
};

/* Calls use(GemmChoice) for every configuration of one kernel that fits the GPU. */
template <class Use> void for_each_config(const dn__plan *plan, const GemmProblem &problem, Use use)
{
    const Gpu *gpu = gpu_of(plan);
    int max_stages = problem.kernel.method == METHOD_PATCH ? MAX_PATCH_STAGES : 4;
    if (gpu->target.arch < 800 || problem.kernel.method == METHOD_DIRECT)
        max_stages = 2; /* more are of no use without asynchronous copies */
    GemmConfig config = {};
    config.kernel = &problem.kernel;
    config.is_async = problem.kernel.needs_wgmma || (gpu->target.has_wgmma && is_fp16_or_int8(problem.kernel));
    for (int attempt = 1; attempt <= 16; attempt++) {
        config.splits = splits_to_try(plan, problem, attempt);
        if (!config.splits)
            break;
        for (config.slices = 1; config.slices <= problem.kernel.max_slices; config.slices *= 2)
            for (int stages : {2, 3, 4, 6, 8}) {
                config.stages = stages;
                if (stages <= max_stages && problem.shared_bytes(config) <= (size_t)gpu->shared_bytes_per_block)
                    use({config, estimate_cycles(gpu, problem, config), problem.workspace_bytes(config.splits)});
            }
    }
}

/* Calls use(GemmChoice) for every configuration of the kernels that take a convolution's input in its
 * precision. */
template <int Count, class Use>
void for_each_config(const dn__plan *plan, const dn__op &conv, const GemmKernel (&kernels)[Count], Use use)
{
    const Phase x = x_axis(conv).largest_phase(), y = y_axis(conv).largest_phase();
    for (const GemmKernel &kernel : kernels)
        if (kernel.precision == precision_of(plan, conv) && can_run(gpu_of(plan), kernel, conv))
            for_each_config(plan, GemmProblem(kernel, conv, plan->options.batch, x, y), use);
}

/* The configuration that the cost model finds fastest for a convolution. The direct GEMM's costs are known only on
 * Hopper, so before that it is left to tuning. */
template <int Count>
GemmChoice best_config(const dn__plan *plan, const dn__op &conv, const GemmKernel (&kernels)[Count])
{
    GemmChoice best = {{}, /* cycles */ DBL_MAX, 0};
    for_each_config(plan, conv, kernels, [&](const GemmChoice &choice) {
        const bool is_known = choice.config.kernel->method != METHOD_DIRECT || gpu_of(plan)->target.arch >= 900;
        if (is_known && choice.cycles < best.cycles)
            best = choice;
    });
    return best;
}

/* The parameters of one phase of a convolution, but for those that depend on the GemmConfig. Strides are in chunks.
 * `group_chunks` hold one group's channels of a pixel, and `filter_chunks` all the input that one output reads. A
 * planar input is fp32 without vectors of channels, as NCHW is. */
GemmParams gemm_params(const Gpu *gpu, const dn__op &conv, const GemmProblem &problem, const Phase &x, const Phase &y)
{
    /* K takes all taps of one span, a range of the channels, before the next span. If a pixel's channels are whole K
     * tiles, each is a span. Consecutive K tiles then differ in their tap, and so find most of their pixels in L1. */
    int span_chunks = problem.group_chunks % 8 ? problem.group_chunks : 8;
    if (is_planar(conv.src[0]))
        span_chunks = 1;

    GemmParams p = {};
    p.src = with_fp16_scale(gpu, conv.src[0]);
    p.weights = static_cast<const uint4 *>(packed_weights(conv)) +
                (y.first_tap * conv.x.size + x.first_tap) * problem.group_chunks;
    p.pixel_stride = (int)(p.src.pixel_stride * dn__type_bytes(p.src.type) / sizeof(uint4));
    p.filter_stride = GemmWeightShape(conv).taps * problem.group_chunks;
    p.tap_x_stride = x.tap_stride * problem.group_chunks;
    p.tap_y_stride = y.tap_stride * conv.x.size * problem.group_chunks;
    p.x = x;
    p.y = y;
    p.has_phases = x.output_stride * y.output_stride > 1;
    p.pixels = problem.pixels;
    p.filter_chunks = problem.filter_chunks;
    p.group_chunks = problem.group_chunks;
    p.group_filters = problem.group_filters;
    p.k_tiles = problem.k_tiles;
    p.padding = (uint8_t)p.src.zero_point * 0x01010101u;
    p.n_tiles = fast_divmod(dn__ceil_div(problem.group_filters, problem.kernel.tile_n));
    p.groups = fast_divmod(problem.groups);
    p.image_pixels = fast_divmod(y.outputs * x.outputs);
    p.row_pixels = fast_divmod(x.outputs);
    p.span_k_chunks =
        fast_divmod(span_chunks * dn__max(x.window.size * y.window.size, 1)); /* a phase may have no taps */
    p.span_chunks = fast_divmod(span_chunks);
    p.taps_x = fast_divmod(dn__max(x.window.size, 1));
    p.epilogue = epilogue_of(gpu, conv);
    p.partial_sums = reinterpret_cast<float *>(gpu->workspace);
    p.finished_blocks = gpu->finished_blocks;
    p.layer_for_errors = layer_for_errors_of(gpu, conv);
    return p;
}

/* Describes a tensor of [z][y][x] elements to the TMA, with boxes of 128 bytes along x. The strides are in chunks.
 * Returns false if the driver refuses. */
bool encode_tensor_map(TensorMap *map, dn__type type, const void *data, const uint64_t (&lengths)[3], size_t y_stride,
                       size_t z_stride, unsigned box_y, unsigned box_z)
{
    enum { UINT8 = 0, FLOAT16 = 6, FLOAT32 = 7, SWIZZLE_128_BYTES = 3, L2_PROMOTION_128_BYTES = 2 }; /* as in cuda.h */
    const uint64_t strides[] = {y_stride * sizeof(uint4), z_stride * sizeof(uint4)};
    const unsigned box[] = {128 / (unsigned)dn__type_bytes(type), box_y, box_z}, steps[] = {1, 1, 1};
    const int element = type == DN__I8 ? UINT8 : type == DN__F16 ? FLOAT16 : FLOAT32;
    return !tensor_map_encoder()(map, element, /* rank */ 3, data, lengths, strides, box, steps, /* interleave */ 0,
                                 SWIZZLE_128_BYTES, L2_PROMOTION_128_BYTES, /* fill */ 0);
}

/* Queues patch_gemm_kernel, with the TMA tensor maps of its input and weights. `box_rows` is the pixels of one TMA
 * copy, and tap_rows[tap] is the tap's offset in pixels within the patch. */
cudaError_t launch_patch_gemm(const Gpu *gpu, LaunchConfig launch_config, const GemmProblem &problem,
                              const GemmConfig &config, const GemmParams &p)
{
    const uint64_t channels = dn__round_up(p.src.c, 8), pixels = p.pixels;
    PatchParams patch = {};
    patch.box_rows = problem.box_rows;
    patch.patch_rows = problem.patch_rows;
    patch.taps = fast_divmod(problem.taps);
    patch.patches = problem.patches(config); /* that shared memory has room for */
    for (int tap = 0, size = p.x.window.size; tap < problem.taps; tap++)
        patch.tap_rows[tap] = tap / size * p.y.window.dilation * p.src.w + tap % size * p.x.window.dilation;
    if (!encode_tensor_map(&patch.pixels, p.src.type, p.src.data, {channels, pixels, 1}, p.pixel_stride,
                           p.pixel_stride * pixels, problem.box_rows, 1) ||
        !encode_tensor_map(&patch.weights, p.src.type, p.weights,
                           {channels, (uint64_t)problem.taps, (uint64_t)p.group_filters}, p.group_chunks,
                           p.filter_stride, 1, problem.kernel.tile_n))
        return cudaErrorInvalidValue;
    launch_config.has_clusters = config.splits > 1;
    return launch(gpu, launch_config, problem.kernel.patch_function, p, patch);
}

/* Queues the GEMM of one phase of a convolution: the outputs that read the same taps, which are all of them unless it
 * is transposed. Its blocks may also prefetch the next convolution's weights into L2. */
cudaError_t launch_gemm_phase(const Gpu *gpu, const dn__op &conv, const OpState &state, int images, const Phase &x,
                              const Phase &y)
{
    GemmConfig config = state.gemm;
    const GemmKernel &kernel = *config.kernel;
    const GemmProblem problem(kernel, conv, images, x, y);
    config.splits = dn__min(config.splits, problem.k_tiles);
    GemmParams p = gemm_params(gpu, conv, problem, x, y);
    p.stages = config.stages;
    p.slice_stride = problem.slice_bytes(config) / (int)sizeof(uint4);
    p.slices = fast_divmod(config.slices);
    p.splits = fast_divmod(config.splits);
    if (state.prefetched) {
        p.next_weights = static_cast<const char *>(state.prefetched->weights);
        p.prefetching_blocks = (int)std::min<size_t>(problem.tiles() * config.splits, gpu->sm_count);
        p.prefetch_bytes =
            (int)(std::min(state.prefetched->weight_bytes, gpu->l2_bytes / 4) / p.prefetching_blocks / 16 * 16);
        p.prefetching_blocks = p.prefetch_bytes ? p.prefetching_blocks : 0;
    }
    const dim3 grid((unsigned)problem.tiles(), config.splits), block(kernel.threads, config.slices);
    const LaunchConfig launch_config = {grid, block, problem.shared_bytes(config), MAY_START_EARLY};
    if (kernel.method == METHOD_PATCH)
        return launch_patch_gemm(gpu, launch_config, problem, config, p);
    return launch(gpu, launch_config, kernel.function, p);
}

/* Queues a GEMM for each phase of a convolution. */
cudaError_t launch_gemm(const Gpu *gpu, const dn__op &conv, const OpState &state, int images)
{
    const ConvAxis x = x_axis(conv), y = y_axis(conv);
    for (int i = 0; i < y.phase_count(); i++)
        for (int j = 0; j < x.phase_count(); j++)
            CUDA_TRY(launch_gemm_phase(gpu, conv, state, images, x.phase(j), y.phase(i)));
    return cudaSuccess;
}

/* == Libraries ========================================================================================================
 * What cuBLAS and cuDNN have in common. Both read the implicit GEMM's packed weights as they are, so an op that one
 * refuses, when planning or when running, simply falls back to that GEMM. Neither is initialised before a plan has a
 * use for it. Uses: GEMM configurations, Forward ops. */

/* A library that can do the work of the implicit GEMM. Its functions are null if it was not compiled in. */
struct Library {
    const char *name;
    const char *build_switch; /* that compiles it in */
    size_t overhead_bytes;    /* of its handle and its code, as seen with CUDA 13 and cuDNN 9 */
    /* Loads it for a plan, unless it is loaded. Returns false if it cannot be used. */
    bool (*open)(Gpu *gpu);
    /* Whether it takes a convolution or a weight gradient. If so, it loads and reserves what it needs for that. */
    bool (*accept)(const dn__plan *plan, const dn__op &op, OpState *state);
    /* Queues an op: a convolution with its epilogue, or a weight gradient's sums into the workspace, as those of a
     * single split. Returns false if it refuses. */
    bool (*multiply)(const dn__plan *plan, const dn__op &op, const OpState &state, int images);
};

/* A convolution as it is, or for a weight gradient the convolution that it trains, with its output's delta as dst. */
dn__op convolution_of(const dn__op &op)
{
#ifndef DARKNET_NO_TRAINING
    if (op.kind == DN__OP_CONV_WEIGHT_GRADIENT)
        return dn__forward_conv(&op);
#endif
    return op;
}

/* Whether a convolution is a single GEMM over an NHWC tensor. In int8, its input must be stored in int8 already. In
 * floats, dst holds the sums until the epilogue, and so must not be int8. */
bool suits_libraries(const dn__op &conv)
{
    return !is_planar(conv.src[0]) && conv.conv.groups == 1 && conv.conv.mode != DN__CONV_BACKWARD_TRANSPOSED &&
           (is_int8_conv(conv) ? !rounds_own_input(conv) : conv.dst.type != DN__I8);
}

/* Whether a convolution's input is its own im2col matrix. */
bool is_pointwise(const dn__op &conv)
{
    for (const dn__window &window : {conv.x, conv.y})
        if (window.size != 1 || window.stride != 1 || window.pad)
            return false;
    return conv.src[0].h == conv.dst.h && conv.src[0].w == conv.dst.w;
}

/* A library's alpha, a factor on its sums. For inference in fp16, the weights were scaled up to the top of fp16's
 * range, and the sums, which it stores in fp16 before the epilogue, would overflow without it. */
float library_alpha(const dn__plan *plan) { return float_precision(plan) == DN_FP16 && !plan->train ? 1 / 65536.f : 1; }

/* Applies the epilogue, in place, to the sums that a library has written to dst. An fp16 sum that is not finite sets
 * dst's overflow flag, and an infinite one is clamped. The library knew nothing of the tensors' fp16 scales and
 * multiplied by `alpha`, so the sums are corrected for both. */
__global__ void library_epilogue_kernel(const Epilogue epilogue, const VectorIndexer indexer, float src_scale,
                                        float alpha, const LayerMarker layer_for_errors)
{
    wait_for_previous_kernel(layer_for_errors);
    if (thread_index() >= (size_t)indexer.count)
        return;
    const VectorIndex at(indexer, (int)thread_index());
    const dn__tensor &dst = epilogue.dst;
    Vector sums = load_vector(dst, at.pixel, at.channel);
    UNROLL
    for (int i = 0; i < 8; i++) {
        if (dst.type == DN__F16 && !dn__is_finite(sums[i]))
            dst.range_flags[FLAG_OVERFLOWED] = 1;
        if (dst.type == DN__F16 && fabsf(sums[i]) > FLT_MAX)
            sums[i] = copysignf(HALF_MAX, sums[i]);
    }
    apply_epilogue(epilogue, at.pixel, at.channel, src_scale / dst.scale / alpha, sums);
}

/* Queues the epilogue of a convolution whose sums a library has written. */
cudaError_t launch_library_epilogue(const dn__plan *plan, const dn__op &conv, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const VectorIndexer indexer = vector_indexer(conv.dst, images, conv.dst.c);
    return launch(gpu, linear_grid(indexer.count, AFTER_PREVIOUS), library_epilogue_kernel, epilogue_of(gpu, conv),
                  indexer, with_fp16_scale(gpu, conv.src[0]).scale, library_alpha(plan),
                  layer_for_errors_of(gpu, conv));
}

/* == cuBLAS ===========================================================================================================
 * A convolution and its weight gradient as plain matrix products. The input of a 1 x 1 convolution, and so of a
 * connected or recurrent layer, is already their operand. For any other, the im2col matrix is written out, some pixels
 * at a time. Sums of int8 pass through the workspace. cuBLAS is loaded at run time, as linking it would slow every
 * start. Uses: Libraries. */

#ifdef DARKNET_CUBLAS
const size_t CUBLAS_WORKSPACE_BYTES = 4 * MIB; /* for its own use */
const size_t IM2COL_BYTES = 32 * MIB;          /* the most at a time, unless a single row is longer */

/* The functions of cuBLAS that we call. */
struct CublasApi {
    decltype(&cublasCreate_v2) create;
    decltype(&cublasDestroy_v2) destroy;
    decltype(&cublasSetStream_v2) set_stream;
    decltype(&cublasSetWorkspace_v2) set_workspace;
    decltype(&cublasSetMathMode) set_math_mode;
    cublasStatus_t (*gemm)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void *,
                           const void *, cudaDataType, int, const void *, cudaDataType, int, const void *, void *,
                           cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t);
    cublasStatus_t (*batched_gemm)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void *,
                                   const void *, cudaDataType, int, long long, const void *, cudaDataType, int,
                                   long long, const void *, void *, cudaDataType, int, long long, int,
                                   cublasComputeType_t, cublasGemmAlgo_t);
    bool is_loaded; /* all of them were found */

    CublasApi()
    {
        char name[32];
#ifdef _WIN32
        snprintf(name, sizeof name, "cublas64_%d.dll", CUBLAS_VER_MAJOR);
        const HMODULE library = LoadLibraryA(name);
        const auto symbol = GetProcAddress;
#else
        snprintf(name, sizeof name, "libcublas.so.%d", CUBLAS_VER_MAJOR);
        void *const library = dlopen(name, RTLD_LAZY);
        const auto symbol = dlsym;
#endif
        auto find = [&](auto &function, const char *function_name) {
            function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(symbol(library, function_name));
            return function != nullptr;
        };
        is_loaded = library && find(create, "cublasCreate_v2") && find(destroy, "cublasDestroy_v2") &&
                    find(set_stream, "cublasSetStream_v2") && find(set_workspace, "cublasSetWorkspace_v2") &&
                    find(set_math_mode, "cublasSetMathMode") && find(gemm, "cublasGemmEx") &&
                    find(batched_gemm, "cublasGemmStridedBatchedEx");
    }
};

/* Loads cuBLAS on the first call. */
const CublasApi &cublas_api()
{
    static const CublasApi api;
    return api;
}

/* Library::open: loads cuBLAS, and creates a handle on the plan's stream. Sums stay in fp32 also where it splits K. */
bool cublas_open(Gpu *gpu)
{
    const CublasApi &api = cublas_api();
    if (!gpu->cublas && (!api.is_loaded || api.create(&gpu->cublas))) {
        gpu->cublas = nullptr;
        return false;
    }
    return !api.set_stream(gpu->cublas, gpu->stream) &&
           !api.set_math_mode(gpu->cublas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
}

/* Destroys whatever cublas_open has created. */
void cublas_close(Gpu *gpu)
{
    if (gpu->cublas)
        cublas_api().destroy(gpu->cublas);
}

/* Writes the im2col matrix's rows from `first_pixel` on, each as [tap][channel] like a packed filter. There is a thread
 * for each chunk of 16 bytes. `row_chunks` divides by the chunks of a row, and its divmod leaves the remainder in its
 * argument. */
__global__ void im2col_kernel(const GemmParams p, int first_pixel, int chunks, FastDivmod row_chunks, uint4 *rows)
{
    wait_for_previous_kernel(p.layer_for_errors);
    if (thread_index() >= (size_t)chunks)
        return;
    int chunk = (int)thread_index();
    const int row = row_chunks.divmod(chunk);
    const TapOffset tap = tap_offset(p, chunk);
    const WindowOrigin origin = window_origin(p, first_pixel + row, /* group */ 0);
    rows[(size_t)row * p.filter_chunks + tap.weight_offset] =
        is_in_src(p, origin, tap) ? *im2col_chunk(p, origin, tap) : padding_chunk(p);
}

/* Applies the epilogue to the integer sums, [pixel][filter], of the pixels from `first_pixel` on. There is a thread for
 * each vector of 8 filters. */
__global__ void integer_epilogue_kernel(const GemmParams p, int first_pixel, int vectors, FastDivmod vectors_per_pixel,
                                        const int *sums)
{
    if (thread_index() >= (size_t)vectors)
        return;
    int vector = (int)thread_index();
    const int pixel = first_pixel + vectors_per_pixel.divmod(vector);
    Vector v;
    UNROLL
    for (int i = 0; i < 8; i++)
        v[i] = (float)sums[8 * thread_index() + i];
    apply_epilogue(p.epilogue, pixel, 8 * vector, p.src.scale, v);
}

/* An op as cuBLAS's products. The workspace holds sums that do not go to dst, im2col's rows, and cuBLAS's own part. */
struct CublasProblem {
    const dn__op conv;              /* see convolution_of */
    const GemmProblem gemm;         /* its size */
    size_t im2col_offset;           /* in the workspace */
    size_t cublas_workspace_offset; /* in the workspace */
    int pixels_at_once;             /* in one product */

    CublasProblem(const dn__op &op, const OpState &state, int images)
        : conv(convolution_of(op)), gemm(*state.gemm.kernel, conv, images, x_axis(conv).phase(0), y_axis(conv).phase(0))
    {
        const size_t row_bytes = is_pointwise(conv) ? 0 : gemm.filter_chunks * sizeof(uint4);
        const size_t sum_bytes = is_int8_conv(op) ? gemm.group_filters * sizeof(int) : 0;
        pixels_at_once = gemm.pixels;
        if (row_bytes + sum_bytes)
            pixels_at_once = dn__clamp((int)(IM2COL_BYTES / (row_bytes + sum_bytes)), 1, gemm.pixels);
        im2col_offset = dn__round_up(gemm.workspace_bytes(1) + pixels_at_once * sum_bytes, 256);
        cublas_workspace_offset = im2col_offset + dn__round_up(pixels_at_once * row_bytes, 256);
    }
};

/* Library::accept: whether cuBLAS can run a convolution or a weight gradient. If so, it reserves the workspace. */
bool cublas_accept(const dn__plan *plan, const dn__op &op, OpState *state)
{
    if (!suits_libraries(convolution_of(op)) || !cublas_open(gpu_of(plan)))
        return false;
    reserve_workspace(gpu_of(plan),
                      CublasProblem(op, *state, plan->options.batch).cublas_workspace_offset + CUBLAS_WORKSPACE_BYTES);
    return true;
}

/* Library::multiply: queues a convolution with its epilogue, or a weight gradient's sums, and returns false if that
 * fails. cuBLAS's matrices lie by columns, so each of its columns is a pixel or a filter:
 *   dst[filters x pixels] = weights^T im2col,  weight deltas[fan-in x filters] = im2col deltas^T
 * A row of the im2col matrix has p.filter_chunks chunks of 16 bytes. phase(0) is all outputs, as only a transposed
 * convolution, which cuBLAS is not given, divides them into phases (sets that use the same filter elements). */
bool cublas_multiply(const dn__plan *plan, const dn__op &op, const OpState &state, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const CublasApi &api = cublas_api();
    const CublasProblem problem(op, state, images);
    const dn__op &conv = problem.conv;
    const GemmParams p = gemm_params(gpu, conv, problem.gemm, x_axis(conv).phase(0), y_axis(conv).phase(0));
    const cudaDataType type = float_precision(plan) == DN_FP16 ? CUDA_R_16F : CUDA_R_32F;
    const cublasComputeType_t compute = plan->precision == DN_TF32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    const int element_bytes = (int)dn__type_bytes(conv.src[0].type), fan_in = p.filter_chunks * 16 / element_bytes;
    const int dst_stride = (int)conv.dst.pixel_stride,
              im2col_stride = is_pointwise(conv) ? (int)p.src.pixel_stride : fan_in;
    const float alpha = library_alpha(plan), zero = 0, one = 1;
    const int integer_zero = 0, integer_one = 1, vectors_per_pixel = p.group_filters / 8;
    if (api.set_workspace(gpu->cublas, gpu->workspace + problem.cublas_workspace_offset, CUBLAS_WORKSPACE_BYTES))
        return false;
    for (int first = 0; first < p.pixels; first += problem.pixels_at_once) {
        const int pixels = dn__min(problem.pixels_at_once, p.pixels - first);
        char *dst = static_cast<char *>(conv.dst.data) + (size_t)first * dst_stride * element_bytes;
        void *im2col = gpu->workspace + problem.im2col_offset;
        if (is_pointwise(conv)) /* the input is its own im2col matrix */
            im2col = static_cast<char *>(p.src.data) + (size_t)first * im2col_stride * element_bytes;
        if (!is_pointwise(conv) &&
            launch(gpu, linear_grid((size_t)pixels * p.filter_chunks, AFTER_PREVIOUS), im2col_kernel, p, first,
                   pixels * p.filter_chunks, fast_divmod(p.filter_chunks), static_cast<uint4 *>(im2col)))
            return false;
        cublasStatus_t status;
        if (is_int8_conv(op))
            status = api.gemm(gpu->cublas, CUBLAS_OP_T, CUBLAS_OP_N, p.group_filters, pixels, fan_in, &integer_one,
                              p.weights, CUDA_R_8I, fan_in, im2col, CUDA_R_8I, im2col_stride, &integer_zero,
                              gpu->workspace, CUDA_R_32I, p.group_filters, CUBLAS_COMPUTE_32I, CUBLAS_GEMM_DEFAULT);
        else if (op.kind == DN__OP_CONV)
            status = api.gemm(gpu->cublas, CUBLAS_OP_T, CUBLAS_OP_N, p.group_filters, pixels, fan_in, &alpha, p.weights,
                              type, fan_in, im2col, type, im2col_stride, &zero, dst, type, dst_stride, compute,
                              CUBLAS_GEMM_DEFAULT);
        else
            status = api.gemm(gpu->cublas, CUBLAS_OP_N, CUBLAS_OP_T, fan_in, p.group_filters, pixels, &one, im2col,
                              type, im2col_stride, dst, type, dst_stride, first ? &one : &zero, gpu->workspace,
                              CUDA_R_32F, fan_in, compute, CUBLAS_GEMM_DEFAULT);
        if (status ||
            (is_int8_conv(op) && launch(gpu, linear_grid((size_t)pixels * vectors_per_pixel, AFTER_PREVIOUS),
                                        integer_epilogue_kernel, p, first, pixels * vectors_per_pixel,
                                        fast_divmod(vectors_per_pixel), reinterpret_cast<const int *>(gpu->workspace))))
            return false;
    }
    return op.kind != DN__OP_CONV || is_int8_conv(op) || !launch_library_epilogue(plan, op, images);
}

/* Writes a line with cuBLAS's version. It does not load it. */
void cublas_describe(char *text, size_t size)
{
    snprintf(text, size, "cuBLAS: compiled with %d.%d\n", CUBLAS_VER_MAJOR, CUBLAS_VER_MINOR);
}

const Library cublas_library = {"cuBLAS", "DARKNET_CUBLAS", 72 * MIB, cublas_open, cublas_accept, cublas_multiply};
#else
void cublas_close(Gpu *) {}
void cublas_describe(char *text, size_t size) { snprintf(text, size, "cuBLAS: not compiled in\n"); }
const Library cublas_library = {"cuBLAS", "DARKNET_CUBLAS", 0, nullptr, nullptr, nullptr};
#endif

/* == cuDNN ============================================================================================================
 * Convolutions of floats by cuDNN: forwards, and in training those that give the delta of an input at a stride of 1.
 * Uses: Libraries. */

#ifdef DARKNET_CUDNN
const size_t CUDNN_WORKSPACE_LIMIT = 64 * MIB;

/* The major version in a result of cudnnGetVersion, whose format changed with version 9. */
int cudnn_major(size_t version) { return (int)(version >= 90000 ? version / 10000 : version / 1000); }

/* Whether the cuDNN that was loaded has kernels for a GPU. Version 9.11 dropped Maxwell, Pascal and Volta. */
bool cudnn_supports(int capability) { return capability >= 75 || cudnnGetVersion() < 91100; }

/* Library::open: creates the handle and the descriptors. The major version must be the one of this build. */
bool cudnn_open(Gpu *gpu)
{
    if (gpu->cudnn_conv)
        return true;
    if (!gpu->cudnn && (cudnn_major(cudnnGetVersion()) != CUDNN_MAJOR || !cudnn_supports(gpu->capability) ||
                        cudnnCreate(&gpu->cudnn))) {
        gpu->cudnn = nullptr;
        return false;
    }
    return !cudnnSetStream(gpu->cudnn, gpu->stream) &&
           (gpu->cudnn_src || !cudnnCreateTensorDescriptor(&gpu->cudnn_src)) &&
           (gpu->cudnn_dst || !cudnnCreateTensorDescriptor(&gpu->cudnn_dst)) &&
           (gpu->cudnn_filters || !cudnnCreateFilterDescriptor(&gpu->cudnn_filters)) &&
           !cudnnCreateConvolutionDescriptor(&gpu->cudnn_conv);
}

/* Destroys whatever cudnn_open has created. */
void cudnn_close(Gpu *gpu)
{
    if (gpu->cudnn_conv)
        cudnnDestroyConvolutionDescriptor(gpu->cudnn_conv);
    if (gpu->cudnn_filters)
        cudnnDestroyFilterDescriptor(gpu->cudnn_filters);
    if (gpu->cudnn_dst)
        cudnnDestroyTensorDescriptor(gpu->cudnn_dst);
    if (gpu->cudnn_src)
        cudnnDestroyTensorDescriptor(gpu->cudnn_src);
    if (gpu->cudnn)
        cudnnDestroy(gpu->cudnn);
}

/* cuDNN's name for the type of an fp32 or fp16 tensor. */
cudnnDataType_t cudnn_type(const dn__tensor &t) { return t.type == DN__F16 ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT; }

/* Describes an NHWC tensor, with its padding channels. Returns false if cuDNN cannot take it. */
bool cudnn_set_tensor(cudnnTensorDescriptor_t descriptor, const dn__tensor &t, int images)
{
    return t.image_stride * images < INT32_MAX &&
           !cudnnSetTensor4dDescriptorEx(descriptor, cudnn_type(t), images, (int)dn__round_up(t.c, 8), t.h, t.w,
                                         (int)t.image_stride, 1, (int)t.pixel_stride * t.w, (int)t.pixel_stride);
}

/* Fills in all descriptors for a convolution. Returns false if cuDNN cannot take it, or if its size of a dilated output
 * is not Darknet's. */
bool cudnn_set_descriptors(const dn__plan *plan, const dn__op &op, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const GemmWeightShape shape(op);
    int n, c, h, w;
    return cudnn_set_tensor(gpu->cudnn_src, op.src[0], images) && cudnn_set_tensor(gpu->cudnn_dst, op.dst, images) &&
           !cudnnSetFilter4dDescriptor(gpu->cudnn_filters, cudnn_type(op.src[0]), CUDNN_TENSOR_NHWC,
                                       shape.group_filters, shape.group_channels, op.y.size, op.x.size) &&
           !cudnnSetConvolution2dDescriptor(gpu->cudnn_conv, op.y.pad, op.x.pad, op.y.stride, op.x.stride,
                                            op.y.dilation, op.x.dilation, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT) &&
           !cudnnSetConvolutionMathType(gpu->cudnn_conv,
                                        plan->precision == DN_FP32 ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH) &&
           !cudnnGetConvolution2dForwardOutputDim(gpu->cudnn_conv, gpu->cudnn_src, gpu->cudnn_filters, &n, &c, &h,
                                                  &w) &&
           h == op.dst.h && w == op.dst.w;
}

/* Whether cuDNN can run a convolution (the callback Library::accept). If so, picks the first algorithm by cuDNN's
 * heuristics whose workspace fits, and reserves that workspace. */
bool cudnn_accept(const dn__plan *plan, const dn__op &op, OpState *state)
{
    Gpu *gpu = gpu_of(plan);
    cudnnConvolutionFwdAlgoPerf_t ranked[CUDNN_CONVOLUTION_FWD_ALGO_COUNT];
    int count = 0;
    size_t bytes;
    if (op.kind != DN__OP_CONV || is_int8_conv(op) || !suits_libraries(op) || !cudnn_open(gpu) ||
        !cudnn_set_descriptors(plan, op, plan->options.batch) ||
        cudnnGetConvolutionForwardAlgorithm_v7(gpu->cudnn, gpu->cudnn_src, gpu->cudnn_filters, gpu->cudnn_conv,
                                               gpu->cudnn_dst, CUDNN_CONVOLUTION_FWD_ALGO_COUNT, &count, ranked))
        return false;
    for (int i = 0; i < count; i++) {
        state->cudnn_algorithm = ranked[i].algo;
        if (!ranked[i].status &&
            !cudnnGetConvolutionForwardWorkspaceSize(gpu->cudnn, gpu->cudnn_src, gpu->cudnn_filters, gpu->cudnn_conv,
                                                     gpu->cudnn_dst, ranked[i].algo, &bytes) &&
            bytes <= CUDNN_WORKSPACE_LIMIT) {
            reserve_workspace(gpu, bytes);
            return true;
        }
    }
    return false;
}

/* Library::multiply: queues cuDNN's convolution and then our epilogue. Returns false if either fails. */
bool cudnn_multiply(const dn__plan *plan, const dn__op &op, const OpState &state, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const float alpha = library_alpha(plan), beta = 0; /* alpha keeps sums in fp16 from overflowing */
    return cudnn_set_descriptors(plan, op, images) &&
           !cudnnConvolutionForward(gpu->cudnn, &alpha, gpu->cudnn_src, op.src[0].data, gpu->cudnn_filters,
                                    packed_weights(op), gpu->cudnn_conv,
                                    (cudnnConvolutionFwdAlgo_t)state.cudnn_algorithm, gpu->workspace,
                                    gpu->workspace_bytes, &beta, gpu->cudnn_dst, op.dst.data) &&
           !launch_library_epilogue(plan, op, images);
}

/* Writes a line with cuDNN's versions, and fails if the loaded one does not suit this build or a GPU. */
dn_status cudnn_describe(int capability, char *text, size_t size, dn_error *error)
{
    size_t loaded = cudnnGetVersion();
    snprintf(text, size, "cuDNN: compiled with %d.%d.%d, loaded %d.%d.%d\n", CUDNN_MAJOR, CUDNN_MINOR, CUDNN_PATCHLEVEL,
             cudnn_major(loaded), (int)(loaded % (loaded >= 90000 ? 10000 : 1000) / 100), (int)(loaded % 100));
    if (!cudnn_supports(capability))
        return dn__fail(error, DN_ERROR_DEVICE,
                        "cuDNN 9.11 and later do not support this card, so cuDNN goes unused; install 9.10 or older");
    if (cudnn_major(loaded) == CUDNN_MAJOR)
        return DN_OK;
    return dn__fail(error, DN_ERROR_DEVICE,
                    "cuDNN %d was loaded, but this build is for cuDNN %d, so it goes unused; "
                    "build again, or put the right one first in the library path",
                    cudnn_major(loaded), CUDNN_MAJOR);
}

const Library cudnn_library = {"cuDNN", "DARKNET_CUDNN", 64 * MIB, cudnn_open, cudnn_accept, cudnn_multiply};
#else
const Library cudnn_library = {"cuDNN", "DARKNET_CUDNN", 0, nullptr, nullptr, nullptr};
void cudnn_close(Gpu *) {}
bool cudnn_supports(int) { return false; }

dn_status cudnn_describe(int, char *text, size_t size, dn_error *)
{
    snprintf(text, size, "cuDNN: not compiled in\n");
    return DN_OK;
}
#endif

/* == Inference algorithms =============================================================================================
 * For each kernel of inference: which ops it supports, and how an op becomes its arguments. A vector is 8 consecutive
 * channels of a pixel of an NHWC tensor, and a planar tensor is fp32 with unpadded channels, as the input is. A plain
 * definition is darknet.h's reference implementation of an op. Uses: cuBLAS, cuDNN. */

/* Whether all of an op's tensors are fp32, or fp16 without a fixed scale, as load_vector and store_vector need. */
bool has_vector_types(const dn__op &op)
{
    for (const dn__tensor &src : op.src)
        if (src.c && !has_vector_type(src))
            return false;
    return !op.dst.c || has_vector_type(op.dst);
}

/* A copy of an op whose int8 tensors have the float `type` instead. With it, a kernel that also takes int8 can use the
 * checks for float tensors. */
dn__op with_int8_as(dn__type type, dn__op op)
{
    for (dn__tensor *t : {&op.src[0], &op.src[1], &op.dst})
        if (t->type == DN__I8) {
            t->type = type;
            t->scale = 1;
        }
    return op;
}

/* Whether an op's result and its first two operands consist of vectors that load_vector and store_vector take. */
bool has_vectors(const dn__op &op)
{
    return has_vector_types(op) && !is_planar(op.dst) && !is_planar(op.src[0]) &&
           !(op.src[1].c && is_planar(op.src[1]));
}

/* Whether all of an op's NHWC tensors have the type of the plan's precision, and the planar ones are fp32. The kernels
 * that are compiled once for each precision need that. */
bool has_plan_types(const dn__plan *plan, const dn__op &op)
{
    const dn__type plan_type = float_precision(plan) == DN_FP16 ? DN__F16 : DN__F32;
    for (const dn__tensor &t : {op.src[0], op.src[1], op.src[2], op.dst})
        if (t.c && t.type != (is_planar(t) ? DN__F32 : plan_type))
            return false;
    return has_vector_types(op);
}

/* -- Convolution -- */

/* Whether each of a convolution's filters reads one channel of its own. */
bool is_depthwise(const dn__op &conv) { return conv.conv.groups == conv.src[0].c && conv.conv.groups == conv.dst.c; }

bool supports_depthwise(const dn__plan *, const dn__op &op)
{
    return op.kind == DN__OP_CONV && is_depthwise(op) && !is_int8_conv(op) && op.src[0].type != DN__I8 &&
           has_vectors(with_int8_as(DN__F32, op));
}

/* The fastest kernel for a depthwise convolution. depthwise_kernel's template argument says whether it is transposed,
 * and unrolled_depthwise_kernel's are whether it reads fp16, and the window's size. */
auto depthwise_kernel_for(const dn__op &op) -> void (*)(DepthwiseParams, VectorIndexer, LayerMarker)
{
    const bool is_half = op.src[0].type == DN__F16;
    if (op.conv.mode == DN__CONV_BACKWARD_TRANSPOSED)
        return depthwise_kernel<true>;
    if (op.x.size == 3 && op.y.size == 3)
        return is_half ? unrolled_depthwise_kernel<true, 3> : unrolled_depthwise_kernel<false, 3>;
    if (op.x.size == 5 && op.y.size == 5)
        return is_half ? unrolled_depthwise_kernel<true, 5> : unrolled_depthwise_kernel<false, 5>;
    return depthwise_kernel<false>;
}

/* Queues a depthwise convolution, with a thread for each vector of dst. */
cudaError_t launch_depthwise(const dn__plan *plan, const dn__op &op, const OpState &, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const DepthwiseParams p = {with_fp16_scale(gpu, op.src[0]),
                               op.x,
                               op.y,
                               static_cast<const float *>(packed_weights(op)),
                               padded_filter_count(op),
                               epilogue_of(gpu, op)};
    const VectorIndexer indexer = vector_indexer(op.dst, images, op.dst.c);
    return launch(gpu, linear_grid(indexer.count, MAY_START_EARLY), depthwise_kernel_for(op), p, indexer,
                  layer_for_errors_of(gpu, op));
}

const Algorithm depthwise_algorithm = {"depthwise", supports_depthwise, launch_depthwise, nullptr, LAYOUT_DEPTHWISE};

/* The implicit GEMM takes any convolution in the plan's precision, of an NHWC or an NCHW tensor. Where the floats are
 * fp16, dst may be int8 instead, and so may the input and the residual of a convolution that multiplies in int8. */
bool supports_conv(const dn__plan *plan, const dn__op &op)
{
    const bool reads_int8 = op.src[0].type == DN__I8 || (op.src[1].c && op.src[1].type == DN__I8);
    return op.kind == DN__OP_CONV && (is_int8_conv(op) || !reads_int8) &&
           has_plan_types(plan, with_int8_as(DN__F16, op)) && !is_planar(op.dst) &&
           (!is_planar(op.src[0]) || op.src[0].pixel_stride == 1) && !(op.src[1].c && is_planar(op.src[1]));
}

/* In the order of preference. */
const Library *const libraries[] = {&cudnn_library, &cublas_library};

/* The library that the option `algorithm` asks for, or null. */
const Library *forced_library(const dn_options &options)
{
    if (options.algorithm == DN_ALGORITHM_CUBLAS)
        return &cublas_library;
    return options.algorithm == DN_ALGORITHM_CUDNN ? &cudnn_library : nullptr;
}

/* Whether a plan may use a library: it is compiled in, and the option `algorithm` allows it. The memory that one takes
 * for itself cannot be known, so none is used under the options memory_limit and `lean`. */
bool may_use(const dn__plan *plan, const Library &library)
{
    const dn_options &options = plan->options;
    return library.accept && !options.lean && !options.memory_limit &&
           (options.algorithm == DN_ALGORITHM_BEST || forced_library(options) == &library);
}

/* The fixed rules for whether a library beats one of our kernels on a convolution or its weight gradient.
 * Before Ampere ours have no asynchronous copies, and on Volta they use no tensor cores, so any large layer goes to a
 * library. From Ampere on only cuDNN wins, on large layers with windows wider than 1 that the patch GEMM cannot take.
 * In int8, cuBLAS writes sums four times as large as the result, so it is left to tuning. */
bool is_faster_by_rule(const dn__plan *plan, const dn__op &conv, const Library &library, const GemmKernel &ours)
{
    const double flops = 2. * dn__fan_in(&conv) * dn__size(&conv.dst) * plan->options.batch;
    if (is_int8_conv(conv))
        return false;
    if (gpu_of(plan)->target.arch < 800)
        return flops > .25e9 && conv.src[0].c >= 32 && conv.dst.c >= 64;
    if (&library != &cudnn_library || ours.method == METHOD_PATCH || plan->precision == DN_FP32 ||
        (plan->precision == DN_FP16 && plan->train))
        return false;
    return conv.x.size > 1 && conv.src[0].c >= 128 && conv.dst.c >= 128 &&
           flops > (plan->precision == DN_TF32 ? 10e9 : 35e9);
}

/* The library that runs an op now, or null for our own kernel. A convolution loses its library while its fp16 input or
 * output is rescaled to fit fp16's range, as a library's sums have no scale of their own. */
const Library *active_library(const Gpu *gpu, const dn__op &op, const OpState &state)
{
    const bool is_rescaled = gpu->scales[op.src[0].storage] != 1 || gpu->scales[op.dst.storage] != 1;
    return op.kind == DN__OP_CONV && is_rescaled ? nullptr : state.library;
}

/* Names an op's algorithm by its library, or by its tile and the parts into which it divides K. The % operators only
 * show the compiler that the name fits. */
void name_gemm(const Gpu *gpu, dn__op *op, const OpState &state)
{
    const GemmConfig &config = state.gemm;
    if (active_library(gpu, *op, state))
        snprintf(op->algorithm_name, sizeof op->algorithm_name, "%s", state.library->name);
    else
        snprintf(op->algorithm_name, sizeof op->algorithm_name, "%.8s GEMM %ux%u, K / %u",
                 method_names[config.kernel->method], config.kernel->tile_m % 1000u, config.kernel->tile_n % 1000u,
                 config.slices * config.splits % 10000u);
}

/* Configures the implicit GEMM of a convolution or a weight gradient, and decides whether a library runs in
 * its place. */
template <int Count> void configure_gemm(dn__plan *plan, dn__op *op, OpState *state, const GemmKernel (&kernels)[Count])
{
    const dn__op conv = convolution_of(*op);
    const GemmChoice best = best_config(plan, conv, kernels);
    state->gemm = best.config;
    reserve_workspace(gpu_of(plan), best.workspace_bytes);
    const bool will_be_tuned = plan->options.tuning_cache && op->kind == DN__OP_CONV;
    for (const Library *library : libraries)
        if (!state->library && may_use(plan, *library) &&
            (forced_library(plan->options) ||
             (!will_be_tuned && is_faster_by_rule(plan, conv, *library, *best.config.kernel))) &&
            library->accept(plan, *op, state))
            state->library = library;
    name_gemm(gpu_of(plan), op, *state);
}

/* Configures a convolution's GEMM, and reserves room for an int8 copy of its input if it must quantise that itself. */
void configure_conv(dn__plan *plan, dn__op *op, OpState *state)
{
    Gpu *gpu = gpu_of(plan);
    configure_gemm(plan, op, state, conv_kernels);
    if (rounds_own_input(*op))
        gpu->rounded_input_bytes = std::max(gpu->rounded_input_bytes, op->src[0].image_stride * plan->options.batch);
}

/* Queues the rounding of a convolution's input to int8, and has the convolution read the result. */
cudaError_t launch_input_cast(const Gpu *gpu, dn__op *conv, int images)
{
    dn__op cast = {};
    cast.kind = DN__OP_CAST;
    cast.activation = DN__LINEAR;
    cast.src[0] = with_fp16_scale(gpu, conv->src[0]);
    dn__tensor &bytes = conv->src[0];
    bytes.data = gpu->rounded_input;
    bytes.type = DN__I8;
    bytes.scale = conv->conv.input.scale;
    bytes.zero_point = conv->conv.input.zero_point;
    bytes.pixel_stride = dn__round_up(bytes.c, 16);
    bytes.image_stride = bytes.pixel_stride * bytes.h * bytes.w;
    cast.dst = bytes;
    const VectorIndexer indexer = vector_indexer(bytes, images, bytes.c);
    return launch(gpu, linear_grid(indexer.count, MAY_START_EARLY), elementwise_kernel, cast, indexer,
                  layer_for_errors_of(gpu, *conv));
}

/* Queues a convolution by cuBLAS or cuDNN if one was chosen and does not refuse, and otherwise as an implicit GEMM. */
cudaError_t launch_conv(const dn__plan *plan, const dn__op &op, const OpState &state, int images)
{
    const Gpu *gpu = gpu_of(plan);
    if (active_library(gpu, op, state) && state.library->multiply(plan, op, state, images))
        return cudaSuccess;
    dn__op conv = op;
    if (rounds_own_input(op))
        CUDA_TRY(launch_input_cast(gpu, &conv, images));
    return launch_gemm(gpu, conv, state, images);
}

/* Where a network's weights do not stay in L2 from run to run, has each convolution prefetch those of the next. It does
 * so only for inference, and from Hopper on. */
void plan_prefetching(const dn__plan *plan)
{
    Gpu *gpu = gpu_of(plan);
    size_t total = 0;
    for (int i = 0; i < plan->op_count; i++)
        total += plan->ops[i].weight_bytes;
    if (plan->train || gpu->target.arch < 900 || total < gpu->l2_bytes / 3)
        return;
    const dn__op *next = nullptr;
    for (int i = plan->op_count - 1; i >= 0; i--)
        if (gpu->ops[i].gemm.kernel) {
            gpu->ops[i].prefetched = next;
            next = &plan->ops[i];
        }
}

const Algorithm conv_algorithm = {"implicit GEMM", supports_conv, launch_conv, configure_conv, LAYOUT_GEMM};

/* -- Pooling -- */

bool supports_pool(const dn__plan *, const dn__op &op)
{
    return op.kind == DN__OP_POOL && has_vectors(with_int8_as(DN__F32, op));
}

/* Queues pool_kernel. Several lanes share a large window, unless there are enough outputs to fill the GPU anyway. */
cudaError_t launch_pool(const dn__plan *plan, const dn__op &op, const OpState &, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const VectorIndexer indexer = vector_indexer(op.dst, images, op.dst.c);
    int lanes = 1;
    if (op.y.size >= 5 && indexer.count <= 512 * gpu->sm_count)
        lanes = op.y.size < 24 ? 8 : 32;
    return launch(gpu, linear_grid((size_t)indexer.count * lanes, MAY_START_EARLY), pool_kernel,
                  with_fp16_scales(gpu, op), indexer, op.pool.mode == DN__POOL_MEAN, lanes,
                  layer_for_errors_of(gpu, op));
}

const Algorithm pool_algorithm = {"pool", supports_pool, launch_pool, nullptr, LAYOUT_NONE};

/* -- Elementwise ops, channel shuffles and padding -- */

bool supports_elementwise(const dn__plan *, const dn__op &op)
{
    return (dn__is_blockwise(&op) || op.kind == DN__OP_CAST) && has_vectors(with_int8_as(DN__F32, op));
}

bool supports_gather_channels(const dn__plan *, const dn__op &op)
{
    return op.kind == DN__OP_GATHER_CHANNELS && has_vectors(op);
}

/* Whether an op is an unfold (im2col) with a 1 x 1 window, which pads or crops. Not in training, where a crop may be
 * random. */
bool supports_pad(const dn__plan *plan, const dn__op &op)
{
    return op.kind == DN__OP_UNFOLD && op.x.size == 1 && op.y.size == 1 && !plan->train && has_vectors(op);
}

/* Queues a kernel that has a thread for each vector of dst. */
template <void (*Kernel)(dn__op, VectorIndexer, LayerMarker)>
cudaError_t launch_for_each_vector(const dn__plan *plan, const dn__op &op, const OpState &, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const VectorIndexer indexer = vector_indexer(op.dst, images, dn__end_channel(&op) - dn__first_channel(&op));
    return launch(gpu, linear_grid(indexer.count, MAY_START_EARLY), Kernel, with_fp16_scales(gpu, op), indexer,
                  layer_for_errors_of(gpu, op));
}

const Algorithm elementwise_algorithm = {"elementwise", supports_elementwise,
                                         launch_for_each_vector<elementwise_kernel>, nullptr, LAYOUT_NONE};
const Algorithm gather_channels_algorithm = {"gather channels", supports_gather_channels,
                                             launch_for_each_vector<gather_channels_kernel>, nullptr, LAYOUT_NONE};
const Algorithm pad_algorithm = {"pad", supports_pad, launch_for_each_vector<pad_kernel>, nullptr, LAYOUT_NONE};

/* -- Plain definitions -- */

bool supports_plain_rows(const dn__plan *, const dn__op &op) { return dn__row_count(&op) > 0; }

/* Queues plain_rows_kernel, with a thread for each row: a set of values that are computed together, as in a softmax. */
cudaError_t launch_plain_rows(const dn__plan *plan, const dn__op &op, const OpState &, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const size_t rows = (size_t)images * dn__row_count(&op);
    return launch(gpu, linear_grid(rows, MAY_START_EARLY), plain_rows_kernel, with_fp16_scales(gpu, op), rows,
                  layer_for_errors_of(gpu, op));
}

const Algorithm plain_rows_algorithm = {"plain", supports_plain_rows, launch_plain_rows, nullptr, LAYOUT_NONE};

/* An op as its plain definition takes it. dn__conv_at expects the biases first, so this skips the filter scales, which
 * in LAYOUT_PLAIN are all 1. */
dn__op for_plain_definition(const Gpu *gpu, dn__op op)
{
    if (op.kind == DN__OP_CONV)
        op.weights = static_cast<float *>(op.weights) + padded_filter_count(op);
    return with_fp16_scales(gpu, op);
}

/* The number of values that an op writes. */
size_t written_values(const dn__op &op, int images)
{
    return (size_t)images * (dn__end_channel(&op) - dn__first_channel(&op)) * op.dst.h * op.dst.w;
}

/* Every op of inference has a plain definition, for tensors of any type. */
bool supports_plain(const dn__plan *plan, const dn__op &) { return !plan->train; }

/* Queues plain_kernel, with a thread for each value that the op writes. */
cudaError_t launch_plain(const dn__plan *plan, const dn__op &op, const OpState &, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const size_t count = written_values(op, images);
    return launch(gpu, linear_grid(count, MAY_START_EARLY), plain_kernel, for_plain_definition(gpu, op), count,
                  layer_for_errors_of(gpu, op));
}

const Algorithm plain_algorithm = {"plain", supports_plain, launch_plain, nullptr, LAYOUT_PLAIN};

/* == Strided algorithms ===============================================================================================
 * How a strided op, which works on arrays of any rank, becomes the arguments of its kernel. A view is such an array
 * within a tensor: a start, and a stride for each axis. A row is what the op works through at one index of its outer
 * axes, and a vector is 8 consecutive elements. A gather and a grid sample keep their
 * reference implementations, which already have a thread for each value. Uses: Inference algorithms, Attention. */

/* Whether an op is of a kind, and its tensors suit the strided kernels, which count within an image in 31 bits. */
template <dn__op_kind Kind> bool supports_strided(const dn__plan *, const dn__op &op)
{
    for (const dn__tensor &t : {op.src[0], op.src[1], op.src[2], op.dst})
        if (t.c && t.image_stride > INT32_MAX / 2)
            return false;
    return op.kind == Kind && has_vector_types(op);
}

/* The stride of a view along an axis, in elements. */
int stride_of(const dn__tensor &t, const dn__view &view, int axis)
{
    const bool is_channels = view.channel_axes >> axis & 1;
    return (int)(dn__offset(&t, 0, is_channels, !is_channels) * view.steps[axis]);
}

/* Whether a view consists of aligned vectors along one of an op's axes. */
bool has_vectors_along(const dn__strided_params &loops, const dn__tensor &t, const dn__view &view, int axis)
{
    if (!t.c || stride_of(t, view, axis) != 1 || loops.shape[axis] % 8 || t.image_stride % 8)
        return false;
    for (int other = 0; other < loops.rank; other++)
        if (other != axis && loops.shape[other] > 1 && stride_of(t, view, other) % 8)
            return false;
    return dn__offset(&t, 0, view.channel, view.pixel) % 8 == 0;
}

/* A view as the kernels take it, if a row works through the op's last `row_axes` axes. Its strides run from the last
 * axis backwards. Its vector_axis is the row's axis along which vectors are contiguous and aligned, or else -1. */
Operand operand_of(const Gpu *gpu, const dn__strided_params &loops, int row_axes, const dn__tensor &t,
                   const dn__view &view)
{
    Operand operand = {with_fp16_scale(gpu, t), (int)dn__offset(&t, 0, view.channel, view.pixel), {}, {}, -1};
    for (int i = 0; i < loops.rank; i++) {
        const int axis = loops.rank - 1 - i;
        if (i >= row_axes) {
            operand.outer_strides[i - row_axes] = stride_of(t, view, axis);
            continue;
        }
        operand.strides[i] = stride_of(t, view, axis);
        if (has_vectors_along(loops, t, view, axis))
            operand.vector_axis = i;
    }
    return operand;
}

/* The arguments of a strided op's kernel. The op's last `row_axes` axes make up one row, and the outer axes count the
 * rows. Both lists of lengths start at the innermost axis. */
StridedParams strided_params(const Gpu *gpu, const dn__op &op, int row_axes)
{
    const dn__strided_params &loops = op.strided;
    StridedParams p = {};
    for (int i = 0; i < DN__MAX_SRC; i++)
        p.src[i] = operand_of(gpu, loops, row_axes, op.src[i], loops.src[i]);
    p.dst = operand_of(gpu, loops, row_axes, op.dst, loops.dst);
    p.outer_rank = loops.rank - row_axes;
    p.rows = dn__outer_loop_count(&loops, p.outer_rank);
    for (int i = 0; i < p.outer_rank; i++)
        p.outer_lengths[i] = fast_divmod(loops.shape[p.outer_rank - 1 - i]);
    for (int i = 0; i < ROW_AXES; i++)
        p.lengths[i] = i < row_axes ? loops.shape[loops.rank - 1 - i] : 1;
    p.dst_pixel_stride = fast_divmod((int)op.dst.pixel_stride);
    p.dst_padding = is_planar(op.dst) ? 0 : (int)dn__round_up(op.dst.c, 8) - op.dst.c;
    p.function = loops.function;
    p.scale = loops.scale;
    p.activation = op.activation;
    p.layer_for_errors = layer_for_errors_of(gpu, op);
    return p;
}

/* A grid with `lanes` threads for each row of each image. */
LaunchConfig row_grid(const StridedParams &p, int lanes, int images)
{
    LaunchConfig config = linear_grid((size_t)p.rows * lanes, MAY_START_EARLY);
    config.grid.y = images;
    return config;
}

/* -- Maps -- */

/* The axis along which the most of an elementwise op's tensors consist of aligned vectors, or -1. An NHWC tensor counts
 * for more than a planar one, as in a transposition the threads can run along the planar one. */
int best_vector_axis(const dn__op &op)
{
    const dn__strided_params &loops = op.strided;
    int best = -1, best_score = 0;
    for (int axis = loops.rank - 1; axis >= 0; axis--) {
        auto score_of = [&](const dn__tensor &t, const dn__view &view) {
            return has_vectors_along(loops, t, view, axis) ? 2 - is_planar(t) : 0;
        };
        int score = score_of(op.dst, loops.dst);
        for (int i = 0; i < DN__MAX_SRC; i++)
            score += score_of(op.src[i], loops.src[i]);
        if (score > best_score) {
            best = axis;
            best_score = score;
        }
    }
    return best;
}

/* Queues strided_elementwise_kernel, for an elementwise op. If there is an axis for vectors, every 8 values along it
 * become a row, which is one thread's work. The outer axes are indexed from the last, so `outer_axis` is that same
 * axis. */
cudaError_t launch_strided_elementwise(const dn__plan *plan, const dn__op &op, const OpState &, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const dn__strided_params &loops = op.strided;
    const int axis = best_vector_axis(op), outer_axis = loops.rank - 1 - axis;
    StridedParams p = strided_params(gpu, op, /* row_axes */ 0);
    if (axis >= 0) {
        auto divide = [&](Operand &operand, const dn__tensor &t, const dn__view &view) {
            operand.strides[0] = operand.outer_strides[outer_axis];
            operand.outer_strides[outer_axis] *= loops.shape[axis] > 8 ? 8 : 0; /* a single vector takes no step */
            operand.vector_axis = has_vectors_along(loops, t, view, axis) ? 0 : -1;
        };
        for (int i = 0; i < DN__MAX_SRC; i++)
            divide(p.src[i], op.src[i], loops.src[i]);
        divide(p.dst, op.dst, loops.dst);
        p.outer_lengths[outer_axis] = fast_divmod(loops.shape[axis] / 8);
        p.lengths[0] = 8;
        p.rows /= 8;
    }
    return launch(gpu, row_grid(p, /* lanes */ 1, images), strided_elementwise_kernel, p);
}

const Algorithm strided_elementwise_algorithm = {"map", supports_strided<DN__OP_ELEMENTWISE>,
                                                 launch_strided_elementwise, nullptr, LAYOUT_NONE};

/* -- Reductions, softmax and top-k -- */

/* The threads that are to share `length` values: the greatest power of two up to `most` that leaves each at least
 * `values` of them, or else 1. */
int threads_for(int length, int values, int most)
{
    int lanes = 1;
    while (lanes < most && 2 * lanes * values <= length)
        lanes *= 2;
    return lanes;
}

/* Queues reduce_kernel or row_softmax_kernel. A row has several threads if they then read neighbouring values, or if
 * there are too few rows to fill the GPU. The batch size is ignored, so that it cannot change the order of the sums. */
template <void (*Kernel)(StridedParams, int)>
cudaError_t launch_row_reduction(const dn__plan *plan, const dn__op &op, const OpState &, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const StridedParams p = strided_params(gpu, op, /* row_axes */ 1);
    int threads_per_row = threads_for(p.lengths[0], /* values for each thread */ 4, /* most */ 32);
    if (p.lengths[0] >= 8 * THREADS)
        threads_per_row = THREADS;
    else if (abs(p.src[0].strides[0]) > 8)
        threads_per_row = std::min(threads_per_row, threads_for(THREADS * gpu->sm_count, p.rows, 32));
    return launch(gpu, row_grid(p, threads_per_row, images), Kernel, p, threads_per_row);
}

const Algorithm reduce_algorithm = {"reduce", supports_strided<DN__OP_REDUCE>, launch_row_reduction<reduce_kernel>,
                                    nullptr, LAYOUT_NONE};
const Algorithm row_softmax_algorithm = {"softmax", supports_strided<DN__OP_ROW_SOFTMAX>,
                                         launch_row_reduction<row_softmax_kernel>, nullptr, LAYOUT_NONE};

bool supports_top_k(const dn__plan *plan, const dn__op &op)
{
    return supports_strided<DN__OP_TOP_K>(plan, op) && op.strided.k > 0 && op.strided.k <= MAX_TOP_K;
}

/* Queues top_k_kernel, with a block for each row. */
cudaError_t launch_top_k(const dn__plan *plan, const dn__op &op, const OpState &, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const StridedParams p = strided_params(gpu, op, 1);
    const dim3 grid(p.rows, images), block(std::max(threads_for(p.lengths[0], 2, 1024), 32));
    return launch(gpu, {grid, block, op.strided.k * sizeof(uint64_t), MAY_START_EARLY}, top_k_kernel, p, op.strided.k);
}

const Algorithm top_k_algorithm = {"top-k", supports_top_k, launch_top_k, nullptr, LAYOUT_NONE};

/* -- Matrix products and attention -- */

/* The tiling of results of `rows` by `columns`. */
WarpTiling warp_tiling(const dn__plan *plan, int rows, int columns)
{
    return {fast_divmod(dn__ceil_div(rows, WarpTile::m)), fast_divmod(dn__ceil_div(columns, WarpTile::n)),
            plan->precision == DN_FP32};
}

/* The tiles of one image. */
int tile_count(const StridedParams &p, const WarpTiling &tiling)
{
    return (int)(p.rows * tiling.row_tiles.divisor * tiling.column_tiles.divisor);
}

#ifdef DARKNET_CUBLAS
const size_t CUBLAS_MATRIX_BYTES = 256 * MIB; /* the most that one op's matrices may take in the workspace */

/* A batch of matrices in fp32 without gaps, [image][matrix][row][column], for one operand of a strided op. */
struct DenseMatrices {
    int row_axis, column_axis; /* among those within a row of the op */
    int rows, columns;         /* the lengths of those axes */
    float *values;             /* in the workspace */
};

/* Copies src[index] into dense matrices, one for each row of the op. If `index` is DN__MAX_SRC, it copies the matrices
 * into dst instead, times a factor.
 * There is a thread for each value, and the grid's y runs over the images. */
__global__ void dense_copy_kernel(const GRID_CONSTANT StridedParams p, int index, DenseMatrices dense, float factor)
{
    const size_t image_values = (size_t)p.rows * dense.rows * dense.columns;
    if (thread_index() >= image_values)
        return;
    const int column = (int)thread_index() % dense.columns, row = (int)thread_index() / dense.columns;
    const RowOffsets at(p, row / dense.rows);
    const Operand &operand = index < DN__MAX_SRC ? p.src[index] : p.dst;
    const int offset = row % dense.rows * operand.strides[dense.row_axis] + column * operand.strides[dense.column_axis];
    float &value = dense.values[blockIdx.y * image_values + thread_index()];
    if (index < DN__MAX_SRC)
        value = load_float_or_half(operand.tensor, index_in_batch(operand, at.src[index] + offset));
    else
        store_element(p, at.dst + offset, factor * value);
}

/* A matrix product or attention as cuBLAS's batched products. Views may have any strides and fp16 any scale, so the
 * operands are first copied into dense matrices. */
struct CublasMatmul {
    const dn__plan *plan;
    const StridedParams p;
    const int images;
    BumpAllocator workspace;
    DenseMatrices a, b, product;  /* product = a b; in attention, the scores of the queries and keys */
    DenseMatrices values, result; /* in attention, result = softmax(product) values */
    void *own_workspace;          /* cuBLAS's */

    CublasMatmul(const dn__plan *of_plan, const dn__op &op, int image_count)
        : plan(of_plan), p(strided_params(gpu_of(plan), op, op.kind == DN__OP_ATTENTION ? 4 : 3)),
          images(image_count), workspace{gpu_of(plan)->workspace, 0}, values(), result()
    {
        /* From the last, the axes are k, column and row; in attention, k, key, the values' channel and query. */
        const int row_axis = op.kind == DN__OP_ATTENTION ? 3 : 2;
        a = allocate(row_axis, 0);
        b = allocate(0, 1);
        product = allocate(row_axis, 1);
        if (op.kind == DN__OP_ATTENTION) {
            values = allocate(1, 2);
            result = allocate(row_axis, 2);
        }
        own_workspace = workspace.allocate<char>(CUBLAS_WORKSPACE_BYTES);
    }

    DenseMatrices allocate(int row_axis, int column_axis)
    {
        const int rows = p.lengths[row_axis], columns = p.lengths[column_axis];
        return {row_axis, column_axis, rows, columns,
                workspace.allocate<float>((size_t)images * p.rows * rows * columns)};
    }

    /* Queues dense_copy_kernel: from src[index] into dense matrices, or if `index` is DN__MAX_SRC from those into dst.
     * Returns whether it could. */
    bool copy(int index, const DenseMatrices &dense, float factor = 1) const
    {
        LaunchConfig config = linear_grid((size_t)p.rows * dense.rows * dense.columns, AFTER_PREVIOUS);
        config.grid.y = images;
        return !launch(gpu_of(plan), config, dense_copy_kernel, p, index, dense, factor);
    }

    /* Queues to = left right, and returns whether it could. cuBLAS's matrices lie by columns, so it computes
     * to^T = right^T left^T. */
    bool multiply(const DenseMatrices &left, const DenseMatrices &right, const DenseMatrices &to) const
    {
        const float zero = 0, one = 1;
        const long long m = to.rows, n = to.columns, k = left.columns;
        return !cublas_api().batched_gemm(
            gpu_of(plan)->cublas, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &one, right.values, CUDA_R_32F, n, k * n,
            left.values, CUDA_R_32F, k, m * k, &zero, to.values, CUDA_R_32F, n, m * n, images * p.rows,
            plan->precision == DN_FP32 ? CUBLAS_COMPUTE_32F : CUBLAS_COMPUTE_32F_FAST_TF32, CUBLAS_GEMM_DEFAULT);
    }

    /* Queues the softmax of scale * product, in place, with a warp for each row. Returns whether it could. */
    bool softmax() const
    {
        StridedParams rows = {};
        rows.dst.tensor.data = product.values;
        rows.dst.outer_strides[0] = rows.lengths[0] = product.columns;
        rows.dst.strides[0] = rows.outer_rank = 1;
        rows.src[0] = rows.dst;
        rows.rows = images * p.rows * product.rows;
        rows.outer_lengths[0] = fast_divmod(rows.rows);
        rows.scale = p.scale;
        return !launch(gpu_of(plan), linear_grid((size_t)rows.rows * 32, AFTER_PREVIOUS), row_softmax_kernel, rows, 32);
    }

    /* Queues the whole product or attention, with the copies in and out. Returns false if a step fails. */
    bool run() const
    {
        if (cublas_api().set_workspace(gpu_of(plan)->cublas, own_workspace, CUBLAS_WORKSPACE_BYTES) || !copy(0, a) ||
            !copy(1, b) || !multiply(a, b, product))
            return false;
        if (!result.rows)
            return copy(DN__MAX_SRC, product, p.scale);
        return softmax() && copy(2, values) && multiply(product, values, result) && copy(DN__MAX_SRC, result);
    }
};

/* Gives a matrix product or attention in inference to cuBLAS if that is forced, or if it is large and the GPU is older
 * than Ampere, where our kernels for these ops use no tensor cores. dense.p.rows counts the matrices in one image. */
void configure_matmul(dn__plan *plan, dn__op *op, OpState *state)
{
    const CublasMatmul dense(plan, *op, plan->options.batch);
    const double flops = 2. * dense.images * dense.p.rows * dense.a.rows * dense.a.columns * dense.b.columns;
    const bool is_faster = gpu_of(plan)->target.arch < 800 && flops > 10e6;
    if (plan->train || !may_use(plan, cublas_library) || !(is_faster || forced_library(plan->options)) ||
        dense.workspace.used > CUBLAS_MATRIX_BYTES || !cublas_open(gpu_of(plan)))
        return;
    reserve_workspace(gpu_of(plan), dense.workspace.used);
    state->library = &cublas_library;
    snprintf(op->algorithm_name, sizeof op->algorithm_name, "%s by cuBLAS", state->algorithm->name);
}

/* Queues a product or attention by cuBLAS, if the op has that and it does not refuse. Returns whether it did. */
bool launched_by_cublas(const dn__plan *plan, const dn__op &op, const OpState &state, int images)
{
    return state.library && CublasMatmul(plan, op, images).run();
}
#else
void configure_matmul(dn__plan *, dn__op *, OpState *) {}
bool launched_by_cublas(const dn__plan *, const dn__op &, const OpState &, int) { return false; }
#endif

/* Queues matmul_kernel, which has a warp for each tile. A block has 1, 2 or 4 warps, which share the second
 * operand through the L1 cache. threads_for gives the most that still leave a block for each SM. */
cudaError_t launch_matmul(const dn__plan *plan, const dn__op &op, const OpState &state, int images)
{
    if (launched_by_cublas(plan, op, state, images))
        return cudaSuccess;
    const Gpu *gpu = gpu_of(plan);
    const StridedParams p = strided_params(gpu, op, /* row_axes */ 3); /* lengths: k, columns, rows */
    const WarpTiling tiling = warp_tiling(plan, p.lengths[2], p.lengths[1]);
    const int tiles = tile_count(p, tiling), warps = threads_for(tiles, gpu->sm_count, 4);
    return launch(gpu, {dim3(dn__ceil_div(tiles, warps), images), dim3(32, warps), 0, MAY_START_EARLY}, matmul_kernel,
                  p, tiling);
}

const Algorithm matmul_algorithm = {"matrix product", supports_strided<DN__OP_MATMUL>, launch_matmul, configure_matmul,
                                    LAYOUT_NONE};

/* Queues attention by cuBLAS, or else attention_kernel. There a block computes one tile of the result, and divides the
 * keys among as many warps as the GPU has room for. */
cudaError_t launch_attention(const dn__plan *plan, const dn__op &op, const OpState &state, int images)
{
    if (launched_by_cublas(plan, op, state, images))
        return cudaSuccess;
    const Gpu *gpu = gpu_of(plan);
    const StridedParams p = strided_params(gpu, op, 4); /* lengths: k, keys, the values' channels, queries */
    const WarpTiling tiling = warp_tiling(plan, p.lengths[3], p.lengths[2]);
    const int tiles = tile_count(p, tiling), most = THREADS / 32;
    const int warps = dn__clamp(most * gpu->sm_count / tiles / plan->options.batch, 1,
                                dn__min(dn__ceil_div(p.lengths[1], WarpTile::n), most));
    const size_t shared_bytes = (warps - 1) * 32 * sizeof(AttentionSums);
    return launch(gpu, {dim3(tiles, images), dim3(32, warps), shared_bytes, MAY_START_EARLY}, attention_kernel, p,
                  tiling);
}

const Algorithm attention_algorithm = {"attention", supports_strided<DN__OP_ATTENTION>, launch_attention,
                                       configure_matmul, LAYOUT_NONE};

/* == Transfers ========================================================================================================
 * Uploads of weights, inputs and images, and downloads. Most pass through two staging buffers in pinned memory, of
 * which the host fills one while the GPU reads the other, and device_staging is a third on the GPU. A large transfer is
 * cut into consecutive ranges of bytes, called pieces. Uses: State. */

const size_t UPLOAD_PIECE_BYTES = 350 << 10; /* the most that is staged before the GPU starts on it */
const size_t STAGING_TASK_BYTES = 32 << 10;  /* the part of a piece that one host thread copies at a time */

/* Takes up to STAGING_BYTES of pinned memory, which stay untouched until the stream has done the work that is queued
 * next. When the present staging buffer is full, it waits for the other. */
dn_status reserve_staging(Gpu *gpu, size_t bytes, char **staging, dn_error *error)
{
    if (gpu->staging_used + bytes > STAGING_BYTES) {
        DN__TRY(check(gpu, cudaEventRecord(gpu->staging_free[gpu->staging_index], gpu->stream), "upload", error));
        gpu->staging_index ^= 1;
        gpu->staging_used = 0;
        DN__TRY(check(gpu, cudaEventSynchronize(gpu->staging_free[gpu->staging_index]), "upload", error));
    }
    *staging = gpu->pinned + gpu->staging_index * STAGING_BYTES + gpu->staging_used;
    gpu->staging_used += dn__round_up(bytes, 256);
    return DN_OK;
}

/* Rows of bytes in the host's memory, which may have gaps between them. */
struct HostRows {
    const char *start; /* of the first row */
    size_t row_bytes;  /* without the gap */
    size_t stride;     /* from one row to the next, in bytes */

    /* Copies bytes [first, end) of the rows, counted and written without the gaps. */
    void copy(char *to, size_t first, size_t end) const
    {
        while (first < end) {
            size_t bytes = end - first;
            if (stride != row_bytes)
                bytes = std::min(bytes, row_bytes - first % row_bytes);
            memcpy(to, start + first / row_bytes * stride + first % row_bytes, bytes);
            first += bytes;
            to += bytes;
        }
    }
};

/* A piece of some rows, on its way into a staging buffer or out of one. */
struct HostCopy {
    HostRows rows; /* of the whole transfer */
    size_t first;  /* the piece's first byte in the rows */
    size_t bytes;  /* the piece's length */
    char *to;      /* where the piece goes */
};

/* Copies one piece of a transfer within the host's memory, divided among the plan's threads. */
void copy_in_parallel(const dn__plan *plan, HostCopy whole)
{
    dn__task *copy_part = [](void *context, int part, int) {
        const HostCopy &piece = *static_cast<const HostCopy *>(context);
        const size_t start = part * STAGING_TASK_BYTES, end = std::min(start + STAGING_TASK_BYTES, piece.bytes);
        piece.rows.copy(piece.to + start, piece.first + start, piece.first + end);
    };
    plan->parallel_for(plan->pool, (int)((whole.bytes - 1) / STAGING_TASK_BYTES + 1), copy_part, &whole);
}

/* What moves an upload from pinned memory to the GPU. upload_kernel needs a target that is padded to whole chunks. */
enum UploadMethod { BY_COPY_ENGINE, BY_KERNEL };

/* Uploads `total` bytes of some rows, piece by piece. One core fills pinned memory at a fifth of the bus's speed, so
 * several threads stage a piece while the one before is on its way. */
dn_status upload_rows(dn__plan *plan, void *to, HostRows rows, size_t total, UploadMethod method, dn_error *error)
{
    Gpu *gpu = gpu_of(plan);
    const size_t piece_bytes = dn__round_up(total / (total / UPLOAD_PIECE_BYTES + 1) + 1, 256);
    for (size_t done = 0; done < total; done += piece_bytes) {
        HostCopy piece = {rows, done, std::min(total - done, piece_bytes), nullptr};
        DN__TRY(reserve_staging(gpu, piece.bytes, &piece.to, error));
        copy_in_parallel(plan, piece);
        char *target = static_cast<char *>(to) + done;
        cudaError_t status;
        if (method == BY_KERNEL) {
            const size_t chunks = dn__round_up(piece.bytes, 16) / 16;
            status = launch(gpu, linear_grid(chunks, AFTER_PREVIOUS), upload_kernel, reinterpret_cast<uint4 *>(target),
                            reinterpret_cast<uint4 *>(piece.to), chunks);
        } else {
            status = cudaMemcpyAsync(target, piece.to, piece.bytes, cudaMemcpyHostToDevice, gpu->stream);
        }
        DN__TRY(check(gpu, status, "upload", error));
    }
    return DN_OK;
}

/* The backend's `upload`: queues a copy of bytes to the GPU, or of zeros if `from` is null. */
dn_status upload(dn__plan *plan, void *to, const void *from, size_t bytes, dn_error *error)
{
    SELECT_DEVICE(plan, error);
    Gpu *gpu = gpu_of(plan);
    if (!bytes)
        return DN_OK;
    if (!from)
        return check(gpu, cudaMemsetAsync(to, 0, bytes, gpu->stream), "clear memory", error);
    return upload_rows(plan, to, {static_cast<const char *>(from), bytes, bytes}, bytes, BY_COPY_ENGINE, error);
}

/* The backend's `download`: copies bytes from the GPU, and waits for them. */
dn_status download(dn__plan *plan, void *to, const void *from, size_t bytes, dn_error *error)
{
    SELECT_DEVICE(plan, error);
    Gpu *gpu = gpu_of(plan);
    DN__TRY(check(gpu, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, gpu->stream), "download", error));
    return check(gpu, cudaStreamSynchronize(gpu->stream), "download", error);
}

/* The power of two by which a filter is divided for fp16. It brings the largest weight into [2^13, 2^14), near the top
 * of fp16's range, which leaves the most room for small weights. It is at least 2^-100, as for a filter of zeros. */
float fp16_filter_scale(const float *weights, size_t count)
{
    int32_t largest[8] = {1 << 23}; /* the bits of floats order like their magnitudes, and integers vectorise better */
    for (size_t i = 0; i < count; i += 8) {
        int32_t bits[8] = {};
        if (i + 8 <= count)
            memcpy(bits, weights + i, sizeof bits);
        else
            memcpy(bits, weights + i, (count - i) * sizeof(float));
        for (int j = 0; j < 8; j++)
            largest[j] = dn__max(largest[j], bits[j] & INT32_MAX);
    }
    for (int j = 1; j < 8; j++)
        largest[0] = dn__max(largest[0], largest[j]);
    const int exponent = (largest[0] >> 23) - 127;
    return ldexpf(1, dn__max(exponent - 13, -100));
}

/* What the input's zero point adds to a filter's result in int8, and its bias must take off again. For the integers w'
 * and x':  the sum of w x = scale * input scale * (the sum of w' x' - zero point * the sum of w') */
float zero_point_term(const dn__quantization &input, const float *weights, int count, float scale)
{
    int sum = 0;
    for (int i = 0; i < count; i++)
        sum += dn__nearest_int(weights[i] / scale);
    return scale * input.scale * (float)input.zero_point * (float)sum;
}

/* Uploads floats that fit in a staging buffer, on the calling thread alone, which may itself be one of the pool's. */
dn_status upload_floats(Gpu *gpu, void *to, const float *from, size_t count, dn_error *error)
{
    char *staging;
    DN__TRY(reserve_staging(gpu, count * sizeof *from, &staging, error));
    memcpy(staging, from, count * sizeof *from);
    return check(cudaMemcpyAsync(to, staging, count * sizeof *from, cudaMemcpyHostToDevice, gpu->stream), "upload",
                 error);
}

/* The backend's pack_filters: works out the scales of some filters for fp16 or int8, and in int8 corrects their biases
 * for the input's zero point. It uploads both, and then the weights, which pack_kernel rounds and rearranges. */
dn_status pack_filters(dn__plan *plan, const dn__op *op, int first, int count, const float *weights,
                       const float *biases, dn_error *error)
{
    SELECT_DEVICE(plan, error);
    Gpu *gpu = gpu_of(plan);
    const Packing packing = packing_of(*op, precision_of(plan, *op));
    const int fan_in = dn__fan_in(op), filters_at_once = 256, weights_at_once = STAGING_BYTES / sizeof(float);
    for (int f = 0; f < count; f += filters_at_once) {
        const int filters = dn__min(filters_at_once, count - f);
        float scales[filters_at_once], packed_biases[filters_at_once];
        for (int i = 0; i < filters; i++) {
            const float *filter = weights + (size_t)(f + i) * fan_in;
            scales[i] = packing.precision == DN_FP16 ? fp16_filter_scale(filter, fan_in) : 1;
            packed_biases[i] = biases[f + i];
            if (packing.precision == DN_INT8) {
                scales[i] = dn__weight_quantization(DN__I8, filter, fan_in).scale;
                packed_biases[i] -= zero_point_term(op->conv.input, filter, fan_in, scales[i]);
            }
        }
        std::lock_guard<std::mutex> lock(gpu->staging_mutex);
        DN__TRY(upload_floats(gpu, packing.filter_scales + first + f, scales, filters, error));
        DN__TRY(upload_floats(gpu, packing.filter_scales + packing.padded_filters + first + f, packed_biases, filters,
                              error));
    }
    std::lock_guard<std::mutex> lock(gpu->staging_mutex);
    for (int done = 0; done < count * fan_in; done += weights_at_once) {
        const int values = dn__min(weights_at_once, count * fan_in - done);
        DN__TRY(upload_floats(gpu, gpu->device_staging, weights + done, values, error));
        const cudaError_t status =
            launch(gpu, linear_grid(values, AFTER_PREVIOUS), pack_kernel, packing,
                   reinterpret_cast<float *>(gpu->device_staging), first * fan_in + done, values);
        DN__TRY(check_op(gpu, status, *op, error));
    }
    return DN_OK;
}

/* The backend's `write`: fills the network's input from floats in its own order. */
dn_status write_input(dn__plan *plan, const float *inputs, int images, dn_error *error)
{
    SELECT_DEVICE(plan, error);
    const size_t bytes = images * plan->input.image_stride * sizeof *inputs;
    const HostRows rows = {reinterpret_cast<const char *>(inputs), bytes, bytes};
    return upload_rows(plan, plan->input.data, rows, bytes, BY_KERNEL, error);
}

/* What CUDA knows of the memory at an address. */
cudaPointerAttributes attributes_of(const void *address)
{
    cudaPointerAttributes attributes = {};
    if (cudaPointerGetAttributes(&attributes, address))
        cudaGetLastError();
    return attributes;
}

/* Uploads `count` rows of an image's plane from `first` on, without their gaps. Pinned ones need no staging. Others are
 * staged in pinned memory, from which a kernel copies them (BY_KERNEL), instead of the copy engine. */
dn_status upload_plane(dn__plan *plan, char *to, const dn__plane &plane, int first, int count, dn_error *error)
{
    const Gpu *gpu = gpu_of(plan);
    const HostRows rows = {reinterpret_cast<const char *>(plane.bytes) + first * plane.stride, plane.used_bytes,
                           plane.stride};
    if (attributes_of(rows.start).type != cudaMemoryTypeHost ||
        attributes_of(rows.start + (count - 1) * rows.stride + rows.row_bytes - 1).type != cudaMemoryTypeHost)
        return upload_rows(plan, to, rows, count * rows.row_bytes, BY_KERNEL, error);
    return check(gpu,
                 cudaMemcpy2DAsync(to, rows.row_bytes, rows.start, rows.stride, rows.row_bytes, count,
                                   cudaMemcpyHostToDevice, gpu->stream),
                 "upload", error);
}

/* Uploads rows `first` to `last` of an image into device_staging. `strip` is addressed as if the whole image were
 * there. A plane's `row_shift` is the log2 of its vertical subsampling, and its used_bytes are those of one row,
 * without padding. */
dn_status upload_strip(dn__plan *plan, const dn_image *image, int first, int last, dn_image *strip, dn_error *error)
{
    char *to = gpu_of(plan)->device_staging;
    *strip = *image;
    strip->stride = strip->chroma_stride = 0;
    for (int i = 0; i < dn__plane_count(image->format); i++) {
        const dn__plane plane = dn__plane_of(image, i);
        const int first_row = first >> plane.row_shift, rows = (last >> plane.row_shift) - first_row + 1;
        DN__TRY(upload_plane(plan, to, plane, first_row, rows, error));
        unsigned char *&start = i ? strip->chroma[i - 1] : strip->pixels;
        start = reinterpret_cast<unsigned char *>(reinterpret_cast<uintptr_t>(to) - first_row * plane.used_bytes);
        to += dn__round_up(rows * plane.used_bytes, sizeof(uint4));
    }
    return DN_OK;
}

/* Queues the resizing of an image on the GPU into rows [top, bottom) of item `index` of the input. */
dn_status launch_preprocess(const dn__plan *plan, int index, const dn_image &image, const dn__image_rect &rect, int top,
                            int bottom, dn_error *error)
{
    const LaunchConfig config = linear_grid((size_t)(bottom - top) * plan->input.w, AFTER_PREVIOUS);
    return check(launch(gpu_of(plan), config, preprocess_kernel, plan->input, plan->input_format, index, image, rect,
                        top, bottom),
                 "resize an image", error);
}

/* Fails unless all planes of an image are in the memory of the plan's GPU, or in pinned or managed memory. */
dn_status check_on_device(const dn__plan *plan, const dn_image *image, dn_error *error)
{
    for (int i = 0; i < dn__plane_count(image->format); i++) {
        const cudaPointerAttributes memory = attributes_of(dn__plane_of(image, i).bytes);
        if (!memory.devicePointer || (memory.type == cudaMemoryTypeDevice && memory.device != plan->options.device))
            return dn__fail(error, DN_ERROR_ARGUMENT,
                            "the image is on_device, but its pixels are not in the memory of GPU %d",
                            plan->options.device);
    }
    return DN_OK;
}

/* The backend's `preprocess`: resizes an image into item `index` of the input. A large image is uploaded in strips:
 * each time, as many of the input's rows as can be made from the source rows that fit in device_staging. Pixels in
 * pinned memory or on the GPU are still being read until the host has waited for the run. */
dn_status preprocess(dn__plan *plan, int index, const dn_image *image, const dn__image_rect *rect, dn_error *error)
{
    SELECT_DEVICE(plan, error);
    if (image->on_device) {
        DN__TRY(check_on_device(plan, image, error));
        return launch_preprocess(plan, index, *image, *rect, 0, plan->input.h, error);
    }
    size_t row_bytes = 0; /* at most, with the padding after each plane */
    for (int i = 0; i < dn__plane_count(image->format); i++)
        row_bytes += dn__round_up(dn__plane_of(image, i).used_bytes, sizeof(uint4));
    const size_t max_rows = STAGING_BYTES / row_bytes;
    auto source_rows = [&](int y) {
        return dn__bilinear_tap_at(plan->input_format.sampling, y - rect->top, rect->height, image->height);
    };
    for (int top = 0, bottom; top < plan->input.h; top = bottom) {
        const int first_row = source_rows(top).low;
        bottom = plan->input.h;
        while (bottom > top && (size_t)(source_rows(bottom - 1).high - first_row) >= max_rows)
            bottom--;
        if (bottom == top)
            return dn__fail(error, DN_ERROR_UNSUPPORTED,
                            "the image is too wide for the GPU, where the rows under one row of the input must fit in "
                            "%d MiB; use a smaller image",
                            (int)(STAGING_BYTES / MIB));
        dn_image strip;
        DN__TRY(upload_strip(plan, image, first_row, source_rows(bottom - 1).high, &strip, error));
        DN__TRY(launch_preprocess(plan, index, strip, *rect, top, bottom, error));
    }
    return DN_OK;
}

/* The backend's `read`: downloads a tensor of any type as NCHW floats, which a kernel writes to pinned memory. In fp16
 * training, it divides out the loss scale. */
dn_status read_tensor(dn__plan *plan, const dn__tensor *tensor, int images, float *planes, dn_error *error)
{
    SELECT_DEVICE(plan, error);
    Gpu *gpu = gpu_of(plan);
    const size_t total = (size_t)images * dn__size(tensor), values_at_once = STAGING_BYTES / sizeof(float);
    dn__tensor scaled = with_fp16_scale(gpu, *tensor);
    scaled.scale /= gpu->loss_scale; /* every tensor that is read in training holds gradients */
    for (size_t first = 0; first < total; first += values_at_once) {
        const size_t count = std::min(total - first, values_at_once);
        const size_t bytes = count * sizeof(float);
        char *staging;
        DN__TRY(reserve_staging(gpu, bytes, &staging, error));
        DN__TRY(check(launch(gpu, linear_grid(count, AFTER_PREVIOUS), to_planar_kernel, scaled, first, count,
                             reinterpret_cast<float *>(staging)),
                      "read a layer", error));
        DN__TRY(check(gpu, cudaStreamSynchronize(gpu->stream), "read a layer", error));
        const HostRows one_row = {staging, /* row_bytes */ bytes, /* stride */ bytes};
        copy_in_parallel(plan, {one_row, /* first */ 0, bytes, /* to */ reinterpret_cast<char *>(planes + first)});
    }
    return DN_OK;
}

/* == Branches =========================================================================================================
 * At a small batch, most layers leave much of the GPU idle. So in the CUDA graph an op waits only for those whose
 * memory it touches, and a detector's heads run beside each other and beside the rest. Uses: GEMM configurations. */

const int MAX_BRANCHING_OPS = 2000;       /* as finding the branches takes quadratic time */
const double MAX_BRANCH_VALUES = 1 << 21; /* in a result of the whole batch. An op with more fills the GPU alone */
const double MAX_BRANCH_WORK = 4e9;       /* the same limit on an op's multiply-adds times the bytes of an element */

/* Whether an op reads the storage that another writes. */
bool reads_result(const dn__op &reader, const dn__op &writer)
{
    for (const dn__tensor &src : reader.src)
        if (src.c && src.storage == writer.dst.storage)
            return true;
    return false;
}

/* Finds the chains of small convolutions that are off the network's critical path: the longest path through them is
 * shorter than the network's. The tensors inside those get scratch memory of their own, as the planner's reuse of
 * memory would make the chains wait. The ops that write them are marked fused_with_next, so the planner gives those
 * tensors no memory. A plan that trains, saves memory (`lean`), has a callback between its ops or has too many ops gets
 * no branches. */
dn_status find_branches(dn__plan *plan, dn_error *error)
{
    Gpu *gpu = gpu_of(plan);
    const int count = plan->op_count;
    if (plan->train || plan->options.lean || plan->on_progress || count > MAX_BRANCHING_OPS)
        return DN_OK;
    int *before, *after; /* [op]: the ops on the longest path that leads to it, and on the longest that follows it */
    DN__TRY(allocate_on_host(plan, count, &before, error));
    DN__TRY(allocate_on_host(plan, count, &after, error));
    DN__TRY(allocate_on_host(plan, count, &gpu->last_nodes, error));
    DN__TRY(allocate_on_host(plan, count, &gpu->dependency_nodes, error));
    int longest = 0;
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < i; j++)
            if (reads_result(plan->ops[i], plan->ops[j]))
                before[i] = dn__max(before[i], before[j] + 1);
        longest = dn__max(longest, before[i]);
    }
    for (int i = count - 1; i >= 0; i--)
        for (int j = 0; j < i; j++)
            if (reads_result(plan->ops[i], plan->ops[j]))
                after[j] = dn__max(after[j], after[i] + 1);
    auto has_slack = [&](int i) {
        const dn__op &op = plan->ops[i];
        const double values = (double)dn__size(&op.dst) * plan->options.batch;
        return op.kind == DN__OP_CONV && before[i] + after[i] < longest && values <= MAX_BRANCH_VALUES &&
               values * dn__fan_in(&op) * dn__type_bytes(op.src[0].type) <= MAX_BRANCH_WORK;
    };
    for (int i = 0; i < count; i++)
        plan->ops[i].fused_with_next = plan->ops[i].feeds_only_next && has_slack(i) && has_slack(i + 1);
    return DN_OK;
}

/* Gives the tensors inside the chains that find_branches has marked their addresses in the plan's scratch memory. */
void allocate_branch_scratch(const dn__plan *plan, BumpAllocator *scratch)
{
    for (dn__op *op = plan->ops; op < plan->ops + plan->op_count; op++)
        if (op->fused_with_next)
            op->dst.data = op[1].src[0].data =
                scratch->allocate<char>(op->dst.image_stride * plan->options.batch * dn__type_bytes(op->dst.type));
}

/* The memory that an op reads or writes in one tensor. */
struct Footprint {
    int storage;        /* the tensor's */
    uintptr_t first;    /* the address of its first byte */
    uintptr_t end;      /* the address after its last byte; `first` if the op has no such tensor */
    size_t pixel_bytes; /* in an NHWC tensor, those of its channels in one pixel; otherwise all */

    Footprint(const dn__tensor &t, int first_channel, int end_channel, int images) : storage(t.storage)
    {
        const size_t bytes = dn__type_bytes(t.type);
        const int last_channel = (int)dn__round_up(end_channel, (size_t)1 << t.block_shift) - 1;
        first_channel = first_channel >> t.block_shift << t.block_shift;
        first = end = reinterpret_cast<uintptr_t>(t.data);
        if (t.c) {
            first += dn__offset(&t, 0, first_channel, 0) * bytes;
            end += (dn__offset(&t, images - 1, last_channel, t.h * t.w - 1) + 1) * bytes;
        }
        pixel_bytes = is_planar(t) || !t.c ? end - first : (last_channel + 1 - first_channel) * bytes;
    }

    /* Whether two footprints share any bytes. Ranges of the channels of one tensor interleave in memory, so they
     * overlap only if their channels do. */
    bool overlaps(const Footprint &other) const
    {
        if (storage == other.storage)
            return first < other.first + other.pixel_bytes && other.first < first + pixel_bytes;
        return std::max(first, other.first) < std::min(end, other.end);
    }
};

/* Whether one op writes memory that another reads or writes. */
bool writes_memory_of(const dn__op &writer, const dn__op &other, int images)
{
    auto written_by = [&](const dn__op &op) {
        return Footprint(op.dst, dn__first_channel(&op), dn__end_channel(&op), images);
    };
    const Footprint written = written_by(writer);
    for (const dn__tensor &src : other.src)
        if (written.overlaps(Footprint(src, 0, src.c, images)))
            return true;
    return written.overlaps(written_by(other));
}

/* Whether an op of inference needs the plan's one workspace. */
bool uses_workspace(const OpState &state)
{
    return state.library || (state.gemm.splits > 1 && state.gemm.kernel->method == METHOD_IMPLICIT);
}

/* Whether an op must wait for an earlier one: both use the workspace, or the buffer for an input that is quantised to
 * int8, or one writes a tensor that the other uses. */
bool must_wait(const dn__plan *plan, int later, int earlier)
{
    const OpState &a = gpu_of(plan)->ops[later], &b = gpu_of(plan)->ops[earlier];
    return (uses_workspace(a) && uses_workspace(b)) ||
           (rounds_own_input(plan->ops[later]) && rounds_own_input(plan->ops[earlier])) ||
           writes_memory_of(plan->ops[later], plan->ops[earlier], plan->options.batch) ||
           writes_memory_of(plan->ops[earlier], plan->ops[later], plan->options.batch);
}

/* Once the tensors have addresses, lists for each op those that it must wait for, but for any that another of them
 * waits for already (the transitive reduction). It does nothing if find_branches has skipped the plan. */
dn_status find_dependencies(dn__plan *plan, dn_error *error)
{
    Gpu *gpu = gpu_of(plan);
    for (int i = 0; gpu->last_nodes && i < plan->op_count; i++) {
        bool is_ancestor[MAX_BRANCHING_OPS] = {};
        int found[MAX_BRANCHING_OPS], count = 0;
        for (int j = i - 1; j >= 0; j--) {
            if (!is_ancestor[j] && !must_wait(plan, i, j))
                continue;
            if (!is_ancestor[j])
                found[count++] = j;
            for (int k = 0; k < gpu->ops[j].dependency_count; k++)
                is_ancestor[gpu->ops[j].dependencies[k]] = true;
        }
        OpState &state = gpu->ops[i];
        DN__TRY(allocate_on_host(plan, count + 1, &state.dependencies, error));
        state.dependency_count = count;
        std::copy_n(found, count, state.dependencies);
    }
    return DN_OK;
}

/* During a capture, has the nodes of an op follow those of its dependencies, instead of the op before it. */
cudaError_t begin_captured_op(const dn__plan *plan, int index)
{
    const Gpu *gpu = gpu_of(plan);
    const OpState &state = gpu->ops[index];
    cudaGraphNode_t *nodes = gpu->dependency_nodes;
    for (int i = 0; i < state.dependency_count; i++)
        nodes[i] = gpu->last_nodes[state.dependencies[i]];
#if CUDART_VERSION >= 13000
    return cudaStreamUpdateCaptureDependencies(gpu->stream, nodes, nullptr, state.dependency_count,
                                               cudaStreamSetCaptureDependencies);
#else
    return cudaStreamUpdateCaptureDependencies(gpu->stream, nodes, state.dependency_count,
                                               cudaStreamSetCaptureDependencies);
#endif
}

/* During a capture, notes the node of the kernel that an op has ended with. */
cudaError_t end_captured_op(const Gpu *gpu, int index)
{
    cudaStreamCaptureStatus status;
    const cudaGraphNode_t *nodes = nullptr;
    size_t count = 0;
#if CUDART_VERSION >= 13000
    const cudaGraphEdgeData *edges;
    CUDA_TRY(cudaStreamGetCaptureInfo(gpu->stream, &status, nullptr, nullptr, &nodes, &edges, &count));
#else
    CUDA_TRY(cudaStreamGetCaptureInfo_v2(gpu->stream, &status, nullptr, nullptr, &nodes, &count));
#endif
    if (count != 1)
        return cudaErrorStreamCaptureInvalidated;
    gpu->last_nodes[index] = *nodes;
    return cudaSuccess;
}

/* == Tuning ===========================================================================================================
 * With the option tuning_cache, each convolution takes the fastest of the libraries and of the GEMM's configurations,
 * as timed on the GPU at hand. The cache is a text file with a heading, and then a line for each shape: a hash of the
 * card, the driver, the build and the shape, and the name of the choice. A line counts only if that names one of the
 * shape's candidates, so a damaged one does no harm. Uses: Inference algorithms. */

const char TUNING_HEADING[] = "darknet.h tuning cache\n";
const int MAX_TUNING_LINES = 100000;
const double TUNING_MARGIN = 1.5; /* what the cost model finds slower than its best by more than this is not timed */

/* A convolution with the weights that it runs on. In training with the memory-saving option `lean`, those are packed
 * into the workspace just before it runs. */
dn__op with_weights_address(const Gpu *gpu, dn__op op)
{
    if (gpu->pack_on_demand)
        op.weights = gpu->workspace;
    return op;
}

/* Queues one of the plan's ops. When training saves memory, pack_on_demand first packs a convolution's weights into the
 * workspace, and with_weights_address points the op at them. */
cudaError_t launch_op(const dn__plan *plan, int index, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const OpState &state = gpu->ops[index];
    const dn__op &op = plan->ops[index];
    if (op.kind != DN__OP_CONV)
        return state.algorithm->launch(plan, op, state, images);
    if (gpu->pack_on_demand)
        CUDA_TRY(gpu->pack_on_demand(plan, op, state));
    return state.algorithm->launch(plan, with_weights_address(gpu, op), state, images);
}

/* Keeps the GPU busy while the host queues kernels, so that their time is not that of the host's launches. */
__global__ void delay_kernel(int cycles)
{
    for (const long long start = clock64(); clock64() - start < cycles;) {
    }
}

/* Runs an op several times, and gives the time of one. If it is repeated, it is also warmed up, and delay_kernel holds
 * the GPU until all runs are queued. Queuing a library's call is taken to last as long as 6 launches. */
cudaError_t time_op(const dn__plan *plan, int index, int images, int repeats, double *seconds)
{
    const Gpu *gpu = gpu_of(plan);
    const int cycles_for_a_launch = 15000;
    float milliseconds = 0;
    if (repeats > 1) {
        CUDA_TRY(launch_op(plan, index, images));
        CUDA_TRY(launch(gpu, {dim3(1), dim3(1), 0, AFTER_PREVIOUS}, delay_kernel,
                        repeats * cycles_for_a_launch * (gpu->ops[index].library ? 6 : 1)));
    }
    CUDA_TRY(cudaEventRecord(gpu->timers[0], gpu->stream));
    for (int i = 0; i < repeats; i++)
        CUDA_TRY(launch_op(plan, index, images));
    CUDA_TRY(cudaEventRecord(gpu->timers[1], gpu->stream));
    CUDA_TRY(cudaEventSynchronize(gpu->timers[1]));
    CUDA_TRY(cudaEventElapsedTime(&milliseconds, gpu->timers[0], gpu->timers[1]));
    *seconds = milliseconds / 1e3 / repeats;
    return cudaSuccess;
}

/* One way to run a convolution. */
struct Candidate {
    GemmChoice gemm;        /* under a library, the fallback */
    const Library *library; /* or null */
    char name[64];          /* in the cache, with the line's end */
};

/* Calls use(Candidate) for each way to run a convolution, but for those that the cost model finds `margin` times slower
 * than its best. */
template <class Use> void for_each_candidate(const dn__plan *plan, const dn__op &conv, double margin, Use use)
{
    const GemmChoice best = best_config(plan, conv, conv_kernels);
    for_each_config(plan, conv, conv_kernels, [&](const GemmChoice &choice) {
        const GemmConfig &config = choice.config;
        Candidate candidate = {choice, nullptr, ""};
        snprintf(candidate.name, sizeof candidate.name, "%s %dx%d/%d%s slices=%d splits=%d stages=%d\n",
                 method_names[config.kernel->method], config.kernel->tile_m, config.kernel->tile_n,
                 config.kernel->threads, config.is_async ? "a" : "", config.slices, config.splits, config.stages);
        if (choice.cycles <= margin * best.cycles)
            use(candidate);
    });
    for (const Library *library : libraries) {
        Candidate candidate = {best, library, ""};
        snprintf(candidate.name, sizeof candidate.name, "%s\n", library->name);
        if (may_use(plan, *library))
            use(candidate);
    }
}

/* Makes a candidate an op's choice, and reserves its workspace. Returns false if its library does not take the op. */
bool use_candidate(const dn__plan *plan, int index, const Candidate &candidate)
{
    Gpu *gpu = gpu_of(plan);
    OpState &state = gpu->ops[index];
    if (candidate.library && !candidate.library->accept(plan, plan->ops[index], &state))
        return false;
    state.gemm = candidate.gemm.config;
    state.library = candidate.library;
    reserve_workspace(gpu, candidate.gemm.workspace_bytes);
    name_gemm(gpu, &plan->ops[index], state);
    return true;
}

const int TUNING_KEY_LENGTH = 17; /* 16 hexadecimal digits and a space */

/* Writes the start of a convolution's line in the cache: a hash of all that its choice depends on. */
void write_tuning_key(const dn__plan *plan, const dn__op &conv, char *line)
{
    const Gpu *gpu = gpu_of(plan);
    int driver = 0;
    cudaDriverGetVersion(&driver);
    const int build[] = {driver,
                         CUDART_VERSION,
                         gpu->target.arch,
                         gpu->target.has_wgmma,
                         gpu->sm_count,
                         may_use(plan, cublas_library),
                         may_use(plan, cudnn_library),
                         DN__COUNT(conv_kernels)};
    const int shape[] = {precision_of(plan, conv), plan->options.batch, conv.src[0].c,    conv.src[0].h, conv.src[0].w,
                         is_planar(conv.src[0]),   conv.src[1].c,       conv.dst.c,       conv.dst.h,    conv.dst.w,
                         conv.conv.groups,         conv.conv.mode,      conv.src[0].type, conv.dst.type};
    const dn__window windows[] = {conv.x, conv.y};
    uint64_t hash = dn__checksum(0, plan->device, sizeof plan->device / 4);
    hash = dn__checksum(hash, build, DN__COUNT(build));
    hash = dn__checksum(hash, shape, DN__COUNT(shape));
    hash = dn__checksum(hash, windows, sizeof windows / 4);
    snprintf(line, TUNING_KEY_LENGTH + 1, "%016llx ", (unsigned long long)hash);
}

/* Gives a convolution the choice that the cache has for it. Returns false if there is none. */
bool use_cached_choice(const dn__plan *plan, int index)
{
    char key[TUNING_KEY_LENGTH + 1], line[128];
    write_tuning_key(plan, plan->ops[index], key);
    FILE *file = fopen(plan->options.tuning_cache, "r");
    if (!file)
        return false;
    bool is_found = false;
    for (int i = 0; !is_found && i < MAX_TUNING_LINES && fgets(line, sizeof line, file); i++)
        if (!strncmp(line, key, TUNING_KEY_LENGTH))
            for_each_candidate(plan, plan->ops[index], /* max slowdown */ INFINITY, [&](const Candidate &candidate) {
                is_found |= !strcmp(line + TUNING_KEY_LENGTH, candidate.name) && use_candidate(plan, index, candidate);
            });
    fclose(file);
    return is_found;
}

/* Appends a convolution's choice to the cache, unless that file holds something else. Returns whether it did. */
bool append_to_cache(const dn__plan *plan, const dn__op &conv, const Candidate &choice)
{
    char key[TUNING_KEY_LENGTH + 1], heading[sizeof TUNING_HEADING];
    write_tuning_key(plan, conv, key);
    FILE *file = fopen(plan->options.tuning_cache, "a+");
    if (!file)
        return false;
    rewind(file);
    const bool is_empty = !fgets(heading, sizeof heading, file);
    const bool is_written = (is_empty || !strcmp(heading, TUNING_HEADING)) && !fseek(file, 0, SEEK_END) &&
                            fprintf(file, "%s%s%s", is_empty ? TUNING_HEADING : "", key, choice.name) > 0;
    return !fclose(file) && is_written;
}

/* While the algorithms are picked, takes the choices that the cache has. Any other convolution is marked for timing,
 * and is given each of its candidates in turn, only so that the workspace is reserved for all of them. Nothing is tuned
 * under the memory-saving option `lean`, or if a library is forced. */
void read_tuning_cache(const dn__plan *plan)
{
    Gpu *gpu = gpu_of(plan);
    for (int i = 0; plan->options.tuning_cache && i < plan->op_count; i++) {
        OpState &state = gpu->ops[i];
        state.awaits_tuning = state.algorithm == &conv_algorithm && !plan->options.lean &&
                              !forced_library(plan->options) && !use_cached_choice(plan, i);
        if (state.awaits_tuning)
            for_each_candidate(plan, plan->ops[i], INFINITY,
                               [&](const Candidate &candidate) { use_candidate(plan, i, candidate); });
    }
}

/* Times a convolution's candidates, each for about 200,000 cycles, and makes the fastest the op's choice. Each is
 * warmed up by time_op, which also loads a library's kernel. */
cudaError_t time_candidates(const dn__plan *plan, int index, Candidate *fastest)
{
    cudaError_t status = cudaSuccess;
    double least = DBL_MAX;
    for_each_candidate(plan, plan->ops[index], TUNING_MARGIN, [&](const Candidate &candidate) {
        const int repeats = dn__clamp((int)(200000 / candidate.gemm.cycles), 2, 10);
        double seconds = 0, again = 0; /* the host may have held up one of the two */
        if (status || !use_candidate(plan, index, candidate))
            return;
        status = time_op(plan, index, plan->options.batch, repeats, &seconds);
        if (!status)
            status = time_op(plan, index, plan->options.batch, repeats, &again);
        seconds = fmin(seconds, again);
        if (!status && seconds < least) {
            least = seconds;
            *fastest = candidate;
        }
    });
    if (!status)
        use_candidate(plan, index, *fastest);
    return status;
}

/* Once the weights are loaded, times the convolutions that the cache does not have, and adds them to it. A cache that
 * cannot be written gives only a warning. */
dn_status tune(const dn__plan *plan, dn_error *error)
{
    const Gpu *gpu = gpu_of(plan);
    bool is_saved = true;
    for (int i = 0; i < plan->op_count; i++) {
        Candidate fastest;
        if (!gpu->ops[i].awaits_tuning || use_cached_choice(plan, i))
            continue;
        DN__TRY(check_op(gpu, time_candidates(plan, i, &fastest), plan->ops[i], error));
        is_saved &= append_to_cache(plan, plan->ops[i], fastest);
    }
    if (!is_saved) {
        dn_error warning;
        dn__fail(&warning, DN_ERROR_FILE,
                 "%s cannot be written or is no tuning cache, so the next load will tune again",
                 plan->options.tuning_cache);
        log_line(plan, warning.message);
    }
    return DN_OK;
}

/* == Running ==========================================================================================================
 * Runs a plan's ops, for a full batch as one CUDA graph. Then it fetches the results, and adjusts the scales of fp16
 * tensors: the powers of two by which their values are divided, so as to fit fp16's range.
 * Uses: Transfers, Branches, Tuning. */

/* Queues a run's ops, one by one. With the option debug_sync it waits for each, so that an error names the
 * right one. */
dn_status launch_ops(dn__plan *plan, int images, dn_error *error)
{
    const Gpu *gpu = gpu_of(plan);
    for (int i = 0; i < ops_to_run(plan); i++) {
        DN__TRY(check_op(gpu, launch_op(plan, i, images), plan->ops[i], error));
        if (plan->options.debug_sync)
            DN__TRY(check_op(gpu, cudaStreamSynchronize(gpu->stream), plan->ops[i], error));
        if (plan->on_progress)
            plan->on_progress(plan->progress_context, i + 1);
    }
    return DN_OK;
}

/* Destroys the plan's CUDA graphs. */
void destroy_graphs(Gpu *gpu)
{
    for (Graph &graph : gpu->graphs) {
        if (graph.executable && cudaGraphExecDestroy(graph.executable))
            cudaGetLastError();
        graph = {};
    }
}

/* Queues a run's ops for a full batch, while the stream is being captured into a CUDA graph. In a plan with parallel
 * branches, it notes each op's last node in that graph, and makes the op wait only for those that it depends on. */
cudaError_t capture_ops(const dn__plan *plan)
{
    Gpu *gpu = gpu_of(plan);
    for (int i = 0; i < ops_to_run(plan); i++) {
        if (gpu->last_nodes)
            CUDA_TRY(begin_captured_op(plan, i));
        CUDA_TRY(launch_op(plan, i, plan->options.batch));
        if (gpu->last_nodes)
            CUDA_TRY(end_captured_op(gpu, i));
    }
    return cudaSuccess;
}

/* Captures the CUDA graph of a run's ops. A capture can fail, as when another thread of the host program synchronises
 * the device. It then gives null, and the plan runs without a graph. */
cudaGraphExec_t capture_graph(const dn__plan *plan)
{
    const Gpu *gpu = gpu_of(plan);
    if (cudaStreamBeginCapture(gpu->stream, cudaStreamCaptureModeRelaxed)) {
        cudaGetLastError();
        return nullptr;
    }
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    const bool launched = capture_ops(plan) == cudaSuccess;
    const bool captured = cudaStreamEndCapture(gpu->stream, &graph) == cudaSuccess;
    if (!launched || !captured || cudaGraphInstantiateWithFlags(&executable, graph, 0)) {
        executable = nullptr;
        cudaGetLastError();
    }
    if (graph && cudaGraphDestroy(graph))
        cudaGetLastError();
    return executable;
}

/* The CUDA graph for the plan's next run, which is captured when it is first needed. Null if there is none. */
cudaGraphExec_t graph_for_run(const dn__plan *plan)
{
    Gpu *gpu = gpu_of(plan);
    Graph &graph = gpu->graphs[plan->skipped_ops > 0];
    if (!graph.op_count && ops_to_run(plan) && !plan->options.debug_sync)
        graph = {capture_graph(plan), ops_to_run(plan)};
    return graph.op_count == ops_to_run(plan) ? graph.executable : nullptr;
}

/* The backend's `run`: queues the plan's ops, or given `seconds`, times each. The CUDA graph serves unless they are
 * timed, the batch is partial, the option debug_sync asks to wait for each, or on_progress must be called between them,
 * for example to start all-reduces. */
dn_status run(dn__plan *plan, int images, double *seconds, dn_error *error)
{
    SELECT_DEVICE(plan, error);
    Gpu *gpu = gpu_of(plan);
    gpu->unchecked_images = images; /* the host has yet to read their fp16 overflow flags */
    if (seconds) {
        const int repeats = plan->train ? 1 : 8; /* as more would change the training state */
        for (int i = 0; i < ops_to_run(plan); i++)
            DN__TRY(check_op(gpu, time_op(plan, i, images, repeats, &seconds[i]), plan->ops[i], error));
        return DN_OK;
    }
    const cudaGraphExec_t graph = images == plan->options.batch && !plan->on_progress ? graph_for_run(plan) : nullptr;
    if (graph)
        return check(gpu, cudaGraphLaunch(graph, gpu->stream), "run the network", error);
    return launch_ops(plan, images, error);
}

/* Queues a copy to the host of the flags of fp16 overflow and underflow and, for each image in [first, first + images),
 * of the number of its detections before NMS and up to PINNED_CANDIDATES of them. That clears the flags and counts on
 * the GPU. Then waits for the stream, after which the staging buffers are free. */
dn_status fetch_results(dn__plan *plan, int first, int images, dn_error *error)
{
    Gpu *gpu = gpu_of(plan);
    const LaunchConfig config = {dim3(1 + images), dim3(THREADS), 0, images ? MAY_START_EARLY : AFTER_PREVIOUS};
    const cudaError_t status = launch(gpu, config, results_kernel, gpu->device_results, gpu->host_results,
                                      gpu->storage_count, first, candidate_capacity(plan, images));
    DN__TRY(check(gpu, status, "fetch the results", error));
    DN__TRY(check(gpu, cudaStreamSynchronize(gpu->stream),
                  "run the network (the option `debug_sync` would name the layer)", error));
    gpu->staging_used = 0;
    return DN_OK;
}

/* Clears the host's copy of the flags of fp16 overflow and underflow, which results_kernel only ever sets. */
void clear_range_flags(Gpu *gpu)
{
    memset(gpu->host_results.range_flags, 0, gpu->storage_count * FLAGS_PER_TENSOR * sizeof(int));
}

/* Raises the scale of each fp16 tensor that overflowed, by a factor of 256. If none did, and it `may_lower`, it lowers
 * the scales of those whose values were all small, though in training not below 1. The bounds 1e33 and 1e-25 keep a
 * scale well within fp32's range. Clears the host's flags, and returns whether any scale has changed. A scale that
 * falls from 1 is halved once more, so that it never is 1 again. At 1, only a kernel's middle thread block samples the
 * magnitudes, so the scale of a tensor that is tiny only there would otherwise fall and rise for ever. */
bool adjust_scales(const dn__plan *plan, bool may_lower)
{
    Gpu *gpu = gpu_of(plan);
    const int *flags = gpu->host_results.range_flags;
    bool has_raised = false, has_lowered = false;
    /* A library's sums can overflow where the results fit. Our kernel then takes its place for good, as otherwise the
     * scale would fall back to 1, and the library overflow again. */
    for (int i = 0; i < plan->op_count && !plan->train; i++)
        if (plan->ops[i].kind == DN__OP_CONV && flags[plan->ops[i].dst.storage * FLAGS_PER_TENSOR + FLAG_OVERFLOWED])
            gpu->ops[i].library = nullptr;
    for (int i = 0; i < gpu->storage_count; i++)
        if (flags[i * FLAGS_PER_TENSOR + FLAG_OVERFLOWED] && gpu->scales[i] < 1e33f) {
            gpu->scales[i] *= 256;
            has_raised = true;
        }
    for (int i = 0; i < gpu->storage_count && may_lower && !has_raised; i++)
        if (flags[i * FLAGS_PER_TENSOR + FLAG_SMALL] && gpu->scales[i] > (plan->train ? 1 : 1e-25f)) {
            gpu->scales[i] /= gpu->scales[i] == 1 ? 512 : 256;
            has_lowered = true;
        }
    clear_range_flags(gpu);
    return has_raised || has_lowered;
}

/* After the fp16 scales have changed: destroys the CUDA graphs, whose kernels' arguments hold the old ones, and names
 * the GEMMs' algorithms again, as a convolution with a rescaled tensor cannot use a library. */
void on_scales_changed(const dn__plan *plan)
{
    Gpu *gpu = gpu_of(plan);
    destroy_graphs(gpu);
    for (int i = 0; i < plan->op_count; i++)
        if (gpu->ops[i].gemm.kernel)
            name_gemm(gpu, &plan->ops[i], gpu->ops[i]);
}

/* After fetch_results: adjusts the scales and runs the network again, until every fp16 tensor fits. Training cannot run
 * again, so there the new scales serve from the next run on. `has_changed` tells whether any scale did. */
dn_status rescale_until_in_range(dn__plan *plan, bool *has_changed, dn_error *error)
{
    const int max_lowering_rounds = 100; /* after these the scales only rise, so that the loop ends */
    Gpu *gpu = gpu_of(plan);
    const int images = gpu->unchecked_images;
    gpu->unchecked_images = 0;
    *has_changed = false;
    for (int rounds = 0; images && adjust_scales(plan, rounds < max_lowering_rounds); rounds++) {
        *has_changed = true;
        if (plan->train)
            break;
        DN__TRY(launch_ops(plan, images, error));
        DN__TRY(fetch_results(plan, /* first */ 0, /* images */ 0, error)); /* only the over- and underflow flags */
    }
    if (!*has_changed)
        return DN_OK;
    on_scales_changed(plan);
    const bool has_overflowed = *std::max_element(gpu->scales, gpu->scales + gpu->storage_count) > 1;
    if (has_overflowed && !gpu->has_overflowed && !plan->train)
        log_line(plan, "some values overflow fp16, so their tensors were rescaled; if those also hold much "
                       "smaller values, use tf32 or fp32");
    gpu->has_overflowed |= has_overflowed;
    return DN_OK;
}

/* The backend's `wait`: returns once the last run's tensors are complete. In inference it runs the network again if an
 * fp16 tensor needs another scale. */
dn_status wait_for_run(dn__plan *plan, dn_error *error)
{
    SELECT_DEVICE(plan, error);
    bool has_changed;
    DN__TRY(fetch_results(plan, 0, 0, error));
    return rescale_until_in_range(plan, &has_changed, error);
}

/* A detection head as kernels take it: each of its fp16 tensors has its present scale. */
dn__head_grid with_fp16_scales(const Gpu *gpu, dn__head_grid grid)
{
    grid.anchor_input = with_fp16_scale(gpu, grid.anchor_input);
    for (dn__head_field &field : grid.fields)
        field.tensor = with_fp16_scale(gpu, field.tensor);
    return grid;
}

/* Queues the decoding of all heads, for images [first, first + images). */
cudaError_t launch_decode(const dn__plan *plan, int first, int images, float threshold)
{
    const Gpu *gpu = gpu_of(plan);
    const int threads = 64, capacity = candidate_capacity(plan, images);
    for (int done = 0; done < plan->head_count; done += HEADS_PER_LAUNCH) {
        const int heads = dn__min(plan->head_count - done, HEADS_PER_LAUNCH);
        DecodeParams p = {/* heads */ {},
                          /* raw_thresholds */ {},
                          first,
                          capacity,
                          threshold,
                          gpu->device_results.candidates,
                          gpu->device_results.counts};
        int max_boxes = 0;
        for (int i = 0; i < heads; i++) {
            const dn__head_grid &grid = p.heads[i] = with_fp16_scales(gpu, plan->head_grids[done + i]);
            p.raw_thresholds[i] = dn__raw_threshold(&grid, threshold);
            max_boxes = dn__max(max_boxes, grid.rows * grid.columns * grid.head.boxes_per_cell);
        }
        const dim3 blocks(dn__ceil_div(max_boxes, threads), images, heads);
        CUDA_TRY(launch(gpu, {blocks, dim3(threads), /* shared bytes */ 0, AFTER_PREVIOUS}, decode_kernel, p));
    }
    return cudaSuccess;
}

/* The backend's `decode`: counts each image's detections that score above the threshold, and writes up to
 * max_candidates of them to `found`. It is queued before any fp16 overflow is known, and repeated if the network
 * had to run again. An image with more candidates than its share of the GPU's buffer is decoded once more, alone. */
dn_status decode(dn__plan *plan, int first, int images, float threshold, dn_detection *found, int *counts,
                 dn_error *error)
{
    SELECT_DEVICE(plan, error);
    Gpu *gpu = gpu_of(plan);
    bool has_changed;
    do {
        DN__TRY(check(launch_decode(plan, first, images, threshold), "decode boxes", error));
        DN__TRY(fetch_results(plan, first, images, error));
        DN__TRY(rescale_until_in_range(plan, &has_changed, error));
    } while (has_changed);
    const size_t capacity = candidate_capacity(plan, images);
    for (size_t n = first; n < (size_t)first + images; n++) {
        counts[n] = gpu->host_results.counts[n];
        const size_t count = dn__min(counts[n], plan->max_candidates), bytes = count * sizeof *found;
        dn_detection *to = found + n * plan->max_candidates;
        if (count <= (size_t)PINNED_CANDIDATES)
            memcpy(to, gpu->host_results.candidates + n * PINNED_CANDIDATES, bytes);
        else if (count <= capacity)
            DN__TRY(download(plan, to, gpu->device_results.candidates + (n - first) * capacity, bytes, error));
    }
    for (int n = first; n < first + images; n++)
        if ((size_t)dn__min(counts[n], plan->max_candidates) > capacity)
            DN__TRY(decode(plan, n, 1, threshold, found, counts, error));
    return DN_OK;
}

/* The backend's `read_extras`: downloads the extra values of image n's detections, such as mask coefficients or
 * keypoints. The detections and their values go through device_staging, as many at a time as fit. */
dn_status read_extras(dn__plan *plan, int n, const dn_detection *detections, int count, float *values, dn_error *error)
{
    SELECT_DEVICE(plan, error);
    Gpu *gpu = gpu_of(plan);
    for (int done = 0, part; done < count; done += part) {
        const size_t length =
            dn__grid_of_box(plan->head_grids, plan->head_count, detections->box_id)->fields[DN__EXTRAS].length;
        part = (int)min((size_t)(count - done), STAGING_BYTES / (sizeof *detections + length * sizeof(float)));
        if (!part)
            return dn__fail(error, DN_ERROR_UNSUPPORTED, "a box has too many extra values for the GPU");
        dn_detection *on_device = reinterpret_cast<dn_detection *>(gpu->device_staging);
        float *results = reinterpret_cast<float *>(on_device + part);
        DN__TRY(upload(plan, on_device, detections + done, part * sizeof *detections, error));
        for (const dn__head_grid *grid = plan->head_grids; grid < plan->head_grids + plan->head_count; grid++)
            if ((size_t)grid->fields[DN__EXTRAS].length == length)
                DN__TRY(check(launch(gpu, linear_grid(part * length, AFTER_PREVIOUS), extras_kernel,
                                     with_fp16_scales(gpu, *grid), n, static_cast<const dn_detection *>(on_device),
                                     part, results),
                              "read the extra values of boxes", error));
        DN__TRY(download(plan, values + done * length, results, part * length * sizeof(float), error));
    }
    return DN_OK;
}

#ifndef DARKNET_NO_TRAINING
/* == Weight gradient ==================================================================================================
 * The delta of a convolution's weights (wgrad), as an implicit GEMM over the im2col matrix of its input:
 *
 *   dW[M x N] = im2col^T[M x K] delta[K x N],  M = taps x channels, N = filters, K = output pixels of the batch
 *
 * Both operands arrive with a row for each pixel, so the multiplication transposes them. In shared memory they are cut
 * into square panels, whose rows have 8 chunks of 16 bytes. K is long, so it uses split-K: each split leaves its sums
 * in the workspace, as [filter][tap][channel], and a second kernel adds them up. The delta of a convolution's input
 * (dgrad) needs no kernel of its own, as it is another convolution. Uses: Implicit GEMM, Weight packing. */

/* A GemmTile that multiplies transposed operands: `inputs` is [pixel][m], and `deltas` is [pixel][n]. */
template <dn_precision P, int Warpgroups, int Subtiles, int N>
struct WeightGradientTile : GemmTile<P, Warpgroups, Subtiles, N> {
    typedef GemmTile<P, Warpgroups, Subtiles, N> Base;
    static const int subtiles = Subtiles; /* of 64 rows, for each warpgroup */
    static const int chunk_values = P == DN_FP16 ? 8 : 4;
    static const int panel_size = 8 * chunk_values; /* the pixels of a K tile, and the values in a panel's row */

    /* The index in an operand's panels of one of a pixel's chunks. */
    __device__ static int chunk_index(int pixel, int chunk)
    {
        return chunk / 8 * panel_size * 8 + Base::swizzle(pixel, chunk % 8);
    }

    /* An operand's element at [pixel][index], or the pair that starts there. */
    template <class Value> __device__ static const Value &element(const uint4 *panels, int pixel, int index)
    {
        const char *chunk = reinterpret_cast<const char *>(panels + chunk_index(pixel, index / chunk_values));
        return *reinterpret_cast<const Value *>(chunk + index % chunk_values * (16 / chunk_values));
    }

    /* Multiplies a K tile on the CUDA cores. */
    __device__ void multiply_with_fma(const uint4 *inputs, const uint4 *deltas)
    {
        const int lane = threadIdx.x % 32;
#pragma unroll 8
        for (int pixel = 0; pixel < panel_size; pixel++) {
            float a[2 * Subtiles];
            UNROLL
            for (int r = 0; r < 2 * Subtiles; r++) {
                const int row = Base::warp_row(r / 2) + r % 2 * 8 + lane / 4;
                a[r] = Base::is_half ? __half2float(element<__half>(inputs, pixel, row))
                                     : element<float>(inputs, pixel, row);
            }
            UNROLL
            for (int c = 0; c < N; c += 8) {
                const float2 b = Base::is_half ? __half22float2(element<__half2>(deltas, pixel, c + lane % 4 * 2))
                                               : element<float2>(deltas, pixel, c + lane % 4 * 2);
                UNROLL
                for (int i = 0; i < 4 * Subtiles; i++)
                    this->acc[i / 4][c / 2 + i % 4] += a[i / 2] * (i % 2 ? b.y : b.x);
            }
        }
    }

#if ARCH >= 750
    /* Multiplies a K tile on the tensor cores in fp16, where ldmatrix transposes the operands. */
    __device__ void multiply_fp16_with_mma(const uint4 *inputs, const uint4 *deltas)
    {
        const int lane = threadIdx.x % 32;
        UNROLL
        for (int pixel = 0; pixel < panel_size; pixel += 16) {
            unsigned a[Subtiles][4], b[4];
            UNROLL
            for (int s = 0; s < Subtiles; s++)
                ldmatrix<true>(
                    a[s], inputs + chunk_index(pixel + lane / 16 * 8 + lane % 8, Base::warp_row(s) / 8 + lane / 8 % 2));
            UNROLL
            for (int c = 0; c < N; c += 16) {
                ldmatrix<true>(b, deltas + chunk_index(pixel + lane % 16, c / 8 + lane / 16));
                UNROLL
                for (int s = 0; s < Subtiles; s++) {
                    mma<P>(&this->acc[s][c / 2], a[s], b[0], b[1]);
                    mma<P>(&this->acc[s][c / 2 + 4], a[s], b[2], b[3]);
                }
            }
        }
    }

    /* Multiplies a K tile on the tensor cores in tf32. ldmatrix cannot transpose 32-bit elements, so each is loaded
     * alone. A lane takes two neighbouring pixels, which avoids bank conflicts. */
    __device__ void multiply_tf32_with_mma(const uint4 *inputs, const uint4 *deltas)
    {
        const int lane = threadIdx.x % 32;
        UNROLL
        for (int first = 0; first < panel_size; first += 8) {
            auto fragment = [&](const uint4 *panels, int neighbour, int index) {
                return element<unsigned>(panels, first + lane % 4 * 2 + neighbour, index + lane / 4) + TF32_ROUNDING;
            };
            unsigned a[Subtiles][4];
            UNROLL
            for (int i = 0; i < 4 * Subtiles; i++)
                a[i / 4][i % 4] = fragment(inputs, i / 2 % 2, Base::warp_row(i / 4) + i % 2 * 8);
            UNROLL
            for (int c = 0; c < N; c += 8) {
                const unsigned b0 = fragment(deltas, 0, c), b1 = fragment(deltas, 1, c);
                UNROLL
                for (int s = 0; s < Subtiles; s++)
                    mma<P>(&this->acc[s][c / 2], a[s], b0, b1);
            }
        }
    }
#endif

    /* acc += inputs^T deltas for one K tile, in the fastest way that the GPU has. With wgmma it returns at once. */
    __device__ void start_multiply(const uint4 *inputs, const uint4 *deltas)
    {
#if HAS_WGMMA
        if (P == DN_FP16) {
            wgmma_fence();
            UNROLL
            for (int i = 0; i < 4 * Subtiles; i++) {
                const int s = i % Subtiles, pixel = i / Subtiles * 16;
                wgmma<true>(this->acc[s],
                            wgmma_descriptor(inputs + Base::subtile_row(s) * 8 + pixel * 8, panel_size * 8),
                            wgmma_descriptor(deltas + pixel * 8, panel_size * 8));
            }
            wgmma_commit();
            return;
        }
#endif
#if ARCH >= 750
        if (P == DN_FP16 || (P == DN_TF32 && ARCH >= 800))
            return P == DN_FP16 ? multiply_fp16_with_mma(inputs, deltas) : multiply_tf32_with_mma(inputs, deltas);
#endif
        multiply_with_fma(inputs, deltas);
    }
};

/* Loads a weight gradient's im2col operand from an NHWC tensor. A thread copies one chunk in each panel, for every
 * (threads / 8)th pixel of a K tile. */
template <class Tile> struct GradientInputLoader {
    static const int panels = Tile::m / Tile::panel_size;

    TapOffset taps[panels]; /* of this thread's chunk in each panel */
    int group;              /* of the convolution, after merging */

    __device__ GradientInputLoader(const GemmParams &p, int first_chunk, int tile_group) : group(tile_group)
    {
        UNROLL
        for (int i = 0; i < panels; i++)
            taps[i] = tap_offset(p, first_chunk + i * 8 + (int)threadIdx.x % 8);
    }

    /* Starts copying the K tile that begins at `first_pixel` into a stage. */
    __device__ void load(const GemmParams &p, int first_pixel, uint4 *stage) const
    {
        stage += Tile::swizzle(threadIdx.x / 8, threadIdx.x % 8);
        UNROLL
        for (int row = 0; row < Tile::panel_size; row += Tile::threads / 8) {
            const WindowOrigin origin = window_origin(p, first_pixel + row + (int)threadIdx.x / 8, group);
            UNROLL
            for (int i = 0; i < panels; i++)
                copy_im2col_chunk<Tile::precision>(p, origin, taps[i], stage + (i * Tile::panel_size + row) * 8);
        }
    }

    /* Where a chunk of M lies in a packed filter. */
    __device__ static int weight_offset(const GemmParams &p, int chunk) { return tap_offset(p, chunk).weight_offset; }
};

/* Loads a weight gradient's im2col operand from the network's NCHW input. Neighbouring threads take neighbouring
 * pixels, so that their loads coalesce. */
template <class Tile> struct PlanarGradientInputLoader {
    int first_chunk; /* of the tile, along M */

    __device__ PlanarGradientInputLoader(const GemmParams &, int tile_chunk, int) : first_chunk(tile_chunk) {}

    /* Writes the K tile that begins at `first_pixel` into a stage. */
    __device__ void load(const GemmParams &p, int first_pixel, uint4 *stage) const
    {
        const int pixel = threadIdx.x % Tile::panel_size, stride = Tile::threads / Tile::panel_size;
        const PlanarIm2colRow<Tile::is_half, 0> row(p, first_pixel + pixel);
        UNROLL
        for (int j = 0; j < Tile::m / Tile::chunk_values; j += stride) {
            const unsigned chunk = j + threadIdx.x / Tile::panel_size;
            stage[Tile::chunk_index(pixel, chunk)] = row.pack(p, row.values(p, first_chunk + chunk));
        }
    }

    /* Where a chunk of M lies in a packed filter. */
    __device__ static int weight_offset(const GemmParams &, int chunk) { return chunk; }
};

/* Starts copying a K tile of a weight gradient's second operand into a pipeline stage: the delta (negative gradient) of
 * the convolution's output, which dn__forward_conv has put in the place of dst. */
template <class Tile>
__device__ void load_output_deltas(const GemmParams &p, int first_pixel, int group, int first_filter, uint4 *stage)
{
    const dn__tensor &delta = p.epilogue.dst;
    const int filter = first_filter + (int)threadIdx.x % 8 * Tile::chunk_values;
    stage += Tile::m * 8 + Tile::swizzle(threadIdx.x / 8, threadIdx.x % 8);
    UNROLL
    for (int row = 0; row < Tile::panel_size; row += Tile::threads / 8) {
        const int pixel = first_pixel + row + (int)threadIdx.x / 8;
        const unsigned offset = (unsigned)pixel * (unsigned)(delta.pixel_stride / Tile::chunk_values) +
                                (unsigned)(group * p.group_filters + filter) / Tile::chunk_values;
        const uint4 *from = static_cast<const uint4 *>(delta.data) + offset;
        UNROLL
        for (int i = 0; i < Tile::n / Tile::panel_size; i++)
            cp_async<false>(stage + (i * Tile::panel_size + row) * 8, from + i * 8,
                            pixel < p.pixels && filter + i * Tile::panel_size < p.group_filters);
    }
}

/* One split's part of a weight gradient, written to the workspace as [split][filter][tap][channel]. The grid's x runs
 * over the tiles, as [M tile][group][N tile], and its y over the splits, which take the K tiles in turn. */
template <class Tile, class Loader>
__global__ void __launch_bounds__(Tile::threads) weight_gradient_kernel(const GemmParams p)
{
    extern __shared__ __align__(1024) uint4 buffers[];
    int n_tile = blockIdx.x, group = p.n_tiles.divmod(n_tile), first_weight = p.groups.divmod(group) * Tile::m;
    const Loader inputs(p, first_weight / Tile::chunk_values, group);
    Tile tile;
    const int iterations = p.splits.quotient(p.k_tiles - blockIdx.y + gridDim.y - 1);
    main_loop(p, tile, iterations, buffers, [&](int iteration, uint4 *stage) {
        const int first_pixel = (iteration * gridDim.y + blockIdx.y) * Tile::panel_size;
        load_output_deltas<Tile>(p, first_pixel, group, n_tile * Tile::n, stage);
        inputs.load(p, first_pixel, stage);
    });

    /* tile.acc has mma's layout: of each 16 weights by 8 filters, a lane holds weights lane / 4 and lane / 4 + 8, for
     * two consecutive filters. A chunk is chunk_values elements, and filter_weights is the length of one filter. */
    const int lane = threadIdx.x % 32, filter = n_tile * Tile::n + lane % 4 * 2;
    const int filter_weights = p.filter_chunks * Tile::chunk_values;
    float *sums =
        p.partial_sums + ((size_t)(blockIdx.y * p.groups.divisor + group) * p.group_filters + filter) * filter_weights;
    UNROLL
    for (int r = 0; r < 2 * Tile::subtiles; r++) {
        const int weight = first_weight + Tile::warp_row(r / 2) + r % 2 * 8 + lane / 4;
        float *row = sums + Loader::weight_offset(p, weight / Tile::chunk_values) * Tile::chunk_values +
                     weight % Tile::chunk_values;
        UNROLL
        for (int c = 0; c < Tile::n / 4; c++)
            if (weight < filter_weights && filter + c / 2 * 8 < p.group_filters)
                row[(size_t)(c / 2 * 8 + c % 2) * filter_weights] = tile.acc[r / 2][c / 2 * 4 + r % 2 * 2 + c % 2];
    }
}

/* The split-K reduction of a weight gradient: deltas[i] += scale * the sum of weight i's partial sums, in a fixed
 * order. `p.weights` is the workspace, and `deltas` is in the order of the weights file. A weight's splits are divided
 * among the block's threads along y. */
__global__ void weight_gradient_reduce_kernel(const Packing p, int splits, float scale, float *deltas, int count,
                                              const LayerMarker layer_for_errors)
{
    __shared__ float sums[THREADS];
    let_next_kernel_start();
    wait_for_previous_kernel(layer_for_errors);
    int filter;
    const int index = min((int)thread_index(), count - 1);
    const float *partials = static_cast<const float *>(p.weights) + p.offset_of(index, &filter);
    const float previous = threadIdx.y ? 0 : deltas[index];
    float sum = 0;
#pragma unroll 4
    for (int split = threadIdx.y; split < splits; split += blockDim.y)
        sum += partials[split * (p.padded_filters * p.filter_stride)];
    if (blockDim.y > 1) {
        sums[threadIdx.y * blockDim.x + threadIdx.x] = sum;
        __syncthreads();
    }
    if (threadIdx.y || thread_index() >= (size_t)count)
        return;
    for (unsigned y = 1; y < blockDim.y; y++)
        sum += sums[y * blockDim.x + threadIdx.x];
    deltas[index] = previous + scale * sum;
}

/* == Backward ops =====================================================================================================
 * The kernels of training that need no sum over the batch. A delta is the negative gradient of the loss, and a vector
 * is 8 consecutive channels of a pixel. In a backward op, src[0] is the delta of the forward op's output, src[1] is an
 * optional delta to add, and src[2] is a tensor of the forward pass. Uses: Forward ops. */

/* dn__activation_derivative as a call, which keeps the code of the rare activations out of every kernel. */
__device__ __noinline__ float rare_derivative(dn__activation activation, float x)
{
    return dn__activation_derivative(activation, x);
}

/* The backward pass of `activate`: delta *= activation'(x). The bounds 20 and -80 keep the terms finite. */
__device__ inline void activate_backward(dn__activation activation, const Vector &x, Vector &delta)
{
    if (activation == DN__LINEAR)
        return;
    if (activation == DN__LEAKY || activation == DN__RELU) {
        float slope = activation == DN__LEAKY ? dn__negative_slope(DN__LEAKY) : 0;
        UNROLL
        for (int i = 0; i < 8; i++)
            delta[i] *= x[i] > 0 ? 1 : slope;
    } else if (activation == DN__MISH) { /* the derivative of x n / (n + 2), with n = e^x (e^x + 2) */
        UNROLL
        for (int i = 0; i < 8; i++) {
            float z = fminf(x[i], 20), e = __expf(z), n = e * (e + 2), r = __fdividef(1, n + 2);
            delta[i] *= r * (n + 4 * z * r * (n - e));
        }
    } else if (activation == DN__SWISH) {
        UNROLL
        for (int i = 0; i < 8; i++) {
            float s = __fdividef(1, 1 + __expf(-fmaxf(x[i], -80)));
            delta[i] *= s + x[i] * s * (1 - s);
        }
    } else {
        UNROLL
        for (int i = 0; i < 8; i++)
            delta[i] *= rare_derivative(activation, x[i]);
    }
}

/* A vector of the delta that a backward op adds to its result, or zeros if it has none. */
__device__ inline Vector load_accumulated_delta(const dn__op &op, size_t pixel, int channel)
{
    return op.src[1].c ? load_vector(op.src[1], pixel, channel) : Vector{};
}

/* The pooling windows along one axis that contain one input. */
struct CoveringWindows {
    int first, count; /* the outputs that they belong to */
    int start, end;   /* the range of inputs that they cover together */

    __device__ CoveringWindows(const dn__window &window, int input, int inputs, int outputs)
    {
        first = dn__first_window(&window, input);
        count = min((input + window.pad) / window.stride + 1, outputs) - first;
        start = max(dn__tap_input(&window, first, 0), 0);
        end = count > 0 ? min(dn__tap_input(&window, first + count - 1, window.size), inputs) : 0;
    }

    /* Whether the window of output first + index contains an input. */
    __device__ bool contains(const dn__window &window, int index, int input) const
    {
        return (unsigned)(input - dn__tap_input(&window, first + index, 0)) < (unsigned)window.size;
    }
};

const int MAX_COVERING_WINDOWS = 8; /* along each axis, in pool_backward_kernel */

/* Finds the windows of a max pool in which this thread's input is not the first maximum, and reads each neighbour only
 * once. Bit 8 j + c of not_argmax[i] stands for channel c of the vector, in the window i down and j across. */
__device__ inline void find_non_argmax(const dn__op &op, const VectorIndex &at, const CoveringWindows &rows,
                                       const CoveringWindows &columns, uint64_t (&not_argmax)[MAX_COVERING_WINDOWS])
{
    const dn__tensor &input = op.src[2];
    const Vector own = load_vector(input, at.pixel, at.channel);
    for (int row = rows.start; row < rows.end; row++) {
        uint64_t beaten_in_row = 0;
        for (int column = columns.start; column < columns.end; column++) {
            const Vector neighbour = load_vector(input, at.pixel_in(input, row, column), at.channel);
            const bool is_earlier = row < at.y || (row == at.y && column < at.x);
            unsigned beaten = 0;
            UNROLL
            for (int c = 0; c < 8; c++)
                beaten |= (is_earlier ? neighbour[c] >= own[c] : neighbour[c] > own[c]) << c;
#pragma unroll 1
            for (int j = 0; j < columns.count; j++)
                beaten_in_row |= (uint64_t)(columns.contains(op.x, j, column) ? beaten : 0) << 8 * j;
        }
        UNROLL
        for (int i = 0; i < MAX_COVERING_WINDOWS; i++)
            not_argmax[i] |= rows.contains(op.y, i, row) ? beaten_in_row : 0;
    }
}

/* The backward pass of max or average pooling. A thread has one vector of the input, and gathers its delta from the
 * windows that contain it, so no atomics are needed. */
__global__ void pool_backward_kernel(const dn__op op, const VectorIndexer indexer, const LayerMarker layer_for_errors)
{
    let_next_kernel_start();
    wait_for_previous_kernel(layer_for_errors);
    if (thread_index() >= (size_t)indexer.count)
        return;
    const VectorIndex at(indexer, (int)thread_index());
    const dn__tensor &output_delta = op.src[0], &dst = op.dst;
    const bool is_mean = op.pool.mode == DN__POOL_MEAN;
    const CoveringWindows rows(op.y, at.y, dst.h, output_delta.h), columns(op.x, at.x, dst.w, output_delta.w);
    uint64_t not_argmax[MAX_COVERING_WINDOWS] = {};
    Vector sum = load_accumulated_delta(op, at.pixel, at.channel);
    if (!is_mean)
        find_non_argmax(op, at, rows, columns, not_argmax);
    UNROLL
    for (int i = 0; i < MAX_COVERING_WINDOWS; i++) {
        if (i >= rows.count)
            break;
#pragma unroll 1
        for (int j = 0; j < columns.count; j++) {
            const int row = rows.first + i, column = columns.first + j;
            const Vector delta = load_vector(output_delta, at.pixel_in(output_delta, row, column), at.channel);
            float weight = 1;
            if (is_mean)
                weight =
                    op.pool.scale / (float)(dn__taps_inside(&op.y, row, dst.h) * dn__taps_inside(&op.x, column, dst.w));
            const unsigned skipped = (unsigned)(not_argmax[i] >> 8 * j);
            UNROLL
            for (int c = 0; c < 8; c++)
                sum[c] += skipped >> c & 1 ? 0 : weight * delta[c];
        }
    }
    store_vector(dst, at.pixel, at.channel, sum);
}

/* The backward pass of the usual max pool, 2 x 2 with a stride of 2. Its windows do not overlap, so a thread has one
 * vector of the output, and gives its delta to the first maximum of the four inputs. */
__global__ void max_pool_2x2_backward_kernel(const dn__op op, const VectorIndexer indexer,
                                             const LayerMarker layer_for_errors)
{
    let_next_kernel_start();
    wait_for_previous_kernel(layer_for_errors);
    if (thread_index() >= (size_t)indexer.count)
        return;
    const VectorIndex at(indexer, (int)thread_index());
    const dn__tensor dst = op.dst; /* as a reference, it costs 20 more registers */
    /* Past the edge of an odd size, the last row or column repeats. */
    auto input_pixel = [&](int tap) {
        return at.pixel_in(dst, min(2 * at.y + tap / 2, dst.h - 1), min(2 * at.x + tap % 2, dst.w - 1));
    };
    Vector delta = load_vector(op.src[0], at.pixel, at.channel), inputs[4];
    UNROLL
    for (int tap = 0; tap < 4; tap++)
        inputs[tap] = load_vector(op.src[2], input_pixel(tap), at.channel);
    UNROLL
    for (int tap = 0; tap < 4; tap++) {
        Vector sum = load_accumulated_delta(op, input_pixel(tap), at.channel);
        UNROLL
        for (int i = 0; i < 8; i++) {
            const float maximum = fmaxf(fmaxf(inputs[0][i], inputs[1][i]), fmaxf(inputs[2][i], inputs[3][i]));
            sum[i] += inputs[tap][i] == maximum ? delta[i] : 0;
            delta[i] = inputs[tap][i] == maximum ? 0 : delta[i]; /* a later tie gets nothing */
        }
        if (2 * at.y + tap / 2 < dst.h && 2 * at.x + tap % 2 < dst.w)
            store_vector(dst, input_pixel(tap), at.channel, sum);
    }
}

/* Which channels of src[0] training_elementwise_kernel passes on, and with what factor. */
struct ChannelTransfer {
    int src_channel; /* the first that is read */
    int dst_channel; /* the first that is written from it */
    int channels;    /* the number that pass; the other channels of dst get only src[1] */
    float factor;    /* an add's alpha or beta, and otherwise 1 */
};

/* Dropout, and the backward passes of an activation, an add and a copy:
 *   dst = src[1] + factor * src[0], where src[0] is first multiplied by the dropout mask or the activation's derivative
 * `transfer` gives the factor, and the range of src[0]'s channels that is added to a range of dst's. */
__global__ void training_elementwise_kernel(const GRID_CONSTANT dn__op op, const GRID_CONSTANT dn__train_state train,
                                            const ChannelTransfer transfer, const VectorIndexer indexer,
                                            const LayerMarker layer_for_errors)
{
    let_next_kernel_start();
    wait_for_previous_kernel(layer_for_errors);
    if (thread_index() >= (size_t)indexer.count)
        return;
    const VectorIndex at(indexer, (int)thread_index());
    const int channel = at.channel - transfer.dst_channel;
    const int channels_left = channel < 0 ? 0 : transfer.channels - channel;
    Vector v = channels_left > 0 ? load_vector(op.src[0], at.pixel, transfer.src_channel + channel) : Vector{};
    Vector sum = load_accumulated_delta(op, at.pixel, at.channel);
    if (op.kind == DN__OP_ACTIVATE_BACKWARD)
        activate_backward(op.activation, load_vector(op.src[2], at.pixel, at.channel), v);
    if (op.kind == DN__OP_DROPOUT) {
        const uint32_t key = dn__dropout_key(&op, &train, at.n);
        const int first_value = (at.y * op.dst.w + at.x) * op.dst.c + at.channel;
        UNROLL
        for (int i = 0; i < 8; i++)
            v[i] *= dn__dropout_factor(key, first_value + i, op.dropout.probability);
    }
    UNROLL
    for (int i = 0; i < 8; i++)
        sum[i] += i < channels_left ? transfer.factor * v[i] : 0;
    store_vector(op.dst, at.pixel, at.channel, sum);
}

/* Any op of training by its reference implementation, dn__training_op_at, with a thread for each value. */
__global__ void training_plain_kernel(const GRID_CONSTANT dn__op op, const GRID_CONSTANT dn__train_state train,
                                      size_t count, const LayerMarker layer_for_errors)
{
    wait_for_previous_kernel(layer_for_errors);
    store_defined_value(op, count,
                        [&](int n, int c, int y, int x) { return dn__training_op_at(&op, &train, n, c, y, x); });
}

/* == Reductions =======================================================================================================
 * The kernels that sum over all pixels of the batch: batch norm, the gradients of biases and of depthwise filters, and
 * the losses. Along x, each thread keeps to one vector of 8 channels. Along y, the threads of all blocks share the
 * pixels in a grid-stride loop. Sums are added in a fixed order, without atomics, so training is deterministic.
 * A delta is a negative gradient. Uses: Implicit GEMM, Backward ops. */

const int REDUCTION_VECTORS = 8;                      /* the most along a block's x */
const int REDUCTION_CHANNELS = 8 * REDUCTION_VECTORS; /* the most in a block */
const int MAX_REDUCTION_BLOCKS = 1024;                /* for which partial_sums has room */

/* The parameters of this section's kernels. */
struct ReductionParams {
    dn__op op;                 /* for a weight gradient, its dn__forward_conv */
    dn__train_state train;     /* a copy of the plan's */
    int pixels;                /* in the whole batch */
    int channels;              /* that each have their own sums */
    FastDivmod image_pixels;   /* the pixels in one image */
    FastDivmod row_pixels;     /* the pixels in one row */
    float loss_scale;          /* the factor on all deltas in tensors */
    float *partial_sums;       /* [grid z][grid x][grid y][2][REDUCTION_CHANNELS] */
    unsigned *finished_blocks; /* [grid z][grid x]: counts the blocks that have written their partial sums */
    dn__batch_norm_terms
        *batch_norm_terms; /* [channel]: from the first kernel of a batch norm's backward pass to the second */
    LayerMarker layer_for_errors;
};

/* The first of this thread's 8 channels. */
__device__ inline int thread_channel() { return 8 * (int)thread_index(); }

/* This thread's index in its two-dimensional block. */
__device__ inline int thread_in_block() { return threadIdx.y * blockDim.x + threadIdx.x; }

/* A vector that is prefetched into registers, and converted only when it is used. */
template <bool Half> struct PrefetchedVector {
    uint4 chunks[Half ? 1 : 2]; /* as memory has them */

    /* Loads this thread's channels of a pixel. It is volatile, so that the compiler does not delay it until the use. */
    __device__ void load(const dn__tensor &t, int pixel)
    {
        const char *from =
            static_cast<const char *>(t.data) + (pixel * t.pixel_stride + thread_channel()) * (Half ? 2 : 4);
        UNROLL
        for (int i = 0; i < (Half ? 1 : 2); i++)
            asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                         : "=r"(chunks[i].x), "=r"(chunks[i].y), "=r"(chunks[i].z), "=r"(chunks[i].w)
                         : "l"(from + 16 * i));
    }

    /* The values as floats. */
    __device__ Vector values(const dn__tensor &t) const
    {
        return Half ? from_halves(chunks[0], t.scale) : load_floats(reinterpret_cast<const float *>(chunks));
    }
};

/* The direction of for_each_pixel. A kernel that sums goes from the last pixel to the first, and the one after it
 * forwards, so that each starts on what the kernel before it left in L2. */
enum PixelOrder { FIRST_TO_LAST, LAST_TO_FIRST };

/* Calls use(pixel, vector of a, vector of b) for each of this thread's pixels, with several loads in flight. Unless
 * ReadsB is set, it gives zeros for b. At the end it lets the stream's next kernel start. */
template <bool Half, bool ReadsB, PixelOrder Order, class Use>
__device__ __forceinline__ void for_each_pixel(const ReductionParams &p, const dn__tensor &a, const dn__tensor &b,
                                               Use use)
{
    const int in_flight = Half ? 4 : 2, stride = gridDim.y * blockDim.y;
    const int pixels = thread_channel() < p.channels ? p.pixels : 0;
    auto pixel_at = [&](int i) { return Order == LAST_TO_FIRST ? max(pixels - 1 - i, 0) : min(i, pixels - 1); };
    for (int first = blockIdx.y * blockDim.y + threadIdx.y; first < pixels; first += in_flight * stride) {
        PrefetchedVector<Half> from_a[in_flight], from_b[in_flight];
        UNROLL
        for (int i = 0; i < in_flight; i++) {
            from_a[i].load(a, pixel_at(first + i * stride));
            if (ReadsB)
                from_b[i].load(b, pixel_at(first + i * stride));
        }
        UNROLL
        for (int i = 0; i < in_flight; i++)
            if (first + i * stride < pixels)
                use(pixel_at(first + i * stride), from_a[i].values(a), ReadsB ? from_b[i].values(b) : Vector{});
    }
    let_next_kernel_start();
}

/* Adds up two vectors along the block's y. Thread i of the block gets the two sums of the block's channel i. */
__device__ float2 block_reduce(const Vector &a, const Vector &b)
{
    __shared__ float values[2][8][THREADS + 4]; /* padded against bank conflicts */
    const int thread = thread_in_block();
    float2 sums = {0, 0};
    UNROLL
    for (int i = 0; i < 8; i++) {
        values[0][i][thread] = a[i];
        values[1][i][thread] = b[i];
    }
    __syncthreads();
    if (thread < 8 * blockDim.x) {
#pragma unroll 8
        for (unsigned y = 0; y < blockDim.y; y++) {
            sums.x += values[0][thread % 8][y * blockDim.x + thread / 8];
            sums.y += values[1][thread % 8][y * blockDim.x + thread / 8];
        }
    }
    return sums;
}

/* Adds up two vectors along the y of the whole grid: each block writes its partial sums, and the last one to arrive
 * adds those. For each channel, one thread then calls finish(channel, sum of a, sum of b). */
template <class Finish>
__device__ void grid_reduce(const ReductionParams &p, const Vector &a, const Vector &b, Finish finish)
{
    const int thread = thread_in_block(), channels = 8 * blockDim.x, column = blockIdx.z * gridDim.x + blockIdx.x;
    const int block_stride = 2 * REDUCTION_CHANNELS;
    float2 sums = block_reduce(a, b);
    if (gridDim.y > 1) {
        float *partials = p.partial_sums + column * gridDim.y * block_stride;
        if (thread < channels) {
            partials[blockIdx.y * block_stride + thread] = sums.x;
            partials[blockIdx.y * block_stride + REDUCTION_CHANNELS + thread] = sums.y;
        }
        if (!is_last_to_arrive(p.finished_blocks + column))
            return;
        const int count = dn__ceil_div(gridDim.y - threadIdx.y, blockDim.y), stride = blockDim.y * block_stride;
        partials += threadIdx.y * block_stride + 8 * threadIdx.x;
        sums = block_reduce(sum_partials<false>(partials, count, stride),
                            sum_partials<false>(partials + REDUCTION_CHANNELS, count, stride));
    }
    if (thread < channels && blockIdx.x * channels + thread < p.channels)
        finish(blockIdx.x * channels + thread, sums.x, sums.y);
}

/* -- Batch norm -- */

/* Each channel's mean and variance over the batch, in one pass, by the shifted-data algorithm. With x0 as the channel's
 * first value, which keeps the two terms from cancelling where the mean is far from 0:
 *   mean = x0 + E[x - x0],  variance = E[(x - x0)^2] - E[x - x0]^2 */
template <bool Half>
__global__ void __launch_bounds__(THREADS, 4) batch_norm_statistics_kernel(const GRID_CONSTANT ReductionParams p)
{
    wait_for_previous_kernel(p.layer_for_errors);
    const dn__tensor &src = p.op.src[0];
    const Vector x0 = thread_channel() < p.channels ? load_vector(src, 0, thread_channel()) : Vector{};
    Vector sums = {}, squares = {};
    for_each_pixel<Half, false, LAST_TO_FIRST>(p, src, src, [&](int, const Vector &x, const Vector &) {
        UNROLL
        for (int i = 0; i < 8; i++) {
            sums[i] += x[i] - x0[i];
            squares[i] += (x[i] - x0[i]) * (x[i] - x0[i]);
        }
    });
    grid_reduce(p, sums, squares, [&](int c, float sum, float sum_of_squares) {
        const float count = (float)p.pixels, shifted_mean = sum / count;
        const float variance = sum_of_squares / count - shifted_mean * shifted_mean;
        dn__batch_norm_set_statistics(&p.op, &p.train, c, load_float_or_half(src, c) + shifted_mean,
                                      variance < 0 ? 0 : variance, count);
    });
}

/* The coefficients of a batch norm for this thread's channels. With g = the output's delta times activation'(y):
 *   forward:   y = factor * x + shift
 *   backward:  delta of x = factor * g + x_term * x + constant_term */
struct BatchNormCoefficients {
    Vector mean;          /* of the batch, or the running one if the batch norm is frozen */
    Vector factor;        /* gamma / sqrt(variance + epsilon) */
    Vector shift;         /* beta - factor * mean */
    Vector x_term;        /* dn__batch_norm_terms' variance_term, times the loss scale */
    Vector constant_term; /* mean_term - variance_term * mean, times the loss scale */

    /* The block works out each channel once, in shared memory. Padding channels get zeros, and so do the backward terms
     * if `terms` is null. */
    __device__ BatchNormCoefficients(const ReductionParams &p, const dn__batch_norm_terms *terms)
    {
        __shared__ __align__(16) float shared[5][REDUCTION_CHANNELS];
        const int thread = thread_in_block(), c = blockIdx.x * 8 * blockDim.x + thread;
        if (thread < 8 * blockDim.x) {
            const dn__batch_norm_channel norm =
                c < p.channels ? dn__batch_norm_channel_of(&p.op, &p.train, c) : dn__batch_norm_channel{};
            const dn__batch_norm_terms backward = c < p.channels && terms ? terms[c] : dn__batch_norm_terms{};
            shared[0][thread] = norm.mean;
            shared[1][thread] = norm.scale_over_std;
            shared[2][thread] = norm.bias - norm.scale_over_std * norm.mean;
            shared[3][thread] = p.loss_scale * backward.variance_term;
            shared[4][thread] = p.loss_scale * (backward.mean_term - backward.variance_term * norm.mean);
        }
        __syncthreads();
        mean = load_floats(shared[0] + 8 * threadIdx.x);
        factor = load_floats(shared[1] + 8 * threadIdx.x);
        shift = load_floats(shared[2] + 8 * threadIdx.x);
        x_term = load_floats(shared[3] + 8 * threadIdx.x);
        constant_term = load_floats(shared[4] + 8 * threadIdx.x);
    }

    /* The batch norm's output, before its activation. */
    __device__ Vector normalize(Vector x) const
    {
        UNROLL
        for (int i = 0; i < 8; i++)
            x[i] = factor[i] * x[i] + shift[i];
        return x;
    }
};

/* dst = activation(batch norm of src[0]), plus the residual src[1] if there is one. */
template <bool Half, bool HasResidual>
__global__ void __launch_bounds__(THREADS, 2) batch_norm_forward_kernel(const GRID_CONSTANT ReductionParams p)
{
    wait_for_previous_kernel(p.layer_for_errors);
    const BatchNormCoefficients norm(p, nullptr);
    auto forward = [&](int pixel, const Vector &x, const Vector &residual) {
        Vector y = norm.normalize(x);
        activate(p.op.activation, y);
        if (HasResidual)
            accumulate(y, residual);
        store_vector(p.op.dst, pixel, thread_channel(), y);
    };
    for_each_pixel<Half, HasResidual, FIRST_TO_LAST>(p, p.op.src[0], p.op.src[1], forward);
}

/* The first half of a batch norm's backward pass. With g = the output's delta times the activation's derivative, it
 * sums g and g (x - mean) over each channel. They give the deltas of beta and gamma, and the coefficients
 * with which the second half computes the delta of x. */
template <bool Half>
__global__ void __launch_bounds__(THREADS, 2) batch_norm_backward_sums_kernel(const GRID_CONSTANT ReductionParams p)
{
    wait_for_previous_kernel(p.layer_for_errors);
    const BatchNormCoefficients norm(p, /* backward terms */ nullptr);
    Vector sums = {}, centred_sums = {};
    for_each_pixel<Half, true, LAST_TO_FIRST>(p, p.op.src[0], p.op.src[2], [&](int, Vector g, const Vector &x) {
        activate_backward(p.op.activation, norm.normalize(x), g);
        accumulate(sums, g);
        UNROLL
        for (int i = 0; i < 8; i++)
            centred_sums[i] += g[i] * (x[i] - norm.mean[i]);
    });
    grid_reduce(p, sums, centred_sums, [&](int c, float sum_g, float sum_g_centred) {
        p.batch_norm_terms[c] = dn__batch_norm_backward_terms(&p.op, &p.train, c, sum_g / p.loss_scale,
                                                              sum_g_centred / p.loss_scale, (float)p.pixels);
    });
}

/* The second half of a batch norm's backward pass. With g = the output's delta times the activation's derivative:
 *   delta of x = factor * g + x_term * x + constant_term
 * A delta is a negative gradient. The last two coefficients come from the first half's sums over the batch. It adds
 * src[1], if there is one, which is the delta that x already has from its other uses. */
template <bool Half>
__global__ void __launch_bounds__(THREADS, 2) batch_norm_backward_kernel(const GRID_CONSTANT ReductionParams p)
{
    wait_for_previous_kernel(p.layer_for_errors);
    const BatchNormCoefficients norm(p, p.batch_norm_terms);
    auto backward = [&](int pixel, Vector delta, const Vector &x) {
        activate_backward(p.op.activation, norm.normalize(x), delta);
        UNROLL
        for (int i = 0; i < 8; i++)
            delta[i] = norm.factor[i] * delta[i] + (norm.x_term[i] * x[i] + norm.constant_term[i]);
        if (p.op.src[1].c)
            accumulate(delta, load_vector(p.op.src[1], pixel, thread_channel()));
        store_vector(p.op.dst, pixel, thread_channel(), delta);
    };
    for_each_pixel<Half, /* ReadsB */ true, FIRST_TO_LAST>(p, p.op.src[0], p.op.src[2], backward);
}

/* -- Biases, depthwise filters and losses -- */

/* Adds to the delta (negative gradient) of each of a convolution's biases its output's delta summed over all pixels. */
template <bool Half>
__global__ void __launch_bounds__(THREADS, 4) bias_gradient_kernel(const GRID_CONSTANT ReductionParams p)
{
    wait_for_previous_kernel(p.layer_for_errors);
    Vector sums = {};
    for_each_pixel<Half, /* ReadsB */ false, FIRST_TO_LAST>(
        p, p.op.dst, p.op.dst, [&](int, const Vector &delta, const Vector &) { accumulate(sums, delta); });
    grid_reduce(p, sums, {},
                [&](int c, float sum, float) { p.train.deltas[p.op.conv.biases_offset + c] += sum / p.loss_scale; });
}

/* Adds to the delta (negative gradient) of each weight of a depthwise convolution the sum, over all pixels, of the
 * output's delta, which p.op.dst holds, times the input under the weight's tap (its position in the window). The second
 * tensor of for_each_pixel is not read. The grid's z runs over the taps. Each divmod leaves the remainder in x. */
template <bool Half>
__global__ void __launch_bounds__(THREADS, 2) depthwise_gradient_kernel(const GRID_CONSTANT ReductionParams p)
{
    wait_for_previous_kernel(p.layer_for_errors);
    const dn__tensor &src = p.op.src[0];
    const int tap_y = blockIdx.z / p.op.x.size, tap_x = blockIdx.z % p.op.x.size;
    Vector sums = {};
    for_each_pixel<Half, false, FIRST_TO_LAST>(
        p, p.op.dst, p.op.dst, [&](int pixel, const Vector &delta, const Vector &) {
            int x = pixel, n = p.image_pixels.divmod(x), y = p.row_pixels.divmod(x);
            const int row = dn__tap_input(&p.op.y, y, tap_y), column = dn__tap_input(&p.op.x, x, tap_x);
            if ((unsigned)row >= (unsigned)src.h || (unsigned)column >= (unsigned)src.w)
                return;
            const Vector value = load_vector(src, ((size_t)n * src.h + row) * src.w + column, thread_channel());
            UNROLL
            for (int i = 0; i < 8; i++)
                sums[i] += delta[i] * value[i];
        });
    grid_reduce(p, sums, {}, [&](int c, float sum, float) {
        p.train.deltas[dn__weight_index(&p.op, c, 0, blockIdx.z)] += sum / p.loss_scale;
    });
}

/* Writes a loss's delta by its reference implementation, and sums its statistics. In the reduction, the loss's items
 * (its independent parts, such as a head's boxes) take the place of the pixels, and the fields of dn__loss_stats that
 * of the channels. `input` is the network's. */
__global__ void __launch_bounds__(THREADS, 2)
    loss_kernel(const GRID_CONSTANT ReductionParams p, const GRID_CONSTANT dn__tensor input)
{
    wait_for_previous_kernel(p.layer_for_errors);
    dn__loss_stats stats = {};
    Vector sums = {};
    for (int i = blockIdx.y * blockDim.y + threadIdx.y; i < p.pixels; i += gridDim.y * blockDim.y) {
        int item = i, n = p.image_pixels.divmod(item);
        dn__loss_at(&p.op, &p.train, &input, n, item, &stats);
    }
    static_assert(sizeof stats <= sizeof sums, "a loss's statistics must fit in a vector");
    memcpy(&sums, &stats, sizeof stats);
    grid_reduce(p, sums, {}, [&](int field, float sum, float) {
        dn__loss_stats *total =
            &p.train.loss_stats[p.train.step_params->micro_batch * p.train.loss_count + p.op.loss.index];
        reinterpret_cast<float *>(total)[field] = sum;
    });
}

/* == Training algorithms ==============================================================================================
 * For each kernel of training: which ops it supports, and how an op becomes its arguments. A delta is the negative
 * gradient of the loss, and a vector is 8 consecutive channels of a pixel.
 * Uses: Inference algorithms, Weight gradient, Reductions. */

/* The backend's state for a plan that trains, besides what inference has. */
struct Training {
    struct RepackJob *repack_jobs; /* on the GPU: one for each convolution that has weights of its own */
    int repack_job_count;          /* until they are uploaded, the number of all convolutions */
    bool has_uploaded_jobs;        /* left to the first pack_weights, as set-up clears the scratch memory last */
    int max_channels;              /* of any op's output */
    float *partial_sums;           /* of the reductions */
    dn__batch_norm_terms *batch_norm_terms; /* [max_channels], for a batch norm's backward pass */
};

/* The parameters of a kernel that sums each of `channels` over the whole batch, at `image_pixels` pixels an image. A
 * loss passes its units of work (dn__loss_items) as the pixels, and the floats of dn__loss_stats as the channels. */
ReductionParams reduction_params(const dn__plan *plan, const dn__op &op, int image_pixels, int channels)
{
    const Gpu *gpu = gpu_of(plan);
    ReductionParams p = {};
    p.op = with_fp16_scales(gpu, op);
    p.train = *plan->train;
    p.pixels = plan->options.batch * image_pixels;
    p.channels = channels;
    p.image_pixels = fast_divmod(image_pixels);
    p.row_pixels = fast_divmod(op.dst.w);
    p.loss_scale = gpu->loss_scale;
    p.partial_sums = gpu->training->partial_sums;
    p.finished_blocks = gpu->finished_blocks;
    p.batch_norm_terms = gpu->training->batch_norm_terms;
    p.layer_for_errors = layer_for_errors_of(gpu, op);
    return p;
}

/* The grid of a reduction: up to `blocks_per_sm` blocks for each SM, as long as each thread gets `min_pixels`. */
LaunchConfig reduction_grid(const Gpu *gpu, const ReductionParams &p, int blocks_per_sm, int min_pixels, int grid_z = 1)
{
    const int vectors = dn__ceil_div(p.channels, 8), grid_x = dn__ceil_div(vectors, REDUCTION_VECTORS);
    const int block_x = dn__ceil_div(vectors, grid_x), block_y = THREADS / block_x;
    const int blocks = dn__min(blocks_per_sm * gpu->sm_count, MAX_REDUCTION_BLOCKS);
    const int grid_y = dn__clamp(blocks / grid_x / grid_z, 1, dn__ceil_div(p.pixels, block_y * min_pixels));
    return {dim3(grid_x, grid_y, grid_z), dim3(block_x, block_y), 0, MAY_START_EARLY};
}

/* -- Batch norm -- */

bool supports_batch_norm(const dn__plan *plan, const dn__op &op)
{
    return op.kind == DN__OP_BATCH_NORM && has_plan_types(plan, op);
}

/* Queues the statistics, unless the batch norm is frozen, and then the normalisation. */
cudaError_t launch_batch_norm(const dn__plan *plan, const dn__op &op, const OpState &, int)
{
    const Gpu *gpu = gpu_of(plan);
    const ReductionParams p = reduction_params(plan, op, op.dst.h * op.dst.w, op.dst.c);
    const bool is_half = plan->precision == DN_FP16;
    const auto statistics = is_half ? batch_norm_statistics_kernel<true> : batch_norm_statistics_kernel<false>;
    auto forward = is_half ? batch_norm_forward_kernel<true, false> : batch_norm_forward_kernel<false, false>;
    if (op.src[1].c) /* a fused residual */
        forward = is_half ? batch_norm_forward_kernel<true, true> : batch_norm_forward_kernel<false, true>;
    if (op.batch_norm.mode != DN__BATCH_NORM_FROZEN)
        CUDA_TRY(launch(gpu, reduction_grid(gpu, p, /* blocks_per_sm */ 4, /* min_pixels */ 8), statistics, p));
    return launch(gpu, reduction_grid(gpu, p, /* blocks_per_sm */ 6, /* min_pixels */ 4), forward, p);
}

const Algorithm batch_norm_algorithm = {"batch norm", supports_batch_norm, launch_batch_norm, nullptr, LAYOUT_NONE};

bool supports_batch_norm_backward(const dn__plan *plan, const dn__op &op)
{
    return op.kind == DN__OP_BATCH_NORM_BACKWARD && has_plan_types(plan, op);
}

/* Queues the sums over each channel, and then the delta of the input. */
cudaError_t launch_batch_norm_backward(const dn__plan *plan, const dn__op &op, const OpState &, int)
{
    const Gpu *gpu = gpu_of(plan);
    const ReductionParams p = reduction_params(plan, op, op.dst.h * op.dst.w, op.dst.c);
    const LaunchConfig config = reduction_grid(gpu, p, /* blocks_per_sm */ 2, /* min_pixels */ 4);
    const bool is_half = plan->precision == DN_FP16;
    const auto sums = is_half ? batch_norm_backward_sums_kernel<true> : batch_norm_backward_sums_kernel<false>;
    CUDA_TRY(launch(gpu, config, sums, p));
    return launch(gpu, config, is_half ? batch_norm_backward_kernel<true> : batch_norm_backward_kernel<false>, p);
}

const Algorithm batch_norm_backward_algorithm = {"batch norm backward", supports_batch_norm_backward,
                                                 launch_batch_norm_backward, nullptr, LAYOUT_NONE};

/* -- Weight gradients -- */

/* Queues the gradient of a convolution's biases, if it has any. `conv` has the delta of its output in dst's place. */
cudaError_t launch_bias_gradient(const dn__plan *plan, const dn__op &conv)
{
    if (conv.conv.biases_offset < 0)
        return cudaSuccess;
    const Gpu *gpu = gpu_of(plan);
    const ReductionParams p = reduction_params(plan, conv, conv.dst.h * conv.dst.w, conv.dst.c);
    const auto kernel = plan->precision == DN_FP16 ? bias_gradient_kernel<true> : bias_gradient_kernel<false>;
    return launch(gpu, reduction_grid(gpu, p, /* blocks_per_sm */ 4, /* min_pixels */ 8), kernel, p);
}

bool supports_weight_gradient(const dn__plan *plan, const dn__op &op)
{
    return op.kind == DN__OP_CONV_WEIGHT_GRADIENT && has_plan_types(plan, op);
}

bool supports_depthwise_gradient(const dn__plan *plan, const dn__op &op)
{
    return supports_weight_gradient(plan, op) && is_depthwise(dn__forward_conv(&op));
}

/* Queues the gradients of a depthwise convolution's biases and weights. */
cudaError_t launch_depthwise_gradient(const dn__plan *plan, const dn__op &op, const OpState &, int)
{
    const Gpu *gpu = gpu_of(plan);
    const dn__op conv = dn__forward_conv(&op);
    const ReductionParams p = reduction_params(plan, conv, conv.dst.h * conv.dst.w, conv.dst.c);
    const auto kernel = plan->precision == DN_FP16 ? depthwise_gradient_kernel<true> : depthwise_gradient_kernel<false>;
    CUDA_TRY(launch_bias_gradient(plan, conv));
    const int taps = conv.x.size * conv.y.size;
    return launch(gpu, reduction_grid(gpu, p, /* blocks_per_sm */ 6, /* min_pixels */ 4, taps), kernel, p);
}

const Algorithm depthwise_gradient_algorithm = {"depthwise weight gradient", supports_depthwise_gradient,
                                                launch_depthwise_gradient, nullptr, LAYOUT_NONE};

/* The weight gradient's kernel for an NHWC input and a shape of WeightGradientTile. */
template <dn_precision P, int Warpgroups, int Subtiles, int N> constexpr GemmKernel nhwc_wgrad()
{
    typedef WeightGradientTile<P, Warpgroups, Subtiles, N> Tile;
    return gemm_kernel<Tile>(weight_gradient_kernel<Tile, GradientInputLoader<Tile>>, INPUT_NHWC, true);
}

/* The weight gradient's kernel for the network's NCHW input. */
template <dn_precision P> constexpr GemmKernel planar_wgrad()
{
    typedef WeightGradientTile<P, 1, 1, P == DN_FP16 ? 64 : 32> Tile;
    return gemm_kernel<Tile>(weight_gradient_kernel<Tile, PlanarGradientInputLoader<Tile>>, INPUT_PLANAR, true);
}

const GemmKernel weight_gradient_kernels[] = {
    nhwc_wgrad<DN_FP16, 1, 1, 64>(),  nhwc_wgrad<DN_FP16, 1, 2, 64>(), nhwc_wgrad<DN_FP16, 2, 1, 128>(),
    nhwc_wgrad<DN_FP16, 2, 2, 128>(), nhwc_wgrad<DN_TF32, 1, 2, 64>(), nhwc_wgrad<DN_FP32, 1, 1, 32>(),
    nhwc_wgrad<DN_FP32, 1, 2, 64>(),  planar_wgrad<DN_FP16>(),         planar_wgrad<DN_TF32>(),
    planar_wgrad<DN_FP32>(),
};

void configure_weight_gradient(dn__plan *plan, dn__op *op, OpState *state)
{
    configure_gemm(plan, op, state, weight_gradient_kernels);
}

/* Queues the bias gradient, the GEMM, and its split-K reduction. The reduction also multiplies by the fp16 scales of
 * both operands, and divides by the loss scale. */
cudaError_t launch_weight_gradient(const dn__plan *plan, const dn__op &op, const OpState &state, int)
{
    const Gpu *gpu = gpu_of(plan);
    const dn__op conv = dn__forward_conv(&op);
    CUDA_TRY(launch_bias_gradient(plan, conv));
    const bool by_library = state.library && state.library->multiply(plan, op, state, plan->options.batch);
    const int splits = by_library ? 1 : state.gemm.splits;
    if (!by_library)
        CUDA_TRY(launch_gemm(gpu, conv, state, plan->options.batch));

    Packing packing = packing_of(conv, DN_FP32);
    packing.weights = gpu->workspace;
    const float scale =
        with_fp16_scale(gpu, conv.src[0]).scale * with_fp16_scale(gpu, conv.dst).scale / gpu->loss_scale;
    const int count = conv.dst.c * dn__fan_in(&conv);
    const int block_y = splits < 32 ? 1 : 8, block_x = THREADS / block_y;
    const LaunchConfig config = {dim3(dn__ceil_div(count, block_x)), dim3(block_x, block_y), /* shared_bytes */ 0,
                                 by_library ? AFTER_PREVIOUS : MAY_START_EARLY};
    return launch(gpu, config, weight_gradient_reduce_kernel, packing, splits, scale,
                  plan->train->deltas + conv.conv.weights_offset, count, layer_for_errors_of(gpu, op));
}

const Algorithm weight_gradient_algorithm = {"weight gradient", supports_weight_gradient, launch_weight_gradient,
                                             configure_weight_gradient, LAYOUT_GEMM};

/* -- Pooling -- */

/* Whether a window has a size and a stride of 2 and no padding before, and its outputs cover all inputs. */
bool is_halving_window(const dn__window &window, int inputs, int outputs)
{
    return window.size == 2 && window.stride == 2 && !window.pad && outputs == dn__ceil_div(inputs, 2);
}

/* Whether an op is the backward pass of a 2 x 2 max pool with a stride of 2. */
bool supports_max_pool_2x2_backward(const dn__plan *, const dn__op &op)
{
    return op.kind == DN__OP_POOL_BACKWARD && op.pool.mode == DN__POOL_MAX && has_vector_types(op) &&
           is_halving_window(op.x, op.dst.w, op.src[0].w) && is_halving_window(op.y, op.dst.h, op.src[0].h);
}

/* Queues max_pool_2x2_backward_kernel, with a thread for each vector of the pool's output. */
cudaError_t launch_max_pool_2x2_backward(const dn__plan *plan, const dn__op &op, const OpState &, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const VectorIndexer indexer = vector_indexer(op.src[0], images, op.src[0].c);
    return launch(gpu, linear_grid(indexer.count, MAY_START_EARLY), max_pool_2x2_backward_kernel,
                  with_fp16_scales(gpu, op), indexer, layer_for_errors_of(gpu, op));
}

const Algorithm max_pool_2x2_backward_algorithm = {"2x2 max pool backward", supports_max_pool_2x2_backward,
                                                   launch_max_pool_2x2_backward, nullptr, LAYOUT_NONE};

/* The most windows along an axis that contain one input. */
int covering_window_count(const dn__window &window, int outputs)
{
    return dn__min(dn__ceil_div(window.size, window.stride), outputs);
}

/* Whether an op is the backward pass of a pool whose windows overlap little enough for pool_backward_kernel. */
bool supports_pool_backward(const dn__plan *, const dn__op &op)
{
    return op.kind == DN__OP_POOL_BACKWARD && has_vector_types(op) &&
           covering_window_count(op.x, op.src[0].w) <= MAX_COVERING_WINDOWS &&
           covering_window_count(op.y, op.src[0].h) <= MAX_COVERING_WINDOWS;
}

const Algorithm pool_backward_algorithm = {"pool backward", supports_pool_backward,
                                           launch_for_each_vector<pool_backward_kernel>, nullptr, LAYOUT_NONE};

/* -- Elementwise ops -- */

/* Whether an op is dropout, or the backward pass of an activation, add or copy, in which each vector of the result
 * comes from one vector of src[0]. In an add, alpha * a + beta * b, the operand's factor must apply to every value. */
bool supports_training_elementwise(const dn__plan *, const dn__op &op)
{
    const dn__tensor &src = op.src[0];
    if (!has_vector_types(op))
        return false;
    switch (op.kind) {
    case DN__OP_DROPOUT: return !is_planar(src);
    case DN__OP_ACTIVATE_BACKWARD: return !is_planar(op.src[2]);
    case DN__OP_ADD_BACKWARD_FIRST: return dn__same_height_and_width(&op.src[2], &src) && op.src[2].c >= src.c;
    case DN__OP_ADD_BACKWARD_SECOND: return dn__same_height_and_width(&op.dst, &src) && op.dst.c <= src.c;
    case DN__OP_COPY_BACKWARD:
        return dn__same_height_and_width(&op.dst, &src) && op.copy.src_channel % 8 == 0 && op.copy.dst_channel % 8 == 0;
    default: return false;
    }
}

/* Queues dropout, or the backward pass of an activation, an add or a copy, with a thread for each vector of dst. */
cudaError_t launch_training_elementwise(const dn__plan *plan, const dn__op &op, const OpState &, int images)
{
    const Gpu *gpu = gpu_of(plan);
    ChannelTransfer transfer = {/* src_channel */ 0, /* dst_channel */ 0, /* channels */ op.dst.c, /* factor */ 1};
    if (op.kind == DN__OP_ADD_BACKWARD_FIRST)
        transfer.factor = op.add.alpha;
    else if (op.kind == DN__OP_ADD_BACKWARD_SECOND)
        transfer.factor = op.add.beta;
    else if (op.kind == DN__OP_COPY_BACKWARD) /* the forward copy's source and target change places */
        transfer = {op.copy.dst_channel, op.copy.src_channel, op.copy.channels, 1};
    const VectorIndexer indexer = vector_indexer(op.dst, images, op.dst.c);
    return launch(gpu, linear_grid(indexer.count, MAY_START_EARLY), training_elementwise_kernel,
                  with_fp16_scales(gpu, op), *plan->train, transfer, indexer, layer_for_errors_of(gpu, op));
}

const Algorithm training_elementwise_algorithm = {"elementwise", supports_training_elementwise,
                                                  launch_training_elementwise, nullptr, LAYOUT_NONE};

/* -- Plain definitions -- */

bool supports_loss(const dn__plan *, const dn__op &op) { return op.kind == DN__OP_LOSS; }

/* Queues loss_kernel. Loss scaling starts here: a smaller scale for dst multiplies the stored deltas by the loss scale.
 * Every backward op is linear in its deltas, so the factor carries through, until the gradients of the parameters
 * divide it out. */
cudaError_t launch_loss(const dn__plan *plan, const dn__op &op, const OpState &, int)
{
    const Gpu *gpu = gpu_of(plan);
    ReductionParams p = reduction_params(plan, op, dn__loss_items(&op), sizeof(dn__loss_stats) / sizeof(float));
    p.op.dst.scale /= gpu->loss_scale;
    return launch(gpu, reduction_grid(gpu, p, 8, 1), loss_kernel, p, plan->input);
}

const Algorithm loss_algorithm = {"loss", supports_loss, launch_loss, nullptr, LAYOUT_NONE};

/* Whether an op of training can run by its reference implementation, a value at a time. Those that sum over the batch
 * cannot. */
bool supports_training_plain(const dn__plan *plan, const dn__op &op)
{
    return plan->train && op.kind != DN__OP_BATCH_NORM && op.kind != DN__OP_BATCH_NORM_BACKWARD &&
           op.kind != DN__OP_CONV_WEIGHT_GRADIENT;
}

/* Queues training_plain_kernel, with a thread for each value that the op writes. */
cudaError_t launch_training_plain(const dn__plan *plan, const dn__op &op, const OpState &, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const size_t count = written_values(op, images);
    return launch(gpu, linear_grid(count, MAY_START_EARLY), training_plain_kernel, for_plain_definition(gpu, op),
                  *plan->train, count, layer_for_errors_of(gpu, op));
}

const Algorithm training_plain_algorithm = {"plain", supports_training_plain, launch_training_plain, nullptr,
                                            LAYOUT_PLAIN};

/* == Training step ====================================================================================================
 * What surrounds the forward and backward passes: augmentation before them, and after them the optimiser's update and
 * the repacking of the fp32 master weights. Uses: Training algorithms, Running. */

const float FP16_LOSS_SCALE = 64; /* with it, deltas from 1e-6 to 1,000 keep all their bits */

/* Has a kernel note that no layer is running, so that the message of a fault blames none. */
LayerMarker marker_outside_layers(const Gpu *gpu) { return {gpu->running_layer, -1}; }

/* -- Augmentation -- */

/* Renders training images, with a thread for each pixel. The grid's y runs over the images, from `first` on. */
__global__ void augment_kernel(const GRID_CONSTANT dn__tensor input, const dn__augmentation *augmentations, int first,
                               const LayerMarker layer_for_errors)
{
    wait_for_previous_kernel(layer_for_errors);
    const int n = first + blockIdx.y, pixel = (int)thread_index();
    if (pixel < input.h * input.w)
        dn__augment_at(&input, &augmentations[n], n, pixel / input.w, pixel % input.w);
}

/* One direction of a separable Gaussian blur, with a thread for each pixel. The grid's y runs over the images. */
__global__ void blur_kernel(const GRID_CONSTANT dn__tensor input, const GRID_CONSTANT dn__train_state train, int first,
                            int is_vertical)
{
    const int pixel = (int)thread_index();
    if (pixel < input.h * input.w)
        dn__blur_at(&input, &train, is_vertical, first + blockIdx.y, pixel / input.w, pixel % input.w);
}

/* The training backend's `augment`: renders images [first, first + count) of the network's input, each with its
 * augmentations, and then blurs those that ask for it. */
dn_status augment(dn__plan *plan, int first, int count, dn_error *error)
{
    SELECT_DEVICE(plan, error);
    const Gpu *gpu = gpu_of(plan);
    LaunchConfig config = linear_grid((size_t)plan->input.h * plan->input.w, AFTER_PREVIOUS);
    config.grid.y = count;
    const cudaError_t status =
        launch(gpu, config, augment_kernel, plan->input, plan->train->augmentations, first, marker_outside_layers(gpu));
    DN__TRY(check(gpu, status, "augment the images", error));
    if (!plan->train->blur_buffer)
        return DN_OK;
    for (int is_vertical = 0; is_vertical < 2; is_vertical++)
        DN__TRY(check(gpu, launch(gpu, config, blur_kernel, plan->input, *plan->train, first, is_vertical),
                      "blur the images", error));
    return DN_OK;
}

/* -- The optimiser -- */

/* The optimiser's step, with a block for each dn__param_chunk: a run of parameters that have the same settings. */
__global__ void update_kernel(const GRID_CONSTANT dn__train_state train, const LayerMarker layer_for_errors)
{
    wait_for_previous_kernel(layer_for_errors);
    const dn__step_params params = *train.step_params;
    const dn__param_chunk parameters = train.param_chunks[blockIdx.x];
    for (int i = threadIdx.x; i < parameters.count; i += THREADS)
        dn__update_at(&train, &params, &parameters, parameters.first + i);
}

/* The training backend's `update`: queues the optimiser's step for all parameters, with a block for each param chunk,
 * which is a range of one parameter's floats. The marker keeps the message of a fault from blaming any layer. */
dn_status update(dn__plan *plan, dn_error *error)
{
    SELECT_DEVICE(plan, error);
    const Gpu *gpu = gpu_of(plan);
    if (!plan->train->param_chunk_count)
        return DN_OK;
    const LaunchConfig config = {dim3(plan->train->param_chunk_count), dim3(THREADS), /* shared_bytes */ 0,
                                 AFTER_PREVIOUS};
    return check(gpu, launch(gpu, config, update_kernel, *plan->train, marker_outside_layers(gpu)),
                 "update the weights", error);
}

/* The training backend's set_scales: replaces the dynamic scales of the fp16 tensors. It destroys the CUDA graphs,
 * which hold the old scales among their kernels' arguments. */
void set_scales(dn__plan *plan, const float *scales)
{
    DeviceGuard guard(plan);
    std::copy_n(scales, plan->storage_count, gpu_of(plan)->scales);
    on_scales_changed(plan);
}

/* -- Repacking -- */

/* A convolution whose weights are packed again after each update. */
struct RepackJob {
    dn__op op;       /* says where the weights lie among the parameters */
    Packing packing; /* says where the packed weights go */
};

/* Packs convolutions from the fp32 parameters, padding included. The grid's y runs over the jobs, and there is a warp
 * for each filter. No batch norm is folded into these weights, so they fit fp16 with a filter scale of 1. A job is one
 * convolution with its packed layout. A planar input is fp32 without vectors of channels, as NCHW is. */
__global__ void repack_kernel(const RepackJob *jobs, const float *parameters, const LayerMarker layer_for_errors)
{
    wait_for_previous_kernel(layer_for_errors);
    const dn__op &op = jobs[blockIdx.y].op;
    const Packing p = jobs[blockIdx.y].packing;
    const int filter = (int)(thread_index() / 32), lane = threadIdx.x % 32;
    if (filter >= p.padded_filters)
        return;
    const int channels = filter < op.dst.c ? p.channels.divisor : 0, first_channel = p.first_channel(filter);
    const int64_t start = dn__weight_index(&op, filter, 0, 0), tap_stride = dn__weight_index(&op, filter, 0, 1) - start;
    const int64_t channel_stride = is_planar(op.src[0]) ? 1 : dn__weight_index(&op, filter, 1, 0) - start;
    if (lane == 0) {
        const bool has_bias = channels && op.conv.biases_offset >= 0;
        p.filter_scales[filter] = 1;
        p.filter_scales[p.padded_filters + filter] = has_bias ? parameters[op.conv.biases_offset + filter] : 0;
    }
    for (int channel = lane; channel < p.padded_channels; channel += 32) {
        const bool is_read = (unsigned)(channel - first_channel) < (unsigned)channels;
        const float *taps = parameters + start + (channel - first_channel) * channel_stride;
#pragma unroll 3
        for (int tap = 0; tap < (int)p.taps.divisor; tap++)
            p.store(p.offset(filter, channel, tap), is_read ? __ldg(taps + tap * tap_stride) : 0);
    }
}

/* Queues the packing of the weights of convolutions [first, first + count) among the RepackJobs, none of which has more
 * than `max_filters`. */
cudaError_t launch_repack(const dn__plan *plan, int first, int count, int max_filters)
{
    const Gpu *gpu = gpu_of(plan);
    LaunchConfig config = linear_grid(dn__round_up(max_filters, 8) * 32, AFTER_PREVIOUS);
    config.grid.y = count;
    return launch(gpu, config, repack_kernel, gpu->training->repack_jobs + first, plan->train->parameters,
                  marker_outside_layers(gpu));
}

/* Queues the packing of one convolution's weights into the workspace. Under the memory-saving option `lean`, that comes
 * before each of its runs. */
cudaError_t launch_repack_one(const dn__plan *plan, const dn__op &op, const OpState &state)
{
    return launch_repack(plan, state.repack_job, 1, op.dst.c);
}

/* Lists the plan's convolutions on the GPU, for repack_kernel. */
dn_status upload_repack_jobs(dn__plan *plan, dn_error *error)
{
    Gpu *gpu = gpu_of(plan);
    Training *training = gpu->training;
    RepackJob *jobs;
    DN__TRY(allocate_on_host(plan, training->repack_job_count + 1, &jobs, error));
    int count = 0;
    for (int i = 0; i < plan->op_count; i++) {
        const dn__op &op = plan->ops[i];
        if (op.kind != DN__OP_CONV || op.shares_weights)
            continue;
        gpu->ops[i].repack_job = count;
        jobs[count++] = {op, packing_of(with_weights_address(gpu, op), plan->precision)};
    }
    training->repack_job_count = count;
    return upload(plan, training->repack_jobs, jobs, count * sizeof *jobs, error);
}

/* The training backend's pack_weights: packs the weights of all convolutions in one launch, unless each packs its own
 * just before it runs. The first call also uploads the list of those convolutions. */
dn_status pack_weights(dn__plan *plan, dn_error *error)
{
    SELECT_DEVICE(plan, error);
    const Gpu *gpu = gpu_of(plan);
    Training *training = gpu->training;
    if (!training->has_uploaded_jobs)
        DN__TRY(upload_repack_jobs(plan, error));
    training->has_uploaded_jobs = true;
    if (gpu->pack_on_demand || !training->repack_job_count)
        return DN_OK;
    return check(gpu, launch_repack(plan, 0, training->repack_job_count, training->max_channels), "pack the weights",
                 error);
}

/* -- Planning -- */

/* The last step of planning for training, once the ops have their algorithms: sets the loss scale, and sizes training's
 * arrays. With the memory-saving option `lean`, no packed weights are kept: a convolution packs its own into the
 * workspace to run. */
dn_status configure_training(dn__plan *plan, dn_error *error)
{
    Gpu *gpu = gpu_of(plan);
    DN__TRY(allocate_on_host(plan, 1, &gpu->training, error));
    Training *training = gpu->training;
    if (plan->precision == DN_FP16)
        gpu->loss_scale = FP16_LOSS_SCALE;
    if (plan->options.lean) {
        gpu->pack_on_demand = launch_repack_one;
        gpu->uses_dependent_launch = false; /* with it, a GEMM would load weights that are still being packed */
    }
    for (dn__op *op = plan->ops; op < plan->ops + plan->op_count; op++) {
        training->max_channels = dn__max(training->max_channels, op->dst.c);
        if (op->kind == DN__OP_CONV)
            training->repack_job_count++;
        if (gpu->pack_on_demand) {
            reserve_workspace(gpu, op->weight_bytes);
            op->weight_bytes = 0;
        }
    }
    return DN_OK;
}

/* Takes training's arrays from the plan's scratch memory. */
void allocate_training_scratch(Training *training, BumpAllocator *scratch)
{
    training->repack_jobs = scratch->allocate<RepackJob>(training->repack_job_count);
    training->partial_sums = scratch->allocate<float>(MAX_REDUCTION_BLOCKS * 2 * REDUCTION_CHANNELS);
    training->batch_norm_terms = scratch->allocate<dn__batch_norm_terms>(training->max_channels);
}

/* == NCCL =============================================================================================================
 * The all-reduce of data-parallel training, from GPU to GPU. It has a stream of its own, so that it overlaps the
 * backward pass. Uses: State. */

#ifdef DARKNET_NCCL
/* This rank's end of the collective. */
struct Communicator {
    ncclComm_t nccl;          /* non-blocking; null until it is created */
    cudaStream_t stream;      /* for the all-reduces */
    cudaEvent_t deltas_ready; /* the plan's stream has written the deltas of the next all-reduce */
    float *test_value;        /* on the GPU, for the first all-reduce */
};

/* What nccl_poll waits for: only the last call to NCCL, or also the all-reduces that it has queued. */
enum PollUntil { UNTIL_CALL_ENDS, UNTIL_STREAM_ENDS };

/* Waits for the non-blocking call that gave `status`. It polls, with a timeout, as nothing ends if a rank has failed.
 * `action` completes the message "NCCL failed to". */
dn_status nccl_poll(const Communicator *comm, ncclResult_t status, PollUntil until, const char *action, dn_error *error)
{
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
    while (comm->nccl && (status == ncclSuccess || status == ncclInProgress)) {
        ncclCommGetAsyncError(comm->nccl, &status);
        if (status == ncclSuccess && (until == UNTIL_CALL_ENDS || cudaStreamQuery(comm->stream) != cudaErrorNotReady))
            break;
        if (std::chrono::steady_clock::now() > deadline)
            return dn__fail(error, DN_ERROR_RANKS, "NCCL failed to %s in two minutes; a rank may have died", action);
        std::this_thread::yield();
    }
    if (status != ncclSuccess)
        return dn__fail(error, DN_ERROR_RANKS, "NCCL failed to %s: %s", action, ncclGetErrorString(status));
    return until == UNTIL_STREAM_ENDS ? check(cudaStreamQuery(comm->stream), action, error) : DN_OK;
}

/* Creates what a rank needs before it connects. Rank 0 also makes the id by which the ranks find each other. */
dn_status nccl_prepare(Communicator *comm, int rank, ncclUniqueId *id, dn_error *error)
{
    if (!comm)
        return dn__fail(error, DN_ERROR_MEMORY, "out of memory");
    DN__TRY(check(cudaStreamCreateWithFlags(&comm->stream, cudaStreamNonBlocking), "start", error));
    DN__TRY(check(cudaEventCreateWithFlags(&comm->deltas_ready, cudaEventDisableTiming), "start", error));
    DN__TRY(check(cudaMalloc(&comm->test_value, sizeof(float)), "start", error));
    if (rank != 0)
        return DN_OK;
    return nccl_poll(comm, ncclGetUniqueId(id), UNTIL_CALL_ENDS, "start", error);
}

/* Connects the ranks. NCCL opens its channels only for the first all-reduce, so this ends with one as a test. */
dn_status nccl_connect(Communicator *comm, const dn_ranks *ranks, const ncclUniqueId &id, dn_error *error)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclResult_t status = ncclCommInitRankConfig(&comm->nccl, ranks->count, id, ranks->rank, &config);
    DN__TRY(nccl_poll(comm, status, UNTIL_CALL_ENDS, "connect the GPUs", error));
    DN__TRY(check(cudaMemsetAsync(comm->test_value, 0, sizeof(float), comm->stream), "test an all-reduce", error));
    status = ncclAllReduce(comm->test_value, comm->test_value, 1, ncclFloat, ncclSum, comm->nccl, comm->stream);
    return nccl_poll(comm, status, UNTIL_STREAM_ENDS, "test an all-reduce", error);
}

/* Sets up this rank's NCCL communicator. The ranks first tell each other, through the host, whether they are ready, as
 * NCCL would wait for one that is not. If one is not, none connects, and only that one returns an error. */
dn_status nccl_open(void **communicator, dn__plan *plan, const dn_ranks *ranks, dn_error *error)
{
    DeviceGuard guard(plan);
    *communicator = plan->arena_alloc(plan->arena, sizeof(Communicator));
    Communicator *comm = static_cast<Communicator *>(*communicator);
    ncclUniqueId id = {};
    dn_status status = check(guard.status, "select the GPU", error);
    if (status == DN_OK)
        status = nccl_prepare(comm, ranks->rank, &id, error);
    float failures = status == DN_OK ? 0 : 1;
    if (ranks->sum(ranks->user, &failures, 1) || ranks->broadcast(ranks->user, 0, &id, sizeof id))
        return dn__fail(error, DN_ERROR_RANKS, "rank %d has lost touch with the others", ranks->rank);
    if (failures > 0)
        return status;
    return nccl_connect(comm, ranks, id, error);
}

/* dn__collective's all_reduce: queues a sum over the ranks, in place, behind the work so far on the plan's stream. */
dn_status nccl_all_reduce(void *communicator, dn__plan *plan, float *values, size_t count, dn_error *error)
{
    SELECT_DEVICE(plan, error);
    const Gpu *gpu = gpu_of(plan);
    const Communicator *comm = static_cast<Communicator *>(communicator);
    DN__TRY(check(gpu, cudaEventRecord(comm->deltas_ready, gpu->stream), "sum the gradients", error));
    DN__TRY(check(gpu, cudaStreamWaitEvent(comm->stream, comm->deltas_ready, 0), "sum the gradients", error));
    const ncclResult_t status = ncclAllReduce(values, values, count, ncclFloat, ncclSum, comm->nccl, comm->stream);
    return nccl_poll(comm, status, UNTIL_CALL_ENDS, "sum the gradients", error);
}

/* The collective's `wait`: returns once all queued all-reduces have ended. */
dn_status nccl_wait(void *communicator, dn__plan *plan, dn_error *error)
{
    SELECT_DEVICE(plan, error);
    const Communicator *comm = static_cast<Communicator *>(communicator);
    return nccl_poll(comm, ncclSuccess, UNTIL_STREAM_ENDS, "sum the gradients", error);
}

/* Aborts a communicator, and waits for at most `seconds`. ncclCommAbort ends the all-reduces at once, but may then wait
 * for ranks that never come, so it has a thread of its own. */
void nccl_abort(ncclComm_t nccl, int seconds)
try {
    std::packaged_task<ncclResult_t(ncclComm_t)> task(ncclCommAbort);
    const auto end = task.get_future();
    std::thread(std::move(task), nccl).detach();
    end.wait_for(std::chrono::seconds(seconds));
} catch (const std::exception &) {
    ncclCommAbort(nccl);
}

/* Aborts any all-reduces, and destroys what nccl_open has created. Unless it `is_urgent`, it waits up to 10 seconds for
 * the other ranks to do the same. */
void nccl_close(void *communicator, dn__plan *plan, int is_urgent)
{
    DeviceGuard guard(plan);
    const Communicator *comm = static_cast<Communicator *>(communicator);
    if (comm->nccl)
        nccl_abort(comm->nccl, is_urgent ? 0 : 10);
    bool failed = comm->stream && cudaStreamSynchronize(comm->stream);
    failed |= comm->test_value && cudaFree(comm->test_value);
    failed |= comm->deltas_ready && cudaEventDestroy(comm->deltas_ready);
    failed |= comm->stream && cudaStreamDestroy(comm->stream);
    if (failed)
        cudaGetLastError();
}

const dn__collective nccl_collective = {"NCCL", nccl_open, nccl_all_reduce, nccl_wait, nccl_close};

/* Writes a line with NCCL's versions. */
void nccl_describe(char *text, size_t size)
{
    int loaded = 0;
    ncclGetVersion(&loaded);
    snprintf(text, size, "NCCL: compiled with %d.%d, loaded %d.%d\n", NCCL_MAJOR, NCCL_MINOR, loaded / 10000,
             loaded / 100 % 100);
}
#endif /* DARKNET_NCCL */
#endif /* DARKNET_NO_TRAINING */

/* == Backend ==========================================================================================================
 * Opens the GPU, gives each op an algorithm, plans the memory, and holds the table that darknet.h calls. Scratch memory
 * holds the buffers that a plan needs on the GPU for its own work. Uses: Strided algorithms, Training step, NCCL. */

/* In the order of preference. */
const Algorithm *const algorithms[] = {
    &depthwise_algorithm,
    &conv_algorithm,
    &pool_algorithm,
    &elementwise_algorithm,
    &gather_channels_algorithm,
    &pad_algorithm,
    &strided_elementwise_algorithm,
    &reduce_algorithm,
    &row_softmax_algorithm,
    &top_k_algorithm,
    &matmul_algorithm,
    &attention_algorithm,
    &plain_rows_algorithm,
#ifndef DARKNET_NO_TRAINING
    &batch_norm_algorithm,
    &batch_norm_backward_algorithm,
    &depthwise_gradient_algorithm,
    &weight_gradient_algorithm,
    &max_pool_2x2_backward_algorithm,
    &pool_backward_algorithm,
    &training_elementwise_algorithm,
    &loss_algorithm,
    &training_plain_algorithm,
#endif
    &plain_algorithm,
};

const size_t OVERHEAD_BYTES = 16 * MIB; /* this file's code, the CUDA graphs, and the rounding of two allocations */

/* 10 times a GPU's compute capability. */
int capability_of(const cudaDeviceProp &properties) { return 10 * properties.major + properties.minor; }

/* Gives the properties of a GPU, or says why there is none with that number. */
dn_status find_device(int device, cudaDeviceProp *properties, dn_error *error)
{
    int count = 0, driver = 0;
    if (cudaDriverGetVersion(&driver) == cudaSuccess && !driver)
        return dn__fail(error, DN_ERROR_DEVICE, "there is no NVIDIA driver, and a GPU needs one");
    DN__TRY(check(cudaGetDeviceCount(&count), "find a GPU", error));
    if (device >= count)
        return dn__fail(error, DN_ERROR_DEVICE, "there is no GPU %d; use 0 to %d", device, count - 1);
    return check(cudaGetDeviceProperties(properties, device), "describe the GPU", error);
}

/* Writes a line about a GPU, and fails if it is absent or cannot run this build's code. */
dn_status describe_device(int device, cudaDeviceProp &properties, char *text, size_t size, dn_error *error)
{
    snprintf(text, size, "GPU %d: none\n", device);
    DN__TRY(find_device(device, &properties, error));

    dn__plan plan = {};
    plan.options.device = device;
    DeviceGuard guard(&plan);
    CompileTarget target = {};
    cudaError_t status = guard.status;
    if (status == cudaSuccess)
        status = cudaMemcpyFromSymbol(&target, compile_target, sizeof target);
    char code[48] = "running no code";
    if (status == cudaSuccess)
        snprintf(code, sizeof code, "running code for %d.%d%s", target.arch / 100, target.arch / 10 % 10,
                 target.has_wgmma ? "a" : "");
    snprintf(text, size, "GPU %d: %s, %d MiB, compute capability %d.%d, %s\n", device, properties.name,
             (int)(properties.totalGlobalMem / MIB), properties.major, properties.minor, code);
    return check(status, "load the kernels", error);
}

/* The backend's `describe`: a line each for the GPU, the driver, CUDA and the libraries. Returns the first failure. */
dn_status describe(int device, char *text, size_t size, dn_error *error)
{
    cudaDeviceProp properties = {};
    const dn_status device_status = describe_device(device, properties, text, size, error);
    auto end = [&] { return text + strlen(text); };
    auto bytes_left = [&] { return size - strlen(text); };
    int driver = 0, runtime = 0;
    if (cudaDriverGetVersion(&driver) || cudaRuntimeGetVersion(&runtime))
        cudaGetLastError(); /* without a driver, neither is known */
    snprintf(end(), bytes_left(), driver ? "Driver: for CUDA up to %d.%d\n" : "Driver: none\n", driver / 1000,
             driver % 1000 / 10);
    snprintf(end(), bytes_left(), runtime ? "CUDA: compiled with %d.%d, loaded %d.%d\n" : "CUDA: compiled with %d.%d\n",
             CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10, runtime / 1000, runtime % 1000 / 10);
    cublas_describe(end(), bytes_left());
    const dn_status cudnn_status =
        cudnn_describe(capability_of(properties), end(), bytes_left(), device_status ? nullptr : error);
#if defined(DARKNET_NCCL) && !defined(DARKNET_NO_TRAINING)
    nccl_describe(end(), bytes_left());
#endif
    return device_status ? device_status : cudnn_status;
}

/* Whether a GPU has tensor cores that this build can reach. Turing's smaller chips have their instructions, but not the
 * cores: the GTX 16, the MX450 and MX550, and the T400 to T2000. Only cuBLAS and cuDNN reach Volta's. */
bool has_tensor_cores(const cudaDeviceProp &properties, int arch)
{
    const int capability = capability_of(properties);
    const char *t = strstr(properties.name, " T");
    if (capability == 75 &&
        (strstr(properties.name, "GTX") || strstr(properties.name, "MX") || (t && strspn(t + 2, "0123456789") >= 3)))
        return false;
    return arch >= 750 || (capability >= 70 && (cublas_library.open || cudnn_supports(capability)));
}

/* The precision that a plan runs in: the one that was asked for if the GPU has it, or else the build's default. That of
 * a quantised model is int8, which needs dp4a or tensor cores. Before Ampere, tf32 becomes fp32. */
dn_precision precision_for(const dn__plan *plan, const cudaDeviceProp &properties, int arch)
{
#ifdef DARKNET_HALF
    const bool prefers_half = true;
#else
    const bool prefers_half = false;
#endif
    dn_precision precision = plan->options.precision;
    if (precision == DN_PRECISION_DEFAULT && plan->is_quantized && !plan->train)
        precision = DN_INT8;
    if (precision == DN_PRECISION_DEFAULT || (precision == DN_INT8 && arch < 610))
        precision = prefers_half && has_tensor_cores(properties, arch) ? DN_FP16 : DN_TF32;
    return precision == DN_TF32 && arch < 800 ? DN_FP32 : precision;
}

/* The memory that an integrated GPU, as in a Jetson, can take. It is the host's, and cudaMemGetInfo leaves out the page
 * cache, which Linux gives up when asked. The host's side of the program lives on the same memory, so a tenth
 * is left. */
size_t integrated_free_bytes(size_t reported_bytes)
{
    unsigned long long kib = 0;
    char line[128];
    FILE *file = fopen("/proc/meminfo", "r");
    while (file && fgets(line, sizeof line, file) && sscanf(line, "MemAvailable: %llu", &kib) != 1) {
    }
    if (file)
        fclose(file);
    return std::max(reported_bytes, (size_t)kib << 10) / 10 * 9;
}

/* Fails if the option `algorithm` asks for a library that cannot be used. */
dn_status check_forced_library(const dn__plan *plan, dn_error *error)
{
    const Library *library = forced_library(plan->options);
    if (library && !library->open)
        return dn__fail(error, DN_ERROR_UNSUPPORTED, "this build has no %s; compile darknet_cuda.cu with %s",
                        library->name, library->build_switch);
    if (library && may_use(plan, *library) && !library->open(gpu_of(plan)))
        return dn__fail(error, DN_ERROR_UNSUPPORTED,
                        "%s cannot be loaded or does not support this card; put the version of this build in the "
                        "library path",
                        library->name);
    return DN_OK;
}

/* The backend's `open`: creates the state and stream of a plan (a network at one input size and batch size), notes what
 * the GPU has, and picks the precision. */
dn_status open_plan(dn__plan *plan, dn_error *error)
{
    cudaDeviceProp properties;
    size_t total_bytes;
    DN__TRY(find_device(plan->options.device, &properties, error));
    SELECT_DEVICE(plan, error);
    Gpu *gpu;
    DN__TRY(allocate_on_host(plan, 1, &gpu, error));
    plan->state = new (gpu) Gpu();
    DN__TRY(check(cudaStreamCreateWithFlags(&gpu->stream, cudaStreamNonBlocking), "start", error));
    DN__TRY(check(cudaMemGetInfo(&plan->free_bytes, &total_bytes), "measure the card's memory", error));
    DN__TRY(check(cudaMemcpyFromSymbolAsync(&gpu->target, compile_target, sizeof gpu->target, 0, cudaMemcpyDeviceToHost,
                                            gpu->stream),
                  "load the kernels", error));
    DN__TRY(check(cudaStreamSynchronize(gpu->stream), "load the kernels", error));
    if (properties.integrated)
        plan->free_bytes = integrated_free_bytes(plan->free_bytes);
    gpu->capability = capability_of(properties);
    gpu->sm_count = properties.multiProcessorCount;
    gpu->l2_bytes = properties.l2CacheSize;
    gpu->shared_bytes_per_block = dn__max((int)properties.sharedMemPerBlockOptin, (int)properties.sharedMemPerBlock);
    gpu->shared_bytes_per_sm = (int)properties.sharedMemPerMultiprocessor;
    gpu->uses_dependent_launch = gpu->target.arch >= 900;
    gpu->loss_scale = 1;
    snprintf(plan->device, sizeof plan->device, "%.90s", properties.name);
    memcpy(&plan->device_id, properties.uuid.bytes, sizeof plan->device_id);
    plan->precision = precision_for(plan, properties, gpu->target.arch);
    plan->block_shift = plan->precision == DN_INT8 ? 4 : 3; /* channels are padded to a multiple of 16, or of 8 */
    plan->float_convs_may_round = 1; /* a convolution that multiplies floats can store its result in int8 */
    plan->threads = 4;               /* enough to fill the bus with uploads */
    return DN_OK;
}

/* The backend's lay_out: gives a tensor the strides of NHWC, with the channels padded to a multiple of 8, or of 16 in
 * an int8 plan. In fp16 and int8 plans, fp32 tensors become fp16. Returns the bytes of one image. */
size_t lay_out(const dn__plan *plan, dn__tensor *tensor)
{
    if (tensor->type == DN__F32 && float_precision(plan) == DN_FP16) {
        tensor->type = DN__F16;
        tensor->scale = 1;
    }
    tensor->block_stride = (size_t)1 << plan->block_shift;
    tensor->pixel_stride = dn__round_up(tensor->c, tensor->block_stride);
    tensor->image_stride = tensor->pixel_stride * tensor->h * tensor->w;
    return tensor->image_stride * dn__type_bytes(tensor->type);
}

/* Divides the plan's scratch memory on the GPU among its uses, and returns its size. With a null `memory`, it only
 * measures. */
size_t partition_scratch(const dn__plan *plan, char *memory)
{
    Gpu *gpu = gpu_of(plan);
    BumpAllocator scratch = {memory, 0};
    gpu->finished_blocks = scratch.allocate<unsigned>(MAX_SPLIT_TILES);
    gpu->device_results.counts = scratch.allocate<int>(plan->options.batch);
    gpu->device_results.range_flags = scratch.allocate<int>(gpu->storage_count * FLAGS_PER_TENSOR);
    gpu->device_results.candidates = scratch.allocate<dn_detection>(total_candidate_capacity(plan));
    gpu->device_staging = scratch.allocate<char>(STAGING_BYTES);
#ifndef DARKNET_NO_TRAINING
    static_assert(MAX_REDUCTION_BLOCKS <= MAX_SPLIT_TILES, "the reductions use split-K's counters");
    if (plan->train)
        allocate_training_scratch(gpu->training, &scratch);
#endif
    allocate_branch_scratch(plan, &scratch); /* tensors inside the CUDA graph's parallel branches */
    gpu->rounded_input = scratch.allocate<char>(gpu->rounded_input_bytes); /* a convolution's input, as int8 */
    gpu->workspace = scratch.allocate<char>(gpu->workspace_bytes);
    return scratch.used;
}

/* Divides the plan's pinned memory on the host, which starts with the two staging buffers, among its uses, and returns
 * its size. With a null `memory`, it only measures. */
size_t partition_pinned(const dn__plan *plan, char *memory)
{
    Gpu *gpu = gpu_of(plan);
    const size_t candidates = plan->head_count ? (size_t)plan->options.batch * PINNED_CANDIDATES : 0;
    BumpAllocator pinned = {memory, 2 * STAGING_BYTES};
    if (plan->train)
        gpu->running_layer = pinned.allocate<int>(1);
    gpu->host_results.counts = pinned.allocate<int>(plan->options.batch);
    gpu->host_results.range_flags = pinned.allocate<int>(gpu->storage_count * FLAGS_PER_TENSOR);
    gpu->host_results.candidates = pinned.allocate<dn_detection>(candidates);
    return pinned.used;
}

/* Gives an op the first algorithm that supports it, and the size of its packed weights. */
dn_status choose_algorithm(dn__plan *plan, dn__op *op, OpState *state, dn_error *error)
{
    for (const dn__tensor &t : {op->src[0], op->src[2], op->dst})
        if (t.c && (double)t.image_stride * plan->options.batch > 4e9) /* kernels index 16-byte units in 32 bits */
            return dn__fail(error, DN_ERROR_UNSUPPORTED,
                            "layer %d has over 4,000 million values in a batch; use a smaller batch", op->layer);
    op->algorithm = 0;
    while (op->algorithm < DN__COUNT(algorithms) && !algorithms[op->algorithm]->supports(plan, *op))
        op->algorithm++;
    if (op->algorithm == DN__COUNT(algorithms))
        return dn__fail(error, DN_ERROR_UNSUPPORTED,
                        "layer %d cannot be trained on the GPU, as its tensors are not all of the network's precision",
                        op->layer);
    state->algorithm = algorithms[op->algorithm];
    snprintf(op->algorithm_name, sizeof op->algorithm_name, "%s", state->algorithm->name);
    op->weight_layout = state->algorithm->weight_layout;
    op->weight_bytes = op->kind == DN__OP_CONV ? packed_bytes(packing_of(*op, precision_of(plan, *op))) : 0;
    if (state->algorithm->configure)
        state->algorithm->configure(plan, op, state);
    return DN_OK;
}

/* The backend's `choose`: picks the algorithms, and adds up the memory that they need. */
dn_status choose(dn__plan *plan, dn_error *error)
{
    SELECT_DEVICE(plan, error);
    Gpu *gpu = gpu_of(plan);
    gpu->storage_count = plan->storage_count;
    DN__TRY(allocate_on_host(plan, plan->op_count, &gpu->ops, error));
    DN__TRY(allocate_on_host(plan, gpu->storage_count, &gpu->scales, error));
    std::fill_n(gpu->scales, gpu->storage_count, 1.f);
    plan->dynamic_scales = float_precision(plan) == DN_FP16 ? gpu->scales : nullptr;
    DN__TRY(check_forced_library(plan, error));
    for (int i = 0; i < plan->op_count; i++)
        DN__TRY(choose_algorithm(plan, &plan->ops[i], &gpu->ops[i], error));
    read_tuning_cache(plan);
    plan_prefetching(plan);
    plan->overhead_bytes = OVERHEAD_BYTES;
    for (const Library *library : libraries)
        if (std::any_of(gpu->ops, gpu->ops + plan->op_count, [&](const OpState &state) {
                return state.library == library || (state.awaits_tuning && may_use(plan, *library));
            }))
            plan->overhead_bytes += library->overhead_bytes;
#ifndef DARKNET_NO_TRAINING
    if (plan->train)
        DN__TRY(configure_training(plan, error));
#endif
    DN__TRY(find_branches(plan, error));
    plan->scratch_bytes = partition_scratch(plan, nullptr);
    return DN_OK;
}

/* The backend's `allocate`. The memory is zeroed, for the weights' padding, the counters and the first run. */
dn_status allocate(dn__plan *plan, size_t bytes, void **memory, dn_error *error)
{
    SELECT_DEVICE(plan, error);
    DN__TRY(check(cudaMalloc(memory, bytes), "allocate memory", error));
    if (!bytes)
        return DN_OK;
    return check(cudaMemsetAsync(*memory, 0, bytes, gpu_of(plan)->stream), "clear memory", error);
}

/* The backend's `attach`, for when the plan's memory on the GPU has its addresses. Allocates the pinned memory, divides
 * that and the scratch memory into their buffers, clears the range flags (of fp16 overflow and underflow), and creates
 * the events. */
dn_status attach(dn__plan *plan, dn_error *error)
{
    SELECT_DEVICE(plan, error);
    Gpu *gpu = gpu_of(plan);
    DN__TRY(check(cudaHostAlloc(&gpu->pinned, partition_pinned(plan, nullptr), cudaHostAllocMapped),
                  "pin memory on the host", error));
    partition_pinned(plan, gpu->pinned);
    partition_scratch(plan, static_cast<char *>(plan->scratch));
    clear_range_flags(gpu);
    for (int i = 0; i < 2; i++) {
        DN__TRY(check(cudaEventCreateWithFlags(&gpu->staging_free[i], cudaEventDisableTiming), "start", error));
        DN__TRY(check(cudaEventCreate(&gpu->timers[i]), "start", error));
    }
    if (gpu->running_layer)
        *gpu->running_layer = -1;
    return DN_OK;
}

/* Lets the GEMM kernels that a plan may launch have all of a block's shared memory. */
cudaError_t allow_gemm_shared_memory(const dn__plan *plan)
{
    const Gpu *gpu = gpu_of(plan);
    const int default_shared_bytes = 48 << 10;
    auto allow = [&](const GemmKernel &kernel) {
        return allow_shared_memory(kernel.function ? reinterpret_cast<const void *>(kernel.function)
                                                   : reinterpret_cast<const void *>(kernel.patch_function),
                                   gpu->shared_bytes_per_block);
    };
    for (int i = 0; i < plan->op_count && gpu->shared_bytes_per_block > default_shared_bytes; i++) {
        if (gpu->ops[i].gemm.kernel)
            CUDA_TRY(allow(*gpu->ops[i].gemm.kernel));
        for (const GemmKernel &kernel : conv_kernels)
            if (gpu->ops[i].awaits_tuning && kernel.precision == precision_of(plan, plan->ops[i]))
                CUDA_TRY(allow(kernel));
    }
    return cudaSuccess;
}

/* The backend's `prepare`, for when the weights are loaded: tunes, finds which ops must wait for which, does a warm-up
 * run, and captures the CUDA graph. The warm-up loads the kernels and lets cuBLAS and cuDNN set themselves up, so that
 * later runs allocate nothing. In training only those libraries' GEMMs and their epilogues run, as the other ops would
 * change the training state. */
dn_status prepare(dn__plan *plan, dn_error *error)
{
    SELECT_DEVICE(plan, error);
    Gpu *gpu = gpu_of(plan);
    DN__TRY(check(allow_gemm_shared_memory(plan), "load the kernels", error));
    DN__TRY(tune(plan, error));
    DN__TRY(find_dependencies(plan, error));
    if (plan->train) {
        for (int i = 0; i < plan->op_count; i++)
            if (gpu->ops[i].library)
                gpu->ops[i].library->multiply(plan, plan->ops[i], gpu->ops[i], plan->options.batch);
    } else {
        DN__TRY(launch_ops(plan, plan->options.batch, error));
    }
    DN__TRY(fetch_results(plan, /* first */ 0, /* images */ 0, error)); /* waits for the warm-up */
    clear_range_flags(gpu); /* of any fp16 overflow or underflow in the warm-up */
    graph_for_run(plan);    /* captures the CUDA graph */
    return DN_OK;
}

/* The backend's `release`: frees memory on the GPU. It cannot report a failure. After a kernel's fault every call
 * fails, and the driver frees the memory with the context. */
void release(dn__plan *plan, void *memory)
{
    DeviceGuard guard(plan);
    if (cudaFree(memory))
        cudaGetLastError();
}

/* The backend's `close`: waits for the stream, and destroys whatever the plan has created. */
void close_plan(dn__plan *plan)
{
    Gpu *gpu = gpu_of(plan);
    if (!gpu)
        return;
    DeviceGuard guard(plan);
    bool failed = gpu->stream && cudaStreamSynchronize(gpu->stream);
    cublas_close(gpu);
    cudnn_close(gpu);
    for (int i = 0; i < 2; i++) {
        failed |= gpu->staging_free[i] && cudaEventDestroy(gpu->staging_free[i]);
        failed |= gpu->timers[i] && cudaEventDestroy(gpu->timers[i]);
    }
    destroy_graphs(gpu);
    failed |= gpu->pinned && cudaFreeHost(gpu->pinned);
    failed |= gpu->stream && cudaStreamDestroy(gpu->stream);
    if (failed)
        cudaGetLastError();
    gpu->~Gpu();
}

#ifndef DARKNET_NO_TRAINING
const dn__training_backend training_backend = {
    pack_weights,     augment, update, set_scales,
#ifdef DARKNET_NCCL
    &nccl_collective,
#else
    nullptr,
#endif
};
#endif

const dn_backend backend = {
    DN__CONTRACT,      describe,   open_plan, lay_out,      choose,      allocate, attach,      pack_filters, prepare,
    write_input,       preprocess, run,       wait_for_run, read_tensor, decode,   read_extras, upload,       download,
    release,           close_plan,
#ifndef DARKNET_NO_TRAINING
    &training_backend,
#else
    nullptr,
#endif
};

} // namespace

const dn_backend *dn_cuda(void) { return &backend; }
