/* Which arguments, variables, settings and code are signs that a program chooses its device. */
#include "tests/unit/unit.h"

#include "selector/signs/arguments.h"
#include "selector/signs/judge.h"
#include <stdio.h>
#include <string.h>

struct example {
    const char *text;
    enum sign_kind kind;
    uint64_t devices;
};

/* Arguments are given with spaces between them. The machine has four GPUs. */
static void expect(enum text_kind kind, const char *code, const struct example *example)
{
    char text[512];
    snprintf(text, sizeof text, "%s%s", kind == TEXT_ARGUMENTS ? " " : "", example->text);
    for (char *at = text; kind == TEXT_ARGUMENTS && (at = strchr(at, ' '));)
        *at = '\n';
    if (kind <= TEXT_SETTINGS)
        mentions_blank_comments(text);
    struct evidence evidence = {4, .count = 2, .texts = {{TEXT_CODE, "a.py", code}, {kind, "b", text}}};
    char *variables[] = {text, NULL};
    if (kind == TEXT_VARIABLE) {
        evidence.count = 1;
        evidence.variables = variables;
    }
    struct signs signs = {0};
    judge_evidence(&evidence, &signs);
    enum sign_kind found = signs_strongest(&signs, false);
    if (found != example->kind || (found != SIGN_NONE && signs.of[found].devices != example->devices))
        fail_msg("`%s` gives sign %d, %#jx", example->text, found,
                 found == SIGN_NONE ? 0 : (uintmax_t)signs.of[found].devices);
}

#define EXPECT(kind, code, ...)                                                                    \
    for (const struct example *each = (struct example[]){__VA_ARGS__, {NULL}}; each->text; each++) \
    expect(kind, code, each)

#define EXPECT_ALL(kind, code, sign, devices, ...)                                     \
    for (const char *const *each = (const char *[]){__VA_ARGS__, NULL}; *each; each++) \
    expect(kind, code, &(struct example){*each, sign, devices})

#define EXPECT_NONE(kind, code, ...) EXPECT_ALL(kind, code, SIGN_NONE, 0, __VA_ARGS__)

TEST(a_command_line_names_devices)
{
    EXPECT_ALL(TEXT_ARGUMENTS, "", SIGN_OPTION, 2, "cuda:1", "--device=1", "--device cuda:1", "-device=1",
               "--gpuId 1", "--GPU=1", "--use-gpu-id 1", "--gpu_to_use 1", "--device-ordinal 1",
               "--main-gpu 1", "--cuda_device 1", "--on=/gpu:1", "--device CUDA1", "--args a=b,device=cuda:1",
               "-init_hw_device cuda=cu:1");
    EXPECT_ALL(TEXT_ARGUMENTS, "", SIGN_OPTION, 12, "--gpu_ids 2,3", "--gpu-ids 2 3 --lr 1",
               "trainer.devices=[2,3]", "--devices 2-3", "+devices 2,3");
    EXPECT(TEXT_ARGUMENTS, "", {"--gpu 0", SIGN_OPTION, 1}, {"--device cuda:0", SIGN_NONE});
}

TEST(small_numbers_could_be_devices)
{
    EXPECT_ALL(TEXT_ARGUMENTS, "", SIGN_NUMBER, 2, "1", "-d 1", "-d1", "-mg 1", "--usecublas normal 1",
               "--usecuda 1", "-gputasks 11", "--worker-id 1", "-init_hw_device cuda=mine:1",
               "--device cpu 1", "gpu1", "-ot exps=CUDA1", "--lr 0.1 1", "-- 1", "--adapter 1", "--gid 1",
               "--g=1");
    EXPECT(TEXT_ARGUMENTS, "", {"0", SIGN_NUMBER, 1}, {"in.mp4 2,3", SIGN_NUMBER, 12},
           {"-d 4", SIGN_NUMBER, 16}, {"-gputasks 0012", SIGN_NUMBER, 7});
    EXPECT_ALL(TEXT_ARGUMENTS, "set_device(args.where)", SIGN_NUMBER, 2, "--where 1", "where=1");
}

