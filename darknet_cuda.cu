/* darknet_cuda.cu - the GPU backend of darknet.h. MIT licence or public domain, like darknet.h.
 *
 *     nvcc -O2 -arch=native -DDARKNET_CUDNN -c darknet_cuda.cu
 *     cc -O2 app.c darknet_cuda.o -L/usr/local/cuda/lib64 -lcudnn -lcudart -lstdc++ -lm
 *
 * Then load a network with &(dn_options){.backend = dn_cuda()}. Without -DDARKNET_CUDNN, convolutions run as they are
 * defined, which is right but slow.
 */
#define DN__BACKEND
#include "darknet.h"

#include <cuda_runtime.h>
#ifdef DARKNET_CUDNN
#include <cudnn.h>
#endif

#include <stdlib.h>

namespace
{

/* == Errors and state ================================================================================================
 * Every status of CUDA becomes a dn_error. Uses: darknet.h's Contract. */

const int THREADS = 256;
const size_t STAGING_BYTES = 32 << 20;

struct Gpu {
    cudaStream_t stream;
    int *counts;
    dn_detection *found;
    char *staging; /* pictures on their way in, planes on their way out */
    void *workspace;
#ifdef DARKNET_CUDNN
    cudnnHandle_t cudnn;
    cudnnTensorDescriptor_t in, out;
    cudnnFilterDescriptor_t filters;
    cudnnConvolutionDescriptor_t convolution;
#endif
};

Gpu *gpu_of(const dn__plan *plan) { return static_cast<Gpu *>(plan->state); }

dn_status check(cudaError_t status, const char *doing, dn_error *error)
{
    if (status == cudaSuccess)
        return DN_OK;
    cudaGetLastError();
    return dn__fail(error, status == cudaErrorMemoryAllocation ? DN_ERROR_MEMORY : DN_ERROR_DEVICE,
                    "CUDA failed to %s: %s", doing, cudaGetErrorString(status));
}

/* Selects our card, and gives the host's back at the end of the scope. */
struct OnDevice {
    int previous = -1;
    explicit OnDevice(const dn__plan *plan)
    {
        if (cudaGetDevice(&previous) != cudaSuccess || previous == plan->options.device)
            previous = -1;
        else
            cudaSetDevice(plan->options.device);
    }
    ~OnDevice()
    {
        if (previous >= 0)
            cudaSetDevice(previous);
    }
};

unsigned blocks_for(size_t items) { return (unsigned)((items + THREADS - 1) / THREADS); }
__device__ size_t thread_index() { return blockIdx.x * (size_t)blockDim.x + threadIdx.x; }

/* == Kernels ==========================================================================================================
 * A thread for each value, over the definitions in darknet.h. Uses: Definitions. */

__global__ void plain_kernel(dn__op op, size_t values)
{
    size_t i = thread_index(), pixel = i / op.count;
    int pixels = op.out.h * op.out.w, c = op.to + (int)(i % op.count), n = (int)(pixel / pixels);
    int p = (int)(pixel % pixels);
    if (i < values)
        dn__put(&op.out, n, c, p, dn__op_at(&op, n, c, p / op.out.w, p % op.out.w));
}

__global__ void softmax_kernel(dn__op op, size_t runs)
{
    size_t i = thread_index();
    if (i < runs)
        dn__softmax_run(&op, (int)(i / op.groups), (int)(i % op.groups));
}

#ifdef DARKNET_CUDNN
/* What a convolution does after its sums. */
__global__ void finish_kernel(dn__op op, size_t values)
{
    size_t i = thread_index(), pixel = i / op.count;
    int pixels = op.out.h * op.out.w, c = (int)(i % op.count), n = (int)(pixel / pixels), p = (int)(pixel % pixels);
    if (i >= values)
        return;
    float value = dn__activate(op.activation, dn__get(&op.out, n, c, p) + static_cast<const float *>(op.weights)[c]);
    dn__put(&op.out, n, c, p,
            dn__activate(op.last_activation, op.other.c ? value + dn__get(&op.other, n, c, p) : value));
}
#endif

__global__ void place_kernel(dn__tensor input, int n, dn_image image, dn__placement at)
{
    size_t i = thread_index();
    if (i < (size_t)input.h * input.w)
        dn__place_at(&input, n, &image, &at, (int)(i / input.w), (int)(i % input.w));
}

__global__ void planes_kernel(dn__tensor tensor, size_t first, size_t count, float *planes)
{
    size_t i = thread_index(), size = dn__size(&tensor);
    if (i < count)
        planes[i] = dn__get_flat(&tensor, (int)((first + i) / size), (int)((first + i) % size));
}

__global__ void decode_kernel(dn__grid grid, int first, float threshold, dn_detection *found, int *counts, int capacity)
{
    int i = (int)thread_index(), n = first + blockIdx.y, slots = grid.head.slots;
    dn__slot slot;
    if (i >= grid.in.h * grid.in.w * slots || !dn__open_slot(&grid, n, i / slots, i % slots, threshold, &slot))
        return;
    for (int c = 0; c < grid.head.classes; c++) {
        dn_detection detection = dn__slot_class(&grid, &slot, c);
        int place = detection.score > threshold ? atomicAdd(&counts[n], 1) : capacity;
        if (place < capacity)
            found[(size_t)n * capacity + place] = detection;
    }
}

/* == cuDNN ============================================================================================================
 * An op's `algorithm` is cuDNN's plus one, or 0 for its definition. Uses: Kernels. */

#ifdef DARKNET_CUDNN
bool describe(cudnnTensorDescriptor_t descriptor, const dn__tensor &t, int images)
{
    return t.image_step * images < INT32_MAX &&
           !cudnnSetTensor4dDescriptorEx(descriptor, CUDNN_DATA_FLOAT, images, t.c, t.h, t.w, (int)t.image_step,
                                         t.shift ? 1 : (int)t.block_step, (int)t.pixel_step * t.w, (int)t.pixel_step);
}

/* False also where Darknet's size of a dilated output is not cuDNN's. */
bool describe(Gpu *gpu, const dn__op &op, int images)
{
    int n, c, h, w;
    return describe(gpu->in, op.in, images) && describe(gpu->out, op.out, images) &&
           !cudnnSetFilter4dDescriptor(gpu->filters, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, op.out.c, op.in.c / op.groups,
                                       op.y.size, op.x.size) &&
           !cudnnSetConvolution2dDescriptor(gpu->convolution, op.y.pad, op.x.pad, op.y.stride, op.x.stride,
                                            op.y.dilation, op.x.dilation, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT) &&
           !cudnnSetConvolutionGroupCount(gpu->convolution, op.groups) &&
           !cudnnSetConvolutionMathType(gpu->convolution, CUDNN_FMA_MATH) &&
           !cudnnGetConvolution2dForwardOutputDim(gpu->convolution, gpu->in, gpu->filters, &n, &c, &h, &w) &&
           h == op.out.h && w == op.out.w;
}

bool cudnn_open(Gpu *gpu)
{
    return !cudnnCreate(&gpu->cudnn) && !cudnnSetStream(gpu->cudnn, gpu->stream) &&
           !cudnnCreateTensorDescriptor(&gpu->in) && !cudnnCreateTensorDescriptor(&gpu->out) &&
           !cudnnCreateFilterDescriptor(&gpu->filters) && !cudnnCreateConvolutionDescriptor(&gpu->convolution);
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

/* The implicit product takes every layout and needs no workspace. False if cuDNN refuses all the same. */
bool cudnn_convolve(Gpu *gpu, const dn__op &op, int images)
{
    const float one = 1, zero = 0;
    size_t values = (size_t)images * dn__size(&op.out);
    if (!describe(gpu, op, images) ||
        cudnnConvolutionForward(gpu->cudnn, &one, gpu->in, op.in.data, gpu->filters,
                                static_cast<float *>(op.weights) + op.out.c, gpu->convolution,
                                CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, NULL, 0, &zero, gpu->out, op.out.data))
        return false;
    finish_kernel<<<blocks_for(values), THREADS, 0, gpu->stream>>>(op, values);
    return true;
}
#else
bool cudnn_open(Gpu *) { return true; }
void cudnn_close(Gpu *) {}
bool cudnn_convolve(Gpu *, const dn__op &, int) { return false; }
#endif

/* == The backend ======================================================================================================
 * The functions of dn_backend. Tensors are [n][h][w][c], with c padded to a multiple of 8. Uses: cuDNN. */

dn_status open_plan(dn__plan *plan, dn_error *error)
{
    int cards = 0;
    cudaDeviceProp card;
    DN__TRY(check(cudaGetDeviceCount(&cards), "find a GPU", error));
    if (plan->options.device >= cards)
        return dn__fail(error, DN_ERROR_DEVICE, "there is no GPU %d; use 0 to %d", plan->options.device, cards - 1);
    OnDevice scope(plan);
    DN__TRY(check(cudaGetDeviceProperties(&card, plan->options.device), "describe the GPU", error));
    Gpu *gpu = static_cast<Gpu *>(plan->state = calloc(1, sizeof(Gpu)));
    if (!gpu)
        return dn__fail(error, DN_ERROR_MEMORY, "out of memory");
    snprintf(plan->device, sizeof plan->device, "%.90s", card.name);
    plan->shift = 3;
    plan->threads = 1;
    DN__TRY(check(cudaStreamCreateWithFlags(&gpu->stream, cudaStreamNonBlocking), "start", error));
    return cudnn_open(gpu) ? DN_OK : dn__fail(error, DN_ERROR_DEVICE, "cuDNN failed to start");
}

size_t lay_out(const dn__plan *, dn__tensor *tensor)
{
    tensor->block_step = 8;
    tensor->pixel_step = dn__round_up(tensor->c, 8);
    tensor->image_step = tensor->pixel_step * tensor->h * tensor->w;
    return tensor->image_step * sizeof(float);
}

size_t found_bytes(const dn__plan *plan)
{
    return dn__round_up((size_t)plan->options.batch * plan->capacity * sizeof(dn_detection), 256);
}

dn_status choose(dn__plan *plan, dn_error *)
{
    for (dn__op *op = plan->ops; op < plan->ops + plan->op_count; op++) {
        strcpy(op->algorithm_name, "plain");
        op->weight_bytes = op->kind == DN__CONVOLVE ? (size_t)op->out.c * (dn__fan_in(op) + 1) * sizeof(float) : 0;
    }
    plan->scratch_bytes = STAGING_BYTES + found_bytes(plan) + plan->options.batch * sizeof(int);
    return DN_OK;
}

dn_status allocate(dn__plan *plan, size_t bytes, void **memory, dn_error *error)
{
    OnDevice scope(plan);
    return check(cudaMalloc(memory, bytes), "allocate memory", error);
}

dn_status copy(const dn__plan *plan, void *to, const void *from, size_t bytes, dn_error *error)
{
    DN__TRY(check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, gpu_of(plan)->stream), "copy", error));
    return check(cudaStreamSynchronize(gpu_of(plan)->stream), "run the network", error);
}

