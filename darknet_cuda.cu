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
 *     DARKNET_HALF    on a card with tensor cores, the default precision is fp16 instead of fp32
 *
 * CONTENTS
 *
 * Search for "== Name". A section uses only those above it.
 *
 *     Values, Instructions, Product, Other convolutions, Other ops, Pictures and boxes, State, cuDNN, Algorithms,
 *     Transfers, Running, Setting up
 */
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <mutex>
#include <new>
#ifdef DARKNET_CUDNN
#include <cudnn.h>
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
 * Tensors are [n][h][w][c], with c padded to a multiple of 8, in fp32 or fp16. All arithmetic is in fp32.
 *
 * An fp16 tensor holds its values divided by its `unit`, a power of two that starts at 1. A value that does not fit is
 * clipped and leaves a mark; the host then raises the unit and runs again. That costs nothing in the models
 * that do not need it. Values over 2^22 times smaller than a rescaled tensor's largest lose bits. Uses: darknet.h's
 * Contract and Definitions. */

#define HALF_MAX 65504.f

/* A tensor's two marks: a value did not fit; a value was large enough to justify a unit above 1. */
enum { OVERFLOWED, JUSTIFIED, MARKS };

static __host__ __device__ inline void mark(const dn__tensor &tensor, float largest_stored)
{
    if (largest_stored > HALF_MAX)
        tensor.marks[OVERFLOWED] = 1;
    if (tensor.unit > 1 && largest_stored > 16)
        tensor.marks[JUSTIFIED] = 1;
}

static __host__ __device__ inline float clipped(float x) { return fminf(fmaxf(x, -HALF_MAX), HALF_MAX); }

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
        Vector other = load_vector(f.other, pixel, channel);
        FOR_LANES (i)
            v.lane[i] += other.lane[i];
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

/* A kernel may start while the one before it ends. Every kernel of a network calls this before it touches a tensor. */
__device__ inline void await_previous_kernel()
{
#if ARCH >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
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
__device__ inline void load_fragments(unsigned (&f)[4], const uint4 *row)
{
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
/* Describes rows of 128 bytes in shared memory, swizzled in groups of eight. */
__device__ inline uint64_t matrix_at(const uint4 *rows)
{
    return (uint64_t)(shared_address(rows) >> 4 & 0x3fff) | 1ull << 16 | 64ull << 32 | 1ull << 62;
}

#define SIXTEEN_SUMS(s, i) FOUR_SUMS(s, i), FOUR_SUMS(s, (i) + 4), FOUR_SUMS(s, (i) + 8), FOUR_SUMS(s, (i) + 12)
#define OPERANDS_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define OPERANDS_32 OPERANDS_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define OPERANDS_48 OPERANDS_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define OPERANDS_64 OPERANDS_48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

/* Four warps start on 64 x 32, 64 or 128 sums, over 16 halves of depth. */
__device__ inline void warpgroup_multiply(float (&s)[16], uint64_t a, uint64_t b)
{
    asm volatile("wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 {" OPERANDS_16 "}, %16, %17, 1, 1, 1, 0, 0;"
                 : SIXTEEN_SUMS(s, 0)
                 : "l"(a), "l"(b));
}

__device__ inline void warpgroup_multiply(float (&s)[32], uint64_t a, uint64_t b)
{
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" OPERANDS_32 "}, %32, %33, 1, 1, 1, 0, 0;"
                 : SIXTEEN_SUMS(s, 0), SIXTEEN_SUMS(s, 16)
                 : "l"(a), "l"(b));
}

__device__ inline void warpgroup_multiply(float (&s)[64], uint64_t a, uint64_t b)
{
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" OPERANDS_64 "}, %64, %65, 1, 1, 1, 0, 0;"
                 : SIXTEEN_SUMS(s, 0), SIXTEEN_SUMS(s, 16), SIXTEEN_SUMS(s, 32), SIXTEEN_SUMS(s, 48)
                 : "l"(a), "l"(b));
}
#endif

/* == Product ==========================================================================================================
 * Convolution as a matrix product of pixels and filters, with the pixels gathered on the fly. A block makes one tile of
 * the output, in steps of 8 chunks of 16 bytes of depth, which pass through a ring of stages in shared memory. Only
 * the multiplication differs between precisions and cards. Uses: Instructions. */

struct Product {
    dn__tensor in;
    const uint4 *weights;    /* [filter][tap][chunk] */
    int pixel_chunks, depth; /* from pixel to pixel, and from filter to filter */
    dn__window x, y;
    int pixels;          /* of the output, in the whole batch */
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
};

/* Each of `Groups` times four warps holds `Bands` bands of 64 pixels, by `Width` filters. In a band, a warp has 16
 * pixels, and a lane two of those by two of every 8 filters: the layout of both kinds of matrix instruction. */
