#include "selector/signs/names.h"

#include "common/macros.h"
#include <stdbool.h>
#include <string.h>

enum { NAME_SIZE = 128 };

/* Each list has its first character on both sides of every entry. */
static const char negations[] = "_num_n_nb_nr_number_no_per_each_max_min_total_use_multi_with_has_is_force_"
                                "enable_disable_";
static const char quantities[] =
    "_seed_seeds_epoch_epochs_batch_size_step_steps_iter_iters_iterations_lr_fold_trial_run_repeat_repeats_"
    "layers_workers_threads_jobs_nodes_nnodes_nproc_verbose_debug_level_count_memory_mem_utilization_"
    "fraction_interval_every_freq_scale_temperature_dropout_parallel_";
static const char quantity_letters[] = "_s_e_b_j_t_v_w_l_k_bs_ep_np_nt_ngl_";
static const char identities[] =
    "_id_idx_index_worker_slot_proc_process_local_which_ordinal_adapter_accelerator_nvidia_ctx_";
static const char *const known[] = {
    [NAME_RANK] = "|_rank|_local_rank|_global_rank|_process_id|_proc_id|_procid|_process_index|_process_idx|",
    [NAME_RANKS] = "|_world_size|_worldsize|_world|_nranks|_num_ranks|_nprocs|_num_procs|_num_processes|",
    [NAME_CARDS] = "|_tp|_pp|_dp|_tp_size|_pp_size|_dp_size|_tensor_parallel_size|_pipeline_parallel_size|"
                   "_data_parallel_size|_ngpu|_ngpus|_n_gpu|_n_gpus|_num_gpu|_num_gpus|_gpu_count|",
};

static bool is_in(const char *list, const char *word, size_t length)
{
    for (const char *at = list; length && (at = memmem(at + 1, strlen(at + 1), word, length));)
        if (at[-1] == *list && at[length] == *list)
            return true;
    return false;
}

static bool has_word_in(const char *list, const char *name)
{
    for (size_t length; *name; name += length) {
        name++;
        if (is_in(list, name, length = strcspn(name, "_")))
            return true;
    }
    return false;
}

/* Removes the first of these endings that the name has, and the '_' before it. */
static bool strip(char *name, const char *const *endings)
{
    for (size_t length = strlen(name); *endings; endings++) {
        size_t size = strlen(*endings);
        if (size <= length && !strcmp(name + length - size, *endings)) {
            name[length - size - (size < length && name[length - size - 1] == '_')] = '\0';
            return true;
        }
    }
    return false;
}

/* "--gpuId" and "GPU_ID" both become "_gpu_id". */
static void normalize(const char *name, size_t length, char *words)
{
    *words++ = '_';
    for (size_t i = 0; i < length; i++) {
        bool upper = name[i] >= 'A' && name[i] <= 'Z', lower = name[i] >= 'a' && name[i] <= 'z';
        if (upper && i && name[i - 1] >= 'a' && words[-1] != '_')
            *words++ = '_';
        if (upper || lower || (name[i] >= '0' && name[i] <= '9'))
            *words++ = (char)(name[i] | 0x20);
        else if (words[-1] != '_')
            *words++ = '_';
    }
    *words = '\0';
}

enum name_kind names_classify(const char *name, size_t length)
{
    char whole[NAME_SIZE], stem[NAME_SIZE];
    if (length >= NAME_SIZE / 2)
        return NAME_UNKNOWN;
    normalize(name, length, whole);
    for (enum name_kind kind = 0; kind < COUNT_OF(known); kind++)
        if (known[kind] && is_in(known[kind], whole, strlen(whole)))
            return kind;
    if (strstr(whole, "_tensor_split") || strstr(whole, "_gpu_split"))
        return NAME_SHARES;
    memcpy(stem, whole, sizeof stem);
    bool numbered =
        strip(stem, ANY_OF("ids", "id", "idx", "indices", "indexes", "index", "list", "number", "num", "no",
                           "ordinal", "to_use", "place", "map", "name", "str", "get"));
    if (is_in("|_dev|_devs|_card|_cards|_cuda_dev|_gpu_dev|_gpu_card|", stem, strlen(stem)))
        return NAME_DEVICE;
    bool identity = is_in(identities, stem + 1, strlen(stem) - (*stem != '\0')) ||
                    is_in(identities, whole + 1, strlen(whole + 1));
    if (numbered && !strncmp(stem, "_use_", strlen("_use_"))) /* as in --use_gpu_id */
        memmove(stem, stem + strlen("_use"), strlen(stem) - strlen("use"));
    bool plural = strip(stem, ANY_OF("gpus", "devices"));
    if (plural || strip(stem, ANY_OF("gpu", "device", "_cuda")))
        return has_word_in(negations, stem) ? NAME_OTHER : plural && !numbered ? NAME_DEVICES : NAME_DEVICE;
    if (has_word_in(negations, whole) || has_word_in(quantities, whole) ||
        is_in(quantity_letters, whole + 1, strlen(whole + 1)))
        return NAME_OTHER;
    bool terse = *name == '-' && (name[1] != '-' ? length <= strlen("-abc") : strlen(stem) == strlen("_g"));
    return terse || identity || strstr(whole, "gpu") || strstr(whole, "cuda") || strstr(whole, "cublas") ||
                   strstr(whole, "device")
               ? NAME_MAYBE
               : NAME_UNKNOWN;
}
