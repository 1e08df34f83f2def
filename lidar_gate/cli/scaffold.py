"""`lidar-gate init`: a commented robustness.toml, and a CI job."""

from pathlib import Path
from typing import Any

import tomlkit

from lidar_gate.cli.config_file import RunOptions, validated
from lidar_gate.cli.launch import CONFIG_NAME
from lidar_gate.cli.options import public
from lidar_gate.errors import CannotWrite, GateError

_TEMPLATES = Path(__file__).with_name("templates")
JOBS = {"github": ".github/workflows/lidar-gate.yml", "gitlab": "lidar-gate.gitlab-ci.yml"}
_NEXT_STEPS = """
Next:
  1. lidar-gate run -n auto        and open reports/report.html
  2. lidar-gate calibrate          to turn that run into limits
  3. cp reports/baseline.json robustness-baseline.json, and commit it with the files above
  4. make the job install your detector and lidar-gate, and find your data"""


def init(given: dict[str, Any], ci: str) -> None:
    validated(RunOptions, given, "--")
    if public(checkpoint := given.get("checkpoint", "")) != checkpoint:
        raise GateError(
            "--checkpoint: this URL may hold a password or signature, and robustness.toml gets "
            "committed. Leave it out here, and pass it to each run"
        )
    options = tomlkit.dumps({"model": ["pointpillars"], "preset": "standard", **given})
    config = (_TEMPLATES / CONFIG_NAME).read_text().replace("[run]\n", f"[run]\n{options}", 1)
    for name, text in ((CONFIG_NAME, config), (JOBS[ci], (_TEMPLATES / f"{ci}.yml").read_text())):
        try:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            with Path(name).open("x", encoding="utf-8") as file:
                file.write(text)
            print(f"wrote {name}")
        except FileExistsError:
            print(f"kept {name}, which is there already")
        except OSError as error:
            raise CannotWrite(name, error) from None
    print(_NEXT_STEPS + f", and `include: {JOBS[ci]}` in .gitlab-ci.yml" * (ci == "gitlab"))
