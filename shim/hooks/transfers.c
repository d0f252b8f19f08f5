/* Turns the driver's copies and memsets into pieces of work. */
#include "profiler/collect/cuda/copies.h"
#include "shim/hooks/work.h"

static void after_mapping_change(struct call *call UNUSED)
{
    copies_note_mapping_change();
}

static HOT void begin_transfer(struct call *call, struct operation *operation, uint64_t bytes)
{
    struct work_item *item = &call->work;
    item->operation = bytes ? operation : NULL;
    item->bytes = bytes;
    item->key = copies_key(item->key.kind, bytes);
    work_begin(call->thread, item);
}

/* Each of the hooks below names the stream first. A copy that has none waits, unless it stays on the device.
 */
static HOT void begin_copy(struct call *call, enum copy_side from, enum copy_side to, uint64_t bytes)
{
    enum { COPY_ENGINE_BYTES = 4096 }; /* on an H200, an upload of 8 bytes held a connection, and this none */
    call->work.blocking =
        from >= SIDE_PAGEABLE || to >= SIDE_PAGEABLE || (from && to) || (!call_has(call, 0) && (from || to));
    call->work.serial = !from && !to;
    call->work.pinned = !call->work.blocking && (from || to);
    call->work.is_aside = call->work.pinned && (to || bytes >= COPY_ENGINE_BYTES);
    begin_transfer(call, call->thread ? copies_operation(from, to) : NULL, bytes);
}

/* A parameter's name tells what memory it is: src and srcHost have to be asked about, srcDevice not. */
static HOT void before_copy(struct call *call)
{
    if (locate(call, WORK_COPY, call_pointer(call, 0)))
        begin_copy(
            call,
            call_has(call, 2) ? copies_side_of(CU_MEMORYTYPE_UNIFIED, call_argument(call, 2)) : SIDE_DEVICE,
            call_has(call, 3) ? copies_side_of(CU_MEMORYTYPE_UNIFIED, call_argument(call, 3)) : SIDE_DEVICE,
            call_argument(call, 1));
}

static void before_copy_2d(struct call *call)
{
    const CUDA_MEMCPY2D *copy = call_pointer(call, 1);
    if (locate(call, WORK_COPY, call_pointer(call, 0)) && copy)
        begin_copy(call, COPIES_SIDE_OF(copy, src), COPIES_SIDE_OF(copy, dst),
                   copy->WidthInBytes * copy->Height);
}

/* A CUDA_MEMCPY3D_PEER has the same layout, with contexts in the reserved fields. */
static void before_copy_3d(struct call *call)
{
    _Static_assert(offsetof(CUDA_MEMCPY3D, Depth) == offsetof(CUDA_MEMCPY3D_PEER, Depth), "one layout");
    const CUDA_MEMCPY3D *copy = call_pointer(call, 1);
    if (locate(call, WORK_COPY, call_pointer(call, 0)) && copy)
        begin_copy(call, COPIES_SIDE_OF(copy, src), COPIES_SIDE_OF(copy, dst),
                   copy->WidthInBytes * copy->Height * copy->Depth);
}

static void before_copy_batch(struct call *call)
{
    const size_t *sizes = call_pointer(call, 1);
    uint64_t bytes = 0;
    if (!locate(call, WORK_COPY, call_pointer(call, 0)) || !sizes)
        return;
    for (size_t i = 0; i < call_argument(call, 2); i++)
        bytes += sizes[i];
    begin_copy(call, SIDE_MIXED, SIDE_MIXED, bytes);
}

#if CUDA_VERSION >= 12080
/* Formats that pack or compress their channels are taken at a byte for each. */
static uint64_t element_bytes(const CUmemcpy3DOperand *operand)
{
    CUDA_ARRAY3D_DESCRIPTOR array;
    if (operand->type != CU_MEMCPY_OPERAND_TYPE_ARRAY ||
        driver.cuArray3DGetDescriptor(&array, operand->op.array.array))
        return 1;
    switch (array.Format) {
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return UINT64_C(4) * array.NumChannels;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return UINT64_C(2) * array.NumChannels;
    default:
        return array.NumChannels;
    }
}

static void before_copy_3d_batch(struct call *call)
{
    const CUDA_MEMCPY3D_BATCH_OP *copies = call_pointer(call, 1);
    uint64_t bytes = 0;
    if (!locate(call, WORK_COPY, call_pointer(call, 0)) || !copies)
        return;
    for (size_t i = 0; i < (call_has(call, 2) ? call_argument(call, 2) : 1); i++)
        bytes += copies[i].extent.width * copies[i].extent.height * copies[i].extent.depth *
                 MAX(element_bytes(&copies[i].src), element_bytes(&copies[i].dst));
    begin_copy(call, SIDE_MIXED, SIDE_MIXED, bytes);
}

/* Its bytes are those that it reads. Only the GPU learns how many it writes. */
static void before_decompress(struct call *call)
{
    const CUmemDecompressParams *pieces = call_pointer(call, 1);
    uint64_t bytes = 0;
    if (!locate(call, WORK_COPY, call_pointer(call, 0)) || !pieces)
        return;
    for (size_t i = 0; i < call_argument(call, 2); i++)
        bytes += pieces[i].srcNumBytes;
    begin_transfer(call, call->thread ? copies_decompression() : NULL, bytes);
}
#endif

#if CUDA_VERSION >= 13050
static void before_fabric_batch(struct call *call)
{
    const CUDA_FABRIC_COPY_BATCH_OP *copies = call_pointer(call, 1);
    uint64_t bytes = 0;
    if (!locate(call, WORK_COPY, call_pointer(call, 0)) || !copies)
        return;
    for (size_t i = 0; i < call_argument(call, 2); i++)
        bytes += copies[i].size;
    begin_copy(call, SIDE_MIXED, SIDE_MIXED, bytes);
}
#endif

static HOT void before_memset(struct call *call)
{
    uint64_t width = call_has(call, 3) ? 4 : call_has(call, 4) ? 2 : 1;
    if (!locate(call, WORK_MEMSET, call_pointer(call, 0)))
        return;
    call->work.serial = true;
    begin_transfer(call, call->thread ? copies_memset_operation() : NULL,
                   width * call_argument(call, 1) * (call_has(call, 2) ? call_argument(call, 2) : 1));
}

const struct hook hooks_transfers[] = {
    {"cuMemcpy*", "hStream? ByteCount|size src|srcHost? dst|dstHost?", before_copy, after_work},
    {"cuMemcpy2D*", "hStream? pCopy", before_copy_2d, after_work},
    {"cuMemcpy3D*", "hStream? pCopy", before_copy_3d, after_work},
    {"cuMemcpyBatchAsync", "hStream sizes count", before_copy_batch, after_work},
#if CUDA_VERSION >= 12080
    {"cuMemcpy3D*", "hStream opList|op numOps?", before_copy_3d_batch, after_work},
    {"cuMemBatchDecompressAsync", "stream paramsArray count", before_decompress, after_work},
#endif
#if CUDA_VERSION >= 13050
    {"cuFabricCpyBatchAsync", "hStream opList numOps", before_fabric_batch, after_work},
#endif
    {"cuMemAlloc* cuMemFree* cuMemHostAlloc cuMemHost*egister cuMemMap cuMemUnmap cuIpc*MemHandle", "", NULL,
     after_mapping_change},
    {"cuMemsetD*", "hStream? N|Width Height? ui? us?", before_memset, after_work},
    {NULL},
};
