"""schemathesis against the OpenAPI spec. HUTCH_TEST_EXAMPLES makes the run longer."""

import os
import subprocess
import sys

from gateway_kit import KEY

# Only hutch knows whether a size, a path or a user is valid.
LEFT_OUT = "positive_data_acceptance"


def schemathesis(gateway, folder, name, *flags):
    (folder / "schemathesis.toml").write_text(f'[parameters]\n"path.name" = "{name}"\n')
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{gateway.url}/openapi.json"]
    command += ["--header", f"Authorization: Bearer {KEY}", "--checks=all", "--seed=1"]
    command += [f"--exclude-checks={LEFT_OUT}", "--request-timeout=100", "--no-color"]
    command += ["--suppress-health-check=all", "--phases=fuzzing", "--generation-database=none"]
    command += [f"--max-examples={os.environ.get('HUTCH_TEST_EXAMPLES', 4)}", "--no-shrink", *flags]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-8000:] + run.stderr[-2000:]
    print(run.stdout[-800:])


def test_the_gateway_keeps_to_its_spec(serve, operator, tmp_path):
    # Or a lucky request would install a browser.
    policy = operator.folder({"p.json": '{"tools": false}'}) / "p.json"
    gateway = serve(f"--policy={policy}", "--max-sandboxes=10", "--max-snapshots=2")
    box = gateway.sandbox()
    # What would end the sandbox, or never end, comes when the rest has had it alive.
    last = ["--{}-path-regex=/(pause|stop|logs)$", "--{}-method=DELETE"]
    schemathesis(gateway, tmp_path, box.name, *(flag.format("exclude") for flag in last))
    assert box.exec(["true"]).exit_code == 0
    box.stop()
    schemathesis(gateway, tmp_path, box.name, *(flag.format("include") for flag in last))
