"""The three ways to a TPU, each as the gcloud commands that make, watch and delete it."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from bert_jax.errors import InputError
from bert_jax.tpu.catalogue import parse_slice
from bert_jax.tpu.launcher import gcloud
from bert_jax.tpu.launcher.attempts import Machines
from bert_jax.tpu.launcher.bundle import START_SCRIPT, STOP_SCRIPT
from bert_jax.tpu.launcher.gcloud import Command, GcloudError

log = logging.getLogger(__name__)

_SCRIPTS = f"--metadata-from-file=startup-script={START_SCRIPT},shutdown-script={STOP_SCRIPT}"
_BULK = "--target-size-policy-mode=bulk"
_UNKNOWN_PLACE = "NOT_FOUND|INVALID_ARGUMENT|was not found|Invalid value|Unknown zone|may not exist"


@dataclass(frozen=True)
class State:
    # `lost` may be requested again; `removed` was deleted on purpose; `refused` is a bad request.
    phase: Literal["absent", "waiting", "running", "lost", "removed", "refused"]
    detail: str


class Route(ABC):
    _GROUP: tuple[str, ...]  # gcloud's command group for this kind of resource.

    def __init__(self, machines: Machines, resource: str, out: str) -> None:
        self.machines, self.name, self.out = machines, machines.existing or resource, out
        self.slice = parse_slice(machines.tpu)
        self._resource = resource
        self._project = [f"--project={machines.project}"] if machines.project else []
        self._zone = [f"--zone={machines.zone}", *self._project]

    @abstractmethod
    def create_commands(self) -> list[Command]: ...

    @abstractmethod
    def delete_commands(self) -> list[Command]: ...

    @abstractmethod
    def release_address(self) -> str | None:
        """The API address that a worker deletes to stop the bill."""

    @abstractmethod
    def _read_state(self, answer: Any) -> State: ...

    @abstractmethod
    def check(self) -> None:
        """Fails now, and for free, if gcloud cannot reach the project or the zone has no such TPU."""

    def state_command(self) -> Command:
        return self._command("describe")

    def _command(self, verb: str, *flags: str) -> Command:
        return [*self._GROUP, verb, self.name, *self._zone, *flags]

    def _query_zone(self, command: Command) -> Any:
        """None if the question could not be asked, which is no reason to refuse the launch."""
        try:
            return gcloud.query([*command, *self._zone])
        except GcloudError as error:
            if re.search(_UNKNOWN_PLACE, error.said):
                raise self._not_offered(error.said) from error
            log.warning(f"Could not check that {self.machines.zone} offers {self.slice.name}. ({error})")
            return None

    def _not_offered(self, answer: str) -> InputError:
        return InputError(
            f"{self.machines.zone} is not a zone that offers {self.slice.generation} to this project "
            f"({answer}). Check --zone against https://cloud.google.com/tpu/docs/regions-zones."
        )

    def costs_money(self, state: State) -> bool:
        """Now, or as soon as a waiting request is granted."""
        return state.phase in ("waiting", "running")

    def state(self) -> State:
        try:
            return self._read_state(gcloud.query(self.state_command()))
        except GcloudError as error:
            if error.is_missing(self.name):
                return State("absent", "deleted")
            raise

    def create(self, scripts: Mapping[str, str]) -> None:
        """Safe to repeat."""
        for command in self.create_commands():
            try:
                self._run(command, scripts)
            except GcloudError as error:
                if not error.is_duplicate:
                    raise

    def delete(self) -> None:
        """Returns once nothing is left. Safe to repeat."""
        for command in self.delete_commands():
            try:
                gcloud.run(command)
            except GcloudError as error:
                if not error.is_missing(self.name):
                    raise

    def _run(self, command: Command, scripts: Mapping[str, str]) -> None:
        gcloud.run(command, scripts)


class QueuedResource(Route):
    _GROUP = ("compute", "tpus", "queued-resources")

    def create_commands(self) -> list[Command]:
        machines, tpu = self.machines, self.slice
        command = self._command("create", f"--accelerator-type={tpu.name}")
        command += [f"--runtime-version={tpu.runtime_version}"]
        if machines.slices > 1:
            command += [f"--node-count={machines.slices}", f"--node-prefix={self.name}"]
        else:
            command += [f"--node-id={self.name}"]
        if machines.spot:
            command += ["--spot"]
        elif machines.reserved is True:
            command += ["--reserved"]
        elif machines.reserved:
            command = ["alpha", *command, f"--reservation={machines.reserved}"]
        return [[*command, f"--description={self.out}", _SCRIPTS, *machines.gcloud_flags]]

    def delete_commands(self) -> list[Command]:
        return [self._command("delete", "--force")]

    def release_address(self) -> str:
        place = f"projects/{self.machines.project}/locations/{self.machines.zone}"
        return f"tpu:v2/{place}/queuedResources/{self.name}?force=true"

    def check(self) -> None:
        offered = self._query_zone(["compute", "tpus", "tpu-vm", "accelerator-types", "list"])
        # Only the generation is compared: which sizes a project may have is for the request to find out.
        generations = sorted({item["type"].partition("-")[0] for item in offered or ()})
        if offered is not None and self.slice.name.partition("-")[0] not in generations:
            raise self._not_offered(f"it has {', '.join(generations) or 'no TPUs'}")
        self.state()

    def _read_state(self, answer: Any) -> State:
        state = answer.get("state", {})
        name = state.get("state", "unknown")
        if name == "ACTIVE":
            return State("running", "running")
        if name == "FAILED":
            error = state.get("failedData", {}).get("error", {})
            is_bad_request = error.get("code") in (3, 7)  # INVALID_ARGUMENT, PERMISSION_DENIED
            return State("refused" if is_bad_request else "lost", f"not granted: {error.get('message')}")
        if name == "DELETING" or (name.startswith("SUSPEND") and state.get("stateInitiator") == "USER"):
            return State("removed", "deleted")
        if name.startswith("SUSPEND"):
            return State("lost", "preempted")
        return State("waiting", name.lower().replace("_", " "))


class InstanceGroup(Route):
    _GROUP = ("compute", "instance-groups", "managed")

    def create_commands(self) -> list[Command]:
        machines = self.machines
        group = self._command("create", f"--template={self.name}", f"--size={self.slice.hosts}")
        group += ["--default-action-on-vm-failure=do-nothing", f"--description={self.out}"]
        if self.slice.hosts == 1:
            return [self._template_command(), group]
        policy = ["compute", "resource-policies", "create", "workload-policy", self.name, *self._region()]
        policy += ["--type=high-throughput", f"--accelerator-topology={self.slice.topology}"]
        address = f"projects/{machines.project or 'PROJECT'}/regions/{machines.region}/resourcePolicies"
        return [self._template_command(), policy, [*group, f"--workload-policy={address}/{self.name}", _BULK]]

    def _template_command(self) -> Command:
        machines, generation = self.machines, self.slice.generation
        family = "2404-amd64-tpu-tpu7x" if generation == "tpu7x" else "2204-amd64-tpu-v5e-v5p-v6e"
        command = ["compute", "instance-templates", "create", self.name, *self._project]
        command += [f"--machine-type={self.slice.machine_type}", "--maintenance-policy=TERMINATE"]
        command += ["--image-project=ubuntu-os-accelerator-images", f"--image-family=ubuntu-accel-{family}"]
        command += ["--boot-disk-size=200GB", "--scopes=cloud-platform", _SCRIPTS]
        if generation != "v5p":
            command += ["--boot-disk-type=hyperdisk-balanced"]
        if machines.spot:
            command += ["--provisioning-model=SPOT", "--instance-termination-action=STOP"]
        elif machines.reserved:
            command += ["--provisioning-model=RESERVATION_BOUND", "--instance-termination-action=DELETE"]
            command += ["--reservation-affinity=specific", f"--reservation={machines.reserved}"]
        return [*command, *machines.gcloud_flags]

    def _run(self, command: Command, scripts: Mapping[str, str]) -> None:
        try:
            gcloud.run(command, scripts)
        except GcloudError as error:
            if "unrecognized arguments" not in error.said:
                raise
            gcloud.run(["alpha", *command], scripts)  # Where an older gcloud keeps the same flags.

    def state_command(self) -> Command:
        return self._command("list-instances")

    def delete_commands(self) -> list[Command]:
        commands = [
            self._command("delete"),
            ["compute", "instance-templates", "delete", self.name, *self._project],
            ["compute", "resource-policies", "delete", self.name, *self._region()],
        ]
        return commands if self.slice.hosts > 1 else commands[:2]

    def release_address(self) -> str:
        place = f"projects/{self.machines.project}/zones/{self.machines.zone}"
        return f"compute:{place}/instanceGroupManagers/{self.name}"

    def check(self) -> None:
        self._query_zone(["compute", "machine-types", "describe", str(self.slice.machine_type)])
        self.state()

    def costs_money(self, state: State) -> bool:
        return state.phase != "absent"  # Even a stopped VM is billed for its disk.

    def _region(self) -> list[str]:
        return [f"--region={self.machines.region}", *self._project]

    def _read_state(self, answer: Any) -> State:
        statuses = [instance.get("instanceStatus") for instance in answer]
        if answer and all(instance.get("currentAction") == "DELETING" for instance in answer):
            return State("removed", "deleted")
        if {"STOPPING", "STOPPED", "TERMINATED"} & set(statuses):
            return State("lost", "preempted" if self.machines.spot else "shut down")
        if statuses.count("RUNNING") >= self.slice.hosts:
            return State("running", "running")
        errors = [
            error
            for instance in answer
            for error in instance.get("lastAttempt", {}).get("errors", {}).get("errors", [])
        ] or self._bulk_errors()
        reasons = [error.get("message") or error.get("code", "") for error in errors]
        return State("waiting", ": ".join(["waiting for resources", *reasons[:1]]))

    def _bulk_errors(self) -> list[Any]:
        """A group that makes all its VMs at once has no VM to carry an error, such as a lack of quota."""
        if self.slice.hosts == 1:
            return []
        group = gcloud.query(self._command("describe"))
        check = group.get("status", {}).get("bulkInstanceOperation", {}).get("lastProgressCheck", {})
        return list(check.get("error", {}).get("errors", []))


class ExistingVm(Route):
    """A TPU VM that the user already has. It is reached over ssh, once, and never deleted."""

    _GROUP = ("compute", "tpus", "tpu-vm")

    def create_commands(self) -> list[Command]:
        script = f"{self._resource}.sh"
        workers = [*self._zone, "--worker=all", *self.machines.gcloud_flags]
        track = ["alpha"] if "--tunnel-through-iap" in workers else []
        return [
            [*track, *self._GROUP, "scp", START_SCRIPT, f"{self.name}:{script}", *workers],
            [*track, *self._GROUP, "ssh", self.name, *workers, f"--command=bash {script} && rm {script}"],
        ]

    def delete_commands(self) -> list[Command]:
        return []

    def release_address(self) -> None:
        return None

    def check(self) -> None:
        node = gcloud.query(self.state_command())
        if (actual := node.get("acceleratorType")) != self.slice.name:
            raise InputError(f"{self.name} is a {actual}, not a {self.slice.name}. Pass --tpu {actual}.")
        if node.get("state") != "READY":
            raise InputError(f"{self.name} is {node.get('state')}. Launch once it is READY.")

    def _read_state(self, answer: Any) -> State:
        name = answer.get("state", "unknown")
        if name in ("PREEMPTED", "TERMINATED", "STOPPING", "STOPPED", "DELETING"):
            return State("removed", name.lower())
        return State("running", "running") if name == "READY" else State("waiting", name.lower())


_ROUTES: dict[str, type[Route]] = {
    "queued-resource": QueuedResource,
    "instance-group": InstanceGroup,
    "existing": ExistingVm,
}


def route_for(machines: Machines, resource: str, out: str) -> Route:
    return _ROUTES[machines.route](machines, resource, out)
