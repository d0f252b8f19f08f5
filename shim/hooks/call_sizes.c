/* Reads the size of a GEMM or a collective from its arguments. The few constants here are part of each
 * library's binary interface, and spare the build those libraries' headers. */
#include "profiler/collect/count/call_sizes.h"
#include "shim/hook.h"
#include "shim/modules.h"
#include <string.h>

enum { M, N, K, BATCH, INPUT, OUTPUT, COMPUTE, GROUP_SIZES };

/* The cudaDataType that the letter after "cublas" stands for. */
static int32_t type_in_name(const char *name)
{
    static const char letters[] = "SDH-CZ";
    int32_t type = 0;
    while (letters[type] && letters[type] != name[strlen("cublas")])
        type++;
    return type;
}

static void set_gemm(struct call *call, struct gemm *gemm)
{
    bool typed = call_has(call, INPUT);
    gemm->input = typed ? (int32_t)call_argument(call, INPUT) : type_in_name(call->api->callee.name);
    gemm->output = typed ? (int32_t)call_argument(call, OUTPUT) : gemm->input;
    gemm->compute = (int32_t)call_argument(call, COMPUTE);
    call_sizes_set_gemm(call->thread, gemm);
}

static void before_gemm(struct call *call)
{
    if (call->thread)
        set_gemm(call, &(struct gemm){(int64_t)call_argument(call, M), (int64_t)call_argument(call, N),
                                      (int64_t)call_argument(call, K),
                                      call_has(call, BATCH) ? (int64_t)call_argument(call, BATCH) : 1});
}

static void before_grouped_gemm(struct call *call)
{
    static const unsigned factors[] = {M, N, K, GROUP_SIZES};
    bool wide = strstr(call->api->callee.name, "_64");
    int32_t groups = (int32_t)call_argument(call, BATCH);
    uint64_t sum = 0;
    for (int32_t group = 0; group < groups; group++) {
        uint64_t product = 1;
        for (size_t i = 0; i < COUNT_OF(factors); i++) {
            const void *array = call_pointer(call, factors[i]);
            if (!array)
                return;
            product *= wide ? ((const int64_t *)array)[group] : ((const int *)array)[group];
        }
        sum += product;
    }
    if (call->thread && groups > 0)
        set_gemm(call, &(struct gemm){(int64_t)sum, 1, 1, 1, .groups = groups});
}

typedef int attribute_getter(const void *object, int attribute, void *value, size_t size, size_t *written);

/* Those of the copy of cuBLASLt that a thread used last. */
struct getters {
    const void *matmul;
    attribute_getter *layout, *operation;
    bool has_groups;
};

static COLD struct getters getters_beside(const void *matmul)
{
    size_t (*version)(void) = modules_define_at(matmul, "cublasLtGetVersion", NULL).first;
    return (struct getters){matmul, modules_define_at(matmul, "cublasLtMatrixLayoutGetAttribute", NULL).first,
                            modules_define_at(matmul, "cublasLtMatmulDescGetAttribute", NULL).first,
                            version && version() >= 130000};
}

static HOT void before_matmul(struct call *call)
{
    enum { TYPE = 0, ROWS = 2, COLUMNS = 3, BATCH_COUNT = 5, BATCH_MODE = 8, COMPUTE_TYPE = 0, GROUPED = 2 };
    static THREAD_LOCAL struct getters get;
    const void *operation = call_pointer(call, 0), *a = call_pointer(call, 1), *d = call_pointer(call, 2);
    if (!call->thread || !operation || !a || !d)
        return;
    if (UNLIKELY(get.matmul != call->real))
        get = getters_beside(call->real);
    struct gemm gemm = {0};
    int64_t rows, columns;
    int32_t batch, mode;
    size_t written;
#define READ(getter, object, attribute, value) \
    !get.getter(object, attribute, &(value), sizeof(value), &written)
    if (!(get.layout && get.operation && READ(layout, d, BATCH_COUNT, batch) &&
          READ(layout, d, TYPE, gemm.output) && READ(layout, a, TYPE, gemm.input) &&
          (gemm.input || READ(operation, operation, COMPUTE_TYPE, gemm.compute))))
        return;
    if (get.has_groups && READ(layout, d, BATCH_MODE, mode) && mode == GROUPED) {
        /* Their sizes are in the GPU's memory, and reading them would wait for it. */
        gemm.groups = batch;
        gemm.n = gemm.k = gemm.batch = 1;
    } else if (READ(layout, d, ROWS, gemm.m) && READ(layout, d, COLUMNS, gemm.n) &&
               READ(layout, a, ROWS, rows) && READ(layout, a, COLUMNS, columns)) {
        gemm.k = rows == gemm.m ? columns : rows; /* whether or not A is transposed, one side is m */
        gemm.batch = batch;
    } else {
        return;
    }
#undef READ
    call_sizes_set_gemm(call->thread, &gemm);
}