dn_status store(dn__plan *plan, const dn__op *op, int first, int count, const float *weights, const float *biases,
                dn_error *error)
{
    OnDevice scope(plan);
    float *to = static_cast<float *>(op->weights);
    size_t fan_in = dn__fan_in(op);
    DN__TRY(copy(plan, to + first, biases, count * sizeof(float), error));
    return copy(plan, to + op->out.c + first * fan_in, weights, count * fan_in * sizeof(float), error);
}

dn_status prepare(dn__plan *plan, dn_error *)
{
    Gpu *gpu = gpu_of(plan);
    gpu->staging = static_cast<char *>(plan->scratch);
    gpu->found = reinterpret_cast<dn_detection *>(gpu->staging + STAGING_BYTES);
    gpu->counts = reinterpret_cast<int *>(gpu->staging + STAGING_BYTES + found_bytes(plan));
    return DN_OK;
}

dn_status write_input(dn__plan *plan, const float *inputs, int images, dn_error *error)
{
    OnDevice scope(plan);
    return copy(plan, plan->input.data, inputs, images * plan->input.image_step * sizeof(float), error);
}

/* A picture that is too large to upload is resized on the host, a row at a time. */
dn_status place_on_host(dn__plan *plan, int index, const dn_image *image, const dn__placement *at, dn_error *error)
{
    const int run = 1024;
    const dn__tensor &input = plan->input;
    float values[3 * run];
    dn__tensor piece = {values, input.c, 1, run, 0, 0, run, 1};
    for (int y = 0; y < input.h; y++)
        for (int left = 0; left < input.w; left += run) {
            dn__placement shifted = {at->left - left, at->top - y, at->width, at->height, at->repeat_edges};
            int count = dn__min(run, input.w - left);
            for (int x = 0; x < count; x++)
                dn__place_at(&piece, 0, image, &shifted, 0, x);
            for (int c = 0; c < input.c; c++)
                DN__TRY(copy(plan, static_cast<float *>(input.data) + dn__offset(&input, index, c, y * input.w + left),
                             values + c * run, count * sizeof(float), error));
        }
    return DN_OK;
}

