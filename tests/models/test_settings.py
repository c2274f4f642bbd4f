from pathlib import Path

import pytest
from yarl import URL

from assay import llm
from assay.config import project
from assay.core.errors import ConfigError, InfrastructureError, UsageError
from assay.core.redaction import redact
from assay.models import ConnectionPool, ModelSession, gateway_model
from assay.models.providers import locate
from assay.models.settings import ModelSettings
from assay.models.transport import proxy_for
from tests.support.model_calls import traced
from tests.support.model_server import ModelServer, Raw, failure

KEY = "key-from-the-environment"


def configure(text):
    Path("assay.toml").write_text(text)


async def test_a_table_is_read_at_the_first_call_and_only_then(server, monkeypatch):
    model = llm("llm:main", temperature=0)
    configure(
        server.table(
            "main", "m", api_key="${MY_KEY}", system="Be brief.", seed="${SEED}", temperature=1
        )
    )
    monkeypatch.setenv("MY_KEY", "first-secret-key\n")
    monkeypatch.setenv("SEED", "7")
    assert (model.name, model.resource) == ("m", "main")
    await model("hi")
    monkeypatch.setattr(project, "load_project", lambda: pytest.fail("read again"))
    await model("hi")
    seen = server.requests[1]
    assert seen.headers["authorization"] == "Bearer first-secret-key"
    assert (seen.body["temperature"], seen.body["seed"]) == (0, 7)
    assert seen.body["messages"][0] == {"role": "system", "content": "Be brief."}


def test_identity_covers_what_the_model_answers_and_needs_no_key(server):
    configure(server.table("a", "m", api_key="${UNSET_KEY}"))
    identity = llm("llm:a").identity()
    assert identity == llm(model="m", timeout=5, headers={"x": "y"}).identity()
    for change in ({"model": "n"}, {"temperature": 0}, {"system": "x"}, {"params": {"a": 1}}):
        assert llm("llm:a", **change).identity() != identity
    assert llm("llm:a").name == "m"
    with pytest.raises(ConfigError, match="UNSET_KEY"):
        ModelSession().require_prices([llm("llm:a")])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[llm.mane]\nmodel = 'm'", "Did you mean 'mane'"),
        ("[llm.main]\nmodel = 'm'\nbase_uri = 'x'", "Did you mean 'base_url'"),
        ("[llm.main]\nprovider = 'openai'", "which model"),
        ("[llm.main]\nmodel = 'm'\nprovider = 'acme'", "provider"),
        ("[llm.main]\nmodel = 'm'\nbase_url = 'localhost:8080'", "http://"),
        ("[llm.main]\nmodel = 'm'\nprices = { input = -1, output = 1 }", "prices.input"),
        ("[llm.main]\nmodel = 'm'\napi_key = 'k'\nheaders = { x = \"a\\r\\nb: c\" }", "forbids"),
        ("[llm.main]\nmodel = 'm'", "OPENAI_API_KEY"),
        ("[llm.main]\nmodel = 'm'\nprovider = 'azure'", "AZURE_OPENAI_ENDPOINT"),
    ],
)
def test_bad_settings_name_the_cause(server, table, message):
    configure(table)
    with pytest.raises(ConfigError, match=message):
        llm("llm:main").check()


@pytest.mark.parametrize("source", ["gpt-4o", "llm:", None, 7])
def test_what_is_not_a_model_is_refused_at_once(source):
    with pytest.raises(UsageError, match="is not a model"):
        llm(source)


