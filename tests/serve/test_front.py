"""HEAD, CORS and a root path."""

import itertools

import pytest
from fastapi.testclient import TestClient

from kcnn import KcnnError
from kcnn.serve import create_app
from tests.models import picture
from tests.serve.test_predict import refusal

RED, SITE = picture("red"), "https://app.test"
PREFLIGHT = {"access-control-request-method": "POST", "access-control-request-headers": "authorization, content-type"}
ALLOWED = "access-control-allow-origin"


def test_every_get_route_answers_head(server):
    routes = [path for path, methods in server.client.get("/openapi.json").json()["paths"].items() if "get" in methods]
    for route in (*routes, "/", "/docs", "/openapi.json", "/v2/models/{name}/versions/1/config"):
        head, get = (server.client.request(method, route.format(name="colours")) for method in ("HEAD", "GET"))
        assert (head.status_code, head.content, get.status_code) == (200, b"", 200), route
        assert head.headers["content-type"] == get.headers["content-type"]
        assert route == "/metrics" or int(head.headers["content-length"]) == len(get.content)
    assert server.client.head("/predict").status_code == 405


def test_no_other_site_is_allowed_by_default(client):
    assert ALLOWED not in client.post("/predict", content=RED, headers={"origin": SITE}).headers
    assert ALLOWED not in client.options("/predict", headers={"origin": SITE, **PREFLIGHT}).headers


def test_listed_sites_can_read_replies_and_refusals(proxied):
    client, site = proxied.client, {"origin": SITE}
    preflight = client.options("/predict", headers=site | PREFLIGHT)
    assert (preflight.status_code, preflight.headers[ALLOWED]) == (200, SITE)
    assert "authorization" in preflight.headers["access-control-allow-headers"]
    for path in ("/predict", "/vision/predict", "/predict/batch"):
        for key, status in (("s3cret", 200), ("wrong", 401)):
            response = client.post(path, content=RED, headers=site | {"x-api-key": key})
            assert (response.status_code, response.headers[ALLOWED]) == (status, SITE)
    assert client.get("/health", headers={"origin": "http://b.test:81"}).headers[ALLOWED] == "http://b.test:81"
    other = {"origin": "https://other.test"}
    assert "--cors-origins" in refusal(client.options("/predict", headers=other | PREFLIGHT), 400)
    assert ALLOWED not in client.post("/predict", content=RED, headers=other | {"x-api-key": "s3cret"}).headers


@pytest.mark.parametrize("prefix", ["", "/vision"], ids=["removed by the proxy", "passed on"])
def test_routes_docs_and_the_key_under_a_root_path(proxied, prefix):
    client, key = proxied.client, {"x-api-key": "s3cret"}
    assert client.post(f"{prefix}/predict", content=RED, headers=key).json()["label"] == "red"
    assert [client.get(prefix + path).status_code for path in ("/", "/health", "/models")] == [200, 200, 401]
    assert "'/vision/openapi.json'" in client.get(f"{prefix}/docs").text
    assert client.get(f"{prefix}/openapi.json").json()["servers"] == [{"url": "/vision"}]
    assert client.get(f"{prefix}/models/", headers=key).headers["location"].endswith("/vision/models")


def test_create_app_takes_both_and_a_root_may_begin_like_a_route(model_files):
    with TestClient(create_app(model_files, cors_origins="*", root_path="/pre/")) as client:
        for path in ("/predict", "/pre/predict"):
            response = client.post(path, content=RED, headers={"origin": SITE})
            assert (response.json()["label"], response.headers[ALLOWED]) == ("red", "*")


@pytest.mark.parametrize(
    "setting",
    [{"cors_origins": origin} for origin in ("app.test", "https://app.test/page", "https://*.test")]
    + [{"root_path": path} for path in ("vision", "//a.test", "/a b", "/..", "/<b>", "/predict", "/v2/models/a")],
    ids=str,
)
def test_a_setting_that_could_not_work_is_refused(model_files, setting):
    with pytest.raises(KcnnError, match=f"--{next(iter(setting)).replace('_', '-')}"):
        create_app(model_files, **setting)


def test_the_servers_shortcut_to_predict_answers_as_the_app_does(proxied, model_files):
    def answer(client, path, body, key):
        response = client.post(path, **body, headers={"x-api-key": key, "origin": SITE})
        headers = {name: value for name, value in response.headers.items() if name not in ("date", "server-timing")}
        return response.status_code, headers, response.content

    app = create_app(model_files[0], device="cpu", api_key="s3cret", cors_origins=SITE, root_path="/vision")
    paths, bodies = ("/predict", "/vision/predict?top_k=1"), ({"files": {"file": RED}}, {"content": b"damaged"})
    with TestClient(app) as client:
        for request in itertools.product(paths, bodies, ("s3cret", "wrong")):
            assert answer(proxied.client, *request) == answer(client, *request)
