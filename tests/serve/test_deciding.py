"""A request's threshold, a model's further outputs, the metrics for drift, and thumbnails."""

import base64
import io
from urllib.parse import unquote

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from benchmarks.load.tools import metric
from kcnn.decision import FLAGS
from kcnn.metadata import Metadata
from kcnn.recipe import Recipe
from kcnn.rejecting import Reject
from kcnn.serve import Limits, create_app
from kcnn.serve.protocol import JSON_LENGTH_HEADER
from kcnn.thresholds import Goal
from tests.models import EVIDENCE, colour_model, colour_scores, picture, with_checksum, write_model
from tests.serve.test_predict import refusal
from tests.serve.test_protocol import COLOURS, tensor

FAINT_RED, WHITE = picture((150, 100, 100)), picture("white")
ODD = 'a "b"\n\\ 猫'


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("deciding") / "m.onnx"
    return write_model(path, ("red", "green", ODD), threshold=0.5, evidence=EVIDENCE, further=True)


@pytest.fixture(scope="module")
def client(model):
    with TestClient(create_app(model, device="cpu", limits=Limits(decode_memory_mb=4))) as client:
        yield client


@pytest.mark.parametrize(
    ("option", "threshold"),
    [({"threshold": 1}, 1), ({"target_precision": 0.9}, 0.6)],
)
def test_a_request_chooses_its_threshold_and_leaves_the_models_alone(client, option, threshold):
    replies = [
        client.post("/predict", params=option, content=FAINT_RED),
        client.post("/predict", data=option, files={"file": FAINT_RED}),
        client.post("/predict", json={"image": base64.b64encode(FAINT_RED).decode(), **option}),
    ]
    assert {(reply.json()["threshold"], reply.json()["uncertain"]) for reply in replies} == {
        (threshold, threshold > 0.71)
    }
    batch = client.post("/predict/batch", params=option, files=[("file", FAINT_RED), ("file", WHITE)]).json()
    assert batch["threshold"] == threshold
    assert [(each["uncertain"], each["unfamiliar"]) for each in batch["results"]] == [
        (threshold > 0.71, False),
        (True, True),
    ]
    usual = client.post("/predict", content=FAINT_RED).json()
    assert not usual["uncertain"] and "threshold" not in usual


@pytest.mark.parametrize(
    ("query", "message"),
    [("threshold=high", "must be a number"), ("threshold=nan", "from 0 to 1"), ("target_precision=0.99", "about 121")],
)
def test_a_bad_goal_is_a_400(client, query, message):
    assert message in refusal(client.post(f"/predict?{query}", content=WHITE), 400)


