import pytest

from textgen_cli.download import download


@pytest.fixture(autouse=True)
def _plain_terminal(monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)


def test_a_log_gets_lines_on_stderr_and_a_stored_model_none(model, commit, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    inspection, folder = download(model)

    assert (inspection.revision, folder.parent) == (commit, tmp_path / "textgen" / "models")
    out, err = capsys.readouterr()
    assert (out, err.splitlines()[-1]) == ("", "Downloading 1.0 MiB: 100%")
    download(model)
    assert capsys.readouterr() == ("", "")


def test_a_terminal_gets_a_bar(model, store, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")

    download(model, store)

    out, err = capsys.readouterr()
    assert out == ""
    assert "1.0/1.0 MiB" in err


def test_an_offline_start_is_announced_once(hub, model, store, capsys):
    download(model, store)
    hub.outage = 503

    download(model, store)

    assert capsys.readouterr().err.count("Using the stored revision") == 1
