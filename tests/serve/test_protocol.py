import base64
import json

import numpy as np
import pytest

from tests.models import colour_scores, picture

COLOURS = np.array([(200, 90, 0), (0, 90, 200)], np.uint8)
PIXELS = np.broadcast_to(COLOURS[:, None, None], (2, 8, 8, 3)).copy()
FILES = [picture(tuple(colour)) for colour in COLOURS.tolist()]
INFER = "/v2/models/colours/infer"


def tensor(**changes):
    return {"name": "image", "datatype": "UINT8", "shape": [2, 8, 8, 3], "data": PIXELS.ravel().tolist()} | changes


@pytest.fixture(scope="module")
def http():
    return pytest.importorskip("tritonclient.http")


@pytest.fixture
def triton(http, server):
    with http.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def test_tritons_client_reads_health_and_metadata(triton):
    assert triton.is_server_live() and triton.is_server_ready() and triton.is_model_ready("farben")
    assert "binary_tensor_data" in triton.get_server_metadata()["extensions"]
    metadata = triton.get_model_metadata("colours")
    assert metadata["inputs"] == [{"name": "image", "datatype": "UINT8", "shape": [-1, 8, 8, 3]}]
    assert metadata["outputs"] == [{"name": "probabilities", "datatype": "FP32", "shape": [-1, 3]}]
    versions = ("1", metadata["versions"][0], "2")
    assert [triton.is_model_ready("colours", version) for version in versions] == [True, True, False]
    assert not triton.is_model_ready("other")


def test_tritons_client_reads_the_configuration(http, triton):
    assert "model_configuration" in triton.get_server_metadata()["extensions"]
    config = triton.get_model_config("farben")
    assert (config["name"], config["max_batch_size"]) == ("farben", 128)
    assert config["input"] == [{"name": "image", "data_type": "TYPE_UINT8", "format": "FORMAT_NHWC", "dims": [4, 4, 3]}]
    assert config["output"] == [
        {"name": "probabilities", "data_type": "TYPE_FP32", "dims": [3]},
        {"name": "uncertain", "data_type": "TYPE_BOOL", "dims": [1]},
    ]
    assert triton.get_model_config("farben", "1") == config
    with pytest.raises(http.InferenceServerException, match="no version '2'"):
        triton.get_model_config("farben", "2")


@pytest.mark.parametrize(("datatype", "array"), [("UINT8", PIXELS), ("BYTES", np.array(FILES, object))])
def test_tritons_client_infers_at_its_defaults(http, triton, datatype, array):
    image = http.InferInput("image", list(array.shape), datatype).set_data_from_numpy(array)
    result = triton.infer("colours", [image], request_id="seven")
    np.testing.assert_allclose(result.as_numpy("probabilities"), colour_scores(COLOURS), atol=1e-5)
    assert "binary_data_size" in result.get_output("probabilities")["parameters"]
    assert result.get_response()["id"] == "seven"
    assert [result.get_response()["model_version"]] == triton.get_model_metadata("colours")["versions"]


def test_tritons_client_gets_classes_and_errors(http, triton):
    image = http.InferInput("image", [2, 1], "BYTES").set_data_from_numpy(np.array(FILES, object)[:, None])
    wanted = http.InferRequestedOutput("probabilities", class_count=2)
    classes = triton.infer("farben", [image], model_version="1", outputs=[wanted]).as_numpy("probabilities")
    score, index, label = classes[0, 1].decode().split(":")
    assert (classes.shape, index, label) == ((2, 2), "1", "grün")
    assert float(score) == pytest.approx(colour_scores(COLOURS)[0, 1], abs=1e-5)
    image.set_data_from_numpy(np.array([[FILES[0]], [b""]], object))
    with pytest.raises(http.InferenceServerException, match="Image 1: the file is empty"):
        triton.infer("colours", [image])


@pytest.mark.parametrize(
    "image",
    [
        tensor(),
        tensor(data=PIXELS.tolist(), unknown=1),
        tensor(datatype="BYTES", shape=[2], data=[base64.encodebytes(file).decode() for file in FILES]),
    ],
    ids=["flat", "nested", "base64"],
)
def test_json_both_ways(client, image):
    reply = client.post(INFER, json={"inputs": [image], "unknown": 1}).json()
    (output,) = reply["outputs"]
    assert (reply["model_name"], output["datatype"], "id" in reply) == ("colours", "FP32", False)
    np.testing.assert_allclose(np.reshape(output["data"], output["shape"]), colour_scores(COLOURS), atol=1e-5)


def test_an_outputs_own_choice_of_json_wins(client):
    outputs = [{"name": "probabilities", "parameters": {"binary_data": False, "classification": 9}}]
    request = {"inputs": [tensor()], "outputs": outputs, "parameters": {"binary_data_output": True}}
    (output,) = client.post(INFER, json=request).json()["outputs"]
    assert (output["shape"], output["data"][3].split(":")[1:]) == ([2, 3], ["2", "blue"])


def binary(size, **changes):
    return tensor(data=None, parameters={"binary_data_size": size}, **changes)


@pytest.mark.parametrize(
    ("image", "data", "status", "message"),
    [
        (tensor(name="x"), b"", 400, "one input"),
        (tensor(shape="wide"), b"", 400, "inputs.0.shape"),
        (tensor(datatype="FP32"), b"", 400, "must be UINT8"),
        (tensor(shape=[2, 3, 8, 8]), b"", 400, "8, 8, 3"),
        (tensor(shape=[0, 8, 8, 3], data=[]), b"", 400, "n > 0"),
        (tensor(shape=[10**30, 8, 8, 3]), b"", 413, "128 images"),
        (tensor(data=[1, 2]), b"", 400, "takes 384 values"),
        (tensor(data=[256] * 384), b"", 400, "0 to 255"),
        (tensor(data=[0.5] * 384), b"", 400, "0 to 255"),
        (tensor(data=[[1], 2]), b"", 400, "evenly nested"),
        (tensor(data=[0] * 2**21), b"", 413, "as binary"),
        (tensor(data=None), b"", 400, "either data or"),
        (tensor(datatype="BYTES", shape=[1], data=[7]), b"", 400, "base64"),
        (tensor(datatype="BYTES", shape=[2], data=[""]), b"", 400, "announces 2 files"),
        (binary(384), bytes(383), 400, "383 follow"),
        (binary(5, datatype="BYTES", shape=[1]), b"\2\0\0\0a", 400, "4-byte length"),
        (binary(5, datatype="BYTES", shape=[2]), b"\1\0\0\0a", 400, "4-byte length"),
    ],
)
def test_bad_tensors_are_refused(client, image, data, status, message):
    head = json.dumps({"inputs": [image]}).encode()
    response = client.post(INFER, content=head + data, headers={"Inference-Header-Content-Length": str(len(head))})
    assert (response.status_code, response.headers["content-type"]) == (status, "application/json")
    assert message in response.json()["error"]


@pytest.mark.parametrize("length", ["-1", "3", "x", "9" * 5000], ids=["negative", "long", "text", "huge"])
def test_a_bad_json_length_is_refused(client, length):
    response = client.post(INFER, content=b"{}", headers={"Inference-Header-Content-Length": length})
    assert "Inference-Header-Content-Length must be" in response.json()["error"]