def test_a_request_names_the_classes_to_reject(client):
    def ask(**request):
        reply = client.post("/predict", **request).raise_for_status().json()
        return reply["reject"], reply["threshold"]

    others = colour_scores((150, 100, 100))[1:].sum()
    for threshold in (others - 0.01, others + 0.01):
        options = {"reject": ["green", ODD], "threshold": threshold}
        assert {
            ask(params=options, content=FAINT_RED),
            ask(data=options, files={"file": FAINT_RED}),
            ask(json={"image": base64.b64encode(FAINT_RED).decode(), **options}),
        } == {(threshold < others, threshold)}
    chosen = Goal(target_recall="green=0.9").apply(Metadata(("red", "green", ODD), None, evidence=EVIDENCE)).reject
    assert ask(params={"target_recall": "green=0.9"}, content=picture("lime")) == (True, chosen.threshold)
    assert "reject" not in client.post("/predict", content=FAINT_RED).json()


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/predict?treshold=0.9", {"content": WHITE}, "'treshold'. Did you mean threshold?"),
        ("/predict/batch?top-k=1", {"files": {"file": WHITE}}, "Did you mean top_k?"),
        ("/predict?x=", {"content": WHITE}, "takes top_k, model, threshold"),
        ("/predict?threshold=0.1&threshold=0.9", {"content": WHITE}, "given twice"),
        ("/predict/thumbnail?modle=m", {"content": WHITE}, "'modle'"),
        ("/v2/models/m/infer?threshold=0.9", {"json": {"inputs": [tensor()]}}, "takes none"),
        ("/predict", {"files": {"file": WHITE}, "data": {"Threshold": "0.9"}}, "Did you mean threshold?"),
        ("/predict", {"json": {"image": "", "targetRecall": "green=0.9"}}, "Did you mean target_recall?"),
        ("/predict?reject=red", {"files": {"file": WHITE}, "data": {"reject": "green"}}, "'red' in the query and"),
        ("/predict/batch?threshold=0.1", {"json": {"images": ["AA"], "threshold": 0.9}}, "'0.9' in the body"),
        ("/predict", {"files": {"file": WHITE}, "data": {"reject[0]": "green"}}, "Did you mean reject?"),
        ("/predict", {"files": {"file": WHITE}, "data": {"options[reject]": "green"}}, "Did you mean reject?"),
        ("/predict", {"files": {"file": WHITE}, "data": {"options[reject][0]": "green"}}, "Did you mean reject?"),
        ("/predict", {"json": {"image": "AA", "rejectClasses": ["green"]}}, "Did you mean reject?"),
        ("/predict", {"json": {"image": "AA", "kwargs": {"recall": 0.9}}}, "Did you mean target_recall?"),
        ("/predict", {"files": {"file": WHITE}, "data": {"json": '{"threshold": 1}'}}, "Did you mean threshold?"),
        ("/predict", {"json": {"image": "AA", "parameters": {"reject": "green"}}}, "Did you mean reject?"),
        ("/predict", {"json": {"image": "AA", "options": {"model": "m"}}}, "Did you mean model?"),
        ("/predict", {"files": {"file": WHITE}, "data": {"params": "targetRecall=0.9"}}, "Did you mean target_recall?"),
        ("/predict", {"content": b'{"image": "AA", "reject": "red", "reject": "green"}'}, "reject twice"),
        ("/predict/batch", {"content": b'{"image": "AA", "image": "AB"}'}, "image twice"),
        ("/predict/batch", {"files": {"file": WHITE, "reject": ("blob", b"mauve")}}, "no class 'mauve'"),
        ("/v2/models/m/infer", {"json": {"inputs": [tensor()], "parameters": {"reject": "red"}}}, "cannot apply"),
        ("/v2/models/m/infer", {"json": {"inputs": [tensor(parameters={"threshold": 1})]}}, "cannot apply"),
        ("/v2/models/m/infer", {"json": {"inputs": [tensor()], "target_recall": "red=0.9"}}, "cannot apply"),
    ],
)
def test_no_option_is_ignored(client, path, body, message):
    assert message in refusal(client.post(path, **body), 400)


def test_a_clients_own_fields_are_left_alone(client):
    fields = dict.fromkeys(("camera", "camera[model]", "mode", "model_id", "timestamp", "top"), "1")
    assert client.post("/predict", files={"file": WHITE}, data=fields).status_code == 200
    body = {
        "image": base64.b64encode(WHITE).decode(),
        "model": "m",
        "camera": {"model": "X1", "threshold": 12},
        "threshold": 1,
    }
    assert client.post("/predict?threshold=1", json=body).json()["threshold"] == 1


def test_each_reply_says_which_version_answered(tmp_path):
    rule, provenance = Reject(("blue",), 0.5), {"run": "länge\r\nSet-Cookie: a"}
    (path := tmp_path / "m.onnx").write_bytes(with_checksum(colour_model(reject=rule, provenance=provenance)))
    with TestClient(create_app(path, device="cpu")) as client:
        (listed,) = client.get("/models").json()["models"]
        replies = [
            client.post("/predict", content=picture("blue")),
            client.post("/predict/batch", files={"file": WHITE}),
            client.post("/predict", content=b"broken"),
            client.post("/v2/models/m/infer", json={"inputs": [tensor()]}),
        ]
        assert metric(client.get("/metrics").text, "kcnn_flagged_total", flag="reject") == 2
    assert (listed["provenance"], listed["reject"]) == (provenance, {"classes": ["blue"], "threshold": 0.5})
    assert listed["version"].startswith("länge") and listed["version"].isprintable()
    assert {reply.json()["version"] for reply in replies[:2]} == {listed["version"]}
    assert {unquote(reply.headers["x-model-version"]) for reply in replies} == {listed["version"]}


