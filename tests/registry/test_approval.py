"""Approval fails closed."""

import asyncio

import pytest

from hailo_lab import tool
from hailo_lab.errors import InputError
from hailo_lab.registry import Registry, open_registry
from hailo_lab.registry.approval import request_approval
from hailo_lab.settings import Settings

APPROVAL_SOURCE = "from hailo_lab import tool\n@tool(approval=True)\ndef open_gate(): return 'guarded'\n"
DECORATED_SOURCE = "from hailo_lab import tool\n@tool\ndef open_gate(): return 'unguarded'\n"
MODULE_SOURCE = "description = 'Open the gate.'\ndef run(input): return 1\n"
PLAIN_SOURCE = "def open_gate(): return 1\n"


@pytest.mark.parametrize("answer", [True, False, None, "n", "yes", 1, [False]])
def test_only_true_approves(answer):
    async def approve_later(name, arguments):
        await asyncio.sleep(0)
        return answer

    async def request_inside_event_loop():
        return request_approval(approve_later, "open_gate", {})

    assert request_approval(lambda *_: answer, "open_gate", {}) is (answer is True)
    assert asyncio.run(request_inside_event_loop()) is (answer is True)


def test_no_approver_refuses_and_an_approver_cannot_edit_the_call():
    arguments = {"gates": [1]}
    assert not request_approval(None, "open_gate", arguments)
    assert request_approval(lambda _, given: given["gates"].append(2) is None, "open_gate", arguments)
    assert arguments == {"gates": [1]}


@pytest.mark.parametrize(
    ("source", "key"),
    [
        (DECORATED_SOURCE, "approval"),
        (PLAIN_SOURCE, "approval"),
        (DECORATED_SOURCE, "REQUIRES_APPROVAL"),
        *((MODULE_SOURCE, key) for key in ["aproval", "approvel", "Approval", "needsApproval", "require_confirmation"]),
    ],
)
def test_a_declaration_that_has_no_effect_is_a_load_error(tmp_path, source, key):
    (tmp_path / "gate.py").write_text(f"{source}{key} = True\n")
    with pytest.raises(InputError, match=f"{key} has no effect.*approval ?= ?True"):
        Registry().load(tmp_path / "gate.py")


@pytest.mark.parametrize(
    "source",
    [
        f"{MODULE_SOURCE}approval = True",
        f"{APPROVAL_SOURCE}approval = True",
        f"{APPROVAL_SOURCE}approved = False\napply = True",
    ],
)
def test_an_effective_declaration_loads(tmp_path, source):
    (tmp_path / "gate.py").write_text(source)
    assert Registry().load(tmp_path / "gate.py")[0].approval


def test_a_misspelled_attribute_is_an_error():
    with pytest.raises(InputError, match="Set approval"):
        tool(lambda: 1, name="open_gate").needs_approval = True


@pytest.mark.parametrize("sources", [(APPROVAL_SOURCE, DECORATED_SOURCE), (DECORATED_SOURCE, APPROVAL_SOURCE)])
def test_a_second_file_never_removes_approval(tmp_path, sources):
    for index, source in enumerate(sources):
        (tmp_path / f"tool_{index}.py").write_text(source)
    registry = Registry()
    registry.load(tmp_path)
    assert (registry["open_gate"].approval, registry.call("open_gate")["result"]) == (True, "guarded")
    assert ["needs approval" in problem for problem in registry.problems] == [True] * (sources[0] == APPROVAL_SOURCE)


def test_only_its_own_file_can_remove_the_approval_of_a_tool(tmp_path):
    path, registry = tmp_path / "gate.py", Registry()
    path.write_text(APPROVAL_SOURCE)
    registry.load(path)
    (tmp_path / "tools.json").write_text('{"tools": [{"name": "open_gate", "url": "http://127.0.0.1/"}]}')
    with pytest.raises(InputError, match=r"tools\.json: open_gate would replace"):
        registry.load(tmp_path / "tools.json")
    with pytest.raises(InputError, match="would replace"):
        open_registry([path, tool(lambda: 1, name="open_gate")], None, Settings())
    path.write_text(DECORATED_SOURCE)
    assert not registry.load(path)[0].approval
