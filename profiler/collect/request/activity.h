/* CUPTI's activity records: lends it buffers, notes where each launch came from, and draws the work. */
#pragma once

#include <cupti_activity.h>
#include <stdbool.h>

/* These are for the thread that answers the request. The first two come before CUPTI records anything and
 * after it has gone. `survives_refusal` is whether it may be denied a buffer. */
bool activity_begin(__typeof__(cuptiActivityGetNextRecord) *next_record, bool survives_refusal);
void activity_end(void);

/* Records are drawn from the first until the second, and else dropped. `clock_lead_ns` is CUPTI's clock less
 * ours. */
void activity_open_timeline(int64_t clock_lead_ns);
void activity_close_timeline(void);

/* Draws or drops the buffers that CUPTI has given back. It must be attached. While the program is held, this
 * waits for the command only if the timeline would else break. */
void activity_draw(bool is_program_held);

/* Whether CUPTI holds more buffers than a trace may take. */
bool activity_is_behind(void);

/* The second says whether CUPTI still has a buffer that it was lent before the first. */
void activity_recall_buffers(void);
bool activity_is_owed(void);

/* Records of the timeline's work that had not ended. */
uint64_t activity_incomplete(void);

/* These three are called by CUPTI, on any thread. They take no lock. */
void activity_note_launch(uint32_t correlation);
void activity_lend(uint8_t **buffer, size_t *size, size_t *most_records);
void activity_take(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t used);
