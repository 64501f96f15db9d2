/* darknet_cuda.cu - the GPU backend of darknet.h. MIT licence or public domain, like darknet.h.
 *
 * With both files in your project, and darknet.h's implementation in app.c:
 *
 *     nvcc -O2 -arch=native app.c darknet_cuda.cu -o app
 *
 * Then load a network with &(dn_options){.backend = dn_cuda()}. It needs CUDA 11.4 or later, and no other library.
 * Without a card, or before CUDA 11.6, name the card's kind instead of native: -arch=sm_75. On an H100 with CUDA 12 or
 * later, -gencode arch=compute_90a,code=sm_90a instead of -arch adds that card's own matrix instructions.
 *
 * SWITCHES
 *
 *     DARKNET_CUDNN   use cuDNN 8 or 9 for the convolutions where it is faster; link with -lcudnn
 *     DARKNET_NCCL    ranks that each have a GPU of their own sum their deltas with NCCL 2.14 or later; link -lnccl
 *     DARKNET_HALF    on a card with tensor cores, the default precision is fp16 instead of fp32
 *
 * CONTENTS
 *
 * Search for "== Name". A section uses only those above it.
 *
 *     Values, Instructions, Product, Weight deltas, Other convolutions, Other ops, Sums over pixels, Pictures and
 *     boxes, State, cuDNN, Algorithms, Launches, Transfers, Running, Training, NCCL, Setting up
 */
#include <algorithm>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <mutex>
#include <new>
#ifdef DARKNET_CUDNN
#include <cudnn.h>
#endif
#ifdef DARKNET_NCCL
#include <future>
#include <nccl.h>
#include <thread>
#endif

/* darknet.h's definitions of the ops reach a tensor's values through these two. */
struct dn__tensor;
static __host__ __device__ inline float load_value(const dn__tensor *tensor, size_t offset);
static __host__ __device__ inline void store_value(const dn__tensor *tensor, size_t offset, float value);
#define DN__LOAD load_value
#define DN__STORE store_value
#define DN__BACKEND
#include "darknet.h"

/* == Values ===========================================================================================================
 * Tensors are [n][h][w][c], with c padded to a multiple of 8, in fp32 or fp16. All arithmetic is in fp32. An fp16
 * tensor holds its values divided by its `unit`, a power of two that starts at 1. A value that does not fit is clipped
 * and leaves a mark; the host then raises the unit and runs again. That costs nothing in the models that do not need
 * it. Values over 2^22 times smaller than a rescaled tensor's largest lose bits. Training cannot run again, so there
 * the clipped values stand for one iteration. Uses: darknet.h. */

#define HALF_MAX 65504.f

/* A tensor's two marks: a value did not fit; a value was large enough to justify a unit above 1. */
enum { OVERFLOWED, JUSTIFIED, MARKS };

static __host__ __device__ inline void mark(const dn__tensor &tensor, float largest_stored)
{
    if (largest_stored > HALF_MAX)
        tensor.marks[OVERFLOWED] = 1;
    if (tensor.unit > 1 && largest_stored > 16 && !tensor.marks[JUSTIFIED]) /* most threads would write it */
        tensor.marks[JUSTIFIED] = 1;
}

/* NaN and infinity stay, so that a divergence shows. */
static __host__ __device__ inline float clipped(float x)
{
    return fabsf(x) > HALF_MAX && fabsf(x) <= FLT_MAX ? copysignf(HALF_MAX, x) : x;
}

static __host__ __device__ inline float load_value(const dn__tensor *tensor, size_t offset)
{
    return tensor->half ? __half2float(static_cast<const __half *>(tensor->data)[offset]) * tensor->unit
                        : static_cast<const float *>(tensor->data)[offset];
}

static __host__ __device__ inline void store_value(const dn__tensor *tensor, size_t offset, float value)
{
    if (!tensor->half) {
        static_cast<float *>(tensor->data)[offset] = value;
        return;
    }
    mark(*tensor, fabsf(value / tensor->unit));
    static_cast<__half *>(tensor->data)[offset] = __float2half(clipped(value / tensor->unit));
}

namespace
{

#define FOR_LANES(i) _Pragma("unroll") for (int i = 0; i < 8; i++)
#define UNROLL _Pragma("unroll")

const int THREADS = 256; /* in a block of any kernel but the product */

/* One block of channels, of one pixel. */
struct Vector {
    float lane[8];
};

__device__ inline Vector load_floats(const float *at)
{
    float4 a = reinterpret_cast<const float4 *>(at)[0], b = reinterpret_cast<const float4 *>(at)[1];
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

__device__ inline void store_floats(float *at, const Vector &v)
{
    reinterpret_cast<float4 *>(at)[0] = make_float4(v.lane[0], v.lane[1], v.lane[2], v.lane[3]);
    reinterpret_cast<float4 *>(at)[1] = make_float4(v.lane[4], v.lane[5], v.lane[6], v.lane[7]);
}

__device__ inline Vector widened(uint4 halves, float unit)
{
    Vector v;
    FOR_LANES (i)
        v.lane[i] = __half2float(reinterpret_cast<const __half *>(&halves)[i]) * unit;
    return v;
}

/* Pixels are counted through the whole batch. */
__device__ inline Vector load_vector(const dn__tensor &t, size_t pixel, int channel)
{
    size_t offset = pixel * t.pixel_step + channel;
    return t.half ? widened(*reinterpret_cast<const uint4 *>(static_cast<const __half *>(t.data) + offset), t.unit)
                  : load_floats(static_cast<const float *>(t.data) + offset);
}

/* In a tensor's unit, and with its marks. */
__device__ inline uint4 narrowed(const dn__tensor &t, Vector v)
{
    float largest = 0;
    FOR_LANES (i)
        largest = fmaxf(largest, fabsf(v.lane[i]));
    if (largest > HALF_MAX || t.unit > 1) {
        mark(t, __fdividef(largest, t.unit));
        FOR_LANES (i)
            v.lane[i] = clipped(__fdividef(v.lane[i], t.unit));
    }
    uint4 halves;
    UNROLL
    for (int i = 0; i < 4; i++)
        reinterpret_cast<__half2 *>(&halves)[i] = __floats2half2_rn(v.lane[2 * i], v.lane[2 * i + 1]);
    return halves;
}

__device__ inline void store_vector(const dn__tensor &t, size_t pixel, int channel, const Vector &v)
{
    size_t offset = pixel * t.pixel_step + channel;
    if (t.half)
        *reinterpret_cast<uint4 *>(static_cast<__half *>(t.data) + offset) = narrowed(t, v);
    else
        store_floats(static_cast<float *>(t.data) + offset, v);
}

__device__ __noinline__ float rare_activation(dn__activation activation, float x)
{
    return dn__activate(activation, x);
}

/* The common activations use the hardware's exponential and reciprocal, which are good to about 1e-6. */
__device__ inline void activate(dn__activation activation, Vector &v)
{
    if (activation == DN__LINEAR)
        return;
    if (activation == DN__LEAKY || activation == DN__RELU) {
        float leak = activation == DN__LEAKY ? dn__leak(DN__LEAKY) : 0;
        FOR_LANES (i)
            v.lane[i] = fmaxf(v.lane[i], leak * v.lane[i]);
    } else if (activation == DN__MISH) {
        FOR_LANES (i) {
            float e = __expf(fminf(v.lane[i], 20)), n = e * (e + 2);
            v.lane[i] *= __fdividef(n, n + 2);
        }
    } else if (activation == DN__SWISH || activation == DN__LOGISTIC) {
        FOR_LANES (i)
            v.lane[i] = __fdividef(activation == DN__SWISH ? v.lane[i] : 1, 1 + __expf(-fmaxf(v.lane[i], -80)));
    } else {
        FOR_LANES (i)
            v.lane[i] = rare_activation(activation, v.lane[i]);
    }
}

__device__ __noinline__ float rare_slope(dn__activation activation, float x) { return dn__slope(activation, x); }

/* Carries a delta back through the activation of `x`. */
__device__ inline void apply_slope(dn__activation activation, const Vector &x, Vector &delta)
{
    if (activation == DN__LINEAR)
        return;
    if (activation == DN__LEAKY || activation == DN__RELU) {
        float leak = activation == DN__LEAKY ? dn__leak(DN__LEAKY) : 0;
        FOR_LANES (i)
            delta.lane[i] *= x.lane[i] > 0 ? 1 : leak;
    } else if (activation == DN__MISH) {
        FOR_LANES (i) {
            float z = fminf(x.lane[i], 20), e = __expf(z), n = e * (e + 2), r = __fdividef(1, n + 2);
            delta.lane[i] *= r * (n + 4 * z * r * (n - e));
        }
    } else if (activation == DN__SWISH) {
        FOR_LANES (i) {
            float s = __fdividef(1, 1 + __expf(-fmaxf(x.lane[i], -80)));
            delta.lane[i] *= s + x.lane[i] * s * (1 - s);
        }
    } else {
        FOR_LANES (i)
            delta.lane[i] *= rare_slope(activation, x.lane[i]);
    }
}

__device__ inline void add(Vector &sum, const Vector &v)
{
    FOR_LANES (i)
        sum.lane[i] += v.lane[i];
}

/* What every convolution does with its sums. Each filter was stored divided by a factor, to fit fp16. */
struct Finish {
    dn__tensor out, other;
    const float *factors, *biases;
    dn__activation activation, last_activation;
};

__device__ inline void finish(const Finish &f, size_t pixel, int channel, const Vector &factors, const Vector &biases,
                              Vector v)
{
    FOR_LANES (i)
        v.lane[i] = v.lane[i] * factors.lane[i] + biases.lane[i];
    activate(f.activation, v);
    if (f.other.c) {
        add(v, load_vector(f.other, pixel, channel));
        activate(f.last_activation, v);
    }
    store_vector(f.out, pixel, channel, v);
}

/* Division by a constant, as a multiplication; right for numbers below 2^31. */
struct Divisor {
    unsigned value, magic, shift;
    __device__ int quotient(int n) const { return (int)((__umulhi((unsigned)n, magic) + (unsigned)n) >> shift); }
    /* Leaves the remainder in `n`. */
    __device__ int divide(int &n) const
    {
        int q = quotient(n);
        n -= q * (int)value;
        return q;
    }
};

Divisor divisor(int value)
{
    unsigned shift = 0;
    while ((1u << shift) < (unsigned)value)
        shift++;
    return {(unsigned)value, (unsigned)((((1ull << shift) - value) << 32) / value + 1), shift};
}

__device__ inline size_t thread_index() { return blockIdx.x * (size_t)blockDim.x + threadIdx.x; }

/* == Instructions =====================================================================================================
 * What only newer cards have, each beside what older ones do instead. Uses: Values. */

#ifdef __CUDA_ARCH__
#define ARCH __CUDA_ARCH__
#else
#define ARCH 0
#endif

#if ARCH == 900 && defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define WARPGROUPS 1
#else
#define WARPGROUPS 0
#endif

/* Tells the host what the code that this card runs was compiled for. */
__device__ const int compiled_for[2] = {ARCH, WARPGROUPS};

/* Lets a kernel point at its argument, without a copy for each thread. */
#if CUDART_VERSION >= 11070 && (ARCH >= 700 || !ARCH)
#define IN_PLACE __grid_constant__
#else
#define IN_PLACE
#endif

/* In training, each kernel notes its layer in the host's memory, which can still be read after a fault. */
struct Trail {
    volatile int *note;
    int layer;
};

/* A kernel may start while the one before it ends. Every kernel of a network calls this before it touches a tensor. */
__device__ inline void await_previous_kernel(const Trail &trail)
{
#if ARCH >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    if (trail.note && !(blockIdx.x | blockIdx.y | blockIdx.z | threadIdx.x | threadIdx.y))
        *trail.note = trail.layer;
}

__device__ inline void let_next_kernel_start()
{
#if ARCH >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#if ARCH >= 750
__device__ inline unsigned shared_address(const void *at) { return (unsigned)__cvta_generic_to_shared(at); }
#endif

/* Starts copying 16 bytes into shared memory; if they are not `present`, zeros, and `from` is not read.
 * `Again` keeps them in L1 for another tap. */
template <bool Again> __device__ inline void copy_chunk(uint4 *to, const uint4 *from, bool present)
{
#if ARCH >= 800
    if (Again)
        asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                     "r"(present ? 16 : 0)
                     : "memory");
    else
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                     "r"(present ? 16 : 0)
                     : "memory");
#else
    *to = present ? __ldg(from) : make_uint4(0, 0, 0, 0);
#endif
}

__device__ inline void close_copy_group()
{
#if ARCH >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/* Waits until at most `pending` of this thread's groups of copies are unfinished. */
__device__ inline void await_copies(int pending)
{
#if ARCH >= 800
    switch (pending) {
    case 0: asm volatile("cp.async.wait_group 0;" ::: "memory"); break;
    case 1: asm volatile("cp.async.wait_group 1;" ::: "memory"); break;
    default: asm volatile("cp.async.wait_group 2;" ::: "memory"); break;
    }
#endif
    (void)pending;
#if WARPGROUPS
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); /* warpgroups read it by another path */
#endif
}

#if ARCH >= 750
/* Four matrices of 8 rows of 16 bytes; each lane gives one row. */
template <bool Transposed> __device__ inline void load_fragments(unsigned (&f)[4], const uint4 *row)
{
    if (Transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
                     : "r"(shared_address(row))
                     : "memory");
}

#define FOUR_SUMS(s, i) "+f"(s[i]), "+f"(s[(i) + 1]), "+f"(s[(i) + 2]), "+f"(s[(i) + 3])

/* 16 x 8 sums, over 32 bytes of depth. */
template <dn_precision P>
__device__ inline void warp_multiply(float *sums, const unsigned (&a)[4], unsigned b0, unsigned b1)
{
#if ARCH >= 800
    if (P == DN_FP16)
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, "
            "%2, %3};"
            : FOUR_SUMS(sums, 0)
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
    else
        asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, "
            "%2, %3};"
            : FOUR_SUMS(sums, 0)
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    UNROLL
    for (int i = 0; i < 2; i++)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : FOUR_SUMS(sums, 0)
            : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(i ? b1 : b0));
#endif
}
#endif

#if WARPGROUPS
/* Describes rows of 128 bytes in shared memory, swizzled in groups of eight. A transposed matrix that is wider than a
 * row goes on in another panel, so many chunks further. */
__device__ inline uint64_t matrix_at(const uint4 *rows, int panel_chunks = 1)
{
    return (uint64_t)(shared_address(rows) >> 4 & 0x3fff) | (uint64_t)panel_chunks << 16 | 64ull << 32 | 1ull << 62;
}

#define SIXTEEN_SUMS(s, i) FOUR_SUMS(s, i), FOUR_SUMS(s, (i) + 4), FOUR_SUMS(s, (i) + 8), FOUR_SUMS(s, (i) + 12)
#define OPERANDS_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define OPERANDS_32 OPERANDS_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define OPERANDS_48 OPERANDS_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define OPERANDS_64 OPERANDS_48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

/* Four warps start on 64 x 32, 64 or 128 sums, over 16 halves of depth. */
template <int Transposed> __device__ inline void warpgroup_multiply(float (&s)[16], uint64_t a, uint64_t b)
{
    asm volatile("wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 {" OPERANDS_16 "}, %16, %17, 1, 1, 1, %18, %18;"
                 : SIXTEEN_SUMS(s, 0)
                 : "l"(a), "l"(b), "n"(Transposed));
}

template <int Transposed> __device__ inline void warpgroup_multiply(float (&s)[32], uint64_t a, uint64_t b)
{
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" OPERANDS_32 "}, %32, %33, 1, 1, 1, %34, %34;"
                 : SIXTEEN_SUMS(s, 0), SIXTEEN_SUMS(s, 16)
                 : "l"(a), "l"(b), "n"(Transposed));
}

template <int Transposed> __device__ inline void warpgroup_multiply(float (&s)[64], uint64_t a, uint64_t b)
{
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" OPERANDS_64 "}, %64, %65, 1, 1, 1, %66, %66;"
                 : SIXTEEN_SUMS(s, 0), SIXTEEN_SUMS(s, 16), SIXTEEN_SUMS(s, 32), SIXTEEN_SUMS(s, 48)
                 : "l"(a), "l"(b), "n"(Transposed));
}
#endif

/* == Product ==========================================================================================================
 * Convolution as a matrix product of pixels and filters, with the pixels gathered on the fly. A block makes one tile of
 * the output, in steps of 8 chunks of 16 bytes of depth, which pass through a ring of stages in shared memory. Only
 * the multiplication differs between precisions and cards. Uses: Instructions. */

/* The outputs along one axis that read the same taps, and the window that they see. A plain convolution is a single
 * phase. A transposed one has a phase for each step of its stride, and so multiplies no zeros. */
struct Phase {
    dn__window window;
    int first_tap, tap_step;
    int first, stride, length;
};

struct Product {
    dn__tensor in;
    const uint4 *weights;                                        /* [filter][tap][chunk], from the phase's first tap */
    int pixel_chunks, filter_chunks, across_chunks, down_chunks; /* from each pixel, filter and tap to the next */
    Phase x, y;
    int pixels, depth;   /* of the phase: its outputs in the whole batch, and the chunks that each one reads */
    int chunks, filters; /* of one bundle of groups */
    int steps, stages;
    int team_chunks;                                                   /* of shared memory */
    Divisor teams, splits, columns, bundles, image_pixels, row_pixels; /* columns of tiles, in one bundle */
    Divisor slice, span, taps_across; /* the depth runs slice by slice, and in each, tap by tap */

    Finish finish;
    /* Where there are too few tiles to fill the card, the depth is shared: by teams along the block's y, and then by
     * splits along the grid's y, of which the last to arrive adds up. */
    float *partial_sums;
    unsigned *arrivals;
    Trail trail;
};

const int OUTSIDE = 1 << 28; /* a row that no tap brings back into a tensor */

/* Where the window of an output starts. */
struct Corner {
    int top, left;
    unsigned origin; /* the chunk under it; this may wrap, as that may lie in the padding */
};

__device__ inline Corner corner_of(const Product &p, int pixel, int bundle)
{
    int x = pixel, n = p.image_pixels.divide(x), y = p.row_pixels.divide(x);
    int top = pixel < p.pixels ? dn__tap(&p.y.window, y, 0) : OUTSIDE, left = dn__tap(&p.x.window, x, 0);
    return {top, left, (((unsigned)n * p.in.h + top) * p.in.w + left) * p.pixel_chunks + bundle * p.chunks};
}

/* Where a chunk of the depth lies, from a window's corner and from a filter's start. */
struct Tap {
    int down, across;
    unsigned offset;
    int place;
};

__device__ inline Tap tap_of(const Product &p, int chunk)
{
    const bool present = chunk < p.depth;
    int slice = p.slice.divide(chunk), across = p.span.divide(chunk), down = p.taps_across.divide(across);
    chunk += slice * (int)p.span.value;
    const int place = down * p.down_chunks + across * p.across_chunks + chunk;
    down *= p.y.window.dilation;
    across *= p.x.window.dilation;
    return {present ? down : OUTSIDE, across, ((unsigned)down * p.in.w + across) * p.pixel_chunks + chunk, place};
}

__device__ inline void copy_tap(const Product &p, const Corner &corner, const Tap &tap, uint4 *to)
{
    bool inside =
        (unsigned)(corner.top + tap.down) < (unsigned)p.in.h && (unsigned)(corner.left + tap.across) < (unsigned)p.in.w;
    copy_chunk<true>(to, static_cast<const uint4 *>(p.in.data) + (corner.origin + tap.offset), inside);
}

/* A phase's pixel, among all those of the output. */
__device__ inline int output_pixel(const Product &p, int pixel)
{
    if (p.x.stride * p.y.stride == 1)
        return pixel;
    const int n = p.image_pixels.divide(pixel), y = p.row_pixels.divide(pixel);
    return (n * p.finish.out.h + y * p.y.stride + p.y.first) * p.finish.out.w + pixel * p.x.stride + p.x.first;
}

/* Each of `Groups` times four warps holds `Bands` bands of 64 pixels, by `Width` filters. In a band, a warp has 16
 * pixels, and a lane two of those by two of every 8 filters: the layout of both kinds of matrix instruction. */
