from pathlib import Path

import huggingface_hub
import pytest
from modelscope_hub import HubConfig

from textgen_runtime.weights import inspect

LOGIN = "saved-sesame1234"


@pytest.mark.parametrize(("scheme", "variable"), [("hf", "HF_ENDPOINT"), ("modelscope", "MODELSCOPE_ENDPOINT")])
def test_a_manifests_endpoint_gets_it_only_if_the_user_names_that_server_too(model, via, relay, monkeypatch, variable):
    Path(huggingface_hub.constants.HF_TOKEN_PATH).write_text(LOGIN)
    HubConfig().save_token(LOGIN)
    seen = []
    request = via(lambda handler: seen.append(str(handler.headers)) or relay(handler))

    inspect(request)
    assert seen
    assert not any(LOGIN in headers for headers in seen)

    monkeypatch.setenv(variable, f"{request.endpoint}/")
    inspect(request)
    assert LOGIN in seen[-1]
