"""API keys and JWTs."""

import json
import time

import jwt
import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from assay.cli import assay
from assay.server.settings import JwtSettings
from tests.support.model_server import ModelServer, Raw
from tests.support.service import Org, service_in_thread

KEY = ec.generate_private_key(ec.SECP256R1())
JWKS = {"keys": [jwt.algorithms.ECAlgorithm.to_jwk(KEY.public_key(), True) | {"kid": "k1"}]}
PEM = KEY.public_key().public_bytes(
    serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
)


def keys(service, *arguments, exit_code=0):
    result = CliRunner().invoke(assay, ["keys", *arguments, "--data", str(service.data)])
    assert result.exit_code == exit_code, result.output
    return result.output


def test_a_key_is_printed_once_stored_hashed_and_revoked_at_once(service):
    printed = keys(service, "create", "--org", "acme", "--name", "ci")
    org = Org(service.url, printed.removesuffix("\n"))
    org.post("/datasets", {"name": "d"})
    reader = Org(service.url, keys(service, "create", "--org", "acme", "--read-only").strip())
    reader.post("/datasets", {"name": "e"}, 403)

    [id, *details], _ = (
        row.split() for row in keys(service, "list", "--org", "acme").splitlines()[1:]
    )
    assert details[:3] == ["acme", "ci", "write"]
    secret = org.key.rpartition("_")[2].encode()
    assert not any(secret in path.read_bytes() for path in service.data.glob("service.db*"))

    keys(service, "revoke", id)
    org.get("/datasets", 401)
    assert len(reader.rows("/datasets")) == 1
    assert "revoked" in keys(service, "list", "--org", "acme")
    assert "no key 'absent'" in keys(service, "revoke", "absent", exit_code=2)
    assert "org's name" in keys(service, "create", "--org", "a b", exit_code=2)


def token(key=KEY, algorithm="ES256", kid="k1", **changes):
    claims = {
        "iss": "issuer",
        "aud": "assay",
        "sub": "ana",
        "org": "acme",
        "exp": time.time() + 600,
    }
    claims = {name: value for name, value in (claims | changes).items() if value is not None}
    return jwt.encode(claims, key, algorithm, {"kid": kid})


def trusting(source):
    return JwtSettings(issuer="issuer", audience="assay", keys=str(source))


@pytest.fixture(params=["url", "jwks", "pem"])
def source(request, tmp_path):
    (tmp_path / "jwks").write_text(json.dumps(JWKS))
    (tmp_path / "pem").write_bytes(PEM)
    with ModelServer(Raw(JWKS)) as issuer:
        yield issuer.url if request.param == "url" else tmp_path / request.param


def test_only_a_token_of_the_issuer_for_this_audience_names_an_org(source, tmp_path):
    bad = [
        token(iss="another"),
        token(aud="another"),
        token(exp=time.time() - 600),
        token(nbf=time.time() + 600),
        *(token(**{claim: None}) for claim in ("exp", "aud", "sub", "org")),
        *(token(org=org) for org in (["acme"], "a\0b", "a" * 201)),
        token(ec.generate_private_key(ec.SECP256R1())),
        token(ec.generate_private_key(ec.SECP384R1()), "ES384", "unknown"),
        token(None, "none"),
        token("s" * 32, "HS256"),
        "a.b.c",
    ]
    with service_in_thread(tmp_path / "data", jwt=trusting(source)) as service:
        writer = Org(service.url, token(scope="openid assay:write"))
        assert writer.post("/scores", {"name": "q", "value": 1})["author"] == "ana"
        Org(service.url, token()).post("/scores", {"name": "q", "value": 1}, 403)
        assert len(service.org("acme").rows("/scores")) == 1
        assert Org(service.url, token(org="other")).rows("/scores") == []
        for each in bad:
            Org(service.url, each).get("/scores", 401)


def test_an_issuer_that_is_down_is_a_503(tmp_path):
    with (
        ModelServer(Raw(status=500)) as issuer,
        service_in_thread(tmp_path, jwt=trusting(issuer.url)) as service,
    ):
        Org(service.url, token()).get("/scores", 503)


@pytest.mark.parametrize("forward", [False, True])
def test_a_token_goes_to_the_gateway_only_if_the_operator_says_so(tmp_path, gateway, forward):
    (tmp_path / "pem").write_bytes(PEM)
    settings = {"jwt": trusting(tmp_path / "pem"), "gateway": gateway.url, "forward_jwt": forward}
    with service_in_thread(tmp_path / "data", **settings) as service:
        by_token = Org(service.url, token(scp=["assay:write"]))
        for org, sent in ((by_token, forward), (service.org(), False)):
            gateway.requests.clear()
            org.dataset("d", "a")
            org.run("d")
            forwarded = {seen.headers.get("authorization") for seen in gateway.requests}
            assert forwarded == {f"Bearer {org.key}" if sent else None}