template <dn_precision P, int Groups, int Bands, int Width> struct Tile {
    static const int threads = 128 * Groups, height = 64 * Bands * Groups, stage_chunks = (height + Width) * 8;
    enum {
        half = P == DN_FP16,
        bands = Bands,
        width = Width,
        most_teams = Groups * Bands * Width <= 64    ? 4 / Groups
                     : Groups * Bands * Width <= 128 ? 2
                                                     : 1,        /* by registers */
        least_resident = Groups == 1 && most_teams == 2 ? 2 : 0, /* which holds these to 128 registers */
        lag = WARPGROUPS && half /* a step is still being multiplied while the next one starts */
    };
    static const int pitch = Width + 8; /* of the sums, when they pass through shared memory */
    float sums[Bands][Width / 2];

    /* Chunks are permuted within a row, so that a column of them meets no bank twice. */
    __device__ static int place(int row, int chunk) { return row * 8 + (chunk ^ (row & 7)); }
    __device__ static int first_row(int band) { return ((int)threadIdx.x / 128 * Bands + band) * 64; }
    __device__ static int warp_row(int band) { return first_row(band) + (int)threadIdx.x / 32 % 4 * 16; }

    __device__ void multiply_with_floats(const uint4 *pixels, const uint4 *filters)
    {
        const int lane = threadIdx.x % 32, depth = P == DN_FP16 ? 8 : 4;
        auto unpack = [](uint4 chunk) {
            return P == DN_FP16 ? widened(chunk, 1)
                                : Vector{{__uint_as_float(chunk.x), __uint_as_float(chunk.y), __uint_as_float(chunk.z),
                                          __uint_as_float(chunk.w)}};
        };
#pragma unroll 1
        for (int chunk = 0; chunk < 8; chunk++) {
            Vector a[2 * Bands];
            UNROLL
            for (int r = 0; r < 2 * Bands; r++)
                a[r] = unpack(pixels[place(warp_row(r / 2) + r % 2 * 8 + lane / 4, chunk)]);
            UNROLL
            for (int c = 0; c < Width / 4; c++) {
                Vector b = unpack(filters[place(c / 2 * 8 + lane % 4 * 2 + c % 2, chunk)]);
                UNROLL
                for (int i = 0; i < 2 * Bands * depth; i++)
                    sums[i / depth / 2][c / 2 * 4 + i / depth % 2 * 2 + c % 2] +=
                        a[i / depth].lane[i % depth] * b.lane[i % depth];
            }
        }
    }

#if ARCH >= 750
    __device__ void multiply_with_warps(const uint4 *pixels, const uint4 *filters)
    {
        const int lane = threadIdx.x % 32;
        UNROLL
        for (int chunk = 0; chunk < 8; chunk += 2) {
            unsigned a[Bands][4], b[4];
            UNROLL
            for (int band = 0; band < Bands; band++) {
                load_fragments<false>(a[band], pixels + place(warp_row(band) + lane % 16, chunk + lane / 16));
                UNROLL
                for (int i = 0; i < 4; i++)
                    a[band][i] += P == DN_TF32 ? 0x1000 : 0; /* the tensor cores would cut, not round */
            }
            UNROLL
            for (int c = 0; c < Width; c += 16) {
                load_fragments<false>(b, filters + place(c + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2));
                UNROLL
                for (int band = 0; band < Bands; band++) {
                    warp_multiply<P>(&sums[band][c / 2], a[band], b[0], b[1]);
                    warp_multiply<P>(&sums[band][c / 2 + 4], a[band], b[2], b[3]);
                }
            }
        }
    }
#endif

    /* With warpgroups, this returns at once, and the work goes on beside the next copies. */
    __device__ void start_multiplying(const uint4 *pixels, const uint4 *filters)
    {
#if WARPGROUPS
        if (P == DN_FP16) {
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
            UNROLL
            for (int i = 0; i < 4 * Bands; i++)
                warpgroup_multiply<false>(sums[i % Bands], matrix_at(pixels + first_row(i % Bands) * 8 + i / Bands * 2),
                                          matrix_at(filters + i / Bands * 2));
            asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
            return;
        }
#endif
#if ARCH >= 750
        if (P == DN_FP16 || (P == DN_TF32 && ARCH >= 800))
            return multiply_with_warps(pixels, filters);
#endif
        multiply_with_floats(pixels, filters);
    }

    /* No other use of a sum may move across this. */
    __device__ void pin_sums()
    {
        UNROLL
        for (int i = 0; i < (WARPGROUPS && half ? Bands * Width / 2 : 0); i++)
            asm volatile("" : "+f"(sums[i % Bands][i / Bands])::"memory");
    }

    template <int Pending> __device__ void await_multiplying()
    {
#if WARPGROUPS
        if (half)
            asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
#endif
    }

    __device__ void spill(float *rows)
    {
        const int lane = threadIdx.x % 32;
        UNROLL
        for (int band = 0; band < Bands; band++) {
            UNROLL
            for (int i = 0; i < Width / 2; i += 2)
                *reinterpret_cast<float2 *>(rows + (warp_row(band) + i / 2 % 2 * 8 + lane / 4) * pitch + i / 4 * 8 +
                                            lane % 4 * 2) = make_float2(sums[band][i], sums[band][i + 1]);
        }
    }
};

/* A thread copies one column of chunks, for every (threads / 8)th filter of the tile. */
template <class T> struct FilterCopier {
    const uint4 *weights;
    int filters_left;

    __device__ FilterCopier(const Product &p, int bundle, int first_filter)
    {
        first_filter += (int)threadIdx.x / 8;
        filters_left = p.filters - first_filter;
        weights = p.weights + (size_t)(bundle * p.filters + first_filter) * p.filter_chunks;
    }

    __device__ void copy(const Product &p, int chunk, bool present, uint4 *stage) const
    {
        const int apart = T::threads / 8;
        const uint4 *from = weights + chunk;
        stage += T::place(T::height + threadIdx.x / 8, threadIdx.x % 8);
        UNROLL
        for (int f = 0; f < T::width; f += apart, from += (size_t)apart * p.filter_chunks)
            copy_chunk<false>(stage + f * 8, from, present && f < filters_left);
    }
};

/* Likewise for the pixels. */
template <class T> struct PixelCopier {
    static const int apart = T::threads / 8, rows = T::height / apart;

    Corner corners[rows];

    __device__ PixelCopier(const Product &p, int first_pixel, int bundle)
    {
        UNROLL
        for (int r = 0; r < rows; r++)
            corners[r] = corner_of(p, first_pixel + r * apart + (int)threadIdx.x / 8, bundle);
    }

    /* Takes this thread's chunk in the order of the steps, and returns its place in a filter. */
    __device__ int copy(const Product &p, int chunk, uint4 *stage) const
    {
        const Tap tap = tap_of(p, chunk);
        stage += T::place(threadIdx.x / 8, threadIdx.x % 8);
        UNROLL
        for (int r = 0; r < rows; r++)
            copy_tap(p, corners[r], tap, stage + r * apart * 8);
        return tap.place;
    }
};

/* The first layer reads the input's planes of floats instead. Its depth runs as in the file: [channel][y][x]. `Size` is
 * that of a window over three channels, or 0 if it is not known when compiling. */
template <bool Half, int Size> struct PlaneWindow {
    const float *planes;
    int top, left;

    __device__ PlaneWindow(const Product &p, int pixel)
    {
        int x = min(pixel, p.pixels - 1), n = p.image_pixels.divide(x), y = p.row_pixels.divide(x);
        planes = static_cast<const float *>(p.in.data) + n * p.in.image_step;
        top = dn__tap(&p.y.window, y, 0);
        left = dn__tap(&p.x.window, x, 0);
    }

    __device__ float value(const Product &p, int k) const
    {
        int across = Size ? k % Size : k, down = k / (Size ? Size : 1) % (Size ? Size : 1),
            c = k / (Size ? Size * Size : 1);
        if (!Size) {
            c = p.slice.divide(across);
            down = p.taps_across.divide(across);
        }
        int row = top + down * p.y.window.dilation, column = left + across * p.x.window.dilation;
        bool inside =
            c < (Size ? 3 : p.in.c) && (unsigned)row < (unsigned)p.in.h && (unsigned)column < (unsigned)p.in.w;
        return inside ? planes[(c * p.in.h + row) * p.in.w + column] : 0;
    }

    __device__ uint4 chunk(const Product &p, int index) const
    {
        const int each = Half ? 8 : 4;
        Vector v = {};
        if (!Size && index >= p.depth)
            return make_uint4(0, 0, 0, 0);
        FOR_LANES (i)
            v.lane[i] = i < each ? value(p, index * each + i) : 0;
        return Half ? narrowed(p.in, v)
                    : make_uint4(__float_as_uint(v.lane[0]), __float_as_uint(v.lane[1]), __float_as_uint(v.lane[2]),
                                 __float_as_uint(v.lane[3]));
    }
};

/* A thread for each pixel. A window of a known size fits the first step. */
template <class T, int Size> struct PlaneCopier {
    PlaneWindow<T::half, Size> window;

    __device__ PlaneCopier(const Product &p, int first_pixel, int) : window(p, first_pixel + (int)threadIdx.x) {}

    __device__ int copy(const Product &p, int chunk, uint4 *stage) const
    {
#pragma unroll(Size ? 8 : 1)
        for (int j = 0; j < 8; j++)
            stage[T::place(threadIdx.x, j)] = window.chunk(p, (Size ? 0 : chunk / 8 * 8) + j);
        return chunk;
    }
};

/* Multiplies what copy(turn, stage) brings into a ring. The copies run `stages` - 1 turns ahead. */
template <class T, class Copy>
__device__ __forceinline__ void multiply_turns(const Product &p, T &tile, int turns, uint4 *ring, Copy copy)
{
    const int slots = p.stages + T::lag;
    int copied = 0, vacant = 0, ready = 0;
    auto copy_next = [&] {
        if (copied < turns) {
            copy(copied++, ring + vacant * T::stage_chunks);
            vacant = vacant + 1 == slots ? 0 : vacant + 1;
        }
        close_copy_group();
    };

    await_previous_kernel(p.trail);
#pragma unroll 1
    for (int i = 1; i < p.stages; i++)
        copy_next();
    tile = {};
    tile.pin_sums();
    int turn = 0;
    do {
        await_copies(p.stages - 2);
        __syncthreads();
        tile.start_multiplying(ring + ready * T::stage_chunks, ring + ready * T::stage_chunks + T::height * 8);
        ready = ready + 1 == slots ? 0 : ready + 1;
        copy_next();
        tile.template await_multiplying<T::lag>();
    } while (++turn < turns);
    tile.template await_multiplying<0>();
    tile.pin_sums();
    let_next_kernel_start(); /* any earlier, its blocks would crowd onto the idle processors */
}

/* Multiplies this block's part of the depth, and leaves each team's sums in its share of shared memory. The teams take
 * turns at the steps, each with a ring of its own. */
template <class T, class Copier>
__device__ void multiply_tile(const Product &p, int first_pixel, int bundle, int first_filter, uint4 *ring)
{
    const int first = p.splits.quotient(p.steps * blockIdx.y), last = p.splits.quotient(p.steps * (blockIdx.y + 1));
    const Copier pixels(p, first_pixel, bundle);
    const FilterCopier<T> filters(p, bundle, first_filter);
    T tile;
    multiply_turns(p, tile, p.teams.quotient(last - first + blockDim.y - 1), ring, [&](int turn, uint4 *stage) {
        const int step = first + turn * blockDim.y + threadIdx.y;
        const int chunk = (step < last ? step : p.steps) * 8 + (int)threadIdx.x % 8; /* past the end lie zeros */
        filters.copy(p, pixels.copy(p, chunk, stage), chunk < p.depth, stage);
    });
    __syncthreads();
    tile.spill(reinterpret_cast<float *>(ring));
    __syncthreads();
}

/* Parts are added in a fixed order, so the result does not depend on timing. */
template <bool Shared> __device__ Vector sum_of_parts(const float *part, int parts, int step)
{
    Vector sum = {};
#pragma unroll(Shared ? 1 : 4)
    for (; parts; parts--, part += step) {
        const float4 *halves = reinterpret_cast<const float4 *>(part);
        const float4 a = Shared ? halves[0] : __ldcg(halves), b = Shared ? halves[1] : __ldcg(halves + 1);
        add(sum, {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}});
    }
    return sum;
}

/* Returns whether this block is the last along the grid's y to have left its sums. The count wraps for the next use. */
__device__ bool arrive(unsigned *count)
{
    __threadfence();
    __syncthreads();
    bool last = !threadIdx.x && !threadIdx.y && atomicInc(count, gridDim.y - 1) == gridDim.y - 1;
    if (last)
        __threadfence();
    return __syncthreads_or(last);
}

template <class T, class Copier>
__global__ void __launch_bounds__(T::threads *T::most_teams, T::least_resident) product_kernel(const Product p)
{
    extern __shared__ __align__(1024) uint4 rings[];
    const int vectors = T::width / 8, area = T::height * T::width;
    int column = blockIdx.x, bundle = p.columns.divide(column), first_pixel = p.bundles.divide(bundle) * T::height;
    const int across = (int)threadIdx.x % vectors * 8, filter = column * T::width + across;
    const int channel = bundle * p.filters + min(filter, p.filters - 8);
    asm volatile("prefetch.global.L1 [%0];" ::"l"(p.finish.factors + channel));
    asm volatile("prefetch.global.L1 [%0];" ::"l"(p.finish.biases + channel));
    multiply_tile<T, Copier>(p, first_pixel, bundle, column * T::width, rings + threadIdx.y * p.team_chunks);

    /* Now each thread has whole vectors, of every so many pixels. */
    const int first_row = (threadIdx.y * T::threads + threadIdx.x) / vectors, apart = blockDim.y * T::threads / vectors;
    const int rows = filter < p.filters ? min(T::height, p.pixels - first_pixel) : 0;
    float *splits = p.partial_sums + (size_t)blockIdx.x * gridDim.y * area + across;
    auto own_sums = [&](int row) {
        const float *first = reinterpret_cast<float *>(rings) + row * T::pitch + across;
        return blockDim.y == 1 ? load_floats(first) : sum_of_parts<true>(first, blockDim.y, p.team_chunks * 4);
    };
    for (int row = first_row; gridDim.y > 1 && row < rows; row += apart)
        store_floats(splits + blockIdx.y * area + row * T::width, own_sums(row));
    if (gridDim.y > 1 && !arrive(p.arrivals + blockIdx.x))
        return;
    Vector factors = load_floats(p.finish.factors + channel), biases = load_floats(p.finish.biases + channel);
    FOR_LANES (i)
        factors.lane[i] *= p.in.unit;
    for (int row = first_row; row < rows; row += apart)
        finish(p.finish, output_pixel(p, first_pixel + row), channel, factors, biases,
               gridDim.y > 1 ? sum_of_parts<false>(splits + row * T::width, gridDim.y, area) : own_sums(row));
}

/* == Weight deltas ====================================================================================================
 * The product turned round: a tile is a part of the depth by some filters, and its steps run over the pixels. Both
 * operands arrive with a row for each pixel, in square panels of 8 chunks a row. The blocks along the grid's y share
 * the pixels, and each leaves its sums in the workspace, laid out like the packed weights. Uses: Product. */

template <dn_precision P, int Groups, int Bands, int Width> struct LearningTile : Tile<P, Groups, Bands, Width> {
    typedef Tile<P, Groups, Bands, Width> T;
    static const int each = P == DN_FP16 ? 8 : 4, side = 8 * each; /* values in a chunk; pixels in a step */

    __device__ static int at(int pixel, int chunk) { return chunk / 8 * side * 8 + T::place(pixel, chunk % 8); }

    template <class Value> __device__ static const Value &value(const uint4 *panels, int pixel, int index)
    {
        const char *chunk = reinterpret_cast<const char *>(panels + at(pixel, index / each));
        return *reinterpret_cast<const Value *>(chunk + index % each * (16 / each));
    }

    __device__ void multiply_with_floats(const uint4 *inputs, const uint4 *deltas)
    {
        const int lane = threadIdx.x % 32;
#pragma unroll 8
        for (int pixel = 0; pixel < side; pixel++) {
            float a[2 * Bands];
            UNROLL
            for (int r = 0; r < 2 * Bands; r++) {
                const int row = T::warp_row(r / 2) + r % 2 * 8 + lane / 4;
                a[r] = T::half ? __half2float(value<__half>(inputs, pixel, row)) : value<float>(inputs, pixel, row);
            }
            UNROLL
            for (int c = 0; c < Width; c += 8) {
                const float2 b = T::half ? __half22float2(value<__half2>(deltas, pixel, c + lane % 4 * 2))
                                         : value<float2>(deltas, pixel, c + lane % 4 * 2);
                UNROLL
                for (int i = 0; i < 4 * Bands; i++)
                    this->sums[i / 4][c / 2 + i % 4] += a[i / 2] * (i % 2 ? b.y : b.x);
            }
        }
    }

#if ARCH >= 750
    __device__ void multiply_halves_with_warps(const uint4 *inputs, const uint4 *deltas)
    {
        const int lane = threadIdx.x % 32;
        UNROLL
        for (int pixel = 0; pixel < side; pixel += 16) {
            unsigned a[Bands][4], b[4];
            UNROLL
            for (int band = 0; band < Bands; band++)
                load_fragments<true>(
                    a[band], inputs + at(pixel + lane / 16 * 8 + lane % 8, T::warp_row(band) / 8 + lane / 8 % 2));
            UNROLL
            for (int c = 0; c < Width; c += 16) {
                load_fragments<true>(b, deltas + at(pixel + lane % 16, c / 8 + lane / 16));
                UNROLL
                for (int band = 0; band < Bands; band++) {
                    warp_multiply<P>(&this->sums[band][c / 2], a[band], b[0], b[1]);
                    warp_multiply<P>(&this->sums[band][c / 2 + 4], a[band], b[2], b[3]);
                }
            }
        }
    }

    /* No instruction transposes 32 bits. A lane takes two neighbouring pixels, so that no two meet in a bank. */
    __device__ void multiply_tf32_with_warps(const uint4 *inputs, const uint4 *deltas)
    {
        const int lane = threadIdx.x % 32;
        UNROLL
        for (int first = 0; first < side; first += 8) {
            auto rounded = [&](const uint4 *panels, int second, int index) {
                return value<unsigned>(panels, first + lane % 4 * 2 + second, index + lane / 4) + 0x1000;
            };
            unsigned a[Bands][4];
            UNROLL
            for (int i = 0; i < 4 * Bands; i++)
                a[i / 4][i % 4] = rounded(inputs, i / 2 % 2, T::warp_row(i / 4) + i % 2 * 8);
            UNROLL
            for (int c = 0; c < Width; c += 8) {
                const unsigned b0 = rounded(deltas, 0, c), b1 = rounded(deltas, 1, c);
                UNROLL
                for (int band = 0; band < Bands; band++)
                    warp_multiply<P>(&this->sums[band][c / 2], a[band], b0, b1);
            }
        }
    }
#endif

    __device__ void start_multiplying(const uint4 *inputs, const uint4 *deltas)
    {
#if WARPGROUPS
        if (P == DN_FP16) {
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
            UNROLL
            for (int i = 0; i < 4 * Bands; i++)
                warpgroup_multiply<true>(this->sums[i % Bands],
                                         matrix_at(inputs + T::first_row(i % Bands) * 8 + i / Bands * 128, side * 8),
                                         matrix_at(deltas + i / Bands * 128, side * 8));
            asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
            return;
        }
#endif
#if ARCH >= 750
        if (P == DN_FP16 || (P == DN_TF32 && ARCH >= 800))
            return P == DN_FP16 ? multiply_halves_with_warps(inputs, deltas) : multiply_tf32_with_warps(inputs, deltas);
#endif
        multiply_with_floats(inputs, deltas);
    }
};

/* A thread copies one column of chunks in each panel, for every (threads / 8)th pixel of a step. */
template <class T> struct InputCopier {
    static const int panels = T::height / T::side;
    Tap taps[panels];
    int bundle;

    __device__ InputCopier(const Product &p, int first_chunk, int bundle) : bundle(bundle)
    {
        UNROLL
        for (int i = 0; i < panels; i++)
            taps[i] = tap_of(p, first_chunk + i * 8 + (int)threadIdx.x % 8);
    }

    __device__ void copy(const Product &p, int first_pixel, uint4 *stage) const
    {
        stage += T::place(threadIdx.x / 8, threadIdx.x % 8);
        UNROLL
        for (int row = 0; row < T::side; row += T::threads / 8) {
            const Corner corner = corner_of(p, first_pixel + row + (int)threadIdx.x / 8, bundle);
            UNROLL
            for (int i = 0; i < panels; i++)
                copy_tap(p, corner, taps[i], stage + (i * T::side + row) * 8);
        }
    }

    __device__ static int place(const Product &p, int chunk) { return tap_of(p, chunk).place; }
};

