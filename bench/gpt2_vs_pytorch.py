"""Times GPT-2 124M training steps in Lockstep and in PyTorch: compare.py, for that workload alone.

PyTorch runs eagerly and compiled. Its model is transformers' on the CPU, if that is installed, and
otherwise plain_gpt2.py, so PyTorch is all that this needs.

    python3 bench/gpt2_vs_pytorch.py --precision bf16
    python3 bench/gpt2_vs_pytorch.py --device cuda --precision fp16 --batch 32 --length 1024
"""

import argparse
import importlib.util
import sys
from pathlib import Path

import compare
from recipes import runs


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--program", type=Path, default=runs.PROGRAM)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["fp32", "bf16", "fp16"], default="bf16")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=256)
    parser.add_argument("--steps", type=int, help="timed steps a run: 4, or 20 on a GPU")
    parser.add_argument("--repeats", type=int, help="runs of each system: 3, or 1 on a GPU")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    parser.add_argument(
        "--once", action="store_true", help="one cold step each, for a slow baseline"
    )
    parser.add_argument(
        "--patience", type=float, default=900, help="seconds for a warm-up or a run"
    )
    parser.add_argument("--output", type=Path, help="a folder that keeps Lockstep's log")
    parser.add_argument("--toy", action="store_true", help="only check that the script works")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    on_gpu = arguments.device == "cuda"
    options = compare.parse_arguments(["--workloads", "gpt2", "--device", arguments.device])
    vars(options).update(
        vars(arguments),
        steps=arguments.steps or (20 if on_gpu else 4),
        repeats=arguments.repeats or (1 if on_gpu else 3),
    )
    is_plain = on_gpu or arguments.toy or importlib.util.find_spec("transformers") is None
    options.contenders = ["plain", "plain-compiled"] if is_plain else ["eager", "compiled"]
    if arguments.no_compile or arguments.once or arguments.toy:
        del options.contenders[1]
    if arguments.once:
        vars(options).update(warm_up=0, steps=1, repeats=1)
    if arguments.toy:
        vars(options).update(batch=2, warm_up=1, steps=1, repeats=1, rival_device="cpu")
    return compare.compare(options)


if __name__ == "__main__":
    sys.exit(main())