def test_the_protocol_gives_every_output_or_those_that_are_named(client):
    def infer(*outputs):
        return client.post("/v2/models/m/infer", json={"inputs": [tensor()], "outputs": outputs})

    widths = {"probabilities": 3, "unfamiliarity": 1, "embedding": 3}
    assert client.get("/models").json()["models"][0]["outputs"] == list(widths)
    widths |= {"uncertain": 1, "unfamiliar": 1}
    assert {each["name"]: each["shape"][1] for each in client.get("/v2/models/m").json()["outputs"]} == widths
    assert {each["name"]: each["shape"][1] for each in infer().json()["outputs"]} == widths
    reply = infer(*({"name": name, "parameters": {"binary_data": True}} for name in ("embedding", "probabilities")))
    values = np.frombuffer(reply.content[int(reply.headers["inference-header-content-length"]) :], "<f4")
    np.testing.assert_allclose(values.reshape(2, 2, 3), [COLOURS, colour_scores(COLOURS)], rtol=1e-5)
    assert "at most once" in refusal(infer({"name": "embedding"}, {"name": "embedding"}), 400)
    assert "classification" in refusal(infer({"name": "embedding", "parameters": {"classification": 1}}), 400)


@pytest.mark.parametrize("binary", [False, True])
def test_tritons_client_gets_the_models_own_verdict(tmp_path, binary):
    http = pytest.importorskip("tritonclient.http")
    files = np.array([picture((200, 0, 0)), picture((0, 200, 0)), picture((255, 200, 200))], object)
    image = http.InferInput("image", [3], "BYTES").set_data_from_numpy(files)
    outputs = [http.InferRequestedOutput(name, binary) for name in ("reject", "reason")]
    body, length = http.InferenceServerClient.generate_request_body([image], outputs)
    path = write_model(tmp_path / "m.onnx", reject=Reject(("green",), 0.5), further=True)
    with TestClient(create_app(path, device="cpu")) as client:
        reply = client.post("/v2/models/m/infer", content=body, headers={JSON_LENGTH_HEADER: str(length)})
        described = {each["name"]: each["data_type"] for each in client.get("/v2/models/m/config").json()["output"]}
    length = reply.headers.get(JSON_LENGTH_HEADER)
    result = http.InferenceServerClient.parse_response_body(reply.content, header_length=length and int(length))
    assert result.as_numpy("reject").tolist() == [[False], [True], [True]]
    assert result.as_numpy("reason").astype(str).tolist() == [[""], ["defect"], ["unfamiliar"]]
    assert (described["reject"], described["reason"]) == ("TYPE_BOOL", "TYPE_STRING")


def test_drift_metrics_count_every_route_by_the_models_own_threshold(model):
    with TestClient(create_app(model, device="cpu")) as client:
        client.post("/predict?threshold=1", content=FAINT_RED)
        client.post("/predict/batch", files=[("file", WHITE), ("file", picture("blue")), ("file", b"broken")])
        client.post("/v2/models/m/infer", json={"inputs": [tensor()]})
        client.post("/predict/thumbnail", content=WHITE)
        text = client.get("/metrics").text
    assert [metric(text, "kcnn_predictions_total", label=label) for label in ("red", "green", ODD)] == [3, 0, 2]
    assert [metric(text, "kcnn_flagged_total", flag=flag) for flag in ("uncertain", "unfamiliar")] == [1, 1]
    assert [metric(text, "kcnn_score_bucket", le=bound) for bound in ("0.4", "0.8", "0.99", "+Inf")] == [1, 2, 4, 5]
    assert metric(text, "kcnn_images_total", outcome="ok") == 5