/* From planes, neighbouring threads take neighbouring pixels. */
template <class T> struct PlanarInputCopier {
    int first_chunk;

    __device__ PlanarInputCopier(const Product &, int first_chunk, int) : first_chunk(first_chunk) {}

    __device__ void copy(const Product &p, int first_pixel, uint4 *stage) const
    {
        const int row = threadIdx.x % T::side, apart = T::threads / T::side;
        const PlaneWindow<T::half, 0> window(p, first_pixel + row);
        UNROLL
        for (int j = 0; j < T::height / T::each; j += apart)
            stage[T::at(row, j + threadIdx.x / T::side)] = window.chunk(p, first_chunk + j + threadIdx.x / T::side);
    }

    __device__ static int place(const Product &, int chunk) { return chunk; }
};

template <class T>
__device__ void copy_deltas(const Product &p, int first_pixel, int bundle, int first_filter, uint4 *stage)
{
    const dn__tensor &delta = p.finish.out;
    const int filter = first_filter + (int)threadIdx.x % 8 * T::each;
    stage += T::height * 8 + T::place(threadIdx.x / 8, threadIdx.x % 8);
    UNROLL
    for (int row = 0; row < T::side; row += T::threads / 8) {
        const int pixel = first_pixel + row + (int)threadIdx.x / 8;
        const uint4 *from =
            static_cast<const uint4 *>(delta.data) + ((unsigned)pixel * (unsigned)(delta.pixel_step / T::each) +
                                                      (unsigned)(bundle * p.filters + filter) / T::each);
        UNROLL
        for (int i = 0; i < T::width / T::side; i++)
            copy_chunk<false>(stage + (i * T::side + row) * 8, from + i * 8,
                              pixel < p.pixels && filter + i * T::side < p.filters);
    }
}

template <class T, class Copier> __global__ void __launch_bounds__(T::threads) learning_kernel(const Product p)
{
    extern __shared__ __align__(1024) uint4 rings[];
    int column = blockIdx.x, bundle = p.columns.divide(column), first_value = p.bundles.divide(bundle) * T::height;
    const Copier inputs(p, first_value / T::each, bundle);
    T tile;
    multiply_turns(p, tile, p.splits.quotient(p.steps - blockIdx.y + gridDim.y - 1), rings,
                   [&](int turn, uint4 *stage) {
                       const int first_pixel = (turn * gridDim.y + blockIdx.y) * T::side;
                       copy_deltas<T>(p, first_pixel, bundle, column * T::width, stage);
                       inputs.copy(p, first_pixel, stage);
                   });

    const int lane = threadIdx.x % 32, filter = column * T::width + lane % 4 * 2, values = p.depth * T::each;
    float *sums = p.partial_sums + ((size_t)(blockIdx.y * p.bundles.value + bundle) * p.filters + filter) * values;
    UNROLL
    for (int r = 0; r < 2 * T::bands; r++) {
        const int value = first_value + T::warp_row(r / 2) + r % 2 * 8 + lane / 4;
        float *row = sums + Copier::place(p, value / T::each) * T::each + value % T::each;
        UNROLL
        for (int c = 0; c < T::width / 4; c++)
            if (value < values && filter + c / 2 * 8 < p.filters)
                row[(size_t)(c / 2 * 8 + c % 2) * values] = tile.sums[r / 2][c / 2 * 4 + r % 2 * 2 + c % 2];
    }
}

/* == Other convolutions ===============================================================================================
 * Depthwise filters have too little depth for the tensor cores, and stay in fp32. Also the packing of all weights.
 * Uses: Instructions. */

/* A window over a tensor, for kernels with a thread for each vector of the output. */
struct Slide {
    dn__tensor in;
    dn__window x, y;
    int items; /* threads with work */
    Divisor vectors, image_pixels, row_pixels;
    const float *weights; /* depthwise: [tap][channel], with the channels padded to `pitch` */
    int pitch;
    Finish finish;
    Trail trail;
};

struct Spot {
    int pixel, channel, n, y, x;
    __device__ Spot(const Slide &s, int item)
    {
        x = pixel = s.vectors.divide(item);
        channel = item * 8;
        n = s.image_pixels.divide(x);
        y = s.row_pixels.divide(x);
    }
    __device__ size_t source(const dn__tensor &t, int row, int column) const
    {
        return ((size_t)n * t.h + row) * t.w + column;
    }
};

template <bool Transposed> __global__ void depthwise_kernel(const Slide s)
{
    let_next_kernel_start();
    await_previous_kernel(s.trail);
    if (thread_index() >= (size_t)s.items)
        return;
    const Spot at(s, (int)thread_index());
    Vector sum = {};
    auto source = [](const dn__window &window, int output, int tap) {
        return Transposed ? dn__untap(&window, output, tap) : dn__tap(&window, output, tap);
    };
    for (int down = 0; down < s.y.size; down++)
        for (int across = 0, row = source(s.y, at.y, down); across < s.x.size; across++) {
            int column = source(s.x, at.x, across);
            if ((unsigned)row >= (unsigned)s.in.h || (unsigned)column >= (unsigned)s.in.w)
                continue;
            Vector value = load_vector(s.in, at.source(s.in, row, column), at.channel);
            Vector weight = load_floats(s.weights + (size_t)(down * s.x.size + across) * s.pitch + at.channel);
            FOR_LANES (i)
                sum.lane[i] += value.lane[i] * weight.lane[i];
        }
    finish(s.finish, at.pixel, at.channel, load_floats(s.finish.factors + at.channel),
           load_floats(s.finish.biases + at.channel), sum);
}

/* Where each weight of the file, [filter][channel][tap], goes on the device. */
struct Packing {
    void *weights;
    float *factors; /* the biases follow */
    dn_precision precision;
    int pitch, channels; /* the filters, and the channels that each has room for */
    Divisor taps, reads, group_filters, bundle_groups;
    size_t filter_step, tap_step, channel_step;

    __device__ int first_channel(int filter) const
    {
        int group = group_filters.quotient(filter);
        bundle_groups.divide(group);
        return group * (int)reads.value;
    }

    __device__ size_t offset(int filter, int channel, int tap) const
    {
        return filter * filter_step + tap * tap_step + channel * channel_step;
    }

    __device__ size_t offset_of(int index, int *filter) const
    {
        int channel = taps.divide(index);
        *filter = reads.divide(channel);
        return offset(*filter, first_channel(*filter) + channel, index);
    }

    __device__ void put(size_t at, float value) const
    {
        if (precision == DN_FP16)
            static_cast<__half *>(weights)[at] = __float2half(value);
        else
            static_cast<float *>(weights)[at] = precision == DN_TF32 && dn__is_finite(value)
                                                    ? __uint_as_float((__float_as_uint(value) + 0x1000) & ~0x1fffu)
                                                    : value;
    }
};

__global__ void pack_kernel(const Packing p, const float *values, int first, int count)
{
    if (thread_index() >= (size_t)count)
        return;
    int filter;
    const size_t offset = p.offset_of(first + (int)thread_index(), &filter);
    p.put(offset, values[thread_index()] / p.factors[filter]);
}

struct Repacking {
    dn__op op;
    Packing packing;
};

/* Training packs a convolution for each of the grid's y, with a warp for each filter. It writes the padding too. No
 * batch norm is folded into these weights, so they fit fp16 as they are. */
__global__ void repack_kernel(const Repacking *jobs, const float *values, const Trail trail)
{
    await_previous_kernel(trail);
    const dn__op &op = jobs[blockIdx.y].op;
    const Packing p = jobs[blockIdx.y].packing;
    const int filter = (int)(thread_index() / 32), lane = threadIdx.x % 32;
    if (filter >= p.pitch)
        return;
    const int reads = filter < op.out.c ? p.reads.value : 0, first = p.first_channel(filter);
    const int64_t start = dn__weight_index(&op, filter, 0, 0), tap_step = dn__weight_index(&op, filter, 0, 1) - start;
    const int64_t channel_step = op.in.shift ? dn__weight_index(&op, filter, 1, 0) - start : 1;
    if (!lane) {
        p.factors[filter] = 1;
        p.factors[p.pitch + filter] = reads && op.biases_at >= 0 ? values[op.biases_at + filter] : 0;
    }
    for (int channel = lane; channel < p.channels; channel += 32) {
        const bool present = (unsigned)(channel - first) < (unsigned)reads;
        const float *taps = values + start + (channel - first) * channel_step;
#pragma unroll 3
        for (int tap = 0; tap < (int)p.taps.value; tap++)
            p.put(p.offset(filter, channel, tap), present ? __ldg(taps + tap * tap_step) : 0);
    }
}

/* The way back: adds up the parts that learning_kernel left in the place of the weights, in a fixed order. The block's
 * y shares them. */
__global__ void gather_kernel(const Packing p, int parts, float scale, float *deltas, int count, const Trail trail)
{
    __shared__ float shares[THREADS];
    let_next_kernel_start();
    await_previous_kernel(trail);
    int filter;
    const int index = min((int)thread_index(), count - 1);
    const float *first = static_cast<const float *>(p.weights) + p.offset_of(index, &filter);
    const float before = threadIdx.y ? 0 : deltas[index];
    float sum = 0;
#pragma unroll 4
    for (int part = threadIdx.y; part < parts; part += blockDim.y)
        sum += first[part * (p.pitch * p.filter_step)];
    if (blockDim.y > 1) {
        shares[threadIdx.y * blockDim.x + threadIdx.x] = sum;
        __syncthreads();
    }
    if (threadIdx.y || thread_index() >= (size_t)count)
        return;
    for (unsigned share = 1; share < blockDim.y; share++)
        sum += shares[share * blockDim.x + threadIdx.x];
    deltas[index] = before + scale * sum;
}

/* == Other ops ========================================================================================================
 * A thread for each vector where the op treats whole vectors alike, and otherwise one for each value, on darknet.h's
 * definitions. Uses: Other convolutions. */

/* A large window is shared by `team` neighbouring lanes: 1, 8 or 32. */
__global__ void pool_kernel(const Slide s, bool mean, float scale, int team)
{
    let_next_kernel_start();
    await_previous_kernel(s.trail);
    const size_t item = thread_index() >> (__ffs(team) - 1);
    const Spot at(s, item < (size_t)s.items ? (int)item : 0);
    const int top = max(dn__tap(&s.y, at.y, 0), 0), bottom = min(dn__tap(&s.y, at.y, s.y.size), s.in.h);
    const int left = max(dn__tap(&s.x, at.x, 0), 0), right = min(dn__tap(&s.x, at.x, s.x.size), s.in.w);
    Vector result;
    FOR_LANES (i)
        result.lane[i] = mean ? 0 : -FLT_MAX;
    for (int row = top + (int)threadIdx.x % team; row < bottom; row += team) {
#pragma unroll 5
        for (int column = left; column < right; column++) {
            Vector v = load_vector(s.in, at.source(s.in, row, column), at.channel);
            FOR_LANES (i)
                result.lane[i] = mean ? result.lane[i] + v.lane[i] : fmaxf(result.lane[i], v.lane[i]);
        }
    }
    for (int distance = team / 2; distance; distance /= 2)
        FOR_LANES (i) {
            float theirs = __shfl_xor_sync(~0u, result.lane[i], distance);
            result.lane[i] = mean ? result.lane[i] + theirs : fmaxf(result.lane[i], theirs);
        }
    if (mean)
        FOR_LANES (i)
            result.lane[i] *= scale / (float)((bottom - top) * (right - left));
    if (item < (size_t)s.items && threadIdx.x % team == 0)
        store_vector(s.finish.out, at.pixel, at.channel, result);
}

__global__ void vectors_kernel(const Slide s, dn__op_kind kind, int from, int to, float alpha, float beta)
{
    let_next_kernel_start();
    await_previous_kernel(s.trail);
    if (thread_index() >= (size_t)s.items)
        return;
    const Spot at(s, (int)thread_index());
    const dn__tensor &other = s.finish.other;
    size_t pixel = kind == DN__UPSAMPLE ? at.source(s.in, at.y / s.y.stride, at.x / s.x.stride) : at.pixel;
    Vector v = load_vector(s.in, pixel, from + at.channel);
    if (at.channel < other.c) {
        Vector operand = load_vector(other, other.h * other.w > 1 ? at.pixel : at.n, at.channel);
        FOR_LANES (i)
            v.lane[i] = kind == DN__ADD ? alpha * v.lane[i] + beta * operand.lane[i] : v.lane[i] * operand.lane[i];
    } else if (kind == DN__UPSAMPLE) {
        FOR_LANES (i)
            v.lane[i] *= alpha;
    }
    activate(s.finish.activation, v);
    FOR_LANES (i)
        v.lane[i] = to + at.channel + i < s.finish.out.c ? v.lane[i] : 0;
    store_vector(s.finish.out, at.pixel, to + at.channel, v);
}

/* The windows along one axis that hold a cell. */
struct Windows {
    int first, count, start, end; /* the last two are the cells that they cover together */

    __device__ Windows(const dn__window &window, int cell, int cells, int outputs)
    {
        first = dn__first_window(&window, cell);
        count = min((cell + window.pad) / window.stride + 1, outputs) - first;
        start = max(dn__tap(&window, first, 0), 0);
        end = count > 0 ? min(dn__tap(&window, first + count - 1, window.size), cells) : 0;
    }

    __device__ bool holds(const dn__window &window, int index, int cell) const
    {
        return (unsigned)(cell - dn__tap(&window, first + index, 0)) < (unsigned)window.size;
    }
};

const int MOST_WINDOWS = 8;

/* Looks at each neighbour of a cell once. In `lost`, a word for each window down has a byte for each across, and that
 * a bit for each lane in which another cell wins. */
__device__ inline void find_losses(const Slide &s, const dn__tensor &saved, const Spot &at, const Windows &down,
                                   const Windows &across, uint64_t (&lost)[MOST_WINDOWS])
{
    const Vector own = load_vector(saved, at.pixel, at.channel);
    for (int row = down.start; row < down.end; row++) {
        uint64_t in_row = 0;
        for (int column = across.start; column < across.end; column++) {
            const Vector v = load_vector(saved, at.source(saved, row, column), at.channel);
            const bool earlier = row < at.y || (row == at.y && column < at.x);
            unsigned lanes = 0;
            FOR_LANES (i)
                lanes |= (earlier ? v.lane[i] >= own.lane[i] : v.lane[i] > own.lane[i]) << i;
#pragma unroll 1
            for (int j = 0; j < across.count; j++)
                in_row |= (uint64_t)(across.holds(s.x, j, column) ? lanes : 0) << 8 * j;
        }
        UNROLL
        for (int i = 0; i < MOST_WINDOWS; i++)
            lost[i] |= down.holds(s.y, i, row) ? in_row : 0;
    }
}

__global__ void pool_back_kernel(const Slide s, const dn__tensor saved, bool mean, float scale)
{
    let_next_kernel_start();
    await_previous_kernel(s.trail);
    if (thread_index() >= (size_t)s.items)
        return;
    const Spot at(s, (int)thread_index());
    const dn__tensor &out = s.finish.out;
    const Windows down(s.y, at.y, out.h, s.in.h), across(s.x, at.x, out.w, s.in.w);
    uint64_t lost[MOST_WINDOWS] = {};
    Vector sum = s.finish.other.c ? load_vector(s.finish.other, at.pixel, at.channel) : Vector{};
    if (!mean)
        find_losses(s, saved, at, down, across, lost);
    UNROLL
    for (int i = 0; i < MOST_WINDOWS; i++) {
        if (i >= down.count)
            break;
#pragma unroll 1
        for (int j = 0; j < across.count; j++) {
            const int row = down.first + i, column = across.first + j;
            const Vector delta = load_vector(s.in, at.source(s.in, row, column), at.channel);
            const float share =
                mean ? scale / (float)(dn__window_cells(&s.y, row, out.h) * dn__window_cells(&s.x, column, out.w)) : 1;
            const unsigned lanes = (unsigned)(lost[i] >> 8 * j);
            FOR_LANES (k)
                sum.lane[k] += lanes >> k & 1 ? 0 : share * delta.lane[k];
        }
    }
    store_vector(out, at.pixel, at.channel, sum);
}

/* The usual pool, a maximum of 2 x 2 cells that no other window shares, has a thread for each vector of its delta. */
__global__ void halving_back_kernel(const Slide s, const dn__tensor saved, const dn__tensor out)
{
    let_next_kernel_start();
    await_previous_kernel(s.trail);
    if (thread_index() >= (size_t)s.items)
        return;
    const Spot at(s, (int)thread_index());
    auto cell = [&](int k) {
        return at.source(out, min(2 * at.y + k / 2, out.h - 1), min(2 * at.x + k % 2, out.w - 1));
    };
    Vector delta = load_vector(s.in, at.pixel, at.channel), cells[4];
    UNROLL
    for (int k = 0; k < 4; k++)
        cells[k] = load_vector(saved, cell(k), at.channel);
    UNROLL
    for (int k = 0; k < 4; k++) {
        Vector sum = s.finish.other.c ? load_vector(s.finish.other, cell(k), at.channel) : Vector{};
        FOR_LANES (i) {
            const float most =
                fmaxf(fmaxf(cells[0].lane[i], cells[1].lane[i]), fmaxf(cells[2].lane[i], cells[3].lane[i]));
            sum.lane[i] += cells[k].lane[i] == most ? delta.lane[i] : 0;
            delta.lane[i] = cells[k].lane[i] == most ? 0 : delta.lane[i];
        }
        if (2 * at.y + k / 2 < out.h && 2 * at.x + k % 2 < out.w)
            store_vector(out, cell(k), at.channel, sum);
    }
}

/* out = other + scale in, times the slope of an activation or else a dropout's factors. The way back through a copy
 * reaches only the channels that were copied. */
__global__ void scaling_kernel(const Slide s, const IN_PLACE dn__op op, const IN_PLACE dn__course course)
{
    let_next_kernel_start();
    await_previous_kernel(s.trail);
    if (thread_index() >= (size_t)s.items)
        return;
    const Spot at(s, (int)thread_index());
    const float scale = op.kind == DN__ADD_BACK ? op.alpha : op.kind == DN__ADDEND_BACK ? op.beta : 1;
    const int channel = at.channel - op.copied_from;
    const int lanes = channel < 0 ? 0 : (op.kind == DN__COPY_BACK ? op.copied : op.out.c) - channel;
    Vector v = lanes > 0 ? load_vector(op.in, at.pixel, op.from + channel) : Vector{};
    Vector sum = op.other.c ? load_vector(op.other, at.pixel, at.channel) : Vector{};
    if (op.kind == DN__ACTIVATE_BACK)
        apply_slope(op.activation, load_vector(op.saved, at.pixel, at.channel), v);
    if (op.kind == DN__DROPOUT) {
        const uint32_t key = dn__dropout_key(&op, &course, at.n);
        FOR_LANES (i)
            v.lane[i] *= dn__dropout_factor(key, (at.y * op.out.w + at.x) * op.out.c + at.channel + i, op.alpha);
    }
    FOR_LANES (i)
        sum.lane[i] += i < lanes ? scale * v.lane[i] : 0;
    store_vector(op.out, at.pixel, at.channel, sum);
}

__global__ void plain_kernel(const IN_PLACE dn__op op, const IN_PLACE dn__course course, size_t values,
                             const Trail trail)
{
    await_previous_kernel(trail);
    size_t pixel = thread_index() / op.count;
    int pixels = op.out.h * op.out.w, c = op.to + (int)(thread_index() % op.count);
    int n = (int)(pixel / pixels), p = (int)(pixel % pixels);
    if (thread_index() < values)
        dn__put(&op.out, n, c, p, dn__training_op_at(&op, &course, n, c, p / op.out.w, p % op.out.w));
}

__global__ void softmax_kernel(const dn__op op, size_t runs, const Trail trail)
{
    await_previous_kernel(trail);
    if (thread_index() < runs)
        dn__softmax_run(&op, (int)(thread_index() / op.groups), (int)(thread_index() % op.groups));
}