template <dn_precision P, int Groups, int Bands, int Width> struct Tile {
    static const int threads = 128 * Groups, height = 64 * Bands * Groups, stage_chunks = (height + Width) * 8;
    enum {
        half = P == DN_FP16,
        width = Width,
        most_teams = Groups * Bands * Width <= 64    ? 4 / Groups
                     : Groups * Bands * Width <= 128 ? 2
                                                     : 1, /* by registers */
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
                load_fragments(a[band], pixels + place(warp_row(band) + lane % 16, chunk + lane / 16));
                UNROLL
                for (int i = 0; i < 4; i++)
                    a[band][i] += P == DN_TF32 ? 0x1000 : 0; /* the tensor cores would cut, not round */
            }
            UNROLL
            for (int c = 0; c < Width; c += 16) {
                load_fragments(b, filters + place(c + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2));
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
                warpgroup_multiply(sums[i % Bands], matrix_at(pixels + first_row(i % Bands) * 8 + i / Bands * 2),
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
        weights = p.weights + (size_t)(bundle * p.filters + first_filter) * p.depth;
    }

    __device__ void copy(const Product &p, int chunk, bool present, uint4 *stage) const
    {
        const int apart = T::threads / 8;
        const uint4 *from = weights + chunk;
        stage += T::place(T::height + threadIdx.x / 8, threadIdx.x % 8);
        UNROLL
        for (int f = 0; f < T::width; f += apart, from += (size_t)apart * p.depth)
            copy_chunk<false>(stage + f * 8, from, present && f < filters_left);
    }
};

/* Likewise for the pixels. */
template <class T> struct PixelCopier {
    static const int apart = T::threads / 8, rows = T::height / apart;

    int top[rows], left[rows];
    unsigned origin[rows]; /* the chunk under the window's corner; it may wrap, as that may lie in the padding */

    __device__ PixelCopier(const Product &p, int first_pixel, int bundle)
    {
        UNROLL
        for (int r = 0; r < rows; r++) {
            int pixel = first_pixel + r * apart + (int)threadIdx.x / 8, x = pixel;
            int n = p.image_pixels.divide(x), y = p.row_pixels.divide(x);
            top[r] = pixel < p.pixels ? dn__tap(&p.y, y, 0) : p.in.h;
            left[r] = dn__tap(&p.x, x, 0);
            origin[r] = (((unsigned)n * p.in.h + top[r]) * p.in.w + left[r]) * p.pixel_chunks + bundle * p.chunks;
        }
    }

    /* Takes this thread's chunk in the order of the steps, and returns its place in a filter. */
    __device__ int copy(const Product &p, int chunk, uint4 *stage) const
    {
        const bool present = chunk < p.depth;
        int slice = p.slice.divide(chunk), tap = p.span.divide(chunk), across = tap;
        int down = p.taps_across.divide(across) * p.y.dilation;
        across *= p.x.dilation;
        chunk += slice * (int)p.span.value;
        unsigned offset = ((unsigned)down * p.in.w + across) * p.pixel_chunks + chunk;
        stage += T::place(threadIdx.x / 8, threadIdx.x % 8);
        UNROLL
        for (int r = 0; r < rows; r++) {
            bool inside = present && (unsigned)(top[r] + down) < (unsigned)p.in.h &&
                          (unsigned)(left[r] + across) < (unsigned)p.in.w;
            copy_chunk<true>(stage + r * apart * 8, static_cast<const uint4 *>(p.in.data) + (origin[r] + offset),
                             inside);
        }
        return tap * p.chunks + chunk;
    }
};

/* The first layer reads the input's planes of floats instead, a thread for each pixel. Its depth runs as in the file:
 * [channel][y][x]. `Size` is that of the window, or 0 if it is not known when compiling. */
template <class T, int Size> struct PlaneCopier {

    const float *planes;
    int top, left;

    __device__ PlaneCopier(const Product &p, int first_pixel, int)
    {
        int x = min(first_pixel + (int)threadIdx.x, p.pixels - 1), n = p.image_pixels.divide(x),
            y = p.row_pixels.divide(x);
        planes = static_cast<const float *>(p.in.data) + n * p.in.image_step;
        top = dn__tap(&p.y, y, 0);
        left = dn__tap(&p.x, x, 0);
    }

    __device__ float value(const Product &p, int k) const
    {
        int across = Size ? k % Size : k, down = k / (Size ? Size : 1) % (Size ? Size : 1),
            c = k / (Size ? Size * Size : 1);
        if (!Size) {
            c = p.slice.divide(across);
            down = p.taps_across.divide(across);
        }
        int row = top + down * p.y.dilation, column = left + across * p.x.dilation;
        bool inside =
            c < (Size ? 3 : p.in.c) && (unsigned)row < (unsigned)p.in.h && (unsigned)column < (unsigned)p.in.w;
        return inside ? planes[(c * p.in.h + row) * p.in.w + column] : 0;
    }

    /* A known window has three channels, and fits the first step. */
    __device__ int copy(const Product &p, int chunk, uint4 *stage) const
    {
        const int each = T::half ? 8 : 4, first = Size ? 0 : chunk / 8 * 8;
#pragma unroll(Size ? 8 : 1)
        for (int j = 0; j < 8; j++) {
            Vector v = {};
            FOR_LANES (i)
                v.lane[i] = i < each && (Size || first + j < p.depth) ? value(p, (first + j) * each + i) : 0;
            stage[T::place(threadIdx.x, j)] = T::half
                                                  ? narrowed(p.in, v)
                                                  : make_uint4(__float_as_uint(v.lane[0]), __float_as_uint(v.lane[1]),
                                                               __float_as_uint(v.lane[2]), __float_as_uint(v.lane[3]));
        }
        return chunk;
    }
};

/* Multiplies this block's part of the depth, and leaves each team's sums in its share of shared memory. The teams take
 * turns at the steps, each with a ring of its own, and the copies run `stages` - 1 turns ahead. */
template <class T, class Copier>
__device__ void multiply_tile(const Product &p, int first_pixel, int bundle, int first_filter, uint4 *ring)
{
    const int first = p.splits.quotient(p.steps * blockIdx.y), last = p.splits.quotient(p.steps * (blockIdx.y + 1));
    const int turns = p.teams.quotient(last - first + blockDim.y - 1), slots = p.stages + T::lag;
    const Copier pixels(p, first_pixel, bundle);
    const FilterCopier<T> filters(p, bundle, first_filter);
    int copied = 0, vacant = 0, ready = 0;
    auto copy_next = [&] {
        if (copied < turns) {
            const int step = first + copied++ * blockDim.y + threadIdx.y;
            const int chunk = (step < last ? step : p.steps) * 8 + (int)threadIdx.x % 8; /* past the end lie zeros */
            uint4 *stage = ring + vacant * T::stage_chunks;
            filters.copy(p, pixels.copy(p, chunk, stage), chunk < p.depth, stage);
            vacant = vacant + 1 == slots ? 0 : vacant + 1;
        }
        close_copy_group();
    };

    await_previous_kernel();
#pragma unroll 1
    for (int i = 1; i < p.stages; i++)
        copy_next();
    T tile = {};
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
        const Vector v = {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
        FOR_LANES (i)
            sum.lane[i] += v.lane[i];
    }
    return sum;
}

/* Returns whether this block is the last of its tile to have left its sums. The count wraps, ready for the next use. */
__device__ bool arrive(const Product &p)
{
    __threadfence();
    __syncthreads();
    bool last = !threadIdx.x && !threadIdx.y && atomicInc(p.arrivals + blockIdx.x, gridDim.y - 1) == gridDim.y - 1;
    if (last)
        __threadfence();
    return __syncthreads_or(last);
}

template <class T, class Copier>
__global__ void __launch_bounds__(T::threads *T::most_teams) product_kernel(const Product p)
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
    if (gridDim.y > 1 && !arrive(p))
        return;
    Vector factors = load_floats(p.finish.factors + channel), biases = load_floats(p.finish.biases + channel);
    FOR_LANES (i)
        factors.lane[i] *= p.in.unit;
    for (int row = first_row; row < rows; row += apart)
        finish(p.finish, first_pixel + row, channel, factors, biases,
               gridDim.y > 1 ? sum_of_parts<false>(splits + row * T::width, gridDim.y, area) : own_sums(row));
}