TEST(counts_sizes_and_other_numbers_are_no_sign)
{
    EXPECT_NONE(TEXT_ARGUMENTS, "", "--num_gpus 2", "--per_device_batch 2", "--ngpus 2", "--numGpus=2",
                "--n-gpu-layers 3", "--batch_size_per_gpu 2", "--gpu_count 2", "--gpu-memory-utilization 0.9",
                "--gpu -1", "--gpu 0.5", "--device cuda", "--use_gpu 1", "--cuda --epochs 3",
                "nvidia/cuda:12.4", "barracuda:2", "--gpu 99999999999999999999", "4", "1e-3", "-j 2",
                "--where 1", "--steps 1 2 3", "-d 3600", "/scratch/gpu1/a", "--tensor-parallel-size 1");
    EXPECT_NONE(TEXT_ARGUMENTS, "set_device(args.gpu)", "--seed 1 --epochs 1", "--batch-size=2", "--fold 0");
}

TEST(code_names_devices_in_many_ways)
{
    EXPECT_ALL(TEXT_CODE, "", SIGN_NAMED, 2, "x.to('cuda:1')", "x.cuda(1)", "x.to(1)",
               "torch.device(\"cuda\", 1)", "torch.device('cuda', index=1)", "torch.cuda.set_device( 1 )",
               "GPU = 1", "dev = 1", "gpu_id: int = 1", "jax.devices()[1]", "jax.devices('gpu')[1]",
               "use(gpus[1], 'GPU')", "Trainer(devices=[1])", "device_map={'': 1}",
               "tf.device('/device:GPU:1')", "add_argument('--gpu', '-g', type=int,\n    default=1)",
               "os.getenv(\"GPU\", \"1\")", "CUDA.device!(1)", "{'DeviceIndex': '1'}", "print('#', 'cuda:1')",
               "cudaSetDevice(1)", "a = \"\"\"\ndevice: 1\n\"\"\"", "run('tool --gpu 1')",
               "N = 1\nset_device(N)", "i = 1\ndevice('cuda', i)",
               "add('--at', default=1)\nf'cuda:{args.at}'", "to_gpu(res, 1, index)",
               "add('--gpu', dest='g', help='(any)', default=1)", "cuDeviceGet(byref(d), 1)",
               "SetDevice(ctypes.c_int(1))");
    EXPECT_ALL(TEXT_CODE, "", SIGN_COMPUTED, 0, "f'cuda:{mine}'", "'cuda:' + str(n)", "'/gpu:%d' % n",
               "n = int(input())", "devices()[-1]", "set_device(mine)", "devices()[n]", "f'cuda:{args.seed}'",
               "device('cuda', n)", "Device(int(environ['SLURM_ARRAY_TASK_ID']))");
    EXPECT_ALL(TEXT_CODE, "", SIGN_VARIES, 0, "gpu = task % 4", "x.cuda(args.fold%n)",
               "gpu_id = random.choice(free)");
    EXPECT(TEXT_CODE, "", {"run(['nvidia-smi', '-q'])", SIGN_MEMORY}, {"exec(input())", SIGN_UNREADABLE},
           {"gpu = 0 if small else 1", SIGN_NAMED, 3}, {"nvmlDeviceGetMemoryInfo(h)", SIGN_NONE});
}

TEST(code_that_takes_any_gpu_shows_no_sign)
{
    EXPECT_NONE(TEXT_CODE, "", "x.to('cuda')", "x.to('cuda:0')", "x.cuda()", "x  # try cuda:1",
                "def f():\n    '''Use cuda:1.\n    '''", "add('--a', help='as in cuda:1')",
                "Trainer(devices=2)", "if device_count() > 1: pass", "if len(gpus) == 1: pass",
                "train(net, device, 1)", "cat((x.cuda(), y), 1)", "f(x.to('cuda'), 1)",
                "torch.cuda.manual_seed(1)", "std_dev = 1", "print('on GPU 1')", "n_gpu = 1",
                "f'cuda:{args.gpu}'", "f'cuda:{local_rank}'", "x.to('cuda:4')", "discard(1)",
                "if gpu == 1: pass", "use_cuda = 1", "add('--device', default='')\nadd('--seed', default=1)",
                "os.system('nvidia-smi')", "to_device(f(x, 1))", "x.cuda()[1]", "x.to(device)[1]",
                "set_device(device)", "n = 0\nset_device(n)", "set_device(rank % n)", "get_device_name(i)",
                "device = '%s %s' % pair", "x.cuda(non_blocking=True)", "'cuda:%d' % args.gpu",
                "max_memory={0: '9GiB', 'cpu': 1}");
}