/* A block for each stretch. */
__global__ void update_kernel(const IN_PLACE dn__course course, const Trail trail)
{
    await_previous_kernel(trail);
    const dn__lesson lesson = *course.lesson;
    const dn__stretch stretch = course.stretches[blockIdx.x];
    for (int i = threadIdx.x; i < stretch.count; i += THREADS)
        dn__update_at(&course, &lesson, &stretch, stretch.first + i);
}

/* == Sums over pixels =================================================================================================
 * Batch norm, the deltas of biases and depthwise filters, and the losses. A thread keeps to one vector of channels, and
 * walks through the pixels with the others along the block's and the grid's y. Sums are added in a fixed order, so a
 * run repeats to the bit. Uses: Product. */

const int WALK_VECTORS = 8, WALK_CHANNELS = 8 * WALK_VECTORS; /* the most along a block's x */
const int WALK_BLOCKS = 1024;                                 /* the most that share sums */

struct Walk {
    dn__op op;
    dn__course course;
    int pixels, channels;
    Divisor image_pixels, row_pixels;
    float gain; /* on every delta in a tensor */
    float *parts;
    unsigned *arrivals;
    dn__norm_back *backs; /* from the sums of a batch norm's way back to its values */
    Trail trail;
};

__device__ inline int walk_channel() { return 8 * (int)thread_index(); }
__device__ inline int walk_thread() { return threadIdx.y * blockDim.x + threadIdx.x; }

/* A vector as memory has it. The load stays where it is written, well ahead of its use. */
template <bool Half> struct Stored {
    uint4 chunks[Half ? 1 : 2];

    __device__ void load(const dn__tensor &t, int pixel)
    {
        const char *at = static_cast<const char *>(t.data) + (pixel * t.pixel_step + walk_channel()) * (Half ? 2 : 4);
        UNROLL
        for (int i = 0; i < (Half ? 1 : 2); i++)
            asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                         : "=r"(chunks[i].x), "=r"(chunks[i].y), "=r"(chunks[i].z), "=r"(chunks[i].w)
                         : "l"(at + 16 * i));
    }

    __device__ Vector values(const dn__tensor &t) const
    {
        return Half ? widened(chunks[0], t.unit) : load_floats(reinterpret_cast<const float *>(chunks));
    }
};

/* Calls use(pixel, a, b) on this thread's pixels of two tensors, or of one if `Both` is not set. Sums walk `Backwards`
 * and the values then forwards, so that each starts on what the last kernel left in the cache. */
template <bool Half, bool Both, bool Backwards, class Use>
__device__ __forceinline__ void walk_pixels(const Walk &w, const dn__tensor &a, const dn__tensor &b, Use use)
{
    const int ahead = Half ? 4 : 2, step = gridDim.y * blockDim.y, pixels = walk_channel() < w.channels ? w.pixels : 0;
    auto pixel_at = [&](int index) { return Backwards ? max(pixels - 1 - index, 0) : min(index, pixels - 1); };
    for (int first = blockIdx.y * blockDim.y + threadIdx.y; first < pixels; first += ahead * step) {
        Stored<Half> as[ahead], bs[ahead];
        UNROLL
        for (int i = 0; i < ahead; i++) {
            as[i].load(a, pixel_at(first + i * step));
            if (Both)
                bs[i].load(b, pixel_at(first + i * step));
        }
        UNROLL
        for (int i = 0; i < ahead; i++)
            if (first + i * step < pixels)
                use(pixel_at(first + i * step), as[i].values(a), Both ? bs[i].values(b) : Vector{});
    }
    let_next_kernel_start();
}

/* Gives thread i the two sums of the block's channel i. */
__device__ float2 sum_in_block(const Vector &a, const Vector &b)
{
    __shared__ float lanes[2][8][THREADS + 4];
    const int thread = walk_thread();
    float2 sums = {0, 0};
    FOR_LANES (i) {
        lanes[0][i][thread] = a.lane[i];
        lanes[1][i][thread] = b.lane[i];
    }
    __syncthreads();
    if (thread < 8 * blockDim.x) {
#pragma unroll 8
        for (unsigned row = 0; row < blockDim.y; row++) {
            sums.x += lanes[0][thread % 8][row * blockDim.x + thread / 8];
            sums.y += lanes[1][thread % 8][row * blockDim.x + thread / 8];
        }
    }
    return sums;
}

/* Adds up all threads' two sums, and has one thread call settle(channel, a, b) for each channel. */
template <class Settle> __device__ void sum_in_grid(const Walk &w, const Vector &a, const Vector &b, Settle settle)
{
    const int thread = walk_thread(), channels = 8 * blockDim.x, column = blockIdx.z * gridDim.x + blockIdx.x;
    const int part_step = 2 * WALK_CHANNELS;
    float2 sums = sum_in_block(a, b);
    if (gridDim.y > 1) {
        float *parts = w.parts + column * gridDim.y * part_step;
        if (thread < channels) {
            parts[blockIdx.y * part_step + thread] = sums.x;
            parts[blockIdx.y * part_step + WALK_CHANNELS + thread] = sums.y;
        }
        if (!arrive(w.arrivals + column))
            return;
        const int count = dn__ceil_div(gridDim.y - threadIdx.y, blockDim.y), step = blockDim.y * part_step;
        parts += threadIdx.y * part_step + 8 * threadIdx.x;
        sums = sum_in_block(sum_of_parts<false>(parts, count, step),
                            sum_of_parts<false>(parts + WALK_CHANNELS, count, step));
    }
    if (thread < channels && blockIdx.x * channels + thread < w.channels)
        settle(blockIdx.x * channels + thread, sums.x, sums.y);
}

/* Sums the distances from the first pixel, as squares about a mean far from 0 would cancel. */
template <bool Half> __global__ void __launch_bounds__(THREADS, 4) statistics_kernel(const IN_PLACE Walk w)
{
    await_previous_kernel(w.trail);
    const Vector pivot = walk_channel() < w.channels ? load_vector(w.op.in, 0, walk_channel()) : Vector{};
    Vector sums = {}, squares = {};
    walk_pixels<Half, false, true>(w, w.op.in, w.op.in, [&](int, const Vector &x, const Vector &) {
        FOR_LANES (i) {
            sums.lane[i] += x.lane[i] - pivot.lane[i];
            squares.lane[i] += (x.lane[i] - pivot.lane[i]) * (x.lane[i] - pivot.lane[i]);
        }
    });
    sum_in_grid(w, sums, squares, [&](int c, float sum, float square) {
        const float count = (float)w.pixels, mean = sum / count, variance = square / count - mean * mean;
        dn__settle_norm(&w.op, &w.course, c, load_value(&w.op.in, c) + mean, variance < 0 ? 0 : variance, count);
    });
}

/* A thread's channels become factor x + shift. On the way back, see dn__norm_back; here `lift` includes the mean. */
struct Norms {
    Vector mean, factor, shift, tilt, lift;

    /* The block works out each channel once. Lanes past the last channel get zeros. */
    __device__ Norms(const Walk &w, const dn__norm_back *backs)
    {
        __shared__ __align__(16) float shared[5][WALK_CHANNELS];
        const int thread = walk_thread(), c = blockIdx.x * 8 * blockDim.x + thread;
        if (thread < 8 * blockDim.x) {
            const dn__norm norm = c < w.channels ? dn__norm_of(&w.op, &w.course, c) : dn__norm{};
            const dn__norm_back back = c < w.channels && backs ? backs[c] : dn__norm_back{};
            shared[0][thread] = norm.mean;
            shared[1][thread] = norm.factor;
            shared[2][thread] = norm.bias - norm.factor * norm.mean;
            shared[3][thread] = w.gain * back.tilt;
            shared[4][thread] = w.gain * (back.lift - back.tilt * norm.mean);
        }
        __syncthreads();
        mean = load_floats(shared[0] + 8 * threadIdx.x);
        factor = load_floats(shared[1] + 8 * threadIdx.x);
        shift = load_floats(shared[2] + 8 * threadIdx.x);
        tilt = load_floats(shared[3] + 8 * threadIdx.x);
        lift = load_floats(shared[4] + 8 * threadIdx.x);
    }

    __device__ Vector operator()(Vector x) const
    {
        FOR_LANES (i)
            x.lane[i] = factor.lane[i] * x.lane[i] + shift.lane[i];
        return x;
    }
};

template <bool Half, bool Adds> __global__ void __launch_bounds__(THREADS, 2) normalize_kernel(const IN_PLACE Walk w)
{
    await_previous_kernel(w.trail);
    const Norms normalized(w, nullptr);
    walk_pixels<Half, Adds, false>(w, w.op.in, w.op.other, [&](int pixel, const Vector &x, const Vector &other) {
        Vector v = normalized(x);
        activate(w.op.activation, v);
        if (Adds)
            add(v, other);
        store_vector(w.op.out, pixel, walk_channel(), v);
    });
}

template <bool Half> __global__ void __launch_bounds__(THREADS, 2) statistics_back_kernel(const IN_PLACE Walk w)
{
    await_previous_kernel(w.trail);
    const Norms normalized(w, nullptr);
    Vector sums = {}, moments = {};
    walk_pixels<Half, true, true>(w, w.op.in, w.op.saved, [&](int, Vector delta, const Vector &x) {
        apply_slope(w.op.activation, normalized(x), delta);
        add(sums, delta);
        FOR_LANES (i)
            moments.lane[i] += delta.lane[i] * (x.lane[i] - normalized.mean.lane[i]);
    });
    sum_in_grid(w, sums, moments, [&](int c, float sum, float moment) {
        w.backs[c] = dn__settle_norm_back(&w.op, &w.course, c, sum / w.gain, moment / w.gain, (float)w.pixels);
    });
}

template <bool Half> __global__ void __launch_bounds__(THREADS, 2) normalize_back_kernel(const IN_PLACE Walk w)
{
    await_previous_kernel(w.trail);
    const Norms normalized(w, w.backs);
    walk_pixels<Half, true, false>(w, w.op.in, w.op.saved, [&](int pixel, Vector delta, const Vector &x) {
        apply_slope(w.op.activation, normalized(x), delta);
        FOR_LANES (i)
            delta.lane[i] = normalized.factor.lane[i] * delta.lane[i] +
                            (normalized.tilt.lane[i] * x.lane[i] + normalized.lift.lane[i]);
        if (w.op.other.c)
            add(delta, load_vector(w.op.other, pixel, walk_channel()));
        store_vector(w.op.out, pixel, walk_channel(), delta);
    });
}

template <bool Half> __global__ void __launch_bounds__(THREADS, 4) learn_biases_kernel(const IN_PLACE Walk w)
{
    await_previous_kernel(w.trail);
    Vector sums = {};
    walk_pixels<Half, false, false>(w, w.op.out, w.op.out,
                                    [&](int, const Vector &delta, const Vector &) { add(sums, delta); });
    sum_in_grid(w, sums, {}, [&](int c, float sum, float) { w.course.deltas[w.op.biases_at + c] += sum / w.gain; });
}

/* The taps lie along the grid's z. */
template <bool Half> __global__ void __launch_bounds__(THREADS, 2) learn_depthwise_kernel(const IN_PLACE Walk w)
{
    await_previous_kernel(w.trail);
    const dn__tensor &in = w.op.in;
    const int down = blockIdx.z / w.op.x.size, across = blockIdx.z % w.op.x.size;
    Vector sums = {};
    walk_pixels<Half, false, false>(w, w.op.out, w.op.out, [&](int x, const Vector &delta, const Vector &) {
        const int n = w.image_pixels.divide(x), row = dn__tap(&w.op.y, w.row_pixels.divide(x), down);
        const int column = dn__tap(&w.op.x, x, across);
        if ((unsigned)row >= (unsigned)in.h || (unsigned)column >= (unsigned)in.w)
            return;
        const Vector value = load_vector(in, ((size_t)n * in.h + row) * in.w + column, walk_channel());
        FOR_LANES (i)
            sums.lane[i] += delta.lane[i] * value.lane[i];
    });
    sum_in_grid(w, sums, {}, [&](int c, float sum, float) {
        w.course.deltas[dn__weight_index(&w.op, c, 0, blockIdx.z)] += sum / w.gain;
    });
}

/* A loss's items stand for the pixels, and the fields of its tally for the channels. */
__global__ void __launch_bounds__(THREADS) loss_kernel(const IN_PLACE Walk w, const IN_PLACE dn__tensor input)
{
    await_previous_kernel(w.trail);
    dn__tally tally = {};
    Vector sums = {};
    for (int i = blockIdx.y * blockDim.y + threadIdx.y; i < w.pixels; i += gridDim.y * blockDim.y) {
        int item = i, n = w.image_pixels.divide(item);
        dn__loss_item(&w.op, &w.course, &input, n, item, &tally);
    }
    static_assert(sizeof tally <= sizeof sums, "a tally must fit a vector");
    memcpy(&sums, &tally, sizeof tally);
    sum_in_grid(w, sums, {}, [&](int field, float sum, float) {
        dn__tally *total = &w.course.tallies[w.course.lesson->pass * w.course.loss_count + w.op.loss];
        reinterpret_cast<float *>(total)[field] = sum;
    });
}

/* == Pictures and boxes ===============================================================================================
 * Only bytes go up, and only the boxes that pass the threshold come down. Uses: Other convolutions. */

/* Reads pinned host memory. For a frame, that is sooner done than handing over to a copy engine and back. */
__global__ void fetch_kernel(uint4 *to, const uint4 *from, size_t chunks)
{
    if (thread_index() < chunks)
        to[thread_index()] = __ldcv(from + thread_index());
}

__global__ void place_kernel(const dn__tensor input, int n, const dn_image image, const dn__placement at, int top,
                             int bottom)
{
    int y = top + (int)(thread_index() / input.w);
    if (y < bottom)
        dn__place_at(&input, n, &image, &at, y, (int)(thread_index() % input.w));
}

/* The pictures lie along the grid's y. */
__global__ void compose_kernel(const IN_PLACE dn__tensor input, const dn__recipe *recipes, int first, const Trail trail)
{
    await_previous_kernel(trail);
    const int n = first + blockIdx.y, pixel = (int)thread_index();
    if (pixel < input.h * input.w)
        dn__compose_at(&input, &recipes[n], n, pixel / input.w, pixel % input.w);
}

__global__ void blur_kernel(const IN_PLACE dn__tensor input, const IN_PLACE dn__course course, int first, int down)
{
    const int pixel = (int)thread_index();
    if (pixel < input.h * input.w)
        dn__blur_at(&input, &course, down, first + blockIdx.y, pixel / input.w, pixel % input.w);
}

__global__ void unpack_kernel(const dn__tensor tensor, size_t first, size_t count, float *planes)
{
    size_t i = thread_index(), size = dn__size(&tensor);
    if (i < count)
        planes[i] = dn__get_flat(&tensor, (int)((first + i) / size), (int)((first + i) % size));
}

const int GRIDS_AT_ONCE = 4;

struct Decoding {
    dn__grid grids[GRIDS_AT_ONCE]; /* along the grid's z, with the pictures along its y */
    int first_image, capacity;
    float threshold;
    dn_detection *found;
    int *counts;
};

/* A thread for each slot. The few slots that pass are then taken in turn by the whole warp, a class for each lane. */
__global__ void decode_kernel(const Decoding d)
{
    const dn__grid &grid = d.grids[blockIdx.z];
    const int n = d.first_image + blockIdx.y, slots = grid.head.slots, lane = threadIdx.x % 32,
              index = (int)thread_index();
    dn__slot slot;
    bool open = index < grid.in.h * grid.in.w * slots &&
                dn__open_slot(&grid, n, index / slots, index % slots, d.threshold, &slot);
    for (unsigned waiting = __ballot_sync(~0u, open); waiting; waiting &= waiting - 1) {
        dn__slot shared = slot;
        int *words = reinterpret_cast<int *>(&shared);
        UNROLL
        for (int i = 0; i < (int)(sizeof shared / sizeof *words); i++)
            words[i] = __shfl_sync(~0u, words[i], __ffs(waiting) - 1);
        for (int c = lane; c < grid.head.classes; c += 32) {
            dn_detection detection = dn__slot_class(&grid, &shared, c);
            int place = detection.score > d.threshold ? atomicAdd(&d.counts[n], 1) : d.capacity;
            if (place < d.capacity)
                d.found[(size_t)n * d.capacity + place] = detection;
        }
    }
}

/* So many of a picture's detections are written straight into the host's memory; only more need a copy. */
const int PROMPT_DETECTIONS = 1024;

struct Report {
    int *counts;
    dn_detection *found;
    int *marks;
};

/* Hands the host the marks, and a picture's detections for each block but the first. Clears both for the next run. */
__global__ void report_kernel(const Report device, const Report host, int mark_count, int first_image, int capacity)
{
    for (int i = threadIdx.x; !blockIdx.x && i < mark_count; i += blockDim.x)
        if (device.marks[i]) {
            host.marks[i] = 1;
            device.marks[i] = 0;
        }
    if (!blockIdx.x)
        return;
    const size_t n = first_image + blockIdx.x - 1, words = sizeof(dn_detection) / sizeof(int);
    const int count = device.counts[n];
    for (size_t i = threadIdx.x; i < min(min(count, capacity), PROMPT_DETECTIONS) * words; i += blockDim.x)
        reinterpret_cast<int *>(host.found + n * PROMPT_DETECTIONS)[i] =
            reinterpret_cast<int *>(device.found + n * capacity)[i];
    __syncthreads();
    if (!threadIdx.x) {
        host.counts[n] = count;
        device.counts[n] = 0;
    }
}

/* == State ============================================================================================================
 * What a plan holds on to, and how CUDA's statuses become errors. Each plan has a stream of its own, and changes
 * nothing that belongs to the process or the calling thread. Uses: Pictures and boxes. */

enum Algorithm {
    PRODUCT,
    DEPTHWISE,
    POOL,
    VECTORS,
    SOFTMAX,
    PLAIN,
    LEARNING,
    LEARNING_DEPTHWISE,
    NORM,
    NORM_BACK,
    POOL_BACK,
    HALVING_BACK,
    SCALING,
    LOSS
};

/* What is settled for each op. */
struct Step {
    int tile, teams, splits, stages, lag; /* of a product */
    bool on_cudnn;
    int cudnn_algorithm;
    size_t cudnn_workspace;
    int repacking; /* its place among the plan's */
};

const size_t MIB = 1 << 20;
const size_t BAY_BYTES = 2 * MIB; /* all that goes up passes through two bays of pinned memory, in turn */

struct Gpu {
    int arch, warpgroups; /* of the code that runs */
    int processors, shared_per_block, shared_per_processor;
    bool overlaps_kernels;
    cudaStream_t stream;
    cudaGraphExec_t graph; /* of a full batch */
    cudaEvent_t bay_free[2], ticks[2];
    Step *steps;
    int unchecked_images; /* of a run whose marks the host has not seen */
    int storage_count;
    float *units; /* of each storage */
    bool has_rescaled;

    std::mutex storing;
    char *pinned; /* the bays, then the report */
    int bay;
    size_t bay_used;
    char *landing; /* where a bay's content arrives */
    size_t workspace_bytes;
    char *workspace;
    unsigned *arrivals;
    Report device, host;

    int *trail;          /* the rest is for training */
    float gain;          /* on the deltas in tensors, which would otherwise be too small for fp16 */
    bool packs_late;     /* each convolution packs its weights into the workspace when it runs */
    bool has_repackings; /* they are sent with the first `pack`, as the scratch is cleared after `attach` */
    Repacking *repackings;
    int repacking_count, most_channels;
    float *parts;
    dn__norm_back *backs;
#ifdef DARKNET_CUDNN
    cudnnHandle_t cudnn;
    cudnnTensorDescriptor_t in, out;
    cudnnFilterDescriptor_t filters;
    cudnnConvolutionDescriptor_t convolution;
#endif
};

Gpu *gpu_of(const dn__plan *plan) { return static_cast<Gpu *>(plan->state); }

const char *advice_for(cudaError_t status)
{
    switch (status) {
    case cudaErrorNoDevice: return "; this machine has no NVIDIA card, or CUDA_VISIBLE_DEVICES hides it";
    case cudaErrorInsufficientDriver: return "; install a newer NVIDIA driver, or build with an older CUDA toolkit";
    case cudaErrorSystemDriverMismatch: return "; the driver was upgraded while it was loaded, so restart the machine";
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorInvalidSymbol:
    case cudaErrorNoKernelImageForDevice: return "; this build is for other cards, so build again on this machine";
    case cudaErrorMemoryAllocation: return "; other programs may hold the card's memory, which nvidia-smi shows";
    case cudaErrorLaunchTimeout: return "; the card also drives a display, so use a smaller batch";
    default: return "";
    }
}