def test_the_api_describes_exactly_the_flags_that_a_decision_sets(client):
    fields = client.get("/openapi.json").json()["components"]["schemas"]["Predicted"]["properties"]
    assert {name for name, field in fields.items() if field.get("type") == "boolean"} == {*FLAGS, "calibrated"}


def test_a_deep_image_outside_the_models_levels_is_flagged(tmp_path):
    def frame(level):
        Image.fromarray(np.full((8, 8), level, np.uint16)).save(file := io.BytesIO(), "TIFF")
        return file.getvalue()

    metadata = Metadata(("a", "b", "c"), Recipe(8, 8, 3, levels=(29_000, 29_800)))
    with TestClient(create_app(write_model(tmp_path / "m.onnx", props=metadata.to_props()), device="cpu")) as client:
        flags = [client.post("/predict", content=frame(level)).json()["out_of_range"] for level in (29_400, 40_000)]
        assert flags == [False, True]
        assert metric(client.get("/metrics").text, "kcnn_flagged_total", flag="out_of_range") == 1


def test_a_kserve_reply_says_that_a_model_of_8_bit_images_got_a_dark_deep_one(tmp_path):
    def parameters(level):
        Image.fromarray(np.full((8, 8), level, np.uint16)).save(file := io.BytesIO(), "TIFF")
        data = [base64.b64encode(file.getvalue()).decode()]
        image = {"name": "image", "datatype": "BYTES", "shape": [1], "data": data}
        return client.post("/v2/models/m/infer", json={"inputs": [image]}).json().get("parameters")

    with TestClient(create_app(write_model(tmp_path / "m.onnx"), device="cpu")) as client:
        assert [parameters(level) for level in (40_000, 200)] == [None, {"out_of_range": True}]


def test_an_option_of_the_wrong_type_is_refused_by_its_plain_name(client):
    reply = client.post("/predict", json={"image": base64.b64encode(picture("red")).decode(), "reject": 1})
    assert reply.status_code == 400 and "reject: Input should be a valid string" in reply.json()["error"]


def test_a_thumbnail_keeps_the_picture_and_the_servers_limits(client):
    reply = client.post("/predict/thumbnail", content=picture("blue", (40, 20), "TIFF"))
    image = Image.open(io.BytesIO(reply.content))
    assert (reply.headers["content-type"], image.size) == ("image/jpeg", (192, 192))
    np.testing.assert_allclose([image.getpixel((96, y)) for y in (5, 96)], [(255, 255, 255), (0, 0, 255)], atol=3)
    assert "not an image" in refusal(client.post("/predict/thumbnail", content=b"broken" * 9), 400)
    large = picture("blue", (1200, 1200))
    assert "--decode-memory-mb" in refusal(client.post("/predict/thumbnail", content=large), 413)


def test_a_thumbnail_needs_the_key(proxied):
    assert "API key" in refusal(proxied.client.post("/predict/thumbnail", content=WHITE), 401)


def test_every_reply_without_a_schema_has_an_example_with_its_real_keys(client):
    name, checked = client.post("/predict", content=WHITE).json()["model"], 0
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        ((method, operation),) = methods.items()
        ((kind, content),) = operation["responses"]["200"]["content"].items()
        if "$ref" not in content["schema"]:
            body = {"inputs": [tensor()]} if method == "post" else None
            real, checked = client.request(method, path.format(name=name), json=body), checked + 1
            if kind == "application/json":
                assert content["example"].keys() == real.json().keys()
            else:
                assert content["example"].replace("parts", name).split()[0] in real.text
    assert checked == 10


def test_the_api_explains_each_key_of_a_recipe_and_never_calls_an_inspectors_scores_chances(client):
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    model, reply = (schemas[name]["properties"] for name in ("ModelInfo", "Predicted"))
    assert all(f"`{key}`" in model["recipe"]["description"] for key in Recipe(8, 8).to_dict())
    assert "`estimate` is the accuracy" in model["provenance"]["description"]
    assert "`defect_score` are never chances, even without this key" in reply["calibrated"]["description"]
    assert "unless the model has `false_rejects`" in model["calibrated"]["description"]
