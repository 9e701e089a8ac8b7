"""The parts that hold OpenHands' editor and AgentSkills. Runs on the host.

They declare far more than they mostly use. inside/_upstream.py defers what is left out here.
"""

from hutch.tools._parts import WHEELS_ONLY, Part, Python, pip_part

# Both wheels are pure Python, and ask for 3.12 though this much of them runs on 3.10. The packages
# above agent_skills would import all of OpenHands, so they are left empty.
_TAKE = """
    "$UV" pip install --quiet --python "$PYTHON" --target wheels --python-version 3.12 --no-deps \\
        openhands-aci==0.3.2 openhands-ai==0.62.0
    mv wheels/openhands_aci* "$PREFIX"
    plugins=openhands/runtime/plugins
    mkdir -p "$PREFIX/$plugins"
    mv wheels/$plugins/agent_skills "$PREFIX/$plugins"
    mv wheels/openhands/linter wheels/openhands_ai-*.dist-info "$PREFIX/openhands"
    for package in openhands openhands/runtime $plugins $plugins/agent_skills; do
        : >"$PREFIX/$package/__init__.py"
    done
"""


def skills_part(python: Python) -> Part:
    needed = ["binaryornot==0.4.4", "chardet>=5,<6", "cachetools>=5.5,<6", "charset-normalizer<4"]
    return pip_part("skills", [WHEELS_ONLY, *needed], python, then=_TAKE)


def documents_part(python: Python) -> Part:
    """What reads PDF, LaTeX, Word and PowerPoint files."""
    for_skills = ["python-docx<2", "pypdf2<4", "python-pptx<2", "pylatexenc<3"]
    for_editor = ["mammoth<2", "markdownify<2", "pdfminer.six", "puremagic<2", "requests<3"]
    forms = [WHEELS_ONLY, "--no-binary=pylatexenc"]  # pure Python, with no wheel
    return pip_part("documents", [*forms, *for_skills, *for_editor], python)


def sheets_part(python: Python) -> Part:
    return pip_part("sheets", [WHEELS_ONLY, "pandas<3", "openpyxl<4"], python)