/* `doing` completes "CUDA failed to". */
dn_status check(cudaError_t status, const char *doing, dn_error *error)
{
    if (status == cudaSuccess)
        return DN_OK;
    cudaGetLastError(); /* it is ours, so the host should not find it */
    return dn__fail(error, status == cudaErrorMemoryAllocation ? DN_ERROR_MEMORY : DN_ERROR_DEVICE,
                    "CUDA failed to %s: %s%s", doing, cudaGetErrorString(status), advice_for(status));
}

/* A kernel's fault fails whatever call comes next, so the trail says more than that call does. */
dn_status check(const Gpu *gpu, cudaError_t status, const char *doing, dn_error *error)
{
    const bool fault =
        (status >= cudaErrorIllegalAddress && status <= cudaErrorLaunchFailure) || status == cudaErrorECCUncorrectable;
    char training[64];
    if (!fault || !gpu || !gpu->trail)
        return check(status, doing, error);
    snprintf(training, sizeof training, *gpu->trail < 0 ? "make the pictures or update the weights" : "train layer %d",
             *gpu->trail);
    return check(status, training, error);
}

dn_status check_op(const Gpu *gpu, cudaError_t status, const dn__op &op, dn_error *error)
{
    char doing[64] = "";
    if (status != cudaSuccess)
        snprintf(doing, sizeof doing, "run layer %d (%s)", op.layer, op.algorithm_name);
    return check(gpu, status, doing, error);
}

/* The driver's functions, where the runtime's would disturb the host. */
template <class Function> Function driver_function(const char *name)
{
    void *function = nullptr;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion(name, &function, 11030, cudaEnableDefault);
#else
    cudaGetDriverEntryPoint(name, &function, cudaEnableDefault);
#endif
    return reinterpret_cast<Function>(function);
}