dn_status place(dn__plan *plan, int index, const dn_image *image, const dn__placement *at, dn_error *error)
{
    OnDevice scope(plan);
    Gpu *gpu = gpu_of(plan);
    size_t bytes = dn__row_bytes(image) * (image->height - 1) + (size_t)image->width * dn__pixel_bytes(image->format);
    if (bytes > STAGING_BYTES)
        return place_on_host(plan, index, image, at, error);
    dn_image uploaded = *image;
    uploaded.pixels = reinterpret_cast<unsigned char *>(gpu->staging);
    DN__TRY(copy(plan, uploaded.pixels, image->pixels, bytes, error));
    place_kernel<<<blocks_for(plan->input.block_step), THREADS, 0, gpu->stream>>>(plan->input, index, uploaded, *at);
    return check(cudaGetLastError(), "resize a picture", error);
}

dn_status run(dn__plan *plan, int images, double *, dn_error *error)
{
    OnDevice scope(plan);
    Gpu *gpu = gpu_of(plan);
    for (const dn__op *op = plan->ops; op < plan->ops + plan->op_count; op++) {
        size_t values = (size_t)images * op->count * op->out.h * op->out.w, runs = (size_t)images * op->groups;
        if (op->kind == DN__SOFTMAX)
            softmax_kernel<<<blocks_for(runs), THREADS, 0, gpu->stream>>>(*op, runs);
        else if (op->kind != DN__CONVOLVE || !cudnn_convolve(gpu, *op, images))
            plain_kernel<<<blocks_for(values), THREADS, 0, gpu->stream>>>(*op, values);
        char doing[32];
        snprintf(doing, sizeof doing, "run layer %d", op->layer);
        DN__TRY(check(cudaGetLastError(), doing, error));
    }
    return DN_OK;
}

