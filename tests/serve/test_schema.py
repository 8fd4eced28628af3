"""Schemathesis makes requests, valid and not, from the server's OpenAPI document."""

from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode, openapi
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from kcnn.serve.schemas import ModelInfo, Provenance

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
QUICK = settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


def test_no_request_gets_a_500_or_an_undocumented_reply(server):
    reached = set()

    def send(case):
        if "name" in case.path_parameters:
            case.path_parameters["name"] = "colours"  # A random name would get no further than the 404.
        reached.add((case.path, case.call_and_validate(checks=CHECKS).status_code))

    for result in openapi.from_url(f"{server.url}/openapi.json").get_all_operations():
        operation = result.ok()
        for mode in GenerationMode if operation.method.upper() == "POST" else [GenerationMode.POSITIVE]:
            QUICK(given(operation.as_strategy(generation_mode=mode))(send))()
    assert {("/predict", 400), ("/predict/batch", 200), ("/v2/models/{name}/infer", 400), ("/models", 200)} <= reached


def test_each_version_says_what_it_is_made_of_and_what_it_is_for():
    for schema in (Provenance, ModelInfo):
        said = schema.model_json_schema()["properties"]["version"]["description"]
        assert "which model gave an answer" in said and "neither `sha256` nor `weights_sha256`" in said
