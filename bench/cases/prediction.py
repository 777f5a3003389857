"""`lockstep predict --input`, beside transformers on all the prompts at once; and loading."""

import json
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pytorch.settings import Job
from recipes import workloads
from recipes.examples import QUANTILES
from recipes.workloads import WORKLOADS, Workload

from cases import llama_cpp, setup
from cases.prompts import draw_prompts
from cases.timing import Bench, Case, Outcome, Row, same_count

TOY_PROMPTS, TOY_TOKENS = 3, 6
PROMPT_LENGTHS = (4, 8, 14, 20, 28, 44, 56, 62, 64)


@dataclass(frozen=True)
class Request:
    workload: Workload
    prompts: int
    new_tokens: int = 0  # an encoder writes none
    sampling: dict[str, float] = field(default_factory=dict)  # both sides have the same names

    def title(self) -> str:
        parts = [self.workload.title, f"{self.prompts} prompt{'s' * (self.prompts > 1)}"]
        parts += [f"{self.new_tokens} new tokens"] * (self.new_tokens > 0)
        return ", ".join(parts + [f"{key} {value}" for key, value in self.sampling.items()])


def prompted(name: str, **changes: Any) -> Workload:  # noqa: ANN401
    return replace(WORKLOADS[name], lengths=PROMPT_LENGTHS, max_length=128, **changes)


GPT2 = prompted("gpt2")
LLAMA = prompted("chat", title="SmolLM2-135M", task="causal_lm")
REQUESTS = {
    "gpt2-1": Request(GPT2, 1, 64),
    "gpt2-32": Request(GPT2, 32, 64),
    "gpt2-long": Request(replace(GPT2, lengths=(768,) * len(QUANTILES), max_length=1024), 2, 16),
    "sampling": Request(GPT2, 8, 64, {"temperature": 0.8, "top_k": 50, "top_p": 0.95}),
    "llama-1": Request(LLAMA, 1, 64),
    "llama-32": Request(LLAMA, 32, 32),
    "xlnet": Request(prompted("xlnet"), 8, 16),
    "fid": Request(replace(WORKLOADS["fid"], passages=4), 4, 10),
    "xlm-r": Request(prompted("xlm-r"), 64),
    "extractive": Request(WORKLOADS["extractive"], 16),
}


def make_job(bench: Bench, request: Request) -> tuple[Job, list[object]]:
    """The peer's job, and Lockstep's command for the same."""
    settings = setup.settings_for(bench, request.workload)
    setup.give_tokenizer(settings, request.new_tokens)
    prompts = draw_prompts(request.workload, request.prompts)
    settings.examples = [prompt.example for prompt in prompts]
    settings.batch = request.prompts
    file = settings.folder / "prompts.jsonl"
    file.write_text("".join(json.dumps(prompt.record) + "\n" for prompt in prompts))
    sections: dict[str, Any] = {}
    if request.new_tokens:
        sections["predict"] = {"max_tokens": request.new_tokens} | request.sampling
    if request.workload.task == "dialogue":
        sections["dialogue"] = {"layout": "eos"}
    command = setup.command_for(bench, settings, "predict", **sections)
    return Job(settings, request.new_tokens, request.sampling), [*command, "--input", file]


def least_of(request: Request) -> Request:
    """One prompt, as short as can be, for one token."""
    workload = replace(request.workload, lengths=(2,) * len(QUANTILES))
    workload = replace(workload, passages=min(workload.passages, 1))
    return replace(request, workload=workload, prompts=1, new_tokens=min(request.new_tokens, 1))


def answer_in(line: str) -> list[str]:
    """Its words, its likeliest fillers, or the number of its best sentence."""
    record = json.loads(line)
    if "fillers" in record:
        return [setup.spelled([fillers[0]["id"]]) for fillers in record["fillers"]]
    if "logits" in record:
        return [setup.spelled([record["logits"].index(max(record["logits"]))])]
    return next(record[key] for key in ("reply", "answer", "text") if key in record).split()


def same_answers(output: str, theirs: list[list[int]] | int) -> str:
    """Rounding and sampling can change an answer, but not its length. llama.cpp gives a count."""
    answers = list(map(answer_in, output.splitlines()))
    # An answer's text may leave out its special tokens.
    check = partial(same_count("tokens", tolerance=0.1), sum(map(len, answers)))
    if isinstance(theirs, int):
        return check(theirs)
    pairs = zip(answers, theirs, strict=True)
    equal = sum(ours == setup.spelled(ids).split() for ours, ids in pairs)
    return f"{check(sum(map(len, theirs)))}; {equal} of {len(theirs)} answers equal"


def predict(request: Request, bench: Bench) -> list[Row]:
    if bench.options.toy:
        sizes = min(request.prompts, TOY_PROMPTS), min(request.new_tokens, TOY_TOKENS)
        request = Request(workloads.as_toy(request.workload), *sizes, request.sampling)
    elif bench.options.device == "cuda" and request.workload.lengths == PROMPT_LENGTHS:
        # A GPU writes 64 tokens in less time than its start-up varies by.
        longer = (
            replace(request.workload, max_length=1024) if request.new_tokens else request.workload
        )
        request = replace(request, workload=longer, new_tokens=12 * request.new_tokens)
    jobs, commands = zip(
        *(make_job(bench, each) for each in (least_of(request), request)), strict=True
    )
    peers = {"transformers": bench.peer("pytorch.inference:Predictor", jobs)}
    absent = []
    if request.workload.task == "causal_lm" and not request.sampling:
        if llama_cpp.is_installed():
            peers["llama.cpp"] = llama_cpp.contender(bench, jobs)
        else:
            absent = [
                Row(request.title(), "llama.cpp", note=f"{llama_cpp.PROGRAM} is not on the PATH")
            ]
    rows = bench.race(
        request.title(), lambda is_whole: bench.run(*commands[is_whole]), peers, same_answers
    )
    return rows + absent


def load(workload: Workload, bench: Bench) -> list[Row]:
    """The least job is that of a toy, so what remains is the loading of the weights."""
    workload = setup.sized(bench, workload)
    requests = [least_of(Request(each, 1, 1)) for each in (workloads.as_toy(workload), workload)]
    jobs, commands = zip(*(make_job(bench, each) for each in requests), strict=True)

    def lockstep(is_whole: bool) -> Outcome:
        return bench.run(*commands[is_whole])

    peers = {"transformers": bench.peer("pytorch.inference:Loader", jobs)}
    return bench.race(f"{workload.title}, to its first token", lockstep, peers, same_answers)


CASES: dict[str, Case] = {
    **{f"predict-{name}": partial(predict, request) for name, request in REQUESTS.items()},
    "load-gpt2": partial(load, GPT2),
    "load-llama": partial(load, LLAMA),
}
