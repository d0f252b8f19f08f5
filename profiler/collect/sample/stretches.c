#include "profiler/collect/sample/stretches.h"

#include "profiler/collect/cuda/batches.h"
#include <math.h>

/* The sample that was delivered last, of those that were placed in time. */
static struct {
    uint64_t ring_count;
    double end_ns;
} last;

static bool launches_alone(const struct thread *thread)
{
    for (const struct thread *other = thread_first(); other; other = other->next)
        if (other != thread && OBSERVE(other->ring))
            return false;
    return true;
}

/* The ring's last note is the sample's own. */
static bool list_rows(struct stretch *stretch, const struct record_ring *ring, const struct stream *stream)
{
    for (uint64_t at = stretch->from; at + 1 < ring->count; at++) {
        uint64_t note = ring->notes[at % RECORD_RING_NOTES];
        const struct record_tally *tally = record_note_tally(note);
        struct stretch_row *row = stretch->rows;
        while (row < stretch->rows + stretch->row_count && row->tally != tally)
            row++;
        if (row == stretch->rows + STRETCH_MOST_ROWS || batches_stream_of(note) != stream)
            return false;
        if (row == stretch->rows + stretch->row_count) {
            if (((const struct record_work *)record_at(tally->work))->key.kind != WORK_KERNEL)
                return false;
            stretch->rows[stretch->row_count++] = (struct stretch_row){tally};
        }
        row->count++;
    }
    return true;
}

void stretches_begin(struct sample *sample)
{
    enum { LEAST_LAUNCHES = 16 }; /* beside which the second sample's delay is small */
    const struct device *device = sample->timer->context->device;
    const struct record_ring *ring = sample->thread->ring;
    struct stretch *stretch = &sample->before;
    struct sample *earlier = TAILQ_PREV(sample, sample_list, link);
    stretch->events = device->busy ? OBSERVE(device->busy->events) : 0;
    if (!earlier || sample->found_idle || earlier->state != SAMPLE_CLOSED ||
        earlier->stream != sample->stream || earlier->pair.late_ns > 0 ||
        earlier->before.events != stretch->events || OBSERVE(device->pending) > 1 ||
        batches_are_held(sample->stream) || !launches_alone(sample->thread))
        return;
    stretch->from = earlier->ring_count;
    if (ring->count > stretch->from + LEAST_LAUNCHES && ring->count <= stretch->from + RECORD_RING_NOTES &&
        list_rows(stretch, ring, sample->stream))
        earlier->wants_start = sample->wants_start = true;
    else
        stretch->row_count = 0;
}

static double expected_ns(const struct stretch_row *row)
{
    const struct record_work *work = record_at(row->tally->work);
    return row->count * (record_series_now(&work->time)->rest.mean + RECORD_GAP_NS);
}

/* The rows share the stretch as their samples say. */
void stretches_take(const struct sample *sample)
{
    const struct stretch *stretch = &sample->before;
    if (!sample->start_ns)
        return;
    double ns = fdim((double)sample->start_ns, last.end_ns), expected = 0;
    unsigned count = stretch->from == last.ring_count ? stretch->row_count : 0;
    for (const struct stretch_row *row = stretch->rows; row < stretch->rows + count; row++)
        expected += expected_ns(row);
    for (const struct stretch_row *row = stretch->rows; row < stretch->rows + count; row++) {
        struct record_work *work = record_at(row->tally->work);
        record_add_real(&work->stretch_ns, ns * expected_ns(row) / expected);
        record_add_real(&work->stretch_count, row->count);
    }
    last.ring_count = sample->ring_count;
    last.end_ns = (double)sample->start_ns + sample->ns;
}
