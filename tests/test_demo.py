import re

from legacy_compat import _demo


def test_the_demo_improves_the_old_model_and_overwrites_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "digits.safetensors").write_text("mine")
    _demo.run()
    before, after, reloaded = map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out))
    assert before == 83.6 and after >= 95.0 and reloaded == after
    assert (tmp_path / "digits.safetensors").read_text() == "mine"
    assert (tmp_path / "digits-2.safetensors").exists()
