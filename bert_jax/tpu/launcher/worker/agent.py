"""Installs, trains, starts again after a fault, and releases the TPU, with no help from the launcher."""

from __future__ import annotations

import hashlib
import io
import os
import shlex
import shutil
import signal
import subprocess
import time
import traceback
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .bucket import Folder, Transport
from .google import api_url
from .mailbox import STOP_REASON, Ending, Mailbox, Pace, Signals, newest_step
from .verdict import NEW, culprit, judge

SETUP_TRIES = 3
FRUITLESS_STARTS = 3
_LOG_BYTES_A_POLL = 2**22


@dataclass(frozen=True)
class Orders:
    out: str
    resource: str
    hosts: int
    bundle: str  # The SHA-256 of the zip that holds the code and the config.
    release: str | None  # The API address to delete at the end; None for a TPU that is not ours.
    pace: Pace


class _Over(Exception):
    """Nothing is left to do but release the TPU."""


class _ShuttingDown(Exception):
    """The VM is going away. The run is not over."""


class Agent:
    def __init__(self, orders: Orders, folder: Path, name: str, transport: Transport) -> None:
        self.shutting_down = False
        self._orders, self._pace, self._folder, self._name = orders, orders.pace, folder, name
        self._send = transport
        self._out = Folder(transport, orders.out)
        self._mailbox = Mailbox(self._out, orders.resource)
        self._signals = Signals(frozenset())
        self._code, self._venv, self._log = folder / "code", folder / "venv", folder / "output.log"
        self._log.write_bytes(b"")
        self._posted = 0

    def run(self) -> None:
        try:
            try:
                self._work()
            finally:
                self._post_log()
        except _ShuttingDown:
            return
        except _Over:
            pass
        except Exception as error:
            traceback.print_exc()
            ending = Ending.LOST if isinstance(error, OSError) else Ending.FAILED
            with suppress(OSError):
                self._mailbox.conclude(ending, f"The agent on {self._name} broke down: {error!r}.")
        self._release()

    def _work(self) -> None:
        self._signals = self._mailbox.signals()
        self._leave_if_over()
        self._mailbox.beat(self._name)
        self._warn_if_unable_to_release()
        self._install()

        self._signals = self._mailbox.signals()
        rounds = self._signals.rounds
        number = max(rounds, default=0)
        if len(rounds.get(number, {})) >= self._orders.hosts:  # It began before this VM was rebooted.
            number += 1
        status, step, fruitless = NEW, -1, 0
        while True:
            statuses = self._meet(number, status)
            step, before = self._newest_step(step), step
            fruitless = fruitless + 1 if step == before else 0
            self._conclude_if_due(number, statuses, fruitless)
            number += 1
            status = str(self._supervise(self._training_command(), next_round=number))
            self._leave_if_over()

    def _install(self) -> None:
        content = self._out.read(f"pod/code/{self._orders.bundle}.zip")
        if hashlib.sha256(content).hexdigest() != self._orders.bundle:
            self._conclude(Ending.FAILED, f"The code in {self._orders.out}/pod/code is damaged. Delete it.")
        shutil.rmtree(self._code, ignore_errors=True)
        zipfile.ZipFile(io.BytesIO(content)).extractall(self._code)
        script = self._code / "bert_jax/shipped/launch/setup.sh"
        command = ["bash", str(script), str(self._venv), str(self._code)]
        self._say("Installing.")
        for _ in range(SETUP_TRIES):
            status = self._supervise(command, limit=self._pace.setup)
            self._leave_if_over()
            if status == 0 or "stop" in self._signals:
                return
            time.sleep(self._pace.poll)
        self._conclude(
            Ending.FAILED, f"Installing failed {SETUP_TRIES} times on {self._name}: {self._last_words()}"
        )

    def _training_command(self) -> list[str]:
        python = [str(self._venv / "bin/python"), "-I", "-u", "-X", "utf8", "-m", "bert_jax"]
        options = [f"--config={self._code / 'config.yaml'}", f"--out={self._orders.out}", "--platform=tpu"]
        # A rehearsal has no TPU, so it says here how its workers find each other.
        return [*python, "pretrain", *options, *shlex.split(os.environ.get("BERT_JAX_REHEARSAL_FLAGS", ""))]

    def _meet(self, number: int, status: str) -> dict[str, str]:
        """Waits until no worker is training, so that a new process never meets an old one."""
        deadline = time.monotonic() + self._pace.peers
        while True:
            if self._name not in self._signals.rounds.get(number, {}):
                self._post_log()  # Once all have arrived, any of them may release the TPU.
                with suppress(OSError):
                    self._mailbox.arrive(number, self._name, status, self._last_words())
            self._poll()
            self._leave_if_over()
            statuses = self._signals.rounds.get(number, {})
            missing = self._orders.hosts - len(statuses)
            if missing <= 0:
                return statuses
            if time.monotonic() > deadline:
                self._conclude(Ending.LOST, f"{missing} of {self._orders.hosts} workers did not answer.")
            time.sleep(self._pace.poll)

    def _conclude_if_due(self, number: int, statuses: dict[str, str], fruitless: int) -> None:
        ending = judge(statuses)
        if ending is Ending.FINISHED:
            self._conclude(ending, "The run is finished.")
        if ending is None and "stop" in self._signals:
            self._conclude(Ending.STOPPED, STOP_REASON)
        worker = culprit(statuses)
        if statuses[worker] == NEW:
            return
        words = self._mailbox.last_words(number, worker, statuses[worker])
        if ending is not None:
            self._conclude(ending, words[len("error: ") :] if words.startswith("error: ") else words)
        cause = f"{worker} ended with status {statuses[worker]}"
        if fruitless >= FRUITLESS_STARTS:
            self._conclude(Ending.FAILED, f"{fruitless} starts in a row saved nothing; {cause}: {words}")
        self._say(f"Starting again: {cause}.")

    def _supervise(self, command: list[str], next_round: int = -1, limit: float = float("inf")) -> int:
        """Runs `command` until it ends or has to, and returns its status as a shell would."""
        with self._log.open("ab") as log:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        ask_at, kill_at, poll_at = time.monotonic() + limit, None, 0.0
        try:
            while process.poll() is None:
                now = time.monotonic()
                if any(status != "0" for status in self._signals.rounds.get(next_round, {}).values()):
                    ask_at = min(ask_at, now + self._pace.grace)  # A peer has failed or was rebooted.
                unwanted = self.shutting_down or self._is_over() or "stop" in self._signals
                if kill_at is None and (unwanted or now >= ask_at):
                    process.terminate()
                    kill_at = now + self._pace.grace
                if kill_at is not None and now >= kill_at:
                    break
                if now >= poll_at:
                    self._poll()
                    poll_at = now + self._pace.poll
                time.sleep(min(self._pace.poll, 0.2))  # A preemption notice cannot wait for the next poll.
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # A stray child would keep hold of the chips.
        status = process.wait()
        return status if status >= 0 else 128 - status

    def _poll(self) -> None:
        """Trouble with the bucket must not end training that is going well."""
        self._post_log()
        with suppress(OSError):
            self._signals = self._mailbox.signals()
            if "open" in self._signals:
                self._mailbox.beat(self._name)

    def _newest_step(self, known: int) -> int:
        with suppress(OSError):
            return max(known, newest_step(self._out))
        return known

    def _is_over(self) -> bool:
        # With `open` gone the user has deleted the run folder, and may be starting another run in its place.
        return "outcome" in self._signals or "open" not in self._signals

    def _leave_if_over(self) -> None:
        if self.shutting_down:
            raise _ShuttingDown
        if self._is_over():
            raise _Over

    def _conclude(self, ending: Ending, reason: str) -> None:
        self._post_log()
        self._mailbox.conclude(ending, reason)
        raise _Over

    def _warn_if_unable_to_release(self) -> None:
        if self._orders.release:
            try:
                self._send("GET", api_url(self._orders.release))
            except OSError as error:
                self._say(
                    "warning: The workers may be unable to release this TPU, so keep `bert-jax launch` "
                    f"running to the end, or give their service account the right ({error})."
                )

    def _release(self) -> None:
        """Every worker asks, since any one may be dead. The first to succeed ends them all."""
        deadline = time.monotonic() + self._pace.release
        while self._orders.release and not self.shutting_down and time.monotonic() < deadline:
            try:
                self._send("DELETE", api_url(self._orders.release))
                return
            except (FileNotFoundError, PermissionError) as error:
                print(error, flush=True)
                return
            except OSError as error:  # The API refuses while the TPU is changing state.
                print(error, flush=True)
                time.sleep(self._pace.poll)

    def _say(self, text: str) -> None:
        with self._log.open("a", encoding="utf-8") as log:
            log.write(text + "\n")

    def _post_log(self) -> None:
        with suppress(OSError), self._log.open("rb") as log:
            log.seek(self._posted)
            content = log.read(_LOG_BYTES_A_POLL)
            content = content[: content.rfind(b"\n") + 1] or content
            if content and "open" in self._signals:
                self._mailbox.post_log(self._name, content)
                self._posted += len(content)

    def _last_words(self) -> str:
        """bert-jax's own error message if there is one near the end, and otherwise the last line."""
        with self._log.open("rb") as log:
            log.seek(max(self._log.stat().st_size - 2**14, 0))
            lines = [line for line in log.read().decode(errors="replace").splitlines() if line.strip()]
        return ([line for line in lines[-20:] if line.startswith("error: ")] or lines or [""])[-1]