/* == Other convolutions ===============================================================================================
 * Depthwise filters have too little depth for the tensor cores, and stay in fp32. Also the packing of all weights.
 * Uses: Instructions. */

__device__ inline size_t thread_index() { return blockIdx.x * (size_t)blockDim.x + threadIdx.x; }

/* A window over a tensor, for kernels with a thread for each vector of the output. */
struct Slide {
    dn__tensor in;
    dn__window x, y;
    int items; /* threads with work */
    Divisor vectors, image_pixels, row_pixels;
    const float *weights; /* depthwise: [tap][channel], with the channels padded to `pitch` */
    int pitch;
    Finish finish;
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

__global__ void depthwise_kernel(const Slide s)
{
    let_next_kernel_start();
    await_previous_kernel();
    if (thread_index() >= (size_t)s.items)
        return;
    const Spot at(s, (int)thread_index());
    Vector sum = {};
    for (int down = 0; down < s.y.size; down++)
        for (int across = 0, row = dn__tap(&s.y, at.y, down); across < s.x.size; across++) {
            int column = dn__tap(&s.x, at.x, across);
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
    const float *factors;
    dn_precision precision;
    int taps, reads, group_filters, bundle_groups;
    size_t filter_step, tap_step, channel_step;
};

__global__ void pack_kernel(const Packing p, const float *values, int first, int count)
{
    if (thread_index() >= (size_t)count)
        return;
    int index = first + (int)thread_index(), tap = index % p.taps, filter = index / p.taps / p.reads;
    int channel = index / p.taps % p.reads + filter / p.group_filters % p.bundle_groups * p.reads;
    size_t offset = filter * p.filter_step + tap * p.tap_step + channel * p.channel_step;
    float value = values[thread_index()] / p.factors[filter];
    if (p.precision == DN_FP16)
        static_cast<__half *>(p.weights)[offset] = __float2half(value);
    else
        static_cast<float *>(p.weights)[offset] =
            p.precision == DN_TF32 ? __uint_as_float((__float_as_uint(value) + 0x1000) & ~0x1fffu) : value;
}

/* == Other ops ========================================================================================================
 * A thread for each vector where the op treats whole vectors alike, and otherwise one for each value, on darknet.h's
 * definitions. Uses: Other convolutions. */

/* A large window is shared by `team` neighbouring lanes: 1, 8 or 32. */
__global__ void pool_kernel(const Slide s, bool mean, float scale, int team)
{
    let_next_kernel_start();
    await_previous_kernel();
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
    await_previous_kernel();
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

__global__ void plain_kernel(const dn__op op, size_t values)
{
    await_previous_kernel();
    size_t pixel = thread_index() / op.count;
    int pixels = op.out.h * op.out.w, c = op.to + (int)(thread_index() % op.count);
    int n = (int)(pixel / pixels), p = (int)(pixel % pixels);
    if (thread_index() < values)
        dn__put(&op.out, n, c, p, dn__op_at(&op, n, c, p / op.out.w, p % op.out.w));
}

__global__ void softmax_kernel(const dn__op op, size_t runs)
{
    await_previous_kernel();
    if (thread_index() < runs)
        dn__softmax_run(&op, (int)(thread_index() / op.groups), (int)(thread_index() % op.groups));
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

enum Algorithm { PRODUCT, DEPTHWISE, POOL, VECTORS, SOFTMAX, PLAIN };

/* What is settled for each op. */
struct Step {
    int tile, teams, splits, stages, lag; /* of a product */
    bool on_cudnn;
    int cudnn_algorithm;
    size_t cudnn_workspace;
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

dn_status check_op(cudaError_t status, const dn__op &op, dn_error *error)
{
    char doing[64] = "";
    if (status != cudaSuccess)
        snprintf(doing, sizeof doing, "run layer %d (%s)", op.layer, op.algorithm_name);
    return check(status, doing, error);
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
    DN__TRY(check(on_card.status, "select the GPU", error))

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
        bytes = head_bytes + (op.algorithm == PRODUCT
                                  ? (size_t)bundles * bundle_filters * taps * bundle_channels * (op.out.half ? 2 : 4)
                                  : (size_t)pitch * dn__fan_in(&op) * sizeof(float));
    }
};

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
            finish_of(gpu, op)};
}

/* == cuDNN ============================================================================================================
 * cuDNN reads the product's weights as they are, so any convolution that it refuses, when planning or when running,
 * simply goes to the product. Its library is loaded only if a plan has a use for it. Uses: State. */

#ifdef DARKNET_CUDNN
const bool HAS_CUDNN = true;
const size_t CUDNN_WORKSPACE_LIMIT = 64 * MIB;

/* cuDNN stores its raw sums, so in fp16 it must undo the size of the stored weights. */
__host__ __device__ inline float cudnn_scale(const dn__tensor &out) { return out.half ? 1 / 65536.f : 1; }

__global__ void finish_kernel(const Slide s)
{
    if (thread_index() >= (size_t)s.items)
        return;
    const Spot at(s, (int)thread_index());
    const dn__tensor &out = s.finish.out;
    Vector factors = load_floats(s.finish.factors + at.channel), sums = load_vector(out, at.pixel, at.channel);
    FOR_LANES (i) {
        factors.lane[i] *= s.in.unit / out.unit / cudnn_scale(out);
        if (out.half && !dn__is_finite(sums.lane[i]))
            out.marks[OVERFLOWED] = 1;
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

cudnnMathType_t cudnn_math(const dn__plan *plan)
{
    return plan->precision == DN_FP32 ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH;
}

/* False also where Darknet's size of a dilated output is not cuDNN's. */
bool cudnn_describe(const dn__plan *plan, const dn__op &op, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const Layout layout(op);
    int n, c, h, w;
    return cudnn_describe(gpu->in, op.in, images) && cudnn_describe(gpu->out, op.out, images) &&
           !cudnnSetFilter4dDescriptor(gpu->filters, op.in.half ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC,
                                       layout.bundles * layout.bundle_filters, layout.bundle_channels, op.y.size,
                                       op.x.size) &&
           !cudnnSetConvolution2dDescriptor(gpu->convolution, op.y.pad, op.x.pad, op.y.stride, op.x.stride,
                                            op.y.dilation, op.x.dilation, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT) &&
           !cudnnSetConvolutionGroupCount(gpu->convolution, layout.bundles) &&
           !cudnnSetConvolutionMathType(gpu->convolution, cudnn_math(plan)) &&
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
    const float scale = cudnn_scale(op.out), zero = 0;
    const Slide slide = slide_of(gpu, op, images, dn__blocks(&op.out));
    if (!cudnn_describe(plan, op, images) ||
        cudnnConvolutionForward(gpu->cudnn, &scale, gpu->in, op.in.data, gpu->filters, slide.weights, gpu->convolution,
                                (cudnnConvolutionFwdAlgo_t)step.cudnn_algorithm, gpu->workspace, gpu->workspace_bytes,
                                &zero, gpu->out, op.out.data))
        return false;
    *status = launch(gpu, for_items(slide.items, false), finish_kernel, slide);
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
 * Chooses a kernel for each op, by its shape and the card's size, and launches it. Uses: cuDNN. */

enum Source { BLOCKS, ANY_PLANES, COLOUR_PLANES };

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

const TileKind tile_kinds[] = {
    on_blocks<DN_FP16, 1, 1, 32>(),  on_blocks<DN_FP16, 1, 1, 64>(),  on_blocks<DN_FP16, 1, 1, 128>(),
    on_blocks<DN_FP16, 1, 2, 32>(),  on_blocks<DN_FP16, 1, 2, 64>(),  on_blocks<DN_FP16, 2, 1, 64>(),
    on_blocks<DN_FP16, 2, 1, 128>(), on_blocks<DN_FP16, 2, 2, 128>(), on_blocks<DN_TF32, 1, 1, 32>(),
    on_blocks<DN_TF32, 1, 2, 64>(),  on_blocks<DN_FP32, 1, 1, 32>(),  on_blocks<DN_FP32, 1, 2, 64>(),
    on_planes<DN_FP16, 0>(),         on_planes<DN_FP16, 3>(),         on_planes<DN_TF32, 0>(),
    on_planes<DN_TF32, 3>(),         on_planes<DN_FP32, 0>(),         on_planes<DN_FP32, 3>(),
};
const int TILE_KINDS = sizeof tile_kinds / sizeof *tile_kinds;
const size_t SPLIT_WORKSPACE_LIMIT = 8 * MIB;
const int MAX_SPLIT_TILES = 1024;

struct ProductShape {
    int pixels, filters, bundles, chunks, depth, steps;

    ProductShape(const dn__op &op, int images)
    {
        const Layout layout(op);
        pixels = images * op.out.h * op.out.w;
        filters = layout.bundle_filters;
        bundles = layout.bundles;
        chunks = layout.bundle_channels / (op.out.half ? 8 : 4);
        depth = layout.taps * chunks;
        steps = dn__ceil_div(depth, 8);
    }

    size_t tiles(const TileKind &kind) const
    {
        return (size_t)dn__ceil_div(pixels, kind.height) * dn__ceil_div(filters, kind.width) * bundles;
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
    return hypot(waiting, busy) + (step.splits > 1 ? 4400 + 33 * step.splits * area / threads : 0);
}

/* Tries every way to run a kind of tile. Splits need a workspace, so a lean plan has none. */
void try_tile(const dn__plan *plan, const ProductShape &shape, int tile, Step *best, double *least)
{
    const Gpu *gpu = gpu_of(plan);
    const TileKind &kind = tile_kinds[tile];
    const bool may_split = !plan->options.lean && shape.tiles(kind) <= (size_t)MAX_SPLIT_TILES;
    Step step = {tile, 1, 1, 2, gpu->warpgroups && kind.precision == DN_FP16, false, 0, 0};
    for (step.splits = 1; step.splits <= (may_split ? dn__min(shape.steps, 16) : 1); step.splits++)
        for (step.teams = 1; step.teams <= kind.most_teams; step.teams *= 2)
            for (step.stages = 2; step.stages <= (gpu->arch < 800 ? 2 : 4); step.stages++) {
                double cycles = product_cycles(gpu, shape, kind, step);
                if (cycles < *least && shape.shared_bytes(kind, step) <= (size_t)gpu->shared_per_block &&
                    shape.workspace(kind, step.splits) <= SPLIT_WORKSPACE_LIMIT) {
                    *least = cycles;
                    *best = step;
                }
            }
}

void choose_tile(const dn__plan *plan, const dn__op &op, Step *best)
{
    const bool colour = op.in.c == 3 && op.x.size == 3 && op.y.size == 3;
    const Source source = op.in.shift ? BLOCKS : colour ? COLOUR_PLANES : ANY_PLANES;
    double least = DBL_MAX;
    for (int tile = 0; tile < TILE_KINDS; tile++)
        if (tile_kinds[tile].precision == plan->precision && tile_kinds[tile].source == source)
            try_tile(plan, ProductShape(op, plan->options.batch), tile, best, &least);
}

/* On an H100, cuDNN wins on large windows with much work: by a fifth in fp16, and by half in tf32. In fp32 it never
 * does. It also reaches the tensor cores of Volta, which the product cannot. */
bool cudnn_is_faster(const dn__plan *plan, const dn__op &op)
{
    const double flops = 2. * dn__fan_in(&op) * dn__size(&op.out) * plan->options.batch;
    if (plan->precision == DN_FP32 || !op.in.shift || op.groups > 1)
        return false;
    return gpu_of(plan)->arch < 750 ||
           (op.x.size > 1 && op.in.c >= 128 && op.out.c >= 128 && flops > (plan->precision == DN_FP16 ? 35e9 : 10e9));
}

Algorithm algorithm_for(const dn__op &op)
{
    const dn__tensor &in = op.in;
    switch (op.kind) {
    case DN__CONVOLVE: return op.groups == in.c && op.groups == op.out.c ? DEPTHWISE : PRODUCT;
    case DN__POOL: return op.variant == DN__POOL_CHANNELS ? PLAIN : POOL;
    case DN__SOFTMAX: return SOFTMAX;
    default: return dn__treats_blocks_alike(&op) ? VECTORS : PLAIN;
    }
}

cudaError_t launch_product(const dn__plan *plan, const dn__op &op, const Step &step, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const TileKind &kind = tile_kinds[step.tile];
    const ProductShape shape(op, images);
    /* With whole steps in a pixel, the taps are innermost, so that each finds the last one's pixels in L1. */
    const int span = !op.in.shift ? 1 : shape.chunks % 8 ? shape.chunks : 8;
    Product p = {};
    p.finish = finish_of(gpu, op);
    p.in = current(gpu, op.in);
    p.weights = reinterpret_cast<const uint4 *>(static_cast<char *>(op.weights) + Layout(op).head_bytes);
    p.depth = shape.depth;
    p.splits = divisor(step.splits);
    p.teams = divisor(step.teams);
    p.team_chunks = shape.team_bytes(kind, step) / 16;
    p.pixel_chunks = (int)op.in.pixel_step / (op.in.half ? 8 : 4);
    p.x = op.x;
    p.y = op.y;
    p.pixels = shape.pixels;
    p.chunks = shape.chunks;
    p.filters = shape.filters;
    p.steps = shape.steps;
    p.stages = step.stages;
    p.columns = divisor(dn__ceil_div(shape.filters, kind.width));
    p.bundles = divisor(shape.bundles);
    p.image_pixels = divisor(op.out.h * op.out.w);
    p.row_pixels = divisor(op.out.w);
    p.slice = divisor(span * op.x.size * op.y.size);
    p.span = divisor(span);
    p.taps_across = divisor(op.x.size);

    p.partial_sums = reinterpret_cast<float *>(gpu->workspace);
    p.arrivals = gpu->arrivals;
    Launch how = {dim3((unsigned)shape.tiles(kind), step.splits), dim3(kind.threads, step.teams),
                  shape.shared_bytes(kind, step), true};
    return launch(gpu, how, kind.kernel, p);
}

cudaError_t launch_op(const dn__plan *plan, int index, int images)
{
    const Gpu *gpu = gpu_of(plan);
    const Step &step = gpu->steps[index];
    const dn__op &op = plan->ops[index];
    const Slide slide = slide_of(gpu, op, images, dn__ceil_div(op.count, 8));
    const int team = op.y.size < 5 || slide.items > 512 * gpu->processors ? 1 : op.y.size < 24 ? 8 : 32;
    cudaError_t status = cudaSuccess;
    switch (op.algorithm) {
    case PRODUCT:
        return step.on_cudnn && cudnn_convolve(plan, op, step, images, &status)
                   ? status
                   : launch_product(plan, op, step, images);

    case DEPTHWISE: return launch(gpu, for_items(slide.items, true), depthwise_kernel, slide);
    case POOL:
        return launch(gpu, for_items((size_t)slide.items * team, true), pool_kernel, slide, op.variant == DN__POOL_MEAN,
                      op.alpha, team);
    case VECTORS:
        return launch(gpu, for_items(slide.items, true), vectors_kernel, slide, op.kind, op.from, op.to, op.alpha,
                      op.beta);
    default: break;
    }
    dn__op now = op;
    now.in = slide.in;
    now.other = slide.finish.other;
    now.out = slide.finish.out;
    size_t items = (size_t)images * (op.algorithm == SOFTMAX ? op.groups : op.count * op.out.h * op.out.w);
    return launch(gpu, for_items(items, true), op.algorithm == SOFTMAX ? softmax_kernel : plain_kernel, now, items);
}

/* == Transfers ========================================================================================================
 * The host fills one bay of pinned memory while the card drains the other. Uses: State. */

const size_t PIECE_BYTES = 350 << 10, PART_BYTES = 32 << 10; /* of one copy, and of one task within it */

/* Gives room for up to BAY_BYTES in pinned memory, which lasts until the stream has done what is queued next. */
dn_status reserve(Gpu *gpu, size_t bytes, char **room, dn_error *error)
{
    if (gpu->bay_used + bytes > BAY_BYTES) {
        DN__TRY(check(cudaEventRecord(gpu->bay_free[gpu->bay], gpu->stream), "upload", error));
        gpu->bay ^= 1;
        gpu->bay_used = 0;
        DN__TRY(check(cudaEventSynchronize(gpu->bay_free[gpu->bay]), "upload", error));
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

/* One core fills pinned memory at a fifth of the bus's speed, so several do, while the piece before is on its way. */
dn_status upload(dn__plan *plan, void *to, Rows rows, size_t total, dn_error *error)
{
    Gpu *gpu = gpu_of(plan);
    const size_t piece = dn__round_up(total / (total / PIECE_BYTES + 1) + 1, 256);
    for (size_t done = 0; done < total; done += piece) {
        Staging staging = {rows, nullptr, done, total - done < piece ? total - done : piece};
        DN__TRY(reserve(gpu, staging.bytes, &staging.room, error));
        plan->in_parallel(plan->pool, (int)((staging.bytes - 1) / PART_BYTES + 1), stage_part, &staging);
        const size_t chunks = dn__round_up(staging.bytes, 16) / 16; /* both sides are padded */
        DN__TRY(check(launch(gpu, for_items(chunks, false), fetch_kernel, static_cast<uint4 *>(to) + done / 16,
                             reinterpret_cast<uint4 *>(staging.room), chunks),
                      "upload", error));
    }
    return DN_OK;
}

dn_status download(Gpu *gpu, void *to, const void *from, size_t bytes, dn_error *error)
{
    DN__TRY(check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, gpu->stream), "download", error));
    return check(cudaStreamSynchronize(gpu->stream), "download", error);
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
    const Layout layout(*op);
    const bool product = op->algorithm == PRODUCT;
    const int fan_in = dn__fan_in(op), reads = fan_in / layout.taps, run = 256, room = BAY_BYTES / sizeof(float);
    float *factors = static_cast<float *>(op->weights);
    Packing packing = {factors + 2 * layout.pitch,
                       factors,
                       product ? plan->precision : DN_FP32,
                       layout.taps,
                       reads,
                       op->out.c / op->groups,
                       product ? op->groups / layout.bundles : 1,
                       1,
                       (size_t)reads * layout.pitch,
                       (size_t)layout.pitch};
    if (product) {
        packing.filter_step = (size_t)layout.taps * layout.bundle_channels;
        packing.tap_step = layout.bundle_channels;
        packing.channel_step = 1;
    }
    for (int f = 0; f < count; f += run) {
        const int length = dn__min(run, count - f);
        float some[run];
        for (int i = 0; i < length; i++)
            some[i] = packing.precision == DN_FP16 ? factor_for(weights + (size_t)(f + i) * fan_in, fan_in) : 1;
        std::lock_guard<std::mutex> turn(gpu->storing);
        DN__TRY(upload_alone(gpu, factors + first + f, some, length, error));
        DN__TRY(upload_alone(gpu, factors + layout.pitch + first + f, biases + f, length, error));
    }
    std::lock_guard<std::mutex> turn(gpu->storing);
    for (int done = 0; done < count * fan_in; done += room) {
        int values = dn__min(room, count * fan_in - done);
        DN__TRY(upload_alone(gpu, gpu->landing, weights + done, values, error));
        DN__TRY(check_op(launch(gpu, for_items(values, false), pack_kernel, packing,
                                reinterpret_cast<float *>(gpu->landing), first * fan_in + done, values),
                         *op, error));
    }
    return DN_OK;
}

dn_status write_input(dn__plan *plan, const float *inputs, int images, dn_error *error)
{
    ON_CARD(plan, error);
    const size_t bytes = images * plan->input.image_step * sizeof *inputs;
    return upload(plan, plan->input.data, Rows{reinterpret_cast<const char *>(inputs), bytes, bytes}, bytes, error);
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
        DN__TRY(upload(plan, gpu->landing, rows, (source(bottom - 1).high - first + 1) * row_bytes, error));
        DN__TRY(check(launch(gpu, for_items((size_t)(bottom - top) * plan->input.w, false), place_kernel, plan->input,
                             index, band, *at, top, bottom),
                      "resize a picture", error));
    }
    return DN_OK;
}

/* == Running ==========================================================================================================
 * A full batch is one launch of a graph. Uses: Algorithms, Transfers. */

dn_status launch_ops(dn__plan *plan, int images, bool wait_for_each, dn_error *error)
{
    for (int i = 0; i < plan->op_count; i++) {
        DN__TRY(check_op(launch_op(plan, i, images), plan->ops[i], error));
        if (wait_for_each)
            DN__TRY(check_op(cudaStreamSynchronize(gpu_of(plan)->stream), plan->ops[i], error));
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

/* Each op is repeated, as a single short kernel cannot be told from the cost of timing it. */
dn_status profile(dn__plan *plan, int images, double *seconds, dn_error *error)
{
    const int repeats = 8;
    Gpu *gpu = gpu_of(plan);
    for (int i = 0; i < plan->op_count; i++) {
        float milliseconds = 0;
        for (int launches = 0; launches <= repeats; launches++) {
            DN__TRY(check_op(launch_op(plan, i, images), plan->ops[i], error));
            if (launches % repeats == 0)
                DN__TRY(check_op(cudaEventRecord(gpu->ticks[launches / repeats], gpu->stream), plan->ops[i], error));
        }
        DN__TRY(check_op(cudaEventSynchronize(gpu->ticks[1]), plan->ops[i], error));
        DN__TRY(check_op(cudaEventElapsedTime(&milliseconds, gpu->ticks[0], gpu->ticks[1]), plan->ops[i], error));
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
    if (gpu->graph && images == plan->options.batch)
        return check(cudaGraphLaunch(gpu->graph, gpu->stream), "run the network", error);
    return launch_ops(plan, images, plan->options.debug_sync, error);
}

/* Waits for the stream, with the marks and the detections of some pictures. */
dn_status report(dn__plan *plan, int first, int images, dn_error *error)
{
    Gpu *gpu = gpu_of(plan);
    Launch how = {dim3(1 + images), dim3(THREADS), 0, false};
    DN__TRY(check(
        launch(gpu, how, report_kernel, gpu->device, gpu->host, gpu->storage_count * MARKS, first, plan->capacity),
        "report", error));
    DN__TRY(
        check(cudaStreamSynchronize(gpu->stream), "run the network (-cuda_debug_sync would name the layer)", error));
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

/* After a report: runs again until every fp16 tensor fits. Says whether it had to. */
dn_status settle(dn__plan *plan, bool *ran_again, dn_error *error)
{
    const int patience = 100; /* after so many rounds, units only rise, so that this ends */
    Gpu *gpu = gpu_of(plan);
    const int images = gpu->unchecked_images;
    int rounds = 0;
    gpu->unchecked_images = 0;
    for (; images && adjust_units(gpu, rounds < patience); rounds++) {
        for (int i = 0; i < plan->op_count; i++)
            gpu->steps[i].on_cudnn = false; /* its raw sums, in fp16, have no unit of their own */
        DN__TRY(launch_ops(plan, images, plan->options.debug_sync, error));
        DN__TRY(report(plan, 0, 0, error));
    }
    *ran_again = rounds > 0;
    if (rounds)
        capture(plan);
    if (rounds && !gpu->has_rescaled && plan->options.hooks->log)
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
    for (size_t first = 0; first < total; first += room) {
        size_t count = total - first < room ? total - first : room;
        DN__TRY(check(launch(gpu, for_items(count, false), unpack_kernel, current(gpu, *tensor), first, count,
                             reinterpret_cast<float *>(gpu->landing)),
                      "read a layer", error));
        DN__TRY(download(gpu, planes + first, gpu->landing, count * sizeof(float), error));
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
            DN__TRY(download(gpu, found + start, gpu->device.found + start, count * sizeof *found, error));
    }
    return DN_OK;
}

/* == Setting up =======================================================================================================
 * Finding the card, planning its memory, and the table that darknet.h calls. Uses: Running. */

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
    gpu->overlaps_kernels = gpu->arch >= 900;
    gpu->processors = card.multiProcessorCount;
    gpu->shared_per_block = dn__max((int)card.sharedMemPerBlockOptin, (int)card.sharedMemPerBlock);
    gpu->shared_per_processor = (int)card.sharedMemPerMultiprocessor;
    snprintf(plan->device, sizeof plan->device, "%.90s", card.name);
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
    gpu->arrivals = carver.take<unsigned>(MAX_SPLIT_TILES);
    gpu->device.counts = carver.take<int>(plan->options.batch);
    gpu->device.marks = carver.take<int>(gpu->storage_count * MARKS);
    gpu->device.found = carver.take<dn_detection>((size_t)plan->options.batch * plan->capacity);
    gpu->landing = carver.take<char>(BAY_BYTES);
    gpu->workspace = carver.take<char>(gpu->workspace_bytes);
    return carver.used;
}

size_t carve_pinned(const dn__plan *plan, char *memory)
{
    Gpu *gpu = gpu_of(plan);
    Carver carver = {memory, 2 * BAY_BYTES};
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
        snprintf(op->algorithm_name, sizeof op->algorithm_name, "product %dx%d, depth / %d", kind.height % 1000,
                 kind.width % 1000, step->teams * step->splits % 100);
    }
    gpu->workspace_bytes = workspace > gpu->workspace_bytes ? workspace : gpu->workspace_bytes;
}

dn_status choose(dn__plan *plan, dn_error *error)
{
    static const char names[][12] = {"product", "depthwise", "pool", "vectors", "softmax", "plain"};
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
    for (dn__op *op = plan->ops; op < plan->ops + plan->op_count; op++) {
        /* Kernels count vectors in 32 bits. */
        if (fmax((double)op->in.image_step, (double)op->out.image_step) * plan->options.batch > 4e9)
            return dn__fail(error, DN_ERROR_UNSUPPORTED,
                            "layer %d has over 4,000 million values in a batch; use a smaller batch", op->layer);
        op->algorithm = algorithm_for(*op);
        snprintf(op->algorithm_name, sizeof op->algorithm_name, "%s", names[op->algorithm]);
        op->weight_bytes = op->kind == DN__CONVOLVE ? Layout(*op).bytes : 0;
        if (op->algorithm == PRODUCT)
            choose_product(plan, op, &gpu->steps[op - plan->ops]);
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
    return DN_OK;
}

/* A first run, on zeros, loads the kernels and lets cuDNN set itself up, so that later runs allocate nothing. */
dn_status prepare(dn__plan *plan, dn_error *error)
{
    ON_CARD(plan, error);
    Gpu *gpu = gpu_of(plan);
    bool used[TILE_KINDS] = {};
    for (int i = 0; i < plan->op_count; i++)
        used[gpu->steps[i].tile] |= plan->ops[i].algorithm == PRODUCT;
    for (int i = 0; i < TILE_KINDS; i++)
        if (used[i] && gpu->shared_per_block > 48 << 10)
            DN__TRY(
                check(allow_shared_memory(reinterpret_cast<const void *>(tile_kinds[i].kernel), gpu->shared_per_block),
                      "load the kernels", error));
    DN__TRY(launch_ops(plan, plan->options.batch, plan->options.debug_sync, error));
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

const dn_backend backend = {DN__CONTRACT, describe,    open_plan, lay_out,     choose,    allocate,
                            attach,       store,       prepare,   write_input, place,     run,
                            wait,         read_tensor, decode,    release,     close_plan};

} // namespace

const dn_backend *dn_cuda(void) { return &backend; }
