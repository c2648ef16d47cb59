"""Sandboxes across a Ray cluster. Each node needs this package, and a host on which ``egressbox.doctor()`` passes."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError, RayTaskError
from tqdm import tqdm

from ._call import Command, Input
from ._result import Change, Result, SandboxError
from ._sandbox import Sandbox
from ._session import Session
from ._settings import merge, normalise
from ._spawned import Process
from ._units import bytes_in

__all__ = ["Lost", "RemoteProcess", "Task", "map", "session"]

# An actor does its calls in order, one at a time. Those in this group do not wait their turn: 64 may run at once.
_AT_ONCE = "at_once"
_GROUPS = {_AT_ONCE: 64}
# Tasks that Ray has been given and has not finished. ray.wait takes time in proportion to it.
_MAX_PENDING = 10_000
# Seconds between updates of the progress bar.
_REFRESH = 0.2


def _resources(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Declare a sandbox's limits to Ray, which then places no more on a node than it holds."""
    declared: dict[str, Any] = {}
    if "memory" in settings:
        declared["memory"] = bytes_in(settings["memory"])
    if "cpus" in settings:
        cpus = float(settings["cpus"])
        declared["num_cpus"] = cpus if cpus < 1 else math.ceil(cpus)  # Ray takes no fraction above one
    return declared


class _SessionActor(Session):
    """A Session in a Ray worker. What cannot travel stays here."""

    def __init__(self, settings: Mapping[str, Any], idle_timeout: float | None) -> None:
        super().__init__(idle_timeout=idle_timeout, **settings)
        self._processes: dict[int, Process] = {}
        self._numbers = itertools.count()

    def __repr__(self) -> str:
        return "egressbox session"  # Ray asks for it even if __init__ has failed

    @ray.method(concurrency_group=_AT_ONCE)
    def interrupt(self) -> None:  # type: ignore[override]
        super().interrupt()

    def spawn(self, *args: Any, **options: Any) -> Any:
        number = next(self._numbers)
        self._processes[number] = super().spawn(*args, **options)
        return RemoteProcess(ray.get_runtime_context().current_actor, number)

    @ray.method(concurrency_group=_AT_ONCE)
    def on_process(self, number: int, name: str, /, *args: Any, **options: Any) -> Any:
        member = getattr(self._processes[number], name)
        return member(*args, **options) if callable(member) else member

    def open_file(self, *args: Any, **options: Any) -> Any:
        raise TypeError("an open file cannot leave its node; use read_file and write_file")

    def describe(self) -> dict[str, Any]:
        """Return the properties of a Session, which an actor cannot have, and its node's id."""
        node = ray.get_runtime_context().get_node_id()
        return {"id": self.id, "run_id": self.run_id, "ports": self.ports, "node": node}

    def close(self, *args: Any, **options: Any) -> Any:
        """End the session, and return its changes."""
        super().close(*args, **options)
        changes: list[Change] = self.changes
        return changes


def session(
    *, idle_timeout: float | None = None, ray_options: Mapping[str, Any] | None = None, **settings: Any
) -> ActorHandle[Any]:
    """Start a `Session` as an actor, and return its handle: ``ray.get(handle.run.remote("make"))``.

    It ends with the actor: when no handle is left, at ``ray.kill``, or with its node.

    Args:
        ray_options: For Ray's ``options``, such as ``name`` or ``scheduling_strategy``.
        **settings: The keywords of egressbox.Session. Paths are made absolute here, and opened on the node.
    """
    checked = normalise(settings)
    options = {**_resources(checked), **(ray_options or {})}
    actor: Any = ray.remote(concurrency_groups=_GROUPS)(_SessionActor)  # type: ignore[call-overload]
    handle: ActorHandle[Any] = actor.options(**options).remote(checked, idle_timeout)
    return handle


class RemoteProcess:
    """What an actor's ``spawn`` gives: a `Process`, whose methods wait for that actor."""

    def __init__(self, actor: ActorHandle[Any], number: int) -> None:
        self._actor: Any = actor
        self._number = number

    def __enter__(self) -> RemoteProcess:
        return self

    def __exit__(self, *_: object) -> None:
        ray.get(self._actor.on_process.remote(self._number, "__exit__"))

    def __getattr__(self, name: str) -> Any:
        def ask(*args: Any, **options: Any) -> Any:
            return ray.get(self._actor.on_process.remote(self._number, name, *args, **options))

        if name.startswith("_") or not hasattr(Process, name):
            raise AttributeError(name)
        return ask() if isinstance(getattr(Process, name), property) else ask


@dataclass(frozen=True)
class Task:
    """One run for `map`: a command as for ``Sandbox.run``, or else code as for ``Sandbox.run_code``."""

    command: Command | None = None
    _: KW_ONLY
    code: str | None = None
    language: str = "python"
    input: Input = b""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The keywords of egressbox.Sandbox for this task. Lists and variables add to those of `map`."""

    def __post_init__(self) -> None:
        if (self.command is None) == (self.code is None):
            raise TypeError("a Task takes a command or code, and not both")


class Lost(SandboxError):
    """A task's node or worker died at each try. The command may have run, in part or whole."""


@ray.remote
def _run(task: Task) -> Result:
    sandbox = Sandbox(**task.settings)
    if task.command is not None:
        return sandbox.run(task.command, input=task.input)
    return sandbox.run_code(task.code or "", task.language, input=task.input)


def map(
    tasks: Iterable[Task | Command],
    *,
    retries: int = 2,
    progress: bool = True,
    ray_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> list[Result | SandboxError]:
    """Run each task in a fresh sandbox somewhere in the cluster, and return the outcomes in their order.

    Each starts in a private /workspace, unless ``scratch`` or ``workdir`` says otherwise.
    An outcome is a Result, `Lost`, or the SandboxError of a sandbox that could not be set up.

    Args:
        retries: How often Ray starts a task again after its node or worker has died. With 0, none runs twice.
        ray_options: For Ray's ``options`` of each task.
        **settings: The keywords of egressbox.Sandbox, for all tasks.
    """
    if isinstance(tasks, str):
        raise TypeError("map takes many tasks; put this one in a list")
    # A worker's own directory is wherever its node was started, which the caller has not chosen to show.
    shared = {"workspace": True, **normalise(settings)}
    ready = [_with_settings(task if isinstance(task, Task) else Task(task), shared) for task in tasks]
    options = [{"max_retries": retries, **_resources(task.settings), **(ray_options or {})} for task in ready]
    outcomes: dict[int, Result | SandboxError] = {}
    pending: dict[ray.ObjectRef[Result], int] = {}
    unsent = iter(range(len(ready)))
    try:
        with tqdm(total=len(ready), unit="task", disable=not progress) as bar:
            while len(outcomes) < len(ready):
                for index in itertools.islice(unsent, _MAX_PENDING - len(pending)):
                    pending[_run.options(**options[index]).remote(ready[index])] = index
                for finished in ray.wait(list(pending), num_returns=len(pending), timeout=_REFRESH)[0]:
                    outcomes[pending.pop(finished)] = _outcome(finished)
                    bar.update()
    finally:
        for unfinished in pending:
            ray.cancel(unfinished)
    return [outcomes[index] for index in range(len(ready))]


def _with_settings(task: Task, shared: Mapping[str, Any]) -> Task:
    return dataclasses.replace(task, settings=merge(shared, task.settings))


def _outcome(finished: ray.ObjectRef[Result]) -> Result | SandboxError:
    try:
        return ray.get(finished)
    except RayTaskError as error:
        return SandboxError(str(error.cause))
    except RayError as error:
        return Lost(f"{type(error).__name__}: {error}")
