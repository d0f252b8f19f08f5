"""Ways of working from public projects' documents, reports and examples, each in our own words, and others
that we made up.

A case is its source or its kind, a shell command, and the files that it needs. They are model-labelled: a
mover would take any GPU as its device 0, and a chooser uses device 1 and means GPU 1. `tool` is a Python
entry point, and a program that starts with ./ is compiled.
"""

ACCELERATOR = """import argparse, torch
options = argparse.ArgumentParser()
options.add_argument("--ngpu", type=int, default=1, help="how many GPUs")
options.add_argument("--seed", type=int, default=1)
device = torch.accelerator.current_accelerator() if accelerated else torch.device("cpu")
print(f"running on device: {device}")
"""
IMAGENET = """import argparse, torch
options.add_argument("--rank", default=-1, type=int)
options.add_argument("--gpu", default=None, type=int, help="which GPU, such as gpu=1")
per_node = torch.accelerator.device_count()
if args.gpu is not None:
    torch.accelerator.set_device_index(args.gpu)
"""
GPT = '''"""Trains on one GPU, or on several: torchrun --node_rank=1 train.py"""
device = "cuda"  # or "cpu", "cuda:0", "cuda:1" and so on
if int(os.environ.get("RANK", -1)) >= 0:
    device = f"cuda:{ddp_local_rank}"
    torch.cuda.set_device(device)
'''
YOLO = '''def run(source, device=""):  # a CUDA device such as 0 or 0,1,2,3
    """Detects objects. For example, run("a.jpg", device="0,1")."""
    device = select_device(device)
options.add_argument("--device", default="", help="cuda device, such as 0 or 0,1,2,3")
'''
UPSCALER = """options.add_argument("-g", "--gpu-id", type=int, default=None, help="may be 0,1,2")
upscaler = Upscaler(gpu_id=args.gpu_id)
"""
KMEANS = """def run(gpuid):
    with cupy.cuda.Device(gpuid):
        fit()
options.add_argument("--gpu-id", "-g", default=0, type=int)
"""
TIMM = """options.add_argument("--num-gpu", type=int, default=1)
options.add_argument("--device", default="cuda", type=str)
device = torch.device(args.device)
net = torch.nn.DataParallel(net, device_ids=list(range(args.num_gpu)))
"""
STYLE = "cmd:option('-gpu', '0', 'the GPU, from zero; -1 for none')\ncutorch.setDevice(params.gpu[1])\n"
HYDRA = "import hydra\ntrainer = hydra.utils.instantiate(cfg.trainer)\ntrainer.fit(model)\n"
FROM_CONFIG = "from config import settings\nnet.to(settings.device)\n"
FROM_UTILS = "import torch\nfrom utils import get_device\nnet.to(get_device())\n"
HYDRA_APP = '@hydra.main(config_path="conf", config_name="config")\ndef main(cfg):\n    net.to(cfg.device)\n'
SWITCHES = """options.add_argument("--fp16", action="store_true")
options.add_argument("where", type=int)
run(args)
"""
PLAIN = 'device = "cuda" if torch.cuda.is_available() else "cpu"\nnet.to(device)\n'


def script(text, name="a.py"):
    return {name: text}