/* cudaFuncSetAttribute would clear the thread's last error. */
cudaError_t allow_shared_memory(const void *kernel, int bytes)
{
    static const auto set = driver_function<int (*)(cudaFunction_t, int, int)>("cuFuncSetAttribute");
    cudaFunction_t function;
    cudaError_t status = set ? cudaGetFuncBySymbol(&function, kernel) : cudaErrorInsufficientDriver;
    return status ? status : (cudaError_t)set(function, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}

/* Selects our card, and at the end of the scope gives the thread back the context that it had. cudaSetDevice cannot do
 * that: it would make a context on a card that the host may never use. */
class OnCard
{
    void *context = nullptr;
    int (*restore)(void *) = nullptr;

  public:
    cudaError_t status;

    explicit OnCard(const dn__plan *plan)
    {
        static const auto get = driver_function<int (*)(void **)>("cuCtxGetCurrent");
        static const auto set = driver_function<int (*)(void *)>("cuCtxSetCurrent");
        if (get && !get(&context))
            restore = set;
        status = cudaSetDevice(plan->options.device);
    }

    ~OnCard()
    {
        if (restore)
            restore(context);
    }
};

#define ON_CARD(plan, error)                                                                                           \
    OnCard on_card(plan);                                                                                              \
    DN__TRY(check(gpu_of(plan), on_card.status, "select the GPU", error))

struct Launch {
    dim3 blocks, threads;
    size_t shared_bytes;
    bool overlaps; /* the kernel calls await_previous_kernel */
};

Launch for_items(size_t items, bool overlaps)
{
    return {dim3((unsigned)((items + THREADS - 1) / THREADS)), dim3(THREADS), 0, overlaps};
}

template <class T> struct Exactly {
    typedef T type;
};

/* Unlike <<< >>>, this returns the status, and leaves the thread's last error alone. */
template <class... Parameters>
cudaError_t launch(const Gpu *gpu, Launch how, void (*kernel)(Parameters...),
                   typename Exactly<Parameters>::type... arguments)
{
    void *addresses[] = {&arguments...};
#if CUDART_VERSION >= 12030
    cudaLaunchAttribute overlap = {};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {how.blocks,  how.threads, how.shared_bytes,
                                 gpu->stream, &overlap,    how.overlaps && gpu->overlaps_kernels};
    return cudaLaunchKernelExC(&config, reinterpret_cast<const void *>(kernel), addresses);
#else
    return cudaLaunchKernel(reinterpret_cast<const void *>(kernel), how.blocks, how.threads, addresses,
                            how.shared_bytes, gpu->stream);
#endif
}

/* A tensor with its present unit. */
dn__tensor current(const Gpu *gpu, dn__tensor tensor)
{
    tensor.unit = gpu->units[tensor.storage];
    tensor.marks = gpu->device.marks + tensor.storage * MARKS;
    return tensor;
}

dn__op current(const Gpu *gpu, dn__op op)
{
    for (dn__tensor *tensor : {&op.in, &op.other, &op.saved, &op.out})
        *tensor = current(gpu, *tensor);
    return op;
}

bool is_depthwise(const dn__op &op) { return op.groups == op.in.c && op.groups == op.out.c; }

/* A convolution's weights on the device: each filter's factor, each filter's bias, then the filters. Groups that are
 * not whole vectors are bundled until they are, with zeros where a filter does not read a channel. */
struct Layout {
    int taps, pitch;                              /* the filters, padded */
    int bundles, bundle_channels, bundle_filters; /* of a product, padded */
    size_t head_bytes, bytes;

    explicit Layout(const dn__op &op)
    {
        const int reads = op.in.c / op.groups, filters = op.out.c / op.groups;
        int groups = 1;
        while (groups < op.groups &&
               (op.groups % groups || groups * reads % 8 || groups * filters % 8 || groups * filters < 32))
            groups++;
        taps = op.in.shift ? op.x.size * op.y.size : 1; /* from planes, a filter is one flat run */
        pitch = (int)dn__round_up(op.out.c, 8);
        bundles = op.groups / groups;
        bundle_channels = (int)dn__round_up(groups * dn__fan_in(&op) / taps, 8);
        bundle_filters = (int)dn__round_up(groups * filters, 8);
        head_bytes = 2 * pitch * sizeof(float);
        bytes = head_bytes +
                (is_depthwise(op) ? (size_t)pitch * dn__fan_in(&op) * sizeof(float) : values() * (op.out.half ? 2 : 4));
    }

    size_t values() const { return (size_t)pitch * taps * bundle_channels; }
};

Packing packing_of(const dn__op &op, dn_precision precision)
{
    const Layout layout(op);
    const int reads = dn__fan_in(&op) / layout.taps;
    Packing p = {};
    p.factors = static_cast<float *>(op.weights);
    p.weights = p.factors ? p.factors + 2 * layout.pitch : nullptr;
    p.pitch = layout.pitch;
    p.taps = divisor(layout.taps);
    p.reads = divisor(reads);
    p.group_filters = divisor(op.out.c / op.groups);
    p.bundle_groups = divisor(is_depthwise(op) ? 1 : op.groups / layout.bundles);
    p.precision = is_depthwise(op) ? DN_FP32 : precision;
    p.channels = is_depthwise(op) ? reads : layout.bundle_channels;
    p.channel_step = is_depthwise(op) ? layout.pitch : 1;
    p.tap_step = p.channels * p.channel_step;
    p.filter_step = is_depthwise(op) ? 1 : layout.taps * p.tap_step;
    return p;
}

Finish finish_of(const Gpu *gpu, const dn__op &op)
{
    const float *factors = static_cast<const float *>(op.weights);
    return {current(gpu, op.out), current(gpu, op.other), factors, factors + dn__round_up(op.out.c, 8),
            op.activation,        op.last_activation};
}

Slide slide_of(const Gpu *gpu, const dn__op &op, int images, int vectors)
{
    const int pitch = (int)dn__round_up(op.out.c, 8), pixels = op.out.h * op.out.w;
    return {current(gpu, op.in),
            op.x,
            op.y,
            images * pixels * vectors,
            divisor(vectors),
            divisor(pixels),
            divisor(op.out.w),
            static_cast<const float *>(op.weights) + 2 * pitch,
            pitch,
            finish_of(gpu, op),
            {gpu->trail, op.layer}};
}

/* == cuDNN ============================================================================================================
 * cuDNN reads the product's weights as they are, so any convolution that it refuses, when planning or when running,
 * simply goes to the product. Its library is loaded only if a plan has a use for it. Uses: State. */

#ifdef DARKNET_CUDNN
const bool HAS_CUDNN = true;
const size_t CUDNN_WORKSPACE_LIMIT = 64 * MIB;

/* cuDNN stores its raw sums, so in fp16 it must undo the size of weights that were stored with a factor. */
float cudnn_scale(const dn__plan *plan) { return plan->precision == DN_FP16 && !plan->course ? 1 / 65536.f : 1; }

__global__ void finish_kernel(const Slide s, float scale)
{
    await_previous_kernel(s.trail);
    if (thread_index() >= (size_t)s.items)
        return;
    const Spot at(s, (int)thread_index());
    const dn__tensor &out = s.finish.out;
    Vector factors = load_floats(s.finish.factors + at.channel), sums = load_vector(out, at.pixel, at.channel);
    FOR_LANES (i) {
        factors.lane[i] *= s.in.unit / out.unit / scale;
        if (out.half && !dn__is_finite(sums.lane[i]))
            out.marks[OVERFLOWED] = 1;
        if (out.half && fabsf(sums.lane[i]) > FLT_MAX)
            sums.lane[i] = copysignf(HALF_MAX, sums.lane[i]);
    }
    finish(s.finish, at.pixel, at.channel, factors, load_floats(s.finish.biases + at.channel), sums);
}

/* Code for one major version of cuDNN cannot use another. */
int cudnn_major(size_t version) { return (int)(version >= 90000 ? version / 10000 : version / 1000); }

bool cudnn_open(Gpu *gpu)
{
    if (!gpu->cudnn && (cudnn_major(cudnnGetVersion()) != CUDNN_MAJOR || cudnnCreate(&gpu->cudnn))) {
        gpu->cudnn = nullptr;
        return false;
    }
    return gpu->convolution ||
           (!cudnnSetStream(gpu->cudnn, gpu->stream) && (gpu->in || !cudnnCreateTensorDescriptor(&gpu->in)) &&
            (gpu->out || !cudnnCreateTensorDescriptor(&gpu->out)) &&
            (gpu->filters || !cudnnCreateFilterDescriptor(&gpu->filters)) &&
            !cudnnCreateConvolutionDescriptor(&gpu->convolution));
}

void cudnn_close(Gpu *gpu)
{
    if (gpu->convolution)
        cudnnDestroyConvolutionDescriptor(gpu->convolution);
    if (gpu->filters)
        cudnnDestroyFilterDescriptor(gpu->filters);
    if (gpu->out)
        cudnnDestroyTensorDescriptor(gpu->out);
    if (gpu->in)
        cudnnDestroyTensorDescriptor(gpu->in);
    if (gpu->cudnn)
        cudnnDestroy(gpu->cudnn);
}

bool cudnn_describe(cudnnTensorDescriptor_t descriptor, const dn__tensor &t, int images)
{
    return t.image_step * images < INT32_MAX &&
           !cudnnSetTensor4dDescriptorEx(descriptor, t.half ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT, images,
                                         (int)dn__round_up(t.c, 8), t.h, t.w, (int)t.image_step, 1,
                                         (int)t.pixel_step * t.w, (int)t.pixel_step);
}

/* False also where Darknet's size of a dilated output is not cuDNN's. */
bool cudnn_describe(const dn__plan *plan, const dn__op &op, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const Layout layout(op);
    int n, c, h, w;
    return cudnn_describe(gpu->in, op.in, images) && cudnn_describe(gpu->out, op.out, images) &&
           !cudnnSetFilter4dDescriptor(gpu->filters, op.in.half ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC,
                                       layout.bundle_filters, layout.bundle_channels, op.y.size, op.x.size) &&
           !cudnnSetConvolution2dDescriptor(gpu->convolution, op.y.pad, op.x.pad, op.y.stride, op.x.stride,
                                            op.y.dilation, op.x.dilation, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT) &&
           !cudnnSetConvolutionMathType(gpu->convolution, CUDNN_TENSOR_OP_MATH) &&
           !cudnnGetConvolution2dForwardOutputDim(gpu->convolution, gpu->in, gpu->filters, &n, &c, &h, &w) &&
           h == op.out.h && w == op.out.w;
}

/* Takes the first of cuDNN's suggestions that fits. */
bool cudnn_choose(const dn__plan *plan, const dn__op &op, Step *step)
{
    Gpu *gpu = gpu_of(plan);
    cudnnConvolutionFwdAlgoPerf_t ranked[CUDNN_CONVOLUTION_FWD_ALGO_COUNT];
    int count = 0;
    if (!cudnn_open(gpu) || !cudnn_describe(plan, op, plan->options.batch) ||
        cudnnGetConvolutionForwardAlgorithm_v7(gpu->cudnn, gpu->in, gpu->filters, gpu->convolution, gpu->out,
                                               CUDNN_CONVOLUTION_FWD_ALGO_COUNT, &count, ranked))
        return false;
    for (int i = 0; i < count; i++) {
        step->cudnn_algorithm = ranked[i].algo;
        if (!ranked[i].status &&
            !cudnnGetConvolutionForwardWorkspaceSize(gpu->cudnn, gpu->in, gpu->filters, gpu->convolution, gpu->out,
                                                     ranked[i].algo, &step->cudnn_workspace) &&
            step->cudnn_workspace <= CUDNN_WORKSPACE_LIMIT)
            return true;
    }
    return false;
}

/* False if cuDNN refuses. */
bool cudnn_convolve(const dn__plan *plan, const dn__op &op, const Step &step, int images, cudaError_t *status)
{
    const Gpu *gpu = gpu_of(plan);
    const float scale = cudnn_scale(plan), zero = 0;
    const Slide slide = slide_of(gpu, op, images, dn__blocks(&op.out));
    if (!cudnn_describe(plan, op, images) ||
        cudnnConvolutionForward(gpu->cudnn, &scale, gpu->in, op.in.data, gpu->filters, slide.weights, gpu->convolution,
                                (cudnnConvolutionFwdAlgo_t)step.cudnn_algorithm, gpu->workspace, gpu->workspace_bytes,
                                &zero, gpu->out, op.out.data))
        return false;
    *status = launch(gpu, for_items(slide.items, false), finish_kernel, slide, scale);
    return true;
}

/* Writes a line, and says whether the versions agree. */
dn_status cudnn_report(char *text, size_t size, dn_error *error)
{
    size_t loaded = cudnnGetVersion();
    snprintf(text, size, "cuDNN: compiled with %d.%d.%d, loaded %d.%d.%d\n", CUDNN_MAJOR, CUDNN_MINOR, CUDNN_PATCHLEVEL,
             cudnn_major(loaded), (int)(loaded % (loaded >= 90000 ? 10000 : 1000) / 100), (int)(loaded % 100));
    if (cudnn_major(loaded) == CUDNN_MAJOR)
        return DN_OK;
    return dn__fail(error, DN_ERROR_DEVICE,
                    "cuDNN %d was loaded, but this build is for cuDNN %d, so it goes unused; "
                    "build again, or put the right one first in the library path",
                    cudnn_major(loaded), CUDNN_MAJOR);
}
#else
const bool HAS_CUDNN = false;
void cudnn_close(Gpu *) {}
bool cudnn_choose(const dn__plan *, const dn__op &, Step *) { return false; }
bool cudnn_convolve(const dn__plan *, const dn__op &, const Step &, int, cudaError_t *) { return false; }

dn_status cudnn_report(char *text, size_t size, dn_error *)
{
    snprintf(text, size, "cuDNN: not compiled in\n");
    return DN_OK;
}
#endif

/* == Algorithms =======================================================================================================
 * Chooses a kernel for each op, by its shape and the card's size. Uses: cuDNN, Weight deltas, Other ops. */

enum Source { BLOCKS, ANY_PLANES, COLOUR_PLANES, LEARNING_BLOCKS, LEARNING_PLANES };

struct TileKind {
    dn_precision precision;
    Source source;
    int height, width, threads, most_teams;
    void (*kernel)(Product);
};

template <dn_precision P, int Groups, int Bands, int Width> constexpr TileKind on_blocks()
{
    typedef Tile<P, Groups, Bands, Width> T;
    return {P, BLOCKS, T::height, Width, T::threads, T::most_teams, product_kernel<T, PixelCopier<T>>};
}

template <dn_precision P, int Size> constexpr TileKind on_planes()
{
    typedef Tile<P, 1, 2, 32> T;
    return {P, Size ? COLOUR_PLANES : ANY_PLANES,      T::height, T::width, T::threads,
            1, product_kernel<T, PlaneCopier<T, Size>>};
}

template <dn_precision P, int Groups, int Bands, int Width> constexpr TileKind learning()
{
    typedef LearningTile<P, Groups, Bands, Width> T;
    return {P, LEARNING_BLOCKS, T::height, Width, T::threads, 1, learning_kernel<T, InputCopier<T>>};
}

template <dn_precision P> constexpr TileKind learning_planes()
{
    typedef LearningTile<P, 1, 1, P == DN_FP16 ? 64 : 32> T;
    return {P, LEARNING_PLANES, T::height, T::width, T::threads, 1, learning_kernel<T, PlanarInputCopier<T>>};
}

const TileKind tile_kinds[] = {
    on_blocks<DN_FP16, 1, 1, 32>(),  on_blocks<DN_FP16, 1, 1, 64>(),  on_blocks<DN_FP16, 1, 1, 128>(),
    on_blocks<DN_FP16, 1, 2, 32>(),  on_blocks<DN_FP16, 1, 2, 64>(),  on_blocks<DN_FP16, 2, 1, 64>(),
    on_blocks<DN_FP16, 2, 1, 128>(), on_blocks<DN_FP16, 2, 2, 128>(), on_blocks<DN_TF32, 1, 1, 32>(),
    on_blocks<DN_TF32, 1, 2, 64>(),  on_blocks<DN_FP32, 1, 1, 32>(),  on_blocks<DN_FP32, 1, 2, 64>(),
    on_planes<DN_FP16, 0>(),         on_planes<DN_FP16, 3>(),         on_planes<DN_TF32, 0>(),
    on_planes<DN_TF32, 3>(),         on_planes<DN_FP32, 0>(),         on_planes<DN_FP32, 3>(),
    learning<DN_FP16, 1, 1, 64>(),   learning<DN_FP16, 1, 2, 64>(),   learning<DN_FP16, 2, 1, 128>(),
    learning<DN_FP16, 2, 2, 128>(),  learning<DN_TF32, 1, 2, 64>(),   learning<DN_FP32, 1, 1, 32>(),
    learning<DN_FP32, 1, 2, 64>(),   learning_planes<DN_FP16>(),      learning_planes<DN_TF32>(),
    learning_planes<DN_FP32>(),
};
const int TILE_KINDS = sizeof tile_kinds / sizeof *tile_kinds;
const size_t SPLIT_WORKSPACE_LIMIT = 8 * MIB, LEARNING_WORKSPACE_LIMIT = 64 * MIB;
const int MAX_SPLIT_TILES = 1024;

/* One axis of a convolution. */
struct Axis {
    dn__window window;
    int outputs;
    bool transposed;

    Axis(const dn__op &op, bool down)
        : window(down ? op.y : op.x), outputs(down ? op.out.h : op.out.w),
          transposed(op.variant == DN__CONVOLVE_TRANSPOSED)
    {
        if (transposed && (down ? op.in.h : op.in.w) == 1) /* as after [connected]: each output reads one tap */
            window.stride = outputs;
    }

    int phases() const { return transposed ? dn__min(window.stride, outputs) : 1; }

    Phase phase(int first) const
    {
        if (!transposed)
            return {window, 0, 1, 0, 1, outputs};
        Phase phase = {{0, 1, 0, 0}, 0, 1, first, window.stride, dn__ceil_div(outputs - first, window.stride)};
        for (int tap = 0; tap < window.size; tap++) {
            const int start = first + window.pad - tap * window.dilation;
            if (start % window.stride)
                continue;
            if (++phase.window.size == 1) {
                phase.first_tap = tap;
                phase.window.pad = -start / window.stride;
            } else if (phase.window.size == 2) {
                phase.tap_step = tap - phase.first_tap;
                phase.window.dilation = start / window.stride + phase.window.pad;
            }
        }
        return phase;
    }

    /* As long and as deep as any. */
    Phase largest_phase() const
    {
        Phase largest = phase(0);
        for (int i = 1; i < phases(); i++)
            largest.window.size = dn__max(largest.window.size, phase(i).window.size);
        return largest;
    }
};

struct ProductShape {
    int pixels, filters, bundles, chunks, depth;
    int rows, steps; /* the pixels and the depth; for the deltas of weights, the other way round */

    ProductShape(const dn__op &op, int images, const Phase &x, const Phase &y)
    {
        const Layout layout(op);
        const int each = op.out.half ? 8 : 4;
        pixels = images * y.length * x.length;
        filters = layout.bundle_filters;
        bundles = layout.bundles;
        chunks = layout.bundle_channels / each;
        depth = (op.in.shift ? x.window.size * y.window.size : 1) * chunks;
        rows = op.kind == DN__LEARN ? depth * each : pixels;
        steps = op.kind == DN__LEARN ? dn__ceil_div(pixels, 8 * each) : dn__max(dn__ceil_div(depth, 8), 1);
    }

    ProductShape(const dn__op &op, int images)
        : ProductShape(op, images, Axis(op, false).largest_phase(), Axis(op, true).largest_phase())
    {
    }

    size_t tiles(const TileKind &kind) const
    {
        return (size_t)dn__ceil_div(rows, kind.height) * dn__ceil_div(filters, kind.width) * bundles;
    }

    int turns(const Step &step) const { return dn__ceil_div(dn__ceil_div(steps, step.splits), step.teams); }

    /* A team's ring, which also holds its sums at the end. */
    int team_bytes(const TileKind &kind, const Step &step) const
    {
        int ring = dn__min(step.stages + step.lag, turns(step)) * (kind.height + kind.width) * 128;
        return dn__max(ring, kind.height * (kind.width + 8) * (int)sizeof(float));
    }

    size_t shared_bytes(const TileKind &kind, const Step &step) const
    {
        return (size_t)step.teams * team_bytes(kind, step);
    }

    size_t workspace(const TileKind &kind, int splits) const
    {
        if (kind.source >= LEARNING_BLOCKS)
            return (size_t)splits * bundles * filters * rows * sizeof(float);
        return splits > 1 ? tiles(kind) * splits * kind.height * kind.width * sizeof(float) : 0;
    }
};

/* An estimate: the larger of the time that a block waits on itself and the time that all of a processor's blocks keep
 * it busy. The constants were fitted to the layers of YOLOv4 and its tiny form on an H100, at batches of 1, 4 and 32,
 * where the choices come within 7% of the best. */
double product_cycles(const Gpu *gpu, const ProductShape &shape, const TileKind &kind, const Step &step)
{
    const double area = kind.height * kind.width, threads = kind.threads * step.teams, turns = shape.turns(step);
    const double blocks = ceil((double)shape.tiles(kind) * step.splits / gpu->processors);
    const double by_memory = gpu->shared_per_processor / (shape.shared_bytes(kind, step) + 1024.);
    const double resident =
        fmax(floor(fmin(fmin(blocks, by_memory), 65536 / (threads * (area / kind.threads + 56)))), 1);
    const bool half = kind.precision == DN_FP16, on_floats = kind.precision == DN_FP32 || gpu->arch < 750;
    const double rate = on_floats ? 40 + area / 230 : !half ? 450 : gpu->warpgroups ? 2100 : 900; /* products a cycle */
    const double each_step = hypot(area * (half ? 64 : 32) / rate, (kind.height + kind.width) * 128 / 45.);
    double waiting = ceil(blocks / resident) * (turns * (170 + 640. / (step.stages - 1)) + 1100 + 55 * area / threads);
    double busy = blocks * (turns * step.teams * each_step + .3 * area + 3.6 * threads);
    if (kind.source >= LEARNING_BLOCKS)
        return hypot(waiting, busy) + shape.workspace(kind, step.splits) / (16. * gpu->processors);
    return hypot(waiting, busy) + (step.splits > 1 ? 4400 + 33 * step.splits * area / threads : 0);
}

/* Each way to split a kind of tile, and then 0. A product's splits need a workspace, so a lean plan has none. The
 * deltas of weights have few tiles and many steps, and take enough splits to give each processor so many blocks. */
int splits_to_try(const dn__plan *plan, const ProductShape &shape, const TileKind &kind, int attempt)
{
    const bool lean = plan->options.lean;
    if (kind.source < LEARNING_BLOCKS) {
        const bool fits = !lean && shape.tiles(kind) <= (size_t)MAX_SPLIT_TILES && attempt <= shape.steps &&
                          shape.workspace(kind, attempt) <= SPLIT_WORKSPACE_LIMIT;
        return attempt == 1 || fits ? attempt : 0;
    }
    const size_t room = (lean ? SPLIT_WORKSPACE_LIMIT : LEARNING_WORKSPACE_LIMIT) / shape.workspace(kind, 1);
    return dn__clamp((int)std::min((size_t)attempt * gpu_of(plan)->processors / shape.tiles(kind), room), 1,
                     shape.steps);
}

/* Tries every way to run a kind of tile. */
void try_tile(const dn__plan *plan, const ProductShape &shape, int tile, Step *best, double *least)
{
    const Gpu *gpu = gpu_of(plan);
    const TileKind &kind = tile_kinds[tile];
    Step step = {tile, 1, 1, 2, gpu->warpgroups && kind.precision == DN_FP16, false, 0, 0, 0};
    for (int attempt = 1; attempt <= 16 && (step.splits = splits_to_try(plan, shape, kind, attempt)); attempt++)
        for (step.teams = 1; step.teams <= kind.most_teams; step.teams *= 2)
            for (step.stages = 2; step.stages <= (gpu->arch < 800 ? 2 : 4); step.stages++) {
                double cycles = product_cycles(gpu, shape, kind, step);
                if (cycles < *least && shape.shared_bytes(kind, step) <= (size_t)gpu->shared_per_block) {
                    *least = cycles;
                    *best = step;
                }
            }
}

Source source_for(const dn__op &op)
{
    if (op.kind == DN__LEARN)
        return op.in.shift ? LEARNING_BLOCKS : LEARNING_PLANES;
    return op.in.shift ? BLOCKS : op.in.c == 3 && op.x.size == 3 && op.y.size == 3 ? COLOUR_PLANES : ANY_PLANES;
}

void choose_tile(const dn__plan *plan, const dn__op &op, Step *best)
{
    double least = DBL_MAX;
    for (int tile = 0; tile < TILE_KINDS; tile++)
        if (tile_kinds[tile].precision == plan->precision && tile_kinds[tile].source == source_for(op))
            try_tile(plan, ProductShape(op, plan->options.batch), tile, best, &least);
}

/* On an H100, cuDNN wins on large windows with much work: by a fifth in fp16, and by half in tf32. In fp32 it never
 * does, nor on a step of training in fp16. It also reaches the tensor cores of Volta, which the product cannot. */
bool cudnn_is_faster(const dn__plan *plan, const dn__op &op)
{
    const double flops = 2. * dn__fan_in(&op) * dn__size(&op.out) * plan->options.batch;
    if (plan->precision == DN_FP32 || !op.in.shift || op.groups > 1 || op.kind == DN__LEARN ||
        op.variant == DN__CONVOLVE_TRANSPOSED)
        return false;
    const double enough = plan->precision == DN_TF32 ? 10e9 : plan->course ? DBL_MAX : 35e9;
    return gpu_of(plan)->arch < 750 || (op.x.size > 1 && op.in.c >= 128 && op.out.c >= 128 && flops > enough);
}

/* Whether `scaling_kernel` can run an op. */
bool only_scales(const dn__op &op)
{
    const dn__tensor &in = op.in, &addend = op.kind == DN__ADD_BACK ? op.saved : op.out;
    const bool alike = addend.h == in.h && addend.w == in.w;
    switch (op.kind) {
    case DN__DROPOUT: return in.shift && op.variant != DN__DROPOUT_BLOCK;
    case DN__ACTIVATE_BACK: return op.saved.shift;
    case DN__ADD_BACK: return alike && addend.c >= in.c;
    case DN__ADDEND_BACK: return alike && addend.c <= in.c;
    case DN__COPY_BACK: return alike && (op.from | op.copied_from) % 8 == 0;
    default: return false;
    }
}

bool halves(const dn__window &window, int cells, int outputs)
{
    return window.size == 2 && window.stride == 2 && !window.pad && outputs == dn__ceil_div(cells, 2);
}

Algorithm pool_back_for(const dn__op &op)
{
    if (op.variant == DN__POOL_MAX && halves(op.x, op.out.w, op.in.w) && halves(op.y, op.out.h, op.in.h))
        return HALVING_BACK;
    const int across = dn__min(dn__ceil_div(op.x.size, op.x.stride), op.in.w);
    const int down = dn__min(dn__ceil_div(op.y.size, op.y.stride), op.in.h);
    return op.variant != DN__POOL_CHANNELS && dn__max(across, down) <= MOST_WINDOWS ? POOL_BACK : PLAIN;
}

Algorithm algorithm_for(const dn__op &op)
{
    switch (op.kind) {
    case DN__CONVOLVE: return is_depthwise(op) ? DEPTHWISE : PRODUCT;
    case DN__LEARN: return is_depthwise(op) ? LEARNING_DEPTHWISE : LEARNING;
    case DN__NORMALIZE: return NORM;
    case DN__NORMALIZE_BACK: return NORM_BACK;
    case DN__POOL: return op.variant == DN__POOL_CHANNELS ? PLAIN : POOL;
    case DN__POOL_BACK: return pool_back_for(op);
    case DN__SOFTMAX: return SOFTMAX;
    case DN__LOSS: return LOSS;
    default: return dn__treats_blocks_alike(&op) ? VECTORS : only_scales(op) ? SCALING : PLAIN;
    }
}

/* == Launches =========================================================================================================
 * Turns an op into its kernels' arguments. Uses: Algorithms, Sums over pixels. */

#define CUDA_TRY(call)                                                                                                 \
    do {                                                                                                               \
        cudaError_t tried = (call);                                                                                    \
        if (tried)                                                                                                     \
            return tried;                                                                                              \
    } while (0)

cudaError_t launch_phase(const Gpu *gpu, const dn__op &op, Step step, int images, const Phase &x, const Phase &y)
{
    const TileKind &kind = tile_kinds[step.tile];
    const Layout layout(op);
    const ProductShape shape(op, images, x, y);
    /* With whole steps in a pixel, the taps are innermost, so that each finds the last one's pixels in L1. */
    const int span = !op.in.shift ? 1 : shape.chunks % 8 ? shape.chunks : 8;
    step.splits = dn__min(step.splits, shape.steps);
    Product p = {};
    p.finish = finish_of(gpu, op);
    p.in = current(gpu, op.in);
    p.weights = reinterpret_cast<const uint4 *>(static_cast<char *>(op.weights) + layout.head_bytes) +
                (y.first_tap * op.x.size + x.first_tap) * shape.chunks;
    p.pixel_chunks = (int)op.in.pixel_step / (op.in.half ? 8 : 4);
    p.filter_chunks = layout.taps * shape.chunks;
    p.across_chunks = x.tap_step * shape.chunks;
    p.down_chunks = y.tap_step * op.x.size * shape.chunks;
    p.x = x;
    p.y = y;
    p.pixels = shape.pixels;
    p.depth = shape.depth;
    p.chunks = shape.chunks;
    p.filters = shape.filters;
    p.steps = shape.steps;
    p.stages = step.stages;
    p.team_chunks = shape.team_bytes(kind, step) / 16;
    p.teams = divisor(step.teams);
    p.splits = divisor(step.splits);
    p.columns = divisor(dn__ceil_div(shape.filters, kind.width));
    p.bundles = divisor(shape.bundles);
    p.image_pixels = divisor(y.length * x.length);
    p.row_pixels = divisor(x.length);
    p.slice = divisor(span * dn__max(x.window.size * y.window.size, 1)); /* a phase may have no taps */
    p.span = divisor(span);
    p.taps_across = divisor(dn__max(x.window.size, 1));
    p.partial_sums = reinterpret_cast<float *>(gpu->workspace);
    p.arrivals = gpu->arrivals;
    p.trail = {gpu->trail, op.layer};
    Launch how = {dim3((unsigned)shape.tiles(kind), step.splits), dim3(kind.threads, step.teams),
                  shape.shared_bytes(kind, step), true};
    return launch(gpu, how, kind.kernel, p);
}

cudaError_t launch_product(const Gpu *gpu, const dn__op &op, const Step &step, int images)
{
    const Axis x(op, false), y(op, true);
    for (int i = 0; i < y.phases(); i++)
        for (int j = 0; j < x.phases(); j++)
            CUDA_TRY(launch_phase(gpu, op, step, images, x.phase(j), y.phase(i)));
    return cudaSuccess;
}

cudaError_t launch_repacking(const dn__plan *plan, int first, int count, int filters)
{
    const Gpu *gpu = gpu_of(plan);
    Launch how = for_items(dn__round_up(filters, 8) * 32, false);
    how.blocks.y = count;
    return launch(gpu, how, repack_kernel, gpu->repackings + first, plan->course->values, {gpu->trail, -1});
}

/* A convolution with the weights that it runs on. */
dn__op with_weights(const Gpu *gpu, dn__op op)
{
    op.weights = gpu->packs_late ? gpu->workspace : op.weights;
    return op;
}

cudaError_t launch_convolution(const dn__plan *plan, const dn__op &op, const Step &step, int images)
{
    const Gpu *gpu = gpu_of(plan);
    cudaError_t status = cudaSuccess;
    if (gpu->packs_late)
        CUDA_TRY(launch_repacking(plan, step.repacking, 1, op.out.c));
    if (op.algorithm == PRODUCT)
        return step.on_cudnn && cudnn_convolve(plan, op, step, images, &status) ? status
                                                                                : launch_product(gpu, op, step, images);
    const Slide slide = slide_of(gpu, op, images, dn__blocks(&op.out));
    return launch(gpu, for_items(slide.items, true),
                  op.variant == DN__CONVOLVE_TRANSPOSED ? depthwise_kernel<true> : depthwise_kernel<false>, slide);
}

Walk walk_of(const dn__plan *plan, const dn__op &op, int image_pixels, int channels)
{
    const Gpu *gpu = gpu_of(plan);
    return {current(gpu, op),
            *plan->course,
            plan->options.batch * image_pixels,
            channels,
            divisor(image_pixels),
            divisor(op.out.w),
            gpu->gain,
            gpu->parts,
            gpu->arrivals,
            gpu->backs,
            {gpu->trail, op.layer}};
}

/* As many blocks as the card holds at once, at `resident` for each processor, if each thread gets `least` pixels. */
Launch for_walk(const Gpu *gpu, const Walk &w, int resident, int least, int taps = 1)
{
    const int vectors = dn__ceil_div(w.channels, 8), columns = dn__ceil_div(vectors, WALK_VECTORS);
    const int across = dn__ceil_div(vectors, columns), rows = THREADS / across;
    const int room = dn__min(resident * gpu->processors, WALK_BLOCKS) / columns / taps;
    return {dim3(columns, dn__clamp(room, 1, dn__ceil_div(w.pixels, rows * least)), taps), dim3(across, rows), 0, true};
}

template <bool Half> cudaError_t launch_norm(const dn__plan *plan, const dn__op &op)
{
    const Gpu *gpu = gpu_of(plan);
    const Walk w = walk_of(plan, op, op.out.h * op.out.w, op.out.c);
    if (op.kind == DN__NORMALIZE_BACK) {
        CUDA_TRY(launch(gpu, for_walk(gpu, w, 2, 4), statistics_back_kernel<Half>, w));
        return launch(gpu, for_walk(gpu, w, 2, 4), normalize_back_kernel<Half>, w);
    }
    if (op.variant != DN__NORMALIZE_FROZEN)
        CUDA_TRY(launch(gpu, for_walk(gpu, w, 4, 8), statistics_kernel<Half>, w));
    return launch(gpu, for_walk(gpu, w, 6, 4),
                  op.other.c ? normalize_kernel<Half, true> : normalize_kernel<Half, false>, w);
}

template <bool Half> cudaError_t launch_learning(const dn__plan *plan, const dn__op &op, const Step &step)
{
    const Gpu *gpu = gpu_of(plan);
    const Walk w = walk_of(plan, op, op.out.h * op.out.w, op.out.c);
    if (op.biases_at >= 0)
        CUDA_TRY(launch(gpu, for_walk(gpu, w, 4, 8), learn_biases_kernel<Half>, w));
    if (op.algorithm == LEARNING_DEPTHWISE)
        return launch(gpu, for_walk(gpu, w, 6, 4, op.x.size * op.y.size), learn_depthwise_kernel<Half>, w);

    CUDA_TRY(launch_product(gpu, op, step, plan->options.batch));
    const int count = op.out.c * dn__fan_in(&op), sharers = step.splits < 32 ? 1 : 8;
    Packing packing = packing_of(op, DN_FP32);
    packing.weights = gpu->workspace;
    Launch how = {dim3(dn__ceil_div(count, THREADS / sharers)), dim3(THREADS / sharers, sharers), 0, true};
    return launch(gpu, how, gather_kernel, packing, step.splits, w.op.in.unit * w.op.out.unit / gpu->gain,
                  plan->course->deltas + op.weights_at, count, w.trail);
}

/* Every op on the way back is linear in its deltas, so the gain enters here, and leaves where they reach the course. */
cudaError_t launch_loss(const dn__plan *plan, const dn__op &op)
{
    const Gpu *gpu = gpu_of(plan);
    Walk w = walk_of(plan, op, dn__loss_items(&op), sizeof(dn__tally) / sizeof(float));
    w.op.out.unit /= gpu->gain;
    return launch(gpu, for_walk(gpu, w, 8, 1), loss_kernel, w, plan->input);
}

cudaError_t launch_halving_back(const Gpu *gpu, const dn__op &op, int images)
{
    dn__op over_delta = op;
    over_delta.out = op.in;
    const Slide slide = slide_of(gpu, over_delta, images, dn__blocks(&op.in));
    return launch(gpu, for_items(slide.items, true), halving_back_kernel, slide, current(gpu, op.saved),
                  current(gpu, op.out));
}

cudaError_t launch_map(const dn__plan *plan, const dn__op &op, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const Slide slide = slide_of(gpu, op, images, dn__ceil_div(op.count, 8));
    const Launch each_vector = for_items(slide.items, true);
    const dn__course course = plan->course ? *plan->course : dn__course{};
    const int team = op.y.size < 5 || slide.items > 512 * gpu->processors ? 1 : op.y.size < 24 ? 8 : 32;
    const size_t items = (size_t)images * (op.algorithm == SOFTMAX ? op.groups : op.count * op.out.h * op.out.w);
    const bool mean = op.variant == DN__POOL_MEAN;
    switch (op.algorithm) {
    case POOL:
        return launch(gpu, for_items((size_t)slide.items * team, true), pool_kernel, slide, mean, op.alpha, team);
    case POOL_BACK: return launch(gpu, each_vector, pool_back_kernel, slide, current(gpu, op.saved), mean, op.alpha);
    case VECTORS: return launch(gpu, each_vector, vectors_kernel, slide, op.kind, op.from, op.to, op.alpha, op.beta);
    case SCALING: return launch(gpu, each_vector, scaling_kernel, slide, current(gpu, op), course);
    case SOFTMAX: return launch(gpu, for_items(items, true), softmax_kernel, current(gpu, op), items, slide.trail);
    default: return launch(gpu, for_items(items, true), plain_kernel, current(gpu, op), course, items, slide.trail);
    }
}

cudaError_t launch_op(const dn__plan *plan, int index, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const Step &step = gpu->steps[index];
    const dn__op &op = plan->ops[index];
    switch (op.algorithm) {
    case PRODUCT:
    case DEPTHWISE: return launch_convolution(plan, with_weights(gpu, op), step, images);
    case LEARNING:
    case LEARNING_DEPTHWISE: return (op.out.half ? launch_learning<true> : launch_learning<false>)(plan, op, step);
    case NORM:
    case NORM_BACK: return (op.out.half ? launch_norm<true> : launch_norm<false>)(plan, op);
    case HALVING_BACK: return launch_halving_back(gpu, op, images);
    case LOSS: return launch_loss(plan, op);
    default: return launch_map(plan, op, images);
    }
}

/* == Transfers ========================================================================================================
 * The host fills one bay of pinned memory while the card drains the other. Uses: State. */

const size_t PIECE_BYTES = 350 << 10, PART_BYTES = 32 << 10; /* of one copy, and of one task within it */

/* Gives room for up to BAY_BYTES in pinned memory, which lasts until the stream has done what is queued next. */
dn_status reserve(Gpu *gpu, size_t bytes, char **room, dn_error *error)
{
    if (gpu->bay_used + bytes > BAY_BYTES) {
        DN__TRY(check(gpu, cudaEventRecord(gpu->bay_free[gpu->bay], gpu->stream), "upload", error));
        gpu->bay ^= 1;
        gpu->bay_used = 0;
        DN__TRY(check(gpu, cudaEventSynchronize(gpu->bay_free[gpu->bay]), "upload", error));
    }
    *room = gpu->pinned + gpu->bay * BAY_BYTES + gpu->bay_used;
    gpu->bay_used += dn__round_up(bytes, 256);
    return DN_OK;
}

/* Rows of bytes in the host's memory, seen as one run. */
struct Rows {
    const char *start;
    size_t row_bytes, step;

    void copy(char *to, size_t first, size_t end) const
    {
        for (size_t run; first < end; first += run, to += run) {
            run = step == row_bytes || row_bytes - first % row_bytes > end - first ? end - first
                                                                                   : row_bytes - first % row_bytes;
            memcpy(to, start + first / row_bytes * step + first % row_bytes, run);
        }
    }
};

struct Staging {
    Rows rows;
    char *room;
    size_t first, bytes;
};

void stage_part(void *context, int part, int)
{
    const Staging &s = *static_cast<const Staging *>(context);
    size_t skip = part * PART_BYTES;
    s.rows.copy(s.room + skip, s.first + skip, s.first + (skip + PART_BYTES < s.bytes ? skip + PART_BYTES : s.bytes));
}

/* One core fills pinned memory at a fifth of the bus's speed, so several do, while the piece before is on its way.
 * Where `to` is `padded` to whole chunks, a kernel can fetch them. */
dn_status send(dn__plan *plan, void *to, bool padded, Rows rows, size_t total, dn_error *error)
{
    Gpu *gpu = gpu_of(plan);
    const size_t piece = dn__round_up(total / (total / PIECE_BYTES + 1) + 1, 256);
    for (size_t done = 0; done < total; done += piece) {
        Staging staging = {rows, nullptr, done, total - done < piece ? total - done : piece};
        DN__TRY(reserve(gpu, staging.bytes, &staging.room, error));
        plan->in_parallel(plan->pool, (int)((staging.bytes - 1) / PART_BYTES + 1), stage_part, &staging);
        const size_t chunks = dn__round_up(staging.bytes, 16) / 16;
        char *target = static_cast<char *>(to) + done;
        DN__TRY(check(gpu,
                      padded
                          ? launch(gpu, for_items(chunks, false), fetch_kernel, reinterpret_cast<uint4 *>(target),
                                   reinterpret_cast<uint4 *>(staging.room), chunks)
                          : cudaMemcpyAsync(target, staging.room, staging.bytes, cudaMemcpyHostToDevice, gpu->stream),
                      "upload", error));
    }
    return DN_OK;
}

dn_status upload(dn__plan *plan, void *to, const void *from, size_t bytes, dn_error *error)
{
    ON_CARD(plan, error);
    Gpu *gpu = gpu_of(plan);
    if (!from)
        return bytes ? check(gpu, cudaMemsetAsync(to, 0, bytes, gpu->stream), "clear memory", error) : DN_OK;
    return send(plan, to, false, Rows{static_cast<const char *>(from), bytes, bytes}, bytes, error);
}

dn_status download(dn__plan *plan, void *to, const void *from, size_t bytes, dn_error *error)
{
    ON_CARD(plan, error);
    Gpu *gpu = gpu_of(plan);
    DN__TRY(check(gpu, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, gpu->stream), "download", error));
    return check(gpu, cudaStreamSynchronize(gpu->stream), "download", error);
}

