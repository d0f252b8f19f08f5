/* The rules of precedence: from a machine and a request to an order of GPUs. Pure. */
#pragma once

#include "selector/ranking.h"
#include "selector/signs/signs.h"
#include "selector/view.h"

struct request {
    const struct options *options;
    const char *visible;   /* the user's CUDA_VISIBLE_DEVICES, or NULL */
    const char *believed;  /* the variable as the program sees it, which may be a placeholder */
    bool bus_order;        /* CUDA_DEVICE_ORDER=PCI_BUS_ID */
    bool from_run;         /* `gpushim run` chose the list */
    bool doubtful_rank;    /* it is a rank, but its peers cannot be found */
    bool late;             /* the driver has started, in its own order */
    bool named_cards;      /* it names each device that it uses, and may count on its size */
    int ranks;             /* of its launch on this host; at least 1 */
    int cards;             /* that it is expected to use, if it is no launch; or 0 */
    int first_device;      /* of a cudaSetDevice that was the first CUDA call */
    uint64_t nvml_read;    /* GPUs whose capability or size the program has read through NVML */
    uint64_t nvml_looked;  /* those whose free memory, load or the like it has read */
    struct view nvml_view; /* in which it read them */
    struct view inherited; /* the view in which its numbers were chosen for it */
    uint64_t seed;
    struct signs signs;
};

/* What decided. */
enum rule {
    RULE_BAD_REQUIREMENT,
    RULE_COUNT_ZERO,
    RULE_REQUIREMENT,
    RULE_JOB,
    RULE_RUN,
    RULE_ONLY,
    RULE_SIGN,
    RULE_OFF,
    RULE_POLICY,
    /* From here on, the GPUs cannot be told apart. */
    RULE_NO_NVML,
    RULE_MIG,
    RULE_MPS,
    RULE_REPEATS,
    RULE_NONE_VISIBLE,
    RULE_MIXED,
    RULE_LOST,
    RULE_LATE,
};

enum outcome {
    OUTCOME_OPEN,    /* for decision_pick() or decision_follow() to settle; the GPUs may be busy for now */
    OUTCOME_ORDER,   /* the program gets `order` */
    OUTCOME_BLIND,   /* it gets the driver's order; under GPUSHIM_COUNT, only that many of it */
    OUTCOME_REFUSED, /* it gets no GPU */
};

/* What the processes of a job pass to each other. */
struct precedent {
    enum { BASIS_KEPT, BASIS_POLICY, BASIS_REQUIREMENT, BASIS_EXCLUSIVE } basis;
    struct gpu_list winners;
};

struct decision {
    enum rule rule;
    enum outcome outcome;
    enum sign_kind sign; /* under RULE_SIGN */
    bool
        guessed; /* the driver puts the fastest first by a rule of its own, so `driver` may be out of order */
    struct gpu_list driver; /* what the program would see without us */
    struct gpu_list field;  /* those of them that GPUSHIM_DEVICES lists */
    struct gpu_list models; /* the model that each place must have; usually empty */
    uint64_t feasible;      /* those of the field that may ever meet the requirements */
    int wanted;
    struct precedent precedent;
    struct gpu_list order;
    uint64_t claims; /* the GPUs that this process is expected to use */
};

/* Decides all that does not depend on how busy the GPUs are. */
struct decision decision_frame(const struct machine *machine, const struct request *request);

/* The contest that an open decision holds on the machine as it is now. */
struct contest decision_contest(const struct machine *machine, const struct request *request,
                                const struct decision *decision);

/* Whether the program gets the driver's own order, and that is only guessed. */
bool decision_is_unknown(const struct decision *decision);

/* What NVML's indices must mean, so that each concerns the device that it would without us. */
struct view decision_view(const struct machine *machine, const struct request *request,
                          const struct decision *decision);

/* The GPUs behind some device numbers. */
uint64_t decision_gpus(const struct decision *decision, uint64_t devices);

/* The best GPU that the program can see, if that outdoes GPU `index`; or -1. */
int decision_find_better(const struct machine *machine, const struct request *request,
                         const struct decision *decision, int index);

/* Settles an open decision, unless too few GPUs qualify now. */
void decision_pick(const struct machine *machine, const struct request *request, struct decision *decision);

/* Settles an open decision by its job's order, and returns true, unless that breaks a requirement. */
bool decision_follow(const struct request *request, const struct precedent *precedent,
                     struct decision *decision);
