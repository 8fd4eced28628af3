"""A script that test_runtimes.py runs in its own folder, with only the packages from `make runtimes` to import."""

import json
import runpy
from pathlib import Path

import cv2
import numpy as np
import onnxruntime


def in_onnxruntime(model, batches, output):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return [session.run([output], {"image": batch})[0].tolist() for batch in batches]


def in_opencv(model, batches, output):
    network, scores = cv2.dnn.readNetFromONNX(model), []
    for batch in batches:
        network.setInput(batch)
        scores.append(network.forward(output).tolist())
    return scores


results = {"versions": [onnxruntime.__version__, cv2.__version__], "onnxruntime": {}, "opencv": {}}
for path in Path().glob("*.onnx"):
    images = np.load(path.with_suffix(".npy"))
    names = [output.name for output in onnxruntime.InferenceSession(path.name).get_outputs()]
    for runtime, run in (("onnxruntime", in_onnxruntime), ("opencv", in_opencv)):
        results[runtime][path.stem] = run(path.name, [images[:1], images], "probabilities")
        for output in {"unfamiliarity", "defect_map"}.intersection(names):
            results[runtime][f"{path.stem} {output}"] = run(path.name, [images], output)[0]

docs = runpy.run_path("classify.py")
cases = json.loads(Path("cases.json").read_text())
results["pixels"] = [docs["prepare"](Path(name).read_bytes(), recipe).ravel().tolist() for name, recipe in cases]
results["answer"] = docs["load"]("plain-fp32.onnx")(Path("wide.png").read_bytes())
print(json.dumps(results))