@pytest.mark.parametrize(
    ("provider", "key", "address"),
    [
        ("openai", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
        ("anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
        ("azure", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"),
    ],
)
async def test_a_default_key_goes_only_where_the_environment_says(
    server, monkeypatch, provider, key, address
):
    monkeypatch.setenv(key, KEY)
    monkeypatch.setenv(address, server.origin)
    with ModelServer() as other:
        await llm(model="m", provider=provider)("hi")
        await llm(model="m", provider=provider, base_url=other.origin)("hi")
    assert KEY in str(server.requests[0].headers)
    assert KEY not in str(other.requests[0].headers)


@pytest.mark.parametrize(
    ("base_url", "sent"),
    [
        (None, True),
        ("https://api.openai.com/v1/chat/completions", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example/v1", False),
    ],
)
def test_a_default_key_is_for_the_providers_own_origin(server, monkeypatch, base_url, sent):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    url, headers = locate(ModelSettings(model="m", base_url=base_url), "llm()")
    assert url.path == "/v1/chat/completions"
    assert (KEY in str(headers)) == sent


async def test_azure_in_both_of_its_forms(server, monkeypatch):
    await llm(model="dep", provider="azure", base_url=server.origin, api_key="k", max_tokens=5)("x")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.origin)
    monkeypatch.setenv("AZURE_OPENAI_AD_TOKEN", "entra")
    await llm(model="dep", provider="azure", api_version="2024-10-21")("x")
    new, versioned = server.requests
    assert (new.path, new.headers["api-key"]) == ("/openai/v1/chat/completions", "k")
    assert new.body["max_completion_tokens"] == 5
    assert versioned.path == "/openai/deployments/dep/chat/completions"
    assert versioned.query == {"api-version": "2024-10-21"}
    assert versioned.headers["authorization"] == "Bearer entra"


@pytest.mark.parametrize(
    "access",
    [
        {"api_key": "plain-secret-one"},
        {"headers": {"Authorization": "Token plain-secret-two"}},
        {"headers": {"x-gateway-key": "plain-secret-three"}},
    ],
)
async def test_a_key_echoed_by_the_endpoint_is_in_no_error_or_span(server, access):
    server.script(lambda seen: failure(401, str([v.split()[-1] for v in seen.headers.values()])))
    model = llm(model="m", base_url=server.url, **access)
    error, spans = await traced(model("hi"))
    assert "[redacted]" in str(error)
    assert "plain-secret" not in f"{error} {spans} {model} {model.__assay_identity__()}"


async def test_a_configured_proxy_carries_the_request(server):
    with ModelServer("through the proxy") as proxy:
        model = llm(model="m", base_url=server.url, proxy=proxy.origin)
        assert await model("hi") == "through the proxy"
    assert not server.requests


def test_the_environments_proxy_spares_loopback_and_listed_hosts(monkeypatch):
    monkeypatch.setenv("https_proxy", "proxy.example:3128")
    monkeypatch.setenv("no_proxy", ".inside.example")
    hosts = ("api.example", "llm.inside.example", "localhost", "127.0.0.1:8080")
    found = [proxy_for(URL(f"https://{host}"), None, "llm()") for host in hosts]
    assert found == ["http://proxy.example:3128", None, None, None]


async def test_callers_share_a_pool_but_no_credential_or_cookie(server):
    reply = {"choices": [{"message": {"content": "ok"}}]}
    server.script(Raw(reply, headers={"set-cookie": "who=first"}))
    async with ConnectionPool() as pool:
        for credential in ("Bearer first-caller", None):
            async with ModelSession(pool=pool):
                await gateway_model(server.url, "m", credential)("hi")
    first, second = server.requests
    assert first.peer == second.peer
    assert first.headers["authorization"] == "Bearer first-caller"
    assert not {"authorization", "cookie"} & second.headers.keys()


async def test_a_gateway_model_reads_no_environment_and_registers_nothing(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    await gateway_model(server.url, "${OPENAI_API_KEY}")("hi")
    assert KEY not in str(server.requests[0])
    server.script("it is callersecret", failure(401, "callersecret is wrong"))
    model = gateway_model(server.url, "m", "Bearer callersecret")
    assert await model("hi") == "it is [redacted]"
    with pytest.raises(InfrastructureError, match=r"\[redacted\] is wrong"):
        await model("hi")
    assert redact("callersecret") == "callersecret"
