"""Writes tests/fixtures/weights: the same tensors from torch.save, and in safetensors."""

import zipfile
from collections import OrderedDict
from pathlib import Path
from unittest import mock

import torch
from safetensors.torch import save_file

FOLDER = Path(__file__).parents[1] / "fixtures" / "weights"


def main() -> None:
    shared = torch.arange(24.0).reshape(2, 3, 4)
    tensors = OrderedDict(
        whole=shared,
        part=shared[1],
        transposed=shared.permute(2, 0, 1),
        stepped=shared[:, 1:, ::3],
        repeated=shared[0, 2].expand(2, 4),
        half=(shared[0] / 3).half().t(),
        brain=(shared[0] / 3).bfloat16()[1:],
        parameter=torch.nn.Parameter(torch.tensor([1.5, -2.5])),
        scalar=torch.tensor(7.0),
        empty=torch.zeros(0, 3),
        mask=torch.ones(3, dtype=torch.bool),
        positions=torch.arange(2),
    )
    FOLDER.mkdir(exist_ok=True)
    plain = {name: tensor.detach().contiguous().clone() for name, tensor in tensors.items()}
    save_file(plain, FOLDER / "expected.safetensors")
    torch.save(tensors, FOLDER / "zip.bin")
    torch.save(tensors, FOLDER / "legacy.bin", _use_new_zipfile_serialization=False)
    wrapped = {"step": 2**40, "loss": 0.5, "model": {f"module.{k}": v for k, v in tensors.items()}}
    torch.save(wrapped, FOLDER / "wrapped.pkl", pickle_protocol=4)

    # As in a file of over 4 GiB, every size and place is in a 64-bit field.
    with (
        mock.patch("zipfile.ZIP64_LIMIT", 0),
        zipfile.ZipFile(FOLDER / "zip.bin") as narrow,
        zipfile.ZipFile(FOLDER / "zip64.bin", "w") as wide,
    ):
        for name in narrow.namelist():
            wide.writestr(zipfile.ZipInfo(name), narrow.read(name))


if __name__ == "__main__":
    main()
