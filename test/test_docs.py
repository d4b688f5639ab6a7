"""The manual's samples run, its links lead somewhere, and what is generated is current."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import reference
import translations
from made import close, not_on_windows, read

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def pages(root):
    """The page on scripts makes the model that later samples use."""
    return sorted(
        [root / "README.md", *root.glob("docs/*.md")], key=lambda page: page.name != "scripts.md"
    )


@not_on_windows("the samples are for bash")
def test_every_sample_runs(root):
    shutil.copytree(root / "resources" / "sample", "sample")
    variables = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    for language, code in (
        block for page in pages(root) for block in BLOCK.findall(page.read_text("utf-8"))
    ):
        if code.startswith(
            "make "
        ):  # these are the tests themselves, and the demo, which has its own
            code = code.replace("make ", f"make -n -C '{root}' ")
        command = {"bash": ["bash", "-ec"], "python": [sys.executable, "-c"]}[language]
        with subprocess.Popen([*command, code], env=variables, start_new_session=True) as process:
            assert process.wait() == 0, code
        if "&\n" in code:
            os.killpg(process.pid, signal.SIGKILL)
    close(read("cluster.tif"), read("mean.tif"))
    close(read("maps/predictors_2_sd.tif") ** 2, read("variance.tif"))


def test_links_and_make_targets_exist(root):
    targets = re.search(r"\.PHONY:(.*)", (root / "Makefile").read_text("utf-8"))[1].split()
    for page in pages(root):
        text = page.read_text("utf-8")
        assert set(re.findall(r"`make ([\w.-]+)", text)) <= set(targets), page
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
            linked = page.parent / path if path else page
            assert linked.exists(), (page, path)
            headings = (
                re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE) if anchor else [""]
            )
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (
                page,
                anchor,
            )


def test_generated_files_are_current(root):
    assert (root / "docs" / "algorithms.md").read_text("utf-8") == reference.reference(), (
        "run make docs"
    )
    assert (root / "resources" / "i18n" / "terrasigma_en.ts").read_text(
        "utf-8"
    ) == translations.template(), "run make docs"
