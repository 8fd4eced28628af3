import email.policy

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kcnn import KcnnError
from kcnn.serve.forms import split_form

TYPE = b"multipart/form-data; boundary=edge"
BODY = b'--edge\r\nContent-Disposition: form-data; name="file"\r\n\r\npixels\r\n--edge--'
names = st.text("ab é;=\\'", min_size=1, max_size=8).map(lambda name: f"x{name}x")
contents = st.lists(st.sampled_from([b"\r\n", b"\r", b"\n", b"--", b"edg", b"\0", b"\xff"]), max_size=9).map(b"".join)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(names, names, contents), min_size=1, max_size=4))
def test_what_httpx_encodes_comes_back(sent):
    files = [(field, (filename, content)) for field, filename, content in sent]
    body = httpx.Request("POST", "/", files=files, headers={"content-type": TYPE.decode()}).read()
    assert list(split_form(body, TYPE)) == sent


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        (TYPE, BODY),
        (TYPE, b"A preamble\r\n" + BODY + b"\r\nAn epilogue"),
        (TYPE, b"\n" + BODY.replace(b"\r\npixels", b"")),
        (TYPE, BODY.replace(b"pixels", b"a\r\n--edges\r\n--edge-b --edge--")),
        (TYPE, BODY.replace(b"edge\r\n", b"edge \t\r\nContent-Type: image/png\r\n")),
        (
            TYPE,
            BODY.replace(b'Content-Disposition: form-data; name="file"', b"content-disposition:form-data;NAME=file"),
        ),
        (TYPE, BODY.replace(b"; name", b'; filename="a\\"; name=b.png"; name')),
        (TYPE, BODY.replace(b'"file"', b"file; filename=a.png; filename*=utf-8''a.png")),
        (b'Multipart/Form-Data; charset=utf-8; boundary="a; b"', BODY.replace(b"edge", b"a; b")),
    ],
    ids=[
        "plain",
        "preamble",
        "no content",
        "near miss",
        "padding",
        "case",
        "quotes",
        "as .NET writes",
        "quoted boundary",
    ],
)
def test_variants_agree_with_the_standard_library(content_type, body):
    message = email.message_from_bytes(b"Content-Type: %b\r\n\r\n%b" % (content_type, body), policy=email.policy.HTTP)
    (part,) = message.iter_parts()
    expected = part.get_param("name", header="content-disposition"), part.get_filename(), part.get_payload(decode=True)
    assert list(split_form(body, content_type)) == [expected]


@pytest.mark.parametrize(
    ("parameters", "filename"),
    [
        (b"filename*=UTF-8''%E7%8C%AB%20a.png", "猫 a.png"),
        (b"filename=\"=?utf-8?B?w6kucG5n?=\"; filename*=utf-8''%C3%A9.png", "é.png"),
        (b"filename*=iso-8859-1'fr'%E9.png; filename=e.png", "é.png"),
        (b"filename*=utf-8''%FF.png", "\ufffd.png"),
        (b"filename=e.png; filename*=rot13''r.cat", "e.png"),
        (b"filename*=a.png", "a.png"),
        (b"filename=e.png; filename*=utf-7''+2AA-", "e.png"),
        (b"filename=e.png; filename*=utf-8''e; filename*0=.png", "e.png"),
    ],
)
def test_an_encoded_file_name_wins(parameters, filename):
    (part,) = split_form(BODY.replace(b'"file"', b'"file"; ' + parameters), TYPE)
    assert part.filename == filename


@pytest.mark.parametrize(
    "body",
    [
        BODY.replace(b"edge\r\n", b"edge\r\n" + b"A: b\r\n" * 8),
        BODY.replace(b"file", b"f" * 5000),
        BODY.replace(b"Content-Disposition", b"X-Content-Disposition"),
        BODY.replace(b"\r\n\r\n", b"\r\n"),
        BODY.replace(b"\r\n", b"\n"),
    ],
    ids=["many headers", "a long header", "no disposition", "no blank line", "no carriage returns"],
)
def test_a_part_with_a_bad_head_is_refused(body):
    with pytest.raises(KcnnError, match="malformed"):
        list(split_form(body, TYPE))


def test_a_body_cut_anywhere_is_refused():
    for length in range(len(BODY)):
        with pytest.raises(KcnnError, match="cut short"):
            list(split_form(BODY[:length], TYPE))
