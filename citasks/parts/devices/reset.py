"""Resets devices one by one, goes on past a failure, and names each device that failed."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Literal

from citasks.core.base import console, process
from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.base.gpu_vendors import TOOLS, VENDORS, list_gpus
from citasks.core.base.gpu_vendors.base import Device, GpuVendor, Holder, Tools
from citasks.parts.devices import graphcore, holders, locks
from citasks.parts.devices.keys import Hardware

AFTER_A_LOSS = "Read `dmesg`. The host may need a reboot."
Failures = dict[Device, str]

SETTLE_SECONDS = 5  # a driver lists a process for a moment after it has ended


def reset_for_cell(kind: Literal["ipus", "gpus"], hardware: Hardware, variables: Mapping[str, str]) -> None:
    if kind == "ipus":
        reset_ipus(hardware, variables)
    else:
        reset_gpus(hardware, variables)


def reset_ipus(
    hardware: Hardware, variables: Mapping[str, str], only: Sequence[str] = (), *, dry_run: bool = False
) -> None:
    tools = Tools(variables, hardware.timeout)
    graphcore.require(tools, "gc-info", "gc-reset")
    devices = graphcore.list_all(tools)
    if not devices:
        raise CitasksError("gc-info counts 0 IPUs.", graphcore.CHECK_DEVICES)
    failures: Failures = {}
    for device in _choose_devices(devices, only):
        command = graphcore.reset_command(device, hardware, tools)
        if dry_run:
            console.say(f"Would reset {device}: {process.show(command)}")
            continue
        completed = tools.run(*command, check=False)
        if completed.ok:
            console.say(f"Reset {device}.")
        else:
            failures[device] = process.CommandFailed(completed).cause
    _raise_for(failures, "Look for attached processes with gc-monitor; then try those again with --device.")


def reset_gpus(
    hardware: Hardware, variables: Mapping[str, str], only: Sequence[str] = (), *, dry_run: bool = False
) -> None:
    tools = Tools(variables, hardware.timeout)
    devices = list_gpus(variables, needed=True, timeout=hardware.timeout)
    if not devices:
        raise CitasksError(
            "No GPU is visible.",
            f"Put {', '.join(TOOLS[:-1])} or {TOOLS[-1]} on PATH, and check the *_VISIBLE_DEVICES variables.",
        )
    chosen = _choose_devices(devices, only)
    failures: Failures = {}
    with ExitStack() as held:
        for device in chosen:
            try:
                _claim_device(device, held, dry_run)
                _vacate_device(device, hardware, tools, dry_run)
            except CitasksError as error:
                failures[device] = error.cause
        for name, vendor in VENDORS.items():
            free = [device for device in chosen if device.vendor == name and device not in failures]
            if hardware.gpu_reset:
                failures |= _reset_devices(vendor, free, tools, dry_run)
            else:
                for device in free:
                    console.say(f"{device} {'would be' if dry_run else 'is'} free.")
    _raise_for(
        failures,
        "A reset needs an idle GPU: wait, choose others with --device, "
        "or end your own processes with --end-holders. `python3 -m citasks devices` shows all.\n"
        "It also needs root, or sudo without a password for the command that --dry-run shows. "
        "With gpu-reset = false, the GPUs are only checked to be free.",
    )


def _choose_devices(devices: Sequence[Device], only: Sequence[str]) -> list[Device]:
    chosen = []
    for wanted in (word.strip() for words in only for word in words.split(",")):
        found = [device for device in devices if wanted == str(device.index)]
        found = found or [device for device in devices if wanted == device.id and not wanted.isdecimal()]
        if len(found) != 1:
            known = [
                str(device.index) if device.id.isdecimal() else f"{device.index} ({device.id})"
                for device in devices
            ]
            raise UsageError(
                f"--device {wanted!r} does not name one visible device.", f"Choose from: {', '.join(known)}."
            )
        chosen += found
    return list(dict.fromkeys(chosen or devices))


def _claim_device(device: Device, held: ExitStack, dry_run: bool) -> None:
    """Keep other runs off the device until the reset is over."""
    reason = VENDORS[device.vendor].why_not_resettable(device)
    if reason:
        raise CitasksError(reason)
    if dry_run:
        owner = locks.owner(device)
        if owner:
            raise CitasksError(f"leased by {owner}")
        return
    descriptor = locks.take(device)
    if descriptor is None:
        raise CitasksError(f"leased by {locks.owner(device) or 'another citasks run'}")
    held.callback(locks.release, descriptor)


def _vacate_device(device: Device, hardware: Hardware, tools: Tools, dry_run: bool) -> None:
    def list_holders() -> list[Holder]:
        return holders.identify(VENDORS[device.vendor].holders(device, tools))

    found = list_holders()
    if found and hardware.end_holders:
        for holder in found:
            reason = holders.why_not_ours(holder)
            if reason:
                raise CitasksError(f"in use by {holder}, which is left alone: {reason}")
        console.say(f"{'Would end' if dry_run else 'Ending'} {', '.join(map(str, found))} on {device}.")
        if dry_run:
            return
        holders.end(found, hardware.grace)
        deadline = time.monotonic() + SETTLE_SECONDS
        while (found := list_holders()) and time.monotonic() < deadline:
            time.sleep(0.25)
    if found:
        raise CitasksError(f"in use by {', '.join(map(str, found))}")


def _reset_devices(vendor: GpuVendor, devices: Sequence[Device], tools: Tools, dry_run: bool) -> Failures:
    failures: Failures = {}
    before = vendor.list_all(tools) if devices else []
    lost = ""
    for batch, command in vendor.reset_commands(devices, tools):
        names = ", ".join(map(str, batch))
        if dry_run:
            console.say(f"Would reset {names}: {process.show(command)}")
        elif lost:  # the others may have new numbers now, and the reset could hit a GPU that is not ours
            failures |= dict.fromkeys(batch, "not tried, as an earlier reset left the host unhealthy")
        else:
            completed = tools.run(*command, check=False)
            lost = _find_health_problem(vendor, before, tools)
            if lost:
                failures |= dict.fromkeys(batch, f"unhealthy after the reset: {lost}\n{AFTER_A_LOSS}")
            elif not vendor.was_reset(completed):
                failures |= dict.fromkeys(batch, process.CommandFailed(completed).cause)
            else:
                console.say(f"Reset {names}.")
    return failures


def _find_health_problem(vendor: GpuVendor, before: Sequence[Device], tools: Tools) -> str:
    """Say what is wrong if the devices do not all answer as they did before the reset."""
    try:
        memory = {device.id: device.memory_mib for device in vendor.list_all(tools)}
    except CitasksError as error:
        return error.cause
    answering = [
        device for device in before if device.id in memory and (memory[device.id] or not device.memory_mib)
    ]
    return f"{len(answering)} of {len(before)} GPUs answer" if len(answering) < len(before) else ""


def _raise_for(failures: Failures, next_step: str) -> None:
    if failures:
        lines = [f"{device}: {reason}".replace("\n", "\n  ") for device, reason in failures.items()]
        raise CitasksError("\n  ".join(["These devices failed or were refused:", *lines]), next_step)
