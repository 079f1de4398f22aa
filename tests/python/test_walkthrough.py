"""The commands of docs/walkthrough.md, with a tiny model."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[2]
WALKTHROUGH = (ROOT / "docs" / "walkthrough.md").read_text()


def extract_code(language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", WALKTHROUGH, re.MULTILINE | re.DOTALL))


def test_walkthrough_runs_and_writes_its_files(
    executable_path, environment, tiny_model, tmp_path, monkeypatch
):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    # Saved clusters supply their model.
    preamble = f"""forevec() {{
        [[ "$*" == *" --clusters "* ]] || set -- "$@" -m {shlex.quote(str(tiny_model))}
        {shlex.quote(str(executable_path))} "$@"
    }}
    """
    script = preamble + extract_code("sh")
    subprocess.run(["bash", "-euc", script], env=environment, check=True, timeout=600)

    tickets = pd.read_csv("examples/tickets.csv")
    assert pd.read_excel("grouped.xlsx")["text"].equals(tickets["text"])
    assert pd.read_excel("tagged.xlsx")["text"].equals(tickets["text"])
    counts = pd.read_csv("counts.csv")
    assert counts.groupby("column")["count"].sum().to_dict() == {"product": 40, "created": 40}
    next_week = pd.read_csv("next-week.csv")
    assert next_week["id"].tolist() == list(range(31, 41))
    assert tickets["text"][0] in pd.read_csv("unique.csv")["text"].tolist()
    assert tickets["text"][1] in Path("first-weeks.html").read_text()
    assert tickets["text"][1] not in Path("next-week.html").read_text()

    variables = {}
    exec(extract_code("python").replace("Embedder()", f"Embedder({str(tiny_model)!r})"), variables)
    assert variables["counts"]["count"].tolist() == counts["count"].tolist()
    assert variables["next_week"].names[30:] == next_week["cluster_name"].tolist()
    assert variables["frame"]["label"].isin(variables["labels"]).all()