/* The power of two that brings a filter's largest weight near the top of fp16, which leaves most room below it. */
float factor_for(const float *weights, size_t count)
{
    int32_t largest[8] = {1 << 23}; /* the bits of floats order like their sizes, and integers are quicker to compare */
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
    return ldexpf(1, dn__max((largest[0] >> 23) - 127 - 13, -100));
}

dn_status upload_alone(Gpu *gpu, void *to, const float *from, size_t count, dn_error *error)
{
    char *room;
    DN__TRY(reserve(gpu, count * sizeof *from, &room, error));
    memcpy(room, from, count * sizeof *from);
    return check(cudaMemcpyAsync(to, room, count * sizeof *from, cudaMemcpyHostToDevice, gpu->stream), "upload", error);
}

dn_status store(dn__plan *plan, const dn__op *op, int first, int count, const float *weights, const float *biases,
                dn_error *error)
{
    ON_CARD(plan, error);
    Gpu *gpu = gpu_of(plan);
    const Packing packing = packing_of(*op, plan->precision);
    const int fan_in = dn__fan_in(op), run = 256, room = BAY_BYTES / sizeof(float);
    for (int f = 0; f < count; f += run) {
        const int length = dn__min(run, count - f);
        float some[run];
        for (int i = 0; i < length; i++)
            some[i] = packing.precision == DN_FP16 ? factor_for(weights + (size_t)(f + i) * fan_in, fan_in) : 1;
        std::lock_guard<std::mutex> turn(gpu->storing);
        DN__TRY(upload_alone(gpu, packing.factors + first + f, some, length, error));
        DN__TRY(upload_alone(gpu, packing.factors + packing.pitch + first + f, biases + f, length, error));
    }
    std::lock_guard<std::mutex> turn(gpu->storing);
    for (int done = 0; done < count * fan_in; done += room) {
        int values = dn__min(room, count * fan_in - done);
        DN__TRY(upload_alone(gpu, gpu->landing, weights + done, values, error));
        DN__TRY(check_op(gpu,
                         launch(gpu, for_items(values, false), pack_kernel, packing,
                                reinterpret_cast<float *>(gpu->landing), first * fan_in + done, values),
                         *op, error));
    }
    return DN_OK;
}

dn_status write_input(dn__plan *plan, const float *inputs, int images, dn_error *error)
{
    ON_CARD(plan, error);
    const size_t bytes = images * plan->input.image_step * sizeof *inputs;
    return send(plan, plan->input.data, true, Rows{reinterpret_cast<const char *>(inputs), bytes, bytes}, bytes, error);
}

/* A large picture goes up in bands: as many of the input's rows as draw on a bay's worth of its own. */
dn_status place(dn__plan *plan, int index, const dn_image *image, const dn__placement *at, dn_error *error)
{
    ON_CARD(plan, error);
    Gpu *gpu = gpu_of(plan);
    const size_t row_bytes = (size_t)image->width * dn__pixel_bytes(image->format), room = BAY_BYTES / row_bytes;
    auto source = [&](int y) { return dn__sample_at(y - at->top, at->height, image->height); };
    if (room < 2)
        return dn__fail(error, DN_ERROR_UNSUPPORTED, "the picture is too wide for the GPU, whose limit is %d pixels",
                        (int)(BAY_BYTES / 2 / dn__pixel_bytes(image->format)));
    for (int top = 0, bottom; top < plan->input.h; top = bottom) {
        const int first = source(top).low;
        for (bottom = plan->input.h; (size_t)(source(bottom - 1).high - first) >= room;)
            bottom--;
        dn_image band = *image;
        band.stride = 0;
        band.pixels = reinterpret_cast<unsigned char *>(reinterpret_cast<uintptr_t>(gpu->landing) - first * row_bytes);
        const Rows rows = {reinterpret_cast<const char *>(image->pixels) + first * dn__row_bytes(image), row_bytes,
                           dn__row_bytes(image)};
        DN__TRY(send(plan, gpu->landing, true, rows, (source(bottom - 1).high - first + 1) * row_bytes, error));
        DN__TRY(check(launch(gpu, for_items((size_t)(bottom - top) * plan->input.w, false), place_kernel, plan->input,
                             index, band, *at, top, bottom),
                      "resize a picture", error));
    }
    return DN_OK;
}

/* == Running ==========================================================================================================
 * A full batch is one launch of a graph, unless sums start between its ops. Uses: Launches, Transfers. */

dn_status launch_ops(dn__plan *plan, int images, bool wait_for_each, dn_error *error)
{
    const Gpu *gpu = gpu_of(plan);
    for (int i = 0; i < plan->op_count; i++) {
        DN__TRY(check_op(gpu, launch_op(plan, i, images), plan->ops[i], error));
        if (wait_for_each)
            DN__TRY(check_op(gpu, cudaStreamSynchronize(gpu->stream), plan->ops[i], error));
        if (plan->reached)
            plan->reached(plan->listener, i + 1);
    }
    return DN_OK;
}

/* Another thread of the host can spoil a capture, by waiting for the whole card. Runs then go without a graph. */
void capture(dn__plan *plan)
{
    Gpu *gpu = gpu_of(plan);
    cudaGraph_t graph = nullptr;
    bool failed = gpu->graph && cudaGraphExecDestroy(gpu->graph);
    gpu->graph = nullptr;
    if (!plan->options.debug_sync &&
        !(failed |= cudaStreamBeginCapture(gpu->stream, cudaStreamCaptureModeRelaxed) != cudaSuccess)) {
        failed = launch_ops(plan, plan->options.batch, false, nullptr);
        failed |= cudaStreamEndCapture(gpu->stream, &graph) != cudaSuccess;
        if (failed || (failed = cudaGraphInstantiateWithFlags(&gpu->graph, graph, 0)))
            gpu->graph = nullptr;
        failed |= graph && cudaGraphDestroy(graph);
    }
    if (failed)
        cudaGetLastError();
}

/* Each op is repeated, as a single short kernel cannot be told from the cost of timing it; but not in training, where
 * that would change the course. */
dn_status profile(dn__plan *plan, int images, double *seconds, dn_error *error)
{
    const int repeats = plan->course ? 1 : 8;
    Gpu *gpu = gpu_of(plan);
    for (int i = 0; i < plan->op_count; i++) {
        float milliseconds = 0;
        for (int launches = 0; launches <= repeats; launches++) {
            if (launches || !plan->course)
                DN__TRY(check_op(gpu, launch_op(plan, i, images), plan->ops[i], error));
            if (launches % repeats == 0)
                DN__TRY(
                    check_op(gpu, cudaEventRecord(gpu->ticks[launches / repeats], gpu->stream), plan->ops[i], error));
        }
        DN__TRY(check_op(gpu, cudaEventSynchronize(gpu->ticks[1]), plan->ops[i], error));
        DN__TRY(check_op(gpu, cudaEventElapsedTime(&milliseconds, gpu->ticks[0], gpu->ticks[1]), plan->ops[i], error));
        seconds[i] = milliseconds / 1e3 / repeats;
    }
    return DN_OK;
}

dn_status run(dn__plan *plan, int images, double *seconds, dn_error *error)
{
    ON_CARD(plan, error);
    Gpu *gpu = gpu_of(plan);
    gpu->unchecked_images = images;
    if (seconds)
        return profile(plan, images, seconds, error);
    if (gpu->graph && images == plan->options.batch && !plan->reached)
        return check(gpu, cudaGraphLaunch(gpu->graph, gpu->stream), "run the network", error);
    return launch_ops(plan, images, plan->options.debug_sync, error);
}

/* Waits for the stream, with the marks and the detections of some pictures. */
dn_status report(dn__plan *plan, int first, int images, dn_error *error)
{
    Gpu *gpu = gpu_of(plan);
    Launch how = {dim3(1 + images), dim3(THREADS), 0, false};
    DN__TRY(check(
        gpu, launch(gpu, how, report_kernel, gpu->device, gpu->host, gpu->storage_count * MARKS, first, plan->capacity),
        "report", error));
    DN__TRY(check(gpu, cudaStreamSynchronize(gpu->stream), "run the network (-cuda_debug_sync would name the layer)",
                  error));
    gpu->bay_used = 0;
    return DN_OK;
}

/* Raises the unit of each tensor that overflowed. If none did, drops the units that an earlier input left too high.
 * Returns whether anything changed. */
bool adjust_units(Gpu *gpu, bool may_drop)
{
    bool raised = false, dropped = false;
    for (int i = 0; i < gpu->storage_count; i++)
        if (gpu->host.marks[i * MARKS + OVERFLOWED] && gpu->units[i] < 1e33f) {
            gpu->units[i] *= 256;
            raised = true;
        }
    for (int i = 0; i < gpu->storage_count && may_drop && !raised; i++)
        if (gpu->units[i] > 1 && !gpu->host.marks[i * MARKS + JUSTIFIED]) {
            gpu->units[i] /= 256;
            dropped = true;
        }
    memset(gpu->host.marks, 0, gpu->storage_count * MARKS * sizeof(int));
    return raised || dropped;
}

/* After a report: runs again until every fp16 tensor fits, and says whether it had to. Training goes on from here. */
dn_status settle(dn__plan *plan, bool *ran_again, dn_error *error)
{
    const int patience = 100; /* after so many rounds, units only rise, so that this ends */
    Gpu *gpu = gpu_of(plan);
    const int images = gpu->unchecked_images;
    int rounds = 0;
    gpu->unchecked_images = 0;
    for (; images && !(plan->course && rounds) && adjust_units(gpu, rounds < patience); rounds++) {
        for (int i = 0; i < plan->op_count; i++)
            gpu->steps[i].on_cudnn = false; /* its raw sums, in fp16, have no unit of their own */
        if (plan->course)
            continue;
        DN__TRY(launch_ops(plan, images, plan->options.debug_sync, error));
        DN__TRY(report(plan, 0, 0, error));
    }
    *ran_again = rounds > 0;
    if (rounds)
        capture(plan);
    if (rounds && !gpu->has_rescaled && !plan->course && plan->options.hooks->log)
        plan->options.hooks->log(plan->options.hooks->user,
                                 "some values overflow fp16, so their tensors were rescaled; if those also hold much "
                                 "smaller values, use tf32 or fp32");
    gpu->has_rescaled |= rounds > 0;
    return DN_OK;
}

dn_status wait(dn__plan *plan, dn_error *error)
{
    ON_CARD(plan, error);
    bool ran_again;
    DN__TRY(report(plan, 0, 0, error));
    return settle(plan, &ran_again, error);
}

dn_status read_tensor(dn__plan *plan, const dn__tensor *tensor, int images, float *planes, dn_error *error)
{
    ON_CARD(plan, error);
    Gpu *gpu = gpu_of(plan);
    const size_t total = (size_t)images * dn__size(tensor), room = BAY_BYTES / sizeof(float);
    dn__tensor now = current(gpu, *tensor);
    now.unit /= plan->course ? gpu->gain : 1; /* all that is read in training is a delta */
    for (size_t first = 0; first < total; first += room) {
        size_t count = total - first < room ? total - first : room;
        DN__TRY(check(launch(gpu, for_items(count, false), unpack_kernel, now, first, count,
                             reinterpret_cast<float *>(gpu->landing)),
                      "read a layer", error));
        DN__TRY(download(plan, planes + first, gpu->landing, count * sizeof(float), error));
    }
    return DN_OK;
}

dn_status launch_decoding(dn__plan *plan, int first, int images, float threshold, dn_error *error)
{
    Gpu *gpu = gpu_of(plan);
    for (int done = 0; done < plan->grid_count; done += GRIDS_AT_ONCE) {
        Decoding d = {{}, first, plan->capacity, threshold, gpu->device.found, gpu->device.counts};
        int count = dn__min(plan->grid_count - done, GRIDS_AT_ONCE), slots = 0;
        for (int i = 0; i < count; i++) {
            dn__grid &grid = d.grids[i] = plan->grids[done + i];
            grid.in = current(gpu, grid.in);
            slots = dn__max(slots, grid.in.h * grid.in.w * grid.head.slots);
        }
        Launch how = {dim3(dn__ceil_div(slots, 64), images, count), dim3(64), 0, false};
        DN__TRY(check(launch(gpu, how, decode_kernel, d), "decode boxes", error));
    }
    return report(plan, first, images, error);
}

dn_status decode(dn__plan *plan, int first, int images, float threshold, dn_detection *found, int *counts,
                 dn_error *error)
{
    ON_CARD(plan, error);
    Gpu *gpu = gpu_of(plan);
    for (bool again = true; again;) {
        DN__TRY(launch_decoding(plan, first, images, threshold, error));
        DN__TRY(settle(plan, &again, error));
    }
    for (size_t n = first; n < (size_t)first + images; n++) {
        size_t count = dn__min(counts[n] = gpu->host.counts[n], plan->capacity), start = n * plan->capacity;
        if (count <= (size_t)PROMPT_DETECTIONS)
            memcpy(found + start, gpu->host.found + n * PROMPT_DETECTIONS, count * sizeof *found);
        else
            DN__TRY(download(plan, found + start, gpu->device.found + start, count * sizeof *found, error));
    }
    return DN_OK;
}

/* == Training =========================================================================================================
 * What surrounds the passes: the pictures before them, and the update and the packing after. Uses: Launches,
 * Transfers. */

const float FP16_GAIN = 64; /* deltas from 1e-6 to 1,000 then keep all their bits */

/* Lists the convolutions on the device, for repack_kernel. */
dn_status send_repackings(dn__plan *plan, dn_error *error)
{
    Gpu *gpu = gpu_of(plan);
    auto *jobs = static_cast<Repacking *>(plan->take(plan->arena, (gpu->repacking_count + 1) * sizeof(Repacking)));
    if (!jobs)
        return dn__fail(error, DN_ERROR_MEMORY, "out of memory");
    gpu->repacking_count = 0;
    for (int i = 0; i < plan->op_count; i++) {
        const dn__op &op = plan->ops[i];
        if (op.kind != DN__CONVOLVE || op.borrows_weights)
            continue;
        gpu->steps[i].repacking = gpu->repacking_count++;
        jobs[gpu->steps[i].repacking] = {op, packing_of(with_weights(gpu, op), plan->precision)};
    }
    return upload(plan, gpu->repackings, jobs, gpu->repacking_count * sizeof *jobs, error);
}

dn_status pack(dn__plan *plan, dn_error *error)
{
    ON_CARD(plan, error);
    Gpu *gpu = gpu_of(plan);
    if (!gpu->has_repackings)
        DN__TRY(send_repackings(plan, error));
    gpu->has_repackings = true;
    if (gpu->packs_late || !gpu->repacking_count)
        return DN_OK;
    return check(gpu, launch_repacking(plan, 0, gpu->repacking_count, gpu->most_channels), "pack the weights", error);
}

dn_status compose(dn__plan *plan, int first, int count, dn_error *error)
{
    ON_CARD(plan, error);
    const Gpu *gpu = gpu_of(plan);
    Launch how = for_items((size_t)plan->input.h * plan->input.w, false);
    how.blocks.y = count;
    DN__TRY(check(gpu, launch(gpu, how, compose_kernel, plan->input, plan->course->recipes, first, {gpu->trail, -1}),
                  "make the pictures", error));
    for (int down = 0; plan->course->spare && down < 2; down++)
        DN__TRY(check(gpu, launch(gpu, how, blur_kernel, plan->input, *plan->course, first, down), "blur the pictures",
                      error));
    return DN_OK;
}

dn_status update(dn__plan *plan, dn_error *error)
{
    ON_CARD(plan, error);
    const Gpu *gpu = gpu_of(plan);
    if (!plan->course->stretch_count)
        return DN_OK;
    Launch how = {dim3(plan->course->stretch_count), dim3(THREADS), 0, false};
    return check(gpu, launch(gpu, how, update_kernel, *plan->course, {gpu->trail, -1}), "update the weights", error);
}

/* == NCCL =============================================================================================================
 * Sums the deltas of ranks from card to card, on a stream beside the backward pass. Uses: State. */

#ifdef DARKNET_NCCL
struct Link {
    ncclComm_t ranks;
    cudaStream_t stream;
    cudaEvent_t ready;
    float *trial;
};

/* Waits for the call that gave `status`, or also for the card's sums. It polls, as neither ends if a rank has failed.
 */