dn_status read_tensor(dn__plan *plan, const dn__tensor *tensor, int images, float *planes, dn_error *error)
{
    OnDevice scope(plan);
    Gpu *gpu = gpu_of(plan);
    const size_t total = (size_t)images * dn__size(tensor), room = STAGING_BYTES / sizeof(float);
    for (size_t first = 0; first < total; first += room) {
        size_t count = total - first < room ? total - first : room;
        planes_kernel<<<blocks_for(count), THREADS, 0, gpu->stream>>>(*tensor, first, count,
                                                                      reinterpret_cast<float *>(gpu->staging));
        DN__TRY(check(cudaGetLastError(), "read a layer", error));
        DN__TRY(copy(plan, planes + first, gpu->staging, count * sizeof(float), error));
    }
    return DN_OK;
}

dn_status decode(dn__plan *plan, int first, int images, float threshold, dn_detection *found, int *counts,
                 dn_error *error)
{
    OnDevice scope(plan);
    Gpu *gpu = gpu_of(plan);
    DN__TRY(check(cudaMemsetAsync(gpu->counts + first, 0, images * sizeof(int), gpu->stream), "decode boxes", error));
    for (const dn__grid *grid = plan->grids; grid < plan->grids + plan->grid_count; grid++) {
        dim3 blocks(blocks_for((size_t)grid->in.h * grid->in.w * grid->head.slots), images);
        decode_kernel<<<blocks, THREADS, 0, gpu->stream>>>(*grid, first, threshold, gpu->found, gpu->counts,
                                                           plan->capacity);
        DN__TRY(check(cudaGetLastError(), "decode boxes", error));
    }
    DN__TRY(copy(plan, counts + first, gpu->counts + first, images * sizeof(int), error));
    for (size_t n = first; n < (size_t)first + images; n++)
        DN__TRY(copy(plan, found + n * plan->capacity, gpu->found + n * plan->capacity,
                     dn__min(counts[n], plan->capacity) * sizeof *found, error));
    return DN_OK;
}

void release(dn__plan *plan, void *memory)
{
    OnDevice scope(plan);
    cudaFree(memory);
}

void close_plan(dn__plan *plan)
{
    Gpu *gpu = gpu_of(plan);
    if (!gpu)
        return;
    OnDevice scope(plan);
    cudnn_close(gpu);
    if (gpu->stream)
        cudaStreamDestroy(gpu->stream);
    free(gpu);
}

const dn_backend backend = {DN__CONTRACT, open_plan, lay_out, choose,      allocate, store,   prepare,
                            write_input,  place,     run,     read_tensor, decode,   release, close_plan};

} // namespace

const dn_backend *dn_cuda(void) { return &backend; }