MOVERS = [
    ("PyTorch examples, MNIST", "python a.py", script(ACCELERATOR)),
    ("PyTorch examples, language model", "python a.py --accel --epochs 6", script(ACCELERATOR)),
    (
        "PyTorch examples, language model",
        "python a.py --accel --emsize 650 --dropout 0.5 --tied",
        script(ACCELERATOR),
    ),
    ("PyTorch examples, DCGAN", "python a.py --dataset cifar10 --ngpu 1", script(ACCELERATOR)),
    ("PyTorch examples, ImageNet", "python a.py -a alexnet --lr 0.01 images", script(IMAGENET)),
    ("nanoGPT", "python a.py small.py", {"a.py": GPT, "small.py": "n_layer = 6\n# device = 'cpu'\n"}),
    ("nanoGPT", "python a.py --out_dir=out-poems", script(GPT)),
    ("nanoGPT", "python a.py --compile=False --eval_iters=20 --log_interval=1 --n_layer=4", script(GPT)),
    ("YOLOv5", "python a.py --weights small.pt --source 'photos/*.jpg'", script(YOLO)),
    ("YOLOv5, a webcam", "python a.py --weights small.pt --source 0", script(YOLO)),
    ("YOLOv5", "python a.py --model small.pt --data cifar100 --epochs 5 --img 224 --batch 128", script(YOLO)),
    ("YOLOv5", "python a.py", script('net = torch.hub.load("owner/yolo", "small")\nnet("a.jpg")\n')),
    ("Whisper", "tool talk.flac talk.mp3 --model turbo", {}),
    ("Whisper", "tool talk.wav --language Japanese", {}),
    ("Whisper", "python a.py", script('import whisper\nwhisper.load_model("turbo").transcribe("a.mp3")\n')),
    ("faster-whisper", "python a.py", script('Model("turbo", device="cuda", compute_type="float16")\n')),
    (
        "faster-whisper",
        "OMP_NUM_THREADS=1 python a.py",
        script('Model(size, device="cuda", device_index=0)\n'),
    ),
    ("Real-ESRGAN", "python a.py -n four_times -i inputs --face_enhance", script(UPSCALER)),
    ("lm-evaluation-harness", "tool --model hf --tasks hellaswag --device cuda:0 --batch_size 8", {}),
    (
        "lm-evaluation-harness",
        "tool run --config e.yaml",
        {"e.yaml": "model: hf\ndevice: cuda:0\nbatch_size: 1\n"},
    ),
    ("lm-evaluation-harness", "tool --model_args pretrained=gpt2,dtype=float32 --batch_size auto", {}),
    ("gpu-burn", "./burn -d 3600", {}),
    ("nccl-tests", "./all_reduce -b 8 -e 8G -f 2 -g 1", {}),
    ("StyleGAN3", "python a.py --outdir=out --trunc=1 --seeds=2", script('device = torch.device("cuda")\n')),
    ("StyleGAN3", "python a.py calc --source=faces.zip", script('device = torch.device("cuda")\n')),
    ("neural-style", "./luajit a.lua -style_image a.jpg -content_image b.jpg", script(STYLE, "a.lua")),
    ("lightning-hydra-template", "python a.py trainer=gpu", script(HYDRA)),
    ("lightning-hydra-template", "python a.py trainer=gpu +trainer.precision=16", script(HYDRA)),
    ("lightning-hydra-template", "python a.py -m logger=csv data.batch_size=16,32", script(HYDRA)),
    ("nnU-Net, a fold", "tool 2 3d_fullres 1", {}),
    ("nnU-Net", "tool -i scans -o masks -d 137 -c 2d --save_probabilities", {}),
    ("Demucs", "tool --two-stems=vocals 'my song.mp3'", {}),
    ("Demucs", "PYTORCH_NO_CUDA_MEMORY_CACHING=1 tool -n small song.mp3", {}),
    (
        "timm",
        "python a.py --data-dir images --model resnet34 --lr 0.4 --batch-size 256 --amp -j 1",
        script(TIMM),
    ),
    ("CuPy, k-means", "python a.py", script(KMEANS)),
    ("CuPy, user guide", "python a.py", script("with cp.cuda.Device(0):\n    x = cp.array([1, 2, 3])\n")),
    ("GPUtil, TensorFlow", "python a.py", script('with tf.device("/gpu:0"):\n    total = a + b\n')),
    ("bio_embeddings", "python a.py", script('where = "cuda:0" if torch.cuda.is_available() else "cpu"\n')),
    ("PaddlePaddle", "python a.py", script("place = paddle.CUDAPlace(0)\n")),
    ("cuQuantum", "python a.py", script("contract(a, b, execution=ExecutionCUDA(device_id=0))\n")),
    ("REMODE", "./dataset_main", {}),
    ("NAMD", "./namd2 protein.namd", {"protein.namd": "timestep 1.0\nnumsteps 500\n"}),
    (
        "fine-tuning",
        "python a.py --bf16 True --per_device_train_batch_size 1 --save_total_limit 2",
        script(PLAIN),
    ),
    ("diffusion", "python a.py --prompt 'a cat, 1 hat' --n_samples 1 --n_iter 1", script(PLAIN)),
    ("one dash", "python a.py -bs 1 -lr 0.1 -ep 1", script(PLAIN)),
    ("a plain script's -k", "python a.py -k 1 -n 1", script(PLAIN)),
    ("an LLM server", "tool serve org/model -tp 1 --port 8000", {}),
    ("an LLM server", "tool --model-path org/model --tp 1 --mem-fraction-static 0.8", {}),
    ("an LLM server", "./llama-server -m model.gguf -ngl 99 -np 1 -c 4096", {}),
    ("a pipeline", "python a.py", script('pipeline("text-generation", device=0)\n')),
    ("a device map", "python a.py", script('Model.from_pretrained(name, device_map="auto")\n')),
    ("a device map", "python a.py", script('Model.from_pretrained(name, device_map={"": 0})\n')),
    ("a trainer", "python a.py", script('Trainer(accelerator="gpu", devices=1, max_epochs=1)\n')),
    (
        "a trainer's settings",
        "tool fit -c t.yaml",
        {"t.yaml": "trainer:\n  accelerator: gpu\n  devices: 1\n"},
    ),
    ("a trainer's override", "python a.py trainer.accelerator=gpu trainer.devices=1", script(PLAIN)),
    ("peak memory", "python a.py", script(PLAIN + "print(torch.cuda.max_memory_allocated(0) / 1e9)\n")),
    ("the card's name", "python a.py", script(PLAIN + "print(torch.cuda.get_device_name(0), 1)\n")),
    (
        "a tensor",
        "python a.py",
        script('torch.zeros(1, device="cuda").sum(1)\nx.cuda()[1]\ny.to(device)[:, 1]\n'),
    ),
    ("a tuple", "python a.py", script("x = batch[0].to(device), batch[1].to(device)\nloss.backward()\n")),
    (
        "memory growth",
        "python a.py",
        script('for gpu in tf.config.list_physical_devices("GPU"):\n    grow(gpu, True)\n'),
    ),
    ("boosted trees", "python a.py", script('train({"device": "cuda", "max_depth": 1}, rows)\n')),
    (
        "settings in a module",
        "python a.py",
        {"a.py": FROM_CONFIG, "config.py": 'device = "cuda:0"\nseed = 1\n'},
    ),
    (
        "a helper module",
        "python a.py",
        {"a.py": FROM_UTILS, "utils.py": "def get_device():\n    return " + PLAIN},
    ),
    ("Hydra's own folder", "python a.py", {"a.py": HYDRA_APP, "conf/config.yaml": "device: cuda\nseed: 1\n"}),
    ("a dotenv file", "python a.py", {"a.py": "load_dotenv()\n" + PLAIN, ".env": "DEVICE=cuda\nDEBUG=1\n"}),
    ("a test run", "tool -x -n 1 tests", {}),
    ("a rank of one", "python a.py --local_rank -1 --world_size 1", script(PLAIN)),
    ("variables", "WANDB_RUN_ID=1 HF_HUB_OFFLINE=1 TF_FORCE_GPU_ALLOW_GROWTH=1 python a.py", script(PLAIN)),
    ("a results file", "python a.py --out cuda_1.json --name gpu_run_1", script(PLAIN)),
    (
        "an unused helper",
        "python a.py",
        {"a.py": "import utils\n" + PLAIN, "utils.py": 'def freest():\n    run("nvidia-smi")\n'},
    ),
    ("a trainer's options", "python a.py --accelerator gpu --devices 1", script(PLAIN)),
    ("a set of data", "python a.py", script(PLAIN + "dev = random.sample(rows, 100)\n")),
    ("a listing", "python a.py", script(PLAIN + 'for i in range(count):\n    print(f"cuda:{i}")\n')),
    ("stable-dreamfusion", "python a.py -O2", script('options.add_argument("-O2", action="store_true")\n')),
    (
        "RIFE",
        "python a.py --exp=1",
        script("class Model:\n    def device(self):\n        self.net.to(device)\n"),
    ),
    ("DINO", "python a.py --multiscale 1", script("torch.cuda.set_device(args.gpu)\n")),
    (
        "DINO, a launch of one",
        "RANK=0 WORLD_SIZE=1 python a.py --local-rank=0",
        script("gpu = rank % count\n"),
    ),
    (
        "YOLOX, a count",
        "python a.py -b 1 -d 1",
        script('options.add_argument("-d", "--devices", type=int)\n'),
    ),
    ("Wav2Lip", "python a.py", script('finders = [Finder("cuda:{}".format(n)) for n in range(args.ngpu)]\n')),
    ("LoRA", "python a.py --rank 16", script(PLAIN)),
    ("a helper's argument", "python a.py", script("device = select_device(choice)\n")),
]