dn_status await(const Link *link, ncclResult_t status, bool for_sums, const char *doing, dn_error *error)
{
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
    while (link->ranks && (status == ncclSuccess || status == ncclInProgress)) {
        ncclCommGetAsyncError(link->ranks, &status);
        if (status == ncclSuccess && (!for_sums || cudaStreamQuery(link->stream) != cudaErrorNotReady))
            break;
        if (std::chrono::steady_clock::now() > deadline)
            return dn__fail(error, DN_ERROR_RANKS, "NCCL failed to %s in two minutes; a rank may have died", doing);
        std::this_thread::yield();
    }
    if (status != ncclSuccess)
        return dn__fail(error, DN_ERROR_RANKS, "NCCL failed to %s: %s", doing, ncclGetErrorString(status));
    return for_sums ? check(cudaStreamQuery(link->stream), doing, error) : DN_OK;
}

/* NCCL opens its channels only for the first sum, so there is a trial. */
dn_status connect(Link *link, const dn_ranks *ranks, const ncclUniqueId &id, dn_error *error)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclResult_t status = ncclCommInitRankConfig(&link->ranks, ranks->count, id, ranks->rank, &config);
    DN__TRY(await(link, status, false, "connect the GPUs", error));
    DN__TRY(check(cudaMemsetAsync(link->trial, 0, sizeof(float), link->stream), "try a sum", error));
    status = ncclAllReduce(link->trial, link->trial, 1, ncclFloat, ncclSum, link->ranks, link->stream);
    return await(link, status, true, "try a sum", error);
}

dn_status prepare_link(Link *link, int rank, ncclUniqueId *id, dn_error *error)
{
    if (!link)
        return dn__fail(error, DN_ERROR_MEMORY, "out of memory");
    DN__TRY(check(cudaStreamCreateWithFlags(&link->stream, cudaStreamNonBlocking), "start", error));
    DN__TRY(check(cudaEventCreateWithFlags(&link->ready, cudaEventDisableTiming), "start", error));
    DN__TRY(check(cudaMalloc(&link->trial, sizeof(float)), "start", error));
    return rank ? DN_OK : await(link, ncclGetUniqueId(id), false, "start", error);
}

/* The ranks first tell each other whether they are ready, as NCCL would wait for one that is not. */
dn_status open_link(void **state, dn__plan *plan, const dn_ranks *ranks, dn_error *error)
{
    OnCard on_card(plan);
    Link *link = static_cast<Link *>(*state = plan->take(plan->arena, sizeof(Link)));
    ncclUniqueId id = {};
    dn_status status = check(on_card.status, "select the GPU", error);
    status = status ? status : prepare_link(link, ranks->rank, &id, error);
    float failures = status != DN_OK;
    if (ranks->sum(ranks->user, &failures, 1) || ranks->broadcast(ranks->user, 0, &id, sizeof id))
        return dn__fail(error, DN_ERROR_RANKS, "rank %d has lost touch with the others", ranks->rank);
    return failures > 0 ? status : connect(link, ranks, id, error);
}

dn_status sum_on_link(void *state, dn__plan *plan, float *values, size_t count, dn_error *error)
{
    ON_CARD(plan, error);
    const Link *link = static_cast<Link *>(state);
    DN__TRY(check(gpu_of(plan), cudaEventRecord(link->ready, gpu_of(plan)->stream), "sum the deltas", error));
    DN__TRY(check(gpu_of(plan), cudaStreamWaitEvent(link->stream, link->ready, 0), "sum the deltas", error));
    const ncclResult_t status = ncclAllReduce(values, values, count, ncclFloat, ncclSum, link->ranks, link->stream);
    return await(link, status, false, "sum the deltas", error);
}

dn_status wait_for_link(void *state, dn__plan *plan, dn_error *error)
{
    ON_CARD(plan, error);
    return await(static_cast<Link *>(state), ncclSuccess, true, "sum the deltas", error);
}

/* Aborting ends the sums at once, but may then wait for ranks that never come, so it has a thread of its own. */
void abort_sums(ncclComm_t ranks, int seconds)
try {
    std::packaged_task<ncclResult_t(ncclComm_t)> task(ncclCommAbort);
    const auto end = task.get_future();
    std::thread(std::move(task), ranks).detach();
    end.wait_for(std::chrono::seconds(seconds));
} catch (const std::exception &) {
    ncclCommAbort(ranks);
}

void close_link(void *state, dn__plan *plan, int is_urgent)
{
    OnCard on_card(plan);
    const Link *link = static_cast<Link *>(state);
    if (link->ranks)
        abort_sums(link->ranks, is_urgent ? 0 : 10);
    bool failed = link->stream && cudaStreamSynchronize(link->stream);
    failed |= link->trial && cudaFree(link->trial);
    failed |= link->ready && cudaEventDestroy(link->ready);
    failed |= link->stream && cudaStreamDestroy(link->stream);
    if (failed)
        cudaGetLastError();
}

const dn__linking nccl = {"NCCL", open_link, sum_on_link, wait_for_link, close_link};
const dn__linking *const linking = &nccl;

void nccl_report(char *text, size_t size)
{
    int loaded = 0;
    ncclGetVersion(&loaded);
    snprintf(text, size, "NCCL: compiled with %d.%d, loaded %d.%d\n", NCCL_MAJOR, NCCL_MINOR, loaded / 10000,
             loaded / 100 % 100);
}
#else
const dn__linking *const linking = nullptr;
void nccl_report(char *, size_t) {}
#endif

/* == Setting up =======================================================================================================
 * Finding the card, planning its memory, and the table that darknet.h calls. Uses: Running, Training, NCCL. */

const size_t OWN_BYTES = 16 * MIB;       /* this file's code, the graph, and the rounding of two allocations */
const size_t CUDNN_OWN_BYTES = 64 * MIB; /* its handle and its code, as seen with version 9 */

dn_status find_card(int device, cudaDeviceProp *card, dn_error *error)
{
    int cards = 0, driver = 0;
    if (cudaDriverGetVersion(&driver) == cudaSuccess && !driver)
        return dn__fail(error, DN_ERROR_DEVICE, "there is no NVIDIA driver, and a GPU needs one");
    DN__TRY(check(cudaGetDeviceCount(&cards), "find a GPU", error));
    if (device >= cards)
        return dn__fail(error, DN_ERROR_DEVICE, "there is no GPU %d; use 0 to %d", device, cards - 1);
    return check(cudaGetDeviceProperties(card, device), "describe the GPU", error);
}

dn_status describe(int device, char *text, size_t size, dn_error *error)
{
    int driver = 0, runtime = 0, code[2] = {0, 0};
    cudaDeviceProp card;
    dn__plan plan = {};
    plan.options.device = device;
    dn_status status = find_card(device, &card, error);
    auto rest = [&] { return size - strlen(text); };
    if (status) {
        snprintf(text, size, "GPU %d: none\n", device);
    } else {
        OnCard on_card(&plan);
        status = check(on_card.status ? on_card.status : cudaMemcpyFromSymbol(code, compiled_for, sizeof code),
                       "load the kernels", error);
        snprintf(text, size, "GPU %d: %s, %d MiB, compute capability %d.%d, running code for %d.%d%s\n", device,
                 card.name, (int)(card.totalGlobalMem / MIB), card.major, card.minor, code[0] / 100, code[0] / 10 % 10,
                 code[1] ? "a" : "");
    }
    if (cudaDriverGetVersion(&driver) || cudaRuntimeGetVersion(&runtime))
        cudaGetLastError(); /* without a driver, neither is known */
    snprintf(text + strlen(text), rest(), driver ? "Driver: for CUDA up to %d.%d\n" : "Driver: none\n", driver / 1000,
             driver % 1000 / 10);
    snprintf(text + strlen(text), rest(),
             runtime ? "CUDA: compiled with %d.%d, loaded %d.%d\n" : "CUDA: compiled with %d.%d\n",
             CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10, runtime / 1000, runtime % 1000 / 10);
    dn_status cudnn = cudnn_report(text + strlen(text), rest(), status ? nullptr : error);
    nccl_report(text + strlen(text), rest());
    return status ? status : cudnn;
}

dn_precision precision_for(const dn_options &options, const cudaDeviceProp &card, int arch)
{
#ifdef DARKNET_HALF
    const bool prefers_half = true;
#else
    const bool prefers_half = false;
#endif
    /* The GTX 16 cards have the instructions of their generation, but not its tensor cores. */
    bool tensor_cores = (arch >= 750 || (HAS_CUDNN && card.major >= 7)) && !strstr(card.name, "GTX");
    if (options.precision == DN_PRECISION_DEFAULT)
        return prefers_half && tensor_cores ? DN_FP16 : DN_FP32;
    return options.precision == DN_TF32 && arch < 800 ? DN_FP32 : options.precision;
}

dn_status open_plan(dn__plan *plan, dn_error *error)
{
    cudaDeviceProp card;
    int code[2];
    size_t total;
    DN__TRY(find_card(plan->options.device, &card, error));
    ON_CARD(plan, error);
    plan->state = plan->take(plan->arena, sizeof(Gpu));
    if (!plan->state)
        return dn__fail(error, DN_ERROR_MEMORY, "out of memory");
    Gpu *gpu = new (plan->state) Gpu();
    DN__TRY(check(cudaStreamCreateWithFlags(&gpu->stream, cudaStreamNonBlocking), "start", error));
    DN__TRY(check(cudaMemGetInfo(&plan->free_bytes, &total), "measure the card's memory", error));
    DN__TRY(check(cudaMemcpyFromSymbolAsync(code, compiled_for, sizeof code, 0, cudaMemcpyDeviceToHost, gpu->stream),
                  "load the kernels", error));
    DN__TRY(check(cudaStreamSynchronize(gpu->stream), "load the kernels", error));
    gpu->arch = code[0];
    gpu->warpgroups = code[1];
    gpu->processors = card.multiProcessorCount;
    gpu->shared_per_block = dn__max((int)card.sharedMemPerBlockOptin, (int)card.sharedMemPerBlock);
    gpu->shared_per_processor = (int)card.sharedMemPerMultiprocessor;
    snprintf(plan->device, sizeof plan->device, "%.90s", card.name);
    memcpy(&plan->card, card.uuid.bytes, sizeof plan->card);
    plan->precision = precision_for(plan->options, card, gpu->arch);
    plan->shift = 3;
    plan->threads = 4; /* enough to fill the bus */
    return DN_OK;
}

size_t lay_out(const dn__plan *plan, dn__tensor *tensor)
{
    tensor->half = plan->precision == DN_FP16;
    tensor->block_step = 8;
    tensor->pixel_step = dn__round_up(tensor->c, 8);
    tensor->image_step = tensor->pixel_step * tensor->h * tensor->w;
    return tensor->image_step * (tensor->half ? 2 : 4);
}

/* Deals out a block of memory; with a null one, only measures. */
struct Carver {
    char *memory;
    size_t used;
    template <class T> T *take(size_t count)
    {
        used += dn__round_up(count * sizeof(T), 256);
        return memory ? reinterpret_cast<T *>(memory + used - dn__round_up(count * sizeof(T), 256)) : nullptr;
    }
};

size_t carve_scratch(const dn__plan *plan, char *memory)
{
    Gpu *gpu = gpu_of(plan);
    Carver carver = {memory, 0};
    gpu->arrivals = carver.take<unsigned>(dn__max(MAX_SPLIT_TILES, WALK_BLOCKS));
    gpu->device.counts = carver.take<int>(plan->options.batch);
    gpu->device.marks = carver.take<int>(gpu->storage_count * MARKS);
    gpu->device.found = carver.take<dn_detection>((size_t)plan->options.batch * plan->capacity);
    gpu->landing = carver.take<char>(BAY_BYTES);
    if (plan->course) {
        gpu->repackings = carver.take<Repacking>(gpu->repacking_count);
        gpu->parts = carver.take<float>(WALK_BLOCKS * 2 * WALK_CHANNELS);
        gpu->backs = carver.take<dn__norm_back>(gpu->most_channels);
    }
    gpu->workspace = carver.take<char>(gpu->workspace_bytes);
    return carver.used;
}

size_t carve_pinned(const dn__plan *plan, char *memory)
{
    Gpu *gpu = gpu_of(plan);
    Carver carver = {memory, 2 * BAY_BYTES};
    gpu->trail = plan->course ? carver.take<int>(1) : nullptr;
    gpu->host.counts = carver.take<int>(plan->options.batch);
    gpu->host.marks = carver.take<int>(gpu->storage_count * MARKS);
    gpu->host.found = carver.take<dn_detection>(plan->grid_count ? (size_t)plan->options.batch * PROMPT_DETECTIONS : 0);
    return carver.used;
}

void choose_product(dn__plan *plan, dn__op *op, Step *step)
{
    Gpu *gpu = gpu_of(plan);
    choose_tile(plan, *op, step);
    const TileKind &kind = tile_kinds[step->tile];
    size_t workspace = ProductShape(*op, plan->options.batch).workspace(kind, step->splits);
    /* What cuDNN takes for itself cannot be known, so it has no place under a limit. */
    step->on_cudnn = !plan->options.lean && !plan->options.memory_limit && cudnn_is_faster(plan, *op) &&
                     cudnn_choose(plan, *op, step);
    if (step->on_cudnn) {
        workspace = step->cudnn_workspace > workspace ? step->cudnn_workspace : workspace;
        plan->overhead_bytes = OWN_BYTES + CUDNN_OWN_BYTES;
        snprintf(op->algorithm_name, sizeof op->algorithm_name, "cuDNN algorithm %d", step->cudnn_algorithm);
    } else {
        snprintf(op->algorithm_name, sizeof op->algorithm_name, "product %ux%u, %s / %u", kind.height % 1000u,
                 kind.width % 1000u, op->kind == DN__LEARN ? "pixels" : "depth", step->teams * step->splits % 10000u);
    }
    gpu->workspace_bytes = workspace > gpu->workspace_bytes ? workspace : gpu->workspace_bytes;
}

void choose_for_op(dn__plan *plan, dn__op *op, Step *step)
{
    static const char names[][16] = {"product",   "depthwise",    "pool",           "vectors", "softmax",
                                     "plain",     "product",      "depthwise sums", "norm",    "norm back",
                                     "pool back", "halving back", "scaling",        "loss"};
    Gpu *gpu = gpu_of(plan);
    op->algorithm = algorithm_for(*op);
    snprintf(op->algorithm_name, sizeof op->algorithm_name, "%s", names[op->algorithm]);
    if (op->algorithm == PRODUCT || op->algorithm == LEARNING)
        choose_product(plan, op, step);
    gpu->most_channels = dn__max(gpu->most_channels, op->out.c);
    op->weight_bytes = 0;
    if (op->kind != DN__CONVOLVE)
        return;
    gpu->repacking_count++;
    if (gpu->packs_late)
        gpu->workspace_bytes = std::max(gpu->workspace_bytes, Layout(*op).bytes);
    else
        op->weight_bytes = Layout(*op).bytes;
}

dn_status choose(dn__plan *plan, dn_error *error)
{
    ON_CARD(plan, error);
    Gpu *gpu = gpu_of(plan);
    gpu->storage_count = plan->storage_count;
    gpu->steps = static_cast<Step *>(plan->take(plan->arena, plan->op_count * sizeof(Step)));
    gpu->units = static_cast<float *>(plan->take(plan->arena, gpu->storage_count * sizeof(float)));
    if (!gpu->steps || !gpu->units)
        return dn__fail(error, DN_ERROR_MEMORY, "out of memory");
    for (int i = 0; i < gpu->storage_count; i++)
        gpu->units[i] = 1;
    plan->overhead_bytes = OWN_BYTES;
    gpu->gain = plan->precision == DN_FP16 ? FP16_GAIN : 1;
    gpu->packs_late = plan->course && plan->options.lean;
    gpu->overlaps_kernels = gpu->arch >= 900 && !gpu->packs_late; /* a product looks at its biases early */
    for (dn__op *op = plan->ops; op < plan->ops + plan->op_count; op++) {
        /* Kernels count vectors in 32 bits. */
        if (fmax((double)op->in.image_step, (double)op->out.image_step) * plan->options.batch > 4e9)
            return dn__fail(error, DN_ERROR_UNSUPPORTED,
                            "layer %d has over 4,000 million values in a batch; use a smaller batch", op->layer);
        choose_for_op(plan, op, &gpu->steps[op - plan->ops]);
    }
    plan->scratch_bytes = carve_scratch(plan, nullptr);
    return DN_OK;
}

/* Zeroed, for the weights' padding, the counters and the first run. */
dn_status allocate(dn__plan *plan, size_t bytes, void **memory, dn_error *error)
{
    ON_CARD(plan, error);
    DN__TRY(check(cudaMalloc(memory, bytes), "allocate memory", error));
    return bytes ? check(cudaMemsetAsync(*memory, 0, bytes, gpu_of(plan)->stream), "clear memory", error) : DN_OK;
}

dn_status attach(dn__plan *plan, dn_error *error)
{
    ON_CARD(plan, error);
    Gpu *gpu = gpu_of(plan);
    DN__TRY(check(cudaHostAlloc(&gpu->pinned, carve_pinned(plan, nullptr), cudaHostAllocMapped),
                  "pin memory on the host", error));
    carve_pinned(plan, gpu->pinned);
    carve_scratch(plan, static_cast<char *>(plan->scratch));
    memset(gpu->host.marks, 0, gpu->storage_count * MARKS * sizeof(int));
    for (int i = 0; i < 2; i++) {
        DN__TRY(check(cudaEventCreateWithFlags(&gpu->bay_free[i], cudaEventDisableTiming), "start", error));
        DN__TRY(check(cudaEventCreate(&gpu->ticks[i]), "start", error));
    }
    if (plan->course)
        *gpu->trail = -1;
    return DN_OK;
}

/* A first run, on zeros, loads the kernels and lets cuDNN set itself up, so that later runs allocate nothing. In
 * training only cuDNN's convolutions run, as the rest would change the course. */
dn_status prepare(dn__plan *plan, dn_error *error)
{
    ON_CARD(plan, error);
    Gpu *gpu = gpu_of(plan);
    bool used[TILE_KINDS] = {};
    for (int i = 0; i < plan->op_count; i++)
        used[gpu->steps[i].tile] |= plan->ops[i].algorithm == PRODUCT || plan->ops[i].algorithm == LEARNING;
    for (int i = 0; i < TILE_KINDS; i++)
        if (used[i] && gpu->shared_per_block > 48 << 10)
            DN__TRY(
                check(allow_shared_memory(reinterpret_cast<const void *>(tile_kinds[i].kernel), gpu->shared_per_block),
                      "load the kernels", error));
    if (!plan->course)
        DN__TRY(launch_ops(plan, plan->options.batch, plan->options.debug_sync, error));
    for (int i = 0; plan->course && i < plan->op_count; i++)
        if (gpu->steps[i].on_cudnn)
            DN__TRY(check_op(gpu, launch_op(plan, i, plan->options.batch), plan->ops[i], error));
    DN__TRY(report(plan, 0, 0, error));
    memset(gpu->host.marks, 0, gpu->storage_count * MARKS * sizeof(int));
    capture(plan);
    return DN_OK;
}

/* From here on nothing can be reported, and after a device error every call fails; the driver frees the rest. */
void release(dn__plan *plan, void *memory)
{
    OnCard on_card(plan);
    if (cudaFree(memory))
        cudaGetLastError();
}

void close_plan(dn__plan *plan)
{
    Gpu *gpu = gpu_of(plan);
    if (!gpu)
        return;
    OnCard on_card(plan);
    bool failed = gpu->stream && cudaStreamSynchronize(gpu->stream);
    cudnn_close(gpu);
    for (int i = 0; i < 2; i++) {
        failed |= gpu->bay_free[i] && cudaEventDestroy(gpu->bay_free[i]);
        failed |= gpu->ticks[i] && cudaEventDestroy(gpu->ticks[i]);
    }
    failed |= gpu->graph && cudaGraphExecDestroy(gpu->graph);
    failed |= gpu->pinned && cudaFreeHost(gpu->pinned);
    failed |= gpu->stream && cudaStreamDestroy(gpu->stream);
    if (failed)
        cudaGetLastError();
    gpu->~Gpu();
}

const dn_backend backend = {DN__CONTRACT, describe,    open_plan, lay_out, choose,  allocate,    attach, store,
                            prepare,      write_input, place,     run,     wait,    read_tensor, decode, release,
                            close_plan,   upload,      download,  pack,    compose, update,      linking};

} // namespace

const dn_backend *dn_cuda(void) { return &backend; }
