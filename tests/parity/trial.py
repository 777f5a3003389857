"""One model and its data, trained by PyTorch once, to hold any number of Lockstep's runs to."""

import reference
import torch
from check import TINY, differences
from checkpoint_files import read_checkpoint

# Batches of 5, 5 and 2, so that some ranks go without. One row has a single token.
LENGTHS = [17, 3, 32, 9, 26, 1, 31, 12, 2, 21, 32, 5]
DECK_KEYS = {"batch_size": "batch.size", "lr": "optimizer.lr", "steps": "train.steps"}


class Trial:
    def __init__(self, family, start, examples, folder, **recipe):
        """`start` is a folder or a hub name, and `recipe` goes to reference.train."""
        self.family, self.examples = family, examples
        shard = folder / family.data_file
        family.write_shard(shard, examples)
        self.deck = [
            TINY / "deck.yaml",
            f"task={family.task}",
            f"model.from={start}",
            f"data.train={shard}",
            f"data.valid={shard}",
            *family.settings,
            *(f"{DECK_KEYS[name]}={value}" for name, value in recipe.items() if name in DECK_KEYS),
        ]
        self.trained, _ = family.load(start)
        make_optimizer = recipe.pop("make_optimizer", reference.adamw)

        def keep_optimizer(*arguments):
            self.optimizer = make_optimizer(*arguments)
            return self.optimizer

        self.steps = reference.train(
            family, self.trained, examples, make_optimizer=keep_optimizer, **recipe
        )

    @classmethod
    def of_random_model(cls, family, folder, head_size=8, lengths=LENGTHS, **options):
        model = family.random_model(3, **family.config(head_size, max(lengths)) | options)
        family.save(model, folder / "start")
        # Wider models take smaller steps, or they would magnify rounding from one to the next.
        lr = 3e-3 * 8 / head_size
        return cls(family, folder / "start", family.examples(4, lengths), folder, lr=lr)

    def train(self, program, *overrides, **options):
        """Later overrides of a key replace earlier ones."""
        settings = dict(word.split("=", 1) for word in [*self.deck[1:], *overrides])
        deck = [self.deck[0], *(f"{key}={value}" for key, value in settings.items())]
        return program.train(deck=deck, **options)

    def check_steps(self, run, precision="fp32"):
        faults = differences(run.steps, self.steps, precision)
        assert not faults, "\n".join(faults)

    def check_gradients(self, run):
        """Adam hides a constant factor from the weights, but not from its first moments."""
        ours = read_checkpoint(run.output, "first_moment")
        state = self.optimizer.state
        parameters = self.trained.named_parameters(remove_duplicate=False)
        stored = self.family.as_stored({name: state[each]["exp_avg"] for name, each in parameters})
        theirs = {name: stored[name] for name in ours}
        assert sum(map(torch.numel, theirs.values())) == sum(map(torch.numel, state))
        # Some gradients are zero but for rounding, as that of a key's bias is.
        noise = 1e-5 * max(moment.norm() for moment in theirs.values())
        for name, moment in theirs.items():
            error = (torch.from_numpy(ours[name]) - moment).norm()
            assert error <= 1e-3 * moment.norm() + noise, name

    def check_export(self, run):
        """In transformers, an fp32 run's model gives our metrics and PyTorch's outputs."""
        exported, unexpected = self.family.load(run.output / "model")
        assert not unexpected, unexpected
        faults = differences(run.evals, [reference.evaluate(self.family, exported, self.examples)])
        assert not faults, "\n".join(faults)
        with torch.no_grad():
            ours, theirs = (
                self.family.outputs(model, self.examples[:1]) for model in (exported, self.trained)
            )
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)