TEST(settings_name_devices_in_any_format)
{
    EXPECT_ALL(TEXT_SETTINGS, "", SIGN_NAMED, 2, "device: 1", "device: '1'  # the free one", "{\"gpu_id\":1}",
               "[gpu]\nid = 1", "gpus:\r\n  - 1\r\n", "<device>1</device>", "GPU 1", "device: &free 1",
               "device:\n  type: cuda\n  index: 1");
    EXPECT_ALL(TEXT_SETTINGS, "", SIGN_NAMED, 5, "gpus:\n  - 0\n  - 2\n", "gpus: [\"0\", \"2\"]");
    EXPECT_NONE(TEXT_SETTINGS, "", "device: 0", "device: cuda\nseed: 1", "# device: 1", "num_gpus: 1");
}

TEST(variables_name_devices_but_a_schedulers_do_not)
{
    EXPECT(TEXT_VARIABLE, "", {"GPU_ID=1", SIGN_NAMED, 2}, {"GPU=0", SIGN_NAMED, 1},
           {"MY_GPUS=2,3", SIGN_NAMED, 12}, {"CUDA_DEVICE= 1\r", SIGN_NAMED, 2});
    EXPECT(TEXT_VARIABLE, "set_device(int(os.environ['WHERE']))", {"WHERE=2", SIGN_NUMBER, 4},
           {"SHLVL=1", SIGN_NONE});
    EXPECT_NONE(TEXT_VARIABLE, "", "CUDA_LAUNCH_BLOCKING=1", "CUDA_DEVICE_MAX_CONNECTIONS=1",
                "SLURM_JOB_GPUS=0,1", "NVIDIA_VISIBLE_DEVICES=1,2", "GPU_DEVICE_ORDINAL=0,1", "USE_CUDA=1",
                "HOSTNAME=gpu1", "SSH_TTY=/dev/pts/1", "PATH=/opt/cuda:/bin", "SEED=1");
}

TEST(a_command_line_gives_a_rank)
{
    assert_int_equal(arguments_count("\n--rank\n0").rank, 0);
    assert_int_equal(arguments_count("\n--local-rank=2").rank, 2);
    assert_int_equal(arguments_count("\n--lr\n1\n--process_id\n50").rank, 50);
    assert_int_equal(arguments_count("\n--local_rank\n-1").rank, -1);
    assert_int_equal(arguments_count("\n--lora_rank\n8").rank, -1);
    assert_int_equal(arguments_count("\n--rank\n8\n--world-size\n16").ranks, 16);
}

TEST(a_command_line_says_how_many_cards_it_takes)
{
    assert_int_equal(arguments_count("\n--tp\n2").cards, 2);
    assert_int_equal(arguments_count("\n--tensor-parallel-size=2\n-pp\n3").cards, 6);
    assert_int_equal(arguments_count("\n--ngpu\n0\n--batch_size_per_gpu\n4").cards, 1);
}

TEST(shares_name_the_devices_that_get_one)
{
    EXPECT(TEXT_ARGUMENTS, "", {"--tensor-split 1,3", SIGN_NAMED, 2}, {"--gpu_split=0,0,20.5", SIGN_NAMED, 4},
           {"--tensor-split 1,0", SIGN_NONE}, {"--split 0.8,0.2", SIGN_NONE});
    EXPECT(TEXT_VARIABLE, "", {"LLAMA_ARG_TENSOR_SPLIT=10,30", SIGN_NAMED, 2});
    EXPECT(TEXT_CODE, "", {"Llama(tensor_split=[0.25, 0.75])", SIGN_NAMED, 2},
           {"tensor_split(x, 2)", SIGN_NONE});
    EXPECT(TEXT_SETTINGS, "", {"gpu_split:\n  - 10\n  - 30\n", SIGN_NAMED, 2});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_command_line_names_devices),
        cmocka_unit_test(small_numbers_could_be_devices),
        cmocka_unit_test(counts_sizes_and_other_numbers_are_no_sign),
        cmocka_unit_test(code_names_devices_in_many_ways),
        cmocka_unit_test(code_that_takes_any_gpu_shows_no_sign),
        cmocka_unit_test(settings_name_devices_in_any_format),
        cmocka_unit_test(variables_name_devices_but_a_schedulers_do_not),
        cmocka_unit_test(a_command_line_gives_a_rank),
        cmocka_unit_test(a_command_line_says_how_many_cards_it_takes),
        cmocka_unit_test(shares_name_the_devices_that_get_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