/* Inside a group, NCCL only notes each call, and the outermost ncclGroupEnd launches the kernels of all. */
static THREAD_LOCAL struct {
    unsigned depth;
    struct collective sum;
} group;

/* An all-to-all's count is what goes to each rank, this one included. Any other's is this rank's share. 0 if
 * that is unknown. */
static uint64_t shares_of(const struct call *call)
{
    static THREAD_LOCAL struct {
        const void *all_to_all;
        int (*count)(const void *communicator, int *ranks);
    } get;
    if (strcmp(call->api->callee.name, "ncclAlltoAll") != 0)
        return 1;
    if (get.all_to_all != call->real) {
        get.all_to_all = call->real;
        get.count = modules_define_at(call->real, "ncclCommCount", NULL).first;
    }
    int ranks;
    return get.count && call_pointer(call, 2) && !get.count(call_pointer(call, 2), &ranks) ? ranks : 0;
}

static struct collective collective_of(struct call *call)
{
    static const struct {
        const char *name;
        uint64_t bytes;
    } types[] = {{"i8", 1},  {"u8", 1},  {"i32", 4}, {"u32", 4},  {"i64", 8},    {"u64", 8},
                 {"f16", 2}, {"f32", 4}, {"f64", 8}, {"bf16", 2}, {"f8e4m3", 1}, {"f8e5m2", 1}};
    uint64_t type = call_argument(call, 1);
    if (type >= COUNT_OF(types))
        return (struct collective){0};
    return (struct collective){NULL, types[type].name,
                               call_argument(call, 0) * types[type].bytes * *call_kept(call)};
}

static void before_collective(struct call *call)
{
    if (!call->thread)
        return;
    *call_kept(call) = shares_of(call);
    struct collective collective = collective_of(call);
    if (collective.bytes)
        call_sizes_set_collective(call->thread, &collective);
}

static void after_collective(struct call *call)
{
    /* With one rank, even a call in a group makes its copy at once. */
    if (!group.depth || call->status || !call->thread || call->thread->queued)
        return;
    struct collective one = collective_of(call), *sum = &group.sum;
    bool first = !sum->calls++;
    sum->name = first || sum->name == call->api->callee.name ? call->api->callee.name : NULL;
    sum->type = first || sum->type == one.type ? one.type : NULL;
    sum->bytes += one.bytes;
}

static void after_group_start(struct call *call)
{
    if (!call->status && !group.depth++)
        group.sum = (struct collective){0};
}

static void before_group_end(struct call *call)
{
    if (group.depth && !--group.depth && call->thread && group.sum.bytes)
        call_sizes_set_collective(call->thread, &group.sum);
}

const struct hook hooks_call_sizes[] = {
    {"cublas?gemm* cublasGemm*", "m n k batchCount? Atype? Ctype? computeType?", before_gemm,
     .short_path = HOOK_IS_REMEMBERED},
    {"cublas*GroupedBatched*", "m_array n_array k_array group_count Atype? Ctype? computeType? group_size",
     before_grouped_gemm},
    {"cublasLtMatmul", "computeDesc Adesc Ddesc", before_matmul},
    {"nccl*", "count|sendcount|recvcount datatype comm stream", before_collective, after_collective},
    {"ncclGroupStart", "", NULL, after_group_start},
    {"ncclGroup*End", "", before_group_end},
    {NULL},
};
