import pytest

from ctbench.runner import progress


@pytest.mark.parametrize(("visible", "expected"), [(True, "Fitting [bold]mine\n"), (False, "")])
def test_progress_bar_logs_plain_text_at_intervals_when_not_on_a_terminal(visible, expected, monkeypatch, capsys):
    for variable in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(variable, raising=False)
    with progress.ProgressBar(visible=visible) as bar:
        bar.set_progress(0.1, "Too soon")
        monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", -1)
        bar.set_progress(0.2, "Fitting [bold]mine")
    assert tuple(capsys.readouterr()) == ("", expected)