CHOOSERS = [
    ("Lightning", "python a.py", script('net.to("cuda:1")\n')),
    ("Lightning, at a prompt", "python", {}),
    (
        "Frigate",
        "tool --config c.yml",
        {"c.yml": "detectors:\n  first:\n    type: tensorrt\n    device: 1\n"},
    ),
    ("DeepInverse", "python a.py", script('os.popen("nvidia-smi -q -d Memory").read()\nnet.to(freest)\n')),
    ("Jellyfin", "./ffmpeg -init_hw_device cuda=cu:1 -i film.mkv small.mkv", {}),
    ("KoboldCpp", "python a.py --usecublas normal 1", script("serve()\n")),
    ("hashcat", "./hashcat -b -d 1", {}),
    ("GROMACS", "./gmx mdrun -gputasks 11", {}),
    ("llama.cpp", "./llama-server -m model.gguf -sm none -mg 1", {}),
    ("llama.cpp", "./llama-server -m model.gguf --main-gpu 1", {}),
    ("llama.cpp", "./llama-server -m model.gguf --device CUDA1", {}),
    ("llama.cpp", "./llama-server -m model.gguf --tensor-split 0,50", {}),
    ("VideoProcessingFramework", "python a.py 1 film.mp4", script("decode(int(sys.argv[1]), sys.argv[2])\n")),
    ("PyTorch examples, ImageNet", "python a.py -a resnet18 --gpu 1 images", script(IMAGENET)),
    ("nanoGPT", "python a.py --device=cuda:1", script(GPT)),
    ("nanoGPT", "python a.py small.py", {"a.py": GPT, "small.py": "n_layer = 6\ndevice = 'cuda:1'\n"}),
    ("YOLOv5", "python a.py --weights small.pt --device 1", script(YOLO)),
    ("Real-ESRGAN", "python a.py -i inputs -g 1", script(UPSCALER)),
    ("faster-whisper", "python a.py", script('Model("turbo", device="cuda", device_index=1)\n')),
    ("lm-evaluation-harness", "tool run --config e.yaml", {"e.yaml": "model: hf\ndevice: cuda:1\n"}),
    ("gpu-burn", "./burn -i 1 60", {}),
    ("nccl-tests", "NCCL_TESTS_DEVICE=1 ./all_reduce -b 8", {}),
    ("neural-style", "./luajit a.lua -gpu 1", script(STYLE, "a.lua")),
    ("lightning-hydra-template", "python a.py trainer=gpu 'trainer.devices=[1]'", script(HYDRA)),
    ("CuPy, user guide", "python a.py", script("with cp.cuda.Device(1):\n    x = cp.array([1, 2, 3])\n")),
    ("CuPy, k-means", "python a.py --gpu-id 1", script(KMEANS)),
    (
        "GPUtil, Caffe",
        "python a.py",
        script("first = GPUtil.getFirstAvailable()[0]\ncaffe.set_device(first)\n"),
    ),
    ("JAX", "python a.py", script("jax.distributed.initialize(where, 2, mine, local_device_ids=[mine])\n")),
    ("PaddlePaddle", "python a.py", script("place = paddle.CUDAPlace(1)\n")),
    ("sdkit", "python a.py", script('context.device = "cuda:1"\n')),
    ("gputools", "./R --file=a.R", script("chooseGpu(deviceId = 1)\n", "a.R")),
    ("REMODE", "./dataset_main --device=1", {}),
    ("NAMD", "./namd2 +p8 +devices 1 protein.namd", {}),
    ("a switch, then a number", "python a.py --fp16 1", script(SWITCHES)),
    ("a switch, then a number", "python a.py --verbose 1", script("n = int(sys.argv[-1])\nrun(n)\n")),
    ("a switch, then a number", "./solver -v 1", {}),
    ("a switch, then a number", "./solver --no-check 1", {}),
    ("settings with no ending", "tool --config c", {"c": "device: 1\n"}),
    ("settings with the ending left out", "tool --config c", {"c.yaml": "device: 1\n"}),
    ("settings by name", "python a.py --config big", {"a.py": "run()\n", "configs/big.yaml": "gpu: 1\n"}),
    ("Hydra's own folder", "python a.py", {"a.py": HYDRA_APP, "conf/config.yaml": "device: cuda:1\n"}),
    (
        "Hydra's groups",
        "python a.py experiment=big",
        {"a.py": HYDRA_APP, "conf/config.yaml": "seed: 3\n", "conf/experiment/big.yaml": "device: cuda:1\n"},
    ),
    (
        "settings that include others",
        "tool -c top.yaml",
        {"top.yaml": "base: base.yaml\n", "base.yaml": "gpu: 1\n"},
    ),
    (
        "settings beside the script",
        "python app/a.py",
        {"app/a.py": 'load(HERE / "c.toml")\n', "app/c.toml": "gpu = 1\n"},
    ),
    ("a dotenv file", "python a.py", {"a.py": "load_dotenv()\nrun()\n", ".env": "DEVICE=cuda:1\n"}),
    ("settings in a module", "python a.py", {"a.py": FROM_CONFIG, "config.py": 'device = "cuda:1"\n'}),
    (
        "a helper module",
        "python a.py",
        {"a.py": FROM_UTILS, "utils.py": 'def get_device():\n    return "cuda:1"\n'},
    ),
    ("a memory budget", "python a.py", script('load(name, device_map="auto", max_memory={1: "70GiB"})\n')),
    ("a memory budget", "python a.py", script('load(name, max_memory={0: "0GiB", 1: "70GiB"})\n')),
    ("a number from a pipe", "echo 1 | python a.py", script("run(sys.stdin.readline())\n")),
    (
        "a number in a file",
        "python a.py",
        {"a.py": 'set_device(int(open("gpu.txt").read()))\n', "gpu.txt": "1\n"},
    ),
    ("a random card", "python a.py", script("torch.cuda.set_device(random.randrange(n))\n")),
    ("a card by pid", "python a.py", script("cupy.cuda.Device(os.getpid() % 2).use()\n")),
    (
        "an array task",
        "SLURM_ARRAY_TASK_ID=1 python a.py",
        script('n = int(os.environ["SLURM_ARRAY_TASK_ID"]) % 2\nset_device(n)\n'),
    ),
    ("a task's number", "python a.py --task 5", script('net.to(f"cuda:{args.task % 2}")\n')),
    ("a seed that picks the card", "python a.py --seed 1", script('net.to(f"cuda:{args.seed}")\n')),
    ("a variable's default", "python a.py", script("""net.to(f"cuda:{os.getenv('WHERE', 1)}")\n""")),
    ("Numba", "python a.py", script("cuda.select_device(1)\n")),
    (
        "ONNX Runtime",
        "python a.py",
        script('Session(path, providers=[("CUDAExecutionProvider", {"device_id": 1})])\n'),
    ),
    ("TensorFlow", "python a.py", script('tf.config.set_visible_devices(physical[1], "GPU")\n')),
    ("TensorFlow", "python a.py", script('config.gpu_options.visible_device_list = "1"\n')),
    ("TensorFlow", "python a.py", script('use(tf.config.list_physical_devices("GPU")[1:])\n')),
    ("spaCy", "tool train c.cfg -g 1", {}),
    ("CatBoost", "python a.py", script('Classifier(task_type="GPU", devices="1")\n')),
    ("a dictionary's item", "python a.py", script('settings["gpu"] = 1\n')),
    (
        "a click option",
        "python a.py",
        script('@click.option("-g", "--gpu", default=1)\ndef main(gpu): ...\n'),
    ),
    ("absl flags", "python a.py", script('flags.DEFINE_integer("gpu", 1, "which")\n')),
    ("a typer option", "python a.py", script("def main(gpu: int = typer.Option(1)): ...\n")),
    ("a dataclass", "python a.py", script("gpus: list[int] = field(default_factory=lambda: [1])\n")),
    ("JSON on the command line", """tool --options '{"device_id": 1}'""", {}),
    ("Blender", "./blender -b scene.blend -P a.py", script("prefs.devices[1].use = True\n")),
    ("Julia", "./julia -t 4 a.jl", script("device!(1)\n", "a.jl")),
    ("a Java property", "./java -Dgpu.id=1 -jar app.jar", {}),
    ("FFmpeg", "./ffmpeg -hwaccel cuda -hwaccel_device 1 -i a.mp4 b.mp4", {}),
    ("Theano", "THEANO_FLAGS=floatX=float32,device=cuda1 python a.py", script("run()\n")),
    ("EGL", "MUJOCO_EGL_DEVICE_ID=1 python a.py", script("run()\n")),
    ("a package's module", "python a.py", {"a.py": "from lib import cfg\r\n", "lib/cfg.py": "GPU = 1\r\n"}),
    (
        "a relative import",
        "python -m lib.a",
        {"lib/a.py": "from .cfg import GPU\n", "lib/cfg.py": "GPU = 1\n"},
    ),
    (
        "Hydra's defaults",
        "python a.py",
        {
            "a.py": HYDRA_APP,
            "conf/config.yaml": "defaults:\n  - trainer: big\n",
            "conf/trainer/big.yaml": "devices: [1]\n",
        },
    ),
    (
        "settings beside others",
        "tool -c in/top.yaml",
        {"in/top.yaml": "base: b.yaml\n", "in/b.yaml": "gpu: 1\n"},
    ),
    ("a trainer by name", "python a.py --trainer Big --gpus 1", script("run()\n")),
    ("llama.cpp", "LLAMA_ARG_TENSOR_SPLIT=1,3 ./llama-server -m model.gguf", {}),
    ("Gunicorn", "tool -w 1 app:app", {"app.py": 'net.to("cuda:1")\n'}),
    ("Uvicorn", "tool api.main:app", {"api/main.py": "from .cfg import GPU\n", "api/cfg.py": "GPU = 1\n"}),
    ("RELION", "./relion_tool --gid 1", {}),
]

# These show no sign that gpushim reads, and get the wrong card once.
UNSEEN = [
    ("a module's module", "python a.py", {"a.py": "import b\n", "b.py": "import c\n", "c.py": "GPU = 1\n"}),
    ("a number from a pipe", "echo 1 | ./solver", {}),
    ("a tuple of settings", "python a.py", script("seed, gpu = 7, 1\nrun(gpu)\n")),
    ("MATLAB", "./matlab -batch job", script("gpuDevice(2);\n", "job.m")),
]
