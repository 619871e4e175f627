"""mindspore_checkpoints.py CKPT FOLDER SLICE_KIB: MindSpore loads the file, and saves it again in two ways."""

import json
import sys

import mindspore
import numpy as np
from mindspore.train import serialization

source, folder, serialization.SLICE_SIZE = sys.argv[1], sys.argv[2], int(sys.argv[3])
mindspore.set_device("CPU")
loaded = mindspore.load_checkpoint(source)
weights = [{"name": name, "data": tensor} for name, tensor in loaded.items()]
mindspore.save_checkpoint(weights, f"{folder}/again.ckpt")
moments = [{"name": "adam_m.model.norm_out.weight", "data": mindspore.Tensor(np.zeros(3, np.float32))}]
mindspore.save_checkpoint(
    weights + moments, f"{folder}/trained.ckpt", append_dict={"epoch": 3, "note": "x"}, crc_check=True
)
print(json.dumps({name: list(tensor.shape) for name, tensor in loaded.items()}))
