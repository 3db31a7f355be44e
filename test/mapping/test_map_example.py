"""The example in docs/python-api.md runs as documented."""

import re
from pathlib import Path

MANUAL_PATH = Path(__file__).resolve().parents[2] / "docs" / "python-api.md"


def test_python_api_example_prints_the_documented_output(tmp_path, monkeypatch, capsys):
    blocks = dict(re.findall(r"```(python|text)\n(.*?)```", MANUAL_PATH.read_text(), re.DOTALL))
    monkeypatch.chdir(tmp_path)
    exec(blocks["python"], {})
    assert capsys.readouterr().out == blocks["text"]
    assert (tmp_path / "mesh.ply").stat().st_size > 100_000
